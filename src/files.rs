//! Writing a file so that a reader, or a crash, finds the old one or the new one and never a part.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Writes a file of the store, which only its user may read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, Permissions::from_mode(0o600)).map_err(|error| Error::io("write", path, &error))
}

/// Writes where the user asked: through a link, into a pipe or device, keeping a file's permissions.
pub fn write_output(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = match fs::metadata(path) {
        Ok(old) if !old.is_file() => fs::write(path, bytes),
        Ok(old) if old.permissions().readonly() => Err(ErrorKind::PermissionDenied.into()),
        Ok(old) => fs::canonicalize(path).and_then(|real| replace(&real, bytes, old.permissions())),
        Err(_) => replace(path, bytes, Permissions::from_mode(0o666)),
    };
    written.map_err(|error| {
        let mendable = |why| Error::input(format!("cannot write {}: {why}", path.display()));
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => mendable("its folder does not exist"),
            ErrorKind::IsADirectory => mendable("it is a folder. Name a file in it"),
            ErrorKind::PermissionDenied => mendable("permission denied. Choose another place"),
            _ => Error::io("write", path, &error),
        }
    })
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|found| identity(other) == Some(found))
}

/// The folder that holds `path`, which for a bare name is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A shell leaves `~` alone in a config, in quotes and after `=`.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

fn replace(path: &Path, bytes: &[u8], permissions: Permissions) -> io::Result<()> {
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder_of(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_keeps_its_link_and_its_privacy() {
        let folder = tempfile::tempdir().unwrap();
        let (real, link) = (folder.path().join("real"), folder.path().join("link"));
        write_private(&real, b"old").unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        write_output(&link, b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&real).unwrap(), b"new");
        assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o600);
        assert_eq!(write_output(&folder.path().join("no/file"), b"").unwrap_err().exit_code(), 2);
    }
}
