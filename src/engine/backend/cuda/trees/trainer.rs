//! Turns the grower's operations into kernel launches, and captures a list of operations that repeats as a CUDA
//! graph.

use super::arguments::{DeviceTask, Step};
use super::driver::{Buffer, Graph, Ptr};
use super::exchange::Staging;
use super::report::Reports;
use super::sizes::StateSizes;
use super::speculation::Speculator;
use super::state::State;
use super::{gradients, histogram, metrics, partition, refit, split, update};
use crate::engine::memory::Purpose;
use crate::engine::trees::device::{Op, Report, Trainer};
use crate::engine::trees::node::{Node, Task};
use crate::engine::trees::spec::RoundInput;
use crate::support::error::{Error, Result};

/// A list of operations that repeats every round, with its operands already on the device.
struct Recording {
    ops: Vec<Op>,
    /// `None` for a round that streams, because its copies continue into the next round.
    graph: Option<Graph>,
    operands: Buffer<u32>,
    starts: Vec<usize>,
}

pub struct CudaTrainer {
    state: State,
    /// The histogram pool. Each time it grows, the new slots are a separate allocation, so slots never move.
    pool: Vec<Buffer<i64>>,
    slot_addresses: Vec<Ptr<i64>>,
    /// The tasks and node ids of the operations being run.
    operands: Buffer<u32>,
    recordings: Vec<Recording>,
    reports: Reports,
    staging: Staging,
    /// Created when the first leaf-wise tree is planned on the device.
    speculator: Option<Speculator>,
}

impl CudaTrainer {
    pub fn new(state: State) -> Result<Self> {
        let operands = state.gpu.sized(StateSizes::new(&state.spec.problem_size, &state.spec.memory_plan).operands)?;
        Ok(Self {
            state,
            pool: Vec::new(),
            slot_addresses: Vec::new(),
            operands,
            recordings: Vec::new(),
            reports: Reports::default(),
            staging: Staging::default(),
            speculator: None,
        })
    }

    /// Encodes the operations' operands. Returns the words to upload, and the offset of each operation's operands.
    fn operands(&self, ops: &[Op]) -> (Vec<u32>, Vec<usize>) {
        let (mut words, mut starts) = (Vec::new(), Vec::new());
        for op in ops {
            // Tasks hold pointers, so each operation's operands start on an 8-byte boundary.
            words.resize(words.len().next_multiple_of(2), 0);
            starts.push(words.len());
            match op {
                Op::Expand(tasks) => {
                    let encode = |task| bytemuck::cast::<_, [u32; 10]>(DeviceTask::new(task, &self.slot_addresses));
                    words.extend(tasks.iter().flat_map(encode));
                }
                Op::Close(nodes) => words.extend(nodes),
                Op::Gradients | Op::Refit | Op::Update | Op::Evaluate | Op::EvaluateSums => {}
            }
        }
        (words, starts)
    }

    fn replay(&self, Recording { ops, graph, operands, starts }: &Recording) -> Result<()> {
        graph.as_ref().map_or_else(|| self.launch(ops, operands, starts), Graph::launch)
    }

    fn launch(&self, ops: &[Op], operands: &Buffer<u32>, starts: &[usize]) -> Result<()> {
        let state = &self.state;
        ops.iter().zip(starts).try_for_each(|(op, &start)| match op {
            Op::Gradients => gradients::compute(state).and_then(|()| partition::sample(state)),
            Op::Expand(tasks) => {
                let step = Step {
                    tasks: operands.at(start).cast(),
                    count: tasks.len() as u32,
                    is_roots: tasks.iter().all(Task::is_root),
                };
                state.with_bins(false, |page| {
                    partition::divide(state, page, step).and_then(|()| histogram::build(state, page, step))
                })?;
                self.staging.sum_histograms(state, &self.pool, tasks)?;
                split::find(state, step)
            }
            Op::Close(nodes) => split::close(state, operands.at(start), nodes.len()),
            Op::Refit => refit::refit(state),
            Op::Update => update::add_trees(state),
            Op::Evaluate => metrics::tally(state, true),
            Op::EvaluateSums => metrics::tally(state, false),
        })
    }
}

impl Trainer for CudaTrainer {
    fn reserve(&mut self, slots: usize) -> Result<()> {
        if let Some(new_slots @ 1..) = slots.checked_sub(self.slot_addresses.len()) {
            let slot_len = self.state.spec.problem_size.slot_len;
            let memory = self.state.gpu.zeroed(Purpose::Histograms, new_slots * slot_len)?;
            self.slot_addresses.extend((0..new_slots).map(|slot| memory.at(slot * slot_len)));
            self.pool.push(memory);
        }
        Ok(())
    }

    fn start_round(&mut self, input: &RoundInput) -> Result<()> {
        self.state.start_round(input)
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        let (words, starts) = self.operands(ops);
        self.operands.write(0, &words)?;
        self.launch(ops, &self.operands, &starts)
    }

    fn run_repeated(&mut self, ops: &[Op]) -> Result<()> {
        if let Some(recording) = self.recordings.iter().find(|recording| recording.ops == ops) {
            return self.replay(recording);
        }
        let (words, starts) = self.operands(ops);
        let operands = self.state.gpu.holding(Purpose::Nodes, &words)?;
        let capture = || self.state.gpu.stream.capture(|| self.launch(ops, &operands, &starts));
        let graph = self.state.streamer.is_none().then(capture).transpose()?;
        let recording = Recording { ops: ops.to_vec(), graph, operands, starts };
        self.replay(&recording)?;
        self.recordings.push(recording);
        Ok(())
    }

    fn read_nodes(&mut self, known: &mut Vec<Node>, count: usize) -> Result<()> {
        known.extend(self.reports.read_nodes(&self.state, known.len()..count)?);
        Ok(())
    }

    fn speculate(&mut self) -> Result<Vec<Node>> {
        let speculator = match (&mut self.speculator, &self.pool[..]) {
            (Some(speculator), _) => speculator,
            (empty, [pool]) => empty.insert(Speculator::new(&self.state, self.operands.at(0).cast(), pool.at(0))?),
            _ => return Err(Error::other("the histogram pool is not a single allocation")),
        };
        speculator.expand_tree()
    }

    fn write_nodes(&mut self, nodes: &[Node], sets: &[u32]) -> Result<()> {
        self.state.nodes.write(0, nodes)?;
        self.state.sets.write(0, sets)
    }

    fn read_margins(&mut self, is_train: bool) -> Result<Vec<f32>> {
        self.state.read_margins(is_train)
    }

    fn request_report(&mut self, nodes: usize) -> Result<()> {
        self.state.streamer.iter_mut().for_each(|streamer| streamer.report_requested(nodes > 0));
        self.reports.request(&self.state, 0..nodes, true)
    }

    fn take_report(&mut self) -> Result<Report> {
        let report = self.reports.take(&self.state)?;
        self.state.streamer.iter_mut().for_each(|streamer| streamer.report_taken(&report.clock));
        Ok(report)
    }
}
