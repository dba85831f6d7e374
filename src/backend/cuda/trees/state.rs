//! What a run keeps in device memory.

use std::rc::Rc;

use super::binning::PageBins;
use super::driver::Buffer;
use super::metrics::{self, Pairs};
use super::ranking::Order;
use super::tables::{Candidate, ConstraintsView, PageView, RoundHead, SCHEDULE_BYTES, Tables};
use super::truth::Part;
use super::{Gpu, binning};
use crate::backend::cuda::CLOCK_WORDS;
use crate::config::Objective;
use crate::error::Result;
use crate::memory::Purpose;
use crate::trees::binning::{Feature, Group, Layout, Page};
use crate::trees::fixed_point::Gauge;
use crate::trees::labels::Labels;
use crate::trees::node::Node;
use crate::trees::spec::{REFIT_BYTES, RoundInput, Spec};

struct Rows {
    page: Page,
    bins: Rc<PageBins>,
    margins: Buffer<f32>,
    // The rest is empty for validation rows.
    columns: Buffer<u8>,
    gradients: Buffer<[i32; 2]>,
    norms: Buffer<[f32; 2]>,
    order: Buffer<u32>,
    sample: Buffer<u32>,
    ranges: Buffer<[u32; 2]>,
}

impl Rows {
    fn new(gpu: &Gpu, spec: &Spec, page: Page, bins: Rc<PageBins>, labels: &Labels) -> Result<Self> {
        let margins = gpu.zeroed(Purpose::Scores, spec.classes() * page.rows)?;
        for (class, start) in spec.start.iter().enumerate() {
            margins.fill(class * page.rows..(class + 1) * page.rows, start.to_bits())?;
        }
        if let Some(first) = labels.offset_margins(spec.start[0], page.places()) {
            margins.write(0, &first)?;
        }
        let trained = if page.is_train { page.rows } else { 0 };
        Ok(Self {
            page,
            bins,
            margins,
            columns: gpu.zeroed(Purpose::Bins, 0)?,
            gradients: gpu.zeroed(Purpose::Gradients, spec.classes() * trained)?,
            norms: gpu.zeroed(Purpose::Gradients, if spec.has_norms() { trained } else { 0 })?,
            order: gpu.zeroed(Purpose::Rows, 2 * spec.lanes * trained)?,
            sample: gpu.zeroed(Purpose::Rows, if spec.sample_below.is_some() { trained } else { 0 })?,
            ranges: gpu.zeroed(Purpose::Nodes, 0)?,
        })
    }

    fn view(&self, sample_size: u64) -> PageView {
        PageView {
            columns: self.columns.at(0),
            margins: self.margins.at(0),
            gradients: self.gradients.at(0),
            norms: self.norms.at(0),
            order: self.order.at(0),
            sample: self.sample.at(0),
            sample_size,
            ranges: self.ranges.at(0),
            ..self.bins.view(&self.page)
        }
    }
}

pub struct State {
    pub gpu: Gpu,
    pub layout: Layout,
    pub spec: Spec,
    pub categories: Buffer<u32>,
    pub nodes: Buffer<Node>,
    pub sets: Buffer<u32>,
    pub set_words: usize,
    /// The clock, then the training rows' tallies, then the validation rows'.
    pub status: Buffer<u64>,
    pub pairs: Option<Pairs>,
    pub order: Option<Order>,
    /// Room to refit leaves in, if the objective does.
    pub refit: Buffer<u32>,
    /// The validation rows', then the training rows'.
    parts: [Part; 2],
    class_weights: Buffer<f32>,
    weights_are_counts: bool,
    slopes: Buffer<i8>,
    feature_groups: Buffer<u64>,
    pages: Vec<Rows>,
    features: Buffer<Feature>,
    groups: Rc<Buffer<Group>>,
    candidates: Buffer<Candidate>,
    schedule: Buffer<u8>,
    /// The round's head, gauges, sample sizes and mask. One upload sets or clears them all.
    round: Buffer<u8>,
}

impl State {
    pub fn new(
        gpu: Gpu,
        layout: Layout,
        groups: Rc<Buffer<Group>>,
        spec: &Spec,
        pages: Vec<(Page, Rc<PageBins>)>,
        labels: &Labels,
    ) -> Result<Self> {
        let parts = [Part::new(&gpu, &labels.valid, labels.train.labels.len())?, Part::new(&gpu, &labels.train, 0)?];
        let (pairs, order) = (Pairs::new(&gpu, spec, labels)?, Order::new(&gpu, spec, labels)?);
        let pages = pages.into_iter().map(|(page, bins)| Rows::new(&gpu, spec, page, bins, labels));
        let mut pages = pages.collect::<Result<Vec<_>>>()?;
        let features = gpu.holding(Purpose::Bins, &[&layout.features[..], &layout.bundles].concat())?;
        for rows in pages.iter_mut().filter(|rows| rows.page.is_train) {
            if let Some(bytes) = layout.column_copy_bytes(&rows.page, gpu.ledger.free_bytes()) {
                rows.columns = gpu.zeroed(Purpose::Bins, bytes)?;
                binning::copy_to_columns(&gpu, &layout, &features, &groups, &rows.view(0))?;
            }
        }
        let categories = (0..).zip(&layout.features).filter(|(_, feature)| feature.is_category != 0);
        let [.., mask_offset] = round_offsets(spec, pages.len());
        Ok(Self {
            categories: gpu.holding(Purpose::Bins, &categories.map(|(position, _)| position).collect::<Vec<_>>())?,
            nodes: gpu.zeroed(Purpose::Nodes, 0)?,
            sets: gpu.zeroed(Purpose::Nodes, 0)?,
            set_words: layout.set_words(),
            status: gpu.zeroed(Purpose::Metrics, CLOCK_WORDS + 2 * spec.metrics.len() * metrics::TALLY_WORDS)?,
            candidates: gpu.zeroed(Purpose::Nodes, 2 * spec.max_tasks * layout.features.len())?,
            schedule: gpu.zeroed(Purpose::Nodes, SCHEDULE_BYTES)?,
            round: gpu.zeroed(Purpose::Nodes, mask_offset + spec.classes() * layout.features.len())?,
            spec: spec.clone(),
            refit: gpu.zeroed(Purpose::Nodes, 0)?,
            class_weights: gpu.holding(Purpose::Scores, &labels.class_weights)?,
            weights_are_counts: labels.weights_are_counts,
            slopes: gpu.holding(Purpose::Nodes, &spec.constraints.slopes)?,
            feature_groups: gpu.holding(Purpose::Nodes, &spec.constraints.groups)?,
            pairs,
            order,
            parts,
            pages,
            features,
            groups,
            layout,
            gpu,
        })
    }

