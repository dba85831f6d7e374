//! Validates and fits the members of an ensemble, each of which is a trial of `tune`.
//! This needs only the config, so replaying a tuned run uses the same code.

use serde::{Deserialize, Serialize};

use super::candidate::EnsembleCandidate;
use super::selection::weight_folds;
use super::with_trial_seed;
use crate::config::{Config, EnsembleMember, Metric};
use crate::engine::metrics;
use crate::engine::progress::Observer;
use crate::runs::record::scores::ScoresBySplit;
use crate::runs::stages::{
    FinalTrees, FoldRecord, Folds, RoundCost, TrainerPool, ValidationResult, params_for_each_seed,
};
use crate::runs::{HeldOut, Scores};
use crate::support::error::{Error, Result};

/// The results of validating one config, without its predictions.
#[derive(Serialize, Deserialize)]
pub struct ValidationSummary {
    /// The number of rounds that gave the best validation score.
    pub rounds: u32,
    pub folds: Vec<FoldRecord>,
    /// The scores on the training rows.
    pub train: Scores,
    /// The scores of a constant prediction.
    pub baseline: Scores,
    /// The time that one round takes, and the tree nodes that it adds.
    pub cost: RoundCost,
}

fn member_config(config: &Config, member: &EnsembleMember) -> Result<Config> {
    Ok(with_trial_seed(config.with_values(&member.settings)?, member.trial_number))
}

/// Trains every member of `config` on every fold, for the member's rounds, and scores the ensemble.
pub fn validate_members(pool: &TrainerPool, config: &Config, observer: &mut dyn Observer) -> Result<ValidationResult> {
    let (mut candidates, mut held_out_rows) = (Vec::new(), HeldOut::default());
    for member in &config.tune.members {
        let mut validation_config = member_config(config, member)?;
        // Train for exactly the member's rounds, and evaluate only the last of them.
        validation_config.model.rounds = member.rounds;
        validation_config.eval.early_stopping = 0;
        validation_config.eval.every = member.rounds;
        let (candidate, held_out) =
            EnsembleCandidate::from_validation(Folds::on_pool(pool, /* priority */ 0).validate(
                &validation_config,
                /* last_fold */ None,
                &mut |_| {},
                observer,
            )?);
        candidates.push(candidate);
        // Every member is scored on the same rows, so it does not matter which member's are kept.
        held_out_rows = held_out;
    }
    score_ensemble(&config.tune.members, &Vec::from_iter(&candidates), &held_out_rows, &config.eval.metrics)
}

/// The held-out predictions and scores of an ensemble. `candidates` has each member's results on the held-out `rows`.
pub(super) fn score_ensemble(
    members: &[EnsembleMember],
    candidates: &[&EnsembleCandidate],
    rows: &HeldOut,
    metrics: &[Metric],
) -> Result<ValidationResult> {
    let first_summary = &candidates.first().ok_or_else(|| Error::other("the ensemble has no members"))?.summary;
    let final_weights = normalized(members.iter().map(|member| member.weight)).unwrap_or_default();
    let margins = cross_fitted_margins(members, candidates, rows, &final_weights);
    let held_out = HeldOut { margins, ..rows.clone() };

    let score = |rows: &HeldOut| {
        Scores::new(metrics, &metrics::compute_metrics(&rows.target, metrics, rows.as_scored_rows()), |_| true)
    };
    let mean_rounds: f64 =
        final_weights.iter().zip(members).map(|(weight, member)| weight * f64::from(member.rounds)).sum();
    let best_round = mean_rounds.round() as u32;
    let score_fold = |(index, fold): (usize, &FoldRecord)| {
        let (fold_number, fold_number_of_row) = (fold.fold, &rows.folds);
        let fold_rows =
            Vec::from_iter((0..rows.row_count()).filter(|&row| u32::from(fold_number_of_row[row]) == fold_number));
        let train = mean_scores(
            &final_weights,
            candidates.iter().map(|candidate| &candidate.summary.folds[index].metrics.train),
        );
        let metrics = ScoresBySplit { train, valid: score(&held_out.select(&fold_rows)), ..ScoresBySplit::default() };
        FoldRecord { best_round, metrics, ..fold.clone() }
    };
    let train = mean_scores(&final_weights, candidates.iter().map(|candidate| &candidate.summary.train));
    Ok(ValidationResult {
        folds: first_summary.folds.iter().enumerate().map(score_fold).collect(),
        best_round,
        stop_reason: None,
        overall_scores: ScoresBySplit { train, valid: score(&held_out), ..ScoresBySplit::default() },
        baseline: first_summary.baseline.clone(),
        last_fold_curve: Vec::new(),
        round_cost: RoundCost::default(),
        held_out,
    })
}

