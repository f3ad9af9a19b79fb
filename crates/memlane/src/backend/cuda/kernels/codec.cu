// Lossless packing of floating-point data, one warp to a tile. `backend/codec.rs` defines the format,
// and `backend/cpu/codec.rs` is the reference: both write the same bytes.
//
// The packed side may be mapped host memory. So a record is built, or taken apart, in shared memory,
// and crosses to the other side once, in 16-byte units.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

constexpr u32 WARP = 32, WARPS = 4;
constexpr u32 TILE = 4096, PLANE = TILE / 4, VECTORS = TILE / 16;
constexpr u32 HEADER = 16, LEVELS = 3, ESCAPE = 3;

// How a tile is coded.
struct Plan {
    // The three symbols of each level, a byte each.
    u32 symbols[LEVELS];
    // The symbols that reach each level, and those that escape the last.
    u32 counts[LEVELS + 1];
    u32 size;
};

static __device__ u32 code_bytes(u32 count) { return (count + 15) / 16 * 4; }
static __device__ u32 tiles_in(u64 bytes) { return u32((bytes + TILE - 1) / TILE); }
static __device__ u32 first_tile() { return blockIdx.x * WARPS + threadIdx.x / WARP; }
static __device__ u32 lane_id() { return threadIdx.x % WARP; }

// Returns `total` plus the values of the lanes below this one, and adds all the lanes' to `total`.
static __device__ u32 prefix_sum(u32 value, u32 &total) {
    u32 sum = value;
#pragma unroll
    for (u32 step = 1; step < WARP; step *= 2) {
        const u32 below = __shfl_up_sync(~0u, sum, step);
        if (lane_id() >= step) sum += below;
    }
    const u32 before = total + sum - value;
    total += __shfl_sync(~0u, sum, WARP - 1);
    return before;
}

// Byte `k` of word `n` becomes byte `n` of word `k`.
static __device__ uint4 transpose(uint4 v) {
    const u32 a = __byte_perm(v.x, v.y, 0x5140), b = __byte_perm(v.x, v.y, 0x7362);
    const u32 c = __byte_perm(v.z, v.w, 0x5140), d = __byte_perm(v.z, v.w, 0x7362);
    return make_uint4(__byte_perm(a, c, 0x5410), __byte_perm(a, c, 0x7632),
                      __byte_perm(b, d, 0x5410), __byte_perm(b, d, 0x7632));
}

static __device__ u32 rotate_halves_left(u32 w) { return (w << 1 & 0xfffefffe) | (w >> 15 & 0x00010001); }
static __device__ u32 rotate_halves_right(u32 w) { return (w >> 1 & 0x7fff7fff) | (w << 15 & 0x80008000); }

static __device__ u32 byte_of(uint4 v, u32 k) {
    return (k < 8 ? (k < 4 ? v.x : v.y) : (k < 12 ? v.z : v.w)) >> k % 4 * 8 & 0xff;
}

// Copies up to a tile. Every load is started before any is waited for.
static __device__ void copy_vectors(const uint4 *source, uint4 *target, u32 count) {
    uint4 held[VECTORS / WARP] = {};
#pragma unroll
    for (u32 k = 0; k < VECTORS / WARP; k++) {
        if (k * WARP + lane_id() < count) held[k] = source[k * WARP + lane_id()];
    }
#pragma unroll
    for (u32 k = 0; k < VECTORS / WARP; k++) {
        if (k * WARP + lane_id() < count) target[k * WARP + lane_id()] = held[k];
    }
    __syncwarp();
}

// A warp's shared memory while it packs.
struct Packing {
    // The plain tile, and later its record.
    uint4 record[VECTORS];
    uint4 planes[VECTORS];
    // For each of the first two planes.
    u32 histograms[2][256];
};

