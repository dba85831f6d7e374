//! Stores one block of a column's cells as text, until the column's type is known.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{MAX_EXAMPLES, MissingMarkers, TypeStats};
use crate::data::Values;
use crate::data::io::source::ParseAs;
use crate::data::schema::convert;
use crate::data::schema::level_rules::LevelEncoder;

/// Dictionary-encoded cells. The distinct strings are concatenated in `text`, in order of first appearance.
#[derive(Default, Serialize, Deserialize)]
pub struct UnparsedCells {
    /// Each cell's index among the distinct strings.
    codes: Vec<u32>,
    text: String,
    /// Where each distinct string ends in `text`.
    ends: Vec<u32>,
}

impl UnparsedCells {
    /// Cells that are empty, or that match `markers`, are stored as missing values.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>, markers: &MissingMarkers) -> Self {
        let (mut code_by_cell, mut text, mut ends) = (FxHashMap::default(), String::new(), Vec::new());
        let mut add_distinct = |cell: &str| {
            if cell.is_empty() || (!markers.is_empty() && markers.matches(cell)) {
                return Values::MISSING_CODE;
            }
            text.push_str(cell);
            ends.push(text.len() as u32);
            ends.len() as u32 - 1
        };
        let codes = cells.map(|cell| *code_by_cell.entry(cell).or_insert_with(|| add_distinct(cell))).collect();
        text.shrink_to_fit();
        Self { codes, text, ends }
    }

    /// The number of bytes of memory that the cells occupy.
    pub fn memory_bytes(&self) -> usize {
        size_of::<u32>() * (self.codes.len() + self.ends.len()) + self.text.len()
    }

    /// Gathers the statistics for type inference.
    pub fn gather_type_stats(&self, line_numbers: impl Iterator<Item = u64>) -> TypeStats {
        // For each distinct cell: how often it occurs, and the line numbers of its first occurrences. Messages quote
        // at most `MAX_EXAMPLES` of those.
        let mut occurrences = vec![(0, [0; MAX_EXAMPLES]); self.ends.len()];
        for (&code, line) in self.codes.iter().zip(line_numbers) {
            if let Some((count, first_lines)) = occurrences.get_mut(code as usize) {
                if *count < MAX_EXAMPLES {
                    first_lines[*count] = line;
                }
                *count += 1;
            }
        }
        let mut type_stats = TypeStats::default();
        for (cell, (count, first_lines)) in self.distinct_cells().zip(&occurrences) {
            type_stats.add_repeated_cell(cell, &first_lines[..MAX_EXAMPLES.min(*count)], *count as u64);
        }
        type_stats
    }

    pub fn parse(&self, parse_as: &ParseAs) -> Values {
        self.parse_codes(&self.codes, parse_as)
    }

    /// Returns a column of `row_count` rows, with the parsed cells at `row_indices`. All its other rows are missing.
    pub fn parse_and_scatter(&self, row_indices: &[u32], row_count: usize, parse_as: &ParseAs) -> Values {
        let mut codes = vec![Values::MISSING_CODE; row_count];
        for (&row, &code) in row_indices.iter().zip(&self.codes) {
            codes[row as usize] = code;
        }
        self.parse_codes(&codes, parse_as)
    }

    fn distinct_cells(&self) -> impl Iterator<Item = &str> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.text[start as usize..end as usize])
    }

    /// Converts `codes` to values, parsing each distinct cell once.
    fn parse_codes(&self, codes: &[u32], parse_as: &ParseAs) -> Values {
        fn expand_codes<T: Copy>(codes: &[u32], distinct_values: &[T], missing: T) -> Vec<T> {
            codes.iter().map(|&code| distinct_values.get(code as usize).copied().unwrap_or(missing)).collect()
        }
        if let ParseAs::Text(rule) = parse_as {
            let mut level_encoder = LevelEncoder::default();
            let code_of = |cell| rule.level_of(cell).map_or(Values::MISSING_CODE, |level| level_encoder.code(&level));
            let level_codes: Vec<_> = self.distinct_cells().map(code_of).collect();
            return level_encoder.into_values(expand_codes(codes, &level_codes, Values::MISSING_CODE));
        }
        match convert::parse_cells(self.distinct_cells().map(Some), parse_as) {
            Values::F32(distinct_values) => Values::F32(expand_codes(codes, &distinct_values, f32::NAN)),
            Values::F64(distinct_values) => Values::F64(expand_codes(codes, &distinct_values, f64::NAN)),
            Values::I64(distinct_values) => Values::I64(expand_codes(codes, &distinct_values, Values::MISSING_INTEGER)),
            text @ Values::Text { .. } => text,
        }
    }
}
