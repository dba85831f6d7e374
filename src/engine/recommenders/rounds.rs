//! The training loop of ALS and BPR: it runs and scores rounds, keeps the best factors, and writes checkpoints.

use std::time::Instant;

use super::advice::divergence_error;
use super::device::{FactorizationProblem, Method, RoundReport, Trainer};
use super::evaluation::ValidationScorer;
use super::model::Factors;
use super::training::report_memory;
use crate::config::{Metric, Schedule};
use crate::engine::memory::Ledger;
use crate::engine::progress::{Observer, Phase, Progress, Round, StopReason};
use crate::engine::rounds::{
    Checkpoint, Checkpointing, PhaseClock, PhaseSampler, StoppingRule, TrainingPosition, checkpoint_mismatch_error,
};
use crate::support::error::Result;

/// An untrained BPR model has a loss of ln 2 per (user, positive item, negative item) triple. A loss that reaches this
/// limit means that training has diverged.
const DIVERGED_BPR_LOSS: f64 = 10.0;

/// A copy of the user factors and the item factors, as they were after round number `round`.
#[derive(Debug, Clone, PartialEq)]
pub struct FactorSnapshot {
    pub round: u32,
    pub factors: [Factors; 2],
}

/// A checkpoint's state: the factors of its last round and its best round, in any order.
pub type FactorSnapshots = Vec<FactorSnapshot>;

pub struct TrainingLoop<'a> {
    /// The interactions, the factors' shape and the method (ALS or BPR).
    pub problem: &'a FactorizationProblem<'a>,
    pub schedule: Schedule,
    pub metrics: &'a [Metric],
    /// Scores the rounds for the learning curve.
    pub curve_scorer: &'a ValidationScorer<'a>,
    /// The record of reserved memory. Its usage is reported to the observer.
    pub ledger: &'a Ledger,
}

pub struct LoopResult {
    /// The number of the last round that was trained.
    pub rounds: u32,
    /// The round whose factors the trainer now holds.
    pub best: Round,
    pub stop_reason: StopReason,
    pub train_seconds: f64,
    pub evaluate_seconds: f64,
}

