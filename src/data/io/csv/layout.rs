//! Finds the separator, the header and any title lines from the top of a file. A width here is a number of fields.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::SourceFormat;
use super::column_names::{ColumnName, distinct_names};
use super::records::{Records, unquote};
use super::trained_layout::{self, TableStart};
use crate::config::{HEADER_CHOICES, ReadSettings, Separator};
use crate::data::DetectedProperty;
use crate::data::io::cell_table::SparseRow;
use crate::data::io::source::MAX_COLUMNS;
use crate::data::schema::Schema;
use crate::data::schema::text::{self, DecimalMark, Number};
use crate::support::text::quote;
use crate::support::units::counted;

const MAX_SAMPLED_RECORDS: usize = 200;
/// A first line of at least this many increasing numbers, such as wavelengths, may be a header.
const MIN_HEADER_SERIES_LENGTH: usize = 8;

/// The first lines or rows of a file, from which its layout is detected.
#[derive(Clone, Copy)]
pub enum FileStart<'a> {
    Text(&'a [u8]),
    Sheet { rows: &'a [SparseRow], width: usize },
}

/// What is known about the layout before the text is examined.
pub struct LayoutHints<'a> {
    /// The candidate separators. When two fit equally well, the earlier wins.
    pub separators: Vec<u8>,
    pub settings: &'a ReadSettings,
    /// The kind of file that the lines come from, such as delimited text or a spreadsheet.
    pub source_format: SourceFormat,
    /// If the file is read for a trained model, the schema of that model's training data.
    pub schema: Option<&'a Schema>,
}

/// A delimited file's separator and column names, and where its rows start.
pub struct CsvLayout {
    pub separator: u8,
    pub column_names: Vec<ColumnName>,
    /// A row may have either one field for each column, or this many. If the header and most rows differ in width only
    /// by trailing empty fields, this is the width of those rows. Otherwise it is the number of columns.
    pub alternative_field_count: usize,
    /// Whether a row may lack its last fields. That is allowed only if at least one row has every field, since
    /// otherwise the header may be wrong.
    pub may_have_short_rows: bool,
    /// The positions of the columns in which every sampled value other than `NA` is quoted, as R writes text. In these,
    /// an unquoted `NA` is a missing value.
    pub always_quoted_columns: Vec<usize>,
    /// Whether the file quotes its header but leaves some cells, such as numbers, unquoted. Quotes then mark text, so a
    /// quoted `"NA"` in `always_quoted_columns` is text. In a file that quotes every cell, it may be a missing value.
    pub quotes_only_text: bool,
    /// The byte offset, or the sheet's row index, at which the data rows start.
    pub data_start: usize,
    /// The number of lines before the data rows.
    pub lines_before_data: u64,
    /// The number of lines before the header, or before the first row if there is no header.
    title_line_count: u64,
    pub has_header: bool,
    pub warnings: Vec<String>,
}

impl CsvLayout {
    /// The layout of JSON records, whose keys are the column names.
    pub fn from_json_keys(names: Vec<String>) -> Self {
        let (alternative_field_count, mut warnings) = (names.len(), Vec::new());
        let names = distinct_names(names, &mut warnings);
        Self {
            separator: b',',
            column_names: names,
            alternative_field_count,
            may_have_short_rows: false,
            always_quoted_columns: Vec::new(),
            quotes_only_text: false,
            data_start: 0,
            lines_before_data: 0,
            title_line_count: 0,
            has_header: true,
            warnings,
        }
    }

    /// Gives the columns these names if the file has no header. The text of an error completes "FILE …", so the
    /// caller must put the file's name before it.
    pub fn with_names_if_headerless(mut self, names: &[String]) -> Result<Self, String> {
        if self.has_header || names.is_empty() {
            return Ok(self);
        } else if names.len() != self.column_names.len() {
            let (columns, names) =
                (counted(self.column_names.len() as u64, "column"), counted(names.len() as u64, "name"));
            return Err(format!("has {columns}, but data.names has {names}. Give one for each"));
        }
        self.column_names = distinct_names(names.to_vec(), &mut self.warnings);
        Ok(self)
    }

    /// Returns the header's cells, which are used to recognise a repeated header in concatenated files. Returns nothing
    /// if there is no header. It also returns nothing if there is only one column, since a value may then well equal
    /// the column's name.
    pub fn repeatable_header_cells(&self) -> Vec<String> {
        if !self.has_header || self.column_names.len() == 1 {
            return Vec::new();
        }
        self.column_names
            .iter()
            .map(|column| if column.is_unnamed { String::new() } else { column.name.clone() })
            .collect()
    }

