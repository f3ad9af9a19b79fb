// Waits before it touches memory, so that a missing wait elsewhere shows as wrong data.
extern "C" __global__ void late_add(const unsigned *source, unsigned *target, unsigned len) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    } while (now - start < 20000000ull);
    for (unsigned at = threadIdx.x; at < len; at += blockDim.x) target[at] += source[at];
}
