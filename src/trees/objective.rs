//! Each row's gradient and hessian, before its weight. `kernels/trees/gradients.cu` mirrors these.

use crate::config::Objective;
use crate::math;
use crate::metrics::Loss;

/// Keeps a certain prediction from having no weight at all.
const LEAST_HESSIAN: f32 = 1e-16;

#[inline(always)]
pub fn squared_error(margin: f32, label: f32) -> [f32; 2] {
    [margin - label, 1.0]
}

/// Works from the smaller of the two probabilities, which keeps its precision as it nears zero.
#[inline(always)]
pub fn logistic(margin: f32, label: f32) -> [f32; 2] {
    let odds = math::exp(-margin.abs());
    let likely = 1.0 / (1.0 + odds);
    let unlikely = odds * likely;
    let miss = if (margin > 0.0) == (label > 0.0) { unlikely } else { likely };
    [if label > 0.0 { -miss } else { miss }, at_least(likely * unlikely, LEAST_HESSIAN)]
}

/// `top` is the row's largest margin, and `total` the sum of `exp(margin − top)` in class order.
/// The hessian is doubled, as XGBoost's is, since all the classes step at once.
#[inline(always)]
pub fn softmax(margin: f32, is_label: bool, [top, total]: [f32; 2]) -> [f32; 2] {
    let probability = math::exp(margin - top) / total;
    let gradient = if is_label { probability - 1.0 } else { probability };
    [gradient, at_least(2.0 * probability * (1.0 - probability), LEAST_HESSIAN)]
}

/// For the losses whose leaves are refitted. They have little or no curvature, so each row counts 1.
#[inline(always)]
pub fn robust(loss: Loss, margin: f32, label: f32) -> [f32; 2] {
    let (error, parameter) = (margin - label, loss.parameter);
    let (under, over) = if loss.objective == Objective::Quantile { (-parameter, 1.0 - parameter) } else { (-1.0, 1.0) };
    let gradient = match error {
        _ if loss.objective == Objective::Huber => math::within(error, [-parameter, parameter]),
        _ if error > 0.0 => over,
        _ if error < 0.0 => under,
        _ => 0.0,
    };
    [gradient, 1.0]
}

/// Poisson at a power of 1, and gamma at 2. Poisson's hessian is doubled, much as the peers' is,
/// since a rare event would otherwise throw its leaf far past the mark.
#[inline(always)]
pub fn tweedie(power: f32, margin: f32, label: f32) -> [f32; 2] {
    let expected = math::capped_exp((2.0 - power) * margin);
    let observed = label * math::capped_exp((1.0 - power) * margin);
    let hessian = if power == 1.0 { 2.0 * expected } else { (2.0 - power) * expected + (power - 1.0) * observed };
    [expected - observed, hessian]
}

#[inline(always)]
fn at_least(value: f32, least: f32) -> f32 {
    if value > least { value } else { least }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Metric;

    #[test]
    fn gradients_are_the_derivatives_of_the_losses() {
        for margin in [-30.0f32, -2.5, 0.0, 0.3, 17.0] {
            let (p, q) = (1.0 / (1.0 + (-f64::from(margin)).exp()), 1.0 / (1.0 + f64::from(margin).exp()));
            for (label, slope) in [(0.0, p), (1.0, -q)] {
                let [gradient, hessian] = logistic(margin, label).map(f64::from);
                assert!((gradient / slope - 1.0).abs() < 1e-6 && (hessian / (p * q) - 1.0).abs() < 1e-6, "{margin}");
            }
        }
        assert_eq!(softmax(2.0, true, [2.0, 4.0]), [-0.75, 0.375]);
    }

    #[test]
    fn tweedie_follows_half_its_deviance() {
        for (power, label) in [(1.0, 0.0), (1.0, 3.0), (1.3, 0.0), (1.7, 40.0), (2.0, 0.2)] {
            let loss = Loss { objective: Objective::Tweedie, parameter: power };
            let slope = |of: &dyn Fn(f32) -> f32| (of(0.51) - of(0.49)) / 0.02;
            let [gradient, hessian] = tweedie(power, 0.5, label);
            let doubled = if power == 1.0 { 2.0 } else { 1.0 };
            assert!((slope(&|at| loss.row_term(Metric::Deviance, at, label)) / gradient - 2.0).abs() < 2e-3);
            assert!((hessian / slope(&|at| tweedie(power, at, label)[0]) - doubled).abs() < 2e-3);
        }
    }
}
