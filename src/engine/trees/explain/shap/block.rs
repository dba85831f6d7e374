//! Computes TreeSHAP contributions for a block of rows on the CPU, by following a depth-first traversal of the trees
//! that was planned in advance. `kernels/trees/shap.cu` repeats this arithmetic operation for operation.
//!
//! The innermost loops are over the rows, and have no branch that depends on a row. A contribution is an integral,
//! computed by quadrature (see `quadrature.rs`), and a row's values at the quadrature points fill one vector register.
//!
//! A *column* is a feature that the trees split on. On a path from the root, each column has TreeSHAP's zero fraction
//! `z` and one fraction `o`: the fraction of the training weight that passes the path's tests on that column, and 1 or
//! 0 for whether the row passes them. At a quadrature point `t`, the column's *polynomial* is `z(1 − t) + ot`, and the
//! *path's product* is the product of its columns' polynomials. A leaf adds to a column's contribution the integral of
//! `leaf value × path's product × (o − z) / the column's polynomial`. `mod.rs` says more.

use multiversion::multiversion;

use super::quadrature::{POINTS, PointValues};
use super::traversal::{ENTERS, EXITS, ShapPass, ShapSplit, Traversal};
use crate::engine::trees::forest::Forest;

/// Where a split sends a row.
#[derive(Clone, Copy)]
enum Route {
    Left,
    Right,
    /// Neither way, since an ancestor that splits on the same column has sent the row off this path.
    Excluded,
}

/// Indexed by `Route`.
type ByRoute = [PointValues; 3];

/// The multipliers for one edge from a split to its child. Both fields are indexed by the row's route at that split.
#[derive(Default)]
struct EdgeTerms {
    /// The factor by which the edge multiplies the path's product: the column's polynomial with this edge, divided by
    /// its polynomial without this edge.
    ratios: ByRoute,
    /// The dot product of these with the child's `Frame::leaf_sum` is what the edge adds to the contribution of the
    /// split's column. It excludes what edges higher on the path add for the same column.
    contribution_factors: ByRoute,
}

impl EdgeTerms {
    /// The multipliers of the edge to the left (`side` 0) or right (1) child. `fraction` is the zero fraction of the
    /// split's column, including this edge. `earlier_fraction` is the same without this edge.
    #[inline(always)]
    fn new(fraction: f64, earlier_fraction: f64, side: usize, pass: &ShapPass) -> Self {
        let mut terms = Self::default();
        for (index, (&point, &weight)) in pass.points.iter().zip(&pass.weights).enumerate() {
            // Without this edge, `o` is 1 for every row that is not `Route::Excluded`.
            let inverse_earlier_polynomial = 1.0 / (earlier_fraction * (1.0 - point) + point);
            // `(o − z) / polynomial` without this edge.
            let earlier_factor = (1.0 - earlier_fraction) * inverse_earlier_polynomial;
            let zero_fraction_term = fraction * (1.0 - point);
            // For a row that takes this edge, `o` stays 1.
            terms.ratios[side][index] = (zero_fraction_term + point) * inverse_earlier_polynomial;
            terms.contribution_factors[side][index] =
                weight * ((1.0 - fraction) / (zero_fraction_term + point) - earlier_factor);
            // For a row that takes the other edge, `o` becomes 0.
            terms.ratios[1 - side][index] = zero_fraction_term * inverse_earlier_polynomial;
            terms.contribution_factors[1 - side][index] = weight * (-1.0 / (1.0 - point) - earlier_factor);
        }
        terms.ratios[Route::Excluded as usize] = [fraction / earlier_fraction; POINTS];
        terms
    }
}

/// What a split's leaf children add to the split's `Frame`, before multiplying by `Frame::product`. Both fields are
/// indexed by the row's route at the split.
#[derive(Default)]
struct LeafTerms {
    /// The part for `Frame::leaf_sum`.
    sums: ByRoute,
    /// The part for `Frame::contribution`.
    contribution_factors: ByRoute,
}

impl LeafTerms {
    #[inline(always)]
    fn new(split: &ShapSplit, pass: &ShapPass) -> Self {
        let mut terms = Self::default();
        // This skips a child that is not a leaf, since its entry in `leaf_values` is 0.
        for side in (0..2).filter(|&side| split.leaf_values[side] != 0.0) {
            let edge = EdgeTerms::new(split.child_fractions[side], split.child_earlier_fraction, side, pass);
            for route in 0..terms.sums.len() {
                let sum = multiply(edge.ratios[route], [f64::from(split.leaf_values[side]); POINTS]);
                terms.sums[route] = add(terms.sums[route], sum);
                terms.contribution_factors[route] =
                    add(terms.contribution_factors[route], multiply(sum, edge.contribution_factors[route]));
            }
        }
        terms
    }
}

/// A stack frame of the traversal: one row's state at a split on the current path.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Frame {
    /// The path's product, from the root down to the split.
    product: PointValues,
    /// The sum, over the leaves visited so far below the split, of the leaf's value times its path's product.
    leaf_sum: PointValues,
    /// What those leaves add to the contribution of the split's column.
    contribution: f64,
    /// Where the split sends the row.
    route: Route,
}

impl Frame {
    /// The frame at depth 0, of an imaginary split that sends every row left, to the root.
    const ABOVE_ROOT: Self =
        Self { product: [1.0; POINTS], leaf_sum: [0.0; POINTS], contribution: 0.0, route: Route::Left };

