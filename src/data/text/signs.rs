//! What spreadsheets put around a number: a currency, a percent sign, or an accountant's minus.

/// The longer of two that end or begin alike comes first.
const CURRENCIES: [&str; 36] = [
    "US$", "CA$", "AU$", "NZ$", "HK$", "MX$", "R$", "A$", "C$", "$", "€", "£", "¥", "￥", "₹", "₩", "₽", "₺", "₪", "₫",
    "₱", "₦", "₴", "฿", "円", "元", "zł", "Kč", "kr.", "kr", "CHF", "USD", "EUR", "GBP", "JPY", "INR",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signed<'a> {
    pub bare: &'a str,
    pub is_negative: bool,
    /// A currency, or `%`.
    pub sign: Option<&'static str>,
}

/// `None` if the cell has nothing around it.
pub fn peel(cell: &str) -> Option<Signed<'_>> {
    // Most cells that get here are words, and are told by having neither a digit nor a dash at once.
    if !cell.bytes().any(|byte| byte.is_ascii_digit() || byte == b'-') {
        return None;
    }
    let mut signed = Signed { bare: cell, is_negative: false, sign: None };
    loop {
        let bare = signed.bare;
        if let Some(rest) = without_minus(bare).filter(|_| !signed.is_negative) {
            (signed.bare, signed.is_negative) = (rest.trim(), true);
        } else if let Some((rest, sign)) = without_sign(bare).filter(|_| signed.sign.is_none()) {
            (signed.bare, signed.sign) = (rest.trim(), Some(sign));
        } else {
            return (bare.len() < cell.len()).then_some(signed);
        }
    }
}

fn without_minus(text: &str) -> Option<&str> {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    // Only after decimals, since `18-` is more often a range.
    let trailing = || text.strip_suffix('-').filter(|rest| rest.contains(['.', ',']));
    text.strip_prefix(['-', '−']).or_else(bracketed).or_else(trailing)
}

fn without_sign(text: &str) -> Option<(&str, &'static str)> {
    let currency = |sign: &&'static str| Some((text.strip_prefix(sign).or_else(|| text.strip_suffix(sign))?, *sign));
    text.strip_suffix('%').map(|rest| (rest, "%")).or_else(|| CURRENCIES.iter().find_map(currency))
}
