//! Finds which rows of a file, such as a validation file, are copies of a model's training rows.
//!
//! A row that equals a training row is not always a copy of it. In a table of a few columns with few
//! values, most new rows equal some training row, and leaving those out would bias the scores. So a
//! row counts as a copy only on evidence that chance cannot explain:
//!
//! 1. The file has exactly the rows of the training file, or exactly those that were trained on, in any order.
//! 2. Training rows hardly ever equal each other, yet more of the file's rows match than chance would explain.
//! 3. A long, varied sequence of rows is in both the file and the training file, in the same order.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Fingerprint;
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// Equality with a training row proves copying only if a new row has at most this probability of equalling one by
/// chance.
const MAX_CHANCE_MATCH_RATE: f64 = 0.05;
/// With fewer training rows than this, all of them could be distinct by chance.
const MIN_DISTINCT_ROWS: usize = 40;
/// This many consecutive rows that are in both files prove copying, if at least half of them differ from the row
/// before.
const SEQUENCE_ROWS: usize = 64;
/// The margin of error that is allowed on the square root of a count. It is three standard deviations, since the square
/// root of a Poisson count has a standard deviation of 0.5.
const SQRT_COUNT_MARGIN: f64 = 1.5;

/// The fingerprints (hashes) of the *known rows*. These are all the rows of a run's data that have a target, whether
/// trained on or held out, in file order.
#[derive(Debug, Default)]
pub struct KnownRows {
    pub fingerprints: Vec<Fingerprint>,
    /// Whether the model was trained on each row.
    pub is_train_row: Vec<bool>,
}

/// The rows of another file that are copies of training rows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Overlap {
    /// The ascending positions, in the other file, of the copies of training rows.
    pub copied_rows: Vec<usize>,
    /// Whether the file has exactly the rows of the training file, or exactly those that were trained on.
    pub is_whole_copy: bool,
    /// Whether the file has more copies than are listed here, which cannot be told apart from chance matches.
    pub has_unidentifiable_copies: bool,
}

impl Overlap {
    /// Checks that the copies can be excluded from a file of `row_count` rows. Fails if they cannot be identified or no
    /// row would be left, and otherwise returns any warning. `advice` ends the error message.
    pub fn check_excludable(&self, file: &str, row_count: usize, advice: &str) -> Result<Option<Warning>> {
        if self.has_unidentifiable_copies {
            return Err(Error::input(format!(
                "{file} has many rows of the training data, which cannot be told from new rows that are equal by \
                 chance, so its scores would be too good. {advice}"
            )));
        }
        if self.copied_rows.is_empty() {
            return Ok(None);
        }
        if self.copied_rows.len() == row_count {
            return Err(Error::input(format!(
                "every row of {file} is in the training data, so its scores would be too good. {advice}"
            )));
        }
        let copies_text = units::count(self.copied_rows.len() as u64);
        let rows_text = units::counted(row_count as u64, "row");
        Ok(Some(Warning::new(
            WarningKind::TrainedRowsSkipped,
            format!("left out {copies_text} of the {rows_text} of {file}, because the training data has them too"),
        )))
    }

    /// Calls [`Overlap::check_excludable`] with the advice for `data.valid`.
    pub(in crate::data) fn check_validation_file(&self, file: &str, row_count: usize) -> Result<Option<Warning>> {
        let advice = "Give data.valid other rows, or remove it to hold out some of the training file. If the rows \
                      really are new, set data.allow_overlap = true";
        self.check_excludable(file, row_count, advice)
    }
}

impl KnownRows {
    pub fn from_training_rows(rows: Vec<Fingerprint>) -> Self {
        Self { is_train_row: vec![true; rows.len()], fingerprints: rows }
    }

