//! Finds the separator, the header and any title lines from the top of a file.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Origin;
use super::naming::distinct_names;
use super::records::{Records, unquote};
use super::trained_layout::{self, Start};
use crate::config::{HEADERS, ReadSettings, Separator};
use crate::data::Detected;
use crate::data::io::cell_table::Row;
use crate::data::io::source::MAX_COLUMNS;
use crate::data::schema::Schema;
use crate::data::schema::text::{self, DecimalMark, Number};
use crate::support::text::quote;
use crate::support::units::counted;

const SAMPLED_RECORDS: usize = 200;

/// The start of a table, from which its layout is judged.
#[derive(Clone, Copy)]
pub enum Top<'a> {
    Text(&'a [u8]),
    Sheet { rows: &'a [Row], width: usize },
}

/// What is known about the layout before the text is examined.
pub struct Hints<'a> {
    /// The candidate separators. When two fit equally well, the earlier wins.
    pub separators: Vec<u8>,
    pub settings: &'a ReadSettings,
    pub origin: Origin,
    /// The schema of the model that the file is read for.
    pub schema: Option<&'a Schema>,
}

/// A delimited file's separator and column names, and where its rows start.
pub struct Layout {
    pub separator: u8,
    /// The column names, distinct and never empty, each with whether the file left it blank.
    pub names: Vec<(String, bool)>,
    /// A second field count that rows may have, differing from the header's only by trailing empty fields.
    pub other_width: usize,
    /// Whether a row may lack its last fields. At least one row must have every field, since otherwise the header may
    /// be wrong.
    pub may_have_short_rows: bool,
    /// The positions of the columns whose text is always in quotes, as R writes it. In these a bare `NA` is missing.
    pub quoted_columns: Vec<usize>,
    /// Whether other cells have no quotes, so that a quoted `"NA"` is text.
    pub quotes_only_text: bool,
    /// The byte or the sheet's row at which the rows start, and how many lines come before that.
    pub start: usize,
    pub lines_above: u64,
    title_lines: u64,
    pub has_header: bool,
    pub warnings: Vec<String>,
}

impl Layout {
    /// The layout of JSON records, whose keys are the column names.
    pub fn of_names(names: Vec<String>) -> Self {
        let (other_width, mut warnings) = (names.len(), Vec::new());
        let names = distinct_names(names, &mut warnings);
        Self {
            separator: b',',
            names,
            other_width,
            may_have_short_rows: false,
            quoted_columns: Vec::new(),
            quotes_only_text: false,
            start: 0,
            lines_above: 0,
            title_lines: 0,
            has_header: true,
            warnings,
        }
    }

    /// Applies `data.names` to a file with no header. The error completes "the file …".
    pub fn named(mut self, names: &[String]) -> Result<Self, String> {
        if self.has_header || names.is_empty() {
            return Ok(self);
        } else if names.len() != self.names.len() {
            let (columns, names) = (counted(self.names.len() as u64, "column"), counted(names.len() as u64, "name"));
            return Err(format!("has {columns}, but data.names has {names}. Give one for each"));
        }
        self.names = distinct_names(names.to_vec(), &mut self.warnings);
        Ok(self)
    }

    /// The header's cells, to spot repeated headers in concatenated files. Empty if there is no header, or if there is
    /// only one column, where a value may well equal the name.
    pub fn repeatable_header(&self) -> Vec<String> {
        if !self.has_header || self.names.len() == 1 {
            return Vec::new();
        }
        self.names.iter().map(|(name, is_unnamed)| if *is_unnamed { String::new() } else { name.clone() }).collect()
    }

    pub fn detected_properties(&self) -> [Detected; 2] {
        [
            Detected::setting("skip_lines", self.title_lines),
            Detected::setting("header", HEADERS.keyword_for(self.has_header)),
        ]
    }
}

/// A record that is not blank.
pub struct Line {
    pub cells: Vec<String>,
    /// The offset and line count at the record's start. `after` is the same at its end.
    before: (usize, u64),
    after: (usize, u64),
    /// Whether the line's quotes do not pair up, in which case it was split at every separator.
    pub is_malformed: bool,
    opens_with_quote: bool,
    /// Whether each cell is in quotes. Empty for a malformed line or a sheet's row.
    is_quoted: Vec<bool>,
}

impl Line {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, not counting trailing empty cells.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether the line is a comment. A leading `#` is not enough, since a first column may be called `#` or `#id`.
    pub fn is_comment(&self) -> bool {
        let first = &self.cells[0];
        first.starts_with("# ") || first.starts_with("##") || (first.starts_with('#') && self.extent() == 1)
    }

