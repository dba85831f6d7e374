//! What a run keeps in device memory.

use std::rc::Rc;

use super::binning::PageBins;
use super::driver::Buffer;
use super::metrics::Pairs;
use super::ranking::Order;
use super::sizes::{StateSizes, round_offsets, sample};
use super::tables::{Candidate, ConstraintsView, PageView, RoundHead, Tables};
use super::truth::Part;
use super::{Gpu, binning};
use crate::config::Objective;
use crate::error::Result;
use crate::trees::binning::{Feature, Group, Layout, Page};
use crate::trees::labels::Labels;
use crate::trees::node::Node;
use crate::trees::sizes::{NodeSizes, PageSizes};
use crate::trees::spec::{RoundInput, Spec};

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
        let sizes = PageSizes::new(&spec.demand, &spec.room, &page);
        let margins = gpu.sized(sizes.margins)?;
        for (class, start) in spec.start.iter().enumerate() {
            margins.fill(class * page.rows..(class + 1) * page.rows, start.to_bits())?;
        }
        if let Some(first) = labels.offset_margins(spec.start[0], page.places()) {
            margins.write(0, &first)?;
        }
        Ok(Self {
            page,
            bins,
            margins,
            columns: gpu.sized(sizes.columns)?,
            gradients: gpu.sized(sizes.gradients)?,
            norms: gpu.sized(sizes.norms)?,
            order: gpu.zeroed(sizes.order.purpose, sizes.order.len + sizes.scratch.len)?,
            sample: gpu.sized(sample(&spec.demand, &page))?,
            ranges: gpu.sized(sizes.ranges)?,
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
    pub round: Buffer<u8>,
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
        let (demand, room) = (&spec.demand, &spec.room);
        let (sizes, table) = (StateSizes::new(demand, room), NodeSizes::new(demand, room));
        let parts = [Part::new(&gpu, demand, labels, false)?, Part::new(&gpu, demand, labels, true)?];
        let (pairs, order) = (Pairs::new(&gpu, spec, labels)?, Order::new(&gpu, demand, labels)?);
        let pages = pages.into_iter().map(|(page, bins)| Rows::new(&gpu, spec, page, bins, labels));
        let pages = pages.collect::<Result<Vec<_>>>()?;
        let features = gpu.filled(sizes.features, &[&layout.features[..], &layout.bundles].concat())?;
        for rows in pages.iter().filter(|rows| rows.columns.len() > 0) {
            binning::copy_to_columns(&gpu, &layout, &features, &groups, &rows.view(0))?;
        }
        let categories = (0..).zip(&layout.features).filter(|(_, feature)| feature.is_category != 0);
        Ok(Self {
            categories: gpu.filled(sizes.categories, &categories.map(|(position, _)| position).collect::<Vec<_>>())?,
            nodes: gpu.sized(table.nodes)?,
            sets: gpu.sized(table.sets)?,
            set_words: layout.set_words(),
            status: gpu.sized(sizes.status)?,
            candidates: gpu.sized(sizes.candidates)?,
            schedule: gpu.sized(sizes.schedule)?,
            round: gpu.sized(sizes.round)?,
            spec: spec.clone(),
            refit: gpu.sized(sizes.refit)?,
            class_weights: gpu.filled(sizes.class_weights, &labels.class_weights)?,
            weights_are_counts: labels.weights_are_counts,
            slopes: gpu.filled(sizes.slopes, &spec.constraints.slopes)?,
            feature_groups: gpu.filled(sizes.feature_groups, &spec.constraints.groups)?,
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

    pub fn start_round(&self, input: &RoundInput) -> Result<()> {
        let head = RoundHead {
            row_sample: input.row_sample.key(),
            rounding: input.rounding.key(),
            node_sample: input.node_sample.key(),
            probe: input.probe.into(),
            first_place: input.first_place,
        };
        let mut bytes = bytemuck::bytes_of(&head).to_vec();
        bytes.resize(self.round.len() - input.mask.len(), 0);
        bytes.extend(&input.mask);
        self.round.write(0, &bytes)
    }

    pub fn pages(&self, is_train: bool) -> impl Iterator<Item = PageView> {
        let [_, sizes_offset, _] = round_offsets(&self.spec.demand);
        let pages = self.pages.iter().enumerate().filter(move |(_, rows)| rows.page.is_train == is_train);
        pages.map(move |(index, rows)| PageView {
            truth: self.part(is_train).view(rows.page.first),
            ..rows.view(self.round.at(sizes_offset + 4 * index))
        })
    }

    pub fn read_margins(&self, is_train: bool) -> Result<Vec<f32>> {
        let pages = self.pages.iter().filter(|rows| rows.page.is_train == is_train);
        Ok(pages.map(|rows| rows.margins.read(rows.margins.len())).collect::<Result<Vec<_>>>()?.concat())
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
        let [gauges_offset, _, mask_offset] = round_offsets(&self.spec.demand);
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
            slot_len: self.spec.demand.slot_len as u32,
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