    /// The frame of a child split, at which the row takes `route`.
    #[inline(always)]
    fn enter(&self, edge: &EdgeTerms, leaves: &LeafTerms, route: Route) -> Self {
        let product = multiply(self.product, edge.ratios[self.route as usize]);
        let leaf_sum = multiply(product, leaves.sums[route as usize]);
        Self { product, leaf_sum, contribution: dot(product, leaves.contribution_factors[route as usize]), route }
    }

    /// Adds the leaves of a child split that is being exited.
    #[inline(always)]
    fn add_child(&mut self, edge: &EdgeTerms, child: &Self) {
        self.contribution += dot(child.leaf_sum, edge.contribution_factors[self.route as usize]);
        self.leaf_sum = add(self.leaf_sum, child.leaf_sum);
    }
}

/// The working memory for one block of rows.
pub struct ShapBlock<'a> {
    forest: &'a Forest,
    traversal: &'a Traversal,
    row_count: usize,
    /// The rows' feature values, as the forest encodes them. This and `contributions` are column-major.
    codes: Vec<u16>,
    contributions: Vec<f64>,
    /// The traversal's stack: for each depth from 0, each row's frame.
    frames: Vec<Frame>,
    /// Each row's route at the split that is being entered.
    routes: Vec<Route>,
}

impl<'a> ShapBlock<'a> {
    /// `rows` has each row's encoded feature values, and is not empty.
    pub fn new(forest: &'a Forest, traversal: &'a Traversal, rows: &[&[u16]]) -> Self {
        let column_count = forest.encodings.len();
        Self {
            forest,
            traversal,
            row_count: rows.len(),
            codes: (0..column_count).flat_map(|column| rows.iter().map(move |codes| codes[column])).collect(),
            contributions: vec![0.0; column_count * rows.len()],
            frames: vec![Frame::ABOVE_ROOT; (traversal.max_depth + 1) * rows.len()],
            routes: vec![Route::Left; rows.len()],
        }
    }

    /// Runs one pass, which traverses one tree for one batch of quadrature points.
    pub fn run_pass(&mut self, pass: &ShapPass) {
        run_pass_vectorised(self, pass);
    }

    /// One row's contributions so far, by column.
    pub fn contributions_of(&self, row: usize) -> impl Iterator<Item = f64> {
        self.contributions.chunks(self.row_count).map(move |column| column[row])
    }

    #[inline(always)]
    fn find_routes(&mut self, split: &ShapSplit) {
        let node = &self.forest.nodes[split.node as usize];
        let codes = &self.codes[node.column as usize * self.row_count..][..self.row_count];
        for (route, &code) in self.routes.iter_mut().zip(codes) {
            *route = if self.forest.branch_taken(node, code) == 0 { Route::Left } else { Route::Right };
        }
        // `earlier_depth` and `earlier_side` refer to the nearest ancestor that splits on the same column.
        let is_column_split_above = split.earlier_depth > 0;
        if is_column_split_above {
            let earlier_frames = &self.frames[split.earlier_depth as usize * self.row_count..];
            for (route, earlier_frame) in self.routes.iter_mut().zip(earlier_frames) {
                let is_on_path = earlier_frame.route as u32 == split.earlier_side;
                *route = std::hint::select_unpredictable(is_on_path, *route, Route::Excluded);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn run_pass_vectorised(block: &mut ShapBlock, pass: &ShapPass) {
    let (traversal, row_count) = (block.traversal, block.row_count);
    for visit in &traversal.visits[pass.begin as usize..pass.end as usize] {
        let split = &traversal.splits[visit.split as usize];
        if visit.flags & ENTERS != 0 {
            block.find_routes(split);
        }
        let edge = EdgeTerms::new(split.fraction, split.earlier_fraction, split.side as usize, pass);
        let column = block.forest.nodes[split.node as usize].column as usize;
        let contributions = &mut block.contributions[column * row_count..][..row_count];
        let (parents, frames) = block.frames[(split.depth as usize - 1) * row_count..].split_at_mut(row_count);
        let only_exits = visit.flags == EXITS;
        if only_exits {
            for ((parent, frame), contribution) in parents.iter_mut().zip(frames.iter()).zip(contributions) {
                *contribution += frame.contribution;
                parent.add_child(&edge, frame);
            }
            continue;
        }
        let leaves = LeafTerms::new(split, pass);
        let only_enters = visit.flags == ENTERS;
        if only_enters {
            for ((parent, frame), &route) in parents.iter().zip(frames).zip(&block.routes) {
                *frame = parent.enter(&edge, &leaves, route);
            }
        } else {
            for ((parent, contribution), &route) in parents.iter_mut().zip(contributions).zip(&block.routes) {
                // Both children are leaves, so the split is entered and exited in this one visit.
                let frame = parent.enter(&edge, &leaves, route);
                *contribution += frame.contribution;
                parent.add_child(&edge, &frame);
            }
        }
    }
}

#[inline(always)]
fn multiply(one: PointValues, other: PointValues) -> PointValues {
    [one[0] * other[0], one[1] * other[1], one[2] * other[2], one[3] * other[3]]
}

#[inline(always)]
fn add(one: PointValues, other: PointValues) -> PointValues {
    [one[0] + other[0], one[1] + other[1], one[2] + other[2], one[3] + other[3]]
}

#[inline(always)]
fn dot(one: PointValues, other: PointValues) -> f64 {
    let terms = multiply(one, other);
    (terms[0] + terms[2]) + (terms[1] + terms[3])
}
