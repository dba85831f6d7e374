//! Exact path-dependent TreeSHAP: each column's Shapley value, where an absent column follows both branches in
//! proportion to their training weights (Lundberg, Erion and Lee, 2018, "Consistent individualized feature attribution
//! for tree ensembles"). A *column* is a feature that the trees split on.
//!
//! On the path to a leaf, let `z` be the fraction of the weight that passes a column's tests, and `o` be 1 if the
//! row passes them and else 0. The leaf contributes to that column
//!
//! ```text
//! leaf value × (o − z) × ∫₀¹ Π (z′(1 − t) + o′t) dt
//! ```
//!
//! where the product is over the path's other columns, each with its own `z′` and `o′`. The integrand is a polynomial,
//! so Gauss-Legendre quadrature with a few points is exact. One depth-first traversal serves all of a tree's leaves:
//! products are passed down the tree, and sums over leaves are passed back up.
//!
//! The traversal is the same for every row. So it is planned once, and a device takes many rows through it together.

mod block;
pub mod quadrature;
pub mod traversal;

use rayon::prelude::*;

use self::block::ShapBlock;
use self::traversal::Traversal;
use crate::engine::trees::Model;
use crate::engine::trees::forest::{EncodedRows, Forest};
use crate::support::error::Result;

/// Rows are explained in blocks of this many, so that what depends only on a split is computed once for the block.
const BLOCK_ROWS: usize = 128;

/// A device that holds a copy of an [`Explainer`].
pub trait ShapDevice {
    /// Returns the same values as [`Explainer::contributions`], bit for bit.
    fn contributions(&mut self, encoded_rows: &EncodedRows, outputs: &[usize]) -> Result<Vec<f64>>;
}

pub struct Explainer<'a> {
    pub forest: &'a Forest,
    pub traversal: Traversal,
    /// For each output, the expected margin under the training weights.
    pub base_values: Vec<f64>,
}

impl<'a> Explainer<'a> {
    pub fn new(model: &Model, forest: &'a Forest) -> Self {
        let mut base_values = forest.base_score.clone();
        for (tree_index, tree) in model.trees_up_to_best_round().iter().enumerate() {
            // Each round has one tree for each output.
            let output = tree_index % forest.output_count();
            let expected_value_at_root = tree.expected_values()[0];
            base_values[output] += expected_value_at_root;
        }
        Self { forest, traversal: Traversal::new(model, forest), base_values }
    }

