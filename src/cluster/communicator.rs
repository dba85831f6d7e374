//! Collective operations among a job's MPI ranks (its processes), with propagation of errors.
//!
//! Each exchange (one collective operation) begins with an all-gather of every rank's status: which operation the rank
//! is in, and the length of its data. A rank that has failed sends its error with its status, so the other ranks learn
//! of the error at their next exchange instead of waiting for ever.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Transport;
use crate::support::error::{Error, Result};

/// One rank's handle to the other ranks of its MPI job. The default holds `None` and stands for a single process,
/// for which every exchange returns at once.
#[derive(Clone, Default)]
pub struct Communicator(Option<Arc<RankState>>);

struct RankState {
    transport: Arc<dyn Transport>,
    rank: usize,
    /// Each rank's relative weight in the division of the work.
    work_weights: Vec<u32>,
    /// The error that ended communication. Once it is set, every exchange fails with it.
    final_error: OnceLock<Error>,
    // The running totals of `ExchangeCosts`.
    waiting_nanos: AtomicU64,
    summing_nanos: AtomicU64,
    summed_bytes: AtomicU64,
}

/// The time and bytes that a rank has spent on exchanges so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct ExchangeCosts {
    /// Time spent waiting for the slowest rank to reach an exchange.
    pub waiting_nanos: u64,
    /// Time spent in the all-reduces that carry the data.
    pub summing_nanos: u64,
    /// The size of the data in those all-reduces.
    pub summed_bytes: u64,
}

/// The operation that a rank announces in its status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Sum = 1,
    Gather,
    /// The rank has had an error, and is in [`Communicator::recover`].
    Recover,
    /// The rank is leaving the job.
    Leave,
}

/// What one rank announced at the start of an exchange.
struct RankStatus {
    /// An [`Operation`], as an integer.
    operation_code: i64,
    /// The length of the rank's data: in words for a sum, and in bytes for a gather.
    data_length: usize,
    /// The length in bytes of the rank's error, as [`encode_error`] writes it. It is 0 if the rank has no error.
    error_length: usize,
}

impl RankStatus {
    fn is_in(&self, operation: Operation) -> bool {
        self.operation_code == operation as i64
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "rank {} of {}", self.rank(), self.rank_count())
    }
}

impl Communicator {
    /// `work_weights` has each rank's relative amount of the work. At least one weight must be above 0.
    pub fn new(transport: Arc<dyn Transport>, rank: usize, work_weights: Vec<u32>) -> Self {
        let (final_error, waiting_nanos, summing_nanos, summed_bytes) = Default::default();
        Self(Some(Arc::new(RankState {
            transport,
            rank,
            work_weights,
            final_error,
            waiting_nanos,
            summing_nanos,
            summed_bytes,
        })))
    }

