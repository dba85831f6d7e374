//! Divides rows into segments by the values of one column. Numbers and times with many values are binned.

use chrono::{DateTime, Datelike, Weekday};
use rayon::prelude::*;

use super::dataset::{target, time_keys};
use super::{Cell, ColumnType, Values};
use crate::support::slices::similar_sized_groups;

/// By default, a column of numbers or times is binned if it has more distinct values than this, which is the number of
/// days in a long month.
const MAX_UNBINNED_VALUES: usize = 31;
const DEFAULT_BINS: usize = 10;
/// The minimum number of significant digits of each number in a bin's label.
const MIN_LABEL_DIGITS: usize = 4;

/// How a column of numbers or times is divided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Binning {
    /// A segment for each value if there are few. Otherwise deciles, or calendar periods for times.
    #[default]
    Automatic,
    /// At most this many bins, each with about the same number of rows.
    Quantiles(usize),
    EachValue,
}

/// The rows that share one value of a column, or one bin.
#[derive(Debug)]
pub struct Segment {
    /// The value that the rows share, or for a bin its name as text, such as `18 to 25`.
    pub value: Cell,
    /// The minimum and the maximum value in a bin.
    pub range: Option<[Cell; 2]>,
    /// Ascending positions in the column.
    pub rows: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct KeyedRow {
    /// An integer that is equal for equal values. For numbers and times, it also sorts in the order of the values.
    key: i64,
    position: usize,
}

/// The segments in the order of their values, with missing values last. No segment is empty.
pub fn segments(values: &Values, kind: ColumnType, binning: Binning) -> Vec<Segment> {
    let keys = match values {
        Values::Text { codes, .. } => {
            let key = |&code: &u32| if code == Values::MISSING_CODE { Values::MISSING_INTEGER } else { code.into() };
            codes.iter().map(key).collect()
        }
        // The conversion that makes sort keys from times works for any numbers.
        numbers_or_times => time_keys::to_sortable_keys(numbers_or_times.clone()),
    };
    let mut sorted: Vec<KeyedRow> =
        keys.into_iter().zip(0..).map(|(key, position)| KeyedRow { key, position }).collect();
    sorted.par_sort_unstable();
    // `MISSING_INTEGER` is the lowest key, so the rows with missing values come first.
    let (missing_rows, present_rows) =
        sorted.split_at(sorted.partition_point(|row| row.key == Values::MISSING_INTEGER));
    let cell = |row: &KeyedRow| Cell::of(values, row.position, kind);
    let single_value_segment =
        |rows: &[KeyedRow]| Segment { value: cell(&rows[0]), range: None, rows: sorted_positions(rows) };
    let bin_segment = |label: Option<String>, rows: &[KeyedRow]| {
        let [from, to] = [&rows[0], &rows[rows.len() - 1]].map(cell);
        let label = label.unwrap_or_else(|| range_label(&from, &to));
        Segment { value: Cell::Text(label), range: Some([from, to]), rows: sorted_positions(rows) }
    };
    let rows_by_value = present_rows.chunk_by(|one, other| one.key == other.key);
    let is_binnable = kind != ColumnType::Category;
    let has_more_values_than = |limit: usize| rows_by_value.clone().nth(limit).is_some();
    let quantile_segments = |bins: usize| {
        let groups = similar_sized_groups(present_rows, bins, |one, other| one.key == other.key);
        Vec::from_iter(groups.into_iter().map(|rows| bin_segment(None, rows)))
    };
    let mut segments = match binning {
        Binning::Quantiles(bins) if is_binnable && has_more_values_than(bins) => quantile_segments(bins),
        Binning::Automatic if is_binnable && has_more_values_than(MAX_UNBINNED_VALUES) => {
            match (kind == ColumnType::Time).then(|| calendar_periods(present_rows)).flatten() {
                Some(periods) => periods.into_iter().map(|(label, rows)| bin_segment(Some(label), rows)).collect(),
                None => quantile_segments(DEFAULT_BINS),
            }
        }
        _ => rows_by_value.clone().map(single_value_segment).collect(),
    };
    if kind == ColumnType::Category {
        segments.sort_by(|one, other| target::natural_order(&one.value.to_string(), &other.value.to_string()));
    }
    if !missing_rows.is_empty() {
        segments.push(single_value_segment(missing_rows));
    }
    segments
}

fn sorted_positions(rows: &[KeyedRow]) -> Vec<usize> {
    let mut positions = Vec::from_iter(rows.iter().map(|row| row.position));
    positions.sort_unstable();
    positions
}

/// Formats a range, such as `18 to 25`. Numbers get extra digits if that is needed to tell the two ends apart.
fn range_label(from: &Cell, to: &Cell) -> String {
    let rounded = |cell: &Cell, digits: usize| match cell {
        // At the minimum precision, a number of 1,000 or more is rounded to an integer, so it keeps its integer digits.
        Cell::Number(number) if number.abs() >= 1e3 && digits == MIN_LABEL_DIGITS => Cell::Number(number.round()),
        Cell::Number(number) => Cell::Number(format!("{number:.*e}", digits - 1).parse().unwrap_or(*number)),
        other => other.clone(),
    };
    // 17 significant digits tell any two `f64` values apart.
    let mut ends = (MIN_LABEL_DIGITS..=17).map(|digits| (rounded(from, digits), rounded(to, digits)));
    ends.find(|(from, to)| from != to).map_or_else(|| from.to_string(), |(from, to)| format!("{from} to {to}"))
}

#[derive(Clone, Copy)]
enum Period {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    /// The name of the period that a time is in.
    fn label(self, micros: i64) -> Option<String> {
        let time = DateTime::from_timestamp_micros(micros)?;
        Some(match self {
            Self::Hour => time.format("%F %H:00").to_string(),
            Self::Day => time.format("%F").to_string(),
            Self::Week => format!("week of {}", time.date_naive().week(Weekday::Mon).checked_first_day()?),
            Self::Month => time.format("%Y-%m").to_string(),
            Self::Quarter => format!("{} Q{}", time.year(), time.month0() / 3 + 1),
            Self::Year => time.year().to_string(),
        })
    }
}

/// Divides sorted times by the shortest calendar period that gives at most `MAX_UNBINNED_VALUES` segments, and names
/// each segment. `None` if no period does, or if that period gives only one segment.
fn calendar_periods(sorted: &[KeyedRow]) -> Option<Vec<(String, &[KeyedRow])>> {
    let divide_by = |period: Period| {
        let (mut labelled_segments, mut remaining_rows) = (Vec::new(), sorted);
        while let Some(first) = remaining_rows.first() {
            if labelled_segments.len() == MAX_UNBINNED_VALUES {
                return None;
            }
            let label = period.label(first.key)?;
            let (rows, later_rows) = remaining_rows
                .split_at(remaining_rows.partition_point(|row| period.label(row.key).as_ref() == Some(&label)));
            labelled_segments.push((label, rows));
            remaining_rows = later_rows;
        }
        Some(labelled_segments)
    };
    let periods = [Period::Hour, Period::Day, Period::Week, Period::Month, Period::Quarter, Period::Year];
    periods.into_iter().find_map(divide_by).filter(|labelled_segments| labelled_segments.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Describes each segment as `value: row count`. A missing value is shown as nothing.
    fn describe_segments(values: Values, kind: ColumnType, binning: Binning) -> Vec<String> {
        let label = |segment: &Segment| format!("{}: {}", segment.value, segment.rows.len());
        segments(&values, kind, binning).iter().map(label).collect()
    }

    #[test]
    fn many_numbers_are_binned_and_few_are_not() {
        let many_values = || Values::F64((0..100).map(|row| f64::from(row) / 3.0).chain([f64::NAN]).collect());
        let halves = describe_segments(many_values(), ColumnType::Number, Binning::Quantiles(2));
        assert_eq!(halves, ["0 to 16.33: 50", "16.67 to 33: 50", ": 1"]);
        assert_eq!(describe_segments(many_values(), ColumnType::Number, Binning::Automatic).len(), 11);
        assert_eq!(describe_segments(many_values(), ColumnType::Number, Binning::EachValue).len(), 101);
        assert_eq!(
            describe_segments(Values::I64(vec![10, -2, 10]), ColumnType::Number, Binning::Automatic),
            ["-2: 1", "10: 2"]
        );
    }

    #[test]
    fn a_year_of_days_is_binned_by_month() {
        const MICROS_PER_DAY: i64 = 86_400_000_000;
        let days = Values::I64((0..365).map(|day| day * MICROS_PER_DAY).collect());
        assert_eq!(describe_segments(days, ColumnType::Time, Binning::Automatic)[..2], ["1970-01: 31", "1970-02: 28"]);
    }
}
