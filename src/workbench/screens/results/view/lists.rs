//! Draws a list of a recommender's items, each with its id, its display name (headed "label") and one number.

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::engine::recommenders::recommend::DisplayItem;
use crate::support::units;
use crate::workbench::shell::app::Click;
use crate::workbench::widgets::text::{self, RowWriter, table_cell};
use crate::workbench::widgets::theme::{self, coloured, muted};
use crate::workbench::widgets::zones::ClickZones;

/// The meaning of the number beside each item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueKind {
    /// The strength of a user's interaction with the item, after the `data.value_transform` setting is applied.
    Weight,
    Rating,
    Score,
    Similarity,
    /// The number of users who have the item.
    UserCount,
}

impl ValueKind {
    fn heading(self) -> &'static str {
        match self {
            Self::Weight => "weight",
            Self::Rating => "rating",
            Self::Score => "score",
            Self::Similarity => "similarity",
            Self::UserCount => "users",
        }
    }

    fn format(self, value: f64, list_has_only_integers: bool) -> String {
        match self {
            Self::UserCount => units::count(value as u64),
            Self::Weight | Self::Rating if list_has_only_integers && value.abs() < 1e7 => format!("{value}"),
            _ if value.abs() < 1000.0 => format!("{value:.3}"),
            _ => units::significant_digits(value),
        }
    }
}

pub struct ItemList<'a> {
    pub title: String,
    /// The text after the title, in the panel's top border.
    pub detail: String,
    pub items: &'a [DisplayItem],
    pub value_kind: ValueKind,
    pub cursor: usize,
    /// The ids of the items to mark as hits: those that were both held out and recommended.
    pub hits: Vec<&'a str>,
    /// The message to show if the list has no items.
    pub empty_message: &'static str,
}

impl ItemList<'_> {
    pub fn draw(&self, buffer: &mut Buffer, area: Rect, has_focus: bool, zones: &mut ClickZones) {
        let inside = theme::draw_panel(buffer, area, &self.title, &self.detail);
        if self.items.is_empty() {
            return text::draw_centred_message(
                buffer,
                inside,
                text::wrap(self.empty_message, inside.width, theme::UNSTYLED),
            );
        }
        let max_over_items =
            |cell_width: &dyn Fn(&DisplayItem) -> usize| self.items.iter().map(cell_width).max().unwrap_or(0);
        let list_has_only_integers = self.items.iter().all(|item| item.value.fract() == 0.0);
        let is_ranked = matches!(self.value_kind, ValueKind::Score | ValueKind::Similarity);
        let rank_width = if is_ranked { self.items.len().to_string().len() + 1 } else { 0 };
        let hit_mark_width = if self.hits.is_empty() { 0 } else { 2 };
        let number_width = max_over_items(&|item| self.value_kind.format(item.value, list_has_only_integers).len())
            .max(self.value_kind.heading().len())
            + 1;
        let width_for_id_name_and_bar =
            usize::from(inside.width).saturating_sub(hit_mark_width + rank_width + number_width);
        let longest_name_width = max_over_items(&|item| text::width(item.display_name.as_deref().unwrap_or_default()));
        let has_display_names = longest_name_width > 0;
        let max_id_width = if has_display_names { width_for_id_name_and_bar / 3 } else { width_for_id_name_and_bar };
        let id_width = (max_over_items(&|item| text::width(&item.id)).max("item".len()) + 1).min(max_id_width);
        let spare_width = (width_for_id_name_and_bar - id_width).saturating_sub(longest_name_width + 1);
        let values = || self.items.iter().map(|item| item.value);
        let largest_value = values().fold(0.0, f64::max);
        // Omit the bars if they would all be equal, or only a few characters long.
        let values_differ = values().any(|value| value < largest_value);
        let bar_width = if spare_width >= 6 && values_differ { spare_width.min(20) } else { 0 };
        let display_name_width = width_for_id_name_and_bar - id_width - bar_width;

        let mut rows = RowWriter::new(buffer, inside);
        let headings = " ".repeat(hit_mark_width + rank_width)
            + &table_cell("item", id_width)
            + &table_cell(if has_display_names { "label" } else { "" }, display_name_width);
        rows.line(muted(headings + &text::align_right(self.value_kind.heading(), bar_width + number_width)));
        let visible_range = text::visible_range(self.cursor, self.items.len(), rows.remaining.height);
        theme::draw_scroll_indicator(rows.buffer, inside, &visible_range, self.items.len());
        // Two lists can be side by side. The left one starts at the edge of the screen.
        let is_left_list = area.x == 0;
        match has_focus {
            true => zones.add_rows(rows.remaining, visible_range.clone()),
            // A click presses the arrow key that moves the focus to this list.
            false => zones.add(inside, Click::Key(if is_left_list { KeyCode::Left } else { KeyCode::Right })),
        }
        for index in visible_range {
            let item = &self.items[index];
            let bar = "━".repeat(((item.value / largest_value).clamp(0.0, 1.0) * bar_width as f64).ceil() as usize);
            let hit_mark = if self.hits.contains(&item.id.as_str()) { "✓" } else { "" };
            let line = vec![
                coloured(text::align_left(hit_mark, hit_mark_width), theme::GREEN),
                muted(text::align_right(&format!("{} ", index + 1), rank_width)),
                Span::styled(
                    table_cell(&item.id, id_width),
                    if has_display_names { theme::MUTED } else { theme::UNSTYLED },
                ),
                Span::raw(table_cell(item.display_name.as_deref().unwrap_or_default(), display_name_width)),
                coloured(text::align_left(&bar, bar_width), if is_ranked { theme::ORANGE } else { theme::BLUE }),
                Span::raw(text::align_right(&self.value_kind.format(item.value, list_has_only_integers), number_width)),
            ];
            rows.list_item(line, has_focus && index == self.cursor);
        }
    }
}
