//! Log loss for any number of classes.

use serde_json::json;

use super::{
    GradientInput, LeafValueMethod, Link, LossParameter, MIN_HESSIAN, ObjectiveDefinition, ObjectiveFunction, Task,
    at_least,
};
use crate::config::Metric;
use crate::support::math;

pub struct Softmax;

impl ObjectiveFunction for Softmax {
    const DEFINITION: ObjectiveDefinition = ObjectiveDefinition {
        task: Task::Multiclass,
        link: Link::Softmax,
        parameter: LossParameter::None,
        leaf_value_method: LeafValueMethod::Newton,
        suitable_metrics: &[Metric::Logloss, Metric::Accuracy],
        target_may_be_mostly_zero: false,
        invalid_target_message: |_| None,
        xgboost_objective_json: |_, class_count| json!({ "name": "multi:softprob", "softmax_multiclass_param": { "num_class": class_count.to_string() } }),
    };

    /// `max_margin` is the row's largest margin, and `exp_sum` is `exp(margin − max_margin)` summed over the classes in
    /// order. The hessian is doubled, as in XGBoost, since all the classes take a step at once.
    #[inline(always)]
    fn gradient(
        GradientInput { margin, label, class, precomputed: [max_margin, exp_sum] }: GradientInput,
        _: f32,
    ) -> [f32; 2] {
        let probability = math::exp(margin - max_margin) / exp_sum;
        let gradient = if label == class { probability - 1.0 } else { probability };
        [gradient, at_least(2.0 * probability * (1.0 - probability), MIN_HESSIAN)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_is_the_probability_minus_the_one_hot_label() {
        // The class's probability is exp(margin − max_margin) / exp_sum = 1/4.
        let (max_margin, exp_sum, unused_parameter) = (2.0, 4.0, 0.0);
        let row = GradientInput { margin: 2.0, label: 1.0, class: 1.0, precomputed: [max_margin, exp_sum] };
        assert_eq!(Softmax::gradient(row, unused_parameter), [-0.75, 0.375]);
        assert_eq!(Softmax::gradient(GradientInput { class: 0.0, ..row }, unused_parameter), [0.25, 0.375]);
    }
}
