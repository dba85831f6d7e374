//! Scores a recommender, or another system's recommendation lists. They are scored on a run's held-out user-item pairs,
//! or on an interaction log from after the training period.

mod inputs;

use std::collections::BTreeMap;

use serde::Serialize;

use self::inputs::{InteractionLog, read_lists};
use super::evaluate::EvaluateRequest;
use super::{FrontEnd, interaction_file};
use crate::config::{Config, DeviceChoice, Metric, RankingMeasure};
use crate::data::{Cell, ProgressFn};
use crate::engine::backend::Session;
use crate::engine::recommenders::recommend::{HeldOutPairs, HeldOutPredictions, Recommender};
use crate::engine::recommenders::{StoredModelKind, largest_k, resolve_metrics_without_loss};
use crate::runs::{PairedDifference, Scores, Store, Verdict};
use crate::support::error::{Error, Result};
use crate::support::slices::similar_sized_groups;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// The report divides the users into this many groups, by how many training items each user has.
const ACTIVITY_GROUPS: usize = 5;
/// A log that is given for evaluation probably includes the training rows by mistake if it contains more than this
/// fraction of its users' training pairs.
const MAX_TRAINING_OVERLAP: f64 = 0.9;

/// What `evaluate --json` prints for a recommender.
#[derive(Debug, Serialize)]
pub struct RecommenderEvaluation {
    /// Which pairs were scored: `valid`, `test` or `file`.
    pub part: &'static str,
    /// The numbers of the log's pairs that were not scored. They are 0 for a run's held-out pairs.
    pub left_out: LeftOutPairs,
    #[serde(flatten)]
    pub overall: InteractionScores,
    /// A comparison with the best baseline, on the first metric.
    pub best_baseline: Option<ScoreComparison>,
    /// A comparison with the `--against` run, on the first metric. If `--lists` is given without `--against`, the other
    /// system's lists are compared with the run's own recommendations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<ScoreComparison>,
    /// The scores of groups of users, by their numbers of training items.
    pub activity: Vec<RecommenderSegment>,
    /// The `--by` column, whose values define `segments`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    pub segments: Vec<RecommenderSegment>,
    /// Feature drift, as reported for boosted trees. It is always empty, since an interaction log has no features.
    pub drift: [(); 0],
    pub warnings: Vec<Warning>,
}

/// The numbers of a file's user-item pairs that were not scored, by reason.
#[derive(Debug, Default, Serialize)]
pub struct LeftOutPairs {
    /// Purchases that were returned to the seller, and ratings below `data.min_rating`.
    #[serde(rename = "unwanted")]
    pub not_relevant: u64,
    pub unknown_user: u64,
    pub unknown_item: u64,
    /// Pairs that were also in the training data, if the model does not recommend items that a user has seen.
    #[serde(rename = "repeats")]
    pub already_seen: u64,
}

#[derive(Debug, Serialize)]
pub struct InteractionScores {
    /// The number of users.
    pub users: u64,
    /// The number of user-item pairs.
    pub pairs: u64,
    pub metrics: Scores,
    /// The scores of the main baseline, which recommends the most popular items or predicts the mean rating.
    pub baseline: Scores,
    /// The scores of every baseline, by name.
    pub baselines: BTreeMap<&'static str, Scores>,
}

#[derive(Debug, Serialize)]
pub struct RecommenderSegment {
    pub value: Cell,
    #[serde(flatten)]
    pub scores: InteractionScores,
}

/// A baseline or another model that the evaluated lists are measured against, on the same users.
#[derive(Debug, Serialize)]
pub struct ScoreComparison {
    pub name: String,
    pub metrics: Scores,
    /// The evaluated lists' first metric minus this baseline's or model's, with its sampling error.
    #[serde(flatten)]
    pub difference: Option<PairedDifference>,
}

