// Single passes over sparse rows.
// Instances: REAL=float|double
#include "sparse/sparse.cuh"

// out[row] = |row|^2.
// A thread owns a row, as its squares must add from left to right.    out: (n)
KERNEL(THREADS)
squares(Csr rows, double* out) {
    const i64 row = global_thread();
    if (row >= rows.n) return;
    const double factor = factor_of(rows, row);
    double total = 0;
    for (i64 at = rows.starts[row]; at < rows.starts[row + 1]; ++at) total = add_square(total, point(rows, at, factor));
    out[row] = total;
}

// out = the stored values times their factors, or at `unit` length.
// A thread owns a row. Dividing by its largest value first keeps the squares in range.    out: (stored)
KERNEL(THREADS)
points(Csr rows, int unit, double* out) {
    const i64 row = global_thread();
    if (row >= rows.n) return;
    const i64 begin = rows.starts[row];
    const i64 end = rows.starts[row + 1];
    const double factor = factor_of(rows, row);
    double largest = 0;
    double total = 0;
    for (i64 at = begin; at < end && unit; ++at) largest = max(largest, fabs(point(rows, at, factor)));
    for (i64 at = begin; at < end && largest > 0; ++at) total = add_square(total, point(rows, at, factor) / largest);
    for (i64 at = begin; at < end; ++at) {
        out[at] = largest > 0 ? point(rows, at, factor) / largest / sqrt(total) : point(rows, at, factor);
    }
}

// Exact sums by label (FixedPointFormat of families/kmeans.py).
// A warp owns a row of one problem, and a lane some of its values.
//   weights (or null): (n)    labels, summed: (b, n)    sums: (b, limbs, k, d + 1)
KERNEL(THREADS)
move_rows(Csr rows, const double* weights, const double* scales, double radix, int limbs, int b, int k,
          const int* labels, int* summed, i64* sums) {
    const i64 item = global_warp();
    const i64 width = (i64)rows.d + 1;
    if (item >= (i64)b * rows.n) return;
    const int row = item % rows.n;
    const int from = summed[item];
    const int to = labels[item];
    if (from == to) return;
    __syncwarp();  // every lane has read the old label
    if (lane_id() == 0) summed[item] = to;
    u64* const mine = (u64*)sums + item / rows.n * limbs * k * width;
    const double weight = (weights ? weights[row] : 1.0) * scales[1];
    const double factor = factor_of(rows, row);
    const i64 end = rows.starts[row + 1];
    for (i64 at = rows.starts[row] + lane_id(); at <= end; at += 32) {
        const int column = at < end ? rows.columns[at] : rows.d;
        double term = at < end ? __dmul_rn(point(rows, at, factor) * scales[0], weight) : weight;
        for (i64 limb = 0; limb < limbs && term != 0; ++limb) {
            const double whole = rint(term);
            const u64 piece = (u64)(i64)whole;
            atomicAdd(mine + (limb * k + to) * width + column, piece);
            if (from >= 0) atomicAdd(mine + (limb * k + from) * width + column, 0 - piece);
            term = (term - whole) * radix;
        }
    }
}
