//! The list of stored runs.

use crate::error::Error;
use crate::run::{Listing, Record};

#[derive(Debug)]
pub enum RunRow {
    Readable(Box<Record>),
    Damaged(String, Error),
}

impl RunRow {
    pub fn id(&self) -> &str {
        match self {
            Self::Readable(record) => &record.id,
            Self::Damaged(id, _) => id,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Readable(record) => Some(record),
            Self::Damaged(..) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Runs {
    /// Newest first.
    pub rows: Vec<RunRow>,
    pub cursor: usize,
}

impl Runs {
    pub fn current(&self) -> Option<&RunRow> {
        self.rows.get(self.cursor)
    }

    pub fn active(&self) -> impl Iterator<Item = &Record> {
        self.rows.iter().filter_map(RunRow::record).filter(|record| record.status.is_active())
    }

    pub(super) fn select(&mut self, id: &str) {
        self.cursor = self.rows.iter().position(|row| row.id() == id).unwrap_or(self.cursor);
    }

    pub(super) fn replace(&mut self, listing: Listing) {
        let readable = listing.runs.into_iter().map(|record| RunRow::Readable(Box::new(record)));
        let damaged = listing.damaged.into_iter().map(|(id, error)| RunRow::Damaged(id, error));
        self.change(|rows| *rows = readable.chain(damaged).collect());
    }

    pub(super) fn learn(&mut self, record: &Record) {
        self.change(|rows| {
            rows.retain(|row| row.id() != record.id);
            rows.push(RunRow::Readable(Box::new(record.clone())));
        });
    }

    pub(super) fn forget(&mut self, id: &str) {
        self.change(|rows| rows.retain(|row| row.id() != id));
    }

    /// The cursor stays on its run, so that a key never lands on one that has just arrived.
    fn change(&mut self, change: impl FnOnce(&mut Vec<RunRow>)) {
        let held = self.current().map(|row| row.id().to_owned());
        change(&mut self.rows);
        self.rows.sort_by(|a, b| (b.id().len(), b.id()).cmp(&(a.id().len(), a.id())));
        let moved = self.rows.iter().position(|row| Some(row.id()) == held.as_deref());
        self.cursor = moved.unwrap_or(self.cursor).min(self.rows.len().saturating_sub(1));
    }
}