    /// The cell, if it is neither empty nor in quotes.
    fn bare_cell(&self, column: usize) -> Option<&str> {
        let cell = self.cells.get(column).filter(|cell| !cell.is_empty())?;
        (self.is_quoted.get(column) == Some(&false)).then_some(cell.as_str())
    }

    fn has_value(&self) -> bool {
        self.cells.iter().any(|cell| is_value(cell))
    }
}

fn as_number(cell: &str) -> Option<f64> {
    text::number(cell, DecimalMark::Point).or_else(|| text::number(cell, DecimalMark::Comma)).map(Number::as_f64)
}

/// Whether the cell is a number or a full date, which a column name seldom is. Months and quarters do not count, since
/// they often name the columns of a wide table.
fn is_value(cell: &str) -> bool {
    as_number(cell).is_some_and(f64::is_finite) || text::three_part_time(cell).is_some()
}

/// `None` when the text has nothing in it. The error is the number of columns, if there are too many.
pub fn detect(top: Top, hints: &Hints) -> Result<Option<Layout>, usize> {
    if let Some(schema) = hints.schema
        && let Some(Start { separator, lines, index, has_header }) = trained_layout::find(top, hints, schema)?
    {
        let width = common_width(&lines[index..]).map_or(1, |(width, _)| width);
        return Ok(Some(lay_out(&lines, (separator, width), (index, Some(has_header)), hints)));
    }
    let mut best: Option<(usize, u8, usize, Vec<Line>)> = None;
    let may_fit = |separator: &&u8| !matches!(top, Top::Text(text) if !text.contains(*separator));
    for &separator in hints.separators.iter().filter(may_fit) {
        let lines = sample(top, separator, hints)?;
        if let Some((width, agreeing)) = common_width(&lines)
            && best.as_ref().is_none_or(|(best_agreeing, ..)| agreeing > *best_agreeing)
        {
            best = Some((agreeing, separator, width, lines));
        }
    }
    let last = hints.separators.last().copied().unwrap_or(b',');
    let (_, separator, width, lines) =
        best.map_or_else(|| Ok::<_, usize>((0, last, 1, sample(top, last, hints)?)), Ok)?;
    if lines.is_empty() {
        return Ok(None);
    }
    let index = if hints.settings.skip_lines.is_some() { 0 } else { top_of_table(&lines, width) };
    Ok(Some(lay_out(&lines, (separator, width), (index, hints.settings.header), hints)))
}

/// The first lines that are not blank, below `data.skip_lines`.
pub fn sample(top: Top, separator: u8, hints: &Hints) -> Result<Vec<Line>, usize> {
    let skipped = hints.settings.skip_lines.unwrap_or(0) as usize;
    match top {
        Top::Text(text) => sample_text(text, separator, skipped),
        Top::Sheet { rows, width } => Ok(sample_sheet(rows, width, skipped)),
    }
}

fn sample_sheet(rows: &[Row], width: usize, skipped: usize) -> Vec<Line> {
    let line = |(index, row): (usize, &Row)| {
        let mut cells = vec![String::new(); width];
        for (column, cell) in row {
            text::trim(cell).clone_into(&mut cells[*column]);
        }
        let (before, after) = ((index, index as u64), (index + 1, index as u64 + 1));
        Line { cells, before, after, is_malformed: false, opens_with_quote: false, is_quoted: Vec::new() }
    };
    let rows = rows.iter().enumerate().skip(skipped).filter(|(_, row)| !row.is_empty());
    rows.map(line).filter(|line| line.filled() > 0).take(SAMPLED_RECORDS).collect()
}

fn sample_text(top: &[u8], separator: u8, skipped: usize) -> Result<Vec<Line>, usize> {
    let (mut records, mut lines) = (Records::new(top, separator), Vec::new());
    for _ in 0..skipped {
        records.skip_line();
    }
    while lines.len() < SAMPLED_RECORDS {
        let before = (records.position, records.line);
        let mut is_quoted = Vec::new();
        let (cells, is_malformed) = match records.next() {
            None => break,
            Some(Ok(record)) => match record.fields(separator).count() {
                columns if columns > MAX_COLUMNS => return Err(columns),
                _ => {
                    is_quoted.extend(record.fields(separator).map(|field| field.starts_with(b"\"")));
                    (record.fields(separator).map(unquote).collect(), false)
                }
            },
            Some(Err(_)) => {
                (records.skip_line().split(|&byte| byte == separator).take(MAX_COLUMNS).map(unquote).collect(), true)
            }
        };
        let (after, opens_with_quote) = ((records.position, records.line), top[before.0] == b'"');
        let line = Line { cells, before, after, is_malformed, opens_with_quote, is_quoted };
        if line.filled() > 0 {
            lines.push(line);
        }
    }
    Ok(lines)
}

