//! Checks whether a continued run is scored on rows that the model of `model.init` was trained on.

use std::path::PathBuf;

use crate::data::{LabelledRows, ProgressFn, UnsplitRows};
use crate::engine::trees::Model;
use crate::runs::{Store, trained_rows};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// Warnings about the held-out rows of run `id`, which continues from the model file `init`. That model may itself have
/// been continued, so its ancestors are checked too.
pub fn check(
    store: &Store,
    id: &str,
    init: PathBuf,
    rows: &UnsplitRows,
    on_progress: ProgressFn,
) -> Result<Vec<Warning>> {
    let validates = store.record(id)?.rows.is_some_and(|rows| rows.valid > 0);
    let mut numbers = match validates.then(|| store.held_out(id)) {
        Some(Ok(held_out)) => held_out.valid().numbers,
        Some(Err(error)) => return Ok(vec![unchecked(&error.to_string())]),
        None => Vec::new(),
    };
    numbers.extend(rows.test_set()?.1.numbers);
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let mut scored = rows.held_out_rows(&numbers)?;
    let (mut warnings, mut next) = (Vec::new(), Some(init));
    while let Some(path) = next.take() {
        let found = Model::read(&path).ok().and_then(|model| Some((store.find_run_with_model(&model)?, model)));
        let Some((earlier, model)) = found else {
            warnings.push(unchecked("the run that made it is not in this store"));
            break;
        };
        warnings.extend(overlap_warning(store, &earlier, &model, &mut scored, on_progress)?);
        next = store.config(&earlier).ok().and_then(|config| config.model.init);
    }
    warnings.append(&mut scored.warnings);
    Ok(warnings)
}

fn overlap_warning(
    store: &Store,
    id: &str,
    model: &Model,
    scored: &mut LabelledRows,
    on_progress: ProgressFn,
) -> Result<Option<Warning>> {
    let overlap = match trained_rows(store, id, model, scored, on_progress) {
        Err(Error::Input(why)) => return Ok(Some(unchecked(&why))),
        overlap => overlap?,
    };
    let rows = match overlap.rows.len() {
        _ if overlap.has_hidden_copies => "many".to_owned(),
        0 => return Ok(None),
        rows => units::count(rows as u64),
    };
    let text = format!(
        "run {id}, which this run continues, was trained on {rows} of the held-out rows, so the scores are too good \
         and early stopping is misled. Continue on new rows only, or give new rows as data.valid"
    );
    Ok(Some(Warning::new(WarningKind::TrainedRowsScored, text)))
}

fn unchecked(why: &str) -> Warning {
    let text = format!(
        "the scores are too good if the earlier model was trained on any of the held-out rows, and that could not be \
         checked: {why}"
    );
    Warning::new(WarningKind::TrainedRowsScored, text)
}
