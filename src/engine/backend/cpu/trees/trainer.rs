//! The CPU's state while it trains boosted trees, and the dispatch of each operation that the tree grower sends. A
//! [`Task`] either starts a tree's root or expands one node into two children.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::binning::PageBins;
use super::buffer::Buffer;
use super::sizes::{WorkSizes, leaf_tags};
use super::{binning, exchange, gradients, histogram, metrics, partition, ranking, refit, split, thread_pool, update};
use crate::engine::memory::{Ledger, Purpose, Reservation};
use crate::engine::progress::Phase;
use crate::engine::trees::binning::{Layout, Page};
use crate::engine::trees::device::{DeviceReport, Op, Trainer, margins_by_row};
use crate::engine::trees::fixed_point::GradientScale;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::node::{Node, Task};
use crate::engine::trees::sizes::{LabelSizes, NodeSizes, PageSizes};
use crate::engine::trees::spec::{BoostingSpec, RoundInput};
use crate::support::error::{Error, Result};

/// The training state of one page, which is a range of the training or the validation rows. Several classes' trees may
/// grow at the same time, and each has its own copy of the row ids, called a lane (unrelated to SIMD lanes). Per-class
/// and per-lane arrays hold all of one class or lane, and then the next.
pub struct PageState {
    pub page: Page,
    /// The rows' bin indices.
    pub bins: Arc<PageBins>,
    pub margins: Buffer<f32>,
    // The remaining buffers are empty for validation pages.
    /// The column-major copy of the dense bin indices. Also empty when it did not fit the memory budget.
    pub column_major_bins: Buffer<u8>,
    /// Each row's gradient and hessian, in fixed point.
    pub gradients: Buffer<[i32; 2]>,
    /// Values that are computed before the gradients. For softmax, each row's largest margin and its sum of
    /// exponentials. For LambdaRank, the row's gradient pair.
    pub precomputed: Buffer<[f32; 2]>,
    /// Each row's leaf index, encoded as an `f32`, while leaf values are refitted.
    pub leaf_tags: Buffer<f32>,
    /// For each lane, the row ids grouped by node. `scratch_row_ids` is used to partition them.
    pub row_ids: Buffer<u32>,
    pub scratch_row_ids: Buffer<u32>,
    /// Where each node's rows begin and end in its lane.
    pub node_ranges: Buffer<[u32; 2]>,
}

impl PageState {
    fn new(ledger: &Ledger, spec: &BoostingSpec, page: Page, bins: Arc<PageBins>, labels: &Labels) -> Result<Self> {
        let sizes = PageSizes::new(&spec.problem_size, &spec.memory_plan, &page);
        let mut margins = Buffer::allocate(ledger, sizes.margins)?;
        margins
            .chunks_mut(page.rows)
            .zip(&spec.initial_margins)
            .for_each(|(class_margins, &initial_margin)| class_margins.fill(initial_margin));
        if let Some(offset_margins) = labels.initial_margins_with_offsets(&spec.initial_margins, page.row_range()) {
            margins.copy_from_slice(&offset_margins);
        }
        Ok(Self {
            page,
            bins,
            margins,
            column_major_bins: Buffer::allocate(ledger, sizes.column_bins)?,
            gradients: Buffer::allocate(ledger, sizes.gradients)?,
            precomputed: Buffer::allocate(ledger, sizes.precomputed)?,
            leaf_tags: Buffer::allocate(ledger, leaf_tags(&spec.problem_size, &page))?,
            row_ids: Buffer::allocate(ledger, sizes.row_ids)?,
            scratch_row_ids: Buffer::allocate(ledger, sizes.scratch_row_ids)?,
            node_ranges: Buffer::allocate(ledger, sizes.ranges)?,
        })
    }
}

