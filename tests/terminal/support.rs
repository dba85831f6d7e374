//! Helpers for the workbench tests: a temporary folder with a table and a run store, and a pseudo-terminal to run
//! programs in.

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtyPair, PtySize, native_pty_system};
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_hothouse");
/// How long any wait may take. The limit only keeps a fault from hanging the suite.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// A temporary folder that holds a test's files and its run store.
pub struct Sandbox(TempDir);

impl Sandbox {
    /// Creates a sandbox with `homes.csv`, and `endless.toml`, which trains on that table until the run is stopped. One
    /// town's name has an escape sequence, which must never reach the terminal.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let row = |id: usize| {
            let (area, town) = (40 + id * 53 % 120, id % 3);
            format!(
                "{id},{},{}.5,{area}\n",
                ["Leeds", "東京", "Ayr\x1b]0;x\x07"][town],
                area * (town + 2) + id * 31 % 47
            )
        };
        fs::write(
            sandbox.path("homes.csv"),
            "id,town,price,area\n".to_owned() + &(0..300).map(row).collect::<String>(),
        )
        .unwrap();
        let endless = "data = { path = 'homes.csv', target = 'price' }\n\
                       model = { rounds = 10000000, max_depth = 2, auto_defaults = false }\n\
                       eval = { early_stopping = 0 }\n";
        fs::write(sandbox.path("endless.toml"), endless).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The environment variables for every program. They hide the GPUs, so tests behave the same on every machine.
    fn environment(&self) -> [(&str, PathBuf); 3] {
        [("HOTHOUSE_STORE", self.path("store")), ("CUDA_VISIBLE_DEVICES", "".into()), ("TERM", "xterm-256color".into())]
    }

    /// Runs the binary without a terminal.
    pub fn run(&self, arguments: &[&str]) -> Output {
        Command::new(PROGRAM).args(arguments).current_dir(&self.0).envs(self.environment()).output().unwrap()
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_slice(&self.run(&[arguments, &["--json"]].concat()).stdout).unwrap()
    }

    /// Starts a program with a new 80 × 24 pseudo-terminal as its controlling terminal.
    pub fn spawn(&self, command: &[&str]) -> (Box<dyn MasterPty + Send>, Box<dyn Child + Send + Sync>) {
        let PtyPair { master, slave } = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::from_argv(command.iter().map(Into::into).collect());
        command.cwd(self.0.path());
        for name in [
            "NO_COLOR",
            "VISUAL",
            "LC_ALL",
            "LC_CTYPE",
            "LANG",
            "HOTHOUSE_THEME",
            "HOTHOUSE_ASCII",
            "HOTHOUSE_NO_MOUSE",
        ] {
            command.env_remove(name);
        }
        self.environment().into_iter().for_each(|(name, value)| command.env(name, value));
        (master, slave.spawn_command(command).unwrap())
    }

    /// Starts a program as `spawn` does, and feeds its output to a terminal emulator.
    pub fn open(&self, command: &[&str]) -> Terminal {
        let (master, child) = self.spawn(command);
        let (mut reader, key_writer) = (master.try_clone_reader().unwrap(), master.take_writer().unwrap());
        let (sender, output_chunks) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while reader
                .read(&mut bytes)
                .is_ok_and(|length| length > 0 && sender.send(bytes[..length].to_vec()).is_ok())
            {}
        });
        let (rows, columns, scrollback_rows) = (24, 80, 0);
        let emulator = vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), scrollback_rows);
        Terminal { master, child, key_writer, output_chunks, emulator, raw_output: Vec::new() }
    }
}

/// Stops every run, so that no worker process outlives a test, even a test that fails.
impl Drop for Sandbox {
    fn drop(&mut self) {
        let runs: Value = serde_json::from_slice(&self.run(&["runs", "--json"]).stdout).unwrap_or_default();
        for id in runs.as_array().into_iter().flatten().filter_map(|run| run["id"].as_str()) {
            self.run(&["stop", id]);
        }
    }
}

/// A program that runs in a pseudo-terminal, and the screen that it has drawn.
pub struct Terminal {
    pub master: Box<dyn MasterPty + Send>,
    pub child: Box<dyn Child + Send + Sync>,
    key_writer: Box<dyn Write + Send>,
    output_chunks: Receiver<Vec<u8>>,
    pub emulator: vt100::Parser,
    /// Every byte that the program has written.
    pub raw_output: Vec<u8>,
}

impl Terminal {
    /// Presses the keys, and waits until the screen shows `expected`.
    #[track_caller]
    pub fn press(&mut self, keys: &str, expected: &str) {
        self.key_writer.write_all(keys.as_bytes()).unwrap();
        self.expect(expected);
    }

    /// Waits until the screen shows `text`.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.emulator.screen().contents().contains(text) {
            assert!(self.receive_output(deadline), "\"{text}\" never showed:\n{}", self.emulator.screen().contents());
        }
    }

    /// Clicks on the first place that shows `text`, and waits until the screen shows `expected`.
    #[track_caller]
    pub fn click(&mut self, text: &str, expected: &str) {
        self.expect(text);
        let find_position =
            |(row, line): (usize, String)| Some((line[..line.find(text)?].chars().count() + 1, row + 1));
        let (column, row) =
            self.emulator.screen().contents().lines().map(str::to_owned).enumerate().find_map(find_position).unwrap();
        // Press and release the left button, in the SGR mouse protocol. Its coordinates start at 1.
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"), expected);
    }

    /// Waits for the program to exit successfully and to leave the terminal as it found it.
    #[track_caller]
    pub fn expect_clean_exit(&mut self) {
        let deadline = Instant::now() + TIMEOUT;
        while self.receive_output(deadline) {}
        assert!(
            Instant::now() < deadline && self.child.wait().unwrap().success(),
            "{}",
            self.emulator.screen().contents()
        );
        self.assert_restored();
    }

    /// Checks that the terminal is back in its normal modes, as a shell expects it to be.
    #[track_caller]
    pub fn assert_restored(&self) {
        let screen = self.emulator.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        assert!(modes.contains("ICANON"), "{modes}");
    }

    /// Waits for a script to exit successfully, however long it trains, and quits the workbench if it opens one.
    #[track_caller]
    pub fn wait_for_script(mut self) {
        let mut has_pressed_quit = false;
        while self.receive_output(Instant::now() + TIMEOUT) {
            if !has_pressed_quit && self.emulator.screen().contents().contains("q quit") {
                has_pressed_quit = self.key_writer.write_all(b"q").is_ok();
            }
        }
        assert!(
            self.output_chunks.try_recv() == Err(TryRecvError::Disconnected),
            "{}",
            self.emulator.screen().contents()
        );
        self.expect_clean_exit();
    }

    /// Presses `q`, waits for a clean exit, and returns what is left on the screen.
    pub fn quit(self) -> String {
        self.quit_after("")
    }

    /// Presses `keys` and then `q`, waits for a clean exit, and returns what is left on the screen.
    pub fn quit_after(mut self, keys: &str) -> String {
        self.press(&format!("{keys}q"), "");
        self.expect_clean_exit();
        self.emulator.screen().contents()
    }

    /// Passes the next chunk of output to the emulator. Returns false at the deadline, or once the output has ended.
    fn receive_output(&mut self, deadline: Instant) -> bool {
        let Some(Ok(bytes)) =
            deadline.checked_duration_since(Instant::now()).map(|remaining| self.output_chunks.recv_timeout(remaining))
        else {
            return false;
        };
        self.emulator.process(&bytes);
        self.raw_output.extend(bytes);
        true
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.child.kill().ok();
        }
    }
}