    /// Returns a row-major matrix. Each row has the contribution of each feature that the trees split on, and then the
    /// base value. Together they sum to the margin. `outputs` has, for each row, the output (class) to explain.
    pub fn contributions(&self, encoded_rows: &EncodedRows, outputs: &[usize]) -> Vec<f64> {
        // The forest has one encoding for each feature that the trees split on.
        let column_count = self.forest.encodings.len();
        let mut contributions = vec![0.0; outputs.len() * (column_count + 1)];
        // Each row's index, with its part of `contributions`.
        let mut result_rows = Vec::from_iter(contributions.chunks_mut(column_count + 1).enumerate());
        // Each output has its own trees, so the rows of a block must have the same output.
        result_rows.sort_by_key(|(row, _)| outputs[*row]);
        let output_groups = result_rows.chunk_by_mut(|(one, _), (other, _)| outputs[*one] == outputs[*other]);
        let blocks = Vec::from_iter(output_groups.flat_map(|group| group.chunks_mut(BLOCK_ROWS)));
        blocks.into_par_iter().for_each(|block_rows| {
            let (first_row, _) = block_rows[0];
            let output = outputs[first_row];
            let codes = Vec::from_iter(block_rows.iter().map(|(row, _)| encoded_rows.row(*row)));
            let mut block = ShapBlock::new(self.forest, &self.traversal, &codes);
            for pass in self.traversal.passes_of(output) {
                block.run_pass(pass);
            }
            for (position, (_, row_contributions)) in block_rows.iter_mut().enumerate() {
                for (slot, contribution) in row_contributions.iter_mut().zip(block.contributions_of(position)) {
                    *slot = contribution;
                }
                row_contributions[column_count] = self.base_values[output];
            }
        });
        contributions
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::engine::trees::forest::examples::{ExampleModel, seeded_config};

    /// A subtree's expected value when only the columns in the bitset `known_columns` are known. `node` is an index
    /// into `forest.nodes`, and `covers` is indexed from the tree's root.
    fn expected_value(
        forest: &Forest,
        tree: usize,
        covers: &[f64],
        node: usize,
        codes: &[u16],
        known_columns: usize,
    ) -> f64 {
        let flat_node = &forest.nodes[node];
        let (left, root) = (flat_node.left as usize, forest.node_range(tree).start);
        let child_value = |child| expected_value(forest, tree, covers, child, codes, known_columns);
        if forest.is_leaf(node) {
            forest.node_values[node].into()
        } else if known_columns >> flat_node.column & 1 == 1 {
            child_value(left + forest.branch_taken(flat_node, codes[flat_node.column as usize]) as usize)
        } else {
            (child_value(left) * covers[left - root] + child_value(left + 1) * covers[left + 1 - root])
                / covers[node - root]
        }
    }

    /// Computes the Shapley values from their definition, over every subset of the columns. The base value comes last.
    fn shapley_values(model: &Model, forest: &Forest, codes: &[u16]) -> Vec<f64> {
        let column_count = forest.encodings.len();
        let coalition_value = |known_columns: usize| -> f64 {
            let trees = model.trees_up_to_best_round().iter().enumerate();
            trees
                .map(|(index, tree)| {
                    expected_value(forest, index, &tree.covers(), forest.node_range(index).start, codes, known_columns)
                })
                .sum()
        };
        let factorial = |n: usize| (1..=n).product::<usize>() as f64;
        let shapley_value = |column: usize| {
            let coalitions = (0..1_usize << column_count).filter(|known_columns| known_columns >> column & 1 == 0);
            let coalition_weight =
                |size: usize| factorial(size) * factorial(column_count - size - 1) / factorial(column_count);
            coalitions
                .map(|known_columns| {
                    coalition_weight(known_columns.count_ones() as usize)
                        * (coalition_value(known_columns | 1 << column) - coalition_value(known_columns))
                })
                .sum()
        };
        (0..column_count).map(shapley_value).chain([forest.base_score[0] + coalition_value(0)]).collect()
    }

    proptest! {
        #![proptest_config(seeded_config(40))]

        #[test]
        fn contributions_sum_to_the_margin(seed: u64, output_count in 1..4_usize, depth in 0..12_usize) {
            let example = ExampleModel::new(seed, output_count, depth, /* rows */ 30);
            let forest = Forest::new(&example.model);
            let row_outputs: Vec<_> = (0..30).map(|row| row % output_count).collect();
            let explainer = Explainer::new(&example.model, &forest);
            let contributions = explainer.contributions(&example.encoded_rows(&forest), &row_outputs);
            let margins = example.margins_by_reference_traversal();
            for (row, terms) in contributions.chunks(forest.encodings.len() + 1).enumerate() {
                let margin = margins[row * output_count + row_outputs[row]];
                prop_assert!((terms.iter().sum::<f64>() - margin).abs() < 1e-11);
            }
        }

        #[test]
        fn contributions_are_the_shapley_values(seed: u64, depth in 1..7_usize) {
            let example = ExampleModel::new(seed, /* outputs */ 1, depth, /* rows */ 3);
            let forest = Forest::new(&example.model);
            let encoded_rows = example.encoded_rows(&forest);
            let computed = Explainer::new(&example.model, &forest).contributions(&encoded_rows, &[0; 3]);
            let exact = (0..3).flat_map(|row| shapley_values(&example.model, &forest, encoded_rows.row(row)));
            for (computed, exact) in computed.iter().zip(exact) {
                prop_assert!((computed - exact).abs() < 1e-11, "{computed} {exact}");
            }
        }
    }

    #[test]
    fn contributions_do_not_depend_on_the_other_rows() {
        let rows = 4 * BLOCK_ROWS + 3;
        let example = ExampleModel::new(/* seed */ 5, /* outputs */ 3, /* depth */ 4, rows);
        let forest = Forest::new(&example.model);
        let (explainer, encoded_rows) = (Explainer::new(&example.model, &forest), example.encoded_rows(&forest));
        let row_outputs = Vec::from_iter((0..rows).map(|row| row * row % 3));
        let alone =
            (0..rows).flat_map(|row| explainer.contributions(&encoded_rows.gather(&[row]), &[row_outputs[row]]));
        assert_eq!(explainer.contributions(&encoded_rows, &row_outputs), Vec::from_iter(alone));
    }

    /// A model whose one tree is a chain of `depth` splits, each of which halves the weight. A row reaches the only
    /// nonzero leaf if it goes left at every split. The splits cycle through `column_count` columns.
    fn chain_model(depth: usize, column_count: usize) -> Model {
        let mut nodes = Vec::new();
        for split_depth in 0..depth {
            let (feature, left) = (split_depth % column_count, 2 * split_depth + 1);
            let split =
                json!({ "feature": feature, "test": "present", "missing_left": false, "left": left, "gain": 1.0 });
            nodes.push(json!({ "value": 0.0, "weight": 1.0, "split": split }));
            if split_depth > 0 {
                nodes.push(json!({ "value": 0.0, "weight": 0.5_f64.powi(split_depth as i32) }));
            }
        }
        let weight = 0.5_f64.powi(depth as i32);
        nodes.extend([json!({ "value": 1.0, "weight": weight }), json!({ "value": 0.0, "weight": weight })]);
        let features =
            Vec::from_iter((0..column_count).map(|name| json!({ "name": name.to_string(), "type": "number" })));
        let stored = json!({
            "format": "hothouse-trees", "version": 1, "best_round": 1, "base": [0.0], "features": features,
            "target": { "name": "y", "objective": "squared_error", "classes": [] }, "trees": [nodes],
        });
        Model::from_json(stored.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn symmetric_columns_in_a_deep_tree_get_equal_contributions() {
        for (depth, column_count) in [(9, 9), (30, 30), (36, 12)] {
            let model = chain_model(depth, column_count);
            let forest = Forest::new(&model);
            let encoded_rows = EncodedRows {
                codes_per_row: column_count,
                codes: vec![1; column_count],
                unseen_category_counts: Vec::new(),
            };
            let computed = Explainer::new(&model, &forest).contributions(&encoded_rows, &[0]);
            let expected = (1.0 - 0.5_f64.powi(depth as i32)) / column_count as f64;
            assert!(
                computed[..column_count].iter().all(|computed| (computed - expected).abs() < 1e-11),
                "{computed:?}"
            );
        }
    }
}
