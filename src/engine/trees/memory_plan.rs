//! Divides a run's memory between the bins (the rows' bin indices), the node table and the histogram pool, each slot of
//! which holds one node's histogram. When memory is short, the plan chooses slower methods rather than refusing the
//! run.

use super::device::{BinLocation, BinnedRows};
use super::growth::TreeShape;
use super::paging::{self, Paging};
use super::problem_size::ProblemSize;
use super::sizes::BufferSizes;
use crate::config::TreeParams;
use crate::engine::memory::{Footprint, Ledger, MemoryTradeoff, Purpose, StreamingPolicy};
use crate::support::error::{Error, Result};
use crate::support::units;

/// The default limit of the histogram pool. A tree that would need more is grown depth first, so that it holds fewer
/// histograms at once. That costs little time.
const DEFAULT_MAX_POOL_BYTES: u64 = 4 << 30;
/// The limit of the node table when no budget is set. A tree with no depth or leaf limit could need more.
const DEFAULT_MAX_NODE_TABLE_BYTES: u64 = 4 << 30;
/// A run is refused unless each tree has room for this many nodes, or for its maximum size if that is smaller.
const MIN_NODES: usize = 4096;
/// Expanding one node needs two slots of the histogram pool.
const MIN_SLOTS: u64 = 2;
const NO_LIMIT: u64 = u64::MAX;

/// The sizes and optional speed-ups chosen for a run.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemoryPlan {
    pub max_pool_slots: u32,
    /// The maximum number of nodes that depth-wise growth expands at once, with one task for each. `None` if a limit
    /// would not make the device faster. See [`BufferSizes::depth_wise_step_bytes`].
    pub max_depth_wise_tasks: Option<usize>,
    /// The node table's capacity, in nodes. It is allocated once.
    pub node_capacity: usize,
    /// Whether to keep a column-major copy of the training rows' bins, which makes partitioning quicker.
    pub keeps_column_major_copy: bool,
    /// Whether the device goes from step to step without waiting for the host. A step expands a batch of nodes. The
    /// host plans all the steps of a depth-wise tree beforehand, and the device plans those of a leaf-wise tree.
    pub plans_ahead: bool,
    /// How the bins are divided into pages of rows. `None` unless they are streamed from host memory.
    pub paging: Option<Paging>,
    /// Whether each step streams the bins over PCIe, in this process or on another MPI rank. If so, a step expands as
    /// many nodes as the pool can hold, even if other nodes' histograms must be evicted from the pool.
    pub any_rank_streams: bool,
}

impl MemoryPlan {
    /// Like [`MemoryPlan::plan_including_bins`], for a run that is about to start. Also moves the bins to the host or the
    /// device, as planned.
    pub fn plan_and_place_bins(
        sizes: &dyn BufferSizes,
        binned_rows: &dyn BinnedRows,
        problem_size: &ProblemSize,
        params: &TreeParams,
        ledger: &Ledger,
    ) -> Result<(Self, Footprint)> {
        let Some(BinLocation { train_and_valid_bytes, is_on_host }) = binned_rows.bin_location() else {
            // This device cannot stream its bins.
            let free_bytes = ledger.free_bytes();
            return Ok(Self::divide_memory(sizes, problem_size, params, free_bytes, /* paging */ None, NO_LIMIT));
        };
        // The plan counts the bins itself, so any device memory that they already take is treated as free.
        let bin_bytes_on_device = if is_on_host { 0 } else { train_and_valid_bytes.iter().sum::<u64>() };
        let free_bytes = ledger.free_bytes() + bin_bytes_on_device;
        let (memory_plan, footprint) =
            Self::plan_including_bins(sizes, problem_size, params, train_and_valid_bytes, free_bytes);
        let should_be_on_host = memory_plan.paging.is_some();
        if should_be_on_host != is_on_host {
            binned_rows.swap_bin_location()?;
        }
        Ok((memory_plan, footprint))
    }

    /// Chooses between bins that stay on the device and bins that are streamed to it. `train_and_valid_bytes` has the
    /// sizes of the training rows' bins and of the validation rows' bins. `free_bytes` is the memory for both the bins
    /// and the trainer. The bins stay on the device if the trainer's minimum memory fits beside them. The returned
    /// footprint (the memory needed, by purpose) includes the bins only if they are streamed.
    pub fn plan_including_bins(
        sizes: &dyn BufferSizes,
        problem_size: &ProblemSize,
        params: &TreeParams,
        train_and_valid_bytes: [u64; 2],
        free_bytes: u64,
    ) -> (Self, Footprint) {
        let bin_bytes = train_and_valid_bytes.iter().sum::<u64>();
        let minimal_paging = Paging::minimal(&problem_size.layout, train_and_valid_bytes);
        let bytes_beside_bins = free_bytes.saturating_sub(bin_bytes);
        let resident_plan =
            Self::divide_memory(sizes, problem_size, params, bytes_beside_bins, /* paging */ None, NO_LIMIT);
        let (_, resident_footprint) = &resident_plan;
        let resident_bytes = resident_footprint.bytes() + bin_bytes;
        let streamed_plan = |max_spare_bytes| {
            Self::plan_streaming(sizes, problem_size, params, minimal_paging, free_bytes, max_spare_bytes)
        };
        match problem_size.streaming_policy {
            StreamingPolicy::IfOutOfMemory if resident_bytes > free_bytes => streamed_plan(NO_LIMIT)
                .filter(|(_, trainer_footprint)| trainer_footprint.bytes() < resident_bytes)
                .unwrap_or(resident_plan),
            StreamingPolicy::Always => {
                // This policy is for tests and diagnostics, and keeps half of the pages on the device.
                streamed_plan(minimal_paging.spare_bytes_for_half_resident()).unwrap_or(resident_plan)
            }
            StreamingPolicy::IfOutOfMemory | StreamingPolicy::Never => resident_plan,
        }
    }

