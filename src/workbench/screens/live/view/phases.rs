//! Draws a bar for the time spent in each phase of a training round.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::config::ModelKind;
use crate::engine::progress::Phase;
use crate::support::units;
use crate::workbench::widgets::bars::{self, Bar};
use crate::workbench::widgets::text;
use crate::workbench::widgets::theme::{self, muted};

pub fn draw(buffer: &mut Buffer, area: Rect, kind: ModelKind, seconds_by_phase: &[(Phase, f64)]) {
    let total_seconds: f64 = seconds_by_phase.iter().map(|(_, seconds)| seconds).sum();
    let has_timings = total_seconds > 0.0;
    let total_text = if has_timings { units::seconds(total_seconds) } else { String::new() };
    let inside = theme::draw_panel(buffer, area, "A round", &total_text);
    if !has_timings {
        return text::draw_centred_message(buffer, inside, vec![muted("Shown after the first round.").into()]);
    }
    let phase_bars = seconds_by_phase
        .iter()
        .map(|&(phase, seconds)| Bar { name: phase_name(phase, kind), value: seconds })
        .collect();
    let is_narrow = inside.width < 48;
    let time_text = |seconds: f64| match 100.0 * seconds / total_seconds {
        _ if is_narrow && kind.is_recommender() => units::seconds(seconds),
        percent if is_narrow => format!("{percent:.0} %"),
        percent => format!("{} {percent:3.0} %", units::seconds(seconds)),
    };
    bars::draw(buffer, inside, phase_bars, theme::PURPLE, time_text);
}

fn phase_name(phase: Phase, kind: ModelKind) -> &'static str {
    match phase {
        Phase::Gradient => "gradient",
        Phase::Partition => "partition",
        Phase::Histogram => "histogram",
        Phase::Split => "split",
        Phase::Update => "update",
        Phase::Evaluate => "evaluate",
        Phase::Wait => "wait",
        Phase::Gram => "gram",
        // BPR trains on (user, positive item, negative item) triples, and then applies the items' gradients.
        Phase::Users if kind == ModelKind::Bpr => "triples",
        Phase::Items if kind == ModelKind::Bpr => "move items",
        Phase::Users => "solve users",
        Phase::Items => "solve items",
    }
}
