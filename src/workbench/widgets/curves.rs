//! Plots metric curves by round or by time, through a [`PlotViewport`].

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::Line;

use super::plot::{Axis, Plot};
use super::viewport::{PlotViewport, Points};
use super::{text, theme};
use crate::config::Metric;
use crate::runs::summary;
use crate::support::units;

/// Scores change steeply in this first fraction of the x axis, so they may be left outside the y range.
const STEEP_FRACTION: f64 = 0.15;
/// The y range omits the steep start only if some curve has this many points.
const MIN_POINTS_TO_NARROW_AXIS: usize = 30;

pub struct Curve {
    pub points: Points,
    pub colour: Color,
    pub is_dashed: bool,
    /// The x of its best round.
    pub best: Option<f64>,
    /// A letter drawn at the curve's end, which identifies it without colour.
    pub letter: Option<char>,
}

impl Curve {
    pub fn best_point(&self) -> Option<(f64, f64)> {
        let best = self.best?;
        self.points.get(self.points.partition_point(|point| point.0 < best)).copied().filter(|point| point.0 == best)
    }
}

pub struct Baseline {
    pub name: &'static str,
    pub mark: &'static str,
    pub colour: Color,
    pub value: f64,
}

/// Draws the curves, with later ones on top, and returns the area inside the axes. If there is nothing to plot, shows
/// why and returns `None`. `extent` is the x range before any zoom.
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    curves: &[&Curve],
    baselines: &[Baseline],
    viewport: &PlotViewport,
    extent: [f64; 2],
) -> Option<Rect> {
    let [from, to] = viewport.window(extent);
    let smoothed: Vec<_> = curves.iter().map(|curve| viewport.smooth(&curve.points)).collect();
    let visible_points = curves.iter().zip(&smoothed).map(|(curve, smoothed)| {
        let points = smoothed.as_ref().unwrap_or(&curve.points);
        let start = points.partition_point(|point| point.0 < from);
        &points[start..points.partition_point(|point| point.0 <= to).max(start)]
    });
    let visible_points: Vec<_> = visible_points.collect();
    let Some(y) = Axis::over(visible_points.iter().copied().flatten().map(|point| point.1), viewport.is_log_scale)
    else {
        let message = match visible_points.iter().all(|points| points.is_empty()) {
            true => "Curves appear after the first evaluated round.",
            false if viewport.is_log_scale => "No score is above zero. Press Y for a linear scale.",
            false => "This score is undefined on these rows.",
        };
        text::notice(buffer, area, text::wrap(message, area.width, theme::MUTED));
        return None;
    };
    let narrowed_axis = axis_without_steep_start(&visible_points, viewport, y, from + (to - from) * STEEP_FRACTION);
    let y = narrowed_axis.unwrap_or(y);
    // Extending the axis to a distant baseline would undo a zoom, and would squeeze compared curves together.
    let (low, high) = (y.value(0.0), y.value(1.0));
    let extends_to_baselines =
        narrowed_axis.is_none() && !viewport.is_zoomed() && curves.iter().all(|curve| curve.letter.is_none());
    let is_drawn = |value: f64| extends_to_baselines || (low..=high).contains(&value);
    let baselines = baselines.iter().filter(|baseline| is_drawn(baseline.value));
    let y = Axis::over(baselines.clone().map(|baseline| baseline.value).chain([low, high]), viewport.is_log_scale)?;
    let x = Axis::linear(from, to);
    let (x, name) = if viewport.is_by_time { (x, "seconds") } else { (x.with_integer_ticks(), "round") };
    let plot = Plot::draw(buffer, area, x, y, name)?;
    baselines.for_each(|baseline| plot.horizontal_line(buffer, baseline.value, baseline.mark, baseline.colour));
    viewport.cursor.into_iter().for_each(|cursor| plot.vertical_line(buffer, cursor));
    for (curve, points) in curves.iter().zip(&visible_points) {
        // With a narrowed y axis, a curve starts at its first point within that range.
        let first = points.iter().position(|point| (low..=high).contains(&point.1)).filter(|_| narrowed_axis.is_some());
        plot.line(buffer, points[first.unwrap_or(0)..].iter().copied(), curve.colour, curve.is_dashed);
    }
    for (curve, points) in curves.iter().zip(&visible_points) {
        let style = theme::STRONG.fg(curve.colour);
        if let Some(best) = curve.best_point().filter(|best| (from..=to).contains(&best.0)) {
            plot.mark(buffer, best, "◆", if curve.letter.is_some() { style } else { theme::ACCENT });
        }
        if let Some((letter, end)) = curve.letter.zip(points.last()) {
            let Some((column, row)) = plot.column(end.0).zip(plot.row(end.1)) else { continue };
            // Curves often end in the same cell, so move the letter left until it finds a free one.
            let is_free = |x: &u16| {
                !buffer[(*x, row)].symbol().starts_with(|symbol: char| symbol.is_ascii_uppercase() || symbol == '◆')
            };
            if let Some(x) = (plot.area.x..=column).rfind(is_free) {
                buffer.set_string(x, row, letter.to_string(), style);
            }
        }
    }
    Some(plot.area)
}

/// A y axis that covers only the scores from `start` on, if the steep part before `start` would flatten them. Returns
/// `None` with a zoom, a log scale or a cursor in the steep part, so that every score is shown.
fn axis_without_steep_start(
    curves: &[&[(f64, f64)]],
    viewport: &PlotViewport,
    full_axis: Axis,
    start: f64,
) -> Option<Axis> {
    if viewport.is_zoomed() || viewport.is_log_scale || viewport.cursor.is_some_and(|cursor| cursor < start) {
        return None;
    }
    let mut scores = Vec::new();
    for points in curves {
        // A curve that ends early keeps its last point in view.
        let first = points.partition_point(|point| point.0 < start).min(points.len().saturating_sub(1));
        scores.extend(points[first..].iter().map(|point| point.1));
    }
    let span = |axis: &Axis| axis.value(1.0) - axis.value(0.0);
    let is_long = curves.iter().any(|points| points.len() >= MIN_POINTS_TO_NARROW_AXIS);
    Axis::over(scores.into_iter(), false)
        .filter(|narrowed_axis| is_long && span(narrowed_axis) < span(&full_axis) / 2.0)
}

/// What a chart's title says after the metric's name, as far as `max_width` allows.
pub fn details(
    viewport: &PlotViewport,
    metric: Option<Metric>,
    extra_detail: Option<String>,
    max_width: u16,
) -> String {
    let direction = metric.map(|metric| if metric.higher_is_better() { "higher is better" } else { "lower is better" });
    let details = [
        viewport.cursor.map(|cursor| format!("at {}", position_text(viewport, cursor))),
        viewport.smoothing().map(|points| format!("smoothed over {points}")),
        viewport.is_log_scale.then(|| "log scale".to_owned()),
        viewport.is_zoomed().then(|| "zoomed".to_owned()),
        extra_detail,
        direction.map(str::to_owned),
    ];
    let details = details.into_iter().flatten().map(|detail| vec![detail.into()]);
    text::flow(details, " · ", max_width).first().map(Line::to_string).unwrap_or_default()
}

/// Formats an x position, such as `round 250` or `2.5 s`.
pub fn position_text(viewport: &PlotViewport, x: f64) -> String {
    if viewport.is_by_time { units::seconds(x) } else { format!("round {}", units::count(x as u64)) }
}

/// Formats a score. NaN is an undefined score.
pub fn format_score(value: f64) -> String {
    summary::score_text(Some(value).filter(|value| !value.is_nan()))
}
