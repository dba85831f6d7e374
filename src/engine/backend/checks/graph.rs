//! Checks a graph filter's recommendation lists against reference scores, which are computed from the filter's
//! definition with dense matrices and an exact eigendecomposition. A graph filter is a recommender like GF-CF.

use faer::{Mat, Side};

use super::Check;
use super::factors::{FactorizationCase, synthetic_interactions, train_and_record};
use crate::config::{Feedback, GraphFilterParams, ModelKind};
use crate::data::SparseRows;
use crate::engine::matrix::Engine;
use crate::engine::matrix::keys::ScoredIndex;
use crate::engine::memory::Ledger;
use crate::engine::recommenders::LearnedParameters;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::graph::FilterRanker;
use crate::support::error::{Error, Result};

pub const NAME: &str = "the graph filter's lists, against dense matrices";

/// The largest error allowed in a score, relative to the largest score.
const TOLERANCE: f64 = 1e-4;
/// The synthetic interactions have four groups of users, so the filter keeps four singular vectors.
const SVD_RANK: usize = 4;

pub fn check(device: &dyn FactorizationDevice) -> Check {
    Check::new(NAME, find_problem(device))
}

fn find_problem(device: &dyn FactorizationDevice) -> Result<Option<String>> {
    // There are more users than the ranker scores at once, and more items than a GPU's block has threads.
    let (user_count, item_count) = (270, 261);
    let interactions = synthetic_interactions(user_count, item_count, Feedback::Implicit);
    let config = FactorizationCase::new(ModelKind::Graph, Feedback::Implicit, SVD_RANK as u32).config;
    let (model, ..) = train_and_record(device, &interactions, &config)?;
    let LearnedParameters::Graph(filter) = model.parameters else {
        return Err(Error::other("training gave another kind of model"));
    };
    let expected = dense_scores(&interactions.train, SVD_RANK, filter.params)?;

    let is_allowed = Vec::from_iter((0..item_count).map(|item| item % 5 != 1));
    let histories = Vec::from_iter((0..user_count).map(|user| interactions.train.row(user)));
    let excluded = Vec::from_iter(histories.iter().map(|&(seen_items, _)| seen_items));
    let engine = Engine::new(device, &Ledger::new(u64::MAX), Engine::WORK_SPACE_BYTES)?;
    let mut ranker = FilterRanker::new(engine, &filter, Some(&is_allowed))?;
    let tolerance = TOLERANCE * expected.norm_max();
    for (ranked_user_count, k) in [(user_count, 10), (1, item_count)] {
        let lists = ranker.top_k(&histories[..ranked_user_count], &excluded[..ranked_user_count], k)?;
        for user in 0..ranked_user_count {
            let eligible_items =
                (0..item_count as u32).filter(|item| is_allowed[*item as usize] && !excluded[user].contains(item));
            let candidates = Vec::from_iter(eligible_items.map(|item| (item, expected[(user, item as usize)])));
            if !lists.get(user).is_some_and(|list| is_top_k(list, &candidates, k, tolerance)) {
                return Ok(Some(format!("user {user}'s list of {k} items is wrong")));
            }
        }
    }
    Ok(None)
}

/// Whether `list` has the best `k` of the candidates in order, with their scores. Near ties may be in either order.
fn is_top_k(list: &[ScoredIndex], candidates: &[(u32, f64)], k: usize, tolerance: f64) -> bool {
    let mut best_scores = Vec::from_iter(candidates.iter().map(|&(_, score)| score));
    best_scores.sort_by(|a, b| b.total_cmp(a));
    best_scores.truncate(k);
    let is_near = |actual: f32, expected: f64| (f64::from(actual) - expected).abs() <= tolerance;
    let is_candidate = |&(item, score): &ScoredIndex| {
        candidates.iter().any(|&(candidate, expected)| candidate == item && is_near(score, expected))
    };
    list.len() == best_scores.len()
        && list.iter().all(is_candidate)
        && list.iter().zip(best_scores).all(|(&(_, actual), expected)| is_near(actual, expected))
}

/// Every user's score for every item. Each user and item must have an interaction with a positive value.
pub fn dense_scores(interactions: &SparseRows, svd_rank: usize, params: GraphFilterParams) -> Result<Mat<f64>> {
    let (user_count, item_count) = (interactions.rows(), interactions.columns);
    let mut values = Mat::<f64>::zeros(user_count, item_count);
    for user in 0..user_count {
        for index in interactions.entry_range(user) {
            values[(user, interactions.indices[index] as usize)] = f64::from(interactions.values[index].max(0.0));
        }
    }
    let sqrt_user_degrees = Vec::from_iter(values.row_iter().map(|row| row.sum().sqrt()));
    let sqrt_item_degrees = Vec::from_iter(values.col_iter().map(|column| column.sum().sqrt()));
    let normalised_values = Mat::from_fn(user_count, item_count, |user, item| {
        values[(user, item)] / sqrt_user_degrees[user] / sqrt_item_degrees[item]
    });
    let item_similarities = normalised_values.transpose() * &normalised_values;

    let eigen =
        item_similarities.self_adjoint_eigen(Side::Lower).map_err(|_| Error::other("the decomposition failed"))?;
    // The eigenvalues ascend, so the leading eigenvectors are the last columns.
    let leading_vectors = eigen.U().subcols(item_count - svd_rank, svd_rank);
    let projection = leading_vectors * leading_vectors.transpose();
    let smoothing_filter = Mat::from_fn(item_count, item_count, |from, to| {
        item_similarities[(from, to)]
            + params.low_pass_weight * projection[(from, to)] * sqrt_item_degrees[to] / sqrt_item_degrees[from]
    });

    // Sharpening multiplies by exp(-sharpening × item_similarities), as a Taylor series up to `sharpening_order`.
    let mut term = &values * &smoothing_filter;
    let mut scores = term.clone();
    for power in 1..=params.sharpening_order {
        term = &term * &item_similarities * faer::Scale(-params.sharpening / f64::from(power));
        scores += &term;
    }
    Ok(scores)
}
