//! Reads each row's data other than its features: its target, weight, exposure, offset and query.

use rayon::prelude::*;

use super::groups::{Groups, NO_GROUP};
use super::roles::AuxiliaryColumns;
use super::split::SplitSet;
use crate::data::io::source::Column;
use crate::data::offsets::{gather_offsets, interleave};
use crate::data::schema::convert::to_floats;
use crate::data::{Cell, ColumnType, DataStep, ProgressFn, Table};
use crate::support::error::{Error, Result};
use crate::support::slices::{gather, split_by_lengths};
use crate::support::text::quote;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The largest weight, exposure or offset allowed, which keeps every sum finite.
const MAX_VALUE: f64 = 1e15;
const ROWS_PER_TASK: usize = 1 << 18;

/// The "labels" of a set of rows, as parallel arrays: their targets, weights, exposures, offsets and query ids.
#[derive(Debug, Clone, Default)]
pub struct RowLabels {
    /// NaN where the row is skipped, for whatever reason.
    pub targets: Vec<f64>,
    pub weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    /// One offset for each row and model output, in row-major order.
    pub offsets: Option<Vec<f64>>,
    pub queries: Option<Vec<u32>>,
}

impl RowLabels {
    /// Reads every row's weight, exposure, offset and query. A row that lacks any of these, or lacks its target, is
    /// skipped, and a warning gives the number of such rows.
    pub(in crate::data) fn read(
        table: &Table,
        (target_name, targets): (&str, Vec<f64>),
        columns: &AuxiliaryColumns,
        warnings: &mut Vec<Warning>,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let missing_target_count = targets.par_iter().filter(|target| target.is_nan()).count() as u64;
        // A row that `data.filter` excludes also reads as missing, but it needs no warning.
        warnings.extend(skipped_rows_warning(missing_target_count - table.filtered_out_row_count(), target_name));
        let mut labels = Self { targets, ..Self::default() };
        if let Some(column) = &columns.weight {
            labels.weights = Some(labels.read_numeric_column(table, column, "weight", warnings, on_progress)?);
        }
        if let Some(column) = &columns.exposure {
            labels.exposures = Some(labels.read_numeric_column(table, column, "exposure", warnings, on_progress)?);
        }
        if !columns.offsets.is_empty() {
            let read = |column| labels.read_numeric_column(table, column, "offset", warnings, on_progress);
            let offsets = columns.offsets.iter().map(read).collect::<Result<Vec<_>>>()?;
            labels.offsets = Some(interleave(&offsets));
        }
        if let Some(column) = &columns.query {
            let queries = Groups::read(table, column, on_progress)?.group_by_row;
            warnings.extend(labels.skip_rows_missing_in(table, column, |row| queries[row] == NO_GROUP)?);
            labels.queries = Some(queries);
        }
        Ok(labels)
    }

    /// Skips the rows that have no value in `column` by setting their targets to NaN, and returns a warning with their
    /// count. `is_missing` says whether a row lacks the value. Fails if no row is left.
    pub(in crate::data) fn skip_rows_missing_in(
        &mut self,
        table: &Table,
        column: &Column,
        is_missing: impl Fn(usize) -> bool + Sync,
    ) -> Result<Option<Warning>> {
        let rows = self.targets.par_iter_mut().enumerate().with_min_len(ROWS_PER_TASK);
        let skipped_rows =
            rows.filter(|(row, target)| !target.is_nan() && is_missing(*row)).map(|(_, target)| *target = f64::NAN);
        let skipped_count = skipped_rows.count() as u64;
        if self.targets.iter().all(|target| target.is_nan()) {
            let (file, name) = (table.name(), quote(&column.name));
            return Err(Error::input(format!("{file}: no row with a target has {name}. Choose another column")));
        }
        Ok(skipped_rows_warning(skipped_count, &column.name))
    }

    /// Reads a column and checks the range of its values. `role` is `weight`, `exposure` or `offset`. Rows with no
    /// value are skipped.
    fn read_numeric_column(
        &mut self,
        table: &Table,
        column: &Column,
        role: &str,
        warnings: &mut Vec<Warning>,
        on_progress: ProgressFn,
    ) -> Result<Vec<f64>> {
        table.require_numeric_or_type(column, ColumnType::Boolean, &format!("the {role}"), "numbers")?;
        warnings.extend(column.value_warnings());
        let mut values = Vec::with_capacity(self.targets.len());
        table.scan_read_specs(std::slice::from_ref(&column.read_spec), &mut |batch| {
            values.extend(to_floats(&batch.columns[0]));
            on_progress(DataStep::ReadingTarget.progress(values.len() as u64, table.rows()))
        })?;
        warnings.extend(self.skip_rows_missing_in(table, column, |row| values[row].is_nan())?);
        let (min, lower_limit_text) = match role {
            "weight" => (0.0, "0 or more,"),
            "offset" => (-MAX_VALUE, "at least -1e15"),
            _ => (f64::MIN_POSITIVE, "above 0"),
        };
        let is_allowed = |value: f64| (min..=MAX_VALUE).contains(&value);
        let invalid_row =
            values.iter().zip(&self.targets).position(|(value, target)| !target.is_nan() && !is_allowed(*value));
        let Some(row) = invalid_row else { return Ok(values) };
        Err(Error::input(format!(
            "{}: the {role} {} is {} in row {}, and must be {lower_limit_text} and at most 1e15. Fix that cell, or \
             leave such rows out with data.filter",
            table.name(),
            quote(&column.name),
            Cell::Number(values[row]),
            units::count(row as u64 + 1),
        )))
    }

