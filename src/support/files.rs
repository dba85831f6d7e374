//! Atomic file writes and path helpers. A concurrent reader, or a restart after a crash, finds either the old file or
//! the new one, never a partial file.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use crate::support::error::{Error, Result};
use crate::support::overwrite::FileKind;

/// The longest chain of symbolic links that Linux follows.
const MAX_SYMLINKS: usize = 40;
/// [`BackgroundFlushWriter`] starts flushing to disk each time this many bytes have been written.
const WRITEBACK_BYTES: usize = 8 << 20;

/// A callback that writes a file's contents. It may wrap an [`Error`] in the `io::Error` that it returns.
pub type WriteContents<'a> = &'a mut dyn FnMut(&mut dyn Write) -> io::Result<()>;

/// Writes a file that only its owner may read. The files of saved training runs are written this way.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    write_private_with(path, &mut |out| out.write_all(bytes))
}

pub fn write_private_with(path: &Path, write_contents: WriteContents) -> Result<()> {
    write_private_seekable(path, |file| write_buffered(file, write_contents))
}

/// As [`write_private_with`], for a writer that needs the `File` in order to seek.
pub fn write_private_seekable<T>(path: &Path, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
    replace_atomically(path, Permissions::from_mode(0o600), write).map_err(|error| Error::io("write", path, &error))
}

/// Syncs a directory so that its entries survive a power cut. Errors are ignored: not every file system supports this.
pub fn sync_folder(folder: &Path) {
    File::open(folder).and_then(|file| sync(&file, folder)).ok();
}

/// Waits until `file` is on disk. Does nothing if its `path` is in a `TemporaryFolder`, which need not survive a crash.
pub fn sync(file: &File, path: &Path) -> io::Result<()> {
    if super::temporary_folder::is_temporary(path) { Ok(()) } else { file.sync_all() }
}

/// A writer that appends at the file's cursor, and asks the kernel to start flushing each full chunk to disk while the
/// next one is written. A later [`sync`] then has little left to wait for.
pub struct BackgroundFlushWriter<'a> {
    file: &'a File,
    /// The number of bytes that have been written of the current chunk, which is full at [`WRITEBACK_BYTES`].
    bytes_in_chunk: usize,
}

impl<'a> BackgroundFlushWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, bytes_in_chunk: 0 }
    }
}

impl Write for BackgroundFlushWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes_in_chunk == WRITEBACK_BYTES {
            let length = WRITEBACK_BYTES as u64;
            let start = self.file.stream_position()?.saturating_sub(length);
            // `DontNeed` makes Linux start writing this range's dirty pages to disk. It does not evict them from the
            // page cache. This is only a hint, so errors are ignored.
            rustix::fs::fadvise(self.file, start, std::num::NonZeroU64::new(length), rustix::fs::Advice::DontNeed).ok();
            self.bytes_in_chunk = 0;
        }
        let written_bytes = self.file.write(&bytes[..bytes.len().min(WRITEBACK_BYTES - self.bytes_in_chunk)])?;
        self.bytes_in_chunk += written_bytes;
        Ok(written_bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub fn write_output(path: &Path, kind: FileKind, bytes: &[u8]) -> Result<()> {
    write_output_with(path, kind, &mut |out| out.write_all(bytes))
}

/// Writes to a path that the user chose. Follows symbolic links, writes directly to pipes and devices, and keeps an
/// existing file's permissions. An existing file is replaced only if it is of the same `kind` (a table, a model and so
/// on).
pub fn write_output_with(path: &Path, kind: FileKind, write_contents: WriteContents) -> Result<()> {
    kind.check_replaceable(path)?;
    let write_result = match fs::metadata(path) {
        // A pipe or a device.
        Ok(existing) if !existing.is_file() => {
            File::create(path).and_then(|file| write_buffered(&file, write_contents))
        }
        Ok(existing) if existing.permissions().readonly() => Err(ErrorKind::PermissionDenied.into()),
        Ok(existing) => fs::canonicalize(path).and_then(|resolved_path| {
            replace_atomically(&resolved_path, existing.permissions(), |file| {
                // Restore the bits that the umask cleared. Not every file system supports modes.
                file.set_permissions(existing.permissions()).ok();
                write_buffered(file, write_contents)
            })
        }),
        // The file is new, although `path` may be a dangling link to it.
        Err(_) => replace_atomically(&resolve_symlinks(path), Permissions::from_mode(0o666), |file| {
            write_buffered(file, write_contents)
        }),
    };
    write_result.map_err(|error| {
        let input_error = |why| Error::input(format!("cannot write {}: {why}", path.display()));
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => input_error("its folder does not exist"),
            ErrorKind::IsADirectory => input_error("it is a folder. Name a file in it"),
            ErrorKind::PermissionDenied => input_error("permission denied. Choose another place"),
            _ => extract_write_error(error, path),
        }
    })
}

/// Extracts the [`Error`] wrapped in `error`, or else reports a failure to write `path`.
pub fn extract_write_error(error: io::Error, path: &Path) -> Error {
    error.downcast().unwrap_or_else(|error| Error::io("write", path, &error))
}

