//! Parses the uncommon date formats. The common ones, which `time.rs` parses, have a day, a month and a year with the
//! same separator between them.
//!
//! The formats here are months, quarters and weeks (each read as its first day), and the formats of SAS, Stata, email,
//! web servers and East Asian locales. Times are microseconds since 1970.

use std::ops::RangeInclusive;

use chrono::{Month, NaiveDate, TimeDelta, Weekday};

use super::number::is_digits;
use super::time::{
    DateCandidates, expand_two_digit_year, midnight_micros, parse_common_date_format, parse_time_of_day,
};

/// Outside these years, four digits beside a small number are more likely a code, such as `1234-05`.
const PLAUSIBLE_YEARS: RangeInclusive<i32> = 1500..=2199;
const SEPARATORS: [char; 5] = [' ', '-', '/', '.', ','];
/// The longest format, `2018年1月15日`, has this many tokens.
const MAX_TOKENS: usize = 6;

/// A sequence of digits or of letters.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Token {
    Year(i32),
    /// One or two digits.
    Number(u32),
    /// A month that was written as a name. The value is its number, from 1.
    MonthName(u32),
    /// A single letter in upper case, such as the `Q` of a quarter.
    Letter(char),
}

pub fn parse_uncommon_date_format(cell: &str) -> Option<DateCandidates> {
    // The shortest date is like `2018Q3`. The upper limit leaves room for a weekday, a time of day and a zone.
    if !(6..=64).contains(&cell.len()) || !cell.bytes().any(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let after_weekday = strip_weekday(cell);
    if let Some(candidates) = after_weekday.and_then(parse_common_date_format) {
        return Some(candidates);
    }
    let cell = after_weekday.unwrap_or(cell);
    // Only the last of these parsers accepts a two-digit year.
    let (micros, has_two_digit_year) = parse_compact_timestamp(cell)
        .or_else(|| parse_underscored_date(cell))
        .or_else(|| parse_ctime(cell))
        .map(|micros| (micros, false))
        .or_else(|| parse_date_and_time(cell))?;
    Some(DateCandidates { day_first: Some(micros), month_first: Some(micros), has_two_digit_year })
}

/// Removes a leading weekday, such as `Mon ` or `Monday, `. `None` if there is none.
fn strip_weekday(cell: &str) -> Option<&str> {
    let (name, rest) = cell.split_once(' ')?;
    name.trim_end_matches([',', '.']).parse::<Weekday>().ok().map(|_| rest)
}

/// Parses an eight-digit date followed by a time, as in `20180115T103000Z`, `20180115 10:30` or `20180115-10:30:00`.
fn parse_compact_timestamp(cell: &str) -> Option<i64> {
    let (date, rest) = cell.split_at_checked(8).filter(|(date, _)| is_digits(date))?;
    let time_of_day = rest.strip_prefix(['T', ' ', '-'])?;
    let since_midnight = match time_of_day.split_at_checked(6).filter(|(digits, _)| is_digits(digits)) {
        // Six digits after a hyphen, as in `20180115-000123`, are more likely an order number than a time.
        Some(_) if rest.starts_with('-') => return None,
        Some((digits, zone)) => {
            parse_time_of_day(&format!("{}:{}:{}{zone}", &digits[..2], &digits[2..4], &digits[4..]))?
        }
        None => parse_time_of_day(time_of_day)?,
    };
    Some(midnight_micros(NaiveDate::parse_from_str(date, "%Y%m%d").ok()?) + since_midnight)
}

/// Parses `2018_01` or `2018_01_15`, which are common in the names of files and tables.
fn parse_underscored_date(cell: &str) -> Option<i64> {
    let (year, rest) = cell.split_once('_')?;
    let (month, day) = rest.split_once('_').unwrap_or((rest, "01"));
    let two_digits = |digits: &str| digits.parse().ok().filter(|_| digits.len() == 2 && is_digits(digits));
    let Token::Year(year) = parse_token(year)? else { return None };
    NaiveDate::from_ymd_opt(year, two_digits(month)?, two_digits(day)?).map(midnight_micros)
}

/// Parses the format of C's `ctime` and the `date` command: `Jan 15 10:30:00 UTC 2018`.
fn parse_ctime(cell: &str) -> Option<i64> {
    let (before_year, year) = cell.rsplit_once(' ')?;
    let (date, time_of_day) = split_time_of_day(before_year)?;
    let (&[Token::MonthName(month), Token::Number(day)], Token::Year(year)) =
        (&tokenize(date)?[..], parse_token(year)?)
    else {
        return None;
    };
    Some(midnight_micros(NaiveDate::from_ymd_opt(year, month, day)?) + parse_time_of_day(time_of_day)?)
}

/// Parses a date with an optional time of day. Also returns whether the year has two digits.
fn parse_date_and_time(cell: &str) -> Option<(i64, bool)> {
    let (text, since_midnight) = match split_time_of_day(cell) {
        Some((date, time_of_day)) => (date, parse_time_of_day(time_of_day)?),
        None => (cell, 0),
    };
    if text.starts_with(SEPARATORS) {
        return None;
    }
    let tokens = tokenize(text)?;
    let (date, has_two_digit_year) = match date_from_tokens(text, &tokens) {
        Some(date) => (date, false),
        None => (two_digit_year_date(text, &tokens)?, true),
    };
    Some((midnight_micros(date) + since_midnight, has_two_digit_year))
}

/// Splits a cell into its date and its time of day. SAS and web servers put a colon between them.
fn split_time_of_day(cell: &str) -> Option<(&str, &str)> {
    let (before_colon, after_colon) = cell.split_once(':')?;
    let before_hour = before_colon.trim_end_matches(|character: char| character.is_ascii_digit());
    let hour_digit_count = before_colon.len() - before_hour.len();
    // The hour follows a `T` or a space.
    let date_before_t = before_hour.strip_suffix('T').filter(|date| date.ends_with(|last: char| last.is_ascii_digit()));
    match date_before_t.or_else(|| before_hour.strip_suffix(' ')) {
        Some(date) if hour_digit_count <= 2 => Some((date, &cell[before_hour.len()..])),
        // The first colon is not inside a time, so it is the separator, as in `15OCT2018:10:30:00`.
        _ => Some((before_colon, after_colon)),
    }
}

fn tokenize(mut text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches(SEPARATORS);
        let Some(first) = text.chars().next() else { return Some(tokens) };
        let ends_word = |next: char| next.is_ascii_digit() != first.is_ascii_digit() || SEPARATORS.contains(&next);
        let (word, rest) = text.split_at(text.find(ends_word).unwrap_or(text.len()));
        let is_ordinal_suffix =
            matches!(tokens.last(), Some(Token::Number(_))) && ["st", "nd", "rd", "th"].contains(&word);
        if tokens.len() == MAX_TOKENS {
            return None;
        } else if !is_ordinal_suffix {
            tokens.push(parse_token(word)?);
        }
        text = rest;
    }
}

