//! Tests how settings select objectives, weights and constraints.

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox};

/// Creates a sandbox with `claims.csv`, which has 300 rows. For ranking, the column `who` divides them into 20 queries,
/// whose rows are interleaved. `count` starts at 0, `years` is a fraction, and `change` starts at -7.
fn sandbox_with_claims() -> Sandbox {
    let sandbox = Sandbox::new();
    let row =
        |row: usize| format!("{},{},0.{},q{},{}\n", row % 17, row % 17 / 5, 1 + row % 9, row % 20, row as i64 - 7);
    sandbox.write("claims.csv", "x,count,years,who,change\n".to_owned() + &(0..300).map(row).collect::<String>());
    sandbox
}

/// A command line that ends in `--target`, to which each test appends the target's name.
const TRAIN_ON_TARGET: &str = "train claims.csv --device cpu --set model.rounds=5 --target";

#[test]
fn a_column_role_or_an_xgboost_name_selects_the_objective() {
    let sandbox = sandbox_with_claims();
    for (settings, objective, metric) in [
        ("data.exposure=years", "poisson", "deviance"),
        ("data.query=who", "lambdarank", "ndcg@10"),
        ("model.objective=reg:tweedie --set model.tweedie_variance_power=1.2", "tweedie", "deviance"),
        (
            "model.objective=reg:quantileerror --set model.quantile_alpha=0.3 --set data.weight=years",
            "quantile",
            "pinball",
        ),
    ] {
        let run = sandbox.json(&format!("{TRAIN_ON_TARGET} count --set {settings}"));
        assert_eq!(run["objective"], objective);
        // The baseline is the score of a model that uses no features.
        let [score, baseline] =
            [&run["metrics"]["valid"], &run["baseline"]].map(|scores| scores[metric].as_f64().unwrap());
        let is_higher_better = objective == "lambdarank";
        assert_eq!(score > baseline, is_higher_better, "{run}");
    }
}

#[test]
fn queries_with_nothing_to_rank_get_a_warning() {
    let sandbox = sandbox_with_claims();
    // Rows with the same `x` have the same `count`, and each value of `change` has only one row.
    for (query, expects_warning) in [("x", true), ("change", true), ("who", false)] {
        let run = sandbox.json(&format!("{TRAIN_ON_TARGET} count --set data.query={query}"));
        assert_eq!(run["warnings"].to_string().contains("no order to learn"), expects_warning, "{run}");
    }
}

#[test]
fn constraints_and_class_weights_survive_a_saved_config() {
    let sandbox = Sandbox::with_table();
    let settings = "--set model.monotone_constraints=x=-1 --set model.interactions=[[x,y],[colour]] \
                    --set model.class_weight=yes=3 --set model.colsample_bynode=0.7";
    let run = sandbox.json(&format!("{} {settings}", QUICK_TRAIN.replace("--target y", "--target high")));
    assert!(run["warnings"].to_string().contains("shifts the predicted probabilities"));
    let saved = sandbox.read("store/runs/0001/config.toml");
    assert!(saved.contains("x = \"decreasing\"") && saved.contains(r#"[["x", "y"], ["colour"]]"#), "{saved}");
    assert_eq!(sandbox.json("replay last")["identical"], true);
}

#[test]
fn a_target_or_setting_that_the_objective_cannot_take_is_refused() {
    let sandbox = sandbox_with_claims();
    for (target_and_flags, reason) in [
        ("change --set model.objective=count:poisson", "is -7 in row 1, and poisson needs counts of 0 or more"),
        ("count --set model.objective=gamma", "is 0 in row 1, and gamma needs amounts above 0"),
        ("years --set data.query=who", "integer relevance grades"),
        ("count --set model.objective=rank:ndcg", "Name their column with data.query"),
        ("count --set model.objective=huber --set data.exposure=years", "data.exposure would be ignored"),
        ("who --set model.objective=quantile", "is a category, and quantile needs numbers"),
        ("count --set model.quantile=0.9", "model.objective is not quantile"),
        ("count --set model.monotone=[1,0,-1]", "a table of column names"),
        ("count --set model.monotone=yaers=1", "Did you mean"),
    ] {
        let refusal = sandbox.refused(EXIT_BAD_INPUT, &format!("{TRAIN_ON_TARGET} {target_and_flags}"));
        assert!(refusal.contains(reason), "{refusal}");
    }
}
