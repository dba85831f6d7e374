//! Plots metric curves by round or by time, through a [`PlotViewport`].

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::Line;

use super::plot::{Axis, Plot};
use super::viewport::{PlotViewport, Points};
use super::{text, theme};
use crate::config::Metric;
use crate::runs::summary;
use crate::support::units;

/// Scores change steeply in this first fraction of the x axis, so the y axis is not required to cover the scores there.
const STEEP_START_FRACTION: f64 = 0.15;
/// The y axis is narrowed to leave out that steep start only if some curve has at least this many points.
const MIN_POINTS_TO_NARROW_AXIS: usize = 30;

pub struct Curve {
    pub points: Points,
    pub colour: Color,
    pub is_dashed: bool,
    /// The x coordinate of the curve's best round.
    pub best_x: Option<f64>,
    /// A letter drawn at the curve's end, which identifies its run in a comparison even without colour.
    pub letter: Option<char>,
}

impl Curve {
    fn is_in_comparison(&self) -> bool {
        self.letter.is_some()
    }

    pub fn best_point(&self) -> Option<(f64, f64)> {
        let best = self.best_x?;
        self.points.get(self.points.partition_point(|point| point.0 < best)).copied().filter(|point| point.0 == best)
    }
}

/// A reference score, such as a constant predictor's, which is drawn as a horizontal line.
pub struct Baseline {
    pub name: &'static str,
    pub line_symbol: &'static str,
    pub colour: Color,
    pub value: f64,
}

/// Draws the curves, with later ones on top, and returns the area inside the axes. If there is nothing to plot, shows
/// why and returns `None`. `full_x_range` is the x range before any zoom. Every point is an `(x, score)` pair.
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    curves: &[&Curve],
    baselines: &[Baseline],
    viewport: &PlotViewport,
    full_x_range: [f64; 2],
) -> Option<Rect> {
    let [x_min, x_max] = viewport.visible_x_range(full_x_range);
    let smoothed: Vec<_> = curves.iter().map(|curve| viewport.smooth(&curve.points)).collect();
    let visible_points: Vec<_> = curves
        .iter()
        .zip(&smoothed)
        .map(|(curve, smoothed)| points_between(smoothed.as_ref().unwrap_or(&curve.points), x_min, x_max))
        .collect();
    let Some(y_axis) =
        Axis::spanning(visible_points.iter().copied().flatten().map(|&(_, score)| score), viewport.is_log_scale)
    else {
        let message = match visible_points.iter().all(|points| points.is_empty()) {
            true => "Curves appear after the first evaluated round.",
            false if viewport.is_log_scale => "No score is above zero. Press Y for a linear scale.",
            false => "This score is undefined on these rows.",
        };
        text::draw_centred_message(buffer, area, text::wrap(message, area.width, theme::MUTED));
        return None;
    };
    let steep_end_x = x_min + (x_max - x_min) * STEEP_START_FRACTION;
    let narrowed_axis = axis_without_steep_start(&visible_points, viewport, y_axis, steep_end_x);
    let y_axis = narrowed_axis.unwrap_or(y_axis);
    let (y_min, y_max) = (y_axis.value_at_fraction(0.0), y_axis.value_at_fraction(1.0));
    let is_comparison = curves.iter().any(|curve| curve.is_in_comparison());
    // Extending the axis to a distant baseline would undo a zoom, and would squeeze compared curves together.
    let extends_to_baselines = narrowed_axis.is_none() && !viewport.is_zoomed() && !is_comparison;
    let is_drawn = |value: f64| extends_to_baselines || (y_min..=y_max).contains(&value);
    let baselines = baselines.iter().filter(|baseline| is_drawn(baseline.value));
    let y_axis =
        Axis::spanning(baselines.clone().map(|baseline| baseline.value).chain([y_min, y_max]), viewport.is_log_scale)?;
    let x_axis = Axis::linear(x_min, x_max);
    let (x_axis, x_label) =
        if viewport.is_x_axis_time { (x_axis, "seconds") } else { (x_axis.with_integer_ticks(), "round") };
    let plot = Plot::draw_axes(buffer, area, x_axis, y_axis, x_label)?;
    baselines
        .for_each(|baseline| plot.draw_horizontal_line(buffer, baseline.value, baseline.line_symbol, baseline.colour));
    viewport.cursor.into_iter().for_each(|cursor| plot.draw_vertical_line(buffer, cursor));
    for (curve, points) in curves.iter().zip(&visible_points) {
        // With a narrowed y axis, a curve starts at its first point within that range.
        let first_in_range = points.iter().position(|(_, score)| (y_min..=y_max).contains(score));
        let start = if narrowed_axis.is_some() { first_in_range.unwrap_or(0) } else { 0 };
        plot.draw_line(buffer, points[start..].iter().copied(), curve.colour, curve.is_dashed);
    }
    for (curve, points) in curves.iter().zip(&visible_points) {
        let style = theme::STRONG.fg(curve.colour);
        if let Some(best) = curve.best_point().filter(|(x, _)| (x_min..=x_max).contains(x)) {
            plot.draw_symbol(buffer, best, "◆", if curve.is_in_comparison() { style } else { theme::ACCENT });
        }
        if let Some((letter, &last_point)) = curve.letter.zip(points.last()) {
            draw_letter(buffer, &plot, letter, last_point, style);
        }
    }
    Some(plot.area)
}

