//! Bayesian personalised ranking (Rendle, Freudenthaler, Gantner and Schmidt-Thieme, 2009, "BPR: Bayesian Personalized
//! Ranking from Implicit Feedback"), trained in batches called waves so that it is deterministic.
//!
//! A triple is a user, a positive item that the user has, and a negative item that the user does not have. Training
//! raises the positive's score above the negative's. An epoch has one triple for each user-item pair in the data. Only
//! the negatives are sampled, which is less noisy than sampling the pairs too.
//!
//! An epoch is divided into waves. A user's triples in one wave are processed together, and are called a visit.
//! Within a wave the item factors are fixed and each user has at most one visit, so no two updates race. The items'
//! gradients are accumulated during a wave and applied before the next.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::device::Step;
use super::model::StoredModelKind;
use super::outline::RowLengths;
use super::transpose::users_per_item;
use crate::config::{BprParams, NegativeSampling};
use crate::data::SparseRows;
use crate::support::error::{Error, Result};
use crate::support::random::{self, Purpose, Stream};

/// The preferred maximum number of triples in a visit. A user with more has them spread over more waves.
const TARGET_VISIT_TRIPLES: usize = 32;
/// The kernels use a 24-bit counter for the number of a wave's triples that contain an item.
const MAX_WAVE_TRIPLES: usize = 1 << 22;
/// The number of users whose visits one thread assigns to waves at a time.
const USERS_PER_TASK: usize = 1 << 16;
/// The largest prime below 2^32. It is coprime with a user's item count, so stepping by it modulo that count reaches
/// each item once, and seldom in id order.
pub const POSITIVE_ITEM_STRIDE: u64 = 4_294_967_291;

/// The triples of one user in one wave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Visit {
    pub user: u32,
    /// The index of this visit's first triple among all the user's triples in the epoch.
    pub first: u32,
    pub triple_count: u32,
}

pub struct Bpr<'a> {
    /// The training user-item pairs that have a positive value.
    pub pairs: Cow<'a, SparseRows>,
    /// The visits of each wave, in order of user.
    pub waves: Vec<Vec<Visit>>,
    /// For each item, the expected number of triples in a wave that contain it.
    pub triples_per_item_per_wave: Vec<f32>,
    pub negative_sampling: NegativeSampling,
    pub learning_rate: f32,
    pub l2: f32,
    random_stream: Stream,
}

impl<'a> Bpr<'a> {
    /// `decay_weights` has each user-item pair's weight after time decay, if there is any decay.
    pub fn new(train: &'a SparseRows, decay_weights: Option<&[f32]>, params: &BprParams, seed: u64) -> Result<Self> {
        let l2 = params.l2;
        let pairs = decay_weights.map_or_else(
            || train.positive_entries(),
            |decay_weights| Cow::Owned(sample_pairs_by_weight(train, decay_weights, seed)),
        );
        let (pair_count, item_count) = (pairs.nonzeros(), pairs.columns);
        if pair_count == 0 {
            return Err(Error::input(
                "every pair in the log is negative, so BPR has nothing to rank. Check data.value",
            ));
        }
        if params.learning_rate * l2 >= 1.0 {
            return Err(Error::input(
                "model.learning_rate times model.l2 must be under 1, or each step undoes the last. BPR's l2 is usually 0.001 to 0.1",
            ));
        }
        let waves_per_epoch = wave_count(pair_count, item_count);
        let expected_negative_draws = |user_count: u32| {
            if params.negatives == NegativeSampling::Popular {
                user_count as f32
            } else {
                pair_count as f32 / item_count as f32
            }
        };
        let triples_per_item_per_wave = users_per_item(&pairs, StoredModelKind::Bpr)
            .into_iter()
            .map(|user_count| (user_count as f32 + expected_negative_draws(user_count)) / waves_per_epoch as f32)
            .collect();
        Ok(Self {
            waves: plan_waves(&pairs, waves_per_epoch),
            pairs,
            triples_per_item_per_wave,
            negative_sampling: params.negatives,
            learning_rate: params.learning_rate as f32,
            l2: l2 as f32,
            random_stream: Stream::new(seed, Purpose::BprTriples),
        })
    }

