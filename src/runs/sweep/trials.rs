//! Trains a sweep's trials back to back, and several at once if they are small. Each trial has a recorder thread that
//! creates its folder, records its progress and saves its model while the next trial trains, so that the device does
//! not wait for the disk.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::ScopedJoinHandle;

use super::Sweep;
use crate::config::{Config, MAX_NAME_LENGTH, Trial};
use crate::engine::backend::Session;
use crate::runs::retrain::resume;
use crate::runs::stages::TrainerPoolPlan;
use crate::runs::worker::cache::BinCache;
use crate::runs::worker::prepared::{PreparedData, TrainedModel};
use crate::runs::worker::recorder::Recorder;
use crate::runs::worker::reporter::{self, ReportReceiver};
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{NewRun, NoDisplay, ProgressDisplay, Record, RunId, Status, Store, worker};
use crate::support::error::{Error, Result};
use crate::support::text;

/// The maximum number of trials whose models may be waiting to be saved while another trains.
const MAX_UNSAVED_MODELS: usize = 2;
/// The number of characters that are reserved at the end of a trial's name for a hyphen and the trial's number.
const NAME_SUFFIX_LENGTH: usize = 10;

/// The training that one trial still needs.
pub struct TrialTask<'a> {
    pub number: u32,
    pub trial: &'a Trial,
    /// The number of rounds to train up to. Successive halving may make it fewer than the trial's config asks for.
    pub rounds: u32,
    /// The id of the trial's existing run, if there is one to resume.
    pub existing_run_id: Option<RunId>,
}

pub struct TrialTrainer<'a> {
    pub store: &'a Store,
    pub sweep: &'a Sweep,
    /// A record in which only the device is filled in. Each trial's record copies the device from it.
    pub record_with_device: Record,
    pub stop: &'a StopRequests,
}

/// The tasks that have yet to start. Any thread may take the next one.
struct TaskQueue<'a> {
    tasks: std::slice::Iter<'a, TrialTask<'a>>,
    /// Disconnects once the most recently taken trial has been given its run id.
    previous_has_id: Receiver<()>,
}

/// Keeps run ids in trial order. No message is ever sent: dropping a sender is the signal. A recorder waits on
/// `previous_has_id` until the previous trial has its id, and drops `_has_id` once its own trial has an id.
struct IdOrderChannels {
    previous_has_id: Receiver<()>,
    _has_id: Sender<()>,
}

impl<'a> TaskQueue<'a> {
    fn new(tasks: &'a [TrialTask<'a>]) -> Mutex<Self> {
        // The first trial has no predecessor, so its receiver is disconnected from the start.
        let (_, previous_has_id) = mpsc::channel();
        Mutex::new(Self { tasks: tasks.iter(), previous_has_id })
    }

    fn take(queue: &Mutex<Self>) -> Option<(&'a TrialTask<'a>, IdOrderChannels)> {
        let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
        let (has_id, receiver_for_next_trial) = mpsc::channel();
        let task = queue.tasks.next()?;
        let previous_has_id = std::mem::replace(&mut queue.previous_has_id, receiver_for_next_trial);
        Some((task, IdOrderChannels { previous_has_id, _has_id: has_id }))
    }
}

