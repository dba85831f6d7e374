//! Decision thresholds for binary models: the confusion counts at each, and choosing one to meet a goal. An *alert* is
//! a row that is predicted positive.

use serde::{Deserialize, Serialize};

use super::ConfusionMatrix;
use super::formatting::{format_number, format_percent};
use crate::config::Metric;
use crate::engine::metrics::{self, JackknifeEstimate, ScoredRows};
use crate::engine::trees::Model;
use crate::engine::trees::link::inverse_link;
use crate::support::error::{Error, Result};

/// To thin out a plotted curve, a point is kept only once recall plus the false positive rate has risen by this much.
const CURVE_STEP: f64 = 0.005;

/// A row is predicted positive if its probability is at least `value`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub value: f64,
    /// The goal that it was chosen for. `None` if the user gave the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<ThresholdGoal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThresholdGoal {
    /// The highest recall with at least this precision.
    Precision(f64),
    /// The fewest alerts with at least this recall.
    Recall(f64),
    /// The most alerts possible without exceeding this fraction of the rows.
    Alerts(f64),
    /// The lowest total cost, given the cost of each kind of error.
    Cost { false_positive: f64, false_negative: f64 },
    /// The highest F1.
    F1,
}

impl Threshold {
    /// The threshold that predicts the more likely class. It is just above 0.5, so that a tie is predicted negative.
    pub const LIKELIER_CLASS: Self = Self { value: 0.5_f64.next_up(), goal: None };

    pub fn at(value: f64) -> Self {
        Self { value, goal: None }
    }
}

impl Model {
    /// Like [`metrics::compute_metrics`], except that accuracy and F1 use the model's decision threshold.
    pub fn score(&self, requested: &[Metric], rows: ScoredRows) -> Vec<Option<f64>> {
        let mut scores = metrics::compute_metrics(self.target(), requested, rows);
        for (score, &metric) in scores.iter_mut().zip(requested) {
            if let Some(margins) = self.margins_at_threshold(metric, rows) {
                *score =
                    metrics::compute_metrics(self.target(), &[metric], ScoredRows { margins: &margins, ..rows })[0];
            }
        }
        scores
    }

    /// Like [`metrics::estimate_metric`], except that accuracy and F1 use the model's decision threshold.
    pub fn estimate_metric(&self, metric: Metric, rows: ScoredRows) -> Option<JackknifeEstimate> {
        let margins = self.margins_at_threshold(metric, rows);
        metrics::estimate_metric(
            self.target(),
            metric,
            ScoredRows { margins: margins.as_deref().unwrap_or(rows.margins), ..rows },
        )
    }

    /// The metrics take a positive margin to mean a positive prediction. So this returns a margin of +1 for each row
    /// that is positive at the model's threshold, and −1 for the others. `None` if no threshold affects the metric.
    fn margins_at_threshold(&self, metric: Metric, rows: ScoredRows) -> Option<Vec<f64>> {
        self.threshold_affecting(&[metric])?;
        let classes =
            self.choose_classes(&inverse_link(self.target(), rows.margins.to_vec(), /* exposures */ None));
        Some(classes.iter().map(|&class| if class == 1 { 1.0 } else { -1.0 }).collect())
    }

    /// The threshold, if it affects any of these metrics.
    pub fn threshold_affecting(&self, metrics: &[Metric]) -> Option<f64> {
        self.threshold.filter(|_| metrics.iter().any(|metric| metric.uses_threshold())).map(|threshold| threshold.value)
    }
}

impl ThresholdGoal {
    pub fn describe(self) -> String {
        match self {
            Self::Precision(minimum) => format!("precision of at least {}", format_percent(minimum)),
            Self::Recall(minimum) => format!("recall of at least {}", format_percent(minimum)),
            Self::Alerts(maximum) => format!("alerts on at most {} of rows", format_percent(maximum)),
            Self::Cost { false_positive, false_negative } => format!(
                "the least cost, at {} a false positive and {} a false negative",
                format_number(false_positive),
                format_number(false_negative)
            ),
            Self::F1 => "the highest F1".to_owned(),
        }
    }