    /// The labels of the rows assigned to `split_set`.
    pub(in crate::data) fn of_split_set(&self, assignments: &[SplitSet], split_set: SplitSet) -> Self {
        Self {
            targets: gather_split_set(&self.targets, assignments, split_set),
            weights: self.weights.as_ref().map(|values| gather_split_set(values, assignments, split_set)),
            exposures: self.exposures.as_ref().map(|values| gather_split_set(values, assignments, split_set)),
            offsets: self.offsets.as_ref().map(|values| {
                gather_offsets(
                    values,
                    assignments.len(),
                    &Vec::from_iter((0..assignments.len()).filter(|&row| assignments[row] == split_set)),
                )
            }),
            queries: self.queries.as_ref().map(|values| gather_split_set(values, assignments, split_set)),
        }
    }

    /// The labels of the rows at the positions in `rows`.
    pub fn gather(&self, rows: &[usize]) -> Self {
        Self {
            targets: gather(&self.targets, rows),
            weights: self.weights.as_ref().map(|values| gather(values, rows)),
            exposures: self.exposures.as_ref().map(|values| gather(values, rows)),
            offsets: self.offsets.as_ref().map(|values| gather_offsets(values, self.targets.len(), rows)),
            queries: self.queries.as_ref().map(|values| gather(values, rows)),
        }
    }

    /// Appends the rows of `other`. An optional array is kept only if both `self` and `other` have it.
    pub fn concat(mut self, other: Self) -> Self {
        fn concat_optional<T>(first: Option<Vec<T>>, second: Option<Vec<T>>) -> Option<Vec<T>> {
            first.zip(second).map(|(mut first, second)| {
                first.extend(second);
                first
            })
        }
        self.targets.extend(other.targets);
        Self {
            targets: self.targets,
            weights: concat_optional(self.weights, other.weights),
            exposures: concat_optional(self.exposures, other.exposures),
            offsets: concat_optional(self.offsets, other.offsets),
            queries: concat_optional(self.queries, other.queries),
        }
    }

    /// Fails if every weight is zero. `set_name` names the rows in the message, as in `training`.
    pub(in crate::data) fn check_weights(&self, set_name: &str) -> Result<()> {
        match &self.weights {
            Some(weights) if !weights.is_empty() && weights.iter().all(|weight| *weight == 0.0) => Err(Error::input(
                format!("the weight is 0 in every {set_name} row, so none of them counts. Choose another data.weight"),
            )),
            _ => Ok(()),
        }
    }
}

/// Returns the values of the rows that are assigned to `selected_set`.
pub fn gather_split_set<T: Copy + Default + Send + Sync>(
    values: &[T],
    assignments: &[SplitSet],
    selected_set: SplitSet,
) -> Vec<T> {
    let chunks = || values.par_chunks(ROWS_PER_TASK).zip(assignments.par_chunks(ROWS_PER_TASK));
    let count_selected = |(values, assignments): (&[T], &[SplitSet])| {
        assignments.iter().take(values.len()).filter(|split_set| **split_set == selected_set).count()
    };
    let counts: Vec<_> = chunks().map(count_selected).collect();
    let mut gathered = vec![T::default(); counts.iter().sum()];
    chunks().zip(split_by_lengths(&mut gathered, counts)).for_each(|((values, assignments), destination)| {
        let selected = values.iter().zip(assignments).filter(|(_, split_set)| **split_set == selected_set);
        destination.iter_mut().zip(selected).for_each(|(slot, (&value, _))| *slot = value);
    });
    gathered
}

/// A warning that `row_count` rows were skipped for having no value in `column`. `None` if there were none.
pub fn skipped_rows_warning(row_count: u64, column: &str) -> Option<Warning> {
    let (has, was) = if row_count == 1 { ("has", "was") } else { ("have", "were") };
    (row_count > 0).then(|| {
        Warning::new(
            WarningKind::SkippedRows,
            format!("{} {has} no {column} and {was} skipped", units::counted(row_count, "row")),
        )
    })
}

impl Table {
    /// Fails unless the column is numeric or of type `other_type`. In the error message, `role` says what the column is
    /// for, and `allowed_types_text` names the allowed types.
    pub(in crate::data) fn require_numeric_or_type(
        &self,
        column: &Column,
        other_type: ColumnType,
        role: &str,
        allowed_types_text: &str,
    ) -> Result<()> {
        self.refuse_if_ambiguous(column)?;
        if [ColumnType::Number, other_type].contains(&column.kind()) {
            return Ok(());
        }
        let (file, name, kind) = (self.name(), quote(&column.name), column.kind().name());
        let advice =
            column.warnings.first().map_or("Choose another column".into(), |warning| format!("Note that {warning}"));
        Err(Error::input(format!(
            "{file}: {name} ({role}) must hold {allowed_types_text}, but it is a {kind} column. {advice}"
        )))
    }
}