    /// Finds the rows of another file, `other`, that are copies of training rows.
    pub fn find_overlap(&self, other: &[Fingerprint]) -> Overlap {
        if let Some(overlap) = self.find_whole_copy(other) {
            return overlap;
        }
        let row_repeats = RepeatCounts::new(
            self.train_fingerprints().map(|fingerprint| fingerprint.row_hash),
            other.iter().map(|fingerprint| fingerprint.row_hash),
        );
        if row_repeats.matching_row_count == 0 {
            return Overlap::default();
        }
        let feature_repeats = RepeatCounts::new(
            self.train_fingerprints().map(|fingerprint| fingerprint.features_hash),
            other.iter().map(|fingerprint| fingerprint.features_hash),
        );
        if has_same_entities_with_new_targets(&feature_repeats, &row_repeats) {
            return Overlap::default();
        }
        let has_many_train_rows_all_distinct = row_repeats.unique_train_row_count == row_repeats.train_row_count
            && row_repeats.train_row_count >= MIN_DISTINCT_ROWS;
        let are_chance_matches_rare = row_repeats.chance_of_match() <= MAX_CHANCE_MATCH_RATE;
        if are_chance_matches_rare && (has_many_train_rows_all_distinct || row_repeats.has_copies()) {
            // If some rows match a training row in their features but not in their target, then the same features can
            // be observed more than once. Each training row then accounts for at most one copy, and any further rows
            // that equal it count as new.
            let matches_one_to_one = feature_repeats.matching_row_count > row_repeats.matching_row_count;
            return Overlap {
                copied_rows: self.rows_equal_to_train_rows(other, matches_one_to_one),
                ..Overlap::default()
            };
        }
        self.find_sequence_overlap(other)
    }

    /// Finds the copies of training rows that are part of copied sequences, and checks whether the remaining rows of
    /// `other` still match the training rows more often than chance allows.
    fn find_sequence_overlap(&self, other: &[Fingerprint]) -> Overlap {
        let source_rows = self.find_sequence_sources(other);
        let rows_outside_sequences = other.iter().zip(&source_rows).filter(|(_, source)| source.is_none());
        let repeats_outside_sequences = RepeatCounts::new(
            self.train_fingerprints().map(|fingerprint| fingerprint.row_hash),
            rows_outside_sequences.map(|(fingerprint, _)| fingerprint.row_hash),
        );
        Overlap {
            copied_rows: self.copies_of_train_rows(&source_rows),
            is_whole_copy: false,
            has_unidentifiable_copies: repeats_outside_sequences.has_copies(),
        }
    }

    /// Finds the overlap in data whose rows naturally recur, such as purchases with no timestamp. Equal values prove
    /// nothing there, so only whole copies and copied sequences count.
    pub fn find_whole_or_sequence_copies(&self, other: &[Fingerprint]) -> Overlap {
        let copied_sequences = || Overlap {
            copied_rows: self.copies_of_train_rows(&self.find_sequence_sources(other)),
            ..Overlap::default()
        };
        self.find_whole_copy(other).unwrap_or_else(copied_sequences)
    }

    fn train_fingerprints(&self) -> impl Iterator<Item = &Fingerprint> {
        self.fingerprints.iter().zip(&self.is_train_row).filter(|(_, is_train_row)| **is_train_row).map(|(row, _)| row)
    }

    /// Returns the overlap if `other` has exactly the rows of the training file, or exactly those that were trained on.
    fn find_whole_copy(&self, other: &[Fingerprint]) -> Option<Overlap> {
        let rows = if self.fingerprints == other {
            (0..other.len()).filter(|&row| self.is_train_row[row]).collect()
        } else if are_same_rows(Vec::from_iter(&self.fingerprints), other)
            || are_same_rows(self.train_fingerprints().collect(), other)
        {
            self.rows_equal_to_train_rows(other, /* matches_one_to_one */ true)
        } else {
            return None;
        };
        Some(Overlap { copied_rows: rows, is_whole_copy: true, has_unidentifiable_copies: false })
    }