pub fn evaluate_recommender(
    store: &Store,
    request: &EvaluateRequest,
    front_end: &dyn FrontEnd,
) -> Result<RecommenderEvaluation> {
    let _span = tracing::info_span!("evaluate").entered();
    let on_progress: ProgressFn = &mut front_end.progress_callback();
    let recommender = open_model(store, request, &request.run)?;
    let config = interaction_file::config_or_defaults(store, &request.run, recommender.model())?;
    let metrics = choose_metrics(request, &config, recommender.model().scalars().model_kind)?;
    let k = largest_k(&metrics).unwrap_or(0);

    let (mut left_out, mut warnings) = (LeftOutPairs::default(), Vec::new());
    let read_interactions = |path, on_progress: ProgressFn| {
        InteractionLog::read(path, config.clone(), &request.read_overrides, &recommender, on_progress)
    };
    let mut interactions = request.data.as_deref().map(|path| read_interactions(path, on_progress)).transpose()?;
    let eval_pairs = match &interactions {
        Some(interactions) => select_eval_pairs(interactions, &recommender, &mut left_out, &mut warnings)?,
        None => HeldOutPairs::from_model_file(&recommender)?,
    };
    // To segment the held-out pairs, the segment column has to be read from the run's own data.
    if interactions.is_none() && request.segment_column.is_some() {
        interactions = Some(read_interactions(config.data.valid.as_deref().unwrap_or(&config.data.path), on_progress)?);
    }

    let session = Session::open(if recommender.can_rank_on_gpu() { DeviceChoice::Auto } else { DeviceChoice::Cpu })?;
    let (mut predictions, mut other_name_and_predictions) = (eval_pairs.predict(k, &session)?, None);
    if let Some(path) = &request.recommendations_file {
        let (lists, list_warnings) = read_lists(path, &config, &eval_pairs, on_progress)?;
        warnings.extend(list_warnings);
        let own_predictions = std::mem::replace(&mut predictions, lists);
        other_name_and_predictions = Some((request.run.clone(), own_predictions));
    }
    if let Some(name) = &request.other_model {
        let other = open_model(store, request, name)?;
        check_comparable(&eval_pairs, &other, name, /* is_held_out */ request.data.is_none())?;
        warnings.extend(other_model_overlap_warning(&eval_pairs, &other, name)?);
        other_name_and_predictions = Some((name.clone(), eval_pairs.predict_with_other_model(&other, k, &session)?));
    }

    let scorer =
        PairScorer { eval_pairs: &eval_pairs, metrics: &metrics, predictions, baselines: eval_pairs.baselines(k)? };
    let best_baseline = scorer.best_baseline();
    warnings.extend(best_baseline.as_ref().and_then(|best| baseline_warning(best, metrics[0])));
    let segments = match interactions.as_ref().zip(request.segment_column.as_deref()) {
        Some((interactions, column)) => interactions.segments(column, request.binning, &eval_pairs)?,
        None => Vec::new(),
    };
    Ok(RecommenderEvaluation {
        part: match (&request.data, request.use_test_set) {
            (Some(_), _) => "file",
            (None, true) => "test",
            (None, false) => "valid",
        },
        left_out,
        overall: scorer.score_with_baselines(&eval_pairs.all_pair_indices()),
        best_baseline,
        against: other_name_and_predictions.map(|(name, predictions)| scorer.compare_with(&name, &predictions)),
        activity: scorer.score_segments(segments_by_activity(&eval_pairs)),
        by: request.segment_column.clone(),
        segments: scorer.score_segments(segments),
        drift: [],
        warnings,
    })
}

/// Opens the recommender called `name`. To score a file, this is the final model. To score a run's held-out pairs, it
/// is the model that was trained without those pairs.
fn open_model(store: &Store, request: &EvaluateRequest, name: &str) -> Result<Recommender> {
    Recommender::new(match (&request.data, store.find_run(name)) {
        (Some(_), _) => store.find_recommender(name)?,
        (None, Ok(id)) => store.held_out_recommender(&id, request.use_test_set)?,
        (None, Err(_)) => {
            return Err(Error::input(format!("{name} is not a run, so it has no held-out pairs. Give it a log")));
        }
    })
}

/// Returns the metrics that were asked for, or else the run's metrics. If the run's first metric is a ranking metric,
/// hit rate, MRR and popularity are added to the run's metrics, at the same K.
fn choose_metrics(request: &EvaluateRequest, config: &Config, model_kind: StoredModelKind) -> Result<Vec<Metric>> {
    if let Some(names) = &request.metrics {
        return resolve_metrics_without_loss(&Metric::parse_list(names)?, model_kind);
    }
    let mut metrics = resolve_metrics_without_loss(&config.eval.metrics, model_kind)?;
    if let Metric::Ranking(_, k) = metrics[0] {
        metrics.extend(
            [RankingMeasure::HitRate, RankingMeasure::Mrr, RankingMeasure::Popularity]
                .map(|measure| Metric::Ranking(measure, k)),
        );
    }
    resolve_metrics_without_loss(&metrics, model_kind)
}