/// The state that all pages share.
pub struct SharedState {
    pub layout: Layout,
    pub spec: BoostingSpec,
    pub labels: Labels,
    /// The current round's random streams and feature masks.
    pub round_input: RoundInput,
    /// Each class's gradient statistics in this round, which also determine its fixed-point scale.
    pub gradient_scales: Vec<GradientScale>,
    /// The node table, which holds the nodes of all the round's trees. The roots come first, one for each class.
    pub nodes: Buffer<Node>,
    /// The category sets: for each node, a bitset of `category_set_words` words that marks the bins which its split
    /// sends left.
    pub category_sets: Buffer<u32>,
    pub category_set_words: usize,
    /// The positions of all `layout.features`, in the order in which their bins lie in a histogram.
    pub features_in_bin_order: Vec<u32>,
    /// For each lane (see [`PageState`]), the class whose tree its row ids are currently grouped by, if any.
    pub class_in_lane: Vec<Option<u32>>,
}

impl SharedState {
    /// The lane that the tree for `class` uses while it grows.
    pub fn lane(&self, class: u32) -> usize {
        class as usize % self.spec.concurrent_trees
    }

    /// Where the row ids of the tree for `class` start in a page's `row_ids`.
    pub fn tree_row_ids_start(&self, class: u32, page: &Page) -> usize {
        self.lane(class) * page.rows
    }

    pub fn category_set(&self, node: u32) -> &[u32] {
        &self.category_sets[node as usize * self.category_set_words..][..self.category_set_words]
    }

    /// For each feature, 1 if this class's tree may use it in the current round, and otherwise 0.
    pub fn feature_mask(&self, class: u32) -> &[u8] {
        &self.round_input.feature_mask[class as usize * self.layout.features.len()..][..self.layout.features.len()]
    }
}

pub struct CpuTrainer {
    /// Tracks the memory that is allocated.
    ledger: Ledger,
    shared: SharedState,
    pages: Vec<PageState>,
    /// The histogram pool: each slot holds one node's histogram.
    slots: Vec<Buffer<i64>>,
    /// Partial histograms, for nodes that are summed by several threads.
    partial_histograms: Buffer<i64>,
    /// Scratch space to sort the rows by margin, for LambdaRank and for metrics such as AUC.
    sort_keys: Buffer<u64>,
    /// Scratch space of two words per training row, for refitting leaves and for LambdaRank.
    grouped_rows: Buffer<[u32; 2]>,
    _labels_reservation: Reservation,
    /// The latest metric sums and phase timings.
    current_report: DeviceReport,
    /// The reports that have been requested but not yet taken.
    reports: VecDeque<DeviceReport>,
}

impl CpuTrainer {
    pub fn new(
        ledger: Ledger,
        layout: Layout,
        spec: &BoostingSpec,
        pages: Vec<(Page, Arc<PageBins>)>,
        labels: &Labels,
    ) -> Result<Self> {
        thread_pool::enter_own_pool();
        let pages = pages.into_iter().map(|(page, bins)| PageState::new(&ledger, spec, page, bins, labels));
        let mut pages = pages.collect::<Result<Vec<_>>>()?;
        let (work_sizes, node_sizes) =
            (WorkSizes::new(&spec.problem_size), NodeSizes::new(&spec.problem_size, &spec.memory_plan));
        let (sort_keys, grouped_rows) =
            (Buffer::allocate(&ledger, work_sizes.sort_keys)?, Buffer::allocate(&ledger, work_sizes.grouped_rows)?);
        let _labels_reservation = ledger.reserve(
            Purpose::LabelsAndMargins,
            LabelSizes::total_footprint(&spec.problem_size).bytes() + work_sizes.label_words.bytes(),
        )?;
        for state in pages.iter_mut().filter(|state| !state.column_major_bins.is_empty()) {
            binning::transpose(&layout, &state.page, &state.bins.dense, &mut state.column_major_bins);
        }
        let mut features_in_bin_order = Vec::from_iter(0..layout.features.len() as u32);
        features_in_bin_order.sort_by_key(|&position| layout.features[position as usize].first_bin);
        let shared = SharedState {
            spec: spec.clone(),
            labels: labels.clone(),
            round_input: RoundInput::default(),
            gradient_scales: Vec::new(),
            nodes: Buffer::allocate(&ledger, node_sizes.nodes)?,
            category_sets: Buffer::allocate(&ledger, node_sizes.sets)?,
            category_set_words: layout.category_set_words(),
            features_in_bin_order,
            class_in_lane: vec![None; spec.concurrent_trees],
            layout,
        };
        Ok(Self {
            partial_histograms: Buffer::allocate(&ledger, work_sizes.partial_histograms)?,
            ledger,
            shared,
            pages,
            slots: Vec::new(),
            sort_keys,
            grouped_rows,
            _labels_reservation,
            current_report: DeviceReport::default(),
            reports: VecDeque::new(),
        })
    }

