//! Divides the calibration rows of prediction intervals into bands of similar predictions. Each band has its own
//! conformal scores, so that the intervals reach their coverage level, such as 80 %, within every band. See Boström and
//! Johansson, "Mondrian Conformal Regressors" (2020).

use serde::{Deserialize, Serialize};

use super::conformal_quantile_rank;

/// With this many rows, the coverage of a band's 80 % intervals has a standard error of under 3 percentage points.
const MIN_BAND_ROWS: usize = 200;
const MAX_BANDS: usize = 10;
/// A band stores at most this many scores, which gives coverage levels in steps of 0.05 %.
const MAX_STORED_SCORES: usize = 2_000;

/// One calibration row.
#[derive(Clone, Copy)]
pub struct ScoredRow {
    pub prediction: f64,
    pub target: f64,
    /// The conformal score: the size of the row's error, divided by the scale of the errors that are expected for it.
    pub conformal_score: f64,
}

/// The conformal scores of the calibration rows in one range of predictions. It is saved in model files, so its format
/// must not change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Band {
    /// The lowest prediction among the band's rows. The first band also applies to lower predictions.
    pub min_prediction: f64,
    #[serde(rename = "rows")]
    pub row_count: usize,
    /// The rows' scores in ascending order. If there are more than `MAX_STORED_SCORES`, only evenly spaced quantiles
    /// are kept, the last of which is the largest score.
    scores: Vec<f64>,
    /// Whether the band's intervals all start at 0, because most of its rows' targets are 0.
    #[serde(rename = "starts_at_zero")]
    pub has_zero_lower_bound: bool,
}

impl Band {
    /// One band for all of `rows`, which must not be empty.
    pub fn of_rows(rows: &[ScoredRow]) -> Self {
        let mut scores = Vec::from_iter(rows.iter().map(|row| row.conformal_score));
        scores.sort_unstable_by(f64::total_cmp);
        let (row_count, stored_count) = (rows.len(), rows.len().min(MAX_STORED_SCORES));
        // Ranks count from 1.
        let stored_ranks = (1..=stored_count).map(|number| (number * row_count).div_ceil(stored_count));
        Self {
            min_prediction: rows.iter().map(|row| row.prediction).fold(f64::MAX, f64::min),
            row_count,
            scores: stored_ranks.map(|rank| scores[rank - 1]).collect(),
            has_zero_lower_bound: false,
        }
    }

    /// A band whose intervals start at 0. Such an interval always contains a target that is at most the prediction, so
    /// a row with such a target gets a score of 0.
    fn starting_at_zero(rows: &[ScoredRow]) -> Self {
        let rescore = |&row: &ScoredRow| {
            if row.target <= row.prediction { ScoredRow { conformal_score: 0.0, ..row } } else { row }
        };
        Self { has_zero_lower_bound: true, ..Self::of_rows(&Vec::from_iter(rows.iter().map(rescore))) }
    }

    /// Bands with about equal numbers of rows, in ascending order of prediction. They are for the Poisson, gamma and
    /// Tweedie objectives.
    ///
    /// Rows with small predictions mostly have a target of 0, which any useful interval contains, so their coverage may
    /// exceed the level. If all the rows shared one band, the overall coverage would still match the level, and so the
    /// rows with large predictions would be undercovered.
    pub fn group_by_prediction(mut rows: Vec<ScoredRow>) -> Vec<Self> {
        rows.sort_by(|one, other| one.prediction.total_cmp(&other.prediction));
        let band_size = (rows.len() / MAX_BANDS).max(MIN_BAND_ROWS);
        let (mut bands, mut remaining_rows) = (Vec::new(), rows.as_slice());
        while !remaining_rows.is_empty() {
            // Rows with equal predictions stay together. If too few rows would be left for another band, they join this
            // one.
            let max_prediction = remaining_rows[band_size.min(remaining_rows.len()) - 1].prediction;
            let end = remaining_rows.partition_point(|row| row.prediction.total_cmp(&max_prediction).is_le());
            let end = if remaining_rows.len() - end < band_size { remaining_rows.len() } else { end };
            let (band_rows, later_rows) = remaining_rows.split_at(end);
            let zero_count = band_rows.iter().filter(|row| row.target == 0.0).count();
            let is_mostly_zero = 2 * zero_count > band_rows.len();
            bands.push(if is_mostly_zero { Self::starting_at_zero(band_rows) } else { Self::of_rows(band_rows) });
            remaining_rows = later_rows;
        }
        bands
    }

    /// The conformal quantile: a new row in this band has at most this score, with a probability of at least `level`.
    /// `None` if the band has too few rows to tell.
    pub fn score_at_coverage(&self, level: f64) -> Option<f64> {
        let rank = conformal_quantile_rank(self.row_count, level);
        // `scores` may keep only some of the rows' scores, so the rank is scaled to its length, rounding up.
        (rank <= self.row_count).then(|| self.scores[(rank * self.scores.len()).div_ceil(self.row_count) - 1])
    }

    pub fn max_score(&self) -> f64 {
        self.scores[self.scores.len() - 1]
    }

    /// Whether a band that was read from a file can be used.
    pub fn is_valid(&self) -> bool {
        (1..=self.row_count).contains(&self.scores.len())
            && self.row_count <= u32::MAX as usize
            && self.scores.is_sorted()
            && self.scores[0] >= 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_predictions_share_a_band_and_no_band_is_too_small() {
        // The first 450 rows all have the prediction 449.
        let row = |number: usize| ScoredRow { prediction: number.max(449) as f64, target: 1.0, conformal_score: 1.0 };
        let bands = Band::group_by_prediction((0..1000).rev().map(row).collect());
        let starts_and_sizes = Vec::from_iter(bands.iter().map(|band| (band.min_prediction, band.row_count)));
        assert_eq!(starts_and_sizes, [(449.0, 450), (450.0, 200), (650.0, 350)]);
    }

    #[test]
    fn a_band_of_mostly_zeros_scores_only_the_targets_above_the_prediction() {
        let row = |number: usize| ScoredRow { prediction: 0.1, target: f64::from(number < 10), conformal_score: 3.0 };
        let bands = Band::group_by_prediction((0..100).map(row).collect());
        assert!(bands[0].has_zero_lower_bound);
        assert_eq!([0.8, 0.95, 0.999].map(|level| bands[0].score_at_coverage(level)), [Some(0.0), Some(3.0), None]);
    }
}
