//! Tests the values of matrix products, their memory use and their errors.

use super::{first_gpu, on_every_device};
use crate::engine::backend::checks::products::operands::{HostMatrix, describe_product_error};
use crate::engine::backend::checks::products::{CASES, Density, SMALL_WORKSPACE_BYTES, TestEngine, TestOperand, check};
use crate::engine::backend::cpu::Cpu;
use crate::engine::matrix::device::MatrixDevice;
use crate::engine::matrix::{Contents, Engine, ProductKind};
use crate::engine::memory::{Ledger, Purpose};
use crate::support::error::Error;

on_every_device!(
    self_checks_pass,
    small_and_empty_shapes_agree_at_every_density,
    a_product_that_cannot_fit_is_refused_and_keeps_no_memory,
    a_result_can_be_multiplied_and_overwritten,
    small_values_beside_large_ones_stay_exact,
    largest_values_are_ordered_by_value_then_column,
);

/// Each function maps a row's index to its fraction of nonzeros in a sparse operand.
const DENSITIES: [Density; 4] = [&|_| 0.0, &|_| 0.03, &|_| 0.3, &|_| 0.9];

/// The self-checks are the cases that `hothouse doctor` runs.
fn self_checks_pass(device: &dyn MatrixDevice) {
    CASES.iter().for_each(|case| assert_eq!(check(device, case).problem, None));
}

/// Compares the device's product with the host's, for every shape whose three dimensions are taken from `sizes`. A
/// shape is `[left rows, inner dimension, right columns]`. Each operand is tried dense and sparse, transposed and not.
fn assert_all_shapes_agree(device: &dyn MatrixDevice, sizes: &[usize]) {
    let mut test_engine = TestEngine::new(device, Engine::WORK_SPACE_BYTES).unwrap();
    for index in 0..sizes.len().pow(3) {
        // The three digits of `index`, in base `sizes.len()`, select the three sizes.
        let shape = [0, 1, 2].map(|power| sizes[index / sizes.len().pow(power) % sizes.len()]);
        test_engine.check_all_operand_forms(shape, &DENSITIES).unwrap();
    }
}

fn small_and_empty_shapes_agree_at_every_density(device: &dyn MatrixDevice) {
    assert_all_shapes_agree(device, &[0, 1, 4, 13]);
}

fn assert_large_and_uneven_shapes_agree(device: &dyn MatrixDevice) {
    assert_all_shapes_agree(device, &[1, 128, 1024]);
    let mut test_engine = TestEngine::new(device, Engine::WORK_SPACE_BYTES).unwrap();
    for shape in [[1023, 129, 257], [33, 1025, 31], [127, 4099, 127], [515, 7, 1001], [3, 513, 2]] {
        test_engine.check_all_operand_forms(shape, &DENSITIES).unwrap();
    }
}