    fn time_phase<T>(&mut self, phase: Phase, work: impl FnOnce(&mut Self) -> T) -> T {
        let started = Instant::now();
        let result = work(self);
        self.current_report.clock.add_time_since(phase, started);
        result
    }

    /// For each task, partitions the parent's rows, builds its children's histograms, and finds their best splits. A
    /// root's task selects the round's sampled rows, and then builds the root's own histogram and finds its best split.
    fn expand(&mut self, tasks: &[Task]) -> Result<()> {
        let nodes = &mut self.shared.nodes;
        let (splitting_tasks, tasks_without_split): (Vec<Task>, Vec<Task>) =
            tasks.iter().partition(|task| task.is_root() || nodes[task.parent as usize].has(Node::HAS_SPLIT));
        // A task may be planned before its parent is known to split. If the parent does not split, the task's two child
        // nodes are cleared.
        for task in &tasks_without_split {
            let first_child_id = task.first_child_id as usize;
            nodes[first_child_id..][..2].fill(Node::default());
        }
        for root in splitting_tasks.iter().filter(|task| task.is_root()) {
            let lane = self.shared.lane(root.class);
            self.shared.class_in_lane[lane] = Some(root.class);
        }
        for page_index in 0..self.pages.iter().filter(|state| state.page.is_train).count() {
            self.time_phase(Phase::Partition, |this| {
                partition::partition_rows(&this.shared, &mut this.pages[page_index], &splitting_tasks)
            });
            self.time_phase(Phase::Histogram, |Self { shared, pages, slots, partial_histograms, .. }| {
                histogram::build_histograms(
                    shared,
                    &pages[page_index],
                    &splitting_tasks,
                    slots_of(slots, &splitting_tasks),
                    partial_histograms,
                );
            });
        }
        self.time_phase(Phase::Histogram, |this| {
            exchange::allreduce_histograms(&this.shared, &splitting_tasks, slots_of(&mut this.slots, &splitting_tasks))
        })?;
        self.time_phase(Phase::Split, |this| {
            split::find_splits(&mut this.shared, &splitting_tasks, slots_of(&mut this.slots, &splitting_tasks))
        });
        Ok(())
    }

