//! Strips what spreadsheets put around a number: a currency, a percent sign, or an accounting-style minus.

/// A longer symbol, such as `US$`, is listed before any symbol that it contains, such as `$`, so that it matches first.
const CURRENCIES: [&str; 36] = [
    "US$", "CA$", "AU$", "NZ$", "HK$", "MX$", "R$", "A$", "C$", "$", "€", "£", "¥", "￥", "₹", "₩", "₽", "₺", "₪", "₫",
    "₱", "₦", "₴", "฿", "円", "元", "zł", "Kč", "kr.", "kr", "CHF", "USD", "EUR", "GBP", "JPY", "INR",
];

/// A number's text, separated from its affixes: the symbol and the minus sign or brackets around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AffixedNumber<'a> {
    pub unaffixed: &'a str,
    pub is_negative: bool,
    /// A currency symbol, or `%`.
    pub symbol: Option<&'static str>,
}

/// Returns `None` if the cell has no affixes.
pub fn strip_affixes(cell: &str) -> Option<AffixedNumber<'_>> {
    // A quick rejection, since most cells that get here are words or dates. No currency has more than three letters, so
    // a cell with a fourth letter is not an affixed number.
    let has_digits_at_both_ends = matches!(cell.as_bytes(), [b'0'..=b'9', .., b'0'..=b'9']);
    let has_fourth_letter = || cell.bytes().filter(u8::is_ascii_alphabetic).nth(3).is_some();
    if has_digits_at_both_ends || has_fourth_letter() {
        return None;
    }
    let mut affixed = AffixedNumber { unaffixed: cell, is_negative: false, symbol: None };
    loop {
        let remaining = affixed.unaffixed;
        if let Some(rest) = strip_minus(remaining).filter(|_| !affixed.is_negative) {
            affixed.unaffixed = rest.trim();
            affixed.is_negative = true;
        } else if let Some((rest, symbol)) = strip_symbol(remaining).filter(|_| affixed.symbol.is_none()) {
            affixed.unaffixed = rest.trim();
            affixed.symbol = Some(symbol);
        } else {
            return (remaining.len() < cell.len()).then_some(affixed);
        }
    }
}

/// Removes a leading minus, a trailing minus, or the brackets that accountants put around a negative number.
fn strip_minus(text: &str) -> Option<&str> {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    // A trailing minus counts only after decimals, since `18-` is more often a range.
    let trailing = || text.strip_suffix('-').filter(|rest| rest.contains(['.', ',']));
    text.strip_prefix(['-', '−']).or_else(bracketed).or_else(trailing)
}

fn strip_symbol(text: &str) -> Option<(&str, &'static str)> {
    // This runs for every word that contains a digit, so it must be fast. Comparing a single byte first rules out
    // nearly every currency.
    let (first_byte, last_byte) = (text.bytes().next(), text.bytes().next_back());
    let strip_currency = |symbol: &&'static str| {
        let after_prefix = (symbol.bytes().next() == first_byte).then(|| text.strip_prefix(symbol)).flatten();
        let rest = after_prefix
            .or_else(|| (symbol.bytes().next_back() == last_byte).then(|| text.strip_suffix(symbol)).flatten())?;
        Some((rest, *symbol))
    };
    text.strip_suffix('%').map(|rest| (rest, "%")).or_else(|| CURRENCIES.iter().find_map(strip_currency))
}
