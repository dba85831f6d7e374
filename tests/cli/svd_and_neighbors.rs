//! Tests the SVD and item-neighbours recommenders on an interaction log that is small enough to work out by hand.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    EXIT_BAD_INPUT, EXIT_OK, EXIT_REPLAY_DIFFERS, EXIT_UNAVAILABLE, Sandbox, expect_exit, repository_path,
};

const TRAIN: &str = "train log.csv --user user --item item --device cpu --set split.method=none --set data.label=name";
const NEIGHBORS: &str = "--set model.kind=neighbors --set model.similarity=cosine";
const SVD: &str = "--set model.kind=svd --set model.factors=2";

/// Creates a sandbox with the interaction log `log.csv`, and two models of it that Hothouse 0.1.0 exported.
fn sandbox_with_baskets() -> Sandbox {
    let sandbox = Sandbox::new();
    let fixture = |name: &str| fs::read(repository_path("tests/fixtures/0.1.0").join(name)).unwrap();
    sandbox.write("log.csv", fixture("data/baskets.csv"));
    for name in ["neighbors.safetensors", "svd.safetensors"] {
        sandbox.write(name, fixture(&format!("models/{name}")));
    }
    sandbox
}

/// Runs `line`, and returns each row of its output as the values of `columns`, joined by spaces. `columns` is a
/// space-separated list of names. Numbers have three decimals, and null is "-".
fn formatted_rows(sandbox: &Sandbox, line: &str, columns: &str) -> Vec<String> {
    let cell = |value: &Value| match value {
        Value::Number(number) => format!("{:.3}", number.as_f64().unwrap()),
        other => other.as_str().unwrap_or("-").to_owned(),
    };
    let row = |row: &Value| Vec::from_iter(columns.split(' ').map(|name| cell(row.get(name).unwrap()))).join(" ");
    sandbox.json(line).as_array().unwrap().iter().map(row).collect()
}

/// In the log, four users have the item `tea`, three have `cup`, and two have `pot`. Two users have both tea and cup,
/// so those have a cosine of 2/√12. One has both pot and cup, so those have a cosine of 1/√6.
#[test]
fn neighbours_recommend_with_their_reasons_from_a_run_and_from_a_stored_file() {
    let sandbox = sandbox_with_baskets();
    let run = sandbox.json(&format!("{TRAIN} {NEIGHBORS}"));
    assert_eq!((&run["kind"], &run["rounds"], &run["status"]), (&json!("neighbors"), &json!(1), &json!("finished")));
    for model in ["last", "neighbors.safetensors"] {
        // `because` is the item in the user's history that added most to the score, and `because_share` is the
        // fraction of the score that it added. `because_2` and `because_3` are the next two such items.
        let columns = "user item score because because_share because_label because_2 because_3";
        let recommendations =
            |selection_flags: &str| formatted_rows(&sandbox, &format!("recommend {model} {selection_flags}"), columns);
        let ann_row = "ann cup 0.986 tea 0.586 Green tea pot -";
        assert_eq!(recommendations("--user nobody ann flo -k 1"), ["nobody tea - - - - - -", ann_row]);
        assert_eq!(recommendations("--items pot,tea,pot"), [ann_row.replace("ann", "-")]);
        assert_eq!(
            recommendations("--all -k 1")[..2],
            ["cy tea 0.577 cup 1.000 Cup - -", "di pot 1.115 tea 0.634 Green tea cup -"]
        );
        assert_eq!(recommendations("--user ed --include-seen").len(), 2);
        assert_eq!(
            formatted_rows(&sandbox, &format!("similar {model} --item tea"), "item score"),
            ["pot 0.707", "cup 0.577"]
        );
        let exported =
            formatted_rows(&sandbox, &format!("export {model} --format factors"), "item rank neighbor score");
        assert_eq!((exported.len(), exported.last().unwrap().as_str()), (8, "tea 2.000 cup 0.577"));
    }
    sandbox.write("gone.txt", "cup\n");
    assert_eq!(formatted_rows(&sandbox, "recommend last --user ed --exclude gone.txt", "item"), ["pot"]);
    let no_neighbours = expect_exit(EXIT_OK, sandbox.command("similar last --item oak").output().unwrap());
    assert!(String::from_utf8_lossy(&no_neighbours.stderr).contains("no user has both it and another item"));
    assert_eq!(sandbox.json("replay last")["identical"], true);

    // One more interaction changes the scores, and a replay measures by how much.
    sandbox.write("log.csv", sandbox.read("log.csv") + "ed,pot,Teapot\n");
    let replay = crate::support::json_of(EXIT_REPLAY_DIFFERS, sandbox.command("replay 0001 --json").output().unwrap());
    assert!((0.01..0.5).contains(&replay["closeness"]["score_difference"].as_f64().unwrap()), "{replay:#}");
}

