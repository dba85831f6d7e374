//! Sums the device's results over all MPI ranks (an allreduce). MPI sees only host memory, so it need not be
//! CUDA-aware. Every exchange waits for the device, so none can be captured in a CUDA graph.

use std::cell::RefCell;

use bytemuck::Zeroable;

use super::driver::{Buffer, Pinned};
use super::refit::{NONE, RefitLeaf, RefitNode};
use super::sizes::round_layout;
use super::state::State;
use crate::engine::trees::distributed::{self, histograms_per_exchange};
use crate::engine::trees::fixed_point::GradientScale;
use crate::engine::trees::node::{SlotId, Task};
use crate::support::error::{Error, Result};

const WORD_BYTES: usize = size_of::<i64>();

/// Merges the ranks' fixed-point gradient scales, so that every rank uses the same ones.
pub fn merge_gradient_scales(state: &State) -> Result<()> {
    if state.spec.communicator.is_single_rank() {
        return Ok(());
    }
    // `round_data` is a byte buffer that holds several of the round's small arrays.
    let scales_offset = round_layout(&state.spec.problem_size, &state.spec.memory_plan).gradient_scales;
    let mut gradient_scales = vec![GradientScale::default(); state.spec.trees_per_round()];
    state.round_data.read_into(scales_offset, bytemuck::cast_slice_mut(&mut gradient_scales))?;
    distributed::merge_gradient_scales(&state.spec.communicator, &mut gradient_scales)?;
    state.round_data.write(scales_offset, bytemuck::cast_slice(&gradient_scales))
}

/// Holds the pinned host buffer through which histograms are exchanged. It is allocated on first use.
#[derive(Default)]
pub struct HistogramExchange {
    host_buffer: RefCell<Option<Pinned>>,
}

impl HistogramExchange {
    /// Sums over the ranks the histograms that `tasks` built from rows.
    ///
    /// A task makes the histogram of a root, or those of a node's two children. With several ranks, a task is planned
    /// only once its node is known to have a split, so none of `tasks` was skipped. Each histogram is in one slot of
    /// `pool`, and the slots are numbered consecutively across its buffers.
    pub fn sum_histograms(&self, state: &State, pool: &[Buffer<i64>], tasks: &[Task]) -> Result<()> {
        let (communicator, problem_size) = (&state.spec.communicator, &state.spec.problem_size);
        if communicator.is_single_rank() {
            return Ok(());
        }
        let histogram_words = problem_size.histogram_len;
        let built_slots = tasks.iter().flat_map(slots_built_from_rows);
        let slot_locations =
            built_slots.map(|&slot| locate_word(pool, slot as usize * histogram_words)).collect::<Result<Vec<_>>>()?;
        let slots_per_exchange = histograms_per_exchange(histogram_words);
        let mut host_buffer = self.host_buffer.borrow_mut();
        let pinned = match &mut *host_buffer {
            Some(pinned) => pinned,
            None => {
                host_buffer.insert(Pinned::new(&state.gpu.stream, WORD_BYTES * histogram_words * slots_per_exchange)?)
            }
        };
        for slots in slot_locations.chunks(slots_per_exchange) {
            for (index, (buffer, offset)) in slots.iter().enumerate() {
                buffer.read_async(*offset..offset + histogram_words, pinned, WORD_BYTES * index * histogram_words)?;
            }
            pinned.record_event()?;
            let words: &mut [i64] =
                bytemuck::cast_slice_mut(&mut pinned.wait_for_bytes()?[..WORD_BYTES * histogram_words * slots.len()]);
            // A slot is cleared only when the first rows are added to it. So on a rank with no training rows the slots
            // still hold earlier histograms, which must be replaced with zeros.
            if problem_size.rows.train_count() == 0 {
                words.fill(0);
            }
            communicator.sum(words)?;
            slots
                .iter()
                .zip(words.chunks(histogram_words))
                .try_for_each(|((buffer, offset), words)| buffer.write(*offset, words))?;
            pinned.record_event()?;
        }
        Ok(())
    }
}

