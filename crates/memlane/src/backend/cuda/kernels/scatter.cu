// Copies of many separate ranges, one warp to a range. Either side may be mapped host memory, so
// every loop keeps several loads in flight: one round trip over the link takes a microsecond or two.

typedef unsigned long long u64;

constexpr unsigned WARP = 32;
// With 16-byte units, a warp asks for 4 KiB before it waits for any of it.
constexpr unsigned IN_FLIGHT = 8;
// The share of a span that one warp takes at a time.
constexpr u64 PIECE = WARP * IN_FLIGHT * 16;

// Both addresses have the same remainder by the unit's size.
template <typename Unit>
static __device__ void copy_as(const char *source, char *target, unsigned bytes, unsigned lane) {
    const unsigned head = min(bytes, unsigned(-u64(target) % sizeof(Unit)));
    const unsigned units = (bytes - head) / sizeof(Unit);
    const Unit *from = reinterpret_cast<const Unit *>(source + head);
    Unit *to = reinterpret_cast<Unit *>(target + head);
#pragma unroll 1
    for (unsigned first = lane; first < units; first += WARP * IN_FLIGHT) {
        Unit held[IN_FLIGHT] = {};
#pragma unroll
        for (unsigned k = 0; k < IN_FLIGHT; k++) {
            if (first + k * WARP < units) held[k] = (from + first)[k * WARP];
        }
#pragma unroll
        for (unsigned k = 0; k < IN_FLIGHT; k++) {
            if (first + k * WARP < units) (to + first)[k * WARP] = held[k];
        }
    }
    // The bytes before and after the units are at most 30, so each has a lane.
    const unsigned odd = lane < head ? lane : lane + units * sizeof(Unit);
    if (odd < bytes) target[odd] = source[odd];
}

static __device__ void copy_range(u64 source, u64 target, unsigned bytes, unsigned lane) {
    const char *from = reinterpret_cast<const char *>(source);
    char *to = reinterpret_cast<char *>(target);
    const u64 skew = source ^ target;
    if (skew % 16 == 0) {
        copy_as<uint4>(from, to, bytes, lane);
    } else if (skew % 8 == 0) {
        copy_as<u64>(from, to, bytes, lane);
    } else if (skew % 4 == 0) {
        copy_as<unsigned>(from, to, bytes, lane);
    } else if (skew % 2 == 0) {
        copy_as<unsigned short>(from, to, bytes, lane);
    } else {
        copy_as<char>(from, to, bytes, lane);
    }
}

// Neighbouring numbers go to different blocks, so that even a short job spreads over the grid.
static __device__ u64 warp_number() { return u64(threadIdx.x / WARP) * gridDim.x + blockIdx.x; }
static __device__ u64 warp_count() { return u64(blockDim.x / WARP) * gridDim.x; }

// An entry is three words: source, target and bytes. Three lanes fetch it in one request, which
// is sent before the entry ahead of it is copied. `volatile` keeps the load in that place.
extern "C" __global__ void copy_table(const volatile u64 *table, u64 count) {
    const unsigned lane = threadIdx.x % WARP;
    u64 entry = warp_number();
    u64 word = lane < 3 && entry < count ? table[entry * 3 + lane] : 0;
    while (entry < count) {
        const u64 source = __shfl_sync(~0u, word, 0);
        const u64 target = __shfl_sync(~0u, word, 1);
        const unsigned bytes = __shfl_sync(~0u, unsigned(word), 2);
        entry += warp_count();
        if (lane < 3 && entry < count) word = table[entry * 3 + lane];
        copy_range(source, target, bytes, lane);
    }
}

extern "C" __global__ void copy_span(u64 source, u64 target, u64 bytes) {
    for (u64 at = warp_number() * PIECE; at < bytes; at += warp_count() * PIECE) {
        copy_range(source + at, target + at, unsigned(min(bytes - at, PIECE)), threadIdx.x % WARP);
    }
}
