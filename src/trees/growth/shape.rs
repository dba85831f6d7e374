//! How large a round's trees can get, and so how much to set aside for them.

use crate::config::ModelConfig;

/// One block of a kernel schedules a step, with up to two histograms a task.
const MAX_TASKS: usize = 512;
/// Left to itself the pool stops here: past it, growing depth first costs little.
const USUAL_POOL_BYTES: u64 = 4 << 30;
const MAX_PLANNED_NODES: usize = 1 << 17;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub classes: usize,
    /// Trees that grow at the same time.
    pub lanes: usize,
    pub max_depth: u32,
    pub max_leaves: u32,
    pub rows: usize,
    pub lookahead: f64,
}

impl Shape {
    pub fn new(model: &ModelConfig, classes: usize, rows: usize, lookahead: f64) -> Self {
        // Trees share launches while the table is too small to fill a device with one of them.
        let lanes = ((1 << 25) / rows).clamp(1, classes.min(16));
        Self { classes, lanes, max_depth: model.max_depth, max_leaves: model.max_leaves, rows, lookahead }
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
        by_depth.min(by_leaves).min(self.rows)
    }

    pub fn most_nodes(&self) -> usize {
        self.classes * 2 * self.widest()
    }

    pub fn max_tasks(&self) -> usize {
        (self.lanes * self.widest().div_ceil(2)).min(MAX_TASKS)
    }

    /// `asked` is `memory.histogram_slots`. One division needs two slots.
    pub fn pool_cap(&self, asked: u32, slot_bytes: u64, free_bytes: u64) -> u32 {
        let affordable = if asked > 0 { asked.into() } else { (free_bytes / 4 * 3).min(USUAL_POOL_BYTES) / slot_bytes };
        affordable.min((self.lanes * self.widest()) as u64).max(2) as u32
    }

    /// Whether whole trees can be planned in advance, with a slot for every node that might exist.
    pub fn can_plan_ahead(&self, pool_cap: u32) -> bool {
        self.max_leaves == 0
            && (1..=17).contains(&self.max_depth)
            && self.widest() == 1 << (self.max_depth - 1)
            && self.most_nodes() <= MAX_PLANNED_NODES
            && self.lanes * self.widest() <= pool_cap as usize
    }
}