    /// The device's work for one epoch: each wave's triples, followed by its update of the items.
    pub fn steps(&self, epoch: u32) -> Vec<Step> {
        let process_wave = |wave| Step::ProcessWave { wave, random_stream: self.random_stream.fork(epoch.into()) };
        (0..self.waves.len()).flat_map(|wave| [process_wave(wave), Step::UpdateItems]).collect()
    }

    /// The number of visits in an epoch for a user who has `item_count` items.
    pub fn visit_count_for(&self, item_count: usize) -> usize {
        visits_per_epoch(item_count, self.waves.len())
    }

    /// Draws the triples of a visit, each as the positions of its positive and its negative item. [`Self::items_at`]
    /// converts the positions to items. The caller skips a triple if the user also has the negative.
    /// `kernels/factors/bpr.cu` makes the same draws.
    ///
    /// The positives are taken in steps of [`POSITIVE_ITEM_STRIDE`] through the user's items, from a random start.
    #[inline(always)]
    pub fn draw_triples(
        &self,
        epoch_rng: Stream,
        Visit { user, first: first_triple, triple_count }: Visit,
    ) -> impl Iterator<Item = [usize; 2]> {
        let user_pairs = self.pairs.entry_range(user as usize);
        let draw = move |triple: u32| epoch_rng.draw(u64::from(user) << 32 | u64::from(triple));
        // Drawing a random pair and taking its item samples the items in proportion to their popularity.
        let negative_candidate_count = if self.negative_sampling == NegativeSampling::Popular {
            self.pairs.nonzeros()
        } else {
            self.pairs.columns
        };
        let item_count = user_pairs.len() as u64;
        // No triple has the index `u32::MAX`, so that draw is used for the random start.
        let random_start = draw(u32::MAX) >> 32;
        let mut offset_in_user_pairs = (u64::from(first_triple) * POSITIVE_ITEM_STRIDE + random_start) % item_count;
        let stride = POSITIVE_ITEM_STRIDE % item_count;
        (first_triple..first_triple + triple_count).map(move |triple| {
            let positive = user_pairs.start + offset_in_user_pairs as usize;
            // This adds `stride` modulo `item_count`, without a division or a branch.
            offset_in_user_pairs =
                (offset_in_user_pairs + stride).min((offset_in_user_pairs + stride).wrapping_sub(item_count));
            // The product's high 64 bits are a random number in `0..negative_candidate_count`.
            let negative = ((u128::from(draw(triple)) * negative_candidate_count as u128) >> 64) as usize;
            [positive, negative]
        })
    }

    /// The positive and the negative item at the positions that [`Self::draw_triples`] drew. A position is an index
    /// into the nonzeros of `pairs`, except that a uniformly sampled negative's position is the item itself.
    #[inline(always)]
    pub fn items_at(&self, [positive, negative]: [usize; 2]) -> [u32; 2] {
        let indices = &self.pairs.indices;
        [
            indices[positive],
            if self.negative_sampling == NegativeSampling::Popular { indices[negative] } else { negative as u32 },
        ]
    }

