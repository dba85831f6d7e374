//! The device memory of one boosting run.
//!
//! The table is kept in ranges of rows, called *stored pages*. A *page* is the range of rows that one kernel launch
//! works on. It is a whole stored page, or, if the table is streamed from the host, one slice of a stored page.

use std::rc::Rc;

use super::arguments::{ConstraintsView, PageView, RoundSeeds, Schedule, SplitCandidate, Step, TreeContext};
use super::driver::{Buffer, Ptr};
use super::kernels::{COUNTED_HISTOGRAM_BYTES, CountingKernels, TreeKernels};
use super::labels::DeviceLabels;
use super::metrics::AucPairCounter;
use super::ranking::MarginSorter;
use super::rows::StoredPageState;
use super::sizes::{StateSizes, round_layout};
use super::streamer::{PlacedSlice, Streamer};
use super::table::BinnedPages;
use super::{Gpu, binning, histogram, sparse};
use crate::config::Objective;
use crate::engine::backend::cuda::DeviceClock;
use crate::engine::trees::binning::{Feature, Group, Layout};
use crate::engine::trees::labels::Labels;
use crate::engine::trees::node::Node;
use crate::engine::trees::sizes::NodeSizes;
use crate::engine::trees::spec::{BoostingSpec, RoundInput};
use crate::support::error::Result;

pub struct State {
    pub gpu: Gpu,
    pub kernels: TreeKernels,
    /// Histogram kernels that count each bin's rows while they sum its gradients. They are loaded if splits need a
    /// minimum number of rows, and the card has enough shared memory.
    pub counting_kernels: Option<CountingKernels>,
    pub layout: Layout,
    pub spec: BoostingSpec,
    /// The indices in `layout.features` of the features that are categories.
    pub category_features: Buffer<u32>,
    pub nodes: Buffer<Node>,
    /// For each node, a bitset of `category_set_words` 32-bit words, with a bit set for each category bin that goes left.
    pub category_sets: Buffer<u32>,
    pub category_set_words: usize,
    /// Holds, in order, a `DeviceClock` with the time in each phase, the training rows' metric sums, and the validation
    /// rows' metric sums.
    pub clock_and_metrics: Buffer<u64>,
    pub auc_counter: Option<AucPairCounter>,
    /// Sorts the rows by margin, for LambdaRank and for the metrics that need that order.
    pub margin_sorter: Option<MarginSorter>,
    /// Work space for refitting leaves. Empty if the objective does not refit them.
    pub refit_workspace: Buffer<u32>,
    validation_labels: DeviceLabels,
    training_labels: DeviceLabels,
    class_weights: Buffer<f32>,
    weights_are_counts: bool,
    /// For each feature, 1 if predictions must rise with it, -1 if they must fall, and otherwise 0.
    monotone_directions: Buffer<i8>,
    /// For each feature, a bitset of the interaction constraints' groups that it belongs to.
    interaction_groups: Buffer<u64>,
    /// Copies pages from the host as they are needed. `None` if all the bin indices stay on the device.
    pub streamer: Option<Streamer>,
    /// Owns the bin indices that `views` point to.
    _table: BinnedPages,
    stored_page_states: Vec<StoredPageState>,
    /// The kernels' view of each page. The training pages come before the validation pages, and the pages that stay on
    /// the device come before the streamed ones.
    views: Vec<PageView>,
    training_page_count: usize,
    features: Buffer<Feature>,
    /// The groups of dense features that are stored together.
    groups: Rc<Buffer<Group>>,
    /// The candidate splits of the nodes that are being searched.
    candidates: Buffer<SplitCandidate>,
    /// The list of the sparse features' histograms that the current step must build.
    sparse_schedule: Buffer<Schedule>,
    /// The round's random seeds, the statistics that scale its gradients to fixed point, the sizes of its row sample,
    /// and its mask of sampled features. One upload sets or clears them all.
    pub round_data: Buffer<u8>,
}

