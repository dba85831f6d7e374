//! Moves each parent's row ids to its children. Ids stay in order, so later reads run forwards.

use rayon::prelude::*;

use super::trainer::{Rows, Tables};
use super::{CHUNK_ROWS, carve};
use crate::trees::binning::SPARSE_LOCATION;
use crate::trees::node::{Node, Task};

pub fn divide(tables: &Tables, rows: &mut Rows, tasks: &[Task]) {
    let Rows { page, bins, columns, order, scratch, ranges, .. } = rows;
    let extent = |task: &Task| {
        let lane = task.class as usize % tables.spec.lanes * page.rows;
        let [begin, end] = if task.is_root() { [0, page.rows as u32] } else { ranges[task.parent as usize] };
        (lane + begin as usize, lane + end as usize, begin, *task)
    };
    let mut extents: Vec<_> = tasks.iter().map(extent).collect();
    extents.sort_unstable_by_key(|&(begin, end, ..)| (begin, end));
    // Every other piece is the gap before a task's rows.
    let lengths = || {
        let ends = std::iter::once(0).chain(extents.iter().map(|extent| extent.1));
        extents.iter().zip(ends).flat_map(|(&(begin, end, ..), previous)| [begin - previous, end - begin])
    };
    let pieces: Vec<_> =
        carve(order, lengths()).into_iter().zip(carve(scratch, lengths())).skip(1).step_by(2).collect();

    let divide = |(ids, scratch): (&mut [u32], &mut [u32]), task: &Task| {
        if task.is_root() {
            return fill_root(tables, page.first as u64, ids, scratch);
        }
        let node = &tables.nodes[task.parent as usize];
        let feature = &tables.layout.features[node.feature as usize];
        if feature.location == SPARSE_LOCATION {
            let bin = |row: u32| bins.sparse.bin(&tables.layout, feature, page, &bins.dense, row as usize);
            return stable_partition(ids, scratch, |row| node.goes_left(bin(row), &[]));
        }
        let (source, shift) = if columns.is_empty() {
            let (first, shift) = page.locate(feature.location);
            (&bins.dense[first..], shift)
        } else {
            (&columns[feature.column_start as usize * page.padded_rows()..], feature.width - 1)
        };
        let set = tables.set(task.parent);
        if node.has(Node::WIDE) {
            let bin = |at: usize| u16::from_le_bytes([source[at], source[at + 1]]);
            stable_partition(ids, scratch, |row| node.goes_left(bin((row as usize) << shift).into(), set))
        } else {
            let sides: [bool; 256] =
                std::array::from_fn(|bin| bin < feature.bins as usize && node.goes_left(bin as u32, set));
            stable_partition(ids, scratch, |row| sides[usize::from(source[(row as usize) << shift])])
        }
    };
    let lefts: Vec<_> = pieces.into_par_iter().zip(&extents).map(|(piece, extent)| divide(piece, &extent.3)).collect();
    for ((from, to, begin, task), left) in extents.into_iter().zip(lefts) {
        let middle = begin + left as u32;
        ranges[task.children as usize] = [begin, middle];
        if !task.is_root() {
            ranges[task.children as usize + 1] = [middle, begin + (to - from) as u32];
        }
    }
}

/// Puts the round's sample first, and gives its size.
fn fill_root(tables: &Tables, first_place: u64, ids: &mut [u32], scratch: &mut [u32]) -> usize {
    ids.par_iter_mut().enumerate().with_min_len(8 * CHUNK_ROWS).for_each(|(row, id)| *id = row as u32);
    let Some(below) = tables.spec.sample_below else { return ids.len() };
    stable_partition(ids, scratch, |row| tables.input.row_sample.draw(first_place + u64::from(row)) < below)
}

/// Gives the number that went left.
fn stable_partition(ids: &mut [u32], scratch: &mut [u32], goes_left: impl Fn(u32) -> bool + Sync) -> usize {
    // Each id is written to both sides and only one side moves on, so no branch depends on data.
    let divide_chunk = |(ids, scratch): (&[u32], &mut [u32])| {
        let (mut left, mut right) = (0, ids.len());
        for &id in ids {
            let side = usize::from(goes_left(id));
            scratch[left] = id;
            scratch[right - 1] = id;
            left += side;
            right -= 1 - side;
        }
        scratch[left..].reverse();
        left
    };
    let lefts: Vec<_> = ids.par_chunks(CHUNK_ROWS).zip(scratch.par_chunks_mut(CHUNK_ROWS)).map(divide_chunk).collect();
    let (left_parts, right_parts): (Vec<_>, Vec<_>) =
        scratch.chunks(CHUNK_ROWS).zip(&lefts).map(|(ids, &left)| ids.split_at(left)).unzip();
    let parts = [left_parts, right_parts].concat();
    let targets = carve(ids, parts.iter().map(|part| part.len()));
    targets.into_par_iter().zip(parts).with_min_len(8).for_each(|(target, part)| target.copy_from_slice(part));
    lefts.iter().sum()
}
