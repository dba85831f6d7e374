//! The traits that a device implements for boosting. Every back end gives the same results, bit for bit.

use std::borrow::Cow;

use super::binning::{Bins, Layout, LevelTally, NumberSummary, Page, SampledRow, SparseBins};
use super::labels::Labels;
use super::node::{Node, NodeId, Task};
use super::sizes::BufferSizes;
use super::spec::{BoostingSpec, RoundInput};
use crate::data::{Batch, Values};
use crate::engine::memory::{Ledger, StreamingPolicy};
use crate::engine::metrics::MetricSums;
use crate::engine::rounds::PhaseClock;
use crate::support::error::Result;

/// A CPU or GPU. It creates the [`Summariser`] and the [`Binner`], which run the two binning passes.
pub trait BoostingDevice {
    /// The formulas for the sizes of this device's buffers.
    fn buffer_sizes(&self) -> &'static dyn BufferSizes;

    fn tuning(&self) -> DeviceTuning {
        self.buffer_sizes().tuning()
    }

    fn summariser(&self, ledger: &Ledger, shape: SummaryShape) -> Result<Box<dyn Summariser>>;

    fn binner(&self, ledger: &Ledger, layout: &Layout, pages: &[Page]) -> Result<Box<dyn Binner>>;
}

/// A device's performance settings. None of them changes the model.
#[derive(Debug, Clone, Copy)]
pub struct DeviceTuning {
    /// The number of rounds to queue before waiting for the oldest. If it is 1, the host also waits for each step of
    /// a tree's growth before it queues the next step.
    pub rounds_in_flight: usize,
    /// How many nodes leaf-wise growth may expand before it knows that the tree will keep their splits, as a fraction
    /// of the number of splits that the tree may still make.
    pub speculation_fraction: f64,
    /// The maximum number of rows in a [`Page`], a range of rows that are stored and processed together.
    pub page_rows: usize,
    /// In a page with at least this many rows, a GPU works on all of a level's nodes together, in the order of their
    /// rows. In a smaller page it works through one node after another.
    pub min_interleaved_rows: usize,
    /// When to stream the rows' bin indices from the host rather than keep them on the device.
    pub streaming_policy: StreamingPolicy,
}

/// The columns and limits of the first binning pass.
#[derive(Debug, Clone)]
pub struct SummaryShape {
    /// The positions of the numeric columns, meaning all that are not categorical.
    pub numeric_columns: Vec<usize>,
    /// The number of rows in the sample from which cuts are chosen.
    pub sample_size: usize,
    /// The maximum number of distinct values to collect for a column.
    pub max_distinct: usize,
}

/// The first binning pass: collects distinct values, a sample and level counts from the training rows.
pub trait Summariser {
    /// Adds the rows whose index in the data set, given by `dataset_row_indices`, is not `SKIPPED_ROW`. Returns each
    /// column's tally of rows for each level in this batch. A numeric column's list is empty.
    fn add(
        &mut self,
        batch: &Batch,
        dataset_row_indices: &[u32],
        rows_to_sample: &[SampledRow],
    ) -> Result<Vec<Vec<LevelTally>>>;

    /// Returns each numeric column's bins, by calling `choose_bins` with the column's position among the numeric
    /// columns and the column's summary.
    fn finish(self: Box<Self>, choose_bins: &(dyn Fn(usize, NumberSummary) -> Bins + Sync)) -> Result<Vec<Bins>>;
}

/// One batch of a column to be binned.
pub struct BinningInput<'a> {
    pub values: Cow<'a, Values>,
    /// For a numeric column, its cuts as order-preserving `u64` keys. For a categorical one, the bin of each of this
    /// batch's level codes.
    pub lookup: Vec<u64>,
}

/// The second binning pass: writes every row's bin indices to its page.
pub trait Binner {
    /// Bins a batch. `inputs` has the columns in the order of the layout's feature groups, and of the members within
    /// each group. `dataset_row_indices` has each row's index in the data set.
    fn add(&mut self, inputs: &[BinningInput], dataset_row_indices: &[u32]) -> Result<()>;

    /// Writes dense features' bin indices at a byte `offset` in a page. It is used to restore a table from the cache.
    fn write_dense(&mut self, page: usize, offset: usize, bytes: &[u8]) -> Result<()>;

    /// `sparse` has one element per page.
    fn finish(self: Box<Self>, sparse: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>>;
}

/// A binned table on its device. It never changes, so one run after another can train on it.
pub trait BinnedRows {
    fn trainer(&self, spec: &BoostingSpec, labels: &Labels) -> Result<Box<dyn Trainer>>;

    fn read_dense(&self, page: usize, offset: usize, bytes: &mut [u8]) -> Result<()>;

