//! Computes the out-of-fold sums for target statistics (target encoding). For each training row, it sums over the other
//! training rows that the row *may learn from*: those whose targets can go into the row's statistic without leaking.
//!
//! A target statistic that includes a row's own target leaks it: see Prokhorenkova et al., "CatBoost: unbiased boosting
//! with categorical features" (2018).

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::responses::FixedPointTerms;
use crate::support::random::{Purpose, Stream};
use crate::support::slices::gather;

/// How the training rows depend on each other, according to the validation split: not at all, by group or by time. Each
/// list has an element for each training row.
#[derive(Debug, Clone, PartialEq, Default)]
pub enum RowDependence {
    #[default]
    Independent,
    /// Each row's group. A row may not learn from its own group.
    Groups(Vec<i64>),
    /// A row may learn from the rows whose time is before its cutoff. The cutoff is its own time minus `split.gap`.
    Times { times: Vec<i64>, cutoffs: Vec<i64> },
}

impl RowDependence {
    /// For ranking: also prevents each row from learning from the other rows of its query. Independent rows are grouped
    /// by query, existing groups are kept, and rows with times all get the earliest cutoff in their query.
    pub(super) fn with_queries(self, queries: &[u32]) -> Self {
        match self {
            Self::Independent => Self::Groups(queries.iter().map(|&query| query.into()).collect()),
            Self::Groups(_) => self,
            Self::Times { times, cutoffs } => {
                let mut earliest_cutoffs =
                    vec![i64::MAX; queries.iter().max().map_or(0, |&max_query| max_query as usize + 1)];
                for (&query, &cutoff) in queries.iter().zip(&cutoffs) {
                    earliest_cutoffs[query as usize] = earliest_cutoffs[query as usize].min(cutoff);
                }
                Self::Times { times, cutoffs: queries.iter().map(|&query| earliest_cutoffs[query as usize]).collect() }
            }
        }
    }

    pub(super) fn gather(&self, rows: &[usize]) -> Self {
        match self {
            Self::Independent => Self::Independent,
            Self::Groups(groups) => Self::Groups(gather(groups, rows)),
            Self::Times { times, cutoffs } => {
                Self::Times { times: gather(times, rows), cutoffs: gather(cutoffs, rows) }
            }
        }
    }
}

/// Which rows each training row learns from.
pub enum HoldoutScheme {
    /// All the other rows. Trees could recover a row's target from a leave-one-out mean. So this is never used for a
    /// mean that becomes a feature, only for counts and for scoring candidate features.
    LeaveOneOut,
    /// The rows of the other folds. Each inner list holds one fold's rows.
    Folds(Vec<Vec<u32>>),
    /// The rows before the row's cutoff time. The lists are of `(time, row)` and `(cutoff, row)`, both sorted.
    EarlierRows { by_time: Vec<(i64, u32)>, by_cutoff: Vec<(i64, u32)> },
}

impl HoldoutScheme {
    /// The folds do not depend on the run's seed, so that runs which differ only in their seeds can share their binned
    /// data.
    pub fn new(row_dependence: &RowDependence, row_count: usize, fold_count: usize) -> Self {
        let mut folds = vec![Vec::new(); fold_count];
        match row_dependence {
            RowDependence::Independent => {
                let fixed_seed = 0;
                let random_stream = Stream::new(fixed_seed, Purpose::TargetEncodingFolds);
                for row in 0..row_count as u32 {
                    folds[(random_stream.draw(row.into()) % fold_count as u64) as usize].push(row);
                }
            }
            RowDependence::Groups(groups) => {
                let mut fold_of_group = FxHashMap::default();
                for (row, group) in (0..).zip(groups) {
                    let next_fold = fold_of_group.len() % fold_count;
                    folds[*fold_of_group.entry(group).or_insert(next_fold)].push(row);
                }
            }
            RowDependence::Times { times, cutoffs } => {
                let sorted_with_rows = |keys: &[i64]| {
                    let mut rows = Vec::from_iter(keys.iter().copied().zip(0..));
                    rows.par_sort_unstable();
                    rows
                };
                return Self::EarlierRows { by_time: sorted_with_rows(times), by_cutoff: sorted_with_rows(cutoffs) };
            }
        }
        Self::Folds(folds)
    }

