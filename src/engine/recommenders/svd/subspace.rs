//! Randomized subspace iteration on the device (Halko, Martinsson and Tropp, 2011, "Finding Structure with
//! Randomness").
//!
//! X is the user-item matrix. V is an orthonormal basis over the items. It starts random. It is oversampled, with more
//! columns than factors, because the last few columns converge slowly. Each round replaces V with a basis of XᵀXV. Only
//! small square matrices are copied to the host, for their eigendecomposition.

use std::time::Instant;

use faer::{Mat, Side};
use rayon::prelude::*;

use crate::data::SparseRows;
use crate::engine::matrix::{Matrix, dense_bytes, sparse_bytes};
use crate::engine::memory::{Footprint, Ledger, Purpose};
use crate::engine::progress::Spectrum;
use crate::engine::recommenders::advice::divergence_error;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::engine::recommenders::timed_engine::TimedEngine;
use crate::engine::recommenders::{Factors, StoredModelKind};
use crate::support::error::Result;
use crate::support::random::{self, Stream};

/// How many more columns the basis has than there are factors.
const OVERSAMPLED_COLUMNS: usize = 16;
/// A basis with few columns is cheap, so it is widened to this many to converge faster.
const MIN_COLUMNS: usize = 64;
/// Orthonormalisation divides each direction by the square root of its eigenvalue. A direction with a tiny eigenvalue
/// may be only rounding error, and must not be scaled up to unit length. So each eigenvalue is first raised to a floor,
/// which is this fraction of the largest eigenvalue. A real direction that is left short grows back in later rounds.
///
/// The floor is higher in the first round, when the columns are nearly parallel and so share their rounding error. In
/// later rounds each column's rounding error is in proportion to that column's own size.
const FIRST_EIGENVALUE_FLOOR: f64 = 1e-6;
const LATER_EIGENVALUE_FLOOR: f64 = 1e-10;
/// A singular value under this fraction of the largest is taken as 0.
const MIN_RELATIVE_SINGULAR_VALUE: f64 = 1e-4;

/// The dimensions that decide the memory of a [`Subspace`].
pub struct SubspaceSizes {
    /// The number of users, and the number of items.
    user_and_item_counts: [usize; 2],
    /// The number of nonzeros (user-item pairs) in X.
    pairs: usize,
    /// The number of columns in the basis.
    basis_columns: usize,
}

impl SubspaceSizes {
    pub fn new(user_and_item_counts: [usize; 2], pairs: usize, factors: usize) -> Self {
        let [users, items] = user_and_item_counts;
        Self {
            user_and_item_counts,
            pairs,
            basis_columns: (factors + OVERSAMPLED_COLUMNS).max(MIN_COLUMNS).min(users).min(items).next_multiple_of(4),
        }
    }

    /// The memory category, rows and columns of each of [`Subspace`]'s dense matrices, in the order of its fields.
    fn dense_shapes(&self) -> [(Purpose, usize, usize); 6] {
        let Self { user_and_item_counts: [users, items], basis_columns: columns, .. } = *self;
        [
            (Purpose::Factors, items, columns),
            (Purpose::Factors, users, columns),
            (Purpose::Solver, items, columns),
            (Purpose::Solver, columns, columns),
            (Purpose::Solver, 1, items),
            (Purpose::Solver, 1, columns),
        ]
    }

    pub fn footprint(&self) -> Footprint {
        let dense =
            self.dense_shapes().map(|(purpose, rows, columns)| Footprint::of(purpose, dense_bytes(rows, columns)));
        let sparse =
            self.user_and_item_counts.map(|rows| Footprint::of(Purpose::Pairs, sparse_bytes(rows, self.pairs)));
        dense.into_iter().chain(sparse).chain([TimedEngine::footprint()]).sum()
    }
}

/// The state of the iteration: X, the basis V and their workspaces, all on the device.
pub struct Subspace {
    pub timed_engine: TimedEngine,
    factors: usize,
    /// X, the user-item matrix, and Xᵀ.
    by_user: Matrix,
    by_item: Matrix,
    /// V, and Y = XV.
    basis: Matrix,
    projected: Matrix,
    /// Workspaces: one with the shape of V, and a square one with V's number of columns.
    scratch: Matrix,
    square_scratch: Matrix,
    /// m, the mean of X's rows, and mV.
    mean_row: Matrix,
    projected_mean: Matrix,
    /// The eigendecomposition of YᵀY.
    eigen: Eigen,
    /// The squared Frobenius norm of X, and X's total variance across users.
    squared_norm: f64,
    total_variance: f64,
}

/// The eigendecomposition of a symmetric matrix, largest eigenvalue first.
struct Eigen {
    values: Vec<f64>,
    vectors: Mat<f64>,
}

impl Eigen {
    /// The eigenvectors as the columns of a row-major matrix, each multiplied by `scale(its eigenvalue)`.
    fn scaled_vectors(&self, scale: impl Fn(f64) -> f64) -> Vec<f32> {
        let scales: Vec<_> = self.values.iter().map(|&value| scale(value)).collect();
        let size = scales.len();
        (0..size * size)
            .map(|index| (self.vectors[(index / size, index % size)] * scales[index % size]) as f32)
            .collect()
    }

