//! Chooses which features are stored sparsely, and which of those form *bundles*. The features of a bundle are seldom
//! nonzero in the same row, and share one byte per row. This is exclusive feature bundling (Ke et al., 2017, "LightGBM:
//! A Highly Efficient Gradient Boosting Decision Tree").
//!
//! Both choices are made from a few thousand training rows, the *probed rows*. A wrong choice costs only speed: a value
//! whose bundle's byte is already taken is stored with the row's other nonzeros.

use rayon::prelude::*;

use super::cuts::thin_cuts;
use super::{Bins, SampledRow};
use crate::cluster::Communicator;
use crate::data::{Batch, Nonzeros, Values};
use crate::engine::trees::sort_keys::{ZERO_KEY, sort_key_at};
use crate::support::error::Result;

const PROBED_ROWS: usize = 8192;
/// A feature with fewer nonzeros in the probed rows is not bundled: there is too little evidence of exclusivity.
const MIN_NONZEROS_TO_BUNDLE: usize = 8;
const MAX_BUNDLES: usize = 1024;
/// A bundle's bin index takes one byte.
const MAX_BUNDLE_BINS: usize = 256;
const MAX_BUNDLE_MEMBER_BINS: usize = 127;
/// Each sparse feature keeps `MIN_CUTS_PER_SPARSE_FEATURE` cuts, and `EXTRA_SPARSE_CUT_BUDGET` more are
/// divided among them. A histogram for 100,000 sparse features then takes about 10 MB, where a cut for each value would
/// take 200 MB.
pub const MIN_CUTS_PER_SPARSE_FEATURE: usize = 3;
pub const EXTRA_SPARSE_CUT_BUDGET: usize = 1 << 17;

/// Whether at most 1 row in 16 is nonzero. Adding only the nonzeros to a histogram is then about as fast as adding
/// every row from dense storage.
pub fn is_sparse(zero_rows: u64, rows: u64) -> bool {
    16 * zero_rows >= 15 * rows
}

/// Whether storing this many columns sparsely at least halves their size. In dense storage a row takes a byte for each
/// column. In sparse storage it takes 8 bytes, plus 4 for each nonzero.
pub fn is_sparse_storage_worthwhile(columns: usize, nonzeros_per_row: f64) -> bool {
    columns as f64 > 2.0 * (8.0 + 4.0 * nonzeros_per_row)
}

/// The sparse columns and their bundles, as indices into the data set's columns.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Packing {
    /// Ascending, and including the bundled columns.
    pub sparse: Vec<usize>,
    pub bundles: Vec<Vec<usize>>,
}

/// Records the rows in which each column is nonzero, for a subset of the sample from which cuts are chosen.
pub struct NonzeroProbe {
    /// A slot is a row's position in the sample. Every `slot_stride`th slot is probed.
    slot_stride: u32,
    /// The position of this MPI rank's first sampled row in the sample of all ranks.
    first_slot: u32,
    probed_row_count: usize,
    /// For each column, the indices of the probed rows in which it is nonzero. `None` once it is known to be dense.
    nonzero_rows_by_column: Vec<Option<Vec<u16>>>,
}

impl NonzeroProbe {
    pub fn new(column_count: usize, sample_size: usize, first_slot: usize) -> Self {
        let slot_stride = sample_size.div_ceil(PROBED_ROWS);
        Self {
            slot_stride: slot_stride as u32,
            first_slot: first_slot as u32,
            probed_row_count: sample_size.div_ceil(slot_stride),
            nonzero_rows_by_column: vec![Some(Vec::new()); column_count],
        }
    }

    pub fn add(&mut self, batch: &Batch, nonzeros: &Nonzeros, rows_to_sample: &[SampledRow]) {
        // Each probed row's index in the batch, and its index among the probed rows.
        let probed_rows = Vec::from_iter(rows_to_sample.iter().filter_map(|sampled_row| {
            let global_slot = self.first_slot + sampled_row.sample_position;
            let is_probed = global_slot.is_multiple_of(self.slot_stride);
            is_probed.then_some((sampled_row.row as usize, (global_slot / self.slot_stride) as u16))
        }));
        let mut probe_index_by_row = vec![None; batch.rows];
        probed_rows.iter().for_each(|&(row, index)| probe_index_by_row[row] = Some(index));
        self.nonzero_rows_by_column.par_iter_mut().zip(&batch.columns).enumerate().for_each(
            |(column, (recorded_rows, values))| {
                let Some(nonzero_rows) = recorded_rows else { return };
                match nonzeros.column(column) {
                    Some((rows, _)) => {
                        nonzero_rows.extend(rows.iter().filter_map(|&row| probe_index_by_row[row as usize]))
                    }
                    // A categorical column is always dense.
                    None if matches!(values, Values::Text { .. }) => {
                        *recorded_rows = None;
                        return;
                    }
                    None => nonzero_rows.extend(
                        probed_rows
                            .iter()
                            .filter(|(row, _)| sort_key_at(values, *row) != ZERO_KEY)
                            .map(|(_, index)| index),
                    ),
                }
                if !is_sparse((self.probed_row_count - nonzero_rows.len()) as u64, self.probed_row_count as u64) {
                    *recorded_rows = None;
                }
            },
        );
    }

