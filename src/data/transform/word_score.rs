//! Derives a feature that is a linear score over all the words of a text. The score combines the evidence of words that
//! are too rare to get features of their own.
//!
//! As in naive Bayes, each word's weight is estimated alone. It is the mean response of the rows that contain the word,
//! shrunk towards the overall mean. A response is the target, or the 0/1 indicator of one class of a multiclass target.
//!
//! In this file, a pair of adjacent words also counts as a word.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::buckets::{Buckets, QuantisedFeature};
use super::fit::FitContext;
use super::ngrams::apply_to_texts;
use super::responses::FIXED_POINT_ONE;
use super::statistics::shrunk_mean;
use super::text::word_ngrams;
use super::training_columns::{TrainingColumn, positions_of_highest_counts};
use super::vocabulary::Vocabulary;
use super::{FeatureTransform, Formula, TransformInput, hash_texts};
use crate::data::TargetSpec;

const MAX_WORDS: usize = 30_000;
/// The words are chosen from about this many distinct texts.
const SAMPLE_TEXTS: usize = 100_000;
/// A word's weight is shrunk as if this many more rows, each with the overall mean response, contained the word.
const PRIOR_ROWS: f64 = 10.0;
/// Word weights are multiplied by this and stored as integers, so their sums are exact in any programming language.
const WEIGHT_SCALE: f64 = 1_024.0;
/// A score is kept if its held-out covariance with the response exceeds this many standard errors.
const MIN_SIGNIFICANCE: f64 = 3.0;
/// The number of quantile buckets that the training rows' scores are quantised to.
const BUCKET_COUNT: usize = 128;

/// A text's score is the sum of the weights of its distinct words, divided by the square root of their number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WordScore {
    columns: [usize; 1],
    /// Words and pairs of words, sorted, each with a space at both ends.
    words: Vec<String>,
    /// One for each derived feature.
    outputs: Vec<ResponseWeights>,
}

/// The weights of one derived feature, which scores one response.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ResponseWeights {
    /// The class whose indicator is the response. `None` unless the target has more than two classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<u32>,
    /// One for each word.
    weights: Vec<i32>,
}

/// The known words of one text, as positions in the sorted list of words.
#[derive(Default)]
struct Document {
    word_positions: Vec<u32>,
    /// The number of distinct words in the text, including words that are not in the list.
    distinct_word_count: usize,
}

impl Document {
    fn new(text: &str, position_of: impl Fn(&str) -> Option<usize>) -> Self {
        let distinct = distinct_words(text);
        let word_positions =
            distinct.iter().filter_map(|word| position_of(word)).map(|position| position as u32).collect();
        Self { word_positions, distinct_word_count: distinct.len() }
    }

    fn score(&self, weight_of: impl Fn(usize) -> i32) -> f32 {
        let sum: i64 = self.word_positions.iter().map(|&position| i64::from(weight_of(position as usize))).sum();
        (sum as f64 / WEIGHT_SCALE / (self.distinct_word_count.max(1) as f64).sqrt()) as f32
    }
}

fn distinct_words(text: &str) -> Vec<&str> {
    let mut words = word_ngrams(text);
    words.sort_unstable();
    words.dedup();
    words
}

/// The commonest words that are in at least two distinct texts, sorted.
fn choose_words(texts: &[String]) -> Vec<String> {
    let mut counts = FxHashMap::<&str, u32>::default();
    for text in texts.iter().step_by(texts.len().div_ceil(SAMPLE_TEXTS).max(1)) {
        distinct_words(text).into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
    }
    let mut repeated_words = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count >= 2));
    repeated_words.sort_unstable();
    let counts = Vec::from_iter(repeated_words.iter().map(|(_, count)| *count));
    positions_of_highest_counts(&counts, MAX_WORDS)
        .into_iter()
        .map(|index| repeated_words[index].0.to_owned())
        .collect()
}

/// `sums` covers the rows that contain the word. It has their total sample weight, and then the weighted sum of each
/// response.
fn word_weight(sums: &[i64], response_index: usize) -> i32 {
    (shrunk_mean(sums, response_index, PRIOR_ROWS) * WEIGHT_SCALE) as i32
}

