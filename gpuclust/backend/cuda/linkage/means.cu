// Clusters as means under a tree of boxes, one child of a node in each lane. See Means in families/linkage.py.
#include "linkage/linkage.cuh"

constexpr int TEAM = 8;  // searchers that share a warp, and so every load

struct Boxes {
    const double* anchors;  // (m, d)
    double* offsets;        // (m, d)
    double* sizes;          // (m)
    const double* origin;   // (d)
    const i64* starts;      // (levels + 1) in groups
    float* low;             // (groups, d, 32); the first level holds the means themselves
    float* high;            // the same, without the first level
    float* ease;            // (groups, 32); minus infinity where there is nothing
    double scale;
    double gain;
    double reach;
    double slack;
    double floor;
    int m;
    int d;
    int levels;
    int rule;
};

DEVICE double gap_between(const Boxes& boxes, int a, int b, int j) {
    const i64 x = (i64)a * boxes.d + j;
    const i64 y = (i64)b * boxes.d + j;
    return (boxes.anchors[x] - boxes.anchors[y]) + (boxes.offsets[x] - boxes.offsets[y]);
}

// The float64 value between two clusters.
DEVICE double reference(const Boxes& boxes, int a, int b) {
    double value = 0;
#pragma unroll 4
    for (int j = 0; j < boxes.d; ++j) {
        const double gap = gap_between(boxes, a, b, j);
        value = __dadd_rn(value, __dmul_rn(gap, gap));
    }
    const double x = boxes.sizes[a];
    const double y = boxes.sizes[b];
    return boxes.rule == WARD ? value * (2 * (x * y) / (x + y)) : value;
}

// Column j of a mean, as the float32 screen sees it.
DEVICE float screened(const Boxes& boxes, int slot, int j) {
    return boxes.low[((i64)(slot / 32) * boxes.d + j) * 32 + slot % 32];
}

// mean[kept] += (mean[gone] - mean[kept]) * share, for the share of the size that goes, or a half under MEDIAN.
// A warp owns one of `count` merges.
//   kept, gone: (count)
KERNEL(THREADS)
means_merge(Boxes boxes, const int* kept, const int* gone, int count) {
    if (global_warp() >= count) return;
    const int a = kept[global_warp()];
    const int b = gone[global_warp()];
    const double size = boxes.sizes[a] + boxes.sizes[b];
    const double share = boxes.rule == MEDIAN ? 0.5 : boxes.sizes[b] / size;
    for (int j = lane_id(); j < boxes.d; j += 32) {
        double& offset = boxes.offsets[(i64)a * boxes.d + j];
        offset = __dadd_rn(offset, __dmul_rn(gap_between(boxes, b, a, j), share));
    }
    __syncwarp();
    if (lane_id() == 0) {
        boxes.sizes[a] = size;
        boxes.sizes[b] = 0;
    }
}

// A box is the least and the largest of its children in each column, and their largest ease.
// A warp owns one group of `level`, and writes its box into the level above. On level 0 it first screens the means.
KERNEL(THREADS)
means_bound(Boxes boxes, int level) {
    const i64 node = global_warp();
    const i64 group = boxes.starts[level] + node;
    const i64 skipped = boxes.starts[1] * boxes.d * 32;
    if (group >= boxes.starts[level + 1]) return;
    const i64 slot = node * 32 + lane_id();
    const i64 parent = boxes.starts[level + 1] + node / 32;
    const bool writer = level + 1 < boxes.levels && lane_id() == 0;
    if (level == 0) {
        const double size = slot < boxes.m ? boxes.sizes[slot] : 0;
        boxes.ease[slot] = size == 0 ? -INFINITE : boxes.rule == WARD ? (float)(1 / size) : 1.f;
    }
    const float ease = boxes.ease[group * 32 + lane_id()];
    const float most = warp_max(ease);
    const float reach = (float)boxes.reach;
    if (writer) boxes.ease[parent * 32 + node % 32] = most;
    for (int j = 0; j < boxes.d; ++j) {
        const i64 at = (group * boxes.d + j) * 32 + lane_id();
        const i64 above = (parent * boxes.d + j) * 32 + node % 32;
        if (level == 0) {
            const i64 cell = slot * boxes.d + j;
            const double x =
                ease > 0 ? ((boxes.anchors[cell] - boxes.origin[j]) + boxes.offsets[cell]) * boxes.scale : 0;
            boxes.low[at] = (float)fmin(fmax(x, -boxes.reach), boxes.reach);
        }
        const float low = -warp_max(ease > 0 ? -boxes.low[at] : -reach);
        const float high = warp_max(ease > 0 ? level ? boxes.high[at - skipped] : boxes.low[at] : -reach);
        if (writer) {
            boxes.low[above] = low;
            boxes.high[above - skipped] = high;
        }
    }
}

// Copies out each searcher's screened mean, with its slack and a first nearest cluster.
// A warp owns one of teams * TEAM searchers; those past `count` repeat the last. It starts from the best in
// its own tile. points: (teams, d, TEAM); slacks, found, values: (teams * TEAM)
KERNEL(THREADS)
means_prepare(Boxes boxes, const int* slots, int count, float* points, float* slacks, int* found, double* values) {
    const i64 i = global_warp();
    if (i >= (count + TEAM - 1) / TEAM * (i64)TEAM) return;
    const int slot = slots[min(i, (i64)count - 1)];
    const int other = slot / 32 * 32 + lane_id();
    double norm = 0;
    for (int j = lane_id(); j < boxes.d; j += 32) {
        const float x = screened(boxes, slot, j);
        points[(i / TEAM * boxes.d + j) * TEAM + i % TEAM] = x;
        norm += (double)x * x;
    }
    norm = warp_sum(norm);
    const Pick best =
        warp_least(other != slot && boxes.ease[other] > 0 ? Pick{reference(boxes, slot, other), other} : no_pick());
    if (lane_id() == 0) {
        slacks[i] = (float)(boxes.slack * norm + boxes.floor);
        found[i] = best.at;
        values[i] = best.value;
    }
}

