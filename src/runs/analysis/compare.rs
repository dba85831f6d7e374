//! Compares several runs: the settings in which they differ, and the scores that can be compared.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::difference::{HeldOutScores, RunDifference, Verdict};
use super::ranked_run::RankedRun;
use crate::config::{Config, Difference, Metric};
use crate::runs::record::basis::{Basis, Topic};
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
    pub settings: Vec<Difference>,
    /// Sentences, each a reason why some of the scores cannot be compared.
    pub warnings: Vec<Warning>,
    /// For each run after the first, how it scores against the first.
    pub differences: Vec<RunDifference>,
    /// The position of the run that is clearly better than every other, on the metric of `differences`.
    pub winner: Option<usize>,
    /// Which runs are clearly better than which.
    pub wins: Vec<Win>,
}

/// One run's score is better than another's by more than the noise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Win {
    pub metric: Metric,
    pub on_test_rows: bool,
    /// The runs' positions.
    pub winner: usize,
    pub loser: usize,
}

/// One row of the comparison table, with a cell for each run.
pub struct Row {
    pub label: String,
    pub cells: Vec<String>,
    /// In a row of scores, the positions of the best cells.
    pub best: Vec<usize>,
}

/// Scores that can be compared with each other.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ScoreRow {
    pub label: String,
    pub metric: Metric,
    /// One for each run. `None` where the run has no such score, or has one that was measured under other conditions
    /// (see [`Basis`]).
    pub values: Vec<Option<f64>>,
    /// The position of the best value, if its run is better than each of the others by more than the noise.
    pub best: Vec<usize>,
}

/// The groups of scores, in display order.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    HeldOut,
    Test,
    Latest,
    Train,
    Baseline,
}

impl Part {
    /// A run's scores on this part, and what to call them.
    fn scores<'a>(self, run: &'a Record, config: &Config) -> (&'static str, &'a Scores) {
        let has_folds = config.split.folds > 0 && !run.has_pooled_folds();
        match self {
            Self::HeldOut if run.cross_validation.is_some() => ("folds' mean", run.held_out_scores()),
            Self::HeldOut if has_folds => ("one fold's", &run.metrics.valid),
            Self::HeldOut => ("valid", &run.metrics.valid),
            Self::Test => ("test", &run.metrics.test),
            Self::Latest => ("latest", &run.metrics.latest),
            Self::Train if has_folds => ("last fold's train", &run.metrics.train),
            Self::Train => ("train", &run.metrics.train),
            Self::Baseline if has_folds => ("last fold's baseline", &run.baseline),
            Self::Baseline => ("baseline", &run.baseline),
        }
    }
}

impl Comparison {
    /// Reads the runs `ids` and compares them, with differences in the first run's first metric.
    pub fn load(store: &Store, ids: &[String]) -> Result<Self> {
        Self::load_for(store, ids, None)
    }

    /// As [`Comparison::load`], with differences in `metric` if it is given.
    pub fn load_for(store: &Store, ids: &[String], metric: Option<Metric>) -> Result<Self> {
        let runs = ids.iter().map(|id| store.record(id)).collect::<Result<_>>()?;
        let mut comparison = Self::new(runs, ids.iter().map(|id| store.config(id)).collect::<Result<_>>()?);
        let reported =
            comparison.runs.iter().flat_map(|run| run.headline().into_iter().chain(run.metrics.valid.0.clone()));
        let metrics: IndexSet<Metric> = metric.into_iter().chain(reported.map(|score| score.0)).collect();
        if ids.len() > 1 {
            let metrics = Vec::from_iter(metrics);
            let rank = |run: &Record| run.kind.is_recommender().then(|| RankedRun::load(store, run, &metrics));
            let ranked = Vec::from_iter(comparison.runs.iter().map(rank));
            for (position, &metric) in metrics.iter().enumerate() {
                comparison.measure_noise(store, &ranked, metric, position == 0);
            }
        }
        Ok(comparison)
    }

    /// Finds the wins in `metric`, and, if it is the primary metric (`is_headline`), also the differences and the
    /// winner. `ranked` has an entry for each run.
    fn measure_noise(
        &mut self,
        store: &Store,
        ranked: &[Option<Result<RankedRun>>],
        metric: Metric,
        is_headline: bool,
    ) {
        let load = |position: usize| {
            let (run, config) = (&self.runs[position], &self.configs[position]);
            match &ranked[position] {
                Some(Ok(ranked)) => Ok(HeldOutScores::of_recommender(run, config, ranked, metric)),
                Some(Err(error)) => Err(error.clone()),
                None => HeldOutScores::load(store, run, config, metric),
            }
        };
        let scores = Vec::from_iter((0..self.runs.len()).map(load));
        let scored =
            || scores.iter().enumerate().filter_map(|(position, scores)| Some((position, scores.as_ref().ok()?)));
        for (one, first_scores) in scored() {
            for (other, second_scores) in scored().filter(|(other, _)| *other < one) {
                for on_test_rows in [false, true] {
                    let (winner, loser) =
                        match first_scores.minus(second_scores, on_test_rows).map(|paired| paired.verdict) {
                            Some(Verdict::Better) => (one, other),
                            Some(Verdict::Worse) => (other, one),
                            Some(Verdict::WithinNoise) | None => continue,
                        };
                    self.wins.push(Win { metric, on_test_rows, winner, loser });
                }
            }
        }
        if is_headline {
            let first = self.runs[0].id.as_str();
            let difference = |(run, first_scores): (&Record, _)| {
                RunDifference::new([&run.id, first], metric, first_scores, &scores[0])
            };
            self.differences = self.runs.iter().zip(&scores).skip(1).map(difference).collect();
            self.winner = self.clear_winner(metric, false, &Vec::from_iter(0..self.runs.len()));
        }
    }

