//! Reads several files as one table. Columns are matched by name, and each type is decided over all the files.

mod listing;
mod partitions;
mod versioned;

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::listing::{Listing, list_table_files, looks_like_data, table_includes_file, table_name};
pub use self::partitions::partition_values_to_hash;
use super::content::Content;
use super::source::{Column, ColumnReadSpec, OpenContext, OpenedFile, ParseAs, ReadExtent, Source};
use super::{format, libsvm};
use crate::data::names::find_name;
use crate::data::schema::convert::convert_number_type;
use crate::data::schema::text::{ParsingOverride, TypeStats};
use crate::data::{ColumnType, DataStep, DetectedProperty, Nonzeros, ProgressFn, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// A caller may ask for a LibSVM feature that appears in no file, which reads as all zeros. This is added to such a
/// column's position, so that it differs from the positions of the table's real columns.
const ABSENT_FEATURE_OFFSET: usize = 1 << 32;

/// One of the table's files.
struct NamedFile {
    /// The file's path, as messages show it.
    name: String,
    opened: OpenedFile,
}

/// Opens the listed files as one table. `root` is the folder or glob that they were listed from. Also returns their
/// contents, for hashing.
pub fn open(
    root: &Path,
    listing: Listing,
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<(OpenedFile, Vec<Arc<Content>>)> {
    // A version 1 config was written for Hothouse 0.1.0, and must not silently load different rows now.
    if let Some(file) = listing.underscored_files.first().filter(|_| context.options.retrains_format_1_config) {
        return Err(Error::input(format!(
            "Hothouse 0.1.0 read {} as a part of the table, and this version skips names that start with _. Rename it \
             to keep its rows, or move it away",
            file.display()
        )));
    }
    // Every file stays open, so raise the soft limit on open files, which is usually 1,024. If that fails and the
    // limit is reached, the error comes from opening a file.
    let max_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files }).ok();

    let file_count = listing.files.len();
    let (mut files, mut contents) = (Vec::new(), Vec::new());
    for (file_index, path) in listing.files.iter().enumerate() {
        let content = Arc::new(Content::open(path)?);
        // Progress is counted in files, so the progress within a file is ignored.
        let files_opened = || DataStep::CheckingRows.progress(file_index as u64, file_count as u64);
        on_progress(files_opened())?;
        let opened = format::open(&content, context, &mut |_| on_progress(files_opened()))?;
        if let Some(query_file) = &opened.query_file {
            return Err(Error::input(format!(
                "{} numbers the queries of one part only. Join the parts into one file, and their .query files too",
                query_file.display()
            )));
        }
        let opened = partitions::add_partition_columns(opened, root, path, context.settings());
        let has_rows = opened.rows() > 0;
        files.push(NamedFile { name: content.name().to_owned(), opened });
        contents.push(content);
        if context.read_extent == ReadExtent::Preview && has_rows {
            break;
        }
    }
    // Partition values come from folder names such as `year=2024`. Hothouse 0.1.0 (format 1) did not hash them.
    if !context.settings().reads_as_format_1 {
        contents.extend(partition_values_to_hash(root, &listing.files).map(Arc::new));
    }
    let mut table = merge_files(files, context, on_progress)?;
    table.detected_properties.push(DetectedProperty::without_setting("parts", file_count));
    table.warnings.extend(listing.warning);
    Ok((table, contents))
}

fn merge_files(files: Vec<NamedFile>, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let (columns, columns_by_file) = merge_columns(&files, context, on_progress)?;
    let are_all_sparse = files.iter().all(|file| is_sparse_format(&file.opened));
    let make_absent_column = are_all_sparse.then_some(absent_feature_column as fn(&str) -> _);
    let leading_unnamed_columns = files[0].opened.leading_unnamed_columns.clone();
    let (mut source, mut chunk_row_counts) = (MultiFileSource::default(), Vec::new());
    let (mut detected_properties, mut warnings) = (Vec::new(), Vec::new());
    let (mut unusable_columns, mut bad_row_count) = (IndexSet::new(), 0);
    for (NamedFile { name, opened }, file_columns) in files.into_iter().zip(columns_by_file) {
        let file_index = source.files.len();
        source.chunk_locations.extend((0..opened.chunk_row_counts.len()).map(|chunk| (file_index, chunk)));
        source.files.push((opened.source, file_columns));
        chunk_row_counts.extend(opened.chunk_row_counts);
        detected_properties.extend(opened.detected_properties);
        warnings.extend(opened.warnings.iter().map(|warning| format!("{name}: {warning}")));
        unusable_columns.extend(opened.unusable_columns);
        bad_row_count += opened.bad_row_count;
    }
    Ok(OpenedFile {
        detected_properties: DetectedProperty::merge(detected_properties),
        warnings,
        unusable_columns: unusable_columns.into_iter().collect(),
        bad_row_count,
        make_absent_column,
        leading_unnamed_columns,
        ..OpenedFile::new(source, chunk_row_counts, columns)
    })
}

