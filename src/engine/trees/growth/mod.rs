//! The tree grower, shared by all devices. It decides which nodes to expand and which slots of the histogram pool they
//! use, and sends those steps to the device in batches. It never sees a row or a histogram.

mod best_first;
mod pool;
mod pool_report;
mod size_bounds;

use std::ops::Range;

pub use pool_report::{PoolReporter, RoundPoolEvents};
pub use size_bounds::{MAX_DEVICE_PLANNED_LEAVES, MAX_TASKS, TreeShape};

use super::device::{Op, Trainer};
use super::memory_plan::MemoryPlan;
use super::node::{Node, NodeId, Task};
use crate::support::error::Result;
use best_first::Frontier;
use pool::HistogramPool;

/// A node that has, or will have, an entry in the device's node table. Such an entry is called a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeRef {
    id: NodeId,
    /// Which of the round's trees the node is in. A multiclass round has one tree for each class.
    class: u32,
    depth: u32,
}

impl NodeRef {
    fn root(class: u32) -> Self {
        Self { id: class, class, depth: 0 }
    }

    fn children(self, left: NodeId) -> [Self; 2] {
        [left, left + 1].map(|id| Self { id, class: self.class, depth: self.depth + 1 })
    }
}

/// Plans each step of a round's trees. To *expand* a node is to partition its rows and find its children's best splits.
pub struct Grower {
    shape: TreeShape,
    memory_plan: MemoryPlan,
    pool: HistogramPool,
    /// The number of node records allocated this round.
    node_count: u32,
    /// The records read back so far this round.
    host_nodes: Vec<Node>,
}

impl Grower {
    /// With `memory_plan.plans_ahead`, the device never waits for the host between steps, but every node that might
    /// exist needs a histogram slot.
    pub fn new(shape: TreeShape, memory_plan: MemoryPlan) -> Self {
        // When streaming, speculative splits are cheap compared with the PCIe copy.
        let shape = if memory_plan.is_streamed { shape.with_full_lookahead() } else { shape };
        Self {
            shape,
            memory_plan,
            pool: HistogramPool::new(memory_plan.max_pool_slots),
            node_count: 0,
            host_nodes: Vec::new(),
        }
    }

    /// Whether the trees are leaf-wise, and a device that can plan their steps by itself should do so.
    pub fn lets_device_plan(&self) -> bool {
        self.memory_plan.plans_ahead && self.shape.max_leaves > 0
    }

    /// Sets the device growing the round's tree, if it plans the steps by itself. This does not wait for the device.
    pub fn start_round(&mut self, device: &mut dyn Trainer) -> Result<()> {
        if !self.lets_device_plan() {
            return Ok(());
        }
        self.pool.grow_to_cap();
        device.reserve_histogram_slots(self.pool.counts().slots as usize)?;
        device.start_leaf_wise_round()
    }

    /// Grows the trees of a round that has been started, and adds them to the margins. Returns the number of node
    /// records and the histogram pool's events.
    pub fn grow_round(&mut self, device: &mut dyn Trainer) -> Result<(usize, RoundPoolEvents)> {
        self.node_count = self.shape.trees_per_round as u32;
        let concurrent_trees = self.shape.concurrent_trees.min(self.pool.counts().max_slots as usize) as u32;
        let class_count = self.node_count;
        let class_groups = (0..class_count)
            .step_by(concurrent_trees as usize)
            .map(|first| first..class_count.min(first + concurrent_trees));
        // A `max_leaves` of 0 means depth-wise growth. Any other value means leaf-wise growth.
        if let Some(expanded_nodes) = device.finish_leaf_wise_round()? {
            self.replay_expansions(&expanded_nodes)?;
        } else if self.memory_plan.plans_ahead && self.shape.max_leaves == 0 {
            let mut ops = vec![Op::Gradients];
            for classes in class_groups {
                self.plan_levels(classes, &mut ops)?;
                self.pool.reset();
            }
            ops.extend([Op::RefitLeaves, Op::UpdateMargins]);
            device.reserve_histogram_slots(self.pool.counts().slots as usize)?;
            device.run_repeated(&ops)?;
        } else {
            self.host_nodes.clear();
            device.run(&[Op::Gradients])?;
            for classes in class_groups {
                let step = self.plan_roots(classes.clone())?;
                self.run_step(device, step)?;
                match self.shape.max_leaves {
                    0 => self.grow_depth_wise(device, classes)?,
                    _ => self.grow_leaf_wise(device, classes)?,
                }
                self.pool.reset();
            }
            device.run(&[Op::RefitLeaves, Op::UpdateMargins])?;
        }
        Ok((self.node_count as usize, RoundPoolEvents { counts: self.pool.counts(), events: self.pool.take_events() }))
    }