    /// Of the runs at these positions, the one that is clearly better than each of the others.
    fn clear_winner(&self, metric: Metric, on_test_rows: bool, candidates: &[usize]) -> Option<usize> {
        let beats = |winner, loser| winner == loser || self.wins.contains(&Win { metric, on_test_rows, winner, loser });
        let beats_all = |&winner: &usize| candidates.iter().all(|&loser| beats(winner, loser));
        candidates.iter().copied().find(beats_all).filter(|_| candidates.len() > 1)
    }

    /// Whether each run is better than the first, and which one wins, as sentences with no full stops.
    pub fn verdicts(&self) -> Vec<String> {
        let mut sentences = Vec::from_iter(self.differences.iter().map(RunDifference::sentence));
        if self.runs.len() > 2 {
            sentences.push(match self.winner {
                Some(winner) => format!("{} is clearly the best", self.runs[winner].id),
                None => "No run is clearly better than all the others".to_owned(),
            });
        }
        sentences
    }

    /// Compares what the records and configs say. No run wins, because measuring the noise needs their predictions.
    pub fn new(runs: Vec<Record>, configs: Vec<Config>) -> Self {
        let mut settings = Config::differences(&configs);
        settings.retain(|difference| difference.key != "name");
        // Until its first round, a run's config lacks the values that are inferred from the data.
        let started_runs = Vec::from_iter(runs.iter().zip(&configs).filter(|(run, _)| run.started.is_some()));
        let warnings = Warning::each(
            WarningKind::NotComparable,
            [run_warnings(&started_runs), metric_warnings(&started_runs)].concat(),
        );
        Self { runs, configs, settings, warnings, ..Self::default() }
    }

    /// Whether the runs at two positions measure `metric` in the same way on the same rows.
    /// True while the configs have yet to be read.
    pub fn are_comparable(&self, one: usize, other: usize, metric: Metric) -> bool {
        let basis = |at: usize| Some(Basis::of_metric(self.runs.get(at)?, self.configs.get(at)?, metric));
        basis(one) == basis(other)
    }

    /// Every score of every run. Scores with different bases are in different rows.
    pub fn scores(&self) -> Vec<ScoreRow> {
        let parts = [Part::HeldOut, Part::Test, Part::Latest, Part::Train, Part::Baseline];
        parts.into_iter().flat_map(|part| self.scores_on(part)).collect()
    }

    /// The runs' results, formatted as table rows. A row that is empty for every run is omitted.
    pub fn results(&self) -> Vec<Row> {
        let row = |label: &str, cell: fn(&Record) -> Option<String>| Row {
            label: label.to_owned(),
            cells: self.runs.iter().map(|run| cell(run).unwrap_or_default()).collect(),
            best: Vec::new(),
        };
        let mut rows = vec![
            row("name", |run| Some(run.name.clone())),
            row("tags", |run| Some(run.tags.join(", "))),
            row("status", |run| Some(run.status.name().to_owned())),
            row("device", |run| Some(format!("{} ({})", run.device.as_ref()?, run.device_name.as_ref()?))),
            row("rounds", |run| Some(run.rounds_out_of_limit(" of "))),
            row("rounds kept", |run| run.ensemble_rounds().or(run.best_round).map(|round| round.to_string())),
            row("split", Record::split_text),
        ];
        rows.extend(self.scores().into_iter().map(|ScoreRow { label, values, best, .. }| {
            let cells = values.iter().map(|value| value.map(units::score).unwrap_or_default()).collect();
            Row { label, cells, best }
        }));
        rows.extend([
            row("threshold", |run| run.threshold.as_ref().map(|threshold| units::score(threshold.value))),
            row("training time", |run| run.started.map(|_| units::seconds(run.seconds.train))),
            row("peak memory", |run| run.started.map(|_| units::bytes(run.memory.peak_bytes))),
            row("model", |run| run.model_hash.as_ref().map(|hash| format!("{hash:.12}"))),
        ]);
        rows.retain(|row| row.cells.iter().any(|cell| !cell.is_empty()));
        rows
    }

