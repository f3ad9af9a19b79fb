// The CUDA form of toy_model's kernel.

extern "C" __global__ void layer(const unsigned short *weights, const float *input, float *output,
                                 unsigned width) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= width) return;
    float sum = 0;
    for (unsigned from = 0; from < width; from++) {
        sum += __uint_as_float(unsigned(weights[from * width + at]) << 16) * input[from];
    }
    output[at] = input[at] + sum;
}
