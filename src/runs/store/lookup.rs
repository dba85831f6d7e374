//! Resolves a *reference* to the id of a run or sweep. A reference is what the user typed for a command's `RUN`
//! argument: an id, a prefix of one, a name, `last`, or `SWEEP/best` for a sweep's best trial.
//!
//! An unreadable run or sweep may be the one that the user means, so a lookup fails rather than choosing another.

use super::folders::EntryKind;
use crate::config::check_name;
use crate::engine::trees::Model;
use crate::runs::{EntryId, Listing, RunId, Status, Store, Sweep};
use crate::support::error::{Error, Result};
use crate::support::text;

const RUNS_AND_SWEEPS: &[EntryKind] = &[EntryKind::Runs, EntryKind::Sweeps];
/// The most ids that an error about an ambiguous reference lists.
const MAX_LISTED_IDS: usize = 5;

impl Store {
    /// Resolves an id, `last`, a name, a unique id prefix or `SWEEP/best` to a run id. If runs share a name, the newest
    /// wins.
    pub fn find_run(&self, reference: &str) -> Result<RunId> {
        self.refuse_newer_unreadable(reference, self.newest_matching_run(reference)?, &[EntryKind::Runs])
            .map(RunId::new)
    }

    /// As [`Store::find_run`], for a command that changes the run, and so does not accept an id prefix.
    pub fn find_run_by_full_id_or_name(&self, reference: &str) -> Result<RunId> {
        self.refuse_prefix(reference)?;
        self.find_run(reference)
    }

    /// Like [`Store::find_run`], but also accepts a sweep. If a run and a sweep share a name, the newer wins.
    pub fn find_run_or_sweep(&self, reference: &str) -> Result<EntryId> {
        let newest_named_sweep = self.sweeps_named(reference)?.pop();
        let is_run_older =
            |run_id: &str, sweep: &Sweep| self.record(run_id).is_ok_and(|run| run.created < sweep.created);
        let found = match (self.newest_matching_run(reference), newest_named_sweep) {
            _ if self.is_existing_sweep_id(reference) => Ok(reference.to_owned()),
            (Ok(run_id), Some(sweep)) if run_id == reference || !is_run_older(&run_id, &sweep) => Ok(run_id),
            (_, Some(sweep)) => Ok(sweep.id.into()),
            (run_id, None) => run_id,
        };
        self.refuse_newer_unreadable(reference, found?, RUNS_AND_SWEEPS).map(EntryId::new)
    }

    /// Like [`Store::find_run_or_sweep`], but `last` resolves to a sweep if that is the newest entry and `accepts_sweep` returns
    /// true for it. Id prefixes are rejected.
    pub fn find_run_or_sweep_without_prefix(
        &self,
        reference: &str,
        accepts_sweep: fn(&Sweep) -> bool,
    ) -> Result<EntryId> {
        self.refuse_prefix(reference)?;
        let Some(last_sweep_id) = self.ids(EntryKind::Sweeps)?.pop().filter(|_| reference == "last") else {
            return self.find_run_or_sweep(reference);
        };
        let last_run = self.ids(EntryKind::Runs)?.pop().map(|run_id| self.record(&run_id)).transpose()?;
        let last_sweep = self.sweep(&last_sweep_id);
        // The sweep's own trials are newer than it, but do not compete with it for `last`.
        let competing_run = last_run.filter(|run| run.sweep.as_deref() != Some(last_sweep_id.as_str()));
        let resolves_to_sweep = match competing_run {
            None => accepts_sweep(&last_sweep?),
            Some(run) => last_sweep.is_ok_and(|sweep| accepts_sweep(&sweep) && run.created < sweep.created),
        };
        if resolves_to_sweep { Ok(EntryId::new(last_sweep_id)) } else { self.find_run_or_sweep(reference) }
    }

    /// As [`Store::find_run_or_sweep`], but refuses a prefix, and fails if several runs or sweeps have the name.
    pub fn find_unique_run_or_sweep(&self, reference: &str) -> Result<String> {
        self.refuse_prefix(reference)?;
        if self.is_existing_sweep_id(reference) {
            return Ok(reference.to_owned());
        }
        let mut ids = self.matching_run_ids(reference)?;
        let is_run_id = ids.iter().any(|id| id == reference);
        if !is_run_id {
            ids.extend(self.sweeps_named(reference)?.into_iter().map(|sweep| String::from(sweep.id)));
        }
        match ids.as_slice() {
            [] => Err(self.unknown_run_error(reference)),
            [id] => self.refuse_newer_unreadable(reference, id.clone(), RUNS_AND_SWEEPS),
            several => Err(ambiguous_error(reference, several)),
        }
    }

