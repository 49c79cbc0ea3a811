// Shortlists of centres in float32, and exact sums by label (families/shortlists.py). There is one set of rows.
// Instances: REAL=float|double
#include "include/sums.cuh"
#include "include/walk.cuh"

constexpr int LISTED = 8;
constexpr int STRIP = 16;

// The lowest scores so far, rising. Every index is a constant once unrolled, so the list stays in registers.
struct Shortlist {
    float score[LISTED];
    int centre[LISTED];

    DEVICE void offer(float value, int index) {
        if (!(value < score[LISTED - 1])) return;
#pragma unroll
        for (int place = LISTED - 1; place > 0; --place) {
            if (value < score[place]) centre[place] = value < score[place - 1] ? centre[place - 1] : index;
            score[place] = fminf(fmaxf(score[place - 1], value), score[place]);
        }
        if (value < score[0]) {
            score[0] = value;
            centre[0] = index;
        }
    }
};

// The score of centre c is bias[c] + normalized row . slopes[c]. A block owns TILE_ROWS rows, and a thread OWNED.
// A launch meets centres `begin` to `end`, and goes on from what the last one wrote.
//   slopes: (k, d)    bias: (k)    choices: (n, LISTED)    scores: (LISTED, n)
KERNEL(THREADS, 3)
lowest_scores(Rows rows, const double* origin, const double* scale, const float* slopes, const float* bias,
              int begin, int end, int first_block, int* choices, float* scores) {
    __shared__ WalkStage<float, STRIP> stage;
    const int top = (first_block + blockIdx.x) * TILE_ROWS;
    const int count = min(TILE_ROWS, rows.n - top);
    const int d = rows.d;
    Shortlist lists[OWNED];
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        const bool resumed = begin > 0 && slot_of(r) < count;
        const i64 row = (i64)top + slot_of(r);
#pragma unroll
        for (int place = 0; place < LISTED; ++place) {
            lists[r].score[place] = resumed ? scores[(i64)place * rows.n + row] : INFINITE;
            lists[r].centre[place] = resumed ? choices[row * LISTED + place] : 0;
        }
    }
    walk<float>(
        stage, [](int) { return [](float sum, float x, float y) { return fmaf(x, y, sum); }; }, d, count,
        [&](int j) {
            const NormalizedColumn<float> read(rows, j, origin[j], *scale);
            return [top, read](int slot) { return read(top + slot); };
        },
        end - begin, [&](int j) { return [=](int c) { return slopes[(i64)(begin + c) * d + j]; }; },
        [&](int first, const float (&found)[OWNED][STRIP]) {
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
                const int centre = begin + first + c;
                const float offset = centre < end ? bias[centre] : INFINITE;
#pragma unroll
                for (int r = 0; r < OWNED; ++r) lists[r].offer(found[r][c] + offset, centre);
            }
        });
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        if (slot_of(r) >= count) continue;
        const i64 row = (i64)top + slot_of(r);
#pragma unroll
        for (int place = 0; place < LISTED; ++place) {
            scores[(i64)place * rows.n + row] = lists[r].score[place];
            choices[row * LISTED + place] = lists[r].centre[place];
        }
    }
}

// out[row][place] = |normalized row - centres[choices[row][place]]|^2. A group of 2^shift neighbouring lanes, at most
// a warp, owns a row and strides over its columns, so the row is read once and every read is coalesced.
//   centres: (k, d)    choices, out: (n, LISTED)
KERNEL(THREADS)
listed_squares(Rows rows, const double* origin, const double* scale, const float* centres, const int* choices,
               int shift, int first_block, float* out) {
    const int lanes = 1 << shift;
    const int lane = threadIdx.x & (lanes - 1);
    const i64 own = ((i64)(first_block + blockIdx.x) * THREADS + threadIdx.x) >> shift;
    const int row = (int)min(own, (i64)rows.n - 1);  // spare groups take part in the shuffles
    const float* listed[LISTED];
    float sums[LISTED] = {};
#pragma unroll
    for (int place = 0; place < LISTED; ++place)
        listed[place] = centres + (i64)choices[(i64)row * LISTED + place] * rows.d;
    for (int j = lane; j < rows.d; j += lanes) {
        const float x = NormalizedColumn<float>(rows, j, origin[j], *scale)(row);
#pragma unroll
        for (int place = 0; place < LISTED; ++place) {
            const float gap = x - listed[place][j];
            sums[place] = fmaf(gap, gap, sums[place]);
        }
    }
    for (int step = lanes / 2; step; step /= 2) {
#pragma unroll
        for (int place = 0; place < LISTED; ++place) sums[place] += __shfl_xor_sync(WHOLE_WARP, sums[place], step);
    }
    if (lane != 0 || own >= rows.n) return;
#pragma unroll
    for (int place = 0; place < LISTED; ++place) out[own * LISTED + place] = sums[place];
}

// Move each row from the sums of cluster `summed`, or of none if that is -1, to those of `labels`.
// A block owns THREADS rows.
//   labels, summed: (n)
KERNEL(THREADS) move_rows(Rows rows, Sums sums, const int* labels, int first_block, int* summed) {
    __shared__ Moves<THREADS> moves;
    const int block = first_block + blockIdx.x;
    const i64 row = (i64)block * THREADS + threadIdx.x;
    if (threadIdx.x == 0) moves.length = 0;
    __syncthreads();
    const int from = row < rows.n ? summed[row] : 0;
    const int to = row < rows.n ? labels[row] : 0;
    if (from != to) summed[row] = to;
    moves.note(from != to, (int)row, from, to);
    __syncthreads();
    apply_moves(moves, rows, sums, Share{0, 0, block});
}
