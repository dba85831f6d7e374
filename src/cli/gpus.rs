//! `hothouse gpus`: each GPU's memory, load and processes, without opening CUDA.

use std::io::{self, IsTerminal};
use std::thread::sleep;
use std::time::Duration;

use crossterm::cursor::MoveTo;
use crossterm::terminal::{Clear, ClearType};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Context, output};
use crate::error::{Error, Result};
use crate::monitor::{Gpu, Monitor, Process, Snapshot, or_unavailable};

/// List the GPUs, with their memory, load and processes
#[derive(clap::Args)]
pub struct Args {
    /// Report again every second until interrupted. With --json, one document a line
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let mut monitor = Monitor::open();
    // CPU use is measured between two readings.
    sleep(sysinfo::MINIMUM_CPU_UPDATE_INTERVAL);
    loop {
        let snapshot = monitor.sample(&[]);
        match (args.watch, context.json) {
            (false, true) => return output::print_json(&snapshot),
            (false, false) => return output::print(&report(&snapshot)),
            (true, true) => {
                output::print_document(
                    &serde_json::to_string(&snapshot).map_err(|error| Error::other(error.to_string()))?,
                )?;
            }
            (true, false) => {
                if io::stdout().is_terminal() {
                    crossterm::queue!(io::stdout(), MoveTo(0, 0), Clear(ClearType::FromCursorDown)).ok();
                }
                output::print(&format!("{}\n{}", chrono::Local::now().format("%F %T"), report(&snapshot)))?;
            }
        }
        if reader_leaves_within(Duration::from_secs(1)) {
            return Ok(());
        }
    }
}

/// Polling for no event wakes only when the pipe is closed or the terminal hangs up.
fn reader_leaves_within(period: Duration) -> bool {
    let (stdout, timeout) = (io::stdout(), Timespec::try_from(period).unwrap_or_default());
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&timeout)).is_ok_and(|woken| woken > 0)
}

fn report(snapshot: &Snapshot) -> String {
    let mut parts = vec![match &snapshot.reason {
        Some(reason) => format!("No GPU: {reason}. Runs train on the CPU."),
        None => format!("NVIDIA driver {}", or_unavailable(snapshot.driver.clone())),
    }];
    parts.extend(snapshot.gpus.iter().map(describe));
    let host = &snapshot.host;
    let threads = host.threads.map(|threads| threads.to_string());
    parts.push(section("Host", &[("memory", host.memory_text()), ("threads", threads), ("CPU use", host.cpu_text())]));
    parts.join("\n\n")
}

fn describe(gpu: &Gpu) -> String {
    let title = gpu.problem.as_ref().map_or_else(|| gpu.title(), |problem| format!("{}: {problem}", gpu.title()));
    let memory = gpu.memory_text().zip(gpu.spare_memory_text()).map(|(used, spare)| format!("{used} used, {spare}"));
    let processes = gpu.processes.as_deref();
    let facts = [
        ("uuid", gpu.uuid.clone()),
        ("memory", memory),
        ("utilisation", gpu.utilization_text()),
        ("temperature", gpu.temperature_text()),
        ("power", gpu.power_text()),
        ("processes", processes.map(|processes| processes.len().to_string())),
    ];
    let mut lines = vec![section(&title, &facts)];
    if let Some(processes @ [_, ..]) = processes {
        lines.push(Process::HEADING.to_owned());
        lines.extend(processes.iter().map(Process::row));
    }
    lines.join("\n")
}

fn section(title: &str, facts: &[(&str, Option<String>)]) -> String {
    let lines = facts.iter().map(|(name, fact)| format!("\n  {name:<12} {}", or_unavailable(fact.clone())));
    lines.fold(title.to_owned(), |section, line| section + &line)
}

#[cfg(test)]
mod tests {
    use nvml_wrapper::error::NvmlError;

    use crate::monitor::recorded::{h100, snapshot};

    #[test]
    fn a_lost_device_is_reported_beside_a_working_one() {
        let snapshot = snapshot(2, |index| if index == 0 { Ok(h100(index)) } else { Err(NvmlError::GpuLost) });
        insta::assert_snapshot!(super::report(&snapshot));
    }
}
