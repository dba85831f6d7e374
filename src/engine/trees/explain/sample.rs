//! A bounded sample of the validation rows, with only the columns that the trees use.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::config::Metric;
use crate::data::offsets::{add_offsets, gather_offsets};
use crate::data::{self, Dataset, LabelledRows, ProgressFn, RowLabels, RowUse, Step, Values};
use crate::engine::metrics::ScoredRows;
use crate::engine::trees::Model;
use crate::engine::trees::forest::Forest;
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::slices::gather;
use crate::support::text::quote;
use crate::support::units;

const MAX_CELLS: usize = 16 << 20;
const ROW_LIMITS: (usize, usize) = (2_000, 200_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct SampleSummary {
    /// `valid`, `train` if no row was held out, or `file` for another file.
    pub part: &'static str,
    pub rows: u64,
    pub of: u64,
    pub weighted: bool,
}

impl SampleSummary {
    pub fn is_training(&self) -> bool {
        self.part == "train"
    }

    /// Refuses training rows: precision, recall and alert rates measured on them do not carry over to new rows.
    pub fn check_can_choose_threshold(&self) -> Result<()> {
        if !self.is_training() {
            return Ok(());
        }
        Err(Error::input(
            "the run held no rows out, and a threshold that is chosen on training rows misses its goal on new ones. \
             Give new rows with `hothouse threshold RUN --data FILE`, or give the probability itself",
        ))
    }

    pub fn describe(&self) -> String {
        let part = match self.part {
            "valid" => "validation row",
            "train" => "training row",
            _ => "row",
        };
        let sampled_prefix =
            if self.rows < self.of { format!("{} of ", units::count(self.rows)) } else { String::new() };
        format!("{sampled_prefix}{}{}", units::counted(self.of, part), if self.weighted { ", weighted" } else { "" })
    }
}

pub(super) struct Labels {
    pub targets: Vec<f64>,
    weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    pub queries: Option<Vec<u32>>,
    offsets: Option<Vec<f64>>,
}

/// Weights, exposures and queries.
type AuxiliaryColumns<'a> = (&'a Option<Vec<f64>>, &'a Option<Vec<f64>>, &'a Option<Vec<u32>>);

impl Labels {
    fn new(targets: Vec<f64>, (weights, exposures, queries): AuxiliaryColumns, rows: &[usize]) -> Self {
        let [weights, exposures] =
            [weights, exposures].map(|column| column.as_ref().map(|column| gather(column, rows)));
        Self {
            targets,
            weights,
            exposures,
            queries: queries.as_ref().map(|queries| gather(queries, rows)),
            offsets: None,
        }
    }

    /// Selects the offsets of these `rows` from `offsets`, which covers `count` rows.
    fn with_offsets(self, offsets: &Option<Vec<f64>>, count: usize, rows: &[usize]) -> Self {
        Self { offsets: offsets.as_ref().map(|offsets| gather_offsets(offsets, count, rows)), ..self }
    }

    /// Completes the forest's margins for these rows.
    pub fn add_offsets(&self, mut margins: Vec<f64>) -> Vec<f64> {
        add_offsets(&mut margins, self.offsets.as_deref());
        margins
    }

    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub fn gather(&self, rows: &[usize]) -> Self {
        Self::new(gather(&self.targets, rows), (&self.weights, &self.exposures, &self.queries), rows).with_offsets(
            &self.offsets,
            self.targets.len(),
            rows,
        )
    }

    pub fn score(&self, model: &Model, metric: Metric, margins: &[f64]) -> Option<f64> {
        let (weights, exposures, queries) =
            (self.weights.as_deref(), self.exposures.as_deref(), self.queries.as_deref());
        let rows = ScoredRows { margins, targets: &self.targets, weights, exposures, queries };
        model.score(&[metric], rows).pop().flatten()
    }
}

pub(super) struct Sample {
    pub summary: SampleSummary,
    /// Each row's number in its file. Never empty.
    pub numbers: Vec<u64>,
    /// The values of each of the forest's columns.
    pub columns: Vec<Values>,
    pub labels: Labels,
}

/// About `max_rows` of `count` rows, in order and at least one. A query is taken whole or not at all.
fn choose(count: usize, queries: Option<&[u32]>, max_rows: usize) -> Vec<usize> {
    let stream = Stream::new(count as u64, Purpose::Explaining);
    let draw = |row: usize| stream.draw(queries.map_or(row as u64, |queries| queries[row].into()));
    let limit = (max_rows as f64 / count as f64 * u64::MAX as f64) as u64;
    let limit = limit.max((0..count).map(draw).min().unwrap_or(0));
    (0..count).filter(|&row| draw(row) <= limit).collect()
}

/// Collects the chosen rows of a scan.
struct SampleCollector {
    /// The rows to sample, as indices among all the rows that will be offered.
    chosen: Vec<usize>,
    of: usize,
    offered: usize,
    pieces: Vec<Vec<Values>>,
}

impl SampleCollector {
    fn new(forest: &Forest, of: usize, queries: Option<&[u32]>) -> Self {
        let columns = forest.features().len();
        let max_rows = (MAX_CELLS / columns.max(1)).clamp(ROW_LIMITS.0, ROW_LIMITS.1);
        Self { chosen: choose(of, queries, max_rows), of, offered: 0, pieces: vec![Vec::new(); columns] }
    }

