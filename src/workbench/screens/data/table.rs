//! The state of the table that is open on the Data screen.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use super::expression::ExpressionEditor;
use crate::config::{Config, DataConfig};
use crate::data::{
    Cell, ColumnExclusionStats, ColumnProfile, DetectedProperty, Distribution, Field, Preview, Profile, StepProgress,
    TargetMeans, guess,
};
use crate::engine::trees::binning::{is_sparse, is_sparse_storage_worthwhile};
use crate::support::error::Error;
use crate::support::warning::Warning;
use crate::workbench::screens::pending::LatestRequest;
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::shell::app::{Effect, TableEvent};
use crate::workbench::widgets::line_input::LineInput;

/// Rows and columns are fetched in blocks: the cursor's block, and one on each side.
const BLOCK_ROWS: usize = 100;
const BLOCK_COLUMNS: usize = 40;

/// A rectangular range of cells.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct CellBlock {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// The config before and after a column was given a role. Pressing the same key again undoes the change.
#[derive(Debug, Clone)]
pub(super) struct RoleChange {
    pub role: Role,
    pub column: String,
    pub before: Config,
    pub after: Config,
}

#[derive(Debug, Default)]
pub struct TableState {
    pub path: PathBuf,
    /// The settings that the file was read with.
    loaded_data_config: DataConfig,
    /// The columns and the first rows, which arrive almost at once.
    pub preview: Option<Preview>,
    /// The statistics of every column. This is `None` until the whole file has been read.
    pub profile: Option<Profile>,
    /// The statistics that decide which columns are dropped from the features automatically.
    exclusion_stats: ColumnExclusionStats,
    /// A column that is named like a recommender's rating or quantity, but is missing in too many rows to be used.
    pub(super) unusable_value_column: Option<String>,
    /// The file's row count before any filter.
    pub unfiltered_row_count: Option<u64>,
    pub read_progress: Option<StepProgress>,
    pub failure: Option<Error>,
    pub is_read_cancelled: bool,
    /// The index of the column under the cursor.
    pub column_cursor: usize,
    /// The row under the cursor. `None` unless the full-screen row view is open.
    pub row_cursor: Option<usize>,
    /// The search text for a column's name. The cursor moves to the best match.
    pub name_search: Option<LineInput>,
    pub expression_editor: Option<ExpressionEditor>,
    pub(super) last_role_change: Option<RoleChange>,
    /// The column to move the cursor to once it has loaded.
    pub(super) column_to_select: Option<String>,
    /// The distributions of values that have been fetched so far, by column index.
    distributions: HashMap<usize, Distribution>,
    /// The target's means, grouped by the column under the cursor. They are computed in the background, for the pair
    /// `[target, grouping column]`.
    pub target_means: LatestRequest<[Field; 2], TargetMeans>,
    /// Whether training is expected to store the mostly zero columns sparsely. It is estimated from `distributions`.
    pub(super) expects_sparse_storage: bool,
    /// The last block fetched for the row view, and its cells.
    fetched_block: (CellBlock, Vec<Vec<Cell>>),
    /// The columns whose distributions were last requested.
    requested_columns: Range<usize>,
    requested_block: CellBlock,
}

impl TableState {
    /// Whether the table was read from the file that `config` names, and with the same settings.
    pub fn matches_config(&self, config: &Config) -> bool {
        let (loaded_data, config_data) = (&self.loaded_data_config, &config.data);
        (&self.path, &loaded_data.read_settings, &loaded_data.filter, &loaded_data.derive)
            == (&config_data.path, &config_data.read_settings, &config_data.filter, &config_data.derive)
            // Dropping a column that cannot be decoded may make the rest of the file readable.
            && (self.failure.is_none() || loaded_data.drop == config_data.drop)
            && !self.needs_skipped_column(config_data)
    }

    /// Reading skips a column that cannot be decoded, but only if `data.drop` lists it. This returns whether `data` no
    /// longer drops such a column, in which case the table must be read again.
    fn needs_skipped_column(&self, data: &DataConfig) -> bool {
        let has_unusable_columns =
            self.preview.as_ref().is_some_and(|preview| !preview.unusable_column_names.is_empty());
        let mut no_longer_dropped = self.loaded_data_config.drop.iter().filter(|name| !data.drop.contains(name));
        // A skipped column is recognised by having no field. It cannot be looked up in `unusable_column_names`, because a name
        // that contains commas may be split into several entries of `data.drop`.
        has_unusable_columns && no_longer_dropped.any(|name| self.fields().iter().all(|field| field.name != *name))
    }

    pub fn is_reading(&self) -> bool {
        self.profile.is_none() && self.failure.is_none() && !self.is_read_cancelled
    }