    pub fn detected_properties(&self) -> [DetectedProperty; 2] {
        [
            DetectedProperty::overridable("skip_lines", self.title_line_count),
            DetectedProperty::overridable("header", HEADER_CHOICES.keyword_for(self.has_header)),
        ]
    }
}

#[derive(Clone, Copy)]
struct Position {
    /// A byte offset in text, or a row index in a sheet.
    offset: usize,
    /// The number of lines before this position.
    lines_before: u64,
}

/// A CSV record or a sheet's row that is not blank. A record with a quoted line break spans several lines of text.
pub struct Line {
    pub cells: Vec<String>,
    /// Where the record starts.
    start: Position,
    /// Where the next record starts.
    end: Position,
    /// Whether the line's quotes do not pair up, in which case it was split at every separator.
    pub has_invalid_quotes: bool,
    opens_with_quote: bool,
    /// Whether each cell is in quotes. Empty for a malformed line or a sheet's row.
    is_quoted: Vec<bool>,
}

impl Line {
    pub fn non_empty_count(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, not counting trailing empty cells.
    fn width_to_last_value(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |index| index + 1)
    }

    /// Whether the line is a comment. A leading `#` is not enough, since a first column may be called `#` or `#id`.
    pub fn is_comment(&self) -> bool {
        let first = &self.cells[0];
        first.starts_with("# ")
            || first.starts_with("##")
            || (first.starts_with('#') && self.width_to_last_value() == 1)
    }

    /// The cell, if it is neither empty nor in quotes.
    fn unquoted_cell(&self, column: usize) -> Option<&str> {
        let cell = self.cells.get(column).filter(|cell| !cell.is_empty())?;
        (self.is_quoted.get(column) == Some(&false)).then_some(cell.as_str())
    }

    fn has_number_or_date(&self) -> bool {
        self.cells.iter().any(|cell| is_number_or_date(cell))
    }
}

fn as_number(cell: &str) -> Option<f64> {
    text::parse_number(cell, DecimalMark::Point)
        .or_else(|| text::parse_number(cell, DecimalMark::Comma))
        .map(Number::as_f64)
}

/// Whether the cell is a number or a full date, which a column name seldom is. Months and quarters do not count, since
/// they often name the columns of a wide table.
fn is_number_or_date(cell: &str) -> bool {
    as_number(cell).is_some_and(f64::is_finite) || text::parse_common_date_format(cell).is_some()
}

/// Detects the layout. Returns `None` for empty text. If there are too many columns, the error is their count.
pub fn detect(file_start: FileStart, hints: &LayoutHints) -> Result<Option<CsvLayout>, usize> {
    if let Some(schema) = hints.schema
        && let Some(TableStart { separator, lines, first_line_index, has_header }) =
            trained_layout::find_table_start(file_start, hints, schema)?
    {
        let width = most_common_field_count(&lines[first_line_index..]).map_or(1, |(width, _)| width);
        return Ok(Some(build_layout(&lines, separator, width, first_line_index, Some(has_header), hints)));
    }
    // The best separator is the one that gives the most lines the same width.
    let mut best: Option<(u8, usize, Vec<Line>)> = None;
    let mut best_matching_count = 0;
    let is_candidate = |separator: &&u8| match file_start {
        FileStart::Text(text) => text.contains(*separator),
        FileStart::Sheet { .. } => true,
    };
    for &separator in hints.separators.iter().filter(is_candidate) {
        let lines = sample_lines(file_start, separator, hints)?;
        if let Some((width, matching_count)) = most_common_field_count(&lines)
            && matching_count > best_matching_count
        {
            best = Some((separator, width, lines));
            best_matching_count = matching_count;
        }
    }
    let default_separator = hints.separators.last().copied().unwrap_or(b',');
    let (separator, width, lines) = match best {
        Some(best) => best,
        // No separator splits the lines into a table, so the file has one column.
        None => (default_separator, 1, sample_lines(file_start, default_separator, hints)?),
    };
    if lines.is_empty() {
        return Ok(None);
    }
    let first_line_index = if hints.settings.skip_lines.is_some() { 0 } else { first_non_title_index(&lines, width) };
    Ok(Some(build_layout(&lines, separator, width, first_line_index, hints.settings.header, hints)))
}

