//! Checks a device's margins for a finished model. The reference is a simple traversal of the trees, which reads the
//! feature values without encoding them first.

use super::cases::{BoostingCase, NO_CLASSES};
use super::{Check, train_and_record};
use crate::engine::backend::Session;
use crate::engine::backend::cpu::Cpu;
use crate::engine::trees::Forest;
use crate::support::error::Result;

pub const NAME: &str = "predictions, to the last bit";

pub fn check(session: &Session) -> Check {
    let with_few_rows = |case: &mut BoostingCase| case.table_spec.rows = 3001;
    let cases = [
        BoostingCase::without_hash("deep trees", NO_CLASSES).leaf_wise(60).with(with_few_rows),
        BoostingCase::without_hash("three classes", /* classes */ 3).with(with_few_rows),
        many_category_levels(),
        BoostingCase::without_hash("many columns", NO_CLASSES)
            .leaf_wise(60)
            .with(with_few_rows)
            .with(|case| case.table_spec.numeric_column_count = 200),
        BoostingCase::without_hash("no splits", /* classes */ 2)
            .with(with_few_rows)
            .with(|case| case.config.model.min_gain = 1e9),
    ];
    let problem = |case: &BoostingCase| {
        Ok((!margins_match(session, case)?).then(|| format!("the margins are wrong with {}", case.name)))
    };
    Check::new(NAME, cases.iter().map(problem).find_map(Result::transpose).transpose())
}

/// A case with so many category levels that the forest stores its categorical splits as lists instead of bitsets.
pub(super) fn many_category_levels() -> BoostingCase {
    BoostingCase::without_hash("thousands of levels", NO_CLASSES).with(|case| {
        case.table_spec.rows = 30_000;
        case.table_spec.numeric_column_count = 1;
        // One categorical column with this many levels.
        case.table_spec.category_level_counts = &[20_000];
        case.config.model.min_category_rows = Some(1);
        case.config.model.rounds = 2;
    })
}

fn margins_match(session: &Session, case: &BoostingCase) -> Result<bool> {
    let table = case.table_spec.generate_table();
    let model = train_and_record(&Cpu, &table.dataset(), &case.config)?.model;
    let (forest, batch) = (Forest::new(&model), table.batch());
    let encoded_rows =
        forest.encode(forest.input_columns().iter().map(|&feature| &batch.columns[feature]), batch.rows)?;
    let (mut predictor, expected) = (session.margin_predictor(&forest)?, model.margins_by_reference_traversal(&batch));
    // The batch sizes both grow and shrink, as they may when a file is read.
    for rows in [0, 7, batch.rows, 300] {
        if predictor.predict_margins(&encoded_rows.gather(&Vec::from_iter(0..rows)))?
            != expected[..rows * forest.output_count()]
        {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::DeviceChoice;
    use crate::engine::trees::Model;
    use crate::engine::trees::forest::examples::seeded_config;

    proptest! {
        #![proptest_config(seeded_config(12))]

        #[test]
        fn a_saved_model_predicts_what_the_trained_model_did(
            seed: u64,
            classes in prop::sample::select(&[NO_CLASSES, 2, 3][..]),
        ) {
            let BoostingCase { mut table_spec, config, .. } = BoostingCase::with_class_count(classes);
            table_spec.seed = seed;
            table_spec.rows = 500;
            let table = table_spec.generate_table();
            let trained_model = train_and_record(&Cpu, &table.dataset(), &config).unwrap().model;
            let reloaded_model = Model::from_json(&trained_model.to_json().unwrap()).unwrap();
            let batch = table.batch();
            prop_assert_eq!(reloaded_model.predict(&batch).unwrap().values, trained_model.predict(&batch).unwrap().values);
            prop_assert_eq!(reloaded_model.hash(), trained_model.hash());
        }
    }

    #[test]
    fn the_cpu_passes_with_category_list_splits() {
        let BoostingCase { table_spec, config, .. } = many_category_levels();
        let forest =
            Forest::new(&train_and_record(&Cpu, &table_spec.generate_table().dataset(), &config).unwrap().model);
        let has_category_list = forest.nodes.iter().any(|node| node.list_length > 0);
        assert!(has_category_list);
        assert_eq!(check(&Session::open(DeviceChoice::Cpu).unwrap()).problem, None);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn the_check_passes_on_a_gpu() {
        assert_eq!(check(&Session::open(DeviceChoice::Cuda(None)).unwrap()).problem, None);
    }
}
