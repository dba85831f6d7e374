//! Reads delimited text. The encoding, the layout and each column's type are all detected here rather than by polars.
//! Types are inferred from one pass over every block of lines.

mod block;
mod delimiters;
mod encoding;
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

use self::block::Dialect;
pub use self::delimiters::write_cell;
pub use self::encoding::{Decoded, decode};
use self::file::CsvFile;
use self::findings::Findings;
use self::layout::{Hints, Layout};
pub use self::lines::MAX_RECORD_BYTES;
use super::bad_rows::BadRowCount;
use super::content::Content;
use super::names::fold;
use super::source::{Column, OpenContext, OpenedFile, too_wide};
use super::text::TypeStats;
use super::{Detected, Watch};
use crate::config::{SEPARATORS, Separator};
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::units::counted;

const LAYOUT_BYTES: u64 = 1 << 20;
/// When two fit equally well the earlier wins: commas turn up inside cells most often.
const SINGLE_SEPARATORS: [(Separator, u8); 4] =
    [(Separator::Tab, b'\t'), (Separator::Semicolon, b';'), (Separator::Bar, b'|'), (Separator::Comma, b',')];

/// Where the text comes from. Every variant but `Text` is a comma-separated copy that we made.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Text,
    /// Text with a separator that polars does not support.
    Loose(Separator),
    Sheet,
    /// JSON records. The copy has no header, and its rows may lack their last cells.
    Records {
        names: Vec<String>,
        unit: &'static str,
    },
}

impl Origin {
    /// The word that messages use for a position in the original file.
    fn unit(&self) -> &'static str {
        match self {
            Self::Text | Self::Loose(_) => "line",
            Self::Sheet => "row",
            Self::Records { unit, .. } => unit,
        }
    }

    /// Whether the user's file is made of cells, rather than of lines that hold them.
    fn has_cells(&self) -> bool {
        matches!(self, Self::Sheet | Self::Records { .. })
    }
}

pub fn open(text: &Decoded, opening: &OpenContext, watch: Watch) -> Result<OpenedFile> {
    let top = read_top(&text.content, text.start)?;
    let skipped = opening.settings().skip_lines.unwrap_or(0);
    let detect_loose = || delimiters::detect(&top, skipped).filter(|_| !starts_with_trained_name(&top, opening));
    match opening.settings().separator.or_else(detect_loose) {
        Some(separator @ (Separator::Colons | Separator::Space)) => {
            let copy = Arc::new(delimiters::copy(text, separator, opening.extent, watch)?);
            open_copy(&copy, Origin::Loose(separator), opening, watch)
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

pub fn open_copy(copy: &Arc<Content>, origin: Origin, opening: &OpenContext, watch: Watch) -> Result<OpenedFile> {
    open_rows(copy, 0, &read_top(copy, 0)?, origin, opening, watch)
}

fn open_rows(
    content: &Arc<Content>,
    start: u64,
    top: &[u8],
    origin: Origin,
    opening: &OpenContext,
    watch: Watch,
) -> Result<OpenedFile> {
    let (name, settings) = (content.name(), opening.settings());
    let layout = lay_out(name, top, &origin, opening)?;
    let dialect = Dialect::new(&layout, &origin, opening.options);
    let bad_rows = BadRowCount::new(settings.bad_rows, name, origin.unit());
    let mut findings = Findings::new(&layout, &origin, bad_rows, settings);
    let file = CsvFile::read(content.clone(), dialect, start + layout.start as u64, &mut findings, opening, watch)?;

    let detected = facts(&layout, &origin);
    let warnings = layout.warnings.into_iter().chain(findings.warnings(opening.options)).collect();
    let has_names = layout.names.iter().any(|(_, is_unnamed)| !is_unnamed);
    let unnamed = layout.names.iter().take_while(|(_, is_unnamed)| has_names && *is_unnamed);
    let unnamed = unnamed.map(|(name, _)| name.clone()).collect();
    let surveys = findings.take_surveys();
    let columns = (layout.names.into_iter().zip(surveys).enumerate())
        .filter(|(_, ((_, is_unnamed), survey))| !(has_names && *is_unnamed && survey.is_empty()))
        .map(|(position, ((name, is_unnamed), survey))| column(position, name, has_names && is_unnamed, survey))
        .collect();
    let parts = file.parts();
    let mut opened = OpenedFile { warnings, detected, unnamed, ..OpenedFile::new(file, parts, columns) };
    opened.skip(&findings.bad_rows);
    if let Some(place) = findings.place_of_totals() {
        // Prediction writes a result for every row, so there the totals row must stay.
        let may_leave_out = !opening.options.keep_empty_rows && !settings.is_version_1;
        let warning = match may_leave_out && totals::leave_out_if_sums(&mut opened, watch)? {
            true => format!("the last row, on {place}, holds the totals of the rows above: left out"),
            false => format!("the last row, on {place}, looks like totals. If it is, remove it"),
        };
        opened.warnings.push(warning);
    }
    Ok(opened)
}

fn lay_out(file: &str, top: &[u8], origin: &Origin, opening: &OpenContext) -> Result<Layout> {
    let settings = opening.settings();
    let separator = match origin {
        Origin::Records { names, .. } => return Ok(Layout::of_names(names.clone())),
        Origin::Text => settings.separator,
        Origin::Loose(_) | Origin::Sheet => Some(Separator::Comma),
    };
    let separators = SINGLE_SEPARATORS.iter().filter(|(name, _)| separator.is_none_or(|asked| asked == *name));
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

fn facts(layout: &Layout, origin: &Origin) -> Vec<Detected> {
    let separator = match origin {
        Origin::Records { .. } => return Vec::new(),
        Origin::Sheet => None,
        Origin::Loose(separator) => Some(*separator),
        Origin::Text => SINGLE_SEPARATORS.iter().find(|(_, byte)| *byte == layout.separator).map(|(name, _)| *name),
    };
    let separator = separator.map(|separator| Detected::setting("separator", SEPARATORS.word_for(separator)));
    separator.into_iter().chain(layout.facts()).collect()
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

fn column(position: usize, name: String, is_unnamed: bool, survey: TypeStats) -> Column {
    let mut column = Column::of_survey(name, position, survey);
    if is_unnamed {
        let name = quote(&column.name);
        column.warnings.push(format!("column {name} has no name in the file"));
    }
    column
}