impl State {
    pub fn new(
        gpu: Gpu,
        layout: Layout,
        groups: Rc<Buffer<Group>>,
        spec: &BoostingSpec,
        table: BinnedPages,
        labels: &Labels,
    ) -> Result<Self> {
        let (problem_size, memory_plan) = (&spec.problem_size, &spec.memory_plan);
        let (sizes, node_sizes) =
            (StateSizes::new(problem_size, memory_plan), NodeSizes::new(problem_size, memory_plan));
        let validation_labels = DeviceLabels::new(&gpu, problem_size, labels, /* is_train */ false)?;
        let training_labels = DeviceLabels::new(&gpu, problem_size, labels, /* is_train */ true)?;
        let (auc_counter, margin_sorter) =
            (AucPairCounter::new(&gpu, spec, labels)?, MarginSorter::new(&gpu, problem_size, labels)?);
        let (streamer, slices) = match &memory_plan.paging {
            Some(paging) => {
                Streamer::new(&gpu, &layout, spec, paging, &table).map(|(streamer, slices)| (Some(streamer), slices))?
            }
            None => {
                // Each stored page is a single slice.
                let stored_pages = table.iter().enumerate();
                (None, stored_pages.map(|(index, (page, bins))| (index, *page, bins.view(page))).collect())
            }
        };
        let mut stored_page_states =
            table.iter().map(|&(page, _)| StoredPageState::new(&gpu, spec, page)).collect::<Result<Vec<_>>>()?;
        let (round_data, offsets) = (gpu.allocate_sized(sizes.round_data)?, round_layout(problem_size, memory_plan));
        let make_view = |(page_index, (stored_page_index, page, bins)): (usize, &PlacedSlice)| {
            let page_labels = if page.is_train { &training_labels } else { &validation_labels }.view(page.first_row);
            // Each page has its own `u32` count of sampled rows.
            let sampled_row_count = round_data.at(offsets.sampled_row_counts + size_of::<u32>() * page_index).cast();
            let single_block_row_limit = histogram::single_block_row_limit(&layout, page);
            stored_page_states[*stored_page_index].add_slice(
                spec,
                labels,
                page,
                PageView { labels: page_labels, sampled_row_count, single_block_row_limit, ..*bins },
            )
        };
        let views = slices.iter().enumerate().map(make_view).collect::<Result<Vec<_>>>()?;
        // A bundle is several sparse features that share one byte in each row. The kernels treat it as one more
        // feature.
        let features = gpu.allocate_with_values(sizes.features, &[&layout.features[..], &layout.bundles].concat())?;
        for page in views.iter().filter(|page| !page.column_bins.is_null()) {
            binning::write_column_major_bins(&gpu, &layout, &features, &groups, page)?;
        }
        let categorical_features = (0..).zip(&layout.features).filter(|(_, feature)| feature.is_category != 0);
        let kernels: TreeKernels = gpu.modules.kernels()?;
        let uses_counting_kernels =
            spec.rules.counts_rows() && gpu.stream.max_shared_bytes()? >= COUNTED_HISTOGRAM_BYTES;
        let counting_kernels: Option<CountingKernels> =
            uses_counting_kernels.then(|| gpu.modules.kernels()).transpose()?;
        // Loading a module may synchronise the context, which must not happen while a round is captured as a graph.
        gpu.modules.finish_loading()?;
        Ok(Self {
            kernels,
            counting_kernels,
            category_features: gpu.allocate_with_values(
                sizes.category_features,
                &categorical_features.map(|(position, _)| position).collect::<Vec<_>>(),
            )?,
            nodes: gpu.allocate_sized(node_sizes.nodes)?,
            category_sets: gpu.allocate_sized(node_sizes.sets)?,
            category_set_words: layout.category_set_words(),
            clock_and_metrics: gpu.allocate_sized(sizes.clock_and_metrics)?,
            candidates: gpu.allocate_sized(sizes.candidates)?,
            sparse_schedule: gpu.allocate_sized(sizes.sparse_schedule)?,
            round_data,
            spec: spec.clone(),
            refit_workspace: gpu.allocate_sized(sizes.refit_workspace)?,
            class_weights: gpu.allocate_with_values(sizes.class_weights, &labels.class_weights)?,
            weights_are_counts: labels.weights_are_counts,
            monotone_directions: gpu
                .allocate_with_values(sizes.monotone_directions, &spec.constraints.monotone_directions)?,
            interaction_groups: gpu
                .allocate_with_values(sizes.interaction_groups, &spec.constraints.interaction_groups)?,
            auc_counter,
            margin_sorter,
            validation_labels,
            training_labels,
            streamer,
            _table: table,
            stored_page_states,
            views,
            training_page_count: slices.partition_point(|(_, page, _)| page.is_train),
            features,
            groups,
            layout,
            gpu,
        })
    }

