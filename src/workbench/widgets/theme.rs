//! The workbench's colours, text styles and panel borders.
//!
//! The colours follow Okabe and Ito's palette for colour-blind readers, at a medium lightness that is legible on
//! both white and black. Ordinary text and the background keep the terminal's own colours. Nothing is shown by colour
//! alone.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Widget};

use super::text::{self, RowWriter};
use crate::support::units;

pub const BLUE: Color = Color::Indexed(32);
pub const ORANGE: Color = Color::Indexed(172);
pub const GREEN: Color = Color::Indexed(36);
pub const PURPLE: Color = Color::Indexed(169);
pub const RED: Color = Color::Indexed(196);
pub const GREY: Color = Color::Indexed(244);
pub const SKY: Color = Color::Indexed(104);
pub const GOLD: Color = Color::Indexed(142);
/// The colours for curves that share one plot.
pub const CURVE_COLOURS: [Color; 6] = [BLUE, ORANGE, GREEN, PURPLE, GOLD, SKY];

pub const UNSTYLED: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const MUTED: Style = Style::new().fg(GREY);
pub const ACCENT: Style = STRONG.fg(GREEN);
pub const WARNING: Style = Style::new().fg(ORANGE);
pub const FAILURE: Style = STRONG.fg(RED);
pub const SELECTED: Style = Style::new().fg(Color::Reset).add_modifier(Modifier::REVERSED);

pub fn muted<'a>(text: impl Into<String>) -> Span<'a> {
    Span::styled(text.into(), MUTED)
}

pub fn strong<'a>(text: impl Into<String>) -> Span<'a> {
    Span::styled(text.into(), STRONG)
}

pub fn coloured<'a>(text: impl Into<String>, colour: Color) -> Span<'a> {
    Span::styled(text.into(), colour)
}

/// Draws a frame headed `title · detail`, and returns the area inside it.
pub fn draw_panel(buffer: &mut Buffer, area: Rect, title: &str, detail: &str) -> Rect {
    let detail = if detail.is_empty() { " ".to_owned() } else { format!(" · {detail} ") };
    let heading = Line::from(vec![strong(format!(" {title}")), Span::raw(detail)]);
    let heading = text::truncate_line(heading, area.width.saturating_sub(2));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(MUTED)
        .title(heading.style(Color::Reset))
        .padding(Padding::horizontal(1));
    let inside = block.inner(area);
    block.render(area, buffer);
    inside
}

/// Writes `note` at the right of the bottom border of the panel whose inner area is `inside`.
pub fn draw_footnote(buffer: &mut Buffer, inside: Rect, note: &str) {
    draw_styled_footnote(buffer, inside, vec![muted(note)]);
}

pub fn draw_styled_footnote(buffer: &mut Buffer, inside: Rect, spans: Vec<Span<'_>>) {
    let bottom_border = Rect { y: inside.bottom(), height: inside.height.min(1), ..inside };
    let line = Line::from([vec![muted(" ")], spans, vec![muted(" ")]].concat());
    RowWriter::new(buffer, bottom_border).line(line.style(Color::Reset).right_aligned());
}

/// Shows how many rows of a list are hidden above and below `visible_rows`.
pub fn draw_scroll_indicator(buffer: &mut Buffer, inside: Rect, visible_rows: &Range<usize>, total_rows: usize) {
    let hidden = [('↑', visible_rows.start), ('↓', total_rows.saturating_sub(visible_rows.end))]
        .into_iter()
        .filter(|(_, row_count)| *row_count > 0);
    let hidden: Vec<_> = hidden.map(|(arrow, rows)| format!("{arrow} {}", units::count(rows as u64))).collect();
    if !hidden.is_empty() {
        draw_footnote(buffer, inside, &format!("{} more", hidden.join(" ")));
    }
}

/// Greys out an area that is inactive, such as the screen behind a dialog.
pub fn fade(buffer: &mut Buffer, area: Rect) {
    buffer.set_style(area, MUTED);
}
