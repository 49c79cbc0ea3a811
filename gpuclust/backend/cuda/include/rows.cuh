// Rows of type REAL, and how a grid is shared out between problems. Shapes are as in protocol.py.
#include "include/common.cuh"

struct Rows {
    const REAL* values;     // (s, n, d)
    const double* weights;  // (s, n), or null
    const double* factors;  // (s, n), or null
    int n;
    int d;
    int restarts;  // problems on each set
};

// A block's share of the grid: one of `problem_blocks` blocks on `problem`. Neighbouring blocks are restarts
// on the same rows, so that one read from device memory serves them all through the L2 cache.
struct Share {
    i64 set, problem;
    int block;
};

DEVICE Share share_of(const Rows& rows, int problem_blocks, int first_block = 0) {
    const unsigned block = first_block + blockIdx.x;
    const int group = block / rows.restarts;
    const int set = group / problem_blocks;
    return {set, (i64)set * rows.restarts + block % rows.restarts, group % problem_blocks};
}

// The rows of one set.
DEVICE Rows set_of(Rows rows, i64 set) {
    rows.values += set * rows.n * rows.d;
    if (rows.weights) rows.weights += set * rows.n;
    if (rows.factors) rows.factors += set * rows.n;
    return rows;
}

DEVICE double weight_of(const Rows& rows, int row) { return rows.weights ? rows.weights[row] : 1.0; }

// The coordinate that a cell stands for.
DEVICE double point(const Rows& rows, int row, int j) {
    const double value = widen(rows.values[(i64)row * rows.d + j]);
    return rows.factors ? __dmul_rn(value, rows.factors[row]) : value;
}

// (point - origin) * scale in precision A, for one column. Float32 rows avoid float64 arithmetic, which
// is slow on most cards, where the normalization lets float32 give the same single rounding.
template <class A>
struct NormalizedColumn {
    Rows rows;
    int j;
    double origin, scale;
    bool quick;
    float quick_origin, quick_scale;

    DEVICE NormalizedColumn(const Rows& rows, int j, double origin, double scale)
        : rows(rows),
          j(j),
          origin(origin),
          scale(scale),
          quick(sizeof(REAL) == 4 && sizeof(A) == 4 && !rows.factors && scale <= 0x1p60),
          quick_origin((float)origin),
          quick_scale((float)scale) {}

    DEVICE A operator()(int row) const {
        if (quick) return (A)(((float)rows.values[(i64)row * rows.d + j] - quick_origin) * quick_scale);
        return (A)((point(rows, row, j) - origin) * scale);
    }
};
