// Offers rounded rows to lists of keys, which families/approximate.py describes. Products of bytes are exact.
#include "include/common.cuh"

constexpr int FRESH = 1;
constexpr u64 NO_KEY = 0x7f7fffffffffffffull;

constexpr int TILE = 64;    // askers, and members, that a block compares at once
constexpr int QUADS = 8;    // of four words, that it stages of each row at once
constexpr int ACROSS = 16;  // threads side by side in a tile
constexpr int DOWN = THREADS / ACROSS;
constexpr int OWN_ASKERS = TILE / DOWN;
constexpr int OWN_MEMBERS = TILE / ACROSS;
constexpr int SEEN_SLOTS = 1024;

struct Queries {
    const int* query_codes;  // (n, words)
    const float* query_steps;
    const float* query_squares;
};

struct Targets {
    const int* target_codes;
    const float* target_steps;
    const float* target_squares;
};

DEVICE int id_of(u64 key) { return (int)(unsigned)key >> 1; }

DEVICE u64 key_of(float square, int target) {
    // Rounding can leave a square below zero.
    return (u64)(square > 0 ? __float_as_uint(square) : 0u) << 32 | (unsigned)(target << 1 | FRESH);
}

// |x|^2 + |y|^2 - 2 x.y, from the product of the codes.
DEVICE float square_of(int product, const Queries& queries, int row, const Targets& targets, int target) {
    const float cross = (float)product * (-2 * targets.target_steps[target]);
    return fmaf(cross, queries.query_steps[row], queries.query_squares[row] + targets.target_squares[target]);
}

// Every lane gives the same key, and takes one place in each 32 of the list, from its end.
DEVICE void warp_insert(u64* list, int length, u64 key) {
    for (int start = (length - 1) / 32 * 32; start >= 0; start -= 32) {
        const int at = start + lane_id();
        const u64 kept = at < length ? max(at ? list[at - 1] : (u64)0, min(list[at], key)) : 0;
        __syncwarp();
        if (at < length) list[at] = kept;
    }
    __syncwarp();
}

// The mean of each group's rounded rows. A block owns a group, and a thread a column at a time.
//   codes: (n, words)    ids, bounds: `Groups`    out: (n_groups, d)
KERNEL(THREADS)
means(const int* codes, const float* steps, const int* ids, const int* bounds, int words, int d, float* out) {
    const int start = bounds[blockIdx.x];
    const int stop = bounds[blockIdx.x + 1];
    for (int j = threadIdx.x; j < d; j += THREADS) {
        float sum = 0;
        for (int at = start; at < stop; ++at) {
            const i64 row = ids[at];
            sum += steps[row] * (signed char)(codes[row * words + j / 4] >> 8 * (j % 4));
        }
        out[(i64)blockIdx.x * d + j] = sum / (stop - start);
    }
}

// Copies QUADS quads of each of a tile's rows, and zeros past a row's end.
DEVICE void stage(int4 (&staged)[TILE][QUADS + 1], const int* codes, const int (&rows)[TILE], int words, int first) {
    const int quad = threadIdx.x % QUADS;
    const int word = first + 4 * quad;
#pragma unroll
    for (int line = threadIdx.x / QUADS; line < TILE; line += THREADS / QUADS)
        staged[line][quad] = word < words ? *(const int4*)(codes + (i64)rows[line] * words + word) : int4{0, 0, 0, 0};
}

