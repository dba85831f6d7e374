//! Derives calendar columns, such as the weekday, from a time column.

use chrono::{Datelike, NaiveDate};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::steps::Rule;
use crate::config::CalendarPart;
use crate::data::io::source::{Column, ColumnRequest};
use crate::data::schema::recipe::CalendarColumn;
use crate::data::{ColumnType, Step, Table, Values, Watch, fold};
use crate::support::error::{Error, Result};

const MINUTE: i64 = 60_000_000;
const DAY: i64 = 24 * 60 * MINUTE;

fn part_of(part: CalendarPart, time: i64) -> Option<i64> {
    if time == Values::MISSING_INTEGER {
        return None;
    }
    let (days, minutes) = (time.div_euclid(DAY), time.rem_euclid(DAY) / MINUTE);
    let of_date = |of: fn(NaiveDate) -> i64| NaiveDate::from_epoch_days(days as i32).map(of);
    match part {
        CalendarPart::Year => of_date(|date| date.year().into()),
        CalendarPart::Quarter => of_date(|date| date.quarter().into()),
        CalendarPart::Month => of_date(|date| date.month().into()),
        CalendarPart::Week => of_date(|date| date.iso_week().week().into()),
        CalendarPart::Day => of_date(|date| date.day().into()),
        CalendarPart::DayOfYear => of_date(|date| date.ordinal().into()),
        // 1970 began on a Thursday.
        CalendarPart::Weekday => Some((days + 3).rem_euclid(7) + 1),
        CalendarPart::Hour => Some(minutes / 60),
        CalendarPart::Minute => Some(minutes % 60),
    }
}

fn micros(times: &Values) -> &[i64] {
    if let Values::I64(micros) = times { micros } else { &[] }
}

pub fn evaluate(part: CalendarPart, times: &Values) -> Values {
    let times = micros(times).par_iter().with_min_len(1 << 14);
    Values::I64(times.map(|&time| part_of(part, time).unwrap_or(Values::MISSING_INTEGER)).collect())
}

impl Table {
    /// Adds a column for each of `parts` of each of `times`, and returns the new columns. A constant part, such as a
    /// date's hour, is omitted, as is one whose name the table already has. A sample cannot show that a part is
    /// constant, so it gets every part.
    pub(in crate::data) fn add_calendar(
        &mut self,
        times: &[Column],
        parts: &[CalendarPart],
        keeps_constant: bool,
        watch: Watch,
    ) -> Result<Vec<(CalendarColumn, Column)>> {
        let mut added = Vec::new();
        // Looking each new name up among all the columns would take quadratic time.
        let mut taken = FxHashMap::<String, Vec<String>>::default();
        let unusable_columns = self.file.unusable_columns.iter().map(|(name, _)| name);
        for name in self.file.columns.iter().map(|column| &column.name).chain(unusable_columns) {
            taken.entry(fold(name)).or_default().push(name.clone());
        }
        for time in times {
            let parts = if keeps_constant { parts.to_vec() } else { self.varying(&time.request, parts, watch)? };
            for part in parts {
                let name = format!("{}_{}", time.name, part.name());
                let similar_names = taken.entry(fold(&name)).or_default();
                if similar_names.len() != 1 && !similar_names.contains(&name) {
                    similar_names.push(name.clone());
                    let column = self.push_column(&name, Rule::Calendar(part), vec![time.request.clone()]);
                    added.push((CalendarColumn { name, column: time.name.clone(), part }, column));
                }
            }
        }
        Ok(added)
    }

    /// Whether `name` is a calendar feature yet to be added, such as `sold_weekday` where `sold` is a time column.
    pub(in crate::data) fn is_calendar_name(&self, name: &str) -> bool {
        let times = self.file.columns.iter().filter(|column| column.kind() == ColumnType::Time);
        let folded = fold(name);
        times.filter_map(|time| folded.strip_prefix(&fold(&time.name))?.strip_prefix('_')).any(CalendarPart::is_name)
            && self.resolve_column_name(name, "").is_err()
    }

    fn varying(&self, time: &ColumnRequest, parts: &[CalendarPart], watch: Watch) -> Result<Vec<CalendarPart>> {
        let (mut first, mut constant) = (None, parts.to_vec());
        let scanned = self.scan_requests(std::slice::from_ref(time), &mut |batch| {
            let times = micros(&batch.columns[0]);
            first = first.or_else(|| times.iter().copied().find(|time| *time != Values::MISSING_INTEGER));
            constant.retain(|&part| {
                let first_value = first.and_then(|first| part_of(part, first));
                times.par_iter().all(|&time| part_of(part, time).is_none_or(|value| Some(value) == first_value))
            });
            match constant[..] {
                // Every part varies, so stop the scan early.
                [] => Err(Error::Interrupted),
                _ => watch(Step::Checking.at(batch.first_row, self.rows())),
            }
        });
        if !constant.is_empty() {
            scanned?;
        }
        Ok(parts.iter().copied().filter(|part| !constant.contains(part)).collect())
    }
}