impl WordScore {
    /// `texts` has the normalised text of each of the column's levels. Also returns the features of the training rows.
    /// Those are held-out scores, so a row's own target does not leak into them.
    pub fn fit(context: &FitContext, column: &TrainingColumn, texts: &[String]) -> (Self, Vec<QuantisedFeature>) {
        // `weighted_responses` has each row's sample weight, and then its weighted responses, in fixed point.
        let (weighted_responses, classes) = (&context.responses.terms, &context.responses.class_by_response);
        let words = choose_words(texts);
        let position_by_word: FxHashMap<&str, usize> = words.iter().map(String::as_str).zip(0..).collect();
        // `documents` is indexed by code, and code 0, a missing value, is an empty document.
        let mut documents = vec![Document::default()];
        documents
            .par_extend(texts.par_iter().map(|text| Document::new(text, |word| position_by_word.get(word).copied())));
        let document = |row: usize| &documents[column.codes[row] as usize];

        let mut held_out_scores = vec![vec![0.0; column.codes.len()]; classes.len()];
        let words_of = |row: usize| &document(row).word_positions[..];
        // The sums have a cell for each word, which adds up the rows that contain it. Each row is scored from sums that
        // leave out the row itself, and any other rows that would leak its target.
        let sums_by_word =
            context.holdout.visit_held_out_sums(weighted_responses, words.len(), words_of, |row, sums| {
                for (response_index, scores) in held_out_scores.iter_mut().enumerate() {
                    scores[row] = document(row).score(|position| word_weight(sums.cell(position), response_index));
                }
            });
        let (mut outputs, mut training_features) = (Vec::new(), Vec::new());
        for (response_index, scores) in held_out_scores.iter().enumerate() {
            // The sum of these products is proportional to the covariance of the score and the response.
            let product = |(row, &score): (usize, &f32)| {
                f64::from(score) * f64::from(weighted_responses.row(row)[1 + response_index]) / FIXED_POINT_ONE
            };
            let products = scores.iter().enumerate().map(product);
            let standard_error_of_sum = products.clone().map(|product| product * product).sum::<f64>().sqrt();
            if products.sum::<f64>() > MIN_SIGNIFICANCE * standard_error_of_sum {
                let weights = sums_by_word.cells().map(|sums| word_weight(sums, response_index)).collect();
                outputs.push(ResponseWeights { class: classes[response_index], weights });
                training_features
                    .push(Buckets::from_quantiles(scores, BUCKET_COUNT, /* min_width */ 0.0).quantise(scores));
            }
        }
        (Self { columns: [column.vocabulary.column], words, outputs }, training_features)
    }
}

impl FeatureTransform for WordScore {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn columns_mut(&mut self) -> &mut [usize] {
        &mut self.columns
    }

    fn feature_count(&self) -> usize {
        self.outputs.len()
    }

    fn feature_names(&self, column_name: &str, target: &TargetSpec) -> Vec<String> {
        let name = |output: &ResponseWeights| match output.class.and_then(|class| target.classes.get(class as usize)) {
            Some(class) => format!("word_score({column_name}; {class})"),
            None => format!("word_score({column_name})"),
        };
        self.outputs.iter().map(name).collect()
    }

    fn apply(&self, input: &TransformInput) -> Vec<Vec<f32>> {
        apply_to_texts((input.column_values)(self.columns[0]), self.feature_count(), |text| {
            let document = Document::new(text, |word| {
                self.words.binary_search_by(|known_word| known_word.as_str().cmp(word)).ok()
            });
            self.outputs.iter().map(|output| document.score(|position| output.weights[position])).collect()
        })
    }

    fn formula(&self, _: usize) -> Formula<'_> {
        Formula::WordScore
    }

    fn is_valid(&self, _: &[Vocabulary]) -> bool {
        self.words.is_sorted() && self.outputs.iter().all(|output| output.weights.len() == self.words.len())
    }

    fn hash_into(&self, hash_input: &mut Vec<u64>) {
        hash_input.push(self.words.len() as u64);
        hash_texts(&self.words, hash_input);
        hash_input.extend(self.outputs.iter().flat_map(|output| &output.weights).map(|&weight| weight as u64));
    }
}
