//! Decodes text to UTF-8, using its byte-order mark or `data.encoding`, and identifies files that are not text.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::records::count_line_endings;
use crate::data::io::content::Content;
use crate::data::io::source::{OpenContext, ReadExtent};
use crate::data::{DataStep, ProgressFn};
use crate::support::error::{Error, Result};

/// The file is checked and transcoded in pieces of this size.
const WINDOW_BYTES: u64 = if cfg!(test) { 1 << 12 } else { 1 << 20 };
/// The number of bytes to transcode for a preview, which is more than a preview reads.
const PREVIEWED_BYTES: u64 = 8 << 20;
/// The number of leading bytes in which a byte-order mark or a binary format is looked for.
const SNIFFED_BYTES: u64 = 4096;
/// The number of leading bytes in which an ARFF header is looked for. Long comments may precede it.
const ARFF_SNIFFED_BYTES: u64 = 64 << 10;

/// A file's text, as UTF-8.
pub struct DecodedText {
    pub content: Arc<Content>,
    /// The offset in `content` after any byte-order mark.
    pub start_after_bom: u64,
    /// The encoding of the original file.
    pub encoding: &'static Encoding,
}

/// A UTF-8 file is read in place, and only its start is checked here. A file in any other encoding is converted to
/// UTF-8 in a temporary file.
pub fn decode_to_utf8(content: &Arc<Content>, context: &OpenContext, on_progress: ProgressFn) -> Result<DecodedText> {
    let (file_start, settings) = (content.read(0..SNIFFED_BYTES)?, context.settings());
    let (encoding, bom_length) = Encoding::for_bom(&file_start).unwrap_or((settings.encoding.unwrap_or(UTF_8), 0));
    if settings.format.is_none()
        && let Some(description) = describe_unreadable_format(&file_start, encoding)
    {
        return Err(Error::input(format!("{} is {description}", content.name())));
    }
    // `data.skip_lines` can skip an ARFF header. Version 1 of the config format did not check for one.
    if settings.skip_lines.is_none() && !settings.reads_as_format_1 && is_arff(&content.read(0..ARFF_SNIFFED_BYTES)?) {
        return Err(Error::input(format!(
            "{} is in Weka's ARFF format. Convert it to CSV, or set data.skip_lines to the number of its @data line \
             and data.names to its attributes",
            content.name(),
        )));
    }
    if encoding != UTF_8 {
        let max_output_bytes = if context.read_extent == ReadExtent::Preview { PREVIEWED_BYTES } else { u64::MAX };
        return Ok(DecodedText {
            content: Arc::new(transcode(content, encoding, max_output_bytes, on_progress)?),
            start_after_bom: 0,
            encoding,
        });
    }
    if looks_like_utf16(&file_start) {
        return Err(Error::input(format!(
            "{} is not UTF-8: every other byte is zero, as in UTF-16 with no byte-order mark. Set data.encoding to \
             utf-16le or utf-16be",
            content.name(),
        )));
    }
    let text = DecodedText { content: content.clone(), start_after_bom: bom_length as u64, encoding };
    text.check_utf8(WINDOW_BYTES, context, on_progress)?;
    Ok(text)
}

impl DecodedText {
    /// Fails if the first `max_bytes` bytes are not valid UTF-8.
    pub fn check_utf8(&self, max_bytes: u64, context: &OpenContext, on_progress: ProgressFn) -> Result<()> {
        let Some(offset) = first_invalid_byte(&self.content, max_bytes.min(self.content.len()), on_progress)? else {
            return Ok(());
        };
        // Version 1 of the config format is the one that Hothouse 0.1.0 wrote.
        let migration_note = match context.options.retrains_format_1_config {
            true => ". Hothouse 0.1.0 read such a file as windows-1252, so that value gives the same model",
            false => "",
        };
        Err(Error::input(format!(
            "{}, line {}: this is not UTF-8. Set data.encoding to the file's encoding, such as windows-1252 or \
             shift_jis, or save the file as UTF-8{migration_note}",
            self.content.name(),
            line_number_at(&self.content, offset)?,
        )))
    }
}

/// If the file is clearly not a text table, says what it is and what to do. The text completes "FILE is …".
fn describe_unreadable_format(file_start: &[u8], encoding: &'static Encoding) -> Option<&'static str> {
    // Control characters, other than NUL, whitespace and escape.
    let is_control = |byte: &&u8| matches!(**byte, 1..=8 | 14..=26 | 28..=31);
    // Binary data has more than 5 % control characters, or starts with four NULs.
    let is_binary =
        file_start.iter().filter(is_control).count() * 20 > file_start.len() || file_start.starts_with(&[0; 4]);
    let first_characters: Vec<_> = file_start.iter().copied().filter(|byte| byte.is_ascii_graphic()).take(2).collect();
    Some(match file_start {
        // gzip or zstd, one layer of which has already been removed.
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed twice. Unpack it first",
        // xz, bzip2 or 7-Zip.
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'7', b'z', 0xbc, ..] => {
            "compressed in a way that cannot be read. Unpack it, or use gzip or zstd"
        }
        // A tar header starts with a NUL-padded name of 100 bytes, and has its magic string at offset 257.
        _ if file_start.get(257..262) == Some(b"ustar") && file_start[99] == 0 => {
            "a tar archive. Unpack it, and name its folder"
        }
        // An OLE compound file, such as an .xls or an encrypted .xlsx.
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an old or locked workbook. Save it as xlsx with no password, or as CSV",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "in UTF-32. Save it as UTF-8",
        // `<!DOCTYPE`, `<!--` or `<?xml`.
        _ if matches!(first_characters[..], [b'<', b'!' | b'?']) => {
            "a web page or XML. Save the table as CSV or Parquet"
        }
        _ if encoding == UTF_8 && is_binary => "in no format that can be read. Save it as CSV or Parquet",
        _ => return None,
    })
}

