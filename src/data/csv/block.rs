//! One block of lines: checked, rewritten in the strict form, and parsed by polars into text columns.

use std::io::Cursor;
use std::sync::Arc;

use polars::prelude::{CsvParseOptions, CsvReadOptions, DataType, Schema, SerReader};
use polars_arrow::array::Array;

use super::layout::Layout;
use super::records::{QuoteFault, Record, Records, count_lines, unquote};
use crate::data::names::counted;
use crate::error::{Error, Result};

/// How the rows of one file are written.
pub struct Dialect {
    pub separator: u8,
    pub width: usize,
    other_width: usize,
    keep_empty_rows: bool,
    /// Numbers for names. polars looks for a byte-order mark or a compressed file at the very
    /// start of its input, so a block must not begin with the user's own bytes.
    header: Vec<u8>,
    schema: Arc<Schema>,
}

/// Lines count from 0 at the block's start.
#[derive(Default)]
pub struct Block {
    text: Vec<u8>,
    /// The line on which each row starts.
    pub row_lines: Vec<u64>,
    pub lines: u64,
    /// Lines with separators and nothing else.
    pub empty_lines: Vec<u64>,
    /// A quoted cell opens on this line and takes in what look like whole rows.
    pub swallowing_line: Option<u64>,
    /// The first cell of the last row that has something in it.
    pub last_label: String,
}

/// What is wrong with the record that starts on a line.
pub struct Fault {
    pub line: u64,
    pub reason: String,
}

impl Fault {
    pub fn of_quote(line: u64, fault: QuoteFault) -> Self {
        let what = match fault {
            QuoteFault::Unclosed => "a quote opens a cell and is never closed",
            QuoteFault::Stray => "a quoted cell has text after its closing quote",
        };
        Self {
            line,
            reason: format!("{what}. Close or remove the quote, and inside a quoted cell write it twice (\"\")"),
        }
    }
}

impl Dialect {
    pub fn new(layout: &Layout, keep_empty_rows: bool) -> Self {
        let (separator, width) = (layout.separator, layout.names.len());
        let names: Vec<_> = (0..width).map(|position| position.to_string()).collect();
        let header = (names.join(&char::from(separator).to_string()) + "\n").into_bytes();
        let schema = Arc::new(names.into_iter().map(|name| (name.into(), DataType::String)).collect());
        Self { separator, width, other_width: layout.other_width, keep_empty_rows, header, schema }
    }

    pub fn check(&self, text: &[u8]) -> Result<Block, Fault> {
        let mut block = Block { text: Vec::with_capacity(self.header.len() + text.len() + 1), ..Block::default() };
        block.text.extend(&self.header);
        let (mut records, mut last) = (Records::new(text, self.separator), None);
        while let Some(record) = records.next() {
            let record = record.map_err(|fault| Fault::of_quote(records.line, fault))?;
            if self.is_blank(&record) {
                let is_row = self.width == 1 || record.text.contains(&self.separator);
                if is_row {
                    block.empty_lines.push(record.line);
                }
                if is_row && self.keep_empty_rows {
                    block.text.extend(b"\"\"");
                    block.text.extend(std::iter::repeat_n(self.separator, self.width - 1));
                    block.end_row(&record);
                }
                continue;
            }
            self.rewrite(&record, &mut block.text).map_err(|reason| Fault { line: record.line, reason })?;
            block.end_row(&record);
            if record.has_quote && records.line > record.line + 1 && self.looks_like_rows(record.text) {
                block.swallowing_line.get_or_insert(record.line);
            }
            last = Some(record);
        }
        block.lines = records.line;
        let mut cells = last.iter().flat_map(|record| record.fields(self.separator)).map(unquote);
        block.last_label = cells.find(|cell| !cell.is_empty()).unwrap_or_default();
        Ok(block)
    }

    /// In a file of one column, `""` is how a missing value is told from a blank line.
    fn is_blank(&self, record: &Record) -> bool {
        let is_filler = |&byte: &u8| byte == self.separator || matches!(byte, b' ' | b'\t' | b'"' | 0x1a);
        record.text.iter().all(is_filler)
            && (!record.has_quote
                || (self.width > 1 && record.fields(self.separator).all(|field| unquote(field).is_empty())))
    }

    fn looks_like_rows(&self, text: &[u8]) -> bool {
        let separators = text.iter().filter(|&&byte| byte == self.separator).count() as u64;
        self.width > 1 && separators == (count_lines(text) + 1) * (self.width as u64 - 1)
    }

    fn rewrite(&self, record: &Record, out: &mut Vec<u8>) -> Result<(), String> {
        if !record.has_quote && memchr::memchr_iter(self.separator, record.text).count() + 1 == self.width {
            out.extend(record.text);
            return Ok(());
        }
        let (mut count, mut has_extra) = (0, false);
        for field in record.fields(self.separator) {
            count += 1;
            if count > self.width {
                has_extra |= !unquote(field).is_empty();
                continue;
            } else if count > 1 {
                out.push(self.separator);
            }
            if field.first() != Some(&b'"') && field.contains(&b'"') {
                out.extend(format!("\"{}\"", String::from_utf8_lossy(field).replace('"', "\"\"")).bytes());
            } else {
                out.extend(field);
            }
        }
        if has_extra || (count != self.width && count != self.other_width) {
            let fix = match count > self.width {
                true => "Put quotes around any cell that holds the separator, or remove the line",
                false => "Give it a cell for every column, even an empty one, or remove the line",
            };
            let (fields, columns) = (counted(count as u64, "field"), counted(self.width as u64, "column"));
            return Err(format!("this row has {fields}, but the table has {columns}. {fix}"));
        }
        out.extend(std::iter::repeat_n(self.separator, self.width.saturating_sub(count)));
        Ok(())
    }

    /// The text of the columns at `positions`, which are in order and distinct. A block parses once.
    pub fn parse(&self, block: &mut Block, positions: Vec<usize>) -> Result<Vec<Vec<Box<dyn Array>>>> {
        if block.row_lines.is_empty() || positions.is_empty() {
            return Ok(vec![Vec::new(); positions.len()]);
        }
        let frame = CsvReadOptions::default()
            .with_schema(Some(self.schema.clone()))
            .with_projection(Some(Arc::new(positions)))
            .with_n_threads(Some(1))
            .with_parse_options(CsvParseOptions::default().with_separator(self.separator))
            .into_reader_with_file_handle(Cursor::new(std::mem::take(&mut block.text)))
            .finish()
            .map_err(|error| Error::other(format!("cannot parse rows that were well formed: {error}")))?;
        if frame.height() != block.row_lines.len() {
            return Err(Error::other(format!("{} rows were parsed as {}", block.row_lines.len(), frame.height())));
        }
        Ok(frame.columns().iter().map(|column| column.as_materialized_series().chunks().clone()).collect())
    }
}

impl Block {
    fn end_row(&mut self, record: &Record) {
        self.text.push(b'\n');
        self.row_lines.push(record.line);
    }
}
