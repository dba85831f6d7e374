//! Distributed training: several processes (MPI ranks) that train one model together.
//!
//! All communication between ranks is an allreduce that sums integers, so a transport has only one required method.

mod communicator;
mod job;
mod launcher;
mod mpi;
mod mpi_transport;
#[cfg(test)]
mod thread_transport;

pub use communicator::{Communicator, ExchangeCosts};
pub use job::{MpiJob, allowed_cores, host_name, join_timeout_error, rank_timeout};
pub use launcher::{MPI_LIBRARY_VARIABLE, MpiLaunch};
#[cfg(test)]
pub use thread_transport::run_on_simulated_ranks;

use crate::support::error::Result;

/// A transport between ranks. Every rank must make the same calls in the same order.
pub trait Transport: Send + Sync {
    /// Replaces each 64-bit word with its wrapping sum over the ranks.
    fn sum(&self, words: &mut [i64]) -> Result<()>;

    /// Like `sum`, but waits by polling, and sleeps and checks the timeout between polls. Use it where another rank
    /// may make its matching call much later, or never.
    fn sum_polling(&self, words: &mut [i64]) -> Result<()> {
        self.sum(words)
    }
}
