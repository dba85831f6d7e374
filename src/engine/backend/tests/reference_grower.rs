//! A slow, simple tree grower that the real one is tested against. It has no bins, histograms or batches. It evaluates
//! each split by partitioning the node's rows into two lists, and always splits the best leaf next. It shares only the
//! gradients and their rounding to fixed point with the real grower, because a gradient's last bit can decide a tie.

use crate::config::{Config, ModelConfig, Objective};
use crate::data::{RowUse, Values};
use crate::engine::backend::checks::table::Table;
use crate::engine::metrics::Loss;
use crate::engine::trees::fixed_point::{GradientScale, SQUARE_SHIFT, quantise, shifted_square};
use crate::engine::trees::initial_state::InitialState;
use crate::engine::trees::{lambdarank, random_splits};
use crate::objective::{GradientInputBatch, Task};
use crate::support::math;
use crate::support::random::{Purpose, Stream};

/// A training row's value in one column, or `None` if it is missing. A category's levels are numbered in order of first
/// occurrence.
type Cell = Option<i128>;

struct ReferenceColumn {
    /// The column's position in the table.
    position: usize,
    cells: Vec<Cell>,
    is_category: bool,
}

/// Everything that growing one tree needs.
struct TreeGrower<'a> {
    model: &'a ModelConfig,
    columns: Vec<&'a ReferenceColumn>,
    /// Each row's gradient and hessian, after rounding.
    gradient_pairs: Vec<[f64; 2]>,
    /// The mean hessian of the sampled rows.
    mean_hessian: f64,
    /// A category level is trusted if it has at least `trusted_rows_factor * model.min_category_rows` rows, or if its
    /// mean gradient differs significantly from the node's. When levels are sorted to find a split, a trusted level is
    /// sorted by its own mean gradient, and any other is treated as having the node's mean.
    trusted_rows_factor: f64,
    /// The sum of the squared gradients over the sum of the hessians. It is the gain that a split gets by chance.
    gradient_variance: f64,
    loss: Loss,
    /// Each training row's `[residual, weight]`.
    residuals_and_weights: Vec<[f64; 2]>,
}

/// What a node inherits from the path that leads to it.
#[derive(Clone)]
struct Branch {
    /// The positions of the columns that the node's ancestors split on.
    ancestor_columns: Vec<usize>,
    random_stream: Stream,
    /// The lower and upper bounds on the node's Newton step.
    step_bounds: [f64; 2],
}

struct Leaf {
    rows: Vec<usize>,
    branch: Branch,
    /// The leaf's best split, if it has any.
    split: Option<ReferenceSplit>,
}

struct ReferenceSplit {
    gain: f64,
    column_position: usize,
    /// The rows that go left, and the rows that go right.
    child_rows: [Vec<usize>; 2],
}

/// The totals of one category level's rows in a node.
struct LevelTotals {
    level: Cell,
    hessian: f64,
    /// The level's gradient sum, minus the sum that it would have at the node's mean gradient per unit of hessian.
    excess_gradient: f64,
}

