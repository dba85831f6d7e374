//! Matching the names that users type, and listing them in messages.

use unicode_normalization::UnicodeNormalization;

use crate::support::text::{nearest, quote};

const LISTED: usize = 12;

/// Finds an exact match, or else the only name that differs just in case or surrounding spaces. The error is a hint for
/// the user.
pub fn find<'a>(name: &str, known: &[&'a str]) -> Result<&'a str, String> {
    if let Some(exact) = known.iter().find(|known| **known == name) {
        return Ok(exact);
    }
    let folded = fold(name);
    let alike: Vec<_> = known.iter().copied().filter(|known| fold(known) == folded).collect();
    match alike.as_slice() {
        [only] => Ok(only),
        [] => Err(match nearest(name, known.iter().copied()) {
            Some(nearest) => format!("Did you mean {}?", quote(nearest)),
            None => format!("It has {}", list(known)),
        }),
        _ => Err(format!("It has {}: spell one exactly", list(&alike))),
    }
}

/// As [`find`], but gives its position.
pub fn position_of(name: &str, known: &[&str]) -> Result<usize, String> {
    find(name, known).map(|found| known.iter().take_while(|other| **other != found).count())
}

/// Normalises a name for loose comparison: NFKC, trimmed and in lower case.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.trim().to_ascii_lowercase();
    }
    text.nfkc().collect::<String>().trim().to_lowercase()
}

pub fn list(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(LISTED).map(|name| quote(name.as_ref())).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), crate::support::units::count(more as u64)),
    }
}
