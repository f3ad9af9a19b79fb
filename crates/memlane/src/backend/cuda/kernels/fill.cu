// Fills with a pattern that no memset can make. The target is seen as rows of one pattern each. A
// thread keeps one unit of the pattern and writes it down a column, so no thread divides.
//
// The pattern travels as a parameter, and a long one takes a launch for each piece. Widths and
// pitches count units, whose size in bytes ends each kernel's name.

typedef unsigned long long u64;

constexpr unsigned PIECE_BYTES = 1024;

template <typename Unit> struct alignas(16) Piece {
    Unit units[PIECE_BYTES / sizeof(Unit)];
};

#define KERNEL(name, Unit)                                                                       \
    extern "C" __global__ void name(Unit *target, u64 pitch, u64 width, u64 rows,                \
                                    const Piece<Unit> piece) {                                   \
        for (unsigned x = threadIdx.x; x < width; x += blockDim.x) {                             \
            const Unit value = piece.units[x];                                                   \
            _Pragma("unroll 1")                                                                  \
            for (u64 y = blockIdx.x * blockDim.y + threadIdx.y; y < rows;                        \
                 y += gridDim.x * blockDim.y) {                                                  \
                target[y * pitch + x] = value;                                                   \
            }                                                                                    \
        }                                                                                        \
    }

KERNEL(fill_1, unsigned char)
KERNEL(fill_2, unsigned short)
KERNEL(fill_4, unsigned)
KERNEL(fill_8, u64)
KERNEL(fill_16, uint4)
