//! Finds a node's best split from its histogram. `kernels/trees/splitter.cuh` and the kernels that include it
//! repeat this arithmetic operation for operation.
//!
//! A *weight* is a sum of hessians, and a *step* is a leaf value before the learning rate. A node's *score* is
//! G² / (H + λ), and a split's gain is its children's scores minus its parent's.
//!
//! A *level* is one value of a categorical feature. Its *excess* is its gradient sum minus the sum expected from the
//! node's mean. A *small* level has fewer than `Rules::credible_rows` rows. Small levels are *trusted* (sorted by their
//! own mean gradient) only if they pass a significance test, either singly or all together (the *joint* test).

use std::ops::Range;

use super::binning::Feature;
use super::fixed_point::{GradientScale, SQUARE_SHIFT};
use super::node::{InheritedState, Node, Sum};
use super::random_splits;
use super::spec::Rules;
use crate::engine::metrics::f32_sort_key;
use crate::support::math::{clamp, power_of_two};

/// A gain below this fraction of the parent's score is treated as rounding error.
pub const MIN_RELATIVE_GAIN: f64 = 1e-10;
/// The fixed-point scale of the levels' chi-squared terms, which measure the spread of the levels' means. Each term is
/// multiplied by this and truncated, so that the terms can be summed as integers.
pub const CHI_SQUARED_SCALE: f64 = 1024.0;
/// The cap on each scaled chi-squared term, which keeps the sum from overflowing.
pub const MAX_SCALED_CHI_SQUARED_TERM: f64 = 1e13;
/// A small level is significant by itself when its squared excess is this many times the variance that noise would give
/// that excess. The variance is computed as if the level had `credible_rows` extra rows. With the default settings and
/// a rare target, a level needs at least three positive rows to be significant.
pub const SIGNIFICANT_CHI_SQUARED: f64 = 12.0;
/// The small levels pass the joint test when their chi-squared statistic is this many standard deviations above the
/// mean that noise would give it.
pub const JOINT_TEST_Z_SCORE: f64 = 3.0;
/// The joint test's strictness falls as the small levels' mean row count rises, and can reach 0 when that mean is this
/// fraction of `credible_rows`.
pub const SIZE_FRACTION_AT_ZERO_STRICTNESS: f64 = 0.6;
/// The joint test is fully strict with this many small levels or more, since the column may well hold ids.
pub const LEVEL_COUNT_AT_FULL_STRICTNESS: f64 = 1000.0;
/// The cap on one level's chi-squared term in the joint test, so that a few extreme rows cannot make all the small
/// levels pass the test.
pub const MAX_JOINT_TEST_TERM: f64 = 9.0;
/// A level below `min_category_rows` needs this many rows to be significant by itself.
pub const MIN_SIGNIFICANT_ROWS: f64 = 2.5;
/// With this many small levels or more, the test of a single level assumes the full `credible_rows` extra rows (see
/// [`SIGNIFICANT_CHI_SQUARED`]). With fewer small levels the test is more lenient: the extra rows fall linearly, down
/// to `credible_rows - min_category_rows` for no small levels.
pub const LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT: f64 = 64.0;
/// The `gain_scale` for [`Splitter::try_split`] that leaves a split's gain as it is.
const FULL_GAIN: f64 = 1.0;
/// The `monotone_direction` of a feature with no monotone constraint.
const UNCONSTRAINED: i8 = 0;

/// One feature's part of a histogram.
#[derive(Clone, Copy)]
pub struct Histogram<'a> {
    /// Each bin's fixed-point gradient sum and hessian sum.
    pub bin_sums: &'a [[i64; 2]],
    /// Each bin's number of rows. Empty when rows are not counted.
    pub bin_row_counts: &'a [i64],
}

impl Histogram<'_> {
    #[inline(always)]
    fn at(&self, bin: usize) -> Sum {
        let [gradient, hessian] = self.bin_sums[bin];
        Sum { gradient, hessian, row_count: self.bin_row_counts.get(bin).copied().unwrap_or(0) }
    }
}

