//! Makes features that say whether a text contains a word, a pair of words or a sequence of characters.

use indexmap::IndexMap;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::buckets::QuantisedFeature;
use super::fit::FitContext;
use super::responses::{FIXED_POINT_ONE, FixedPointTerms};
use super::text::{character_ngrams, normalise, word_ngrams};
use super::training_columns::TrainingColumn;
use super::vocabulary::Vocabulary;
use super::{FeatureTransform, Formula, TransformInput, hash_texts};
use crate::data::{TargetSpec, Values};
use crate::support::math;

/// N-grams are chosen from about this much of the distinct text.
const SAMPLE_BYTES: usize = 1 << 20;
/// Character n-grams are candidates only in texts up to this long. In longer text, words are more informative.
const SHORT_TEXT_BYTES: usize = 100;
const CHARACTER_NGRAM_LENGTHS: [usize; 2] = [4, 3];
/// An n-gram must be present in at least this many rows, and absent from at least this many.
const MIN_ROWS: f64 = 5.0;
/// An n-gram must be in at least this many distinct texts.
const MIN_TEXTS: usize = 2;
/// Two n-grams are near-duplicates if the Jaccard similarity of their sets of rows is at least this.
const MIN_DUPLICATE_JACCARD: f64 = 0.8;
/// A row's *terms* are the numbers that it adds to a sum: its weight, at this index, and then its weight times each
/// response. A *response* is the centred target, or the centred indicator of one class.
const WEIGHT_TERM: usize = 0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ngrams {
    /// The text column's position in the table. It is an array because other transforms read several columns.
    columns: [usize; 1],
    /// Each feature is 1 if the normalised text contains its n-gram, and otherwise 0.
    ngrams: Vec<String>,
}

/// An n-gram that may become a feature.
struct NgramCandidate<'a> {
    ngram: &'a str,
    /// The indices of the sampled distinct texts that contain the n-gram.
    text_indices: &'a [usize],
    /// The total weight of the rows that have those texts.
    weight: f64,
    /// The chi-squared statistic of its association with the responses.
    chi_squared: f64,
}

impl Ngrams {
    /// Chooses at most `max_ngrams` n-grams, and also returns their features' values for the training rows. `texts` has
    /// the normalised text of each of the column's levels (distinct values).
    pub fn fit(
        context: &FitContext,
        column: &TrainingColumn,
        texts: &[String],
        max_ngrams: usize,
    ) -> (Self, Vec<QuantisedFeature>) {
        let terms = &context.responses.terms;
        let sums_by_code = sum_terms_by_code(terms, &column.codes, texts.len() + 1);
        let sampling_interval = texts.iter().map(String::len).sum::<usize>().div_ceil(SAMPLE_BYTES).max(1);
        // Code 0 is a missing value, and has no text.
        let sums_by_text = Vec::from_iter(sums_by_code.chunks(terms.terms_per_row).skip(1).step_by(sampling_interval));
        let text_indices_by_ngram = texts_by_ngram(texts.iter().step_by(sampling_interval));

        // The weights are scaled to a mean of 1, so their total is the number of rows.
        let total_weight = column.codes.len() as f64;
        let mut candidates = Vec::new();
        for (&ngram, text_indices) in text_indices_by_ngram.iter().filter(|(_, indices)| indices.len() >= MIN_TEXTS) {
            let sum_of_term = |term: usize| text_indices.iter().map(|&index| sums_by_text[index][term]).sum::<f64>();
            let weight = sum_of_term(WEIGHT_TERM);
            if weight >= MIN_ROWS && total_weight - weight >= MIN_ROWS {
                let response_sums = (WEIGHT_TERM + 1..terms.terms_per_row).map(sum_of_term);
                let squared_response_sums: f64 = response_sums.map(|sum| sum * sum).sum();
                // The variance of a response's sum if the n-gram has no effect, plus 1 for smoothing.
                let null_variance = weight * (1.0 - weight / total_weight) + 1.0;
                let chi_squared = squared_response_sums / null_variance;
                candidates.push(NgramCandidate { ngram, text_indices, weight, chi_squared });
            }
        }
        let response_count = terms.terms_per_row - 1;
        let threshold = chi_squared_threshold(response_count, candidates.len());
        candidates.retain(|candidate| candidate.chi_squared > threshold);
        candidates.sort_by(|one, other| other.chi_squared.total_cmp(&one.chi_squared));
        let text_weights = Vec::from_iter(sums_by_text.iter().map(|sums| sums[WEIGHT_TERM]));
        let ngrams = without_near_duplicates(&candidates, &text_weights, max_ngrams);

        let feature_of_ngram = |ngram: &String| {
            // A missing value (code 0) contains no n-gram.
            let mut has_ngram_by_code = vec![0];
            has_ngram_by_code.extend(texts.iter().map(|text| u8::from(text.contains(ngram.as_str()))));
            let row_buckets = column.codes.iter().map(|&code| has_ngram_by_code[code as usize]).collect();
            QuantisedFeature { bucket_values: vec![0.0, 1.0], row_buckets }
        };
        let training_features = ngrams.par_iter().map(feature_of_ngram).collect();
        (Self { columns: [column.vocabulary.column], ngrams }, training_features)
    }
}

/// For each level code in turn, the sum of each term over the rows that have that code.
fn sum_terms_by_code(terms: &FixedPointTerms, row_codes: &[u32], code_count: usize) -> Vec<f64> {
    let mut sums_by_code = vec![0.0; code_count * terms.terms_per_row];
    for (row, &code) in row_codes.iter().enumerate() {
        let sums = &mut sums_by_code[code as usize * terms.terms_per_row..][..terms.terms_per_row];
        sums.iter_mut().zip(terms.row(row)).for_each(|(sum, &term)| *sum += f64::from(term) / FIXED_POINT_ONE);
    }
    sums_by_code
}

