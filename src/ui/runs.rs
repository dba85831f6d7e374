//! The Runs screen: every stored run, newest first.

use chrono::{DateTime, Utc};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

use super::live;
use super::text::{self, Rows};
use super::theme::{self, muted, strong};
use crate::app::{RunRow, State};
use crate::run::Record;
use crate::units;

/// Heading, width, and the least width of the list at which the column shows.
const COLUMNS: [(&str, usize, u16); 10] = [
    ("kind", 5, 72),
    ("status", 10, 0),
    ("rounds", 7, 98),
    ("score", 18, 0),
    ("time", 6, 60),
    ("started", 10, 86),
    ("columns", 22, 148),
    ("device", 6, 114),
    ("memory", 8, 124),
    ("model", 8, 114),
];

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State) {
    let runs = &state.runs;
    let Some(current) = runs.current() else {
        let inside = theme::panel(buffer, area, "Runs", "");
        let advice =
            vec![strong("No runs yet.").into(), "Press 1 to pick a table or a demo, then Enter to train.".into()];
        return text::notice(buffer, inside, advice);
    };
    let mut rows = Rows::new(buffer, area);
    let list = rows.take(area.height - (area.height / 3).min(18));
    let about = rows.left;
    let going = match runs.active().count() {
        0 => String::new(),
        going => format!(", {going} going"),
    };
    let inside = theme::panel(buffer, list, "Runs", &format!("{}{going}", units::count(runs.rows.len() as u64)));
    draw_list(buffer, inside, state);

    let inside = theme::panel(buffer, about, &format!("Run {}", current.id()), "");
    let mut lines = match current {
        RunRow::Readable(record) => live::details(record, inside.width),
        RunRow::Damaged(_, error) => text::wrap(&format!("✗ {error}"), inside.width, theme::FAILURE),
    };
    lines.retain(|line| line.width() > 0);
    Rows::new(buffer, inside).lines(lines);
}

fn draw_list(buffer: &mut Buffer, area: Rect, state: &State) {
    let runs = &state.runs;
    let id_width = runs.rows.first().map_or(0, |newest| newest.id().len()) + 1;
    let others: usize = COLUMNS.iter().filter(|column| area.width >= column.2).map(|column| column.1 + 2).sum();
    let name_width = usize::from(area.width).saturating_sub(id_width + others).min(32);
    let line = |id: &str, name: &str, cells: [String; 10], status: Style, rest: Style| {
        let mut spans = vec![muted(text::left(id, id_width)), Span::styled(text::left(name, name_width), rest)];
        for (&(heading, width, _), cell) in COLUMNS.iter().zip(cells).filter(|column| area.width >= column.0.2) {
            let align =
                if matches!(heading, "rounds" | "time" | "started" | "memory") { text::right } else { text::left };
            spans.push(Span::styled(
                format!("  {}", align(&cell, width)),
                if heading == "status" { status } else { rest },
            ));
        }
        spans
    };
    let mut rows = Rows::new(buffer, area);
    rows.line(line("id", "name", COLUMNS.map(|column| column.0.to_owned()), theme::MUTED, theme::MUTED));
    let shown = text::window(runs.cursor, runs.rows.len(), rows.left.height);
    theme::scrolled(rows.buffer, area, &shown, runs.rows.len());
    for index in shown {
        let row = match &runs.rows[index] {
            RunRow::Readable(run) => {
                line(&run.id, &run.name, cells(run, state.now), live::badge(run.status).style, theme::PLAIN)
            }
            RunRow::Damaged(id, _) => {
                let cells = std::array::from_fn(|column| if column == 1 { "✗ damaged" } else { "" }.to_owned());
                line(id, "", cells, theme::FAILURE, theme::PLAIN)
            }
        };
        rows.item(row, index == runs.cursor);
    }
}

fn cells(run: &Record, now: DateTime<Utc>) -> [String; 10] {
    let if_started = |cell: String| if run.rounds > 0 { cell } else { String::new() };
    let time = match run.seconds.train {
        ..59.95 => units::seconds(run.seconds.train),
        seconds => roughly(seconds as i64),
    };
    [
        run.kind.name().to_owned(),
        live::badge(run.status).content.into_owned(),
        if_started(units::count(run.rounds.into())),
        run.headline().map(|(metric, score)| format!("{} {}", metric.name(), live::score(score))).unwrap_or_default(),
        if_started(time),
        match (now - run.created).num_seconds() {
            ..60 => "just now".to_owned(),
            seconds => format!("{} ago", roughly(seconds)),
        },
        live::columns(run).unwrap_or_default(),
        run.device.clone().unwrap_or_default(),
        if_started(units::bytes(run.memory.peak_bytes)),
        run.model_hash.iter().flat_map(|hash| hash.chars().take(8)).collect(),
    ]
}

fn roughly(seconds: i64) -> String {
    match seconds {
        ..6000 => format!("{} min", seconds / 60),
        6000..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} d", seconds / 86_400),
    }
}
