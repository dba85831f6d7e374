//! Converts cuts to XGBoost thresholds. Hothouse sends a value left when it is at most a cut, comparing in 64 bits.
//! XGBoost rounds the value to f32, and sends it left when the result is below the threshold.

use crate::engine::trees::number::{Cut, KeySpace, float_key};

/// Above this, an f32 no longer holds every integer.
const MAX_EXACT_INTEGER: f32 = (1 << 24) as f32;

/// A threshold that sends every finite value left, except `f32::MAX` itself.
pub const ALL_LEFT: f32 = f32::MAX;

/// The XGBoost thresholds of one feature's cuts.
pub struct Thresholds {
    /// One per cut, strictly increasing, so that every interval between cuts has an f32 that `scorer.py` can map that
    /// interval's values to.
    pub values: Vec<f32>,
    /// Whether rounding to f32 is likely to move some values across a threshold.
    pub are_imprecise: bool,
}

/// The next f32 above `value`, skipping subnormals, which a GPU may flush to zero.
fn next_above(value: f32) -> f32 {
    match value.next_up() {
        // Adding 0.0 turns -0.0 into 0.0.
        next if !next.is_subnormal() => next + 0.0,
        next if next < 0.0 => 0.0,
        _ => f32::MIN_POSITIVE,
    }
}

/// The threshold for one cut. All the values that round to the same f32 as the cut go to one child in XGBoost. The
/// shortest decimal among them is the most likely to occur, so the threshold sends them all to the child that the cut
/// sends that decimal to.
fn nearest_threshold(cut: Cut) -> f32 {
    let rounded = match cut {
        Cut::Integer(cut) => cut as f32,
        Cut::Float(cut) => cut as f32,
    };
    let shortest_decimal = rounded.to_string().parse().unwrap_or(f64::from(rounded));
    if float_key(shortest_decimal) <= cut.key(KeySpace::Float) { next_above(rounded) } else { rounded }
}

impl Thresholds {
    pub fn new(cuts: &[Cut]) -> Self {
        let nearest_values: Vec<_> = cuts.iter().map(|&cut| nearest_threshold(cut)).collect();
        let (mut values, mut previous_threshold, mut next_threshold) = (nearest_values.clone(), f32::MIN, ALL_LEFT);
        // Separate equal thresholds upwards, and then move any that have reached `ALL_LEFT` back down.
        for value in &mut values {
            previous_threshold = value.max(next_above(previous_threshold));
            *value = previous_threshold;
        }
        for value in values.iter_mut().rev() {
            next_threshold = value.min(-next_above(-next_threshold));
            *value = next_threshold;
        }
        Self {
            are_imprecise: values != nearest_values || values.iter().any(|value| value.abs() > MAX_EXACT_INTEGER),
            values,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_split_short_decimals_as_their_cuts_do() {
        for cut in [0.2, 0.2_f64.next_down(), 0.0, -1.5, 1234.5, 0.7, 0.7_f64.next_down()] {
            let Thresholds { values, are_imprecise } = Thresholds::new(&[Cut::Float(cut)]);
            assert!(!are_imprecise && !values[0].is_subnormal());
            for value in [-1.5, 0.0, 0.1, 0.2, 0.7, 1234.0, 1235.0] {
                assert_eq!((value as f32) < values[0], value <= cut, "{value} {cut}");
            }
        }
    }

    #[test]
    fn cuts_that_round_together_are_kept_apart_and_reported() {
        let large_cuts = [1 << 60, (1 << 60) + 1].map(Cut::Integer);
        for cuts in [
            large_cuts,
            [1.0, 1.0 + 1e-12].map(Cut::Float),
            [1e200, 1e300].map(Cut::Float),
            [f64::MIN, -1e99].map(Cut::Float),
        ] {
            let Thresholds { values, are_imprecise } = Thresholds::new(&cuts);
            assert!(
                are_imprecise && f32::MIN < values[0] && values[0] < values[1] && values[1] < ALL_LEFT,
                "{values:?}"
            );
        }
    }
}
