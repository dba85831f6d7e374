//! Estimates the number of distinct users and items in an interaction log, in little memory and from those two columns
//! alone. It uses a k-minimum-values (KMV) sketch.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::roles::InteractionColumns;
use crate::config::Config;
use crate::data::io::scan;
use crate::data::io::source::{Column, ParseAs};
use crate::data::{Batch, ColumnType, DataStep, ProgressFn, ReadOptions, Table, Values};
use crate::support::error::Result;
use crate::support::random::mix;

/// The sketch's k. A count is exact up to k, and beyond that has a relative standard error of 1/√k.
const SKETCH_SIZE: usize = 1 << 14;
/// The factor by which an estimated count may be off. It is 1 plus five relative standard errors.
pub const ID_COUNT_ERROR_FACTOR: f64 = 1.04;

/// Counts the distinct users and items in the rows that pass the filter, for a training file that stores its own types
/// (such as Parquet). Each thread reads, filters and hashes a whole row group, since joining row groups into batches
/// would take most of the time.
pub fn estimate_id_counts(config: &Config, on_progress: ProgressFn) -> Result<[usize; 2]> {
    let mut table = Table::open(&config.data.path, &ReadOptions::of(config), on_progress)?;
    table.derive_and_filter(&config.data, on_progress)?;
    let splits_by_time = false;
    let InteractionColumns { user, item, .. } = InteractionColumns::for_training(&table, config, splits_by_time)?;
    let as_number_or_hash =
        |ids: Column| if ids.kind() == ColumnType::Number { ids.read_spec } else { ids.read_spec_as(ParseAs::Hash) };
    // In each array of two, the user column comes first and the item column second.
    let (read_specs, mut sketches) = ([user, item].map(as_number_or_hash), <[KmvSketch; 2]>::default());
    // A span is a range of rows that can be decoded on its own.
    for spans in scan::list_spans(&table.file, &read_specs).chunks(rayon::current_num_threads()) {
        let (rows_done, ..) = spans[0];
        on_progress(DataStep::ReadingInteractions.progress(rows_done, table.rows()))?;
        let partial_sketches = spans.par_iter().cloned().map(|(first_row, chunk, rows)| {
            let columns = table.file.read(chunk, rows.clone(), &read_specs)?.into_iter().map(|ids| ids.into_owned());
            let mut batch = Batch { first_row, rows: rows.len(), columns: columns.collect() };
            table.blank_excluded_rows(&mut batch);
            Ok([0, 1].map(|column| sketches[column].sketch_of_new_hashes(&batch.columns[column])))
        });
        let partial_sketches = partial_sketches.collect::<Result<Vec<_>>>()?;
        sketches
            .par_iter_mut()
            .enumerate()
            .for_each(|(column, sketch)| partial_sketches.iter().for_each(|partial| sketch.merge(&partial[column])));
    }
    Ok(sketches.map(KmvSketch::estimated_count))
}

/// A KMV sketch: the smallest hashes of a set of ids. The more distinct ids there are, the smaller the k-th hash is.
struct KmvSketch {
    /// Every hash seen that is below `limit`.
    smallest_hashes: FxHashSet<u64>,
    limit: u64,
}

impl Default for KmvSketch {
    fn default() -> Self {
        Self { smallest_hashes: FxHashSet::default(), limit: u64::MAX }
    }
}

impl KmvSketch {
    /// A sketch of the hashes of `ids` that this sketch does not have yet.
    fn sketch_of_new_hashes(&self, ids: &Values) -> Self {
        let mut new_sketch = Self { limit: self.limit, ..Self::default() };
        let add = |key: u64| {
            let hash = mix(key);
            if hash < new_sketch.limit && !self.smallest_hashes.contains(&hash) {
                new_sketch.insert(hash);
            }
        };
        match ids {
            Values::I64(ids) => {
                ids.iter().filter(|id| **id != Values::MISSING_INTEGER).map(|&id| id as u64).for_each(add)
            }
            _ => ids.floats().filter(|id| !id.is_nan()).map(f64::to_bits).for_each(add),
        }
        new_sketch
    }

    fn insert(&mut self, hash: u64) {
        if hash < self.limit && self.smallest_hashes.insert(hash) && self.smallest_hashes.len() > 2 * SKETCH_SIZE {
            self.trim();
        }
    }

    fn merge(&mut self, other: &Self) {
        if other.limit < self.limit {
            self.limit = other.limit;
            self.smallest_hashes.retain(|hash| *hash < other.limit);
        }
        other.smallest_hashes.iter().for_each(|&hash| self.insert(hash));
    }

    /// Keeps only the `SKETCH_SIZE` smallest hashes, and lowers `limit` to the next one.
    fn trim(&mut self) {
        if self.smallest_hashes.len() > SKETCH_SIZE {
            let mut hashes = Vec::from_iter(self.smallest_hashes.drain());
            let (smallest_hashes, &mut limit, _) = hashes.select_nth_unstable(SKETCH_SIZE);
            self.smallest_hashes.extend(&*smallest_hashes);
            self.limit = limit;
        }
    }

    fn estimated_count(mut self) -> usize {
        self.trim();
        (self.smallest_hashes.len() as f64 * (u64::MAX as f64 / self.limit as f64)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::schema::convert::parse_cells;

    #[test]
    fn few_ids_are_counted_exactly_and_many_within_the_error_factor() {
        let columns: [fn(Vec<i64>) -> Values; 3] = [
            |ids| Values::I64([ids, vec![Values::MISSING_INTEGER]].concat()),
            |ids| Values::F64(ids.iter().map(|&id| id as f64).chain([f64::NAN]).collect()),
            |ids| {
                let texts = Vec::from_iter(ids.iter().map(|id| format!("u{id}")));
                parse_cells(texts.iter().map(|text| Some(text.as_str())).chain([None]), &ParseAs::Hash)
            },
        ];
        for (make_column, (id_count, error_factor)) in columns
            .into_iter()
            .flat_map(|make_column| [(make_column, (10_000, 1.0)), (make_column, (90_000, ID_COUNT_ERROR_FACTOR))])
        {
            let mut sketch = KmvSketch::default();
            // Each id comes three times. Each time, the even and the odd ids are sketched as if by two threads.
            for parity in [0, 1, 0] {
                let partial_sketches = [parity, 1 - parity]
                    .map(|parity| sketch.sketch_of_new_hashes(&make_column((parity..id_count).step_by(2).collect())));
                partial_sketches.iter().for_each(|partial| sketch.merge(partial));
            }
            let count = sketch.estimated_count();
            let ratio = count as f64 / id_count as f64;
            assert!((1.0 / error_factor..=error_factor).contains(&ratio), "{count} of {id_count}");
        }
    }
}
