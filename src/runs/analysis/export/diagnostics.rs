//! The sections of the HTML report that show where one run of boosted trees is wrong, and how its features affect its
//! predictions.

use std::sync::Arc;

use maud::{Markup, html};

use super::chart::{Mark, SvgChart, legend_entry, to_fractional_year};
use super::report::{html_row, html_table, section};
use crate::data::{Cell, ProgressFn};
use crate::engine::trees::Model;
use crate::engine::trees::explain::formatting::{
    format_cell, format_number, format_optional_percent, format_percent, format_weighted_count,
};
use crate::engine::trees::explain::{
    ConfusionMatrix, DependencePoint, ErrorAnalysis, FeatureGain, ModelAnalysis, Threshold, WorstRow,
    importance_by_gain,
};
use crate::runs::analysis::lift::LiftTable;
use crate::runs::{self, EvaluationOptions, PredictedRows, Record, Store, TextTable, TreeEvaluation};
use crate::support::error::Result;
use crate::support::{text, units};

const MAX_PLOTTED_FEATURES: usize = 6;
/// If a categorical feature has more levels than this, their names do not fit under a plot.
const MAX_PLOTTED_LEVELS: usize = 8;
/// With more classes than this, the confusion matrix is left out.
const MAX_MATRIX_CLASSES: usize = 12;
const MAX_WORST_ROWS: usize = 10;
/// Each of the worst rows lists this many of the features that contributed most to its prediction.
const MAX_CONTRIBUTIONS: usize = 2;
/// That list is shortened to this many characters.
const MAX_CONTRIBUTIONS_WIDTH: usize = 80;
/// The style sheet's CSS classes for the first two colours.
const FIRST_COLOUR: &str = "c0";
const SECOND_COLOUR: &str = "c1";

/// Empty unless `runs` is a single run of boosted trees. A section that cannot be computed, for example because the
/// run's data is missing, shows the reason instead.
pub fn diagnostic_sections(store: &Store, runs: &[Record]) -> Vec<Markup> {
    let [run] = runs else { return Vec::new() };
    let Ok(model) = store.model(&run.id).map(Arc::new) else { return Vec::new() };
    let on_progress: ProgressFn = &mut |_| Ok(());
    let analysis = runs::load_model_analysis(store, &run.id, model.clone(), on_progress).map(|(analysis, _)| analysis);
    let held_out_analysis = analysis.as_ref().ok().filter(|analysis| !analysis.sample_summary().is_of_training_rows());
    let errors_html = html! {
        (content_or_reason(held_out_evaluation_html(store, run, &model, on_progress)))
        @if let Some(analysis) = held_out_analysis { (confusion_and_worst_rows(&model, analysis)) }
    };
    let dependence = analysis.and_then(|analysis| partial_dependence_html(&model, &analysis));
    vec![section("Where it is wrong", errors_html), section("How the features act", content_or_reason(dependence))]
}

fn content_or_reason(content: Result<Markup>) -> Markup {
    content.unwrap_or_else(|why| html! { p.about { "Not available: " (why) } })
}

fn held_out_evaluation_html(store: &Store, run: &Record, model: &Model, on_progress: ProgressFn) -> Result<Markup> {
    let metrics = Vec::from_iter(run.metrics.valid.0.iter().map(|(metric, _)| *metric));
    let rows = PredictedRows::of_held_out(model, (store, &run.id), /* wants_test */ false, on_progress)?;
    let evaluation = TreeEvaluation::new(
        rows,
        EvaluationOptions { metrics: &metrics, with_diagnostics: true, ..EvaluationOptions::default() },
        on_progress,
    )?;
    let gini = evaluation.lift.as_ref().and_then(|lift| lift.gini);
    Ok(html! {
        p {
            "On " (units::counted(evaluation.rows.scored, "row")) " that were held out."
            @if let Some(means) = evaluation.overall.means { " Their mean is " (means.to_text()) "." }
            @if let Some(gini) = gini { " The normalised Gini is " (format!("{gini:.3}")) "." }
        }
        @for warning in &evaluation.warnings { p.remark.warning { b { "Warning: " } (warning.text) } }
        @if let Some(worst) = evaluation.worst_segment_table() {
            h3 { "Segments with a higher loss than chance would give them" }
            (numeric_table(worst))
        }
        @if let Some(note) = evaluation.segment_search_note() { p { (note) "." } }
        @if let Some((lift, band_table)) = evaluation.lift.as_ref().zip(evaluation.lift_text_table()) {
            h3 { "Actual against predicted" }
            (lift_plots(model, lift))
            details { summary { "As a table" } (numeric_table(band_table)) }
        }
    })
}

