//! ALS and BPR, which both improve user and item factors round by round on a device.

use std::time::Instant;

use rayon::prelude::*;

use super::advice::{self, divergence_error};
use super::als::{Als, resolved_l2};
use super::bpr::Bpr;
use super::device::{FactorShape, FactorizationDevice, FactorizationProblem, Method, TrainerSpec};
use super::evaluator::RunEvaluator;
use super::model::{FactorModel, LearnedParameters, StoredModelKind};
use super::rating_scale::RatingUnits;
use super::rounds::{LoopResult, TrainingLoop};
use super::row_length_histogram::row_length_buckets;
use super::stored::StoredModel;
use super::warm_start::WarmStart;
use super::{Algorithm, DeviceBudget, InteractionsOutline, TrainingInput, evaluation};
use crate::config::{AlsParams, BprParams, Feedback, RecommenderParams, Schedule};
use crate::data::Interactions;
use crate::engine::memory::Footprint;
use crate::engine::progress::{Progress, ReadyReport, RowBucket, Side, TrainingOutcome};
use crate::engine::rounds::Checkpointing;
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::warning::{Warning, WarningKind};

pub enum Factorization {
    Als(AlsParams),
    Bpr(BprParams),
}

impl Factorization {
    fn model_kind(&self) -> StoredModelKind {
        match self {
            Self::Als(als) if als.feedback == Feedback::Explicit => StoredModelKind::ExplicitAls,
            Self::Als(_) => StoredModelKind::ImplicitAls,
            Self::Bpr(_) => StoredModelKind::Bpr,
        }
    }

    fn factor_count(&self) -> usize {
        match self {
            Self::Als(als) => als.factors as usize,
            Self::Bpr(bpr) => bpr.factors as usize,
        }
    }
}

/// Whether early stopping needs a copy of the best round's factors. It does not if only the last round is scored.
fn keeps_best_factors(schedule: Schedule, has_valid_pairs: bool) -> bool {
    schedule.early_stopping_rounds > 0 && has_valid_pairs && schedule.rounds > schedule.eval_every
}

/// The warning that validation did not continue from `model.init`, because that model has seen the held-out pairs. A
/// final fit, which retrains on all the pairs, does continue from it.
fn declined_initial_model_warning(has_final_fit: bool) -> Warning {
    let final_fit_note = if has_final_fit { ". The final fit continues from it" } else { "" };
    let text =
        format!("model.init was trained on the held-out pairs, so they score a model trained afresh{final_fit_note}");
    Warning::new(WarningKind::Setting, text)
}

fn are_all_finite(values: &[f32]) -> bool {
    // Unlike `all`, a fold with `&` has no early exit, so it can be vectorised.
    values.par_chunks(1 << 16).all(|chunk| chunk.iter().fold(true, |are_finite, value| are_finite & value.is_finite()))
}

