// Centres from exact sums, and the stage that follows (`recentre` of families/kmeans.py).
#define REAL float  // no rows are read here
#include "include/sums.cuh"

struct Progress {
    int* stage;           // (b)
    int* iterations;      // (b)
    double* shift;        // (b)
    const double* limit;  // (b)
    double* mass;         // (b, k)
    double* before;       // (b, k, d)
};

// centre = its sum / its weight, or its median; at unit length if `spherical`.
// A block owns a centre, and a thread some of its columns.
//   centres, medians (or null): (b, k, d)    moved: (b, k) squared moves
KERNEL(THREADS)
recentre(Sums sums, Progress progress, const double* medians, int spherical, int d, int restarts, double* centres,
         double* moved) {
    const i64 centre = blockIdx.x;
    const i64 problem = centre / sums.k;
    const i64 limb_size = (i64)sums.k * (d + 1);
    const int stage = progress.stage[problem];
    if (stage >= DONE) return;
    const u64* const first =
        (const u64*)sums.sums + problem * sums.copies * sums.limbs * limb_size + centre % sums.k * (d + 1);
    const auto total = [&](int j) {
        double sum = 0;
        for (int limb = sums.limbs - 1; limb >= 0; --limb) {
            u64 whole = 0;
#pragma unroll 8
            for (int copy = 0; copy < sums.copies; ++copy) whole += first[(copy * sums.limbs + limb) * limb_size + j];
            sum = sum / sums.radix + (double)(i64)whole;
        }
        return sum;
    };

    double* const now = centres + centre * d;
    double* const before = progress.before + centre * d;
    const double mass = total(d);
    const double scale = sums.scales[problem / restarts * 2];
    const bool moves = mass > 0 && stage == RUNNING;
    double square = 0;
    double shift = 0;
    for (int j = threadIdx.x; j < d; j += THREADS) {
        before[j] = now[j];
        if (moves) now[j] = medians ? medians[centre * d + j] : total(j) / mass / scale;
        square += now[j] * now[j];
    }
    if (spherical) square = block_sum(square);
    for (int j = threadIdx.x; j < d && moves; j += THREADS) {
        // Where the members cancel, every direction is as good.
        if (spherical) now[j] = square > 0 ? now[j] / sqrt(square) : before[j];
        shift += (now[j] - before[j]) * (now[j] - before[j]);
    }
    shift = block_sum(shift);
    if (threadIdx.x == 0) {
        progress.mass[centre] = mass;
        moved[centre] = shift;
    }
}

// Sums the centres' squared moves, and moves the problem on to its next stage.
// A block owns a problem.
//   moved: (b, k)
KERNEL(THREADS)
advance(Progress progress, const double* moved, int k, int max_iter) {
    const i64 p = blockIdx.x;
    const int stage = progress.stage[p];
    if (stage >= DONE) return;
    double shift = 0;
    bool has_empty = false;
    for (int c = threadIdx.x; c < k; c += THREADS) {
        shift += moved[p * k + c];
        has_empty |= progress.mass[p * k + c] <= 0;
    }
    has_empty = __syncthreads_or(has_empty);
    shift = block_sum(shift);
    if (threadIdx.x != 0) return;
    if (stage != RUNNING) {
        progress.stage[p] = has_empty && stage == CLOSING ? EMPTY_CLUSTER : DONE;
        return;
    }
    progress.shift[p] = shift;
    const bool spent = ++progress.iterations[p] >= max_iter;
    progress.stage[p] = has_empty                    ? EMPTY_CLUSTER
                        : shift == 0                 ? DONE
                        : spent                      ? FINAL
                        : shift <= progress.limit[p] ? CLOSING
                                                     : RUNNING;
}
