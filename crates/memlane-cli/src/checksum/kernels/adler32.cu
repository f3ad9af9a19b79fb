// The two sums behind Adler-32: of every byte, and of every byte times its distance from the end.
// Both are plain sums modulo a prime, so threads may take the bytes in any order.
//
// This file is CUDA C and OpenCL C at once. `data` is aligned to 16 bytes, `sums[2 * slot]` and its
// neighbour start at zero, and no more than 65,536 blocks add to them.

#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define LANE get_local_id(0)
#define THREAD get_global_id(0)
#define THREADS get_global_size(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ADD atomic_add
#else
typedef unsigned long long ulong;
typedef unsigned int uint;
typedef unsigned char uchar;
#define KERNEL extern "C" __global__
#define GLOBAL
#define SHARED __shared__
#define LANE threadIdx.x
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)
#define BARRIER() __syncthreads()
#define ADD atomicAdd
#endif

#define PRIME 65521u

KERNEL void adler32(GLOBAL const uchar *data, ulong len, GLOBAL uint *sums, ulong slot) {
    SHARED uint totals[2];
    if (LANE == 0) {
        totals[0] = 0;
        totals[1] = 0;
    }
    BARRIER();

    const ulong groups = len / 16, first = THREAD, stride = THREADS;
    const uint step = (uint)(stride * 16 % PRIME);
    // Kept modulo the prime as it goes, so that the loop never divides.
    uint distance = (uint)((len - first * 16) % PRIME);
    ulong plain = 0, weighted = 0;
    for (ulong group = first; group < groups; group += stride) {
        const uint4 loaded = ((GLOBAL const uint4 *)data)[group];
        const uint words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
        uint sum = 0, excess = 0;
#pragma unroll
        for (uint at = 0; at < 16; at++) {
            const uint value = words[at / 4] >> (at % 4 * 8) & 255;
            sum += value;
            excess += at * value;
        }
        plain += sum;
        weighted += (distance + PRIME) * sum - excess;
        distance = distance >= step ? distance - step : distance + PRIME - step;
    }
    if (first < len % 16) {
        const uint value = data[groups * 16 + first];
        plain += value;
        weighted += (len % 16 - first) * value;
    }

    ADD(&totals[0], (uint)(plain % PRIME));
    ADD(&totals[1], (uint)(weighted % PRIME));
    BARRIER();
    if (LANE == 0) {
        ADD(&sums[2 * slot], totals[0] % PRIME);
        ADD(&sums[2 * slot + 1], totals[1] % PRIME);
    }
}
