//! Alternating least squares (ALS).
//!
//! Implicit feedback minimises Σ c(p − x·y)² over all user-item pairs (Hu, Koren and Volinsky, 2008, "Collaborative
//! Filtering for Implicit Feedback Datasets"). A pair in the interaction log with value r has c = α|r|, and p = 1
//! unless r is negative; any other pair has c = 1 and p = 0. Explicit feedback minimises Σ (r − mean − x·y)² over the
//! interaction log's pairs alone. Here x and y are the pair's two vectors, c is its confidence and p its preference.
//! Both kinds add λ‖v‖² for each user's or item's vector v.
//!
//! The two sides are the users and the items. With one side's vectors fixed, each vector x of the other side solves
//! (G + Σ w·yyᵀ + λI)x = Σ t·y, where the sums are over its row of the interaction matrix.
//! G is the fixed side's Gram matrix (none for explicit feedback), and [`LossCoefficients::for_value`] gives w and t.
//! A few conjugate gradient steps from the row's previous value replace the exact solve (Takács, Pilászy and Tikk,
//! 2011, "Applications of the Conjugate Gradient Method for Implicit Feedback Collaborative Filtering").

use std::borrow::Cow;

use rayon::prelude::*;

use super::device::Step;
use super::rating_scale::RatingUnits;
use super::transpose::transpose;
use crate::config::{AlsParams, Feedback};
use crate::data::SparseRows;
use crate::engine::progress::Side;

/// A row whose squared residual is under this has converged.
pub const CONVERGED_SQUARED_RESIDUAL: f32 = 1e-20;

/// The minimum λ. With no penalty, a row with more factors than pairs has no unique solution, and its vector drifts.
const MIN_PENALTY: f64 = 1e-3;

/// The default `l2` for ratings, which are first rescaled to a fixed standard deviation (see [`RatingUnits`]).
const DEFAULT_RATINGS_L2: f64 = 10.0;

/// The data and parameters that a device needs to train ALS.
pub struct Als<'a> {
    /// Users, then items.
    pub sides: [AlsSide<'a>; 2],
    pub loss_coefficients: LossCoefficients,
    pub cg_steps: u32,
    pub allows_tensor_cores: bool,
    /// The sum of every pair's confidence. The objective is divided by this, so that the reported loss does not grow
    /// with the size of the interaction log.
    pub total_confidence: f64,
    pub rating_units: RatingUnits,
}

/// The user-item pairs as a sparse matrix, with a row for each user or else a row for each item.
pub struct AlsSide<'a> {
    pub pairs: Cow<'a, SparseRows>,
    /// Each row's λ.
    pub penalties: Vec<f32>,
}

/// Converts a pair's value to its coefficients in the normal equations. The kernels in `kernels/factors/` mirror this.
#[derive(Debug, Clone, Copy)]
pub enum LossCoefficients {
    Implicit { alpha: f32 },
    Explicit { mean: f32 },
}

impl LossCoefficients {
    /// Returns `[w, t, constant]`, with `w` and `t` as in the module's equation. If the pair's score is `s`, it adds
    /// `w·s² − 2t·s + constant` to the loss.
    #[inline(always)]
    pub fn for_value(self, value: f32) -> [f32; 3] {
        match self {
            Self::Implicit { alpha } => {
                let target = alpha * value.max(0.0);
                [alpha * value.abs() - 1.0, target, target]
            }
            Self::Explicit { mean } => [1.0, value - mean, (value - mean) * (value - mean)],
        }
    }
}

