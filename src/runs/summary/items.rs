//! Formats each field of a run's summary as text. A function returns `None` if its field does not apply to the run.

use crate::config::{Config, Metric, UNLIMITED_ROUNDS};
use crate::data::InteractionCounts;
use crate::engine::progress::StopReason;
use crate::runs::{Record, Scores, Status, Store};
use crate::support::units::{self, counted};

/// Such as `cpu (16 threads): no NVIDIA driver is installed`.
pub fn device_text(run: &Record) -> Option<String> {
    let name = run.device_name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let reason = run.device_reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Some(format!("{}{name}{reason}", run.device.as_ref()?))
}

/// Such as `valid rmse 15.213 (random split), latest 32.1`. `latest` is the out-of-time score, which is measured on the
/// most recent rows.
pub fn primary_score_text(run: &Record) -> Option<String> {
    let (metric, value) = run.primary_score()?;
    let split = run.split_name().map(|name| format!(" ({name})")).unwrap_or_default();
    let out_of_time =
        run.primary_out_of_time_score().map(|value| format!(", latest {}", score_text(value))).unwrap_or_default();
    Some(format!("{} {} {}{split}{out_of_time}", run.primary_score_label(), metric.name(), score_text(value)))
}

/// Scores of the run's held-out rows, followed by how those rows were chosen.
pub fn held_out_scores_text(run: &Record, held_out_scores: &Scores) -> Option<String> {
    let split = run.split_text().map(|text| format!(" ({text})")).unwrap_or_default();
    Some(scores_text(held_out_scores)? + &split)
}

pub fn out_of_time_scores_text(run: &Record) -> Option<String> {
    Some(format!("{} ({})", scores_text(&run.metrics.out_of_time)?, run.out_of_time_text()?))
}

/// The status, followed by the reason why the run is waiting in the queue, if it is.
pub fn status_text(status: Status, wait_reason: Option<&str>) -> String {
    wait_reason.map_or_else(|| status.name().to_owned(), |reason| format!("{} ({reason})", status.name()))
}

/// For a refit (a run that trains another run's config again on all the rows), names the original run. If the original
/// has validation scores, the text refers the reader to them.
pub(super) fn refit_of_text(original_id: &str, store: &Store) -> String {
    let is_validated = store.record(original_id).is_ok_and(|original| !original.metrics.valid.is_empty());
    if is_validated {
        format!("run {original_id}, whose scores are the ones to quote")
    } else {
        format!("run {original_id}")
    }
}

pub(super) fn status_and_rounds_text(run: &Record) -> String {
    let status = status_text(run.status, run.wait_reason.as_deref());
    if let Some(rounds) = run.ensemble_rounds() {
        return format!("{status}, an ensemble with {} in all", counted(rounds.into(), "round"));
    }
    let mut text = format!("{status}, {} rounds", run.rounds_and_limit_text(/* separator */ " of "));
    if run.ending == Some(StopReason::EarlyStopping) {
        text += ", by early stopping";
    }
    if let Some(best_round) = run.best_round.filter(|best_round| *best_round != run.rounds) {
        // A run that pools its cross-validation folds' scores always goes on to a final fit, which retrains the model.
        let is_model_retrained = run.final_fit.is_some() || run.has_pooled_fold_scores();
        let phrase = if is_model_retrained { "the best was" } else { "the model keeps the best," };
        text += &format!("; {phrase} {best_round}");
    }
    if let Some(pid) = run.pid.filter(|_| run.status.is_queued_or_running()) {
        text += &format!(" (pid {pid})");
    }
    text
}

/// A line for each MPI rank.
pub(super) fn mpi_ranks_text(run: &Record) -> Option<String> {
    let lines =
        Vec::from_iter(run.per_rank.iter().enumerate().map(|(rank, details)| format!("{rank}: {}", details.to_text())));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

pub(super) fn rows_text(run: &Record) -> Option<String> {
    let rows = run.rows?;
    let [read, train, valid] = [rows.read, rows.train, rows.valid].map(units::count);
    let test = if rows.test > 0 { format!(", {} test", units::count(rows.test)) } else { String::new() };
    let (skipped, fold_note) = (skipped_rows_text(rows.skipped, rows.filtered), last_fold_note(run));
    Some(format!("{read} read, {skipped}, {train} train, {valid} valid{fold_note}{test}"))
}

/// The suffix for the counts of training and validation rows. With cross-validation, it says that the counts are for
/// the last fold.
pub(super) fn last_fold_note(run: &Record) -> &'static str {
    if uses_cross_validation(run) { " in the last fold" } else { "" }
}

fn uses_cross_validation(run: &Record) -> bool {
    run.planned_folds.is_some()
}

