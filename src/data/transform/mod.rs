//! Defines fitted transforms, such as target statistics (target encoding). A transform is learned from the training
//! rows. It makes numeric *fitted features*, which are appended to the table's own columns.
//!
//! [`FittedTransforms::new`] learns the transforms. It also keeps the fitted features' values for the training rows,
//! each computed without its own row's target. Only the [`Transforms`] are stored in the model. They compute the
//! features for any row that was not a training row.
//!
//! To add a kind of transform, implement [`FeatureTransform`] in a new file, add a variant to [`Transform`], and fit it
//! in `fit.rs`. The scoring script of the XGBoost export must also be able to apply it, and the ONNX export must handle
//! its [`Formula`].

mod buckets;
mod combinations;
mod fit;
mod ngrams;
mod out_of_fold_sums;
mod responses;
mod statistics;
#[cfg(test)]
mod tests;
mod text;
mod training_columns;
mod vocabulary;
mod word_score;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::fit::{FittedTransforms, max_combination_features};
pub use self::out_of_fold_sums::RowDependence;
pub use self::text::WORD_SEPARATOR_REGEX;
pub(super) use self::text::count_words;
pub use self::vocabulary::{LevelMatching, Vocabulary};
use super::{ColumnType, Field, TargetSpec, Values};

/// A model's fitted transforms. They are saved in the model's file, so their serialised form must stay compatible.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Transforms {
    /// For each column that a target statistic uses, the levels (categories) that it had in training. A level's
    /// position determines its integer code.
    vocabularies: Vec<Vocabulary>,
    /// The transforms. Their features follow the table's columns, in this order.
    steps: Vec<Transform>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Transform {
    Statistics(statistics::TargetStatistics),
    Ngrams(ngrams::Ngrams),
    WordScore(word_score::WordScore),
}

impl Transform {
    fn as_dyn_mut(&mut self) -> &mut dyn FeatureTransform {
        match self {
            Self::Statistics(transform) => transform,
            Self::Ngrams(transform) => transform,
            Self::WordScore(transform) => transform,
        }
    }

    fn as_dyn(&self) -> &dyn FeatureTransform {
        match self {
            Self::Statistics(transform) => transform,
            Self::Ngrams(transform) => transform,
            Self::WordScore(transform) => transform,
        }
    }
}

trait FeatureTransform {
    /// The positions of the table's columns that it reads.
    fn columns(&self) -> &[usize];

    fn columns_mut(&mut self) -> &mut [usize];

    /// For each of its columns, the position of the column's vocabulary in [`Transforms`]. Empty for a transform that
    /// reads text.
    fn vocabulary_positions(&self) -> &[usize] {
        &[]
    }

    /// The number of features that it makes.
    fn feature_count(&self) -> usize;

    /// The name of each feature. `input_names` has the names of the transform's input columns, joined with `×`.
    fn feature_names(&self, input_names: &str, target: &TargetSpec) -> Vec<String>;

    /// The values of each feature, for rows that it was not fitted on.
    fn apply(&self, input: &TransformInput) -> Vec<Vec<f32>>;

    /// How to compute one of its features.
    fn formula(&self, feature: usize) -> Formula<'_>;

    /// Validates a transform that was read from a model's file, so that [`FeatureTransform::apply`] can rely on it.
    fn is_valid(&self, vocabularies: &[Vocabulary]) -> bool;

    /// Appends everything that determines the transform's output to `hash_input`, which the caller will hash.
    fn hash_into(&self, hash_input: &mut Vec<u64>);
}

/// How a fitted feature is computed, for exports.
pub enum Formula<'a> {
    /// A table lookup. `vocabularies` are positions for [`Transforms::vocabulary`]. A row's key is a mixed-radix number
    /// whose digits are the row's codes in those vocabularies. `values` has a value for each of `keys`, and then one
    /// for any other key.
    Lookup { vocabularies: &'a [usize], keys: &'a [u64], values: Vec<f32> },
    /// Whether the column's normalised text contains the n-gram.
    Contains { column: usize, ngram: &'a str },
    /// A score computed from all the words of a text. See `word_score.rs`.
    WordScore,
}

/// Gives the values of the table's column at a position.
pub type ColumnValues<'a> = dyn Fn(usize) -> &'a Values + Sync + 'a;

/// The rows that transforms are applied to.
struct TransformInput<'a, 'b> {
    column_values: &'b ColumnValues<'a>,
    vocabularies: &'b [Vocabulary],
    /// Each vocabulary's code for each row. Empty for a vocabulary that is not needed.
    codes: &'b [Vec<u32>],
}

