//! Finds which stage of a run on a table needs the most memory, given the data's sizes (its `DataOutline`). The stages
//! run one after another, and each frees its memory before the next.

use super::DataOutline;
use crate::config::{Config, InteractionMatrixSize, TableShape};
use crate::engine::backend::{DataDimensions, DeviceCapacity};
use crate::engine::trees::TableOutline;
use crate::engine::trees::problem_size::RowSetOutline;
use crate::objective::Task;

impl DataOutline {
    /// A sample gives only bounds on a table's size. Returns `config` with its `auto` settings resolved for the lower
    /// bound, which may give shallower trees than the upper bound. `None` unless the outline is of a sampled table.
    pub(super) fn config_for_smallest_table(&self, config: &Config) -> Option<Config> {
        let Some(DataDimensions::Table(table)) = &self.smallest else { return None };
        let mut config = config.clone();
        config.resolve_automatic_for_table(table_shape(table));
        Some(config)
    }

    /// Returns `config` with its `auto` settings resolved, and the outline of the stage that needs more memory. The two
    /// stages are validation and the final fit, which retrains on all the rows. For an ensemble, the config is that of
    /// the member that needs the most memory. An interaction log's outline already covers both stages.
    pub(super) fn largest_stage(&self, config: &Config, capacity: &DeviceCapacity) -> (Config, Self) {
        let mut config = config.clone();
        if let DataDimensions::Interactions(interactions) = &self.largest {
            let [users, items] = interactions.user_and_item_counts();
            config.resolve_automatic_for_interactions(InteractionMatrixSize {
                users,
                items,
                pairs: interactions.by_user.pair_count,
            });
        }
        let DataDimensions::Table(table) = &self.largest else { return (config, self.clone()) };
        config.resolve_automatic_for_table(table_shape(table));
        if config.is_ensemble() {
            let peak_bytes = |config: &Config| {
                let params = config.memory_plan_params();
                capacity.footprint(&self.largest, &params, capacity.available_bytes(&params)).bytes()
            };
            let members = config.tune.members.iter().filter_map(|member| config.with_values(&member.settings).ok());
            if let Some(largest_member) =
                members.max_by_key(peak_bytes).filter(|member| peak_bytes(member) > peak_bytes(&config))
            {
                config = largest_member;
            }
        }
        // The final fit adds the validation rows to the training rows, unless they come from a separate file.
        if !config.has_final_fit() || config.data.valid.is_some() {
            return (config, self.clone());
        }
        let mut final_fit = self.clone();
        for dimensions in std::iter::once(&mut final_fit.largest).chain(&mut final_fit.smallest) {
            if let DataDimensions::Table(table) = dimensions {
                merge_validation_into_training(table);
            }
        }
        let params = config.memory_plan_params();
        let available_bytes = capacity.available_bytes(&params);
        let peak_bytes = |outline: &Self| capacity.footprint(&outline.largest, &params, available_bytes).bytes();
        let stage_outline = if peak_bytes(&final_fit) >= peak_bytes(self) { final_fit } else { self.clone() };
        (config, stage_outline)
    }
}

pub(super) fn table_shape(table: &TableOutline) -> TableShape {
    TableShape {
        training_rows: table.rows.train_count(),
        feature_count: table.columns.iter().filter(|column| !column.is_fitted).count() + table.sparse_only_column_count,
        is_regression: table.rows.objective.task() == Task::Regression,
        has_validation: table.rows.total_count() > table.rows.train_count(),
    }
}

/// Counts the validation rows as training rows, as the final fit does.
fn merge_validation_into_training(table: &mut TableOutline) {
    let [train, valid] = table.rows.train_and_valid;
    let all_rows = RowSetOutline {
        rows: train.rows + valid.rows,
        minority_rows: train.minority_rows + valid.minority_rows,
        query_count: train.query_count + valid.query_count,
        max_query_rows: train.max_query_rows.max(valid.max_query_rows),
    };
    table.rows.train_and_valid = [all_rows, RowSetOutline::default()];
    table.sparse.train_and_valid_entries = [table.sparse.train_and_valid_entries.iter().sum(), 0];
}
