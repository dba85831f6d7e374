//! Computes each column's summary statistics: its missing and distinct counts, its range and its mean.

pub mod distribution;

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::Serialize;

use super::dataset::audit::may_be_id;
use super::io::scan;
use super::io::source::Column;
use super::{Batch, Cell, ColumnType, Detected, Nonzeros, Step, Table, Values, Watch};
use crate::support::error::Result;
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};
use crate::support::{random, units};

/// Distinct values are counted exactly up to `EXACT_DISTINCT` per column. A wide table divides `EXACT_DISTINCT_IN_ALL`
/// among its columns, giving each at least `MIN_EXACT_DISTINCT`.
const EXACT_DISTINCT: usize = 100_000;
const EXACT_DISTINCT_IN_ALL: usize = 10_000_000;
const MIN_EXACT_DISTINCT: usize = 1_000;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Profile {
    pub rows: u64,
    pub columns: Vec<ColumnProfile>,
    pub detected: Vec<Detected>,
    /// The file's warnings, then every column's.
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ColumnProfile {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    pub missing: u64,
    pub distinct: u64,
    /// False when there were too many to count, and `distinct` is an estimate.
    pub distinct_exact: bool,
    /// The minimum of the finite values. Missing for a category, as is `max`.
    pub min: Cell,
    pub max: Cell,
    /// Only for numbers and booleans.
    pub mean: Option<f64>,
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

impl Table {
    pub fn profile(&self, watch: Watch) -> Result<Profile> {
        let (rows, kept_rows, columns) = (self.rows(), self.rows() - self.filtered_rows(), &self.file.columns);
        let bound = (EXACT_DISTINCT_IN_ALL / columns.len().max(1)).clamp(MIN_EXACT_DISTINCT, EXACT_DISTINCT);
        let mut profiles = Vec::with_capacity(columns.len());
        let is_sparse = self.is_sparse() && kept_rows == rows;
        for column_group in
            columns.chunks(if is_sparse { columns.len() } else { scan::max_columns_per_scan(&self.file.chunk_sizes) })
        {
            let (done, total) = (profiles.len() as u64 * rows, columns.len() as u64 * rows);
            let requests: Vec<_> = column_group.iter().map(|column| column.request.clone()).collect();
            let mut totals: Vec<_> = column_group.iter().map(|_| Totals::new(bound)).collect();
            let mut add = |batch: &Batch, nonzeros: &Nonzeros| {
                watch(Step::Profiling.at(done + batch.first_row * column_group.len() as u64, total))?;
                totals.par_iter_mut().zip(&batch.columns).enumerate().for_each(|(at, (totals, values))| match nonzeros
                    .column(at)
                {
                    Some((_, values)) => totals.add_nonzeros(values, batch.rows),
                    None => totals.add(values),
                });
                Ok(())
            };
            match is_sparse {
                true => self.scan_nonzeros(None, &requests, &mut add)?,
                false => self.scan_requests(&requests, &mut |batch| add(&batch, &Nonzeros::default()))?,
            }
            profiles
                .extend(totals.into_iter().zip(column_group).map(|(totals, column)| totals.finish(column, kept_rows)));
        }
        let mut warnings = self.warnings(&[]);
        if rows == 0 {
            warnings.push(Warning::new(WarningKind::FileLayout, "the file has column names but no rows"));
        } else if kept_rows < rows {
            warnings.push(Warning::new(
                WarningKind::SkippedRows,
                format!("data.filter leaves out {} of {}", units::count(rows - kept_rows), units::counted(rows, "row")),
            ));
        }
        warnings.extend(profiles.iter().flat_map(|column| column.warnings.iter().cloned()));
        Ok(Profile { rows: kept_rows, columns: profiles, detected: self.detected(), warnings })
    }
}

/// Counts distinct values by adaptive sampling. Whenever the set exceeds `bound`, it keeps only the hashes with one
/// more leading zero bit and doubles the scale of the count. The result does not depend on the input order.
pub(super) struct Distinct {
    hashes: FxHashSet<u64>,
    halvings: u32,
    bound: usize,
}

impl Distinct {
    pub fn new(bound: usize) -> Self {
        Self { hashes: FxHashSet::default(), halvings: 0, bound }
    }

    pub fn count(&self) -> u64 {
        (self.hashes.len() as u64) << self.halvings
    }

    pub fn add(&mut self, key: u64) {
        let hash = random::mix(key);
        if hash.leading_zeros() >= self.halvings && self.hashes.insert(hash) {
            while self.hashes.len() > self.bound {
                self.halvings += 1;
                self.hashes.retain(|hash| hash.leading_zeros() >= self.halvings);
            }
        }
    }
}

struct Totals {
    present: u64,
    infinite: u64,
    /// Scaled down by `SUM_SCALE`, so that finite values cannot overflow it.
    sum: f64,
    floats: (f64, f64),
    integers: (i64, i64),
    single: bool,
    distinct: Distinct,
}

const SUM_SCALE: f64 = (1u64 << 40) as f64;

impl Totals {
    fn new(bound: usize) -> Self {
        Self {
            present: 0,
            infinite: 0,
            sum: 0.0,
            floats: (f64::INFINITY, f64::NEG_INFINITY),
            integers: (i64::MAX, i64::MIN),
            single: false,
            distinct: Distinct::new(bound),
        }
    }

    fn add(&mut self, values: &Values) {
        match values {
            Values::F32(numbers) => {
                self.single = true;
                numbers.iter().for_each(|&number| self.add_float(number.into()));
            }
            Values::F64(numbers) => numbers.iter().for_each(|&number| self.add_float(number)),
            Values::I64(integers) => {
                for &integer in integers.iter().filter(|&&integer| integer != Values::MISSING_INTEGER) {
                    self.present += 1;
                    self.sum += integer as f64 / SUM_SCALE;
                    self.integers = (self.integers.0.min(integer), self.integers.1.max(integer));
                    self.distinct.add(integer as u64);
                }
            }
            Values::Text { codes, levels } => {
                self.present += codes.iter().filter(|&&code| code != Values::MISSING_CODE).count() as u64;
                levels.iter().for_each(|level| self.distinct.add(FxBuildHasher.hash_one(level)));
            }
        }
    }

    fn add_nonzeros(&mut self, numbers: &[f64], rows: usize) {
        numbers.iter().for_each(|&number| self.add_float(number));
        if let Some(more) = (rows - numbers.len()).checked_sub(1) {
            self.add_float(0.0);
            self.present += more as u64;
        }
    }

    fn add_float(&mut self, number: f64) {
        if number.is_nan() {
            return;
        }
        self.present += 1;
        // Adding zero makes -0 and 0 one value.
        self.distinct.add((number + 0.0).to_bits());
        if number.is_infinite() {
            self.infinite += 1;
        } else {
            self.sum += number / SUM_SCALE;
            self.floats = (self.floats.0.min(number), self.floats.1.max(number));
        }
    }

    fn finish(self, column: &Column, rows: u64) -> ColumnProfile {
        let kind = column.kind();
        let [min, max] = match (self.floats, self.integers) {
            ((min, max), _) if min <= max && self.single => [min as f32, max as f32].map(Cell::single),
            ((min, max), _) if min <= max => [min, max].map(Cell::Number),
            (_, (min, max)) if min <= max => [min, max].map(|integer| Cell::integer(integer, kind)),
            _ => [Cell::Missing, Cell::Missing],
        };
        let finite = self.present - self.infinite;
        let has_mean = finite > 0 && matches!(kind, ColumnType::Number | ColumnType::Boolean);
        let distinct = self.distinct.count().min(self.present);
        let warning_texts = self.warning_texts(column, distinct, rows);
        let warning_texts =
            warning_texts.iter().map(|warning_text| format!("column {} {warning_text}", quote(&column.name)));
        ColumnProfile {
            name: column.name.clone(),
            kind,
            missing: rows - self.present,
            distinct,
            distinct_exact: self.distinct.halvings == 0,
            min,
            max,
            mean: has_mean.then(|| self.sum / finite as f64 * SUM_SCALE),
            warnings: Warning::each(WarningKind::ColumnValues, column.warnings.iter().cloned().chain(warning_texts)),
        }
    }

    fn warning_texts(&self, column: &Column, distinct: u64, rows: u64) -> Vec<String> {
        let (min_integer, max_integer) = self.integers;
        let could_be_id = match column.kind() {
            ColumnType::Number => {
                min_integer <= max_integer
                    && may_be_id(&column.name, max_integer as f64 - min_integer as f64, self.present)
            }
            kind => kind == ColumnType::Category,
        };
        let mut warning_texts = Vec::new();
        if rows > 0 && self.present == 0 {
            warning_texts.push("has no values".to_owned());
        } else if rows > 1 && distinct == 1 && self.present == rows {
            warning_texts.push("is the same in every row".to_owned());
        } else if could_be_id && self.present >= 100 && distinct * 100 >= self.present * 98 {
            warning_texts.push("differs in nearly every row, like an ID".to_owned());
        }
        if self.infinite > 0 {
            warning_texts.push(format!("is infinite in {} of its rows", units::count(self.infinite)));
        }
        warning_texts
    }
}
