//! Text in any common encoding, as UTF-8; and a name for what is not text at all.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use encoding_rs::{CoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::records::count_lines;
use crate::data::content::Content;
use crate::data::{Step, Watch};
use crate::error::{Error, Result};

const WINDOW: u64 = 1 << 20;

/// UTF-8 text, which starts after any byte-order mark.
pub struct Decoded {
    pub content: Arc<Content>,
    pub start: u64,
    pub warning: Option<String>,
}

/// Looks at the first `limit` bytes. Anything but UTF-8 is copied to a temporary file.
pub fn decode(content: &Arc<Content>, limit: u64, watch: Watch) -> Result<Decoded> {
    let top = content.read(0..4096)?;
    let marked = Encoding::for_bom(&top).or_else(|| unmarked_utf16(&top).map(|encoding| (encoding, 0)));
    let (mut encoding, start) = marked.map_or((UTF_8, 0), |(encoding, start)| (encoding, start as u64));
    if let Some(what) = other_format(&top, encoding) {
        return Err(Error::input(format!("{} is {what}", content.name())));
    }
    let (range, mut warning) = (start..limit.min(content.len()), None);
    if encoding == UTF_8 {
        let Some(first_fault) = check_utf8(content, range.clone(), watch)? else {
            return Ok(Decoded { content: content.clone(), start, warning });
        };
        let line = line_at(content, first_fault.offset)?;
        if first_fault.is_mixed || marked.is_some() {
            return Err(Error::input(format!(
                "{}, line {line}: this is not UTF-8, though other text in the file is. Mend that line, or save the \
                 whole file as UTF-8",
                content.name(),
            )));
        }
        encoding = WINDOWS_1252;
        warning = Some(format!(
            "line {line} is not UTF-8, so the file is read as Windows-1252. If its text looks wrong, save it as UTF-8"
        ));
    }
    Ok(Decoded { content: Arc::new(transcode(content, range, encoding, watch)?), start: 0, warning })
}

fn other_format(top: &[u8], encoding: &'static Encoding) -> Option<&'static str> {
    let is_control = |byte: &&u8| matches!(**byte, 1..=8 | 14..=26 | 28..=31);
    let is_binary = top.iter().filter(is_control).count() * 20 > top.len() || top.starts_with(&[0; 4]);
    let opening: Vec<_> = top.iter().copied().filter(|byte| byte.is_ascii_graphic()).take(2).collect();
    Some(match top {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            "compressed. Unpack it first"
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "a workbook or an archive. Save the table in it as CSV"
        }
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "in UTF-32. Save it as UTF-8",
        _ if matches!(opening[..], [b'{', b'"'] | [b'[', b'{']) => "JSON. Save it as CSV or Parquet",
        _ if matches!(opening[..], [b'<', b'!' | b'?']) => "a web page or XML. Save the table as CSV or Parquet",
        _ if encoding == UTF_8 && is_binary => "neither text nor Parquet. Save it as CSV or Parquet",
        _ => return None,
    })
}

/// Separators and digits leave a zero in every other byte.
fn unmarked_utf16(top: &[u8]) -> Option<&'static Encoding> {
    let zeros = |side: usize| top.iter().skip(side).step_by(2).filter(|&&byte| byte == 0).count();
    match (zeros(0), zeros(1)) {
        (0, odd) if odd * 4 > top.len() => Some(UTF_16LE),
        (even, 0) if even * 4 > top.len() => Some(UTF_16BE),
        _ => None,
    }
}

struct Fault {
    offset: u64,
    /// Well-formed characters beyond ASCII are as common as faults, which is no accident.
    is_mixed: bool,
}

fn check_utf8(content: &Content, range: std::ops::Range<u64>, watch: Watch) -> Result<Option<Fault>> {
    let (mut position, mut first_fault) = (range.start, None);
    let (mut faults, mut wide_characters) = (0, 0);
    while position < range.end {
        watch(Step::Decoding.at(position, range.end))?;
        let mut window = content.read(position..position + WINDOW)?;
        if position + WINDOW < content.len() {
            // The last character may be cut short, so the next window starts with it.
            let last = window.iter().rev().take(4).position(|byte| byte & 0xc0 != 0x80);
            window.truncate(window.len() - last.map_or(0, |back| back + 1));
        }
        if !window.is_ascii() {
            let mut offset = position;
            for chunk in window.utf8_chunks() {
                wide_characters += chunk.valid().bytes().filter(|&byte| byte >= 0xc0).count();
                offset += chunk.valid().len() as u64;
                if !chunk.invalid().is_empty() {
                    faults += 1;
                    first_fault.get_or_insert(offset);
                }
            }
        }
        position += window.len() as u64;
    }
    Ok(first_fault.map(|offset| Fault { offset, is_mixed: wide_characters >= faults }))
}

fn line_at(content: &Content, offset: u64) -> Result<u64> {
    let mut line = 1;
    for start in (0..offset).step_by(WINDOW as usize) {
        // With the byte before it, so that a CRLF across two windows counts once.
        let window = content.read(start.saturating_sub(1)..offset.min(start + WINDOW))?;
        line += count_lines(&window) - count_lines(&window[..usize::from(start > 0)]);
    }
    Ok(line)
}

fn transcode(
    content: &Content,
    range: std::ops::Range<u64>,
    encoding: &'static Encoding,
    watch: Watch,
) -> Result<Content> {
    let failed = |error: std::io::Error| Error::io("write a UTF-8 copy of the file in", &std::env::temp_dir(), &error);
    let mut copy = BufWriter::new(tempfile::tempfile().map_err(failed)?);
    let mut decoder = encoding.new_decoder_without_bom_handling();
    for start in range.clone().step_by(WINDOW as usize) {
        watch(Step::Decoding.at(start, range.end))?;
        let window = content.read(start..start + WINDOW)?;
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(window.len()).unwrap_or_default());
        let (result, _, is_malformed) = decoder.decode_to_string(&window, &mut text, start + WINDOW >= content.len());
        if is_malformed || result != CoderResult::InputEmpty {
            let name = content.name();
            return Err(Error::input(format!(
                "{name} is damaged or cut short: it is not valid UTF-16. Export it again"
            )));
        }
        copy.write_all(text.as_bytes()).map_err(failed)?;
    }
    let copy = copy.into_inner().map_err(|error| failed(error.into_error()))?;
    Content::of_file(content.name(), copy).map_err(failed)
}
