//! Polls the run store for changes to the list of runs, and to the journal (progress log) of each run on the screen.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::reply::ReplySender;
use super::setting_changes::SettingChangeCache;
use crate::runs::{Comparison, Index, JournalEntry, JournalReader, Record, SearchReport, Store};
use crate::support::error::Result;
use crate::workbench::shell::app::Event;

const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Sends the list of runs if it has changed, and then how each run's settings differ from those of an earlier run.
/// `must_send` sends both even if nothing has changed. It is for when the previous list may not have been delivered.
pub fn send_listing(
    store: &Store,
    run_index: &Mutex<Index>,
    setting_change_cache: &Mutex<SettingChangeCache>,
    must_send: bool,
    reply: &ReplySender,
) -> Result<()> {
    let mut run_index = run_index.lock().unwrap_or_else(PoisonError::into_inner);
    let mut setting_change_cache = setting_change_cache.lock().unwrap_or_else(PoisonError::into_inner);
    let has_changed = run_index.refresh()? || must_send;
    if !has_changed && setting_change_cache.is_initialized() {
        return Ok(());
    }
    let listing = run_index.listing();
    let changes = setting_change_cache.changes(store, &listing.runs);
    if has_changed {
        reply.send(Event::RunsListed(listing))?;
    }
    reply.send(Event::SettingChanges(changes))
}

/// Compares each trial's score with the first trial's. `ids` lists the trials in the order of their leaderboard.
pub fn compare_with_first(store: &Store, ids: Vec<String>) -> Result<Event> {
    let trials = ids.iter().map(|id| store.record(id)).collect::<Result<Vec<_>>>()?;
    Ok(Event::TrialsCompared(ids, crate::runs::differences_from_first(store, &trials)))
}

/// Sends each run's record and whole journal, and then each update to them, until all the runs have ended. `to_event`
/// wraps a record and its new journal entries in an event.
pub fn follow(
    store: &Store,
    ids: &[String],
    to_event: fn(Record, Vec<JournalEntry>) -> Event,
    reply: &ReplySender,
) -> Result<()> {
    // Each run's `follow_state` is the record that was last sent, and the reader of its journal. It is `None` before
    // the first poll, and after the run has ended.
    let mut active_runs: Vec<(&String, Option<(Record, JournalReader)>)> = ids.iter().map(|id| (id, None)).collect();
    loop {
        for (id, follow_state) in &mut active_runs {
            reply.check_cancelled()?;
            // Read the record before the journal, so that a finished record always comes with its whole journal.
            let record = store.record(id)?;
            // Resuming truncates the journal to its checkpoint, so after a resume it is read again from the start.
            let (is_record_unchanged, mut journal_reader) =
                match follow_state.take().filter(|(sent_record, _)| sent_record.resume_count == record.resume_count) {
                    Some((sent_record, journal_reader)) => (sent_record == record, journal_reader),
                    None => (false, store.journal_reader(id)?),
                };
            let entries = journal_reader.read()?;
            if !entries.is_empty() || !is_record_unchanged {
                reply.send(to_event(record.clone(), entries))?;
                if let Some(tuning_report) = SearchReport::of_tuned_run(store, &record)? {
                    reply.send(Event::TuningUpdated(record.id.clone(), tuning_report))?;
                }
            }
            *follow_state = Some((record, journal_reader)).filter(|(record, _)| record.status.is_queued_or_running());
        }
        // Every run has now been polled, so this removes the runs that have ended.
        active_runs.retain(|(_, follow_state)| follow_state.is_some());
        if active_runs.is_empty() {
            return Ok(());
        }
        std::thread::sleep(POLL_PERIOD);
    }
}

/// Sends a comparison of the runs, and then their progress until all have ended.
pub fn compare(store: &Store, ids: &[String], reply: &ReplySender) -> Result<()> {
    reply.send(Event::RunsCompared(Comparison::load(store, ids)?))?;
    follow(store, ids, Event::ComparedRunUpdated, reply)?;
    // Compare again, since a run that was queued has by now filled in the settings that depend on its data.
    reply.send(Event::RunsCompared(Comparison::load(store, ids)?))
}
