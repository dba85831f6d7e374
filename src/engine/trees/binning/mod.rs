//! Converts raw batches to bin indices in two passes. The first summarises the training rows to choose the bins, and
//! the second bins every row.

mod batches;
mod cuts;
mod layout;
mod levels;
mod merging;
mod packing;
mod passes;
mod sample;
mod sparse;
mod sparse_summary;
mod storage_summary;
mod unseen;

pub use batches::{BatchColumn, BatchDimensions, MaxBatchDimensions, level_count, value_bytes};
pub use cuts::NumberSummary;
pub use layout::{Feature, Group, Layout, LayoutDimensions, NO_BUNDLE, Page, SHARED_BINS, SPARSE_BIN_ADDRESS};
pub use levels::{LevelTally, MAX_LEVELS};
pub use packing::{
    EXTRA_SPARSE_CUT_BUDGET, MIN_CUTS_PER_SPARSE_FEATURE, Packing, is_sparse, is_sparse_storage_worthwhile,
};
pub use passes::{BinningPasses, SKIPPED_ROW, SampledRow};
pub use sample::sample_size;
pub use sparse::SparseBins;
pub use storage_summary::column_groups;

use rustc_hash::FxHashMap;

use super::sort_keys::{Cut, KeySpace};
use crate::data::Values;

/// How one column's values become bins. Bin 0 is always for missing values.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Bins {
    /// Bin `b` holds the numbers with `cuts[b − 2] < x ≤ cuts[b − 1]`. The first and last bins are open-ended.
    Cuts(Vec<Cut>),
    /// Bin `b` holds the category `levels[b − 1]`.
    Levels(Vec<String>),
    /// The column is the same in every training row, so it is not stored.
    Constant,
}

impl Bins {
    /// The number of bins, including the one for missing values.
    pub fn count(&self) -> usize {
        match self {
            Self::Cuts(cuts) => cuts.len() + 2,
            Self::Levels(levels) => levels.len() + 1,
            Self::Constant => 0,
        }
    }
}

/// Maps each level of a categorical column, by its text, to its bin.
pub struct LevelIndex<'a>(FxHashMap<&'a str, u64>);

impl<'a> LevelIndex<'a> {
    pub fn new(levels: &'a [String]) -> Self {
        Self(levels.iter().map(String::as_str).zip(1..).collect())
    }

    /// The bins for a batch whose levels are `batch_levels`, indexed by sort key. A missing value's key is 0, and the
    /// key of `batch_levels[i]` is `i + 1`. A level that training did not see goes to bin 0, as missing values do.
    pub fn bins_by_key(&self, batch_levels: &[String]) -> Vec<u64> {
        let bins = batch_levels.iter().map(|level| self.0.get(level.as_str()).copied().unwrap_or(0));
        std::iter::once(0).chain(bins).collect()
    }
}

/// The lookup table with which a device bins one column of one batch. For numbers it has the cuts, as order-preserving
/// integer keys. For a category it is [`LevelIndex::bins_by_key`].
fn lookup_table(bins: &Bins, level_index: &LevelIndex, values: &Values) -> Vec<u64> {
    match (bins, values) {
        (_, Values::Text { levels, .. }) => level_index.bins_by_key(levels),
        (Bins::Cuts(cuts), _) => cuts.iter().map(|cut| cut.sort_key(KeySpace::of(values))).collect(),
        _ => Vec::new(),
    }
}
