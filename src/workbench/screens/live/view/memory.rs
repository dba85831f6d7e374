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
    let (title, machine_usage_text) = match &run.record.device_uuid {
        _ if run.record.device.is_none() => ("Memory", None),
        _ if !run.is_on_gpu() => ("Host memory", machine.and_then(|snapshot| snapshot.host.memory_text())),
        uuid => ("GPU memory", machine.and_then(|snapshot| snapshot.gpu(uuid.as_deref()?)?.memory_text())),
    };
    // The machine's current usage is irrelevant to a run that has ended.
    let detail = match machine_usage_text.filter(|_| run.record.status.is_queued_or_running() && area.width >= 44) {
        Some(machine_usage_text) => format!("{machine_usage_text} in use"),
        None => run.record.device_bytes.map(|total| format!("{} in all", units::bytes(total))).unwrap_or_default(),
    };
    let inside = theme::draw_panel(buffer, area, title, &detail);
    if run.allocated_history.is_empty() {
        let message = "No memory allocated yet.";
        return text::draw_centred_message(buffer, inside, text::wrap(message, inside.width, theme::MUTED));
    }
    let Some(time_axis) = time_axis_of(run) else { return };

    // Three lines of text show the allocated, predicted and measured bytes. The rest of the height is shared by a chart
    // of the allocated bytes, a bar for each purpose that they serve, and a chart of the measured bytes.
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
    let (start_seconds, end_seconds) = (time_axis.value_at_fraction(0.0), time_axis.value_at_fraction(1.0));
    theme::draw_footnote(buffer, inside, &format!("over {}", units::seconds(end_seconds - start_seconds)));
}

/// An axis that spans the times of both memory histories, each of which is a list of `(seconds, bytes)` points.
fn time_axis_of(run: &RunView) -> Option<Axis> {
    let (allocated, measured) = (&run.allocated_history, &run.measured_history);
    let &(first_seconds, _) = allocated.first()?;
    let endpoints = [allocated.last(), measured.last(), measured.first(), allocated.first()];
    let endpoint_seconds = endpoints.into_iter().flatten().map(|&(seconds, _)| seconds);
    let axis = Axis::spanning(endpoint_seconds, /* is_logarithmic */ false)?;
    let has_length = axis.value_at_fraction(1.0) > axis.value_at_fraction(0.0);
    // If there is only one point in time, show one second.
    Some(if has_length { axis } else { Axis::linear(first_seconds - 1.0, first_seconds) })
}

fn usage_line(mark: &str, colour: Color, name: &str, bytes: Option<u64>, suffix: String) -> Line<'static> {
    let bytes = strong(or_unavailable(bytes.map(units::bytes)));
    vec![coloured(mark, colour), Span::raw(format!(" {name} ")), bytes, muted(suffix)].into()
}

/// Draws the bytes in the run's own buffers over time, under the predicted peak.
fn draw_allocated(rows: &mut RowWriter, run: &RunView, time_axis: Axis, height: u16) {
    let (usage, predicted_bytes) = (&run.memory, run.ready_report.as_ref().map(|report| report.predicted_bytes));
    rows.line(usage_line(
        "■",
        theme::BLUE,
        "buffers",
        Some(usage.total_bytes()),
        format!(" peak {}", units::bytes(usage.peak_bytes)),
    ));
    rows.line(match predicted_bytes {
        Some(_) => usage_line("…", theme::GREY, "predicted", predicted_bytes, " at most".to_owned()),
        None => muted("… predicted after loading").into(),
    });
    let chart = rows.take_rows(height);
    let y_max = usage.peak_bytes.max(predicted_bytes.unwrap_or(0)) as f64;
    // Leave one row of headroom, so that the usage chart never hides the prediction's dotted line.
    let row_count = f64::from(chart.height);
    let y_max = if row_count > 1.0 { y_max * row_count / (row_count - 1.0) } else { y_max };
    if let Some(predicted_bytes) = predicted_bytes.filter(|_| chart.height > 1) {
        let prediction_height = ((predicted_bytes as f64 / y_max * row_count).round() as u16).min(chart.height - 1);
        rows.buffer.set_string(
            chart.x,
            chart.bottom() - 1 - prediction_height,
            "…".repeat(chart.width.into()),
            theme::MUTED,
        );
    }
    let mut allocated_points = run.allocated_history.clone();
    // Extend the current total to the end of the time axis.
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
    let cuda_context_text =
        run.record.memory.context_bytes.map(|bytes| format!(", context {}", units::bytes(bytes))).unwrap_or_default();
    // The worker is the process that trains the run.
    let what_was_measured = if run.is_measured_on_whole_device { "whole GPU" } else { "worker" };
    let finite_measurements = run.measured_history.iter().map(|&(_, bytes)| bytes).filter(|bytes| bytes.is_finite());
    let peak = finite_measurements.reduce(f64::max);
    rows.line(match (run.record.status.is_queued_or_running(), peak) {
        (true, _) => {
            let latest_bytes = run.measured_history.last().map(|&(_, bytes)| bytes).filter(|bytes| bytes.is_finite());
            usage_line(
                "■",
                theme::GREEN,
                name,
                latest_bytes.map(|bytes| bytes as u64),
                format!(" {what_was_measured}{cuda_context_text}"),
            )
        }
        (false, Some(peak)) => usage_line(
            "■",
            theme::GREEN,
            name,
            Some(peak as u64),
            format!(" {what_was_measured} peak{cuda_context_text}"),
        ),
        (false, None) => muted(format!("{name}: not measured")).into(),
    });
    let chart = rows.take_rows(height);
    let history = plot::resample(&run.measured_history, time_axis, chart.width);
    // Leave 15 % of headroom above the peak.
    plot::draw_time_series(rows.buffer, chart, &history, peak.unwrap_or(1.0) * 1.15, theme::GREEN);
}
