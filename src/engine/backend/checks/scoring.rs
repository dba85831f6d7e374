//! Checks a device's margins for a finished model against a reference traversal on raw values.

use super::cases::Case;
use super::{Check, record};
use crate::engine::backend::Session;
use crate::engine::backend::cpu::Cpu;
use crate::engine::trees::Forest;
use crate::support::error::Result;

pub const NAME: &str = "predictions, to the last bit";

pub fn check(session: &Session) -> Check {
    let small = |case: &mut Case| case.recipe.rows = 3001;
    let cases = [
        Case::new("deep trees", "", 0).leaf_wise(60).with(small),
        Case::new("three classes", "", 3).with(small),
        many_levels(),
        Case::new("no splits", "", 2).with(small).with(|case| case.config.model.min_gain = 1e9),
    ];
    let problem =
        |case: &Case| Ok((!agrees(session, case)?).then(|| format!("the margins are wrong with {}", case.name)));
    Check::new(NAME, cases.iter().map(problem).find_map(Result::transpose).transpose())
}

/// Enough levels that the forest stores its categorical splits as lists instead of bitsets.
pub(super) fn many_levels() -> Case {
    Case::new("thousands of levels", "", 0).with(|case| {
        case.recipe.rows = 30_000;
        case.recipe.numbers = 1;
        case.recipe.categories = &[20_000];
        case.config.model.min_category_rows = Some(1);
        case.config.model.rounds = 2;
    })
}

fn agrees(session: &Session, case: &Case) -> Result<bool> {
    let table = case.recipe.table();
    let model = record(&Cpu, &table.dataset(), &case.config)?.model;
    let (forest, batch) = (Forest::new(&model), table.batch());
    let coded = forest.code(forest.features().iter().map(|&feature| &batch.columns[feature]), batch.rows)?;
    let (mut predictor, expected) = (session.walker(&forest)?, model.reference_margins(&batch));
    // The batch sizes both grow and shrink, as they may when a file is read.
    for rows in [0, 7, batch.rows, 300] {
        if predictor.predict_margins(&coded.gather(&Vec::from_iter(0..rows)))? != expected[..rows * forest.outputs()] {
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
    use crate::engine::trees::forest::examples::seeded;

    proptest! {
        #![proptest_config(seeded(12))]

        #[test]
        fn a_saved_model_predicts_what_the_live_one_did(seed: u64, classes in prop::sample::select(&[0, 2, 3][..])) {
            let Case { mut recipe, config, .. } = Case::new("", "", classes);
            recipe.seed = seed;
            recipe.rows = 500;
            let table = recipe.table();
            let live = record(&Cpu, &table.dataset(), &config).unwrap().model;
            let saved = Model::from_json(&live.to_json().unwrap()).unwrap();
            let batch = table.batch();
            prop_assert_eq!(saved.predict(&batch).unwrap().values, live.predict(&batch).unwrap().values);
            prop_assert_eq!(saved.hash(), live.hash());
        }
    }

    #[test]
    fn the_cpu_passes_with_category_list_splits() {
        let Case { recipe, config, .. } = many_levels();
        let forest = Forest::new(&record(&Cpu, &recipe.table().dataset(), &config).unwrap().model);
        assert!(forest.steps.iter().any(|step| step.listed > 0));
        assert_eq!(check(&Session::open(DeviceChoice::Cpu).unwrap()).problem, None);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn a_gpu_passes() {
        assert_eq!(check(&Session::open(DeviceChoice::Cuda(None)).unwrap()).problem, None);
    }
}
