//! Top-K metrics for recommendations. Every metric except coverage is a mean over users.

use rustc_hash::FxHashSet;

use crate::config::Measure;

/// Each user's list is best first, and `relevant` is their held-out items: ascending, never empty.
pub fn score(measure: Measure, k: usize, lists: &[Vec<u32>], relevant: &[&[u32]], items: usize) -> Option<f64> {
    let discount = |rank: usize| 1.0 / ((rank + 2) as f64).log2();
    let of_user = |(list, relevant): (&Vec<u32>, &&[u32])| {
        let hits = list
            .iter()
            .take(k)
            .enumerate()
            .filter(|(_, item)| relevant.binary_search(item).is_ok())
            .map(|(rank, _)| rank);
        let possible = k.min(relevant.len());
        match measure {
            Measure::Precision => hits.count() as f64 / k as f64,
            Measure::Ndcg => hits.map(discount).sum::<f64>() / (0..possible).map(discount).sum::<f64>(),
            Measure::Map => {
                hits.zip(1..).map(|(rank, hits)| f64::from(hits) / (rank + 1) as f64).sum::<f64>() / possible as f64
            }
            Measure::Recall | Measure::Coverage => hits.count() as f64 / relevant.len() as f64,
        }
    };
    (!lists.is_empty()).then(|| match measure {
        Measure::Coverage => {
            FxHashSet::from_iter(lists.iter().flat_map(|list| list.iter().take(k))).len() as f64 / items as f64
        }
        // Adding zero turns the −0 of an empty sum into 0.
        _ => lists.iter().zip(relevant).map(of_user).sum::<f64>() / lists.len() as f64 + 0.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_those_worked_out_on_paper() {
        // At K = 3 the first user has hits at ranks 1 and 3 of four relevant items; item 4 is too late.
        // The second has a short list, with its one relevant item at rank 2. The third has no hit.
        let lists = [vec![1, 9, 2, 4], vec![9, 5], vec![7, 9, 1]];
        let relevant: [&[u32]; 3] = [&[1, 2, 3, 4], &[5], &[0]];
        let expected = [
            (Measure::Recall, (2.0 / 4.0 + 1.0) / 3.0),
            (Measure::Precision, (2.0 / 3.0 + 1.0 / 3.0) / 3.0),
            (Measure::Ndcg, (1.5 / 2.130_930 + 0.630_930) / 3.0),
            (Measure::Map, ((1.0 + 2.0 / 3.0) / 3.0 + 1.0 / 2.0) / 3.0),
            (Measure::Coverage, 5.0 / 10.0),
        ];
        for (measure, expected) in expected {
            assert!((score(measure, 3, &lists, &relevant, 10).unwrap() - expected).abs() < 1e-6, "{measure:?}");
        }
        assert_eq!(score(Measure::Recall, 3, &[], &[], 10), None);
    }
}
