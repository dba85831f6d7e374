//! Finds the columns that only identify a row: a data frame's index, and IDs.
//!
//! Both the name and the values must suggest an identifier, because a counter such as `day` or a price in cents can
//! also differ in every row, and those are real features.

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::data::io::source::Column;
use crate::data::profile::DistinctCounter;
use crate::data::transform::count_words;
use crate::data::{ColumnType, DataStep, ProgressFn, Table, Values};
use crate::support::error::Result;

/// This many rows are checked first. If over a tenth of them repeat an earlier value, the column is not read any
/// further, unless it is named like an index.
const SCREENED_ROWS: usize = 2_000;
/// Distinct values are counted exactly up to this many, and estimated beyond.
const MAX_EXACT_DISTINCT: usize = 100_000;
/// With fewer rows, values may all differ by chance.
const MIN_ROWS: u64 = 20;
/// Replaces `MIN_ROWS` for a text column whose name does not suggest an ID.
const MIN_TEXT_ROWS: u64 = 100;
/// A column is free text if at least a third of its rows have this many words or more.
const MIN_PHRASE_WORDS: usize = 3;

/// The column names that pandas, Dask and R give to an index that has no name of its own.
const INDEX_NAMES: [&str; 7] = ["", "...1", "level_0", "__null_dask_index__", "row.names", "rownames", "rowname"];
/// The names that R's `read.csv` and Spark give to a first column with no name. A real feature may have such a name
/// too.
const DEFAULT_FIRST_COLUMN_NAMES: [&str; 3] = ["X", "X.1", "_c0"];
/// Names of ID columns, in lower case with only letters and digits.
const ID_NAMES: [&str; 11] = ["index", "idx", "row", "rowindex", "rowidx", "key", "no", "nr", "sno", "slno", "srno"];
/// A name that starts or ends with one of these words names an ID.
const ID_WORDS: [&str; 4] = ["id", "uid", "uuid", "guid"];
/// One of these followed by one of `NUMBER_WORDS` names an ID, as in `order_no`.
const NUMBERED_ENTITIES: &str = "row record line serial order invoice ticket transaction policy claim case account \
                               customer client user member patient passenger employee item product";
const NUMBER_WORDS: [&str; 6] = ["id", "key", "no", "nr", "num", "number"];
/// A name with one of these words, such as `date_id`, is a time step and not an ID.
const TIME_WORDS: [&str; 9] = ["time", "date", "hour", "day", "week", "month", "year", "period", "step"];

/// The kinds of column that only identify a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdentifierKind {
    /// The row labels of a data frame.
    Index,
    Id,
    /// Free text, which only text features can use.
    FreeText,
}

/// The kind of identifier that a column may be, judging by its name and type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SuspectedIdentifier {
    /// It has no name, or the name of a data frame's index.
    Index,
    /// It has one of `DEFAULT_FIRST_COLUMN_NAMES`.
    DefaultFirstColumnName,
    /// Its name suggests an ID, as `order_no` does.
    NamedId,
    /// Any other text column.
    OtherText,
}

impl Table {
    /// Returns the name and kind of each of `columns` that only identifies a row.
    pub(in crate::data) fn find_identifiers(
        &self,
        columns: &[&Column],
        on_progress: ProgressFn,
    ) -> Result<Vec<(String, IdentifierKind)>> {
        let candidates: Vec<_> =
            columns.iter().filter_map(|&column| Some((column, self.suspected_identifier(column)?))).collect();
        let columns_of = |candidates: &[(&Column, SuspectedIdentifier)]| -> Vec<Column> {
            candidates.iter().map(|&(column, _)| column.clone()).collect()
        };
        // A first pass over a few rows rules out most candidates. An index may have repeats, so it is always kept.
        let first_rows_stats = self.identifier_stats(&columns_of(&candidates), SCREENED_ROWS, on_progress)?;
        let has_many_repeats = |stats: &IdentifierStats| stats.distinct_count() * 10 < stats.row_count * 9;
        let candidates: Vec<_> = candidates
            .into_iter()
            .zip(&first_rows_stats)
            .filter(|((_, suspected), stats)| !has_many_repeats(stats) || *suspected == SuspectedIdentifier::Index)
            .map(|(column_and_suspected, _)| column_and_suspected)
            .collect();

        let all_rows_stats =
            self.identifier_stats(&columns_of(&candidates), /* max_rows */ usize::MAX, on_progress)?;
        let identify = |(&(column, suspected), stats): (&(&Column, SuspectedIdentifier), &IdentifierStats)| {
            Some((column.name.clone(), stats.identifier_kind(suspected, column.kind())?))
        };
        Ok(candidates.iter().zip(&all_rows_stats).filter_map(identify).collect())
    }

