//! A file's bytes, accessed with positional reads so that threads can share the file without loading all of it.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};
use rayon::prelude::*;

use crate::data::{ArrowTable, DataStep, Demo, ProgressFn};
use crate::support::error::{Error, Result};
use crate::support::files;

/// A file is hashed in pieces of this size. It is a power of two, so that each piece is a complete subtree of the
/// BLAKE3 tree.
const HASH_PIECE_BYTES: u64 = 1 << 20;
const PIECES_PER_PROGRESS_REPORT: usize = 128;

/// The bytes of an open file, or of a table in memory.
pub struct Content {
    name: String,
    storage: ContentBacking,
    len: u64,
}

enum ContentBacking {
    File { file: File, modified: Option<SystemTime> },
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Content {
    /// Opens a file, a built-in demo dataset or an in-memory table. A pipe or standard input is first copied to a
    /// temporary file.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        if let Some(demo) = Demo::find(path)? {
            return Ok(Self::in_memory(name, demo.bytes));
        }
        if let Some(table) = ArrowTable::find_in_memory(path)? {
            return Ok(Self::in_memory(name, table));
        }
        if files::is_pipe_or_stdin(path) {
            let copy = tempfile::tempfile().map_err(Self::temporary_file_error)?;
            files::copy_stream(path, &copy)?;
            return Self::from_file(if name == "-" { "standard input" } else { &name }, copy)
                .map_err(Self::temporary_file_error);
        }
        let open_error = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => Error::input(format!("{name} does not exist. {}", missing_file_hint(path))),
            _ => Error::input(format!("cannot open {name}: {error}")),
        };
        if !fs::metadata(path).map_err(open_error)?.is_file() {
            return Err(Error::input(format!("{name} is a device or a socket. Save the data to a file first")));
        }
        Self::from_file(&name, File::open(path).map_err(open_error)?).map_err(open_error)
    }

    /// Creates an anonymous temporary file, whose bytes `fill` writes. If `fill` fails with an `io::Error` that wraps
    /// an [`Error`], that inner error is returned unchanged.
    pub fn temporary(name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self> {
        let write = || {
            let mut out = BufWriter::with_capacity(1 << 18, tempfile::tempfile()?);
            fill(&mut out)?;
            Self::from_file(name, out.into_inner()?)
        };
        write().map_err(|error| error.downcast().unwrap_or_else(Self::temporary_file_error))
    }

    pub fn temporary_file_error(error: io::Error) -> Error {
        let folder = std::env::temp_dir();
        Error::other(format!(
            "cannot write a copy of the data in {}: {error}. To use another folder, set TMPDIR",
            folder.display()
        ))
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { content: self, position: Arc::default() }
    }

    pub fn in_memory(name: String, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { name, len: bytes.as_ref().len() as u64, storage: ContentBacking::Memory(Box::new(bytes)) }
    }

    fn from_file(name: &str, file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let storage = ContentBacking::File { file, modified: metadata.modified().ok() };
        Ok(Self { name: name.to_owned(), storage, len: metadata.len() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The bytes of `range` that lie inside the file.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let start = range.start.min(self.len);
        let end = range.end.clamp(start, self.len);
        match &self.storage {
            ContentBacking::Memory(bytes) => Ok((**bytes).as_ref()[start as usize..end as usize].to_vec()),
            ContentBacking::File { file, .. } => {
                let mut bytes = vec![0; (end - start) as usize];
                file.read_exact_at(&mut bytes, start).map_err(|error| match error.kind() {
                    ErrorKind::UnexpectedEof => self.changed_error(),
                    _ => Error::io("read", Path::new(&self.name), &error),
                })?;
                Ok(bytes)
            }
        }
    }

    /// Fails if the file's length or modification time has changed. Deleting the file or renaming another over it is
    /// not a change, since the open descriptor still reads the original.
    pub fn check_unchanged(&self) -> Result<()> {
        let ContentBacking::File { file, modified } = &self.storage else { return Ok(()) };
        let metadata = file.metadata().map_err(|error| Error::io("read", Path::new(&self.name), &error))?;
        if metadata.len() == self.len && metadata.modified().ok() == *modified {
            Ok(())
        } else {
            Err(self.changed_error())
        }
    }

    pub fn changed_error(&self) -> Error {
        Error::input(format!("{} changed while it was being read. Try again once nothing is writing to it", self.name))
    }

    /// The BLAKE3 hash, as `b3sum` prints it. Pieces are read and hashed in parallel.
    pub fn hash(&self, on_progress: ProgressFn) -> Result<String> {
        Ok(Self::combine_piece_hashes(&self.hash_pieces(0..self.piece_count(), on_progress)?))
    }

    /// The number of pieces that the file is hashed in.
    pub fn piece_count(&self) -> usize {
        self.len.div_ceil(HASH_PIECE_BYTES).max(1) as usize
    }

    /// Hashes a range of the file's pieces. [`Content::combine_piece_hashes`] turns the hashes of all its pieces into
    /// the file's hash.
    pub fn hash_pieces(&self, pieces: Range<usize>, on_progress: ProgressFn) -> Result<Vec<ChainingValue>> {
        let piece_offsets = Vec::from_iter(pieces.map(|piece| piece as u64 * HASH_PIECE_BYTES));
        let mut hashes = Vec::with_capacity(piece_offsets.len());
        for offsets in piece_offsets.chunks(PIECES_PER_PROGRESS_REPORT) {
            if self.piece_count() > 1 {
                on_progress(DataStep::Hashing.progress(offsets[0], self.len))?;
            }
            hashes.extend(offsets.par_iter().map(|&start| self.hash_piece(start)).collect::<Result<Vec<_>>>()?);
        }
        self.check_unchanged().map(|()| hashes)
    }

    /// Combines the hashes of all of a file's pieces into the file's hash.
    pub fn combine_piece_hashes(pieces: &[ChainingValue]) -> String {
        if let [only_piece] = pieces {
            return blake3::Hash::from_bytes(*only_piece).to_string();
        }
        let (left, right) = child_hashes(pieces);
        merge_subtrees_root(&left, &right, Mode::Hash).to_string()
    }

    fn hash_piece(&self, start: u64) -> Result<ChainingValue> {
        let bytes = self.read(start..start + HASH_PIECE_BYTES)?;
        // A file's only piece is the root of the BLAKE3 tree, so its hash is already the file's hash.
        if self.piece_count() == 1 {
            return Ok(blake3::hash(&bytes).into());
        }
        Ok(blake3::Hasher::new().set_input_offset(start).update(&bytes).finalize_non_root())
    }
}

/// A `Read + Seek` adapter for other crates. Clones share their position, so one clone can report how far another has
/// read.
#[derive(Clone)]
pub struct Reader<'a> {
    content: &'a Content,
    position: Arc<AtomicU64>,
}

impl Reader<'_> {
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes_read = match &self.content.storage {
            ContentBacking::File { file, .. } => file.read_at(buffer, self.position())?,
            ContentBacking::Memory(bytes) => {
                (**bytes).as_ref().get(self.position() as usize..).unwrap_or_default().read(buffer)?
            }
        };
        self.position.fetch_add(bytes_read as u64, Ordering::Relaxed);
        Ok(bytes_read)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.content.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position().checked_add_signed(offset),
        };
        self.position.store(position.ok_or(ErrorKind::InvalidInput)?, Ordering::Relaxed);
        Ok(self.position())
    }
}