fn points_between(points: &[(f64, f64)], x_min: f64, x_max: f64) -> &[(f64, f64)] {
    let start = points.partition_point(|&(x, _)| x < x_min);
    let end = points.partition_point(|&(x, _)| x <= x_max).max(start);
    &points[start..end]
}

/// Draws a curve's letter at its last point. Curves often end in the same cell, so the letter moves left past any cell
/// that holds another curve's letter or the mark of a best round.
fn draw_letter(buffer: &mut Buffer, plot: &Plot, letter: char, (x, score): (f64, f64), style: Style) {
    let Some((end_column, row)) = plot.column_of(x).zip(plot.row_of(score)) else { return };
    let is_letter_or_mark = |symbol: char| symbol.is_ascii_uppercase() || symbol == '◆';
    let is_free = |&column: &u16| !buffer[(column, row)].symbol().starts_with(is_letter_or_mark);
    if let Some(column) = (plot.area.x..=end_column).rfind(is_free) {
        buffer.set_string(column, row, letter.to_string(), style);
    }
}

/// Returns a y axis that covers only the scores after `steep_end_x`, if the steep part before it would make them look
/// flat. Returns `None`, so that every score is shown, if the plot is zoomed, has a log scale, or has its cursor in the
/// steep part.
fn axis_without_steep_start(
    curves: &[&[(f64, f64)]],
    viewport: &PlotViewport,
    full_axis: Axis,
    steep_end_x: f64,
) -> Option<Axis> {
    if viewport.is_zoomed() || viewport.is_log_scale || viewport.cursor.is_some_and(|cursor| cursor < steep_end_x) {
        return None;
    }
    let mut scores = Vec::new();
    for points in curves {
        // A curve that ends early keeps its last point in view.
        let first = points.partition_point(|point| point.0 < steep_end_x).min(points.len().saturating_sub(1));
        scores.extend(points[first..].iter().map(|point| point.1));
    }
    let span = |axis: &Axis| axis.value_at_fraction(1.0) - axis.value_at_fraction(0.0);
    let has_enough_points = curves.iter().any(|points| points.len() >= MIN_POINTS_TO_NARROW_AXIS);
    Axis::spanning(scores.into_iter(), /* is_logarithmic */ false)
        .filter(|narrowed_axis| has_enough_points && span(narrowed_axis) < span(&full_axis) / 2.0)
}

/// The text that follows the metric's name in a chart's title. Details that do not fit in `max_width` are left out.
pub fn title_details(
    viewport: &PlotViewport,
    metric: Option<Metric>,
    extra_detail: Option<String>,
    max_width: u16,
) -> String {
    let direction = metric.map(|metric| if metric.higher_is_better() { "higher is better" } else { "lower is better" });
    let details = [
        viewport.cursor.map(|cursor| format!("at {}", position_text(viewport, cursor))),
        viewport.smoothing_window().map(|point_count| format!("smoothed over {point_count}")),
        viewport.is_log_scale.then(|| "log scale".to_owned()),
        viewport.is_zoomed().then(|| "zoomed".to_owned()),
        extra_detail,
        direction.map(str::to_owned),
    ];
    let details = details.into_iter().flatten().map(|detail| vec![detail.into()]);
    text::flow_into_lines(details, " · ", max_width).first().map(Line::to_string).unwrap_or_default()
}

/// Formats an x position, such as `round 250` or `2.5 s`.
pub fn position_text(viewport: &PlotViewport, x: f64) -> String {
    if viewport.is_x_axis_time { units::seconds(x) } else { format!("round {}", units::count(x as u64)) }
}

/// Formats a score. NaN is an undefined score.
pub fn format_score(value: f64) -> String {
    summary::score_text(Some(value).filter(|value| !value.is_nan()))
}