/// Grows the tree of one round and class, and returns each sampled training row with its leaf value. `margins` has
/// each training row's margins before the round. They come from the real model, so this grower never has to predict.
pub fn leaf_values(
    table: &Table,
    config: &Config,
    margins: &[Vec<f32>],
    round: u32,
    class: usize,
) -> Vec<(usize, f32)> {
    let data = table.dataset();
    let initial_state = InitialState::new(&data, &config.tree_params()).unwrap();
    let (labels, loss) = (&initial_state.labels, initial_state.loss);
    let model = &config.model;
    let random_stream = |purpose| Stream::new(config.seed, purpose).fork(round.into());

    let weighted_gradient_pair =
        |row| gradient_pair(&initial_state, margins, row, class).map(|value| value * labels.gradient_weight(row));
    let unrounded_pairs: Vec<_> = (0..margins.len()).map(weighted_gradient_pair).collect();
    let scales = fixed_point_scales(&unrounded_pairs);
    let [gradient_scale, hessian_scale] = scales.map(f64::from);
    // The rounding is stochastic, so each row needs a random number.
    let stochastic_rounding_rng = random_stream(Purpose::Rounding).fork(class as u64);
    let fixed_point_pairs: Vec<_> = (0..)
        .zip(&unrounded_pairs)
        .map(|(row, &pair)| quantise(pair, scales, stochastic_rounding_rng.draw(row)))
        .collect();
    let gradient_pairs: Vec<_> = fixed_point_pairs
        .iter()
        .map(|&[gradient, hessian]| [f64::from(gradient) / gradient_scale, f64::from(hessian) / hessian_scale])
        .collect();

    let is_sampled =
        |&row: &usize| random_stream(Purpose::RowSample).draw(row as u64) as f64 <= model.subsample * u64::MAX as f64;
    let sampled_rows: Vec<_> = (0..gradient_pairs.len()).filter(is_sampled).collect();
    let all_columns: Vec<_> = table
        .columns
        .iter()
        .enumerate()
        .map(|(position, values)| reference_column(position, values, &table.row_uses))
        .collect();
    let columns =
        sample_columns(&all_columns, model.colsample, random_stream(Purpose::ColumnSample).fork(class as u64));

    let total_hessian: f64 = sampled_rows.iter().map(|&row| gradient_pairs[row][1]).sum();
    // Like the real grower, this drops each gradient's low `SQUARE_SHIFT` bits before squaring it, and adds 1 so that
    // the sum is never 0.
    let shifted_square_sum = 1 + sampled_rows.iter().map(|&row| shifted_square(fixed_point_pairs[row][0])).sum::<u64>();
    let shifted_gradient_unit = f64::from(1u32 << SQUARE_SHIFT) / gradient_scale;
    let squared_gradient_sum = shifted_square_sum as f64 * shifted_gradient_unit.powi(2);
    let residual_and_weight =
        |row: usize| [labels.train.labels[row] - margins[row][0], labels.gradient_weight(row)].map(f64::from);
    let grower = TreeGrower {
        model,
        columns,
        gradient_pairs,
        mean_hessian: total_hessian / sampled_rows.len() as f64,
        trusted_rows_factor: initial_state.rules.credible_rows / initial_state.rules.min_category_rows,
        gradient_variance: squared_gradient_sum / total_hessian,
        loss,
        residuals_and_weights: (0..margins.len()).map(residual_and_weight).collect(),
    };
    let max_step = if loss.objective.has_log_link() { 1.0 } else { f64::INFINITY };
    let root = Branch {
        ancestor_columns: Vec::new(),
        random_stream: random_stream(Purpose::NodeSample).fork(class as u64),
        step_bounds: [-max_step, max_step],
    };
    grower.grow(sampled_rows, root)
}

/// The factors that convert a gradient and a hessian to fixed point. They depend on the largest magnitude of each.
fn fixed_point_scales(gradient_pairs: &[[f32; 2]]) -> [f32; 2] {
    let largest_magnitudes =
        [0, 1].map(|index| gradient_pairs.iter().map(|pair| pair[index].abs()).fold(0.0, f32::max));
    GradientScale { max_magnitude_bits: largest_magnitudes.map(f32::to_bits), ..GradientScale::default() }.scales()
}

/// A random `fraction` of the columns, but at least one, in the table's order.
fn sample_columns(all_columns: &[ReferenceColumn], fraction: f64, random_stream: Stream) -> Vec<&ReferenceColumn> {
    let mut columns = Vec::from_iter(all_columns);
    columns.sort_by_key(|column| random_stream.draw(column.position as u64));
    columns.truncate(((all_columns.len() as f64 * fraction).round() as usize).max(1));
    columns.sort_by_key(|column| column.position);
    columns
}

