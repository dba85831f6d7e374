//! Decision thresholds for binary models: the outcome of each, and choosing one to meet a goal.

use serde::{Deserialize, Serialize};

use super::words::percent;
use crate::config::Metric;
use crate::engine::metrics::{self, Scored};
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
}

impl Threshold {
    /// The threshold that predicts the more likely class.
    pub const EVEN: Self = Self { value: 0.5_f64.next_up(), goal: None };

    pub fn at(value: f64) -> Self {
        Self { value, goal: None }
    }
}

impl Model {
    /// As [`metrics::score`], with accuracy for the classes that the model predicts at its threshold.
    pub fn score(&self, wanted: &[Metric], rows: Scored) -> Vec<Option<f64>> {
        let mut scores = metrics::score(self.target(), wanted, rows);
        let accuracy = wanted.iter().position(|metric| *metric == Metric::Accuracy);
        if let Some(position) = accuracy.filter(|_| self.threshold.is_some()) {
            let classes = self.choose_classes(&link(self.target(), rows.margins.to_vec(), None));
            let margins = Vec::from_iter(classes.iter().map(|&class| if class == 1 { 1.0 } else { -1.0 }));
            let rows = Scored { margins: &margins, ..rows };
            scores[position] = metrics::score(self.target(), &[Metric::Accuracy], rows).pop().flatten();
        }
        scores
    }

    /// The threshold, if it affects any of these metrics.
    pub fn threshold_for(&self, metrics: &[Metric]) -> Option<f64> {
        self.threshold.filter(|_| metrics.contains(&Metric::Accuracy)).map(|threshold| threshold.value)
    }
}

impl Goal {
    pub fn describe(self) -> String {
        match self {
            Self::Precision(least) => format!("precision of at least {}", percent(least)),
            Self::Recall(least) => format!("recall of at least {}", percent(least)),
            Self::Alerts(most) => format!("alerts on at most {} of rows", percent(most)),
        }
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

pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

impl Ranking {
    /// Each row is its probability, whether it is positive, and its weight.
    pub fn new(rows: impl Iterator<Item = (f64, bool, f64)>) -> Self {
        let mut rows: Vec<_> = rows.filter(|row| row.2 > 0.0).collect();
        rows.sort_by(|one, other| other.0.total_cmp(&one.0));
        let mut reached = [0.0; 2];
        let level = |equal: &[(f64, bool, f64)]| {
            equal.iter().for_each(|&(_, is_positive, weight)| reached[usize::from(is_positive)] += weight);
            (equal[0].0, reached)
        };
        Self(rows.chunk_by(|one, other| one.0 == other.0).map(level).collect())
    }

    pub fn outcome(&self, threshold: f64) -> Outcome {
        self.of_top(self.levels_from(threshold))
    }

    fn levels_from(&self, threshold: f64) -> usize {
        self.0.partition_point(|level| level.0 >= threshold)
    }

    fn of_top(&self, levels: usize) -> Outcome {
        let reached = |levels: usize| self.0[..levels].last().map_or([0.0; 2], |level| level.1);
        let ([false_positives, true_positives], [negatives, positives]) = (reached(levels), reached(self.0.len()));
        Outcome {
            true_positives,
            false_positives,
            false_negatives: positives - true_positives,
            true_negatives: negatives - false_positives,
            precision: ratio(true_positives, true_positives + false_positives),
            recall: ratio(true_positives, positives),
            false_positive_rate: ratio(false_positives, negatives),
            alerts: ratio(true_positives + false_positives, positives + negatives),
        }
    }

    /// Halfway to the next lower probability, so that rounding differences cannot move a row across the threshold.
    fn threshold_for(&self, levels: usize) -> f64 {
        let above = self.0[..levels].last().map_or(1.0, |level| level.0);
        self.0.get(levels).map_or(above / 2.0, |below| above.midpoint(below.0).max(below.0.next_up()).min(1.0))
    }

    pub fn choose(&self, goal: Goal) -> Result<Threshold> {
        let all = || (1..=self.0.len()).map(|levels| (levels, self.of_top(levels)));
        let found = match goal {
            // Reversed, so that of equal recalls the one with the fewest alerts is taken.
            Goal::Precision(least) => (all().rev().filter(|(_, outcome)| outcome.precision >= Some(least)))
                .max_by(|one, other| one.1.true_positives.total_cmp(&other.1.true_positives)),
            Goal::Recall(least) => all().find(|(_, outcome)| outcome.recall >= Some(least)),
            Goal::Alerts(most) => all().rfind(|(_, outcome)| outcome.alerts <= Some(most)),
        };
        let Some((levels, _)) = found else {
            let best = all().filter_map(|(_, outcome)| outcome.precision).fold(0.0, f64::max);
            let why = match goal {
                Goal::Precision(_) => format!("The most is {}", percent(best)),
                Goal::Recall(_) => "None of the rows is positive".to_owned(),
                Goal::Alerts(_) => {
                    format!("The least is {}", percent(self.of_top(self.0.len().min(1)).alerts.unwrap_or(0.0)))
                }
            };
            return Err(Error::input(format!("no threshold gives {}. {why}", goal.describe())));
        };
        Ok(Threshold { value: self.threshold_for(levels), goal: Some(goal) })
    }

    /// The next point of [`Ranking::curve`] above or below.
    pub fn step(&self, threshold: f64, is_up: bool) -> f64 {
        let own = self.levels_from(threshold);
        let mut points = self.curve().into_iter().map(|point| point.threshold);
        let next = match is_up {
            true => points.rfind(|&other| self.levels_from(other) < own),
            false => points.find(|&other| self.levels_from(other) > own),
        };
        next.unwrap_or(threshold)
    }

    /// The ROC and precision-recall curves, from the highest threshold down.
    pub fn curve(&self) -> Vec<CurvePoint> {
        let (mut points, mut due) = (Vec::new(), 0.0);
        for levels in 1..=self.0.len() {
            let Outcome { precision, recall, false_positive_rate, alerts, .. } = self.of_top(levels);
            let way = recall.unwrap_or(0.0) + false_positive_rate.unwrap_or(0.0);
            if way >= due || levels == self.0.len() {
                points.push(CurvePoint {
                    threshold: self.threshold_for(levels),
                    precision,
                    recall,
                    false_positive_rate,
                    alerts,
                });
                due = way + CURVE_STEP;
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
        assert_eq!([0.75, 0.65, 0.5].map(|least| chosen(Goal::Precision(least))), [70.0, 45.0, 15.0]);
        assert_eq!([0.6, 0.61, 1.0].map(|least| chosen(Goal::Recall(least))), [70.0, 45.0, 15.0]);
        assert_eq!([0.1, 0.59, 1.0].map(|most| chosen(Goal::Alerts(most))), [85.0, 70.0, 5.0]);
        let outcome = ranking().outcome(0.6);
        assert_eq!(
            [outcome.true_positives, outcome.false_positives, outcome.false_negatives, outcome.true_negatives],
            [4.0, 2.0, 1.0, 3.0]
        );
    }

    #[test]
    fn a_goal_out_of_reach_says_what_is_within_it() {
        let refusal = |goal| ranking().choose(goal).unwrap_err().to_string();
        assert_eq!(refusal(Goal::Precision(0.9)), "no threshold gives precision of at least 90 %. The most is 75 %");
        assert_eq!(
            refusal(Goal::Alerts(0.005)),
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
