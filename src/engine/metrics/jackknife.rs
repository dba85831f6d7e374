//! Confidence intervals by the delete-one jackknife, over any independent units: rows, groups, queries, time blocks or
//! users.
//!
//! The effect of leaving out a unit is computed from that unit's influence on the estimate, without recomputing the
//! estimate. So an interval takes one pass and no random numbers. That is exact for a weighted mean, and a first-order
//! approximation for other scores (Efron, "The Jackknife, the Bootstrap and Other Resampling Plans", 1982).

use std::f64::consts::PI;

use rustc_hash::FxHashMap;

use crate::support::binary_io::{BinaryRead, BinaryWrite, get_json, get_list, put_json, put_list};
use crate::support::error::Result;

/// A statistic, with each unit's contribution to its sampling error.
#[derive(Debug, Clone, PartialEq)]
pub struct JackknifeEstimate {
    pub value: f64,
    /// For each unit, the derivative of `value` with respect to the logarithm of the unit's weight. They sum to 0.
    influences: Vec<f64>,
    /// Each unit's fraction of the total weight.
    weight_fractions: Vec<f64>,
}

impl JackknifeEstimate {
    /// `None` if the value is undefined.
    pub(super) fn new(value: f64, influences: Vec<f64>, weights: Option<&[f64]>) -> Option<Self> {
        let weight_fractions = match weights {
            Some(weights) => {
                let total: f64 = weights.iter().sum();
                weights.iter().map(|weight| weight / total).collect()
            }
            None => vec![1.0 / influences.len() as f64; influences.len()],
        };
        value.is_finite().then_some(Self { value, influences, weight_fractions })
    }

    /// The mean of one value for each unit. `None` if the total weight is 0.
    pub fn mean(values: &[f64], weights: Option<&[f64]>) -> Option<Self> {
        Self::ratio(values.len(), |unit| (values[unit], 1.0), weights)
    }

    /// A ratio of two weighted sums. `terms` gives a unit's terms in the numerator and in the denominator.
    pub(super) fn ratio(
        unit_count: usize,
        terms: impl Fn(usize) -> (f64, f64),
        weights: Option<&[f64]>,
    ) -> Option<Self> {
        let weighted_terms = (0..unit_count).map(|unit| {
            let (weight, (numerator_term, denominator_term)) =
                (weights.map_or(1.0, |weights| weights[unit]), terms(unit));
            (weight * numerator_term, weight * denominator_term)
        });
        let (numerator, denominator) =
            weighted_terms.clone().fold((0.0, 0.0), |(numerator, denominator), (numerator_term, denominator_term)| {
                (numerator + numerator_term, denominator + denominator_term)
            });
        let value = numerator / denominator;
        Self::new(
            value,
            weighted_terms
                .map(|(numerator_term, denominator_term)| (numerator_term - value * denominator_term) / denominator)
                .collect(),
            weights,
        )
    }

    /// The estimate of f(x), where x is this estimate's value, by the delta method. `value` is f(x), and `slope` is
    /// f′(x).
    pub fn transformed(mut self, value: f64, slope: f64) -> Self {
        for influence in &mut self.influences {
            *influence *= slope;
        }
        Self { value, ..self }
    }

    /// Merges the units that have the same group id, so that the jackknife leaves them out together.
    pub fn grouped(self, group_ids: Option<&[u32]>) -> Self {
        let Some(group_ids) = group_ids else { return self };
        let mut merged = Self { value: self.value, influences: Vec::new(), weight_fractions: Vec::new() };
        let mut position_by_group_id = FxHashMap::default();
        for (unit, group_id) in group_ids.iter().enumerate() {
            let position = *position_by_group_id.entry(group_id).or_insert_with(|| {
                merged.influences.push(0.0);
                merged.weight_fractions.push(0.0);
                merged.weight_fractions.len() - 1
            });
            merged.influences[position] += self.influences[unit];
            merged.weight_fractions[position] += self.weight_fractions[unit];
        }
        merged
    }

    /// This estimate plus `factor` times another, which must be over the same units in the same order.
    pub fn plus_scaled(&self, factor: f64, other: &Self) -> Self {
        Self {
            value: self.value + factor * other.value,
            influences: self
                .influences
                .iter()
                .zip(&other.influences)
                .map(|(influence, other_influence)| influence + factor * other_influence)
                .collect(),
            weight_fractions: self.weight_fractions.clone(),
        }
    }

    /// Writes what [`JackknifeEstimate::read_from`] reads.
    pub fn write_to(&self, stream: &mut dyn BinaryWrite) -> Result<()> {
        put_json(stream, &self.value)?;
        put_list(stream, &self.influences)?;
        put_list(stream, &self.weight_fractions)
    }

