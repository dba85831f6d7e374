//! The trainer for a factorization that fits in GPU memory. It owns the factors, and passes each step to ALS or BPR.

use super::NO_COLUMN;
use super::als::CudaAls;
use super::bpr::CudaBpr;
use super::sizes::TrainerSizes;
use super::top::{GpuItemScorer, Queries};
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::kernels::StartKernels;
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::memory::{MemoryTradeoff, Purpose, Size};
use crate::engine::progress::{Phase, Side};
use crate::engine::recommenders::Factors;
use crate::engine::recommenders::device::{
    FactorShape, FactorizationProblem, Method, RoundReport, ScoredIndex, Step, Trainer,
};
use crate::engine::rounds::PhaseClock;
use crate::support::error::Result;

enum MethodSolver {
    Als(Box<CudaAls>),
    Bpr(Box<CudaBpr>),
}

/// A copy of the users' or the items' factors from the best round. It stays on the device if there is memory for it.
enum BestFactors {
    OnDevice(Buffer<f32>),
    OnHost(Vec<f32>),
}

pub struct CudaTrainer {
    gpu: Gpu,
    /// The number of floats stored for each user or item.
    width: usize,
    /// Users, then items.
    factors: [Buffer<f32>; 2],
    best_factors: [Option<BestFactors>; 2],
    solver: MethodSolver,
    scorer: GpuItemScorer,
    clock: Buffer<DeviceClock>,
    transfers: Transfers,
}

impl CudaTrainer {
    pub fn new(gpu: Gpu, problem: &FactorizationProblem) -> Result<Self> {
        let shape = problem.shape;
        let sizes = TrainerSizes::new(shape.vector_width(), shape.user_and_item_counts);
        let initial = |side, size| initial_factors(&gpu, shape, side, size);
        let factors = [initial(Side::Users, sizes.users)?, initial(Side::Items, sizes.items)?];
        let (mut transfers, clock) = (Transfers::new(&gpu)?, gpu.allocate_sized(sizes.clock)?);
        let solver = match &problem.method {
            Method::Als(als) => MethodSolver::Als(CudaAls::new(&gpu, &mut transfers, shape, als)?.into()),
            Method::Bpr(bpr) => {
                MethodSolver::Bpr(CudaBpr::new(&gpu, &mut transfers, shape, bpr, &factors, clock.at(0))?.into())
            }
        };
        let scorer = GpuItemScorer::new(&gpu, shape.vector_width(), shape.user_and_item_counts[Side::Items as usize])?;
        Ok(Self {
            gpu,
            width: shape.vector_width(),
            factors,
            best_factors: [None, None],
            solver,
            scorer,
            clock,
            transfers,
        })
    }
}

/// Reads the time that the GPU has spent in each phase of training.
pub fn read_phase_times(device_clock: &Buffer<DeviceClock>) -> Result<PhaseClock> {
    let mut phase_times = PhaseClock(device_clock.read(1)?[0].nanoseconds);
    // Between rounds, the device waits while the host evaluates the model. The host times that work itself, so the
    // wait is left out here.
    phase_times.0[Phase::Wait as usize] = 0;
    Ok(phase_times)
}

/// Allocates the users' or the items' factors, and fills them with their initial values on the device.
pub fn initial_factors(gpu: &Gpu, shape: FactorShape, side: Side, size: Size<f32>) -> Result<Buffer<f32>> {
    let rows = shape.user_and_item_counts[side as usize];
    let matrix = gpu.allocate_sized(size)?;
    let [row_count, width, factor_count] = [rows, shape.vector_width(), shape.factor_count].map(|count| count as u32);
    let ones_column = shape.ones_column(side).map_or(NO_COLUMN, |column| column as u32);
    // `initialise_factors` writes the initial values, which are uniform in ±0.5 divided by `shape.initial_divisor()`.
    let kernel = gpu.modules.kernels::<StartKernels>()?.initialise_factors;
    let random_key = shape.initial_random_stream.fork(side as u64).key();
    // A warp of 32 threads fills each row.
    kernel.launch(
        (kernel.grid_stride_blocks(32 * rows, /* grid_height */ 1), 1),
        (matrix.at(0), row_count, width, factor_count, ones_column, shape.initial_divisor(), random_key),
    )?;
    Ok(matrix)
}

