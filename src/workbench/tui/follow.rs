//! Watches the store: the list of runs, and the journals of those on the screen.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::lineage::ConfigChangeCache;
use super::reply::Reply;
use crate::runs::{Comparison, Entry, Index, JournalReader, Record, SearchReport, Store};
use crate::support::error::Result;
use crate::workbench::shell::app::Event;

const PERIOD: Duration = Duration::from_millis(100);

/// Sends the listing if it has changed, or if the previous one may not have been delivered.
pub fn list(
    store: &Store,
    index: &Mutex<Index>,
    lineage: &Mutex<ConfigChangeCache>,
    must_send: bool,
    reply: &Reply,
) -> Result<()> {
    let mut index = index.lock().unwrap_or_else(PoisonError::into_inner);
    let mut lineage = lineage.lock().unwrap_or_else(PoisonError::into_inner);
    let is_new = index.refresh()? || must_send;
    if !is_new && lineage.is_read() {
        return Ok(());
    }
    let listing = index.listing();
    let changes = lineage.changes(store, &listing.runs);
    if is_new {
        reply.send(Event::Listed(listing))?;
    }
    reply.send(Event::Changes(changes))
}

/// Measures each of a leaderboard's trials against the first.
pub fn rank(store: &Store, ids: Vec<String>) -> Result<Event> {
    let trials = ids.iter().map(|id| store.record(id)).collect::<Result<Vec<_>>>()?;
    Ok(Event::Ranked(ids, crate::runs::differences_from_first(store, &trials)))
}

/// Sends each run's record and journal from the start, then whatever is added, until all have ended.
pub fn follow(store: &Store, ids: &[String], to_event: fn(Record, Vec<Entry>) -> Event, reply: &Reply) -> Result<()> {
    let mut active_runs: Vec<(&String, Option<(Record, JournalReader)>)> = ids.iter().map(|id| (id, None)).collect();
    loop {
        for (id, last_sent) in &mut active_runs {
            reply.check()?;
            // Read the record before the journal, so that a finished record always comes with its whole journal.
            let record = store.record(id)?;
            // Resuming cuts the journal back to its checkpoint.
            let (is_same, mut tail) = match last_sent.take().filter(|last_sent| last_sent.0.resumes == record.resumes) {
                Some((sent, tail)) => (sent == record, tail),
                None => (false, store.journal_reader(id)?),
            };
            let entries = tail.read()?;
            if !entries.is_empty() || !is_same {
                reply.send(to_event(record.clone(), entries))?;
                if let Some(report) = SearchReport::of_tuned_run(store, &record)? {
                    reply.send(Event::SearchUpdated(record.id.clone(), report))?;
                }
            }
            *last_sent = Some((record, tail)).filter(|last_sent| last_sent.0.status.is_active());
        }
        active_runs.retain(|run| run.1.is_some());
        if active_runs.is_empty() {
            return Ok(());
        }
        std::thread::sleep(PERIOD);
    }
}

pub fn compare(store: &Store, ids: &[String], reply: &Reply) -> Result<()> {
    reply.send(Event::Compared(Comparison::load(store, ids)?))?;
    follow(store, ids, Event::ComparedRunUpdated, reply)?;
    // Compare again, since runs that were queued have resolved their configs by now.
    reply.send(Event::Compared(Comparison::load(store, ids)?))
}
