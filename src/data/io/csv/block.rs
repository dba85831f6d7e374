//! Processes one block of CSV lines: validates them, rewrites irregular rows, and has polars parse the result.
//!
//! A row is "strict" if polars can read it unchanged: it has one field for each column, every quote in it either
//! encloses a field or is doubled, and it ends with a line feed.

use std::borrow::Cow;

use polars::io::csv::read::_csv_read_internal::{NullValuesCompiled, read_chunk};
use polars::prelude::{Column, CsvParseOptions, DataType, PolarsResult, Schema, polars_ensure};
use polars_arrow::array::Array;

use super::layout::CsvLayout;
use super::records::{CsvRecord, QuoteFault, Records, count_line_endings, unquote};
use crate::config::BadRowPolicy;
use crate::data::ReadOptions;
use crate::support::units::counted;

/// How the rows of one file are written.
pub struct Dialect {
    separator: u8,
    pub column_count: usize,
    /// The rows' usual number of fields. It differs from `column_count` only if the header or the rows end in empty
    /// fields. A row may have either number.
    alternative_field_count: usize,
    /// The header's cells, for recognising a repeated header. Empty if repeated headers are not looked for.
    header_cells: Vec<String>,
    /// Whether a line with only separators, such as `,,,`, is kept as a row of missing values.
    keep_empty_rows: bool,
    bad_row_policy: BadRowPolicy,
    /// Whether a row may lack its last fields.
    may_have_short_rows: bool,
    /// The positions of the columns whose text is always quoted. In these, an unquoted `NA` is missing.
    always_quoted_columns: Vec<usize>,
}

/// A block's rows in the strict form, and what validation found.
pub struct ValidatedBlock<'a> {
    text: Cow<'a, [u8]>,
    pub summary: BlockSummary,
}

/// The results of validating a block. Lines count from 0 at the block's start.
#[derive(Default)]
pub struct BlockSummary {
    /// The block's length in the file, before any rewriting.
    pub byte_count: usize,
    /// The line on which each row starts.
    pub row_start_lines: Vec<u64>,
    /// The number of lines in the block.
    pub line_count: u64,
    /// Lines with separators and nothing else.
    pub empty_row_lines: Vec<u64>,
    /// Lines that repeat the header.
    pub repeated_header_lines: Vec<u64>,
    /// Lines that lack their last fields, which are read as missing.
    pub short_row_lines: Vec<u64>,
    /// Lines that were left out, each with what is wrong with it.
    pub bad_lines: Vec<(u64, String)>,
    /// The first line on which a quoted cell seems to swallow whole rows, probably because of a stray quote.
    pub runaway_quote_line: Option<u64>,
    /// The first non-empty cell of the last row, which is used to detect a final row of totals.
    pub last_row_first_cell: String,
}

/// The type that polars parses each column to: text, or floats.
pub struct ParseTypes {
    schema: Schema,
    missing_markers: Option<NullValuesCompiled>,
}

impl ParseTypes {
    /// The argument has one entry for each column. `None` makes it a text column. `Some(marker)` makes it a float
    /// column in which `marker`, such as `NA` or the empty string, is a missing value.
    pub fn new(missing_marker_if_floats: &[Option<&'static str>]) -> Self {
        let dtype = |marker: &Option<_>| if marker.is_some() { DataType::Float64 } else { DataType::String };
        let schema = missing_marker_if_floats
            .iter()
            .enumerate()
            .map(|(position, marker)| (position.to_string().into(), dtype(marker)));
        let markers = || missing_marker_if_floats.iter().map(|marker| marker.unwrap_or_default());
        let has_missing_markers = markers().any(|marker| !marker.is_empty());
        let missing_markers =
            has_missing_markers.then(|| NullValuesCompiled::Columns(markers().map(Into::into).collect()));
        Self { schema: schema.collect(), missing_markers }
    }
}

impl Dialect {
    pub fn new(layout: &CsvLayout, options: &ReadOptions) -> Self {
        Self {
            header_cells: layout.repeatable_header_cells(),
            separator: layout.separator,
            column_count: layout.column_names.len(),
            alternative_field_count: layout.alternative_field_count,
            keep_empty_rows: options.keep_empty_rows,
            bad_row_policy: options.settings.bad_rows,
            may_have_short_rows: layout.may_have_short_rows,
            always_quoted_columns: layout.always_quoted_columns.clone(),
        }
    }

