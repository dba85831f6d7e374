//! Chooses how the rows are split: at random, stratified, by time or by group.
//!
//! `split.column` can name a column of times or a column of groups. If its values could be either, the config must also
//! set `split.method`, because treating times as groups would train on the future.

use crate::config::{Config, SplitMethod};
use crate::data::dataset::groups::Groups;
use crate::data::dataset::roles::Roles;
use crate::data::io::source::Column;
use crate::data::{Cell, ColumnType, ProgressFn, Table, TargetSpec};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// At most this many distinct values of a text column are examined to see whether they look like times.
const MAX_EXAMINED_VALUES: usize = 1_000;
const MONTH_AND_WEEKDAY_NAMES: &str = "january february march april may june july august september october november december \
                              monday tuesday wednesday thursday friday saturday sunday";
const TIME_UNITS: [&str; 14] =
    ["year", "yr", "fy", "quarter", "qtr", "month", "week", "wk", "day", "hour", "period", "step", "am", "pm"];

/// Returns `split.method` if it is set and valid, or else the method that suits the target and the split column.
pub fn choose(
    table: &Table,
    roles: &Roles,
    target: &TargetSpec,
    config: &Config,
    on_progress: ProgressFn,
) -> Result<SplitMethod> {
    let query = roles.auxiliary.query.as_ref();
    match (config.split.method, &roles.split_column) {
        (Some(SplitMethod::Stratified), _) if target.classes.is_empty() => Err(Error::input(format!(
            "a stratified split needs classes, and {} is predicted as a number. Set split.method = \"random\"",
            quote(&target.name),
        ))),
        (Some(SplitMethod::Stratified), _) if query.is_some() => Err(Error::input(
            "a stratified split would put the rows of a query on both sides. Set split.method = \"group\"",
        )),
        (Some(method), _) => Ok(method),
        (None, _) if config.split.has_time_settings() => Ok(SplitMethod::Time),
        (None, Some(column)) if column.kind() == ColumnType::Time => Ok(SplitMethod::Time),
        (None, Some(column)) => {
            let is_query = query.is_some_and(|query| query.name == column.name);
            // A config that was first written in version 1 of the config format keeps that version's behaviour, which
            // did not include this check.
            let is_format_1_config = config.migrated_from == Some(1);
            if !is_query && !is_format_1_config {
                check_holds_groups(table, column, on_progress)?;
            }
            Ok(SplitMethod::Group)
        }
        (None, None) if query.is_some() => Ok(SplitMethod::Group),
        (None, None) if target.classes.is_empty() => Ok(SplitMethod::Random),
        (None, None) => Ok(SplitMethod::Stratified),
    }
}

/// Refuses a split column that may hold times rather than groups.
fn check_holds_groups(table: &Table, column: &Column, on_progress: ProgressFn) -> Result<()> {
    let name = quote(&column.name);
    if column.kind() == ColumnType::Number {
        return Err(Error::input(format!(
            "split.column {name} holds numbers, which may be times or groups. Set split.method = \"time\" to validate \
             on the latest rows, or split.method = \"group\" to validate on groups drawn at random"
        )));
    }
    let distinct_values: Vec<_> = Groups::read(table, column, on_progress)?
        .values
        .iter()
        .take(MAX_EXAMINED_VALUES)
        .map(Cell::to_string)
        .collect();
    let time_like_values: Vec<_> = distinct_values.iter().filter(|value| may_be_time(value)).collect();
    let are_mostly_times = time_like_values.len() * 2 > distinct_values.len();
    let Some(example) = time_like_values.first().filter(|_| are_mostly_times) else { return Ok(()) };
    Err(Error::input(format!(
        "split.column {name} may hold times, such as {}, but it was read as text. {}. To validate on groups drawn at \
         random instead, set split.method = \"group\"",
        quote(example),
        time_parsing_advice(column),
    )))
}

/// Refuses a split by time on a column that has no order.
pub fn check_holds_times(column: &Column) -> Result<()> {
    if matches!(column.kind(), ColumnType::Time | ColumnType::Number) {
        return Ok(());
    }
    Err(Error::input(format!(
        "a split by time needs dates or numbers, but split.column {} is a {} column. {}",
        quote(&column.name),
        column.kind().name(),
        time_parsing_advice(column),
    )))
}

fn time_parsing_advice(column: &Column) -> String {
    match column.warnings.first() {
        Some(warning) => format!("Note that {warning}"),
        None => format!(
            "To split by time, make dates or numbers of it in data.derive, as in CAST({} AS DATE), and split by that \
             column",
            quote(&column.name)
        ),
    }
}

/// Whether text may be a time. This is true of `2018Q1`, `week 7`, `01/02/24` and `15 Jan 10:00 EST`, of anything
/// else with a year in it, and of any text with no letters.
fn may_be_time(value: &str) -> bool {
    let lowercase = value.to_lowercase();
    let tokens = |is_token_character: fn(char) -> bool| -> Vec<&str> {
        lowercase.split(|character| !is_token_character(character)).filter(|token| !token.is_empty()).collect()
    };
    let (numbers, words) = (tokens(|character| character.is_ascii_digit()), tokens(char::is_alphabetic));
    let is_year = |number: &&str| number.len() == 4 && ("1900".."2100").contains(number);
    let is_month_or_weekday =
        |word: &&str| word.len() >= 3 && MONTH_AND_WEEKDAY_NAMES.split(' ').any(|name| name.starts_with(word));
    let has_time_of_day = value.contains(':') && numbers.len() >= 3;
    let is_quarter = words == ["q"] && numbers.len() == 2;
    // This is also true of text with no words at all, such as `01/02/24`.
    let has_only_time_words = words.iter().all(|word| is_month_or_weekday(word) || TIME_UNITS.contains(word));
    numbers.iter().any(is_year) || has_time_of_day || is_quarter || has_only_time_words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_in_any_format_are_distinguished_from_group_names() {
        for value in
            ["2018Q1", "Q1-18", "2018-W05", "week 7", "01/02/24", "janv. 2018", "March", "1/2/18 10:00 EST", "007"]
        {
            assert!(may_be_time(value), "{value}");
        }
        for value in ["north", "shop 12", "q7", "P10442", "Mary", "true"] {
            assert!(!may_be_time(value), "{value}");
        }
    }
}
