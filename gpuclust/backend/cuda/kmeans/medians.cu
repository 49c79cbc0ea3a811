// Weighted medians of every cluster and column. Each sorted column is cut into segments; a tally of each
// cluster's weight by segment leads the search to one segment.
// Instances: REAL=float|double
#include "include/rows.cuh"

struct Medians {
    const int* order;   // (s, d, n) sorts each column
    const i64* counts;  // (s, n) whole weights
    const int* labels;  // (b, n)
    const int* stage;   // (b)
    i64* tally;         // (b, d, k, segments), zero at first
    int k;
    int segment_rows;
    int segments;
};

// tally[c, segment] = the weight of cluster c's rows in the segment.
// A block owns one segment of one problem's column.
KERNEL(THREADS)
tally_segments(Rows rows, Medians m) {
    const i64 line = blockIdx.x / m.segments;
    const i64 problem = line / rows.d;
    const i64 set = problem / rows.restarts;
    if (m.stage[problem] != RUNNING) return;
    const int segment = blockIdx.x % m.segments;
    const int first = segment * m.segment_rows;
    const int* const order = m.order + (set * rows.d + line % rows.d) * rows.n + first;
    for (int i = threadIdx.x; i < min(m.segment_rows, rows.n - first); i += THREADS) {
        const int row = order[i];
        const int label = m.labels[problem * rows.n + row];
        atomicAdd((u64*)m.tally + (line * m.k + label) * m.segments + segment, (u64)m.counts[set * rows.n + row]);
    }
}

// out[c, j] = the value at which the running weight of cluster c passes half its total, along column j.
// A warp owns one cluster's column. out: (b, k, d)
KERNEL(THREADS)
find_medians(Rows all_rows, Medians m, int b, double* out) {
    const i64 item = global_warp();
    const i64 line = item / m.k;
    const i64 problem = line / all_rows.d;
    const i64 set = problem / all_rows.restarts;
    if (problem >= b || m.stage[problem] != RUNNING) return;
    const Rows rows = set_of(all_rows, set);
    const int c = item % m.k;
    const int j = line % rows.d;
    const i64* const tally = m.tally + item * m.segments;
    i64 total = 0;
    for (int i = lane_id(); i < m.segments; i += 32) total += tally[i];
    total = warp_sum(total);
    if (total == 0) return;

    const auto value_past = [&](i64 left) {
        const int first = warp_search(m.segments, left, [&](int i) { return tally[i]; }) * m.segment_rows;
        const int* const order = m.order + (set * rows.d + j) * rows.n + first;
        const int at = warp_search(min(m.segment_rows, rows.n - first), left, [&](int i) {
            return m.labels[problem * rows.n + order[i]] == c ? m.counts[set * rows.n + order[i]] : 0;
        });
        return point(rows, order[at], j);
    };
    // Where the weight splits evenly between two rows, the median is midway.
    const double low = value_past((total - 1) / 2);
    const double high = value_past(total / 2);
    if (lane_id() == 0) out[(problem * m.k + c) * rows.d + j] = (low + high) / 2;
}
