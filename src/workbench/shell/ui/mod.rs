//! Draws the workbench: the current pane (the view that has the focus), and around it the tabs, dialogs, notices and
//! key hints.

mod ascii;
mod chrome;
mod dialog;
mod display_options;
mod help;
#[cfg(test)]
mod tests;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::workbench::screens::Focus;
use crate::workbench::shell::app::{DisplayOptions, State};
use crate::workbench::widgets::zones::ClickZones;
use crate::workbench::widgets::{text, theme};

const MIN_WIDTH: u16 = 60;
const MIN_HEIGHT: u16 = 14;

/// Layout information that is known only after drawing.
#[derive(Debug, Default)]
pub struct DrawnLayout {
    /// The number of lines by which the open dialog (such as the help) can scroll. With no dialog, it is the number
    /// by which the comparison of runs can scroll, if that is shown.
    pub max_scroll_offset: Option<usize>,
    pub click_zones: ClickZones,
}

pub fn draw(buffer: &mut Buffer, state: &State, display_options: DisplayOptions) -> DrawnLayout {
    let area = buffer.area;
    let mut layout = DrawnLayout::default();
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        let advice = format!("Make the terminal at least {MIN_WIDTH} × {MIN_HEIGHT}, or press q to quit.");
        text::draw_centred_message(buffer, area, text::wrap(&advice, area.width, theme::UNSTYLED));
    } else {
        let rows = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [header, body, footer] = area.layout(&Layout::vertical(rows));
        chrome::draw_header(buffer, header, state, &mut layout.click_zones);
        (state.pane().draw)(buffer, body, state, display_options, &mut layout);
        layout.max_scroll_offset =
            dialog::draw(buffer, body, state, &mut layout.click_zones).or(layout.max_scroll_offset);
        chrome::draw_notice(buffer, body, state);
        chrome::draw_footer(buffer, footer, state, &mut layout.click_zones);
    }
    display_options::apply(buffer, display_options);
    layout
}

/// Whether a new snapshot of the GPUs and the host changes only the header. That is so for a comparison of runs and for
/// a run that has ended. The caller can then avoid redrawing their learning curves, which is slow if they are long.
pub fn snapshot_changes_only_header(state: &State) -> bool {
    match state.pane().focus {
        Focus::Compare => true,
        Focus::Live => state.live.as_ref().is_some_and(|live| !live.latest_run.record.status.is_queued_or_running()),
        _ => false,
    }
}

/// Redraws only the header, which is the top line, over a screen that is already drawn.
pub fn redraw_header(buffer: &mut Buffer, state: &State) {
    if buffer.area.width >= MIN_WIDTH && buffer.area.height >= MIN_HEIGHT {
        let area = Rect { height: 1, ..buffer.area };
        let mut header = Buffer::empty(area);
        chrome::draw_header(&mut header, area, state, &mut ClickZones::default());
        display_options::apply(&mut header, state.display_options);
        buffer.merge(&header);
    }
}
