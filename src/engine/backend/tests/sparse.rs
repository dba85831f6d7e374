//! Tests that storing features sparsely or in bundles (exclusive feature bundling) does not change the trees.

use super::on_every_device;
use crate::engine::backend::checks::cases::BoostingCase;
use crate::engine::backend::checks::{WithTuning, train_and_record};
use crate::engine::progress::BinStorage;
use crate::engine::trees::device::{BoostingDevice, DeviceTuning};

on_every_device!(sparse_and_dense_storage_give_the_same_trees);

/// A column that is mostly 0 is stored sparsely or in a bundle of mutually exclusive columns. The same column plus 100
/// is stored densely, and must give the same trees.
fn sparse_and_dense_storage_give_the_same_trees(device: &dyn BoostingDevice) {
    // A value of 0 means regression for `classes`, no limit for `max_leaves`, and the default for `histogram_slots`.
    // The last case has no dense column, so its pages (blocks of binned rows) hold only bundles and sparse entries.
    for (classes, dense_columns, max_leaves, min_child_rows, histogram_slots) in
        [(0, 2, 0, 1, 0), (3, 2, 25, 4, 4), (2, 0, 0, 1, 0)]
    {
        let mut case = BoostingCase::with_class_count(classes);
        case.table_spec.rows = 2500;
        case.table_spec.numeric_column_count = 2;
        case.table_spec.category_level_counts = &[];
        case.table_spec.batch_rows = 700;
        let model = &mut case.config.model;
        model.rounds = 3;
        model.max_depth = 6;
        model.max_leaves = max_leaves;
        model.min_child_rows = min_child_rows;
        case.config.memory.histogram_slots = histogram_slots;
        let paged_device = WithTuning(device, DeviceTuning { page_rows: 900, ..device.tuning() });
        // Adds 70 columns that hold `common_value` in most rows, and trains. Returns the leaf values, each round's
        // scores, and the number of columns that were stored in each way.
        let train_with_common_value = |common_value| {
            let mut table =
                case.table_spec.generate_table().with_sparse_columns(/* column_count */ 70, common_value);
            // Keep only `dense_columns` of the two numeric columns that the table starts with.
            table.columns.drain(dense_columns..2);
            let run = train_and_record(&paged_device, &table.dataset(), &case.config).unwrap();
            let column_groups = run.progress_log.preparation_report.unwrap().column_groups;
            let column_counts = Vec::from_iter(column_groups.iter().map(|group| (group.storage, group.columns)));
            (run.model.leaf_values(&table.batch()), run.progress_log.rounds, column_counts)
        };
        let (sparse_leaves, sparse_rounds, sparse_column_counts) = train_with_common_value(0.0);
        let (dense_leaves, dense_rounds, dense_column_counts) = train_with_common_value(100.0);
        assert_eq!(dense_column_counts, [(BinStorage::Dense, 70 + dense_columns as u64)]);
        let columns_stored_as = |storage| {
            sparse_column_counts
                .iter()
                .find(|&&(stored_as, _)| stored_as == storage)
                .map_or(0, |&(_, column_count)| column_count)
        };
        assert!(
            columns_stored_as(BinStorage::Bundled) >= 20 && columns_stored_as(BinStorage::Sparse) >= 10,
            "{sparse_column_counts:?}"
        );
        assert_eq!(sparse_rounds, dense_rounds);
        assert!(sparse_leaves == dense_leaves);
    }
}