fn numeric_table(TextTable { headers, rows }: TextTable) -> Markup {
    let rows = rows.iter().map(|cells| html_row(&cells[0], &cells[1..], /* highlighted */ &[]));
    html! { div.figures { (html_table(headers, rows)) } }
}

/// A calibration plot and a cumulative gains plot, over bands of rows with similar predictions.
fn lift_plots(model: &Model, lift: &LiftTable) -> Markup {
    let (mut actual, mut predicted, mut marks) = (Vec::new(), Vec::new(), Vec::new());
    for (band_number, band) in (1..).map(f64::from).zip(&lift.bands) {
        actual.push((band_number, band.means.actual));
        predicted.push((band_number, band.means.predicted));
        marks.push(dot_mark((band_number, band.means.actual), band.means.to_text()));
    }
    let band_chart = |title: String| SvgChart {
        title,
        x_axis_title: "band, from the highest predictions down".to_owned(),
        is_x_integer: true,
        ..SvgChart::default()
    };
    let lines = vec![(FIRST_COLOUR.to_owned(), actual), (SECOND_COLOUR.to_owned(), predicted)];
    let calibration_chart =
        SvgChart { lines, marks, ..band_chart(format!("Mean {}", model.prediction_name(/* output */ 0))) };

    // `band.captured` is the fraction of the sum of the actual values that is in this band and the bands before it.
    let cumulative_gains =
        (1..).map(f64::from).zip(&lift.bands).filter_map(|(band_number, band)| Some((band_number, band.captured?)));
    let cumulative_gains = Vec::from_iter(cumulative_gains);
    let in_percent = cumulative_gains.iter().map(|&(band_number, fraction)| (band_number, 100.0 * fraction));
    let gains_chart = SvgChart {
        lines: vec![(FIRST_COLOUR.to_owned(), std::iter::once((0.0, 0.0)).chain(in_percent).collect())],
        marks: cumulative_gains
            .iter()
            .map(|&(band_number, fraction)| dot_mark((band_number, 100.0 * fraction), format_percent(fraction)))
            .collect(),
        ..band_chart("Cumulative % of the actual total".to_owned())
    };
    html! {
        ul.legend {
            (legend_entry(&format!("line {FIRST_COLOUR}"), "actual"))
            (legend_entry(&format!("line {SECOND_COLOUR}"), "predicted"))
        }
        div.plots {
            (calibration_chart.draw().unwrap_or_default())
            @if !cumulative_gains.is_empty() { (gains_chart.draw().unwrap_or_default()) }
        }
    }
}

fn dot_mark(position: (f64, f64), tooltip: String) -> Mark {
    Mark { class: FIRST_COLOUR.to_owned(), position, is_best: false, tooltip }
}

/// The confusion matrix, and the rows with the largest errors.
fn confusion_and_worst_rows(model: &Model, analysis: &ModelAnalysis) -> Markup {
    let (diagnostics, classes) = (analysis.diagnostics(), &model.target().classes);
    let matrix = match diagnostics.error_analysis {
        ErrorAnalysis::Binary(threshold_curve) => {
            let threshold = model.threshold.unwrap_or(Threshold::LIKELIER_CLASS);
            Some(threshold_curve.confusion_at(threshold.value).to_matrix())
        }
        ErrorAnalysis::Multiclass(matrix) if classes.len() <= MAX_MATRIX_CLASSES => Some(matrix),
        _ => None,
    };
    let worst_rows = &diagnostics.worst_rows[..diagnostics.worst_rows.len().min(MAX_WORST_ROWS)];
    let row_html = |(row, mut cells): (&WorstRow, Vec<String>)| {
        // `reasons` holds the largest SHAP contributions to the row's margin.
        let contributions = row
            .reasons
            .iter()
            .take(MAX_CONTRIBUTIONS)
            .map(|contribution| format!("{} {}", contribution.feature, format_cell(&contribution.value)));
        cells.push(text::shorten(&Vec::from_iter(contributions).join(", "), MAX_CONTRIBUTIONS_WIDTH));
        html_row(&cells[0], &cells[1..], /* highlighted */ &[])
    };
    let headers = WorstRow::headers(model.task()).iter().chain(&["mostly from"]).map(|header| header.to_string());
    html! {
        @if let Some(matrix) = matrix {
            h3 { "Classes" @if let Some(threshold) = model.threshold { ", at a threshold of " (format_number(threshold.value)) } }
            (numeric_table(confusion_table(classes, &matrix)))
        }
        @if !worst_rows.is_empty() {
            h3 { "The largest errors" }
            (html_table(headers.collect(), worst_rows.iter().zip(WorstRow::table_cells(worst_rows)).map(row_html)))
        }
        p.about { "Measured on " (analysis.sample_summary().describe()) "." }
    }
}

