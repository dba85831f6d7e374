//! Merges one column's type statistics from several files.

use super::{Interpretation, TypeStats};
use crate::data::io::source::ParseAs;
use crate::data::schema::text::{DateOrder, DecimalMark};

/// One file's own decimal mark (point or comma) and order of day and month, for one column. A field is `None` if all
/// the table's files agree on it.
#[derive(Debug, Clone, Copy, Default)]
pub struct ParsingOverride {
    mark: Option<DecimalMark>,
    order: Option<DateOrder>,
}

impl ParsingOverride {
    /// Replaces the decimal mark or date order of `parse_as` with this file's own.
    pub fn apply_to(self, parse_as: &ParseAs) -> ParseAs {
        match *parse_as {
            ParseAs::Integer(mark) => ParseAs::Integer(self.mark.unwrap_or(mark)),
            ParseAs::F64(mark) => ParseAs::F64(self.mark.unwrap_or(mark)),
            ParseAs::Time(order) => ParseAs::Time(self.order.unwrap_or(order)),
            _ => parse_as.clone(),
        }
    }
}

impl TypeStats {
    /// Adds the file's name to each cell that warnings quote as an example.
    pub fn with_file_name(mut self, name: &str) -> Self {
        let unparsed_examples = self.parse_counts.iter_mut().flat_map(|counts| &mut counts.unparsed_examples);
        unparsed_examples
            .chain(&mut self.ambiguous_cell)
            .chain(&mut self.ambiguous_comma_cell)
            .for_each(|example| example.quoted_text = format!("{} in {name}", example.quoted_text));
        self
    }

    /// Merges the files' statistics. If the files clearly differ in their decimal mark or their order of day and month,
    /// each is read in its own format. Also returns those formats, one for each file.
    pub fn merge_files(mut stats_by_file: Vec<Self>) -> (Self, Vec<ParsingOverride>) {
        // A file prefers the interpretation that parses more of its cells.
        let files_prefer_both = |stats_by_file: &[Self], one: Interpretation, other: Interpretation| {
            let some_file_prefers =
                |one, other| stats_by_file.iter().any(|stats| stats.parsed_count(one) > stats.parsed_count(other));
            some_file_prefers(one, other) && some_file_prefers(other, one)
        };
        let marks_differ = files_prefer_both(&stats_by_file, Interpretation::Point, Interpretation::Comma)
            && stats_by_file.iter().any(|stats| stats.decimal_mark() != stats_by_file[0].decimal_mark());
        // Each file gets its own date order only if none is configured, and every file shows which order it has.
        let orders_differ = files_prefer_both(&stats_by_file, Interpretation::DayFirst, Interpretation::MonthFirst)
            && stats_by_file.iter().all(|stats| {
                stats.configured_date_order.is_none()
                    && stats.unresolved_ambiguity(Interpretation::DayFirst, Interpretation::MonthFirst).is_none()
            });
        let unclear_file_mark_warning =
            stats_by_file.iter().filter(|_| marks_differ).find_map(Self::warning_if_file_mark_is_unclear);
        let mut file_formats = Vec::new();
        for stats in &mut stats_by_file {
            let file_format = ParsingOverride {
                mark: marks_differ.then(|| stats.decimal_mark()),
                order: orders_differ.then(|| stats.date_order()),
            };
            // The merged statistics will be read as if every file used decimal points and put the day first. So a file
            // in the other format has its counts swapped to match.
            if file_format.mark == Some(DecimalMark::Comma) {
                stats.parse_counts.swap(Interpretation::Point as usize, Interpretation::Comma as usize);
                stats.has_fraction_by_mark.swap(DecimalMark::Point as usize, DecimalMark::Comma as usize);
            }
            if file_format.order == Some(DateOrder::MonthFirst) {
                stats.parse_counts.swap(Interpretation::DayFirst as usize, Interpretation::MonthFirst as usize);
            }
            file_formats.push(file_format);
        }
        // `configured_decimal_mark` may be a point just because a Parquet or Arrow file stored the column as numbers.
        // That says nothing about the other files, so the mark is kept only if every file has the same one.
        let has_common_mark =
            stats_by_file.iter().all(|stats| stats.configured_decimal_mark == stats_by_file[0].configured_decimal_mark);
        let mut stats_by_file = stats_by_file.into_iter();
        let mut merged = stats_by_file.next().unwrap_or_default();
        // The row offset is 0, because an example cell keeps its row number within its own file.
        stats_by_file.for_each(|stats| merged.merge(stats, /* row_offset */ 0));
        merged.configured_decimal_mark = merged.configured_decimal_mark.filter(|_| has_common_mark);
        merged.mark_varies_by_file = marks_differ;
        merged.unclear_file_mark_warning = unclear_file_mark_warning;
        merged.order_varies_by_file = orders_differ;
        (merged, file_formats)
    }

    /// For one file of a table whose other files have both decimal marks, so that they cannot settle its own.
    fn warning_if_file_mark_is_unclear(&self) -> Option<String> {
        self.undecided_decimal_mark_message()?;
        let ambiguous_cell = self.unresolved_ambiguity(Interpretation::Point, Interpretation::Comma)?;
        Some(format!(
            "has {}, whose mark is read as {}. The other files have both decimal points and decimal commas. If that \
             is wrong, save every file with the same mark",
            self.cell_with_location(ambiguous_cell),
            self.meaning_of_mark(ambiguous_cell),
        ))
    }
}
