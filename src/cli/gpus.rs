//! `hothouse gpus`: shows each GPU's memory, load and processes, without initialising CUDA.

use std::io::{self, IsTerminal};
use std::thread::sleep;
use std::time::Duration;

use crossterm::cursor::MoveTo;
use crossterm::terminal::{Clear, ClearType};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Context, output};
use crate::monitor::{GpuSnapshot, MachineSnapshot, Monitor, Process, SnapshotHistory, or_unavailable};
use crate::runs;
use crate::support::error::{Error, Result};
use crate::support::text::shorten;
use crate::workbench::widgets::plot::{Axis, sparkline};

const CHART_SECONDS: usize = 30;
const MAX_CELL_CHARACTERS: usize = 100;

/// List the GPUs, with their memory, load and processes
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hothouse gpus\n  hothouse gpus --watch")]
pub struct Args {
    /// Report again every second, with the last half minute as a chart. With --json, one document a line
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (mut monitor, mut history) = (Monitor::open(), SnapshotHistory::default());
    // The store is used only to label processes with their runs, so the devices are shown even if it cannot be read.
    let store = context.store().ok();
    // CPU use is measured between two samples, so let some time pass before the first report.
    sleep(sysinfo::MINIMUM_CPU_UPDATE_INTERVAL);
    loop {
        let labelled_snapshot = store.as_ref().and_then(|store| runs::sample_machine(store, &mut monitor).ok());
        let snapshot = labelled_snapshot.unwrap_or_else(|| monitor.sample());
        match (args.watch, context.json) {
            (false, true) => return output::print_json(&snapshot),
            (false, false) => return output::print(&report(&snapshot, None)),
            (true, true) => {
                output::print_document(
                    &serde_json::to_string(&snapshot).map_err(|error| Error::other(error.to_string()))?,
                )?;
            }
            (true, false) => {
                if io::stdout().is_terminal() {
                    crossterm::queue!(io::stdout(), MoveTo(0, 0), Clear(ClearType::FromCursorDown)).ok();
                }
                let now = chrono::Local::now();
                history.record(now.timestamp(), snapshot.clone());
                output::print(&format!("{}\n{}", now.format("%F %T"), report(&snapshot, Some(&history))))?;
            }
        }
        if stdout_closes_within(Duration::from_secs(1)) {
            return Ok(());
        }
    }
}

/// Waits for `period`, and returns whether stdout was closed. A `poll` with no requested events wakes only on a closed
/// pipe or a hangup.
fn stdout_closes_within(period: Duration) -> bool {
    let (stdout, timeout) = (io::stdout(), Timespec::try_from(period).unwrap_or_default());
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&timeout)).is_ok_and(|ready_count| ready_count > 0)
}

fn report(snapshot: &MachineSnapshot, history: Option<&SnapshotHistory>) -> String {
    let mut sections = vec![match &snapshot.no_gpu_reason {
        Some(reason) => format!("No GPU: {reason}. Runs train on the CPU."),
        None => format!("NVIDIA driver {}", or_unavailable(snapshot.driver.clone())),
    }];
    sections.extend((snapshot.gpus.len() > 1).then(|| overview(snapshot)));
    sections.extend(snapshot.gpus.iter().map(|gpu| gpu_section(gpu, history)));
    let host = &snapshot.host;
    let threads = host.threads.map(|threads| threads.to_string());
    sections
        .push(section("Host", &[("memory", host.memory_text()), ("threads", threads), ("CPU use", host.cpu_text())]));
    sections.join("\n\n")
}

/// One line for each device, so that many devices fit in the terminal under `--watch`.
fn overview(snapshot: &MachineSnapshot) -> String {
    let row = |gpu: &GpuSnapshot| {
        let measurements = [gpu.memory_text(), gpu.utilization_text(), gpu.temperature_text(), gpu.power_text()];
        std::iter::once(gpu.title()).chain(measurements.map(or_unavailable)).collect()
    };
    let measurement_columns = [1, 2, 3, 4];
    output::align_columns(&Vec::from_iter(snapshot.gpus.iter().map(row)), /* right_aligned */ &measurement_columns)
        .trim_end()
        .to_owned()
}

