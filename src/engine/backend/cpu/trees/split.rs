//! Split finding: completes each new node's histogram by sibling subtraction, and writes the node, with its best
//! split, to the node table.
//!
//! A task expands one node into two children, or starts a root, which counts here as the task's only child. Each child
//! has a slot, the buffer that holds its histogram. A thread takes a band (a contiguous range of features) of one task.
//! It completes both children's histogram bins for a feature, and searches them while they are still in its cache.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use multiversion::multiversion;

use super::gain_filter::GainFilter;
use super::trainer::{SharedState, TaskSlots};
use super::{sparse, split_by_lengths, thread_pool};
use crate::engine::trees::node::{InheritedState, Node, Sum, Task};
use crate::engine::trees::splitter::{FeatureSplit, Histogram, Splitter};

/// The lower limit on the number of histogram bins that a band aims for.
const MIN_BAND_BINS: usize = 512;
/// The upper limit, which bounds the work that one thread has left when the others have finished.
const MAX_BAND_BINS: usize = 1 << 15;

/// The state of the search for one new node's split.
struct Child<'a> {
    splitter: Splitter<'a>,
    filter: GainFilter,
    /// How the node gets its histogram: from its rows (`Node::BUILT_FROM_ROWS`), or as its parent's minus its sibling's
    /// (`Node::SUBTRACTED`).
    histogram_origin: u32,
    /// The best `constrained_gain` that any thread has found so far, as `f64::to_bits`. It only lets threads skip
    /// features, and never changes the result.
    best_gain_bits: AtomicU64,
}

/// One job: features that are adjacent in the histogram, for one task's children.
struct Band<'a> {
    /// Which of the round's trees the task belongs to. A multiclass round has one for each class.
    class: u32,
    children: &'a [Child<'a>],
    /// The features' positions in `Layout::features`.
    positions: &'a [u32],
    first_bin: usize,
    /// For each child, two slices of its histogram: the interleaved gradient and hessian sums, and the row counts
    /// (empty unless rows are counted).
    histograms: [[&'a mut [i64]; 2]; 2],
}

struct BestSplit {
    /// The gain by which features compete: after the noise from `random_strength` and the constraints are applied.
    constrained_gain: f64,
    /// The feature's position in `Layout::features`.
    position: usize,
    candidate: FeatureSplit,
}

impl BestSplit {
    /// Keeps the better split in `best`. Ties go to the earlier feature.
    fn keep_better(best: &mut Option<Self>, other: Self) {
        // The positions are crossed over, so that a lower position counts as better.
        let is_other_better = best
            .as_ref()
            .is_none_or(|best| (other.constrained_gain, best.position) > (best.constrained_gain, other.position));
        if is_other_better {
            *best = Some(other);
        }
    }
}

pub fn find_splits(shared: &mut SharedState, tasks: &[Task], slots: Vec<TaskSlots>) {
    for (id, node, left_bins) in evaluate_new_nodes(shared, tasks, slots) {
        shared.nodes[id] = node;
        let category_set = &mut shared.category_sets[id * shared.category_set_words..][..shared.category_set_words];
        category_set.fill(0);
        left_bins.iter().for_each(|bin| category_set[*bin as usize / 32] |= 1 << (bin % 32));
    }
    for task in tasks.iter().filter(|task| !task.is_root()) {
        shared.nodes[task.parent as usize].first_child_id = task.first_child_id;
    }
}

/// Each new node's id, its entry in the node table, and for a categorical split the bins that go left.
fn evaluate_new_nodes(shared: &SharedState, tasks: &[Task], slots: Vec<TaskSlots>) -> Vec<(usize, Node, Vec<u32>)> {
    let layout = &shared.layout;
    let children_by_task = Vec::from_iter(tasks.iter().map(|task| new_children(shared, task)));
    let extents = divide_into_bands(shared, tasks.len());
    let mut bands = Vec::new();
    for ((task, children), slots) in tasks.iter().zip(&children_by_task).zip(slots) {
        bands.extend(bands_of_task(shared, task, children, slots, &extents));
    }
    let mut band_results = thread_pool::map(bands, |band| search_band(shared, band)).into_iter();

    let mut new_nodes = Vec::new();
    for (task, children) in tasks.iter().zip(&children_by_task) {
        let mut best_splits = [None, None];
        for band_best_splits in band_results.by_ref().take(extents.len()) {
            for (best, band_best) in best_splits.iter_mut().zip(band_best_splits) {
                if let Some(band_best) = band_best {
                    BestSplit::keep_better(best, band_best);
                }
            }
        }
        let first_child_id = task.first_child_id as usize;
        for ((id, child), best) in (first_child_id..).zip(children).zip(best_splits) {
            let split = best.as_ref().map(|best| (best.position, &layout.features[best.position], &best.candidate));
            let mut node = child.splitter.build_node(split);
            node.bin_and_flags |= child.histogram_origin;
            new_nodes.push((id, node, best.map(|best| best.candidate.left_bins).unwrap_or_default()));
        }
    }
    new_nodes
}

/// Cuts the histograms of one task's children into a band for each of `extents`.
fn bands_of_task<'a>(
    shared: &SharedState,
    task: &Task,
    children: &'a [Child<'a>],
    mut slots: TaskSlots<'a>,
    extents: &[BandExtent<'a>],
) -> Vec<Band<'a>> {
    // With sibling subtraction, the left slot holds the parent's histogram, and the right slot holds the one that was
    // built from rows. The subtraction is done in place, so the parent's must be in the subtracted child's slot.
    let is_right_child_subtracted = children.get(1).is_some_and(|child| child.histogram_origin == Node::SUBTRACTED);
    if is_right_child_subtracted && let [Some(left_slot), Some(right_slot)] = &mut slots {
        std::mem::swap(*left_slot, *right_slot);
    }
    let count_words_per_bin = usize::from(shared.spec.rules.counts_rows());
    let lengths = |words_per_bin: usize| extents.iter().map(move |extent| words_per_bin * extent.bin_count);
    // For each child, two iterators that yield one slice for each band: of its bin sums, and of its row counts.
    let mut slices_by_child = slots.map(|slot| {
        let Some(slot) = slot else { return Default::default() };
        let (bin_sums, counts) = slot.split_at_mut(2 * shared.layout.bin_count);
        [
            split_by_lengths(bin_sums, lengths(2)).into_iter(),
            split_by_lengths(counts, lengths(count_words_per_bin)).into_iter(),
        ]
    });
    Vec::from_iter(extents.iter().map(|&BandExtent { positions, first_bin, .. }| {
        let histograms = slices_by_child
            .each_mut()
            .map(|child_slices| child_slices.each_mut().map(|slices| slices.next().unwrap_or_default()));
        Band { class: task.class, children, positions, first_bin, histograms }
    }))
}

