//! Opens a table, and scans its typed columns as often as needed.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::io::content::Content;
use super::io::same_data::hash_of_contents;
use super::io::scan::BatchSize;
use super::io::source::{Column, ColumnReadSpec, OpenContext, OpenedFile, ReadExtent};
use super::io::{format, multi_file, sample, scan};
use super::names::rejoin_at_commas;
use super::schema::date_columns;
use super::schema::text::TypeStats;
use super::schema::{ColumnSchema, Schema};
use super::{Batch, Cell, DataStep, DetectedProperty, Field, ProgressFn, Values};
use crate::config::{Config, FileSampling, ReadSettings};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// Rows in every batch but the last. `None` chooses the number from the size of a row.
    pub batch_rows: Option<usize>,
    /// Whether a line with only separators, such as `,,,`, is a row of missing values. If not, it is skipped like a
    /// blank line.
    pub keep_empty_rows: bool,
    pub settings: ReadSettings,
    /// The maximum bytes of parsed text that are cached for later scans. `None` is a quarter of the free memory.
    pub max_cached_bytes: Option<usize>,
    /// Set to read only a sample of the rows.
    pub sampling: Option<FileSampling>,
    /// Whether the file is read to train again from a config in format 1, which Hothouse 0.1.0 wrote. Reading then
    /// fails if it finds that the old model would not be reproduced. This implies `settings.reads_as_format_1`,
    /// which is also set when the file is read for a model from 0.1.0.
    pub retrains_format_1_config: bool,
    /// The schema of the model that the file is read for. Its column names are used to find the header.
    pub schema: Option<Schema>,
    /// Columns to leave out, with a warning, if they cannot be decoded. A caller that previews the file reads even
    /// the dropped columns. It passes `data.drop` here, so that a damaged column that was dropped causes no error.
    pub columns_to_skip_if_unreadable: Vec<String>,
}

impl ReadOptions {
    /// The options that the config's `[data]` section sets.
    pub fn of(config: &Config) -> Self {
        let data = &config.data;
        let settings =
            ReadSettings { reads_as_format_1: config.migrated_from == Some(1), ..data.read_settings.clone() };
        let retrains_format_1_config = settings.reads_as_format_1;
        Self {
            batch_rows: data.batch_rows,
            settings,
            sampling: data.file_sampling,
            retrains_format_1_config,
            ..Self::default()
        }
    }
}

/// The first rows of a file. A text file's column types are inferred from the start of the file alone, so the types may
/// change when the file is opened in full.
#[derive(Debug, Clone, PartialEq)]
pub struct Preview {
    pub fields: Vec<Field>,
    /// The cells, row by row.
    pub first_rows: Vec<Vec<Cell>>,
    /// The columns that the file has but that cannot be used, such as lists. They are not among `fields`.
    pub unusable_column_names: Vec<String>,
}

/// An open table, backed by one or more files or by cells in memory.
pub struct Table {
    name: String,
    /// The files as stored on disk, before any decompression.
    pub(super) stored_files: Vec<Arc<Content>>,
    batch_rows: Option<usize>,
    pub(super) settings: ReadSettings,
    /// The table's columns and their reader. Several stored files are presented as one opened file.
    pub(super) file: OpenedFile,
    /// Whether each row passes `data.filter`. Empty with no filter.
    pub(super) filter_mask: Vec<bool>,
    /// The schema that each column had in a model's training data, keyed by the column's name there. `None` unless the
    /// table is being read for a trained model.
    pub(super) trained_column_schemas: Option<FxHashMap<String, ColumnSchema>>,
}

impl Table {
    /// Opens a file, a folder or glob of files, standard input (`-`) or a demo data set. A text file is read in full
    /// once, to check every row and to decide each column's type.
    pub fn open(path: &Path, options: &ReadOptions, on_progress: ProgressFn) -> Result<Self> {
        Self::open_with_extent(path, options, ReadExtent::WholeFile, on_progress)
    }

