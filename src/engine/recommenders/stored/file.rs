//! Reads ranges of a recommender's safetensors file. Each tensor is divided into blocks, and a block's checksum is
//! verified before its bytes are used.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use rayon::prelude::*;

use super::header::{
    self, CHECKSUM_BLOCK_BYTES, Checksum, HeaderError, RecommenderHeader, TENSORS, Tensor, TensorSpan, VERSION,
};
use crate::support::error::{Error, Result};
use crate::support::units;

/// The safetensors format's limit on a header's size, in bytes.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// One thread reads this many bytes and then verifies them, while they are still in its CPU cache.
const TASK_BYTES: usize = 16 * CHECKSUM_BLOCK_BYTES;
const COPY_CHUNK_BYTES: usize = 32 << 20;
/// The file starts with the length of its JSON header, as a `u64`.
const LENGTH_PREFIX_BYTES: usize = 8;
const CUT_SHORT_MESSAGE: &str = "it is cut short";

#[derive(Debug)]
pub struct RecommenderFile {
    file: File,
    path: PathBuf,
    pub header: RecommenderHeader,
}

/// Whether the file starts like a safetensors file, which distinguishes it from a tree model.
pub fn is_recommender_file(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| read_header_size(&file).is_some())
}

/// The size of the header with its length prefix. `None` if the file does not start like a safetensors file.
fn read_header_size(file: &File) -> Option<usize> {
    // The header's length as a `u64`, and then the first byte of its JSON.
    let mut first_bytes = [0; LENGTH_PREFIX_BYTES + 1];
    file.read_exact_at(&mut first_bytes, 0).ok()?;
    let [length @ .., first_json_byte] = first_bytes;
    let length = u64::from_le_bytes(length);
    (first_json_byte == b'{' && length <= MAX_HEADER_BYTES).then(|| LENGTH_PREFIX_BYTES + length as usize)
}

