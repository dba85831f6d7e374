//! Alternating least squares.
//!
//! Implicit feedback minimises Σ c(p − x·y)² over all pairs. A pair in the log with value r has
//! c = α|r|, and p = 1 unless r is negative; any other has c = 1 and p = 0. Explicit feedback
//! minimises Σ (r − mean − x·y)² over the log's pairs alone. Both add λ‖v‖² for each row.
//!
//! With one side fixed, a row solves (G + Σ w·yyᵀ + λI)x = Σ t·y, where G is the fixed side's Gram
//! matrix (none for explicit feedback). A few steps of conjugate gradients from the row's last
//! value stand in for the exact solve.

use std::borrow::Cow;

use rayon::prelude::*;

use super::device::Step;
use super::ratings::RatingUnits;
use super::transpose::transpose;
use crate::config::{Feedback, ModelConfig};
use crate::data::SparseRows;
use crate::progress::Side;

/// A row whose squared residual is under this has converged.
pub const CONVERGED: f32 = 1e-20;

/// With more factors than pairs and no penalty at all, a row has no one solution and drifts away.
const LEAST_PENALTY: f64 = 1e-3;

/// The automatic `l2` for ratings, once they have the standard spread.
const RATINGS_L2: f64 = 10.0;

pub struct Als<'a> {
    /// Users, then items.
    pub sides: [AlsSide<'a>; 2],
    pub terms: Terms,
    pub cg_steps: u32,
    /// What the objective is divided by, to give a loss that does not grow with the log.
    pub total_confidence: f64,
    pub units: RatingUnits,
}

pub struct AlsSide<'a> {
    pub pairs: Cow<'a, SparseRows>,
    /// Each row's λ.
    pub penalties: Vec<f32>,
}

/// Turns a value into its pair's share of a row's equation. `kernels/factors/als.cu` mirrors this.
#[derive(Debug, Clone, Copy)]
pub enum Terms {
    Implicit { alpha: f32 },
    Explicit { mean: f32 },
}

impl Terms {
    /// `w` and `t` above, and the constant that completes the pair's loss `w·s² − 2t·s`.
    #[inline(always)]
    pub fn of(self, value: f32) -> [f32; 3] {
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
    pub fn new(train: &'a SparseRows, model: &ModelConfig, l2: f64, units: RatingUnits) -> Self {
        let is_implicit = model.feedback == Feedback::Implicit;
        let train = if units.is_scaled() { Cow::Owned(units.standardize(train)) } else { Cow::Borrowed(train) };
        let terms = if is_implicit {
            Terms::Implicit { alpha: model.alpha as f32 }
        } else {
            Terms::Explicit { mean: if units.is_scaled() { 0.0 } else { units.mean as f32 } }
        };
        let unlogged = |pairs: &SparseRows| if is_implicit { pairs.columns as f64 } else { 0.0 };
        let weight = |value| f64::from(terms.of(value)[0]);
        let total_confidence = sum(&train.values, weight) + unlogged(&train) * train.rows() as f64;

        let side = |pairs: Cow<'a, SparseRows>| {
            let mean = total_confidence / pairs.rows() as f64;
            let penalty = |row| {
                let confidence = unlogged(&pairs) + pairs.row(row).1.iter().map(|&value| weight(value)).sum::<f64>();
                (l2 * (confidence.max(0.0) / mean).powf(model.l2_scaling)).max(LEAST_PENALTY) as f32
            };
            let penalties = match model.l2_scaling {
                0.0 => vec![l2.max(LEAST_PENALTY) as f32; pairs.rows()],
                _ => (0..pairs.rows()).into_par_iter().map(penalty).collect(),
            };
            AlsSide { pairs, penalties }
        };
        let by_item = transpose(&train);
        let sides = [side(train), side(Cow::Owned(by_item))];
        Self { sides, terms, cg_steps: model.cg_steps, total_confidence, units }
    }

    pub fn steps(&self) -> Vec<Step> {
        match self.terms {
            Terms::Implicit { .. } => {
                vec![
                    Step::Gram(Side::Items),
                    Step::Solve(Side::Users),
                    Step::Gram(Side::Users),
                    Step::Solve(Side::Items),
                ]
            }
            Terms::Explicit { .. } => vec![Step::Solve(Side::Users), Step::Solve(Side::Items)],
        }
    }
}

/// Chunks of a fixed size make it the same on any number of threads.
pub(super) fn sum(values: &[f32], term: impl Fn(f32) -> f64 + Sync) -> f64 {
    let chunks = values.par_chunks(1 << 16).map(|values| values.iter().map(|&value| term(value)).sum::<f64>());
    chunks.collect::<Vec<_>>().iter().sum()
}

/// The `l2` that a run will use.
///
/// Implicit ALS drops each pattern in the log whose singular value, times alpha, is under `l2`. So
/// no one number suits both a small log and a large one. By default it is a tenth of alpha times
/// the longest row or column, which is a lower bound on the largest singular value.
pub fn resolved_l2(train: &SparseRows, model: &ModelConfig) -> f64 {
    model.fixed_l2().unwrap_or_else(|| {
        if model.feedback == Feedback::Explicit {
            return RATINGS_L2;
        }
        let square = |value: &f32| f64::from(value.max(0.0)).powi(2);
        let mut columns = vec![0.0; train.columns];
        train.indices.iter().zip(&train.values).for_each(|(&index, value)| columns[index as usize] += square(value));
        let rows = (0..train.rows()).into_par_iter().map(|row| train.row(row).1.iter().map(square).sum::<f64>());
        let l2 = 0.1 * model.alpha * rows.chain(columns).reduce(|| 0.0, f64::max).sqrt();
        // Three digits read well in a saved config.
        format!("{l2:.2e}").parse().unwrap_or(l2).min(1e15)
    })
}