fn parse_token(word: &str) -> Option<Token> {
    match (is_digits(word), word.chars().count()) {
        (true, 1 | 2) => word.parse().ok().map(Token::Number),
        (true, 4) => word.parse().ok().filter(|year| PLAUSIBLE_YEARS.contains(year)).map(Token::Year),
        (true, _) => None,
        (false, 1) => word.chars().next().map(|letter| Token::Letter(letter.to_ascii_uppercase())),
        (false, _) if word.eq_ignore_ascii_case("sept") => Some(Token::MonthName(9)),
        (false, _) => word.parse::<Month>().ok().map(|month| Token::MonthName(month.number_from_month())),
    }
}

/// Builds a date that has a four-digit year. The CJK letters below are the Chinese, Japanese and Korean signs for
/// year, month and day.
fn date_from_tokens(text: &str, tokens: &[Token]) -> Option<NaiveDate> {
    use Token::{Letter, MonthName, Number, Year};
    let first_of_month = |year, month| NaiveDate::from_ymd_opt(year, month, 1);
    match *tokens {
        // The separator must be `-` or `/`. With a point the text is a decimal, and with a space it is two numbers.
        [Year(year), Number(month)] | [Number(month), Year(year)] => {
            let (first, second) = text.split_once(['-', '/'])?;
            first_of_month(year, month).filter(|_| is_digits(first) && is_digits(second))
        }
        [Year(year), MonthName(month)]
        | [MonthName(month), Year(year)]
        | [Year(year), Letter('M'), Number(month)]
        | [Year(year), Letter('年' | '년'), Number(month), Letter('月' | '월')] => first_of_month(year, month),
        // Quarters start in months 1, 4, 7 and 10, and half-years in months 1 and 7.
        [Year(year), Letter('Q'), Number(quarter @ 1..=4)]
        | [Letter('Q'), Number(quarter @ 1..=4), Year(year)]
        | [Number(quarter @ 1..=4), Letter('Q'), Year(year)] => first_of_month(year, quarter * 3 - 2),
        [Year(year), Letter('H'), Number(half @ 1..=2)] | [Letter('H'), Number(half @ 1..=2), Year(year)] => {
            first_of_month(year, half * 6 - 5)
        }
        [Year(year), Letter('W'), Number(week)] => iso_week_date(year, week, Weekday::Mon.number_from_monday()),
        [Year(year), Letter('W'), Number(week), Number(weekday @ 1..=7)] => iso_week_date(year, week, weekday),
        [Number(day), MonthName(month), Year(year)]
        | [MonthName(month), Number(day), Year(year)]
        | [Year(year), MonthName(month), Number(day)]
        | [Year(year), Letter('年' | '년'), Number(month), Letter('月' | '월'), Number(day), Letter('日' | '일')] => {
            NaiveDate::from_ymd_opt(year, month, day)
        }
        _ => None,
    }
}

