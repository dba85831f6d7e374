//! Defines the settings that `tune` tries. For tabular data, it also evaluates the trials and combines the best.
//!
//! A tuned run starts like any other run: it trains the default settings on the last fold, to get learning curves and a
//! first model. `worker/ensemble_stages.rs` then runs the [search](super::search), and saves the ensemble that is
//! selected here.
//!
//! For an interaction log, `worker/recommender_tuning.rs` tries what `recommender_space.rs` proposes, and the single
//! best trial becomes the run's model.

mod candidate;
mod ensemble;
mod portfolio;
mod recommender_space;
mod selection;
mod space;
mod tree_trials;

use std::path::Path;

pub use self::candidate::CandidateFiles;
pub use self::ensemble::{fit_members, validate_members};
pub use self::recommender_space::RecommenderSearchSpace;
pub use self::space::search_space;
pub use self::tree_trials::TreeTuningProblem;
use super::search::TuningProgress;
use super::worker::ranks;
use super::{NewRun, Record, Store};
use crate::config::{Config, SweepConfig, TreeParams};
use crate::support::error::Result;

const DEFAULT_SEARCH_SECONDS: f64 = 60.0;
/// The distance between the trials' seeds. The seeds differ because trials that sample different rows and columns make
/// a better ensemble.
const TRIAL_SEED_STEP: u64 = 1 << 48;

/// Stores a new run that will search for the best settings. The config's `[sweep]` section is ignored.
pub fn create_tuned_run(store: &Store, config: &Config) -> Result<NewRun> {
    config.check_tunable()?;
    ranks::require_single_rank(config, "tune")?;
    let mut config = Config { sweep: SweepConfig::default(), ..config.clone() };
    config.resolve_paths(Path::new("."));
    if config.tune.trials.is_none() {
        // The user set no limit on the number of trials, so the search needs a time limit.
        config.tune.time.get_or_insert(DEFAULT_SEARCH_SECONDS);
    }
    let tuning = TuningProgress {
        time_limit_seconds: config.tune.time,
        planned_trials: config.tune.trials,
        ..TuningProgress::default()
    };
    store.add_run(Record { tune: Some(tuning), ..Record::new(&config) }, &config)
}

/// `config` with the random seed of a trial. Use the result only to train: loading data with it would change the split.
fn with_trial_seed(mut config: Config, trial_number: u32) -> Config {
    // Trials are numbered from 1, and the first keeps the config's own seed.
    config.seed = config.seed.wrapping_add(u64::from(trial_number - 1) * TRIAL_SEED_STEP);
    config
}

/// Whether two models can be trained on the same binned table.
fn can_share_bins(one: &TreeParams, other: &TreeParams) -> bool {
    one.max_bins == other.max_bins && one.features == other.features
}
