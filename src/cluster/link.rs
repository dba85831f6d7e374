//! Sums over MPI, with a pulse that notices a rank that is gone.
//!
//! Not every launcher ends a job when one of its ranks dies, and a rank may be slow for good reasons. So
//! each has a thread that meets the others' once a second, whatever the work is doing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Collectives;
use super::mpi::{Line, Mpi};
use crate::error::{Error, Result};

const BEAT: Duration = Duration::from_secs(1);
/// For the work to notice the loss and record it, before the pulse ends the process.
const GRACE: Duration = Duration::from_secs(5);
/// A rank that has waited this long begins to sleep, which leaves its core to those that it waits for.
const SPIN: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// A blocking sum has the better algorithms for this many, but it spins, which starves ranks that share a core.
const LEAST_BLOCKING_WORDS: usize = 1 << 16;
/// In one call, so that none takes long enough to be mistaken for silence.
const MOST_WORDS: usize = 4 << 20;

pub struct Link {
    mpi: Mutex<Box<dyn Mpi>>,
    /// How long the pulse has waited since every rank was last heard from, and how long it may.
    silent_micros: AtomicU64,
    patience: Duration,
}

impl Link {
    pub fn new(mpi: Box<dyn Mpi>, patience: Duration) -> Self {
        Self { mpi: Mutex::new(mpi), silent_micros: AtomicU64::new(0), patience }
    }

    /// Beats until every rank's `working` has been hung up, and then closes MPI.
    pub fn pulse(&self, working: &Receiver<()>) {
        loop {
            let is_working = working.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout);
            match self.beat(is_working) {
                Ok(0) => return self.lock().finalize(),
                Ok(_) => self.silent_micros.store(0, Relaxed),
                Err(error) => {
                    // The work may be stuck inside MPI, where nothing else can reach it.
                    if working.recv_timeout(GRACE) == Err(RecvTimeoutError::Timeout) {
                        eprintln!("error: {error}");
                        std::process::exit(error.exit_code().into());
                    }
                    return;
                }
            }
        }
    }

    /// Gives the number of ranks that are still working.
    fn beat(&self, is_working: bool) -> Result<i64> {
        let (began, mut has_started) = (Instant::now(), false);
        loop {
            let looked = Instant::now();
            if let Ok(mut mpi) = self.mpi.try_lock() {
                if !std::mem::replace(&mut has_started, true) {
                    mpi.start(Line::Pulse, &[is_working.into()])?;
                }
                if let Some(words) = mpi.poll(Line::Pulse)? {
                    return Ok(words[0]);
                }
            }
            std::thread::sleep((began.elapsed() / 4).clamp(SPIN, LONGEST_NAP));
            // The time that a job spends suspended is no rank's silence.
            self.silent_micros.fetch_add(looked.elapsed().min(BEAT).as_micros() as u64, Relaxed);
            self.check()?;
        }
    }

    pub fn check(&self) -> Result<()> {
        if u128::from(self.silent_micros.load(Relaxed)) < self.patience.as_micros() {
            return Ok(());
        }
        Err(Error::other(format!(
            "a rank has died or been cut off: it has not answered for {} s. `hothouse resume` goes on from the last \
             checkpoint, with any number of ranks",
            self.patience.as_secs()
        )))
    }

    /// Any sum that ends shows that every rank lives. But once the pulse has given up, that is final.
    fn heard(&self) -> Result<()> {
        self.check().map(|()| self.silent_micros.store(0, Relaxed))
    }

    fn lock(&self) -> MutexGuard<'_, Box<dyn Mpi>> {
        self.mpi.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collectives for Link {
    fn sum(&self, words: &mut [i64]) -> Result<()> {
        if words.len() < LEAST_BLOCKING_WORDS {
            return self.meet(words);
        }
        words.chunks_mut(MOST_WORDS).try_for_each(|words| self.lock().sum(words).and_then(|()| self.heard()))
    }

    fn meet(&self, words: &mut [i64]) -> Result<()> {
        let began = Instant::now();
        self.lock().start(Line::Work, words)?;
        loop {
            if let Some(sums) = self.lock().poll(Line::Work)? {
                words.copy_from_slice(&sums);
                return self.heard();
            }
            self.check()?;
            match began.elapsed() {
                waited if waited < SPIN => std::thread::yield_now(),
                waited => std::thread::sleep((waited / 50).min(LONGEST_NAP)),
            }
        }
    }
}