    /// Adds the nonzero rows that the other MPI ranks have recorded.
    pub fn gather_from_all_ranks(&mut self, communicator: &Communicator) -> Result<()> {
        if !communicator.is_single_rank() {
            let (columns_by_rank, row_count) =
                (communicator.gather_json(&self.nonzero_rows_by_column)?, self.probed_row_count as u64);
            for (column, recorded_rows) in self.nonzero_rows_by_column.iter_mut().enumerate() {
                let nonzero_rows = columns_by_rank
                    .iter()
                    .map(|rank_columns| rank_columns[column].as_deref())
                    .collect::<Option<Vec<_>>>();
                *recorded_rows = nonzero_rows
                    .map(|nonzero_rows| nonzero_rows.concat())
                    .filter(|nonzero_rows| is_sparse(row_count - nonzero_rows.len() as u64, row_count));
            }
        }
        Ok(())
    }

    pub fn is_mostly_zero(&self, column: usize) -> bool {
        self.nonzero_rows_by_column[column].is_some()
    }

    /// Chooses the sparse columns and bundles. If those columns have too many cuts in total, it also drops some, so
    /// that each column keeps a share in proportion to its nonzeros.
    pub fn choose_packing(&self, bins: &mut [Bins]) -> Packing {
        let numeric_columns =
            self.nonzero_rows_by_column.iter().enumerate().filter(|&(column, _)| matches!(bins[column], Bins::Cuts(_)));
        // Each sparse column, with the probed rows in which it is nonzero.
        let sparse = Vec::from_iter(numeric_columns.filter_map(|(column, rows)| Some((column, rows.as_deref()?))));
        let nonzero_count: usize = sparse.iter().map(|(_, rows)| rows.len()).sum();
        if !is_sparse_storage_worthwhile(sparse.len(), nonzero_count as f64 / self.probed_row_count as f64) {
            return Packing::default();
        }
        // A numeric column has two more bins than cuts.
        let cuts_above_min = |column: usize| bins[column].count().saturating_sub(2 + MIN_CUTS_PER_SPARSE_FEATURE);
        if sparse.iter().map(|&(column, _)| cuts_above_min(column)).sum::<usize>() > EXTRA_SPARSE_CUT_BUDGET {
            for &(column, rows) in &sparse {
                if let Bins::Cuts(cuts) = &mut bins[column] {
                    thin_cuts(
                        cuts,
                        MIN_CUTS_PER_SPARSE_FEATURE + EXTRA_SPARSE_CUT_BUDGET * rows.len() / nonzero_count.max(1),
                    );
                }
            }
        }
        Packing {
            sparse: sparse.iter().map(|&(column, _)| column).collect(),
            bundles: self.choose_bundles(sparse, bins),
        }
    }

    /// Greedy bundling: puts each column, densest first, in the first bundle with which it shares no nonzero row.
    /// `columns` has each column with the probed rows in which it is nonzero.
    fn choose_bundles(&self, mut columns: Vec<(usize, &[u16])>, bins: &[Bins]) -> Vec<Vec<usize>> {
        struct Bundle {
            members: Vec<usize>,
            is_row_taken: Vec<bool>,
            /// Includes one bin for rows in which all members are zero.
            bin_count: usize,
        }
        columns.retain(|&(column, rows)| {
            rows.len() >= MIN_NONZEROS_TO_BUNDLE && bins[column].count() <= MAX_BUNDLE_MEMBER_BINS
        });
        columns.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
        let mut bundles: Vec<Bundle> = Vec::new();
        for (column, rows) in columns {
            let column_bin_count = bins[column].count();
            let has_room = |bundle: &Bundle| {
                bundle.bin_count + column_bin_count <= MAX_BUNDLE_BINS
                    && rows.iter().all(|&row| !bundle.is_row_taken[row as usize])
            };
            let index = bundles.iter().position(has_room).unwrap_or(bundles.len());
            if index == bundles.len() && index < MAX_BUNDLES {
                bundles.push(Bundle {
                    members: Vec::new(),
                    is_row_taken: vec![false; self.probed_row_count],
                    bin_count: 1,
                });
            }
            if let Some(bundle) = bundles.get_mut(index) {
                bundle.members.push(column);
                bundle.bin_count += column_bin_count;
                rows.iter().for_each(|&row| bundle.is_row_taken[row as usize] = true);
            }
        }
        // Keep a bundle only if its one byte per row costs no more than four bytes per nonzero would.
        bundles.retain(|bundle| {
            4 * bundle.is_row_taken.iter().filter(|&&is_row_taken| is_row_taken).count() >= self.probed_row_count
        });
        bundles.into_iter().map(|bundle| bundle.members).collect()
    }
}
