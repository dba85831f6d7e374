//! An output file that appears whole or not at all, however long it takes to write.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Error, Result};
use crate::files;

/// `write` may wrap an [`Error`] of its own in the one that it returns.
pub fn write_whole(path: &Path, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let refuse = |why: &dyn std::fmt::Display| Error::input(format!("cannot write {}: {why}", path.display()));
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let permissions = match fs::metadata(&real) {
        Ok(old) if old.is_file() && !old.permissions().readonly() => old.permissions(),
        Ok(_) => return Err(refuse(&"it is read-only, or not a plain file. Choose another name")),
        Err(_) => Permissions::from_mode(0o666),
    };
    let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(files::folder_of(&real));
    let draft =
        draft.map_err(|error| refuse(&format!("{}. Choose a folder that exists and is yours", error.kind())))?;
    let mut out = io::BufWriter::new(draft.as_file());
    let written = write(&mut out).and_then(|()| out.flush()).and_then(|()| draft.as_file().sync_all());
    drop(out);
    written.and_then(|()| Ok(draft.persist(&real).map(drop)?)).map_err(|error| unwrap_error(error, path))
}

/// The [`Error`] inside, or else the failure to write.
pub fn unwrap_error(error: io::Error, path: &Path) -> Error {
    error.downcast().unwrap_or_else(|error| Error::io("write", path, &error))
}
