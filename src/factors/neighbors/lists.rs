//! Recommends by neighbours. An item's score is its similarity to each of the user's wanted items
//! that keeps it, times that pair's value. So few items score at all that the host does this quickly.

use rayon::prelude::*;

use crate::data::SparseRows;
use crate::matrix::keys::{Scored, best_of, list_key};

/// A user's items, ascending, and their values.
pub type History<'a> = (&'a [u32], &'a [f32]);

/// Each task makes a score for every item once, and so should serve many users.
const TASK_USERS: usize = 64;

/// As [`Ranker::top`](crate::factors::device::Ranker::top). An item that scores nothing is never listed.
pub fn top(
    neighbors: &SparseRows,
    histories: &[History],
    excluded: &[&[u32]],
    allowed: Option<&[bool]>,
    k: usize,
) -> Vec<Vec<Scored>> {
    let list = |(scores, reached): &mut (Vec<f32>, Vec<u32>), (&history, &excluded): (&History, &&[u32])| {
        for (own, value) in wanted(history) {
            let (others, similarities) = neighbors.row(own as usize);
            for (&other, similarity) in others.iter().zip(similarities) {
                if scores[other as usize] == 0.0 {
                    reached.push(other);
                }
                scores[other as usize] += value * similarity;
            }
        }
        excluded.iter().for_each(|&item| scores[item as usize] = 0.0);
        let found = reached.drain(..).map(|item| (item, std::mem::take(&mut scores[item as usize])));
        let open = found.filter(|&(item, score)| score > 0.0 && allowed.is_none_or(|allowed| allowed[item as usize]));
        let mut best = best_of(open.map(list_key).collect(), k);
        best.shrink_to_fit();
        best
    };
    let users = histories.par_iter().zip(excluded).with_min_len(TASK_USERS);
    users.map_init(|| (vec![0.0; neighbors.columns], Vec::new()), list).collect()
}

/// The user's items that add to `item`'s score, each with what it adds.
pub fn terms<'a>(neighbors: &'a SparseRows, history: History<'a>, item: u32) -> impl Iterator<Item = (u32, f64)> {
    wanted(history).filter_map(move |(own, value)| {
        let (others, similarities) = neighbors.row(own as usize);
        Some((own, f64::from(value) * f64::from(similarities[others.binary_search(&item).ok()?])))
    })
}

fn wanted((items, values): History<'_>) -> impl Iterator<Item = (u32, f32)> {
    items.iter().copied().zip(values.iter().copied()).filter(|&(_, value)| value > 0.0)
}
