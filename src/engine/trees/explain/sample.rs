//! Draws the sample of labelled rows on which a model is explained. It usually comes from the validation rows, and has
//! only the columns that the trees use.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::config::Metric;
use crate::data::offsets::{add_offsets, gather_offsets};
use crate::data::{self, DataStep, Dataset, LabelledRows, ProgressFn, RowLabels, RowUse, Values};
use crate::engine::metrics::ScoredRows;
use crate::engine::trees::Model;
use crate::engine::trees::forest::Forest;
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::slices::gather;
use crate::support::text::quote;
use crate::support::units;

/// The sample aims for this many cells (rows × columns). Its row count is then clamped to `MIN_ROWS..=MAX_ROWS`.
const TARGET_CELLS: usize = 16 << 20;
const MIN_ROWS: usize = 2_000;
const MAX_ROWS: usize = 200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct SampleSummary {
    /// Which rows were sampled: `valid`, `train` if no row was held out, or `file` for another file.
    #[serde(rename = "part")]
    pub row_set: &'static str,
    /// The number of rows in the sample.
    pub rows: u64,
    /// The number of rows that the sample was drawn from.
    #[serde(rename = "of")]
    pub population_rows: u64,
    pub weighted: bool,
}

impl SampleSummary {
    pub fn is_of_training_rows(&self) -> bool {
        self.row_set == "train"
    }

    /// Fails for training rows: the precision, recall and rate of positive predictions measured on them do not carry
    /// over to new rows.
    pub fn check_can_choose_threshold(&self) -> Result<()> {
        if !self.is_of_training_rows() {
            return Ok(());
        }
        Err(Error::input(
            "the run held no rows out, and a threshold that is chosen on training rows misses its goal on new ones. \
             Give new rows with `hothouse threshold RUN --data FILE`, or give the probability itself",
        ))
    }

    pub fn describe(&self) -> String {
        let row_noun = match self.row_set {
            "valid" => "validation row",
            "train" => "training row",
            _ => "row",
        };
        let sampled_prefix =
            if self.rows < self.population_rows { format!("{} of ", units::count(self.rows)) } else { String::new() };
        format!(
            "{sampled_prefix}{}{}",
            units::counted(self.population_rows, row_noun),
            if self.weighted { ", weighted" } else { "" }
        )
    }
}

/// Each sampled row's target, and its other values that are not features.
pub(super) struct Labels {
    pub targets: Vec<f64>,
    weights: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    pub queries: Option<Vec<u32>>,
    /// The base margins: one for each row and model output.
    offsets: Option<Vec<f64>>,
}

/// The labels other than the targets, for all the rows that a sample is taken from.
struct RowMetadata<'a> {
    row_count: usize,
    weights: &'a Option<Vec<f64>>,
    exposures: &'a Option<Vec<f64>>,
    queries: &'a Option<Vec<u32>>,
    offsets: &'a Option<Vec<f64>>,
}

impl Labels {
    /// The labels of the rows whose indices in `source` are `rows`. `targets` has only those rows' targets.
    fn new(targets: Vec<f64>, source: RowMetadata, rows: &[usize]) -> Self {
        Self {
            targets,
            weights: source.weights.as_ref().map(|weights| gather(weights, rows)),
            exposures: source.exposures.as_ref().map(|exposures| gather(exposures, rows)),
            queries: source.queries.as_ref().map(|queries| gather(queries, rows)),
            offsets: source.offsets.as_ref().map(|offsets| gather_offsets(offsets, source.row_count, rows)),
        }
    }

    /// Adds these rows' offsets to the forest's margins.
    pub fn add_offsets(&self, mut margins: Vec<f64>) -> Vec<f64> {
        add_offsets(&mut margins, self.offsets.as_deref());
        margins
    }

    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub fn gather(&self, rows: &[usize]) -> Self {
        let Self { targets, weights, exposures, queries, offsets } = self;
        let source = RowMetadata { row_count: targets.len(), weights, exposures, queries, offsets };
        Self::new(gather(targets, rows), source, rows)
    }

    pub fn score(&self, model: &Model, metric: Metric, margins: &[f64]) -> Option<f64> {
        let (weights, exposures, queries) =
            (self.weights.as_deref(), self.exposures.as_deref(), self.queries.as_deref());
        let rows = ScoredRows { margins, targets: &self.targets, weights, exposures, query_or_group_ids: queries };
        model.score(&[metric], rows).pop().flatten()
    }
}