/// The validation scores. If the folds are pooled (all their out-of-fold predictions are scored at once), the text says
/// so, since such scores differ a little from the mean over the folds.
pub(super) fn valid_scores_text(run: &Record) -> Option<String> {
    let pooled_note = if run.has_pooled_fold_scores() { ", all folds pooled" } else { "" };
    Some(held_out_scores_text(run, &run.metrics.valid)? + pooled_note)
}

/// `skipped_count` includes the `filtered_count` rows that `data.filter` removed.
pub fn skipped_rows_text(skipped_count: u64, filtered_count: u64) -> String {
    let filter_note =
        if filtered_count > 0 { format!(" ({} by data.filter)", units::count(filtered_count)) } else { String::new() };
    format!("{} skipped{filter_note}", units::count(skipped_count))
}

/// A line each for the training, validation and test rows, if they have a date range, a count of positive examples or
/// a count of ranking queries to report.
pub(super) fn split_details_text(run: &Record) -> Option<String> {
    let reportable_sets = run.split_summary.named_sets().filter(|(_, set)| {
        // `from` is the earliest time, which is set only in a split by time.
        let has_dates = set.from.is_some();
        has_dates || set.positives.is_some() || set.queries.is_some()
    });
    let lines: Vec<_> = reportable_sets.map(|(name, set)| format!("{name:<5} {}", set.to_text())).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// The mean and standard deviation of the cross-validation folds' scores, followed by a line for each fold.
pub(super) fn folds_text(run: &Record) -> Option<String> {
    let model_note = if run.has_pooled_fold_scores() { "" } else { "; the model is the last fold's" };
    let summary = format!("{} (mean and standard deviation{model_note})", run.cross_validation.as_ref()?.to_text());
    let lines = run.folds.iter().filter_map(|fold| {
        let (fold_number, split_summary) = (fold.fold, &fold.parts);
        let (scores, valid_rows) = (scores_text(&fold.metrics.valid)?, split_summary.valid.as_ref()?.to_text());
        Some(format!("{fold_number}: {scores} at round {}, on {valid_rows}", fold.best_round))
    });
    Some(std::iter::once(summary).chain(lines).collect::<Vec<_>>().join("\n"))
}

/// A recommender's kind of model and its user and item columns, such as `als of customer × product`.
pub(super) fn recommender_kind_text(run: &Record) -> Option<String> {
    Some(format!("{} of {}", run.kind.name(), user_and_item_text(run)?))
}

/// The columns whose roles Hothouse guessed, as settings such as `data.user=customer`.
pub(super) fn guessed_columns_text(run: &Record) -> Option<String> {
    let columns: Vec<_> = run.guessed_columns.iter().map(|(key, column)| format!("{key}={column}")).collect();
    (!columns.is_empty()).then(|| format!("{} (to guess nothing: --set data.guess=[])", columns.join("  ")))
}

/// The numbers of training and validation user-item pairs, and of users and items.
pub(super) fn user_item_pairs_text(run: &Record) -> Option<String> {
    let counts = run.interaction_counts?;
    let [train, valid] = [counts.pairs.train, counts.pairs.valid].map(units::count);
    Some(format!(
        "{train} train, {valid} valid, of {} and {}",
        counted(counts.users, "user"),
        counted(counts.items, "item")
    ))
}

/// The settings that differ from their defaults and are not shown elsewhere.
pub(super) fn changed_settings_text(config: &Config) -> String {
    let shown_elsewhere = [
        "name",
        "device",
        "data.path",
        "data.target",
        "data.user",
        "data.item",
        "data.guess",
        "model.kind",
        "eval.metrics",
        "tune.members",
    ];
    let changed_settings = config.applicable_settings().filter(|setting| {
        !shown_elsewhere.contains(&setting.key) && setting.value_text(config) != setting.default_text(config)
    });
    // When only early stopping limits the rounds, `model.rounds` is stored as a very large number. The user did not
    // choose that number, so it is not shown.
    let changed_settings =
        changed_settings.filter(|setting| setting.key != "model.rounds" || config.model.rounds != UNLIMITED_ROUNDS);
    changed_settings
        .map(|setting| format!("{}={}", setting.key, setting.value_text(config)))
        .collect::<Vec<_>>()
        .join("  ")
}

pub fn scores_text(scores: &Scores) -> Option<String> {
    join_scores(scores, ", ")
}

/// Such as `rmse 15.2 · mae 9.1`.
pub fn compact_scores_text(scores: &Scores) -> Option<String> {
    join_scores(scores, " · ")
}

fn join_scores(scores: &Scores, separator: &str) -> Option<String> {
    let score_texts: Vec<_> =
        scores.0.iter().map(|(metric, value)| format!("{} {}", metric.name(), score_text(*value))).collect();
    (!score_texts.is_empty()).then(|| score_texts.join(separator))
}

pub fn score_text(value: Option<f64>) -> String {
    value.map_or_else(|| "undefined".to_owned(), units::significant_digits)
}

/// The time of each stage before the final fit.
pub(super) fn validation_times_text(run: &Record) -> String {
    let seconds = run.seconds;
    let [load, prepare, train, evaluate] =
        [seconds.load, seconds.prepare, seconds.train, seconds.evaluate].map(units::seconds);
    format!("load {load}, prepare {prepare}, train {train}, evaluate {evaluate}")
}

pub(super) fn times_text(run: &Record) -> String {
    let final_fit =
        run.seconds.final_fit.map(|seconds| format!(", final fit {}", units::seconds(seconds))).unwrap_or_default();
    format!("{}{final_fit}, save {}", validation_times_text(run), units::seconds(run.seconds.save))
}

pub(super) fn memory_text(run: &Record) -> String {
    let peak_memory = format!("{} at the peak", units::bytes(run.memory.peak_bytes));
    if !run.kind.has_trees() {
        return peak_memory;
    }
    // Trees keep their nodes' histograms in a pool of slots. `peak` is the most slots that were in use at once.
    let histogram_pool = run.histogram_pool;
    format!(
        "{peak_memory}; {} of {} histogram slots, {} evictions",
        histogram_pool.peak,
        histogram_pool.slots,
        units::count(histogram_pool.evictions)
    )
}

/// The name of the baseline that recommends the recently popular items.
pub const RECENT_BASELINE: &str = "recent";
/// The name of the baseline that recommends the items that each user already has.
pub const BUY_AGAIN_BASELINE: &str = "buy again";

/// The name of the main baseline. For a recommender's ranking metric, that baseline recommends the most popular items.
/// For any other metric, it is a constant prediction.
pub fn baseline_name(run: &Record, metric: Metric) -> &'static str {
    if run.kind.is_recommender() && matches!(metric, Metric::Ranking(..)) { "popular" } else { "base" }
}

