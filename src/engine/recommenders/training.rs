//! Trains any kind of recommender, and plans its memory.

use super::als::resolved_l2;
use super::device::Device;
use super::ratings::RatingUnits;
use super::{LogOutline, Model, PlanTarget, Snapshots, algorithm_for, svd};
use crate::config::Config;
use crate::data::{LoadedLog, Log};
use crate::engine::memory::{Footprint, Ledger};
use crate::engine::progress::{Observer, Outcome};
use crate::engine::rounds::Checkpointing;
use crate::support::error::{Error, Result};

/// Writes the values inferred from the log into `config`, so that the final fit and a replay use the same values.
pub fn resolve_config(loaded: &LoadedLog, config: &mut Config) {
    loaded.resolve_config(config);
    let log = &loaded.log;
    if config.has_ratings() {
        config.data.value_scale = Some(RatingUnits::of(&log.train, config).scale);
    }
    config.model.l2 = Some(resolved_l2(&log.train, &config.model));
    config.model.factors = svd::resolved_factors([log.users.len(), log.items.len()], &config.model);
}

pub fn train(
    device: &dyn Device,
    ledger: &Ledger,
    log: &Log,
    config: &Config,
    observer: &mut dyn Observer,
) -> Result<(Model, Outcome)> {
    train_from(device, ledger, log, config, Checkpointing::default(), observer)
}

/// Trains from a checkpoint, if there is one and the algorithm keeps them.
pub fn train_from(
    device: &dyn Device,
    ledger: &Ledger,
    log: &Log,
    config: &Config,
    checkpointing: Checkpointing<Snapshots>,
    observer: &mut dyn Observer,
) -> Result<(Model, Outcome)> {
    if !config.model.kind.is_recommender() {
        return Err(Error::other("trees are trained on a table, not on a log"));
    }
    let (scorer, outcome) = algorithm_for(&config.model).train(device, ledger, log, config, checkpointing, observer)?;
    Ok((Model { scorer, include_seen: config.eval.include_seen }, outcome))
}

/// The peak memory of a run: the larger of its validation stage and its final fit.
pub fn footprint(log: &LogOutline, config: &Config, target: PlanTarget) -> Footprint {
    let algorithm = algorithm_for(&config.model);
    let validation = algorithm.footprint(log, config, target);
    let Some(whole) = log.whole.as_ref().filter(|_| config.has_final_fit()) else { return validation };
    let mut settled = config.clone();
    settled.model.factors = svd::resolved_factors(log.rows(), &config.model);
    algorithm.footprint(whole, &settled, target).or_larger(validation)
}