pub(super) struct Sample {
    pub summary: SampleSummary,
    /// Each row's number in its file. Never empty.
    pub row_numbers: Vec<u64>,
    /// The values of each table column that the forest needs.
    pub columns: Vec<Values>,
    pub labels: Labels,
}

/// Chooses about `sample_size` of `row_count` rows at random, and always at least one. Returns their indices in
/// ascending order. For ranking, a query's rows are taken together or not at all.
fn choose_rows(row_count: usize, queries: Option<&[u32]>, sample_size: usize) -> Vec<usize> {
    let random_stream = Stream::new(/* seed */ row_count as u64, Purpose::ExplainedRows);
    // Each row draws a random `u64`, and is chosen if that is small enough. The rows of a query draw the same number.
    let draw = |row: usize| random_stream.draw(queries.map_or(row as u64, |queries| queries[row].into()));
    let sampled_fraction = sample_size as f64 / row_count as f64;
    let smallest_draw = (0..row_count).map(draw).min().unwrap_or(0);
    let max_chosen_draw = ((sampled_fraction * u64::MAX as f64) as u64).max(smallest_draw);
    (0..row_count).filter(|&row| draw(row) <= max_chosen_draw).collect()
}

/// Collects a sample while a table's batches are scanned. The *population* is the rows that the sample is drawn from,
/// such as the validation rows.
struct SampleCollector {
    /// The rows to sample, as ascending indices into the population.
    chosen_rows: Vec<usize>,
    /// The number of rows in the population.
    population_rows: usize,
    /// How many of the population's rows have been scanned.
    scanned_count: usize,
    /// For each column, the values sampled from each batch.
    chunks: Vec<Vec<Values>>,
}

impl SampleCollector {
    fn new(forest: &Forest, population_rows: usize, queries: Option<&[u32]>) -> Self {
        let column_count = forest.input_columns().len();
        let sample_size = (TARGET_CELLS / column_count.max(1)).clamp(MIN_ROWS, MAX_ROWS);
        Self {
            chosen_rows: choose_rows(population_rows, queries, sample_size),
            population_rows,
            scanned_count: 0,
            chunks: vec![Vec::new(); column_count],
        }
    }

    /// `rows` has the indices in the batch of the rows that belong to the population. Adds the chosen ones to the
    /// sample, and returns their indices in the batch.
    fn add_batch(&mut self, columns: &[Values], rows: &[usize]) -> Vec<usize> {
        // The range of `chosen_rows` that falls in this batch.
        let [from, to] = [self.scanned_count, self.scanned_count + rows.len()]
            .map(|bound| self.chosen_rows.partition_point(|&row| row < bound));
        let sampled_rows: Vec<_> =
            self.chosen_rows[from..to].iter().map(|row| rows[row - self.scanned_count]).collect();
        self.scanned_count += rows.len();
        if !sampled_rows.is_empty() {
            self.chunks.iter_mut().zip(columns).for_each(|(chunks, values)| chunks.push(values.gather(&sampled_rows)));
        }
        sampled_rows
    }

    fn finish(self, row_set: &'static str, row_numbers: Vec<u64>, labels: Labels) -> Sample {
        let summary = SampleSummary {
            row_set,
            rows: row_numbers.len() as u64,
            population_rows: self.population_rows as u64,
            weighted: labels.weights.is_some(),
        };
        let columns = self.chunks.into_iter().map(|chunks| Values::concat(&chunks)).collect();
        Sample { summary, row_numbers, columns, labels }
    }
}

