//! Reads learning curves (the scores of each round) from the runs' journals, the files that record their progress.

use strum::IntoStaticStr;

use super::expand_sweeps;
use crate::config::Metric;
use crate::data::{Batch, ColumnType, Field, Values};
use crate::engine::progress::{Progress, Round, Scores};
use crate::runs::Store;
use crate::support::error::Result;

/// Whether a curve is scored on the training or the validation rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CurveSplit {
    Train,
    Valid,
}

impl CurveSplit {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Default)]
pub struct Curves {
    pub metrics: Vec<Metric>,
    /// The baseline predictor's score on each of `metrics`.
    baseline: Scores,
    rounds: Vec<Round>,
}

impl Curves {
    pub fn read(store: &Store, id: &str) -> Result<Self> {
        let mut curves = Self::default();
        for entry in store.journal_reader(id)?.read()? {
            match entry.progress {
                // This event is written once the data is loaded, before the first round.
                Progress::Ready(ready) => (curves.metrics, curves.baseline) = (ready.metrics, ready.baseline),
                Progress::Round(round) => curves.rounds.push(round),
                _ => {}
            }
        }
        Ok(curves)
    }

    /// The rounds that were scored, each with its score, which is NaN where it is undefined.
    pub fn scores(&self, split: CurveSplit, metric: Metric) -> impl Iterator<Item = (&Round, f64)> {
        self.rounds.iter().filter_map(move |round| Some((round, self.score(round, split, metric)?)))
    }

    pub fn has_finite_score(&self, split: CurveSplit, metric: Metric) -> bool {
        self.scores(split, metric).any(|(_, score)| score.is_finite())
    }

    pub fn baseline(&self, metric: Metric) -> Option<f64> {
        *self.baseline.get(self.metric_index(metric)?)?
    }

    /// `None` if the round was not scored on this split and metric. NaN if the score is undefined.
    fn score(&self, round: &Round, split: CurveSplit, metric: Metric) -> Option<f64> {
        let scores = if split == CurveSplit::Train { &round.train } else { &round.valid };
        Some(scores.get(self.metric_index(metric)?)?.unwrap_or(f64::NAN))
    }

    fn metric_index(&self, metric: Metric) -> Option<usize> {
        self.metrics.iter().position(|listed_metric| *listed_metric == metric)
    }
}

/// Builds a table with a row for each round of each run. Its columns are `run`, `round`, `seconds`, and then one column
/// for each score, such as `valid_rmse`.
pub fn curves_table(store: &Store, ids: &[String]) -> Result<(Vec<Field>, Vec<Batch>)> {
    let read = |id: String| Curves::read(store, &id).map(|curves| (id, curves));
    let runs = expand_sweeps(store, ids)?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut score_columns = indexmap::IndexSet::new();
    for (_, curves) in &runs {
        let candidates =
            curves.metrics.iter().flat_map(|&metric| [(CurveSplit::Train, metric), (CurveSplit::Valid, metric)]);
        score_columns.extend(candidates.filter(|&(split, metric)| curves.has_finite_score(split, metric)));
    }
    let score_names = score_columns.iter().map(|(split, metric)| format!("{}_{}", split.name(), metric.name()));
    let numeric_names = ["round", "seconds"].map(String::from).into_iter().chain(score_names);
    let mut fields = vec![Field { name: "run".into(), kind: ColumnType::Category }];
    fields.extend(numeric_names.map(|name| Field { name, kind: ColumnType::Number }));

    let run_batch = |(id, curves): (String, Curves)| {
        let rounds = || curves.rounds.iter();
        let mut columns = vec![
            // Every row has the same category, which is the run's id.
            Values::Text { codes: vec![0; curves.rounds.len()], levels: vec![id] },
            Values::I64(rounds().map(|round| round.round.into()).collect()),
            Values::F64(rounds().map(|round| round.seconds).collect()),
        ];
        columns.extend(score_columns.iter().map(|&(split, metric)| {
            Values::F64(rounds().map(|round| curves.score(round, split, metric).unwrap_or(f64::NAN)).collect())
        }));
        Batch { first_row: 0, rows: curves.rounds.len(), columns }
    };
    Ok((fields, runs.into_iter().filter(|(_, curves)| !curves.rounds.is_empty()).map(run_batch).collect()))
}
