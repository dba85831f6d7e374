//! Decides which string columns hold dates, after the file's reader has given each column a type.

use super::text::TypeStats;
use crate::config::ReadSettings;
use crate::data::io::source::{Column, OpenedFile, ParseAs, ReadExtent};
use crate::data::{Cell, ColumnType, ProgressFn};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// This many leading rows are checked first. The rest of a string column is checked only if they are mostly dates.
const SAMPLED_ROWS: usize = 1000;

/// Finds the string columns of a Parquet or Arrow file that hold dates, and makes them time columns, as they would be
/// in a text file.
pub fn convert_date_string_columns(
    file: &mut OpenedFile,
    settings: &ReadSettings,
    extent: ReadExtent,
    on_progress: ProgressFn,
) -> Result<()> {
    let is_string_column = |column: &Column| !column.is_type_inferred() && column.kind() == ColumnType::Category;
    let positions: Vec<_> =
        (0..file.columns.len()).filter(|&position| is_string_column(&file.columns[position])).collect();
    if positions.is_empty() {
        return Ok(());
    }
    let Some(first_non_empty_chunk) = file.chunk_row_counts.iter().position(|&row_count| row_count > 0) else {
        return Ok(());
    };
    let sample_size = file.chunk_row_counts[first_non_empty_chunk].min(SAMPLED_ROWS);
    let read_specs: Vec<_> = positions.iter().map(|&position| file.columns[position].read_spec.clone()).collect();
    let mut stats_by_column = Vec::new();
    for values in file.read(first_non_empty_chunk, 0..sample_size, &read_specs)? {
        let mut sample_stats = TypeStats::new(/* line_or_row */ "row", settings);
        for row in 0..sample_size {
            sample_stats.add(&Cell::of(&values, row, ColumnType::Category).to_string(), row as u64 + 1);
        }
        stats_by_column.push(sample_stats);
    }
    for (position, sample_stats) in
        positions.into_iter().zip(stats_by_column).filter(|(_, sample_stats)| sample_stats.is_mostly_dates())
    {
        let column = &file.columns[position];
        let type_stats = if extent == ReadExtent::Preview {
            sample_stats
        } else {
            file.type_stats_of(column, settings, on_progress)?
        };
        if type_stats.is_mostly_dates() {
            file.columns[position] =
                Column::from_type_stats(column.name.clone(), column.read_spec.position, type_stats);
        }
    }
    Ok(())
}

/// Reads dates as version 1 of the config format (Hothouse 0.1.0) did. That version parsed only the common date
/// formats, which have a day, a month and a year with separators between them. A column of dates in other formats,
/// such as `2018-01`, is therefore made categorical.
pub fn revert_to_format_1_date_parsing(file: &mut OpenedFile, table_name: &str) -> Result<()> {
    for column in file.columns.iter_mut().filter(|column| column.kind() == ColumnType::Time) {
        let Some(type_stats) = column.type_stats.as_ref().filter(|type_stats| type_stats.has_uncommon_date_formats())
        else {
            continue;
        };
        if type_stats.is_mostly_common_date_formats() {
            return Err(Error::input(format!(
                "{table_name}: column {} has a few dates in spellings such as 2018-01 or 15Jan2018. Hothouse 0.1.0 \
                 read them as missing and this version reads them as dates, so this config would give another model. \
                 To accept that, set format = 2 in the config and remove any migrated_from",
                quote(&column.name),
            )));
        }
        column.read_spec.parse_as = ParseAs::Text(type_stats.level_rule(ColumnType::Category));
        column.warnings.clear();
    }
    Ok(())
}
