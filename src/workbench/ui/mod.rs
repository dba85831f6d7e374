//! Draws the state: one file for each screen or panel.

mod ascii;
mod bars;
mod chrome;
mod columns;
mod curves;
mod detected;
mod dialog;
mod expression;
mod gpu;
mod help;
mod live;
mod look;
mod picker;
mod plan;
mod plot;
mod preview;
mod results;
mod runs;
mod setup;
mod spectrum;
mod spread;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod theme;
mod zones;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::workbench::app::{Look, Place, State};
pub use plot::{Axis, sparkline};
use zones::Zones;

const LEAST_WIDTH: u16 = 60;
const LEAST_HEIGHT: u16 = 14;

/// Layout information that is known only after drawing.
#[derive(Debug, Default)]
pub struct Drawn {
    /// How far the open page, or else the comparison, can scroll.
    pub page_end: Option<usize>,
    pub zones: Zones,
}

pub fn draw(buffer: &mut Buffer, state: &State, look: Look) -> Drawn {
    let area = buffer.area;
    let mut drawn = Drawn::default();
    let zones = &mut drawn.zones;
    if area.width < LEAST_WIDTH || area.height < LEAST_HEIGHT {
        let advice = format!("Make the terminal at least {LEAST_WIDTH} × {LEAST_HEIGHT}, or press q to quit.");
        text::notice(buffer, area, text::wrap(&advice, area.width, theme::PLAIN));
    } else {
        let rows = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [header, body, footer] = area.layout(&Layout::vertical(rows));
        chrome::header(buffer, header, state, zones);
        match state.screen() {
            Place::Picker => picker::draw(buffer, body, &state.picker, zones),
            Place::Columns | Place::Rows => columns::draw(buffer, body, state, zones),
            Place::Form => setup::draw(buffer, body, &state.setup, &state.table, &state.plan, zones),
            Place::Live => live::draw(buffer, body, state, look.has_colour(), zones),
            Place::Runs => runs::draw(buffer, body, state, zones),
            Place::Sweep => runs::sweep::draw(buffer, body, &state.runs, zones),
            Place::Queue => runs::queue::draw(buffer, body, &state.runs, zones),
            Place::Compare => {
                let draw = |compare| runs::compare::draw(buffer, body, compare, look.has_colour(), zones);
                drawn.page_end = state.runs.compare.as_ref().map(draw);
            }
            Place::Results | Place::Insight => results::draw(buffer, body, state, zones),
            Place::Pool => live::draw_pool(buffer, body, state, zones),
            _ => gpu::draw(buffer, body, &state.machine, zones),
        }
        drawn.page_end = dialog::draw(buffer, body, state, zones).or(drawn.page_end);
        chrome::notice(buffer, body, state);
        chrome::footer(buffer, footer, state, zones);
    }
    look::apply(buffer, look);
    drawn
}

/// Whether a new sample of the machine changes only the header. Redrawing long curves is expensive.
pub fn only_header_changes(state: &State) -> bool {
    state.screen() == Place::Compare
        || state.screen() == Place::Live
            && state.live.as_ref().is_some_and(|live| !live.latest.record.status.is_active())
}

/// Brings the top line of a drawn screen up to date.
pub fn redraw_header(buffer: &mut Buffer, state: &State) {
    if buffer.area.width >= LEAST_WIDTH && buffer.area.height >= LEAST_HEIGHT {
        let area = Rect { height: 1, ..buffer.area };
        let mut header = Buffer::empty(area);
        chrome::header(&mut header, area, state, &mut Zones::default());
        look::apply(&mut header, state.look);
        buffer.merge(&header);
    }
}
