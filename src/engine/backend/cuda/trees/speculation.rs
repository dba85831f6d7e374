//! Lets the GPU choose which nodes of a leaf-wise tree to expand, so that it does not wait for the host after each
//! step.
//!
//! A step expands a batch of nodes. The host only keeps steps queued: it launches the next one before it reads whether
//! the previous one finished the tree. So one empty step runs on the GPU while the host reads the finished tree.

use bytemuck::{Pod, Zeroable};

use super::arguments::{DeviceTask, Step};
use super::driver::{Buffer, Graph, Pinned, Ptr};
use super::sizes::StateSizes;
use super::state::State;
use super::{histogram, partition, split};
use crate::engine::trees::growth::MAX_DEVICE_PLANNED_LEAVES;
use crate::engine::trees::node::Node;
use crate::support::error::Result;

/// The most nodes that a GPU-planned tree can have, speculative ones included. The planning kernel has a thread for
/// each.
pub const MAX_SPECULATED_NODES: u32 = 4 * MAX_DEVICE_PLANNED_LEAVES;
/// A report is the pinned buffer in which the GPU gives the host a node count and then the nodes. The nodes start at
/// this byte offset, which keeps them aligned.
const NODES_OFFSET: usize = size_of::<Node>();

/// What the GPU needs to plan the steps of a leaf-wise tree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SpeculationView {
    /// Where the next step's tasks are written.
    tasks: Ptr<DeviceTask>,
    /// The first histogram slot. The other slots follow it.
    pool: Ptr<i64>,
    /// The number of nodes expanded so far.
    expansion_count: Ptr<u32>,
    /// In host memory: 0 while there are nodes to expand, and then the number of nodes, which are copied there too.
    host_node_count: Ptr<u32>,
    host_nodes: Ptr<Node>,
    /// The tasks in the next step, idle ones included.
    task_count: u32,
    max_expansions: u32,
    max_leaves: u32,
    /// 0 for no limit.
    max_depth: u32,
    /// The fraction of the tree's remaining splits that may be expanded before they are certain.
    lookahead: f32,
    padding: u32,
}

pub struct Speculator {
    /// Plans and runs the steps that nearly every tree needs, and plans the next one. It writes the first report.
    opening_graph: Graph,
    /// Each runs one step and plans the next. They take turns, so that the host can read one's report while the other
    /// runs.
    step_graphs: [Graph; 2],
    reports: [Pinned; 2],
    _expansion_count: Buffer<u32>,
}

impl Speculator {
    /// `tasks` must have room for a step's tasks, and `pool` must be one allocation with every histogram slot that a
    /// tree can need.
    pub fn new(state: &State, tasks: Ptr<DeviceTask>, pool: Ptr<i64>) -> Result<Self> {
        let (stream, shape) = (&state.gpu.stream, &state.spec.problem_size.shape);
        let sizes = StateSizes::new(&state.spec.problem_size, &state.spec.memory_plan);
        let expansion_count = state.gpu.sized(sizes.expansion_count)?;
        let report_bytes = NODES_OFFSET + state.nodes.len() * size_of::<Node>();
        let reports = [Pinned::new(stream, report_bytes)?, Pinned::new(stream, report_bytes)?];
        let max_tasks = shape.max_tasks() as u32;
        // Nearly every tree is deeper than a balanced one would be, so these steps share one graph launch.
        let opening_steps = shape.max_leaves.ilog2() + 1;

        let plan_step = |report: &Pinned, task_count: u32, is_first_step: bool| {
            let view = SpeculationView {
                tasks,
                pool,
                expansion_count: expansion_count.at(0),
                host_node_count: report.at(0).cast(),
                host_nodes: report.at(NODES_OFFSET).cast(),
                task_count,
                max_expansions: shape.max_histograms() as u32 - 1,
                max_leaves: shape.max_leaves,
                max_depth: shape.max_depth,
                lookahead: shape.lookahead as f32,
                padding: 0,
            };
            state.kernels.plan_speculation.launch((1, 1), (state.context(), view, is_first_step.into()))
        };
        let run_step = |task_count: u32| {
            let step = Step { tasks, task_count, has_only_roots: false };
            state.for_each_training_page(|page| {
                partition::partition_page(state, page, step).and_then(|()| histogram::add_page(state, page, step))
            })?;
            split::find_splits(state, step)
        };
        let opening_graph = stream.capture(|| {
            // A step can expand at most twice as many nodes as the step before it.
            for depth in 0..opening_steps {
                let task_count = max_tasks.min(1 << depth);
                plan_step(&reports[0], task_count, depth == 0)?;
                run_step(task_count)?;
            }
            plan_step(&reports[0], max_tasks, /* is_first_step */ false)
        })?;
        let step_graph = |report| {
            stream.capture(|| {
                run_step(max_tasks).and_then(|()| plan_step(report, max_tasks, /* is_first_step */ false))
            })
        };
        let step_graphs = [step_graph(&reports[0])?, step_graph(&reports[1])?];
        Ok(Self { opening_graph, step_graphs, reports, _expansion_count: expansion_count })
    }

    /// Expands the root and its descendants until none seems worth expanding, and returns the tree's nodes.
    pub fn expand_tree(&mut self) -> Result<Vec<Node>> {
        self.opening_graph.launch()?;
        self.reports[0].record_event()?;
        let mut turn = 0;
        loop {
            let next_turn = 1 - turn;
            self.step_graphs[next_turn].launch()?;
            self.reports[next_turn].record_event()?;
            let report = self.reports[turn].wait()?;
            let node_count: u32 = bytemuck::pod_read_unaligned(&report[..size_of::<u32>()]);
            if node_count > 0 {
                let node_bytes = &report[NODES_OFFSET..][..node_count as usize * size_of::<Node>()];
                return Ok(bytemuck::pod_collect_to_vec(node_bytes));
            }
            turn = next_turn;
        }
    }
}
