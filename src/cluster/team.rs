//! The ranks of a job, as one of them sees it.
//!
//! Each exchange opens with a roll call, in which every rank says what it has come for. A rank that has
//! failed says so there, so the others learn of it at their next exchange instead of waiting for ever.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Collectives;
use crate::error::{Error, Result};

/// By default, a process on its own, for which every exchange is a test of one pointer.
#[derive(Clone, Default)]
pub struct Team(Option<Arc<Member>>);

struct Member {
    transport: Arc<dyn Collectives>,
    rank: usize,
    /// Each rank's share of the work, in proportion.
    shares: Vec<u32>,
    /// Why there will be no more exchanges.
    ended: OnceLock<Error>,
    waiting_nanos: AtomicU64,
    summing_nanos: AtomicU64,
    bytes: AtomicU64,
}

/// What a rank's exchanges have cost it so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    /// For the last rank to arrive.
    pub waiting_nanos: u64,
    pub summing_nanos: u64,
    pub bytes: u64,
}

/// What a rank has come to a roll call for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Sum = 1,
    Gather,
    Retreat,
    End,
}

impl fmt::Debug for Team {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "rank {} of {}", self.rank(), self.size())
    }
}

impl Team {
    /// `shares` has one for each rank, and not all are 0.
    pub fn new(transport: Arc<dyn Collectives>, rank: usize, shares: Vec<u32>) -> Self {
        let (ended, waiting_nanos, summing_nanos, bytes) = Default::default();
        Self(Some(Arc::new(Member { transport, rank, shares, ended, waiting_nanos, summing_nanos, bytes })))
    }

    pub fn is_alone(&self) -> bool {
        self.0.is_none()
    }

    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |own| own.rank)
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(1, |own| own.shares.len())
    }

    /// This rank's run of `count` things. The runs follow each other in the order of the ranks.
    pub fn share_of(&self, count: usize) -> Range<usize> {
        let Some(own) = &self.0 else { return 0..count };
        let before = |rank: usize| own.shares[..rank].iter().copied().map(u128::from).sum::<u128>();
        let start = |rank| (count as u128 * before(rank) / before(own.shares.len())) as usize;
        start(own.rank)..start(own.rank + 1)
    }

    pub fn traffic(&self) -> Traffic {
        self.0.as_ref().map_or_else(Traffic::default, |own| Traffic {
            waiting_nanos: own.waiting_nanos.load(Relaxed),
            summing_nanos: own.summing_nanos.load(Relaxed),
            bytes: own.bytes.load(Relaxed),
        })
    }

    /// Replaces each word with its wrapping sum over the ranks.
    pub fn sum(&self, words: &mut [i64]) -> Result<()> {
        let Some(own) = &self.0 else { return Ok(()) };
        if own.open(Call::Sum, words.len())?.iter().any(|&len| len != words.len()) {
            return Err(own.end(out_of_step()));
        }
        own.sum(words)
    }

    /// Every rank's values, in the order of the ranks.
    pub fn gather<T: Pod>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let Some(own) = &self.0 else { return Ok(vec![values.to_vec()]) };
        own.gather(values, &own.open(Call::Gather, size_of_val(values))?)
    }

    /// As [`Team::gather`], for anything small or seldom.
    pub fn exchange<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let all = self.gather(&serde_json::to_vec(value).map_err(garbled)?)?;
        all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)).collect()
    }

    /// For rank 0, while the others [`Team::hear`].
    pub fn tell(&self, value: &impl Serialize) -> Result<()> {
        if self.is_alone() { Ok(()) } else { self.gather(&serde_json::to_vec(value).map_err(garbled)?).map(drop) }
    }

    pub fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.gather::<u8>(&[])?[0]).map_err(garbled)
    }

    /// Makes the other ranks' exchanges fail with `error` until they have all retreated too. Then the
    /// ranks are in step again.
    pub fn retreat(&self, error: &Error) -> Result<()> {
        let Some(own) = &self.0 else { return Ok(()) };
        while own.roll(Call::Retreat, 0, Some(error))?.0.iter().any(|&(call, _)| call != Call::Retreat as i64) {}
        Ok(())
    }

    /// The last exchange. The other ranks' next one fails with `error`, or with none, as interrupted.
    pub fn part(&self, error: Option<&Error>) {
        self.0.iter().for_each(|own| drop(own.roll(Call::End, 0, error)));
    }
}

impl Member {
    /// Gives each rank's length, if they have all come for the same.
    fn open(&self, call: Call, len: usize) -> Result<Vec<usize>> {
        match self.roll(call, len, None)? {
            (_, Some(retreat)) => Err(retreat),
            (calls, None) if calls.iter().all(|&(other, _)| other == call as i64) => {
                Ok(calls.iter().map(|&(_, len)| len).collect())
            }
            _ => Err(self.end(out_of_step())),
        }
    }

