//! The process that runs a sweep. It trains the remaining trials, promotes the best ones to the next rung, and picks
//! the winner.
//!
//! A rung is one stage of successive halving (Jamieson and Talwalkar, 2016, "Non-stochastic Best Arm Identification and
//! Hyperparameter Optimization").

use std::collections::BTreeMap;

use super::Sweep;
use super::defaults::train_and_score_defaults;
use super::trials::{TrialTask, TrialTrainer};
use crate::config::{Config, HALVING_FACTOR, SweepMethod, Trial};
use crate::engine::progress::StopReason;
use crate::runs::queue::{DeviceLease, DeviceRequest};
use crate::runs::store::STOP_FILE;
use crate::runs::worker::cache::BinCache;
use crate::runs::worker::later_stages::LaterStages;
use crate::runs::worker::prepared::PreparedData;
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{ProgressDisplay, Record, Status, Store, record};
use crate::support::error::{Error, Result};

pub struct SweepWorker<'a> {
    store: &'a Store,
    sweep: Sweep,
    stop: StopRequests,
    /// The sweep's position in the queue of jobs that wait for a device.
    queue_position: i64,
    /// The runs created so far, by trial number.
    runs: BTreeMap<u32, Record>,
}

/// The most recently loaded data, with the trial that it was loaded for. Other trials may be able to reuse it.
struct LoadedData {
    trial: Trial,
    prepared: PreparedData,
}

impl<'a> SweepWorker<'a> {
    /// Makes this process the sweep's worker: saves its pid, and starts listening for stop requests.
    pub fn in_this_process(store: &'a Store, sweep: Sweep) -> Result<Self> {
        let stop = StopRequests::install_signal_handlers(store.file_path(&sweep.id, STOP_FILE)?)?;
        let sweep = Sweep { pid: Some(std::process::id()), ..sweep };
        store.save_sweep(&sweep)?;
        Ok(Self { store, sweep, stop, queue_position: DeviceRequest::next_position(), runs: BTreeMap::new() })
    }

    /// Trains the remaining trials, and records the final status whether or not that succeeded.
    pub fn run(&mut self, display: &mut dyn ProgressDisplay) -> Result<()> {
        let _span = tracing::info_span!("sweep", id = self.sweep.id.as_str()).entered();
        // A sweep that is stopped gives `Error::Interrupted`, so `Ok` always means that it ran to the end.
        let was_stopped_early = self.train_all_trials(display).map(|()| false);
        let (status, result) = Status::from_result(was_stopped_early);
        let sweep = &mut self.sweep;
        (sweep.status, sweep.waiting, sweep.ended) = (status, None, Some(record::now()));
        sweep.error = result.as_ref().err().map(Into::into);
        result.and(self.store.save_sweep(sweep))
    }

    /// The sweep, and whether a signal ended it.
    pub fn into_result(self) -> (Sweep, bool) {
        let was_interrupted = self.stop.is_signalled() && self.sweep.status == Status::Stopped;
        (self.sweep, was_interrupted)
    }

    fn train_all_trials(&mut self, display: &mut dyn ProgressDisplay) -> Result<()> {
        let config = self.store.config(&self.sweep.id)?;
        let mut trials = config.trials_known_in_advance()?;
        let lease = self.acquire_device(&config, &trials, display)?;
        let mut record_with_device = Record::new(&config);
        lease.record_device(&mut record_with_device);
        display.show_device_opened(&record_with_device);
        // The store lists the best run first. The order is reversed so that, if a trial has two runs, the better one is
        // inserted last and kept. Any saved decision threshold is dropped, so that all trials are scored alike.
        let runs = self.store.trials(&self.sweep.id)?.into_iter().rev();
        self.runs = runs.filter_map(|run| Some((run.trial?, run.without_threshold()))).collect();

        let mut loaded_data = None;
        self.train_rungs(&trials, &mut loaded_data, &lease, display)?;
        if self.sweep.method == SweepMethod::Tpe {
            self.train_adaptive_trials(&config, &mut trials, &mut loaded_data, &lease, display)?;
        }
        let winner = self.ranked_runs(|_| true)?.first().map(|winner| (*winner).clone());
        self.sweep.best = winner.as_ref().map(|winner| winner.id.clone());
        self.finalize_winner(loaded_data, &trials, &lease, display)?;
        winner.map_or(Ok(()), |winner| self.score_defaults(&config, &winner, &lease))
    }

