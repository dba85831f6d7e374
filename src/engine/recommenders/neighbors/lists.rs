//! Top-k recommendation from item neighbours. An item's score is the sum, over the user's positive items that list it
//! as a neighbour, of the similarity times the pair's value. Few items get a nonzero score, so this is fast on the
//! host.

use rayon::prelude::*;

use crate::data::SparseRows;
use crate::engine::matrix::keys::{Scored, best_of, list_key};

/// A user's items, ascending, and their values.
pub type History<'a> = (&'a [u32], &'a [f32]);

/// The minimum users per parallel task. Each task allocates a score for every item, so it should serve many users.
const TASK_USERS: usize = 64;

/// Like [`Ranker::top`](crate::engine::recommenders::device::Ranker::top). An item with a score of zero is never listed.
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
