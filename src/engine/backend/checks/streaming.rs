//! Checks streamed runs, which keep some data in host memory, against in-core runs, which keep it all on the device.
//! Only a GPU streams.

use super::{Check, WithTuning, cases, factors, train_and_record};
use crate::config::Feedback::{Explicit, Implicit};
use crate::config::{Config, ModelKind};
use crate::engine::backend::cpu::Cpu;
use crate::engine::backend::{Device, cuda, outline_table};
use crate::engine::memory::{Footprint, StreamingPolicy, Usage};
use crate::engine::recommenders::{self, DeviceBudget, InteractionsOutline};
use crate::engine::trees::device::DeviceTuning;
use crate::support::error::Result;

/// The names of the tree cases that are run as [`StreamingCase::HalfResident`]. Together they cover every kind of pass
/// over the rows, and every way of storing bin indices.
const HALF_RESIDENT_CASE_NAMES: [&str; 9] = [
    "logistic, by level",
    "softmax, by best leaf",
    "deep trees in 4 histogram slots",
    "70 columns, in pages",
    "sparse and bundled columns",
    "sparse columns, counted, in pages",
    "objective: quantile, monotone, sparse",
    "objective: Poisson with exposure",
    "objective: LambdaRank",
];

pub enum StreamingCase {
    /// Trees that are forced to stream. The table is binned on the device. About half of the binned table stays there,
    /// and the rest is moved to the host.
    HalfResident(cases::BoostingCase),
    /// Trees trained under two memory budgets: the smallest possible, and one that holds most of the binned table.
    Budgeted(cases::BoostingCase),
    /// ALS. The array has the numbers of users and items, which replace the case's own.
    Als([usize; 2], factors::FactorizationCase),
}

pub fn cases() -> Vec<StreamingCase> {
    let half_resident = cases::all()
        .into_iter()
        .filter(|case| HALF_RESIDENT_CASE_NAMES.contains(&case.name))
        .map(StreamingCase::HalfResident);
    // Each shape is `[users, items]`. The interactions are streamed one page at a time. With these shapes, some users
    // or items have so many interactions in one page that the GPU divides the work for each of them.
    let (tall, wide) = ([13_000, 200], [200, 13_000]);
    let als = [(tall, Implicit, 128), (tall, Explicit, 7), (wide, Implicit, 20), (wide, Explicit, 200)];
    let als = als.map(|(shape, feedback, factor_count)| {
        StreamingCase::Als(shape, factors::FactorizationCase::new(ModelKind::Als, feedback, factor_count))
    });
    half_resident.chain([StreamingCase::Budgeted(case_dominated_by_binned_table())]).chain(als).collect()
}

/// A two-class case whose binned table takes more memory than everything else.
pub fn case_dominated_by_binned_table() -> cases::BoostingCase {
    cases::BoostingCase::without_hash("binned to the host, within a budget", /* classes */ 2).with(|case| {
        case.table_spec.rows = 40_000;
        case.table_spec.numeric_column_count = 130;
        case.table_spec.category_level_counts = &[3, 400];
        case.sparse_column_count = 60;
        case.config.model.max_bins = 16;
        case.config.model.rounds = 2;
    })
}

impl StreamingCase {
    pub fn name(&self) -> String {
        match self {
            Self::HalfResident(case) | Self::Budgeted(case) => format!("streamed: {}", case.name),
            Self::Als([users, items], case) => {
                format!("streamed: {}, more {}", case.name, if users > items { "users" } else { "items" })
            }
        }
    }

    pub(in crate::engine::backend) fn check(&self, device: &dyn Device) -> Check {
        match self {
            Self::HalfResident(case) => {
                let streaming_device =
                    WithTuning(device, DeviceTuning { streaming_policy: StreamingPolicy::Always, ..device.tuning() });
                Check { name: self.name(), ..super::check(&streaming_device, case) }
            }
            Self::Budgeted(case) => Check::new(&self.name(), check_trees_within_budgets(device, case)),
            Self::Als(shape, case) => Check::new(&self.name(), check_als_against_in_core(device, *shape, &case.config)),
        }
    }
}

