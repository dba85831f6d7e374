//! Decides which metrics each round computes.
//!
//! A metric that needs a sort, such as AUC, can cost as much as the round itself. On a large table, unless it is the
//! early stopping metric, it is computed only every few rounds. The other evaluations compute only the metrics that
//! come before it in the list, and so have a shorter list of scores.

use crate::config::{Metric, Schedule};

/// With fewer training rows than this, every evaluation has all the metrics.
const LARGE_TABLE_ROWS: usize = 250_000;
/// The number of rounds between evaluations of the metrics that need a sort.
const SORTING_METRIC_PERIOD: u32 = 10;

/// The metrics that one round computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricsToCompute {
    None,
    /// Only this many metrics from the start of the list, none of which needs a sort.
    FirstMetrics(usize),
    All,
}

pub struct ScoringPlan {
    schedule: Schedule,
    /// What is computed in the evaluations that may skip the metrics that need a sort. `All` if none is ever skipped.
    partial_scoring: MetricsToCompute,
}

impl ScoringPlan {
    /// `train_rows` counts the rows of all MPI ranks.
    pub fn new(schedule: Schedule, metrics: &[Metric], train_rows: usize) -> Self {
        let first_sorting_metric = metrics.iter().position(|metric| metric.is_rank_based());
        let partial_scoring = match first_sorting_metric {
            // The metric at position 0 drives early stopping, so it is never skipped.
            Some(position) if position > 0 && train_rows >= LARGE_TABLE_ROWS => {
                MetricsToCompute::FirstMetrics(position)
            }
            _ => MetricsToCompute::All,
        };
        Self { schedule, partial_scoring }
    }

    pub fn of_round(&self, round: u32) -> MetricsToCompute {
        let eval_every = self.schedule.eval_every;
        if round == self.schedule.rounds {
            MetricsToCompute::All
        } else if !round.is_multiple_of(eval_every) {
            MetricsToCompute::None
        } else if round % SORTING_METRIC_PERIOD < eval_every {
            // This is the first evaluation at or after a multiple of the period.
            MetricsToCompute::All
        } else {
            self.partial_scoring
        }
    }

    /// About how many rounds there are between evaluations of all the metrics.
    pub fn rounds_between_full_evaluations(&self) -> u32 {
        let eval_every = self.schedule.eval_every;
        if self.partial_scoring == MetricsToCompute::All { eval_every } else { eval_every.max(SORTING_METRIC_PERIOD) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::TreeParams;

    #[test]
    fn auc_is_computed_less_often_only_on_a_large_table_and_if_it_is_not_the_first_metric() {
        let rounds_with_all_metrics = |metrics: &[Metric], train_rows, eval_every| {
            let schedule = Schedule { rounds: 25, eval_every, ..TreeParams::default().schedule };
            let plan = ScoringPlan::new(schedule, metrics, train_rows);
            Vec::from_iter((1..=25).filter(|&round| plan.of_round(round) == MetricsToCompute::All))
        };
        let logloss_then_auc = [Metric::Logloss, Metric::Auc];
        assert_eq!(rounds_with_all_metrics(&logloss_then_auc, LARGE_TABLE_ROWS, 1), [10, 20, 25]);
        assert_eq!(rounds_with_all_metrics(&logloss_then_auc, LARGE_TABLE_ROWS, 3), [12, 21, 25]);
        assert_eq!(rounds_with_all_metrics(&logloss_then_auc, LARGE_TABLE_ROWS, 12), [12, 24, 25]);
        assert_eq!(rounds_with_all_metrics(&logloss_then_auc, LARGE_TABLE_ROWS - 1, 1).len(), 25);
        assert_eq!(rounds_with_all_metrics(&[Metric::Auc, Metric::Logloss], LARGE_TABLE_ROWS, 1).len(), 25);
        assert_eq!(rounds_with_all_metrics(&[Metric::Rmse, Metric::Mae], LARGE_TABLE_ROWS, 1).len(), 25);
    }
}
