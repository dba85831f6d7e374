//! Tests that distributed training gives the same trees and scores as a single process. Here each MPI rank is a thread.
//! `run_on_simulated_ranks` takes one weight for each rank, and divides the rows in those proportions.

use super::observers::{MemoryHog, StopAfterRounds};
use crate::cluster::{Communicator, run_on_simulated_ranks};
use crate::config::Objective;
use crate::data::{Batch, BatchSource, Dataset, MpiRankRows, RowUse};
use crate::engine::backend::checks::cases::{self, BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::table::Table;
use crate::engine::backend::checks::{RecordedProgress, TrainedRun, WithTuning, train_and_record};
use crate::engine::backend::cpu::Cpu;
use crate::engine::memory::{Ledger, StreamingPolicy};
use crate::engine::progress::{Observer, StopReason};
use crate::engine::trees::device::{BoostingDevice, DeviceTuning};
use crate::support::error::{Error, Result};

/// A table whose scans skip the other ranks' rows.
struct RankTable {
    table: Table,
    rows: MpiRankRows,
}

impl BatchSource for RankTable {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        let (mut train_rows_seen, mut valid_rows_seen) = (0, 0);
        self.table.scan(&mut |batch, row_uses| {
            let use_on_rank = |&row_use: &RowUse| {
                // This rank owns a range of positions among the training rows, and another among the validation rows.
                let (owned_range, rows_seen) = match row_use {
                    RowUse::Train => (&self.rows.train, &mut train_rows_seen),
                    RowUse::Valid => (&self.rows.valid, &mut valid_rows_seen),
                    RowUse::Skipped => return RowUse::Skipped,
                };
                let is_owned = owned_range.contains(&*rows_seen);
                *rows_seen += 1;
                if is_owned { row_use } else { RowUse::Skipped }
            };
            visit(batch, &Vec::from_iter(row_uses.iter().map(use_on_rank)))
        })
    }

    fn rank_rows(&self) -> Option<MpiRankRows> {
        Some(self.rows.clone())
    }
}

fn dataset_for_rank(table: &Table, communicator: &Communicator) -> Result<Dataset> {
    let data = table.dataset();
    let rank_rows =
        MpiRankRows::new(communicator, [data.train_targets.len(), data.valid_targets.len()], data.queries.as_deref())?;
    Ok(Dataset { source: Box::new(RankTable { table: table.clone(), rows: rank_rows }), ..data })
}

#[track_caller]
fn assert_ranks_match(name: &str, rank_results: Vec<Result<TrainedRun>>, single_process: &TrainedRun) {
    for rank_result in rank_results {
        let TrainedRun { model, outcome, progress_log } = rank_result.unwrap();
        assert_eq!(progress_log.rounds, single_process.progress_log.rounds, "{name}");
        assert!(model == single_process.model, "{name}");
        assert_eq!(
            (&outcome.baseline, &outcome.warnings),
            (&single_process.outcome.baseline, &single_process.outcome.warnings),
            "{name}"
        );
    }
}

/// Checks that a single process gives each case's recorded model hash, and that every rank gives the same model.
fn every_case_gives_its_hash(open_device: fn() -> Box<dyn BoostingDevice>) {
    let rank_weights = [&[1, 1][..], &[5, 0, 2], &[0, 1, 40], &[9, 4, 0]].into_iter().cycle();
    for (case, mut rank_weights) in cases::all().into_iter().zip(rank_weights) {
        let mut table = case.table();
        if let Some(queries) = &mut table.queries {
            // Make each query's rows contiguous, and number the queries in order, as loading does. A row's query is the
            // integer square root of its index, so the queries have different lengths.
            *queries = Vec::from_iter((0..queries.len() as u32).map(u32::isqrt));
            table.row_uses =
                queries.iter().map(|query| if *query < 60 { RowUse::Train } else { RowUse::Valid }).collect();
            rank_weights = &[3, 1, 2];
        }
        let single_process = train_and_record(&Cpu, &table.dataset(), &case.config).unwrap();
        // A ranking case has just had its queries changed, so its recorded hash does not apply.
        assert!(table.queries.is_some() || single_process.model.hash().starts_with(case.hash_prefix));
        let rank_results = run_on_simulated_ranks(rank_weights, |communicator| {
            // Only the last rank gets the case's limit on the histograms held at once. The other ranks have the default
            // (0), and must still expand the same nodes at the same time as that rank.
            let (device, mut config) = (open_device(), case.config.clone());
            config.memory.histogram_slots =
                if communicator.rank() + 1 == communicator.rank_count() { case.histogram_slots } else { 0 };
            let tuning =
                DeviceTuning { page_rows: case.page_rows.unwrap_or(device.tuning().page_rows), ..device.tuning() };
            // If the device is a GPU, the first rank keeps its rows in host memory and streams them to the GPU.
            let tuning = DeviceTuning {
                streaming_policy: if communicator.rank() == 0 {
                    StreamingPolicy::Always
                } else {
                    tuning.streaming_policy
                },
                ..tuning
            };
            train_and_record(&WithTuning(&*device, tuning), &dataset_for_rank(&table, communicator)?, &config)
        });
        assert_ranks_match(case.name, rank_results, &single_process);
    }
}

