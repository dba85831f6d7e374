//! Converts cuts (split points) to XGBoost thresholds. Hothouse sends a value left when it is at most a cut, comparing
//! in 64 bits. XGBoost rounds the value to f32, and sends it left when the result is below the threshold.

use crate::engine::trees::sort_keys::{Cut, KeySpace, float_key};

/// Above this, an f32 no longer holds every integer.
const MAX_EXACT_INTEGER: f32 = (1 << 24) as f32;

/// A threshold that sends every finite value left, except `f32::MAX` itself.
pub const ALL_LEFT_THRESHOLD: f32 = f32::MAX;

/// The XGBoost thresholds of one feature's cuts.
pub struct Thresholds {
    /// One threshold per cut. They are strictly increasing, so that the exported `scorer.py` can replace any value
    /// between two cuts with an f32 between the two thresholds.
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

/// Whether a cut seems to lie between two f32 values or integers, rather than between two decimals. A cut is a
/// midpoint, so it then has few binary digits, while a decimal such as 0.15 fills all 53 bits of an f64.
fn has_few_binary_digits(cut: Cut) -> bool {
    /// An f32 leaves the lowest 29 bits of an f64 zero, and the midpoint of two nearby f32s leaves most of them zero.
    const MIN_TRAILING_ZERO_BITS: u32 = 16;
    match cut {
        Cut::Integer(_) => true,
        Cut::Float(cut) => cut.to_bits().trailing_zeros() >= MIN_TRAILING_ZERO_BITS,
    }
}

/// The threshold for one cut. XGBoost cannot separate the values that round to the same f32 as the cut, so the
/// threshold is chosen to send the likeliest of those values to the correct child. In a column of f32 values, the
/// likeliest is that f32 itself. In a column of decimals, it is the shortest decimal that rounds to that f32.
fn nearest_threshold(cut: Cut) -> f32 {
    let rounded = match cut {
        Cut::Integer(cut) => cut as f32,
        Cut::Float(cut) => cut as f32,
    };
    let shortest_decimal = rounded.to_string().parse().unwrap_or(f64::from(rounded));
    let likeliest_value = if has_few_binary_digits(cut) { f64::from(rounded) } else { shortest_decimal };
    // Keys are integers with the same order as the numbers that they stand for.
    let should_go_left = float_key(likeliest_value) <= cut.sort_key(KeySpace::Float);
    if should_go_left { next_above(rounded) } else { rounded }
}

impl Thresholds {
    pub fn new(cuts: &[Cut]) -> Self {
        let nearest_thresholds: Vec<_> = cuts.iter().map(|&cut| nearest_threshold(cut)).collect();
        let mut thresholds = nearest_thresholds.clone();
        // Where thresholds are equal, raise the later ones until they differ.
        let mut previous_threshold = f32::MIN;
        for threshold in &mut thresholds {
            *threshold = threshold.max(next_above(previous_threshold));
            previous_threshold = *threshold;
        }
        // Then lower any that have reached `ALL_LEFT_THRESHOLD`, keeping them distinct.
        let next_below = |value: f32| -next_above(-value);
        let mut following_threshold = ALL_LEFT_THRESHOLD;
        for threshold in thresholds.iter_mut().rev() {
            *threshold = threshold.min(next_below(following_threshold));
            following_threshold = *threshold;
        }
        let were_moved = thresholds != nearest_thresholds;
        let exceed_exact_integers = thresholds.iter().any(|threshold| threshold.abs() > MAX_EXACT_INTEGER);
        Self { values: thresholds, are_imprecise: were_moved || exceed_exact_integers }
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
    fn thresholds_split_f32_values_as_their_cuts_do() {
        // The values of `low` cover both signs and cross several powers of two.
        for low in (-300..300).map(|step| step as f32 * 0.0137 + 0.001) {
            for high in std::iter::successors(Some(low.next_up()), |value| Some(value.next_up())).take(8) {
                let cut = f64::from(low).midpoint(f64::from(high));
                let threshold = Thresholds::new(&[Cut::Float(cut)]).values[0];
                for value in [(cut as f32).next_down(), cut as f32, (cut as f32).next_up()] {
                    assert_eq!(value < threshold, f64::from(value) <= cut, "{value} {cut}");
                }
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
                are_imprecise && f32::MIN < values[0] && values[0] < values[1] && values[1] < ALL_LEFT_THRESHOLD,
                "{values:?}"
            );
        }
    }
}