/// Parses SAS's `15JAN18` and Excel's `Jan-18`.
fn two_digit_year_date(text: &str, tokens: &[Token]) -> Option<NaiveDate> {
    let (year, month, day) = match *tokens {
        [Token::Number(day), Token::MonthName(month), Token::Number(year)] if text.len() == "15JAN18".len() => {
            (year, month, day)
        }
        [Token::MonthName(month), Token::Number(year)] if text.len() == "Jan-18".len() && text.find('-') == Some(3) => {
            (year, month, 1)
        }
        _ => return None,
    };
    NaiveDate::from_ymd_opt(expand_two_digit_year(year as i32), month, day)
}

/// The date of a day in an ISO 8601 week, where `weekday` is 1 for Monday. `strftime` can also print week 0, or week 53
/// in any year. Those are accepted, and are counted from week 1 like any other week.
fn iso_week_date(year: i32, week: u32, weekday: u32) -> Option<NaiveDate> {
    if week > 53 {
        return None;
    }
    let days = 7 * (i64::from(week) - 1) + i64::from(weekday) - 1;
    Some(NaiveDate::from_isoywd_opt(year, 1, Weekday::Mon)? + TimeDelta::days(days))
}

#[cfg(test)]
mod tests {
    use crate::data::schema::text::{parse_time, parse_unambiguous_time};

    #[test]
    fn each_date_format_parses_to_the_expected_time() {
        let cases = [
            ("2018-03-01", "2018-03|2018/03|2018-3|03/2018|3-2018|2018M03|2018m3|2018年3月|2018-Mar|2018 March"),
            ("2018-03-01", "Mar 2018|March 2018|Mar-2018|MAR2018|Mar. 2018|March, 2018"),
            ("2018-03-01", "2018_03|2018_03_01|20180301 00:00:00"),
            ("2018-10-15 10:30", "20181015 10:30|20181015T10:30:00Z|20181015-10:30:00.000|20181015 103000"),
            ("2018-09-01", "Sept 2018|1 Sept. 2018"),
            ("2018-07-01", "2018Q3|2018-Q3|2018 q3|Q3 2018|Q3/2018|3Q2018|2018H2|H2 2018"),
            ("2018-01-29", "2018-W05|2018W05|2018w5|2018-W05-1"),
            ("2019-12-30", "2020-W01"),
            ("2018-01-15", "15Jan2018|15-Jan-2018|15JAN2018|2018Jan15|15th January 2018|Jan. 15, 2018|2018年1月15日"),
            ("2018-01-15", "Monday, January 15, 2018|Mon 2018-01-15|January 15th, 2018|2018년 1월 15일"),
            ("2018-10-15 10:30", "15OCT2018:10:30:00|15oct2018 10:30:00|15/Oct/2018:11:30:00 +0100|20181015T103000Z"),
            (
                "2018-10-05 10:30",
                "Fri, 05 Oct 2018 10:30:00 GMT|Fri Oct  5 10:30:00 2018|Fri Oct 05 10:30:00 +0000 2018",
            ),
        ];
        for (canonical, variants) in cases {
            for cell in variants.split('|') {
                assert_eq!(parse_unambiguous_time(cell), Some(parse_unambiguous_time(canonical).unwrap()), "{cell}");
            }
        }
    }

    #[test]
    fn two_digit_years_are_flagged() {
        for (cell, canonical) in
            [("15OCT18:10:30:00", "2018-10-15 10:30"), ("15JAN99", "1999-01-15"), ("Jan-18", "2018-01-01")]
        {
            let candidates = parse_time(cell).unwrap();
            assert_eq!(candidates.day_first, parse_unambiguous_time(canonical), "{cell}");
            assert!(candidates.has_two_digit_year, "{cell}");
        }
    }

    #[test]
    fn codes_and_decimals_are_not_dates() {
        let cells = "1234-56|1234-05|9999-01|2018-13|2018-00|2018-001|2018.01|01.2018|2018,01|2018 01|-2018-01|2018-01-|\
                     2018--01|2018Q5|2018-W54|2018A01|Jan 18|Mayo 2018|31Feb2018|2018-2019|201801|12:2018|2018-01:x|é:2018";
        let codes = "20180115-000123|20180115 12|20181315 10:30|2018_1|2018_13|1234_05|2018_01_|2018_01_15_2|2018_+1";
        for cell in cells.split('|').chain(codes.split('|')) {
            assert_eq!(parse_time(cell), None, "{cell}");
        }
    }
}