    pub fn read_from(stream: &mut dyn BinaryRead) -> Result<Self> {
        Ok(Self { value: get_json(stream)?, influences: get_list(stream)?, weight_fractions: get_list(stream)? })
    }

    /// The number of units that have any weight.
    pub fn unit_count(&self) -> usize {
        self.weight_fractions.iter().filter(|fraction| **fraction > 0.0).count()
    }

    /// Half the width of the two-sided interval at a confidence such as 0.95. `None` with fewer than two units.
    pub fn margin_of_error(&self, confidence: f64) -> Option<f64> {
        let unit_count = self.unit_count() as f64;
        if unit_count < 2.0 {
            return None;
        }
        let leave_one_out_changes = self
            .influences
            .iter()
            .zip(&self.weight_fractions)
            .map(|(influence, fraction)| influence / (1.0 - fraction));
        let variance =
            (unit_count - 1.0) / unit_count * leave_one_out_changes.map(|change| change * change).sum::<f64>();
        // Units of unequal weight count as fewer units, by Kish's effective sample size.
        let effective_units = 1.0 / self.weight_fractions.iter().map(|fraction| fraction * fraction).sum::<f64>();
        let quantile = student_upper_quantile((1.0 - confidence) / 2.0, (effective_units - 1.0).round());
        Some(quantile * variance.sqrt()).filter(|half_width| half_width.is_finite())
    }
}

/// The value that a standard normal variable exceeds with probability `tail_probability`, which is at most 0.5. The
/// error is under 0.00045 (Abramowitz and Stegun, "Handbook of Mathematical Functions", 26.2.23).
pub fn normal_upper_quantile(tail_probability: f64) -> f64 {
    let t = (-2.0 * tail_probability.ln()).sqrt();
    t - (2.515_517 + t * (0.802_853 + t * 0.010_328)) / (1.0 + t * (1.432_788 + t * (0.189_269 + t * 0.001_308)))
}

/// As [`normal_upper_quantile`], for Student's t: exact for one or two degrees of freedom, and otherwise the
/// series 26.7.5 of Abramowitz and Stegun.
fn student_upper_quantile(tail_probability: f64, degrees_of_freedom: f64) -> f64 {
    if degrees_of_freedom < 2.0 {
        return 1.0 / (PI * tail_probability).tan();
    }
    if degrees_of_freedom < 3.0 {
        return (1.0 - 2.0 * tail_probability) / (2.0 * tail_probability * (1.0 - tail_probability)).sqrt();
    }
    let z = normal_upper_quantile(tail_probability);
    let z_squared = z * z;
    let coefficients = [
        1.0,
        (z_squared + 1.0) / 4.0,
        ((5.0 * z_squared + 16.0) * z_squared + 3.0) / 96.0,
        (((3.0 * z_squared + 19.0) * z_squared + 17.0) * z_squared - 15.0) / 384.0,
        ((((79.0 * z_squared + 776.0) * z_squared + 1482.0) * z_squared - 1920.0) * z_squared - 945.0) / 92_160.0,
    ];
    z * coefficients.iter().rev().fold(0.0, |sum, coefficient| sum / degrees_of_freedom + coefficient)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_printed_tables() {
        for (degrees_of_freedom, expected) in [(1.0, 12.706), (2.0, 4.303), (4.0, 2.776), (19.0, 2.093), (1e6, 1.960)] {
            assert!(
                (student_upper_quantile(0.025, degrees_of_freedom) - expected).abs() < 0.005,
                "{degrees_of_freedom}"
            );
        }
    }

    #[test]
    fn a_mean_gets_the_textbook_interval() {
        let half_width =
            JackknifeEstimate::mean(&[1.0, 2.0, 3.0, 4.0, 5.0], None).unwrap().margin_of_error(0.95).unwrap();
        // 2.776 is Student's t for 4 degrees of freedom, and the variance of the mean is 2.5 / 5.
        assert!((half_width - 2.776 * 0.5_f64.sqrt()).abs() < 0.005);
    }

    #[test]
    fn duplicates_within_a_group_do_not_narrow_the_interval() {
        let half_width = |values: &[f64], group_ids| {
            JackknifeEstimate::mean(values, None).unwrap().grouped(group_ids).margin_of_error(0.95)
        };
        let half_width_with_duplicates =
            half_width(&[1.0, 2.0, 6.0, 1.0, 2.0, 6.0], Some(&[7, 8, 9, 7, 8, 9][..])).unwrap();
        assert!((half_width_with_duplicates - half_width(&[1.0, 2.0, 6.0], None).unwrap()).abs() < 1e-9);
        assert_eq!(half_width(&[1.0, 2.0], Some(&[7, 7][..])), None);
    }
}
