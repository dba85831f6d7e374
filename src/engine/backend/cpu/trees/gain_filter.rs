//! A fast filter that rules out the thresholds of a numeric feature which cannot beat a node's best split so far. For
//! most features it rules out every threshold.
//!
//! A node's *score* is `G²/H`, from its regularised gradient sum and hessian sum. A threshold's score is the sum of its
//! two children's scores, and its gain is that minus the node's own score.
//!
//! The filter scores every threshold with vector instructions, and with no division or branch. It ignores the
//! constraints that can only lower a gain, and errs slightly in the feature's favour. The splitter scans only the
//! thresholds that pass, and so finds the same split as it would by scanning them all.

use std::ops::Range;

use multiversion::multiversion;

use super::prefetch;
use crate::engine::trees::spec::Rules;
use crate::engine::trees::splitter::Splitter;

/// 1.5 × 2^52, where consecutive doubles are 1 apart. Adding an integer of magnitude below `EXACT_LIMIT` to this
/// float's bits adds the integer to its value, so subtracting the constant again converts the integer to a float.
/// Before AVX-512, no vector instruction converts 64-bit integers.
const MAGIC_BIAS: f64 = 1.5 * (1u64 << 52) as f64;
/// The magnitude below which `MAGIC_BIAS` converts an integer exactly.
const EXACT_LIMIT: f64 = (1u64 << 51) as f64;
/// A relative tolerance, far larger than the rounding error of a score.
const TOLERANCE: f64 = 1e-12;
/// The width of an `f64`'s mantissa. Shifting it out leaves the sign and the exponent.
const MANTISSA_BITS: u32 = 52;
/// The number of thresholds that are scored together, and that pass or fail together.
const BLOCK_BINS: usize = 32;
/// The number of blocks whose sums are all written before any is scored. Reading a vector that has only just been
/// written in pieces would stall the CPU.
const BLOCKS_PER_BATCH: usize = 4;
/// With fewer bins than this, the splitter is as fast as the filter.
const MIN_BINS: usize = 12;
/// A bin is prefetched this many bins before it is read. Features are adjacent in a histogram, so one feature's bins
/// are usually prefetched while the previous feature is scored.
const PREFETCH_DISTANCE_BINS: usize = 256;
const BINS_PER_CACHE_LINE: usize = 4;

/// The filter for one node. Its sums and its regularisation terms are in the histogram's fixed-point units.
pub struct GainFilter {
    /// The node's gradient sum and hessian sum, each plus `MAGIC_BIAS`.
    biased_total: [f64; 2],
    l1: f64,
    l2: f64,
    min_child_weight: f64,
    /// The factor that converts a score to fixed-point units. It is a power of two, so the conversion is exact.
    score_scale: f64,
    /// The node's own score, as a real value rather than in fixed-point units.
    parent_score: f64,
    /// The gain that a split must exceed.
    min_gain: f64,
    /// Whether every threshold passes unscored, because the node's sums are too large for `MAGIC_BIAS` to convert.
    is_disabled: bool,
}

impl GainFilter {
    pub fn new(rules: &Rules, has_leaf_value_bounds: bool, splitter: &Splitter) -> Self {
        let &Splitter {
            fixed_point_units: [gradient_unit, hessian_unit],
            node_sum: total,
            parent_score,
            gain_threshold,
            ..
        } = splitter;
        let total = [total.gradient as f64, total.hessian as f64];
        Self {
            biased_total: total.map(|total| total + MAGIC_BIAS),
            // With bounds on leaf values, the splitter applies L1 by a formula with more rounding error. The filter
            // then ignores L1, which can only let more thresholds pass.
            l1: if has_leaf_value_bounds { 0.0 } else { rules.l1 / gradient_unit },
            l2: rules.l2 / hessian_unit,
            // A child needs a hessian sum of at least one fixed-point unit.
            min_child_weight: (rules.min_child_weight / hessian_unit).max(1.0),
            score_scale: hessian_unit / (gradient_unit * gradient_unit),
            parent_score,
            min_gain: gain_threshold,
            is_disabled: total.iter().any(|total| total.abs() >= EXACT_LIMIT),
        }
    }

