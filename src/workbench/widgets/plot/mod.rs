//! Draws plots: curves as lines, and time series as filled columns.

mod frame;
mod strokes;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

pub use crate::support::axis::Axis;
pub use frame::Plot;

/// Spreads `(time, value)` points over `width` columns. Each value lasts until the next point's time, and a column
/// shows the largest value in its time span.
pub fn resample(points: &[(f64, f64)], time_axis: Axis, width: u16) -> Vec<Option<f64>> {
    let width = usize::from(width);
    let mut columns: Vec<Option<f64>> = vec![None; width];
    for (index, &(point_time, value)) in points.iter().enumerate() {
        let Some(first_column) = time_axis.position_index(point_time, width).filter(|_| value.is_finite()) else {
            continue;
        };
        let next_column = points.get(index + 1).and_then(|&(next_time, _)| time_axis.position_index(next_time, width));
        // A value fills at least its own column.
        let end_column = next_column.unwrap_or(first_column).max(first_column + 1);
        for column in &mut columns[first_column..end_column] {
            *column = Some(column.map_or(value, |largest| largest.max(value)));
        }
    }
    columns
}

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A curve in one line of text, with one block character for each value.
pub fn sparkline(columns: &[Option<f64>], y_axis: Axis) -> String {
    columns
        .iter()
        .map(|value| {
            value.and_then(|value| y_axis.position_index(value, BLOCKS.len())).map_or(' ', |index| BLOCKS[index])
        })
        .collect()
}

/// Draws columns that rise from the bottom of `area`, whose full height stands for `max_value`. A value of zero is
/// drawn as a sliver, and `None` is left blank.
pub fn draw_time_series(buffer: &mut Buffer, area: Rect, columns: &[Option<f64>], max_value: f64, colour: Color) {
    // Blocks have finer steps, but a tall area of them would dominate the screen, so tall charts use braille.
    let glyphs = if area.height < 3 { BLOCKS } else { ['⣀', '⣀', '⣤', '⣤', '⣶', '⣶', '⣿', '⣿'] };
    draw_columns_with_glyphs(buffer, area, columns, max_value, colour, glyphs);
}

/// As [`draw_time_series`], but always with solid blocks.
pub fn draw_column_chart(buffer: &mut Buffer, area: Rect, columns: &[Option<f64>], max_value: f64, colour: Color) {
    draw_columns_with_glyphs(buffer, area, columns, max_value, colour, BLOCKS);
}

/// `glyphs[i]` is the character for a cell that is filled to `i + 1` eighths of its height.
fn draw_columns_with_glyphs(
    buffer: &mut Buffer,
    area: Rect,
    columns: &[Option<f64>],
    max_value: f64,
    colour: Color,
    glyphs: [char; 8],
) {
    for (x, value) in (area.left()..area.right()).zip(columns) {
        let Some(value) = value else { continue };
        let height_in_eighths =
            (((value / max_value).clamp(0.0, 1.0) * f64::from(area.height) * 8.0).round() as usize).max(1);
        for (y, eighths_below_cell) in (area.top()..area.bottom()).rev().zip((0..height_in_eighths).step_by(8)) {
            if let Some(cell) = buffer.cell_mut((x, y)) {
                cell.set_char(glyphs[(height_in_eighths - eighths_below_cell).min(8) - 1]).set_fg(colour);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plots `values` on a grid 6 wide and 8 high, and returns the lowest and highest position drawn in each column.
    fn strokes(values: &[f64], is_log_scale: bool) -> Vec<Option<(usize, usize)>> {
        let x = Axis::linear(0.0, (values.len() - 1) as f64);
        let y = Axis::spanning(values.iter().copied(), is_log_scale).unwrap();
        strokes::strokes(
            values
                .iter()
                .enumerate()
                .map(|(index, &value)| x.position_index(index as f64, 6).zip(y.position_index(value, 8))),
            6,
        )
    }

    #[test]
    fn downsampling_keeps_upward_and_downward_spikes() {
        let mut values = vec![4.0; 100_000];
        (values[20_001], values[80_001]) = (7.0, 0.0);
        let flat = Some((4, 4));
        assert_eq!(strokes(&values, /* is_log_scale */ false), [flat, Some((4, 7)), flat, flat, Some((0, 4)), flat]);
    }

    #[test]
    fn unplottable_values_leave_gaps() {
        let drawn_columns = |values: &[f64], is_log_scale| {
            strokes(values, is_log_scale).iter().map(Option::is_some).collect::<Vec<_>>()
        };
        let expected = [true, true, false, true, false, true];
        assert_eq!(drawn_columns(&[1.0, 2.0, f64::NAN, 3.0, f64::INFINITY, 1.0], /* is_log_scale */ false), expected);
        assert_eq!(drawn_columns(&[1.0, 2.0, 0.0, 3.0, -1.0, 1.0], /* is_log_scale */ true), expected);
    }

    #[test]
    fn resampling_holds_values_and_keeps_peaks_and_gaps() {
        let points = [(0.0, 1.0), (2.0, 9.0), (2.1, 3.0), (4.0, f64::NAN), (5.0, 2.0)];
        let columns = resample(&points, Axis::linear(0.0, 6.0), 7);
        assert_eq!(columns, [Some(1.0), Some(1.0), Some(9.0), Some(3.0), None, Some(2.0), None]);
    }
}
