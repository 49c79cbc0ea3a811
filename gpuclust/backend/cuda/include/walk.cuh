// The tiled walk over pairs: sums[r][c] = a sum of terms, left to right over the columns, of own row r and other row c.
//
// A block owns up to TILE_ROWS rows, and a thread OWNED of them. It meets the other rows STRIP at a time.
// Both sides pass through shared memory, read from device memory along the columns. Own rows are read once
// if they are narrow (one stage holds all their columns) or if one strip holds all the other rows.
#include "include/common.cuh"

constexpr int OWNED = 2;  // rows of one thread
constexpr int TILE_ROWS = THREADS * OWNED;

// The place in the tile of this thread's row r. Warps fill in order, so that empty ones can rest.
DEVICE int slot_of(int r) { return (warp_id() * OWNED + r) * 32 + lane_id(); }

template <class A, int STRIP>
struct WalkStage {
    static constexpr int COLUMNS = 128 / sizeof(A);
    alignas(16) A others[COLUMNS][STRIP];  // narrow rows stack several strips here
    A own[COLUMNS][TILE_ROWS + 1];         // the odd pitch spreads a row's columns over the banks
};

// terms(j) gives the function (sum, own value, other value) that adds column j.
// own(j) and other(j) give a reader of column j, which maps a slot or an other row to its value.
// sink(first, sums) gets the sums to other rows first .. first + STRIP; those past `other_count` repeat the
// last row, and slots past `own_count` hold rubbish. Only warps that own a row call it, with all their lanes.
// The whole block must call, with at least one row on each side.
template <class Sum, class A, int STRIP, class Terms, class Own, class Other, class Sink>
DEVICE void walk(WalkStage<A, STRIP>& stage, Terms terms, int d, int own_count, Own own, int other_count, Other other,
                 Sink sink) {
    constexpr int COLUMNS = WalkStage<A, STRIP>::COLUMNS;
    constexpr int BATCH = 8;
    const bool narrow = d <= COLUMNS;
    const bool busy = warp_id() * OWNED * 32 < own_count;
    const int shift = covering_shift(d, COLUMNS);
    const int strips = COLUMNS >> shift;
    const int column = threadIdx.x & ((1 << shift) - 1);
    const int line = threadIdx.x >> shift;
    const int lines = THREADS >> shift;

    for (int first = 0, strip = 0; first < other_count; first += STRIP, strip = (strip + 1) & (strips - 1)) {
        Sum sums[OWNED][STRIP] = {};
        for (int left = 0; left < d; left += COLUMNS) {
            if (strip == 0) {
                __syncthreads();  // the last stage has been used
                if (left + column < d) {
                    const auto read_other = other(left + column);
                    for (int c = line; c < strips * STRIP; c += lines) {
                        stage.others[((c / STRIP) << shift) + column][c % STRIP] =
                            read_other(min(first + c, other_count - 1));
                    }
                    if (first == 0 || !narrow) {
                        const auto read_own = own(left + column);
                        for (int top = line; top < own_count; top += BATCH * lines) {
                            A loaded[BATCH];  // several loads in flight before the first is needed
#pragma unroll
                            for (int i = 0; i < BATCH; ++i) loaded[i] = read_own(min(top + i * lines, own_count - 1));
#pragma unroll
                            for (int i = 0; i < BATCH; ++i) {
                                if (top + i * lines < own_count) stage.own[column][top + i * lines] = loaded[i];
                            }
                        }
                    }
                }
                __syncthreads();  // the stage is full
            }
            if (!busy) continue;
            const int width = min(COLUMNS, d - left);
#pragma unroll 2
            for (int j = 0; j < width; ++j) {
                const auto add = terms(left + j);
                A x[OWNED];
#pragma unroll
                for (int r = 0; r < OWNED; ++r) x[r] = stage.own[j][slot_of(r)];
#pragma unroll
                for (int c = 0; c < STRIP; ++c) {
                    const A y = stage.others[(strip << shift) + j][c];
#pragma unroll
                    for (int r = 0; r < OWNED; ++r) sums[r][c] = add(sums[r][c], x[r], y);
                }
            }
        }
        if (busy) sink(first, sums);
    }
}
