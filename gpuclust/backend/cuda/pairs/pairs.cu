// The reductions of families/pairs.py. A block owns up to TILE_ROWS of `rows`, and a thread OWNED of them.
// Instances: WORK=float FORMULA=SQUARES|ABSOLUTE|MAXIMUM
// Instances: WORK=double FORMULA=SQUARES|ABSOLUTE|MAXIMUM|POWER|MISMATCH|JACCARD|GOWER|GOWER_FARTHEST|KL|JENSEN|PRODUCT|STORED
#include "pairs/pairs.cuh"

// A distance as float32. A cast would flush a subnormal one to zero, so that is put together from its bits.
DEVICE float narrowed(float value) { return value; }
DEVICE float narrowed(double value) {
    return value > 0 && value < 0x1p-126 ? __int_as_float((int)(value * 0x1p149 + 0.5)) : (float)value;
}

// out[i, j] = the distance from rows[i] to others[j].
// A block owns one square tile of the (n, m) result, counted from `first_block`; one of the two outputs is null.
// With `mirror`, a tile above the diagonal also writes its mirror image.
KERNEL(THREADS, 3)
pair_matrix(Pairs pairs, const int* rows, int n, const int* others, int m, int first_block, int mirror, float* out32,
            double* out64) {
    __shared__ PairStage stage;
    __shared__ WORK turned[WARPS][32][STRIP + 1];  // a warp's values pass through, to be written along their rows
    const int across = (m + TILE_ROWS - 1) / TILE_ROWS;
    const int tile = first_block + blockIdx.x;
    const int top = tile / across * TILE_ROWS;
    const int left = tile % across * TILE_ROWS;
    if (mirror && left < top) return;
    const int own_count = min(TILE_ROWS, n - top);
    const int other_count = min(TILE_ROWS, m - left);
    const auto write = [&](i64 at, WORK value) {
        if (out32) {
            out32[at] = narrowed(value);
        } else {
            out64[at] = value;
        }
    };
    walk_pairs(stage, pairs, rows + top, own_count, others + left, other_count,
               [&](int first, const WORK(&found)[OWNED][STRIP]) {
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            __syncwarp();
#pragma unroll
            for (int c = 0; c < STRIP; ++c) turned[warp_id()][lane_id()][c] = found[r][c];
            __syncwarp();
            const int c = lane_id() % STRIP;
            const int slot = slot_of(r) - lane_id();
            const i64 corner = (i64)(top + slot) * m + left + first + c;
#pragma unroll 4
            for (int line = lane_id() / STRIP; line < 32; line += 32 / STRIP) {
                if (slot + line < own_count && first + c < other_count) {
                    write(corner + (i64)line * m, turned[warp_id()][line][c]);
                }
            }
            if (!mirror || left == top) continue;  // tiles above the diagonal have all their rows
#pragma unroll
            for (int i = 0; i < STRIP; ++i) {
                if (first + i < other_count) {
                    write((i64)(left + first + i) * m + top + slot_of(r), found[r][i]);
                }
            }
        }
    });
}

// Each row's `wanted` nearest others, nearest first.
// Each thread keeps its rows' sorted lists in place, from launch to launch. A launch meets places `left` to `right`
// of `others`. places, distances: (n, wanted)
KERNEL(THREADS, 3)
pair_nearest(Pairs pairs, const int* rows, int n, const int* others, int left, int right, int wanted, int* places,
             double* distances) {
    __shared__ PairStage stage;
    const int top = blockIdx.x * TILE_ROWS;
    const int own_count = min(TILE_ROWS, n - top);
    WORK limit[OWNED];
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        limit[r] =
            left >= wanted && slot_of(r) < own_count ? (WORK)distances[(i64)(top + slot_of(r) + 1) * wanted - 1] : 0;
    }
    walk_pairs(stage, pairs, rows + top, own_count, others + left, right - left,
               [&](int first, const WORK(&found)[OWNED][STRIP]) {
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            int* const list = places + (i64)(top + slot_of(r)) * wanted;
            double* const values = distances + (i64)(top + slot_of(r)) * wanted;
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
                const int place = left + first + c;
                const int end = min(place, wanted - 1);
                if (slot_of(r) >= own_count || place >= right || (place >= wanted && !(found[r][c] < limit[r]))) {
                    continue;
                }
                int at = end;
#pragma unroll 1
                for (; at > 0 && found[r][c] < values[at - 1]; --at) {
                    values[at] = values[at - 1];
                    list[at] = list[at - 1];
                }
                values[at] = found[r][c];
                list[at] = place;
                limit[r] = (WORK)values[end];
            }
        }
    });
}

