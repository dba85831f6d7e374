//! Builds the status lines above the Live screen's panels: the run's progress, its device and why that was chosen, its
//! scores, and how it ended.

use ratatui::text::{Line, Span};

use crate::engine::progress::StopReason;
use crate::runs::summary::{device_text, score_text};
use crate::runs::{Record, Status};
use crate::support::units;
use crate::workbench::screens::live::state::{LiveState, RunView};
use crate::workbench::widgets::run_status::status_badge;
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::{bars, text};

/// The key that opens the page with all of a run's details and warnings.
const RUN_DETAILS_KEY: char = 'I';

pub fn status_lines(live: &LiveState, width: u16, max_warning_lines: usize) -> Vec<Line<'static>> {
    let (run, record) = (live.shown_run(), &live.shown_run().record);
    let mut lines = vec![headline(live, width)];
    lines.extend(
        device_text(record)
            .iter()
            .flat_map(|device| text::wrap(&format!("on {device}"), width, theme::UNSTYLED))
            .take(2),
    );
    let is_resumable = matches!(record.status, Status::Stopped | Status::Died) && record.can_resume();
    if let Some(first) = lines.first_mut().filter(|_| is_resumable) {
        first.push_span(muted(" · R resumes it"));
    }
    // Until the run has final scores, say how the validation rows that the curves are scored on were chosen.
    let split_method_line = || record.split_text().map(|split| Line::from(muted(format!("scores: {split}"))));
    lines.extend(scores_line(run, width).or_else(split_method_line));
    lines.extend(tuning_note(run));
    // The training, validation and test sets are described only if one has a date range (which starts at `from`) or a
    // count of positive examples. The caller allows more warning lines on a taller screen.
    let has_split_details = record
        .split_summary
        .named_sets()
        .any(|(_, set_summary)| set_summary.from.is_some() || set_summary.positives.is_some());
    let is_screen_tall = max_warning_lines >= 3;
    if has_split_details && is_screen_tall {
        lines.extend(super::details::data_split_lines(record, width));
    }
    lines.extend(replay_lines(record, width));
    // A failure before training is shown in place of the panels, so it is not repeated here.
    if let Some(reason) = failure_message(record).filter(|_| run.has_started_training()) {
        let mut failure = text::wrap(&format!("✗ {reason}"), width, theme::FAILURE);
        text::limit_lines(&mut failure, /* max_lines */ 4, RUN_DETAILS_KEY, width);
        lines.extend(failure);
    }
    // If there are already many status lines, the warnings get one line fewer.
    let usual_limit = if lines.len() > 3 { max_warning_lines - 1 } else { max_warning_lines };
    // Warnings that cast doubt on the scores come first, and may take up to twice `max_warning_lines`.
    let (score_warnings, other_warnings): (Vec<_>, Vec<_>) =
        record.warnings.iter().partition(|warning| warning.kind.affects_scores());
    let mut warning_lines = text::warning_lines(&score_warnings, width);
    let score_warning_line_count = warning_lines.len().min(2 * max_warning_lines);
    warning_lines.extend(text::warning_lines(&other_warnings, width));
    text::limit_lines(&mut warning_lines, usual_limit.max(score_warning_line_count), RUN_DETAILS_KEY, width);
    [lines, warning_lines].concat()
}

/// Says whether tuning beat the default settings, or else notes that the curves shown are those of the untuned
/// settings.
fn tuning_note(run: &RunView) -> Option<Line<'static>> {
    if let Some(difference) = run.record.tune.as_ref().and_then(|tuning| tuning.against_defaults) {
        // The verdict is a phrase such as "better than".
        let verdict = format!("The tuned model is {} the defaults: ", difference.verdict.with_preposition());
        return Some(vec![strong(verdict), difference.interval_text().into()].into());
    }
    // Once a search has trials, they are shown in place of the curves.
    let shows_curves = run.search_with_trials().is_none();
    (shows_curves && run.record.has_untuned_curves())
        .then(|| muted("An ensemble has no curves, so these are from the untuned settings.").into())
}

pub fn failure_message(record: &Record) -> Option<String> {
    let death_message =
        "the worker exited without recording a result. It may have been killed, or run out of host memory";
    let failure = record.error.as_ref().map(|failure| failure.message.clone());
    failure.or_else(|| (record.status == Status::Died).then(|| death_message.to_owned()))
}

/// For a replay (a run that repeats an earlier one), says whether it reproduced the original model.
pub fn replay_lines(record: &Record, width: u16) -> Vec<Line<'static>> {
    let (message, style) = match (record.replay_verdict(), &record.replay_of) {
        (Some(verdict), _) if record.is_replay_identical == Some(true) => {
            (format!("✓ Replay: {verdict}"), theme::ACCENT)
        }
        // The models differ, but are within the tolerance that applies to a replay on another device.
        (Some(verdict), _) if record.did_replay_reproduce_original() == Some(true) => {
            (format!("≈ Replay: {verdict}"), theme::ACCENT)
        }
        (Some(verdict), _) => (format!("✗ Replay: {verdict}"), theme::FAILURE),
        (None, Some(original)) if record.status.is_queued_or_running() => {
            (format!("Replaying run {}: the models are compared at the end", original.id), theme::MUTED)
        }
        _ => return Vec::new(),
    };
    text::wrap(&message, width, style)
}

