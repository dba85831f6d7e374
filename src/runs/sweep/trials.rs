//! Trains a sweep's trials back to back, and several at once if they are small. Each trial has a recorder thread that
//! creates its folder, records its progress and saves its model while the next trial trains, so that the device does not
//! wait for the disk.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::ScopedJoinHandle;

use super::Sweep;
use crate::config::{Config, MAX_NAME_LENGTH, Trial};
use crate::engine::backend::Session;
use crate::runs::retrain::resume;
use crate::runs::stages::PoolPlan;
use crate::runs::worker::cache::BinCache;
use crate::runs::worker::prepared::{Fitted, PreparedData};
use crate::runs::worker::recorder::Recorder;
use crate::runs::worker::reporter::{self, Feed};
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{NewRun, NoWatcher, Record, RunId, Status, Store, Watcher, worker};
use crate::support::error::{Error, Result};
use crate::support::text;

/// The most trials whose models may be waiting to be saved while another trains.
const MAX_UNSAVED: usize = 2;

pub struct Task<'a> {
    pub number: u32,
    pub trial: &'a Trial,
    pub rounds: u32,
    /// The id of the trial's existing run, if there is one to resume.
    pub run: Option<RunId>,
}

pub struct Trainer<'a> {
    pub store: &'a Store,
    pub sweep: &'a Sweep,
    /// A record that describes only the device.
    pub record_with_device: Record,
    pub stop: &'a StopRequests,
}

/// The tasks that have yet to start, which any thread may take in order.
struct TaskQueue<'a> {
    tasks: std::slice::Iter<'a, Task<'a>>,
    /// Disconnects once the trial that was taken last has its id.
    earlier_has_id: Receiver<()>,
}

/// Keeps run ids in trial order: a recorder waits on the receiver until the previous trial has its id, and drops the
/// sender once its own trial has one.
type IdOrderChannels = (Receiver<()>, Sender<()>);

impl<'a> TaskQueue<'a> {
    fn new(tasks: &'a [Task<'a>]) -> Mutex<Self> {
        Mutex::new(Self { tasks: tasks.iter(), earlier_has_id: mpsc::channel().1 })
    }

    fn take(queue: &Mutex<Self>) -> Option<(&'a Task<'a>, IdOrderChannels)> {
        let (mut queue, (has_id, next_turn)) = (queue.lock().unwrap_or_else(PoisonError::into_inner), mpsc::channel());
        Some((queue.tasks.next()?, (std::mem::replace(&mut queue.earlier_has_id, next_turn), has_id)))
    }
}

