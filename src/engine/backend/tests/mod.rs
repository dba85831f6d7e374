//! End-to-end tests of the back ends. Each test's body runs on the CPU, and on a GPU with `--ignored`.

mod constraints;
mod factors;
mod graph;
mod growth;
mod limits;
mod neighbors;
mod objectives;
mod observers;
mod plan;
mod products;
mod random_splits;
mod ranks;
mod reference_grower;
mod results;
mod resuming;
mod scores;
mod sorted_metrics;
mod sparse;
mod streaming;
mod svd;
mod threads;

use super::checks::table::Table;
use super::cuda::Cuda;
use crate::data::RowUse;
use crate::engine::trees::Model;

/// For each function that takes a device, defines a test on the CPU and an ignored test on the first GPU.
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $test() {
                super::$test(&crate::engine::backend::cpu::Cpu);
            })*
        }
        mod gpu {
            $(#[test]
            #[ignore = "needs an NVIDIA GPU"]
            fn $test() {
                super::$test(&crate::engine::backend::tests::first_gpu());
            })*
        }
    };
}
use on_every_device;

fn first_gpu() -> Cuda {
    let (_cuda_version, gpus) = super::list_gpus().unwrap();
    Cuda::open(&gpus[0]).unwrap()
}

/// Returns `(predicted values, target)` for each row whose use is `row_use`, such as each validation row.
fn predictions(model: &Model, table: &Table, row_use: RowUse) -> Vec<(Vec<f64>, f64)> {
    let batch = table.batch();
    let values = model.predict(&batch).unwrap().values;
    let rows = values.chunks(values.len() / batch.rows).zip(&table.targets).zip(&table.row_uses);
    rows.filter(|(_, actual_use)| **actual_use == row_use)
        .map(|((values, &target), _)| (values.to_vec(), target))
        .collect()
}
