//! Delimited text. Everything about a file is detected here, in front of polars: its `encoding`,
//! its `layout`, and each column's type, for which every `block` of lines is surveyed once.

mod block;
mod encoding;
mod file;
mod findings;
mod layout;
mod lines;
mod loose;
mod naming;
mod parsed;
mod records;

use std::sync::Arc;

use self::block::Dialect;
pub use self::encoding::{Decoded, decode};
use self::file::CsvFile;
use self::findings::Findings;
use self::layout::{Hints, Layout};
pub use self::lines::MAX_RECORD_BYTES;
pub use self::loose::write_cell;
use super::bad_rows::BadRowCount;
use super::content::Content;
use super::source::{Column, Opened, Opening, too_wide};
use super::text::Survey;
use super::{Detected, Watch};
use crate::config::{SEPARATORS, Separator};
use crate::error::{Error, Result};
use crate::text::quote;

const LAYOUT_BYTES: u64 = 1 << 20;
/// When two fit equally well the earlier wins: commas turn up inside cells most often.
const SINGLE_SEPARATORS: [(Separator, u8); 4] =
    [(Separator::Tab, b'\t'), (Separator::Semicolon, b';'), (Separator::Bar, b'|'), (Separator::Comma, b',')];

/// Where the text comes from. All but the first are our own copies, with commas.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Text,
    /// Text with a separator that polars does not take.
    Loose(Separator),
    Sheet,
    /// Rows alone, which may lack their last cells.
    Records {
        names: Vec<String>,
        unit: &'static str,
    },
}

impl Origin {
    /// What a place in the user's file is called.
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

pub fn open(text: &Decoded, opening: &Opening, watch: Watch) -> Result<Opened> {
    let top = read_top(&text.content, text.start)?;
    let skipped = opening.settings().skip_lines.unwrap_or(0);
    match opening.settings().separator.or_else(|| loose::detect(&top, skipped)) {
        Some(separator @ (Separator::Colons | Separator::Space)) => {
            let copy = Arc::new(loose::copy(text, separator, opening.extent, watch)?);
            open_copy(&copy, Origin::Loose(separator), opening, watch)
        }
        _ => open_rows(&text.content, text.start, &top, Origin::Text, opening, watch),
    }
}

pub fn open_copy(copy: &Arc<Content>, origin: Origin, opening: &Opening, watch: Watch) -> Result<Opened> {
    open_rows(copy, 0, &read_top(copy, 0)?, origin, opening, watch)
}

fn open_rows(
    content: &Arc<Content>,
    start: u64,
    top: &[u8],
    origin: Origin,
    opening: &Opening,
    watch: Watch,
) -> Result<Opened> {
    let (name, settings) = (content.name(), opening.settings());
    let layout = lay_out(name, top, &origin, opening)?;
    let dialect = Dialect::new(&layout, &origin, opening.options);
    let bad_rows = BadRowCount::new(settings.bad_rows, name, origin.unit());
    let mut findings = Findings::new(&layout, &origin, bad_rows, settings);
    let file = CsvFile::read(content.clone(), dialect, start + layout.start as u64, &mut findings, opening, watch)?;

    let detected = facts(&layout, &origin);
    let warnings = layout.warnings.into_iter().chain(findings.warnings(opening.options)).collect();
    let has_names = layout.names.iter().any(|(_, is_unnamed)| !is_unnamed);
    let surveys = findings.take_surveys();
    let columns = (layout.names.into_iter().zip(surveys).enumerate())
        .filter(|(_, ((_, is_unnamed), survey))| !(has_names && *is_unnamed && survey.is_empty()))
        .map(|(position, ((name, is_unnamed), survey))| column(position, name, has_names && is_unnamed, survey))
        .collect();
    let parts = file.parts();
    let mut opened = Opened { warnings, detected, ..Opened::new(file, parts, columns) };
    opened.skip(&findings.bad_rows);
    Ok(opened)
}

fn lay_out(file: &str, top: &[u8], origin: &Origin, opening: &Opening) -> Result<Layout> {
    let settings = opening.settings();
    let separator = match origin {
        Origin::Records { names, .. } => return Ok(Layout::of_names(names.clone())),
        Origin::Text => settings.separator,
        Origin::Loose(_) | Origin::Sheet => Some(Separator::Comma),
    };
    let separators = SINGLE_SEPARATORS.iter().filter(|(name, _)| separator.is_none_or(|asked| asked == *name));
    let hints = Hints { separators: separators.map(|(_, byte)| *byte).collect(), settings, origin };
    let layout = layout::detect(top, &hints).map_err(|columns| too_wide(file, columns))?.ok_or_else(|| {
        let below = if settings.skip_lines.is_some_and(|lines| lines > 0) { " below data.skip_lines" } else { "" };
        Error::input(format!("{file} is empty{below}. It needs column names, and rows below"))
    })?;
    layout.named(&settings.names).map_err(|reason| Error::input(format!("{file} {reason}")))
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

fn column(position: usize, name: String, is_unnamed: bool, survey: Survey) -> Column {
    let mut column = Column::of_survey(name, position, survey);
    if is_unnamed {
        let name = quote(&column.name);
        column
            .warnings
            .push(format!("column {name} has no name in the file. If it only numbers the rows, list it in data.drop"));
    }
    column
}
