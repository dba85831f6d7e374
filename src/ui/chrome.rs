//! What surrounds every screen: the tabs, the machine at a glance, notices and the keys.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Clear, Widget};

use super::text::{self, Rows};
use super::theme::{self, muted};
use crate::app::{Binding, Notice, State, Tab};
use crate::monitor::Snapshot;

pub fn header(buffer: &mut Buffer, area: Rect, state: &State) {
    let mut tabs = Line::default();
    for (number, tab) in (1..).zip(Tab::ALL) {
        tabs.extend(match tab == state.tab {
            true => vec![Span::styled(format!("[{number} {}]", tab.name()), theme::ACCENT.reversed())],
            false => vec![muted(format!(" {number} ")), Span::raw(format!("{} ", tab.name()))],
        });
    }
    let facts = state.machine.latest().map(|latest| glance(latest, state)).unwrap_or_default();
    let room = area.width.saturating_sub(tabs.width() as u16 + 2);
    let facts = text::flow(facts.into_iter().flatten().map(|fact| vec![muted(fact)]), " · ", room);
    if let Some(facts) = facts.into_iter().next() {
        let line = text::fit_line(facts, room).right_aligned();
        Rows::new(buffer, area.inner(Margin::new(1, 0))).line(line);
    }
    Rows::new(buffer, area).line(tabs);
}

/// The GPU of the run in Live, else the first, else the host.
fn glance(latest: &Snapshot, state: &State) -> Vec<Option<String>> {
    let in_use = state.live.as_ref().and_then(|live| latest.gpu(live.latest.record.device_uuid.as_deref()?));
    match in_use.or(latest.gpus.first()) {
        Some(gpu) => vec![
            gpu.name.as_ref().map(|name| text::cut(name.trim_start_matches("NVIDIA "), 24)),
            gpu.problem.as_ref().map(|_| "not answering".to_owned()),
            gpu.utilization_text(),
            gpu.power_watts.map(|watts| format!("{watts:.0} W")),
            gpu.temperature_text(),
            gpu.memory_text(),
        ],
        None => {
            vec![
                Some("no GPU".to_owned()),
                latest.host.cpu_text().map(|usage| format!("CPU {usage}")),
                latest.host.memory_text(),
            ]
        }
    }
}

/// Lies over the bottom of the screen, so that nothing moves when it comes and goes.
pub fn notice(buffer: &mut Buffer, area: Rect, state: &State) {
    let (message, style) = match &state.notice {
        Some(Notice::Done(message)) => (format!("✓ {message}"), theme::ACCENT),
        Some(Notice::Problem(message)) => (format!("✗ {message}"), theme::FAILURE),
        None => return,
    };
    let lines = text::wrap(&message, area.width - 2, style);
    let height = lines.len().min(area.height.into()) as u16;
    let area = Rect { y: area.bottom() - height, height, ..area };
    Clear.render(area, buffer);
    Rows::new(buffer, area.inner(Margin::new(1, 0))).lines(lines);
}

/// The keys that work now. Those that do not fit are left out, but never the last two, which are
/// the ways to help and out.
pub fn footer(buffer: &mut Buffer, area: Rect, state: &State) {
    let area = area.inner(Margin::new(1, 0));
    let hint = |key: &Binding| vec![Span::styled(key.name, theme::ACCENT), Span::raw(format!(" {}", key.label))];
    let mut hints: Vec<_> = Binding::working(state).filter(|key| !key.label.is_empty()).map(hint).collect();
    while hints.len() > 2 && text::flow(hints.clone(), "  ", area.width).len() > 1 {
        hints.remove(hints.len() - 3);
    }
    Rows::new(buffer, area).lines(text::flow(hints, "  ", area.width));
}
