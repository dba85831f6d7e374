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
use crate::runs::{JournalEntry, record};

/// Training waits while a checkpoint is copied off the device, which takes about 0.15 s for each gigabyte. To keep that
/// cost small, checkpoints are at least this many seconds apart for each gigabyte.
const CHECKPOINT_WAIT_SECONDS_PER_GIGABYTE: f64 = 10.0;

/// The state that the training thread shares with the recorder's thread.
#[derive(Default)]
pub struct SharedFlags {
    /// Set to stop only this run, which may be one trial of a sweep. `StopRequests` stops the whole worker process.
    pub should_stop: AtomicBool,
    pub wants_checkpoint: AtomicBool,
    /// The peak of the allocated memory, set when training ends. The periodic memory reports can miss the peak, since a
    /// failure or the final scoring may come after the last of them.
    pub peak_bytes: AtomicU64,
}

/// The trainer's observer. It forwards progress to the recorder, and tells training when to stop.
pub struct Reporter<'a> {
    entries: Sender<JournalEntry>,
    checkpoints: Sender<StoredCheckpoint>,
    flags: Arc<SharedFlags>,
    stop: &'a StopRequests,
    /// Sees each report on the training thread, and may stop training.
    observer: Option<&'a mut dyn Observer>,
    time_limit: Option<TimeLimit>,
    /// Never sent on. Dropping it tells the recorder that the reporter is gone.
    _alive: Sender<()>,
}

/// A deadline that several fits share. It limits the first of them, so that the rest have time too.
pub struct SharedDeadline {
    /// When all the fits must have finished.
    pub time: Instant,
    /// The total time that the fits need, as a multiple of the first one's.
    pub fit_count: f64,
}

/// Ends this fit once it has used its share of the time before `shared_deadline`.
struct TimeLimit {
    start_time: Instant,
    shared_deadline: SharedDeadline,
    /// When this fit must stop. It is set once the data has been prepared.
    fit_deadline: Option<Instant>,
}

impl TimeLimit {
    /// Sets the deadline, once the data has been prepared and the rounds are about to begin.
    fn start_rounds(&mut self) {
        let SharedDeadline { time: end_time, fit_count } = self.shared_deadline;
        let time_per_fit = end_time.saturating_duration_since(self.start_time).div_f64(fit_count);
        // Even if preparing the data took all of this fit's time, the rounds get a third of it, so that the model
        // learns something.
        self.fit_deadline = Some((self.start_time + time_per_fit).max(Instant::now() + time_per_fit / 3));
    }
}

/// The recorder's ends of the channels.
pub struct ReportReceiver {
    pub entries: Receiver<JournalEntry>,
    pub checkpoints: Receiver<StoredCheckpoint>,
    pub flags: Arc<SharedFlags>,
    /// Disconnects when the reporter is dropped.
    pub reporter_alive: Receiver<()>,
}

pub fn channel(stop: &StopRequests) -> (Reporter<'_>, ReportReceiver) {
    let (entry_sender, entry_receiver) = mpsc::channel();
    let (checkpoint_sender, checkpoint_receiver) = mpsc::channel();
    let (alive_sender, reporter_alive) = mpsc::channel();
    let flags = Arc::<SharedFlags>::default();
    (
        Reporter {
            entries: entry_sender,
            checkpoints: checkpoint_sender,
            flags: flags.clone(),
            stop,
            observer: None,
            time_limit: None,
            _alive: alive_sender,
        },
        ReportReceiver { entries: entry_receiver, checkpoints: checkpoint_receiver, flags, reporter_alive },
    )
}

impl ReportReceiver {
    /// Asks training to stop. This is used when its progress cannot be recorded.
    pub fn request_stop(&self) {
        self.flags.should_stop.store(true, Relaxed);
    }
}

impl<'a> Reporter<'a> {
    pub fn observed_by(self, observer: Option<&'a mut dyn Observer>) -> Self {
        Self { observer, ..self }
    }

    pub fn with_deadline(self, deadline: Option<SharedDeadline>) -> Self {
        let time_limit = deadline.map(|shared_deadline| TimeLimit {
            start_time: Instant::now(),
            shared_deadline,
            fit_deadline: None,
        });
        Self { time_limit, ..self }
    }

    /// Records the peak memory use and drops the reporter, which tells the recorder that training is over.
    pub fn finish(self, peak_bytes: u64) {
        self.flags.peak_bytes.store(peak_bytes, Relaxed);
    }

    pub fn checkpoint_sink(&self) -> CheckpointSender {
        CheckpointSender {
            checkpoints: self.checkpoints.clone(),
            flags: self.flags.clone(),
            last_checkpoint_time: Instant::now(),
            final_checkpoint: None,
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
        self.entries.send(JournalEntry { time: record::now(), progress }).ok();
    }

    fn should_stop(&self) -> bool {
        self.stop.is_requested()
            || self.flags.should_stop.load(Relaxed)
            || self.time_limit.as_ref().and_then(|limit| limit.fit_deadline).is_some_and(|end| Instant::now() > end)
            || self.observer.as_ref().is_some_and(|observer| observer.should_stop())
    }
}

/// Sends checkpoints to the recorder's thread, which writes them.
pub struct CheckpointSender {
    checkpoints: Sender<StoredCheckpoint>,
    flags: Arc<SharedFlags>,
    /// The time of the last checkpoint, or of the start of training.
    last_checkpoint_time: Instant,
    /// The final checkpoint. It is held here because it can be written only after the model.
    pub final_checkpoint: Option<StoredCheckpoint>,
}

impl<State> CheckpointSink<State> for CheckpointSender
where
    StoredCheckpoint: From<Checkpoint<State>>,
{
    fn is_due(&self, bytes_to_copy: u64) -> bool {
        let wait = Duration::from_secs_f64(bytes_to_copy as f64 / 1e9 * CHECKPOINT_WAIT_SECONDS_PER_GIGABYTE);
        self.flags.wants_checkpoint.load(Relaxed) && self.last_checkpoint_time.elapsed() >= wait
    }

    fn save(&mut self, checkpoint: Checkpoint<State>) {
        self.flags.wants_checkpoint.store(false, Relaxed);
        self.last_checkpoint_time = Instant::now();
        self.checkpoints.send(checkpoint.into()).ok();
    }

    fn save_final(&mut self, checkpoint: Checkpoint<State>) {
        self.final_checkpoint = Some(checkpoint.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::recommenders::FactorSnapshots;

    #[test]
    fn large_factors_are_not_copied_for_a_short_run() {
        let last_checkpoint_time = Instant::now() - Duration::from_secs(3);
        let checkpoint_sender = CheckpointSender {
            checkpoints: mpsc::channel().0,
            flags: Arc::default(),
            last_checkpoint_time,
            final_checkpoint: None,
        };
        let is_due = |bytes| CheckpointSink::<FactorSnapshots>::is_due(&checkpoint_sender, bytes);
        assert!(!is_due(0));
        checkpoint_sender.flags.wants_checkpoint.store(true, Relaxed);
        assert!(is_due(100 << 20) && !is_due(13 << 30));
    }
}
