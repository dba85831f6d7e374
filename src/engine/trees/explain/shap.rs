//! Exact path-dependent TreeSHAP: each column's Shapley value, where an absent column follows both branches in
//! proportion to their training weights.
//!
//! On the path to a leaf, let `z` be the fraction of the weight that passes a column's tests, and `o` be 1 if the
//! row passes them and else 0. The leaf gives that column its value times `o − z` times the integral over `t` from
//! 0 to 1 of the other columns' product of `z(1 − t) + ot`. That is a polynomial, so Gauss-Legendre quadrature with
//! a few points is exact, and one pass down the tree and one back up serve all its leaves.

use rayon::prelude::*;

use crate::engine::trees::Model;
use crate::engine::trees::forest::{Coded, Forest};

/// Quadrature points are processed this many at a time, which is enough for eight distinct columns on a path.
const POINTS: usize = 4;
/// Rows that share the work of setting up each tree.
const BLOCK_ROWS: usize = 128;

type AtPoints = [f64; POINTS];

/// A row's state at a node: whether it passes all the path's tests on that edge's column, or where it first fails.
const PASSES: usize = 0;
const FAILS_HERE: usize = 1;
const FAILED_BEFORE: usize = 2;

/// The edge from a node's parent to the node. Edges are indexed as their nodes are.
#[derive(Clone, Copy)]
struct Edge {
    parent: usize,
    column: usize,
    /// The nearest edge above that tests the same column, or else the root.
    earlier: usize,
    /// The fraction of the weight that passes this column's tests down to here.
    share: f64,
}

struct TreeEdges {
    edges: Vec<Edge>,
    /// The quadrature rule, as an index into `Explainer::rules`.
    rule: usize,
}

pub struct Explainer<'a> {
    forest: &'a Forest,
    trees: Vec<TreeEdges>,
    /// Quadrature points and their weights. Rule `n` has `n + 1` batches of `POINTS` points.
    rules: Vec<Vec<(AtPoints, AtPoints)>>,
    /// For each output, the expected margin under the training weights.
    bases: Vec<f64>,
}

impl<'a> Explainer<'a> {
    pub fn new(model: &Model, forest: &'a Forest) -> Self {
        let (mut bases, mut trees) = (forest.base.clone(), Vec::new());
        for (number, tree) in model.kept_trees().iter().enumerate() {
            let (covers, steps) = (tree.covers(), &forest.steps[forest.nodes(number)]);
            let mut edges = vec![Edge { parent: 0, column: usize::MAX, earlier: 0, share: 1.0 }];
            let mut distinct = vec![0_usize];
            for (parent, node) in tree.0.iter().enumerate() {
                if node.split.is_none() {
                    bases[number % forest.outputs()] += f64::from(node.value) * covers[parent] / covers[0];
                    continue;
                }
                let (column, mut earlier) = (steps[parent].column as usize, parent);
                while earlier != 0 && edges[earlier].column != column {
                    earlier = edges[earlier].parent;
                }
                for child in [edges.len(), edges.len() + 1] {
                    let share = edges[earlier].share * covers[child] / covers[parent];
                    edges.push(Edge { parent, column, earlier, share });
                    distinct.push(distinct[parent] + usize::from(earlier == 0));
                }
            }
            let rule = distinct.into_iter().max().unwrap_or(0).saturating_sub(1) / (2 * POINTS);
            trees.push(TreeEdges { edges, rule });
        }
        let most = trees.iter().map(|tree| tree.rule).max().unwrap_or(0);
        Self { forest, trees, rules: (1..=most + 1).map(gauss_legendre).collect(), bases }
    }

    /// Row after row: the contribution of each of the forest's columns to that row's output, and
    /// then the base. They sum to the margin.
    pub fn contributions(&self, coded: &Coded, outputs: &[usize]) -> Vec<f64> {
        let width = self.forest.features().len() + 1;
        let mut all = vec![0.0; outputs.len() * width];
        all.par_chunks_mut(BLOCK_ROWS * width).enumerate().for_each(|(block, sums)| {
            let mut rows: Vec<_> = (block * BLOCK_ROWS..).zip(sums.chunks_mut(width)).collect();
            rows.sort_by_key(|(row, _)| outputs[*row]);
            for rows in rows.chunk_by_mut(|one, other| outputs[one.0] == outputs[other.0]) {
                let output = outputs[rows[0].0];
                rows.iter_mut().for_each(|(_, sums)| sums[width - 1] = self.bases[output]);
                for tree in (output..self.trees.len()).step_by(self.forest.outputs()) {
                    for rule in &self.rules[self.trees[tree].rule] {
                        self.add_tree(tree, rule, coded, rows);
                    }
                }
            }
        });
        all
    }

