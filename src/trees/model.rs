//! A trained ensemble: its stored form and its identity.

use serde::{Deserialize, Serialize};

use super::number::Cut;
use super::tree::{Test, Tree};
use crate::config::{MissingSpellings, Objective};
use crate::data::{ColumnType, Field, Recipe, Target};
use crate::error::{Error, Result};

const FORMAT: &str = "hothouse-trees";
const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub(super) target: Target,
    pub(super) features: Vec<ModelFeature>,
    /// Per tree of a round, the output before any tree.
    pub(super) base: Vec<f64>,
    /// Predictions use this many rounds. Later ones are kept so that training can go on from them.
    pub(super) best_round: u32,
    /// Round by round, and within a round class by class.
    pub(super) trees: Vec<Tree>,
    /// What a new table inherits from the run, so that an exported model reads it as the run would.
    #[serde(flatten)]
    pub spellings: MissingSpellings,
    #[serde(default, skip_serializing_if = "Recipe::is_empty")]
    pub recipe: Recipe,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelFeature {
    #[serde(flatten)]
    pub field: Field,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

impl Model {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The columns that [`Model::predict`] takes, in order.
    pub fn fields(&self) -> Vec<Field> {
        self.features.iter().map(|feature| feature.field.clone()).collect()
    }

    /// The levels that a category had in training.
    pub fn levels(&self, feature: usize) -> &[String] {
        &self.features[feature].levels
    }

    /// Every round's trees, kept or not, for training to go on from.
    pub fn into_trees(self) -> Vec<Tree> {
        self.trees
    }

    pub(super) fn kept_trees(&self) -> &[Tree] {
        &self.trees[..self.best_round as usize * self.base.len()]
    }

    /// Covers what decides predictions and nothing else. Columns, levels and classes count by
    /// position, so the same table under other spellings gives the same hash.
    pub fn hash(&self) -> String {
        let mut words: Vec<u64> = vec![self.target.objective as u64, self.base.len() as u64];
        words.extend(self.base.iter().map(|base| base.to_bits()));
        for node in self.kept_trees().iter().flat_map(|tree| &tree.0) {
            let Some(split) = &node.split else {
                words.extend([0, node.value.to_bits().into()]);
                continue;
            };
            words.extend([1 + u64::from(split.missing_left), split.feature.into(), split.left.into()]);
            match &split.test {
                Test::AtMost(Cut::Float(cut)) => words.extend([0, cut.to_bits()]),
                Test::AtMost(Cut::Integer(cut)) => words.extend([1, *cut as u64]),
                Test::Present => words.push(2),
                Test::OneOf(levels) => {
                    words.extend([3, levels.len() as u32].iter().chain(levels).map(|&word| u64::from(word)))
                }
            }
        }
        let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        blake3::hash(&bytes).to_hex().to_string()
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            header: Header,
            #[serde(flatten)]
            model: &'a Model,
        }
        let stored = Stored { header: Header { format: FORMAT.into(), version: VERSION }, model: self };
        serde_json::to_vec(&stored).map_err(|error| Error::other(format!("cannot encode the model: {error}")))
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::input(format!("this is not a whole Hothouse model ({cause}). Export it again, or replay its run"))
        };
        let header: Header = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        if header.format != FORMAT {
            return Err(damaged(&"it has another format"));
        }
        if header.version > VERSION {
            return Err(Error::input(format!(
                "the model has format version {}, from a newer Hothouse; this one reads up to {VERSION}. Upgrade Hothouse",
                header.version
            )));
        }
        let model: Self = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        model.check().map_err(|cause| damaged(&cause))?;
        Ok(model)
    }

    /// Everything that predicting relies on.
    fn check(&self) -> Result<(), &'static str> {
        let outputs = match (self.target.objective, self.target.classes.len()) {
            (Objective::Logistic, 2) => 1,
            (objective, 0) if !objective.has_classes() => 1,
            (Objective::Softmax, classes @ 2..) => classes,
            _ => return Err("its classes do not suit its objective"),
        };
        if self.base.len() != outputs || self.trees.len() < self.best_round as usize * outputs {
            return Err("trees are missing");
        }
        let is_sound = |tree: &Tree| {
            let mut splits = tree.0.iter().enumerate().filter_map(|(at, node)| Some((at, node.split.as_ref()?)));
            !tree.0.is_empty()
                && splits.all(|(at, split)| {
                    let suits = |feature: &ModelFeature| match &split.test {
                        Test::OneOf(levels) => feature.field.kind == ColumnType::Category && levels.is_sorted(),
                        _ => feature.field.kind != ColumnType::Category,
                    };
                    (at + 1..tree.0.len() - 1).contains(&(split.left as usize))
                        && self.features.get(split.feature as usize).is_some_and(suits)
                })
        };
        if self.trees.iter().all(is_sound) { Ok(()) } else { Err("a tree is damaged") }
    }
}
