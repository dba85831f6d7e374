//! Accumulates type statistics, bad rows and warnings over a file's blocks, which are groups of consecutive rows that
//! are parsed together. Line numbers start at 1.

use super::block::BlockSummary;
use super::column_names::ColumnName;
use super::layout::CsvLayout;
use super::{SourceFormat, totals};
use crate::config::ReadSettings;
use crate::data::io::bad_rows::BadRowTracker;
use crate::data::io::source::{Column, OpenContext, OpenedFile};
use crate::data::names::normalise_name;
use crate::data::schema::text::TypeStats;
use crate::data::{ProgressFn, ReadOptions};
use crate::support::error::Result;
use crate::support::text::quote;
use crate::support::units::counted;

pub struct FileStats {
    column_stats: Vec<TypeStats>,
    /// The empty statistics that a column starts with. JSON may add columns in any block.
    empty_stats: TypeStats,
    /// The number of lines that have been read so far.
    pub line_count: u64,
    pub bad_rows: BadRowTracker,
    /// The field delimiter. `None` for JSON or a spreadsheet.
    separator: Option<u8>,
    /// The word that messages put before a line number: `line`, or `row` for a spreadsheet or a JSON document.
    line_or_row: &'static str,
    /// The number of rows with no value in any cell.
    empty_row_count: u64,
    first_empty_row_line: Option<u64>,
    repeated_header_count: u64,
    first_repeated_header_line: Option<u64>,
    /// The number of rows with too few fields.
    short_row_count: u64,
    first_short_row_line: Option<u64>,
    /// The first line with a quoted cell that spans what look like whole rows.
    runaway_quote_line: Option<u64>,
    /// The line number of the last row so far, or 0 before the first row.
    last_row_line: u64,
    /// That row's first non-empty cell.
    last_row_first_cell: String,
}

impl FileStats {
    pub fn new(file_name: &str, layout: &CsvLayout, source_format: SourceFormat, settings: &ReadSettings) -> Self {
        let empty_stats = TypeStats::new(source_format.line_or_row(), settings);
        Self {
            column_stats: vec![empty_stats.clone(); layout.column_names.len()],
            empty_stats,
            line_count: layout.lines_before_data,
            bad_rows: BadRowTracker::new(settings.bad_rows, file_name, source_format.line_or_row()),
            separator: (!source_format.stores_separate_cells()).then_some(layout.separator),
            line_or_row: source_format.line_or_row(),
            empty_row_count: 0,
            first_empty_row_line: None,
            repeated_header_count: 0,
            first_repeated_header_line: None,
            short_row_count: 0,
            first_short_row_line: None,
            runaway_quote_line: None,
            last_row_line: 0,
            last_row_first_cell: String::new(),
        }
    }

    /// Adds one block, whose own line numbers count from 0. `column_stats` has each column's position and its type
    /// statistics.
    pub fn add_block(
        &mut self,
        block: BlockSummary,
        column_stats: impl IntoIterator<Item = (usize, TypeStats)>,
    ) -> Result<()> {
        let block_first_line = self.line_count + 1;
        for (line, reason) in &block.bad_lines {
            let has_row_in_earlier_block = self.last_row_line != 0;
            let is_before_first_row =
                !has_row_in_earlier_block && block.row_start_lines.first().is_none_or(|row_line| row_line > line);
            let hint = if is_before_first_row { ". If the table starts further down, set data.skip_lines" } else { "" };
            self.bad_rows.add(block_first_line + line, &format!("{reason}{hint}"))?;
        }
        for (position, type_stats) in column_stats {
            if position >= self.column_stats.len() {
                self.column_stats.resize(position + 1, self.empty_stats.clone());
            }
            self.column_stats[position].merge(type_stats, block_first_line);
        }
        self.short_row_count += block.short_row_lines.len() as u64;
        self.first_short_row_line =
            self.first_short_row_line.or(block.short_row_lines.first().map(|line| block_first_line + line));
        self.empty_row_count += block.empty_row_lines.len() as u64;
        self.first_empty_row_line =
            self.first_empty_row_line.or(block.empty_row_lines.first().map(|line| block_first_line + line));
        self.repeated_header_count += block.repeated_header_lines.len() as u64;
        self.first_repeated_header_line =
            self.first_repeated_header_line.or(block.repeated_header_lines.first().map(|line| block_first_line + line));
        self.runaway_quote_line =
            self.runaway_quote_line.or(block.runaway_quote_line.map(|line| block_first_line + line));
        if let Some(line) = block.row_start_lines.last() {
            self.last_row_line = block_first_line + line;
            self.last_row_first_cell = block.last_row_first_cell;
        }
        self.line_count += block.line_count;
        Ok(())
    }

