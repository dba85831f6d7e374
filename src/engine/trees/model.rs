//! A trained ensemble: its file format, validation and hash.

use std::io::{self, Write};
use std::path::Path;
use std::thread;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::checksum::{self, ChecksumWriter};
use super::drift::TrainingProfile;
use super::explain::Threshold;
use super::intervals::Calibration;
use super::parallel_serialisation::{serialise_chunks, try_serialise_chunks};
use super::sort_keys::{Cut, KeySpace};
use super::tree::{SplitCondition, Tree};
use crate::config::ValueParsingRules;
use crate::data::transform::Transforms;
use crate::data::{ColumnType, Field, PreprocessingRecipe, TargetSpec};
use crate::objective::Task;
use crate::support::error::{Error, Result};

const FORMAT: &str = "hothouse-trees";
/// Version 2 added the table's schema, fitted features and offset columns. A model that has none of these is still
/// written as version 1.
const FORMAT_VERSION: u32 = 2;
/// Prediction encodes each column's values as 16-bit codes, which limits a feature's levels (category values) and cuts
/// (distinct split thresholds). Training stays within both limits.
const MAX_LEVELS: usize = u16::MAX as usize;
const MAX_CUTS: usize = MAX_LEVELS - 1;
/// A little more than the average length of a tree node as JSON, for sizing buffers.
const TYPICAL_NODE_JSON_BYTES: usize = 112;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub(super) target: TargetSpec,
    /// The table's columns, and then the fitted features (such as target statistics) that `transforms` makes from them.
    pub(super) features: Vec<ModelFeature>,
    #[serde(default, skip_serializing_if = "Transforms::is_empty")]
    pub(super) transforms: Transforms,
    /// The margin of each output before any tree.
    #[serde(rename = "base")]
    pub(super) base_score: Vec<f64>,
    /// Predictions use this many rounds, including `inherited_rounds`. Later rounds are kept so that training can go on
    /// from them.
    #[serde(rename = "best_round")]
    pub(super) best_round_with_inherited: u32,
    /// When training continued from an earlier model (the setting `model.init`), the number of that model's rounds,
    /// which come first.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) inherited_rounds: u32,
    /// The trees are in order of round, and then of class.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) trees: Vec<Tree>,
    /// The run's parsing settings, so that an exported model reads a new table as the run would.
    #[serde(flatten)]
    pub parsing_rules: ValueParsingRules,
    /// How to prepare a new table's columns as they were prepared in training.
    #[serde(default, skip_serializing_if = "PreprocessingRecipe::is_empty")]
    pub recipe: PreprocessingRecipe,
    /// The columns' distributions in training, for detecting drift. They change no prediction, so they are not hashed.
    #[serde(default, skip_serializing_if = "TrainingProfile::is_empty")]
    pub(super) profile: TrainingProfile,
    /// A binary model's decision threshold. It is chosen after training, so a run's folder has it in a separate file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Threshold>,
    /// The calibration of a regression's prediction intervals. Like the threshold, it is fitted after training, and a
    /// run's folder has it in a separate file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intervals: Option<Calibration>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelFeature {
    #[serde(flatten)]
    pub field: Field,
    /// A categorical feature's values, indexed by their codes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<ValueRule>,
}

/// A special rule for reading a feature's values. Only models imported from other libraries have one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueRule {
    /// LightGBM's `zero_as_missing`, for numbers within [`ValueRule::ZERO_TOLERANCE`] of zero.
    ZeroIsMissing = 0,
    /// The last level stands for every category that is not listed, since XGBoost does not treat an unknown category
    /// code as missing.
    #[serde(rename = "other_codes_are_last")]
    LastLevelIsCatchAll = 1,
}

impl ValueRule {
    pub const ZERO_TOLERANCE: f64 = 1e-35_f32 as f64;
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Serialize, Deserialize)]
struct TreeModelHeader {
    format: String,
    version: u32,
    /// The value of [`Model::hash`], which detects corrupted trees. It is computed while the trees are written, and so
    /// comes after them in the file.
    #[serde(skip_serializing)]
    model_hash: Option<String>,
    /// Covers the whole file, so it is written last. Hothouse 0.1.0, which wrote format version 1, wrote no checksum.
    #[serde(skip_serializing)]
    checksum: Option<String>,
}

/// The two hashes in a model file.
pub struct FileHashes {
    /// The value of [`Model::hash`].
    pub model_hash: String,
    /// The hash of the file's text.
    pub checksum: String,
}

