//! Parses numbers with a decimal point or comma, and with optional thousands separators.

use unicode_normalization::UnicodeNormalization;

use super::DecimalMark;
use super::affixes::{AffixedNumber, strip_affixes};

/// The most text that may surround a number for [`is_number_with_unit`].
const MAX_UNIT_BYTES: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Float(_) => None,
        }
    }
}

/// Parses a number with an optional currency or percent sign. A percentage becomes a fraction: `12.5%` is 0.125.
pub fn parse_number(cell: &str, mark: DecimalMark) -> Option<Number> {
    parse_unaffixed_number(cell, mark).or_else(|| parse_affixed(strip_affixes(cell)?, mark))
}

fn parse_affixed(AffixedNumber { unaffixed, is_negative, symbol }: AffixedNumber, mark: DecimalMark) -> Option<Number> {
    let number = match (unaffixed, symbol) {
        // Accountants write zero as `$ -`.
        ("", Some(symbol)) if is_negative && symbol != "%" => return Some(Number::Integer(0)),
        _ => parse_unaffixed_number(unaffixed, mark)
            .filter(|_| unaffixed.starts_with(|first: char| first.is_ascii_digit() || ".,+∞".contains(first)))?,
    };
    // A percentage is divided by 100 by appending `e-2` to its text, since a floating-point division would round a
    // second time.
    let number =
        if symbol == Some("%") { Number::Float(format!("{}e-2", number.as_f64()).parse().ok()?) } else { number };
    Some(match number {
        Number::Integer(integer) if is_negative => Number::Integer(-integer),
        Number::Float(float) if is_negative => Number::Float(-float),
        positive => positive,
    })
}

/// Parses a number that has no currency symbol, percent sign or brackets. It may have a plus or minus sign.
pub fn parse_unaffixed_number(cell: &str, mark: DecimalMark) -> Option<Number> {
    if cell == "∞" {
        return Some(Number::Float(f64::INFINITY));
    } else if !cell.is_ascii() && cell.contains(|character| ('０'..='９').contains(&character)) {
        // Full-width digits, as East Asian keyboards type them.
        return parse_unaffixed_number(&cell.nfkc().collect::<String>(), mark);
    }
    match mark {
        // The standard parser would read `.` as the decimal mark, whereas here it separates thousands.
        DecimalMark::Comma if cell.contains('.') => parse_with_separators(cell, ',', '.'),
        DecimalMark::Comma => parse_with_std(cell).or_else(|| parse_with_separators(cell, ',', '.')),
        DecimalMark::Point => parse_with_std(cell).or_else(|| parse_with_separators(cell, '.', ',')),
    }
}

/// Whether the cell is digits with a leading zero, such as `007`, which are an identifier rather than a quantity.
pub fn has_leading_zero(cell: &str) -> bool {
    cell.len() > 1 && cell.starts_with('0') && is_digits(cell)
}

/// Whether the number is written like `+4420` or `12E3`. Programs seldom write quantities that way, so it may be an
/// identifier.
pub fn has_plus_prefix_or_unsigned_exponent(number: &str) -> bool {
    match number.strip_prefix('+') {
        Some(after_plus) => is_digits(after_plus),
        None => {
            number.split_once(['e', 'E']).is_some_and(|(mantissa, exponent)| is_digits(mantissa) && is_digits(exponent))
        }
    }
}

/// Whether the text is an identifier such as `12E3`, which may be a lab sample's position or a part number. This is
/// stricter than [`has_plus_prefix_or_unsigned_exponent`], since a program that writes a real exponent may leave out
/// its sign after a single digit and a lower-case `e` (`1e3`).
pub fn is_identifier_with_exponent(number: &str) -> bool {
    has_plus_prefix_or_unsigned_exponent(number)
        && number.find(['e', 'E']).is_some_and(|digits_before_e| digits_before_e > 1 || number.contains('E'))
}

/// Whether the cell is a number with a little other text around it, such as a unit.
pub fn is_number_with_unit(cell: &str) -> bool {
    let number_text = cell.trim_start_matches(['$', '€', '£', '¥', '₹', '(', '-', ' ', '\u{a0}']);
    let number_text = number_text.trim_end_matches(|character: char| !character.is_ascii_digit());
    cell.len() - number_text.len() <= MAX_UNIT_BYTES
        && (parse_unaffixed_number(number_text, DecimalMark::Point)
            .or_else(|| parse_unaffixed_number(number_text, DecimalMark::Comma)))
        .is_some()
}

