//! Random matrices on the host, and checks of their products against sums in f64.

use rayon::prelude::*;

use crate::data::SparseRows;
use crate::engine::matrix::rows::SparseRowsRef;
use crate::engine::matrix::{Contents, Engine, Matrix};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

/// The error allowed in a value, as a fraction of the sum of its terms' magnitudes.
const TOLERANCE: f64 = 5e-6;
/// The reference sums for one product have about this many terms in total. If checking every value of the product would
/// need more terms, only a sample of the values is checked.
const CHECKED_TERMS_PER_PRODUCT: usize = 300_000;
const MIN_CHECKED_VALUES: usize = 40;

pub struct HostMatrix {
    pub rows: usize,
    pub columns: usize,
    contents: Contents,
}

impl HostMatrix {
    /// Values are within ±1. The matrix is dense unless `density` gives each row's fraction of nonzeros.
    pub fn random(seed: u64, (rows, columns): (usize, usize), density: Option<&(dyn Fn(usize) -> f64 + Sync)>) -> Self {
        let random_stream = Stream::new(seed, Purpose::SyntheticData);
        // Maps the low 24 bits to [−1, 1).
        let value = |draw: u64| (draw & 0xff_ffff) as f32 / (1 << 23) as f32 - 1.0;
        let Some(density) = density else {
            let values =
                (0..rows * columns).into_par_iter().map(|index| value(random_stream.draw(index as u64))).collect();
            return Self { rows, columns, contents: Contents::Dense(values) };
        };
        let sparse_row = |row: usize| {
            let random_stream = random_stream.fork(row as u64);
            // The rate of the exponential distribution that, rounded down, gives the gaps between nonzeros.
            let rate = (1.0 - density(row)).ln().abs();
            let (mut indices, mut values, mut next_column) = (Vec::new(), Vec::new(), 0.0);
            loop {
                // Draw the gap to the next nonzero from a geometric distribution, so that the time is proportional to
                // the number of nonzeros.
                let draw = random_stream.draw(indices.len() as u64);
                // The draw's high 32 bits give a uniform number in (0, 1).
                let uniform = ((draw >> 32) as f64 + 0.5) / (1_u64 << 32) as f64;
                next_column += (-uniform.ln() / rate).floor();
                if next_column >= columns as f64 {
                    return (indices, values);
                }
                indices.push(next_column as u32);
                values.push(value(draw));
                next_column += 1.0;
            }
        };
        // Start with no rows.
        let mut matrix = SparseRows::from_rows(columns, [[]; 0]);
        for (indices, values) in (0..rows).into_par_iter().map(sparse_row).collect::<Vec<_>>() {
            matrix.indices.extend_from_slice(&indices);
            matrix.values.extend_from_slice(&values);
            matrix.starts.push(matrix.indices.len() as u64);
        }
        let SparseRows { starts, indices, values, .. } = matrix;
        Self { rows, columns, contents: Contents::Sparse { starts, indices, values } }
    }

    pub fn download(matrix: &Matrix) -> Result<Self> {
        let (rows, columns) = matrix.shape();
        Ok(Self { rows, columns, contents: matrix.read()? })
    }

    pub fn upload(&self, engine: &Engine) -> Result<Matrix> {
        match &self.contents {
            Contents::Dense(values) => engine.dense(self.rows, self.columns, values),
            Contents::Sparse { starts, indices, values } => engine.sparse(self.columns, starts, indices, values),
        }
    }

    pub fn view(&self) -> View<'_> {
        View { matrix: self, is_transposed: false }
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.contents, Contents::Sparse { .. })
    }

    pub fn has_same_contents(&self, other: &Self) -> bool {
        self.contents == other.contents
    }

    /// The value at a position, or `None` where a sparse matrix stores nothing.
    fn get(&self, row: usize, column: usize) -> Option<f64> {
        Some(f64::from(match &self.contents {
            Contents::Dense(values) => values[row * self.columns + column],
            Contents::Sparse { starts, indices, values } => {
                let (indices, values) = SparseRowsRef { columns: self.columns, starts, indices, values }.row(row);
                values[indices.binary_search(&(column as u32)).ok()?]
            }
        }))
    }
}

/// A matrix, and whether it is transposed.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub matrix: &'a HostMatrix,
    pub is_transposed: bool,
}

/// A sum, with the sum of the squares of its terms. The squares set the scale of the sum's rounding error.
#[derive(Clone, Copy, Default)]
struct SumWithSquares {
    sum: f64,
    squares: f64,
}

