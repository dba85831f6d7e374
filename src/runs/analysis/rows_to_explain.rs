//! Reloads a run's validation rows so that its model can be explained on them.
//!
//! If the run had a final fit, its model was retrained with those rows, and would score too well on them. Errors are
//! then measured with the stored held-out predictions and with the validation model, which is the model from before the
//! final fit.

use std::sync::Arc;

use crate::data::{ProgressFn, UnsplitRows};
use crate::engine::metrics;
use crate::engine::trees::Model;
use crate::engine::trees::explain::ModelAnalysis;
use crate::runs::{Store, import};
use crate::support::error::Result;
use crate::support::warning::{Warning, WarningKind};

/// Reads the run's data again and builds a [`ModelAnalysis`]: the model with a sample of labelled rows, from which
/// importances and effects are computed. Also returns warnings about the reliability of those results.
pub fn load_model_analysis(
    store: &Store,
    id: &str,
    model: Arc<Model>,
    on_progress: ProgressFn,
) -> Result<(ModelAnalysis, Vec<Warning>)> {
    let (record, config) = (store.record(id)?, store.config(id)?);
    if record.imported_from.is_some() {
        let metric = metrics::resolve_for_training(/* requested_metrics */ &[], model.target().objective)?[0];
        let mut rows = import::reopen_table(store, &record, on_progress)?;
        return Ok((ModelAnalysis::of_labelled_rows(model, &mut rows, metric, on_progress)?, rows.warnings));
    }
    let rows = UnsplitRows::read(&config, on_progress)?;
    record.check_data_unchanged(rows.data_hash())?;
    let last_fold = rows.build_last_fold()?;
    let metric = metrics::resolve_for_training(&config.eval.metrics, model.target().objective)?[0];
    let was_trained_on_valid_rows = record.final_fit.is_some() && config.data.valid.is_none();
    // If the run's score covers every fold's predictions together, the analysis must cover them too.
    let needs_stored_predictions = was_trained_on_valid_rows || record.has_pooled_fold_scores();
    let has_valid_rows = !last_fold.dataset.valid_targets.is_empty();
    if needs_stored_predictions && has_valid_rows {
        let mut validation_analysis =
            ModelAnalysis::new(Arc::new(store.validation_model(&record)?), &last_fold.dataset, metric, on_progress)?;
        // A tuned ensemble has no validation model of its own. The model that the run trained before it tuned the
        // settings stands in for one.
        validation_analysis.is_untuned_stand_in = record.is_ensemble;
        let held_out = store.held_out_predictions(id)?.validation_rows();
        let analysis = ModelAnalysis::of_labelled_rows(
            model,
            &mut rows.held_out_rows(&held_out.row_numbers)?,
            metric,
            on_progress,
        )?;
        return Ok((
            analysis.with_held_out_margins(&held_out.row_numbers, &held_out.margins, validation_analysis),
            Vec::new(),
        ));
    }
    let analysis = ModelAnalysis::new(model, &last_fold.dataset, metric, on_progress)?;
    let warning = "no rows were held out, so this is measured on training rows, and looks too good";
    let warnings = Vec::from_iter(
        analysis.sample_summary().is_of_training_rows().then(|| Warning::new(WarningKind::TrainedRowsScored, warning)),
    );
    Ok((analysis, warnings))
}
