//! Runs that are made to stream, against those that are not. Only a GPU streams.

use super::{Check, Retrained, cases, record};
use crate::backend::cpu::Cpu;
use crate::backend::{Device, outline_table};
use crate::error::Result;
use crate::memory::Streams;
use crate::trees::device::Habits;

/// Between them they have every kind of pass, and every kind of bins.
const HALF_RESIDENT: [&str; 9] = [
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

pub enum Case {
    /// Binned on the device, and moved to the host.
    HalfResident(cases::Case),
    /// Within a budget that the bins are larger than, and one that holds most of them.
    Budgeted(cases::Case),
}

pub fn cases() -> Vec<Case> {
    let halves = cases::all().into_iter().filter(|case| HALF_RESIDENT.contains(&case.name)).map(Case::HalfResident);
    halves.chain([Case::Budgeted(mostly_bins())]).collect()
}

/// Its bins take more than all else.
pub fn mostly_bins() -> cases::Case {
    cases::Case::new("binned to the host, within a budget", "", 2).with(|case| {
        (case.recipe.rows, case.recipe.numbers, case.recipe.categories) = (20_000, 130, &[3, 400]);
        (case.sparse_columns, case.config.model.max_bins, case.config.model.rounds) = (60, 16, 2);
    })
}

impl Case {
    pub fn name(&self) -> String {
        match self {
            Self::HalfResident(case) | Self::Budgeted(case) => format!("streamed: {}", case.name),
        }
    }

    pub(in crate::backend) fn check(&self, device: &dyn Device) -> Check {
        let check = match self {
            Self::HalfResident(case) => {
                super::check(&Retrained(device, Habits { streams: Streams::Always, ..device.habits() }), case)
            }
            Self::Budgeted(case) => {
                let problem = within_budgets(device, case).unwrap_or_else(|error| Some(error.to_string()));
                Check { name: String::new(), passed: problem.is_none(), model_hash: None, problem }
            }
        };
        Check { name: self.name(), ..check }
    }
}

fn within_budgets(device: &dyn Device, case: &cases::Case) -> Result<Option<String>> {
    let (data, mut config) = (case.table().dataset(), case.config.clone());
    let (reference, outline) =
        (record(&Cpu, &data, &config)?.model, outline_table(&data, config.model.max_bins, &mut |_| Ok(()))?);
    let [least, in_core] = [Streams::IfShort, Streams::Never]
        .map(|streams| outline.footprint_if(streams, device.sizes(), &config, 0).bytes());
    for budget in [least, in_core - in_core / 16] {
        config.memory.budget = Some(budget);
        let (run, plan) = (record(device, &data, &config)?, outline.footprint(device.sizes(), &config, budget));
        let memory = run.reported.memory;
        if run.model != reference {
            return Ok(Some("the trees differ from the CPU's".into()));
        } else if memory.streaming.is_none() || memory.peak_bytes > plan.bytes() {
            return Ok(Some(format!("the run held {memory:?}, but its plan was {plan:?}")));
        }
    }
    Ok(None)
}