impl Sample {
    pub fn of_dataset(model: &Model, forest: &Forest, data: &Dataset, on_progress: ProgressFn) -> Result<Self> {
        // The data's weights, exposures, queries and offsets list the training rows and then the validation rows.
        // `first_row` is where the rows to sample from start in those lists.
        let (use_to_sample, row_set, first_row, targets) = match data.valid_targets.is_empty() {
            true => (RowUse::Train, "train", 0, &data.train_targets),
            false => (RowUse::Valid, "valid", data.train_targets.len(), &data.valid_targets),
        };
        let (positions, model_class_indices) = (column_positions(model, forest, data)?, class_indices(model, data)?);
        let mut collector =
            SampleCollector::new(forest, targets.len(), data.queries.as_ref().map(|queries| &queries[first_row..]));
        let mut row_numbers = Vec::new();
        data.source.scan_columns(&positions, &mut |batch, row_uses| {
            let rows: Vec<_> = (0..batch.rows).filter(|&row| row_uses[row] == use_to_sample).collect();
            row_numbers
                .extend(collector.add_batch(&batch.columns, &rows).into_iter().map(|row| batch.first_row + row as u64));
            on_progress(DataStep::Sampling.progress(collector.scanned_count as u64, targets.len() as u64))
        })?;
        // Translates a row's class to the model's index for it. A numeric target has no classes, and is unchanged.
        let model_target =
            |&row: &usize| model_class_indices.get(targets[row] as usize).copied().unwrap_or(targets[row]);
        let targets = collector.chosen_rows.iter().map(model_target).collect();
        let indices_in_dataset: Vec<_> = collector.chosen_rows.iter().map(|row| first_row + row).collect();
        let Dataset { weights, exposures, queries, offsets, .. } = data;
        let row_count = data.train_targets.len() + data.valid_targets.len();
        let source = RowMetadata { row_count, weights, exposures, queries, offsets };
        Ok(collector.finish(row_set, row_numbers, Labels::new(targets, source, &indices_in_dataset)))
    }

    pub fn of_file(model: &Model, forest: &Forest, file: &mut LabelledRows, on_progress: ProgressFn) -> Result<Self> {
        let mut collector = SampleCollector::new(forest, file.labels.targets.len(), file.labels.queries.as_deref());
        let levels_of = |feature: usize| model.levels(feature).to_vec();
        file.scan((&model.fields(), forest.input_columns()), &levels_of, on_progress, &mut |columns, row_count| {
            collector.add_batch(columns, &Vec::from_iter(0..row_count));
            Ok(())
        })?;
        let (RowLabels { targets, weights, exposures, offsets, queries }, rows) =
            (&file.labels, &collector.chosen_rows);
        if rows.is_empty() {
            return Err(Error::input("none of the file's rows can be scored. Choose one with the model's target"));
        }
        let row_numbers = gather(&file.row_numbers(), rows);
        let source = RowMetadata { row_count: targets.len(), weights, exposures, queries, offsets };
        let labels = Labels::new(gather(targets, rows), source, rows);
        Ok(collector.finish("file", row_numbers, labels))
    }

    /// The indices of about `row_count` of the sample's rows.
    pub fn subsample(&self, row_count: usize) -> Vec<usize> {
        choose_rows(self.row_numbers.len(), self.labels.queries.as_deref(), row_count)
    }
}

/// The position in `data` of each table column that the forest needs. The data may have changed since training.
fn column_positions(model: &Model, forest: &Forest, data: &Dataset) -> Result<Vec<usize>> {
    let by_name: FxHashMap<_, _> =
        data.features.iter().enumerate().map(|(index, field)| (&field.name, index)).collect();
    let position = |&feature: &usize| {
        let field = model.field(feature);
        by_name.get(&field.name).copied().filter(|&index| data.features[index] == *field).ok_or_else(|| {
            Error::input(format!("the data no longer has a {} column {}", field.kind.name(), quote(&field.name)))
        })
    };
    forest.input_columns().iter().map(position).collect()
}

/// The model's class index for each of the data's classes. The indices are floats, as targets are.
fn class_indices(model: &Model, data: &Dataset) -> Result<Vec<f64>> {
    let (model_classes, data_classes) = (&model.target().classes, &data.target.classes);
    let position = |class| model_classes.iter().position(|other| other == class).map(|position| position as f64);
    let positions: Option<Vec<_>> = data_classes.iter().map(position).collect();
    // It is also an error if the model has classes but the data's target is now numeric.
    positions.filter(|positions| positions.is_empty() == model_classes.is_empty()).ok_or_else(|| {
        Error::input(format!("the data's target no longer has just the classes {}", data::quoted_list(model_classes)))
    })
}

#[cfg(test)]
mod tests {
    use super::choose_rows;

    #[test]
    fn a_sample_is_bounded_and_keeps_queries_whole() {
        assert_eq!(choose_rows(5, None, 5), [0, 1, 2, 3, 4]);
        assert!((900..1100).contains(&choose_rows(50_000, None, 1000).len()));
        // 300 queries of 10 rows each. A query's rows are 300 apart.
        let queries: Vec<_> = (0..3000).map(|row| row % 300).collect();
        let rows = choose_rows(3000, Some(&queries), 1000);
        assert!(rows.len() < 1500 && rows.iter().all(|row| rows.contains(&((row + 300) % 3000))));
        assert_eq!(choose_rows(3000, Some(&queries), 0).len(), 10);
    }
}
