//! Greedy ensemble selection with replacement (Caruana et al., 2004, "Ensemble Selection from Libraries of Models"),
//! on the candidates' held-out margins (raw predictions). A candidate is a trial that may join the ensemble.

use rayon::prelude::*;

use crate::config::Metric;
use crate::engine::metrics::{self, ScoredRows};
use crate::runs::HeldOut;
use crate::runs::search::score_to_loss;
use crate::support::random::mix;

/// Each step adds one candidate, so weights are multiples of `1 / SELECTION_STEPS`.
const SELECTION_STEPS: u32 = 20;
/// With more margins than this, weights are chosen on a sample of the rows.
const MAX_SAMPLED_MARGINS: usize = 100_000;
/// Without cross-validation, the held-out rows are divided into this many folds: see [`weight_folds`].
const WEIGHT_FOLD_COUNT: u64 = 5;

/// Divides held-out rows into folds for cross-fitting the ensemble's weights: each fold is predicted with weights that
/// were chosen on the others. These *weight folds* are the cross-validation folds, if there are several. Returns their
/// number, and the index of each row's weight fold.
pub fn weight_folds(rows: &HeldOut) -> (usize, Vec<usize>) {
    let fold_count = rows.folds.iter().copied().max().map_or(0, usize::from);
    if fold_count > 1 {
        // Cross-validation folds are numbered from 1.
        return (fold_count, rows.folds.iter().map(|&fold| usize::from(fold) - 1).collect());
    }
    // Rows of the same query or group go to the same fold. `mix` is an integer hash.
    let query_or_row_id =
        |row: usize| rows.labels.queries.as_ref().map_or(rows.row_numbers[row], |queries| queries[row].into());
    (
        WEIGHT_FOLD_COUNT as usize,
        (0..rows.row_count()).map(|row| (mix(query_or_row_id(row)) % WEIGHT_FOLD_COUNT) as usize).collect(),
    )
}

/// The mean of several selections' weights, which overfits less than one selection. The paper calls this bagged
/// ensemble selection. A candidate that was chosen in only one step of one selection is left out.
pub fn bagged_weights(selections: &[Vec<f64>]) -> Vec<f64> {
    let times_chosen = |candidate: usize| {
        let count: f64 =
            selections.iter().map(|weights| (weights[candidate] * f64::from(SELECTION_STEPS)).round()).sum();
        if count > 1.0 { count } else { 0.0 }
    };
    let counts = Vec::from_iter((0..selections.first().map_or(0, Vec::len)).map(times_chosen));
    let total: f64 = counts.iter().sum();
    if total == 0.0 {
        return selections.first().cloned().unwrap_or_default();
    }
    // Rounded, to keep the saved config readable.
    counts.iter().map(|count| (1e4 * count / total).round() / 1e4).collect()
}

/// Whether an ensemble is allowed, given a flag for each candidate that says whether it is a member.
pub type IsAllowed<'a> = dyn Fn(&[bool]) -> bool + Sync + 'a;

pub struct EnsembleSelector<'a> {
    /// The held-out rows. Their own margins are not used.
    pub rows: &'a HeldOut,
    /// Each candidate's margins for those rows. If `is_allowed` rejects every candidate, the first is chosen.
    pub margins: Vec<&'a [f64]>,
    pub metric: Metric,
    pub is_allowed: &'a IsAllowed<'a>,
}

