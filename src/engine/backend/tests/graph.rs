//! Tests the graph filter, a recommender like GF-CF, against its definition computed with dense matrices. The filter
//! smooths a user's history with a linear and a low-pass filter. It then sharpens the result, which weakens the
//! broadest patterns, such as popularity.

use super::observers::StopAfterReports;
use super::on_every_device;
use super::svd::interactions_from_rows;
use crate::config::{Config, Feedback, GraphFilterParams, ModelKind};
use crate::data::{Interactions, SparseRows};
use crate::engine::backend::checks::factors::{FactorizationCase, synthetic_interactions, train_and_record};
use crate::engine::backend::checks::graph::{check, dense_scores};
use crate::engine::matrix::Engine;
use crate::engine::memory::Ledger;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::graph::{FilterRanker, GraphFilter};
use crate::engine::recommenders::{self, LearnedParameters};
use crate::support::error::Error;

on_every_device!(
    top_items_match_the_dense_filter,
    scores_match_the_dense_filter_for_each_setting_with_weighted_pairs,
    item_to_item_weights_add_up_to_the_scores_before_sharpening,
    scoring_fewer_users_at_once_gives_the_same_top_items,
    negative_pairs_are_ignored_and_the_svd_rank_is_limited_by_the_data,
    a_stopped_run_keeps_no_model,
);

const USERS: usize = 60;
const ITEMS: usize = 40;
const SVD_RANK: usize = 4;

fn config() -> Config {
    FactorizationCase::new(ModelKind::Graph, Feedback::Implicit, SVD_RANK as u32).config
}

fn train(device: &dyn FactorizationDevice, interactions: &Interactions, config: &Config) -> GraphFilter {
    let (model, ..) = train_and_record(device, interactions, config).unwrap();
    match model.parameters {
        LearnedParameters::Graph(filter) => filter,
        other => panic!("{other:?} is not a graph filter"),
    }
}

fn ranker<'a>(device: &dyn FactorizationDevice, ledger: &Ledger, filter: &'a GraphFilter) -> FilterRanker<'a> {
    let engine = Engine::new(device, ledger, Engine::WORK_SPACE_BYTES).unwrap();
    FilterRanker::new(engine, filter, /* allowed_items */ None).unwrap()
}

/// Each user's items and their values.
fn user_histories(matrix: &SparseRows) -> Vec<(&[u32], &[f32])> {
    (0..matrix.rows()).map(|row| matrix.row(row)).collect()
}

fn top_items_match_the_dense_filter(device: &dyn FactorizationDevice) {
    // `hothouse doctor` runs this same check.
    assert_eq!(check(device).problem, None);
}

fn scores_match_the_dense_filter_for_each_setting_with_weighted_pairs(device: &dyn FactorizationDevice) {
    let mut interactions = synthetic_interactions(USERS, ITEMS, Feedback::Implicit);
    // Scale the values as a time decay over ten half-lives would.
    for (index, value) in interactions.train.values.iter_mut().enumerate() {
        *value *= 0.5_f32.powi(index as i32 % 11);
    }
    let mut filter = train(device, &interactions, &config());
    let every_item = vec![Vec::from_iter(0..ITEMS as u32); USERS];
    for (low_pass_weight, sharpening, sharpening_order) in [(0.3, 0.0, 2), (0.0, 1.0, 1), (0.2, 2.5, 4), (1.0, 1.2, 0)]
    {
        filter.params = GraphFilterParams { low_pass_weight, sharpening, sharpening_order };
        let expected = dense_scores(&interactions.train, SVD_RANK, filter.params).unwrap();
        let actual = ranker(device, &Ledger::new(u64::MAX), &filter)
            .scores(&user_histories(&interactions.train), &every_item)
            .unwrap();
        let errors = faer::Mat::from_fn(USERS, ITEMS, |user, item| f64::from(actual[user][item])) - &expected;
        assert!(errors.norm_l2() < 1e-4 * expected.norm_l2(), "{:?}: {}", filter.params, errors.norm_l2());
    }
}

