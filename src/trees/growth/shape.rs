//! How large a round's trees can get, and so how much to set aside for them.

use crate::config::ModelConfig;

/// One block of a kernel schedules a step, with up to two histograms a task.
const MAX_TASKS: usize = 512;
/// Left to itself the pool stops here: past it, growing depth first costs little.
const USUAL_POOL_BYTES: u64 = 4 << 30;
/// The node table starts no larger than this, and grows if trees really need more.
const FIRST_NODE_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub classes: usize,
    /// Trees that grow at the same time.
    pub lanes: usize,
    pub max_depth: u32,
    pub max_leaves: u32,
    /// The most leaves that the rows could fill.
    pub fillable: usize,
    pub lookahead: f64,
    task_limit: usize,
}

/// How the memory that is left after the rows is shared out.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub pool_cap: u32,
    pub first_nodes: usize,
    /// The most that the pool and the node table can come to.
    pub most_bytes: u64,
}

impl Shape {
    pub fn new(model: &ModelConfig, classes: usize, rows: usize, lookahead: f64) -> Self {
        // Trees share launches while the table is too small to fill a device with one of them.
        let lanes = ((1 << 25) / rows).clamp(1, classes.min(16));
        let fillable = (rows / model.min_child_rows.max(1) as usize).max(1);
        Self {
            classes,
            lanes,
            max_depth: model.max_depth,
            max_leaves: model.max_leaves,
            fillable,
            lookahead,
            task_limit: MAX_TASKS,
        }
    }

    /// A step keeps a candidate for each feature of each task, so very wide tables take smaller steps.
    pub fn over(self, features: usize) -> Self {
        Self { task_limit: ((1 << 21) / features.max(1)).clamp(self.lanes, MAX_TASKS), ..self }
    }

    /// Whether the children of a node at `depth` could split, and so need histograms.
    pub fn may_expand(&self, depth: u32) -> bool {
        self.max_depth == 0 || depth + 1 < self.max_depth
    }

    /// The most histograms that one tree holds at once. Best-first growth stops guessing once it
    /// has expanded `max_leaves` nodes, and needs fewer than as many again to finish.
    pub fn widest(&self) -> usize {
        let by_depth = if (1..=32).contains(&self.max_depth) { 1 << (self.max_depth - 1) } else { usize::MAX };
        let by_leaves = if self.max_leaves > 0 { 2 * self.max_leaves as usize } else { usize::MAX };
        by_depth.min(by_leaves).min(self.fillable)
    }

    fn most_nodes(&self) -> usize {
        self.classes * 2 * self.widest()
    }

    pub fn max_tasks(&self) -> usize {
        (self.lanes * self.widest().div_ceil(2)).min(self.task_limit)
    }

    /// `asked_slots` is `memory.histogram_slots`. One division needs two slots.
    pub fn room(&self, asked_slots: u32, slot_bytes: u64, node_bytes: u64, free_bytes: u64) -> Room {
        let first_nodes =
            self.most_nodes().min(((free_bytes / 8).min(FIRST_NODE_BYTES) / node_bytes) as usize).max(self.classes);
        // A table that doubles is held twice over while it is copied.
        let (most_nodes, pool_bytes) = match first_nodes < self.most_nodes() {
            true => (3 * self.most_nodes(), free_bytes / 4),
            false => (first_nodes, free_bytes / 4 * 3),
        };
        let wanted = if asked_slots > 0 { asked_slots.into() } else { USUAL_POOL_BYTES / slot_bytes };
        let pool_cap = wanted.min(pool_bytes / slot_bytes).min((self.lanes * self.widest()) as u64).max(2);
        let most_bytes = (pool_cap * slot_bytes).saturating_add(node_bytes.saturating_mul(most_nodes as u64));
        Room { pool_cap: pool_cap as u32, first_nodes, most_bytes: most_bytes.min(free_bytes) }
    }

    /// Whether whole trees can be planned in advance, with room for every node that might exist.
    pub fn can_plan_ahead(&self, room: &Room) -> bool {
        self.max_leaves == 0
            && (1..=32).contains(&self.max_depth)
            && self.widest() == 1 << (self.max_depth - 1)
            && self.most_nodes() <= room.first_nodes
            && self.lanes * self.widest() <= room.pool_cap as usize
    }
}
