//! LambdaRank's gradients. `kernels/trees/ranking.cu` adds each row's terms in the same order.

use std::f32::consts::LOG2_E;

use crate::config::RankingMeasure;
use crate::engine::metrics::{GroundTruth, dcg_gain};
use crate::objective::{GradientInput, Logistic, ObjectiveFunction};
use crate::support::math;

/// A pair of rows is used only if one of them is in the query's first `TRUNCATION_POSITIONS` positions, so a query
/// takes time linear in its length.
pub const TRUNCATION_POSITIONS: usize = 32;
/// A query's absolute gradients are summed in fixed point, at this scale (2^24).
pub const GRADIENT_SUM_SCALE: f64 = 16_777_216.0;

/// Each query's ideal DCG, over its first `TRUNCATION_POSITIONS` positions.
pub fn ideal_dcgs(truth: &GroundTruth) -> Vec<f32> {
    truth.queries.ideal_scores(&truth.labels, RankingMeasure::Ndcg, TRUNCATION_POSITIONS)
}

/// Whether some query has rows with unequal labels (relevance grades).
pub fn has_unequal_label_pair(GroundTruth { queries, labels, .. }: &GroundTruth) -> bool {
    let labels_differ = |rows: &[u32]| labels[rows[0] as usize] != labels[rows[1] as usize];
    (0..queries.count()).any(|query| queries.rows_of(query).windows(2).any(labels_differ))
}

/// Writes each row's gradient and hessian to `gradient_pairs`. `ranked_rows` has `[margin, label]` for each row of one
/// query, highest margin first, and `discounts` has NDCG's discount at each position. Each pair of rows with unequal
/// labels adds a logistic loss, weighted by the change in NDCG from swapping the two rows.
pub fn compute_query_gradients(
    ranked_rows: &[[f32; 2]],
    discounts: &[f32],
    ideal_dcg: f32,
    gradient_pairs: &mut [[f32; 2]],
) {
    let all_margins_are_equal =
        ranked_rows.first().map(|[margin, _]| margin) == ranked_rows.last().map(|[margin, _]| margin);
    // Each row's sums of gradients, hessians and absolute gradients.
    let mut sums = vec![[0.0f64; 3]; ranked_rows.len()];
    // In each pair, the upper row is the one that is ranked first.
    for (upper, &[upper_margin, upper_label]) in ranked_rows.iter().enumerate().take(TRUNCATION_POSITIONS) {
        for (lower, &[lower_margin, lower_label]) in
            ranked_rows.iter().enumerate().skip(upper + 1).filter(|(_, [_, label])| *label != upper_label)
        {
            let margin_gap = upper_margin - lower_margin;
            let pair_weight = (dcg_gain(upper_label) - dcg_gain(lower_label)).abs()
                * (discounts[upper] - discounts[lower])
                / ideal_dcg;
            // As in LightGBM and XGBoost, a pair that is close to changing places counts for more.
            let pair_weight = if all_margins_are_equal { pair_weight } else { pair_weight / (0.01 + margin_gap) };
            let pair_input = GradientInput {
                margin: margin_gap,
                label: f32::from(upper_label > lower_label),
                ..GradientInput::default()
            };
            let [gradient, hessian] = Logistic::gradient(pair_input, /* unused parameter */ 0.0)
                .map(|derivative| f64::from(derivative * pair_weight));
            for (row, gradient) in [(upper, gradient), (lower, -gradient)] {
                let [gradient_sum, hessian_sum, absolute_sum] = sums[row];
                sums[row] = [gradient_sum + gradient, hessian_sum + hessian, absolute_sum + gradient.abs()];
            }
        }
    }
    // The total of the absolute gradients starts at one fixed-point unit, so that dividing by it is safe.
    let fixed_point_total = sums
        .iter()
        .fold(1u64, |total, [_, _, absolute_sum]| total.wrapping_add((absolute_sum * GRADIENT_SUM_SCALE) as u64));
    // Scale the query's gradients by log2(1 + total) / total, so that queries with many pairs do not dominate.
    let total = (fixed_point_total as f64 / GRADIENT_SUM_SCALE) as f32;
    let damping = if total < 1.0 { math::ln_1p(total) } else { math::ln(1.0 + total) } * LOG2_E / total;
    gradient_pairs
        .iter_mut()
        .zip(sums)
        .for_each(|(pair, [gradient, hessian, _])| *pair = [gradient as f32 * damping, hessian as f32 * damping]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misordered_pair_is_weighted_by_its_ndcg_change() {
        let mut gradient_pairs = [[0.0; 2]; 2];
        let (margins_and_labels, discounts, ideal_dcg) = ([[0.5, 0.0], [0.0, 2.0]], [1.0, 0.63], 3.0);
        compute_query_gradients(&margins_and_labels, &discounts, ideal_dcg, &mut gradient_pairs);
        // The pair's weight is its change in NDCG, 3 × (1 − 0.63) / 3, over 0.01 plus the margins' gap of 0.5.
        let (wrong_order_probability, pair_weight) = (1.0 / (1.0 + (-0.5f32).exp()), 0.37 / 0.51);
        let damping =
            (1.0 + 2.0 * wrong_order_probability * pair_weight).log2() / (2.0 * wrong_order_probability * pair_weight);
        let expected = [
            wrong_order_probability * pair_weight * damping,
            wrong_order_probability * (1.0 - wrong_order_probability) * pair_weight * damping,
        ];
        assert!(
            (0..2).all(|index| (gradient_pairs[0][index] / expected[index] - 1.0).abs() < 1e-5),
            "{gradient_pairs:?}"
        );
        assert_eq!(gradient_pairs[1], [-gradient_pairs[0][0], gradient_pairs[0][1]]);
    }
}
