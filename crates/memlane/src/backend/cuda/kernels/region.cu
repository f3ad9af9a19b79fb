// Strided copies. A block's x, y and z run along a row, over rows and over planes, so no thread
// divides. The grid's x is over rows, since only that axis can be long. Any grid covers the region.
//
// Widths and pitches count units, whose size in bytes ends each kernel's name.

typedef unsigned long long u64;

// The rows that a thread loads before it stores any.
constexpr unsigned IN_FLIGHT = 4;

template <typename Unit>
static __device__ void copy_region(const Unit *source, u64 source_row, u64 source_plane,
                                   Unit *target, u64 target_row, u64 target_plane,
                                   u64 width, u64 rows, u64 planes) {
    const unsigned tile = blockDim.y * IN_FLIGHT;
    const u64 source_step = source_row * blockDim.y, target_step = target_row * blockDim.y;
    for (u64 z = blockIdx.z * blockDim.z + threadIdx.z; z < planes; z += gridDim.z * blockDim.z) {
        for (u64 y = u64(blockIdx.x) * tile + threadIdx.y; y < rows; y += u64(gridDim.x) * tile) {
            const Unit *from = source + z * source_plane + y * source_row;
            Unit *to = target + z * target_plane + y * target_row;
#pragma unroll 1
            for (u64 x = blockIdx.y * blockDim.x + threadIdx.x; x < width; x += gridDim.y * blockDim.x) {
                Unit held[IN_FLIGHT] = {};
#pragma unroll
                for (unsigned k = 0; k < IN_FLIGHT; k++) {
                    if (y + k * blockDim.y < rows) held[k] = from[x + k * source_step];
                }
#pragma unroll
                for (unsigned k = 0; k < IN_FLIGHT; k++) {
                    if (y + k * blockDim.y < rows) to[x + k * target_step] = held[k];
                }
            }
        }
    }
}

#define KERNEL(name, Unit)                                                                  \
    extern "C" __global__ void name(const Unit *source, u64 source_row, u64 source_plane,   \
                                    Unit *target, u64 target_row, u64 target_plane,         \
                                    u64 width, u64 rows, u64 planes) {                      \
        copy_region(source, source_row, source_plane, target, target_row, target_plane,     \
                    width, rows, planes);                                                   \
    }

KERNEL(copy_region_1, unsigned char)
KERNEL(copy_region_2, unsigned short)
KERNEL(copy_region_4, unsigned)
KERNEL(copy_region_8, u64)
KERNEL(copy_region_16, uint4)
