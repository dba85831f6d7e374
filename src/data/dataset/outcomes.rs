//! Reads each row's data other than its features: its target, weight, exposure, offset and query.

use rayon::prelude::*;

use super::groups::{Groups, NO_GROUP};
use super::roles::AuxiliaryColumns;
use super::split::SplitSet;
use crate::data::io::source::Column;
use crate::data::offsets::{interleave, pick_offsets};
use crate::data::schema::convert::floats;
use crate::data::{Cell, ColumnType, Step, Table, Watch};
use crate::support::error::{Error, Result};
use crate::support::slices::gather;
use crate::support::text::quote;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The largest weight, exposure or offset allowed, which keeps every sum finite.
const MAX_VALUE: f64 = 1e15;
const ROWS_PER_TASK: usize = 1 << 18;

/// Parallel arrays with one element per row.
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// NaN where the row is skipped, for whatever reason.
    pub targets: Vec<f64>,
    pub weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    /// One offset per margin, in row-major order.
    pub offsets: Option<Vec<f64>>,
    pub queries: Option<Vec<u32>>,
}

impl Outcomes {
    /// Reads every row's weight, exposure, offset and query. A row with any of them or its target missing is skipped and
    /// counted.
    pub(in crate::data) fn read(
        table: &Table,
        (target, targets): (&str, Vec<f64>),
        columns: &AuxiliaryColumns,
        warnings: &mut Vec<Warning>,
        watch: Watch,
    ) -> Result<Self> {
        let missing_targets = targets.par_iter().filter(|target| target.is_nan()).count() as u64;
        warnings.extend(skipped_warning(missing_targets - table.filtered_rows(), target));
        let mut outcomes = Self { targets, ..Self::default() };
        if let Some(column) = &columns.weight {
            outcomes.weights = Some(outcomes.read_numeric_column(table, column, "weight", warnings, watch)?);
        }
        if let Some(column) = &columns.exposure {
            outcomes.exposures = Some(outcomes.read_numeric_column(table, column, "exposure", warnings, watch)?);
        }
        if !columns.offsets.is_empty() {
            let read = |column| outcomes.read_numeric_column(table, column, "offset", warnings, watch);
            let offsets = columns.offsets.iter().map(read).collect::<Result<Vec<_>>>()?;
            outcomes.offsets = Some(interleave(&offsets));
        }
        if let Some(column) = &columns.query {
            let queries = Groups::read(table, column, watch)?.of_rows;
            warnings.extend(outcomes.skip(table, column, |row| queries[row] == NO_GROUP)?);
            outcomes.queries = Some(queries);
        }
        Ok(outcomes)
    }

    /// Skips the rows that have no value in `column`, and returns a warning with their count.
    pub(in crate::data) fn skip(
        &mut self,
        table: &Table,
        column: &Column,
        is_missing: impl Fn(usize) -> bool + Sync,
    ) -> Result<Option<Warning>> {
        let rows = self.targets.par_iter_mut().enumerate().with_min_len(ROWS_PER_TASK);
        let skipped =
            rows.filter(|(row, target)| !target.is_nan() && is_missing(*row)).map(|(_, target)| *target = f64::NAN);
        let skipped = skipped.count() as u64;
        if self.targets.iter().all(|target| target.is_nan()) {
            let (file, name) = (table.name(), quote(&column.name));
            return Err(Error::input(format!("{file}: no row with a target has {name}. Choose another column")));
        }
        Ok(skipped_warning(skipped, &column.name))
    }

    fn read_numeric_column(
        &mut self,
        table: &Table,
        column: &Column,
        role: &str,
        warnings: &mut Vec<Warning>,
        watch: Watch,
    ) -> Result<Vec<f64>> {
        table.require(column, ColumnType::Boolean, &format!("the {role}"), "numbers")?;
        warnings.extend(column.value_warnings());
        let mut values = Vec::with_capacity(self.targets.len());
        table.scan_requests(std::slice::from_ref(&column.request), &mut |batch| {
            values.extend(floats(&batch.columns[0]));
            watch(Step::Target.at(values.len() as u64, table.rows()))
        })?;
        warnings.extend(self.skip(table, column, |row| values[row].is_nan())?);
        let (min, lower_limit) = match role {
            "weight" => (0.0, "0 or more,"),
            "offset" => (-MAX_VALUE, "at least -1e15"),
            _ => (f64::MIN_POSITIVE, "above 0"),
        };
        let is_allowed = |value: f64| (min..=MAX_VALUE).contains(&value);
        let invalid_row =
            values.iter().zip(&self.targets).position(|(value, target)| !target.is_nan() && !is_allowed(*value));
        let Some(row) = invalid_row else { return Ok(values) };
        Err(Error::input(format!(
            "{}: the {role} {} is {} in row {}, and must be {lower_limit} and at most 1e15. Fix that cell, or leave such rows \
             out with data.filter",
            table.name(),
            quote(&column.name),
            Cell::Number(values[row]),
            units::count(row as u64 + 1),
        )))
    }

