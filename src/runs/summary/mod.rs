//! Builds a run's summary as text: full, compact, or in one line. The command line and the workbench only lay the text
//! out.

mod items;

use std::iter::repeat;

pub use self::items::{
    BUY_AGAIN_BASELINE, RECENT_BASELINE, baseline_name, baselines, compact_scores_text, device_text,
    held_out_scores_text, out_of_time_scores_text, primary_score_text, score_text, scores_text, skipped_rows_text,
    status_text,
};
use self::items::{
    changed_settings_text, folds_text, guessed_columns_text, interaction_counts_text, last_fold_note, memory_text,
    mpi_ranks_text, predicted_columns_text, recommender_kind_text, refit_of_text, rows_text, split_details_text,
    status_and_rounds_text, tags_text, test_baselines_text, times_text, user_item_pairs_text, valid_scores_heading,
    valid_scores_text, validation_times_text,
};
use super::{Record, Status, Store, winner_verdict_text};
use crate::config::Metric;
use crate::engine::progress::Spectrum;
use crate::support::units::{bytes, count};

/// The full summary as (heading, text) lines, for `hothouse show`.
pub fn full_fields(run: &Record, store: &Store) -> Vec<(&'static str, String)> {
    let has_trained = run.rounds > 0 && run.imported_from.is_none();
    let has_saved_model = run.model_hash.is_some();
    let failed_while_training = run.status == Status::Failed && run.started.is_some() && !has_saved_model;
    let should_suggest_resume = run.status == Status::Died || failed_while_training;
    let has_training_ended = run.ending.is_some();
    let log_file = || Some(store.log_path(&run.id).ok().filter(|log_file| log_file.exists())?.display().to_string());
    let has_popularity_baseline =
        run.kind.is_recommender() && run.baseline.0.iter().all(|(metric, _)| matches!(metric, Metric::Ranking(..)));
    let baseline_note = if has_popularity_baseline { " (the most popular items)" } else { "" };
    let fields = [
        ("run", Some(format!("{} {}", run.id, run.name))),
        ("tags", tags_text(run)),
        ("note", run.note.clone()),
        ("sweep", run.sweep.as_ref().zip(run.trial).map(|(sweep, trial)| format!("{sweep}, trial {trial}"))),
        ("status", Some(status_and_rounds_text(run))),
        ("tune", run.tune.as_ref().map(|tuning| tuning.to_text())),
        // The score of the default settings, and how the tuned model compares with it.
        ("defaults", run.tune.as_ref().and_then(|tuning| tuning.defaults_comparison_text())),
        // Whether the best tuning trial beats the other trials by more than sampling error.
        ("noise", run.tune.as_ref().and_then(|tuning| tuning.close_trial_count).map(winner_verdict_text)),
        ("error", run.error.as_ref().map(|failure| failure.message.clone())),
        ("log", (run.status == Status::Died).then(log_file).flatten()),
        ("next", should_suggest_resume.then(|| format!("hothouse resume {}", run.sweep_or_run_id()))),
        ("imported", run.imported_from.clone()),
        ("device", device_text(run)),
        ("ranks", mpi_ranks_text(run)),
        ("data", Some(run.data.clone())),
        ("target", run.target.clone()),
        ("kind", recommender_kind_text(run)),
        ("guessed", guessed_columns_text(run)),
        ("rows", rows_text(run)),
        // The training, validation and test sets.
        ("parts", split_details_text(run)),
        ("pairs", user_item_pairs_text(run)),
        (
            "settings",
            store
                .config(&run.id)
                .ok()
                .map(|config| changed_settings_text(&config))
                .filter(|changed| !changed.is_empty()),
        ),
        ("train", scores_text(&run.metrics.train)),
        (valid_scores_heading(run), valid_scores_text(run)),
        ("folds", folds_text(run)),
        ("test", held_out_scores_text(run, &run.metrics.test)),
        // The out-of-time score, on the most recent rows. The heading comes from the setting `eval.latest`.
        ("latest", out_of_time_scores_text(run)),
        // A classifier's decision threshold.
        ("threshold", run.threshold_text()),
        ("baseline", scores_text(&run.baseline).map(|scores| scores + baseline_note)),
        (RECENT_BASELINE, scores_text(&run.recent_baseline).map(|scores| scores + " (the recently popular items)")),
        (BUY_AGAIN_BASELINE, scores_text(&run.repeat_baseline)),
        ("test base", test_baselines_text(run)),
        ("final fit", run.final_fit_text()),
        ("spectrum", Spectrum::summary(&run.singular_values, run.explained_variance)),
        ("time", has_training_ended.then(|| times_text(run))),
        ("memory", has_trained.then(|| memory_text(run))),
        ("streaming", run.streaming.map(|streaming| streaming.to_string())),
        ("model", run.model_hash.clone()),
        ("refit of", run.refit_of.as_ref().map(|id| refit_of_text(id, store))),
        // For a run that repeats another, whether it produced the same model.
        ("replay", run.replay_verdict()),
    ];
    // The fields "parts", "folds" and "ranks" are split into lines, and only the first line gets the heading. The other
    // fields are left whole, since any line break in them comes from text that the user wrote.
    let split_into_lines = |(heading, text): (&'static str, Option<String>)| match (heading, text) {
        ("parts" | "folds" | "ranks", Some(text)) => {
            [heading].into_iter().chain(repeat("")).zip(text.lines().map(str::to_owned)).collect()
        }
        (_, text) => Vec::from_iter(text.map(|text| (heading, text))),
    };
    fields.into_iter().flat_map(split_into_lines).collect()
}