    fn suspected_identifier(&self, column: &Column) -> Option<SuspectedIdentifier> {
        let name = column.name.as_str();
        match column.kind() {
            ColumnType::Time | ColumnType::Boolean => None,
            _ if is_index_name(name) || self.file.leading_unnamed_columns.contains(&column.name) => {
                Some(SuspectedIdentifier::Index)
            }
            _ if is_id_name(name) => Some(SuspectedIdentifier::NamedId),
            ColumnType::Category => Some(SuspectedIdentifier::OtherText),
            ColumnType::Number => {
                let is_in_first_two_columns = self.file.columns.iter().take(2).any(|leading| leading.name == name);
                (is_in_first_two_columns && DEFAULT_FIRST_COLUMN_NAMES.contains(&name))
                    .then_some(SuspectedIdentifier::DefaultFirstColumnName)
            }
        }
    }

    /// Gathers each column's statistics from the first `max_rows` rows, ignoring rows that the filter excludes.
    pub(in crate::data) fn identifier_stats(
        &self,
        columns: &[Column],
        max_rows: usize,
        on_progress: ProgressFn,
    ) -> Result<Vec<IdentifierStats>> {
        let mut column_stats: Vec<_> = columns.iter().map(|_| IdentifierStats::new()).collect();
        if columns.is_empty() {
            return Ok(column_stats);
        }
        let read_specs: Vec<_> = columns.iter().map(|column| column.read_spec.clone()).collect();
        self.scan_row_range(0..max_rows.min(self.rows() as usize), &read_specs, &mut |batch| {
            let kept_rows: Vec<_> =
                (0..batch.rows).filter(|row| self.passes_filter(batch.first_row as usize + row)).collect();
            column_stats.par_iter_mut().zip(&batch.columns).for_each(|(stats, values)| stats.add(values, &kept_rows));
            on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows()))
        })?;
        Ok(column_stats)
    }
}

/// The statistics of a column that decide whether it is an identifier.
pub(in crate::data) struct IdentifierStats {
    row_count: u64,
    distinct: DistinctCounter,
    has_fractions: bool,
    /// The number of rows whose text has at least `MIN_PHRASE_WORDS` words.
    phrase_count: u64,
    /// How often a number is above the one before it, and how often below.
    rise_count: u64,
    fall_count: u64,
    previous_number: f64,
}

impl IdentifierStats {
    fn new() -> Self {
        let distinct = DistinctCounter::new(MAX_EXACT_DISTINCT);
        Self {
            row_count: 0,
            distinct,
            has_fractions: false,
            phrase_count: 0,
            rise_count: 0,
            fall_count: 0,
            previous_number: f64::NAN,
        }
    }

    pub fn distinct_count(&self) -> u64 {
        self.distinct.count()
    }

    fn add(&mut self, values: &Values, rows: &[usize]) {
        self.row_count += rows.len() as u64;
        for &row in rows {
            match values {
                Values::F32(numbers) => self.add_float(numbers[row].into()),
                Values::F64(numbers) => self.add_float(numbers[row]),
                Values::I64(integers) if integers[row] == Values::MISSING_INTEGER => {}
                Values::I64(integers) => self.add_number(integers[row] as u64, integers[row] as f64),
                Values::Text { codes, levels } => {
                    if let Some(level) = levels.get(codes[row] as usize) {
                        self.distinct.add(FxBuildHasher.hash_one(level));
                        self.phrase_count += u64::from(count_words(level) >= MIN_PHRASE_WORDS);
                    }
                }
            }
        }
    }

    fn add_float(&mut self, number: f64) {
        if !number.is_nan() {
            self.has_fractions |= number.fract() != 0.0;
            self.add_number(number.to_bits(), number);
        }
    }

