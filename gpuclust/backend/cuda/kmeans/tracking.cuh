// What the assignment kernels share. Bounds are in normalized units; docs/exactness.md lists them.
#include "include/formulas.cuh"
#include "include/rows.cuh"

constexpr float ROUNDOFF = 0x1p-24f;
constexpr float UP = 1 + 0x1p-21f;    // a factor that outweighs a few roundings down
constexpr float DOWN = 1 - 0x1p-21f;  // and one that outweighs a few roundings up
constexpr float TINY = 0x1p-50f;      // outweighs anything lost to underflow
constexpr float HORIZON = 0x1p60f;    // no lower bound exceeds it, so overflow misleads none

struct Tracking {
    const double* centres;  // (b, k, d)
    const int* stage;       // (b)
    const double* origin;   // (s, d)
    const double* scale;    // (s)
    float* moves;           // (b, k) upper bounds on each centre's last move
    float* norms;           // (b, k) upper bounds on each centre's distance from the origin
    int* labels;            // (b, n), -1 before the first assignment
    float* upper;           // (b, n) on the distance to the row's own centre
    float* lower;           // (b, n) on the distance to every other centre
    int k;
};

// The part that belongs to one problem.
DEVICE Tracking problem_of(Tracking t, const Rows& rows, i64 problem) {
    const i64 set = problem / rows.restarts;
    t.centres += problem * t.k * rows.d;
    t.stage += problem;
    t.origin += set * rows.d;
    t.scale += set;
    t.moves += problem * t.k;
    t.norms += problem * t.k;
    t.labels += problem * rows.n;
    t.upper += problem * rows.n;
    t.lower += problem * rows.n;
    return t;
}

// A row's bounds, with the upper one loosened by its centre's move.
struct Bounds {
    float upper, lower;

    // The lower bound on centres that moved by at most `slack`.
    DEVICE float lower_after(float slack) const { return (lower - slack) * DOWN; }
    DEVICE bool holds(float slack) const { return upper < lower_after(slack); }
};

// The bounds of a thread's rows first, first + THREADS, ...; none hold from `stop` on, nor for a row with no label.
// No load is behind a branch, so that all are in flight together.
template <int COUNT>
DEVICE void loosen(Bounds (&bounds)[COUNT], const Tracking& t, int first, int stop) {
    int labels[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const int row = min(first + i * THREADS, stop - 1);
        labels[i] = t.labels[row];
        bounds[i] = {t.upper[row], t.lower[row]};
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const bool known = labels[i] >= 0 && first + i * THREADS < stop;
        const float upper = known ? bounds[i].upper : INFINITE;
        bounds[i] = {(upper + t.moves[max(labels[i], 0)]) * UP, known ? bounds[i].lower : 0};
    }
}

// The nearest two of the centres that the lanes of a warp offer, by the reference formula.
struct Contest {
    double best = INFINITE;
    double second = INFINITE;
    int index = 0x7fffffff;

    DEVICE void enter(double value, int centre) {
        const bool wins = value < best || (value == best && centre < index);
        second = fmin(second, wins ? best : value);
        if (wins) {
            best = value;
            index = centre;
        }
    }

    DEVICE void offer(const Rows& rows, const Tracking& t, int row, int centre) {
        const double* at = t.centres + (i64)centre * rows.d;
        double sum = 0;
#pragma unroll 4
        for (int j = 0; j < rows.d; ++j) sum = Term::add(sum, point(rows, row, j), at[j]);
        enter(sum, centre);
    }

    // Merge the lanes and write the row's label and bounds. `rest` bounds the centres not offered.
    DEVICE void decide(const Tracking& t, int row, float rest) {
#pragma unroll
        for (int step = 16; step; step /= 2) {
            const double other_best = __shfl_xor_sync(WHOLE_WARP, best, step);
            const double other_second = __shfl_xor_sync(WHOLE_WARP, second, step);
            enter(other_best, __shfl_xor_sync(WHOLE_WARP, index, step));
            second = fmin(second, other_second);
        }
        if (lane_id() != 0) return;
        t.labels[row] = index;
        t.upper[row] = (float)(length_of(best) * *t.scale) * UP + TINY;
        t.lower[row] = fminf((float)(length_of(second) * *t.scale), rest) * DOWN - TINY;
    }
};
