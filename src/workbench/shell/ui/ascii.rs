//! Converts a drawn screen to ASCII cell by cell, so that the layout does not change.

use ratatui::buffer::Buffer;
use unicode_normalization::UnicodeNormalization;
use unicode_width::UnicodeWidthStr;

/// Each entry is a set of symbols, and the ASCII character that replaces any of them.
const ASCII_SUBSTITUTES: [(&str, char); 25] = [
    ("╭╮╰╯┌┐└┘├┤┬┴┼✓±", '+'),
    ("─–−—·╌", '-'),
    ("│‖", '|'),
    ("━═", '='),
    ("╍≈", '~'),
    ("┄…▫▖▏▎░", '.'),
    ("┊", ':'),
    ("▁▂", '_'),
    ("▃▄□●◇", 'o'),
    ("○", 'O'),
    ("▅▆▇█■▉▊▋▌▍▓▒", '#'),
    ("▣", '@'),
    ("◆•★", '*'),
    ("✗×", 'x'),
    ("←≤◂", '<'),
    ("→≥▸›", '>'),
    ("↑▲▴", '^'),
    ("↓▼▾", 'v'),
    ("²", '2'),
    ("ᵀ", 'T'),
    ("Σ", 'S'),
    ("λ", 'l'),
    ("µ", 'u'),
    ("°", ' '),
    ("’‘", '\''),
];

pub fn convert(buffer: &mut Buffer) {
    // A wide character covers two cells, and the second one must be filled in too.
    let mut follows_wide_character = false;
    for cell in &mut buffer.content {
        let symbol = cell.symbol();
        let is_second_half = follows_wide_character;
        follows_wide_character = symbol.width() > 1;
        if is_second_half {
            cell.set_char('?');
        } else if let Some(first_character) = symbol.chars().next().filter(|_| !symbol.is_ascii()) {
            cell.set_char(ascii_substitute(first_character));
        }
    }
}

fn ascii_substitute(symbol: char) -> char {
    // Braille patterns start at U+2800, and the low byte has one bit for each dot.
    if let Some(dots) = u32::from(symbol).checked_sub(0x2800).and_then(|dots| u8::try_from(dots).ok()) {
        return braille_to_ascii(dots);
    }
    let substitute = ASCII_SUBSTITUTES.iter().find(|(symbols, _)| symbols.contains(symbol)).map(|&(_, ascii)| ascii);
    // An accented letter is decomposed (NFD), and replaced by its base letter.
    substitute.or_else(|| symbol.nfd().next().filter(char::is_ascii_graphic)).unwrap_or('?')
}

/// The ASCII character at about the same height as a braille cell's dots.
fn braille_to_ascii(dots: u8) -> char {
    // Each mask selects one row of two dots, from the top row to the bottom row.
    let row_has_dot = [0x09, 0x12, 0x24, 0xc0].map(|row_mask| dots & row_mask != 0);
    match row_has_dot {
        _ if dots.count_ones() >= 6 => '#',
        [false, false, false, false] => ' ',
        [true, _, _, true] => '|',
        [true, _, true, _] | [_, true, _, true] => ':',
        [true, ..] => '\'',
        [_, true, ..] | [.., true, false] => '-',
        [.., true, true] => '.',
        _ => '_',
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_preserves_the_layout() {
        let mut buffer = Buffer::with_lines(["╭ Größe 価 ⠉⠒⣀⡇⣿ ✓"]);
        convert(&mut buffer);
        assert_eq!(buffer, Buffer::with_lines(["+ Gro?e ?? '-_|# +"]));
    }
}
