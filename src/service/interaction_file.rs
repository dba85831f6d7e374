//! Opens an interaction log (a table of user-item events) for use with a trained recommender, and looks up the log's
//! user and item ids in the model.

use std::path::Path;

use crate::config::{Config, Feedback, InteractionRole, ModelKind, Setting};
use crate::data::{InteractionRows, ProgressFn, ReadOptions, Table};
use crate::engine::progress::Side;
use crate::engine::recommenders::stored::StoredModel;
use crate::runs::Store;
use crate::support::error::Result;
use crate::support::files;

/// Returns the config of the run that `reference` names. If `reference` names a model file, returns the default config,
/// which names no columns.
pub fn config_or_defaults(store: &Store, reference: &str, model: &StoredModel) -> Result<Config> {
    let feedback = if model.scalars().model_kind.predicts_ratings() { Feedback::Explicit } else { Feedback::Implicit };
    store.find_run(reference).map_or_else(|_| Ok(Config::defaults(ModelKind::Als, feedback)), |id| store.config(&id))
}

/// Opens `path` with the read settings in `config`. Each of `overrides` is a `KEY=VALUE` setting. Overrides of
/// `data.min_rating` and of the user, item and value columns are written to `config`. The other overrides change how
/// the file is read.
pub fn open(path: &Path, config: &mut Config, overrides: &[String], on_progress: ProgressFn) -> Result<Table> {
    let path = files::expand_home(path);
    let keys_written_to_config = [
        InteractionRole::User.setting_key(),
        InteractionRole::Item.setting_key(),
        InteractionRole::Value.setting_key(),
        "data.min_rating",
    ];
    let mut read_overrides = Vec::new();
    for assignment in overrides {
        let (key, text) = assignment.split_once('=').unwrap_or_default();
        match Setting::find(key.trim()).filter(|setting| keys_written_to_config.contains(&setting.key)) {
            Some(setting) => setting.set_text(config, text)?,
            None => read_overrides.push(assignment.clone()),
        }
    }
    let settings = config.clone().read_settings_for(&path).with_assignments(&read_overrides)?;
    Table::open(&path, &ReadOptions { settings, ..ReadOptions::default() }, on_progress)
}

/// For each distinct user and item in a file, its index in the model, or `None` if the model does not know it.
pub struct ModelIndices {
    pub users: Vec<Option<u32>>,
    pub items: Vec<Option<u32>>,
}

impl ModelIndices {
    pub fn new(rows: &InteractionRows, model: &StoredModel) -> Result<Self> {
        Ok(Self {
            users: model.positions(Side::Users, &rows.user_ids)?,
            items: model.positions(Side::Items, &rows.item_ids)?,
        })
    }

    /// The indices in the model of the row's user and item. Each is `None` if the id is missing or unknown.
    pub fn of_row(&self, rows: &InteractionRows, row: usize) -> (Option<u32>, Option<u32>) {
        let find = |indices: &[Option<u32>], index_in_file: u32| indices.get(index_in_file as usize).copied().flatten();
        (find(&self.users, rows.user_positions[row]), find(&self.items, rows.item_positions[row]))
    }
}
