//! Compares a run with predictions that were made elsewhere, such as those of the model that it is to replace.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::paired_difference::{HeldOutScores, RunDifference};
use crate::config::Metric;
use crate::data::{ColumnType, Field, ProgressFn, ReadOptions, Table};
use crate::objective::Link;
use crate::runs::{HeldOut, Store};
use crate::support::error::{Error, Result};
use crate::support::text::{quote, split_at_commas};
use crate::support::{files, units};

/// The column that gives each prediction's row number in the data, from 1, as `predict --held-out` writes it.
const ROW_COLUMN: &str = "row";
/// A probability or a rate of 0 is taken to be this, so that its logarithm is finite.
const MIN_PREDICTION: f64 = 1e-15;

pub struct ExternalPredictions {
    /// The name of the column of predictions. For two classes it holds the probability of the positive one. For more
    /// classes this is a comma-separated list of names, with one column of probabilities for each class.
    pub column: String,
    /// The file that has the predictions. It must either match the run's data row for row, or have a column named `row`
    /// with row numbers. If `None`, the predictions are in the run's data itself.
    pub file: Option<PathBuf>,
}

impl ExternalPredictions {
    /// The score of these predictions minus that of run `id`, on the run's held-out rows.
    pub fn compare_with(
        &self,
        store: &Store,
        id: &str,
        metric: Metric,
        on_progress: ProgressFn,
    ) -> Result<RunDifference> {
        let (run, config, held_out) = (store.record(id)?, store.config(id)?, store.held_out_predictions(id)?);
        let run_scores = HeldOutScores::new(&run, &config, &held_out, metric)?;
        let run_table = held_out.reread_source_rows(store, id, on_progress)?.table;
        let predictions = match &self.file {
            None => self.read(&run_table, &held_out, /* row_column */ None, on_progress)?,
            Some(path) => {
                let table = Table::open(&files::expand_home(path), &ReadOptions::default(), on_progress)?;
                if !table.has_column(ROW_COLUMN) && table.rows() != run_table.rows() {
                    return Err(Error::input(format!(
                        "{} has {}, and the run's data has {}. Give a prediction for each row of the data, or add a \
                         column {ROW_COLUMN} with each row's number from 1",
                        path.display(),
                        units::counted(table.rows(), "row"),
                        units::count(run_table.rows()),
                    )));
                }
                self.read(&table, &held_out, table.has_column(ROW_COLUMN).then_some(ROW_COLUMN), on_progress)?
            }
        };
        let margins = predictions_to_margins(&self.column, &predictions, &held_out, metric)?;
        let external_rows = HeldOut { margins, ..held_out };
        let external_scores = HeldOutScores::new(&run, &config, &external_rows, metric);
        Ok(RunDifference::new(&self.column, id, metric, &external_scores, &Ok(run_scores)))
    }

    /// Reads the predictions for the held-out rows, in row-major order. `row_column` names the column of `table` that
    /// has row numbers. If it is `None`, `table` matches the run's data row for row.
    fn read(
        &self,
        table: &Table,
        held_out: &HeldOut,
        row_column: Option<&str>,
        on_progress: ProgressFn,
    ) -> Result<Vec<f64>> {
        let names = split_at_commas(std::slice::from_ref(&self.column), |name| table.has_column(name));
        if names.len() != held_out.margins_per_row() {
            return Err(Error::input(match held_out.margins_per_row() {
                1 => "the run makes one prediction for each row, so name one column".to_owned(),
                _ => format!(
                    "name a column of probabilities for each class, in this order: {}",
                    held_out.target.classes.join(",")
                ),
            }));
        }
        let columns =
            names.iter().map(|name| read_numeric_column(table, name, on_progress)).collect::<Result<Vec<_>>>()?;
        let position_by_row_number = row_column
            .map(|name| positions_by_row_number(&read_numeric_column(table, name, on_progress)?))
            .transpose()?;
        let mut predictions = Vec::with_capacity(held_out.margins.len());
        for &zero_based_row in &held_out.row_numbers {
            let one_based_row = zero_based_row + 1;
            let position = match &position_by_row_number {
                Some(positions) => positions.get(&one_based_row).copied(),
                None => Some(zero_based_row as usize),
            };
            for (name, values) in names.iter().zip(&columns) {
                let value = position.and_then(|position| values.get(position)).filter(|value| value.is_finite());
                predictions.push(*value.ok_or_else(|| {
                    Error::input(format!(
                        "{} has no prediction for row {}, which the run held out. `hothouse predict RUN --held-out` \
                         lists the rows that need one",
                        quote(name),
                        units::count(one_based_row),
                    ))
                })?);
            }
        }
        Ok(predictions)
    }
}

/// Converts predictions for the rows of `held_out` to margins, with the link function of the run's objective.
/// `source_name` names the predictions' column or model in error messages.
pub(super) fn predictions_to_margins(
    source_name: &str,
    predictions: &[f64],
    held_out: &HeldOut,
    metric: Metric,
) -> Result<Vec<f64>> {
    let (link, rows) = (held_out.target.objective.definition().link, held_out.as_scored_rows());
    let clamped_ln = |value: f64| value.max(MIN_PREDICTION).ln();
    let margin = |(position, &value): (usize, &f64)| match link {
        Link::Identity => Ok(value),
        // A metric that depends only on the order of the predictions, such as AUC, accepts any score.
        Link::Logit if metric.is_rank_based() => Ok(value),
        Link::Logit if (0.0..=1.0).contains(&value) => Ok(clamped_ln(value) - clamped_ln(1.0 - value)),
        Link::Softmax if (0.0..=1.0).contains(&value) => Ok(clamped_ln(value)),
        Link::Log if value >= 0.0 => Ok(clamped_ln(value / rows.exposure(position))),
        Link::Logit | Link::Softmax | Link::Log => Err(Error::input(format!(
            "{} is {value} in row {}, and {metric} needs {}",
            quote(source_name),
            units::count(held_out.row_numbers[position / held_out.margins_per_row()] + 1),
            if link == Link::Log { "predictions of 0 or more" } else { "probabilities from 0 to 1" },
        ))),
    };
    predictions.iter().enumerate().map(margin).collect()
}

fn read_numeric_column(table: &Table, name: &str, on_progress: ProgressFn) -> Result<Vec<f64>> {
    let field = Field { name: name.to_owned(), kind: ColumnType::Number };
    let (selection, mut numbers) = (table.select_fields(&[field], "the outside predictions", on_progress)?, Vec::new());
    table.scan(&selection, &mut |batch| {
        numbers.extend(batch.columns[0].floats());
        Ok(())
    })?;
    Ok(numbers)
}

/// Maps each row number in the `row` column to its position in that column.
fn positions_by_row_number(numbers: &[f64]) -> Result<FxHashMap<u64, usize>> {
    let mut positions = FxHashMap::default();
    for (position, &number) in numbers.iter().enumerate() {
        if number < 1.0 || number.fract() != 0.0 || positions.insert(number as u64, position).is_some() {
            return Err(Error::input(format!(
                "the column {ROW_COLUMN} must hold distinct row numbers, counted from 1, but it has {number} in row {}",
                units::count(position as u64 + 1),
            )));
        }
    }
    Ok(positions)
}