/// The most common field count above one, and how many lines have it. `None` if the lines do not form a table.
fn common_width(lines: &[Line]) -> Option<(usize, usize)> {
    let mut widths = FxHashMap::default();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.cells.len() > 1 && !line.is_malformed) {
        widths.entry(line.cells.len()).or_insert((0, Reverse(index))).0 += 1;
    }
    let (width, (agreeing, Reverse(first))) = widths.into_iter().max_by_key(|(_, rank)| *rank)?;
    let is_table = lines[0].cells.len() > 1 || (agreeing > 1 && agreeing * 2 > lines.len() - first);
    is_table.then_some((width, agreeing))
}

/// The table starts at `lines[index]`. `header` says whether that line is a header, if this is known.
fn lay_out(
    lines: &[Line],
    (separator, width): (u8, usize),
    (index, header): (usize, Option<bool>),
    hints: &Hints,
) -> Layout {
    let (settings, unit) = (hints.settings, hints.origin.unit());
    let (top, below) = (&lines[index], &lines[index + 1..]);
    let mut warnings = Vec::new();
    let titles: Vec<_> = lines[..index].iter().filter(|line| !line.cells[0].starts_with("sep=")).collect();
    if let Some(first) = titles.first() {
        let text = first.cells.iter().find(|cell| !cell.is_empty()).map_or("", String::as_str);
        warnings.push(format!(
            "the table starts on {unit} {}: {} above it, from {}, taken as a title and left out. \
             To start elsewhere, set data.skip_lines",
            top.before.1 + 1,
            counted(titles.len() as u64, unit),
            quote(text),
        ));
    }
    let has_header = !top.is_malformed && header.unwrap_or_else(|| is_header(top, below, hints, &mut warnings));
    if has_header && settings.header.is_none() && !settings.names.is_empty() {
        warnings.push(
            "data.names is not used, since the file has a header. If it has none, set data.header = \"no\"".to_owned(),
        );
    }
    let mut cells = if has_header { top.cells.clone() } else { vec![String::new(); top.cells.len()] };
    if has_header && has_row_names(top, below) {
        cells.insert(0, String::new());
    }
    let (start, lines_above) = if has_header { top.after } else { top.before };
    let other_width = if width >= top.extent() { width } else { cells.len() };
    // Format 1 had neither short rows nor a meaning for quotes, and its configs must give their old models.
    let may_have_short_rows = !settings.is_version_1 && below.iter().any(|line| line.cells.len() >= top.extent());
    let has_quoted_header = has_header && !settings.is_version_1 && top.is_quoted.iter().all(|is_quoted| *is_quoted);
    let has_bare_cells = |column| below.iter().any(|line| line.bare_cell(column).is_some_and(|cell| cell != "NA"));
    let may_be_quoted = if has_quoted_header && top.opens_with_quote { cells.len() } else { 0 };
    Layout {
        separator,
        other_width,
        may_have_short_rows,
        quoted_columns: (0..may_be_quoted).filter(|&column| !has_bare_cells(column)).collect(),
        quotes_only_text: below.iter().any(|line| (0..may_be_quoted).any(|column| line.bare_cell(column).is_some())),
        names: distinct_names(cells, &mut warnings),
        start,
        lines_above,
        title_lines: top.before.1,
        has_header,
        warnings,
    }
}

/// R's `write.table` starts each row with its name in quotes, and gives that column no cell in the header.
fn has_row_names(header: &Line, below: &[Line]) -> bool {
    let names: FxHashSet<_> = below.iter().map(|line| &line.cells[0]).collect();
    header.opens_with_quote
        && header.cells.len() > 1
        && below.iter().all(|line| line.opens_with_quote && line.cells.len() == header.cells.len() + 1)
        && below.iter().any(|line| line.extent() == line.cells.len())
        && names.len() == below.len()
}