    fn add_tree(&self, tree: usize, rule: &(AtPoints, AtPoints), coded: &Coded, rows: &mut [(usize, &mut [f64])]) {
        let (edges, nodes) = (&self.trees[tree].edges, self.forest.nodes(tree));
        let (steps, values) = (&self.forest.steps[nodes.clone()], &self.forest.values[nodes.clone()]);
        let terms: Vec<_> = edges.iter().map(|edge| Terms::new(edge.share, edges[edge.earlier].share, rule)).collect();
        let is_leaf = |node: usize| steps[node].left as usize == nodes.start + node;
        let leaves: Vec<_> = (1..edges.len()).filter(|&node| is_leaf(node)).collect();
        let mut states = vec![PASSES; edges.len()];
        let mut products = vec![[1.0; POINTS]; edges.len()];
        for (row, sums) in rows {
            let codes = coded.row(*row);
            products[0] = [1.0; POINTS];
            for left in (1..edges.len()).step_by(2) {
                let Edge { parent, column, earlier, .. } = edges[left];
                let side = self.forest.side(&steps[parent], codes[column]) as usize;
                let (above, has_failed) = (products[parent], states[earlier] != PASSES);
                for child in [0, 1] {
                    let state = if has_failed { FAILED_BEFORE } else { FAILS_HERE * (side ^ child) };
                    states[left + child] = state;
                    products[left + child] = times(above, terms[left + child].ratios[state]);
                }
            }
            // From here on, a node's product is the sum over its leaves, each times its value.
            for &leaf in &leaves {
                products[leaf] = times(products[leaf], [f64::from(values[leaf]); POINTS]);
            }
            for left in (1..edges.len()).step_by(2).rev() {
                let credit = |node: usize| times(products[node], terms[node].credits[states[node]]);
                let [a, b, c, d] = plus(credit(left), credit(left + 1));
                sums[edges[left].column] += (a + b) + (c + d);
                products[edges[left].parent] = plus(products[left], products[left + 1]);
            }
        }
    }
}

/// For each row state: the factor by which an edge multiplies the product, and what it adds to its column's
/// contribution beyond the `earlier` edge.
struct Terms {
    ratios: [AtPoints; 3],
    credits: [AtPoints; 3],
}

impl Terms {
    fn new(share: f64, earlier: f64, (points, weights): &(AtPoints, AtPoints)) -> Self {
        let mut terms = Self { ratios: [[share / earlier; POINTS]; 3], credits: [[0.0; POINTS]; 3] };
        for (at, (t, weight)) in points.iter().zip(weights).enumerate() {
            let before = earlier * (1.0 - t) + t;
            for (state, passes) in [(PASSES, 1.0), (FAILS_HERE, 0.0)] {
                let factor = share * (1.0 - t) + passes * t;
                terms.ratios[state][at] = factor / before;
                terms.credits[state][at] = weight * ((passes - share) / factor - (1.0 - earlier) / before);
            }
        }
        terms
    }
}

#[inline(always)]
fn times(one: AtPoints, other: AtPoints) -> AtPoints {
    [one[0] * other[0], one[1] * other[1], one[2] * other[2], one[3] * other[3]]
}

#[inline(always)]
fn plus(one: AtPoints, other: AtPoints) -> AtPoints {
    [one[0] + other[0], one[1] + other[1], one[2] + other[2], one[3] + other[3]]
}

