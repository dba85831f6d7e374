//! The frame around every screen: the tabs, a summary of the machine, notices and the key hints.

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};

use crate::monitor::MachineSnapshot;
use crate::workbench::screens::Tab;
use crate::workbench::shell::app::keys::Binding;
use crate::workbench::shell::app::{Click, Notice, State};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

const MAX_GPU_NAME_WIDTH: usize = 24;
/// The number of hints at the end of the footer that are never dropped: those for the command palette, help and quit.
const PERMANENT_HINT_COUNT: usize = 3;

pub fn draw_header(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    let mut tabs = Line::default();
    for (number, &tab) in ('1'..).zip(Tab::ALL) {
        // A tab is drawn as `[1 Name]`, which is four columns wider than its name.
        let tab_area = Rect { x: area.x + tabs.width() as u16, width: tab.screen().name.len() as u16 + 4, ..area };
        if !state.focus().is_text_field() {
            zones.add(tab_area, Click::Key(KeyCode::Char(number)));
        }
        tabs.extend(match tab == state.tab {
            true => vec![Span::styled(format!("[{number} {}]", tab.screen().name), theme::ACCENT.reversed())],
            false => vec![muted(format!(" {number} ")), Span::raw(format!("{} ", tab.screen().name))],
        });
    }
    let machine_items =
        state.machine.latest_snapshot().map(|snapshot| machine_summary(snapshot, state)).unwrap_or_default();
    let free_width = area.width.saturating_sub(tabs.width() as u16 + 2);
    // Only the first line is drawn, so the items that do not fit in it are left out.
    let machine_lines =
        text::flow_into_lines(machine_items.into_iter().flatten().map(|item| vec![muted(item)]), " · ", free_width);
    if let Some(first_line) = machine_lines.into_iter().next() {
        let line = text::truncate_line(first_line, free_width).right_aligned();
        RowWriter::new(buffer, area.inner(Margin::new(1, 0))).line(line);
    }
    RowWriter::new(buffer, area).line(tabs);
}

/// Summarises the GPU that the Live tab's run uses, or else the first GPU. With no GPU, it summarises the host.
/// An item is `None` if there is nothing to show for it.
fn machine_summary(snapshot: &MachineSnapshot, state: &State) -> Vec<Option<String>> {
    let run_gpu = state.live.as_ref().and_then(|live| snapshot.gpu(live.latest_run.record.device_uuid.as_deref()?));
    match run_gpu.or(snapshot.gpus.first()) {
        Some(gpu) => vec![
            gpu.name.as_ref().map(|name| text::truncate(name.trim_start_matches("NVIDIA "), MAX_GPU_NAME_WIDTH)),
            gpu.problem.as_ref().map(|_| "not answering".to_owned()),
            gpu.utilization_text(),
            gpu.power_watts.map(|watts| format!("{watts:.0} W")),
            gpu.temperature_text(),
            gpu.memory_text(),
        ],
        None => {
            vec![
                Some("no GPU".to_owned()),
                snapshot.host.cpu_text().map(|usage| format!("CPU {usage}")),
                snapshot.host.memory_text(),
            ]
        }
    }
}

/// Draws the notice (a status or error message), if there is one. It covers the bottom of the screen, so that the
/// layout does not shift when a notice appears.
pub fn draw_notice(buffer: &mut Buffer, area: Rect, state: &State) {
    let (message, style) = match &state.notice {
        Some(Notice::Busy(message)) => (format!("{message}…"), theme::UNSTYLED),
        Some(Notice::Done(message)) => (format!("✓ {message}"), theme::ACCENT),
        Some(Notice::Problem(message)) => (format!("✗ {message}"), theme::FAILURE),
        None => return,
    };
    let lines = text::wrap(&message, area.width - 2, style);
    let height = lines.len().min(area.height.into()) as u16;
    let area = Rect { y: area.bottom() - height, height, ..area };
    Clear.render(area, buffer);
    RowWriter::new(buffer, area.inner(Margin::new(1, 0))).lines(lines);
}

/// Draws hints for the keys that work now. If they do not all fit, hints are dropped from the right, except for the
/// last [`PERMANENT_HINT_COUNT`].
pub fn draw_footer(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    const GAP: u16 = 2;
    let mut area = area.inner(Margin::new(1, 0));
    let hint_width = |binding: &&Binding| (text::width(binding.key_text) + 1 + text::width(binding.action_name)) as u16;
    let mut bindings: Vec<_> = Binding::available(state).filter(|binding| binding.is_in_footer()).collect();
    while bindings.len() > PERMANENT_HINT_COUNT
        && bindings.iter().map(|binding| hint_width(binding) + GAP).sum::<u16>() > area.width + GAP
    {
        let last_droppable_index = bindings.len() - PERMANENT_HINT_COUNT - 1;
        bindings.remove(last_droppable_index);
    }
    for binding in bindings {
        let hint_area = Rect { width: hint_width(&binding).min(area.width), ..area };
        RowWriter::new(buffer, hint_area)
            .line(vec![Span::styled(binding.key_text, theme::ACCENT), format!(" {}", binding.action_name).into()]);
        if let Some(first_key) = binding.key_codes().next() {
            zones.add(hint_area, Click::Key(first_key));
        }
        let used_width = (hint_area.width + GAP).min(area.width);
        area.x += used_width;
        area.width -= used_width;
    }
}
