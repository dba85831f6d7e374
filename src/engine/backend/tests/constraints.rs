//! Constraints hold for every objective and growth policy.

use std::collections::BTreeSet;

use super::objectives::every_objective;
use super::on_every_device;
use crate::data::{Batch, Values};
use crate::engine::backend::checks::cases::Case;
use crate::engine::backend::checks::goals::Weights;
use crate::engine::backend::checks::record;
use crate::engine::trees::Model;
use crate::engine::trees::device::Device;

on_every_device!(
    monotone_constraints_are_never_broken,
    a_branch_uses_only_one_interaction_group,
    columns_are_sampled_by_node,
);

fn monotone_constraints_are_never_broken(device: &dyn Device) {
    let mut moves = 0;
    for (seed, case) in (0..).zip(every_objective().chain(every_objective()).chain(every_objective())) {
        let mut case = case.monotone().with(|case| (case.recipe.seed, case.recipe.rows) = (seed, 500));
        case.recipe.numbers = 3;
        case.recipe.categories = &[6];
        case.weights = [None, Some(Weights::Distribution)][seed as usize / 3 % 2];
        let model = &mut case.config.model;
        (model.max_depth, model.max_leaves, model.l1) = [(6, 0, 0.0), (0, 25, 0.2), (0, 0, 0.0)][seed as usize % 3];
        model.min_child_weight = Some(0.01);
        case.config.memory.histogram_slots = [0, 3][seed as usize % 2];
        let mut table = case.table();
        // With no trend in these columns, an unconstrained tree would both rise and fall.
        table.columns[..2].iter_mut().for_each(|column| *column = column.gather(&Vec::from_iter((0..500).rev())));
        let model = record(device, &table.dataset(), &case.config).unwrap().model;
        for (column, slope) in [(0, 1.0), (1, -1.0)] {
            let leaves_at = |step: i32| {
                let mut columns = table.columns.clone();
                columns[column] = Values::F64(vec![f64::from(step) / 4.0; 500]);
                model.leaf_values(&Batch { first_row: 0, rows: 500, columns }).concat()
            };
            for pair in Vec::from_iter((-13..22).map(leaves_at)).windows(2) {
                let rises = || pair[0].iter().zip(&pair[1]).map(|(before, after)| (after - before) * slope);
                assert!(rises().all(|rise| rise >= 0.0), "seed {seed}, column {column}");
                moves += rises().filter(|&rise| rise > 0.0).count();
            }
        }
    }
    assert!(moves > 10_000, "the columns moved only {moves} leaves");
}

/// For each split, the columns of its ancestors followed by its own.
fn branches(model: &Model) -> Vec<Vec<usize>> {
    let stored: serde_json::Value = serde_json::from_slice(&model.to_json().unwrap()).unwrap();
    let mut found = Vec::new();
    for tree in stored["trees"].as_array().unwrap() {
        let mut waiting = vec![(0, Vec::new())];
        while let Some((at, mut ancestors)) = waiting.pop() {
            let number = |key: &str| tree[at]["split"][key].as_u64().map(|number| number as usize);
            if let Some((feature, left)) = number("feature").zip(number("left")) {
                ancestors.push(feature);
                waiting.extend([left, left + 1].map(|child| (child, ancestors.clone())));
                found.push(ancestors);
            }
        }
    }
    found
}

fn a_branch_uses_only_one_interaction_group(device: &dyn Device) {
    // The real groups come after 70 dummy ones, so that they lie in the bitset's second word.
    let groups = [vec![&[2][..]; 70], vec![&[0, 1, 8], &[1, 3, 7]]].concat();
    let mut case = Case::new("", "", 0).interacting(&groups);
    case.recipe.rows = 2000;
    case.config.model.rounds = 30;
    case.config.model.colsample = 0.6;
    let model = record(device, &case.table().dataset(), &case.config).unwrap().model;
    let sets = BTreeSet::from_iter(branches(&model).into_iter().map(BTreeSet::from_iter));
    for set in &sets {
        assert!(
            set.len() == 1 || groups.iter().any(|group| set.iter().all(|column| group.contains(column))),
            "{set:?}"
        );
    }
    assert!(
        [&[0, 1, 8][..], &[1, 3, 7], &[6]].iter().all(|&used| sets.contains(&used.iter().copied().collect())),
        "{sets:?}"
    );
}

fn columns_are_sampled_by_node(device: &dyn Device) {
    // Only column 0 is informative, so every root that samples it uses it.
    let mut case = Case::new("", "", 0);
    case.recipe.rows = 300;
    case.recipe.numbers = 20;
    case.recipe.categories = &[];
    let model = &mut case.config.model;
    model.rounds = 400;
    model.max_depth = 1;
    model.learning_rate = 1e-4;
    model.colsample = 1.0;
    let mut table = case.table();
    table.columns[0] = Values::F64(table.targets.clone());
    for (share, expected) in [(0.3, 0.3), (1e-9, 0.05)] {
        case.config.model.colsample_node = share;
        let roots = branches(&record(device, &table.dataset(), &case.config).unwrap().model);
        let found = roots.iter().filter(|root| root[0] == 0).count() as f64 / 400.0;
        assert!(roots.len() == 400 && (found / expected - 1.0).abs() < 0.4, "{found} of {} roots", roots.len());
    }
}
