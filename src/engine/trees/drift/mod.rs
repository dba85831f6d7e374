//! Detects data drift: when a model is given data that differs from what it was trained on.
//!
//! Training counts a sample of each column into a few buckets, and the model keeps those counts as its
//! [`TrainingProfile`]. A [`DriftMonitor`] counts a sample of new rows into the same buckets. A column has drifted if
//! the two differ both by more than chance and by enough to matter.

mod profile;
mod sample;

use serde::Serialize;

use self::profile::ColumnProfile;
pub use self::profile::{ProfileWithLevelNames, TrainingProfile};
pub use self::sample::RowSample;
use super::Model;
use super::explain::formatting::{format_number, format_percent};
use crate::data::Values;
use crate::support::text::{quote, shorten};
use crate::support::warning::{Warning, WarningKind};

/// If the new data has the training distribution, the probability that any column is reported as drifted is at most
/// this. The statistical tests alone give that bound, and the minimum changes below only lower it.
const FALSE_ALARM_RATE: f64 = 0.001;
/// Each [`DriftKind`] has its own test.
const TESTS_PER_COLUMN: usize = 3;
/// A test needs at least this many sampled values from the new data.
const MIN_ROWS: u64 = 30;
/// For each [`DriftKind`], the smallest change that is reported, as a fraction of the rows. For a normal distribution,
/// `MIN_DISTRIBUTION_CHANGE` corresponds to moving the mean by a quarter of a standard deviation.
const MIN_MISSING_CHANGE: f64 = 0.05;
const MIN_NEW_LEVELS_CHANGE: f64 = 0.02;
const MIN_DISTRIBUTION_CHANGE: f64 = 0.1;
/// This many drifted columns get a warning each, and any others share one warning.
const MAX_WARNINGS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DriftKind {
    Missing,
    /// More of a categorical column's values are levels (categories) that the model does not know.
    NewLevels,
    Distribution,
}

/// The largest change in one column.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Drift {
    pub column: String,
    pub kind: DriftKind,
    /// The fraction of the rows that `message` describes, in training and in the new data.
    pub training: f64,
    pub now: f64,
    pub message: String,
}

impl Drift {
    fn change_size(&self) -> f64 {
        (self.now - self.training).abs()
    }

    pub fn warnings(drifts: &[Self]) -> Vec<Warning> {
        let (first_drifts, others) = drifts.split_at(drifts.len().min(MAX_WARNINGS));
        let text = |drift: &Self| format!("column {} has drifted: {}", quote(&drift.column), drift.message);
        let names = Vec::from_iter(others.iter().map(|drift| drift.column.as_str())).join(", ");
        let overflow_text =
            (!others.is_empty()).then(|| format!("more columns have drifted: {}", shorten(&names, 200)));
        Warning::from_texts(WarningKind::Drift, first_drifts.iter().map(text).chain(overflow_text))
    }
}

/// Samples the rows that a model is given, and compares them with its profile.
pub struct DriftMonitor<'a> {
    model: &'a Model,
    /// The training profile of each column of `sample`.
    profiles: Vec<&'a ColumnProfile>,
    sample: RowSample,
}

impl<'a> DriftMonitor<'a> {
    /// Each batch will have the model's features at the ascending positions `features`. `rows` is the total number of
    /// rows in all the batches.
    pub fn new(model: &'a Model, features: &[usize], rows: u64) -> Self {
        let with_batch_position =
            |profile: &'a ColumnProfile| Some((profile, features.binary_search(&profile.feature).ok()?));
        let (profiles, batch_positions) = model.profile.columns.iter().filter_map(with_batch_position).unzip();
        Self { model, profiles, sample: RowSample::new(batch_positions, rows, /* first_row */ 0) }
    }

    pub fn add(&mut self, columns: &[Values], rows: usize) {
        self.sample.add(columns, rows);
    }