    /// The positions of the rows of `other` that equal a training row. With `matches_one_to_one`, a training row
    /// matches at most one row of `other`.
    fn rows_equal_to_train_rows(&self, other: &[Fingerprint], matches_one_to_one: bool) -> Vec<usize> {
        let mut matches_left_by_hash =
            FxHashMap::from_iter(other.iter().map(|fingerprint| (fingerprint.row_hash, 0_usize)));
        for train_row in self.train_fingerprints() {
            matches_left_by_hash.entry(train_row.row_hash).and_modify(|count| *count += 1);
        }
        let mut rows = Vec::new();
        for (position, fingerprint) in other.iter().enumerate() {
            if let Some(count) = matches_left_by_hash.get_mut(&fingerprint.row_hash).filter(|count| **count > 0) {
                *count -= usize::from(matches_one_to_one);
                rows.push(position);
            }
        }
        rows
    }

    /// For each row of `other`, returns the position of the known row that it was copied from, or `None` if it is not
    /// part of a copied sequence.
    fn find_sequence_sources(&self, other: &[Fingerprint]) -> Vec<Option<usize>> {
        // For each sequence in `other`: how often it occurs in the known rows, and where its last occurrence starts.
        let mut occurrences = FxHashMap::from_iter(sequence_hashes(other).map(|(_, hash)| (hash, (0_usize, 0))));
        for (start, hash) in sequence_hashes(&self.fingerprints) {
            occurrences.entry(hash).and_modify(|(count, last_start)| (*count, *last_start) = (*count + 1, start));
        }
        let mut source_rows = vec![None; other.len()];
        for (start, hash) in sequence_hashes(other) {
            // A sequence that the known rows repeat is a pattern of the data, so it may recur in new data without being
            // copied.
            if let Some(&(occurrence_count, source_start)) = occurrences.get(&hash)
                && occurrence_count == 1
            {
                (0..SEQUENCE_ROWS).for_each(|offset| source_rows[start + offset] = Some(source_start + offset));
            }
        }
        source_rows
    }

    /// Returns the positions of the copied rows whose source row was trained on.
    fn copies_of_train_rows(&self, source_rows: &[Option<usize>]) -> Vec<usize> {
        (0..source_rows.len()).filter(|&row| source_rows[row].is_some_and(|source| self.is_train_row[source])).collect()
    }
}

/// Whether the other file describes the same entities as the training file but with new targets, such as customers a
/// month later. Its rows are then not copies, and excluding the entities whose target is unchanged would bias the
/// scores. `feature_repeats` compares the rows by their features alone, and `row_repeats` compares them in full.
fn has_same_entities_with_new_targets(feature_repeats: &RepeatCounts, row_repeats: &RepeatCounts) -> bool {
    // A shared entity is a combination of feature values that occurs exactly once in each file.
    // `hash_counts[1][1]` counts the hashes that occur once in the training rows and once in the other file.
    let shared_entity_count = feature_repeats.hash_counts[1][1];
    let same_target_count = row_repeats.hash_counts[1][1];
    let new_target_count = shared_entity_count.saturating_sub(same_target_count);
    let exceeds_chance = new_target_count as f64 > feature_repeats.chance_upper_bound(1, 1);
    let is_at_least_one_percent = 100 * new_target_count >= shared_entity_count;
    exceeds_chance && is_at_least_one_percent
}

/// Whether the two lists have the same rows, in any order.
fn are_same_rows(known: Vec<&Fingerprint>, other: &[Fingerprint]) -> bool {
    known.len() == other.len()
        && sorted(known.iter().map(|fingerprint| fingerprint.row_hash))
            == sorted(other.iter().map(|fingerprint| fingerprint.row_hash))
}

fn sorted(hashes: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut hashes = Vec::from_iter(hashes);
    hashes.par_sort_unstable();
    hashes
}