fn confusion_table(classes: &[String], matrix: &ConfusionMatrix) -> TextTable {
    let headers = ["actual \\ predicted".to_owned()].into_iter().chain(classes.iter().cloned());
    let class_row = |(class, name): (usize, &String)| {
        let counts = matrix.0[class].iter().map(|&weight| format_weighted_count(weight));
        [name.clone()]
            .into_iter()
            .chain(counts)
            .chain([matrix.recall(class), matrix.precision(class)].map(format_optional_percent))
            .collect()
    };
    TextTable {
        headers: headers.chain(["recall", "precision"].map(String::from)).collect(),
        rows: classes.iter().enumerate().map(class_row).collect(),
    }
}

fn partial_dependence_html(model: &Model, analysis: &ModelAnalysis) -> Result<Markup> {
    let plot = |FeatureGain { feature, input_index, .. }: &FeatureGain| {
        let points = analysis.partial_dependence(*input_index, /* output */ 0)?;
        Ok(dependence_plot(feature, points).draw())
    };
    let plots = importance_by_gain(model).iter().take(MAX_PLOTTED_FEATURES).map(plot).collect::<Result<Vec<_>>>()?;
    Ok(html! {
        p {
            "Partial dependence: the mean predicted " (model.prediction_name(/* output */ 0))
            " if every row had the same value of one feature."
        }
        div.plots { @for plot in plots.into_iter().flatten() { (plot) } }
    })
}

/// Plots a numeric or time feature as a line, and any other feature as a dot for each level.
fn dependence_plot(feature: &str, mut points: Vec<DependencePoint>) -> SvgChart {
    let mut chart = SvgChart { title: feature.to_owned(), ..SvgChart::default() };
    let tooltip =
        |point: &DependencePoint| format!("{}: {}", format_cell(&point.value), format_number(point.prediction));
    let x_value = |point: &DependencePoint| match point.value {
        Cell::Integer(value) => Some(value as f64),
        Cell::Number(value) => Some(value).filter(|value| value.is_finite()),
        Cell::Time(micros) => Some(to_fractional_year(micros)),
        Cell::Missing | Cell::Boolean(_) | Cell::Text(_) => None,
    };
    let is_numeric = points.iter().any(|point| x_value(point).is_some());
    if is_numeric {
        let marks =
            points.iter().filter_map(|point| Some(dot_mark((x_value(point)?, point.prediction), tooltip(point))));
        chart.marks = marks.collect();
        chart.is_x_integer = points.iter().any(|point| matches!(point.value, Cell::Integer(_)));
        chart.is_x_time = points.iter().any(|point| matches!(point.value, Cell::Time(_)));
        chart.lines = vec![(FIRST_COLOUR.to_owned(), chart.marks.iter().map(|mark| mark.position).collect())];
        // The horizontal reference line shows the prediction for a missing value.
        chart.baseline = points.iter().find(|point| point.value == Cell::Missing).map(|point| point.prediction);
        chart.x_axis_title = if chart.baseline.is_some() { "dotted: when it is missing" } else { "" }.to_owned();
        return chart;
    }
    if points.len() > MAX_PLOTTED_LEVELS {
        // The levels are sorted by prediction, so this keeps the highest and the lowest.
        points.drain(MAX_PLOTTED_LEVELS / 2..points.len() - MAX_PLOTTED_LEVELS / 2);
        chart.x_axis_title = "the highest and the lowest of its most common levels".to_owned();
    }
    chart.x_categories = points.iter().map(|point| format_cell(&point.value)).collect();
    chart.marks = (0..)
        .zip(&points)
        .map(|(index, point)| dot_mark((f64::from(index), point.prediction), tooltip(point)))
        .collect();
    chart
}
