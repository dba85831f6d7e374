//! Detects a file's format from its content, and calls that format's reader.

use std::sync::Arc;

use super::content::Content;
use super::source::{OpenContext, OpenedFile, ReadExtent};
use super::unpack::{Unpacked, unpack};
use super::{columnar, csv, json, libsvm, workbook};
use crate::config::{FILE_FORMATS, FileFormat};
use crate::data::{DetectedProperty, ProgressFn};
use crate::support::error::{Error, Result};

/// How much of a text file is examined to detect its format.
const SNIFFED_BYTES: u64 = 64 << 10;
/// The number of leading bytes in which a binary format's signature is looked for.
const SIGNATURE_BYTES: u64 = 16;
/// How much to decompress for a preview. It is more than a preview reads from a text file.
const PREVIEWED_BYTES: u64 = 20 << 20;

pub fn open(stored_content: &Arc<Content>, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let max_unpacked_bytes = if context.read_extent == ReadExtent::Preview { PREVIEWED_BYTES } else { u64::MAX };
    let mut unpacked = unpack(stored_content, max_unpacked_bytes, on_progress)?;
    let binary_format = detect_binary_format(
        &unpacked.as_ref().map_or(&**stored_content, |unpacked| &unpacked.content).read(0..SIGNATURE_BYTES)?,
    );
    // Binary formats keep their index at the end, so they must be decompressed in full.
    let may_be_partly_unpacked = unpacked.as_ref().is_some_and(|unpacked| unpacked.content.len() >= max_unpacked_bytes);
    if binary_format.is_some() && may_be_partly_unpacked {
        unpacked = unpack(stored_content, u64::MAX, on_progress)?;
    }
    let (content, compression_method) = unpacked
        .map_or((stored_content.clone(), None), |Unpacked { content, method }| (Arc::new(content), Some(method)));

    let (format, mut opened) = match context.settings().format.or(binary_format) {
        Some(format @ FileFormat::Parquet) => (format, columnar::parquet::open(&content, context, on_progress)?),
        Some(format @ FileFormat::Arrow) => (format, columnar::arrow::open(&content, context, on_progress)?),
        Some(format @ FileFormat::Xlsx) => (format, workbook::open(&content, context, on_progress)?),
        Some(requested_format) if binary_format.is_some() => {
            let (file, requested_format) = (content.name(), FILE_FORMATS.keyword_for(requested_format));
            return Err(Error::input(format!(
                "{file} is not text, though data.format is {requested_format}. Set that to auto"
            )));
        }
        requested_format => open_text(&content, requested_format, context, on_progress)?,
    };
    // The CSV, JSON and workbook readers apply `data.missing` themselves. It is not applied to a table that has a
    // sparse matrix.
    if matches!(format, FileFormat::Parquet | FileFormat::Arrow) && !opened.source.is_sparse() {
        opened = columnar::missing::apply_missing_markers(opened, context.settings());
    }
    let compression = compression_method.map(|method| DetectedProperty::without_setting("compression", method));
    opened.detected_properties.splice(
        0..0,
        std::iter::once(DetectedProperty::overridable("format", FILE_FORMATS.keyword_for(format))).chain(compression),
    );
    Ok(opened)
}

fn open_text(
    content: &Arc<Content>,
    requested_format: Option<FileFormat>,
    context: &OpenContext,
    on_progress: ProgressFn,
) -> Result<(FileFormat, OpenedFile)> {
    let text = csv::decode_to_utf8(content, context, on_progress)?;
    let format = requested_format
        .unwrap_or(detect_text_format(&text.content.read(text.start_after_bom..text.start_after_bom + SNIFFED_BYTES)?));
    let opened = match format {
        FileFormat::Json => json::open(&text, context, on_progress),
        FileFormat::Libsvm => libsvm::open(&text, context, on_progress),
        _ => csv::open(&text, context, on_progress),
    };
    // So far, only the start of a UTF-8 file has been validated. Invalid bytes further on make a reader report a bad
    // row or an input error. Only then is the whole file validated, so that the error can name the real cause.
    let may_have_invalid_utf8 = match &opened {
        Ok(opened) => opened.bad_row_count > 0,
        Err(error) => matches!(error, Error::Input(_)),
    };
    if may_have_invalid_utf8 && context.read_extent == ReadExtent::WholeFile {
        text.check_utf8(/* max_bytes */ u64::MAX, context, on_progress)?;
    }
    let mut opened = opened?;
    opened
        .detected_properties
        .insert(0, DetectedProperty::overridable("encoding", text.encoding.name().to_lowercase()));
    Ok((format, opened))
}

pub fn detect_binary_format(file_start: &[u8]) -> Option<FileFormat> {
    // A text file may also begin with Parquet's signature `PAR1`, but only in a Parquet file do control bytes follow
    // it.
    let has_control_bytes = file_start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    match file_start {
        [b'P', b'A', b'R', b'1', ..] if has_control_bytes => Some(FileFormat::Parquet),
        // Arrow's file format starts with `ARROW1`, and its stream format with a continuation marker.
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(FileFormat::Arrow),
        // A workbook is a zip archive.
        [b'P', b'K', 3, 4, ..] => Some(FileFormat::Xlsx),
        _ => None,
    }
}

fn detect_text_format(file_start: &[u8]) -> FileFormat {
    // Leading comments are skipped. JSON does not allow them, but such a file should get the JSON reader's error rather
    // than be read as CSV.
    let is_comment = |line: &&[u8]| [&b"//"[..], b"#", b"```"].iter().any(|prefix| line.starts_with(prefix));
    let lines = file_start.split(|byte| *byte == b'\n').skip_while(is_comment);
    let first_bytes: Vec<_> = lines.flatten().copied().filter(|byte| !byte.is_ascii_whitespace()).take(3).collect();
    match first_bytes[..] {
        [b'{', b'"' | b'}', ..] | [b'[', b'{' | b'[', ..] | [b'[', b']'] => FileFormat::Json,
        _ if libsvm::looks_like_libsvm(file_start) => FileFormat::Libsvm,
        _ => FileFormat::Csv,
    }
}
