//! An open file: its typed columns, and scans of them that can be repeated.

use std::path::Path;
use std::sync::Arc;

use super::content::Content;
use super::names::quote;
use super::source::{Column, Extent, Opened, Pick};
use super::{Batch, Cell, Field, Watch, csv, parquet, scan};
use crate::config::{Config, ReadSettings};
use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// Rows in every batch but the last. `None` sizes a batch by the table's width.
    pub batch_rows: Option<usize>,
    /// Whether a line of bare separators is a row of missing values, or is left out as blank.
    pub keep_empty_rows: bool,
    pub settings: ReadSettings,
}

impl ReadOptions {
    /// As the config's `[data]` asks.
    pub fn of(config: &Config) -> Self {
        Self { batch_rows: config.data.batch_rows, keep_empty_rows: false, settings: config.data.reading.clone() }
    }
}

/// The top of a file. A text file's types are judged from its start alone, so they may change
/// once it is opened.
#[derive(Debug, Clone, PartialEq)]
pub struct Preview {
    pub fields: Vec<Field>,
    /// Row by row.
    pub head: Vec<Vec<Cell>>,
}

pub struct Table {
    content: Arc<Content>,
    batch_rows: Option<usize>,
    pub(super) file: Opened,
}

impl Table {
    /// Opens a CSV or Parquet file, or a demo. A text file is read through once, to check every
    /// row and to decide each column's type.
    pub fn open(path: &Path, options: &ReadOptions, watch: Watch) -> Result<Self> {
        Self::open_extent(path, options, Extent::Whole, watch)
    }

    /// The fields and first rows, in a moment whatever the file's size.
    pub fn preview(path: &Path, rows: usize) -> Result<Preview> {
        let table = Self::open_extent(path, &ReadOptions::default(), Extent::Start, &mut |_| Ok(()))?;
        Ok(Preview { fields: table.fields(), head: table.head(rows)? })
    }

    fn open_extent(path: &Path, options: &ReadOptions, extent: Extent, watch: Watch) -> Result<Self> {
        let content = Arc::new(Content::open(path)?);
        let file = if parquet::recognises(&content)? {
            parquet::open(&content, extent, watch)
        } else {
            csv::open(&content, options, extent, watch)
        };
        content.check_unchanged()?;
        Ok(Self { content, batch_rows: options.batch_rows, file: file? })
    }

    /// The path as it was given, for messages.
    pub(super) fn name(&self) -> &str {
        self.content.name()
    }

    pub fn fields(&self) -> Vec<Field> {
        self.file.columns.iter().map(Column::field).collect()
    }

    pub fn rows(&self) -> u64 {
        self.file.parts.iter().map(|&rows| rows as u64).sum()
    }

    /// The BLAKE3 hash of the file's bytes, in hexadecimal.
    pub fn hash(&self, watch: Watch) -> Result<String> {
        self.content.hash(watch)
    }

    /// The first rows, each with a cell for every field.
    pub fn head(&self, rows: usize) -> Result<Vec<Vec<Cell>>> {
        let picks = self.own_picks();
        let mut head = Vec::new();
        for (part, &held) in self.file.parts.iter().enumerate() {
            let wanted = held.min(rows - head.len());
            if wanted == 0 {
                continue;
            }
            let columns = self.file.source.read(part, 0..wanted, &picks)?;
            head.extend((0..wanted).map(|row| {
                columns.iter().zip(&picks).map(|(values, pick)| Cell::of(values, row, pick.reading.kind())).collect()
            }));
        }
        Ok(head)
    }

    /// What was noticed about the file as a whole, less the set-aside columns in `unwanted`.
    pub(super) fn warnings(&self, unwanted: &[&str]) -> Vec<String> {
        let set_aside = self.file.set_aside.iter().filter(|(name, _)| !unwanted.contains(&name.as_str()));
        let set_aside = set_aside.map(|(name, holds)| format!("column {} holds {holds} and is left out", quote(name)));
        self.file.warnings.iter().cloned().chain(set_aside).collect()
    }

    pub(super) fn own_picks(&self) -> Vec<Pick> {
        self.file.columns.iter().map(|column| column.pick.clone()).collect()
    }

    /// Visits every row in order, reading the next batch meanwhile.
    pub(super) fn scan_picks(&self, picks: &[Pick], visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        self.content.check_unchanged()?;
        let scanned = scan::scan(&self.file, picks, self.batch_rows, visit);
        // A change explains any other error, so it is reported first.
        self.content.check_unchanged().and(scanned)
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        self.content.check_unchanged()
    }
}
