//! Reports a hyperparameter search's results, in the same form for `hothouse tune` and for `hothouse sweep`.

use serde::Serialize;

use super::importance::{SettingImportance, setting_importances};
use super::{DEFAULTS_TRIAL_NUMBER, TrialOutcome, TrialResult, score_to_loss};
use crate::config::Metric;
use crate::runs::{PairedDifference, Record, Status, Store, Sweep};
use crate::support::error::Result;
use crate::support::units;

const MIN_SHOWN_IMPORTANCE: f64 = 0.01;
const MAX_SHOWN_SETTINGS: usize = 6;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SearchReport {
    pub metric: Metric,
    /// The score of the default settings.
    pub default_score: Option<f64>,
    /// The winner's score minus the score of the default settings. The winner is the tuned model, or a sweep's best
    /// trial.
    pub against_defaults: Option<PairedDifference>,
    /// How much each setting affected the score.
    pub importance: Vec<SettingImportance>,
    /// Each trial that was the best so far when it ended.
    pub best_so_far: Vec<Improvement>,
    /// The trials, best first. Trials with no score come last.
    pub trials: Vec<RankedTrial>,
}

/// A new best score, and the trial that set it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Improvement {
    /// The trial's number.
    pub trial: u32,
    /// The search's elapsed seconds when the trial ended.
    pub seconds: f64,
    pub score: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RankedTrial {
    #[serde(flatten)]
    pub result: TrialResult,
    /// The trial's weight in the final ensemble, from 0 to 1.
    pub weight: f64,
    /// The settings in which the trial differs from the defaults, such as `max_depth=3 l2=10`.
    #[serde(skip)]
    pub changes: String,
}

impl SearchReport {
    /// The report of a run that `hothouse tune` created. `None` for any other run, or before any trial has begun.
    pub fn of_tuned_run(store: &Store, run: &Record) -> Result<Option<Self>> {
        let Some(tuning) = &run.tune else { return Ok(None) };
        // The metric is recorded once the trials have begun.
        let Some(metric) = tuning.metric else { return Ok(None) };
        let mut report = Self::new(metric, store.tuning_trials(&run.id)?, Some(DEFAULTS_TRIAL_NUMBER));
        report.against_defaults = tuning.against_defaults;
        let has_final_model = run.final_fit.is_some();
        // The ensemble's members are the trials that the final model averages.
        let members = match store.config(&run.id) {
            Ok(config) if has_final_model => config.tune.members,
            _ => Vec::new(),
        };
        for member in members {
            if let Some(trial) = report.trials.iter_mut().find(|trial| trial.result.number == member.trial_number) {
                trial.weight = member.weight;
            }
        }
        Ok(Some(report))
    }

    /// The report of a sweep. `trials` must be ordered best first. `None` until one of them has a score.
    pub fn of_sweep<'a>(sweep: &Sweep, trials: impl IntoIterator<Item = &'a Record>) -> Option<Self> {
        let ended_runs = Vec::from_iter(trials.into_iter().filter(|run| !run.status.is_queued_or_running()));
        let best_run = ended_runs.first()?;
        let to_result = |run: &&Record| {
            let has_failed = run.status == Status::Failed;
            let ended_at = (run.ended.unwrap_or(run.created) - sweep.created).as_seconds_f64();
            (has_failed || run.has_score_comparable_to(best_run)).then(|| TrialResult {
                number: run.trial.unwrap_or_default(),
                name: run.id.to_string(),
                outcome: if has_failed { TrialOutcome::Failed } else { TrialOutcome::Finished },
                score: run.primary_score().and_then(|(_, score)| score).filter(|_| !has_failed),
                first_fold_score: None,
                against_defaults: None,
                rounds: run.rounds,
                seconds: run.seconds.train,
                ended_at_seconds: ended_at,
                values: run.swept_values.clone(),
                step: None,
                error: None,
            })
        };
        let (metric, _) = best_run.primary_score()?;
        let report =
            Self::new(metric, ended_runs.iter().filter_map(to_result).collect(), /* defaults_trial_number */ None);
        Some(Self { default_score: sweep.default_score, against_defaults: sweep.against_defaults, ..report })
    }

    /// `defaults_trial_number` is `None` if no trial has the default settings, as in a sweep.
    fn new(metric: Metric, mut trials: Vec<TrialResult>, defaults_trial_number: Option<u32>) -> Self {
        let defaults_trial = trials.iter().find(|trial| Some(trial.number) == defaults_trial_number).cloned();
        let importance =
            setting_importances(&Vec::from_iter(trials.iter().map(|trial| (&trial.values, trial.loss(metric)))));

        trials.sort_by(|one, other| one.ended_at_seconds.total_cmp(&other.ended_at_seconds));
        let mut best_so_far = Vec::<Improvement>::new();
        for trial in &trials {
            let Some(score) = trial.score else { continue };
            if best_so_far.last().is_none_or(|best| trial.loss(metric) < score_to_loss(metric, best.score)) {
                best_so_far.push(Improvement { trial: trial.number, seconds: trial.ended_at_seconds, score });
            }
        }

        trials
            .sort_by(|one, other| one.loss(metric).total_cmp(&other.loss(metric)).then(one.number.cmp(&other.number)));
        let to_ranked_trial = |result: TrialResult| RankedTrial {
            weight: 0.0,
            changes: changes_text(&result, defaults_trial.as_ref()),
            result,
        };
        let trials = trials.into_iter().map(to_ranked_trial).collect();
        Self {
            metric,
            default_score: defaults_trial.and_then(|trial| trial.score),
            against_defaults: None,
            importance,
            best_so_far,
            trials,
        }
    }

    /// The default settings' score, and the best trial's difference from it with a confidence interval, such as
    /// `rmse 2.01; the best trial is better: -0.091 (-0.130 to -0.052)`.
    pub fn defaults_comparison_text(&self) -> Option<String> {
        let comparison = self.against_defaults.map(|paired| format!("; the best trial is {}", paired.to_text()));
        Some(format!(
            "{} {}{}",
            self.metric,
            units::significant_digits(self.default_score?),
            comparison.unwrap_or_default()
        ))
    }

    /// The most important settings, such as `max_depth 61 %, l2 20 %`.
    pub fn importance_text(&self) -> Option<String> {
        let important_settings =
            self.importance.iter().filter(|setting| setting.fraction >= MIN_SHOWN_IMPORTANCE).take(MAX_SHOWN_SETTINGS);
        let texts = important_settings
            .map(|setting| format!("{} {:.0} %", without_model_prefix(&setting.key), 100.0 * setting.fraction));
        Some(Vec::from_iter(texts).join(", ")).filter(|text| !text.is_empty())
    }
}

fn without_model_prefix(key: &str) -> &str {
    key.strip_prefix("model.").unwrap_or(key)
}

/// Lists the values in which `trial` differs from `defaults`. If `defaults` is `None`, lists all of the trial's values.
fn changes_text(trial: &TrialResult, defaults: Option<&TrialResult>) -> String {
    let mut assignments = Vec::new();
    for (key, value) in &trial.values {
        if defaults.is_none_or(|defaults| defaults.values.get(key) != Some(value)) {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            assignments.push(format!("{}={text}", without_model_prefix(key)));
        }
    }
    assignments.join(" ")
}
