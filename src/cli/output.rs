//! Prints the commands' output. Control bytes never reach the terminal, and a closed pipe is not an error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::support::error::{Error, Result};
use crate::support::text;

/// Prints a report on stdout, ending with exactly one newline.
pub fn print(report: &str) -> Result<()> {
    write(&(text::printable_lines(report.trim_end_matches('\n')) + "\n"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_document(&serde_json::to_string_pretty(value).map_err(|error| Error::other(error.to_string()))?)
}

/// Prints JSON or TOML. Control characters are written as string escapes, so the document still parses to the same
/// values.
pub fn print_document(document: &str) -> Result<()> {
    write(&(text::escape_unprintable_in_strings(document.trim_end()) + "\n"))
}

/// Prints a line on stderr, and ignores any failure, since stderr may be closed.
pub fn note(line: &str) {
    writeln!(io::stderr(), "{}", text::printable_lines(line)).ok();
}

pub fn warn(warning: impl Display) {
    note(&format!("warning: {warning}"));
}

/// Formats labels and their values in two columns. A label with no value is left out.
pub fn labelled_values<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let rows = fields.into_iter().filter_map(|(label, field_text)| Some(vec![label.to_owned(), field_text?]));
    align_columns(&Vec::from_iter(rows), &[])
}

/// Like [`align_columns`], with a header row.
pub fn table(
    headers: &[impl AsRef<str>],
    rows: impl IntoIterator<Item = Vec<String>>,
    right_aligned: &[usize],
) -> String {
    let header_row = headers.iter().map(|header| header.as_ref().to_owned()).collect();
    align_columns(&Vec::from_iter(std::iter::once(header_row).chain(rows)), right_aligned)
}

/// Aligns cells in columns. `right_aligned` has the indices of the columns to align to the right.
pub fn align_columns(rows: &[Vec<String>], right_aligned: &[usize]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| text::printable(cell)))));
    for (position, column) in table.column_iter_mut().enumerate() {
        let (left_padding, right_padding) = (0, 2);
        column.set_padding((left_padding, right_padding));
        if right_aligned.contains(&position) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::other(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_and_escaped_cells_line_up() {
        // Each Japanese character takes two terminal columns, as does the escaped newline.
        let rows = [["価格", "1"], ["a\n", "100"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::align_columns(&rows, &[1]), "価格    1\na\\n   100\n");
    }

    #[test]
    fn a_table_may_have_no_rows_short_rows_or_very_wide_cells() {
        assert_eq!(super::align_columns(&[], &[]), "");
        let wide = "x".repeat(70_000);
        let table = super::align_columns(&[vec!["a".into(), wide], vec!["b".into()]], &[]);
        assert_eq!(table.matches('x').count(), 70_000);
        assert!(table.starts_with("a  x") && table.ends_with("x\nb\n"));
    }
}
