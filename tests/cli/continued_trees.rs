//! Continued training: `model.init` adds trees to an earlier run or a model file, using other data.

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, Sandbox, json_of, number};

const QUICK_FLAGS: &str = "--device cpu --set model.rounds=6 --set model.learning_rate=0.4 --set model.max_depth=4";

/// The 300 rows of one time period (0, 1 or 2). Each period has different colours, shops and column order. Only period
/// 0 spans several months. `size` is `y` cut into three classes.
fn period_csv(period: usize) -> String {
    let mut lines = vec![["x", "colour", "shop", "day", "y", "size"].map(String::from)];
    for row in 1000 * period..1000 * period + 300 {
        let (x, colour, shop) = (row * 37 % 1009, row % 3 + period, row * row % 47 + 5 * period);
        let month = if period == 0 { 1 + row % 7 } else { 8 };
        let y = x / 20 + colour * colour % 5 * 15 + shop * 7 % 11 * 5 + month % 2 * 20 + row * 7919 % 13;
        let colour = if row % 10 == 0 { "" } else { ["red", "green", "blue", "pink", "grey"][colour] };
        let day = format!("202{}-0{month}-1{}", row % 2, row % 9);
        let size = ["small", "medium", "large"][(y / 55).min(2)];
        lines.push([format!("{x}.5"), colour.into(), format!("s{shop}"), day, format!("{y}.5"), size.into()]);
    }
    lines.iter_mut().for_each(|cells| cells.rotate_left(period));
    lines.iter().map(|cells| cells.join(",") + "\n").collect()
}

/// A sandbox with `0.csv`, `1.csv` and `2.csv`, one for each period.
fn sandbox_with_periods() -> Sandbox {
    let sandbox = Sandbox::new();
    (0..3).for_each(|period| sandbox.write(&format!("{period}.csv"), period_csv(period)));
    sandbox
}

/// Trains on the file `data`. The target is `y` unless `extra_flags` sets one. `eval.latest=false` skips the extra
/// model that gives an out-of-time score.
fn train(sandbox: &Sandbox, data: &str, extra_flags: &str) -> Value {
    let target_flags = if extra_flags.contains("--target") { "" } else { "--target y --set data.drop=size" };
    sandbox.json(&format!("train {data} {target_flags} {QUICK_FLAGS} --set eval.latest=false {extra_flags}"))
}