// Loads a tile of which `bytes` or more exist, with zeros for the rest.
static __device__ void load_tile(const u8 *plain, u64 bytes, Packing &own) {
    __syncwarp();
    if (bytes >= TILE && u64(plain) % 16 == 0) {
        return copy_vectors(reinterpret_cast<const uint4 *>(plain), own.record, VECTORS);
    }
#pragma unroll 4
    for (u32 at = lane_id(); at < TILE; at += WARP) {
        reinterpret_cast<u8 *>(own.record)[at] = at < bytes ? plain[at] : 0;
    }
    __syncwarp();
}

// Fills the planes and the histograms. Returns whether any byte is not 0.
static __device__ bool split(Packing &own) {
    for (u32 symbol = lane_id(); symbol < 256; symbol += WARP) {
        own.histograms[0][symbol] = own.histograms[1][symbol] = 0;
    }
    __syncwarp();
    u32 *planes = reinterpret_cast<u32 *>(own.planes), any = 0;
#pragma unroll 1
    for (u32 at = lane_id(); at < VECTORS; at += WARP) {
        const uint4 v = own.record[at];
        any |= v.x | v.y | v.z | v.w;
        const uint4 bytes = transpose(make_uint4(rotate_halves_left(v.x), rotate_halves_left(v.y),
                                                 rotate_halves_left(v.z), rotate_halves_left(v.w)));
        planes[at] = bytes.w;
        planes[VECTORS + at] = bytes.y;
        planes[2 * VECTORS + at] = bytes.z;
        planes[3 * VECTORS + at] = bytes.x;
#pragma unroll
        for (u32 shift = 0; shift < 32; shift += 8) {
            atomicAdd(&own.histograms[0][bytes.w >> shift & 0xff], 1);
            atomicAdd(&own.histograms[1][bytes.y >> shift & 0xff], 1);
        }
    }
    __syncwarp();
    return __any_sync(~0u, any != 0);
}

// The plan that codes the first `planes` planes.
static __device__ Plan plan_for(const Packing &own, u32 planes) {
    // A greater key is a commoner symbol, or a lower one that is as common.
    u32 keys[256 / WARP];
#pragma unroll
    for (u32 k = 0; k < 256 / WARP; k++) {
        const u32 symbol = k * WARP + lane_id();
        const u32 count = own.histograms[0][symbol] + (planes == 2 ? own.histograms[1][symbol] : 0);
        keys[k] = count << 8 | (255 - symbol);
    }
    Plan plan = {{}, {planes * PLANE}, HEADER + TILE - planes * PLANE};
    u32 taken = ~0u;
#pragma unroll
    for (u32 level = 0; level < LEVELS; level++) {
        plan.size += code_bytes(plan.counts[level]);
        plan.counts[level + 1] = plan.counts[level];
#pragma unroll 1
        for (u32 code = 0; code < ESCAPE; code++) {
            u32 best = 0;
#pragma unroll
            for (u32 key : keys) best = key < taken ? max(best, key) : best;
#pragma unroll
            for (u32 step = 1; step < WARP; step *= 2) best = max(best, __shfl_xor_sync(~0u, best, step));
            taken = best;
            plan.symbols[level] |= (255 - (best & 0xff)) << code * 8;
            plan.counts[level + 1] -= best >> 8;
        }
    }
    plan.size = (plan.size + plan.counts[LEVELS] + 15) / 16 * 16;
    return plan;
}

static __device__ Plan best_plan(const Packing &own) {
    const Plan one = plan_for(own, 1), two = plan_for(own, 2);
    return one.size < two.size ? one : two;
}

// Writes the codes of `count` symbols, and moves those that escape to the front.
static __device__ __noinline__ void encode_level(uint4 *symbols, u32 count, u32 named, u32 *codes) {
    u32 escaped = 0;
    for (u32 base = 0; base < count; base += 16 * WARP) {
        const u32 group = base / 16 + lane_id();
        const uint4 held = symbols[group];
        u32 word = 0;
#pragma unroll
        for (u32 k = 0; k < 16; k++) {
            const u32 symbol = byte_of(held, k);
            const u32 code = symbol == (named & 0xff) ? 0 : symbol == (named >> 8 & 0xff) ? 1
                           : symbol == named >> 16 ? 2 : ESCAPE;
            if (group * 16 + k < count) word |= code << 2 * k;
        }
        if (group * 16 < count) codes[group] = word;
        u32 escapes = word & word >> 1 & 0x55555555;
        u8 *to = reinterpret_cast<u8 *>(symbols) + prefix_sum(__popc(escapes), escaped);
        __syncwarp();
        for (; escapes; escapes &= escapes - 1) *to++ = byte_of(held, (__ffs(escapes) - 1) / 2);
        __syncwarp();
    }
}

