//! Applies `data.filter`. An excluded row keeps its row number, and reads as missing in every column.

use super::columns::DerivationRule;
use super::{OperandTypeSource, error_prefix};
use crate::data::io::scan;
use crate::data::io::source::ParseAs;
use crate::data::{Batch, DataStep, ProgressFn, Table, Values};
use crate::support::error::{Error, Result};

impl Table {
    /// Evaluates the SQL `condition` on every row, and records which rows pass.
    pub(super) fn apply_filter(
        &mut self,
        condition: &str,
        type_source: &mut OperandTypeSource,
        on_progress: ProgressFn,
    ) -> Result<()> {
        let error_prefix = error_prefix("data.filter", condition);
        let (expression, inputs) =
            self.compile_expression(error_prefix.clone(), condition, type_source, on_progress)?;
        if expression.parse_as != ParseAs::Boolean {
            let type_name = expression.parse_as.kind().name();
            return Err(expression
                .error_with_reason(&format!("it gives a {type_name}, and must be true or false, as in a > 0")));
        }
        let read_spec = self.add_unnamed_column(DerivationRule::Sql(Box::new(expression)), inputs);
        let mut filter_mask = Vec::with_capacity(self.rows() as usize);
        self.scan_read_specs(&[read_spec], &mut |batch| {
            if let [Values::I64(booleans)] = &batch.columns[..] {
                filter_mask.extend(booleans.iter().map(|boolean| *boolean == 1));
            }
            on_progress(DataStep::Filtering.progress(filter_mask.len() as u64, self.rows()))
        })?;
        if !filter_mask.is_empty() && !filter_mask.contains(&true) {
            return Err(Error::input(format!("{error_prefix}: it leaves no rows of {}. Loosen it", self.name())));
        }
        self.filter_mask = filter_mask;
        Ok(())
    }

    /// Whether `data.filter` keeps the row. With no filter, the mask is empty and every row passes.
    pub fn passes_filter(&self, row: usize) -> bool {
        self.filter_mask.get(row) != Some(&false)
    }

    /// The number of rows that `data.filter` leaves out. [`Table::rows`] still counts them.
    pub fn filtered_out_row_count(&self) -> u64 {
        self.filter_mask.iter().filter(|passes| !**passes).count() as u64
    }

    /// Sets every value of the excluded rows to missing.
    pub(in crate::data) fn blank_excluded_rows(&self, batch: &mut Batch) {
        fn blank<T: Copy>(values: &mut [T], filter_mask: &[bool], missing: T) {
            values.iter_mut().zip(filter_mask).filter(|(_, passes)| !**passes).for_each(|(value, _)| *value = missing);
        }
        // The mask is empty if there is no filter.
        let Some(filter_mask) = self.filter_mask.get(batch.first_row as usize..).filter(|mask| !mask.is_empty()) else {
            return;
        };
        for values in &mut batch.columns {
            match values {
                Values::F32(numbers) => blank(numbers, filter_mask, f32::NAN),
                Values::F64(numbers) => blank(numbers, filter_mask, f64::NAN),
                Values::I64(integers) => blank(integers, filter_mask, Values::MISSING_INTEGER),
                Values::Text { codes, .. } => {
                    blank(codes, filter_mask, Values::MISSING_CODE);
                    // `concat_row_ranges` rebuilds the list of levels (category names), so calling it on one slice drops
                    // the levels that only the excluded rows had.
                    *values = scan::concat_row_ranges(&[(&*values, 0..batch.rows)]);
                }
            }
        }
    }
}
