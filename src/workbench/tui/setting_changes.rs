//! Works out how each run's settings differ from its parent's, for the list of runs.
//!
//! A run's parent is the run that it replays or refits, or else the most recent earlier run on the same data.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use crate::config::Config;
use crate::runs::{Record, Store};

/// Only this many of the newest runs are described, so that a large store opens as quickly as a small one.
const MAX_RUNS: usize = 200;

/// Identifies a stored config by its run's id, creation time and resume count. Resuming a run changes its config.
type ConfigKey = (String, DateTime<Utc>, u32);

/// A cache of the runs' configs. It is `None` until `changes` is first called. An entry is `None` if that config could
/// not be loaded.
#[derive(Default)]
pub struct SettingChangeCache(Option<HashMap<ConfigKey, Option<Config>>>);

impl SettingChangeCache {
    pub fn is_initialized(&self) -> bool {
        self.0.is_some()
    }

    /// Describes each run's changes from its parent, keyed by the run's id. For example, `0003 max_depth=8` means "like
    /// run 0003, but with this setting". A sweep's trials are left out.
    pub fn changes(&mut self, store: &Store, runs: &[Record]) -> HashMap<String, String> {
        let is_sweep_trial = |run: &Record| run.sweep.is_some();
        let mut runs = Vec::from_iter(runs.iter().filter(|run| !is_sweep_trial(run)));
        runs.sort_by_key(|run| std::cmp::Reverse((run.created, run.id.as_str())));
        let configs = self.0.get_or_insert_default();
        let mut config_of = |run: &Record| {
            let load = || store.config(&run.id).ok();
            // Do not cache an active run's config, which may still gain settings that are derived from the data.
            if run.status.is_queued_or_running() {
                return load();
            }
            configs.entry((run.id.to_string(), run.created, run.resume_count)).or_insert_with(load).clone()
        };

        let mut changes = HashMap::new();
        for (position, run) in runs.iter().enumerate().take(MAX_RUNS) {
            let previous_run_on_same_data = runs[position + 1..].iter().find(|earlier| earlier.data == run.data);
            let description = match (&run.replay_of, &run.refit_of, previous_run_on_same_data) {
                (Some(original), ..) => Some(format!("{} replayed", original.id)),
                (_, Some(original), _) => Some(format!("{original} refitted")),
                (.., Some(parent)) => {
                    let config_pair = config_of(parent).zip(config_of(run));
                    config_pair.map(|config_pair| {
                        format!("{} {}", parent.id, describe_changes(parent, run, config_pair.into()))
                    })
                }
                _ => None,
            };
            changes.extend(description.map(|description| (run.id.to_string(), description)));
        }
        changes
    }
}

/// Lists the differences in the settings that the user set explicitly in either run. It omits differences that follow
/// from defaults or from the data. `configs` has the parent's config and then the run's.
fn describe_changes(parent: &Record, run: &Record, configs: [Config; 2]) -> String {
    let is_explicit = |record: &Record, key: &str| {
        // If a record does not list its explicit settings, every setting counts as explicit.
        record.explicit_settings.as_ref().is_none_or(|keys| keys.iter().any(|explicit_key| explicit_key == key))
    };
    let mut change_texts = Vec::new();
    let (is_tuned, is_parent_tuned) = (run.tune.is_some(), parent.tune.is_some());
    if is_tuned != is_parent_tuned {
        change_texts.push(if is_tuned { "tuned" } else { "untuned" }.to_owned());
    }
    let mut differences = Config::differences(&configs);
    differences.retain(|difference| {
        difference.key != "name" && (is_explicit(run, difference.key) || is_explicit(parent, difference.key))
    });
    // A change of model kind or of target comes first, since it explains most of the other differences. Next come the
    // settings that are explicit in this run.
    differences.sort_by_key(|difference| {
        let is_kind_or_target = matches!(difference.key, "model.kind" | "data.target");
        std::cmp::Reverse((is_kind_or_target, is_explicit(run, difference.key)))
    });
    for difference in differences {
        let name = difference.key.trim_start_matches("model.").trim_start_matches("data.");
        let run_value = difference.values[1].as_str();
        change_texts.push(match run_value {
            "" => format!("no {name}"),
            value => format!("{name}={value}"),
        });
    }
    if change_texts.is_empty() { "unchanged".to_owned() } else { change_texts.join(" ") }
}