fn item_to_item_weights_add_up_to_the_scores_before_sharpening(device: &dyn FactorizationDevice) {
    let interactions = synthetic_interactions(USERS, ITEMS, Feedback::Implicit);
    let filter = train(device, &interactions, &config());
    let expected =
        dense_scores(&interactions.train, SVD_RANK, GraphFilterParams { sharpening: 0.0, ..filter.params }).unwrap();
    let user = 5;
    let (user_items, values) = interactions.train.row(user);
    for item in 0..ITEMS as u32 {
        let weighted_history_sum = |weight: &dyn Fn(u32) -> f64| -> f64 {
            user_items.iter().zip(values).map(|(&user_item, value)| f64::from(value.max(0.0)) * weight(user_item)).sum()
        };
        let expected = expected[(user, item as usize)];
        // The weight from `user_item` to `item` must be the same whichever of the two items it is looked up from.
        assert!(
            (weighted_history_sum(&|user_item| filter.weights_of(item).incoming(user_item)) - expected).abs() < 1e-4
        );
        assert!(
            (weighted_history_sum(&|user_item| filter.weights_of(user_item).outgoing(item)) - expected).abs() < 1e-4
        );
    }
}

fn scoring_fewer_users_at_once_gives_the_same_top_items(device: &dyn FactorizationDevice) {
    let interactions = synthetic_interactions(USERS, ITEMS, Feedback::Implicit);
    let (filter, histories) = (train(device, &interactions, &config()), user_histories(&interactions.train));
    let excluded = Vec::from_iter(histories.iter().map(|&(seen_items, _)| seen_items));
    let top_items_with = |ledger: &Ledger| {
        let lists = ranker(device, ledger, &filter).top_k(&histories, &excluded, /* k */ 3).unwrap();
        Vec::from_iter(lists.into_iter().map(|list| Vec::from_iter(list.into_iter().map(|(item, _)| item))))
    };
    let unlimited_ledger = Ledger::new(u64::MAX);
    let expected = top_items_with(&unlimited_ledger);
    // Users are scored in blocks. With no limit, one block held all 60 users. Taking away the memory of 50 users leaves
    // room for 10, and the block's size is rounded down to 8.
    let bytes_per_user = 600;
    let small_ledger = Ledger::new(unlimited_ledger.usage().peak_bytes - 50 * bytes_per_user);
    assert_eq!(top_items_with(&small_ledger), expected);
}

fn negative_pairs_are_ignored_and_the_svd_rank_is_limited_by_the_data(device: &dyn FactorizationDevice) {
    // Each row lists one user's `(item, value)` pairs.
    let interactions =
        interactions_from_rows(/* items */ 4, &[&[(0, 1.0), (1, 1.0)], &[(0, 1.0), (3, -1.0)], &[(2, -1.0)]]);
    let filter = train(device, &interactions, &Config::defaults(ModelKind::Graph, Feedback::Implicit));
    // The SVD rank cannot exceed the number of users.
    assert_eq!(filter.svd_rank, 3);
    let lists = ranker(device, &Ledger::new(u64::MAX), &filter)
        .top_k(&[interactions.train.row(1)], /* excluded */ &[&[0]], /* k */ 9)
        .unwrap();
    // Item 0 is excluded, and items 2 and 3 have only negative pairs, so only item 1 can be recommended.
    assert!(matches!(lists[0][..], [(1, score)] if score.is_finite()), "{lists:?}");

    let refusal =
        train_and_record(device, &interactions_from_rows(/* items */ 1, &[&[(0, -1.0)]]), &config()).err().unwrap();
    assert!(refusal.to_string().contains("no training pair has a positive value"), "{refusal}");
}

fn a_stopped_run_keeps_no_model(device: &dyn FactorizationDevice) {
    let (interactions, params) =
        (synthetic_interactions(USERS, ITEMS, Feedback::Implicit), config().recommender_params());
    // The observer asks to stop after three progress reports, which is before the model is complete.
    let result = recommenders::train(device, &Ledger::new(u64::MAX), &interactions, &params, &mut StopAfterReports(3));
    assert_eq!(result.err(), Some(Error::Interrupted));
}
