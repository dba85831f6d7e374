//! Summarises the histogram pool's events for the workbench to draw.
//!
//! The pool's slots each hold one node's histogram, and a grant is the assignment of a slot to a node. Trees grow in
//! steps, and a step is a batch of nodes that are expanded together. If a node is evicted from the pool, sibling
//! subtraction cannot be used for its children, so both of their histograms are built from rows. That is a rebuild.

use super::pool::{PoolCounts, SlotEvent};
use crate::engine::progress::{Phase, PoolGrowth, PoolReport, PoolStep, SlotGrant, SlotState};
use crate::engine::trees::node::{Node, NodeId};

const MAX_SHOWN_SLOTS: u32 = 4096;
/// A trace lists the slots that were granted and freed in each step. It is large, so only one report in this many has
/// one. The last report has one too, as do those whose number is a power of two.
const REPORTS_PER_TRACE: u32 = 32;
const MAX_TRACED_GRANTS: usize = 4096;

/// The pool's counters and events for one round.
pub struct RoundPoolEvents {
    pub counts: PoolCounts,
    pub events: Vec<SlotEvent>,
}

/// Accumulates the pool's statistics over a whole run.
#[derive(Default)]
pub struct PoolReporter {
    /// An entry for each time that the pool grew.
    growth: Vec<PoolGrowth>,
    /// The extra time spent on histograms because of rebuilds.
    estimated_seconds_lost: f64,
    rounds_since_report: u32,
    report_count: u32,
}

impl PoolReporter {
    /// Records any growth of the pool. It must be called for every round.
    pub fn add_round(&mut self, round: u32, round_events: &RoundPoolEvents) {
        self.rounds_since_report += 1;
        let has_grown = self.growth.last().is_none_or(|last| last.slots < round_events.counts.slots);
        if has_grown {
            let to_growth = |event: &SlotEvent| match *event {
                SlotEvent::PoolGrew { slots } => Some(PoolGrowth { round, slots }),
                _ => None,
            };
            self.growth.extend(round_events.events.iter().filter_map(to_growth));
        }
    }

    /// Makes a report on the latest round. `nodes` are the nodes of that round's trees, whose flags say how each
    /// histogram was made. `phase_seconds` has each phase's mean seconds per round since the previous report.
    pub fn report(
        &mut self,
        round_events: &RoundPoolEvents,
        nodes: &[Node],
        slot_bytes: u64,
        phase_seconds: &[(Phase, f64)],
        is_last: bool,
    ) -> PoolReport {
        let origins = HistogramOrigins::new(nodes);
        let histogram_seconds_per_round: f64 =
            phase_seconds.iter().filter(|(phase, _)| *phase == Phase::Histogram).map(|(_, seconds)| seconds).sum();
        let rounds = std::mem::take(&mut self.rounds_since_report);
        self.estimated_seconds_lost +=
            histogram_seconds_per_round * f64::from(rounds) * origins.fraction_lost_to_evictions();
        self.report_count += 1;
        let is_traced =
            is_last || self.report_count.is_power_of_two() || self.report_count.is_multiple_of(REPORTS_PER_TRACE);
        let (steps, untraced_steps) =
            if is_traced { trace_first_trees(round_events, &origins) } else { Default::default() };
        let PoolCounts { slots, max_slots, peak_slots, evictions, rebuilds } = round_events.counts;
        PoolReport {
            slots,
            max_slots,
            slot_bytes,
            peak_slots,
            evictions,
            rebuilds,
            states: slot_states_at_fullest_step(round_events, &origins),
            histograms_by_depth: count_histograms_by_depth(round_events, &origins),
            growth: self.growth.clone(),
            rebuild_seconds: self.estimated_seconds_lost,
            steps,
            untraced_steps,
        }
    }
}

/// Works out from a round's nodes how each one's histogram was made.
struct HistogramOrigins<'a> {
    nodes: &'a [Node],
    parents: Vec<Option<NodeId>>,
}

impl<'a> HistogramOrigins<'a> {
    fn new(nodes: &'a [Node]) -> Self {
        let mut parents = vec![None; nodes.len()];
        // `first_child_id` is the id of the left child, or 0 in a leaf. The right child has the next id.
        for (id, node) in (0..).zip(nodes).filter(|(_, node)| node.first_child_id != 0) {
            parents.iter_mut().skip(node.first_child_id as usize).take(2).for_each(|parent| *parent = Some(id));
        }
        Self { nodes, parents }
    }

