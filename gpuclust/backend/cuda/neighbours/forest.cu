// Upkeep of union-find forests, lists of neighbours and candidate edges. A thread owns one row.
#include "neighbours/neighbours.cuh"

// parents[item] = its root. parents: (n,)
// Only a row's own thread writes its parent, so no root is overwritten by a mere ancestor.
KERNEL(THREADS)
flatten(int* parents, int n) {
    const i64 item = global_thread();
    if (item >= n) return;
    int root = parents[item];
    while (parents[root] != root) root = parents[root];
    parents[item] = root;
}

// A row's cheapest edge out of its component, at max(distance, both cores), from its list or its last target.
// ids, distances: (n, m); targets, costs: (n,)
KERNEL(THREADS)
review_edges(const int* ids, const double* distances, int n, int m, MutualReachability reachability, int* targets,
             double* costs) {
    const i64 row = global_thread();
    if (row >= n) return;
    const int own = reachability.components[row];
    const int last = targets[row];
    const double core = reachability.cores[row];
    const double unlisted = fmax(core, distances[row * m + m - 1]);
    Neighbour best = {INFINITE, NOBODY};
    for (i64 at = row * m; at < (row + 1) * m; ++at) {
        if (reachability.components[ids[at]] == own) continue;
        const double cost = fmax(fmax(distances[at], core), reachability.cores[ids[at]]);
        if (cost < best.distance) best = {cost, ids[at]};
    }
    if (best.distance <= unlisted) {
        targets[row] = best.id;
        costs[row] = best.distance;
    } else if (last != NOBODY && reachability.components[last] != own) {
        best.distance = costs[row];
    } else {
        targets[row] = NOBODY;
        costs[row] = fmax(costs[row], unlisted);
    }
    lower_bound_to(reachability.bounds + own, best.distance);
}

// Merges each row's `span_count` sorted lists. parts, part_distances: (n, span_count, m); ids, distances: (n, m)
KERNEL(THREADS)
merge_lists(int* parts, double* part_distances, int n, int span_count, int m, int* ids, double* distances) {
    const i64 row = global_thread();
    if (row >= n) return;
    const Heap heap = {ids + row * m, distances + row * m, m};
    heap.open();
    for (i64 part = row * span_count; part < (row + 1) * span_count; ++part) {
        const Heap list = {parts + part * m, part_distances + part * m, m};
        for (int place = 0; place < m && list.at(place) < heap.at(0); ++place) heap.sink(m, list.at(place));
    }
    heap.sort();
}
