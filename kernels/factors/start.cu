// Initialises the factors on the device, so that they need no upload. Mirrors `Shape::fill_initial` in
// src/engine/recommenders/device.rs. One warp per row.
#include "clock.cuh"
#include "random.cuh"

// Starts timing a phase whose own kernels do not call `begin_timed_phase`.
KERNEL begin_phase(DeviceClock* clock, u32 phase) { begin_timed_phase(clock, (Phase)phase); }

// Fills the first `factors` of each row's `width` columns with small random values. `constant_column` gets 1, and any
// other column 0. `stream` is the key of a random stream, not a CUDA stream.
KERNEL first_factors(float* matrix, u32 rows, u32 width, u32 factors, u32 constant_column, float divisor, u64 stream) {
    for (u64 row = grid_thread() / 32; row < rows; row += grid_threads() / 32) {
        for (u32 column = lane(); column < width; column += 32) {
            // The counter packs the row and the column. The draw's top 24 bits, over 2^24, are uniform in [0, 1).
            float uniform = (float)(u32)(draw(stream, row << 16 | column) >> 40) / 16777216.0f;
            matrix[row * width + column] = column < factors ? (uniform - 0.5f) / divisor : column == constant_column;
        }
    }
}
