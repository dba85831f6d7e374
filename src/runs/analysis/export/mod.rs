//! Exports runs: their learning curves as a table, or a report as an HTML page.

mod chart;
mod curves;
mod diagnostics;
mod plots;
mod report;

use std::path::Path;

pub use self::curves::curves_table;
pub use self::report::html_report;
use crate::data;
use crate::runs::{Store, is_sweep_id};
use crate::support::error::{Error, Result};

/// Fails if writing to `output` would overwrite the data of the run or sweep `id`. For a table that is read from
/// several files, each of those files is protected.
pub fn refuse_to_overwrite_data(store: &Store, id: &str, output: &Path) -> Result<()> {
    let Ok(config) = store.config(id) else { return Ok(()) };
    config.refuse_to_overwrite_data(output)?;
    // The call above compares `output` with the data paths themselves, but a data path may be a folder or a glob.
    let mut table_paths = std::iter::once(&config.data.path).chain(&config.data.valid);
    if table_paths.any(|table_path| data::table_includes_file(table_path, output)) {
        let output = output.display();
        return Err(Error::input(format!("{output} is a part of the run's data. Write to another file")));
    }
    Ok(())
}

/// The distinct run ids in `ids`, with each sweep replaced by its trials, best first.
fn expand_sweeps(store: &Store, ids: &[String]) -> Result<Vec<String>> {
    let mut run_ids = indexmap::IndexSet::new();
    for id in ids {
        if is_sweep_id(id) {
            run_ids.extend(store.trials(id)?.into_iter().map(|trial| String::from(trial.id)));
        } else {
            run_ids.insert(id.clone());
        }
    }
    if run_ids.is_empty() {
        return Err(Error::input("there is no run to export yet"));
    }
    Ok(run_ids.into_iter().collect())
}
