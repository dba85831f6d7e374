//! Runs an operation on a thread of its own. The Python thread waits without the GIL, and wakes to handle signals, show
//! progress and run callbacks. A `listener` is the Python object that shows the progress and runs the callbacks (see
//! `_listener.py`).

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use hothouse::{Control, Error, Round};
use pyo3::prelude::*;

use crate::errors::{HothouseError, to_exception};
use crate::process;

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// The stack size of the work's thread. It is as large as a main thread's stack, on which the `hothouse` command does
/// the same work.
const STACK_BYTES: usize = 8 << 20;

/// The callback that training calls after each round. It returns `Break` to stop training.
pub type OnRound<'a> = &'a mut dyn FnMut(&Round) -> ControlFlow<()>;

/// A finished round, sent to the Python thread for the user's callback. Training waits for the reply, which is true to
/// stop.
struct RoundEvent {
    round: Round,
    reply: Sender<bool>,
}

/// Runs `work`, which reports its progress and is asked to stop through its [`Control`]. If Ctrl-C or the listener
/// raises an exception, this stops the work and raises that exception.
pub fn run_with_listener<T: Send>(
    listener: &Bound<'_, PyAny>,
    work: impl FnOnce(&Control) -> Result<T, Error> + Send,
) -> PyResult<T> {
    match run_training(listener, |control, _| work(control))? {
        (_, Some(python_error)) => Err(python_error),
        (value, None) => Ok(value),
    }
}

/// As [`run_with_listener`], but the work may still have a result when an exception stops it, such as the model so far.
/// Then the result and the exception are both returned. The work also gets an [`OnRound`], which only training calls.
pub fn run_training<T: Send>(
    listener: &Bound<'_, PyAny>,
    work: impl FnOnce(&Control, OnRound) -> Result<T, Error> + Send,
) -> PyResult<(T, Option<PyErr>)> {
    process::record_use_or_fail_if_forked()?;
    let (control, wants_rounds) = (Control::default(), listener.getattr("wants_rounds")?.is_truthy()?);
    let (event_sender, event_receiver) = mpsc::channel();
    let (result, python_error) = std::thread::scope(|scope| -> PyResult<_> {
        let control = &control;
        let work_thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
            work(control, &mut |round| {
                if wants_rounds { send_round_and_wait(&event_sender, round) } else { ControlFlow::Continue(()) }
            })
        })?;
        let python_error = listen(listener, control, event_receiver);
        Ok((listener.py().detach(|| work_thread.join()), python_error))
    })?;
    let result = result.map_err(|_| HothouseError::new_err("Hothouse has a bug, and panicked. See standard error"))?;
    listener.setattr("warnings", control.take_warnings())?;
    match result {
        Ok(value) => Ok((value, python_error)),
        Err(error) => Err(python_error.unwrap_or_else(|| to_exception(error))),
    }
}

/// Runs `work` on this thread without the GIL. It is for work that is too quick to need progress or Ctrl-C.
pub fn run_on_this_thread<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    process::record_use_or_fail_if_forked()?;
    py.detach(work).map_err(to_exception)
}

fn send_round_and_wait(event_sender: &Sender<RoundEvent>, round: &Round) -> ControlFlow<()> {
    let (reply, reply_receiver) = mpsc::channel();
    event_sender.send(RoundEvent { round: round.clone(), reply }).ok();
    // After a Python exception, the event is dropped without a reply, which also stops training.
    let should_stop = reply_receiver.recv().unwrap_or(true);
    if should_stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Passes progress and rounds to the listener until the work ends, and returns the first exception that was raised
/// meanwhile.
fn listen(listener: &Bound<'_, PyAny>, control: &Control, mut event_receiver: Receiver<RoundEvent>) -> Option<PyErr> {
    let mut python_error = None;
    loop {
        // `detach` needs a `Send` closure. `Receiver` is not `Sync`, so it must be captured by `&mut`.
        let receiver = &mut event_receiver;
        let event = match listener.py().detach(move || receiver.recv_timeout(POLL_PERIOD)) {
            Ok(event) => Some(event),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return python_error,
        };
        if python_error.is_none()
            && let Err(error) = notify(listener, control, event)
        {
            control.stop();
            python_error = Some(error);
        }
    }
}

/// Handles pending signals, then passes the progress and any finished round to the listener.
fn notify(listener: &Bound<'_, PyAny>, control: &Control, event: Option<RoundEvent>) -> PyResult<()> {
    listener.py().check_signals()?;
    if let Some(progress) = control.progress() {
        listener.call_method1("on_progress", (progress.stage, progress.done, progress.total, progress.detail))?;
    }
    if let Some(RoundEvent { round, reply }) = event {
        let should_stop = listener.call_method1("on_round", (round.number, round.seconds, round.train, round.valid))?;
        reply.send(should_stop.is_truthy()?).ok();
    }
    Ok(())
}