#[test]
fn every_case_gives_its_hash_on_cpus() {
    every_case_gives_its_hash(|| Box::new(Cpu));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_case_gives_its_hash_on_a_shared_gpu() {
    every_case_gives_its_hash(|| Box::new(super::first_gpu()));
}

#[test]
fn unseen_levels_are_counted_over_all_the_ranks() {
    let mut case = BoostingCase::with_class_count(NO_CLASSES);
    case.table_spec.rows = 200;
    // One categorical column with far more levels than rows, so that validation has levels that training lacks.
    case.table_spec.category_level_counts = &[2000];
    let mut table = case.table();
    table.row_uses = (0..200).map(|row| [RowUse::Train, RowUse::Valid][row % 2]).collect();
    let warnings = |run: Result<TrainedRun>| run.unwrap().progress_log.preparation_report.unwrap().warnings;
    let single_process = warnings(train_and_record(&Cpu, &table.dataset(), &case.config));
    assert!(single_process[0].text.contains("no training row has"), "{single_process:?}");
    for rank_result in run_on_simulated_ranks(&[1, 0, 2], |communicator| {
        train_and_record(&Cpu, &dataset_for_rank(&table, communicator)?, &case.config)
    }) {
        assert_eq!(warnings(rank_result), single_process);
    }
}

#[test]
fn non_contiguous_queries_are_refused() {
    let table = BoostingCase::for_objective(Objective::Lambdarank).table();
    for rank_result in run_on_simulated_ranks(&[1, 1], |communicator| dataset_for_rank(&table, communicator).map(drop))
    {
        assert!(matches!(rank_result, Err(Error::Input(message)) if message.contains("Sort the table by data.query")));
    }
}

#[test]
fn all_ranks_keep_their_finished_rounds_when_one_stops_or_runs_out_of_memory() {
    // With one column per tree, a few rounds pass before a tree is large enough to need more histogram memory.
    let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    let model = &mut config.model;
    model.rounds = 30;
    model.max_depth = 0;
    model.colsample = 0.1;
    model.min_child_weight = Some(20.0);
    config.eval.every = 100;
    table_spec.rows = 3000;
    let table = table_spec.generate_table();
    for intended_reason in [StopReason::Stopped, StopReason::OutOfMemory] {
        // Try seeds until one run ends in the intended way. Rank 1 is the one that stops or runs out of memory.
        // `MemoryHog` takes all of that rank's free memory after the first round.
        let mut interrupted_runs = (0..8).filter_map(|seed| {
            config.seed = seed;
            let rank_results = run_on_simulated_ranks(&[1; 3], |communicator| {
                let ledger = Ledger::new(1 << 30);
                let observer: &mut dyn Observer = match (communicator.rank(), intended_reason) {
                    (1, StopReason::Stopped) => &mut StopAfterRounds(1),
                    (1, _) => &mut MemoryHog::new(&ledger),
                    _ => &mut RecordedProgress::default(),
                };
                crate::engine::trees::train(
                    &Cpu,
                    &ledger,
                    &dataset_for_rank(&table, communicator)?,
                    &config.tree_params(),
                    observer,
                )
            });
            let rank_results = Vec::from_iter(rank_results.into_iter().map(Result::unwrap));
            let (_, first_outcome) = &rank_results[0];
            (first_outcome.stop_reason == intended_reason).then(|| (config.clone(), rank_results))
        });
        let (mut shorter_config, rank_results) = interrupted_runs.next().unwrap();
        let (_, first_outcome) = &rank_results[0];
        shorter_config.model.rounds = first_outcome.rounds;
        let single_process = train_and_record(&Cpu, &table.dataset(), &shorter_config).unwrap();
        for (model, outcome) in &rank_results {
            assert!(
                *model == single_process.model && outcome.stop_reason == intended_reason && outcome.rounds < 30,
                "{outcome:?}"
            );
            assert_eq!(outcome.valid, single_process.outcome.valid);
        }
        assert!(
            intended_reason == StopReason::Stopped || first_outcome.warnings[0].text.starts_with("rank 1: "),
            "{first_outcome:?}"
        );
    }
}
