// The kernel of rust_slices.rs, with each slice as two parameters.

typedef unsigned long long u64;

extern "C" __global__ void summarize(unsigned salt, const unsigned *values, u64 len, u64 *summary, u64 summary_len) {
    if (summary_len != 3) return;
    u64 sum = salt;
    for (u64 at = 0; at < len; at++) sum += values[at];
    summary[0] = len;
    summary[1] = sum;
    summary[2] = values != nullptr && (u64)values % sizeof *values == 0;
}