    /// Trains each remaining rung, and promotes its best trials to the next. A sweep without successive halving has no
    /// rungs, and trains all of `trials` in one pass.
    fn train_rungs(
        &mut self,
        trials: &[Trial],
        loaded_data: &mut Option<LoadedData>,
        lease: &DeviceLease,
        display: &mut dyn ProgressDisplay,
    ) -> Result<()> {
        let rung_count = self.sweep.rungs.len().max(1);
        // `promoted` gains a list of trial numbers as each rung but the last finishes, so its length is the rung at
        // which a resumed sweep continues.
        let first_rung = self.sweep.promoted.len();
        for rung in first_rung..rung_count {
            let trial_numbers =
                self.sweep.promoted.last().cloned().unwrap_or_else(|| (1..=trials.len() as u32).collect());
            self.train_trials(&trial_numbers, trials, rung, loaded_data, lease, display)?;
            if rung + 1 < rung_count {
                let ranked = self.ranked_runs(|number| trial_numbers.contains(&number))?;
                let promoted_count = trial_numbers.len().div_ceil(HALVING_FACTOR as usize);
                let mut promoted_numbers: Vec<_> =
                    ranked.iter().take(promoted_count).filter_map(|run| run.trial).collect();
                promoted_numbers.sort_unstable();
                self.sweep.promoted.push(promoted_numbers);
                self.store.save_sweep(&self.sweep)?;
            }
        }
        Ok(())
    }

    /// Proposes batches of trials from the results so far, adds them to `trials` and trains them, until the sweep has
    /// as many trials as were planned.
    fn train_adaptive_trials(
        &mut self,
        config: &Config,
        trials: &mut Vec<Trial>,
        loaded_data: &mut Option<LoadedData>,
        lease: &DeviceLease,
        display: &mut dyn ProgressDisplay,
    ) -> Result<()> {
        // `sweep.trials` is the planned number of trials.
        while trials.len() < self.sweep.trials as usize {
            let first_number = trials.len() as u32 + 1;
            let batch = self.next_trials(config, trials)?;
            // If there is nothing left to try, lower the planned number, which ends the loop.
            if batch.is_empty() {
                self.sweep.trials = trials.len() as u32;
            }
            trials.extend(batch);
            let batch_numbers = Vec::from_iter(first_number..=trials.len() as u32);
            self.train_trials(&batch_numbers, trials, /* rung */ 0, loaded_data, lease, display)?;
        }
        Ok(())
    }

    /// Trains and cross-validates the trials with these numbers, as far as this rung needs.
    fn train_trials(
        &mut self,
        numbers: &[u32],
        trials: &[Trial],
        rung: usize,
        loaded_data: &mut Option<LoadedData>,
        lease: &DeviceLease,
        display: &mut dyn ProgressDisplay,
    ) -> Result<()> {
        let tasks: Vec<_> = numbers.iter().filter_map(|&number| self.remaining_task(number, trials, rung)).collect();
        for tasks in tasks.chunk_by(|one, other| one.trial.shares_data_with(other.trial)) {
            let prepared = self.load_data(loaded_data, tasks[0].trial, display)?;
            let mut record_with_device = Record::default();
            lease.record_device(&mut record_with_device);
            let trainer = TrialTrainer { store: self.store, sweep: &self.sweep, record_with_device, stop: &self.stop };
            // A finished trial's size and training time decide how many trials can train at once.
            let sizing_run = self.runs.values().find(|run| run.status == Status::Finished);
            let runs = trainer.train(tasks, sizing_run, &lease.session, prepared, display)?;
            self.runs.extend(runs.into_iter().filter_map(|run| Some((run.trial?, run))));
        }
        self.stop.check()?;
        // With cross-validation, each trial has so far trained only its last fold.
        if self.runs.values().any(Record::awaits_folds) {
            self.mark_running()?;
            let mut stages = LaterStages { store: self.store, session: &lease.session, stop: &self.stop, display };
            stages.cross_validate_trials(self.runs.values_mut())?;
        }
        Ok(())
    }

