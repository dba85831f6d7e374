//! Adds the ONNX nodes that turn the graph's inputs into the features that the trees split on.

use rustc_hash::FxHashMap;

use super::graph::Tensor;
use super::inputs::GraphInputs;
use super::patterns;
use super::proto::{DataType, TensorProto};
use crate::data::ColumnType;
use crate::data::transform::{Formula, LevelMatching, Vocabulary};
use crate::engine::trees::Model;
use crate::engine::trees::model::ValueRule;
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// The maximum total length of the levels that are matched by regular expressions, since RE2 limits a pattern's size.
const MAX_PATTERN_BYTES: usize = 40_000;

/// Adds the nodes for each feature to the graph. A fitted feature, such as a target statistic, is computed from columns
/// by a transform that was learned in training. Fitted features that need the same lookup share its nodes.
pub struct FeatureBuilder<'g> {
    model: &'g Model,
    inputs: &'g GraphInputs<'g>,
    /// How each fitted feature is computed.
    formulas: Vec<Formula<'g>>,
    /// A cache, from a vocabulary's index to the tensor of each row's code in that vocabulary. A vocabulary lists the
    /// levels of one column.
    codes_by_vocabulary: FxHashMap<usize, Tensor<'g>>,
    /// A cache, from a lookup table to the tensor of each row's index in it. A lookup table has a fitted feature's
    /// value for each combination of levels, and is identified by the arguments of `lookup_indices`.
    lookup_indices_by_table: FxHashMap<(&'g [usize], &'g [u64]), Tensor<'g>>,
}

impl<'g> FeatureBuilder<'g> {
    pub fn new(model: &'g Model, inputs: &'g GraphInputs<'g>) -> Self {
        Self {
            model,
            inputs,
            formulas: model.transforms.formulas(),
            codes_by_vocabulary: FxHashMap::default(),
            lookup_indices_by_table: FxHashMap::default(),
        }
    }

