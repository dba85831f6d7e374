//! All that the sizes of a run's buffers depend on, beside its config.

use super::binning::{Bins, Preparer};
use super::device::Device;
use crate::config::{Config, Objective};
use crate::data::{Dataset, Step, Watch};
use crate::error::{Error, Result};
use crate::memory::{Footprint, Ledger, Purpose};
use crate::progress::{Observer, Progress};

#[derive(Debug, Clone, PartialEq)]
pub struct TableOutline {
    /// Training rows, then validation rows.
    pub rows: [usize; 2],
    pub objective: Objective,
    /// Trees in a round.
    pub classes: usize,
    pub columns: Vec<ColumnOutline>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnOutline {
    pub name: String,
    /// 0 if it is constant. A number has those that the highest `model.max_bins` would give it.
    pub bins: usize,
    pub is_category: bool,
}

impl ColumnOutline {
    pub const MOST_BINS: usize = 1024;

    pub fn bins_within(&self, max_bins: u32) -> usize {
        if self.is_category { self.bins } else { self.bins.min(max_bins as usize) }
    }
}

impl TableOutline {
    /// Takes the first of a run's two passes over the data.
    pub fn of(device: &dyn Device, data: &Dataset, watch: Watch) -> Result<Self> {
        let (ledger, mut watcher) = (Ledger::new(u64::MAX), Watcher { watch, failure: None });
        let columns = Preparer::new(data, &ledger, &mut watcher)?.summarise(device, ColumnOutline::MOST_BINS);
        let columns = watcher.failure.map_or(columns, Err)?.0.into_iter().zip(&data.features);
        let columns = columns.map(|(bins, field)| ColumnOutline {
            name: field.name.clone(),
            bins: bins.count(),
            is_category: matches!(bins, Bins::Levels(_)),
        });
        let objective = data.target.objective;
        Ok(Self {
            rows: [data.train_targets.len(), data.valid_targets.len()],
            objective,
            classes: if objective == Objective::Softmax { data.target.classes.len() } else { 1 },
            columns: columns.collect(),
        })
    }

    /// With each count of rows put through `scale`, which is also told its part.
    pub fn scaled(&self, scale: impl Fn(usize, usize) -> usize) -> Self {
        Self { rows: [0, 1].map(|part| scale(self.rows[part], part)), ..self.clone() }
    }

    pub fn raw_bytes(&self) -> u64 {
        (8 * self.columns.len() * (self.rows[0] + self.rows[1])) as u64
    }

    pub fn batch_bytes(&self, config: &Config) -> u64 {
        config.data.batch_rows.map_or(128 << 20, |rows| (8 * self.columns.len() * rows) as u64).min(self.raw_bytes())
    }

    /// Rough: the back ends do not state their sizes yet.
    pub fn footprint(&self, config: &Config, _room: u64) -> Footprint {
        let kept = self.columns.iter().filter(|column| !config.data.drop.contains(&column.name));
        let (rows, columns) = ((self.rows[0] + self.rows[1]) as u64, kept.count() as u64);
        Footprint::of(Purpose::Bins, 2 * rows * columns)
            + Footprint::of(Purpose::Gradients, 24 * rows * self.classes as u64)
    }
}

/// Passes a pass's progress to a [`Watch`].
struct Watcher<'a> {
    watch: Watch<'a>,
    failure: Option<Error>,
}

impl Observer for Watcher<'_> {
    fn report(&mut self, progress: Progress) {
        if let Progress::Preparing { rows, of, .. } = progress {
            self.failure = (self.watch)(Step::Profiling.at(rows, of)).err();
        }
    }

    fn should_stop(&self) -> bool {
        self.failure.is_some()
    }
}
