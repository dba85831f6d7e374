//! The one grower. It decides which nodes to divide and where their histograms go, and hands a
//! device those steps in batches. It never sees a row or a histogram.

mod best_first;
mod pool;
mod pool_report;
mod shape;

use std::ops::Range;

pub use pool_report::{PoolReporter, PoolTrace};
pub use shape::{MAX_TASKS, Shape};

use super::device::{Op, Trainer};
use super::node::{Node, NodeId, Task};
use super::room::Room;
use crate::error::Result;
use best_first::Frontier;
use pool::HistogramPool;

/// A node that has, or will have, a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Open {
    id: NodeId,
    class: u32,
    depth: u32,
}

impl Open {
    fn root(class: u32) -> Self {
        Self { id: class, class, depth: 0 }
    }

    fn children(self, left: NodeId) -> [Self; 2] {
        [left, left + 1].map(|id| Self { id, class: self.class, depth: self.depth + 1 })
    }
}

pub struct Grower {
    shape: Shape,
    room: Room,
    pool: HistogramPool,
    /// Node records given out this round.
    used: u32,
    /// The records read back so far this round.
    known: Vec<Node>,
}

impl Grower {
    /// Planning ahead spares a device the wait for each step, at the price of a slot for every node
    /// that might exist.
    pub fn new(shape: Shape, room: Room) -> Self {
        // Beside another pass over the bus, wrong guesses cost nothing.
        let shape = if room.has_long_steps { shape.guessing_all() } else { shape };
        Self { shape, room, pool: HistogramPool::new(room.pool_cap), used: 0, known: Vec::new() }
    }

    /// Grows a round's trees and adds them to the margins. Gives the number of node records.
    pub fn grow_round(&mut self, device: &mut dyn Trainer) -> Result<(usize, PoolTrace)> {
        self.used = self.shape.classes as u32;
        let lanes = self.shape.lanes.min(self.pool.counts().cap as usize) as u32;
        let classes = self.used;
        let waves = (0..classes).step_by(lanes as usize).map(|first| first..classes.min(first + lanes));
        if self.room.plans_ahead {
            let mut ops = vec![Op::Gradients];
            for classes in waves {
                self.plan_levels(classes, &mut ops)?;
                self.pool.reset();
            }
            ops.extend([Op::Refit, Op::Update]);
            device.reserve(self.pool.counts().slots as usize)?;
            device.run_repeated(&ops)?;
        } else {
            self.known.clear();
            device.run(&[Op::Gradients])?;
            for classes in waves {
                let step = self.plan_roots(classes.clone())?;
                self.run_step(device, step)?;
                match self.shape.max_leaves {
                    0 => self.grow_by_level(device, classes)?,
                    _ => self.grow_by_best_leaf(device, classes)?,
                }
                self.pool.reset();
            }
            device.run(&[Op::Refit, Op::Update])?;
        }
        Ok((self.used as usize, PoolTrace { counts: self.pool.counts(), events: self.pool.take_events() }))
    }

    /// Plans every node that could exist, so that the device needs no word from the host.
    fn plan_levels(&mut self, classes: Range<u32>, ops: &mut Vec<Op>) -> Result<()> {
        ops.push(Op::Expand(self.plan_roots(classes.clone())?));
        let mut level: Vec<_> = classes.map(Open::root).collect();
        for _ in 1..self.shape.max_depth {
            let mut next = Vec::new();
            for parents in level.chunks(self.shape.max_tasks()) {
                let tasks = self.plan_divisions(parents)?;
                next.extend(parents.iter().zip(&tasks).flat_map(|(parent, task)| parent.children(task.children)));
                ops.push(Op::Expand(tasks));
            }
            level = next;
        }
        Ok(())
    }

    /// The order of the steps cannot change these trees. So with a roomy pool a step is a level,
    /// and with a tight one the newest nodes go first, which frees their slots soonest.
    fn grow_by_level(&mut self, device: &mut dyn Trainer, classes: Range<u32>) -> Result<()> {
        let mut waiting = self.keep_promising(classes.map(Open::root));
        while !waiting.is_empty() {
            let roomy = (self.pool.spare() / 2).max(self.pool.counts().cap as usize / 8);
            let roomy = if self.room.has_long_steps { usize::MAX } else { roomy };
            let parents = waiting.split_off(waiting.len().saturating_sub(roomy.clamp(1, self.step_limit())));
            waiting.extend(self.divide(device, &parents)?);
        }
        Ok(())
    }

