//! Reads whole lines from a file, with LF, CR or CRLF line endings.

use super::DecodedText;
use super::records::Records;
use crate::data::io::content::Content;
use crate::data::io::source::ReadExtent;
use crate::data::{DataStep, ProgressFn};
use crate::support::error::{Error, Result};
use crate::support::units;

pub const MAX_RECORD_BYTES: u64 = 16 << 20;
/// The number of bytes that are read for each batch of lines. The number is doubled whenever no whole line fits.
const WINDOW_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 4 << 20 };

/// Reads the complete lines within `size` bytes of `start`. Also returns whether they reach the end of the file.
pub fn read_complete_lines(content: &Content, start: u64, size: u64) -> Result<(Vec<u8>, bool)> {
    let mut text = content.read(start..start + size)?;
    let reaches_end = start + size >= content.len();
    if !reaches_end {
        // A final CR may be half of a CRLF.
        let without_final_cr = text.strip_suffix(b"\r").unwrap_or(&text);
        text.truncate(memchr::memrchr2(b'\n', b'\r', without_final_cr).map_or(0, |end| end + 1));
    }
    Ok((text, reaches_end))
}

/// The offset of the first line that starts at or after the offset `from`, which must not be 0. `None` if no line
/// starts within 1 MiB.
pub fn next_line_start(content: &Content, from: u64) -> Result<Option<u64>> {
    // A short read usually suffices. Each read starts one byte early, in case a line starts exactly at `from`.
    for size in [4 << 10, 1 << 20] {
        let (text, _) = read_complete_lines(content, from - 1, size)?;
        if !text.is_empty() {
            // The delimiter does not matter here, since only line ends are looked for.
            let mut records = Records::new(&text, b',');
            records.next_line();
            return Ok(Some(from - 1 + records.byte_offset as u64));
        }
    }
    Ok(None)
}

pub fn row_too_long_error(content: &Content, line: u64) -> Error {
    Error::input(format!(
        "{}, line {line}: this row is longer than the limit of {}. Look for a quote that is never closed",
        content.name(),
        units::bytes(MAX_RECORD_BYTES),
    ))
}

pub fn not_utf8_error(content: &Content) -> Error {
    Error::input(format!("{} is not UTF-8 throughout. Set data.encoding to the file's encoding", content.name()))
}

impl DecodedText {
    /// Visits the lines in batches. Each line comes with its one-based line number. For a preview
    /// ([`ReadExtent::Preview`]), only the first batch is visited.
    pub fn visit_lines(
        &self,
        extent: ReadExtent,
        on_progress: ProgressFn,
        mut visit: impl FnMut(&[(u64, &str)]) -> Result<()>,
    ) -> Result<()> {
        let (mut position, mut window_bytes, mut line_number) = (self.start_after_bom, WINDOW_BYTES, 0);
        while position < self.content.len() {
            on_progress(DataStep::CheckingRows.progress(position, self.content.len()))?;
            let (text, _) = read_complete_lines(&self.content, position, window_bytes)?;
            if text.is_empty() && window_bytes >= MAX_RECORD_BYTES {
                return Err(row_too_long_error(&self.content, line_number + 1));
            } else if text.is_empty() {
                window_bytes *= 2;
                continue;
            }
            // The delimiter does not matter here, since only line ends are looked for.
            let (mut records, mut lines) = (Records::new(&text, b','), Vec::new());
            while records.byte_offset < text.len() {
                line_number += 1;
                lines.push((
                    line_number,
                    str::from_utf8(records.next_line()).map_err(|_| not_utf8_error(&self.content))?,
                ));
            }
            visit(&lines)?;
            if extent == ReadExtent::Preview {
                break;
            }
            position += text.len() as u64;
        }
        Ok(())
    }

    /// Copies the text to a temporary file. `rewrite` appends its version of one line to the output buffer.
    pub fn rewrite_lines(
        &self,
        extent: ReadExtent,
        on_progress: ProgressFn,
        mut rewrite: impl FnMut(&str, &mut Vec<u8>),
    ) -> Result<Content> {
        Content::temporary(self.content.name(), |out| {
            let result = self.visit_lines(extent, on_progress, |lines| {
                let mut buffer = Vec::new();
                for (_, line) in lines {
                    rewrite(line, &mut buffer);
                }
                out.write_all(&buffer).map_err(Content::temporary_file_error)
            });
            result.map_err(std::io::Error::other)
        })
    }
}
