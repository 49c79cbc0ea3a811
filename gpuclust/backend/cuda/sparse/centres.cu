// Sparse rows against dense centres: a screen by products, a closer look, and at last the reference.
// Instances: REAL=float|double
#include "sparse/sparse.cuh"

struct Centres {
    const double* centres;  // (b, k, d)
    int* support;           // (b, k, d) the columns that are not zero
    int* counts;            // (b, k) how many those are
    double* totals;         // (b, k, 2) the sum of squares, as a Twofold
    int b;
    int k;
    int d;
};

// A sum in twice the precision, by Knuth's two-sum.
struct Twofold {
    double high = 0;
    double low = 0;

    DEVICE void add(double term, double term_low = 0) {
        const double total = __dadd_rn(high, term);
        const double part = total - high;
        low += ((high - (total - part)) + (term - part)) + term_low;
        high = total;
    }
};

struct Estimate {
    double value, error;
};

DEVICE double inverse_of(double length) { return length > SHORTEST ? 1 / length : 0; }

// Each centre's support, count and sum of squares. stage: (b)
// A block of any number of warps owns a centre, and a warp a span of its columns.
KERNEL(1024)
describe(Centres all, const int* stage) {
    __shared__ double highs[32];
    __shared__ double lows[32];
    __shared__ int counts[32];
    const i64 centre = blockIdx.x;
    if (stage[centre / all.k] >= DONE) return;
    const double* const values = all.centres + centre * all.d;
    const int warps = blockDim.x / 32;
    const i64 length = ((i64)all.d + blockDim.x - 1) / blockDim.x * 32;
    const i64 left = warp_id() * length;
    const i64 right = min(left + length, (i64)all.d);
    Twofold total;
    int count = 0;
#pragma unroll 4
    for (i64 j = left + lane_id(); j < right; j += 32) {
        total.add(__dmul_rn(values[j], values[j]));
        count += values[j] != 0;
    }
    for (int step = 16; step; step /= 2) {
        const double high = __shfl_xor_sync(WHOLE_WARP, total.high, step);
        total.add(high, __shfl_xor_sync(WHOLE_WARP, total.low, step));
    }
    count = warp_sum(count);
    if (lane_id() == 0) {
        highs[warp_id()] = total.high;
        lows[warp_id()] = total.low;
        counts[warp_id()] = count;
    }
    __syncthreads();

    int* listed = all.support + centre * all.d;
    for (int warp = 0; warp < warp_id(); ++warp) listed += counts[warp];
    for (i64 first = left; first < right; first += 32) {
        const i64 j = first + lane_id();
        const bool present = j < right && values[j] != 0;
        const unsigned lanes = __ballot_sync(WHOLE_WARP, present);
        if (present) listed[__popc(lanes & ((1u << lane_id()) - 1))] = (int)j;
        listed += __popc(lanes);
    }
    if (threadIdx.x != 0) return;
    for (int warp = 1; warp < warps; ++warp) {
        total.add(highs[warp], lows[warp]);
        count += counts[warp];
    }
    const double rounded = total.high + total.low;
    all.counts[centre] = count;
    all.totals[2 * centre] = rounded;
    all.totals[2 * centre + 1] = total.low - (rounded - total.high);
}

// table[j, c] = centre[c, j] / |centre c|, and moves = the squared change from the old column times its length.
// A block owns 32 centres over `chunk_columns` columns, and turns 32 columns at a time in shared memory. Here REAL
// is the table's type.
//   lengths: (b, k)    table: (b, d, stride)    moves: (b, chunks, k)
KERNEL(THREADS)
transpose(Centres all, const double* lengths, const int* stage, int chunk_columns, int chunks, int stride, REAL* table,
          double* moves) {
    __shared__ double tile[32][33];
    const int panels = (all.k + 31) / 32;
    const int top = blockIdx.x % panels * 32;
    const int c = top + lane_id();
    const i64 item = blockIdx.x / panels;
    const i64 p = item / chunks;
    const i64 begin = item % chunks * chunk_columns;
    if (stage[p] >= DONE) return;
    const double length = c < all.k ? lengths[p * all.k + c] : 0;
    const double inverse = c < all.k ? inverse_of(sqrt(all.totals[2 * (p * all.k + c)])) : 0;
    double move = 0;
    for (i64 left = begin; left < min(begin + chunk_columns, (i64)all.d); left += 32) {
        const int width = (int)min((i64)32, all.d - left);
        for (int i = warp_id(); i < min(32, all.k - top) && lane_id() < width; i += WARPS) {
            tile[i][lane_id()] = all.centres[(p * all.k + top + i) * all.d + left + lane_id()];
        }
        __syncthreads();
        for (int j = warp_id(); j < width && c < all.k; j += WARPS) {
            REAL& cell = table[(p * all.d + left + j) * stride + c];
            const double value = tile[lane_id()][j];
            const double gap = value - cell * length;
            move += gap * gap;
            cell = (REAL)(value * inverse);
        }
        __syncthreads();
    }
    tile[warp_id()][lane_id()] = move;
    __syncthreads();
    if (warp_id() != 0 || c >= all.k) return;
    for (int warp = 1; warp < WARPS; ++warp) move += tile[warp][lane_id()];
    moves[item * all.k + c] = move;
}

