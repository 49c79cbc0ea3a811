// The tensor-core screen: score = |centre|^2 - 2 row . centre in float16, reduced in registers to the best
// two of each slot, so that no score reaches memory.
// Instances: SCREEN_WARPS=4 TILE_CENTRES=64|128
// Instances: SCREEN_WARPS=8 TILE_CENTRES=128
//
// A block owns 32 SCREEN_WARPS queued rows and meets the tier's centres TILE_CENTRES at a time. A warp owns
// 32 of the rows; a quad of lanes shares 4 of them, and each lane has 2 of a row's 8 slots.
#define FORMULA SQUARES
#define REAL float  // the rows as stored are not read here
#include "kmeans/wide.cuh"

constexpr int BLOCK_THREADS = 32 * SCREEN_WARPS;
constexpr int BLOCK_ROWS = BLOCK_THREADS;
constexpr int STAGES = 4;  // buffers of shared memory, each with some columns of the rows and centres, then the biases
constexpr int LINE_BYTES = 2 * STAGE_COLUMNS;  // of one row or centre in a stage
constexpr int PIECES = LINE_BYTES / 16;        // copies that make up a line
constexpr int STRIPS = TILE_CENTRES / 8;       // of 8 centres: one matrix instruction wide
constexpr int CENTRES_AT = BLOCK_ROWS * LINE_BYTES;
constexpr int BIAS_AT = CENTRES_AT + TILE_CENTRES * LINE_BYTES;
constexpr int STAGE_BYTES = BIAS_AT + 4 * TILE_CENTRES;
constexpr int LINES_AT_ONCE = BLOCK_THREADS / PIECES;
constexpr unsigned STRIP_BITS = 15;  // a score's lowest bits are replaced by its strip

extern __shared__ __align__(128) unsigned char dynamic_shared[];

// Pieces are permuted so that the same piece of 8 neighbouring lines falls in 8 different bank groups.
DEVICE int piece_at(int line, int piece) { return line * LINE_BYTES + ((piece ^ (line >> 1 & 3)) << 4); }

// A lane's two slots of one row.
struct Slots {
    float best[2], second[2];
    unsigned tiles;  // 16 bits each: the tile that gave `best`. Registers are scarce.

    DEVICE int place(int e) const {
        const int tile = tiles >> 16 * e & 0xffff;
        const int strip = __float_as_uint(best[e]) & STRIP_BITS;
        return tile * TILE_CENTRES + strip * 8 + lane_id() % 4 * 2 + e;
    }
};

