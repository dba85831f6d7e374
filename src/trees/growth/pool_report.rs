//! A round's slot events, folded into the picture that the workbench draws.

use super::pool::{PoolCounts, SlotEvent};
use crate::progress::{PoolReport, SlotState};
use crate::trees::node::Node;

const SHOWN_SLOTS: u32 = 4096;

/// The pool's side of one round.
pub struct PoolTrace {
    pub counts: PoolCounts,
    pub events: Vec<SlotEvent>,
}

impl PoolTrace {
    /// `nodes` are the round's, which say how each histogram came to be made.
    pub fn report(&self, nodes: &[Node], slot_bytes: u64) -> PoolReport {
        let PoolCounts { slots, cap, peak, evictions, rebuilds } = self.counts;
        let mut states = vec![SlotState::Free; slots as usize];
        let mut shown = states.clone();
        let mut by_depth = Vec::new();
        let (mut held, mut evicted, mut fullest) = (0, 0, (0, 0));
        for event in &self.events {
            let (slot, state) = match *event {
                SlotEvent::Released { slot } => (slot, SlotState::Free),
                SlotEvent::Assigned { slot, node, depth, by_eviction } => {
                    let node = &nodes[node as usize];
                    if node.has(Node::BUILT | Node::SUBTRACTED) {
                        by_depth.resize(by_depth.len().max(depth as usize + 1), 0);
                        by_depth[depth as usize] += 1;
                    }
                    (slot, if by_eviction { SlotState::Evicted } else { origin(node) })
                }
                SlotEvent::StepPlanned => {
                    if (held, evicted) > fullest {
                        fullest = (held, evicted);
                        shown.copy_from_slice(&states);
                    }
                    continue;
                }
            };
            let before = std::mem::replace(&mut states[slot as usize], state);
            let is_filled = |state| i32::from(!matches!(state, SlotState::Free | SlotState::Unused));
            held += is_filled(state) - is_filled(before);
            evicted += i32::from(state == SlotState::Evicted) - i32::from(before == SlotState::Evicted);
        }
        let states = shown.iter().take(SHOWN_SLOTS as usize).map(|&state| char::from(state as u8)).collect();
        PoolReport { slots, cap, slot_bytes, peak, evictions, rebuilds, states, by_depth }
    }
}

fn origin(node: &Node) -> SlotState {
    if node.has(Node::BUILT) {
        SlotState::Built
    } else if node.has(Node::SUBTRACTED) {
        SlotState::Subtracted
    } else {
        SlotState::Unused
    }
}
