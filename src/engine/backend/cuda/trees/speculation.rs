//! Lets the GPU grow a leaf-wise tree by itself, so that it does not wait for the host after each step.
//!
//! A step is a batch of tasks, each of which expands one node: it builds the children's histograms and finds their best
//! splits. The GPU chooses those nodes speculatively, before it is certain that the tree keeps their splits. The host
//! only keeps steps queued: it launches the next one before it reads whether the previous one finished the tree. So one
//! empty step runs on the GPU while the host reads the result.
//!
//! To save time, a tree may be grown without counting the rows in each bin, and so without enforcing `min_child_rows`.
//! If that might have changed the tree, it is grown again with row counts.

use bytemuck::{Pod, Zeroable};

use super::arguments::{DeviceTask, Step};
use super::driver::{Buffer, Graph, Pinned, Ptr};
use super::row_counting::RowCountingPolicy;
use super::sizes::StateSizes;
use super::state::State;
use super::{gradients, histogram, partition, split};
use crate::engine::memory::Purpose;
use crate::engine::trees::growth::{MAX_DEVICE_PLANNED_LEAVES, TreeShape};
use crate::engine::trees::node::{NodeId, Task};
use crate::support::error::Result;

/// The most nodes that a GPU-planned tree can have, speculative ones included. The planning kernel has a thread for
/// each.
pub const MAX_SPECULATED_NODES: u32 = 4 * MAX_DEVICE_PLANNED_LEAVES;
/// Each expansion makes two nodes.
pub const MAX_EXPANSIONS: usize = MAX_SPECULATED_NODES as usize / 2;
/// With up to this many features, none of them a category, the planning kernel also chooses each new node's split.
/// That saves a launch in each step, but it has only one warp for a node.
const MAX_FEATURES_TO_CHOOSE_IN_PLANNER: usize = 96;
/// The planning kernel is one block, so a step with more tasks than this chooses its splits in a launch of its own.
const MAX_TASKS_TO_CHOOSE_IN_PLANNER: u32 = 64;

/// What the GPU needs to plan the steps of a leaf-wise tree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SpeculationView {
    /// Where the next step's tasks are written.
    tasks: Ptr<DeviceTask>,
    /// The first slot of the pool. A slot holds one node's histogram, and the other slots follow this one.
    histogram_pool: Ptr<i64>,
    /// The number of nodes expanded so far, or `u32::MAX` (the kernels' `NONE`) once the tree is finished.
    expansion_count: Ptr<u32>,
    /// In host memory.
    report: Ptr<GrowthReport>,
    /// The number of tasks in the next step, including idle ones that only pad it to this length.
    task_count: u32,
    max_expansions: u32,
    max_leaves: u32,
    /// 0 for no limit.
    max_depth: u32,
    /// The fraction of the tree's remaining splits that may be expanded before they are certain.
    lookahead_fraction: f32,
    /// `min_child_rows` if the tree is being grown without row counts, and otherwise 0.
    unenforced_min_rows: u32,
}

/// What the GPU tells the host when it has finished a tree. Until then, every field is 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GrowthReport {
    is_finished: u32,
    /// 1 if the tree was grown without row counts, and they might have changed it.
    needs_row_counts: u32,
    expansion_count: u32,
    /// The ids of the nodes that were expanded, in order.
    expanded_nodes: [u32; MAX_EXPANSIONS],
}

/// The CUDA graphs that grow a tree, either with row counts or without.
struct GrowthGraphs {
    /// Computes the gradients, runs the steps that nearly every tree needs, and plans the next one. It writes to
    /// `Speculator::reports[0]`.
    first_steps: Graph,
    /// Each runs one step and plans the next, and writes to the report with its own index. They take turns, so that the
    /// host can read one's report while the other runs.
    steps: [Graph; 2],
}

/// Queues the steps of leaf-wise trees that the GPU plans.
pub struct Speculator {
    /// The graphs that do not count rows, and then those that do.
    captured_graphs: [Option<GrowthGraphs>; 2],
    row_counting: RowCountingPolicy,
    /// Whether the current tree's histograms count rows.
    counts_rows: bool,
    /// Each holds a `GrowthReport`.
    reports: [Pinned; 2],
    tasks: Ptr<DeviceTask>,
    histogram_pool: Ptr<i64>,
    root_task: Buffer<DeviceTask>,
    expansion_count: Buffer<u32>,
}

impl Speculator {
    /// `tasks` must have room for a step's tasks, and `pool` must be one allocation with every histogram slot that a
    /// tree can need.
    pub fn new(state: &State, tasks: Ptr<DeviceTask>, pool: Ptr<i64>) -> Result<Self> {
        let sizes = StateSizes::new(&state.spec.problem_size, &state.spec.memory_plan);
        let new_report = || Pinned::new(&state.gpu.stream, size_of::<GrowthReport>());
        let root_task =
            Task { parent: 0, first_child_id: 0, class: 0, depth: 0, slots: [0; 2], flags: Task::KEEPS_HISTOGRAMS };
        Ok(Self {
            captured_graphs: [None, None],
            counts_rows: false,
            row_counting: RowCountingPolicy::new(&state.spec, &state.layout),
            reports: [new_report()?, new_report()?],
            tasks,
            histogram_pool: pool,
            root_task: state.gpu.copy_to_device(Purpose::Nodes, &[DeviceTask::new(&root_task, &[pool])])?,
            expansion_count: state.gpu.allocate_sized(sizes.expansion_count)?,
        })
    }

