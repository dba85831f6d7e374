//! Every metric, on a device and on the host, against its textbook formula on the model's predictions.

use super::{Table, on_every_device};
use crate::config::{Measure, Metric, Objective};
use crate::data::offsets::{add_offsets, interleave};
use crate::data::{RowUse, Target};
use crate::engine::backend::checks::cases::Case;
use crate::engine::backend::checks::goals::Weights;
use crate::engine::backend::checks::{goal_cases, record};
use crate::engine::metrics::{self, ScoredRows};
use crate::engine::trees::Model;
use crate::engine::trees::device::Device;
use crate::engine::trees::link::link;

on_every_device!(every_metric_is_its_formula, an_undefined_metric_says_why);

pub struct Row {
    predicted: Vec<f64>,
    target: f64,
    weight: f64,
    query: u32,
}

fn row_indices(table: &Table, part: RowUse) -> Vec<usize> {
    (0..table.parts.len()).filter(|&row| table.parts[row] == part).collect()
}

/// Each row's margins, row after row, including the table's offsets.
fn margins_with_offsets(model: &Model, table: &Table) -> Vec<f64> {
    let mut margins = model.reference_margins(&table.batch());
    add_offsets(&mut margins, table.offsets.as_deref().map(interleave).as_deref());
    margins
}

pub fn rows(model: &Model, table: &Table, part: RowUse) -> Vec<Row> {
    let values = link(model.target(), margins_with_offsets(model, table), table.exposures.as_deref());
    let by_row = Vec::from_iter(values.chunks(values.len() / table.parts.len()));
    let row = |row: usize| Row {
        predicted: by_row[row].to_vec(),
        target: table.targets[row],
        weight: table.weights.as_ref().map_or(1.0, |weights| weights[row]),
        query: table.queries.as_ref().map_or(0, |ids| ids[row]),
    };
    row_indices(table, part).into_iter().map(row).collect()
}

fn mean<'a>(rows: impl IntoIterator<Item = &'a Row> + Clone, term: impl Fn(&Row) -> f64) -> f64 {
    let weights = || rows.clone().into_iter().filter(|row| row.weight > 0.0);
    weights().map(|row| row.weight * term(row)).sum::<f64>() / weights().map(|row| row.weight).sum::<f64>()
}

pub fn plain_score(metric: Metric, target: &Target, rows: &[Row]) -> f64 {
    let error = |row: &Row| row.target - row.predicted[0];
    let of_class = |class: f64| rows.iter().filter(move |row| row.target == class);
    let (share, power) = (target.quantile.unwrap_or(0.5), target.tweedie_power.unwrap_or_default());
    let deviance = |y: f64, mu: f64| match target.objective {
        Objective::Poisson => (if y > 0.0 { y * (y / mu).ln() } else { 0.0 }) - y + mu,
        Objective::Gamma => (mu / y).ln() + y / mu - 1.0,
        _ => {
            let (a, b) = (2.0 - power, 1.0 - power);
            y.powf(a) / (a * b) - y * mu.powf(b) / b + mu.powf(a) / a
        }
    };
    match metric {
        Metric::Rmse => mean(rows, |row| error(row).powi(2)).sqrt(),
        Metric::Mae => mean(rows, |row| error(row).abs()),
        Metric::R2 => {
            let centre = mean(rows, |row| row.target);
            1.0 - mean(rows, |row| error(row).powi(2)) / mean(rows, |row| (row.target - centre).powi(2))
        }
        Metric::Pinball => mean(rows, |row| (share * error(row)).max((share - 1.0) * error(row))),
        Metric::Deviance => mean(rows, |row| 2.0 * deviance(row.target, row.predicted[0])),
        Metric::Logloss => mean(rows, |row| -row.predicted[row.target as usize].ln()),
        Metric::Accuracy => {
            mean(rows, |row| f64::from(row.predicted.iter().all(|&other| other <= row.predicted[row.target as usize])))
        }
        Metric::Auc => mean(of_class(1.0), |high| {
            let high = high.predicted[1];
            mean(of_class(0.0), |low| (f64::from(high > low.predicted[1]) + f64::from(high >= low.predicted[1])) / 2.0)
        }),
        Metric::PrAuc => mean(of_class(1.0), |positive| {
            mean(rows.iter().filter(|row| row.predicted[1] >= positive.predicted[1]), |row| row.target)
        }),
        Metric::Ranking(measure, k) => {
            let query = |id: u32| {
                let query_rows = Vec::from_iter(rows.iter().filter(|row| row.query == id));
                let weight = query_rows.iter().map(|row| row.weight).sum::<f64>() / query_rows.len() as f64;
                Row { predicted: Vec::new(), target: of_query(measure, k as usize, &query_rows), weight, query: id }
            };
            let ids =
                std::collections::BTreeSet::from_iter(rows.iter().filter(|row| row.target > 0.0).map(|row| row.query));
            mean(&Vec::from_iter(ids.into_iter().map(query)), |query| query.target)
        }
        Metric::Loss | Metric::F1 | Metric::Mape | Metric::Gini => panic!("training computes no such metric"),
    }
}

