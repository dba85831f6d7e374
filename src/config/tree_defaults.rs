//! The rules that choose the `auto` settings of boosted trees from the size of the training data and from the task.

use super::automatic::AutoSettings;
use super::{Config, SplitConfig, SplitMethod};

/// The value of `model.rounds` when training continues until early stopping.
pub const UNLIMITED_ROUNDS: u32 = 1_000_000;
/// The default number of rounds when there is no early stopping.
pub const ROUNDS_WITHOUT_EARLY_STOPPING: u32 = 500;

const DEFAULT_FOLD_COUNT: u32 = 5;
/// Above this many rows, a single validation set is large enough to give a steady score.
const MAX_ROWS_FOR_FOLDS: usize = 50_000;
/// The fewest units (rows, or groups for a split by group) to cross-validate. With fewer, some fold might get none.
const MIN_UNITS_FOR_FOLDS: usize = 30;

/// Dividing this by the learning rate gives the early-stopping patience in rounds, which is then clamped to the two
/// limits below.
const PATIENCE_TIMES_LEARNING_RATE: f64 = 4.0;
const MIN_PATIENCE: f64 = 20.0;
const MAX_PATIENCE: f64 = 400.0;

/// With automatic rounds, a round resets the early-stopping patience only if it beats the best score by this fraction.
const MIN_IMPROVEMENT: f64 = 2e-4;
/// Regression trees are one level deeper on tables with more training rows than this.
const EXTRA_DEPTH_ABOVE_ROWS: usize = 2_000;

/// The defaults for tables of up to `max_rows` training rows. Use `benches/accuracy.py` to measure the effect of
/// changing them.
struct SizeClass {
    max_rows: usize,
    learning_rate: f64,
    depth: u32,
    subsample: f64,
    /// Noise in the choice of splits regularises small tables, and only costs time on larger ones.
    random_strength: f64,
    /// The number of models, each with its own seed, that the final fit averages.
    seeds: u32,
}

#[rustfmt::skip]
const SIZE_CLASSES: [SizeClass; 9] = [
    SizeClass { max_rows: 100,        learning_rate: 0.02,  depth: 4, subsample: 1.0, random_strength: 0.0, seeds: 5 },
    SizeClass { max_rows: 2_000,      learning_rate: 0.02,  depth: 4, subsample: 0.8, random_strength: 5.0, seeds: 5 },
    SizeClass { max_rows: 5_000,      learning_rate: 0.025, depth: 5, subsample: 0.8, random_strength: 2.0, seeds: 4 },
    SizeClass { max_rows: 15_000,     learning_rate: 0.03,  depth: 6, subsample: 0.8, random_strength: 0.0, seeds: 3 },
    SizeClass { max_rows: 40_000,     learning_rate: 0.04,  depth: 6, subsample: 0.8, random_strength: 0.0, seeds: 2 },
    SizeClass { max_rows: 60_000,     learning_rate: 0.06,  depth: 7, subsample: 0.8, random_strength: 0.0, seeds: 1 },
    SizeClass { max_rows: 500_000,    learning_rate: 0.1,   depth: 7, subsample: 0.8, random_strength: 0.0, seeds: 1 },
    SizeClass { max_rows: 2_000_000,  learning_rate: 0.1,   depth: 8, subsample: 0.8, random_strength: 0.0, seeds: 1 },
    SizeClass { max_rows: usize::MAX, learning_rate: 0.12,  depth: 8, subsample: 1.0, random_strength: 0.0, seeds: 1 },
];

/// The properties of a table that the defaults depend on.
#[derive(Debug, Clone, Copy)]
pub struct TableShape {
    pub training_rows: usize,
    pub feature_count: usize,
    pub is_regression: bool,
    pub has_validation: bool,
}

fn feature_fraction_per_node(feature_count: usize) -> f64 {
    match feature_count {
        0..=3 => 1.0,
        4..=8 => 0.7,
        9..=20 => 0.5,
        _ => 0.4,
    }
}

impl Config {
    /// The number of cross-validation folds, or 0 for a single split. `splittable_unit_count` counts the units that
    /// would be dealt out to the folds: groups for a split by group, rows of the largest class for a stratified split,
    /// and otherwise rows.
    pub fn fold_count_for(
        &self,
        method: SplitMethod,
        rows: usize,
        splittable_unit_count: impl FnOnce() -> usize,
    ) -> u32 {
        if !self.is_automatic("split.folds") {
            return self.split.folds;
        }
        let is_random_or_group_split =
            matches!(method, SplitMethod::Random | SplitMethod::Stratified | SplitMethod::Group);
        let has_explicit_valid_fraction = self.split.valid != SplitConfig::default().valid;
        let max_rows = self.tune.max_rows_for_folds.unwrap_or(MAX_ROWS_FOR_FOLDS);
        if is_random_or_group_split
            && !has_explicit_valid_fraction
            && rows <= max_rows
            && splittable_unit_count() >= MIN_UNITS_FOR_FOLDS
        {
            DEFAULT_FOLD_COUNT
        } else {
            0
        }
    }

