// The CUDA form of stream_file's kernel.

extern "C" __global__ void decode(const short *samples, float *levels, unsigned len) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) levels[at] = samples[at] * 0x1p-15f;
}