    /// A range of a feature's bins that includes every threshold whose gain plus `noise` reaches `target_gain`. `noise`
    /// is the random term from `random_strength`. `histogram` has each bin's gradient sum and hessian sum, with the
    /// missing values in bin 0.
    #[inline]
    pub fn promising_thresholds(&self, histogram: &[[i64; 2]], target_gain: f64, noise: f64) -> Range<usize> {
        if histogram.len() < MIN_BINS || self.is_disabled {
            return 1..histogram.len();
        }
        let needed_gain = (target_gain - noise).max(self.min_gain);
        let needed_score =
            self.parent_score + needed_gain - TOLERANCE * (self.parent_score.abs() + needed_gain + noise);
        let scan =
            |always_left_sums| passing_thresholds(self, histogram, always_left_sums, needed_score * self.score_scale);
        let (missing_sums, passing_with_missing_right) = (histogram[0], scan([0; 2]));
        if missing_sums == [0; 2] {
            passing_with_missing_right
        } else {
            enclosing_range(passing_with_missing_right, scan(missing_sums))
        }
    }

    /// Whether any threshold of a block might reach `score`. `biased_left_sums` has the left child's sums at each
    /// threshold, added to the bits of `MAGIC_BIAS`. The test is `GL²/HL + GR²/HR >= score`, multiplied through by
    /// `HL * HR` to avoid dividing. `apply_l1` applies L1 regularisation to a gradient sum.
    #[inline(always)]
    fn block_might_reach(&self, biased_left_sums: &LeftSums, score: f64, apply_l1: impl Fn(f64) -> f64) -> bool {
        let [biased_total_gradient, biased_total_hessian] = self.biased_total;
        let (mut has_passed, mut bits_differing_from_bias) = (false, 0);
        for &[gradient_bits, hessian_bits] in &biased_left_sums.0 {
            let (biased_gradient, biased_hessian) = (f64::from_bits(gradient_bits), f64::from_bits(hessian_bits));
            let (left_gradient, right_gradient) =
                (apply_l1(biased_gradient - MAGIC_BIAS), apply_l1(biased_total_gradient - biased_gradient));
            // A child's weight is its hessian sum before L2 is added.
            let (left_weight, right_weight) = (biased_hessian - MAGIC_BIAS, biased_total_hessian - biased_hessian);
            let (left_denominator, right_denominator) = (left_weight + self.l2, right_weight + self.l2);
            let reaches_score = right_gradient * right_gradient * left_denominator
                >= (score * left_denominator - left_gradient * left_gradient) * right_denominator;
            has_passed |=
                reaches_score & (left_weight >= self.min_child_weight) & (right_weight >= self.min_child_weight);
            bits_differing_from_bias |= gradient_bits ^ MAGIC_BIAS.to_bits();
        }
        // A gradient sum beyond `EXACT_LIMIT` changes the exponent of `MAGIC_BIAS`. Such a sum was converted wrongly,
        // so its block must pass.
        let has_inexact_sum = bits_differing_from_bias >> MANTISSA_BITS != 0;
        has_passed | has_inexact_sum
    }
}

/// The biased sums of the left child at each threshold of a block, aligned so that no vector straddles two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct LeftSums([[u64; 2]; BLOCK_BINS]);

/// A range of bins that includes every threshold that reaches `score`. `always_left_sums` is the sum that goes left at
/// every threshold: that of the missing values, or zero.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn passing_thresholds(
    filter: &GainFilter,
    histogram: &[[i64; 2]],
    always_left_sums: [i64; 2],
    score: f64,
) -> Range<usize> {
    let mut running_sums = always_left_sums.map(|sum| MAGIC_BIAS.to_bits().wrapping_add_signed(sum));
    let mut left_sums = [LeftSums([[MAGIC_BIAS.to_bits(); 2]; BLOCK_BINS]); BLOCKS_PER_BATCH];
    let mut passing_bins = 0..0;
    let mut first_bin = 1;
    for batch in histogram[1..].chunks(BLOCKS_PER_BATCH * BLOCK_BINS) {
        // A short last block leaves stale sums at the end of its `LeftSums`. At worst they make it pass needlessly.
        for (block, LeftSums(left_sums)) in batch.chunks(BLOCK_BINS).zip(&mut left_sums) {
            for bin in (0..BLOCK_BINS).step_by(BINS_PER_CACHE_LINE) {
                prefetch::element(block, bin + PREFETCH_DISTANCE_BINS);
            }
            for (left, bin_sums) in left_sums.iter_mut().zip(block) {
                running_sums = [
                    running_sums[0].wrapping_add_signed(bin_sums[0]),
                    running_sums[1].wrapping_add_signed(bin_sums[1]),
                ];
                *left = running_sums;
            }
        }
        for (block, left_sums) in batch.chunks(BLOCK_BINS).zip(&left_sums) {
            let might_reach = if filter.l1 == 0.0 {
                filter.block_might_reach(left_sums, score, |gradient| gradient)
            } else {
                filter.block_might_reach(left_sums, score, |gradient| (gradient.abs() - filter.l1).max(0.0))
            };
            if might_reach {
                passing_bins = enclosing_range(passing_bins, first_bin..first_bin + block.len());
            }
            first_bin += block.len();
        }
    }
    passing_bins
}

