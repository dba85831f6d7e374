// One half-step of implicit ALS on tensor cores, for vectors of up to 256 factors. It takes the same conjugate gradient
// steps as als.cu, and differs only in rounding. Nothing is summed with atomics, so results are exactly reproducible.
//
// Rows are grouped by their number of nonzeros (user-item pairs). short_rows.cuh and medium_rows.cuh each solve one
// group, and the few rows that are too long for one block are left to als.cu.
#include "medium_rows.cuh"
#include "short_rows.cuh"

// Copies the Gram matrix, `half_step.gram`, into the two layouts that tensor cores read, padded with zeros to
// `padded_width`. `gram.halves` (half-precision floats) is for short rows. Its entries are scaled to fill fp16's range,
// and each is stored as an fp16 value and an fp16 rounding remainder. `gram.tiles` is for medium rows, and has the fp32
// entries in tiles of 16 × 16. Each warp writes one MMA fragment (16 × 8 entries) to each array.
KERNEL arrange_gram(const __grid_constant__ HalfStep half_step, ArrangedGram gram, u32 padded_width) {
    begin_timed_phase(half_step.clock, (Phase)half_step.phase);
    auto entry = [&](u32 row, u32 column) { return row < half_step.width && column < half_step.width ? half_step.gram[row * half_step.width + column] : 0.0f; };
    // The largest entry is on the diagonal. `warp_max` compares integers, which works because the bits of positive
    // floats sort as the floats do.
    float max_entry = 1e-20f;
    for (u32 row = lane(); row < half_step.width; row += 32) max_entry = fmaxf(max_entry, entry(row, row));
    max_entry = __uint_as_float(warp_max(__float_as_uint(max_entry)));
    if (grid_thread() == 0) *gram.max_entry = max_entry;

    // See `mma_multiply_add` for the per-lane fragment layouts of the B operand and the accumulator.
    u32 fragment_index = grid_thread() / 32, fragments_across = padded_width / 8;
    u32 row = fragment_index / fragments_across * 16 + lane() % 4 * 2, column = fragment_index % fragments_across * 8 + lane() / 4;
    float4 scaled = {};
    add_scaled_quad(scaled, FP16_MAX_SCALED / max_entry, make_float4(entry(row, column), entry(row + 1, column), entry(row + 8, column), entry(row + 9, column)));
    uint2 fp16_parts = round_to_fp16(scaled), remainders = rounding_remainders(scaled, fp16_parts);
    gram.halves[grid_thread()] = make_uint4(fp16_parts.x, fp16_parts.y, remainders.x, remainders.y);

    // `gram.tiles` has `SymmetricMatrix`'s layout (see symmetric_matrix.cuh): each row of tiles starts at the diagonal
    // and wraps around.
    u32 fragments_per_tile_row = 2 * tiles_per_row(padded_width), tile_first_row = fragment_index / fragments_per_tile_row * 16;
    if (tile_first_row >= padded_width) return;
    row = tile_first_row + lane() / 4;
    column = (tile_first_row + fragment_index % fragments_per_tile_row * 8 + lane() % 4 * 2) % padded_width;
    gram.tiles[grid_thread()] = make_float4(entry(row, column), entry(row, column + 1), entry(row + 8, column), entry(row + 8, column + 1));
}

// A block solves `BATCH_ROWS` rows, with `LANES` lanes for each. `WIDTH` is the padded number of factors.
#define SHORT_ROW_KERNEL(WIDTH, LANES, LOADS_IN_FLIGHT, BLOCKS_PER_SM) \
    KERNEL __launch_bounds__(BATCH_ROWS * LANES, BLOCKS_PER_SM) \
    solve_short_batch_##WIDTH(const __grid_constant__ HalfStep half_step, ArrangedGram gram, const u32* rows, u32 row_count) { \
        solve_short_batch<VectorFragment<LANES, WIDTH / 4 / LANES>, LOADS_IN_FLIGHT>(half_step, gram, rows, row_count); \
    }

SHORT_ROW_KERNEL(64, 8, 2, 6)
SHORT_ROW_KERNEL(128, 8, 2, 4)
SHORT_ROW_KERNEL(256, 16, 2, 2)

// A block solves one row, with one thread for each of the `WIDTH` padded factors.
#define MEDIUM_ROW_KERNEL(WIDTH, BLOCKS_PER_SM) \
    KERNEL __launch_bounds__(WIDTH, BLOCKS_PER_SM) solve_medium_##WIDTH(const __grid_constant__ HalfStep half_step, ArrangedGram gram, const MediumRow* rows) { \
        solve_medium<WIDTH>(half_step, gram, rows); \
    }

MEDIUM_ROW_KERNEL(64, 8)
MEDIUM_ROW_KERNEL(128, 3)
MEDIUM_ROW_KERNEL(256, 1)