    /// Rejects an id prefix: by `001` the user may mean run 0001, but as a prefix it would match 0010.
    fn refuse_prefix(&self, reference: &str) -> Result<()> {
        let id_text = reference.strip_suffix("/best").unwrap_or(reference);
        if id_text.is_empty() || exact_id(id_text).is_some() {
            return Ok(());
        }
        let Some(id) = self.ids(EntryKind::Runs)?.into_iter().find(|id| id.starts_with(id_text)) else { return Ok(()) };
        Err(Error::input(format!(
            "\"{id_text}\" is only the start of an id such as {id}, and a command that changes a run needs the whole id. \
             `hothouse runs` lists them"
        )))
    }

    fn is_existing_sweep_id(&self, reference: &str) -> bool {
        EntryKind::of(reference) == EntryKind::Sweeps && self.contains(reference)
    }

    /// The id of the sweep that `reference` means, which is the sweep's id or name, `last`, or one of its trials.
    fn find_sweep_id(&self, reference: &str) -> Result<String> {
        let last_sweep = if reference == "last" { self.ids(EntryKind::Sweeps)?.pop() } else { None };
        let sweep_by_name = self.sweeps_named(reference)?.pop();
        let sweep_by_name = sweep_by_name
            .map(|sweep| self.refuse_newer_unreadable(reference, sweep.id.into(), &[EntryKind::Sweeps]))
            .transpose()?;
        let sweep_by_id = self.is_existing_sweep_id(reference).then(|| reference.to_owned());
        let mut sweep_id = last_sweep.or(sweep_by_id).or(sweep_by_name);
        if sweep_id.is_none() && self.newest_matching_run(reference).is_ok() {
            let trial = self.record(&self.find_run(reference)?)?;
            sweep_id = trial.sweep.map(String::from);
        }
        sweep_id.ok_or_else(|| Error::input(format!("there is no sweep \"{reference}\". `hothouse sweeps` lists them")))
    }

    /// The best trial so far of a sweep.
    fn best_trial(&self, sweep_reference: &str) -> Result<RunId> {
        let id = self.find_sweep_id(sweep_reference)?;
        let sweep = self.sweep(&id)?;
        if let Some(best) = sweep.best.clone().filter(|best| sweep.status == Status::Finished && self.contains(best)) {
            return Ok(best);
        }
        self.require_readable_trials(&sweep)?;
        let trials_best_first = self.trials(&id)?;
        let best_with_model = trials_best_first.into_iter().find(|trial| trial.model_hash.is_some());
        best_with_model
            .map(|trial| trial.id)
            .ok_or_else(|| Error::input(format!("no trial of sweep {id} has a model yet")))
    }

    /// Whether `reference` matches no run or sweep at all, as opposed to being ambiguous or otherwise failing.
    pub(super) fn matches_nothing(&self, reference: &str) -> bool {
        self.matching_run_ids(reference).is_ok_and(|ids| ids.is_empty())
            && self.sweeps_named(reference).is_ok_and(|sweeps| sweeps.is_empty())
    }

    /// The newest readable run that matches `reference`.
    fn newest_matching_run(&self, reference: &str) -> Result<String> {
        self.matching_run_ids(reference)?.pop().ok_or_else(|| self.unknown_run_error(reference))
    }

    fn sweeps_named(&self, name: &str) -> Result<Vec<Sweep>> {
        let sweeps = self.ids(EntryKind::Sweeps)?.into_iter().filter_map(|id| self.sweep(&id).ok());
        Ok(sweeps.filter(|sweep| sweep.name == name).collect())
    }

    /// The ids of the runs that match `reference`, oldest first. It is an error for a prefix to match several.
    fn matching_run_ids(&self, reference: &str) -> Result<Vec<String>> {
        if let Some(sweep_reference) = reference.strip_suffix("/best") {
            return Ok(vec![self.best_trial(sweep_reference)?.into()]);
        }
        // An id is never treated as a prefix: `100` does not match run 1000 after run 0100 is deleted.
        if let Some(id) = exact_id(reference) {
            return Ok(Vec::from_iter(self.contains(&id).then_some(id)));
        }
        let mut ids = self.ids(EntryKind::Runs)?;
        if reference == "last" {
            return Ok(ids.pop().into_iter().collect());
        }
        let named: Vec<_> =
            self.list()?.runs.into_iter().filter(|run| run.name == reference).map(|run| String::from(run.id)).collect();
        if !named.is_empty() || reference.is_empty() {
            return Ok(named);
        }
        ids.retain(|id| id.starts_with(reference));
        if ids.len() > 1 { Err(ambiguous_error(reference, &ids)) } else { Ok(ids) }
    }

