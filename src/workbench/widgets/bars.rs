//! Horizontal bar charts and gauges.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::Span;

use super::text::{self, RowWriter};
use super::theme::{coloured, muted};

pub struct Bar {
    pub name: &'static str,
    pub value: f64,
}

/// Draws one bar on each row, largest first. The bars that do not fit are summed in the last row.
pub fn draw(buffer: &mut Buffer, area: Rect, mut bars: Vec<Bar>, colour: Color, format_value: impl Fn(f64) -> String) {
    bars.sort_by(|a, b| b.value.total_cmp(&a.value));
    if bars.len() > area.height.into() {
        let rest = bars.split_off(usize::from(area.height.saturating_sub(1)));
        bars.push(Bar { name: "the rest", value: rest.iter().map(|bar| bar.value).sum() });
    }
    let largest = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
    let name_width = bars.iter().map(|bar| bar.name.len()).max().unwrap_or(0) + 1;
    let value_width = text::max_width(bars.iter().map(|bar| format_value(bar.value))) + 1;
    let bar_width = usize::from(area.width).saturating_sub(name_width + value_width);
    let mut rows = RowWriter::new(buffer, area);
    for bar in bars {
        let blocks = self::bar_text(bar.value / largest, bar_width);
        rows.line(vec![
            Span::raw(text::align_left(bar.name, name_width)),
            coloured(text::align_left(&blocks, bar_width), colour),
            Span::raw(text::align_right(&format_value(bar.value), value_width)),
        ]);
    }
}

/// A bar that fills `fraction` of `width` cells. It uses partial-height blocks, so that bars on neighbouring rows do
/// not touch.
pub fn bar_text(fraction: f64, width: usize) -> String {
    let length = (fraction.clamp(0.0, 1.0) * width as f64).round() as usize;
    if length == 0 && fraction > 0.0 { "▖".to_owned() } else { "▆".repeat(length) }
}

/// A progress gauge for a fraction from 0 to 1.
pub fn gauge(fraction: f64, width: usize, colour: Color) -> [Span<'static>; 2] {
    let filled_width = (fraction.clamp(0.0, 1.0) * width as f64).ceil() as usize;
    [coloured("━".repeat(filled_width), colour), muted("─".repeat(width - filled_width))]
}
