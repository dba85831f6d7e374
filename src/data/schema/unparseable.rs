//! Finds the cells of a numeric, time or boolean column that cannot be parsed as that type.

use super::level_rules::LevelRule;
use super::text::{self, DateOrder, DecimalMark, TypeStats};
use crate::data::io::source::{Column, ParseAs};
use crate::data::{DataStep, ProgressFn, Table, Values};
use crate::support::error::Result;

pub struct UnparseableCell<'a> {
    /// The cell, trimmed.
    pub text: &'a str,
    /// The row number, from 1.
    pub row_number: u64,
    /// Whether the cell would parse with the other decimal mark, or the other order of day and month.
    pub parses_in_other_format: bool,
}

impl Table {
    /// Visits the column's unparseable cells. A text that repeats within a batch is visited only once for that batch.
    /// The column is not read at all if `type_stats` shows that every cell parses.
    pub(super) fn visit_unparseable_cells(
        &self,
        column: &Column,
        (type_stats, parse_as): (&TypeStats, &ParseAs),
        on_progress: ProgressFn,
        visit: &mut dyn FnMut(UnparseableCell) -> Result<()>,
    ) -> Result<()> {
        if type_stats.count_unparseable(parse_as) == 0 {
            return Ok(());
        }
        self.scan_unfiltered(&[column.read_spec_as(ParseAs::Text(LevelRule::Verbatim))], &mut |batch| {
            // The column is read as unaltered text, so `levels` has its distinct cells.
            let [Values::Text { codes, levels }] = batch.columns.as_slice() else { return Ok(()) };
            let mut is_visited = vec![false; levels.len()];
            for (row_number, &code) in (batch.first_row + 1..).zip(codes) {
                let Some(cell) = levels.get(code as usize) else { continue };
                if std::mem::replace(&mut is_visited[code as usize], true) {
                    continue;
                }
                let text = text::trim(cell);
                let (parses_as_requested, parses_in_other_format) = parses_in_each_format(cell, parse_as);
                // If the table's files differ in decimal mark or date order, each file is read with its own format.
                // A cell is then parseable if it parses in either format.
                let is_parseable =
                    parses_as_requested || (parses_in_other_format && type_stats.format_varies_by_file());
                if !is_parseable && !text::is_missing_marker(text) && !text::may_mean_missing(text) {
                    visit(UnparseableCell { text, row_number, parses_in_other_format })?;
                }
            }
            on_progress(DataStep::CheckingRows.progress(batch.first_row, self.rows()))
        })
    }
}

/// Whether `parse_as` parses the cell, and whether it would parse with the other decimal mark or date order.
fn parses_in_each_format(cell: &str, parse_as: &ParseAs) -> (bool, bool) {
    match *parse_as {
        ParseAs::Integer(mark) | ParseAs::F64(mark) => {
            let other_mark = if mark == DecimalMark::Point { DecimalMark::Comma } else { DecimalMark::Point };
            (text::parse_number_cell(cell, mark).is_some(), text::parse_number_cell(cell, other_mark).is_some())
        }
        ParseAs::Time(order) => {
            let other_order = if order == DateOrder::DayFirst { DateOrder::MonthFirst } else { DateOrder::DayFirst };
            let parses =
                |order| text::parse_time(text::trim(cell)).and_then(|time| time.micros_for_order(order)).is_some();
            (parses(order), parses(other_order))
        }
        ParseAs::Boolean => (text::parse_lenient_boolean(text::trim(cell)).is_some(), false),
        ParseAs::F32 | ParseAs::Text(_) | ParseAs::Hash => (true, false),
    }
}
