//! The command palette, which finds any action by name, and the error messages for keys that have no action.

use crossterm::event::KeyCode;

use super::keys::{Binding, Scope};
use super::{ActionResult, MenuChoice, State};
use crate::support::error::Error;
use crate::workbench::screens::Tab;

/// The character keys that move a cursor, such as vi's `hjkl`. Like the arrow keys, they show no error when there is
/// nowhere to move.
pub(super) const MOVEMENT_KEYS: &str = "hjklgGHL^$,. ";

impl State {
    /// Opens the palette. It lists this pane's available actions, then its unavailable ones, then other panes' actions,
    /// then the tabs.
    pub(super) fn open_palette(&mut self) {
        let (available, unavailable): (Vec<_>, Vec<_>) =
            Binding::for_focus(self.tab, self.pane().focus).partition(|binding| (binding.is_available)(self));
        let pane_bindings = available.into_iter().chain(unavailable).map(|binding| (self.tab, binding));
        // Only the first binding with each name is listed. Of the other tabs' bindings, those of the Runs tab go first,
        // since they can act on any run.
        let tabs = [Tab::Runs].iter().chain(Tab::ALL);
        let other_bindings = tabs.flat_map(|&tab| Binding::of_tab(tab).map(move |binding| (tab, binding)));

        let mut choices = Vec::<MenuChoice>::new();
        for (tab, binding) in pane_bindings.chain(other_bindings).filter(|(_, binding)| is_listed_in_palette(binding)) {
            if choices.iter().all(|choice| choice.label != binding.action_name) {
                let tab_prefix = if tab == self.tab { String::new() } else { format!("{}: ", tab.screen().name) };
                let detail = format!("{:<5} {tab_prefix}{}", binding.key_text, help_text(tab, binding));
                choices.push(MenuChoice::new(binding.action_name, &detail, move |state| {
                    state.perform_palette_action(tab, binding)
                }));
            }
        }
        for (number, &tab) in (1..).zip(Tab::ALL) {
            let detail = format!("{number:<5} Go to that tab");
            choices.push(MenuChoice::without_effect(tab.screen().name, &detail, move |state| state.tab = tab));
        }
        self.open_searchable_menu("Actions", choices);
    }

    /// Goes to `tab` and runs the action, or stays on the current tab and says why the action is unavailable.
    fn perform_palette_action(&mut self, tab: Tab, chosen_binding: &'static Binding) -> ActionResult {
        let original_tab = std::mem::replace(&mut self.tab, tab);
        let same_name_bindings = Vec::from_iter(
            Binding::for_focus(tab, self.pane().focus)
                .filter(|candidate| candidate.action_name == chosen_binding.action_name),
        );
        if let Some(binding) = same_name_bindings.iter().find(|binding| (binding.is_available)(self)) {
            let (_, action) = binding.keys[0];
            return self.perform_action(action);
        }
        self.tab = original_tab;
        let reason =
            same_name_bindings.iter().map(|binding| binding.unavailable_message).find(|message| !message.is_empty());
        let default_reason = format!("Open {} and select something for it to act on", tab.screen().name);
        Err(Error::input(format!(
            "\"{}\" is unavailable here. {}",
            chosen_binding.action_name,
            reason.unwrap_or(&default_reason)
        )))
    }

    /// Says why a key that was pressed on a pane has no action.
    pub(super) fn explain_unavailable_key(&self, character: char) -> ActionResult {
        if MOVEMENT_KEYS.contains(character) {
            return Ok(None);
        }
        let has_key = |binding: &&Binding| binding.key_codes().any(|code| code == KeyCode::Char(character));
        let mut pane_bindings = Binding::for_focus(self.tab, self.pane().focus).filter(has_key);
        if let Some(binding) = pane_bindings.find(|binding| !binding.unavailable_message.is_empty()) {
            return Err(Error::input(format!(
                "{character} ({}) is unavailable. {}",
                binding.action_name, binding.unavailable_message
            )));
        }
        let tabs_with_key =
            Vec::from_iter(Tab::ALL.iter().filter_map(|&tab| Some((tab, Binding::of_tab(tab).find(has_key)?))));
        let Some((_, binding)) = tabs_with_key.first() else {
            return Err(Error::input(format!("{character} is not bound to an action. Press : to find one by name")));
        };
        let tab_names = Vec::from_iter(tabs_with_key.iter().map(|(tab, _)| tab.screen().name)).join(", ");
        Err(Error::input(format!(
            "{character} ({}) has nothing to act on here. It works in {tab_names}",
            binding.action_name
        )))
    }
}

/// Whether the palette lists a binding. Navigation keys and the keys of text fields are omitted.
fn is_listed_in_palette(binding: &Binding) -> bool {
    let is_on_a_pane = match binding.scope {
        Scope::Only(focuses) => focuses.iter().any(|focus| focus.is_pane()),
        Scope::AnyPane => true,
        Scope::AnyList => false,
    };
    let (first_key, _) = binding.keys[0];
    let is_listed_key = match first_key {
        // The digits switch tabs, and `:` opens the palette itself.
        KeyCode::Char(character) => !character.is_ascii_digit() && character != ':',
        // `Null` marks an action that has no key.
        KeyCode::Null | KeyCode::F(_) => true,
        _ => false,
    };
    is_on_a_pane && is_listed_key
}

/// Finds a binding's help text. Where several bindings share a name or a key, only one of them has the text, so the
/// others borrow it.
fn help_text(tab: Tab, binding: &'static Binding) -> &'static str {
    let same_name_bindings = Binding::of_tab(tab).filter(|other| other.action_name == binding.action_name);
    let same_key_bindings = Binding::of_tab(tab).filter(|other| other.key_text == binding.key_text);
    std::iter::once(binding)
        .chain(same_name_bindings)
        .chain(same_key_bindings)
        .map(|candidate| candidate.help)
        .find(|help| !help.is_empty())
        .unwrap_or("")
}
