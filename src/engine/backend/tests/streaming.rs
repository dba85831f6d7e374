//! Tests streaming, in which data that does not fit on the GPU stays in host memory and is copied to the GPU one
//! page (block of rows) at a time. Only the tests that train need a GPU. The others just plan memory.

use std::collections::VecDeque;

use crate::config::Config;
use crate::data::Dataset;
use crate::engine::backend::checks::streaming::{self, StreamingCase};
use crate::engine::backend::checks::{RecordedProgress, factors, train_and_record};
use crate::engine::backend::cpu::Cpu;
use crate::engine::backend::cuda::trees::sizes::CudaSizes;
use crate::engine::backend::{cuda, outline_table};
use crate::engine::memory::{Footprint, Ledger, Purpose, StreamingPolicy};
use crate::engine::recommenders::{self, DeviceBudget, InteractionsOutline};
use crate::engine::rounds::Checkpointing;
use crate::engine::trees::{self, BinnedTable, TableOutline};
use crate::support::binary_io::{BinaryRead, BinaryWrite};
use crate::support::error::Result;

fn table_dimensions(data: &Dataset, config: &Config) -> TableOutline {
    outline_table(data, &config.tree_params(), /* on_progress */ &mut |_| Ok(())).unwrap()
}

/// Checks that the plan fits every budget from the minimum up, and streams exactly when an in-core run (one with all
/// its data on the GPU) does not fit. `footprint_for` gives the memory plan for a policy and a budget.
fn check_budgets(footprint_for: impl Fn(StreamingPolicy, u64) -> Footprint) {
    // With a budget of 0, the planner returns the smallest plan that the policy allows.
    let [min_bytes, in_core_bytes] = [StreamingPolicy::IfOutOfMemory, StreamingPolicy::Never]
        .map(|policy| footprint_for(policy, /* budget */ 0).bytes());
    // Streaming must save at least a sixteenth of the memory.
    assert!(min_bytes < in_core_bytes - in_core_bytes / 16, "{min_bytes} streamed, and {in_core_bytes} in core");
    // Try 40 evenly spaced budgets, from the minimum to just under what an in-core run needs.
    let streaming_plans =
        Vec::from_iter((0..40).map(|step| min_bytes + (in_core_bytes - min_bytes) * step / 40).map(|budget| {
            let plan = footprint_for(StreamingPolicy::IfOutOfMemory, budget);
            // Only a plan that streams has ring buffers for the pages. They are counted under `Purpose::Buffers`.
            assert!(plan.bytes() <= budget && plan.bytes_by_purpose[&Purpose::Buffers] > 0, "{budget}: {plan:?}");
            plan.streaming().unwrap()
        }));
    let (at_smallest_budget, at_largest_budget) = (streaming_plans[0], streaming_plans[39]);
    assert!(
        at_smallest_budget.resident_pages < at_largest_budget.resident_pages
            && at_largest_budget.resident_pages < at_largest_budget.pages,
        "{streaming_plans:?}"
    );
    // A larger budget means less copying. With the smallest, a round copies the pinned host data more than once.
    assert!(
        at_largest_budget.bytes_copied_per_round < at_smallest_budget.bytes_copied_per_round
            && at_smallest_budget.bytes_copied_per_round > at_smallest_budget.pinned_bytes,
        "{streaming_plans:?}"
    );
    assert_eq!(footprint_for(StreamingPolicy::IfOutOfMemory, in_core_bytes).streaming(), None);
}

#[test]
fn bins_are_streamed_only_when_they_do_not_fit() {
    let case = streaming::case_dominated_by_binned_table();
    let dimensions = table_dimensions(&case.table().dataset(), &case.config);
    check_budgets(|policy, available_bytes| {
        dimensions.footprint_with_policy(policy, &CudaSizes, &case.config.tree_params(), available_bytes)
    });
    let smallest_plan = dimensions.footprint(&CudaSizes, &case.config.tree_params(), /* available_bytes */ 0);
    // Most of the data is in pinned host memory, so the GPU needs under three quarters as much as the host.
    assert!(smallest_plan.bytes() < smallest_plan.streaming().unwrap().pinned_bytes * 3 / 4, "{smallest_plan:?}");
    // The CPU never streams.
    let cpu_sizes = trees::device::BoostingDevice::buffer_sizes(&Cpu);
    assert_eq!(dimensions.footprint(cpu_sizes, &case.config.tree_params(), /* available_bytes */ 0).streaming(), None);
}

