//! The blocking work that changes files: saving, exporting, editing a run's name, tags or note, and deleting.

use std::path::Path;

use crate::runs::{self, Store};
use crate::service::export_job::ExportJob;
use crate::support::error::Result;
use crate::support::overwrite::FileKind;
use crate::support::{files, text};
use crate::workbench::shell::app::{Event, RunLabelKind, SaveContent, SaveRequest};

pub fn save(store: &Store, request: SaveRequest) -> Result<Event> {
    let path = files::expand_home(&request.path);
    let request = SaveRequest { path: std::path::absolute(&path).unwrap_or(path), ..request };
    store.refuse_to_write_inside(&request.path)?;
    let is_config = !matches!(request.content, SaveContent::Export(..));
    if is_config {
        FileKind::Config.check_replaceable(&request.path)?;
    }
    // Unlike `Path::exists`, this counts a dangling symlink.
    let path_exists = request.path.symlink_metadata().is_ok();
    if path_exists && !request.overwrite {
        return Ok(Event::FileExists(request));
    }
    let remarks = match &request.content {
        SaveContent::FormConfig(config) => config.save(&request.path).map(|()| String::new()),
        SaveContent::RunConfig(id) => runs::config_to_export(store, id)?.save(&request.path).map(|()| String::new()),
        SaveContent::Export(job) => export(store, job, &request.path),
    }?;
    Ok(Event::Saved(request, remarks))
}

/// Runs the export. Returns the remarks to show under the file's name, each preceded by a line break.
fn export(store: &Store, job: &ExportJob, path: &Path) -> Result<String> {
    let result = job.run_in_worker(store, path)?;
    let mut remarks = String::new();
    for warning in &result.warnings {
        remarks += &format!("\nwarning: {warning}");
    }
    if let Some(xgboost_files) = &result.xgboost {
        remarks += &format!("\n{}", xgboost_files.describe());
    }
    Ok(text::printable_lines(&remarks).to_string())
}

/// Sets a run's name, tags or note.
pub fn set_run_label(store: &Store, id: &str, kind: RunLabelKind, text: &str) -> Result<Event> {
    let record = match kind {
        RunLabelKind::Name => store.rename(id, text),
        RunLabelKind::Tags => store.set_tags(id, text),
        RunLabelKind::Note => store.set_note(id, text),
    };
    Ok(Event::RunUpdated(record?, /* new journal entries */ Vec::new()))
}

pub fn remove_runs(store: &Store, ids: Vec<String>) -> Result<Event> {
    store.remove(&ids, /* on_deleted */ &mut |_| {}).map(|()| Event::RunsRemoved(ids))
}