    /// The fields and first rows. Reads only the start of the file, so it is fast for a file of any size.
    pub fn preview(path: &Path, options: &ReadOptions, rows: usize) -> Result<Preview> {
        let table = Self::open_first_rows(path, options)?;
        table.to_preview(rows)
    }

    /// The columns and the first `rows` rows.
    pub fn to_preview(&self, rows: usize) -> Result<Preview> {
        let unusable_column_names = self.file.unusable_columns.iter().map(|(name, _)| name.clone()).collect();
        Ok(Preview { fields: self.fields(), first_rows: self.head(rows)?, unusable_column_names })
    }

    pub(super) fn open_first_rows(path: &Path, options: &ReadOptions) -> Result<Self> {
        if files::is_pipe_or_stdin(path) {
            let path = path.display();
            return Err(Error::input(format!("{path} can be read only once, so it has no preview. Save it to a file")));
        }
        Self::open_with_extent(path, options, ReadExtent::Preview, &mut |_| Ok(()))
    }

    fn open_with_extent(
        path: &Path,
        options: &ReadOptions,
        extent: ReadExtent,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let context = OpenContext::new(options, extent);
        let (name, file, stored_files);
        if let Some(sample) = sample::open(path, options, on_progress)? {
            (name, file, stored_files) = (path.display().to_string(), sample, Vec::new());
        } else if let Some(listing) = multi_file::list_table_files(path)? {
            name = path.display().to_string();
            (file, stored_files) = multi_file::open(path, listing, &context, on_progress)?;
        } else {
            let content = Arc::new(Content::open(path)?);
            let opened = format::open(&content, &context, on_progress);
            content.check_unchanged()?;
            (name, file) = (content.name().to_owned(), opened?);
            // A LightGBM `.query` file beside the data file gives the sizes of the ranking groups.
            let query_file = file.query_file.as_deref().map(Content::open).transpose()?;
            stored_files = std::iter::once(content).chain(query_file.map(Arc::new)).collect();
        }
        let mut table = Self::from_opened_file(name, file, stored_files, options.batch_rows, options.settings.clone());
        table.check_unchanged()?;
        table.leave_out_unreadable_columns(&options.columns_to_skip_if_unreadable, extent, on_progress)?;
        let has_stored_types = table.file.columns.iter().all(|column| !column.is_type_inferred());
        let is_sparse_format = table.absent_features_are_zero();
        let ignores_missing_markers = is_sparse_format || (has_stored_types && table.settings.reads_as_format_1);
        if ignores_missing_markers && !table.settings.missing.is_empty() {
            table.file.warnings.push("data.missing has no effect, since this format has types of its own".to_owned());
        }
        if options.retrains_format_1_config {
            date_columns::revert_to_format_1_date_parsing(&mut table.file, &table.name)?;
        } else if !table.settings.reads_as_format_1 {
            date_columns::convert_date_string_columns(&mut table.file, &table.settings, extent, on_progress)?;
        }
        table.read_as_numbers(&options.settings.numeric, on_progress)?;
        Ok(table)
    }

