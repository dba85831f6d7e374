//! Reads a file of users and items row by row, to score it with a trained recommender.

use super::events::{EventBatch, EventReader};
use super::numbering::DistinctIds;
use super::roles::InteractionColumns;
use super::{Ids, likes};
use crate::config::{Config, InteractionRole, MinRating};
use crate::data::dataset::guess;
use crate::data::{ProgressFn, Table};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

/// Every row of a file, in order.
pub struct InteractionRows {
    /// The distinct ids.
    pub user_ids: Ids,
    pub item_ids: Ids,
    /// For each row, the position of its user in `user_ids`, and of its item in `item_ids`. A position is out of range
    /// where the id is missing or the row is filtered out.
    pub user_positions: Vec<u32>,
    pub item_positions: Vec<u32>,
    /// `None` if no value column was read. A missing value is NaN.
    pub values: Option<Vec<f32>>,
    /// The names of the user and item columns.
    pub id_column_names: [String; 2],
    pub warnings: Vec<Warning>,
}

impl InteractionRows {
    /// Reads the user, the item and any value that `config` names. If the table lacks the user or item column that
    /// `config` names, that column is guessed from the table's column names, so `user` and `item` always work.
    pub fn read(table: &Table, config: &Config, on_progress: ProgressFn) -> Result<Self> {
        let mut config = config.clone();
        let mut guessed_config = Config::defaults(config.model.kind, config.model.feedback);
        guess::fill_interaction_roles(&mut guessed_config, &table.fields());
        for role in [InteractionRole::User, InteractionRole::Item] {
            let is_present =
                config.data.column_of(role).is_some_and(|name| table.resolve_column_name(name, "").is_ok());
            if let Some(name) = guessed_config.data.column_of(role).filter(|_| !is_present) {
                config.data.set_column(role, Some(name));
            }
            if config.data.column_of(role).is_none() {
                let (file, key) = (table.name(), role.setting_key());
                return Err(Error::input(format!("cannot tell which column of {file} is {key}. Add --set {key}=COL")));
            }
        }
        let mut columns = InteractionColumns::for_validation(table, &config)?;
        let mut reader = EventReader::default();
        reader.read(table, &mut columns, on_progress)?;
        let numbered = reader.finish();
        let all_ids = |distinct: &DistinctIds| distinct.ids_at(&Vec::from_iter(0..distinct.len() as u32));
        let batches = || numbered.batches.iter();
        Ok(Self {
            user_ids: all_ids(&numbered.users),
            item_ids: all_ids(&numbered.items),
            user_positions: batches().flat_map(|batch| &batch.users).copied().collect(),
            item_positions: batches().flat_map(|batch| &batch.items).copied().collect(),
            values: columns.value.is_some().then(|| batches().flat_map(|batch| &batch.values).copied().collect()),
            id_column_names: [columns.user.name, columns.item.name],
            warnings: columns.warnings,
        })
    }

    /// The lowest rating that counts as liked in these rows. If `data.min_rating` is `auto`, the result is a
    /// threshold or `off`.
    pub fn min_rating(&self, config: &Config) -> MinRating {
        let Some(values) = &self.values else { return MinRating::Off };
        let values = values.iter().copied().filter(|value| !value.is_nan()).collect();
        likes::resolve_min_rating(&[EventBatch { values, ..EventBatch::default() }], config)
    }

    pub fn len(&self) -> usize {
        self.user_positions.len()
    }

    /// The positions of the row's user in `user_ids` and its item in `item_ids`, if it has both.
    pub fn pair(&self, row: usize) -> Option<[usize; 2]> {
        let (user, item) = (self.user_positions[row] as usize, self.item_positions[row] as usize);
        (user < self.user_ids.len() && item < self.item_ids.len()).then_some([user, item])
    }
}
