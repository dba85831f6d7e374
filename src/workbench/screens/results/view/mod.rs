//! Draws the Results screen: a model's scores and analyses, and the shell commands that use or export it.

mod lists;
mod lookups;
mod reasons;
mod scores;
mod trees;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Span};

use crate::engine::progress::Spectrum;
use crate::runs::{Record, summary};
use crate::workbench::shell::app::State;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

/// On a screen of at least this size, a recommender's scores and commands are shown beneath its lists.
const LARGE_SCREEN_WIDTH: u16 = 116;
const LARGE_SCREEN_HEIGHT: u16 = 32;

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, zones: &mut ClickZones) {
    let has_model = |record: &&Record| record.model_hash.is_some();
    let Some(record) = state.current_run().filter(has_model) else {
        let inside = theme::draw_panel(buffer, area, "Results", "");
        let (reason, advice) = empty_message(state);
        return text::draw_centred_message(buffer, inside, vec![strong(reason).into(), advice.into()]);
    };
    let mut rows = RowWriter::new(buffer, area);
    let top = rows.take_rows(1).inner(Margin::new(1, 0));
    RowWriter::new(rows.buffer, top).line(title_line(record, top.width));
    let body = rows.remaining;
    if record.kind.has_trees() {
        return trees::draw(buffer, body, record, state, zones);
    }
    let is_large_screen = area.width >= LARGE_SCREEN_WIDTH && area.height >= LARGE_SCREEN_HEIGHT;
    let scores_height = if is_large_screen { scores::height(record).clamp(8, area.height / 3) } else { 0 };
    let [above, below] = body.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(scores_height)]));
    let [scores_area, commands_area] = below.layout(&Layout::horizontal([Constraint::Fill(1); 2]));
    // The spectrum is a plot of an SVD model's singular values.
    let spectrum_height = if is_large_screen && !record.singular_values.is_empty() { 8 } else { 0 };
    let [lookups_area, spectrum_area] =
        above.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(spectrum_height)]));
    let (singular_values, explained_variance) = (record.singular_values.clone(), record.explained_variance);
    crate::workbench::widgets::spectrum::draw(
        buffer,
        spectrum_area,
        &[&Spectrum { round: record.rounds, singular_values, explained_variance }],
    );
    lookups::draw(buffer, lookups_area, &state.lookups, zones);
    scores::draw(buffer, scores_area, record);
    scores::draw_commands(buffer, commands_area, record, state.non_default_store.as_deref());
}

/// Why there are no results to show, and what the user can do next.
fn empty_message(state: &State) -> (String, &'static str) {
    match (state.runs.current_row(), state.current_run()) {
        (None, _) => ("No results yet.".to_owned(), "Press 1 to pick a table or a demo, then Enter to train."),
        (Some(row), None) if row.sweep().is_some() => {
            (format!("Sweep {} has no trial yet.", row.id()), "Its best trial's results will show here.")
        }
        // A row that is not a sweep and has no record is a run that could not be read.
        (Some(row), None) => (format!("Run {} is damaged.", row.id()), "Press 4 to pick another run."),
        (_, Some(Record { id, status, .. })) if status.is_queued_or_running() => {
            (format!("Run {id} is still training."), "Its results show here at its end. Press s to stop it now.")
        }
        (_, Some(Record { id, .. })) => {
            (format!("Run {id} kept no model."), "Press c to change its settings, or 4 for another run.")
        }
    }
}

/// The run's name and its score on its first metric, beside the baselines' scores. The score labelled "latest" is the
/// out-of-time score, from training on earlier rows and scoring the latest ones. Parts that do not fit are left out.
fn title_line(record: &Record, width: u16) -> Line<'static> {
    let name = text::truncate(&record.name, usize::from(width) / 4);
    let mut parts = vec![vec![muted(format!("{} ", record.id)), strong(name)], vec![Span::raw(record.kind.name())]];
    if let Some((metric, score)) = record.primary_score() {
        parts.push(vec![Span::raw(format!("{} ", metric.name())), strong(summary::score_text(score))]);
        parts.extend(record.split_name().map(|split| vec![muted(split)]));
        parts.extend(
            record
                .primary_out_of_time_score()
                .map(|score| vec![Span::raw("latest "), strong(summary::score_text(score))]),
        );
        let baselines = summary::baselines(record).into_iter();
        parts.extend(baselines.filter_map(|(name, scores)| {
            Some(vec![muted(format!("{name} {}", summary::score_text(scores::score_of(scores, metric)?)))])
        }));
    }
    text::flow_into_lines(parts, " · ", width).into_iter().next().unwrap_or_default()
}
