//! The tree grower, shared by all devices. It decides which nodes to expand, and which slots of the histogram pool they
//! use. A slot holds one node's histogram. The grower never sees a row or a histogram.
//!
//! To *expand* a node is to partition its rows and find its children's best splits. A *task* expands one node or starts
//! one root, and a *step* is a batch of tasks that the device runs together.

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

/// A node that has, or will have, an entry in the device's node table.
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

    fn children(self, first_child_id: NodeId) -> [Self; 2] {
        [first_child_id, first_child_id + 1].map(|id| Self { id, class: self.class, depth: self.depth + 1 })
    }
}

/// A tree that is being grown leaf-wise.
struct LeafWiseTree {
    /// The tree's leaves that could split.
    frontier: Frontier,
    /// The number of nodes expanded so far, including speculative ones.
    expansion_count: usize,
}

/// Plans each step of a round's trees.
pub struct Grower {
    shape: TreeShape,
    memory_plan: MemoryPlan,
    pool: HistogramPool,
    /// The number of entries of the node table that this round has allocated.
    node_count: u32,
    /// The entries of the node table that have been read back so far this round.
    host_nodes: Vec<Node>,
}

impl Grower {
    /// With `memory_plan.plans_ahead`, the device never waits for the host between steps, but every node that might
    /// exist needs a histogram slot.
    pub fn new(shape: TreeShape, memory_plan: MemoryPlan) -> Self {
        // When the data is streamed, each step copies it over PCIe. Expanding more nodes speculatively is cheap
        // compared with that.
        let shape = if memory_plan.any_rank_streams { shape.with_full_lookahead() } else { shape };
        Self {
            shape,
            memory_plan,
            pool: HistogramPool::new(memory_plan.max_pool_slots),
            node_count: 0,
            host_nodes: Vec::new(),
        }
    }

    fn is_leaf_wise(&self) -> bool {
        self.shape.max_leaves > 0
    }

    /// Whether the trees are leaf-wise, and a device that can plan their steps by itself should do so.
    pub fn lets_device_plan(&self) -> bool {
        self.memory_plan.plans_ahead && self.is_leaf_wise()
    }

    /// If the device plans the steps by itself, starts it on the round's tree. This does not wait for the device.
    pub fn start_round(&mut self, device: &mut dyn Trainer) -> Result<()> {
        if !self.lets_device_plan() {
            return Ok(());
        }
        self.pool.grow_to_cap();
        device.reserve_histogram_slots(self.pool.counts().slots as usize)?;
        device.start_leaf_wise_round()
    }