/// The hashes of the left and right children of the subtree that covers two or more pieces.
fn child_hashes(pieces: &[ChainingValue]) -> (ChainingValue, ChainingValue) {
    let subtree_hash = |pieces: &[ChainingValue]| match pieces {
        [piece] => *piece,
        _ => {
            let (left, right) = child_hashes(pieces);
            merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    };
    // In BLAKE3, the left child covers the largest power of two that is less than the number of pieces.
    let (left, right) = pieces.split_at(pieces.len().next_power_of_two() / 2);
    (subtree_hash(left), subtree_hash(right))
}

/// Suggests a file with a similar name in the same folder, if there is one.
fn missing_file_hint(path: &Path) -> String {
    const MAX_SIBLINGS: usize = 10_000;
    const MIN_SIMILARITY: f64 = 0.7;
    let requested_name = path.file_name().unwrap_or_default().to_string_lossy();
    let entries = fs::read_dir(files::folder_of(path)).into_iter().flatten().flatten().take(MAX_SIBLINGS);
    let sibling_names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let nearest = crate::support::text::most_similar_word(&requested_name, sibling_names.iter().map(String::as_str));
    match nearest.filter(|name| {
        *name != requested_name && crate::support::text::similarity(&requested_name, name) >= MIN_SIMILARITY
    }) {
        Some(name) => format!("Did you mean {}?", path.with_file_name(name).display()),
        None => "Check the path, or try demo:penguins".to_owned(),
    }
}
