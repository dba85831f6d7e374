//! Keeps a run's files up to date from a thread of its own, so that reporting never slows training.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use super::memory_usage::MemorySampler;
use super::prepared::TrainedModel;
use super::reporter::ReportReceiver;
use super::stopping::StopRequests;
use crate::config::Config;
use crate::engine::progress::{Progress, ReadyReport, StopReason};
use crate::runs::record::comparability::ScoreConditions;
use crate::runs::record::{HistogramPoolUse, StageSeconds};
use crate::runs::store::journal::Journal;
use crate::runs::store::{CONFIG_FILE, JOURNAL_FILE, STOP_FILE};
use crate::runs::{JournalEntry, Queue, Record, Store, WORKER_POLL_PERIOD};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::warning::{Warning, WarningKind};

/// How far the run's record may lag behind its journal, the file of progress events.
const RECORD_SAVE_PERIOD: Duration = Duration::from_secs(1);
/// The minimum time between checkpoints, unless `CHECKPOINT_PERIOD_VARIABLE` is set in the environment.
const DEFAULT_CHECKPOINT_PERIOD: Duration = Duration::from_secs(2);
const CHECKPOINT_PERIOD_VARIABLE: &str = "HOTHOUSE_CHECKPOINT_SECONDS";
const MAX_CHECKPOINT_PERIOD_SECONDS: f64 = 86_400.0;
/// The wait between checkpoints is at least this multiple of the last write's duration, which matters for large models.
const MIN_WAIT_TO_WRITE_TIME_RATIO: u32 = 30;

fn checkpoint_period() -> Result<Duration> {
    let Some(text) = std::env::var(CHECKPOINT_PERIOD_VARIABLE).ok().filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_CHECKPOINT_PERIOD);
    };
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MAX_CHECKPOINT_PERIOD_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| {
        Error::input(format!(
            "{CHECKPOINT_PERIOD_VARIABLE} was ignored. Set it to a number from 0 to {MAX_CHECKPOINT_PERIOD_SECONDS}, \
             not \"{text}\""
        ))
    })
}

/// What a thread that writes a checkpoint returns.
struct CheckpointWrite {
    result: Result<()>,
    next_checkpoint_time: Instant,
}

/// Writes a run's record, journal and checkpoints during training.
pub struct Recorder<'a> {
    store: &'a Store,
    record: &'a mut Record,
    config: Config,
    /// The last round completed before this training began.
    resumed_from_round: u32,
    /// The time that the run had spent in each stage before it was resumed.
    earlier_seconds: StageSeconds,
    /// `None` after a write failure, and until a resumed run has passed its checks and is ready to train.
    journal: Option<Journal>,
    /// The largest number of metrics reported in any round so far. Some rounds skip the costly metrics, and the
    /// scores of those rounds are not copied to the record.
    scored_metric_count: usize,
}

impl<'a> Recorder<'a> {
    /// `resume_point` is the round and the training seconds of the checkpoint that the run resumes from.
    pub fn new(store: &'a Store, record: &'a mut Record, config: Config, resume_point: Option<(u32, f64)>) -> Self {
        let (resumed_from_round, checkpoint_seconds) = resume_point.unwrap_or_default();
        // The checkpoint's time includes computing metrics, which the record counts separately from training.
        let evaluation_seconds =
            if resume_point.is_some() { record.seconds.evaluate.min(checkpoint_seconds) } else { 0.0 };
        let earlier_seconds = StageSeconds {
            train: checkpoint_seconds - evaluation_seconds,
            evaluate: evaluation_seconds,
            ..record.seconds
        };
        Self { store, record, config, resumed_from_round, earlier_seconds, journal: None, scored_metric_count: 0 }
    }

