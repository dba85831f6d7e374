//! A model laid out for fast prediction. `kernels/trees/forest.cu` walks the same arrays.
//!
//! Every test looks up the row's code in a bitset, and a leaf points to itself, so traversal has no branch to
//! mispredict and several rows can advance at once.

mod coding;
#[cfg(test)]
pub mod examples;
mod inputs;
mod plain;

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use self::coding::{Coded, Coding};
pub use self::inputs::Inputs;
use super::model::Model;
use super::tree::{Split, Test};
use crate::data::Values;
use crate::support::error::Result;

/// Rows that go through each tree together, while it is in the cache.
const BLOCK_ROWS: usize = 256;
/// Rows that step together, so that their loads overlap.
const INTERLEAVED_ROWS: usize = 8;
/// Above this many codes, a bitset would take over 1 KiB per split, so a slower sorted list is used.
const MAX_TABLE_CODES: usize = 8192;

/// One node's test.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub column: u32,
    /// The left child; the right child follows it. A leaf points to itself.
    pub left: u32,
    /// Where the test starts in `tables`: a bit for each code, set if it goes right.
    table: u32,
    /// If above 0, the test is not a bitset but a sorted list of this many codes that go left.
    pub listed: u32,
}

/// Turns coded rows into margins, on some device.
pub trait MarginPredictor {
    /// The margins, row-major with one per output: the base score plus each tree in order, summed as f64.
    fn predict_margins(&mut self, coded: &Coded) -> Result<Vec<f64>>;
}

/// The kept trees of a model. Its *columns* are the features that the trees split on. Its *inputs* are the table
/// columns that those features are read or computed from.
#[derive(Debug)]
pub struct Forest {
    pub inputs: Inputs,
    /// For each column.
    pub codings: Vec<Coding>,
    pub base: Vec<f64>,
    /// Each tree's root, and then the end of the last.
    pub roots: Vec<u32>,
    depths: Vec<u32>,
    pub steps: Vec<Step>,
    pub values: Vec<f32>,
    pub tables: Vec<u32>,
}

impl Forest {
    pub fn new(model: &Model) -> Self {
        let mut cuts = BTreeMap::<usize, Vec<_>>::new();
        for split in model.kept_trees().iter().flat_map(|tree| tree.splits()) {
            let cuts = cuts.entry(split.feature as usize).or_default();
            if let Test::AtMost(cut) = split.test {
                cuts.push(cut);
            }
        }
        let mut forest = Self {
            inputs: Inputs::new(model),
            codings: cuts.into_iter().map(|(feature, cuts)| Coding::new(&model.features[feature], cuts)).collect(),
            base: model.base.clone(),
            roots: vec![0],
            depths: model.kept_trees().iter().map(|tree| tree.depth() as u32).collect(),
            steps: Vec::new(),
            values: Vec::new(),
            // The leaves' table, which sends every code left.
            tables: vec![0; (1 << u16::BITS) / 32],
        };
        let mut table_offsets = FxHashMap::default();
        for tree in model.kept_trees() {
            let root = forest.steps.len() as u32;
            for (at, node) in (root..).zip(&tree.0) {
                let leaf = Step { left: at, ..Step::zeroed() };
                let step = node.split.as_ref().map_or(leaf, |split| forest.step_of(split, root, &mut table_offsets));
                forest.steps.push(step);
                forest.values.push(node.value);
            }
            forest.roots.push(forest.steps.len() as u32);
        }
        forest
    }

    /// `table_offsets` maps each table's contents to its offset, to deduplicate them, since most tests recur.
    fn step_of(&mut self, split: &Split, root: u32, table_offsets: &mut FxHashMap<Vec<u32>, u32>) -> Step {
        let column = self.inputs.split_features.partition_point(|&feature| feature < split.feature as usize);
        let coding = &self.codings[column];
        let mut listed = 0;
        let words = match &split.test {
            Test::AtMost(cut) => threshold_bitset(coding.codes, coding.position(cut) + 2, split.missing_left),
            Test::Present => threshold_bitset(coding.codes, coding.codes, split.missing_left),
            Test::OneOf(levels) => {
                let missing_code = split.missing_left.then_some(0);
                let left_codes = Vec::from_iter(missing_code.into_iter().chain(levels.iter().map(|level| level + 1)));
                if coding.codes > MAX_TABLE_CODES && !left_codes.is_empty() {
                    listed = left_codes.len() as u32;
                    left_codes
                } else {
                    category_bitset(coding.codes, &left_codes)
                }
            }
        };
        let table = *table_offsets.entry(words).or_insert_with_key(|words| {
            self.tables.extend(words);
            (self.tables.len() - words.len()) as u32
        });
        Step { column: column as u32, left: root + split.left, table, listed }
    }