fn headline(live: &LiveState, width: u16) -> Line<'static> {
    let (run, record) = (live.shown_run(), &live.shown_run().record);
    let name = text::truncate(&record.name, usize::from(width) / 5);
    let mut line = Line::from(vec![muted(format!("{} ", record.id)), strong(name), Span::raw("  ")]);
    line.push_span(match record.status.is_queued_or_running() {
        _ if live.frozen_run.is_some() => Span::styled("‖ frozen", theme::WARNING.bold()),
        true if live.is_stopping => Span::styled("■ stopping", theme::WARNING),
        _ => status_badge(record.status),
    });
    let (fraction, status_text) =
        if record.status.is_queued_or_running() { stage_fraction_and_text(run) } else { (None, ending_text(run)) };
    let free_width = usize::from(width).saturating_sub(line.width() + 2);
    // Leave 45 columns for the text, so that the bar keeps its length as the text changes. A longer text shortens it.
    let usual_bar_length = free_width.saturating_sub(45).clamp(6, 48);
    let bar_length = usual_bar_length.min(free_width.saturating_sub(text::width(&status_text)));
    if let Some(fraction) = fraction.filter(|_| bar_length > 0) {
        line.push_span(" ");
        line.extend(bars::gauge(fraction, bar_length, theme::BLUE));
    }
    line.push_span(format!(" {status_text}"));
    line
}

/// The fraction of the current stage that is done, if known, and the text that describes the stage.
fn stage_fraction_and_text(run: &RunView) -> (Option<f64>, String) {
    let (round, max_rounds) = (run.latest_round(), run.record.max_rounds);
    let is_data_prepared = run.ready_report.is_some();
    let has_round_limit = run.record.round_limit().is_some();
    match run.preparation_progress {
        _ if run.record.status == Status::Queued => {
            (None, format!("· {}", run.record.wait_reason.as_deref().unwrap_or("starting a worker…")))
        }
        _ if run.record.is_in_final_fit() => {
            let percent = run.record.final_fit_percent.unwrap_or(0);
            (Some(f64::from(percent) / 100.0), format!("final fit on every row · {percent} %"))
        }
        // `metric` is not set until the search has begun.
        _ if let Some(tuning) = run.record.tune.as_ref().filter(|tuning| tuning.metric.is_some()) => {
            let trials = units::counted(tuning.trial_count.into(), "trial");
            let budget_fraction_used = tuning.fraction_used();
            (Some(budget_fraction_used), format!("tuning · {trials} in {}", units::seconds(tuning.elapsed_seconds)))
        }
        _ if run.record.current_fold.is_some() => {
            let (fold, folds) = (run.record.current_fold.unwrap_or(1), run.record.planned_folds.unwrap_or(1));
            (Some(f64::from(fold) / f64::from(folds)), format!("cross-validation · fold {fold} of {folds}"))
        }
        _ if is_data_prepared && !has_round_limit => {
            let rate = run.rounds_per_second().map(|rate| format!(" · {} rounds/s", rate_text(rate)));
            (
                None,
                format!(
                    "· round {}{} · until it stops improving",
                    units::count(round.into()),
                    rate.unwrap_or_default()
                ),
            )
        }
        _ if is_data_prepared => {
            let mut status_text = format!("{}/{}", units::count(round.into()), units::count(max_rounds.into()));
            if let Some(rate) = run.rounds_per_second() {
                let seconds_left = (f64::from(max_rounds.saturating_sub(round)) / rate).ceil();
                let time_left =
                    if seconds_left < 60.0 { format!("{seconds_left} s") } else { units::seconds(seconds_left) };
                let rate = rate_text(rate);
                status_text += &format!(" · {rate} rounds/s · ≤ {time_left} left");
            }
            (Some(f64::from(round) / f64::from(max_rounds)), status_text)
        }
        Some((pass, rows, total)) => {
            let (verb, unit) = pass.stage_and_unit_names();
            (
                Some(rows as f64 / total as f64),
                format!("{verb} {} of {} {unit}", units::count(rows), units::count(total)),
            )
        }
        None if run.record.device.is_none() => (None, "· opening the device…".to_owned()),
        None => (None, "· reading the data…".to_owned()),
    }
}

fn rate_text(rate: f64) -> String {
    if rate < 9.95 { format!("{rate:.*}", if rate < 1.0 { 2 } else { 1 }) } else { units::count(rate.round() as u64) }
}