    /// Queues the gradients and the first steps of a tree, and does not wait for them.
    pub fn start_tree(&mut self, state: &State) -> Result<()> {
        self.counts_rows = self.row_counting.start_tree();
        self.launch_first_steps(state)
    }

    /// Grows the rest of the tree that was started. Returns the nodes that were expanded, in order.
    pub fn finish_tree(&mut self, state: &State) -> Result<Vec<NodeId>> {
        let mut report = self.run_remaining_steps(state)?;
        if report.needs_row_counts != 0 {
            self.row_counting.record_regrowth();
            state.clear_round_totals()?;
            self.counts_rows = true;
            self.launch_first_steps(state)?;
            report = self.run_remaining_steps(state)?;
        }
        Ok(report.expanded_nodes[..report.expansion_count as usize].to_vec())
    }

    fn launch_first_steps(&mut self, state: &State) -> Result<()> {
        self.graphs(state)?.first_steps.launch()?;
        self.reports[0].record_event()
    }

    /// Keeps steps queued until one reports that the tree is finished.
    fn run_remaining_steps(&mut self, state: &State) -> Result<GrowthReport> {
        let mut report_index = 0;
        loop {
            let next_report_index = 1 - report_index;
            self.graphs(state)?.steps[next_report_index].launch()?;
            self.reports[next_report_index].record_event()?;
            let report: &mut GrowthReport = bytemuck::from_bytes_mut(self.reports[report_index].wait_for_bytes()?);
            if report.is_finished != 0 {
                // The GPU writes a report only once for each tree, so this one is cleared for the next tree.
                return Ok(std::mem::replace(report, GrowthReport::zeroed()));
            }
            report_index = next_report_index;
        }
    }

    /// The graphs for the current tree, which are captured when they are first needed.
    fn graphs(&mut self, state: &State) -> Result<&GrowthGraphs> {
        let index = usize::from(self.counts_rows);
        let graphs = match self.captured_graphs[index].take() {
            Some(graphs) => graphs,
            None => self.capture_graphs(state, self.counts_rows)?,
        };
        Ok(self.captured_graphs[index].insert(graphs))
    }

    fn capture_graphs(&self, state: &State, counts_rows: bool) -> Result<GrowthGraphs> {
        let (stream, shape) = (&state.gpu.stream, &state.spec.problem_size.tree_shape);
        let max_tasks = shape.max_tasks_per_step() as u32;
        let planned_step = |task_count| Step { tasks: self.tasks, task_count, has_only_roots: false, counts_rows };
        let first_steps = stream.capture(|| {
            gradients::compute_gradients(state)?;
            partition::sample_rows(state)?;
            let mut step = Step { tasks: self.root_task.at(0), task_count: 1, has_only_roots: true, counts_rows };
            // A step can expand at most twice as many nodes as the step before it.
            for depth in 0..first_graph_step_count(shape) {
                let task_count = max_tasks.min(1 << depth);
                self.launch_step(state, step, task_count, &self.reports[0])?;
                step = planned_step(task_count);
            }
            self.launch_step(state, step, max_tasks, &self.reports[0])
        })?;
        let step_graph =
            |report| stream.capture(|| self.launch_step(state, planned_step(max_tasks), max_tasks, report));
        Ok(GrowthGraphs { first_steps, steps: [step_graph(&self.reports[0])?, step_graph(&self.reports[1])?] })
    }

    /// Launches a step, and then the planning of the next one, which has room for `next_task_count` tasks.
    fn launch_step(&self, state: &State, step: Step, next_task_count: u32, report: &Pinned) -> Result<()> {
        state.for_each_training_page(|page| {
            partition::partition_page(state, page, step)
                .and_then(|()| histogram::add_page_to_histograms(state, page, step))
        })?;
        let planner_chooses_splits = state.category_features.len() == 0
            && state.layout.features.len() <= MAX_FEATURES_TO_CHOOSE_IN_PLANNER
            && step.task_count <= MAX_TASKS_TO_CHOOSE_IN_PLANNER;
        // The planning kernel chooses the splits of this many tasks.
        let pending_task_count = if planner_chooses_splits {
            split::find_candidates(state, step)?;
            step.task_count
        } else {
            split::find_splits(state, step)?;
            0
        };
        let shape = &state.spec.problem_size.tree_shape;
        let view = SpeculationView {
            tasks: self.tasks,
            histogram_pool: self.histogram_pool,
            expansion_count: self.expansion_count.at(0),
            report: report.at(0).cast(),
            task_count: next_task_count,
            // The root takes one histogram slot, and each expansion takes one more.
            max_expansions: shape.max_histograms() as u32 - 1,
            max_leaves: shape.max_leaves,
            max_depth: shape.max_depth,
            lookahead_fraction: shape.lookahead_fraction as f32,
            unenforced_min_rows: if step.counts_rows { 0 } else { state.spec.rules.min_child_rows as u32 },
        };
        let is_first_step = step.has_only_roots.into();
        let arguments = (state.step_context(step), view, step.tasks, pending_task_count, is_first_step);
        state.kernels.plan_speculation.launch((1, 1), arguments)
    }
}

/// The number of steps that follow the root's step in the `first_steps` graph. A step in a graph of its own has more
/// launch latency, but one in `first_steps` runs even if the tree is finished. Most trees are at least 1.5 times as
/// deep as a balanced one.
fn first_graph_step_count(shape: &TreeShape) -> u32 {
    // This is 1.5 * log2(max_leaves), rounded down.
    let typical_depth = shape.max_leaves.pow(3).ilog2() / 2;
    let max_depth = if shape.max_depth > 0 { shape.max_depth } else { shape.max_leaves - 1 };
    typical_depth.min(max_depth - 1)
}
