// Copies a round's results directly into pinned host memory. Compared with three transfers, one small kernel is less of
// a delay to the next round. The kernel can also end the timed phase before it copies the clock.
#include "clock.cuh"

INLINE void copy_words(const WordCopy& word_copy, u64 first, u64 stride) {
    for (u64 word = first; word < word_copy.word_count; word += stride) word_copy.to[word] = word_copy.from[word];
}

// The first words of `status` are the `DeviceClock`.
KERNEL copy_report(WordCopy status, WordCopy nodes, WordCopy sets) {
    begin_timed_phase((DeviceClock*)status.from, WAIT);
    __syncthreads();
    if (blockIdx.x == 0) copy_words(status, threadIdx.x, blockDim.x);
    copy_words(nodes, grid_thread(), grid_threads());
    copy_words(sets, grid_thread(), grid_threads());
}
