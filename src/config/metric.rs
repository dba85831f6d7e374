//! The scores that a run can report, and their names.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Metric {
    Rmse,
    Mae,
    Logloss,
    Accuracy,
    Auc,
    /// What a factorization minimises. It always has this, on its training pairs alone.
    Loss,
    /// Of each user's best K items: 1 to [`Metric::LARGEST_K`].
    Ranking(Measure, u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    Recall,
    Precision,
    Ndcg,
    Map,
    Coverage,
}

impl Measure {
    pub const ALL: [Self; 5] = [Self::Recall, Self::Precision, Self::Ndcg, Self::Map, Self::Coverage];
}

impl Metric {
    pub const LARGEST_K: u32 = 1000;

    pub fn name(self) -> String {
        match self {
            Self::Ranking(measure, k) => format!("{measure:?}@{k}"),
            plain => format!("{plain:?}"),
        }
        .to_lowercase()
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::Accuracy | Self::Auc | Self::Ranking(..))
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
        let k = name.split_once('@').and_then(|(_, k)| k.parse().ok()).filter(|k| (1..=Self::LARGEST_K).contains(k));
        let ranking = k.into_iter().flat_map(|k| Measure::ALL.map(|measure| Self::Ranking(measure, k)));
        let mut known =
            [Self::Rmse, Self::Mae, Self::Logloss, Self::Accuracy, Self::Auc, Self::Loss].into_iter().chain(ranking);
        known.find(|metric| metric.name() == name).ok_or_else(|| format!("{name} is not a metric"))
    }
}
