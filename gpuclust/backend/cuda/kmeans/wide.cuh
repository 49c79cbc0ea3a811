// What the tensor-core path shares.
#include "kmeans/tracking.cuh"

constexpr int STAGE_COLUMNS = 32;  // float16 rows are padded with zeros to a multiple of this
constexpr int SLOTS = 8;           // packed centre p lies in slot p % SLOTS
constexpr int NO_CANDIDATE = -1;
constexpr int WHOLE_SLOT = -2;
constexpr float HALF_HORIZON = 0x1p14f;  // twice a norm below it fits float16
constexpr float FAR = 1e30f;             // the score of padding, and of centres beyond the horizon
constexpr int MOST_TIERS = 3;

// Normalized rows and centres, in float16, with what rounding cost them.
struct Halves {
    f16* half_rows;        // (s, n, pitch)
    float* squares;        // (s, n) squared norms before rounding; infinite beyond the horizon
    float* row_errors;     // (s, n) norms of the rounding errors
    f16* half_centres;     // (b, padded, pitch) -2 times each centre, the fastest mover first
    float* bias;           // (b, padded) their squared norms before rounding
    int* order;            // (b, k) the centre at each packed place
    float* centre_errors;  // (b, k) rounding errors over norms, by centre
    float* summary;        // (b, 2) the largest norm within the horizon, and the largest relative error
    int pitch;
    int padded;
};

// Rows that wait for a kernel. Tier i is screened against the first tiers[i] packed centres; the last is k.
struct Queues {
    const int* tiers;   // (tier_count)
    int* tier_rows;     // (b, tier_count, n)
    int* tier_lengths;  // (b, tier_count)
    int* doubts;        // (b, doubt_room, SLOTS + 1): a candidate code for each slot, then the row
    int* doubt_length;  // (b), which may run past doubt_room
    int* queue;         // (b, n) rows for assign_direct
    int* queued;        // (b)
    int tier_count;
    int doubt_room;
};

// The longest move of a centre outside the first `count` packed ones.
DEVICE float slack_beyond(const Halves& halves, const Tracking& t, i64 problem, int count) {
    return t.moves[halves.order[problem * t.k + count]];
}

// An upper bound on the rounding error that float16's subnormal range adds to a row.
DEVICE float subnormal_error(int d) { return sqrtf((float)d) * 0x1p-24f; }
