//! Reads the training rows of categorical columns, and of integer columns with few distinct values, into memory as
//! codes. A level is one of a column's distinct values. Code 0 is a missing value, the levels have codes from 1, and
//! the next code after the last level stands for any other value.
//!
//! MPI ranks scan their own rows and then gather the codes, so that every rank fits the same transforms.

use std::cmp::Reverse;

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::text::normalise;
use super::vocabulary::{LevelMatching, MISSING_CODE, Vocabulary, as_integer};
use crate::cluster::Communicator;
use crate::data::{ColumnType, Dataset, RowUse, Values};
use crate::support::error::{Error, Result};

type LevelSet = IndexSet<String, FxBuildHasher>;

pub struct TrainingColumn {
    pub vocabulary: Vocabulary,
    /// The code of each training row.
    pub codes: Vec<u32>,
}

impl TrainingColumn {
    pub fn level_count(&self) -> usize {
        self.vocabulary.levels.len()
    }

    pub fn is_categorical(&self) -> bool {
        self.vocabulary.matching != LevelMatching::Integer
    }

    /// The number of rows with each code.
    pub fn rows_per_code(&self) -> Vec<u32> {
        let mut counts = vec![0; self.vocabulary.code_count() as usize];
        self.codes.iter().for_each(|&code| counts[code as usize] += 1);
        counts
    }

    /// A copy of the column that merges levels which differ only in case, spacing or punctuation.
    pub fn normalised(&self) -> Self {
        let mut levels = LevelSet::default();
        let mut new_codes = vec![MISSING_CODE];
        for level in &self.vocabulary.levels {
            new_codes.push(intern_level(&mut levels, normalise(level).trim_matches(' ')));
        }
        Self {
            vocabulary: Vocabulary::new(
                self.vocabulary.column,
                LevelMatching::Normalised,
                levels.into_iter().collect(),
            ),
            codes: self.codes.iter().map(|&code| new_codes[code as usize]).collect(),
        }
    }

    /// Keeps the `max_levels` commonest levels, and gives the rest the code for other values.
    pub fn limit_levels(&mut self, max_levels: usize) {
        if self.level_count() <= max_levels {
            return;
        }
        let rows_per_level = &self.rows_per_code()[1..=self.level_count()];
        let kept_positions = positions_of_highest_counts(rows_per_level, max_levels);
        let other_value_code = max_levels as u32 + 1;
        let mut new_codes = vec![other_value_code; self.level_count() + 1];
        new_codes[0] = MISSING_CODE;
        (1..).zip(&kept_positions).for_each(|(code, &position)| new_codes[position + 1] = code);
        self.codes.iter_mut().for_each(|code| *code = new_codes[*code as usize]);
        let levels =
            kept_positions.iter().map(|&position| std::mem::take(&mut self.vocabulary.levels[position])).collect();
        self.vocabulary = Vocabulary::new(self.vocabulary.column, self.vocabulary.matching, levels);
    }
}

/// Returns the positions of the `limit` highest counts, in ascending order of position.
/// A tie goes to the earlier position.
pub fn positions_of_highest_counts(counts: &[u32], limit: usize) -> Vec<usize> {
    let mut positions = Vec::from_iter(0..counts.len());
    if positions.len() > limit {
        positions.select_nth_unstable_by_key(limit, |&position| (Reverse(counts[position]), position));
        positions.truncate(limit);
        positions.sort_unstable();
    }
    positions
}

/// Returns the level's code, adding the level if it is new.
fn intern_level(levels: &mut LevelSet, level: &str) -> u32 {
    let position = levels.get_index_of(level).unwrap_or_else(|| levels.insert_full(level.to_owned()).0);
    position as u32 + 1
}

/// Assigns codes to one column's values, as this MPI rank scans its training rows.
#[derive(Default)]
struct ColumnEncoder {
    column: usize,
    levels: LevelSet,
    /// The code of each integer seen so far.
    code_by_integer: FxHashMap<i32, u32>,
    codes: Vec<u32>,
    /// Whether the column is numeric, and has a non-integer value or too many distinct values.
    is_rejected: bool,
}

