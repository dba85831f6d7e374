//! One round of streamed ALS. The two sides are the users and the items, and a page is a range of the larger side's
//! rows. It holds their factors, followed by their user-item pairs. The larger side is solved page by page. The smaller
//! side's conjugate gradient state stays on the device, and each conjugate gradient step takes one pass over the pages
//! to sum its matrix-vector products.

use super::pager::{Pager, PassInputs};
use super::pages::Page;
use super::sizes::Paging;
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::factors::gram::Gram;
use crate::engine::backend::cuda::factors::solver::{
    CgSolver, DeviceSlice, HalfStep, HalfStepMatrices, LongRow, LongRowState, Losses, RowsView,
};
use crate::engine::backend::cuda::kernels::AlsKernels;
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::progress::Side;
use crate::engine::recommenders::als::Als;
use crate::engine::recommenders::device::FactorShape;
use crate::support::error::Result;

/// One pass over all the pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pass {
    /// Whether each page's own rows are solved.
    solves_large_side: bool,
    /// If this pass sums the smaller side's matrix-vector products, the conjugate gradient iteration that they are for.
    /// Iteration 0 computes the initial residual, and each later one is a conjugate gradient step.
    small_side_cg_iteration: Option<u32>,
}

impl Pass {
    /// The passes of one round. Users are solved before items. If users are the larger side, each page's terms are
    /// added to the items' initial residuals as soon as the page is solved, which saves a pass.
    pub fn all_in_round(large_side: Side, cg_steps: u32) -> Vec<Self> {
        let summing_passes = (0..=cg_steps).map(|cg_iteration| Self {
            solves_large_side: large_side == Side::Users && cg_iteration == 0,
            small_side_cg_iteration: Some(cg_iteration),
        });
        summing_passes
            .chain(
                (large_side == Side::Items).then_some(Self { solves_large_side: true, small_side_cg_iteration: None }),
            )
            .collect()
    }

    pub fn inputs(self) -> PassInputs {
        PassInputs {
            reads_pairs_by_small_side: self.small_side_cg_iteration.is_some(),
            reads_pairs_by_large_side: self.solves_large_side,
        }
    }
}

/// The buffers and kernels that run the passes.
pub struct PassRunner {
    paging: Paging,
    solver: CgSolver,
    /// The smaller side's L2 penalties.
    small_side_penalties: Buffer<f32>,
    /// The smaller side's rows. All of them are solved by the kernels for long rows, which keep their conjugate
    /// gradient state in GPU memory between launches.
    small_side_rows: Buffer<LongRow>,
    /// The conjugate gradient state of the smaller side's rows.
    small_side_state: LongRowState,
    /// The conjugate gradient state of the current page's long rows (those with many pairs).
    page_state: LongRowState,
    /// Computes the Gram matrices, and holds that of the smaller side. It is `None` for explicit feedback.
    gram: Option<Gram>,
    /// The Gram matrix of the larger side, and that of one page.
    large_side_gram: Buffer<f32>,
    page_gram: Buffer<f32>,
    pub losses: Losses,
    kernels: AlsKernels,
}

impl PassRunner {
    pub fn new(gpu: &Gpu, transfers: &mut Transfers, paging: Paging, shape: FactorShape, als: &Als) -> Result<Self> {
        let (sizes, solver) = (paging.small_side_sizes(), CgSolver::new(gpu, shape, als)?);
        // Each row has one "piece": a partial sum of its own, to which every page adds.
        let rows = Vec::from_iter((0..paging.small_side_rows as u32).map(|row| LongRow {
            row,
            first_piece: row,
            piece_count: 1,
        }));
        Ok(Self {
            paging,
            small_side_penalties: transfers
                .upload_sized(sizes.penalties, &als.sides[paging.small_side() as usize].penalties)?,
            small_side_rows: transfers.upload_sized(sizes.row_list, &rows)?,
            small_side_state: LongRowState::new(gpu, &paging.small_side_state_sizes())?,
            page_state: LongRowState::new(gpu, &paging.page_state_sizes())?,
            gram: paging.max_gram_rows().map(|rows| Gram::new(gpu, paging.width, rows)).transpose()?,
            large_side_gram: gpu.allocate_sized(sizes.large_side_gram)?,
            page_gram: gpu.allocate_sized(sizes.page_gram)?,
            losses: Losses::new(gpu, &paging.loss_sizes(), shape)?,
            kernels: gpu.modules.kernels()?,
            solver,
        })
    }

