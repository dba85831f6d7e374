//! The dimensions of a training problem. The memory plan and the trainers both size their buffers from them.

use rayon::prelude::*;

use super::binning::{LayoutDimensions, Page};
use super::device::DeviceTuning;
use super::growth::TreeShape;
use super::spec::Rules;
use crate::config::{Metric, Monotonicity, Objective, TreeParams};
use crate::data::{Dataset, MpiRankRows};
use crate::engine::memory::StreamingPolicy;
use crate::engine::metrics;

/// A data set's row counts and target properties, without the rows themselves.
#[derive(Debug, Clone, PartialEq)]
pub struct RowsOutline {
    /// The training rows, then the validation rows.
    pub train_and_valid: [RowSetOutline; 2],
    pub objective: Objective,
    /// The number of classes, or 0 for a numeric target.
    pub target_class_count: usize,
    pub is_weighted: bool,
    /// Whether the rows have initial margins of their own, from an exposure or an offset.
    pub has_offsets: bool,
}

/// The counts of either the training rows or the validation rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RowSetOutline {
    pub rows: usize,
    /// For a binary target, the number of rows in the minority class.
    pub minority_rows: usize,
    /// In learning to rank, the number of queries, and the number of rows in the longest. Otherwise 0.
    pub query_count: usize,
    pub max_query_rows: usize,
}

impl RowsOutline {
    pub fn of(data: &Dataset) -> Self {
        Self::of_mpi_rank(data, &MpiRankRows::all(data))
    }

    /// The counts of one MPI rank's rows.
    pub fn of_mpi_rank(data: &Dataset, MpiRankRows { train, valid, .. }: &MpiRankRows) -> Self {
        let objective = data.target.objective;
        let outline_of = |targets: &[f64], first_row: usize| {
            let rows = targets.len();
            let binary_targets = if objective.is_binary() { targets } else { &[] };
            let positives = binary_targets.par_iter().filter(|&&class| class > 0.0).count();
            let query_lengths = match &data.queries {
                Some(query_ids) if objective.is_ranking() => rows_per_query(&query_ids[first_row..first_row + rows]),
                _ => Vec::new(),
            };
            let max_query_rows = query_lengths.iter().copied().max().unwrap_or(0);
            RowSetOutline {
                rows,
                minority_rows: positives.min(rows - positives),
                query_count: query_lengths.len(),
                max_query_rows,
            }
        };
        Self {
            train_and_valid: [
                outline_of(&data.train_targets[train.clone()], train.start),
                outline_of(&data.valid_targets[valid.clone()], data.train_targets.len() + valid.start),
            ],
            objective,
            target_class_count: data.target.classes.len(),
            is_weighted: data.weights.is_some(),
            has_offsets: data.exposures.is_some() || data.offsets.is_some(),
        }
    }

    /// The number of training rows.
    pub fn train_count(&self) -> usize {
        self.train_and_valid[0].rows
    }

    fn valid_count(&self) -> usize {
        self.train_and_valid[1].rows
    }

    /// The number of training and validation rows.
    pub fn total_count(&self) -> usize {
        self.train_count() + self.valid_count()
    }

    /// The number of training rows or of validation rows, whichever is larger.
    pub fn max_train_or_valid_rows(&self) -> usize {
        self.train_count().max(self.valid_count())
    }

    pub fn pages(&self, tuning: DeviceTuning) -> Vec<Page> {
        Page::divide(self.train_count(), self.valid_count(), tuning.page_rows)
    }

    pub fn is_ranking(&self) -> bool {
        self.objective.is_ranking()
    }
}

/// The number of rows of each query that occurs in `query_ids`, which has each row's query.
fn rows_per_query(query_ids: &[u32]) -> Vec<usize> {
    let mut row_counts = Vec::new();
    for &query_id in query_ids {
        row_counts.resize(row_counts.len().max(query_id as usize + 1), 0);
        row_counts[query_id as usize] += 1;
    }
    row_counts.retain(|&count| count > 0);
    row_counts
}

/// Every count that a trainer's buffer sizes depend on.
#[derive(Debug, Clone)]
pub struct ProblemSize {
    pub rows: RowsOutline,
    pub layout: LayoutDimensions,
    /// The blocks into which the training and validation rows are divided.
    pub pages: Vec<Page>,
    pub tree_shape: TreeShape,
    pub metrics: Vec<Metric>,
    /// The number of i64s in one node's histogram, which fills one slot of the histogram pool.
    pub histogram_len: usize,
    /// Whether each round trains on a random subset of the rows.
    pub subsamples_rows: bool,
    /// The number of class weights, or 0 if there are none.
    pub class_weight_count: usize,
    /// The length of the array of monotone constraint directions. It has an entry for each feature, or is empty if no
    /// feature is constrained.
    pub monotone_directions_len: usize,
    /// The number of u64 words in the interaction constraints' bitsets. Each feature has a bitset, with one bit for
    /// each group of features that may interact.
    pub interaction_group_words: usize,
    /// Whether to queue all the work for a tree at once, without waiting for the device to find each split. The memory
    /// plan may still decide against it.
    pub prefers_planning_ahead: bool,
    /// When to stream the rows' bin indices from the host rather than keep them on the device.
    pub streaming_policy: StreamingPolicy,
    /// See [`DeviceTuning::min_interleaved_rows`].
    pub min_interleaved_rows: usize,
}

impl ProblemSize {
    pub fn new(mut rows: RowsOutline, layout: LayoutDimensions, params: &TreeParams, tuning: DeviceTuning) -> Self {
        // When training continues from `model.init`, that model's margins act as offsets.
        rows.has_offsets |= params.initial_model.is_some();
        let trees_per_round = if rows.objective.is_multiclass() { rows.target_class_count } else { 1 };
        let tree_shape = TreeShape::new(params, trees_per_round, rows.train_count(), tuning.speculation_fraction)
            .with_feature_count(layout.feature_count);
        let has_monotone_constraints =
            params.monotone.iter().any(|(_, direction)| *direction != Monotonicity::Unconstrained);
        let queues_work_ahead = tuning.rounds_in_flight > 1;
        // A tree grows in steps, each of which expands a batch of nodes. To plan a tree is to list those batches. The
        // host can plan a tree whose possible nodes are all known beforehand. The device can plan some other trees.
        let can_plan_whole_tree =
            tree_shape.can_plan_all_levels() || tree_shape.suits_device_planning(layout.feature_count);
        Self {
            pages: rows.pages(tuning),
            // An error can be ignored here, since unsuitable metrics are refused before anything is allocated.
            metrics: metrics::resolve_for_training(&params.metrics, rows.objective).unwrap_or_default(),
            histogram_len: Rules::new(params).histogram_len(layout.bin_count),
            subsamples_rows: params.subsample < 1.0,
            class_weight_count: if params.class_weight.is_some() { rows.target_class_count } else { 0 },
            monotone_directions_len: if has_monotone_constraints { layout.feature_count } else { 0 },
            interaction_group_words: layout.feature_count * params.interactions.len().div_ceil(64),
            prefers_planning_ahead: queues_work_ahead && can_plan_whole_tree,
            streaming_policy: tuning.streaming_policy,
            min_interleaved_rows: tuning.min_interleaved_rows,
            rows,
            layout,
            tree_shape,
        }
    }

    pub fn histogram_bytes(&self) -> u64 {
        (size_of::<i64>() * self.histogram_len) as u64
    }
}
