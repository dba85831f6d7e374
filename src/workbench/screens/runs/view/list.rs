//! The table of runs and sweeps.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use strum::VariantArray;

use super::{id_column, name, rough_duration, status, sweep, trained, training_time};
use crate::runs::summary;
use crate::support::units;
use crate::workbench::screens::runs::order::SortKey;
use crate::workbench::screens::runs::state::RunRow;
use crate::workbench::shell::app::{Click, State};
use crate::workbench::widgets::table::{self, Column};
use crate::workbench::widgets::text;
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::Zones;

pub fn draw(buffer: &mut Buffer, inside: Rect, state: &State, zones: &mut Zones) {
    let runs = &state.runs;
    let rows: Vec<_> = runs.shown().collect();
    let of_run = |at: usize, cell: fn(&crate::runs::Record) -> Option<String>| {
        runs.representative_run(rows[at]).and_then(cell).unwrap_or_default()
    };
    let score = |at: usize| match runs.representative_run(rows[at]).and_then(|run| run.primary_score()) {
        Some((metric, score)) => {
            Line::from(vec![muted(metric.name()), format!(" {:>8}", summary::score_text(score)).into()])
        }
        None => Line::default(),
    };
    let rounds = |at: usize| match rows[at] {
        RunRow::Sweep(it) => sweep::progress(it, runs).1,
        row => trained(row, |run| units::count(run.model_rounds().into())),
    };
    let started = |at: usize| {
        let created = rows[at].record().map(|run| run.created).or(rows[at].sweep().map(|sweep| sweep.created));
        match created.map(|created| (state.now - created).num_seconds()) {
            Some(..60) => "just now".to_owned(),
            Some(seconds) => format!("{} ago", rough_duration(seconds)),
            None => String::new(),
        }
    };
    // When the changes column is shown, a narrow list has room for only the status symbol.
    let changes_width = text::widest(runs.changes.values());
    let is_crowded = changes_width > 0 && inside.width < 110;
    let status_cell = |at: usize| {
        let mut badge = status(rows[at]);
        if is_crowded {
            badge.content = badge.content.chars().take(1).collect::<String>().into();
        }
        let mut line = Line::from(badge);
        line.extend(runs.place_in_queue(rows[at].id()).map(|place| muted(format!(" {place}"))));
        line
    };
    let note = |at: usize| muted(rows[at].record().and_then(|run| run.note.clone()).unwrap_or_default());
    let data = |at: usize| of_run(at, |run| Some(crate::data::table_name(run.data.as_ref())));
    // A narrow list shows the data and the name in one column, since a run is named after its data by default.
    let data_and_name = |at: usize| {
        let (data, mut line) = (data(at), name(rows[at]));
        if !data.is_empty() && !rows[at].name().contains(&data) {
            line.spans.insert(0, muted(format!("{} ", text::cut(&data, 9))));
        }
        line
    };
    let changes = |at: usize| {
        let (parent, changes) = runs.changes.get(rows[at].id()).and_then(|it| it.split_once(' ')).unwrap_or_default();
        let parent = if is_crowded || parent.is_empty() { String::new() } else { format!("{parent} ") };
        vec![muted(parent), theme::coloured(changes, theme::PURPLE)]
    };
    let is_narrow = inside.width < 110;
    let mut columns = vec![
        id_column(runs, &rows),
        match is_narrow {
            true => Column::new("data, name", 16, 0, data_and_name).up_to(20),
            false => Column::new("name", 20, 0, |at| name(rows[at])).up_to(28),
        },
        Column::new("kind", 9, 5, |at| of_run(at, |run| Some(run.kind.name().to_owned()))),
        if is_crowded {
            Column::new("", if runs.queue.is_empty() { 1 } else { 3 }, 0, status_cell)
        } else {
            Column::new("status", 11, 0, status_cell)
        },
        Column::new("score", 18, 0, score).right(),
        Column::new("rounds", 9, 3, rounds).right(),
        Column::new("time", 7, 2, |at| trained(rows[at], training_time)).right(),
        Column::new("started", 10, 2, started).right(),
        Column::new("device", 6, 6, |at| of_run(at, |run| run.device.clone())),
        Column::new("memory", 9, 7, |at| trained(rows[at], |run| units::bytes(run.memory.peak_bytes))).right(),
        Column::new("note", 14, 8, note).up_to(80),
    ];
    let split = |at: usize| of_run(at, |run| Some(run.split.as_ref()?.short_name().to_owned()));
    let latest = |at: usize| of_run(at, |run| run.primary_out_of_time_score().map(summary::score_text));
    let after_score = columns.iter().position(|column| column.heading == "score").map_or(0, |score| score + 1);
    if (0..rows.len()).any(|at| !latest(at).is_empty()) {
        columns
            .insert(after_score, Column::new("latest", 8, u8::from(inside.width < 76 || is_crowded), latest).right());
    }
    let split_width = text::widest((0..rows.len()).map(split));
    if split_width > 0 {
        columns.insert(
            after_score,
            Column::new("split", split_width.max(5), u8::from(inside.width < 66 || is_crowded), split),
        );
    }
    if changes_width > 0 {
        let position = columns.iter().position(|column| column.heading == "rounds").unwrap_or(0);
        let taken = columns.iter().filter(|column| matches!(column.heading.as_str(), "split" | "latest")).count();
        let min_width = if is_narrow { [24, 16, 7][taken] } else { 24 };
        let widest = if is_crowded { changes_width.saturating_sub(5) } else { changes_width };
        columns.insert(position, Column::new("changes", widest.clamp(7, min_width), 0, changes).up_to(widest.min(60)));
    }
    if !is_narrow {
        columns.insert(2, Column::new("data", 14, 0, data));
    }
    let sorted = runs.order.key.labels().0;
    columns.iter_mut().filter(|column| column.heading == sorted && sorted != "started").for_each(Column::keep);
    for (heading, place) in table::draw(buffer, inside, columns, (runs.cursor, rows.len()), zones) {
        if let Some(key) = SortKey::VARIANTS.iter().copied().find(|key| key.labels().0 == heading) {
            zones.add(place, Click::Sort(key));
        }
        if heading == sorted {
            buffer.set_style(place, theme::ACCENT);
        }
    }
}