    /// The file's format as it was detected, such as its separator and encoding.
    pub fn detected_properties(&self) -> &[DetectedProperty] {
        self.profile.as_ref().map_or(&[], |profile| &profile.detected)
    }

    pub fn fields(&self) -> &[Field] {
        self.preview.as_ref().map_or(&[], |preview| &preview.fields)
    }

    /// The column under the cursor.
    pub fn field_at_cursor(&self) -> Option<&Field> {
        self.fields().get(self.column_cursor)
    }

    /// Returns a function that tells the role that a column would have in a run of `config`.
    pub fn role_lookup<'a>(&self, config: &'a Config) -> impl Fn(&Field) -> Role + use<'a> {
        let excluded_columns = self.exclusion_stats.excluded_columns(config);
        move |field| match Role::of_field(field, config) {
            Role::Feature | Role::Categorical
                if excluded_columns.iter().any(|excluded| excluded.column == field.name) =>
            {
                Role::AutoDropped
            }
            role => role,
        }
    }

    pub fn column_profile(&self, index: usize) -> Option<&ColumnProfile> {
        self.profile.as_ref()?.columns.get(index)
    }

    pub fn distribution(&self, index: usize) -> Option<&Distribution> {
        self.distributions.get(&index)
    }

    /// The number of rows that can be scrolled through. Until the file has been read, these are the preview's rows.
    pub fn row_count(&self) -> usize {
        let preview_rows = self.preview.as_ref().map_or(0, |preview| preview.first_rows.len());
        self.profile.as_ref().map_or(preview_rows, |profile| profile.rows as usize)
    }

    /// `None` until the cell has been fetched.
    pub fn cell(&self, row: usize, column: usize) -> Option<&Cell> {
        let (block, cells) = &self.fetched_block;
        let fetched_cell =
            || cells.get(row.checked_sub(block.rows.start)?)?.get(column.checked_sub(block.columns.start)?);
        self.preview.as_ref()?.first_rows.get(row).and_then(|cells| cells.get(column)).or_else(fetched_cell)
    }

    /// The columns that `config` gives a role but that the table lacks. It is empty until the table has been read.
    pub fn unknown_columns<'a>(&self, config: &'a Config) -> impl Iterator<Item = &'a String> {
        let is_loaded = self.matches_config(config) && self.profile.is_some();
        // A column of an unusable type, such as a list, has no field. It is still no mistake to list it in `data.drop`.
        let is_unusable =
            |name| self.preview.as_ref().is_some_and(|preview| preview.unusable_column_names.contains(name));
        let assignments = Role::assignments(config).into_iter();
        let column_names = assignments
            .filter(move |&(role, name)| !(role == Role::Dropped && is_unusable(name)))
            .map(|(_, name)| name);
        column_names.filter(move |name| is_loaded && self.fields().iter().all(|field| field.name != **name))
    }

    pub fn warnings(&self) -> &[Warning] {
        self.profile.as_ref().map_or(&[], |profile| &profile.warnings)
    }

    /// Resets the view and reads the table. If the file is the same, the cursor returns to its column.
    pub fn start_reading(&mut self, config: &Config) -> Effect {
        let current_name =
            self.field_at_cursor().filter(|_| self.path == config.data.path).map(|field| field.name.clone());
        let column_to_select = self.column_to_select.take().or(current_name);
        *self = Self {
            path: config.data.path.clone(),
            loaded_data_config: config.data.clone(),
            column_to_select,
            ..Self::default()
        };
        Effect::ReadTable(Box::new(config.data.clone()))
    }

    /// Requests what is missing near the cursor: rows in the full-screen row view, and otherwise column distributions.
    pub(super) fn request_data_near_cursor(&mut self) -> Option<Effect> {
        // Nothing is requested until the whole file has been read.
        self.profile.as_ref()?;
        let blocks_near = |cursor: usize, block_len: usize, length: usize| {
            (cursor / block_len).saturating_sub(1) * block_len..length.min((cursor / block_len + 2) * block_len)
        };
        let columns = blocks_near(self.column_cursor, BLOCK_COLUMNS, self.fields().len());
        if let Some(row) = self.row_cursor {
            let block = CellBlock { rows: blocks_near(row, BLOCK_ROWS, self.row_count()), columns };
            let is_new_request = std::mem::replace(&mut self.requested_block, block.clone()) != block;
            return is_new_request.then_some(Effect::ReadRows(block));
        }
        let mut unfetched = columns.clone().filter(|index| !self.distributions.contains_key(index));
        let first = unfetched.next()?;
        let unfetched = first..unfetched.next_back().unwrap_or(first) + 1;
        let is_new_request = std::mem::replace(&mut self.requested_columns, columns.clone()) != columns;
        is_new_request.then_some(Effect::ReadDistributions(unfetched))
    }

    /// Whether the full-screen view of the rows is open.
    pub fn is_browsing_rows(&self) -> bool {
        self.row_cursor.is_some()
    }

    /// The target and the column under the cursor, if the target's mean can be grouped by that column.
    pub fn target_and_cursor_fields(&self, config: &Config) -> Option<[Field; 2]> {
        self.profile.as_ref().filter(|_| !config.model.kind.uses_interactions())?;
        let target = self.fields().iter().find(|field| Some(&field.name) == config.data.target.as_ref())?;
        let current = self.field_at_cursor().filter(|current| current.name != target.name)?;
        (target.kind != crate::data::ColumnType::Time).then(|| [target.clone(), current.clone()])
    }

    /// Moves the cursor to the column that best matches: an exact name, then a prefix, then a substring.
    pub fn move_to_best_match(&mut self, query: &str) {
        let names: Vec<_> = self.fields().iter().map(|field| field.name.to_lowercase()).collect();
        self.column_cursor =
            crate::workbench::widgets::line_input::best_match(query, names.iter().map(|name| [name.as_str()]))
                .unwrap_or(self.column_cursor);
    }

    /// Applies a result of reading the table, which is done in the background.
    pub(super) fn receive(&mut self, event: TableEvent, config: &Config) {
        match event {
            TableEvent::Preview(preview) => {
                self.place_column_cursor(&preview.fields, config);
                self.preview = Some(preview);
            }
            TableEvent::Progress(progress) => self.read_progress = Some(progress),
            TableEvent::FileRowCount(rows) => self.unfiltered_row_count = Some(rows),
            TableEvent::UnusableValueColumn(name) => self.unusable_value_column = Some(name),
            TableEvent::ExclusionStats(role_stats) => self.exclusion_stats = role_stats,
            TableEvent::Profile(profile) => {
                self.row_cursor = self.row_cursor.map(|row| row.min((profile.rows as usize).saturating_sub(1)));
                self.profile = Some(profile);
            }
            TableEvent::Distributions(first_column, distributions) => {
                self.distributions.extend((first_column..).zip(distributions));
                self.expects_sparse_storage = self.predict_sparse_storage();
            }
            TableEvent::TargetMeans(fields, means) => self.target_means.receive(&fields, means),
            TableEvent::Rows(block, cells) => self.fetched_block = (block, cells),
            TableEvent::ExpressionEvaluated(text, outcome) => {
                self.expression_editor.iter_mut().for_each(|editor| editor.receive(&text, &outcome))
            }
            TableEvent::Failed(error) => self.failure = Some(error),
        }
    }

    /// Places the cursor among the newly read columns `fields`. It goes to `column_to_select` if that is among them.
    /// Otherwise it stays where it was or, for a table's first preview, goes to the likely target or user column.
    fn place_column_cursor(&mut self, fields: &[Field], config: &Config) {
        let index_to_select = fields.iter().position(|field| Some(&field.name) == self.column_to_select.as_ref());
        let is_target_or_user =
            |field: &Field| matches!(Role::of_column(&field.name, config), Role::Target | Role::User);
        // By convention, the first column of an interaction log is the user ID.
        let guessed_column =
            || if config.model.kind.uses_interactions() { 0 } else { guess::likeliest_target_position(fields) };
        let initial_column = || fields.iter().position(is_target_or_user).unwrap_or_else(guessed_column);
        let previous_cursor = self.preview.as_ref().map(|_| self.column_cursor.min(fields.len().saturating_sub(1)));
        self.column_cursor = index_to_select.or(previous_cursor).unwrap_or_else(initial_column);
        if index_to_select.is_some() {
            self.column_to_select = None;
        }
    }

    /// Predicts whether training will use sparse storage, by extrapolating from the columns whose distributions have
    /// been fetched to all the columns.
    fn predict_sparse_storage(&self) -> bool {
        let row_count = self.row_count() as u64;
        let extrapolation_factor = self.fields().len() as f64 / self.distributions.len() as f64;
        let sparse_columns =
            self.distributions.values().filter(|distribution| is_sparse(distribution.zero_count, row_count));
        let nonzeros_per_row: f64 =
            sparse_columns.clone().map(|distribution| 1.0 - distribution.zero_count as f64 / row_count as f64).sum();
        let sparse_column_count = (sparse_columns.count() as f64 * extrapolation_factor) as usize;
        is_sparse_storage_worthwhile(sparse_column_count, nonzeros_per_row * extrapolation_factor)
    }
}
