//! The interface to a file format: its columns, and its rows in chunks that can be decoded independently.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::bad_rows::BadRowTracker;
use super::scan;
use crate::config::ReadSettings;
use crate::data::derive::DerivedColumnDefinition;
use crate::data::schema::level_rules::LevelRule;
use crate::data::schema::text::{self, DateOrder, DecimalMark, InferredType, TypeStats};
use crate::data::{ColumnType, DataStep, DetectedProperty, Field, Nonzeros, ProgressFn, ReadOptions, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::units;

pub const MAX_COLUMNS: usize = 100_000;
/// The words that messages use for the contents of a nested column. Such a column cannot be used.
pub const NESTED_DESCRIPTION: &str = "lists or records";

/// A file format's decoder. A chunk is a unit that decodes independently, such as a Parquet row group.
pub trait Source: Send + Sync {
    /// Decodes these rows of one chunk, and returns one column for each of `requests`.
    fn read(&self, chunk: usize, rows: Range<usize>, requests: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>>;

    /// Whether a row range can be read by decoding only the Parquet pages that it overlaps, rather than the whole
    /// chunk.
    fn can_decode_row_ranges(&self) -> bool {
        false
    }

    /// Whether the file leaves out its zeros, so that filling them in may cost far more than reading it.
    fn is_sparse(&self) -> bool {
        false
    }

    /// Returns the nonzero entries of one whole chunk, for those of the requested columns that the file stores
    /// sparsely.
    fn read_nonzeros(&self, _chunk: usize, _requests: &[ColumnReadSpec]) -> Nonzeros {
        Nonzeros::default()
    }
}

/// State shared by the files of one table while they are being opened.
pub struct OpenContext<'a> {
    pub options: &'a ReadOptions,
    pub read_extent: ReadExtent,
    /// What is left of the budget for caching parsed data.
    remaining_cache_bytes: AtomicUsize,
}

impl<'a> OpenContext<'a> {
    pub fn new(options: &'a ReadOptions, extent: ReadExtent) -> Self {
        Self {
            options,
            read_extent: extent,
            remaining_cache_bytes: options.max_cached_bytes.unwrap_or_else(|| scan::free_memory_bytes() / 4).into(),
        }
    }

    pub fn settings(&self) -> &'a ReadSettings {
        &self.options.settings
    }

    /// Reserves `bytes` of the cache budget. Returns false if too little is left.
    pub fn try_reserve_cache(&self, bytes: usize) -> bool {
        self.remaining_cache_bytes
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |remaining| remaining.checked_sub(bytes))
            .is_ok()
    }
}

/// An opened file, with its columns and their types determined.
pub struct OpenedFile {
    pub source: Box<dyn Source>,
    /// The number of rows in each chunk, such as a Parquet row group or a block of lines.
    pub chunk_row_counts: Vec<usize>,
    pub columns: Vec<Column>,
    /// The names of the columns that cannot be used, each with a description of its contents, such as "raw bytes".
    pub unusable_columns: Vec<(String, &'static str)>,
    /// Warnings about the file as a whole.
    pub warnings: Vec<String>,
    /// The properties that were detected rather than configured, such as the separator.
    pub detected_properties: Vec<DetectedProperty>,
    /// The number of malformed rows that were skipped.
    pub bad_row_count: u64,
    /// The columns that are computed from other columns, as by `data.derive`. [`OpenedFile::read`] computes them;
    /// `source` does not know of them.
    pub derived_columns: Vec<DerivedColumnDefinition>,
    /// For a sparse file, creates the all-zero column for a feature that never appears in it.
    pub make_absent_column: Option<fn(&str) -> Option<Column>>,
    /// The LightGBM `.query` file of ranking group sizes, if the query column came from one.
    pub query_file: Option<std::path::PathBuf>,
    /// The generated names of the leading columns that have no name in the header.
    pub leading_unnamed_columns: Vec<String>,
}

impl OpenedFile {
    pub fn new(source: impl Source + 'static, chunk_row_counts: Vec<usize>, columns: Vec<Column>) -> Self {
        Self {
            source: Box::new(source),
            chunk_row_counts,
            columns,
            unusable_columns: Vec::new(),
            warnings: Vec::new(),
            detected_properties: Vec::new(),
            bad_row_count: 0,
            derived_columns: Vec::new(),
            make_absent_column: None,
            query_file: None,
            leading_unnamed_columns: Vec::new(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.chunk_row_counts.iter().map(|&rows| rows as u64).sum()
    }

    pub fn record_bad_rows(&mut self, bad_rows: &BadRowTracker) {
        self.bad_row_count += bad_rows.count;
        self.warnings.extend(bad_rows.warning());
    }

    /// The column's statistics for type inference. If the file stores the column's type, they are gathered from its
    /// values formatted as text.
    pub fn type_stats_of(
        &self,
        column: &Column,
        settings: &ReadSettings,
        on_progress: ProgressFn,
    ) -> Result<TypeStats> {
        if let Some(type_stats) = &column.type_stats {
            return Ok(type_stats.clone());
        }
        // Messages will give row numbers, since a file that stores types, such as Parquet, has no lines.
        let mut type_stats = TypeStats::new(/* line_or_row */ "row", settings);
        let is_number = column.kind() == ColumnType::Number;
        // When a stored number is formatted as text, its point must never be read as a thousands separator. Hothouse
        // 0.1.0 (format 1) ensured this for the whole column. Otherwise, `tag_typed_number` below marks each such text.
        if is_number && settings.reads_as_format_1 {
            type_stats.assume_decimal_points();
        }
        scan::scan(
            self,
            0..self.rows() as usize,
            &[column.read_spec_as(ParseAs::Text(LevelRule::Verbatim))],
            scan::BatchSize::Rows(None),
            &mut |batch| {
                if let [Values::Text { codes, levels }] = batch.columns.as_mut_slice() {
                    if is_number && !settings.reads_as_format_1 {
                        levels.iter_mut().for_each(|level| *level = text::tag_typed_number(std::mem::take(level)));
                    }
                    for (row, &code) in (batch.first_row + 1..).zip(codes.iter()) {
                        type_stats.add(levels.get(code as usize).map_or("", String::as_str), row);
                    }
                }
                on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows()))
            },
        )?;
        Ok(type_stats)
    }
}

/// How much of a text file or an Arrow stream is read when it is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadExtent {
    WholeFile,
    /// Only the start, which is enough for a preview.
    Preview,
}

