//! Tests how the workbench treats the terminal: signals, suspending, resizing, and restoring it on exit.
//!
//! `press` takes the keys to type and then the text to wait for. `click` takes the text to click on and then the text
//! to wait for. In the shell scripts, `$0` is the workbench's program.

use std::io::Read;
use std::time::{Duration, Instant};

use portable_pty::PtySize;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{PROGRAM, Sandbox, TIMEOUT};

const CTRL_Z: &str = "\x1a";
const DOWN_ARROW: &str = "\x1b[B";
/// The key that opens the Runs tab.
const RUNS_TAB: &str = "4";

#[test]
fn a_missing_terminal_or_file_is_reported() {
    let sandbox = Sandbox::new();
    for (arguments, cause) in [(&[][..], "needs a terminal"), (&["gone.csv"], "no such file")] {
        let output = sandbox.run(arguments);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn the_gpus_command_lists_devices_or_says_why_there_are_none() {
    let report = Sandbox::new().json(&["gpus"]);
    assert_eq!(report["gpus"].as_array().unwrap().is_empty(), report["reason"].is_string(), "{report}");
    assert!(report["host"]["memory"]["total_bytes"].as_u64().unwrap() > 0);
}

#[test]
fn a_signal_restores_the_terminal() {
    let sandbox = Sandbox::new();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let mut terminal = sandbox.open(&[PROGRAM]);
        terminal.expect("q quit");
        assert!(terminal.emulator.screen().alternate_screen());
        kill_process(Pid::from_raw(terminal.child.process_id().unwrap() as i32).unwrap(), signal).unwrap();
        terminal.expect_clean_exit();
    }
}

#[test]
fn ctrl_z_suspends_and_fg_resumes() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&["sh", "-mc", "\"$0\"; echo in the shell; read line; fg", PROGRAM]);
    terminal.expect("q quit");
    terminal.press(CTRL_Z, "in the shell");
    terminal.assert_restored();
    terminal.press("\n", "q quit");
    terminal.press(RUNS_TAB, "No runs yet");
    terminal.quit();
}

#[test]
fn sigtstp_suspends_only_under_a_job_control_shell() {
    let sandbox = Sandbox::new();
    // The inner shell writes its process id to the file `pid`, and then becomes the workbench.
    let script = "sh -c 'echo $$ > pid; exec \"$0\"' \"$0\"; echo in the shell; read line; fg";
    let send_sigtstp = |pid: i32| kill_process(Pid::from_raw(pid).unwrap(), Signal::TSTP).unwrap();
    let mut terminal = sandbox.open(&["sh", "-mc", script, PROGRAM]);
    terminal.expect("q quit");
    send_sigtstp(std::fs::read_to_string(sandbox.path("pid")).unwrap().trim().parse().unwrap());
    terminal.expect("in the shell");
    terminal.assert_restored();
    terminal.press("\n", "q quit");
    terminal.quit();

    let mut terminal_without_shell = sandbox.open(&[PROGRAM]);
    terminal_without_shell.expect("q quit");
    send_sigtstp(terminal_without_shell.child.process_id().unwrap() as i32);
    terminal_without_shell.press(&format!("{CTRL_Z}{RUNS_TAB}"), "No runs yet");
    terminal_without_shell.quit();
}

#[test]
fn a_dropped_connection_ends_the_process_even_with_no_hangup_signal() {
    let sandbox = Sandbox::new();
    // The kernel sends SIGHUP only to the shell, which ignores it and does not pass it on.
    let (master, mut shell) = sandbox.spawn(&["sh", "-c", "trap '' HUP; \"$0\"; exit $?", PROGRAM]);
    let (mut reader, mut raw_output) = (master.try_clone_reader().unwrap(), Vec::new());
    while !raw_output.ends_with(b"homes.csv") {
        raw_output.push(0);
        reader.read_exact(raw_output.last_chunk_mut::<1>().unwrap()).unwrap();
    }
    drop((reader, master));
    let deadline = Instant::now() + TIMEOUT;
    while shell.try_wait().unwrap().is_none() {
        assert!(Instant::now() < deadline, "the workbench outlived its terminal");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(shell.wait().unwrap().success());
}

#[test]
fn a_resize_redraws_and_the_no_color_variable_is_respected() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&["env", "NO_COLOR=1", PROGRAM, "homes.csv"]);
    terminal.expect("300 rows");
    terminal.master.resize(PtySize { rows: 10, ..PtySize::default() }).unwrap();
    terminal.expect("Make the terminal at least");
    // "38;5;" starts the escape sequence for a foreground colour.
    assert!(!String::from_utf8_lossy(&terminal.raw_output).contains("38;5;"));
    terminal.quit();
}

#[test]
fn the_end_of_a_long_burst_of_keys_is_read() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM, "homes.csv"]);
    terminal.expect("300 rows");
    // `q` is sent after the arrow keys, so the workbench exits only if it reads them all.
    terminal.quit_after(&DOWN_ARROW.repeat(512));
}

#[test]
fn ascii_mode_writes_only_ascii_and_the_mouse_works() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM, "homes.csv", "--ascii"]);
    terminal.expect("300 rows x 4 columns");
    terminal.click("price", "Enter picks price");
    terminal.click("Enter train", "finished");
    terminal.click("4 Runs", "newest first");
    assert!(terminal.raw_output.is_ascii());
    terminal.quit();
}

#[test]
fn the_external_editor_gets_the_keyboard_and_a_mistake_can_be_corrected() {
    let sandbox = Sandbox::new();
    // An editor that replaces the seed's line with the line that is typed.
    let script = "echo editing; read line; sed \"s/^seed.*/$line/\" \"$1\" > edited; cat edited > \"$1\"";
    std::fs::write(sandbox.path("edit.sh"), script).unwrap();
    std::fs::write(sandbox.path("mine.toml"), "# why\nseed = 1\ndata = { path = 'homes.csv', target = 'price' }\n")
        .unwrap();
    let mut terminal = sandbox.open(&["env", "EDITOR=sh edit.sh", PROGRAM, "mine.toml"]);
    terminal.expect("Start training");
    terminal.press("E", "editing");
    terminal.assert_restored();
    terminal.press("seed = -4\n", "line 2");
    terminal.press("E", "editing");
    terminal.press("seed = 77\n", "seed 77");
    terminal.quit();
    assert!(std::fs::read_to_string(sandbox.path("mine.toml")).unwrap().starts_with("# why\nseed = 77"));
}
