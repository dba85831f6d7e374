//! Tables that a program holds in memory.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::data::{ArrowStream, ArrowTable};
use crate::support::error::Error;

/// An Arrow table in memory: data to train on or to predict, or a table of results.
///
/// Its columns are typed as they would be in a Parquet file, so the table and that file train the same model.
/// Clones share the data.
#[derive(Clone)]
pub struct Table(pub(super) ArrowTable);

impl Table {
    /// Copies a stream of record batches, and releases the stream.
    ///
    /// # Errors
    ///
    /// If the stream fails or holds something other than record batches, or if two columns have the same name.
    pub fn from_stream(stream: ArrowStream) -> Result<Self, Error> {
        ArrowTable::of_stream(stream).map(Self)
    }

    /// A new stream of the table's record batches, which may outlive the table.
    pub fn to_stream(&self) -> Result<ArrowStream, Error> {
        self.0.to_stream()
    }

    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        self.0.column_names()
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.0.row_count()
    }

    /// A path that names no file, but stands for this table within this process. Each table has its own, which its
    /// clones share.
    pub(super) fn virtual_path(&self) -> &Path {
        self.0.virtual_path()
    }
}

/// A table equals its clones, and no other table.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.virtual_path() == other.virtual_path()
    }
}

impl Eq for Table {}

impl fmt::Debug for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Table").field("columns", &self.columns()).field("rows", &self.rows()).finish()
    }
}

/// The rows that an operation reads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Data {
    /// A file, a folder or a glob of files, or a demo such as `demo:flights`.
    Path(PathBuf),
    /// A table in memory.
    Table(Table),
}

impl Data {
    /// The file's path, or the in-memory table's virtual path.
    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Path(path) => path,
            Self::Table(table) => table.virtual_path(),
        }
    }
}

impl From<&str> for Data {
    fn from(path: &str) -> Self {
        Self::Path(path.into())
    }
}

impl From<Table> for Data {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}
