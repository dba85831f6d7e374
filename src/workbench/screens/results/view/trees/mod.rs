//! Draws the Results screen for a tree model: a row of view names, and the selected view.

mod classes;
mod evaluation;
mod features;
mod outline;
mod prediction_plots;
mod row;
#[cfg(test)]
mod tests;
mod threshold;
mod worst;

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Span};

use super::scores;
use crate::engine::trees::explain::{ErrorAnalysis, Task};
use crate::runs::Record;
use crate::support::error::Result;
use crate::workbench::screens::results::analysis::{AnalysisView, TreeAnalysis};
use crate::workbench::shell::app::{Click, State};
use crate::workbench::widgets::bars;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted};
use crate::workbench::widgets::zones::ClickZones;

pub fn draw(buffer: &mut Buffer, area: Rect, record: &Record, state: &State, zones: &mut ClickZones) {
    let analysis = &state.tree_analysis;
    let mut rows = RowWriter::new(buffer, area);
    let top = rows.take_rows(1).inner(Margin::new(1, 0));
    draw_view_names(rows.buffer, top, analysis, zones);
    // `sample_analysis` is the evaluation of the model on a sample of the validation rows, which only some views use.
    let sample_analysis = analysis.sample_analysis.as_ref().filter(|_| analysis.needs_sample());
    rows.lines_at_bottom(
        sample_analysis
            .map(|sample_analysis| text::warning_lines(&sample_analysis.warnings, area.width))
            .unwrap_or_default(),
    );
    let body = rows.remaining;
    let (model, sample_analysis) = match (analysis.view, &analysis.model, sample_analysis) {
        (AnalysisView::Scores, ..) => return draw_scores_view(buffer, body, record, state, zones),
        (AnalysisView::Features, Some(model), _) => return features::draw(buffer, body, analysis, model, zones),
        (AnalysisView::Trees, Some(model), _) => return outline::draw(buffer, body, analysis, model, zones),
        (AnalysisView::Segments | AnalysisView::Lift | AnalysisView::Drift, Some(_), _) => {
            return evaluation::draw(buffer, body, analysis, zones);
        }
        (AnalysisView::Rows, Some(_), _) if analysis.chosen_row.is_some() => {
            return row::draw(buffer, body, analysis, zones);
        }
        (_, Some(model), Some(sample_analysis)) => (model, sample_analysis),
        (view, ..) => {
            let inside = theme::draw_panel(buffer, body, view_name(view, analysis), "");
            return draw_placeholder(buffer, inside, analysis);
        }
    };
    let (diagnostics, sample_description) = (&sample_analysis.diagnostics, sample_analysis.sample_summary.describe());
    match (analysis.view, &diagnostics.error_analysis) {
        (AnalysisView::Calibration, _) => prediction_plots::draw_calibration(
            buffer,
            body,
            &diagnostics.calibration,
            model.task(),
            &sample_description,
        ),
        (AnalysisView::Rows, _) => worst::draw(
            buffer,
            body,
            &diagnostics.worst_rows,
            analysis.cursor_position(),
            model,
            &sample_description,
            zones,
        ),
        (_, ErrorAnalysis::Binary(curve)) => {
            threshold::draw(buffer, body, analysis, curve, &model.target().classes, &sample_description)
        }
        (_, ErrorAnalysis::Multiclass(confusion)) => {
            classes::draw(
                buffer,
                body,
                confusion,
                &model.target().classes,
                analysis.cursor_position(),
                &sample_description,
                zones,
            );
        }
        (_, ErrorAnalysis::Regression(residuals)) => {
            let residuals_area = analysis
                .interval_coverage
                .as_ref()
                .map_or(body, |coverage| prediction_plots::draw_interval_coverage(buffer, body, coverage));
            prediction_plots::draw_residuals(buffer, residuals_area, residuals, &sample_description);
        }
        (_, ErrorAnalysis::Ranking(positions)) => {
            prediction_plots::draw_relevance_by_position(buffer, body, positions, &sample_description)
        }
    }
}

fn view_name(view: AnalysisView, analysis: &TreeAnalysis) -> &'static str {
    match (view, analysis.task()) {
        (AnalysisView::Scores, _) => "Scores",
        (AnalysisView::Features, _) => "Features",
        (AnalysisView::Errors, Some(Task::Binary)) => "Threshold",
        (AnalysisView::Errors, Some(Task::Multiclass)) => "Classes",
        (AnalysisView::Errors, Some(Task::Ranking)) => "Positions",
        (AnalysisView::Errors, _) => "Residuals",
        (AnalysisView::Calibration, _) => "Calibration",
        (AnalysisView::Segments, _) => "Segments",
        (AnalysisView::Lift, _) => "Lift",
        (AnalysisView::Drift, _) => "Drift",
        (AnalysisView::Rows, _) => "Rows",
        (AnalysisView::Trees, _) => "Trees",
    }
}

fn draw_view_names(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, zones: &mut ClickZones) {
    let (mut line, views) = (Line::default(), analysis.available_views());
    // Each name has a bracket or a space on either side.
    let names_width =
        |views: &[AnalysisView]| views.iter().map(|&view| view_name(view, analysis).len() + 2).sum::<usize>();
    let has_room_for_gaps = names_width(&views) + views.len() <= usize::from(area.width);
    let gap = if has_room_for_gaps { " " } else { "" };
    // If the names do not all fit, skip the first names so that the current view's name is visible.
    let current_index = views.iter().position(|&view| view == analysis.view).unwrap_or(0);
    let first_shown_index = (0..current_index)
        .find(|&index| names_width(&views[index..=current_index]) <= area.width.into())
        .unwrap_or(current_index);
    for &view in &views[first_shown_index..] {
        let (name, start) = (view_name(view, analysis), area.x + line.width() as u16);
        line.push_span(match view == analysis.view {
            true => Span::styled(format!("[{name}]"), theme::ACCENT),
            false => Span::raw(format!(" {name} ")),
        });
        line.push_span(gap);
        zones
            .add(Rect { x: start, width: name.len() as u16 + 2, ..area }.intersection(area), Click::AnalysisView(view));
    }
    RowWriter::new(buffer, area).line(line);
}

