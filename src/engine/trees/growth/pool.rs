//! The histogram pool's allocator: which node's histogram is in which slot. A slot is the memory for one node's
//! histogram, and a step is a batch of nodes that are expanded together.
//!
//! The pool doubles in size up to a cap, and is kept from tree to tree. Once it is full, it evicts the node in the
//! least recently used slot. A slot that has been used in the current step is pinned: its node cannot be evicted.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::engine::trees::node::{NodeId, SlotId};
use crate::support::error::{Error, Result};

/// A change to the pool, recorded for the workbench to draw.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotEvent {
    Assigned {
        slot: SlotId,
        node: NodeId,
        depth: u32,
        by_eviction: bool,
    },
    Released {
        slot: SlotId,
    },
    /// All the slots of one step have been assigned.
    StepPlanned,
    /// `slots` is the pool's new size.
    PoolGrew {
        slots: u32,
    },
}

/// The pool's statistics over the run so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolCounts {
    /// The pool's current size, and the cap on that size.
    pub slots: u32,
    pub max_slots: u32,
    /// The most slots that were in use at once.
    pub peak_slots: u32,
    pub evictions: u64,
    /// The number of rebuilds. In a rebuild, both children of a node have their histograms built from rows, because the
    /// node was evicted and sibling subtraction needs its histogram.
    pub rebuilds: u64,
}

#[derive(Debug, Clone, Copy)]
struct SlotOwner {
    node: NodeId,
    /// The step in which the slot was last used.
    last_step: u64,
}

#[derive(Debug, Default)]
pub struct HistogramPool {
    owners: Vec<Option<SlotOwner>>,
    slot_of: FxHashMap<NodeId, SlotId>,
    /// The lowest free slot is always assigned first, so that the same tree always gets the same slots and a recorded
    /// CUDA graph stays valid.
    free_slots: BTreeSet<SlotId>,
    /// The LRU queue: every use of a slot, oldest first. An entry is a slot and the step that used it, and is skipped
    /// if the slot has been used since.
    lru_queue: VecDeque<(SlotId, u64)>,
    current_step: u64,
    counts: PoolCounts,
    events: Vec<SlotEvent>,
}

impl HistogramPool {
    pub fn new(max_slots: u32) -> Self {
        Self { counts: PoolCounts { max_slots, ..PoolCounts::default() }, ..Self::default() }
    }

    pub fn counts(&self) -> PoolCounts {
        self.counts
    }

    /// The number of slots that can be claimed without an eviction, including those that the pool can still grow by.
    pub fn spare_slots(&self) -> usize {
        self.counts.max_slots as usize - self.slot_of.len()
    }

    /// Protects a node from eviction, if it has a slot, until the current step ends.
    pub fn pin(&mut self, node: NodeId) {
        if let Some(&slot) = self.slot_of.get(&node) {
            self.touch(slot, node);
        }
    }

    /// Gives a node a slot, growing the pool or evicting another node if none is free.
    pub fn claim(&mut self, node: NodeId, depth: u32) -> Result<SlotId> {
        if self.free_slots.is_empty() {
            self.grow();
        }
        let (slot, by_eviction) = match self.free_slots.pop_first() {
            Some(slot) => (slot, false),
            None => (self.evict_oldest()?, true),
        };
        self.assign(slot, node, depth, by_eviction);
        Ok(slot)
    }

    /// Passes a parent's slot to its child. Returns `None`, and counts a rebuild, if the parent was evicted.
    pub fn pass_to_child(&mut self, parent: NodeId, child: NodeId, depth: u32) -> Option<SlotId> {
        let slot = self.slot_of.remove(&parent);
        match slot {
            Some(slot) => self.assign(slot, child, depth, /* by_eviction */ false),
            None => self.counts.rebuilds += 1,
        }
        slot
    }

    pub fn release(&mut self, node: NodeId) {
        if let Some(slot) = self.slot_of.remove(&node) {
            self.owners[slot as usize] = None;
            self.free_slots.insert(slot);
            self.events.push(SlotEvent::Released { slot });
        }
    }