    /// One feature as doubles. A missing number is NaN. A category is its level's position plus one, or 0 if missing.
    /// `position` indexes the model's features, in which the fitted features follow the table's columns.
    pub fn feature_tensor(&mut self, position: usize) -> Result<Tensor<'g>> {
        if let Some(formula_index) = position.checked_sub(self.model.raw_feature_count()) {
            return self.fitted_feature(formula_index, &self.model.field(position).name);
        }
        let feature = &self.model.features[position];
        if feature.field.kind == ColumnType::Category {
            // An imported XGBoost model may have an extra last level, for the categories that no split lists.
            let unseen_code =
                if feature.rule == Some(ValueRule::LastLevelIsCatchAll) { feature.levels.len() } else { 0 };
            return Ok(self
                .inputs
                .category_codes(&feature.field.name, &feature.levels, unseen_code as i64)
                .cast(DataType::Double));
        }
        let numbers = self.inputs.numbers(&feature.field.name);
        if feature.rule == Some(ValueRule::ZeroIsMissing) {
            let is_nonzero = numbers.unary("Abs").binary("Greater", ValueRule::ZERO_TOLERANCE);
            return Ok(is_nonzero.if_else(numbers, f64::NAN));
        }
        Ok(numbers)
    }

    fn fitted_feature(&mut self, formula_index: usize, name: &str) -> Result<Tensor<'g>> {
        match self.formulas[formula_index] {
            Formula::Lookup { vocabularies: vocabulary_indices, keys, ref values } => {
                let lookup_table = TensorProto::doubles(&Vec::from_iter(values.iter().copied().map(f64::from)));
                Ok(self.lookup_indices(vocabulary_indices, keys)?.gather_from(lookup_table))
            }
            Formula::Contains { column, ngram } => {
                let (text, is_missing) = self.strings_and_missing(column)?;
                let contains_ngram = text.matches_regex(patterns::pattern_for_ngram(ngram)).cast(DataType::Double);
                Ok(is_missing.if_else(0.0, contains_ngram))
            }
            Formula::WordScore => Err(Error::input(format!(
                "the trees use the text feature {}, which ONNX cannot express. Train with --set \
                 features.word_score=false",
                quote(name)
            ))),
        }
    }

    /// Each row's index in a lookup table. A row's key is a mixed-radix number, whose digits are the row's codes in
    /// the given vocabularies. A key that is not in `keys` gets the index `keys.len()`.
    fn lookup_indices(&mut self, vocabulary_indices: &'g [usize], keys: &'g [u64]) -> Result<Tensor<'g>> {
        if let Some(&indices) = self.lookup_indices_by_table.get(&(vocabulary_indices, keys)) {
            return Ok(indices);
        }
        let mut row_keys = self.vocabulary_codes(vocabulary_indices[0])?;
        for &vocabulary_index in &vocabulary_indices[1..] {
            let radix = self.model.transforms.vocabulary(vocabulary_index).code_count() as i64;
            row_keys = row_keys * radix + self.vocabulary_codes(vocabulary_index)?;
        }
        let indices = row_keys.look_up_integers(keys.iter().map(|&key| key as i64).zip(0..), keys.len() as i64);
        self.lookup_indices_by_table.insert((vocabulary_indices, keys), indices);
        Ok(indices)
    }

    fn vocabulary_codes(&mut self, vocabulary_index: usize) -> Result<Tensor<'g>> {
        if let Some(&codes) = self.codes_by_vocabulary.get(&vocabulary_index) {
            return Ok(codes);
        }
        let vocabulary = self.model.transforms.vocabulary(vocabulary_index);
        let (name, unseen_code) = (&self.model.field(vocabulary.column).name, vocabulary.unseen_code().into());
        let codes = match vocabulary.matching {
            LevelMatching::Exact | LevelMatching::Integer => {
                self.inputs.category_codes(name, &vocabulary.levels, unseen_code)
            }
            LevelMatching::Normalised => self.normalised_codes(vocabulary)?,
        };
        self.codes_by_vocabulary.insert(vocabulary_index, codes);
        Ok(codes)
    }

    /// The codes of a vocabulary that ignores case and punctuation. A text matches at most one level, so its code is
    /// found one bit at a time. For each bit, one regular expression matches all the levels whose codes have that bit
    /// set.
    fn normalised_codes(&self, vocabulary: &Vocabulary) -> Result<Tensor<'g>> {
        let levels = &vocabulary.levels;
        if levels.iter().map(String::len).sum::<usize>() > MAX_PATTERN_BYTES {
            return Err(self.unsupported_text_error(vocabulary.column));
        }
        let (text, is_missing) = self.strings_and_missing(vocabulary.column)?;
        let mut codes = self.inputs.zeros().cast(DataType::Int64);
        for bit_mask in (0..usize::BITS).map(|shift| 1_usize << shift).take_while(|&bit_mask| bit_mask <= levels.len())
        {
            let levels_with_bit_set =
                (1_usize..).zip(levels).filter(|(code, _)| code & bit_mask != 0).map(|(_, level)| level);
            codes = codes
                + text.matches_regex(patterns::pattern_for_levels(levels_with_bit_set)).if_else(bit_mask as i64, 0);
        }
        let matches_no_level = codes.equals(0);
        let missing_code = 0_i64;
        Ok(is_missing.if_else(missing_code, matches_no_level.if_else(i64::from(vocabulary.unseen_code()), codes)))
    }

    /// A column's strings, and whether each is missing.
    fn strings_and_missing(&self, column: usize) -> Result<(Tensor<'g>, Tensor<'g>)> {
        let name = &self.model.field(column).name;
        let text = self.inputs.text(name).ok_or_else(|| self.unsupported_text_error(column))?;
        let missing_markers = &self.model.parsing_rules.missing;
        let mut codes_by_text = self.model.recipe.codes_by_level_text(name, self.model.levels(column), missing_markers);
        // Keep only the strings with code 0, which means missing.
        codes_by_text.retain(|_, code| *code == 0);
        let is_missing = text.look_up_strings(codes_by_text, /* default */ 1).equals(0);
        Ok((text, is_missing))
    }

    fn unsupported_text_error(&self, column: usize) -> Error {
        Error::input(format!(
            "ONNX cannot express the text features of the column {}. Train with --set data.text=[]",
            quote(&self.model.field(column).name)
        ))
    }
}