    /// If this is the decomposition of AᵀA, returns W such that AW is orthonormal. Eigenvalues under `floor` times the
    /// largest are raised to that value.
    fn orthonormaliser(&self, floor: f64) -> Vec<f32> {
        self.scaled_vectors(|value| value.max(floor * self.values[0]).sqrt().recip())
    }

    /// Whether an eigenvalue, which is a squared singular value, is large enough not to be taken as 0.
    fn is_above_noise(&self, value: f64) -> bool {
        value > MIN_RELATIVE_SINGULAR_VALUE.powi(2) * self.values[0]
    }
}

impl Subspace {
    pub fn new(
        device: &dyn FactorizationDevice,
        ledger: &Ledger,
        interactions: &SparseRows,
        factors: usize,
        seed: u64,
    ) -> Result<Self> {
        let sizes = SubspaceSizes::new([interactions.rows(), interactions.columns], interactions.nonzeros(), factors);
        let mut timed_engine = TimedEngine::new(device, ledger)?;
        let by_user = timed_engine.engine.upload_without_validation(Purpose::Pairs, interactions.into())?;
        let [basis, projected, scratch, square_scratch, mean_row, projected_mean] =
            sizes.dense_shapes().map(|(purpose, rows, columns)| timed_engine.engine.zeros(purpose, rows, columns));

        let (mut item_means, mut squared_norm) = (vec![0.0; interactions.columns], 0.0);
        for (&item, &value) in interactions.indices.iter().zip(&interactions.values) {
            item_means[item as usize] += f64::from(value) / interactions.rows() as f64;
            squared_norm += f64::from(value).powi(2);
        }
        let mut subspace = Self {
            factors,
            basis: basis?,
            projected: projected?,
            scratch: scratch?,
            square_scratch: square_scratch?,
            mean_row: mean_row?,
            projected_mean: projected_mean?,
            by_item: timed_engine.engine.transposed(Purpose::Pairs, &by_user)?,
            by_user,
            timed_engine,
            eigen: Eigen { values: Vec::new(), vectors: Mat::new() },
            squared_norm,
            total_variance: squared_norm / interactions.rows() as f64
                - item_means.iter().map(|mean| mean * mean).sum::<f64>(),
        };
        subspace.mean_row.write(&Vec::from_iter(item_means.iter().map(|&mean| mean as f32)))?;
        let random_stream = Stream::new(seed, random::Purpose::InitialSvdBasis);
        let uniform = |index: usize| random_stream.centred_uniform(index as u64);
        subspace
            .basis
            .write(&(0..subspace.basis.stored_value_count()).into_par_iter().map(uniform).collect::<Vec<_>>())?;
        subspace.project_and_decompose(/* round */ 1)?;
        Ok(subspace)
    }

    /// Runs one iteration. Returns the new spectrum, and the fraction of X's squared norm that the factors do not
    /// capture.
    pub fn iterate(&mut self, round: u32) -> Result<(Spectrum, f64)> {
        let floor = if round == 1 { FIRST_EIGENVALUE_FLOOR } else { LATER_EIGENVALUE_FLOOR };
        // The first argument of `multiply` names the product in the timing report. In those names, V is the basis at
        // any stage of its update, and W is the square matrix that it is multiplied by.
        //
        // The new basis is XᵀYW, where YW is orthonormal. Computing it as (XᵀY)W needs no second matrix of Y's size.
        self.timed_engine.multiply("XᵀY", &mut self.basis, &self.by_item, &self.projected)?;
        self.square_scratch.write(&self.eigen.orthonormaliser(floor))?;
        self.timed_engine.multiply("VW", &mut self.scratch, &self.basis, &self.square_scratch)?;
        // Orthonormalise the new basis.
        self.timed_engine.multiply("VᵀV", &mut self.square_scratch, self.scratch.t(), &self.scratch)?;
        let orthonormaliser = self.decompose_square_scratch(round)?.orthonormaliser(floor);
        self.square_scratch.write(&orthonormaliser)?;
        self.timed_engine.multiply("VW", &mut self.basis, &self.scratch, &self.square_scratch)?;
        self.project_and_decompose(round)?;
        self.spectrum_and_loss(round)
    }

