//! Ratings are rescaled for training to a fixed standard deviation, so that default hyperparameters suit any scale.
//!
//! Scaling `l2` instead would not work: when ratings are multiplied by s, the biases grow by s and the
//! factors by √s, and one penalty covers both.

use rayon::prelude::*;

use super::Factors;
use super::als::parallel_sum;
use crate::config::{AlsParams, Feedback};
use crate::data::SparseRows;

/// The standard deviation of typical ratings from one to five stars, for which the default `l2` was chosen.
const TARGET_STANDARD_DEVIATION: f64 = 1.1;

/// The scaling of ratings: a rating is `mean` plus `scale` times the trainer's prediction.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RatingUnits {
    pub mean: f64,
    pub scale: f64,
}

impl RatingUnits {
    /// No scaling, which is what implicit feedback uses.
    pub const NONE: Self = Self { mean: 0.0, scale: 1.0 };

    /// The scale is `params.rating_scale` if that is set. Otherwise, if `params.l2` is set, the scale is 1, so that the
    /// penalty applies in the ratings' own units. If neither is set, the scale gives the scaled ratings a standard
    /// deviation of [`TARGET_STANDARD_DEVIATION`].
    pub fn of(train: &SparseRows, params: &AlsParams) -> Self {
        if params.feedback == Feedback::Implicit {
            return Self::NONE;
        }
        let rating_count = train.nonzeros() as f64;
        let mean = parallel_sum(&train.values, f64::from) / rating_count;
        let scale_from_deviation = || {
            let deviation =
                (parallel_sum(&train.values, |value| (f64::from(value) - mean).powi(2)) / rating_count).sqrt();
            // Round to five significant digits, to keep the saved config readable.
            let rounded = format!("{:.4e}", deviation / TARGET_STANDARD_DEVIATION).parse().unwrap_or(0.0);
            if rounded > 0.0 { rounded } else { 1.0 }
        };
        let scale =
            params.rating_scale.unwrap_or_else(|| if params.l2.is_some() { 1.0 } else { scale_from_deviation() });
        Self { mean, scale }
    }

    pub fn is_scaled(self) -> bool {
        self.scale != 1.0
    }

    /// Converts the trainer's prediction to a rating in the original units.
    pub fn to_rating(self, prediction: f32) -> f64 {
        self.mean + self.scale * f64::from(prediction)
    }

    /// Subtracts the mean from each rating and divides by the scale.
    pub fn standardize(self, ratings: &SparseRows) -> SparseRows {
        let mut standardized = ratings.clone();
        standardized
            .values
            .par_iter_mut()
            .for_each(|value| *value = ((f64::from(*value) - self.mean) / self.scale) as f32);
        standardized
    }

    /// Brings trained vectors back to the ratings' own units. Each starts with `factor_count` factors, and has its bias
    /// in `bias_column`.
    pub fn unscale_vectors(self, vectors: &mut Factors, factor_count: usize, bias_column: usize) {
        let (scale, sqrt_scale) = (self.scale as f32, self.scale.sqrt() as f32);
        vectors.values.par_chunks_mut(vectors.width).for_each(|vector| {
            vector[..factor_count].iter_mut().for_each(|factor| *factor *= sqrt_scale);
            vector[bias_column] *= scale;
        });
    }
}
