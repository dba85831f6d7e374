//! Progress, warnings and cancellation, shared between an operation and the thread that watches it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use crate::data::StepProgress;
use crate::engine::progress;
use crate::runs::{ProgressDisplay, Record, summary};
use crate::service::{FrontEnd, WriteProgress};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

/// Lets another thread watch an operation and stop it. Clones share their state.
///
/// ```
/// use hothouse::{Config, Control, Error, Store};
/// use std::ops::ControlFlow::Continue;
///
/// let control = Control::default();
/// control.stop();
/// let config = Config::new("demo:penguins").set("target", "species");
/// let result = Store::temporary()?.train(&config, &control, |_| Continue(()));
/// assert!(matches!(result, Err(Error::Interrupted { .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Control {
    is_stopped: Arc<AtomicBool>,
    progress: Arc<Mutex<Option<Progress>>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

/// The progress of an operation.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The current stage, such as `training` or `predicting rows`.
    pub stage: String,
    /// How much of this stage is done, out of `total`.
    pub done: u64,
    /// The size of this stage, or 0 if that is not known.
    pub total: u64,
    /// Extra text to show, such as the latest score. It may be empty.
    pub detail: String,
}

impl Control {
    /// Asks the operation to stop, and returns at once. Training that has finished at least one round keeps the model
    /// so far. Training that has not, and every other operation, ends with [`Error::Interrupted`].
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Whether [`Control::stop`] has been called.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// The latest progress, if there has been any.
    pub fn progress(&self) -> Option<Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Removes and returns the warnings that have been added since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn stop_flag(&self) -> Arc<AtomicBool> {
        self.is_stopped.clone()
    }

    pub(super) fn add_warnings(&self, warnings: &[Warning]) {
        let mut texts = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        for warning in warnings {
            if !texts.contains(&warning.text) {
                texts.push(warning.text.clone());
            }
        }
    }

    pub(super) fn set_progress(&self, stage: &str, done: u64, total: u64, detail: String) {
        let progress = Progress { stage: stage.to_owned(), done, total, detail };
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = Some(progress);
    }

    /// Records a step's progress, and fails if the operation should stop.
    fn report_step(&self, stage: &str, done: u64, total: u64) -> Result<()> {
        self.set_progress(stage, done, total, String::new());
        if self.is_stopped() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

impl FrontEnd for Control {
    fn progress_callback(&self) -> Box<dyn FnMut(StepProgress) -> Result<()>> {
        let control = self.clone();
        Box::new(move |progress| control.report_step(progress.step.description(), progress.done, progress.total))
    }

    fn write_progress_callback(&self) -> Box<dyn FnMut(WriteProgress) -> Result<()>> {
        let control = self.clone();
        Box::new(move |progress| control.report_step("writing", progress.written_batches, progress.total_batches))
    }

    fn interrupt_flag(&self) -> Result<Arc<AtomicBool>> {
        Ok(self.stop_flag())
    }

    fn warn(&self, warning: &Warning) {
        self.add_warnings(std::slice::from_ref(warning));
    }

    /// Informational notes are ignored, since only the command line shows them.
    fn note(&self, _: &str) {}
}

impl ProgressDisplay for Control {
    fn show_waiting(&mut self, reason: &str) {
        self.set_progress("queued", 0, 0, reason.to_owned());
    }

    fn show_data_progress(&mut self, progress: StepProgress) {
        self.set_progress(progress.step.description(), progress.done, progress.total, String::new());
    }

    fn show_training_progress(&mut self, record: &Record, latest_event: &progress::Progress) {
        // The final fit trains again on every row, after validation.
        if let Some(percent) = record.final_fit_percent {
            self.set_progress("final fit", percent.into(), 100, String::new());
        } else if let progress::Progress::Preparing { pass, rows, total_rows, .. } = latest_event {
            // Before the first round, training prepares the data in one or more passes over the rows.
            let (stage, _unit_name) = pass.stage_and_unit_names();
            self.set_progress(stage, *rows, *total_rows, String::new());
        } else {
            let (round_limit, score) = (record.round_limit().unwrap_or(0), summary::primary_score_text(record));
            self.set_progress("training", record.rounds.into(), round_limit.into(), score.unwrap_or_default());
        }
    }

    fn show_tuning(&mut self, record: &Record) {
        if let Some(tuning) = &record.tune {
            let percent_of_budget = (100.0 * tuning.fraction_used()) as u64;
            self.set_progress("tuning", percent_of_budget, 100, tuning.to_text());
        }
    }

    fn show_saving(&mut self) {
        self.set_progress("saving", 0, 0, String::new());
    }
}