    /// Records progress until the reporter is dropped, and calls `on_progress` with the newest entry each time
    /// that some have arrived.
    pub fn record_progress(
        &mut self,
        receiver: &ReportReceiver,
        stop: &StopRequests,
        on_progress: &mut dyn FnMut(&Record, &Progress),
    ) {
        let (store, id) = (self.store, self.record.id.clone());
        if !self.record.is_starting_to_resume() {
            self.open_journal();
        }
        let period = checkpoint_period().unwrap_or_else(|error| {
            self.warn(&error);
            DEFAULT_CHECKPOINT_PERIOD
        });
        let (mut last_save, mut next_checkpoint_time) = (Instant::now(), Some(Instant::now() + period));
        let mut memory_sampler = MemorySampler::new(self.record);
        std::thread::scope(|scope| {
            let mut checkpoint_writer: Option<ScopedJoinHandle<CheckpointWrite>> = None;
            loop {
                // This channel disconnects when the reporter is dropped. Block on it rather than on the entries, so
                // that the training thread never has to wake this one.
                let is_training_over =
                    receiver.reporter_alive.recv_timeout(WORKER_POLL_PERIOD) == Err(RecvTimeoutError::Disconnected);
                stop.poll();
                // The run's stop file asks it to stop. If the file has no path, the run has been deleted and stops too.
                let should_stop = store.file_path(&id, STOP_FILE).ok().is_none_or(|stop_file| stop_file.exists());
                receiver.flags.should_stop.store(should_stop, Relaxed);
                // Receive the checkpoint before the entries, so that the journal has every round that a checkpoint has.
                let checkpoint = receiver.checkpoints.try_recv().ok().filter(|_| !is_training_over);
                let mut entries: Vec<_> = receiver.entries.try_iter().collect();
                let trainer_entry_count = entries.len();
                // After training ends its buffers are freed, so a memory measurement would be misleading.
                if !is_training_over {
                    entries.extend(memory_sampler.sample_if_due());
                }
                let has_just_become_ready = self.apply_entries(&entries);
                let is_save_due = self.record.has_reached_first_round() && last_save.elapsed() > RECORD_SAVE_PERIOD;
                if has_just_become_ready || is_save_due {
                    store.save_record(self.record).unwrap_or_else(|error| self.warn(&error));
                    last_save = Instant::now();
                }
                if let Some(newest_entry) = entries[..trainer_entry_count].last() {
                    on_progress(self.record, &newest_entry.progress);
                }

                // `next_checkpoint_time` is `None` from when a checkpoint is requested until it has been written.
                let writer_to_join = checkpoint_writer.take_if(|writer| is_training_over || writer.is_finished());
                if let Some(Ok(write)) = writer_to_join.map(|writer| writer.join()) {
                    write.result.unwrap_or_else(|error| self.warn(&error));
                    next_checkpoint_time = Some(write.next_checkpoint_time);
                }
                if let Some(checkpoint) = checkpoint {
                    self.journal.iter().for_each(Journal::sync);
                    let id = &id;
                    checkpoint_writer = Some(scope.spawn(move || {
                        let start_time = Instant::now();
                        let result = store.save_checkpoint(id, &checkpoint);
                        let wait = period.max(MIN_WAIT_TO_WRITE_TIME_RATIO * start_time.elapsed());
                        CheckpointWrite { result, next_checkpoint_time: Instant::now() + wait }
                    }));
                }
                if next_checkpoint_time.take_if(|next| *next <= Instant::now()).is_some() {
                    receiver.flags.wants_checkpoint.store(true, Relaxed);
                }
                if is_training_over {
                    self.record.memory.raise_peak_to(receiver.flags.peak_bytes.load(Relaxed));
                    return;
                }
            }
        });
    }

