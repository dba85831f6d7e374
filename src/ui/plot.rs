//! Curves as lines, and histories as filled columns.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::symbols::Marker;
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{Canvas, Painter, Shape};

/// Maps values to places along one side of a plot.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    low: f64,
    high: f64,
    log: bool,
}

impl Axis {
    /// Spans the values that can be drawn, or is `None` if none can.
    pub fn over(values: impl Iterator<Item = f64>, log: bool) -> Option<Self> {
        let mut values = values.filter(|&value| value.is_finite() && (!log || value > 0.0));
        let first = values.next()?;
        let (low, high) = values.fold((first, first), |(low, high), value| (low.min(value), high.max(value)));
        let scale = |value: f64| if log { value.ln() } else { value };
        Some(Self { low: scale(low), high: scale(high), log })
    }

    pub fn linear(low: f64, high: f64) -> Self {
        Self { low, high, log: false }
    }

    /// Which of `places` the value falls on, from the low end.
    pub fn place(&self, value: f64, places: usize) -> Option<usize> {
        let value = Some(if self.log { value.ln() } else { value }).filter(|value| value.is_finite())?;
        let share = if self.high > self.low { (value - self.low) / (self.high - self.low) } else { 0.5 };
        Some((share.clamp(0.0, 1.0) * places.checked_sub(1)? as f64).round() as usize)
    }

    pub fn value(&self, share: f64) -> f64 {
        let value = self.low + share * (self.high - self.low);
        if self.log { value.exp() } else { value }
    }
}

/// A curve thinned to one upright stroke per column of dots. A stroke reaches the lowest and the
/// highest point in its column, so no spike is lost however many points there are.
pub struct Trace {
    strokes: Vec<Option<(usize, usize)>>,
    height: usize,
    colour: Color,
    dashed: bool,
}

impl Trace {
    /// `points` rise in x. One that cannot be placed, such as NaN, leaves a gap.
    pub fn new(points: impl Iterator<Item = (f64, f64)>, x: Axis, y: Axis, area: Rect, colour: Color) -> Self {
        let (width, height) = (usize::from(area.width) * 2, usize::from(area.height) * 4);
        let mut trace = Self { strokes: vec![None; width], height, colour, dashed: false };
        let mut before = None;
        for point in points {
            let here = x.place(point.0, width).zip(y.place(point.1, height));
            if let Some(to) = here {
                trace.join(before.unwrap_or(to), to);
            }
            before = here;
        }
        trace
    }

    pub fn dashed(self, dashed: bool) -> Self {
        Self { dashed, ..self }
    }

    fn join(&mut self, from: (usize, usize), to: (usize, usize)) {
        let slope = (to.1 as f64 - from.1 as f64) / to.0.saturating_sub(from.0).max(1) as f64;
        let mut before = from.1;
        for column in (from.0 + 1).min(to.0)..=to.0 {
            let level = (to.1 as f64 - slope * (to.0 - column) as f64).round() as usize;
            // Start one dot on from the last, which keeps a gentle slope one dot thick.
            let start = before + usize::from(level > before) - usize::from(level < before);
            let (low, high) = self.strokes[column].unwrap_or((level, level));
            self.strokes[column] = Some((low.min(start).min(level), high.max(start).max(level)));
            before = level;
        }
    }
}

impl Shape for Trace {
    fn draw(&self, painter: &mut Painter) {
        for (column, stroke) in self.strokes.iter().enumerate() {
            let Some((low, high)) = stroke.filter(|_| !self.dashed || column % 4 < 2) else { continue };
            for level in low..=high.min(self.height - 1) {
                painter.paint(column, self.height - 1 - level, self.colour);
            }
        }
    }
}

pub fn draw_traces(buffer: &mut Buffer, area: Rect, traces: &[Trace]) {
    let canvas = Canvas::default().marker(Marker::Braille).x_bounds([0.0, 1.0]).y_bounds([0.0, 1.0]);
    canvas.paint(|context| traces.iter().for_each(|trace| context.draw(trace))).render(area, buffer);
}