    pub fn start_round(&self, input: &RoundInput) -> Result<()> {
        let (scale_sample_mask, scale_sample_bits) = input.gradient_scale_sample;
        let seeds = RoundSeeds {
            row_sample_rng: input.row_sample_rng.key(),
            stochastic_rounding_rng: input.stochastic_rounding_rng.key(),
            node_rng: input.node_rng.key(),
            scale_sample_mask,
            scale_sample_bits,
            first_global_row: input.first_global_row,
        };
        let mut bytes = bytemuck::bytes_of(&seeds).to_vec();
        // Everything between the seeds and the mask, such as the gradient scales, is zeroed.
        bytes.resize(self.round_data.len() - input.feature_mask.len(), 0);
        bytes.extend(&input.feature_mask);
        self.round_data.write(0, &bytes)
    }

    /// Zeroes the gradients' statistics and the sizes of the row sample, so that the round's gradients can be computed
    /// again.
    pub fn clear_round_totals(&self) -> Result<()> {
        let offsets = round_layout(&self.spec.problem_size, &self.spec.memory_plan);
        self.round_data.fill(offsets.gradient_scales..offsets.feature_mask, 0)
    }

    /// Views of the training or the validation pages. The views of streamed pages have no bin indices.
    pub fn pages(&self, is_train: bool) -> impl Iterator<Item = PageView> {
        let (train, valid) = self.views.split_at(self.training_page_count);
        (if is_train { train } else { valid }).iter().copied()
    }

    pub fn training_pages(&self) -> impl Iterator<Item = PageView> {
        self.views[..self.training_page_count].iter().copied()
    }

    /// Calls `work` on each training page, with the page's bins on the device.
    pub fn for_each_training_page(&self, work: impl FnMut(&PageView) -> Result<()>) -> Result<()> {
        self.for_each_view(&self.views[..self.training_page_count], work)
    }

    /// Calls `work` on each training page and each validation page, with the page's bins on the device.
    pub fn for_each_page(&self, work: impl FnMut(&PageView) -> Result<()>) -> Result<()> {
        self.for_each_view(&self.views, work)
    }

    /// `views` must be the first few of `self.views`.
    fn for_each_view(&self, views: &[PageView], mut work: impl FnMut(&PageView) -> Result<()>) -> Result<()> {
        let resident_count = self.views.len() - self.streamer.as_ref().map_or(0, Streamer::streamed_slice_count);
        let (resident_views, streamed_views) = views.split_at(resident_count.min(views.len()));
        resident_views.iter().try_for_each(&mut work)?;
        match &self.streamer {
            Some(streamer) if !streamed_views.is_empty() => streamer.stream_slices(streamed_views, work),
            _ => Ok(()),
        }
    }

