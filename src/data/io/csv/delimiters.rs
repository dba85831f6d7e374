//! Converts text delimited by `::` or by one or more spaces, which polars cannot read, to comma-separated text.

use super::DecodedText;
use crate::config::{ReadSettings, Separator};
use crate::data::ProgressFn;
use crate::data::io::content::Content;
use crate::data::io::source::ReadExtent;
use crate::data::schema::text;
use crate::support::error::Result;

const MAX_SAMPLED_LINES: usize = 50;
const MAX_SAMPLED_BYTES: usize = 256 << 10;

/// Detects `::` or spaces as the delimiter. Returns `None` if a comma, semicolon, tab or bar is more likely.
pub fn detect(file_start: &[u8], settings: &ReadSettings) -> Option<Separator> {
    let file_start = String::from_utf8_lossy(&file_start[..file_start.len().min(MAX_SAMPLED_BYTES)]);
    let lines =
        file_start.lines().skip(settings.skip_lines.unwrap_or(0) as usize).filter(|line| !line.trim().is_empty());
    let lines: Vec<_> = lines.take(MAX_SAMPLED_LINES).collect();
    if is_colon_delimited(&lines) {
        Some(Separator::Colons)
    } else {
        is_space_delimited(&lines, settings).then_some(Separator::Space)
    }
}

fn has_common_delimiter(text: &str) -> bool {
    text.contains([',', ';', '\t', '|'])
}

/// Whether `::` comes before any common delimiter, both in the first line and in most lines.
fn is_colon_delimited(lines: &[&str]) -> bool {
    let colons_come_first = |line: &str| line.split_once("::").is_some_and(|(before, _)| !has_common_delimiter(before));
    lines.first().is_some_and(|line| colons_come_first(line))
        && lines.iter().filter(|line| colons_come_first(line)).count() * 2 > lines.len()
}

/// Spaces also separate words, so this requires equal field counts and at least one numeric column.
fn is_space_delimited(lines: &[&str], settings: &ReadSettings) -> bool {
    let split_lines: Vec<Vec<_>> = lines.iter().map(|line| split_at_spaces(line).collect()).collect();
    let Some((header, data_rows)) = split_lines.split_first() else { return false };
    let Some(field_count) = data_rows.first().map(Vec::len) else { return false };
    let is_number = |cell: &str| cell.parse::<f64>().is_ok() || text::is_missing_marker(cell);
    // Lines may have tabs if the text before each line's first tab is numbers that are aligned with runs of spaces, as
    // in the UCI repository's `auto-mpg.data`. Version 1 of the config format did not allow that.
    let starts_with_aligned_numbers = |line: &&str| {
        let before_tab = line.split('\t').next().unwrap_or_default().trim();
        before_tab.contains("  ") && before_tab.split_whitespace().all(is_number)
    };
    let allows_tabs = !settings.reads_as_format_1 && lines[1..].iter().all(starts_with_aligned_numbers);
    // R's `write.table` quotes its header, which has no cell for the row names and so is one field short.
    let has_r_header = header.len() + 1 == field_count && lines[0].starts_with('"');
    // A comma or a semicolon after a closing quote shows that the file is ordinary CSV with quoted cells.
    let has_delimiter_after_quote = |line: &&str| line.contains("\",") || line.contains("\";");
    field_count > 1
        && (header.len() == field_count || has_r_header)
        && data_rows.iter().all(|row| row.len() == field_count)
        && !split_lines.iter().flatten().any(|cell| !cell.starts_with('"') && has_common_delimiter(cell))
        && (allows_tabs || !lines.iter().any(|line| line.contains('\t')))
        && !lines.iter().any(has_delimiter_after_quote)
        && (0..field_count).any(|column| data_rows.iter().all(|row| is_number(row[column])))
}

/// Writes the comma-separated copy line for line, so that line numbers in messages match the original.
pub fn copy_as_csv(
    text: &DecodedText,
    separator: Separator,
    extent: ReadExtent,
    on_progress: ProgressFn,
) -> Result<Content> {
    text.rewrite_lines(extent, on_progress, |line, copy| {
        let cells: Vec<_> =
            if separator == Separator::Colons { line.split("::").collect() } else { split_at_spaces(line).collect() };
        for (index, cell) in cells.into_iter().enumerate() {
            copy.extend((index > 0).then_some(b','));
            match cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')) {
                // R escapes an inner quote with a backslash.
                Some(inner) if separator == Separator::Space => {
                    write_quoted(copy, &inner.replace("\"\"", "\"").replace("\\\"", "\""));
                }
                _ => write_cell(copy, cell),
            }
        }
        copy.push(b'\n');
    })
}

/// Splits at whitespace. A cell that opens with a quote extends to an unescaped quote followed by whitespace.
fn split_at_spaces(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([' ', '\t']);
        let follows_closing_quote =
            |offset: usize| offset > 1 && rest[..offset].ends_with('"') && !rest[..offset].ends_with("\\\"");
        let mut space_offsets = rest.match_indices([' ', '\t']).map(|(offset, _)| offset);
        let cell_end = space_offsets.find(|&offset| !rest.starts_with('"') || follows_closing_quote(offset));
        let cell;
        (cell, rest) = rest.split_at(cell_end.unwrap_or(rest.len()));
        (!cell.is_empty()).then_some(cell)
    })
}

/// Appends `text` as a CSV field, quoted if necessary.
fn write_cell(line: &mut Vec<u8>, text: &str) {
    if text.contains([',', '"', '\n', '\r']) { write_quoted(line, text) } else { line.extend(text.as_bytes()) }
}

fn write_quoted(line: &mut Vec<u8>, text: &str) {
    line.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes());
}
