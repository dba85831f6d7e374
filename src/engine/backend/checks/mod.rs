//! Checks that a device trains the expected models. Both `hothouse doctor` and the tests run these checks.

pub mod cases;
mod contributions;
pub mod factors;
pub mod graph;
pub mod objective_cases;
pub mod products;
pub mod scoring;
mod sparse;
pub mod streaming;
pub mod table;
pub mod targets;
pub mod top_items;

use serde::Serialize;

use super::Session;
use super::cpu::Cpu;
use crate::config::Config;
use crate::data::Dataset;
use crate::engine::memory::{Ledger, StreamingPolicy, Usage};
use crate::engine::progress::{
    MatrixProductsReport, Observer, PoolReport, Progress, ReadyReport, Round, TrainingOutcome,
};
use crate::engine::trees::binning::{Layout, Page};
use crate::engine::trees::device::{Binner, BoostingDevice, DeviceTuning, Summariser, SummaryShape};
use crate::engine::trees::sizes::BufferSizes;
use crate::engine::trees::{self, Model};
use crate::support::error::Result;
use cases::BoostingCase;

/// The result of one check.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub name: String,
    pub passed: bool,
    pub model_hash: Option<String>,
    pub problem: Option<String>,
}

impl Check {
    /// `outcome` is `Ok(None)` for a pass, or else a description of the problem. An error also fails the check.
    fn new(name: &str, outcome: Result<Option<String>>) -> Self {
        let problem = outcome.unwrap_or_else(|error| Some(error.to_string()));
        Self { name: name.into(), passed: problem.is_none(), model_hash: None, problem }
    }
}

impl Session {
    /// Lazily runs each check whose name contains `name_filter`.
    pub fn run_checks(&self, name_filter: &str) -> impl Iterator<Item = Check> {
        let (device, is_gpu) = (self.device(), self.is_gpu());
        let is_selected = move |name: &str| name.to_lowercase().contains(&name_filter.to_lowercase());
        let tree_cases = cases::all().into_iter().filter(move |case| is_selected(case.name));
        let factor_cases = factors::cases().into_iter().filter(move |case| is_selected(&case.name));
        let product_cases = products::CASES.iter().filter(move |case| is_selected(case.name));
        let streaming_cases = streaming::cases().into_iter().filter(move |case| is_gpu && is_selected(&case.name()));
        // Yields one item if the check is selected, and otherwise none.
        let if_selected = move |name: &str| is_selected(name).then_some(()).into_iter();
        tree_cases
            .map(move |case| check(device, &case))
            .chain(if_selected(scoring::NAME).map(move |()| scoring::check(self)))
            .chain(if_selected(contributions::NAME).map(move |()| contributions::check(self)))
            .chain(factor_cases.map(move |case| factors::check(device, &case)))
            .chain(if_selected(top_items::NAME).map(move |()| top_items::check(device)))
            .chain(if_selected(graph::NAME).map(move |()| graph::check(device)))
            .chain(product_cases.map(move |case| products::check(device, case)))
            .chain(streaming_cases.map(move |case| case.check(device)))
    }
}

/// A finished training run, with the progress that it reported.
pub struct TrainedRun {
    pub model: Model,
    pub outcome: TrainingOutcome,
    pub progress_log: RecordedProgress,
}

/// An observer that keeps what a run reports.
#[derive(Default)]
pub struct RecordedProgress {
    /// The report that is sent when preparation has finished, before the first round.
    pub preparation_report: Option<ReadyReport>,
    /// Each round's report, with its time set to 0 so that the reports of two runs can be compared.
    pub rounds: Vec<Round>,
    pub matrix_products: Vec<MatrixProductsReport>,
    /// The histogram pool and the memory usage, as of the last round.
    pub histogram_pool: PoolReport,
    pub memory_usage: Usage,
}

impl Observer for RecordedProgress {
    fn report(&mut self, progress: Progress) {
        match progress {
            Progress::Ready(ready) => self.preparation_report = Some(ready),
            Progress::Round(round) => self.rounds.push(Round { seconds: 0.0, ..round }),
            Progress::ResourceSample(sample) => (self.histogram_pool, self.memory_usage) = (sample.pool, sample.memory),
            Progress::MatrixProducts(products) => self.matrix_products.push(products),
            Progress::Preparing { .. } | Progress::MeasuredMemory(_) | Progress::Ranks(_) => {}
        }
    }

