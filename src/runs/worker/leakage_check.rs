//! Checks a run that continues training from an earlier model (`model.init`) for leakage: whether the run is scored on
//! rows that the earlier model was trained on.

use std::path::PathBuf;

use crate::data::{LabelledRows, ProgressFn, UnsplitRows};
use crate::engine::trees::Model;
use crate::runs::{Store, find_trained_rows};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// Returns a warning for each earlier model that was trained on the held-out rows of run `id`, which continues from the
/// model at `initial_model_path`. That model may itself continue an earlier one, so its ancestors are checked too.
pub fn leakage_warnings(
    store: &Store,
    id: &str,
    initial_model_path: PathBuf,
    rows: &UnsplitRows,
    on_progress: ProgressFn,
) -> Result<Vec<Warning>> {
    let has_validation = store.record(id)?.rows.is_some_and(|rows| rows.valid > 0);
    let mut row_numbers = match has_validation.then(|| store.held_out_predictions(id)) {
        Some(Ok(held_out)) => held_out.validation_rows().row_numbers,
        Some(Err(error)) => return Ok(vec![could_not_check_warning(&error.to_string())]),
        None => Vec::new(),
    };
    let (_, test_row_ids) = rows.test_set()?;
    row_numbers.extend(test_row_ids.row_numbers);
    if row_numbers.is_empty() {
        return Ok(Vec::new());
    }
    let mut held_out_rows = rows.held_out_rows(&row_numbers)?;
    let (mut warnings, mut next_model_path) = (Vec::new(), Some(initial_model_path));
    while let Some(path) = next_model_path.take() {
        let run_and_model = Model::read(&path).ok().and_then(|model| Some((store.find_run_with_model(&model)?, model)));
        let Some((earlier_run_id, model)) = run_and_model else {
            warnings.push(could_not_check_warning("the run that made it is not in this store"));
            break;
        };
        warnings.extend(overlap_warning(store, &earlier_run_id, &model, &mut held_out_rows, on_progress)?);
        next_model_path = store.config(&earlier_run_id).ok().and_then(|config| config.model.init);
    }
    warnings.append(&mut held_out_rows.warnings);
    Ok(warnings)
}

/// A warning if `model`, from the earlier run `id`, was trained on any of `held_out_rows`, or if that is unknown.
fn overlap_warning(
    store: &Store,
    id: &str,
    model: &Model,
    held_out_rows: &mut LabelledRows,
    on_progress: ProgressFn,
) -> Result<Option<Warning>> {
    let overlap = match find_trained_rows(store, id, model, held_out_rows, on_progress) {
        Err(Error::Input(cause)) => return Ok(Some(could_not_check_warning(&cause))),
        overlap => overlap?,
    };
    let row_count_text = match overlap.copied_rows.len() {
        // Some held-out rows are copies of training rows, but they cannot be told apart from rows that equal a training
        // row by chance. So there is no exact count.
        _ if overlap.has_unidentifiable_copies => "many".to_owned(),
        0 => return Ok(None),
        rows => units::count(rows as u64),
    };
    let text = format!(
        "run {id}, which this run continues, was trained on {row_count_text} of the held-out rows, so the scores are \
         too good and early stopping is misled. Continue on new rows only, or give new rows as data.valid"
    );
    Ok(Some(Warning::new(WarningKind::TrainedRowsScored, text)))
}

fn could_not_check_warning(cause: &str) -> Warning {
    let text = format!(
        "the scores are too good if the earlier model was trained on any of the held-out rows, and that could not be \
         checked: {cause}"
    );
    Warning::new(WarningKind::TrainedRowsScored, text)
}
