//! Reads delimited text. The encoding, the layout and each column's type are all detected here rather than by polars.
//! Types are inferred from one pass over every block of lines.

mod block;
mod delimiters;
mod encoding;
mod escapes;
mod file;
mod findings;
mod layout;
mod lines;
mod naming;
mod parsed;
mod records;
mod totals;
mod trained_layout;

use std::sync::Arc;

pub use self::block::BlockSummary;
use self::block::Dialect;
pub use self::encoding::{Decoded, decode};
use self::file::CsvFile;
pub use self::findings::Findings;
use self::layout::Hints;
pub use self::layout::{Layout, Top};
pub use self::lines::MAX_RECORD_BYTES;
use super::content::Content;
use super::source::{OpenContext, OpenedFile, too_wide};
use crate::config::{Escape, SEPARATORS, Separator};
use crate::data::names::fold;
use crate::data::{Detected, Watch};
use crate::support::error::{Error, Result};
use crate::support::units::counted;

const LAYOUT_BYTES: u64 = 1 << 20;
/// When two separators fit equally well, the earlier one wins. The comma is last because it occurs inside cells most
/// often.
const SINGLE_SEPARATORS: [(Separator, u8); 4] =
    [(Separator::Tab, b'\t'), (Separator::Semicolon, b';'), (Separator::Bar, b'|'), (Separator::Comma, b',')];

/// What the rows are read from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    Text,
    /// A comma-separated copy of text with a separator that polars does not support.
    Loose(Separator),
    Sheet,
    JsonLines,
    Json,
}

impl Origin {
    /// The word that messages use for a position in the original file.
    fn unit(self) -> &'static str {
        match self {
            Self::Text | Self::Loose(_) | Self::JsonLines => "line",
            Self::Sheet | Self::Json => "row",
        }
    }

    /// Whether the user's file stores separate cells, as JSON and sheets do, rather than delimited lines.
    fn has_cells(self) -> bool {
        matches!(self, Self::Sheet | Self::JsonLines | Self::Json)
    }
}

pub fn open(text: &Decoded, opening: &OpenContext, watch: Watch) -> Result<OpenedFile> {
    let unescaped;
    let text = match opening.settings().escape {
        Escape::Quote => text,
        Escape::Backslash => {
            unescaped = escapes::replace_backslash_escapes(text, opening.extent, watch)?;
            &unescaped
        }
    };
    let top = read_top(&text.content, text.start)?;
    let detect_loose =
        || delimiters::detect(&top, opening.settings()).filter(|_| !starts_with_trained_name(&top, opening));
    match opening.settings().separator.or_else(detect_loose) {
        Some(separator @ (Separator::Colons | Separator::Space)) => {
            let copy = Arc::new(delimiters::copy(text, separator, opening.extent, watch)?);
            open_rows(&copy, 0, &read_top(&copy, 0)?, Origin::Loose(separator), opening, watch)
        }
        _ => open_rows(&text.content, text.start, &top, Origin::Text, opening, watch),
    }
}

/// Whether the first line is the name of one of a model's columns, in which case its spaces are not delimiters.
fn starts_with_trained_name(top: &[u8], opening: &OpenContext) -> bool {
    let first_line = top.split(|byte| matches!(byte, b'\r' | b'\n')).next().unwrap_or_default();
    let name = fold(&records::unquote(first_line));
    opening.options.schema.iter().flat_map(|schema| &schema.columns).any(|column| fold(&column.name) == name)
}

fn open_rows(
    content: &Arc<Content>,
    start: u64,
    top: &[u8],
    origin: Origin,
    opening: &OpenContext,
    watch: Watch,
) -> Result<OpenedFile> {
    let layout = lay_out(content.name(), Top::Text(top), origin, opening)?;
    let dialect = Dialect::new(&layout, opening.options);
    let mut findings = Findings::new(content.name(), &layout, origin, opening.settings());
    let file = CsvFile::read(content.clone(), dialect, start + layout.start as u64, &mut findings, opening, watch)?;
    let parts = file.parts();
    findings.complete(OpenedFile::new(file, parts, Vec::new()), layout, origin, opening, watch)
}

/// Finds the table's header, and names its columns.
pub fn lay_out(file: &str, top: Top, origin: Origin, opening: &OpenContext) -> Result<Layout> {
    let settings = opening.settings();
    let separator = if origin == Origin::Text { settings.separator } else { Some(Separator::Comma) };
    let separators = SINGLE_SEPARATORS.iter().filter(|(name, _)| separator.is_none_or(|requested| requested == *name));
    let schema = opening.options.schema.as_ref();
    let hints = Hints { separators: separators.map(|(_, byte)| *byte).collect(), settings, origin, schema };
    let layout = layout::detect(top, &hints).map_err(|columns| too_wide(file, columns))?.ok_or_else(|| {
        let below = if settings.skip_lines.is_some_and(|lines| lines > 0) { " below data.skip_lines" } else { "" };
        Error::input(format!("{file} is empty{below}. It needs column names, and rows below"))
    })?;
    let names = match schema {
        Some(schema) if settings.names.is_empty() => trained_layout::names(schema, layout.names.len()),
        _ => &settings.names[..],
    };
    if settings.names.is_empty() && !layout.has_header && !names.is_empty() && names.len() != layout.names.len() {
        return Err(Error::input(format!(
            "{file} has no header and {}, but the training file had {}. Name its columns in data.names",
            counted(layout.names.len() as u64, "column"),
            names.len(),
        )));
    }
    layout.named(names).map_err(|reason| Error::input(format!("{file} {reason}")))
}

fn detected_properties(layout: &Layout, origin: Origin) -> Vec<Detected> {
    let separator = match origin {
        Origin::JsonLines | Origin::Json => return Vec::new(),
        Origin::Sheet => None,
        Origin::Loose(separator) => Some(separator),
        Origin::Text => SINGLE_SEPARATORS.iter().find(|(_, byte)| *byte == layout.separator).map(|(name, _)| *name),
    };
    let separator = separator.map(|separator| Detected::setting("separator", SEPARATORS.keyword_for(separator)));
    separator.into_iter().chain(layout.detected_properties()).collect()
}

/// Enough whole lines to judge the layout by, even when they are long.
fn read_top(content: &Content, start: u64) -> Result<Vec<u8>> {
    let mut size = LAYOUT_BYTES;
    loop {
        let (top, is_last) = lines::read_whole(content, start, size)?;
        if is_last || records::count_lines(&top) > 4 || (size >= MAX_RECORD_BYTES && !top.is_empty()) {
            return Ok(top);
        } else if size >= MAX_RECORD_BYTES {
            return Err(lines::too_long(content, 1));
        }
        size *= 2;
    }
}
