//! Accumulates type statistics, bad rows and warnings over a file's blocks. Lines count from 1.

use super::Origin;
use super::block::Shape;
use super::layout::Layout;
use crate::config::ReadSettings;
use crate::data::ReadOptions;
use crate::data::bad_rows::BadRowCount;
use crate::data::names::fold;
use crate::data::text::TypeStats;
use crate::support::error::Result;
use crate::support::units::counted;

pub struct Findings {
    surveys: Vec<TypeStats>,
    pub lines: u64,
    pub bad_rows: BadRowCount,
    /// `None` for JSON or a sheet.
    separator: Option<u8>,
    unit: &'static str,
    empty_rows: u64,
    first_empty_line: Option<u64>,
    header_rows: u64,
    first_header_line: Option<u64>,
    runaway_quote_line: Option<u64>,
    /// The last row's line number and its first non-empty cell.
    last_row: (u64, String),
}

impl Findings {
    pub fn new(layout: &Layout, origin: &Origin, bad_rows: BadRowCount, settings: &ReadSettings) -> Self {
        Self {
            surveys: vec![TypeStats::new(origin.unit(), settings); layout.names.len()],
            lines: layout.lines_above,
            bad_rows,
            separator: (!origin.has_cells()).then_some(layout.separator),
            unit: origin.unit(),
            empty_rows: 0,
            first_empty_line: None,
            header_rows: 0,
            first_header_line: None,
            runaway_quote_line: None,
            last_row: Default::default(),
        }
    }

    pub fn add(&mut self, block: Shape, surveys: Vec<TypeStats>) -> Result<()> {
        let first = self.lines + 1;
        for (line, reason) in &block.faults {
            let is_first = self.last_row.0 == 0 && block.row_lines.first().is_none_or(|row| row > line);
            let hint = if is_first { ". If the table starts further down, set data.skip_lines" } else { "" };
            self.bad_rows.add(first + line, &format!("{reason}{hint}"))?;
        }
        self.surveys.iter_mut().zip(surveys).for_each(|(survey, later)| survey.merge(later, first));
        self.empty_rows += block.empty_lines.len() as u64;
        self.first_empty_line = self.first_empty_line.or(block.empty_lines.first().map(|line| first + line));
        self.header_rows += block.header_lines.len() as u64;
        self.first_header_line = self.first_header_line.or(block.header_lines.first().map(|line| first + line));
        self.runaway_quote_line = self.runaway_quote_line.or(block.runaway_quote_line.map(|line| first + line));
        if let Some(line) = block.row_lines.last() {
            self.last_row = (first + line, block.last_label);
        }
        self.lines += block.lines;
        Ok(())
    }

    /// Each column's survey, updated with the decimal mark that the other columns use.
    pub fn compared_surveys(&mut self) -> &[TypeStats] {
        TypeStats::share_decimal_mark(&mut self.surveys, self.separator);
        &self.surveys
    }

    pub fn take_surveys(&mut self) -> Vec<TypeStats> {
        self.compared_surveys();
        std::mem::take(&mut self.surveys)
    }

    pub fn warnings(&self, options: &ReadOptions) -> Vec<String> {
        let (last_line, unit) = (&self.last_row.0, self.unit);
        let mut warnings = Vec::new();
        // Empty lines after the last row are not reported.
        if let Some(line) = self.first_empty_line.filter(|line| line <= last_line) {
            let fate = if options.keep_empty_rows { "kept, with every value missing" } else { "left out" };
            let rows = counted(self.empty_rows, "row");
            warnings.push(format!("{rows} with nothing in any cell, from {unit} {line}: {fate}"));
        }
        if let Some(line) = self.first_header_line {
            warnings.push(format!(
                "{} with the column names again, from {unit} {line}: left out",
                counted(self.header_rows, unit)
            ));
        }
        if let Some(line) = self.runaway_quote_line {
            warnings.push(format!(
                "a quoted cell that opens on line {line} contains what look like whole rows. If they are, \
                 remove its quotes"
            ));
        }
        warnings
    }

    /// The place of the last row, such as `line 9`, if it starts with a word like "Total".
    pub fn place_of_totals(&self) -> Option<String> {
        let (line, label) = &self.last_row;
        let words = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"];
        words.contains(&fold(label).trim_end_matches(':')).then(|| format!("{} {line}", self.unit))
    }
}
