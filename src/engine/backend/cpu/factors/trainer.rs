//! The CPU's trainer for ALS and BPR. It owns the factors, and passes each step to the code that runs it.

use std::time::Instant;

use pulp::Scalar;
use rayon::prelude::*;

use super::sizes::TrainerSizes;
use super::top::CpuRanker;
use super::vectors::{dot, row};
use super::{als, bpr, gram};
use crate::engine::backend::cpu::buffer::Buffer;
use crate::engine::backend::cpu::thread_pool;
use crate::engine::memory::{Ledger, Purpose, Reservation};
use crate::engine::progress::{Phase, Side};
use crate::engine::recommenders::device::{
    FactorizationProblem, Method, Ranker, RoundReport, ScoredIndex, Step, Trainer,
};
use crate::engine::recommenders::{Factors, RowLengths};
use crate::support::error::Result;

pub struct CpuTrainer<'a> {
    ledger: Ledger,
    problem: &'a FactorizationProblem<'a>,
    /// Users, then items.
    factors: [Buffer<f32>; 2],
    /// A copy of `factors` from the best round so far.
    best_factors: Option<[Buffer<f32>; 2]>,
    /// ALS: the Gram matrix. BPR: the vectors of the users in the current wave (mini-batch).
    workspace: Buffer<f32>,
    bpr_state: Option<bpr::WaveState<'a>>,
    report: RoundReport,
    /// The user-item pairs and BPR's gradient terms are allocated elsewhere, but count against the memory budget.
    _pairs: Reservation,
    _gradient_terms: Reservation,
}

impl<'a> CpuTrainer<'a> {
    pub fn new(ledger: &Ledger, problem: &'a FactorizationProblem) -> Result<Self> {
        let (shape, width) = (problem.shape, problem.shape.vector_width());
        // Make this thread one of the workers of a thread pool, unless it already is one.
        thread_pool::enter_own_pool();
        let (sizes, bpr_state) = match &problem.method {
            Method::Als(als) => {
                let pair_count = als.sides[Side::Users as usize].pairs.nonzeros();
                (TrainerSizes::of_als(shape.model_kind, width, shape.user_and_item_counts, pair_count), None)
            }
            Method::Bpr(method) => {
                let [_, item_count] = shape.user_and_item_counts;
                let mut sizes = TrainerSizes::of_bpr(width, &RowLengths::of(&method.pairs), item_count);
                // `sizes` is only an estimate. The workspace must hold a vector for each user of the largest wave.
                sizes.workspace.len = method
                    .waves
                    .iter()
                    .map(|wave_users| wave_users.len() * width)
                    .fold(sizes.workspace.len, usize::max);
                (sizes, Some(bpr::WaveState::new(method, shape)))
            }
        };
        let initial_factors = |side: Side, size| {
            let mut factors = Buffer::on_heap(ledger, size)?;
            factors.par_chunks_mut(width).enumerate().for_each(|(row, vector)| shape.fill_initial(side, row, vector));
            Result::<_>::Ok(factors)
        };
        Ok(Self {
            ledger: ledger.clone(),
            problem,
            _pairs: ledger.reserve(sizes.pairs.purpose, sizes.pairs.bytes())?,
            factors: [initial_factors(Side::Users, sizes.users)?, initial_factors(Side::Items, sizes.items)?],
            best_factors: None,
            workspace: Buffer::allocate(ledger, sizes.workspace)?,
            _gradient_terms: ledger.reserve(sizes.gradient_terms.purpose, sizes.gradient_terms.bytes())?,
            bpr_state,
            report: RoundReport::default(),
        })
    }