    /// Like [`HoldoutScheme::new`], but independent rows leave out only themselves.
    pub fn leave_one_out_if_independent(row_dependence: &RowDependence, row_count: usize, fold_count: usize) -> Self {
        if *row_dependence == RowDependence::Independent {
            Self::LeaveOneOut
        } else {
            Self::new(row_dependence, row_count, fold_count)
        }
    }

    /// Sums the rows' `terms` into `cell_count` cells. A row's *terms* are its weight and its weighted targets. A
    /// *cell* is the accumulator for one category level or one word. `cells_of` gives the cells that a row belongs to.
    ///
    /// Calls `visit` for each row, with the sums over only the rows that it may learn from. Returns the sums over all
    /// the rows.
    pub fn visit_held_out_sums<'a>(
        &self,
        terms: &FixedPointTerms,
        cell_count: usize,
        cells_of: impl Fn(usize) -> &'a [u32],
        mut visit: impl FnMut(usize, &CellSums),
    ) -> CellSums {
        let mut sums =
            CellSums { sums_per_cell: terms.terms_per_row, values: vec![0; cell_count * terms.terms_per_row] };
        let add = |sums: &mut CellSums, row: usize, sign: i64| sums.add(cells_of(row), terms.row(row), sign);
        match self {
            Self::LeaveOneOut => {
                (0..terms.rows()).for_each(|row| add(&mut sums, row, 1));
                for row in 0..terms.rows() {
                    add(&mut sums, row, -1);
                    visit(row, &sums);
                    add(&mut sums, row, 1);
                }
            }
            Self::Folds(folds) => {
                (0..terms.rows()).for_each(|row| add(&mut sums, row, 1));
                for fold in folds {
                    fold.iter().for_each(|&row| add(&mut sums, row as usize, -1));
                    fold.iter().for_each(|&row| visit(row as usize, &sums));
                    fold.iter().for_each(|&row| add(&mut sums, row as usize, 1));
                }
            }
            Self::EarlierRows { by_time, by_cutoff } => {
                let mut pending_rows = by_time.iter().peekable();
                for &(cutoff, row) in by_cutoff {
                    while let Some(&(_, earlier_row)) = pending_rows.next_if(|(time, _)| *time < cutoff) {
                        add(&mut sums, earlier_row as usize, 1);
                    }
                    visit(row as usize, &sums);
                }
                pending_rows.for_each(|&(_, row)| add(&mut sums, row as usize, 1));
            }
        }
        sums
    }

    /// Like [`HoldoutScheme::visit_held_out_sums`], for rows that are each in one cell, which `row_cells` gives. A row
    /// is visited with its own cell's sums.
    pub fn visit_held_out_cell_sums(
        &self,
        terms: &FixedPointTerms,
        cell_count: usize,
        row_cells: &[u32],
        mut visit: impl FnMut(usize, &[i64]),
    ) -> CellSums {
        let cells_of = |row: usize| std::slice::from_ref(&row_cells[row]);
        self.visit_held_out_sums(terms, cell_count, cells_of, |row, sums| {
            visit(row, sums.cell(row_cells[row] as usize))
        })
    }
}

/// For each cell, the sum of each term over the cell's rows: first their weights, and then each weighted target.
pub struct CellSums {
    sums_per_cell: usize,
    values: Vec<i64>,
}

impl CellSums {
    #[inline]
    pub fn cell(&self, cell: usize) -> &[i64] {
        &self.values[cell * self.sums_per_cell..][..self.sums_per_cell]
    }

    pub fn cells(&self) -> impl Iterator<Item = &[i64]> {
        self.values.chunks(self.sums_per_cell)
    }

    /// Adds one row's terms to each of its `cells`, or subtracts them if `sign` is -1.
    #[inline(always)]
    fn add(&mut self, cells: &[u32], terms: &[i32], sign: i64) {
        for &cell in cells {
            let sums = &mut self.values[cell as usize * self.sums_per_cell..][..self.sums_per_cell];
            if let ([weight_sum, target_sum], [weight, weighted_target]) = (&mut *sums, terms) {
                // Two terms, a weight and one weighted target, are the usual case, and are much faster without a loop.
                *weight_sum += sign * i64::from(*weight);
                *target_sum += sign * i64::from(*weighted_target);
            } else {
                sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += sign * i64::from(term));
            }
        }
    }
}