    fn should_stop(&self) -> bool {
        false
    }
}

/// Wraps a device, overriding its tuning parameters, such as the number of rows in a page (a block of binned rows).
pub struct WithTuning<'a>(pub &'a dyn BoostingDevice, pub DeviceTuning);

impl BoostingDevice for WithTuning<'_> {
    fn buffer_sizes(&self) -> &'static dyn BufferSizes {
        self.0.buffer_sizes()
    }

    fn tuning(&self) -> DeviceTuning {
        self.1
    }

    fn summariser(&self, ledger: &Ledger, shape: SummaryShape) -> Result<Box<dyn Summariser>> {
        self.0.summariser(ledger, shape)
    }

    fn binner(&self, ledger: &Ledger, layout: &Layout, pages: &[Page]) -> Result<Box<dyn Binner>> {
        self.0.binner(ledger, layout, pages)
    }
}

/// Trains trees on `device`, and keeps the progress that they report.
pub fn train_and_record(device: &dyn BoostingDevice, data: &Dataset, config: &Config) -> Result<TrainedRun> {
    let mut progress_log = RecordedProgress::default();
    let ledger = Ledger::new(config.memory.budget.unwrap_or(u64::MAX));
    let (model, outcome) = trees::train(device, &ledger, data, &config.tree_params(), &mut progress_log)?;
    Ok(TrainedRun { model, outcome, progress_log })
}

/// Trains the case on `device`, with the case's limits on the number of histograms held at once and on the rows in a
/// page. Compares the result with that of a CPU run that has neither limit.
pub fn check(device: &dyn BoostingDevice, case: &BoostingCase) -> Check {
    let data = case.table().dataset();
    let mut limited_config = case.config.clone();
    limited_config.memory.histogram_slots = case.histogram_slots;
    let mut tuning = device.tuning();
    tuning.page_rows = case.page_rows.unwrap_or(tuning.page_rows);
    if case.interleaves_nodes {
        tuning.min_interleaved_rows = 0;
    }
    let runs = train_and_record(&WithTuning(device, tuning), &data, &limited_config)
        .and_then(|run| Ok((run, train_and_record(&Cpu, &data, &case.config)?)));
    let model_hash = runs.as_ref().ok().map(|(run, _)| run.model.hash());
    let must_stream_from_host = tuning.streaming_policy == StreamingPolicy::Always;
    let problem = runs.map(|(run, reference)| {
        if must_stream_from_host && run.progress_log.memory_usage.streaming.is_none() {
            Some("the bins were not streamed".into())
        } else {
            describe_difference(case, &run, &reference)
        }
    });
    Check { model_hash, ..Check::new(case.name, problem) }
}

fn describe_difference(case: &BoostingCase, run: &TrainedRun, reference: &TrainedRun) -> Option<String> {
    // A slot of the pool holds one node's histogram. A case that limits the slots must make the pool evict a parent's
    // histogram. `rebuilds` counts the times that this prevented histogram subtraction.
    let limits_slots = case.histogram_slots > 0;
    let pool = &run.progress_log.histogram_pool;
    let has_recycled_slots = pool.rebuilds > 0 && pool.slots <= case.histogram_slots;
    let mut round_pairs = run.progress_log.rounds.iter().zip(&reference.progress_log.rounds);
    if let Some((device_round, cpu_round)) = round_pairs.find(|(device_round, cpu_round)| device_round != cpu_round) {
        let scores = |round: &Round| round.train.iter().chain(&round.valid).flatten().copied().collect::<Vec<_>>();
        Some(format!(
            "round {} scored {:?}, but {:?} on the CPU",
            device_round.round,
            scores(device_round),
            scores(cpu_round)
        ))
    } else if run.model != reference.model || run.outcome.best_round != reference.outcome.best_round {
        Some("the trees differ from the CPU's".into())
    } else if !run.model.hash().starts_with(case.hash_prefix) {
        Some(format!("the model's hash should start with {}", case.hash_prefix))
    } else if limits_slots && !has_recycled_slots {
        Some("the pool did not recycle its slots".into())
    } else {
        None
    }
}
