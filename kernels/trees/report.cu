// Copies a round's results directly into pinned host memory. One small kernel delays the next round less than three
// separate transfers would. Unlike a transfer, it can also stop timing the current phase of training before it copies
// the `DeviceClock`, which holds the time spent in each phase.
#include "clock.cuh"

INLINE void copy_words(const WordCopy& word_copy, u64 first, u64 stride) {
    for (u64 word = first; word < word_copy.word_count; word += stride) word_copy.to[word] = word_copy.from[word];
}

// `clock_and_metrics` is the `DeviceClock`, followed by the metrics' sums. `category_sets` are the bitsets of the
// categorical splits.
KERNEL copy_report(WordCopy clock_and_metrics, WordCopy nodes, WordCopy category_sets) {
    // The time from here until the next kernel counts as waiting.
    begin_timed_phase((DeviceClock*)clock_and_metrics.from, WAIT);
    __syncthreads();
    if (blockIdx.x == 0) copy_words(clock_and_metrics, threadIdx.x, blockDim.x);
    copy_words(nodes, grid_thread(), grid_threads());
    copy_words(category_sets, grid_thread(), grid_threads());
}
