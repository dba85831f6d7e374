//! Holds the data for the stages that follow a run's first model: the remaining cross-validation folds, the final fit
//! and test scoring. A table is read again only if its rows were not kept, or are out of date.

use std::sync::Arc;

use super::prepared::FinalFitData;
use crate::config::Config;
use crate::data::{FinalFitInteractions, Interactions, LoadedInteractions, ProgressFn, UnsplitRows};
use crate::runs::store::input;
use crate::runs::{Record, Status, Store};
use crate::support::error::{Error, Result};

#[derive(Default)]
pub struct LaterStageData {
    /// A table's rows, before they are split into training, validation and test.
    rows: Option<UnsplitRows>,
    /// An interaction log with no user-item pair held out, for the final fit.
    all_interactions: Option<Arc<FinalFitInteractions>>,
    /// An interaction log whose held-out pairs are the test set, and whose training pairs are all the earlier ones.
    pub test_interactions: Option<Arc<Interactions>>,
}

impl LaterStageData {
    pub fn of_table(rows: Option<UnsplitRows>) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn of_interactions(loaded: &LoadedInteractions) -> Self {
        Self { rows: None, all_interactions: loaded.final_fit.clone(), test_interactions: loaded.test_stage.clone() }
    }

    /// Returns the rows of the run's table, which are read again with the run's `config` if they were not kept or
    /// the files have changed.
    pub fn rows(
        &mut self,
        store: &Store,
        record: &Record,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<&UnsplitRows> {
        let rows = match self.rows.take().filter(UnsplitRows::is_unchanged) {
            Some(rows) => rows,
            None => reread_rows(store, record, config, on_progress)?,
        };
        Ok(self.rows.insert(rows))
    }

    pub fn for_final_fit(
        &mut self,
        store: &Store,
        record: &Record,
        config: &Config,
        on_progress: ProgressFn,
    ) -> Result<FinalFitData<'_>> {
        match self.all_interactions.clone() {
            Some(interactions) => Ok(FinalFitData::Interactions(interactions)),
            None => self.rows(store, record, config, on_progress).map(FinalFitData::Table),
        }
    }
}

/// Reads the table again, and fails unless its hash is the one that the run recorded.
fn reread_rows(store: &Store, record: &Record, config: &Config, on_progress: ProgressFn) -> Result<UnsplitRows> {
    // In a distributed run the other MPI ranks hold slices of the original rows, so one rank cannot read them again by
    // itself.
    let has_several_ranks = record.ranks > Some(1);
    let read_result = if has_several_ranks {
        Err(Error::input(format!("{} changed while the run trained", record.data)))
    } else {
        UnsplitRows::read(config, on_progress)
    };
    let cause = match (read_result, input::first_missing_path(config)) {
        (Ok(rows), _) if record.data_hash.as_deref() == Some(rows.data_hash()) => return Ok(rows),
        (Ok(_), _) => format!("{} changed while the run trained", record.data),
        (Err(Error::Input(_)), Some((_, path))) => format!("{} went away while the run trained", path.display()),
        (Err(Error::Input(reason)), None) => format!("the data can no longer be read ({reason})"),
        (Err(error), _) => return Err(error),
    };
    let active_sweep_id = record.sweep.as_deref().filter(|id| store.status(id).is_ok_and(Status::is_queued_or_running));
    Err(Error::input(format!(
        "{cause}, so the rows for the run's other folds, final fit and test set cannot be found again. The model was \
         kept. Put the data back as it was and finish with `hothouse resume {}`, or train again",
        active_sweep_id.unwrap_or(&record.id)
    )))
}
