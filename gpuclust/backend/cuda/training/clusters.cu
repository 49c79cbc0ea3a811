// Work on one cluster's rows at a time: its sums, and its best cut. See families/training.py.
// A block owns a cluster. A sum over its rows belongs to the thread of that column and runs in their order.
#include "include/common.cuh"

struct Members {
    const float* points;  // (n, d)
    const int* rows;      // cluster c has rows[starts[c]] up to rows[starts[c + 1]]
    const int* starts;    // (k + 1)
    double* mass;         // (k)
    double* sums;         // (k, d)
    int d;
};

// weights: one for each of rows, negative to take it out    sizes: (k)    centres: (k, d)
KERNEL(THREADS) move_rows(Members members, const double* weights, int spherical, int first_block, int* sizes, float* centres) {
    const int c = first_block + blockIdx.x, begin = members.starts[c], end = members.starts[c + 1], d = members.d;
    if (begin == end) return;
    int count = threadIdx.x ? 0 : sizes[c];
    double mass = threadIdx.x ? 0.0 : members.mass[c];
    for (int at = begin + threadIdx.x; at < end; at += THREADS) count += weights[at] > 0 ? 1 : -1, mass += weights[at];
    count = block_sum(count);
    mass = block_sum(mass);
    const bool empty = count == 0 || mass <= 0;  // then only rounding errors are left
    if (threadIdx.x == 0) sizes[c] = count, members.mass[c] = empty ? 0.0 : mass;

    double* const sums = members.sums + (i64)c * d;
    double square = 0;
    for (int j = threadIdx.x; j < d; j += THREADS) {
        double total = sums[j];
#pragma unroll 8
        for (int at = begin; at < end; ++at) total += widen(members.points[(i64)members.rows[at] * d + j]) * weights[at];
        sums[j] = empty ? 0.0 : total;
        square += total * total;
    }
    const double divisor = spherical ? sqrt(block_sum(square)) : mass;
    if (empty || !(divisor > 0)) return;
    for (int j = threadIdx.x; j < d; j += THREADS) centres[(i64)c * d + j] = (float)(sums[j] / divisor);
}

// Scale `axis` to unit length for the whole block to read, and return the length that it had.
DEVICE double normalize(float* axis, int d) {
    double square = 0;
    for (int j = threadIdx.x; j < d; j += THREADS) square += widen(axis[j]) * widen(axis[j]);
    const double length = sqrt(block_sum(square));
    for (int j = threadIdx.x; j < d; j += THREADS) axis[j] = length > 0 ? (float)(axis[j] / length) : 0.0f;
    __syncthreads();
    return length;
}

// Warps take the rows in turn to project them, and threads the columns to add them up. Until the end, bit 0 of a
// side is for the cut along the axis, and bit 1 for that to the farthest row.
//   weights: (n)    parents, gains: (q)    scratch: (q, 2, d)    factors, sides: one for each of rows
KERNEL(THREADS)
split(Members members, const double* weights, const int* parents, int power_steps, int cut_steps, int first_block, float* scratch,
      float* factors, double* gains, int* sides) {
    const int item = first_block + blockIdx.x, c = parents[item], begin = members.starts[c], end = members.starts[c + 1], d = members.d;
    const double mass = members.mass[c];
    if (end - begin < 2 || mass <= 0) return;
    const double unit = 1 / mass;
    float* const mean = scratch + (i64)item * 2 * d;
    float* const axis = mean + d;
    const auto row_at = [&](int at) { return members.points + (i64)members.rows[at] * d; };
    for (int j = threadIdx.x; j < d; j += THREADS) mean[j] = (float)(members.sums[(i64)c * d + j] * unit);
    __syncthreads();

    u64 farthest = 0;  // a squared distance's bits above the places left, so that the first of equals wins
    for (int at = begin + warp_id(); at < end; at += WARPS) {
        const float* const row = row_at(at);
        float square = 0;
        for (int j = lane_id(); j < d; j += 32) square = fmaf(row[j] - mean[j], row[j] - mean[j], square);
        const u64 key = (u64)__float_as_uint(warp_sum(square)) << 32 | (end - at);
        farthest = key > farthest ? key : farthest;
    }
    farthest = block_reduce(farthest, [](u64 a, u64 b) { return a > b ? a : b; });
    if (farthest >> 32 == 0) return;
    for (int j = threadIdx.x; j < d; j += THREADS) axis[j] = row_at(end - (int)(unsigned)farthest)[j] - mean[j];
    double threshold = normalize(axis, d) / 2;

    double gain = 0, far_gain = 0;
    for (int step = 0; step < power_steps + cut_steps; ++step) {
        const bool cutting = step >= power_steps;
        for (int at = begin + warp_id(); at < end; at += WARPS) {
            const float* const row = row_at(at);
            float along = 0;
            for (int j = lane_id(); j < d; j += 32) along = fmaf(row[j] - mean[j], axis[j], along);
            along = warp_sum(along);
            if (lane_id() == 0) factors[at] = along;
        }
        __syncthreads();
        double share = 0, rest = 0, moment = 0;  // of the weight beyond the threshold, and before it
        for (int at = begin + threadIdx.x; at < end; at += THREADS) {
            const double weight = weights[members.rows[at]] * unit, along = factors[at];
            const bool beyond = along > threshold;
            share += beyond ? weight : 0.0, rest += beyond ? 0.0 : weight, moment += beyond ? weight * along : 0.0;
            sides[at] = step == 0 ? 2 * beyond : (sides[at] & 2) | beyond;
            factors[at] = (float)(cutting ? (beyond ? weight : 0.0) : weight * along);
        }
        share = block_sum(share), rest = block_sum(rest), moment = block_sum(moment);  // their barriers publish factors
        for (int j = threadIdx.x; j < d; j += THREADS) {
            const float middle = mean[j];
            float image = 0;
#pragma unroll 8
            for (int at = begin; at < end; ++at) image = fmaf(row_at(at)[j] - middle, factors[at], image);
            axis[j] = image;
        }
        const double length = normalize(axis, d);
        const bool parted = share > 0 && rest > 0;
        if (step == 0 && parted) far_gain = moment * moment / (share * rest);
        gain = cutting && parted ? length * length / (share * rest) : 0.0;
        threshold = cutting && parted ? length * (1 / share - 1 / rest) / 2 : 0.0;
    }
    if (threadIdx.x == 0) gains[item] = (far_gain > gain ? far_gain : gain) * mass;
    for (int at = begin + threadIdx.x; at < end; at += THREADS) sides[at] = far_gain > gain ? sides[at] >> 1 : sides[at] & 1;
}
