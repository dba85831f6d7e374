//! A model laid out for fast prediction. `kernels/trees/forest.cu` traverses the same arrays.
//!
//! A row's values are first encoded as 16-bit codes. Every split then looks up the row's code in a bitset, and a leaf
//! points to itself, so traversal has no branch to mispredict and several rows can advance at once.

mod encoding;
#[cfg(test)]
pub mod examples;
mod inputs;
mod reference;

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use self::encoding::{ColumnEncoding, EncodedRows};
pub use self::inputs::Inputs;
use super::model::Model;
use super::tree::{Split, SplitCondition};
use crate::data::Values;
use crate::support::error::Result;

/// This many rows go through each tree together, while the tree is in the cache.
const BLOCK_ROWS: usize = 256;
/// This many rows descend a tree in step, so that their loads overlap.
const INTERLEAVED_ROWS: usize = 8;
/// Above this many codes, a bitset would take over 1 KiB per split, so a slower sorted list is used.
const MAX_BITSET_CODES: usize = 8192;

/// A node of a tree: its split's column, its children and its split condition.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FlatNode {
    /// The position in an encoded row of the code that the split tests.
    pub column: u32,
    /// The left child's index in `Forest::nodes`. The right child follows it. A leaf has its own index here.
    pub left: u32,
    /// Where the condition starts in `Forest::conditions`. It has a bit for each code, set if the code goes right.
    condition_offset: u32,
    /// 0 if the condition is a bitset. Otherwise the condition is a sorted list of the codes that go left, and this is
    /// the list's length.
    pub list_length: u32,
}

/// Turns encoded rows into margins, on some device.
pub trait MarginPredictor {
    /// The margins, row-major with one per output: the base score plus each tree in order, summed as f64.
    fn predict_margins(&mut self, encoded_rows: &EncodedRows) -> Result<Vec<f64>>;
}

/// A model's trees up to its best round. The forest's *columns* are the features that the trees split on, and an
/// encoded row has one code for each. The forest's *inputs* are the table columns that those features are read or
/// computed from.
#[derive(Debug)]
pub struct Forest {
    pub inputs: Inputs,
    /// How each column is encoded.
    pub encodings: Vec<ColumnEncoding>,
    /// The base score of each output.
    pub base_score: Vec<f64>,
    /// The index in `nodes` of each tree's root, followed by the total number of nodes.
    pub roots: Vec<u32>,
    /// The depth of each tree.
    depths: Vec<u32>,
    pub nodes: Vec<FlatNode>,
    /// What each node adds to the margin if it is a leaf.
    pub node_values: Vec<f32>,
    /// The distinct split conditions, one after another.
    pub conditions: Vec<u32>,
}

impl Forest {
    pub fn new(model: &Model) -> Self {
        // Each feature that the trees split on, with its numeric thresholds (cuts), if it has any.
        let mut cuts_by_feature = BTreeMap::<usize, Vec<_>>::new();
        for split in model.trees_up_to_best_round().iter().flat_map(|tree| tree.splits()) {
            let cuts = cuts_by_feature.entry(split.feature as usize).or_default();
            if let SplitCondition::AtMost(cut) = split.test {
                cuts.push(cut);
            }
        }
        let mut forest = Self {
            inputs: Inputs::new(model),
            encodings: cuts_by_feature
                .into_iter()
                .map(|(feature, cuts)| ColumnEncoding::new(&model.features[feature], cuts))
                .collect(),
            base_score: model.base_score.clone(),
            roots: vec![0],
            depths: model.trees_up_to_best_round().iter().map(|tree| tree.depth() as u32).collect(),
            nodes: Vec::new(),
            node_values: Vec::new(),
            // Offset 0 holds the leaves' condition: a zero bit for every 16-bit code, so that every code goes left.
            conditions: vec![0; (1 << u16::BITS) / 32],
        };
        let mut condition_offsets = FxHashMap::default();
        for tree in model.trees_up_to_best_round() {
            let root_position = forest.nodes.len() as u32;
            for (position, node) in (root_position..).zip(&tree.0) {
                let leaf = FlatNode { left: position, ..FlatNode::zeroed() };
                let flat_node = node
                    .split
                    .as_ref()
                    .map_or(leaf, |split| forest.flatten_split(split, root_position, &mut condition_offsets));
                forest.nodes.push(flat_node);
                forest.node_values.push(node.value);
            }
            forest.roots.push(forest.nodes.len() as u32);
        }
        forest
    }

