//! Randomized truncated SVD of the user-item matrix: X ≈ UΣVᵀ. An item's vector is its row of V, and a user's is their
//! row of XV, so their dot product is that user-item entry of the best low-rank approximation of X.

pub(super) mod subspace;

use std::time::Instant;

use rayon::prelude::*;

use self::subspace::{Subspace, SubspaceSizes};
use super::device::ScoredIndex;
use super::evaluator::RunEvaluator;
use super::model::{FactorModel, Factors, LearnedParameters, StoredModelKind};
use super::rating_scale::RatingUnits;
use super::training::report_memory;
use super::{Algorithm, DeviceBudget, InteractionsOutline, TrainingInput, evaluation};
use crate::config::{Metric, RecommenderParams, SvdParams, ValueTransform};
use crate::data::SparseRows;
use crate::engine::memory::Footprint;
use crate::engine::progress::{MatrixProductsReport, Observer, Progress, Round, Spectrum, TrainingOutcome};
use crate::engine::rounds::{PhaseClock, PhaseSampler, StoppingRule};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The singular values (the spectrum) are reported after every round up to this one. Later rounds report them only
/// along with the periodic report of timings and memory use.
const ALWAYS_REPORTED_ROUNDS: u32 = 100;

/// The number of factors that a run will use.
///
/// An SVD is regularised only by its rank: with too many factors it reproduces each user's own items and recommends
/// nothing new. The default is one factor per hundred users or items, whichever are fewer, from 2 to 128.
pub fn resolved_factors([users, items]: [usize; 2], params: &SvdParams) -> u32 {
    let is_automatic = params.factors == 0;
    if is_automatic { users.min(items).div_ceil(100).clamp(2, 128) as u32 } else { params.factors }
}

/// The memory that a run needs, except for the ranker, which finds each user's top items for validation.
pub fn footprint(outline: &InteractionsOutline, params: &SvdParams) -> Footprint {
    SubspaceSizes::new(
        outline.user_and_item_counts(),
        outline.by_user.pair_count,
        resolved_factors(outline.user_and_item_counts(), params) as usize,
    )
    .footprint()
}

pub struct TruncatedSvd(pub SvdParams);

impl Algorithm for TruncatedSvd {
    fn train(&self, input: TrainingInput) -> Result<(LearnedParameters, TrainingOutcome)> {
        let TrainingInput { device, ledger, interactions, params, observer, .. } = input;
        let (started, user_and_item_counts) = (Instant::now(), [interactions.train.rows(), interactions.train.columns]);
        let factor_count = resolved_factors(user_and_item_counts, &self.0) as usize;
        let metrics = evaluation::resolve_metrics(&params.metrics, StoredModelKind::Svd)?;
        // The singular vectors are found by subspace iteration, and each iteration is one round.
        let mut subspace = Subspace::new(device, ledger, &interactions.train, factor_count, params.seed)?;
        let rank_items =
            |item_factors: &Factors, users: &[u32], excluded: &[&[u32]], k| -> Result<Vec<Vec<ScoredIndex>>> {
                device.ranker(ledger, item_factors, /* allowed */ None)?.top_k(
                    &fold_in(&interactions.train, item_factors, users),
                    excluded,
                    k,
                )
            };
        let has_validation_pairs = interactions.valid.nonzeros() > 0;
        if has_validation_pairs {
            // Create a ranker now, so that a run without the memory for scoring fails before it starts.
            device.ranker(ledger, &subspace.item_factors()?, /* allowed */ None)?;
        }
        if observer.should_stop() {
            return Err(Error::Interrupted);
        }
        let prepare_seconds = started.elapsed().as_secs_f64();
        let mut evaluator = RunEvaluator::new(interactions, &metrics, params, StoredModelKind::Svd, RatingUnits::NONE);
        let ready =
            evaluator.build_ready_report(ledger.usage().peak_bytes, Vec::from_iter(ledger.take_tradeoff_warning()));
        observer.report(Progress::Ready(ready));

        let (started, earlier_evaluate_seconds) = (Instant::now(), evaluator.evaluate_seconds);
        let (mut stopping, mut phase_sampler) = (
            StoppingRule::new(metrics[0], params.schedule, /* resumed_position */ None),
            PhaseSampler::new(/* round */ 0, PhaseClock::default()),
        );
        let (mut best_factors_and_spectrum, mut round) = (None, 0);
        let (last_round, stop_reason) = loop {
            round += 1;
            let (spectrum, loss) = subspace.iterate(round)?;
            let is_stop_requested = observer.should_stop();
            let item_factors = (is_stop_requested || stopping.is_evaluation_round(round))
                .then(|| subspace.item_factors())
                .transpose()?;
            let valid = match &item_factors {
                Some(item_factors) => evaluator
                    .score_curve_point(&mut |users, excluded, k| rank_items(item_factors, users, excluded, k))?,
                None => Vec::new(),
            };
            // The loss is the only metric that is computed on the training data.
            let train = metrics.iter().map(|&metric| (metric == Metric::Loss).then_some(loss)).collect();
            let last_round = Round { round, seconds: started.elapsed().as_secs_f64(), train, valid };
            let stop_reason = stopping.record_round(&last_round, is_stop_requested);
            // Without early stopping there is no best round, and the most recent factors are kept.
            if stopping.best().is_none_or(|best| best.round == round) {
                best_factors_and_spectrum =
                    item_factors.map(|item_factors| (item_factors, spectrum.clone())).or(best_factors_and_spectrum);
            }

            observer.report(Progress::Round(last_round.clone()));
            let phases =
                phase_sampler.sample_if_due(round, started.elapsed(), PhaseClock::default(), stop_reason.is_some());
            let is_periodic_report_due = phases.is_some();
            if is_periodic_report_due || round <= ALWAYS_REPORTED_ROUNDS {
                report_spectrum(observer, &subspace, spectrum);
            }
            if let Some(phases) = phases {
                report_memory(ledger, round, phases, observer);
            }
            if let Some(stop_reason) = stop_reason {
                break (last_round, stop_reason);
            }
        };
        let (item_factors, spectrum) =
            best_factors_and_spectrum.ok_or_else(|| Error::other("the last round kept no factors"))?;
        let matrix_rank = spectrum.singular_values.iter().filter(|value| **value > 0.0).count();
        if spectrum.round < round {
            // Report again, so that the last report describes the model that was kept.
            report_spectrum(observer, &subspace, spectrum);
        }
        let user_factors = subspace.into_user_factors(&item_factors)?;
        let train_seconds = started.elapsed().as_secs_f64() - (evaluator.evaluate_seconds - earlier_evaluate_seconds);

        let best = stopping.best().cloned().unwrap_or(last_round);
        let mut outcome = evaluator.build_outcome(round, best, stop_reason, |scorer| {
            scorer.score_ranking(&mut |users, excluded, k| rank_items(&item_factors, users, excluded, k))
        })?;
        outcome.prepare_seconds = prepare_seconds;
        outcome.train_seconds = train_seconds;
        if matrix_rank < factor_count {
            outcome.warnings.push(low_rank_warning(matrix_rank, factor_count, self.0.value_transform));
        }
        let model = FactorModel::new(StoredModelKind::Svd, factor_count, user_factors, item_factors);
        Ok((LearnedParameters::Factors(model), outcome))
    }