    /// Each input's position among the model's features, in order.
    pub fn features(&self) -> &[usize] {
        &self.inputs.columns
    }

    pub fn outputs(&self) -> usize {
        self.base.len()
    }

    pub fn trees(&self) -> usize {
        self.depths.len()
    }

    /// Where a tree lies in `steps` and `values`.
    pub fn nodes(&self, tree: usize) -> Range<usize> {
        self.roots[tree] as usize..self.roots[tree + 1] as usize
    }

    /// The maximum number of steps that one row takes through these trees.
    pub fn steps_in(&self, trees: impl Iterator<Item = usize>) -> u64 {
        trees.map(|tree| u64::from(self.depths[tree])).sum()
    }

    /// `columns` has the values of each of [`Forest::features`].
    pub fn code<'a>(&self, columns: impl IntoIterator<Item = &'a Values>, rows: usize) -> Result<Coded> {
        self.inputs.code(&self.codings, &Vec::from_iter(columns), rows)
    }

    /// As [`MarginPredictor::predict_margins`], on the CPU.
    pub fn margins(&self, coded: &Coded) -> Vec<f64> {
        let mut margins = self.base.repeat(coded.rows());
        self.add_trees(&Vec::from_iter(0..self.trees()), coded, &mut margins);
        margins
    }

    pub fn add_trees(&self, trees: &[usize], coded: &Coded, margins: &mut [f64]) {
        let (outputs, width) = (self.outputs(), coded.width);
        let blocks = margins.par_chunks_mut(BLOCK_ROWS * outputs).zip(coded.codes.par_chunks(BLOCK_ROWS * width));
        blocks.for_each(|(margins, codes)| {
            for &tree in trees {
                let output = tree % outputs;
                for (margins, codes) in
                    margins.chunks_mut(INTERLEAVED_ROWS * outputs).zip(codes.chunks(INTERLEAVED_ROWS * width))
                {
                    let leaves = self.leaves(tree, codes, width);
                    for (leaf, margins) in leaves.into_iter().zip(margins.chunks_mut(outputs)) {
                        margins[output] += f64::from(self.values[leaf as usize]);
                    }
                }
            }
        });
    }

    /// Each row's leaf. If `codes` has fewer than `INTERLEAVED_ROWS` rows, the spare entries repeat the last row.
    #[inline(always)]
    fn leaves(&self, tree: usize, codes: &[u16], width: usize) -> [u32; INTERLEAVED_ROWS] {
        let starts: [usize; INTERLEAVED_ROWS] = std::array::from_fn(|row| (row * width).min(codes.len() - width));
        let mut nodes = [self.roots[tree]; INTERLEAVED_ROWS];
        for _ in 0..self.depths[tree] {
            let mut moved = 0;
            for row in 0..INTERLEAVED_ROWS {
                let step = &self.steps[nodes[row] as usize];
                let next = step.left + self.side(step, codes[starts[row] + step.column as usize]);
                moved |= next ^ nodes[row];
                nodes[row] = next;
            }
            if moved == 0 {
                break;
            }
        }
        nodes
    }

    /// 0 for left and 1 for right.
    #[inline(always)]
    pub fn side(&self, step: &Step, code: u16) -> u32 {
        if step.listed == 0 {
            return self.tables[step.table as usize + usize::from(code / 32)] >> (code % 32) & 1;
        }
        u32::from(self.tables[step.table as usize..][..step.listed as usize].binary_search(&code.into()).is_err())
    }
}

/// A bit for each code, which is set from `first_right_code` on. Code 0 is for missing values.
fn threshold_bitset(code_count: usize, first_right_code: usize, missing_left: bool) -> Vec<u32> {
    let word_from = |first_code: usize| u32::MAX.unbounded_shl(first_right_code.saturating_sub(first_code) as u32);
    let mut words = Vec::from_iter((0..code_count).step_by(32).map(word_from));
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
    fn predict_margins(&mut self, coded: &Coded) -> Result<Vec<f64>> {
        Ok(self.margins(coded))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::examples::{Example, seeded};
    use super::*;

    proptest! {
        #![proptest_config(seeded(60))]

        #[test]
        fn margins_are_those_of_a_plain_walk_of_the_raw_values(seed: u64, outputs in 1..4_usize, depth in 0..9_usize) {
            let example = Example::new(seed, outputs, depth, 37);
            let forest = Forest::new(&example.model);
            prop_assert_eq!(forest.margins(&example.coded(&forest)), example.reference_margins());
        }
    }
}
