//! Times how long `hothouse train` takes to load a clean CSV, against polars' own reader.
//!
//! ```sh
//! cargo bench --bench csv_load -- 1GB 10GB
//! csv_load --binary ./hothouse --device cuda --repeats 5 1GB 10GB    # with the built benchmark copied elsewhere
//! ```
//!
//! The file is written under `TMPDIR`, and is in the page cache for both readers. Each reader runs in a new
//! process, and the quickest of the repeats is reported.

use std::error::Error;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use polars::prelude::{CsvReadOptions, SerReader};
use rayon::prelude::*;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FLOAT_COLUMNS: usize = 20;
const INTEGER_COLUMNS: usize = 6;
/// The number of levels of each categorical column.
const CATEGORY_LEVELS: [u64; 3] = [4, 50, 1000];
/// The rows are generated in parallel, and each task generates this many.
const ROWS_PER_TASK: u64 = 2000;
/// This many tasks run before their text is written to the file.
const TASKS_PER_BATCH: u64 = 64;

#[derive(Parser)]
struct Args {
    /// Sizes of the file, in MB or GB
    #[arg(default_value = "200MB", value_parser = parse_size)]
    sizes: Vec<u64>,
    #[arg(long, default_value = env!("CARGO_BIN_EXE_hothouse"))]
    binary: PathBuf,
    #[arg(long, default_value = "auto")]
    device: String,
    #[arg(long, default_value_t = 3)]
    repeats: usize,
    /// Only read this file with polars, and print the time
    #[arg(long, hide = true)]
    polars: Option<PathBuf>,
    /// cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn parse_size(text: &str) -> std::result::Result<u64, String> {
    let parse_with_unit =
        |(unit, unit_bytes): (&str, f64)| Some((text.strip_suffix(unit)?.parse::<f64>().ok()? * unit_bytes) as u64);
    [("MB", 1e6), ("GB", 1e9)]
        .into_iter()
        .find_map(parse_with_unit)
        .ok_or_else(|| "write it as 200MB or 1GB".to_owned())
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(path) = args.polars {
        let start_time = Instant::now();
        let frame = CsvReadOptions::default().try_into_reader_with_file_path(Some(path))?.finish()?;
        // These keys are the same as in the output of `hothouse train --json`.
        println!(
            "{}",
            json!({ "seconds": { "load": start_time.elapsed().as_secs_f64() }, "rows": { "read": frame.height() } })
        );
        return Ok(());
    }
    println!("{} threads", rayon::current_num_threads());
    println!("     MB        rows  polars s  hothouse s  ratio  polars peak MB  hothouse peak MB");
    for &bytes in &args.sizes {
        let folder = tempfile::tempdir()?;
        let table = folder.path().join("table.csv");
        let rows = write_table(&table, bytes)?;
        let mut polars = Command::new(std::env::current_exe()?);
        polars.arg("--polars").arg(&table);
        let mut hothouse = Command::new(&args.binary);
        hothouse.arg("train").arg(&table).arg("--store").arg(folder.path().join("store"));
        hothouse.args(["--target", "y", "--device", &args.device, "--set", "model.rounds=1", "--json"]);

        let (mut polars_seconds, mut hothouse_seconds) = (f64::INFINITY, f64::INFINITY);
        let (mut polars_peak, mut hothouse_peak) = (0, 0);
        for _ in 0..args.repeats {
            for (command, min_seconds, max_peak) in [
                (&mut polars, &mut polars_seconds, &mut polars_peak),
                (&mut hothouse, &mut hothouse_seconds, &mut hothouse_peak),
            ] {
                let (seconds, peak_megabytes) = measure(command, rows)?;
                *min_seconds = min_seconds.min(seconds);
                *max_peak = peak_megabytes.max(*max_peak);
            }
        }
        let megabytes = bytes / 1_000_000;
        let ratio = hothouse_seconds / polars_seconds;
        println!(
            "{megabytes:7} {rows:11} {polars_seconds:9.3} {hothouse_seconds:11.3} {ratio:6.2} {polars_peak:15} {hothouse_peak:17}"
        );
    }
    Ok(())
}

