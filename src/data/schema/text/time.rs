//! Parses dates, with or without a time of day. A time with no zone is taken as UTC.

use chrono::{Month, NaiveDate, NaiveTime};

use super::DateOrder;
use super::number::is_digits;
use super::uncommon_dates::parse_uncommon_date_format;

/// Two-digit years from here on are in the 1900s, as in POSIX.
const PIVOT_YEAR: i32 = 69;

/// A date's value if it is read day first, and if it is read month first, in microseconds since 1970. A value is `None`
/// if the date is invalid in that order. The two can differ only if the year is last and the month is a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DateCandidates {
    pub day_first: Option<i64>,
    pub month_first: Option<i64>,
    /// Whether the year has two digits, as in `1/2/24`, where the first number could also be the year.
    pub has_two_digit_year: bool,
}

impl DateCandidates {
    pub fn micros_for_order(self, order: DateOrder) -> Option<i64> {
        match order {
            DateOrder::DayFirst => self.day_first,
            DateOrder::MonthFirst => self.month_first,
        }
    }
}

/// Parses a time that is unambiguous: both date orders agree, or only one is valid.
pub fn parse_unambiguous_time(cell: &str) -> Option<i64> {
    let DateCandidates { day_first, month_first, .. } =
        parse_time(cell).filter(|candidates| !candidates.has_two_digit_year)?;
    day_first.or(month_first).filter(|&time| month_first.is_none_or(|other| other == time))
}

/// A fast path for the most common format, `2024-01-31 15:04` with optional seconds and zone.
pub fn parse_iso_timestamp(cell: &str) -> Option<i64> {
    let (date, time_of_day) = cell.split_at_checked(10)?;
    let [_, _, _, _, b'-', _, _, b'-', _, _] = date.as_bytes() else { return None };
    let century = parse_one_or_two_digits(date.get(..2)?)?;
    let year = century * 100 + parse_one_or_two_digits(date.get(2..4)?)?;
    let date = NaiveDate::from_ymd_opt(
        year as i32,
        parse_one_or_two_digits(&date[5..7])?,
        parse_one_or_two_digits(&date[8..])?,
    )?;
    Some(midnight_micros(date) + parse_time_after_date(time_of_day)?)
}

pub(super) fn midnight_micros(date: NaiveDate) -> i64 {
    date.and_time(NaiveTime::MIN).and_utc().timestamp_micros()
}

pub(super) fn expand_two_digit_year(two_digits: i32) -> i32 {
    two_digits + if two_digits < PIVOT_YEAR { 2000 } else { 1900 }
}

/// Parses a date or a timestamp in any supported format.
pub fn parse_time(cell: &str) -> Option<DateCandidates> {
    parse_common_date_format(cell).or_else(|| parse_uncommon_date_format(cell))
}

/// Parses the common date formats: a day, a month and a year, in any usual order and with the same separator between
/// them. A time of day may follow.
pub fn parse_common_date_format(cell: &str) -> Option<DateCandidates> {
    let ([first, second, third], separator, time_of_day) = split_date(cell)?;
    let has_two_digit_year = first.len() < 4 && third.len() == 2;
    // Without slashes, a date with a two-digit year needs a two-digit day and month. `1.12.24` is more often a version
    // or a code.
    if has_two_digit_year && separator != '/' && is_digits(second) && (first.len(), second.len()) != (2, 2) {
        return None;
    }
    let parse_year = |digits: &str| match digits.parse().ok()? {
        year if has_two_digit_year => Some(expand_two_digit_year(year)),
        year => Some(year).filter(|_| digits.len() == 4),
    };
    let parse_ymd = |year_digits: &str, month: &str, day: &str| {
        // The month may be a number or a name.
        let month =
            parse_one_or_two_digits(month).or_else(|| Some(month.parse::<Month>().ok()?.number_from_month()))?;
        NaiveDate::from_ymd_opt(parse_year(year_digits)?, month, parse_one_or_two_digits(day)?)
    };
    let starts_with_two_numbers = is_digits(first) && is_digits(second);
    // `dates` has the date if read day first, and the date if read month first.
    let dates = match separator {
        ' ' if starts_with_two_numbers => return None,
        // The year is first, as in `2024-01-31`.
        _ if first.len() == 4 && is_digits(first) => [parse_ymd(first, second, third); 2],
        // The month is a name, as in `31 Jan 2024` or `Jan 31 2024`.
        _ if !starts_with_two_numbers => {
            [parse_ymd(third, second, first).or_else(|| parse_ymd(third, first, second)); 2]
        }
        _ => [parse_ymd(third, second, first), parse_ymd(third, first, second)],
    };
    let since_midnight = if time_of_day.is_empty() { 0 } else { parse_time_after_date(time_of_day)? };
    let [day_first, month_first] = dates.map(|date| Some(midnight_micros(date?) + since_midnight));
    day_first.or(month_first).map(|_| DateCandidates { day_first, month_first, has_two_digit_year })
}

/// Whether the cell starts with a date. The rest of the cell need not be parseable: it may have a named time zone, for
/// example.
pub fn begins_with_date(cell: &str) -> bool {
    split_date(cell).is_some_and(|(.., rest)| parse_time(&cell[..cell.len() - rest.len()]).is_some())
}

/// Splits a cell into a date's three fields, the separator between the first two, and the remainder.
fn split_date(cell: &str) -> Option<([&str; 3], char, &str)> {
    // The shortest date is like `1/2/24`. The upper limit leaves room for a time of day and a zone.
    if !(6..=48).contains(&cell.len()) {
        return None;
    }
    let (first, rest) = cell.split_once(['-', '/', '.', ' '])?;
    let separator = char::from(cell.as_bytes()[first.len()]);
    let (second, rest) = rest.split_once(separator)?;
    let (third, time_of_day) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    Some(([first, second.strip_suffix(',').unwrap_or(second), third], separator, time_of_day))
}