    /// Moves the node table, so any recorded graph is then out of date.
    pub fn grow_nodes(&mut self, nodes: usize) -> Result<()> {
        self.gpu.grow(&mut self.nodes, Purpose::Nodes, nodes)?;
        self.gpu.grow(&mut self.sets, Purpose::Nodes, self.nodes.len() * self.set_words)?;
        if self.spec.loss.objective.refits_leaves() {
            self.gpu.grow(&mut self.refit, Purpose::Nodes, (self.nodes.len() + 1) * REFIT_BYTES / 4)?;
        }
        let mut trained = self.pages.iter_mut().filter(|rows| rows.page.is_train);
        trained.try_for_each(|rows| self.gpu.grow(&mut rows.ranges, Purpose::Nodes, self.nodes.len()))
    }

    pub fn start_round(&self, input: &RoundInput) -> Result<()> {
        let head = RoundHead {
            row_sample: input.row_sample.key(),
            rounding: input.rounding.key(),
            node_sample: input.node_sample.key(),
            probe: input.probe.into(),
        };
        let mut bytes = bytemuck::bytes_of(&head).to_vec();
        bytes.resize(self.round.len() - input.mask.len(), 0);
        bytes.extend(&input.mask);
        self.round.write(0, &bytes)
    }

    pub fn pages(&self, is_train: bool) -> impl Iterator<Item = PageView> {
        let [_, sizes_offset, _] = round_offsets(&self.spec, self.pages.len());
        let pages = self.pages.iter().enumerate().filter(move |(_, rows)| rows.page.is_train == is_train);
        pages.map(move |(index, rows)| PageView {
            truth: self.part(is_train).view(rows.page.first),
            ..rows.view(self.round.at(sizes_offset + 4 * index))
        })
    }

    pub fn part(&self, is_train: bool) -> &Part {
        &self.parts[usize::from(is_train)]
    }

    /// Whether the kernels that know no weights and only the commonest objectives will do.
    pub fn is_plain(&self) -> bool {
        let is_common =
            matches!(self.spec.loss.objective, Objective::SquaredError | Objective::Logistic | Objective::Softmax);
        is_common && self.class_weights.len() == 0 && self.part(true).view(0).weights == 0
    }

    /// Zeroes one word a row of the gradients, which a grown tree no longer needs.
    pub fn clear_tags(&self) -> Result<()> {
        self.pages.iter().try_for_each(|rows| rows.gradients.fill(0..rows.gradients.len().div_ceil(2), 0))
    }

    pub fn tables(&self) -> Tables {
        let [gauges_offset, _, mask_offset] = round_offsets(&self.spec, self.pages.len());
        let constraints = &self.spec.constraints;
        Tables {
            features: self.features.at(0),
            groups: self.groups.at(0),
            categories: self.categories.at(0),
            round: self.round.at(0),
            mask: self.round.at(mask_offset),
            gauges: self.round.at(gauges_offset),
            nodes: self.nodes.at(0),
            sets: self.sets.at(0),
            candidates: self.candidates.at(0),
            schedule: self.schedule.at(0),
            clock: self.status.at(0),
            class_weights: self.class_weights.at(0),
            rules: self.spec.rules,
            constraints: ConstraintsView {
                slopes: self.slopes.at(0),
                groups: self.feature_groups.at(0),
                longest_step: constraints.longest_step,
                highest_draw: constraints.highest_draw,
                group_words: constraints.group_words as u32,
                is_bounded: constraints.is_bounded().into(),
            },
            sample_below: self.spec.sample_below.unwrap_or(0),
            feature_count: self.layout.features.len() as u32,
            bins: self.layout.bins as u32,
            slot_len: self.spec.rules.slot_len(&self.layout) as u32,
            set_words: self.set_words as u32,
            trees: self.spec.classes() as u32,
            lanes: self.spec.lanes as u32,
            objective: self.spec.loss.objective as u32,
            weights_are_counts: self.weights_are_counts.into(),
            parameter: self.spec.loss.parameter,
            unused: 0,
        }
    }
}

/// Of the gauges, the sample sizes and the mask.
fn round_offsets(spec: &Spec, pages: usize) -> [usize; 3] {
    let sizes = size_of::<RoundHead>() + spec.classes() * size_of::<Gauge>();
    [size_of::<RoundHead>(), sizes, sizes + 4 * pages]
}
