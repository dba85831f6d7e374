//! Finds which rows of a labelled file a run was trained on. The run's data is read again to find out.

use crate::config::Config;
use crate::data::{KnownRows, LabelledRows, Overlap, ProgressFn, UnsplitRows};
use crate::engine::trees::Model;
use crate::runs::{Record, Store};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// Finds which of `file`'s rows run `id` was trained on. The result identifies each such row by its index among the
/// rows of `file` that are to be scored, so skipped rows are not counted. If the run's data cannot be read, the overlap
/// is empty and a warning is added to `file`.
pub fn find_trained_rows(
    store: &Store,
    id: &str,
    model: &Model,
    file: &mut LabelledRows,
    on_progress: ProgressFn,
) -> Result<Overlap> {
    let record = store.record(id)?;
    if record.imported_from.is_some() {
        return Ok(Overlap::default());
    }
    let fingerprint_includes_weight = file.labels.weights.is_some();
    let fingerprinting_result = store
        .config(id)
        .and_then(|config| fingerprint_run_rows(&record, &config, fingerprint_includes_weight, on_progress));
    let (run_rows, has_data_changed) = match fingerprinting_result {
        Err(Error::Input(why)) => {
            file.warnings.push(Warning::new(
                WarningKind::TrainedRowsScored,
                format!("the rows could not be checked against run {id}'s training data: {why}"),
            ));
            return Ok(Overlap::default());
        }
        result => result?,
    };
    if has_data_changed {
        file.warnings.push(Warning::new(
            WarningKind::TrainedRowsScored,
            format!(
                "run {id}'s data has changed since training, so its first {} are assumed to be the training rows",
                crate::support::units::counted(run_rows.fingerprints.len() as u64, "row")
            ),
        ));
    }
    let category_levels = |feature: usize| model.levels(feature).to_vec();
    let file_fingerprints = file.fingerprints(&model.fields(), &category_levels, on_progress)?;
    Ok(run_rows.find_overlap(&file_fingerprints))
}

/// Returns the fingerprints (hashes) of the run's rows, each marked with whether the run trained on that row. The
/// `bool` is true if the run's data has changed since training.
fn fingerprint_run_rows(
    record: &Record,
    config: &Config,
    fingerprint_includes_weight: bool,
    on_progress: ProgressFn,
) -> Result<(KnownRows, bool)> {
    let rows = UnsplitRows::read(config, on_progress)?;
    let mut run_rows =
        rows.known_rows(/* has_final_fit */ record.final_fit.is_some(), fingerprint_includes_weight, on_progress)?;
    if record.data_hash.as_deref() == Some(rows.data_hash()) {
        return Ok((run_rows, false));
    }
    // The data has changed, so the split cannot be reproduced. A file usually changes by gaining rows at its end, so
    // keep as many rows as the file had at training time, and assume that all of those were trained on.
    let counts = record.rows.unwrap_or_default();
    // With a separate validation file, the main file has only training rows.
    let held_out_rows_in_main_file = if config.data.valid.is_some() { 0 } else { counts.valid + counts.test };
    run_rows.fingerprints.truncate((counts.train + held_out_rows_in_main_file) as usize);
    Ok((KnownRows::from_training_rows(run_rows.fingerprints), true))
}
