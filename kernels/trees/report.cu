// Copies results straight into pinned host memory. One small kernel delays the next round less
// than three transfers would, and it can stop the clock first.
#include "clock.cuh"

INLINE void copy(const WordCopy& part, u64 first, u64 stride) {
    for (u64 word = first; word < part.words; word += stride) part.to[word] = part.from[word];
}

// `status` starts with the clock.
KERNEL copy_report(WordCopy status, WordCopy nodes, WordCopy sets) {
    tick((DeviceClock*)status.from, WAIT);
    __syncthreads();
    if (blockIdx.x == 0) copy(status, threadIdx.x, blockDim.x);
    copy(nodes, grid_thread(), grid_threads());
    copy(sets, grid_thread(), grid_threads());
}