/// Whether the path is standard input (`-`) or a pipe, either of which can be read only once.
pub fn is_pipe_or_stdin(path: &Path) -> bool {
    path == Path::new("-")
        || path == Path::new("/dev/stdin")
        || fs::metadata(path).is_ok_and(|file_info| file_info.file_type().is_fifo())
}

const IN_MEMORY_PREFIX: &str = "<in-memory table ";

/// A placeholder path for a table that is in this process's memory. `table_id` tells such tables apart.
pub fn in_memory_path(table_id: u64) -> PathBuf {
    format!("{IN_MEMORY_PREFIX}{table_id}>").into()
}

pub fn is_in_memory_path(path: &Path) -> bool {
    path.to_str().is_some_and(|path| path.starts_with(IN_MEMORY_PREFIX) && path.ends_with('>'))
}

/// Copies everything from `stream`, which is a pipe's path or `-` for standard input, to the file `copy`.
pub fn copy_stream(stream: &Path, mut copy: &File) -> Result<()> {
    let copied = if stream != Path::new("-") {
        File::open(stream).and_then(|mut pipe| io::copy(&mut pipe, &mut copy))
    } else if io::stdin().is_terminal() {
        return Err(Error::input("- reads standard input, which is the terminal. Pipe a table in, or name a file"));
    } else {
        io::copy(&mut io::stdin().lock(), &mut copy)
    };
    copied.map(drop).map_err(|error| Error::io("keep a copy of", stream, &error))
}

/// Compares device and inode numbers. `-` stands for the file that standard input was redirected from.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| {
        let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
        fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
    };
    identity(one).is_some_and(|found| identity(other) == Some(found))
}

/// Follows a chain of symbolic links to its final path, which need not exist.
pub fn resolve_symlinks(path: &Path) -> PathBuf {
    let link_target = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), link_target).take(MAX_SYMLINKS + 1).last().unwrap_or_default()
}

/// The folder that holds `path`, which for a bare name is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Expands a leading `~`, which the shell does not do in a config, in quotes or after `=`.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

fn write_buffered(file: &File, write_contents: WriteContents) -> io::Result<()> {
    let mut out = io::BufWriter::new(file);
    write_contents(&mut out)?;
    out.flush()
}

/// Writes and syncs a temporary file in the same directory, then renames it over `path`. Returns the value that
/// `write` returned.
fn replace_atomically<T>(
    path: &Path,
    permissions: Permissions,
    write: impl FnOnce(&File) -> io::Result<T>,
) -> io::Result<T> {
    let (folder, mut builder) = (folder_of(path), tempfile::Builder::new());
    let write_and_sync = |file: &File| write(file).and_then(|value| sync(file, path).map(|()| value));
    let (value, temporary_path) = match open_unnamed_in(folder, &permissions) {
        Some((file, proc_path)) => {
            // Only a file with a name can be renamed, so the finished file is first linked under a temporary name.
            let link_as = |name: &Path| Ok(rustix::fs::linkat(CWD, &proc_path, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            (write_and_sync(&file)?, builder.make_in(folder, link_as)?.into_temp_path())
        }
        None => {
            let file = builder.permissions(permissions).tempfile_in(folder)?;
            (write_and_sync(file.as_file())?, file.into_temp_path())
        }
    };
    temporary_path.persist(path)?;
    Ok(value)
}

/// Opens an `O_TMPFILE` file, which disappears if the process is killed, and returns it with the `/proc` path through
/// which it can be linked. `None` where that is unsupported, as on NFS.
fn open_unnamed_in(folder: &Path, permissions: &Permissions) -> Option<(File, PathBuf)> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(permissions.mode())).ok()?);
    let proc_path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    proc_path.exists().then_some((file, proc_path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_writeback_writes_every_byte_across_its_chunks() {
        let file = tempfile::NamedTempFile::new().unwrap();
        // Just over two chunks of data. The chunk size is a multiple of neither the pattern's length nor a write's.
        let bytes = Vec::from_iter(0..=250_u8).repeat(2 * WRITEBACK_BYTES / 250);
        let mut writer = BackgroundFlushWriter::new(file.as_file());
        bytes.chunks(3_000_001).for_each(|piece| writer.write_all(piece).unwrap());
        assert!(fs::read(file.path()).unwrap() == bytes);
    }

    #[test]
    fn an_output_keeps_its_link_and_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let (resolved_path, link) = (folder.path().join("real"), folder.path().join("link.csv"));
        std::os::unix::fs::symlink("real", &link).unwrap();
        write_output(&link, FileKind::Table, b"old").unwrap();
        for mode in [0o600, 0o666] {
            fs::set_permissions(&resolved_path, Permissions::from_mode(mode)).unwrap();
            write_output(&link, FileKind::Table, b"new").unwrap();
            assert!(link.is_symlink());
            assert_eq!(fs::read(&resolved_path).unwrap(), b"new");
            assert_eq!(fs::metadata(&resolved_path).unwrap().mode() & 0o777, mode);
        }
        // A missing folder is an input error, which has exit code 2.
        assert_eq!(write_output(&folder.path().join("no/file"), FileKind::Table, b"").unwrap_err().exit_code(), 2);
    }
}
