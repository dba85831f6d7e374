//! The scores that a run can report, and their names.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::keywords::{METRICS, MetricType};
use super::value_types::ValueType;
use crate::support::error::Error;
use crate::support::text::quote;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(into = "String", try_from = "String")]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Rmse,
    Mae,
    #[strum(to_string = "r2")]
    R2,
    Pinball,
    Deviance,
    Logloss,
    Accuracy,
    Auc,
    /// Average precision.
    PrAuc,
    /// The F1 score of the positive class, or its mean over the classes if there are more than two.
    #[strum(to_string = "f1")]
    F1,
    /// Mean absolute percentage error, as a fraction, over the rows whose actual value is not 0.
    Mape,
    /// The normalised Gini coefficient.
    Gini,
    /// The objective that a matrix factorization (ALS or BPR) minimises. It is always reported, and is computed only on
    /// the training set.
    Loss,
    /// A ranking metric at K, over each user's top items or each query's top rows. K is 1 to [`Metric::MAX_K`].
    #[strum(to_string = "{0}@{1}")]
    Ranking(RankingMeasure, u32),
}

/// What a ranking metric measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum RankingMeasure {
    Recall,
    Precision,
    Ndcg,
    Map,
    Coverage,
    /// The fraction of users with at least one hit.
    HitRate,
    /// The mean reciprocal rank of the first hit.
    Mrr,
    /// Popularity bias: the mean popularity of the recommended items. An item's popularity is the fraction of users who
    /// interacted with it.
    Popularity,
}

impl Metric {
    pub const MAX_K: u32 = 1000;
    /// The metrics that are computed only from a finished model's predictions, and not in each round.
    pub const ONLY_AFTER_TRAINING: [Self; 3] = [Self::F1, Self::Mape, Self::Gini];

    pub fn name(self) -> String {
        self.to_string()
    }

    pub fn higher_is_better(self) -> bool {
        let is_popularity_bias = matches!(self, Self::Ranking(RankingMeasure::Popularity, _));
        // Apart from popularity bias, every rank-based metric (AUC, NDCG and so on) is better when higher.
        matches!(self, Self::R2 | Self::Accuracy | Self::F1) || (self.is_rank_based() && !is_popularity_bias)
    }

    /// Whether it depends on the order of the predictions, and so needs a sort.
    pub fn is_rank_based(self) -> bool {
        matches!(self, Self::Auc | Self::PrAuc | Self::Gini | Self::Ranking(..))
    }

    /// Whether it scores the predicted classes, and so depends on the decision threshold.
    pub fn uses_threshold(self) -> bool {
        matches!(self, Self::Accuracy | Self::F1)
    }

    /// Parses comma-separated metric names. It accepts those that `eval.metrics` takes, and
    /// [`Metric::ONLY_AFTER_TRAINING`].
    pub fn parse_list(names: &str) -> Result<Vec<Self>, Error> {
        let parse = |name: &str| {
            let word = name.trim().to_lowercase();
            let after_training = Self::ONLY_AFTER_TRAINING.into_iter().find(|metric| metric.name() == word);
            after_training.or_else(|| MetricType.read(&word.as_str().into()).ok()).ok_or_else(|| {
                let after_training_names = Self::ONLY_AFTER_TRAINING.map(Self::name).join(", ");
                Error::input(format!(
                    "{} is not a metric. Choose from {after_training_names}, {}",
                    quote(&word),
                    MetricType.valid_values_text()
                ))
            })
        };
        names.split(',').filter(|name| !name.trim().is_empty()).map(parse).collect()
    }
}

impl From<Metric> for String {
    fn from(metric: Metric) -> Self {
        metric.name()
    }
}

impl TryFrom<String> for Metric {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let k = name.split_once('@').and_then(|(_, k)| k.parse().ok()).filter(|k| (1..=Self::MAX_K).contains(k));
        let ranking_metrics =
            k.into_iter().flat_map(|k| RankingMeasure::VARIANTS.iter().map(move |&measure| Self::Ranking(measure, k)));
        let mut known_metrics =
            METRICS.names_by_value.iter().map(|&(metric, _)| metric).chain([Self::Loss]).chain(ranking_metrics);
        known_metrics.find(|metric| metric.name() == name).ok_or_else(|| format!("{name} is not a metric"))
    }
}
