// Exact sums of rows by label (FixedPointFormat of families/kmeans.py).
// Integer atomics give the same total in any order.
#include "include/rows.cuh"

struct Sums {
    i64* sums;             // (b, copies, limbs, k, d + 1), or null; copies spread the atomics
    const double* scales;  // (s, 2)
    double radix;          // 2^bits
    int copies;
    int limbs;
    int k;
};

// A block's list of rows that have changed cluster. `from` is -1 for a row that had none.
template <int CAPACITY>
struct Moves {
    int row[CAPACITY];
    int from[CAPACITY];
    int to[CAPACITY];
    int length;

    // The whole warp calls.
    DEVICE void note(bool moved, int moved_row, int old_label, int new_label) {
        const int at = warp_append(&length, moved);
        if (moved) {
            row[at] = moved_row;
            from[at] = old_label;
            to[at] = new_label;
        }
    }
};

// Carry out the listed moves; `rows` is the share's set. Neighbouring threads take neighbouring columns.
template <int CAPACITY>
DEVICE void apply_moves(const Moves<CAPACITY>& moves, const Rows& rows, const Sums& sums, const Share& share) {
    const int width = rows.d + 1;
    const int shift = covering_shift(rows.d, 32);
    const i64 limb_size = (i64)sums.k * width;
    u64* const copy =
        (u64*)sums.sums + (share.problem * sums.copies + share.block % sums.copies) * sums.limbs * limb_size;
    const double value_scale = sums.scales[2 * share.set];
    const double weight_scale = sums.scales[2 * share.set + 1];
    for (int i = threadIdx.x >> shift; i < moves.length; i += THREADS >> shift) {
        const int row = moves.row[i];
        const int from = moves.from[i];
        const int to = moves.to[i];
        const double weight = weight_of(rows, row) * weight_scale;
        for (int j = threadIdx.x & ((1 << shift) - 1); j < width; j += 1 << shift) {
            double term = j < rows.d ? __dmul_rn(point(rows, row, j) * value_scale, weight) : weight;
            for (int limb = 0; limb < sums.limbs && term != 0; ++limb) {
                const double whole = rint(term);
                if (whole != 0) {
                    const u64 piece = (u64)(i64)whole;
                    atomicAdd(copy + limb * limb_size + (i64)to * width + j, piece);
                    if (from >= 0) atomicAdd(copy + limb * limb_size + (i64)from * width + j, 0 - piece);
                }
                term = (term - whole) * sums.radix;
            }
        }
    }
}
