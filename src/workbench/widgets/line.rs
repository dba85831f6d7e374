//! One line of text being typed.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LineInput {
    text: String,
    /// A byte offset into `text`.
    cursor: usize,
    /// Whether all the text is selected, so that the next character typed replaces it.
    selected: bool,
}

impl LineInput {
    pub fn selecting(text: String) -> Self {
        Self { cursor: text.len(), selected: !text.is_empty(), text }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    pub fn is_selected(&self) -> bool {
        self.selected
    }

    pub fn insert(&mut self, text: &str) {
        if self.selected {
            *self = Self::default();
        }
        // Join pasted lines with spaces.
        let text = text.trim_matches(char::is_control).replace("\r\n", " ").replace(['\r', '\n', '\t'], " ");
        let text = text.replace(char::is_control, "");
        self.text.insert_str(self.cursor, &text);
        self.cursor += text.len();
    }

    pub fn replace_before_cursor(&mut self, bytes: usize, text: &str) {
        self.remove(self.cursor - bytes, self.cursor);
        self.insert(text);
    }

    pub fn press(&mut self, key: KeyEvent) {
        let (before, after) = self.text.split_at(self.cursor);
        let left = self.cursor - before.graphemes(true).next_back().map_or(0, str::len);
        let right = self.cursor + after.graphemes(true).next().map_or(0, str::len);
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char(_), _) if key.modifiers.contains(KeyModifiers::ALT) => return,
            (KeyCode::Backspace | KeyCode::Delete, _) | (KeyCode::Char('h'), true) if self.selected => {
                self.remove(0, self.text.len())
            }
            (KeyCode::Char(character), false) => self.insert(character.encode_utf8(&mut [0; 4])),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => self.remove(left, self.cursor),
            (KeyCode::Delete, _) => self.remove(self.cursor, right),
            (KeyCode::Char('u'), true) => self.remove(0, self.cursor),
            (KeyCode::Char('w'), true) => {
                self.remove(before.trim_end().trim_end_matches(|letter| letter != ' ').len(), self.cursor)
            }
            (KeyCode::Left, _) => self.cursor = left,
            (KeyCode::Right, _) => self.cursor = right,
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => self.cursor = 0,
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => self.cursor = self.text.len(),
            _ => return,
        }
        self.selected = false;
    }

    fn remove(&mut self, from: usize, to: usize) {
        self.text.replace_range(from..to, "");
        self.cursor = from;
    }
}

/// The index of the first entry with a name equal to `typed`, or failing that one that starts with it, or failing that
/// one that contains it.
pub fn best_match<'a, Names>(typed: &str, things: impl Iterator<Item = Names> + Clone) -> Option<usize>
where
    Names: IntoIterator<Item = &'a str>,
{
    let typed = typed.trim().to_lowercase();
    let tests: [fn(&str, &str) -> bool; 3] =
        [|name, typed| name == typed, |name, typed| name.starts_with(typed), |name, typed| name.contains(typed)];
    tests.into_iter().find_map(|test| things.clone().position(|names| names.into_iter().any(|name| test(name, &typed))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(start: &str, keys: &[KeyCode]) -> String {
        let mut line = LineInput::selecting(start.to_owned());
        keys.iter().for_each(|&key| line.press(key.into()));
        line.text
    }

    #[test]
    fn typing_replaces_the_offered_text_and_moving_keeps_it() {
        assert_eq!(after("500", &[KeyCode::Char('2'), KeyCode::Char('0')]), "20");
        assert_eq!(after("500", &[KeyCode::Home, KeyCode::Char('1')]), "1500");
        assert_eq!(
            [after("500", &[KeyCode::Backspace]), after("500", &[KeyCode::End, KeyCode::Backspace])],
            ["", "50"]
        );
    }

    #[test]
    fn pasted_lines_do_not_run_together() {
        let mut line = LineInput::default();
        line.insert("a > b\r\nOR\tc\x07\n");
        assert_eq!(line.text, "a > b OR c");
    }

    #[test]
    fn a_letter_with_its_accent_is_one_step() {
        assert_eq!(after("価e\u{301}格", &[KeyCode::Left, KeyCode::Backspace]), "価格");
    }
}
