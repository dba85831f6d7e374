//! Tests truncated SVD against an exact eigendecomposition of XᵀX, where X is the user-item matrix.

use faer::{Mat, Side};

use super::observers::StopAfterReports;
use super::on_every_device;
use crate::config::{Config, Feedback, ModelKind, ValueTransform};
use crate::data::{Interactions, SparseRows};
use crate::engine::backend::checks::RecordedProgress;
use crate::engine::backend::checks::factors::{
    FactorizationCase, relative_error, synthetic_interactions, train_and_record,
};
use crate::engine::memory::Ledger;
use crate::engine::progress::{Spectrum, StopReason};
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::{self, InteractionsOutline, svd};
use crate::support::warning;

on_every_device!(
    svd_matches_the_exact_decomposition,
    a_low_rank_matrix_gives_all_zero_extra_factors_and_a_warning,
    a_stopped_run_keeps_the_model_of_its_last_finished_round,
    early_stopping_keeps_the_model_and_spectrum_of_the_best_round,
);

fn config(factors: u32, rounds: u32) -> Config {
    let mut config = FactorizationCase::new(ModelKind::Svd, Feedback::Implicit, factors).config;
    config.model.rounds = rounds;
    config
}

/// The singular values and the explained variance that the run reported last.
fn spectrum(progress_log: &RecordedProgress) -> Spectrum {
    progress_log.matrix_products.last().unwrap().spectrum.clone().unwrap()
}

pub fn to_dense(matrix: &SparseRows) -> Mat<f64> {
    Mat::from_fn(matrix.rows(), matrix.columns, |row, column| {
        let (indices, values) = matrix.row(row);
        indices.binary_search(&(column as u32)).map_or(0.0, |index| values[index].into())
    })
}

/// An interaction log with no validation set. Each row lists one user's `(item, value)` entries.
pub fn interactions_from_rows(items: usize, rows: &[&[(u32, f32)]]) -> Interactions {
    let train = SparseRows::from_rows(items, rows.iter().map(|row| row.iter().copied()));
    let valid = SparseRows::from_rows(items, rows.iter().map(|_| []));
    Interactions { train, valid, ..synthetic_interactions(rows.len(), items, Feedback::Implicit) }
}

fn svd_matches_the_exact_decomposition(device: &dyn FactorizationDevice) {
    let (mut interactions, factors) = (synthetic_interactions(/* users */ 150, /* items */ 100, Feedback::Implicit), 6);
    // One value is hundreds of times the rest, as a raw quantity can be.
    interactions.train.values[7] = 900.0;
    let (model, outcome, progress_log) =
        train_and_record(device, &interactions, &config(factors as u32, /* rounds */ 10)).unwrap();
    let model = model.into_factors();
    let x = to_dense(&interactions.train);
    let eigendecomposition = (x.transpose() * &x).self_adjoint_eigen(Side::Lower).unwrap();
    let eigenvalues: Vec<_> = eigendecomposition.S().column_vector().iter().rev().copied().take(factors).collect();
    let actual_spectrum = spectrum(&progress_log);
    for (actual, eigenvalue) in actual_spectrum.singular_values.iter().zip(&eigenvalues) {
        assert!((f64::from(*actual) / eigenvalue.sqrt() - 1.0).abs() < 1e-4, "{actual} for {}", eigenvalue.sqrt());
    }
    // The loss, which is the last training metric, is the fraction of X's squared norm that the factors miss.
    let loss = 1.0 - eigenvalues.iter().sum::<f64>() / x.squared_norm_l2();
    assert!((outcome.train.last().unwrap().unwrap() - loss).abs() < 1e-5);

    // The item factors must be orthonormal, and the user factors must be X times them.
    let item_factors = Mat::from_fn(100, factors, |item, factor| f64::from(model.items.row(item)[factor]));
    assert!((item_factors.transpose() * &item_factors - Mat::<f64>::identity(factors, factors)).norm_max() < 1e-4);
    let user_factors = &x * &item_factors;
    // The model pads each user's vector with zeros to 8 columns.
    let padded_users =
        (0..150 * 8).map(|index| if index % 8 < factors { user_factors[(index / 8, index % 8)] as f32 } else { 0.0 });
    assert!(relative_error(&model.users.values, &Vec::from_iter(padded_users)) < 1e-5);
    let total_squared_deviation = |matrix: &Mat<f64>| {
        matrix.col_iter().map(|column| column.squared_norm_l2() - column.sum().powi(2) / 150.0).sum::<f64>()
    };
    assert!(
        (actual_spectrum.explained_variance.unwrap()
            - total_squared_deviation(&user_factors) / total_squared_deviation(&x))
        .abs()
            < 1e-4
    );

    // With no validation pairs, the run allocates only what the decomposition needs.
    interactions.valid = SparseRows::from_rows(100, [[]; 150]);
    let (.., progress_log) = train_and_record(device, &interactions, &config(/* factors */ 6, /* rounds */ 1)).unwrap();
    assert_eq!(
        progress_log.memory_usage.peak_bytes,
        svd::footprint(&InteractionsOutline::of(&interactions), &config(/* factors */ 6, /* rounds */ 1).svd_params())
            .bytes()
    );
}

