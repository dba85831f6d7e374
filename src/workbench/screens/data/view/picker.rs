//! Draws the file picker, the first thing that the user sees: demos, recent tables, and the files of one folder.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};

use crate::workbench::screens::data::picker::{Picker, PickerItem, PickerItemKind};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

pub fn draw(buffer: &mut Buffer, area: Rect, picker: &Picker, zones: &mut ClickZones) {
    let mut rows = RowWriter::new(buffer, area.inner(Margin::new(1, 0)));
    rows.line(match picker.is_typing_filter || !picker.filter.text().is_empty() {
        true => text::search_field(&picker.filter, area.width - 2),
        false => vec![strong("What should the model learn from?"), Span::raw(" Pick a demo, a table or a config.")],
    });
    // The items are in order of kind: demos, recent tables, and then the folder's contents. Each group has a panel.
    let items = picker.matching_items();
    let mut remaining_area = Rect { y: area.y + 1, height: area.height - 1, ..area };
    let mut first_index = 0;
    for (kind, title) in [(PickerItemKind::Demo, "Demos"), (PickerItemKind::Recent, "Recent")] {
        let count = items.iter().filter(|item| item.kind == kind).count();
        // The border takes two lines. Leave four lines for the list of files, even on the smallest screen.
        let height = if count == 0 { 0 } else { (count as u16 + 2).min(remaining_area.height.saturating_sub(4)) };
        let mut rows = RowWriter::new(buffer, remaining_area);
        let panel_area = rows.take_rows(height);
        remaining_area = rows.remaining;
        let inside = theme::draw_panel(buffer, panel_area, title, "");
        draw_items(
            &mut RowWriter::new(buffer, inside),
            &items[first_index..first_index + count],
            first_index,
            picker.cursor,
            zones,
        );
        first_index += count;
    }
    let files = &items[first_index..];

    // Leave 14 columns for the panel's title and border.
    let folder = text::truncate_start(&picker.folder.to_string_lossy(), usize::from(area.width) - 14);
    let inside = theme::draw_panel(buffer, remaining_area, "Files", &folder);
    let mut rows = RowWriter::new(buffer, inside);
    if items.is_empty() && picker.path_to_open().is_some() {
        rows.line(muted("No name here matches. Enter opens it as a path."));
    } else if picker.filter.text().is_empty() && files.iter().all(|item| item.kind == PickerItemKind::Folder) {
        let advice = "No table or config here. Open a folder, or press / and type a path.";
        rows.lines_at_bottom(text::wrap(advice, inside.width, theme::MUTED));
    }
    let visible_range = draw_items(&mut rows, files, first_index, picker.cursor, zones);
    theme::draw_scroll_indicator(buffer, inside, &visible_range, files.len());
}

/// Draws the items that fit, and returns their range in `items`. `first_index` is the index of `items[0]` in the
/// picker's whole list, which `cursor` also indexes.
fn draw_items(
    rows: &mut RowWriter,
    items: &[&PickerItem],
    first_index: usize,
    cursor: usize,
    zones: &mut ClickZones,
) -> Range<usize> {
    let cursor_in_items = cursor.checked_sub(first_index);
    let longest_name_width = text::max_width(items.iter().map(|item| &item.name));
    // Leave 17 columns after the name, for a file's kind and size.
    let name_width = longest_name_width.min(usize::from(rows.remaining.width).saturating_sub(17));
    let visible_range = text::visible_range(cursor_in_items.unwrap_or(0), items.len(), rows.remaining.height);
    zones.add_rows(rows.remaining, first_index + visible_range.start..first_index + visible_range.end);
    let detail_width = usize::from(rows.remaining.width).saturating_sub(name_width + 2);
    for index in visible_range.clone() {
        let (item, name) = (items[index], text::align_left(&items[index].name, name_width));
        let line: Line = match item.kind {
            PickerItemKind::Demo => vec![Span::styled(name, theme::ACCENT), Span::raw(format!("  {}", item.detail))],
            PickerItemKind::Recent => {
                vec![Span::raw(name), muted(format!("  {}", text::truncate_start(&item.detail, detail_width)))]
            }
            PickerItemKind::Config => vec![Span::raw(name), coloured("  config", theme::PURPLE)],
            PickerItemKind::Data => {
                vec![Span::raw(name), coloured("  table", theme::BLUE), muted(text::align_right(&item.detail, 10))]
            }
            PickerItemKind::Folder => vec![Span::raw(name), muted("  folder")],
        }
        .into();
        rows.list_item(line, Some(index) == cursor_in_items);
    }
    visible_range
}
