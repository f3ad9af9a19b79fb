// The kernel of rust_slices.rs, with each slice as two parameters. Only an empty one may be null.

kernel void summarize(uint salt, global const uint *values, ulong len, global ulong *summary, ulong summary_len) {
    if (summary_len != 3) return;
    ulong sum = salt;
    for (ulong at = 0; at < len; at++) sum += values[at];
    summary[0] = len;
    summary[1] = sum;
    summary[2] = len == 0 || values != 0;
}