/// A feature's best split so far.
#[derive(Debug, Clone, Default)]
pub struct FeatureSplit {
    /// 0 when there is no valid split.
    pub gain: f64,
    /// The sums over the rows that go left.
    pub left_sum: Sum,
    /// The last bin that goes left in the low 16 bits, and flags such as `Node::MISSING_LEFT` in the high bits.
    pub bin_and_flags: u32,
    /// For a categorical split, the bins that go left.
    pub left_bins: Vec<u32>,
}

/// The result of the joint test of a feature's small levels.
#[derive(Default)]
struct JointTestResult {
    /// The number of small levels.
    small_level_count: u64,
    are_significant: bool,
}

/// Scores the splits of one node.
pub struct Splitter<'a> {
    rules: &'a Rules,
    gradient_scale: &'a GradientScale,
    /// The value of one fixed-point unit of the gradient, and of the hessian.
    pub fixed_point_units: [f64; 2],
    /// The sums over all the node's rows.
    pub node_sum: Sum,
    /// What the node inherits from its ancestors: its random number stream and the bounds of its step.
    pub inherited: InheritedState,
    /// Whether steps may have to be clamped to `inherited.bounds`.
    is_bounded: bool,
    /// The score of this node, which is the parent in every split that is tried.
    pub parent_score: f64,
    /// The gain that a split must exceed.
    pub gain_threshold: f64,
}

impl<'a> Splitter<'a> {
    pub fn new(
        rules: &'a Rules,
        gradient_scale: &'a GradientScale,
        node_sum: Sum,
        inherited: InheritedState,
        is_bounded: bool,
    ) -> Self {
        let units = gradient_scale.scale_exponents().map(|exponent| power_of_two(-exponent));
        let mut splitter = Self {
            rules,
            gradient_scale,
            fixed_point_units: units,
            node_sum,
            inherited,
            is_bounded,
            parent_score: 0.0,
            gain_threshold: 0.0,
        };
        if node_sum.hessian > 0 && is_bounded {
            splitter.parent_score = splitter.score_of_step(node_sum, splitter.step(node_sum));
        } else if node_sum.hessian > 0 {
            let (gradient, hessian) = splitter.regularised_gradient_and_hessian(node_sum);
            splitter.parent_score = gradient * gradient / hessian;
        }
        splitter.gain_threshold = rules.min_gain + splitter.parent_score.abs() * MIN_RELATIVE_GAIN;
        splitter
    }

    /// A feature's best split. `monotone_direction` is its monotone constraint: with 1 the right child's step must be
    /// at least the left child's, with -1 at most, and with 0 there is no constraint.
    pub fn best_split(&self, feature: &Feature, histogram: Histogram, monotone_direction: i8) -> FeatureSplit {
        if self.scans_thresholds(feature) {
            self.best_threshold_split(histogram, 1..histogram.bin_sums.len(), monotone_direction)
        } else if feature.is_category == 0 {
            self.random_threshold_split(histogram, feature.column, monotone_direction)
        } else if feature.bin_count - 1 <= self.rules.max_one_hot {
            // There is one bin for each level, and one for missing values.
            self.best_one_hot_split(histogram)
        } else {
            self.best_category_set(histogram)
        }
    }

    /// Whether the feature's best split is found by trying every threshold.
    #[inline]
    pub fn scans_thresholds(&self, feature: &Feature) -> bool {
        feature.is_category == 0 && self.rules.random_thresholds == 0
    }

    /// What `random_strength` adds to a feature's gain while it competes with the other features. It is scaled by
    /// the gradients' variance, which is the average gain of a split on pure noise.
    #[inline]
    pub fn gain_noise(&self, column: u32) -> f64 {
        if self.rules.random_strength == 0.0 {
            return 0.0;
        }
        let random_stream = self.inherited.random_stream;
        self.rules.random_strength * self.gradient_variance() * random_splits::gain_noise(random_stream, column)
    }

    /// The variance of the tree's gradients, per unit of hessian.
    fn gradient_variance(&self) -> f64 {
        // `SQUARE_SHIFT` low bits were dropped from each gradient before it was squared.
        let shifted_unit = self.gradient_unit() * f64::from(1 << SQUARE_SHIFT);
        // Adding 1 keeps the variance above 0.
        let squared_gradient_sum = (self.gradient_scale.squared_gradient_sum + 1) as f64 * shifted_unit * shifted_unit;
        squared_gradient_sum / self.root_weight()
    }

