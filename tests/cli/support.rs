//! Helpers for the command-line tests. Each test runs the binary in a temporary folder with its own run store.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const EXIT_OK: i32 = 0;
/// The exit code for any failure that has no code of its own.
pub const EXIT_FAILURE: i32 = 1;
/// The exit code for bad usage, a bad config or bad data.
pub const EXIT_BAD_INPUT: i32 = 2;
/// The exit code for a device, memory or MPI that the run needs and cannot get.
pub const EXIT_UNAVAILABLE: i32 = 3;
pub const EXIT_REPLAY_DIFFERS: i32 = 4;
pub const EXIT_INTERRUPTED: i32 = 130;

/// The command line that trains a few rounds on the table that [`Sandbox::with_table`] writes.
pub const QUICK_TRAIN: &str = "train table.csv --target y --device cpu --set model.rounds=8";

/// A command line that trains on the same table until the run is stopped.
pub const ENDLESS_TRAIN: &str = "train table.csv --target y --device cpu --set model.rounds=10000000 \
                           --set eval.early_stopping=0 --set model.max_depth=2 --set eval.every=7";

/// Flags that turn off cross-validation, the hyperparameters chosen from the table, and the final fit (a second fit
/// that includes the validation rows). A run then trains a single model, which is enough for most tests.
const SINGLE_MODEL_FLAGS: [&str; 4] = ["--set", "model.auto_defaults=false", "--set", "model.final_fit=false"];

/// A temporary folder that holds a test's files and its run store.
pub struct Sandbox {
    folder: TempDir,
    /// Whether boosted trees train with Hothouse's own defaults, rather than with [`SINGLE_MODEL_FLAGS`].
    uses_real_defaults: bool,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), uses_real_defaults: false }
    }

    /// Makes boosted trees train with Hothouse's own defaults: cross-validation, hyperparameters chosen from the
    /// table, and a final fit.
    pub fn with_real_defaults(mut self) -> Self {
        self.uses_real_defaults = true;
        self
    }

    /// Whether these arguments train or plan new boosted trees. Only trees have a target, so the arguments or their
    /// config file must mention one.
    fn trains_or_plans_trees(&self, arguments: &[&str]) -> bool {
        let [command, source, ..] = arguments else { return false };
        if source.starts_with("--") {
            return false;
        }
        let mentions_target = |text: &str| text.contains("target");
        let is_tree_config =
            source.ends_with(".toml") && fs::read_to_string(self.path(source)).is_ok_and(|text| mentions_target(&text));
        ["train", "sweep", "plan"].contains(command)
            && (is_tree_config || arguments.iter().any(|argument| mentions_target(argument)))
    }

    /// Creates a sandbox with `table.csv`. It has 400 rows, of which 4 have no `y`. The number `y` depends on `x` and
    /// `colour`, and the class `high` says whether `y` is large.
    pub fn with_table() -> Self {
        let sandbox = Self::new();
        let rows = (0..400_usize).map(|row| {
            let (x, colour) = (row * 37 % 101, row % 3);
            let y = x + 30 * colour + row * 7919 % 41;
            let target_cell = if row % 100 == 99 { String::new() } else { format!("{y}.5") };
            format!("{x},{},{target_cell},{}\n", ["red", "green", "blue"][colour], if y > 120 { "yes" } else { "no" })
        });
        sandbox.write("table.csv", "x,colour,y,high\n".to_owned() + &rows.collect::<String>());
        sandbox
    }

    /// Creates a sandbox with the interaction log `log.csv`. It has 120 users in four groups, and each user has 8 of
    /// their group's 10 items. The columns are `who` (the user), `what` (the item) and `stars`. One more row has no
    /// user.
    pub fn with_log() -> Self {
        let sandbox = Self::new();
        let rows = (0..960).map(|row| {
            let (user, item_offset) = (row / 8, row % 8);
            format!("u{user},{},{}\n", user % 4 * 10 + (user / 4 + item_offset) % 10, 1 + user % 4)
        });
        sandbox.write("log.csv", "who,what,stars\n,1,1\n".to_owned() + &rows.collect::<String>());
        sandbox
    }

    /// Creates a sandbox with a copy of `tests/fixtures/VERSION`, which holds files that this `version` of Hothouse
    /// wrote.
    pub fn with_fixtures(version: &str) -> Self {
        let (sandbox, root) = (Self::new().with_real_defaults(), repository_path("tests/fixtures").join(version));
        let mut paths = vec![root.clone()];
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => sandbox.write(path.strip_prefix(&root).unwrap().to_str().unwrap(), fs::read(&path).unwrap()),
            }
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Builds a `hothouse` command whose arguments are `line`, split at spaces. GPUs are hidden, so tests behave the
    /// same on every machine.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hothouse"));
        let mut arguments = Vec::from_iter(line.split_whitespace());
        if !self.uses_real_defaults && self.trains_or_plans_trees(&arguments) {
            // These flags go after the subcommand and its data or config file. The line's own settings come later, so
            // they override these flags.
            arguments.splice(2..2, SINGLE_MODEL_FLAGS);
        }
        command.args(arguments).current_dir(self.folder.path());
        command.env("HOTHOUSE_STORE", self.path("store")).env("CUDA_VISIBLE_DEVICES", "");
        // Train one fold or trial at a time, so that their order does not depend on the machine's cores and speed.
        command.env("HOTHOUSE_PARALLEL_FITS", "1");
        command
    }

    /// Builds a command in which `wrapper` (a program and its arguments) starts the command for `line`.
    pub fn command_via(&self, wrapper: &[&str], line: &str) -> Command {
        let (inner, mut outer) = (self.command(line), Command::new(wrapper[0]));
        outer.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args()).current_dir(self.folder.path());
        outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        outer
    }

    /// The stdout of a command that must succeed.
    pub fn ok(&self, line: &str) -> String {
        String::from_utf8(expect_exit(EXIT_OK, self.command(line).output().unwrap()).stdout).unwrap()
    }

    /// The JSON output of a command that must succeed. `--json` is appended to `line`.
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// The stderr of a command that must exit with `code` and print nothing on stdout.
    pub fn refused(&self, code: i32, line: &str) -> String {
        let output = expect_exit(code, self.command(line).output().unwrap());
        assert_eq!(String::from_utf8_lossy(&output.stdout), "");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Waits until the most recent run satisfies `is_ready`, and returns that run.
    pub fn wait_for(&self, is_ready: impl Fn(&Value) -> bool) -> Value {
        let runs = self.wait_for_all(|runs| runs.last().is_some_and(&is_ready));
        runs.last().unwrap().clone()
    }

    /// Waits until the runs satisfy `are_ready`, and returns them. The deadline only keeps a fault from hanging the
    /// suite.
    pub fn wait_for_all(&self, are_ready: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let runs = self.json_array("runs");
            if are_ready(&runs) {
                return runs;
            }
            assert!(Instant::now() < deadline, "gave up waiting: {runs:#?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The elements of the JSON array that a successful command prints.
    pub fn json_array(&self, line: &str) -> Vec<Value> {
        self.json(line).as_array().unwrap().clone()
    }

    /// Checks the run's journal (its file of progress events). It must have only complete lines, one header, one
    /// `ready` event (written before the first round), and each of the run's rounds once, in order.
    #[track_caller]
    pub fn assert_complete_journal(&self, run: &Value) {
        let journal = self.read(&format!("store/runs/{}/journal.jsonl", run["id"].as_str().unwrap()));
        let lines = Vec::from_iter(journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let events_of = |kind: &str| Vec::from_iter(lines.iter().filter_map(|line| line["progress"].get(kind)));
        // Only the header line has the field `format`.
        let (rounds, header_count) =
            (events_of("round"), lines.iter().filter(|line| line.get("format").is_some()).count());
        assert_eq!((journal.ends_with('\n'), header_count, events_of("ready").len()), (true, 1, 1));
        let round_numbers = Vec::from_iter(rounds.iter().map(|round| round["round"].as_u64().unwrap()));
        assert_eq!(round_numbers, Vec::from_iter(1..=run["rounds"].as_u64().unwrap()));
        assert!(rounds.is_sorted_by_key(|round| round["seconds"].as_f64()));
    }
}

/// If the test failed, writes a `stop` file into every sweep and run, so that no endless run is left behind.
impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let folders =
                ["sweeps", "runs"].into_iter().flat_map(|subfolder| self.path("store").join(subfolder).read_dir());
            folders.flatten().flatten().for_each(|folder| drop(fs::write(folder.path().join("stop"), "")));
        }
    }
}

