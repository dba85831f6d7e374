//! Adds the round's trees to the margins, by walking every row down each.
//!
//! A block of rows steps down together. Their loads overlap, and as a leaf leads to itself, no
//! branch depends on where a row went.

use rayon::prelude::*;

use super::CHUNK_ROWS;
use super::binning::PageBins;
use super::trainer::{Rows, Tables};
use crate::trees::binning::{Page, SPARSE_LOCATION};
use crate::trees::node::Node;

const BLOCK_ROWS: usize = 32;

#[derive(Clone, Copy, Default)]
struct Step {
    first_byte: usize,
    row_shift: u32,
    bin_mask: u32,
    /// A number goes right when its bin, less `least`, is over `span`. Missing is bin 0.
    least: u32,
    span: u32,
    /// For a category, one more than its node's id.
    set_of: u32,
    /// For a sparse feature, one more than its position.
    sparse: u32,
    left: u32,
    value: f32,
}

pub fn add_trees(tables: &Tables, pages: &mut [Rows]) {
    pages.par_iter_mut().for_each(|Rows { page, bins, margins, .. }| {
        margins.par_chunks_mut(page.rows).enumerate().for_each(|(class, margins)| {
            let steps = flatten(tables, page, class as u32);
            margins.par_chunks_mut(CHUNK_ROWS).enumerate().for_each(|(chunk, margins)| {
                for (first, margins) in (chunk * CHUNK_ROWS..).step_by(BLOCK_ROWS).zip(margins.chunks_mut(BLOCK_ROWS)) {
                    match tables.layout.sparse() {
                        [] => walk(tables, &steps, first, margins, |step, row| dense_bin(step, &bins.dense, row)),
                        _ => walk(tables, &steps, first, margins, |step, row| any_bin(tables, page, bins, step, row)),
                    }
                }
            });
        });
    });
}

fn flatten(tables: &Tables, page: &Page, root: u32) -> Vec<Step> {
    let leaf = |at: usize, value| Step { span: u32::MAX, left: at as u32, value, ..Step::default() };
    let mut steps = vec![leaf(0, tables.nodes[root as usize].value)];
    let mut waiting = vec![(0, root)];
    while let Some((at, id)) = waiting.pop() {
        let node = &tables.nodes[id as usize];
        if node.has(Node::SPLITS) {
            let left = steps.len();
            let (first_byte, row_shift) = page.locate(node.location);
            let least = u32::from(!node.has(Node::MISSING_LEFT));
            steps[at] = Step {
                first_byte,
                row_shift,
                bin_mask: if node.has(Node::WIDE) { 0xffff } else { 0xff },
                least,
                span: node.last_left_bin().wrapping_sub(least),
                set_of: if node.has(Node::BY_CATEGORY) { id + 1 } else { 0 },
                sparse: if node.location == SPARSE_LOCATION { node.feature + 1 } else { 0 },
                left: left as u32,
                value: 0.0,
            };
            steps.extend([0, 1].map(|side| leaf(left + side, node.child_values[side])));
            if node.children != 0 {
                waiting.extend([(left, node.children), (left + 1, node.children + 1)]);
            }
        }
    }
    steps
}

#[inline(always)]
fn dense_bin(step: &Step, bins: &[u8], row: usize) -> u32 {
    let bytes = &bins[step.first_byte + (row << step.row_shift)..][..2];
    u32::from(u16::from_le_bytes([bytes[0], bytes[1]])) & step.bin_mask
}

fn any_bin(tables: &Tables, page: &Page, bins: &PageBins, step: &Step, row: usize) -> u32 {
    match step.sparse as usize {
        // A leaf reads nothing, since the page may have no dense bins at all.
        0 if step.bin_mask == 0 => 0,
        0 => dense_bin(step, &bins.dense, row),
        after => bins.sparse.bin(&tables.layout, &tables.layout.features[after - 1], page, &bins.dense, row),
    }
}

fn walk(tables: &Tables, steps: &[Step], first: usize, margins: &mut [f32], bin_of: impl Fn(&Step, usize) -> u32) {
    let mut positions = [0u32; BLOCK_ROWS];
    let mut moved = steps.len() > 1;
    while std::mem::take(&mut moved) {
        for (row, position) in (first..).zip(&mut positions[..margins.len()]) {
            let step = &steps[*position as usize];
            let bin = bin_of(step, row);
            let goes_right = match step.set_of {
                0 => bin.wrapping_sub(step.least) > step.span,
                set_of => tables.set(set_of - 1)[bin as usize / 32] >> (bin % 32) & 1 == 0,
            };
            let next = step.left + u32::from(goes_right);
            moved |= next != *position;
            *position = next;
        }
    }
    margins.iter_mut().zip(positions).for_each(|(margin, position)| *margin += steps[position as usize].value);
}
