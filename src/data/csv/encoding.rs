//! Text in any common encoding, as UTF-8; and a name for what is not text at all.

use std::io;
use std::sync::Arc;

use encoding_rs::{CoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::records::count_lines;
use crate::data::content::Content;
use crate::data::source::{Extent, Opening};
use crate::data::{Step, Watch};
use crate::error::{Error, Result};

const WINDOW: u64 = if cfg!(test) { 1 << 12 } else { 1 << 20 };
/// More than a preview reads.
const PREVIEWED_BYTES: u64 = 8 << 20;

/// UTF-8 text, which starts after any byte-order mark.
pub struct Decoded {
    pub content: Arc<Content>,
    pub start: u64,
    /// Of the user's file.
    pub encoding: &'static Encoding,
    /// If not, only its top is known to be UTF-8.
    pub is_checked: bool,
    pub warning: Option<String>,
}

/// Anything but UTF-8 is copied to a temporary file. `checked` is how much of a file must be UTF-8
/// for it to be taken as such.
pub fn decode(content: &Arc<Content>, opening: &Opening, checked: Extent, watch: Watch) -> Result<Decoded> {
    let (top, asked) = (content.read(0..4096)?, opening.settings().encoding);
    let marked = Encoding::for_bom(&top).filter(|(marked, _)| asked.is_none_or(|asked| is_kin(asked, marked)));
    let stated = marked.or_else(|| asked.or_else(|| unmarked_utf16(&top)).map(|encoding| (encoding, 0)));
    let (mut encoding, start) = stated.map_or((UTF_8, 0), |(encoding, start)| (encoding, start as u64));
    if let Some(what) = other_format(&top, encoding).filter(|_| opening.settings().format.is_none()) {
        return Err(Error::input(format!("{} is {what}", content.name())));
    }
    let limit = if opening.extent == Extent::Start { PREVIEWED_BYTES } else { u64::MAX };
    let (range, mut warning) = (start..limit.min(content.len()), None);
    if encoding == UTF_8 {
        let is_glance = checked == Extent::Start && opening.extent == Extent::Whole;
        let is_trusted = is_glance && check_utf8(content, start..range.end.min(WINDOW), watch)?.is_none();
        let fault = if is_trusted { None } else { check_utf8(content, range.clone(), watch)? };
        let Some(first_fault) = fault else {
            return Ok(Decoded { content: content.clone(), start, encoding, is_checked: !is_trusted, warning });
        };
        let line = line_at(content, first_fault.offset)?;
        if first_fault.is_mixed || stated.is_some() {
            return Err(Error::input(format!(
                "{}, line {line}: this is not UTF-8, though other text in the file is. Mend that line, or set \
                 data.encoding if the whole file has another",
                content.name(),
            )));
        }
        encoding = WINDOWS_1252;
        warning = Some(format!(
            "line {line} is not UTF-8, so the file is read as Windows-1252. If its text looks wrong, set data.encoding"
        ));
    }
    let content = Arc::new(transcode(content, range, encoding, watch)?);
    Ok(Decoded { content, start: 0, encoding, is_checked: true, warning })
}

/// Plain `utf-16` stands for either order of bytes, and the mark says which.
fn is_kin(asked: &'static Encoding, marked: &'static Encoding) -> bool {
    asked == marked || (asked, marked) == (UTF_16LE, UTF_16BE)
}

fn other_format(top: &[u8], encoding: &'static Encoding) -> Option<&'static str> {
    let is_control = |byte: &&u8| matches!(**byte, 1..=8 | 14..=26 | 28..=31);
    let is_binary = top.iter().filter(is_control).count() * 20 > top.len() || top.starts_with(&[0; 4]);
    let opening: Vec<_> = top.iter().copied().filter(|byte| byte.is_ascii_graphic()).take(2).collect();
    Some(match top {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed twice. Unpack it first",
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'7', b'z', 0xbc, ..] => {
            "compressed in a way that cannot be read. Unpack it, or use gzip or zstd"
        }
        _ if top.get(257..262) == Some(b"ustar") && top[99] == 0 => "a tar archive. Unpack it, and name its folder",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an old or locked workbook. Save it as xlsx with no password, or as CSV",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "in UTF-32. Save it as UTF-8",
        _ if matches!(opening[..], [b'<', b'!' | b'?']) => "a web page or XML. Save the table as CSV or Parquet",
        _ if encoding == UTF_8 && is_binary => "in no format that can be read. Save it as CSV or Parquet",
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
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut decode = |start: u64| {
        watch(Step::Decoding.at(start, range.end))?;
        let window = content.read(start..start + WINDOW)?;
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(window.len()).unwrap_or_default());
        let (result, _, is_malformed) = decoder.decode_to_string(&window, &mut text, start + WINDOW >= content.len());
        if is_malformed || result != CoderResult::InputEmpty {
            let (name, encoding) = (content.name(), encoding.name());
            return Err(Error::input(format!("{name} is not valid {encoding}. Export it again, or set data.encoding")));
        }
        Ok(text)
    };
    Content::temporary(content.name(), |copy| {
        let mut starts = range.clone().step_by(WINDOW as usize);
        starts.try_for_each(|start| copy.write_all(decode(start).map_err(io::Error::other)?.as_bytes()))
    })
}
