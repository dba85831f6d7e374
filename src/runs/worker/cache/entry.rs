//! Reads and writes an entry of the cache of binned tables: a magic string with the format version, then frames (blocks
//! of up to `FRAME_BYTES` bytes), each followed by its BLAKE3 hash.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;
use std::time::SystemTime;

use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::folder::ENTRY_SUFFIX;
use crate::support::binary_io::{BinaryRead, BinaryWrite};
use crate::support::error::{Error, Result};

const MAGIC: &[u8; 16] = b"hothouse bins 1\n";
const FRAME_BYTES: usize = 1 << 20;
/// The number of frames that can be queued for writing. With a full queue, the run waits for the disk.
const MAX_QUEUED_FRAMES: usize = 192;

/// Hashes a frame together with its file offset, so that a frame in the wrong position fails the check.
fn frame_hash(frame: &[u8], offset: u64) -> [u8; blake3::OUT_LEN] {
    blake3::Hasher::new().update(frame).update(&offset.to_le_bytes()).finalize().into()
}

enum Message {
    /// A frame's bytes and its hash.
    Frame(Vec<u8>, [u8; blake3::OUT_LEN]),
    /// Every frame has been sent, so the entry can be saved.
    Complete,
}

/// Writes an entry on a background thread. Dropping the writer before the entry is complete leaves no file.
pub struct Writer {
    /// Sends frames to the background thread. `None` once the entry is complete.
    frame_sender: Option<SyncSender<Message>>,
    /// Buffers of frames that have been written, returned for reuse.
    spare_buffers: Receiver<Vec<u8>>,
    /// The file offset of the next frame.
    offset: u64,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Writer {
    /// Starts an entry in `folder`. Once complete, it is saved at the first of `paths` and hard-linked at the second,
    /// so that it can be found under two cache keys.
    pub fn create(folder: &Path, paths: [PathBuf; 2]) -> Result<Self> {
        let file = NamedTempFile::with_suffix_in(ENTRY_SUFFIX, folder)
            .map_err(|error| Error::io("write in", folder, &error))?;
        let (frame_sender, queued_frames) = mpsc::sync_channel(MAX_QUEUED_FRAMES);
        let (spare_sender, spare_buffers) = mpsc::channel();
        let thread = std::thread::spawn(move || write_frames(file, &queued_frames, &spare_sender, &paths));
        Ok(Self { frame_sender: Some(frame_sender), spare_buffers, offset: MAGIC.len() as u64, thread: Some(thread) })
    }

    /// Marks the end of the entry, so that the background thread saves it. Dropping the returned writer waits for that.
    pub fn complete(mut self) -> Self {
        self.frame_sender.take().map(|sender| sender.send(Message::Complete));
        self
    }
}

/// Writes the queued frames, and saves the entry once it is complete. The file is not synced to disk. If a crash
/// corrupts it, the frames' hashes reveal the damage.
fn write_frames(
    mut file: NamedTempFile,
    queued_frames: &Receiver<Message>,
    spare_sender: &mpsc::Sender<Vec<u8>>,
    [path, link_path]: &[PathBuf; 2],
) -> io::Result<()> {
    file.write_all(MAGIC)?;
    for message in queued_frames {
        match message {
            Message::Frame(mut frame, hash) => {
                frame.extend(hash);
                file.write_all(&frame)?;
                spare_sender.send(frame).ok();
            }
            Message::Complete => {
                file.persist(path)?;
                if link_path != path {
                    fs::remove_file(link_path).ok();
                    fs::hard_link(path, link_path)?;
                }
                break;
            }
        }
    }
    Ok(())
}

impl BinaryWrite for Writer {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        // The bytes are taken in chunks of one frame per thread. A chunk's frames are copied and hashed in parallel.
        for chunk in bytes.chunks(rayon::current_num_threads() * FRAME_BYTES) {
            let next_buffer = || self.spare_buffers.try_recv().unwrap_or_default();
            let buffers = Vec::from_iter(std::iter::repeat_with(next_buffer).take(chunk.len().div_ceil(FRAME_BYTES)));
            let start_offset = self.offset;
            let to_message = |(frame_index, (frame, mut buffer)): (usize, (&[u8], Vec<u8>))| {
                buffer.clear();
                buffer.reserve_exact(frame.len() + blake3::OUT_LEN);
                buffer.extend_from_slice(frame);
                Message::Frame(buffer, frame_hash(frame, start_offset + len_with_hashes(frame_index * FRAME_BYTES)))
            };
            for message in chunk.par_chunks(FRAME_BYTES).zip(buffers).enumerate().map(to_message).collect::<Vec<_>>() {
                let is_sent = self.frame_sender.as_ref().is_some_and(|sender| sender.send(message).is_ok());
                is_sent.then_some(()).ok_or_else(|| Error::other("the cache cannot be written"))?;
            }
            self.offset += len_with_hashes(chunk.len());
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.frame_sender = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// The file space that `bytes` bytes of data take, including a hash for each frame.
fn len_with_hashes(bytes: usize) -> u64 {
    (bytes + bytes.div_ceil(FRAME_BYTES) * blake3::OUT_LEN) as u64
}

/// Reads an entry, and checks each frame's hash.
pub struct Reader {
    file: File,
    /// The file offset of the next frame.
    offset: u64,
}

fn damaged_entry_error() -> Error {
    Error::other("an entry of the cache is damaged")
}

impl Reader {
    /// Opens an entry and updates its modification time, which marks it as recently used.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, mut magic) = (File::open(path).map_err(|error| Error::io("read", path, &error))?, [0; MAGIC.len()]);
        file.set_modified(SystemTime::now()).ok();
        let has_magic = file.read_exact_at(&mut magic, 0).is_ok() && magic == *MAGIC;
        has_magic.then_some(Self { file, offset: MAGIC.len() as u64 }).ok_or_else(damaged_entry_error)
    }
}

impl BinaryRead for Reader {
    fn get(&mut self, bytes: &mut [u8]) -> Result<()> {
        let start_offset = self.offset;
        self.offset += len_with_hashes(bytes.len());
        let is_intact = bytes.par_chunks_mut(FRAME_BYTES).enumerate().all(|(frame_index, frame)| {
            let (offset, mut hash) = (start_offset + len_with_hashes(frame_index * FRAME_BYTES), [0; blake3::OUT_LEN]);
            let read = self.file.read_exact_at(frame, offset);
            read.and(self.file.read_exact_at(&mut hash, offset + frame.len() as u64)).is_ok()
                && hash == frame_hash(frame, offset)
        });
        is_intact.then_some(()).ok_or_else(damaged_entry_error)
    }
}