    fn read_sparse(&self, page: usize) -> Result<SparseBins>;

    /// Where the bins are stored. `None` on a device that cannot stream them from the host.
    fn bin_location(&self) -> Option<BinLocation> {
        None
    }

    /// Moves the bins from the device to the host, or back. No run may be training on them.
    fn swap_bin_location(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct BinLocation {
    /// The size of the training rows' bins, and of the validation rows'.
    pub train_and_valid_bytes: [u64; 2],
    pub is_on_host: bool,
}

/// An operation that the grower, which plans the trees on the host, sends to a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    /// Computes the fixed-point gradients of every class and their totals, and draws the round's sample of rows.
    Gradients,
    /// Each task names a node to expand. Page by page, moves each such node's rows to its children, and sums those of
    /// the children's histograms that are built from rows. Once all pages are done, gets the remaining histograms by
    /// sibling subtraction, and finds each child's best split.
    Expand(Vec<Task>),
    /// Turns nodes into leaves although a split was found for them.
    MakeLeaves(Vec<NodeId>),
    /// Recomputes the leaf values from the residuals, if the objective needs that.
    RefitLeaves,
    /// Adds the round's trees to the margins of every row.
    UpdateMargins,
    /// Computes the sums of every metric.
    Evaluate,
    /// As `Evaluate`, but stops before the first metric that needs a sort, such as AUC. The sums of that metric and
    /// of later ones are not valid afterwards.
    EvaluateWithoutSorting,
}

/// Trains on a binned table. It holds the rows' margins, the histogram pool, and the node table, which has the nodes of
/// the current round's trees. Operations run in the order given. They are asynchronous, except in calls that return
/// results.
pub trait Trainer {
    /// Grows the histogram pool to at least this many slots, keeping their contents. A slot holds one histogram.
    fn reserve_histogram_slots(&mut self, slots: usize) -> Result<()>;

    fn start_round(&mut self, input: &RoundInput) -> Result<()>;

    fn run(&mut self, ops: &[Op]) -> Result<()>;

    /// Like `run`, it runs `ops` once. Use it for a list that later calls will pass again unchanged, and that is
    /// therefore worth recording as a CUDA graph.
    fn run_recurring(&mut self, ops: &[Op]) -> Result<()> {
        self.run(ops)
    }

    /// Waits for the device, and appends nodes from the node table to `known_nodes` until it has `count` nodes.
    fn read_nodes(&mut self, known_nodes: &mut Vec<Node>, count: usize) -> Result<()>;

    /// Computes the gradients and starts to grow one leaf-wise tree, with the device planning the steps. The histogram
    /// pool must already have grown to its maximum size. A device that leaves planning to the grower does nothing.
    fn start_leaf_wise_round(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits for that tree, and adds it to the margins. Returns `None` if no tree was started.
    ///
    /// Otherwise returns the nodes that were expanded, in order. The children of the node at position `i` in that list
    /// are the nodes `2i + 1` and `2i + 2`. Their histograms took the parent's slot and slot `i + 1`.
    fn finish_leaf_wise_round(&mut self) -> Result<Option<Vec<NodeId>>> {
        Ok(None)
    }

    /// Overwrites the first nodes of the node table, which must be large enough. `category_sets` has their bitsets of
    /// the category bins that go left.
    fn write_nodes(&mut self, nodes: &[Node], category_sets: &[u32]) -> Result<()>;

    /// Waits, and returns the training or validation margins, with the classes of a row side by side.
    fn read_margins(&mut self, is_train: bool) -> Result<Vec<f32>>;

    /// Queues a copy of the first `node_count` nodes and of the most recent metric sums.
    fn request_report(&mut self, node_count: usize) -> Result<()>;

    /// Waits for the oldest report requested.
    fn take_report(&mut self) -> Result<DeviceReport>;
}

/// Transposes the margins of `rows` rows from class-major order, which devices use, to row-major order.
pub fn margins_by_row(by_class: &[f32], rows: usize) -> Vec<f32> {
    let has_one_class = by_class.len() == rows;
    if has_one_class {
        return by_class.to_vec();
    }
    (0..rows).flat_map(|row| by_class[row..].iter().step_by(rows).copied()).collect()
}

/// What the host reads back from the device after a round.
#[derive(Debug, Clone, Default)]
pub struct DeviceReport {
    pub nodes: Vec<Node>,
    /// For each node, a bitset of the category bins that go left, `Layout::category_set_words` words long.
    pub category_sets: Vec<u32>,
    /// Each metric's sums over the training rows and over the validation rows, from the most recent `Op::Evaluate`.
    pub train: Vec<MetricSums>,
    pub valid: Vec<MetricSums>,
    /// The time spent in each phase.
    pub clock: PhaseClock,
}