impl TrialTrainer<'_> {
    /// Trains the tasks and returns their runs. A trial that fails because of its own settings is not an error.
    /// `sizing_run` is a finished trial, if there is one. Its size and training time decide how many trials can train
    /// at once.
    pub fn train(
        &self,
        tasks: &[TrialTask],
        sizing_run: Option<&Record>,
        session: &Session,
        prepared: &mut PreparedData,
        display: &mut dyn ProgressDisplay,
    ) -> Result<Vec<Record>> {
        let (display, column_count) = (&Mutex::new(display), prepared.feature_count());
        // Trials run in parallel only for boosted trees. A recommender's data has no `column_count`.
        let trains_trees = column_count.is_some();
        // With no `sizing_run`, the first trial trains alone and then becomes the `sizing_run`.
        let needs_sizing_run = trains_trees && sizing_run.is_none();
        let (sizing_tasks, other_tasks) = tasks.split_at(usize::from(needs_sizing_run).min(tasks.len()));
        let mut runs = self.train_until_queue_empty(&TaskQueue::new(sizing_tasks), session, prepared, display)?;
        let Some(config) = other_tasks.first().map(|task| &task.trial.config) else { return Ok(runs) };
        let queue = &TaskQueue::new(other_tasks);
        let sizing_run = sizing_run.or(runs.first().filter(|run| run.status == Status::Finished));
        let plan = sizing_run.zip(column_count).map(|(run, column_count)| {
            TrainerPoolPlan::based_on_run(run, column_count, session, config, other_tasks.len())
        });
        let Some(plan) = plan.transpose()?.filter(|plan| plan.trainer_count > 1 && other_tasks.len() > 1) else {
            runs.extend(self.train_until_queue_empty(queue, session, prepared, display)?);
            return Ok(runs);
        };

        let data_hash = prepared.data_hash();
        let train_on_thread = |session: Result<Session>| {
            let session = session?;
            let mut thread_data =
                PreparedData::load(config, BinCache::default(), &session.communicator, self.stop, &mut NoDisplay)?;
            if thread_data.data_hash() != data_hash {
                return Err(Error::input(format!("{} changed during the sweep", config.data.path.display())));
            }
            self.train_until_queue_empty(queue, &session, &mut thread_data, display)
        };
        std::thread::scope(|scope| {
            for thread in plan.spawn_trainers(scope, session, &train_on_thread) {
                runs.extend(thread.join().unwrap_or_else(|_| Err(Error::other("a training thread failed")))?);
            }
            Ok(runs)
        })
    }

    /// Trains on this thread until the queue is empty.
    fn train_until_queue_empty(
        &self,
        queue: &Mutex<TaskQueue>,
        session: &Session,
        prepared: &mut PreparedData,
        display: &Mutex<&mut dyn ProgressDisplay>,
    ) -> Result<Vec<Record>> {
        std::thread::scope(|scope| {
            let (mut recorders, mut runs) = (VecDeque::new(), Vec::new());
            while let Some((task, id_order)) = TaskQueue::take(queue) {
                self.stop.check()?;
                let config = self.config_of(task, session, prepared)?;
                let (mut record, reopened_run) = self.record_of(task, &config)?;
                let checkpoint = resume::record_data_and_load_checkpoint(self.store, &mut record, prepared, &config)?;
                let (reporter, progress_receiver) = reporter::channel(self.stop);
                let (result_sender, result_receiver) = mpsc::channel();
                let resumed_from = checkpoint.as_ref().map(|checkpoint| checkpoint.round_and_seconds());
                let trial_recorder = TrialRecorder {
                    store: self.store,
                    stop: self.stop,
                    config: config.clone(),
                    resumed_from,
                    progress_receiver,
                    result_receiver,
                };
                recorders.push_back(
                    scope.spawn(move || trial_recorder.record_trial(record, reopened_run, id_order, display)),
                );

                let trained = prepared.train(session, &config, checkpoint, reporter);
                let fatal_error = trained.as_ref().err().filter(|error| is_fatal_to_sweep(error)).cloned();
                result_sender.send(trained).ok();
                fatal_error.map_or(Ok(()), Err)?;
                while recorders.len() > MAX_UNSAVED_MODELS {
                    runs.extend(recorders.pop_front().map(join_recorder).transpose()?);
                }
            }
            runs.into_iter().map(Ok).chain(recorders.into_iter().map(join_recorder)).collect()
        })
    }

    /// The config that the trial trains with, with its name set and its `auto` settings resolved.
    fn config_of(&self, task: &TrialTask, session: &Session, prepared: &PreparedData) -> Result<Config> {
        let mut config = task.trial.config.clone();
        config.name =
            Some(format!("{}-{}", text::shorten(&self.sweep.name, MAX_NAME_LENGTH - NAME_SUFFIX_LENGTH), task.number));
        // The half-life of a recommender's time decay must be resolved before the other `auto` settings.
        prepared.choose_half_life(&mut config, session, self.stop)?;
        prepared.resolve_config(&mut config);
        // Successive halving lowers the number of rounds in every rung but the last. The last rung keeps the number in
        // the resolved config, which may have been chosen automatically.
        if task.rounds < task.trial.config.model.rounds {
            config.model.rounds = task.rounds;
        }
        Ok(config)
    }

    /// Returns the record to train with. If the trial already has a run in the store, that run is locked and queued
    /// again, and is also returned, as a [`NewRun`].
    fn record_of(&self, task: &TrialTask, config: &Config) -> Result<(Record, Option<NewRun>)> {
        let reopen = |id: &str| {
            let lock = self.store.lock_for_worker(id)?;
            // Getting the lock shows that the run's earlier worker is gone.
            self.store.requeue(self.store.read_record_as_abandoned(id)?, lock)
        };
        let reopened_run = task.existing_run_id.as_deref().map(reopen).transpose()?;
        let mut record = reopened_run.as_ref().map_or_else(|| Record::new(config), |run| run.record.clone());
        (record.status, record.pid) = (Status::Running, Some(std::process::id()));
        (record.sweep, record.trial) = (Some(self.sweep.id.clone()), Some(task.number));
        record.swept_values.clone_from(&task.trial.values);
        let applies_to_runs = |key: &&String| !key.starts_with("sweep.");
        let explicit_keys = self.sweep.explicit_settings.as_ref();
        record.explicit_settings = explicit_keys.map(|keys| keys.iter().filter(applies_to_runs).cloned().collect());
        record.add_explicit_settings(task.trial.values.keys().map(String::as_str));
        record.copy_device(&self.record_with_device);
        Ok((record, reopened_run))
    }
}

