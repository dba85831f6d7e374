//! Computes each metric as a [`JackknifeEstimate`]: its value and every row's influence on that value, which give a
//! confidence interval.

use rayon::prelude::*;

use super::terms::softmax_term;
use super::{GroundTruth, JackknifeEstimate, Loss, ScoredRows};
use crate::config::{Metric, RankingMeasure};
use crate::data::TargetSpec;

/// The metric over `rows`, or `None` where it is undefined. If `rows.queries` has each row's query or group id, the
/// jackknife leaves out one query or group at a time. Otherwise it leaves out one row at a time.
pub fn estimate_metric(target: &TargetSpec, metric: Metric, rows: ScoredRows) -> Option<JackknifeEstimate> {
    let row_count = rows.targets.len();
    if row_count == 0 {
        return None;
    }
    let mean_loss = || JackknifeEstimate::mean(&row_losses(target, metric, rows), rows.weights);
    let row_estimate = match metric {
        Metric::Ranking(measure, k) => return estimate_over_queries(measure, k, rows),
        // This is the training loss of ALS or BPR, which cannot be computed from predictions.
        Metric::Loss => return None,
        Metric::Mae | Metric::Pinball | Metric::Deviance | Metric::Logloss | Metric::Accuracy => mean_loss()?,
        Metric::Rmse => {
            let mean_squared_error = mean_loss()?;
            let rmse = mean_squared_error.value.sqrt();
            mean_squared_error.transformed(rmse, /* slope */ if rmse > 0.0 { 0.5 / rmse } else { 0.0 })
        }
        Metric::R2 => {
            let squared_errors = row_losses(target, metric, rows);
            let mean_target = JackknifeEstimate::mean(rows.targets, rows.weights)?.value;
            let numerator_and_denominator =
                |row: usize| (squared_errors[row], (rows.targets[row] - mean_target).powi(2));
            let unexplained_fraction = JackknifeEstimate::ratio(row_count, numerator_and_denominator, rows.weights)?;
            let r2 = 1.0 - unexplained_fraction.value;
            unexplained_fraction.transformed(r2, /* slope */ -1.0)
        }
        Metric::Mape => {
            let absolute_errors = row_losses(target, Metric::Mae, rows);
            let numerator_and_denominator = |row: usize| match rows.targets[row].abs() {
                // A row whose target is 0 is left out.
                0.0 => (0.0, 0.0),
                magnitude => (absolute_errors[row] / magnitude, 1.0),
            };
            JackknifeEstimate::ratio(row_count, numerator_and_denominator, rows.weights)?
        }
        Metric::F1 => f1(rows)?,
        Metric::Gini => gini(rows)?,
        Metric::Auc => {
            let gini = gini(rows)?;
            // AUC = (Gini + 1) / 2.
            let auc = gini.value.midpoint(1.0);
            gini.transformed(auc, /* slope */ 0.5)
        }
        Metric::PrAuc => average_precision(rows)?,
    };
    Some(row_estimate.grouped(rows.query_or_group_ids))
}

/// Each row's term in a metric that is a mean over the rows. For RMSE and R² it is the squared error.
pub fn row_losses(target: &TargetSpec, metric: Metric, rows: ScoredRows) -> Vec<f64> {
    let (loss, output_count) = (Loss::of(target), rows.margins.len() / rows.targets.len().max(1));
    let term = |(row, &actual): (usize, &f64)| {
        if output_count > 1 {
            softmax_term(metric, output_count, |class| rows.margins[row * output_count + class] as f32, actual as usize)
        } else if target.objective.is_identity_link_regression() {
            // The residual is taken in f64, which keeps its digits when the target is large.
            loss.row_term(metric, (rows.margins[row] - actual) as f32, 0.0)
        } else {
            loss.row_term(metric, (rows.margins[row] + rows.exposure(row).ln()) as f32, actual as f32)
        }
    };
    rows.targets.par_iter().enumerate().map(term).map(f64::from).collect()
}

