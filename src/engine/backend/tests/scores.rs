//! Tests every metric against its textbook formula, applied to the model's predictions. Each is checked both as the
//! device computes it during training, and as the host computes it for the finished model.

use super::{Table, on_every_device};
use crate::config::{Metric, Objective, RankingMeasure};
use crate::data::offsets::{add_offsets, interleave};
use crate::data::{RowUse, TargetSpec};
use crate::engine::backend::checks::cases::BoostingCase;
use crate::engine::backend::checks::targets::WeightPattern;
use crate::engine::backend::checks::{objective_cases, train_and_record};
use crate::engine::metrics::{self, ScoredRows};
use crate::engine::trees::Model;
use crate::engine::trees::device::BoostingDevice;
use crate::engine::trees::link::inverse_link;

on_every_device!(every_metric_matches_its_formula, an_undefined_metric_gets_a_warning_with_the_reason);

pub struct PredictedRow {
    /// The probability of each class, or else the single predicted value.
    predicted: Vec<f64>,
    target: f64,
    weight: f64,
    query: u32,
}

fn row_indices(table: &Table, row_use: RowUse) -> Vec<usize> {
    (0..table.row_uses.len()).filter(|&row| table.row_uses[row] == row_use).collect()
}

/// The model's margins in row-major order, with the table's per-row offsets (XGBoost's `base_margin`) added to them.
fn margins_with_offsets(model: &Model, table: &Table) -> Vec<f64> {
    let mut margins = model.margins_by_reference_traversal(&table.batch());
    let row_major_offsets = table.offsets.as_deref().map(interleave);
    add_offsets(&mut margins, row_major_offsets.as_deref());
    margins
}

pub fn predicted_rows(model: &Model, table: &Table, row_use: RowUse) -> Vec<PredictedRow> {
    let values = inverse_link(model.target(), margins_with_offsets(model, table), table.exposures.as_deref());
    let by_row = Vec::from_iter(values.chunks(values.len() / table.row_uses.len()));
    let predicted_row = |row: usize| PredictedRow {
        predicted: by_row[row].to_vec(),
        target: table.targets[row],
        weight: table.weights.as_ref().map_or(1.0, |weights| weights[row]),
        query: table.queries.as_ref().map_or(0, |ids| ids[row]),
    };
    row_indices(table, row_use).into_iter().map(predicted_row).collect()
}

fn weighted_mean<'a>(
    rows: impl IntoIterator<Item = &'a PredictedRow> + Clone,
    term: impl Fn(&PredictedRow) -> f64,
) -> f64 {
    let rows_with_weight = || rows.clone().into_iter().filter(|row| row.weight > 0.0);
    rows_with_weight().map(|row| row.weight * term(row)).sum::<f64>()
        / rows_with_weight().map(|row| row.weight).sum::<f64>()
}

