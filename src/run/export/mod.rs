//! What can be taken away from several runs at once: their curves as a table, and a report as a page.

mod chart;
mod curves;
mod html;
mod plots;
mod report;

use std::path::Path;

use super::{Store, is_sweep};
use crate::data::{self, Format};
use crate::error::{Error, Result};
use crate::files;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Export {
    Curves,
    Report,
}

impl Store {
    /// An id may be a sweep's, which stands for its trials. Curves take their format from the path's ending.
    pub fn export(&self, ids: &[String], export: Export, path: &Path) -> Result<()> {
        let path = &files::expand_home(path);
        ids.iter().try_for_each(|id| self.refuse_to_overwrite_data(id, path))?;
        if export == Export::Report {
            return files::write_output(path, self.report(ids)?.as_bytes());
        }
        let (format, (fields, batches)) = (Format::of_path(path)?, self.curves(ids)?);
        files::write_whole(path, &mut |out| {
            let mut writer = data::table_writer(out, format, &fields);
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()
        })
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

    /// Each run once, with a sweep's trials best first in its place.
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