impl TrainingLoop<'_> {
    pub fn run(
        &self,
        trainer: &mut dyn Trainer,
        checkpointing: Checkpointing<FactorSnapshots>,
        observer: &mut dyn Observer,
    ) -> Result<LoopResult> {
        let Checkpointing { resume_from, save_to: mut checkpoint_sink } = checkpointing;
        // Early stopping watches the first metric.
        let mut stopping = StoppingRule::new(
            self.metrics[0],
            self.schedule,
            resume_from.as_ref().map(|checkpoint| &checkpoint.position),
        );
        let (mut last_round, mut stop_reason) = match resume_from {
            Some(checkpoint) => self.load_checkpoint(trainer, checkpoint, &mut stopping)?,
            None => (Round { round: 0, seconds: 0.0, train: Vec::new(), valid: Vec::new() }, None),
        };
        let (started, earlier_seconds) = (Instant::now(), last_round.seconds);
        let (mut phase_sampler, mut evaluation_clock) =
            (PhaseSampler::new(last_round.round, PhaseClock::default()), PhaseClock::default());
        // The cost of a checkpoint, which decides how often one is taken.
        let factor_bytes = (self.problem.shape.user_and_item_counts.iter().sum::<usize>()
            * self.problem.shape.vector_width()
            * size_of::<f32>()) as u64;
        let stop_reason = loop {
            if let Some(stop_reason) = stop_reason {
                break stop_reason;
            }
            let round = last_round.round + 1;
            let (loss, mut phase_times) = self.run_round(trainer, round)?;
            let (is_stop_requested, evaluation_start) = (observer.should_stop(), Instant::now());
            let valid = if is_stop_requested || stopping.is_evaluation_round(round) {
                self.curve_scorer.score_factors(trainer)?
            } else {
                Vec::new()
            };
            // The loss is the only metric that is computed on the training data.
            let train = self.metrics.iter().map(|&metric| loss.filter(|_| metric == Metric::Loss)).collect();
            last_round = Round { round, seconds: earlier_seconds + started.elapsed().as_secs_f64(), train, valid };
            stop_reason = stopping.record_round(&last_round, is_stop_requested);
            // The trainer saves a copy of the best factors so far, to be restored at the end.
            if stop_reason.is_none() && stopping.best().is_some_and(|best| best.round == round) {
                trainer.save_best()?;
            }
            evaluation_clock.add_time_since(Phase::Evaluate, evaluation_start);
            // The trainer does not time evaluation, so add that phase to its timings.
            phase_times.0[Phase::Evaluate as usize] = evaluation_clock.0[Phase::Evaluate as usize];

            observer.report(Progress::Round(last_round.clone()));
            if let Some(phases) =
                phase_sampler.sample_if_due(round, started.elapsed(), phase_times, stop_reason.is_some())
            {
                report_memory(self.ledger, round, phases, observer);
            }
            if let Some(sink) =
                checkpoint_sink.as_mut().filter(|sink| stop_reason.is_none() && sink.is_due(factor_bytes))
            {
                sink.save(build_checkpoint(
                    trainer,
                    stopping.training_position(&last_round),
                    /* round_in_model_file */ None,
                )?);
            }
        };
        let evaluate_seconds = evaluation_clock.seconds_since(&PhaseClock::default(), Phase::Evaluate);
        let train_seconds = started.elapsed().as_secs_f64() - evaluate_seconds;
        let best = stopping.best().unwrap_or(&last_round).clone();
        if let Some(sink) = checkpoint_sink {
            // The checkpoint can omit the best round's factors, which the model file holds. But if the file's copy was
            // rescaled to the original rating scale, rounding has changed it, so the checkpoint needs an exact copy.
            let round_in_model_file = (!self.problem.rating_units().is_scaled()).then_some(best.round);
            sink.save_final(build_checkpoint(trainer, stopping.training_position(&last_round), round_in_model_file)?);
        }
        if best.round < last_round.round {
            trainer.restore_best()?;
        }
        Ok(LoopResult { rounds: last_round.round, best, stop_reason, train_seconds, evaluate_seconds })
    }

    /// Loads a checkpoint into the trainer. Returns the checkpoint's last round, and the reason to stop if training
    /// should end at that round.
    fn load_checkpoint(
        &self,
        trainer: &mut dyn Trainer,
        Checkpoint { position, state }: Checkpoint<FactorSnapshots>,
        stopping: &mut StoppingRule,
    ) -> Result<(Round, Option<StopReason>)> {
        position.check_round_limit(self.schedule.rounds)?;
        let (row_counts, width) = (self.problem.shape.user_and_item_counts, self.problem.shape.vector_width());
        let has_expected_shape = |factors: &&[Factors; 2]| {
            factors
                .iter()
                .zip(row_counts)
                .all(|(matrix, rows)| (matrix.width, matrix.values.len()) == (width, rows * width))
        };
        let factors_of = |round: &Round| {
            let snapshot = state.iter().find(|snapshot| snapshot.round == round.round);
            snapshot.map(|snapshot| &snapshot.factors).filter(has_expected_shape).ok_or_else(checkpoint_mismatch_error)
        };
        if let Some(best) = stopping.best() {
            trainer.write_factors(factors_of(best)?)?;
            trainer.save_best()?;
        }
        trainer.write_factors(factors_of(&position.last)?)?;
        // Score the checkpoint's last round again and record it, so that the stopping rule continues from that round.
        let last_round = Round { valid: self.curve_scorer.score_factors(trainer)?, ..position.last };
        let stop_reason = stopping
            .is_evaluation_round(last_round.round)
            .then(|| stopping.record_round(&last_round, /* is_last */ false))
            .flatten();
        if stop_reason.is_none() && stopping.best().is_some_and(|best| best.round == last_round.round) {
            trainer.save_best()?;
        }
        Ok((last_round, stop_reason))
    }

    /// Trains one round, and returns its mean loss and the time spent in each phase.
    /// The loss is `None` when BPR could draw no (user, positive item, negative item) triple, because every user has
    /// every item.
    fn run_round(&self, trainer: &mut dyn Trainer, round: u32) -> Result<(Option<f64>, PhaseClock)> {
        let (loss, phase_times) = match &self.problem.method {
            Method::Als(als) => {
                let RoundReport { loss, phase_times, .. } = trainer.run_round(&als.steps())?;
                // The loss is a sum of squares, so the square of the scale converts it back to the ratings' own units.
                (Some(loss / als.total_confidence * als.rating_units.scale.powi(2)), phase_times)
            }
            Method::Bpr(bpr) => {
                let RoundReport { loss, triple_count: triples, phase_times } = trainer.run_round(&bpr.steps(round))?;
                ((triples > 0).then(|| loss / triples as f64), phase_times)
            }
        };
        let max_loss = if matches!(self.problem.method, Method::Bpr(_)) { DIVERGED_BPR_LOSS } else { f64::MAX };
        if loss.is_none_or(|loss| loss.abs() < max_loss) {
            // The loss of a perfect fit is a difference of sums, which can round to just under zero.
            Ok((loss.map(|loss| loss.max(0.0)), phase_times))
        } else {
            Err(divergence_error(self.problem.shape.model_kind, round))
        }
    }
}

/// Builds a checkpoint with the factors of the last round and of the best round. It omits the factors of
/// `round_in_model_file`, which the model file holds.
fn build_checkpoint(
    trainer: &mut dyn Trainer,
    position: TrainingPosition,
    round_in_model_file: Option<u32>,
) -> Result<Checkpoint<FactorSnapshots>> {
    let last_round = position.last.round;
    let earlier_best = position.best.as_ref().map(|best| best.round).filter(|&round| round < last_round);
    let rounds =
        [Some(last_round), earlier_best].into_iter().flatten().filter(|&round| Some(round) != round_in_model_file);
    let state = rounds
        .map(|round| {
            Ok(FactorSnapshot { round, factors: trainer.read_factors(/* is_saved_copy */ round < last_round)? })
        })
        .collect::<Result<_>>()?;
    Ok(Checkpoint { position, state })
}
