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
    let (metrics, scored_metrics) = (live.shown_run().metrics(), live.shown_run().scored_metric_indices());
    let selected_metric = scored_metrics.get(live.viewport.metric_index).copied().unwrap_or(0);
    let chart = |index| MetricChart::new(live, index, has_colour);
    // Metrics are referred to by index. Only a factorization has a `Loss` metric, so other models get no small charts.
    let loss_index = metrics.iter().position(|metric| *metric == Metric::Loss);
    let other_metrics = loss_index
        .into_iter()
        .chain(scored_metrics.into_iter().filter(|index| loss_index.is_some_and(|loss| loss != *index)));
    let mut other_metrics: Vec<_> = other_metrics.filter(|index| *index != selected_metric).collect();
    let charts_per_row = usize::from(area.width / MIN_SMALL_CHART_WIDTH).max(1);
    other_metrics.truncate(
        charts_per_row * usize::from(area.height.saturating_sub(MIN_MAIN_CHART_HEIGHT) / MIN_SMALL_CHART_HEIGHT),
    );

    let row_count = other_metrics.len().div_ceil(charts_per_row);
    let small_chart_height =
        if row_count == 1 { MIN_SMALL_CHART_HEIGHT.max(area.height * 2 / 5) } else { MIN_SMALL_CHART_HEIGHT };
    let heights = std::iter::once(Constraint::Fill(1)).chain(vec![Constraint::Length(small_chart_height); row_count]);
    let rows = Layout::vertical(heights).split(area);
    let loss_without_own_chart = loss_index.filter(|loss| *loss != selected_metric && other_metrics.is_empty());
    chart(selected_metric).draw(buffer, rows[0], loss_without_own_chart.map(chart), zones);
    // If one row has fewer charts than the others, it comes first. The loss chart is in that row, so it is the widest.
    for (row, indices) in rows[1..].iter().zip(other_metrics.rchunks(charts_per_row).rev()) {
        let cells = Layout::horizontal(vec![Constraint::Fill(1); indices.len()]).split(*row);
        cells.iter().zip(indices).for_each(|(cell, index)| chart(*index).draw_small(buffer, *cell, zones));
    }
}
