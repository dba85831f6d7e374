//! A training run from start to end: plan the memory, boost, and build the model.

use std::time::Instant;

use super::binned::{BinnedTable, BinningSummary, bin_dataset};
use super::binning::{Bins, LayoutDimensions, column_groups};
use super::booster::Booster;
use super::constraints::Constraints;
use super::continuation::EarlierModel;
use super::device::BoostingDevice;
use super::drift::TrainingProfile;
use super::initial_state::InitialState;
use super::memory_plan::MemoryPlan;
use super::model::{Model, ModelFeature};
use super::problem_size::{ProblemSize, RowsOutline};
use super::scoring::to_model_margins;
use super::spec::BoostingSpec;
use super::tree::Tree;
use super::{outlier_clusters, outliers};
use crate::config::{Metric, TreeParams};
use crate::data::{Dataset, Field};
use crate::engine::memory::{Footprint, Ledger};
use crate::engine::metrics::{self, is_no_better_than_baseline};
use crate::engine::progress::{Observer, Progress, ReadyReport, Scores, StopReason, TrainingOutcome};
use crate::engine::rounds::Checkpointing;
use crate::support::error::Result;
use crate::support::warning::{Warning, WarningKind};

/// What a checkpoint holds: the trees so far, round by round.
pub type GrownTrees = Vec<Tree>;

pub fn train(
    device: &dyn BoostingDevice,
    ledger: &Ledger,
    data: &Dataset,
    params: &TreeParams,
    observer: &mut dyn Observer,
) -> Result<(Model, TrainingOutcome)> {
    boost(&bin_dataset(device, ledger, data, params, observer)?, data, params, Checkpointing::default(), observer)
}

