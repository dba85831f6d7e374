//! Modal dialogs, which cover a screen and take its keys: a text page, a confirmation, a prompt or a menu.

use std::fmt;

use super::{ActionResult, Effect, State};
use crate::workbench::widgets::line_input::LineInput;

#[derive(Debug)]
pub enum Dialog {
    /// A page of text, and how many lines it has been scrolled.
    TextPage(TextPage, usize),
    Prompt(Prompt),
    Menu(Menu),
    Confirm {
        question: String,
        /// The effect to run if the user confirms.
        on_confirm: Effect,
    },
}

/// Which text a [`Dialog::TextPage`] shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextPage {
    Help,
    RunDetails,
    /// The notes and warnings on the open data file.
    TableNotes,
    /// For a comparison of runs: which run is better, any warnings, and the settings that differ.
    RunComparison,
}

type CallbackFn = dyn Fn(&mut State, &str) -> ActionResult;

/// The callback that runs when the user accepts a prompt or a menu choice. It receives the prompt's text, or an empty
/// string for a choice.
struct DialogCallback(Box<CallbackFn>);

impl DialogCallback {
    fn call(&self, state: &mut State, text: &str) -> ActionResult {
        (self.0)(state, text)
    }
}

impl fmt::Debug for DialogCallback {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("DialogCallback")
    }
}

#[derive(Debug)]
pub struct Prompt {
    pub title: String,
    pub hint: String,
    pub input: LineInput,
    /// Why the last text entered was rejected.
    pub error_message: Option<String>,
    on_accept: DialogCallback,
}

#[derive(Debug)]
pub struct Menu {
    pub title: String,
    pub choices: Vec<MenuChoice>,
    /// An index into [`Menu::matching_choices`].
    pub cursor: usize,
    /// The text that filters the choices, in a menu that can be searched.
    pub search: Option<LineInput>,
}

impl Menu {
    /// The choices that contain every word of the search text, best matches first.
    pub fn matching_choices(&self) -> Vec<&MenuChoice> {
        let query = self.search.as_ref().map_or("", LineInput::text).trim().to_lowercase();
        let match_tier = |choice: &MenuChoice| {
            let label = choice.label.to_lowercase();
            let text = format!("{label} {}", choice.detail.to_lowercase());
            let has_every_word = query.split_whitespace().all(|word| text.contains(word));
            // From the best kind of match to the worst.
            let matches = [label == query, label.starts_with(&query), label.contains(&query), has_every_word];
            matches.iter().position(|is_match| *is_match)
        };
        let mut ranked = Vec::from_iter(self.choices.iter().filter_map(|choice| Some((match_tier(choice)?, choice))));
        ranked.sort_by_key(|(match_tier, _)| *match_tier);
        ranked.into_iter().map(|(_, choice)| choice).collect()
    }
}

#[derive(Debug)]
pub struct MenuChoice {
    pub label: String,
    /// The description that is shown beside the label.
    pub detail: String,
    /// Whether this choice is the current value.
    pub is_ticked: bool,
    on_accept: DialogCallback,
}

impl MenuChoice {
    pub fn new(label: &str, detail: &str, on_accept: impl Fn(&mut State) -> ActionResult + 'static) -> Self {
        let on_accept = DialogCallback(Box::new(move |state, _| on_accept(state)));
        Self { label: label.to_owned(), detail: detail.to_owned(), is_ticked: false, on_accept }
    }

    /// A choice that only changes the state, and requests no [`Effect`] (I/O).
    pub fn without_effect(label: &str, detail: &str, update_state: impl Fn(&mut State) + 'static) -> Self {
        Self::new(label, detail, move |state| {
            update_state(state);
            Ok(None)
        })
    }

    /// Sets whether this choice is marked as the current value.
    pub fn ticked(self, is_ticked: bool) -> Self {
        Self { is_ticked, ..self }
    }
}

impl State {
    /// Asks for a line of text. If `on_accept` refuses it, the prompt stays open with the reason.
    pub fn open_prompt(
        &mut self,
        title: &str,
        hint: &str,
        initial_text: &str,
        on_accept: impl Fn(&mut Self, &str) -> ActionResult + 'static,
    ) {
        let (title, hint, input) =
            (title.to_owned(), hint.to_owned(), LineInput::with_selected_text(initial_text.to_owned()));
        self.dialog = Some(Dialog::Prompt(Prompt {
            title,
            hint,
            input,
            error_message: None,
            on_accept: DialogCallback(Box::new(on_accept)),
        }));
    }

    pub fn open_menu(&mut self, title: &str, choices: Vec<MenuChoice>) {
        let cursor = choices.iter().position(|choice| choice.is_ticked).unwrap_or(0);
        self.dialog = Some(Dialog::Menu(Menu { title: title.to_owned(), choices, cursor, search: None }));
    }

    /// Offers a menu that is filtered by typing.
    pub fn open_searchable_menu(&mut self, title: &str, choices: Vec<MenuChoice>) {
        let search = Some(LineInput::default());
        self.dialog = Some(Dialog::Menu(Menu { title: title.to_owned(), choices, cursor: 0, search }));
    }

    pub fn accept_dialog(&mut self) -> ActionResult {
        match self.dialog.take() {
            Some(Dialog::Confirm { on_confirm, .. }) => Ok(Some(on_confirm)),
            Some(Dialog::Menu(menu)) => {
                menu.matching_choices().get(menu.cursor).map_or(Ok(None), |choice| choice.on_accept.call(self, ""))
            }
            Some(Dialog::Prompt(prompt)) => prompt.on_accept.call(self, prompt.input.text().trim()).or_else(|error| {
                self.dialog = Some(Dialog::Prompt(Prompt { error_message: Some(error.to_string()), ..prompt }));
                Ok(None)
            }),
            Some(Dialog::TextPage(..)) | None => Ok(None),
        }
    }
}
