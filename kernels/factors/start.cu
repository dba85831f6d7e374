// Initialises the factors on the device, so that they need no upload. Mirrors `FactorShape::fill_initial` in
// src/engine/recommenders/device.rs. One warp per row.
#include "clock.cuh"
#include "random.cuh"

// Starts the profiling clock for a phase of training whose own kernels do not call `begin_timed_phase`.
KERNEL begin_phase(DeviceClock* clock, u32 phase) { begin_timed_phase(clock, (Phase)phase); }

// Writes the initial factors. Each row has `width` columns, and the first `factor_count` get random values that are
// uniform in ±0.5 / `divisor`. `ones_column` gets 1, because in a user's row it multiplies the item's bias, and in
// an item's row the user's. Any other column gets 0.
KERNEL initialise_factors(float* matrix, u32 row_count, u32 width, u32 factor_count, u32 ones_column, float divisor, u64 random_key) {
    for (u64 row = grid_thread() / 32; row < row_count; row += grid_threads() / 32) {
        for (u32 column = lane(); column < width; column += 32) {
            // The counter of the random generator packs the row and the column. The top 24 random bits, divided by
            // 2^24, are uniform in [0, 1).
            float uniform = (float)(u32)(draw(random_key, row << 16 | column) >> 40) / 16777216.0f;
            matrix[row * width + column] = column < factor_count ? (uniform - 0.5f) / divisor : column == ones_column;
        }
    }
}