fn a_low_rank_matrix_gives_all_zero_extra_factors_and_a_warning(device: &dyn FactorizationDevice) {
    let (first_row, second_row): (&[_], &[_]) = (&[(0, 1.0), (1, 2.0), (5, 2.0)], &[(2, 4.0)]);
    // Each matrix comes with its first three singular values. Its rank is at most 2, so the other factors must be 0.
    for (interactions, expected) in [
        (
            interactions_from_rows(/* items */ 9, &[first_row, second_row, first_row, first_row, first_row]),
            [6.0, 4.0, 0.0],
        ),
        (interactions_from_rows(/* items */ 1, &[&[(0, 2.0)]]), [2.0, 0.0, 0.0]),
    ] {
        for rounds in [1, 15] {
            let (model, outcome, progress_log) =
                train_and_record(device, &interactions, &config(/* factors */ 7, rounds)).unwrap();
            let actual = spectrum(&progress_log).singular_values;
            assert!(relative_error(&actual[..3], &expected) < 1e-4 && actual[2..] == [0.0; 5], "{actual:?}");
            // Each item's 7 factors are padded to 8 columns.
            assert!(model.into_factors().items.values.chunks(8).all(|item| item[2..] == [0.0; 6]));
            assert!(outcome.warnings[0].text.contains("for 7 factors"), "{:?}", outcome.warnings);
        }
    }
    // Untransformed values that span a huge range give a warning, and extreme ones give an error.
    let mut raw_config = config(/* factors */ 2, /* rounds */ 2);
    raw_config.data.value_transform = ValueTransform::Raw;
    let (_, outcome, _) =
        train_and_record(device, &interactions_from_rows(/* items */ 2, &[&[(0, 1e6)], &[(1, 1.0)]]), &raw_config)
            .unwrap();
    assert!(warning::join(&outcome.warnings, "").contains("set data.value_transform to log"), "{:?}", outcome.warnings);
    let error = train_and_record(
        device,
        &interactions_from_rows(/* items */ 2, &[&[(0, 1e30), (1, 1.0)]]),
        &config(/* factors */ 1, /* rounds */ 2),
    )
    .err()
    .unwrap();
    assert!(error.to_string().contains("data.value_transform"), "{error}");
}

fn a_stopped_run_keeps_the_model_of_its_last_finished_round(device: &dyn FactorizationDevice) {
    let (interactions, ledger) =
        (synthetic_interactions(/* users */ 90, /* items */ 70, Feedback::Implicit), Ledger::new(u64::MAX));
    let (model, outcome) = recommenders::train(
        device,
        &ledger,
        &interactions,
        &config(/* factors */ 4, /* rounds */ 50).recommender_params(),
        &mut StopAfterReports(2),
    )
    .unwrap();
    assert_eq!((outcome.rounds, outcome.stop_reason), (2, StopReason::Stopped));
    let (two_round_model, two_round_outcome, _) =
        train_and_record(device, &interactions, &config(/* factors */ 4, /* rounds */ 2)).unwrap();
    assert_eq!((model, outcome.valid), (two_round_model, two_round_outcome.valid));
}

fn early_stopping_keeps_the_model_and_spectrum_of_the_best_round(device: &dyn FactorizationDevice) {
    let (interactions, mut stopping_config) = (
        synthetic_interactions(/* users */ 90, /* items */ 70, Feedback::Implicit),
        config(/* factors */ 4, /* rounds */ 50),
    );
    stopping_config.eval.every = 1;
    stopping_config.eval.early_stopping = 2;
    let (model, outcome, progress_log) = train_and_record(device, &interactions, &stopping_config).unwrap();
    assert_eq!((outcome.rounds, outcome.stop_reason), (outcome.best_round + 2, StopReason::EarlyStopping));
    let (best_model, _, best_progress_log) =
        train_and_record(device, &interactions, &config(/* factors */ 4, outcome.best_round)).unwrap();
    assert_eq!((model, spectrum(&progress_log)), (best_model, spectrum(&best_progress_log)));
}
