//! Compares a run with a model file, such as the XGBoost or LightGBM model that it is to replace.

use super::external_predictions::predictions_to_margins;
use super::paired_difference::{HeldOutScores, RunDifference};
use super::predicted_rows::PredictedRows;
use crate::config::Metric;
use crate::data::{ProgressFn, ReadOptions};
use crate::objective::Task;
use crate::runs::{HeldOut, Store};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// The score of the model in `file` minus that of run `id`, on the run's held-out rows. `column_roles` has `KEY=VALUE`
/// settings, such as `data.offset=COLUMN_NAME`, that name the special columns of a model from another library.
pub fn compare_model_file(
    store: &Store,
    id: &str,
    file: &str,
    column_roles: &[String],
    metric: Metric,
    on_progress: ProgressFn,
) -> Result<(RunDifference, Vec<Warning>)> {
    let (run, config, held_out) = (store.record(id)?, store.config(id)?, store.held_out_predictions(id)?);
    let run_scores = HeldOutScores::new(&run, &config, &held_out, metric)?;
    // This call is only a check. It fails if the data has changed, since the stored row numbers would then refer to
    // other rows.
    held_out.reread_source_rows(store, id, on_progress)?;
    let drop_settings = Vec::from_iter(config.data.drop.iter().map(|name| format!("data.drop={name}")));
    let model = store.find_model(file)?;
    if let Some(assignment) = model.non_role_settings(column_roles).first() {
        return Err(Error::input(format!(
            "--set: {assignment} does not apply to {file}. Here --set only names the columns of a model from XGBoost or \
             LightGBM, as in data.offset=COLUMN"
        )));
    }
    // `aligned_to_target` gives an imported model the run's target, with the classes in the run's order.
    let model = model
        .with_column_roles(&drop_settings)?
        .with_column_roles(column_roles)?
        .aligned_to_target(&held_out.target)?;
    let (file_target, run_target) = (model.target(), &held_out.target);
    if file_target.classes != run_target.classes || file_target.objective.task() != run_target.objective.task() {
        return Err(Error::input(format!(
            "{file} predicts something other than run {id}. Compare models of one target"
        )));
    }
    // The held-out rows are in the validation file if there is one, and otherwise in the main data file. The model
    // predicts the whole file, and the held-out rows are then selected from its predictions.
    let path = config.data.valid.as_ref().unwrap_or(&config.data.path);
    let options = ReadOptions { settings: config.data.read_settings.clone(), ..ReadOptions::default() };
    let PredictedRows { rows, mut warnings, .. } = PredictedRows::of_file(
        &model,
        /* run */ None,
        (path, &options),
        /* segment_column */ None,
        on_progress,
    )?;
    warnings.extend(model.missing_offset_warning(run_target));
    let positions: Result<Vec<_>, _> =
        held_out.row_numbers.iter().map(|number| rows.row_numbers.binary_search(number)).collect();
    let positions = positions.map_err(|_| {
        Error::input(format!(
            "{file} skips rows that run {id} held out. Use: hothouse evaluate {id} DATA --against {file}"
        ))
    })?;

    // The two objectives may have different link functions, so the margins are converted to predictions and back.
    let mut predictions = rows.select(&positions).predictions();
    if file_target.objective.task() == Task::Binary {
        // Each row has both classes' probabilities. Keep only the positive class's.
        predictions = predictions.into_iter().skip(1).step_by(2).collect();
    }
    let margins = predictions_to_margins(file, &predictions, &held_out, metric)?;
    let file_scores = HeldOutScores::new(&run, &config, &HeldOut { margins, ..held_out }, metric);
    warnings.push(Warning::new(
        WarningKind::TrainedRowsScored,
        format!(
            "if {file} was trained on the rows that run {id} held out, its score is too good. To compare them on new \
             rows: hothouse evaluate {id} DATA --against {file}"
        ),
    ));
    Ok((RunDifference::new(file, id, metric, &file_scores, &Ok(run_scores)), warnings))
}
