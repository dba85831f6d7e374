//! Tests that AUC is always reported for the best round's model. AUC needs a sort, so when the table is large, training
//! computes it only in some rounds.

use super::on_every_device;
use crate::config::Metric;
use crate::engine::backend::checks::cases::BoostingCase;
use crate::engine::backend::checks::train_and_record;
use crate::engine::trees::device::BoostingDevice;

on_every_device!(the_best_round_gets_its_auc_even_if_training_skipped_it);

fn the_best_round_gets_its_auc_even_if_training_skipped_it(device: &dyn BoostingDevice) {
    let BoostingCase { mut table_spec, mut config, .. } = BoostingCase::with_class_count(/* classes */ 2);
    table_spec.rows = 330_000;
    table_spec.numeric_column_count = 1;
    table_spec.category_level_counts = &[];
    config.model.max_depth = 1;
    config.model.rounds = 9;
    // At this learning rate each round overshoots further, so an early round is the best.
    config.model.learning_rate = 3.0;
    config.eval.early_stopping = 1;
    config.eval.metrics = vec![Metric::Logloss, Metric::Auc];
    let data = table_spec.generate_table().dataset();
    let stopped_run = train_and_record(device, &data, &config).unwrap();
    assert!(stopped_run.outcome.best_round < stopped_run.outcome.rounds);
    // During training, the best round was scored only on the first metric, log loss.
    assert_eq!(stopped_run.progress_log.rounds[stopped_run.outcome.best_round as usize - 1].valid.len(), 1);

    // A run's last round computes every metric, so a run that ends at the best round gives the expected scores.
    config.model.rounds = stopped_run.outcome.best_round;
    let shorter_run = train_and_record(device, &data, &config).unwrap();
    let last_round = shorter_run.progress_log.rounds.last().unwrap();
    let valid_auc = last_round.valid[1];
    assert!(valid_auc.is_some());
    assert_eq!((&stopped_run.outcome.train, &stopped_run.outcome.valid), (&last_round.train, &last_round.valid));
}
