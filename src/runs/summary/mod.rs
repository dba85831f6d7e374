//! A run's summary, at three lengths. The front ends only lay it out.

mod facts;

use std::iter::repeat;

pub use self::facts::{
    BUY_AGAIN, RECENT, baseline_name, baselines, compact_scores, device, headline, held_out_scores, latest_scores,
    score, scores, skipped, status_text,
};
use self::facts::{
    changed_settings, columns, folds, guessed, kind, log_counts, memory, pairs, parts, ranks, refit_of, rows, status,
    tags, test_baselines, times, valid_label, validation_times,
};
use super::{Record, Status, Store, winner_text};
use crate::config::Metric;
use crate::engine::progress::Spectrum;
use crate::support::units::{bytes, count};

/// The full summary, for `hothouse show`.
pub fn full(run: &Record, store: &Store) -> Vec<(&'static str, String)> {
    let has_trained = run.rounds > 0 && run.imported_from.is_none();
    let has_failed_unsaved = run.status == Status::Failed && run.started.is_some() && run.model_hash.is_none();
    let was_interrupted = run.status == Status::Died || has_failed_unsaved;
    let log = || Some(store.log_path(&run.id).ok().filter(|log| log.exists())?.display().to_string());
    let is_ranked =
        run.kind.is_recommender() && run.baseline.0.iter().all(|(metric, _)| matches!(metric, Metric::Ranking(..)));
    let baseline = if is_ranked { " (the most popular items)" } else { "" };
    let items = [
        ("run", Some(format!("{} {}", run.id, run.name))),
        ("tags", tags(run)),
        ("note", run.note.clone()),
        ("sweep", run.sweep.as_ref().zip(run.trial).map(|(sweep, trial)| format!("{sweep}, trial {trial}"))),
        ("status", Some(status(run))),
        ("tune", run.tune.as_ref().map(|tuning| tuning.to_text())),
        ("defaults", run.tune.as_ref().and_then(|tuning| tuning.defaults_comparison_text())),
        ("noise", run.tune.as_ref().and_then(|tuning| tuning.close_trials).map(winner_text)),
        ("error", run.error.as_ref().map(|failure| failure.message.clone())),
        ("log", (run.status == Status::Died).then(log).flatten()),
        ("next", was_interrupted.then(|| format!("hothouse resume {}", run.sweep_or_run_id()))),
        ("imported", run.imported_from.clone()),
        ("device", device(run)),
        ("ranks", ranks(run)),
        ("data", Some(run.data.clone())),
        ("target", run.target.clone()),
        ("kind", kind(run)),
        ("guessed", guessed(run)),
        ("rows", rows(run)),
        ("parts", parts(run)),
        ("pairs", pairs(run)),
        (
            "settings",
            store.config(&run.id).ok().map(|config| changed_settings(&config)).filter(|changed| !changed.is_empty()),
        ),
        ("train", scores(&run.metrics.train)),
        (valid_label(run), held_out_scores(run, &run.metrics.valid)),
        ("folds", folds(run)),
        ("test", held_out_scores(run, &run.metrics.test)),
        ("latest", latest_scores(run)),
        ("threshold", run.threshold_text()),
        ("baseline", scores(&run.baseline).map(|scores| scores + baseline)),
        (RECENT, scores(&run.recent_baseline).map(|scores| scores + " (the recently popular items)")),
        (BUY_AGAIN, scores(&run.repeat_baseline)),
        ("test base", test_baselines(run)),
        ("final fit", run.final_fit_text()),
        ("spectrum", Spectrum::summary(&run.singular_values, run.explained_variance)),
        ("time", run.ending.map(|_| times(run))),
        ("memory", has_trained.then(|| memory(run))),
        ("streaming", run.streaming.map(|streaming| streaming.to_string())),
        ("model", run.model_hash.clone()),
        ("refit of", run.refit_of.as_ref().map(|id| refit_of(id, store))),
        ("replay", run.verdict()),
    ];
    // Only these items span several lines. In any other, a line break is part of the user's text.
    let lines = |(label, text): (&'static str, Option<String>)| match (label, text) {
        ("parts" | "folds" | "ranks", Some(text)) => {
            [label].into_iter().chain(repeat("")).zip(text.lines().map(str::to_owned)).collect()
        }
        (_, text) => Vec::from_iter(text.map(|text| (label, text))),
    };
    items.into_iter().flat_map(lines).collect()
}

