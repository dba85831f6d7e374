//! The CPU's training state, and the dispatch of each operation.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::binning::PageBins;
use super::buffer::Buffer;
use super::sizes::{WorkSizes, tags};
use super::{binning, exchange, gradients, histogram, metrics, partition, ranking, refit, split, thread_pool, update};
use crate::engine::memory::{Ledger, Purpose, Reservation};
use crate::engine::progress::Phase;
use crate::engine::trees::binning::{Layout, Page};
use crate::engine::trees::device::{Op, Report, Trainer, margins_by_row};
use crate::engine::trees::fixed_point::GradientScale;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::node::{Node, Task};
use crate::engine::trees::sizes::{LabelSizes, NodeSizes, PageSizes};
use crate::engine::trees::spec::{RoundInput, Spec};
use crate::support::error::{Error, Result};

/// The training state of one page's rows. A lane is the row-id buffer of one of the trees that grow at the same time.
/// Per-class and per-lane arrays hold all of one class or lane, and then the next.
pub struct PageState {
    pub page: Page,
    pub bins: Arc<PageBins>,
    pub margins: Buffer<f32>,
    // The remaining buffers are empty for validation pages.
    /// The column-major copy of the dense bins. Also empty when it did not fit the memory budget.
    pub columns: Buffer<u8>,
    pub gradients: Buffer<[i32; 2]>,
    /// For softmax, each row's largest margin and its sum of exponentials. For LambdaRank, the row's gradient pair.
    pub norms: Buffer<[f32; 2]>,
    /// For a refit, each row's leaf.
    pub tags: Buffer<f32>,
    /// For each lane, the row ids grouped by node. `scratch` is used to partition them.
    pub order: Buffer<u32>,
    pub scratch: Buffer<u32>,
    /// Where each node's rows begin and end in its lane.
    pub ranges: Buffer<[u32; 2]>,
}

impl PageState {
    fn new(ledger: &Ledger, spec: &Spec, page: Page, bins: Arc<PageBins>, labels: &Labels) -> Result<Self> {
        let sizes = PageSizes::new(&spec.problem_size, &spec.memory_plan, &page);
        let mut margins = Buffer::sized(ledger, sizes.margins)?;
        margins.chunks_mut(page.rows).zip(&spec.start).for_each(|(margins, &start)| margins.fill(start));
        if let Some(first) = labels.offset_margins(&spec.start, page.row_range()) {
            margins.copy_from_slice(&first);
        }
        Ok(Self {
            page,
            bins,
            margins,
            columns: Buffer::sized(ledger, sizes.columns)?,
            gradients: Buffer::sized(ledger, sizes.gradients)?,
            norms: Buffer::sized(ledger, sizes.norms)?,
            tags: Buffer::sized(ledger, tags(&spec.problem_size, &page))?,
            order: Buffer::sized(ledger, sizes.order)?,
            scratch: Buffer::sized(ledger, sizes.scratch)?,
            ranges: Buffer::sized(ledger, sizes.ranges)?,
        })
    }
}

/// The state that all pages share.
pub struct Tables {
    pub layout: Layout,
    pub spec: Spec,
    pub labels: Labels,
    pub input: RoundInput,
    pub gradient_scales: Vec<GradientScale>,
    pub nodes: Buffer<Node>,
    pub sets: Buffer<u32>,
    pub set_words: usize,
    /// The features' positions, in the order of their bins.
    pub by_bin: Vec<u32>,
    /// For each lane, the class whose tree the lane's rows are currently partitioned by.
    pub lane_classes: Vec<Option<u32>>,
}

impl Tables {
    pub fn set(&self, node: u32) -> &[u32] {
        &self.sets[node as usize * self.set_words..][..self.set_words]
    }

    pub fn mask(&self, class: u32) -> &[u8] {
        &self.input.mask[class as usize * self.layout.features.len()..][..self.layout.features.len()]
    }
}