/// How a run ended, such as `· 120 rounds in 4.6 s · kept 80 (early stop)`.
fn ending_text(run: &RunView) -> String {
    let (record, rounds) = (&run.record, run.latest_round());
    if rounds == 0 {
        return String::new();
    }
    if let Some(tuning) = record.tune.as_ref().filter(|tuning| tuning.trial_count > 0) {
        let (trials, seconds) =
            (units::counted(tuning.trial_count.into(), "trial"), units::seconds(tuning.elapsed_seconds));
        let members =
            tuning.member_count.filter(|members| *members > 1).map(|members| format!(" · ensemble of {members}"));
        return format!("· {trials} in {seconds}{}", members.unwrap_or_default());
    }
    if let Some(rounds) = record.ensemble_rounds() {
        return format!("· an ensemble with {} in all", units::counted(rounds.into(), "round"));
    }
    // If the worker died, the journal may have later rounds than the record.
    let unrecorded_round = run.rounds.last().filter(|last| last.round > record.rounds);
    let seconds = unrecorded_round.map_or(record.seconds.train, |last| last.seconds);
    let mut status_text = format!("· {} in {}", units::counted(rounds.into(), "round"), units::seconds(seconds));
    if let Some(best) = record.best_round.filter(|best| *best < rounds) {
        status_text += &format!(" · kept {}", units::count(best.into()));
    }
    if record.ending == Some(StopReason::EarlyStopping) {
        status_text += " (early stop)";
    }
    if record.final_fit.is_some() {
        status_text += " · final fit";
    }
    status_text
}

/// The final scores and the model's hash, on one line. `None` until the final model has been saved.
fn scores_line(run: &RunView, width: u16) -> Option<Line<'static>> {
    let record = &run.record;
    let hash = record.model_hash.as_ref()?;
    let metrics = &record.metrics;
    let (label, scores) = match run.sampled_user_count() {
        _ if metrics.valid.is_empty() => ("train ", &metrics.train),
        // The curves are scored on a sample of the users, so these final scores differ slightly from the curves' best.
        Some(_) => ("on more users: ", &metrics.valid),
        _ if record.planned_folds.is_some() => ("one fold ", &metrics.valid),
        _ => ("valid ", &metrics.valid),
    };
    // `scores.0` is a list of `(metric, score)` pairs. Only the first entry of the line has the label.
    let entries = scores.0.iter().enumerate().map(|(index, (metric, value))| {
        vec![
            Span::raw(format!("{}{} ", if index == 0 { label } else { "" }, metric.name())),
            strong(score_text(*value)),
        ]
    });
    // In a cross-validation, `metrics.valid` covers only the last fold. Show the mean over the folds instead.
    let mut entries = fold_score_spans(record).map_or_else(|| entries.collect(), |mean_entry| vec![mean_entry]);
    if let Some((first_entry, split_method)) = entries.first_mut().zip(record.split_name()) {
        first_entry.push(muted(format!(" ({split_method})")));
    }
    // To make room for a test or out-of-time score, show only the first metric. The out-of-time score, labelled
    // "latest", comes from training on the earlier rows and scoring the latest ones.
    if !metrics.test.is_empty() || !metrics.out_of_time.is_empty() {
        entries.truncate(1);
    }
    for (label, other_scores) in [("latest", &metrics.out_of_time), ("test", &metrics.test)] {
        if let Some((metric, value)) = other_scores.0.first() {
            entries.push(vec![format!("{label} {} ", metric.name()).into(), strong(score_text(*value))]);
        }
    }
    // Use only one line, to leave room for the panels. The details page has every score.
    let hash_entry = vec![Span::raw("model "), strong(format!("{hash:.12}"))];
    if !metrics.out_of_time.is_empty() {
        // The out-of-time score matters more than the hash, if only one of them fits.
        entries.push(hash_entry);
        return text::flow_into_lines(entries, " · ", width).into_iter().next();
    }
    // Otherwise the hash is always shown, and the scores get the rest of the line.
    let hash_text = Line::from([vec![muted(" · ")], hash_entry].concat());
    let mut line =
        text::flow_into_lines(entries, " · ", width.saturating_sub(hash_text.width() as u16)).into_iter().next()?;
    line.extend(hash_text.spans);
    Some(line)
}

/// The first metric's mean and standard deviation over the folds.
fn fold_score_spans(record: &Record) -> Option<Vec<Span<'static>>> {
    let over_folds = record.cross_validation.as_ref()?;
    let ((metric, mean), &(_, std)) = (over_folds.mean.0.first()?, over_folds.std.0.first()?);
    let name = format!("{} {} ", units::counted(record.folds.len() as u64, "fold"), metric.name());
    Some(vec![name.into(), strong(score_text(*mean)), format!(" ± {}", score_text(std)).into()])
}
