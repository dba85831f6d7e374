//! The `[split]` section: which rows validate and test.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq)]
pub struct SplitConfig {
    /// `None` follows the target, or whether a log has times.
    pub method: Option<SplitMethod>,
    pub valid: f64,
    /// The first time that validates, as typed: only the column's type says how to read it.
    pub valid_from: Option<String>,
    pub test: f64,
    pub test_from: Option<String>,
    /// As typed, like the cuts.
    pub gap: Option<String>,
    /// 0 is one split.
    pub folds: u32,
    pub column: Option<String>,
    pub use_column: ColumnUse,
}

impl SplitConfig {
    /// Whether `test_from` takes the place of `test`.
    pub fn has_test_cut(&self) -> bool {
        self.test_from.is_some() && matches!(self.method, None | Some(SplitMethod::Time))
    }

    pub fn has_test(&self) -> bool {
        self.has_test_cut() || (self.test > 0.0 && self.method != Some(SplitMethod::None))
    }
}

/// How much of the column that splits the rows is a feature.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnUse {
    No,
    /// A time's calendar parts, and not the time itself.
    Calendar,
    Yes,
}

impl Default for SplitConfig {
    fn default() -> Self {
        Self {
            method: None,
            valid: 0.2,
            valid_from: None,
            test: 0.0,
            test_from: None,
            gap: None,
            folds: 0,
            column: None,
            use_column: ColumnUse::No,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitMethod {
    Random,
    Stratified,
    /// Each user's latest rows.
    Latest,
    /// One cut in time for everyone.
    Time,
    /// Rows that share a value stay together.
    Group,
    None,
}

impl SplitMethod {
    pub fn needs_times(self) -> bool {
        matches!(self, Self::Latest | Self::Time)
    }
}
