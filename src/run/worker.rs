//! Takes a stored run from its config to its model, in this process.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use super::record::{self, Seconds};
use super::recorder::Recorder;
use super::stopping::StopRequests;
use super::store::{FACTORS, MODEL, STOP};
use super::{NewRun, Record, Status, Store};
use crate::backend::Session;
use crate::config::Config;
use crate::data::{self, Dataset, Detected, Log, Tick, Watch};
use crate::error::{Error, Result};
use crate::factors::als::resolved_l2;
use crate::factors::stored;
use crate::files;
use crate::progress::{Ending, Observer, Outcome, Progress};

/// Someone at the worker's own terminal. Never called on the training thread while it trains.
pub trait Watcher: Send {
    /// The device is open, and the data is about to be read.
    fn opened(&mut self, _record: &Record) {}

    fn reading(&mut self, _tick: Tick) {}

    /// Up to ten times a second, with the latest report.
    fn progressed(&mut self, _record: &Record, _latest: &Progress) {}

    /// Training has ended, and the model is about to be written.
    fn saving(&mut self) {}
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
        if config.model.kind.trains_on_logs() {
            let log = self.load_log(&mut config, watcher)?;
            let train = |observer: &mut dyn Observer| session.factorize(&log, &config, observer);
            let ending = self.keep(&config, watcher, train, FACTORS, |path, model| stored::save(path, model, &log))?;
            self.store.compare_factors(&mut self.record, &session);
            return Ok(ending);
        }
        let dataset = self.load_table(&mut config, watcher)?;
        let train = |observer: &mut dyn Observer| session.train(&dataset, &config, observer);
        self.keep(&config, watcher, train, MODEL, |path, model| {
            files::write_private(path, &model.to_json()?).map(|()| model.hash())
        })
    }

    /// Records the training, and saves its model as `file`. `save` gives the model's hash.
    fn keep<Model>(
        &mut self,
        config: &Config,
        watcher: &mut dyn Watcher,
        train: impl FnOnce(&mut dyn Observer) -> Result<(Model, Outcome)>,
        file: &str,
        save: impl FnOnce(&Path, &Model) -> Result<String>,
    ) -> Result<Ending> {
        let Self { store, record, stop } = self;
        let mut recorder = Recorder { store, record, stop, watcher, config: config.clone() };
        let (model, outcome) = recorder.record(train)?;
        let metrics = recorder.config.eval.metrics;

        watcher.saving();
        let began = Instant::now();
        let saved = store.file(&record.id, file).and_then(|path| save(&path, &model));
        record.model_hash =
            Some(saved.map_err(|error| Error::other(format!("the model could not be saved: {error}")))?);
        record.rounds = outcome.rounds;
        record.best_round = Some(outcome.best_round);
        record.ending = Some(outcome.ending);
        record.set_scores(&metrics, &outcome.train, &outcome.valid);
        record.set_baselines(&metrics, &outcome.baseline, &outcome.repeat_baseline);
        record.warnings.extend(outcome.warnings);
        record.seconds = Seconds {
            load: record.seconds.load + outcome.read_seconds,
            prepare: outcome.prepare_seconds,
            train: outcome.train_seconds,
            evaluate: outcome.evaluate_seconds,
            save: began.elapsed().as_secs_f64(),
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
        self.record.memory.context_bytes = device.context_bytes;
        self.store.save_record(&self.record)?;
        Ok(session)
    }

    /// Also fills in what `config` left to the data, so that a replay does not depend on those rules.
    fn load_table(&mut self, config: &mut Config, watcher: &mut dyn Watcher) -> Result<Dataset> {
        let loaded = self.read(watcher, |watch| data::load(config, watch))?;
        config.model.objective = Some(loaded.dataset.target.objective);
        config.data.positive = loaded.positive;
        config.split.method = loaded.split;
        self.record.objective = config.model.objective;
        self.record.rows = Some(loaded.rows);
        self.note_data(loaded.hash, loaded.detected, loaded.warnings)?;
        Ok(loaded.dataset)
    }

    fn load_log(&mut self, config: &mut Config, watcher: &mut dyn Watcher) -> Result<Log> {
        let loaded = self.read(watcher, |watch| data::load_log(config, watch))?;
        config.split.method = loaded.split;
        config.model.l2 = Some(resolved_l2(&loaded.log.train, &config.model));
        (self.record.rows, self.record.log) = (Some(loaded.rows), Some(loaded.counts));
        self.note_data(loaded.hash, loaded.detected, loaded.warnings)?;
        Ok(loaded.log)
    }

    /// Times `load`, shows its progress, and ends it when the run is stopped.
    fn read<T>(&mut self, watcher: &mut dyn Watcher, load: impl FnOnce(Watch) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        let loaded = load(&mut |tick| {
            watcher.reading(tick);
            self.stop.poll();
            if self.stop.is_requested() { Err(Error::Interrupted) } else { Ok(()) }
        });
        self.record.seconds.load = began.elapsed().as_secs_f64();
        loaded
    }

    fn note_data(&mut self, hash: String, detected: Vec<Detected>, warnings: Vec<String>) -> Result<()> {
        self.record.detected = detected;
        self.record.data_hash = Some(hash);
        self.record.warnings.extend(warnings);
        self.store.save_record(&self.record)
    }
}
