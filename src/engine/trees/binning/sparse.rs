//! Stores the bin indices of sparse features. Nothing is stored for a value in the bin that contains zero.
//!
//! A bundle stores several sparse features that are rarely nonzero together in one byte per row (as in LightGBM's
//! exclusive feature bundling). If a nonzero's feature has no bundle, or another member of the bundle has already taken
//! the row's byte, the nonzero becomes an *entry* in a CSR matrix instead.
//!
//! A bundle's byte and a row's entries both identify a bin by its position in a histogram, so building a histogram
//! need not know the features. Each feature's zero bin is computed afterwards, as the node's total minus the
//! feature's other bins. `kernels/trees/sparse.cuh` reads the same format.

use std::ops::Range;

use rayon::prelude::*;

use super::{Bins, Feature, Layout, NO_BUNDLE, Page, SKIPPED_ROW};
use crate::data::{Batch, Nonzeros, Values};
use crate::engine::trees::sort_keys::{KeySpace, MISSING_KEY, ZERO_KEY, float_key, sort_key_at};

/// The sparse bins of one page (a block of rows). Both lists are empty if the layout has no sparse feature.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SparseBins {
    /// The CSR row offsets into `entries`: one per row, and a final one for the end.
    pub row_starts: Vec<u64>,
    /// Histogram positions, ascending within a row.
    pub entries: Vec<u32>,
}

impl SparseBins {
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[u32] {
        &self.entries[self.row_starts[row] as usize..self.row_starts[row + 1] as usize]
    }

    /// A sparse feature's bin in one row. `dense` is the page's densely stored bytes, which include the bundles'.
    pub fn bin(&self, layout: &Layout, feature: &Feature, page: &Page, dense: &[u8], row: usize) -> u32 {
        // Converts a position in a histogram to one of this feature's bins. `None` if it belongs to another feature.
        let feature_bin_at =
            |position: u32| Some(position.wrapping_sub(feature.first_bin)).filter(|&bin| bin < feature.bin_count);
        if feature.bundle != NO_BUNDLE {
            let bundle = layout.feature_or_bundle(feature.bundle as usize);
            let (first_byte, stride_log2) = page.offset_and_stride_log2(bundle.packed_bin_address);
            let byte = u32::from(dense[first_byte + (row << stride_log2)]);
            let are_all_members_zero = byte == 0;
            if let Some(bin) =
                feature_bin_at(bundle.first_bin + byte).or(are_all_members_zero.then_some(feature.zero_bin))
            {
                return bin;
            }
        }
        let entries = self.row(row);
        let next = entries.get(entries.partition_point(|&entry| entry < feature.first_bin));
        next.copied().and_then(feature_bin_at).unwrap_or(feature.zero_bin)
    }
}

/// Runs the second binning pass for the sparse features.
pub struct SparseBinner<'a> {
    layout: &'a Layout,
    columns: &'a [Bins],
    /// Sorted by `first_bin`.
    features: Vec<&'a Feature>,
    pages: Vec<(Page, SparseBins)>,
}

/// The bins of a range of a batch's rows.
struct BinnedChunk {
    bins: SparseBins,
    /// For each bundle, each row's byte as a category code, so that a device can bin the bundle as it does a
    /// categorical column. The byte 0 is `Values::MISSING_CODE`, and any other byte `b` is the code `b - 1`.
    bundle_codes: Vec<Vec<u32>>,
}

impl<'a> SparseBinner<'a> {
    pub fn new(layout: &'a Layout, columns: &'a [Bins], pages: &[Page]) -> Self {
        let mut features = Vec::from_iter(layout.sparse_features());
        features.sort_unstable_by_key(|feature| feature.first_bin);
        let empty =
            SparseBins { row_starts: if features.is_empty() { Vec::new() } else { vec![0] }, entries: Vec::new() };
        Self { layout, columns, features, pages: pages.iter().map(|&page| (page, empty.clone())).collect() }
    }