    /// The columns that have drifted, the most changed first.
    pub fn finish(&self) -> Vec<Drift> {
        // A Bonferroni correction divides the false alarm rate among all the tests.
        let neg_log_alpha = ((TESTS_PER_COLUMN * self.profiles.len()) as f64 / FALSE_ALARM_RATE).ln();
        let compare = |(training_profile, sampled): (&&ColumnProfile, _)| {
            let (column_name, levels) =
                (&self.model.field(training_profile.feature).name, self.model.levels(training_profile.feature));
            let comparison = ColumnComparison {
                column_name,
                training_profile,
                new_profile: &training_profile.count_new_sample(sampled, levels),
                neg_log_alpha,
            };
            let has_numeric_buckets = !training_profile.edges.is_empty();
            let distribution_drift = if has_numeric_buckets {
                comparison.test_numeric_distribution()
            } else {
                comparison.test_level_frequencies(levels)
            };
            let changes = [comparison.test_missing_values(), comparison.test_new_levels(), distribution_drift]
                .into_iter()
                .flatten();
            changes.max_by(|one, other| one.change_size().total_cmp(&other.change_size()))
        };
        let mut drifts = Vec::from_iter(self.profiles.iter().zip(&self.sample.columns).filter_map(compare));
        drifts.sort_by(|one, other| other.change_size().total_cmp(&one.change_size()));
        drifts
    }
}

/// One column's counts in training and in the new data. In a profile, `present` is the number of values that are not
/// missing, and `unseen` is the number of those that are not among the model's levels.
struct ColumnComparison<'a> {
    column_name: &'a str,
    training_profile: &'a ColumnProfile,
    new_profile: &'a ColumnProfile,
    /// Minus the logarithm of alpha, the false alarm rate that each test is allowed.
    neg_log_alpha: f64,
}

