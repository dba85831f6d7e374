//! The device memory of one boosting run.

use std::rc::Rc;

use super::arguments::{ConstraintsView, PageView, RoundSeeds, Schedule, SplitCandidate, TreeContext};
use super::driver::{Buffer, Ptr};
use super::kernels::{COUNTED_HISTOGRAM_BYTES, CountingKernels, TreeKernels};
use super::labels::DeviceLabels;
use super::metrics::Pairs;
use super::ranking::MarginOrder;
use super::rows::PageState;
use super::sizes::{StateSizes, round_offsets};
use super::streamer::{PlacedSlice, Streamer};
use super::table::Table;
use super::{Gpu, binning, histogram, sparse};
use crate::config::Objective;
use crate::engine::backend::cuda::DeviceClock;
use crate::engine::trees::binning::{Feature, Group, Layout};
use crate::engine::trees::labels::Labels;
use crate::engine::trees::node::Node;
use crate::engine::trees::sizes::NodeSizes;
use crate::engine::trees::spec::{RoundInput, Spec};
use crate::support::error::Result;

pub struct State {
    pub gpu: Gpu,
    pub kernels: TreeKernels,
    /// Loaded if rows are counted, and the card has the shared memory to count them while it sums their gradients.
    pub counting_kernels: Option<CountingKernels>,
    pub layout: Layout,
    pub spec: Spec,
    pub categories: Buffer<u32>,
    pub nodes: Buffer<Node>,
    pub sets: Buffer<u32>,
    pub set_words: usize,
    /// The phase clock, then the training tallies, then the validation tallies.
    pub status: Buffer<u64>,
    pub pairs: Option<Pairs>,
    pub order: Option<MarginOrder>,
    /// Work space for refitting leaves. Empty if the objective does not refit them.
    pub refit: Buffer<u32>,
    /// The validation labels, then the training labels.
    parts: [DeviceLabels; 2],
    class_weights: Buffer<f32>,
    weights_are_counts: bool,
    slopes: Buffer<i8>,
    feature_groups: Buffer<u64>,
    pub streamer: Option<Streamer>,
    _table: Table,
    rows: Vec<PageState>,
    /// One view per page or slice. Training pages come first, and streamed pages last.
    views: Vec<PageView>,
    training_pages: usize,
    features: Buffer<Feature>,
    groups: Rc<Buffer<Group>>,
    candidates: Buffer<SplitCandidate>,
    schedule: Buffer<Schedule>,
    /// The round's seeds, gradient scales, sample sizes and feature mask. One upload sets or clears them all.
    pub round: Buffer<u8>,
}

impl State {
    pub fn new(
        gpu: Gpu,
        layout: Layout,
        groups: Rc<Buffer<Group>>,
        spec: &Spec,
        table: Table,
        labels: &Labels,
    ) -> Result<Self> {
        let (problem_size, memory_plan) = (&spec.problem_size, &spec.memory_plan);
        let (sizes, nodes) = (StateSizes::new(problem_size, memory_plan), NodeSizes::new(problem_size, memory_plan));
        let parts = [
            DeviceLabels::new(&gpu, problem_size, labels, false)?,
            DeviceLabels::new(&gpu, problem_size, labels, true)?,
        ];
        let (pairs, order) = (Pairs::new(&gpu, spec, labels)?, MarginOrder::new(&gpu, problem_size, labels)?);
        let (streamer, slices) = match &memory_plan.paging {
            Some(paging) => {
                Streamer::new(&gpu, &layout, spec, paging, &table).map(|(streamer, slices)| (Some(streamer), slices))?
            }
            None => (None, Vec::from_iter((0..).zip(&table).map(|(at, (page, bins))| (at, *page, bins.view(page))))),
        };
        let mut rows = table.iter().map(|&(page, _)| PageState::new(&gpu, spec, page)).collect::<Result<Vec<_>>>()?;
        let (round, [_, sizes_offset, _]) = (gpu.sized(sizes.round)?, round_offsets(problem_size, memory_plan));
        let view = |(index, (source, page, bins)): (usize, &PlacedSlice)| {
            let (page_labels, sample_size) =
                (parts[usize::from(page.is_train)].view(page.first), round.at(sizes_offset + 4 * index).cast());
            let small_parent_rows = histogram::small_parent_rows(&layout, page);
            rows[*source].add(
                spec,
                labels,
                page,
                PageView { labels: page_labels, sample_size, small_parent_rows, ..*bins },
            )
        };
        let views = slices.iter().enumerate().map(view).collect::<Result<Vec<_>>>()?;
        let features = gpu.filled(sizes.features, &[&layout.features[..], &layout.bundles].concat())?;
        for page in views.iter().filter(|page| !page.columns.is_null()) {
            binning::copy_to_columns(&gpu, &layout, &features, &groups, page)?;
        }
        let categories = (0..).zip(&layout.features).filter(|(_, feature)| feature.is_category != 0);
        let mut kernels: TreeKernels = gpu.modules.kernels()?;
        if std::env::var_os("HOTHOUSE_X_HALF").is_some() {
            kernels.sum_histograms.threads = 512;
            kernels.sum_histograms.resident_blocks *= 2;
        }
        let counts_in_one_pass = spec.rules.counts_rows()
            && gpu.stream.max_shared_bytes()? >= COUNTED_HISTOGRAM_BYTES
            && std::env::var_os("HOTHOUSE_X_TWO_PASS").is_none();
        let counting_kernels = counts_in_one_pass.then(|| gpu.modules.kernels()).transpose()?;
        // Loading a module may synchronise the context, which must not happen while a round is captured as a graph.
        gpu.modules.finish_loading()?;
        Ok(Self {
            kernels,
            counting_kernels,
            categories: gpu.filled(sizes.categories, &categories.map(|(position, _)| position).collect::<Vec<_>>())?,
            nodes: gpu.sized(nodes.nodes)?,
            sets: gpu.sized(nodes.sets)?,
            set_words: layout.set_words(),
            status: gpu.sized(sizes.status)?,
            candidates: gpu.sized(sizes.candidates)?,
            schedule: gpu.sized(sizes.schedule)?,
            round,
            spec: spec.clone(),
            refit: gpu.sized(sizes.refit)?,
            class_weights: gpu.filled(sizes.class_weights, &labels.class_weights)?,
            weights_are_counts: labels.weights_are_counts,
            slopes: gpu.filled(sizes.slopes, &spec.constraints.slopes)?,
            feature_groups: gpu.filled(sizes.feature_groups, &spec.constraints.groups)?,
            pairs,
            order,
            parts,
            streamer,
            _table: table,
            rows,
            views,
            training_pages: slices.partition_point(|(_, page, _)| page.is_train),
            features,
            groups,
            layout,
            gpu,
        })
    }