    /// The outcomes of the rows assigned to `side`.
    pub(in crate::data) fn of(&self, sides: &[SplitSet], side: SplitSet) -> Self {
        Self {
            targets: of_side(&self.targets, sides, side),
            weights: self.weights.as_ref().map(|all| of_side(all, sides, side)),
            exposures: self.exposures.as_ref().map(|all| of_side(all, sides, side)),
            offsets: self.offsets.as_ref().map(|all| {
                pick_offsets(all, sides.len(), &Vec::from_iter((0..sides.len()).filter(|&row| sides[row] == side)))
            }),
            queries: self.queries.as_ref().map(|all| of_side(all, sides, side)),
        }
    }

    /// The outcomes at these positions.
    pub fn at(&self, rows: &[usize]) -> Self {
        Self {
            targets: gather(&self.targets, rows),
            weights: self.weights.as_ref().map(|all| gather(all, rows)),
            exposures: self.exposures.as_ref().map(|all| gather(all, rows)),
            offsets: self.offsets.as_ref().map(|all| pick_offsets(all, self.targets.len(), rows)),
            queries: self.queries.as_ref().map(|all| gather(all, rows)),
        }
    }

    /// Appends the `later` rows to these rows.
    pub fn followed_by(mut self, later: Self) -> Self {
        fn join<T>(first: Option<Vec<T>>, later: Option<Vec<T>>) -> Option<Vec<T>> {
            first.zip(later).map(|(mut first, later)| {
                first.extend(later);
                first
            })
        }
        self.targets.extend(later.targets);
        Self {
            targets: self.targets,
            weights: join(self.weights, later.weights),
            exposures: join(self.exposures, later.exposures),
            offsets: join(self.offsets, later.offsets),
            queries: join(self.queries, later.queries),
        }
    }

    /// Fails if every weight is zero. `part` names the rows in the message, as in `training`.
    pub(in crate::data) fn check_weights(&self, part: &str) -> Result<()> {
        match &self.weights {
            Some(weights) if !weights.is_empty() && weights.iter().all(|weight| *weight == 0.0) => Err(Error::input(
                format!("the weight is 0 in every {part} row, so none of them counts. Choose another data.weight"),
            )),
            _ => Ok(()),
        }
    }
}

pub fn of_side<T: Copy + Send + Sync>(values: &[T], sides: &[SplitSet], selected_set: SplitSet) -> Vec<T> {
    let pick = |(values, sides): (&[T], &[SplitSet])| {
        values.iter().zip(sides).filter(|(_, side)| **side == selected_set).map(|(&value, _)| value).collect::<Vec<_>>()
    };
    values.par_chunks(ROWS_PER_TASK).zip(sides.par_chunks(ROWS_PER_TASK)).map(pick).collect::<Vec<_>>().concat()
}

pub fn skipped_warning(rows: u64, column: &str) -> Option<Warning> {
    let (has, was) = if rows == 1 { ("has", "was") } else { ("have", "were") };
    (rows > 0).then(|| {
        Warning::new(
            WarningKind::SkippedRows,
            format!("{} {has} no {column} and {was} skipped", units::counted(rows, "row")),
        )
    })
}

impl Table {
    /// Fails unless the column is numeric or of type `other`. `allowed_text` describes the allowed types in the message.
    pub(in crate::data) fn require(
        &self,
        column: &Column,
        other: ColumnType,
        role: &str,
        allowed_text: &str,
    ) -> Result<()> {
        self.refuse_if_ambiguous(column)?;
        if [ColumnType::Number, other].contains(&column.kind()) {
            return Ok(());
        }
        let (file, name, kind) = (self.name(), quote(&column.name), column.kind().name());
        let why = column.warnings.first().map_or("Choose another column".into(), |why| format!("Note that {why}"));
        Err(Error::input(format!("{file}: {name} ({role}) must hold {allowed_text}, but it is a {kind} column. {why}")))
    }
}
