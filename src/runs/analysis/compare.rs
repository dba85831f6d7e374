//! Compares several runs: the settings in which they differ, and the scores that can be compared.
//!
//! One run is *clearly better* than another if the 95 % confidence interval of the difference between their scores
//! excludes 0. A run's *position* is its index in [`Comparison::runs`].

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::paired_difference::{HeldOutScores, HeldOutSet, RunDifference, Verdict};
use super::recommender_scores::RecommenderScores;
use crate::config::{Config, Metric, SettingDifference};
use crate::runs::record::comparability::{ConditionKind, ScoreConditions};
use crate::runs::{Record, Scores, Store};
use crate::support::error::Result;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Comparison {
    pub runs: Vec<Record>,
    /// One for each run.
    pub configs: Vec<Config>,
    /// The settings that differ between the runs, apart from the name.
    pub differing_settings: Vec<SettingDifference>,
    /// Each warning gives a reason why some of the scores cannot be compared.
    pub warnings: Vec<Warning>,
    /// For each run after the first, how it scores against the first.
    pub score_differences: Vec<RunDifference>,
    /// The position of the run that is clearly better than every other, on the metric of `score_differences`.
    pub winner: Option<usize>,
    /// Every pair of runs in which one is clearly better than the other.
    pub wins: Vec<Win>,
}

/// Records that one run is clearly better than another, on one metric and one set of held-out rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Win {
    pub metric: Metric,
    pub held_out_set: HeldOutSet,
    /// The positions of the two runs in the comparison.
    pub winner: usize,
    pub loser: usize,
}

/// One row of the comparison table, with a cell for each run.
pub struct ComparisonRow {
    pub label: String,
    pub cells: Vec<String>,
    /// In a row of scores, the positions of the best cells.
    pub best_columns: Vec<usize>,
}

/// Scores that can be compared with each other.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ScoreRow {
    pub label: String,
    pub metric: Metric,
    /// One for each run. `None` where the run has no such score, or has one that was measured under other conditions
    /// (see [`ScoreConditions`]).
    pub values: Vec<Option<f64>>,
    /// The position of the best value, if its run is clearly better than each of the others. Otherwise empty.
    pub best: Vec<usize>,
}

/// The groups of scores, in display order.
#[derive(Clone, Copy, PartialEq)]
enum ScoreGroup {
    HeldOut,
    Test,
    OutOfTime,
    Train,
    Baseline,
}

impl ScoreGroup {
    /// A run's scores in this group, with their label.
    fn scores<'a>(self, run: &'a Record, config: &Config) -> (&'static str, &'a Scores) {
        let is_cross_validated = config.split.folds > 0;
        // A cross-validated run's `metrics` are those of one fold, unless its folds' predictions were scored together.
        let scores_are_of_one_fold = is_cross_validated && !run.has_pooled_fold_scores();
        let has_finished_folds = run.cross_validation.is_some();
        match self {
            Self::HeldOut if has_finished_folds => ("folds' mean", run.held_out_scores()),
            Self::HeldOut if scores_are_of_one_fold => ("one fold's", &run.metrics.valid),
            Self::HeldOut => ("valid", &run.metrics.valid),
            Self::Test => ("test", &run.metrics.test),
            // The label is named after the setting `eval.latest`, which turns the out-of-time score on.
            Self::OutOfTime => ("latest", &run.metrics.out_of_time),
            Self::Train if scores_are_of_one_fold => ("last fold's train", &run.metrics.train),
            Self::Train => ("train", &run.metrics.train),
            Self::Baseline if scores_are_of_one_fold => ("last fold's baseline", &run.baseline),
            Self::Baseline => ("baseline", &run.baseline),
        }
    }

    /// The conditions under which a run's score in this group was measured.
    fn conditions(self, run: &Record, config: &Config, metric: Metric) -> ScoreConditions {
        // The run's saved decision threshold applies only to scores of the final model.
        let uses_threshold = match self {
            Self::HeldOut => run.cross_validation.is_none(),
            Self::Test | Self::Train => true,
            Self::OutOfTime | Self::Baseline => false,
        };
        let threshold = run.threshold_used_for_accuracy().filter(|_| uses_threshold && metric == Metric::Accuracy);
        let threshold_text = threshold.map(units::significant_digits).unwrap_or_default();
        let out_of_time = run.out_of_time.as_ref().filter(|_| self == Self::OutOfTime);
        let out_of_time_text = out_of_time.map(|out_of_time| out_of_time.to_text()).unwrap_or_default();

        let mut conditions = ScoreConditions::of_metric(run, config, metric);
        conditions.add(ConditionKind::Metric, "threshold", threshold_text);
        conditions.add(ConditionKind::Split, "rows", out_of_time_text);
        conditions
    }
}

