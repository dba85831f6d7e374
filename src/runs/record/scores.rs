//! The scores in a run's record. They are part of the stored format of `run.json`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::Metric;

/// A run's scores on each set of rows.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct ScoresBySplit {
    pub train: Scores,
    pub valid: Scores,
    #[serde(default, skip_serializing_if = "Scores::is_empty")]
    pub test: Scores,
    /// The out-of-time scores: a model trained on the earlier rows is scored on the last fifth of the rows by time.
    #[serde(rename = "latest", default, skip_serializing_if = "Scores::is_empty")]
    pub out_of_time: Scores,
}

/// Each metric with its value, in the config's order. An undefined value is `None`. In JSON this is an object keyed by
/// metric.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(into = "Map<String, Value>", try_from = "Map<String, Value>")]
pub struct Scores(pub Vec<(Metric, Option<f64>)>);

impl Scores {
    pub(in crate::runs) fn new(
        metrics: &[Metric],
        values: &[Option<f64>],
        is_included: impl Fn(Metric) -> bool,
    ) -> Self {
        Self(metrics.iter().copied().zip(values.iter().copied()).filter(|(metric, _)| is_included(*metric)).collect())
    }

    /// Builds the scores for held-out rows. They omit the loss, which a matrix factorization computes only on its
    /// training data.
    pub(in crate::runs) fn without_loss(metrics: &[Metric], values: &[Option<f64>]) -> Self {
        Self::new(metrics, values, |metric| metric != Metric::Loss)
    }

    /// The first metric, with its value.
    pub(super) fn first(&self) -> Option<(Metric, Option<f64>)> {
        self.0.first().copied()
    }

    pub fn has(&self, metric: Metric) -> bool {
        self.0.iter().any(|&(listed_metric, _)| listed_metric == metric)
    }

    /// Replaces the value of each metric that is also in `newer`.
    pub(in crate::runs) fn update(&mut self, newer: &Self) {
        for (metric, value) in &mut self.0 {
            *value = newer
                .0
                .iter()
                .find(|(newer_metric, _)| newer_metric == metric)
                .map_or(*value, |&(_, newer_value)| newer_value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Scores> for Map<String, Value> {
    fn from(scores: Scores) -> Self {
        scores.0.into_iter().map(|(metric, value)| (metric.name(), value.into())).collect()
    }
}

impl TryFrom<Map<String, Value>> for Scores {
    type Error = serde_json::Error;

    fn try_from(object: Map<String, Value>) -> Result<Self, Self::Error> {
        let score = |(name, value): (String, Value)| Ok((serde_json::from_value(name.into())?, value.as_f64()));
        object.into_iter().map(score).collect::<Result<_, _>>().map(Self)
    }
}