/// Splits the first non-blank lines after `data.skip_lines` into cells. If there are too many columns, the error is
/// their count.
pub fn sample_lines(file_start: FileStart, separator: u8, hints: &LayoutHints) -> Result<Vec<Line>, usize> {
    let skip_count = hints.settings.skip_lines.unwrap_or(0) as usize;
    match file_start {
        FileStart::Text(text) => sample_text(text, separator, skip_count),
        FileStart::Sheet { rows, width } => Ok(sample_sheet(rows, width, skip_count)),
    }
}

fn sample_sheet(rows: &[SparseRow], width: usize, skip_count: usize) -> Vec<Line> {
    let to_line = |(index, row): (usize, &SparseRow)| {
        let mut cells = vec![String::new(); width];
        for (column, cell) in row {
            text::trim(cell).clone_into(&mut cells[*column]);
        }
        let [start, end] = [index, index + 1].map(|offset| Position { offset, lines_before: offset as u64 });
        Line { cells, start, end, has_invalid_quotes: false, opens_with_quote: false, is_quoted: Vec::new() }
    };
    let rows = rows.iter().enumerate().skip(skip_count).filter(|(_, row)| !row.is_empty());
    rows.map(to_line).filter(|line| line.non_empty_count() > 0).take(MAX_SAMPLED_RECORDS).collect()
}

fn sample_text(file_start: &[u8], separator: u8, skip_count: usize) -> Result<Vec<Line>, usize> {
    let (mut records, mut lines) = (Records::new(file_start, separator), Vec::new());
    for _ in 0..skip_count {
        records.next_line();
    }
    while lines.len() < MAX_SAMPLED_RECORDS {
        let start = Position { offset: records.byte_offset, lines_before: records.lines_before };
        let mut is_quoted = Vec::new();
        let (cells, is_malformed) = match records.next() {
            None => break,
            Some(Ok(record)) => match record.fields(separator).count() {
                column_count if column_count > MAX_COLUMNS => return Err(column_count),
                _ => {
                    is_quoted.extend(record.fields(separator).map(|field| field.starts_with(b"\"")));
                    (record.fields(separator).map(unquote).collect(), false)
                }
            },
            Some(Err(_)) => {
                (records.next_line().split(|&byte| byte == separator).take(MAX_COLUMNS).map(unquote).collect(), true)
            }
        };
        let end = Position { offset: records.byte_offset, lines_before: records.lines_before };
        let opens_with_quote = file_start[start.offset] == b'"';
        let line = Line { cells, start, end, has_invalid_quotes: is_malformed, opens_with_quote, is_quoted };
        if line.non_empty_count() > 0 {
            lines.push(line);
        }
    }
    Ok(lines)
}

/// Returns the most common field count that is greater than one, and the number of lines that have it. `None` if the
/// lines do not form a table.
fn most_common_field_count(lines: &[Line]) -> Option<(usize, usize)> {
    let mut counts_by_width = FxHashMap::default();
    // Each width maps to the number of lines that have it, and the index of the first such line. In a tie, the width
    // that appears first wins.
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.cells.len() > 1 && !line.has_invalid_quotes) {
        let (line_count, _) = counts_by_width.entry(line.cells.len()).or_insert((0, Reverse(index)));
        *line_count += 1;
    }
    let (width, (matching_count, Reverse(first_index))) =
        counts_by_width.into_iter().max_by_key(|(_, priority)| *priority)?;
    // The lines are taken as a table if the first line has several cells. A first line with one cell is either a title
    // or the top of a one-column file. It is taken as a title only if most lines have `width`, counting from the first
    // line that has it.
    let is_table_below_title = matching_count > 1 && matching_count * 2 > lines.len() - first_index;
    let is_table = lines[0].cells.len() > 1 || is_table_below_title;
    is_table.then_some((width, matching_count))
}