    /// Grows the trees of a round that has been started, and adds them to the margins. Returns the number of entries in
    /// the node table, and the histogram pool's events.
    pub fn grow_round(&mut self, device: &mut dyn Trainer) -> Result<(usize, RoundPoolEvents)> {
        let class_count = self.shape.trees_per_round as u32;
        // The node table starts with one root for each class.
        self.node_count = class_count;
        let concurrent_trees = self.shape.concurrent_trees.min(self.pool.counts().max_slots as usize) as u32;
        let class_groups = (0..class_count)
            .step_by(concurrent_trees as usize)
            .map(|first| first..class_count.min(first + concurrent_trees));
        if let Some(expanded_nodes) = device.finish_leaf_wise_round()? {
            // The device has planned and grown the tree by itself.
            self.replay_expansions(&expanded_nodes)?;
        } else if self.memory_plan.plans_ahead && !self.is_leaf_wise() {
            // The host plans the whole round in advance, and the plan is the same in every round.
            let mut ops = vec![Op::Gradients];
            for classes in class_groups {
                self.plan_levels(classes, &mut ops)?;
                self.pool.reset();
            }
            ops.extend([Op::RefitLeaves, Op::UpdateMargins]);
            device.reserve_histogram_slots(self.pool.counts().slots as usize)?;
            device.run_recurring(&ops)?;
        } else {
            // The host reads each step's results before it plans the next step.
            self.host_nodes.clear();
            device.run(&[Op::Gradients])?;
            for classes in class_groups {
                let step = self.plan_roots(classes.clone())?;
                self.run_step(device, step)?;
                if self.is_leaf_wise() {
                    self.grow_leaf_wise(device, classes)?;
                } else {
                    self.grow_depth_wise(device, classes)?;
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
                next_level
                    .extend(parents.iter().zip(&tasks).flat_map(|(parent, task)| parent.children(task.first_child_id)));
                ops.push(Op::Expand(tasks));
            }
            level = next_level;
        }
        Ok(())
    }

    /// Repeats the device's expansions in the host's pool, which assigns the same slots. That records the pool's events
    /// for the round, which the workbench draws.
    fn replay_expansions(&mut self, expanded_nodes: &[NodeId]) -> Result<()> {
        self.plan_roots(0..1)?;
        let mut nodes = vec![NodeRef::root(0)];
        let mut step_parents = Vec::new();
        for &id in expanded_nodes {
            // A node that the current step creates cannot be expanded in that step, so it begins the next one.
            if id >= self.node_count {
                self.plan_expansions(&std::mem::take(&mut step_parents))?;
            }
            let parent = nodes[id as usize];
            step_parents.push(parent);
            nodes.extend(parent.children(nodes.len() as NodeId));
        }
        if !step_parents.is_empty() {
            self.plan_expansions(&step_parents)?;
        }
        self.pool.reset();
        Ok(())
    }

    /// Depth-wise growth, where the order of the steps cannot change the trees. With a large pool, a step is a
    /// whole level. With a small one, the newest nodes go first, which frees their slots soonest.
    fn grow_depth_wise(&mut self, device: &mut dyn Trainer, classes: Range<u32>) -> Result<()> {
        let mut pending_nodes = self.release_unexpandable(classes.map(NodeRef::root));
        while !pending_nodes.is_empty() {
            let parents = pending_nodes.split_off(pending_nodes.len().saturating_sub(self.depth_wise_task_limit()));
            pending_nodes.extend(self.expand(device, &parents)?);
        }
        Ok(())
    }

    /// The most nodes that the next step of depth-wise growth should expand.
    fn depth_wise_task_limit(&self) -> usize {
        let task_limit = if self.memory_plan.any_rank_streams {
            // Each step streams all the data, so steps should be as few as possible.
            usize::MAX
        } else {
            // A step may have one task for every two spare slots. So that steps do not become tiny, it may always have
            // one for every eight slots of the whole pool, even if other nodes' histograms must then be evicted.
            let pool_task_limit = (self.pool.spare_slots() / 2).max(self.pool.counts().max_slots as usize / 8);
            pool_task_limit.min(self.memory_plan.max_depth_wise_tasks.unwrap_or(usize::MAX))
        };
        task_limit.clamp(1, self.max_tasks_within_pool())
    }

    /// Leaf-wise (best-first) growth. To need fewer steps, each step also expands nodes speculatively, before it is
    /// certain that their splits will be accepted.
    fn grow_leaf_wise(&mut self, device: &mut dyn Trainer, classes: Range<u32>) -> Result<()> {
        let new_tree = |class| LeafWiseTree {
            frontier: Frontier::new(NodeRef::root(class), &self.host_nodes, &self.shape),
            expansion_count: 0,
        };
        let (max_leaves, later_class_count) =
            (self.shape.max_leaves as usize, self.shape.trees_per_round - classes.end as usize);
        let mut trees: Vec<_> = classes.map(new_tree).collect();
        loop {
            let mut parents = Vec::new();
            let remaining_splits = trees
                .iter()
                .map(|tree| max_leaves - 1 - tree.frontier.accepted_split_count(&self.shape))
                .sum::<usize>();
            let spare_expansions = self.spare_expansions(remaining_splits + later_class_count * max_leaves);
            for LeafWiseTree { frontier, expansion_count } in &mut trees {
                // A tree's expansions may outnumber its accepted splits by at most `max_leaves`. It is always allowed
                // the one expansion that it needs to make progress.
                let speculation_budget =
                    (max_leaves + frontier.accepted_split_count(&self.shape)).saturating_sub(*expansion_count);
                let max_expansions = speculation_budget.min(spare_expansions.saturating_sub(parents.len())).max(1);
                // `advance` accepts every split that it can, and returns the nodes to expand next.
                let to_expand = frontier.advance(
                    &self.host_nodes,
                    &self.shape,
                    max_expansions.min(self.max_tasks_within_pool() - parents.len()),
                );
                *expansion_count += to_expand.len();
                parents.extend(to_expand);
            }
            if parents.is_empty() {
                // The trees are complete. Some leaves have a split that was never accepted, which must be removed.
                return device
                    .run(&[Op::MakeLeaves(trees.iter().flat_map(|tree| tree.frontier.unsplit_leaves()).collect())]);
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
            self.host_nodes[parent.id as usize].first_child_id = task.first_child_id;
            children.extend(parent.children(task.first_child_id));
        }
        self.run_step(device, tasks)?;
        Ok(self.release_unexpandable(children.into_iter()))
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
    fn release_unexpandable(&mut self, nodes: impl Iterator<Item = NodeRef>) -> Vec<NodeRef> {
        let is_expandable = |node_ref: &NodeRef| {
            self.host_nodes[node_ref.id as usize].has(Node::HAS_SPLIT) && self.shape.may_expand(node_ref.depth)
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
            let root_id = NodeRef::root(class).id;
            // A root has no parent or sibling, so its task repeats its id and its slot.
            let slots = [self.pool.claim(root_id, /* depth */ 0)?; 2];
            tasks.push(Task {
                parent: root_id,
                first_child_id: root_id,
                class,
                depth: 0,
                slots,
                flags: Task::KEEPS_HISTOGRAMS,
            });
        }
        self.pool.end_step();
        Ok(tasks)
    }

    fn plan_expansions(&mut self, parents: &[NodeRef]) -> Result<Vec<Task>> {
        // Pinning keeps the parents' histograms from being evicted while slots are claimed for the children.
        parents.iter().for_each(|parent| self.pool.pin(parent.id));
        let mut tasks = Vec::with_capacity(parents.len());
        for parent in parents {
            let (left_id, depth) = (self.node_count, parent.depth + 1);
            self.node_count += 2;
            let mut flags = if self.shape.may_expand(depth) { Task::KEEPS_HISTOGRAMS } else { 0 };
            // The left child takes over its parent's slot, for histogram subtraction. If the parent's histogram was
            // evicted, both children are built from rows instead, which reads each row once.
            let left_slot = match self.pool.pass_to_child(parent.id, left_id, depth) {
                Some(slot) => {
                    flags |= Task::USES_SUBTRACTION;
                    slot
                }
                None => self.pool.claim(left_id, depth)?,
            };
            let slots = [left_slot, self.pool.claim(left_id + 1, depth)?];
            tasks.push(Task { parent: parent.id, first_child_id: left_id, class: parent.class, depth, slots, flags });
        }
        self.pool.end_step();
        Ok(tasks)
    }
}
