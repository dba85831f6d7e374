//! What people come to do, from the first screen to the last.

use std::fs;

use crate::support::{Home, PROGRAM};

#[test]
fn from_a_csv_file_to_a_saved_config_and_an_identical_replay() {
    let home = Home::new();
    let mut terminal = home.open(&[PROGRAM]);
    terminal.expect("homes.csv");
    terminal.press("/homes\r", "300 rows × 4 columns");
    terminal.expect("東京");
    terminal.press("gd", "dropped");
    terminal.press("jj\r", "finished");
    terminal.expect("on cpu");
    let run = home.json(&["show", "0001"]);
    let hash = run["model_hash"].as_str().unwrap();
    assert_eq!(run["target"], "price");
    terminal.expect(&format!("model {hash:.12}"));

    fs::write(home.path("best.toml"), "# mine").unwrap();
    terminal.press("wbest\r", "Replace it");
    assert_eq!(fs::read_to_string(home.path("best.toml")).unwrap(), "# mine");
    terminal.press("y", "Saved");
    terminal.press("r", "identical to run 0001");
    assert!(!terminal.received.contains(&7), "a control byte of the data reached the terminal");
    terminal.quit();

    assert!(fs::read_to_string(home.path("best.toml")).unwrap().contains("drop = [\"id\"]"));
    assert_eq!(home.json(&["train", "best.toml"])["model_hash"], hash);
}

#[test]
fn quitting_leaves_a_run_going_and_reopening_finds_it() {
    let home = Home::new();
    let mut terminal = home.open(&[PROGRAM, "endless.toml"]);
    terminal.expect("Start training");
    terminal.press("\r", "rounds/s");
    assert!(terminal.quit().contains("Run 0001 is still going"));
    assert_eq!(home.json(&["show", "0001"])["status"], "running");

    let mut terminal = home.open(&[PROGRAM]);
    terminal.expect("rounds/s");
    terminal.press("s", "stopped");
    terminal.expect("valid rmse");
    terminal.press("c", "settings of run 0001");
    terminal.expect("10000000");
    terminal.press("4d", "Delete run 0001");
    terminal.press("y", "No runs yet");
    assert!(!terminal.quit().contains("still going"));
    assert_eq!(home.json(&["runs"]), serde_json::json!([]));
}

#[test]
fn a_run_that_fails_shows_its_message() {
    let home = Home::new();
    fs::write(home.path("slip.toml"), "data = { path = 'homes.csv', target = 'prise' }").unwrap();
    let mut terminal = home.open(&[PROGRAM, "slip.toml"]);
    terminal.expect("Start training");
    terminal.press("\r", "Nothing was trained");
    terminal.expect("\"price\"");
    terminal.quit();
}
