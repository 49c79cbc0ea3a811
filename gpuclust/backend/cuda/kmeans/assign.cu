// Nearest centres by float32 differences: the path for narrow rows, few centres and older cards, and for
// rows that the tensor-core screen cannot settle.
// Instances: REAL=float|double FORMULA=SQUARES|ABSOLUTE
#include "include/sums.cuh"
#include "kmeans/tracking.cuh"
#include "include/walk.cuh"

// moves[c] >= |centre - previous| and norms[c] >= |centre - origin|, both times the scale.
// A warp owns a centre. It bounds the centre's move and norm, and normalizes it in float32.
//   previous, normalized: (b, k, d)
KERNEL(THREADS)
measure_centres(Rows rows, Tracking tracking, double* previous, float* normalized, int b) {
    const i64 centre = global_warp();
    const i64 problem = centre / tracking.k;
    if (problem >= b || tracking.stage[problem] >= DONE) return;
    const Tracking t = problem_of(tracking, rows, problem);
    double move = 0;
    double norm = 0;
    for (int j = lane_id(); j < rows.d; j += 32) {
        const i64 at = centre * rows.d + j;
        const double now = tracking.centres[at];
        const double inside = (now - t.origin[j]) * *t.scale;
        move = Term::add(move, (now - previous[at]) * *t.scale, 0.0);
        norm = Term::add(norm, inside, 0.0);
        previous[at] = now;
        normalized[at] = (float)inside;
    }
    move = warp_sum(move);
    norm = warp_sum(norm);
    if (lane_id() != 0) return;
    // UP and TINY are slack here: the bounds that take these have more of both to spare.
    tracking.moves[centre] = (float)length_of(move) * UP + TINY;
    tracking.norms[centre] = (float)length_of(norm) * UP;
}

constexpr int STRIP = 16;
constexpr int SIFTED = 6;  // rows whose bounds a thread tests at once
constexpr int CHUNK = SIFTED * THREADS;

// labels[row] = the centre with the least reference value, with bounds and sums to match. normalized: (b, k, d)
// One whole iteration in one read of the rows that need it. A block gathers rows whose bounds fail until it
// has a tile; a thread finds the nearest two centres of OWNED rows; a warp rechecks a close call in float64;
// and rows that changed cluster move between the sums while they are still in the cache.
// With a `queue` (b, n) of `queued` (b) rows, it takes those instead of testing bounds.
// A launch takes rows, or places in the queue, `begin` to `end`. A block takes at least `least_chunk` at a time.
KERNEL(THREADS, sizeof(REAL) == 4 ? 4 : 3)
assign_direct(Rows all_rows, Tracking tracking, Sums sums, const float* normalized, const int* queue, const int* queued,
              int problem_blocks, int begin, int end, int least_chunk) {
    __shared__ WalkStage<float, STRIP> stage;
    __shared__ Moves<TILE_ROWS> moves;
    __shared__ int waiting[TILE_ROWS + CHUNK];
    __shared__ int waiting_length;

    const Share share = share_of(all_rows, problem_blocks);
    if (tracking.stage[share.problem] >= DONE) return;
    const Rows rows = set_of(all_rows, share.set);
    const Tracking t = problem_of(tracking, rows, share.problem);
    const int total = queue ? min(queued[share.problem], end) : end;
    const int d = rows.d;
    // Few rows take smaller chunks.
    const int chunk = total - begin < (i64)problem_blocks * CHUNK ? least_chunk : CHUNK;
    if (begin + (i64)share.block * chunk >= total) return;
    normalized += share.problem * t.k * d;

    float fastest = 0;
    for (int c = threadIdx.x; c < t.k; c += THREADS) fastest = fmaxf(fastest, t.moves[c]);
    if (threadIdx.x == 0) waiting_length = 0;
    fastest = block_reduce(fastest, [](float a, float b) { return fmaxf(a, b); });
    const float growth = d < (1 << 19) ? 1.1f * (d + 16) * ROUNDOFF : INFINITE;

    int length = 0;
    for (i64 start = begin + (i64)share.block * chunk; start < total || length > 0;) {
        if (start < total && length < TILE_ROWS) {
            const int stop = (int)min((i64)total, start + chunk);
            Bounds bounds[SIFTED] = {};  // these never hold
            if (!queue) loosen(bounds, t, (int)start + threadIdx.x, stop);
#pragma unroll
            for (int i = 0; i < SIFTED; ++i) {
                const int at = (int)start + i * THREADS + threadIdx.x;
                const bool settled = bounds[i].holds(fastest);
                const bool waits = at < stop && !settled;
                if (settled) {
                    t.upper[at] = bounds[i].upper;
                    t.lower[at] = bounds[i].lower_after(fastest);
                }
                const int place = warp_append(&waiting_length, waits);
                if (waits) waiting[place] = queue ? queue[share.problem * rows.n + at] : at;
            }
            start += (i64)problem_blocks * chunk;
            __syncthreads();
            length = waiting_length;
            __syncthreads();  // all have read the length before it grows again
            continue;
        }

        const int count = min(length, TILE_ROWS);
        length -= count;
        const int* const tile = waiting + length;
        float best[OWNED];
        float second[OWNED];
        int index[OWNED];
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            best[r] = second[r] = INFINITE;
            index[r] = 0;
        }
        if (threadIdx.x == 0) {
            waiting_length = length;
            moves.length = 0;
        }
        const auto row_column = [&](int j) {
            return [tile, read = NormalizedColumn<float>(rows, j, t.origin[j], *t.scale)](int slot) {
                return read(tile[slot]);
            };
        };
        const auto centre_column = [&](int j) { return [=](int c) { return normalized[(i64)c * d + j]; }; };
        walk<float>(stage, Term{}, d, count, row_column, t.k, centre_column,
                    [&](int first, const float (&found)[OWNED][STRIP]) {
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
                if (first + c >= t.k) break;
#pragma unroll
                for (int r = 0; r < OWNED; ++r) {
                    second[r] = fminf(second[r], fmaxf(best[r], found[r][c]));
                    if (found[r][c] < best[r]) {
                        best[r] = found[r][c];
                        index[r] = first + c;
                    }
                }
            }
        });

#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            const bool real = slot_of(r) < count;
            const int row = tile[real ? slot_of(r) : 0];
            const int before = real ? t.labels[row] : 0;
            // Normalizing in float32 shifts a distance by a roundoff of the row's and the centre's norms.
            const float near = length_of(best[r]);
            const float error = 4 * ROUNDOFF * (t.norms[index[r]] + near) + TINY;
            const float upper = near * (1 + growth) + error;
            const float lower = fminf(length_of(second[r]), HORIZON) * (1 - growth) - error;
            const bool sure = upper < lower;
            if (real && sure) {
                t.labels[row] = index[r];
                t.upper[row] = upper;
                t.lower[row] = lower;
            }
            for (unsigned doubtful = __ballot_sync(WHOLE_WARP, real && !sure); doubtful; doubtful &= doubtful - 1) {
                const int lane = __ffs(doubtful) - 1;
                const int close_call = __shfl_sync(WHOLE_WARP, row, lane);
                __syncwarp();  // its lane has read the old label
                Contest contest;
                for (int c = lane_id(); c < t.k; c += 32) contest.offer(rows, t, close_call, c);
                contest.decide(t, close_call, HORIZON);
                if (lane_id() == lane) index[r] = contest.index;
            }
            moves.note(real && index[r] != before, row, before, index[r]);
        }
        __syncthreads();
        if (sums.sums) apply_moves(moves, rows, sums, share);
        __syncthreads();  // before the list of moves is emptied
    }
}
