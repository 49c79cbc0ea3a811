// Greedy k-means++. A round is score_candidates, then choose_candidates; neither needs the host.
// Instances: REAL=float|double FORMULA=SQUARES|ABSOLUTE
#include "include/formulas.cuh"
#include "include/rows.cuh"
#include "include/walk.cuh"

struct Seeding {
    const double* scale;  // (s)
    const double* draws;  // (b, k, trials)
    int* tried;           // (b, trials) the candidate rows
    REAL* closest;        // (b, trials, n) distances to the nearest centre, were each candidate kept
    double* costs;        // (b, trials, problem_blocks) their weighted sums by block
    int* winner;          // (b) the candidate that the last round kept
    int* rounds;          // (b) how many are over
    int* chosen;          // (b, k)
    double tie;           // SEED_TIE of families/kmeans.py
    int k;
    int trials;
    int problem_blocks;
};

constexpr int STRIP = 8;

// closest[trial, row] = min(distance to the candidate, distance to the centres so far), and costs its weighted sums.
// A block owns TILE_ROWS rows of one problem, and scores all candidates in one read of them.
KERNEL(THREADS)
score_candidates(Rows all_rows, Seeding seeding, int first_block) {
    __shared__ WalkStage<REAL, STRIP> stage;
    const Share share = share_of(all_rows, seeding.problem_blocks, first_block);
    const Rows rows = set_of(all_rows, share.set);
    const int top = share.block * TILE_ROWS;
    const int count = min(TILE_ROWS, rows.n - top);
    const int trials = seeding.trials;
    const double scale = seeding.scale[share.set];
    const int* const tried = seeding.tried + share.problem * trials;
    REAL* const closest = seeding.closest + share.problem * trials * rows.n + top;
    const bool begun = seeding.rounds[share.problem] > 0;
    REAL before[OWNED];
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        before[r] = begun && slot_of(r) < count ? closest[(i64)seeding.winner[share.problem] * rows.n + slot_of(r)]
                                                : (REAL)INFINITE;
    }

    const auto row_column = [&](int j) {
        return [top, read = NormalizedColumn<REAL>(rows, j, 0, scale)](int slot) { return read(top + slot); };
    };
    const auto candidate_column = [&](int j) {
        return [tried, read = NormalizedColumn<REAL>(rows, j, 0, scale)](int c) { return read(tried[c]); };
    };
    walk<REAL>(stage, Term{}, rows.d, count, row_column, trials, candidate_column,
               [&](int first, const REAL(&found)[OWNED][STRIP]) {
#pragma unroll
        for (int c = 0; c < STRIP; ++c) {
#pragma unroll
            for (int r = 0; r < OWNED; ++r) {
                if (first + c < trials && slot_of(r) < count) {
                    closest[(i64)(first + c) * rows.n + slot_of(r)] = found[r][c] < before[r] ? found[r][c] : before[r];
                }
            }
        }
    });
    __syncthreads();  // a warp now sums what the whole block wrote for one candidate
    for (int trial = warp_id(); trial < trials; trial += WARPS) {
        double cost = 0;
        for (int i = lane_id(); i < count; i += 32) {
            cost += widen(closest[(i64)trial * rows.n + i]) * weight_of(rows, top + i);
        }
        cost = warp_sum(cost);
        if (lane_id() == 0) {
            seeding.costs[(share.problem * trials + trial) * seeding.problem_blocks + share.block] = cost;
        }
    }
}

constexpr int CHOOSING_WARPS = 8;

// A block owns a problem. It keeps the cheapest candidate, then each warp draws some of the next ones
// in proportion to weight times distance.
KERNEL(32 * CHOOSING_WARPS)
choose_candidates(Rows all_rows, Seeding seeding) {
    __shared__ double totals[CHOOSING_WARPS];
    const i64 p = blockIdx.x;
    const Rows rows = set_of(all_rows, p / all_rows.restarts);
    const int trials = seeding.trials;
    const int problem_blocks = seeding.problem_blocks;
    const int round = seeding.rounds[p];
    const double* const costs = seeding.costs + p * trials * problem_blocks;
    int best = 0;
    double lowest = INFINITE;
    for (int first = 0; first < trials; first += CHOOSING_WARPS) {
        double total = 0;
        if (first + warp_id() < trials) {
            for (int block = lane_id(); block < problem_blocks; block += 32) {
                total += costs[(i64)(first + warp_id()) * problem_blocks + block];
            }
        }
        total = warp_sum(total);
        __syncthreads();  // the last totals have been read
        if (lane_id() == 0) totals[warp_id()] = total;
        __syncthreads();
        for (int i = 0; i < min(CHOOSING_WARPS, trials - first); ++i) {
            if (totals[i] < lowest * seeding.tie) {
                lowest = totals[i];
                best = first + i;
            }
        }
    }
    const int kept = seeding.tried[p * trials + best];
    __syncthreads();  // all have read the round and its candidates
    if (threadIdx.x == 0) {
        seeding.chosen[p * seeding.k + round] = kept;
        seeding.winner[p] = best;
        seeding.rounds[p] = round + 1;
    }

    const REAL* const closest = seeding.closest + (p * trials + best) * rows.n;
    for (int trial = warp_id(); trial < trials; trial += CHOOSING_WARPS) {
        double left = seeding.draws[(p * seeding.k + round) * trials + trial] * lowest;
        const int block =
            warp_search(problem_blocks, left, [&](int i) { return costs[(i64)best * problem_blocks + i]; });
        const int top = max(block, 0) * TILE_ROWS;
        const int slot = warp_search(min(TILE_ROWS, rows.n - top), left,
                                     [&](int i) { return widen(closest[top + i]) * weight_of(rows, top + i); });
        if (lane_id() == 0) seeding.tried[p * trials + trial] = slot < 0 ? kept : top + slot;
    }
}