pub struct CpuTrainer {
    ledger: Ledger,
    tables: Tables,
    pages: Vec<PageState>,
    slots: Vec<Buffer<i64>>,
    /// Partial histograms, for nodes that are summed by several threads.
    spare: Buffer<i64>,
    /// Scratch space to sort the rows. `grouped` holds two words per training row, grouped by leaf or by query.
    ranked: Buffer<u64>,
    grouped: Buffer<[u32; 2]>,
    _labels: Reservation,
    /// The latest metric tallies and phase timings.
    current_report: Report,
    reports: VecDeque<Report>,
}

impl CpuTrainer {
    pub fn new(
        ledger: Ledger,
        layout: Layout,
        spec: &Spec,
        pages: Vec<(Page, Arc<PageBins>)>,
        labels: &Labels,
    ) -> Result<Self> {
        thread_pool::join_pool();
        let pages = pages.into_iter().map(|(page, bins)| PageState::new(&ledger, spec, page, bins, labels));
        let mut pages = pages.collect::<Result<Vec<_>>>()?;
        let (work, table) = (WorkSizes::new(&spec.problem_size), NodeSizes::new(&spec.problem_size, &spec.memory_plan));
        let (ranked, grouped) = (Buffer::sized(&ledger, work.ranked)?, Buffer::sized(&ledger, work.grouped)?);
        let _labels = ledger
            .reserve(Purpose::Scores, LabelSizes::of_all(&spec.problem_size).bytes() + work.label_words.bytes())?;
        for rows in pages.iter_mut().filter(|rows| !rows.columns.is_empty()) {
            binning::transpose(&layout, &rows.page, &rows.bins.dense, &mut rows.columns);
        }
        let mut by_bin = Vec::from_iter(0..layout.features.len() as u32);
        by_bin.sort_by_key(|&position| layout.features[position as usize].first_bin);
        let tables = Tables {
            spec: spec.clone(),
            labels: labels.clone(),
            input: RoundInput::default(),
            gradient_scales: Vec::new(),
            nodes: Buffer::sized(&ledger, table.nodes)?,
            sets: Buffer::sized(&ledger, table.sets)?,
            set_words: layout.set_words(),
            by_bin,
            lane_classes: vec![None; spec.lanes],
            layout,
        };
        Ok(Self {
            spare: Buffer::sized(&ledger, work.spare)?,
            ledger,
            tables,
            pages,
            slots: Vec::new(),
            ranked,
            grouped,
            _labels,
            current_report: Report::default(),
            reports: VecDeque::new(),
        })
    }

    fn timed<T>(&mut self, phase: Phase, work: impl FnOnce(&mut Self) -> T) -> T {
        let started = Instant::now();
        let result = work(self);
        self.current_report.clock.add(phase, started);
        result
    }

    fn expand(&mut self, tasks: &[Task]) -> Result<()> {
        let nodes = &mut self.tables.nodes;
        let (live, idle): (Vec<Task>, Vec<Task>) =
            tasks.iter().partition(|task| task.is_root() || nodes[task.parent as usize].has(Node::SPLITS));
        idle.iter().for_each(|task| nodes[task.children as usize..][..2].fill(Node::default()));
        for root in live.iter().filter(|task| task.is_root()) {
            self.tables.lane_classes[root.class as usize % self.tables.spec.lanes] = Some(root.class);
        }
        for page in 0..self.pages.iter().filter(|rows| rows.page.is_train).count() {
            self.timed(Phase::Partition, |this| partition::partition_rows(&this.tables, &mut this.pages[page], &live));
            self.timed(Phase::Histogram, |Self { tables, pages, slots, spare, .. }| {
                histogram::build(tables, &pages[page], &live, slots_of(slots, &live), spare);
            });
        }
        self.timed(Phase::Histogram, |this| {
            exchange::sum_histograms(&this.tables, &live, slots_of(&mut this.slots, &live))
        })?;
        self.timed(Phase::Split, |this| split::find(&mut this.tables, &live, slots_of(&mut this.slots, &live)));
        Ok(())
    }