    /// The spectrum of the current basis, and the fraction of X's squared norm that the factors do not capture.
    fn spectrum_and_loss(&mut self, round: u32) -> Result<(Spectrum, f64)> {
        self.timed_engine.multiply("mV", &mut self.projected_mean, &self.mean_row, &self.basis)?;
        let (user_count, _) = self.by_user.shape();
        let (projected_mean, user_count) = (self.projected_mean.read_values()?, user_count as f64);
        let top_eigenvalues =
            || self.eigen.values.iter().copied().take(self.factors).filter(|&value| self.eigen.is_above_noise(value));
        // The variance of one factor across the users: its mean square minus its squared mean.
        let factor_variance = |(eigenvalue, factor): (f64, usize)| {
            let eigenvector = self.eigen.vectors.col(factor);
            let mean: f64 = projected_mean.iter().zip(eigenvector.iter()).map(|(&a, b)| f64::from(a) * b).sum();
            eigenvalue / user_count - mean.powi(2)
        };
        let explained_fraction =
            (top_eigenvalues().zip(0..).map(factor_variance).sum::<f64>() / self.total_variance).clamp(0.0, 1.0);
        let mut singular_values: Vec<_> = top_eigenvalues().map(|value| value.sqrt() as f32).collect();
        singular_values.resize(self.factors, 0.0);
        // The explained variance is undefined if the users barely differ.
        let explained_variance =
            (self.total_variance > 1e-6 * self.squared_norm / user_count).then_some(explained_fraction);
        let loss = (1.0 - top_eigenvalues().sum::<f64>() / self.squared_norm).max(0.0);
        Ok((Spectrum { round, singular_values, explained_variance }, loss))
    }

    /// The item factors, which are the current right singular vectors. A singular vector's sign is arbitrary, so each
    /// is flipped to make its entry of largest magnitude positive. All devices then give the same signs.
    pub fn item_factors(&mut self) -> Result<Factors> {
        // Multiplying by 0 or 1 zeroes the factors that are only rounding noise.
        self.square_scratch.write(&self.eigen.scaled_vectors(|value| f64::from(self.eigen.is_above_noise(value))))?;
        self.timed_engine.multiply("VW", &mut self.scratch, &self.basis, &self.square_scratch)?;
        let mut items = self.truncate_to_factors(self.scratch.read_values()?);
        let mut largest_entries = vec![0.0_f32; items.width];
        for row in items.values.chunks(items.width) {
            largest_entries
                .iter_mut()
                .zip(row)
                .filter(|(largest_entry, value)| value.abs() > largest_entry.abs())
                .for_each(|(largest_entry, value)| *largest_entry = *value);
        }
        items.values.par_chunks_mut(items.width).for_each(|row| {
            row.iter_mut().zip(&largest_entries).for_each(|(value, largest_entry)| *value *= largest_entry.signum());
        });
        Ok(items)
    }

    /// The user vectors: X times `items`.
    pub fn into_user_factors(mut self, items: &Factors) -> Result<Factors> {
        self.basis.write(&resize_rows(&items.values, items.width, self.factors, self.basis_columns()))?;
        self.timed_engine.multiply("XV", &mut self.projected, &self.by_user, &self.basis)?;
        Ok(self.truncate_to_factors(self.projected.read_values()?))
    }

    fn basis_columns(&self) -> usize {
        let (_, columns) = self.basis.shape();
        columns
    }

    /// Drops the oversampled columns from a row-major matrix that is as wide as the basis.
    fn truncate_to_factors(&self, values: Vec<f32>) -> Factors {
        let width = StoredModelKind::Svd.vector_width(self.factors);
        Factors { width, values: resize_rows(&values, self.basis_columns(), self.factors, width) }
    }

    /// Computes Y = XV, and the eigendecomposition of YᵀY.
    fn project_and_decompose(&mut self, round: u32) -> Result<()> {
        self.timed_engine.multiply("XV", &mut self.projected, &self.by_user, &self.basis)?;
        self.timed_engine.multiply("YᵀY", &mut self.square_scratch, self.projected.t(), &self.projected)?;
        self.eigen = self.decompose_square_scratch(round)?;
        Ok(())
    }

    /// Computes the eigendecomposition of `square_scratch` on the host.
    fn decompose_square_scratch(&mut self, round: u32) -> Result<Eigen> {
        let started = Instant::now();
        let square = self.square_scratch.read_values()?;
        let (size, _) = self.square_scratch.shape();
        let is_finite_and_nonzero =
            square.iter().all(|value| value.is_finite()) && square.iter().any(|value| value.is_normal());
        // The matrix is negated because faer lists the smallest eigenvalue first.
        let negated = Mat::from_fn(size, size, |row, column| -f64::from(square[row * size + column]));
        let decomposition = is_finite_and_nonzero.then(|| negated.self_adjoint_eigen(Side::Lower).ok()).flatten();
        let decomposition = decomposition.ok_or_else(|| divergence_error(StoredModelKind::Svd, round))?;
        self.timed_engine.record_step("eigen", "on the host", started, 2 * self.square_scratch.bytes());
        Ok(Eigen {
            values: decomposition.S().column_vector().iter().map(|value| -value).collect(),
            vectors: decomposition.U().to_owned(),
        })
    }
}

/// Converts rows of `width` values to rows of `new_width`, keeping up to the first `copied_columns` values and padding
/// with zeros.
fn resize_rows(values: &[f32], width: usize, copied_columns: usize, new_width: usize) -> Vec<f32> {
    let (mut rows, copied_columns) =
        (vec![0.0; values.len() / width * new_width], copied_columns.min(width).min(new_width));
    let new_and_old_rows = rows.par_chunks_mut(new_width).zip(values.par_chunks(width));
    new_and_old_rows.for_each(|(new, old)| new[..copied_columns].copy_from_slice(&old[..copied_columns]));
    rows
}
