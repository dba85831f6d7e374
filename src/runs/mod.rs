//! Runs: the store that keeps them, the worker that trains them, and the journal that it writes.
//!
//! Most files add one job's methods to [`Store`].
//!
//! | Job | Files |
//! |---|---|
//! | Keeping folders | `store`, `entry_kind`, `leftovers`, `lock`, `input` |
//! | What is in them | `record`, `scores`, `split`, `labels`, `journal`, `checkpoint`, `models`, `threshold` |
//! | Finding them | `index`, `lookup`, `doubt` |
//! | Starting and stopping | `launch`, `queue`, `plan`, `ranks`, `stopping`, `resume`, `replay`, `refit`, `clone`, `sweep` |
//! | Training | `worker`, `prepared`, `cache`, `reporter`, `recorder`, `measuring`, `validation`, `latest`, `final_fit` |
//! | Judging | `evaluation`, `explaining`, `trained_rows`, `basis`, `compare`, `export` |
//!
//! Everything here blocks, so the workbench calls it from `spawn_blocking`.

mod basis;
mod cache;
mod checkpoint;
mod clone;
mod compare;
mod doubt;
mod entry_kind;
mod evaluation;
mod explaining;
mod export;
mod final_fit;
mod index;
mod input;
mod journal;
mod labels;
mod latest;
mod launch;
mod leftovers;
mod lock;
mod lookup;
mod measuring;
mod models;
pub mod plan;
mod prepared;
mod queue;
mod ranks;
mod record;
mod recorder;
mod refit;
mod replay;
mod reporter;
mod resume;
mod scores;
mod split;
mod stopping;
mod store;
mod sweep;
#[cfg(test)]
mod tests;
mod threshold;
mod trained_rows;
mod validation;
mod worker;

pub use compare::{Comparison, ScoreRow};
pub use entry_kind::{is_sweep, noun_of};
pub use evaluation::{Evaluation, SegmentScores};
pub use index::{Index, Listing};
pub use journal::{Entry, Tail};
pub use latest::Latest;
pub use launch::{WORKER_COMMAND, own_program};
pub use queue::{Move, Waiting};
pub use ranks::{RANK_COMMAND, Rank, follow};
pub use record::{Record, Status};
pub use scores::Scores;
pub use split::Split;
pub use store::{NewRun, Store};
pub use sweep::{NewSweep, Sweep, SweptKey};
pub use worker::{Watcher, lead_ranks, work_detached};

use std::path::Path;

use crate::support::error::{Error, Result};

/// How often journals are flushed, and how often a request to stop is looked for.
const TICK: std::time::Duration = std::time::Duration::from_millis(100);

/// Refuses a stored file whose layout is newer than `known`.
fn check_format(path: &Path, format: u32, known: u32) -> Result<()> {
    if format > known {
        return Err(Error::input(format!(
            "{} has format {format}, from a newer Hothouse; this one reads up to {known}. Upgrade Hothouse",
            path.display()
        )));
    }
    Ok(())
}

/// The one field that every version of every stored JSON file has.
#[derive(serde::Serialize, serde::Deserialize)]
struct Versioned {
    format: u32,
}
