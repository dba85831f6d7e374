//! An in-memory table, built from cells that the calling program supplies.

use std::borrow::Cow;
use std::ops::Range;

use super::libsvm;
use super::source::{Column, ColumnReadSpec, OpenedFile, ParseAs, Source};
use crate::config::ReadSettings;
use crate::data::schema::convert::parse_cells;
use crate::data::schema::level_rules::LevelRule;
use crate::data::schema::text::{self, DecimalMark, MissingMarkers};
use crate::data::{Cell, Table, Values};
use crate::support::error::Result;

/// Each column's cells formatted as text, so that they are parsed in the same way as a file's.
struct InMemorySource(Vec<Vec<Option<String>>>);

impl Table {
    /// Every column must have `row_count` cells. With `absent_features_are_zero`, a LibSVM feature, such as `f7`, that
    /// is not among `columns` is read as a column of zeros.
    pub fn of_cells(
        columns: Vec<(String, Vec<Cell>)>,
        row_count: usize,
        settings: ReadSettings,
        absent_features_are_zero: bool,
    ) -> Self {
        let missing = MissingMarkers::new(&settings.missing);
        let to_text = |cell: &Cell| {
            let text = match cell {
                Cell::Missing => return None,
                // `tag_typed_number` adds a marker character that stops the decimal point from being read as a
                // thousands separator. Version 1 of the config format did not add it.
                Cell::Number(_) if !settings.reads_as_format_1 => text::tag_typed_number(cell.to_string()),
                _ => cell.to_string(),
            };
            Some(text).filter(|text| !missing.matches(text))
        };
        let source = InMemorySource(columns.iter().map(|(_, cells)| cells.iter().map(to_text).collect()).collect());
        let to_column = |(position, (name, cells)): (usize, (String, Vec<Cell>))| {
            let read_spec =
                ColumnReadSpec { position: FIRST_COLUMN_POSITION + position, parse_as: parse_as_for(&cells) };
            Column { name, read_spec, type_stats: None, parses_losslessly: true, warnings: Vec::new() }
        };
        let mut file =
            OpenedFile::new(source, vec![row_count], columns.into_iter().enumerate().map(to_column).collect());
        file.make_absent_column = absent_features_are_zero.then_some(libsvm::zero_feature_column);
        Self::from_opened_file(
            "the rows".to_owned(),
            file,
            /* stored_files */ Vec::new(),
            /* batch_rows */ None,
            settings,
        )
    }
}

/// The `ColumnReadSpec::position` of the first column. Lower positions are left for absent LibSVM features, which read
/// as zeros.
const FIRST_COLUMN_POSITION: usize = 1 << 33;

fn parse_as_for(cells: &[Cell]) -> ParseAs {
    let all_present_cells =
        |predicate: fn(&Cell) -> bool| cells.iter().all(|cell| *cell == Cell::Missing || predicate(cell));
    if all_present_cells(|cell| matches!(cell, Cell::Integer(_))) {
        ParseAs::Integer(DecimalMark::Point)
    } else if all_present_cells(|cell| matches!(cell, Cell::Integer(_) | Cell::Number(_))) {
        ParseAs::F64(DecimalMark::Point)
    } else if all_present_cells(|cell| matches!(cell, Cell::Boolean(_))) {
        ParseAs::Boolean
    } else {
        // Text is only normalised to Unicode NFC, and is not trimmed.
        ParseAs::Text(LevelRule::NfcOnly)
    }
}

impl Source for InMemorySource {
    fn read(&self, _chunk: usize, rows: Range<usize>, read_specs: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let read = |read_spec: &ColumnReadSpec| match read_spec.position.checked_sub(FIRST_COLUMN_POSITION) {
            Some(column) => parse_cells(self.0[column][rows.clone()].iter().map(Option::as_deref), &read_spec.parse_as),
            // The position is that of an absent LibSVM feature.
            None => parse_cells(rows.clone().map(|_| Some("0")), &read_spec.parse_as),
        };
        Ok(read_specs.iter().map(read).map(Cow::Owned).collect())
    }
}
