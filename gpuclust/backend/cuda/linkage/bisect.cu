// 2-means on each of many short runs of `rows`, in float64 about the run's first row.
#include "linkage/linkage.cuh"

// sides[i] = whether (row - midpoint of the two means) . (their difference) > 0, repeated until no row changes side.
// A block owns one of `spans` (s, 2). One of the two inputs (n, d) is null. A thread owns rows while they
// choose sides, and a warp columns while they are summed. room: (s, 3, d); sides: beside `rows`, zeros; squares: (s)
KERNEL(THREADS)
bisect_runs(const float* values32, const double* values64, int d, const int* rows, const int* spans, int most_steps,
            double* room, int* sides, double* squares) {
    const int start = spans[2 * (i64)blockIdx.x];
    const int end = spans[2 * (i64)blockIdx.x + 1];
    const int m = end - start;
    double* const mean = room + 3 * (i64)blockIdx.x * d;
    double* const normal = mean + d;
    double* const middle = normal + d;
    const auto stored = [&](int i, int j) {
        const i64 at = (i64)rows[i] * d + j;
        return values32 ? widen(values32[at]) : values64[at];
    };
    const auto cell = [&](int i, int j) { return (stored(i, j) - stored(start, j)) - mean[j]; };
    const auto column_sum = [&](auto term) {
        double sum = 0;
#pragma unroll 4
        for (int i = start + lane_id(); i < end; i += 32) sum += term(i);
        return warp_sum(sum);
    };
    for (int j = warp_id(); j < d; j += WARPS) {
        const double sum = column_sum([&](int i) { return stored(i, j) - stored(start, j); });
        if (lane_id() == 0) {
            mean[j] = sum / m;
            middle[j] = 0;
        }
    }
    __syncthreads();
    Pick far = no_pick();
    double total = 0;
    for (int i = start + threadIdx.x; i < end; i += THREADS) {
        double square = 0;
        for (int j = 0; j < d; ++j) square += cell(i, j) * cell(i, j);
        total += square;
        far = lesser(far, {-square, i});
    }
    total = block_sum(total);
    far = block_least(far);
    if (threadIdx.x == 0) squares[blockIdx.x] = total;
    for (int j = threadIdx.x; j < d; j += THREADS) normal[j] = cell(far.at, j);
    for (int step = 0; step < most_steps; ++step) {
        __syncthreads();
        int count = 0;
        int changed = 0;
        for (int i = start + threadIdx.x; i < end; i += THREADS) {
            double score = 0;
#pragma unroll 4
            for (int j = 0; j < d; ++j) score += (cell(i, j) - middle[j]) * normal[j];
            changed |= sides[i] != (score > 0);
            sides[i] = score > 0;
            count += score > 0;
        }
        if (!__syncthreads_or(changed) || m == 2) return;
        count = block_sum(count);
        if (count == 0 || count == m) return;
        for (int j = warp_id(); j < d; j += WARPS) {
            // About the mean, one side's sum is minus the other's.
            const double sum = column_sum([&](int i) { return sides[i] ? cell(i, j) : 0.; });
            const double one = sum / count;
            const double other = -sum / (m - count);
            if (lane_id() == 0) {
                normal[j] = one - other;
                middle[j] = (one + other) / 2;
            }
        }
    }
}
