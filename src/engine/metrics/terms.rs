//! Computes one row's term in a metric's sum. `kernels/trees/metrics.cu` mirrors this.

use crate::config::{Metric, Objective};
use crate::data::TargetSpec;
use crate::objective::{LeafValueMethod, LossParameter};
use crate::support::math;

/// Terms are capped so that multiplying one by a weight cannot overflow.
const MAX_TERM: f32 = 1e31;

/// An objective and its parameter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Loss {
    pub objective: Objective,
    /// The quantile, Huber's delta or the Tweedie power (1 for Poisson and 2 for gamma). For other objectives the
    /// parameter is 0.5, so that the pinball metric uses the median as its quantile.
    pub parameter: f32,
}

impl Loss {
    pub fn of(target: &TargetSpec) -> Self {
        let parameter = match target.objective.definition().parameter {
            LossParameter::None => None,
            LossParameter::Quantile => target.quantile,
            LossParameter::HuberDelta => target.huber_delta,
            LossParameter::TweediePower => target.tweedie_power,
            LossParameter::FixedTweediePower(power) => Some(power.into()),
        };
        Self { objective: target.objective, parameter: parameter.unwrap_or(0.5) as f32 }
    }

    /// Some objectives refit each leaf after the tree is grown, to a quantile of the leaf's residuals. This returns
    /// that quantile. For Huber loss, the quantile is only the starting point of the refit.
    pub fn leaf_quantile(self) -> f32 {
        match self.objective.definition().leaf_value_method {
            LeafValueMethod::Quantile => self.parameter,
            LeafValueMethod::Newton | LeafValueMethod::Median | LeafValueMethod::Huber => 0.5,
        }
    }

    pub fn has_huber_leaves(self) -> bool {
        self.objective.definition().leaf_value_method == LeafValueMethod::Huber
    }

    /// One row's term of a metric, for a model with one output. R²'s term is the squared error.
    #[inline(always)]
    pub fn row_term(self, metric: Metric, margin: f32, label: f32) -> f32 {
        let error = || if self.objective.has_log_link() { math::capped_exp(margin) - label } else { margin - label };
        match metric {
            Metric::Rmse | Metric::R2 => (error() * error()).min(MAX_TERM),
            Metric::Mae => error().abs(),
            Metric::Pinball => error().abs() * if margin > label { 1.0 - self.parameter } else { self.parameter },
            Metric::Deviance => deviance(self.parameter, margin, label).min(MAX_TERM),
            Metric::Logloss => {
                // ln(1 + exp(`wrong_class_margin`)), in a form that cannot overflow.
                let wrong_class_margin = if label > 0.0 { -margin } else { margin };
                (if wrong_class_margin > 0.0 { wrong_class_margin } else { 0.0 })
                    + math::ln_1p(math::exp(-margin.abs()))
            }
            Metric::Accuracy => f32::from(u8::from((margin > 0.0) == (label > 0.0))),
            // These are not sums over rows.
            Metric::Auc | Metric::PrAuc | Metric::Ranking(..) | Metric::Loss => f32::NAN,
            // These are computed only after training, by `estimate_metric`.
            Metric::F1 | Metric::Mape | Metric::Gini => f32::NAN,
        }
    }
}

/// Tweedie deviance, computed from log(prediction / label) to avoid cancellation between large terms.
#[inline(always)]
fn deviance(power: f32, margin: f32, label: f32) -> f32 {
    let (two_minus_power, one_minus_power) = (2.0 - power, 1.0 - power);
    if label == 0.0 {
        return 2.0 * math::capped_exp(two_minus_power * margin) / two_minus_power;
    }
    let ln_label = math::ln(label);
    // With x = ln(prediction / label) and a = `exponent`, this is (exp(ax) − 1 − ax) / a.
    let scaled_remainder = |exponent: f32| {
        if exponent == 0.0 { 0.0 } else { math::expm1_minus_x(exponent * (margin - ln_label)) / exponent }
    };
    2.0 * math::capped_exp(two_minus_power * ln_label)
        * (scaled_remainder(two_minus_power) - scaled_remainder(one_minus_power))
}

/// One row's term of multiclass log loss or accuracy. `label` is the actual class. If margins tie, the first class is
/// the prediction.
pub fn softmax_term(metric: Metric, class_count: usize, margin: impl Fn(usize) -> f32, label: usize) -> f32 {
    let top_class =
        (1..class_count).fold(0, |top_class, class| if margin(class) > margin(top_class) { class } else { top_class });
    if metric == Metric::Accuracy {
        return f32::from(u8::from(top_class == label));
    }
    let total = (0..class_count).fold(0.0, |total, class| total + math::exp(margin(class) - margin(top_class)));
    math::ln(total) + (margin(top_class) - margin(label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_loss_is_the_negative_log_probability_of_the_true_class() {
        let loss = Loss { objective: Objective::Logistic, parameter: 0.0 };
        let log_odds = 3f32.ln();
        assert!((loss.row_term(Metric::Logloss, log_odds, 1.0) + 0.75f32.ln()).abs() < 1e-6);
        assert!((loss.row_term(Metric::Logloss, log_odds, 0.0) + 0.25f32.ln()).abs() < 1e-6);
        assert_eq!(loss.row_term(Metric::Logloss, -200.0, 1.0), 200.0);
        let margins = [1f32.ln(), 5f32.ln(), 2f32.ln()];
        assert!(
            (softmax_term(Metric::Logloss, /* class_count */ 3, |class| margins[class], /* label */ 2) + 0.25f32.ln())
                .abs()
                < 1e-6
        );
    }

    #[test]
    fn deviance_is_accurate_for_a_close_prediction_of_a_large_count() {
        let (label, mean) = (1e6f64, 1.01e6f64);
        let exact = 2.0 * (label * (label / mean).ln() - label + mean);
        assert!((f64::from(deviance(/* power */ 1.0, mean.ln() as f32, label as f32)) / exact - 1.0).abs() < 1e-3);
    }
}
