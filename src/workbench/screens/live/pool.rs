//! The detailed view of the histogram pool, which steps through one tree's slot allocations. A slot holds one node's
//! histogram, and a *grant* is the allocation of a slot to a node. A *step* is a batch of nodes that are expanded
//! together, often one level of the tree.

use std::collections::BTreeMap;

use super::state::RunView;
use crate::engine::progress::{PoolStep, ResourceSample, SlotGrant};
use crate::runs::RunId;
use crate::workbench::shell::app::State;

/// The view keeps its own copy of one tree's steps, so that they do not change while training continues.
#[derive(Debug)]
pub struct PoolView {
    pub run_id: RunId,
    /// The progress report that recorded the tree's steps.
    pub resource_sample: ResourceSample,
    /// The index of the step in view.
    pub step_index: usize,
    /// The slot under the cursor.
    pub slot_cursor: usize,
}

/// The contents of a histogram slot after a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SlotUse {
    pub grant: SlotGrant,
    /// Whether the slot was allocated in this step.
    pub is_new: bool,
    /// The node whose histogram was evicted to make room for this one.
    pub evicted_node: Option<u32>,
}

impl PoolView {
    pub fn steps(&self) -> &[PoolStep] {
        &self.resource_sample.pool.steps
    }

    pub fn slot_count(&self) -> usize {
        self.resource_sample.pool.slots as usize
    }

    pub(super) fn cursor_and_length(&mut self) -> (&mut usize, usize) {
        let length = self.slot_count();
        (&mut self.slot_cursor, length)
    }

    /// The occupied slots, by index, after replaying the allocations and frees up to and including the current step.
    pub fn occupied_slots(&self) -> BTreeMap<usize, SlotUse> {
        let mut occupied = BTreeMap::<usize, SlotUse>::new();
        for (index, step) in self.steps().iter().enumerate().take(self.step_index + 1) {
            step.freed.iter().for_each(|&slot| _ = occupied.remove(&(slot as usize)));
            for &grant in &step.granted {
                let slot = grant.slot as usize;
                let evicted_node = occupied.get(&slot).filter(|_| grant.evicts).map(|previous| previous.grant.node);
                occupied.insert(slot, SlotUse { grant, is_new: index == self.step_index, evicted_node });
            }
        }
        occupied
    }

    /// Goes to a step, and moves the cursor to the lowest slot that the step allocates.
    fn go_to_step(&mut self, step_index: usize) {
        self.step_index = step_index.min(self.steps().len().saturating_sub(1));
        let granted = self.steps().get(self.step_index).into_iter().flat_map(|step| &step.granted);
        self.slot_cursor = granted.map(|grant| grant.slot as usize).min().unwrap_or(0);
    }
}

impl State {
    /// The open pool view, if it belongs to the run that the Live tab shows.
    pub fn pool_view(&self) -> Option<&PoolView> {
        self.histogram_pool_view
            .as_ref()
            .filter(|view| self.live.as_ref().is_some_and(|live| live.latest_run.record.id == view.run_id))
    }

    /// Opens the view on the latest tree whose steps were recorded or, if the plot's cursor is on a progress report
    /// that has steps, on that report's tree.
    pub(super) fn open_pool_view(&mut self) {
        let run_at_cursor = self.live.as_ref().and_then(|live| live.shown_run().state_at_cursor(&live.viewport));
        let run = run_at_cursor.as_ref().or(self.live.as_ref().map(|live| live.shown_run()));
        let view_of = |run: &RunView| {
            Some(PoolView {
                run_id: run.record.id.clone(),
                resource_sample: run.sample_with_pool_steps.clone()?,
                step_index: 0,
                slot_cursor: 0,
            })
        };
        self.histogram_pool_view = run.and_then(view_of);
    }

    /// Moves forward by this many steps, or back if it is negative.
    pub(super) fn move_pool_view_by(&mut self, step_count: isize) {
        if let Some(view) = &mut self.histogram_pool_view {
            view.go_to_step(view.step_index.saturating_add_signed(step_count));
        }
    }
}
