//! Formats an evaluation's results as tables of text, for the command line, the workbench and the report.

use super::evaluation::{RowSetScores, SegmentScores, TreeEvaluation, WorstSegment};
use super::lift::{ActualAndPredictedMeans, LiftBand};
use crate::data::Cell;
use crate::engine::trees::explain::formatting::{NumberColumnFormat, format_number, format_percent};
use crate::runs::summary;
use crate::support::{text, units};

const MAX_SEGMENT_LABEL_WIDTH: usize = 44;
const MAX_COLUMN_NAME_WIDTH: usize = 30;

/// A table whose first column has row names, and whose other columns have numbers.
#[derive(Debug, Clone, PartialEq)]
pub struct TextTable {
    pub headers: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// One row of a table, as a `(column header, cell text)` pair for each cell.
type CellsWithHeaders = Vec<(String, String)>;

impl TextTable {
    /// `None` if there are no rows.
    fn new(rows: impl Iterator<Item = CellsWithHeaders>) -> Option<Self> {
        let (mut headers, rows): (Vec<Vec<String>>, Vec<Vec<String>>) = rows.map(|row| row.into_iter().unzip()).unzip();
        // Every row has the same headers, so the last row's are used.
        Some(Self { headers: headers.pop()?, rows })
    }
}

impl SegmentScores {
    pub fn label(&self) -> String {
        if self.value == Cell::Missing {
            "(missing)".to_owned()
        } else {
            text::shorten(&self.value.to_string(), MAX_SEGMENT_LABEL_WIDTH)
        }
    }
}

impl ActualAndPredictedMeans {
    pub fn to_text(self) -> String {
        let bias = NumberColumnFormat::of([self.actual, self.predicted]).format_signed(self.bias);
        format!("{} actual, {} predicted, a bias of {bias}", format_number(self.actual), format_number(self.predicted))
    }
}

impl TreeEvaluation {
    /// A table with a row for each segment: each value or bin of the column that the user chose to group by.
    pub fn segment_table(&self) -> Option<TextTable> {
        let segment_column = self.by.as_ref()?;
        let means_format = column_format_for_means(self.segments.iter().filter_map(|segment| segment.scores.means));
        let row = |segment: &SegmentScores| {
            let scores = &segment.scores;
            let mut cells = vec![cell(segment_column, segment.label()), cell("rows", units::count(segment.rows))];
            cells.extend(scores.positives.map(|positives| cell("positives", units::count(positives))));
            if let Some(queries) = scores.queries {
                cells.push(cell("queries scored", units::count(queries.scored)));
                let queries_with_no_relevant_row = queries.empty;
                cells.push(cell("left out", units::count(queries_with_no_relevant_row)));
            }
            cells.extend(score_cells(scores, /* max_metrics */ usize::MAX));
            let has_other_model = scores.against.is_some();
            if let Some((metric, score)) = scores.baseline.0.first().filter(|_| !has_other_model) {
                cells.push((format!("baseline {metric}"), summary::score_text(*score)));
            }
            if self.overall.means.is_some() {
                cells.extend(mean_cells(scores.means, means_format));
            }
            if let Some(interval) = scores.interval {
                cells.push(cell("coverage", format!("{:.1} %", 100.0 * interval.coverage)));
                cells.push(cell("width", units::significant_digits(interval.width)));
            }
            cells.extend(other_model_cells(scores));
            cells
        };
        TextTable::new(self.segments.iter().map(row))
    }

    pub fn worst_segment_table(&self) -> Option<TextTable> {
        let means_format =
            column_format_for_means(self.worst_segments.iter().filter_map(|worst| worst.segment.scores.means));
        let row = |WorstSegment { column, segment, loss_ratio, .. }: &WorstSegment| {
            let label = format!("{}: {}", text::shorten(column, MAX_COLUMN_NAME_WIDTH), segment.label());
            let mut cells = vec![cell("worst segments", label), cell("rows", units::count(segment.rows))];
            cells.extend(score_cells(&segment.scores, /* max_metrics */ 1));
            let ratio = if *loss_ratio < 1e3 { format!("{loss_ratio:.1}x") } else { "over 1,000x".to_owned() };
            cells.push(cell("loss vs rest", ratio));
            if self.overall.means.is_some() {
                cells.extend(mean_cells(segment.scores.means, means_format));
            }
            cells.extend(other_model_cells(&segment.scores));
            cells
        };
        TextTable::new(self.worst_segments.iter().map(row))
    }

    /// A note to show if the search for the worst segments found none, or searched only a sample of the rows.
    pub fn segment_search_note(&self) -> Option<String> {
        let searched_count = self.searched_rows?;
        if self.worst_segments.is_empty() {
            return Some("No segment of a feature has a higher loss than chance would give it".to_owned());
        }
        (searched_count < self.rows.scored)
            .then(|| format!("The worst segments are of {} sampled rows", units::count(searched_count)))
    }

    /// A table with a row for each band (about a decile) of the predictions, highest first.
    pub fn lift_text_table(&self) -> Option<TextTable> {
        let bands = &self.lift.as_ref()?.bands;
        let means_format = column_format_for_means(bands.iter().map(|band| band.means));
        let row = |(position, band): (usize, &LiftBand)| {
            let label = if position == 0 { "1 (highest)".to_owned() } else { (position + 1).to_string() };
            let mut cells = vec![cell("by prediction", label), cell("rows", units::count(band.rows))];
            cells.extend(mean_cells(Some(band.means), means_format));
            cells.extend(band.lift.map(|lift| cell("lift", format!("{lift:.2}"))));
            cells
                .extend(band.captured.map(|cumulative_fraction| cell("captured", format_percent(cumulative_fraction))));
            cells
        };
        TextTable::new(bands.iter().enumerate().map(row))
    }
}

fn cell(header: &str, text: String) -> (String, String) {
    (header.to_owned(), text)
}

fn column_format_for_means(means: impl Iterator<Item = ActualAndPredictedMeans>) -> NumberColumnFormat {
    NumberColumnFormat::of(means.flat_map(|means| [means.actual, means.predicted]))
}

fn score_cells(scores: &RowSetScores, max_metrics: usize) -> CellsWithHeaders {
    scores
        .metrics
        .0
        .iter()
        .take(max_metrics)
        .map(|(metric, score)| (metric.name(), summary::score_text(*score)))
        .collect()
}

fn mean_cells(means: Option<ActualAndPredictedMeans>, means_format: NumberColumnFormat) -> CellsWithHeaders {
    let texts = means.map(|means| {
        [
            means_format.format(means.actual),
            means_format.format(means.predicted),
            means_format.format_signed(means.bias),
        ]
    });
    ["actual", "predicted", "bias"].map(str::to_owned).into_iter().zip(texts.unwrap_or_default()).collect()
}

/// Two cells for a comparison with another model: that model's score on the first metric, and whether the evaluated
/// model scores better.
fn other_model_cells(scores: &RowSetScores) -> CellsWithHeaders {
    let Some(other) = &scores.against else { return Vec::new() };
    let Some((metric, score)) = other.metrics.0.first() else { return Vec::new() };
    let other_name = &other.run;
    vec![
        (format!("{other_name} {metric}"), summary::score_text(*score)),
        (format!("against {other_name}"), other.difference.map(|difference| difference.to_text()).unwrap_or_default()),
    ]
}
