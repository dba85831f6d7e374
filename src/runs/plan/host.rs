//! Bounds the host memory of a whole run. A fit is the training of one set of boosted trees, which is called a forest.
//! The engine bounds the memory of one fit. This module adds the trees of every fold, seed and ensemble member, the
//! cached binned folds, and the other fits that train at the same time.

use super::DataOutline;
use super::stages::table_shape;
use crate::config::{Config, SplitMethod, UNLIMITED_ROUNDS};
use crate::engine::backend::{DataDimensions, DeviceCapacity, planned_rank_count};
use crate::engine::trees::TableOutline;
use crate::engine::trees::tree_memory::{PEAK_TREE_COPIES, max_tree_bytes_per_round};
use crate::runs::stages::{TrainerPoolPlan, max_cached_folds};

/// If only early stopping ends a run, the plan assumes that its rounds × its learning rate equal this.
const PLANNED_ROUNDS_TIMES_RATE: f64 = 250.0;
/// Bytes per round of each forest, for the round's scores in the learning curves and in pending progress reports.
const CURVE_BYTES_PER_ROUND: u64 = 256;
/// Each forest stores its own description of every column, which takes this many bytes.
const MODEL_COLUMN_BYTES: u64 = 256;
/// Bytes per held-out row, and per margin of such a row, while the predictions are merged, scored and saved.
const HELD_OUT_ROW_BYTES: u64 = 48;
const HELD_OUT_MARGIN_BYTES: u64 = 24;

/// The most host memory that a run can need.
#[derive(Debug, Clone, Copy)]
pub struct HostMemoryBound {
    pub bytes: u64,
    /// If the rounds have no limit, the number of rounds that `bytes` allows for.
    pub assumed_rounds: Option<u32>,
    /// What each round beyond `assumed_rounds` may add.
    pub bytes_per_round: Option<u64>,
}

/// The host memory of one fit, without its trees.
#[derive(Debug, Clone, Copy)]
pub struct FitHostBytes {
    /// The memory of the whole worker process while it trains one fit, summed over any MPI ranks.
    pub first_fit: u64,
    /// What each other fit that trains at the same time adds.
    pub concurrent_fit: u64,
}

impl HostMemoryBound {
    /// `config` may have unresolved `auto` settings.
    pub fn new(config: &Config, outline: &DataOutline, capacity: &DeviceCapacity, fit_bytes: FitHostBytes) -> Self {
        let [DataDimensions::Table(smallest_table), DataDimensions::Table(table)] = outline.bounds() else {
            // A recommender's run needs no more than its one fit.
            return Self { bytes: fit_bytes.first_fit, assumed_rounds: None, bytes_per_round: None };
        };
        let fold_count = u64::from(max_fold_count(config, smallest_table));
        let mut config = config.clone();
        config.resolve_automatic_for_table(table_shape(table));
        let rank_count = planned_rank_count(&config.memory_plan_params()) as u64;

        // The final fit trains one forest for each random seed. In an ensemble each member has its own number of seeds,
        // and `model.final_seeds` is not used.
        let members = if config.is_ensemble() { &config.tune.members[..] } else { &[] };
        let seed_count =
            if config.has_final_fit() && members.is_empty() { config.model.final_seeds.into() } else { 1_u64 };
        let final_forest_count = seed_count + members.iter().map(|member| u64::from(member.seed_count)).sum::<u64>();
        let forest_bytes_per_round = max_tree_bytes_per_round(table, &config.tree_params()) + CURVE_BYTES_PER_ROUND;
        let forest_copies = rank_count * (fold_count + seed_count * PEAK_TREE_COPIES);
        let bytes_per_round = forest_bytes_per_round.saturating_mul(forest_copies);
        let has_unlimited_rounds = config.model.rounds == UNLIMITED_ROUNDS;
        let planned_rounds = if has_unlimited_rounds {
            ((PLANNED_ROUNDS_TIMES_RATE / config.model.learning_rate).ceil() as u32).min(UNLIMITED_ROUNDS)
        } else {
            config.model.rounds
        };
        let tree_bytes = bytes_per_round.saturating_mul(planned_rounds.into());

        let row_count = table.rows.total_count() as u64;
        let column_count = (table.columns.len() + table.sparse_only_column_count) as u64;
        // A trainer is a thread that trains one fit at a time.
        let useful_trainers = TrainerPoolPlan::max_useful_trainers(row_count * column_count, capacity.is_gpu()) as u64;
        let trainer_count =
            if rank_count > 1 { 1 } else { useful_trainers.min(fold_count.max(final_forest_count)).max(1) };
        let bytes_on_each_rank = [
            ensemble_bytes(&config, table, fold_count),
            cached_fold_bytes(table, fold_count, trainer_count),
            held_out_prediction_bytes(table, fold_count, members.len() as u64),
            MODEL_COLUMN_BYTES * column_count * (fold_count + final_forest_count),
        ];
        let bytes = bytes_on_each_rank
            .into_iter()
            .map(|bytes| bytes.saturating_mul(rank_count))
            .chain([fit_bytes.first_fit, fit_bytes.concurrent_fit.saturating_mul(trainer_count - 1), tree_bytes])
            .fold(0, u64::saturating_add);
        Self {
            bytes,
            assumed_rounds: has_unlimited_rounds.then_some(planned_rounds),
            bytes_per_round: has_unlimited_rounds.then_some(bytes_per_round),
        }
    }
}

