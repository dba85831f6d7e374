//! What boosting asks of a device. Each back end gives the same results, bit for bit.

use std::borrow::Cow;

use super::binning::{Bins, Layout, LevelCount, NumberSummary, Page, Pick, SparseBins};
use super::labels::Labels;
use super::node::{Node, NodeId, Task};
use super::sizes::Sizes;
use super::spec::{RoundInput, Spec};
use crate::data::{Batch, Values};
use crate::error::Result;
use crate::memory::{Ledger, Streams};
use crate::metrics::Tally;
use crate::rounds::Clock;

pub trait Device {
    fn sizes(&self) -> &'static dyn Sizes;

    fn habits(&self) -> Habits {
        self.sizes().habits()
    }

    fn summariser(&self, ledger: &Ledger, shape: SummaryShape) -> Result<Box<dyn Summariser>>;

    fn binner(&self, ledger: &Ledger, layout: &Layout, pages: &[Page]) -> Result<Box<dyn Binner>>;
}

/// How a device likes its work handed over. None of it changes the model.
#[derive(Debug, Clone, Copy)]
pub struct Habits {
    /// Rounds to queue before waiting for the oldest. With 1, no tree is planned ahead either.
    pub rounds_in_flight: usize,
    /// The share of the splits still to make that best-first growth may try ahead of their turn.
    pub lookahead: f64,
    pub page_rows: usize,
    pub streams: Streams,
}

#[derive(Debug, Clone)]
pub struct SummaryShape {
    /// The columns that are not categories.
    pub numbers: Vec<usize>,
    pub sample_rows: usize,
    pub max_distinct: usize,
}

pub trait Summariser {
    /// Takes in the rows that have a place. Gives each column's level counts in this batch: one
    /// for each of its levels, and none for a number.
    fn add(&mut self, batch: &Batch, places: &[u32], picks: &[Pick]) -> Result<Vec<Vec<LevelCount>>>;

    /// Calls `cut` for each of the shape's `numbers`, by position.
    fn finish(self: Box<Self>, cut: &(dyn Fn(usize, NumberSummary) -> Bins + Sync)) -> Result<Vec<Bins>>;
}

/// One batch of a column to be binned.
pub struct Input<'a> {
    pub values: Cow<'a, Values>,
    /// A number's cuts as keys, or the bin of each of a category's keys.
    pub lookup: Vec<u64>,
}

pub trait Binner {
    /// There is an input for each member of each group, in order.
    fn add(&mut self, inputs: &[Input], places: &[u32]) -> Result<()>;

    /// Sets some bytes of a page's groups, in place of binning its rows.
    fn write_dense(&mut self, page: usize, offset: usize, bytes: &[u8]) -> Result<()>;

    /// `sparse` has one for each page.
    fn finish(self: Box<Self>, sparse: Vec<SparseBins>) -> Result<Box<dyn BinnedRows>>;
}

/// A binned table on its device. It never changes, so one run after another can train on it.
pub trait BinnedRows {
    fn trainer(&self, spec: &Spec, labels: &Labels) -> Result<Box<dyn Trainer>>;

    fn read_dense(&self, page: usize, offset: usize, bytes: &mut [u8]) -> Result<()>;

    fn read_sparse(&self, page: usize) -> Result<SparseBins>;

    /// Only a device that streams has more than one place for it.
    fn whereabouts(&self) -> Option<Whereabouts> {
        None
    }

    /// Moves it from the device to the host, or back. No run may be training on it.
    fn relocate(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Whereabouts {
    /// Of the training rows, and the validation rows.
    pub bytes: [u64; 2],
    pub is_on_host: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    /// Fixed-point gradients for every class, their totals, and the round's sample of rows.
    Gradients,
    /// Page by page, moves each parent's rows to its children and sums their histograms. Then,
    /// from the totals over all rows, subtracts siblings and finds each child's best split.
    Expand(Vec<Task>),
    /// Makes leaves of nodes that have a split but are not to use it.
    Close(Vec<NodeId>),
    /// Gives the leaves their values from the residuals, if the objective asks for that.
    Refit,
    /// Adds the round's trees to the margins of every row.
    Update,
    Evaluate,
}

/// A binned table with its margins, node table and histogram slots. Work runs in the order given,
/// and may still be running when a call returns, except where the call gives results.
pub trait Trainer {
    /// Grows the pool to at least this size, keeping what it holds.
    fn reserve(&mut self, slots: usize) -> Result<()>;

    fn start_round(&mut self, input: &RoundInput) -> Result<()>;

    fn run(&mut self, ops: &[Op]) -> Result<()>;

    /// As `run`, for a list that will come again unchanged, so that it is worth recording.
    fn run_repeated(&mut self, ops: &[Op]) -> Result<()> {
        self.run(ops)
    }

    /// Waits, and appends nodes from the table until `known` has `count` of them.
    fn read_nodes(&mut self, known: &mut Vec<Node>, count: usize) -> Result<()>;

    /// Replaces the start of the node table, which must be large enough, and of its sets.
    fn write_nodes(&mut self, nodes: &[Node], sets: &[u32]) -> Result<()>;

    /// Waits, and gives one part's margins, for a model with one output.
    fn read_margins(&mut self, is_train: bool) -> Result<Vec<f32>>;

    /// Queues a copy of the first `nodes` nodes and of the latest tallies.
    fn request_report(&mut self, nodes: usize) -> Result<()>;

    /// Waits for the oldest report requested.
    fn take_report(&mut self) -> Result<Report>;
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub nodes: Vec<Node>,
    /// Each node's category bins that go left, as bits: `Layout::set_words` words a node.
    pub sets: Vec<u32>,
    /// Per metric, from the latest `Op::Evaluate`.
    pub train: Vec<Tally>,
    pub valid: Vec<Tally>,
    pub clock: Clock,
}
