// What the neighbour kernels share (families/neighbours.py): heaps of neighbours, and union-find.
#include "include/common.cuh"

constexpr int LEAF = 32, NOBODY = 0x7fffffff, MIXED = -1;

struct MutualReachability {
    const int* components;  // (n,) by id; all three are null in a plain search
    const double* cores;    // (n,) by id
    double* bounds;         // by component
};

DEVICE bool any_lane(bool vote) { return __ballot_sync(WHOLE_WARP, vote) != 0; }
DEVICE i64 global_thread() { return (i64)blockIdx.x * THREADS + threadIdx.x; }

// Levels are not negative, so their bits sort as they do. Any value there is a real edge's, and only saves work.
DEVICE void lower_bound_to(double* bound, double level) {
    if (level < *(volatile double*)bound) atomicMin((u64*)bound, (u64)__double_as_longlong(fabs(level)));
}

struct Neighbour {
    double level;
    int id;

    DEVICE bool operator<(const Neighbour& other) const { return level < other.level || (level == other.level && id < other.id); }
};

// One thread's list of m neighbours. Until it is sorted it is a heap, with the farthest on top.
struct Heap {
    int* ids;
    double* levels;
    int m;

    DEVICE Neighbour at(int place) const { return {levels[place], ids[place]}; }
    DEVICE void put(int place, Neighbour neighbour) const { levels[place] = neighbour.level, ids[place] = neighbour.id; }
    DEVICE void open() const {
        for (int place = 0; place < m; ++place) put(place, {INFINITE, NOBODY});
    }
    // Replaces the top of the first `size` places, and gives the new top.
    DEVICE Neighbour sink(int size, Neighbour entering) const {
        int place = 0;
        while (place < size / 2) {
            int child = 2 * place + 1;
            Neighbour far = at(child);
            const Neighbour other = at(min(child + 1, size - 1));
            if (far < other) far = other, ++child;
            if (!(entering < far)) break;
            put(place, far), place = child;
        }
        put(place, entering);
        return place ? at(0) : entering;
    }
    DEVICE void sort() const {
        for (int end = m - 1; end > 0; --end) {
            const Neighbour last = at(end);
            put(end, at(0)), sink(end, last);
        }
    }
};

// Halving the path needs no lock, as any ancestor is a valid parent (Jaiganesh and Burtscher, 2018).
// A stale read gives an older ancestor, which `unite` then finds out by its atomic.
DEVICE int find(int* parents, int item) {
    int parent = parents[item];
    for (int beyond; (beyond = parents[parent]) != parent; item = beyond, parent = parents[beyond]) parents[item] = beyond;
    return parent;
}

// Gives a member of the joint set that was its root.
DEVICE int unite(int* parents, int a, int b) {
    a = find(parents, a), b = find(parents, b);
    while (a != b) {
        const int low = min(a, b), high = max(a, b), seen = atomicCAS(parents + high, high, low);
        a = low, b = seen == high ? low : find(parents, seen);
    }
    return a;
}
