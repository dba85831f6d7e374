//! Tests item neighbours against the definitions of their similarities.

use faer::Mat;

use super::observers::StopAfterReports;
use super::on_every_device;
use super::svd::{interactions_from_rows, to_dense};
use crate::config::{Config, Feedback, ModelKind, Similarity};
use crate::engine::backend::checks::factors::{FactorizationCase, synthetic_interactions, train_and_record};
use crate::engine::matrix::Engine;
use crate::engine::memory::Ledger;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::{self, InteractionsOutline, neighbors};
use crate::support::error::Error;

on_every_device!(
    each_item_keeps_its_most_similar_items,
    rp3beta_matches_its_random_walk_definition,
    a_tight_budget_gives_more_blocks_and_the_same_model,
    items_with_no_common_users_give_a_warning,
);

fn config(neighbour_count: u32) -> Config {
    FactorizationCase::new(ModelKind::Neighbors, Feedback::Implicit, neighbour_count).config
}

fn each_item_keeps_its_most_similar_items(device: &dyn FactorizationDevice) {
    let (users, items, mut config) = (80, 40, config(/* neighbour_count */ 7));
    let interactions = synthetic_interactions(users, items, Feedback::Implicit);
    let raw_values = to_dense(&interactions.train);
    let positive_values = Mat::from_fn(users, items, |user, item| raw_values[(user, item)].max(0.0));
    let idf = |user: usize| {
        (1.0 + items as f64 / positive_values.row(user).iter().filter(|value| **value > 0.0).count() as f64).ln()
    };
    for similarity in [Similarity::Cosine, Similarity::Tfidf, Similarity::Bm25] {
        let weights = Mat::from_fn(users, items, |user, item| match (similarity, positive_values[(user, item)]) {
            (Similarity::Cosine | Similarity::Rp3Beta, value) => value,
            (Similarity::Tfidf, value) => value.sqrt() * idf(user),
            // An item is a document, and its users are the terms.
            (Similarity::Bm25, value) => {
                let (k1, b) = (1.2, 0.75);
                let relative_length = positive_values.col(item).sum() * items as f64 / positive_values.sum();
                idf(user) * (k1 + 1.0) * value / (value + k1 * (1.0 - b + b * relative_length))
            }
        });
        let dot_products = weights.transpose() * &weights;
        let expected = |a: usize, b: usize| match similarity {
            Similarity::Bm25 => dot_products[(a, b)],
            _ => dot_products[(a, b)] / (dot_products[(a, a)] * dot_products[(b, b)]).sqrt(),
        };
        config.model.similarity = similarity;
        let (model, ..) = train_and_record(device, &interactions, &config).unwrap();
        let neighbour_matrix = model.into_item_weights().matrix;
        for item in 0..items {
            let (neighbour_ids, scores) = neighbour_matrix.row(item);
            assert!(neighbour_ids.len() == 7 && !neighbour_ids.contains(&(item as u32)));
            let min_score = f64::from(scores.iter().copied().fold(f32::MAX, f32::min));
            for other in (0..items).filter(|other| *other != item) {
                match neighbour_ids.binary_search(&(other as u32)) {
                    Ok(index) => assert!((f64::from(scores[index]) / expected(item, other) - 1.0).abs() < 1e-5),
                    Err(_) => assert!(expected(item, other) < min_score * 1.00001),
                }
            }
        }
    }
}