    /// Plans a run whose bins are streamed. A smaller histogram pool lets more pages stay on the device, but needs more
    /// passes over the streamed pages. This finds the pool size that copies the fewest bytes. At most `max_spare_bytes`
    /// go to extra streaming buffers and to pages that stay on the device.
    fn plan_streaming(
        sizes: &dyn BufferSizes,
        problem_size: &ProblemSize,
        params: &TreeParams,
        minimal_paging: Paging,
        free_bytes: u64,
        max_spare_bytes: u64,
    ) -> Option<(Self, Footprint)> {
        let free_bytes = free_bytes.saturating_sub(minimal_paging.footprint().bytes());
        let plan_with_slots =
            |max_slots| Self::divide_memory(sizes, problem_size, params, free_bytes, Some(minimal_paging), max_slots);
        let is_pool_size_automatic = params.histogram_slots == 0;
        let next_smaller_pool =
            |&slot_count: &u64| (is_pool_size_automatic && slot_count > MIN_SLOTS).then_some(slot_count * 3 / 4);
        let (largest_plan, _) = plan_with_slots(NO_LIMIT);
        let slot_counts = std::iter::successors(Some(largest_plan.max_pool_slots.into()), next_smaller_pool);
        let candidates = slot_counts.map(|slot_count| {
            let (memory_plan, trainer_footprint) = plan_with_slots(slot_count);
            let spare_bytes = free_bytes.saturating_sub(trainer_footprint.bytes()).min(max_spare_bytes);
            let paging = minimal_paging.with_spare_bytes(spare_bytes);
            let streaming_stats = paging.streaming_stats(problem_size, memory_plan.max_pool_slots);
            // Each step is one pass over the pages. A pass's overhead is counted as the copying of one extra page.
            let step_count = paging::steps_per_round(&problem_size.tree_shape, memory_plan.max_pool_slots);
            let cost_in_bytes = streaming_stats.bytes_copied_per_round + step_count * streaming_stats.page_bytes;
            let footprint = trainer_footprint
                + paging.footprint()
                + Footprint::of_tradeoff(Some(MemoryTradeoff::StreamsBins(streaming_stats)));
            (cost_in_bytes, Self { paging: Some(paging), ..memory_plan }, footprint)
        });
        candidates
            .min_by_key(|(cost_in_bytes, ..)| *cost_in_bytes)
            .map(|(_, memory_plan, footprint)| (memory_plan, footprint))
    }

