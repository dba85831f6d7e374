//! Decompresses gzip, zstd or a single-file zip to a temporary file.

use std::io::{self, BufReader, Read};

use zip::ZipArchive;

use super::content::{Content, Reader};
use crate::data::{DataStep, ProgressFn, names};
use crate::support::error::{Error, Result};
use crate::support::units;

/// The largest compression ratio allowed. Tables seldom reach 50, while a decompression bomb reaches 1,000.
const MAX_COMPRESSION_RATIO: u64 = 500;
/// A file may always unpack to this size, whatever its compression ratio.
const ALWAYS_ALLOWED_BYTES: u64 = if cfg!(test) { 1 << 20 } else { 256 << 20 };
/// The log2 of the largest window that `zstd --long` asks for.
const MAX_ZSTD_WINDOW_LOG2: u32 = 31;
/// The number of bytes that are decompressed between two progress reports.
const READ_BYTES: u64 = 1 << 20;

pub struct Unpacked {
    pub content: Content,
    /// The compression format: `gzip`, `zstd` or `zip`.
    pub method: &'static str,
}

/// Returns `None` if the file is not compressed. Decompression stops soon after `max_bytes` bytes.
pub fn unpack(compressed: &Content, max_bytes: u64, on_progress: ProgressFn) -> Result<Option<Unpacked>> {
    let reader = compressed.reader();
    let mut archive;
    let (method, mut stream): (_, Box<dyn Read>) = match compressed.read(0..4)?[..] {
        [0x1f, 0x8b, ..] => ("gzip", Box::new(flate2::read::MultiGzDecoder::new(reader.clone()))),
        // The second pattern is a skippable frame, with which pzstd's output begins.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(reader.clone()).map_err(|error| damaged_error(compressed, &error))?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG2).map_err(|error| damaged_error(compressed, &error))?;
            ("zstd", Box::new(decoder))
        }
        [b'P', b'K', 3, 4] => {
            archive = open_zip(compressed, reader.clone())?;
            let Some(index) = only_file_index(compressed, &archive)? else { return Ok(None) };
            ("zip", Box::new(archive.by_index(index).map_err(|error| damaged_error(compressed, &error))?))
        }
        _ => return Ok(None),
    };
    let content = Content::temporary(compressed.name(), |output| {
        let (mut chunk, mut written_bytes) = (Vec::new(), 0);
        while written_bytes < max_bytes {
            on_progress(DataStep::Unpacking.progress(reader.position(), compressed.len())).map_err(io::Error::other)?;
            chunk.clear();
            let bytes_read = stream.by_ref().take(READ_BYTES).read_to_end(&mut chunk);
            if bytes_read.map_err(|error| io::Error::other(damaged_error(compressed, &error)))? == 0 {
                break;
            }
            written_bytes += chunk.len() as u64;
            check_compression_ratio(compressed, reader.position(), written_bytes).map_err(io::Error::other)?;
            output.write_all(&chunk)?;
        }
        Ok(())
    })?;
    Ok(Some(Unpacked { content, method }))
}

/// Refuses a file that expands so much that it may be a decompression bomb.
pub fn check_compression_ratio(file: &Content, compressed_bytes: u64, unpacked_bytes: u64) -> Result<()> {
    if unpacked_bytes > ALWAYS_ALLOWED_BYTES.max(compressed_bytes.saturating_mul(MAX_COMPRESSION_RATIO)) {
        return Err(Error::input(format!(
            "{} unpacks to more than {} and more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. \
             If it is a real table, unpack it yourself or save it as CSV",
            file.name(),
            units::bytes(ALWAYS_ALLOWED_BYTES),
        )));
    }
    Ok(())
}

type Archive<'a> = ZipArchive<BufReader<Reader<'a>>>;

fn open_zip<'a>(compressed: &Content, reader: Reader<'a>) -> Result<Archive<'a>> {
    ZipArchive::new(BufReader::new(reader)).map_err(|error| damaged_error(compressed, &error))
}

/// The index of the archive's only file. `None` for a spreadsheet, which is also a zip but has its own reader.
fn only_file_index(compressed: &Content, archive: &Archive) -> Result<Option<usize>> {
    let entry_names: Vec<_> = archive.file_names_raw().map(String::from_utf8_lossy).collect();
    // These entries mark an Office Open XML file and an OpenDocument file.
    if entry_names.iter().any(|name| ["[Content_Types].xml", "mimetype"].contains(&name.as_ref())) {
        let unpacked_bytes = archive.decompressed_size().map_or(0, |size| size.try_into().unwrap_or(u64::MAX));
        check_compression_ratio(compressed, compressed.len(), unpacked_bytes)?;
        return Ok(None);
    }
    let is_metadata = |name: &str| name.ends_with('/') || name.starts_with("__MACOSX") || name.ends_with(".DS_Store");
    let files: Vec<_> = entry_names.iter().filter(|name| !is_metadata(name)).collect();
    match files[..] {
        [only_name] => Ok(entry_names.iter().position(|name| name == only_name)),
        _ => Err(Error::input(format!(
            "{} is an archive of {} ({}). Unpack it, and name one of them or their folder",
            compressed.name(),
            units::counted(files.len() as u64, "file"),
            names::quoted_list(&files),
        ))),
    }
}

fn damaged_error(compressed: &Content, why: &dyn std::fmt::Display) -> Error {
    Error::input(format!(
        "{} cannot be unpacked ({why}), so it is damaged or cut short. Copy it again",
        compressed.name()
    ))
}