/// Returns the table's columns. Also returns, for each file, where and how to read each of those columns in that file.
fn merge_columns(
    files: &[NamedFile],
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<(Vec<Column>, Vec<Vec<FileColumn>>)> {
    let first_file = &files[0];
    let mut names: IndexSet<_> = first_file.opened.columns.iter().map(|column| column.name.clone()).collect();
    // A sparse file may omit features, so the table has the union of the files' columns.
    if is_sparse_format(&first_file.opened) {
        names.extend(files.iter().flat_map(|file| &file.opened.columns).map(|column| column.name.clone()));
    }
    let matched_by_file: Vec<_> =
        files.iter().map(|file| match_columns(file, &names, &first_file.name)).collect::<Result<_>>()?;
    let mut columns_by_file: Vec<Vec<FileColumn>> = files.iter().map(|_| Vec::new()).collect();
    let mut table_columns = Vec::new();
    for position in 0..names.len() {
        let column_in_each_file: Vec<_> = matched_by_file.iter().map(|columns| &columns[position]).collect();
        let (table_column, parsing_overrides) =
            merge_column(position, &column_in_each_file, files, context, on_progress)?;
        for ((file_columns, column), parsing_override) in
            columns_by_file.iter_mut().zip(column_in_each_file).zip(parsing_overrides)
        {
            file_columns.push(FileColumn { position: column.read_spec.position, parsing_override });
        }
        table_columns.push(table_column);
    }
    Ok((table_columns, columns_by_file))
}

/// Whether the file's format, such as LibSVM, omits the features that are zero in every row.
fn is_sparse_format(file: &OpenedFile) -> bool {
    file.make_absent_column.is_some()
}

/// The all-zero column for a LibSVM feature that no file mentions.
fn absent_feature_column(name: &str) -> Option<Column> {
    let mut column = libsvm::zero_feature_column(name)?;
    column.read_spec.position += ABSENT_FEATURE_OFFSET;
    Some(column)
}

/// Returns one file's columns in the order of `names`, which are the table's column names. `first_file_name` is for
/// error messages.
fn match_columns(
    NamedFile { name: file_name, opened }: &NamedFile,
    names: &IndexSet<String>,
    first_file_name: &str,
) -> Result<Vec<Column>> {
    let mismatch_error = |file_with: &str, file_without: &str, name: &str| {
        Error::input(format!(
            "{file_with} has a column {}, but {file_without} does not. The parts of a table need the same columns: \
             fix one, or choose among the files with a glob such as 'part-*.csv'",
            quote(name),
        ))
    };
    let column_names: Vec<_> = opened.columns.iter().map(|column| column.name.as_str()).collect();
    let mut unmatched_columns: FxHashMap<_, _> = column_names.iter().copied().zip(&opened.columns).collect();
    let mut take_column = |name: &String| {
        let exact_match = unmatched_columns.remove(name.as_str()).cloned();
        exact_match
            .or_else(|| opened.make_absent_column.and_then(|make_zero_column| make_zero_column(name)))
            .or_else(|| {
                let name_ignoring_case = find_name(name, &column_names).ok()?;
                unmatched_columns.remove(name_ignoring_case).cloned()
            })
            .ok_or_else(|| mismatch_error(first_file_name, file_name, name))
    };
    let columns = names.iter().map(&mut take_column).collect::<Result<_>>()?;
    column_names
        .iter()
        .find(|name| unmatched_columns.contains_key(*name))
        .map_or(Ok(columns), |extra_name| Err(mismatch_error(file_name, first_file_name, extra_name)))
}

/// Merges one column across the files. Also returns each file's decimal mark and date order, where the files differ.
fn merge_column(
    position: usize,
    column_in_each_file: &[&Column],
    files: &[NamedFile],
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<(Column, Vec<ParsingOverride>)> {
    let first = column_in_each_file[0];
    // If every file stores the column's type and they agree, nothing has to be inferred.
    if column_in_each_file.iter().all(|column| !column.is_type_inferred() && column.kind() == first.kind()) {
        let have_same_parsing =
            column_in_each_file.iter().all(|column| column.read_spec.parse_as == first.read_spec.parse_as);
        let needs_widening_to_f64 = !have_same_parsing && first.kind() == ColumnType::Number;
        let parse_as = if needs_widening_to_f64 {
            ParseAs::F64(crate::data::schema::text::DecimalMark::Point)
        } else {
            first.read_spec.parse_as.clone()
        };
        let warnings: IndexSet<_> =
            column_in_each_file.iter().flat_map(|column| column.warnings.iter().cloned()).collect();
        let column = Column {
            read_spec: ColumnReadSpec { position, parse_as },
            parses_losslessly: column_in_each_file.iter().all(|column| column.parses_losslessly),
            warnings: warnings.into_iter().collect(),
            ..first.clone()
        };
        return Ok((column, vec![ParsingOverride::default(); column_in_each_file.len()]));
    }
    let mut stats_by_file = Vec::new();
    for (column, NamedFile { name, opened }) in column_in_each_file.iter().zip(files) {
        let type_stats = opened.type_stats_of(column, context.settings(), on_progress)?;
        stats_by_file
            .push(type_stats.with_file_name(&Path::new(name).file_name().unwrap_or_default().to_string_lossy()));
    }
    let (type_stats, parsing_overrides) = TypeStats::merge_files(stats_by_file);
    Ok((Column::from_type_stats(first.name.clone(), position, type_stats), parsing_overrides))
}

/// A table column's position in one file, and that file's own decimal mark and date order.
struct FileColumn {
    position: usize,
    parsing_override: ParsingOverride,
}

#[derive(Default)]
struct MultiFileSource {
    files: Vec<(Box<dyn Source>, Vec<FileColumn>)>,
    /// A chunk is a block of rows that decodes independently. For each chunk of the table, this has the index of its
    /// file, and its index within that file.
    chunk_locations: Vec<(usize, usize)>,
}

impl MultiFileSource {
    /// Returns the file that holds the chunk, the chunk's index within that file, and the requests translated to that
    /// file's columns.
    fn locate(&self, chunk: usize, requests: &[ColumnReadSpec]) -> (&dyn Source, usize, Vec<ColumnReadSpec>) {
        let (file_index, chunk) = self.chunk_locations[chunk];
        let (source, file_columns) = &self.files[file_index];
        let to_file_request = |request: &ColumnReadSpec| match file_columns.get(request.position) {
            Some(FileColumn { position, parsing_override }) => {
                ColumnReadSpec { position: *position, parse_as: parsing_override.apply_to(&request.parse_as) }
            }
            // Only a column from `absent_feature_column` has a position beyond the table's real columns.
            None => ColumnReadSpec {
                position: request.position - ABSENT_FEATURE_OFFSET,
                parse_as: request.parse_as.clone(),
            },
        };
        (source.as_ref(), chunk, requests.iter().map(to_file_request).collect())
    }
}

impl Source for MultiFileSource {
    fn can_decode_row_ranges(&self) -> bool {
        self.files.iter().all(|(source, _)| source.can_decode_row_ranges())
    }

    fn is_sparse(&self) -> bool {
        self.files.iter().all(|(source, _)| source.is_sparse())
    }

    fn read_nonzeros(&self, chunk: usize, requests: &[ColumnReadSpec]) -> Nonzeros {
        let (source, chunk, file_requests) = self.locate(chunk, requests);
        source.read_nonzeros(chunk, &file_requests)
    }

    fn read(&self, chunk: usize, rows: Range<usize>, requests: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let (source, chunk, file_requests) = self.locate(chunk, requests);
        let columns = source.read(chunk, rows, &file_requests)?;
        Ok(columns
            .into_iter()
            .zip(requests)
            .map(|(values, request)| convert_number_type(values, &request.parse_as))
            .collect())
    }
}