/// Trains on a table that is already binned. `data` must be the data set that it was binned from.
pub fn boost(
    binned: &BinnedTable,
    data: &Dataset,
    params: &TreeParams,
    checkpointing: Checkpointing<GrownTrees>,
    observer: &mut dyn Observer,
) -> Result<(Model, TrainingOutcome)> {
    let start_time = Instant::now();
    let BinnedTable { ledger, summary: BinningSummary { columns: bins_by_column, transforms, .. }, layout, .. } =
        binned;
    // The names and types of the table's columns, and then of the features that `transforms` computes from them.
    let fields = transforms.fields(&data.features, &data.target);
    // If training continues from an earlier model (`model.init`), that model's margins are offsets in
    // `data_with_offsets`. The baseline is still a constant prediction, so it is computed without those offsets.
    let earlier_model = binned.earlier_model(data, params)?;
    let continuation_baseline =
        earlier_model.as_ref().map(|_| EarlierModel::constant_prediction_scores(data, params)).transpose()?;
    let data = earlier_model.as_ref().map_or(data, |earlier_model| &earlier_model.data_with_offsets);
    // Extreme targets are clipped as outliers, unless the features explain them.
    let is_explained =
        |extreme_rows: &[usize]| outlier_clusters::features_isolate_rows(binned, data, params, extreme_rows);
    let clipped = outliers::clip(data, params, is_explained)?;
    let initial_state = InitialState::with_clipping(data, params, clipped)?;
    let (spec, footprint) = build_spec(binned, data, params, &initial_state)?;
    let InitialState {
        target,
        base_score,
        label_shift,
        labels,
        unclipped_labels,
        baseline_without_class_weights: class_weight_baseline,
        warnings,
        ..
    } = initial_state;
    let mut warnings = [binned.summary.warnings.clone(), warnings].concat();
    warnings.extend(earlier_model.as_ref().and_then(|earlier_model| earlier_model.new_columns_warning()));
    // The ledger records device allocations. The predicted peak is the larger of binning's peak and training's.
    let usage = ledger.usage();
    let predicted_bytes = usage.peak_bytes.max(usage.total_bytes() + footprint.bytes());
    // In distributed training, the rows that this process (MPI rank) holds.
    let local_rows = &data.rank_rows();
    let mut booster = Booster::new(binned, params, &spec, local_rows, labels)?;
    warnings.extend(booster.scorer.slow_exchange_warning(booster.scoring_plan.rounds_between_full_evaluations()));
    ledger.record_memory_tradeoffs(footprint.tradeoffs);
    warnings.extend(ledger.take_tradeoff_warning());

    // The scores before the first round are those of the base score, or of the earlier model if there is one.
    let initial_report = booster.evaluate()?;
    let has_validation = !initial_report.valid.is_empty();
    let initial_scores =
        booster.scores_from_sums(if has_validation { &initial_report.valid } else { &initial_report.train });
    let baseline = continuation_baseline.clone().or(class_weight_baseline).unwrap_or_else(|| initial_scores.clone());
    warnings.extend(undefined_metric_warnings(&spec.metrics, &baseline, params, has_validation));
    observer.report(Progress::Ready(ReadyReport {
        metrics: spec.metrics.clone(),
        baseline: baseline.clone(),
        column_groups: column_groups(layout, &fields),
        predicted_bytes,
        warnings,
        ..ReadyReport::default()
    }));
    let [read_time, binning_time] = binned.read_and_bin_times.take();
    let prepare_time = binning_time + start_time.elapsed();

    let boosted = booster.run(checkpointing, observer)?;
    let to_model_feature = |(field, bins): (&Field, &Bins)| ModelFeature {
        field: field.clone(),
        levels: if let Bins::Levels(levels) = bins { levels.clone() } else { Vec::new() },
        // Only a model imported from another library has special rules for reading a feature's values.
        rule: None,
    };
    let features = fields.iter().zip(bins_by_column).map(to_model_feature).collect();
    let mut model = Model {
        target,
        features,
        transforms: transforms.clone(),
        base_score,
        best_round_with_inherited: boosted.best.round,
        inherited_rounds: 0,
        trees: boosted.trees,
        recipe: data.recipe.clone(),
        profile: TrainingProfile::default(),
        threshold: None,
        // Prediction intervals are calibrated after training.
        intervals: None,
        parsing_rules: params.parsing_rules.clone(),
    };
    let mut warnings = Vec::from_iter(boosted.warning);
    let first_metric = spec.metrics[0];
    let has_usable_features = !layout.features.is_empty();
    if earlier_model.is_some() {
        warnings.extend(no_improvement_warning(first_metric, &boosted.best.valid, &initial_scores));
    } else if has_usable_features {
        warnings.extend(weak_model_warning(&model, params, first_metric, &boosted.best.valid, &baseline));
    }
    let mut outcome = TrainingOutcome {
        rounds: boosted.rounds,
        best_round: boosted.best.round,
        stop_reason: boosted.stop_reason,
        valid_margins: boosted.valid_margins.map(|margins| to_model_margins(&margins, data, label_shift)),
        train: boosted.best.train,
        valid: boosted.best.valid,
        first_metric_estimate: None,
        baseline,
        // Only recommenders have these two baselines.
        recent_baseline: Vec::new(),
        repeat_baseline: Vec::new(),
        read_seconds: read_time.as_secs_f64(),
        prepare_seconds: prepare_time.as_secs_f64(),
        train_seconds: boosted.train_seconds,
        evaluate_seconds: boosted.evaluate_seconds,
        warnings,
    };
    // The model is not rescored after running out of memory, since another allocation could fail and lose the model.
    // Such a run is instead rescored when it resumes.
    if outcome.stop_reason != StopReason::OutOfMemory {
        let rescore = |labels| {
            Booster::new(binned, params, &spec, local_rows, labels)?.evaluate_trees(model.trees_up_to_best_round())
        };
        // If outliers were clipped, the final scores use the real labels.
        if let Some(labels) = unclipped_labels {
            let scores = rescore(labels)?;
            outcome.baseline = continuation_baseline.unwrap_or(scores.baseline);
            (outcome.train, outcome.valid) = (scores.train, scores.valid);
        }
        // Metrics that need a sort (AUC, NDCG) are not computed every round.
        let best_round_skipped_metrics = outcome.train.len() < spec.metrics.len();
        if best_round_skipped_metrics {
            let scores = rescore(InitialState::new(data, params)?.labels)?;
            (outcome.train, outcome.valid) = (scores.train, scores.valid);
        }
    }
    if let Some(earlier_model) = &earlier_model {
        model = earlier_model.join(model)?;
    }
    model.profile = binned.summary.profile.for_used_columns(&model);
    Ok((model, outcome))
}

