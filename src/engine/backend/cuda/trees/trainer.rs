//! Turns the tree grower's operations into kernel launches, and uses a CUDA graph for a list of operations that
//! repeats.
//!
//! An operation's operands are its tasks (each expands one node or starts one root) or its node ids, encoded as 32-bit
//! words. A step is a batch of tasks.

use super::arguments::{DeviceTask, Step};
use super::driver::{Buffer, Graph, Ptr};
use super::exchange::HistogramExchange;
use super::report::Reports;
use super::sizes::{StateSizes, TASK_WORDS};
use super::speculation::Speculator;
use super::state::State;
use super::{gradients, histogram, metrics, partition, refit, split, update};
use crate::engine::memory::Purpose;
use crate::engine::trees::device::{DeviceReport, Op, Trainer};
use crate::engine::trees::node::{Node, NodeId, Task};
use crate::engine::trees::spec::RoundInput;
use crate::support::error::{Error, Result};

/// A list of operations that repeats every round, with its operands already on the device.
struct Recording {
    ops: Vec<Op>,
    /// `None` if the run streams its data from the host, because one round's copies continue into the next round.
    graph: Option<Graph>,
    operands: Buffer<u32>,
    /// Where each operation's operands start, in 32-bit words.
    operand_starts: Vec<usize>,
}

pub struct CudaTrainer {
    state: State,
    /// The histogram pool, in which a slot holds one node's histogram. Each time the pool grows, the new slots are a
    /// separate allocation, so slots never move.
    pool: Vec<Buffer<i64>>,
    slot_addresses: Vec<Ptr<i64>>,
    /// The tasks and node ids of the operations being run.
    operands: Buffer<u32>,
    recordings: Vec<Recording>,
    /// Copies nodes, metrics and timings to the host.
    reports: Reports,
    /// Sums each step's histograms over the MPI ranks.
    histogram_exchange: HistogramExchange,
    /// Plans and runs a leaf-wise tree's steps on the device. It is created for the first such tree.
    speculator: Option<Speculator>,
}

impl CudaTrainer {
    pub fn new(state: State) -> Result<Self> {
        let operands =
            state.gpu.allocate_sized(StateSizes::new(&state.spec.problem_size, &state.spec.memory_plan).operands)?;
        Ok(Self {
            state,
            pool: Vec::new(),
            slot_addresses: Vec::new(),
            operands,
            recordings: Vec::new(),
            reports: Reports::default(),
            histogram_exchange: HistogramExchange::default(),
            speculator: None,
        })
    }

    /// Encodes the operations' operands. Returns the words to upload, and the offset of each operation's operands.
    fn encode_operands(&self, ops: &[Op]) -> (Vec<u32>, Vec<usize>) {
        let (mut words, mut operand_starts) = (Vec::new(), Vec::new());
        for op in ops {
            // Tasks hold pointers, so each operation's operands start on an 8-byte boundary.
            words.resize(words.len().next_multiple_of(2), 0);
            operand_starts.push(words.len());
            match op {
                Op::Expand(tasks) => {
                    let encode =
                        |task| bytemuck::cast::<_, [u32; TASK_WORDS]>(DeviceTask::new(task, &self.slot_addresses));
                    words.extend(tasks.iter().flat_map(encode));
                }
                Op::MakeLeaves(nodes) => words.extend(nodes),
                Op::Gradients | Op::RefitLeaves | Op::UpdateMargins | Op::Evaluate | Op::EvaluateWithoutSorting => {}
            }
        }
        (words, operand_starts)
    }

    fn replay(&self, Recording { ops, graph, operands, operand_starts }: &Recording) -> Result<()> {
        graph.as_ref().map_or_else(|| self.launch(ops, operands, operand_starts), Graph::launch)
    }