fn little_endian_bytes(words: &[u64]) -> Vec<u8> {
    Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))
}

/// The bytes that these trees contribute to the model's hash.
fn bytes_to_hash(trees: &[Tree]) -> Vec<u8> {
    // A node starts with a tag: 0 for a leaf, 1 for a split that sends missing values right, and 2 for a split that
    // sends them left. A split's condition (its `test`) has its own tag, from 0 to 3, for its kind. `left` is the
    // index of the left child.
    let mut words: Vec<u64> = Vec::new();
    for node in trees.iter().flat_map(|Tree(nodes)| nodes) {
        let Some(split) = &node.split else {
            words.extend([0, node.value.to_bits().into()]);
            continue;
        };
        words.extend([1 + u64::from(split.missing_left), split.feature.into(), split.left.into()]);
        match &split.test {
            SplitCondition::AtMost(Cut::Float(cut)) => words.extend([0, cut.to_bits()]),
            SplitCondition::AtMost(Cut::Integer(cut)) => words.extend([1, *cut as u64]),
            SplitCondition::Present => words.push(2),
            SplitCondition::OneOf(levels) => {
                words.extend([3, levels.len() as u32].iter().chain(levels).map(|&word| u64::from(word)))
            }
        }
    }
    little_endian_bytes(&words)
}

impl Model {
    pub fn target(&self) -> &TargetSpec {
        &self.target
    }

    /// The number of margins per row: one, or one per class with softmax.
    pub fn output_count(&self) -> usize {
        self.base_score.len()
    }

    /// The margin of each output before any tree.
    pub fn base_score(&self) -> &[f64] {
        &self.base_score
    }

    pub fn field(&self, feature: usize) -> &Field {
        &self.features[feature].field
    }

    /// The number of features that are columns of the table, as opposed to fitted ones.
    pub fn raw_feature_count(&self) -> usize {
        self.features.len() - self.transforms.feature_count()
    }

    /// Every column that the model was trained on, whether or not a tree uses it.
    pub fn fields(&self) -> Vec<Field> {
        self.features[..self.raw_feature_count()].iter().map(|feature| feature.field.clone()).collect()
    }

    /// The levels that a categorical feature had in training. If fitted features replaced the column, its levels are
    /// kept in `transforms`.
    pub fn levels(&self, feature: usize) -> &[String] {
        match self.features[feature].levels.as_slice() {
            [] => self.transforms.levels(feature).unwrap_or_default(),
            levels => levels,
        }
    }

    /// The trees for resuming training: those after the best round are included, and those inherited from `model.init`
    /// are not.
    pub fn into_own_trees(mut self) -> Vec<Tree> {
        self.trees.drain(..self.inherited_tree_count());
        self.trees
    }

    /// The trees that predictions use: those up to the best round.
    pub fn trees_up_to_best_round(&self) -> &[Tree] {
        &self.trees[..self.best_round_with_inherited as usize * self.output_count()]
    }

    /// The number of trees that came from the model of `model.init`.
    pub(super) fn inherited_tree_count(&self) -> usize {
        self.inherited_rounds as usize * self.output_count()
    }

    /// The trees of the first `rounds` rounds after any inherited ones. The model must have that many.
    pub fn trees_of_first_rounds(&self, rounds: u32) -> &[Tree] {
        &self.trees[self.inherited_tree_count()..][..rounds as usize * self.output_count()]
    }

    /// The last round that predictions use, not counting inherited rounds.
    pub fn best_round(&self) -> u32 {
        self.best_round_with_inherited - self.inherited_rounds
    }

    /// The number of rounds, including those after the best but not inherited ones.
    pub fn rounds(&self) -> usize {
        self.trees.len() / self.output_count() - self.inherited_rounds as usize
    }

    /// A hash of exactly what determines the margins. Columns, levels and classes are hashed by index, so renaming
    /// them does not change it.
    pub fn hash(&self) -> String {
        let mut words: Vec<u64> = vec![self.target.objective as u64, self.base_score.len() as u64];
        words.extend(self.base_score.iter().map(|margin| margin.to_bits()));
        let mut hasher = blake3::Hasher::new();
        hasher.update(&little_endian_bytes(&words));
        serialise_chunks(self.trees_up_to_best_round(), bytes_to_hash, |bytes| {
            hasher.update(&bytes);
        });
        words.clear();
        self.transforms.hash_into(&mut words);
        for (position, feature) in (0..).zip(&self.features) {
            words.extend(feature.rule.iter().flat_map(|&rule| [position, rule as u64]));
        }
        hasher.update(&little_endian_bytes(&words));
        hasher.finalize().to_hex().to_string()
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        let mut json = Vec::new();
        self.write_json(&mut json).map_err(|error| Error::other(format!("cannot encode the model: {error}")))?;
        Ok(json)
    }