    /// Reads the costs of a false positive and of a false negative, as in `1,20`.
    pub fn parse_costs(input: &str) -> Result<Self> {
        let cost = |text: &str| text.trim().parse().ok().filter(|cost: &f64| cost.is_finite() && *cost > 0.0);
        let costs = input.split_once([',', ':']).and_then(|(first, second)| cost(first).zip(cost(second)));
        let (false_positive, false_negative) = costs.ok_or_else(|| {
            Error::input("give the cost of a false positive and then of a false negative, both above 0, as in 1,20")
        })?;
        Ok(Self::Cost { false_positive, false_negative })
    }
}

/// Parses a fraction, written as `0.9` or `90%`.
pub fn parse_fraction(input: &str) -> Result<f64> {
    let (number, scale) = input.trim().strip_suffix('%').map_or((input, 1.0), |number| (number, 100.0));
    let fraction = number.trim().parse().ok().map(|number: f64| number / scale);
    fraction
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or_else(|| Error::input("give 0 to 1, or a percentage such as 90%"))
}

/// The weighted confusion counts and rates at a threshold. An undefined rate is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct ConfusionCounts {
    pub true_positives: f64,
    pub false_positives: f64,
    pub false_negatives: f64,
    pub true_negatives: f64,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub false_positive_rate: Option<f64>,
    /// The fraction of the rows that are predicted positive.
    pub alerts: Option<f64>,
    pub f1: Option<f64>,
}

impl ConfusionCounts {
    pub fn to_matrix(self) -> ConfusionMatrix {
        ConfusionMatrix(vec![
            vec![self.true_negatives, self.false_positives],
            vec![self.false_negatives, self.true_positives],
        ])
    }

