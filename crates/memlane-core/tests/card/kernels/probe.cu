// Kernels that show whether launches and textures get what the host passed.

extern "C" __global__ void add(unsigned *values, unsigned amount) {
    values[threadIdx.x] += amount;
}

extern "C" __global__ void sample(float *out, cudaTextureObject_t texture, float x, float y) {
    *out = tex2D<float>(texture, x, y);
}
