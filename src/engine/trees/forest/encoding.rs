//! Encodes feature values as 16-bit codes for prediction. The codes keep only the distinctions that the trees make. A
//! *cut* is the threshold of a numeric split, and a *level* is one value of a categorical column.

use std::hint::select_unpredictable;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::data::{ColumnType, Values};
use crate::engine::trees::model::{ModelFeature, ValueRule};
use crate::engine::trees::sort_keys::{Cut, KeySpace, MISSING_KEY, ZERO_KEY, sort_key_at};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// The number of rows that one parallel task encodes.
const BLOCK_ROWS: usize = 256;
/// This many binary searches advance together, so that their loads overlap.
const INTERLEAVED_SEARCHES: usize = 8;

/// Encoded rows, ready for a [`super::Forest`].
#[derive(Debug, Clone, PartialEq)]
pub struct EncodedRows {
    /// The number of codes in a row: one for each column that the trees split on, and at least one.
    pub codes_per_row: usize,
    /// The codes, in row-major order. A missing value has code 0. A level's code is its index plus one. A number's code
    /// is one plus the count of cuts below it.
    pub codes: Vec<u16>,
    /// For each table column that the forest reads (`Forest::input_columns`), the number of rows whose level was not
    /// seen in training. Empty in the result of [`EncodedRows::gather`].
    pub unseen_category_counts: Vec<u64>,
}

impl EncodedRows {
    pub fn rows(&self) -> usize {
        self.codes.len() / self.codes_per_row
    }

    pub fn row(&self, row: usize) -> &[u16] {
        &self.codes[row * self.codes_per_row..][..self.codes_per_row]
    }

    pub fn set_column(&mut self, column: usize, codes: impl Iterator<Item = u16>) {
        self.codes.chunks_mut(self.codes_per_row).zip(codes).for_each(|(row, code)| row[column] = code);
    }

    pub fn gather(&self, rows: &[usize]) -> Self {
        let codes = rows.iter().flat_map(|&row| self.row(row)).copied().collect();
        Self { codes_per_row: self.codes_per_row, codes, unseen_category_counts: Vec::new() }
    }
}

/// How one column is encoded.
#[derive(Debug)]
pub struct ColumnEncoding {
    name: String,
    /// Every cut that a tree makes in this column, ascending.
    pub cuts: Vec<Cut>,
    /// For a categorical column, the code of each level.
    code_by_level: Option<FxHashMap<String, u16>>,
    /// Any special treatment of values that a model imported from another library needs.
    value_rule: Option<ValueRule>,
    /// The number of distinct codes, including the code for missing values.
    pub code_count: usize,
}

/// A sort key for cuts. It is equal only for cuts that send every float and every integer the same way.
fn cut_sort_key(cut: &Cut) -> (u64, u64) {
    (cut.sort_key(KeySpace::Float), cut.sort_key(KeySpace::Integer))
}

impl ColumnEncoding {
    pub fn new(feature: &ModelFeature, mut cuts: Vec<Cut>) -> Self {
        cuts.sort_unstable_by_key(cut_sort_key);
        cuts.dedup_by_key(|cut| cut_sort_key(cut));
        let is_category = feature.field.kind == ColumnType::Category;
        let code_by_level = is_category.then(|| feature.levels.iter().cloned().zip(1..=u16::MAX).collect());
        // Every column has one code for missing values. In a numeric column, n cuts make n + 1 ranges.
        let code_count = if is_category { feature.levels.len() + 1 } else { cuts.len() + 2 };
        Self { name: feature.field.name.clone(), cuts, code_by_level, value_rule: feature.rule, code_count }
    }

    /// The cut's position in `cuts`.
    pub fn cut_index(&self, cut: &Cut) -> usize {
        self.cuts.partition_point(|other| cut_sort_key(other) < cut_sort_key(cut))
    }

    fn build_lookup(&self, values: &Values) -> Result<Lookup> {
        match (values, &self.code_by_level) {
            (Values::Text { levels, .. }, Some(code_by_level)) => {
                // An unknown level is normally encoded as missing. However, an imported XGBoost model may have an extra
                // last level, which stands for all the categories that no split lists.
                let unknown_level_code = if self.value_rule == Some(ValueRule::LastLevelIsCatchAll) {
                    (self.code_count - 1) as u16
                } else {
                    0
                };
                Ok(Lookup::Levels(
                    levels
                        .iter()
                        .map(|level| code_by_level.get(level).copied().unwrap_or(unknown_level_code))
                        .collect(),
                ))
            }
            (Values::Text { .. }, None) | (_, Some(_)) => Err(Error::input(format!(
                "column {} does not have the type that it had in training",
                quote(&self.name)
            ))),
            _ => {
                // A cut's key depends on whether the batch stores this column as floats or as integers.
                let key_space = KeySpace::of(values);
                let cuts = self.cuts.iter().map(|cut| cut.sort_key(key_space)).collect();
                if self.value_rule != Some(ValueRule::ZeroIsMissing) {
                    return Ok(Lookup::Cuts(cuts));
                }
                let tolerance = Cut::Float(ValueRule::ZERO_TOLERANCE).sort_key(key_space) - ZERO_KEY;
                Ok(Lookup::CutsWithZeroAsMissing { cuts, tolerance })
            }
        }
    }
}