    /// The total cost, given the cost of one error of each kind.
    pub fn cost(&self, false_positive_cost: f64, false_negative_cost: f64) -> f64 {
        self.false_positives * false_positive_cost + self.false_negatives * false_negative_cost
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct CurvePoint {
    pub threshold: f64,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub false_positive_rate: Option<f64>,
    /// The fraction of the rows that are predicted positive.
    pub alerts: Option<f64>,
}

/// The confusion counts at every threshold.
#[derive(Debug, Clone, PartialEq)]
pub struct ThresholdCurve {
    /// One entry for each distinct probability, in descending order.
    entries: Vec<CurveEntry>,
}

#[derive(Debug, Clone, PartialEq)]
struct CurveEntry {
    probability: f64,
    /// The total weight of the negative rows at or above `probability`, and that of the positive rows.
    cumulative_weights: [f64; 2],
}

/// `None` unless `total` is positive.
pub fn checked_ratio(numerator: f64, total: f64) -> Option<f64> {
    (total > 0.0).then(|| numerator / total)
}

impl ThresholdCurve {
    /// Each row is its probability, whether it is positive, and its weight.
    pub fn new(rows: impl Iterator<Item = (f64, bool, f64)>) -> Self {
        let mut rows: Vec<_> = rows.filter(|&(_, _, weight)| weight > 0.0).collect();
        rows.sort_by(|(one, ..), (other, ..)| other.total_cmp(one));
        let mut cumulative_weights = [0.0; 2];
        let entry = |tied_rows: &[(f64, bool, f64)]| {
            tied_rows
                .iter()
                .for_each(|&(_, is_positive, weight)| cumulative_weights[usize::from(is_positive)] += weight);
            let (probability, ..) = tied_rows[0];
            CurveEntry { probability, cumulative_weights }
        };
        Self { entries: rows.chunk_by(|(one, ..), (other, ..)| one == other).map(entry).collect() }
    }

    pub fn confusion_at(&self, threshold: f64) -> ConfusionCounts {
        self.confusion_of_top(self.count_at_or_above(threshold))
    }

    /// The number of distinct probabilities that are at least `threshold`.
    fn count_at_or_above(&self, threshold: f64) -> usize {
        self.entries.partition_point(|entry| entry.probability >= threshold)
    }

    /// The counts when the rows with the `top_count` highest distinct probabilities are predicted positive.
    fn confusion_of_top(&self, top_count: usize) -> ConfusionCounts {
        let cumulative_weights =
            |top_count: usize| self.entries[..top_count].last().map_or([0.0; 2], |entry| entry.cumulative_weights);
        let ([false_positives, true_positives], [negatives, positives]) =
            (cumulative_weights(top_count), cumulative_weights(self.entries.len()));
        ConfusionCounts {
            true_positives,
            false_positives,
            false_negatives: positives - true_positives,
            true_negatives: negatives - false_positives,
            precision: checked_ratio(true_positives, true_positives + false_positives),
            recall: checked_ratio(true_positives, positives),
            false_positive_rate: checked_ratio(false_positives, negatives),
            alerts: checked_ratio(true_positives + false_positives, positives + negatives),
            f1: checked_ratio(2.0 * true_positives, true_positives + false_positives + positives),
        }
    }

    /// The threshold that makes the `top_count` highest distinct probabilities positive. It is halfway to the next
    /// lower probability, so that rounding differences cannot move a row across the threshold.
    fn threshold_below_top(&self, top_count: usize) -> f64 {
        let lowest_alert_probability = self.entries[..top_count].last().map_or(1.0, |entry| entry.probability);
        self.entries.get(top_count).map_or(lowest_alert_probability / 2.0, |next_entry| {
            lowest_alert_probability.midpoint(next_entry.probability).max(next_entry.probability.next_up()).min(1.0)
        })
    }

    pub fn choose(&self, goal: ThresholdGoal) -> Result<Threshold> {
        // Each possible `top_count` with its confusion counts, from the highest threshold down.
        let all_choices = || (1..=self.entries.len()).map(|top_count| (top_count, self.confusion_of_top(top_count)));
        let best_choice = match goal {
            // Reversed, so that a tie in recall goes to the threshold with the fewest alerts.
            ThresholdGoal::Precision(minimum) => {
                (all_choices().rev().filter(|(_, counts)| counts.precision >= Some(minimum)))
                    .max_by(|(_, one), (_, other)| one.true_positives.total_cmp(&other.true_positives))
            }
            ThresholdGoal::Recall(minimum) => all_choices().find(|(_, counts)| counts.recall >= Some(minimum)),
            ThresholdGoal::Alerts(maximum) => all_choices().rfind(|(_, counts)| counts.alerts <= Some(maximum)),
            // It may be cheapest to raise no alert at all.
            ThresholdGoal::Cost { false_positive, false_negative } => {
                let cost = |counts: &ConfusionCounts| counts.cost(false_positive, false_negative);
                let choices = std::iter::once((0, self.confusion_of_top(0))).chain(all_choices());
                choices.min_by(|(_, one), (_, other)| cost(one).total_cmp(&cost(other)))
            }
            ThresholdGoal::F1 => (all_choices().rev().filter(|(_, counts)| counts.true_positives > 0.0))
                .max_by(|(_, one), (_, other)| one.f1.unwrap_or(0.0).total_cmp(&other.f1.unwrap_or(0.0))),
        };
        let Some((top_count, _)) = best_choice else {
            let max_precision = all_choices().filter_map(|(_, counts)| counts.precision).fold(0.0, f64::max);
            let explanation = match goal {
                ThresholdGoal::Precision(_) => format!("The highest possible is {}", format_percent(max_precision)),
                ThresholdGoal::Recall(_) | ThresholdGoal::Cost { .. } | ThresholdGoal::F1 => {
                    "None of the rows is positive".to_owned()
                }
                ThresholdGoal::Alerts(_) => {
                    let counts_at_highest_threshold = self.confusion_of_top(self.entries.len().min(1));
                    format!(
                        "The lowest possible is {}",
                        format_percent(counts_at_highest_threshold.alerts.unwrap_or(0.0))
                    )
                }
            };
            return Err(Error::input(format!("no threshold gives {}. {explanation}", goal.describe())));
        };
        Ok(Threshold { value: self.threshold_below_top(top_count), goal: Some(goal) })
    }

    /// Moves `threshold` up or down to the next point of [`ThresholdCurve::plot_points`]. If there is no such point,
    /// returns `threshold` unchanged.
    pub fn next_threshold(&self, threshold: f64, is_up: bool) -> f64 {
        let current_count = self.count_at_or_above(threshold);
        let mut points = self.plot_points().into_iter().map(|point| point.threshold);
        let next = match is_up {
            true => points.rfind(|&other| self.count_at_or_above(other) < current_count),
            false => points.find(|&other| self.count_at_or_above(other) > current_count),
        };
        next.unwrap_or(threshold)
    }

    /// The points of the ROC and precision-recall curves, from the highest threshold down.
    pub fn plot_points(&self) -> Vec<CurvePoint> {
        let (mut points, mut distance_of_next_point) = (Vec::new(), 0.0);
        for top_count in 1..=self.entries.len() {
            let ConfusionCounts { precision, recall, false_positive_rate, alerts, .. } =
                self.confusion_of_top(top_count);
            // The distance along the ROC curve, measured as the sum of the two coordinates.
            let distance_along_curve = recall.unwrap_or(0.0) + false_positive_rate.unwrap_or(0.0);
            if distance_along_curve >= distance_of_next_point || top_count == self.entries.len() {
                points.push(CurvePoint {
                    threshold: self.threshold_below_top(top_count),
                    precision,
                    recall,
                    false_positive_rate,
                    alerts,
                });
                distance_of_next_point = distance_along_curve + CURVE_STEP;
            }
        }
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threshold_curve() -> ThresholdCurve {
        // Each row is its probability, whether it is positive, and its weight.
        let rows = [(0.9, false, 1.0), (0.8, true, 3.0), (0.6, true, 1.0), (0.6, false, 1.0), (0.3, false, 1.0)];
        ThresholdCurve::new(rows.into_iter().chain([(0.2, true, 1.0), (0.1, false, 2.0), (0.95, true, 0.0)]))
    }

    #[test]
    fn each_goal_chooses_the_tightest_threshold() {
        let chosen_percent = |goal| (threshold_curve().choose(goal).unwrap().value * 100.0).round();
        assert_eq!(
            [0.75, 0.65, 0.5].map(|minimum| chosen_percent(ThresholdGoal::Precision(minimum))),
            [70.0, 45.0, 15.0]
        );
        assert_eq!([0.6, 0.61, 1.0].map(|minimum| chosen_percent(ThresholdGoal::Recall(minimum))), [70.0, 45.0, 15.0]);
        assert_eq!([0.1, 0.59, 1.0].map(|maximum| chosen_percent(ThresholdGoal::Alerts(maximum))), [85.0, 70.0, 5.0]);
        let counts = threshold_curve().confusion_at(0.6);
        assert_eq!(
            [counts.true_positives, counts.false_positives, counts.false_negatives, counts.true_negatives],
            [4.0, 2.0, 1.0, 3.0]
        );
    }

    #[test]
    fn the_threshold_falls_as_a_false_negative_costs_more() {
        let chosen_percent = |goal| (threshold_curve().choose(goal).unwrap().value * 100.0).round();
        let by_cost = ["100,1", "2,1", "1,100"].map(|costs| chosen_percent(ThresholdGoal::parse_costs(costs).unwrap()));
        assert_eq!(by_cost, [95.0, 70.0, 15.0]);
        assert_eq!(chosen_percent(ThresholdGoal::F1), 15.0);
        assert!(["5", "0,1", "1,inf", "1,2,3"].iter().all(|costs| ThresholdGoal::parse_costs(costs).is_err()));
    }

    #[test]
    fn an_unreachable_goal_reports_the_best_reachable_value() {
        let error_text = |goal| threshold_curve().choose(goal).unwrap_err().to_string();
        assert_eq!(
            error_text(ThresholdGoal::Precision(0.9)),
            "no threshold gives precision of at least 90 %. The highest possible is 75 %"
        );
        assert_eq!(
            error_text(ThresholdGoal::Alerts(0.005)),
            "no threshold gives alerts on at most 0.5 % of rows. The lowest possible is 10 %"
        );
    }

    #[test]
    fn steps_move_one_point_and_stop_at_the_ends() {
        let step = |from, is_up| (threshold_curve().next_threshold(from, is_up) * 100.0).round();
        let (up, down) = (true, false);
        assert_eq!([step(0.5, up), step(0.5, down), step(0.85, up), step(0.05, down)], [70.0, 25.0, 85.0, 5.0]);
    }

    #[test]
    fn fractions_parse_as_decimals_or_percentages() {
        assert_eq!(["0.25", " 25 %"].map(|input| parse_fraction(input).unwrap()), [0.25; 2]);
        assert!(["25", "nan", "-1%", ""].iter().all(|input| parse_fraction(input).is_err()));
    }
}