// Each searcher's nearest cluster within one part of the tiles.
// A warp owns a team of searchers and one in `parts` of the tiles, and walks the tree from the root. Lane q keeps
// searcher q's best, and lane l the children yet to visit on level l. part_found, part_values: (teams * TEAM, parts)
KERNEL(THREADS, 4)
means_search(Boxes boxes, const int* slots, int count, int parts, const float* points, const float* slacks,
             const int* found, const double* values, int first_block, int* part_found, double* part_values) {
    const i64 first = global_warp(first_block) / parts * TEAM;
    if (first >= count) return;
    const int part = (int)(global_warp(first_block) % parts);
    const int lane = lane_id();
    const int d = boxes.d;
    const i64 mine = first + lane % TEAM;
    const i64 skipped = boxes.starts[1] * d * 32;
    const int own_slot = slots[min(mine, (i64)count - 1)];
    const float4* const team = (const float4*)(points + first * d);
    Pick best = {values[mine], found[mine]};
    float gains[TEAM];
    float eases[TEAM];
    float margins[TEAM];
#pragma unroll
    for (int q = 0; q < TEAM; ++q) {
        gains[q] = (float)(values[first + q] * boxes.gain);
        margins[q] = slacks[first + q];
        eases[q] = boxes.ease[__shfl_sync(WHOLE_WARP, own_slot, q)];
    }
    unsigned pending = 0;
    for (int level = boxes.levels - 1, node = 0;;) {
        const i64 group = boxes.starts[level] + node;
        const float* const low = boxes.low + group * d * 32 + lane;
        const float ease = boxes.ease[group * 32 + lane];
        float sums[TEAM] = {};
        const auto add = [&](int j, auto gap_to) {
            const float4 a = team[2 * j];
            const float4 b = team[2 * j + 1];
            const float x[TEAM] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
            for (int q = 0; q < TEAM; ++q) {
                const float gap = gap_to(x[q]);
                sums[q] = fmaf(gap, gap, sums[q]);
            }
        };
        if (level == 0) {
#pragma unroll 4
            for (int j = 0; j < d; ++j) add(j, [y = low[(i64)j * 32]](float x) { return x - y; });
        } else {
            const float* const high = boxes.high + (group * d * 32 - skipped) + lane;
#pragma unroll 2
            for (int j = 0; j < d; ++j) {
                add(j, [from = low[(i64)j * 32], to = high[(i64)j * 32]](float x) {
                    return fmaxf(fmaxf(from - x, x - to), 0.f);
                });
            }
        }
        unsigned hopeful = 0;  // bit q: this lane's child may hold something nearer to searcher q
#pragma unroll
        for (int q = 0; q < TEAM; ++q) {
            hopeful |= (unsigned)(sums[q] < fmaf(ease + eases[q], gains[q], margins[q])) << q;
        }
        unsigned children = __ballot_sync(WHOLE_WARP, hopeful && (level != 1 || lane % parts == part));
        if (level == 0 && children) {
            // One searcher a lane at a time: rechecks of different searchers run side by side.
            const int other = node * 32 + lane;
#pragma unroll
            for (int q = 0; q < TEAM; ++q) {
                if (__shfl_sync(WHOLE_WARP, own_slot, q) / 32 == node) hopeful &= ~(1u << q);
            }
            while (__ballot_sync(WHOLE_WARP, hopeful != 0)) {
                const int served = __ffs(hopeful) - 1;
                const int slot = __shfl_sync(WHOLE_WARP, own_slot, max(served, 0));
                const Pick tried = hopeful ? Pick{reference(boxes, slot, other), other} : no_pick();
                hopeful &= hopeful - 1;
#pragma unroll
                for (int q = 0; q < TEAM; ++q) {
                    if (!__ballot_sync(WHOLE_WARP, served == q)) continue;
                    const Pick least = warp_least(served == q ? tried : no_pick());
                    if (lane == q) best = lesser(best, least);
                    gains[q] = fminf(gains[q], (float)(least.value * boxes.gain));
                }
            }
            children = 0;
        }
        // Climb to the first level with a child left, and go down into that child.
        while (!children && ++level < boxes.levels) {
            node /= 32;
            children = __shfl_sync(WHOLE_WARP, pending, level);
        }
        if (!children) break;
        if (lane == level) pending = children & (children - 1);
        node = node * 32 + __ffs(children) - 1;
        --level;
    }
    if (lane < TEAM) {
        part_found[mine * parts + part] = best.at;
        part_values[mine * parts + part] = best.value;
    }
}

// The least of a searcher's parts.
// A thread owns a searcher.
//   part_found, part_values: (count, parts)    found, values: (count)
KERNEL(THREADS)
means_join(int count, int parts, const int* part_found, const double* part_values, int* found, double* values) {
    const i64 i = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (i >= count) return;
    Pick best = no_pick();
    for (i64 at = i * parts; at < (i + 1) * parts; ++at) best = lesser(best, {part_values[at], part_found[at]});
    found[i] = best.at;
    values[i] = best.value;
}