    /// The learning rates for applying a wave's accumulated gradient to an item's factors and to its bias.
    /// `triple_count` is the expected number of the wave's triples that contain the item, and `total_curvature` is the
    /// sum of their [`curvature`]s.
    ///
    /// A popular item accumulates hundreds of gradients, all computed at the same point. The full rate is used unless
    /// it would overshoot the minimum of the loss, because any further damping shrinks the item's vector and lowers its
    /// place in the recommendations.
    #[inline(always)]
    pub fn item_learning_rates(&self, triple_count: f32, total_curvature: f32, factor_count: usize) -> [f32; 2] {
        let (scaled_curvature, weight_decay) =
            (self.learning_rate * total_curvature, self.learning_rate * self.l2 * triple_count);
        // Only a fraction of the total curvature lies along the steepest direction. The further a step could overshoot,
        // the larger the fraction that is assumed.
        let steepest_fraction =
            (0.03 + 0.25 * scaled_curvature / (scaled_curvature + 200.0)).max(0.75 / factor_count as f32);
        // An overshoot is the length of a full-rate step, as a multiple of the distance to the minimum.
        let factor_overshoot = scaled_curvature * steepest_fraction;
        // A triple adds at most 0.25 to the bias's curvature, and the step is stable if the assumed curvature is over
        // half of that. Hence 0.15.
        let bias_overshoot = self.learning_rate * 0.15 * triple_count;
        [factor_overshoot, bias_overshoot].map(|overshoot| self.learning_rate / (overshoot + weight_decay).max(1.0))
    }
}

/// BPR cannot weight its pairs, so time decay samples them instead. A positive pair is kept with a probability equal to
/// its weight divided by the weight of the user's newest pair. Every user thus keeps a pair, and has a vector.
fn sample_pairs_by_weight(train: &SparseRows, decay_weights: &[f32], seed: u64) -> SparseRows {
    let random_stream = Stream::new(seed, Purpose::DecayedPairs);
    let sample_user_pairs = |user: usize| {
        let positive_pairs = move || train.entry_range(user).filter(move |&pair| train.values[pair] > 0.0);
        let newest_weight = positive_pairs().map(|pair| decay_weights[pair]).fold(0.0, f32::max);
        let sampled_pairs = positive_pairs().filter(move |&pair| {
            random_stream.centred_uniform(pair as u64) + 0.5 <= decay_weights[pair] / newest_weight
        });
        sampled_pairs.map(move |pair| (train.indices[pair], train.values[pair]))
    };
    SparseRows::from_rows(train.columns, (0..train.rows()).map(sample_user_pairs))
}

/// A triple's contribution to the curvature (the Hessian's trace) of its items' factors. The arguments are the
/// probability that the model gave to the wrong order, and the squared norm of the user's vector including the constant
/// 1 that multiplies the item's bias.
#[inline(always)]
pub fn curvature(wrong_order_probability: f32, squared_norm: f32) -> f32 {
    wrong_order_probability * (1.0 - wrong_order_probability) * (squared_norm - 1.0)
}

/// The number of waves in an epoch. Applying an item's gradient costs about as much as one triple, so a wave has
/// several triples per item.
pub fn wave_count(pair_count: usize, item_count: usize) -> usize {
    (pair_count / (4 * item_count)).clamp(16, 256).max(pair_count.div_ceil(MAX_WAVE_TRIPLES))
}

/// The number of visits in an epoch for a user who has `item_count` items.
pub fn visits_per_epoch(item_count: usize, waves_per_epoch: usize) -> usize {
    item_count.div_ceil(TARGET_VISIT_TRIPLES).min(waves_per_epoch)
}

/// The number of visits in an epoch, and an upper bound on the number in one wave.
/// `positives_by_user` is the distribution of the users' numbers of positive items.
pub fn total_and_max_wave_visits(positives_by_user: &RowLengths, item_count: usize) -> [usize; 2] {
    let (user_count, pair_count) = (positives_by_user.row_count, positives_by_user.pair_count);
    let waves_per_epoch = wave_count(pair_count, item_count);
    // This bound is used if only the totals are known. It allows each user one visit that is not full.
    let max_visit_count = user_count + pair_count.div_ceil(TARGET_VISIT_TRIPLES);
    let visit_count = positives_by_user
        .sum_over_rows(|positive_count| visits_per_epoch(positive_count, waves_per_epoch), max_visit_count);
    // Users are assigned to waves pseudo-randomly, so eight standard deviations above the mean is a safe bound.
    let mean_wave_visits = visit_count / waves_per_epoch;
    let max_wave_visits = (mean_wave_visits + 8 * mean_wave_visits.isqrt() + 64).min(user_count);
    [visit_count, max_wave_visits]
}

