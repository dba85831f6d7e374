//! A recommender's scores on its held-out user-item pairs, with their sampling error over users, for comparing runs.

use crate::config::{DeviceChoice, Metric};
use crate::engine::backend::Session;
use crate::engine::metrics::JackknifeEstimate;
use crate::engine::recommenders::largest_k;
use crate::engine::recommenders::recommend::{HeldOutPairs, Recommender};
use crate::runs::{Record, Store};
use crate::support::error::Result;

pub struct RecommenderScores {
    /// A hash of the validation pairs.
    pub pairs_hash: blake3::Hash,
    /// The estimate of each metric that is defined, on the validation pairs.
    pub valid: Vec<(Metric, JackknifeEstimate)>,
    /// The estimates on the test pairs. Empty if the run has no test set.
    pub test: Vec<(Metric, JackknifeEstimate)>,
}

impl RecommenderScores {
    /// Recomputes the recommendations for the run's held-out users, and estimates all of `metrics` from them.
    pub fn load(store: &Store, run: &Record, metrics: &[Metric]) -> Result<Self> {
        // A run stores one model with its validation pairs and, if it has a test set, another with its test pairs.
        let estimates = |is_test: bool| -> Result<(blake3::Hash, Vec<(Metric, JackknifeEstimate)>)> {
            let recommender = Recommender::new(store.held_out_recommender(&run.id, is_test)?)?;
            let session =
                Session::open(if recommender.can_rank_on_gpu() { DeviceChoice::Auto } else { DeviceChoice::Cpu })?;
            estimate_on_held_out_pairs(&recommender, metrics, &session)
        };
        let (pairs_hash, valid) = estimates(/* is_test */ false)?;
        let test = if run.metrics.test.is_empty() {
            Vec::new()
        } else {
            let (_, test_estimates) = estimates(/* is_test */ true)?;
            test_estimates
        };
        Ok(Self { pairs_hash, valid, test })
    }
}

/// Scores a recommender on the held-out pairs that are stored in its model file. Returns a hash of the pairs, and the
/// estimate of each metric that is defined.
pub fn estimate_on_held_out_pairs(
    recommender: &Recommender,
    metrics: &[Metric],
    session: &Session,
) -> Result<(blake3::Hash, Vec<(Metric, JackknifeEstimate)>)> {
    let held_out = HeldOutPairs::from_model_file(recommender)?;
    let predictions = held_out.predict(largest_k(metrics).unwrap_or(1), session)?;
    let all_pairs = held_out.all_pair_indices();
    let defined_estimates = metrics
        .iter()
        .filter_map(|&metric| Some((metric, held_out.score_with_standard_error(metric, &predictions, &all_pairs)?)));
    Ok((held_out.pairs_hash(), defined_estimates.collect()))
}