pub fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_with_std(cell: &str) -> Option<Number> {
    cell.parse().map(Number::Integer).or_else(|_| cell.parse().map(Number::Float)).ok()
}

/// Parses a number with the given decimal mark and optional thousands separators.
fn parse_with_separators(cell: &str, decimal_mark: char, thousands_separator: char) -> Option<Number> {
    let magnitude = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    let (integer_part, fraction) =
        magnitude.split_once(decimal_mark).map_or((magnitude, None), |(integer_part, rest)| (integer_part, Some(rest)));
    // Thousands may also be separated by a space, a no-break space, a narrow no-break space or an apostrophe.
    let mut groups = integer_part.split([thousands_separator, ' ', '\u{a0}', '\u{202f}', '’', '\'']);
    let first_group = groups.next().filter(|group| is_digits(group))?;
    let is_grouped = first_group.len() < integer_part.len();
    if is_grouped && (!(1..=3).contains(&first_group.len()) || first_group.starts_with('0')) {
        return None;
    }
    let is_group_of = |group: &str, digit_count| group.len() == digit_count && is_digits(group);
    let is_last_group_valid = groups.next_back().is_none_or(|last| is_group_of(last, 3));
    // In India, every group of digits but the last has two digits, as in `12,34,567`.
    let has_indian_grouping =
        thousands_separator == ',' && !integer_part.contains(' ') && groups.clone().all(|group| is_group_of(group, 2));
    if !is_last_group_valid || !(has_indian_grouping || groups.all(|group| is_group_of(group, 3))) {
        return None;
    }
    let mut ungrouped = String::from(if cell.starts_with(['-', '−']) { "-" } else { "" });
    ungrouped.extend(integer_part.chars().filter(char::is_ascii_digit));
    if let Some(fraction) = fraction {
        ungrouped.push('.');
        ungrouped.push_str(fraction);
    }
    parse_with_std(&ungrouped)
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn the_decimal_mark_decides_how_a_number_is_parsed() {
        // Each case is a cell, its value with a decimal point, and its value with a decimal comma.
        let cases = [
            ("-12", Some(-12.0), Some(-12.0)),
            ("1.5e3", Some(1500.0), None),
            ("1,5E3", None, Some(1500.0)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0.123", Some(0.123), None),
            ("1,234,567.25", Some(1_234_567.25), None),
            ("−1.234,5", None, Some(-1234.5)),
            ("1\u{a0}234,5", None, Some(1234.5)),
            ("-Inf", Some(f64::NEG_INFINITY), Some(f64::NEG_INFINITY)),
            ("12,34,567", Some(1_234_567.0), None),
            ("$1,234.50", Some(1234.5), None),
            ("-$5", Some(-5.0), Some(-5.0)),
            ("$-5", Some(-5.0), Some(-5.0)),
            ("($1,234.50)", Some(-1234.5), None),
            ("$ (2.50)", Some(-2.5), None),
            ("$ -", Some(0.0), Some(0.0)),
            ("-1.234,50\u{a0}€", None, Some(-1234.5)),
            ("12,50-", None, Some(-12.5)),
            ("0.07%", Some(0.0007), None),
            ("-12,5 %", None, Some(-0.125)),
            ("-∞", Some(f64::NEG_INFINITY), Some(f64::NEG_INFINITY)),
            ("－１２．５", Some(-12.5), None),
            ("--5", None, None),
            ("(-5)", None, None),
            ("$5%", None, None),
            ("18-", None, None),
            ("12,34,56", None, None),
            ("1.2.3", None, None),
            ("1 2", None, None),
            ("-", None, None),
            (",", None, None),
        ];
        for (cell, point, comma) in cases {
            assert_eq!(
                [Point, Comma].map(|mark| parse_number(cell, mark).map(Number::as_f64)),
                [point, comma],
                "{cell}"
            );
        }
        assert_eq!(parse_number("9007199254740993", Point), Some(Number::Integer(9_007_199_254_740_993)));
    }
}