/// An encoding specialised to one batch. It maps a value's key, which is an integer that sorts as the value does, to
/// the value's code.
enum Lookup {
    /// The keys of the cuts, ascending.
    Cuts(Vec<u64>),
    /// Like `Cuts`, but a key within `tolerance` of [`ZERO_KEY`] counts as missing.
    CutsWithZeroAsMissing { cuts: Vec<u64>, tolerance: u64 },
    /// The code of each of the batch's levels. A level's key is its index plus one.
    Levels(Vec<u16>),
}

impl Lookup {
    #[inline(always)]
    fn code(&self, key: u64) -> u16 {
        match self {
            _ if key == MISSING_KEY => 0,
            Self::CutsWithZeroAsMissing { tolerance, .. } if key.abs_diff(ZERO_KEY) <= *tolerance => 0,
            Self::Cuts(cuts) | Self::CutsWithZeroAsMissing { cuts, .. } => {
                cuts.partition_point(|&cut| cut < key) as u16 + 1
            }
            Self::Levels(codes) => codes[key as usize - 1],
        }
    }

    /// Passes the position of each of `keys`, and its code, to `store`.
    #[inline(always)]
    fn encode_each(&self, keys: &[u64], mut store: impl FnMut(usize, u16)) {
        let mut encoded_count = 0;
        if let Self::Cuts(cuts) = self {
            for group in keys.as_chunks::<INTERLEAVED_SEARCHES>().0 {
                for (&key, cuts_below) in group.iter().zip(count_cuts_below(cuts, group)) {
                    store(encoded_count, if key == MISSING_KEY { 0 } else { cuts_below as u16 + 1 });
                    encoded_count += 1;
                }
            }
        }
        // The keys that the interleaved searches did not cover.
        for (position, &key) in keys.iter().enumerate().skip(encoded_count) {
            store(position, self.code(key));
        }
    }

    /// Counts the rows whose level was not seen in training, and so is encoded as missing.
    fn count_unseen(&self, values: &Values) -> u64 {
        match (self, values) {
            (Self::Levels(code_by_level), Values::Text { codes: level_indices, .. }) => {
                level_indices.iter().filter(|&&level| code_by_level.get(level as usize) == Some(&0)).count() as u64
            }
            _ => 0,
        }
    }
}

/// For each key, the number of the ascending `cuts` that are less than it.
#[inline(always)]
fn count_cuts_below(cuts: &[u64], keys: &[u64; INTERLEAVED_SEARCHES]) -> [usize; INTERLEAVED_SEARCHES] {
    // Each answer lies between its count so far and that count plus `undecided_count`.
    let mut counts = [0; INTERLEAVED_SEARCHES];
    let mut undecided_count = cuts.len();
    while undecided_count > 0 {
        let stride = undecided_count.div_ceil(2);
        for (count, &key) in counts.iter_mut().zip(keys) {
            *count = select_unpredictable(cuts[*count + stride - 1] < key, *count + stride, *count);
        }
        undecided_count -= stride;
    }
    counts
}

/// Encodes `row_count` rows. `columns` has the values for each of `encodings`. Also returns, for each of `columns`, the
/// number of rows whose level was not seen in training. It leaves `EncodedRows::unseen_category_counts` empty.
pub fn encode(encodings: &[&ColumnEncoding], columns: &[&Values], row_count: usize) -> Result<(EncodedRows, Vec<u64>)> {
    // For a few rows, waking other threads would take longer than the work.
    let min_columns_per_thread = if row_count < BLOCK_ROWS { usize::MAX } else { 1 };
    let lookups = encodings
        .par_iter()
        .zip(columns)
        .with_min_len(min_columns_per_thread)
        .map(|(encoding, values)| encoding.build_lookup(values));
    // The results are collected before they are checked. If several columns have errors, the leftmost is then always
    // the one reported, however the threads are timed.
    let lookups = lookups.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    let codes_per_row = encodings.len().max(1);
    let mut codes = vec![0; row_count * codes_per_row];
    codes.par_chunks_mut(BLOCK_ROWS * codes_per_row).enumerate().for_each(|(block, codes)| {
        let mut keys = [MISSING_KEY; BLOCK_ROWS];
        let keys = &mut keys[..codes.len() / codes_per_row];
        for (column, (lookup, values)) in lookups.iter().zip(columns).enumerate() {
            for (key, row) in keys.iter_mut().zip(block * BLOCK_ROWS..) {
                *key = sort_key_at(values, row);
            }
            lookup.encode_each(keys, |row, code| codes[row * codes_per_row + column] = code);
        }
    });
    let unseen_counts = lookups.iter().zip(columns).map(|(lookup, values)| lookup.count_unseen(values)).collect();
    Ok((EncodedRows { codes_per_row, codes, unseen_category_counts: Vec::new() }, unseen_counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_searches_agree_with_single_ones() {
        let keys = Vec::from_iter(0..45_u64);
        for cut_count in 0..20 {
            // Some cuts repeat, as they can for a column of integers.
            let lookup = Lookup::Cuts(Vec::from_iter((0..cut_count).map(|position| 3 + position / 2 * 4)));
            let mut codes = vec![u16::MAX; keys.len()];
            lookup.encode_each(&keys, |position, code| codes[position] = code);
            assert_eq!(codes, Vec::from_iter(keys.iter().map(|&key| lookup.code(key))), "{cut_count} cuts");
        }
    }
}
