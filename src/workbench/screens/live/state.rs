//! A run's state, rebuilt from its journal (progress log) in the same way for live and finished runs.

use std::rc::Rc;

use chrono::{DateTime, Utc};

use crate::config::Metric;
use crate::engine::memory::{MeasuredMemory, Usage};
use crate::engine::progress::{DataPass, MatrixProductsReport, Progress, ReadyReport, ResourceSample, Round};
use crate::runs::{JournalEntry, Record, SearchReport};
use crate::workbench::widgets::viewport::PlotViewport;

/// Rounds per second are measured over this recent window, since the rate varies during a run.
const RATE_WINDOW_SECONDS: f64 = 3.0;

/// The state of the Live tab.
#[derive(Debug)]
pub struct LiveState {
    /// The run with every journal entry received so far.
    pub latest_run: RunView,
    /// A snapshot that the screen shows while `latest_run` keeps updating.
    pub frozen_run: Option<RunView>,
    /// The zoom, cursor and scales of the plot of metric curves.
    pub viewport: PlotViewport,
    /// Whether the user has asked the run to stop.
    pub is_stopping: bool,
    /// The index of the panel that fills the screen, if one does.
    pub maximised_panel: Option<usize>,
}

impl LiveState {
    pub fn new(record: Record) -> Self {
        Self {
            latest_run: RunView::new(record),
            frozen_run: None,
            viewport: PlotViewport::default(),
            is_stopping: false,
            maximised_panel: None,
        }
    }