    /// Bins a batch. `dataset_row_indices` has each row's index in the data set. Returns each bundle as a
    /// categorical column, with the codes that [`BinnedChunk::bundle_codes`] describes.
    pub fn add(&mut self, batch: &Batch, nonzeros: &Nonzeros, dataset_row_indices: &[u32]) -> Vec<Values> {
        if self.features.is_empty() {
            return Vec::new();
        }
        let chunk_rows = batch.rows.div_ceil(rayon::current_num_threads());
        let chunk_starts = (0..batch.rows).into_par_iter().step_by(chunk_rows);
        let chunks: Vec<_> = chunk_starts
            .map(|first| self.bin_chunk(batch, nonzeros, first..batch.rows.min(first + chunk_rows)))
            .collect();
        for (chunk, dataset_row_indices) in chunks.iter().zip(dataset_row_indices.chunks(chunk_rows)) {
            for (row, &dataset_row) in
                dataset_row_indices.iter().enumerate().filter(|(_, dataset_row)| **dataset_row != SKIPPED_ROW)
            {
                let page_index = self.pages.partition_point(|(page, _)| page.row_range().end <= dataset_row as usize);
                let (_, bins) = &mut self.pages[page_index];
                bins.entries.extend_from_slice(chunk.bins.row(row));
                bins.row_starts.push(bins.entries.len() as u64);
            }
        }
        let codes = |bundle: usize| chunks.iter().flat_map(|chunk| &chunk.bundle_codes[bundle]).copied().collect();
        let bundles = (0..self.layout.bundles.len()).into_par_iter();
        bundles.map(|bundle| Values::Text { codes: codes(bundle), levels: Vec::new() }).collect()
    }

    pub fn finish(self) -> Vec<SparseBins> {
        self.pages.into_iter().map(|(_, bins)| bins).collect()
    }

    fn bin_chunk(&self, batch: &Batch, nonzeros: &Nonzeros, rows: Range<usize>) -> BinnedChunk {
        let mut codes = vec![vec![Values::MISSING_CODE; rows.len()]; self.layout.bundles.len()];
        // Each entry, with the index of its row in the chunk.
        let mut row_entries = Vec::new();
        for feature in &self.features {
            let (column, values) = (feature.column as usize, &batch.columns[feature.column as usize]);
            let (Bins::Cuts(cuts), key_space) = (&self.columns[column], KeySpace::of(values)) else { continue };
            let bundle = (feature.bundle != NO_BUNDLE).then(|| feature.bundle as usize - self.layout.features.len());
            let mut add_nonzero = |row: usize, key: u64| {
                let bin = if key == MISSING_KEY {
                    0
                } else {
                    1 + cuts.partition_point(|cut| cut.sort_key(key_space) < key) as u32
                };
                if bin == feature.zero_bin {
                    return;
                }
                let (row_in_chunk, entry) = (row - rows.start, feature.first_bin + bin);
                let bundle_with_free_byte =
                    bundle.filter(|&bundle| codes[bundle][row_in_chunk] == Values::MISSING_CODE);
                match bundle_with_free_byte {
                    Some(bundle) => codes[bundle][row_in_chunk] = entry - self.layout.bundles[bundle].first_bin - 1,
                    None => row_entries.push((row_in_chunk as u32, entry)),
                }
            };
            if let Some((nonzero_rows, values)) = nonzeros.column(column) {
                let [from, to] =
                    [rows.start, rows.end].map(|end| nonzero_rows.partition_point(|&row| (row as usize) < end));
                (from..to).for_each(|index| add_nonzero(nonzero_rows[index] as usize, float_key(values[index])));
            } else {
                let keys = rows.clone().map(|row| (row, sort_key_at(values, row)));
                keys.filter(|&(_, key)| key != ZERO_KEY).for_each(|(row, key)| add_nonzero(row, key));
            }
        }
        // The sort is stable, so that each row's entries stay in order.
        row_entries.sort_by_key(|&(row, _)| row);
        let row_starts =
            (0..=rows.len()).map(|end| row_entries.partition_point(|&(row, _)| (row as usize) < end) as u64).collect();
        BinnedChunk {
            bins: SparseBins { row_starts, entries: row_entries.into_iter().map(|(_, entry)| entry).collect() },
            bundle_codes: codes,
        }
    }
}