template <class V, class Combine>
DEVICE V quad_reduce(V value, Combine combine) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return combine(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

DEVICE float quad_min(float value) {
    return quad_reduce(value, [](float a, float b) { return fminf(a, b); });
}

// Turn one row's slots into a label and bounds, or pass the row on. The whole warp calls; `row` is the same
// across a quad, and only `real` rows are written.
DEVICE void settle(const Slots& slots, int row, bool real, Rows rows, const Tracking& tracking, const Halves& halves,
                   const Queues& queues, Share share, int tier) {
    // These shuffles change no value. They stop the compiler from working out the constants and addresses
    // below ahead of the matrix loop, where they would spill.
    rows.d = __shfl_sync(WHOLE_WARP, rows.d, 0);
    share.problem = __shfl_sync(WHOLE_WARP, (int)share.problem, 0);
    share.set = share.problem / rows.restarts;
    const Tracking t = problem_of(tracking, rows, share.problem);
    const float square = halves.squares[share.set * rows.n + row];
    const float norm = sqrtf(square);
    const float radius = halves.summary[2 * share.problem];
    const float centre_error = halves.summary[2 * share.problem + 1];
    const float best = quad_min(fminf(slots.best[0], slots.best[1]));

    // Only centres within `reach` of the origin need an error bound: the others lie beyond `horizon`.
    const float far = 4 * (norm + sqrtf(fmaxf(best + square, 0))) + 0.25f;
    const float reach = fminf(far, radius);
    const float horizon = ((far < radius ? far : HALF_HORIZON) - norm) * 0.99f;
    // The first subnormal_error is slack: the row's error is at most its norm, and the second is four times the need.
    const float rounding = halves.row_errors[share.set * rows.n + row] * (reach + subnormal_error(rows.d)) +
                           norm * (centre_error * reach + subnormal_error(rows.d));
    // Tensor cores may truncate every addend; the 64 pays for the bias and the strip bits. TINY is slack, as the
    // row's error holds it too.
    const float error = 2.01f * rounding + 1.2f * (rows.d + 64) * (2 * ROUNDOFF) * reach * (2 * norm + reach) + TINY;
    const float total_error = error + (rows.d / 32 + 16) * ROUNDOFF * square;
    const float upper = sqrtf(best + square + total_error) * UP;
    const auto lower_of = [&](float score) {
        return fminf(sqrtf(fmaxf(score + square - total_error, 0)) * DOWN, horizon);
    };

    // A slot offers nothing, its best centre, or all of its centres. `rest` is the best score not offered.
    const bool full = tier == queues.tier_count - 1;
    const float limit = full ? best + 2 * error : best;
    int codes[2];
    int offers = 0;
    int place = 0;
    float rest = FAR;
#pragma unroll
    for (int e = 0; e < 2; ++e) {
        // A score of zero is subnormal with its strip bits, which flush-to-zero wipes, so its place is unknown.
        const bool one = slots.best[e] <= limit;
        const bool all = slots.second[e] <= limit || (one && fabsf(slots.best[e]) < 0x1p-126f);
        codes[e] = all ? WHOLE_SLOT : one ? slots.place(e) : NO_CANDIDATE;
        offers += all ? SLOTS + 1 : one;
        if (one) place = slots.place(e);
        if (!all) rest = fminf(rest, one ? slots.second[e] : slots.best[e]);
    }
    offers = quad_reduce(offers, [](int a, int b) { return a + b; });
    place = quad_reduce(place, [](int a, int b) { return max(a, b); });
    rest = quad_min(rest);
    const bool leader = real && lane_id() % 4 == 0;
    const bool usable = upper < horizon;
    const int winner = offers == 1 && usable ? halves.order[share.problem * t.k + place] : -1;

    if (!full) {
        bool fails = false;
        if (leader) {
            const bool own = winner >= 0 && winner == t.labels[row];
            const Bounds before{t.upper[row], t.lower[row]};
            const float high = own ? upper : before.upper;
            const float screened = lower_of(own ? rest : best);
            const float low =
                fminf(screened, before.lower_after(slack_beyond(halves, t, share.problem, queues.tiers[tier])));
            fails = !(square < INFINITE && high < low);
            t.upper[row] = high;
            t.lower[row] = low;
        }
        const i64 last = (share.problem + 1) * queues.tier_count - 1;
        const int at = warp_append(queues.tier_lengths + last, fails);
        if (fails) queues.tier_rows[last * rows.n + at] = row;
        return;
    }

    if (leader) {
        t.upper[row] = upper;
        t.lower[row] = lower_of(rest);
    }
    if (leader && winner >= 0) t.labels[row] = winner;
    // Past two whole slots, float32 differences to all centres cost less than float64 ones to the candidates.
    const bool doubtful = real && winner < 0;
    const bool few = doubtful && usable && offers < 3 * (SLOTS + 1);
    const int at =
        __shfl_sync(WHOLE_WARP, warp_append(queues.doubt_length + share.problem, few && leader), lane_id() & ~3);
    const bool recorded = few && at < queues.doubt_room;
    const bool direct = leader && doubtful && !recorded;
    if (recorded) {
        int* const doubt = queues.doubts + (share.problem * queues.doubt_room + at) * (SLOTS + 1);
        doubt[lane_id() % 4 * 2] = codes[0];
        doubt[lane_id() % 4 * 2 + 1] = codes[1];
        if (leader) doubt[SLOTS] = row;
    }
    const int direct_at = warp_append(queues.queued + share.problem, direct);
    if (direct) queues.queue[share.problem * rows.n + direct_at] = row;
}

// Scores a tier's queued rows, and settles or passes on each. The top of the file says who owns what.
// A launch takes places `begin` to `end` of the tier's queue.
KERNEL(BLOCK_THREADS, TILE_CENTRES == 64 ? 3 : 256 / BLOCK_THREADS)
screen(Rows rows, Tracking tracking, Halves halves, Queues queues, int tier, int problem_blocks, int begin, int end) {
    const Share share = share_of(rows, problem_blocks);
    if (tracking.stage[share.problem] >= DONE) return;
    const int length = min(queues.tier_lengths[share.problem * queues.tier_count + tier], end);
    const int* const queue = queues.tier_rows + (share.problem * queues.tier_count + tier) * rows.n;
    const int chunks = halves.pitch / STAGE_COLUMNS;
    const int tiles = (queues.tiers[tier] + TILE_CENTRES - 1) / TILE_CENTRES;
    const bool resident = chunks <= STAGES;  // the rows then stay in shared memory for all tiles
    const int lane = lane_id();
    const int line = threadIdx.x / PIECES;
    const int piece = threadIdx.x % PIECES;
    const f16* const half_rows = halves.half_rows + share.set * rows.n * halves.pitch + piece * 8;
    const f16* const half_centres =
        halves.half_centres + (share.problem * halves.padded + line) * halves.pitch + piece * 8;
    const float* const bias = halves.bias + share.problem * halves.padded;

    for (unsigned top = begin + share.block * BLOCK_ROWS; top < (unsigned)length; top += problem_blocks * BLOCK_ROWS) {
        const int last = min(BLOCK_ROWS, length - (int)top) - 1;
        int loaded_rows[PIECES];
#pragma unroll
        for (int i = 0; i < PIECES; ++i) loaded_rows[i] = queue[top + min(line + i * LINES_AT_ONCE, last)];

        // Every call commits a group, also past the end, so that the count of pending groups stays fixed.
        int next_tile = 0;
        int next_chunk = 0;
        int next_stage = 0;
        const auto fetch = [&]() {
            if (next_tile < tiles) {
                unsigned char* const stage = dynamic_shared + next_stage * STAGE_BYTES;
                const int column = next_chunk * STAGE_COLUMNS;
                const int first = next_tile * TILE_CENTRES;
                if (next_tile == 0 || !resident) {
#pragma unroll
                    for (int i = 0; i < PIECES; ++i) {
                        copy_async(stage + piece_at(line + i * LINES_AT_ONCE, piece),
                                   half_rows + (i64)loaded_rows[i] * halves.pitch + column);
                    }
                }
#pragma unroll
                for (int i = 0; i < TILE_CENTRES / LINES_AT_ONCE; ++i) {
                    copy_async(stage + CENTRES_AT + piece_at(line + i * LINES_AT_ONCE, piece),
                               half_centres + (i64)(first + i * LINES_AT_ONCE) * halves.pitch + column);
                }
                if (next_chunk == 0 && threadIdx.x < TILE_CENTRES / 4) {
                    copy_async(stage + BIAS_AT + 16 * threadIdx.x, bias + first + 4 * threadIdx.x);
                }
                if (++next_chunk == chunks) {
                    next_chunk = 0;
                    ++next_tile;
                }
                next_stage = (next_stage + 1) % STAGES;
            }
            commit_copies();
        };
        __syncthreads();  // the last rows' stages have been used
#pragma unroll
        for (int i = 0; i < STAGES - 1; ++i) fetch();

        Slots slots[4];  // [2 m + h], for row 16 m + 8 h + lane / 4 of the warp
#pragma unroll
        for (int r = 0; r < 4; ++r) slots[r] = {{FAR, FAR}, {FAR, FAR}, 0};

        for (int tile = 0, now = 0; tile < tiles; ++tile) {
            float scores[2][STRIPS][4] = {};
#pragma unroll 1
            for (int chunk = 0; chunk < chunks; ++chunk, now = (now + 1) % STAGES) {
                wait_copies<STAGES - 2>();
                __syncthreads();  // this stage has arrived for all, and the one before has been used
                fetch();
                const unsigned char* const stage = dynamic_shared + now * STAGE_BYTES;
                const unsigned char* const row_stage = resident ? dynamic_shared + chunk * STAGE_BYTES : stage;
                if (chunk == 0) {
#pragma unroll
                    for (int s = 0; s < STRIPS; ++s) {
                        const float2 pair = *(const float2*)(stage + BIAS_AT + 4 * (8 * s + lane % 4 * 2));
#pragma unroll
                        for (int i = 0; i < 8; ++i) scores[i / 4][s][i % 4] = i % 2 ? pair.y : pair.x;
                    }
                }
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    unsigned a[2][4];
                    unsigned b[4];
#pragma unroll
                    for (int m = 0; m < 2; ++m) {
                        load_matrices(a[m],
                                      row_stage + piece_at(32 * warp_id() + 16 * m + lane % 16, 2 * half + lane / 16));
                    }
#pragma unroll
                    for (int s = 0; s < STRIPS; s += 2) {
                        load_matrices(b, stage + CENTRES_AT +
                                             piece_at(8 * s + lane / 16 * 8 + lane % 8, 2 * half + lane / 8 % 2));
#pragma unroll
                        for (int m = 0; m < 2; ++m) {
                            multiply_add(scores[m][s], a[m], b[0], b[1]);
                            multiply_add(scores[m][s + 1], a[m], b[2], b[3]);
                        }
                    }
                }
            }
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                Slots& row = slots[i / 2];
                const int e = i % 2;
                const float before = row.best[e];
#pragma unroll
                for (int s = 0; s < STRIPS; ++s) {
                    const float key = __uint_as_float((__float_as_uint(scores[i / 4][s][i % 4]) & ~STRIP_BITS) | s);
                    row.second[e] = fminf(row.second[e], fmaxf(row.best[e], key));
                    row.best[e] = fminf(row.best[e], key);
                }
                if (row.best[e] < before) row.tiles = (row.tiles & 0xffff0000u >> 16 * e) | (unsigned)tile << 16 * e;
            }
        }

#pragma unroll 1  // one copy of `settle` takes the rows in turn; four would spill registers
        for (int r = 0; r < 4; ++r) {
            const int at = 32 * warp_id() + 8 * r + lane / 4;
            settle(slots[0], queue[top + min(at, last)], at <= last, rows, tracking, halves, queues, share, tier);
#pragma unroll
            for (int i = 0; i < 3; ++i) slots[i] = slots[i + 1];
        }
    }
}
