//! Derives calendar columns, such as the weekday, from a time column.

use chrono::{Datelike, NaiveDate};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::columns::DerivationRule;
use crate::config::CalendarPart;
use crate::data::io::source::{Column, ColumnReadSpec};
use crate::data::schema::recipe::CalendarColumn;
use crate::data::{ColumnType, DataStep, ProgressFn, Table, Values, normalise_name};
use crate::support::error::{Error, Result};

const MICROS_PER_MINUTE: i64 = 60_000_000;
const MICROS_PER_DAY: i64 = 24 * 60 * MICROS_PER_MINUTE;

/// `time` is in microseconds since 1970. Weekdays run from 1 for Monday to 7 for Sunday.
fn calendar_value(part: CalendarPart, time: i64) -> Option<i64> {
    if time == Values::MISSING_INTEGER {
        return None;
    }
    let (epoch_days, minute_of_day) =
        (time.div_euclid(MICROS_PER_DAY), time.rem_euclid(MICROS_PER_DAY) / MICROS_PER_MINUTE);
    let from_date = |extract: fn(NaiveDate) -> i64| NaiveDate::from_epoch_days(epoch_days as i32).map(extract);
    match part {
        CalendarPart::Year => from_date(|date| date.year().into()),
        CalendarPart::Quarter => from_date(|date| date.quarter().into()),
        CalendarPart::Month => from_date(|date| date.month().into()),
        CalendarPart::Week => from_date(|date| date.iso_week().week().into()),
        CalendarPart::Day => from_date(|date| date.day().into()),
        CalendarPart::DayOfYear => from_date(|date| date.ordinal().into()),
        // Day 0, 1 January 1970, was a Thursday, which is 3 days after Monday.
        CalendarPart::Weekday => Some((epoch_days + 3).rem_euclid(7) + 1),
        CalendarPart::Hour => Some(minute_of_day / 60),
        CalendarPart::Minute => Some(minute_of_day % 60),
    }
}

fn as_micros(times: &Values) -> &[i64] {
    if let Values::I64(micros) = times { micros } else { &[] }
}

pub fn evaluate(part: CalendarPart, times: &Values) -> Values {
    let times = as_micros(times).par_iter().with_min_len(1 << 14);
    Values::I64(times.map(|&time| calendar_value(part, time).unwrap_or(Values::MISSING_INTEGER)).collect())
}

impl Table {
    /// For each of `time_columns`, adds a column for each of `parts`. Returns each new column with its definition. A
    /// part is omitted if the table already has a column of its name. A part that is the same in every row, such as a
    /// date's hour, is also omitted unless `keeps_constant_parts` is set. That option is for a table that is a sample,
    /// since a part that is constant in a sample may vary in the whole file.
    pub(in crate::data) fn add_calendar_columns(
        &mut self,
        time_columns: &[Column],
        parts: &[CalendarPart],
        keeps_constant_parts: bool,
        on_progress: ProgressFn,
    ) -> Result<Vec<(CalendarColumn, Column)>> {
        let mut new_columns = Vec::new();
        // Looking each new name up among all the columns would take quadratic time.
        let mut names_by_normalised_name = FxHashMap::<String, Vec<String>>::default();
        let unusable_names = self.file.unusable_columns.iter().map(|(name, _)| name);
        for name in self.file.columns.iter().map(|column| &column.name).chain(unusable_names) {
            names_by_normalised_name.entry(normalise_name(name)).or_default().push(name.clone());
        }
        for time_column in time_columns {
            let parts = if keeps_constant_parts {
                parts.to_vec()
            } else {
                self.varying_parts(&time_column.read_spec, parts, on_progress)?
            };
            for part in parts {
                let name = format!("{}_{}", time_column.name, part.name());
                let case_variants = names_by_normalised_name.entry(normalise_name(&name)).or_default();
                // The name is taken if a column has it exactly, or if just one column has it when case is ignored.
                let is_taken = case_variants.contains(&name) || case_variants.len() == 1;
                if !is_taken {
                    case_variants.push(name.clone());
                    let column =
                        self.push_column(&name, DerivationRule::Calendar(part), vec![time_column.read_spec.clone()]);
                    new_columns.push((CalendarColumn { name, column: time_column.name.clone(), part }, column));
                }
            }
        }
        Ok(new_columns)
    }

    /// Whether `name` is a calendar feature yet to be added, such as `sold_weekday` where `sold` is a time column.
    pub(in crate::data) fn is_pending_calendar_part(&self, name: &str) -> bool {
        let time_columns = self.file.columns.iter().filter(|column| column.kind() == ColumnType::Time);
        let normalised_name = normalise_name(name);
        let names_calendar_part = time_columns
            .filter_map(|column| normalised_name.strip_prefix(&normalise_name(&column.name))?.strip_prefix('_'))
            .any(CalendarPart::is_part_name);
        // The empty argument is only for the error's text, which is not shown.
        let is_absent = || self.resolve_column_name(name, "").is_err();
        names_calendar_part && is_absent()
    }

    /// Returns those of `parts` that are not constant in the time column.
    fn varying_parts(
        &self,
        time_read_spec: &ColumnReadSpec,
        parts: &[CalendarPart],
        on_progress: ProgressFn,
    ) -> Result<Vec<CalendarPart>> {
        let (mut first_time, mut constant_parts) = (None, parts.to_vec());
        let scan_result = self.scan_read_specs(std::slice::from_ref(time_read_spec), &mut |batch| {
            let times = as_micros(&batch.columns[0]);
            first_time = first_time.or_else(|| times.iter().copied().find(|time| *time != Values::MISSING_INTEGER));
            constant_parts.retain(|&part| {
                let first_value = first_time.and_then(|first_time| calendar_value(part, first_time));
                times.par_iter().all(|&time| calendar_value(part, time).is_none_or(|value| Some(value) == first_value))
            });
            match constant_parts[..] {
                // Every part varies, so stop the scan early.
                [] => Err(Error::Interrupted),
                _ => on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows())),
            }
        });
        // If every part varies, the error is only the early stop above.
        if !constant_parts.is_empty() {
            scan_result?;
        }
        Ok(parts.iter().copied().filter(|part| !constant_parts.contains(part)).collect())
    }
}
