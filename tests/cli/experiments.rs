//! Naming, tagging and annotating runs, comparing them, and exporting their curves and reports.

use serde_json::json;

use crate::support::{ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, has_trained};

#[test]
fn renaming_tagging_and_annotating_during_training_survive_a_stop() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    for line in ["rename last deep", "tag deep a,b c a", "tag deep b --remove", "note deep promising"] {
        sandbox.ok(line);
    }
    sandbox.wait_for(has_trained);
    let run = sandbox.json("stop deep");
    assert_eq!([&run["name"], &run["tags"], &run["note"]], [&json!("deep"), &json!(["a", "c"]), &json!("promising")]);
    assert_eq!(sandbox.json_array("runs --tag c,a"), [run]);
    // A name cannot be a word that selects a run (`last`), or look like the id of a run (`1`) or a sweep (`s001`).
    assert!(sandbox.refused(EXIT_BAD_INPUT, "rename deep last").contains("commands already use"));
    assert!(
        ["1", "s001"]
            .iter()
            .all(|id| sandbox.refused(EXIT_BAD_INPUT, &format!("rename deep {id}")).contains("as an id"))
    );
    assert!(sandbox.refused(EXIT_BAD_INPUT, &format!("rename deep {}", "x".repeat(201))).contains("at most 200"));
}

#[test]
fn concurrent_changes_to_tags_note_and_name_are_all_kept() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok("tag 1 old");
    let added_tags = Vec::from_iter(('a'..='l').map(String::from));
    let other_commands = ["tag 1 old --remove", "note 1 kept", "rename 1 busy"].map(String::from);
    let lines = Vec::from_iter(added_tags.iter().map(|tag| format!("tag 1 {tag}")).chain(other_commands));
    std::thread::scope(|scope| lines.iter().for_each(|line| drop(scope.spawn(|| sandbox.ok(line)))));
    let run = sandbox.json("show 1");
    let mut tags: Vec<String> = serde_json::from_value(run["tags"].clone()).unwrap();
    tags.sort();
    assert_eq!((tags, &run["note"], &run["name"]), (added_tags, &json!("kept"), &json!("busy")));
}

#[test]
fn compare_lists_differing_settings_and_warns_of_different_rows() {
    let sandbox = Sandbox::with_table();
    for flags in ["", "--preset small --set model.rounds=8", "--set seed=1"] {
        sandbox.ok(&format!("{QUICK_TRAIN} {flags}"));
    }
    // Run 4 has the settings of run 1, but different data.
    sandbox.write("table.csv", sandbox.read("table.csv").replace(".5,", ".25,"));
    sandbox.ok(QUICK_TRAIN);
    let comparison = sandbox.json("compare 1 2");
    let expected =
        json!([{"key": "model.max_depth", "values": ["6", "4"]}, {"key": "model.max_bins", "values": ["256", "64"]}]);
    assert_eq!([&comparison["settings"], &comparison["warnings"]], [&expected, &json!([])]);
    assert!(sandbox.ok("compare 1 3").contains("warning: the split differs (seed)"));
    assert_eq!(sandbox.json("compare 1 2 4")["warnings"], json!(["the data differs between runs 0001 and 0004"]));
}

#[test]
fn exported_curves_have_a_row_per_round_with_the_recorded_scores() {
    let sandbox = Sandbox::with_table();
    let run = sandbox.json(&format!("{QUICK_TRAIN} --set eval.every=3 --set eval.metrics=rmse"));
    sandbox.ok(&format!("{QUICK_TRAIN} --set eval.metrics=mae"));
    let rows = sandbox.json_array("export 1 --format curves");
    let scored_rounds =
        Vec::from_iter(rows.iter().filter(|row| row["valid_rmse"].is_number()).map(|row| &row["round"]));
    assert_eq!((rows.len(), json!(scored_rounds)), (8, json!([3, 6, 8])));
    assert_eq!(rows[7]["valid_rmse"], run["metrics"]["valid"]["rmse"]);
    assert_eq!(sandbox.json("export 1 2 --format curves -o curves.csv")["rows"], 16);
    assert!(sandbox.read("curves.csv").starts_with("run,round,seconds,train_rmse,valid_rmse,train_mae,valid_mae\n"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "export 1 2 --format curves -o table.csv").contains("the run's data"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "export 1 2 --format model").contains("several runs"));
}

