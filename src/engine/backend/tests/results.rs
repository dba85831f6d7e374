//! Tests that a run's reported metrics agree with its saved model's predictions. Also tests stopped runs, and category
//! levels that are noise or were not seen in training.

use super::observers::StopAfterRounds;
use super::on_every_device;
use super::scores::{predicted_rows, textbook_score};
use crate::data::{Batch, RowUse, Values};
use crate::engine::backend::checks::cases::{BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::train_and_record;
use crate::engine::memory::Ledger;
use crate::engine::progress::StopReason;
use crate::engine::trees::device::BoostingDevice;
use crate::engine::trees::{self, Model};

on_every_device!(
    scores_match_the_predictions_of_the_saved_model,
    a_stopped_run_equals_a_full_run_with_the_same_rounds,
    a_random_high_cardinality_category_is_not_learned,
    an_unseen_level_is_counted_and_treated_as_missing,
    many_unseen_validation_levels_give_a_warning,
);

fn scores_match_the_predictions_of_the_saved_model(device: &dyn BoostingDevice) {
    for classes in [NO_CLASSES, 2, 4] {
        let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(classes);
        table_spec.rows = 1200;
        config.model.rounds = 200;
        config.model.learning_rate = 0.6;
        config.eval.early_stopping = 3;
        let table = table_spec.generate_table();
        let run = train_and_record(device, &table.dataset(), &config).unwrap();
        let outcome = &run.outcome;
        assert_eq!((outcome.stop_reason, outcome.rounds), (StopReason::EarlyStopping, outcome.best_round + 3));
        assert!(run.progress_log.rounds.iter().all(|round| round.valid[0] >= outcome.valid[0]));

        let model = Model::from_json(&run.model.to_json().unwrap()).unwrap();
        assert_eq!((&model, model.hash()), (&run.model, run.model.hash()));
        for (row_use, scores) in [(RowUse::Train, &outcome.train), (RowUse::Valid, &outcome.valid)] {
            for (&metric, score) in config.eval.metrics.iter().zip(scores) {
                let expected = textbook_score(metric, model.target(), &predicted_rows(&model, &table, row_use));
                assert!((score.unwrap() / expected - 1.0).abs() < 1e-5, "{metric:?} is {score:?}, not {expected}");
            }
        }
    }
}

fn a_stopped_run_equals_a_full_run_with_the_same_rounds(device: &dyn BoostingDevice) {
    let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(/* classes */ 2);
    table_spec.rows = 2000;
    config.model.rounds = 100;
    config.eval.every = 50;
    config.eval.early_stopping = 60;
    let data = table_spec.generate_table().dataset();
    let train_until_stopped_after = |rounds| {
        trees::train(device, &Ledger::new(u64::MAX), &data, &config.tree_params(), &mut StopAfterRounds(rounds))
    };
    // Stopping before any round is an interrupt, whose exit code is 130.
    assert_eq!(train_until_stopped_after(0).unwrap_err().exit_code(), 130);
    let (model, outcome) = train_until_stopped_after(3).unwrap();
    // A device may already have queued a few more rounds when it is asked to stop.
    assert!(outcome.stop_reason == StopReason::Stopped && (3..10).contains(&outcome.rounds), "{outcome:?}");

    config.model.rounds = outcome.rounds;
    let uninterrupted = train_and_record(device, &data, &config).unwrap();
    assert_eq!((uninterrupted.model.hash(), uninterrupted.outcome.valid), (model.hash(), outcome.valid));
}

fn a_random_high_cardinality_category_is_not_learned(device: &dyn BoostingDevice) {
    let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    table_spec.rows = 10_000;
    table_spec.numeric_column_count = 2;
    table_spec.category_level_counts = &[];
    config.model = Default::default();
    config.eval.early_stopping = 0;
    config.model.rounds = 80;
    config.model.max_depth = 4;
    let mut table = table_spec.generate_table();
    let rmse =
        |table: &super::Table| train_and_record(device, &table.dataset(), &config).unwrap().outcome.valid[0].unwrap();
    let rmse_without_noise = rmse(&table);
    // Hash each row's index to one of 400 levels.
    let codes = (0..10_000).map(|row| (crate::support::random::mix(row) % 400) as u32).collect();
    table.columns.push(Values::Text { codes, levels: (0..400).map(|level| level.to_string()).collect() });
    assert!(
        rmse(&table) < 1.02 * rmse_without_noise,
        "{} with the noise and {rmse_without_noise} without",
        rmse(&table)
    );
}

fn an_unseen_level_is_counted_and_treated_as_missing(device: &dyn BoostingDevice) {
    let BoostingCase { mut table_spec, config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    table_spec.rows = 2000;
    table_spec.numeric_column_count = 0;
    table_spec.category_level_counts = &[6];
    let model = train_and_record(device, &table_spec.generate_table().dataset(), &config).unwrap().model;
    let levels = vec!["new".into(), "level 0".into()];
    let columns = vec![Values::Text { codes: vec![0, Values::MISSING_CODE, 1, 0], levels }];
    let predicted = model.predict(&Batch { first_row: 0, rows: 4, columns }).unwrap();
    // The four rows' levels are unseen, missing, known and unseen, so the only column has two unseen values.
    assert_eq!(predicted.encoded_rows.unseen_category_counts, [2]);
    assert!(predicted.values[0] == predicted.values[1] && predicted.values[0] != predicted.values[2]);
}

fn many_unseen_validation_levels_give_a_warning(device: &dyn BoostingDevice) {
    let BoostingCase { mut table_spec, config, .. } = BoostingCase::with_class_count(NO_CLASSES);
    table_spec.rows = 600;
    table_spec.batch_rows = 70;
    let mut table = table_spec.generate_table();
    table.row_uses = (0..600).map(|row| [RowUse::Train, RowUse::Train, RowUse::Valid][row % 3]).collect();
    // Every third row is for validation. Level 2 occurs only in validation rows, so training never sees it. Column 0
    // has it in every 6th row, which is half of the validation rows. Column 1 has it in every 30th row, which is a
    // tenth of them. Column 2 is an id.
    let text_column = |code: &dyn Fn(u32) -> u32| Values::Text {
        codes: (0..600).map(code).collect(),
        levels: (0..600).map(|level| level.to_string()).collect(),
    };
    let with_unseen_level = |period: u32| text_column(&|row| if row % period == 2 { 2 } else { row % 2 });
    table.columns = vec![with_unseen_level(6), with_unseen_level(30), text_column(&|row| row)];
    let warnings =
        train_and_record(device, &table.dataset(), &config).unwrap().progress_log.preparation_report.unwrap().warnings;
    assert!(warnings.len() == 2 && warnings[0].text.starts_with("column 2 looks like an id"), "{warnings:?}");
    assert!(
        warnings[1].text.starts_with("100 of 200 validation rows have a category of \"column 0\" that"),
        "{warnings:?}"
    );
}
