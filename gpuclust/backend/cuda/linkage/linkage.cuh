// What the kernels of families/linkage.py share.
#include "include/common.cuh"

enum Rule { COMPLETE, AVERAGE, WEIGHTED, WARD, CENTROID, MEDIAN };

constexpr int MOST_THREADS = 1024;

// A value and its place. The lesser value wins, and then the lower place.
struct Pick {
    double value;
    int at;
};

DEVICE Pick no_pick() { return {INFINITE, 0x7fffffff}; }
DEVICE Pick lesser(Pick a, Pick b) { return b.value < a.value || (b.value == a.value && b.at < a.at) ? b : a; }

DEVICE Pick warp_least(Pick pick) {
#pragma unroll
    for (int step = 16; step; step /= 2) {
        pick =
            lesser(pick, {__shfl_xor_sync(WHOLE_WARP, pick.value, step), __shfl_xor_sync(WHOLE_WARP, pick.at, step)});
    }
    return pick;
}

// For a block of any number of whole warps. Every thread gets the result.
DEVICE Pick block_least(Pick pick) {
    __shared__ Pick parts[MOST_THREADS / 32];
    pick = warp_least(pick);
    __syncthreads();  // an earlier call may still be reading
    if (lane_id() == 0) parts[warp_id()] = pick;
    __syncthreads();
    return blockDim.x == 32 ? pick : warp_least(lane_id() < (int)blockDim.x / 32 ? parts[lane_id()] : no_pick());
}
