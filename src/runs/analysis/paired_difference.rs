//! Tests whether one run is better than another, by the paired difference of their scores on the same held-out rows,
//! with a 95 % confidence interval.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::recommender_scores::RecommenderScores;
use crate::config::{Config, Metric};
use crate::engine::metrics::{self, JackknifeEstimate, ScoredRows};
use crate::runs::record::comparability::ScoreConditions;
use crate::runs::record::split::HoldoutMethod;
use crate::runs::{HeldOut, Record, Store};
use crate::support::error::{Error, Result};
use crate::support::units;

const CONFIDENCE: f64 = 0.95;
/// Comparing a recommender recomputes the recommendations for its held-out users, which is slow. So only this many of a
/// sweep's best trials are compared.
const MAX_COMPARED_RECOMMENDERS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum Verdict {
    #[serde(rename = "better")]
    #[strum(serialize = "better")]
    Better,
    #[serde(rename = "worse")]
    #[strum(serialize = "worse")]
    Worse,
    #[serde(rename = "within noise")]
    #[strum(serialize = "within noise")]
    WithinNoise,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The verdict with the preposition that links it to the reference, such as `better than`.
    pub fn with_preposition(self) -> &'static str {
        match self {
            Self::Better => "better than",
            Self::Worse => "worse than",
            Self::WithinNoise => "within noise of",
        }
    }
}

/// One score minus another on the same rows, with its 95 % interval. `tune` stores it on disk, so keep its fields
/// stable.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PairedDifference {
    pub difference: f64,
    /// The ends of the confidence interval.
    pub low: f64,
    pub high: f64,
    pub verdict: Verdict,
}

impl PairedDifference {
    /// `score` minus `reference`. Both must cover the same independent observations (rows, groups or users) in the same
    /// order. Returns `None` if there are fewer than two observations.
    pub fn new(metric: Metric, score: &JackknifeEstimate, reference: &JackknifeEstimate) -> Option<Self> {
        let estimate = score.plus_scaled(/* factor */ -1.0, reference);
        let (difference, margin_of_error) = (estimate.value, estimate.margin_of_error(CONFIDENCE)?);
        let verdict = if difference.abs() <= margin_of_error {
            Verdict::WithinNoise
        } else if (difference > 0.0) == metric.higher_is_better() {
            Verdict::Better
        } else {
            Verdict::Worse
        };
        Some(Self { difference, low: difference - margin_of_error, high: difference + margin_of_error, verdict })
    }

    /// The score of `predictions` minus that of `reference`. `None` unless they are for the same rows and targets.
    pub fn of_predictions(metric: Metric, predictions: &HeldOut, reference: &HeldOut) -> Option<Self> {
        if predictions.row_numbers != reference.row_numbers || predictions.labels.targets != reference.labels.targets {
            return None;
        }
        let estimate = |rows: &HeldOut| metrics::estimate_metric(&rows.target, metric, rows.as_scored_rows());
        Self::new(metric, &estimate(predictions)?, &estimate(reference)?)
    }

    /// Such as `-0.0031 (-0.0052 to -0.0010)`, with enough decimals to show two significant digits of the margin of
    /// error.
    pub fn interval_text(&self) -> String {
        let margin_of_error = (self.high - self.low) / 2.0;
        let decimals =
            if margin_of_error > 0.0 { (1.0 - margin_of_error.log10().floor()).clamp(0.0, 12.0) as usize } else { 4 };
        format!("{:+.decimals$} ({:+.decimals$} to {:+.decimals$})", self.difference, self.low, self.high)
    }

    /// Such as `better: -0.0031 (-0.0052 to -0.0010)`.
    pub fn to_text(self) -> String {
        format!("{}: {}", self.verdict.name(), self.interval_text())
    }
}

/// The sampling unit: what a confidence interval treats as one independent observation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SamplingUnit {
    Rows,
    Groups,
    Queries,
    #[strum(serialize = "time blocks")]
    TimeBlocks,
    Users,
}

/// The held-out rows on which two runs are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeldOutSet {
    /// The validation or out-of-fold rows.
    Valid,
    Test,
}