    /// `root_position` is where the split's tree starts in `nodes`.
    ///
    /// `condition_offsets` maps each stored condition to its offset in `conditions`. Most conditions recur, and each is
    /// stored only once.
    fn flatten_split(
        &mut self,
        split: &Split,
        root_position: u32,
        condition_offsets: &mut FxHashMap<Vec<u32>, u32>,
    ) -> FlatNode {
        let column = self.inputs.split_features.partition_point(|&feature| feature < split.feature as usize);
        let encoding = &self.encodings[column];
        let mut list_length = 0;
        let condition = match &split.test {
            SplitCondition::AtMost(cut) => {
                // A number's code is 1 plus the number of cuts below it.
                let last_left_code = encoding.cut_index(cut) + 1;
                threshold_bitset(encoding.code_count, last_left_code + 1, split.missing_left)
            }
            // Every value that is not missing goes left.
            SplitCondition::Present => threshold_bitset(
                encoding.code_count,
                /* first_right_code */ encoding.code_count,
                split.missing_left,
            ),
            SplitCondition::OneOf(levels) => {
                // Code 0 is for missing values, and a category level's code is its index plus 1.
                let missing_code = split.missing_left.then_some(0);
                let left_codes = Vec::from_iter(missing_code.into_iter().chain(levels.iter().map(|level| level + 1)));
                if encoding.code_count > MAX_BITSET_CODES && !left_codes.is_empty() {
                    list_length = left_codes.len() as u32;
                    left_codes
                } else {
                    category_bitset(encoding.code_count, &left_codes)
                }
            }
        };
        let condition_offset = *condition_offsets.entry(condition).or_insert_with_key(|condition| {
            self.conditions.extend(condition);
            (self.conditions.len() - condition.len()) as u32
        });
        FlatNode { column: column as u32, left: root_position + split.left, condition_offset, list_length }
    }

    /// The table columns that prediction reads, as ascending positions among the model's features.
    pub fn input_columns(&self) -> &[usize] {
        &self.inputs.column_positions
    }

    pub fn output_count(&self) -> usize {
        self.base_score.len()
    }

    pub fn tree_count(&self) -> usize {
        self.depths.len()
    }

    /// Where a tree lies in `nodes` and `node_values`.
    pub fn node_range(&self, tree: usize) -> Range<usize> {
        self.roots[tree] as usize..self.roots[tree + 1] as usize
    }

    /// `node` is an index into `nodes`.
    pub fn is_leaf(&self, node: usize) -> bool {
        self.nodes[node].left as usize == node
    }

    /// The sum of these trees' depths, which is the most splits that one row can pass.
    pub fn total_depth(&self, trees: impl Iterator<Item = usize>) -> u64 {
        trees.map(|tree| u64::from(self.depths[tree])).sum()
    }

