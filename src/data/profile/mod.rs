//! Computes each column's summary statistics: its missing and distinct counts, its range and its mean.

pub mod distribution;

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::Serialize;

use super::dataset::audit::may_be_id;
use super::io::scan;
use super::io::source::Column;
use super::{Batch, Cell, ColumnType, DataStep, DetectedProperty, Nonzeros, ProgressFn, Table, Values};
use crate::support::error::Result;
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};
use crate::support::{random, units};

/// A column's distinct values are counted exactly up to this many. A higher count is an estimate.
const MAX_EXACT_DISTINCT: usize = 100_000;
/// In a wide table each column's limit is smaller: an equal share of this total, but at least `MIN_EXACT_DISTINCT`.
const TOTAL_EXACT_DISTINCT: usize = 10_000_000;
const MIN_EXACT_DISTINCT: usize = 1_000;
/// A column looks like an ID only if it has at least this many values, and at least this percentage are distinct.
const MIN_ID_VALUES: u64 = 100;
const MIN_ID_DISTINCT_PERCENT: u64 = 98;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Profile {
    pub rows: u64,
    pub columns: Vec<ColumnProfile>,
    /// The formats that were detected, such as the separator and the decimal mark.
    pub detected: Vec<DetectedProperty>,
    /// The file's warnings, then every column's.
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ColumnProfile {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// The number of rows with no value.
    pub missing: u64,
    /// The number of distinct values.
    pub distinct: u64,
    /// False when there were too many to count, and `distinct` is an estimate.
    pub distinct_exact: bool,
    /// The minimum of the finite values. For a category, `min` and `max` are `Cell::Missing`.
    pub min: Cell,
    pub max: Cell,
    /// Only for numbers and booleans.
    pub mean: Option<f64>,
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

impl Table {
    pub fn profile(&self, on_progress: ProgressFn) -> Result<Profile> {
        let columns = &self.file.columns;
        let rows_in_file = self.rows();
        let rows_after_filter = rows_in_file - self.filtered_out_row_count();
        let max_exact_count =
            (TOTAL_EXACT_DISTINCT / columns.len().max(1)).clamp(MIN_EXACT_DISTINCT, MAX_EXACT_DISTINCT);
        let mut profiles = Vec::with_capacity(columns.len());
        // A sparse scan, which visits only the nonzeros, does not apply `data.filter`. So it is used only if the filter
        // leaves out no rows.
        let uses_sparse_scan = self.is_sparse() && rows_after_filter == rows_in_file;
        let columns_per_scan =
            if uses_sparse_scan { columns.len() } else { scan::max_columns_per_scan(&self.file.chunk_row_counts) };
        let total_cells = columns.len() as u64 * rows_in_file;
        for column_group in columns.chunks(columns_per_scan) {
            let cells_in_earlier_groups = profiles.len() as u64 * rows_in_file;
            let read_specs: Vec<_> = column_group.iter().map(|column| column.read_spec.clone()).collect();
            let mut stats: Vec<_> = column_group.iter().map(|_| ColumnStats::new(max_exact_count)).collect();
            let mut add_batch = |batch: &Batch, nonzeros: &Nonzeros| {
                let cells_done = cells_in_earlier_groups + batch.first_row * column_group.len() as u64;
                on_progress(DataStep::Profiling.progress(cells_done, total_cells))?;
                stats.par_iter_mut().zip(&batch.columns).enumerate().for_each(
                    |(index, (stats, values))| match nonzeros.column(index) {
                        Some((_, nonzero_values)) => stats.add_nonzeros(nonzero_values, batch.rows),
                        None => stats.add(values),
                    },
                );
                Ok(())
            };
            match uses_sparse_scan {
                true => self.scan_nonzeros(/* row_ranges */ None, &read_specs, &mut add_batch)?,
                false => self.scan_read_specs(&read_specs, &mut |batch| add_batch(&batch, &Nonzeros::default()))?,
            }
            profiles.extend(
                stats.into_iter().zip(column_group).map(|(stats, column)| stats.finish(column, rows_after_filter)),
            );
        }
        let mut warnings = self.warnings(/* dropped_names */ &[]);
        if rows_in_file == 0 {
            warnings.push(Warning::new(WarningKind::FileLayout, "the file has column names but no rows"));
        } else if rows_after_filter < rows_in_file {
            warnings.push(Warning::new(
                WarningKind::SkippedRows,
                format!(
                    "data.filter leaves out {} of {}",
                    units::count(rows_in_file - rows_after_filter),
                    units::counted(rows_in_file, "row")
                ),
            ));
        }
        warnings.extend(profiles.iter().flat_map(|column| column.warnings.iter().cloned()));
        Ok(Profile { rows: rows_after_filter, columns: profiles, detected: self.detected_properties(), warnings })
    }
}

/// Counts distinct values by adaptive sampling of their hashes. Whenever the set has more than `max_exact_count`
/// hashes, the sampling rate is halved: a hash then needs one more leading zero bit to be kept, and each kept hash
/// counts double. The result does not depend on the input order.
pub(super) struct DistinctCounter {
    hashes: FxHashSet<u64>,
    /// The number of times that the sampling rate has been halved.
    halvings: u32,
    max_exact_count: usize,
}

impl DistinctCounter {
    pub fn new(max_exact_count: usize) -> Self {
        Self { hashes: FxHashSet::default(), halvings: 0, max_exact_count }
    }

    pub fn count(&self) -> u64 {
        (self.hashes.len() as u64) << self.halvings
    }

    pub fn add(&mut self, key: u64) {
        let hash = random::mix(key);
        if hash.leading_zeros() >= self.halvings && self.hashes.insert(hash) {
            while self.hashes.len() > self.max_exact_count {
                self.halvings += 1;
                self.hashes.retain(|hash| hash.leading_zeros() >= self.halvings);
            }
        }
    }
}

struct ColumnStats {
    /// The number of values that are not missing.
    present_count: u64,
    infinite_count: u64,
    /// The sum of the finite values, divided by `SUM_SCALE` so that it cannot overflow.
    scaled_sum: f64,
    /// The minimum and the maximum of the finite floats.
    float_range: (f64, f64),
    /// The minimum and the maximum of the integers, which include booleans and times.
    integer_range: (i64, i64),
    is_f32: bool,
    distinct: DistinctCounter,
}

const SUM_SCALE: f64 = (1u64 << 40) as f64;

impl ColumnStats {
    fn new(max_exact_count: usize) -> Self {
        Self {
            present_count: 0,
            infinite_count: 0,
            scaled_sum: 0.0,
            float_range: (f64::INFINITY, f64::NEG_INFINITY),
            integer_range: (i64::MAX, i64::MIN),
            is_f32: false,
            distinct: DistinctCounter::new(max_exact_count),
        }
    }

    fn add(&mut self, values: &Values) {
        match values {
            Values::F32(numbers) => {
                self.is_f32 = true;
                numbers.iter().for_each(|&number| self.add_float(number.into()));
            }
            Values::F64(numbers) => numbers.iter().for_each(|&number| self.add_float(number)),
            Values::I64(integers) => {
                for &integer in integers.iter().filter(|&&integer| integer != Values::MISSING_INTEGER) {
                    self.present_count += 1;
                    self.scaled_sum += integer as f64 / SUM_SCALE;
                    self.integer_range = (self.integer_range.0.min(integer), self.integer_range.1.max(integer));
                    self.distinct.add(integer as u64);
                }
            }
            Values::Text { codes, levels } => {
                self.present_count += codes.iter().filter(|&&code| code != Values::MISSING_CODE).count() as u64;
                levels.iter().for_each(|level| self.distinct.add(FxBuildHasher.hash_one(level)));
            }
        }
    }

    /// Adds `row_count` rows of a sparse column, which are zero except for `numbers`.
    fn add_nonzeros(&mut self, numbers: &[f64], row_count: usize) {
        numbers.iter().for_each(|&number| self.add_float(number));
        // One zero updates the range and the distinct count. The others only need counting.
        if let Some(other_zero_count) = (row_count - numbers.len()).checked_sub(1) {
            self.add_float(0.0);
            self.present_count += other_zero_count as u64;
        }
    }

    fn add_float(&mut self, number: f64) {
        if number.is_nan() {
            return;
        }
        self.present_count += 1;
        // Adding zero makes -0 and 0 one value.
        self.distinct.add((number + 0.0).to_bits());
        if number.is_infinite() {
            self.infinite_count += 1;
        } else {
            self.scaled_sum += number / SUM_SCALE;
            self.float_range = (self.float_range.0.min(number), self.float_range.1.max(number));
        }
    }

    fn finish(self, column: &Column, row_count: u64) -> ColumnProfile {
        let kind = column.kind();
        // A range with `min > max` is empty: the column had no values of that type.
        let [min, max] = match (self.float_range, self.integer_range) {
            ((min, max), _) if min <= max && self.is_f32 => [min as f32, max as f32].map(Cell::from_f32),
            ((min, max), _) if min <= max => [min, max].map(Cell::Number),
            (_, (min, max)) if min <= max => [min, max].map(|integer| Cell::from_integer(integer, kind)),
            _ => [Cell::Missing, Cell::Missing],
        };
        let finite_count = self.present_count - self.infinite_count;
        let has_mean = finite_count > 0 && matches!(kind, ColumnType::Number | ColumnType::Boolean);
        let distinct_count = self.distinct.count().min(self.present_count);
        let warning_texts = self.warning_texts(column, distinct_count, row_count);
        let warning_texts =
            warning_texts.iter().map(|warning_text| format!("column {} {warning_text}", quote(&column.name)));
        ColumnProfile {
            name: column.name.clone(),
            kind,
            missing: row_count - self.present_count,
            distinct: distinct_count,
            distinct_exact: self.distinct.halvings == 0,
            min,
            max,
            mean: has_mean.then(|| self.scaled_sum / finite_count as f64 * SUM_SCALE),
            warnings: Warning::from_texts(
                WarningKind::ColumnValues,
                column.warnings.iter().cloned().chain(warning_texts),
            ),
        }
    }

    /// The column's warnings. Each text completes a sentence that starts with the column's name.
    fn warning_texts(&self, column: &Column, distinct_count: u64, row_count: u64) -> Vec<String> {
        let (min_integer, max_integer) = self.integer_range;
        let could_be_id = match column.kind() {
            ColumnType::Number => {
                let has_integers = min_integer <= max_integer;
                let span = max_integer as f64 - min_integer as f64;
                has_integers && may_be_id(&column.name, span, self.present_count)
            }
            kind => kind == ColumnType::Category,
        };
        let mut warning_texts = Vec::new();
        if row_count > 0 && self.present_count == 0 {
            warning_texts.push("has no values".to_owned());
        } else if row_count > 1 && distinct_count == 1 && self.present_count == row_count {
            warning_texts.push("is the same in every row".to_owned());
        } else if could_be_id
            && self.present_count >= MIN_ID_VALUES
            && distinct_count * 100 >= self.present_count * MIN_ID_DISTINCT_PERCENT
        {
            warning_texts.push("differs in nearly every row, like an ID".to_owned());
        }
        if self.infinite_count > 0 {
            warning_texts.push(format!("is infinite in {} of its rows", units::count(self.infinite_count)));
        }
        warning_texts
    }
}