    fn footprint(&self, outline: &InteractionsOutline, _: &RecommenderParams, budget: DeviceBudget) -> Footprint {
        let subspace_footprint = footprint(outline, &self.0);
        if outline.valid_pairs == 0 {
            return subspace_footprint;
        }
        let vector_width = self.words_per_user_or_item(outline);
        let ranker_footprint = budget.memory_model.ranker_footprint(
            outline.by_item.row_count,
            vector_width,
            budget.free_bytes.saturating_sub(subspace_footprint.bytes()),
        );
        subspace_footprint + ranker_footprint
    }

    fn words_per_user_or_item(&self, outline: &InteractionsOutline) -> usize {
        StoredModelKind::Svd.vector_width(resolved_factors(outline.user_and_item_counts(), &self.0) as usize)
    }

    fn tuning_advice(&self) -> &'static str {
        "another model.factors: fewer is often better"
    }
}

/// Warns that the user-item matrix has fewer nonzero singular values than the model has factors. The message calls each
/// singular component a pattern.
fn low_rank_warning(matrix_rank: usize, factor_count: usize, value_transform: ValueTransform) -> Warning {
    let (rank_text, factors_text) = (units::counted(matrix_rank as u64, "pattern"), units::count(factor_count as u64));
    // Components far smaller than the largest are lost in rounding, and so appear to be absent.
    let other_fix = match value_transform {
        ValueTransform::Raw => ", or if a few huge values drown the others, set data.value_transform to log",
        ValueTransform::Log | ValueTransform::Binary => "",
    };
    Warning::new(
        WarningKind::Setting,
        format!(
            "the log has only {rank_text} for {factors_text} factors, so the rest are 0. Lower model.factors{other_fix}"
        ),
    )
}

fn report_spectrum(observer: &mut dyn Observer, subspace: &Subspace, spectrum: Spectrum) {
    let times = subspace.timed_engine.times.clone();
    observer.report(Progress::MatrixProducts(MatrixProductsReport {
        times,
        spectrum: Some(spectrum),
        neighbor_stats: None,
    }));
}

/// Computes these users' vectors from their training pairs, and concatenates them.
fn fold_in(train: &SparseRows, items: &Factors, users: &[u32]) -> Vec<f32> {
    let vector = |&user: &u32| {
        let (user_items, values) = train.row(user as usize);
        items.weighted_sum(user_items.iter().copied().zip(values.iter().copied()))
    };
    users.par_iter().flat_map_iter(vector).collect()
}
