//! Feature importance, by split gain and by permutation. It is given for each *input*, which is a table column that the
//! trees need.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::ModelAnalysis;
use super::threshold::checked_ratio;
use crate::config::Metric;
use crate::data::{DataStep, ProgressFn};
use crate::engine::trees::Model;
use crate::engine::trees::forest::{EncodedRows, Forest, Inputs};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

/// Only this many features, those with the highest gain, are shuffled.
const MAX_SHUFFLED_FEATURES: usize = 100;
/// The budget of tree traversal steps over all shuffles, about a second's work.
const WORK_BUDGET: u64 = 600_000_000;
/// The limits on how many rows are shuffled, whatever `WORK_BUDGET` allows.
const MIN_ROWS: usize = 2_000;
const MAX_ROWS: usize = 20_000;
/// If the sample has fewer rows than the budget allows, each column is shuffled up to this many times.
const MAX_REPEATS: usize = 10;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FeatureGain {
    /// The feature's index among the model's inputs (`Inputs::column_positions`).
    #[serde(skip)]
    pub input_index: usize,
    pub feature: String,
    /// The feature's fraction of the total gain of the trees up to the best round.
    pub gain: f64,
    /// The number of splits that use the feature.
    pub splits: u64,
}

/// The table columns that the trees up to the best round use, by descending gain. A feature such as a target statistic
/// may be computed from several columns. A split on it then counts for each of them, and they share its gain equally.
pub fn importance_by_gain(model: &Model) -> Vec<FeatureGain> {
    let inputs = Inputs::new(model);
    // Each input's total gain and number of splits.
    let mut totals = vec![(0.0, 0); inputs.column_positions.len()];
    for split in model.trees_up_to_best_round().iter().flat_map(|tree| tree.splits()) {
        let feature_position = inputs.split_features.partition_point(|&other| other < split.feature as usize);
        let source_inputs = &inputs.source_inputs[feature_position];
        for &input in source_inputs {
            let (gain, split_count) = &mut totals[input];
            *gain += f64::from(split.gain) / source_inputs.len() as f64;
            *split_count += 1;
        }
    }
    let total_gain = totals.iter().map(|(gain, _)| gain).sum();
    let entry = |(input, (gain, splits)): (usize, (f64, u64))| FeatureGain {
        input_index: input,
        feature: model.field(inputs.column_positions[input]).name.clone(),
        gain: checked_ratio(gain, total_gain).unwrap_or(0.0),
        splits,
    };
    let mut gains: Vec<_> = totals.into_iter().enumerate().map(entry).collect();
    gains.sort_by(|one, other| other.gain.total_cmp(&one.gain));
    gains
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PermutationImportance {
    pub metric: Metric,
    /// The model's decision threshold, if the metric depends on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    /// The number of rows that were scored.
    pub rows: usize,
    /// The number of times that each column was shuffled.
    pub repeats: usize,
    /// The score with no column shuffled.
    pub score: Option<f64>,
    /// True if the model is a tuned ensemble, and this was measured instead on a model with the settings from before
    /// tuning. The ensemble was trained on every row, so it has no held-out rows to shuffle.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_untuned: bool,
    /// How much worse the score gets when each input is shuffled. The key is [`FeatureGain::input_index`].
    #[serde(skip)]
    pub score_drops: FxHashMap<usize, f64>,
}

impl PermutationImportance {
    /// Such as `rmse`, or `accuracy at 0.3`.
    pub fn metric_name(&self) -> String {
        let threshold = self.threshold.map(|threshold| format!(" at {}", super::formatting::format_number(threshold)));
        self.metric.name() + &threshold.unwrap_or_default()
    }
}

/// For each input, the indices of the trees that depend on it.
fn trees_by_input(forest: &Forest) -> Vec<Vec<usize>> {
    let mut trees_by_input = vec![Vec::new(); forest.input_columns().len()];
    for tree in 0..forest.tree_count() {
        for node in forest.node_range(tree).filter(|&node| !forest.is_leaf(node)) {
            let split_feature = forest.nodes[node].column as usize;
            for &input in &forest.inputs.source_inputs[split_feature] {
                if trees_by_input[input].last() != Some(&tree) {
                    trees_by_input[input].push(tree);
                }
            }
        }
    }
    trees_by_input
}

/// Returns `full_margins` minus the leaf values of `trees`.
fn margins_without_trees(
    forest: &Forest,
    trees: &[usize],
    encoded_rows: &EncodedRows,
    full_margins: &[f64],
) -> Vec<f64> {
    let mut leaf_sums = vec![0.0; full_margins.len()];
    forest.add_leaf_values(trees, encoded_rows, &mut leaf_sums);
    full_margins.iter().zip(leaf_sums).map(|(full_margin, leaf_sum)| full_margin - leaf_sum).collect()
}

impl ModelAnalysis {
    pub fn permutation_importance(&self, on_progress: ProgressFn) -> Result<PermutationImportance> {
        if let Some(held_out) = &self.held_out {
            return held_out.permutation_importance(&self.model, on_progress);
        }
        let forest = &self.forest;
        let inputs_to_shuffle: Vec<_> =
            importance_by_gain(&self.model).iter().take(MAX_SHUFFLED_FEATURES).map(|gain| gain.input_index).collect();
        let trees_by_input = trees_by_input(forest);
        // An input's trees are evaluated twice: unshuffled and shuffled.
        let steps_per_row: u64 =
            inputs_to_shuffle.iter().map(|&input| 2 * forest.total_depth(trees_by_input[input].iter().copied())).sum();
        let rows_in_budget = ((WORK_BUDGET / steps_per_row.max(1)) as usize).clamp(MIN_ROWS, MAX_ROWS);
        let rows = self.sample.subsample(rows_in_budget);
        let repeats = (rows_in_budget / rows.len()).clamp(1, MAX_REPEATS);
        let (labels, mut encoded_rows) = (self.sample.labels.gather(&rows), self.encoded_rows.gather(&rows));
        let mut values_by_input = Vec::from_iter(self.sample.columns.iter().map(|values| values.gather(&rows)));
        let full_margins = labels.add_offsets(forest.margins(&encoded_rows));
        let score = labels.score(&self.model, self.metric, &full_margins);
        let worsening_sign = if self.metric.higher_is_better() { -1.0 } else { 1.0 };

        let mut score_drops = FxHashMap::default();
        for (finished_count, &input) in inputs_to_shuffle.iter().enumerate() {
            on_progress(DataStep::ShufflingFeatures.progress(finished_count as u64, inputs_to_shuffle.len() as u64))?;
            // After a shuffle, only the trees that depend on the input are evaluated again.
            let affected_trees = &trees_by_input[input];
            let other_trees_margins = margins_without_trees(forest, affected_trees, &encoded_rows, &full_margins);
            // It becomes `None` if a score is undefined.
            let mut total_score_drop = Some(0.0);
            for repeat in 0..repeats {
                let random_stream = Stream::new(/* seed */ repeat as u64, Purpose::PermutationImportance);
                let mut shuffled_rows = rows.clone();
                shuffled_rows.sort_by_cached_key(|&row| random_stream.draw(row as u64));
                values_by_input[input] = self.sample.columns[input].gather(&shuffled_rows);
                forest.inputs.reencode(input, &forest.encodings, &values_by_input, &mut encoded_rows)?;
                let mut margins = other_trees_margins.clone();
                forest.add_leaf_values(affected_trees, &encoded_rows, &mut margins);
                let shuffled_score = labels.score(&self.model, self.metric, &margins);
                let score_drop =
                    shuffled_score.zip(score).map(|(shuffled, unshuffled)| worsening_sign * (shuffled - unshuffled));
                total_score_drop = total_score_drop.zip(score_drop).map(|(total, score_drop)| total + score_drop);
            }
            score_drops.extend(total_score_drop.map(|total| (input, total / repeats as f64)));
            // Undo the shuffle.
            values_by_input[input] = self.sample.columns[input].gather(&rows);
            forest.inputs.reencode(input, &forest.encodings, &values_by_input, &mut encoded_rows)?;
        }
        let threshold = self.model.threshold_affecting(&[self.metric]);
        Ok(PermutationImportance {
            metric: self.metric,
            threshold,
            rows: rows.len(),
            repeats,
            score,
            is_untuned: self.is_untuned_stand_in,
            score_drops,
        })
    }
}
