//! Matches the names that users type against known names, and lists names in messages.

use unicode_normalization::UnicodeNormalization;

use crate::support::text::{most_similar_word, quote};

const MAX_LISTED_NAMES: usize = 12;

/// Finds an exact match, or else the only name that differs just in case or surrounding spaces. The error is a hint
/// such as "Did you mean …?". The caller appends it to a message that says which file or table lacks the name.
pub fn find_name<'a>(name: &str, known_names: &[&'a str]) -> Result<&'a str, String> {
    if let Some(exact_match) = known_names.iter().find(|known_name| **known_name == name) {
        return Ok(exact_match);
    }
    let normalised_name = normalise_name(name);
    let loose_matches: Vec<_> =
        known_names.iter().copied().filter(|known_name| normalise_name(known_name) == normalised_name).collect();
    match loose_matches.as_slice() {
        [only_match] => Ok(only_match),
        [] => Err(match most_similar_word(name, known_names.iter().copied()) {
            Some(nearest) if nearest.contains(',') && !name.contains(',') => {
                format!("Did you mean {0}? In a list, write a name with a comma as [{0}]", quote(nearest))
            }
            Some(nearest) => format!("Did you mean {}?", quote(nearest)),
            None => format!("It has {}", quoted_list(known_names)),
        }),
        _ => Err(format!("It has {}: spell one exactly", quoted_list(&loose_matches))),
    }
}

/// Like [`find_name`], but returns the position of the match.
pub fn position_of_name(name: &str, known_names: &[&str]) -> Result<usize, String> {
    let found_name = find_name(name, known_names)?;
    let earlier_names = known_names.iter().take_while(|other| **other != found_name);
    Ok(earlier_names.count())
}

/// Normalises a name for loose comparison: NFKC, trimmed and in lower case.
pub fn normalise_name(text: &str) -> String {
    if text.is_ascii() {
        return text.trim().to_ascii_lowercase();
    }
    text.nfkc().collect::<String>().trim().to_lowercase()
}

/// Formats names for a message: quoted, separated by commas, and cut short if there are many.
pub fn quoted_list(names: &[impl AsRef<str>]) -> String {
    let listed_names: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(|name| quote(name.as_ref())).collect();
    match names.len() - listed_names.len() {
        0 => listed_names.join(", "),
        remaining_count => {
            format!("{} and {} more", listed_names.join(", "), crate::support::units::count(remaining_count as u64))
        }
    }
}

/// A list that is given to `--set` is split at its commas, which also splits any name that contains a comma. This
/// function undoes that: consecutive `given_names` that together spell a known name are joined again, unless each of
/// them is a known name itself.
pub fn rejoin_at_commas<'a>(given_names: &[String], known_names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let is_known = |piece: &String| known_names.clone().any(|name| normalise_name(name) == normalise_name(piece));
    let mut names = given_names.to_vec();
    for name in known_names.clone().filter(|name| name.contains(',')) {
        let pieces: Vec<_> = name.split(',').map(normalise_name).filter(|piece| !piece.is_empty()).collect();
        let is_split_name = |window: &[String]| {
            window.iter().map(|piece| normalise_name(piece)).eq(pieces.iter().cloned()) && !window.iter().all(is_known)
        };
        if let Some(start) = names.windows(pieces.len().max(1)).position(is_split_name) {
            names.splice(start..start + pieces.len(), [name.to_owned()]);
        }
    }
    names
}
