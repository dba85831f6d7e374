//! Decision thresholds for binary models: the outcome of each, and choosing one to meet a goal.

use serde::{Deserialize, Serialize};

use super::Confusion;
use super::words::{number, percent};
use crate::config::Metric;
use crate::engine::metrics::{self, Estimate, ScoredRows};
use crate::engine::trees::Model;
use crate::engine::trees::link::link;
use crate::support::error::{Error, Result};

/// A curve keeps a point whenever recall plus the false positive rate has risen by this much.
const CURVE_STEP: f64 = 0.005;

/// The positive class is predicted from this probability up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub value: f64,
    /// The goal that it was chosen for. `None` if the user gave the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// The most recall with at least this precision.
    Precision(f64),
    /// The fewest alerts with at least this recall.
    Recall(f64),
    /// The most alerts within this share of the rows.
    Alerts(f64),
    /// The least total cost, given the cost of each kind of error.
    Cost { false_positive: f64, false_negative: f64 },
    /// The highest F1.
    F1,
}

impl Threshold {
    /// The threshold that predicts the more likely class.
    pub const EVEN: Self = Self { value: 0.5_f64.next_up(), goal: None };

    pub fn at(value: f64) -> Self {
        Self { value, goal: None }
    }
}

impl Model {
    /// As [`metrics::score`], with accuracy and F1 for the classes that the model predicts at its threshold.
    pub fn score(&self, requested: &[Metric], rows: ScoredRows) -> Vec<Option<f64>> {
        let mut scores = metrics::score(self.target(), requested, rows);
        for (score, &metric) in scores.iter_mut().zip(requested) {
            if let Some(margins) = self.margins_at_threshold(metric, rows) {
                *score = metrics::score(self.target(), &[metric], ScoredRows { margins: &margins, ..rows })[0];
            }
        }
        scores
    }

    /// As [`metrics::estimate`], at the model's threshold.
    pub fn estimate(&self, metric: Metric, rows: ScoredRows) -> Option<Estimate> {
        let margins = self.margins_at_threshold(metric, rows);
        metrics::estimate(
            self.target(),
            metric,
            ScoredRows { margins: margins.as_deref().unwrap_or(rows.margins), ..rows },
        )
    }

    /// Margins whose signs are the predicted classes. `None` if no threshold affects the metric.
    fn margins_at_threshold(&self, metric: Metric, rows: ScoredRows) -> Option<Vec<f64>> {
        self.threshold_for(&[metric])?;
        let classes = self.choose_classes(&link(self.target(), rows.margins.to_vec(), None));
        Some(classes.iter().map(|&class| if class == 1 { 1.0 } else { -1.0 }).collect())
    }

    /// The threshold, if it affects any of these metrics.
    pub fn threshold_for(&self, metrics: &[Metric]) -> Option<f64> {
        self.threshold.filter(|_| metrics.iter().any(|metric| metric.uses_threshold())).map(|threshold| threshold.value)
    }
}

impl Goal {
    pub fn describe(self) -> String {
        match self {
            Self::Precision(minimum) => format!("precision of at least {}", percent(minimum)),
            Self::Recall(minimum) => format!("recall of at least {}", percent(minimum)),
            Self::Alerts(maximum) => format!("alerts on at most {} of rows", percent(maximum)),
            Self::Cost { false_positive, false_negative } => format!(
                "the least cost, at {} a false positive and {} a false negative",
                number(false_positive),
                number(false_negative)
            ),
            Self::F1 => "the highest F1".to_owned(),
        }
    }

    /// Reads the costs of a false positive and of a false negative, as in `1,20`.
    pub fn parse_costs(typed: &str) -> Result<Self> {
        let cost = |text: &str| text.trim().parse().ok().filter(|cost: &f64| cost.is_finite() && *cost > 0.0);
        let costs = typed.split_once([',', ':']).and_then(|(first, second)| cost(first).zip(cost(second)));
        let (false_positive, false_negative) = costs.ok_or_else(|| {
            Error::input("give the cost of a false positive and then of a false negative, both above 0, as in 1,20")
        })?;
        Ok(Self::Cost { false_positive, false_negative })
    }
}

/// Reads `0.9` or `90%`.
pub fn parse_share(typed: &str) -> Result<f64> {
    let (number, scale) = typed.trim().strip_suffix('%').map_or((typed, 1.0), |number| (number, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / scale);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| Error::input("give 0 to 1, or a percentage such as 90%"))
}

/// The weighted confusion counts and rates at a threshold. An undefined rate is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Outcome {
    pub true_positives: f64,
    pub false_positives: f64,
    pub false_negatives: f64,
    pub true_negatives: f64,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub false_positive_rate: Option<f64>,
    pub alerts: Option<f64>,
    pub f1: Option<f64>,
}