/// The shortest range that includes both ranges, either of which may be empty.
#[inline(always)]
fn enclosing_range(first: Range<usize>, second: Range<usize>) -> Range<usize> {
    match (first.is_empty(), second.is_empty()) {
        (true, _) => second,
        (_, true) => first,
        _ => first.start.min(second.start)..first.end.max(second.end),
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::config::TreeParams;
    use crate::engine::trees::binning::Feature;
    use crate::engine::trees::fixed_point::GradientScale;
    use crate::engine::trees::node::{InheritedState, Sum};
    use crate::engine::trees::splitter::Histogram;
    use crate::support::random::{Purpose, Stream};

    #[test]
    fn best_threshold_passes_at_its_own_gain_and_fails_just_above() {
        // The largest gradient and hessian are both 1.
        let gradient_scale = GradientScale { max_magnitude_bits: [1f32.to_bits(); 2], ..GradientScale::default() };
        let mut checked_count = 0;
        for seed in 0..200 {
            let random_stream = Stream::new(seed, Purpose::SyntheticData);
            // Huge sums are beyond the range that `MAGIC_BIAS` converts exactly.
            let (has_leaf_value_bounds, has_huge_sums) = (seed % 3 == 0, seed % 7 == 0);
            let pair = |bin: u64| match random_stream.draw(bin) as i64 {
                draw if draw % 3 == 0 => [0; 2],
                draw => [draw >> if has_huge_sums { 12 } else { 31 }, draw & 0x3fff_ffff],
            };
            let pairs = Vec::from_iter((0..20 + 2 * seed).map(pair));
            let [gradient, hessian] = [0, 1].map(|index| pairs.iter().map(|pair| pair[index]).sum());
            let params = TreeParams { l1: (seed % 2) as f64, l2: Some((seed % 5) as f64), ..TreeParams::default() };
            let (rules, inherited_state) =
                (Rules::new(&params), InheritedState { bounds: [-0.5, 0.5], ..InheritedState::default() });
            let splitter = Splitter::new(
                &rules,
                &gradient_scale,
                Sum { gradient, hessian, row_count: 0 },
                inherited_state,
                has_leaf_value_bounds,
            );
            let histogram = Histogram { bin_sums: &pairs, bin_row_counts: &[] };
            let best = splitter.best_split(&Feature::zeroed(), histogram, /* monotone_sign */ 0);
            if best.gain > 0.0 {
                let (filter, gain) = (GainFilter::new(&rules, has_leaf_value_bounds, &splitter), best.gain);
                for (target_gain, noise) in [(0.0, 0.0), (gain, 0.0), (gain + 1e9 * gain, 1e9 * gain)] {
                    let thresholds = filter.promising_thresholds(&pairs, target_gain, noise);
                    let filtered = splitter.best_threshold_split(histogram, thresholds, /* monotone_sign */ 0);
                    assert_eq!(
                        (filtered.gain, filtered.bin_and_flags, filtered.left_sum),
                        (gain, best.bin_and_flags, best.left_sum),
                        "{seed}"
                    );
                }
                let thresholds = filter.promising_thresholds(&pairs, gain * 1.000_001, 0.0);
                assert!(has_leaf_value_bounds || has_huge_sums || thresholds.is_empty(), "{seed}");
                checked_count += 1;
            }
        }
        assert!(checked_count > 150);
    }
}