/// Selects the pairs of `interactions` that can be scored, and warns if the model may have been trained on them.
fn select_eval_pairs<'a>(
    interactions: &InteractionLog,
    recommender: &'a Recommender,
    left_out: &mut LeftOutPairs,
    warnings: &mut Vec<Warning>,
) -> Result<HeldOutPairs<'a>> {
    warnings.extend_from_slice(&interactions.rows.warnings);
    let predicts_ratings = recommender.model().scalars().model_kind.predicts_ratings();
    let pairs = interactions.scorable_pairs(predicts_ratings, left_out);
    let scorable_count = pairs.len();
    let eval_pairs = HeldOutPairs::new(recommender, pairs)?;
    // `HeldOutPairs::new` has dropped any pairs whose item the model would not recommend because the user has seen it.
    left_out.already_seen = (scorable_count - eval_pairs.pairs.len()) as u64;
    if eval_pairs.pairs.is_empty() {
        let reason = left_out.to_text().unwrap_or_else(|| "no row has a user and an item".to_owned());
        return Err(Error::input(format!(
            "the log has no pair to score ({reason}). Give it later rows of the same users"
        )));
    }
    warnings.extend(training_overlap_warning(&eval_pairs));
    Ok(eval_pairs)
}

/// Warns if the pairs overlap suspiciously with the training pairs. Some overlap is normal, as users buy items again.
fn training_overlap_warning(eval_pairs: &HeldOutPairs) -> Option<Warning> {
    let seen_in_training_count =
        eval_pairs.pairs.iter().filter(|pair| eval_pairs.history(pair.user).binary_search(&pair.item).is_ok()).count();
    let training_pair_count: usize = eval_pairs.users.iter().map(|&user| eval_pairs.history(user).len()).sum();
    let has_no_new_pair = seen_in_training_count == eval_pairs.pairs.len();
    let has_most_training_pairs = seen_in_training_count as f64 > MAX_TRAINING_OVERLAP * training_pair_count as f64;
    let repeats_a_rating = eval_pairs.has_ratings() && seen_in_training_count > 0;
    (has_no_new_pair || has_most_training_pairs || repeats_a_rating).then(|| {
        let text = format!(
            "the model was trained on {seen_in_training_count} of the {} pairs, so the scores may be too good",
            eval_pairs.pairs.len()
        );
        Warning::new(WarningKind::TrainedRowsScored, text)
    })
}

fn check_comparable(eval_pairs: &HeldOutPairs, other: &Recommender, name: &str, is_held_out: bool) -> Result<()> {
    let other_predicts_ratings = other.model().scalars().model_kind.predicts_ratings();
    if eval_pairs.has_ratings() != other_predicts_ratings {
        return Err(Error::input(format!("{name} cannot be compared: one model predicts ratings and the other ranks")));
    }
    if is_held_out && HeldOutPairs::from_model_file(other)?.pairs_hash() != eval_pairs.pairs_hash() {
        return Err(Error::input(format!("{name} held out other pairs. Give a later log to score both on")));
    }
    Ok(())
}

/// Warns if `other`, the model called `name`, was trained on some of the pairs and the evaluated model was not.
fn other_model_overlap_warning(eval_pairs: &HeldOutPairs, other: &Recommender, name: &str) -> Result<Option<Warning>> {
    let seen_in_training_count = eval_pairs.count_pairs_trained_only_by(other)?;
    Ok((seen_in_training_count > 0).then(|| {
        let text = format!(
            "{name} was trained on {seen_in_training_count} of the {} pairs, so its score may be too good. \
             Use a log that is later than both models",
            eval_pairs.pairs.len()
        );
        Warning::new(WarningKind::TrainedRowsScored, text)
    }))
}

fn baseline_warning(best: &ScoreComparison, metric: Metric) -> Option<Warning> {
    let relation = match best.difference?.verdict {
        Verdict::Better => return None,
        Verdict::Worse => "worse than",
        Verdict::WithinNoise => "within noise of",
    };
    let text = format!("the {metric} is {relation} that of the baseline {}", best.name);
    Some(Warning::new(WarningKind::NoBetterThanBaseline, text))
}