/// One row's unweighted `[gradient, hessian]` for `class`.
fn gradient_pair(initial_state: &InitialState, all_margins: &[Vec<f32>], row: usize, class: usize) -> [f32; 2] {
    let (margins, train_labels) = (&all_margins[row], &initial_state.labels.train);
    let label = train_labels.labels[row];
    let max_margin = margins.iter().copied().fold(f32::MIN, f32::max);
    // What the gradient needs from other classes or rows: the softmax's maximum margin and denominator, or the
    // row's LambdaRank gradient and hessian.
    let precomputed = match initial_state.loss.objective.task() {
        Task::Regression | Task::Binary => [0.0; 2],
        Task::Multiclass => [max_margin, margins.iter().map(|margin| math::exp(margin - max_margin)).sum()],
        Task::Ranking => {
            let query = train_labels.queries.query_of_row[row];
            let mut query_rows = Vec::from_iter(
                (0..all_margins.len()).filter(|&other| train_labels.queries.query_of_row[other] == query),
            );
            query_rows.sort_by(|&one, &other| all_margins[other].partial_cmp(&all_margins[one]).unwrap());
            let margins_and_labels =
                Vec::from_iter(query_rows.iter().map(|&row| [all_margins[row][0], train_labels.labels[row]]));
            let mut query_gradient_pairs = vec![[0.0; 2]; query_rows.len()];
            lambdarank::compute_query_gradients(
                &margins_and_labels,
                &train_labels.queries.discounts,
                initial_state.labels.ideal_dcgs[query as usize],
                &mut query_gradient_pairs,
            );
            query_gradient_pairs[query_rows.iter().position(|&other| other == row).unwrap()]
        }
    };
    let batch_of_one_row =
        GradientInputBatch { margins: &[margins[class]], labels: &[label], class, precomputed: &[precomputed] };
    let mut gradient_pairs = [[0.0; 2]];
    initial_state.loss.objective.compute_gradients(initial_state.loss.parameter, batch_of_one_row, &mut gradient_pairs);
    gradient_pairs[0]
}

fn reference_column(position: usize, values: &Values, row_uses: &[RowUse]) -> ReferenceColumn {
    // A float is scaled to an integer, so that cells can be sorted and compared.
    let float_to_cell = |value: f64| (!value.is_nan()).then_some((value * 1e25) as i128);
    let mut codes_so_far = Vec::new();
    let mut cell = |row: usize| match values {
        Values::F32(values) => float_to_cell(values[row].into()),
        Values::F64(values) => float_to_cell(values[row]),
        Values::I64(values) => (values[row] != Values::MISSING_INTEGER).then_some(values[row].into()),
        Values::Text { codes, .. } => (codes[row] != Values::MISSING_CODE).then(|| {
            codes_so_far.push(codes[row]);
            codes_so_far.iter().position(|&code| code == codes[row]).unwrap() as i128
        }),
    };
    let cells = (0..row_uses.len()).filter(|&row| row_uses[row] == RowUse::Train).map(&mut cell).collect();
    ReferenceColumn { position, cells, is_category: matches!(values, Values::Text { .. }) }
}

fn sorted_distinct(cells: impl Iterator<Item = Cell>) -> Vec<Cell> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(cells))
}

