//! The second of binning's two passes over the data: finds each value's bin, and writes the bin's index into the row's
//! page. A page holds the bin indices of a range of training or validation rows. Within a page the dense features form
//! groups, and each group is stored row by row.

use std::sync::Arc;

use rayon::prelude::*;

use super::buffer::Buffer;
use super::trainer::CpuTrainer;
use super::{sizes, split_by_lengths};
use crate::data::Values;
use crate::engine::memory::{Ledger, Purpose, Reservation};
use crate::engine::trees::binning::{Group, Layout, LayoutDimensions, Page, SparseBins};
use crate::engine::trees::device::{BinnedRows, Binner, BinningInput, Trainer};
use crate::engine::trees::labels::Labels;
use crate::engine::trees::sizes::SparseSizes;
use crate::engine::trees::sort_keys::{MISSING_KEY, sort_key_at};
use crate::engine::trees::spec::BoostingSpec;
use crate::support::error::Result;

/// Rows binned together, so that their bytes of the page stay in the cache from one feature to the next.
const BLOCK_ROWS: usize = 1024;
/// The number of binary searches that are interleaved, to hide the latency of each search's next load.
const INTERLEAVED_SEARCHES: usize = 8;

pub struct CpuBinner {
    ledger: Ledger,
    layout: Layout,
    pages: Vec<(Page, Buffer<u8>)>,
}

impl CpuBinner {
    pub fn new(ledger: &Ledger, layout: &Layout, pages: &[Page]) -> Result<Self> {
        let dimensions = LayoutDimensions::of(layout);
        let allocate_page = |&page: &Page| Ok((page, Buffer::allocate(ledger, sizes::dense_bins(&dimensions, &page))?));
        Ok(Self {
            ledger: ledger.clone(),
            layout: layout.clone(),
            pages: pages.iter().map(allocate_page).collect::<Result<_>>()?,
        })
    }
}

impl Binner for CpuBinner {
    fn add(&mut self, inputs: &[BinningInput], dataset_row_indices: &[u32]) -> Result<()> {
        let (layout, mut remaining_inputs) = (&self.layout, inputs);
        let inputs_by_group = Vec::from_iter(layout.groups.iter().filter_map(|group| {
            let feature_count = group.feature_count as usize;
            remaining_inputs.split_off(..feature_count)
        }));
        for (page, page_bins) in &mut self.pages {
            // The positions in the batch of the rows that belong to this page. They are consecutive in the page.
            let batch_rows: Vec<_> = (0..dataset_row_indices.len())
                .filter(|&row| page.row_range().contains(&(dataset_row_indices[row] as usize)))
                .collect();
            let Some(&first_batch_row) = batch_rows.first() else { continue };
            let first_row_in_page = dataset_row_indices[first_batch_row] as usize - page.first_row;
            let bins_by_group = split_by_lengths(
                page_bins,
                layout.groups.iter().map(|group| group.bytes_per_row as usize * page.padded_rows()),
            );
            let groups = bins_by_group.into_par_iter().zip(&layout.groups).zip(&inputs_by_group);
            groups.for_each(|((bins, group), inputs)| {
                let first_byte = first_row_in_page * group.bytes_per_row as usize;
                write_group_bins(group, inputs, &batch_rows, &mut bins[first_byte..]);
            });
        }
        Ok(())
    }

