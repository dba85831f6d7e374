//! Reads one sheet of an xlsx workbook. Its title and header are detected in the same way as a text file's.

use std::io::BufReader;
use std::sync::Arc;

use calamine::{DataRef, Reader as _, SheetType, SheetVisible, Xlsx};

use super::cell_table::{CellTableBuilder, SparseRow};
use super::content::{Content, Reader};
use super::csv::{self, FileStart, SourceFormat};
use super::panics::catch_panics;
use super::source::{OpenContext, OpenedFile, ReadExtent};
use super::unpack::check_compression_ratio;
use crate::config::{DecimalMark, ReadSettings};
use crate::data::names::{find_name, quoted_list};
use crate::data::schema::text::{tag_typed_number, trim};
use crate::data::{Cell, DataStep, DetectedProperty, ProgressFn};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// Excel's own limits.
const MAX_SHEET_ROWS: u32 = 1 << 20;
const MAX_SHEET_COLUMNS: u32 = 1 << 14;
/// The number of rows that are read when only the start of the file is needed.
const PREVIEWED_ROWS: u32 = 2_000;
const MILLISECONDS_PER_DAY: f64 = 86_400_000.0;

type Workbook<'a> = Xlsx<BufReader<Reader<'a>>>;

pub fn open(content: &Arc<Content>, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let mut workbook =
        catch_panics(|| Xlsx::new(BufReader::new(content.reader()))).map_err(|why| damaged_error(content, &why))?;
    let sheets: Vec<_> =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
    let names: Vec<_> = sheets.iter().map(|sheet| sheet.name.as_str()).collect();
    let visible_names: Vec<_> =
        sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| sheet.name.as_str()).collect();
    let requested_sheet = context.settings().sheet.as_deref();
    let candidate_names = match requested_sheet {
        Some(requested_sheet) => vec![find_sheet(content, requested_sheet, &names)?],
        None => visible_names.clone(),
    };

    // A sheet looks like a table if at least two rows have more than one cell. Any other sheet may be a cover sheet of
    // notes, so it is used only if no sheet looks like a table.
    let mut chosen_sheet: Option<(&str, Sheet)> = None;
    for name in candidate_names {
        let sheet = Sheet::read(content, &mut workbook, name, context, on_progress)?;
        let is_table = sheet.rows.iter().filter(|row| row.len() > 1).count() > 1;
        if is_table || (chosen_sheet.is_none() && !sheet.rows.is_empty()) {
            chosen_sheet = Some((name, sheet));
        }
        if is_table {
            break;
        }
    }
    let (name, sheet) = chosen_sheet.ok_or_else(|| {
        let file = content.name();
        Error::input(format!("{file} has no table there. Set data.sheet to one that has: {}", quoted_list(&names)))
    })?;
    sheet.refuse_distant_cell(content, name)?;
    let mut opened = sheet.into_table(content.name(), context, on_progress)?;
    opened.detected_properties.insert(0, DetectedProperty::overridable("sheet", name));
    if requested_sheet.is_none() && visible_names.len() > 1 {
        opened.warnings.insert(
            0,
            format!(
                "sheet {} is read, of {}. To read another, set data.sheet",
                quote(name),
                quoted_list(&visible_names)
            ),
        );
    }
    Ok(opened)
}

/// Finds a sheet by name, or else by its one-based position.
fn find_sheet<'a>(content: &Content, requested_sheet: &str, names: &[&'a str]) -> Result<&'a str> {
    let by_position = || names.get(requested_sheet.trim().parse::<usize>().ok()?.checked_sub(1)?).copied();
    find_name(requested_sheet, names).or_else(|hint| by_position().ok_or(hint)).map_err(|hint| {
        Error::input(format!("{} has no sheet {} (data.sheet). {hint}", content.name(), quote(requested_sheet)))
    })
}

/// A sheet's rows, down to the last one that has a cell.
#[derive(Default)]
struct Sheet {
    rows: Vec<SparseRow>,
    /// The number of columns, up to the last one that has a cell.
    column_count: usize,
}

impl Sheet {
    fn read(
        content: &Content,
        workbook: &mut Workbook,
        sheet_name: &str,
        context: &OpenContext,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let mut cells =
            catch_panics(|| workbook.worksheet_cells_reader(sheet_name)).map_err(|why| damaged_error(content, &why))?;
        let (declared_last_row, _) = cells.dimensions().end;
        let (mut rows, mut column_count, mut text_bytes) = (Vec::<SparseRow>::new(), 0, 0);
        while let Some(cell) = catch_panics(|| cells.next_cell()).map_err(|why| damaged_error(content, &why))? {
            let ((row, column), text) = (cell.get_position(), cell_text(cell.get_value(), context.settings()));
            if text.is_empty() {
                continue;
            } else if context.read_extent == ReadExtent::Preview && row >= PREVIEWED_ROWS && !rows.is_empty() {
                break;
            } else if row >= MAX_SHEET_ROWS || column >= MAX_SHEET_COLUMNS {
                return Err(damaged_error(content, "a cell lies outside its sheet"));
            } else if row as usize >= rows.len() {
                rows.resize(row as usize + 1, SparseRow::new());
                on_progress(DataStep::Unpacking.progress(row.into(), declared_last_row.max(row).into()))?;
            }
            let (row_cells, column) = (&mut rows[row as usize], column as usize);
            if row_cells.last().is_some_and(|(last_column, _)| column <= *last_column) {
                return Err(damaged_error(content, "its cells are out of order"));
            }
            // A workbook stores a repeated string once, so its cells' text can expand like a decompression bomb.
            text_bytes += text.len() as u64;
            check_compression_ratio(content, content.len(), text_bytes)?;
            row_cells.push((column, text));
            column_count = column_count.max(column + 1);
        }
        Ok(Self { rows, column_count })
    }

