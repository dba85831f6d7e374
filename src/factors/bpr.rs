//! Bayesian personalised ranking, in waves so that it repeats exactly.
//!
//! A triple is a user, one of their items and an item that they do not have; training lifts the first
//! item's score over the second's. An epoch has one triple for each pair in the log, which is less noisy
//! than drawing the pairs too, and is cut into waves. Within a wave the items stand still and each user is
//! visited at most once, so no two updates race. What the items are owed is added up and paid between
//! waves.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::device::Step;
use super::model::Form;
use super::outline::Lengths;
use super::transpose::popularity;
use crate::config::{ModelConfig, Negatives};
use crate::data::SparseRows;
use crate::error::{Error, Result};
use crate::random::{self, Purpose, Stream};

/// A user's triples are spread over more waves once a visit would be longer than this.
const VISIT_TRIPLES: usize = 32;
/// Kernels count an item's touches within a wave in 24 bits.
const LARGEST_WAVE: usize = 1 << 22;
/// The largest prime under 2^32. Steps of this length meet each of a user's items once, and seldom in order of id.
pub const STRIDE: u64 = 4_294_967_291;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Visit {
    pub user: u32,
    /// How many of the user's triples are in their other visits before this.
    pub first: u32,
    pub triples: u32,
}

pub struct Bpr<'a> {
    /// Only the pairs that were wanted.
    pub pairs: Cow<'a, SparseRows>,
    /// Each wave's visits, in order of user.
    pub waves: Vec<Vec<Visit>>,
    /// About how many of a wave's triples each item is in.
    pub touches: Vec<f32>,
    pub negatives: Negatives,
    pub learning_rate: f32,
    pub l2: f32,
    stream: Stream,
}

impl<'a> Bpr<'a> {
    pub fn new(train: &'a SparseRows, model: &ModelConfig, l2: f64, seed: u64) -> Result<Self> {
        let pairs = train.wanted();
        let (total, items) = (pairs.nonzeros(), pairs.columns);
        if total == 0 {
            return Err(Error::input(
                "every pair in the log is negative, so BPR has nothing to rank. Check data.value",
            ));
        }
        if model.learning_rate * l2 >= 1.0 {
            return Err(Error::input(
                "model.learning_rate times model.l2 must be under 1, or each step undoes the last. BPR's l2 is usually 0.001 to 0.1",
            ));
        }
        let waves = wave_count(total, items);
        let as_negative =
            |count: u32| if model.negatives == Negatives::Popular { count as f32 } else { total as f32 / items as f32 };
        let touches = popularity(&pairs, Form::Bpr)
            .into_iter()
            .map(|count| (count as f32 + as_negative(count)) / waves as f32)
            .collect();
        Ok(Self {
            waves: plan_waves(&pairs, waves),
            pairs,
            touches,
            negatives: model.negatives,
            learning_rate: model.learning_rate as f32,
            l2: l2 as f32,
            stream: Stream::new(seed, Purpose::Triples),
        })
    }

    pub fn steps(&self, epoch: u32) -> Vec<Step> {
        let triples = |wave| Step::Triples { wave, stream: self.stream.fork(epoch.into()) };
        (0..self.waves.len()).flat_map(|wave| [triples(wave), Step::MoveItems]).collect()
    }

    pub fn visits(&self, length: usize) -> usize {
        visits(length, self.waves.len())
    }

    /// For each of a visit's triples, where to find the item to lift and the item to lower. It is dropped
    /// if the user has both. `kernels/factors/bpr.cu` draws the same.
    #[inline(always)]
    pub fn draw(&self, epoch: Stream, Visit { user, first, triples }: Visit) -> impl Iterator<Item = [usize; 2]> {
        let own = self.pairs.range(user as usize);
        let draw = move |triple: u32| epoch.draw(u64::from(user) << 32 | u64::from(triple));
        let others = if self.negatives == Negatives::Popular { self.pairs.nonzeros() } else { self.pairs.columns };
        let length = own.len() as u64;
        let (mut next, stride) = ((u64::from(first) * STRIDE + (draw(u32::MAX) >> 32)) % length, STRIDE % length);
        (first..first + triples).map(move |triple| {
            let lifted = own.start + next as usize;
            next = (next + stride).min((next + stride).wrapping_sub(length));
            [lifted, ((u128::from(draw(triple)) * others as u128) >> 64) as usize]
        })
    }

    #[inline(always)]
    pub fn items_at(&self, [own, other]: [usize; 2]) -> [u32; 2] {
        let indices = &self.pairs.indices;
        [indices[own], if self.negatives == Negatives::Popular { indices[other] } else { other as u32 }]
    }

