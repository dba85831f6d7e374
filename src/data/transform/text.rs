//! Normalises and tokenises text, and detects the categorical columns that hold free text. The scoring script of the
//! XGBoost export normalises text in the same way, and must be kept in step.

use super::training_columns::TrainingColumn;

/// A categorical column with fewer levels (distinct values) than this is not treated as text.
const MIN_TEXT_LEVELS: usize = 30;
/// Detection looks at about this many levels.
const SAMPLE_LEVELS: usize = 2_000;

/// The characters that separate words (see `is_separator`), as a character class in RE2's regular expression syntax.
pub const WORD_SEPARATOR_REGEX: &str = r"[\x00-/:-@\[-`{-\xbf\x{2000}-\x{206f}\x{3000}-\x{3003}]";

/// Whether the character separates words. The separators are all ASCII other than letters and digits, and the spaces
/// and punctuation in the Latin-1, General Punctuation and CJK blocks. The ranges are spelled out so that a model does
/// not depend on a version of Unicode's tables.
fn is_separator(character: char) -> bool {
    matches!(character, '\0'..='\u{bf}' | '\u{2000}'..='\u{206f}' | '\u{3000}'..='\u{3003}')
        && !character.is_ascii_alphanumeric()
}

/// The words in lower case, with one space between them and one at each end.
pub fn normalise(text: &str) -> String {
    let mut normalised = String::with_capacity(text.len() + 2);
    normalised.push(' ');
    for word in text.to_lowercase().split(is_separator).filter(|word| !word.is_empty()) {
        normalised.push_str(word);
        normalised.push(' ');
    }
    normalised
}

/// The words of normalised text and its pairs of adjacent words, each with the spaces around it. They may repeat.
pub fn word_ngrams(normalised: &str) -> Vec<&str> {
    let space_offsets = Vec::from_iter(normalised.match_indices(' ').map(|(offset, _)| offset));
    let words = space_offsets.windows(2).map(|window| &normalised[window[0]..=window[1]]);
    words.chain(space_offsets.windows(3).map(|window| &normalised[window[0]..=window[2]])).collect()
}

/// The sequences of `length` characters in each word of normalised text. The spaces before and after a word count as
/// characters of the word. The sequences may repeat.
pub fn character_ngrams(normalised: &str, length: usize) -> Vec<&str> {
    let starts = Vec::from_iter(normalised.char_indices().map(|(offset, _)| offset).chain([normalised.len()]));
    let ngrams = starts.windows(length + 1).map(|window| &normalised[window[0]..window[length]]);
    ngrams.filter(|ngram| !ngram.trim_matches(' ').contains(' ')).collect()
}

/// Counts the whitespace-separated words that have a letter and no digit. Identifiers and UUIDs therefore count as no
/// words. Chinese and Japanese are written without spaces, so two of their characters count as a word.
pub fn count_words(text: &str) -> usize {
    let is_word = |word: &&str| word.contains(char::is_alphabetic) && !word.contains(|c: char| c.is_ascii_digit());
    let cjk_character_count = text.chars().filter(|character| ('\u{3040}'..='\u{9fff}').contains(character)).count();
    text.split_whitespace().filter(is_word).count().max(cjk_character_count / 2)
}

/// Whether at least a third of the column's levels have two or more words.
pub fn has_phrases(column: &TrainingColumn) -> bool {
    let sample = column.vocabulary.levels.iter().step_by(column.level_count().div_ceil(SAMPLE_LEVELS).max(1));
    let phrase_count = sample.clone().filter(|level| count_words(level) >= 2).count();
    column.level_count() >= MIN_TEXT_LEVELS && 3 * phrase_count >= sample.count()
}

/// Whether at least one level in twenty is the same as an earlier one once both are normalised.
pub fn has_variant_spellings(column: &TrainingColumn) -> bool {
    let sample = &column.vocabulary.levels[..column.level_count().min(SAMPLE_LEVELS)];
    let normalised_levels: rustc_hash::FxHashSet<String> = sample.iter().map(|level| normalise(level)).collect();
    column.level_count() >= MIN_TEXT_LEVELS && 20 * (sample.len() - normalised_levels.len()) >= sample.len()
}