    /// Plans every node that could exist, so that the device never waits for the host.
    fn plan_levels(&mut self, classes: Range<u32>, ops: &mut Vec<Op>) -> Result<()> {
        ops.push(Op::Expand(self.plan_roots(classes.clone())?));
        let mut level: Vec<_> = classes.map(NodeRef::root).collect();
        for _ in 1..self.shape.max_depth {
            let mut next_level = Vec::new();
            for parents in level.chunks(self.shape.max_tasks_per_step()) {
                let tasks = self.plan_expansions(parents)?;
                next_level.extend(parents.iter().zip(&tasks).flat_map(|(parent, task)| parent.children(task.children)));
                ops.push(Op::Expand(tasks));
            }
            level = next_level;
        }
        Ok(())
    }

    /// Repeats the device's expansions in the host's pool, which assigns the same slots. That gives the round's trace.
    fn replay_expansions(&mut self, expanded_nodes: &[NodeId]) -> Result<()> {
        self.plan_roots(0..1)?;
        let mut nodes = vec![NodeRef::root(0)];
        let mut step = Vec::new();
        for &id in expanded_nodes {
            // A step ends before the first parent that the step itself creates.
            if id >= self.node_count {
                self.plan_expansions(&std::mem::take(&mut step))?;
            }
            let parent = nodes[id as usize];
            step.push(parent);
            nodes.extend(parent.children(nodes.len() as NodeId));
        }
        if !step.is_empty() {
            self.plan_expansions(&step)?;
        }
        self.pool.reset();
        Ok(())
    }

    /// Depth-wise growth, where the order of the steps cannot change the trees. With a large pool, a step is a
    /// whole level. With a small one, the newest nodes go first, which frees their slots soonest.
    fn grow_depth_wise(&mut self, device: &mut dyn Trainer, classes: Range<u32>) -> Result<()> {
        let mut pending_nodes = self.keep_expandable(classes.map(NodeRef::root));
        while !pending_nodes.is_empty() {
            let batch_size = (self.pool.spare_slots() / 2).max(self.pool.counts().max_slots as usize / 8);
            let batch_size = batch_size.min(self.memory_plan.max_depth_wise_tasks.unwrap_or(usize::MAX));
            let batch_size = if self.memory_plan.is_streamed { usize::MAX } else { batch_size };
            let parents = pending_nodes
                .split_off(pending_nodes.len().saturating_sub(batch_size.clamp(1, self.max_tasks_within_pool())));
            pending_nodes.extend(self.expand(device, &parents)?);
        }
        Ok(())
    }

    fn grow_leaf_wise(&mut self, device: &mut dyn Trainer, classes: Range<u32>) -> Result<()> {
        let new_tree = |class| (Frontier::new(NodeRef::root(class), &self.host_nodes, &self.shape), 0);
        let (max_leaves, later_class_count) =
            (self.shape.max_leaves as usize, self.shape.trees_per_round - classes.end as usize);
        let mut trees: Vec<_> = classes.map(new_tree).collect();
        loop {
            let mut parents = Vec::new();
            let reserved_expansions = trees
                .iter()
                .map(|(frontier, _)| max_leaves - 1 - frontier.accepted_split_count(&self.shape))
                .sum::<usize>();
            let spare_expansions = self.spare_expansions(reserved_expansions + later_class_count * max_leaves);
            for (frontier, expansion_count) in &mut trees {
                let speculation_budget =
                    (max_leaves + frontier.accepted_split_count(&self.shape)).saturating_sub(*expansion_count);
                let max_expansions = speculation_budget.min(spare_expansions.saturating_sub(parents.len())).max(1);
                let to_expand = frontier.advance(
                    &self.host_nodes,
                    &self.shape,
                    max_expansions.min(self.max_tasks_within_pool() - parents.len()),
                );
                *expansion_count += to_expand.len();
                parents.extend(to_expand);
            }
            if parents.is_empty() {
                return device.run(&[Op::MakeLeaves(
                    trees.iter().flat_map(|(frontier, _)| frontier.unsplit_leaves()).collect(),
                )]);
            }
            self.expand(device, &parents)?;
        }
    }

