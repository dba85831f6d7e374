//! The `[features]` section: the features that are fitted on the training rows and added to the table's own columns.

/// Each field is the setting of the same name, which `settings_table.rs` describes.
#[derive(Debug, Clone, PartialEq)]
pub struct FeaturesConfig {
    /// Whether categorical columns get target statistics (target encoding).
    pub statistics: bool,
    /// Whether each target statistic is accompanied by the number of training rows that have the level.
    pub counts: bool,
    /// The number of levels (distinct categories) that a column needs in order to get its own target statistics.
    pub min_levels: u32,
    /// Trees can split directly on a categorical column that has at most this many levels. A column with more levels is
    /// high-cardinality, and trees see only its target statistics. `None` derives the limit from the number of training
    /// rows.
    pub max_direct_levels: Option<u32>,
    /// The smoothing prior of a target statistic, in rows. `None` estimates it for each feature.
    pub prior: Option<f64>,
    /// The number of folds for computing the training rows' target statistics out of fold.
    pub inner_folds: u32,
    /// The maximum number of bins that a target statistic is rounded to.
    pub statistic_bins: u32,
    /// The minimum width of a target statistic's bins, in standard errors of a typical level's mean.
    pub statistic_bin_width: f64,
    /// The maximum number of columns in a combination, which is a cross of columns that gets its own target statistics.
    pub max_order: u32,
    pub max_combinations: u32,
    /// A combination is chosen only if its gain on held-out rows is this many standard errors above chance.
    pub combination_threshold: f64,
    /// If at least this many of the chosen combinations include a high-cardinality column, the list is filled up to
    /// `max_combinations` with more such combinations.
    pub fill_after: u32,
    /// An integer column can be part of a combination only if it has at most this many distinct values.
    pub max_integer_levels: u32,
    /// The maximum number of word and character n-gram features for each text column.
    pub max_ngrams: u32,
    /// Whether a text column also gets the score of a linear model over its words.
    pub word_score: bool,
}

impl Default for FeaturesConfig {
    fn default() -> Self {
        Self {
            statistics: true,
            counts: true,
            min_levels: 8,
            max_direct_levels: None,
            prior: None,
            inner_folds: 10,
            statistic_bins: 64,
            statistic_bin_width: 1.0,
            max_order: 4,
            max_combinations: 32,
            combination_threshold: 3.0,
            fill_after: 3,
            max_integer_levels: 32,
            max_ngrams: 64,
            word_score: true,
        }
    }
}

impl FeaturesConfig {
    /// No fitted features at all.
    pub fn off() -> Self {
        Self { statistics: false, max_ngrams: 0, word_score: false, ..Self::default() }
    }

    /// Whether any column can get text features. `text_columns` is `None` if the text columns are to be detected.
    pub fn makes_text_features(&self, text_columns: Option<&[String]>) -> bool {
        (self.max_ngrams > 0 || self.word_score) && text_columns.is_none_or(|names| !names.is_empty())
    }
}
