// Euclidean neighbours of wide rows: float16 products on tensor cores rule pairs out, and the reference takes the rest.
//
// Let h be a normalized row in float16, e the length of its rounding error, and s = |h|^2. Rows within R have
//     |hx - hy|^2 <= (R + ex + ey)^2 <= (1 + t) (R + ex)^2 + (1 + 1 / t) ey^2,    for t = 2^-10,
// and sums that truncate miss |hx - hy|^2 by less than g (sx + sy), for g = (d + 32) 2^-21. So a pair stays only if
//     hx . hy + lift(y) >= ((1 - g) sx - (1 + t) (R + ex)^2) / 2,
// where lift(y) = ((1 + 1 / t) ey^2 - (1 - g) sy) / 2.
//
// A block owns BLOCK_ROWS of `rows`, and a warp 32 of them. A launch meets places `left` to `right` of `others`.
#define FORMULA SQUARES
#define WORK double
#include "neighbours/reference.cuh"

constexpr int BLOCK_ROWS = 256;
constexpr int PANEL_ROWS = 128;
constexpr int PANEL_COLUMNS = 32;
constexpr int STAGES = 4;
constexpr int STRIPS = PANEL_ROWS / 8;

struct alignas(16) Piece {
    unsigned pairs[4];  // of float16
};
constexpr int PANEL = PANEL_ROWS * PANEL_COLUMNS / 8;  // pieces

// Halves lie in panels, (padded rows / PANEL_ROWS, chunks, PANEL_ROWS, PANEL_COLUMNS), so that each copy is one run.
struct Sides {
    const int* rows;
    const f16* own_halves;
    const float* own_squares;          // (1 - g) s
    const float* own_rounding_errors;  // e; infinite for a row that float16 cannot hold
    const int* others;
    const f16* halves;
    const float* lifts;
    u64* wasted;    // (1) pairs that stayed and proved too far
    u64 allowance;  // of those; past it the walk gives up, and its results are void
    double normalizing_scale;
    int n;
    int left;  // a multiple of BLOCK_ROWS
    int right;
    int chunks;
};

extern __shared__ __align__(128) unsigned char dynamic_shared[];

// h, (1 - g) s, e and the lift of each row, as defined at the top.
// A warp owns one of the padded rows. One of the two pointers to values is null.
//   values: (any, d)    rows: (n)    origin: (d)    squares, rounding_errors, lifts: (padded rows)
KERNEL(THREADS)
halve_rows(const float* values32, const double* values64, int d, const int* rows, int n, const double* origin,
           double normalizing_scale, int chunks, f16* halves, float* squares, float* rounding_errors, float* lifts) {
    const i64 place = global_warp();
    const i64 first = place < n ? (i64)rows[place] * d : 0;
    double square = 0;
    double rounding_error = 0;
    for (int chunk = 0, j = lane_id(); chunk < chunks; ++chunk, j += PANEL_COLUMNS) {
        const double x =
            place < n && j < d ? (stored_cell(values32, values64, first + j) - origin[j]) * normalizing_scale : 0;
        const bool fits = fabs(x) < 65000;
        const f16 half = to_half(fits ? (float)x : 0);
        const double kept = from_half(half);
        halves[((place / PANEL_ROWS * chunks + chunk) * PANEL_ROWS + place % PANEL_ROWS) * PANEL_COLUMNS + lane_id()] =
            half;
        square += kept * kept;
        rounding_error += fits ? (x - kept) * (x - kept) : INFINITE;
    }
    // The last two terms, for float64's rounding and for underflow, are slack: g has far more to spare.
    square = warp_sum(square);
    rounding_error = sqrt(warp_sum(rounding_error)) * 1.001 + sqrt(square) * 1e-14 + 1e-15;
    square *= 1 - (d + 32) * 0x1p-21;
    if (lane_id() == 0) {
        squares[place] = square;
        rounding_errors[place] = rounding_error;
        lifts[place] = (1025 * rounding_error * rounding_error - square) / 2;
    }
}

// The least score that a row within `distance` can have. None can reach that of a negative distance.
DEVICE float least_score(const Pairs& pairs, const Sides& sides, int at, double distance) {
    if (distance < 0) return INFINITE;
    if (pairs.finish == HALF) distance = distance < 2 ? 2 * distance : INFINITE;
    const double reach =
        (pairs.finish == ROOT ? distance : sqrt(distance)) * sides.normalizing_scale + sides.own_rounding_errors[at];
    return (sides.own_squares[at] - 1.001 * reach * reach) / 2;
}

// Both sides give the matrix instruction their columns in the same shuffled order, which a product does not mind.
// So a lane's share of a row is one piece, and a warp's loads are contiguous.
DEVICE void multiply_panels(float (&scores)[2][STRIPS][4], const Piece* own, const Piece* others) {
    Piece x[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) x[r] = own[128 * warp_id() + 32 * r + lane_id()];
#pragma unroll
    for (int s = 0; s < STRIPS; ++s) {
        const Piece y = others[32 * s + lane_id()];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int m = i % 2;
            const int k = i / 2 * 2;
            const unsigned a[4] = {x[2 * m].pairs[k], x[2 * m + 1].pairs[k], x[2 * m].pairs[k + 1],
                                   x[2 * m + 1].pairs[k + 1]};
            multiply_add(scores[m][s], a, y.pairs[k], y.pairs[k + 1]);
        }
    }
}