/// The ensemble's margins for the held-out `rows`, each a weighted mean of the members' margins.
///
/// The weights are cross-fitted: the rows are divided into *weight folds*, and each weight fold uses weights that were
/// chosen without its rows. A member's `held_out_weights` has its weight for each weight fold. If those are missing or
/// all 0, `final_weights` are used.
fn cross_fitted_margins(
    members: &[EnsembleMember],
    candidates: &[&EnsembleCandidate],
    rows: &HeldOut,
    final_weights: &[f64],
) -> Vec<f64> {
    let (weight_fold_count, weight_fold_of_row) = weight_folds(rows);
    let has_fold_weights = members.iter().all(|member| member.held_out_weights.len() == weight_fold_count);
    let weights_of_fold = |weight_fold: usize| {
        let fold_weights =
            has_fold_weights.then(|| normalized(members.iter().map(|member| member.held_out_weights[weight_fold])));
        fold_weights.flatten().unwrap_or_else(|| final_weights.to_vec())
    };
    let weights_by_fold = Vec::from_iter((0..weight_fold_count).map(weights_of_fold));
    let margins_per_row = rows.margins_per_row();
    let weighted_margin = |margin_index: usize| -> f64 {
        let row = margin_index / margins_per_row;
        let weights = &weights_by_fold[weight_fold_of_row[row]];
        weights.iter().zip(candidates).map(|(weight, candidate)| weight * candidate.margins[margin_index]).sum()
    };
    (0..rows.margins.len()).map(weighted_margin).collect()
}

/// The weights divided by their sum. `None` if they are all 0.
fn normalized(weights: impl Iterator<Item = f64> + Clone) -> Option<Vec<f64>> {
    let total: f64 = weights.clone().sum();
    (total > 0.0).then(|| weights.map(|weight| weight / total).collect())
}

/// The weighted mean of the members' scores.
fn mean_scores<'a>(weights: &[f64], scores: impl Iterator<Item = &'a Scores> + Clone) -> Scores {
    let mean = |(metric_index, (metric, _)): (usize, &(Metric, Option<f64>))| {
        let terms = scores.clone().zip(weights).map(|(member_scores, weight)| {
            let &(_, score) = member_scores.0.get(metric_index)?;
            Some(score? * weight)
        });
        (*metric, terms.sum::<Option<f64>>())
    };
    scores
        .clone()
        .next()
        .map(|first_scores| Scores(first_scores.0.iter().enumerate().map(mean).collect()))
        .unwrap_or_default()
}

/// Refits each member on all the rows, and averages the results into one model.
pub fn fit_members(pool: &TrainerPool, config: &Config, observer: &mut dyn Observer) -> Result<FinalTrees> {
    let mut params_and_weights = Vec::new();
    for member in config.tune.members.iter().filter(|member| member.weight > 0.0) {
        let final_config = member_config(config, member)?.for_final_fit(member.final_rounds);
        // A member is trained once for each of its seeds, and those models share its weight.
        let weight = member.weight / f64::from(member.seed_count);
        params_and_weights
            .extend(params_for_each_seed(&final_config, member.seed_count).into_iter().map(|params| (params, weight)));
    }
    Folds::on_pool(pool, /* priority */ 0).fit_weighted_average(params_and_weights, observer)
}
