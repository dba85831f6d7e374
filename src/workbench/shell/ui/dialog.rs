//! Draws modal dialogs: text pages, confirmations, prompts and menus.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};

use super::help;
use crate::workbench::screens::data::view::{bin_storage_lines, detected};
use crate::workbench::screens::{live, runs};
use crate::workbench::shell::app::{Dialog, Menu, Prompt, State, TextPage};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme;
use crate::workbench::widgets::zones::ClickZones;

/// The maximum width of a page of text, with its border.
const MAX_PAGE_WIDTH: u16 = 96;
/// The maximum width of any other dialog, with its border.
const MAX_DIALOG_WIDTH: u16 = 76;
const MAX_SEARCHABLE_MENU_HEIGHT: usize = 22;
/// The maximum width of a menu's labels if no choice has a description.
const MAX_LABEL_WIDTH_WITHOUT_DESCRIPTIONS: usize = 68;
/// The maximum width of a menu's labels if descriptions are shown beside them.
const MAX_LABEL_WIDTH_WITH_DESCRIPTIONS: usize = 30;

/// Draws the open dialog, if there is one, and returns the number of lines by which its text can scroll.
pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) -> Option<usize> {
    let dialog = state.dialog.as_ref()?;
    let outer_width = if matches!(dialog, Dialog::TextPage(..)) {
        area.width.min(MAX_PAGE_WIDTH)
    } else {
        (area.width - 4).min(MAX_DIALOG_WIDTH)
    };
    // The border and the padding take two cells on each side.
    let text_width = outer_width - 4;
    let (title, lines) = title_and_lines(dialog, state, text_width)?;
    let search = if let Dialog::Menu(menu) = dialog { menu.search.as_ref() } else { None };
    // The border takes two lines, and a search box one more. A menu with a search box keeps its full size as it is
    // filtered, so that the box does not move while the user types.
    let wanted_height = match dialog {
        Dialog::Menu(menu) if search.is_some() => (menu.choices.len() + 3).min(MAX_SEARCHABLE_MENU_HEIGHT),
        _ => lines.len() + 2,
    };
    let height = wanted_height.min(area.height.into()) as u16;
    let outer_area =
        Rect::new(area.x + (area.width - outer_width) / 2, area.y + (area.height - height) / 2, outer_width, height);
    theme::fade(buffer, area);
    // Clear a margin too, so that no half of a wide character is left next to the border.
    Clear.render(outer_area.outer(Margin::new(1, 0)).intersection(area), buffer);
    let max_scroll_offset = (lines.len() + 2).saturating_sub(usize::from(height));
    let mut inside = theme::draw_panel(buffer, outer_area, title, "");
    if let Some(search) = search {
        let mut rows = RowWriter::new(buffer, inside);
        rows.line(text::search_field(search, text_width));
        inside = rows.remaining;
        if lines.is_empty() {
            text::draw_centred_message(buffer, inside, vec![theme::muted("Nothing matches.").into()]);
        }
    }
    let menu_cursor = if let Dialog::Menu(menu) = dialog { Some(menu.cursor) } else { None };
    let visible_range = match dialog {
        Dialog::TextPage(_, scroll_offset) => {
            let first_line = max_scroll_offset.min(*scroll_offset);
            first_line..first_line + usize::from(inside.height)
        }
        _ => text::visible_range(menu_cursor.unwrap_or(0), lines.len(), inside.height),
    };
    theme::draw_scroll_indicator(buffer, inside, &visible_range, lines.len());
    // Nothing behind the dialog can be clicked.
    zones.clear();
    if matches!(dialog, Dialog::Menu(_)) {
        zones.add_rows(inside, visible_range.clone());
    }
    let mut rows = RowWriter::new(buffer, inside);
    lines
        .into_iter()
        .enumerate()
        .skip(visible_range.start)
        .for_each(|(index, line)| rows.list_item(line, Some(index) == menu_cursor));
    Some(max_scroll_offset)
}

/// Returns `None` if the dialog is about a run or a comparison that is no longer there.
fn title_and_lines<'a>(dialog: &'a Dialog, state: &State, width: u16) -> Option<(&'a str, Vec<Line<'static>>)> {
    Some(match dialog {
        Dialog::TextPage(TextPage::Help, _) => ("Help", help::lines(state, width)),
        Dialog::TextPage(TextPage::RunDetails, _) => {
            ("About this run", live::view::detail_lines(state.current_run()?, width))
        }
        Dialog::TextPage(TextPage::TableNotes, _) => (
            "About this table",
            [detected::full_description(&state.table, width), bin_storage_lines(state, width)].concat(),
        ),
        Dialog::TextPage(TextPage::RunComparison, _) => {
            ("Differences", runs::view::compare::comparison_page_lines(state.runs.compare.as_ref()?, width))
        }
        Dialog::Confirm { question, .. } => {
            ("Are you sure?", with_hint(text::wrap(question, width, theme::UNSTYLED), "y yes   n no", width))
        }
        Dialog::Prompt(prompt) => (prompt.title.as_str(), prompt_lines(prompt, width)),
        Dialog::Menu(menu) => (menu.title.as_str(), menu_lines(menu)),
    })
}

fn prompt_lines(prompt: &Prompt, width: u16) -> Vec<Line<'static>> {
    let mut lines = vec![text::input_spans(&prompt.input, width.into()).into()];
    lines.extend(
        prompt.error_message.iter().flat_map(|reason| text::wrap(&format!("✗ {reason}"), width, theme::FAILURE)),
    );
    with_hint(lines, &prompt.hint, width)
}

fn menu_lines(menu: &Menu) -> Vec<Line<'static>> {
    let choices = menu.matching_choices();
    let max_label_width = if choices.iter().all(|choice| choice.detail.is_empty()) {
        MAX_LABEL_WIDTH_WITHOUT_DESCRIPTIONS
    } else {
        MAX_LABEL_WIDTH_WITH_DESCRIPTIONS
    };
    let label_width = text::max_width(choices.iter().map(|choice| &choice.label)).min(max_label_width);
    let lines = choices.iter().map(|choice| {
        let tick = Span::styled(if choice.is_ticked { "✓ " } else { "  " }, theme::ACCENT);
        vec![tick, theme::strong(text::align_left(&choice.label, label_width)), format!("  {}", choice.detail).into()]
            .into()
    });
    lines.collect()
}

fn with_hint(lines: Vec<Line<'static>>, hint: &str, width: u16) -> Vec<Line<'static>> {
    [vec![Line::default()], lines, vec![Line::default()], text::wrap(hint, width, theme::MUTED)].concat()
}