    fn write_dense(&mut self, page_index: usize, offset: usize, bytes: &[u8]) -> Result<()> {
        let (_, page_bins) = &mut self.pages[page_index];
        page_bins[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>, sparse: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>> {
        let dimensions = LayoutDimensions::of(&self.layout);
        let finish_page = |((page, dense), sparse): (_, SparseBins)| {
            let bytes = SparseSizes::new(&dimensions, &page, sparse.entries.len()).footprint().bytes();
            let _sparse_reservation = self.ledger.reserve(Purpose::Bins, bytes)?;
            Ok((page, Arc::new(PageBins { dense, sparse, _sparse_reservation })))
        };
        let pages = self.pages.into_iter().zip(sparse).map(finish_page).collect::<Result<_>>()?;
        Ok(Box::new(CpuBinnedRows { ledger: self.ledger, layout: self.layout, pages }))
    }
}

/// Bins one group's features for the rows `batch_rows` of a batch, and writes those rows to the start of `bins`.
fn write_group_bins(group: &Group, inputs: &[BinningInput], batch_rows: &[usize], bins: &mut [u8]) {
    let (row_bytes, bytes_per_bin_index) = (group.bytes_per_row as usize, group.bin_index_bytes as usize);
    let blocks = bins.par_chunks_mut(BLOCK_ROWS * row_bytes).zip(batch_rows.par_chunks(BLOCK_ROWS));
    blocks.for_each(|(bins, rows)| {
        for (index_in_group, BinningInput { values, lookup }) in inputs.iter().enumerate() {
            let row_bins = rows.chunks(INTERLEAVED_SEARCHES).flat_map(|rows| find_bins(values, rows, lookup));
            for (row, bin) in bins.chunks_exact_mut(row_bytes).take(rows.len()).zip(row_bins) {
                row[index_in_group * bytes_per_bin_index] = bin as u8;
                if bytes_per_bin_index == 2 {
                    row[index_in_group * bytes_per_bin_index + 1] = (bin >> 8) as u8;
                }
            }
        }
    });
}

/// One page's bin indices, for its dense and its sparse features. They never change, so trainers share them.
pub struct PageBins {
    pub dense: Buffer<u8>,
    pub sparse: SparseBins,
    _sparse_reservation: Reservation,
}

/// Decodes a bin index that is stored in one or two bytes.
#[inline(always)]
pub fn decode_bin<const WIDTH: usize>(bytes: [u8; WIDTH]) -> u16 {
    u16::from_le_bytes([bytes[0], bytes.get(1).copied().unwrap_or(0)])
}

struct CpuBinnedRows {
    ledger: Ledger,
    layout: Layout,
    pages: Vec<(Page, Arc<PageBins>)>,
}

impl BinnedRows for CpuBinnedRows {
    fn trainer(&self, spec: &BoostingSpec, labels: &Labels) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(CpuTrainer::new(self.ledger.clone(), self.layout.clone(), spec, self.pages.clone(), labels)?))
    }

    fn read_dense(&self, page_index: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (_, page_bins) = &self.pages[page_index];
        bytes.copy_from_slice(&page_bins.dense[offset..][..bytes.len()]);
        Ok(())
    }

    fn read_sparse(&self, page_index: usize) -> Result<SparseBins> {
        let (_, page_bins) = &self.pages[page_index];
        Ok(page_bins.sparse.clone())
    }
}

/// The bins of up to `INTERLEAVED_SEARCHES` rows of one column. Each value is first converted to a `u64` key.
///
/// For a categorical (`Text`) column, the key identifies the level, and `lookup` maps it to its bin. For a numeric
/// column, keys have the same order as the values, and `lookup` holds the keys of the cut points between the bins. They
/// are searched without branches, and a missing value takes bin 0.
#[inline]
fn find_bins(values: &Values, rows: &[usize], lookup: &[u64]) -> [usize; INTERLEAVED_SEARCHES] {
    let mut keys = [MISSING_KEY; INTERLEAVED_SEARCHES];
    keys.iter_mut().zip(rows).for_each(|(key, &row)| *key = sort_key_at(values, row));
    if matches!(values, Values::Text { .. }) {
        return keys.map(|key| lookup[key as usize] as usize);
    }
    // The number of cuts below the key is always in `min_cuts_below..min_cuts_below + span`.
    let mut min_cuts_below = [0; INTERLEAVED_SEARCHES];
    let mut span = lookup.len() + 1;
    while span > 1 {
        let half = span / 2;
        for (min_cuts_below, &key) in min_cuts_below.iter_mut().zip(&keys) {
            *min_cuts_below = std::hint::select_unpredictable(
                lookup[*min_cuts_below + half - 1] < key,
                *min_cuts_below + half,
                *min_cuts_below,
            );
        }
        span -= half;
    }
    std::array::from_fn(|index| if keys[index] == MISSING_KEY { 0 } else { 1 + min_cuts_below[index] })
}

/// Writes a column-major copy of the page's dense bins. Partitioning reads one feature of many rows, and would
/// otherwise fetch a whole cache line for each row.
pub fn transpose(layout: &Layout, page: &Page, bins: &[u8], columns: &mut [u8]) {
    let columns = split_by_lengths(
        columns,
        layout.dense_features().iter().map(|feature| feature.bin_index_bytes as usize * page.padded_rows()),
    );
    columns.into_par_iter().zip(layout.dense_features()).for_each(|(column, feature)| {
        let (first_byte, stride_log2) = page.offset_and_stride_log2(feature.packed_bin_address);
        let bytes_per_bin_index = feature.bin_index_bytes as usize;
        for (bin, row) in column.chunks_exact_mut(bytes_per_bin_index).zip(bins[first_byte..].chunks(1 << stride_log2))
        {
            // Copies a bin index of one or two bytes without a branch.
            bin[0] = row[0];
            bin[bytes_per_bin_index - 1] = row[bytes_per_bin_index - 1];
        }
    });
}