    /// Tries to decode each of the named columns, and marks those that fail as unusable.
    fn leave_out_unreadable_columns(
        &mut self,
        names: &[String],
        extent: ReadExtent,
        on_progress: ProgressFn,
    ) -> Result<()> {
        let chunk_count = if extent == ReadExtent::Preview { 1 } else { self.file.chunk_row_counts.len() };
        // `--set` splits a list at its commas, even those within a column's name, so such names are joined again.
        for name in rejoin_at_commas(names, self.file.columns.iter().map(|column| column.name.as_str())) {
            // Skip a text file's columns, which were checked when it was opened. Also skip an unknown name, which may
            // be that of a derived column.
            let column =
                self.column(&name, /* purpose */ "in data.drop").ok().filter(|column| !column.is_type_inferred());
            let Some(column) = column else { continue };
            let (name, read_specs) = (column.name.clone(), [column.read_spec.clone()]);
            for (chunk, &rows) in self.file.chunk_row_counts.iter().enumerate().take(chunk_count) {
                on_progress(DataStep::CheckingRows.progress(chunk as u64, chunk_count as u64))?;
                if rows > 0 && self.file.read(chunk, 0..rows, &read_specs).is_err() {
                    self.file.columns.retain(|column| column.name != name);
                    self.file.unusable_columns.push((name, "data that cannot be read"));
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn from_opened_file(
        name: String,
        file: OpenedFile,
        stored_files: Vec<Arc<Content>>,
        batch_rows: Option<usize>,
        settings: ReadSettings,
    ) -> Self {
        Self { name, stored_files, batch_rows, settings, file, filter_mask: Vec::new(), trained_column_schemas: None }
    }

    /// The path as it was given, for messages.
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub fn fields(&self) -> Vec<Field> {
        self.file.columns.iter().map(Column::field).collect()
    }

    pub fn has_column(&self, name: &str) -> bool {
        // The purpose appears only in the error message, which is discarded.
        self.resolve_column_name(name, /* purpose */ "").is_ok()
    }

    /// Whether a feature that never appears in the file is a column of zeros, as in LibSVM. Otherwise, asking for it is
    /// an error.
    pub fn absent_features_are_zero(&self) -> bool {
        self.file.make_absent_column.is_some()
    }

    pub fn rows(&self) -> u64 {
        self.file.rows()
    }

    /// The number of rows that `data.bad_rows` left out. They are not among [`Table::rows`].
    pub fn bad_row_count(&self) -> u64 {
        self.file.bad_row_count
    }

    /// The properties of the file's format, such as its separator, whether they were detected or given as settings.
    pub fn detected_properties(&self) -> Vec<DetectedProperty> {
        let columns = self.file.columns.iter();
        let columns_with_stats =
            columns.filter_map(|column| Some((column.name.as_str(), column.kind(), column.type_stats.as_ref()?)));
        [self.file.detected_properties.clone(), TypeStats::detected_formats(&columns_with_stats.collect::<Vec<_>>())]
            .concat()
    }

    /// The BLAKE3 hash of the file's bytes, in hexadecimal. For several files, it is the hash of their hashes joined by
    /// spaces.
    pub fn hash(&self, on_progress: ProgressFn) -> Result<String> {
        hash_of_contents(&self.stored_files, on_progress)
    }

    /// The first rows that pass the filter, each with a cell for every field.
    pub fn head(&self, rows: usize) -> Result<Vec<Vec<Cell>>> {
        self.cells(0..rows, 0..self.file.columns.len())
    }

    /// Reads a range of columns and rows, counting only the rows that pass the filter.
    pub fn cells(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Vec<Vec<Cell>>> {
        self.check_unchanged()?;
        let read_specs: Vec<_> =
            self.read_specs_of_all_columns().into_iter().take(columns.end).skip(columns.start).collect();
        let (mut cell_rows, mut chunk_start, mut earlier_passing_count) = (Vec::new(), 0, 0);
        for (chunk, &chunk_row_count) in self.file.chunk_row_counts.iter().enumerate() {
            // The positions in this chunk of the rows that pass the filter, up to the end of the requested range.
            let passing_rows: Vec<_> = (0..chunk_row_count)
                .filter(|row| self.passes_filter(chunk_start + row))
                .take(rows.end - earlier_passing_count)
                .collect();
            let skip_count = rows.start.saturating_sub(earlier_passing_count);
            let selected_rows = passing_rows.get(skip_count..).unwrap_or_default();
            chunk_start += chunk_row_count;
            earlier_passing_count += passing_rows.len();
            let Some((&first, &last)) = selected_rows.first().zip(selected_rows.last()) else { continue };
            let column_values = self.file.read(chunk, first..last + 1, &read_specs)?;
            cell_rows.extend(selected_rows.iter().map(|row| {
                let cell = |(values, read_spec): (&Cow<Values>, &ColumnReadSpec)| {
                    Cell::of(values, row - first, read_spec.parse_as.kind())
                };
                column_values.iter().zip(&read_specs).map(cell).collect()
            }));
        }
        Ok(cell_rows)
    }

    /// Warnings about the file as a whole, and about each unusable column that is not in `dropped_names`.
    pub(super) fn warnings(&self, dropped_names: &[&str]) -> Vec<Warning> {
        let unusable_columns =
            self.file.unusable_columns.iter().filter(|(name, _)| !dropped_names.contains(&name.as_str()));
        let unusable_columns = unusable_columns
            .map(|(name, description)| format!("column {} holds {description} and is left out", quote(name)));
        [self.file_warnings(), Warning::from_texts(WarningKind::UnusedColumn, unusable_columns)].concat()
    }

    /// The warnings about the file as a whole, without those about its columns.
    pub(super) fn file_warnings(&self) -> Vec<Warning> {
        Warning::from_texts(WarningKind::FileLayout, &self.file.warnings)
    }

    pub(super) fn read_specs_of_all_columns(&self) -> Vec<ColumnReadSpec> {
        self.file.columns.iter().map(|column| column.read_spec.clone()).collect()
    }

    /// Reads the columns that `read_specs` describe, and visits every row in order, in batches. The next batch is read
    /// while `visit` runs. A row that fails the filter is still visited, but all its values are missing.
    pub(super) fn scan_read_specs(
        &self,
        read_specs: &[ColumnReadSpec],
        visit: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.scan_filtered(read_specs, BatchSize::Rows(self.batch_rows), visit)
    }

    /// Like [`Table::scan_read_specs`], for a visitor that does not need batches of one size. This is faster for a few
    /// columns of a file with large row groups.
    pub(super) fn scan_uneven_batches(
        &self,
        read_specs: &[ColumnReadSpec],
        visit: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let batch_size = if self.batch_rows.is_some() { BatchSize::Rows(self.batch_rows) } else { BatchSize::Chunks };
        self.scan_filtered(read_specs, batch_size, visit)
    }

    fn scan_filtered(
        &self,
        read_specs: &[ColumnReadSpec],
        batch_size: BatchSize,
        visit: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.scan_checking_unchanged(0..self.rows() as usize, read_specs, batch_size, &mut |batch| {
            self.blank_excluded_rows(batch);
            visit(Batch { columns: std::mem::take(&mut batch.columns), ..*batch })
        })
    }

    /// Like [`Table::scan_read_specs`], but batch buffers are reused and the filter is not applied.
    pub(super) fn scan_unfiltered(
        &self,
        read_specs: &[ColumnReadSpec],
        visit: &mut dyn FnMut(&mut Batch) -> Result<()>,
    ) -> Result<()> {
        self.scan_row_range(0..self.rows() as usize, read_specs, visit)
    }

    /// Like [`Table::scan_unfiltered`], but reads only these rows.
    pub(super) fn scan_row_range(
        &self,
        rows: Range<usize>,
        read_specs: &[ColumnReadSpec],
        visit: &mut dyn FnMut(&mut Batch) -> Result<()>,
    ) -> Result<()> {
        self.scan_checking_unchanged(rows, read_specs, BatchSize::Rows(self.batch_rows), visit)
    }

    /// Scans the rows, and fails if the file has been modified before or during the scan.
    fn scan_checking_unchanged(
        &self,
        rows: Range<usize>,
        read_specs: &[ColumnReadSpec],
        batch_size: BatchSize,
        visit: &mut dyn FnMut(&mut Batch) -> Result<()>,
    ) -> Result<()> {
        self.check_unchanged()?;
        let scan_result = scan::scan(&self.file, rows, read_specs, batch_size, visit);
        // A modified file would explain any other error, so it is reported first.
        self.check_unchanged().and(scan_result)
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        self.stored_files.iter().try_for_each(|content| content.check_unchanged())
    }
}