    pub fn is_single_rank(&self) -> bool {
        self.0.is_none()
    }

    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |state| state.rank)
    }

    pub fn rank_count(&self) -> usize {
        self.0.as_ref().map_or(1, |state| state.work_weights.len())
    }

    /// Divides `0..count` among the ranks in proportion to their weights, and returns this rank's range. The ranges are
    /// consecutive, in rank order.
    pub fn local_range_of(&self, count: usize) -> Range<usize> {
        let Some(state) = &self.0 else { return 0..count };
        let weight_before = |rank: usize| state.work_weights[..rank].iter().copied().map(u128::from).sum::<u128>();
        let start = |rank| (count as u128 * weight_before(rank) / weight_before(state.work_weights.len())) as usize;
        start(state.rank)..start(state.rank + 1)
    }

    pub fn exchange_costs(&self) -> ExchangeCosts {
        self.0.as_ref().map_or_else(ExchangeCosts::default, |state| ExchangeCosts {
            waiting_nanos: state.waiting_nanos.load(Relaxed),
            summing_nanos: state.summing_nanos.load(Relaxed),
            summed_bytes: state.summed_bytes.load(Relaxed),
        })
    }

    /// An all-reduce: replaces each 64-bit word with its wrapping sum over the ranks.
    pub fn sum(&self, words: &mut [i64]) -> Result<()> {
        let Some(state) = &self.0 else { return Ok(()) };
        let length_by_rank = state.begin_exchange(Operation::Sum, words.len())?;
        if length_by_rank.iter().any(|&length| length != words.len()) {
            return Err(state.end_with_error(out_of_sync_error()));
        }
        state.sum(words)
    }

    /// An all-gather: returns every rank's values, in rank order. Their lengths may differ.
    pub fn gather<T: Pod>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let Some(state) = &self.0 else { return Ok(vec![values.to_vec()]) };
        let byte_lengths = state.begin_exchange(Operation::Gather, size_of_val(values))?;
        state.gather(values, &byte_lengths)
    }

    /// Like [`Communicator::gather`], but through JSON, for values that are small or seldom sent.
    pub fn gather_json<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let json_by_rank = self.gather(&serde_json::to_vec(value).map_err(serialization_error)?)?;
        json_by_rank.iter().map(|bytes| serde_json::from_slice(bytes).map_err(serialization_error)).collect()
    }

    /// Broadcasts a value. Rank 0 calls this while the other ranks call [`Communicator::receive_broadcast`].
    pub fn broadcast(&self, value: &impl Serialize) -> Result<()> {
        if self.is_single_rank() {
            Ok(())
        } else {
            self.gather(&serde_json::to_vec(value).map_err(serialization_error)?).map(drop)
        }
    }

    /// Receives the value that rank 0 broadcasts with [`Communicator::broadcast`].
    pub fn receive_broadcast<T: DeserializeOwned>(&self) -> Result<T> {
        let json_by_rank = self.gather::<u8>(&[])?;
        serde_json::from_slice(&json_by_rank[0]).map_err(serialization_error)
    }

    /// Synchronises the ranks again after this rank has had `error`. It waits until every rank has called this method.
    /// Meanwhile, any exchange that another rank begins fails with `error`.
    pub fn recover(&self, error: &Error) -> Result<()> {
        let Some(state) = &self.0 else { return Ok(()) };
        loop {
            let (statuses, _) = state.all_gather_status(Operation::Recover, /* data_length */ 0, Some(error))?;
            if statuses.iter().all(|status| status.is_in(Operation::Recover)) {
                return Ok(());
            }
        }
    }

    /// Tells the other ranks that this rank is leaving the job. Their next exchange fails with `error`, or with
    /// `Error::Interrupted` if `error` is `None`.
    pub fn finish(&self, error: Option<&Error>) {
        if let Some(state) = &self.0 {
            state.all_gather_status(Operation::Leave, /* data_length */ 0, error).ok();
        }
    }
}

impl RankState {
    /// Begins an exchange. Returns the length of each rank's data, and fails unless every rank is in the same
    /// operation.
    fn begin_exchange(&self, operation: Operation, data_length: usize) -> Result<Vec<usize>> {
        let (statuses, reported_error) = self.all_gather_status(operation, data_length, /* local_error */ None)?;
        if let Some(error) = reported_error {
            return Err(error);
        }
        if !statuses.iter().all(|status| status.is_in(operation)) {
            return Err(self.end_with_error(out_of_sync_error()));
        }
        Ok(statuses.iter().map(|status| status.data_length).collect())
    }

    /// All-gathers the ranks' statuses. Also returns the error of any rank that is recovering. Fails if any rank is
    /// leaving the job.
    fn all_gather_status(
        &self,
        operation: Operation,
        data_length: usize,
        local_error: Option<&Error>,
    ) -> Result<(Vec<RankStatus>, Option<Error>)> {
        if let Some(error) = self.final_error.get() {
            return Err(error.clone());
        }
        let encoded_error = local_error.map_or_else(Vec::new, encode_error);
        // Each rank fills in only its own status and leaves the others zero, so summing the statuses gathers them.
        let mut status_words = vec![[0; 3]; self.work_weights.len()];
        status_words[self.rank] = [operation as i64, data_length as i64, encoded_error.len() as i64];
        let began = Instant::now();
        self.transport.sum_polling(status_words.as_flattened_mut()).map_err(|error| self.end_with_error(error))?;
        self.waiting_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        let statuses = Vec::from_iter(status_words.iter().map(|&[operation_code, data_length, error_length]| {
            RankStatus { operation_code, data_length: data_length as usize, error_length: error_length as usize }
        }));

        let error_lengths = Vec::from_iter(statuses.iter().map(|status| status.error_length));
        let reported_error = error_to_report(&self.gather(&encoded_error, &error_lengths)?);
        if statuses.iter().any(|status| status.is_in(Operation::Leave)) {
            return Err(self.end_with_error(reported_error.unwrap_or(Error::Interrupted)));
        }
        Ok((statuses, reported_error))
    }