    fn root_weight(&self) -> f64 {
        self.weight(self.gradient_scale.root_sum)
    }

    /// Builds the node. `best` has the best feature's position in the layout, that feature, and its split. It is `None`
    /// for a leaf.
    pub fn build_node(&self, best: Option<(usize, &Feature, &FeatureSplit)>) -> Node {
        let weight = |sum: Sum| self.weight(sum) as f32;
        let mut node = Node {
            value: self.leaf_value(self.node_sum),
            weight: weight(self.node_sum),
            sum: self.node_sum,
            inherited: self.inherited,
            ..Node::default()
        };
        if let Some((position, feature, split)) = best {
            node.packed_bin_address = feature.packed_bin_address;
            node.bin_and_flags = split.bin_and_flags
                | Node::HAS_SPLIT
                | if feature.bin_index_bytes == 2 { Node::TWO_BYTE_BINS } else { 0 };
            node.feature = position as u32;
            node.gain = split.gain;
            node.left_sum = split.left_sum;
            node.child_values = node.child_sums().map(|sum| self.leaf_value(sum));
            node.child_weights = node.child_sums().map(weight);
        }
        node
    }

    /// The best split whose last left bin is in `threshold_bins`, which must not include bin 0. Ties go to the lowest
    /// bin, then to sending missing values right.
    pub fn best_threshold_split(
        &self,
        histogram: Histogram,
        threshold_bins: Range<usize>,
        monotone_direction: i8,
    ) -> FeatureSplit {
        // Bin 0 holds the missing values.
        let missing = histogram.at(0);
        let mut best = FeatureSplit::default();
        let mut left_sum = (1..threshold_bins.start).fold(Sum::default(), |sum, bin| sum + histogram.at(bin));
        for bin in threshold_bins {
            let sum = histogram.at(bin);
            if sum != Sum::default() {
                left_sum = left_sum + sum;
                self.try_split(&mut best, left_sum, bin as u32, FULL_GAIN, monotone_direction);
                if missing != Sum::default() {
                    self.try_split(
                        &mut best,
                        left_sum + missing,
                        bin as u32 | Node::MISSING_LEFT,
                        FULL_GAIN,
                        monotone_direction,
                    );
                }
            }
        }
        self.with_missing_direction(best, missing)
    }

    /// Tries one threshold, drawn uniformly from the bins between the node's lowest and highest values.
    fn random_threshold_split(&self, histogram: Histogram, column: u32, monotone_direction: i8) -> FeatureSplit {
        let missing = histogram.at(0);
        let mut best = FeatureSplit::default();
        let mut occupied_bins = (1..histogram.bin_sums.len()).filter(|&bin| histogram.at(bin) != Sum::default());
        let Some(lowest) = occupied_bins.next() else { return best };
        let highest = occupied_bins.next_back().unwrap_or(lowest);
        // A threshold at the highest value separates only the missing values.
        let threshold_count = highest - lowest + usize::from(missing != Sum::default());
        if threshold_count == 0 {
            return best;
        }
        let random_stream = self.inherited.random_stream;
        let drawn_bin = lowest + random_splits::threshold_index(random_stream, column, threshold_count);
        let left_sum = (lowest..=drawn_bin).fold(Sum::default(), |sum, bin| sum + histogram.at(bin));
        self.try_split(&mut best, left_sum, drawn_bin as u32, FULL_GAIN, monotone_direction);
        if missing != Sum::default() {
            self.try_split(
                &mut best,
                left_sum + missing,
                drawn_bin as u32 | Node::MISSING_LEFT,
                FULL_GAIN,
                monotone_direction,
            );
        }
        self.with_missing_direction(best, missing)
    }

    /// If the node has no missing values, any that occur in prediction go to the heavier child.
    fn with_missing_direction(&self, mut best: FeatureSplit, missing: Sum) -> FeatureSplit {
        if missing == Sum::default() && 2 * best.left_sum.hessian > self.node_sum.hessian {
            best.bin_and_flags |= Node::MISSING_LEFT;
        }
        best
    }

