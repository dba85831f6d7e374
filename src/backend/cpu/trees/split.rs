//! Subtracts siblings, and writes each new node's record with its best split.

use rayon::prelude::*;

use super::trainer::{Tables, TaskSlots};
use crate::trees::binning::Feature;
use crate::trees::node::{Descent, Node, Sum, Task};
use crate::trees::splitter::{Histogram, Splitter};

/// Features that one thread scans at a time.
const LEAST_SHARED_FEATURES: usize = 8;

pub fn find(tables: &mut Tables, tasks: &[Task], slots: Vec<TaskSlots>) {
    let found: Vec<_> =
        tasks.par_iter().zip(slots).with_max_len(1).map(|(task, slots)| children(tables, task, slots)).collect();
    for (task, children) in tasks.iter().zip(found) {
        for (id, (node, listed)) in (task.children as usize..).zip(children) {
            tables.nodes[id] = node;
            let set = &mut tables.sets[id * tables.set_words..][..tables.set_words];
            set.fill(0);
            listed.iter().for_each(|bin| set[*bin as usize / 32] |= 1 << (bin % 32));
        }
        if !task.is_root() {
            tables.nodes[task.parent as usize].children = task.children;
        }
    }
}

fn children(tables: &Tables, task: &Task, mut slots: TaskSlots) -> Vec<(Node, Vec<u32>)> {
    let parent = &tables.nodes[task.parent as usize];
    let mut sums = parent.child_sums();
    let mut origins = [Node::BUILT; 2];
    if task.is_root() {
        let total = tables.gauges[task.class as usize].total;
        sums[0] = Sum { rows: if tables.spec.rules.counts_rows() { total.rows } else { 0 }, ..total };
    } else if let (true, [Some(whole), Some(built)]) = (task.has(Task::SUBTRACTS), &mut slots) {
        whole.iter_mut().zip(built.iter()).for_each(|(whole, built)| *whole -= built);
        origins[1 - parent.lighter_side()] = Node::SUBTRACTED;
        if parent.lighter_side() == 0 {
            std::mem::swap(*whole, *built);
        }
    }
    let child = |(side, slot): (usize, &[i64])| {
        let (mut node, listed) =
            best_split(tables, task.class, splitter(tables, task, sums[side], descent(tables, task, side)), slot);
        node.rule |= origins[side];
        (node, listed)
    };
    slots.iter().flatten().map(|slot| &slot[..]).enumerate().map(child).collect()
}

fn splitter<'a>(tables: &'a Tables, task: &Task, total: Sum, descent: Descent) -> Splitter<'a> {
    let Tables { spec, gauges, .. } = tables;
    Splitter::new(&spec.rules, &gauges[task.class as usize], total, descent, spec.constraints.is_bounded())
}

fn descent(tables: &Tables, task: &Task, side: usize) -> Descent {
    let (constraints, parent) = (&tables.spec.constraints, &tables.nodes[task.parent as usize]);
    if task.is_root() {
        return constraints.root(task.class, tables.input.node_sample);
    }
    let splitter = splitter(tables, task, parent.sum, parent.descent);
    constraints.child(task.parent, parent, parent.child_sums().map(|sum| splitter.step(sum)), side)
}

fn best_split(tables: &Tables, class: u32, splitter: Splitter, slot: &[i64]) -> (Node, Vec<u32>) {
    let (rules, constraints) = (&tables.spec.rules, &tables.spec.constraints);
    let (pairs, counts) = slot.split_at(2 * tables.layout.bins);
    let histogram = |feature: &Feature| Histogram {
        pairs: &pairs.as_chunks().0[feature.bin_range()],
        counts: if rules.counts_rows() { &counts[feature.bin_range()] } else { &[] },
    };
    let features = tables.layout.features.par_iter().enumerate().with_min_len(LEAST_SHARED_FEATURES);
    // In a deep node, most sparse features are zero in every row.
    let is_all_zero = |feature: &Feature| {
        feature.width == 0 && pairs[2 * (feature.first_bin + feature.zero_bin) as usize + 1] == splitter.total.hessian
    };
    let best = features
        .filter(|&(position, feature)| tables.mask(class)[position] != 0 && !is_all_zero(feature))
        .map(|(position, feature)| {
            let candidate = splitter.best(feature, histogram(feature), constraints.slope(position));
            let merit = constraints.merit(&splitter.descent, &tables.nodes, position, feature.column, candidate.gain);
            (merit, position, feature, candidate)
        })
        .filter(|(merit, ..)| *merit > 0.0)
        .reduce_with(|earlier, later| if later.0 > earlier.0 { later } else { earlier });
    let node = splitter.node(best.as_ref().map(|(_, position, feature, candidate)| (*position, *feature, candidate)));
    (node, best.map(|(.., candidate)| candidate.listed).unwrap_or_default())
}
