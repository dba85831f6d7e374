//! Reads a dataset's feature columns from its files on each scan. Small files are cached in memory.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use super::audit::{Audit, feature_hashes};
use super::split::SplitSet;
use crate::data::io::source::{ColumnReadSpec, ParseAs};
use crate::data::schema::convert::convert_number_type;
use crate::data::schema::text::DecimalMark;
use crate::data::transform::RowDependence;
use crate::data::{
    Batch, BatchSource, ColumnType, MpiRankRows, NonzeroVisitor, Nonzeros, ProgressFn, RowUse, Table, Values,
};
use crate::support::error::Result;
use crate::support::warning::Warning;

/// Features up to this total size are cached in memory after their first scan.
const MAX_CACHED_BYTES: u64 = 64 << 20;

/// One file's feature columns, shared between cross-validation folds.
pub struct FeatureFile {
    pub table: Arc<Table>,
    /// Each feature's position in the file, and how to parse it.
    read_specs: Vec<ColumnReadSpec>,
    /// The indices of the features that are converted to `f64`, whatever type the file stores.
    widened_columns: Vec<usize>,
    /// Every batch of the file, once it has been scanned in full, if it is small enough.
    cache: OnceLock<Vec<Batch>>,
}

impl FeatureFile {
    pub fn new(table: Table, read_specs: Vec<ColumnReadSpec>) -> Self {
        Self { table: Arc::new(table), read_specs, widened_columns: Vec::new(), cache: OnceLock::new() }
    }

    /// Prepares two files to be trained on together. A numeric feature must have one representation in all training
    /// rows, so where the files differ, both convert it to `f64`.
    pub fn unify_numeric_types(&mut self, other: &mut Self) {
        let have_different_numeric_types = |ours: &ParseAs, theirs: &ParseAs| {
            ours.kind() == ColumnType::Number && std::mem::discriminant(ours) != std::mem::discriminant(theirs)
        };
        self.widened_columns = (0..self.read_specs.len())
            .filter(|&index| {
                have_different_numeric_types(&self.read_specs[index].parse_as, &other.read_specs[index].parse_as)
            })
            .collect();
        other.widened_columns.clone_from(&self.widened_columns);
    }

    /// A hash of each row's features.
    pub fn row_hashes(&self, on_progress: ProgressFn) -> Result<Vec<u64>> {
        feature_hashes(&self.table, &self.read_specs, on_progress)
    }

    /// A hash of `column_count` evenly spaced features of each row.
    pub fn row_hashes_of_some_columns(&self, column_count: usize, on_progress: ProgressFn) -> Result<Vec<u64>> {
        let spacing = self.read_specs.len().div_ceil(column_count).max(1);
        feature_hashes(&self.table, &Vec::from_iter(self.read_specs.iter().step_by(spacing).cloned()), on_progress)
    }

    pub fn column_count(&self) -> usize {
        self.read_specs.len()
    }

    fn scan(&self, rows: Range<usize>, visit: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<()> {
        let reads_all_rows = rows.len() as u64 == self.table.rows();
        if let Some(batches) = self.cache.get().filter(|_| reads_all_rows) {
            self.table.check_unchanged()?;
            return batches.iter().try_for_each(visit);
        }
        let row_bytes: usize = self.read_specs.iter().map(|read_spec| read_spec.parse_as.bytes_per_row()).sum();
        let should_cache = reads_all_rows && self.table.rows() * row_bytes as u64 <= MAX_CACHED_BYTES;
        let mut cache = should_cache.then(Vec::new);
        self.table.scan_row_range(rows, &self.read_specs, &mut |batch| {
            for &index in &self.widened_columns {
                let original_values = std::mem::replace(&mut batch.columns[index], Values::F64(Vec::new()));
                batch.columns[index] =
                    convert_number_type(Cow::Owned(original_values), &ParseAs::F64(DecimalMark::Point)).into_owned();
            }
            visit(batch)?;
            if let Some(cache) = &mut cache {
                cache.push(Batch { columns: std::mem::take(&mut batch.columns), ..*batch });
            }
            Ok(())
        })?;
        if let Some(cache) = cache {
            self.cache.get_or_init(|| cache);
        }
        Ok(())
    }
}

/// A dataset's features, scanned from its training file and any validation file.
pub struct Features {
    /// Each file, with the set (such as training or validation) to which the split assigns each of its rows.
    files: Vec<(Arc<FeatureFile>, Vec<SplitSet>)>,
    /// The row ranges to read from each file.
    row_ranges: Vec<Vec<Range<usize>>>,
    /// The rows that this MPI rank reads. `None` unless the run is distributed.
    rank_rows: Option<MpiRankRows>,
    /// The training rows' groups if the split is by group, or their times if it is by time.
    row_dependence: RowDependence,
    /// Whether all the training rows are in sparse files. Scans cannot mix sparse and dense training rows.
    is_sparse: bool,
    /// The checks for data leakage. They run during the first scan, so they need no pass of their own. This field is
    /// `None` after that scan.
    audit: Mutex<Option<Audit>>,
    /// What the leakage checks found.
    leakage_warnings: OnceLock<Vec<Warning>>,
}

impl Features {
    pub fn new(
        files: Vec<Arc<FeatureFile>>,
        mut assignments: Vec<Vec<SplitSet>>,
        audit: Option<Audit>,
        rank_rows: Option<MpiRankRows>,
        row_dependence: RowDependence,
    ) -> Self {
        let is_sparse = files
            .iter()
            .zip(&assignments)
            .all(|(file, assignments)| file.table.is_sparse() || !assignments.contains(&SplitSet::Train));
        let row_ranges = match &rank_rows {
            Some(rank_rows) => rank_rows.skip_other_ranks_rows(&mut assignments),
            None => {
                assignments.iter().map(|assignments| Vec::from_iter(std::iter::once(0..assignments.len()))).collect()
            }
        };
        let files = files.into_iter().zip(assignments).collect();
        Self {
            files,
            row_ranges,
            rank_rows,
            row_dependence,
            is_sparse,
            audit: Mutex::new(audit),
            leakage_warnings: OnceLock::new(),
        }
    }

