// Finds a row's bin for a sparse feature. Mirrors src/engine/trees/binning/sparse.rs.
#pragma once
#include "context.cuh"

INLINE u32 sparse_bin(const TreeContext& context, const PageView& page, const Feature& feature, u32 row) {
    // With exclusive feature bundling, the row's byte is a histogram position relative to the bundle's first bin, or 0
    // if all the bundle's features are zero. If the position is another feature's, the row's entries are searched.
    if (feature.bundle != NO_BUNDLE) {
        const Feature& bundle = context.features[feature.bundle];
        // The low three bits of `location` are log2 of the bytes per row.
        u32 byte = __ldg(feature_bins(page, bundle.location) + ((u64)row << (bundle.location & 7)));
        u32 bin = bundle.first_bin + byte - feature.first_bin;
        // A position before the feature's first bin wraps around, and so also fails this test.
        if (bin < feature.bins) return bin;
        if (byte == 0) return feature.zero_bin;
    }
    // The row's CSR entries are ascending histogram positions. If none is in this feature's range, its value is zero.
    const u32* entries = page.sparse_entries + page.row_starts[row];
    u32 entry_count = page.row_starts[row + 1] - page.row_starts[row], next_entry = count_below(entries, entry_count, feature.first_bin);
    u32 bin = next_entry < entry_count ? entries[next_entry] - feature.first_bin : feature.bins;
    return bin < feature.bins ? bin : feature.zero_bin;
}
