//! The workbench's event loop, which connects the terminal, the state and the background tasks.
//!
//! Each `Event` updates the state. The update returns `Effect`s, which are requests for I/O that this loop carries out.

mod analyses;
mod browse;
mod editor;
mod file_actions;
mod lookups;
mod planning;
mod reply;
mod setting_changes;
mod store_updates;
mod tables;
mod tasks;
mod terminal;
mod terminal_input;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use chrono::Utc;
use crossterm::event::{Event as Input, KeyEventKind};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use crate::runs::{Index, Store, is_sweep_id};
use crate::support::error::{Error, Result};
use crate::workbench::shell::app::{self, DisplayOptions, Effect, Event, Notice, State};
use crate::workbench::shell::ui;
use editor::ConfigEditor;
use tasks::Tasks;
use terminal::TerminalSession;
use terminal_input::TerminalInput;

/// The time between ticks of the timer. Each tick requests a snapshot of the machine's GPUs and host. Ticks are more
/// frequent during training, since a GPU run can be over in a few seconds.
const IDLE_TICK_PERIOD: Duration = Duration::from_secs(1);
const TRAINING_TICK_PERIOD: Duration = Duration::from_millis(250);

/// Runs the workbench until the user quits, and returns the messages to print afterwards.
pub fn run(store: Store, source: Option<&Path>, display_options: DisplayOptions) -> Result<Vec<String>> {
    // `source` is the data, config or folder that was named on the command line.
    let source = source.map(browse::open).transpose()?;
    let is_dumb_terminal = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() || is_dumb_terminal {
        return Err(Error::input(
            "the workbench needs a terminal for its input and output (over SSH, use ssh -t). \
             To train without one: hothouse train SOURCE",
        ));
    }
    let mut run_index = Index::new(&store);
    run_index.refresh()?;
    let (mut state, effects) = app::start(run_index.listing(), source, Utc::now());
    state.display_options = display_options;
    let is_default_store = Store::open(None).is_ok_and(|default_store| default_store.root() == store.root());
    state.non_default_store = (!is_default_store).then(|| store.root().to_owned());
    let terminal_error = |error| Error::other(format!("the workbench cannot use this terminal: {error}"));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(terminal_error)?;
    let (loop_result, messages) = runtime.block_on(async {
        let mut tasks = Tasks::new(store, run_index);
        let loop_result = run_event_loop(&mut state, effects, &mut tasks).await;
        (loop_result, exit_messages(&mut state, tasks).await)
    });
    // Do not wait for tasks: one may be partway through a large file, or stuck in the GPU driver.
    runtime.shutdown_background();
    match loop_result {
        // If stdout is no longer a terminal, the error only means that the terminal was closed.
        Err(error) if io::stdout().is_terminal() => Err(terminal_error(error)),
        _ => Ok(messages),
    }
}

/// The messages to print on exit: results that arrived too late to be shown, and work that is still running.
async fn exit_messages(state: &mut State, tasks: Tasks) -> Vec<String> {
    let (events, has_unfinished_tasks) = tasks.finish().await;
    let notices = events.into_iter().filter_map(|event| {
        state.notice = None;
        app::update(state, event);
        match state.notice.take()? {
            Notice::Problem(problem) => Some(format!("error: {problem}")),
            Notice::Done(message) | Notice::Busy(message) => Some(message),
        }
    });
    let mut messages: Vec<_> = notices.collect();
    let unfinished_message =
        "Some work was unfinished. An export continues in the background, and its file appears when done.";
    messages.extend(has_unfinished_tasks.then(|| unfinished_message.to_owned()));
    messages.extend(state.runs.queued_or_running_rows().map(|run_row| {
        let (noun, id) = (if is_sweep_id(run_row.id()) { "Sweep" } else { "Run" }, run_row.id());
        format!("{noun} {id} is still running. `hothouse` shows it again, and `hothouse stop {id}` stops it.")
    }));
    messages
}