/// Builds the layout of a table that starts at `lines[first_line_index]`, and whose lines mostly have `width` fields.
/// If `known_has_header` is `None`, the lines are examined to decide whether that first line is a header.
fn build_layout(
    lines: &[Line],
    separator: u8,
    width: usize,
    first_line_index: usize,
    known_has_header: Option<bool>,
    hints: &LayoutHints,
) -> CsvLayout {
    let (settings, line_noun) = (hints.settings, hints.source_format.line_or_row());
    let (first_line, later_lines) = (&lines[first_line_index], &lines[first_line_index + 1..]);
    let mut warnings = Vec::new();
    // Excel's `sep=;` line is not reported as a title.
    let titles: Vec<_> = lines[..first_line_index].iter().filter(|line| !line.cells[0].starts_with("sep=")).collect();
    if let Some(first) = titles.first() {
        let text = first.cells.iter().find(|cell| !cell.is_empty()).map_or("", String::as_str);
        warnings.push(format!(
            "the table starts on {line_noun} {}: {} above it, from {}, taken as a title and left out. \
             To start elsewhere, set data.skip_lines",
            first_line.start.lines_before + 1,
            counted(titles.len() as u64, line_noun),
            quote(text),
        ));
    }
    let has_header = !first_line.has_invalid_quotes
        && known_has_header.unwrap_or_else(|| is_header(first_line, later_lines, hints, &mut warnings));
    if has_header && settings.header.is_none() && !settings.names.is_empty() {
        warnings.push(
            "data.names is not used, since the file has a header. If it has none, set data.header = \"no\"".to_owned(),
        );
    }
    let mut header_cells =
        if has_header { first_line.cells.clone() } else { vec![String::new(); first_line.cells.len()] };
    if has_header && has_row_names(first_line, later_lines) {
        header_cells.insert(0, String::new());
    }
    let Position { offset: data_start, lines_before: lines_before_data } =
        if has_header { first_line.end } else { first_line.start };
    let alternative_field_count = if width >= first_line.width_to_last_value() { width } else { header_cells.len() };
    // Version 1 of the config format did not allow short rows, and did not use quotes to tell text from missing values.
    // Its configs must still give the same models.
    let may_have_short_rows = !settings.reads_as_format_1
        && later_lines.iter().any(|line| line.cells.len() >= first_line.width_to_last_value());
    // Quotes are taken to mark text only if the whole header is quoted, as R writes it.
    let has_quoted_header = has_header
        && !settings.reads_as_format_1
        && first_line.opens_with_quote
        && first_line.is_quoted.iter().all(|is_quoted| *is_quoted);
    let unquoted_cells = |column| later_lines.iter().filter_map(move |line| line.unquoted_cell(column));
    let columns = 0..header_cells.len();
    let quotes_only_text = has_quoted_header && columns.clone().any(|column| unquoted_cells(column).next().is_some());
    let always_quoted_columns =
        columns.filter(|&column| has_quoted_header && unquoted_cells(column).all(|cell| cell == "NA")).collect();
    CsvLayout {
        separator,
        alternative_field_count,
        may_have_short_rows,
        always_quoted_columns,
        quotes_only_text,
        column_names: distinct_names(header_cells, &mut warnings),
        data_start,
        lines_before_data,
        title_line_count: first_line.start.lines_before,
        has_header,
        warnings,
    }
}

/// Detects the output of R's `write.table`, which starts each row with a quoted row name that has no header cell.
fn has_row_names(header: &Line, later_lines: &[Line]) -> bool {
    let distinct_row_names: FxHashSet<_> = later_lines.iter().map(|line| &line.cells[0]).collect();
    header.opens_with_quote
        && header.cells.len() > 1
        && later_lines.iter().all(|line| line.opens_with_quote && line.cells.len() == header.cells.len() + 1)
        && later_lines.iter().any(|line| line.width_to_last_value() == line.cells.len())
        && distinct_row_names.len() == later_lines.len()
}

/// The index of the first line that is not a title. If in doubt this is 0, so that a ragged file is rejected rather
/// than read from its second line.
fn first_non_title_index(lines: &[Line], width: usize) -> usize {
    if has_row_names(&lines[0], &lines[1..]) {
        return 0;
    }
    let is_clear_header = |index: usize| {
        !lines[index].has_number_or_date() && has_name_above_numbers_or_dates(&lines[index], &lines[index + 1..])
    };
    // Comments may hold separators, so their widths mean nothing. Skip them if a clear header follows.
    let comment_count = lines.iter().take_while(|line| line.is_comment()).count();
    if lines
        .get(comment_count)
        .is_some_and(|line| comment_count > 0 && line.cells.len() == width && is_clear_header(comment_count))
    {
        return comment_count;
    }
    // The table's width without any trailing columns that are always empty.
    let used_width =
        lines.iter().filter(|line| line.cells.len() == width).map(Line::width_to_last_value).max().unwrap_or(1);
    // A line fits if it has a field for each column in use, and no value beyond the table's last column.
    let fits_table_width = |line: &Line| line.cells.len() >= used_width && line.width_to_last_value() <= width;
    let Some(fitting_index) = lines.iter().position(fits_table_width) else { return 0 };
    // A line is mostly filled if over half of the columns in use have a value. A title may fill two cells, so the line
    // also needs more than two values, unless it fills every column in use.
    let is_mostly_filled = |line: &Line| {
        line.non_empty_count() * 2 > used_width && (line.non_empty_count() > 2 || line.non_empty_count() == used_width)
    };
    let mostly_filled_index =
        lines.iter().position(|line| fits_table_width(line) && is_mostly_filled(line)).unwrap_or(fitting_index);

    // Prefer the first mostly filled line, if it looks like a header. Otherwise take the first line that fits, if each
    // line above it has a value in its first cell only, as a title does. In a table of at most two columns, those lines
    // could just as well be short rows, so the line that fits must also look like a header.
    let has_only_titles_above = |index: usize| lines[..index].iter().all(|line| line.width_to_last_value() == 1);
    if is_clear_header(mostly_filled_index)
        || (!lines[mostly_filled_index].has_number_or_date() && has_only_titles_above(mostly_filled_index))
    {
        mostly_filled_index
    } else if has_only_titles_above(fitting_index) && (used_width > 2 || !lines[fitting_index].has_number_or_date()) {
        fitting_index
    } else {
        0
    }
}

