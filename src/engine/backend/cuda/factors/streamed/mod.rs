//! Out-of-core ALS, for problems that do not fit in GPU memory. The users and the items are the two *sides*. The
//! factors of the side with more rows (the larger side) stay on the host with the user-item pairs, and are streamed to
//! the GPU in pages, which are ranges of rows. The smaller side's factors stay on the GPU.
//!
//! Page boundaries depend only on the data, and pages are always summed in order, so the model is the same under any
//! memory budget that causes streaming. It differs from a model trained in GPU memory only by rounding.

mod pager;
mod pages;
mod rounds;
mod sizes;

use std::time::Instant;

pub use pages::RowSegment;
use rayon::prelude::*;
pub use sizes::Paging;

use super::top::{GpuItemScorer, Queries};
use super::trainer::{initial_factors, read_phase_times};
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::memory::{MemoryTradeoff, StreamingMeter};
use crate::engine::progress::Side;
use crate::engine::recommenders::Factors;
use crate::engine::recommenders::als::Als;
use crate::engine::recommenders::device::{
    FactorShape, RoundReport, ScoredIndex, Step, Trainer, top_k_key, top_k_of_keys,
};
use crate::support::error::{Error, Result};
use crate::support::units;
use pager::{Pager, PassInputs, copy_in_parallel};
use rounds::{Pass, PassRunner};

pub struct StreamedAls {
    /// Declared first, so that it is dropped first and its transfers finish before any buffer is freed.
    pager: Pager,
    gpu: Gpu,
    paging: Paging,
    /// The smaller side's factors.
    small_side_factors: Buffer<f32>,
    pass_runner: PassRunner,
    /// The passes over the pages that make up one round.
    passes: Vec<Pass>,
    /// The best round's factors: the larger side's, and then the smaller side's.
    best_factors: Option<[Vec<f32>; 2]>,
    scorer: GpuItemScorer,
    clock: Buffer<DeviceClock>,
    transfers: Transfers,
    streaming_meter: StreamingMeter,
}

impl StreamedAls {
    pub fn new(gpu: Gpu, paging: Paging, shape: FactorShape, als: &Als) -> Result<Self> {
        // The best round's copy is kept on the host, so it does not affect whether the run fits on the GPU.
        let keeps_best = false;
        paging.footprint(als.cg_steps, keeps_best, gpu.ledger.free_bytes()).check_fits_in(&gpu.ledger)?;
        let memory_split = paging.split_memory(gpu.ledger.free_bytes());
        let (sizes, large_side) = (paging.trainer_sizes(), paging.large_side);
        let mut transfers = Transfers::new(&gpu)?;
        let mut pager = Pager::new(&gpu, &mut transfers, &paging, &memory_split, &als.sides[large_side as usize])?;
        pager.set_factors(|factors| {
            let rows = factors.par_chunks_mut(paging.width).enumerate();
            rows.for_each(|(row, vector)| shape.fill_initial(large_side, row, vector));
        })?;
        let passes = Pass::all_in_round(large_side, als.cg_steps);
        let streaming_stats = pager.streaming_stats(&Vec::from_iter(passes.iter().map(|pass| pass.inputs())));
        gpu.ledger.record_memory_tradeoffs([MemoryTradeoff::StreamsFactors(streaming_stats)]);
        let small_factors_size = if large_side == Side::Users { sizes.items } else { sizes.users };
        Ok(Self {
            pager,
            paging,
            small_side_factors: initial_factors(&gpu, shape, paging.small_side(), small_factors_size)?,
            pass_runner: PassRunner::new(&gpu, &mut transfers, paging, shape, als)?,
            passes,
            best_factors: None,
            scorer: GpuItemScorer::with_work_space(&gpu, paging.width, memory_split.scoring)?,
            clock: gpu.allocate_sized(sizes.clock)?,
            transfers,
            streaming_meter: StreamingMeter::new(&gpu.ledger, streaming_stats),
            gpu,
        })
    }

