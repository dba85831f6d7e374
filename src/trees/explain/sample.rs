//! A bounded sample of the validation rows, with only the columns that the trees use.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::config::Metric;
use crate::data::{self, Dataset, Part, Step, Values, Watch};
use crate::error::{Error, Result};
use crate::metrics::{self, Scored};
use crate::random::{Purpose, Stream};
use crate::slices::pick;
use crate::text::quote;
use crate::trees::Model;
use crate::trees::forest::Forest;
use crate::units;

const CELLS: usize = 16 << 20;
const ROWS: (usize, usize) = (2_000, 200_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct SampleFacts {
    /// `valid`, or `train` if no row was held out.
    pub part: &'static str,
    pub rows: u64,
    pub of: u64,
    pub weighted: bool,
}

impl SampleFacts {
    pub fn describe(&self) -> String {
        let part = if self.part == "valid" { "validation row" } else { "training row" };
        let some = if self.rows < self.of { format!("{} of ", units::count(self.rows)) } else { String::new() };
        format!("{some}{}{}", units::counted(self.of, part), if self.weighted { ", weighted" } else { "" })
    }
}

pub(super) struct Labels {
    pub targets: Vec<f64>,
    weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    pub queries: Option<Vec<u32>>,
}

impl Labels {
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub fn pick(&self, rows: &[usize]) -> Self {
        Self {
            targets: pick(&self.targets, rows),
            weights: self.weights.as_ref().map(|weights| pick(weights, rows)),
            exposures: self.exposures.as_ref().map(|exposures| pick(exposures, rows)),
            queries: self.queries.as_ref().map(|queries| pick(queries, rows)),
        }
    }

    pub fn score(&self, model: &Model, metric: Metric, margins: &[f64]) -> Option<f64> {
        let (weights, exposures, queries) =
            (self.weights.as_deref(), self.exposures.as_deref(), self.queries.as_deref());
        let rows = Scored { margins, targets: &self.targets, weights, exposures, queries };
        metrics::score(model.target(), &[metric], rows).pop().flatten()
    }
}

pub(super) struct Sample {
    pub facts: SampleFacts,
    /// Each row's number in its file. Never empty.
    pub numbers: Vec<u64>,
    /// The forest's.
    pub columns: Vec<Values>,
    pub labels: Labels,
}

/// About `most` of `count` rows, in order and at least one. A query is taken whole or not at all.
fn choose(count: usize, queries: Option<&[u32]>, most: usize) -> Vec<usize> {
    let stream = Stream::new(count as u64, Purpose::Explaining);
    let draw = |row: usize| stream.draw(queries.map_or(row as u64, |queries| queries[row].into()));
    let limit = (most as f64 / count as f64 * u64::MAX as f64) as u64;
    let limit = limit.max((0..count).map(draw).min().unwrap_or(0));
    (0..count).filter(|&row| draw(row) <= limit).collect()
}

impl Sample {
    pub fn draw(model: &Model, forest: &Forest, data: &Dataset, watch: Watch) -> Result<Self> {
        let (wanted, part, first, targets) = match data.valid_targets.is_empty() {
            true => (Part::Train, "train", 0, &data.train_targets),
            false => (Part::Valid, "valid", data.train_targets.len(), &data.valid_targets),
        };
        let (positions, classes) = (positions(model, forest, data)?, classes(model, data)?);
        let most = (CELLS / positions.len().max(1)).clamp(ROWS.0, ROWS.1);
        let chosen = choose(targets.len(), data.queries.as_ref().map(|queries| &queries[first..]), most);

        let (mut pieces, mut numbers, mut passed) = (vec![Vec::new(); positions.len()], Vec::new(), 0);
        data.source.scan_columns(&positions, &mut |batch, parts| {
            let mut rows = Vec::new();
            for row in (0..batch.rows).filter(|&row| parts[row] == wanted) {
                if chosen.get(numbers.len()) == Some(&passed) {
                    rows.push(row);
                    numbers.push(batch.first_row + row as u64);
                }
                passed += 1;
            }
            pieces
                .iter_mut()
                .zip(&batch.columns)
                .filter(|_| !rows.is_empty())
                .for_each(|(own, all)| own.push(all.pick(&rows)));
            watch(Step::Sampling.at(passed as u64, targets.len() as u64))
        })?;

        let places: Vec<_> = chosen.iter().map(|row| first + row).collect();
        let target = |&row: &usize| classes.get(targets[row] as usize).copied().unwrap_or(targets[row]);
        let labels = Labels {
            targets: chosen.iter().map(target).collect(),
            weights: data.weights.as_ref().map(|weights| pick(weights, &places)),
            exposures: data.exposures.as_ref().map(|exposures| pick(exposures, &places)),
            queries: data.queries.as_ref().map(|queries| pick(queries, &places)),
        };
        let facts =
            SampleFacts { part, rows: chosen.len() as u64, of: targets.len() as u64, weighted: data.weights.is_some() };
        Ok(Self { facts, numbers, columns: pieces.into_iter().map(|pieces| Values::concat(&pieces)).collect(), labels })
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

/// The model's position for each of the data's classes.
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