    /// The parent's two children if they were rebuilt, which shows in both being built from rows. Otherwise `None`.
    fn rebuilt_siblings(&self, parent: &Node) -> Option<&'a [Node]> {
        let siblings = self.nodes.get(parent.first_child_id as usize..parent.first_child_id as usize + 2)?;
        Some(siblings).filter(|siblings| {
            parent.first_child_id != 0 && siblings.iter().all(|child| child.has(Node::BUILT_FROM_ROWS))
        })
    }

    fn origin_of(&self, id: NodeId) -> SlotState {
        let (node, parent) = (&self.nodes[id as usize], self.parents[id as usize]);
        match parent.and_then(|parent| self.rebuilt_siblings(&self.nodes[parent as usize])) {
            Some(_) => SlotState::Rebuilt,
            None if node.has(Node::BUILT_FROM_ROWS) => SlotState::Built,
            None if node.has(Node::SUBTRACTED) => SlotState::Subtracted,
            None => SlotState::ReservedUnfilled,
        }
    }

    /// The fraction of histogram building that sibling subtraction would have saved had no parent been evicted. The
    /// work of building a node's histogram is estimated by its `weight`, the sum of its hessians.
    fn fraction_lost_to_evictions(&self) -> f64 {
        let sibling_pairs = self.nodes.iter().filter_map(|parent| self.rebuilt_siblings(parent));
        // Subtraction would have saved building the larger sibling.
        let avoidable_weight: f64 =
            sibling_pairs.map(|siblings| f64::from(siblings[0].weight.max(siblings[1].weight))).sum();
        let built_weight: f64 =
            self.nodes.iter().filter(|node| node.has(Node::BUILT_FROM_ROWS)).map(|node| f64::from(node.weight)).sum();
        if avoidable_weight > 0.0 { avoidable_weight / built_weight } else { 0.0 }
    }
}

fn count_histograms_by_depth(round_events: &RoundPoolEvents, origins: &HistogramOrigins) -> Vec<u32> {
    let mut counts = Vec::new();
    for event in &round_events.events {
        if let SlotEvent::Assigned { node, depth, .. } = *event
            && origins.origin_of(node) != SlotState::ReservedUnfilled
        {
            counts.resize(counts.len().max(depth as usize + 1), 0);
            counts[depth as usize] += 1;
        }
    }
    counts
}

/// The slots' states, one character each, at the round's step with the most filled slots. A tie goes to the step at
/// which more slots had been taken by eviction.
fn slot_states_at_fullest_step(round_events: &RoundPoolEvents, origins: &HistogramOrigins) -> String {
    let mut states = vec![SlotState::Free; round_events.counts.slots as usize];
    let mut fullest_states = states.clone();
    let (mut filled_count, mut taken_by_eviction_count) = (0, 0);
    let mut fullest_step_counts = (filled_count, taken_by_eviction_count);
    for event in &round_events.events {
        let (slot, state) = match *event {
            SlotEvent::Released { slot } => (slot, SlotState::Free),
            SlotEvent::Assigned { slot, by_eviction: true, .. } => (slot, SlotState::TakenByEviction),
            SlotEvent::Assigned { slot, node, .. } => (slot, origins.origin_of(node)),
            SlotEvent::StepPlanned if (filled_count, taken_by_eviction_count) > fullest_step_counts => {
                fullest_step_counts = (filled_count, taken_by_eviction_count);
                fullest_states.copy_from_slice(&states);
                continue;
            }
            SlotEvent::StepPlanned | SlotEvent::PoolGrew { .. } => continue,
        };
        let previous_state = std::mem::replace(&mut states[slot as usize], state);
        let is_filled = |state| i32::from(!matches!(state, SlotState::Free | SlotState::ReservedUnfilled));
        filled_count += is_filled(state) - is_filled(previous_state);
        taken_by_eviction_count +=
            i32::from(state == SlotState::TakenByEviction) - i32::from(previous_state == SlotState::TakenByEviction);
    }
    fullest_states.iter().take(MAX_SHOWN_SLOTS as usize).map(|&state| char::from(state as u8)).collect()
}

/// A multiclass round grows its trees in groups, one group after another. This returns the steps of the first group,
/// and the number of its steps that were left out to stay within `MAX_TRACED_GRANTS`.
fn trace_first_trees(round_events: &RoundPoolEvents, origins: &HistogramOrigins) -> (Vec<PoolStep>, u32) {
    let (mut steps, mut step) = (Vec::new(), PoolStep::default());
    let (mut grant_count, mut untraced_steps) = (0, 0);
    for event in &round_events.events {
        match *event {
            // A root after the first step belongs to the next group of trees.
            SlotEvent::Assigned { depth: 0, .. } if grant_count > 0 => break,
            SlotEvent::Assigned { slot, node, depth, by_eviction } => {
                let parent = origins.parents[node as usize];
                step.granted.push(SlotGrant {
                    slot,
                    node,
                    parent,
                    depth,
                    state: origins.origin_of(node),
                    evicts: by_eviction,
                });
            }
            SlotEvent::Released { slot } => step.freed.push(slot),
            SlotEvent::StepPlanned => {
                let step = std::mem::take(&mut step);
                grant_count += step.granted.len();
                if grant_count <= MAX_TRACED_GRANTS { steps.push(step) } else { untraced_steps += 1 }
            }
            SlotEvent::PoolGrew { .. } => {}
        }
    }
    (steps, untraced_steps)
}
