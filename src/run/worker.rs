//! Takes a stored run from its config to its model, in this process.

use std::io::Write;
use std::time::Instant;

use super::record::{self, Seconds};
use super::recorder::Recorder;
use super::stopping::StopRequests;
use super::store::{MODEL, STOP};
use super::{NewRun, Record, Status, Store};
use crate::backend::Session;
use crate::config::Config;
use crate::data::{self, Dataset, Tick};
use crate::error::{Error, Result};
use crate::files;
use crate::progress::{Ending, Progress};

/// Someone at the worker's own terminal. Never called on the training thread while it trains.
pub trait Watcher: Send {
    /// The device is open, and the data is about to be read.
    fn opened(&mut self, _record: &Record) {}

    fn reading(&mut self, _tick: Tick) {}

    /// Up to ten times a second, with the latest report.
    fn progressed(&mut self, _record: &Record, _latest: &Progress) {}
}

struct Nobody;

impl Watcher for Nobody {}

pub struct Trained {
    pub record: Record,
    /// A signal ended the run, rather than its config or `stop`.
    pub interrupted: bool,
}

impl NewRun {
    /// Trains in the foreground, taking over this process's signals. A run that is refused before
    /// its first round is not kept.
    pub fn train_here(self, watcher: &mut dyn Watcher) -> Result<Trained> {
        let mut worker = Worker::take_up(&self.store, self.record)?;
        worker.work(watcher).map_err(|error| self.store.withdraw(&worker.record, error))?;
        let interrupted = worker.stop.is_signalled() && worker.record.status == Status::Stopped;
        Ok(Trained { record: worker.record, interrupted })
    }
}

/// The whole life of a detached worker, whose launcher handed it the run's lock.
pub fn work_detached(store: &Store, id: &str) -> Result<()> {
    let record = store.record(id)?;
    if record.status != Status::Queued {
        return Err(Error::input(format!("run {id} is not waiting for a worker")));
    }
    rustix::process::setsid().map_err(|error| Error::other(format!("cannot leave the terminal's session: {error}")))?;
    let mut worker = Worker::take_up(store, record)?;
    // The launcher waits for this byte, unless it has gone already.
    writeln!(std::io::stdout()).ok();
    worker.work(&mut Nobody)
}

struct Worker<'a> {
    store: &'a Store,
    record: Record,
    stop: StopRequests,
}

impl<'a> Worker<'a> {
    fn take_up(store: &'a Store, record: Record) -> Result<Self> {
        let stop = StopRequests::listen(store.file(&record.id, STOP)?)?;
        let record = Record { status: Status::Running, pid: Some(std::process::id()), ..record };
        store.save_record(&record)?;
        Ok(Self { store, record, stop })
    }

    /// Trains, and records the end, whichever it is.
    fn work(&mut self, watcher: &mut dyn Watcher) -> Result<()> {
        let (status, result) = match self.train(watcher) {
            Ok(Ending::AllRounds | Ending::EarlyStopping) => (Status::Finished, Ok(())),
            Ok(Ending::Stopped) | Err(Error::Interrupted) => (Status::Stopped, Ok(())),
            Err(error) => (Status::Failed, Err(error)),
        };
        self.record.status = status;
        self.record.error = result.as_ref().err().map(Into::into);
        self.record.ended = Some(record::now());
        self.record.judge_replay();
        result.and(self.store.save_record(&self.record))
    }

    fn train(&mut self, watcher: &mut dyn Watcher) -> Result<Ending> {
        let mut config = self.store.config(&self.record.id)?;
        let session = self.open_device(&config)?;
        watcher.opened(&self.record);
        let dataset = self.load(&mut config, watcher)?;

        let Self { store, record, stop } = self;
        let mut recorder = Recorder { store, record, stop, watcher, config: config.clone() };
        let (model, outcome) = recorder.record(|observer| session.train(&dataset, &config, observer))?;
        let metrics = recorder.config.eval.metrics;

        let saved = store.file(&record.id, MODEL).and_then(|path| files::write_private(&path, &model.to_json()?));
        saved.map_err(|error| Error::other(format!("the model could not be saved: {error}")))?;
        record.model_hash = Some(model.hash());
        record.rounds = outcome.rounds;
        record.best_round = Some(outcome.best_round);
        record.ending = Some(outcome.ending);
        record.set_scores(&metrics, &outcome.train, &outcome.valid);
        record.warnings.extend(outcome.warnings);
        record.seconds = Seconds {
            load: record.seconds.load + outcome.read_seconds,
            prepare: outcome.prepare_seconds,
            train: outcome.train_seconds,
            evaluate: outcome.evaluate_seconds,
            save: 0.0,
        };
        Ok(outcome.ending)
    }

    fn open_device(&mut self, config: &Config) -> Result<Session> {
        let (session, reason) = match self.record.replay_of.as_ref().filter(|original| original.same_device) {
            Some(original) => original.reopen_device().map(|(session, reason)| (session, Some(reason)))?,
            None => (Session::open(config.device)?, None),
        };
        let device = session.info().clone();
        self.record.device = Some(device.id);
        self.record.device_name = Some(device.name);
        self.record.device_reason = Some(reason.unwrap_or(device.reason));
        self.record.device_uuid = device.uuid;
        self.record.device_bytes = Some(device.total_bytes);
        self.store.save_record(&self.record)?;
        Ok(session)
    }

    /// Also fills in what `config` left to the data, so that a replay does not depend on those rules.
    fn load(&mut self, config: &mut Config, watcher: &mut dyn Watcher) -> Result<Dataset> {
        let began = Instant::now();
        let loaded = data::load(config, &mut |tick| {
            watcher.reading(tick);
            self.stop.poll();
            if self.stop.is_requested() { Err(Error::Interrupted) } else { Ok(()) }
        })?;
        config.model.objective = Some(loaded.dataset.target.objective);
        config.data.positive = loaded.positive;
        config.split.method = loaded.split;
        self.record.seconds.load = began.elapsed().as_secs_f64();
        self.record.objective = config.model.objective;
        self.record.rows = Some(loaded.rows);
        self.record.detected = loaded.detected;
        self.record.data_hash = Some(loaded.hash);
        self.record.warnings.extend(loaded.warnings);
        self.store.save_record(&self.record)?;
        Ok(loaded.dataset)
    }
}