// Pairs that stay, and that keep(at, place) wants, queue until each lane has one for the reference. The whole warp then
// calls take(real, at, place, distance), which tells if the pair was too far, and radius(at) for the distance within
// which each row still looks.
template <class Radius, class Keep, class Take>
DEVICE void walk_products(const Pairs& pairs, const Sides& sides, int top, int right, Radius radius, Keep keep,
                          Take take) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
    Piece* const own_stages = (Piece*)dynamic_shared;
    Piece* const other_stages = own_stages + STAGES * 2 * PANEL;
    int* const queue = (int*)(other_stages + STAGES * PANEL) + 64 * warp_id();  // place - left, then 5 bits of row
    const int lane = lane_id();
    const int first_row = top + 32 * warp_id();
    const int chunks = sides.chunks;
    const int steps = (right - sides.left + PANEL_ROWS - 1) / PANEL_ROWS * chunks;
    const bool resident = chunks <= STAGES;  // the own rows then stay in shared memory
    const Piece* const own = (const Piece*)sides.own_halves + (i64)(top / PANEL_ROWS) * chunks * PANEL;
    const Piece* const others = (const Piece*)sides.halves + (i64)(sides.left / PANEL_ROWS) * chunks * PANEL;
    const auto copy_panel = [](Piece* to, const Piece* from) {
#pragma unroll
        for (int i = 0; i < PANEL; i += BLOCK_ROWS) copy_async(to + i + threadIdx.x, from + i + threadIdx.x);
    };
    const auto fetch = [&](int step) {
        if (step < steps) copy_panel(other_stages + step % STAGES * PANEL, others + (i64)step * PANEL);
        if (step < (resident ? chunks : steps)) {
            copy_panel(own_stages + step % STAGES * 2 * PANEL, own + step % chunks * PANEL);
            copy_panel(own_stages + (step % STAGES * 2 + 1) * PANEL, own + (chunks + step % chunks) * PANEL);
        }
        commit_copies();  // also when empty, so that the count of pending groups stays fixed
    };
    float least[4];  // for row 8 r + lane / 4 of the warp
    const auto aim = [&] {
        __syncwarp();
        const int at = first_row + lane;
        const float score = at < sides.n ? least_score(pairs, sides, at, radius(at)) : INFINITE;
#pragma unroll
        for (int r = 0; r < 4; ++r) least[r] = __shfl_sync(WHOLE_WARP, score, 8 * r + lane / 4);
    };
    int queued = 0;
    bool spent = false;
    const auto settle = [&] {
        __syncwarp();
        const bool real = lane < queued;
        const int entry = real ? queue[max(queued - 32, 0) + lane] : 0;
        const int at = first_row + entry % 32;
        const int place = sides.left + entry / 32;
        const bool too_far = take(real, at, place, real ? reference(pairs, sides.rows[at], sides.others[place]) : 0);
        const int wasted = __popc(__ballot_sync(WHOLE_WARP, real && too_far));
        spent |= any_lane(lane == 0 && wasted && atomicAdd(sides.wasted, (u64)wasted) > sides.allowance);
        queued = max(queued - 32, 0);
        aim();
    };

    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    aim();
    for (int first = sides.left, step = 0; first < right; first += PANEL_ROWS) {
        float scores[2][STRIPS][4] = {};
        float2 lifts[STRIPS];
#pragma unroll
        for (int s = 0; s < STRIPS; ++s) lifts[s] = *(const float2*)(sides.lifts + first + 8 * s + lane % 4 * 2);
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; ++chunk, ++step) {
            wait_copies<STAGES - 2>();
            __syncthreads();  // this stage has arrived for all, and the one before has been used
            fetch(step + STAGES - 1);
            multiply_panels(scores, own_stages + (resident ? chunk : step % STAGES) * 2 * PANEL,
                            other_stages + step % STAGES * PANEL);
        }
        u64 hits[2] = {};  // bit 32 (r % 2) + 2 s + e of hits[r / 2]
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            float lifted[2 * STRIPS];
            float best = -INFINITE;
#pragma unroll
            for (int i = 0; i < 2 * STRIPS; ++i) {
                lifted[i] = scores[r / 2][i / 2][r % 2 * 2 + i % 2] + (i % 2 ? lifts[i / 2].y : lifts[i / 2].x);
                best = fmaxf(best, lifted[i]);
            }
            if (!any_lane(best >= least[r])) continue;
            unsigned found = 0;