fn rp3beta_matches_its_random_walk_definition(device: &dyn FactorizationDevice) {
    let (users, items, neighbour_count) = (80, 40, 7);
    let mut interactions = synthetic_interactions(users, items, Feedback::Implicit);
    // Scale the values as a time decay over ten half-lives would.
    for (index, value) in interactions.train.values.iter_mut().enumerate() {
        *value *= 0.5_f32.powi(index as i32 % 11);
    }
    let raw_values = to_dense(&interactions.train);
    let positive_values = Mat::from_fn(users, items, |user, item| raw_values[(user, item)].max(0.0));
    for (alpha, beta) in [(0.6, 0.3), (1.0, 0.0), (0.3, 1.0)] {
        let item_to_user_probabilities = Mat::from_fn(items, users, |item, user| {
            (positive_values[(user, item)] / positive_values.col(item).sum()).powf(alpha)
        });
        let user_to_item_probabilities = Mat::from_fn(users, items, |user, item| {
            (positive_values[(user, item)] / positive_values.row(user).sum()).powf(alpha)
        });
        let walk_probabilities = &item_to_user_probabilities * &user_to_item_probabilities;
        let popularity = |item: usize| positive_values.col(item).iter().filter(|value| **value > 0.0).count() as f64;

        let mut config = config(neighbour_count as u32);
        config.model.similarity = Similarity::Rp3Beta;
        config.model.rp3_alpha = alpha;
        config.model.rp3_beta = beta;
        let (model, ..) = train_and_record(device, &interactions, &config).unwrap();
        let neighbour_matrix = model.into_item_weights().matrix;
        for item in 0..items {
            let similarity = |other: usize| walk_probabilities[(item, other)] / popularity(other).powf(beta);
            let mut similarities = Vec::from_iter((0..items).filter(|other| *other != item).map(similarity));
            similarities.sort_by(|a, b| b.total_cmp(a));
            // Each item's weights are its top similarities, scaled to sum to 1.
            let top_similarity_sum: f64 = similarities[..neighbour_count].iter().sum();
            let (neighbours, weights) = neighbour_matrix.row(item);
            assert_eq!(neighbours.len(), neighbour_count);
            assert!((weights.iter().sum::<f32>() - 1.0).abs() < 1e-5);
            for (&other, &weight) in neighbours.iter().zip(weights) {
                assert!(
                    (f64::from(weight) - similarity(other as usize) / top_similarity_sum).abs() < 1e-5,
                    "{item} to {other}"
                );
            }
        }
    }
}

fn a_tight_budget_gives_more_blocks_and_the_same_model(device: &dyn FactorizationDevice) {
    let (interactions, mut config) = (
        synthetic_interactions(/* users */ 200, /* items */ 150, Feedback::Implicit),
        config(/* neighbour_count */ 20),
    );
    // The memory plan depends on the size of the device's accumulator for one nonzero of a sparse product.
    let accumulator_bytes =
        Engine::new(device, &Ledger::new(u64::MAX), /* work_space_bytes */ 1024).unwrap().accumulator_bytes();
    let planned_bytes = |available_bytes| {
        neighbors::footprint(
            &InteractionsOutline::of(&interactions),
            &config.neighbor_params(),
            accumulator_bytes,
            available_bytes,
        )
        .bytes()
    };
    // With 0 bytes available, the planner returns its smallest plan.
    let (min_bytes, unconstrained_bytes) = (planned_bytes(0), planned_bytes(u64::MAX));
    let (model, _, progress_log) = train_and_record(device, &interactions, &config).unwrap();
    let (actual_peak, predicted_peak) =
        (progress_log.memory_usage.peak_bytes, progress_log.preparation_report.unwrap().predicted_bytes);
    assert!(
        actual_peak <= predicted_peak
            && predicted_peak <= unconstrained_bytes
            && unconstrained_bytes < predicted_peak + 2000,
        "{actual_peak} {predicted_peak} {unconstrained_bytes}"
    );

    config.memory.budget = Some(min_bytes);
    let (limited_model, _, progress_log) = train_and_record(device, &interactions, &config).unwrap();
    assert_eq!(limited_model, model);
    // The item-item similarities are computed one block of items at a time, and less memory means more blocks.
    assert!(progress_log.matrix_products.last().unwrap().neighbor_stats.as_ref().unwrap().blocks > 50);
    assert!(progress_log.preparation_report.unwrap().warnings[0].text.contains("smaller blocks"));
    // A run that is asked to stop at its first progress report has no model to return.
    let result = recommenders::train(
        device,
        &Ledger::new(min_bytes),
        &interactions,
        &config.recommender_params(),
        &mut StopAfterReports(1),
    );
    assert_eq!(result.err(), Some(Error::Interrupted));

    config.memory.budget = Some(min_bytes - 1000);
    // Exit code 3 means that the run does not fit in memory.
    assert_eq!(train_and_record(device, &interactions, &config).err().unwrap().exit_code(), 3);
}

fn items_with_no_common_users_give_a_warning(device: &dyn FactorizationDevice) {
    // Each row lists one user's `(item, value)` pairs. Negative values are ignored.
    for interactions in [
        interactions_from_rows(/* items */ 3, &[&[(0, 1.0), (1, -1.0)], &[(2, 1.0)]]),
        interactions_from_rows(/* items */ 1, &[&[(0, -1.0)]]),
    ] {
        let (model, outcome, _) = train_and_record(device, &interactions, &config(/* neighbour_count */ 5)).unwrap();
        let neighbour_matrix = model.into_item_weights().matrix;
        assert_eq!((neighbour_matrix.rows(), neighbour_matrix.nonzeros()), (interactions.train.columns, 0));
        assert!(outcome.warnings[0].text.contains("no item has a neighbour"));
    }
}
