//! Applies `data.filter`. An excluded row keeps its row number, and reads as missing in every column.

use super::steps::Rule;
use super::{Operands, label};
use crate::data::io::scan;
use crate::data::io::source::ParseAs;
use crate::data::{Batch, Step, Table, Values, Watch};
use crate::support::error::{Error, Result};

impl Table {
    pub(super) fn filter(&mut self, text: &str, operands: &mut Operands, watch: Watch) -> Result<()> {
        let label = label("data.filter", text);
        let (expression, inputs) = self.compile(label.clone(), text, operands, watch)?;
        if expression.parse_as != ParseAs::Boolean {
            let kind = expression.parse_as.kind().name();
            return Err(expression.refuse(&format!("it gives a {kind}, and must be true or false, as in a > 0")));
        }
        let request = self.add_step(Rule::Sql(Box::new(expression)), inputs);
        let mut passes = Vec::with_capacity(self.rows() as usize);
        self.scan_requests(&[request], &mut |batch| {
            if let [Values::I64(flags)] = &batch.columns[..] {
                passes.extend(flags.iter().map(|flag| *flag == 1));
            }
            watch(Step::Filtering.at(passes.len() as u64, self.rows()))
        })?;
        if !passes.is_empty() && !passes.contains(&true) {
            return Err(Error::input(format!("{label}: it leaves no rows of {}. Loosen it", self.name())));
        }
        self.passes = passes;
        Ok(())
    }

    /// Whether `data.filter` keeps the row.
    pub fn keeps(&self, row: usize) -> bool {
        self.passes.get(row) != Some(&false)
    }

    /// Rows that `data.filter` leaves out. They are among [`Table::rows`].
    pub fn filtered_rows(&self) -> u64 {
        self.passes.iter().filter(|passes| !**passes).count() as u64
    }

    pub(in crate::data) fn blank_filtered(&self, batch: &mut Batch) {
        fn blank<T: Copy>(values: &mut [T], passes: &[bool], missing: T) {
            values.iter_mut().zip(passes).filter(|(_, passes)| !**passes).for_each(|(value, _)| *value = missing);
        }
        let Some(passes) = self.passes.get(batch.first_row as usize..).filter(|rest| !rest.is_empty()) else { return };
        for values in &mut batch.columns {
            match values {
                Values::F32(numbers) => blank(numbers, passes, f32::NAN),
                Values::F64(numbers) => blank(numbers, passes, f64::NAN),
                Values::I64(integers) => blank(integers, passes, Values::MISSING_INTEGER),
                Values::Text { codes, .. } => {
                    blank(codes, passes, Values::MISSING_CODE);
                    // This drops the levels that no row has any more.
                    *values = scan::concat_slices(&[(&*values, 0..batch.rows)]);
                }
            }
        }
    }
}
