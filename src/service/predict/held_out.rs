//! Writes the predictions that a run stored for its validation, out-of-fold and test rows.

use super::super::destination::Destination;
use super::super::threshold::refuse_unless_binary;
use super::super::{FrontEnd, Output, WrittenTable};
use super::{MAX_BATCH_ROWS, check_distinct_names};
use crate::data::{Batch, ColumnType, Field, PredictionColumns, Values};
use crate::engine::trees::Model;
use crate::engine::trees::explain::Threshold;
use crate::engine::trees::intervals::IntervalBounds;
use crate::runs::{HeldOut, Store, interval_calibration_of};
use crate::support::error::Result;
use crate::support::slices::gather;

pub struct HeldOutRequest {
    /// A run, as the user named it.
    pub run: String,
    /// The columns of the run's data to copy to the output. An entry may list several, with commas between them.
    pub columns_to_keep: Vec<String>,
    /// Replaces the model's decision threshold.
    pub threshold: Option<f64>,
    /// The coverage level, such as 0.8, of a prediction interval to add.
    pub interval_coverage: Option<f64>,
    pub output: Output,
}

/// Writes the columns `row` (the row's number in the data, from 1), `part` (`valid` or `test`), `fold` and `actual`.
/// The columns in `request.columns_to_keep` come next, and then the columns that `predict` writes.
pub fn predict_held_out(store: &Store, request: &HeldOutRequest, front_end: &dyn FrontEnd) -> Result<WrittenTable> {
    let destination = Destination::new(store, &request.output, &request.run, &[], front_end)?;
    let format = destination.table_format()?;
    let id = store.find_run(&request.run)?;
    let (held_out, mut model) = (store.held_out_predictions(&id)?, store.model(&id)?);
    if let Some(threshold) = request.threshold {
        refuse_unless_binary(&model)?;
        model.threshold = Some(Threshold::at(threshold));
    }
    let (copied_fields, copied_columns) = if request.columns_to_keep.is_empty() {
        (Vec::new(), Vec::new())
    } else {
        held_out
            .reread_source_rows(store, &id, &mut front_end.progress_callback())?
            .read_columns_for_output(&request.columns_to_keep, format)?
    };
    let interval_bounds = request
        .interval_coverage
        .map(|coverage| compute_interval_bounds(store, &id, &held_out, &mut model, coverage, front_end))
        .transpose()?;

    let prediction_columns = PredictionColumns::new(model.target());
    // The `actual` column has the same type as the `prediction` column, which comes first.
    let actual_type = prediction_columns.fields()[0].kind;
    let leading_fields = [
        ("row", ColumnType::Number),
        ("part", ColumnType::Category),
        ("fold", ColumnType::Number),
        ("actual", actual_type),
    ];
    let leading_fields = leading_fields.map(|(name, kind)| Field { name: name.to_owned(), kind });
    let mut fields = [&leading_fields[..], &copied_fields, prediction_columns.fields()].concat();
    fields.extend(interval_bounds.iter().flat_map(|_| PredictionColumns::interval_fields()));
    check_distinct_names(&fields)?;

    let batches = (0..held_out.row_count()).step_by(MAX_BATCH_ROWS).map(|first_row| {
        let positions = Vec::from_iter(first_row..held_out.row_count().min(first_row + MAX_BATCH_ROWS));
        let copied_columns = copied_columns.iter().map(|values| values.gather(&positions)).collect();
        let mut columns = output_columns(&held_out.select(&positions), copied_columns, &model, &prediction_columns);
        let bound_columns = interval_bounds.iter().flat_map(|bounds| [&bounds.lower, &bounds.upper]);
        columns.extend(bound_columns.map(|bound| Values::F64(gather(bound, &positions))));
        Ok(Batch { first_row: first_row as u64, rows: positions.len(), columns })
    });
    destination.write_table(format, &fields, batches)
}

fn compute_interval_bounds(
    store: &Store,
    id: &str,
    held_out: &HeldOut,
    model: &mut Model,
    coverage: f64,
    front_end: &dyn FrontEnd,
) -> Result<IntervalBounds> {
    let warning = store.calibrate_intervals(Some(id), model, &mut front_end.progress_callback())?;
    warning.iter().for_each(|warning| front_end.warn(warning));
    let interval_predictor = interval_calibration_of(model)?.at_coverage_level(coverage)?;
    let on_progress = &mut front_end.progress_callback();
    // A failure to read the run's data again is an error only if the intervals depend on the rows' features.
    let mut source_rows = held_out.reread_source_rows(store, id, on_progress);
    held_out.interval_bounds(model, &interval_predictor, &mut source_rows, on_progress)
}

fn output_columns(
    held_out: &HeldOut,
    copied_columns: Vec<Values>,
    model: &Model,
    prediction_columns: &PredictionColumns,
) -> Vec<Values> {
    let is_test = |fold: u8| fold == HeldOut::TEST_FOLD;
    let fold_or_missing = |&fold: &u8| if is_test(fold) { Values::MISSING_INTEGER } else { fold.into() };
    let mut columns = vec![
        Values::I64(held_out.row_numbers.iter().map(|&row_index| row_index as i64 + 1).collect()),
        Values::Text {
            codes: held_out.folds.iter().map(|&fold| is_test(fold).into()).collect(),
            levels: vec!["valid".to_owned(), "test".to_owned()],
        },
        Values::I64(held_out.folds.iter().map(fold_or_missing).collect()),
        prediction_columns.actual_column(&held_out.labels.targets),
    ];
    columns.extend(copied_columns);
    let predictions = held_out.predictions();
    let classes = model.choose_classes(&predictions);
    columns.extend(prediction_columns.build_columns(predictions, &classes));
    columns
}