    fn unknown_run_error(&self, reference: &str) -> Error {
        let Listing { runs, sweeps, .. } = self.list().unwrap_or_default();
        if sweeps.iter().any(|sweep| sweep.id == reference || sweep.name == reference) {
            return Error::input(format!("{reference} is a sweep. Name one of its trials, such as {reference}/best"));
        }
        if std::path::Path::new(reference).is_file() {
            return Error::input(format!(
                "{reference} is a file, and this needs a run. `hothouse runs` lists them. An exported model works with \
                 predict (which takes --threshold), evaluate, explain, recommend, similar and export"
            ));
        }
        let advice = match text::most_similar_word(reference, runs.iter().map(|run| run.name.as_str())) {
            Some(name) => format!("Did you mean {name}?"),
            None if runs.is_empty() => "It has no runs yet: start one with `hothouse train`".to_owned(),
            None => "`hothouse runs` lists them".to_owned(),
        };
        Error::input(format!("there is no run \"{reference}\" in {}. {advice}", self.root().display()))
    }

    /// The most recent run whose model has the same hash as `model`.
    pub fn find_run_with_model(&self, model: &Model) -> Option<RunId> {
        let hash = Some(model.hash());
        self.list().ok()?.runs.into_iter().rfind(|run| run.model_hash == hash).map(|run| run.id)
    }

    /// Returns `id`, which is the newest run or sweep that is known to match `reference`. If `reference` is a name,
    /// this fails if a newer entry of one of `kinds` has an unreadable name, since that name could be the same.
    fn refuse_newer_unreadable(&self, reference: &str, id: String, kinds: &[EntryKind]) -> Result<String> {
        // Ids, `last` and `SWEEP/best` are not valid names.
        let is_name = check_name(reference).is_ok();
        if !is_name {
            return Ok(id);
        }
        let Listing { runs, damaged, .. } = self.list()?;
        // A sweep is ordered among the runs by the run number of its last trial.
        let position_among_runs = |id: &str| match EntryKind::of(id) {
            EntryKind::Runs => entry_number(id),
            EntryKind::Sweeps => {
                runs.iter().rfind(|run| run.sweep.as_deref() == Some(id)).and_then(|run| entry_number(&run.id))
            }
        };
        let is_at_least_as_new = |other_id: &str| match EntryKind::of(other_id) == EntryKind::of(&id) {
            true => entry_number(other_id) >= entry_number(&id),
            false => position_among_runs(other_id) > position_among_runs(&id),
        };
        let is_newer_candidate =
            |other_id: &&str| kinds.contains(&EntryKind::of(other_id)) && is_at_least_as_new(other_id);
        let runs_with_unreadable_names = runs
            .iter()
            .map(|run| run.id.as_str())
            .filter(is_newer_candidate)
            .filter(|run| self.has_unreadable_labels(run));
        let damaged_candidates = damaged.iter().map(|(other_id, _)| other_id.as_str()).filter(is_newer_candidate);
        match damaged_candidates.chain(runs_with_unreadable_names).next() {
            Some(other_id) => Err(Error::input(format!(
                "\"{reference}\" may or may not mean {} {other_id}, whose name cannot be read; \
                 `hothouse show {other_id}` says why. Give an id, such as {id}",
                EntryKind::of(other_id).noun()
            ))),
            None => Ok(id),
        }
    }

    /// Refuses to rank a sweep's trials while one of them may be unreadable.
    fn require_readable_trials(&self, sweep: &Sweep) -> Result<()> {
        let Listing { runs, damaged, .. } = self.list()?;
        let (readable_trials, planned_trial_count) = (sweep.leaderboard(&runs), sweep.trials as usize);
        let are_all_trials_readable = readable_trials.len() >= planned_trial_count;
        let last_number_before_sweep =
            runs.iter().rfind(|run| run.created < sweep.created).and_then(|run| entry_number(&run.id));
        let may_be_trial = |id: &str| {
            !are_all_trials_readable
                && EntryKind::of(id) == EntryKind::Runs
                && entry_number(id) > last_number_before_sweep
        };
        damaged.iter().find(|(id, _)| may_be_trial(id)).map_or(Ok(()), |(id, _)| {
            Err(Error::input(format!(
                "run {id} cannot be read, and may be the best trial of sweep {0}. Give an id: `hothouse show {0}` \
                 ranks the others",
                sweep.id
            )))
        })
    }
}

/// The run id that `reference` gives in full, with either all of its leading zeros or none. With only some, as in
/// `001`, it is a prefix, and the result is `None`.
fn exact_id(reference: &str) -> Option<String> {
    let number = reference.parse::<u64>().ok().filter(|number| *number > 0)?;
    Some(EntryKind::Runs.id_of(number)).filter(|id| id == reference || number.to_string() == reference)
}

fn ambiguous_error(reference: &str, ids: &[String]) -> Error {
    let newest_ids = ids[ids.len().saturating_sub(MAX_LISTED_IDS)..].join(", ");
    let ellipsis = if ids.len() > MAX_LISTED_IDS { "…, " } else { "" };
    Error::input(format!("\"{reference}\" matches {} runs ({ellipsis}{newest_ids}). Give one id", ids.len()))
}

/// The number in an id, such as 7 for `0007` or `s007`.
fn entry_number(id: &str) -> Option<u64> {
    EntryKind::of(id).number_of(id)
}
