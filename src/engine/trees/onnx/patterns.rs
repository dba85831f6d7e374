//! Regular expressions that match raw text as if it had been normalised: lower-cased, with one space between
//! words. ONNX can match text, but cannot rewrite it.

use crate::data::transform::WORD_SEPARATOR_REGEX;

/// Lower-casing turns a capital I with a dot into an `i` and this combining mark.
const DOT_ABOVE: char = '\u{307}';

/// Matches the texts whose normalised form contains `ngram`. A space at either end of `ngram` stands for a word
/// boundary.
pub fn pattern_for_ngram(ngram: &str) -> String {
    let prefix = if ngram.starts_with(' ') { format!("(?:.*{WORD_SEPARATOR_REGEX})?") } else { ".*".to_owned() };
    let suffix = if ngram.ends_with(' ') { format!("(?:{WORD_SEPARATOR_REGEX}.*)?") } else { ".*".to_owned() };
    let may_end_mid_word = !ngram.ends_with(' ');
    format!("(?s){prefix}{}{suffix}", words_pattern(ngram.trim_matches(' '), may_end_mid_word))
}

/// Matches the texts whose normalised form is one of `levels`.
pub fn pattern_for_levels<'a>(levels: impl Iterator<Item = &'a String>) -> String {
    let may_end_mid_word = false;
    let alternatives = Vec::from_iter(levels.map(|level| words_pattern(level, may_end_mid_word)));
    format!("{WORD_SEPARATOR_REGEX}*(?:{}){WORD_SEPARATOR_REGEX}*", alternatives.join("|"))
}

/// Matches the normalised `text` in upper or lower case. The pattern lists both cases of each letter, since the case
/// folding of RE2, onnxruntime's regex engine, treats some characters as equal that differ after lower-casing.
/// `may_end_mid_word` says that more letters may follow the last word.
fn words_pattern(text: &str, may_end_mid_word: bool) -> String {
    let (mut pattern, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        let character_pattern = match character {
            ' ' => format!("{WORD_SEPARATOR_REGEX}+"),
            'i' if characters.next_if_eq(&DOT_ABOVE).is_some() => format!("(?:İ|[iI]{DOT_ABOVE})"),
            // A raw `İ` is lower-cased to an `i` and a dot. A match may end between the two, or start between them.
            'i' if may_end_mid_word && characters.peek().is_none() => "[iIİ]".to_owned(),
            DOT_ABOVE if pattern.is_empty() => format!("[İ{DOT_ABOVE}]"),
            'ß' => "[ßẞ]".to_owned(),
            'ς' => "[ςΣ]".to_owned(),
            _ => match Vec::from_iter(character.to_uppercase())[..] {
                [capital] if capital != character && capital.to_lowercase().eq([character]) => {
                    format!("[{character}{capital}]")
                }
                _ => character.to_string(),
            },
        };
        pattern.push_str(&character_pattern);
    }
    pattern
}