/// The features of one band, and their range of bins in a histogram.
struct BandExtent<'a> {
    positions: &'a [u32],
    first_bin: usize,
    bin_count: usize,
}

fn divide_into_bands(shared: &SharedState, task_count: usize) -> Vec<BandExtent<'_>> {
    let (layout, threads) = (&shared.layout, rayon::current_num_threads());
    // Aim for at least two bands per thread, over all the tasks.
    let band_count = (2 * threads).div_ceil(task_count.max(1)).max(layout.bin_count / MAX_BAND_BINS);
    let band_bins = (layout.bin_count / band_count).max(MIN_BAND_BINS);
    let first_bin_of = |position: &u32| layout.features[*position as usize].first_bin as usize;
    let (mut remaining_features, mut first_bin) = (&shared.features_in_bin_order[..], 0);
    let next_band = || {
        let feature_count =
            remaining_features.partition_point(|position| first_bin_of(position) < first_bin + band_bins).max(1);
        let positions = remaining_features.split_off(..feature_count)?;
        let end_bin = remaining_features.first().map_or(layout.bin_count, first_bin_of);
        let extent = BandExtent { positions, first_bin, bin_count: end_bin - first_bin };
        first_bin = end_bin;
        Some(extent)
    };
    std::iter::from_fn(next_band).collect()
}

/// The root that a task starts, or the two children of the node that it expands.
fn new_children<'a>(shared: &'a SharedState, task: &Task) -> Vec<Child<'a>> {
    let SharedState { spec, gradient_scales, round_input, .. } = shared;
    let parent = &shared.nodes[task.parent as usize];
    let (constraints, gradient_scale) = (&spec.constraints, &gradient_scales[task.class as usize]);
    let has_leaf_value_bounds = constraints.may_clamp_leaf_values();
    let new_splitter =
        |total, inherited| Splitter::new(&spec.rules, gradient_scale, total, inherited, has_leaf_value_bounds);
    let new_child = |total: Sum, inherited: InheritedState, origin| {
        let splitter = new_splitter(total, inherited);
        let filter = GainFilter::new(&spec.rules, has_leaf_value_bounds, &splitter);
        Child { filter, splitter, histogram_origin: origin, best_gain_bits: AtomicU64::new(0) }
    };
    if task.is_root() {
        let total = Sum {
            row_count: if spec.rules.counts_rows() { gradient_scale.root_sum.row_count } else { 0 },
            ..gradient_scale.root_sum
        };
        return vec![new_child(total, constraints.root_state(task.class, round_input.node_rng), Node::BUILT_FROM_ROWS)];
    }
    let parent_inherited: InheritedState = parent.inherited;
    let (parent_splitter, child_sums) = (new_splitter(parent.sum, parent_inherited), parent.child_sums());
    // A splitter's `step` is a leaf value before the learning rate is applied.
    let unshrunk_leaf_values = child_sums.map(|sum| parent_splitter.step(sum));
    let child_at = |child_index: usize| {
        let origin = if task.child_built_in_each_slot(parent).contains(&Some(child_index)) {
            Node::BUILT_FROM_ROWS
        } else {
            Node::SUBTRACTED
        };
        new_child(
            child_sums[child_index],
            constraints.child_state(task.parent, parent, unshrunk_leaf_values, child_index),
            origin,
        )
    };
    vec![child_at(0), child_at(1)]
}