    /// Adds the chosen rows among `rows` to the sample, and returns them.
    fn offer(&mut self, columns: &[Values], rows: &[usize]) -> Vec<usize> {
        let [from, to] = [0, rows.len()].map(|more| self.chosen.partition_point(|&row| row < self.offered + more));
        let taken: Vec<_> = self.chosen[from..to].iter().map(|row| rows[row - self.offered]).collect();
        self.offered += rows.len();
        if !taken.is_empty() {
            self.pieces.iter_mut().zip(columns).for_each(|(pieces, values)| pieces.push(values.gather(&taken)));
        }
        taken
    }

    fn finish(self, part: &'static str, numbers: Vec<u64>, labels: Labels) -> Sample {
        let summary =
            SampleSummary { part, rows: numbers.len() as u64, of: self.of as u64, weighted: labels.weights.is_some() };
        let columns = self.pieces.into_iter().map(|pieces| Values::concat(&pieces)).collect();
        Sample { summary, numbers, columns, labels }
    }
}

impl Sample {
    pub fn of_dataset(model: &Model, forest: &Forest, data: &Dataset, on_progress: ProgressFn) -> Result<Self> {
        let (sampled_use, part, first, targets) = match data.valid_targets.is_empty() {
            true => (RowUse::Train, "train", 0, &data.train_targets),
            false => (RowUse::Valid, "valid", data.train_targets.len(), &data.valid_targets),
        };
        let (positions, classes) = (positions(model, forest, data)?, classes(model, data)?);
        let mut collector =
            SampleCollector::new(forest, targets.len(), data.queries.as_ref().map(|queries| &queries[first..]));
        let mut numbers = Vec::new();
        data.source.scan_columns(&positions, &mut |batch, row_uses| {
            let rows: Vec<_> = (0..batch.rows).filter(|&row| row_uses[row] == sampled_use).collect();
            numbers.extend(collector.offer(&batch.columns, &rows).into_iter().map(|row| batch.first_row + row as u64));
            on_progress(Step::Sampling.progress(collector.offered as u64, targets.len() as u64))
        })?;
        let target = |&row: &usize| classes.get(targets[row] as usize).copied().unwrap_or(targets[row]);
        let targets = collector.chosen.iter().map(target).collect();
        let dataset_rows: Vec<_> = collector.chosen.iter().map(|row| first + row).collect();
        Ok(collector.finish(
            part,
            numbers,
            Labels::new(targets, (&data.weights, &data.exposures, &data.queries), &dataset_rows).with_offsets(
                &data.offsets,
                data.train_targets.len() + data.valid_targets.len(),
                &dataset_rows,
            ),
        ))
    }

    pub fn of_file(model: &Model, forest: &Forest, file: &mut LabelledRows, on_progress: ProgressFn) -> Result<Self> {
        let mut collector = SampleCollector::new(forest, file.labels.targets.len(), file.labels.queries.as_deref());
        let levels = |feature: usize| model.levels(feature).to_vec();
        file.scan((&model.fields(), forest.features()), &levels, on_progress, &mut |columns, rows| {
            collector.offer(columns, &Vec::from_iter(0..rows));
            Ok(())
        })?;
        let (RowLabels { targets, weights, exposures, offsets, queries }, rows) = (&file.labels, &collector.chosen);
        if rows.is_empty() {
            return Err(Error::input("none of the file's rows can be scored. Choose one with the model's target"));
        }
        let (numbers, labels) =
            (gather(&file.numbers(), rows), Labels::new(gather(targets, rows), (weights, exposures, queries), rows));
        let labels = labels.with_offsets(offsets, targets.len(), rows);
        Ok(collector.finish("file", numbers, labels))
    }

    pub fn at_most(&self, rows: usize) -> Vec<usize> {
        choose(self.numbers.len(), self.labels.queries.as_deref(), rows)
    }
}

/// Where each of the forest's columns is among the data's, which may have changed since training.
fn positions(model: &Model, forest: &Forest, data: &Dataset) -> Result<Vec<usize>> {
    let by_name: FxHashMap<_, _> = data.features.iter().enumerate().map(|(at, field)| (&field.name, at)).collect();
    let position = |&feature: &usize| {
        let field = model.field(feature);
        by_name.get(&field.name).copied().filter(|&at| data.features[at] == *field).ok_or_else(|| {
            Error::input(format!("the data no longer has a {} column {}", field.kind.name(), quote(&field.name)))
        })
    };
    forest.features().iter().map(position).collect()
}

/// The model's class index for each of the data's classes.
fn classes(model: &Model, data: &Dataset) -> Result<Vec<f64>> {
    let (known, found) = (&model.target().classes, &data.target.classes);
    let position = |class| known.iter().position(|other| other == class).map(|position| position as f64);
    let positions: Option<Vec<_>> = found.iter().map(position).collect();
    positions
        .filter(|positions| positions.is_empty() == known.is_empty())
        .ok_or_else(|| Error::input(format!("the data's target no longer has just the classes {}", data::list(known))))
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn a_sample_is_bounded_and_keeps_queries_whole() {
        assert_eq!(choose(5, None, 5), [0, 1, 2, 3, 4]);
        assert!((900..1100).contains(&choose(50_000, None, 1000).len()));
        let queries: Vec<_> = (0..3000).map(|row| row % 300).collect();
        let rows = choose(3000, Some(&queries), 1000);
        assert!(rows.len() < 1500 && rows.iter().all(|row| rows.contains(&((row + 300) % 3000))));
        assert_eq!(choose(3000, Some(&queries), 0).len(), 10);
    }
}