fn parse_one_or_two_digits(digits: &str) -> Option<u32> {
    match *digits.as_bytes() {
        [ones @ b'0'..=b'9'] => Some(u32::from(ones - b'0')),
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(u32::from((tens - b'0') * 10 + ones - b'0')),
        _ => None,
    }
}

/// Parses `T10:30`, ` 10:30:00.25+01:00` or ` 3:05 PM` as microseconds since midnight UTC.
fn parse_time_after_date(time_of_day: &str) -> Option<i64> {
    parse_time_of_day(time_of_day.strip_prefix(',').unwrap_or(time_of_day).strip_prefix(['T', ' '])?.trim_ascii_start())
}

/// As [`parse_time_after_date`], for a time of day that starts with its hour.
pub(super) fn parse_time_of_day(time_of_day: &str) -> Option<i64> {
    let (digits, suffix) =
        time_of_day.split_at(time_of_day.bytes().take_while(|byte| b"0123456789:.".contains(byte)).count());
    let (digits, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut fields = digits.splitn(3, ':').map(parse_one_or_two_digits);
    let (mut hour, minute) = (fields.next()??, fields.next()??);
    // The seconds may be left out, unless a fraction follows.
    let second = fields.next().unwrap_or(fraction.is_empty().then_some(0))?;
    // The suffix is either a time zone, or `AM` or `PM`.
    let mut zone = suffix.trim_start();
    let is_pm = zone.eq_ignore_ascii_case("pm");
    if is_pm || zone.eq_ignore_ascii_case("am") {
        if !(1..=12).contains(&hour) {
            return None;
        }
        hour = hour % 12 + if is_pm { 12 } else { 0 };
        zone = "";
    }
    // A leap second is second 60.
    if hour > 23 || minute > 59 || second > 60 || !is_digits(fraction) {
        return None;
    }
    // The fraction of a second is padded or cut to six digits, which are microseconds.
    let micro_digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(6);
    let micros = micro_digits.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'));
    Some((i64::from(hour * 3600 + minute * 60 + second) - zone_offset_seconds(zone)?) * 1_000_000 + micros)
}

fn zone_offset_seconds(zone: &str) -> Option<i64> {
    if matches!(zone, "" | "Z" | "UTC" | "GMT") {
        return Some(0);
    }
    let (hours, minutes) = zone.strip_prefix(['+', '-'])?.split_at_checked(2)?;
    let minutes =
        if minutes.is_empty() { 0 } else { parse_one_or_two_digits(minutes.strip_prefix(':').unwrap_or(minutes))? };
    let hours = parse_one_or_two_digits(hours)?;
    if hours >= 24 || minutes >= 60 {
        return None;
    }
    let seconds = i64::from(hours * 3600 + minutes * 60);
    Some(if zone.starts_with('-') { -seconds } else { seconds })
}

#[cfg(test)]
mod tests {
    use super::*;

    const JANUARY_31_2024_MICROS: i64 = 1_706_659_200_000_000;
    const MICROS_PER_HOUR: i64 = 3_600_000_000;

    #[test]
    fn common_formats_parse_to_the_same_instant() {
        for cell in ["2024-01-31", "2024/1/31", "31.01.2024", "31 Jan 2024", "31-JAN-2024", "January 31, 2024"] {
            assert_eq!(parse_unambiguous_time(cell), Some(JANUARY_31_2024_MICROS), "{cell}");
        }
        for time_of_day in ["T15:00", " 15:00:00.000", "T15:00:00Z", " 16:30:00+01:30", "T10:00:00-0500", "  3:00 PM"] {
            let cell = format!("2024-01-31{time_of_day}");
            assert_eq!(
                [parse_unambiguous_time(&cell), parse_iso_timestamp(&cell)],
                [Some(JANUARY_31_2024_MICROS + 15 * MICROS_PER_HOUR); 2],
                "{time_of_day}"
            );
        }
        assert_eq!(parse_unambiguous_time("2024-01-31 12:00:00.123456789 am"), Some(JANUARY_31_2024_MICROS + 123_456));
    }

    #[test]
    fn ambiguous_dates_keep_both_orders_and_invalid_dates_are_rejected() {
        assert_eq!(
            parse_time("1/31/2024"),
            Some(DateCandidates {
                day_first: None,
                month_first: Some(JANUARY_31_2024_MICROS),
                has_two_digit_year: false
            })
        );
        assert_eq!(parse_time("01/02/2024").unwrap().day_first, Some(JANUARY_31_2024_MICROS + 24 * MICROS_PER_HOUR));
        assert_eq!(parse_unambiguous_time("01/02/2024"), None);
        for cell in ["2023-02-29", "1.2.3456x", "10 12 2024", "1.12.24", "2024-01-31T25:00", "2024-01-31 10:00+é"] {
            assert_eq!(parse_time(cell), None, "{cell}");
        }
        assert_eq!(
            ["2024-01-31 10:30.5", "2024-01-31 10:00+99:00", "2024-01-31 10:00+01:60"].map(parse_time),
            [None; 3]
        );
        assert_eq!(
            parse_time("1/31/24"),
            Some(DateCandidates {
                day_first: None,
                month_first: Some(JANUARY_31_2024_MICROS),
                has_two_digit_year: true
            })
        );
        assert_eq!(parse_unambiguous_time("31.01.24"), None);
    }
}
