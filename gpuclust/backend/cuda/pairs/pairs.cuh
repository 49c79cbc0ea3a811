// Distances between rows under any metric (families/pairs.py), for every reduction to plug into.
// The including file is compiled for one FORMULA and one WORK type. In double it gives the reference value.
// A metric's CUDA code is one branch of `add_term`, and of `value_of` if it needs more than a sum.
#include "include/walk.cuh"

enum PairFormula {
    SQUARES,
    ABSOLUTE,
    MAXIMUM,
    POWER,
    MISMATCH,
    JACCARD,
    GOWER,
    GOWER_FARTHEST,
    KL,
    JENSEN,
    PRODUCT,
    STORED
};
enum Finish { NONE, ROOT, HALF, ARC };

struct Pairs {
    const float* left32;  // (n, d); each side is one of its two pointers, and the other is null
    const double* left64;
    const float* right32;
    const double* right64;
    const double* columns;  // (4, d) Gower's weight, scale, floor and low end
    double parameter;
    double scale;  // a power of two that keeps float32 squares in range
    int d;
    int finish;
    int same;
};

constexpr bool PLAIN_NORM = FORMULA == SQUARES || FORMULA == ABSOLUTE || FORMULA == MAXIMUM;
// Whether a pair needs one running value at most, which leaves registers for a longer strip.
constexpr bool PLAIN_SUM = PLAIN_NORM || FORMULA == MISMATCH || FORMULA == PRODUCT || FORMULA == STORED;
constexpr int STRIP = sizeof(WORK) == 4 ? 16 : PLAIN_SUM ? 8 : 4;
typedef WalkStage<WORK, STRIP> PairStage;

struct PairSum {
    WORK total, extra;  // `extra` is a denominator, or the largest gap so far
};

// p log(p / q) - p + q.
__device__ __noinline__ double divergence(double p, double q) {
    if (p == 0 || q == 0) return p == 0 ? q : INFINITE;
    const double t = (p - q) / (p + q);
    const double s = t * t;
    if (fabs(t) < 0.1) {  // the series of (1 + t) atanh(t) - t
        return (p + q) * s *
               (1 + (1 + t) * t * (1. / 3 + s * (1. / 5 + s * (1. / 7 + s * (1. / 9 + s * (1. / 11 + s / 13))))));
    }
    return p * (q > 1e-300 ? log(p / q) : log(p) - log(q)) - p + q;
}

__device__ __noinline__ double power(double ratio, double p) {
    return p == 3 ? ratio * ratio * ratio : p == 4 ? ratio * ratio * (ratio * ratio) : pow(ratio, p);
}

struct Column {
    double weight;
    double scale;
    double floor;
    double low;
};

DEVICE Column column_of(const Pairs& pairs, int j) {
    if (FORMULA != GOWER && FORMULA != GOWER_FARTHEST) return {};
    const double* const at = pairs.columns + j;
    return {at[0], at[pairs.d], at[2 * (i64)pairs.d], at[3 * (i64)pairs.d]};
}

// `sum` with one more column, whose cells are x and y.
DEVICE PairSum add_term(const Pairs& pairs, const Column& column, PairSum sum, WORK x, WORK y) {
    const WORK gap = fabs(x - y);
    if (FORMULA == SQUARES) {
        sum.total = sizeof(WORK) == 4 ? fma(gap, gap, sum.total) : (WORK)__dadd_rn(sum.total, __dmul_rn(gap, gap));
    }
    if (FORMULA == ABSOLUTE || FORMULA == JACCARD) sum.total += gap;
    if (FORMULA == JACCARD) sum.extra += fmax(x, y);
    if (FORMULA == MAXIMUM) sum.total = fmax(sum.total, gap);
    if (FORMULA == MISMATCH) sum.total += x != y;
    if (FORMULA == PRODUCT) sum.total = __dadd_rn(sum.total, __dmul_rn(x, y));
    if (FORMULA == KL) sum.total += divergence(x, y);
    if (FORMULA == JENSEN) {
        const double middle = fmax((x + y) / 2., 5e-324);
        sum.total += (divergence(x, middle) + divergence(y, middle)) / 2;
    }
    if (FORMULA == POWER && x != y) {
        const double scaled = power(fmin(gap, sum.extra) / fmax(gap, sum.extra), pairs.parameter);
        sum.total = gap > sum.extra ? sum.total * scaled + 1 : sum.total + scaled;
        sum.extra = fmax(gap, sum.extra);
    }
    if (FORMULA == GOWER || FORMULA == GOWER_FARTHEST) {
        const bool missing = FORMULA == GOWER_FARTHEST && gap != gap;
        const double known = __dmul_rn((y != y ? x : y) - column.low, column.scale);
        const double term = fmin(missing ? fmax(known, 1 - known) : gap * column.scale, 1.);
        if (missing || x + y > column.floor) {
            sum.total = __dadd_rn(sum.total, __dmul_rn(term, column.weight));
            sum.extra += column.weight;
        }
    }
    return sum;
}