impl RecommenderFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| read_error(path, &error))?;
        let mut bytes =
            vec![0; read_header_size(&file).ok_or_else(|| describe_header_error(path, HeaderError::NotHothouse))?];
        file.read_exact_at(&mut bytes, 0).map_err(|error| read_error(path, &error))?;
        let header = header::decode(&bytes[LENGTH_PREFIX_BYTES..])
            .map_err(|header_error| describe_header_error(path, header_error))?;
        let length = file.metadata().map_err(|error| read_error(path, &error))?.len();
        let model_file = Self { file, path: path.to_owned(), header };
        if length != model_file.header.file_bytes {
            let (actual_bytes, expected_bytes) = (units::count(length), units::count(model_file.header.file_bytes));
            let fault = if length < model_file.header.file_bytes { CUT_SHORT_MESSAGE } else { "it is too long" };
            return Err(
                model_file.damage_error(&format!("{fault}, with {actual_bytes} bytes where {expected_bytes} belong"))
            );
        }
        let mut expected_checksum = Checksum::default();
        model_file.read_at(&mut expected_checksum, model_file.header.header_checksum_offset)?;
        if header::checksum(&bytes) != expected_checksum {
            return Err(model_file.damage_error("its header has changed"));
        }
        Ok(model_file)
    }

    /// Where a tensor and its checksums are in the file.
    pub fn span(&self, tensor: Tensor) -> TensorSpan {
        self.header.spans[tensor as usize]
    }

    /// Reads and verifies a range of a tensor's values. The range may come from the file itself, so it is
    /// bounds-checked.
    pub fn read<Value: Pod>(&self, tensor: Tensor, range: Range<u64>) -> Result<Vec<Value>> {
        let (span, value_bytes) = (self.span(tensor), size_of::<Value>() as u64);
        if range.start > range.end || range.end > span.bytes / value_bytes {
            return Err(self.damage_error(&format!("a position lies outside {}", tensor.name())));
        }
        // Widen the range to whole blocks, since each checksum covers a block.
        let start_byte = range.start * value_bytes / CHECKSUM_BLOCK_BYTES as u64 * CHECKSUM_BLOCK_BYTES as u64;
        let end_byte = (range.end * value_bytes).next_multiple_of(CHECKSUM_BLOCK_BYTES as u64).min(span.bytes);
        let mut values: Vec<Value> = bytemuck::try_zeroed_vec(((end_byte - start_byte) / value_bytes) as usize)
            .map_err(|()| {
                Error::device(format!(
                    "{} of {} do not fit in memory",
                    units::bytes(end_byte - start_byte),
                    self.path.display()
                ))
            })?;
        let tasks = bytemuck::cast_slice_mut(&mut values).par_chunks_mut(TASK_BYTES).enumerate();
        tasks.try_for_each(|(task, bytes)| self.read_blocks(tensor, start_byte + (task * TASK_BYTES) as u64, bytes))?;

        // Trim the whole blocks back to the requested values.
        let requested_range =
            (range.start - start_byte / value_bytes) as usize..(range.end - start_byte / value_bytes) as usize;
        Ok(if requested_range.len() == values.len() { values } else { values[requested_range].to_vec() })
    }

    /// Copies the whole file, verifying its tensors. A read or checksum error is wrapped in the returned `io::Error`.
    pub fn copy_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut copied_bytes = 0;
        // Copies the parts outside the known tensors, such as the header and the checksums.
        let copy_unverified = |out: &mut dyn Write, range: Range<u64>| {
            for start in range.clone().step_by(COPY_CHUNK_BYTES) {
                let mut bytes = vec![0; COPY_CHUNK_BYTES.min((range.end - start) as usize)];
                self.read_at(&mut bytes, start).map_err(io::Error::other)?;
                out.write_all(&bytes)?;
            }
            io::Result::Ok(())
        };
        let mut tensors = TENSORS.map(|(tensor, ..)| (tensor, self.span(tensor)));
        tensors.sort_by_key(|(_, span)| (span.start, span.bytes));
        for (tensor, span) in tensors {
            copy_unverified(out, copied_bytes..span.start)?;
            for start in (0..span.bytes).step_by(COPY_CHUNK_BYTES) {
                let range = start..span.bytes.min(start + COPY_CHUNK_BYTES as u64);
                out.write_all(&self.read(tensor, range).map_err(io::Error::other)?)?;
            }
            copied_bytes = span.start + span.bytes;
        }
        copy_unverified(out, copied_bytes..self.header.file_bytes)
    }

    pub fn damage_error(&self, cause: &str) -> Error {
        damaged_file_error(&self.path, cause)
    }

    /// Fills `bytes` from the tensor and verifies them. `start` is a byte offset in the tensor, at a block boundary.
    fn read_blocks(&self, tensor: Tensor, start: u64, bytes: &mut [u8]) -> Result<()> {
        let span = self.span(tensor);
        let mut expected_checksums = vec![Checksum::default(); bytes.len().div_ceil(CHECKSUM_BLOCK_BYTES)];
        let earlier_checksum_bytes = header::checksum_bytes(start);
        self.read_at(expected_checksums.as_flattened_mut(), span.checksums_offset + earlier_checksum_bytes)?;
        self.read_at(bytes, span.start + start)?;
        if !bytes.chunks(CHECKSUM_BLOCK_BYTES).map(header::checksum).eq(expected_checksums) {
            return Err(self.damage_error(&format!("{} has changed", tensor.name())));
        }
        Ok(())
    }

    fn read_at(&self, bytes: &mut [u8], position: u64) -> Result<()> {
        self.file.read_exact_at(bytes, position).map_err(|error| read_error(&self.path, &error))
    }
}

fn describe_header_error(path: &Path, header_error: HeaderError) -> Error {
    let name = path.display();
    match header_error {
        HeaderError::Damaged(cause) => damaged_file_error(path, cause),
        HeaderError::NotHothouse => Error::input(format!(
            "{name} is not a Hothouse factorization. `hothouse export RUN --format model` writes one"
        )),
        HeaderError::NewerVersion(version) => Error::input(format!(
            "{name} has format version {version}, from a newer Hothouse; this one reads up to {VERSION}. Upgrade Hothouse"
        )),
    }
}

fn read_error(path: &Path, error: &io::Error) -> Error {
    if error.kind() == ErrorKind::UnexpectedEof {
        damaged_file_error(path, CUT_SHORT_MESSAGE)
    } else {
        Error::io("read", path, error)
    }
}

fn damaged_file_error(path: &Path, cause: &str) -> Error {
    Error::input(format!("{} is damaged: {cause}. Export it again, or replay its run", path.display()))
}