    /// The best one-hot split: one level, or the missing values, against the rest.
    fn best_one_hot_split(&self, histogram: Histogram) -> FeatureSplit {
        let mut best = FeatureSplit::default();
        for bin in 0..histogram.bin_sums.len() {
            if self.try_split(&mut best, histogram.at(bin), Node::BY_CATEGORY, FULL_GAIN, UNCONSTRAINED) {
                best.left_bins = vec![bin as u32];
            }
        }
        best
    }

    /// Sorts the levels that have enough weight by their smoothed mean gradient. Each candidate split sends the first
    /// few or the last few levels left, up to `max_category_set` of them. Ties go to the first few levels, then to
    /// the smaller set.
    fn best_category_set(&self, histogram: Histogram) -> FeatureSplit {
        if self.node_sum.hessian <= 0 {
            return FeatureSplit::default();
        }
        let (mut level_sort_keys, gain_scale) = self.level_sort_keys_and_gain_scale(histogram);
        let mut best = FeatureSplit::default();
        if gain_scale <= 0.0 {
            return best;
        }

        let bin_of = |sort_key: u64| sort_key as u32;
        level_sort_keys.sort_unstable();
        for _order in ["lowest keys first", "highest keys first"] {
            let mut left = Sum::default();
            let mut best_set_size = 0;
            for (set_size, &key) in (1..=self.rules.max_category_set).zip(&level_sort_keys) {
                left = left + histogram.at(bin_of(key) as usize);
                if self.try_split(&mut best, left, Node::BY_CATEGORY, gain_scale, UNCONSTRAINED) {
                    best_set_size = set_size as usize;
                }
            }
            if best_set_size > 0 {
                best.left_bins = level_sort_keys[..best_set_size].iter().map(|&key| bin_of(key)).collect();
            }
            level_sort_keys.reverse();
        }
        best
    }

    /// Returns a sort key for each level that may be in a split's set, and the factor by which to multiply the gains of
    /// this feature's splits. A key sorts by the level's smoothed mean gradient, and has the bin in its low 32 bits.
    fn level_sort_keys_and_gain_scale(&self, histogram: Histogram) -> (Vec<u64>, f64) {
        let root_weight = self.root_weight();
        let mean_row_weight = root_weight / self.gradient_scale.observation_count as f64;
        let gradient_variance = self.gradient_variance();
        let mean_gradient = self.node_sum.gradient as f64 * self.gradient_unit() / self.weight(self.node_sum);
        let credible_weight = self.rules.credible_rows * mean_row_weight;
        let min_level_weight = self.rules.min_category_rows * mean_row_weight;
        // Histograms hold no sums of squares, so the node's own variance is unknown. This upper bound assumes that all
        // of the root's squared gradients are in this node.
        let node_variance_bound = gradient_variance * root_weight / self.weight(self.node_sum);
        let tests_small_levels = self.rules.tests_small_levels != 0;
        let joint_test = if tests_small_levels {
            self.test_small_levels(histogram, mean_gradient, gradient_variance, credible_weight)
        } else {
            JointTestResult::default()
        };
        // The weight of the extra rows that a single level's significance test assumes (see
        // `LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT`).
        let extra_weight = credible_weight - min_level_weight
            + min_level_weight * (joint_test.small_level_count as f64 / LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT).min(1.0);

        let min_weight_to_consider = match (joint_test.are_significant, tests_small_levels) {
            (true, _) => 0.0,
            (false, true) => min_level_weight.min(MIN_SIGNIFICANT_ROWS * mean_row_weight),
            (false, false) => min_level_weight,
        };
        let bins_to_consider = self.bins_with_weight(histogram, min_weight_to_consider);
        let mut level_sort_keys = Vec::with_capacity(bins_to_consider.len());
        let mut scaled_chi_squared = 0u64;
        for bin in bins_to_consider {
            let (sum, weight) = (histogram.at(bin), self.weight(histogram.at(bin)));
            let excess = sum.gradient as f64 * self.gradient_unit() - mean_gradient * weight;
            let passes_test = joint_test.are_significant
                || (tests_small_levels
                    && weight >= MIN_SIGNIFICANT_ROWS * mean_row_weight
                    && excess * excess >= SIGNIFICANT_CHI_SQUARED * node_variance_bound * (weight + extra_weight));
            if sum.hessian > 0 && (weight >= min_level_weight || passes_test) {
                // A small level that failed the tests above, but has at least `min_level_weight`, gets one more test.
                // That test uses the whole tree's variance in place of the upper bound.
                let is_trusted = passes_test
                    || weight >= credible_weight
                    || excess * excess >= SIGNIFICANT_CHI_SQUARED * gradient_variance * (weight + credible_weight);
                let (smoothed_mean_excess, chi_squared_term) = if is_trusted {
                    (
                        excess / (weight + self.rules.category_smoothing * mean_row_weight),
                        excess * excess / (weight * gradient_variance),
                    )
                } else {
                    // An untrusted level is still sorted, since it can help a child reach `min_child_weight`. It is
                    // given the node's mean, and the chi-squared term that noise gives on average.
                    (0.0, 1.0)
                };
                level_sort_keys.push(u64::from(f32_sort_key(smoothed_mean_excess as f32)) << 32 | bin as u64);
                scaled_chi_squared += (chi_squared_term * CHI_SQUARED_SCALE).min(MAX_SCALED_CHI_SQUARED_TERM) as u64;
            }
        }
        // Sorting finds a good-looking split even in pure noise, and more so with more levels. So the gain is
        // scaled by the fraction of the levels' chi-squared statistic that noise cannot explain.
        let scaled_noise_chi_squared = level_sort_keys.len().saturating_sub(2) as f64 * CHI_SQUARED_SCALE;
        let gain_scale = 1.0 - scaled_noise_chi_squared / (scaled_chi_squared + 1) as f64;
        (level_sort_keys, gain_scale)
    }