/// The index of the first line that is not a title. If in doubt this is 0, so that a ragged file is rejected rather
/// than read from its second line.
fn top_of_table(lines: &[Line], width: usize) -> usize {
    if has_row_names(&lines[0], &lines[1..]) {
        return 0;
    }
    let is_plain_header = |at: usize| !lines[at].has_value() && has_name_above_values(&lines[at], &lines[at + 1..]);
    // Comments may hold separators, so their field counts mean nothing.
    let comments = lines.iter().take_while(|line| line.is_comment()).count();
    if lines.get(comments).is_some_and(|line| comments > 0 && line.cells.len() == width && is_plain_header(comments)) {
        return comments;
    }
    let used = lines.iter().filter(|line| line.cells.len() == width).map(Line::extent).max().unwrap_or(1);
    let fits = |line: &Line| line.cells.len() >= used && line.extent() <= width;
    let Some(first_fit) = lines.iter().position(fits) else { return 0 };
    let is_full = |line: &Line| line.filled() * 2 > used && (line.filled() > 2 || line.filled() == used);
    let full = lines.iter().position(|line| fits(line) && is_full(line)).unwrap_or(first_fit);

    let has_one_cell = |line: &Line| line.extent() == 1;
    if is_plain_header(full) || (!lines[full].has_value() && lines[..full].iter().all(has_one_cell)) {
        full
    } else if lines[..first_fit].iter().all(has_one_cell) && (used > 2 || !lines[first_fit].has_value()) {
        first_fit
    } else {
        0
    }
}

fn is_name(cell: &str) -> bool {
    !is_value(cell) && !text::means_missing(cell)
}

/// The cells of one column that are not missing.
fn column(lines: &[Line], index: usize) -> impl Iterator<Item = &String> {
    lines.iter().filter_map(move |line| line.cells.get(index)).filter(|cell| !text::means_missing(cell))
}

/// Whether a word in the line stands above a column of numbers or dates.
fn has_name_above_values(line: &Line, below: &[Line]) -> bool {
    let holds_values =
        |index| column(below, index).filter(|cell| is_value(cell)).count() * 2 > column(below, index).count();
    line.cells.iter().enumerate().any(|(index, cell)| is_name(cell) && holds_values(index))
}

/// Whether most of the line's cells are levels of their columns, which other rows have more than once.
fn has_common_levels(line: &Line, below: &[Line]) -> bool {
    let other_rows = || below.iter().filter(|other| other.cells != line.cells);
    let is_common = |&(index, cell): &(usize, &String)| {
        !cell.is_empty() && other_rows().filter(|other| other.cells.get(index) == Some(cell)).count() > 1
    };
    line.cells.iter().enumerate().filter(is_common).count() * 2 > line.cells.len()
}

/// Whether the table's first line names the columns, or is already a row.
fn is_header(top: &Line, below: &[Line], hints: &Hints, warnings: &mut Vec<String>) -> bool {
    let is_named = !hints.settings.names.is_empty();
    let header_is_unlikely = is_named || hints.origin == Origin::Loose(Separator::Colons);
    let is_row_of_words = !top.has_value() && !hints.settings.is_version_1 && has_common_levels(top, below);
    if (below.is_empty() && !header_is_unlikely)
        || (!top.has_value() && !is_row_of_words)
        || has_name_above_values(top, below)
    {
        return true;
    } else if is_named {
        return false;
    }
    // Columns are often named by position, by year, by date or by wavelength.
    let numbers: Vec<_> =
        top.cells.iter().filter_map(|cell| as_number(cell).or(text::iso_time(cell).map(|time| time as f64))).collect();
    let steps = || numbers.windows(2).map(|pair| pair[1] - pair[0]);
    let are_positions = matches!(numbers[..], [0.0 | 1.0, _, ..]) && steps().all(|step| step == 1.0);
    let are_years = numbers.iter().all(|year| year.fract() == 0.0 && (1900.0..2100.0).contains(year));
    let is_series = steps().all(|step| step > 0.0) && (are_years || numbers.len() >= 8) && !numbers.is_empty();
    let recurs = top
        .cells
        .iter()
        .enumerate()
        .any(|(index, cell)| is_name(cell) && column(below, index).any(|other| other == cell));
    let is_header = (are_positions || is_series) && !recurs && !header_is_unlikely;
    let location = format!("{} {}", hints.origin.unit(), top.before.1 + 1);
    warnings.push(if is_header {
        format!(
            "{location} is taken as the column names, though it has numbers. If it is a row, set data.header = \"no\""
        )
    } else {
        format!(
            "{location} looks like a row, so the columns are named column_1, column_2 and so on. To name them, \
             set data.names. If that line is the header, set data.header = \"yes\""
        )
    });
    is_header
}
