//! Detects a file's format from its content, and calls that format's reader.

use std::sync::Arc;

use super::content::Content;
use super::source::{InferenceScope, OpenContext, OpenedFile};
use super::unpack::{Unpacked, unpack};
use super::{csv, json, libsvm, typed, workbook};
use crate::config::{FORMATS, FileFormat};
use crate::data::{Detected, Watch};
use crate::support::error::{Error, Result};

const SNIFFED_BYTES: u64 = 64 << 10;
/// How much to decompress for a preview. This exceeds what a preview of text reads.
const PREVIEWED_BYTES: u64 = 20 << 20;

pub fn open(packed: &Arc<Content>, opening: &OpenContext, watch: Watch) -> Result<OpenedFile> {
    let max_bytes = if opening.extent == InferenceScope::Start { PREVIEWED_BYTES } else { u64::MAX };
    let mut unpacked = unpack(packed, max_bytes, watch)?;
    let binary = binary_format(&unpacked.as_ref().map_or(&**packed, |unpacked| &unpacked.content).read(0..16)?);
    // Binary formats keep their index at the end, so they must be decompressed in full.
    if binary.is_some() && unpacked.as_ref().is_some_and(|unpacked| unpacked.content.len() >= max_bytes) {
        unpacked = unpack(packed, u64::MAX, watch)?;
    }
    let (content, method) =
        unpacked.map_or((packed.clone(), None), |Unpacked { content, method }| (Arc::new(content), Some(method)));

    let (format, mut opened) = match opening.settings().format.or(binary) {
        Some(format @ FileFormat::Parquet) => (format, typed::parquet::open(&content, opening, watch)?),
        Some(format @ FileFormat::Arrow) => (format, typed::arrow::open(&content, opening, watch)?),
        Some(format @ FileFormat::Xlsx) => (format, workbook::open(&content, opening, watch)?),
        Some(requested) if binary.is_some() => {
            let (file, requested) = (content.name(), FORMATS.keyword_for(requested));
            return Err(Error::input(format!(
                "{file} is not text, though data.format is {requested}. Set that to auto"
            )));
        }
        requested => open_text(&content, requested, opening, watch)?,
    };
    if matches!(format, FileFormat::Parquet | FileFormat::Arrow) && !opened.source.is_sparse() {
        opened = typed::missing::blank_listed_values(opened, opening.settings());
    }
    let compression = method.map(|method| Detected::fixed("compression", method));
    opened
        .detected
        .splice(0..0, std::iter::once(Detected::setting("format", FORMATS.keyword_for(format))).chain(compression));
    Ok(opened)
}

fn open_text(
    content: &Arc<Content>,
    requested: Option<FileFormat>,
    opening: &OpenContext,
    watch: Watch,
) -> Result<(FileFormat, OpenedFile)> {
    let text = csv::decode(content, opening, watch)?;
    let format = requested.unwrap_or(text_format(&text.content.read(text.start..text.start + SNIFFED_BYTES)?));
    let opened = match format {
        FileFormat::Json => json::open(&text, opening, watch),
        FileFormat::Libsvm => libsvm::open(&text, opening, watch),
        _ => csv::open(&text, opening, watch),
    };
    // The readers treat invalid text as a bad row, so the whole file's encoding is checked only if they report one.
    let may_be_invalid = match &opened {
        Ok(opened) => opened.bad_rows > 0,
        Err(error) => matches!(error, Error::Input(_)),
    };
    if may_be_invalid && opening.extent == InferenceScope::Whole {
        text.check(u64::MAX, opening, watch)?;
    }
    let mut opened = opened?;
    opened.detected.insert(0, Detected::setting("encoding", text.encoding.name().to_lowercase()));
    Ok((format, opened))
}

pub fn binary_format(top: &[u8]) -> Option<FileFormat> {
    // A text file may begin with the same letters, but no control byte follows them there.
    let has_control = top.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    match top {
        [b'P', b'A', b'R', b'1', ..] if has_control => Some(FileFormat::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(FileFormat::Arrow),
        [b'P', b'K', 3, 4, ..] => Some(FileFormat::Xlsx),
        _ => None,
    }
}

fn text_format(top: &[u8]) -> FileFormat {
    // JSON has no comments, but a commented JSON file should still get the JSON reader's error.
    let is_comment = |line: &&[u8]| [&b"//"[..], b"#", b"```"].iter().any(|mark| line.starts_with(mark));
    let lines = top.split(|byte| *byte == b'\n').skip_while(is_comment);
    let opening: Vec<_> = lines.flatten().copied().filter(|byte| !byte.is_ascii_whitespace()).take(3).collect();
    match opening[..] {
        [b'{', b'"' | b'}', ..] | [b'[', b'{' | b'[', ..] | [b'[', b']'] => FileFormat::Json,
        _ if libsvm::recognises(top) => FileFormat::Libsvm,
        _ => FileFormat::Csv,
    }
}