/// Plans the memory, and builds the device's training parameters.
pub(super) fn build_spec(
    binned: &BinnedTable,
    data: &Dataset,
    params: &TreeParams,
    initial_state: &InitialState,
) -> Result<(BoostingSpec, Footprint)> {
    let BinnedTable { ledger, tuning, buffer_sizes, layout, .. } = binned;
    let global_size = ProblemSize::new(RowsOutline::of(data), LayoutDimensions::of(layout), params, *tuning);
    let problem_size = global_size.for_this_process(data, &initial_state.metrics, *tuning);
    let (memory_plan, footprint) =
        MemoryPlan::plan_and_place_bins(*buffer_sizes, binned.rows.as_ref(), &problem_size, params, ledger)?;
    // The histogram pool is allocated later, so check now that its minimum size will fit.
    footprint.check_fits_in(ledger)?;
    let communicator = data.rank_rows().communicator;
    let spec = BoostingSpec {
        loss: initial_state.loss,
        initial_margins: initial_state.initial_margins.clone(),
        concurrent_trees: problem_size.tree_shape.concurrent_trees,
        metrics: initial_state.metrics.clone(),
        rules: initial_state.rules,
        memory_plan: memory_plan.agreed_across_ranks(&communicator)?,
        constraints: Constraints::new(params, data, &binned.summary.transforms, layout)?,
        subsample_threshold: problem_size.subsamples_rows.then_some((params.subsample * u64::MAX as f64) as u64),
        problem_size,
        communicator,
    };
    Ok((spec, footprint))
}

/// A warning if the new trees do not improve on the earlier model that training continued from.
fn no_improvement_warning(metric: Metric, valid_scores: &Scores, earlier_model_scores: &Scores) -> Option<Warning> {
    is_no_better_than_baseline(metric, valid_scores, earlier_model_scores).then(|| {
        let text = format!("the new trees do not improve the earlier model's validation {}", metric.name());
        Warning::new(WarningKind::WeakModel, text)
    })
}

/// A warning if the model has no splits, or scores no better than `baseline`, the scores of a constant prediction.
fn weak_model_warning(
    model: &Model,
    params: &TreeParams,
    metric: Metric,
    valid_scores: &Scores,
    baseline: &Scores,
) -> Option<Warning> {
    if model.trees_up_to_best_round().iter().all(|tree| tree.splits().next().is_none()) {
        return Some(Warning::new(
            WarningKind::WeakModel,
            "no tree found a split, so the model predicts a constant. \
             Lower model.min_child_weight, model.min_child_rows or model.min_gain, or add rows",
        ));
    }
    if !is_no_better_than_baseline(metric, valid_scores, baseline) {
        return None;
    }
    let advice = if params.class_weight.is_some() && !metric.is_rank_based() {
        "That may be model.class_weight's doing, since it shifts the probabilities: compare a run without it"
    } else {
        "Lower model.learning_rate, raise model.l2, or look for more informative features"
    };
    Some(Warning::new(
        WarningKind::NoBetterThanBaseline,
        format!("the model's validation {} is no better than a constant's. {advice}", metric.name()),
    ))
}

fn undefined_metric_warnings(
    metrics: &[Metric],
    baseline: &Scores,
    params: &TreeParams,
    has_validation: bool,
) -> Vec<Warning> {
    let undefined = metrics.iter().zip(baseline).enumerate().filter(|(_, (_, score))| score.is_none());
    let warn = |(position, (metric, _)): (usize, (&Metric, _))| {
        let is_early_stopping_metric = position == 0;
        let consequence = if is_early_stopping_metric && has_validation && params.schedule.early_stopping_rounds > 0 {
            ", so training cannot stop early"
        } else {
            ""
        };
        let split_name = if has_validation { "validation" } else { "training" };
        Warning::new(
            WarningKind::UndefinedMetric,
            format!(
                "{} is undefined because the {split_name} rows {}{consequence}",
                metric.name(),
                metrics::why_undefined(*metric)
            ),
        )
    };
    undefined.map(warn).collect()
}
