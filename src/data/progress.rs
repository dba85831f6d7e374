//! Reports progress and allows cancellation during work that reads a whole file.

use crate::support::error::Result;

/// A progress callback, which is called on the caller's thread during reading. An error, such as `Error::Interrupted`,
/// ends the work and is passed on. `&mut |_| Ok(())` ignores progress.
pub type ProgressFn<'a> = &'a mut dyn FnMut(StepProgress) -> Result<()>;

/// The progress of one step. Each step counts from 0 to `total` in its own unit, such as bytes or rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StepProgress {
    pub step: DataStep,
    pub done: u64,
    pub total: u64,
}

/// A stage of reading or analysing data. [`DataStep::description`] is the text that users see for each one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataStep {
    /// Decompressing a file, or reading a workbook's cells.
    Unpacking,
    /// Checking a text file's encoding, and converting it to UTF-8.
    DecodingText,
    /// Validating the rows and inferring the columns' types, or another pass that inspects the columns' values.
    CheckingRows,
    Hashing,
    Filtering,
    ReadingTarget,
    /// Reading the columns by which rows are ordered or grouped, as for a split or for ranking queries.
    GroupingRows,
    /// Reading a recommender's log of user-item interactions.
    ReadingInteractions,
    /// Summing an interaction log's rows into user-item pairs.
    SummingPairs,
    /// Choosing the user-item pairs to hold out.
    SplittingPairs,
    Profiling,
    Predicting,
    Sampling,
    /// Computing permutation importance.
    ShufflingFeatures,
    /// Training the other folds of a cross-validation.
    TrainingFolds,
    /// Computing the out-of-time score, on the most recent rows.
    ScoringOutOfTime,
}

impl DataStep {
    pub fn description(self) -> &'static str {
        match self {
            Self::Unpacking => "unpacking the file",
            Self::DecodingText => "checking the encoding",
            Self::CheckingRows => "finding column types",
            Self::Hashing => "hashing the file",
            Self::ReadingTarget => "reading the target",
            Self::Filtering => "filtering rows",
            Self::GroupingRows => "ordering and grouping rows",
            Self::TrainingFolds => "training the other folds",
            Self::ScoringOutOfTime => "scoring the latest rows",
            Self::ReadingInteractions => "reading the log",
            Self::SummingPairs => "summing pairs",
            Self::SplittingPairs => "splitting pairs",
            Self::Profiling => "profiling columns",
            Self::Predicting => "predicting rows",
            Self::Sampling => "sampling rows",
            Self::ShufflingFeatures => "shuffling features",
        }
    }

    pub fn progress(self, done: u64, total: u64) -> StepProgress {
        StepProgress { step: self, done, total }
    }
}
