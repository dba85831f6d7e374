//! Writes the text formats, which have one line per row: CSV, JSON, JSON Lines and aligned columns.

use std::fmt::Write as _;
use std::io::{self, Write};

use chrono::DateTime;
use rayon::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::TableWriter;
use crate::data::{Batch, Cell, ColumnType, Field};
use crate::support::{text, units};

/// The number of rows that one thread formats at a time.
const ROWS_PER_TASK: usize = 4096;
/// The widths of aligned columns are measured from this many leading rows.
const MEASURED_ROWS: usize = 1000;
/// An aligned column is never padded beyond this width, even if one of its cells is wider.
const MAX_COLUMN_WIDTH: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextFormat {
    Csv,
    JsonLines,
    Json,
    Aligned,
}

pub struct LineWriter<'a> {
    out: &'a mut dyn Write,
    formatter: LineFormatter<'a>,
    has_written_header: bool,
    written_row_count: usize,
}

struct LineFormatter<'a> {
    format: TextFormat,
    fields: &'a [Field],
    /// Each field's name, quoted or escaped for this format.
    names: Vec<String>,
    /// Each column's width in terminal cells, for [`TextFormat::Aligned`].
    column_widths: Vec<usize>,
}

impl<'a> LineWriter<'a> {
    pub fn new(out: &'a mut dyn Write, format: TextFormat, fields: &'a [Field]) -> Self {
        let names: Vec<_> = fields.iter().map(|field| format.format_text(&field.name)).collect();
        let column_widths = names.iter().map(|name| name.width()).collect();
        Self {
            out,
            formatter: LineFormatter { format, fields, names, column_widths },
            has_written_header: false,
            written_row_count: 0,
        }
    }

    fn write_header(&mut self) -> io::Result<()> {
        let mut header = String::new();
        match self.formatter.format {
            TextFormat::Csv | TextFormat::Aligned => {
                self.formatter.write_line(self.formatter.names.iter().cloned(), &mut header)
            }
            TextFormat::Json => header.push('['),
            TextFormat::JsonLines => {}
        }
        self.has_written_header = true;
        self.out.write_all(header.as_bytes())
    }
}

impl TableWriter for LineWriter<'_> {
    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        if !self.has_written_header {
            self.formatter.fit_widths(batch);
            self.write_header()?;
        }
        let (formatter, rows_written) = (&self.formatter, self.written_row_count);
        let format_rows = |first_row: usize| {
            let mut lines = String::new();
            for row in first_row..batch.rows.min(first_row + ROWS_PER_TASK) {
                if formatter.format == TextFormat::Json {
                    lines += if rows_written + row == 0 { "\n" } else { ",\n" };
                }
                formatter.write_line(formatter.cells(batch, row), &mut lines);
            }
            lines
        };
        let texts: Vec<_> = (0..batch.rows).into_par_iter().step_by(ROWS_PER_TASK).map(format_rows).collect();
        self.written_row_count += batch.rows;
        texts.iter().try_for_each(|lines| self.out.write_all(lines.as_bytes()))
    }

    fn finish(&mut self) -> io::Result<()> {
        if !self.has_written_header {
            self.write_header()?;
        }
        if self.formatter.format == TextFormat::Json {
            self.out.write_all(b"\n]\n")?;
        }
        self.out.flush()
    }
}

