//! The panels for a hyperparameter search (a sweep or a `tune` run): the best score over time, and the importance of
//! each setting.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::bars;
use super::plot::{Axis, Plot};
use super::text::{self, RowWriter};
use super::theme::{self, coloured, muted};
use crate::runs::SearchReport;
use crate::support::units;

/// A setting with a smaller fraction of the total importance is not shown, since it would round to 0 %.
const MIN_IMPORTANCE: f64 = 0.005;
const PERCENT_WIDTH: usize = 6;

/// Plots the better half of the trials as dots, the best score so far as a line, and the default settings' score as a
/// dashed line. `planned_seconds` is the search's planned length.
pub fn draw_best_so_far(buffer: &mut Buffer, area: Rect, report: &SearchReport, planned_seconds: Option<f64>) {
    let default_score_text = report.default_score.map(|score| format!("defaults {}", units::significant_digits(score)));
    let inside =
        theme::draw_panel(buffer, area, &format!("Best {}", report.metric), &default_score_text.unwrap_or_default());
    // Each point is the search's elapsed seconds when a trial ended, and that trial's score.
    let all_points = Vec::from_iter(
        report.trials.iter().filter_map(|trial| Some((trial.result.ended_at_seconds, trial.result.score?))),
    );
    // The trials are ordered best first. The worse half may score so badly that the best-so-far line would look flat.
    let points = &all_points[..all_points.len().div_ceil(2)];
    let visible_scores = points.iter().map(|(_, score)| *score);
    let best_scores = report.best_so_far.iter().map(|improvement| improvement.score);
    let Some(y_axis) =
        Axis::spanning(visible_scores.chain(best_scores).chain(report.default_score), /* is_logarithmic */ false)
    else {
        return text::draw_centred_message(buffer, inside, vec![muted("No trial has a score yet.").into()]);
    };
    let elapsed_seconds = report.trials.iter().map(|trial| trial.result.ended_at_seconds).fold(0.0, f64::max);
    let x_max = planned_seconds.unwrap_or(0.0).max(elapsed_seconds).max(1.0);
    let Some(plot) = Plot::draw_axes(buffer, inside, Axis::linear(0.0, x_max), y_axis, /* x_title */ "s") else {
        return;
    };
    if let Some(score) = report.default_score {
        plot.draw_line(buffer, [(0.0, score), (x_max, score)].into_iter(), theme::GREY, /* is_dashed */ true);
    }
    for &point in points {
        plot.draw_symbol(buffer, point, "·", theme::BLUE);
    }
    // The line is a step function: each best score holds until the next improvement.
    let step_ends = report.best_so_far.iter().skip(1).map(|next| next.seconds).chain([elapsed_seconds]);
    let line = report
        .best_so_far
        .iter()
        .zip(step_ends)
        .flat_map(|(improvement, end)| [(improvement.seconds, improvement.score), (end, improvement.score)]);
    plot.draw_line(buffer, line, theme::GREEN, /* is_dashed */ false);
    if let Some(best) = report.best_so_far.last() {
        plot.draw_symbol(buffer, (best.seconds, best.score), "●", theme::ACCENT);
    }
}

pub fn draw_importance(buffer: &mut Buffer, area: Rect, report: &SearchReport) {
    let inside = theme::draw_panel(buffer, area, "Key settings", "");
    let important_settings =
        Vec::from_iter(report.importance.iter().filter(|setting| setting.fraction >= MIN_IMPORTANCE));
    let Some(largest) = important_settings.first().map(|setting| setting.fraction) else {
        return text::draw_centred_message(buffer, inside, vec![muted("No setting stands out yet.").into()]);
    };
    let name = |key: &str| key.rsplit('.').next().unwrap_or(key).to_owned();
    let name_width = text::max_width(important_settings.iter().map(|setting| name(&setting.key))) + 1;
    let bar_width = usize::from(inside.width).saturating_sub(name_width + PERCENT_WIDTH);
    let mut rows = RowWriter::new(buffer, inside);
    for setting in important_settings {
        rows.line(vec![
            Span::raw(text::align_left(&name(&setting.key), name_width)),
            coloured(text::align_left(&bars::bar_text(setting.fraction / largest, bar_width), bar_width), theme::BLUE),
            Span::raw(text::align_right(&format!("{:.0} %", 100.0 * setting.fraction), PERCENT_WIDTH)),
        ]);
    }
}