impl Comparison {
    /// Reads the runs `ids` and compares them. Score differences are measured in the first run's primary metric.
    pub fn load(store: &Store, ids: &[String]) -> Result<Self> {
        Self::load_with_metric(store, ids, None)
    }

    /// As [`Comparison::load`], but score differences are measured in `metric` if it is given.
    pub fn load_with_metric(store: &Store, ids: &[String], metric: Option<Metric>) -> Result<Self> {
        let runs = ids.iter().map(|id| store.record(id)).collect::<Result<_>>()?;
        let mut comparison = Self::new(runs, ids.iter().map(|id| store.config(id)).collect::<Result<_>>()?);
        let reported_scores =
            comparison.runs.iter().flat_map(|run| run.primary_score().into_iter().chain(run.metrics.valid.0.clone()));
        let metrics: IndexSet<Metric> = metric.into_iter().chain(reported_scores.map(|(metric, _)| metric)).collect();
        if ids.len() > 1 {
            let metrics = Vec::from_iter(metrics);
            let load_recommender =
                |run: &Record| run.kind.is_recommender().then(|| RecommenderScores::load(store, run, &metrics));
            let recommender_scores = Vec::from_iter(comparison.runs.iter().map(load_recommender));
            for (position, &metric) in metrics.iter().enumerate() {
                comparison.find_significant_wins(
                    store,
                    &recommender_scores,
                    metric,
                    /* is_primary_metric */ position == 0,
                );
            }
        }
        Ok(comparison)
    }

    /// Adds the wins in `metric` to `self.wins`. For the primary metric, it also sets the score differences and the
    /// overall winner. `recommender_scores` has an entry for each run, which is `None` for boosted trees.
    fn find_significant_wins(
        &mut self,
        store: &Store,
        recommender_scores: &[Option<Result<RecommenderScores>>],
        metric: Metric,
        is_primary_metric: bool,
    ) {
        let load_scores = |position: usize| {
            let (run, config) = (&self.runs[position], &self.configs[position]);
            match &recommender_scores[position] {
                Some(Ok(recommender_scores)) => {
                    Ok(HeldOutScores::of_recommender(run, config, recommender_scores, metric))
                }
                Some(Err(error)) => Err(error.clone()),
                None => HeldOutScores::load(store, run, config, metric),
            }
        };
        let scores = Vec::from_iter((0..self.runs.len()).map(load_scores));
        let scored_runs =
            || scores.iter().enumerate().filter_map(|(position, scores)| Some((position, scores.as_ref().ok()?)));
        for (later, later_scores) in scored_runs() {
            for (earlier, earlier_scores) in scored_runs().filter(|(earlier, _)| *earlier < later) {
                for held_out_set in [HeldOutSet::Valid, HeldOutSet::Test] {
                    let difference = later_scores.paired_difference(earlier_scores, held_out_set);
                    let (winner, loser) = match difference.map(|difference| difference.verdict) {
                        Some(Verdict::Better) => (later, earlier),
                        Some(Verdict::Worse) => (earlier, later),
                        Some(Verdict::WithinNoise) | None => continue,
                    };
                    self.wins.push(Win { metric, held_out_set, winner, loser });
                }
            }
        }
        if is_primary_metric {
            let first_id = self.runs[0].id.as_str();
            let difference_from_first =
                |(run, run_scores): (&Record, _)| RunDifference::new(&run.id, first_id, metric, run_scores, &scores[0]);
            self.score_differences = self.runs.iter().zip(&scores).skip(1).map(difference_from_first).collect();
            self.winner = self.clear_winner(metric, HeldOutSet::Valid, &Vec::from_iter(0..self.runs.len()));
        }
    }

    /// Of the runs at these positions, the one that is clearly better than each of the others.
    fn clear_winner(&self, metric: Metric, held_out_set: HeldOutSet, candidates: &[usize]) -> Option<usize> {
        let beats = |winner, loser| winner == loser || self.wins.contains(&Win { metric, held_out_set, winner, loser });
        let beats_all = |&winner: &usize| candidates.iter().all(|&loser| beats(winner, loser));
        candidates.iter().copied().find(beats_all).filter(|_| candidates.len() > 1)
    }

    /// Sentences that say whether each run is better than the first run, and which run wins. They have no full stops.
    pub fn verdicts(&self) -> Vec<String> {
        let mut sentences = Vec::from_iter(self.score_differences.iter().map(RunDifference::to_sentence));
        if self.runs.len() > 2 {
            sentences.push(match self.winner {
                Some(winner) => format!("{} is clearly the best", self.runs[winner].id),
                None => "No run is clearly better than all the others".to_owned(),
            });
        }
        sentences
    }