/// Runs the command and checks that it read `rows` rows. Returns the loading time in seconds that it reports, and its
/// peak resident memory in MB.
fn measure(command: &mut Command, rows: u64) -> Result<(f64, u64)> {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut peak_kibibytes = 0;
    while child.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let resident_lines = status.lines().filter(|line| line.starts_with("VmHWM") || line.starts_with("VmRSS"));
        peak_kibibytes = resident_lines
            .filter_map(|line| line.split_whitespace().nth(1)?.parse().ok())
            .fold(peak_kibibytes, u64::max);
        std::thread::sleep(Duration::from_millis(10));
    }
    let output = child.wait_with_output()?;
    let report: Value = serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr))?;
    if report["rows"]["read"] != rows {
        return Err(format!("{} rows were read of {rows}", report["rows"]["read"]).into());
    }
    Ok((report["seconds"]["load"].as_f64().ok_or("no time was reported")?, peak_kibibytes * 1024 / 1_000_000))
}

/// Writes a CSV of about this size, and returns its number of rows.
fn write_table(path: &Path, bytes: u64) -> Result<u64> {
    let mut file = std::fs::File::create(path)?;
    let names = |prefix: &'static str, count| (0..count).map(move |index| format!("{prefix}{index},"));
    let names: String =
        names("x", FLOAT_COLUMNS).chain(names("n", INTEGER_COLUMNS)).chain(names("c", CATEGORY_LEVELS.len())).collect();
    writeln!(file, "{names}day,y")?;
    let (mut written_bytes, mut task_count) = (0, 0);
    while written_bytes < bytes {
        let texts: Vec<_> = (task_count..task_count + TASKS_PER_BATCH).into_par_iter().map(generate_rows).collect();
        for text in texts {
            if written_bytes < bytes {
                file.write_all(text.as_bytes())?;
                (written_bytes, task_count) = (written_bytes + text.len() as u64, task_count + 1);
            }
        }
    }
    file.sync_all()?;
    Ok(task_count * ROWS_PER_TASK)
}

/// The CSV text of one task's `ROWS_PER_TASK` random rows.
fn generate_rows(task_index: u64) -> String {
    let mut stream = blake3::Hasher::new().update(&task_index.to_le_bytes()).finalize_xof();
    let mut random_numbers =
        vec![0_u32; ROWS_PER_TASK as usize * (FLOAT_COLUMNS + INTEGER_COLUMNS + CATEGORY_LEVELS.len() + 1)];
    stream.fill(bytemuck::cast_slice_mut(&mut random_numbers));
    let mut text = String::new();
    for row in random_numbers.chunks(random_numbers.len() / ROWS_PER_TASK as usize) {
        let (floats, other_numbers) = row.split_at(FLOAT_COLUMNS);
        let float = |number: u32| f64::from(number) / f64::from(u32::MAX) * 20.0 - 10.0;
        // Writing to a string cannot fail. One float in a hundred is missing.
        for &number in floats {
            let _ = if number % 100 == 0 { write!(text, ",") } else { write!(text, "{:.6},", float(number)) };
        }
        for (digits, number) in (1..).zip(&other_numbers[..INTEGER_COLUMNS]) {
            let _ = write!(text, "{},", number % 10_u32.pow(digits));
        }
        for (level_count, &number) in CATEGORY_LEVELS.iter().zip(&other_numbers[INTEGER_COLUMNS..]) {
            let _ = write!(text, "kind_{},", u64::from(number) % level_count);
        }
        let date_number = row[row.len() - 1];
        let _ = writeln!(
            text,
            "2024-{:02}-{:02},{:.4}",
            date_number % 12 + 1,
            date_number / 12 % 28 + 1,
            float(floats[0]) * float(floats[1])
        );
    }
    text
}