    /// Scans every file. With `keeps_sparse`, a sparse file's columns are passed as nonzero entries, and otherwise they
    /// are made dense.
    fn scan_files(&self, keeps_sparse: bool, visit: &mut NonzeroVisitor) -> Result<()> {
        let mut audit = self.audit.lock().ok().and_then(|mut audit| audit.take());
        for (file_index, ((file, assignments), row_ranges)) in self.files.iter().zip(&self.row_ranges).enumerate() {
            let mut audit_and_visit = |batch: &Batch, nonzeros: &Nonzeros| {
                let assignments = &assignments[batch.first_row as usize..][..batch.rows];
                // The audit samples the batch while this thread visits it.
                rayon::in_place_scope(|scope| {
                    if let Some(audit) = &mut audit {
                        scope.spawn(move |_| audit.add_batch(file_index, batch, nonzeros, assignments));
                    }
                    visit(batch, nonzeros, &Vec::from_iter(assignments.iter().map(|split_set| split_set.row_use())))
                })
            };
            match keeps_sparse && file.table.is_sparse() {
                true => file.table.scan_nonzeros(Some(row_ranges), &file.read_specs, &mut audit_and_visit)?,
                false => row_ranges.iter().try_for_each(|rows| {
                    file.scan(rows.clone(), &mut |batch| audit_and_visit(batch, &Nonzeros::default()))
                })?,
            }
        }
        if let Some(mut audit) = audit {
            self.rank_rows.iter().try_for_each(|rank_rows| audit.gather_from_ranks(&rank_rows.communicator))?;
            self.leakage_warnings.get_or_init(|| audit.warnings());
        }
        Ok(())
    }
}

impl BatchSource for Features {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        let keeps_sparse = false;
        self.scan_files(keeps_sparse, &mut |batch, _, row_uses| visit(batch, row_uses))
    }

    fn scan_nonzeros(&self, visit: &mut NonzeroVisitor) -> Result<()> {
        self.scan_files(self.is_sparse, visit)
    }

    fn scan_columns(&self, columns: &[usize], visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        self.files.iter().try_for_each(|(file, assignments)| {
            let read_specs: Vec<_> = columns.iter().map(|&index| file.read_specs[index].clone()).collect();
            // The rows that fail `data.filter` are already marked as skipped, so the scan need not apply the filter.
            file.table.scan_unfiltered(&read_specs, &mut |batch| {
                let batch_assignments = &assignments[batch.first_row as usize..][..batch.rows];
                visit(batch, &Vec::from_iter(batch_assignments.iter().map(|split_set| split_set.row_use())))
            })
        })
    }

    fn warnings(&self) -> Vec<Warning> {
        self.leakage_warnings.get().cloned().unwrap_or_default()
    }

    fn row_dependence(&self) -> Result<RowDependence> {
        Ok(self.row_dependence.clone())
    }

    fn rank_rows(&self) -> Option<MpiRankRows> {
        self.rank_rows.clone()
    }
}