    /// Builds a comparison from the records and configs alone. It has no wins, because testing significance needs the
    /// runs' predictions.
    pub fn new(runs: Vec<Record>, configs: Vec<Config>) -> Self {
        let mut differing_settings = Config::differences(&configs);
        differing_settings.retain(|difference| difference.key != "name");
        // Only runs that have started training are checked for warnings. Until then, a run's config lacks the values
        // that are inferred from the data.
        let started_runs = Vec::from_iter(runs.iter().zip(&configs).filter(|(run, _)| run.started.is_some()));
        let warnings = Warning::from_texts(
            WarningKind::NotComparable,
            [data_and_split_warnings(&started_runs), metric_warnings(&started_runs)].concat(),
        );
        Self { runs, configs, differing_settings, warnings, ..Self::default() }
    }

    /// Whether the runs at two positions measure `metric` in the same way on the same rows. Also true if `configs` is
    /// empty, as it is in the workbench until the configs have been read.
    pub fn are_comparable(&self, first: usize, second: usize, metric: Metric) -> bool {
        let conditions = |position: usize| {
            Some(ScoreConditions::of_metric(self.runs.get(position)?, self.configs.get(position)?, metric))
        };
        conditions(first) == conditions(second)
    }

    /// Every score of every run. Scores that were measured under different conditions are in different rows.
    pub fn score_rows(&self) -> Vec<ScoreRow> {
        let score_groups =
            [ScoreGroup::HeldOut, ScoreGroup::Test, ScoreGroup::OutOfTime, ScoreGroup::Train, ScoreGroup::Baseline];
        score_groups.into_iter().flat_map(|group| self.score_rows_of(group)).collect()
    }

    /// The runs' results, formatted as table rows. A row that is empty for every run is omitted.
    pub fn result_rows(&self) -> Vec<ComparisonRow> {
        let row = |label: &str, cell: fn(&Record) -> Option<String>| ComparisonRow {
            label: label.to_owned(),
            cells: self.runs.iter().map(|run| cell(run).unwrap_or_default()).collect(),
            best_columns: Vec::new(),
        };
        let mut rows = vec![
            row("name", |run| Some(run.name.clone())),
            row("tags", |run| Some(run.tags.join(", "))),
            row("status", |run| Some(run.status.name().to_owned())),
            row("device", |run| Some(format!("{} ({})", run.device.as_ref()?, run.device_name.as_ref()?))),
            row("rounds", |run| Some(run.rounds_and_limit_text(/* separator */ " of "))),
            row("rounds kept", |run| run.ensemble_rounds().or(run.best_round).map(|round| round.to_string())),
            row("split", Record::split_text),
        ];
        rows.extend(self.score_rows().into_iter().map(|ScoreRow { label, values, best, .. }| {
            let cells = values.iter().map(|value| value.map(units::significant_digits).unwrap_or_default()).collect();
            ComparisonRow { label, cells, best_columns: best }
        }));
        rows.extend([
            row("threshold", |run| run.threshold.as_ref().map(|threshold| units::significant_digits(threshold.value))),
            row("training time", |run| run.started.map(|_| units::seconds(run.seconds.train))),
            row("peak memory", |run| run.started.map(|_| units::bytes(run.memory.peak_bytes))),
            row("model", |run| run.model_hash.as_ref().map(|hash| format!("{hash:.12}"))),
        ]);
        rows.retain(|row| row.cells.iter().any(|cell| !cell.is_empty()));
        rows
    }

    fn score_rows_of(&self, group: ScoreGroup) -> Vec<ScoreRow> {
        // For each label and metric, and then for each set of conditions, this holds a value for each run.
        let mut values_by_score = IndexMap::<(&str, Metric), IndexMap<ScoreConditions, Vec<Option<f64>>>>::new();
        for (position, (run, config)) in self.runs.iter().zip(&self.configs).enumerate() {
            let (group_label, scores) = group.scores(run, config);
            for &(metric, score) in &scores.0 {
                let by_conditions = values_by_score.entry((group_label, metric)).or_default();
                let conditions = group.conditions(run, config, metric);
                by_conditions.entry(conditions).or_insert_with(|| vec![None; self.runs.len()])[position] = score;
            }
        }
        let mut rows = Vec::new();
        for (&(group_label, metric), by_conditions) in &values_by_score {
            let all_conditions = Vec::from_iter(by_conditions.keys());
            for (conditions, values) in by_conditions {
                let label = match conditions.describe_differences(&all_conditions).as_str() {
                    "" => format!("{group_label} {}", metric.name()),
                    difference => format!("{group_label} {} ({difference})", metric.name()),
                };
                let best = Vec::from_iter(self.best_position(group, metric, values));
                rows.push(ScoreRow { label, metric, values: values.clone(), best });
            }
        }
        rows
    }

