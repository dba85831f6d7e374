//! Matches cells against the missing-value markers that the user lists in `data.missing`.

use super::number::parse_unaffixed_number;
use super::{DecimalMark, has_leading_zero, has_typed_number_tag, parse_unambiguous_time, trim};
use crate::data::io::source::ParseAs;
use crate::data::schema::level_rules::dictionary_encode;
use crate::data::{ColumnType, Values};

#[derive(Default)]
pub struct MissingMarkers {
    markers: Vec<String>,
    /// The markers that are numbers. These match by value, so `-999` matches `-999.0`.
    numbers: Vec<f64>,
}

impl MissingMarkers {
    pub fn new(configured_markers: &[String]) -> Self {
        let markers = Vec::from_iter(configured_markers.iter().map(|marker| trim(marker).to_owned()));
        let numbers =
            markers.iter().filter(|marker| !has_leading_zero(marker)).filter_map(|marker| marker.parse().ok());
        Self { numbers: numbers.collect(), markers }
    }

    pub fn is_empty(&self) -> bool {
        self.markers.is_empty()
    }

    /// Whether the cell is missing, whatever type its column turns out to have. Ambiguous cells do not match by value:
    /// `-1,000` may be minus one or minus a thousand, and `007` may be a code.
    pub fn matches(&self, cell: &str) -> bool {
        // A hidden tag marks a cell that its file stored as a number, as JSON does. Its decimal mark is a point.
        let is_known_to_use_point = has_typed_number_tag(cell);
        let cell = trim(cell);
        // `None` if the cell is not a number with this decimal mark.
        let equals_marker_with =
            |mark| parse_unaffixed_number(cell, mark).map(|number| self.numbers.contains(&number.as_f64()));
        // If the cell may be a number with either decimal mark (point or comma), both values must equal a marker.
        let matches_by_value = || match equals_marker_with(DecimalMark::Point) {
            Some(true) => is_known_to_use_point || equals_marker_with(DecimalMark::Comma).unwrap_or(true),
            Some(false) => false,
            None => equals_marker_with(DecimalMark::Comma).unwrap_or(false),
        };
        self.markers.iter().any(|marker| marker == cell)
            || (!self.numbers.is_empty() && !has_leading_zero(cell) && matches_by_value())
    }

    /// After parsing, sets the numbers that equal a marker to missing. This catches the cells that were ambiguous to
    /// [`MissingMarkers::matches`].
    pub fn set_missing_in_parsed_column(&self, values: &mut Values, parse_as: &ParseAs) {
        match values {
            _ if self.numbers.is_empty() || parse_as.kind() != ColumnType::Number => {}
            Values::F64(numbers) => {
                numbers.iter_mut().filter(|number| self.numbers.contains(number)).for_each(|number| *number = f64::NAN)
            }
            Values::I64(integers) => {
                let matching = integers.iter_mut().filter(|integer| self.numbers.contains(&(**integer as f64)));
                matching.for_each(|integer| *integer = Values::MISSING_INTEGER);
            }
            Values::F32(numbers) => {
                let equals_marker = |number: f32| self.numbers.iter().any(|marker| *marker as f32 == number);
                numbers.iter_mut().filter(|number| equals_marker(**number)).for_each(|number| *number = f32::NAN);
            }
            Values::Text { .. } => {}
        }
    }

    /// Like [`MissingMarkers::set_missing_in_parsed_column`], for a Parquet or Arrow column. Its values were never
    /// checked as text cells, so its strings and times are checked here too.
    pub fn set_missing_in_typed_column(&self, values: &mut Values, parse_as: &ParseAs) {
        match values {
            Values::Text { codes, levels } if levels.iter().any(|level| self.matches(level)) => {
                let kept_level = |code: &u32| levels.get(*code as usize).filter(|level| !self.matches(level));
                let values_without_markers = dictionary_encode(codes.iter().map(Some), |code| {
                    kept_level(code).map(|level| level.as_str().into())
                });
                *values = values_without_markers;
            }
            Values::I64(times) if parse_as.kind() == ColumnType::Time => {
                let time_markers: Vec<_> =
                    self.markers.iter().filter_map(|marker| parse_unambiguous_time(marker)).collect();
                times
                    .iter_mut()
                    .filter(|time| time_markers.contains(time))
                    .for_each(|time| *time = Values::MISSING_INTEGER);
            }
            _ => self.set_missing_in_parsed_column(values, parse_as),
        }
    }
}
