//! Makes user-supplied text safe to print to a terminal, and suggests corrections for misspelled names.

use std::borrow::Cow;

const MAX_QUOTED_CHARACTERS: usize = 60;

/// Whether a terminal would act on the character, or reorder its neighbours, rather than draw it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Turns text into one line that is safe to draw. An escape byte is spelled out as `\u{1b}`, and a line break as `\n`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

/// As [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Replaces the unprintable characters of a JSON or TOML document, except line breaks, with escapes such as `\u001b`.
/// Such escapes are valid only in double-quoted strings, so `document` must have these characters nowhere else.
pub fn escape_unprintable_in_strings(document: &str) -> String {
    let mut safe = String::with_capacity(document.len());
    for character in document.chars() {
        if character != '\n' && is_unprintable(character) {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The user's text in quotes, cut short if it is long, with control characters spelled out.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", printable(&shorten(text, MAX_QUOTED_CHARACTERS)))
}

/// Splits each argument at commas, unless the whole argument is a known name.
pub fn split_at_commas(arguments: &[String], is_known: impl Fn(&str) -> bool) -> Vec<String> {
    let names = arguments.iter().flat_map(|argument| {
        if !argument.contains(',') || is_known(argument) {
            return vec![argument.as_str()];
        }
        argument.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
    });
    names.map(str::to_owned).collect()
}

/// The first `max_characters` characters, followed by `…` if there were more.
pub fn shorten(text: &str, max_characters: usize) -> String {
    text.char_indices().nth(max_characters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// How alike two words are, from 0 to 1, by case-insensitive edit distance.
pub fn similarity(one: &str, other: &str) -> f64 {
    // Edit distance takes quadratic time, so only the first 100 characters are compared.
    let lowercase_prefix = |word: &str| word.chars().take(100).flat_map(char::to_lowercase).collect::<String>();
    strsim::normalized_damerau_levenshtein(&lowercase_prefix(one), &lowercase_prefix(other))
}

/// The known word that `typed` is most likely a misspelling of, if any is close enough.
pub fn most_similar_word<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|word| (similarity(typed, word), word));
    scored.filter(|(score, _)| *score >= 0.5).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\u{9b}\r\n\t\u{202e}b"), r"a\u{1b}[2J\u{9b}\r\n\t\u{202e}b");
        assert_eq!(printable("größe 価格 \\ \"x\""), "größe 価格 \\ \"x\"");
        assert_eq!(printable_lines("a\x07\nb\n"), "a\\u{7}\nb\n");
    }

    #[test]
    fn only_a_similar_word_is_suggested() {
        assert_eq!(most_similar_word("TRIAN", ["runs", "train"]), Some("train"));
        assert_eq!(most_similar_word("zebra", ["runs", "train"]), None);
    }
}