    /// Saves the model, and copies its scores, warnings and times into the record.
    pub fn save_results(self, trained_model: &TrainedModel) -> Result<StopReason> {
        let Self { store, record, config, earlier_seconds, journal, resumed_from_round, .. } = self;
        let start_time = Instant::now();
        let (outcome, metrics) = (&trained_model.outcome, &config.eval.metrics);
        if resumed_from_round > 0 {
            // The old checkpoint refers to the old model file, which must survive until a new checkpoint is saved.
            store.back_up_model_for_checkpoint(record)?;
        }
        store.remove_held_out(&record.id).map_err(super::prepared::model_not_saved_error)?;
        record.model_hash = Some(trained_model.save(store, &record.id)?);
        let held_out_result = match &trained_model.held_out_predictions {
            Some(Ok(predictions)) => store.save_held_out(&record.id, predictions),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(()),
        };
        if let Err(error) = held_out_result {
            let text = format!("the held-out predictions could not be stored: {error}");
            record.warnings.push(Warning::new(WarningKind::Storage, text));
        }
        (record.rounds, record.was_data_cached) = (outcome.rounds, trained_model.was_data_cached);
        record.best_round = Some(outcome.best_round);
        let out_of_memory_warning = outcome.out_of_memory_warning();
        record.ending = Some(if out_of_memory_warning.is_some() { StopReason::Stopped } else { outcome.stop_reason });
        record.set_scores(metrics, &outcome.train, &outcome.valid);
        record.set_baselines(metrics, [&outcome.baseline, &outcome.recent_baseline, &outcome.repeat_baseline]);
        record
            .warnings
            .extend(outcome.warnings.iter().filter(|warning| warning.kind != WarningKind::OutOfMemory).cloned());
        journal.iter().for_each(Journal::sync);
        if let Some(Err(error)) =
            trained_model.final_checkpoint.as_ref().map(|checkpoint| store.save_final_checkpoint(record, checkpoint))
        {
            record.warnings.push(Warning::new(WarningKind::Storage, error.to_string()));
        }
        // If a final fit ran before the run was resumed, it left a backup of the old model, which is no longer needed.
        std::fs::remove_file(store.validation_model_path(record)?).ok();
        record.seconds = StageSeconds {
            load: earlier_seconds.load + outcome.read_seconds,
            prepare: earlier_seconds.prepare + outcome.prepare_seconds,
            train: earlier_seconds.train + outcome.train_seconds,
            evaluate: earlier_seconds.evaluate + outcome.evaluate_seconds,
            save: earlier_seconds.save + start_time.elapsed().as_secs_f64(),
            final_fit: None,
        };
        out_of_memory_warning.map_or(Ok(outcome.stop_reason), |out_of_memory_warning| {
            Err(record.out_of_memory_error(out_of_memory_warning))
        })
    }

    /// Applies `entries` to the record and appends them to the journal. Returns whether they include `Progress::Ready`,
    /// which immediately precedes the first round.
    fn apply_entries(&mut self, mut entries: &[JournalEntry]) -> bool {
        let ready_index = entries.iter().position(|entry| matches!(entry.progress, Progress::Ready(_)));
        let is_resuming = self.record.is_starting_to_resume();
        entries.iter().for_each(|entry| self.apply_entry(entry));
        if let Some(ready_index) = ready_index.filter(|_| is_resuming) {
            // The journal records data preparation only once, however often the run is resumed. So the entries before
            // `Ready` are skipped, and `Ready` is skipped too if the journal has got as far as a round.
            let journal_has_rounds = self.open_journal();
            let first_new_index = if journal_has_rounds { ready_index + 1 } else { ready_index };
            entries = &entries[first_new_index..];
            // Until the record is saved, a kill leaves the run as it was before the resume. So the record must be saved
            // before the new config and entries are written.
            self.store.save_record(self.record).unwrap_or_else(|error| self.warn(&error));
        }
        if ready_index.is_some() {
            let path = self.store.file_path(&self.record.id, CONFIG_FILE);
            let write_result = path.and_then(|path| files::write_private(&path, self.config.to_toml().as_bytes()));
            write_result.unwrap_or_else(|error| self.warn(&error));
        }
        if let Some(Err(error)) = self.journal.as_mut().map(|journal| journal.append(entries)) {
            self.journal = None;
            self.warn(&error);
        }
        ready_index.is_some()
    }

