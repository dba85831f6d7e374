//! The histograms of sparse features: their nonzeros are summed, and their zeros are what is left.

use rayon::prelude::*;

use super::trainer::{Tables, TaskSlots};
use crate::trees::binning::SparseBins;
use crate::trees::node::Task;

pub fn add(bins: &SparseBins, gradients: &[[i32; 2]], ids: &[u32], pairs: &mut [[i64; 2]], counts: &mut [i64]) {
    for &id in ids {
        let (entries, [gradient, hessian]) = (bins.row(id as usize), gradients[id as usize].map(i64::from));
        for &bin in entries {
            let pair = &mut pairs[bin as usize];
            *pair = [pair[0] + gradient, pair[1] + hessian];
        }
        if !counts.is_empty() {
            entries.iter().for_each(|&bin| counts[bin as usize] += 1);
        }
    }
}

/// For the histograms that were just built, once every page is in them.
pub fn fill_zeros(tables: &Tables, tasks: &[Task], slots: Vec<TaskSlots>) {
    let layout = &tables.layout;
    if layout.sparse().is_empty() {
        return;
    }
    tasks.par_iter().zip(slots).for_each(|(task, slots)| {
        let parent = &tables.nodes[task.parent as usize];
        for (side, slot) in task.built_sides(parent).into_iter().zip(slots).filter_map(|(side, slot)| side.zip(slot)) {
            let total =
                if task.is_root() { tables.gauges[task.class as usize].total } else { parent.child_sums()[side] };
            let (pairs, counts) = slot.split_at_mut(2 * layout.bins);
            let pairs: &mut [[i64; 2]] = pairs.as_chunks_mut().0;
            for feature in layout.sparse() {
                let zero = (feature.first_bin + feature.zero_bin) as usize;
                let less = |left: [i64; 2], pair: &[i64; 2]| [left[0] - pair[0], left[1] - pair[1]];
                pairs[zero] = pairs[feature.bin_range()].iter().fold([total.gradient, total.hessian], less);
                if tables.spec.rules.counts_rows() {
                    counts[zero] = total.rows - counts[feature.bin_range()].iter().sum::<i64>();
                }
            }
        }
    });
}