#[test]
fn a_report_is_self_contained_and_escapes_user_text() {
    let sandbox = Sandbox::with_table();
    let markup = "</title><script>&\"";
    sandbox.write("table.csv", sandbox.read("table.csv").replacen("colour", "<script>", 1));
    let mut sweep = sandbox.command("sweep table.csv --target y --set model.rounds=8 --over model.l2=1,9");
    expect_exit(
        EXIT_OK,
        sweep.args(["--set", &format!("name={markup}"), "--over", "data.drop=[[], ['<script>']]"]).output().unwrap(),
    );
    expect_exit(EXIT_OK, sandbox.command("note 1").arg(markup).output().unwrap());
    for (run_or_sweep_ids, plot_count, expected_text) in
        [("1", 4, "features that gain most"), ("1 2 3", 4, "model.l2"), ("s001", 6, "Leaderboard")]
    {
        let html = sandbox.ok(&format!("export {run_or_sweep_ids} --format report"));
        // "Where it is wrong" is the heading of the diagnostics section, whose plots are not counted.
        let before_diagnostics = html.split("Where it is wrong").next().unwrap();
        assert_eq!(before_diagnostics.matches("<figure>").count(), plot_count, "{run_or_sweep_ids}");
        assert!(
            html.contains(expected_text) && html.contains("&lt;/title&gt;&lt;script&gt;&amp;&quot;"),
            "{run_or_sweep_ids}"
        );
        assert!(
            ["<script", "http:", "https:", "src=", "href=", "url(", "NaN"]
                .iter()
                .all(|forbidden| !html.contains(forbidden)),
            "{run_or_sweep_ids}"
        );
    }
}

#[test]
fn exporting_over_a_config_keeps_its_comments() {
    let sandbox = Sandbox::with_table();
    sandbox
        .write("mine.toml", "# Mine\n[data]\npath = 'table.csv'\ntarget = 'y'\n[model]\nn_estimators = 5 # for now\n");
    let run = sandbox.json("train mine.toml --set model.rounds=7");
    sandbox.ok("export last --format config -o mine.toml");
    assert!(["# Mine\n", "n_estimators = 7 # for now\n"].iter().all(|line| sandbox.read("mine.toml").contains(line)));
    assert_eq!(sandbox.json("train mine.toml")["model_hash"], run["model_hash"]);
}

#[test]
fn an_output_cannot_overwrite_a_file_of_a_run() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    for (file, link) in [("model.json", "link.html"), ("threshold.json", "dangling.html")] {
        std::os::unix::fs::symlink(format!("store/runs/0001/{file}"), sandbox.path(link)).unwrap();
    }
    for line in [
        "export 1 --format report -o store/runs/0001/model.json",
        "export 1 --format report -o link.html",
        "export 1 --format report -o dangling.html",
        "predict 1 table.csv -o store/runs/0001/journal.jsonl",
    ] {
        assert!(sandbox.refused(EXIT_BAD_INPUT, line).contains("among the files of run 0001"), "{line}");
    }
    sandbox.ok("export 1 --format report -o store/report.html");
}

#[test]
fn compare_warns_when_settings_changed_the_target_or_the_rows() {
    let sandbox = Sandbox::with_table();
    for scale in [1, 1000] {
        sandbox.ok(&format!(
            "train table.csv --target t --set model.rounds=2 --set data.drop=y,s \
             --set data.derive={{s='y/{scale}',t='s+1'}}"
        ));
    }
    assert_eq!(sandbox.json("compare 1 2")["warnings"], json!(["what is predicted differs (data.derive)"]));
    sandbox.ok(QUICK_TRAIN);
    // Reading these target values as missing removes their rows.
    let missing_markers = Vec::from_iter((40..100).map(|y| format!("'{y}.5'"))).join(",");
    sandbox.ok(&format!("{QUICK_TRAIN} --set data.missing=[{missing_markers}]"));
    assert!(sandbox.ok("compare 3 4").contains("runs 0003 and 0004 have different numbers of validation rows"));
}

#[test]
fn a_sweeps_report_says_when_its_scores_are_means_over_folds() {
    let sandbox = Sandbox::with_table();
    sandbox.ok("sweep table.csv --target y --set model.rounds=2 --set split.folds=2 --over model.l2=1,9");
    let html = sandbox.ok("export s001 --format report");
    assert!(html.contains("<th>mean rmse (random split)</th>") && html.contains("mean rmse by model.l2"));
}
