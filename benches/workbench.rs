//! Times the workbench (the terminal UI) through a pseudo-terminal. The workbench is opened on a store (folder of runs)
//! with many training runs, two of which have long learning curves.
//!
//! ```sh
//! cargo bench --bench workbench
//! workbench --binary ./hothouse --runs 5000    # with the built benchmark copied elsewhere
//! ```
//!
//! A key's latency is from sending the key to reading the redrawn frame. CPU time is the total of all
//! the workbench's threads. Unlike the elapsed times, it does not grow when the machine is busy.

use std::error::Error;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use clap::Parser;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const COLUMNS: u16 = 160;
const ROWS: u16 = 48;
const STARTUP_REPEATS: usize = 9;
const KEY_PRESSES: usize = 60;
const FRAME_TIMEOUT: Duration = Duration::from_secs(30);

/// Text that shows that the list of runs is on the screen.
const RUN_LIST_TEXT: &str = "newest first";
/// Text that shows that a run's learning curve is on the screen.
const CURVE_TEXT: &str = "◆ best";

// What a terminal sends for these keys.
const BACKSPACE: &str = "\x7f";
const END: &str = "\x1b[F";
const ENTER: &str = "\r";
const LEFT: &str = "\x1b[D";
const RIGHT: &str = "\x1b[C";

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_hothouse"))]
    binary: PathBuf,
    #[arg(long, default_value_t = 1000)]
    runs: usize,
    /// The number of points in each long curve
    #[arg(long, default_value_t = 100_000)]
    rounds: usize,
    /// How long to measure the idle workbench's CPU use
    #[arg(long, default_value_t = 20)]
    idle_seconds: u64,
    /// cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let folder = tempfile::tempdir()?;
    let store = fill_store(&args, folder.path())?;
    println!("{} runs, curves of {} points, {} x {} cells", args.runs, args.rounds, COLUMNS, ROWS);
    println!("{:32} {:>10} {:>10} {:>10}", "ms", "median", "slowest", "mean CPU");

    let (mut times_to_list, mut times_to_curve) = (Times::default(), Times::default());
    for _ in 0..STARTUP_REPEATS {
        let start_time = Instant::now();
        let mut terminal = Terminal::open(&args.binary, &store)?;
        let startup_time = terminal.wait_for_screen(|screen| screen.contains(RUN_LIST_TEXT))? - start_time;
        times_to_list.add(startup_time, terminal.cpu_time()?);
        let press_time = Instant::now();
        terminal.input.write_all(ENTER.as_bytes())?;
        times_to_curve.add(
            startup_time + (terminal.wait_for_screen(|screen| screen.contains(CURVE_TEXT))? - press_time),
            terminal.cpu_time()?,
        );
    }
    times_to_list.print("open on the list");
    times_to_curve.print("open, and draw the long curve");

    let mut terminal = Terminal::open(&args.binary, &store)?;
    terminal.wait_for_screen(|screen| screen.contains(RUN_LIST_TEXT))?;
    terminal.time_keys("move in the list", ["j", "k"])?;
    // "/" opens the list's filter, whose hint mentions "#tag". Enter closes it, and the key hint for "sort" returns.
    terminal.press_and_wait_for("/", "#tag")?;
    terminal.time_keys("filter the list", ["9", BACKSPACE])?;
    terminal.press_and_wait_for(ENTER, "sort")?;
    terminal.time_idling("the list", args.idle_seconds)?;
    terminal.press_and_wait_for(ENTER, CURVE_TEXT)?;
    terminal.time_keys("zoom the curve", ["+", "-"])?;
    terminal.time_keys("switch its log scale", ["Y", "Y"])?;
    terminal.press_and_wait_for(END, "at round")?;
    terminal.time_keys("move its cursor", [LEFT, RIGHT])?;
    terminal.time_idling("the curve", args.idle_seconds)?;
    // These keys open the comparison of the two long runs, which the screen calls A and B.
    terminal.press_and_wait_for("4C", "the same settings")?;
    // Wait until the legend lists run B, with a value in place of the dash that stands for none.
    terminal.wait_for_screen(|screen| screen.contains("━ B") && !screen.contains("B –"))?;
    terminal.time_keys("zoom two long curves", ["+", "-"])
}

/// Trains a short run and a long one, and copies them to fill the store. The two newest runs are long.
fn fill_store(args: &Args, folder: &Path) -> Result<PathBuf> {
    let (table, store) = (folder.join("table.csv"), folder.join("store"));
    let rows = (0..200).map(|row| format!("{},{},{}\n", row % 17, row * 7 % 23, row % 17 * 3 + row * 31 % 13));
    fs::write(&table, "a,b,y\n".to_owned() + &rows.collect::<String>())?;
    for rounds in [20, args.rounds] {
        let mut train = Command::new(&args.binary);
        train.arg("train").arg(&table).arg("--store").arg(&store).args(["--target", "y", "--device", "cpu"]);
        for setting in [&format!("model.rounds={rounds}"), "model.max_depth=1", "eval.early_stopping=0"] {
            train.args(["--set", setting]);
        }
        let output = train.env("RAYON_NUM_THREADS", "1").output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }
    let run_folder = |number: usize| store.join(format!("runs/{number:04}"));
    let (short_run, long_run) = (run_folder(1), run_folder(args.runs));
    // The long run was trained second, and now becomes the newest.
    fs::rename(run_folder(2), &long_run)?;
    for number in 2..args.runs {
        fs::create_dir(run_folder(number))?;
        let is_second_newest = number + 1 == args.runs;
        for file in fs::read_dir(if is_second_newest { &long_run } else { &short_run })? {
            let file = file?;
            fs::copy(file.path(), run_folder(number).join(file.file_name()))?;
        }
    }
    // The workbench keeps rereading a run's folder while its modification time is recent, since a further change might
    // leave that time the same. This waits until the new folders are old enough.
    std::thread::sleep(Duration::from_secs(3));
    Ok(store)
}

