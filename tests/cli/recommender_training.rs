//! Training and replaying ALS and BPR recommenders on an interaction log.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, EXIT_REPLAY_DIFFERS, Sandbox, json_of};

const TRAIN: &str = "train log.csv --user who --item what --set model.factors=4";
const ALS: &str = "--set model.kind=als --set model.l2=1 --set model.rounds=6";
const BPR: &str = "--set model.kind=bpr";

fn metric_names(scores: &Value) -> Vec<&str> {
    scores.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn each_kind_beats_popularity_and_replays_identically() {
    for (kind, settings) in [("als", ALS), ("bpr", BPR)] {
        let sandbox = Sandbox::with_log();
        let run = sandbox.json(&format!("{TRAIN} {settings} --set eval.metrics=recall@5,coverage@5"));
        assert_eq!([&run["kind"], &run["users"], &run["items"]], [&json!(kind), &json!(120), &json!(40)]);
        // `pairs` counts the distinct user-item pairs. The one skipped row is the one that has no user.
        assert_eq!(run["pairs"]["train"].as_u64().unwrap() + run["pairs"]["valid"].as_u64().unwrap(), 960);
        assert_eq!((&run["rows"]["skipped"], &run["rows"]["valid"]), (&json!(1), &run["pairs"]["valid"]));
        assert_eq!(metric_names(&run["metrics"]["train"]), ["loss"]);
        assert_eq!(
            [metric_names(&run["metrics"]["valid"]), metric_names(&run["baseline"])],
            [["recall@5", "coverage@5"]; 2]
        );
        // The baseline recommends the most popular items.
        let recall = |scores: &Value| scores["recall@5"].as_f64().unwrap();
        assert!(recall(&run["metrics"]["valid"]) > 0.8 && recall(&run["baseline"]) < 0.4, "{run:#}");
        assert!(run["seconds"]["save"].as_f64() > Some(0.0));

        let summary = sandbox.ok("show last");
        assert!(
            summary.contains(&format!("{kind} of who × what")) && summary.contains("120 users and 40 items"),
            "{summary}"
        );
        assert!(!summary.contains("histogram") && sandbox.ok("runs").contains("valid recall@5"), "{summary}");
        assert_eq!(sandbox.json("replay last")["identical"], true);
        sandbox.ok("export 0001 --format config -o again.toml");
        assert_eq!(sandbox.json("train again.toml")["model_hash"], run["model_hash"]);
    }
}

#[test]
fn explicit_ratings_are_scored_by_rmse() {
    let run =
        Sandbox::with_log().json(&format!("{TRAIN} --value stars --set model.feedback=explicit --set model.l2=0.1"));
    let [error, baseline] = [&run["metrics"]["valid"], &run["baseline"]].map(|scores| scores["rmse"].as_f64().unwrap());
    assert!(error < baseline / 2.0, "{run:#}");
}

#[test]
fn a_repeat_purchase_is_a_hit_only_with_include_seen() {
    let sandbox = Sandbox::with_log();
    // In the training log, `u0` has item 0 but not item 9, and `stranger` does not appear.
    sandbox.write("later.csv", "who,what\nu0,0\nu0,9\nstranger,0\n");
    let line = format!("{TRAIN} --set data.valid=later.csv --set eval.metrics=recall@8 --set data.min_rating=off");
    let run = sandbox.json(&line);
    // `unseen` counts the users and items that are only in the validation file, and the pairs that are left out because
    // of them. The repeat baseline, which recommends what each user already has, needs `eval.include_seen`.
    assert_eq!((&run["pairs"]["valid"], &run["unseen"]), (&json!(1), &json!({"users": 1, "items": 0, "pairs": 1})));
    assert!(run.get("repeat_baseline").is_none());
    let run = sandbox.json(&format!("{line} --set eval.include_seen=true"));
    assert_eq!((&run["pairs"]["valid"], &run["repeat_baseline"]), (&json!(2), &json!({"recall@8": 0.5})));
}

/// The repeat baseline recommends to each user the items that the user already has.
#[test]
fn the_repeat_baseline_ranks_by_row_count_not_quantity() {
    let sandbox = Sandbox::new();
    // User `a` bought `bulk` once, in a large quantity, and `milk` three times. The last `milk` is held out.
    sandbox.write("log.csv", "who,what,n,day\na,bulk,500,1\na,milk,1,1\na,milk,1,2\na,milk,1,3\nb,bulk,1,1\n");
    let line = "train log.csv --user who --item what --value n --device cpu --set data.time=day \
                --set eval.include_seen=true --set eval.metrics=recall@1";
    for transform in ["raw", "log", "binary"] {
        let run = sandbox.json(&format!("{line} --set data.value_transform={transform}"));
        assert_eq!(run["repeat_baseline"], json!({"recall@1": 1.0}), "{transform}");
    }
}

#[test]
fn a_stopped_run_keeps_its_model_and_replays() {
    for settings in [ALS, BPR] {
        let sandbox = Sandbox::with_log();
        let endless = "--set model.rounds=10000000 --set eval.early_stopping=0 --set eval.every=7 --detach";
        sandbox.ok(&format!("{TRAIN} {settings} {endless}"));
        sandbox.wait_for(|run| run["rounds"].as_u64() > Some(0));
        let (stopped, replay) = (sandbox.json("stop last"), sandbox.json("replay last"));
        assert_eq!((&stopped["status"], &replay["identical"]), (&json!("stopped"), &json!(true)));
        assert_eq!(replay["rounds"], stopped["rounds"]);
    }
}

#[test]
fn a_replay_tolerates_small_differences_only_on_another_device() {
    let sandbox = Sandbox::with_log();
    let mut run = sandbox.json(&format!("{TRAIN} {ALS} --set split.method=none"));
    let config = sandbox.read("store/runs/0001/config.toml");
    // Replaying with a slightly different `l2` in the stored config imitates another device's rounding.
    let replay = |exit_code, l2_line: &str| {
        sandbox.write("store/runs/0001/config.toml", config.replace("l2 = 1.0", l2_line));
        json_of(exit_code, sandbox.command("replay 0001 --json").output().unwrap())
    };
    assert_eq!(replay(EXIT_REPLAY_DIFFERS, "l2 = 1.001")["identical"], false);

    // Pretend that the run was trained on a GPU, so that the replay is on another device.
    run["device"] = json!("cuda:0");
    sandbox.write("store/runs/0001/run.json", run.to_string());
    let close_replay = replay(EXIT_OK, "l2 = 1.001");
    let difference = close_replay["closeness"]["score_difference"].as_f64().unwrap();
    assert!(
        close_replay["identical"] == false && difference > 0.0 && Some(difference) < close_replay["tolerance"].as_f64()
    );
    assert!(sandbox.ok("show last").contains("close to run 0001: the device changed from cuda:0 to cpu"));
    // Even on another device, a large difference fails, and so does changed data.
    replay(EXIT_REPLAY_DIFFERS, "l2 = 60.0");
    sandbox.write("log.csv", sandbox.read("log.csv") + ",2,2\n");
    replay(EXIT_REPLAY_DIFFERS, "l2 = 1.001");
}

#[test]
fn degenerate_logs_give_finite_scores() {
    let one_user = "a,1\na,2\na,3\na,4\na,5\n";
    let only_one_user_has_every_item = "a,1\na,2\na,3\nb,1\nc,2\n";
    for rows in ["a,1\n", one_user, "a,1\nb,1\nc,1\n", only_one_user_has_every_item] {
        for kind in ["als", "bpr"] {
            let sandbox = Sandbox::new();
            sandbox.write("log.csv", format!("who,what\n{rows}"));
            let run = sandbox.json(&format!("{TRAIN} --set model.kind={kind} --set model.rounds=5"));
            // BPR's loss needs a negative item, which is one that some user lacks. Only `b` and `c` in the last log
            // lack any.
            let has_loss = kind == "als" || rows == only_one_user_has_every_item;
            assert!(!has_loss || run["metrics"]["train"]["loss"].is_number(), "{rows}: {run:#}");
            let list = sandbox.ok("recommend last --user a --include-seen");
            let scores = list.lines().skip(1).map(|line| line.split(',').nth(3).unwrap().parse::<f64>().unwrap());
            assert_eq!(json!(scores.filter(|score| score.is_finite()).count()), run["items"], "{rows}: {list}");
        }
    }
}

#[test]
fn mistakes_exit_2_and_leave_no_run() {
    let sandbox = Sandbox::with_log();
    for (flags, expected) in [
        ("", "--user and --item"),
        ("--user who", "--item"),
        ("--user whom --item what", "Did you mean \"who\"?"),
        ("--user who --item what --target stars", "--user: data.user would be ignored"),
        ("--user who --item what --set model.max_depth=3", "it is for trees"),
        ("--user who --item what --set split.column=stars", "set data.time"),
        ("--user who --item what --set eval.metrics=auc", "recall@K"),
        ("--user what --item stars --value who --detach", "must hold numbers"),
    ] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("train log.csv {flags}"));
        assert!(message.contains(expected), "{flags}: {message}");
    }
    assert_eq!(sandbox.json("runs"), json!([]));
}

#[test]
fn the_wrong_command_for_a_model_names_the_right_one() {
    let sandbox = Sandbox::with_log();
    sandbox.ok(TRAIN);
    sandbox.ok("train log.csv --target stars --set model.rounds=1");
    sandbox.ok("export 0002 --format model -o trees.json");
    for recommender in ["0001", "store/runs/0001/model.safetensors"] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("explain {recommender}"));
        assert!(message.contains(&format!("hothouse recommend {recommender}")), "{message}");
    }
    for tree_model in ["0002", "trees.json"] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("recommend {tree_model} --user u1"));
        assert!(message.contains(&format!("hothouse predict {tree_model}")), "{message}");
    }
}

#[test]
fn tree_export_formats_and_swapped_arguments_are_refused_with_the_fix() {
    let sandbox = Sandbox::with_log();
    sandbox.ok(TRAIN);
    for format in ["onnx", "xgboost"] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("export last --format {format}"));
        assert!(message.contains("--format model") && message.contains("--format factors"), "{message}");
    }
    for command in ["predict log.csv last", "recommend log.csv --user u1"] {
        let message = sandbox.refused(EXIT_BAD_INPUT, command);
        assert!(message.contains("log.csv is a table, not a model"), "{message}");
    }
}