/// With two classes, the F1 of the positive class. With more, the mean F1 over the classes that occur or are predicted.
fn f1(rows: ScoredRows) -> Option<JackknifeEstimate> {
    let row_count = rows.targets.len();
    let output_count = rows.margins.len() / row_count;
    let predict_class = |margins: &[f64]| match margins {
        [margin] => usize::from(*margin > 0.0),
        _ => (1..output_count)
            .fold(0, |top_class, class| if margins[class] > margins[top_class] { class } else { top_class }),
    };
    let predicted_classes = Vec::from_iter(rows.margins.chunks(output_count).map(predict_class));
    let f1_of_class = |class: usize| {
        let numerator_and_denominator = |row: usize| {
            let (predicted, actual) =
                (f64::from(predicted_classes[row] == class), f64::from(rows.targets[row] as usize == class));
            (2.0 * predicted * actual, predicted + actual)
        };
        JackknifeEstimate::ratio(row_count, numerator_and_denominator, rows.weights)
    };
    if output_count == 1 {
        return f1_of_class(1);
    }
    let mut class_f1s = (0..output_count).filter_map(f1_of_class);
    let first = class_f1s.next()?;
    let (sum, class_count) = class_f1s
        .fold((first, 1.0), |(sum, class_count), score| (sum.plus_scaled(/* factor */ 1.0, &score), class_count + 1.0));
    let mean = sum.value / class_count;
    Some(sum.transformed(mean, /* slope */ 1.0 / class_count))
}

/// Each row's key and index, sorted by ascending key.
fn sort_rows_by(row_count: usize, key: impl Fn(usize) -> f64 + Sync) -> Vec<(f64, usize)> {
    // Adding 0.0 turns -0.0 into 0.0, so that the two sort as equal.
    let mut order: Vec<_> = (0..row_count).into_par_iter().map(|row| (key(row) + 0.0, row)).collect();
    order.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    order
}

/// The normalised Gini coefficient: the area between the Lorenz curve and the diagonal when the rows are ordered by
/// predicted rate, divided by that area when they are ordered by actual rate. A rate is a target divided by its
/// exposure. With two classes the coefficient is 2 AUC − 1, and the influences are those of DeLong, DeLong and
/// Clarke-Pearson (1988).
fn gini(rows: ScoredRows) -> Option<JackknifeEstimate> {
    let row_count = rows.targets.len();
    let model_concordance = concordance(rows, &sort_rows_by(row_count, |row| rows.margins[row]));
    let ideal_concordance = concordance(rows, &sort_rows_by(row_count, |row| rows.targets[row] / rows.exposure(row)));
    let ratio =
        JackknifeEstimate::ratio(row_count, |row| (model_concordance[row], ideal_concordance[row]), rows.weights)?;
    // Both sums are over pairs of rows, so a row counts once in its own term and once more in the others' terms. That
    // doubles its influence.
    let value = ratio.value;
    Some(ratio.transformed(value, /* slope */ 2.0))
}

/// For each row, how well the order of `sorted_rows` agrees with the actual rates. `sorted_rows` is from
/// [`sort_rows_by`].
///
/// A row's concordance is a weighted sum over its pairs with every other row. A pair's term is the later row's actual
/// rate minus the earlier row's, times both exposures. It is 0 if the two rows have the same sort key.
fn concordance(rows: ScoredRows, sorted_rows: &[(f64, usize)]) -> Vec<f64> {
    let sum_targets_and_exposures = |entries: &[(f64, usize)]| {
        entries.iter().fold((0.0, 0.0), |(target_sum, exposure_sum), &(_, row)| {
            (target_sum + rows.weight(row) * rows.targets[row], exposure_sum + rows.weight(row) * rows.exposure(row))
        })
    };
    let (total_target, total_exposure): (f64, f64) = sum_targets_and_exposures(sorted_rows);
    // The sums over the rows that come before the current group of tied rows.
    let (mut target_before, mut exposure_before) = (0.0, 0.0);
    let mut concordances = vec![0.0; sorted_rows.len()];
    for tied_rows in sorted_rows.chunk_by(|(key, _), (next_key, _)| key == next_key) {
        let (tied_target, tied_exposure) = sum_targets_and_exposures(tied_rows);
        let target_after = total_target - target_before - tied_target;
        let exposure_after = total_exposure - exposure_before - tied_exposure;
        for &(_, row) in tied_rows {
            concordances[row] = rows.targets[row] * (exposure_before - exposure_after)
                + rows.exposure(row) * (target_after - target_before);
        }
        target_before += tied_target;
        exposure_before += tied_exposure;
    }
    concordances
}