/// Detects Weka's ARFF format, whose first line after any `%` comments is `@relation NAME`.
fn is_arff(file_start: &[u8]) -> bool {
    let mut lines = file_start.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"%")).unwrap_or_default();
    first.split(u8::is_ascii_whitespace).next().is_some_and(|word| word.eq_ignore_ascii_case(b"@relation"))
}

/// Whether zeros are far more common at even offsets than at odd ones, or the reverse. ASCII text in UTF-16 has that
/// pattern, and would otherwise pass as valid UTF-8.
fn looks_like_utf16(file_start: &[u8]) -> bool {
    let zero_count = |parity: usize| file_start.iter().skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
    // The two counts must differ by more than an eighth of the bytes.
    zero_count(0).abs_diff(zero_count(1)) * 8 > file_start.len()
}

/// The offset of the first byte that is not valid UTF-8. The search covers at least the bytes before `end`.
fn first_invalid_byte(content: &Content, end: u64, on_progress: ProgressFn) -> Result<Option<u64>> {
    let mut position = 0;
    while position < end {
        on_progress(DataStep::DecodingText.progress(position, end))?;
        let window = content.read(position..position + WINDOW_BYTES)?;
        position += match str::from_utf8(&window) {
            Ok(_) => window.len() as u64,
            // The window ends inside a character, so the next window starts with that character.
            Err(error) if error.error_len().is_none() && position + WINDOW_BYTES < content.len() => {
                error.valid_up_to() as u64
            }
            Err(error) => return Ok(Some(position + error.valid_up_to() as u64)),
        };
    }
    Ok(None)
}

fn line_number_at(content: &Content, offset: u64) -> Result<u64> {
    let mut line = 1;
    for start in (0..offset).step_by(WINDOW_BYTES as usize) {
        // Include the previous byte, so that a CRLF split across two windows counts once.
        let window = content.read(start.saturating_sub(1)..offset.min(start + WINDOW_BYTES))?;
        let previous_byte = &window[..usize::from(start > 0)];
        line += count_line_endings(&window) - count_line_endings(previous_byte);
    }
    Ok(line)
}

/// Converts the file to UTF-8 in a temporary file, and stops once `max_output_bytes` bytes are written. The decoder
/// writes U+FFFD in place of invalid bytes, so the output is searched for U+FFFD to find them.
fn transcode(
    content: &Content,
    encoding: &'static Encoding,
    max_output_bytes: u64,
    on_progress: ProgressFn,
) -> Result<Content> {
    // Clones share their position, so `source` shows how far the decoder has read.
    let source = content.reader();
    let mut reader = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(source.clone());
    let (mut written_bytes, mut first_replacement_offset) = (0, None);
    let copy = Content::temporary(content.name(), |copy| {
        let mut buffer = vec![0; WINDOW_BYTES as usize];
        while written_bytes < max_output_bytes {
            on_progress(DataStep::DecodingText.progress(source.position(), content.len())).map_err(io::Error::other)?;
            // Each read gives whole characters.
            let length = reader.read(&mut buffer)?;
            if length == 0 {
                break;
            }
            let replacement_offset = memchr::memmem::find(&buffer[..length], "\u{fffd}".as_bytes());
            first_replacement_offset =
                first_replacement_offset.or(replacement_offset.map(|offset| written_bytes + offset as u64));
            copy.write_all(&buffer[..length])?;
            written_bytes += length as u64;
        }
        Ok(())
    })?;
    // U+FFFD is not an error if the original is valid UTF-16 that itself contains that character.
    match first_replacement_offset {
        Some(offset) if !is_valid_utf16(content, encoding) => Err(Error::input(format!(
            "{}, line {}: this is not valid {}. Set data.encoding to the file's encoding, or save the file as UTF-8",
            content.name(),
            line_number_at(&copy, offset)?,
            encoding.name(),
        ))),
        _ => Ok(copy),
    }
}

/// Whether `encoding` is UTF-16, and the file's bytes are valid in it.
fn is_valid_utf16(content: &Content, encoding: &'static Encoding) -> bool {
    if ![UTF_16LE, UTF_16BE].contains(&encoding) || content.len() % 2 == 1 {
        return false;
    }
    let mut reader = BufReader::new(content.reader());
    let code_units = std::iter::from_fn(|| {
        let mut pair = [0; 2];
        reader.read_exact(&mut pair).ok()?;
        Some(if encoding == UTF_16LE { u16::from_le_bytes(pair) } else { u16::from_be_bytes(pair) })
    });
    char::decode_utf16(code_units).all(|character| character.is_ok())
}