/// Returns the start and the rolling polynomial hash of each sequence of `SEQUENCE_ROWS` rows in which at least half of
/// the rows differ from the row before.
fn sequence_hashes(rows: &[Fingerprint]) -> impl Iterator<Item = (usize, u64)> {
    const BASE: u64 = 0x9e37_79b9_7f4a_7c15;
    const OLDEST_ROW_FACTOR: u64 = BASE.wrapping_pow(SEQUENCE_ROWS as u32);
    let differs_from_previous = move |row: usize| row > 0 && rows[row] != rows[row - 1];
    let (mut hash, mut change_count) = (0_u64, 0);
    (0..rows.len()).filter_map(move |end| {
        hash = hash.wrapping_mul(BASE).wrapping_add(rows[end].row_hash);
        change_count += usize::from(differs_from_previous(end));
        if let Some(oldest) = end.checked_sub(SEQUENCE_ROWS) {
            hash = hash.wrapping_sub(rows[oldest].row_hash.wrapping_mul(OLDEST_ROW_FACTOR));
            change_count -= usize::from(differs_from_previous(oldest));
        }
        let start = (end + 1).checked_sub(SEQUENCE_ROWS)?;
        (2 * change_count >= SEQUENCE_ROWS).then_some((start, hash))
    })
}

/// How often each distinct hash occurs among the training rows and among the rows of the other file.
#[derive(Default)]
struct RepeatCounts {
    /// `hash_counts[in_train][in_other]` counts the hashes that occur `in_train` times in the training rows and
    /// `in_other` times in the other file.
    hash_counts: [[usize; 4]; 4],
    /// The number of training rows.
    train_row_count: usize,
    /// The number of training rows that equal no other training row.
    unique_train_row_count: usize,
    /// The number of the other file's rows that equal a training row.
    matching_row_count: usize,
}

impl RepeatCounts {
    fn new(train_hashes: impl Iterator<Item = u64>, other_hashes: impl Iterator<Item = u64>) -> Self {
        // Each hash's lowest bit is replaced by a tag: 0 for a training row, and 1 for a row of the other file.
        let hashes = sorted(train_hashes.map(|hash| hash & !1).chain(other_hashes.map(|hash| hash | 1)));
        let mut repeats = Self::default();
        for equal_hashes in hashes.chunk_by(|one, next| one >> 1 == next >> 1) {
            let train_count = equal_hashes.partition_point(|hash| hash & 1 == 0);
            let other_count = equal_hashes.len() - train_count;
            if let Some(hash_count) =
                repeats.hash_counts.get_mut(train_count).and_then(|counts| counts.get_mut(other_count))
            {
                *hash_count += 1;
            }
            repeats.train_row_count += train_count;
            repeats.unique_train_row_count += usize::from(train_count == 1);
            repeats.matching_row_count += if train_count > 0 { other_count } else { 0 };
        }
        repeats
    }

    /// The Good-Turing estimate of the probability that a new row equals some training row.
    fn chance_of_match(&self) -> f64 {
        1.0 - self.unique_train_row_count as f64 / self.train_row_count as f64
    }

    /// An upper bound on `hash_counts[in_train][in_other]` if no row is a copy.
    ///
    /// Assume that the number of occurrences of a hash in each file is Poisson. The Cauchy-Schwarz inequality then
    /// bounds the expectation of that entry in terms of the expectations of `hash_counts[in_train + 1][in_other - 1]`
    /// and `hash_counts[in_train - 1][in_other + 1]`. The two Poisson rates need not be equal, so the bound holds even
    /// if the two files have different distributions.
    fn chance_upper_bound(&self, in_train: usize, in_other: usize) -> f64 {
        let sqrt_upper_bound = |count: usize| (count as f64).sqrt() + SQRT_COUNT_MARGIN;
        let factor = ((in_train + 1) * (in_other + 1)) as f64 / (in_train * in_other) as f64;
        factor.sqrt()
            * sqrt_upper_bound(self.hash_counts[in_train + 1][in_other - 1])
            * sqrt_upper_bound(self.hash_counts[in_train - 1][in_other + 1])
    }