    /// Encodes a batch. `columns` has the values of each of [`Forest::input_columns`].
    pub fn encode<'a>(&self, columns: impl IntoIterator<Item = &'a Values>, rows: usize) -> Result<EncodedRows> {
        self.inputs.encode(&self.encodings, &Vec::from_iter(columns), rows)
    }

    /// As [`MarginPredictor::predict_margins`], on the CPU.
    pub fn margins(&self, encoded_rows: &EncodedRows) -> Vec<f64> {
        let mut margins = self.base_score.repeat(encoded_rows.rows());
        self.add_leaf_values(&Vec::from_iter(0..self.tree_count()), encoded_rows, &mut margins);
        margins
    }

    /// Adds the leaf values of the trees with these indices to `margins`.
    pub fn add_leaf_values(&self, trees: &[usize], encoded_rows: &EncodedRows, margins: &mut [f64]) {
        let (output_count, codes_per_row) = (self.output_count(), encoded_rows.codes_per_row);
        let blocks = margins
            .par_chunks_mut(BLOCK_ROWS * output_count)
            .zip(encoded_rows.codes.par_chunks(BLOCK_ROWS * codes_per_row));
        blocks.for_each(|(margins, codes)| {
            for &tree in trees {
                let output = tree % output_count;
                for (margins, codes) in margins
                    .chunks_mut(INTERLEAVED_ROWS * output_count)
                    .zip(codes.chunks(INTERLEAVED_ROWS * codes_per_row))
                {
                    let leaves = self.find_leaves(tree, codes, codes_per_row);
                    for (leaf, margins) in leaves.into_iter().zip(margins.chunks_mut(output_count)) {
                        margins[output] += f64::from(self.node_values[leaf as usize]);
                    }
                }
            }
        });
    }

    /// The index in `nodes` of each row's leaf. If `codes` has fewer than `INTERLEAVED_ROWS` rows, the spare
    /// entries repeat the last row.
    #[inline(always)]
    fn find_leaves(&self, tree: usize, codes: &[u16], codes_per_row: usize) -> [u32; INTERLEAVED_ROWS] {
        let row_starts: [usize; INTERLEAVED_ROWS] =
            std::array::from_fn(|row| (row * codes_per_row).min(codes.len() - codes_per_row));
        let mut positions = [self.roots[tree]; INTERLEAVED_ROWS];
        for _ in 0..self.depths[tree] {
            // This remains 0 if no row moves to another node, which means that every row is at a leaf.
            let mut changed_bits = 0;
            for row in 0..INTERLEAVED_ROWS {
                let node = &self.nodes[positions[row] as usize];
                let child = node.left + self.branch_taken(node, codes[row_starts[row] + node.column as usize]);
                changed_bits |= child ^ positions[row];
                positions[row] = child;
            }
            if changed_bits == 0 {
                break;
            }
        }
        positions
    }

    /// The child that a row with this code goes to: 0 for left and 1 for right.
    #[inline(always)]
    pub fn branch_taken(&self, node: &FlatNode, code: u16) -> u32 {
        if node.list_length == 0 {
            return self.conditions[node.condition_offset as usize + usize::from(code / 32)] >> (code % 32) & 1;
        }
        u32::from(
            self.conditions[node.condition_offset as usize..][..node.list_length as usize]
                .binary_search(&code.into())
                .is_err(),
        )
    }
}

/// A bitset with a bit for each code. The bits of `first_right_code` and all higher codes are set. Bit 0 is set if
/// missing values go right.
fn threshold_bitset(code_count: usize, first_right_code: usize, missing_left: bool) -> Vec<u32> {
    let word_starting_at =
        |first_code: usize| u32::MAX.unbounded_shl(first_right_code.saturating_sub(first_code) as u32);
    let mut words = Vec::from_iter((0..code_count).step_by(32).map(word_starting_at));
    words[0] |= u32::from(!missing_left);
    words
}

/// A bit for each code, which is set unless the code is one of `left_codes`.
fn category_bitset(code_count: usize, left_codes: &[u32]) -> Vec<u32> {
    let mut words = vec![u32::MAX; code_count.div_ceil(32)];
    for &code in left_codes {
        words[code as usize / 32] &= !(1 << (code % 32));
    }
    words
}

impl MarginPredictor for &Forest {
    fn predict_margins(&mut self, encoded_rows: &EncodedRows) -> Result<Vec<f64>> {
        Ok(self.margins(encoded_rows))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::examples::{ExampleModel, seeded_config};
    use super::*;

    proptest! {
        #![proptest_config(seeded_config(60))]

        #[test]
        fn margins_match_the_reference_traversal(seed: u64, outputs in 1..4_usize, depth in 0..9_usize) {
            let example = ExampleModel::new(seed, outputs, depth, /* rows */ 37);
            let forest = Forest::new(&example.model);
            prop_assert_eq!(forest.margins(&example.encoded_rows(&forest)), example.margins_by_reference_traversal());
        }
    }
}