/// The result of [`Transforms::apply`].
pub struct TransformOutput {
    /// The values of each feature that was asked for.
    pub features: Vec<Values>,
    /// For each categorical column that was looked up, other than free text: its position, and the number of rows whose
    /// level was not seen in training.
    pub rows_with_unseen_level: Vec<(usize, u64)>,
}

impl Transforms {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The number of fitted features.
    pub fn feature_count(&self) -> usize {
        self.steps.iter().map(|transform| transform.as_dyn().feature_count()).sum()
    }

    /// For each fitted feature, the positions of the table's columns that it is made from.
    pub fn source_columns(&self) -> Vec<&[usize]> {
        self.steps
            .iter()
            .map(Transform::as_dyn)
            .flat_map(|transform| vec![transform.columns(); transform.feature_count()])
            .collect()
    }

    /// The formula of each fitted feature.
    pub fn formulas(&self) -> Vec<Formula<'_>> {
        let steps = self.steps.iter().map(Transform::as_dyn);
        steps
            .flat_map(|transform| (0..transform.feature_count()).map(move |feature| transform.formula(feature)))
            .collect()
    }

    pub fn vocabulary(&self, position: usize) -> &Vocabulary {
        &self.vocabularies[position]
    }

    /// The table's `columns`, followed by the fitted features.
    pub fn fields(&self, columns: &[Field], target: &TargetSpec) -> Vec<Field> {
        let mut fields = columns.to_vec();
        for transform in self.steps.iter().map(Transform::as_dyn) {
            let mut input_names =
                Vec::from_iter(transform.columns().iter().map(|&column| columns[column].name.clone()));
            for (input_name, &position) in input_names.iter_mut().zip(transform.vocabulary_positions()) {
                if self.vocabularies[position].matching == LevelMatching::Normalised {
                    *input_name = format!("normalised {input_name}");
                }
            }
            let names = transform.feature_names(&input_names.join(" × "), target);
            fields.extend(names.into_iter().map(|name| Field { name, kind: ColumnType::Number }));
        }
        fields
    }

    /// Returns only the transforms that make any of the `requested` features, with their columns renumbered by
    /// `new_column_position`. Also returns the position in `self` of each feature that those transforms make.
    pub fn subset(&self, requested: &[usize], new_column_position: &dyn Fn(usize) -> usize) -> (Self, Vec<usize>) {
        let (mut subset, mut feature_positions, mut first_feature) = (Self::default(), Vec::new(), 0);
        let mut kept_vocabulary_positions = indexmap::IndexSet::new();
        for transform in &self.steps {
            let feature_range = first_feature..first_feature + transform.as_dyn().feature_count();
            first_feature = feature_range.end;
            if !requested.iter().any(|feature| feature_range.contains(feature)) {
                continue;
            }
            let mut transform = transform.clone();
            transform.as_dyn_mut().columns_mut().iter_mut().for_each(|column| *column = new_column_position(*column));
            if let Transform::Statistics(statistics) = &mut transform {
                // Each position in `self.vocabularies` becomes a position among the vocabularies that are kept.
                for position in &mut statistics.vocabulary_positions {
                    (*position, _) = kept_vocabulary_positions.insert_full(*position);
                }
            }
            subset.steps.push(transform);
            feature_positions.extend(feature_range);
        }
        for position in kept_vocabulary_positions {
            let Vocabulary { column, matching, levels, .. } = &self.vocabularies[position];
            subset.vocabularies.push(Vocabulary::new(new_column_position(*column), *matching, levels.clone()));
        }
        (subset, feature_positions)
    }

    /// The levels that a categorical column had in training. `None` if no target statistic uses them.
    pub fn levels(&self, column: usize) -> Option<&[String]> {
        let is_match =
            |candidate: &&Vocabulary| candidate.column == column && candidate.matching == LevelMatching::Exact;
        self.vocabularies.iter().find(is_match).map(|vocabulary| &vocabulary.levels[..])
    }

    /// Computes the fitted features at the ascending positions `requested`. `column_values` is called only for those
    /// features' source columns.
    pub fn apply(&self, requested: &[usize], column_values: &ColumnValues) -> TransformOutput {
        // Each transform that is needed, with the position of its first feature.
        let (mut needed_transforms, mut first_feature) = (Vec::new(), 0);
        for transform in &self.steps {
            let feature_range = first_feature..first_feature + transform.as_dyn().feature_count();
            if requested.iter().any(|feature| feature_range.contains(feature)) {
                needed_transforms.push((transform, first_feature));
            }
            first_feature = feature_range.end;
        }
        let encode = |(position, vocabulary): (usize, &Vocabulary)| {
            let is_needed = needed_transforms
                .iter()
                .any(|(transform, _)| transform.as_dyn().vocabulary_positions().contains(&position));
            if is_needed { vocabulary.encode(column_values(vocabulary.column)) } else { Vec::new() }
        };
        let codes: Vec<_> = self.vocabularies.par_iter().enumerate().map(encode).collect();
        let input = TransformInput { column_values, vocabularies: &self.vocabularies, codes: &codes };
        let features = needed_transforms.par_iter().flat_map_iter(|&(transform, first_feature)| {
            let features = (first_feature..).zip(transform.as_dyn().apply(&input));
            features
                .filter(|(feature, _)| requested.binary_search(feature).is_ok())
                .map(|(_, values)| Values::F32(values))
        });

        let mut unseen_rows_by_column = Vec::new();
        for (vocabulary, codes) in self.vocabularies.iter().zip(&codes) {
            // The other kinds of matching are for integer columns and for normalised copies of text columns.
            let is_categorical = vocabulary.matching == LevelMatching::Exact;
            let was_encoded = !codes.is_empty();
            if is_categorical && was_encoded && !self.reads_as_text(vocabulary.column) {
                let rows = codes.iter().filter(|&&code| code == vocabulary.unseen_code()).count();
                unseen_rows_by_column.push((vocabulary.column, rows as u64));
            }
        }
        TransformOutput { features: features.collect(), rows_with_unseen_level: unseen_rows_by_column }
    }

    /// Adds the transforms of `other` that `self` lacks. Returns the position in `self` of each of `other`'s features.
    pub fn merge(&mut self, other: Self) -> Vec<usize> {
        fn find_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
            list.iter().position(|existing| *existing == item).unwrap_or_else(|| {
                list.push(item);
                list.len() - 1
            })
        }
        let new_vocabulary_positions = Vec::from_iter(
            other.vocabularies.into_iter().map(|vocabulary| find_or_push(&mut self.vocabularies, vocabulary)),
        );
        let mut feature_positions = Vec::new();
        for mut transform in other.steps {
            if let Transform::Statistics(statistics) = &mut transform {
                statistics
                    .vocabulary_positions
                    .iter_mut()
                    .for_each(|position| *position = new_vocabulary_positions[*position]);
            }
            let feature_count = transform.as_dyn().feature_count();
            let transform_position = find_or_push(&mut self.steps, transform);
            let first_feature: usize =
                self.steps[..transform_position].iter().map(|earlier| earlier.as_dyn().feature_count()).sum();
            feature_positions.extend(first_feature..first_feature + feature_count);
        }
        feature_positions
    }

    /// Whether some transform reads the column's words, rather than looking up its levels in a vocabulary. If so, a
    /// value that was not seen in training is normal and still usable.
    fn reads_as_text(&self, column: usize) -> bool {
        self.steps
            .iter()
            .map(Transform::as_dyn)
            .any(|transform| transform.vocabulary_positions().is_empty() && transform.columns() == [column])
    }

    /// Whether the transforms can be applied to a table with this many columns.
    pub fn are_valid_for(&self, column_count: usize) -> bool {
        self.steps.iter().map(Transform::as_dyn).all(|transform| {
            let has_valid_columns =
                !transform.columns().is_empty() && transform.columns().iter().all(|&column| column < column_count);
            has_valid_columns && transform.is_valid(&self.vocabularies)
        })
    }

    /// Appends everything that determines the features to `hash_input`. For a categorical column's own vocabulary
    /// (`LevelMatching::Exact`), only the number of levels is appended, and not their names.
    pub fn hash_into(&self, hash_input: &mut Vec<u64>) {
        for vocabulary in &self.vocabularies {
            hash_input.extend([vocabulary.column as u64, vocabulary.matching as u64, vocabulary.levels.len() as u64]);
            if vocabulary.matching != LevelMatching::Exact {
                hash_texts(&vocabulary.levels, hash_input);
            }
        }
        for transform in self.steps.iter().map(Transform::as_dyn) {
            hash_input.extend([transform.columns().len() as u64, transform.feature_count() as u64]);
            hash_input.extend(
                transform.columns().iter().chain(transform.vocabulary_positions()).map(|&position| position as u64),
            );
            transform.hash_into(hash_input);
        }
    }
}

fn hash_texts(texts: &[String], hash_input: &mut Vec<u64>) {
    for text in texts {
        hash_input.push(text.len() as u64);
        hash_input.extend(text.bytes().map(u64::from));
    }
}