    pub fn start_round(&self, input: &RoundInput) -> Result<()> {
        let seeds = RoundSeeds {
            row_sample: input.row_sample.key(),
            rounding: input.rounding.key(),
            node_sample: input.node_sample.key(),
            probe_mask: input.probe.0,
            probe_phase: input.probe.1,
            first_place: input.first_place,
        };
        let mut bytes = bytemuck::bytes_of(&seeds).to_vec();
        bytes.resize(self.round.len() - input.mask.len(), 0);
        bytes.extend(&input.mask);
        self.round.write(0, &bytes)
    }

    /// Views of the training or the validation pages. The views of streamed pages have no bins.
    pub fn pages(&self, is_train: bool) -> impl Iterator<Item = PageView> {
        let (train, valid) = self.views.split_at(self.training_pages);
        (if is_train { train } else { valid }).iter().copied()
    }

    /// Calls `work` on each training page, and on each validation page if `with_valid`, with the page's bins on the
    /// device.
    pub fn with_bins(&self, with_valid: bool, mut work: impl FnMut(&PageView) -> Result<()>) -> Result<()> {
        let views = if with_valid { &self.views } else { &self.views[..self.training_pages] };
        let resident = self.views.len() - self.streamer.as_ref().map_or(0, Streamer::streamed_pages);
        let (resident, streamed) = views.split_at(resident.min(views.len()));
        resident.iter().try_for_each(&mut work)?;
        match &self.streamer {
            Some(streamer) if !streamed.is_empty() => streamer.pass(streamed, work),
            _ => Ok(()),
        }
    }

    pub fn read_margins(&self, is_train: bool) -> Result<Vec<f32>> {
        let pages = self.rows.iter().filter(|rows| rows.whole.is_train == is_train);
        Ok(pages.map(PageState::read_margins).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn part(&self, is_train: bool) -> &DeviceLabels {
        &self.parts[usize::from(is_train)]
    }

    /// Whether the specialised kernels can be used, which support no weights and only the commonest objectives.
    pub fn is_plain(&self) -> bool {
        let is_common =
            matches!(self.spec.loss.objective, Objective::SquaredError | Objective::Logistic | Objective::Softmax);
        is_common && self.class_weights.len() == 0 && !self.spec.problem_size.rows.is_weighted
    }

    pub fn clear_tags(&self) -> Result<()> {
        self.rows.iter().try_for_each(PageState::clear_tags)
    }

    pub fn clock(&self) -> Ptr<DeviceClock> {
        self.status.at(0).cast()
    }

    pub fn context(&self) -> TreeContext {
        let [scales_offset, _, mask_offset] = round_offsets(&self.spec.problem_size, &self.spec.memory_plan);
        let constraints = &self.spec.constraints;
        TreeContext {
            features: self.features.at(0),
            groups: self.groups.at(0),
            categories: self.categories.at(0),
            round: self.round.at(0).cast(),
            mask: self.round.at(mask_offset),
            gradient_scales: self.round.at(scales_offset).cast(),
            nodes: self.nodes.at(0),
            sets: self.sets.at(0),
            candidates: self.candidates.at(0),
            schedule: self.schedule.at(0),
            clock: self.clock(),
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
            dense_count: self.layout.dense().len() as u32,
            sparse_blocks: sparse::block_count(self.layout.sparse().len()) as u32,
            bins: self.layout.bins as u32,
            slot_len: self.spec.problem_size.slot_len as u32,
            set_words: self.set_words as u32,
            trees: self.spec.classes() as u32,
            lanes: self.spec.lanes as u32,
            objective: self.spec.loss.objective as u32,
            weights_are_counts: self.weights_are_counts.into(),
            parameter: self.spec.loss.parameter,
            has_log_link: self.spec.loss.objective.has_log_link().into(),
        }
    }
}