    fn launch(&self, ops: &[Op], operands: &Buffer<u32>, operand_starts: &[usize]) -> Result<()> {
        let state = &self.state;
        ops.iter().zip(operand_starts).try_for_each(|(op, &start)| match op {
            Op::Gradients => gradients::compute_gradients(state).and_then(|()| partition::sample_rows(state)),
            Op::Expand(tasks) => {
                let step = Step {
                    tasks: operands.at(start).cast(),
                    task_count: tasks.len() as u32,
                    has_only_roots: tasks.iter().all(Task::is_root),
                    counts_rows: state.spec.rules.counts_rows(),
                };
                state.for_each_training_page(|page| {
                    partition::partition_page(state, page, step)
                        .and_then(|()| histogram::add_page_to_histograms(state, page, step))
                })?;
                self.histogram_exchange.sum_histograms(state, &self.pool, tasks)?;
                split::find_splits(state, step)
            }
            Op::MakeLeaves(nodes) => split::make_leaves(state, operands.at(start), nodes.len()),
            Op::RefitLeaves => refit::refit_leaves(state),
            Op::UpdateMargins => update::add_trees(state),
            Op::Evaluate => metrics::tally(state, /* includes_rank_based */ true),
            Op::EvaluateWithoutSorting => metrics::tally(state, /* includes_rank_based */ false),
        })
    }
}

impl Trainer for CudaTrainer {
    fn reserve_histogram_slots(&mut self, slot_count: usize) -> Result<()> {
        let new_slot_count = slot_count.saturating_sub(self.slot_addresses.len());
        if new_slot_count > 0 {
            let histogram_words = self.state.spec.problem_size.histogram_len;
            let memory = self.state.gpu.zeroed(Purpose::Histograms, new_slot_count * histogram_words)?;
            self.slot_addresses.extend((0..new_slot_count).map(|slot| memory.at(slot * histogram_words)));
            self.pool.push(memory);
        }
        Ok(())
    }

    fn start_round(&mut self, input: &RoundInput) -> Result<()> {
        self.state.start_round(input)
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        let (words, operand_starts) = self.encode_operands(ops);
        self.operands.write(0, &words)?;
        self.launch(ops, &self.operands, &operand_starts)
    }

    fn run_recurring(&mut self, ops: &[Op]) -> Result<()> {
        if let Some(recording) = self.recordings.iter().find(|recording| recording.ops == ops) {
            return self.replay(recording);
        }
        let (words, operand_starts) = self.encode_operands(ops);
        let operands = self.state.gpu.copy_to_device(Purpose::Nodes, &words)?;
        let capture = || self.state.gpu.stream.capture(|| self.launch(ops, &operands, &operand_starts));
        let graph = self.state.streamer.is_none().then(capture).transpose()?;
        let recording = Recording { ops: ops.to_vec(), graph, operands, operand_starts };
        self.replay(&recording)?;
        self.recordings.push(recording);
        Ok(())
    }

    fn read_nodes(&mut self, host_nodes: &mut Vec<Node>, count: usize) -> Result<()> {
        host_nodes.extend(self.reports.read_nodes(&self.state, host_nodes.len()..count)?);
        Ok(())
    }

    fn start_leaf_wise_round(&mut self) -> Result<()> {
        let speculator = match (&mut self.speculator, &self.pool[..]) {
            (Some(speculator), _) => speculator,
            (no_speculator, [pool]) => {
                // The device writes the tasks that it plans to the operands' buffer.
                let tasks = self.operands.at(0).cast();
                no_speculator.insert(Speculator::new(&self.state, tasks, pool.at(0))?)
            }
            _ => return Err(Error::other("the histogram pool is not a single allocation")),
        };
        speculator.start_tree(&self.state)
    }

    fn finish_leaf_wise_round(&mut self) -> Result<Option<Vec<NodeId>>> {
        let Some(speculator) = &mut self.speculator else { return Ok(None) };
        let expanded_nodes = speculator.finish_tree(&self.state)?;
        self.run_recurring(&[Op::RefitLeaves, Op::UpdateMargins])?;
        Ok(Some(expanded_nodes))
    }

    fn write_nodes(&mut self, nodes: &[Node], category_sets: &[u32]) -> Result<()> {
        self.state.nodes.write(0, nodes)?;
        self.state.category_sets.write(0, category_sets)
    }

    fn read_margins(&mut self, is_train: bool) -> Result<Vec<f32>> {
        self.state.read_margins(is_train)
    }

    fn request_report(&mut self, node_count: usize) -> Result<()> {
        // Only the report at the end of a round includes the nodes.
        let ends_round = node_count > 0;
        self.state.streamer.iter_mut().for_each(|streamer| streamer.on_report_requested(ends_round));
        self.reports.request(&self.state, 0..node_count, /* with_category_sets */ true)
    }

    fn take_report(&mut self) -> Result<DeviceReport> {
        let report = self.reports.wait_for_oldest(&self.state)?;
        self.state.streamer.iter_mut().for_each(|streamer| streamer.on_report_taken(&report.clock));
        Ok(report)
    }
}
