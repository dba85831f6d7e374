//! Reads one sheet of an xlsx workbook by converting it to CSV, so that it gets the same layout and type detection.

use std::io::{self, BufReader, Write};
use std::sync::Arc;

use calamine::{DataRef, Reader as _, SheetType, SheetVisible, Xlsx};

use super::content::{Content, Reader};
use super::csv::{self, Origin, write_cell};
use super::names::{find, list};
use super::panics::catch_panics;
use super::source::{InferenceScope, OpenContext, OpenedFile};
use super::text::marked;
use super::unpack::check_growth;
use super::{Cell, Detected, Step, Watch};
use crate::config::{DecimalMark, ReadSettings};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// Excel's own limits.
const SHEET_ROWS: u32 = 1 << 20;
const SHEET_COLUMNS: u32 = 1 << 14;
const PREVIEWED_ROWS: u32 = 2_000;

type Workbook<'a> = Xlsx<BufReader<Reader<'a>>>;

pub fn open(content: &Arc<Content>, opening: &OpenContext, watch: Watch) -> Result<OpenedFile> {
    let mut workbook =
        catch_panics(|| Xlsx::new(BufReader::new(content.reader()))).map_err(|why| damaged(content, &why))?;
    let sheets: Vec<_> =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
    let names: Vec<_> = sheets.iter().map(|sheet| sheet.name.as_str()).collect();
    let visible: Vec<_> =
        sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| sheet.name.as_str()).collect();
    let asked = opening.settings().sheet.as_deref();
    let candidates =
        asked.map_or(Ok(visible.clone()), |asked| choose(content, asked, &names).map(|name| vec![name]))?;

    // A cover sheet has a single column of notes, so such a sheet is used only if no other has more columns.
    let mut chosen: Option<(&str, SheetLines)> = None;
    for name in candidates {
        let rows = SheetLines::read(content, &mut workbook, name, opening, watch)?;
        let is_table = rows.lines.iter().filter(|line| line.filled > 1).count() > 1;
        if is_table || (chosen.is_none() && !rows.lines.is_empty()) {
            chosen = Some((name, rows));
        }
        if is_table {
            break;
        }
    }
    let (name, rows) = chosen.ok_or_else(|| {
        let file = content.name();
        Error::input(format!("{file} has no table there. Set data.sheet to one that has: {}", list(&names)))
    })?;
    check_growth(content, content.len(), rows.lines.len() as u64 * u64::from(rows.width))?;
    let text = Arc::new(Content::temporary(content.name(), |out| rows.write(out))?);
    let mut opened = csv::open_copy(&text, Origin::Sheet, opening, watch)?;
    opened.detected.insert(0, Detected::setting("sheet", name));
    if asked.is_none() && visible.len() > 1 {
        opened.warnings.insert(
            0,
            format!("sheet {} is read, of {}. To read another, set data.sheet", quote(name), list(&visible)),
        );
    }
    Ok(opened)
}

/// Finds a sheet by name, or else by its one-based position.
fn choose<'a>(content: &Content, asked: &str, names: &[&'a str]) -> Result<&'a str> {
    let by_place = || names.get(asked.trim().parse::<usize>().ok()?.checked_sub(1)?).copied();
    find(asked, names)
        .or_else(|hint| by_place().ok_or(hint))
        .map_err(|hint| Error::input(format!("{} has no sheet {} (data.sheet). {hint}", content.name(), quote(asked))))
}

/// One CSV line per sheet row, down to the last row with a cell, so that line and row numbers agree.
#[derive(Default)]
struct SheetLines {
    lines: Vec<Line>,
    width: u32,
}

#[derive(Default, Clone)]
struct Line {
    text: Vec<u8>,
    /// The column that the text has reached.
    column: u32,
    filled: u32,
}

impl SheetLines {
    fn read(
        content: &Content,
        workbook: &mut Workbook,
        sheet: &str,
        opening: &OpenContext,
        watch: Watch,
    ) -> Result<Self> {
        let mut cells =
            catch_panics(|| workbook.worksheet_cells_reader(sheet)).map_err(|why| damaged(content, &why))?;
        let (stated_rows, mut rows, mut bytes) = (cells.dimensions().end.0, Self::default(), 0);
        while let Some(cell) = catch_panics(|| cells.next_cell()).map_err(|why| damaged(content, &why))? {
            let ((row, column), text) = (cell.get_position(), text_of(cell.get_value(), opening.settings()));
            if text.is_empty() {
                continue;
            } else if opening.extent == InferenceScope::Start && row >= PREVIEWED_ROWS && !rows.lines.is_empty() {
                break;
            } else if row >= SHEET_ROWS || column >= SHEET_COLUMNS {
                return Err(damaged(content, "a cell lies outside its sheet"));
            } else if row as usize >= rows.lines.len() {
                rows.lines.resize(row as usize + 1, Line::default());
                watch(Step::Unpacking.at(row.into(), stated_rows.max(row).into()))?;
            }
            let line = &mut rows.lines[row as usize];
            if line.filled > 0 && column <= line.column {
                return Err(damaged(content, "its cells are out of order"));
            }
            bytes += u64::from(column - line.column) + text.len() as u64;
            check_growth(content, content.len(), bytes)?;
            line.text.extend(std::iter::repeat_n(b',', (column - line.column) as usize));
            write_cell(&mut line.text, &text);
            line.column = column;
            line.filled += 1;
            rows.width = rows.width.max(column + 1);
        }
        Ok(rows)
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let padding = vec![b','; self.width as usize];
        for line in &self.lines {
            out.write_all(&line.text)?;
            out.write_all(&padding[line.column as usize + 1..])?;
            out.write_all(b"\n")?;
        }
        Ok(())
    }
}

/// The cell's stored value, ignoring its display format. Times of day and durations are seconds, as in Parquet.
fn text_of(value: &DataRef, settings: &ReadSettings) -> String {
    let number = |number: f64| {
        let text = Cell::Number(number).to_string();
        match (settings.is_version_1, settings.decimal) {
            (false, _) => marked(text),
            (true, Some(DecimalMark::Comma)) => text.replace('.', ","),
            (true, _) => text,
        }
    };
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(integer) => integer.to_string(),
        DataRef::Float(float) => number(*float),
        DataRef::Bool(boolean) => boolean.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(time) if time.is_duration() || !(1.0..3e6).contains(&time.as_f64()) => {
            number((time.as_f64() * 86_400_000.0).round() / 1e3)
        }
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, milli) => {
                let fraction = if milli == 0 { String::new() } else { format!(".{milli:03}") };
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}")
            }
        },
    }
}

fn damaged(content: &Content, why: &str) -> Error {
    Error::input(format!("{} is not a readable xlsx workbook: {why}. Save it again as xlsx or CSV", content.name()))
}
