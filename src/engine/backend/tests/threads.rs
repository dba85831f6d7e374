//! Tests that results on the CPU do not depend on the number of threads, although the division of the work does.

use rayon::ThreadPoolBuilder;

use crate::config::{Feedback, ModelKind};
use crate::engine::backend::checks::{WithTuning, cases, factors, train_and_record};
use crate::engine::backend::cpu::Cpu;
use crate::engine::trees::device::{BoostingDevice, DeviceTuning};

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[test]
fn model_hashes_are_the_same_on_any_number_of_threads() {
    let case_names = ["softmax, by best leaf", "L1, minimum gain and counted rows", "sparse and bundled columns"];
    let all_cases = cases::all();
    for name in case_names {
        let case = all_cases.iter().find(|case| case.name == name).unwrap();
        for threads in [1, 7] {
            let hash = on_threads(threads, || {
                train_and_record(&Cpu, &case.table().dataset(), &case.config).unwrap().model.hash()
            });
            assert!(hash.starts_with(case.hash_prefix), "{name}, on {threads} threads");
        }
    }
}

#[test]
fn factors_and_their_losses_are_the_same_on_any_number_of_threads() {
    let interactions = factors::synthetic_interactions(/* users */ 410, /* items */ 390, Feedback::Implicit);
    for kind in [ModelKind::Als, ModelKind::Bpr] {
        let mut config = factors::FactorizationCase::new(kind, Feedback::Implicit, /* factors */ 43).config;
        config.model.rounds = 2;
        let train = || {
            factors::train_and_record(&Cpu, &interactions, &config)
                .map(|(model, outcome, _)| (model, outcome.train))
                .unwrap()
        };
        assert!(on_threads(1, train) == on_threads(7, train), "{kind:?}");
    }
}

#[test]
fn sparse_histograms_do_not_depend_on_the_number_of_threads() {
    let mut case = cases::BoostingCase::with_class_count(cases::NO_CLASSES);
    case.table_spec.rows = 70_000;
    case.table_spec.numeric_column_count = 1;
    case.table_spec.category_level_counts = &[];
    case.sparse_column_count = 70;
    case.config.model.rounds = 2;
    case.config.model.min_child_rows = 5;
    let table = case.table();
    // This divides the rows into several pages, which are blocks of rows that are processed together.
    let paged_tuning = DeviceTuning { page_rows: 30_000, ..Cpu.tuning() };
    let train = || train_and_record(&WithTuning(&Cpu, paged_tuning), &table.dataset(), &case.config).unwrap().model;
    assert!(on_threads(1, train) == on_threads(7, train));
}