/// How one run, or a column of predictions made by another tool, scores against a reference run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RunDifference {
    /// The run's id, or the column's name.
    pub run: String,
    pub reference: String,
    pub metric: Metric,
    /// The run's own score on the rows that were compared.
    pub score: Option<f64>,
    /// The run's score minus the reference's, on the validation or out-of-fold rows. `None` if the two cannot be
    /// compared, and `reason` then says why.
    #[serde(flatten)]
    pub valid: Option<PairedDifference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the confidence interval treats as independent observations, and how many there are.
    #[serde(rename = "resampled")]
    pub sampling_unit: Option<SamplingUnit>,
    #[serde(rename = "units")]
    pub unit_count: u64,
    /// The same difference on the test rows, if both runs have scored them. Unlike the validation rows, the test rows
    /// were not used to choose any setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<PairedDifference>,
}

impl RunDifference {
    /// `run` and `reference` name the two models. `run_scores` and `reference_scores` each hold that model's scores, or
    /// an error that says why it has none.
    pub(super) fn new(
        run: &str,
        reference: &str,
        metric: Metric,
        run_scores: &Result<HeldOutScores>,
        reference_scores: &Result<HeldOutScores>,
    ) -> Self {
        let mut difference = Self {
            run: run.to_owned(),
            reference: reference.to_owned(),
            metric,
            score: None,
            valid: None,
            reason: None,
            sampling_unit: None,
            unit_count: 0,
            test: None,
        };
        match (run_scores, reference_scores) {
            (Err(error), _) | (_, Err(error)) => difference.reason = Some(error.to_string()),
            (Ok(run_scores), Ok(reference_scores)) if !run_scores.is_paired_with(reference_scores) => {
                difference.reason =
                    Some("they were scored on different rows, or with a different definition of the metric".to_owned());
            }
            (Ok(run_scores), Ok(reference_scores)) => {
                difference.score = run_scores.valid.as_ref().map(|valid| valid.value);
                difference.valid = run_scores.paired_difference(reference_scores, HeldOutSet::Valid);
                difference.test = run_scores.paired_difference(reference_scores, HeldOutSet::Test);
                difference.sampling_unit = Some(run_scores.sampling_unit);
                difference.unit_count = run_scores.valid.as_ref().map_or(0, JackknifeEstimate::unit_count) as u64;
                if difference.valid.is_none() {
                    difference.reason =
                        Some(format!("the validation rows are too few to measure the noise in {metric}"));
                }
            }
        }
        difference
    }

    /// The verdict and the interval, or `not ranked`.
    pub fn to_text(&self) -> String {
        self.valid.map_or_else(|| "not ranked".to_owned(), |paired_difference| paired_difference.to_text())
    }

    /// The verdict, the interval and its sampling units, as a sentence with no full stop.
    pub fn to_sentence(&self) -> String {
        let Self { run, reference, metric, .. } = self;
        let (Some(paired_difference), Some(unit)) = (self.valid, self.sampling_unit) else {
            return format!("{run} is not ranked against {reference}: {}", self.reason.as_deref().unwrap_or_default());
        };
        let test = self.test.map(|test| format!(". On the test rows it is {}", test.to_text()));
        format!(
            "{run} is {} {reference}: {metric} {}, a 95 % interval over {} {}{}",
            paired_difference.verdict.with_preposition(),
            paired_difference.interval_text(),
            units::count(self.unit_count),
            <&str>::from(unit),
            test.unwrap_or_default(),
        )
    }
}

/// One run's scores on one metric, for the validation rows and for the test rows, each with its sampling error.
pub(super) struct HeldOutScores {
    metric: Metric,
    conditions: ScoreConditions,
    /// A hash that identifies the validation rows or, for a recommender, the validation user-item pairs.
    rows_hash: blake3::Hash,
    sampling_unit: SamplingUnit,
    valid: Option<JackknifeEstimate>,
    test: Option<JackknifeEstimate>,
}

impl HeldOutScores {
    /// The error says why the run cannot be compared.
    pub fn load(store: &Store, run: &Record, config: &Config, metric: Metric) -> Result<Self> {
        // `run.cross_validation` summarises the folds, and is set only once all of them are trained.
        let has_unfinished_folds = run.planned_folds.is_some() && run.cross_validation.is_none();
        if has_unfinished_folds {
            return Err(Error::input(format!("run {} has not trained all its folds", run.id)));
        }
        Self::new(run, config, &store.held_out_predictions(&run.id)?, metric)
    }