    fn grow_by_best_leaf(&mut self, device: &mut dyn Trainer, classes: Range<u32>) -> Result<()> {
        let start = |class| (Frontier::new(Open::root(class), &self.known, &self.shape), 0);
        let (leaves, later) = (self.shape.max_leaves as usize, self.shape.classes - classes.end as usize);
        let mut trees: Vec<_> = classes.map(start).collect();
        loop {
            let mut parents = Vec::new();
            let owed = trees.iter().map(|(frontier, _)| leaves - 1 - frontier.accepted(&self.shape)).sum::<usize>();
            let spare = self.spare_divisions(owed + later * leaves);
            for (frontier, expanded) in &mut trees {
                let guesses = (leaves + frontier.accepted(&self.shape)).saturating_sub(*expanded);
                let most = guesses.min(spare.saturating_sub(parents.len())).max(1);
                let wanted = frontier.advance(&self.known, &self.shape, most.min(self.step_limit() - parents.len()));
                *expanded += wanted.len();
                parents.extend(wanted);
            }
            if parents.is_empty() {
                return device.run(&[Op::Close(trees.iter().flat_map(|(frontier, _)| frontier.unused()).collect())]);
            }
            self.divide(device, &parents)?;
        }
    }

    /// In a node table that was cut short, guesses get only the room that is not `owed` to the round's trees.
    fn spare_divisions(&self, owed: usize) -> usize {
        if self.room.nodes >= self.shape.most_nodes() {
            return usize::MAX;
        }
        (self.room.nodes.saturating_sub(self.used as usize) / 2).saturating_sub(owed)
    }

    /// Divides the parents now, and gives the children that can be divided in turn.
    fn divide(&mut self, device: &mut dyn Trainer, parents: &[Open]) -> Result<Vec<Open>> {
        let tasks = self.plan_divisions(parents)?;
        let mut children = Vec::new();
        for (parent, task) in parents.iter().zip(&tasks) {
            self.known[parent.id as usize].children = task.children;
            children.extend(parent.children(task.children));
        }
        self.run_step(device, tasks)?;
        Ok(self.keep_promising(children.into_iter()))
    }

    fn run_step(&mut self, device: &mut dyn Trainer, tasks: Vec<Task>) -> Result<()> {
        // Roots head the table, so a later wave's are read by reading it again.
        if tasks.iter().any(Task::is_root) {
            self.known.clear();
        }
        self.room.check_nodes(self.used as usize)?;
        device.reserve(self.pool.counts().slots as usize)?;
        device.run(&[Op::Expand(tasks)])?;
        device.read_nodes(&mut self.known, self.used as usize)
    }

    /// Frees the slots of the nodes whose histograms have no further use, and gives the others.
    fn keep_promising(&mut self, nodes: impl Iterator<Item = Open>) -> Vec<Open> {
        let is_promising =
            |open: &Open| self.known[open.id as usize].has(Node::SPLITS) && self.shape.may_expand(open.depth);
        let (promising, finished): (Vec<_>, Vec<_>) = nodes.partition(is_promising);
        finished.iter().for_each(|open| self.pool.release(open.id));
        promising
    }

    /// A task pins two slots.
    fn step_limit(&self) -> usize {
        self.shape.max_tasks().min(self.pool.counts().cap as usize / 2)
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

    fn plan_divisions(&mut self, parents: &[Open]) -> Result<Vec<Task>> {
        parents.iter().for_each(|parent| self.pool.pin(parent.id));
        let mut tasks = Vec::with_capacity(parents.len());
        for parent in parents {
            let (left, depth) = (self.used, parent.depth + 1);
            self.used += 2;
            let mut flags = if self.shape.may_expand(depth) { Task::KEEPS } else { 0 };
            // An evicted parent is rebuilt as its two halves, which reads each of its rows once.
            let left_slot = match self.pool.hand_down(parent.id, left, depth) {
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
