//! Tests comparing, evaluating and explaining a model in the workbench. `press` takes the keys to type and then the
//! text to wait for. docs/reference/keys.md lists the keys.

use std::fs;

use crate::support::{PROGRAM, Sandbox};

#[test]
fn a_demo_is_tuned_evaluated_explained_and_exported_as_a_report() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("penguins");
    terminal.press("/penguins\r", "344 rows");
    // Find a column with /, and make it the target with Space.
    terminal.press("/body_mass\r ", "trains to predict body_mass_g");
    terminal.press("/species\r", "Mean body_mass_g · by species");
    terminal.expect("Gentoo");
    // In Setup (tab 2), set the rounds and train with t. Then set the trials and tune with U.
    terminal.press("2/rounds\r6\rt", "finished");
    terminal.press("2/tune.trials\r3\rU", "Leaderboard");
    terminal.expect("finished");
    terminal.expect("The tuned model is ");

    // In Runs (tab 4), go to the top row, and compare it with the next one with C.
    terminal.press("4g", "tuned");
    let comparison = sandbox.json(&["compare", "0002", "0001"]);
    let verdict = comparison["differences"][0]["verdict"].as_str().unwrap().replace('_', " ");
    terminal.press("C", &format!("0001 is {verdict}"));
    terminal.expect("95 % interval");

    let evaluation = sandbox.json(&["evaluate", "0002"]);
    // A colon opens the command palette. A segment is the rows with one value, or one range of values, in a column.
    terminal.press(":segments\r", "Worst segments");
    match evaluation["worst_segments"][0]["column"].as_str() {
        Some(column) => terminal.expect(&format!("{column}: ")),
        None => terminal.expect("No segment of a feature"),
    }
    terminal.press("/island\r", "By island");
    terminal.expect("Torgersen");
    // Compare with the other run, segment by segment, with C.
    terminal.press("C\r", "against 0001, this run is");

    // @ explains the row with the given number.
    let explanation = sandbox.json(&["explain", "0002", "--row", "7"]);
    terminal.press("@7\r", "Reasons for row 7");
    terminal.expect(explanation["contributions"][0]["feature"].as_str().unwrap());

    // Open the export menu with e, choose its first entry (the report), and name the file.
    terminal.press("e\rreport\r", "Saved");
    terminal.quit();
    assert!(fs::read_to_string(sandbox.path("report.html")).unwrap().contains("body_mass_g"));
}

#[test]
fn the_command_palette_evaluates_on_another_file_finds_its_drift_and_refits() {
    let sandbox = Sandbox::new();
    assert!(sandbox.run(&["train", "endless.toml", "--set", "model.rounds=5"]).status.success());
    let rows = String::from_iter((0..200).map(|row| format!("{},Leeds,{},\n", 1000 + row, 100 + row)));
    fs::write(sandbox.path("later.csv"), format!("id,town,price,area\n{rows}")).unwrap();

    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("newest first");
    terminal.press(":evaluate\rlater.csv\r", "200 rows of later.csv");
    terminal.expect("drifted");
    // Move two views to the right, to the drift view. Then use o to evaluate on a file that does not exist.
    terminal.press("ll", "columns that differ from training");
    terminal.expect("area ");
    terminal.press("ogone.csv\r", "✗");
    terminal.expect("gone.csv");
    terminal.press(":refit\r", "0002 homes-refit");
    terminal.expect("finished");
    terminal.quit();
    assert_eq!(sandbox.json(&["show", "0002"])["refit_of"], "0001");
}

#[test]
fn an_imported_run_is_not_shown_as_stopped() {
    let sandbox = Sandbox::new();
    let model = "tree\nversion=v4\nnum_tree_per_iteration=1\nobjective=regression\nfeature_names=x\n\
        feature_infos=[0:9]\n\nTree=0\nleaf_value=2\n\nend of trees\n";
    fs::write(sandbox.path("model.txt"), model).unwrap();
    fs::write(sandbox.path("rows.csv"), "x,y\n1,1.5\n2,2.5\n3,4.5\n").unwrap();
    sandbox.json(&["import", "model.txt", "rows.csv", "--target", "y"]);
    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("Runs · 1");
    terminal.press("\r", "Another library trained this model.");
    terminal.quit();
}

#[test]
fn enter_on_a_worst_segment_moves_to_it() {
    let sandbox = Sandbox::new();
    // The target is noisy only in the last shop, which also has the fewest rows.
    let line = |row: usize| {
        let shop = ["east", "east", "north", "north", "west"][row % 5];
        let noise = if shop == "west" { blake3::hash(&row.to_le_bytes()).as_bytes()[0] } else { 128 };
        format!("{shop},{},{}.5\n", row % 7, row % 7 * 20 + usize::from(noise))
    };
    fs::write(sandbox.path("shops.csv"), "shop,x,y\n".to_owned() + &String::from_iter((0..1000).map(line))).unwrap();
    let settings = ["--set", "model.rounds=8", "--set", "model.learning_rate=0.5", "--set", "split.valid=0.4"];
    sandbox.json(&[&["train", "shops.csv", "--target", "y"][..], &settings[..]].concat());

    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("newest first");
    terminal.press(":segments\r", "shop: west");
    terminal.press("\r", "By shop");
    // Wait for the bottom corner of the panel, so that all its rows have been drawn.
    terminal.expect("predicted ─╯");
    let screen = terminal.emulator.screen();
    let is_selected = |shop: &str| {
        let row = screen.rows(0, 80).position(|line| line.starts_with(&format!("│ {shop}"))).unwrap();
        screen.cell(row as u16, 2).unwrap().inverse()
    };
    assert_eq!(["east", "north", "west"].map(is_selected), [false, false, true]);
    terminal.quit();
}
