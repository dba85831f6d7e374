//! The progress bar that a foreground run shows on stderr. If stderr is not a terminal, the bar is hidden, and
//! only messages such as "Training on ..." are printed.

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::data::StepProgress;
use crate::engine::progress::Progress;
use crate::runs::{ProgressDisplay, Record, summary};
use crate::support::error::Result;
use crate::support::units;

/// Returns a callback that shows the progress of reading data. The bar is cleared when the callback is dropped.
pub fn reading_progress_bar() -> impl FnMut(StepProgress) -> Result<()> {
    let mut bar = TerminalProgressBar::new();
    move |progress| {
        bar.show_data_progress(progress);
        Ok(())
    }
}

/// The progress bar of a foreground command.
pub struct TerminalProgressBar(ProgressBar);

impl TerminalProgressBar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{prefix:11} {bar:24} {wide_msg}");
        Self(ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
    }

    pub fn show_writing(&self, batches: u64, total_batches: u64, rows: u64) {
        self.show("writing", batches, total_batches, format!("{} rows", units::count(rows)));
    }

    fn show(&self, stage: &'static str, done: u64, total: u64, message: String) {
        self.0.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        self.0.set_prefix(stage);
        self.0.set_message(message);
    }
}

impl ProgressDisplay for TerminalProgressBar {
    fn show_waiting(&mut self, reason: &str) {
        output::note(&format!("Queued, since {reason}"));
    }

    fn show_device_opened(&mut self, record: &Record) {
        let ranks_text = record.ranks.filter(|&ranks| ranks > 1).map(|ranks| format!("{ranks} ranks, the first on "));
        output::note(&format!(
            "Training on {}{}",
            ranks_text.unwrap_or_default(),
            summary::device_text(record).unwrap_or_default()
        ));
    }

    fn show_data_progress(&mut self, progress: StepProgress) {
        self.show("reading", progress.done, progress.total, progress.step.description().to_owned());
    }

    fn show_training_progress(&mut self, record: &Record, progress: &Progress) {
        if let Some(percent) = record.final_fit_percent {
            return self.show("final fit", percent.into(), 100, format!("{percent} % · training again on every row"));
        }
        if let Progress::Preparing { pass, rows, total_rows, .. } = progress {
            // Before the first round, training prepares the data in one or more passes over the rows.
            let (stage, unit_name) = pass.stage_and_unit_names();
            return self.show(
                stage,
                *rows,
                *total_rows,
                format!("{} of {} {unit_name}", units::count(*rows), units::count(*total_rows)),
            );
        }
        let (rounds, training_seconds) = (u64::from(record.rounds), record.seconds.train);
        let rate = (training_seconds > 0.0).then(|| format!("{:.1} rounds/s", rounds as f64 / training_seconds));
        let trial = record.trial.map(|trial_number| format!("trial {trial_number}"));
        let message_parts = [trial, Some(record.rounds_and_limit_text("/")), summary::primary_score_text(record), rate];
        // With no limit on the rounds there is no fraction to show, so the bar stays empty.
        let (done, total) = record.round_limit().map_or((0, 1), |limit| (rounds, limit.into()));
        self.show("training", done, total, message_parts.into_iter().flatten().collect::<Vec<_>>().join(" · "));
    }

    fn show_tuning(&mut self, record: &Record) {
        if let Some(tuning) = &record.tune {
            let thousandths_of_budget = (1000.0 * tuning.fraction_used()) as u64;
            self.show("tuning", thousandths_of_budget, 1000, tuning.to_text());
        }
    }

    fn show_saving(&mut self) {
        self.show("saving", 1, 1, "writing the model".to_owned());
    }

    fn show_trial_ended(&mut self, record: &Record) {
        let trial_number = record.trial.unwrap_or_default();
        let error_message = record.error.as_ref().map(|error| error.message.clone());
        let outcome = error_message
            .or_else(|| summary::primary_score_text(record))
            .unwrap_or_else(|| record.status.name().into());
        let swept_settings = String::from_iter(
            record.swept_values.keys().map(|key| format!("  {key}={}", record.swept_value_text(key))),
        );
        let line =
            format!("Trial {trial_number}, run {}, round {}: {outcome}{swept_settings}", record.id, record.rounds);
        self.0.suspend(|| output::note(&line));
    }
}

impl Drop for TerminalProgressBar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