impl EnsembleSelector<'_> {
    /// Each candidate's weight, chosen without leaving out any weight fold.
    pub fn weights(&self) -> Vec<f64> {
        self.select_weights(&self.sample_rows())
    }

    /// For each weight fold, each candidate's weight, chosen without that fold's rows.
    pub fn weights_by_fold(&self) -> Vec<Vec<f64>> {
        let ((fold_count, fold_of_row), sample) = (weight_folds(self.rows), self.sample_rows());
        let rows_outside =
            |weight_fold: usize| Vec::from_iter(sample.iter().copied().filter(|&row| fold_of_row[row] != weight_fold));
        (0..fold_count).into_par_iter().map(|weight_fold| self.select_weights(&rows_outside(weight_fold))).collect()
    }

    /// The positions of the rows on which weights are chosen. A query's rows are all sampled, or none of them.
    fn sample_rows(&self) -> Vec<usize> {
        let sampling_divisor =
            (self.rows.row_count() * self.rows.margins_per_row()).div_ceil(MAX_SAMPLED_MARGINS).max(1) as u64;
        let queries = self.rows.labels.queries.as_ref().filter(|_| self.rows.target.objective.is_ranking());
        let query_or_row_id = |row: usize| queries.map_or(self.rows.row_numbers[row], |queries| queries[row].into());
        // About one row in `sampling_divisor` is kept. Inverting the bits before hashing makes the sample independent
        // of the weight folds, which hash the same ids.
        (0..self.rows.row_count()).filter(|&row| mix(!query_or_row_id(row)).is_multiple_of(sampling_divisor)).collect()
    }

    /// Runs the greedy selection on the rows at `positions`, and returns each candidate's weight.
    fn select_weights(&self, positions: &[usize]) -> Vec<f64> {
        let (rows, margins_per_row) = (self.rows.select(positions), self.rows.margins_per_row());
        let gather_margins = |margins: &&[f64]| -> Vec<f64> {
            positions.iter().flat_map(|row| &margins[row * margins_per_row..][..margins_per_row]).copied().collect()
        };
        let margins: Vec<Vec<f64>> = self.margins.par_iter().map(gather_margins).collect();
        let mut times_chosen = vec![0_u32; margins.len()];
        // For each row, the sum of the margins of the candidates chosen so far.
        let mut margin_sums = vec![0.0; rows.margins.len()];
        for step in 1..=SELECTION_STEPS {
            let may_add = |&candidate: &usize| {
                let is_member_after_adding = || {
                    Vec::from_iter(
                        times_chosen.iter().enumerate().map(|(index, &count)| count > 0 || index == candidate),
                    )
                };
                let is_already_member = times_chosen[candidate] > 0;
                is_already_member || (self.is_allowed)(&is_member_after_adding())
            };
            let loss_after_adding = |candidate: usize| {
                let mean_margins = margin_sums
                    .iter()
                    .zip(&margins[candidate])
                    .map(|(sum, margin): (&f64, &f64)| (sum + margin) / f64::from(step));
                let mean_margins = Vec::from_iter(mean_margins);
                let score = metrics::compute_metrics(
                    &rows.target,
                    &[self.metric],
                    ScoredRows { margins: &mean_margins, ..rows.as_scored_rows() },
                )[0];
                (score.map_or(f64::INFINITY, |score| score_to_loss(self.metric, score)), candidate)
            };
            let losses_and_candidates: Vec<(f64, usize)> =
                (0..margins.len()).into_par_iter().filter(may_add).map(loss_after_adding).collect();
            let best_candidate = losses_and_candidates
                .into_iter()
                .min_by(|(one, _), (other, _)| one.total_cmp(other))
                .map_or(0, |(_, candidate)| candidate);
            times_chosen[best_candidate] += 1;
            margin_sums.iter_mut().zip(&margins[best_candidate]).for_each(|(sum, margin)| *sum += margin);
        }
        times_chosen.into_iter().map(|count| f64::from(count) / f64::from(SELECTION_STEPS)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::RowLabels;

    /// Rows whose targets are all 0, in four folds.
    fn zero_target_rows(count: usize) -> HeldOut {
        HeldOut {
            row_numbers: (0..count as u64).collect(),
            folds: (0..count).map(|row| (row % 4 + 1) as u8).collect(),
            margins: vec![0.0; count],
            labels: RowLabels { targets: vec![0.0; count], ..RowLabels::default() },
            ..HeldOut::default()
        }
    }

    #[test]
    fn errors_that_cancel_are_combined_unless_that_is_not_allowed() {
        let (rows, margins) = (zero_target_rows(8), [[1.0; 8], [50.0; 8], [-3.0; 8]]);
        let weights = |is_allowed: &IsAllowed| {
            let margins = margins.iter().map(|margin| &margin[..]).collect();
            EnsembleSelector { rows: &rows, margins, metric: Metric::Rmse, is_allowed }.weights()
        };
        assert_eq!(weights(&|_| true), [0.75, 0.0, 0.25]);
        assert_eq!(weights(&|is_member| !is_member[2]), [1.0, 0.0, 0.0]);
    }

    #[test]
    fn bagging_averages_the_selections_and_drops_a_single_choice() {
        assert_eq!(bagged_weights(&[vec![0.95, 0.0, 0.05], vec![0.35, 0.65, 0.0]]), [0.6667, 0.3333, 0.0]);
    }

    #[test]
    fn weights_for_a_fold_are_chosen_without_its_rows() {
        // Each row is one fold. Candidate 0 is terrible in fold 0, but a little better than candidate 1 in the others.
        let (rows, margins) = (zero_target_rows(4), [[9.0, 1.0, 1.0, 1.0], [0.0, 1.1, 1.1, 1.1]]);
        let margins = margins.iter().map(|margin| &margin[..]).collect();
        let selector = EnsembleSelector { rows: &rows, margins, metric: Metric::Rmse, is_allowed: &|_| true };
        assert_eq!(selector.weights(), [0.0, 1.0]);
        assert_eq!(selector.weights_by_fold()[0], [1.0, 0.0]);
    }
}