    /// `key` identifies the number exactly, for counting distinct values.
    fn add_number(&mut self, key: u64, number: f64) {
        self.distinct.add(key);
        self.rise_count += u64::from(number > self.previous_number);
        self.fall_count += u64::from(number < self.previous_number);
        self.previous_number = number;
    }

    fn identifier_kind(&self, suspected: SuspectedIdentifier, kind: ColumnType) -> Option<IdentifierKind> {
        if self.has_fractions {
            return None;
        }
        // 98 % distinct is enough, since a few rows of a file may be duplicates.
        let is_nearly_all_distinct =
            |min_rows| self.row_count >= min_rows && self.distinct_count() * 100 >= self.row_count * 98;
        let is_identifier = match (suspected, kind) {
            // An index of text labels must have more than half as many distinct values as rows.
            (SuspectedIdentifier::Index, ColumnType::Category) => self.distinct_count() * 2 > self.row_count,
            // A numeric index of concatenated data frames restarts with each frame, so its values repeat, but they
            // mostly rise from one row to the next.
            (SuspectedIdentifier::Index, _) => {
                let has_many_distinct_values = self.distinct_count() * 4 >= self.row_count;
                let mostly_rises = self.rise_count >= 3 * self.fall_count;
                has_many_distinct_values || mostly_rises
            }
            (SuspectedIdentifier::DefaultFirstColumnName, _) => {
                is_nearly_all_distinct(MIN_ROWS) && self.fall_count == 0
            }
            (SuspectedIdentifier::NamedId, _) => is_nearly_all_distinct(MIN_ROWS),
            (SuspectedIdentifier::OtherText, _) => is_nearly_all_distinct(MIN_TEXT_ROWS),
        };
        let has_many_phrases = 3 * self.phrase_count >= self.row_count;
        if is_identifier && suspected == SuspectedIdentifier::OtherText && has_many_phrases {
            return Some(IdentifierKind::FreeText);
        }
        let is_index = matches!(suspected, SuspectedIdentifier::Index | SuspectedIdentifier::DefaultFirstColumnName);
        is_identifier.then_some(if is_index { IdentifierKind::Index } else { IdentifierKind::Id })
    }
}

fn is_index_name(name: &str) -> bool {
    // pandas writes `Unnamed: 0` and `Unnamed: 0.1`, and other tools replace the punctuation.
    let is_unnamed_column_0 = matches!(&words(name)[..], [first, second, ..] if first == "unnamed" && second == "0");
    INDEX_NAMES.contains(&name.trim()) || name.starts_with("__index_level_") || is_unnamed_column_0
}

fn is_id_name(name: &str) -> bool {
    let words = words(name);
    if words.iter().any(|word| TIME_WORDS.contains(&word.as_str())) {
        return false;
    }
    let joined_words = words.concat();
    let is_id_word = |word: Option<&String>| word.is_some_and(|word| ID_WORDS.contains(&word.as_str()));
    let is_entity_number =
        |entity: &str| joined_words.strip_prefix(entity).is_some_and(|rest| NUMBER_WORDS.contains(&rest));
    ID_NAMES.contains(&joined_words.as_str())
        || matches!(name.trim(), "#" | "№")
        || is_id_word(words.first())
        || is_id_word(words.last())
        || name.strip_prefix("ID").is_some_and(|rest| rest.starts_with(char::is_lowercase))
        || NUMBERED_ENTITIES.split(' ').any(is_entity_number)
}

/// Splits a name into lower-case words. A capital after a small letter starts a word, as in `PassengerId`.
fn words(name: &str) -> Vec<String> {
    let mut spaced_name = String::new();
    let mut follows_lowercase = false;
    for character in name.chars() {
        if follows_lowercase && character.is_uppercase() {
            spaced_name.push(' ');
        }
        spaced_name.push(if character.is_alphanumeric() { character } else { ' ' });
        follows_lowercase = character.is_lowercase();
    }
    spaced_name.split_whitespace().map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_names_are_distinguished_from_feature_names() {
        for name in ["id", "PassengerId", "CustomerID", "customerid", "IDpol", "order_no", "Row Number", "index", "#"] {
            assert!(is_id_name(name), "{name}");
        }
        for name in ["paid", "AMOUNT_PAID", "price_index", "day_no", "date_id", "no_of_visits", "trial_number", "t"] {
            assert!(!is_id_name(name), "{name}");
        }
    }
}