impl Trainer for CudaTrainer {
    fn run_round(&mut self, steps: &[Step]) -> Result<RoundReport> {
        let clock = self.clock.at(0);
        steps.iter().try_for_each(|&step| match (step, &self.solver) {
            (Step::Gram(side), MethodSolver::Als(als)) => als.compute_gram(&self.factors[side as usize], clock),
            (Step::Solve(side), MethodSolver::Als(als)) => als.solve(side, &self.factors, clock),
            // A wave is a mini-batch. `stream` is a stream of random numbers, not a CUDA stream.
            (Step::ProcessWave { wave, random_stream }, MethodSolver::Bpr(bpr)) => {
                bpr.update_users(wave, random_stream)
            }
            (Step::UpdateItems, MethodSolver::Bpr(bpr)) => bpr.update_items(),
            (Step::Gram(_) | Step::Solve(_), MethodSolver::Bpr(_))
            | (Step::ProcessWave { .. } | Step::UpdateItems, MethodSolver::Als(_)) => Ok(()),
        })?;
        // Only BPR samples (user, positive item, negative item) triples, so ALS reports none.
        let (loss, triples) = match &self.solver {
            MethodSolver::Als(als) => (als.losses.total(clock)?, 0),
            MethodSolver::Bpr(bpr) => bpr.take_totals()?,
        };
        Ok(RoundReport { loss, triple_count: triples, phase_times: read_phase_times(&self.clock)? })
    }

    fn top_k(&mut self, users: &[u32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let [user_factors, item_factors] = &self.factors;
        let item_count = item_factors.len() / self.width;
        let queries = Queries::DeviceRows(user_factors, users);
        self.scorer.top_k(&queries, (item_factors.at(0), item_count), /* allowed */ Ptr::NULL, excluded, k)
    }

    fn score_pairs(&mut self, pairs: &[[u32; 2]]) -> Result<Vec<f32>> {
        self.scorer.score_pairs(self.factors.each_ref().map(|side| side.at(0)), pairs)
    }

    fn save_best(&mut self) -> Result<()> {
        for (best_factors, factors) in self.best_factors.iter_mut().zip(&self.factors) {
            let device_copy = match best_factors.take() {
                Some(BestFactors::OnDevice(buffer)) => Some(buffer),
                Some(BestFactors::OnHost(_)) => None,
                // If the allocation fails, the copy goes to the host.
                None => self.gpu.zeroed(Purpose::BestFactors, factors.len()).ok(),
            };
            self.gpu.ledger.record_memory_tradeoffs(device_copy.is_none().then_some(MemoryTradeoff::BestFactorsOnHost));
            *best_factors = Some(match device_copy {
                Some(buffer) => buffer.copy_from(factors).map(|()| BestFactors::OnDevice(buffer))?,
                None => BestFactors::OnHost(self.transfers.download(factors)?),
            });
        }
        Ok(())
    }

    fn restore_best(&mut self) -> Result<()> {
        self.best_factors.iter_mut().zip(&self.factors).try_for_each(|(best_factors, factors)| {
            match best_factors.take() {
                Some(BestFactors::OnDevice(best_factors)) => factors.copy_from(&best_factors),
                Some(BestFactors::OnHost(best_factors)) => self.transfers.write(factors, &[&best_factors]),
                None => Ok(()),
            }
        })
    }

    fn read_factors(&mut self, use_best: bool) -> Result<[Factors; 2]> {
        let mut read_side = |side: usize| {
            let values = match self.best_factors[side].as_ref().filter(|_| use_best) {
                Some(BestFactors::OnHost(values)) => values.clone(),
                Some(BestFactors::OnDevice(buffer)) => self.transfers.download(buffer)?,
                None => self.transfers.download(&self.factors[side])?,
            };
            Result::<_>::Ok(Factors { width: self.width, values })
        };
        Ok([read_side(Side::Users as usize)?, read_side(Side::Items as usize)?])
    }

    fn write_factors(&mut self, factors: &[Factors; 2]) -> Result<()> {
        self.factors
            .iter()
            .zip(factors)
            .try_for_each(|(buffer, new_factors)| self.transfers.write(buffer, &[&new_factors.values]))
    }

    fn finish(mut self: Box<Self>) -> Result<[Factors; 2]> {
        self.read_factors(/* use_best */ false)
    }
}