    /// Writes the model file without holding the text of all its trees in memory.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<FileHashes> {
        #[derive(Serialize)]
        struct ModelWithHeader {
            #[serde(flatten)]
            header: TreeModelHeader,
            #[serde(flatten)]
            model: Model,
        }
        let fits_version_1 =
            self.recipe.schema.is_none() && self.transforms.is_empty() && self.target.offset.is_empty();
        let version = if fits_version_1 { 1 } else { FORMAT_VERSION };
        let header = TreeModelHeader { format: FORMAT.into(), version, model_hash: None, checksum: None };
        let mut json_prefix = serde_json::to_vec(&ModelWithHeader { header, model: self.without_trees() })?;
        // More fields follow, so the closing brace is removed.
        json_prefix.pop();
        let mut writer = ChecksumWriter::new(out);
        writer.write(&json_prefix)?;
        let model_hash = thread::scope(|scope| {
            let hashing_thread = thread::Builder::new().spawn_scoped(scope, || self.hash());
            self.write_trees_field(&mut writer)?;
            // If the thread could not start or did not finish, the hash is computed here.
            let hash_from_thread = hashing_thread.ok().and_then(|thread| thread.join().ok());
            io::Result::Ok(hash_from_thread.unwrap_or_else(|| self.hash()))
        })?;
        writer.write(format!(",\"model_hash\":\"{model_hash}\"").as_bytes())?;
        Ok(FileHashes { model_hash, checksum: writer.finish()? })
    }

    fn write_trees_field(&self, writer: &mut ChecksumWriter) -> io::Result<()> {
        let serialise = |trees: &[Tree]| {
            let node_count: usize = trees.iter().map(|Tree(nodes)| nodes.len()).sum();
            let mut json_array = Vec::with_capacity(node_count * TYPICAL_NODE_JSON_BYTES);
            serde_json::to_writer(&mut json_array, trees).map(|()| json_array)
        };
        writer.write(b",\"trees\":[")?;
        let mut is_first_chunk = true;
        try_serialise_chunks(&self.trees, serialise, |json_array| {
            // Each chunk is encoded as a JSON array. Its brackets are removed, and a comma joins it to the
            // previous chunk.
            let mut json_array = json_array?;
            json_array.pop();
            if std::mem::take(&mut is_first_chunk) {
                json_array.remove(0);
            } else {
                json_array[0] = b',';
            }
            writer.write(&json_array)
        })?;
        writer.write(b"]")
    }

    fn without_trees(&self) -> Self {
        Self {
            target: self.target.clone(),
            features: self.features.clone(),
            transforms: self.transforms.clone(),
            base_score: self.base_score.clone(),
            trees: Vec::new(),
            parsing_rules: self.parsing_rules.clone(),
            recipe: self.recipe.clone(),
            profile: self.profile.clone(),
            intervals: self.intervals.clone(),
            ..*self
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let _span = tracing::info_span!("read_model").entered();
        let json = std::fs::read(path).map_err(|error| Error::io("read", path, &error))?;
        Self::from_json(&json).map_err(|error| Error::input(format!("{}: {error}", path.display())))
    }

    /// Parses and validates a model file. Besides Hothouse's format, it accepts XGBoost's JSON and LightGBM's text.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let invalid_model_error = |cause: &dyn std::fmt::Display| {
            Error::input(format!("this is not a valid Hothouse model ({cause}). Export it again, or replay its run"))
        };
        if let Some(imported) = super::import::read(json) {
            return imported;
        }
        let header: TreeModelHeader = serde_json::from_slice(json).map_err(|error| invalid_model_error(&error))?;
        if header.format != FORMAT {
            return Err(invalid_model_error(&"it has another format"));
        }
        if header.version > FORMAT_VERSION {
            return Err(Error::input(format!(
                "the model has format version {}, from a newer Hothouse; this one reads up to {FORMAT_VERSION}. Upgrade Hothouse",
                header.version
            )));
        }
        let model: Self = serde_json::from_slice(json).map_err(|error| invalid_model_error(&error))?;
        model.check().map_err(|cause| invalid_model_error(&cause))?;
        // A user who edits the file on purpose removes its `model_hash`, which turns off both integrity checks.
        let Some(hash) = header.model_hash else { return Ok(model) };
        if hash != model.hash() {
            return Err(invalid_model_error(&"its trees do not match its model_hash"));
        }
        let may_lack_checksum = header.version == 1;
        // Another program may have only reformatted the JSON. In that case, writing the parsed model again reproduces
        // the stored checksum.
        let is_intact = header.checksum.map_or(may_lack_checksum, |stored| {
            checksum::matches(json, &stored)
                || model.write_json(&mut io::sink()).is_ok_and(|rewritten| rewritten.checksum == stored)
        });
        if !is_intact {
            return Err(invalid_model_error(&"it does not match its checksum, so a name or a value in it has changed"));
        }
        Ok(model)
    }

    /// Checks every invariant that prediction relies on.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let output_count = match (self.target.objective.task(), self.target.classes.len()) {
            (Task::Binary, 2) => 1,
            (Task::Regression | Task::Ranking, 0) => 1,
            (Task::Multiclass, classes @ 2..) => classes,
            _ => return Err("its classes do not suit its objective"),
        };
        if self.base_score.len() != output_count
            || !(1..=self.trees.len() / output_count).contains(&(self.best_round_with_inherited as usize))
        {
            return Err("trees are missing");
        }
        if self.inherited_rounds >= self.best_round_with_inherited {
            return Err("it has no rounds of its own");
        }
        let offset_columns = &self.target.offset;
        if !offset_columns.is_empty() && offset_columns.len() != output_count {
            return Err("its offset columns do not suit its objective");
        }
        if self.threshold.is_some_and(|threshold| !(0.0..=1.0).contains(&threshold.value)) {
            return Err("its threshold is not a probability");
        }
        let raw_feature_count = self.features.len().checked_sub(self.transforms.feature_count());
        if !raw_feature_count.is_some_and(|count| self.transforms.are_valid_for(count)) {
            return Err("a fitted feature is damaged");
        }
        if !self.trees.iter().all(|tree| self.is_valid_tree(tree)) {
            return Err("a tree is damaged");
        }
        if self.intervals.as_ref().is_some_and(|calibration| !calibration.is_valid_for(self)) {
            return Err("the calibration of its intervals is damaged");
        }
        if !self.has_encodable_features() {
            return Err("a feature has too many levels or cuts");
        }
        Ok(())
    }

    /// Whether every feature is within `MAX_LEVELS` and `MAX_CUTS`.
    fn has_encodable_features(&self) -> bool {
        // A column may be read as floats or as integers, and a cut is converted to a sort key for each of these types.
        // Two cuts are distinct if either key differs.
        let mut cuts_by_feature = vec![FxHashSet::default(); self.features.len()];
        for split in self.trees_up_to_best_round().iter().flat_map(Tree::splits) {
            if let SplitCondition::AtMost(cut) = split.test {
                let sort_keys = [KeySpace::Float, KeySpace::Integer].map(|space| cut.sort_key(space));
                cuts_by_feature[split.feature as usize].insert(sort_keys);
            }
        }
        let is_within_limits = |(feature, cuts): (&ModelFeature, &FxHashSet<_>)| {
            feature.levels.len() <= MAX_LEVELS && cuts.len() <= MAX_CUTS
        };
        self.features.iter().zip(&cuts_by_feature).all(is_within_limits)
    }

    /// Whether the nodes form one tree in breadth-first order, with split conditions that match their features' types.
    fn is_valid_tree(&self, Tree(nodes): &Tree) -> bool {
        // In breadth-first order, each split's children are the next two nodes that have no parent yet.
        let mut next_child_index = 1;
        let nodes_are_valid = nodes.iter().enumerate().all(|(index, node)| {
            let is_reachable_and_finite = index < next_child_index && node.value.is_finite() && node.weight.is_finite();
            let Some(split) = &node.split else { return is_reachable_and_finite };
            let matches_feature_type = |feature: &ModelFeature| {
                let is_category = feature.field.kind == ColumnType::Category;
                let SplitCondition::OneOf(level_indices) = &split.test else { return !is_category };
                is_category
                    && level_indices.is_sorted()
                    && level_indices.last().is_none_or(|&last| (last as usize) < feature.levels.len())
            };
            let has_expected_children = split.left as usize == next_child_index;
            next_child_index += 2;
            is_reachable_and_finite
                && has_expected_children
                && self.features.get(split.feature as usize).is_some_and(matches_feature_type)
        });
        nodes_are_valid && next_child_index == nodes.len()
    }
}
