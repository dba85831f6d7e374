//! Tests that monotone and interaction constraints hold, and that columns are sampled for each node.

use std::collections::BTreeSet;

use super::objectives::every_objective;
use super::on_every_device;
use crate::data::{Batch, Values};
use crate::engine::backend::checks::cases::{BoostingCase, NO_CLASSES};
use crate::engine::backend::checks::targets::WeightPattern;
use crate::engine::backend::checks::train_and_record;
use crate::engine::trees::Model;
use crate::engine::trees::device::BoostingDevice;

on_every_device!(
    monotone_constraints_are_never_broken,
    each_path_uses_only_one_interaction_group,
    columns_are_sampled_by_node,
);

fn monotone_constraints_are_never_broken(device: &dyn BoostingDevice) {
    let mut changed_leaf_values = 0;
    // Each objective is tried three times. The seed also selects the weights, tree limits and histogram slots.
    for (seed, case) in (0..).zip(every_objective().chain(every_objective()).chain(every_objective())) {
        // The constraints are that predictions rise with column 0 and fall with column 1.
        let mut case =
            case.with_monotone_constraints().with(|case| (case.table_spec.seed, case.table_spec.rows) = (seed, 500));
        case.table_spec.numeric_column_count = 3;
        case.table_spec.category_level_counts = &[6];
        case.weights = [None, Some(WeightPattern::LogUniform)][seed as usize / 3 % 2];
        let model = &mut case.config.model;
        (model.max_depth, model.max_leaves, model.l1) = [(6, 0, 0.0), (0, 25, 0.2), (0, 0, 0.0)][seed as usize % 3];
        model.min_child_weight = Some(0.01);
        case.config.memory.histogram_slots = [0, 3][seed as usize % 2];
        let mut table = case.table();
        // Reversing the row order of the two constrained columns makes them unrelated to the target, so an
        // unconstrained tree would both rise and fall with them.
        table.columns[..2].iter_mut().for_each(|column| *column = column.gather(&Vec::from_iter((0..500).rev())));
        let model = train_and_record(device, &table.dataset(), &case.config).unwrap().model;
        for (column, expected_sign) in [(0, 1.0), (1, -1.0)] {
            // Every row's leaf value in every tree, when the column is set to `quarters / 4`.
            let leaf_values_at = |quarters: i32| {
                let mut columns = table.columns.clone();
                columns[column] = Values::F64(vec![f64::from(quarters) / 4.0; 500]);
                model.leaf_values(&Batch { first_row: 0, rows: 500, columns }).concat()
            };
            // The sweep covers the whole range of the column, which is from -3 to 5.
            for window in Vec::from_iter((-13..22).map(leaf_values_at)).windows(2) {
                let (values_before, values_after) = (&window[0], &window[1]);
                let signed_changes =
                    || values_before.iter().zip(values_after).map(|(before, after)| (after - before) * expected_sign);
                assert!(signed_changes().all(|change| change >= 0.0), "seed {seed}, column {column}");
                changed_leaf_values += signed_changes().filter(|&change| change > 0.0).count();
            }
        }
    }
    assert!(changed_leaf_values > 10_000, "the columns moved only {changed_leaf_values} leaves");
}

/// For each split in the model, the columns of its ancestors followed by its own.
fn split_paths(model: &Model) -> Vec<Vec<usize>> {
    let model_json: serde_json::Value = serde_json::from_slice(&model.to_json().unwrap()).unwrap();
    let mut paths = Vec::new();
    for tree in model_json["trees"].as_array().unwrap() {
        let mut pending_nodes = vec![(0, Vec::new())];
        while let Some((node, mut ancestors)) = pending_nodes.pop() {
            let split_field = |key: &str| tree[node]["split"][key].as_u64().map(|number| number as usize);
            if let Some((feature, left)) = split_field("feature").zip(split_field("left")) {
                ancestors.push(feature);
                pending_nodes.extend([left, left + 1].map(|child| (child, ancestors.clone())));
                paths.push(ancestors);
            }
        }
    }
    paths
}

fn each_path_uses_only_one_interaction_group(device: &dyn BoostingDevice) {
    // Each group lists column indices. The grower tracks groups in a bitset of 64-bit words. The real groups come after
    // 70 dummy ones, so that they lie in the bitset's second word.
    let (dummy_groups, real_groups) = (vec![&[2][..]; 70], vec![&[0, 1, 8][..], &[1, 3, 7]]);
    let groups = [dummy_groups, real_groups].concat();
    let mut case = BoostingCase::with_class_count(NO_CLASSES).with_interaction_constraints(&groups);
    case.table_spec.rows = 2000;
    case.config.model.rounds = 30;
    case.config.model.colsample = 0.6;
    let model = train_and_record(device, &case.table().dataset(), &case.config).unwrap().model;
    let column_sets = BTreeSet::from_iter(split_paths(&model).into_iter().map(BTreeSet::from_iter));
    for column_set in &column_sets {
        assert!(
            column_set.len() == 1 || groups.iter().any(|group| column_set.iter().all(|column| group.contains(column))),
            "{column_set:?}"
        );
    }
    // For each real group, some path uses all of its columns. Column 6 is in no group, so it is used only alone.
    assert!(
        [&[0, 1, 8][..], &[1, 3, 7], &[6]]
            .iter()
            .all(|&columns| column_sets.contains(&columns.iter().copied().collect())),
        "{column_sets:?}"
    );
}

fn columns_are_sampled_by_node(device: &dyn BoostingDevice) {
    // Only column 0 is informative, so every root whose column sample includes it splits on it.
    let mut case = BoostingCase::with_class_count(NO_CLASSES);
    case.table_spec.rows = 300;
    case.table_spec.numeric_column_count = 20;
    case.table_spec.category_level_counts = &[];
    let model = &mut case.config.model;
    model.rounds = 400;
    model.max_depth = 1;
    model.learning_rate = 1e-4;
    model.colsample = 1.0;
    let mut table = case.table();
    table.columns[0] = Values::F64(table.targets.clone());
    // Each node samples at least one of the 20 columns, so a tiny `colsample_node` acts as 0.05.
    for (colsample_node, expected_fraction) in [(0.3, 0.3), (1e-9, 0.05)] {
        case.config.model.colsample_node = colsample_node;
        let root_paths = split_paths(&train_and_record(device, &table.dataset(), &case.config).unwrap().model);
        let fraction_on_column_0 = root_paths.iter().filter(|path| path[0] == 0).count() as f64 / 400.0;
        assert_eq!(root_paths.len(), 400);
        assert!((fraction_on_column_0 / expected_fraction - 1.0).abs() < 0.4, "{fraction_on_column_0} of the roots");
    }
}