/// The latency of each repeat of an action, and the CPU time of all the repeats.
#[derive(Default)]
struct Times {
    latencies: Vec<Duration>,
    cpu: Duration,
}

impl Times {
    fn add(&mut self, latency: Duration, cpu: Duration) {
        self.latencies.push(latency);
        self.cpu += cpu;
    }

    fn print(mut self, name: &str) {
        self.latencies.sort_unstable();
        let count = self.latencies.len();
        let [median, slowest, cpu] = [self.latencies[count / 2], self.latencies[count - 1], self.cpu / count as u32]
            .map(|time| time.as_secs_f64() * 1e3);
        println!("{name:32} {median:10.1} {slowest:10.1} {cpu:10.1}");
    }
}

struct Terminal {
    _master: Box<dyn MasterPty + Send>,
    child: Box<dyn Child + Send + Sync>,
    input: Box<dyn Write + Send>,
    /// Each chunk of the workbench's output, with the time at which it was read. Latencies use that time, so that they
    /// leave out the parsing.
    output: Receiver<(Instant, Vec<u8>)>,
    parser: vt100::Parser,
}

impl Terminal {
    fn open(binary: &Path, store: &Path) -> Result<Self> {
        let pair = native_pty_system().openpty(PtySize { cols: COLUMNS, rows: ROWS, ..PtySize::default() })?;
        let mut command = CommandBuilder::new(std::path::absolute(binary)?);
        command.env("HOTHOUSE_STORE", store);
        command.env("TERM", "xterm-256color");
        let child = pair.slave.spawn_command(command)?;
        let (mut reader, input, (sender, output)) =
            (pair.master.try_clone_reader()?, pair.master.take_writer()?, mpsc::channel());
        std::thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(read @ 1..) = reader.read(&mut bytes) {
                sender.send((Instant::now(), bytes[..read].to_vec())).ok();
            }
        });
        Ok(Self {
            _master: pair.master,
            child,
            input,
            output,
            parser: vt100::Parser::new(ROWS.try_into()?, COLUMNS.try_into()?, 0),
        })
    }

    /// The screen's text without its top line, whose figures keep changing.
    fn screen(&self) -> String {
        self.parser.screen().contents().split_once('\n').map(|(_, rest)| rest.to_owned()).unwrap_or_default()
    }

    /// Waits for a frame that `is_expected` accepts, and returns the time at which its end arrived.
    fn wait_for_screen(&mut self, is_expected: impl Fn(&str) -> bool) -> Result<Instant> {
        let mut arrival_time = Instant::now();
        while !is_expected(&self.screen()) {
            let mut next_chunk =
                Some(self.output.recv_timeout(FRAME_TIMEOUT).map_err(|_| format!("stuck on:\n{}", self.screen()))?);
            while let Some((time, bytes)) = next_chunk {
                self.parser.process(&bytes);
                // Every frame ends by hiding the cursor.
                let is_frame_complete = bytes.ends_with(b"\x1b[?25l");
                (arrival_time, next_chunk) =
                    (time, if is_frame_complete { None } else { Some(self.output.recv_timeout(FRAME_TIMEOUT)?) });
            }
        }
        Ok(arrival_time)
    }

    fn press_and_wait_for(&mut self, keys: &str, expected: &str) -> Result<()> {
        self.input.write_all(keys.as_bytes())?;
        self.wait_for_screen(|screen| screen.contains(expected)).map(drop)
    }

    fn cpu_time(&self) -> Result<Duration> {
        let process_stat = fs::read_to_string(format!("/proc/{}/stat", self.child.process_id().ok_or("no process")?))?;
        let fields = process_stat.rsplit(") ").next().unwrap_or_default().split(' ');
        // utime and stime are the 12th and 13th fields after the process's name.
        let ticks: u64 = fields.skip(11).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
        Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    /// Presses the two keys alternately, and prints how long the screen takes to change.
    fn time_keys(&mut self, name: &str, keys: [&str; 2]) -> Result<()> {
        let (mut times, cpu_at_start) = (Times::default(), self.cpu_time()?);
        for key in keys.iter().cycle().take(KEY_PRESSES) {
            let previous_screen = self.screen();
            let start_time = Instant::now();
            self.input.write_all(key.as_bytes())?;
            times.latencies.push(self.wait_for_screen(|screen| screen != previous_screen)? - start_time);
        }
        Times { cpu: self.cpu_time()? - cpu_at_start, ..times }.print(name);
        Ok(())
    }

    fn time_idling(&mut self, name: &str, seconds: u64) -> Result<()> {
        let cpu_at_start = self.cpu_time()?;
        std::thread::sleep(Duration::from_secs(seconds));
        println!(
            "idle on {name}: {:.2} % of a core",
            (self.cpu_time()? - cpu_at_start).as_secs_f64() * 100.0 / seconds as f64
        );
        self.output.try_iter().for_each(|(_, bytes)| self.parser.process(&bytes));
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