/// For each n-gram, the ascending positions of the texts that contain it. A text's word n-grams are inserted before its
/// character n-grams.
fn texts_by_ngram<'a>(texts: impl Iterator<Item = &'a String>) -> IndexMap<&'a str, Vec<usize>, FxBuildHasher> {
    let mut texts_by_ngram = IndexMap::<_, Vec<usize>, _>::default();
    for (position, text) in texts.enumerate() {
        let mut ngrams = word_ngrams(text);
        if text.len() <= SHORT_TEXT_BYTES {
            ngrams.extend(CHARACTER_NGRAM_LENGTHS.into_iter().flat_map(|length| character_ngrams(text, length)));
        }
        for ngram in ngrams {
            let positions = texts_by_ngram.entry(ngram).or_default();
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        }
    }
    texts_by_ngram
}

/// A chi-squared value that few of this many candidates exceed by chance. The tail bound is that of Laurent and
/// Massart, "Adaptive Estimation of a Quadratic Functional by Model Selection" (2000).
fn chi_squared_threshold(degrees_of_freedom: usize, candidate_count: usize) -> f64 {
    let (degrees_of_freedom, tail_exponent) =
        (degrees_of_freedom as f64, 0.5 * f64::from(math::ln(candidate_count.max(2) as f32)));
    degrees_of_freedom + 2.0 * (degrees_of_freedom * tail_exponent).sqrt() + 2.0 * tail_exponent
}

/// The first `max_ngrams` candidates that are not near-duplicates of earlier ones. `text_weights` has the total row
/// weight of each sampled text.
fn without_near_duplicates(candidates: &[NgramCandidate], text_weights: &[f64], max_ngrams: usize) -> Vec<String> {
    let mut chosen_candidates = Vec::<&NgramCandidate>::new();
    let mut chosen_indices_by_text = vec![Vec::<usize>::new(); text_weights.len()];
    for candidate in candidates {
        if chosen_candidates.len() == max_ngrams {
            break;
        }
        // For each chosen n-gram, the weight of the rows that contain both it and this candidate.
        let mut shared_weights = vec![0.0; chosen_candidates.len()];
        for &text_index in candidate.text_indices {
            chosen_indices_by_text[text_index]
                .iter()
                .for_each(|&chosen| shared_weights[chosen] += text_weights[text_index]);
        }
        let is_duplicate = |(other, &shared_weight): (&&NgramCandidate, &f64)| {
            let union_weight = candidate.weight + other.weight - shared_weight;
            shared_weight >= MIN_DUPLICATE_JACCARD * union_weight
        };
        if !chosen_candidates.iter().zip(&shared_weights).any(is_duplicate) {
            candidate
                .text_indices
                .iter()
                .for_each(|&text_index| chosen_indices_by_text[text_index].push(chosen_candidates.len()));
            chosen_candidates.push(candidate);
        }
    }
    chosen_candidates.into_iter().map(|candidate| candidate.ngram.to_owned()).collect()
}

/// Computes `feature_count` features once for each distinct normalised text, and gives each feature's value for each
/// row. A missing value gets 0, as does every row of a column that is not text.
pub fn apply_to_texts(
    values: &Values,
    feature_count: usize,
    features_of_text: impl Fn(&str) -> Vec<f32> + Sync,
) -> Vec<Vec<f32>> {
    let Values::Text { codes, levels } = values else { return vec![vec![0.0; values.floats().count()]; feature_count] };
    // A batch may list levels that none of its rows has.
    let mut is_used = vec![false; levels.len()];
    codes.iter().filter(|&&code| code != Values::MISSING_CODE).for_each(|&code| is_used[code as usize] = true);
    let features_of_level =
        |(level, is_used): (&String, bool)| if is_used { features_of_text(&normalise(level)) } else { Vec::new() };
    let features_by_level: Vec<Vec<f32>> = levels.par_iter().zip(is_used).map(features_of_level).collect();
    let feature = |index: usize| {
        codes
            .iter()
            .map(|&code| features_by_level.get(code as usize).map_or(0.0, |level_features| level_features[index]))
            .collect()
    };
    (0..feature_count).into_par_iter().map(feature).collect()
}

impl FeatureTransform for Ngrams {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn columns_mut(&mut self) -> &mut [usize] {
        &mut self.columns
    }

    fn feature_count(&self) -> usize {
        self.ngrams.len()
    }

    fn feature_names(&self, column_name: &str, _: &TargetSpec) -> Vec<String> {
        self.ngrams.iter().map(|ngram| format!("contains({column_name}; \"{ngram}\")")).collect()
    }

    fn apply(&self, input: &TransformInput) -> Vec<Vec<f32>> {
        apply_to_texts((input.column_values)(self.columns[0]), self.feature_count(), |text| {
            self.ngrams.iter().map(|ngram| f32::from(text.contains(ngram.as_str()))).collect()
        })
    }

    fn formula(&self, feature: usize) -> Formula<'_> {
        Formula::Contains { column: self.columns[0], ngram: &self.ngrams[feature] }
    }

    fn is_valid(&self, _: &[Vocabulary]) -> bool {
        true
    }

    fn hash_into(&self, hash_input: &mut Vec<u64>) {
        hash_texts(&self.ngrams, hash_input);
    }
}
