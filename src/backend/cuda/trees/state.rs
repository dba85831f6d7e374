//! What a run keeps in device memory.

use std::rc::Rc;

use super::binning::PageBins;
use super::driver::Buffer;
use super::metrics::{self, Ranking};
use super::tables::{Candidate, PageView, RoundHead, SCHEDULE_BYTES, Tables};
use super::{Gpu, binning};
use crate::backend::cuda::CLOCK_WORDS;
use crate::config::Objective;
use crate::error::Result;
use crate::memory::Purpose;
use crate::trees::binning::{Feature, Group, Layout, Page};
use crate::trees::fixed_point::Gauge;
use crate::trees::node::Node;
use crate::trees::spec::{RoundInput, Spec};

struct Rows {
    page: Page,
    bins: Rc<PageBins>,
    labels: Buffer<f32>,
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
    fn new(gpu: &Gpu, spec: &Spec, page: Page, bins: Rc<PageBins>, labels: &[f32]) -> Result<Self> {
        let margins = gpu.zeroed(Purpose::Scores, spec.classes() * page.rows)?;
        for (class, start) in spec.start.iter().enumerate() {
            margins.fill(class * page.rows..(class + 1) * page.rows, start.to_bits())?;
        }
        let trained = if page.is_train { page.rows } else { 0 };
        Ok(Self {
            page,
            bins,
            labels: gpu.holding(Purpose::Scores, &labels[page.places()])?,
            margins,
            columns: gpu.zeroed(Purpose::Bins, 0)?,
            gradients: gpu.zeroed(Purpose::Gradients, spec.classes() * trained)?,
            norms: gpu.zeroed(Purpose::Gradients, if spec.objective == Objective::Softmax { trained } else { 0 })?,
            order: gpu.zeroed(Purpose::Rows, 2 * spec.lanes * trained)?,
            sample: gpu.zeroed(Purpose::Rows, if spec.sample_below.is_some() { trained } else { 0 })?,
            ranges: gpu.zeroed(Purpose::Nodes, 0)?,
        })
    }

    fn view(&self, sample_size: u64) -> PageView {
        PageView {
            columns: self.columns.at(0),
            labels: self.labels.at(0),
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
    pub ranking: Option<Ranking>,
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
        labels: &[f32],
    ) -> Result<Self> {
        let ranking =
            spec.ranks_rows().then(|| Ranking::new(&gpu, pages.iter().map(|(page, _)| page), labels)).transpose()?;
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
            ranking,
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
        let mut trained = self.pages.iter_mut().filter(|rows| rows.page.is_train);
        trained.try_for_each(|rows| self.gpu.grow(&mut rows.ranges, Purpose::Nodes, self.nodes.len()))
    }

    pub fn start_round(&self, input: &RoundInput) -> Result<()> {
        let head =
            RoundHead { row_sample: input.row_sample.key(), rounding: input.rounding.key(), probe: input.probe.into() };
        let mut bytes = bytemuck::bytes_of(&head).to_vec();
        bytes.resize(self.round.len() - input.mask.len(), 0);
        bytes.extend(&input.mask);
        self.round.write(0, &bytes)
    }

    pub fn pages(&self, is_train: bool) -> impl Iterator<Item = PageView> {
        let [_, sizes_offset, _] = round_offsets(&self.spec, self.pages.len());
        let pages = self.pages.iter().enumerate().filter(move |(_, rows)| rows.page.is_train == is_train);
        pages.map(move |(index, rows)| rows.view(self.round.at(sizes_offset + 4 * index)))
    }

    pub fn tables(&self) -> Tables {
        let [gauges_offset, _, mask_offset] = round_offsets(&self.spec, self.pages.len());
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
            rules: self.spec.rules,
            sample_below: self.spec.sample_below.unwrap_or(0),
            feature_count: self.layout.features.len() as u32,
            bins: self.layout.bins as u32,
            slot_len: self.spec.rules.slot_len(&self.layout) as u32,
            set_words: self.set_words as u32,
            trees: self.spec.classes() as u32,
            lanes: self.spec.lanes as u32,
            objective: self.spec.objective as u32,
            unused: 0,
        }
    }
}

/// Of the gauges, the sample sizes and the mask.
fn round_offsets(spec: &Spec, pages: usize) -> [usize; 3] {
    let sizes = size_of::<RoundHead>() + spec.classes() * size_of::<Gauge>();
    [size_of::<RoundHead>(), sizes, sizes + 4 * pages]
}