fn gpu_section(gpu: &GpuSnapshot, history: Option<&SnapshotHistory>) -> String {
    let title = gpu.problem.as_ref().map_or_else(|| gpu.title(), |problem| format!("{}: {problem}", gpu.title()));
    // Appends a chart of the recent values to `current_text`. The chart's axis ends at `full_scale`, or at the highest
    // value if that is more.
    let with_sparkline =
        |current_text: Option<String>, full_scale: Option<f64>, measure: fn(&GpuSnapshot) -> Option<f64>| {
            let Some(history) = history else { return current_text };
            let series = history.gpu_series(gpu, CHART_SECONDS, measure);
            let axis_max = series.iter().flatten().copied().chain(full_scale).fold(f64::MIN_POSITIVE, f64::max);
            Some(format!("{:<22} {}", or_unavailable(current_text), sparkline(&series, Axis::linear(0.0, axis_max))))
        };
    let processes = gpu.processes.as_deref();
    let max_clock_mhz = gpu.sm_clock.and_then(|clock| clock.max_mhz).map(f64::from);
    let fields = [
        ("uuid", gpu.uuid.clone()),
        (
            "memory used",
            with_sparkline(gpu.memory_text(), /* full_scale */ Some(1.0), |gpu| Some(gpu.memory?.used_fraction())),
        ),
        ("the rest", gpu.reserved_and_free_text()),
        (
            "utilisation",
            with_sparkline(
                gpu.utilization_text(),
                /* full_scale */ Some(100.0),
                |gpu| gpu.utilization_percent.map(f64::from),
            ),
        ),
        (
            "temperature",
            with_sparkline(
                gpu.temperature_text(),
                /* full_scale */ Some(100.0),
                |gpu| gpu.temperature_celsius.map(f64::from),
            ),
        ),
        ("power", with_sparkline(gpu.power_text(), gpu.power_limit_watts, |gpu| gpu.power_watts)),
        ("SM clock", with_sparkline(gpu.sm_clock_text(), max_clock_mhz, |gpu| Some(gpu.sm_clock?.mhz.into()))),
        ("memory clock", gpu.memory_clock_text()),
        ("throttled by", gpu.throttle_text()),
        ("fan", gpu.fan_text()),
        ("processes", processes.map(|processes| processes.len().to_string())),
    ];
    let mut report = section(&title, &fields);
    if let Some(processes @ [_, ..]) = processes {
        let rows = std::iter::once(Process::HEADINGS.map(str::to_owned)).chain(processes.iter().map(Process::cells));
        let rows = rows.map(|cells| cells.iter().map(|cell| shorten(cell, MAX_CELL_CHARACTERS)).collect());
        let pid_and_memory_columns = [0, 2];
        let table = output::align_columns(&Vec::from_iter(rows), /* right_aligned */ &pid_and_memory_columns);
        report.extend(table.lines().map(|line| format!("\n    {line}")));
    }
    report
}

fn section(title: &str, fields: &[(&str, Option<String>)]) -> String {
    let lines =
        fields.iter().map(|(name, field_text)| format!("\n  {name:<12} {}", or_unavailable(field_text.clone())));
    lines.fold(title.to_owned(), |section, line| section + &line)
}

#[cfg(test)]
mod tests {
    use nvml_wrapper::error::NvmlError;

    use crate::monitor::SnapshotHistory;
    use crate::monitor::fake_driver::{busy_h100, fake_snapshot};

    #[test]
    fn a_lost_device_is_reported_beside_a_working_one() {
        let snapshot =
            fake_snapshot(2, |index| if index == 0 { Ok(busy_h100(index)) } else { Err(NvmlError::GpuLost) });
        insta::assert_snapshot!(super::report(&snapshot, None));
    }

    #[test]
    fn watch_mode_charts_one_value_for_each_second() {
        let (mut history, mut snapshot) = (SnapshotHistory::default(), fake_snapshot(1, |index| Ok(busy_h100(index))));
        for (second, percent) in (0..).zip([Some(0), None, Some(100)]) {
            snapshot.gpus[0].utilization_percent = percent;
            history.record(second, snapshot.clone());
        }
        let report = super::report(&snapshot, Some(&history));
        assert!(report.lines().any(|line| line.contains("utilisation  100 %") && line.ends_with(" ▁ █")), "{report}");
    }
}