    /// Gives each `auto` setting its value. The exception is `split.folds`, which is left as it is, since
    /// [`Config::fold_count_for`] chooses it.
    pub fn resolve_automatic_for_table(&mut self, table: TableShape) {
        let size_class =
            &SIZE_CLASSES[SIZE_CLASSES.partition_point(|size_class| size_class.max_rows < table.training_rows)];
        let unresolved_config = self.clone();
        let is_auto = |key| unresolved_config.is_automatic(key);
        let Self { model, eval, .. } = self;
        if is_auto("model.learning_rate") {
            model.learning_rate = size_class.learning_rate;
        }
        if is_auto("model.max_depth") {
            let extra_depth = u32::from(table.is_regression && table.training_rows > EXTRA_DEPTH_ABOVE_ROWS);
            // Leaf-wise trees get a `max_depth` of 0, which is no limit.
            let is_leaf_wise = model.max_leaves > 0;
            model.max_depth = if is_leaf_wise { 0 } else { size_class.depth + extra_depth };
        }
        if is_auto("model.subsample") {
            model.subsample = size_class.subsample;
        }
        if is_auto("model.random_strength") {
            model.random_strength = size_class.random_strength;
        }
        let trees_use_all_features = model.colsample == 1.0;
        if is_auto("model.colsample_node") && trees_use_all_features {
            model.colsample_node = feature_fraction_per_node(table.feature_count);
        }
        if is_auto("eval.early_stopping") {
            let patience = PATIENCE_TIMES_LEARNING_RATE / model.learning_rate;
            eval.early_stopping = patience.clamp(MIN_PATIENCE, MAX_PATIENCE).round() as u32;
        }
        // A user who sets the rounds means to limit the model's size, so averaging over several seeds is turned on only
        // with automatic rounds.
        if is_auto("model.rounds") {
            let stops_early = table.has_validation && eval.early_stopping > 0;
            model.rounds = if stops_early { UNLIMITED_ROUNDS } else { ROUNDS_WITHOUT_EARLY_STOPPING };
            if is_auto("eval.min_improvement") {
                eval.min_improvement = MIN_IMPROVEMENT;
            }
            let samples_at_random = model.subsample < 1.0 || model.colsample < 1.0 || model.colsample_node < 1.0;
            if is_auto("model.final_seeds")
                && samples_at_random
                && model.final_fit
                && unresolved_config.splits_training_file()
            {
                model.final_seeds = size_class.seeds;
            }
        }
        self.auto_settings = AutoSettings::NONE;
    }

    /// The number of rounds for a new fit to `new_row_count` rows. An earlier fit, to `old_row_count` rows, had its
    /// best validation score at `best_round`. More rows support more trees, so the rounds grow with the square root of
    /// the rows, up to `model.rounds`.
    pub fn rounds_scaled_to_rows(&self, best_round: u32, old_row_count: u64, new_row_count: u64) -> u32 {
        let growth = (new_row_count as f64 / old_row_count.max(1) as f64).sqrt();
        ((f64::from(best_round) * growth).round() as u32).clamp(1, self.model.rounds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config_from_text;

    fn resolved_config(text: &str, training_rows: usize) -> Config {
        let mut config = config_from_text(text);
        config.resolve_automatic_for_table(TableShape {
            training_rows,
            feature_count: 30,
            is_regression: false,
            has_validation: true,
        });
        config
    }

    #[test]
    fn learning_rate_depends_on_rows_and_not_on_rounds() {
        let rates = [1_000, 40_000, 8_000_000].map(|rows| resolved_config("", rows).model.learning_rate);
        assert!(rates[0] < rates[1] && rates[1] < rates[2]);
        assert_eq!(resolved_config("model.rounds = 9", 1_000).model.learning_rate, rates[0]);
    }

    #[test]
    fn explicit_values_are_kept_and_every_auto_is_resolved() {
        let config = resolved_config("[model]\nrounds = 500\nlearning_rate = 0.1\nmax_leaves = 31", 1_000);
        assert_eq!((config.model.rounds, config.model.learning_rate, config.model.max_depth), (500, 0.1, 0));
        assert_eq!((config.model.final_seeds, config.eval.min_improvement, config.eval.early_stopping), (1, 0.0, 40));
        assert_eq!(config_from_text(config.to_toml()), config);
    }

    #[test]
    fn only_early_stopping_lifts_the_limit_on_rounds() {
        assert_eq!(resolved_config("", 1_000).model.rounds, UNLIMITED_ROUNDS);
        assert_eq!(resolved_config("eval.early_stopping = 0", 1_000).model.rounds, ROUNDS_WITHOUT_EARLY_STOPPING);
    }

    #[test]
    fn folds_are_for_small_tables_that_are_split_at_random() {
        let config = Config::default();
        assert_eq!(config.fold_count_for(SplitMethod::Stratified, 1_000, || 600), DEFAULT_FOLD_COUNT);
        assert_eq!(config.fold_count_for(SplitMethod::Random, 60_000, || 60_000), 0);
        assert_eq!(config.fold_count_for(SplitMethod::Time, 1_000, || 1_000), 0);
        assert_eq!(config.fold_count_for(SplitMethod::Group, 1_000, || 4), 0);
    }
}