/// Completes the children's histograms within the band, and returns each child's best split on the band's features.
#[multiversion(targets("x86_64+avx2"))]
fn search_band(shared: &SharedState, band: Band) -> [Option<BestSplit>; 2] {
    let Band { class, children, positions, first_bin, mut histograms } = band;
    let (constraints, feature_mask, nodes) = (&shared.spec.constraints, shared.feature_mask(class), &shared.nodes[..]);
    let subtracted_child = children.iter().position(|child| child.histogram_origin == Node::SUBTRACTED);
    let mut best_splits = [None, None];
    for position in positions.iter().map(|&position| position as usize).filter(|&position| feature_mask[position] != 0)
    {
        let feature = &shared.layout.features[position];
        // `bin_index_bytes` is the bytes that the feature takes in a row of the dense bins.
        let is_sparse = feature.bin_index_bytes == 0;
        let (start, end) = (feature.bin_range().start - first_bin, feature.bin_range().end - first_bin);
        let mut feature_histograms = histograms.each_mut().map(|[bin_sums, counts]| {
            [bin_sums.get_mut(2 * start..2 * end).unwrap_or_default(), counts.get_mut(start..end).unwrap_or_default()]
        });
        for (child, [bin_sums, counts]) in children.iter().zip(&mut feature_histograms) {
            if is_sparse && child.histogram_origin == Node::BUILT_FROM_ROWS {
                sparse::fill_zero_bin(feature, child.splitter.node_sum, bin_sums.as_chunks_mut().0, counts);
            }
        }
        // Sibling subtraction: the subtracted child's slices still hold its parent's bins.
        if let Some(Ok([parent_sums, built_sums])) =
            subtracted_child.map(|child_index| feature_histograms.get_disjoint_mut([child_index, 1 - child_index]))
        {
            for (parent_sums, built_sums) in parent_sums.iter_mut().zip(built_sums) {
                parent_sums
                    .iter_mut()
                    .zip(built_sums.iter())
                    .for_each(|(parent_sum, built_sum)| *parent_sum -= built_sum);
            }
        }
        for ((child, [bin_sums, counts]), best) in children.iter().zip(&feature_histograms).zip(&mut best_splits) {
            let Child { splitter, filter, .. } = child;
            let (bin_sums, _) = bin_sums.as_chunks::<2>();
            // In a deep node, most sparse features are zero in every row. The zero bin then has the node's whole
            // hessian sum.
            let is_all_zero = is_sparse && {
                let [_, zero_bin_hessian] = bin_sums[feature.zero_bin as usize];
                zero_bin_hessian == splitter.node_sum.hessian
            };
            let best_gain = f64::from_bits(child.best_gain_bits.load(Relaxed));
            if is_all_zero {
                continue;
            }
            let noise = splitter.gain_noise(feature.column);
            let (histogram, monotone_direction) =
                (Histogram { bin_sums, bin_row_counts: counts }, constraints.monotone_direction(position));
            let candidate = if splitter.scans_thresholds(feature) {
                let thresholds = filter.promising_thresholds(bin_sums, best_gain, noise);
                if thresholds.is_empty() {
                    continue;
                }
                splitter.best_threshold_split(histogram, thresholds, monotone_direction)
            } else {
                splitter.best_split(feature, histogram, monotone_direction)
            };
            let noisy_gain = if candidate.gain > 0.0 { candidate.gain + noise } else { 0.0 };
            let constrained_gain =
                constraints.constrained_gain(&splitter.inherited, nodes, position, feature.column, noisy_gain);
            if constrained_gain > 0.0 && constrained_gain >= best_gain {
                child.best_gain_bits.fetch_max(constrained_gain.to_bits(), Relaxed);
                BestSplit::keep_better(best, BestSplit { constrained_gain, position, candidate });
            }
        }
    }
    best_splits
}
