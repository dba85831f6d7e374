//! The final fit: a run's second stage, which trains again on all rows (for trees, all but the test set). The run then
//! predicts with that model, but still reports the validation stage's scores.
//!
//! The validation model (the first stage's model) and its checkpoint are saved first, and the final model replaces the
//! validation model only once the fit is complete. A stop, kill or failure in this stage therefore leaves a usable run
//! that can be resumed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::prepared::FinalFitData;
use super::ranks::FitRequest;
use super::reporter::{self, ReportReceiver};
use super::stopping::StopRequests;
use crate::config::Config;
use crate::engine::backend::Session;
use crate::engine::progress::{DataPass, Progress, Spectrum, StopReason};
use crate::runs::plan::{DataOutline, Plan};
use crate::runs::stages::final_rounds;
use crate::runs::{ProgressDisplay, Queue, Record, Status, Store, SweepId, WORKER_POLL_PERIOD};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// How far the stored record may lag behind the final fit.
const RECORD_SAVE_INTERVAL: Duration = Duration::from_millis(500);
const USES_VALIDATION_MODEL_TEXT: &str = "uses its validation model, which was not trained on the held-out rows";

/// The size of a completed final fit. It is part of the run's record, and therefore a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinalFit {
    pub rows: u64,
    pub rounds: u32,
}

/// Whether the run may have a final fit and test scores. Of a sweep's trials, only the winner may. Another trial may
/// not, even if it was resumed on its own.
pub fn may_be_finalized(store: &Store, record: &Record) -> bool {
    let is_winner = |sweep: &SweepId| store.sweep(sweep).is_ok_and(|sweep| sweep.best.as_ref() == Some(&record.id));
    record.sweep.as_ref().is_none_or(is_winner)
}

/// Checks before the first round that there is enough memory for the validation stage and for the final fit, and tells
/// the queue of runs how much the larger one needs. `dimensions` may be only bounds on the data's size.
pub fn reserve_memory_for_both_stages(
    store: &Store,
    record: &Record,
    config: &Config,
    dimensions: &DataOutline,
    session: &Session,
) -> Result<()> {
    let plan = Plan::new(config, dimensions, &session.capacity()?);
    if !plan.fits {
        return Err(plan.does_not_fit_error());
    }
    let cuda_context_bytes = plan.context_bytes;
    // Failure is ignored. At worst another run takes the memory, and this run can be resumed later.
    Queue::of(store).raise_needed_bytes(&record.id, plan.predicted_bytes + cuda_context_bytes).ok();
    Ok(())
}

/// Runs the final fit. The validation model must already be saved, and `config` is the config that trained it.
pub fn run_final_fit(
    store: &Store,
    record: &mut Record,
    data: &FinalFitData,
    config: &Config,
    session: &Session,
    stop: &StopRequests,
    display: &mut dyn ProgressDisplay,
) -> Result<()> {
    let _span = tracing::info_span!("final_fit").entered();
    let (best_round, row_counts) = (record.best_round.unwrap_or(record.rounds), record.rows.unwrap_or_default());
    let rounds = match data {
        FinalFitData::Table(_) => final_rounds(config, best_round, row_counts),
        FinalFitData::Interactions(_) => best_round.max(1),
    };
    let start_time = Instant::now();
    let config = config.for_final_fit(rounds);
    // The final model is the average of `model.final_seeds` models, each trained with its own seed.
    let total_rounds = rounds * config.model.final_seeds;
    record.set_final_fit_pending(true);
    store.save_record(record)?;
    // Tells any other MPI ranks to join in the final fit.
    session.communicator.broadcast(&FitRequest::Final { rounds })?;

    let (reporter, receiver) = reporter::channel(stop);
    let validation_stage_record = record.clone();
    // Only an SVD has a spectrum: its singular values, and the variance that they explain.
    let mut spectrum = None;
    let training_result = std::thread::scope(|scope| {
        let (record, display, spectrum) = (&mut *record, &mut *display, &mut spectrum);
        scope.spawn(move || *spectrum = follow_final_fit(store, record, total_rounds, &receiver, stop, display));
        data.train(&validation_stage_record, session, &config, reporter)
    });
    let (trained_model, train_row_count) = training_result.map_err(|error| final_fit_error(error, record))?;
    if trained_model.outcome.stop_reason != StopReason::AllRounds {
        return Err(Error::Interrupted);
    }
    let seconds = start_time.elapsed().as_secs_f64();

    display.show_saving();
    store.back_up_validation_model(record)?;
    record.model_hash = Some(trained_model.save(store, &record.id)?);
    data.record_user_and_item_counts(record);
    (record.final_fit, record.final_fit_percent) = (Some(FinalFit { rows: train_row_count, rounds }), None);
    record.seconds.final_fit = Some(seconds);
    record.seconds.save += start_time.elapsed().as_secs_f64() - seconds;
    if let Some(Spectrum { singular_values, explained_variance, .. }) = spectrum {
        (record.singular_values, record.explained_variance) = (singular_values, explained_variance);
    }
    record.warnings.retain(|warning| warning.kind != WarningKind::NoFinalFit);
    for warning in trained_model.outcome.warnings {
        if !record.warnings.contains(&warning) {
            record.warnings.push(warning);
        }
    }
    store.save_record(record)
}

