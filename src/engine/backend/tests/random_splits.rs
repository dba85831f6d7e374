//! Tests that random thresholds and noisy gains change the trees, and that the noise's effect does not depend on the
//! target's units.

use super::on_every_device;
use crate::engine::backend::checks::cases::{self, BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::{check, train_and_record};
use crate::engine::trees::Model;
use crate::engine::trees::device::BoostingDevice;

on_every_device!(randomised_splits_change_the_trees, gain_noise_scales_with_the_target);

fn randomised_splits_change_the_trees(device: &dyn BoostingDevice) {
    // These are cases of `hothouse doctor`. Each has an expected model hash, which `check` compares with the model's.
    let randomised_cases = Vec::from_iter(cases::all().into_iter().filter(|case| case.name.starts_with("random")));
    let checks = Vec::from_iter(randomised_cases.iter().map(|case| check(device, case)));
    assert!(checks.len() == 3 && checks.iter().all(|check| check.passed), "{checks:#?}");
    for mut case in randomised_cases {
        case.config.model.random_thresholds = false;
        case.config.model.random_strength = 0.0;
        let unrandomised_model = train_and_record(device, &case.table().dataset(), &case.config).unwrap().model;
        assert!(!unrandomised_model.hash().starts_with(case.hash_prefix), "{}", case.name);
    }
}

fn gain_noise_scales_with_the_target(device: &dyn BoostingDevice) {
    let split_features = |random_strength: f64, target_scale: f64| {
        let mut case = BoostingCase::with_class_count(NO_CLASSES);
        case.table_spec.rows = 1000;
        case.config.model.random_strength = random_strength;
        let mut table = case.table();
        table.targets.iter_mut().for_each(|target| *target *= target_scale);
        let model: Model = train_and_record(device, &table.dataset(), &case.config).unwrap().model;
        Vec::from_iter(model.trees_up_to_best_round().iter().flat_map(|tree| tree.splits()).map(|split| split.feature))
    };
    assert_eq!(split_features(5.0, 1.0), split_features(5.0, 1024.0));
    assert_ne!(split_features(5.0, 1.0), split_features(0.0, 1.0));
}
