// Sparse rows of type REAL (families/sparse.py).
#include "include/common.cuh"

constexpr double EPSILON32 = 0x1p-23;
constexpr double EPSILON64 = 0x1p-52;
constexpr double TOLERANCE = 0x1p-31;
constexpr double SHORTEST = 1e-140;

struct Csr {
    const i64* starts;      // (n + 1)
    const int* columns;     // (stored)
    const REAL* data;       // (stored)
    const double* factors;  // (n), or null
    int n;
    int d;
};

DEVICE double factor_of(const Csr& rows, int row) { return rows.factors ? rows.factors[row] : 1.0; }
DEVICE double point(const Csr& rows, i64 at, double factor) { return __dmul_rn(widen(rows.data[at]), factor); }
DEVICE int stored_in(const Csr& rows, int row) { return (int)(rows.starts[row + 1] - rows.starts[row]); }
DEVICE double add_square(double total, double gap) { return __dadd_rn(total, __dmul_rn(gap, gap)); }
DEVICE i64 global_thread() { return (i64)blockIdx.x * THREADS + threadIdx.x; }