/// The name and scores of each baseline that a run has, starting with the main one.
pub fn baselines(run: &Record) -> Vec<(&'static str, &Scores)> {
    let main_baseline = run.baseline.0.first().map(|&(metric, _)| (baseline_name(run, metric), &run.baseline));
    let buy_again = (!run.repeat_baseline.is_empty()).then_some((BUY_AGAIN_BASELINE, &run.repeat_baseline));
    let recent = (!run.recent_baseline.is_empty()).then_some((RECENT_BASELINE, &run.recent_baseline));
    main_baseline.into_iter().chain(recent).chain(buy_again).collect()
}

/// The score of each of a recommender's baselines on the test set, in the first metric.
pub(super) fn test_baselines_text(run: &Record) -> Option<String> {
    let (metric, _) = run.metrics.test.0.first()?;
    let texts = run.test_baselines.iter().filter_map(|(name, baseline_scores)| {
        let &(_, score) = baseline_scores.0.first()?;
        Some(format!("{name} {}", score_text(score)))
    });
    let texts: Vec<_> = texts.collect();
    (!texts.is_empty()).then(|| format!("{} of {}", metric.name(), texts.join(", ")))
}

pub(super) fn tags_text(run: &Record) -> Option<String> {
    (!run.tags.is_empty()).then(|| run.tags.join(", "))
}

/// The heading to show for the scores in `metrics.valid`.
pub(super) fn valid_scores_heading(run: &Record) -> &'static str {
    if uses_cross_validation(run) && !run.has_pooled_fold_scores() { "last fold" } else { "valid" }
}

/// The name of the target column or, for a recommender, the names of the user and item columns.
pub(super) fn predicted_columns_text(run: &Record) -> Option<String> {
    run.target.clone().or_else(|| user_and_item_text(run))
}

fn user_and_item_text(run: &Record) -> Option<String> {
    Some(format!("{} × {}", run.user.as_ref()?, run.item.as_ref()?))
}

pub(super) fn interaction_counts_text(run: &Record) -> Option<String> {
    let InteractionCounts { users, items, pairs, unseen } = run.interaction_counts?;
    let [users, items, train, valid] = [users, items, pairs.train, pairs.valid].map(units::count);
    let unseen_note = if unseen.pairs > 0 {
        format!("; {} users and {} items unseen in training", units::count(unseen.users), units::count(unseen.items))
    } else {
        String::new()
    };
    Some(format!("{users} users, {items} items, {train} train pairs, {valid} valid{unseen_note}"))
}
