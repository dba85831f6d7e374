//! Draws the Runs tab's main view: the filter, the list of runs and sweeps, and the details of the row under the
//! cursor. The submodules also draw a sweep's leaderboard, the queue, and comparisons.

pub mod compare;
mod list;
pub mod queue;
pub mod sweep;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::state::{RunRow, RunsState};
use crate::runs::Record;
use crate::support::units;
use crate::workbench::screens::live;
use crate::workbench::shell::app::State;
use crate::workbench::widgets::run_status;
use crate::workbench::widgets::table::DisplayColumn;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

const FILTER_HINT: &str = "words, #tag, rmse<15, and -word to leave out";

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    let runs = &state.runs;
    if runs.rows.is_empty() {
        let inside = theme::draw_panel(buffer, area, "Runs", "");
        let message =
            vec![strong("No runs yet.").into(), "Press 1 to pick a table or a demo, then Enter to train.".into()];
        return text::draw_centred_message(buffer, inside, message);
    }
    let has_filter = runs.is_typing_filter || !runs.filter.text().is_empty();
    // With a filter, room is kept for every row, so that the layout does not change as the user types.
    let list_row_count = if has_filter { runs.rows.len() } else { runs.shown_rows().len() };
    let wanted_list_height = list_row_count.max(5) + 4;
    // The details panel gets a third of the height, up to 16 lines. If the list is short, the panel grows into the
    // unused space, up to 28 lines.
    let unused_height = usize::from(area.height).saturating_sub(wanted_list_height);
    let details_height = (area.height / 3).min(16).max(unused_height.min(28) as u16);
    let heights = [Constraint::Length(has_filter.into()), Constraint::Fill(1), Constraint::Length(details_height)];
    let [filter_area, list, details_area] = area.layout(&Layout::vertical(heights));
    let mut line = Line::from(" ");
    match runs.is_typing_filter {
        true => line.extend(text::search_field(&runs.filter, area.width - 2)),
        false => line.extend([Span::styled("/ ", theme::ACCENT), runs.filter.text().into()]),
    }
    line.push_span(muted(format!("  {}", if runs.is_typing_filter { FILTER_HINT } else { "Esc clears it" })));
    RowWriter::new(buffer, filter_area).line(line);

    let inside = theme::draw_panel(buffer, list, "Runs", &list_summary(runs));
    list::draw(buffer, inside, state, zones);
    match runs.current_row() {
        Some(current) => draw_details(buffer, details_area, runs, current),
        None => text::draw_centred_message(buffer, inside, vec![muted("Nothing matches the filter.").into()]),
    }
}

/// The counts and the sort order, for the title of the list.
fn list_summary(runs: &RunsState) -> String {
    let count_if_nonzero = |count: usize, label| (count > 0).then(|| format!("{} {label}", units::count(count as u64)));
    let shown_count = units::count(runs.shown_rows().len() as u64);
    let items = [
        Some(if runs.filter.text().is_empty() { shown_count } else { format!("{shown_count} found") }),
        count_if_nonzero(runs.queued_or_running_rows().count().saturating_sub(runs.waiting_ids.len()), "running"),
        count_if_nonzero(runs.waiting_ids.len(), "waiting"),
        count_if_nonzero(runs.selected_ids.len(), "selected"),
        Some(runs.order.description().to_owned()),
    ];
    items.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn draw_details(buffer: &mut Buffer, area: Rect, runs: &RunsState, row: &RunRow) {
    let noun = if row.sweep().is_some() { "Sweep" } else { "Run" };
    let inside = theme::draw_panel(buffer, area, &format!("{noun} {}", row.id()), row.name());
    let mut lines = match row {
        RunRow::Run(record) => live::view::detail_lines(record, inside.width),
        RunRow::Sweep(sweep) => sweep::details(sweep, runs, inside.width),
        RunRow::Damaged(_, error) => text::wrap(&format!("✗ {error}"), inside.width, theme::FAILURE),
    };
    lines.retain(|line| line.width() > 0);
    // A run's parent is the run that it trains again (by replay or refit), or else the previous run on the same data.
    if let Some((parent_id, changes)) = runs.parent_id_and_changes(row.id()) {
        let mut change_lines = text::wrap_with_label(
            &format!("from {parent_id}"),
            theme::MUTED,
            /* indent */ 10,
            changes,
            inside.width,
        );
        change_lines.truncate(2);
        lines = [change_lines, lines].concat();
    }
    if row.record().is_some() && lines.len() > inside.height.into() {
        theme::draw_footnote(buffer, inside, "I for more");
    }
    RowWriter::new(buffer, inside).lines(lines);
}

/// The column of ids. A selected row has `▸` before its id.
fn id_column<'a>(runs: &'a RunsState, rows: &'a [&'a RunRow]) -> DisplayColumn<'a> {
    let width = rows.iter().map(|row| row.id().len()).max().unwrap_or(4) + 2;
    DisplayColumn::new(
        "  id",
        width,
        /* drop_priority */ 0,
        move |index| match runs.selected_ids.iter().any(|id| id == rows[index].id()) {
            true => Span::styled(format!("▸ {}", rows[index].id()), theme::ACCENT),
            false => muted(format!("  {}", rows[index].id())),
        },
    )
}

fn name_with_tags(row: &RunRow) -> Line<'static> {
    let mut line = Line::from(row.name().to_owned());
    if let Some(run) = row.record() {
        line.extend(run.tags.iter().map(|tag| coloured(format!(" #{tag}"), theme::PURPLE)));
    }
    line.extend(row.sweep().map(|_| coloured(" sweep", theme::BLUE)));
    line
}

fn status_badge(row: &RunRow) -> Span<'static> {
    row.status().map_or(Span::styled("✗ damaged", theme::FAILURE), run_status::status_badge)
}

/// A table cell for the row's run. The cell is blank until the run has trained a round.
fn cell_if_trained(row: &RunRow, cell: impl Fn(&Record) -> String) -> String {
    row.record().filter(|run| run.rounds > 0).map(cell).unwrap_or_default()
}

fn training_time(run: &Record) -> String {
    match run.seconds.train {
        // From 59.95, the seconds would be rounded up to 60.0.
        ..59.95 => units::seconds(run.seconds.train),
        seconds => rough_duration(seconds as i64),
    }
}

/// Whole minutes below 100 minutes, whole hours below two days, and otherwise whole days.
fn rough_duration(seconds: i64) -> String {
    match seconds {
        ..6000 => format!("{} min", seconds / 60),
        6000..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} d", seconds / 86_400),
    }
}