    fn apply(&mut self, op: &Op) -> Result<()> {
        let (objective, training_page_count) =
            (self.shared.spec.loss.objective, self.pages.partition_point(|state| state.page.is_train));
        match op {
            Op::Gradients => {
                self.time_phase(Phase::Gradient, |Self { shared, pages, sort_keys, grouped_rows, .. }| {
                    if objective.is_ranking() {
                        ranking::compute_lambda_gradients(
                            shared,
                            &mut pages[..training_page_count],
                            sort_keys,
                            bytemuck::cast_slice_mut(&mut grouped_rows[..]),
                        );
                    }
                    gradients::compute(shared, pages).map(|gradient_scales| shared.gradient_scales = gradient_scales)
                })?
            }
            Op::RefitLeaves if objective.refits_leaves() => self.time_phase(Phase::Update, |this| {
                refit::refit(&mut this.shared, &mut this.pages[..training_page_count], &mut this.grouped_rows)
            })?,
            Op::RefitLeaves => {}
            Op::Expand(tasks) => self.expand(tasks)?,
            Op::MakeLeaves(nodes) => {
                nodes.iter().for_each(|&node| self.shared.nodes[node as usize].bin_and_flags &= !Node::HAS_SPLIT)
            }
            Op::UpdateMargins => {
                self.time_phase(Phase::Update, |this| update::add_trees(&this.shared, &mut this.pages))
            }
            Op::Evaluate | Op::EvaluateWithoutSorting => self.time_phase(Phase::Evaluate, |this| {
                // Metrics such as AUC need a sort, and `EvaluateWithoutSorting` skips them.
                let includes_sorting_metrics = *op == Op::Evaluate;
                let mut accumulate = |is_train| {
                    metrics::accumulate(
                        &this.shared,
                        &this.pages,
                        is_train,
                        includes_sorting_metrics,
                        &mut this.sort_keys,
                    )
                };
                this.current_report.train = accumulate(/* is_train */ true);
                this.current_report.valid = accumulate(/* is_train */ false);
            }),
        }
        Ok(())
    }
}

/// A task's histogram slots: that of the left child (or of the root), then that of the right child.
pub type TaskSlots<'a> = [Option<&'a mut Buffer<i64>>; 2];

fn slots_of<'a>(slots: &'a mut [Buffer<i64>], tasks: &[Task]) -> Vec<TaskSlots<'a>> {
    let mut unclaimed_slots: Vec<_> = slots.iter_mut().map(Some).collect();
    tasks.iter().map(|task| task.slots.map(|slot| unclaimed_slots[slot as usize].take())).collect()
}

impl Trainer for CpuTrainer {
    fn reserve_histogram_slots(&mut self, slot_count: usize) -> Result<()> {
        while self.slots.len() < slot_count {
            self.slots.push(Buffer::zeroed(
                &self.ledger,
                Purpose::Histograms,
                self.shared.spec.problem_size.histogram_len,
            )?);
        }
        Ok(())
    }

    fn start_round(&mut self, input: &RoundInput) -> Result<()> {
        self.shared.round_input.clone_from(input);
        Ok(())
    }

    fn run(&mut self, ops: &[Op]) -> Result<()> {
        ops.iter().try_for_each(|op| self.apply(op))
    }

    fn read_nodes(&mut self, known_nodes: &mut Vec<Node>, count: usize) -> Result<()> {
        known_nodes.extend_from_slice(&self.shared.nodes[known_nodes.len()..count]);
        Ok(())
    }

    fn write_nodes(&mut self, nodes: &[Node], category_sets: &[u32]) -> Result<()> {
        self.shared.nodes[..nodes.len()].copy_from_slice(nodes);
        self.shared.category_sets[..category_sets.len()].copy_from_slice(category_sets);
        // These trees were not grown here, so no lane's row ids are grouped by their nodes.
        self.shared.class_in_lane.fill(None);
        Ok(())
    }

    fn read_margins(&mut self, is_train: bool) -> Result<Vec<f32>> {
        let pages = self.pages.iter().filter(|state| state.page.is_train == is_train);
        Ok(pages.flat_map(|state| margins_by_row(&state.margins, state.page.rows)).collect())
    }

    fn request_report(&mut self, node_count: usize) -> Result<()> {
        let category_sets = self.shared.category_sets[..node_count * self.shared.category_set_words].to_vec();
        self.reports.push_back(DeviceReport {
            nodes: self.shared.nodes[..node_count].to_vec(),
            category_sets,
            ..self.current_report.clone()
        });
        Ok(())
    }

    fn take_report(&mut self) -> Result<DeviceReport> {
        self.reports.pop_front().ok_or_else(|| Error::other("no report was requested"))
    }
}