impl ColumnComparison<'_> {
    fn test_missing_values(&self) -> Option<Drift> {
        let fractions @ [training, now] =
            self.fractions_if_different(|profile| (profile.missing, profile.missing + profile.present))?;
        let is_large = (now - training).abs() >= MIN_MISSING_CHANGE;
        is_large.then(|| self.build_drift(DriftKind::Missing, fractions, "missing"))
    }

    fn test_new_levels(&self) -> Option<Drift> {
        let fractions @ [training, now] = self.fractions_if_different(|profile| (profile.unseen, profile.present))?;
        let is_large = now - training >= MIN_NEW_LEVELS_CHANGE;
        is_large.then(|| self.build_drift(DriftKind::NewLevels, fractions, "categories that the model does not know"))
    }

    /// Returns one fraction's value in training and its value in the new data, if a G-test finds that the two differ.
    /// `counts` extracts the fraction's numerator and denominator from a profile.
    fn fractions_if_different(&self, counts: fn(&ColumnProfile) -> (u64, u64)) -> Option<[f64; 2]> {
        let [training, now] = [self.training_profile, self.new_profile].map(counts);
        let ((training_matching, training_total), (now_matching, now_total)) = (training, now);
        if training_total == 0 || now_total < MIN_ROWS {
            return None;
        }
        let log_likelihood = |(matching_count, total_count): (u64, u64)| {
            let term =
                |count: u64| if count == 0 { 0.0 } else { count as f64 * (count as f64 / total_count as f64).ln() };
            term(matching_count) + term(total_count.saturating_sub(matching_count))
        };
        let pooled = (training_matching.saturating_add(now_matching), training_total.saturating_add(now_total));
        let log_likelihood_ratio = log_likelihood(training) + log_likelihood(now) - log_likelihood(pooled);
        (log_likelihood_ratio > self.neg_log_alpha)
            .then(|| [training, now].map(|(matching_count, total_count)| matching_count as f64 / total_count as f64))
    }

    /// A two-sample Kolmogorov-Smirnov test, evaluated at the edges between the profile's buckets.
    fn test_numeric_distribution(&self) -> Option<Drift> {
        let (bucket_fractions, inverse_size_sum) = self.bucket_fractions()?;
        // The fraction of the values above the current edge, in training and in the new data.
        let mut tail_fractions = [1.0, 1.0];
        let fractions_above = bucket_fractions.iter().zip(&self.training_profile.edges).map(|(fractions, edge)| {
            tail_fractions = [tail_fractions[0] - fractions[0], tail_fractions[1] - fractions[1]]
                .map(|fraction: f64| fraction.max(0.0));
            (tail_fractions, *edge)
        });
        let (fractions, edge) =
            fractions_above.max_by(|one, other| absolute_difference(one.0).total_cmp(&absolute_difference(other.0)))?;
        let is_large =
            absolute_difference(fractions) >= MIN_DISTRIBUTION_CHANGE.max(self.sampling_error_bound(inverse_size_sum));
        is_large
            .then(|| self.build_drift(DriftKind::Distribution, fractions, &format!("above {}", format_number(edge))))
    }

    /// Tests the total variation distance between the two samples' level frequencies. From sampling noise alone, the
    /// mean distance is at most `sqrt(bucket_count * inverse_size_sum) / 2`.
    fn test_level_frequencies(&self, levels: &[String]) -> Option<Drift> {
        let (bucket_fractions, inverse_size_sum) = self.bucket_fractions()?;
        let distance = bucket_fractions.iter().map(|fractions| absolute_difference(*fractions)).sum::<f64>() / 2.0;
        let max_chance_distance = (bucket_fractions.len() as f64 * inverse_size_sum).sqrt() / 2.0
            + self.sampling_error_bound(inverse_size_sum);
        let buckets_with_levels = bucket_fractions.iter().zip(&self.training_profile.levels);
        // A profile lists the levels that have their own buckets, as positions in `levels`.
        let (fractions, level_position) = buckets_with_levels
            .max_by(|one, other| absolute_difference(*one.0).total_cmp(&absolute_difference(*other.0)))?;
        let level = quote(&shorten(levels.get(*level_position)?, 40));
        (distance >= MIN_DISTRIBUTION_CHANGE.max(max_chance_distance))
            .then(|| self.build_drift(DriftKind::Distribution, *fractions, &level))
    }

    /// Each bucket's fraction of the values in training and in the new data, and `inverse_size_sum`, which is
    /// 1/n + 1/m for sample sizes n and m.
    fn bucket_fractions(&self) -> Option<(Vec<[f64; 2]>, f64)> {
        if self.training_profile.present == 0 || self.new_profile.present < MIN_ROWS {
            return None;
        }
        let (training_size, new_size) = (self.training_profile.present as f64, self.new_profile.present as f64);
        let bucket_counts = self.training_profile.counts.iter().zip(&self.new_profile.counts);
        let fractions = bucket_counts.map(|(&training, &now)| [training as f64 / training_size, now as f64 / new_size]);
        Some((fractions.collect(), 1.0 / training_size + 1.0 / new_size))
    }

    /// A bound on the difference between two sampled fractions, from Hoeffding's inequality. The probability that
    /// sampling noise alone exceeds the bound is at most one test's false alarm rate.
    fn sampling_error_bound(&self, inverse_size_sum: f64) -> f64 {
        ((self.neg_log_alpha + 2_f64.ln()) * inverse_size_sum / 2.0).sqrt()
    }

    fn build_drift(&self, kind: DriftKind, [training, now]: [f64; 2], description: &str) -> Drift {
        let rounded = |fraction: f64| format_percent((fraction * 1e3).round() / 1e3);
        let message =
            format!("{} of its values are {description}, against {} in training", rounded(now), rounded(training));
        Drift { column: self.column_name.to_owned(), kind, training, now, message }
    }
}

fn absolute_difference([one, other]: [f64; 2]) -> f64 {
    (one - other).abs()
}