constexpr int OWNED = 2;  // centres for each lane, 32 apart

// The row at unit length times the table's columns from `top` on. The whole warp calls.
template <class A>
DEVICE void cosines(const Csr& rows, int row, double length, const A* table, int stride, int top, int k,
                    A (&out)[OWNED]) {
    __shared__ A amounts[WARPS][32];
    __shared__ int columns[WARPS][32];
    const double factor = factor_of(rows, row);
    const double inverse = inverse_of(length);
    const i64 end = rows.starts[row + 1];
#pragma unroll
    for (int r = 0; r < OWNED; ++r) out[r] = 0;
    for (i64 first = rows.starts[row]; first < end; first += 32) {
        const int count = (int)min((i64)32, end - first);
        __syncwarp();  // the last values have been read
        if (lane_id() < count) {
            amounts[warp_id()][lane_id()] = (A)(point(rows, first + lane_id(), factor) * inverse);
            columns[warp_id()][lane_id()] = rows.columns[first + lane_id()];
        }
        __syncwarp();
#pragma unroll 8
        for (int i = 0; i < count; ++i) {
            const A* const line = table + (i64)columns[warp_id()][i] * stride;
#pragma unroll
            for (int r = 0; r < OWNED; ++r) {
                out[r] += amounts[warp_id()][i] * line[min(top + 32 * r + lane_id(), k - 1)];
            }
        }
    }
}

// |x|^2 + |c|^2 - 2 x.c, for |x| = `length`. The squares' error is slack: it counts only far from a centre, where
// the reference's rounding covers it.
DEVICE Estimate expanded(double square, double length, double total, double cosine, int stored, double epsilon) {
    const double reach = sqrt(total);
    const double error = (stored + 8.0) * (2 * length * reach * epsilon + (square + total) * EPSILON64);
    return {square + total - 2 * length * reach * cosine, error + 4 * SHORTEST * (length + reach + SHORTEST)};
}

// Differences in the row's columns, plus the centre's squares elsewhere: a difference of two Twofolds.
DEVICE Estimate closer(const Csr& rows, int row, const Centres& all, i64 centre) {
    const double* const values = all.centres + centre * all.d;
    const double factor = factor_of(rows, row);
    const double total = all.totals[2 * centre];
    double inside = 0;
    Twofold shared;
#pragma unroll 4
    for (i64 at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
        const double value = values[rows.columns[at]];
        inside = add_square(inside, point(rows, at, factor) - value);
        shared.add(__dmul_rn(value, value));
    }
    const double value = inside + max((total - shared.high) + (all.totals[2 * centre + 1] - shared.low), 0.0);
    const double lost = (all.counts[centre] + 8.0) * EPSILON64;
    return {value, (stored_in(rows, row) + 8.0) * EPSILON64 * value + lost * lost * total};
}

// The reference value, by merging the row's columns with the centre's.
DEVICE double reference(const Csr& rows, int row, const Centres& all, i64 centre) {
    const double* const values = all.centres + centre * all.d;
    const int* const listed = all.support + centre * all.d;
    const double factor = factor_of(rows, row);
    const i64 end = rows.starts[row + 1];
    const int count = all.counts[centre];
    double total = 0;
    i64 at = rows.starts[row];
    for (int i = 0; i < count || at < end;) {
        const int mine = at < end ? rows.columns[at] : all.d;
        const int theirs = i < count ? listed[i] : all.d;
        total =
            add_square(total, (mine <= theirs ? point(rows, at, factor) : 0) - (theirs <= mine ? values[theirs] : 0));
        at += mine <= theirs;
        i += theirs <= mine;
    }
    return total;
}

// The squared distance, within TOLERANCE of the reference.
DEVICE double distance(const Csr& rows, int row, const Centres& all, i64 centre) {
    const Estimate near = closer(rows, row, all, centre);
    return near.error <= TOLERANCE * near.value ? near.value : reference(rows, row, all, centre);
}

// The lowest upper bound, whose centre leads, and the lowest lower bound of any other centre.
struct Standing {
    int leader;
    double high;
    double low;
    double rival;