/// Splits the users into quantile groups by how many training items each has, fewest first. Returns each group's name,
/// and the indices of its users' pairs in `eval_pairs.pairs`.
fn segments_by_activity(eval_pairs: &HeldOutPairs) -> Vec<(Cell, Vec<usize>)> {
    let history_length = |user: u32| eval_pairs.history(user).len();
    let mut history_lengths = Vec::from_iter(eval_pairs.users.iter().map(|&user| history_length(user)));
    history_lengths.sort_unstable();
    let group_segment = |group: &[usize]| {
        let (min_items, max_items) = (group[0], group[group.len() - 1]);
        let group_name =
            if min_items == max_items { min_items.to_string() } else { format!("{min_items} to {max_items}") };
        let pair_indices = (0..eval_pairs.pairs.len())
            .filter(|&pair_index| (min_items..=max_items).contains(&history_length(eval_pairs.pairs[pair_index].user)));
        (Cell::Text(group_name), pair_indices.collect())
    };
    similar_sized_groups(&history_lengths, ACTIVITY_GROUPS, |one, other| one == other)
        .into_iter()
        .map(group_segment)
        .collect()
}

impl LeftOutPairs {
    /// Such as `3 already seen, 2 of unknown users`. `None` if no pair was left out.
    pub fn to_text(&self) -> Option<String> {
        let counts = [
            (self.already_seen, "already seen"),
            (self.unknown_user, "of unknown users"),
            (self.unknown_item, "of unknown items"),
            (self.not_relevant, "returned or not liked"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let texts = Vec::from_iter(counts.map(|(count, reason)| format!("{} {reason}", units::count(count))));
        (!texts.is_empty()).then(|| texts.join(", "))
    }
}

/// Scores the evaluated predictions and the baselines on `eval_pairs`, or on the pairs at given indices in it.
struct PairScorer<'a> {
    eval_pairs: &'a HeldOutPairs<'a>,
    metrics: &'a [Metric],
    /// The ranked lists or the predicted ratings that are evaluated.
    predictions: HeldOutPredictions,
    /// Each baseline's name and predictions. There is at least one, and the first is the main baseline.
    baselines: Vec<(&'static str, HeldOutPredictions)>,
}

impl PairScorer<'_> {
    fn score_predictions(&self, predictions: &HeldOutPredictions, pair_indices: &[usize]) -> Scores {
        Scores(
            self.metrics
                .iter()
                .map(|&metric| (metric, self.eval_pairs.score(metric, predictions, pair_indices)))
                .collect(),
        )
    }

    fn score_with_baselines(&self, pair_indices: &[usize]) -> InteractionScores {
        let (_, main_baseline) = &self.baselines[0];
        InteractionScores {
            users: self.eval_pairs.group_by_user(pair_indices).count() as u64,
            pairs: pair_indices.len() as u64,
            metrics: self.score_predictions(&self.predictions, pair_indices),
            baseline: self.score_predictions(main_baseline, pair_indices),
            baselines: self
                .baselines
                .iter()
                .map(|(name, predictions)| (*name, self.score_predictions(predictions, pair_indices)))
                .collect(),
        }
    }

    fn score_segments(&self, segments: Vec<(Cell, Vec<usize>)>) -> Vec<RecommenderSegment> {
        segments
            .into_iter()
            .map(|(value, pair_indices)| RecommenderSegment { value, scores: self.score_with_baselines(&pair_indices) })
            .collect()
    }

    fn compare_with(&self, name: &str, other_predictions: &HeldOutPredictions) -> ScoreComparison {
        let (metric, pair_indices) = (self.metrics[0], self.eval_pairs.all_pair_indices());
        let estimates = self
            .eval_pairs
            .score_with_standard_error(metric, &self.predictions, &pair_indices)
            .zip(self.eval_pairs.score_with_standard_error(metric, other_predictions, &pair_indices));
        let paired = estimates.and_then(|(estimate, other)| PairedDifference::new(metric, &estimate, &other));
        ScoreComparison {
            name: name.to_owned(),
            metrics: self.score_predictions(other_predictions, &pair_indices),
            difference: paired,
        }
    }

    fn best_baseline(&self) -> Option<ScoreComparison> {
        let sign = if self.metrics[0].higher_is_better() { 1.0 } else { -1.0 };
        let signed_score = |comparison: &ScoreComparison| {
            let Scores(metric_scores) = &comparison.metrics;
            let (_, first_metric_score) = metric_scores[0];
            first_metric_score.map_or(f64::NEG_INFINITY, |score| sign * score)
        };
        let comparisons = self.baselines.iter().map(|(name, predictions)| self.compare_with(name, predictions));
        comparisons.max_by(|one, other| signed_score(one).total_cmp(&signed_score(other)))
    }
}