#pragma unroll
            for (int i = 0; i < 2 * STRIPS; ++i) found |= (unsigned)(lifted[i] >= least[r]) << i;
            hits[r / 2] |= (u64)found << r % 2 * 32;
        }
        while (!spent && any_lane(hits[0] | hits[1])) {
            int entry = -1;
            while (entry < 0 && (hits[0] | hits[1])) {
                const u64 word = hits[0] ? hits[0] : hits[1];
                const int bit =
                    (hits[0] ? 0 : 64) + ((unsigned)word ? __ffs((int)word) - 1 : 31 + __ffs((int)(word >> 32)));
                if (hits[0]) {
                    hits[0] &= word - 1;
                } else {
                    hits[1] &= word - 1;
                }
                const int row = bit / 32 * 8 + lane / 4;
                const int place = first + bit % 32 / 2 * 8 + lane % 4 * 2 + bit % 2;
                if (first_row + row < sides.n && place < right && keep(first_row + row, place)) {
                    entry = (place - sides.left) * 32 + row;
                }
            }
            const unsigned adding = __ballot_sync(WHOLE_WARP, entry >= 0);
            if (entry >= 0) queue[queued + __popc(adding & ((1u << lane) - 1))] = entry;
            queued += __popc(adding);
            if (queued >= 32) settle();
        }
    }
    if (queued) settle();
#endif
}

// out[row] += the weight of the others within `eps`, until it reaches `need`. out: (n,); weights: beside `others`
KERNEL(BLOCK_ROWS, 1)
screen_count(Pairs pairs, Sides sides, double eps, const i64* weights, i64 need, int first_block, i64* out) {
    const auto is_short = [&](int at) { return *(volatile i64*)(out + at) < need; };
    walk_products(pairs, sides, (first_block + blockIdx.x) * BLOCK_ROWS, sides.right, [&](int at) {
        return is_short(at) ? eps : -1;
    }, [&](int at, int) { return is_short(at); }, [&](bool real, int at, int place, double distance) {
        if (real && distance <= eps) atomicAdd((u64*)out + at, weights ? (u64)weights[place] : (u64)1);
        return distance > eps;
    });
}

// Unites the places in `rows` that are within `eps`. parents: (n,)
// Both sides are the same rows, and a row meets those before it. So blocks start at `left`.
KERNEL(BLOCK_ROWS, 1)
screen_unite(Pairs pairs, Sides sides, double eps, int first_block, int* parents) {
    const int top = sides.left + (first_block + blockIdx.x) * BLOCK_ROWS;
    walk_products(pairs, sides, top, min(sides.right, top + BLOCK_ROWS), [&](int) { return eps; },
                  [&](int at, int place) {
        return place < at && parents[at] != parents[place] && find(parents, at) != find(parents, place);
    }, [&](bool real, int at, int place, double distance) {
        if (real && distance <= eps) unite(parents, at, place);
        return distance > eps;
    });
}

// Each row's `wanted` nearest others or, under `reachability`, its cheapest edge out of its component.
// A thread keeps one row's heap from launch to launch, and sorts it at the last of the m others.
//   ids, distances: (n, wanted)
KERNEL(BLOCK_ROWS, 1)
screen_nearest(Pairs pairs, Sides sides, int m, int wanted, MutualReachability reachability, int first_block, int* ids,
               double* distances) {
    const int top = (first_block + blockIdx.x) * BLOCK_ROWS;
    const int own = top + threadIdx.x;
    const Heap heap = {ids + (i64)own * wanted, distances + (i64)own * wanted, wanted};
    if (own < sides.n && sides.left == 0) heap.open();
    const auto core_of = [&](int row) { return reachability.cores ? reachability.cores[row] : 0; };
    // Later panels have higher places, which lose ties.
    const auto radius = [&](int at) { return heap.distances[0] > core_of(sides.rows[at]) ? heap.distances[0] : -1; };
    walk_products(pairs, sides, top, sides.right, radius, [&](int at, int place) {
        return !reachability.cores || (reachability.components[sides.rows[at]] != reachability.components[place] &&
                                       reachability.cores[place] <= distances[at]);
    }, [&](bool real, int at, int place, double distance) {
        const bool too_far = real && distance > distances[(i64)at * wanted];
        __syncwarp();  // before any heap changes
        if (real) distance = fmax(distance, fmax(core_of(sides.rows[at]), core_of(place)));
        unsigned mine = __ballot_sync(WHOLE_WARP, real);  // the lanes whose pair is of this thread's row
#pragma unroll
        for (int bit = 1; bit < 32; bit *= 2) {
            mine &= __ballot_sync(WHOLE_WARP, at & bit) ^ (own & bit ? 0 : WHOLE_WARP);
        }
        for (; any_lane(mine); mine &= mine - 1) {
            const int from = __ffs(mine) - 1;
            const Neighbour met = {__shfl_sync(WHOLE_WARP, distance, from & 31),
                                   __shfl_sync(WHOLE_WARP, place, from & 31)};
            if (mine && met < heap.at(0)) heap.sink(wanted, met);
        }
        return too_far;
    });
    if (own < sides.n && sides.right == m) heap.sort();
}