impl TreeGrower<'_> {
    fn grow(&self, rows: Vec<usize>, root: Branch) -> Vec<(usize, f32)> {
        let mut leaves = vec![self.new_leaf(rows, root)];
        while self.model.max_leaves == 0 || leaves.len() < self.model.max_leaves as usize {
            let gain = |leaf: &Leaf| leaf.split.as_ref().map_or(0.0, |split| split.gain);
            let max_gain = leaves.iter().map(gain).fold(0.0, f64::max);
            let Some(best_index) = leaves.iter().position(|leaf| max_gain > 0.0 && gain(leaf) == max_gain) else {
                break;
            };
            let Leaf { branch, split, .. } = leaves.remove(best_index);
            leaves.extend(self.child_leaves(&branch, split.unwrap()));
        }
        let value = |Leaf { rows, branch, .. }: &Leaf| {
            let step =
                if self.loss.objective.refits_leaves() { self.refit(rows) } else { self.newton_step(rows, branch) };
            (step * self.model.learning_rate) as f32
        };
        leaves.iter().flat_map(|leaf| leaf.rows.iter().map(|&row| (row, value(leaf)))).collect()
    }

    /// The left and right children that `split` makes.
    fn child_leaves(&self, parent: &Branch, split: ReferenceSplit) -> [Leaf; 2] {
        let ReferenceSplit { column_position, child_rows: [left_rows, right_rows], .. } = split;
        // Under a monotone constraint, the midpoint of the children's steps is an upper bound for the child that must
        // be lower, and a lower bound for the other.
        let midpoint = (self.newton_step(&left_rows, parent) + self.newton_step(&right_rows, parent)) / 2.0;
        let [min_step, max_step] = parent.step_bounds;
        let (lower_half, upper_half) = ([min_step, midpoint], [midpoint, max_step]);
        let (left_bounds, right_bounds) = match self.monotone_direction(column_position) {
            direction if direction > 0.0 => (lower_half, upper_half),
            direction if direction < 0.0 => (upper_half, lower_half),
            _ => (parent.step_bounds, parent.step_bounds),
        };
        let child = |child_index, rows, step_bounds| {
            let ancestor_columns = [&parent.ancestor_columns[..], &[column_position]].concat();
            let random_stream = parent.random_stream.fork(child_index);
            self.new_leaf(rows, Branch { ancestor_columns, random_stream, step_bounds })
        };
        [child(0, left_rows, left_bounds), child(1, right_rows, right_bounds)]
    }

    /// A leaf's step for the objectives that refit their leaves from the residuals: absolute error, quantile and Huber.
    fn refit(&self, rows: &[usize]) -> f64 {
        let residuals_and_weights = || rows.iter().map(|&row| self.residuals_and_weights[row]);
        let weighted_sum = |term: &dyn Fn(f64) -> f64| -> f64 {
            residuals_and_weights().map(|[residual, weight]| weight * term(residual)).sum()
        };
        let quantile = if self.loss.objective == Objective::Quantile { f64::from(self.loss.parameter) } else { 0.5 };
        let pinball_loss = |step: f64| {
            weighted_sum(&|residual| (quantile * (residual - step)).max((quantile - 1.0) * (residual - step)))
        };
        // Take the candidate with the lowest loss. A tie goes to the one nearest to 0.
        let candidate_steps = residuals_and_weights().map(|[residual, _]| residual).chain([0.0]);
        let mut step = candidate_steps
            .min_by(|&a, &b| pinball_loss(a).total_cmp(&pinball_loss(b)).then(a.abs().total_cmp(&b.abs())))
            .unwrap();
        if self.loss.objective == Objective::Huber {
            // The step is now the median residual. Add the mean of the clamped deviations from it.
            let (delta, total_weight) = (f64::from(self.loss.parameter), weighted_sum(&|_| 1.0));
            step += weighted_sum(&|residual| (residual - step).clamp(-delta, delta)) / total_weight;
        }
        // The L2 penalty shrinks the step as it would a Newton step.
        let [_, hessian] = self.gradient_pair_sum(rows);
        step * hessian / (hessian + self.model.l2.unwrap())
    }

    /// The sign of the column's monotone constraint, or 0 if it has none.
    fn monotone_direction(&self, column: usize) -> f64 {
        let constraint = self.model.monotone.iter().find(|(name, _)| *name == format!("column {column}"));
        constraint.map_or(0.0, |&(_, direction)| f64::from(direction as i8))
    }

    fn may_split_on(&self, column: usize, Branch { ancestor_columns, .. }: &Branch) -> bool {
        let has_whole_path = |group: &Vec<String>| {
            ancestor_columns.iter().chain([&column]).all(|index| group.contains(&format!("column {index}")))
        };
        let is_within_max_depth = self.model.max_depth == 0 || ancestor_columns.len() < self.model.max_depth as usize;
        let interaction_groups = &self.model.interactions;
        let path_has_one_column = ancestor_columns.iter().all(|&ancestor_column| ancestor_column == column);
        is_within_max_depth
            && (interaction_groups.is_empty() || path_has_one_column || interaction_groups.iter().any(has_whole_path))
    }

    /// Makes a leaf, and finds its best split among the node's sampled columns. If none of them can split, the other
    /// columns are tried one at a time, in the order of their random draws.
    fn new_leaf(&self, rows: Vec<usize>, branch: Branch) -> Leaf {
        let draw = |column: &ReferenceColumn| branch.random_stream.draw(column.position as u64);
        let usable_columns = self.columns.iter().copied().filter(|column| self.may_split_on(column.position, &branch));
        let (sampled_columns, mut other_columns): (Vec<_>, Vec<_>) =
            usable_columns.partition(|column| draw(column) as f64 <= self.model.colsample_node * u64::MAX as f64);
        other_columns.sort_by_key(|column| draw(column));
        let split = std::iter::once(&sampled_columns[..])
            .chain(other_columns.chunks(1))
            .find_map(|candidates| self.best_split(&rows, &branch, candidates));
        Leaf { rows, branch, split }
    }

    fn best_split(&self, rows: &[usize], branch: &Branch, columns: &[&ReferenceColumn]) -> Option<ReferenceSplit> {
        let mut split: Option<ReferenceSplit> = None;
        // Noise is added to each column's best gain, so it affects which column wins but not that column's split.
        let mut best_noisy_gain = 0.0;
        let (score, step) =
            (|rows: &[usize]| self.score(rows, branch), |rows: &[usize]| self.newton_step(rows, branch));
        for column in columns {
            let (candidate_left_sets, gain_shrinkage) = self.candidate_left_sets(column, rows, branch);
            let gain_noise = self.model.random_strength
                * self.gradient_variance
                * random_splits::gain_noise(branch.random_stream, column.position as u32);
            let mut best_of_column: Option<ReferenceSplit> = None;
            for left_set in candidate_left_sets {
                let (left, right): (Vec<_>, Vec<_>) =
                    rows.iter().partition(|&&row| left_set.contains(&column.cells[row]));
                let gain = (score(&left) + score(&right) - score(rows)) * gain_shrinkage;
                // A gain that is tiny beside the node's score is only rounding error.
                let min_gain = self.model.min_gain + 1e-10 * score(rows).abs();
                let gain_to_beat = best_of_column.as_ref().map_or(min_gain, |split| split.gain);
                let satisfies_monotone = self.monotone_direction(column.position) * (step(&right) - step(&left)) >= 0.0;
                if self.meets_child_minimums(&left)
                    && self.meets_child_minimums(&right)
                    && satisfies_monotone
                    && gain > gain_to_beat
                {
                    best_of_column =
                        Some(ReferenceSplit { gain, column_position: column.position, child_rows: [left, right] });
                }
            }
            if let Some(best_of_column) =
                best_of_column.filter(|best_of_column| best_of_column.gain + gain_noise > best_noisy_gain)
            {
                best_noisy_gain = best_of_column.gain + gain_noise;
                split = Some(best_of_column);
            }
        }
        split
    }

    /// Each set of values that may go left, and the factor by which the gains of those splits are multiplied.
    fn candidate_left_sets(&self, column: &ReferenceColumn, rows: &[usize], branch: &Branch) -> (Vec<Vec<Cell>>, f64) {
        let node_values = sorted_distinct(rows.iter().map(|&row| column.cells[row]));
        if !column.is_category {
            let present_values: Vec<_> = node_values.into_iter().filter(Option::is_some).collect();
            let sets_below_thresholds = if self.model.random_thresholds {
                Vec::from_iter(self.below_random_threshold(column, rows, branch))
            } else {
                Vec::from_iter((1..=present_values.len()).map(|count| present_values[..count].to_vec()))
            };
            // Each threshold is tried twice: with missing values on the right, and on the left.
            let without_and_with_missing = |set: Vec<Cell>| [set.clone(), [set, vec![None]].concat()];
            return (sets_below_thresholds.into_iter().flat_map(without_and_with_missing).collect(), 1.0);
        }
        let level_count = sorted_distinct(column.cells.iter().copied()).iter().flatten().count();
        if level_count <= self.model.max_one_hot as usize {
            return (node_values.into_iter().map(|value| vec![value]).collect(), 1.0);
        }
        let level_totals = self.levels_sorted_by_mean_gradient(column, rows, node_values);
        let levels: Vec<_> = level_totals.iter().map(|totals| totals.level).collect();
        let set_sizes = 1..=levels.len().min(self.model.max_category_set as usize);
        let prefixes = set_sizes.clone().map(|size| levels[..size].to_vec());
        let suffixes = set_sizes.map(|size| levels[levels.len() - size..].to_vec());
        (prefixes.chain(suffixes).collect(), self.james_stein_factor(&level_totals))
    }

    /// The totals of each of the node's levels that has at least `min_category_rows` rows' worth of hessian.
    fn levels_sorted_by_mean_gradient(
        &self,
        column: &ReferenceColumn,
        rows: &[usize],
        node_levels: Vec<Cell>,
    ) -> Vec<LevelTotals> {
        let [node_gradient, node_hessian] = self.gradient_pair_sum(rows);
        let totals_of = |level: Cell| {
            let level_rows = Vec::from_iter(rows.iter().copied().filter(|&row| column.cells[row] == level));
            let [gradient, hessian] = self.gradient_pair_sum(&level_rows);
            LevelTotals { level, hessian, excess_gradient: gradient - node_gradient / node_hessian * hessian }
        };
        let is_large_enough = |level: &LevelTotals| level.hessian > 0.0 && level.hessian >= self.min_level_hessian();
        let mut levels: Vec<_> = node_levels.into_iter().map(totals_of).filter(is_large_enough).collect();
        let smoothing = self.model.category_smoothing * self.trusted_rows_factor * self.mean_hessian;
        let sort_key = |level: &LevelTotals| {
            if self.is_trusted(level) { (level.excess_gradient / (level.hessian + smoothing)) as f32 } else { 0.0 }
        };
        levels.sort_by(|a, b| sort_key(a).partial_cmp(&sort_key(b)).unwrap());
        levels
    }

    /// The hessian sum of `min_category_rows` average rows, less a small tolerance for rounding.
    fn min_level_hessian(&self) -> f64 {
        f64::from(self.model.min_category_rows.unwrap()) * (1.0 - 1e-6) * self.mean_hessian
    }

    fn is_trusted(&self, &LevelTotals { hessian, excess_gradient, .. }: &LevelTotals) -> bool {
        /// An excess gradient is significant if its square is this many times the variance that noise would give it.
        const SIGNIFICANCE: f64 = 12.0;
        let min_trusted_hessian = self.min_level_hessian() * self.trusted_rows_factor;
        let is_significant = excess_gradient * excess_gradient
            >= SIGNIFICANCE * self.gradient_variance * (hessian + min_trusted_hessian);
        hessian >= min_trusted_hessian || is_significant
    }

    /// Sorting the levels finds some gain even in noise, so the gain is multiplied by 1 − (levels − 2) / χ².
    fn james_stein_factor(&self, levels: &[LevelTotals]) -> f64 {
        /// Like the real grower, this sums χ² in fixed point.
        const FIXED_POINT_SCALE: f64 = 1024.0;
        let chi_square_term = |level: &LevelTotals| match self.is_trusted(level) {
            true => level.excess_gradient * level.excess_gradient / (level.hessian * self.gradient_variance),
            // 1 is the term that is expected by chance.
            false => 1.0,
        };
        let scaled_chi_square: f64 =
            levels.iter().map(|level| (chi_square_term(level) * FIXED_POINT_SCALE).floor()).sum();
        // Adding 1 avoids dividing by 0.
        (1.0 - levels.len().saturating_sub(2) as f64 * FIXED_POINT_SCALE / (scaled_chi_square + 1.0)).max(0.0)
    }

    /// The values up to a random threshold. The threshold is drawn from the values of all the training rows, between
    /// the node's lowest and highest.
    fn below_random_threshold(&self, column: &ReferenceColumn, rows: &[usize], branch: &Branch) -> Option<Vec<Cell>> {
        // The real grower finds the node's values from its histogram. A row whose gradient and hessian are both 0 does
        // not show there, unless the histogram also counts rows, as it does when `min_child_rows` is above 1.
        let is_in_histogram = |row: &&usize| self.gradient_pairs[**row] != [0.0; 2] || self.model.min_child_rows > 1;
        let node_values = sorted_distinct(rows.iter().filter(is_in_histogram).map(|&row| column.cells[row]));
        let all_values = sorted_distinct(column.cells.iter().copied().filter(Option::is_some));
        let mut value_indices = node_values.iter().filter_map(|value| all_values.binary_search(value).ok());
        let lowest_index = value_indices.next()?;
        let highest_index = value_indices.next_back().unwrap_or(lowest_index);
        // There is a threshold after each value but the highest. With missing values, there is one after that too.
        let threshold_count = highest_index - lowest_index + usize::from(node_values.contains(&None));
        (threshold_count > 0).then(|| {
            let drawn_offset =
                random_splits::threshold_index(branch.random_stream, column.position as u32, threshold_count);
            all_values[..=lowest_index + drawn_offset].to_vec()
        })
    }

    fn meets_child_minimums(&self, rows: &[usize]) -> bool {
        let [_, hessian] = self.gradient_pair_sum(rows);
        rows.len() >= self.model.min_child_rows.max(1) as usize
            && hessian >= self.model.min_child_weight.unwrap().max(f64::MIN_POSITIVE)
    }

    /// The rows' `[gradient, hessian]` totals. They have no rounding error, because every term is an integer of at most
    /// 30 bits times the same power of two.
    fn gradient_pair_sum(&self, rows: &[usize]) -> [f64; 2] {
        [0, 1].map(|index| rows.iter().map(|&row| self.gradient_pairs[row][index]).sum())
    }

    fn soft_threshold(&self, gradient: f64) -> f64 {
        gradient.signum() * (gradient.abs() - self.model.l1).max(0.0)
    }

    /// A leaf's Newton step, within the branch's bounds.
    fn newton_step(&self, rows: &[usize], Branch { step_bounds: [low, high], .. }: &Branch) -> f64 {
        let [gradient, hessian] = self.gradient_pair_sum(rows);
        (-self.soft_threshold(gradient) / (hessian + self.model.l2.unwrap())).clamp(*low, *high)
    }

    /// Twice the loss reduction from making `rows` a leaf. A split's gain is its children's scores minus the parent's.
    fn score(&self, rows: &[usize], branch: &Branch) -> f64 {
        let ([gradient, hessian], step) = (self.gradient_pair_sum(rows), self.newton_step(rows, branch));
        let hessian = hessian + self.model.l2.unwrap();
        let is_step_unbounded = self.model.monotone.is_empty() && !self.loss.objective.has_log_link();
        match is_step_unbounded {
            true => self.soft_threshold(gradient).powi(2) / hessian,
            false => -2.0 * (gradient * step + self.model.l1 * step.abs()) - hessian * step * step,
        }
    }
}
