// Sparse rows against sparse rows. Products come from an index by column, and visit only shared columns.
// Instances: OUT=float|double
#define REAL double
#include "sparse/sparse.cuh"

struct Postings {
    const i64* their_starts;      // (m + 1)
    const int* their_columns;     // (listed)
    const double* their_data;     // (listed)
    const double* their_squares;  // (m)
    const int* terms;             // (listed) the same values by column: their columns,
    const int* holders;           // rows,
    const double* amounts;        // and sizes
    i64 listed;
    int m;
};

enum Finish { NONE, ROOT, HALF };  // families/pairs.py

constexpr int TILE = 4096;

DEVICE double reference(const Csr& left, int row, const Postings& right, int other) {
    const i64 end = left.starts[row + 1];
    const i64 their_end = right.their_starts[other + 1];
    double total = 0;
    for (i64 i = left.starts[row], j = right.their_starts[other]; i < end || j < their_end;) {
        const int mine = i < end ? left.columns[i] : left.d;
        const int theirs = j < their_end ? right.their_columns[j] : left.d;
        total = add_square(total, (mine <= theirs ? left.data[i] : 0) - (theirs <= mine ? right.their_data[j] : 0));
        i += mine <= theirs;
        j += theirs <= mine;
    }
    return total;
}

// The first posting from `low` to `high` that is not before this column and row.
DEVICE i64 find(const Postings& right, i64 low, i64 high, int column, i64 holder) {
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const int term = right.terms[middle];
        if (term < column || (term == column && right.holders[middle] < holder)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// |x|^2 + |y|^2 - 2 x.y, or the reference where that cancels; then the finish.
// A block owns a chosen row and `span` rows of the right side, of which it holds TILE in shared memory at a time.
// The row's columns take turns, so each product adds from left to right.
//   squares: (n)    chosen: (blocks / spans)    ends (or null): (runs)    out: (len(chosen), m or runs), and
//   zero at first if there are runs, which a single span then covers
KERNEL(THREADS)
pair_distances(Csr left, const double* squares, const int* chosen, Postings right, int same, int finish,
               const int* ends, int runs, int span, int spans, OUT* out) {
    __shared__ double line[TILE];
    __shared__ i64 firsts[THREADS];
    __shared__ int lengths[THREADS];
    const i64 item = blockIdx.x / spans;
    const i64 start = (i64)(blockIdx.x % spans) * span;
    const int row = chosen[item];
    const int stored = stored_in(left, row);
    const i64 begin = left.starts[row];
    const double square = squares[row];
    int run = 0;
    for (i64 top = start; top < min(start + span, (i64)right.m); top += TILE) {
        const int count = (int)min((i64)TILE, right.m - top);
        __syncthreads();  // the last tile has been summed
        for (int i = threadIdx.x; i < count; i += THREADS) line[i] = 0;
        for (int batch = 0; batch < stored; batch += THREADS) {
            __syncthreads();  // the last ranges have been read
            if (batch + (int)threadIdx.x < stored) {
                const int column = left.columns[begin + batch + threadIdx.x];
                const i64 first = find(right, 0, right.listed, column, top);
                firsts[threadIdx.x] = first;
                lengths[threadIdx.x] =
                    (int)(find(right, first, min(first + count, right.listed), column, top + count) - first);
            }
            __syncthreads();
            for (int t = 0; t < min(THREADS, stored - batch); ++t) {
                if (lengths[t] == 0) continue;
                const double value = left.data[begin + batch + t];
                for (i64 at = firsts[t] + threadIdx.x; at < firsts[t] + lengths[t]; at += THREADS) {
                    double& sum = line[right.holders[at] - top];
                    sum = __dadd_rn(sum, __dmul_rn(value, right.amounts[at]));
                }
                __syncthreads();
            }
        }
        for (int i = threadIdx.x; i < count; i += THREADS) {
            const int other = (int)top + i;
            const double theirs = right.their_squares[other];
            const double both = square + theirs;
            const double terms = 8.0 + stored + (right.their_starts[other + 1] - right.their_starts[other]);
            double value = both - 2 * line[i];
            if (terms * EPSILON64 * both + SHORTEST * SHORTEST > TOLERANCE * value) {
                value = reference(left, row, right, other);
            }
            if (finish == ROOT) value = sqrt(value);
            if (finish == HALF) value = square * theirs > 0 ? min(value / 2, 2.0) : 1;
            if (same && other == row) value = 0;
            if (ends) {
                line[i] = value;
            } else {
                out[item * right.m + other] = (OUT)value;
            }
        }
        if (!ends) continue;
        __syncthreads();
        for (int c = run + warp_id(); c < runs && (c == 0 || ends[c - 1] < top + count); c += WARPS) {
            const int from = c == 0 ? 0 : (int)max(ends[c - 1] - top, (i64)0);
            const int to = (int)min(ends[c] - top, (i64)count);
            double total = 0;
            for (int i = from + lane_id(); i < to; i += 32) total += line[i];
            total = warp_sum(total);
            if (lane_id() == 0) out[item * runs + c] += (OUT)total;
        }
        while (run < runs && ends[run] <= top + count) ++run;
    }
}
