//! The blocking work that changes files: saving, exporting, labelling and deleting.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::runs::{Store, own_program};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::overwrite::FileKind;
use crate::workbench::shell::app::{Event, Label, Save, Saved};

pub fn save(store: &Store, save: Save) -> Result<Event> {
    let path = files::expand_home(&save.path);
    let save = Save { path: std::path::absolute(&path).unwrap_or(path), ..save };
    store.refuse_to_write_inside(&save.path)?;
    if !matches!(save.what, Saved::Export(..)) {
        FileKind::Config.check_replaceable(&save.path)?;
    }
    if !save.overwrite && save.path.symlink_metadata().is_ok() {
        return Ok(Event::Exists(save));
    }
    let remarks = match &save.what {
        Saved::Form(config) => config.save(&save.path).map(|()| String::new()),
        Saved::Run(id) => store.config_to_repeat(id)?.save(&save.path).map(|()| String::new()),
        Saved::Export(command, arguments) => export(store, command, arguments, &save.path),
    }?;
    Ok(Event::Saved(save, remarks))
}

/// Exports by running the CLI subcommand, so that both give the same errors and warnings. Returns its messages, except
/// the one that names the file.
fn export(store: &Store, name: &str, arguments: &[String], path: &Path) -> Result<String> {
    let mut command = Command::new(own_program());
    command.arg(name).arg("-o").arg(path).arg("--store").arg(store.root()).args(arguments);
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| Error::other(format!("cannot export: {error}")))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let why = Some(said.trim().trim_start_matches("error: ")).filter(|why| !why.is_empty());
        return Err(Error::other(why.map_or_else(|| format!("the export failed ({})", output.status), str::to_owned)));
    }
    let is_news = |line: &&str| !(line.starts_with("Wrote") && line.ends_with(&*path.to_string_lossy()));
    Ok(said.lines().filter(is_news).map(|line| format!("\n{line}")).collect())
}

pub fn label(store: &Store, id: &str, label: Label, text: &str) -> Result<Event> {
    let record = match label {
        Label::Name => store.rename(id, text),
        Label::Tags => store.set_tags(id, text),
        Label::Note => store.set_note(id, text),
    };
    Ok(Event::Followed(record?, Vec::new()))
}

pub fn remove(store: &Store, ids: Vec<String>) -> Result<Event> {
    store.remove(&ids, &mut |_| {}).map(|()| Event::Removed(ids))
}
