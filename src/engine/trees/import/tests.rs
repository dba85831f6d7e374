//! Tests the import of XGBoost and LightGBM models. `tests/python/test_import.py` compares an imported model's
//! predictions with those of the library that trained it. These tests need neither library.

use super::xgboost::largest_value_below;
use crate::data::{Batch, Values};
use crate::engine::trees::Model;

/// One split, `x <= 2`. `decision_type=4` treats zero as missing, and sends missing values right.
const LIGHTGBM_MODEL: &str = "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nobjective=regression\n\
    feature_names=x\nfeature_infos=[-5:5]\n\nTree=0\nnum_leaves=2\nsplit_feature=0\nsplit_gain=1\nthreshold=2\n\
    decision_type=4\nleft_child=-1\nright_child=-2\nleaf_value=10 20\nleaf_count=5 5\ninternal_value=15\n\
    internal_count=10\n\nend of trees\n";

#[test]
fn f64_threshold_matches_xgboosts_f32_comparison() {
    for threshold in [0.1_f32, 1.0, -1.0, 0.0, 3.0, 16_777_216.0, f32::MAX] {
        let f64_threshold = largest_value_below(threshold);
        assert!((f64_threshold as f32) < threshold && f64_threshold.next_up() as f32 >= threshold, "{threshold}");
    }
}

#[test]
fn lightgbm_zero_as_missing_is_applied_and_survives_saving() {
    let imported = Model::from_json(LIGHTGBM_MODEL.as_bytes()).unwrap();
    let reloaded = Model::from_json(&imported.to_json().unwrap()).unwrap();
    let batch = Batch { first_row: 0, rows: 5, columns: vec![Values::F64(vec![-1.0, 0.0, 2.0, 3.0, f64::NAN])] };
    assert_eq!(reloaded.predict(&batch).unwrap().values, [10.0, 20.0, 10.0, 20.0, 20.0]);
    // With `decision_type=0` no value is missing, and NaN is read as zero.
    let without_missing =
        Model::from_json(LIGHTGBM_MODEL.replace("decision_type=4", "decision_type=0").as_bytes()).unwrap();
    assert_eq!(without_missing.predict(&batch).unwrap().values, [10.0, 10.0, 10.0, 20.0, 10.0]);
    assert_ne!(without_missing.hash(), reloaded.hash());
}

#[test]
fn a_damaged_file_is_refused() {
    let corruptions = [
        ("left_child=-1", "left_child=0"),
        ("right_child=-2", "right_child=-9"),
        ("split_feature=0", "split_feature=3"),
        ("decision_type=4", "decision_type=1"),
        ("leaf_value=10 20", "leaf_value=10 nan"),
        ("num_tree_per_iteration=1", "num_tree_per_iteration=0"),
        ("end of trees", ""),
    ];
    for (old, new) in corruptions {
        let error = Model::from_json(LIGHTGBM_MODEL.replace(old, new).as_bytes()).unwrap_err();
        assert!(error.to_string().contains("not a whole LightGBM model"), "{new}: {error}");
    }
}