    fn apply(&mut self, op: &Op) -> Result<()> {
        let (objective, trained) =
            (self.tables.spec.loss.objective, self.pages.partition_point(|rows| rows.page.is_train));
        match op {
            Op::Gradients => self.timed(Phase::Gradient, |Self { tables, pages, ranked, grouped, .. }| {
                if objective.is_ranking() {
                    ranking::lambdas(tables, &mut pages[..trained], ranked, bytemuck::cast_slice_mut(&mut grouped[..]));
                }
                gradients::compute(tables, pages).map(|gradient_scales| tables.gradient_scales = gradient_scales)
            })?,
            Op::Refit if objective.refits_leaves() => self.timed(Phase::Update, |this| {
                refit::refit(&mut this.tables, &mut this.pages[..trained], &mut this.grouped)
            })?,
            Op::Refit => {}
            Op::Expand(tasks) => self.expand(tasks)?,
            Op::Close(nodes) => nodes.iter().for_each(|&node| self.tables.nodes[node as usize].rule &= !Node::SPLITS),
            Op::Update => self.timed(Phase::Update, |this| update::add_trees(&this.tables, &mut this.pages)),
            Op::Evaluate | Op::EvaluateSums => self.timed(Phase::Evaluate, |this| {
                let sorts_rows = *op == Op::Evaluate;
                this.current_report.train =
                    metrics::tally(&this.tables, &this.pages, true, sorts_rows, &mut this.ranked);
                this.current_report.valid =
                    metrics::tally(&this.tables, &this.pages, false, sorts_rows, &mut this.ranked);
            }),
        }
        Ok(())
    }
}

/// A task's histogram slots: that of the left child (or of the root), then that of the right child.
pub type TaskSlots<'a> = [Option<&'a mut Buffer<i64>>; 2];

fn slots_of<'a>(slots: &'a mut [Buffer<i64>], tasks: &[Task]) -> Vec<TaskSlots<'a>> {
    let mut unclaimed: Vec<_> = slots.iter_mut().map(Some).collect();
    tasks.iter().map(|task| task.slots.map(|slot| unclaimed[slot as usize].take())).collect()
}

impl Trainer for CpuTrainer {
    fn reserve(&mut self, slots: usize) -> Result<()> {
        while self.slots.len() < slots {
            self.slots.push(Buffer::zeroed(&self.ledger, Purpose::Histograms, self.tables.spec.problem_size.slot_len)?);
        }
        Ok(())
    }

    fn start_round(&mut self, input: &RoundInput) -> Result<()> {
        self.tables.input.clone_from(input);
        Ok(())
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        ops.iter().try_for_each(|op| self.apply(op))
    }

    fn read_nodes(&mut self, known: &mut Vec<Node>, count: usize) -> Result<()> {
        known.extend_from_slice(&self.tables.nodes[known.len()..count]);
        Ok(())
    }

    fn write_nodes(&mut self, nodes: &[Node], sets: &[u32]) -> Result<()> {
        self.tables.nodes[..nodes.len()].copy_from_slice(nodes);
        self.tables.sets[..sets.len()].copy_from_slice(sets);
        self.tables.lane_classes.fill(None);
        Ok(())
    }

    fn read_margins(&mut self, is_train: bool) -> Result<Vec<f32>> {
        let pages = self.pages.iter().filter(|rows| rows.page.is_train == is_train);
        Ok(pages.flat_map(|rows| margins_by_row(&rows.margins, rows.page.rows)).collect())
    }

    fn request_report(&mut self, nodes: usize) -> Result<()> {
        let sets = self.tables.sets[..nodes * self.tables.set_words].to_vec();
        self.reports.push_back(Report {
            nodes: self.tables.nodes[..nodes].to_vec(),
            sets,
            ..self.current_report.clone()
        });
        Ok(())
    }

    fn take_report(&mut self) -> Result<Report> {
        self.reports.pop_front().ok_or_else(|| Error::other("no report was requested"))
    }
}