// The formula's value, before the finish.
DEVICE WORK value_of(const Pairs& pairs, PairSum sum) {
    if (FORMULA == POWER) return sum.extra * power(sum.total, 1 / pairs.parameter);
    if (FORMULA == MISMATCH) return sum.total / pairs.d;
    if (FORMULA == JACCARD) return sum.total / fmax(sum.extra, (WORK)1);
    if (FORMULA == GOWER || FORMULA == GOWER_FARTHEST) return sum.extra > 0 ? sum.total / sum.extra : 1;
    return sum.total;
}

__device__ __noinline__ double arc(double chord, double radius) { return 2 * radius * asin(fmin(chord / 2, 1.)); }

DEVICE double root(double square) { return sqrt(square); }
// Within 3 units in the last place.
DEVICE float root(float square) { return square > 0 ? square * rsqrtf(square) : 0; }

// From the formula's value to the distance, with float32's scaling undone.
DEVICE WORK finished(const Pairs& pairs, WORK value) {
    const WORK unit = sizeof(WORK) == 4 ? 1 / (WORK)pairs.scale : 1;
    if (FORMULA == JENSEN) return root(value);
    if (FORMULA != SQUARES) return value * unit;
    if (pairs.finish == ROOT) return root(value) * unit;
    if (pairs.finish == HALF) return value == value ? fmin(value / 2, (WORK)2) : 1;
    if (sizeof(WORK) == 8 && pairs.finish == ARC) return arc(root(value), pairs.parameter);
    return value * unit * unit;
}

DEVICE WORK cell(const Pairs& pairs, const float* singles, const double* doubles, int row, int j) {
    const i64 at = (i64)row * pairs.d + j;
    if (sizeof(WORK) == 4) return (singles ? singles[at] : (float)doubles[at]) * (float)pairs.scale;
    return singles ? widen(singles[at]) : doubles[at];
}
DEVICE WORK left_cell(const Pairs& pairs, int row, int j) { return cell(pairs, pairs.left32, pairs.left64, row, j); }
DEVICE WORK right_cell(const Pairs& pairs, int row, int j) { return cell(pairs, pairs.right32, pairs.right64, row, j); }

// sink(first, distances[OWNED][STRIP]) from left rows `own` (at most TILE_ROWS) to right rows `others`, as in `walk`.
template <class Sink>
DEVICE void walk_pairs(PairStage& stage, const Pairs& pairs, const int* own, int own_count, const int* others,
                       int other_count, Sink sink) {
    int rows[OWNED];
#pragma unroll
    for (int r = 0; r < OWNED; ++r) rows[r] = own[min(slot_of(r), own_count - 1)];
    // Other formulas give a row 0 to itself unaided.
    const bool mind_self = pairs.same && (FORMULA == GOWER || FORMULA == GOWER_FARTHEST || FORMULA == STORED);
    const auto give = [&](int first, const PairSum(&sums)[OWNED][STRIP]) {
        WORK distances[OWNED][STRIP];
        if (FORMULA == SQUARES && pairs.finish == ROOT) {  // the usual case, without branches for each pair
#pragma unroll
            for (int i = 0; i < OWNED * STRIP; ++i) {
                distances[i % OWNED][i / OWNED] = finished(pairs, sums[i % OWNED][i / OWNED].total);
            }
        } else {
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
#pragma unroll
                for (int r = 0; r < OWNED; ++r) {
                    const auto other = [&] { return others[min(first + c, other_count - 1)]; };
                    const WORK value =
                        FORMULA == STORED ? left_cell(pairs, rows[r], other()) : value_of(pairs, sums[r][c]);
                    const bool blank = FORMULA == SQUARES && pairs.same && value != value;
                    distances[r][c] = (mind_self || blank) && other() == rows[r] ? 0 : finished(pairs, value);
                }
            }
        }
        sink(first, distances);
    };
    if (FORMULA == STORED) {
        const PairSum none[OWNED][STRIP] = {};
        for (int first = 0; first < other_count && warp_id() * OWNED * 32 < own_count; first += STRIP) {
            give(first, none);
        }
        return;
    }
    const auto column_term = [&](int j) {
        return [&pairs, column = column_of(pairs, j)](PairSum sum, WORK x, WORK y) {
            return add_term(pairs, column, sum, x, y);
        };
    };
    const auto own_column = [&](int j) {
        return [&pairs, own, j](int slot) { return left_cell(pairs, own[slot], j); };
    };
    const auto other_column = [&](int j) {
        return [&pairs, others, j](int c) { return right_cell(pairs, others[c], j); };
    };
    walk<PairSum>(stage, column_term, pairs.d, own_count, own_column, other_count, other_column, give);
}