    /// Reorders [larger side, smaller side] to [users, items], or the reverse.
    fn swap_if_items_are_larger<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.paging.large_side == Side::Users { [first, second] } else { [second, first] }
    }

    /// Copies the larger and the smaller side's factors to the host. The larger side's go in `reused_buffer`, if
    /// one is given.
    fn download_factors(&mut self, reused_buffer: Option<Vec<f32>>) -> Result<[Vec<f32>; 2]> {
        Ok([copy_to_vec(self.pager.factors()?, reused_buffer)?, self.transfers.download(&self.small_side_factors)?])
    }

    fn upload_factors(&mut self, [large, small]: [&[f32]; 2]) -> Result<()> {
        self.pager.set_factors(|factors| copy_in_parallel(large, factors))?;
        self.transfers.write(&self.small_side_factors, &[small])
    }

    /// Each user's top `k` items, for when the items are the streamed side. Scores one page of items at a time, and
    /// merges each user's lists.
    fn top_k_over_item_pages(&mut self, users: &[u32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let (mut best_lists, queries) =
            (vec![Vec::new(); users.len()], Queries::DeviceRows(&self.small_side_factors, users));
        // Scoring needs only each page's factors, and none of its pairs.
        self.pager.for_each_page(
            PassInputs { reads_pairs_by_small_side: false, reads_pairs_by_large_side: false },
            |page, page_address| {
                let (first_item, end_item) = (page.rows.start as u32, page.rows.end);
                // Keeps the items that are in this page, and numbers them from its start.
                let items_in_page = |items: &&[u32]| {
                    let later_items = &items[items.partition_point(|&item| item < first_item)..];
                    Vec::from_iter(
                        later_items
                            .iter()
                            .take_while(|&&item| (item as usize) < end_item)
                            .map(|item| item - first_item),
                    )
                };
                let page_excluded: Vec<_> = excluded.par_iter().map(items_in_page).collect();
                let page_excluded = Vec::from_iter(page_excluded.iter().map(Vec::as_slice));
                // A page begins with its factors.
                let page_factors = page_address.cast();
                let lists = self.scorer.top_k(
                    &queries,
                    (page_factors, page.rows.len()),
                    /* allowed */ Ptr::NULL,
                    &page_excluded,
                    k,
                )?;
                best_lists.par_iter_mut().zip(lists).for_each(|(best_list, list): (&mut Vec<ScoredIndex>, _)| {
                    let page_items = list.into_iter().map(|(item, score)| (first_item + item, score));
                    let sort_keys = best_list.iter().copied().chain(page_items).map(top_k_key).collect();
                    *best_list = top_k_of_keys(sort_keys, k);
                });
                Ok(())
            },
        )?;
        Ok(best_lists)
    }
}

/// Copies `values` into `reused_buffer`, or into a new vector if none is given.
fn copy_to_vec(values: &[f32], reused_buffer: Option<Vec<f32>>) -> Result<Vec<f32>> {
    let mut copy = reused_buffer.map_or_else(|| bytemuck::try_zeroed_vec(values.len()), Ok).map_err(|()| {
        Error::device(format!(
            "the host has no room for a copy of {} of factors",
            units::bytes(size_of_val(values) as u64)
        ))
    })?;
    copy_in_parallel(values, &mut copy);
    Ok(copy)
}

impl Trainer for StreamedAls {
    /// The list of steps is ignored: it is the same in every round of ALS, and `self.passes` does all its work.
    fn run_round(&mut self, _: &[Step]) -> Result<RoundReport> {
        let (clock, start_time) = (self.clock.at(0), Instant::now());
        let uploaded_bytes_before = self.pager.wait_and_count_uploaded_bytes()?;
        self.passes
            .iter()
            .try_for_each(|&pass| self.pass_runner.run(pass, &self.pager, &self.small_side_factors, clock))?;
        let loss = self.pass_runner.losses.total(clock)?;
        self.streaming_meter.add_round(
            self.pager.wait_and_count_uploaded_bytes()? - uploaded_bytes_before,
            start_time.elapsed().as_secs_f64(),
        );
        // Only BPR samples triples.
        Ok(RoundReport { loss, triple_count: 0, phase_times: read_phase_times(&self.clock)? })
    }

    fn top_k(&mut self, users: &[u32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        if self.paging.large_side == Side::Items {
            return self.top_k_over_item_pages(users, excluded, k);
        }
        let (factors, width) = (self.pager.factors()?, self.paging.width);
        let vectors = Vec::from_iter(users.iter().map(|&user| &factors[user as usize * width..][..width])).concat();
        self.scorer.top_k(
            &Queries::HostVectors(&vectors),
            (self.small_side_factors.at(0), self.paging.small_side_rows),
            /* allowed */ Ptr::NULL,
            excluded,
            k,
        )
    }

    fn score_pairs(&mut self, pairs: &[[u32; 2]]) -> Result<Vec<f32>> {
        let matrices =
            self.swap_if_items_are_larger([self.pager.host_factors_address(), self.small_side_factors.at(0)]);
        self.scorer.score_pairs(matrices, pairs)
    }

    fn save_best(&mut self) -> Result<()> {
        self.gpu.ledger.record_memory_tradeoffs([MemoryTradeoff::BestFactorsOnHost]);
        let reused_buffer = self.best_factors.take().map(|[large, _]| large);
        self.best_factors = Some(self.download_factors(reused_buffer)?);
        Ok(())
    }

    fn restore_best(&mut self) -> Result<()> {
        self.best_factors.take().map_or(Ok(()), |[large, small]| self.upload_factors([&large, &small]))
    }

    fn read_factors(&mut self, use_best: bool) -> Result<[Factors; 2]> {
        let sides = match self.best_factors.as_ref().filter(|_| use_best) {
            Some([large, small]) => [copy_to_vec(large, None)?, copy_to_vec(small, None)?],
            None => self.download_factors(None)?,
        };
        Ok(self.swap_if_items_are_larger(sides).map(|values| Factors { width: self.paging.width, values }))
    }

    fn write_factors(&mut self, factors: &[Factors; 2]) -> Result<()> {
        self.upload_factors(self.swap_if_items_are_larger(factors.each_ref().map(|side| &side.values[..])))
    }

    fn finish(mut self: Box<Self>) -> Result<[Factors; 2]> {
        let reused_buffer = self.best_factors.take().map(|[large, _]| large);
        let sides = self.download_factors(reused_buffer)?;
        Ok(self.swap_if_items_are_larger(sides).map(|values| Factors { width: self.paging.width, values }))
    }
}
