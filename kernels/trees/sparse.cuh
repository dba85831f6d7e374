// Finds a row's bin for a sparse feature. Mirrors src/engine/trees/binning/sparse.rs.
#pragma once
#include "context.cuh"

// The result counts from the feature's first bin. `zero_bin` is the bin that contains the value 0.
INLINE u32 sparse_bin(const TreeContext& context, const PageView& page, const Feature& feature, u32 row) {
    // With exclusive feature bundling, several sparse features share one byte in each row. It holds a bin of one of
    // them, counted from the bundle's first bin in the histogram, or 0 if all of them are zero. If the bin is another
    // feature's, this one may still be nonzero, so the row's CSR entries are searched.
    if (feature.bundle != NO_BUNDLE) {
        const Feature& bundle = context.features[feature.bundle];
        u32 byte = __ldg(feature_bins(page, bundle.packed_bin_address) + ((u64)row << log2_bytes_per_row(bundle.packed_bin_address)));
        u32 bin = bundle.first_bin + byte - feature.first_bin;
        // A bin before the feature's first one wraps around, and so also fails this test.
        if (bin < feature.bin_count) return bin;
        if (byte == 0) return feature.zero_bin;
    }
    // The row's CSR entries are ascending indices into the histogram. If none is in this feature's range, its value is
    // zero.
    const u32* entries = page.sparse_entries + page.row_starts[row];
    u32 entry_count = page.row_starts[row + 1] - page.row_starts[row], next_entry = count_below(entries, entry_count, feature.first_bin);
    u32 bin = next_entry < entry_count ? entries[next_entry] - feature.first_bin : feature.bin_count;
    return bin < feature.bin_count ? bin : feature.zero_bin;
}