    /// If the columns agree on a decimal mark (point or comma), records it in every column's statistics, which settles
    /// ambiguous numbers such as `1,234`. Returns the updated statistics.
    pub fn resolve_decimal_marks(&mut self) -> &[TypeStats] {
        TypeStats::propagate_decimal_mark(&mut self.column_stats, self.separator);
        &self.column_stats
    }

    /// Gives `opened` its typed columns and its warnings, once every block has been added.
    pub fn fill_in_columns_and_warnings(
        mut self,
        mut opened: OpenedFile,
        layout: CsvLayout,
        source_format: SourceFormat,
        context: &OpenContext,
        on_progress: ProgressFn,
    ) -> Result<OpenedFile> {
        opened.detected_properties = super::detected_properties(&layout, source_format);
        opened.warnings = [layout.warnings, self.warnings(context.options)].concat();
        opened.record_bad_rows(&self.bad_rows);
        // In a file with no header every column is unnamed, which is no reason to drop a column or to warn about it.
        let has_any_name = layout.column_names.iter().any(|column| !column.is_unnamed);
        let leading_unnamed = layout.column_names.iter().take_while(|column| has_any_name && column.is_unnamed);
        opened.leading_unnamed_columns = leading_unnamed.map(|column| column.name.clone()).collect();

        self.resolve_decimal_marks();
        let column_stats = std::mem::take(&mut self.column_stats);
        for (position, (ColumnName { name, is_unnamed }, mut type_stats)) in
            layout.column_names.into_iter().zip(column_stats).enumerate()
        {
            let has_blank_header_cell = has_any_name && is_unnamed;
            if has_blank_header_cell && type_stats.has_only_missing_markers() {
                continue;
            }
            if layout.quotes_only_text && layout.always_quoted_columns.contains(&position) {
                // In a file that quotes only its text, `NA` in a quoted column is a category, not a missing value.
                type_stats.keep_as_level("NA");
            }
            let mut column = Column::from_type_stats(name, position, type_stats);
            if has_blank_header_cell {
                column.warnings.push(format!("column {} has no name in the file", quote(&column.name)));
            }
            opened.columns.push(column);
        }

        if let Some(location) = self.suspected_totals_location() {
            // Prediction, which sets `keep_empty_rows`, writes a result for every row, so it must keep the totals row.
            // Version 1 of the config format kept that row too.
            let may_drop_row = !context.options.keep_empty_rows && !context.settings().reads_as_format_1;
            let warning = match may_drop_row && totals::drop_last_row_if_totals(&mut opened, on_progress)? {
                true => format!("the last row, on {location}, holds the totals of the rows above: left out"),
                false => format!("the last row, on {location}, looks like totals. If it is, remove it"),
            };
            opened.warnings.push(warning);
        }
        Ok(opened)
    }

    fn warnings(&self, options: &ReadOptions) -> Vec<String> {
        let (last_row_line, line_or_row) = (&self.last_row_line, self.line_or_row);
        let mut warnings = Vec::new();
        // Empty lines after the last row are not reported.
        if let Some(line) = self.first_empty_row_line.filter(|line| line <= last_row_line) {
            let action_text = if options.keep_empty_rows { "kept, with every value missing" } else { "left out" };
            let rows = counted(self.empty_row_count, "row");
            warnings.push(format!("{rows} with nothing in any cell, from {line_or_row} {line}: {action_text}"));
        }
        if let Some(line) = self.first_repeated_header_line {
            warnings.push(format!(
                "{} with the column names again, from {line_or_row} {line}: left out",
                counted(self.repeated_header_count, line_or_row)
            ));
        }
        if let Some(line) = self.first_short_row_line {
            let rows = counted(self.short_row_count, "row");
            warnings.push(format!(
                "{rows} with too few fields, from {line_or_row} {line}: the last cells are read as missing"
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

    /// The location of the last row, such as `line 9`, if it starts with a word like "Total".
    fn suspected_totals_location(&self) -> Option<String> {
        let (line, first_cell) = (self.last_row_line, &self.last_row_first_cell);
        let total_words = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"];
        total_words
            .contains(&normalise_name(first_cell).trim_end_matches(':'))
            .then(|| format!("{} {line}", self.line_or_row))
    }
}
