//! Draws one run's status, curves, memory, model diagnostics (such as its use of histogram memory), and the time that
//! each phase of a round takes.

mod baselines;
mod buckets;
mod chart;
mod curves;
mod details;
mod memory;
mod neighbors;
mod pages;
mod phases;
mod pool;
mod pool_steps;
mod products;
mod ranks;
mod search;
mod status;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};

use crate::config::Diagnostics;
use crate::monitor::MachineSnapshot;
use crate::support::units;
use crate::workbench::screens::live::state::{LiveState, RunView};
use crate::workbench::shell::app::State;
use crate::workbench::widgets::spectrum;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;
pub use details::detail_lines;
pub use pool_steps::draw as draw_pool;

/// From this width on, the other panels fit in a column beside the curves.
const MIN_WIDTH_FOR_SIDE_COLUMN: u16 = 140;

/// The leaderboard, the best score over time, and the settings' importance.
const SEARCH_PANEL_COUNT: usize = 3;
/// The curves, the memory, the model's diagnostics, and the phase times.
const TRAINING_PANEL_COUNT: usize = 4;

/// The number of panels that can be maximised. A hyperparameter search has different panels from ordinary training.
pub fn panel_count(run: &RunView) -> usize {
    if run.search_with_trials().is_some() { SEARCH_PANEL_COUNT } else { TRAINING_PANEL_COUNT }
}

/// Gives the panel at `position` the whole area, and the others none.
fn maximise<const PANELS: usize>(area: Rect, position: usize) -> [Rect; PANELS] {
    std::array::from_fn(|index| if index == position.min(PANELS - 1) { area } else { Rect { height: 0, ..area } })
}

/// The areas of the curves, the memory, the model's diagnostics and the phase times.
fn arrange(body: Rect, run: &RunView) -> [Rect; TRAINING_PANEL_COUNT] {
    let side_column_width = Constraint::Length((body.width * 2 / 5).max(body.width.min(72) / 2).min(60));
    let columns = Layout::horizontal([Constraint::Fill(1), side_column_width]);
    let is_distributed = !run.record.per_rank.is_empty();
    // Either the curves have the full height and the other panels share a column beside them, or the four panels form a
    // 2 × 2 grid. That depends on the width, and on which diagnostics this kind of model reports.
    let uses_side_column = match run.record.kind.descriptor().diagnostics {
        Diagnostics::Similarities => false,
        Diagnostics::HistogramPool => body.width >= MIN_WIDTH_FOR_SIDE_COLUMN || !is_distributed,
        _ => body.width >= MIN_WIDTH_FOR_SIDE_COLUMN,
    };
    let lower_height = if body.height < 15 { 0 } else { (body.height * 2 / 5).clamp(6, 9) };
    if uses_side_column {
        let [curves, side_column] = body.layout(&columns);
        let phases_height = if body.height < 28 { 0 } else { lower_height };
        let heights = [Constraint::Fill(1), Constraint::Length(lower_height), Constraint::Length(phases_height)];
        let [memory, diagnostics, phases] = side_column.layout(&Layout::vertical(heights));
        return [curves, memory, diagnostics, phases];
    }
    let [upper, lower] = body.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(lower_height)]));
    let ([curves, memory], [diagnostics, phases]) = (upper.layout(&columns), lower.layout(&columns));
    [curves, memory, diagnostics, phases]
}

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State, has_colour: bool, zones: &mut ClickZones) {
    let is_launching = state.is_launching_run();
    let Some(live) = state.live.as_ref().filter(|_| !is_launching) else {
        let inside = theme::draw_panel(buffer, area, "Live", "");
        let lines = match (is_launching, state.runs.rows.is_empty()) {
            (true, _) => vec![muted("Starting a worker…").into()],
            (false, true) => {
                vec![strong("Nothing is training.").into(), "Press 1 to pick a table or a demo, then Enter.".into()]
            }
            (false, false) => {
                vec![strong("No run is open.").into(), "Press 4 to open one, or 1 to train a new one.".into()]
            }
        };
        return text::draw_centred_message(buffer, inside, lines);
    };
    let run = live.shown_run();
    let max_warning_lines = usize::from(area.height) / 10;
    let status = status::status_lines(live, area.width - 2, max_warning_lines);
    let mut rows = RowWriter::new(buffer, area);
    let (top, body) = (rows.take_rows(status.len() as u16), rows.remaining);
    RowWriter::new(buffer, top.inner(Margin::new(1, 0))).lines(status);
    if run.record.imported_from.is_some() {
        let inside = theme::draw_panel(buffer, body, "Imported", "");
        let lines = vec![strong("Another library trained this model.").into(), "Press 5 for its results.".into()];
        return text::draw_centred_message(buffer, inside, lines);
    }
    let ended_before_training = !run.has_started_training() && !run.record.status.is_queued_or_running();
    if ended_before_training {
        let inside = theme::draw_panel(buffer, body, "Nothing was trained", "");
        let reason = status::failure_message(&run.record)
            .unwrap_or_else(|| "The run was stopped before its first round.".to_owned());
        let advice = "Press c to change its settings and train again, or R to retry it unchanged.";
        return text::draw_centred_message(buffer, inside, text::failure_lines(&reason, advice, inside.width.min(90)));
    }

    if let Some(report) = run.search_with_trials() {
        return search::draw(buffer, body, &run.record, report, live.maximised_panel);
    }
    draw_training_panels(buffer, body, live, state.machine.latest_snapshot(), has_colour, zones);
}

