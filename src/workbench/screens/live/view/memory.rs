//! Draws the run's memory: the bytes that it has allocated, the predicted peak, and the usage that NVML or the
//! operating system reports.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};

use crate::monitor::{MachineSnapshot, or_unavailable};
use crate::support::units;
use crate::workbench::screens::live::state::RunView;
use crate::workbench::widgets::bars::{self, Bar};
use crate::workbench::widgets::plot::{self, Axis};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};

pub fn draw(buffer: &mut Buffer, area: Rect, run: &RunView, machine: Option<&MachineSnapshot>) {
    let (title, usage_text) = match &run.record.device_uuid {
        _ if run.record.device.is_none() => ("Memory", None),
        _ if !run.is_on_gpu() => ("Host memory", machine.and_then(|snapshot| snapshot.host.memory_text())),
        uuid => ("GPU memory", machine.and_then(|snapshot| snapshot.gpu(uuid.as_deref()?)?.memory_text())),
    };
    // The machine's current usage is irrelevant to a run that has ended.
    let detail = match usage_text.filter(|_| run.record.status.is_queued_or_running() && area.width >= 44) {
        Some(usage_text) => format!("{usage_text} in use"),
        None => run.record.device_bytes.map(|total| format!("{} in all", units::bytes(total))).unwrap_or_default(),
    };
    let inside = theme::draw_panel(buffer, area, title, &detail);
    let Some(first_point) = run.allocated_history.first() else {
        let message = "No memory allocated yet.";
        return text::draw_centred_message(buffer, inside, text::wrap(message, inside.width, theme::MUTED));
    };
    // Each point of a history is `(seconds, bytes)`.
    let endpoints =
        [run.allocated_history.last(), run.measured_history.last(), run.measured_history.first(), Some(first_point)];
    let is_logarithmic = false;
    let Some(time_axis) = Axis::spanning(endpoints.into_iter().flatten().map(|&(seconds, _)| seconds), is_logarithmic)
    else {
        return;
    };
    // If there is only one point in time, show one second.
    let time_axis = if time_axis.value_at_fraction(1.0) > time_axis.value_at_fraction(0.0) {
        time_axis
    } else {
        Axis::linear(first_point.0 - 1.0, first_point.0)
    };

    // Three lines show byte counts. The rest of the height goes to the bars, one for each purpose of allocation, and to
    // the two charts.
    let spare_height = inside.height.saturating_sub(3);
    let bars_height = (run.memory.bytes_by_purpose.len() as u16).min(spare_height * 3 / 5);
    let gap = u16::from(spare_height - bars_height >= 10);
    let charts_height = spare_height - bars_height - 2 * gap;
    let measured_chart_height =
        if run.measured_history.is_empty() || charts_height < 4 { 0 } else { charts_height / 3 };
    let mut rows = RowWriter::new(buffer, inside);
    draw_allocated(&mut rows, run, time_axis, charts_height - measured_chart_height);
    rows.take_rows(gap);
    let bars_area = rows.take_rows(bars_height);
    let purpose_bars =
        run.memory.bytes_by_purpose.iter().map(|(purpose, &bytes)| Bar { name: purpose.name(), value: bytes as f64 });
    bars::draw(rows.buffer, bars_area, purpose_bars.collect(), theme::BLUE, |bytes| units::bytes(bytes as u64));
    rows.take_rows(gap);
    draw_measured(&mut rows, run, time_axis, measured_chart_height);
    theme::draw_footnote(
        buffer,
        inside,
        &format!("over {}", units::seconds(time_axis.value_at_fraction(1.0) - time_axis.value_at_fraction(0.0))),
    );
}

fn usage_line(mark: &str, colour: Color, name: &str, bytes: Option<u64>, remark: String) -> Line<'static> {
    let bytes = strong(or_unavailable(bytes.map(units::bytes)));
    vec![coloured(mark, colour), Span::raw(format!(" {name} ")), bytes, muted(remark)].into()
}

/// Draws the bytes in the run's own buffers over time, under the predicted peak.
fn draw_allocated(rows: &mut RowWriter, run: &RunView, time_axis: Axis, height: u16) {
    let (usage, predicted) = (&run.memory, run.ready_report.as_ref().map(|ready| ready.predicted_bytes));
    rows.line(usage_line(
        "■",
        theme::BLUE,
        "buffers",
        Some(usage.total_bytes()),
        format!(" peak {}", units::bytes(usage.peak_bytes)),
    ));
    rows.line(match predicted {
        Some(_) => usage_line("…", theme::GREY, "predicted", predicted, " at most".to_owned()),
        None => muted("… predicted after loading").into(),
    });
    let chart = rows.take_rows(height);
    let y_max = usage.peak_bytes.max(predicted.unwrap_or(0)) as f64;
    // Leave one row of headroom, so that the usage chart never hides the prediction's dotted line.
    let height = f64::from(chart.height);
    let y_max = if height > 1.0 { y_max * height / (height - 1.0) } else { y_max };
    if let Some(predicted) = predicted.filter(|_| chart.height > 1) {
        let prediction_height = ((predicted as f64 / y_max * height).round() as u16).min(chart.height - 1);
        rows.buffer.set_string(
            chart.x,
            chart.bottom() - 1 - prediction_height,
            "…".repeat(chart.width.into()),
            theme::MUTED,
        );
    }
    let mut allocated_points = run.allocated_history.clone();
    allocated_points.push((time_axis.value_at_fraction(1.0), usage.total_bytes() as f64));
    plot::draw_time_series(
        rows.buffer,
        chart,
        &plot::resample(&allocated_points, time_axis, chart.width),
        y_max,
        theme::BLUE,
    );
}

/// Draws the usage over time as measured from outside, by NVML or the operating system.
fn draw_measured(rows: &mut RowWriter, run: &RunView, time_axis: Axis, height: u16) {
    let name = if run.is_on_gpu() { "NVML" } else { "resident" };
    let cuda_context_text = run.record.memory.context_bytes.map(|bytes| format!(", context {}", units::bytes(bytes)));
    let (scope, cuda_context_text) =
        (if run.is_measured_on_whole_device { "whole GPU" } else { "worker" }, cuda_context_text.unwrap_or_default());
    let finite_measurements = || run.measured_history.iter().map(|&(_, bytes)| bytes).filter(|bytes| bytes.is_finite());
    let peak = finite_measurements().reduce(f64::max);
    rows.line(match (run.record.status.is_queued_or_running(), peak) {
        (true, _) => {
            let latest_bytes = run.measured_history.last().map(|&(_, bytes)| bytes).filter(|bytes| bytes.is_finite());
            usage_line(
                "■",
                theme::GREEN,
                name,
                latest_bytes.map(|bytes| bytes as u64),
                format!(" {scope}{cuda_context_text}"),
            )
        }
        (false, Some(peak)) => {
            usage_line("■", theme::GREEN, name, Some(peak as u64), format!(" {scope} peak{cuda_context_text}"))
        }
        (false, None) => muted(format!("{name}: not measured")).into(),
    });
    let chart = rows.take_rows(height);
    let history = plot::resample(&run.measured_history, time_axis, chart.width);
    // Leave 15 % of headroom above the peak.
    plot::draw_time_series(rows.buffer, chart, &history, peak.unwrap_or(1.0) * 1.15, theme::GREEN);
}