impl Trainer<'_> {
    /// Trains the tasks and returns their runs. A trial that fails because of its own settings is not an error.
    /// `sizing_run` is a finished trial, if there is one, which tells how many can train at once.
    pub fn train(
        &self,
        tasks: &[Task],
        sizing_run: Option<&Record>,
        session: &Session,
        prepared: &mut PreparedData,
        watcher: &mut dyn Watcher,
    ) -> Result<Vec<Record>> {
        let (watcher, columns) = (&Mutex::new(watcher), prepared.column_count());
        let (first, rest) = tasks.split_at(usize::from(columns.is_some() && sizing_run.is_none()).min(tasks.len()));
        let mut runs = self.train_queued(&TaskQueue::new(first), session, prepared, watcher)?;
        let Some(config) = rest.first().map(|task| &task.trial.config) else { return Ok(runs) };
        let queue = &TaskQueue::new(rest);
        let sizing_run = sizing_run.or(runs.first().filter(|run| run.status == Status::Finished));
        let plan = sizing_run
            .zip(columns)
            .map(|(run, columns)| PoolPlan::sized_like(run, columns, session, config, rest.len()));
        let Some(plan) = plan.transpose()?.filter(|plan| plan.count > 1 && rest.len() > 1) else {
            runs.extend(self.train_queued(queue, session, prepared, watcher)?);
            return Ok(runs);
        };

        let hash = prepared.hash();
        let train_on_thread = |session: Result<Session>| {
            let session = session?;
            let mut thread_data =
                PreparedData::load(config, BinCache::default(), &session.team, self.stop, &mut NoWatcher)?;
            if thread_data.hash() != hash {
                return Err(Error::input(format!("{} changed during the sweep", config.data.path.display())));
            }
            self.train_queued(queue, &session, &mut thread_data, watcher)
        };
        std::thread::scope(|scope| {
            for thread in plan.spawn(scope, session, &train_on_thread) {
                runs.extend(thread.join().unwrap_or_else(|_| Err(Error::other("a training thread failed")))?);
            }
            Ok(runs)
        })
    }

    /// Trains on this thread until the queue is empty.
    fn train_queued(
        &self,
        queue: &Mutex<TaskQueue>,
        session: &Session,
        prepared: &mut PreparedData,
        watcher: &Mutex<&mut dyn Watcher>,
    ) -> Result<Vec<Record>> {
        std::thread::scope(|scope| {
            let (mut recorders, mut runs) = (VecDeque::new(), Vec::new());
            while let Some((task, turn)) = TaskQueue::take(queue) {
                self.stop.check()?;
                let config = self.config_of(task, session, prepared)?;
                let (mut record, reopened) = self.record_of(task, &config)?;
                let from = resume::prepare(self.store, &mut record, prepared, &config)?;
                let (reporter, feed) = reporter::channel(self.stop);
                let (result_sender, fitted) = mpsc::channel();
                let reached = from.as_ref().map(|from| from.round_and_seconds());
                let trial_recorder =
                    TrialRecorder { store: self.store, stop: self.stop, config: config.clone(), reached, feed, fitted };
                recorders.push_back(scope.spawn(move || trial_recorder.serve(record, reopened, turn, watcher)));

                let trained = prepared.train(session, &config, from, reporter);
                // After a device fault, every later trial would fail too.
                let fault = trained.as_ref().err().filter(|error| matches!(error, Error::Other(_))).cloned();
                result_sender.send(trained).ok();
                fault.map_or(Ok(()), Err)?;
                while recorders.len() > MAX_UNSAVED {
                    runs.extend(recorders.pop_front().map(finished).transpose()?);
                }
            }
            runs.into_iter().map(Ok).chain(recorders.into_iter().map(finished)).collect()
        })
    }

    fn config_of(&self, task: &Task, session: &Session, prepared: &PreparedData) -> Result<Config> {
        let mut config = task.trial.config.clone();
        config.name = Some(format!("{}-{}", text::shorten(&self.sweep.name, MAX_NAME_LENGTH - 10), task.number));
        prepared.choose_half_life(&mut config, session, self.stop)?;
        prepared.resolve_config(&mut config);
        // Only the earlier rungs of halving cut the rounds short, so the last rung keeps an automatic limit.
        if task.rounds < task.trial.config.model.rounds {
            config.model.rounds = task.rounds;
        }
        Ok(config)
    }

    /// The record to train with, and the stored run if the trial has one.
    fn record_of(&self, task: &Task, config: &Config) -> Result<(Record, Option<NewRun>)> {
        let reopen = |id: &str| {
            self.store
                .lock_for_worker(id)
                .and_then(|lock| self.store.reopen(self.store.read_abandoned_record(id)?, lock))
        };
        let reopened = task.run.as_deref().map(reopen).transpose()?;
        let mut record = reopened.as_ref().map_or_else(|| Record::new(config), |run| run.record.clone());
        (record.status, record.pid) = (Status::Running, Some(std::process::id()));
        (record.sweep, record.trial) = (Some(self.sweep.id.clone()), Some(task.number));
        record.values.clone_from(&task.trial.values);
        let is_for_runs = |key: &&String| !key.starts_with("sweep.");
        let of_sweep = self.sweep.explicit_settings.as_ref();
        record.explicit_settings = of_sweep.map(|keys| keys.iter().filter(is_for_runs).cloned().collect());
        record.add_explicit_settings(task.trial.values.keys().map(String::as_str));
        record.copy_device(&self.record_with_device);
        Ok((record, reopened))
    }
}

fn finished(trial_recorder: ScopedJoinHandle<Result<Record>>) -> Result<Record> {
    trial_recorder.join().unwrap_or_else(|_| Err(Error::other("a bug in Hothouse: a trial could not be recorded")))
}

struct TrialRecorder<'a> {
    store: &'a Store,
    stop: &'a StopRequests,
    config: Config,
    reached: Option<(u32, f64)>,
    feed: Feed,
    fitted: Receiver<Result<Fitted>>,
}

impl TrialRecorder<'_> {
    /// Stores and records one trial.
    fn serve(
        self,
        record: Record,
        reopened: Option<NewRun>,
        turn: IdOrderChannels,
        watcher: &Mutex<&mut dyn Watcher>,
    ) -> Result<Record> {
        let watcher = || watcher.lock().unwrap_or_else(PoisonError::into_inner);
        turn.0.recv().ok();
        let stored = reopened.map_or_else(|| self.store.add(record.clone(), &self.config), Ok);
        let NewRun { record: before, lock: _lock, .. } = stored.inspect_err(|_| self.feed.give_up())?;
        drop(turn);

        let mut record = Record { id: before.id.clone(), ..record };
        let mut recorder = Recorder::new(self.store, &mut record, self.config, self.reached);
        recorder.follow(&self.feed, self.stop, &mut |record, latest| watcher().progressed(record, latest));
        let ending = self.fitted.recv().unwrap_or(Err(Error::Interrupted)).and_then(|fitted| recorder.keep(&fitted));
        let concluded = worker::conclude(self.store, &mut record, before, ending);
        watcher().tried(&record);
        match concluded {
            Err(error @ Error::Other(_)) => Err(error),
            _ => Ok(record),
        }
    }
}
