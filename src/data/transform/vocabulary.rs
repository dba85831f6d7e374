//! Stores the levels (distinct values) that a column had in the training rows, and maps values to integer codes.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::text::normalise;
use crate::data::Values;

pub const MISSING_CODE: u32 = 0;

/// How a column's value is matched to a level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LevelMatching {
    Exact = 0,
    /// Ignores differences in case, spacing and punctuation.
    Normalised = 1,
    /// The column is numeric, and each level is an integer written in decimal.
    Integer = 2,
}

/// One column's levels, with an integer code for each. Code 0 is a missing value. A level's code is its position plus
/// one. The next code after the last level stands for any unseen value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Vocabulary {
    /// The column's position in the table.
    pub column: usize,
    pub matching: LevelMatching,
    /// The levels, in order of first appearance in the training rows.
    pub levels: Vec<String>,
    #[serde(skip)]
    code_by_level: OnceLock<FxHashMap<String, u32>>,
}

impl PartialEq for Vocabulary {
    fn eq(&self, other: &Self) -> bool {
        (self.column, self.matching, &self.levels) == (other.column, other.matching, &other.levels)
    }
}

impl Vocabulary {
    pub fn new(column: usize, matching: LevelMatching, levels: Vec<String>) -> Self {
        Self { column, matching, levels, code_by_level: OnceLock::new() }
    }

    /// The code of any value that is not one of `levels`.
    pub fn unseen_code(&self) -> u32 {
        self.levels.len() as u32 + 1
    }

    /// The number of codes, including those for missing and unseen values. It is this column's base when several
    /// columns' codes are combined as the digits of one key.
    pub fn code_count(&self) -> u64 {
        self.levels.len() as u64 + 2
    }

    pub fn encode(&self, values: &Values) -> Vec<u32> {
        let Values::Text { codes, levels } = values else { return self.encode_numbers(values) };
        let code_by_level = self.code_by_level.get_or_init(|| self.levels.iter().cloned().zip(1..).collect());
        let code_of = |level: &String| {
            let code = match self.matching {
                LevelMatching::Normalised => code_by_level.get(normalise(level).trim_matches(' ')),
                LevelMatching::Exact | LevelMatching::Integer => code_by_level.get(level),
            };
            code.copied().unwrap_or(self.unseen_code())
        };
        let code_by_input_code = Vec::from_iter(levels.iter().map(code_of));
        // In `values`, a missing value's code is out of range, so the lookup fails and gives `MISSING_CODE`.
        codes.iter().map(|&code| code_by_input_code.get(code as usize).copied().unwrap_or(MISSING_CODE)).collect()
    }

    fn encode_numbers(&self, values: &Values) -> Vec<u32> {
        let integer_levels = self.levels.iter().zip(1..).filter_map(|(level, code)| Some((level.parse().ok()?, code)));
        let code_by_level: FxHashMap<i32, u32> = integer_levels.collect();
        let code_of = |number: f64| {
            if number.is_nan() {
                return MISSING_CODE;
            }
            as_integer(number).and_then(|integer| code_by_level.get(&integer).copied()).unwrap_or(self.unseen_code())
        };
        values.floats().map(code_of).collect()
    }
}

/// The number as an `i32`, if it is one exactly.
pub fn as_integer(number: f64) -> Option<i32> {
    let integer = number as i32;
    (f64::from(integer) == number).then_some(integer)
}