    /// How many speculative expansions fit in the node table, if a memory limit has shrunk it, after setting aside
    /// `reserved_expansions` for the splits that the round's trees may still need.
    fn spare_expansions(&self, reserved_expansions: usize) -> usize {
        if self.memory_plan.node_capacity >= self.shape.max_nodes() {
            return usize::MAX;
        }
        (self.memory_plan.node_capacity.saturating_sub(self.node_count as usize) / 2)
            .saturating_sub(reserved_expansions)
    }

    /// Expands the parents now, and returns the children that can be expanded further.
    fn expand(&mut self, device: &mut dyn Trainer, parents: &[NodeRef]) -> Result<Vec<NodeRef>> {
        let tasks = self.plan_expansions(parents)?;
        let mut children = Vec::new();
        for (parent, task) in parents.iter().zip(&tasks) {
            self.host_nodes[parent.id as usize].children = task.children;
            children.extend(parent.children(task.children));
        }
        self.run_step(device, tasks)?;
        Ok(self.keep_expandable(children.into_iter()))
    }

    fn run_step(&mut self, device: &mut dyn Trainer, tasks: Vec<Task>) -> Result<()> {
        // Roots are at the start of the table, so it must be read from the start to see the roots of a later group of
        // classes.
        if tasks.iter().any(Task::is_root) {
            self.host_nodes.clear();
        }
        self.memory_plan.check_node_capacity(self.node_count as usize)?;
        device.reserve_histogram_slots(self.pool.counts().slots as usize)?;
        device.run(&[Op::Expand(tasks)])?;
        device.read_nodes(&mut self.host_nodes, self.node_count as usize)
    }

    /// Frees the slots of the nodes that cannot be expanded, and returns the other nodes.
    fn keep_expandable(&mut self, nodes: impl Iterator<Item = NodeRef>) -> Vec<NodeRef> {
        let is_expandable = |node_ref: &NodeRef| {
            self.host_nodes[node_ref.id as usize].has(Node::SPLITS) && self.shape.may_expand(node_ref.depth)
        };
        let (expandable, final_leaves): (Vec<_>, Vec<_>) = nodes.partition(is_expandable);
        final_leaves.iter().for_each(|node_ref| self.pool.release(node_ref.id));
        expandable
    }

    /// The maximum number of tasks in one step. Each task holds two of the pool's slots until the step ends.
    fn max_tasks_within_pool(&self) -> usize {
        self.shape.max_tasks_per_step().min(self.pool.counts().max_slots as usize / 2)
    }

    fn plan_roots(&mut self, classes: Range<u32>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for class in classes {
            let slots = [self.pool.claim(class, 0)?; 2];
            tasks.push(Task { parent: class, children: class, class, depth: 0, slots, flags: Task::KEEPS });
        }
        self.pool.end_step();
        Ok(tasks)
    }

    fn plan_expansions(&mut self, parents: &[NodeRef]) -> Result<Vec<Task>> {
        parents.iter().for_each(|parent| self.pool.pin(parent.id));
        let mut tasks = Vec::with_capacity(parents.len());
        for parent in parents {
            let (left, depth) = (self.node_count, parent.depth + 1);
            self.node_count += 2;
            // `KEEPS` keeps the children's histograms in their slots, so that the children can be expanded later.
            let mut flags = if self.shape.may_expand(depth) { Task::KEEPS } else { 0 };
            // If the parent's histogram was evicted, both children are built from rows, which reads each row once.
            let left_slot = match self.pool.pass_to_child(parent.id, left, depth) {
                Some(slot) => {
                    flags |= Task::SUBTRACTS;
                    slot
                }
                None => self.pool.claim(left, depth)?,
            };
            let slots = [left_slot, self.pool.claim(left + 1, depth)?];
            tasks.push(Task { parent: parent.id, children: left, class: parent.class, depth, slots, flags });
        }
        self.pool.end_step();
        Ok(tasks)
    }
}
