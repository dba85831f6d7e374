//! Keeps a run's files up to date from a thread of its own, so that reporting never slows training.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::measuring::Readings;
use super::record::{self, Histograms};
use super::stopping::StopRequests;
use super::store::{CONFIG, JOURNAL};
use super::{Entry, Record, Store, TICK, Watcher};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files;
use crate::progress::{Observer, Progress};

/// How far the record may lag behind the journal.
const RECORD_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Recorder<'a> {
    pub store: &'a Store,
    pub record: &'a mut Record,
    pub config: Config,
    pub stop: &'a StopRequests,
    pub watcher: &'a mut dyn Watcher,
}

impl Recorder<'_> {
    /// Records whatever `train` reports, and returns once all of it is written.
    pub fn record<T>(&mut self, train: impl FnOnce(&mut dyn Observer) -> Result<T>) -> Result<T> {
        let journal = Journal::create(self.store.file(&self.record.id, JOURNAL)?)?;
        let (entries, received) = mpsc::channel();
        let (alive, ended) = mpsc::channel();
        let mut reporter = Reporter { entries, stop: self.stop, _alive: alive };
        std::thread::scope(|scope| {
            scope.spawn(move || self.follow(journal, &received, &ended));
            let trained = train(&mut reporter);
            drop(reporter);
            trained
        })
    }

    /// Sleeps on `ended` rather than on the entries, so that sending one never has a thread to wake.
    fn follow(&mut self, journal: Journal, received: &Receiver<Entry>, ended: &Receiver<()>) {
        let mut journal = Some(journal);
        let mut saved = Instant::now();
        let (mut is_last, mut readings) = (false, Readings::new(self.record));
        while !is_last {
            is_last = ended.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected);
            self.stop.poll();
            let mut entries: Vec<_> = received.try_iter().collect();
            let reported = entries.len();
            // Once training has ended its buffers are gone, and a reading would say nothing of it.
            entries.extend((!is_last).then(|| readings.take()).flatten());
            if let Some(Err(error)) = journal.as_mut().map(|journal| journal.append(&entries)) {
                journal = None;
                self.warn(&error);
            }
            let had_started = self.record.started.is_some();
            entries.iter().for_each(|entry| self.fold(entry));
            if had_started != self.record.started.is_some() || (had_started && saved.elapsed() > RECORD_PERIOD) {
                self.store.save_record(self.record).unwrap_or_else(|error| self.warn(&error));
                saved = Instant::now();
            }
            if let Some(latest) = entries[..reported].last() {
                self.watcher.progressed(self.record, &latest.progress);
            }
        }
    }

    fn fold(&mut self, entry: &Entry) {
        let record = &mut *self.record;
        match &entry.progress {
            Progress::Preparing { memory, .. } => record.memory.peak_bytes = memory.peak_bytes,
            Progress::Ready(ready) => {
                record.started = Some(entry.time);
                record.set_baselines(&ready.metrics, &ready.baseline, &ready.repeat_baseline);
                record.memory.predicted_bytes = Some(ready.predicted_bytes);
                record.warnings.extend_from_slice(&ready.warnings);
                self.config.eval.metrics.clone_from(&ready.metrics);
                self.save_config().unwrap_or_else(|error| self.warn(&error));
            }
            Progress::Round(round) => {
                record.rounds = round.round;
                record.seconds.train = round.seconds;
                if !round.train.is_empty() || !round.valid.is_empty() {
                    record.set_scores(&self.config.eval.metrics, &round.train, &round.valid);
                }
            }
            Progress::Measured(measured) => record.memory.note(measured),
            Progress::Sample(sample) => {
                let pool = &sample.pool;
                record.memory.peak_bytes = sample.memory.peak_bytes;
                record.histograms = Histograms {
                    slots: pool.slots,
                    peak: pool.peak,
                    evictions: pool.evictions,
                    rebuilds: pool.rebuilds,
                };
            }
        }
    }

    fn save_config(&self) -> Result<()> {
        files::write_private(&self.store.file(&self.record.id, CONFIG)?, self.config.to_toml().as_bytes())
    }

    /// A full disk may have room again by the time there is a model to save, so training goes on.
    fn warn(&mut self, error: &Error) {
        let warning = error.to_string();
        if !self.record.warnings.contains(&warning) {
            self.record.warnings.push(warning);
        }
    }
}

/// The training thread's end: a clock reading and a push onto a queue.
struct Reporter<'a> {
    entries: Sender<Entry>,
    stop: &'a StopRequests,
    _alive: Sender<()>,
}

impl Observer for Reporter<'_> {
    fn report(&mut self, progress: Progress) {
        self.entries.send(Entry { time: record::now(), progress }).ok();
    }

    fn should_stop(&self) -> bool {
        self.stop.is_requested()
    }
}