// Weighted sums of distances from each row to the k runs of `others`. ends: (k); weights: (m), or null
// `span_count` blocks share a tile of rows, each taking `span` of the others. Where the spans cut a run, each
// writes its part: the part of run j in span s goes to parts[row, j + s]. parts: (n, k + span_count - 1)
KERNEL(THREADS, 3)
pair_label_sums(Pairs pairs, const int* rows, int n, const int* others, int m, const int* ends, int k,
                const double* weights, int span, int span_count, int first_block, double* parts) {
    __shared__ PairStage stage;
    const int block = first_block + blockIdx.x;
    const int top = block / span_count * TILE_ROWS;
    const int own_count = min(TILE_ROWS, n - top);
    const int part = block % span_count;
    const int left = part * span;
    const int other_count = min(span, m - left);
    int label = 0;
    for (int high = k - 1; label < high;) {  // the run that holds `left`
        const int middle = label + (high - label) / 2;
        if (ends[middle] > left) {
            high = middle;
        } else {
            label = middle + 1;
        }
    }
    int end = min(ends[label] - left, other_count);
    double total[OWNED] = {};
    walk_pairs(stage, pairs, rows + top, own_count, others + left, other_count,
               [&](int first, const WORK(&found)[OWNED][STRIP]) {
        if (!weights && first + STRIP < end) {  // the usual case, with one float64 addition for the strip
#pragma unroll
            for (int r = 0; r < OWNED; ++r) {
                WORK strip = 0;
#pragma unroll
                for (int c = 0; c < STRIP; ++c) strip += found[r][c];
                total[r] += strip;
            }
            return;
        }
#pragma unroll
        for (int c = 0; c < STRIP; ++c) {
            if (first + c >= other_count) break;
            const double weight = weights ? weights[left + first + c] : 1;
#pragma unroll
            for (int r = 0; r < OWNED; ++r) total[r] += weight != 0 ? weight * found[r][c] : 0;
            if (first + c + 1 != end) continue;
#pragma unroll
            for (int r = 0; r < OWNED; ++r) {
                if (slot_of(r) < own_count) {
                    parts[(i64)(top + slot_of(r)) * (k + span_count - 1) + label + part] = total[r];
                }
                total[r] = 0;
            }
            if (++label < k) end = min(ends[label] - left, other_count);
        }
    });
}

// out[row, j] = the sum over spans s of parts[row, j + s].
// A thread owns one cell of out (n, k), and adds its run's parts in order.
KERNEL(THREADS)
join_label_sums(const double* parts, int n, const int* ends, int k, int span, int span_count, double* out) {
    const i64 at = (i64)blockIdx.x * THREADS + threadIdx.x;
    const i64 row = at / k;
    if (row >= n) return;
    const int label = (int)(at - row * k);
    double total = 0;
    for (int part = (label ? ends[label - 1] : 0) / span; part <= (ends[label] - 1) / span; ++part) {
        total += parts[row * (k + span_count - 1) + label + part];
    }
    out[at] = total;
}

// out[row, label] += the sum of distances to the other tile's rows.
// A block owns one meeting of two tiles (see `meetings`), and adds to the rows of both. tiles: (count, 3); out: (n, k)
KERNEL(THREADS, 3)
pair_mutual_sums(Pairs pairs, const int* rows, const int* tiles, int count, int turn, int k, int first_block,
                 double* out) {
    __shared__ PairStage stage;
    __shared__ WORK columns[WARPS][TILE_ROWS];
    const int meeting = first_block + blockIdx.x;
    const int* const own = tiles + ((turn + 1) / 2 + meeting) % count * 3;
    const int* const met = tiles + (turn / 2 - meeting + count) % count * 3;
    const int own_count = own[1];
    const int other_count = met[1];
    double total[OWNED] = {};
    walk_pairs(stage, pairs, rows + own[0], own_count, rows + met[0], other_count,
               [&](int first, const WORK(&found)[OWNED][STRIP]) {
        WORK down[STRIP] = {};
#pragma unroll
        for (int r = 0; r < OWNED; ++r) {
            WORK strip = 0;
#pragma unroll
            for (int c = 0; c < STRIP; ++c) {
                strip += first + c < other_count ? found[r][c] : 0;
                down[c] += slot_of(r) < own_count ? found[r][c] : 0;
            }
            total[r] += strip;
        }
        // Lanes trade halves of what they hold, until lane l has the warp's sum for column l % STRIP.
#pragma unroll
        for (int half = STRIP / 2; half; half /= 2) {
            const bool upper = lane_id() & half;
#pragma unroll
            for (int c = 0; c < STRIP / 2; ++c) {
                if (c < half) {
                    down[c] = (upper ? down[c + half] : down[c]) +
                              __shfl_xor_sync(WHOLE_WARP, upper ? down[c] : down[c + half], half);
                }
            }
        }
#pragma unroll
        for (int step = STRIP; step < 32; step *= 2) down[0] += __shfl_xor_sync(WHOLE_WARP, down[0], step);
        if (lane_id() < STRIP) columns[warp_id()][first + lane_id()] = down[0];
    });
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
        if (slot_of(r) < own_count) out[(i64)(own[0] + slot_of(r)) * k + met[2]] += total[r];
    }
    __syncthreads();
    for (int c = threadIdx.x; c < other_count && own != met; c += THREADS) {
        double sum = 0;
        for (int warp = 0; warp * OWNED * 32 < own_count; ++warp) sum += columns[warp][c];
        out[(i64)(met[0] + c) * k + own[2]] += sum;
    }
}
