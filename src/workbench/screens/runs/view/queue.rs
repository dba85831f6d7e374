//! Draws the queue: the runs and sweeps that are training, and those that are waiting for a device, in order.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::{draw_details, name_with_tags, status_badge, sweep};
use crate::support::units;
use crate::workbench::screens::runs::state::{RunRow, RunsState};
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;
use crate::workbench::widgets::{bars, text};

pub fn draw(buffer: &mut Buffer, area: Rect, runs: &RunsState, zones: &mut ClickZones) {
    let rows: Vec<_> = runs.shown_rows().collect();
    let Some(current) = runs.current_row() else {
        let inside = theme::draw_panel(buffer, area, "Queue", "");
        let advice = "A run waits here while no device has room for it. Esc goes back.";
        let lines =
            [vec![strong("Nothing is training or waiting.").into()], text::wrap(advice, inside.width, theme::UNSTYLED)];
        return text::draw_centred_message(buffer, inside, lines.concat());
    };
    let heights = [Constraint::Fill(1), Constraint::Length((area.height / 3).min(16))];
    let [list, details_area] = area.layout(&Layout::vertical(heights));
    let subtitle =
        format!("{} running · {} waiting", rows.len().saturating_sub(runs.waiting_ids.len()), runs.waiting_ids.len());
    let inside = theme::draw_panel(buffer, list, "Queue", &subtitle);
    let position_cell = |index: usize| {
        strong(runs.queue_position(rows[index].id()).map(|position| position.to_string()).unwrap_or_default())
    };
    // The two numbers in `DisplayColumn::new` are the minimum width and the drop priority. When the table is too
    // narrow, the column with the highest drop priority is hidden first.
    let columns = vec![
        DisplayColumn::new("next", 4, 0, position_cell).right_aligned(),
        DisplayColumn::new("id", 5, 0, |index| muted(rows[index].id())),
        DisplayColumn::new("name", 12, 0, |index| name_with_tags(rows[index]))
            .with_max_width(usize::from(inside.width) / 5),
        DisplayColumn::new("status", 9, 1, |index| status_badge(rows[index])),
        DisplayColumn::new("progress, or reason to wait", 24, 0, |index| progress_cell(rows[index], runs))
            .with_max_width(200),
    ];
    table::draw(buffer, inside, columns, (runs.cursor, rows.len()), zones);
    draw_details(buffer, details_area, runs, current);
}

/// A progress bar for a run or sweep that is training, or the reason why it is still waiting.
fn progress_cell(row: &RunRow, runs: &RunsState) -> Line<'static> {
    let (fraction, progress_text, device, wait_reason) = match row {
        RunRow::Run(run) => {
            let fraction = f64::from(run.rounds) / f64::from(run.max_rounds);
            let rounds_text = units::count(run.rounds.into());
            let progress_text = match run.round_limit() {
                Some(limit) => format!("{rounds_text}/{}", units::count(limit.into())),
                // Only early stopping is meant to end the run.
                None => rounds_text,
            };
            (fraction, progress_text, run.device.as_ref(), run.wait_reason.as_ref())
        }
        RunRow::Sweep(sweep) => {
            let device = runs.trials(sweep).find_map(|trial| trial.device.as_ref());
            let wait_reason = sweep.waiting.as_ref();
            (sweep::ended_fraction(sweep, runs), sweep::ended_trials_text(sweep, runs), device, wait_reason)
        }
        RunRow::Damaged(..) => return Line::default(),
    };
    let is_waiting = runs.queue_position(row.id()).is_some();
    if is_waiting {
        return wait_reason.cloned().unwrap_or_default().into();
    }
    let mut line = Line::from(bars::gauge(fraction, 10, theme::BLUE).to_vec());
    line.push_span(format!(" {progress_text}"));
    line.extend(device.map(|device| muted(format!(" on {device}"))));
    line
}
