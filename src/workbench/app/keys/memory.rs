//! The keys of the GPU screen, of the pool in depth, and of the memory plan.

use crossterm::event::KeyCode::{Char, Enter, Esc, Left, Right};

use super::{Action, At, Binding, State, always, bindings};

pub static KEYS: &[Binding] = bindings! {
    &[At::Form], "a" [Char('a') => Action::Do(State::take_advice)] if State::has_advice,
        "make it fit", "Apply the memory plan's advice";

    &[At::Live], "p" [Char('p') => Action::Set(State::open_pool)] if has_traced_tree,
        "pool", "Step through one tree's histogram slots";
    &[At::Pool], "←→" [Right => NEXT_STEP, Char('l') => NEXT_STEP, Left => STEP_BEFORE, Char('h') => STEP_BEFORE]
        if always, "step", "Go to the next step of the tree, or the one before";
    &[At::Pool], "n" [Char('n') => Action::Set(State::open_pool)] if has_newer_tree, "newer tree", "Show the latest tree";
    &[At::Pool], "Esc" [Esc => CLOSE_POOL, Char('p') => CLOSE_POOL] if always, "back", "Go back to the run";

    &[At::Gpu], "Enter" [Enter => Action::Do(|state| Ok(state.watch_linked_run()))]
        if |state| state.linked_run().is_some(), "open run", "Show the process's run in Live";
    &[At::Gpu], "p" [Char('p') => Action::Set(|state| state.machine.process = Some(0))]
        if |state| state.machine.process.is_none() && !state.machine.processes().is_empty(),
        "processes", "List all of this GPU's processes";
    &[At::Gpu], "Esc" [Esc => CLOSE_PROCESSES, Char('p') => CLOSE_PROCESSES] if |state| state.machine.process.is_some(),
        "charts", "Go back to the charts";
};

const NEXT_STEP: Action = Action::Set(|state| state.step_pool(1));
const STEP_BEFORE: Action = Action::Set(|state| state.step_pool(-1));
const CLOSE_POOL: Action = Action::Set(|state| state.pool = None);
const CLOSE_PROCESSES: Action = Action::Set(|state| state.machine.process = None);

fn traced_round(state: &State) -> Option<u32> {
    Some(state.live.as_ref()?.shown().traced.as_ref()?.round)
}

fn has_traced_tree(state: &State) -> bool {
    traced_round(state).is_some()
}

fn has_newer_tree(state: &State) -> bool {
    traced_round(state) > state.pool_view().map(|view| view.sample.round)
}