    /// The bins that have rows and at least `min_weight`. The loop has no branch, since a CPU could not predict it.
    fn bins_with_weight(&self, histogram: Histogram, min_weight: f64) -> Vec<usize> {
        let (mut bins, mut count) = (vec![0; histogram.bin_sums.len()], 0);
        for bin in 0..histogram.bin_sums.len() {
            let sum = histogram.at(bin);
            bins[count] = bin;
            count += usize::from((sum.hessian > 0) & (self.weight(sum) >= min_weight));
        }
        bins.truncate(count);
        bins
    }

    /// Tests whether the levels lighter than `credible_weight` differ from the node's mean by more than chance would
    /// give.
    fn test_small_levels(
        &self,
        histogram: Histogram,
        mean_gradient: f64,
        gradient_variance: f64,
        credible_weight: f64,
    ) -> JointTestResult {
        let (mut count, mut scaled_chi_squared, mut small_levels_sum) = (0u64, 0u64, Sum::default());
        for bin in 0..histogram.bin_sums.len() {
            let (sum, weight) = (histogram.at(bin), self.weight(histogram.at(bin)));
            if sum.hessian > 0 && weight < credible_weight {
                let excess = sum.gradient as f64 * self.gradient_unit() - mean_gradient * weight;
                count += 1;
                small_levels_sum = small_levels_sum + sum;
                scaled_chi_squared += ((excess * excess / (weight * gradient_variance)).min(MAX_JOINT_TEST_TERM)
                    * CHI_SQUARED_SCALE) as u64;
            }
        }
        if count == 0 {
            return JointTestResult::default();
        }
        let level_count = count as f64;
        let mean_fraction_of_credible_weight = self.weight(small_levels_sum) / (level_count * credible_weight);
        // The test is stricter for lighter levels, and for more levels. At a strictness of 0 the chi-squared statistic
        // need only exceed the mean that noise would give it, which is `level_count`. At 1 the full test applies.
        let strictness_for_weight = 2.0 * (SIZE_FRACTION_AT_ZERO_STRICTNESS - mean_fraction_of_credible_weight);
        let strictness_for_count = level_count / LEVEL_COUNT_AT_FULL_STRICTNESS;
        let strictness = strictness_for_weight.max(strictness_for_count).min(1.0);
        // At its strictest, the test allows for a node that holds all of the root's variance.
        let variance_inflation = 1.0 + (self.root_weight() / self.weight(self.node_sum) - 1.0) * strictness;
        let chi_squared = scaled_chi_squared as f64 / CHI_SQUARED_SCALE / variance_inflation;
        let noise_standard_deviation = (2.0 * level_count).sqrt();
        // The full test requires at least the cap on one level's term, so that one level alone cannot pass it.
        let required_surplus = (JOINT_TEST_Z_SCORE * noise_standard_deviation).max(MAX_JOINT_TEST_TERM);
        let are_significant = chi_squared - level_count > strictness * required_surplus;
        JointTestResult { small_level_count: count, are_significant }
    }

