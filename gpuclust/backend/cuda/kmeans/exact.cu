// Distances to centres by the reference formula.
// A block owns TILE_ROWS rows of one problem, and a thread OWNED of them. centres: (b, k, d)
// Instances: REAL=float|double FORMULA=SQUARES|ABSOLUTE
#include "include/formulas.cuh"
#include "include/rows.cuh"
#include "include/walk.cuh"

constexpr int STRIP = 8;

// The walk against centres `begin` to `end`. The sink gets their own numbers.
template <class Sink>
DEVICE void walk_centres(const Rows& rows, int top, const double* centres, int begin, int end, Sink sink) {
    __shared__ WalkStage<double, STRIP> stage;
    walk<double>(stage, Term{}, rows.d, min(TILE_ROWS, rows.n - top), [&](int j) {
        return [&rows, top, j](int slot) { return point(rows, top + slot, j); };
    }, end - begin, [&](int j) {
        return [centres, begin, j, d = rows.d](int c) { return centres[(i64)(begin + c) * d + j]; };
    }, [&](int first, const double (&found)[OWNED][STRIP]) { sink(begin + first, found); });
}

// Each row's nearest and next nearest centres, and the reference values to them.
// A launch meets centres `begin` to `end`, and goes on from what the last one wrote. labels, distances: (2, b, n)
KERNEL(THREADS)
two_nearest(Rows all_rows, const double* centres, int b, int k, int begin, int end, int problem_blocks, int first_block,
            int* labels, double* distances) {
    const Share share = share_of(all_rows, problem_blocks, first_block);
    const Rows rows = set_of(all_rows, share.set);
    const int top = share.block * TILE_ROWS;
    double best[OWNED];
    double second[OWNED];
    int index[OWNED] = {};
    int next_index[OWNED] = {};
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        best[r] = second[r] = INFINITE;
        if (begin == 0 || top + slot_of(r) >= rows.n) continue;
        const i64 at = share.problem * rows.n + top + slot_of(r);
        const i64 next = at + (i64)b * rows.n;
        index[r] = labels[at];
        best[r] = distances[at];
        next_index[r] = labels[next];
        second[r] = distances[next];
    }
    walk_centres(rows, top, centres + share.problem * k * rows.d, begin, end,
                 [&](int first, const double (&found)[OWNED][STRIP]) {
#pragma unroll
        for (int c = 0; c < STRIP; ++c) {
#pragma unroll
            for (int r = 0; r < OWNED; ++r) {
                const double value = found[r][c];
                if (first + c >= end || !(value < second[r])) continue;
                const bool wins = value < best[r];
                second[r] = wins ? best[r] : value;
                next_index[r] = wins ? index[r] : first + c;
                if (wins) {
                    best[r] = value;
                    index[r] = first + c;
                }
            }
        }
    });
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        if (top + slot_of(r) >= rows.n) continue;
        const i64 at = share.problem * rows.n + top + slot_of(r);
        const i64 next = at + (i64)b * rows.n;
        labels[at] = index[r];
        distances[at] = best[r];
        labels[next] = next_index[r];
        distances[next] = second[r];
    }
}

// out[row, c] = gain times the reference value, or times its root.
// A launch fills columns `begin` to `end` of out (n, k).
KERNEL(THREADS)
centre_distances(Rows rows, const double* centres, int k, int begin, int end, int first_block, int root, double gain,
                 REAL* out) {
    const int top = (first_block + blockIdx.x) * TILE_ROWS;
    walk_centres(rows, top, centres, begin, end, [&](int first, const double (&found)[OWNED][STRIP]) {
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
                if (top + slot_of(r) < rows.n && first + c < end) {
                    out[(i64)(top + slot_of(r)) * k + first + c] =
                        (REAL)((root ? sqrt(found[r][c]) : found[r][c]) * gain);
                }
            }
        }
    });
}

// distances[row] = the reference value to centres[labels[row]].
// Each row's gaps to its own centre are walked against one row of zeros.
//   labels, distances: (b, n)    totals: (b, problem_blocks) each block's weighted sum
KERNEL(THREADS)
own_distances(Rows all_rows, const double* centres, const int* labels, int k, int problem_blocks, int first_block,
              double* distances, double* totals) {
    __shared__ WalkStage<double, 1> stage;
    const Share share = share_of(all_rows, problem_blocks, first_block);
    const Rows rows = set_of(all_rows, share.set);
    const int top = share.block * TILE_ROWS;
    const i64 offset = share.problem * rows.n + top;
    centres += share.problem * k * rows.d;
    double total = 0;
    walk<double>(stage, Term{}, rows.d, min(TILE_ROWS, rows.n - top), [&](int j) {
        // A problem that was skipped has no labels; its distances are not used.
        return [&, j](int slot) {
            return point(rows, top + slot, j) - centres[(i64)max(labels[offset + slot], 0) * rows.d + j];
        };
    }, 1, [](int) { return [](int) { return 0.0; }; }, [&](int, const double (&found)[OWNED][1]) {
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            if (top + slot_of(r) >= rows.n) continue;
            distances[offset + slot_of(r)] = found[r][0];
            total += found[r][0] * weight_of(rows, top + slot_of(r));
        }
    });
    total = block_sum(total);
    if (threadIdx.x == 0) totals[share.problem * problem_blocks + share.block] = total;
}
