//! Reads delimited text. The encoding, the layout (the separator, the header and any title lines) and each column's
//! type are all detected here rather than by polars. Types are inferred from one pass over every block of lines.

mod block;
mod column_names;
mod delimiters;
mod encoding;
mod escapes;
mod file_stats;
mod first_pass;
mod layout;
mod lines;
mod parsed;
mod records;
mod totals;
mod trained_layout;

use std::sync::Arc;

pub use self::block::BlockSummary;
use self::block::Dialect;
pub use self::encoding::{DecodedText, decode_to_utf8};
pub use self::file_stats::FileStats;
use self::first_pass::CsvFile;
use self::layout::LayoutHints;
pub use self::layout::{CsvLayout, FileStart};
pub use self::lines::MAX_RECORD_BYTES;
use super::content::Content;
use super::source::{OpenContext, OpenedFile, too_many_columns_error};
use crate::config::{QuoteEscape, SEPARATORS, Separator};
use crate::data::names::normalise_name;
use crate::data::{DetectedProperty, ProgressFn};
use crate::support::error::{Error, Result};
use crate::support::units::counted;

/// How much of the file's start is read at first to detect its layout.
const LAYOUT_SAMPLE_BYTES: u64 = 1 << 20;
/// The layout sample is enlarged if it holds fewer lines than this.
const MIN_LAYOUT_LINES: u64 = 5;
/// When two separators fit equally well, the earlier one wins. The comma is last because it occurs inside cells most
/// often.
const SINGLE_BYTE_SEPARATORS: [(Separator, u8); 4] =
    [(Separator::Tab, b'\t'), (Separator::Semicolon, b';'), (Separator::Bar, b'|'), (Separator::Comma, b',')];

/// The kind of file that the rows come from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SourceFormat {
    /// Delimited text whose separator is a single byte.
    Text,
    /// Text that is delimited by `::` or by spaces. polars cannot read it, so a comma-separated copy is read instead.
    ConvertedText(Separator),
    /// One sheet of a workbook.
    Sheet,
    JsonLines,
    Json,
}

impl SourceFormat {
    /// The word that messages use for a position in the original file.
    fn line_or_row(self) -> &'static str {
        match self {
            Self::Text | Self::ConvertedText(_) | Self::JsonLines => "line",
            Self::Sheet | Self::Json => "row",
        }
    }

    /// Whether the user's file stores separate cells, as JSON and sheets do, rather than delimited lines.
    fn stores_separate_cells(self) -> bool {
        matches!(self, Self::Sheet | Self::JsonLines | Self::Json)
    }
}

pub fn open(text: &DecodedText, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let unescaped;
    let text = match context.settings().escape {
        QuoteEscape::Quote => text,
        QuoteEscape::Backslash => {
            unescaped = escapes::replace_backslash_escapes(text, context.read_extent, on_progress)?;
            &unescaped
        }
    };
    let file_start = read_file_start(&text.content, text.start_after_bom)?;
    let detect_other_delimiter = || {
        delimiters::detect(&file_start, context.settings())
            .filter(|_| !first_line_is_model_column_name(&file_start, context))
    };
    match context.settings().separator.or_else(detect_other_delimiter) {
        Some(separator @ (Separator::Colons | Separator::Space)) => {
            let copy = Arc::new(delimiters::copy_as_csv(text, separator, context.read_extent, on_progress)?);
            open_rows(
                &copy,
                /* start */ 0,
                &read_file_start(&copy, 0)?,
                SourceFormat::ConvertedText(separator),
                context,
                on_progress,
            )
        }
        _ => open_rows(&text.content, text.start_after_bom, &file_start, SourceFormat::Text, context, on_progress),
    }
}

/// Whether the file is read for a trained model, and its whole first line is the name of one of that model's columns.
/// If so, the file has one column, and the spaces in that line are not delimiters.
fn first_line_is_model_column_name(file_start: &[u8], context: &OpenContext) -> bool {
    let first_line = file_start.split(|byte| matches!(byte, b'\r' | b'\n')).next().unwrap_or_default();
    let name = normalise_name(&records::unquote(first_line));
    context.options.schema.iter().flat_map(|schema| &schema.columns).any(|column| normalise_name(&column.name) == name)
}

