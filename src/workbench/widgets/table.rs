//! A table widget that drops its least important columns as it narrows.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::text::{self, RowWriter};
use super::theme;
use super::zones::ClickZones;

/// The number of spaces between columns.
const GAP: usize = 2;

pub struct DisplayColumn<'a> {
    pub heading: String,
    min_width: usize,
    max_width: usize,
    is_right_aligned: bool,
    skips_highlight: bool,
    /// If the table is too narrow, the column with the highest `drop_priority` is hidden first.
    drop_priority: u8,
    content_of_row: Box<dyn Fn(usize) -> Line<'static> + 'a>,
}

impl<'a> DisplayColumn<'a> {
    /// `cell` returns the column's content for a row index.
    pub fn new<Cell: Into<Line<'static>>>(
        heading: &str,
        width: usize,
        drop_priority: u8,
        cell: impl Fn(usize) -> Cell + 'a,
    ) -> Self {
        let content_of_row = Box::new(move |row| cell(row).into());
        Self {
            heading: heading.to_owned(),
            min_width: width,
            max_width: width,
            is_right_aligned: false,
            skips_highlight: false,
            drop_priority,
            content_of_row,
        }
    }

    pub fn right_aligned(self) -> Self {
        Self { is_right_aligned: true, ..self }
    }

    /// Excludes the column from the highlight of the cursor's row. This is for a column of bars, which would look
    /// upside down in reverse video.
    pub fn without_highlight(self) -> Self {
        Self { skips_highlight: true, ..self }
    }

    /// Lets the column grow into spare space, up to this width.
    pub fn with_max_width(self, max_width: usize) -> Self {
        Self { max_width: max_width.max(self.min_width), ..self }
    }

    /// Makes the column one of the last to be dropped.
    pub fn hide_last_when_narrow(&mut self) {
        self.drop_priority = 0;
    }
}

/// Draws the rows around the cursor in `inside`, which is a panel's inner area. Returns each visible heading with its
/// area.
pub fn draw(
    buffer: &mut Buffer,
    inside: Rect,
    mut columns: Vec<DisplayColumn>,
    (cursor, row_count): (usize, usize),
    click_zones: &mut ClickZones,
) -> Vec<(String, Rect)> {
    // Each column is counted with a gap after it, but the last one needs none.
    let available_width = usize::from(inside.width) + GAP;
    let required_width = |columns: &[DisplayColumn]| columns.iter().map(|column| column.min_width + GAP).sum::<usize>();
    while required_width(&columns) > available_width {
        let Some(least_important) = (0..columns.len()).max_by_key(|&index| columns[index].drop_priority) else { break };
        columns.remove(least_important);
    }
    let mut spare_width = available_width - required_width(&columns);
    let body = Rect { y: inside.y + 1, height: inside.height.saturating_sub(1), ..inside };
    let visible_rows = text::visible_range(cursor, row_count, body.height);
    let (mut x, mut headings) = (inside.x, Vec::new());
    let cursor_row_area = body
        .rows()
        .zip(visible_rows.clone())
        .find(|&(_, row)| row == cursor)
        .map(|(row_area, _)| row_area)
        .unwrap_or_default();
    let mut unhighlighted_areas = Vec::new();
    for column in columns {
        let width = column.max_width.min(column.min_width + spare_width);
        spare_width -= width - column.min_width;
        let area = Rect { x, width: width as u16, ..inside };
        let align = |line: Line<'static>| if column.is_right_aligned { line.right_aligned() } else { line };
        let mut rows = RowWriter::new(buffer, area);
        rows.line(align(Span::styled(column.heading.clone(), theme::MUTED).into()));
        visible_rows.clone().for_each(|row| rows.line(align((column.content_of_row)(row))));
        unhighlighted_areas.extend(column.skips_highlight.then_some(area));
        headings.push((column.heading, Rect { height: 1, ..area }));
        x += (width + GAP) as u16;
    }
    for cell in cursor_row_area
        .columns()
        .filter(|cell| unhighlighted_areas.iter().all(|skipped_area| !skipped_area.intersects(*cell)))
    {
        buffer.set_style(cell, theme::SELECTED);
    }
    theme::draw_scroll_indicator(buffer, inside, &visible_rows, row_count);
    click_zones.add_rows(body, visible_rows);
    headings
}