impl Outcome {
    pub fn confusion(&self) -> Confusion {
        Confusion(vec![
            vec![self.true_negatives, self.false_positives],
            vec![self.false_negatives, self.true_positives],
        ])
    }

    pub fn cost(&self, false_positive: f64, false_negative: f64) -> f64 {
        self.false_positives * false_positive + self.false_negatives * false_negative
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct CurvePoint {
    pub threshold: f64,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub false_positive_rate: Option<f64>,
    pub alerts: Option<f64>,
}

/// Each distinct probability in descending order, with the cumulative weights of the negative and positive rows at
/// or above it.
#[derive(Debug, Clone, PartialEq)]
pub struct Ranking(Vec<(f64, [f64; 2])>);

pub fn ratio(part: f64, total: f64) -> Option<f64> {
    (total > 0.0).then(|| part / total)
}

impl Ranking {
    /// Each row is its probability, whether it is positive, and its weight.
    pub fn new(rows: impl Iterator<Item = (f64, bool, f64)>) -> Self {
        let mut rows: Vec<_> = rows.filter(|row| row.2 > 0.0).collect();
        rows.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut cumulative = [0.0; 2];
        let level = |equal: &[(f64, bool, f64)]| {
            equal.iter().for_each(|&(_, is_positive, weight)| cumulative[usize::from(is_positive)] += weight);
            (equal[0].0, cumulative)
        };
        Self(rows.chunk_by(|one, other| one.0 == other.0).map(level).collect())
    }

    pub fn outcome(&self, threshold: f64) -> Outcome {
        self.outcome_of_top(self.levels_from(threshold))
    }

    fn levels_from(&self, threshold: f64) -> usize {
        self.0.partition_point(|level| level.0 >= threshold)
    }

    fn outcome_of_top(&self, levels: usize) -> Outcome {
        let cumulative = |levels: usize| self.0[..levels].last().map_or([0.0; 2], |level| level.1);
        let ([false_positives, true_positives], [negatives, positives]) =
            (cumulative(levels), cumulative(self.0.len()));
        Outcome {
            true_positives,
            false_positives,
            false_negatives: positives - true_positives,
            true_negatives: negatives - false_positives,
            precision: ratio(true_positives, true_positives + false_positives),
            recall: ratio(true_positives, positives),
            false_positive_rate: ratio(false_positives, negatives),
            alerts: ratio(true_positives + false_positives, positives + negatives),
            f1: ratio(2.0 * true_positives, true_positives + false_positives + positives),
        }
    }

    /// Halfway to the next lower probability, so that rounding differences cannot move a row across the threshold.
    fn threshold_for(&self, levels: usize) -> f64 {
        let above = self.0[..levels].last().map_or(1.0, |level| level.0);
        self.0.get(levels).map_or(above / 2.0, |below| above.midpoint(below.0).max(below.0.next_up()).min(1.0))
    }

    pub fn choose(&self, goal: Goal) -> Result<Threshold> {
        let all = || (1..=self.0.len()).map(|levels| (levels, self.outcome_of_top(levels)));
        let found = match goal {
            // Reversed, so that a tie in recall goes to the threshold with the fewest alerts.
            Goal::Precision(minimum) => (all().rev().filter(|(_, outcome)| outcome.precision >= Some(minimum)))
                .max_by(|one, other| one.1.true_positives.total_cmp(&other.1.true_positives)),
            Goal::Recall(minimum) => all().find(|(_, outcome)| outcome.recall >= Some(minimum)),
            Goal::Alerts(maximum) => all().rfind(|(_, outcome)| outcome.alerts <= Some(maximum)),
            // It may be cheapest to raise no alert at all.
            Goal::Cost { false_positive, false_negative } => {
                let cost = |outcome: &Outcome| outcome.cost(false_positive, false_negative);
                let choices = std::iter::once((0, self.outcome_of_top(0))).chain(all());
                choices.min_by(|one, other| cost(&one.1).total_cmp(&cost(&other.1)))
            }
            Goal::F1 => (all().rev().filter(|(_, outcome)| outcome.true_positives > 0.0))
                .max_by(|one, other| one.1.f1.unwrap_or(0.0).total_cmp(&other.1.f1.unwrap_or(0.0))),
        };
        let Some((levels, _)) = found else {
            let best = all().filter_map(|(_, outcome)| outcome.precision).fold(0.0, f64::max);
            let why = match goal {
                Goal::Precision(_) => format!("The most is {}", percent(best)),
                Goal::Recall(_) | Goal::Cost { .. } | Goal::F1 => "None of the rows is positive".to_owned(),
                Goal::Alerts(_) => {
                    format!("The least is {}", percent(self.outcome_of_top(self.0.len().min(1)).alerts.unwrap_or(0.0)))
                }
            };
            return Err(Error::input(format!("no threshold gives {}. {why}", goal.describe())));
        };
        Ok(Threshold { value: self.threshold_for(levels), goal: Some(goal) })
    }

    /// The next point of [`Ranking::curve`] above or below.
    pub fn step(&self, threshold: f64, is_up: bool) -> f64 {
        let current_levels = self.levels_from(threshold);
        let mut points = self.curve().into_iter().map(|point| point.threshold);
        let next = match is_up {
            true => points.rfind(|&other| self.levels_from(other) < current_levels),
            false => points.find(|&other| self.levels_from(other) > current_levels),
        };
        next.unwrap_or(threshold)
    }

    /// The ROC and precision-recall curves, from the highest threshold down.
    pub fn curve(&self) -> Vec<CurvePoint> {
        let (mut points, mut next_distance) = (Vec::new(), 0.0);
        for levels in 1..=self.0.len() {
            let Outcome { precision, recall, false_positive_rate, alerts, .. } = self.outcome_of_top(levels);
            let curve_distance = recall.unwrap_or(0.0) + false_positive_rate.unwrap_or(0.0);
            if curve_distance >= next_distance || levels == self.0.len() {
                points.push(CurvePoint {
                    threshold: self.threshold_for(levels),
                    precision,
                    recall,
                    false_positive_rate,
                    alerts,
                });
                next_distance = curve_distance + CURVE_STEP;
            }
        }
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranking() -> Ranking {
        let rows = [(0.9, false, 1.0), (0.8, true, 3.0), (0.6, true, 1.0), (0.6, false, 1.0), (0.3, false, 1.0)];
        Ranking::new(rows.into_iter().chain([(0.2, true, 1.0), (0.1, false, 2.0), (0.95, true, 0.0)]))
    }

    #[test]
    fn each_goal_is_met_as_narrowly_as_it_can_be() {
        let chosen = |goal| (ranking().choose(goal).unwrap().value * 100.0).round();
        assert_eq!([0.75, 0.65, 0.5].map(|minimum| chosen(Goal::Precision(minimum))), [70.0, 45.0, 15.0]);
        assert_eq!([0.6, 0.61, 1.0].map(|minimum| chosen(Goal::Recall(minimum))), [70.0, 45.0, 15.0]);
        assert_eq!([0.1, 0.59, 1.0].map(|maximum| chosen(Goal::Alerts(maximum))), [85.0, 70.0, 5.0]);
        let outcome = ranking().outcome(0.6);
        assert_eq!(
            [outcome.true_positives, outcome.false_positives, outcome.false_negatives, outcome.true_negatives],
            [4.0, 2.0, 1.0, 3.0]
        );
    }

    #[test]
    fn the_threshold_falls_as_a_false_negative_costs_more() {
        let chosen = |goal| (ranking().choose(goal).unwrap().value * 100.0).round();
        let by_cost = ["100,1", "2,1", "1,100"].map(|costs| chosen(Goal::parse_costs(costs).unwrap()));
        assert_eq!(by_cost, [95.0, 70.0, 15.0]);
        assert_eq!(chosen(Goal::F1), 15.0);
        assert!(["5", "0,1", "1,inf", "1,2,3"].iter().all(|costs| Goal::parse_costs(costs).is_err()));
    }

    #[test]
    fn an_unreachable_goal_reports_the_best_reachable_value() {
        let error_text = |goal| ranking().choose(goal).unwrap_err().to_string();
        assert_eq!(error_text(Goal::Precision(0.9)), "no threshold gives precision of at least 90 %. The most is 75 %");
        assert_eq!(
            error_text(Goal::Alerts(0.005)),
            "no threshold gives alerts on at most 0.5 % of rows. The least is 10 %"
        );
    }

    #[test]
    fn steps_move_one_level_and_stop_at_the_ends() {
        let step = |from, is_up| (ranking().step(from, is_up) * 100.0).round();
        assert_eq!([step(0.5, true), step(0.5, false), step(0.85, true), step(0.05, false)], [70.0, 25.0, 85.0, 5.0]);
    }

    #[test]
    fn shares_are_read_either_way() {
        assert_eq!(["0.25", " 25 %"].map(|typed| parse_share(typed).unwrap()), [0.25; 2]);
        assert!(["25", "nan", "-1%", ""].iter().all(|typed| parse_share(typed).is_err()));
    }
}
