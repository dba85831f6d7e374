//! Actual against predicted values: their means over some rows, and a lift table by decile of the prediction.

use rayon::prelude::*;
use serde::Serialize;

use crate::config::Metric;
use crate::data::TargetSpec;
use crate::engine::metrics::{self, ScoredRows};
use crate::engine::trees::link::inverse_link;
use crate::objective::Task;

const BAND_COUNT: f64 = 10.0;

/// The weighted means of the actual and predicted values. With two classes, each is the rate of the positive class. If
/// the rows have an exposure (such as the time at risk), each is a rate per unit of exposure.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct ActualAndPredictedMeans {
    pub actual: f64,
    pub predicted: f64,
    /// The prediction minus the actual value, so it is positive where the model predicts too much.
    pub bias: f64,
}

impl ActualAndPredictedMeans {
    /// `None` for a ranking or for more than two classes, and if the rows have no weight.
    pub fn of(target: &TargetSpec, rows: ScoredRows) -> Option<Self> {
        Totals::of(rows, &predicted_rates(target, rows)?, 0..rows.targets.len()).means()
    }
}

/// Weighted sums over some rows. A row that has no exposure counts as having an exposure of 1.
#[derive(Default)]
struct Totals {
    actual: f64,
    predicted: f64,
    exposure: f64,
}

impl Totals {
    fn of(rows: ScoredRows, rates: &[f64], positions: impl Iterator<Item = usize>) -> Self {
        let mut totals = Self::default();
        for row in positions {
            let exposure = rows.weight(row) * rows.exposure(row);
            totals.actual += rows.weight(row) * rows.targets[row];
            totals.predicted += exposure * rates[row];
            totals.exposure += exposure;
        }
        totals
    }

    fn means(&self) -> Option<ActualAndPredictedMeans> {
        let (actual, predicted) = (self.actual / self.exposure, self.predicted / self.exposure);
        (self.exposure > 0.0).then_some(ActualAndPredictedMeans { actual, predicted, bias: predicted - actual })
    }
}

/// Each row's prediction for one unit of exposure, or its probability of the positive class.
fn predicted_rates(target: &TargetSpec, rows: ScoredRows) -> Option<Vec<f64>> {
    let predictions = || inverse_link(target, rows.margins.to_vec(), /* exposures */ None);
    match target.objective.task() {
        Task::Regression => Some(predictions()),
        // Each row has two probabilities, and the second is the positive class's.
        Task::Binary => Some(predictions().into_iter().skip(1).step_by(2).collect()),
        Task::Multiclass | Task::Ranking => None,
    }
}

/// How well the predictions rank the rows by their actual values.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LiftTable {
    /// The normalised Gini coefficient: 0 for a random order, and 1 for a perfect one.
    pub gini: Option<f64>,
    /// Up to ten bands of rows, of about equal weight or exposure, from the highest predictions down.
    pub bands: Vec<LiftBand>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct LiftBand {
    pub rows: u64,
    #[serde(flatten)]
    pub means: ActualAndPredictedMeans,
    /// The band's actual mean divided by that of all the rows. Both `lift` and `captured` are `None` if any target is
    /// negative.
    pub lift: Option<f64>,
    /// The cumulative gain: the fraction of the sum of the actual values that is in this band and the bands before it.
    pub captured: Option<f64>,
}

impl LiftTable {
    /// Returns `None` in the same cases as [`ActualAndPredictedMeans::of`].
    pub fn of(target: &TargetSpec, rows: ScoredRows) -> Option<Self> {
        let rates = predicted_rates(target, rows)?;
        let overall_totals = Totals::of(rows, &rates, 0..rates.len());
        let overall_means = overall_totals.means()?;
        let is_lift_defined = overall_totals.actual > 0.0 && rows.targets.iter().all(|target| *target >= 0.0);
        let mut rates_and_rows = Vec::from_iter(rates.iter().copied().zip(0_usize..));
        rates_and_rows.par_sort_by(|(rate, _), (other_rate, _)| other_rate.total_cmp(rate));

        // The bands divide the cumulative exposure equally. Rows with equal predictions stay together, in the band
        // that contains the midpoint of their exposure.
        let (mut rows_by_band, mut exposure_before) = (vec![Vec::new(); BAND_COUNT as usize], 0.0);
        for tied_rows in rates_and_rows.chunk_by(|(rate, _), (other_rate, _)| rate == other_rate) {
            let positions = tied_rows.iter().map(|&(_, row)| row);
            let exposure = Totals::of(rows, &rates, positions.clone()).exposure;
            let band_index =
                (BAND_COUNT * (exposure_before + exposure / 2.0) / overall_totals.exposure).min(BAND_COUNT - 1.0);
            rows_by_band[band_index as usize].extend(positions);
            exposure_before += exposure;
        }
        let (mut bands, mut cumulative_actual) = (Vec::new(), 0.0);
        for positions in rows_by_band {
            let totals = Totals::of(rows, &rates, positions.iter().copied());
            let Some(means) = totals.means() else { continue };
            cumulative_actual += totals.actual;
            bands.push(LiftBand {
                rows: positions.len() as u64,
                means,
                lift: is_lift_defined.then_some(means.actual / overall_means.actual),
                captured: is_lift_defined.then_some(cumulative_actual / overall_totals.actual),
            });
        }
        Some(Self { gini: metrics::compute_metrics(target, &[Metric::Gini], rows)[0], bands })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;

    #[test]
    fn bands_are_ordered_by_rate_and_weighted_by_exposure() {
        let target = TargetSpec { objective: Objective::Poisson, ..TargetSpec::default() };
        // The predicted rates are 1 and 4, and the actual rates are 6/3 and 4/1. Overall they are 7/4 and 10/4.
        let (margins, exposures) = ([0.0, 4_f64.ln()], Some(&[3.0, 1.0][..]));
        let rows = ScoredRows { margins: &margins, targets: &[6.0, 4.0], exposures, ..ScoredRows::default() };
        let lift = LiftTable::of(&target, rows).unwrap();
        let bands = Vec::from_iter(lift.bands.iter().map(|band| (band.means.actual, band.lift, band.captured)));
        assert_eq!(bands, [(4.0, Some(1.6), Some(0.4)), (2.0, Some(0.8), Some(1.0))]);
        assert!((ActualAndPredictedMeans::of(&target, rows).unwrap().bias + 0.75).abs() < 1e-9);
    }
}