/// The items that need only the record, most important first, for the workbench's details.
pub fn compact(run: &Record) -> Vec<(&'static str, String)> {
    let swept = Vec::from_iter(run.values.keys().map(|key| format!("{key} {}", run.value_text(key)))).join(" · ");
    let objective = run.objective.map(|objective| format!(" ({})", objective.name())).unwrap_or_default();
    let latest = compact_scores(&run.metrics.latest).zip(run.out_of_time_text());
    let baseline = baselines(run).first().copied();
    let rounds_text = |best: u32| match run.ensemble_rounds() {
        Some(rounds) => format!("{} in the whole ensemble", count(rounds.into())),
        None => format!("{} trained, {} kept", count(run.rounds.into()), count(best.into())),
    };
    let rows = run.rows.map(|rows| [rows.read, rows.skipped, rows.train, rows.valid].map(count));
    let peak = |predicted| format!("peak {}, predicted {}", bytes(run.memory.peak_bytes), bytes(predicted));
    let created = run.created.format("%F %R");
    let items = [
        ("note", run.note.clone()),
        ("tags", tags(run)),
        ("imported", run.imported_from.clone()),
        ("waiting", run.waiting.clone()),
        ("tune", run.tune.as_ref().map(|tuning| tuning.to_text())),
        ("defaults", run.tune.as_ref().and_then(|tuning| tuning.defaults_comparison_text())),
        ("trial", run.sweep.as_ref().zip(run.trial).map(|(sweep, trial)| format!("{trial} of {sweep}: {swept}"))),
        ("model", columns(run).map(|columns| format!("{}{objective} on {columns} in {}", run.kind.name(), run.data))),
        ("split", run.split_text()),
        ("folds", run.cross_validation.as_ref().map(|folds| folds.to_text())),
        ("test", compact_scores(&run.metrics.test)),
        (valid_label(run), compact_scores(&run.metrics.valid)),
        ("latest", latest.map(|(scores, latest)| format!("{scores}, on {latest}"))),
        ("threshold", run.threshold_text()),
        ("train", compact_scores(&run.metrics.train)),
        (baseline.map_or("", |(name, _)| name), baseline.and_then(|(_, scores)| compact_scores(scores))),
        (RECENT, compact_scores(&run.recent_baseline)),
        (BUY_AGAIN, compact_scores(&run.repeat_baseline)),
        ("log", log_counts(run)),
        ("hash", run.model_hash.clone()),
        ("device", device(run)),
        ("rounds", run.best_round.map(rounds_text)),
        (
            "rows",
            rows.map(|[read, skipped, train, valid]| {
                format!("{read} read, {skipped} skipped, {train} train, {valid} valid")
            }),
        ),
        ("time", run.model_hash.as_ref().filter(|_| run.imported_from.is_none()).map(|_| validation_times(run))),
        ("memory", run.memory.predicted_bytes.map(peak)),
        ("created", Some(format!("{created} UTC, by Hothouse {}, with seed {}", run.version, run.seed))),
    ];
    items.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

/// What the run was trained on, for the head of a report.
pub fn one_line(run: &Record) -> String {
    let task = columns(run).map(|columns| format!("{} for {columns}", run.kind.name()));
    let rows = run.rows.map(|rows| format!("{} training and {} validation rows", count(rows.train), count(rows.valid)));
    Vec::from_iter([task, Some(run.data.clone()), run.split_text(), rows].into_iter().flatten()).join(" · ")
}