impl Algorithm for Factorization {
    fn train(&self, input: TrainingInput) -> Result<(LearnedParameters, TrainingOutcome)> {
        let TrainingInput { device, ledger, interactions, params, checkpointing, observer } = input;
        let started = Instant::now();
        let (l2, alpha) = match self {
            Self::Als(als) => (resolved_l2(&interactions.train, als), als.alpha),
            Self::Bpr(bpr) => (bpr.l2, bpr.alpha),
        };
        let problem = FactorizationProblem::new(interactions, self, l2, params)?;
        let (model_kind, factor_count, rating_units) =
            (problem.shape.model_kind, problem.shape.factor_count, problem.rating_units());
        let metrics = evaluation::resolve_metrics(&params.metrics, model_kind)?;
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        let mut trainer = tracing::info_span!("start_trainer").in_scope(|| device.start_trainer(ledger, &problem))?;
        let initial_model = params.initial_model.as_deref().map(StoredModel::open).transpose()?;
        let warm_start = match initial_model {
            Some(model) => WarmStart::new(&model, interactions, &problem.shape, rating_units)?,
            None => None,
        };
        if let Some(warm_start) = &warm_start {
            warm_start.write_initial_factors(trainer.as_mut())?;
        }
        // A warm start (from `model.init`) saves no checkpoints. A run's last checkpoint relies on the model file for
        // the trained factors, but after a warm start that file has a blend of the trained and the initial factors.
        let checkpointing = if warm_start.is_some() { Checkpointing::default() } else { checkpointing };
        let buckets = problem.row_buckets(device);
        let prepare_seconds = started.elapsed().as_secs_f64();

        let mut evaluator = RunEvaluator::new(interactions, &metrics, params, model_kind, rating_units);
        let ready_report = evaluator.build_ready_report(/* predicted_bytes */ 0, Vec::new());
        // There is a baseline only if there are validation pairs.
        let has_valid_pairs = !ready_report.baseline.is_empty();
        if keeps_best_factors(params.schedule, has_valid_pairs) {
            // Allocate the copy of the best factors now, so that a run without the memory for it fails before it
            // starts.
            trainer.save_best()?;
        }
        let (predicted_bytes, warnings) = (ledger.usage().peak_bytes, Vec::from_iter(ledger.take_tradeoff_warning()));
        observer.report(Progress::Ready(ReadyReport { buckets, predicted_bytes, warnings, ..ready_report }));

        let training_loop = TrainingLoop {
            problem: &problem,
            schedule: params.schedule,
            metrics: &metrics,
            curve_scorer: &evaluator.curve_scorer,
            ledger,
        };
        let LoopResult { rounds, mut best, stop_reason, train_seconds, evaluate_seconds } =
            training_loop.run(trainer.as_mut(), checkpointing, observer)?;
        if let Some(warm_start) = &warm_start {
            // Blend the trained factors with the initial ones, to limit how many of the users' top items change.
            warm_start.limit_change(trainer.as_mut(), interactions, params.include_seen, params.max_change)?;
            best.valid = evaluator.curve_scorer.score_factors(trainer.as_mut())?;
        }
        evaluator.evaluate_seconds += evaluate_seconds;
        let mut outcome =
            evaluator.build_outcome(rounds, best, stop_reason, |scorer| scorer.score_factors(trainer.as_mut()))?;

        // `WarmStart::new` declines an initial model that was trained on the held-out pairs.
        if params.initial_model.is_some() && warm_start.is_none() {
            outcome.warnings.push(declined_initial_model_warning(params.has_final_fit));
        }

        let [mut users, mut items] = trainer.finish()?;
        if rating_units.is_scaled() {
            let (user_bias_column, item_bias_column) = (factor_count, factor_count + 1);
            rating_units.unscale_vectors(&mut users, factor_count, user_bias_column);
            rating_units.unscale_vectors(&mut items, factor_count, item_bias_column);
        }
        if !are_all_finite(&users.values) || !are_all_finite(&items.values) {
            return Err(divergence_error(model_kind, outcome.best_round));
        }
        let model = FactorModel {
            model_kind,
            factor_count,
            score_offset: rating_units.mean,
            users,
            items,
            alpha,
            l2,
            rating_divisor: rating_units.scale,
        };
        let decay_weights = interactions.decay_weights(params.half_life);
        if let Some(warning) = advice::confidence_scale_warning(&model, &interactions.train, decay_weights.as_deref()) {
            outcome.warnings.insert(0, warning);
        }
        Ok((LearnedParameters::Factors(model), TrainingOutcome { prepare_seconds, train_seconds, ..outcome }))
    }

    fn footprint(&self, outline: &InteractionsOutline, params: &RecommenderParams, budget: DeviceBudget) -> Footprint {
        let spec = TrainerSpec {
            model_kind: self.model_kind(),
            factor_count: self.factor_count(),
            cg_steps: if let Self::Als(als) = self { als.cg_steps } else { 0 },
            allows_tensor_cores: matches!(self, Self::Als(als) if als.allows_tensor_cores),
            keeps_best_factors: keeps_best_factors(params.schedule, outline.valid_pairs > 0),
        };
        budget.memory_model.trainer_footprint(outline, spec, budget.streaming_policy, budget.free_bytes)
    }

    fn words_per_user_or_item(&self, _: &InteractionsOutline) -> usize {
        self.model_kind().vector_width(self.factor_count())
    }

    fn tuning_advice(&self) -> &'static str {
        "another model.l2 or model.factors"
    }
}

impl<'a> FactorizationProblem<'a> {
    fn new(
        interactions: &'a Interactions,
        algorithm: &Factorization,
        l2: f64,
        params: &RecommenderParams,
    ) -> Result<Self> {
        let seed = params.seed;
        let method = match algorithm {
            Factorization::Bpr(bpr) => Method::Bpr(Bpr::new(
                &interactions.train,
                interactions.decay_weights(params.half_life).as_deref(),
                bpr,
                seed,
            )?),
            Factorization::Als(als) => {
                Method::Als(Als::new(&interactions.train, als, l2, RatingUnits::of(&interactions.train, als)))
            }
        };
        let initial_factor_rng = Stream::new(seed, Purpose::InitialFactors);
        let shape = FactorShape {
            model_kind: algorithm.model_kind(),
            factor_count: algorithm.factor_count(),
            user_and_item_counts: [interactions.train.rows(), interactions.train.columns],
            initial_random_stream: initial_factor_rng,
        };
        Ok(Self { shape, method })
    }

    pub(super) fn rating_units(&self) -> RatingUnits {
        if let Method::Als(als) = &self.method { als.rating_units } else { RatingUnits::NONE }
    }

    /// A histogram of the number of interactions per user (and for ALS, per item), for display.
    fn row_buckets(&self, device: &dyn FactorizationDevice) -> Vec<RowBucket> {
        match &self.method {
            Method::Als(als) => {
                let sides = [Side::Users, Side::Items].into_iter().zip(&als.sides);
                sides
                    .flat_map(|(side, als_side)| {
                        row_length_buckets(side, &als_side.pairs, |length| {
                            device.als_work_units(self.shape, als, length)
                        })
                    })
                    .collect()
            }
            Method::Bpr(bpr) => row_length_buckets(Side::Users, &bpr.pairs, |length| bpr.visit_count_for(length)),
        }
    }
}
