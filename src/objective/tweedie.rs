//! The Tweedie deviance, for non-negative targets that are often 0, such as insurance claims. The variance is
//! proportional to `mean^power`, with `power` from 1 to 2.

use serde_json::json;

use super::{GradientInput, LeafValueMethod, Link, LossParameter, ObjectiveDefinition, ObjectiveFunction, Task};
use crate::config::Metric;
use crate::support::math;

pub struct Tweedie;

impl ObjectiveFunction for Tweedie {
    const DEFINITION: ObjectiveDefinition = ObjectiveDefinition {
        task: Task::Regression,
        link: Link::Log,
        parameter: LossParameter::TweediePower,
        leaf_value_method: LeafValueMethod::Newton,
        suitable_metrics: &[Metric::Deviance, Metric::Rmse, Metric::Mae, Metric::R2],
        target_may_be_mostly_zero: true,
        invalid_target_message,
        xgboost_objective_json: |power, _| json!({ "name": "reg:tweedie", "tweedie_regression_param": { "tweedie_variance_power": power } }),
    };

    /// At a power of 1 the hessian is doubled, since a rare event would otherwise make its leaf's step far too large.
    #[inline(always)]
    fn gradient(GradientInput { margin, label, .. }: GradientInput, power: f32) -> [f32; 2] {
        let prediction_term = math::capped_exp((2.0 - power) * margin);
        let label_term = label * math::capped_exp((1.0 - power) * margin);
        let hessian = if power == 1.0 {
            2.0 * prediction_term
        } else {
            (2.0 - power) * prediction_term + (power - 1.0) * label_term
        };
        [prediction_term - label_term, hessian]
    }
}

fn invalid_target_message(value: f64) -> Option<&'static str> {
    (value < 0.0).then_some("tweedie needs amounts of 0 or more. Fix or filter out such rows, or use squared_error")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;
    use crate::engine::metrics::Loss;

    #[test]
    fn the_gradient_is_the_derivative_of_half_the_deviance() {
        for (power, label) in [(1.0, 0.0), (1.0, 3.0), (1.3, 0.0), (1.7, 40.0), (2.0, 0.2)] {
            let loss = Loss { objective: Objective::Tweedie, parameter: power };
            let derivatives_at =
                |margin| Tweedie::gradient(GradientInput { margin, label, ..GradientInput::default() }, power);
            // A central difference at a margin of 0.5.
            let slope = |function: &dyn Fn(f32) -> f32| (function(0.51) - function(0.49)) / 0.02;
            let [gradient, hessian] = derivatives_at(0.5);
            let hessian_factor = if power == 1.0 { 2.0 } else { 1.0 };
            let deviance_slope = slope(&|margin| loss.row_term(Metric::Deviance, margin, label));
            let gradient_slope = slope(&|margin| derivatives_at(margin)[0]);
            assert!((deviance_slope / gradient - 2.0).abs() < 2e-3);
            assert!((hessian / gradient_slope - hessian_factor).abs() < 2e-3);
        }
    }
}
