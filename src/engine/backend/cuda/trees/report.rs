//! Asynchronous copies of a round's results to the host. Each copy is called a report, and has three sections:
//!
//! - the status, which holds the time spent in each phase of training and the metrics' sums;
//! - the trees' nodes;
//! - the nodes' category sets, which are bitsets of the category bins that go left.
//!
//! Each report has a pinned buffer, which is reused once the report has been read.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::driver::{ConstPtr, Pinned, Ptr};
use super::metrics;
use super::state::State;
use crate::engine::rounds::PhaseClock;
use crate::engine::trees::device::DeviceReport;
use crate::engine::trees::node::Node;
use crate::support::error::{Error, Result};

const MIN_BUFFER_BYTES: usize = 256 << 10;

/// A range of 32-bit words for the `copy_report` kernel to copy.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WordCopy {
    from: ConstPtr<u32>,
    to: Ptr<u32>,
    word_count: u64,
}

#[derive(Default)]
pub struct Reports {
    /// Each pending report's buffer, oldest first, with the size in bytes of each of its sections.
    in_flight: VecDeque<(Pinned, [usize; 3])>,
    spare_buffers: Vec<Pinned>,
}

impl Reports {
    /// Queues a copy of the status and of the nodes in `node_ids`. Their category sets are copied too if
    /// `with_category_sets` is true.
    pub fn request(&mut self, state: &State, node_ids: Range<usize>, with_category_sets: bool) -> Result<()> {
        let words_per_set = if with_category_sets { state.category_set_words } else { 0 };
        let section_bytes = [
            size_of::<u64>() * state.clock_and_metrics.len(),
            size_of::<Node>() * node_ids.len(),
            size_of::<u32>() * words_per_set * node_ids.len(),
        ];
        let total_bytes = section_bytes.iter().sum();
        let pinned = match self.spare_buffers.pop().filter(|pinned| pinned.len() >= total_bytes) {
            Some(pinned) => pinned,
            None => Pinned::new(&state.gpu.stream, total_bytes.next_power_of_two().max(MIN_BUFFER_BYTES))?,
        };
        let section_copy = |section_index: usize, from| WordCopy {
            from,
            to: pinned.at(section_bytes[..section_index].iter().sum()).cast(),
            word_count: (section_bytes[section_index] / size_of::<u32>()) as u64,
        };
        let kernel = &state.kernels.copy_report;
        kernel.launch(
            (kernel.grid_stride_blocks(total_bytes / size_of::<u32>(), 1), 1),
            (
                section_copy(0, state.clock_and_metrics.at(0).cast()),
                section_copy(1, state.nodes.at(node_ids.start).cast()),
                section_copy(2, state.category_sets.at(node_ids.start * words_per_set)),
            ),
        )?;
        pinned.record_event()?;
        self.in_flight.push_back((pinned, section_bytes));
        Ok(())
    }

    /// Waits for the oldest pending report.
    pub fn wait_for_oldest(&mut self, state: &State) -> Result<DeviceReport> {
        self.wait_for(state, 0)
    }

    /// Waits for the work queued so far, and returns the nodes in this range. Earlier reports stay pending.
    pub fn read_nodes(&mut self, state: &State, node_ids: Range<usize>) -> Result<Vec<Node>> {
        self.request(state, node_ids, /* with_category_sets */ false)?;
        Ok(self.wait_for(state, self.in_flight.len() - 1)?.nodes)
    }

    fn wait_for(&mut self, state: &State, queue_index: usize) -> Result<DeviceReport> {
        let (mut pinned, [status_bytes, nodes_bytes, sets_bytes]) =
            self.in_flight.remove(queue_index).ok_or_else(|| Error::other("no report was requested"))?;
        let (status, nodes_and_sets) = pinned.wait_for_bytes()?.split_at(status_bytes);
        let status: Vec<u64> = bytemuck::pod_collect_to_vec(status);
        let report = DeviceReport {
            nodes: bytemuck::pod_collect_to_vec(&nodes_and_sets[..nodes_bytes]),
            category_sets: bytemuck::pod_collect_to_vec(&nodes_and_sets[nodes_bytes..][..sets_bytes]),
            train: metrics::decode_tallies(state, &status, /* is_train */ true),
            valid: metrics::decode_tallies(state, &status, /* is_train */ false),
            clock: PhaseClock(std::array::from_fn(|phase| status[phase])),
        };
        self.spare_buffers.push(pinned);
        Ok(report)
    }
}
