//! The losses that trees can minimise, and their names.

use serde::{Deserialize, Serialize};

use super::words::Words;

/// Kernels and stored models' hashes use these numbers, so one never changes or is used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Objective {
    #[default]
    SquaredError = 0,
    Logistic = 1,
    Softmax = 2,
    AbsoluteError = 3,
    Huber = 4,
    Quantile = 5,
    Poisson = 6,
    Gamma = 7,
    Tweedie = 8,
    Lambdarank = 9,
}

pub const OBJECTIVES: Words<Objective> = Words::of(&[
    (Objective::SquaredError, &["squared_error", "reg:squarederror", "regression", "regression_l2", "l2", "mse"]),
    (Objective::AbsoluteError, &["absolute_error", "reg:absoluteerror", "regression_l1", "l1", "mae"]),
    (Objective::Huber, &["huber"]),
    (Objective::Quantile, &["quantile", "reg:quantileerror"]),
    (Objective::Poisson, &["poisson", "count:poisson"]),
    (Objective::Gamma, &["gamma", "reg:gamma"]),
    (Objective::Tweedie, &["tweedie", "reg:tweedie"]),
    (Objective::Lambdarank, &["lambdarank", "rank:ndcg"]),
    (Objective::Logistic, &["logistic", "binary:logistic", "binary"]),
    (Objective::Softmax, &["softmax", "multi:softprob", "multi:softmax", "multiclass"]),
]);

impl Objective {
    pub fn name(self) -> &'static str {
        OBJECTIVES.word_for(self)
    }

    pub fn has_classes(self) -> bool {
        matches!(self, Self::Logistic | Self::Softmax)
    }

    /// Whether the margin is the prediction itself, in the target's units.
    pub fn has_residuals(self) -> bool {
        self == Self::SquaredError || self.refits_leaves()
    }

    /// Whether the margin is the log of the prediction, for each unit of exposure.
    #[inline(always)]
    pub fn has_log_link(self) -> bool {
        matches!(self, Self::Poisson | Self::Gamma | Self::Tweedie)
    }

    /// Whether gradients only shape a tree, and its leaves then take their values from the residuals.
    pub fn refits_leaves(self) -> bool {
        matches!(self, Self::AbsoluteError | Self::Huber | Self::Quantile)
    }
}
