//! Huber's loss, which is squared for errors up to `huber_delta` and linear beyond.

use serde_json::json;

use super::{GradientInput, LeafValueMethod, Link, LossParameter, ObjectiveDefinition, ObjectiveFunction, Task};
use crate::config::Metric;
use crate::support::math;

pub struct Huber;

impl ObjectiveFunction for Huber {
    const DEFINITION: ObjectiveDefinition = ObjectiveDefinition {
        task: Task::Regression,
        link: Link::Identity,
        parameter: LossParameter::HuberDelta,
        leaf_value_method: LeafValueMethod::Huber,
        suitable_metrics: &[Metric::Mae, Metric::Rmse, Metric::R2],
        target_may_be_mostly_zero: false,
        invalid_target_message: |_| None,
        // XGBoost has only the pseudo-Huber loss, which is a smooth approximation of this one.
        xgboost_objective_json: |delta, _| json!({ "name": "reg:pseudohubererror", "pseudo_huber_param": { "huber_slope": delta } }),
    };

    /// The true hessian is 0 where the loss is linear, so every row is given a hessian of 1 instead.
    #[inline(always)]
    fn gradient(GradientInput { margin, label, .. }: GradientInput, delta: f32) -> [f32; 2] {
        [math::clamp(margin - label, [-delta, delta]), 1.0]
    }
}