/// Spaces each user's visits evenly over the waves, starting from a wave chosen by hashing the user's index.
fn plan_waves(pairs: &SparseRows, waves_per_epoch: usize) -> Vec<Vec<Visit>> {
    let plan_users = |first_user: usize| {
        let mut visits_by_wave = vec![Vec::new(); waves_per_epoch];
        for user in first_user..pairs.rows().min(first_user + USERS_PER_TASK) {
            let item_count = pairs.entry_range(user).len();
            let (visit_count, first_wave) =
                (visits_per_epoch(item_count, waves_per_epoch), random::mix(user as u64) as usize % waves_per_epoch);
            for visit in 0..visit_count {
                let [first, end] = [visit, visit + 1].map(|visit| (item_count * visit / visit_count) as u32);
                visits_by_wave[(first_wave + visit * waves_per_epoch / visit_count) % waves_per_epoch].push(Visit {
                    user: user as u32,
                    first,
                    triple_count: end - first,
                });
            }
        }
        visits_by_wave
    };
    let task_plans: Vec<_> = (0..pairs.rows()).into_par_iter().step_by(USERS_PER_TASK).map(plan_users).collect();
    (0..waves_per_epoch)
        .into_par_iter()
        .map(|wave| task_plans.iter().flat_map(|visits_by_wave| &visits_by_wave[wave]).copied().collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARAMS: BprParams =
        BprParams { factors: 64, learning_rate: 0.05, l2: 0.01, negatives: NegativeSampling::Uniform, alpha: 10.0 };

    #[test]
    fn item_rates_are_damped_only_when_a_step_would_overshoot() {
        let pairs = SparseRows::from_rows(2, [[(0, 1.0)]]);
        let bpr = Bpr::new(&pairs, None, &PARAMS, /* seed */ 0).unwrap();
        assert_eq!(
            bpr.item_learning_rates(
                /* triple_count */ 100.0, /* total_curvature */ 150.0, /* factor_count */ 127
            ),
            [0.05, 0.05]
        );
        // With one factor all the curvature is in one direction, and a stable rate is under 2 / curvature.
        let [factor_rate, bias_rate] = bpr.item_learning_rates(
            /* triple_count */ 10_000.0, /* total_curvature */ 15_000.0, /* factor_count */ 1,
        );
        assert!(factor_rate * 15_000.0 < 2.0 && bias_rate * 0.25 * 10_000.0 < 2.0);
    }

    #[test]
    fn an_epoch_uses_each_positive_pair_once_and_no_user_twice_in_a_wave() {
        let item_counts = [1, 0, 32, 33, 200, 5000];
        let pairs = SparseRows::from_rows(5000, item_counts.map(|item_count| (0..item_count).map(|item| (item, 1.0))));
        let bpr = Bpr::new(&pairs, None, &BprParams { learning_rate: 0.1, ..PARAMS }, /* seed */ 0).unwrap();
        assert!(bpr.waves.iter().all(|visits| visits.is_sorted_by(|a, b| a.user < b.user)));
        let visits = || bpr.waves.iter().flatten().copied();
        assert_eq!(
            [0, 1, 2, 3, 4, 5].map(|user| visits().filter(|visit| visit.user == user).count()),
            [1, 0, 1, 2, 7, 16]
        );

        let positive_positions = |epoch| {
            visits()
                .flat_map(|visit| bpr.draw_triples(bpr.random_stream.fork(epoch), visit))
                .map(|[position, _]| position)
                .collect()
        };
        let [mut first_epoch, second_epoch]: [Vec<_>; 2] = [1, 2].map(positive_positions);
        assert_ne!(first_epoch, second_epoch);
        first_epoch.sort_unstable();
        assert_eq!(first_epoch, Vec::from_iter(0..pairs.nonzeros()));
    }
}