fn slots_built_from_rows(task: &Task) -> &[SlotId] {
    if task.has(Task::USES_SUBTRACTION) {
        // The first slot has the parent's histogram, from which the second slot's is later subtracted.
        &task.slots[1..]
    } else if task.is_root() {
        &task.slots[..1]
    } else {
        &task.slots
    }
}

/// The buffer that holds a given word of the whole pool, and the word's offset in that buffer.
fn locate_word(pool: &[Buffer<i64>], mut word_offset: usize) -> Result<(&Buffer<i64>, usize)> {
    for buffer in pool {
        match word_offset.checked_sub(buffer.len()) {
            Some(remaining) => word_offset = remaining,
            None => return Ok((buffer, word_offset)),
        }
    }
    Err(Error::other("a histogram's slot is outside the pool"))
}

/// The order in which the ranks exchange their leaves' sums while leaf values are refitted to the residuals.
///
/// Each device numbers its leaves in whatever order its threads run, so the ranks cannot match leaves by index. They
/// exchange them in breadth-first order instead, which is the same on every rank.
pub struct LeafOrder {
    /// Indices into this device's array of `RefitLeaf`s, in breadth-first order. Empty if there is only one rank.
    leaf_indices: Vec<usize>,
}

impl LeafOrder {
    /// `State::refit_workspace` starts with the `RefitLeaf`s. Its `RefitNode`s are at `nodes_offset`, and its
    /// `RefitCounts` is at `counts_offset`. Both offsets are in 32-bit words.
    pub fn read(state: &State, nodes_offset: usize, counts_offset: usize) -> Result<Self> {
        if state.spec.communicator.is_single_rank() {
            return Ok(Self { leaf_indices: Vec::new() });
        }
        // `node_count` is the first field of `RefitCounts`.
        let mut node_count = [0];
        state.refit_workspace.read_into(counts_offset, &mut node_count)?;
        let mut nodes = vec![RefitNode::zeroed(); node_count[0] as usize];
        state.refit_workspace.read_into(nodes_offset, bytemuck::cast_slice_mut(&mut nodes))?;
        let (mut queue, mut leaf_indices) = (std::collections::VecDeque::from([0]), Vec::new());
        while let Some(node) = queue.pop_front().and_then(|index: u32| nodes.get(index as usize)) {
            let is_leaf = node.left_child_index == NONE;
            if is_leaf {
                leaf_indices.push(node.leaf_index as usize);
            } else {
                queue.extend([node.left_child_index, node.left_child_index + 1]);
            }
        }
        Ok(Self { leaf_indices })
    }

    /// Sums each leaf's digit histogram over the ranks. A leaf's quantile is found by radix select, and this histogram
    /// has the total row weight for each value of the digit that is being chosen.
    pub fn sum_digit_histograms(&self, state: &State) -> Result<()> {
        self.sum_field(state, |leaf| bytemuck::cast_slice_mut(&mut leaf.digit_weights))
    }

    /// Sums over the ranks each leaf's clipped distances from its median, for Huber's loss.
    pub fn sum_clipped_distances(&self, state: &State) -> Result<()> {
        self.sum_field(state, |leaf| std::slice::from_mut(&mut leaf.clipped_sum))
    }

    /// Sums over the ranks the field of each leaf that `field` selects.
    fn sum_field(&self, state: &State, field: fn(&mut RefitLeaf) -> &mut [i64]) -> Result<()> {
        if self.leaf_indices.is_empty() {
            return Ok(());
        }
        let mut leaves = vec![RefitLeaf::zeroed(); self.leaf_indices.len()];
        state.refit_workspace.read_into(0, bytemuck::cast_slice_mut(&mut leaves))?;
        let mut words = Vec::new();
        for &leaf_index in &self.leaf_indices {
            words.extend_from_slice(field(&mut leaves[leaf_index]));
        }
        state.spec.communicator.sum(&mut words)?;
        let words_per_leaf = words.len() / self.leaf_indices.len();
        for (&leaf_index, sums) in self.leaf_indices.iter().zip(words.chunks(words_per_leaf)) {
            field(&mut leaves[leaf_index]).copy_from_slice(sums);
        }
        state.refit_workspace.write(0, bytemuck::cast_slice(&leaves))
    }
}