fn could_be_column_name(cell: &str) -> bool {
    !is_number_or_date(cell) && !text::is_missing_marker(cell)
}

/// The cells of one column that are not missing.
fn present_cells(lines: &[Line], index: usize) -> impl Iterator<Item = &String> {
    lines.iter().filter_map(move |line| line.cells.get(index)).filter(|cell| !text::is_missing_marker(cell))
}

/// Whether the line has a word above a column that is mostly numbers or dates.
fn has_name_above_numbers_or_dates(line: &Line, later_lines: &[Line]) -> bool {
    let holds_numbers_or_dates = |index| {
        present_cells(later_lines, index).filter(|cell| is_number_or_date(cell)).count() * 2
            > present_cells(later_lines, index).count()
    };
    line.cells.iter().enumerate().any(|(index, cell)| could_be_column_name(cell) && holds_numbers_or_dates(index))
}

/// Whether most of the line's cells occur at least twice more in their columns, as category values do.
fn has_recurring_values(line: &Line, later_lines: &[Line]) -> bool {
    // Copies of the whole line are ignored, since they may be repeated headers.
    let other_rows = || later_lines.iter().filter(|other| other.cells != line.cells);
    let recurs = |&(index, cell): &(usize, &String)| {
        !cell.is_empty() && other_rows().filter(|other| other.cells.get(index) == Some(cell)).count() > 1
    };
    line.cells.iter().enumerate().filter(recurs).count() * 2 > line.cells.len()
}

/// Whether the table's first line names the columns, rather than being a data row.
fn is_header(first_line: &Line, later_lines: &[Line], hints: &LayoutHints, warnings: &mut Vec<String>) -> bool {
    let has_configured_names = !hints.settings.names.is_empty();
    // Files delimited by `::`, such as MovieLens's, seldom have a header.
    let header_is_unlikely =
        has_configured_names || hints.source_format == SourceFormat::ConvertedText(Separator::Colons);
    // A line with no numbers is still a data row if its values recur below it, except in version 1 of the config
    // format.
    let is_data_row_of_text = !first_line.has_number_or_date()
        && !hints.settings.reads_as_format_1
        && has_recurring_values(first_line, later_lines);
    if (later_lines.is_empty() && !header_is_unlikely)
        || (!first_line.has_number_or_date() && !is_data_row_of_text)
        || has_name_above_numbers_or_dates(first_line, later_lines)
    {
        return true;
    } else if has_configured_names {
        return false;
    }
    // A numeric line may still be a header, since columns are often named by position, year, date or wavelength.
    let numbers: Vec<_> = first_line
        .cells
        .iter()
        .filter_map(|cell| as_number(cell).or(text::parse_unambiguous_time(cell).map(|time| time as f64)))
        .collect();
    let differences = || numbers.windows(2).map(|pair| pair[1] - pair[0]);
    let are_column_positions =
        matches!(numbers[..], [0.0 | 1.0, _, ..]) && differences().all(|difference| difference == 1.0);
    let are_years = numbers.iter().all(|year| year.fract() == 0.0 && (1900.0..2100.0).contains(year));
    let is_increasing_series = differences().all(|difference| difference > 0.0)
        && (are_years || numbers.len() >= MIN_HEADER_SERIES_LENGTH)
        && !numbers.is_empty();
    let has_word_repeated_below = first_line.cells.iter().enumerate().any(|(index, cell)| {
        could_be_column_name(cell) && present_cells(later_lines, index).any(|other| other == cell)
    });
    let is_header = (are_column_positions || is_increasing_series) && !has_word_repeated_below && !header_is_unlikely;
    let location = format!("{} {}", hints.source_format.line_or_row(), first_line.start.lines_before + 1);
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
