//! Writes the defaults that depend on the data into a config, so that later training uses the same values. That
//! includes the final fit (retraining with the validation rows) and a replay (repeating the run to check its model).

use crate::config::{Config, HalfLife, InteractionMatrixSize, TableShape};
use crate::data::{Interactions, LoadedDataset, LoadedInteractions};
use crate::engine::recommenders::{RatingUnits, als, svd};
use crate::engine::trees;
use crate::objective::Task;

/// Resolves the defaults from `loaded`, the dataset of the last fold. A run trains that fold before the others, and the
/// other folds and the final fit then use the same values.
pub fn resolve_tree_defaults(loaded: &LoadedDataset, config: &mut Config) {
    let data = &loaded.dataset;
    config.split.folds = loaded.fold_count;
    config.resolve_automatic_for_table(TableShape {
        training_rows: data.train_targets.len(),
        feature_count: data.features.len(),
        is_regression: data.target.objective.task() == Task::Regression,
        has_validation: !data.valid_targets.is_empty(),
    });
    let mut params = config.tree_params();
    trees::resolve_defaults(data, &mut params);
    config.model.l2 = params.l2;
    config.model.min_child_weight = params.min_child_weight;
}

pub fn resolve_recommender_defaults(loaded: &LoadedInteractions, config: &mut Config) {
    loaded.write_inferred_settings(config);
    resolve_defaults_from_interactions(&loaded.interactions, config);
}

/// Resolves a recommender's defaults that depend on the user-item pairs that it trains on.
pub fn resolve_defaults_from_interactions(interactions: &Interactions, config: &mut Config) {
    // `interactions.train` is a sparse matrix with a row for each user and a column for each item.
    let (users, items, pairs) = (interactions.train.rows(), interactions.train.columns, interactions.train.nonzeros());
    config.resolve_automatic_for_interactions(InteractionMatrixSize { users, items, pairs });
    if config.predicts_ratings() {
        // Ratings are divided by `value_scale` before training.
        config.data.value_scale = Some(RatingUnits::of(&interactions.train, &config.als_params()).scale);
    }
    // If no half-life has been chosen by now, old interactions keep their full weight.
    if config.data.half_life == HalfLife::Auto {
        config.data.half_life = HalfLife::Off;
    }
    config.model.l2 = Some(als::resolved_l2(&interactions.decayed_pairs(config.data.half_life), &config.als_params()));
    config.model.factors =
        svd::resolved_factors([interactions.users.len(), interactions.items.len()], &config.svd_params());
}
