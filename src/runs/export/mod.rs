//! Exports runs: their learning curves as a table, or a report as an HTML page.

mod chart;
mod curves;
mod html;
mod plots;
mod report;

use std::path::Path;

use super::{Store, is_sweep, noun_of};
use crate::data;
use crate::support::error::{Error, Result};
use crate::support::files;

impl Store {
    /// Refuses an output in the folder of a run or a sweep, where it could take the place of a model.
    pub fn refuse_to_write_inside(&self, output: &Path) -> Result<()> {
        let Ok(folder) = files::folder_of(&files::past_links(output)).canonicalize() else { return Ok(()) };
        let id = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if self.folder(id).is_ok_and(|own| files::is_same_file(&own, &folder)) {
            let (output, noun) = (output.display(), noun_of(id));
            return Err(Error::input(format!("{output} is among the files of {noun} {id}. Write to another folder")));
        }
        Ok(())
    }

    /// Refuses an output that would take the place of a run's or a sweep's data, or of a part of it.
    pub fn refuse_to_overwrite_data(&self, id: &str, output: &Path) -> Result<()> {
        let Ok(config) = self.config(id) else { return Ok(()) };
        config.refuse_to_overwrite_data(output)?;
        if std::iter::once(&config.data.path).chain(&config.data.valid).any(|table| data::is_read_from(table, output)) {
            let output = output.display();
            return Err(Error::input(format!("{output} is a part of the run's data. Write to another file")));
        }
        Ok(())
    }

    /// The distinct run ids in `ids`, with each sweep replaced by its trials, best first.
    fn runs_in(&self, ids: &[String]) -> Result<Vec<String>> {
        let mut runs = indexmap::IndexSet::new();
        for id in ids {
            if is_sweep(id) {
                runs.extend(self.trials(id)?.into_iter().map(|trial| trial.id));
            } else {
                runs.insert(id.clone());
            }
        }
        if runs.is_empty() {
            return Err(Error::input("there is no run to export yet"));
        }
        Ok(runs.into_iter().collect())
    }
}
