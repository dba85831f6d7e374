//! Draws plots as inline SVG. Colours and dash patterns come from CSS classes, which the page's style sheet defines.

use std::fmt::Write;

use chrono::DateTime;
use maud::{Markup, html};

use crate::support::axis::Axis;
use crate::support::text;

/// The size and margins of a chart, in SVG units.
const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 300.0;
const LEFT_MARGIN: f64 = 68.0;
const RIGHT_MARGIN: f64 = 24.0;
const TOP_MARGIN: f64 = 12.0;
const BOTTOM_MARGIN: f64 = 44.0;
/// Keeps marks at the ends of an axis clear of the frame.
const INSET: f64 = 8.0;
/// A value's position along an axis is rounded to one of this many equal steps.
const AXIS_STEPS: usize = 10_000;
/// The total width of the category labels, in characters. Each label gets an equal part.
const CHARS_ACROSS_X_AXIS: usize = 64;
const DAYS_PER_YEAR: f64 = 365.2425;
const MICROS_PER_YEAR: f64 = DAYS_PER_YEAR * 86_400e6;

type Point = (f64, f64);

#[derive(Default)]
pub struct SvgChart {
    pub title: String,
    pub x_axis_title: String,
    pub is_x_log_scale: bool,
    pub is_x_integer: bool,
    /// Whether each x value is a time, as [`to_fractional_year`] gives it.
    pub is_x_time: bool,
    /// The category labels, if the x axis is categorical. Each x value is then an index into this list.
    pub x_categories: Vec<String>,
    /// Each line's CSS class and points. A point that is not finite makes a gap.
    pub lines: Vec<(String, Vec<Point>)>,
    pub marks: Vec<Mark>,
    /// The y value of a horizontal reference line.
    pub baseline: Option<f64>,
}

pub struct Mark {
    /// The CSS class.
    pub class: String,
    pub position: Point,
    /// Drawn as a diamond rather than a dot.
    pub is_best: bool,
    pub tooltip: String,
}

impl SvgChart {
    /// `None` if there is nothing to draw.
    pub fn draw(&self) -> Option<Markup> {
        let line_points = self.lines.iter().flat_map(|(_, points)| points.iter().copied());
        let points = line_points.chain(self.marks.iter().map(|mark| mark.position)).filter(|(_, y)| y.is_finite());
        let x = match self.x_categories.len() {
            0 => Axis::spanning(points.clone().map(|(x, _)| x), self.is_x_log_scale)?,
            category_count => Axis::linear(-0.5, category_count as f64 - 0.5),
        };
        // Draw nothing if there is no finite point.
        points.clone().next()?;
        let y = Axis::spanning(points.map(|(_, y)| y).chain(self.baseline), /* is_logarithmic */ false)?;
        let plot_area = PlotArea { x: if self.is_x_integer { x.with_integer_ticks() } else { x }, y };

        Some(html! {
            figure {
                figcaption { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(self.title) {
                    (self.axes(&plot_area))
                    @if let Some(y) = self.baseline.and_then(|baseline| plot_area.svg_y(baseline)) {
                        path.baseline d=(horizontal_line(y)) {}
                    }
                    // The first line is drawn last, so that it is on top.
                    @for (class, points) in self.lines.iter().rev() {
                        path.line.(class) d=(plot_area.line_path(points)) {}
                    }
                    @for mark in self.marks.iter().filter_map(|mark| plot_area.mark(mark)) { (mark) }
                }
            }
        })
    }

    fn axes(&self, plot_area: &PlotArea) -> Markup {
        let axis_y = HEIGHT - BOTTOM_MARGIN;
        let max_label_len = CHARS_ACROSS_X_AXIS / self.x_categories.len().max(1);
        let category_ticks = (0..)
            .zip(&self.x_categories)
            .map(|(index, name)| (f64::from(index), text::shorten(name, max_label_len.max(2))));
        let x_ticks = match self.x_categories.len() {
            0 if self.is_x_time => label_ticks_with_dates(plot_area.x.ticks(/* target_count */ 4)),
            0 => plot_area.x.ticks(/* target_count */ 6),
            _ => category_ticks.collect(),
        };
        html! {
            (svg_text("middle", ((LEFT_MARGIN + WIDTH - RIGHT_MARGIN) / 2.0, HEIGHT - 6.0), &self.x_axis_title))
            @for (value, label) in plot_area.y.ticks(/* target_count */ 5) {
                @if let Some(y) = plot_area.svg_y(value) {
                    path.grid d=(horizontal_line(y)) {}
                    (svg_text("end", (LEFT_MARGIN - 8.0, y + 4.0), &label))
                }
            }
            @for (value, label) in x_ticks {
                @if let Some(x) = plot_area.svg_x(value) {
                    path.axis d=(format!("M{x:.1} {axis_y}v4")) {}
                    (svg_text("middle", (x, axis_y + 18.0), &label))
                }
            }
            path.axis d=(horizontal_line(axis_y)) {}
        }
    }
}

/// The two axes, which map data coordinates to SVG coordinates.
struct PlotArea {
    x: Axis,
    y: Axis,
}

impl PlotArea {
    fn svg_x(&self, value: f64) -> Option<f64> {
        Some(LEFT_MARGIN + INSET + axis_fraction(&self.x, value)? * (WIDTH - LEFT_MARGIN - RIGHT_MARGIN - 2.0 * INSET))
    }

