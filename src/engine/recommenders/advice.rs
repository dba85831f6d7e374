//! Errors and warnings for a factorization that has diverged or fits poorly.

use rayon::prelude::*;

use super::model::{FactorModel, StoredModelKind};
use crate::config::Metric;
use crate::data::SparseRows;
use crate::engine::metrics::is_no_better_than_baseline;
use crate::engine::progress::Scores;
use crate::support::error::Error;
use crate::support::warning::{Warning, WarningKind};

/// Implicit ALS targets a score of 1 for observed user-item pairs. A mean score below this means that the factors have
/// collapsed to almost 0.
const COLLAPSED_SCORE: f32 = 0.01;
/// Above this confidence, one pair dominates a user's sums, and the user's other pairs are lost in f32 rounding.
const MAX_CONFIDENCE: f64 = 1e7;

pub fn divergence_error(model_kind: StoredModelKind, round: u32) -> Error {
    let advice = match model_kind {
        StoredModelKind::Bpr => "Lower model.learning_rate",
        StoredModelKind::ImplicitAls => "Lower model.alpha, or set data.value_transform to log",
        StoredModelKind::ExplicitAls => "Raise model.l2, or set it to auto",
        StoredModelKind::Svd
        | StoredModelKind::Neighbors
        | StoredModelKind::Graph
        | StoredModelKind::Popularity
        | StoredModelKind::BuyAgain => {
            "The values are too large or too small to multiply: set data.value_transform to binary"
        }
    };
    Error::input(format!("training diverged in round {round}. {advice}"))
}

/// The text of a warning if the model fails to beat a baseline. It names the best such baseline. `baselines` has the
/// scores of the most popular items (or the mean rating), of the recently popular items, and of buying again
/// (recommending the items that each user already has).
pub fn weak_model_text(
    metric: Metric,
    valid_scores: &Scores,
    baselines: [&Scores; 3],
    model_kind: StoredModelKind,
    advice: &str,
) -> Option<String> {
    let simplest_baseline =
        if model_kind == StoredModelKind::ExplicitAls { "the mean rating" } else { "the most popular items" };
    let named_baselines = baselines.into_iter().zip([simplest_baseline, "the recently popular items", "buying again"]);
    let unbeaten_baselines =
        named_baselines.filter(|(baseline, _)| is_no_better_than_baseline(metric, valid_scores, baseline));
    let (_, baseline_name) = unbeaten_baselines.reduce(|best @ (best_scores, _), other @ (other_scores, _)| {
        if is_no_better_than_baseline(metric, other_scores, best_scores) { best } else { other }
    })?;
    Some(format!("the model's {} is no better than that of {baseline_name}. Try {advice}", metric.name()))
}

/// A warning if implicit ALS's confidences are far too small relative to its L2 penalty, or too large for f32.
/// `decay_weights` has each training pair's weight from time decay, and is `None` if time decay is off.
pub fn confidence_scale_warning(
    model: &FactorModel,
    train: &SparseRows,
    decay_weights: Option<&[f32]>,
) -> Option<Warning> {
    if model.model_kind != StoredModelKind::ImplicitAls {
        return None;
    }
    if model.alpha * f64::from(max_magnitude(&train.values)) > MAX_CONFIDENCE {
        return Some(Warning::new(
            WarningKind::Setting,
            "some pairs' confidences are over 10 million and drown the rest. Lower model.alpha, or set data.value_transform to log",
        ));
    }
    has_collapsed_factors(model, train, decay_weights).then(|| {
        Warning::new(
            WarningKind::WeakModel,
            "the factors have shrunk to almost nothing, so the lists mean little. Lower model.l2, or raise model.alpha",
        )
    })
}

fn max_magnitude(values: &[f32]) -> f32 {
    let max_of_chunk = |chunk: &[f32]| chunk.iter().fold(0.0, |max, value| value.abs().max(max));
    values.par_chunks(1 << 16).map(max_of_chunk).reduce(|| 0.0, f32::max)
}

/// Whether the mean score of a sample of the training pairs is under [`COLLAPSED_SCORE`]. The sample has one pair for
/// each of up to 1,000 evenly spaced users.
fn has_collapsed_factors(model: &FactorModel, train: &SparseRows, decay_weights: Option<&[f32]>) -> bool {
    let score_one_pair = |user: usize| {
        // Skip pairs whose weight has decayed, since their scores are expected to be low.
        let is_recent_positive =
            |&pair: &usize| train.values[pair] > 0.0 && decay_weights.is_none_or(|weights| weights[pair] > 0.5);
        let item = train.indices[train.entry_range(user).find(is_recent_positive)?];
        Some(model.users.row(user).iter().zip(model.items.row(item as usize)).map(|(a, b)| a * b).sum::<f32>())
    };
    let scores = Vec::from_iter((0..train.rows()).step_by(train.rows().div_ceil(1000)).filter_map(score_one_pair));
    scores.iter().sum::<f32>() < COLLAPSED_SCORE * scores.len() as f32
}