#[test]
fn als_is_streamed_only_when_it_does_not_fit() {
    for case in streaming::cases() {
        let StreamingCase::Als([users, items], factors::FactorizationCase { config, .. }) = case else { continue };
        let dimensions = InteractionsOutline::of(&factors::synthetic_interactions(users, items, config.model.feedback));
        check_budgets(|policy, available_bytes| {
            let device_budget = DeviceBudget {
                memory_model: &cuda::factors::sizes::CudaFactorSizes,
                streaming_policy: policy,
                free_bytes: available_bytes,
            };
            recommenders::footprint(&dimensions, &config.recommender_params(), device_budget)
        });
    }
}

/// The self-checks are the cases that `hothouse doctor` runs.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn streamed_self_checks_pass_on_a_gpu() {
    let gpu = super::first_gpu();
    let failed_checks =
        Vec::from_iter(streaming::cases().iter().map(|case| case.check(&gpu)).filter(|check| !check.passed));
    assert!(failed_checks.is_empty(), "{failed_checks:#?}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_shared_binned_table_moves_between_host_and_gpu_as_each_run_needs() {
    let (gpu, case) = (super::first_gpu(), streaming::case_dominated_by_binned_table());
    let (data, mut deep_config) = (case.table().dataset(), case.config.clone());
    deep_config.model.max_depth = 9;
    let dimensions = table_dimensions(&data, &deep_config);
    // The budget is just enough for the shallow trees to train in core, so the deep trees must stream.
    let ledger = Ledger::new(
        dimensions
            .footprint_with_policy(
                StreamingPolicy::Never,
                &CudaSizes,
                &case.config.tree_params(),
                /* available_bytes */ 0,
            )
            .bytes(),
    );
    let binned =
        trees::bin_dataset(&gpu, &ledger, &data, &case.config.tree_params(), &mut RecordedProgress::default()).unwrap();
    for (config, is_streamed) in [(&case.config, false), (&deep_config, true), (&case.config, false)] {
        let mut progress_log = RecordedProgress::default();
        let (model, _) =
            trees::boost(&binned, &data, &config.tree_params(), Checkpointing::default(), &mut progress_log).unwrap();
        assert!(model == train_and_record(&Cpu, &data, config).unwrap().model);
        assert_eq!(progress_log.memory_usage.streaming.is_some(), is_streamed);
    }
}

/// An in-memory queue, from which each write is read back whole.
#[derive(Default)]
struct InMemoryBinaryIo(VecDeque<Vec<u8>>);

impl BinaryWrite for InMemoryBinaryIo {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.push_back(bytes.to_vec());
        Ok(())
    }
}

impl BinaryRead for InMemoryBinaryIo {
    fn get(&mut self, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.0.pop_front().unwrap());
        Ok(())
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn bins_saved_while_in_host_memory_can_be_restored_to_the_host_or_the_gpu() {
    let (gpu, case) = (super::first_gpu(), streaming::case_dominated_by_binned_table());
    let (data, config) = (case.table().dataset(), case.config);
    let dimensions = table_dimensions(&data, &config);
    let (smallest_plan, cpu_model) = (
        dimensions.footprint(&CudaSizes, &config.tree_params(), /* available_bytes */ 0),
        train_and_record(&Cpu, &data, &config).unwrap().model,
    );
    let binned = trees::bin_dataset(
        &gpu,
        &Ledger::new(smallest_plan.bytes()),
        &data,
        &config.tree_params(),
        &mut RecordedProgress::default(),
    )
    .unwrap();
    // The saved table has all the pages, so it is larger than the part that is in pinned host memory.
    assert!(binned.stored_bytes() > smallest_plan.streaming().unwrap().pinned_bytes);
    for budget in [smallest_plan.bytes(), u64::MAX] {
        let (mut saved_bins, mut progress_log) = (InMemoryBinaryIo::default(), RecordedProgress::default());
        binned.write_to(&mut saved_bins).unwrap();
        let restored = BinnedTable::restore(&gpu, &Ledger::new(budget), &data, &mut saved_bins).unwrap();
        let (model, _) =
            trees::boost(&restored, &data, &config.tree_params(), Checkpointing::default(), &mut progress_log).unwrap();
        assert!(model == cpu_model);
        assert_eq!(progress_log.memory_usage.streaming.is_some(), budget < u64::MAX);
    }
}
