// Random thresholds and gain noise for randomised splits. Mirrors src/engine/trees/random_splits.rs. Each node has its
// own stream of random numbers. `fork_random_stream` derives an independent stream from it for each use, and `draw`
// gives a stream's number at an index, which here is the feature's column in the data set.
#pragma once
#include "random.cuh"

// The index, below `threshold_count`, of the one threshold that a node tries for this column. Multiplying 32 random
// bits by `threshold_count` and keeping the high half maps them to that range.
INLINE u32 random_threshold_index(u64 node_random_stream, u32 column, u32 threshold_count) {
    return (draw(fork_random_stream(node_random_stream, THRESHOLD_FORK), column) >> 32) * threshold_count >> 32;
}

// Nearly normal noise of variance 1 that is never negative. It is the sum of four uniform 16-bit numbers, and
// `GAIN_NOISE_UNIT` scales it to that variance.
INLINE double gain_noise(u64 node_random_stream, u32 column) {
    u64 random_bits = draw(fork_random_stream(node_random_stream, GAIN_NOISE_FORK), column);
    return (double)((random_bits & 0xffff) + (random_bits >> 16 & 0xffff) + (random_bits >> 32 & 0xffff) + (random_bits >> 48)) * GAIN_NOISE_UNIT;
}
