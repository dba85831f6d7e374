//! Draws the chart of the selected metric. For a matrix factorization, it also draws small charts of as many of the
//! other metrics as fit.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use super::chart::MetricChart;
use crate::config::Metric;
use crate::workbench::screens::live::state::LiveState;
use crate::workbench::widgets::zones::ClickZones;

const MIN_SMALL_CHART_WIDTH: u16 = 30;
const MIN_SMALL_CHART_HEIGHT: u16 = 8;
const MIN_MAIN_CHART_HEIGHT: u16 = 13;

pub fn draw(buffer: &mut Buffer, area: Rect, live: &LiveState, has_colour: bool, zones: &mut ClickZones) {
    // Metrics are referred to by their index in `run.metrics()`. The viewport's index counts only the scored metrics.
    let run = live.shown_run();
    let scored_metrics = run.scored_metric_indices();
    let selected_metric = scored_metrics.get(live.viewport.metric_index).copied().unwrap_or(0);
    let loss_metric = run.metrics().iter().position(|metric| *metric == Metric::Loss);
    let chart = |index| MetricChart::new(live, index, has_colour);

    // Only a factorization has a `Loss` metric, so other models get no small charts. The loss's chart comes first.
    let mut small_chart_metrics = Vec::new();
    if let Some(loss) = loss_metric {
        small_chart_metrics.push(loss);
        small_chart_metrics.extend(scored_metrics.into_iter().filter(|index| *index != loss));
    }
    small_chart_metrics.retain(|index| *index != selected_metric);
    let charts_per_row = usize::from(area.width / MIN_SMALL_CHART_WIDTH).max(1);
    let max_row_count = usize::from(area.height.saturating_sub(MIN_MAIN_CHART_HEIGHT) / MIN_SMALL_CHART_HEIGHT);
    small_chart_metrics.truncate(charts_per_row * max_row_count);

    let row_count = small_chart_metrics.len().div_ceil(charts_per_row);
    let small_chart_height =
        if row_count == 1 { MIN_SMALL_CHART_HEIGHT.max(area.height * 2 / 5) } else { MIN_SMALL_CHART_HEIGHT };
    let heights = std::iter::once(Constraint::Fill(1)).chain(vec![Constraint::Length(small_chart_height); row_count]);
    let rows = Layout::vertical(heights).split(area);
    // If no small chart fits, the loss is drawn as a sparkline on the main chart's border.
    let sparkline_metric = loss_metric.filter(|loss| *loss != selected_metric && small_chart_metrics.is_empty());
    chart(selected_metric).draw(buffer, rows[0], sparkline_metric.map(chart), zones);
    // If one row has fewer charts than the others, it comes first, so that the loss's chart gets the extra width.
    for (row, indices) in rows[1..].iter().zip(small_chart_metrics.rchunks(charts_per_row).rev()) {
        let cells = Layout::horizontal(vec![Constraint::Fill(1); indices.len()]).split(*row);
        cells.iter().zip(indices).for_each(|(cell, index)| chart(*index).draw_small(buffer, *cell, zones));
    }
}
