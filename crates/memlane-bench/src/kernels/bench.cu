// The kernels that the benchmarks launch. `mod.rs` has each one again for OpenCL and the CPU.

// It adds to `sums`, so that the result tells how many launches ran.
extern "C" __global__ void accumulate(const unsigned *a, const unsigned *b, unsigned *sums,
                                      unsigned count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) sums[i] += a[i] + b[i];
}

// One round is bound by memory, and many by arithmetic.
extern "C" __global__ void scramble(const unsigned *input, unsigned *output, unsigned count,
                                    unsigned rounds) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned value = input[i];
    for (unsigned round = 0; round < rounds; round++) value = (value ^ (value >> 15)) * 747796405u;
    output[i] = value;
}
