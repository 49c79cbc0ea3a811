// Types and warp and block reductions. Every reduction adds in a fixed order.
// The launcher reads KERNEL signatures and plain structs, and fills their fields by name.
#include "include/ptx.cuh"

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned short f16;

#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define DEVICE __device__ __forceinline__
#define INFINITE __int_as_float(0x7f800000)

constexpr unsigned WHOLE_WARP = 0xffffffffu;
// A block of any kernel that states no other size.
constexpr int THREADS = 128;
constexpr int WARPS = THREADS / 32;

enum Stage { RUNNING, CLOSING, FINAL, DONE, EMPTY_CLUSTER };  // of families/kmeans.py

DEVICE double widen(double x) { return x; }
DEVICE int lane_id() { return threadIdx.x % 32; }
DEVICE int warp_id() { return threadIdx.x / 32; }
// A kernel whose grid may run in pieces (pacing.py) takes `first_block`, the place of this piece in the grid.
DEVICE i64 global_warp(int first_block = 0) { return (i64)(first_block + blockIdx.x) * WARPS + warp_id(); }

// The exponent of the least power of two that is at least min(count, most).
DEVICE int covering_shift(int count, int most) { return 32 - __clz(min(count, most) - 1); }

template <class V, class Combine>
DEVICE V warp_reduce(V value, Combine combine) {
#pragma unroll
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    return value;
}

template <class V>
DEVICE V warp_sum(V value) {
    return warp_reduce(value, [](V a, V b) { return a + b; });
}

template <class V>
DEVICE V warp_max(V value) {
    return warp_reduce(value, [](V a, V b) { return a > b ? a : b; });
}

// Every thread of the block gets the result.
template <class V, class Combine>
DEVICE V block_reduce(V value, Combine combine) {
    __shared__ V parts[WARPS];
    value = warp_reduce(value, combine);
    __syncthreads();  // an earlier call may still be reading
    if (lane_id() == 0) parts[warp_id()] = value;
    __syncthreads();
    value = parts[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) value = combine(value, parts[warp]);
    return value;
}

template <class V>
DEVICE V block_sum(V value) {
    return block_reduce(value, [](V a, V b) { return a + b; });
}

// A free place in a list of `*length` items for each lane that is `wanted`. The whole warp calls.
DEVICE int warp_append(int* length, bool wanted) {
    const unsigned wanting = __ballot_sync(WHOLE_WARP, wanted);
    if (wanting == 0) return 0;
    int first = 0;
    if (lane_id() == 0) first = atomicAdd(length, __popc(wanting));
    return __shfl_sync(WHOLE_WARP, first, 0) + __popc(wanting & ((1u << lane_id()) - 1));
}

// The first i below `count` at which the running sum of weight(i) passes `left`, which is reduced by
// the sum before i. If rounding carries it past the end, the last i of positive weight; if there is
// none, -1. The whole warp calls, and narrows the range 32-fold a round.
template <class V, class Weight>
DEVICE int warp_search(int count, V& left, Weight weight) {
    int first = 0;
    do {
        const int length = (count + 31) / 32;
        V own = 0;
        for (int i = lane_id() * length; i < min(count, (lane_id() + 1) * length); ++i) own += weight(first + i);
        V through = own;
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const V below = __shfl_up_sync(WHOLE_WARP, through, step);
            if (lane_id() >= step) through += below;
        }
        const unsigned positive = __ballot_sync(WHOLE_WARP, own > 0);
        const unsigned passing = __ballot_sync(WHOLE_WARP, through > left) & positive;
        if (positive == 0) return -1;
        const int lane = passing ? __ffs(passing) - 1 : 31 - __clz(positive);
        left -= __shfl_sync(WHOLE_WARP, through - own, lane);
        first += lane * length;
        count = min(length, count - lane * length);
    } while (count > 1);
    return first;
}
