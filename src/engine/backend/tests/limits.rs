//! Tests tree training on edge cases of tables and settings.

use super::{on_every_device, predictions};
use crate::data::{RowUse, Values};
use crate::engine::backend::checks::cases::{BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::train_and_record;
use crate::engine::trees::Model;
use crate::engine::trees::device::BoostingDevice;

on_every_device!(
    constant_columns_give_the_mean_and_a_warning,
    one_training_row_and_no_validation_is_enough,
    a_rare_value_and_a_single_missing_value_each_get_a_split,
    one_huge_target_does_not_reduce_the_precision_of_other_rows,
    tiny_hessians_keep_a_separable_problem_finite,
    a_small_budget_is_respected_or_refused,
    a_damaged_model_is_refused,
    limits_that_trees_never_reach_cost_no_memory,
    divergence_keeps_the_best_round_if_there_is_one,
    an_unusable_target_or_column_is_reported,
);

/// A table of one numeric column and only training rows. The config has no sampling, L2 penalty or shrinkage, so that
/// its trees can fit the table exactly.
fn regression_case(rows: usize) -> (super::Table, crate::config::Config) {
    let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    table_spec.rows = rows;
    table_spec.numeric_column_count = 1;
    table_spec.category_level_counts = &[];
    table_spec.batch_rows = 50_000;
    config.model.subsample = 1.0;
    config.model.colsample = 1.0;
    config.model.l2 = Some(0.0);
    config.model.learning_rate = 1.0;
    let mut table = table_spec.generate_table();
    table.row_uses.fill(RowUse::Train);
    (table, config)
}

fn max_error(model: &Model, table: &super::Table) -> f64 {
    predictions(model, table, RowUse::Train).iter().map(|(value, target)| (value[0] - target).abs()).fold(0.0, f64::max)
}

fn constant_columns_give_the_mean_and_a_warning(device: &dyn BoostingDevice) {
    let (mut table, config) = regression_case(4);
    table.targets = vec![1.0, 2.0, 3.0, 10.0];
    let text = Values::Text { codes: vec![0; 4], levels: vec!["same".into()] };
    table.columns = vec![Values::F64(vec![0.0, -0.0, 0.0, 0.0]), Values::F32(vec![f32::NAN; 4]), text];
    let run = train_and_record(device, &table.dataset(), &config).unwrap();
    assert!(predictions(&run.model, &table, RowUse::Train).iter().all(|(value, _)| value[0] == 4.0));
    assert_eq!(
        run.progress_log.preparation_report.unwrap().warnings,
        ["no feature varies across the training rows, so the model predicts a constant"]
    );
}

fn one_training_row_and_no_validation_is_enough(device: &dyn BoostingDevice) {
    let (table, mut config) = regression_case(1);
    config.model.subsample = 0.01;
    config.eval.early_stopping = 1;
    let run = train_and_record(device, &table.dataset(), &config).unwrap();
    // The config has 4 rounds. With no validation rows there is no early stopping, so all of them are kept.
    assert_eq!((run.outcome.best_round, max_error(&run.model, &table), run.outcome.valid), (4, 0.0, vec![]));
}

fn a_rare_value_and_a_single_missing_value_each_get_a_split(device: &dyn BoostingDevice) {
    // Bin edges come from a sample of the rows, or from a column's full list of distinct values if that is short. With
    // this many rows the sample may miss the rare values, so the test passes only if the list is used.
    let (mut table, mut config) = regression_case(600_000);
    let common_value = 1 << 60;
    let (mut with_rare_values, mut with_missing) = (vec![common_value; 600_000], vec![f32::INFINITY; 600_000]);
    table.targets.fill(0.0);
    for rare_index in 1..=8 {
        let row = rare_index * 70_001;
        (with_rare_values[row], table.targets[row]) = (common_value + rare_index as i64, rare_index as f64);
    }
    (with_missing[5], table.targets[5]) = (f32::NAN, -20.0);
    table.columns = vec![Values::I64(with_rare_values), Values::F32(with_missing)];
    config.model.rounds = 1;
    config.model.max_depth = 8;
    assert!(max_error(&train_and_record(device, &table.dataset(), &config).unwrap().model, &table) < 1e-4);
}

fn one_huge_target_does_not_reduce_the_precision_of_other_rows(device: &dyn BoostingDevice) {
    let (mut table, mut config) = regression_case(100_000);
    table.columns = vec![Values::I64((0..100_000).map(|row| if row == 77 { -1 } else { row % 50 }).collect())];
    table.targets = (0..100_000).map(|row| if row == 77 { 1e7 } else { f64::from(row % 50) / 100.0 }).collect();
    config.model.rounds = 1;
    config.model.max_depth = 10;
    let model = train_and_record(device, &table.dataset(), &config).unwrap().model;
    // Leave the huge target's row out when measuring the error.
    table.row_uses[77] = RowUse::Skipped;
    assert!(max_error(&model, &table) < 0.005, "{}", max_error(&model, &table));
}

fn tiny_hessians_keep_a_separable_problem_finite(device: &dyn BoostingDevice) {
    let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(/* classes */ 2);
    table_spec.rows = 400;
    let mut table = table_spec.generate_table();
    table.columns = vec![Values::F64(table.targets.clone())];
    let model = &mut config.model;
    model.rounds = 120;
    model.learning_rate = 1.0;
    model.l2 = Some(0.0);
    model.min_child_weight = Some(0.0);
    let outcome = train_and_record(device, &table.dataset(), &config).unwrap().outcome;
    // The first two metrics are log loss and AUC.
    assert!(outcome.valid[0].unwrap() < 1e-14 && outcome.valid[1] == Some(1.0), "{outcome:?}");
}

fn a_small_budget_is_respected_or_refused(device: &dyn BoostingDevice) {
    let BoostingCase { table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    config.model.max_depth = 9;
    let data = table_spec.generate_table().dataset();
    let unlimited_run = train_and_record(device, &data, &config).unwrap();
    let unlimited_peak_bytes = unlimited_run.progress_log.memory_usage.peak_bytes;
    assert!(unlimited_peak_bytes <= unlimited_run.progress_log.preparation_report.unwrap().predicted_bytes);
    config.memory.budget = Some(unlimited_peak_bytes / 2);
    let limited_run = train_and_record(device, &data, &config).unwrap();
    assert!(limited_run.model == unlimited_run.model);
    assert!(limited_run.progress_log.memory_usage.peak_bytes <= unlimited_peak_bytes / 2);
    // The memory is saved by holding fewer node histograms at once.
    assert!(limited_run.progress_log.histogram_pool.max_slots < unlimited_run.progress_log.histogram_pool.max_slots);
    // Nothing fits in this budget. Exit code 3 is a device error.
    config.memory.budget = Some(10_000);
    assert_eq!(train_and_record(device, &data, &config).err().unwrap().exit_code(), 3);
}

fn a_damaged_model_is_refused(device: &dyn BoostingDevice) {
    let (table, config) = regression_case(50);
    let json = String::from_utf8(train_and_record(device, &table.dataset(), &config).unwrap().model.to_json().unwrap())
        .unwrap();
    let error = |json: &str| Model::from_json(json.as_bytes()).unwrap_err().to_string();
    assert!(error(&json.replace(r#""version":1"#, r#""version":99"#)).contains("newer Hothouse"));
    assert!(error(&json[..json.len() / 2]).contains("not a valid Hothouse model"));
    assert!(error(&json.replace(r#""left":1,"#, r#""left":0,"#)).contains("a tree is damaged"));
    assert!(error(&json.replace(r#""feature":0"#, r#""feature":1"#)).contains("a tree is damaged"));
    for best_round in [r#""best_round":0"#, r#""best_round":5"#] {
        assert!(error(&json.replace(r#""best_round":4"#, best_round)).contains("trees are missing"));
    }
}

fn limits_that_trees_never_reach_cost_no_memory(device: &dyn BoostingDevice) {
    let (table, mut config) = regression_case(20_000);
    config.model.min_child_rows = 2000;
    config.memory.budget = Some(3 << 20);
    // `min_child_rows` allows at most 10 leaves, so the small budget must suffice however high the other limits are. A
    // limit of 0 means any depth, or the default number of histogram slots.
    let hashes = [(8, 0), (0, 0), (15, 0), (12, 1000)].map(|limits| {
        (config.model.max_depth, config.memory.histogram_slots) = limits;
        let run = train_and_record(device, &table.dataset(), &config).unwrap();
        assert!(
            run.progress_log.memory_usage.peak_bytes <= run.progress_log.preparation_report.unwrap().predicted_bytes
        );
        run.model.hash()
    });
    assert!(hashes.iter().all(|hash| *hash == hashes[0]));
}

fn divergence_keeps_the_best_round_if_there_is_one(device: &dyn BoostingDevice) {
    let (mut table, mut config) = regression_case(300);
    table.row_uses[..50].fill(RowUse::Valid);
    config.model.learning_rate = 5.0;
    config.model.rounds = 200;
    let error = train_and_record(device, &table.dataset(), &config).err().unwrap();
    assert!(error.to_string().contains("Lower model.learning_rate"), "{error}");
    // With early stopping there is a best round to keep, so the same error becomes a warning.
    config.eval.early_stopping = 150;
    let outcome = train_and_record(device, &table.dataset(), &config).unwrap().outcome;
    assert_eq!((outcome.best_round, &outcome.warnings[0].text), (1, &error.to_string()));
    assert!(outcome.warnings[1].text.contains("no better than a constant's"));
}

fn an_unusable_target_or_column_is_reported(device: &dyn BoostingDevice) {
    let (mut table, config) = regression_case(2000);
    table
        .columns
        .push(Values::Text { codes: (0..2000).collect(), levels: (0..2000).map(|id| id.to_string()).collect() });
    table.targets[9] = 1e12;
    let warnings =
        train_and_record(device, &table.dataset(), &config).unwrap().progress_log.preparation_report.unwrap().warnings;
    assert!(
        warnings[0].text.starts_with("column 1 looks like an id") && warnings[1].text.starts_with("a few values of y")
    );
    table.targets.iter_mut().for_each(|target| *target *= 1e-30);
    assert!(
        train_and_record(device, &table.dataset(), &config).err().unwrap().to_string().contains("Scale the column up")
    );
}