/// Keeps the run's record up to date until training ends. For an SVD, returns the last singular values that were
/// reported.
fn follow_final_fit(
    store: &Store,
    record: &mut Record,
    total_rounds: u32,
    receiver: &ReportReceiver,
    stop: &StopRequests,
    display: &mut dyn ProgressDisplay,
) -> Option<Spectrum> {
    let percent = |done: u64, total: u64| Some((100 * done / total.max(1)) as u8);
    let (mut last_save, mut spectrum) = (Instant::now(), None);
    loop {
        let has_training_ended =
            receiver.reporter_alive.recv_timeout(WORKER_POLL_PERIOD) == Err(RecvTimeoutError::Disconnected);
        stop.poll();
        let entries: Vec<_> = receiver.entries.try_iter().collect();
        for entry in &entries {
            match &entry.progress {
                // An item-neighbours model has no rounds. It counts the items whose similarities have been computed.
                Progress::Preparing { pass: DataPass::Comparing, rows: items_done, total_rows: item_count, .. } => {
                    record.final_fit_percent = percent(*items_done, *item_count)
                }
                Progress::Round(round) => record.final_fit_percent = percent(round.round.into(), total_rounds.into()),
                Progress::Ready(ready) => {
                    record.memory.predicted_bytes = record.memory.predicted_bytes.max(Some(ready.predicted_bytes));
                }
                Progress::ResourceSample(sample) => record.streaming = sample.memory.streaming.or(record.streaming),
                Progress::MatrixProducts(products) => spectrum.clone_from(&products.spectrum),
                Progress::Preparing { .. } | Progress::MeasuredMemory(_) | Progress::Ranks(_) => {}
            }
        }
        if let Some(newest_entry) = entries.last() {
            display.show_training_progress(record, &newest_entry.progress);
        }
        if has_training_ended {
            record.memory.raise_peak_to(receiver.flags.peak_bytes.load(Relaxed));
            return spectrum;
        }
        if !entries.is_empty() && last_save.elapsed() > RECORD_SAVE_INTERVAL {
            // This save only shows progress, so an error is ignored. The save at the end would report it.
            store.save_record(record).ok();
            last_save = Instant::now();
        }
    }
}

/// Returns a warning if the run's config asks for a final fit and none has been completed.
pub fn missing_final_fit_warning(store: &Store, id: &str) -> Option<Warning> {
    let (record, config) = (store.record(id).ok()?, store.config(id).ok()?);
    if record.final_fit.is_some() || !config.has_final_fit() {
        return None;
    }
    let advice = if !record.is_final_fit_pending() {
        format!("To train it on every row: hothouse refit {id}")
    } else if record.status.is_queued_or_running() {
        "Its final fit is under way".to_owned()
    } else {
        format!("To make the final fit: {}", record.resume_command())
    };
    Some(Warning::new(WarningKind::NoFinalFit, format!("run {id} {USES_VALIDATION_MODEL_TEXT}. {advice}")))
}

impl Record {
    /// Whether the run has saved its validation model, and has yet to complete the final fit that follows.
    /// `final_fit_percent` is set only during that time.
    fn is_final_fit_pending(&self) -> bool {
        self.final_fit_percent.is_some()
    }

    pub(super) fn set_final_fit_pending(&mut self, is_pending: bool) {
        self.final_fit_percent = is_pending.then_some(0);
    }

    pub fn is_in_final_fit(&self) -> bool {
        let is_cross_validating = self.current_fold.is_some();
        self.status == Status::Running
            && self.is_final_fit_pending()
            && !self.is_starting_to_resume()
            && !is_cross_validating
    }

    /// The final fit's status or size, such as `541,909 rows, 12 rounds; …`.
    pub fn final_fit_text(&self) -> Option<String> {
        if self.is_in_final_fit() {
            return Some(format!("under way, {} %", self.final_fit_percent?));
        }
        let FinalFit { rows, rounds } = self.final_fit?;
        let (rows, rounds) = (units::counted(rows, "row"), units::counted(rounds.into(), "round"));
        // The note tells the user that the scores labelled `train` and `valid` are the first stage's, not this model's.
        let scores_note = match (self.metrics.train.is_empty(), self.metrics.valid.is_empty()) {
            (_, false) => "; train and valid score the validation model",
            (false, true) => "; train scores the first fit",
            (true, true) => "",
        };
        Some(format!("{rows}, {rounds}. This is the model that predicts{scores_note}"))
    }

    /// Adds a warning if the run ended before its final fit was complete.
    pub(in crate::runs) fn warn_of_missing_final_fit(&mut self) {
        let has_warning = self.warnings.iter().any(|warning| warning.kind == WarningKind::NoFinalFit);
        if self.is_final_fit_pending() && !has_warning {
            self.warnings.push(Warning::new(
                WarningKind::NoFinalFit,
                format!(
                    "the run ended before its final fit, so it {USES_VALIDATION_MODEL_TEXT}. To make the final fit: {}",
                    self.resume_command()
                ),
            ));
        }
    }

    /// The command that resumes the final fit. A sweep's winning trial already has the status `Finished`, so for it the
    /// command resumes the sweep.
    fn resume_command(&self) -> String {
        let sweep_id = self.sweep.as_deref().filter(|_| self.status == Status::Finished);
        format!("hothouse resume {}", sweep_id.unwrap_or(&self.id))
    }
}

fn final_fit_error(error: Error, record: &Record) -> Error {
    if error == Error::Interrupted {
        return error;
    }
    let message = format!("the final fit of run {} failed, and its validation model was kept: {error}", record.id);
    Error::from_exit_code(error.exit_code(), message)
}