    fn run_step(&mut self, step: Step) {
        let (shape, width, started) = (self.problem.shape, self.problem.shape.vector_width(), Instant::now());
        let [users, items] = &mut self.factors;
        match (step, &self.problem.method, &mut self.bpr_state) {
            (Step::Gram(side), ..) => gram::compute_gram(&self.factors[side as usize], width, &mut self.workspace),
            (Step::Solve(side), Method::Als(method), _) => {
                // One side (users or items) is solved for, while the other is held fixed.
                let (vectors_to_solve, fixed) = if side == Side::Users { (users, items) } else { (items, users) };
                let half_step = als::HalfStep {
                    side_data: &method.sides[side as usize],
                    loss_coefficients: method.loss_coefficients,
                    cg_steps: method.cg_steps,
                    width,
                    ones_column: shape.ones_column(side),
                    fixed_factors: fixed,
                    gram: &self.workspace,
                };
                let losses = als::solve(&half_step, vectors_to_solve);
                // The total from solving the items includes the loss of every user-item pair. So solving the users
                // adds only their L2 penalty.
                self.report.loss += if side == Side::Users { losses.penalty } else { losses.total };
            }
            (Step::ProcessWave { wave, random_stream }, _, Some(bpr_state)) => {
                let (loss, triple_count) =
                    bpr_state.update_users(wave, random_stream, users, items, &mut self.workspace);
                self.report.loss += loss;
                self.report.triple_count += triple_count;
            }
            (Step::UpdateItems, _, Some(bpr_state)) => bpr_state.update_items(items, &self.workspace),
            (Step::Solve(_), Method::Bpr(_), _) | (Step::ProcessWave { .. } | Step::UpdateItems, _, None) => {}
        }
        let phase = match step {
            Step::Gram(_) => Phase::Gram,
            Step::Solve(Side::Users) | Step::ProcessWave { .. } => Phase::Users,
            Step::Solve(Side::Items) | Step::UpdateItems => Phase::Items,
        };
        self.report.phase_times.add_time_since(phase, started);
    }
}

impl Trainer for CpuTrainer<'_> {
    fn run_round(&mut self, steps: &[Step]) -> Result<RoundReport> {
        self.report.loss = 0.0;
        self.report.triple_count = 0;
        steps.iter().for_each(|&step| self.run_step(step));
        Ok(self.report)
    }

    fn top_k(&mut self, users: &[u32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let ([user_factors, item_factors], width) = (&self.factors, self.problem.shape.vector_width());
        let queries: Vec<_> = users.iter().flat_map(|&user| row(user_factors, width, user)).copied().collect();
        CpuRanker { items: item_factors, width, allowed: None }.top_k(&queries, excluded, k)
    }

    fn score_pairs(&mut self, pairs: &[[u32; 2]]) -> Result<Vec<f32>> {
        let ([users, items], width) = (&self.factors, self.problem.shape.vector_width());
        let score = |&[user, item]: &[u32; 2]| dot(Scalar::new(), row(users, width, user), row(items, width, item));
        Ok(pairs.par_iter().map(score).collect())
    }

    fn save_best(&mut self) -> Result<()> {
        let allocate =
            |side: Side| Buffer::zeroed(&self.ledger, Purpose::BestFactors, self.factors[side as usize].len());
        let mut best_factors = self
            .best_factors
            .take()
            .map_or_else(|| Result::<_>::Ok([allocate(Side::Users)?, allocate(Side::Items)?]), Ok)?;
        best_factors
            .iter_mut()
            .zip(&self.factors)
            .for_each(|(best_factors, factors)| best_factors.copy_from_slice(factors));
        self.best_factors = Some(best_factors);
        Ok(())
    }

    fn restore_best(&mut self) -> Result<()> {
        self.factors
            .iter_mut()
            .zip(self.best_factors.iter().flatten())
            .for_each(|(factors, best_factors)| factors.copy_from_slice(best_factors));
        Ok(())
    }

    fn read_factors(&mut self, use_best: bool) -> Result<[Factors; 2]> {
        let matrices = match &self.best_factors {
            Some(best_factors) if use_best => best_factors,
            _ => &self.factors,
        };
        let width = self.problem.shape.vector_width();
        Ok(matrices.each_ref().map(|matrix| Factors { width, values: matrix.to_vec() }))
    }

    fn write_factors(&mut self, factors: &[Factors; 2]) -> Result<()> {
        self.factors
            .iter_mut()
            .zip(factors)
            .for_each(|(matrix, new_factors)| matrix.copy_from_slice(&new_factors.values));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<[Factors; 2]> {
        let width = self.problem.shape.vector_width();
        Ok(self.factors.map(|factors| Factors { width, values: factors.into_vec() }))
    }
}
