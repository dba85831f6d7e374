//! Tests `data.offset` (XGBoost's `base_margin`), from training to prediction.

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, Sandbox, number};

const TRAIN: &str = "train table.csv --device cpu --set model.rounds=8 --set model.learning_rate=0.5";

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-4 * expected.abs().max(1.0), "{found} against {expected}");
}

/// Creates a sandbox whose `table.csv` has 300 rows and four targets: `y`, `amount`, `high` and `class`. Each target
/// depends on the feature `x` and on the offset column `known`, which `x` does not predict. The multiclass target
/// `class` needs an offset column for each class: `opposite` for `a`, `zero` for `b`, and `known` for `c`.
fn sandbox_with_offsets() -> Sandbox {
    let sandbox = Sandbox::new();
    let rows = (0..300_u32).map(|row| {
        let (x, known) = (f64::from(row % 7) / 6.0, f64::from(row * row * 31 % 101) / 25.0 - 2.0);
        let margin = known + x + f64::from(row * 7919 % 13) / 26.0;
        let class = ["a", "b", "c"][usize::from(margin > 0.0) + usize::from(margin > 1.5)];
        format!("{x},{known},{},0,{},{},{},{class}\n", -known, 5.0 + margin, margin.exp(), margin > 0.7)
    });
    sandbox.write("table.csv", "x,known,opposite,zero,y,amount,high,class\n".to_owned() + &String::from_iter(rows));
    sandbox
}

/// Trains with `x` as the only feature. `offset_columns` is a comma-separated list of quoted names, and may be empty.
fn train(sandbox: &Sandbox, target: &str, offset_columns: &str, extra_flags: &str) -> Value {
    let non_features = ["known", "opposite", "zero", "y", "amount", "high", "class"].into_iter();
    let dropped_columns = Vec::from_iter(non_features.filter(|name| *name != target)).join(",");
    sandbox.json(&format!(
        "{TRAIN} --target {target} --set data.drop={dropped_columns} --set data.offset=[{offset_columns}] {extra_flags}"
    ))
}

#[test]
fn the_scores_the_baseline_and_every_prediction_include_the_offset() {
    let sandbox = sandbox_with_offsets();
    let cases = [
        ("y", "squared_error", r#""known""#, "rmse", "prediction"),
        ("y", "huber", r#""known""#, "mae", "prediction"),
        ("y", "quantile", r#""known""#, "pinball", "prediction"),
        ("amount", "gamma", r#""known""#, "deviance", "prediction"),
        ("high", "logistic", r#""known""#, "logloss", "probability_true"),
        ("class", "softmax", r#""opposite","zero","known""#, "logloss", "probability_c"),
    ];
    for (target, objective, offset_columns, metric, prediction_column) in cases {
        let settings =
            format!("--set model.objective={objective} --set data.valid=table.csv --set data.allow_overlap=true");
        let run_without_offset = train(&sandbox, target, "", &settings);
        let run = train(&sandbox, target, offset_columns, &settings);
        let (score, baseline) = (number(&run["metrics"]["valid"][metric]), number(&run["baseline"][metric]));
        // The baseline uses the offset but no feature, and that alone beats a model without the offset.
        assert!(score < baseline && baseline < number(&run_without_offset["metrics"]["valid"][metric]), "{run:#}");

        let evaluation = sandbox.json("evaluate last table.csv");
        assert_close(number(&evaluation["metrics"][metric]), score);
        assert_close(number(&evaluation["baseline"][metric]), baseline);
        // `--held-out` predicts the validation rows, which here are the whole of `table.csv`.
        for (held_out, row) in
            sandbox.json_array("predict last --held-out").iter().zip(sandbox.json_array("predict last table.csv"))
        {
            assert_close(number(&held_out[prediction_column]), number(&row[prediction_column]));
        }
    }
}

#[test]
fn the_offset_is_a_contribution_and_a_missing_offset_gives_no_prediction() {
    let sandbox = sandbox_with_offsets().with_real_defaults();
    let run = train(&sandbox, "high", r#""known""#, "--set split.folds=2");
    assert_eq!(sandbox.json("replay last")["model_hash"], run["model_hash"]);
    sandbox.ok("export last --format model -o model.json");
    sandbox.write("new.csv", "x,known\n0.5,1.25\n0.5,\n");
    let rows = sandbox.json_array("predict model.json new.csv --contributions");
    assert_eq!(rows[0]["contribution_known"], 1.25);
    let margin = 1.25 + number(&rows[0]["contribution_x"]) + number(&rows[0]["contribution_base"]);
    assert_close(number(&rows[0]["probability_true"]), 1.0 / (1.0 + (-margin).exp()));
    assert!(rows[1]["prediction"].is_null() && rows[1]["probability_true"].is_null(), "{}", rows[1]);

    sandbox.write("new.csv", "x\n0.5\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last new.csv").contains("the model's offset"));
}

#[test]
fn an_implausible_offset_is_refused() {
    let sandbox = sandbox_with_offsets();
    let refusal = |extra_flags: &str| sandbox.refused(EXIT_BAD_INPUT, &format!("{TRAIN} {extra_flags}"));
    assert!(refusal("--target class --set data.base_margin=known").contains("a column for each"));
    assert!(refusal("--target y --set data.init_score=y").contains("both the target and data.offset"));
    // A gamma model's offset must be on the log scale, and these values are far too large for that.
    let unlogged_offset_flags =
        "--target amount --set model.objective=gamma --set data.derive.big=y*100 --set data.offset=big";
    assert!(refusal(unlogged_offset_flags).contains("it is a logarithm"));
}