    /// The rates at which an item's factors and its bias take what a wave owes them. A popular item
    /// is owed hundreds of steps that were all worked out from the same position. It takes them whole
    /// unless that would pass the least loss, since any more damping shrinks it and lowers its rank.
    #[inline(always)]
    pub fn item_rates(&self, touches: f32, curvature: f32, factors: usize) -> [f32; 2] {
        let (whole, shrink) = (self.learning_rate * curvature, self.learning_rate * self.l2 * touches);
        // The steepest direction has only a share of the curvature. The further a step could
        // overshoot, the larger the share that is assumed.
        let share = (0.03 + 0.25 * whole / (whole + 200.0)).max(0.75 / factors as f32);
        // A triple curves the bias by 0.25 at most, and anything over half of that is stable.
        [whole * share, self.learning_rate * 0.15 * touches].map(|reach| self.learning_rate / (reach + shrink).max(1.0))
    }
}

/// What a triple adds to the curvature of its items' factors, given the chance that the model gave
/// to the wrong order and the squared length of the user's vector, with its constant 1.
#[inline(always)]
pub fn curvature(pull: f32, square: f32) -> f32 {
    pull * (1.0 - pull) * (square - 1.0)
}

/// Paying the items costs about a triple each, so a wave has several triples for every item.
pub fn wave_count(pairs: usize, items: usize) -> usize {
    (pairs / (4 * items)).clamp(16, 256).max(pairs.div_ceil(LARGEST_WAVE))
}

pub fn visits(length: usize, waves: usize) -> usize {
    length.div_ceil(VISIT_TRIPLES).min(waves)
}

/// In an epoch, and at most in one wave.
pub fn visit_counts(wanted: &Lengths, items: usize) -> [usize; 2] {
    let waves = wave_count(wanted.pairs, items);
    let all = wanted.total(|length| visits(length, waves), wanted.rows + visits(wanted.pairs, usize::MAX));
    // Users fall into waves by chance, so no wave is eight standard deviations over the mean.
    [all, (all / waves + 8 * (all / waves).isqrt() + 64).min(wanted.rows)]
}

/// Spaces each user's visits evenly over the waves, from a wave picked by chance.
fn plan_waves(pairs: &SparseRows, waves: usize) -> Vec<Vec<Visit>> {
    let plan = |first: usize| {
        let mut plan = vec![Vec::new(); waves];
        for user in first..pairs.rows().min(first + (1 << 16)) {
            let length = pairs.range(user).len();
            let (visits, start) = (visits(length, waves), random::mix(user as u64) as usize % waves);
            for visit in 0..visits {
                let [first, end] = [visit, visit + 1].map(|visit| (length * visit / visits) as u32);
                plan[(start + visit * waves / visits) % waves].push(Visit {
                    user: user as u32,
                    first,
                    triples: end - first,
                });
            }
        }
        plan
    };
    let plans: Vec<_> = (0..pairs.rows()).into_par_iter().step_by(1 << 16).map(plan).collect();
    (0..waves).into_par_iter().map(|wave| plans.iter().flat_map(|plan| &plan[wave]).copied().collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_takes_its_steps_whole_until_they_would_overshoot() {
        let pairs = SparseRows::from_rows(2, [[(0, 1.0)]]);
        let bpr = Bpr::new(&pairs, &ModelConfig { learning_rate: 0.05, ..ModelConfig::default() }, 0.01, 0).unwrap();
        assert_eq!(bpr.item_rates(100.0, 150.0, 127), [0.05, 0.05]);
        // With one factor all the curvature is in one direction, and a stable step is under 2 over it.
        let [factor, bias] = bpr.item_rates(10_000.0, 15_000.0, 1);
        assert!(factor * 15_000.0 < 2.0 && bias * 0.25 * 10_000.0 < 2.0);
    }

    #[test]
    fn an_epoch_lifts_each_pair_once_and_has_no_user_twice_in_a_wave() {
        let lengths = [1, 0, 32, 33, 200, 5000];
        let pairs = SparseRows::from_rows(5000, lengths.map(|length| (0..length).map(|item| (item, 1.0))));
        let bpr = Bpr::new(&pairs, &ModelConfig::default(), 0.01, 0).unwrap();
        assert!(bpr.waves.iter().all(|visits| visits.is_sorted_by(|a, b| a.user < b.user)));
        let visits = || bpr.waves.iter().flatten().copied();
        assert_eq!([0, 1, 2, 3, 4, 5].map(|user| visits().filter(|it| it.user == user).count()), [1, 0, 1, 2, 7, 16]);

        let lifted =
            |epoch| visits().flat_map(|visit| bpr.draw(bpr.stream.fork(epoch), visit)).map(|[own, _]| own).collect();
        let [mut first, second]: [Vec<_>; 2] = [1, 2].map(lifted);
        assert_ne!(first, second);
        first.sort_unstable();
        assert_eq!(first, Vec::from_iter(0..pairs.nonzeros()));
    }
}
