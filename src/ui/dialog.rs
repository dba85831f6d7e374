//! Boxes that lie over a screen: pages to read, and questions.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Clear, Widget};

use super::text::{self, Rows};
use super::{detected, help, live, theme};
use crate::app::{Dialog, Page, State};

/// Returns how far a page can scroll.
pub fn draw(buffer: &mut Buffer, area: Rect, state: &State) -> Option<usize> {
    let dialog = state.dialog.as_ref()?;
    let outer = if matches!(dialog, Dialog::Page(..)) { area.width.min(96) } else { (area.width - 4).min(68) };
    let width = outer - 4;
    let (title, lines) = match dialog {
        Dialog::Page(Page::Help, _) => ("Help", help::lines(state.screen(), width)),
        Dialog::Page(Page::RunDetails, _) => ("About this run", live::details(state.run_at_hand()?, width)),
        Dialog::Page(Page::TableNotes, _) => ("About this table", detected::page(&state.table, width)),
        Dialog::Confirm { question, .. } => {
            ("Are you sure?", padded(text::wrap(question, width, theme::PLAIN), "y yes   n no"))
        }
        Dialog::SaveAs(_, line) => {
            let hint = "A relative path starts at the folder you ran hothouse in.";
            ("Save the config as", padded(vec![text::typed(line, width.into()).into()], hint))
        }
    };
    let height = (lines.len() + 2).min(area.height.into()) as u16;
    let frame = Rect::new(area.x + (area.width - outer) / 2, area.y + (area.height - height) / 2, outer, height);
    theme::fade(buffer, area);
    // With a margin, so that no half of a wide character is left against the frame.
    Clear.render(frame.outer(Margin::new(1, 0)).intersection(area), buffer);
    let end = lines.len() + 2 - usize::from(height);
    let scrolled = if let Dialog::Page(_, scrolled) = dialog { end.min(*scrolled) } else { 0 };
    let inside = theme::panel(buffer, frame, title, "");
    theme::scrolled(buffer, inside, &(scrolled..scrolled + usize::from(inside.height)), lines.len());
    Rows::new(buffer, inside).lines(lines.into_iter().skip(scrolled).collect());

    Some(end)
}

fn padded(lines: Vec<Line<'static>>, hint: &'static str) -> Vec<Line<'static>> {
    [vec![Line::default()], lines, vec![Line::default(), theme::muted(hint).into()]].concat()
}
