//! Estimates the number of distinct users and items in an interaction log, in little memory and from those two columns
//! alone. It uses a k-minimum-values (KMV) sketch.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::roles::Roles;
use crate::config::Config;
use crate::data::io::scan;
use crate::data::io::source::{Column, ParseAs};
use crate::data::{Batch, ColumnType, ReadOptions, Step, Table, Values, Watch};
use crate::support::error::Result;
use crate::support::random::mix;

/// The sketch's k. A count is exact up to k, and beyond that has a relative standard error of 1/√k.
const SKETCH_SIZE: usize = 1 << 14;
/// The factor that allows for the sketch's error: five standard errors.
pub const ID_COUNT_SLACK: f64 = 1.04;

/// Counts the distinct users and items in the rows of a typed training file that pass the filter. Each thread reads,
/// filters and hashes a whole row group, since joining row groups into batches would take most of the time.
pub fn count_ids(config: &Config, watch: Watch) -> Result<[usize; 2]> {
    let mut table = Table::open(&config.data.path, &ReadOptions::of(config), watch)?;
    table.apply(&config.data, watch)?;
    let Roles { user, item, .. } = Roles::of_training(&table, config, false)?;
    let as_number =
        |ids: Column| if ids.kind() == ColumnType::Number { ids.request } else { ids.read_as(ParseAs::Hash) };
    let (requests, mut sketches) = ([user, item].map(as_number), <[KmvSketch; 2]>::default());
    for pieces in scan::list_spans(&table.file, &requests).chunks(rayon::current_num_threads()) {
        watch(Step::Log.at(pieces[0].0, table.rows()))?;
        let found = pieces.par_iter().cloned().map(|(first_row, part, rows)| {
            let columns = table.file.read(part, rows.clone(), &requests)?.into_iter().map(|ids| ids.into_owned());
            let mut batch = Batch { first_row, rows: rows.len(), columns: columns.collect() };
            table.blank_filtered(&mut batch);
            Ok([0, 1].map(|role| sketches[role].unseen_hashes(&batch.columns[role])))
        });
        let found = found.collect::<Result<Vec<_>>>()?;
        sketches
            .par_iter_mut()
            .enumerate()
            .for_each(|(role, sketch)| found.iter().for_each(|partial| sketch.merge(&partial[role])));
    }
    Ok(sketches.map(KmvSketch::count))
}

/// A KMV sketch: the smallest hashes of a set of ids. The more distinct ids there are, the smaller the k-th hash is.
struct KmvSketch {
    /// Every hash seen that is below `limit`.
    smallest: FxHashSet<u64>,
    limit: u64,
}

impl Default for KmvSketch {
    fn default() -> Self {
        Self { smallest: FxHashSet::default(), limit: u64::MAX }
    }
}

impl KmvSketch {
    /// A sketch of the hashes of `ids` that this sketch does not have yet.
    fn unseen_hashes(&self, ids: &Values) -> Self {
        let mut new = Self { limit: self.limit, ..Self::default() };
        let add = |key: u64| {
            let hash = mix(key);
            if hash < new.limit && !self.smallest.contains(&hash) {
                new.insert(hash);
            }
        };
        match ids {
            Values::I64(ids) => {
                ids.iter().filter(|id| **id != Values::MISSING_INTEGER).map(|&id| id as u64).for_each(add)
            }
            _ => ids.floats().filter(|id| !id.is_nan()).map(f64::to_bits).for_each(add),
        }
        new
    }

    fn insert(&mut self, hash: u64) {
        if hash < self.limit && self.smallest.insert(hash) && self.smallest.len() > 2 * SKETCH_SIZE {
            self.trim();
        }
    }

    fn merge(&mut self, other: &Self) {
        if other.limit < self.limit {
            self.limit = other.limit;
            self.smallest.retain(|hash| *hash < other.limit);
        }
        other.smallest.iter().for_each(|&hash| self.insert(hash));
    }

    fn trim(&mut self) {
        if self.smallest.len() > SKETCH_SIZE {
            let mut hashes = Vec::from_iter(self.smallest.drain());
            let (smallest, &mut limit, _) = hashes.select_nth_unstable(SKETCH_SIZE);
            self.smallest.extend(&*smallest);
            self.limit = limit;
        }
    }

    fn count(mut self) -> usize {
        self.trim();
        (self.smallest.len() as f64 * (u64::MAX as f64 / self.limit as f64)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::schema::convert::parse;

    #[test]
    fn few_ids_are_counted_exactly_and_many_within_the_slack() {
        let columns: [fn(Vec<i64>) -> Values; 3] = [
            |ids| Values::I64([ids, vec![Values::MISSING_INTEGER]].concat()),
            |ids| Values::F64(ids.iter().map(|&id| id as f64).chain([f64::NAN]).collect()),
            |ids| {
                let texts = Vec::from_iter(ids.iter().map(|id| format!("u{id}")));
                parse(texts.iter().map(|text| Some(text.as_str())).chain([None]), &ParseAs::Hash)
            },
        ];
        for (column, (ids, slack)) in columns
            .into_iter()
            .flat_map(|make_column| [(make_column, (10_000, 1.0)), (make_column, (90_000, ID_COUNT_SLACK))])
        {
            let mut distinct = KmvSketch::default();
            // Each id comes three times, and two pieces are read side by side.
            for first in [0, 1, 0] {
                let found =
                    [first, 1 - first].map(|first| distinct.unseen_hashes(&column((first..ids).step_by(2).collect())));
                found.iter().for_each(|partial| distinct.merge(partial));
            }
            let count = distinct.count();
            let ratio = count as f64 / ids as f64;
            assert!((1.0 / slack..=slack).contains(&ratio), "{count} of {ids}");
        }
    }
}
