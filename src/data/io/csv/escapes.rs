//! Converts the backslash escapes that Spark and MySQL write in quoted cells to ordinary CSV.

use std::sync::Arc;

use super::DecodedText;
use crate::data::ProgressFn;
use crate::data::io::source::ReadExtent;
use crate::support::error::Result;

/// Copies the text line for line, so that line numbers in messages match the original.
pub fn replace_backslash_escapes(
    text: &DecodedText,
    extent: ReadExtent,
    on_progress: ProgressFn,
) -> Result<DecodedText> {
    let mut in_quotes = false;
    let copy =
        text.rewrite_lines(extent, on_progress, |line, copy| copy_line(line.as_bytes(), &mut in_quotes, copy))?;
    Ok(DecodedText { content: Arc::new(copy), start_after_bom: 0, encoding: text.encoding })
}

/// Inside quotes, `\"` becomes `""` and `\\` becomes `\`. Any other backslash is copied unchanged. `in_quotes` carries
/// over between lines, since a quoted cell may span several.
fn copy_line(line: &[u8], in_quotes: &mut bool, copy: &mut Vec<u8>) {
    let mut offset = 0;
    while offset < line.len() {
        let (replacement, consumed_bytes): (&[u8], usize) = match line[offset..] {
            [b'\\', b'"', ..] if *in_quotes => (b"\"\"", 2),
            [b'\\', b'\\', ..] if *in_quotes => (b"\\", 2),
            [b'"', ..] => {
                // A quote opens a quoted cell only at the line's start, or after a delimiter, a space or another quote.
                *in_quotes = !*in_quotes && (offset == 0 || b",;\t| \"".contains(&line[offset - 1]));
                (b"\"", 1)
            }
            _ => (&line[offset..=offset], 1),
        };
        copy.extend(replacement);
        offset += consumed_bytes;
    }
    copy.push(b'\n');
}