fn average_precision(rows: ScoredRows) -> Option<JackknifeEstimate> {
    /// The rows that share a margin, which is one threshold of the precision-recall curve.
    struct Threshold<'a> {
        rows: &'a [(f64, usize)],
        /// The weight of the positive rows among them.
        positives: f64,
        /// The weight of the rows at or above this margin, and their precision.
        predicted_positives: f64,
        precision: f64,
    }
    let sorted_rows = sort_rows_by(rows.targets.len(), |row| -rows.margins[row]);
    let mut thresholds = Vec::new();
    // These are running totals of weight. The second starts just above 0, because it is a divisor.
    let (mut true_positives, mut predicted_positives) = (0.0, f64::MIN_POSITIVE);
    for tied_rows in sorted_rows.chunk_by(|(key, _), (next_key, _)| key == next_key) {
        let positives: f64 = tied_rows.iter().map(|&(_, row)| rows.weight(row) * rows.targets[row]).sum();
        true_positives += positives;
        predicted_positives += tied_rows.iter().map(|&(_, row)| rows.weight(row)).sum::<f64>();
        thresholds.push(Threshold {
            rows: tied_rows,
            positives,
            predicted_positives,
            precision: true_positives / predicted_positives,
        });
    }
    let total_positives = true_positives;
    let average_precision =
        thresholds.iter().map(|threshold| threshold.positives * threshold.precision).sum::<f64>() / total_positives;

    // A row counts in the precision of every threshold at or below its margin: as a predicted positive and, if its
    // label is positive, as a true positive. Over those thresholds, the two slopes are how much the sum of
    // `positives * precision` rises per unit of true positive weight, and falls per unit of predicted positive weight.
    let (mut slope_per_true_positive, mut slope_per_predicted_positive) = (0.0, 0.0);
    let mut influences = vec![0.0; sorted_rows.len()];
    for threshold in thresholds.iter().rev() {
        slope_per_true_positive += threshold.positives / threshold.predicted_positives;
        slope_per_predicted_positive += threshold.positives / threshold.predicted_positives * threshold.precision;
        for &(_, row) in threshold.rows {
            let slope = rows.targets[row] * (threshold.precision - average_precision + slope_per_true_positive)
                - slope_per_predicted_positive;
            influences[row] = rows.weight(row) * slope / total_positives;
        }
    }
    JackknifeEstimate::new(average_precision, influences, rows.weights)
}

