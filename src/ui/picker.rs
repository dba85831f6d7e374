//! The first screen: demos and files to open.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::Span;

use super::text::{self, Rows};
use super::theme::{self, coloured, muted, strong};
use crate::app::{ItemKind, Picker};

pub fn draw(buffer: &mut Buffer, area: Rect, picker: &Picker) {
    let mut rows = Rows::new(buffer, area.inner(Margin::new(1, 0)));
    rows.line(vec![strong("What should the model learn from?"), Span::raw(" Pick a demo, a table or a config.")]);
    let list = Rect { y: area.y + 1, height: area.height - 1, ..area };
    let folder = text::cut_start(&picker.folder.to_string_lossy(), usize::from(area.width) - 14);
    let inside = theme::panel(buffer, list, "Open", &folder);
    let mut rows = Rows::new(buffer, inside);
    let width = usize::from(inside.width);
    if picker.is_typing {
        rows.line([vec![Span::styled("/ ", theme::ACCENT)], text::typed(&picker.filter, width - 2)].concat());
    }

    let items = picker.items();
    if !items.iter().any(|item| matches!(item.kind, ItemKind::Data | ItemKind::Config)) && !picker.is_typing {
        let advice = "No CSV, Parquet or .toml file here. Open a folder, or press / and type a path.";
        rows.at_bottom(text::wrap(advice, inside.width, theme::MUTED));
    }
    if items.is_empty() && picker.is_typing {
        rows.line(muted("No name here matches. Enter opens it as a path."));
    }
    let longest = items.iter().filter(|item| item.kind == ItemKind::Data).map(|item| text::width(&item.name)).max();
    let shown = text::window(picker.cursor, items.len(), rows.left.height);
    let below = items.len() - shown.end;
    for index in shown {
        let item = items[index];
        let (kind, colour) = match item.kind {
            ItemKind::Demo => ("demo", theme::GREEN),
            ItemKind::Config => ("config", theme::PURPLE),
            ItemKind::Data => ("table", theme::BLUE),
            ItemKind::Folder => ("folder", theme::GREY),
        };
        let (name, detail) = match item.kind {
            ItemKind::Data => {
                (text::left(&item.name, longest.unwrap_or(0).clamp(8, width - 18)), text::right(&item.detail, 9))
            }
            _ if item.detail.is_empty() => (item.name.clone(), String::new()),
            _ => (text::left(&item.name, 8), item.detail.clone()),
        };
        let line = vec![coloured(text::left(kind, 7), colour), Span::raw(name), muted(format!(" {detail}"))];
        rows.item(line, index == picker.cursor);
    }
    theme::more_below(buffer, inside, below);
}