    /// Validates the records that start in the first `block_bytes` bytes of `text`. `file_continues` says whether the
    /// file has more bytes after `text`. If it has, and `text` ends before the block's last record does, this returns
    /// `None` so that the caller can retry with more text.
    pub fn validate_block<'a>(
        &self,
        text: &'a [u8],
        block_bytes: usize,
        file_continues: bool,
    ) -> Option<ValidatedBlock<'a>> {
        let mut records = Records::new(text, self.separator);
        let (mut summary, mut last_record) = (BlockSummary::default(), None);
        // Strict rows are copied to `rewritten` only when a later row must be rewritten. `copied_end` is the offset in
        // `text` up to which `rewritten` is complete.
        let (mut rewritten, mut copied_end) = (Vec::new(), 0);
        while records.byte_offset < block_bytes {
            let (start, line) = (records.byte_offset, records.lines_before);
            let record = match records.next() {
                None | Some(Err(QuoteFault::Unclosed)) if file_continues => return None,
                None => break,
                Some(record) => record,
            };
            let is_repeated_header = record.as_ref().is_ok_and(|record| self.is_repeated_header(record));
            summary.repeated_header_lines.extend(is_repeated_header.then_some(line));
            let has_line_end = records.byte_offset > start && matches!(text[records.byte_offset - 1], b'\n' | b'\r');
            let is_strict = record.as_ref().is_ok_and(|record| {
                !is_repeated_header
                    && record.strict_field_count == Some(self.column_count)
                    && text[records.byte_offset - 1] == b'\n'
                    && !self.is_blank(record)
                    && !self.has_unquoted_na(record)
            });
            if !is_strict {
                rewritten.extend(&text[copied_end..start]);
            }
            // An error is the reason why the record is a bad row.
            let is_kept_as_row = match &record {
                Ok(_) if is_strict => Ok(true),
                Ok(_) if is_repeated_header => Ok(false),
                Ok(record) => self.write_strict_row(record, has_line_end, &mut rewritten, &mut summary),
                Err(fault) => Err(quote_fault_message(*fault, &text[start..])),
            };
            match (is_kept_as_row, record) {
                (Ok(true), Ok(record)) => {
                    summary.row_start_lines.push(line);
                    let spans_several_lines = records.lines_before > line + 1;
                    if spans_several_lines && self.looks_like_several_rows(record.text) {
                        summary.runaway_quote_line.get_or_insert(line);
                    }
                    last_record = Some(record);
                }
                (Err(reason), _) => {
                    summary.bad_lines.push((line, reason));
                    // Go back and skip only the record's first line, since after a stray quote its other lines may be
                    // valid rows.
                    records.byte_offset = start;
                    records.lines_before = line;
                    records.next_line();
                }
                _ => {}
            }
            if !is_strict {
                copied_end = records.byte_offset;
            }
            if self.bad_row_policy == BadRowPolicy::Error && !summary.bad_lines.is_empty() {
                break;
            }
        }
        summary.byte_count = records.byte_offset;
        summary.line_count = records.lines_before;
        let mut last_row_cells = last_record.iter().flat_map(|record| record.fields(self.separator)).map(unquote);
        summary.last_row_first_cell = last_row_cells.find(|cell| !cell.is_empty()).unwrap_or_default();
        let uncopied = &text[copied_end..summary.byte_count];
        let text = if rewritten.is_empty() { uncopied.into() } else { [&rewritten[..], uncopied].concat().into() };
        Some(ValidatedBlock { text, summary })
    }

    /// Writes the record in the strict form. Returns false if it is blank and is not kept as a row. An error says what
    /// is wrong with the record.
    fn write_strict_row(
        &self,
        record: &CsvRecord,
        has_line_end: bool,
        out: &mut Vec<u8>,
        summary: &mut BlockSummary,
    ) -> Result<bool, String> {
        if self.is_blank(record) {
            // A blank line with no separators is not a row at all, unless the table has only one column.
            let is_empty_row = self.column_count == 1 || record.text.contains(&self.separator);
            summary.empty_row_lines.extend(is_empty_row.then_some(record.lines_before));
            if !is_empty_row || !self.keep_empty_rows {
                return Ok(false);
            }
            // The first field is written as `""`, so that even a row of one column is not a blank line.
            out.extend(b"\"\"");
            out.extend(std::iter::repeat_n(self.separator, self.column_count - 1));
        } else {
            let row_start = out.len();
            let field_count =
                self.rewrite_fields(record, has_line_end, out).inspect_err(|_| out.truncate(row_start))?;
            if self.is_short(field_count) {
                summary.short_row_lines.push(record.lines_before);
            }
        }
        out.push(b'\n');
        Ok(true)
    }

    fn is_repeated_header(&self, record: &CsvRecord) -> bool {
        let Some(last_name) = self.header_cells.last().filter(|name| !name.is_empty()) else { return false };
        // The last column's name is compared first, which rejects nearly every row cheaply.
        let end = record.text.trim_ascii_end();
        end.strip_suffix(b"\"").unwrap_or(end).ends_with(last_name.as_bytes()) && {
            // In concatenated files, each header may start with a byte-order mark.
            let text = record.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record.text);
            CsvRecord { text, ..*record }
                .fields(self.separator)
                .map(unquote)
                .eq(self.header_cells.iter().map(String::as_str))
        }
    }

    /// Whether the record has no values. In a one-column file, `""` is a missing value rather than a blank line.
    fn is_blank(&self, record: &CsvRecord) -> bool {
        // 0x1a is the end-of-file mark of DOS.
        let is_ignorable = |&byte: &u8| byte == self.separator || matches!(byte, b' ' | b'\t' | b'"' | 0x1a);
        let has_quotes = || record.text.contains(&b'"');
        let all_fields_are_empty = || record.fields(self.separator).all(|field| unquote(field).is_empty());
        record.text.iter().all(is_ignorable) && (!has_quotes() || (self.column_count > 1 && all_fields_are_empty()))
    }

    /// Whether a multi-line record has exactly as many separators as it would if each line were a row.
    fn looks_like_several_rows(&self, text: &[u8]) -> bool {
        let separator_count = text.iter().filter(|&&byte| byte == self.separator).count() as u64;
        self.column_count > 1 && separator_count == (count_line_endings(text) + 1) * (self.column_count as u64 - 1)
    }

    fn has_unquoted_na(&self, record: &CsvRecord) -> bool {
        !self.always_quoted_columns.is_empty()
            && memchr::memmem::find(record.text, b"NA").is_some()
            && record.fields(self.separator).enumerate().any(|(position, field)| self.is_unquoted_na(position, field))
    }

    /// Whether the field is an unquoted `NA` in a column whose text is always quoted. There, `NA` is a missing value
    /// and `"NA"` is text.
    fn is_unquoted_na(&self, position: usize, field: &[u8]) -> bool {
        field == b"NA" && self.always_quoted_columns.binary_search(&position).is_ok()
    }

    /// Whether a row with this many fields is missing cells. A row that lacks only the header's trailing empty fields
    /// is not short.
    fn is_short(&self, field_count: usize) -> bool {
        field_count < self.column_count && field_count != self.alternative_field_count
    }

    /// Writes the record with one field for each column, and with valid quoting. Returns its original number of fields.
    fn rewrite_fields(&self, record: &CsvRecord, has_line_end: bool, out: &mut Vec<u8>) -> Result<usize, String> {
        let (mut field_count, mut has_extra_value) = (0, false);
        for field in record.fields(self.separator) {
            field_count += 1;
            if field_count > self.column_count {
                has_extra_value |= !unquote(field).is_empty();
                continue;
            } else if field_count > 1 {
                out.push(self.separator);
            }
            if self.is_unquoted_na(field_count - 1, field) {
                out.extend(b"\"\"");
            } else if field.first() != Some(&b'"') && field.contains(&b'"') {
                // polars accepts a quote, as in `5" disk`, only if it is doubled and the field is quoted.
                out.extend(format!("\"{}\"", String::from_utf8_lossy(field).replace('"', "\"\"")).bytes());
            } else {
                out.extend(field);
            }
        }
        // A line with only one field is more likely a comment than a short row, so it is not padded.
        let may_be_padded = self.may_have_short_rows && (2..self.column_count).contains(&field_count);
        // A short row with no line ending is not padded either, since the file may have been truncated there.
        let has_valid_field_count = field_count == self.column_count
            || field_count == self.alternative_field_count
            || (may_be_padded && has_line_end);
        if has_extra_value || !has_valid_field_count {
            let advice = if field_count > self.column_count {
                "Put quotes around any cell that holds the separator, or remove the line"
            } else if may_be_padded {
                "The file ends in the middle of this row, so it may be cut short. Copy it again, or complete the row"
            } else {
                "Give it a cell for every column, even an empty one, or remove the line"
            };
            let (fields, columns) = (counted(field_count as u64, "field"), counted(self.column_count as u64, "column"));
            return Err(format!("this row has {fields}, but the table has {columns}. {advice}"));
        }
        out.extend(std::iter::repeat_n(self.separator, self.column_count.saturating_sub(field_count)));
        Ok(field_count)
    }

    /// Parses the columns at `positions`, which must be ascending, distinct and not empty. The block must be valid
    /// UTF-8.
    ///
    /// This calls the function that polars' own reader runs on each chunk. Calling it directly avoids that reader's
    /// copy, its line count and its second thread pool. The function is outside polars' stable API, so this is its only
    /// use, and `Cargo.toml` pins the exact version.
    pub fn parse(
        &self,
        block: &ValidatedBlock,
        types: &ParseTypes,
        positions: &[usize],
    ) -> PolarsResult<Vec<Box<dyn Array>>> {
        let (text, row_count) = (&block.text, block.summary.row_start_lines.len());
        let options = CsvParseOptions::default().with_separator(self.separator);
        let missing_markers = types.missing_markers.as_ref();
        let frame = read_chunk(
            text,
            &options,
            &types.schema,
            /* ignore_errors */ false,
            positions,
            /* bytes_offset_thread */ 0,
            /* capacity */ row_count,
            missing_markers,
            /* chunk_size */ usize::MAX,
            /* stop_at_nbytes */ text.len(),
            /* starting_point_offset */ Some(0),
        )?;
        polars_ensure!(frame.height() == row_count, ComputeError: "{row_count} rows were parsed as {}", frame.height());
        let to_array = |column: &Column| column.as_materialized_series().rechunk().chunks()[0].clone();
        Ok(frame.columns().iter().map(to_array).collect())
    }
}

/// Describes a quoting error and its fix. `rest` starts with the faulty record.
fn quote_fault_message(fault: QuoteFault, rest: &[u8]) -> String {
    // Only the record's first line is searched. Any separator will do, since it does not affect where a line ends.
    if memchr::memmem::find(Records::new(rest, b',').next_line(), b"\\\"").is_some() {
        return "a quote follows a backslash. If that escapes it, as in Spark's files, set data.escape = \"backslash\""
            .to_owned();
    }
    let problem = match fault {
        QuoteFault::Unclosed => "a quote opens a cell and is never closed",
        QuoteFault::TextAfterClosingQuote => "a quoted cell has text after its closing quote",
    };
    format!("{problem}. Close or remove the quote, and inside a quoted cell write it twice (\"\")")
}
