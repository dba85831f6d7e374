//! A fast filter that rules out the numeric features which cannot beat a node's best split so far. It rules out most
//! features.
//!
//! The filter scores every threshold with vector instructions, and with no division or branch. It ignores the
//! constraints that can only lower a gain, and errs slightly in the feature's favour. The splitter scans only the
//! features that pass, and so finds the same split as it would by scanning them all.

use multiversion::multiversion;

use crate::engine::trees::spec::Rules;
use crate::engine::trees::splitter::Splitter;

/// 1.5 × 2^52, where consecutive doubles are 1 apart. Adding an integer of magnitude below `EXACT_LIMIT` to this
/// float's bits adds the integer to its value, so subtracting the constant again converts the integer to a float.
/// Before AVX-512, no vector instruction converts 64-bit integers.
const MAGIC_BIAS: f64 = 1.5 * (1u64 << 52) as f64;
const EXACT_LIMIT: f64 = (1u64 << 51) as f64;
/// A relative tolerance, far larger than the rounding error of a score.
const TOLERANCE: f64 = 1e-12;
/// The number of thresholds that are scored together.
const BLOCK_BINS: usize = 128;
/// With fewer bins than this, the splitter is as fast as the filter.
const MIN_BINS: usize = 12;

/// The filter for one node: the node's totals and the regularisation terms.
pub struct GainFilter {
    /// The value of one fixed-point unit of the gradient and of the hessian.
    units: [f64; 2],
    /// The node's gradient sum and hessian sum, in those units.
    total: [f64; 2],
    l1: f64,
    l2: f64,
    min_child_weight: f64,
    /// The node's own `G²/H`. A split's gain is its children's scores minus this.
    parent_score: f64,
    gain_threshold: f64,
    /// Whether to let every feature through without a scan.
    is_disabled: bool,
}

impl GainFilter {
    /// `is_bounded` is whether constraints put bounds on the leaf values.
    pub fn new(rules: &Rules, is_bounded: bool, splitter: &Splitter) -> Self {
        let &Splitter { units, total, parent_score, gain_threshold, .. } = splitter;
        let total = [total.gradient as f64, total.hessian as f64];
        Self {
            units,
            total,
            // With bounds on leaf values, the splitter subtracts L1 in a way that rounds more coarsely, so the
            // filter ignores L1.
            l1: if is_bounded { 0.0 } else { rules.l1 },
            l2: rules.l2,
            min_child_weight: rules.min_child_weight.max(units[1]),
            parent_score,
            gain_threshold,
            // The splitter scores one random threshold faster than the filter scores them all.
            is_disabled: rules.random_thresholds != 0 || total.iter().any(|total| total.abs() >= EXACT_LIMIT),
        }
    }

    /// Whether some threshold of a feature might have a gain that reaches `target_gain` once `noise` is added to the
    /// gain. `histogram` has each bin's gradient sum and hessian sum, with the missing values in bin 0.
    #[inline]
    pub fn might_reach(&self, histogram: &[[i64; 2]], target_gain: f64, noise: f64) -> bool {
        if histogram.len() < MIN_BINS || self.is_disabled {
            return true;
        }
        let (missing, gain) = (histogram[0], (target_gain - noise).max(self.gain_threshold));
        let score = self.parent_score + gain - TOLERANCE * (self.parent_score.abs() + gain + noise);
        any_threshold_might_reach(self, &histogram[1..], [0; 2], score)
            || (missing != [0; 2] && any_threshold_might_reach(self, &histogram[1..], missing, score))
    }

    /// Whether one threshold might reach `score`. `biased_left_sums` is the left child's sums added to the bits of
    /// `MAGIC_BIAS`. The test is `GL²/HL + GR²/HR >= score`, multiplied through by `HL * HR` to avoid dividing.
    #[inline(always)]
    fn threshold_might_reach(&self, biased_left_sums: [u64; 2], score: f64) -> bool {
        let left = [f64::from_bits(biased_left_sums[0]) - MAGIC_BIAS, f64::from_bits(biased_left_sums[1]) - MAGIC_BIAS];
        let child_terms = |gradient: f64, hessian: f64| {
            let gradient = (gradient * self.units[0]).abs() - self.l1;
            let (gradient, weight) = (if gradient > 0.0 { gradient } else { 0.0 }, hessian * self.units[1]);
            (gradient * gradient, weight + self.l2, weight >= self.min_child_weight)
        };
        let (left_square, left_hessian, left_has_min_weight) = child_terms(left[0], left[1]);
        let (right_square, right_hessian, right_has_min_weight) =
            child_terms(self.total[0] - left[0], self.total[1] - left[1]);
        let reaches_score =
            left_square * right_hessian + right_square * left_hessian >= score * left_hessian * right_hessian;
        // A sum beyond `EXACT_LIMIT` was converted wrongly, so its threshold passes.
        let is_converted_exactly = left[0].abs() < EXACT_LIMIT;
        (reaches_score | !is_converted_exactly) & left_has_min_weight & right_has_min_weight
    }
}

