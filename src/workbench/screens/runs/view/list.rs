//! Draws the table of runs and hyperparameter sweeps. A sweep's row shows the results of its best trial.
//!
//! The "changes" column shows how a run's settings differ from those of its *parent*: the run that it trains again (by
//! replay or refit), or else the previous run on the same data.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use strum::VariantArray;

use super::{cell_if_trained, id_column, name_with_tags, rough_duration, status_badge, sweep, training_time};
use crate::runs::summary;
use crate::support::units;
use crate::workbench::screens::runs::order::SortKey;
use crate::workbench::screens::runs::state::RunRow;
use crate::workbench::shell::app::{Click, State};
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::text;
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

/// A table is narrow below this width.
const MIN_WIDE_TABLE_WIDTH: u16 = 110;

pub fn draw(buffer: &mut Buffer, inside: Rect, state: &State, zones: &mut ClickZones) {
    let runs = &state.runs;
    let rows: Vec<_> = runs.shown_rows().collect();
    let run_cell = |index: usize, cell: fn(&crate::runs::Record) -> Option<String>| {
        runs.representative_run(rows[index]).and_then(cell).unwrap_or_default()
    };
    let score = |index: usize| match runs.representative_run(rows[index]).and_then(|run| run.primary_score()) {
        Some((metric, score)) => {
            Line::from(vec![muted(metric.name()), format!(" {:>8}", summary::score_text(score)).into()])
        }
        None => Line::default(),
    };
    let rounds = |index: usize| match rows[index] {
        RunRow::Sweep(sweep) => sweep::ended_trials_text(sweep, runs),
        row => cell_if_trained(row, |run| units::count(run.rounds_to_show().into())),
    };
    let started = |index: usize| {
        let created = rows[index].record().map(|run| run.created).or(rows[index].sweep().map(|sweep| sweep.created));
        match created.map(|created| (state.now - created).num_seconds()) {
            Some(..60) => "just now".to_owned(),
            Some(seconds) => format!("{} ago", rough_duration(seconds)),
            None => String::new(),
        }
    };
    let is_narrow = inside.width < MIN_WIDE_TABLE_WIDTH;
    // This width includes the parent's id, which comes before the changes.
    let changes_width = text::max_width(runs.setting_changes.values());
    let has_changes_column = changes_width > 0;
    // To make room for the changes, a compact table shows only the symbol of each status, and no parent's id.
    let is_compact = has_changes_column && is_narrow;
    let status_cell = |index: usize| {
        let mut badge = status_badge(rows[index]);
        if is_compact {
            badge.content = badge.content.chars().take(1).collect::<String>().into();
        }
        let mut line = Line::from(badge);
        line.extend(runs.queue_position(rows[index].id()).map(|position| muted(format!(" {position}"))));
        line
    };
    let note = |index: usize| muted(rows[index].record().and_then(|run| run.note.clone()).unwrap_or_default());
    let data_name = |index: usize| run_cell(index, |run| Some(crate::data::table_name(run.data.as_ref())));
    // A narrow table shows the data's name and the run's name in one column, since a run is named after its data by
    // default.
    let data_and_run_name = |index: usize| {
        let (data, mut line) = (data_name(index), name_with_tags(rows[index]));
        if !data.is_empty() && !rows[index].name().contains(&data) {
            line.spans.insert(0, muted(format!("{} ", text::truncate(&data, 9))));
        }
        line
    };
    let changes = |index: usize| {
        let (parent_id, changes) = runs.parent_id_and_changes(rows[index].id()).unwrap_or_default();
        let parent = if is_compact || parent_id.is_empty() { String::new() } else { format!("{parent_id} ") };
        vec![muted(parent), theme::coloured(changes, theme::PURPLE)]
    };
    // The two numbers in `DisplayColumn::new` are the minimum width and the drop priority. When the table is too
    // narrow, the column with the highest drop priority is hidden first.
    let mut columns = vec![
        id_column(runs, &rows),
        match is_narrow {
            true => DisplayColumn::new("data, name", 16, 0, data_and_run_name).with_max_width(20),
            false => DisplayColumn::new("name", 20, 0, |index| name_with_tags(rows[index])).with_max_width(28),
        },
        DisplayColumn::new("kind", 9, 5, |index| run_cell(index, |run| Some(run.kind.name().to_owned()))),
        if is_compact {
            DisplayColumn::new("", if runs.waiting_ids.is_empty() { 1 } else { 3 }, 0, status_cell)
        } else {
            DisplayColumn::new("status", 11, 0, status_cell)
        },
        DisplayColumn::new("score", 18, 0, score).right_aligned(),
        DisplayColumn::new("rounds", 9, 3, rounds).right_aligned(),
        DisplayColumn::new("time", 7, 2, |index| cell_if_trained(rows[index], training_time)).right_aligned(),
        DisplayColumn::new("started", 10, 2, started).right_aligned(),
        DisplayColumn::new("device", 6, 6, |index| run_cell(index, |run| run.device.clone())),
        DisplayColumn::new("memory", 9, 7, |index| {
            cell_if_trained(rows[index], |run| units::bytes(run.memory.peak_bytes))
        })
        .right_aligned(),
        DisplayColumn::new("note", 14, 8, note).with_max_width(80),
    ];
    let split = |index: usize| run_cell(index, |run| Some(run.split.as_ref()?.short_name().to_owned()));
    let out_of_time = |index: usize| run_cell(index, |run| run.primary_out_of_time_score().map(summary::score_text));
    // Two optional columns are shown only if some run has a value for them: the method of the validation split, and the
    // out-of-time score. That score comes from training on earlier rows, and is headed "latest" for the rows it scores.
    let optional_drop_priority =
        |min_table_width: u16| if inside.width < min_table_width || is_compact { 1 } else { 0 };
    let after_score = columns.iter().position(|column| column.heading == "score").map_or(0, |position| position + 1);
    if (0..rows.len()).any(|index| !out_of_time(index).is_empty()) {
        columns.insert(
            after_score,
            DisplayColumn::new("latest", 8, optional_drop_priority(76), out_of_time).right_aligned(),
        );
    }
    let split_width = text::max_width((0..rows.len()).map(split));
    if split_width > 0 {
        columns.insert(after_score, DisplayColumn::new("split", split_width.max(5), optional_drop_priority(66), split));
    }
    if has_changes_column {
        let position = columns.iter().position(|column| column.heading == "rounds").unwrap_or(0);
        let optional_column_count =
            columns.iter().filter(|column| matches!(column.heading.as_str(), "split" | "latest")).count();
        // The most width that the changes may take before other columns are hidden to make room for them.
        let max_reserved_width = match optional_column_count {
            1 if is_narrow => 16,
            2 if is_narrow => 7,
            _ => 24,
        };
        let parent_id_width = "0001 ".len();
        let content_width = if is_compact { changes_width.saturating_sub(parent_id_width) } else { changes_width };
        columns.insert(
            position,
            DisplayColumn::new("changes", content_width.clamp(7, max_reserved_width), 0, changes)
                .with_max_width(content_width.min(60)),
        );
    }
    if !is_narrow {
        // After the id and the name.
        columns.insert(2, DisplayColumn::new("data", 14, 0, data_name));
    }
    // Avoid hiding the column that the list is sorted by, unless it is "started", which is the default order.
    let sort_heading = runs.order.key.heading();
    columns
        .iter_mut()
        .filter(|column| column.heading == sort_heading && sort_heading != "started")
        .for_each(DisplayColumn::hide_last_when_narrow);
    for (heading, heading_area) in table::draw(buffer, inside, columns, (runs.cursor, rows.len()), zones) {
        if let Some(key) = SortKey::VARIANTS.iter().copied().find(|key| key.heading() == heading) {
            zones.add(heading_area, Click::Sort(key));
        }
        if heading == sort_heading {
            buffer.set_style(heading_area, theme::ACCENT);
        }
    }
}
