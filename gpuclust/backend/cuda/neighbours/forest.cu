// Upkeep of union-find forests, lists of neighbours and candidate edges. A thread owns one row.
#include "neighbours/neighbours.cuh"

// Only a row's own thread writes its parent, so no root is overwritten by a mere ancestor.
KERNEL(THREADS) flatten(int* parents, int n) {
    const i64 item = global_thread();
    if (item >= n) return;
    int root = parents[item];
    for (int beyond; (beyond = parents[root]) != root;) root = beyond;
    parents[item] = root;
}

// ids, levels: (n, m); targets, costs: (n,)
KERNEL(THREADS) review_edges(const int* ids, const double* levels, int n, int m, MutualReachability reachability, int* targets, double* costs) {
    const i64 row = global_thread();
    if (row >= n) return;
    const int own = reachability.components[row], last = targets[row];
    const double core = reachability.cores[row], unlisted = fmax(core, levels[row * m + m - 1]);
    Neighbour best = {INFINITE, NOBODY};
    for (i64 at = row * m; at < (row + 1) * m; ++at) {
        if (reachability.components[ids[at]] == own) continue;
        const double cost = fmax(fmax(levels[at], core), reachability.cores[ids[at]]);
        if (cost < best.level) best = {cost, ids[at]};
    }
    if (best.level <= unlisted) targets[row] = best.id, costs[row] = best.level;
    else if (last != NOBODY && reachability.components[last] != own) best.level = costs[row];
    else targets[row] = NOBODY, costs[row] = fmax(costs[row], unlisted);
    lower_bound_to(reachability.bounds + own, best.level);
}

// Merges each row's `spread` sorted lists. parts, part_levels: (n, spread, m); ids, levels: (n, m)
KERNEL(THREADS) merge_lists(int* parts, double* part_levels, int n, int spread, int m, int* ids, double* levels) {
    const i64 row = global_thread();
    if (row >= n) return;
    const Heap heap = {ids + row * m, levels + row * m, m};
    heap.open();
    for (i64 part = row * spread; part < (row + 1) * spread; ++part) {
        const Heap list = {parts + part * m, part_levels + part * m, m};
        for (int place = 0; place < m && list.at(place) < heap.at(0); ++place) heap.sink(m, list.at(place));
    }
    heap.sort();
}
