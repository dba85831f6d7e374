//! Reads an interaction log's rows into memory, with each id replaced by its index among the distinct ids.

use rayon::prelude::*;

use super::Pair;
use super::numbering::{DistinctIds, IdColumn, MISSING_ID};
use super::roles::InteractionColumns;
use crate::data::dataset::row_labels::skipped_rows_warning;
use crate::data::dataset::time_keys;
use crate::data::{DataStep, ProgressFn, Table, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// The largest absolute value accepted, which keeps every sum of values finite.
const MAX_VALUE: f32 = 1e15;

/// A batch of an interaction log's rows (events), stored by column. A column that was not read is empty.
#[derive(Debug, Clone, Default)]
pub struct EventBatch {
    /// Each row's user and item, as indices among the distinct ids, or [`MISSING_ID`].
    pub users: Vec<u32>,
    pub items: Vec<u32>,
    pub values: Vec<f32>,
    /// Each row's time as a sortable key, from [`time_keys::to_sortable_keys`].
    pub times: Vec<i64>,
    /// Each row's display name for its item, as an index among the distinct names.
    pub item_names: Vec<u32>,
}

impl EventBatch {
    pub fn len(&self) -> usize {
        self.users.len()
    }

    /// The row's value, or 1 if no value column was read.
    pub fn value(&self, row: usize) -> f32 {
        self.values.get(row).copied().unwrap_or(1.0)
    }

    pub fn filtered(&self, keep: impl Fn(usize) -> bool) -> Self {
        fn gather<T: Copy>(column: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().filter_map(|&row| column.get(row).copied()).collect()
        }
        let rows: Vec<_> = (0..self.len()).filter(|&row| keep(row)).collect();
        let [users, items, item_names] =
            [&self.users, &self.items, &self.item_names].map(|column| gather(column, &rows));
        Self { users, items, item_names, values: gather(&self.values, &rows), times: gather(&self.times, &rows) }
    }

    fn has_no_missing_fields(&self) -> bool {
        let has_values = !self.values.iter().fold(false, |has_nan, value| has_nan | value.is_nan());
        let has_ids = !self.users.contains(&MISSING_ID) && !self.items.contains(&MISSING_ID);
        has_ids && has_values
    }

    /// The row's first missing field: 0 for the user, 1 for the item or 2 for the value.
    fn first_missing_field(&self, row: usize) -> Option<usize> {
        let is_missing = [self.users[row] == MISSING_ID, self.items[row] == MISSING_ID, self.value(row).is_nan()];
        is_missing.iter().position(|is_missing| *is_missing)
    }

    /// The user and the item of each row that has both.
    pub fn pairs(&self) -> impl Iterator<Item = Pair> {
        let pairs = self.users.iter().zip(&self.items).map(|(&user, &item)| [user, item]);
        pairs.filter(|pair| !pair.contains(&MISSING_ID))
    }
}

pub fn row_count(batches: &[EventBatch]) -> u64 {
    batches.iter().map(|batch| batch.len() as u64).sum()
}

/// Gathers the rows of one file after another, so that their ids are numbered together.
#[derive(Default)]
pub struct EventReader {
    users: IdColumn,
    items: IdColumn,
    item_names: IdColumn,
    /// The batches' users, items and item names are empty until `finish` fills them in.
    batches: Vec<EventBatch>,
}

/// The events of all the files, and the distinct ids that their indices refer to.
pub struct NumberedEvents {
    pub users: DistinctIds,
    pub items: DistinctIds,
    pub item_names: DistinctIds,
    pub batches: Vec<EventBatch>,
}

impl EventReader {
    /// Reads one file, and returns the number of batches read so far. Warnings about the file are added to `columns`.
    pub fn read(&mut self, table: &Table, columns: &mut InteractionColumns, on_progress: ProgressFn) -> Result<usize> {
        table.scan_uneven_batches(&columns.read_specs(), &mut |batch| {
            on_progress(DataStep::ReadingInteractions.progress(batch.first_row, table.rows()))?;
            let mut column_values = batch.columns.into_iter();
            column_values.next().into_iter().for_each(|users| self.users.push(users, &columns.user));
            column_values.next().into_iter().for_each(|items| self.items.push(items, &columns.item));
            let mut next_column_if = |is_read: bool| is_read.then(|| column_values.next()).flatten();

            let values = next_column_if(columns.value.is_some()).map(to_f32).unwrap_or_default();
            let times = next_column_if(columns.time.is_some()).map(time_keys::to_sortable_keys).unwrap_or_default();
            next_column_if(columns.item_name.is_some())
                .into_iter()
                .zip(&columns.item_name)
                .for_each(|(item_names, column)| self.item_names.push(item_names, column));
            let oversized_row = values.par_iter().with_min_len(1 << 16).position_first(|value| value.abs() > MAX_VALUE);
            if let Some((row, column)) = oversized_row.zip(columns.value.as_ref()) {
                let (file, name, row_number) = (table.name(), quote(&column.name), batch.first_row + row as u64 + 1);
                return Err(Error::input(format!(
                    "{file}: {name} is {:e} in row {row_number}, and the limit is ±{MAX_VALUE:e}. Fix or empty that \
                     cell",
                    values[row]
                )));
            }
            self.batches.push(EventBatch { values, times, ..EventBatch::default() });
            Ok(())
        })?;
        for (ids, column) in [(&mut self.users, &columns.user), (&mut self.items, &columns.item)] {
            if std::mem::take(&mut ids.may_have_rounded_ids) {
                columns.warnings.push(Warning::new(
                    WarningKind::ColumnValues,
                    format!(
                        "column {} holds ids as floats too large to be exact, so some may have merged. Save them as \
                     integers or text",
                        quote(&column.name)
                    ),
                ));
            }
        }
        Ok(self.batches.len())
    }

    pub fn finish(self) -> NumberedEvents {
        let mut batches = self.batches;
        let ((users, users_by_batch), (items, items_by_batch)) =
            rayon::join(|| self.users.finish(), || self.items.finish());
        let (item_names, item_names_by_batch) = self.item_names.finish();
        let mut fill = |indices_by_batch: Vec<Vec<u32>>, field: fn(&mut EventBatch) -> &mut Vec<u32>| {
            batches.iter_mut().zip(indices_by_batch).for_each(|(batch, indices)| *field(batch) = indices);
        };
        fill(users_by_batch, |batch| &mut batch.users);
        fill(items_by_batch, |batch| &mut batch.items);
        fill(item_names_by_batch, |batch| &mut batch.item_names);
        NumberedEvents { users, items, item_names, batches }
    }
}

fn to_f32(values: Values) -> Vec<f32> {
    match values {
        Values::F32(numbers) => numbers,
        Values::F64(doubles) => doubles.par_iter().map(|&double| double as f32).collect(),
        Values::I64(integers) => integers
            .par_iter()
            .map(|&integer| if integer == Values::MISSING_INTEGER { f32::NAN } else { integer as f32 })
            .collect(),
        Values::Text { codes, .. } => vec![f32::NAN; codes.len()],
    }
}

/// Removes the rows with a missing id or value, and adds warnings about them to `columns`. Returns the user-item pairs
/// of the rows that lack only the value.
pub fn remove_incomplete_rows(
    batches: &mut [EventBatch],
    columns: &mut InteractionColumns,
    filtered_out_row_count: u64,
) -> Vec<Pair> {
    let remove_from_batch = |batch: &mut EventBatch| {
        let (mut missing_counts, mut pairs_without_value) = ([0_u64; 3], Vec::new());
        if !batch.has_no_missing_fields() {
            (0..batch.len())
                .filter_map(|row| batch.first_missing_field(row))
                .for_each(|field_index| missing_counts[field_index] += 1);
            pairs_without_value.extend(batch.filtered(|row| batch.value(row).is_nan()).pairs());
            *batch = batch.filtered(|row| batch.first_missing_field(row).is_none());
        }
        (missing_counts, pairs_without_value)
    };
    let (missing_counts_by_batch, pairs_without_value): (Vec<_>, Vec<Vec<Pair>>) =
        batches.par_iter_mut().map(remove_from_batch).unzip();
    let [missing_users, missing_items, missing_values] =
        [0, 1, 2].map(|field_index| missing_counts_by_batch.iter().map(|counts| counts[field_index]).sum::<u64>());
    // A row that `data.filter` excluded has every field missing, so it was counted as lacking its user. It needs no
    // warning.
    for (column, row_count) in [
        (Some(&columns.user), missing_users - filtered_out_row_count),
        (Some(&columns.item), missing_items),
        (columns.value.as_ref(), missing_values),
    ] {
        columns.warnings.extend(column.and_then(|column| skipped_rows_warning(row_count, &column.name)));
    }
    pairs_without_value.concat()
}

/// Removes and returns the rows that have no time.
pub fn take_undated(batches: &mut [EventBatch]) -> Vec<EventBatch> {
    let take = |batch: &mut EventBatch| {
        let undated_events = batch.filtered(|row| batch.times[row] == Values::MISSING_INTEGER);
        *batch = batch.filtered(|row| batch.times[row] != Values::MISSING_INTEGER);
        undated_events
    };
    batches.par_iter_mut().filter(|batch| batch.times.contains(&Values::MISSING_INTEGER)).map(take).collect()
}