    pub fn run(
        &self,
        pass: Pass,
        pager: &Pager,
        small_side_factors: &Buffer<f32>,
        clock: Ptr<DeviceClock>,
    ) -> Result<()> {
        if pass.solves_large_side
            && let Some(gram) = &self.gram
        {
            gram.compute(small_side_factors, clock)?;
        }
        if let Some(cg_iteration) = pass.small_side_cg_iteration {
            self.small_side_state.clear_partial_sums(self.paging.small_side_rows, self.paging.width)?;
            if cg_iteration == 0 {
                self.large_side_gram.fill(0..self.large_side_gram.len(), 0)?;
            }
        }
        let side = self.paging.small_side();
        // The pairs and the fixed factors are left null here, since `add_page_sums` sets them for each page.
        let rows = RowsView { penalties: self.small_side_penalties.at(0), ..RowsView::default() };
        let half_step = self.solver.half_step_arguments(
            side,
            &rows,
            HalfStepMatrices { solved: small_side_factors.at(0), fixed: Ptr::NULL, gram: self.large_side_gram.at(0) },
            self.losses.address_of(side, /* row */ 0),
            clock,
        );
        pager.for_each_page(pass.inputs(), |page, page_address| {
            if pass.solves_large_side {
                self.solve_page(page, page_address, small_side_factors, clock)?;
            }
            pass.small_side_cg_iteration
                .map_or(Ok(()), |cg_iteration| self.add_page_sums(page, page_address, half_step, cg_iteration))
        })?;
        pass.small_side_cg_iteration.map_or(Ok(()), |cg_iteration| {
            self.solver.advance_long_rows(
                &half_step,
                &self.small_side_state,
                DeviceSlice::of(&self.small_side_rows),
                cg_iteration,
            )
        })
    }

    /// Solves the page's rows, with the smaller side's factors held fixed.
    fn solve_page(
        &self,
        page: &Page,
        page_address: Ptr<u8>,
        small_side_factors: &Buffer<f32>,
        clock: Ptr<DeviceClock>,
    ) -> Result<()> {
        let (side, rows) = (self.paging.large_side, page.pairs_by_large_side.at_base(page_address));
        let gram = self.gram.as_ref().map_or(Ptr::NULL, |gram| gram.matrix.at(0));
        let page_factors = page_address.cast();
        let matrices = HalfStepMatrices { solved: page_factors, fixed: small_side_factors.at(0), gram };
        let half_step = self.solver.half_step_arguments(
            side,
            &rows,
            matrices,
            self.losses.address_of(side, page.rows.start),
            clock,
        );
        self.solver.solve(half_step, &rows, &self.page_state)
    }

    /// Adds the page's terms to the smaller side's matrix-vector products. If `cg_iteration` is 0, also adds the page's
    /// Gram matrix to that of the larger side.
    fn add_page_sums(&self, page: &Page, page_address: Ptr<u8>, half_step: HalfStep, cg_iteration: u32) -> Result<()> {
        let page_factors = page_address.cast();
        if cg_iteration == 0
            && let Some(gram) = &self.gram
        {
            gram.compute_into(&self.page_gram, page_factors, page.rows.len(), half_step.clock)?;
            let (total, value_count) = (self.large_side_gram.at(0), self.page_gram.len());
            let blocks = value_count.div_ceil(self.kernels.add_values.threads_per_block as usize);
            self.kernels.add_values.launch((blocks, 1), (total, self.page_gram.at(0), value_count as u32))?;
        }
        let (by_small_side, state) = (page.pairs_by_small_side, self.small_side_state.view());
        let half_step = half_step.with_fixed_page(
            page_factors,
            by_small_side.indices.at_base(page_address),
            by_small_side.values.at_base(page_address),
        );
        // A segment is some of one row's pairs in this page. `sum_segments` sums each segment, and `join_segments` then
        // adds up the sums of each row that is split into several.
        let (segments, split_rows) =
            (by_small_side.segments.at_base(page_address), by_small_side.split_rows.at_base(page_address));
        let grid = (self.solver.blocks_for_rows(segments.len), 1);
        self.solver
            .kernels
            .sum_segments
            .launch(grid, (half_step, state, segments.address, segments.len as u32, cg_iteration))?;
        self.kernels
            .join_segments
            .launch((split_rows.len, 1), (state, split_rows.address, self.paging.width as u32, cg_iteration))
    }
}