    /// Scores `held_out`, which has predictions for the rows of `run`.
    pub fn new(run: &Record, config: &Config, held_out: &HeldOut, metric: Metric) -> Result<Self> {
        let target = &held_out.target;
        // This call only checks that the metric suits the objective.
        metrics::resolve_for_evaluation(&[metric], target.objective)
            .map_err(|_| Error::input(format!("{metric} does not apply to run {}", run.id)))?;
        let has_test_rows = held_out.folds.contains(&HeldOut::TEST_FOLD);
        let valid = if has_test_rows { Cow::Owned(held_out.validation_rows()) } else { Cow::Borrowed(held_out) };
        let test = has_test_rows.then(|| held_out.test_rows());
        // `labels.queries` holds the ids of whatever groups the rows: queries, time blocks or the groups of a group
        // split.
        let sampling_unit = match (&valid.labels.queries, &run.split) {
            (None, _) => SamplingUnit::Rows,
            _ if target.query.is_some() || target.objective.is_ranking() => SamplingUnit::Queries,
            (_, Some(split)) if split.method == HoldoutMethod::Time => SamplingUnit::TimeBlocks,
            _ => SamplingUnit::Groups,
        };
        let estimate = |rows: ScoredRows| metrics::estimate_metric(target, metric, rows);
        Ok(Self {
            metric,
            conditions: ScoreConditions::of_metric(run, config, metric),
            rows_hash: blake3::hash(bytemuck::cast_slice(&valid.row_numbers)),
            sampling_unit,
            valid: estimate(valid.as_scored_rows()),
            test: test.and_then(|test| estimate(test.as_scored_rows())),
        })
    }

    pub fn of_recommender(
        run: &Record,
        config: &Config,
        recommender_scores: &RecommenderScores,
        metric: Metric,
    ) -> Self {
        let find = |estimates: &[(Metric, JackknifeEstimate)]| {
            estimates.iter().find(|(listed_metric, _)| *listed_metric == metric).map(|(_, estimate)| estimate.clone())
        };
        Self {
            metric,
            conditions: ScoreConditions::of_metric(run, config, metric),
            rows_hash: recommender_scores.pairs_hash,
            sampling_unit: SamplingUnit::Users,
            valid: find(&recommender_scores.valid),
            test: find(&recommender_scores.test),
        }
    }

    /// Whether both were measured on the same rows in the same way, as a paired test requires.
    fn is_paired_with(&self, other: &Self) -> bool {
        self.conditions == other.conditions
            && self.rows_hash == other.rows_hash
            && self.sampling_unit == other.sampling_unit
    }

    /// This score minus `other`, on the test rows or the validation rows. `None` if they cannot be compared.
    pub fn paired_difference(&self, other: &Self, held_out_set: HeldOutSet) -> Option<PairedDifference> {
        let [run_estimate, reference_estimate] =
            [self, other].map(|scores| if held_out_set == HeldOutSet::Test { &scores.test } else { &scores.valid });
        if !self.is_paired_with(other) {
            return None;
        }
        PairedDifference::new(self.metric, run_estimate.as_ref()?, reference_estimate.as_ref()?)
    }
}

/// How each later run differs from the first run, on the first run's primary metric. Given a sweep's trials, best
/// first, this shows which trials do not differ significantly from the best.
pub fn differences_from_first(store: &Store, runs: &[Record]) -> Vec<RunDifference> {
    let Some((first, (metric, _))) = runs.first().and_then(|first| Some((first, first.primary_score()?))) else {
        return Vec::new();
    };
    let scores_of = |run: &Record| {
        let config = store.config(&run.id)?;
        if run.kind.is_recommender() {
            return Ok(HeldOutScores::of_recommender(
                run,
                &config,
                &RecommenderScores::load(store, run, &[metric])?,
                metric,
            ));
        }
        HeldOutScores::load(store, run, &config, metric)
    };
    let runs = if first.kind.is_recommender() { &runs[..runs.len().min(MAX_COMPARED_RECOMMENDERS)] } else { runs };
    let reference = scores_of(first);
    runs[1..].iter().map(|run| RunDifference::new(&run.id, &first.id, metric, &scores_of(run), &reference)).collect()
}

/// Counts the runs in `differences` that are not significantly worse than their reference. `None` if none could be
/// compared.
pub fn count_runs_not_worse(differences: &[RunDifference]) -> Option<u32> {
    let verdicts = Vec::from_iter(differences.iter().filter_map(|difference| Some(difference.valid?.verdict)));
    let not_worse_count = verdicts.iter().filter(|verdict| **verdict != Verdict::Worse).count();
    (!verdicts.is_empty()).then_some(not_worse_count as u32)
}
