//! A plot's axis: maps values to positions, and chooses round values for the tick labels.

use crate::support::units;

#[derive(Debug, Clone, Copy)]
pub struct Axis {
    /// The axis's ends. On a log scale, these are their natural logarithms.
    low: f64,
    high: f64,
    is_logarithmic: bool,
    integer_ticks: bool,
}

impl Axis {
    /// An axis that spans the finite values, or on a log scale the positive ones. `None` if there are no such values.
    pub fn spanning(values: impl Iterator<Item = f64>, is_logarithmic: bool) -> Option<Self> {
        let mut values = values.filter(|&value| value.is_finite() && (!is_logarithmic || value > 0.0));
        let first = values.next()?;
        let (low, high) = values.fold((first, first), |(low, high), value| (low.min(value), high.max(value)));
        let scale = |value: f64| if is_logarithmic { value.ln() } else { value };
        Some(Self { low: scale(low), high: scale(high), is_logarithmic, integer_ticks: false })
    }

    pub fn linear(low: f64, high: f64) -> Self {
        Self { low, high, is_logarithmic: false, integer_ticks: false }
    }

    /// Restricts the ticks to integers.
    pub fn with_integer_ticks(self) -> Self {
        Self { integer_ticks: true, ..self }
    }

    /// Divides the axis into `position_count` evenly spaced positions, such as terminal cells. Returns the index of the
    /// position nearest to `value`, counted from the low end.
    pub fn position_index(&self, value: f64, position_count: usize) -> Option<usize> {
        let value = Some(if self.is_logarithmic { value.ln() } else { value }).filter(|value| value.is_finite())?;
        let fraction = if self.high > self.low { (value - self.low) / (self.high - self.low) } else { 0.5 };
        Some((fraction.clamp(0.0, 1.0) * position_count.checked_sub(1)? as f64 + 0.5) as usize)
    }

    /// The value at this fraction of the axis's length.
    pub fn value_at_fraction(&self, fraction: f64) -> f64 {
        let value = self.low + fraction * (self.high - self.low);
        if self.is_logarithmic { value.exp() } else { value }
    }

    /// Returns about `target_count` ticks, each as a value and its label. There are at least two, unless the axis has
    /// zero length.
    pub fn ticks(&self, target_count: usize) -> Vec<(f64, String)> {
        let (low, high, target_count) = (self.value_at_fraction(0.0), self.value_at_fraction(1.0), target_count.max(2));
        if self.is_logarithmic && high / low >= 10.0 {
            logarithmic_ticks(low, high, target_count)
        } else {
            self.evenly_spaced_ticks(low, high, target_count)
        }
    }

    fn evenly_spaced_ticks(&self, low: f64, high: f64, target_count: usize) -> Vec<(f64, String)> {
        let rough_step = (high - low) / target_count as f64;
        // If the ends are almost equal, or so far apart that their distance overflows, show a single tick.
        if !rough_step.is_normal() || rough_step < high.abs() * 1e-12 {
            let label = if self.integer_ticks {
                tick_label(low, /* step */ 1.0)
            } else {
                units::significant_digits(low)
            };
            return vec![(low, label)];
        }
        let power_of_ten = 10_f64.powf(rough_step.log10().floor());
        let ticks_with_step = |step: f64| {
            let step = if self.integer_ticks { step.max(1.0) } else { step };
            // The 1e-9 keeps a tick at either end from being lost to rounding error.
            let step_indices = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
            step_indices
                .map(|step_index| step_index as f64 * step)
                .map(|value| (value, tick_label(value, step)))
                .collect::<Vec<_>>()
        };
        // Use the largest round step that is less than twice `rough_step` and gives at least two ticks.
        let mut candidate_steps = [10.0, 5.0, 2.0, 1.0, 0.5]
            .map(|multiplier| multiplier * power_of_ten)
            .into_iter()
            .filter(|step| *step < rough_step * 2.0);
        candidate_steps
            .find_map(|step| Some(ticks_with_step(step)).filter(|ticks| ticks.len() >= 2))
            .unwrap_or_else(|| ticks_with_step(rough_step))
    }
}

/// Ticks at the powers of ten from `low` to `high`, and also at 2 and 5 times each power if there is room.
fn logarithmic_ticks(low: f64, high: f64, target_count: usize) -> Vec<(f64, String)> {
    // The ends have been converted to logarithms and back. The precision that this loses must not exclude a tick.
    let tolerance = 1e-12;
    let is_in_range = |value: &f64| (low - low * tolerance..=high + high * tolerance).contains(value);
    let exponents = low.log10().floor() as i32..=high.log10().ceil() as i32;
    let spans_few_decades = high / low < 100.0;
    // Up to twice `target_count` ticks are allowed here, since they are thinned below.
    let has_room_for_three_per_decade = (high / low).log10() * 3.0 <= target_count as f64 * 2.0;
    let leading_digits: &[f64] =
        if spans_few_decades || has_room_for_three_per_decade { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let all_ticks = exponents
        .flat_map(|exponent| leading_digits.iter().map(move |leading_digit| leading_digit * 10_f64.powi(exponent)));
    let all_ticks: Vec<_> = all_ticks.filter(is_in_range).collect();
    let thinning_stride = all_ticks.len().div_ceil(target_count + 1).max(1);
    // Each tick has one significant digit, so a step as large as the tick gives its label enough digits.
    all_ticks.iter().step_by(thinning_stride).map(|&tick| (tick, tick_label(tick, /* step */ tick))).collect()
}

/// Formats `value` with enough digits to tell apart ticks that are `step` apart. Very large values and very small steps
/// use scientific notation.
fn tick_label(value: f64, step: f64) -> String {
    match step {
        // Zero is written `0`, unless the other labels have a fixed number of decimals for it to match.
        _ if value == 0.0 && !(1e-6..1.0).contains(&step) => "0".to_owned(),
        1.0.. if value.abs() < 1e9 => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, units::count(value.abs().round() as u64))
        }
        1e-6..1.0 => {
            let decimals = -(step.log10() + 1e-9).floor() as usize;
            format!("{value:.decimals$}")
        }
        _ => {
            let mantissa_decimals = (value.abs().log10().floor() - step.log10().floor()).clamp(0.0, 12.0) as usize;
            format!("{value:.mantissa_decimals$e}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_numbers_within_the_axis() {
        let labels =
            |axis: Axis, target_count| axis.ticks(target_count).into_iter().map(|(_, label)| label).collect::<Vec<_>>();
        assert_eq!(labels(Axis::linear(13.0, 44.5), 4), ["20", "30", "40"]);
        assert_eq!(labels(Axis::linear(0.2731, 0.2789), 3), ["0.274", "0.276", "0.278"]);
        assert_eq!(labels(Axis::linear(1.0, 2.0).with_integer_ticks(), 8), ["1", "2"]);
        assert_eq!(labels(Axis::linear(-2e3, 2e3), 2), ["-2,000", "0", "2,000"]);
        assert_eq!(
            labels(Axis::spanning([0.01, 0.3].into_iter(), /* is_logarithmic */ true).unwrap(), 5),
            ["0.01", "0.02", "0.05", "0.1", "0.2"]
        );
        for (low, high) in [(5.0, 5.0), (f64::MIN, f64::MAX), (0.0, 5e-324), (1e300, 1.000_000_1e300)] {
            assert!((1..20).contains(&Axis::linear(low, high).ticks(5).len()), "{low} {high}");
        }
    }
}
