//! Sets the budget of a hyperparameter search (`hothouse tune`).

use crate::config::{Config, Setting};
use crate::support::error::Result;

/// Replaces the tuning budget of `config`: a time such as `60s`, a number of trials, or both. With neither, the
/// config's own budget stays. [`TrainRequest::Tune`](super::train::TrainRequest::Tune) then starts the search.
pub fn with_tuning_budget(mut config: Config, time: Option<&str>, trials: Option<u32>) -> Result<Config> {
    if time.is_none() && trials.is_none() {
        return Ok(config);
    }
    config.check_tunable()?;
    let trials = trials.map(|trials| trials.to_string());
    // A limit that was not given is set to empty text, which clears it.
    for (key, text) in [("tune.time", time), ("tune.trials", trials.as_deref())] {
        if let Some(setting) = Setting::find(key) {
            setting.set_text(&mut config, text.unwrap_or_default())?;
        }
    }
    Ok(config)
}