    fn scores_on(&self, part: Part) -> Vec<ScoreRow> {
        let mut groups = IndexMap::<(&str, Metric), IndexMap<Basis, Vec<Option<f64>>>>::new();
        for (position, (run, config)) in self.runs.iter().zip(&self.configs).enumerate() {
            let (name, scores) = part.scores(run, config);
            // The saved threshold applies only to scores of the final model.
            let uses_threshold = match part {
                Part::HeldOut => run.cross_validation.is_none(),
                Part::Test | Part::Train => true,
                Part::Latest | Part::Baseline => false,
            };
            let latest_rows = run.latest.as_ref().filter(|_| part == Part::Latest).map(|latest| latest.to_text());
            for &(metric, score) in &scores.0 {
                let mut basis = Basis::of_metric(run, config, metric);
                let threshold = run.accuracy_threshold().filter(|_| uses_threshold && metric == Metric::Accuracy);
                basis.add(Topic::Metric, "threshold", threshold.map(units::score).unwrap_or_default());
                basis.add(Topic::Split, "rows", latest_rows.clone().unwrap_or_default());
                let by_basis = groups.entry((name, metric)).or_default();
                by_basis.entry(basis).or_insert_with(|| vec![None; self.runs.len()])[position] = score;
            }
        }
        let mut rows = Vec::new();
        for (&(name, metric), by_basis) in &groups {
            let bases = Vec::from_iter(by_basis.keys());
            for (basis, values) in by_basis {
                let label = match basis.label_among(&bases).as_str() {
                    "" => format!("{name} {}", metric.name()),
                    difference => format!("{name} {} ({difference})", metric.name()),
                };
                let best = Vec::from_iter(self.best_of(part, metric, values));
                rows.push(ScoreRow { label, metric, values: values.clone(), best });
            }
        }
        rows
    }

    /// A run with no model yet has only the score of its latest round, so it does not compete.
    fn best_of(&self, part: Part, metric: Metric, values: &[Option<f64>]) -> Option<usize> {
        let has_model = |at: &usize| self.runs[*at].model_hash.is_some();
        let candidates = Vec::from_iter((0..values.len()).filter(has_model).filter(|&at| values[at].is_some()));
        // The noise is measured with no threshold.
        let has_threshold = metric.uses_threshold() && candidates.iter().any(|&at| self.runs[at].threshold.is_some());
        if has_threshold || !matches!(part, Part::HeldOut | Part::Test) {
            return None;
        }
        self.clear_winner(metric, part == Part::Test, &candidates)
    }
}

/// Differences that affect every score.
fn run_warnings(runs: &[(&Record, &Config)]) -> Vec<String> {
    let bases = Vec::from_iter(runs.iter().map(|(run, config)| Basis::of_run(run, config)));
    let Some(first) = bases.first() else { return Vec::new() };
    let names = |topic: Topic, others: &[&Basis]| {
        let differences = first.differences(others).into_iter().filter(|condition| condition.topic == topic);
        Some(Vec::from_iter(differences.map(|condition| condition.name)).join(", ")).filter(|names| !names.is_empty())
    };
    let first_to_differ = |topic: Topic| {
        let differing = |(basis, (run, _)): (&Basis, &(&Record, &Config))| {
            Some((format!("runs {} and {}", runs[0].0.id, run.id), names(topic, &[basis])?))
        };
        bases.iter().zip(runs).find_map(differing)
    };
    let all = Vec::from_iter(&bases);
    let warnings = [
        first_to_differ(Topic::Data).map(|(pair, _)| format!("the data differs between {pair}")),
        names(Topic::Target, &all).map(|keys| format!("what is predicted differs ({keys})")),
        names(Topic::Split, &all).map(|keys| format!("the split differs ({keys}), so the scores are not compared")),
    ];
    let mut warnings = Vec::from_iter(warnings.into_iter().flatten());
    if warnings.is_empty() {
        let counts = first_to_differ(Topic::Rows);
        warnings.extend(counts.map(|(pair, counted)| format!("{pair} have different numbers of {counted}")));
    }
    warnings
}

/// Differences in the definition of a held-out score.
fn metric_warnings(runs: &[(&Record, &Config)]) -> Vec<String> {
    let metrics_of = |run: &Record| Vec::from_iter(run.held_out_scores().0.iter().map(|score| score.0));
    let metrics: IndexSet<Metric> = runs.iter().flat_map(|(run, _)| metrics_of(run)).collect();
    let warning = |metric: Metric| {
        let scored = runs.iter().filter(|(run, _)| metrics_of(run).contains(&metric));
        let bases = Vec::from_iter(scored.map(|(run, config)| Basis::of_metric(run, config, metric)));
        let differences = bases.first()?.differences(&Vec::from_iter(&bases));
        let condition = differences.into_iter().find(|condition| condition.topic == Topic::Metric)?;
        Some(format!("the {} differs, so {} is not compared", condition.name, metric.name()))
    };
    metrics.into_iter().filter_map(warning).collect()
}