/// Spreads `(time, value)` points over `width` columns. A value holds until the next, and a column
/// shows the largest that it covers.
pub fn resample(points: &[(f64, f64)], time: Axis, width: u16) -> Vec<Option<f64>> {
    let width = usize::from(width);
    let mut columns: Vec<Option<f64>> = vec![None; width];
    for (index, &(at, value)) in points.iter().enumerate() {
        let Some(from) = time.place(at, width).filter(|_| value.is_finite()) else { continue };
        let next = points.get(index + 1).and_then(|next| time.place(next.0, width));
        for column in &mut columns[from..next.unwrap_or(0).max(from + 1)] {
            *column = Some(column.map_or(value, |held| held.max(value)));
        }
    }
    columns
}

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A curve in one line of text.
pub fn sparkline(columns: &[Option<f64>], y: Axis) -> String {
    columns
        .iter()
        .map(|value| value.and_then(|value| y.place(value, BLOCKS.len())).map_or(' ', |at| BLOCKS[at]))
        .collect()
}

/// Columns rising from the bottom of `area` towards `top`. Zero shows as a sliver, a gap as nothing.
pub fn draw_history(buffer: &mut Buffer, area: Rect, columns: &[Option<f64>], top: f64, colour: Color) {
    // Blocks are finer, but a tall slab of them would outshine everything else on the screen.
    let marks = if area.height < 3 { BLOCKS } else { ['⣀', '⣀', '⣤', '⣤', '⣶', '⣶', '⣿', '⣿'] };
    for (x, value) in (area.left()..area.right()).zip(columns) {
        let Some(value) = value else { continue };
        let eighths = (((value / top).clamp(0.0, 1.0) * f64::from(area.height) * 8.0).round() as usize).max(1);
        for (y, below) in (area.top()..area.bottom()).rev().zip((0..eighths).step_by(8)) {
            if let Some(cell) = buffer.cell_mut((x, y)) {
                cell.set_char(marks[(eighths - below).min(8) - 1]).set_fg(colour);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ui::theme::BLUE;

    fn strokes(values: &[f64], log: bool) -> Vec<Option<(usize, usize)>> {
        let x = Axis::linear(0.0, (values.len() - 1) as f64);
        let y = Axis::over(values.iter().copied(), log).unwrap();
        let points = values.iter().enumerate().map(|(index, &value)| (index as f64, value));
        Trace::new(points, x, y, Rect::new(0, 0, 3, 2), BLUE).strokes
    }

    #[test]
    fn thinning_keeps_a_single_spike_either_way() {
        let mut values = vec![4.0; 100_000];
        (values[20_001], values[80_001]) = (7.0, 0.0);
        let flat = Some((4, 4));
        assert_eq!(strokes(&values, false), [flat, Some((4, 7)), flat, flat, Some((0, 4)), flat]);
    }

    #[test]
    fn what_cannot_be_placed_is_a_gap() {
        let drawn = |values: &[f64], log| strokes(values, log).iter().map(Option::is_some).collect::<Vec<_>>();
        let expected = [true, true, false, true, false, true];
        assert_eq!(drawn(&[1.0, 2.0, f64::NAN, 3.0, f64::INFINITY, 1.0], false), expected);
        assert_eq!(drawn(&[1.0, 2.0, 0.0, 3.0, -1.0, 1.0], true), expected);
    }

    #[test]
    fn a_history_holds_each_value_and_keeps_peaks_and_gaps() {
        let points = [(0.0, 1.0), (2.0, 9.0), (2.1, 3.0), (4.0, f64::NAN), (5.0, 2.0)];
        let columns = resample(&points, Axis::linear(0.0, 6.0), 7);
        assert_eq!(columns, [Some(1.0), Some(1.0), Some(9.0), Some(3.0), None, Some(2.0), None]);
    }
}
