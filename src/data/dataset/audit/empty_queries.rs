//! Counts the ranking queries that have no relevant row. All orderings of such a query's rows are equally good, so
//! NDCG and MAP leave the query out.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::data::{RowLabels, TargetSpec};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// How many queries can and cannot be scored. This is serialised in a run's record, so its format must stay compatible.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryCounts {
    /// The number of queries with at least one relevant row.
    pub scored: u64,
    /// The number of queries with no relevant row.
    pub empty: u64,
}

impl QueryCounts {
    /// Returns `None` unless the objective is a ranking objective.
    pub fn of(target: &TargetSpec, labels: &RowLabels) -> Option<Self> {
        let queries = labels.queries.as_ref().filter(|_| target.objective.is_ranking())?;
        let relevant_rows = queries.iter().zip(&labels.targets).filter(|(_, relevance)| **relevance > 0.0);
        let scored = FxHashSet::from_iter(relevant_rows.map(|(query, _)| query)).len() as u64;
        let query_count = FxHashSet::from_iter(queries).len() as u64;
        Some(Self { scored, empty: query_count - scored })
    }

    /// Formats the counts, such as `4 queries scored, 36 with no relevant row left out`.
    pub fn to_text(self) -> String {
        let noun = if self.scored == 1 { "query" } else { "queries" };
        let scored = format!("{} {noun} scored", units::count(self.scored));
        match self.empty {
            0 => scored,
            empty => format!("{scored}, {} with no relevant row left out", units::count(empty)),
        }
    }

    /// Warns if some queries have no relevant row. `set_name` says which rows were counted, such as `validation`.
    pub fn warning(self, set_name: &str) -> Option<Warning> {
        let [empty, query_count] = [self.empty, self.empty + self.scored].map(units::count);
        (self.empty > 0).then(|| {
            Warning::new(
                WarningKind::PartialScore,
                format!(
                    "NDCG and MAP leave out the {set_name} queries that have no relevant row: {empty} of {query_count}"
                ),
            )
        })
    }
}
