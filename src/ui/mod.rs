//! Draws the state: one file for each screen or panel.

mod bars;
mod chrome;
mod columns;
mod detected;
mod dialog;
mod gpu;
mod help;
mod live;
mod picker;
mod plot;
mod preview;
mod results;
mod runs;
mod setup;
#[cfg(test)]
mod tests;
mod text;
mod theme;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout};

use crate::app::{Place, State};
use crate::text::is_unprintable;

const LEAST_WIDTH: u16 = 60;
const LEAST_HEIGHT: u16 = 14;

/// Returns how far the open page can scroll, if one is open.
pub fn draw(buffer: &mut Buffer, state: &State, has_colour: bool) -> Option<usize> {
    let area = buffer.area;
    let mut page_end = None;
    if area.width < LEAST_WIDTH || area.height < LEAST_HEIGHT {
        let advice = format!("Make the terminal at least {LEAST_WIDTH} × {LEAST_HEIGHT}, or press q to quit.");
        text::notice(buffer, area, text::wrap(&advice, area.width, theme::PLAIN));
    } else {
        let rows = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [header, body, footer] = area.layout(&Layout::vertical(rows));
        chrome::header(buffer, header, state);
        match state.screen() {
            Place::Picker => picker::draw(buffer, body, &state.picker),
            Place::Columns => columns::draw(buffer, body, &state.table, &state.setup.config),
            Place::Form => setup::draw(buffer, body, &state.setup, &state.table),
            Place::Live => live::draw(buffer, body, state, has_colour),
            Place::Runs => runs::draw(buffer, body, state),
            Place::Results => results::draw(buffer, body, state),
            _ => gpu::draw(buffer, body, state),
        }
        page_end = dialog::draw(buffer, body, state);
        chrome::notice(buffer, body, state);
        chrome::footer(buffer, footer, state);
    }
    // The last line of defence: whatever a panel forgot to clean stops here.
    for cell in buffer.content.iter_mut().filter(|cell| cell.symbol().contains(is_unprintable)) {
        cell.set_char('\u{fffd}');
    }
    if !has_colour {
        theme::remove_colour(buffer);
    }
    page_end
}
