//! About how many users and items a log names, from those two columns and in little memory.

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::roles::Roles;
use crate::config::Config;
use crate::data::{ReadOptions, Step, Table, Values, Watch};
use crate::error::Result;
use crate::random::mix;

/// A count is exact up to this, and beyond it has a standard error of one over its root.
const KEPT: usize = 1 << 14;
/// Five standard errors.
pub const CENSUS_SLACK: f64 = 1.04;
const PER_TASK: usize = 1 << 14;

/// Those of the training file, in the rows that pass the filter.
pub fn count_ids(config: &Config, watch: Watch) -> Result<[usize; 2]> {
    let mut table = Table::open(&config.data.path, &ReadOptions::of(config), watch)?;
    table.apply(&config.data, watch)?;
    let (Roles { user, item, .. }, mut sides) =
        (Roles::of_training(&table, config, false)?, <[Distinct; 2]>::default());
    table.scan_picks(&[user.pick, item.pick], &mut |batch| {
        sides.par_iter_mut().zip(batch.columns).for_each(|(side, ids)| side.add(&ids));
        watch(Step::Log.at(batch.first_row, table.rows()))
    })?;
    Ok(sides.map(|side| side.count()))
}

/// The smallest hashes of the ids so far. The more ids there are, the closer together those lie.
#[derive(Default)]
struct Distinct {
    smallest: FxHashSet<u64>,
    /// The least hash that was let go.
    limit: Option<u64>,
}

impl Distinct {
    fn add(&mut self, ids: &Values) {
        match ids {
            Values::F32(ids) => self.add_each(ids, |id| (!id.is_nan()).then(|| id.to_bits().into())),
            Values::F64(ids) => self.add_each(ids, |id| (!id.is_nan()).then(|| id.to_bits())),
            Values::I64(ids) => self.add_each(ids, |id| (id != Values::MISSING_INTEGER).then_some(id as u64)),
            Values::Text { codes, levels } => {
                let keys: Vec<_> = levels.par_iter().map(|level| FxBuildHasher.hash_one(level)).collect();
                self.add_each(codes, |code| keys.get(code as usize).copied());
            }
        }
    }

    fn add_each<Id: Copy + Sync>(&mut self, ids: &[Id], key: impl Fn(Id) -> Option<u64> + Sync) {
        let is_new = |hash: &u64| self.limit.is_none_or(|limit| *hash < limit) && !self.smallest.contains(hash);
        let hashes = ids.par_chunks(PER_TASK).flat_map_iter(|ids| ids.iter().filter_map(|&id| key(id)).map(mix));
        let new: Vec<_> = hashes.filter(is_new).collect();
        self.smallest.extend(new);
        if self.smallest.len() > KEPT {
            let mut all = Vec::from_iter(self.smallest.drain());
            let (smallest, &mut limit, _) = all.select_nth_unstable(KEPT);
            (self.smallest, self.limit) = (smallest.iter().copied().collect(), Some(limit));
        }
    }

    fn count(&self) -> usize {
        self.limit.map_or(self.smallest.len(), |limit| (KEPT as f64 * u64::MAX as f64 / limit as f64) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_ids_are_counted_exactly_and_many_within_the_slack() {
        let columns: [fn(Vec<i64>) -> Values; 3] = [
            |ids| Values::I64([ids, vec![Values::MISSING_INTEGER]].concat()),
            |ids| Values::F64(ids.iter().map(|&id| id as f64).chain([f64::NAN]).collect()),
            |ids| Values::Text {
                // The last level is of a row that was filtered out.
                codes: (0..ids.len() as u32).chain([Values::MISSING_CODE]).collect(),
                levels: ids.iter().chain(&[-1]).map(|id| format!("u{id}")).collect(),
            },
        ];
        for (column, (ids, slack)) in
            columns.into_iter().flat_map(|it| [(it, (10_000, 1.0)), (it, (90_000, CENSUS_SLACK))])
        {
            let mut distinct = Distinct::default();
            // Each id comes twice.
            (0..20).for_each(|batch| distinct.add(&column((batch % 10..ids).step_by(10).collect())));
            let ratio = distinct.count() as f64 / ids as f64;
            assert!((1.0 / slack..=slack).contains(&ratio), "{} of {ids}", distinct.count());
        }
    }
}
