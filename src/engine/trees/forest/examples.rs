//! For tests: random models with every kind of split, and rows whose values lie on and next to the split thresholds.

use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{EncodedRows, Forest};
use crate::data::{Batch, Values};
use crate::engine::trees::Model;
use crate::support::random::{Purpose, Stream};

/// An integer so large that an f64 cannot distinguish it from its neighbours.
const LARGE_INTEGER: i64 = 1 << 60;
/// The level counts of the two categorical features. The second is too large for the forest to use a bitset.
const LEVEL_COUNTS: [u64; 2] = [5, 8200];

/// A proptest config that runs this many cases from a fixed seed.
pub fn seeded_config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub struct ExampleModel {
    pub model: Model,
    pub batch: Batch,
}

struct ExampleGenerator {
    random_stream: Stream,
    draw_count: u64,
}

impl ExampleGenerator {
    /// A random integer in `0..limit`.
    fn below(&mut self, limit: u64) -> u64 {
        self.draw_count += 1;
        self.random_stream.draw(self.draw_count) % limit
    }

    /// True with a probability of 1 / `n`.
    fn one_in(&mut self, n: u64) -> bool {
        self.below(n) == 0
    }

    /// One of five evenly spaced levels out of `level_count`. Splits and rows both draw from these five, so they often
    /// match.
    fn level(&mut self, level_count: u64) -> u64 {
        self.below(5) * (level_count / 5)
    }

    /// A random split condition. Features 0 to 2 are numeric, and feature 2 has values near `LARGE_INTEGER`. Features 3
    /// and 4 are categorical.
    fn split_condition(&mut self, feature: u64) -> Value {
        match feature {
            0..3 if self.one_in(8) => json!("present"),
            0 | 1 => json!({ "at_most": self.below(12) as f64 / 2.0 - 3.0 }),
            2 => json!({ "at_most": LARGE_INTEGER + self.below(6) as i64 }),
            _ => {
                let left_levels = (0..self.below(4)).map(|_| self.level(LEVEL_COUNTS[feature as usize - 3]));
                json!({ "one_of": std::collections::BTreeSet::from_iter(left_levels) })
            }
        }
    }

    /// A random tree's nodes. One node in five has a weight of 0.
    fn tree(&mut self, max_depth: usize) -> Vec<Value> {
        // `depths` has the depth of every node in breadth-first order, including children that are yet to be made.
        let (mut depths, mut nodes) = (vec![0], Vec::new());
        while let Some(&node_depth) = depths.get(nodes.len()) {
            let mut node =
                json!({ "value": self.below(2001) as f64 / 700.0 - 1.4, "weight": self.below(5) as f64 * 1.5 });
            if node_depth < max_depth && !self.one_in(5) {
                let feature = self.below(5);
                node["split"] = json!({
                    "feature": feature, "test": self.split_condition(feature), "missing_left": self.one_in(2),
                    "left": depths.len(), "gain": 1.0,
                });
                depths.extend([node_depth + 1; 2]);
            }
            nodes.push(node);
        }
        nodes
    }

    /// A column of random values, of which one in six is `missing`.
    fn column<T: Copy>(&mut self, rows: usize, missing: T, value: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..rows).map(|_| if self.one_in(6) { missing } else { value(self) }).collect()
    }
}

impl ExampleModel {
    /// A model of three rounds whose best round is the second, with a batch of rows. No split uses the last feature.
    pub fn new(seed: u64, output_count: usize, depth: usize, rows: usize) -> Self {
        let mut random = ExampleGenerator { random_stream: Stream::new(seed, Purpose::SyntheticData), draw_count: 0 };
        let numbered_names = |count: u64| Vec::from_iter((0..count).map(|name| name.to_string()));
        let number = |name: &str| json!({ "name": name, "type": "number" });
        let category = |name: &str, count| json!({ "name": name, "type": "category", "levels": numbered_names(count) });
        let (objective, class_count) =
            if output_count == 1 { ("squared_error", 0) } else { ("softmax", output_count as u64) };
        let model_json = json!({
            "format": "hothouse-trees", "version": 1, "best_round": 2, "base": vec![0.25; output_count],
            "target": { "name": "y", "objective": objective, "classes": numbered_names(class_count) },
            "features": [
                number("float"), number("whole"), number("large"), category("few", LEVEL_COUNTS[0]),
                category("many", LEVEL_COUNTS[1]),
                number("unused"),
            ],
            "trees": Vec::from_iter((0..3 * output_count).map(|_| random.tree(depth))),
        });
        let mut columns = vec![
            Values::F64(random.column(rows, f64::NAN, |random| random.below(28) as f64 / 4.0 - 3.5)),
            Values::I64(random.column(rows, Values::MISSING_INTEGER, |random| random.below(8) as i64 - 4)),
            Values::I64(
                random.column(rows, Values::MISSING_INTEGER, |random| LARGE_INTEGER - 1 + random.below(8) as i64),
            ),
        ];
        for level_count in LEVEL_COUNTS {
            // One time in four, the row gets the level after the one that was drawn. That can be a level that no split
            // lists, or one that the model has not seen.
            let codes = random.column(rows, Values::MISSING_CODE, |random| {
                let level = random.level(level_count);
                let takes_next_level = random.below(4) == 3;
                level as u32 + u32::from(takes_next_level)
            });
            columns.push(Values::Text { codes, levels: numbered_names(level_count + 1) });
        }
        columns.push(Values::F32(vec![1.0; rows]));
        let model = Model::from_json(model_json.to_string().as_bytes()).unwrap();
        Self { model, batch: Batch { first_row: 0, rows, columns } }
    }

    pub fn encoded_rows(&self, forest: &Forest) -> EncodedRows {
        forest
            .encode(forest.input_columns().iter().map(|&feature| &self.batch.columns[feature]), self.batch.rows)
            .unwrap()
    }

    pub fn margins_by_reference_traversal(&self) -> Vec<f64> {
        self.model.margins_by_reference_traversal(&self.batch)
    }
}