fn warns_of(run: &Value, text: &str) -> bool {
    run["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(text))
}

#[test]
fn continuing_preserves_the_initial_trees_predictions() {
    let sandbox = sandbox_with_periods();
    train(&sandbox, "0.csv", "");
    // The initial model has a target encoding of `shop`, which the continued model must preserve too.
    assert!(sandbox.read("store/runs/0001/model.json").contains("target_statistic(shop)"));
    // The huge `min_gain` allows no split, so the trees that are added to run 1 only shift its predictions.
    train(&sandbox, "1.csv", "--set model.init=1 --set model.min_gain=1e12");
    for data in ["0.csv", "1.csv", "2.csv"] {
        let [initial, continued] = [1, 2].map(|run| sandbox.json_array(&format!("predict {run} {data}")));
        let prediction_change =
            |row: usize| number(&continued[row]["prediction"]) - number(&initial[row]["prediction"]);
        assert!((0..300).all(|row| (prediction_change(row) - prediction_change(0)).abs() < 1e-6), "{data}");
    }
}

#[test]
fn continuing_inherits_the_missing_value_markers() {
    let sandbox = Sandbox::new();
    let line = |row: usize| match row % 5 {
        0 => "-999,500.5\n".to_owned(),
        _ => format!("{0}.5,{0}.5\n", row * 37 % 101),
    };
    sandbox.write("old.csv", format!("x,y\n{}", String::from_iter((0..200).map(line))));
    sandbox.write("new.csv", format!("x,y\n{}", String::from_iter((200..400).map(line))));
    train(&sandbox, "old.csv", "--target y --set data.missing=-999");
    let inherited = train(&sandbox, "new.csv", "--target y --set model.init=1");
    let explicit = train(&sandbox, "new.csv", "--target y --set model.init=1 --set data.missing=-999");
    assert_eq!(inherited["model_hash"], explicit["model_hash"]);
}

#[test]
fn the_continued_model_reproduces_its_validation_score_and_beats_the_initial_model() {
    for (target_flags, metric) in
        [("--target y --set data.drop=size", "rmse"), ("--target size --set data.drop=y", "logloss")]
    {
        let sandbox = sandbox_with_periods();
        train(&sandbox, "0.csv", target_flags);
        let initial_model_json = sandbox.read("store/runs/0001/model.json");
        let run = train(&sandbox, "1.csv", &format!("{target_flags} --set model.init=0001 --set data.valid=2.csv"));
        let [initial, continued] = [1, 2].map(|run| sandbox.json(&format!("evaluate {run} 2.csv")));
        let score = number(&continued["metrics"][metric]);
        assert!((score / number(&run["metrics"]["valid"][metric]) - 1.0).abs() < 1e-4, "{run:#}");
        assert!(score < number(&initial["metrics"][metric]));
        assert!(!warns_of(&run, "too good"), "{run:#}");
        assert_eq!(sandbox.read("store/runs/0001/model.json"), initial_model_json);
    }
}

#[test]
fn a_continued_run_resumes_and_replays_after_the_initial_run_is_deleted() {
    // A sandbox normally turns off the final fit (training again on all rows), which this test needs.
    let sandbox = sandbox_with_periods().with_real_defaults();
    train(&sandbox, "0.csv", "--set split.folds=0");
    sandbox.ok("export 1 --format model -o earlier.json");
    // The final fit averages two models with different seeds. `model.init_model` is an alias of `model.init`.
    let final_fit_flags = "--set split.folds=2 --set model.final_seeds=2";
    let uninterrupted = train(&sandbox, "1.csv", &format!("{final_fit_flags} --set model.init_model=earlier.json"));
    train(&sandbox, "1.csv", &format!("{final_fit_flags} --set model.init=1 --set model.rounds=3"));
    sandbox.ok("rm 0001");
    assert_eq!(sandbox.json("resume 3 --set model.rounds=6")["model_hash"], uninterrupted["model_hash"]);
    assert_eq!(sandbox.json("replay 3")["identical"], true);
    let rmse = number(&sandbox.json("evaluate 3 1.csv")["metrics"]["rmse"]);
    assert!(rmse < number(&uninterrupted["metrics"]["valid"]["rmse"]), "{rmse}");
}

#[test]
fn warns_if_the_initial_model_trained_on_held_out_rows() {
    let sandbox = sandbox_with_periods();
    train(&sandbox, "0.csv", "");
    train(&sandbox, "1.csv", "--set model.init=1");
    let run = train(&sandbox, "0.csv", "--set model.init=2 --set seed=5");
    assert!(warns_of(&run, "run 0001, which this run continues"), "{run:#}");

    sandbox.ok("export 1 --format model -o earlier.json");
    sandbox.ok("rm 0001");
    assert!(warns_of(&train(&sandbox, "1.csv", "--set model.init=earlier.json"), "could not be checked"));
}

#[test]
fn a_model_that_does_not_suit_the_data_is_refused() {
    let sandbox = sandbox_with_periods();
    train(&sandbox, "0.csv", "");
    let refused = |extra_flags: &str| {
        sandbox.refused(EXIT_BAD_INPUT, &format!("train 1.csv --target y {QUICK_FLAGS} {extra_flags}"))
    };
    assert!(refused("--set model.init=9").contains("model.init: there is no run"));
    assert!(refused("--set model.init=1 --set data.drop=x").contains(r#"needs "x""#));
    assert!(refused("--set model.init=1 --set data.categorical=x").contains("was a number column"));
    assert!(refused("--set model.init=1 --set model.objective=gamma").contains("objective is squared_error"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn both_devices_continue_to_the_same_model() {
    for target_flags in ["--target y --set data.drop=size", "--target size --set data.drop=y"] {
        let sandbox = sandbox_with_periods();
        train(&sandbox, "0.csv", target_flags);
        let line = format!("train 1.csv {target_flags} {QUICK_FLAGS} --set model.init=0001 --json");
        let [cpu, gpu] = ["--device cpu", "--device cuda"].map(|device| {
            let mut command = sandbox.command(&line.replace("--device cpu", device));
            json_of(EXIT_OK, command.env_remove("CUDA_VISIBLE_DEVICES").output().unwrap())
        });
        assert_ne!(cpu["device"], gpu["device"]);
        assert!(cpu["model_hash"].is_string(), "{cpu:#}");
        assert_eq!(cpu["model_hash"], gpu["model_hash"], "{target_flags}");
    }
}