/// Each row is as likely to be at any of the ranks that it ties for.
fn of_query(measure: Measure, k: usize, rows: &[&Row]) -> f64 {
    let mut ideal = Vec::from_iter(rows.iter().map(|row| row.target).filter(|&grade| grade > 0.0));
    ideal.sort_by(|one, other| other.total_cmp(one));
    let rank_score = |grade: f64, rank: usize, hits: f64| match measure {
        Measure::Ndcg => (grade.exp2() - 1.0) / (rank as f64 + 2.0).log2(),
        _ => hits / (rank + 1) as f64,
    };
    let of_row = |scored_row: &&Row| {
        let count = |is: &dyn Fn(f64) -> bool| {
            let found = || rows.iter().filter(|row| is(row.predicted[0] - scored_row.predicted[0]));
            (found().count(), found().filter(|row| row.target > 0.0).count() as f64)
        };
        let ((above, hits), (tied, tied_hits)) = (count(&|lead| lead > 0.0), count(&|lead| lead == 0.0));
        let hits_at = |rank: usize| hits + 1.0 + (rank - above) as f64 * (tied_hits - 1.0) / (tied.max(2) - 1) as f64;
        (above..k.min(above + tied)).map(|rank| rank_score(scored_row.target, rank, hits_at(rank))).sum::<f64>()
            / tied as f64
    };
    let best: f64 =
        ideal.iter().take(k).enumerate().map(|(rank, &grade)| rank_score(grade, rank, (rank + 1) as f64)).sum();
    rows.iter().filter(|row| row.target > 0.0).map(of_row).sum::<f64>() / best
}

fn on_host(model: &Model, table: &Table, part: RowUse, metrics: &[Metric]) -> Vec<Option<f64>> {
    let margins = margins_with_offsets(model, table);
    let (indices, by_row) =
        (row_indices(table, part), Vec::from_iter(margins.chunks(margins.len() / table.parts.len())));
    let pick = |values: &Vec<f64>| Vec::from_iter(indices.iter().map(|&row| values[row]));
    let (weights, exposures) = (table.weights.as_ref().map(pick), table.exposures.as_ref().map(pick));
    let queries = table.queries.as_ref().map(|ids| Vec::from_iter(indices.iter().map(|&row| ids[row])));
    let scored = ScoredRows {
        margins: &Vec::from_iter(indices.iter().flat_map(|&row| by_row[row]).copied()),
        targets: &pick(&table.targets),
        weights: weights.as_deref(),
        exposures: exposures.as_deref(),
        queries: queries.as_deref(),
    };
    metrics::score(model.target(), metrics, scored)
}

fn every_metric_is_its_formula(device: &dyn Device) {
    for case in goal_cases::all() {
        let case = case.with(|case| case.recipe.rows = 1000);
        let (table, metrics) = (case.table(), &case.config.eval.metrics);
        let run = record(device, &table.dataset(), &case.config).unwrap();
        let model = Model::from_json(&run.model.to_json().unwrap()).unwrap();
        for (part, scores) in [(RowUse::Train, &run.outcome.train), (RowUse::Valid, &run.outcome.valid)] {
            let (rows, on_host) = (rows(&model, &table, part), on_host(&model, &table, part, metrics));
            for (at, &metric) in metrics.iter().enumerate() {
                let expected = plain_score(metric, model.target(), &rows);
                for found in [scores[at].unwrap(), on_host[at].unwrap()] {
                    let is_close = (found - expected).abs() < 1e-5 * expected.abs().max(0.1);
                    assert!(is_close, "{}: {metric:?} is {found}, not {expected}", case.name);
                }
            }
        }
    }
}

fn an_undefined_metric_says_why(device: &dyn Device) {
    for (classes, metric, weight, why) in [
        (2, Metric::Auc, 1.0, "auc is undefined because the validation rows have only one class"),
        (2, Metric::PrAuc, 1.0, "pr_auc is undefined because the validation rows have no positive class"),
        (0, Metric::R2, 0.3, "r2 is undefined because the validation rows all have the same target"),
        (0, Metric::Mae, 0.0, "mae is undefined because the validation rows all have a weight of 0"),
    ] {
        let mut case = Case::new("", "", classes).weighted(Weights::Counts);
        case.recipe.rows = 300;
        case.config.eval.metrics = vec![metric];
        let mut table = case.table();
        for row in row_indices(&table, RowUse::Valid) {
            (table.targets[row], table.weights.as_mut().unwrap()[row]) = (0.0, weight);
        }
        let run = record(device, &table.dataset(), &case.config).unwrap();
        assert_eq!(run.outcome.valid, [None]);
        assert!(run.reported.ready.unwrap().warnings.iter().any(|warning| warning.text == why), "{why}");
    }
}