    /// The run as the screen shows it: the frozen snapshot if there is one, and otherwise the current state.
    pub fn shown_run(&self) -> &RunView {
        self.frozen_run.as_ref().unwrap_or(&self.latest_run)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataSplit {
    Train,
    Valid,
}

/// What is known of a run from its record (`run.json`) and its journal.
#[derive(Debug, Clone, Default)]
pub struct RunView {
    pub record: Record,
    /// The current pass over the data, the rows done and the total rows.
    pub preparation_progress: Option<(DataPass, u64, u64)>,
    /// The report that the worker (the training process) sends once the data is prepared.
    pub ready_report: Option<ReadyReport>,
    /// The scores and the time of each round. This and the next two lists are reference-counted, so that it is cheap to
    /// copy a `RunView` to show the run as of an earlier round.
    pub rounds: Rc<Vec<Round>>,
    /// Every periodic report (`ResourceSample`) with its time, in seconds since the run was created.
    pub(super) resource_samples: Rc<Vec<(f64, ResourceSample)>>,
    /// The timings and statistics that an SVD or a neighbour model reports as it multiplies matrices.
    pub product_reports: Rc<Vec<MatrixProductsReport>>,
    /// The latest periodic report of memory, phase times and the histogram pool.
    pub latest_resource_sample: Option<ResourceSample>,
    /// The latest such report that also recorded, step by step, how one tree's growth used the histogram pool.
    pub sample_with_pool_steps: Option<ResourceSample>,
    /// The memory that the run has allocated, as last reported.
    pub memory: Usage,
    /// The bytes that the run has allocated, as `(seconds since the run was created, bytes)` points.
    pub allocated_history: Vec<(f64, f64)>,
    /// The same series for the memory that NVML or the operating system reports. NaN where there was no measurement.
    pub measured_history: Vec<(f64, f64)>,
    /// Whether NVML could not report the worker's own usage, so that `measured_history` covers the whole device.
    pub is_measured_on_whole_device: bool,
    /// The best round so far by the first metric, with its score.
    pub best_so_far: Option<(u32, f64)>,
    /// The hyperparameter trials so far, if the `tune` command created the run.
    pub search_report: Option<Rc<SearchReport>>,
}

impl RunView {
    pub fn new(record: Record) -> Self {
        Self { record, ..Self::default() }
    }

    /// The report of the run's hyperparameter search, once it lists a trial.
    pub(super) fn search_with_trials(&self) -> Option<&SearchReport> {
        self.search_report.as_deref().filter(|report| !report.trials.is_empty())
    }

    /// Whether the data has been prepared and the first round has begun.
    pub(super) fn has_started_training(&self) -> bool {
        self.ready_report.is_some() || self.record.started.is_some()
    }

    pub fn metrics(&self) -> &[Metric] {
        self.ready_report.as_ref().map_or(&[], |ready| &ready.metrics)
    }

    /// The indices in `metrics()` of the metrics that are evaluated. A recommender with no held-out user-item pairs has
    /// only its loss.
    pub fn scored_metric_indices(&self) -> Vec<usize> {
        // A recommender has baseline scores only if some pairs are held out.
        let has_only_loss = self.record.kind.is_recommender()
            && self.ready_report.as_ref().is_some_and(|ready| ready.baseline.is_empty());
        (0..self.metrics().len()).filter(|&index| !has_only_loss || self.metrics()[index] == Metric::Loss).collect()
    }

    /// The number of users that the curves are scored on, if they are a sample of all the users.
    pub fn sampled_user_count(&self) -> Option<u64> {
        self.ready_report.as_ref()?.sampled_users.map(u64::from)
    }

    /// The matrix product reports up to the round of `sample`, or all of them if there is no sample.
    pub fn product_reports_until(&self, sample: Option<&ResourceSample>) -> &[MatrixProductsReport] {
        // Only an SVD's reports have a round, which is stored with their singular values (the spectrum).
        let is_later = |report: &MatrixProductsReport| {
            report.spectrum.as_ref().zip(sample).is_some_and(|(spectrum, sample)| spectrum.round > sample.round)
        };
        &self.product_reports[..self.product_reports.iter().position(is_later).unwrap_or(self.product_reports.len())]
    }

    pub fn is_on_gpu(&self) -> bool {
        self.record.device.as_deref().is_some_and(|device| device.starts_with("cuda"))
    }

    /// The latest round. While the run trains, the journal has later rounds than the record.
    pub fn latest_round(&self) -> u32 {
        self.rounds.last().map_or(0, |last| last.round).max(self.record.rounds)
    }

    pub fn best_round(&self) -> Option<u32> {
        self.record.best_round.or(self.best_so_far.map(|(round, _)| round))
    }

    pub fn rounds_per_second(&self) -> Option<f64> {
        let last = self.rounds.last()?;
        let earlier = self.rounds.iter().rfind(|round| last.seconds - round.seconds >= RATE_WINDOW_SECONDS);
        let (start_round, start_seconds) = earlier.map_or((0, 0.0), |earlier| (earlier.round, earlier.seconds));
        Some(f64::from(last.round.saturating_sub(start_round)) / (last.seconds - start_seconds))
            .filter(|rate| rate.is_normal())
    }

    /// Replaces the run's record, and applies `entries`, the journal entries that are new since the last call.
    pub fn apply_update(&mut self, record: Record, entries: Vec<JournalEntry>) {
        // After a resume, the journal is sent again from its start.
        if record.resume_count != self.record.resume_count {
            *self = Self::default();
        }
        self.record = record;
        for JournalEntry { time, progress } in entries {
            match progress {
                Progress::Preparing { pass, rows, total_rows, memory } => {
                    self.preparation_progress = Some((pass, rows, total_rows));
                    self.record_allocated(time, memory);
                }
                Progress::Ready(ready) => self.ready_report = Some(ready),
                Progress::Round(round) => self.add_round(round),
                Progress::MatrixProducts(products) => Rc::make_mut(&mut self.product_reports).push(products),
                Progress::MeasuredMemory(measured) => self.record_measured(time, measured),
                // The record already holds the latest report on the MPI ranks.
                Progress::Ranks(_) => {}
                Progress::ResourceSample(sample) => {
                    if !sample.pool.steps.is_empty() {
                        self.sample_with_pool_steps = Some(sample.clone());
                    }
                    self.record_allocated(time, sample.memory.clone());
                    let seconds = self.seconds_since_creation(time);
                    Rc::make_mut(&mut self.resource_samples).push((seconds, sample.clone()));
                    self.latest_resource_sample = Some(sample);
                }
            }
        }
    }

    fn record_measured(&mut self, time: DateTime<Utc>, measured: MeasuredMemory) {
        let bytes = if self.is_on_gpu() { measured.gpu_bytes } else { measured.resident_bytes };
        self.is_measured_on_whole_device |= measured.is_whole_gpu;
        self.measured_history.push((self.seconds_since_creation(time), bytes.map_or(f64::NAN, |bytes| bytes as f64)));
    }

    fn record_allocated(&mut self, time: DateTime<Utc>, memory: Usage) {
        self.allocated_history.push((self.seconds_since_creation(time), memory.total_bytes() as f64));
        self.memory = memory;
    }

    fn add_round(&mut self, round: Round) {
        if let Some((metric, score)) = self.metrics().first().zip(round.valid.first().copied().flatten()) {
            let is_better_than = |best: f64| if metric.higher_is_better() { score > best } else { score < best };
            if self.best_so_far.is_none_or(|(_, best)| is_better_than(best)) {
                self.best_so_far = Some((round.round, score));
            }
        }
        Rc::make_mut(&mut self.rounds).push(round);
    }

    fn seconds_since_creation(&self, time: DateTime<Utc>) -> f64 {
        (time - self.record.created).as_seconds_f64().max(0.0)
    }
}
