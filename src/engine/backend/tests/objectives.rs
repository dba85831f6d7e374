//! Tests what each objective learns, and the effects of row and class weights.

use super::{Table, on_every_device, predictions};
use crate::config::{ClassWeight, OBJECTIVES, Objective};
use crate::data::{RowUse, Values};
use crate::engine::backend::checks::cases::{BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::targets::WeightPattern;
use crate::engine::backend::checks::{TrainedRun, train_and_record};
use crate::engine::metrics::is_no_better_than_baseline;
use crate::engine::trees::device::BoostingDevice;
use crate::support::slices::gather;
use crate::support::warning;

on_every_device!(
    an_integer_weight_equals_repeating_the_row,
    refitted_leaves_are_unaffected_by_scale_and_outliers,
    quantile_predictions_have_the_right_coverage,
    small_weights_are_fitted_even_when_other_rows_have_large_ones,
    predictions_are_per_unit_of_exposure,
    class_weights_shift_probabilities_but_not_the_baseline_score,
    one_long_query_is_ranked_as_well_as_many_short_ones,
    a_level_with_six_positives_is_learned_but_one_with_two_is_not,
    invalid_targets_weights_and_constraints_are_refused,
);

/// One case for each objective.
pub fn every_objective() -> impl Iterator<Item = BoostingCase> {
    let non_classification_cases =
        OBJECTIVES.names_by_value.iter().map(|(objective, _)| *objective).filter(|objective| !objective.has_classes());
    let non_classification_cases = non_classification_cases.map(BoostingCase::for_objective);
    non_classification_cases.chain([2, 3].map(BoostingCase::with_class_count))
}

fn train(device: &dyn BoostingDevice, table: &Table, case: &BoostingCase) -> TrainedRun {
    train_and_record(device, &table.dataset(), &case.config).unwrap()
}

/// A table of the given rows, which may repeat, with no weights.
fn gather_rows(table: &Table, rows: &[usize]) -> Table {
    let mut repeated = table.clone();
    repeated.columns = table.columns.iter().map(|column| column.gather(rows)).collect();
    repeated.targets = gather(&table.targets, rows);
    repeated.row_uses = gather(&table.row_uses, rows);
    repeated.weights = None;
    repeated.exposures = table.exposures.as_ref().map(|exposures| gather(exposures, rows));
    repeated
}

fn an_integer_weight_equals_repeating_the_row(device: &dyn BoostingDevice) {
    // Repeating a row of a query adds new pairs of rows to compare, so this equivalence does not hold for ranking.
    let cases = || every_objective().filter(|case| case.config.model.objective != Some(Objective::Lambdarank));
    // Each case runs twice, with different seeds.
    for (seed, mut case) in (0..).zip(cases().chain(cases())) {
        // There are fewer rows than bins, so each value has its own bin in both the weighted and the repeated table.
        case.table_spec.seed = seed;
        case.table_spec.rows = 900;
        case.table_spec.category_level_counts = &[3, 25];
        let model = &mut case.config.model;
        model.subsample = 1.0;
        model.max_bins = 1024;
        model.rounds = 6;
        model.max_depth = 3;
        let case = case.weighted(WeightPattern::SmallIntegers);
        let table = case.table();
        let row_repeated_by_weight = |(row, &weight): (usize, &f64)| vec![row; weight as usize];
        let rows = Vec::from_iter(table.weights.iter().flatten().enumerate().flat_map(row_repeated_by_weight));
        let [weighted, repeated] =
            [&table, &gather_rows(&table, &rows)].map(|table| train(device, table, &case).outcome);
        let (weighted_score, repeated_score) = (weighted.train[0].unwrap(), repeated.train[0].unwrap());
        assert!(
            (weighted_score / repeated_score - 1.0).abs() < 1e-4,
            "seed {seed}: {weighted_score} weighted and {repeated_score} repeated"
        );
    }
}

/// These objectives refit each leaf's value from its rows' residuals, rather than taking a Newton step.
fn refitted_leaves_are_unaffected_by_scale_and_outliers(device: &dyn BoostingDevice) {
    for objective in [Objective::AbsoluteError, Objective::Huber, Objective::Quantile] {
        let mut case = BoostingCase::for_objective(objective);
        case.table_spec.rows = 2000;
        case.table_spec.category_level_counts = &[3];
        case.config.model.rounds = 20;
        // The validation error as a fraction of a constant prediction's, with the targets scaled and one outlier.
        let relative_error = |scale: f64, outlier: f64| {
            let mut table = case.table();
            table.targets.iter_mut().for_each(|target| *target *= scale);
            (table.targets[7], table.row_uses[7]) = (outlier, RowUse::Train);
            let outcome = train(device, &table, &case).outcome;
            outcome.valid[0].unwrap() / outcome.baseline[0].unwrap()
        };
        let reference_error = relative_error(1.0, 1000.0);
        assert!(reference_error < 0.9, "{objective:?} left {reference_error} of the error");
        for (scale, outlier) in [(1e-12, 1e-9), (1e11, 1e14), (1.0, 1e12)] {
            let error = relative_error(scale, outlier);
            assert!(
                (error / reference_error - 1.0).abs() < 0.05,
                "{objective:?} at {scale}: {error}, not {reference_error}"
            );
        }
    }
}

fn quantile_predictions_have_the_right_coverage(device: &dyn BoostingDevice) {
    for quantile in [0.1, 0.5, 0.9] {
        let mut case = BoostingCase::for_objective(Objective::Quantile);
        case.config.model.quantile = Some(quantile);
        case.config.model.rounds = 30;
        case.config.model.max_depth = 3;
        let table = case.table();
        let rows = predictions(&train(device, &table, &case).model, &table, RowUse::Valid);
        let fraction_below =
            rows.iter().filter(|(value, target)| *target < value[0]).count() as f64 / rows.len() as f64;
        assert!((fraction_below - quantile).abs() < 0.04, "{fraction_below} are under the {quantile} quantile");
    }
}

fn small_weights_are_fitted_even_when_other_rows_have_large_ones(device: &dyn BoostingDevice) {
    // Each of seven groups has a weight of its own, from 1 to a million, and a target of its own.
    for objective in [Objective::SquaredError, Objective::AbsoluteError, Objective::Gamma] {
        let mut case = BoostingCase::for_objective(objective);
        let model = &mut case.config.model;
        model.l2 = Some(0.0);
        model.learning_rate = 1.0;
        model.rounds = 12;
        model.max_depth = 7;
        let mut table = case.table();
        let groups = || (0..6000).map(|row| row % 7);
        table.columns = vec![Values::I64(groups().map(i64::from).collect())];
        table.targets = groups().map(|group| f64::from(1 + group * 3 % 7)).collect();
        table.weights = Some(groups().map(|group| 10f64.powi(group)).collect());
        for (value, target) in predictions(&train(device, &table, &case).model, &table, RowUse::Valid) {
            assert!((value[0] - target).abs() < 0.01, "{objective:?} predicts {value:?} for {target}");
        }
    }
}

fn predictions_are_per_unit_of_exposure(device: &dyn BoostingDevice) {
    for objective in [Objective::Poisson, Objective::Tweedie] {
        let mut case = BoostingCase::for_objective(objective);
        case.table_spec.rows = 600;
        case.config.model.learning_rate = 0.8;
        case.config.model.rounds = 25;
        let mut table = case.table();
        // The only column says whether a row is odd. Odd rows have the higher rate, and far more exposure.
        let rate = |row: i32| [0.5, 6.0][row as usize % 2];
        let exposure = |row: i32| f64::from(1 + row % 2 * 50 + row % 9);
        table.columns = vec![Values::I64((0..600).map(|row| row % 2).collect())];
        table.targets = (0..600).map(|row| rate(row) * exposure(row)).collect();
        table.exposures = Some((0..600).map(exposure).collect());
        table.row_uses.fill(RowUse::Train);
        for ((value, _), row) in predictions(&train(device, &table, &case).model, &table, RowUse::Train).iter().zip(0..)
        {
            assert!((value[0] / rate(row) - 1.0).abs() < 1e-3, "{objective:?} gives a rate of {value:?}");
        }
    }
}

fn class_weights_shift_probabilities_but_not_the_baseline_score(device: &dyn BoostingDevice) {
    let mut case = BoostingCase::with_class_count(/* classes */ 2);
    case.table_spec.rows = 400;
    // This forbids every split, so the model predicts a constant.
    case.config.model.min_child_weight = Some(1e9);
    case.config.model.subsample = 1.0;
    let mut table = case.table();
    table.targets = (0..400).map(|row| f64::from(row % 10 == 0)).collect();
    table.row_uses.fill(RowUse::Train);
    // One row in ten is positive, so the odds are 1 to 9 before the class weights multiply them.
    let named_weights = ClassWeight::Named(vec![("0".into(), 1.0 / 27.0)]);
    for (class_weight, expected_probability) in
        [(ClassWeight::Balanced, 0.5), (ClassWeight::Positive(3.0), 0.25), (named_weights, 0.75)]
    {
        case.config.model.class_weight = Some(class_weight);
        let run = train(device, &table, &case);
        let (class_probabilities, _) = &predictions(&run.model, &table, RowUse::Train)[0];
        assert!((class_probabilities[1] - expected_probability).abs() < 1e-5);
        let log_loss = |predicted: f64| -0.1 * predicted.ln() - 0.9 * (1.0 - predicted).ln();
        assert!((run.outcome.train[0].unwrap() - log_loss(expected_probability)).abs() < 1e-5);
        // The baseline is the best constant prediction, without the class weights.
        assert!((run.outcome.baseline[0].unwrap() - log_loss(0.1)).abs() < 1e-5);
        assert!(
            warning::join(&run.progress_log.preparation_report.unwrap().warnings, "")
                .contains("shifts the predicted probabilities")
        );
    }
    // Class weights shift the probabilities, which costs more log loss than a few rounds can recover, even if the trees
    // are good. The warning about the poor score must then name the class weights.
    case.config.model.min_child_weight = Some(1.0);
    table.row_uses[..100].fill(RowUse::Valid);
    let warnings = warning::join(&train(device, &table, &case).outcome.warnings, "");
    assert!(warnings.contains("no better than a constant's. That may be model.class_weight's doing"), "{warnings}");
}

fn one_long_query_is_ranked_as_well_as_many_short_ones(device: &dyn BoostingDevice) {
    let mut case = BoostingCase::for_objective(Objective::Lambdarank);
    case.table_spec.category_level_counts = &[];
    case.config.model.rounds = 20;
    case.config.model.min_child_weight = Some(0.0);
    let mut table = case.table();
    for is_one_query in [false, true] {
        if is_one_query {
            let queries_and_uses = table.queries.iter_mut().flatten().zip(&table.row_uses);
            queries_and_uses.filter(|(_, row_use)| **row_use == RowUse::Train).for_each(|(query, _)| *query = 0);
        }
        let outcome = train(device, &table, &case).outcome;
        // Metric 0 is NDCG@10, and metric 1 is MAP@5. Both must beat the baseline.
        assert!(!is_no_better_than_baseline(case.config.eval.metrics[1], &outcome.valid[1..], &outcome.baseline[1..]));
        assert!(outcome.valid[0].unwrap() > outcome.baseline[0].unwrap() + 0.1, "{outcome:?}");
    }
}

fn a_level_with_six_positives_is_learned_but_one_with_two_is_not(device: &dyn BoostingDevice) {
    // The category has 100 levels of 50 rows each, and a row's level is its index modulo 100. Level 60 has six events
    // (positive rows), level 50 has two, and two other levels have one each.
    let event_rows = [60, 160, 260, 360, 460, 560, 50, 150, 40, 77];
    let mut case = BoostingCase::with_class_count(/* classes */ 2);
    case.table_spec.rows = 5000;
    let model = &mut case.config.model;
    model.rounds = 1;
    model.max_depth = 1;
    model.subsample = 1.0;
    model.min_category_rows = Some(10);
    let mut table = case.table();
    let levels = (0..100).map(|level| level.to_string()).collect();
    table.columns = vec![Values::Text { codes: (0..5000).map(|row| row % 100).collect(), levels }];
    table.targets = (0..5000).map(|row| f64::from(event_rows.contains(&row))).collect();
    table.row_uses.fill(RowUse::Train);
    let rows = predictions(&train(device, &table, &case).model, &table, RowUse::Train);
    // Each of the first 100 rows has the level of its own index.
    let [six_events, two_events, no_events] =
        [60, 50, 51].map(|row| &rows[row]).map(|(probabilities, _)| probabilities);
    assert!(six_events[1] > 2.0 * no_events[1], "{six_events:?} and {no_events:?}");
    assert_eq!(two_events, no_events);
}

fn invalid_targets_weights_and_constraints_are_refused(device: &dyn BoostingDevice) {
    let refusal = |mut case: BoostingCase, change_table: &dyn Fn(&mut Table)| {
        case.table_spec.rows = 100;
        let mut table = case.table();
        change_table(&mut table);
        train_and_record(device, &table.dataset(), &case.config).err().unwrap().to_string()
    };
    let with_class_weight = |classes, class_weight| {
        BoostingCase::with_class_count(classes).with(|case| case.config.model.class_weight = Some(class_weight))
    };
    let poisson = || BoostingCase::for_objective(Objective::Poisson);
    assert!(refusal(poisson(), &|table| table.targets.fill(0.0)).contains("y is 0 in every training row"));
    assert!(refusal(poisson(), &|table| table.weights = Some(vec![0.0; 100])).contains("weights are all 0"));
    assert!(
        refusal(with_class_weight(NO_CLASSES, ClassWeight::Balanced), &|_| {}).contains("is not trained as classes")
    );
    assert!(refusal(with_class_weight(3, ClassWeight::Positive(2.0)), &|_| {}).contains("which softmax does not have"));
    assert!(
        refusal(with_class_weight(2, ClassWeight::Named(vec![("yes".into(), 2.0)])), &|_| {}).contains("has no class")
    );
    assert!(
        refusal(poisson().with_interaction_constraints(&[&[0, 77]]), &|_| {})
            .contains("model.interactions: the model has no feature")
    );
    // The monotone constraints are on columns 0 and 1. With only one numeric column, column 1 is categorical.
    assert!(
        refusal(poisson().with_monotone_constraints().with(|case| case.table_spec.numeric_column_count = 1), &|_| {})
            .contains("is a category")
    );
}
