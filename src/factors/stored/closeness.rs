//! How alike two models of one log are. Their vectors may differ by a rotation, so scores are compared.

use serde::{Deserialize, Serialize};

use super::{MakeRanker, StoredModel};
use crate::error::Result;
use crate::progress::Side;
use crate::random::mix;

const SAMPLED_USERS: usize = 500;
/// For each user, this many of their own items and as many random ones.
const SAMPLED_ITEMS: usize = 20;
const LIST: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Closeness {
    /// The RMS difference between the scores of a fixed sample of pairs, over the RMS of those
    /// scores without the offset. 0 is the same, and unrelated models give about 1.4.
    pub score_difference: f64,
    /// The mean share of a sampled user's top ten unseen items that both models list, from 0 to 1.
    pub top_overlap: f64,
}

/// `None` when the models differ in their users or items, and so cannot be compared.
pub fn closeness(one: &StoredModel, other: &StoredModel, make_ranker: MakeRanker) -> Result<Option<Closeness>> {
    if [Side::Users, Side::Items].iter().any(|&side| one.count(side) != other.count(side)) {
        return Ok(None);
    }
    let (first, second) = (Sample::of(one, one, make_ranker)?, Sample::of(other, one, make_ranker)?);
    let item_ids = |model: &StoredModel| model.ids(Side::Items, model.all(Side::Items));
    if first.users != second.users || item_ids(one)? != item_ids(other)? {
        return Ok(None);
    }

    let offsets = one.terms().offset - other.terms().offset;
    let pairs = || first.dots.iter().zip(&second.dots);
    let difference: f64 = pairs().map(|(a, b)| (a - b + offsets).powi(2)).sum();
    let size: f64 = pairs().map(|(a, b)| (a * a + b * b) / 2.0).sum();
    let overlaps = first.lists.iter().zip(&second.lists).map(|(a, b)| match a.len().max(b.len()) {
        0 => 1.0,
        longest => a.iter().filter(|item| b.contains(item)).count() as f64 / longest as f64,
    });
    Ok(Some(Closeness {
        score_difference: (difference / size.max(1e-30)).sqrt(),
        top_overlap: overlaps.sum::<f64>() / first.lists.len() as f64,
    }))
}

#[derive(Default)]
struct Sample {
    users: Vec<String>,
    dots: Vec<f64>,
    lists: Vec<Vec<u32>>,
}

impl Sample {
    /// Both samples take their histories from `log`, so that they hold the same pairs.
    fn of(model: &StoredModel, log: &StoredModel, make_ranker: MakeRanker) -> Result<Self> {
        let (users, items) = (model.count(Side::Users), model.vectors(Side::Items, model.all(Side::Items))?);
        let (mut sample, mut queries, mut histories) = (Self::default(), Vec::new(), Vec::new());
        let sampled = users.min(SAMPLED_USERS);
        for user in (1..=sampled).map(|step| step * users / sampled - 1) {
            let vector = model.vectors(Side::Users, user..user + 1)?.values;
            let history = log.histories(user..user + 1)?.indices;
            let own = history.iter().step_by(history.len() / SAMPLED_ITEMS + 1).map(|&item| item as usize);
            let random = (0..SAMPLED_ITEMS).map(|draw| mix((user * SAMPLED_ITEMS + draw) as u64) as usize);
            sample.dots.extend(own.chain(random).map(|item| {
                let terms = vector.iter().zip(items.row(item % items.rows()));
                terms.map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>()
            }));
            sample.users.push(model.id(Side::Users, user)?);
            queries.extend(vector);
            histories.push(history);
        }
        let seen: Vec<_> = histories.iter().map(Vec::as_slice).collect();
        let lists = make_ranker(&items, None)?.top(&queries, &seen, LIST)?;
        sample.lists = lists.iter().map(|list| list.iter().map(|(item, _)| *item).collect()).collect();
        Ok(sample)
    }
}
