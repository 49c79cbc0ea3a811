// Single passes over the data.
// Instances: REAL=float|double
#include "include/rows.cuh"

DEVICE u64 magnitude_bits(float x) { return __float_as_uint(x) & 0x7fffffffu; }
DEVICE u64 magnitude_bits(double x) { return (u64)__double_as_longlong(x) & 0x7fffffffffffffffull; }

// Each set's largest and smallest magnitude. values: (s, cells)
// Without its sign, a float sorts as its bits do, with NaN last. `set_blocks` blocks stride over each set.
//   out: (s, 2), zero at first: the largest bits, and minus the smallest bits that are not zero
KERNEL(THREADS)
magnitudes(const REAL* values, i64 cells, int set_blocks, u64* out) {
    const i64 set = blockIdx.x / set_blocks;
    values += set * cells;
    u64 largest = 0;
    u64 negated = 0;
#pragma unroll 8
    for (i64 i = (i64)(blockIdx.x % set_blocks) * THREADS + threadIdx.x; i < cells; i += (i64)set_blocks * THREADS) {
        const u64 bits = magnitude_bits(values[i]);
        largest = max(largest, bits);
        negated = max(negated, 0 - bits);
    }
    largest = warp_max(largest);
    negated = warp_max(negated);
    if (lane_id() == 0) {
        atomicMax(out + 2 * set, largest);
        atomicMax(out + 2 * set + 1, negated);
    }
}

// A block owns `block_rows` rows, and a thread one column of some of them at a time.
//   origin: (s, d)    out: (s, set_blocks, d + 2) weighted sums of row - origin, of its squared norm, and of one
KERNEL(THREADS, 4)
moments(Rows all_rows, const double* origin, int block_rows, int set_blocks, double* out) {
    constexpr int BATCH = 8;
    __shared__ double parts[THREADS];
    const Share share = share_of(all_rows, set_blocks);
    const Rows rows = set_of(all_rows, share.set);
    const int shift = covering_shift(rows.d, THREADS);
    const int width = 1 << shift;
    const int lines = THREADS >> shift;
    const int top = share.block * block_rows;
    const int count = min(block_rows, rows.n - top);
    out += (i64)blockIdx.x * (rows.d + 2);
    double squares = 0;
    double mass = 0;
    for (int left = 0; left < rows.d; left += width) {
        const int j = left + (threadIdx.x & (width - 1));
        double sum = 0;
        if (j < rows.d) {
            const double at = origin[share.set * rows.d + j];
            for (int first = threadIdx.x >> shift; first < count; first += BATCH * lines) {
                double points[BATCH];  // several loads in flight before the first is needed
#pragma unroll
                for (int i = 0; i < BATCH; ++i) points[i] = point(rows, top + min(first + i * lines, count - 1), j);
#pragma unroll
                for (int i = 0; i < BATCH; ++i) {
                    const int line = first + i * lines;
                    const double weight = line < count ? weight_of(rows, top + line) : 0;
                    const double gap = points[i] - at;
                    sum += weight * gap;
                    squares += weight * gap * gap;
                    mass += j == 0 ? weight : 0;
                }
            }
        }
        __syncthreads();  // the last parts have been read
        parts[threadIdx.x] = sum;
        __syncthreads();
        if ((int)threadIdx.x >= width || j >= rows.d) continue;
        for (int i = threadIdx.x + width; i < THREADS; i += width) sum += parts[i];
        out[j] = sum;
    }
    squares = block_sum(squares);
    mass = block_sum(mass);
    if (threadIdx.x == 0) {
        out[rows.d] = squares;
        out[rows.d + 1] = mass;
    }
}