    /// Whether the files share more hashes than chance allows. Copied rows normally occur once in each file, so they
    /// raise `hash_counts[1][1]`. If the training file has every row twice, they raise `[2][1]` or `[2][2]` instead.
    fn has_copies(&self) -> bool {
        [(1, 1), (2, 1), (2, 2)].into_iter().any(|(in_train, in_other)| {
            let sqrt_lower_bound = ((self.hash_counts[in_train][in_other] as f64).sqrt() - SQRT_COUNT_MARGIN).max(0.0);
            sqrt_lower_bound * sqrt_lower_bound > self.chance_upper_bound(in_train, in_other)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::random::{Purpose, Stream};

    /// Returns random rows. Each has one of `distinct_count` possible feature hashes, and one of two targets.
    fn random_rows(seed: u64, row_count: u64, distinct_count: u64) -> Vec<Fingerprint> {
        let stream = Stream::new(seed, Purpose::SyntheticData);
        let random_row =
            |row| Fingerprint::new(stream.draw(2 * row) % distinct_count, [(stream.draw(2 * row + 1) % 2) as f64]);
        (0..row_count).map(random_row).collect()
    }

    fn every_third(rows: &[Fingerprint]) -> Vec<Fingerprint> {
        rows.iter().step_by(3).copied().collect()
    }

    #[test]
    fn chance_matches_are_not_copies() {
        for seed in 0..20 {
            for distinct_count in [2, 10, 100, 500, 3000] {
                let known = KnownRows::from_training_rows(random_rows(seed, 1000, distinct_count));
                // The last sample has a different distribution.
                for other in [
                    random_rows(seed + 100, 1000, distinct_count),
                    random_rows(seed + 200, 50, distinct_count),
                    random_rows(7777, 3000, distinct_count / 2),
                ] {
                    assert_eq!(known.find_overlap(&other), Overlap::default(), "seed {seed}, {distinct_count} values");
                }
            }
        }
    }

    #[test]
    fn a_single_copy_is_found_where_rows_never_repeat() {
        let known = KnownRows::from_training_rows(random_rows(1, 500, u64::MAX));
        let mut other = random_rows(2, 200, u64::MAX);
        other[17] = known.fingerprints[300];
        assert_eq!(known.find_overlap(&other).copied_rows, [17]);
    }

    #[test]
    fn only_the_held_out_rows_of_a_reordered_copy_count_as_new() {
        let known = KnownRows {
            fingerprints: random_rows(1, 500, 4),
            is_train_row: (0..500).map(|row| row % 5 != 0).collect(),
        };
        let other = Vec::from_iter(known.fingerprints.iter().rev().copied());
        let copied_rows = known.find_overlap(&other).copied_rows;
        let held_out_hashes = (0..500).filter(|row| !copied_rows.contains(row)).map(|row| other[row].row_hash);
        assert_eq!(
            sorted(held_out_hashes),
            sorted(known.fingerprints.iter().step_by(5).map(|fingerprint| fingerprint.row_hash))
        );
    }

    #[test]
    fn a_copied_sequence_is_found_among_rows_with_few_values() {
        let known = KnownRows::from_training_rows(random_rows(1, 500, 10));
        let other = [&known.fingerprints[400..], &random_rows(2, 200, 10)].concat();
        assert_eq!(known.find_overlap(&other).copied_rows, Vec::from_iter(0..100));
    }

    #[test]
    fn unidentifiable_copies_are_reported() {
        let rows_with_many_repeats = KnownRows::from_training_rows(random_rows(1, 3000, 3000));
        assert!(
            rows_with_many_repeats
                .find_overlap(&every_third(&rows_with_many_repeats.fingerprints))
                .has_unidentifiable_copies
        );
        let distinct = random_rows(2, 300, u64::MAX);
        assert!(
            KnownRows::from_training_rows(distinct.repeat(2))
                .find_overlap(&every_third(&distinct))
                .has_unidentifiable_copies
        );
    }

    #[test]
    fn the_same_entities_with_new_targets_are_not_copies() {
        let monthly_snapshot = |positive_interval: u64| {
            Vec::from_iter((0..500).map(|id| Fingerprint::new(id, [f64::from(id % positive_interval == 0)])))
        };
        assert_eq!(
            KnownRows::from_training_rows(monthly_snapshot(10)).find_overlap(&monthly_snapshot(15)),
            Overlap::default()
        );
    }
}
