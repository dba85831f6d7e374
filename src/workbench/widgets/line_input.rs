//! A one-line text input, and a search for the name that best matches what was typed.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::backend::crossterm::to_input_request;
use tui_input::{Input, InputRequest};

#[derive(Debug, Clone, Default)]
pub struct LineInput {
    input: Input,
    /// Whether all the text is selected, so that the next character typed replaces it.
    is_all_selected: bool,
}

impl LineInput {
    /// Starts with all of `text` selected.
    pub fn with_selected_text(text: String) -> Self {
        Self { is_all_selected: !text.is_empty(), input: Input::new(text) }
    }

    pub fn text(&self) -> &str {
        self.input.value()
    }

    pub fn before_cursor(&self) -> &str {
        let cursor = self.text().char_indices().nth(self.input.cursor());
        cursor.map_or(self.text(), |(byte_offset, _)| &self.text()[..byte_offset])
    }

    pub fn is_all_selected(&self) -> bool {
        self.is_all_selected
    }

    pub fn insert(&mut self, text: &str) {
        if self.is_all_selected {
            *self = Self::default();
        }
        self.replace_before_cursor(/* byte_count */ 0, text);
    }

    /// Replaces the last `byte_count` bytes before the cursor with `text`.
    pub fn replace_before_cursor(&mut self, byte_count: usize, text: &str) {
        // Join pasted lines with spaces.
        let text = text.trim_matches(char::is_control).replace("\r\n", " ").replace(['\r', '\n', '\t'], " ");
        let (before, after) = self.text().split_at(self.before_cursor().len());
        let before = before[..before.len() - byte_count].to_owned() + &text.replace(char::is_control, "");
        let cursor = before.chars().count();
        self.input = Input::new(before + after).with_cursor(cursor);
        self.is_all_selected = false;
    }

    pub fn handle_key(&mut self, key: KeyEvent) {
        if matches!(key.code, KeyCode::Char(_)) && key.modifiers.contains(KeyModifiers::ALT) {
            return;
        }
        // Ignore every modifier except Ctrl.
        let key = KeyEvent::new(key.code, key.modifiers & KeyModifiers::CONTROL);
        let Some(request) = to_input_request(&Event::Key(key)) else { return };
        match request {
            InputRequest::InsertChar(character) => self.insert(character.encode_utf8(&mut [0; 4])),
            InputRequest::DeletePrevChar | InputRequest::DeleteNextChar if self.is_all_selected => self.input.reset(),
            // As in a shell, Ctrl-U keeps what follows the cursor.
            InputRequest::DeleteLine => _ = self.input.handle(InputRequest::DeleteFromStart),
            // As in a shell, only a space ends the word that Ctrl-W deletes.
            InputRequest::DeletePrevWord => {
                let before = self.before_cursor();
                let remaining_text = before.trim_end().trim_end_matches(|character| character != ' ');
                self.replace_before_cursor(before.len() - remaining_text.len(), "");
            }
            _ => _ = self.input.handle(request),
        }
        self.is_all_selected = false;
    }
}

/// The index of the entry that best matches `query`. Each entry is a list of names. A name that equals `query` is best,
/// then one that starts with it, and then one that contains it. The first entry wins a tie.
pub fn best_match<'a, Names>(query: &str, entries: impl Iterator<Item = Names> + Clone) -> Option<usize>
where
    Names: IntoIterator<Item = &'a str>,
{
    let query = query.trim().to_lowercase();
    let matchers: [fn(&str, &str) -> bool; 3] =
        [|name, query| name == query, |name, query| name.starts_with(query), |name, query| name.contains(query)];
    matchers.into_iter().find_map(|matches_query| {
        entries.clone().position(|names| names.into_iter().any(|name| matches_query(name, &query)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_after_keys(initial_text: &str, keys: &[KeyCode]) -> String {
        let mut line = LineInput::with_selected_text(initial_text.to_owned());
        keys.iter().for_each(|&key| line.handle_key(key.into()));
        line.text().to_owned()
    }

    #[test]
    fn typing_replaces_the_selected_text_but_moving_the_cursor_keeps_it() {
        assert_eq!(text_after_keys("500", &[KeyCode::Char('2'), KeyCode::Char('0')]), "20");
        assert_eq!(text_after_keys("500", &[KeyCode::Home, KeyCode::Char('1')]), "1500");
        assert_eq!(
            [
                text_after_keys("500", &[KeyCode::Backspace]),
                text_after_keys("500", &[KeyCode::End, KeyCode::Backspace])
            ],
            ["", "50"]
        );
    }

    #[test]
    fn pasted_lines_do_not_run_together() {
        let mut line = LineInput::default();
        line.insert("a > b\r\nOR\tc\x07\n");
        assert_eq!(line.text(), "a > b OR c");
    }

    #[test]
    fn control_keys_delete_only_before_the_cursor() {
        let mut line = LineInput::with_selected_text("a 価格 end".to_owned());
        (0..4).for_each(|_| line.handle_key(KeyCode::Left.into()));
        assert_eq!(line.before_cursor(), "a 価格");
        line.handle_key(KeyEvent::new(KeyCode::Char('w'), KeyModifiers::CONTROL));
        assert_eq!(line.text(), "a  end");
        line.handle_key(KeyEvent::new(KeyCode::Char('u'), KeyModifiers::CONTROL));
        assert_eq!(line.text(), " end");
    }

    #[test]
    fn a_letter_and_its_combining_accent_are_edited_as_one() {
        assert_eq!(text_after_keys("価e\u{301}格", &[KeyCode::Left, KeyCode::Backspace]), "価格");
    }
}
