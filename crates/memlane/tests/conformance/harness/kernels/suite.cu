// The suite's kernels for CUDA. suite.cl and ../kernels.rs hold their other forms.

extern "C" __global__ void mix_in(const unsigned *source, unsigned *target, unsigned len, unsigned salt) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) target[at] = target[at] * 3 + source[at] + salt;
}

extern "C" __global__ void scale(float *values, float factor, unsigned len) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) values[at] *= factor;
}

// Each thread writes its own position in the grid, a byte for each axis.
extern "C" __global__ void locate(unsigned *target) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, width = gridDim.x * blockDim.x;
    unsigned y = blockIdx.y * blockDim.y + threadIdx.y, height = gridDim.y * blockDim.y;
    unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
    target[(z * height + y) * width + x] = z << 16 | y << 8 | x;
}

// One block reverses `values` by way of its dynamic shared memory.
extern "C" __global__ void reverse(unsigned *values, unsigned len) {
    extern __shared__ unsigned held[];
    for (unsigned at = threadIdx.x; at < len; at += blockDim.x) held[at] = values[at];
    __syncthreads();
    for (unsigned at = threadIdx.x; at < len; at += blockDim.x) values[at] = held[len - 1 - at];
}

static __device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void delay(unsigned microseconds) {
    unsigned long long end = nanoseconds() + microseconds * 1000ull;
    while (nanoseconds() < end) {}
}

// Runs until the host sets `open`. The limit turns a deadlock into a failed test.
extern "C" __global__ void gate(const volatile unsigned *open, unsigned microseconds) {
    unsigned long long end = nanoseconds() + microseconds * 1000ull;
    while (!*open && nanoseconds() < end) {}
}

extern "C" __global__ void crash() {
    __trap();
}