    /// The next batch of trials of an adaptive (TPE) sweep, chosen from the results of `trials`.
    fn next_trials(&self, config: &Config, trials: &[Trial]) -> Result<Vec<Trial>> {
        let loss = |number: u32| self.runs.get(&number).and_then(Record::trial_loss).unwrap_or(f64::INFINITY);
        let values_and_losses = Vec::from_iter((1..).zip(trials).map(|(number, trial)| (&trial.values, loss(number))));
        // A trial that was proposed before the sweep was resumed keeps its values.
        let stored_values = |number: u32| Some(self.runs.get(&number)?.swept_values.clone());
        let remaining_count = self.sweep.trials - trials.len() as u32;
        config.next_trials(&values_and_losses, remaining_count, stored_values)
    }

    /// Scores the default settings, for comparison. Failures are only logged, as the defaults may be invalid for this
    /// config. Only an interrupt is returned as an error.
    fn score_defaults(&mut self, config: &Config, winner: &Record, lease: &DeviceLease) -> Result<()> {
        // If the sweep varies the number of rounds and has no early stopping, the default number of rounds could take
        // far longer than any trial.
        let sweeps_rounds = self.sweep.axes.iter().any(|axis| axis.key == "model.rounds");
        if sweeps_rounds && config.eval.early_stopping == 0 {
            return Ok(());
        }
        match train_and_score_defaults(self.store, config, winner, &lease.session, &self.stop) {
            Ok(defaults) => {
                self.sweep.default_score = defaults.score;
                self.sweep.against_defaults = defaults.best_minus_defaults;
            }
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => tracing::info!(?error, "the defaults could not be scored"),
        }
        Ok(())
    }

    /// Runs the winner's final fit (retraining on all the rows), and scores it out of time (on the most recent rows)
    /// and on the test set. Steps that are already done are skipped.
    fn finalize_winner(
        &mut self,
        mut loaded_data: Option<LoadedData>,
        trials: &[Trial],
        lease: &DeviceLease,
        display: &mut dyn ProgressDisplay,
    ) -> Result<()> {
        let winner_entry = self.runs.iter().find(|(_, run)| Some(&run.id) == self.sweep.best.as_ref());
        let Some((&number, winner)) = winner_entry else { return Ok(()) };
        let Some(trial) = (number as usize).checked_sub(1).and_then(|index| trials.get(index)) else { return Ok(()) };
        let (mut winner, config) = (winner.clone(), self.store.config(&winner.id)?);
        let needs_final_fit = winner.final_fit.is_none() && config.has_final_fit();
        let needs_recommender_test_scores =
            winner.kind.uses_interactions() && config.has_test_set() && winner.metrics.test.is_empty();
        if needs_final_fit || needs_recommender_test_scores {
            self.load_data(&mut loaded_data, trial, display)?;
        }
        if needs_final_fit {
            // Show that the final fit has started.
            winner.final_fit_percent = Some(0);
        }
        let winner_data = loaded_data.filter(|loaded| loaded.trial.shares_data_with(trial));
        let mut data = winner_data.map(|loaded| loaded.prepared.into_later_stage_data()).unwrap_or_default();
        let mut stages = LaterStages { store: self.store, session: &lease.session, stop: &self.stop, display };
        let result = stages.finalize_run(&mut winner, &config, &mut data);
        winner.warn_of_missing_final_fit();
        result.and(self.store.save_record(&winner))
    }

    fn acquire_device(
        &mut self,
        config: &Config,
        trials: &[Trial],
        display: &mut dyn ProgressDisplay,
    ) -> Result<DeviceLease> {
        let Self { store, sweep, stop, queue_position, .. } = self;
        let (id, configs) = (sweep.id.clone(), Vec::from_iter(trials.iter().map(|trial| &trial.config)));
        let lease = DeviceRequest::new(&id, *queue_position, config.device).wait_and_open(
            store,
            &configs,
            stop,
            &mut |reason| {
                display.show_waiting(reason);
                sweep.waiting = Some(reason.to_owned());
                store.save_sweep(sweep)
            },
        )?;
        // A resumed sweep has a hash from when it first read its data. It is marked as running only once the data is
        // known to be unchanged, because `--detach` returns as soon as it sees that status.
        let has_read_data_before = sweep.data_hash.is_some();
        let status = if has_read_data_before { Status::Queued } else { Status::Running };
        (sweep.status, sweep.waiting) = (status, None);
        store.save_sweep(sweep).map(|()| lease)
    }