impl<'a> Als<'a> {
    pub fn new(train: &'a SparseRows, params: &AlsParams, l2: f64, rating_units: RatingUnits) -> Self {
        let is_implicit = params.feedback == Feedback::Implicit;
        let train =
            if rating_units.is_scaled() { Cow::Owned(rating_units.standardize(train)) } else { Cow::Borrowed(train) };
        let loss_coefficients = if is_implicit {
            LossCoefficients::Implicit { alpha: params.alpha as f32 }
        } else {
            // Scaled ratings have already had their mean subtracted.
            LossCoefficients::Explicit { mean: if rating_units.is_scaled() { 0.0 } else { rating_units.mean as f32 } }
        };
        // A row's total confidence is a base plus the weight w of each observed pair. With implicit feedback, the base
        // is 1 for every column, observed or not.
        let base_confidence_per_row = |pairs: &SparseRows| if is_implicit { pairs.columns as f64 } else { 0.0 };
        let pair_weight = |value| {
            let [w, ..] = loss_coefficients.for_value(value);
            f64::from(w)
        };
        let total_confidence =
            parallel_sum(&train.values, pair_weight) + base_confidence_per_row(&train) * train.rows() as f64;

        let build_side = |pairs: Cow<'a, SparseRows>| {
            let mean_confidence = total_confidence / pairs.rows() as f64;
            // `l2_scaling` is the exponent with which a row's λ grows with its total confidence.
            let penalty = |row| {
                let (_, values) = pairs.row(row);
                let confidence =
                    base_confidence_per_row(&pairs) + values.iter().map(|&value| pair_weight(value)).sum::<f64>();
                (l2 * (confidence.max(0.0) / mean_confidence).powf(params.l2_scaling)).max(MIN_PENALTY) as f32
            };
            let penalties = match params.l2_scaling {
                0.0 => vec![l2.max(MIN_PENALTY) as f32; pairs.rows()],
                _ => (0..pairs.rows()).into_par_iter().map(penalty).collect(),
            };
            AlsSide { pairs, penalties }
        };
        let by_item = transpose(&train);
        let sides = [build_side(train), build_side(Cow::Owned(by_item))];
        let AlsParams { cg_steps, allows_tensor_cores, .. } = *params;
        Self { sides, loss_coefficients, cg_steps, allows_tensor_cores, total_confidence, rating_units }
    }

    /// The operations of one round, in order.
    pub fn steps(&self) -> Vec<Step> {
        match self.loss_coefficients {
            LossCoefficients::Implicit { .. } => {
                vec![
                    Step::Gram(Side::Items),
                    Step::Solve(Side::Users),
                    Step::Gram(Side::Users),
                    Step::Solve(Side::Items),
                ]
            }
            LossCoefficients::Explicit { .. } => vec![Step::Solve(Side::Users), Step::Solve(Side::Items)],
        }
    }
}

/// Sums `term` over `values` in parallel. Fixed-size chunks make the result independent of the number of threads.
pub(super) fn parallel_sum(values: &[f32], term: impl Fn(f32) -> f64 + Sync) -> f64 {
    let chunk_sums = values.par_chunks(1 << 16).map(|values| values.iter().map(|&value| term(value)).sum::<f64>());
    chunk_sums.collect::<Vec<_>>().iter().sum()
}

/// The `l2` that a run will use.
///
/// Implicit ALS suppresses every component of the interaction log whose singular value times alpha is below `l2`, so no
/// single value suits both small and large logs. The default is a multiple of the largest Euclidean norm of a row or
/// column, which is a lower bound on the largest singular value. The multiple is 0.4 × √alpha, but at most 0.2 × alpha,
/// so that a small alpha does not suppress every component. If `params.auto_defaults` is false, the multiple is
/// 0.1 × alpha, as in Hothouse 0.1.0.
pub fn resolved_l2(train: &SparseRows, params: &AlsParams) -> f64 {
    params.l2.unwrap_or_else(|| {
        if params.feedback == Feedback::Explicit {
            return DEFAULT_RATINGS_L2;
        }
        let square = |value: &f32| f64::from(value.max(0.0)).powi(2);
        let mut column_squared_norms = vec![0.0; train.columns];
        train
            .indices
            .iter()
            .zip(&train.values)
            .for_each(|(&index, value)| column_squared_norms[index as usize] += square(value));
        let row_squared_norms = (0..train.rows()).into_par_iter().map(|row| {
            let (_, values) = train.row(row);
            values.iter().map(square).sum::<f64>()
        });
        let alpha = params.alpha;
        let multiple = if params.auto_defaults { (0.4 * alpha.sqrt()).min(0.2 * alpha) } else { 0.1 * alpha };
        let l2 = multiple * row_squared_norms.chain(column_squared_norms).reduce(|| 0.0, f64::max).sqrt();
        // Round to three significant digits, to keep the saved config readable.
        format!("{l2:.2e}").parse().unwrap_or(l2).min(1e15)
    })
}