    /// An all-gather built from a sum: each rank fills its own range of a zeroed buffer.
    fn gather<T: Pod>(&self, values: &[T], byte_lengths: &[usize]) -> Result<Vec<Vec<T>>> {
        let mut words = vec![0i64; byte_lengths.iter().sum::<usize>().div_ceil(size_of::<i64>())];
        let (local_bytes, first_byte): (&[u8], usize) =
            (bytemuck::cast_slice(values), byte_lengths[..self.rank].iter().sum());
        bytemuck::cast_slice_mut(&mut words)[first_byte..][..local_bytes.len()].copy_from_slice(local_bytes);
        self.sum(&mut words)?;
        let mut remaining_bytes: &[u8] = bytemuck::cast_slice(&words);
        Ok(byte_lengths
            .iter()
            .map(|&len| bytemuck::pod_collect_to_vec(remaining_bytes.split_off(..len).unwrap_or_default()))
            .collect())
    }

    fn sum(&self, words: &mut [i64]) -> Result<()> {
        if !words.is_empty() {
            let began = Instant::now();
            self.transport.sum(words).map_err(|error| self.end_with_error(error))?;
            self.summing_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
            self.summed_bytes.fetch_add(size_of_val(words) as u64, Relaxed);
        }
        Ok(())
    }

    /// Makes every later exchange fail. Returns the first error that ended communication, which may predate `cause`.
    fn end_with_error(&self, cause: Error) -> Error {
        self.final_error.get_or_init(|| cause).clone()
    }
}

/// The error's exit code, followed by its message.
fn encode_error(error: &Error) -> Vec<u8> {
    [&[error.exit_code()], error.to_string().as_bytes()].concat()
}

/// Chooses one of the ranks' errors. Each rank's entry is from [`encode_error`], or is empty if the rank has no error.
/// A real failure takes precedence over an interruption, and otherwise the lowest rank wins.
fn error_to_report(encoded_errors: &[Vec<u8>]) -> Option<Error> {
    let errors = encoded_errors.iter().enumerate().filter_map(|(rank, encoded)| {
        let (&exit_code, message) = encoded.split_first()?;
        Some((rank, exit_code, message))
    });
    let is_interruption = |exit_code| exit_code == Error::Interrupted.exit_code();
    let (rank, exit_code, message) = errors.min_by_key(|&(_, exit_code, _)| is_interruption(exit_code))?;
    let is_same_on_all_ranks = encoded_errors.iter().all(|encoded| *encoded == encoded_errors[rank]);
    let rank_prefix = if is_same_on_all_ranks { String::new() } else { format!("rank {rank}: ") };
    Some(Error::from_exit_code(exit_code, format!("{rank_prefix}{}", String::from_utf8_lossy(message))))
}

fn out_of_sync_error() -> Error {
    Error::other("the ranks have fallen out of step. Check that they all run the same build on the same data")
}

fn serialization_error(error: serde_json::Error) -> Error {
    Error::other(format!("the ranks do not understand each other: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::run_on_simulated_ranks;

    #[test]
    fn ranges_are_consecutive_and_gather_returns_them_in_rank_order() {
        // Three ranks, with weights 3, 0 and 7.
        let gathered = run_on_simulated_ranks(&[3, 0, 7], |communicator| {
            communicator.gather(&Vec::from_iter(communicator.local_range_of(11).map(|index| index as u8)))
        });
        assert_eq!(gathered, vec![Ok(vec![vec![0, 1, 2], vec![], vec![3, 4, 5, 6, 7, 8, 9, 10]]); 3]);
    }

    #[test]
    fn one_ranks_error_is_propagated_to_the_other_ranks() {
        let results = run_on_simulated_ranks(&[1; 3], |communicator| match communicator.rank() {
            1 => Err(Error::input("row 7 is bad")),
            _ => communicator.sum(&mut [1]).or_else(|_| communicator.sum(&mut [2])),
        });
        let propagated = Err(Error::input("rank 1: row 7 is bad"));
        assert_eq!(results, [propagated.clone(), Err(Error::input("row 7 is bad")), propagated]);
    }

    #[test]
    fn mismatched_collective_calls_fail_on_every_rank() {
        assert_eq!(
            run_on_simulated_ranks(&[1; 2], |communicator| communicator.sum(&mut vec![0; 1 + communicator.rank()])),
            vec![Err(out_of_sync_error()); 2]
        );
    }
}
