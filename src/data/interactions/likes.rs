//! Turns ratings into implicit feedback, so that a low rating is neither learned as positive feedback nor counted as
//! relevant in validation.

use rayon::prelude::*;

use super::SparseRows;
use super::events::EventBatch;
use crate::config::{Config, MinRating};
use crate::data::dataset::guess;

/// A rating counts as liked if it is at least this fraction of the way up the rating scale. That is 3.5 on a scale from
/// 1 to 5, or 7 on a scale from 1 to 10.
const LIKED_SCALE_FRACTION: f32 = 0.625;
/// The value of a rating below the minimum. It is only slightly negative, since the user did choose the item.
const DISLIKED_VALUE: f32 = -0.1;
/// The rating scale is estimated from at most this many ratings.
const SAMPLED_RATINGS: usize = 100_000;

/// Returns `data.min_rating`, with `auto` replaced by a threshold for these rows or by `off`.
pub fn resolve_min_rating(batches: &[EventBatch], config: &Config) -> MinRating {
    match (config.data.min_rating, &config.data.value) {
        // A model with explicit feedback learns the ratings as they are.
        _ if config.predicts_ratings() => MinRating::Off,
        (MinRating::Auto, Some(column_name)) if guess::is_rating_name(column_name) => {
            lowest_liked_rating(batches).map_or(MinRating::Off, MinRating::AtLeast)
        }
        (MinRating::Auto, _) => MinRating::Off,
        (configured_rating, _) => configured_rating,
    }
}

/// The lowest rating that counts as liked, or `None` if the ratings hardly vary.
fn lowest_liked_rating(batches: &[EventBatch]) -> Option<f64> {
    let rating_count: usize = batches.iter().map(|batch| batch.values.len()).sum();
    let ratings = batches.iter().flat_map(|batch| &batch.values);
    let mut sample: Vec<f32> = ratings.step_by(rating_count / SAMPLED_RATINGS + 1).copied().collect();
    sample.sort_unstable_by(f32::total_cmp);
    // Ignore a few outliers when finding the ends of the rating scale.
    let outlier_count = sample.len() / 1000;
    let (low, high) = (*sample.get(outlier_count)?, sample[sample.len() - 1 - outlier_count]);
    let threshold =
        sample.iter().find(|&&rating| rating > low && rating >= low + LIKED_SCALE_FRACTION * (high - low))?;
    // Convert through text, so that a saved config shows 3.6 rather than 3.5999999046325684.
    threshold.to_string().parse().ok()
}

/// Replaces each rating with 1 if it is liked, and otherwise with a small negative value.
pub fn convert_to_implicit_feedback(ratings: &mut SparseRows, min_rating: f64) {
    let threshold = min_rating as f32;
    ratings.values.par_iter_mut().for_each(|value| *value = if *value >= threshold { 1.0 } else { DISLIKED_VALUE });
}
