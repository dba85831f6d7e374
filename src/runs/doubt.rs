//! Rejects ambiguous lookups. An unreadable run or sweep may be the one that the user means, so a lookup fails rather
//! than silently choosing another.

use super::entry_kind::EntryKind;
use super::{Listing, Store, Sweep};
use crate::config::check_name;
use crate::support::error::{Error, Result};

impl Store {
    /// Returns `id`, the newest entry known to be named `reference`. Fails if a newer entry of one of the given kinds
    /// has an unreadable name, since it could match too. References other than names are always accepted.
    pub(super) fn check_unambiguous(&self, reference: &str, id: String, kinds: &[EntryKind]) -> Result<String> {
        if check_name(reference).is_err() {
            return Ok(id);
        }
        let Listing { runs, damaged, .. } = self.list()?;
        // To order a sweep against runs, use the number of its last trial.
        let place = |id: &str| match EntryKind::of(id) {
            EntryKind::Runs => number(id),
            EntryKind::Sweeps => {
                runs.iter().rfind(|run| run.sweep.as_deref() == Some(id)).and_then(|run| number(&run.id))
            }
        };
        let is_no_older = |other: &str| match EntryKind::of(other) == EntryKind::of(&id) {
            true => number(other) >= number(&id),
            false => place(other) > place(&id),
        };
        let is_newer_candidate = |other: &&String| kinds.contains(&EntryKind::of(other)) && is_no_older(other);
        let unnamed =
            runs.iter().map(|run| &run.id).filter(is_newer_candidate).filter(|run| self.has_unreadable_labels(run));
        match damaged.iter().map(|(other, _)| other).filter(is_newer_candidate).chain(unnamed).next() {
            Some(other) => Err(Error::input(format!(
                "\"{reference}\" may or may not mean {} {other}, whose name cannot be read; `hothouse show {other}` \
                 says why. Give an id, such as {id}",
                EntryKind::of(other).noun()
            ))),
            None => Ok(id),
        }
    }

    /// Refuses to rank a sweep's trials while one of them may be unreadable.
    pub(super) fn check_trials(&self, sweep: &Sweep) -> Result<()> {
        let Listing { runs, damaged, .. } = self.list()?;
        let are_all_known = sweep.leaderboard(&runs).len() >= sweep.trials as usize;
        let before = runs.iter().rfind(|run| run.created < sweep.created).and_then(|run| number(&run.id));
        let may_be_trial = |id: &str| !are_all_known && EntryKind::of(id) == EntryKind::Runs && number(id) > before;
        damaged.iter().find(|(id, _)| may_be_trial(id)).map_or(Ok(()), |(id, _)| {
            Err(Error::input(format!(
                "run {id} cannot be read, and may be the best trial of sweep {0}. Give an id: `hothouse show {0}` \
                 ranks the others",
                sweep.id
            )))
        })
    }
}

fn number(id: &str) -> Option<u64> {
    EntryKind::of(id).number_of(id)
}