/// Detects the layout, and runs the first pass over the rows. `file_start` holds the first lines of `content`, from the
/// byte offset `start`.
fn open_rows(
    content: &Arc<Content>,
    start: u64,
    file_start: &[u8],
    source_format: SourceFormat,
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<OpenedFile> {
    let layout = detect_layout(content.name(), FileStart::Text(file_start), source_format, context)?;
    let dialect = Dialect::new(&layout, context.options);
    let mut file_stats = FileStats::new(content.name(), &layout, source_format, context.settings());
    let file = CsvFile::run_first_pass(
        content.clone(),
        dialect,
        start + layout.data_start as u64,
        &mut file_stats,
        context,
        on_progress,
    )?;
    let chunk_row_counts = file.chunk_row_counts();
    file_stats.fill_in_columns_and_warnings(
        OpenedFile::new(file, chunk_row_counts, /* columns */ Vec::new()),
        layout,
        source_format,
        context,
        on_progress,
    )
}

/// Finds the table's header, and names its columns.
pub fn detect_layout(
    file_name: &str,
    file_start: FileStart,
    source_format: SourceFormat,
    context: &OpenContext,
) -> Result<CsvLayout> {
    let settings = context.settings();
    // A converted copy is always comma-separated. A sheet has no separator, so the comma is only a placeholder.
    let known_separator = if source_format == SourceFormat::Text { settings.separator } else { Some(Separator::Comma) };
    let separators =
        SINGLE_BYTE_SEPARATORS.iter().filter(|(candidate, _)| known_separator.is_none_or(|known| known == *candidate));
    let schema = context.options.schema.as_ref();
    let hints =
        LayoutHints { separators: separators.map(|(_, byte)| *byte).collect(), settings, source_format, schema };
    let layout = layout::detect(file_start, &hints)
        .map_err(|column_count| too_many_columns_error(file_name, column_count))?
        .ok_or_else(|| {
            let skip_note =
                if settings.skip_lines.is_some_and(|lines| lines > 0) { " below data.skip_lines" } else { "" };
            Error::input(format!("{file_name} is empty{skip_note}. It needs column names, and rows below"))
        })?;
    // A file with no header takes its column names from `data.names`, or else from the model that it is read for.
    let names = match schema {
        Some(schema) if settings.names.is_empty() => {
            trained_layout::names_for_headerless_file(schema, layout.column_names.len())
        }
        _ => &settings.names[..],
    };
    let names_are_from_model = settings.names.is_empty() && !names.is_empty();
    if names_are_from_model && !layout.has_header && names.len() != layout.column_names.len() {
        return Err(Error::input(format!(
            "{file_name} has no header and {}, but the training file had {}. Name its columns in data.names",
            counted(layout.column_names.len() as u64, "column"),
            names.len(),
        )));
    }
    layout.with_names_if_headerless(names).map_err(|reason| Error::input(format!("{file_name} {reason}")))
}

fn detected_properties(layout: &CsvLayout, source_format: SourceFormat) -> Vec<DetectedProperty> {
    let separator = match source_format {
        SourceFormat::JsonLines | SourceFormat::Json => return Vec::new(),
        SourceFormat::Sheet => None,
        SourceFormat::ConvertedText(separator) => Some(separator),
        SourceFormat::Text => {
            SINGLE_BYTE_SEPARATORS.iter().find(|(_, byte)| *byte == layout.separator).map(|(separator, _)| *separator)
        }
    };
    let separator =
        separator.map(|separator| DetectedProperty::overridable("separator", SEPARATORS.keyword_for(separator)));
    separator.into_iter().chain(layout.detected_properties()).collect()
}

/// Reads enough complete lines to detect the layout, even if they are long.
fn read_file_start(content: &Content, start: u64) -> Result<Vec<u8>> {
    let mut size = LAYOUT_SAMPLE_BYTES;
    loop {
        let (file_start, reaches_file_end) = lines::read_complete_lines(content, start, size)?;
        if reaches_file_end
            || records::count_line_endings(&file_start) >= MIN_LAYOUT_LINES
            || (size >= MAX_RECORD_BYTES && !file_start.is_empty())
        {
            return Ok(file_start);
        } else if size >= MAX_RECORD_BYTES {
            return Err(lines::row_too_long_error(content, /* line */ 1));
        }
        size *= 2;
    }
}
