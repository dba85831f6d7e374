//! Selects the columns that are copied from an input table to an output, and preserves how their cells are written.

use super::level_rules::LevelRule;
use crate::data::io::source::ParseAs;
use crate::data::{ColumnSelection, ColumnType, OutputFormat, Table, Values};
use crate::support::error::Result;

impl Table {
    /// Adds a column to `selection`, to be copied to an output of the given `format`. This differs from
    /// [`Table::select_for_copying`] in two ways. Text cells keep their surrounding spaces. A column is copied as text
    /// if it has a number with trailing zeros after the point, since `1.10` may be a version or a code.
    pub fn select_for_output(&self, selection: &mut ColumnSelection, name: &str, format: OutputFormat) -> Result<()> {
        self.select_for_copying(selection, name)?;
        let column = self.column(name, /* purpose */ "to keep")?;
        // Only a column that was read from text has `type_stats`. Any other column needs no change.
        let (Some(read_spec), Some(field), Some(type_stats)) =
            (selection.read_specs.last_mut(), selection.fields.last_mut(), &column.type_stats)
        else {
            return Ok(());
        };
        let raw_text_spec = column.read_spec_as(ParseAs::Text(LevelRule::Untrimmed));
        let mut copies_as_text = field.kind == ColumnType::Category;
        // A canonical integer prints back as it was written. Any other number may have trailing zeros.
        if !copies_as_text && !type_stats.has_only_canonical_integers() {
            // Output formats with types, such as Parquet, write the float 3 as `3.0`. For those formats, a cell that
            // ends in exactly `.0` can therefore stay a number.
            let output_stores_types = !matches!(format, OutputFormat::Csv | OutputFormat::Aligned);
            let has_trailing_zero = |cell: &String| {
                let is_all_digits = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_digit());
                let decimal_digits = cell
                    .trim()
                    .split_once('.')
                    .map(|(_, after_point)| after_point)
                    .filter(|digits| is_all_digits(digits));
                decimal_digits.is_some_and(|digits| digits.ends_with('0') && !(output_stores_types && digits == "0"))
            };
            self.scan_read_specs(std::slice::from_ref(&raw_text_spec), &mut |batch| {
                copies_as_text |=
                    matches!(&batch.columns[0], Values::Text { levels, .. } if levels.iter().any(has_trailing_zero));
                Ok(())
            })?;
        }
        if copies_as_text {
            *read_spec = raw_text_spec;
            field.kind = ColumnType::Category;
        }
        Ok(())
    }
}
