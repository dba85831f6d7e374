// The first pass over the data. For each column it collects the distinct values, a sample of the values, or the counts
// of the category levels. The host chooses the bins from these. The rows are uploaded in batches, and values are held
// as sortable 64-bit keys (see batch.cuh). `dataset_index_of_row` has each batch row's index in the data set, or
// `SKIPPED_ROW` if the row is left out. `rows_to_sample` are the batch's rows that were chosen for the sample, each
// with its position in the sample.
//
// `blockIdx.x` selects the column, and neighbouring threads take neighbouring rows, so loads are coalesced. Every
// update is a union, a sum or a minimum, so the summary does not depend on the order of rows or batches.
#include "batch.cuh"
#include "random.cuh"

// Distinct keys go in a hash set with linear probing, whose size is a power of two. Insertion stops once a column has
// more than `max_distinct` keys, so a continuous column costs almost nothing after its first few rows.
KERNEL summarise_numeric_columns(const u8* upload, const UploadedColumn* columns, const u32* dataset_index_of_row, u32 row_count,
                         const SampledRow* rows_to_sample, u32 rows_to_sample_count, u64* samples, u32 sample_size,
                         DistinctCount* distinct_counts, u64* hash_sets, u32 set_capacity, u32 max_distinct) {
    UploadedColumn column = columns[blockIdx.x];
    u32 first = blockIdx.y * blockDim.x + threadIdx.x, stride = gridDim.y * blockDim.x;
    for (u32 entry = first; entry < rows_to_sample_count; entry += stride) {
        samples[(u64)blockIdx.x * sample_size + rows_to_sample[entry].sample_position] =
            key_at(upload, column, rows_to_sample[entry].row);
    }

    DistinctCount* distinct_count = distinct_counts + blockIdx.x;
    u64* hash_set = hash_sets + (u64)blockIdx.x * set_capacity;
    for (u64 row = first; row < row_count; row += stride) {
        if (dataset_index_of_row[row] == SKIPPED_ROW) continue;
        u64 key = key_at(upload, column, row);
        if (key == MISSING_KEY) {
            if (!distinct_count->any_missing) distinct_count->any_missing = 1;
            continue;
        }
        // `mix` hashes the key, and an empty slot holds `MISSING_KEY`.
        for (u32 slot = mix(key) & (set_capacity - 1); hash_set[slot] != key; slot = (slot + 1) & (set_capacity - 1)) {
            if (*(volatile u32*)&distinct_count->count > max_distinct) return;
            u64 previous = atomicCAS(hash_set + slot, MISSING_KEY, key);
            if (previous == MISSING_KEY) atomicAdd(&distinct_count->count, 1);
            if (previous == MISSING_KEY || previous == key) break;
        }
    }
}

// Counts each level's rows and finds its first row. The first row is stored as its bitwise complement and updated with
// a maximum, so that zeroed memory is an empty count. Lanes with the same level combine before the atomics, since a few
// levels often hold most rows.
KERNEL count_levels(const u8* upload, const UploadedColumn* columns, const u32* dataset_index_of_row, u32 row_count, LevelTally* tallies) {
    UploadedColumn column = columns[blockIdx.x];
    for (u64 first = blockIdx.y * blockDim.x; first < row_count; first += gridDim.y * blockDim.x) {
        u64 row = first + threadIdx.x;
        u32 dataset_index = row < row_count ? dataset_index_of_row[row] : SKIPPED_ROW;
        u32 key = dataset_index == SKIPPED_ROW ? MISSING_KEY : key_at(upload, column, row);
        u32 same_level_lanes = __match_any_sync(FULL_WARP_MASK, key);
        if (key != MISSING_KEY && (same_level_lanes & lanes_below()) == 0) {
            // The lowest lane with each level makes the update. The column's levels start at its offset in `tallies`,
            // and a level's key is its index plus one.
            LevelTally* tally = tallies + column.lookup_or_tally_offset + (key - 1);
            atomicAdd(&tally->rows, __popc(same_level_lanes));
            atomicMax(&tally->first_row, ~dataset_index);
        }
    }
}
