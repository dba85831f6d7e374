//! Tests memory use: the predictions of `plan`, the memory budget, the cache of loaded tables, and the memory figures
//! in a run's journal.

use serde_json::Value;

use crate::support::{
    ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, expect_exit, json_of,
};

/// Arguments for one round on January's rows of the built-in flights data set.
const FLIGHTS_ARGUMENTS: &str = "demo:flights --target arr_delay --set model.rounds=1 --set data.filter=month<2";

#[test]
fn plan_predicts_the_same_memory_as_the_run_and_trains_nothing() {
    let sandbox = Sandbox::with_table();
    let plan = sandbox.json(&QUICK_TRAIN.replace("train", "plan"));
    assert_eq!(sandbox.json("runs"), Value::Array(Vec::new()));
    // `parts` breaks the predicted bytes down by purpose, and `fits` says whether the run fits in memory.
    let sum_of_parts: u64 = plan["parts"].as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum();
    assert!(
        plan["fits"] == true && plan["predicted_bytes"] == sum_of_parts && plan["parts"]["bins"].is_u64(),
        "{plan}"
    );
    let run = sandbox.json(QUICK_TRAIN);
    assert_eq!(run["memory"]["predicted_bytes"], plan["predicted_bytes"]);
    assert!(sandbox.ok("plan table.csv --target y").starts_with("The run fits on cpu"));
}

#[test]
fn the_plan_covers_the_bins_and_fitted_features_of_every_fold_and_the_final_fit() {
    let sandbox = Sandbox::new().with_real_defaults();
    // Every `x` is distinct, so training on more rows gives more bins. `y` depends on `shop` and `day` together, which
    // calls for a fitted feature (one that is computed from the training rows).
    let rows = (0..243_usize).map(|row| {
        let (x, shop, day) = (row * 100 % 251, row % 9, row / 9 % 10);
        format!("{x}.5,s{shop},d{day},{}.5\n", (shop + day) % 2 * 50 + row * 7919 % 41)
    });
    sandbox.write("sales.csv", "x,shop,day,y\n".to_owned() + &rows.collect::<String>());
    for final_fit in [true, false] {
        let flags = format!("sales.csv --target y --device cpu --set model.rounds=2 --set model.final_fit={final_fit}");
        let planned_bytes = sandbox.json(&format!("plan {flags}"))["predicted_bytes"].as_u64().unwrap();
        let run = sandbox.json(&format!("train {flags}"));
        for field in ["peak_bytes", "predicted_bytes"] {
            assert!(
                run["memory"][field].as_u64().unwrap() <= planned_bytes,
                "planned {planned_bytes}: {}",
                run["memory"]
            );
        }
    }
}

#[test]
fn a_run_over_its_memory_budget_exits_3_and_each_suggested_setting_fixes_it() {
    let sandbox = Sandbox::new();
    let recommender_flags = "demo:msweb --user user --item item --set model.rounds=2 --set memory.budget=14MiB";
    let plan =
        json_of(EXIT_UNAVAILABLE, sandbox.command(&format!("plan {recommender_flags} --json")).output().unwrap());
    let (refusal, advice) =
        (sandbox.refused(EXIT_UNAVAILABLE, &format!("train {recommender_flags}")), plan["advice"].as_array().unwrap());
    assert!(plan["fits"] == false && advice.len() == 3, "{plan:#}");
    assert_eq!(sandbox.json("runs"), Value::Array(Vec::new()));
    for suggestion in advice {
        let [setting, value, text] = ["setting", "value", "text"].map(|field| suggestion[field].as_str().unwrap());
        assert!(refusal.contains(text), "{refusal}");
        let run = sandbox.json(&format!("train {recommender_flags} --set {setting}={value}"));
        assert_eq!(run["memory"]["peak_bytes"], suggestion["needed_bytes"]);
    }
}

#[test]
fn batching_a_tight_budget_and_the_cache_do_not_change_the_model() {
    let sandbox = Sandbox::new();
    let train = |extra_flags: &str, cache_size: &str| {
        let mut command =
            sandbox.command(&format!("train {FLIGHTS_ARGUMENTS} --set model.max_depth=20 --json {extra_flags}"));
        json_of(EXIT_OK, command.env("HOTHOUSE_CACHE_SIZE", cache_size).output().unwrap())
    };
    let single_batch = train("--set data.batch_rows=1000000", "");
    let tight_budget = train("--set memory.budget=24MiB", "0");
    let (small_batches, cached) = (train("--set data.batch_rows=1000", "0"), train("", "1GiB"));
    assert!([&tight_budget, &small_batches, &cached].iter().all(|run| run["model_hash"] == single_batch["model_hash"]));
    // `cached` says that the run took its binned table from the cache, which the first run filled. A cache size of 0
    // turns the cache off, and an empty one means the default.
    assert!(single_batch["cached"].is_null() && small_batches["cached"].is_null() && cached["cached"] == true);
    assert_eq!((&cached["warnings"], &cached["rows"]), (&single_batch["warnings"], &single_batch["rows"]));
    assert!(tight_budget["memory"]["peak_bytes"].as_u64().unwrap() <= 24 << 20);
    // The tight budget leaves room for fewer histograms ("slots"), and the run warns of that.
    assert!(tight_budget["warnings"].to_string().contains("slots"));
    expect_exit(
        EXIT_BAD_INPUT,
        sandbox.command(&format!("train {FLIGHTS_ARGUMENTS}")).env("HOTHOUSE_CACHE_SIZE", "lots").output().unwrap(),
    );
}

#[test]
fn resident_memory_is_measured_while_a_run_trains() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    let run = sandbox.wait_for(|run| run["memory"]["resident_bytes"].is_u64());
    sandbox.ok("stop last");
    assert!(run["memory"]["resident_bytes"].as_u64().unwrap() > 1 << 20);
    assert!(sandbox.read("store/runs/0001/journal.jsonl").contains("resident_bytes"));
}