/// The biased sums of the left child at each threshold of a block, aligned so that no vector straddles two cache lines.
#[repr(align(64))]
struct LeftSums([[u64; 2]; BLOCK_BINS]);

/// Whether any threshold might reach `score`. `always_left_sums` is the sum that goes left at every threshold: that of
/// the missing values, or zero.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn any_threshold_might_reach(
    filter: &GainFilter,
    histogram: &[[i64; 2]],
    always_left_sums: [i64; 2],
    score: f64,
) -> bool {
    let add = |sum: [u64; 2], bin_sums: [i64; 2]| {
        [sum[0].wrapping_add_signed(bin_sums[0]), sum[1].wrapping_add_signed(bin_sums[1])]
    };
    let mut running_sums = add([MAGIC_BIAS.to_bits(); 2], always_left_sums);
    let LeftSums(left_sums) = &mut LeftSums([[MAGIC_BIAS.to_bits(); 2]; BLOCK_BINS]);
    for block in histogram.chunks(BLOCK_BINS) {
        for (left, &bin_sums) in left_sums.iter_mut().zip(block) {
            running_sums = add(running_sums, bin_sums);
            *left = running_sums;
        }
        // The length is rounded up because whole vectors are faster. Entries past the block's end are empty, or are
        // from the previous block and have already failed.
        let mut passing_count = 0;
        for &left in &left_sums[..block.len().next_multiple_of(32)] {
            passing_count += u64::from(filter.threshold_might_reach(left, score));
        }
        if passing_count > 0 {
            return true;
        }
    }
    false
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
    fn a_feature_passes_at_its_own_gain_and_fails_just_above() {
        let gradient_scale = GradientScale { largest: [1f32.to_bits(); 2], ..GradientScale::default() };
        let mut checked_count = 0;
        for seed in 0..200 {
            let stream = Stream::new(seed, Purpose::Checks);
            // The largest sums are beyond the range that `MAGIC_BIAS` converts exactly.
            let (is_bounded, is_huge) = (seed % 3 == 0, seed % 7 == 0);
            let pair = |bin: u64| match stream.draw(bin) as i64 {
                draw if draw % 3 == 0 => [0; 2],
                draw => [draw >> if is_huge { 12 } else { 31 }, draw & 0x3fff_ffff],
            };
            let pairs = Vec::from_iter((0..20 + 2 * seed).map(pair));
            let [gradient, hessian] = [0, 1].map(|index| pairs.iter().map(|pair| pair[index]).sum());
            let params = TreeParams { l1: (seed % 2) as f64, l2: Some((seed % 5) as f64), ..TreeParams::default() };
            let (rules, inherited_state) =
                (Rules::new(&params), InheritedState { bounds: [-0.5, 0.5], ..InheritedState::default() });
            let splitter =
                Splitter::new(&rules, &gradient_scale, Sum { gradient, hessian, rows: 0 }, inherited_state, is_bounded);
            let gain = splitter.best(&Feature::zeroed(), Histogram { pairs: &pairs, counts: &[] }, 0).gain;
            if gain > 0.0 {
                let filter = GainFilter::new(&rules, is_bounded, &splitter);
                assert!(filter.might_reach(&pairs, gain, 0.0), "{seed}");
                assert!(filter.might_reach(&pairs, gain + 1e9 * gain, 1e9 * gain), "{seed}");
                assert!(is_bounded || is_huge || !filter.might_reach(&pairs, gain * 1.000_001, 0.0), "{seed}");
                checked_count += 1;
            }
        }
        assert!(checked_count > 150);
    }
}
