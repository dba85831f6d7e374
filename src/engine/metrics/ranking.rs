//! Top-K metrics for recommendations. Every metric except coverage is a mean over users.

use rustc_hash::FxHashSet;

use crate::config::RankingMeasure;

/// The metric over all the users' top `k` recommendations. `None` if there are no users.
///
/// `lists` has each user's recommendations, best first. `relevant` has each user's held-out items, ascending and never
/// empty. `item_user_fractions` has, for each item, the fraction of the training users who interacted with it.
pub fn score(
    measure: RankingMeasure,
    k: usize,
    lists: &[Vec<u32>],
    relevant: &[&[u32]],
    item_user_fractions: &[f64],
) -> Option<f64> {
    if lists.is_empty() {
        return None;
    }
    if measure == RankingMeasure::Coverage {
        let recommended_items = lists.iter().flat_map(|list| list.iter().take(k));
        let distinct_items =
            FxHashSet::from_iter(recommended_items.filter(|&&item| (item as usize) < item_user_fractions.len()));
        return Some(distinct_items.len() as f64 / item_user_fractions.len() as f64);
    }
    let scores = lists
        .iter()
        .zip(relevant)
        .filter_map(|(list, user_relevant)| score_of_user(measure, k, list, user_relevant, item_user_fractions));
    // Adding zero turns the −0 of an empty sum into 0.
    Some(scores.sum::<f64>() / lists.len() as f64 + 0.0)
}

/// One user's term of [`score`]. `None` for coverage, which is not a mean.
pub fn score_of_user(
    measure: RankingMeasure,
    k: usize,
    list: &[u32],
    relevant: &[u32],
    item_user_fractions: &[f64],
) -> Option<f64> {
    // Ranks count from 0 here.
    let discount = |rank: usize| 1.0 / ((rank + 2) as f64).log2();
    let list = &list[..k.min(list.len())];
    let mut hit_ranks = (0..list.len()).filter(|&rank| relevant.binary_search(&list[rank]).is_ok());
    let max_hits = k.min(relevant.len());
    Some(match measure {
        RankingMeasure::Precision => hit_ranks.count() as f64 / k as f64,
        RankingMeasure::Recall => hit_ranks.count() as f64 / relevant.len() as f64,
        RankingMeasure::Ndcg => hit_ranks.map(discount).sum::<f64>() / (0..max_hits).map(discount).sum::<f64>(),
        RankingMeasure::Map => {
            hit_ranks.zip(1..).map(|(rank, hit_count)| f64::from(hit_count) / (rank + 1) as f64).sum::<f64>()
                / max_hits as f64
        }
        RankingMeasure::HitRate => hit_ranks.next().map_or(0.0, |_| 1.0),
        RankingMeasure::Mrr => hit_ranks.next().map_or(0.0, |rank| 1.0 / (rank + 1) as f64),
        RankingMeasure::Popularity => {
            list.iter().filter_map(|&item| item_user_fractions.get(item as usize)).sum::<f64>()
                / list.len().max(1) as f64
        }
        RankingMeasure::Coverage => return None,
    })
}

/// For each item, the fraction of all users who interacted with it. `popularity` has each item's number of users.
pub fn item_user_fractions(popularity: &[u32], user_count: usize) -> Vec<f64> {
    popularity.iter().map(|&count| f64::from(count) / user_count.max(1) as f64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_match_known_values() {
        // K is 3. The first user has four relevant items, and hits at ranks 1 and 3. Item 4 is outside the top 3.
        // The second user has a short list, with its one relevant item at rank 2. The third has no hit.
        let lists = [vec![1, 9, 2, 4], vec![9, 5], vec![7, 9, 1]];
        let relevant: [&[u32]; 3] = [&[1, 2, 3, 4], &[5], &[0]];
        // In NDCG, the discounts of ranks 1, 2 and 3 are 1, 0.630930 and 0.5, which sum to 2.130930.
        let expected = [
            (RankingMeasure::Recall, (2.0 / 4.0 + 1.0) / 3.0),
            (RankingMeasure::Precision, (2.0 / 3.0 + 1.0 / 3.0) / 3.0),
            (RankingMeasure::Ndcg, (1.5 / 2.130_930 + 0.630_930) / 3.0),
            (RankingMeasure::Map, ((1.0 + 2.0 / 3.0) / 3.0 + 1.0 / 2.0) / 3.0),
            (RankingMeasure::Coverage, 5.0 / 10.0),
            (RankingMeasure::HitRate, 2.0 / 3.0),
            (RankingMeasure::Mrr, (1.0 + 1.0 / 2.0) / 3.0),
            (RankingMeasure::Popularity, (1.2 / 3.0 + 1.4 / 2.0 + 1.7 / 3.0) / 3.0),
        ];
        // There are 10 users. Item 0 has none of them, item 1 has one, item 2 has two, and so on.
        let user_fractions = item_user_fractions(&Vec::from_iter(0..10), 10);
        for (measure, expected) in expected {
            assert!(
                (score(measure, 3, &lists, &relevant, &user_fractions).unwrap() - expected).abs() < 1e-6,
                "{measure:?}"
            );
        }
        assert_eq!(score(RankingMeasure::Recall, 3, &[], &[], &user_fractions), None);
    }
}
