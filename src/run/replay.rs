//! Trains a run's resolved config again, and compares the two.

use super::record::{Change, Original};
use super::{NewRun, Record, Status, Store};
use crate::backend::Session;
use crate::config::{Config, DeviceChoice};
use crate::error::{Error, Result};
use crate::progress::Ending;

impl Store {
    /// The config that trains the run's model again: a stopped run's ends at the round that it reached.
    pub fn config_to_repeat(&self, id: &str) -> Result<Config> {
        let (record, mut config) = (self.record(id)?, self.config(id)?);
        // A stop between evaluations forces one, and early stopping may then claim the ending.
        let is_between_evaluations = record.ending.is_some() && !record.rounds.is_multiple_of(config.eval.every);
        if record.ending == Some(Ending::Stopped) || is_between_evaluations {
            config.model.rounds = record.rounds;
        }
        Ok(config)
    }

    /// Stores a replay of a run that kept a model. With no `device`, it goes where the run went.
    pub fn create_replay(&self, id: &str, device: Option<DeviceChoice>) -> Result<NewRun> {
        let record = self.record(id)?;
        let original = Original {
            id: id.to_owned(),
            model_hash: record.kept_model()?.to_owned(),
            data_hash: record.data_hash.unwrap_or_default(),
            version: record.version,
            device: record.device.unwrap_or_default(),
            same_device: device.is_none(),
        };
        let mut config = self.config_to_repeat(id)?;
        record.detected.iter().for_each(|fact| fact.impose(&mut config));
        config.name = Some(format!("replay-{id}"));
        config.device = device.unwrap_or(config.device);
        self.add(Record { replay_of: Some(original), ..Record::new(&config) }, &config)
    }
}

impl Original {
    /// The original's device, or else any, since trees are identical on all. Says which, as a clause.
    pub(super) fn reopen_device(&self) -> Result<(Session, String)> {
        let Self { id, device, .. } = self;
        match Session::open(device.parse().unwrap_or_default()) {
            Ok(session) => Ok((session, format!("run {id} trained there"))),
            Err(Error::Device(_)) => Ok((
                Session::open(DeviceChoice::Auto)?,
                format!("run {id}'s {device} is not available here, and trees are identical on every device"),
            )),
            Err(error) => Err(error),
        }
    }
}

impl Record {
    /// Fills in the verdict of a replay that ran to its end.
    pub(super) fn judge_replay(&mut self) {
        let Some(original) = self.replay_of.as_ref().filter(|_| self.status == Status::Finished) else { return };
        let facts = [
            ("data", &original.data_hash, self.data_hash.as_ref()),
            ("version", &original.version, Some(&self.version)),
            ("device", &original.device, self.device.as_ref()),
            ("model", &original.model_hash, self.model_hash.as_ref()),
        ];
        let changes = facts.into_iter().filter_map(|(what, was, now)| {
            now.filter(|now| *now != was).map(|now| Change {
                what: what.to_owned(),
                was: was.clone(),
                now: now.clone(),
            })
        });
        self.changes = Some(changes.collect());
        self.identical = Some(self.model_hash.as_ref() == Some(&original.model_hash));
    }

    /// A replay's verdict as a clause, such as `identical to run 0003`.
    pub fn verdict(&self) -> Option<String> {
        let id = &self.replay_of.as_ref()?.id;
        let changes: Vec<_> = self.changes.iter().flatten().map(Change::to_string).collect();
        Some(match (self.identical?, changes.join("; ")) {
            (true, changes) if changes.is_empty() => format!("identical to run {id}"),
            (true, changes) => format!("identical to run {id}, although {changes}"),
            (false, changes) => format!("differs from run {id}: {changes}"),
        })
    }
}
