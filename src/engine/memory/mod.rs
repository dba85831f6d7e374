//! Memory accounting. Every allocation on the training device is reserved in a [`Ledger`] with its purpose, and is
//! refused if it would exceed the budget.

mod sizes;
pub mod streaming;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::Warning;
pub(crate) use sizes::sizes;
pub use sizes::{Footprint, MemoryTradeoff, Size};
pub use streaming::{StreamingMeter, StreamingPolicy, StreamingStats};

/// What an allocation is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    /// The binned table, and its column-major copy.
    Bins,
    Histograms,
    Gradients,
    /// Row ids, ordered by tree node.
    #[serde(rename = "rows")]
    #[strum(serialize = "rows")]
    RowIds,
    /// Labels and margins, with the rows' weights and queries.
    #[serde(rename = "scores")]
    #[strum(serialize = "scores")]
    LabelsAndMargins,
    /// Node tables and split candidates.
    Nodes,
    /// Scratch space for computing metrics.
    Metrics,
    /// Raw batches and column summaries, held only until the table is binned.
    Staging,
    /// A recommender's user and item factors.
    Factors,
    /// The interaction matrix, stored by user and by item.
    Pairs,
    /// A factorization's work space: the solver's state, or the items' pending updates.
    Solver,
    /// A copy of the factors of the best round so far.
    #[serde(rename = "best")]
    #[strum(serialize = "best model")]
    BestFactors,
    /// Matrix products: their work space, transposed copies and results.
    Products,
    /// The ring buffers through which pages (blocks of rows) are streamed from the host to the GPU. It also covers
    /// other transfer buffers, and the scratch space for SHAP values.
    Buffers,
}

impl Purpose {
    /// Advice on how to make a run need less memory for this purpose.
    fn advice(self) -> &'static str {
        match self {
            Self::Nodes => "lower model.max_depth or model.max_leaves, or drop categories with very many levels",
            Self::Histograms => "lower model.max_bins, or drop some columns",
            Self::Staging => "lower data.batch_rows",
            Self::Factors | Self::Solver => "lower model.factors",
            Self::BestFactors => "set eval.early_stopping to 0",
            Self::Products => "raise data.min_item_count",
            Self::Pairs => "raise data.min_user_count",
            Self::Bins | Self::Gradients | Self::RowIds | Self::LabelsAndMargins | Self::Metrics | Self::Buffers => {
                "train on fewer rows or columns"
            }
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A snapshot of the memory [`Ledger`].
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Usage {
    /// The bytes reserved now for each purpose.
    #[serde(rename = "parts")]
    pub bytes_by_purpose: BTreeMap<Purpose, u64>,
    pub peak_bytes: u64,
    pub budget_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streaming: Option<StreamingStats>,
}

impl Usage {
    pub fn total_bytes(&self) -> u64 {
        self.bytes_by_purpose.values().sum()
    }

    /// Fails unless `bytes` fits in the budget on top of the current usage and `pending_bytes`, which the caller is
    /// about to reserve.
    fn check_fits(&self, purpose: Purpose, pending_bytes: u64, bytes: u64) -> Result<()> {
        let used_bytes = self.total_bytes() + pending_bytes;
        if bytes <= self.budget_bytes - used_bytes {
            return Ok(());
        }
        Err(Error::device(format!(
            "the run does not fit: it holds {} and needs {} more for {}, but only {} is allowed. \
             Raise memory.budget or free memory on the device, or {}",
            units::bytes(used_bytes),
            units::bytes(bytes),
            purpose.name(),
            units::bytes(self.budget_bytes),
            purpose.advice(),
        )))
    }
}

/// The training process's memory use, as measured by NVML and the operating system rather than counted by the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct MeasuredMemory {
    /// From NVML. It includes the CUDA context.
    pub gpu_bytes: Option<u64>,
    /// Whether NVML could not report the process's own use. If so, `gpu_bytes` is the memory in use on the whole
    /// GPU.
    pub is_whole_gpu: bool,
    /// The process's resident set size in host memory.
    pub resident_bytes: Option<u64>,
}

/// The record of reserved memory against one budget. Clones share the record.
#[derive(Debug, Clone)]
pub struct Ledger {
    usage: Arc<Mutex<Usage>>,
    /// The trade-offs of speed for memory that have not been warned about yet.
    unreported_tradeoffs: Arc<Mutex<Vec<MemoryTradeoff>>>,
}

impl Ledger {
    pub fn new(budget_bytes: u64) -> Self {
        let usage = Usage { budget_bytes, ..Usage::default() };
        Self { usage: Arc::new(Mutex::new(usage)), unreported_tradeoffs: Arc::default() }
    }

    /// Reserves `bytes` until the reservation is dropped, or fails if that would exceed the budget.
    pub fn reserve(&self, purpose: Purpose, bytes: u64) -> Result<Reservation> {
        let mut usage = self.lock();
        usage.check_fits(purpose, /* pending_bytes */ 0, bytes)?;
        *usage.bytes_by_purpose.entry(purpose).or_default() += bytes;
        usage.peak_bytes = usage.peak_bytes.max(usage.total_bytes());
        Ok(Reservation { ledger: self.clone(), purpose, bytes })
    }

    pub fn usage(&self) -> Usage {
        let mut usage = self.lock().clone();
        usage.bytes_by_purpose.retain(|_, bytes| *bytes > 0);
        usage
    }

    /// Returns the peak so far, and resets the peak to the current usage.
    pub fn take_peak_bytes(&self) -> u64 {
        let mut usage = self.lock();
        let used_bytes = usage.total_bytes();
        std::mem::replace(&mut usage.peak_bytes, used_bytes)
    }

    pub fn free_bytes(&self) -> u64 {
        let usage = self.lock();
        usage.budget_bytes - usage.total_bytes()
    }

    /// Records that speed was traded for memory, to stay within the budget.
    pub fn record_memory_tradeoffs(&self, tradeoffs: impl IntoIterator<Item = MemoryTradeoff>) {
        let mut unreported_tradeoffs = self.unreported_tradeoffs.lock().unwrap_or_else(PoisonError::into_inner);
        tradeoffs.into_iter().for_each(|tradeoff| tradeoff.add_once_to(&mut unreported_tradeoffs));
    }

    /// A warning that lists the trade-offs recorded since the last call, if there were any.
    pub fn take_tradeoff_warning(&self) -> Option<Warning> {
        MemoryTradeoff::warning(&std::mem::take(
            &mut *self.unreported_tradeoffs.lock().unwrap_or_else(PoisonError::into_inner),
        ))
    }

    fn lock(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Bytes reserved in a ledger. Dropping this releases them.
#[derive(Debug)]
pub struct Reservation {
    ledger: Ledger,
    purpose: Purpose,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.ledger.lock().bytes_by_purpose.entry(self.purpose).or_default() -= self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_enforces_its_budget_and_remembers_its_peak() {
        let ledger = Ledger::new(100);
        let bins = ledger.reserve(Purpose::Bins, 60).unwrap();
        let error = ledger.reserve(Purpose::RowIds, 41).unwrap_err();
        assert_eq!(error.exit_code(), 3);
        assert!(error.to_string().contains("41 B more for rows"), "{error}");
        let _rows = ledger.reserve(Purpose::RowIds, 40).unwrap();
        drop(bins);
        let usage = ledger.usage();
        assert_eq!(usage.bytes_by_purpose, BTreeMap::from([(Purpose::RowIds, 40)]));
        assert_eq!((usage.peak_bytes, ledger.free_bytes()), (100, 60));
    }
}
