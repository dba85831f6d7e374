// The second pass over the data: each value's bin, packed into its row of its group.
//
// A thread takes one row of one group. It reads each raw column coalesced with its neighbours,
// searches cuts that stay in the first-level cache, and writes whole words.
#include "batch.cuh"
#include "context.cuh"

KERNEL bin_rows(const u8* upload, const UploadedColumn* columns, const u32* places, u32 rows, const Group* groups, PageView page) {
    Group group = groups[blockIdx.x];
    for (u64 row = blockIdx.y * blockDim.x + threadIdx.x; row < rows; row += gridDim.y * blockDim.x) {
        // Rows of other pages, and those with no place, wrap round to past this page's end.
        u32 page_row = places[row] - page.first;
        if (page_row >= page.rows) continue;
        u32* words = (u32*)(group_bins(page, group) + (u64)page_row * group.stride);
        u32 word = 0;
        for (u32 position = 0; position < group.features; position++) {
            UploadedColumn column = columns[group.first_feature + position];
            const u64* lookup = (const u64*)(upload + column.table);
            u64 key = key_at(upload, column, row);
            u32 bin = 0;
            if (key != MISSING_KEY) bin = column.value_type == TEXT ? lookup[key] : 1 + count_below(lookup, column.table_len, key);
            u32 byte = position * group.width;
            word |= bin << byte % 4 * 8;
            if ((byte + group.width) % 4 == 0 || position + 1 == group.features) {
                words[byte / 4] = word;
                word = 0;
            }
        }
    }
}

// The page's bins feature by feature. Partitioning reads one feature of many rows, and would
// otherwise fetch a whole sector for each.
KERNEL copy_to_columns(const Feature* features, const Group* groups, PageView page) {
    Group group = groups[blockIdx.x];
    for (u32 row = blockIdx.y * blockDim.x + threadIdx.x; row < page.rows; row += gridDim.y * blockDim.x) {
        const u8* bins = group_bins(page, group) + (u64)row * group.stride;
        for (u32 position = 0; position < group.features; position++) {
            u8* column = page.columns + (u64)features[group.first_feature + position].column_start * page.padded_rows;
            if (group.width == 1) column[row] = bins[position];
            else ((u16*)column)[row] = ((const u16*)bins)[position];
        }
    }
}