/// A ranking metric's mean over the queries. A query with no relevant row has no weight.
fn estimate_over_queries(measure: RankingMeasure, k: u32, rows: ScoredRows) -> Option<JackknifeEstimate> {
    let to_f32 = |values: &[f64]| Vec::from_iter(values.iter().map(|&value| value as f32));
    let truth = GroundTruth::new(&[], to_f32(rows.targets), rows.weights, Some(rows.query_or_group_ids?));
    let (GroundTruth { queries, labels, .. }, margins) = (&truth, to_f32(rows.margins));
    let ideal_scores = queries.ideal_scores(labels, measure, k as usize);
    let score_and_weight = |query: usize| {
        let query_rows = queries.rows_of(query);
        let mut keys = vec![0; query_rows.len()];
        queries.sort_by_margin(query, &margins, &mut keys);
        let weight = if ideal_scores[query] > 0.0 { truth.scaled_weight(query_rows[0] as usize) } else { 0.0 };
        (f64::from(queries.score_query(measure, k as usize, &keys, labels, ideal_scores[query])), f64::from(weight))
    };
    let (scores, weights): (Vec<f64>, Vec<f64>) = (0..queries.count()).into_par_iter().map(score_and_weight).unzip();
    JackknifeEstimate::mean(&scores, Some(&weights))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;
    use crate::engine::metrics::compute_metrics;
    use crate::support::random::{Purpose, Stream};

    fn target(objective: Objective) -> TargetSpec {
        TargetSpec { objective, ..TargetSpec::default() }
    }

    /// Uniform between −0.5 and 0.5.
    fn noise(random_stream: Stream, counter: usize) -> f64 {
        random_stream.centred_uniform(counter as u64).into()
    }

    #[test]
    fn estimates_equal_the_scores_that_training_computes() {
        let random_stream = Stream::new(1, Purpose::SyntheticData);
        let margins = Vec::from_iter((0..60).map(|row| (8.0 * noise(random_stream, row)).round() / 2.0));
        let targets =
            Vec::from_iter((0..60).map(|row| f64::from(margins[row] > 6.0 * noise(random_stream, 100 + row))));
        let weights = Vec::from_iter((0..60).map(|row| f64::from(row % 4)));
        let queries = Vec::from_iter((0..60_u32).map(|row| row % 15));
        let (weights, queries) = (Some(&weights[..]), Some(&queries[..]));
        let rows =
            ScoredRows { margins: &margins, targets: &targets, weights, query_or_group_ids: queries, exposures: None };
        for objective in [Objective::Logistic, Objective::SquaredError, Objective::Poisson, Objective::Lambdarank] {
            for &metric in objective.definition().suitable_metrics {
                let expected = compute_metrics(&target(objective), &[metric], rows)[0].unwrap();
                let estimated = estimate_metric(&target(objective), metric, rows).unwrap().value;
                assert!((estimated - expected).abs() < 1e-4, "{metric}: {estimated} and {expected}");
            }
        }
    }

    #[test]
    fn f1_mape_and_gini_match_known_values() {
        let value = |objective, metric, margins: &[f64], targets: &[f64], exposures: Option<&[f64]>| {
            let rows = ScoredRows { margins, targets, exposures, ..ScoredRows::default() };
            compute_metrics(&target(objective), &[metric], rows)[0].map(|value| (value * 1e4).round() / 1e4)
        };
        let classes = [1.0, 0.0, 1.0, 1.0];
        assert_eq!(value(Objective::Logistic, Metric::F1, &[1.0, 1.0, -1.0, -1.0], &classes, None), Some(0.4));
        // The row whose actual value is 0 is left out.
        assert_eq!(value(Objective::Huber, Metric::Mape, &[3.0, 5.0, 9.0], &[2.0, 4.0, 0.0], None), Some(0.375));
        // The first row has the smaller count but the higher rate.
        let exposures = Some(&[0.1, 1.0][..]);
        assert_eq!(value(Objective::Poisson, Metric::Gini, &[1.0, 0.0], &[1.0, 2.0], exposures), Some(1.0));
        assert_eq!(value(Objective::Poisson, Metric::Gini, &[1.0, 0.0], &[1.0, 2.0], None), Some(-1.0));
    }

    #[test]
    fn intervals_match_an_explicit_leave_one_out_jackknife() {
        const ROWS: usize = 300;
        let random_stream = Stream::new(2, Purpose::SyntheticData);
        let margins = Vec::from_iter((0..ROWS).map(|row| 4.0 * noise(random_stream, row)));
        let classes =
            Vec::from_iter((0..ROWS).map(|row| f64::from(margins[row] > 6.0 * noise(random_stream, ROWS + row))));
        let regression_targets =
            Vec::from_iter((0..ROWS).map(|row| 4.0 + margins[row] + 3.0 * noise(random_stream, ROWS + row)));
        let cases = [
            (Objective::Logistic, &classes, [Metric::Auc, Metric::PrAuc, Metric::F1, Metric::Accuracy]),
            (Objective::SquaredError, &regression_targets, [Metric::Rmse, Metric::R2, Metric::Mape, Metric::Gini]),
        ];
        for (objective, targets, metrics) in cases {
            for metric in metrics {
                let estimate_of = |margins: &[f64], targets: &[f64]| {
                    estimate_metric(
                        &target(objective),
                        metric,
                        ScoredRows { margins, targets, ..ScoredRows::default() },
                    )
                    .unwrap()
                };
                let without = |values: &[f64], row: usize| [&values[..row], &values[row + 1..]].concat();
                let full_estimate = estimate_of(&margins, targets);
                let change = |row: usize| {
                    estimate_of(&without(&margins, row), &without(targets, row)).value - full_estimate.value
                };
                // 1.965 is about the t distribution's 97.5th percentile for this many rows.
                let expected = 1.965 * (0..ROWS).map(|row| change(row).powi(2)).sum::<f64>().sqrt();
                let estimated = full_estimate.margin_of_error(0.95).unwrap();
                assert!((estimated / expected - 1.0).abs() < 0.1, "{metric}: {estimated} and {expected}");
            }
        }
    }

    /// The fraction of 1,000 simulated comparisons of two equally good models whose interval covers zero. Each model's
    /// error is partly shared by the `group_size` rows of a group.
    fn interval_coverage(objective: Objective, metric: Metric, group_size: usize, leaves_out_groups: bool) -> f64 {
        const ROWS: usize = 240;
        let groups = Vec::from_iter((0..ROWS).map(|row| (row / group_size) as u32));
        let covers_zero = |trial: &u64| {
            let random_stream = Stream::new(*trial, Purpose::SyntheticData);
            // Each source is an independent random variable.
            let (signal, target_noise, model_errors) = (0, 1, [2, 3]);
            // A draw has a term for the row's group and a term for the row itself.
            let draw = |source: u64, row: usize| {
                2.0 * noise(random_stream.fork(source), row / group_size)
                    + noise(random_stream.fork(source), ROWS + row)
            };
            let actual = |row: usize| match objective {
                Objective::Logistic => f64::from(draw(signal, row) + draw(target_noise, row) > 0.0),
                _ => draw(signal, row) + draw(target_noise, row),
            };
            let targets = Vec::from_iter((0..ROWS).map(actual));
            let [first, second] = model_errors.map(|model_error| {
                let margins = Vec::from_iter((0..ROWS).map(|row| draw(signal, row) + draw(model_error, row)));
                let queries = leaves_out_groups.then_some(&groups[..]);
                let rows = ScoredRows {
                    margins: &margins,
                    targets: &targets,
                    query_or_group_ids: queries,
                    ..ScoredRows::default()
                };
                estimate_metric(&target(objective), metric, rows).unwrap()
            });
            let difference = second.plus_scaled(/* factor */ -1.0, &first);
            difference.value.abs() <= difference.margin_of_error(0.95).unwrap()
        };
        (0..1000_u64).into_par_iter().filter(covers_zero).count() as f64 / 1000.0
    }

    #[test]
    fn the_interval_of_equally_good_models_covers_zero_95_times_in_100() {
        let cases = [
            (Objective::SquaredError, Metric::Rmse),
            (Objective::Logistic, Metric::Logloss),
            (Objective::Logistic, Metric::Auc),
        ];
        for (objective, metric) in cases {
            for group_size in [1, 4] {
                let coverage =
                    interval_coverage(objective, metric, group_size, /* leaves_out_groups */ group_size > 1);
                assert!((0.93..=0.97).contains(&coverage), "{metric} in groups of {group_size}: {coverage}");
            }
        }
    }

    #[test]
    fn ignoring_the_groups_makes_the_interval_too_narrow() {
        assert!(
            interval_coverage(
                Objective::SquaredError,
                Metric::Rmse,
                /* group_size */ 4,
                /* leaves_out_groups */ false
            ) < 0.85
        );
    }
}