    fn svg_y(&self, value: f64) -> Option<f64> {
        Some(
            HEIGHT
                - BOTTOM_MARGIN
                - INSET
                - axis_fraction(&self.y, value)? * (HEIGHT - TOP_MARGIN - BOTTOM_MARGIN - 2.0 * INSET),
        )
    }

    fn svg_point(&self, (x, y): Point) -> Option<Point> {
        self.svg_x(x).zip(self.svg_y(y))
    }

    /// Builds an SVG path. Only the lowest and highest point in each unit of width are kept (min-max decimation), so a
    /// long curve stays small without losing its spikes.
    fn line_path(&self, points: &[Point]) -> String {
        let svg_points = Vec::from_iter(points.iter().map(|&point| self.svg_point(point)));
        let mut path = String::new();
        for subpath in svg_points.split(Option::is_none) {
            let subpath = Vec::from_iter(subpath.iter().flatten().copied());
            let pixel_columns = subpath.chunk_by(|(x, _), (next_x, _)| x.floor() == next_x.floor());
            for (index, (x, y)) in pixel_columns.flat_map(lowest_and_highest).enumerate() {
                let command = if index == 0 { 'M' } else { 'L' };
                write!(path, "{command}{x:.1} {y:.1}").ok();
            }
        }
        path
    }

    fn mark(&self, mark: &Mark) -> Option<Markup> {
        let (x, y) = self.svg_point(mark.position)?;
        let (diamond_path, dot_path) = ("m0-7 7 7-7 7-7-7z", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0");
        let shape = if mark.is_best { diamond_path } else { dot_path };
        Some(html! { path.mark.(mark.class) d=(format!("M{x:.1} {y:.1}{shape}")) { title { (mark.tooltip) } } })
    }
}

/// The points with the smallest and the largest y, in their original order.
fn lowest_and_highest(points: &[Point]) -> impl Iterator<Item = Point> {
    let by_y = |one: &usize, other: &usize| points[*one].1.total_cmp(&points[*other].1);
    let mut indices = [(0..points.len()).min_by(by_y), (0..points.len()).max_by(by_y)];
    indices.sort_unstable();
    indices.into_iter().flatten().map(|index| points[index])
}

/// A legend entry: a short line of this CSS class, and its label.
pub fn legend_entry(class: &str, label_text: &str) -> Markup {
    html! {
        li {
            svg viewBox="0 0 36 10" aria-hidden="true" { path class=(class) d="M1 5H35" {} }
            (label_text)
        }
    }
}

/// A time as a fractional year, so that the ticks of a long axis fall on whole years.
pub fn to_fractional_year(micros: i64) -> f64 {
    1970.0 + micros as f64 / MICROS_PER_YEAR
}

/// Each tick is a fractional year and its label. This replaces the labels with dates, unless all the ticks are whole
/// years.
fn label_ticks_with_dates(ticks: Vec<(f64, String)>) -> Vec<(f64, String)> {
    if ticks.iter().all(|(year, _)| (year - year.round()).abs() < 1e-9) {
        return ticks;
    }
    let are_ticks_under_a_day_apart = ticks.windows(2).any(|pair| (pair[1].0 - pair[0].0) * DAYS_PER_YEAR < 1.0);
    let date_format = if are_ticks_under_a_day_apart { "%b %-d %H:%M" } else { "%F" };
    let with_date = |(year, label): (f64, String)| {
        let time = DateTime::from_timestamp_micros(((year - 1970.0) * MICROS_PER_YEAR) as i64);
        (year, time.map_or(label, |time| time.format(date_format).to_string()))
    };
    ticks.into_iter().map(with_date).collect()
}

/// How far along the axis `value` lies, from 0 to 1.
fn axis_fraction(axis: &Axis, value: f64) -> Option<f64> {
    axis.position_index(value, AXIS_STEPS + 1).map(|step| step as f64 / AXIS_STEPS as f64)
}

/// An SVG path across the plot at this height.
fn horizontal_line(y: f64) -> String {
    format!("M{LEFT_MARGIN} {y:.1}H{}", WIDTH - RIGHT_MARGIN)
}

fn svg_text(anchor: &str, (x, y): Point, content: &str) -> Markup {
    html! { text x=(format!("{x:.1}")) y=(format!("{y:.1}")) text-anchor=(anchor) { (content) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_of_a_year_is_labelled_as_a_date() {
        let label = |year: f64| label_ticks_with_dates(vec![(year, year.to_string())]).remove(0).1;
        assert_eq!(label(2024.2), "2024-03-14");
        assert_eq!(label(2024.0), "2024");
    }

    #[test]
    fn a_long_curve_is_thinned_and_keeps_its_spike_and_its_gap() {
        let mut points = Vec::from_iter((0..100_000).map(|round| (f64::from(round), 0.0)));
        (points[31_234].1, points[70_000].1) = (1.0, f64::NAN);
        let plot_area = PlotArea { x: Axis::linear(0.0, 99_999.0), y: Axis::linear(0.0, 1.0) };
        let path = plot_area.line_path(&points);
        assert!(path.len() < 12_000, "{}", path.len());
        // The spike is the one point at the top of the plot, and the gap starts a second subpath (`M`).
        assert_eq!(path.matches(&format!(" {:.1}L", TOP_MARGIN + INSET)).count(), 1);
        assert_eq!(path.matches('M').count(), 2);
    }
}
