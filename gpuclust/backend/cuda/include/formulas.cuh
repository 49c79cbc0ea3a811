// protocol.Formula, chosen by FORMULA. In float64, `add` is the reference formula: it never fuses.
#include "include/common.cuh"

enum Formula { SQUARES, ABSOLUTE };

struct Term {
    static DEVICE float add(float sum, float x, float y) {
        const float gap = x - y;
        return FORMULA == SQUARES ? fmaf(gap, gap, sum) : sum + fabsf(gap);
    }
    static DEVICE double add(double sum, double x, double y) {
        const double gap = __dsub_rn(x, y);
        return __dadd_rn(sum, FORMULA == SQUARES ? __dmul_rn(gap, gap) : fabs(gap));
    }
    // As `walk` takes it.
    DEVICE auto operator()(int) const {
        return [](auto sum, auto x, auto y) { return add(sum, x, y); };
    }
};

// The formula's value as a length that obeys the triangle inequality.
DEVICE float length_of(float sum) { return FORMULA == SQUARES ? sqrtf(sum) : sum; }
DEVICE double length_of(double sum) { return FORMULA == SQUARES ? sqrt(sum) : sum; }
