//! Tests that the tree grower builds the correct trees, however the work is divided.

use super::objectives::every_objective;
use super::{on_every_device, reference_grower};
use crate::config::Objective;
use crate::data::RowUse;
use crate::engine::backend::checks::cases::{self, BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::table::TableSpec;
use crate::engine::backend::checks::targets::WeightPattern;
use crate::engine::backend::checks::{WithTuning, check, train_and_record};
use crate::engine::trees::device::{BoostingDevice, DeviceTuning};
use crate::engine::trees::initial_state::InitialState;
use crate::support::random::{Purpose, Stream};

on_every_device!(
    every_self_check_passes,
    trees_match_the_reference_grower,
    the_model_is_independent_of_how_the_work_is_divided,
    the_histogram_pool_reports_its_slots_and_evictions,
);

/// The self-checks are the cases that `hothouse doctor` runs.
fn every_self_check_passes(device: &dyn BoostingDevice) {
    let failed_checks: Vec<_> =
        cases::all().iter().map(|case| check(device, case)).filter(|check| !check.passed).collect();
    assert!(failed_checks.is_empty(), "{failed_checks:#?}");
}

fn random_case(seed: u64) -> BoostingCase {
    /// Picks one of `choices` at random. Each call site has its own `draw_index`, so that the picks are independent.
    fn pick<T: Copy>(seed: u64, draw_index: u64, choices: &[T]) -> T {
        choices[Stream::new(seed, Purpose::SyntheticData).draw(draw_index) as usize % choices.len()]
    }
    // Every other case has one of the three commonest objectives, with no weights or constraints.
    let is_simple = seed.is_multiple_of(2);
    let mut case = match is_simple {
        // These class counts select the squared error, logistic and softmax objectives.
        true => BoostingCase::with_class_count([NO_CLASSES, 2, 3][seed as usize % 3]),
        false => every_objective().nth(seed as usize / 2 % every_objective().count()).unwrap(),
    };
    let (classes, refits_leaves) =
        (case.table_spec.classes, case.config.model.objective.is_some_and(Objective::refits_leaves));
    if !is_simple {
        // Objectives that refit their leaves, such as absolute error, have few distinct gradients, so gains often tie.
        // Uneven weights prevent those ties.
        case.weights = (refits_leaves || pick(seed, 10, &[true, false])).then_some(WeightPattern::LogUniform);
        case.config.model.colsample_node = pick(seed, 11, &[1.0, 0.5]);
    }
    let case = case.with(|case| {
        // Few enough rows for each value to have its own bin, which the reference grower assumes.
        let rows = pick(seed, 0, &[12, 60, 150]);
        case.table_spec = TableSpec {
            seed,
            rows,
            numeric_column_count: pick(seed, 1, &[1, 4]),
            category_level_counts: pick(seed, 2, &[&[][..], &[3], &[3, 12]]),
            classes,
            batch_rows: 40,
        };
        case.config.seed = seed;
        let model = &mut case.config.model;
        (model.max_depth, model.max_leaves) = pick(seed, 3, &[(1, 0), (4, 0), (0, 0), (0, 2), (0, 9), (3, 6)]);
        (model.l1, model.l2) = pick(seed, 4, &[(0.0, Some(1.0)), (0.3, Some(0.0)), (0.1, Some(5.0))]);
        (model.min_child_weight, model.min_child_rows) =
            pick(seed, 5, &[(Some(0.0), 1), (Some(1.0), 1), (Some(0.1), 6)]);
        (model.subsample, model.colsample) = pick(seed, 6, &[(1.0, 1.0), (0.7, 1.0), (0.8, 0.6)]);
        (model.max_category_set, model.min_category_rows) = pick(seed, 7, &[(64, Some(1)), (2, Some(3))]);
        model.min_gain = pick(seed, 8, &[0.0, 0.2]);
        let has_random_splits = seed >= 200;
        if has_random_splits {
            (model.random_thresholds, model.random_strength) =
                pick(seed, 14, &[(true, 0.0), (false, 2.0), (true, 0.5)]);
        }
        model.rounds = 3;
        case.config.memory.histogram_slots = pick(seed, 9, &[0, 2, 5]);
    });
    // The constraints below are added only if the table has four numeric columns for them to refer to.
    let is_unconstrained = is_simple || case.table_spec.numeric_column_count < 4;
    // The reference grower ignores monotone constraints when it refits leaves, so those cases get none.
    let case = if is_unconstrained || refits_leaves || pick(seed, 12, &[true, false, false]) {
        case
    } else {
        case.with_monotone_constraints()
    };
    if is_unconstrained || pick(seed, 13, &[true, false]) {
        case
    } else {
        case.with_interaction_constraints(&[&[0, 1], &[1, 3]])
    }
}

fn trees_match_the_reference_grower(device: &dyn BoostingDevice) {
    let mut split_count = 0;
    for seed in 0..260 {
        let case = random_case(seed);
        let (table, BoostingCase { table_spec, config, .. }) = (case.table(), case);
        let data = table.dataset();
        // `rounds_in_flight` is the number of boosting rounds that are queued on the device at once.
        let device = &WithTuning(device, DeviceTuning { rounds_in_flight: 1 + seed as usize % 2, ..device.tuning() });
        let model = train_and_record(device, &data, &config).unwrap().model;
        let training_rows: Vec<_> = (0..table_spec.rows).filter(|&row| table.row_uses[row] == RowUse::Train).collect();
        let initial_state = InitialState::new(&data, &config.tree_params()).unwrap();
        let initial_margins = |row| {
            initial_state
                .labels
                .initial_margins_with_offsets(&initial_state.initial_margins, row..row + 1)
                .unwrap_or(initial_state.initial_margins.clone())
        };
        let mut margins: Vec<_> = (0..training_rows.len()).map(initial_margins).collect();
        let trees_per_round = margins[0].len();
        let tolerance = if initial_state.loss.objective.refits_leaves() { 1e-5 } else { 0.0 };
        let leaf_values_by_tree = model.leaf_values(&table.batch());
        for (round, leaf_values_by_class) in (1..).zip(leaf_values_by_tree.chunks(trees_per_round)) {
            for (class, values) in leaf_values_by_class.iter().enumerate() {
                let expected = reference_grower::leaf_values(&table, &config, &margins, round, class);
                for &(training_row_index, expected) in &expected {
                    let actual = values[training_rows[training_row_index]];
                    let is_close = (actual - expected).abs() <= tolerance * expected.abs().max(1.0);
                    assert!(is_close, "seed {seed}, round {round}, class {class}: {actual}, not {expected}");
                }
                // `expected` lists the rows leaf by leaf, so each change of value marks another leaf and another split.
                split_count +=
                    expected.chunk_by(|(_, value), (_, next_value)| value == next_value).count().saturating_sub(1);
            }
            for (margins, &row) in margins.iter_mut().zip(&training_rows) {
                margins.iter_mut().zip(leaf_values_by_class).for_each(|(margin, values)| *margin += values[row]);
            }
        }
    }
    assert!(split_count > 2000, "only {split_count} splits were compared");
}

fn the_model_is_independent_of_how_the_work_is_divided(device: &dyn BoostingDevice) {
    for (classes, depth, leaves) in [(NO_CLASSES, 9, 0), (3, 6, 0), (2, 0, 60)] {
        let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(classes);
        table_spec.rows = 2500;
        config.model.max_depth = depth;
        config.model.max_leaves = leaves;
        let reference_run = train_and_record(device, &table_spec.generate_table().dataset(), &config).unwrap();
        assert_eq!(reference_run.progress_log.histogram_pool.evictions, 0);
        // `slots` is the number of node histograms that can be held at once. A page is a block of binned rows that are
        // processed together. `speculation_fraction` limits how many nodes leaf-wise growth may expand speculatively,
        // as a fraction of the tree's remaining splits.
        for (slots, batch_rows, page_rows, speculation_fraction) in
            [(4, 77, 700, 1.0), (2, 1000, 5000, 0.01), (13, 2500, 333, 0.5), (1000, 900, 800, 0.5)]
        {
            config.memory.histogram_slots = slots;
            table_spec.batch_rows = batch_rows;
            let device = WithTuning(
                device,
                DeviceTuning { page_rows, speculation_fraction, rounds_in_flight: 3, ..device.tuning() },
            );
            let run = train_and_record(&device, &table_spec.generate_table().dataset(), &config).unwrap();
            assert!(
                run.model == reference_run.model && run.progress_log.rounds == reference_run.progress_log.rounds,
                "{classes} classes in {slots} slots"
            );
            let pool = &run.progress_log.histogram_pool;
            assert!(pool.peak_slots <= slots, "{pool:?}");
            // With few slots there must be rebuilds. A rebuild is a split that could not use histogram subtraction,
            // because its parent's histogram had been evicted.
            assert!(slots > 4 || pool.rebuilds > 0, "{pool:?}");
        }
    }
}

fn the_histogram_pool_reports_its_slots_and_evictions(device: &dyn BoostingDevice) {
    let BoostingCase { table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    let data = table_spec.generate_table().dataset();
    config.model.max_depth = 4;
    let device = &WithTuning(device, DeviceTuning { rounds_in_flight: 2, ..device.tuning() });
    let pool = train_and_record(device, &data, &config).unwrap().progress_log.histogram_pool;
    assert_eq!((pool.slots, pool.peak_slots, pool.evictions, pool.histograms_by_depth), (8, 8, 0, vec![1, 2, 4, 8]));
    // `states` has one letter per slot: `b` if its histogram was built from rows, `s` if by subtraction, and `x` if the
    // slot was taken by evicting another node's histogram.
    assert_eq!(['b', 's'].map(|state| pool.states.matches(state).count()), [4, 4]);

    config.model.max_depth = 8;
    config.memory.histogram_slots = 4;
    let pool = train_and_record(device, &data, &config).unwrap().progress_log.histogram_pool;
    assert!(pool.states.len() == 4 && pool.states.contains('x') && pool.evictions >= pool.rebuilds, "{pool:?}");
}