/// A shorter summary for the workbench's details pane, with the most important lines first. It needs only the run's
/// record, and not the store.
pub fn compact_fields(run: &Record) -> Vec<(&'static str, String)> {
    let swept_values =
        Vec::from_iter(run.swept_values.keys().map(|key| format!("{key} {}", run.swept_value_text(key)))).join(" · ");
    let objective = run.objective.map(|objective| format!(" ({})", objective.name())).unwrap_or_default();
    let out_of_time_text = compact_scores_text(&run.metrics.out_of_time)
        .zip(run.out_of_time_text())
        .map(|(scores, scored_rows)| format!("{scores}, on {scored_rows}"));
    let main_baseline = baselines(run).first().copied();
    let rounds_text = |best_round: u32| match run.ensemble_rounds() {
        Some(rounds) => format!("{} in the whole ensemble", count(rounds.into())),
        None => format!("{} trained, {} kept", count(run.rounds.into()), count(best_round.into())),
    };
    let rows = run.rows.map(|rows| [rows.read, rows.skipped, rows.train, rows.valid].map(count));
    let peak_memory_text = |predicted| format!("peak {}, predicted {}", bytes(run.memory.peak_bytes), bytes(predicted));
    let has_trained_model = run.model_hash.is_some() && run.imported_from.is_none();
    let created = run.created.format("%F %R");
    let fields = [
        ("note", run.note.clone()),
        ("tags", tags_text(run)),
        ("imported", run.imported_from.clone()),
        ("waiting", run.wait_reason.clone()),
        ("tune", run.tune.as_ref().map(|tuning| tuning.to_text())),
        ("defaults", run.tune.as_ref().and_then(|tuning| tuning.defaults_comparison_text())),
        (
            "trial",
            run.sweep.as_ref().zip(run.trial).map(|(sweep, trial)| format!("{trial} of {sweep}: {swept_values}")),
        ),
        (
            "model",
            predicted_columns_text(run)
                .map(|columns| format!("{}{objective} on {columns} in {}", run.kind.name(), run.data)),
        ),
        ("split", run.split_text()),
        ("folds", run.cross_validation.as_ref().map(|mean_and_std| mean_and_std.to_text())),
        ("test", compact_scores_text(&run.metrics.test)),
        (valid_scores_heading(run), compact_scores_text(&run.metrics.valid)),
        ("latest", out_of_time_text),
        ("threshold", run.threshold_text()),
        ("train", compact_scores_text(&run.metrics.train)),
        (main_baseline.map_or("", |(name, _)| name), main_baseline.and_then(|(_, scores)| compact_scores_text(scores))),
        (RECENT_BASELINE, compact_scores_text(&run.recent_baseline)),
        (BUY_AGAIN_BASELINE, compact_scores_text(&run.repeat_baseline)),
        // Here "log" is a recommender's interaction log.
        ("log", interaction_counts_text(run)),
        ("hash", run.model_hash.clone()),
        ("device", device_text(run)),
        ("rounds", run.best_round.map(rounds_text)),
        (
            "rows",
            rows.map(|[read, skipped, train, valid]| {
                format!("{read} read, {skipped} skipped, {train} train, {valid} valid{}", last_fold_note(run))
            }),
        ),
        ("time", has_trained_model.then(|| validation_times_text(run))),
        ("memory", run.memory.predicted_bytes.map(peak_memory_text)),
        ("created", Some(format!("{created} UTC, by Hothouse {}, with seed {}", run.version, run.seed))),
    ];
    fields.into_iter().filter_map(|(heading, text)| Some((heading, text?))).collect()
}

/// One line that says what the run was trained on, for the top of a report.
pub fn training_description(run: &Record) -> String {
    let task = predicted_columns_text(run).map(|columns| format!("{} for {columns}", run.kind.name()));
    let rows = run.rows.map(|rows| {
        format!("{} training and {} validation rows{}", count(rows.train), count(rows.valid), last_fold_note(run))
    });
    Vec::from_iter([task, Some(run.data.clone()), run.split_text(), rows].into_iter().flatten()).join(" · ")
}