/// Asserts the exit code, and returns the output.
#[track_caller]
pub fn expect_exit(code: i32, output: Output) -> Output {
    assert_eq!(output.status.code(), Some(code), "{}", String::from_utf8_lossy(&output.stderr));
    output
}

/// The stderr of a command that must exit with `code`.
#[track_caller]
pub fn stderr_of(code: i32, output: Output) -> String {
    String::from_utf8(expect_exit(code, output).stderr).unwrap()
}

/// The one JSON document of a command that must exit with `code`.
#[track_caller]
pub fn json_of(code: i32, output: Output) -> Value {
    serde_json::from_slice(&expect_exit(code, output).stdout).unwrap()
}

/// The id of the process that trains a run or a sweep, or of one MPI rank of a run.
pub fn worker_pid(run: &Value) -> Pid {
    Pid::from_raw(run["pid"].as_i64().unwrap() as i32).unwrap()
}

/// A JSON value that must be a number.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Whether the run has completed at least one round.
pub fn has_trained(run: &Value) -> bool {
    run["rounds"].as_u64() > Some(0)
}

pub fn has_ended(run: &Value) -> bool {
    run["status"] != "queued" && run["status"] != "running"
}

pub fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns a repeatable random number in [0, 1) for a row and a column. The hash is SplitMix64's finaliser.
pub fn uniform(row: u64, column: u64) -> f64 {
    let value = (column << 32 | row).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (value >> 11) as f64 / (1_u64 << 53) as f64
}
