//! Sets the terminal up for the workbench, and restores it however the workbench exits.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::thread;

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::{Buffer, CellDiffOption};
use rustix::process::{Signal, getpgrp, getsid, kill_current_process_group};
use signal_hook::consts::{SIGSTOP, SIGTSTP};
use signal_hook::iterator::Signals;

/// Dropping ratatui's `Terminal` panics if the terminal has closed, so it is never dropped. [`restore`] cleans up
/// instead.
type Output = ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>;

/// Asks the terminal to report mouse presses, drags and the wheel. crossterm's `EnableMouseCapture` would report every
/// movement too.
const CAPTURE_MOUSE: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const RELEASE_MOUSE: &str = "\x1b[?1006l\x1b[?1002l\x1b[?1000l";

pub struct TerminalSession {
    output: Output,
    captures_mouse: bool,
    last_frame: Buffer,
}

impl TerminalSession {
    pub fn open() -> io::Result<Self> {
        let previous_hook = std::panic::take_hook();
        let drawing_thread = thread::current().id();
        std::panic::set_hook(Box::new(move |panic| {
            // A background task's panic comes back through its join handle, and is shown on the screen.
            if thread::current().id() == drawing_thread {
                restore();
                previous_hook(panic);
            }
        }));
        restore_on_sigtstp()?;
        set_up_terminal()
            .map(|output| Self { output, captures_mouse: false, last_frame: Buffer::default() })
            .inspect_err(|_| restore())
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let completed_frame = self.output.draw(|frame| {
            paint(frame.buffer_mut());
            force_redraw_of_grapheme_cells(&self.last_frame, frame.buffer_mut());
        })?;
        self.last_frame.clone_from(completed_frame.buffer);
        Ok(())
    }

    /// Draws the last frame again, with the changes that `paint` makes to it. Does nothing after a resize, which
    /// triggers a full redraw.
    pub fn redraw_part(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        if self.output.size()? != self.last_frame.area.as_size() {
            return Ok(());
        }
        let last_frame = std::mem::take(&mut self.last_frame);
        self.draw(|buffer| {
            if buffer.area == last_frame.area {
                *buffer = last_frame;
                paint(buffer);
            }
        })
    }

    pub fn set_mouse_capture(&mut self, is_enabled: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.captures_mouse, is_enabled) == is_enabled {
            return Ok(());
        }
        execute!(io::stdout(), Print(if is_enabled { CAPTURE_MOUSE } else { RELEASE_MOUSE }))
    }

    /// Suspends the process, as Ctrl-Z does outside raw mode. Returns once the shell resumes it.
    pub fn suspend(&mut self) -> io::Result<()> {
        if !has_job_control() {
            return Ok(());
        }
        // Send SIGSTOP, not SIGTSTP. Our SIGTSTP handler runs on another thread, so it would stop the process only
        // after this function had returned.
        Ok(self.with_normal_terminal(|| kill_current_process_group(Signal::STOP))??)
    }

    /// Puts the terminal back in its normal mode while `work` runs, so that another program can use it.
    pub fn with_normal_terminal<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        restore();
        let result = work();
        self.set_up_again().map(|()| result)
    }

    /// Sets the terminal up again, since the shell may have changed its modes while the process was stopped.
    pub fn set_up_again(&mut self) -> io::Result<()> {
        // crossterm does not enable raw mode if it believes that it is already on, so disable it first.
        terminal::disable_raw_mode()?;
        (self.output, self.captures_mouse) = (set_up_terminal()?, false);
        Ok(())
    }
}

impl Drop for TerminalSession {
    fn drop(&mut self) {
        if !thread::panicking() {
            restore();
        }
    }
}

/// A terminal may give each character of a grapheme cluster, such as a flag emoji, its own cell. Overwriting only the
/// first cell would leave the other characters on the screen, so this forces their cells to be redrawn too.
fn force_redraw_of_grapheme_cells(last_frame: &Buffer, next_frame: &mut Buffer) {
    for (index, cell) in last_frame.content.iter().enumerate() {
        let extra_char_count = cell.symbol().chars().skip(1).count();
        for following_cell in next_frame.content.iter_mut().skip(index + 1).take(extra_char_count) {
            following_cell.set_diff_option(CellDiffOption::AlwaysUpdate);
        }
    }
}

/// Restores the terminal on an external SIGTSTP. This needs its own thread, since the event loop blocks while an editor
/// runs.
fn restore_on_sigtstp() -> io::Result<()> {
    let mut stop_signals = Signals::new([SIGTSTP])?;
    thread::spawn(move || {
        for _ in stop_signals.forever().filter(|_| has_job_control()) {
            // Hold the lock until the process resumes, so that nothing is drawn on the restored terminal.
            let _stdout_lock = io::stdout().lock();
            if terminal::is_raw_mode_enabled().unwrap_or(true) {
                restore();
            }
            let _ = signal_hook::low_level::raise(SIGSTOP);
        }
    });
    Ok(())
}

/// Whether a shell could resume this process once it is stopped. There is no such shell if the process is in the
/// session leader's process group, as under `ssh -t host hothouse`.
fn has_job_control() -> bool {
    getsid(None).is_ok_and(|session| session != getpgrp())
}

fn set_up_terminal() -> io::Result<Output> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, Clear(ClearType::All))?;
    // Buffer each frame and write it in one piece, so that a slow connection never shows half of a frame.
    let output = BufWriter::with_capacity(1 << 16, io::stdout());
    Terminal::new(CrosstermBackend::new(output)).map(ManuallyDrop::new)
}

/// Puts the terminal back in its normal mode. Errors are ignored: they mean that there is no terminal left to restore.
fn restore() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), Print(RELEASE_MOUSE), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    /// Runs itself again in a terminal of its own, and panics there.
    #[test]
    fn panic_restores_the_terminal_before_reporting() {
        const CHILD_ENV_VAR: &str = "HOTHOUSE_TEST_PANICS";
        if std::env::var_os(CHILD_ENV_VAR).is_some() {
            let mut session = TerminalSession::open().unwrap();
            session.set_mouse_capture(true).unwrap();
            session.draw(|_| panic!("on purpose")).unwrap();
        }
        let terminal = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "panic_restores_the_terminal"]);
        command.env(CHILD_ENV_VAR, "1");
        let mut child = terminal.slave.spawn_command(command).unwrap();
        drop(terminal.slave);
        let mut written = Vec::new();
        terminal.master.try_clone_reader().unwrap().read_to_end(&mut written).ok();
        assert!(!child.wait().unwrap().success());
        let written = String::from_utf8_lossy(&written);
        // `?1049l` leaves the alternate screen. The `\r` after the message shows that raw mode was already off.
        let positions = [CAPTURE_MOUSE, RELEASE_MOUSE, "\x1b[?1049l", "on purpose\r\n"].map(|text| written.find(text));
        assert!(positions[0].is_some() && positions.is_sorted(), "{written:?}");
    }

    #[test]
    fn both_cells_of_a_flag_emoji_are_redrawn() {
        let (last_frame, mut next_frame) = (Buffer::with_lines(["🇯🇵 a"]), Buffer::with_lines(["   a"]));
        force_redraw_of_grapheme_cells(&last_frame, &mut next_frame);
        assert_eq!(Vec::from_iter(last_frame.diff(&next_frame).iter().map(|&(column, ..)| column)), [0, 1]);
    }
}