    pub fn grow_to_cap(&mut self) {
        while self.counts.slots < self.counts.max_slots {
            self.grow();
        }
    }

    /// Unpins every slot.
    pub fn end_step(&mut self) {
        self.current_step += 1;
        self.events.push(SlotEvent::StepPlanned);
    }

    /// Frees every slot for the next trees, and keeps the memory.
    pub fn reset(&mut self) {
        let owner_nodes: Vec<_> = self.owners.iter().flatten().map(|owner| owner.node).collect();
        owner_nodes.into_iter().for_each(|node| self.release(node));
        self.lru_queue.clear();
    }

    pub fn take_events(&mut self) -> Vec<SlotEvent> {
        std::mem::take(&mut self.events)
    }

    fn grow(&mut self) {
        let new_size = (2 * self.counts.slots).max(4).min(self.counts.max_slots);
        self.free_slots.extend(self.counts.slots..new_size);
        self.owners.resize(new_size as usize, None);
        self.events.extend((new_size > self.counts.slots).then_some(SlotEvent::PoolGrew { slots: new_size }));
        self.counts.slots = new_size;
    }

    fn evict_oldest(&mut self) -> Result<SlotId> {
        while let Some((slot, step)) = self.lru_queue.pop_front_if(|(_, step)| *step < self.current_step) {
            if let Some(owner) = self.owners[slot as usize].filter(|owner| owner.last_step == step) {
                self.slot_of.remove(&owner.node);
                self.counts.evictions += 1;
                return Ok(slot);
            }
        }
        Err(Error::other(format!("a step needs more than the pool's {} histogram slots", self.counts.max_slots)))
    }

    fn assign(&mut self, slot: SlotId, node: NodeId, depth: u32, by_eviction: bool) {
        self.touch(slot, node);
        self.slot_of.insert(node, slot);
        self.counts.peak_slots = self.counts.peak_slots.max(self.slot_of.len() as u32);
        self.events.push(SlotEvent::Assigned { slot, node, depth, by_eviction });
    }

    fn touch(&mut self, slot: SlotId, node: NodeId) {
        self.owners[slot as usize] = Some(SlotOwner { node, last_step: self.current_step });
        self.lru_queue.push_back((slot, self.current_step));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Claims a slot for each node, each in a step of its own.
    fn claim_each(pool: &mut HistogramPool, nodes: std::ops::Range<NodeId>) -> Vec<SlotId> {
        let claim = |node| {
            let slot = pool.claim(node, 1).unwrap();
            pool.end_step();
            slot
        };
        nodes.map(claim).collect()
    }

    #[test]
    fn the_pool_doubles_to_its_cap_and_then_evicts_the_oldest_slot() {
        let mut pool = HistogramPool::new(10);
        let sizes = [0..4, 4..5, 5..9].map(|nodes| {
            claim_each(&mut pool, nodes);
            pool.counts().slots
        });
        assert_eq!(sizes, [4, 8, 10]);
        assert_eq!(claim_each(&mut pool, 9..12), [9, 0, 1]);
        assert_eq!((pool.pass_to_child(0, 20, 2), pool.pass_to_child(2, 22, 2)), (None, Some(2)));
        assert_eq!(pool.counts(), PoolCounts { slots: 10, max_slots: 10, peak_slots: 10, evictions: 2, rebuilds: 1 });
    }

    #[test]
    fn a_full_pool_is_empty_again_for_the_next_tree() {
        let mut pool = HistogramPool::new(4);
        claim_each(&mut pool, 0..4);
        pool.reset();
        assert_eq!(claim_each(&mut pool, 0..4), [0, 1, 2, 3]);
        assert_eq!((pool.counts().evictions, pool.pass_to_child(0, 4, 1)), (0, Some(0)));
    }

    #[test]
    fn a_slot_in_use_is_never_recycled() {
        let mut pool = HistogramPool::new(3);
        claim_each(&mut pool, 0..3);
        pool.pin(0);
        assert_eq!([3, 4].map(|node| pool.claim(node, 2).unwrap()), [1, 2]);
        assert!(pool.claim(5, 2).is_err());
    }
}