async fn run_event_loop(state: &mut State, mut effects: Vec<Effect>, tasks: &mut Tasks) -> io::Result<()> {
    let listen_for = |signal_to_catch: Signal| signal(SignalKind::from_raw(signal_to_catch.as_raw()));
    let (mut hangup, mut terminate) = (listen_for(Signal::HUP)?, listen_for(Signal::TERM)?);
    let (mut interrupt, mut quit) = (listen_for(Signal::INT)?, listen_for(Signal::QUIT)?);
    let mut continue_signal = listen_for(Signal::CONT)?;
    let mut layout = ui::DrawnLayout::default();
    let mut terminal_session = TerminalSession::open()?;
    let (mut terminal_input, mut editor) = (TerminalInput::open(), ConfigEditor::default());
    let mut last_tick: Option<Instant> = None;
    let mut needs_redraw = true;
    loop {
        while !effects.is_empty() {
            match effects.remove(0) {
                Effect::Quit => return Ok(()),
                Effect::Suspend => terminal_session.suspend()?,
                Effect::EditConfig(edit_request) => {
                    needs_redraw = true;
                    let event = match editor.prepare_file(&edit_request) {
                        Ok(Some(path)) => {
                            terminal_session.with_normal_terminal(|| editor::edit_and_reload(path, &edit_request))?
                        }
                        Ok(None) => Ok(Event::EditBlockedByUnsavedChanges(edit_request)),
                        Err(error) => Err(error),
                    };
                    // Listen afresh, to discard any Ctrl-C or Ctrl-\ that was typed for the editor.
                    (interrupt, quit) = (listen_for(Signal::INT)?, listen_for(Signal::QUIT)?);
                    effects.extend(app::update(state, event.unwrap_or_else(Event::Failed)));
                }
                effect => tasks.start(effect),
            }
        }
        // Handle all the queued keys (as when an arrow key is held down) first, and then draw only once.
        if needs_redraw && !terminal_input.has_queued_events() {
            needs_redraw = false;
            terminal_session.set_mouse_capture(!state.display_options.is_mouse_disabled)?;
            terminal_session.draw(|buffer| layout = ui::draw(buffer, state, state.display_options))?;
            // How far a page can scroll is known only once it has been drawn.
            effects.extend(
                layout
                    .max_scroll_offset
                    .into_iter()
                    .flat_map(|offset| app::update(state, Event::MaxScrollOffset(offset))),
            );
        }
        let has_active_runs = state.runs.queued_or_running_rows().next().is_some();
        let tick_period = if has_active_runs { TRAINING_TICK_PERIOD } else { IDLE_TICK_PERIOD };
        let event = tokio::select! {
            input = terminal_input.next() => match input {
                Some(Input::Key(key)) if key.kind != KeyEventKind::Release => Event::Key(key),
                Some(Input::Paste(text)) => Event::Paste(text),
                Some(Input::Mouse(mouse)) => match layout.click_zones.click_for(mouse) {
                    Some(click) => Event::Click(click),
                    None => continue,
                },
                // Any other input, such as a resize, only needs a redraw.
                Some(_) => {
                    needs_redraw = true;
                    continue;
                }
                None => return Ok(()),
            },
            event = tasks.next() => event,
            () = sleep_until(last_tick.map_or_else(Instant::now, |last_tick| last_tick + tick_period)) => {
                last_tick = Some(Instant::now());
                Event::Tick(Utc::now())
            }
            _ = continue_signal.recv() => {
                terminal_session.set_up_again()?;
                needs_redraw = true;
                continue;
            }
            _ = hangup.recv() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = quit.recv() => return Ok(()),
        };
        let changes_only_header = matches!(event, Event::MachineSampled(_)) && ui::snapshot_changes_only_header(state);
        // A tick only requests a snapshot of the machine, so there is nothing new to draw until that arrives.
        needs_redraw |= !matches!(event, Event::Tick(_)) && !changes_only_header;
        effects.extend(app::update(state, event));
        if changes_only_header && !needs_redraw {
            terminal_session.redraw_part(|buffer| ui::redraw_header(buffer, state))?;
        }
    }
}