// Turns `count` codes into symbols. Those that escape are taken from `escaped`, in order.
static __device__ void decode_level(const u8 *codes, u32 count, u32 named, const u8 *escaped, uint4 *symbols) {
    u32 taken = 0;
#pragma unroll 1
    for (u32 base = 0; base < count; base += 16 * WARP) {
        const u32 group = base / 16 + lane_id();
        const u32 word = group * 16 < count ? reinterpret_cast<const u32 *>(codes)[group] : 0;
        // Widens eight codes to the nibbles with which `__byte_perm` selects.
        const auto widen = [](u32 bits) {
            bits = (bits | bits << 8) & 0x00ff00ff;
            bits = (bits | bits << 4) & 0x0f0f0f0f;
            return (bits | bits << 2) & 0x33333333;
        };
        const u32 low = widen(word & 0xffff), high = widen(word >> 16);
        symbols[group] = make_uint4(__byte_perm(named, 0, low), __byte_perm(named, 0, low >> 16),
                                    __byte_perm(named, 0, high), __byte_perm(named, 0, high >> 16));
        u32 escapes = word & word >> 1 & 0x55555555;
        const u8 *from = escaped + prefix_sum(__popc(escapes), taken);
        u8 *to = reinterpret_cast<u8 *>(symbols + group);
        for (; escapes; escapes &= escapes - 1) to[(__ffs(escapes) - 1) / 2] = *from++;
    }
    __syncwarp();
}

// Stores 16 bytes at `at`, or as many of them as lie before `bytes`.
static __device__ void store_vector(u8 *plain, u64 bytes, u32 at, uint4 v) {
    if (at + 16 <= bytes && u64(plain) % 16 == 0) {
        *reinterpret_cast<uint4 *>(plain + at) = v;
        return;
    }
#pragma unroll 1
    for (u32 k = 0; k < 16 && at + k < bytes; k++) plain[at + k] = byte_of(v, k);
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP) codec_measure(const u8 *plain, u64 bytes, u16 *sizes) {
    __shared__ Packing all[WARPS];
    Packing &own = all[threadIdx.x / WARP];
    for (u32 tile = first_tile(); tile < tiles_in(bytes); tile += gridDim.x * WARPS) {
        load_tile(plain + u64(tile) * TILE, bytes - u64(tile) * TILE, own);
        const u32 size = split(own) ? min(best_plan(own).size, TILE) : 0;
        if (lane_id() == 0) sizes[tile] = size;
    }
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP) codec_pack(const u8 *plain, u64 bytes, u8 *packed) {
    __shared__ Packing all[WARPS];
    Packing &own = all[threadIdx.x / WARP];
    const u32 *offsets = reinterpret_cast<const u32 *>(packed);
    for (u32 tile = first_tile(); tile < tiles_in(bytes); tile += gridDim.x * WARPS) {
        const u32 offset = offsets[tile + lane_id() % 2];
        const u32 start = __shfl_sync(~0u, offset, 0), size = __shfl_sync(~0u, offset, 1) - start;
        if (size == 0) continue;
        load_tile(plain + u64(tile) * TILE, bytes - u64(tile) * TILE, own);
        if (size < TILE) {
            split(own);
            const Plan plan = best_plan(own);
            const u32 coded = plan.counts[0];
            if (lane_id() == 0) {
                const u32 counts = plan.counts[1] | plan.counts[2] << 12 | coded / PLANE << 24;
                own.record[0] = make_uint4(plan.symbols[0], plan.symbols[1], plan.symbols[2], counts);
            }
            copy_vectors(own.planes + coded / 16, own.record + 1, (TILE - coded) / 16);
            u8 *record = reinterpret_cast<u8 *>(own.record);
            u32 at = HEADER + TILE - coded;
#pragma unroll
            for (u32 level = 0; level < LEVELS; level++) {
                encode_level(own.planes, plan.counts[level], plan.symbols[level], reinterpret_cast<u32 *>(record + at));
                at += code_bytes(plan.counts[level]);
            }
#pragma unroll 1
            for (u32 k = lane_id(); at + k < size; k += WARP) {
                record[at + k] = k < plan.counts[LEVELS] ? reinterpret_cast<u8 *>(own.planes)[k] : 0;
            }
            __syncwarp();
        }
        copy_vectors(own.record, reinterpret_cast<uint4 *>(packed + start), size / 16);
    }
}