/// The roots of a Legendre polynomial by Newton's method, mapped to 0..1, with their quadrature weights.
fn gauss_legendre(batches: usize) -> Vec<(AtPoints, AtPoints)> {
    let count = batches * POINTS;
    let point = |index: usize| {
        let (mut x, mut slope) = ((std::f64::consts::PI * (index as f64 + 0.75) / (count as f64 + 0.5)).cos(), 1.0);
        for _ in 0..8 {
            let degrees = (1..=count).map(|degree| degree as f64);
            let (value, lower) = degrees
                .fold((1.0, 0.0), |(value, lower), n| (((2.0 * n - 1.0) * x * value - (n - 1.0) * lower) / n, value));
            slope = count as f64 * (x * value - lower) / (x * x - 1.0);
            x -= value / slope;
        }
        ((1.0 + x) / 2.0, 1.0 / ((1.0 - x * x) * slope * slope))
    };
    let batch = |batch: usize| {
        let points: [_; POINTS] = std::array::from_fn(|at| point(batch * POINTS + at));
        (points.map(|point| point.0), points.map(|point| point.1))
    };
    (0..batches).map(batch).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::engine::trees::forest::examples::{Example, seeded};

    /// A subtree's expected value when only the columns in the bitset `known` are known.
    fn expected(forest: &Forest, tree: usize, covers: &[f64], node: usize, codes: &[u16], known: usize) -> f64 {
        let step = &forest.steps[node];
        let (left, root) = (step.left as usize, forest.nodes(tree).start);
        let below = |child| expected(forest, tree, covers, child, codes, known);
        if left == node {
            forest.values[node].into()
        } else if known >> step.column & 1 == 1 {
            below(left + forest.side(step, codes[step.column as usize]) as usize)
        } else {
            (below(left) * covers[left - root] + below(left + 1) * covers[left + 1 - root]) / covers[node - root]
        }
    }

    fn shapley_values(model: &Model, forest: &Forest, codes: &[u16]) -> Vec<f64> {
        let columns = forest.features().len();
        let worth = |known: usize| -> f64 {
            let trees = model.kept_trees().iter().enumerate();
            trees.map(|(at, tree)| expected(forest, at, &tree.covers(), forest.nodes(at).start, codes, known)).sum()
        };
        let factorial = |n: usize| (1..=n).product::<usize>() as f64;
        let value = |column: usize| {
            let others = (0..1_usize << columns).filter(|known| known >> column & 1 == 0);
            let share = |size: usize| factorial(size) * factorial(columns - size - 1) / factorial(columns);
            others.map(|known| share(known.count_ones() as usize) * (worth(known | 1 << column) - worth(known))).sum()
        };
        (0..columns).map(value).chain([forest.base[0] + worth(0)]).collect()
    }

    proptest! {
        #![proptest_config(seeded(40))]

        #[test]
        fn contributions_sum_to_the_margin(seed: u64, outputs in 1..4_usize, depth in 0..12_usize) {
            let example = Example::new(seed, outputs, depth, 30);
            let forest = Forest::new(&example.model);
            let chosen: Vec<_> = (0..30).map(|row| row % outputs).collect();
            let contributions = Explainer::new(&example.model, &forest).contributions(&example.coded(&forest), &chosen);
            let margins = example.plain_margins();
            for (row, terms) in contributions.chunks(forest.features().len() + 1).enumerate() {
                prop_assert!((terms.iter().sum::<f64>() - margins[row * outputs + chosen[row]]).abs() < 1e-11);
            }
        }

        #[test]
        fn contributions_are_the_shapley_values(seed: u64, depth in 1..7_usize) {
            let example = Example::new(seed, 1, depth, 3);
            let forest = Forest::new(&example.model);
            let coded = example.coded(&forest);
            let found = Explainer::new(&example.model, &forest).contributions(&coded, &[0; 3]);
            let exact = (0..3).flat_map(|row| shapley_values(&example.model, &forest, coded.row(row)));
            for (found, exact) in found.iter().zip(exact) {
                prop_assert!((found - exact).abs() < 1e-11, "{found} {exact}");
            }
        }
    }

    #[test]
    fn each_rule_is_exact_up_to_its_degree() {
        for batches in [1, 2, 9] {
            let degree = (2 * POINTS * batches - 1) as i32;
            let terms =
                gauss_legendre(batches).into_iter().flat_map(|(points, weights)| points.into_iter().zip(weights));
            let integral: f64 = terms.map(|(t, weight)| weight * t.powi(degree)).sum();
            assert!((integral * f64::from(degree + 1) - 1.0).abs() < 1e-12, "{batches}");
        }
    }
}
