//! Delimited text. Everything about a file is detected here, in front of polars: its `encoding`,
//! its `layout`, and each column's type, for which every `block` of lines is surveyed once.

mod block;
mod encoding;
mod layout;
mod records;

use std::ops::Range;
use std::sync::Arc;

use polars_arrow::array::{Array, Utf8ViewArray};
use rayon::prelude::*;

use self::block::{Block, Dialect, Fault};
use self::records::{QuoteFault, Records};
use super::content::Content;
use super::convert::convert_all;
use super::names::{counted, fold, quote};
use super::source::{Column, Extent, Opened, Pick, Source, too_wide};
use super::text::Survey;
use super::{ColumnType, ReadOptions, Step, Values, Watch};
use crate::error::{Error, Result};
use crate::units;

/// Small in tests, so that small files have many blocks.
const BLOCK_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 2 << 20 };
const LAYOUT_BYTES: u64 = 1 << 20;
const MAX_RECORD_BYTES: u64 = 16 << 20;

pub fn open(content: &Arc<Content>, options: &ReadOptions, extent: Extent, watch: Watch) -> Result<Opened> {
    let limit = if extent == Extent::Start { 8 * LAYOUT_BYTES } else { u64::MAX };
    let encoding::Decoded { content, start, warning } = encoding::decode(content, limit, watch)?;
    let name = content.name();
    let top = read_top(&content, start)?;
    let layout = layout::detect(&top).map_err(|columns| too_wide(name, columns))?;
    let layout =
        layout.ok_or_else(|| Error::input(format!("{name} is empty. It needs column names, and rows below")))?;

    let dialect = Dialect::new(&layout, options.keep_empty_rows);
    let mut file = CsvFile { content: content.clone(), dialect, blocks: Vec::new() };
    let mut findings = Findings::new(layout.names.len(), layout.lines_above);
    file.survey(start + layout.start as u64, extent, &mut findings, watch)?;
    Survey::compare_notes(&mut findings.surveys, layout.separator);

    let warnings = warning.into_iter().chain(layout.warnings).chain(findings.warnings(options)).collect();
    let has_names = layout.names.iter().any(|(_, is_unnamed)| !is_unnamed);
    let columns = (layout.names.into_iter().zip(findings.surveys).enumerate())
        .filter(|(_, ((_, is_unnamed), survey))| !(has_names && *is_unnamed && survey.is_empty()))
        .map(|(position, ((name, is_unnamed), survey))| column(position, name, has_names && is_unnamed, survey))
        .collect();
    let parts = file.blocks.iter().map(|(_, rows)| *rows).collect();
    Ok(Opened { source: Box::new(file), parts, columns, set_aside: Vec::new(), warnings })
}

/// Enough whole lines to judge the layout by, even when they are long.
fn read_top(content: &Content, start: u64) -> Result<Vec<u8>> {
    let mut size = LAYOUT_BYTES;
    loop {
        let (top, is_last) = read_lines(content, start, size)?;
        if is_last || records::count_lines(&top) > 4 || (size >= MAX_RECORD_BYTES && !top.is_empty()) {
            return Ok(top);
        } else if size >= MAX_RECORD_BYTES {
            return Err(located(content, too_long(), 0));
        }
        size *= 2;
    }
}

/// The whole lines among `size` bytes, and whether the file ends with them.
fn read_lines(content: &Content, start: u64, size: u64) -> Result<(Vec<u8>, bool)> {
    let mut text = content.read(start..start + size)?;
    let is_last = start + size >= content.len();
    if !is_last {
        // A final CR may be half of a CRLF.
        let whole = text.strip_suffix(b"\r").unwrap_or(&text);
        text.truncate(memchr::memrchr2(b'\n', b'\r', whole).map_or(0, |end| end + 1));
    }
    Ok((text, is_last))
}

fn too_long() -> Fault {
    let limit = units::bytes(MAX_RECORD_BYTES);
    Fault {
        line: 0,
        reason: format!("this row is longer than the limit of {limit}. Look for a quote that is never closed"),
    }
}

fn located(content: &Content, fault: Fault, lines_above: u64) -> Error {
    Error::input(format!("{}, line {}: {}", content.name(), lines_above + fault.line + 1, fault.reason))
}

fn column(position: usize, name: String, is_unnamed: bool, survey: Survey) -> Column {
    let (reading, mut doubts) = survey.decide();
    if is_unnamed {
        doubts.push("has no name in the file. If it only numbers the rows, list it in data.drop".to_owned());
    }
    Column {
        warnings: doubts.iter().map(|doubt| format!("column {} {doubt}", quote(&name))).collect(),
        lossless: reading.kind() == ColumnType::Number && survey.is_lossless_number(),
        name,
        pick: Pick { position, reading },
        survey: Some(survey),
    }
}

struct CsvFile {
    content: Arc<Content>,
    dialect: Dialect,
    /// The bytes of each block, and its rows.
    blocks: Vec<(Range<u64>, usize)>,
}

