//! Formats numbers and split conditions for display.

use chrono::DateTime;

use crate::data::imported_model_input::Library;
use crate::data::{Cell, ColumnType};
use crate::engine::trees::Model;
use crate::engine::trees::sort_keys::Cut;
use crate::engine::trees::tree::{Split, SplitCondition};
use crate::support::units;

const MAX_LISTED_LEVELS: usize = 12;

/// The number of decimals that a number of this magnitude needs in order to show `digits` significant digits.
fn decimals_for_significant_digits(digits: u32, magnitude: f64) -> usize {
    (f64::from(digits - 1) - magnitude.log10().floor()).max(0.0) as usize
}

/// Formats a number to four significant digits, without trailing zeros.
pub fn format_number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        magnitude @ 1e-4..1e9 => {
            trim_trailing_zeros(format!("{value:.*}", decimals_for_significant_digits(4, magnitude)))
        }
        _ => format!("{value:.2e}"),
    }
}

/// Formats a column of numbers so that they align. All get the same number of decimals, chosen so that the largest
/// number has four significant digits.
#[derive(Clone, Copy)]
pub struct NumberColumnFormat {
    /// `None` for scientific notation.
    decimals: Option<usize>,
}

impl NumberColumnFormat {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let decimals = match values.into_iter().map(f64::abs).fold(0.0, f64::max) {
            0.0 => Some(0),
            largest => (1e-3..1e7).contains(&largest).then(|| decimals_for_significant_digits(4, largest)),
        };
        Self { decimals }
    }

    pub fn format(self, value: f64) -> String {
        self.format_with_sign(value, "")
    }

    pub fn format_signed(self, value: f64) -> String {
        self.format_with_sign(value, "+")
    }

    fn format_with_sign(self, value: f64, positive_sign: &str) -> String {
        let digits = match self.decimals {
            Some(0) => units::count(value.abs().round() as u64),
            Some(decimals) => format!("{:.decimals$}", value.abs()),
            None => format!("{:.2e}", value.abs()),
        };
        let shows_as_zero = value == 0.0 || digits.bytes().all(|digit| b"0.".contains(&digit));
        let sign = if shows_as_zero {
            ""
        } else if value < 0.0 {
            "-"
        } else {
            positive_sign
        };
        format!("{sign}{digits}")
    }
}

/// Formats a fraction as a percentage to three significant digits, without trailing zeros.
pub fn format_percent(fraction: f64) -> String {
    let decimals = decimals_for_significant_digits(3, (100.0 * fraction).abs()).min(6);
    format!("{} %", trim_trailing_zeros(format!("{:.decimals$}", 100.0 * fraction)))
}

/// Formats a fraction that may be undefined as a percentage.
pub fn format_optional_percent(fraction: Option<f64>) -> String {
    fraction.map_or_else(|| "undefined".to_owned(), format_percent)
}

/// Formats a row count or a total weight.
pub fn format_weighted_count(weight: f64) -> String {
    if weight.fract() == 0.0 || weight >= 1000.0 { units::count(weight.round() as u64) } else { format_number(weight) }
}

fn trim_trailing_zeros(digits: String) -> String {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.').to_owned() } else { digits }
}

/// Formats a cell briefly: a number to four significant digits, and a time as its date.
pub fn format_cell(cell: &Cell) -> String {
    match cell {
        Cell::Missing => "missing".to_owned(),
        Cell::Number(value) => format_number(*value),
        Cell::Time(micros) => format_time(*micros, "%F"),
        _ => cell.to_string(),
    }
}

pub(super) fn format_time(micros: i64, date_format: &str) -> String {
    DateTime::from_timestamp_micros(micros)
        .map_or_else(|| micros.to_string(), |time| time.format(date_format).to_string())
}

impl Model {
    /// Returns the text of the condition that sends rows to one child of a split, and whether the caller should add
    /// that missing values go there too.
    pub fn describe_branch(&self, split: &Split, is_left: bool) -> (String, bool) {
        let (field, levels) = (self.field(split.feature as usize), self.levels(split.feature as usize));
        let left_or_right = |left, right| if is_left { left } else { right };
        let receives_missing = split.missing_left == is_left;
        let imported_from = self.recipe.origin.as_ref().map(|origin| origin.library);
        let condition = match &split.test {
            SplitCondition::AtMost(_) if field.kind == ColumnType::Boolean => {
                left_or_right("is false", "is true").to_owned()
            }
            // XGBoost tests `<` rather than `≤`, so the imported threshold, `cut`, lies just under XGBoost's own.
            // Rounding it for display gives XGBoost's threshold again.
            SplitCondition::AtMost(cut) if imported_from == Some(Library::Xgboost) => {
                format!("{} {}", left_or_right("<", "≥"), threshold_text(*cut, field.kind))
            }
            SplitCondition::AtMost(cut) => format!("{} {}", left_or_right("≤", ">"), threshold_text(*cut, field.kind)),
            SplitCondition::OneOf(left_levels) if !left_levels.is_empty() => {
                let names: Vec<_> =
                    left_levels.iter().take(MAX_LISTED_LEVELS).map(|&level| levels[level as usize].as_str()).collect();
                let ellipsis = if left_levels.len() > names.len() { ", …" } else { "" };
                let count_prefix =
                    if left_levels.len() > 3 { format!("one of {}: ", left_levels.len()) } else { String::new() };
                format!("{} {count_prefix}{}{ellipsis}", left_or_right("is", "is not"), names.join(", "))
            }
            // The split tests only whether the value is missing, so the caller has nothing to add about missing values.
            _ => return (format!("{} is {}", field.name, if receives_missing { "missing" } else { "present" }), false),
        };
        (format!("{} {condition}", field.name), receives_missing)
    }
}

fn threshold_text(cut: Cut, kind: ColumnType) -> String {
    match (cut, kind) {
        (Cut::Integer(micros), ColumnType::Time) => Cell::Time(micros).to_string(),
        (Cut::Float(micros), ColumnType::Time) => Cell::Time(micros as i64).to_string(),
        (Cut::Integer(cut), _) => cut.to_string(),
        // A threshold is the midpoint of two values, and often prints with a long tail of nines. Round it to seven
        // significant digits.
        (Cut::Float(cut), _) if cut.abs() < 1e6 => {
            Cell::Number(format!("{cut:.6e}").parse().unwrap_or(cut)).to_string()
        }
        (Cut::Float(cut), _) => Cell::Number(cut).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_formatted_briefly() {
        assert_eq!(
            [0.0, 1.5, -0.012_346, 1200.0, 98_765.4, 3e-7].map(format_number),
            ["0", "1.5", "-0.01235", "1200", "98765", "3.00e-7"]
        );
        assert_eq!([0.0, 0.002, 0.123_45, 1.0].map(format_percent), ["0 %", "0.2 %", "12.3 %", "100 %"]);
        let column = |values: [f64; 3]| values.map(|value| NumberColumnFormat::of(values).format_signed(value));
        assert_eq!(column([1.5, -0.25, -1e-9]), ["+1.500", "-0.250", "0.000"]);
        assert_eq!(column([-12_345.6, 7.0, 0.0]), ["-12,346", "+7", "0"]);
        assert_eq!(threshold_text(Cut::Float(0.1_f64.midpoint(0.2)), ColumnType::Number), "0.15");
    }
}