    pub fn read_margins(&self, is_train: bool) -> Result<Vec<f32>> {
        let states = self.stored_page_states.iter().filter(|state| state.page.is_train == is_train);
        Ok(states.map(StoredPageState::read_margins).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn labels(&self, is_train: bool) -> &DeviceLabels {
        if is_train { &self.training_labels } else { &self.validation_labels }
    }

    /// Whether the run can use the gradient and metric kernels that are compiled for a single objective. They exist
    /// for squared error, logistic and softmax, and do not support weights.
    pub fn uses_specialised_kernels(&self) -> bool {
        let is_common =
            matches!(self.spec.loss.objective, Objective::SquaredError | Objective::Logistic | Objective::Softmax);
        is_common && self.class_weights.len() == 0 && !self.spec.problem_size.rows.is_weighted
    }

    /// Whether the nodes that are expanded together should pass through this page's rows at the same pace, to share
    /// what the L2 cache holds. See `kernels/trees/interleave.cuh`.
    pub fn interleaves_nodes(&self, page: &PageView) -> bool {
        page.row_count as usize >= self.spec.problem_size.min_interleaved_rows && !page.has_sparse_features()
    }

    /// Zeroes each row's tag, which identifies the row's leaf while leaf values are refitted.
    pub fn clear_leaf_tags(&self) -> Result<()> {
        self.stored_page_states.iter().try_for_each(StoredPageState::clear_leaf_tags)
    }

    pub fn clock(&self) -> Ptr<DeviceClock> {
        self.clock_and_metrics.at(0).cast()
    }

    /// The context for a step's kernels. A step is a batch of node expansions. If the step does not count each bin's
    /// rows, `min_child_rows` is not applied, and the histograms take fewer words.
    pub fn step_context(&self, step: Step) -> TreeContext {
        let mut context = self.context();
        if !step.counts_rows {
            context.rules.min_child_rows = 0;
            context.histogram_words = context.rules.histogram_len(self.layout.bin_count) as u32;
        }
        context
    }

    pub fn context(&self) -> TreeContext {
        let offsets = round_layout(&self.spec.problem_size, &self.spec.memory_plan);
        let constraints = &self.spec.constraints;
        TreeContext {
            features: self.features.at(0),
            groups: self.groups.at(0),
            category_features: self.category_features.at(0),
            round_seeds: self.round_data.at(0).cast(),
            feature_mask: self.round_data.at(offsets.feature_mask),
            gradient_scales: self.round_data.at(offsets.gradient_scales).cast(),
            has_zero_hessian: self.round_data.at(offsets.has_zero_hessian).cast(),
            partition_tile_counter: self.round_data.at(offsets.partition_tile_counter).cast(),
            nodes: self.nodes.at(0),
            category_sets: self.category_sets.at(0),
            candidates: self.candidates.at(0),
            sparse_schedule: self.sparse_schedule.at(0),
            clock: self.clock(),
            class_weights: self.class_weights.at(0),
            rules: self.spec.rules,
            constraints: ConstraintsView {
                monotone_directions: self.monotone_directions.at(0),
                interaction_groups: self.interaction_groups.at(0),
                max_delta_step: constraints.max_delta_step,
                node_colsample_threshold: constraints.node_colsample_threshold,
                interaction_set_words: constraints.interaction_set_words as u32,
                has_leaf_bounds: constraints.may_clamp_leaf_values().into(),
            },
            subsample_threshold: self.spec.subsample_threshold.unwrap_or(0),
            feature_count: self.layout.features.len() as u32,
            dense_feature_count: self.layout.dense_features().len() as u32,
            sparse_block_count: sparse::scan_block_count(self.layout.sparse_features().len()) as u32,
            bin_count: self.layout.bin_count as u32,
            histogram_words: self.spec.problem_size.histogram_len as u32,
            category_set_words: self.category_set_words as u32,
            trees_per_round: self.spec.trees_per_round() as u32,
            concurrent_trees: self.spec.concurrent_trees as u32,
            objective: self.spec.loss.objective as u32,
            weights_are_counts: self.weights_are_counts.into(),
            objective_parameter: self.spec.loss.parameter,
            has_log_link: self.spec.loss.objective.has_log_link().into(),
        }
    }
}