/// The most folds that the run can have. A single split counts as one. Only small tables are cross-validated by
/// default, so the count is taken from the lower bound on the table's size.
fn max_fold_count(config: &Config, smallest_table: &TableOutline) -> u32 {
    if config.data.valid.is_some() {
        return 1;
    }
    let method = config.split.method.unwrap_or(SplitMethod::Random);
    // Assume that there are enough groups or rows for any number of folds.
    config.fold_count_for(method, smallest_table.rows.total_count(), || usize::MAX).max(1)
}

/// The memory for the predictions of the held-out rows. `member_count` is 0 unless the model is an ensemble.
fn held_out_prediction_bytes(table: &TableOutline, fold_count: u64, member_count: u64) -> u64 {
    let rows = &table.rows;
    // Cross-validation holds out every row once.
    let held_out_row_count = if fold_count > 1 { rows.total_count() } else { rows.total_count() - rows.train_count() };
    let margins_per_row = if rows.objective.is_multiclass() { rows.target_class_count as u64 } else { 1 };
    held_out_row_count as u64 * (HELD_OUT_ROW_BYTES + HELD_OUT_MARGIN_BYTES * margins_per_row * (1 + member_count))
}

/// The memory for the trees of an ensemble's members. Validation holds one member's trees at a time, for every fold.
/// The final fits hold the trees of all the members.
fn ensemble_bytes(config: &Config, table: &TableOutline, fold_count: u64) -> u64 {
    let (mut validation_bytes, mut final_bytes) = (0_u64, 0_u64);
    for member in config.tune.members.iter().filter(|_| config.is_ensemble()) {
        // A member with invalid settings is skipped here, because training will report the error.
        let Ok(member_config) = config.with_values(&member.settings) else { continue };
        let forest_bytes_per_round =
            max_tree_bytes_per_round(table, &member_config.tree_params()) + CURVE_BYTES_PER_ROUND;
        validation_bytes =
            validation_bytes.max(forest_bytes_per_round.saturating_mul(fold_count * u64::from(member.rounds)));
        let final_rounds = u64::from(member.final_rounds) * u64::from(member.seed_count);
        final_bytes =
            final_bytes.saturating_add(forest_bytes_per_round.saturating_mul(final_rounds * PEAK_TREE_COPIES));
    }
    validation_bytes.saturating_add(final_bytes)
}

/// The memory for the binned folds that each trainer caches, and for the copies that several trainers share.
fn cached_fold_bytes(table: &TableOutline, fold_count: u64, trainer_count: u64) -> u64 {
    /// A row's target, label and id.
    const ROW_BYTES: u64 = 24;
    /// A bin index takes up to two bytes.
    const BIN_BYTES: u64 = 2;
    /// The extra bytes for each sparse entry, and for each value of a fitted feature, such as a target statistic.
    const VALUE_BYTES: u64 = 4;
    let row_count = table.rows.total_count();
    let fitted_count = table.columns.iter().filter(|column| column.is_fitted).count();
    let sparse_entry_count = table.sparse.train_and_valid_entries.iter().sum::<usize>() as u64;
    let row_bytes = ROW_BYTES + BIN_BYTES * table.columns.len() as u64 + VALUE_BYTES * fitted_count as u64;
    let fold_bytes = row_count as u64 * row_bytes + VALUE_BYTES * sparse_entry_count;

    let input_feature_count = table.columns.len() - fitted_count + table.sparse_only_column_count;
    let cache_capacity = max_cached_folds(row_count, input_feature_count, trainer_count as usize) as u64;
    // The fold that a trainer is working on is already counted in the memory of its fit.
    let idle_folds_per_trainer = cache_capacity.min(fold_count) - 1;
    // The trainers share a copy of each fold, and one of the final fit's table.
    let shared_copies = if trainer_count > 1 { fold_count + 1 } else { 0 };
    fold_bytes * (trainer_count * idle_folds_per_trainer + shared_copies)
}
