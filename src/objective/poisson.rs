//! The Poisson deviance, for counts.

use serde_json::json;

use super::tweedie::Tweedie;
use super::{GradientInput, LeafValueMethod, Link, LossParameter, ObjectiveDefinition, ObjectiveFunction, Task};
use crate::config::Metric;

pub struct Poisson;

impl ObjectiveFunction for Poisson {
    const DEFINITION: ObjectiveDefinition = ObjectiveDefinition {
        task: Task::Regression,
        link: Link::Log,
        // Poisson is the Tweedie distribution with power 1, and uses its gradient.
        parameter: LossParameter::FixedTweediePower(1.0),
        leaf_value_method: LeafValueMethod::Newton,
        suitable_metrics: &[Metric::Deviance, Metric::Rmse, Metric::Mae, Metric::R2],
        target_may_be_mostly_zero: true,
        invalid_target_message,
        // 0.7 is XGBoost's default `max_delta_step` for Poisson.
        xgboost_objective_json: |_, _| json!({ "name": "count:poisson", "poisson_regression_param": { "max_delta_step": "0.7" } }),
    };

    #[inline(always)]
    fn gradient(row: GradientInput, power: f32) -> [f32; 2] {
        Tweedie::gradient(row, power)
    }
}

fn invalid_target_message(value: f64) -> Option<&'static str> {
    (value < 0.0).then_some("poisson needs counts of 0 or more. Fix or filter out such rows, or use squared_error")
}
