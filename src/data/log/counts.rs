//! What became of a log's pairs. This is part of a run's record, so it is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct LogCounts {
    /// Those that the model has.
    pub users: u64,
    pub items: u64,
    pub pairs: PairCounts,
    pub unseen: Unseen,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct PairCounts {
    pub train: u64,
    pub valid: u64,
    /// Training pairs whose sum is negative, which mean "not wanted".
    pub negative: u64,
    /// Left out, since their sum is 0.
    pub cancelled: u64,
    /// Left out by the minimum counts.
    pub rare: u64,
    /// Validation pairs that training has too. They are hits only with `eval.include_seen`.
    pub repeats: u64,
}

/// What validation has and training does not, which is left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Unseen {
    pub users: u64,
    pub items: u64,
    pub pairs: u64,
}