    DEVICE void meet(const Standing& other) {
        const bool beaten = other.high < high || (other.high == high && other.leader < leader);
        rival = min(min(rival, other.rival), beaten ? low : other.low);
        if (beaten) {
            leader = other.leader;
            high = other.high;
            low = other.low;
        }
    }
};

// labels = the nearest centre, and margins = a lower bound on its lead, for rows whose margin is not positive.
// A warp owns a row of one problem, and a lane some of the centres. Each level narrows the bounds of the
// centres that may still win. Few rows need a second level, so it takes their products again.
//   squares: (n)    table: (b, d, stride)    margins, labels, seconds (or null): (b, n)
KERNEL(THREADS, 4)
nearest(Csr rows, const double* squares, Centres all, const float* table, int stride, const int* stage, double* margins,
        int* labels, int* seconds, int first_block) {
    const i64 item = global_warp(first_block);
    const i64 p = item / rows.n;
    const int row = item % rows.n;
    if (p >= all.b || stage[p] >= DONE || margins[item] > 0 || factor_of(rows, row) == 0) return;
    const double square = squares[row];
    const double length = sqrt(square);
    const int stored = stored_in(rows, row);
    int taken = -1;
    for (int place = 0; place < (seconds ? 2 : 1); ++place) {
        Standing standing;
        double bar = INFINITE;
        for (int level = 0; level <= 2 - place; ++level) {
            standing = {all.k, INFINITE, INFINITE, INFINITE};
            for (int top = 0; top < all.k; top += 32 * OWNED) {
                float found[OWNED];
                cosines(rows, row, length, table + p * all.d * stride, stride, top, all.k, found);
#pragma unroll
                for (int r = 0; r < OWNED; ++r) {
                    const int c = top + 32 * r + lane_id();
                    if (c >= all.k || c == taken) continue;
                    const i64 centre = p * all.k + c;
                    const double rounding = (8.0 + stored + all.counts[centre]) * EPSILON64;  // the reference's own
                    Estimate e = expanded(square, length, all.totals[2 * centre], found[r], stored, EPSILON32);
                    e.error += rounding * (e.value + e.error);
                    if (level > 0 && e.value - e.error <= bar) {
                        e = closer(rows, row, all, centre);
                        e.error += rounding * e.value;
                    }
                    if (level > 1 && e.value - e.error <= bar) e = {reference(rows, row, all, centre), 0};
                    standing.meet({c, e.value + e.error, e.value - e.error, INFINITE});
                }
            }
            for (int step = 16; step; step /= 2) {
                standing.meet({__shfl_xor_sync(WHOLE_WARP, standing.leader, step),
                               __shfl_xor_sync(WHOLE_WARP, standing.high, step),
                               __shfl_xor_sync(WHOLE_WARP, standing.low, step),
                               __shfl_xor_sync(WHOLE_WARP, standing.rival, step)});
            }
            bar = standing.high;
            if (standing.rival > bar) break;
        }
        taken = standing.leader;
        if (lane_id() != 0) continue;
        if (place == 0) {
            labels[item] = taken;
            margins[item] = standing.rival - bar;
        } else {
            seconds[item] = taken;
        }
    }
}

// out[row] = the squared distance to its own centre.
// A thread owns a row of one problem.    labels, out: (b, n)
KERNEL(THREADS)
own_distances(Csr rows, Centres all, const int* labels, double* out) {
    const i64 item = global_thread();
    const i64 p = item / rows.n;
    if (p < all.b) out[item] = distance(rows, item % rows.n, all, p * all.k + labels[item]);
}

// out[row, c] = gain times the squared distance, or times its root.
// A warp owns a row, and a lane some of the centres.    table: (d, stride)    out: (n, k)
KERNEL(THREADS, 4)
centre_distances(Csr rows, const double* squares, Centres all, const double* table, int stride, int root, double gain,
                 int first_block, REAL* out) {
    const i64 row = global_warp(first_block);
    if (row >= rows.n) return;
    const double square = squares[row];
    const double length = sqrt(square);
    for (int top = 0; top < all.k; top += 32 * OWNED) {
        double found[OWNED];
        cosines(rows, row, length, table, stride, top, all.k, found);
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            const i64 c = top + 32 * r + lane_id();
            if (c >= all.k) continue;
            const Estimate e = expanded(square, length, all.totals[2 * c], found[r], stored_in(rows, row), EPSILON64);
            const double value = e.error > TOLERANCE * e.value ? distance(rows, row, all, c) : e.value;
            out[row * all.k + c] = (REAL)((root ? sqrt(value) : value) * gain);
        }
    }
}
