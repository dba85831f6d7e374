//! A slow reference traversal on raw values. It shares no code with `Forest`, and so can check it.

use crate::data::{Batch, Values};
use crate::engine::trees::Model;
use crate::engine::trees::sort_keys::{KeySpace, MISSING_KEY, sort_key_at};
use crate::engine::trees::tree::{SplitCondition, Tree};

impl Model {
    /// Leaf values, indexed by tree and then by row, including the trees after the best round. `batch` must have a
    /// column for every feature.
    pub fn leaf_values(&self, batch: &Batch) -> Vec<Vec<f32>> {
        let known_levels: Vec<rustc_hash::FxHashSet<_>> =
            self.features.iter().map(|feature| feature.levels.iter().collect()).collect();
        let leaf_value = |Tree(nodes): &Tree, row: usize| {
            let mut node = &nodes[0];
            while let Some(split) = &node.split {
                let feature = split.feature as usize;
                let values = &batch.columns[feature];
                // A number's key is an integer that sorts as the number does. A category's key is 1 plus its index in
                // `batch_levels`.
                let goes_left = match (sort_key_at(values, row), &split.test, values) {
                    (MISSING_KEY, ..) => split.missing_left,
                    (key, SplitCondition::OneOf(left_levels), Values::Text { levels: batch_levels, .. }) => {
                        match &batch_levels[key as usize - 1] {
                            level if !known_levels[feature].contains(level) => split.missing_left,
                            level => left_levels.iter().any(|&index| self.levels(feature)[index as usize] == *level),
                        }
                    }
                    // The threshold's key depends on whether the column holds floats or integers.
                    (key, SplitCondition::AtMost(threshold), _) => key <= threshold.sort_key(KeySpace::of(values)),
                    // `SplitCondition::Present` sends every value that is not missing left.
                    _ => true,
                };
                node = &nodes[split.left as usize + usize::from(!goes_left)];
            }
            node.value
        };
        self.trees.iter().map(|tree| (0..batch.rows).map(|row| leaf_value(tree, row)).collect()).collect()
    }

    /// Row-major margins: the base score (`self.base`) plus the leaf values of the trees up to the best round.
    pub fn margins_by_reference_traversal(&self, batch: &Batch) -> Vec<f64> {
        let (output_count, mut margins) = (self.output_count(), self.base_score.repeat(batch.rows));
        for (tree, values) in self.leaf_values(batch).iter().enumerate().take(self.trees_up_to_best_round().len()) {
            for (row, &value) in values.iter().enumerate() {
                margins[row * output_count + tree % output_count] += f64::from(value);
            }
        }
        margins
    }
}