    /// Refuses a sheet whose cells span a vast range that is nearly empty, and names the farthest cell.
    fn refuse_distant_cell(&self, content: &Content, sheet_name: &str) -> Result<()> {
        // The limit for decompression bombs is reused here, with each cell of the range counted as one byte.
        if check_compression_ratio(content, content.len(), (self.rows.len() * self.column_count) as u64).is_ok() {
            return Ok(());
        }
        // The farthest cell is the one that makes the largest rectangle with A1, so it is the last cell of some row.
        // Rows are numbered from 1 here, and columns from 0.
        let last_cells =
            self.rows.iter().zip(1..).filter_map(|(cells, row)| Some((row, cells.last().map(|(column, _)| *column)?)));
        let (row, column): (usize, usize) =
            last_cells.max_by_key(|(row, column)| row * (column + 1)).unwrap_or_default();
        Err(Error::input(format!(
            "{}, sheet {}: cell {}{row} lies far from the table. Delete it and any others like it, and save the \
             workbook again",
            content.name(),
            quote(sheet_name),
            column_letters(column),
        )))
    }

    fn into_table(self, file: &str, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
        let layout = csv::detect_layout(
            file,
            FileStart::Sheet { rows: &self.rows, width: self.column_count },
            SourceFormat::Sheet,
            context,
        )?;
        // In a sheet that was pasted together from several, the header may appear again among the rows. `header` has an
        // empty string for an unnamed column, and is empty if repeats cannot be recognised.
        let header = layout.repeatable_header_cells();
        let is_last_column_named = header.last().is_some_and(|name| !name.is_empty());
        let mut table = CellTableBuilder::new(file, &layout, SourceFormat::Sheet, context);
        // For a sheet, `data_start` is the index of the first data row.
        for row in self.rows.into_iter().skip(layout.data_start) {
            let non_empty_cells =
                || row.iter().map(|(column, cell)| (*column, trim(cell))).filter(|(_, cell)| !cell.is_empty());
            let header_cells = header.iter().map(String::as_str).enumerate().filter(|(_, name)| !name.is_empty());
            if non_empty_cells().next().is_none() {
                table.add_empty_row()?;
            } else if is_last_column_named && non_empty_cells().eq(header_cells) {
                table.skip_repeated_header();
            } else {
                table.add_row(row)?;
            }
        }
        table.finish(layout, on_progress)
    }
}

/// `A` for column 0, and `AA` for column 26.
fn column_letters(column: usize) -> String {
    let last = char::from(b'A' + (column % 26) as u8);
    if column < 26 { last.to_string() } else { format!("{}{last}", column_letters(column / 26 - 1)) }
}

/// The cell's stored value, ignoring its display format. Times of day and durations are seconds, as in Parquet.
fn cell_text(value: &DataRef, settings: &ReadSettings) -> String {
    let number_text = |number: f64| {
        let text = Cell::Number(number).to_string();
        // `tag_typed_number` marks the text so that its point is read as a decimal point, whatever `data.decimal` says.
        // Hothouse 0.1.0 (format 1) had no such tag, and wrote the configured decimal mark instead.
        match (settings.reads_as_format_1, settings.decimal) {
            (false, _) => tag_typed_number(text),
            (true, Some(DecimalMark::Comma)) => text.replace('.', ","),
            (true, _) => text,
        }
    };
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(integer) => integer.to_string(),
        DataRef::Float(float) => number_text(*float),
        DataRef::Bool(boolean) => boolean.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::Error(error) => error.to_string(),
        // Excel stores a date or a duration as a number of days. A value below 1 is a time of day, and a value of 3
        // million or more is past the year 9999. These become seconds, rounded to the millisecond.
        DataRef::DateTime(time) if time.is_duration() || !(1.0..3e6).contains(&time.as_f64()) => {
            number_text((time.as_f64() * MILLISECONDS_PER_DAY).round() / 1e3)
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

fn damaged_error(content: &Content, why: &str) -> Error {
    Error::input(format!("{} is not a readable xlsx workbook: {why}. Save it again as xlsx or CSV", content.name()))
}