    /// The position of the run that clearly wins a row of scores. A run with no model yet has only the score of its
    /// most recent round, so it does not compete.
    fn best_position(&self, group: ScoreGroup, metric: Metric, values: &[Option<f64>]) -> Option<usize> {
        let has_model = |position: &usize| self.runs[*position].model_hash.is_some();
        let candidates =
            Vec::from_iter((0..values.len()).filter(has_model).filter(|&position| values[position].is_some()));
        // Wins are computed without a decision threshold, so they do not apply to scores that use one.
        let has_threshold =
            metric.uses_threshold() && candidates.iter().any(|&position| self.runs[position].threshold.is_some());
        if has_threshold || !matches!(group, ScoreGroup::HeldOut | ScoreGroup::Test) {
            return None;
        }
        let held_out_set = if group == ScoreGroup::Test { HeldOutSet::Test } else { HeldOutSet::Valid };
        self.clear_winner(metric, held_out_set, &candidates)
    }
}

/// Warnings about differences in the runs' data, targets or splits. Such a difference affects every score.
fn data_and_split_warnings(runs: &[(&Record, &Config)]) -> Vec<String> {
    let all_conditions = Vec::from_iter(runs.iter().map(|(run, config)| ScoreConditions::of_run(run, config)));
    let Some(first) = all_conditions.first() else { return Vec::new() };
    // Lists the names of the conditions of this kind in which any of `others` differs from the first run.
    let differing_names = |kind: ConditionKind, others: &[&ScoreConditions]| {
        let differences = first.differences(others).into_iter().filter(|condition| condition.kind == kind);
        Some(Vec::from_iter(differences.map(|condition| condition.name)).join(", ")).filter(|names| !names.is_empty())
    };
    // Finds the earliest run that differs from the first run in a condition of this kind. Returns text such as
    // `runs 0001 and 0003`, and the names of the conditions that differ.
    let first_differing_pair = |kind: ConditionKind| {
        let describe_difference = |(conditions, (run, _)): (&ScoreConditions, &(&Record, &Config))| {
            let (first_run, _) = runs[0];
            Some((format!("runs {} and {}", first_run.id, run.id), differing_names(kind, &[conditions])?))
        };
        all_conditions.iter().zip(runs).find_map(describe_difference)
    };
    let condition_refs = Vec::from_iter(&all_conditions);
    let warnings = [
        first_differing_pair(ConditionKind::Data).map(|(pair, _)| format!("the data differs between {pair}")),
        differing_names(ConditionKind::Target, &condition_refs)
            .map(|keys| format!("what is predicted differs ({keys})")),
        differing_names(ConditionKind::Split, &condition_refs)
            .map(|keys| format!("the split differs ({keys}), so the scores are not compared")),
    ];
    let mut warnings = Vec::from_iter(warnings.into_iter().flatten());
    // Different row counts are mentioned only if nothing above explains them.
    if warnings.is_empty() {
        let row_count_difference = first_differing_pair(ConditionKind::RowCounts);
        warnings.extend(
            row_count_difference.map(|(pair, count_names)| format!("{pair} have different numbers of {count_names}")),
        );
    }
    warnings
}

/// Warnings about metrics that the runs define differently.
fn metric_warnings(runs: &[(&Record, &Config)]) -> Vec<String> {
    let metrics_of = |run: &Record| Vec::from_iter(run.held_out_scores().0.iter().map(|&(metric, _)| metric));
    let metrics: IndexSet<Metric> = runs.iter().flat_map(|(run, _)| metrics_of(run)).collect();
    let warning = |metric: Metric| {
        let scored_runs = runs.iter().filter(|(run, _)| metrics_of(run).contains(&metric));
        let all_conditions =
            Vec::from_iter(scored_runs.map(|(run, config)| ScoreConditions::of_metric(run, config, metric)));
        let differences = all_conditions.first()?.differences(&Vec::from_iter(&all_conditions));
        let condition = differences.into_iter().find(|condition| condition.kind == ConditionKind::Metric)?;
        Some(format!("the {} differs, so {} is not compared", condition.name, metric.name()))
    };
    metrics.into_iter().filter_map(warning).collect()
}