impl ColumnEncoder {
    fn add_text(&mut self, codes: &[u32], levels: &[String], row_uses: &[RowUse]) {
        // Maps the batch's own codes to the encoder's. An entry is filled in when its level is first seen.
        let mut new_codes = vec![MISSING_CODE; levels.len()];
        for (&code, _) in codes.iter().zip(row_uses).filter(|(_, row_use)| **row_use == RowUse::Train) {
            // In a batch, the code of a missing value is out of range.
            let Some(new_code) = new_codes.get_mut(code as usize) else {
                self.codes.push(MISSING_CODE);
                continue;
            };
            if *new_code == MISSING_CODE {
                *new_code = intern_level(&mut self.levels, &levels[code as usize]);
            }
            self.codes.push(*new_code);
        }
    }

    fn add_numbers(&mut self, values: &Values, row_uses: &[RowUse], max_levels: usize) {
        for (number, _) in values.floats().zip(row_uses).filter(|(_, row_use)| **row_use == RowUse::Train) {
            if number.is_nan() {
                self.codes.push(MISSING_CODE);
                continue;
            }
            let has_too_many_levels = self.levels.len() > max_levels;
            let Some(integer) = as_integer(number).filter(|_| !has_too_many_levels) else {
                (self.is_rejected, self.codes) = (true, Vec::new());
                return;
            };
            let code = self
                .code_by_integer
                .entry(integer)
                .or_insert_with(|| intern_level(&mut self.levels, &integer.to_string()));
            self.codes.push(*code);
        }
    }

    /// Replaces this rank's codes with those of all ranks, concatenated in rank order and renumbered for one shared set
    /// of levels. Every rank must call it.
    fn gather_from_all_ranks(&mut self, communicator: &Communicator) -> Result<()> {
        let local_levels = (!self.is_rejected).then(|| Vec::from_iter(self.levels.drain(..)));
        // If any rank has rejected the column, every rank rejects it.
        let Some(levels_by_rank) = communicator.gather_json(&local_levels)?.into_iter().collect::<Option<Vec<_>>>()
        else {
            self.is_rejected = true;
            return Ok(());
        };
        let codes_by_rank = communicator.gather(&std::mem::take(&mut self.codes))?;
        for (levels, codes) in levels_by_rank.iter().zip(codes_by_rank) {
            let mut new_codes = vec![MISSING_CODE];
            new_codes.extend(levels.iter().map(|level| intern_level(&mut self.levels, level)));
            self.codes.extend(codes.into_iter().map(|code| new_codes[code as usize]));
        }
        Ok(())
    }
}

/// Reads these columns, and leaves out each numeric one that has a non-integer value or more than
/// `max_distinct_integers` distinct values.
pub fn read(
    data: &Dataset,
    columns: &[usize],
    max_distinct_integers: usize,
    should_stop: &dyn Fn() -> bool,
) -> Result<Vec<TrainingColumn>> {
    let mut encoders =
        Vec::from_iter(columns.iter().map(|&column| ColumnEncoder { column, ..ColumnEncoder::default() }));
    data.source.scan_nonzeros(&mut |batch, nonzeros, row_uses| {
        if should_stop() {
            return Err(Error::Interrupted);
        }
        encoders.par_iter_mut().filter(|encoder| !encoder.is_rejected).for_each(|encoder| {
            match &*nonzeros.to_dense(batch, encoder.column) {
                Values::Text { codes, levels } => encoder.add_text(codes, levels, row_uses),
                numbers => encoder.add_numbers(numbers, row_uses, max_distinct_integers),
            }
        });
        Ok(())
    })?;

    let (communicator, mut training_columns) = (data.rank_rows().communicator, Vec::new());
    for mut encoder in encoders {
        if !communicator.is_single_rank() {
            encoder.gather_from_all_ranks(&communicator)?;
        }
        let ColumnEncoder { column, levels, codes, is_rejected, .. } = encoder;
        let is_category = data.features[column].kind == ColumnType::Category;
        if is_rejected || (!is_category && levels.len() > max_distinct_integers) {
            continue;
        }
        if codes.len() != data.train_targets.len() {
            return Err(Error::input(
                "the data changed while it was being read. Start again once it has stopped changing",
            ));
        }
        let matching = if is_category { LevelMatching::Exact } else { LevelMatching::Integer };
        training_columns.push(TrainingColumn {
            vocabulary: Vocabulary::new(column, matching, levels.into_iter().collect()),
            codes,
        });
    }
    Ok(training_columns)
}
