//! How the memory that is left after the bins is shared out. Speed is given up before anything else.

use super::demand::Demand;
use super::sizes::Sizes;
use crate::config::MemoryConfig;
use crate::error::{Error, Result};
use crate::memory::{Concession, Footprint, Purpose};
use crate::units;

/// Left to itself the pool stops here: past it, growing depth first costs little.
const USUAL_POOL_BYTES: u64 = 4 << 30;
/// With no budget the node table stops here, though a tree with no limits could in principle need more.
const USUAL_NODE_BYTES: u64 = 4 << 30;
/// A run is refused unless each tree has room for this many nodes, or for all that it could have.
const LEAST_NODES: usize = 4096;
/// One division needs two slots.
const LEAST_SLOTS: u64 = 2;

#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    pub pool_cap: u32,
    /// The node table is allocated once, at this size.
    pub nodes: usize,
    /// A column-major copy of the training rows' bins makes partitioning quicker.
    pub copies_columns: bool,
    pub plans_ahead: bool,
}

impl Room {
    /// With all that a trainer then holds, the pool at its cap. That is over `free_bytes` only if it cannot fit.
    pub fn share(sizes: &dyn Sizes, demand: &Demand, asked: &MemoryConfig, free_bytes: u64) -> (Self, Footprint) {
        let (shape, slot_bytes, bare) = (&demand.shape, demand.slot_bytes(), Self::default());
        let fixed = sizes.trainer(demand, &bare).bytes();
        let cost = |room: Self| sizes.trainer(demand, &room).bytes() - fixed;
        let node_bytes = cost(Self { nodes: 1, ..bare });
        let copy_bytes = cost(Self { copies_columns: true, ..bare });

        // Too small a pool only slows a tree, but too small a node table ends it, so that comes first.
        let left = free_bytes.saturating_sub(fixed + LEAST_SLOTS * slot_bytes);
        let for_nodes = (left / 8 * 7).min(if asked.budget.is_some() { u64::MAX } else { USUAL_NODE_BYTES });
        let nodes = ((for_nodes / node_bytes) as usize).max(shape.classes * LEAST_NODES).min(shape.most_nodes());
        let left = free_bytes.saturating_sub(fixed + nodes as u64 * node_bytes);

        let every_slot = (shape.lanes * shape.widest()) as u64;
        let wanted =
            if asked.histogram_slots > 0 { asked.histogram_slots.into() } else { USUAL_POOL_BYTES / slot_bytes };
        let wanted = wanted.min(every_slot).max(LEAST_SLOTS);
        // A pool that can be whole is worth more than the copy, and the far end of one that cannot is worth less.
        let for_copy =
            left.checked_sub(wanted * slot_bytes).unwrap_or(left.saturating_sub(LEAST_SLOTS * slot_bytes) / 2);
        let copies_columns = copy_bytes <= for_copy;
        let left = left - if copies_columns { copy_bytes } else { 0 };
        let slots = wanted.min(left / slot_bytes).max(LEAST_SLOTS);

        let plans_ahead = demand.would_plan_ahead
            && (nodes, slots.min(every_slot)) == (shape.most_nodes(), every_slot)
            && slots * slot_bytes + cost(Self { plans_ahead: true, ..bare }) <= left;
        let room = Self { pool_cap: slots as u32, nodes, copies_columns, plans_ahead };
        let concessions = [
            (!copies_columns).then_some(Concession::NoColumnCopy),
            (slots < wanted).then_some(Concession::SmallerPool { slots: room.pool_cap, wanted: wanted as u32 }),
            (nodes < shape.most_nodes()).then_some(Concession::FewerNodes { nodes: nodes / shape.classes }),
        ];
        let pool = Footprint::of(Purpose::Histograms, slots * slot_bytes);
        (room, sizes.trainer(demand, &room) + pool + concessions.into_iter().map(Footprint::conceding).sum())
    }

    pub fn check_nodes(&self, nodes: usize) -> Result<()> {
        if nodes <= self.nodes {
            return Ok(());
        }
        Err(Error::device(format!(
            "a round's trees need more than the {} nodes that there is room for. Lower model.max_depth, set \
             model.max_leaves, or raise model.min_child_rows or memory.budget",
            units::count(self.nodes as u64)
        )))
    }
}