#[test]
#[ignore = "slow without --release"]
fn the_full_grid_agrees_on_the_cpu() {
    assert_large_and_uneven_shapes_agree(&Cpu);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_full_grid_agrees_on_a_gpu() {
    assert_large_and_uneven_shapes_agree(&first_gpu());
}

/// Checking these products on the host takes far longer than computing them, so run the tests with `--release`. If the
/// GPU has less than 80 GB, also pass `--test-threads 1`.
mod large {
    use super::{DENSITIES, Engine, HostMatrix, TestEngine, TestOperand, first_gpu};

    fn assert_agrees(shape: [usize; 3]) {
        TestEngine::new(&first_gpu(), Engine::WORK_SPACE_BYTES)
            .unwrap()
            .check_all_operand_forms(shape, &DENSITIES[..3])
            .unwrap();
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU with 20 GB"]
    fn tall_matrix_times_vector() {
        assert_agrees([1_000_000, 1_000, 1]);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU with 20 GB"]
    fn tall_matrix_times_thin_matrix() {
        assert_agrees([1_000_000, 1_000, 20]);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU with 20 GB"]
    fn wide_result() {
        assert_agrees([100, 900, 205_800]);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU with 20 GB"]
    fn long_inner_dimension() {
        assert_agrees([64, 196_608, 512]);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU with 20 GB"]
    fn gram_matrix_of_tall_matrix() {
        let mut test_engine = TestEngine::new(&first_gpu(), Engine::WORK_SPACE_BYTES).unwrap();
        // A density of `None` gives a dense matrix.
        for density in [None].into_iter().chain(DENSITIES[..3].iter().copied().map(Some)) {
            let host = HostMatrix::random(/* seed */ 3, (1_000_000, 1_000), density);
            let operand = TestOperand {
                on_device: host.upload(&test_engine.engine).unwrap(),
                on_host: host,
                is_transposed: true,
            };
            test_engine.check_product(&operand, &operand, /* is_right_transposed */ false).unwrap();
        }
    }

    /// `square` has more than 2^32 values. It is first a product's result, and then an operand.
    #[test]
    #[ignore = "needs an NVIDIA GPU with 20 GB"]
    fn offsets_can_exceed_32_bits() {
        let (mut engine, size) = (TestEngine::new(&first_gpu(), Engine::WORK_SPACE_BYTES).unwrap().engine, 66_000);
        let row_numbers = Vec::from_iter((0..size).map(|index| index as f32));
        let (column, ones) =
            (engine.dense(size, 1, &row_numbers).unwrap(), engine.dense(1, size, &vec![1.0; size]).unwrap());
        let square = engine.multiply(&column, &ones).unwrap();
        // A row vector that is 1 in its last position and 0 elsewhere. It selects the last column or row of `square`.
        // The sparse form is given as its column count, and then its CSR row starts, indices and values.
        let sparse_selector = engine.sparse(size, &[0, 1], &[size as u32 - 1], &[1.0]).unwrap();
        let dense_selector = Vec::from_iter((0..size).map(|index| f32::from(index == size - 1)));
        for selector in [sparse_selector, engine.dense(1, size, &dense_selector).unwrap()] {
            assert!(engine.multiply(&square, selector.t()).unwrap().read_values().unwrap() == row_numbers);
            assert!(
                engine.multiply(&selector, &square).unwrap().read_values().unwrap()
                    == vec![row_numbers[size - 1]; size]
            );
        }
    }
}

fn a_product_that_cannot_fit_is_refused_and_keeps_no_memory(device: &dyn MatrixDevice) {
    let ledger = Ledger::new(SMALL_WORKSPACE_BYTES + 40_000);
    let mut engine = Engine::new(device, &ledger, SMALL_WORKSPACE_BYTES).unwrap();
    let [dense, mostly_full, mostly_empty] = [None, Some(DENSITIES[3]), Some(DENSITIES[1])]
        .map(|density| HostMatrix::random(/* seed */ 1, (200, 3), density).upload(&engine).unwrap());
    let usage_before = ledger.usage();
    let refusal = engine.multiply(&dense, mostly_full.t()).unwrap_err();
    assert!(
        refusal.to_string().starts_with("dense 200 × 3 times sparse 3 × 200 does not fit: it needs 156 KiB"),
        "{refusal}"
    );
    // Exit code 3 is a device error, such as running out of memory.
    assert_eq!((refusal.exit_code(), ledger.usage()), (3, usage_before.clone()));

    let refusal = engine.multiply(&mostly_full, mostly_full.t()).unwrap_err();
    assert!(refusal.to_string().contains("nonzeros, does not fit"), "{refusal}");
    // Counting the nonzeros may have raised the peak, so compare only `parts`, the bytes held for each purpose.
    assert_eq!(ledger.usage().bytes_by_purpose, usage_before.bytes_by_purpose);
    engine.multiply(&mostly_empty, mostly_empty.t()).unwrap();
}

fn a_result_can_be_multiplied_and_overwritten(device: &dyn MatrixDevice) {
    let TestEngine { mut engine, ledger } = TestEngine::new(device, SMALL_WORKSPACE_BYTES).unwrap();
    let [sparse_matrix, vectors] = [((30, 20), Some(DENSITIES[2])), ((20, 5), None)]
        .map(|(shape, density)| HostMatrix::random(/* seed */ 1, shape, density));
    let (device_sparse_matrix, mut result) =
        (sparse_matrix.upload(&engine).unwrap(), engine.dense(20, 5, &[9.0; 100]).unwrap());
    let (gram, right) =
        (engine.multiply(device_sparse_matrix.t(), &device_sparse_matrix).unwrap(), vectors.upload(&engine).unwrap());
    // With the rest of the budget reserved, the product succeeds only if it reuses the memory of `result`.
    let rest_of_budget = ledger.reserve(Purpose::Staging, ledger.free_bytes()).unwrap();
    engine.multiply_into(&mut result, &gram, &right).unwrap();
    let (host_gram, product) = (HostMatrix::download(&gram).unwrap(), HostMatrix::download(&result).unwrap());
    assert_eq!(describe_product_error(host_gram.view(), vectors.view(), &product), None);
    // As a control, the same comparison must fail for a different right operand.
    assert!(
        describe_product_error(host_gram.view(), HostMatrix::random(/* seed */ 2, (20, 5), None).view(), &product)
            .is_some()
    );

    drop(rest_of_budget);
    engine.multiply_into(&mut result, &gram, &gram).unwrap();
    assert_eq!(
        describe_product_error(host_gram.view(), host_gram.view(), &HostMatrix::download(&result).unwrap()),
        None
    );
}

fn small_values_beside_large_ones_stay_exact(device: &dyn MatrixDevice) {
    let mut engine = TestEngine::new(device, SMALL_WORKSPACE_BYTES).unwrap().engine;
    let (large, small) = (2.0_f32.powi(100), 2.0_f32.powi(-100));
    // A sparse matrix is given as its column count, and then its CSR row starts, indices and values.
    let left = engine.sparse(2, &[0, 2], &[0, 1], &[3.0, 1.0]).unwrap();
    let values = [large, small, 1.0, f32::MAX, large, small, -3.0];
    let right = engine.sparse(5, &[0, 4, 7], &[0, 1, 2, 4, 0, 1, 2], &values).unwrap();
    let (starts, indices, values) = (vec![0, 4], vec![0, 1, 2, 4], vec![4.0 * large, 4.0 * small, 0.0, f32::INFINITY]);
    assert_eq!(engine.multiply(&left, &right).unwrap().read().unwrap(), Contents::Sparse { starts, indices, values });
}

fn largest_values_are_ordered_by_value_then_column(device: &dyn MatrixDevice) {
    let mut engine = TestEngine::new(device, SMALL_WORKSPACE_BYTES).unwrap().engine;
    let indices = Vec::from_iter((0..3).chain(0..3000));
    let values = Vec::from_iter(indices.iter().map(|index| (index * 7 % 11) as f32 - 5.0));
    let matrix = engine.sparse(3000, &[0, 0, 3, 3003], &indices, &values).unwrap();
    for count in [1, 3, 400, 3000] {
        let largest_in_range = |range: std::ops::Range<usize>| {
            let mut row = Vec::from_iter(range.map(|index| (indices[index], values[index])));
            row.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            Vec::from_iter(row.into_iter().take(count))
        };
        assert_eq!(engine.largest_in_rows(&matrix, count).unwrap(), [0..0, 0..3, 3..3003].map(largest_in_range));
    }
}

#[test]
fn estimates_choose_the_product_kind_by_shape_and_copy_only_a_transposed_sparse_operand() {
    let engine = TestEngine::new(&Cpu, SMALL_WORKSPACE_BYTES).unwrap().engine;
    let [vector, thin, wide] =
        [1, 32, 33].map(|columns| HostMatrix::random(/* seed */ 1, (40, columns), None).upload(&engine).unwrap());
    let sparse = engine.sparse(40, &[0, 1, 2], &[0, 39], &[1.0, 2.0]).unwrap();
    // Each case is the two operands, the expected product kind, and the bytes of the result (4 for each value, rounded
    // up to a multiple of 8).
    let estimates = [
        (vector.t(), &vector, ProductKind::Dot, 8),
        (wide.t(), &vector, ProductKind::Vector, 136),
        (vector.t(), &wide, ProductKind::Vector, 136),
        (thin.t(), &wide, ProductKind::Thin, 4 * 32 * 33),
        (wide.t(), &wide, ProductKind::Symmetric, 4 * 33 * 33 + 4),
        ((&sparse).into(), &wide, ProductKind::General, 4 * 2 * 33),
    ];
    for (left, right, kind, bytes) in estimates {
        let estimate = engine.estimate(left, right).unwrap();
        assert_eq!((estimate.product_kind, estimate.result_bytes, estimate.work_bytes), (kind, bytes, 0));
    }
    // `work_bytes` is the temporary memory. This product is computed as (sparse × wide)ᵀ, so it copies nothing.
    assert_eq!(engine.estimate(wide.t(), sparse.t()).unwrap().work_bytes, 0);
    let gram = engine.estimate(sparse.t(), &sparse).unwrap();
    // The result and the transposed copy each have 41 row starts of 8 bytes, and room for two nonzeros.
    assert_eq!((gram.result_bytes, gram.work_bytes), (8 * 41 + 16, 8 * 41 + 16));
}

#[test]
fn invalid_matrices_and_mismatched_operands_are_refused() {
    let open_engine = || Engine::open("cpu", /* budget_bytes */ None).unwrap();
    let (mut engine, other) = (open_engine(), open_engine());
    let (local, foreign) = (engine.dense(1, 2, &[1.0, 2.0]).unwrap(), other.dense(2, 1, &[1.0, 2.0]).unwrap());
    let refusals = [
        (engine.dense(2, 2, &[1.0]), "has 4 values, but 1"),
        (engine.dense(1, 2, &[1.0, f32::NAN]), "value 1 is NaN"),
        (engine.dense(usize::MAX, 2, &[]), "at most 2,147,483,647"),
        (engine.sparse(usize::MAX, &[0], &[], &[]), "at most 2,147,483,647"),
        (engine.sparse(2, &[], &[], &[]), "starts must ascend"),
        (engine.sparse(2, &[0, 2, 1], &[0], &[1.0]), "starts must ascend"),
        (engine.sparse(2, &[0, 1], &[0], &[]), "1 indices but 0 values"),
        (engine.sparse(2, &[0, 0, 2], &[1, 1], &[1.0, 1.0]), "row 1's indices"),
        (engine.sparse(2, &[0, 1], &[2], &[1.0]), "under 2"),
        (engine.multiply(&local, &local), "cannot multiply dense 1 × 2 by dense 1 × 2"),
        (engine.multiply(&local, &foreign), "another engine"),
    ];
    for (result, expected_text) in refusals {
        assert!(matches!(&result, Err(Error::Input(message)) if message.contains(expected_text)), "{result:?}");
    }
    assert!(matches!(Engine::open("tpu", None), Err(Error::Input(_))));
    assert!(matches!(Engine::open("cpu", Some(1 << 20)), Err(Error::Device(_))));
}