// A warp's shared memory while it unpacks. Each level's symbols go to one of the two buffers.
struct Unpacking {
    uint4 record[VECTORS];
    uint4 symbols[2][VECTORS / 2];
};

extern "C" __global__ void __launch_bounds__(WARPS * WARP) codec_unpack(u8 *plain, u64 bytes, const u8 *packed) {
    __shared__ Unpacking all[WARPS];
    Unpacking &own = all[threadIdx.x / WARP];
    const u32 *offsets = reinterpret_cast<const u32 *>(packed);
    for (u32 tile = first_tile(); tile < tiles_in(bytes); tile += gridDim.x * WARPS) {
        const u32 offset = offsets[tile + lane_id() % 2];
        const u32 start = __shfl_sync(~0u, offset, 0), size = __shfl_sync(~0u, offset, 1) - start;
        u8 *target = plain + u64(tile) * TILE;
        const u64 left = bytes - u64(tile) * TILE;
        __syncwarp();
        copy_vectors(reinterpret_cast<const uint4 *>(packed + start), own.record, size / 16);
        if (size == 0 || size == TILE) {
#pragma unroll 1
            for (u32 at = lane_id(); at < VECTORS; at += WARP) {
                store_vector(target, left, at * 16, size == 0 ? make_uint4(0, 0, 0, 0) : own.record[at]);
            }
            continue;
        }

        const uint4 header = own.record[0];
        const u32 coded = (header.w >> 24) * PLANE, second = header.w & 0xfff, third = header.w >> 12 & 0xfff;
        const u8 *uncoded = reinterpret_cast<const u8 *>(own.record + 1);
        const u8 *codes0 = uncoded + TILE - coded, *codes1 = codes0 + code_bytes(coded);
        const u8 *codes2 = codes1 + code_bytes(second), *rest = codes2 + code_bytes(third);
        decode_level(codes2, third, header.z, rest, own.symbols[0]);
        decode_level(codes1, second, header.y, reinterpret_cast<u8 *>(own.symbols[0]), own.symbols[1]);
        decode_level(codes0, coded, header.x, reinterpret_cast<u8 *>(own.symbols[1]), own.symbols[0]);

        const u32 *plane0 = reinterpret_cast<const u32 *>(own.symbols[0]);
        const u32 *plane1 = coded == PLANE ? reinterpret_cast<const u32 *>(uncoded) : plane0 + VECTORS;
        const u32 *plane2 = reinterpret_cast<const u32 *>(codes0) - 2 * VECTORS, *plane3 = plane2 + VECTORS;
#pragma unroll 2
        for (u32 at = lane_id(); at < VECTORS; at += WARP) {
            const uint4 v = transpose(make_uint4(plane3[at], plane1[at], plane2[at], plane0[at]));
            store_vector(target, left, at * 16,
                         make_uint4(rotate_halves_right(v.x), rotate_halves_right(v.y),
                                    rotate_halves_right(v.z), rotate_halves_right(v.w)));
        }
    }
}