pub fn textbook_score(metric: Metric, target_spec: &TargetSpec, rows: &[PredictedRow]) -> f64 {
    let error = |row: &PredictedRow| row.target - row.predicted[0];
    let rows_of_class = |class: f64| rows.iter().filter(move |row| row.target == class);
    let (quantile, tweedie_power) =
        (target_spec.quantile.unwrap_or(0.5), target_spec.tweedie_power.unwrap_or_default());
    // `y` is the target, and `mu` is the predicted mean.
    let half_deviance = |y: f64, mu: f64| match target_spec.objective {
        Objective::Poisson => (if y > 0.0 { y * (y / mu).ln() } else { 0.0 }) - y + mu,
        Objective::Gamma => (mu / y).ln() + y / mu - 1.0,
        // Tweedie.
        _ => {
            let (a, b) = (2.0 - tweedie_power, 1.0 - tweedie_power);
            y.powf(a) / (a * b) - y * mu.powf(b) / b + mu.powf(a) / a
        }
    };
    match metric {
        Metric::Rmse => weighted_mean(rows, |row| error(row).powi(2)).sqrt(),
        Metric::Mae => weighted_mean(rows, |row| error(row).abs()),
        Metric::R2 => {
            let mean_target = weighted_mean(rows, |row| row.target);
            1.0 - weighted_mean(rows, |row| error(row).powi(2))
                / weighted_mean(rows, |row| (row.target - mean_target).powi(2))
        }
        Metric::Pinball => weighted_mean(rows, |row| (quantile * error(row)).max((quantile - 1.0) * error(row))),
        Metric::Deviance => weighted_mean(rows, |row| 2.0 * half_deviance(row.target, row.predicted[0])),
        Metric::Logloss => weighted_mean(rows, |row| -row.predicted[row.target as usize].ln()),
        Metric::Accuracy => weighted_mean(rows, |row| {
            f64::from(row.predicted.iter().all(|&other| other <= row.predicted[row.target as usize]))
        }),
        Metric::Auc => weighted_mean(rows_of_class(1.0), |positive| {
            let positive_score = positive.predicted[1];
            weighted_mean(rows_of_class(0.0), |negative| {
                // A pair in the right order counts 1, and a tie counts 0.5.
                (f64::from(positive_score > negative.predicted[1]) + f64::from(positive_score >= negative.predicted[1]))
                    / 2.0
            })
        }),
        // The mean, over the positive rows, of the precision when that row's prediction is the threshold.
        Metric::PrAuc => weighted_mean(rows_of_class(1.0), |positive| {
            weighted_mean(rows.iter().filter(|row| row.predicted[1] >= positive.predicted[1]), |row| row.target)
        }),
        // Each query becomes one row, with its score as `target`, so that `weighted_mean` can average the queries.
        Metric::Ranking(measure, k) => {
            let query_as_row = |id: u32| {
                let query_rows = Vec::from_iter(rows.iter().filter(|row| row.query == id));
                let weight = query_rows.iter().map(|row| row.weight).sum::<f64>() / query_rows.len() as f64;
                PredictedRow {
                    predicted: Vec::new(),
                    target: query_score(measure, k as usize, &query_rows),
                    weight,
                    query: id,
                }
            };
            // A query with no relevant row is left out.
            let ids =
                std::collections::BTreeSet::from_iter(rows.iter().filter(|row| row.target > 0.0).map(|row| row.query));
            weighted_mean(&Vec::from_iter(ids.into_iter().map(query_as_row)), |query| query.target)
        }
        Metric::Loss | Metric::F1 | Metric::Mape | Metric::Gini => panic!("training computes no such metric"),
    }
}

/// One query's NDCG or average precision. If predictions tie, this is the expected score when the tied rows are put in
/// random order. Ranks count from 0, and a hit is a row with a positive target.
fn query_score(measure: RankingMeasure, k: usize, rows: &[&PredictedRow]) -> f64 {
    let mut ideal_relevances = Vec::from_iter(rows.iter().map(|row| row.target).filter(|&relevance| relevance > 0.0));
    ideal_relevances.sort_by(|one, other| other.total_cmp(one));
    // What a hit at `rank` adds to the score, before the score is divided by the ideal one.
    let term_at_rank = |relevance: f64, rank: usize, hits_so_far: f64| match measure {
        RankingMeasure::Ndcg => (relevance.exp2() - 1.0) / (rank as f64 + 2.0).log2(),
        _ => hits_so_far / (rank + 1) as f64,
    };
    let count_rows_and_hits = |is_counted: &dyn Fn(&PredictedRow) -> bool| {
        let counted_rows = || rows.iter().filter(|row| is_counted(row));
        (counted_rows().count(), counted_rows().filter(|row| row.target > 0.0).count() as f64)
    };
    let expected_term = |hit: &&PredictedRow| {
        let (higher_count, higher_hits) = count_rows_and_hits(&|row| row.predicted[0] > hit.predicted[0]);
        // The tied rows include `hit` itself.
        let (tied_count, tied_hits) = count_rows_and_hits(&|row| row.predicted[0] == hit.predicted[0]);
        let (other_tied_rows, other_tied_hits) = (tied_count - 1, tied_hits - 1.0);
        // The expected number of hits up to and including `rank`, given that `hit` is at that rank.
        let expected_hits_so_far = |rank: usize| {
            let tied_rows_before = rank - higher_count;
            higher_hits + 1.0 + tied_rows_before as f64 * other_tied_hits / other_tied_rows.max(1) as f64
        };
        (higher_count..k.min(higher_count + tied_count))
            .map(|rank| term_at_rank(hit.target, rank, expected_hits_so_far(rank)))
            .sum::<f64>()
            / tied_count as f64
    };
    let ideal_score: f64 = ideal_relevances
        .iter()
        .take(k)
        .enumerate()
        .map(|(rank, &relevance)| term_at_rank(relevance, rank, (rank + 1) as f64))
        .sum();
    rows.iter().filter(|row| row.target > 0.0).map(expected_term).sum::<f64>() / ideal_score
}

