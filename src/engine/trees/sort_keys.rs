//! Maps i64 and f64 values to *keys*, which are u64s that sort as the values do. Also defines a *cut*, which is a split
//! threshold between two values.

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::data::Values;

pub const MISSING_KEY: u64 = 0;
const SIGN_BIT: u64 = 1 << 63;
/// The key of zero, whether it is a float or an integer.
pub const ZERO_KEY: u64 = SIGN_BIT;
/// Up to this magnitude, an f64 represents every integer and half-integer exactly.
const MAX_EXACT_INTEGER: u64 = 1 << 52;

/// Whether keys were made from floats or from integers. Only keys of the same space can be compared. A column's space
/// depends on the type in which its file stores it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeySpace {
    Float,
    Integer,
}

impl KeySpace {
    pub fn of(values: &Values) -> Self {
        if matches!(values, Values::I64(_)) { Self::Integer } else { Self::Float }
    }
}

/// Sets the sign bit of a positive float and inverts a negative one, so that keys sort as the floats do. Adding 0
/// turns −0 into 0.
#[inline(always)]
pub fn float_key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    match bits & SIGN_BIT {
        _ if value.is_nan() => MISSING_KEY,
        0 => bits | SIGN_BIT,
        _ => !bits,
    }
}

#[inline(always)]
pub fn integer_key(value: i64) -> u64 {
    value as u64 ^ SIGN_BIT
}

/// A number's key, or a category's code plus 1. A missing value gives `MISSING_KEY`.
#[inline(always)]
pub fn sort_key_at(values: &Values, row: usize) -> u64 {
    match values {
        Values::F32(values) => float_key(f64::from(values[row])),
        Values::F64(values) => float_key(values[row]),
        Values::I64(values) => integer_key(values[row]),
        Values::Text { codes, .. } => u64::from(codes[row].wrapping_add(1)),
    }
}

/// A finite threshold. It is an integer only where a float would round it, so that the same numbers give the same model
/// whether a file stores them as integers or as floats.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cut {
    Integer(i64),
    Float(f64),
}

// A derived `Deserialize` would first try to read each float as an integer, and build an error message every time.
impl<'de> Deserialize<'de> for Cut {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = serde_json::Number::deserialize(deserializer)?;
        let cut = number.as_i64().map(Self::Integer).or_else(|| number.as_f64().map(Self::Float));
        cut.ok_or_else(|| de::Error::custom("a cut is out of range"))
    }
}

impl Cut {
    /// A cut between the two numbers that have these keys. It is at least the lower number and below the higher one,
    /// and is their midpoint where that is representable.
    pub fn between(low_key: u64, high_key: u64, space: KeySpace) -> Option<Self> {
        if space == KeySpace::Integer {
            let (low, high) = ((low_key ^ SIGN_BIT) as i64, (high_key ^ SIGN_BIT) as i64);
            if low.unsigned_abs().max(high.unsigned_abs()) > MAX_EXACT_INTEGER {
                return Some(Self::Integer(low.midpoint(high - 1).max(low)));
            }
            return Some(Self::Float((low + high) as f64 / 2.0));
        }
        // This is the inverse of `float_key`.
        let [low, high] =
            [low_key, high_key].map(|key| f64::from_bits(if key & SIGN_BIT == 0 { !key } else { key ^ SIGN_BIT }));
        // The first valid candidate is taken. `f64::MIN` is needed if `low` is minus infinity. Adding 0
        // turns −0 into 0.
        [low.midpoint(high), low, f64::MIN]
            .into_iter()
            .find(|&cut| cut.is_finite() && low <= cut && cut < high)
            .map(|cut| Self::Float(cut + 0.0))
    }

    /// The largest key of `space` whose number is at most this cut.
    pub fn sort_key(self, space: KeySpace) -> u64 {
        match (self, space) {
            (Self::Float(cut), KeySpace::Float) => float_key(cut),
            (Self::Float(cut), KeySpace::Integer) => integer_key(cut.floor() as i64),
            (Self::Integer(cut), KeySpace::Integer) => integer_key(cut),
            (Self::Integer(cut), KeySpace::Float) => {
                let nearest = cut as f64;
                float_key(if nearest as i128 > i128::from(cut) { nearest.next_down() } else { nearest })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_cuts_separate_neighbours(keys: &[u64], space: KeySpace) {
        for pair in keys.windows(2) {
            let cut = Cut::between(pair[0], pair[1], space).unwrap();
            let stored: Cut = serde_json::from_str(&serde_json::to_string(&cut).unwrap()).unwrap();
            assert_eq!(stored, cut);
            assert!(
                MISSING_KEY < pair[0] && pair[0] <= cut.sort_key(space) && cut.sort_key(space) < pair[1],
                "{cut:?}"
            );
        }
    }

    #[test]
    fn a_cut_separates_any_two_distinct_numbers() {
        let tiny = f64::from_bits(1);
        let floats = [f64::NEG_INFINITY, -1e308, -tiny, 0.0, tiny, 1.0, 1f64.next_up(), f64::MAX, f64::INFINITY];
        assert_cuts_separate_neighbours(&floats.map(float_key), KeySpace::Float);
        let large = 1 << 60;
        let integers = [i64::MIN + 1, -large - 1, -large, -1, 0, large, large + 1, i64::MAX - 1, i64::MAX];
        assert_cuts_separate_neighbours(&integers.map(integer_key), KeySpace::Integer);
        assert_eq!((float_key(-0.0), float_key(-f64::NAN)), (float_key(0.0), MISSING_KEY));
        assert_eq!(integer_key(Values::MISSING_INTEGER), MISSING_KEY);
    }

    #[test]
    fn a_cut_means_the_same_for_integers_and_floats() {
        let cut = Cut::between(integer_key(-3), integer_key(-2), KeySpace::Integer);
        assert_eq!(cut, Cut::between(float_key(-3.0), float_key(-2.0), KeySpace::Float));
        assert_eq!(cut.unwrap().sort_key(KeySpace::Integer), integer_key(-3));
        // An f64 cannot hold this number, so the cut falls to the next lower float.
        let odd = (1 << 54) - 1;
        assert_eq!(Cut::Integer(odd).sort_key(KeySpace::Float), float_key((odd - 1) as f64));
    }
}
