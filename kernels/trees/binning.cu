// The second pass over the data, after summary.cu: finds each value's bin, and writes the bin's index to a page, which
// holds the bin indices of a range of rows. Within a page, features are stored in small groups, and each group is
// stored row by row.
//
// The raw values are uploaded in batches of rows, and `dataset_index_of_row` has each batch row's index in the data
// set. A thread takes one row of one group, so neighbouring threads read each raw column coalesced. Values are compared
// as sortable 64-bit keys (see batch.cuh). The binary search runs over cut points that stay in the L1 cache, and bin
// indices are written as whole 32-bit words.
#include "batch.cuh"
#include "context.cuh"

KERNEL bin_rows(const u8* upload, const UploadedColumn* columns, const u32* dataset_index_of_row, u32 row_count, const Group* groups, PageView page) {
    Group group = groups[blockIdx.x];
    for (u64 row = blockIdx.y * blockDim.x + threadIdx.x; row < row_count; row += gridDim.y * blockDim.x) {
        // For a row of another page, or a skipped row (`SKIPPED_ROW`), the unsigned difference is past this page's end.
        u32 page_row = dataset_index_of_row[row] - page.first_row;
        if (page_row >= page.row_count) continue;
        u32* words = (u32*)(group_bins(page, group) + (u64)page_row * group.bytes_per_row);
        u32 word = 0;
        for (u32 index_in_group = 0; index_in_group < group.feature_count; index_in_group++) {
            UploadedColumn column = columns[group.first_feature + index_in_group];
            // The lookup table has each category level's bin for a text column, and the cut points for a numeric one.
            const u64* lookup = (const u64*)(upload + column.lookup_or_tally_offset);
            u64 key = key_at(upload, column, row);
            // Bin 0 is for missing values.
            u32 bin = 0;
            if (key != MISSING_KEY) bin = column.value_type == TEXT ? lookup[key] : 1 + count_below(lookup, column.lookup_len, key);
            // Bin indices of one or two bytes are packed little-endian. The word is stored once it is full, or after
            // the group's last feature.
            u32 byte_offset = index_in_group * group.bin_index_bytes;
            word |= bin << byte_offset % 4 * 8;
            if ((byte_offset + group.bin_index_bytes) % 4 == 0 || index_in_group + 1 == group.feature_count) {
                words[byte_offset / 4] = word;
                word = 0;
            }
        }
    }
}

// Makes a column-major copy of the page's bins. Partitioning reads one feature of many rows, and would otherwise fetch
// a whole 32-byte sector for each row.
KERNEL copy_to_columns(const Feature* features, const Group* groups, PageView page) {
    Group group = groups[blockIdx.x];
    for (u32 row = blockIdx.y * blockDim.x + threadIdx.x; row < page.row_count; row += gridDim.y * blockDim.x) {
        const u8* bins = group_bins(page, group) + (u64)row * group.bytes_per_row;
        for (u32 index_in_group = 0; index_in_group < group.feature_count; index_in_group++) {
            u8* column = page.column_bins + (u64)features[group.first_feature + index_in_group].preceding_bytes_per_row * page.padded_rows;
            if (group.bin_index_bytes == 1) column[row] = bins[index_in_group];
            else ((u16*)column)[row] = ((const u16*)bins)[index_in_group];
        }
    }
}