impl CsvFile {
    fn survey(&mut self, mut position: u64, extent: Extent, findings: &mut Findings, watch: Watch) -> Result<()> {
        let end = self.content.len();
        let at_once = if extent == Extent::Start { 1 } else { 2 * rayon::current_num_threads() };
        while position < end {
            watch(Step::Checking.at(position, end))?;
            let (mut texts, mut is_cut_short) = (Vec::new(), false);
            while position < end && texts.len() < at_once && !is_cut_short {
                let text = self.read_records(position)?;
                is_cut_short = text.is_empty();
                let bytes = position..position + text.len() as u64;
                position = bytes.end;
                texts.push((bytes, text));
            }
            let surveyed: Vec<_> = texts.par_iter().map(|(_, text)| self.survey_block(text)).collect();
            for ((bytes, _), surveyed) in texts.into_iter().zip(surveyed) {
                let (block, surveys) = surveyed?.map_err(|fault| located(&self.content, fault, findings.lines))?;
                self.blocks.push((bytes, block.row_lines.len()));
                findings.add(block, surveys);
            }
            if is_cut_short {
                return Err(located(&self.content, too_long(), findings.lines));
            } else if extent == Extent::Start {
                break;
            }
        }
        Ok(())
    }

    /// About a block of whole records, or none if the first is too long. A malformed record is
    /// included, so that checking the block reports it in its turn.
    fn read_records(&self, start: u64) -> Result<Vec<u8>> {
        let mut size = BLOCK_BYTES;
        loop {
            let (mut text, is_last) = read_lines(&self.content, start, size)?;
            if !is_last && memchr::memchr(b'"', &text).is_some() {
                let mut records = Records::new(&text, self.dialect.separator);
                if records.find_map(Result::err) == Some(QuoteFault::Unclosed) {
                    text.truncate(records.position);
                }
            }
            if !text.is_empty() || size >= MAX_RECORD_BYTES {
                return Ok(text);
            }
            size *= 2;
        }
    }

    fn survey_block(&self, text: &[u8]) -> Result<Result<(Block, Vec<Survey>), Fault>> {
        let mut block = match self.dialect.check(text) {
            Ok(block) => block,
            Err(fault) => return Ok(Err(fault)),
        };
        let columns = self.dialect.parse(&mut block, (0..self.dialect.width).collect())?;
        let survey = |arrays: Vec<Box<dyn Array>>| {
            let mut survey = Survey::default();
            let arrays = arrays.iter().filter_map(|array| array.as_any().downcast_ref::<Utf8ViewArray>());
            for (cell, &line) in arrays.flat_map(Utf8ViewArray::iter).zip(&block.row_lines) {
                survey.add(cell.unwrap_or_default(), line);
            }
            survey
        };
        let surveys = columns.into_par_iter().map(survey).collect();
        Ok(Ok((block, surveys)))
    }
}

impl Source for CsvFile {
    fn read(&self, part: usize, rows: Range<usize>, picks: &[Pick]) -> Result<Vec<Values>> {
        let (bytes, held) = self.blocks[part].clone();
        let block = self.dialect.check(&self.content.read(bytes)?).ok().filter(|block| block.row_lines.len() == held);
        let mut block = block.ok_or_else(|| self.content.changed())?;
        let mut positions: Vec<_> = picks.iter().map(|pick| pick.position).collect();
        positions.sort_unstable();
        positions.dedup();
        let columns = self.dialect.parse(&mut block, positions.clone())?;
        let read = |pick: &Pick| {
            let arrays = columns[positions.partition_point(|&position| position < pick.position)].clone();
            let values = convert_all(arrays, &pick.reading).ok_or_else(|| self.content.changed())?;
            Ok(if rows.len() == held { values } else { super::scan::join(&[(&values, rows.clone())]) })
        };
        picks.par_iter().map(read).collect()
    }
}

/// What the blocks so far have shown. Lines count from 1.
struct Findings {
    surveys: Vec<Survey>,
    lines: u64,
    empty_rows: u64,
    first_empty_line: Option<u64>,
    swallowing_line: Option<u64>,
    /// The last row's line, and the first thing in it.
    last_row: (u64, String),
}

impl Findings {
    fn new(columns: usize, lines: u64) -> Self {
        let surveys = vec![Survey::default(); columns];
        Self {
            surveys,
            lines,
            empty_rows: 0,
            first_empty_line: None,
            swallowing_line: None,
            last_row: Default::default(),
        }
    }

    fn add(&mut self, block: Block, surveys: Vec<Survey>) {
        let first = self.lines + 1;
        self.surveys.iter_mut().zip(surveys).for_each(|(survey, later)| survey.merge(later, first));
        self.empty_rows += block.empty_lines.len() as u64;
        self.first_empty_line = self.first_empty_line.or(block.empty_lines.first().map(|line| first + line));
        self.swallowing_line = self.swallowing_line.or(block.swallowing_line.map(|line| first + line));
        if let Some(line) = block.row_lines.last() {
            self.last_row = (first + line, block.last_label);
        }
        self.lines += block.lines;
    }

    fn warnings(&self, options: &ReadOptions) -> Vec<String> {
        let (last_line, label) = &self.last_row;
        let mut warnings = Vec::new();
        // Empty lines below the table are no part of it.
        if let Some(line) = self.first_empty_line.filter(|line| line <= last_line) {
            let fate = if options.keep_empty_rows { "kept, with every value missing" } else { "left out" };
            warnings.push(format!(
                "{} with nothing in any cell, from line {line}: {fate}",
                counted(self.empty_rows, "row")
            ));
        }
        if let Some(line) = self.swallowing_line {
            warnings.push(format!(
                "a quoted cell that opens on line {line} takes in what look like whole rows. If they are, remove its quotes"
            ));
        }
        if ["total", "totals", "grand total", "sum"].contains(&fold(label).trim_end_matches(':')) {
            warnings.push(format!("the last row, on line {last_line}, looks like totals. If it is, remove it"));
        }
        warnings
    }
}