    /// Opens the journal, and returns whether it already contains rounds.
    fn open_journal(&mut self) -> bool {
        let opened = self
            .store
            .file_path(&self.record.id, JOURNAL_FILE)
            .and_then(|path| Journal::open(path, self.resumed_from_round));
        let (journal, has_rounds) = opened.inspect_err(|error| self.warn(error)).ok().unzip();
        self.journal = journal;
        has_rounds.unwrap_or(false)
    }

    fn apply_entry(&mut self, entry: &JournalEntry) {
        let record = &mut *self.record;
        match &entry.progress {
            Progress::Preparing { memory, .. } => record.memory.raise_peak_to(memory.peak_bytes),
            Progress::Ready(ready) => {
                record.started.get_or_insert(entry.time);
                self.record_ready(ready);
            }
            Progress::Round(round) => {
                record.rounds = round.round;
                record.seconds.train = round.seconds;
                let scored_metric_count = round.train.len().max(round.valid.len());
                if scored_metric_count >= self.scored_metric_count.max(1) {
                    self.scored_metric_count = scored_metric_count;
                    record.set_scores(&self.config.eval.metrics, &round.train, &round.valid);
                }
            }
            Progress::MatrixProducts(products) => {
                let spectrum = products.spectrum.clone().unwrap_or_default();
                (record.singular_values, record.explained_variance) =
                    (spectrum.singular_values, spectrum.explained_variance);
            }
            Progress::MeasuredMemory(measured) => record.memory.record_measurement(measured),
            Progress::Ranks(loads) => record.record_rank_loads(loads),
            Progress::ResourceSample(sample) => {
                let pool = &sample.pool;
                record.memory.raise_peak_to(sample.memory.peak_bytes);
                record.streaming = sample.memory.streaming;
                record.histogram_pool = HistogramPoolUse {
                    slots: pool.slots,
                    peak: pool.peak_slots,
                    evictions: pool.evictions,
                    rebuilds: pool.rebuilds,
                };
            }
        }
    }

    /// Records the metrics, baselines and memory plan that the trainer reports just before its first round.
    fn record_ready(&mut self, ready: &ReadyReport) {
        tracing::info!(
            run = self.record.id.as_str(),
            predicted_bytes = ready.predicted_bytes,
            "planned memory, and began training"
        );
        let record = &mut *self.record;
        // For a resumed run, this clears the earlier results, after which the resume cannot be undone.
        record.commit_resume(&self.config, self.resumed_from_round);
        record.max_rounds = self.config.model.rounds;
        record.planned_folds = Some(self.config.split.folds).filter(|folds| *folds > 0);
        record.set_baselines(&ready.metrics, [&ready.baseline, &ready.recent_baseline, &ready.repeat_baseline]);
        record.memory.predicted_bytes = record.memory.predicted_bytes.max(Some(ready.predicted_bytes));
        record.warnings.extend_from_slice(&ready.warnings);
        // Two runs' scores can be compared if this hash is equal: it covers the scored rows and the first metric.
        let conditions = ready.metrics.first().map(|&metric| ScoreConditions::of_metric(record, &self.config, metric));
        record.score_conditions_hash = conditions.map(|conditions| conditions.short_hash());
        self.config.eval.metrics.clone_from(&ready.metrics);
        let cuda_context_bytes = record.memory.context_bytes.unwrap_or(0);
        let needed_bytes = ready.predicted_bytes + cuda_context_bytes;
        // Tell the queue for devices how much memory the run needs. The queue knows the run either by its own id or by
        // its sweep's, so both are tried. If this fails, other runs only wait longer.
        for id in record.sweep.as_deref().into_iter().chain([record.id.as_str()]) {
            Queue::of(self.store).raise_needed_bytes(id, needed_bytes).ok();
        }
    }

    /// Records an error as a warning. Training continues, since a full disk may have space again when the model is
    /// saved.
    fn warn(&mut self, error: &Error) {
        let warning = Warning::new(WarningKind::Storage, error.to_string());
        if !self.record.warnings.contains(&warning) {
            self.record.warnings.push(warning);
        }
    }
}