fn score_on_host(model: &Model, table: &Table, row_use: RowUse, metrics: &[Metric]) -> Vec<Option<f64>> {
    let margins = margins_with_offsets(model, table);
    let (indices, by_row) =
        (row_indices(table, row_use), Vec::from_iter(margins.chunks(margins.len() / table.row_uses.len())));
    let gather = |values: &Vec<f64>| Vec::from_iter(indices.iter().map(|&row| values[row]));
    let (weights, exposures) = (table.weights.as_ref().map(gather), table.exposures.as_ref().map(gather));
    let queries = table.queries.as_ref().map(|ids| Vec::from_iter(indices.iter().map(|&row| ids[row])));
    let scored_rows = ScoredRows {
        margins: &Vec::from_iter(indices.iter().flat_map(|&row| by_row[row]).copied()),
        targets: &gather(&table.targets),
        weights: weights.as_deref(),
        exposures: exposures.as_deref(),
        query_or_group_ids: queries.as_deref(),
    };
    metrics::compute_metrics(model.target(), metrics, scored_rows)
}

fn every_metric_matches_its_formula(device: &dyn BoostingDevice) {
    for case in objective_cases::all() {
        let case = case.with(|case| case.table_spec.rows = 1000);
        let (table, metrics) = (case.table(), &case.config.eval.metrics);
        let run = train_and_record(device, &table.dataset(), &case.config).unwrap();
        let model = Model::from_json(&run.model.to_json().unwrap()).unwrap();
        for (row_use, scores) in [(RowUse::Train, &run.outcome.train), (RowUse::Valid, &run.outcome.valid)] {
            let (rows, host_scores) =
                (predicted_rows(&model, &table, row_use), score_on_host(&model, &table, row_use, metrics));
            for (index, &metric) in metrics.iter().enumerate() {
                let expected = textbook_score(metric, model.target(), &rows);
                for actual in [scores[index].unwrap(), host_scores[index].unwrap()] {
                    let is_close = (actual - expected).abs() < 1e-5 * expected.abs().max(0.1);
                    assert!(is_close, "{}: {metric:?} is {actual}, not {expected}", case.name);
                }
            }
        }
    }
}

fn an_undefined_metric_gets_a_warning_with_the_reason(device: &dyn BoostingDevice) {
    // A class count of 0 means regression. Every validation row gets a target of 0, and the given weight.
    for (class_count, metric, weight, expected_warning) in [
        (2, Metric::Auc, 1.0, "auc is undefined because the validation rows have only one class"),
        (2, Metric::PrAuc, 1.0, "pr_auc is undefined because the validation rows have no positive class"),
        (0, Metric::R2, 0.3, "r2 is undefined because the validation rows all have the same target"),
        (0, Metric::Mae, 0.0, "mae is undefined because the validation rows all have a weight of 0"),
    ] {
        let mut case = BoostingCase::with_class_count(class_count).weighted(WeightPattern::SmallIntegers);
        case.table_spec.rows = 300;
        case.config.eval.metrics = vec![metric];
        let mut table = case.table();
        for row in row_indices(&table, RowUse::Valid) {
            (table.targets[row], table.weights.as_mut().unwrap()[row]) = (0.0, weight);
        }
        let run = train_and_record(device, &table.dataset(), &case.config).unwrap();
        assert_eq!(run.outcome.valid, [None]);
        assert!(
            run.progress_log
                .preparation_report
                .unwrap()
                .warnings
                .iter()
                .any(|warning| warning.text == expected_warning),
            "{expected_warning}"
        );
    }
}