    /// Returns the plan, and the trainer's footprint when its pool is full. The footprint exceeds `free_bytes` only if
    /// the run cannot fit. `paging` is `None` if the bins stay on the device. The footprint leaves out the paging's own
    /// memory.
    fn divide_memory(
        sizes: &dyn BufferSizes,
        problem_size: &ProblemSize,
        params: &TreeParams,
        free_bytes: u64,
        paging: Option<Paging>,
        max_slots: u64,
    ) -> (Self, Footprint) {
        // This plan has no nodes and no speed-ups. The cost of each of those is measured by adding it to this plan.
        let empty_plan = Self { paging, any_rank_streams: paging.is_some(), ..Self::default() };
        let (shape, slot_bytes) = (&problem_size.tree_shape, problem_size.histogram_bytes());
        let fixed_bytes = sizes.trainer_footprint(problem_size, &empty_plan).bytes();
        let extra_bytes = |memory_plan: Self| sizes.trainer_footprint(problem_size, &memory_plan).bytes() - fixed_bytes;
        let bytes_per_node = extra_bytes(Self { node_capacity: 1, ..empty_plan });
        let column_copy_bytes = extra_bytes(Self { keeps_column_major_copy: true, ..empty_plan });

        // The node table has priority: a small pool only slows training, but a full node table ends it.
        let bytes_beside_smallest_pool = free_bytes.saturating_sub(fixed_bytes + MIN_SLOTS * slot_bytes);
        let node_capacity = choose_node_capacity(shape, params, bytes_beside_smallest_pool, bytes_per_node);
        let remaining_bytes = free_bytes.saturating_sub(fixed_bytes + node_capacity as u64 * bytes_per_node);

        let max_step_bytes = sizes.depth_wise_step_bytes(slot_bytes);
        // A task expands one node, and needs a histogram for each of the two children.
        let max_depth_wise_tasks = max_step_bytes.map(|bytes| (bytes / (2 * slot_bytes)) as usize);
        let preferred_slots = preferred_slot_count(shape, params, slot_bytes, max_step_bytes);
        // A full-size pool has priority over the column copy. If that pool cannot fit anyway, the copy may take up
        // to half of what is left.
        let column_copy_budget = remaining_bytes
            .checked_sub(preferred_slots * slot_bytes)
            .unwrap_or(remaining_bytes.saturating_sub(MIN_SLOTS * slot_bytes) / 2);
        let keeps_column_major_copy = column_copy_bytes <= column_copy_budget && paging.is_none();
        let remaining_bytes = remaining_bytes - if keeps_column_major_copy { column_copy_bytes } else { 0 };
        let slot_count = preferred_slots.min(remaining_bytes / slot_bytes).min(max_slots).max(MIN_SLOTS);
        let pool_bytes = slot_count * slot_bytes;

        // A streamed leaf-wise tree is never planned ahead, since even a step with nothing left to do would copy every
        // page.
        let plans_ahead = problem_size.prefers_planning_ahead
            && (is_depth_wise(shape) || paging.is_none())
            && node_capacity == shape.max_nodes()
            && slot_count >= max_useful_slots(shape)
            && pool_bytes + extra_bytes(Self { plans_ahead: true, ..empty_plan }) <= remaining_bytes;
        let memory_plan = Self {
            max_pool_slots: slot_count as u32,
            max_depth_wise_tasks,
            node_capacity,
            keeps_column_major_copy,
            plans_ahead,
            ..empty_plan
        };
        let tradeoffs = [
            (!keeps_column_major_copy && paging.is_none()).then_some(MemoryTradeoff::NoColumnMajorCopy),
            (slot_count < preferred_slots).then_some(MemoryTradeoff::SmallerHistogramPool {
                slots: memory_plan.max_pool_slots,
                preferred_slots: preferred_slots as u32,
            }),
            (node_capacity < shape.max_nodes())
                .then_some(MemoryTradeoff::SmallerNodeTable { nodes: node_capacity / shape.trees_per_round }),
        ];
        // A footprint lists the trade-offs that were made, as well as the bytes.
        let footprint = sizes.trainer_footprint(problem_size, &memory_plan)
            + Footprint::of(Purpose::Histograms, pool_bytes)
            + tradeoffs.into_iter().map(Footprint::of_tradeoff).sum();
        (memory_plan, footprint)
    }

    /// The maximum number of slices that one page of the binned table is cut into for streaming.
    pub fn max_slices_per_page(&self) -> usize {
        self.paging.map_or(1, |paging| paging.max_slices_per_stored_page())
    }

    /// Fails if the node table cannot hold this many nodes.
    pub fn check_node_capacity(&self, node_count: usize) -> Result<()> {
        if node_count <= self.node_capacity {
            return Ok(());
        }
        Err(Error::device(format!(
            "a round's trees need more than the {} nodes that there is room for. Lower model.max_depth, set \
             model.max_leaves, or raise model.min_child_rows or memory.budget",
            units::count(self.node_capacity as u64)
        )))
    }
}

/// Trees grow depth-wise unless their leaves are limited.
fn is_depth_wise(shape: &TreeShape) -> bool {
    shape.max_leaves == 0
}

/// The number of nodes in the node table, which may take seven eighths of `available_bytes`.
fn choose_node_capacity(shape: &TreeShape, params: &TreeParams, available_bytes: u64, bytes_per_node: u64) -> usize {
    let byte_limit = if params.memory_budget.is_some() { NO_LIMIT } else { DEFAULT_MAX_NODE_TABLE_BYTES };
    let table_bytes = (available_bytes / 8 * 7).min(byte_limit);
    ((table_bytes / bytes_per_node) as usize).max(shape.trees_per_round * MIN_NODES).min(shape.max_nodes())
}

/// Each of the trees that grow at the same time needs its own histograms.
fn max_useful_slots(shape: &TreeShape) -> u64 {
    (shape.concurrent_trees * shape.max_histograms()) as u64
}

/// The size of the pool when memory is not short. `max_step_bytes` limits the histograms of one step of depth-wise
/// growth.
fn preferred_slot_count(shape: &TreeShape, params: &TreeParams, slot_bytes: u64, max_step_bytes: Option<u64>) -> u64 {
    // When a step's size is limited, the tree is grown depth first. The pool then holds at most one step's histograms
    // for each depth.
    let has_depth_limit = shape.max_depth > 0;
    let depth_first_slots = max_step_bytes
        .filter(|_| is_depth_wise(shape) && has_depth_limit)
        .map(|bytes| shape.concurrent_trees as u64 + (bytes * u64::from(shape.max_depth)).div_ceil(slot_bytes));
    let default_slots = (DEFAULT_MAX_POOL_BYTES / slot_bytes).min(depth_first_slots.unwrap_or(NO_LIMIT));
    let slot_count = if params.histogram_slots > 0 { params.histogram_slots.into() } else { default_slots };
    slot_count.min(max_useful_slots(shape)).max(MIN_SLOTS)
}