impl LineFormatter<'_> {
    fn cells(&self, batch: &Batch, row: usize) -> impl Iterator<Item = String> {
        self.fields
            .iter()
            .zip(&batch.columns)
            .map(move |(field, values)| self.format.format_cell(Cell::of(values, row, field.kind)))
    }

    fn fit_widths(&mut self, batch: &Batch) {
        if self.format != TextFormat::Aligned {
            return;
        }
        for row in 0..batch.rows.min(MEASURED_ROWS) {
            let cell_widths = self.cells(batch, row).map(|cell| cell.width().min(MAX_COLUMN_WIDTH));
            self.column_widths =
                cell_widths.zip(&self.column_widths).map(|(cell_width, &width)| cell_width.max(width)).collect();
        }
    }

    fn write_line(&self, cells: impl Iterator<Item = String>, out: &mut String) {
        for (index, cell) in cells.enumerate() {
            let padding = || " ".repeat(self.column_widths[index].saturating_sub(cell.width()));
            let (is_first, is_last) = (index == 0, index + 1 == self.fields.len());
            let gap = if is_first { "" } else { "  " };
            // Writing to a string cannot fail.
            let _ = match self.format {
                TextFormat::Csv => write!(out, "{}{cell}", if is_first { "" } else { "," }),
                TextFormat::Json | TextFormat::JsonLines => {
                    write!(out, "{}{}:{cell}", if is_first { '{' } else { ',' }, self.names[index])
                }
                TextFormat::Aligned if self.fields[index].kind == ColumnType::Number => {
                    write!(out, "{gap}{}{cell}", padding())
                }
                TextFormat::Aligned if is_last => write!(out, "{gap}{cell}"),
                TextFormat::Aligned => write!(out, "{gap}{cell}{}", padding()),
            };
        }
        *out += match self.format {
            TextFormat::Csv | TextFormat::Aligned => "\n",
            TextFormat::JsonLines => "}\n",
            TextFormat::Json => "}",
        };
    }
}

impl TextFormat {
    fn format_cell(self, cell: Cell) -> String {
        let is_json = matches!(self, Self::Json | Self::JsonLines);
        match cell {
            Cell::Text(text) => self.format_text(&text),
            // The time of day is written even if it is midnight, since other programs expect one format throughout a
            // column.
            Cell::Time(micros) => match DateTime::from_timestamp_micros(micros) {
                Some(time) => self.format_text(&time.naive_utc().to_string()),
                None => micros.to_string(),
            },
            Cell::Missing if is_json => "null".to_owned(),
            Cell::Number(number) if is_json && number.is_infinite() => "null".to_owned(),
            Cell::Number(number) if self == Self::Aligned && number.fract() != 0.0 && number.is_finite() => {
                units::significant_digits(number)
            }
            other => other.to_string(),
        }
    }

    fn format_text(self, text: &str) -> String {
        match self {
            Self::Csv => csv_text(text),
            Self::Aligned => text::printable(text).into_owned(),
            Self::Json | Self::JsonLines => json_text(text),
        }
    }
}

/// Quotes a CSV cell if necessary. Text that a spreadsheet would run as a formula gets an apostrophe in front.
fn csv_text(text: &str) -> String {
    let apostrophe = if is_formula(text) { "'" } else { "" };
    // A spreadsheet may also split at semicolons or tabs, which could expose a formula in the middle of a cell.
    if text.contains([',', '"', '\n', '\r', ';', '\t']) || text.is_empty() {
        format!("\"{apostrophe}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{apostrophe}{text}")
    }
}

/// Whether a spreadsheet would evaluate the text. Operators alone, such as `+` or `+/-`, have nothing to compute, and
/// `-5%` or `-1,5` is a number.
fn is_formula(text: &str) -> bool {
    if text.starts_with(['\t', '\r']) {
        return true;
    }
    let text = text.trim();
    let Some(rest) = text.strip_prefix(['=', '+', '-', '@']) else { return false };
    let rest_consists_of = |allowed: &str| rest.chars().all(|character| allowed.contains(character));
    let is_number =
        text.starts_with(['+', '-']) && (rest_consists_of("0123456789.,%") || text.parse().is_ok_and(f64::is_finite));
    let is_only_operators = rest_consists_of("=+-@/*<> ");
    !is_number && !is_only_operators
}

/// A JSON string. serde leaves some terminal control characters unescaped, so they are escaped here.
fn json_text(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    let unprintable: std::collections::BTreeSet<_> =
        quoted.chars().filter(|&character| text::is_unprintable(character)).collect();
    unprintable
        .into_iter()
        .fold(quoted, |quoted, character| quoted.replace(character, &format!("\\u{:04x}", u32::from(character))))
}
