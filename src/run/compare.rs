//! Several runs side by side: the settings in which they differ, and whether their scores can be compared.

use serde::Serialize;

use super::{Record, Scores, Store};
use crate::config::{Config, Derivation, Difference, Metric};
use crate::error::Result;
use crate::units;

/// Besides `[split]`, the settings that decide which rows are scored, or against what.
const CHOOSING_ROWS: [&str; 10] = [
    "seed",
    "data.valid",
    "data.train_on_valid",
    "data.filter",
    "data.time",
    "data.query",
    "data.min_user_count",
    "data.min_item_count",
    "eval.include_seen",
    "eval.users",
];
const CHOOSING_TASK: [&str; 6] =
    ["data.target", "data.positive", "data.user", "data.item", "data.weight", "data.exposure"];

#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct Comparison {
    pub runs: Vec<Record>,
    /// One for each run.
    #[serde(skip)]
    pub configs: Vec<Config>,
    /// Those that differ, apart from the name.
    pub settings: Vec<Difference>,
    /// Sentences, each a reason not to trust a comparison of the scores.
    pub warnings: Vec<String>,
}

/// One fact about each run.
pub struct Row {
    pub label: String,
    pub cells: Vec<String>,
    /// For a score, which cells have the best.
    pub best: Vec<usize>,
}

impl Store {
    pub fn compare(&self, ids: &[String]) -> Result<Comparison> {
        let runs = ids.iter().map(|id| self.record(id)).collect::<Result<_>>()?;
        Ok(Comparison::new(runs, ids.iter().map(|id| self.config(id)).collect::<Result<_>>()?))
    }
}

impl Comparison {
    pub fn new(runs: Vec<Record>, configs: Vec<Config>) -> Self {
        let mut settings = Config::differences(&configs);
        settings.retain(|difference| difference.key != "name");
        // Until its first round, a run's config lacks what is worked out from the data.
        let begun = Vec::from_iter(runs.iter().zip(&configs).filter(|(run, _)| run.started.is_some()));
        let settled = Config::differences(&Vec::from_iter(begun.iter().map(|(_, config)| (*config).clone())));
        let among = |is_wanted: fn(&str) -> bool| {
            let keys = Vec::from_iter(settled.iter().map(|difference| difference.key).filter(|key| is_wanted(key)));
            (!keys.is_empty()).then(|| keys.join(", "))
        };
        let other_data = begun.iter().find(|(run, _)| run.data_hash != begun[0].0.data_hash);
        let other_target = begun.iter().any(|(_, config)| making_of_target(config) != making_of_target(begun[0].1));
        let valid_rows = |run: &Record| run.rows.map(|rows| rows.valid);
        let other_rows = begun.iter().find(|(run, _)| valid_rows(run) != valid_rows(begun[0].0));
        let warnings = [
            other_data.map(|(run, _)| format!("the data differs between runs {} and {}", begun[0].0.id, run.id)),
            among(|key| CHOOSING_TASK.contains(&key))
                .or_else(|| other_target.then(|| "data.derive".to_owned()))
                .map(|keys| format!("what is predicted differs ({keys})")),
            among(|key| key.starts_with("split.") || CHOOSING_ROWS.contains(&key))
                .map(|keys| format!("the split differs ({keys}), so the scores may be of different rows")),
        ];
        let mut warnings: Vec<_> = warnings.into_iter().flatten().collect();
        // Many settings can leave rows out, such as what counts as missing.
        if let Some((run, _)) = other_rows.filter(|_| warnings.is_empty()) {
            warnings.push(format!("runs {} and {} have different numbers of validation rows", begun[0].0.id, run.id));
        }
        Self { runs, configs, settings, warnings }
    }

    /// What each run came to, as text. A row that is empty for every run is left out.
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
            row("rounds", |run| Some(format!("{} of {}", run.rounds, run.max_rounds))),
            row("rounds kept", |run| run.best_round.map(|round| round.to_string())),
            row("split", Record::split_words),
        ];
        rows.extend(self.scores("folds' mean", |run| Some(&run.cross_validation.as_ref()?.mean)));
        rows.extend(self.scores("valid", |run| Some(&run.metrics.valid)));
        rows.extend(self.scores("test", |run| Some(&run.metrics.test)));
        rows.extend(self.scores("latest", |run| Some(&run.metrics.latest)));
        rows.extend(self.scores("train", |run| Some(&run.metrics.train)));
        rows.extend(
            self.scores("baseline", |run| Some(&run.baseline)).into_iter().map(|row| Row { best: Vec::new(), ..row }),
        );
        rows.extend([
            row("training time", |run| run.started.map(|_| units::seconds(run.seconds.train))),
            row("peak memory", |run| run.started.map(|_| units::bytes(run.memory.peak_bytes))),
            row("model", |run| run.model_hash.as_ref().map(|hash| format!("{hash:.12}"))),
        ]);
        rows.retain(|row| row.cells.iter().any(|cell| !cell.is_empty()));
        rows
    }

    fn scores(&self, part: &str, of: fn(&Record) -> Option<&Scores>) -> Vec<Row> {
        let metrics: indexmap::IndexSet<_> =
            self.runs.iter().filter_map(of).flat_map(|scores| &scores.0).map(|score| score.0).collect();
        let row = |metric: Metric| {
            let score = |run| of(run)?.0.iter().find(|score| score.0 == metric).and_then(|score| score.1);
            let scores = Vec::from_iter(self.runs.iter().map(score));
            let best =
                scores.iter().flatten().copied().reduce(if metric.higher_is_better() { f64::max } else { f64::min });
            Row {
                label: format!("{part} {}", metric.name()),
                cells: scores.iter().map(|score| score.map(units::score).unwrap_or_default()).collect(),
                best: (0..scores.len())
                    .filter(|&at| scores.iter().flatten().nth(1).is_some() && scores[at] == best)
                    .collect(),
            }
        };
        metrics.into_iter().map(row).collect()
    }
}

/// If the target is derived, its entry of `data.derive` and those that it may read.
fn making_of_target(config: &Config) -> Vec<&Derivation> {
    let mut making = Vec::<&Derivation>::new();
    for column in config.data.derive.iter().rev() {
        let is_read = making.iter().any(|later| later.expression.contains(&column.name));
        if is_read || config.data.target.as_ref() == Some(&column.name) {
            making.push(column);
        }
    }
    making
}
