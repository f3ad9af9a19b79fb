// The suite's kernels for OpenCL. suite.cu and ../kernels.rs hold their other forms.

kernel void mix_in(global const uint *source, global uint *target, uint len, uint salt) {
    size_t at = get_global_id(0);
    if (at < len) target[at] = target[at] * 3 + source[at] + salt;
}

kernel void scale(global float *values, float factor, uint len) {
    size_t at = get_global_id(0);
    if (at < len) values[at] *= factor;
}

// Each work item writes its own position in the grid, a byte for each axis.
kernel void locate(global uint *target) {
    uint x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    target[(z * get_global_size(1) + y) * get_global_size(0) + x] = z << 16 | y << 8 | x;
}

// OpenCL C has no clock, so this counts, in memory that the compiler must leave alone.
kernel void delay(uint rounds) {
    volatile local uint count[1];
    for (count[0] = 0; count[0] < rounds; count[0] += 1) {}
}
