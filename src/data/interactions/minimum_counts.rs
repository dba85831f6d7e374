//! Drops the users and items that are in too few user-item pairs. Each removal may cause another, so what remains is a
//! k-core of the bipartite graph, found in linear time by peeling (Batagelj and Zaversnik, "An O(m) Algorithm for Cores
//! Decomposition of Networks", 2003).

use super::{Pair, SparseRows};
use crate::data::{DataStep, ProgressFn};
use crate::support::error::Result;

/// One side of the bipartite graph: the users or the items.
struct Vertices {
    /// The number of remaining pairs of each user or item.
    pair_counts: Vec<u32>,
    minimum: u32,
    /// The users or items that have fallen below the minimum, and whose pairs have yet to be subtracted from the other
    /// side's counts.
    to_remove: Vec<u32>,
}

impl Vertices {
    fn new(counts: Vec<u32>, minimum: u32) -> Self {
        let to_remove = (0..counts.len() as u32).filter(|&id| counts[id as usize] < minimum).collect();
        Self { pair_counts: counts, minimum, to_remove }
    }

    fn is_kept(&self, id: usize) -> bool {
        self.pair_counts[id] >= self.minimum
    }

    fn remove_one_pair_each(&mut self, ids: &[u32]) {
        for &id in ids {
            if self.pair_counts[id as usize] == self.minimum {
                self.to_remove.push(id);
            }
            self.pair_counts[id as usize] -= 1;
        }
    }
}

/// Returns the pairs that are kept, and those that are dropped.
pub fn apply_minimum_counts(
    pairs: SparseRows,
    min_per_user: u32,
    min_per_item: u32,
    on_progress: ProgressFn,
) -> Result<(SparseRows, Vec<Pair>)> {
    if min_per_user.max(min_per_item) <= 1 {
        return Ok((pairs, Vec::new()));
    }
    // Both calls to `on_progress` repeat that the previous step is complete. They only let the caller cancel.
    on_progress(DataStep::SummingPairs.progress(3, 3))?;
    let (item_starts, users_by_item) = users_of_each_item(&pairs);
    let mut users =
        Vertices::new((0..pairs.rows()).map(|user| pairs.entry_range(user).len() as u32).collect(), min_per_user);
    let mut items =
        Vertices::new(item_starts.windows(2).map(|bounds| (bounds[1] - bounds[0]) as u32).collect(), min_per_item);
    on_progress(DataStep::SummingPairs.progress(3, 3))?;
    loop {
        if let Some(user) = users.to_remove.pop() {
            items.remove_one_pair_each(pairs.column_indices(user as usize));
        } else if let Some(item) = items.to_remove.pop() {
            users.remove_one_pair_each(&users_by_item[item_starts[item as usize]..item_starts[item as usize + 1]]);
        } else {
            break;
        }
    }
    let is_pair_kept = |user: usize, item: u32| users.is_kept(user) && items.is_kept(item as usize);
    let dropped_pairs = pairs.pairs_where(|user, item| !is_pair_kept(user, item));
    Ok((pairs.retain_entries(|user, item, _| is_pair_kept(user, item)), dropped_pairs))
}

/// The transposed pattern in CSR form: where each item's users start, and the users.
fn users_of_each_item(pairs: &SparseRows) -> (Vec<usize>, Vec<u32>) {
    let mut starts = vec![0; pairs.columns + 1];
    for &item in &pairs.indices {
        starts[item as usize + 1] += 1;
    }
    for item in 0..pairs.columns {
        starts[item + 1] += starts[item];
    }
    let (mut write_cursors, mut users) = (starts.clone(), vec![0; pairs.nonzeros()]);
    for user in 0..pairs.rows() {
        for &item in pairs.column_indices(user) {
            users[write_cursors[item as usize]] = user as u32;
            write_cursors[item as usize] += 1;
        }
    }
    (starts, users)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each user of the chain shares one item with the next, so each removal causes exactly one more.
    #[test]
    fn a_long_chain_is_peeled_away_and_the_core_stays() {
        let length = 100_000;
        let chain = (0..length).map(|user| vec![(user + 1, 1.0), (user + 2, 1.0)]);
        let core = [vec![(0, 1.0), (1, 1.0)], vec![(0, 1.0), (1, 1.0)]];
        let pairs = SparseRows::from_rows(length as usize + 2, core.into_iter().chain(chain));
        let (kept_pairs, dropped) = apply_minimum_counts(pairs, 2, 2, &mut |_| Ok(())).unwrap();
        assert_eq!(kept_pairs.indices, [0, 1, 0, 1]);
        assert_eq!(dropped.len(), 2 * length as usize);
    }
}