/// A column of an opened file.
#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    /// How the column is read, unless another type is requested.
    pub read_spec: ColumnReadSpec,
    /// The counts from which the column's type was inferred. Only columns that are read from text have them.
    pub type_stats: Option<TypeStats>,
    /// Whether parsing the column as its type loses no information. If parsing does lose information, as when `007`
    /// becomes 7, the column must be read as text to keep its values distinct.
    pub parses_losslessly: bool,
    pub warnings: Vec<String>,
}

impl Column {
    pub fn from_type_stats(name: String, position: usize, type_stats: TypeStats) -> Self {
        let inferred = type_stats.infer_type();
        Self::of_inferred_type(name, position, type_stats, inferred)
    }

    /// Whether the column's type was inferred from text, as in a CSV file, instead of being known, as in Parquet.
    pub fn is_type_inferred(&self) -> bool {
        self.type_stats.is_some()
    }

    /// As [`Self::from_type_stats`], for a type that has already been chosen.
    pub fn of_inferred_type(
        name: String,
        position: usize,
        type_stats: TypeStats,
        (parse_as, warning_texts): InferredType,
    ) -> Self {
        Self {
            warnings: warning_texts.iter().map(|text| format!("column {} {text}", quote(&name))).collect(),
            parses_losslessly: parse_as.kind() == ColumnType::Number && type_stats.is_lossless_number(),
            name,
            read_spec: ColumnReadSpec { position, parse_as },
            type_stats: Some(type_stats),
        }
    }

    pub fn kind(&self) -> ColumnType {
        self.read_spec.parse_as.kind()
    }

    pub fn field(&self) -> Field {
        Field { name: self.name.clone(), kind: self.kind() }
    }

    /// A request for this column, parsed as `parse_as`.
    pub fn read_spec_as(&self, parse_as: ParseAs) -> ColumnReadSpec {
        ColumnReadSpec { position: self.read_spec.position, parse_as }
    }
}

/// A request for a column of the file, which says how to read it.
#[derive(Debug, Clone)]
pub struct ColumnReadSpec {
    /// Identifies the column to the file's [`Source`]. It is usually the column's index in the file.
    pub position: usize,
    pub parse_as: ParseAs,
}

/// The type that a column's cells are converted to, with any options for parsing them.
#[derive(Debug, Clone, PartialEq)]
pub enum ParseAs {
    Integer(DecimalMark),
    /// An `f32`, for a column that the file stores in 32 bits.
    F32,
    F64(DecimalMark),
    Time(DateOrder),
    Boolean,
    Text(LevelRule),
    /// A hash of the text, which distinguishes cells much faster than dictionary-encoding them does.
    Hash,
}

impl ParseAs {
    pub fn kind(&self) -> ColumnType {
        match self {
            Self::Integer(_) | Self::F32 | Self::F64(_) | Self::Hash => ColumnType::Number,
            Self::Time(_) => ColumnType::Time,
            Self::Boolean => ColumnType::Boolean,
            Self::Text(_) => ColumnType::Category,
        }
    }

    /// The bytes per row in a batch. For text this includes an estimate for the batch's distinct strings.
    pub fn bytes_per_row(&self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Text(_) => 16,
            _ => 8,
        }
    }
}

pub fn too_many_columns_error(file: &str, columns: usize) -> Error {
    Error::input(format!(
        "{file} has {} columns, and the limit is {}. Save it with fewer",
        units::count(columns as u64),
        units::count(MAX_COLUMNS as u64),
    ))
}
