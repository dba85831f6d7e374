//! Draws a binary classifier's decision threshold: its confusion matrix, and its point on the ROC and precision-recall
//! curves.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use crate::engine::trees::explain::formatting::{format_number, format_optional_percent, format_weighted_count};
use crate::engine::trees::explain::{ConfusionCounts, ThresholdCurve};
use crate::workbench::screens::results::analysis::TreeAnalysis;
use crate::workbench::widgets::plot::{Axis, Plot};
use crate::workbench::widgets::text::{self, RowWriter, max_width, table_cell};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};

const COUNT_WIDTH: usize = 10;

/// `classes` has the negative class and then the positive one. `sample_description` says which rows were scored, such
/// as "80 validation rows".
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    analysis: &TreeAnalysis,
    threshold_curve: &ThresholdCurve,
    classes: &[String],
    sample_description: &str,
) {
    let threshold = analysis.shown_threshold();
    let confusion = threshold_curve.confusion_at(threshold.value);
    let [above, below] = area.layout(&Layout::vertical([Constraint::Length(6), Constraint::Fill(1)]));
    let goal = threshold.goal.map(|goal| format!(", for {}", goal.describe())).unwrap_or_default();
    let positive_class = &classes[1];
    let detail = format!("{} if p ≥ {}{goal}", text::truncate(positive_class, 16), format_number(threshold.value));
    let inside = theme::draw_panel(buffer, above, "Threshold", &detail);
    draw_confusion_matrix(&mut RowWriter::new(buffer, inside), &confusion, classes);
    let status = match (analysis.unsaved_threshold, analysis.saved_threshold) {
        (Some(_), _) => Span::styled("! not saved: Enter saves it", theme::WARNING),
        (None, Some(_)) => coloured("✓ saved: predict uses it", theme::GREEN),
        (None, None) => muted("none is saved"),
    };
    theme::draw_styled_footnote(buffer, inside, vec![muted(format!("{sample_description} · ")), status]);

    let [left, right] = below.layout(&Layout::horizontal([Constraint::Fill(1); 2]));
    // A threshold of 0 predicts every row as positive. Its precision is the fraction of positive rows, which is also a
    // random classifier's precision.
    let (curve_points, confusion_at_zero) = (threshold_curve.plot_points(), threshold_curve.confusion_at(0.0));
    let roc_points = curve_points.iter().filter_map(|point| point.false_positive_rate.zip(point.recall));
    let inside = theme::draw_panel(buffer, left, "ROC", "recall ↑");
    let operating_point = confusion.false_positive_rate.zip(confusion.recall);
    let points = [(0.0, 0.0)].into_iter().chain(roc_points).collect();
    draw_curve(buffer, inside, "false pos. rate", points, /* chance_line_ends */ [0.0, 1.0], operating_point);
    let inside = theme::draw_panel(buffer, right, "Precision-recall", "precision ↑");
    let points = curve_points.iter().filter_map(|point| point.recall.zip(point.precision)).collect();
    draw_curve(
        buffer,
        inside,
        "recall",
        points,
        /* chance_line_ends */ [confusion_at_zero.precision.unwrap_or(0.0); 2],
        confusion.recall.zip(confusion.precision),
    );
}

fn draw_confusion_matrix(rows: &mut RowWriter, confusion: &ConfusionCounts, classes: &[String]) {
    let name_width =
        ("actual ".len() + max_width(classes) + 1).clamp(12, 22).min(usize::from(rows.remaining.width) / 4);
    let count_width = (max_width(classes) + 2).clamp(COUNT_WIDTH, 18).min(usize::from(rows.remaining.width) / 6);
    let heading =
        |class: &String| text::align_right(&text::truncate(class, count_width.saturating_sub(1)), count_width);
    let matrix_row = |actual: usize, counts: [f64; 2]| {
        let mut line = Line::from(muted(table_cell(&format!("actual {}", classes[actual]), name_width)));
        line.extend(counts.into_iter().enumerate().map(|(predicted, count)| {
            coloured(
                text::align_right(&format_weighted_count(count), count_width),
                if predicted == actual { theme::GREEN } else { theme::ORANGE },
            )
        }));
        line
    };
    let lines = [
        Line::from(muted(text::align_right("predicted", name_width + 2 * count_width))),
        Line::from(muted(" ".repeat(name_width) + &heading(&classes[0]) + &heading(&classes[1]))),
        matrix_row(0, [confusion.true_negatives, confusion.false_positives]),
        matrix_row(1, [confusion.false_negatives, confusion.true_positives]),
    ];
    let rates = [
        ("precision", confusion.precision),
        ("recall", confusion.recall),
        // The fraction of rows that are predicted as positive.
        ("alerts", confusion.alerts),
        ("false pos. rate", confusion.false_positive_rate),
    ];
    let (rate_name_width, rate_value_width) = (15, 10);
    let gap = usize::from(rows.remaining.width)
        .saturating_sub(name_width + 2 * count_width + rate_name_width + rate_value_width)
        .min(8);
    for (mut line, (name, value)) in lines.into_iter().zip(rates) {
        line.extend([
            Span::raw(" ".repeat(gap) + &text::align_left(name, rate_name_width)),
            strong(text::align_right(&format_optional_percent(value), rate_value_width)),
        ]);
        rows.line(line);
    }
}

/// `chance_line_ends` has the y values of a random classifier's line at x = 0 and x = 1.
fn draw_curve(
    buffer: &mut Buffer,
    area: Rect,
    x_title: &str,
    points: Vec<(f64, f64)>,
    chance_line_ends: [f64; 2],
    operating_point: Option<(f64, f64)>,
) {
    if points.len() < 2 && operating_point.is_none() {
        return text::draw_centred_message(
            buffer,
            area,
            text::wrap("Undefined: the rows have only one class.", area.width, theme::UNSTYLED),
        );
    }
    let unit_axis = Axis::linear(0.0, 1.0);
    let Some(plot) = Plot::draw_axes(buffer, area, unit_axis, unit_axis, x_title) else { return };
    plot.draw_line(buffer, [0.0, 1.0].into_iter().zip(chance_line_ends), theme::GREY, /* is_dashed */ true);
    plot.draw_line(buffer, points.into_iter(), theme::BLUE, /* is_dashed */ false);
    operating_point
        .into_iter()
        .for_each(|operating_point| plot.draw_symbol(buffer, operating_point, "◆", theme::STRONG.fg(theme::ORANGE)));
}
