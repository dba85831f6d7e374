//! `data.half_life`, and the parsing of durations in settings.

use std::fmt;
use std::str::FromStr;

use toml_edit::Value;

use super::value_types::{InvalidValue, ValueType, scalar_text};

pub const SECONDS_PER_DAY: f64 = 86_400.0;

/// Each unit's names, and its length in seconds. The empty name makes a bare number a count of days.
const DURATION_UNITS: [(&[&str], f64); 5] = [
    (&["s", "sec", "second", "seconds"], 1.0),
    (&["m", "min", "minute", "minutes"], 60.0),
    (&["h", "hour", "hours"], 3_600.0),
    (&["", "d", "day", "days"], SECONDS_PER_DAY),
    (&["w", "week", "weeks"], 604_800.0),
];

/// The seconds in a duration such as `90min` or `2w`.
pub fn parse_duration_seconds(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    // A capital M is as likely to mean months as minutes. It is not lowercased, so it matches no unit and is refused.
    let unit = if unit.trim() == "M" { unit.to_owned() } else { unit.trim().to_lowercase() };
    let (_, seconds_per_unit) = DURATION_UNITS.iter().find(|(names, _)| names.contains(&unit.as_str()))?;
    let amount = number.trim().parse::<f64>().ok().filter(|amount| amount.is_finite() && *amount >= 0.0)?;
    Some(amount * seconds_per_unit)
}

/// The age at which the weight of a user-item interaction is halved.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum HalfLife {
    /// Chosen by validation score. Until it is chosen, nothing decays.
    #[default]
    Auto,
    Off,
    Days(f64),
    /// A bare number. It is in the time column's own unit, which for dates is a day.
    TimeColumnUnits(f64),
}

impl HalfLife {
    pub fn is_fixed_duration(self) -> bool {
        matches!(self, Self::Days(_) | Self::TimeColumnUnits(_))
    }
}

impl FromStr for HalfLife {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let duration = match (text.trim().to_lowercase().as_str(), text.trim().parse::<f64>()) {
            ("auto", _) => return Ok(Self::Auto),
            ("off" | "none" | "false", _) => return Ok(Self::Off),
            (_, Ok(units)) => Self::TimeColumnUnits(units),
            (word, Err(_)) => match word.strip_suffix('d').and_then(|days| days.parse().ok()) {
                // Days are parsed directly, since converting a saved value to seconds and back could change it.
                Some(days) => Self::Days(days),
                None => Self::Days(parse_duration_seconds(text).ok_or(())? / SECONDS_PER_DAY),
            },
        };
        match duration {
            Self::Days(amount) | Self::TimeColumnUnits(amount) if amount > 0.0 && amount.is_finite() => Ok(duration),
            _ => Err(()),
        }
    }
}

impl fmt::Display for HalfLife {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => out.write_str("auto"),
            Self::Off => out.write_str("off"),
            Self::Days(days) => write!(out, "{days}d"),
            Self::TimeColumnUnits(units) => write!(out, "{units}"),
        }
    }
}

/// The value type of `data.half_life`.
pub(super) struct HalfLifeType;

impl ValueType for HalfLifeType {
    type Parsed = HalfLife;

    fn read(&self, value: &Value) -> Result<HalfLife, InvalidValue> {
        scalar_text(value)?.parse().map_err(|()| InvalidValue::NotAllowed)
    }

    fn write(&self, parsed: &HalfLife) -> Option<Value> {
        Some(match parsed {
            HalfLife::TimeColumnUnits(units) => (*units).into(),
            _ => parsed.to_string().into(),
        })
    }

    fn valid_values_text(&self) -> String {
        "auto, off, a span such as 14d or 12h, or a number above 0".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_life_must_be_positive_and_round_trips() {
        let durations = [("2w", HalfLife::Days(14.0)), ("12 h", HalfLife::Days(0.5)), ("9.7d", HalfLife::Days(9.7))];
        for (text, expected) in
            durations.into_iter().chain([("30", HalfLife::TimeColumnUnits(30.0)), ("Off", HalfLife::Off)])
        {
            assert_eq!(text.parse(), Ok(expected));
            assert_eq!(expected.to_string().parse(), Ok(expected));
        }
        for text in ["0", "-3d", "0h", "3M", "inf", "nan", "soon"] {
            assert_eq!(text.parse::<HalfLife>(), Err(()), "{text}");
        }
    }
}
