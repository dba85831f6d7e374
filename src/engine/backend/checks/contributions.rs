//! Checks SHAP values, which are also called contributions. They must sum to the margins from a simple reference
//! traversal of the trees, and a GPU's values must equal the CPU's.

use super::cases::{BoostingCase, NO_CLASSES};
use super::scoring::many_category_levels;
use super::{Check, train_and_record};
use crate::engine::backend::Session;
use crate::engine::backend::cpu::Cpu;
use crate::engine::trees::Forest;
use crate::engine::trees::explain::Explainer;
use crate::support::error::Result;

pub const NAME: &str = "contributions, to the last bit";

/// How far the sum of a row's SHAP values may be from its margin.
const TOLERANCE: f64 = 1e-9;
/// The batch sizes both grow and shrink, as they may when a file is read.
const BATCH_SIZES: [usize; 4] = [0, 7, 900, 300];

pub fn check(session: &Session) -> Check {
    let with_fewer_rows = |case: &mut BoostingCase| case.table_spec.rows = 1500;
    let cases = [
        deep_trees(),
        BoostingCase::without_hash("three classes", /* classes */ 3).with(with_fewer_rows),
        many_category_levels(),
        BoostingCase::without_hash("no splits", /* classes */ 2)
            .with(with_fewer_rows)
            .with(|case| case.config.model.min_gain = 1e9),
    ];
    Check::new(NAME, cases.iter().find_map(|case| find_problem(session, case).transpose()).transpose())
}

/// A case in which the explainer needs several passes over one tree. It computes SHAP values by numerical quadrature,
/// and one pass handles a limited number of quadrature points. The number of points grows with the number of distinct
/// columns on a root-to-leaf path, and these trees have paths with many columns.
fn deep_trees() -> BoostingCase {
    BoostingCase::without_hash("deep trees", NO_CLASSES).leaf_wise(150).with(|case| {
        case.table_spec.rows = 1500;
        case.table_spec.numeric_column_count = 30;
        case.config.model.colsample_node = 0.1;
        case.config.model.rounds = 2;
    })
}

fn find_problem(session: &Session, case: &BoostingCase) -> Result<Option<String>> {
    let table = case.table_spec.generate_table();
    let model = train_and_record(&Cpu, &table.dataset(), &case.config)?.model;
    let (forest, batch) = (Forest::new(&model), table.batch());
    let encoded_rows =
        forest.encode(forest.input_columns().iter().map(|&feature| &batch.columns[feature]), batch.rows)?;
    let (explainer, margins) = (Explainer::new(&model, &forest), model.margins_by_reference_traversal(&batch));
    let mut gpu_explainer = session.shap_device(&explainer)?;
    if gpu_explainer.is_none() && session.is_gpu() {
        return Ok(Some("the GPU has too little free memory".into()));
    }
    for rows in BATCH_SIZES {
        let encoded_rows = encoded_rows.gather(&Vec::from_iter(0..rows));
        // Each row is explained for one output (class), and the rows cycle through the outputs.
        let output_by_row = Vec::from_iter((0..rows).map(|row| row % forest.output_count()));
        let cpu_contributions = explainer.contributions(&encoded_rows, &output_by_row);
        let sums_to_margin = |(row, row_contributions): (usize, &[f64])| {
            (row_contributions.iter().sum::<f64>() - margins[row * forest.output_count() + output_by_row[row]]).abs()
                < TOLERANCE
        };
        // A row has a contribution for each column that the trees split on, and one for the bias.
        let column_count = forest.encodings.len();
        if !cpu_contributions.chunks(column_count + 1).enumerate().all(sums_to_margin) {
            return Ok(Some(format!("the contributions do not sum to the margins with {}", case.name)));
        }
        if let Some(gpu_explainer) = &mut gpu_explainer
            && gpu_explainer.contributions(&encoded_rows, &output_by_row)? != cpu_contributions
        {
            return Ok(Some(format!("the contributions differ from the CPU's with {}", case.name)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::DeviceChoice;

    #[test]
    fn the_cpu_passes_with_trees_that_need_several_passes() {
        let BoostingCase { table_spec, config, .. } = deep_trees();
        let model = train_and_record(&Cpu, &table_spec.generate_table().dataset(), &config).unwrap().model;
        let forest = Forest::new(&model);
        assert!(Explainer::new(&model, &forest).traversal.passes.len() > forest.tree_count());
        assert_eq!(check(&Session::open(DeviceChoice::Cpu).unwrap()).problem, None);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn the_check_passes_on_a_gpu() {
        assert_eq!(check(&Session::open(DeviceChoice::Cuda(None)).unwrap()).problem, None);
    }
}
