//! Tests ALS, BPR and top-K item search.

use faer::Mat;
use faer::linalg::solvers::Solve;

use super::on_every_device;
use crate::config::{Config, Feedback, Metric, ModelKind, RankingMeasure};
use crate::data::{Interactions, SparseRows};
use crate::engine::backend::checks::factors::{
    FactorizationCase, cases, check, describe_disagreement, relative_error, synthetic_interactions, train_and_record,
};
use crate::engine::backend::checks::top_items;
use crate::engine::backend::cpu::Cpu;
use crate::engine::progress::StopReason;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::{FactorModel, Model};

on_every_device!(
    self_checks_with_few_factors_pass,
    als_converges_to_the_exact_solution_and_reports_its_objective,
    top_k_matches_a_full_sort,
    early_stopping_keeps_the_best_rounds_factors,
    degenerate_interactions_give_finite_factors,
    the_error_for_divergence_names_the_setting_to_change,
    repeated_interactions_have_their_own_baseline,
    defaults_fit_tiny_data_and_excessive_l2_gives_a_warning,
);

/// The self-checks are the cases that `hothouse doctor` runs. Those with many factors are tested only on a GPU, where
/// they use other kernels. A CPU has one code path for any number of factors.
fn self_checks_with_few_factors_pass(device: &dyn FactorizationDevice) {
    assert_cases_pass(device, 0..=128);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn self_checks_with_many_factors_pass_on_a_gpu() {
    assert_cases_pass(&super::first_gpu(), 129..=1024);
}

#[test]
fn self_checks_detect_a_nan_factor_or_a_missing_score() {
    let config = FactorizationCase::new(ModelKind::Als, Feedback::Implicit, /* factors */ 4).config;
    let (model, outcome, _) =
        train_and_record(&Cpu, &synthetic_interactions(/* users */ 60, /* items */ 40, Feedback::Implicit), &config)
            .unwrap();
    let (mut broken_model, mut unscored_outcome) = (model.clone().into_factors(), outcome.clone());
    broken_model.items.values[0] = f32::NAN;
    let broken_model = Model::of_factors(&broken_model);
    unscored_outcome.valid.fill(None);
    let disagrees = |run| describe_disagreement(run, (&model, &outcome), /* reference_name */ "here").is_some();
    assert!(!disagrees((&model, &outcome)));
    assert!(disagrees((&broken_model, &outcome)));
    assert!(disagrees((&model, &unscored_outcome)));
}

#[test]
fn the_doctor_command_has_a_case_for_every_recommender() {
    // `hothouse doctor` compares devices. The recommenders that are identical on all devices are the baselines, such as
    // popularity. They always run on the host, so they need no case.
    for kind in ModelKind::all().filter(|kind| kind.is_recommender() && !kind.descriptor().is_identical_on_all_devices)
    {
        assert!(cases().iter().any(|case| case.config.model.kind == kind), "add a case for {kind:?}");
    }
}

fn assert_cases_pass(device: &dyn FactorizationDevice, factors: std::ops::RangeInclusive<u32>) {
    let cases = cases().into_iter().filter(|case| factors.contains(&case.config.model.factors));
    let failed_checks: Vec<_> = cases.map(|case| check(device, &case)).filter(|check| !check.passed).collect();
    assert!(failed_checks.is_empty(), "{failed_checks:#?}");
}

fn dot(one: &[f32], other: &[f32]) -> f64 {
    one.iter().zip(other).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// The weight and the target of one user-item pair in the ALS loss, straight from the definition.
fn confidence_and_target(
    interactions: &Interactions,
    model: &FactorModel,
    feedback: Feedback,
    user: usize,
    item: usize,
) -> (f64, f64) {
    let (items, values) = interactions.train.row(user);
    let mean_rating = model.score_offset;
    match (feedback, items.binary_search(&(item as u32)).map(|index| f64::from(values[index]))) {
        (Feedback::Implicit, Ok(value)) => (model.alpha * value.abs(), f64::from(value > 0.0)),
        (Feedback::Implicit, Err(_)) => (1.0, 0.0),
        (Feedback::Explicit, Ok(value)) => (1.0, value - mean_rating),
        (Feedback::Explicit, Err(_)) => (0.0, 0.0),
    }
}

fn als_converges_to_the_exact_solution_and_reports_its_objective(device: &dyn FactorizationDevice) {
    for feedback in [Feedback::Implicit, Feedback::Explicit] {
        let (users, items, factors) = (700, 150, 6);
        let (interactions, mut config) = (
            synthetic_interactions(users, items, feedback),
            FactorizationCase::new(ModelKind::Als, feedback, factors as u32).config,
        );
        config.model.cg_steps = 20;
        let (model, outcome, _) = train_and_record(device, &interactions, &config).unwrap();
        let model = model.into_factors();
        let has_ratings = feedback == Feedback::Explicit;
        let confidence_and_target_of = |user, item| confidence_and_target(&interactions, &model, feedback, user, item);
        let confidence_of = |user, item| confidence_and_target_of(user, item).0;
        let user_confidences =
            Vec::from_iter((0..users).map(|user| (0..items).map(|item| confidence_of(user, item)).sum::<f64>()));
        let item_confidences =
            Vec::from_iter((0..items).map(|item| (0..users).map(|user| confidence_of(user, item)).sum::<f64>()));
        let total_confidence: f64 = user_confidences.iter().sum();
        // A user's L2 penalty grows with the square root of that user's total confidence, relative to the mean over all
        // users. The same holds for an item.
        let scaled_l2 = |confidence: f64, user_or_item_count: usize| {
            model.l2 * (confidence * user_or_item_count as f64 / total_confidence).sqrt()
        };

        // With ratings, two columns follow the latent factors. The first holds a user's bias, and is a constant 1 for
        // an item. The second holds an item's bias, and is a constant 1 for a user.
        let (user_bias_column, item_bias_column) = (factors, factors + 1);
        let user_bias =
            |user: usize| if has_ratings { f64::from(model.users.row(user)[user_bias_column]) } else { 0.0 };
        // Items are solved last, so each item's vector must solve its normal equations given the final users.
        let solved_columns = Vec::from_iter((0..factors).chain(has_ratings.then_some(item_bias_column)));
        let user_factor = |user: usize, index: usize| f64::from(model.users.row(user)[solved_columns[index]]);
        let mut objective = 0.0;
        for (item, &item_confidence) in item_confidences.iter().enumerate() {
            let confidences_and_targets = Vec::from_iter((0..users).map(|user| confidence_and_target_of(user, item)));
            // Sums `term(user, target)` over the users, weighted by each user's confidence in this item.
            let weighted_sum = |term: &dyn Fn(usize, f64) -> f64| {
                confidences_and_targets
                    .iter()
                    .enumerate()
                    .map(|(user, (confidence, target))| confidence * term(user, *target))
                    .sum::<f64>()
            };
            let item_l2 = scaled_l2(item_confidence, items);
            let normal_matrix = Mat::from_fn(solved_columns.len(), solved_columns.len(), |a, b| {
                let ridge = if a == b { item_l2 } else { 0.0 };
                weighted_sum(&|user, _| user_factor(user, a) * user_factor(user, b)) + ridge
            });
            let right_hand_side = Mat::from_fn(solved_columns.len(), 1, |a, _| {
                weighted_sum(&|user, target| (target - user_bias(user)) * user_factor(user, a))
            });
            let solution = normal_matrix.partial_piv_lu().solve(right_hand_side);
            let exact_vector = Vec::from_iter(solution.col(0).iter().map(|&value| value as f32));
            let item_vector = Vec::from_iter(solved_columns.iter().map(|&column| model.items.row(item)[column]));
            assert!(relative_error(&item_vector, &exact_vector) < 1e-3, "item {item}");
            let squared_error =
                weighted_sum(&|user, target| (target - dot(model.users.row(user), model.items.row(item))).powi(2));
            objective += squared_error + item_l2 * dot(&item_vector, &item_vector);
        }
        for (user, &user_confidence) in user_confidences.iter().enumerate() {
            let vector = model.users.row(user);
            // With ratings, a user's vector includes a constant 1, which is not penalised.
            objective += scaled_l2(user_confidence, users) * (dot(vector, vector) - f64::from(has_ratings));
        }
        // The loss is the last of the training scores.
        let (loss, expected_loss) = (outcome.train.last().unwrap().unwrap(), objective / total_confidence);
        assert!((loss / expected_loss - 1.0).abs() < 1e-4, "{loss} is not {expected_loss}");
    }
}

fn top_k_matches_a_full_sort(device: &dyn FactorizationDevice) {
    assert_eq!(top_items::check(device).problem, None);
}

fn early_stopping_keeps_the_best_rounds_factors(device: &dyn FactorizationDevice) {
    for kind in [ModelKind::Als, ModelKind::Bpr] {
        let (interactions, mut config) = (
            synthetic_interactions(/* users */ 200, /* items */ 120, Feedback::Implicit),
            FactorizationCase::new(kind, Feedback::Implicit, /* factors */ 24).config,
        );
        config.model.rounds = 100;
        config.model.l2 = Some(0.001);
        config.eval.every = 1;
        config.eval.early_stopping = 3;
        // The rounds are scored on a sample of this many users, but the final scores are on all of them.
        config.eval.users = 50;
        let (model, outcome, progress_log) = train_and_record(device, &interactions, &config).unwrap();
        assert_eq!((outcome.stop_reason, outcome.rounds), (StopReason::EarlyStopping, outcome.best_round + 3));
        assert!(progress_log.memory_usage.peak_bytes <= progress_log.preparation_report.unwrap().predicted_bytes);

        config.model.rounds = outcome.best_round;
        config.eval.early_stopping = 0;
        config.eval.users = 5000;
        let (shorter_model, shorter_outcome, _) = train_and_record(device, &interactions, &config).unwrap();
        assert!(shorter_model == model);
        assert_eq!((outcome.valid, outcome.baseline), (shorter_outcome.valid, shorter_outcome.baseline));
    }
}

/// `train` and `valid` list each user's items. A pair's value is its item's index plus 1.
fn small_interactions(items: usize, train: &[&[u32]], valid: &[&[u32]]) -> Interactions {
    let matrix = |rows: &[&[u32]]| {
        SparseRows::from_rows(items, rows.iter().map(|row| row.iter().map(|&item| (item, 1.0 + item as f32))))
    };
    Interactions {
        train: matrix(train),
        valid: matrix(valid),
        ..synthetic_interactions(train.len(), items, Feedback::Implicit)
    }
}

fn degenerate_interactions_give_finite_factors(device: &dyn FactorizationDevice) {
    let interaction_logs = [
        small_interactions(/* items */ 1, &[&[0]], &[&[]]),
        small_interactions(/* items */ 3, &[&[0, 1, 2]], &[&[]]),
        small_interactions(/* items */ 3, &[&[0, 1, 2], &[0], &[0, 1]], &[&[], &[1], &[]]),
    ];
    for (kind, feedback) in [
        (ModelKind::Als, Feedback::Implicit),
        (ModelKind::Als, Feedback::Explicit),
        (ModelKind::Bpr, Feedback::Implicit),
    ] {
        for (interactions, (factors, l2)) in interaction_logs
            .iter()
            .flat_map(|interactions| [(1, 0.1), (64, 0.1), (64, 0.0)].map(|settings| (interactions, settings)))
        {
            let mut config = FactorizationCase::new(kind, feedback, factors).config;
            config.model.l2 = Some(l2);
            config.model.rounds = 30;
            let (model, ..) =
                train_and_record(device, interactions, &config).unwrap_or_else(|error| panic!("{config:?}: {error}"));
            let model = model.into_factors();
            assert!(model.users.values.iter().chain(&model.items.values).all(|value| value.abs() < 1e4), "{config:?}");
            // In the log with three users, user 1 has only item 0, so item 0 must score above item 2 for that user.
            if interactions.train.rows() == 3 && feedback == Feedback::Implicit && l2 > 0.0 {
                let score = |item| dot(model.users.row(1), model.items.row(item));
                assert!(factors == 1 || score(0) > score(2), "{config:?}");
            }
        }
    }
}

fn the_error_for_divergence_names_the_setting_to_change(device: &dyn FactorizationDevice) {
    let error_message = |interactions: &Interactions, config: &Config| {
        train_and_record(device, interactions, config).err().unwrap().to_string()
    };
    let (mut interactions, mut config) = (
        synthetic_interactions(/* users */ 200, /* items */ 120, Feedback::Implicit),
        FactorizationCase::new(ModelKind::Bpr, Feedback::Implicit, /* factors */ 8).config,
    );
    config.model.learning_rate = 0.05;
    config.model.l2 = Some(100.0);
    assert!(error_message(&interactions, &config).contains("times model.l2"));
    config.model.learning_rate = 10.0;
    config.model.l2 = Some(0.0);
    assert!(error_message(&interactions, &config).contains("Lower model.learning_rate"));
    interactions.train.values.fill(1e36);
    assert!(
        error_message(
            &interactions,
            &FactorizationCase::new(ModelKind::Als, Feedback::Implicit, /* factors */ 8).config
        )
        .contains("Lower model.alpha")
    );
}

fn repeated_interactions_have_their_own_baseline(device: &dyn FactorizationDevice) {
    // Item 0 is the most popular, and each user's most repeated item is the last in their row. `rows_per_train_pair`
    // has the number of times that each training pair was repeated.
    let interactions = small_interactions(/* items */ 3, &[&[0, 1], &[0, 2], &[0]], &[&[1], &[0], &[0]]);
    let interactions = Interactions { train_interaction_counts: Some(vec![1, 2, 1, 3, 1]), ..interactions };
    let mut config = FactorizationCase::new(ModelKind::Als, Feedback::Implicit, /* factors */ 2).config;
    config.eval.metrics =
        vec![Metric::Ranking(RankingMeasure::Recall, 1), Metric::Ranking(RankingMeasure::Coverage, 1)];
    config.eval.include_seen = true;
    let (_, outcome, _) = train_and_record(device, &interactions, &config).unwrap();
    // The scores are recall@1, coverage@1 and the loss, which a baseline does not have. `baseline` recommends the most
    // popular item, and `repeat_baseline` recommends each user's own most repeated item.
    assert_eq!(outcome.baseline, [Some(2.0 / 3.0), Some(1.0 / 3.0), None]);
    assert_eq!(outcome.repeat_baseline, [Some(2.0 / 3.0), Some(1.0), None]);
}

fn defaults_fit_tiny_data_and_excessive_l2_gives_a_warning(device: &dyn FactorizationDevice) {
    let interactions = small_interactions(
        /* items */ 6,
        &[&[0, 1], &[0, 1, 2], &[1, 2], &[3, 4], &[4, 5], &[3, 4, 5]],
        &[&[][..]; 6],
    );
    let mut config = Config::defaults(ModelKind::Als, Feedback::Implicit);
    let (model, outcome, _) = train_and_record(device, &interactions, &config).unwrap();
    let model = model.into_factors();
    let score = |item| dot(model.users.row(0), model.items.row(item));
    assert!(score(1) > 0.3 && score(2) > score(4) + 0.05 && outcome.warnings.is_empty(), "{:?}", [1, 2, 4].map(score));
    config.model.l2 = Some(1000.0);
    let (_, outcome, _) = train_and_record(device, &interactions, &config).unwrap();
    assert!(outcome.warnings[0].text.contains("Lower model.l2"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_user_matrix_of_over_two_billion_values_is_solved_on_a_gpu() {
    // The users' factor matrix has more than 2^31 values.
    let (users, items, factors) = ((1 << 24) + 1000, 50, 128);
    let train = SparseRows::from_rows(items, (0..users as u32).map(|user| [(user % items as u32, 1.0)]));
    let valid = SparseRows::from_rows(items, (0..users).map(|_| []));
    let interactions =
        Interactions { train, valid, ..synthetic_interactions(/* users */ 1, items, Feedback::Implicit) };
    let mut config = FactorizationCase::new(ModelKind::Als, Feedback::Implicit, factors).config;
    config.model.rounds = 1;
    let (model, ..) = train_and_record(&super::first_gpu(), &interactions, &config).unwrap();
    let model = model.into_factors();
    // Each user's only item is `user % items`. Users with the same item must get the same vector, however far into the
    // factor matrix they are.
    for user in users - 500..users {
        assert!(relative_error(model.users.row(user), model.users.row(user % items)) < 1e-2, "user {user}");
    }
    assert!(relative_error(model.users.row(users - 1), model.users.row(users - 2)) > 0.5);
}