impl View<'_> {
    fn shape(self) -> (usize, usize) {
        if self.is_transposed {
            (self.matrix.columns, self.matrix.rows)
        } else {
            (self.matrix.rows, self.matrix.columns)
        }
    }

    fn get(self, row: usize, column: usize) -> Option<f64> {
        if self.is_transposed { self.matrix.get(column, row) } else { self.matrix.get(row, column) }
    }

    fn multiply_vector(self, vector: &[SumWithSquares]) -> Vec<SumWithSquares> {
        let (Self { matrix: host, is_transposed }, zeros) = (self, || vec![SumWithSquares::default(); self.shape().0]);
        let add_row = |mut sums: Vec<SumWithSquares>, row: usize| {
            let (indices, values) = match &host.contents {
                Contents::Dense(values) => (None, &values[row * host.columns..][..host.columns]),
                Contents::Sparse { starts, indices, values } => {
                    let (indices, values) = SparseRowsRef { columns: host.columns, starts, indices, values }.row(row);
                    (Some(indices), values)
                }
            };
            for index in 0..values.len() {
                let column = if let Some(indices) = indices { indices[index] as usize } else { index };
                let value = values[index] as f64;
                let (output, input) =
                    if is_transposed { (&mut sums[column], vector[row]) } else { (&mut sums[row], vector[column]) };
                output.sum += value * input.sum;
                output.squares += value * value * input.squares;
            }
            sums
        };
        let rows = (0..host.rows).into_par_iter().with_min_len(host.rows.div_ceil(rayon::current_num_threads()).max(1));
        let add = |one: Vec<SumWithSquares>, other: Vec<SumWithSquares>| {
            Vec::from_iter(
                one.into_iter()
                    .zip(other)
                    .map(|(a, b)| SumWithSquares { sum: a.sum + b.sum, squares: a.squares + b.squares }),
            )
        };
        rows.fold(zeros, add_row).reduce_with(add).unwrap_or_else(zeros)
    }
}

/// Describes what is wrong with `result`, if anything. First its values, or a sample of them if it is large, are
/// compared with sums in f64. Then `result` and `left × right` are each multiplied by a random vector (Freivalds'
/// check), which covers every value.
pub fn describe_product_error(left: View, right: View, result: &HostMatrix) -> Option<String> {
    let ((rows, inner_size), (_, columns)) = (left.shape(), right.shape());
    let should_be_sparse = left.matrix.is_sparse() && right.matrix.is_sparse();
    if (result.rows, result.columns, result.is_sparse()) != (rows, columns, should_be_sparse) {
        return Some("the result has the wrong shape or form".into());
    }
    let (random_stream, value_count) = (Stream::new(0, Purpose::SyntheticData), rows * columns);
    let checked_count = value_count.min((CHECKED_TERMS_PER_PRODUCT / inner_size.max(1)).max(MIN_CHECKED_VALUES));
    let single_value_error = (0..checked_count).into_par_iter().find_map_first(|index| {
        let index =
            if checked_count == value_count { index } else { random_stream.draw(index as u64) as usize % value_count };
        let (row, column) = (index / columns, index % columns);
        let terms = (0..inner_size).filter_map(|inner| Some(left.get(row, inner)? * right.get(inner, column)?));
        let (term_count, sum, magnitude) = terms.fold((0, 0.0, 0.0), |(term_count, sum, magnitude), term| {
            (term_count + 1, sum + term, magnitude + term.abs())
        });
        let actual = result.get(row, column);
        let has_correct_sparsity = !result.is_sparse() || actual.is_some() == (term_count > 0);
        let is_close = (actual.unwrap_or(0.0) - sum).abs() <= TOLERANCE * magnitude;
        (!has_correct_sparsity || !is_close).then(|| format!("the value at {row}, {column} is {actual:?}, not {sum}"))
    });
    single_value_error.or_else(|| {
        let random_sign = |index: usize| if random_stream.draw(index as u64) & 1 == 0 { 1.0 } else { -1.0 };
        let signs = Vec::from_iter((0..columns).map(|index| SumWithSquares { sum: random_sign(index), squares: 1.0 }));
        let (actual, expected) =
            (result.view().multiply_vector(&signs), left.multiply_vector(&right.multiply_vector(&signs)));
        // Rounding error grows with the square root of the number of terms. A missing term would far exceed it.
        let relative_tolerance = 1e-6 * (inner_size as f64).sqrt().max(10.0);
        let is_close = |row: usize| {
            (actual[row].sum - expected[row].sum).abs() <= relative_tolerance * expected[row].squares.sqrt()
        };
        (0..rows)
            .find(|&row| !is_close(row))
            .map(|row| format!("row {row} sums to {}, not {}", actual[row].sum, expected[row].sum))
    })
}
