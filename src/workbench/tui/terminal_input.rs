//! Reads terminal events on a thread. The thread pauses while events are handled, so that if a key starts a
//! text editor, the editor gets all the input.

use std::collections::VecDeque;
use std::time::Duration;
use std::{io, thread};

use crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::mpsc;

/// The maximum number of events that are handled between two redraws.
const MAX_BATCH_EVENTS: usize = 256;
/// How long to wait for a further event of a batch. With a timeout of zero, crossterm does not check for an event.
const POLL_TIMEOUT: Duration = Duration::from_micros(100);

pub struct TerminalInput {
    /// Batches of events. An empty batch means that the terminal has closed.
    batches: mpsc::Receiver<VecDeque<Event>>,
    queued: VecDeque<Event>,
    /// Each message lets the thread read one more batch.
    read_permits: std::sync::mpsc::Sender<()>,
    /// Whether a permit has been sent whose batch has not arrived yet.
    is_reading: bool,
}

impl TerminalInput {
    pub fn open() -> Self {
        let ((sender, batches), (read_permits, permit_receiver)) = (mpsc::channel(2), std::sync::mpsc::channel());
        let hangup_sender = sender.clone();
        thread::spawn(move || {
            while permit_receiver.recv().is_ok() {
                let batch = read_batch().unwrap_or_default();
                if sender.blocking_send(batch).is_err() {
                    break;
                }
            }
        });
        // If the terminal closes, crossterm's `read` loops for ever, and SIGHUP may never arrive. This second thread
        // detects the hangup with a `poll` that requests no events, and so wakes for nothing else. It reports an empty
        // batch, which makes the workbench exit.
        thread::spawn(move || {
            let stdin = io::stdin();
            while poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None) == Err(Errno::INTR) {}
            let _ = hangup_sender.blocking_send(VecDeque::new());
        });
        Self { batches, queued: VecDeque::new(), read_permits, is_reading: false }
    }

    pub fn has_queued_events(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Waits for the next event. Returns `None` once the terminal has closed.
    pub async fn next(&mut self) -> Option<Event> {
        if self.queued.is_empty() {
            if !self.is_reading {
                self.is_reading = true;
                self.read_permits.send(()).ok()?;
            }
            self.queued = self.batches.recv().await?;
            self.is_reading = false;
        }
        self.queued.pop_front()
    }
}

fn read_batch() -> io::Result<VecDeque<Event>> {
    let mut events = VecDeque::from([event::read()?]);
    while events.len() < MAX_BATCH_EVENTS && event::poll(POLL_TIMEOUT)? {
        events.push_back(event::read()?);
    }
    Ok(events)
}
