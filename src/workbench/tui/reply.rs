//! The channel through which a background task sends events to the event loop, and learns that it has been cancelled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::data::StepProgress;
use crate::service::{FrontEnd, WriteProgress};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;
use crate::workbench::shell::app::Event;

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

/// A task's sender of events. Sending fails once the task is cancelled, which happens when a newer request replaces it.
#[derive(Clone)]
pub struct ReplySender {
    /// Each event is sent with its task's cancel flag, so that the receiver can discard it if the task has been
    /// cancelled since.
    pub(super) events: mpsc::Sender<(Event, Arc<AtomicBool>)>,
    pub(super) is_cancelled: Arc<AtomicBool>,
}

impl ReplySender {
    /// Blocks while the channel is full. An error tells the task to stop.
    pub fn send(&self, event: Event) -> Result<()> {
        self.check_cancelled()?;
        self.events.blocking_send((event, self.is_cancelled.clone())).map_err(|_| Error::Interrupted)
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Throttles progress: calls `report` at most once in each `PROGRESS_PERIOD`, and otherwise only checks for
    /// cancellation.
    pub fn throttled(&self, report: impl Fn(StepProgress) -> Result<()>) -> impl FnMut(StepProgress) -> Result<()> {
        let mut last_report = Instant::now();
        move |progress| {
            if last_report.elapsed() < PROGRESS_PERIOD {
                return self.check_cancelled();
            }
            last_report = Instant::now();
            report(progress)
        }
    }

    pub async fn send_async(&self, event: Event) {
        self.events.send((event, self.is_cancelled.clone())).await.ok();
    }
}

/// Lets a task call the operations in `service`, and stops them once the task is cancelled. `warn` does nothing,
/// because an operation's result also holds its warnings, and the screen shows those.
impl FrontEnd for ReplySender {
    fn progress_callback(&self) -> Box<dyn FnMut(StepProgress) -> Result<()>> {
        let reply = self.clone();
        Box::new(move |_| reply.check_cancelled())
    }

    fn write_progress_callback(&self) -> Box<dyn FnMut(WriteProgress) -> Result<()>> {
        let reply = self.clone();
        Box::new(move |_| reply.check_cancelled())
    }

    fn interrupt_flag(&self) -> Result<Arc<AtomicBool>> {
        Ok(self.is_cancelled.clone())
    }

    fn warn(&self, _: &Warning) {}

    fn note(&self, _: &str) {}
}