// Offers the members of each cell, from place `first_member` and at most `most_members`, to its askers' lists.
// A block owns TILE askers of one cell. A thread sums 8 x 4 products of a tile, and then a warp takes a list.
//   tile_ends: (n_cells,) the blocks up to each cell's end    keys: (queries, length)
KERNEL(THREADS, 4)
offer_cells(Queries queries, Targets targets, const int* asker_ids, const int* asker_bounds, const int* member_ids,
            const int* member_bounds, const int* tile_ends, int n_cells, int first_member, int most_members,
            int words, int length, u64* keys, int first_block) {
    __shared__ int4 staged_askers[TILE][QUADS + 1];  // the spare quad spreads lines over the banks
    __shared__ int4 staged_members[TILE][QUADS + 1];
    __shared__ int products[TILE][TILE + ACROSS];
    __shared__ int askers[TILE];
    __shared__ int members[TILE];
    const int block = first_block + blockIdx.x;
    int cell = 0;
    for (int last = n_cells - 1; cell < last;) {
        const int middle = (cell + last) / 2;
        if (tile_ends[middle] > block) last = middle;
        else cell = middle + 1;
    }
    const int first_asker = asker_bounds[cell] + (block - (cell ? tile_ends[cell - 1] : 0)) * TILE;
    const int n_askers = min(TILE, asker_bounds[cell + 1] - first_asker);
    const int start = member_bounds[cell] + first_member;
    const int stop = start + min(most_members, member_bounds[cell + 1] - start);
    const int across = threadIdx.x % ACROSS;
    const int down = threadIdx.x / ACROSS;
    if (threadIdx.x < TILE) askers[threadIdx.x] = asker_ids[first_asker + min((int)threadIdx.x, n_askers - 1)];

    for (int top = start; top < stop; top += TILE) {
        __syncthreads();  // the last tile has been offered
        if (threadIdx.x < TILE) members[threadIdx.x] = member_ids[min(top + (int)threadIdx.x, stop - 1)];
        int sums[OWN_ASKERS][OWN_MEMBERS] = {};
        for (int first = 0; first < words; first += 4 * QUADS) {
            __syncthreads();
            stage(staged_askers, queries.query_codes, askers, words, first);
            stage(staged_members, targets.target_codes, members, words, first);
            __syncthreads();
#pragma unroll 2
            for (int quad = 0; quad < QUADS; ++quad) {
                int4 y[OWN_MEMBERS];
#pragma unroll
                for (int j = 0; j < OWN_MEMBERS; ++j) y[j] = staged_members[across + j * ACROSS][quad];
#pragma unroll
                for (int i = 0; i < OWN_ASKERS; ++i) {
                    const int4 x = staged_askers[down + i * DOWN][quad];
#pragma unroll
                    for (int j = 0; j < OWN_MEMBERS; ++j) {
                        const int half = __dp4a(x.y, y[j].y, __dp4a(x.x, y[j].x, sums[i][j]));
                        sums[i][j] = __dp4a(x.w, y[j].w, __dp4a(x.z, y[j].z, half));
                    }
                }
            }
        }
#pragma unroll
        for (int i = 0; i < OWN_ASKERS; ++i)
#pragma unroll
            for (int j = 0; j < OWN_MEMBERS; ++j) products[down + i * DOWN][across + j * ACROSS] = sums[i][j];
        __syncthreads();

        for (int line = warp_id(); line < n_askers; line += WARPS) {
            const int row = askers[line];
            u64* list = keys + (i64)row * length;
#pragma unroll
            for (int at = lane_id(); at < TILE; at += 32) {
                const u64 key = key_of(square_of(products[line][at], queries, row, targets, members[at]), members[at]);
                bool is_waiting = top + at < stop;
                while (const unsigned near = __ballot_sync(WHOLE_WARP, is_waiting && key < list[length - 1])) {
                    const int lane = __ffs(near) - 1;
                    warp_insert(list, length, __shfl_sync(WHOLE_WARP, key, lane));
                    is_waiting &= lane_id() > lane;
                }
            }
        }
    }
}

