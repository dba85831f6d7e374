//! The training thread's side of a [`Recorder`](super::recorder::Recorder): it reads flags and sends progress and
//! checkpoints over channels.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::stopping::StopRequests;
use crate::engine::progress::{Observer, Progress};
use crate::engine::rounds::{Checkpoint, CheckpointSink};
use crate::runs::store::checkpoint::StoredCheckpoint;
use crate::runs::{Entry, record};

/// The minimum training time between checkpoints, per gigabyte that a checkpoint copies. Copying a gigabyte takes about
/// 0.15 s.
const SECONDS_PER_GIGABYTE: f64 = 10.0;

#[derive(Default)]
pub struct Flags {
    /// Set when this run is asked to stop, even if its worker is not.
    pub stop: AtomicBool,
    pub wants_checkpoint: AtomicBool,
    /// The memory ledger's peak, set when training ends. A failure or the final scoring may come after the last sample.
    pub peak_bytes: AtomicU64,
}

pub struct Reporter<'a> {
    entries: Sender<Entry>,
    checkpoints: Sender<StoredCheckpoint>,
    flags: Arc<Flags>,
    stop: &'a StopRequests,
    /// Sees each report on the training thread, and may stop training.
    observer: Option<&'a mut dyn Observer>,
    time_limit: Option<TimeLimit>,
    _alive: Sender<()>,
}

/// Ends training early enough that `fits` fits of the same length, including this one, can finish by `end`.
struct TimeLimit {
    began: Instant,
    end: Instant,
    fits: f64,
    /// Known once the data has been prepared.
    deadline: Option<Instant>,
}

impl TimeLimit {
    fn start_rounds(&mut self) {
        let share = self.end.saturating_duration_since(self.began).div_f64(self.fits);
        // Even if preparing took all of the share, the model must learn something.
        self.deadline = Some((self.began + share).max(Instant::now() + share / 3));
    }
}

/// The recorder's ends of the channels.
pub struct Feed {
    pub entries: Receiver<Entry>,
    pub checkpoints: Receiver<StoredCheckpoint>,
    pub flags: Arc<Flags>,
    /// Disconnects when the reporter is dropped.
    pub alive: Receiver<()>,
}

pub fn channel(stop: &StopRequests) -> (Reporter<'_>, Feed) {
    let (entries, checkpoints, alive) = (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let flags = Arc::<Flags>::default();
    (
        Reporter {
            entries: entries.0,
            checkpoints: checkpoints.0,
            flags: flags.clone(),
            stop,
            observer: None,
            time_limit: None,
            _alive: alive.0,
        },
        Feed { entries: entries.1, checkpoints: checkpoints.1, flags, alive: alive.1 },
    )
}

impl Feed {
    /// Asks training to stop, because it cannot be recorded.
    pub fn give_up(&self) {
        self.flags.stop.store(true, Relaxed);
    }
}

impl<'a> Reporter<'a> {
    pub fn observed_by(self, observer: Option<&'a mut dyn Observer>) -> Self {
        Self { observer, ..self }
    }

    /// `limit` is a time, and the number of fits like this one that must be done by then.
    pub fn limited_by(self, limit: Option<(Instant, f64)>) -> Self {
        let time_limit = limit.map(|(end, fits)| TimeLimit { began: Instant::now(), end, fits, deadline: None });
        Self { time_limit, ..self }
    }

    /// Tells the recorder that training is over.
    pub fn finish(self, peak_bytes: u64) {
        self.flags.peak_bytes.store(peak_bytes, Relaxed);
    }

    pub fn sink(&self) -> CheckpointSender {
        CheckpointSender {
            checkpoints: self.checkpoints.clone(),
            flags: self.flags.clone(),
            since: Instant::now(),
            last: None,
        }
    }
}

impl Observer for Reporter<'_> {
    fn report(&mut self, progress: Progress) {
        if let (Progress::Ready(_), Some(limit)) = (&progress, &mut self.time_limit) {
            limit.start_rounds();
        }
        if let Some(observer) = &mut self.observer {
            observer.report(progress.clone());
        }
        self.entries.send(Entry { time: record::now(), progress }).ok();
    }

    fn should_stop(&self) -> bool {
        self.stop.is_requested()
            || self.flags.stop.load(Relaxed)
            || self.time_limit.as_ref().and_then(|limit| limit.deadline).is_some_and(|end| Instant::now() > end)
            || self.observer.as_ref().is_some_and(|observer| observer.should_stop())
    }
}

pub struct CheckpointSender {
    checkpoints: Sender<StoredCheckpoint>,
    flags: Arc<Flags>,
    /// The time of the last checkpoint, or of the start of training.
    since: Instant,
    /// The final checkpoint. It is held here because it can be written only after the model.
    pub last: Option<StoredCheckpoint>,
}

impl<State> CheckpointSink<State> for CheckpointSender
where
    StoredCheckpoint: From<Checkpoint<State>>,
{
    fn is_due(&self, device_bytes: u64) -> bool {
        let wait = Duration::from_secs_f64(device_bytes as f64 / 1e9 * SECONDS_PER_GIGABYTE);
        self.flags.wants_checkpoint.load(Relaxed) && self.since.elapsed() >= wait
    }

    fn keep(&mut self, checkpoint: Checkpoint<State>) {
        self.flags.wants_checkpoint.store(false, Relaxed);
        self.since = Instant::now();
        self.checkpoints.send(checkpoint.into()).ok();
    }

    fn keep_last(&mut self, checkpoint: Checkpoint<State>) {
        self.last = Some(checkpoint.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::recommenders::Snapshots;

    #[test]
    fn large_factors_are_not_copied_for_a_short_run() {
        let since = Instant::now() - Duration::from_secs(3);
        let checkpoint_sender =
            CheckpointSender { checkpoints: mpsc::channel().0, flags: Arc::default(), since, last: None };
        let is_due = |bytes| CheckpointSink::<Snapshots>::is_due(&checkpoint_sender, bytes);
        assert!(!is_due(0));
        checkpoint_sender.flags.wants_checkpoint.store(true, Relaxed);
        assert!(is_due(100 << 20) && !is_due(13 << 30));
    }
}