/// Draws the scores, the top features and the shell commands. The features get the space that is left over.
fn draw_scores_view(buffer: &mut Buffer, area: Rect, record: &Record, state: &State, zones: &mut ClickZones) {
    let analysis = &state.tree_analysis;
    let [scores_area, rest] =
        area.layout(&Layout::vertical([Constraint::Length(scores::height(record)), Constraint::Fill(1)]));
    scores::draw(buffer, scores_area, record);
    let (borders_height, min_commands_height, min_shown_features) = (2, 6, 2);
    let wanted_height = (analysis.feature_gains.len().max(3) as u16).saturating_add(borders_height);
    let fitted_height = wanted_height.min(rest.height.saturating_sub(min_commands_height));
    let features_height = if fitted_height < borders_height + min_shown_features { 0 } else { fitted_height };
    let [features_area, commands_area] =
        rest.layout(&Layout::vertical([Constraint::Length(features_height), Constraint::Fill(1)]));
    let inside = theme::draw_panel(buffer, features_area, "Top features", "by % of the total gain");
    match analysis.model {
        Some(_) => features::draw_top_features(buffer, inside, &analysis.feature_gains),
        None => draw_placeholder(buffer, inside, analysis),
    }
    // A click on the top features goes to the next view, which is Features.
    zones.add(features_area, Click::Key(KeyCode::Right));
    scores::draw_commands(buffer, commands_area, record, state.non_default_store.as_deref());
}

/// Draws the error of an analysis that has failed, or the progress of one that is pending.
fn draw_placeholder(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis) {
    let lines = match (&analysis.failure, analysis.progress) {
        // The model was loaded, so the failure was in evaluating it on the run's data.
        (Some(error), _) if analysis.model.is_some() => {
            let advice = "This needs the run's data. Put it back, and press Enter.";
            text::failure_lines(&error.to_string(), advice, area.width.min(90))
        }
        (Some(error), _) => text::failure_lines(&error.to_string(), "", area.width.min(90)),
        (None, Some(progress)) if analysis.sample_analysis.is_none() => {
            let gauge = bars::gauge(
                progress.done as f64 / progress.total.max(1) as f64,
                usize::from(area.width).min(30),
                theme::BLUE,
            );
            vec![muted(format!("{}…", progress.step.description())).into(), Vec::from(gauge).into()]
        }
        _ => vec![muted("Computing…").into()],
    };
    text::draw_centred_message(buffer, area, lines);
}

/// Returns the result if it has arrived. Otherwise draws a panel with the error or a waiting message.
fn result_or_draw_placeholder<'a, T>(
    buffer: &mut Buffer,
    area: Rect,
    title: &str,
    outcome: Option<&'a Result<T>>,
) -> Option<&'a T> {
    let lines = match outcome {
        Some(Ok(answer)) => return Some(answer),
        Some(Err(error)) => text::failure_lines(&error.to_string(), "", area.width.saturating_sub(4).min(90)),
        None => vec![muted("Computing…").into()],
    };
    let inside = theme::draw_panel(buffer, area, title, "");
    text::draw_centred_message(buffer, inside, lines);
    None
}

/// A diverging bar chart, with bars on either side of zero, scaled so that all the values fit the width.
struct DivergingBars {
    negative_width: usize,
    positive_width: usize,
    /// The number of terminal cells in a bar whose value is 1.
    cells_per_unit: f64,
}

impl DivergingBars {
    fn new(values: impl Iterator<Item = f64>, width: usize) -> Self {
        let (low, high) = values.fold((0.0_f64, 0.0_f64), |(low, high), value| (low.min(value), high.max(value)));
        // The zero line takes one cell.
        let bar_cells = width.saturating_sub(1);
        let cells_per_unit = if high > low { bar_cells as f64 / (high - low) } else { 0.0 };
        let negative_width = ((-low * cells_per_unit).round() as usize).min(bar_cells);
        Self { negative_width, positive_width: bar_cells - negative_width, cells_per_unit }
    }

    fn bar(&self, value: f64) -> [Span<'static>; 3] {
        let cells =
            |value: f64, max_cells: usize| "▆".repeat(((value * self.cells_per_unit).round() as usize).min(max_cells));
        [
            coloured(text::align_right(&cells(-value, self.negative_width), self.negative_width), theme::BLUE),
            muted("│"),
            coloured(text::align_left(&cells(value, self.positive_width), self.positive_width), theme::ORANGE),
        ]
    }
}

/// Draws a list row that has a bar in it. If the cursor is on the row, only its first `highlight_width` terminal cells
/// are highlighted, because reverse video would swap the bar's filled and empty parts.
fn draw_row_with_bar(rows: &mut RowWriter, line: Line<'_>, is_current: bool, highlight_width: usize) {
    let highlighted = Rect {
        height: rows.remaining.height.min(1),
        width: rows.remaining.width.min(highlight_width as u16),
        ..rows.remaining
    };
    rows.line(line);
    if is_current {
        rows.buffer.set_style(highlighted, theme::SELECTED);
    }
}
