//! Sets a run's decision threshold, and measures the run's accuracy at that threshold.

use crate::config::Metric;
use crate::data::{ProgressFn, SplitSet, UnsplitRows};
use crate::engine::trees::Model;
use crate::engine::trees::explain::Threshold;
use crate::runs::record::scores::ScoresBySplit;
use crate::runs::{Record, Scores, Store, TreeEvaluation};
use crate::support::error::Result;

/// Saves the run's decision threshold. `None` removes it, so the more likely class is predicted again.
pub fn set_threshold(store: &Store, id: &str, threshold: Option<Threshold>) -> Result<()> {
    let Some(threshold) = threshold else {
        return store.remove_threshold(id);
    };
    let record = store.record(id)?;
    let model_hash = record.saved_model_hash()?.to_owned();
    // If the data is missing, the threshold is still saved, and the run's record says that the reported accuracy was
    // measured without the threshold.
    let accuracy = measure_accuracy(store, &record, threshold).ok().flatten();
    store.save_threshold(id, model_hash, threshold, accuracy)
}

/// The accuracy at `threshold` on each set of rows (training, validation and test) that the run has scored. `None` if
/// the run does not report accuracy, or if a set's rows come from more than one file.
fn measure_accuracy(store: &Store, record: &Record, threshold: Threshold) -> Result<Option<ScoresBySplit>> {
    let reports_accuracy = record.metrics.train.has(Metric::Accuracy);
    if !reports_accuracy {
        return Ok(None);
    }
    let on_progress: ProgressFn = &mut |_| Ok(());
    let rows = UnsplitRows::read(&store.config(&record.id)?, on_progress)?;
    record.check_data_unchanged(rows.data_hash())?;
    let with_threshold = |mut model: Model| {
        model.threshold = Some(threshold);
        model
    };
    // The final model may have been retrained with the validation rows. The validation model is the one from before
    // that retraining.
    let (final_model, validation_model) =
        (with_threshold(store.model(&record.id)?), with_threshold(store.validation_model(record)?));
    let mut accuracies = ScoresBySplit::default();
    let ScoresBySplit { train, valid, test, .. } = &mut accuracies;
    for (split_set, model, scores) in [
        (SplitSet::Train, &validation_model, train),
        (SplitSet::Valid, &validation_model, valid),
        (SplitSet::Test, &final_model, test),
    ] {
        // If the run has not scored its test set, that set must stay unseen.
        if split_set == SplitSet::Test && record.metrics.test.is_empty() {
            continue;
        }
        // A cross-validated score covers every fold, so it is computed from the stored out-of-fold predictions.
        if split_set == SplitSet::Valid && record.has_pooled_fold_scores() {
            let out_of_fold = store.held_out_predictions(&record.id)?.validation_rows();
            let accuracy = model.score(&[Metric::Accuracy], out_of_fold.as_scored_rows());
            *scores = Scores::new(&[Metric::Accuracy], &accuracy, /* is_included */ |_| true);
            continue;
        }
        let mut rows_by_file = rows.rows_in_set(split_set)?;
        if rows_by_file.len() > 1 {
            return Ok(None);
        }
        if let Some(labelled_rows) = rows_by_file.pop() {
            *scores = TreeEvaluation::of_labelled_rows(model, labelled_rows, &[Metric::Accuracy], on_progress)?
                .overall
                .metrics;
        }
    }
    Ok(Some(accuracies))
}