#[test]
fn svd_reports_its_spectrum_and_scores_a_basket_like_its_user() {
    let sandbox = sandbox_with_baskets();
    let run = sandbox.json(&format!("{TRAIN} {SVD}"));
    // The expected values come from numpy.linalg.svd and scikit-learn's TruncatedSVD.
    let found = [&run["singular_values"][0], &run["singular_values"][1], &run["explained_variance"]];
    assert_eq!(found.map(|value| format!("{:.3}", value.as_f64().unwrap())), ["2.581", "1.487", "0.669"]);
    assert!(sandbox.ok("show last").contains("2 singular values from"));
    for model in ["last", "svd.safetensors"] {
        let top_recommendation = |selection_flags: &str| {
            formatted_rows(&sandbox, &format!("recommend {model} {selection_flags} -k 1"), "item score")
        };
        assert_eq!([top_recommendation("--user ed"), top_recommendation("--items tea")], [["pot 0.432"]; 2]);
        assert_eq!(formatted_rows(&sandbox, &format!("similar {model} --item tea -k 1"), "item"), ["pot"]);
        assert_eq!(
            formatted_rows(&sandbox, &format!("export {model} --format factors"), "kind id bias factor_1").len(),
            11
        );
    }
    assert_eq!(sandbox.json("replay last")["identical"], true);
}

#[test]
fn each_kind_refuses_invalid_settings_and_matches_its_memory_plan() {
    let sandbox = sandbox_with_baskets();
    let refusals = [
        ("neighbors", "model.factors=4"),
        ("neighbors", "model.rounds=4"),
        ("neighbors", "model.similarity=jaccard"),
        ("neighbors", "model.low_pass=1"),
        ("graph", "model.rounds=4"),
        ("graph", "model.factors=0"),
        ("svd", "model.l2=1"),
        ("svd", "model.neighbors=4"),
        ("als", "model.factors=0"),
    ];
    for (kind, setting) in refusals {
        let refusal = sandbox.refused(EXIT_BAD_INPUT, &format!("{TRAIN} --set model.kind={kind} --set {setting}"));
        assert!(refusal.contains(setting.split('=').next().unwrap()), "{refusal}");
    }
    for kind in ["graph", "neighbors", "svd"] {
        let line = format!("{TRAIN} --set model.kind={kind}");
        assert!(
            sandbox.refused(EXIT_UNAVAILABLE, &format!("{line} --set memory.budget=1MiB")).contains("memory.budget")
        );
        let (plan, run) = (sandbox.json(&line.replacen("train", "plan", 1)), sandbox.json(&line));
        let [planned, peak] =
            [&plan["predicted_bytes"], &run["memory"]["peak_bytes"]].map(|bytes| bytes.as_u64().unwrap());
        assert!((peak..peak + 1000).contains(&planned), "{planned} for {peak}");
    }
    assert!(sandbox.ok("export last --format config").contains("factors = 2"));
}

/// Format 1 is the config format of Hothouse 0.1.0, and the plain preset has that version's defaults.
#[test]
fn neighbours_default_to_rp3beta_except_in_format_1_and_the_plain_preset() {
    let sandbox = sandbox_with_baskets();
    sandbox.write("old.toml", "format = 1\ndata.path = 'log.csv'\n");
    let similarities = |train: &str| {
        sandbox.ok(&format!("{train} --set model.kind=neighbors"));
        formatted_rows(&sandbox, "similar last --item tea", "item score")
    };
    let tfidf = similarities(&format!("{TRAIN} --set model.similarity=tfidf"));
    assert_eq!(similarities(&format!("{TRAIN} --preset plain")), tfidf);
    assert_eq!(similarities(&TRAIN.replace("log.csv", "old.toml")), tfidf);
    // RP3beta scores a random walk from tea, through a user, to another item. Pot and cup are each reached through one
    // user with two items and one with three, so only their popularity (two users and three) differs. Pot's weight is
    // therefore 2^-β / (2^-β + 3^-β).
    assert_eq!(similarities(TRAIN), ["pot 0.535", "cup 0.465"]);
    assert_eq!(similarities(&format!("{TRAIN} --set model.rp3_beta=1")), ["pot 0.600", "cup 0.400"]);
}