/// Trains under a minimal and a nearly sufficient memory budget, and describes the first problem found, if any.
fn check_trees_within_budgets(device: &dyn Device, case: &cases::BoostingCase) -> Result<Option<String>> {
    let (data, mut config) = (case.table().dataset(), case.config.clone());
    let reference = train_and_record(&Cpu, &data, &config)?.model;
    let dimensions = outline_table(&data, &config.tree_params(), /* on_progress */ &mut |_| Ok(()))?;
    // With 0 bytes available, each policy gives its smallest memory plan.
    let [min_bytes, in_core_bytes] = [StreamingPolicy::IfOutOfMemory, StreamingPolicy::Never].map(|streaming_policy| {
        dimensions.footprint_with_policy(streaming_policy, device.buffer_sizes(), &config.tree_params(), 0).bytes()
    });
    for budget in [min_bytes, in_core_bytes - in_core_bytes / 16] {
        config.memory.budget = Some(budget);
        let run = train_and_record(device, &data, &config)?;
        let plan = dimensions.footprint(device.buffer_sizes(), &config.tree_params(), budget);
        let difference = (run.model != reference).then(|| "the trees differ from the CPU's".into());
        if let Some(problem) = difference.or_else(|| plan_violation(&run.progress_log.memory_usage, &plan)) {
            return Ok(Some(problem));
        }
    }
    Ok(None)
}

/// Trains streamed ALS twice, with the smallest budget and with one just too small for an in-core run. Compares both
/// models with the in-core model.
fn check_als_against_in_core(
    device: &dyn Device,
    [users, items]: [usize; 2],
    config: &Config,
) -> Result<Option<String>> {
    let (interactions, mut config) =
        (factors::synthetic_interactions(users, items, config.model.feedback), config.clone());
    // Early stopping makes the run also keep the best round's factors.
    config.eval.every = 1;
    config.eval.early_stopping = 5;
    let (in_core_model, in_core_outcome, _) = factors::train_and_record(device, &interactions, &config)?;
    let dimensions = InteractionsOutline::of(&interactions);
    let plan = |config: &Config, streaming_policy, available_bytes| {
        let device_budget = DeviceBudget {
            memory_model: &cuda::factors::sizes::CudaFactorSizes,
            streaming_policy,
            free_bytes: available_bytes,
        };
        recommenders::footprint(&dimensions, &config.recommender_params(), device_budget)
    };
    // With 0 bytes available, each policy gives its smallest memory plan.
    let [min_bytes, in_core_bytes] = [StreamingPolicy::IfOutOfMemory, StreamingPolicy::Never]
        .map(|streaming_policy| plan(&config, streaming_policy, 0).bytes());
    let mut previous_model = None;
    for budget in [min_bytes, in_core_bytes - 1] {
        config.memory.budget = Some(budget);
        let (model, outcome, progress_log) = factors::train_and_record(device, &interactions, &config)?;
        let problem = factors::describe_disagreement((&model, &outcome), (&in_core_model, &in_core_outcome), "in core")
            .or_else(|| {
                plan_violation(&progress_log.memory_usage, &plan(&config, StreamingPolicy::IfOutOfMemory, budget))
            })
            .or_else(|| {
                previous_model
                    .filter(|previous_model| *previous_model != model)
                    .map(|_| "the budget changed the model".into())
            });
        if problem.is_some() {
            return Ok(problem);
        }
        previous_model = Some(model);
    }
    Ok(None)
}

/// Describes the problem if the run did not stream, or used more memory than its plan predicted.
fn plan_violation(usage: &Usage, plan: &Footprint) -> Option<String> {
    let follows_plan = usage.streaming.is_some() && usage.peak_bytes <= plan.bytes();
    (!follows_plan).then(|| format!("the run held {usage:?}, but its plan was {plan:?}"))
}
