//! Several processes, or ranks, that train one model together.
//!
//! All that ranks tell each other is a sum of integers, so a transport has one method to provide.

mod job;
mod launcher;
mod link;
mod mpi;
mod team;
#[cfg(test)]
mod threads;

pub use job::{Job, host_name};
pub use launcher::{Launch, MPI_VARIABLE};
pub use team::{Team, Traffic};
#[cfg(test)]
pub use threads::on_ranks;

use crate::error::Result;

/// Every rank makes the same calls in the same order.
pub trait Collectives: Send + Sync {
    /// Replaces each word with its wrapping sum over the ranks.
    fn sum(&self, words: &mut [i64]) -> Result<()>;

    /// As `sum`, where another rank may be long in coming, or never come.
    fn meet(&self, words: &mut [i64]) -> Result<()> {
        self.sum(words)
    }
}
