//! Trains any kind of recommender, and plans its memory.

use super::device::FactorizationDevice;
use super::{DeviceBudget, FactorSnapshots, InteractionsOutline, Model, TrainingInput, algorithm_for, svd};
use crate::config::{AlgorithmParams, RecommenderParams};
use crate::data::Interactions;
use crate::engine::memory::{Footprint, Ledger};
use crate::engine::progress::{Observer, Phase, PoolReport, Progress, ResourceSample, TrainingOutcome};
use crate::engine::rounds::Checkpointing;
use crate::support::error::Result;

pub fn train(
    device: &dyn FactorizationDevice,
    ledger: &Ledger,
    interactions: &Interactions,
    params: &RecommenderParams,
    observer: &mut dyn Observer,
) -> Result<(Model, TrainingOutcome)> {
    train_with_checkpoints(device, ledger, interactions, params, Checkpointing::default(), observer)
}

/// Like [`train`], but resumes from a checkpoint if one is given and the algorithm supports checkpoints.
pub fn train_with_checkpoints(
    device: &dyn FactorizationDevice,
    ledger: &Ledger,
    interactions: &Interactions,
    params: &RecommenderParams,
    checkpointing: Checkpointing<FactorSnapshots>,
    observer: &mut dyn Observer,
) -> Result<(Model, TrainingOutcome)> {
    let time_decayed = interactions.decayed(params.half_life);
    let input = TrainingInput { device, ledger, interactions: &time_decayed, params, checkpointing, observer };
    let (parameters, outcome) = algorithm_for(params.algorithm).train(input)?;
    let model = Model {
        parameters,
        include_seen: params.include_seen,
        half_life: params.half_life,
        min_rating: params.min_rating,
    };
    Ok((model, outcome))
}

/// Reports the memory in use after `round`, with each phase's seconds per round if those were measured.
pub(super) fn report_memory(ledger: &Ledger, round: u32, phases: Vec<(Phase, f64)>, observer: &mut dyn Observer) {
    // Only tree models have a histogram pool to report on.
    observer.report(Progress::ResourceSample(ResourceSample {
        round,
        memory: ledger.usage(),
        pool: PoolReport::default(),
        phases,
    }));
}

/// The peak memory of a run, which is the larger of two stages' peaks. The validation stage trains without the held-out
/// user-item pairs. The optional final fit then trains on all the pairs. `outline` has the interaction log's sizes.
pub fn footprint(outline: &InteractionsOutline, params: &RecommenderParams, budget: DeviceBudget) -> Footprint {
    let validation_footprint = algorithm_for(params.algorithm).footprint(outline, params, budget);
    let Some(final_fit_outline) = outline.final_fit.as_ref().filter(|_| params.has_final_fit) else {
        return validation_footprint;
    };
    let mut final_fit_algorithm = params.algorithm;
    if let AlgorithmParams::Svd(svd) = &mut final_fit_algorithm {
        // If the number of factors is chosen from the data's size, the final fit reuses the validation stage's number.
        svd.factors = svd::resolved_factors(outline.user_and_item_counts(), svd);
    }
    algorithm_for(final_fit_algorithm).footprint(final_fit_outline, params, budget).max_with(validation_footprint)
}
