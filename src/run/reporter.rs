//! The training thread's end of a [`Recorder`](super::recorder::Recorder): it reads flags and pushes onto queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use super::checkpoint::Stored;
use super::stopping::StopRequests;
use super::{Entry, record};
use crate::progress::{Observer, Progress};
use crate::rounds::{Checkpoint, Keeper};

#[derive(Default)]
pub(super) struct Flags {
    /// This run was asked to stop, if not its worker.
    pub stop: AtomicBool,
    pub wants_checkpoint: AtomicBool,
    /// The ledger's, once training is over. A failure or the final scoring may come after the last sample.
    pub peak_bytes: AtomicU64,
}

pub(super) struct Reporter<'a> {
    entries: Sender<Entry>,
    checkpoints: Sender<Stored>,
    flags: Arc<Flags>,
    stop: &'a StopRequests,
    _alive: Sender<()>,
}

/// The recorder's end.
pub(super) struct Feed {
    pub entries: Receiver<Entry>,
    pub checkpoints: Receiver<Stored>,
    pub flags: Arc<Flags>,
    /// Disconnects when the reporter is dropped.
    pub alive: Receiver<()>,
}

pub(super) fn channel(stop: &StopRequests) -> (Reporter<'_>, Feed) {
    let (entries, checkpoints, alive) = (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let flags = Arc::<Flags>::default();
    (
        Reporter { entries: entries.0, checkpoints: checkpoints.0, flags: flags.clone(), stop, _alive: alive.0 },
        Feed { entries: entries.1, checkpoints: checkpoints.1, flags, alive: alive.1 },
    )
}

impl Feed {
    /// Ends the training, since it cannot be recorded.
    pub fn give_up(&self) {
        self.flags.stop.store(true, Relaxed);
    }
}

impl Reporter<'_> {
    /// Tells the recorder that training is over.
    pub fn finish(self, peak_bytes: u64) {
        self.flags.peak_bytes.store(peak_bytes, Relaxed);
    }

    pub fn keeper(&self) -> Courier {
        Courier { checkpoints: self.checkpoints.clone(), flags: self.flags.clone(), last: None }
    }
}

impl Observer for Reporter<'_> {
    fn report(&mut self, progress: Progress) {
        self.entries.send(Entry { time: record::now(), progress }).ok();
    }

    fn should_stop(&self) -> bool {
        self.stop.is_requested() || self.flags.stop.load(Relaxed)
    }
}

pub(super) struct Courier {
    checkpoints: Sender<Stored>,
    flags: Arc<Flags>,
    /// Held back, since it can be written only after the model.
    pub last: Option<Stored>,
}

impl<State> Keeper<State> for Courier
where
    Stored: From<Checkpoint<State>>,
{
    fn is_due(&self) -> bool {
        self.flags.wants_checkpoint.load(Relaxed)
    }

    fn keep(&mut self, checkpoint: Checkpoint<State>) {
        self.flags.wants_checkpoint.store(false, Relaxed);
        self.checkpoints.send(checkpoint.into()).ok();
    }

    fn keep_last(&mut self, checkpoint: Checkpoint<State>) {
        self.last = Some(checkpoint.into());
    }
}