    /// Replaces `best` if the split is valid and strictly better, and returns whether it did.
    #[inline(always)]
    fn try_split(
        &self,
        best: &mut FeatureSplit,
        left: Sum,
        bin_and_flags: u32,
        gain_scale: f64,
        monotone_direction: i8,
    ) -> bool {
        let right = self.node_sum - left;
        if !self.is_large_enough(left) || !self.is_large_enough(right) {
            return false;
        }
        let score = if self.is_bounded {
            let (left_step, right_step) = (self.step(left), self.step(right));
            if f64::from(monotone_direction) * (right_step - left_step) < 0.0 {
                return false;
            }
            self.score_of_step(left, left_step) + self.score_of_step(right, right_step)
        } else {
            let ((left_gradient, left_hessian), (right_gradient, right_hessian)) =
                (self.regularised_gradient_and_hessian(left), self.regularised_gradient_and_hessian(right));
            // The two children's scores are put over a common denominator, since most GPUs divide doubles slowly.
            (left_gradient * left_gradient * right_hessian + right_gradient * right_gradient * left_hessian)
                / (left_hessian * right_hessian)
        };
        let gain = (score - self.parent_score) * gain_scale;
        let is_better = gain > best.gain && gain > self.gain_threshold;
        if is_better {
            best.gain = gain;
            best.left_sum = left;
            best.bin_and_flags = bin_and_flags;
        }
        is_better
    }

    #[inline(always)]
    fn is_large_enough(&self, child: Sum) -> bool {
        child.hessian > 0
            && self.weight(child) >= self.rules.min_child_weight
            && child.row_count >= self.rules.min_child_rows
    }

    #[inline(always)]
    fn gradient_unit(&self) -> f64 {
        self.fixed_point_units[0]
    }

    #[inline(always)]
    fn hessian_unit(&self) -> f64 {
        self.fixed_point_units[1]
    }

    #[inline(always)]
    fn weight(&self, sum: Sum) -> f64 {
        sum.hessian as f64 * self.hessian_unit()
    }

    /// The gradient's magnitude after L1 soft thresholding, and the hessian plus L2.
    #[inline(always)]
    fn regularised_gradient_and_hessian(&self, sum: Sum) -> (f64, f64) {
        let gradient = (sum.gradient as f64 * self.gradient_unit()).abs() - self.rules.l1;
        (if gradient > 0.0 { gradient } else { 0.0 }, self.weight(sum) + self.rules.l2)
    }

    /// The best step within the node's bounds, before the learning rate. The hessian must be above 0.
    #[inline(always)]
    pub fn step(&self, sum: Sum) -> f64 {
        let (gradient, hessian) = self.regularised_gradient_and_hessian(sum);
        clamp(if sum.gradient > 0 { -gradient } else { gradient } / hessian, self.inherited.bounds)
    }

    /// Twice the reduction in loss from a step, to second order.
    #[inline(always)]
    fn score_of_step(&self, sum: Sum, step: f64) -> f64 {
        let first_order_term = sum.gradient as f64 * self.gradient_unit() * step + self.rules.l1 * step.abs();
        -2.0 * first_order_term - (self.weight(sum) + self.rules.l2) * step * step
    }

    fn leaf_value(&self, sum: Sum) -> f32 {
        // Adding zero turns −0 into 0, since the two would give different model hashes.
        if sum.hessian <= 0 { 0.0 } else { (self.step(sum) * self.rules.learning_rate) as f32 + 0.0 }
    }
}
