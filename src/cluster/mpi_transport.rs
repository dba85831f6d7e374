//! Allreduce over MPI, with a heartbeat that detects an MPI rank (a process) that has died.
//!
//! Not every launcher ends a job when one of its ranks dies, and a slow rank is not necessarily a dead one. So each
//! rank has a thread that joins a small allreduce once a second, whatever the training thread is doing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Transport;
use super::mpi::{CommunicatorKind, Mpi};
use crate::support::error::{Error, Result};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The time that the training thread gets to notice that a rank has died and to record the failure, before the
/// heartbeat thread ends the process.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// After waiting this long, a rank sleeps between polls, which frees its core for the slower ranks.
const SPIN_TIME: Duration = Duration::from_millis(1);
const MIN_HEARTBEAT_SLEEP: Duration = Duration::from_millis(1);
/// The longest sleep between two polls of an allreduce.
const MAX_SLEEP: Duration = Duration::from_millis(20);
/// An allreduce of at least this many 64-bit words uses MPI's blocking call, which has better algorithms for large
/// messages. Smaller ones are polled, because the blocking call busy-waits and so starves ranks that share a core.
const MIN_WORDS_FOR_BLOCKING_CALL: usize = 1 << 16;
/// The maximum number of 64-bit words in one MPI call, so that no call lasts long enough to be mistaken for a dead
/// rank.
const MAX_WORDS_PER_CALL: usize = 4 << 20;

/// The MPI transport, shared by the training thread and the heartbeat thread.
pub struct MpiTransport {
    mpi: Mutex<Box<dyn Mpi>>,
    /// How long the heartbeat has waited since all ranks last responded. Once this reaches `timeout`, some rank is
    /// presumed dead.
    silent_micros: AtomicU64,
    timeout: Duration,
}

impl MpiTransport {
    pub fn new(mpi: Box<dyn Mpi>, timeout: Duration) -> Self {
        Self { mpi: Mutex::new(mpi), silent_micros: AtomicU64::new(0), timeout }
    }

    /// The heartbeat thread's loop. A rank signals that its work is over by dropping the sender of `work_ended`. Once
    /// every rank has done so, this finalises MPI and returns.
    pub fn run_heartbeat(&self, work_ended: &Receiver<()>) {
        loop {
            let is_working = work_ended.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout);
            match self.exchange_heartbeat(is_working) {
                // No rank is still working.
                Ok(0) => return self.lock().finalize(),
                Ok(_) => self.silent_micros.store(0, Relaxed),
                Err(error) => {
                    // The training thread may be stuck inside MPI, where only exiting the process can stop it.
                    let is_still_working = work_ended.recv_timeout(GRACE_PERIOD) == Err(RecvTimeoutError::Timeout);
                    if is_still_working {
                        eprintln!("error: {error}");
                        std::process::exit(error.exit_code().into());
                    }
                    return;
                }
            }
        }
    }

    /// One heartbeat. Returns the number of ranks that are still working.
    fn exchange_heartbeat(&self, is_working: bool) -> Result<i64> {
        let (wait_started, mut has_started_sum) = (Instant::now(), false);
        loop {
            let poll_started = Instant::now();
            if let Ok(mut mpi) = self.mpi.try_lock() {
                if !has_started_sum {
                    has_started_sum = true;
                    mpi.start_sum(CommunicatorKind::Heartbeat, &[is_working.into()])?;
                }
                if let Some(words) = mpi.poll_sum(CommunicatorKind::Heartbeat)? {
                    return Ok(words[0]);
                }
            }
            // Back off: the longer the wait so far, the longer the sleep.
            std::thread::sleep((wait_started.elapsed() / 4).clamp(MIN_HEARTBEAT_SLEEP, MAX_SLEEP));
            // The job may have been suspended during this poll. That time must not count towards the timeout, so each
            // poll adds at most `HEARTBEAT_INTERVAL`.
            self.silent_micros.fetch_add(poll_started.elapsed().min(HEARTBEAT_INTERVAL).as_micros() as u64, Relaxed);
            self.check_timeout()?;
        }
    }

    /// Fails if some rank has not responded within the timeout.
    pub fn check_timeout(&self) -> Result<()> {
        if u128::from(self.silent_micros.load(Relaxed)) < self.timeout.as_micros() {
            return Ok(());
        }
        Err(Error::other(format!(
            "a rank has died or been cut off: it has not answered for {} s. `hothouse resume` goes on from the last \
             checkpoint, with any number of ranks",
            self.timeout.as_secs()
        )))
    }

    /// Resets the timeout, since any completed allreduce shows that every rank is alive. A timeout that has already
    /// expired is final.
    fn reset_timeout(&self) -> Result<()> {
        self.check_timeout().map(|()| self.silent_micros.store(0, Relaxed))
    }

    fn lock(&self) -> MutexGuard<'_, Box<dyn Mpi>> {
        self.mpi.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transport for MpiTransport {
    fn sum(&self, words: &mut [i64]) -> Result<()> {
        if words.len() < MIN_WORDS_FOR_BLOCKING_CALL {
            return self.sum_polling(words);
        }
        words
            .chunks_mut(MAX_WORDS_PER_CALL)
            .try_for_each(|words| self.lock().sum(words).and_then(|()| self.reset_timeout()))
    }

    fn sum_polling(&self, words: &mut [i64]) -> Result<()> {
        let wait_started = Instant::now();
        self.lock().start_sum(CommunicatorKind::Training, words)?;
        loop {
            if let Some(sums) = self.lock().poll_sum(CommunicatorKind::Training)? {
                words.copy_from_slice(&sums);
                return self.reset_timeout();
            }
            self.check_timeout()?;
            // Sleeping for a fiftieth of the wait so far lengthens the wait by at most 2 %.
            match wait_started.elapsed() {
                wait_time if wait_time < SPIN_TIME => std::thread::yield_now(),
                wait_time => std::thread::sleep((wait_time / 50).min(MAX_SLEEP)),
            }
        }
    }
}