    /// Gives each rank's call and length, and why some are retreating.
    #[expect(clippy::type_complexity, reason = "it is taken apart at once")]
    fn roll(&self, call: Call, len: usize, error: Option<&Error>) -> Result<(Vec<(i64, usize)>, Option<Error>)> {
        self.ended.get().map_or(Ok(()), |why| Err(why.clone()))?;
        let excuse = error.map_or_else(Vec::new, |error| [&[error.exit_code()], error.to_string().as_bytes()].concat());
        let mut words = vec![[0; 3]; self.shares.len()];
        words[self.rank] = [call as i64, len as i64, excuse.len() as i64];
        let began = Instant::now();
        self.transport.meet(words.as_flattened_mut()).map_err(|error| self.end(error))?;
        self.waiting_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);

        let why = first_excuse(&self.gather(&excuse, &Vec::from_iter(words.iter().map(|word| word[2] as usize)))?);
        if words.iter().any(|word| word[0] == Call::End as i64) {
            return Err(self.end(why.unwrap_or(Error::Interrupted)));
        }
        Ok((words.iter().map(|word| (word[0], word[1] as usize)).collect(), why))
    }

    /// Each rank fills its own stretch of zeros. `lens` are in bytes.
    fn gather<T: Pod>(&self, values: &[T], lens: &[usize]) -> Result<Vec<Vec<T>>> {
        let mut words = vec![0i64; lens.iter().sum::<usize>().div_ceil(8)];
        let (own, first): (&[u8], usize) = (bytemuck::cast_slice(values), lens[..self.rank].iter().sum());
        bytemuck::cast_slice_mut(&mut words)[first..][..own.len()].copy_from_slice(own);
        self.sum(&mut words)?;
        let mut rest: &[u8] = bytemuck::cast_slice(&words);
        Ok(lens.iter().map(|&len| bytemuck::pod_collect_to_vec(rest.split_off(..len).unwrap_or_default())).collect())
    }

    fn sum(&self, words: &mut [i64]) -> Result<()> {
        if !words.is_empty() {
            let began = Instant::now();
            self.transport.sum(words).map_err(|error| self.end(error))?;
            self.summing_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
            self.bytes.fetch_add(size_of_val(words) as u64, Relaxed);
        }
        Ok(())
    }

    fn end(&self, why: Error) -> Error {
        self.ended.get_or_init(|| why).clone()
    }
}

/// Each excuse is an exit code and a message, or nothing. A fault outranks an interruption.
fn first_excuse(excuses: &[Vec<u8>]) -> Option<Error> {
    let given = excuses.iter().enumerate().filter_map(|(rank, excuse)| Some((rank, excuse.split_first()?)));
    let (rank, (&code, message)) = given.min_by_key(|(_, (code, _))| **code == Error::Interrupted.exit_code())?;
    let is_shared = excuses.iter().all(|excuse| *excuse == excuses[rank]);
    let who = if is_shared { String::new() } else { format!("rank {rank}: ") };
    Some(Error::of_exit_code(code, format!("{who}{}", String::from_utf8_lossy(message))))
}

fn out_of_step() -> Error {
    Error::other("the ranks have fallen out of step. Check that they all run the same build on the same data")
}

fn garbled(error: serde_json::Error) -> Error {
    Error::other(format!("the ranks do not understand each other: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::on_ranks;

    #[test]
    fn shares_follow_each_other_and_values_of_any_length_come_back_in_order() {
        let gathered = on_ranks(&[3, 0, 7], |team| team.gather(&Vec::from_iter(team.share_of(11).map(|at| at as u8))));
        assert_eq!(gathered, vec![Ok(vec![vec![0, 1, 2], vec![], vec![3, 4, 5, 6, 7, 8, 9, 10]]); 3]);
    }

    #[test]
    fn a_rank_that_fails_alone_ends_the_others_with_its_message() {
        let ended = on_ranks(&[1; 3], |team| match team.rank() {
            1 => Err(Error::input("row 7 is bad")),
            _ => team.sum(&mut [1]).or_else(|_| team.sum(&mut [2])),
        });
        let told = Err(Error::input("rank 1: row 7 is bad"));
        assert_eq!(ended, [told.clone(), Err(Error::input("row 7 is bad")), told]);
    }

    #[test]
    fn ranks_that_ask_for_different_things_are_told_so() {
        assert_eq!(on_ranks(&[1; 2], |team| team.sum(&mut vec![0; 1 + team.rank()])), vec![Err(out_of_step()); 2]);
    }
}