// A thread owns one of the first `width` keys of a list. Each place of `out` keeps the least key that reaches it
// and passes the other on, so the lists end sorted whatever the order of the threads.
//   keys: (n, length)    out: (n, width), NO_KEY at first
KERNEL(THREADS)
reverse_lists(const u64* keys, int n, int length, int width, u64* out, int first_block) {
    const i64 edge = (i64)(first_block + blockIdx.x) * THREADS + threadIdx.x;
    const i64 row = edge / width;
    if (row >= n) return;
    const u64 key = keys[row * length + edge % width];
    const i64 other = id_of(key);
    if (other < 0) return;
    for (int at = 0; at < width; ++at)
        if (id_of(keys[other * length + at]) == row) return;
    u64* list = out + other * width;
    u64 passed = key >> 32 << 32 | (u64)row << 1 | (key & FRESH);
    if (passed > *(volatile u64*)(list + width - 1)) return;  // places only fall, so a hub turns most away here
    for (int at = 0; at < width && passed != NO_KEY; ++at) passed = max(passed, atomicMin(list + at, passed));
}

// One round of the descent. A warp owns a query: its lanes read a source's links, and share each product.
//   order: (n,)    sources: (n, n_sources)    links: (targets, n_links)    probes: (n, n_probes)
//   keys: (n, length)    work: (n,) the number of distances at each place in `order`
KERNEL(THREADS)
descend(Queries queries, Targets targets, const int* order, const int* sources, const int* links, const int* probes,
        const int* cell_of, int n, int n_sources, int n_links, int n_probes, int words, int length, u64* keys,
        int* work, int first_block) {
    __shared__ int all_seen[WARPS][SEEN_SLOTS];  // a target that another has replaced is only measured again
    const i64 place = global_warp(first_block);
    if (place >= n) return;
    const i64 row = order[place];
    const int* query = queries.query_codes + row * words;
    u64* list = keys + row * length;
    int* seen = all_seen[warp_id()];
    for (int slot = lane_id(); slot < SEEN_SLOTS; slot += 32) seen[slot] = -1;
    __syncwarp();
    if (lane_id() == 0)
        for (int at = 0; at < length; ++at) seen[id_of(list[at]) & (SEEN_SLOTS - 1)] = id_of(list[at]);
    __syncwarp();

    int measured = 0;
    const auto offer = [&](int link, int freshness) {
        const int own = link >> 1;
        bool is_wanted = link >= 0 && ((link | freshness) & FRESH) && seen[own & (SEEN_SLOTS - 1)] != own;
        if (is_wanted) {
            const int cell = cell_of[own];
            for (int at = 0; at < n_probes; ++at) is_wanted &= probes[row * n_probes + at] != cell;
        }
        unsigned wanted = __ballot_sync(WHOLE_WARP, is_wanted);
        if (!wanted) return;
        __syncwarp();  // `seen` has been read
        for (; wanted; wanted &= wanted - 1) {
            const int target = __shfl_sync(WHOLE_WARP, own, __ffs(wanted) - 1);
            if (lane_id() == 0) seen[target & (SEEN_SLOTS - 1)] = target;
            const int* codes = targets.target_codes + (i64)target * words;
            int product = 0;
#pragma unroll 4
            for (int word = lane_id(); word < words; word += 32) product = __dp4a(query[word], codes[word], product);
            const u64 key = key_of(square_of(warp_sum(product), queries, row, targets, target), target);
            ++measured;
            if (key >= list[length - 1]) continue;
            bool is_held = false;
            for (int at = lane_id(); at < length; at += 32) is_held |= id_of(list[at]) == target;
            if (!__ballot_sync(WHOLE_WARP, is_held)) warp_insert(list, length, key);
        }
        __syncwarp();
    };

    sources += row * n_sources;
    for (int start = 0; start < n_sources; start += 32)
        offer(start + lane_id() < n_sources ? sources[start + lane_id()] : -1, 0);
    for (int at = 0; at < n_sources; ++at) {
        const int source = sources[at];
        if (source < 0) continue;
        for (int start = 0; start < n_links; start += 32)
            offer(start + lane_id() < n_links ? links[(i64)(source >> 1) * n_links + start + lane_id()] : -1, source);
    }
    if (lane_id() == 0) work[place] = measured;
}
