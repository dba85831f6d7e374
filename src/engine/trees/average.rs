//! Averages several boosted models (forests) into one ordinary model. The models being averaged are its *members*.

use super::drift::{ProfileWithLevelNames, TrainingProfile};
use super::model::{Model, ModelFeature};
use super::tree::Tree;
use crate::support::error::{Error, Result};

impl Model {
    /// Builds the forest whose margins are the weighted mean of the members' margins. It concatenates the members'
    /// trees, each member's up to its best round, and scales their leaf values. Each member is given with its weight.
    /// The weights must be positive, and need not sum to 1.
    ///
    /// The members must have been trained on the same rows. The average has every fitted feature (one learned from the
    /// training rows) that any of them has.
    pub fn average(members: Vec<(Self, f64)>) -> Result<Self> {
        let total_weight: f64 = members.iter().map(|(_, weight)| weight).sum();
        let mut average: Option<Self> = None;
        for (mut member, weight) in members {
            member.scale_margins(weight / total_weight);
            match &mut average {
                Some(average) => average.append_forest(member.without_inherited_trees())?,
                None => average = Some(member),
            }
        }
        average.ok_or_else(|| Error::other("there are no forests to average"))
    }

    /// Drops the inherited trees: those of the earlier model that training continued from (`model.init`).
    fn without_inherited_trees(mut self) -> Self {
        self.trees.drain(..self.inherited_tree_count());
        Self { best_round_with_inherited: self.best_round(), inherited_rounds: 0, ..self }
    }

    /// Multiplies the margins by `factor`, and drops the rounds after the best. Trees from `model.init` are the same in
    /// every member, so they are not scaled, and only the first member's are kept.
    fn scale_margins(&mut self, factor: f64) {
        self.trees.truncate(self.trees_up_to_best_round().len());
        self.base_score.iter_mut().for_each(|base_score| *base_score *= factor);
        let inherited_tree_count = self.inherited_tree_count();
        for node in self.trees[inherited_tree_count..].iter_mut().flat_map(|Tree(nodes)| nodes) {
            node.value = (f64::from(node.value) * factor) as f32;
            if let Some(split) = &mut node.split {
                split.gain = (f64::from(split.gain) * factor) as f32;
            }
        }
    }

    /// Appends the other forest's trees and adds its base score.
    fn append_forest(&mut self, other: Self) -> Result<()> {
        let mismatch = || Error::other("forests with different targets or columns cannot be averaged");
        // The recipe is how a table's columns are preprocessed, and the fields are the columns that were trained on.
        if (&self.target, &self.recipe, self.fields()) != (&other.target, &other.recipe, other.fields()) {
            return Err(mismatch());
        }
        // A profile has the columns' distributions in training, for detecting drift.
        let profiles = [ProfileWithLevelNames::of(self), ProfileWithLevelNames::of(&other)];
        // A forest's features are the table's columns, followed by its fitted features.
        let column_count = other.raw_feature_count();
        let mut other_columns = other.features;
        let other_fitted_features = other_columns.split_off(column_count);
        // A forest lists no levels for a categorical column that it uses only through fitted features.
        for (this_feature, other_feature) in self.features[..column_count].iter_mut().zip(other_columns) {
            if this_feature.levels.is_empty() {
                this_feature.levels = other_feature.levels;
            } else if !other_feature.levels.is_empty() && this_feature.levels != other_feature.levels {
                return Err(mismatch());
            }
        }
        // For each of `other`'s fitted features, its position among the fitted features of the merged forest.
        let fitted_positions = self.transforms.merge(other.transforms);
        for (feature, position) in other_fitted_features.into_iter().zip(&fitted_positions) {
            let is_new_feature = column_count + position == self.features.len();
            if is_new_feature {
                self.add_fitted_feature(feature);
            }
        }
        for mut tree in other.trees {
            for split in tree.0.iter_mut().filter_map(|node| node.split.as_mut()) {
                if let Some(old_fitted_position) = (split.feature as usize).checked_sub(column_count) {
                    split.feature = (column_count + fitted_positions[old_fitted_position]) as u32;
                }
            }
            self.trees.push(tree);
        }
        self.base_score
            .iter_mut()
            .zip(other.base_score)
            .for_each(|(base_score, other_base_score)| *base_score += other_base_score);
        // `best_round` is the number of rounds that predictions use. Any later rounds have been dropped.
        self.best_round_with_inherited += other.best_round_with_inherited;
        self.profile = TrainingProfile::merge(profiles, self);
        Ok(())
    }

    /// Appends a fitted feature. Two members may fit features of the same name with different settings, so a name that
    /// is already used gets a number.
    fn add_fitted_feature(&mut self, mut feature: ModelFeature) {
        let (name, mut number) = (feature.field.name.clone(), 1);
        while self.features.iter().any(|existing| existing.field.name == feature.field.name) {
            number += 1;
            feature.field.name = format!("{name} #{number}");
        }
        self.features.push(feature);
    }
}