fn draw_training_panels(
    buffer: &mut Buffer,
    body: Rect,
    live: &LiveState,
    machine: Option<&MachineSnapshot>,
    has_colour: bool,
    zones: &mut ClickZones,
) {
    let run = live.shown_run();
    // A distributed run has a panel for its MPI ranks.
    let ranks_height = Constraint::Length(ranks::height(&run.record.per_rank, body.height));
    let [body, ranks_area] = body.layout(&Layout::vertical([Constraint::Fill(1), ranks_height]));
    ranks::draw(buffer, ranks_area, &run.record.per_rank);

    let [curves_area, memory_area, diagnostics_area, phases_area] =
        live.maximised_panel.map_or_else(|| arrange(body, run), |panel| maximise(body, panel));
    let model_kind = run.record.kind;
    // An SVD or a neighbour model sends reports on its matrix multiplications, with statistics of the model so far.
    let neighbor_stats = run.product_reports.last().and_then(|report| report.neighbor_stats.as_ref());
    match model_kind.descriptor().diagnostics {
        _ if curves_area.is_empty() => {}
        // A neighbour model has no learning curves, so its baselines and its item similarities take their place.
        Diagnostics::Similarities => {
            let heights = [Constraint::Length(baselines::height(&run.record)), Constraint::Fill(1)];
            let [baselines_area, similarities_area] = curves_area.layout(&Layout::vertical(heights));
            baselines::draw(buffer, baselines_area, &run.record);
            neighbors::draw_similarities(buffer, similarities_area, neighbor_stats);
        }
        _ => curves::draw(buffer, curves_area, live, has_colour, zones),
    }

    // If the plot's cursor is on an earlier round, the other panels show the run as it was then. Their figures come
    // from the nearest resource sample, which is a periodic report of memory and timings.
    let past_run = run.state_at_cursor(&live.viewport);
    let sample_at_cursor = past_run.as_ref().and_then(|past_run| past_run.latest_resource_sample.as_ref());
    let run = past_run.as_ref().unwrap_or(run);
    // A run that streams pages (blocks of binned rows) to the GPU has a panel for them.
    let pages_height = Constraint::Length(if run.memory.streaming.is_some() { pages::HEIGHT } else { 0 });
    let [memory_area, pages_area] = memory_area.layout(&Layout::vertical([Constraint::Fill(1), pages_height]));
    if !memory_area.is_empty() {
        memory::draw(buffer, memory_area, run, machine);
        if let Some(streaming) = &run.memory.streaming {
            pages::draw(buffer, pages_area, streaming);
        }
    }

    let product_reports = run.product_reports_until(sample_at_cursor);
    let ranks_had_no_room = ranks_area.is_empty() && !run.record.per_rank.is_empty();
    match model_kind.descriptor().diagnostics {
        Diagnostics::HistogramPool if ranks_had_no_room => ranks::draw(buffer, diagnostics_area, &run.record.per_rank),
        Diagnostics::HistogramPool => {
            pool::draw(buffer, diagnostics_area, run.latest_resource_sample.as_ref().map(|sample| &sample.pool))
        }
        // A matrix factorization buckets its users and items by their numbers of interactions.
        Diagnostics::RowBuckets => buckets::draw(buffer, diagnostics_area, run.ready_report.as_ref()),
        Diagnostics::Spectrum => {
            let spectra = Vec::from_iter(product_reports.iter().flat_map(|report| &report.spectrum));
            spectrum::draw(buffer, diagnostics_area, &spectra)
        }
        Diagnostics::Similarities => neighbors::draw_counts(buffer, diagnostics_area, neighbor_stats),
        // A model with no diagnostics of its own uses the panel to show its baselines.
        Diagnostics::Nothing => baselines::draw(buffer, diagnostics_area, &run.record),
    }

    // An SVD or a neighbour model times its matrix products. Other models time the phases of a round.
    if model_kind.descriptor().reports_matrix_product_times {
        products::draw(buffer, phases_area, product_reports.last().map_or(&[], |report| &report.times));
    } else {
        phases::draw(
            buffer,
            phases_area,
            model_kind,
            run.latest_resource_sample.as_ref().map_or(&[], |sample| &sample.phases),
        );
    }

    if let Some(sample) = sample_at_cursor {
        let round_label = format!(" as of round {} ", units::count(sample.round.into()));
        for panel in [memory_area, diagnostics_area].into_iter().filter(|panel| panel.height > 2) {
            buffer.set_string(panel.x + 2, panel.bottom() - 1, &round_label, theme::WARNING);
        }
    }
}
