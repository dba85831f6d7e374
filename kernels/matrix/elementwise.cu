// Changes the values of a row-major dense matrix in place, with one thread for each value.
#include "common.cuh"

// `entries` has three 32-bit words for each value to write: its row, its column and the bits of the float.
KERNEL set_entries(const u32* entries, u32 entry_count, u32 column_count, float* matrix) {
    for (u32 index = grid_thread(); index < entry_count; index += grid_threads()) {
        const u32* entry = entries + 3 * index;
        matrix[(u64)entry[0] * column_count + entry[1]] = __uint_as_float(entry[2]);
    }
}

KERNEL scale_and_add(float* values, float scale, const float* addends, u64 count) {
    for (u64 index = grid_thread(); index < count; index += grid_threads()) values[index] = scale * values[index] + addends[index];
}
