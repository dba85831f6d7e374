//! Log loss for two classes.

use super::{
    GradientInput, LeafValueMethod, Link, LossParameter, MIN_HESSIAN, ObjectiveDefinition, ObjectiveFunction, Task,
    at_least, xgboost_reg_loss_objective,
};
use crate::config::Metric;
use crate::support::math;

pub struct Logistic;

impl ObjectiveFunction for Logistic {
    const DEFINITION: ObjectiveDefinition = ObjectiveDefinition {
        task: Task::Binary,
        link: Link::Logit,
        parameter: LossParameter::None,
        leaf_value_method: LeafValueMethod::Newton,
        suitable_metrics: &[Metric::Logloss, Metric::Auc, Metric::PrAuc, Metric::Accuracy],
        target_may_be_mostly_zero: false,
        invalid_target_message: |_| None,
        xgboost_objective_json: |_, _| xgboost_reg_loss_objective("binary:logistic"),
    };

    /// The smaller of the two classes' probabilities is computed directly. Computing it as `1 − p` would lose precision
    /// as it nears zero.
    #[inline(always)]
    fn gradient(GradientInput { margin, label, .. }: GradientInput, _: f32) -> [f32; 2] {
        // The odds of the less likely class.
        let smaller_odds = math::exp(-margin.abs());
        let larger_probability = 1.0 / (1.0 + smaller_odds);
        let smaller_probability = smaller_odds * larger_probability;
        let is_predicted_correctly = (margin > 0.0) == (label > 0.0);
        let error_size = if is_predicted_correctly { smaller_probability } else { larger_probability };
        [
            if label > 0.0 { -error_size } else { error_size },
            at_least(larger_probability * smaller_probability, MIN_HESSIAN),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_and_the_hessian_are_the_derivatives_of_the_loss() {
        for margin in [-30.0f32, -2.5, 0.0, 0.3, 17.0] {
            // `p` is the probability of the positive class, and `q` is 1 − p.
            let (p, q) = (1.0 / (1.0 + (-f64::from(margin)).exp()), 1.0 / (1.0 + f64::from(margin).exp()));
            for (label, expected_gradient) in [(0.0, p), (1.0, -q)] {
                let [gradient, hessian] = Logistic::gradient(
                    GradientInput { margin, label, ..GradientInput::default() },
                    /* parameter */ 0.0,
                )
                .map(f64::from);
                assert!((gradient / expected_gradient - 1.0).abs() < 1e-6, "{margin}");
                assert!((hessian / (p * q) - 1.0).abs() < 1e-6, "{margin}");
            }
        }
    }
}