    fn mark_running(&mut self) -> Result<()> {
        self.sweep.status = Status::Running;
        self.store.save_sweep(&self.sweep)
    }

    /// The training that a trial needs in this rung, or `None` if it needs no more.
    fn remaining_task<'t>(&self, number: u32, trials: &'t [Trial], rung: usize) -> Option<TrialTask<'t>> {
        let trial = trials.get((number as usize).checked_sub(1)?)?;
        let rounds = self.sweep.rungs.get(rung).copied().unwrap_or(trial.config.model.rounds);
        let run = self.runs.get(&number).filter(|run| self.store.contains(&run.id));
        let should_skip = run.is_some_and(|run| match run.status {
            Status::Finished => run.max_rounds >= rounds || run.ending == Some(StopReason::EarlyStopping),
            // An input error comes from the trial's settings, so the trial would fail again.
            Status::Failed => matches!(run.error.as_ref().map(Error::from), Some(Error::Input(_))),
            // A run that is still queued or running has a worker of its own.
            status => status.is_queued_or_running(),
        });
        (!should_skip).then(|| TrialTask { number, trial, rounds, existing_run_id: run.map(|run| run.id.clone()) })
    }

    /// Loads the trial's data, or reuses the data loaded for an earlier trial if it is the same.
    fn load_data<'m>(
        &mut self,
        loaded_data: &'m mut Option<LoadedData>,
        trial: &Trial,
        display: &mut dyn ProgressDisplay,
    ) -> Result<&'m mut PreparedData> {
        let reusable_data = loaded_data.take().filter(|loaded| loaded.trial.shares_data_with(trial));
        let prepared = match reusable_data {
            Some(loaded) => loaded.prepared,
            None => PreparedData::load(
                &trial.config,
                BinCache::open(self.store)?,
                /* communicator */ &Default::default(),
                &self.stop,
                display,
            )?,
        };
        let first_data_hash = self.sweep.data_hash.get_or_insert_with(|| prepared.data_hash().to_owned());
        if first_data_hash != prepared.data_hash() {
            return Err(Error::input(format!(
                "sweep {}'s data has changed, so new trials could not be compared with the old. \
                 Start again: hothouse sweep CONFIG --fresh",
                self.sweep.id
            )));
        }
        self.mark_running()?;
        Ok(&mut loaded_data.insert(LoadedData { trial: trial.clone(), prepared }).prepared)
    }

    /// The runs that have a model, best first, among the trials whose number `is_included` accepts. If none has a
    /// model, returns the error of the first trial that failed, or [`Error::Interrupted`] if none failed.
    fn ranked_runs(&self, is_included: impl Fn(u32) -> bool) -> Result<Vec<&Record>> {
        let runs = self.runs.iter().filter(|(number, run)| is_included(**number) && self.store.contains(&run.id));
        let (mut ranked, runs_without_model): (Vec<_>, Vec<_>) =
            runs.map(|(_, run)| run).partition(|run| run.model_hash.is_some());
        self.check_scores_are_comparable(&ranked)?;
        ranked.sort_by(|one, other| one.cmp_best_first(other));
        if ranked.is_empty() {
            return Err(runs_without_model
                .iter()
                .find_map(|run| run.error.as_ref())
                .map_or(Error::Interrupted, Error::from));
        }
        Ok(ranked)
    }

    /// Fails if the trials were scored by different rules. In learning to rank, Hothouse 0.1.0 gave a score of 1 to a
    /// query with no relevant row, so trials from that version would outrank newer ones.
    fn check_scores_are_comparable(&self, trials: &[&Record]) -> Result<()> {
        // An empty query is one with no relevant row. A run from 0.1.0 did not count them, and gives `None`.
        let empty_query_count = |run: &&Record| Some(run.split_summary.valid.as_ref()?.queries?.empty);
        let empty_counts = Vec::from_iter(trials.iter().map(empty_query_count));
        let has_old_trials = empty_counts.contains(&None);
        let has_empty_queries = empty_counts.iter().flatten().any(|count| *count > 0);
        if !has_old_trials || !has_empty_queries {
            return Ok(());
        }
        Err(Error::input(format!(
            "sweep {} has trials from Hothouse 0.1.0, which scored queries with no relevant row differently, so \
             they cannot be ranked with the new ones. Start again: hothouse sweep CONFIG --fresh",
            self.sweep.id
        )))
    }
}