/// Whether every later trial would fail too, as after a device fault or with a full disk.
fn is_fatal_to_sweep(error: &Error) -> bool {
    matches!(error, Error::Other(_))
}

fn join_recorder(trial_recorder: ScopedJoinHandle<Result<Record>>) -> Result<Record> {
    trial_recorder.join().unwrap_or_else(|_| Err(Error::other("a bug in Hothouse: a trial could not be recorded")))
}

struct TrialRecorder<'a> {
    store: &'a Store,
    stop: &'a StopRequests,
    config: Config,
    /// For a resumed trial, the round and the training seconds that its checkpoint had reached.
    resumed_from: Option<(u32, f64)>,
    progress_receiver: ReportReceiver,
    result_receiver: Receiver<Result<TrainedModel>>,
}

impl TrialRecorder<'_> {
    /// Adds the trial's run to the store unless it was reopened, records its progress, and saves its results.
    fn record_trial(
        self,
        record: Record,
        reopened_run: Option<NewRun>,
        id_order: IdOrderChannels,
        display: &Mutex<&mut dyn ProgressDisplay>,
    ) -> Result<Record> {
        let display = || display.lock().unwrap_or_else(PoisonError::into_inner);
        id_order.previous_has_id.recv().ok();
        let stored = reopened_run.map_or_else(|| self.store.add_run(record.clone(), &self.config), Ok);
        let NewRun { record: original_record, lock: _lock, .. } =
            stored.inspect_err(|_| self.progress_receiver.request_stop())?;
        drop(id_order);

        let mut record = Record { id: original_record.id.clone(), ..record };
        let mut recorder = Recorder::new(self.store, &mut record, self.config, self.resumed_from);
        recorder.record_progress(&self.progress_receiver, self.stop, &mut |record, progress| {
            display().show_training_progress(record, progress)
        });
        let save_result = self
            .result_receiver
            .recv()
            .unwrap_or(Err(Error::Interrupted))
            .and_then(|trained_model| recorder.save_results(&trained_model));
        // If a resumed run never reached a round, this restores `original_record`.
        let result = worker::record_final_status(self.store, &mut record, original_record, save_result);
        display().show_trial_ended(&record);
        match result {
            Err(error) if is_fatal_to_sweep(&error) => Err(error),
            _ => Ok(record),
        }
    }
}
