//! Tests common tasks in the workbench, each from the first screen to the last. `press` takes the keys to type and then
//! the text to wait for. docs/reference/keys.md lists the keys.

use std::fs;

use crate::support::{PROGRAM, Sandbox};

#[test]
fn a_csv_file_is_trained_on_saved_as_a_config_and_replayed() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("homes.csv");
    terminal.press("/homes\r", "300 rows × 4 columns");
    terminal.expect("東京");
    // Drop the first column, and then move down to `price` and train with it as the target.
    terminal.press("gd", "dropped");
    terminal.press("jj\r", "finished");
    terminal.expect("on cpu");
    let run = sandbox.json(&["show", "0001"]);
    let hash = run["model_hash"].as_str().unwrap();
    assert_eq!(run["target"], "price");
    terminal.expect(&format!("model {hash:.12}"));

    fs::write(sandbox.path("best.toml"), "# mine\nseed = 1\n").unwrap();
    // Save the config with w, export the predictions with e, and replay the run with V.
    terminal.press("wbest\r", "Replace it");
    assert_eq!(fs::read_to_string(sandbox.path("best.toml")).unwrap(), "# mine\nseed = 1\n");
    terminal.press("y", "Saved");
    terminal.press("ejj\r\r\r", "/homes-0001-predictions.csv");
    assert_eq!(fs::read_to_string(sandbox.path("homes-0001-predictions.csv")).unwrap().lines().count(), 301);
    terminal.press("V", "identical to run 0001");
    // One town's name in homes.csv ends with this byte.
    let bell = b'\x07';
    assert!(!terminal.raw_output.contains(&bell), "a control byte of the data reached the terminal");
    // Export the predictions for a file that does not exist, and quit at once.
    assert!(
        terminal.quit_after("ejj\rgone.csv\r\r").contains("gone.csv"),
        "an export that fails while quitting is reported"
    );

    let saved = fs::read_to_string(sandbox.path("best.toml")).unwrap();
    assert!(saved.contains("drop = [\"id\"]") && saved.contains("# mine"), "{saved}");
    assert_eq!(sandbox.json(&["train", "best.toml"])["model_hash"], hash);
}

#[test]
fn an_interaction_log_is_trained_on_and_gives_recommendations() {
    let sandbox = Sandbox::new();
    // Each guest likes one of two menus, and has had all but one of that menu's dishes. A dish's id is its menu's
    // number (1 or 2) followed by its index in that menu.
    let dishes =
        [["Soup", "Stew", "Pie", "Roast", "Hash", "Bake"], ["Tart", "Flan", "Mousse", "Sorbet", "Fudge", "Cake"]];
    let orders = |guest: usize| {
        let eaten_dishes =
            dishes[guest % 2].into_iter().enumerate().filter(move |&(dish_index, _)| dish_index != guest / 2 % 6);
        eaten_dishes.map(move |(dish_index, title)| format!("g{guest},{}{dish_index},{title}\n", guest % 2 + 1))
    };
    fs::write(
        sandbox.path("orders.csv"),
        "who,dish,title\n".to_owned() + &(0..240).flat_map(orders).collect::<String>(),
    )
    .unwrap();
    let mut terminal = sandbox.open(&[PROGRAM, "orders.csv"]);
    terminal.expect("1,200 rows");
    // Make the first column the user, and the next one the item. Then change three settings in Setup, and train.
    terminal.press("gu", "Which column holds the items?");
    terminal.press("ji", "recommend dish to each who");
    terminal.press("2/factors\r2\r/l2\r1\r/method\rnone\rt", "finished");
    // This panel groups the rows of the user-item matrix by their numbers of entries. Enter then shows the results.
    terminal.expect("Rows by length");
    terminal.press("\r", "Recommended");

    // u looks up a user. The top row is rank 1: dish 23, Sorbet.
    terminal.press("ug7\r", "user g7 ");
    terminal.expect("1 23   Sorbet");
    let listed = sandbox.run(&["recommend", "0001", "--user", "g7", "-k", "1"]);
    assert!(String::from_utf8_lossy(&listed.stdout).contains("g7,1,23,"), "{listed:?}");
    // Enter shows the items nearest to the selected one, and / finds an item by its title.
    terminal.press("\r", "Nearest · to Sorbet");
    terminal.press("/STEW\r", "Nearest · to Stew");
    terminal.press("unobody\r", "has no user \"nobody\"");
    terminal.expect("Most popular");
    terminal.press("e", "Export 0001");
    terminal.press("jj\r", "Save the lists as");
    terminal.press("\r", "Saved");
    terminal.quit();
    assert!(fs::read_to_string(sandbox.path("orders-0001-lists.csv")).unwrap().contains("g7,1,23,"));
}

#[test]
fn results_refresh_after_a_recommender_is_extended() {
    let sandbox = Sandbox::new();
    let config = "data = { path = 'homes.csv', user = 'area', item = 'price' }\n\
                  model = { rounds = 1, factors = 4, l2 = 0.1 }\nsplit.method = 'none'\n";
    fs::write(sandbox.path("log.toml"), config).unwrap();
    let mut terminal = sandbox.open(&[PROGRAM, "log.toml"]);
    terminal.expect("Start training");
    let mut shown_scores = Vec::new();
    // Train one round, and then resume (R) to nine rounds.
    for (keys, finished_text) in [("\r", "· 1 round in"), ("R9\r", "· 9 rounds in")] {
        terminal.press(keys, finished_text);
        terminal.press("\r", "Recommended");
        let best = &sandbox.json(&["recommend", "0001", "--user", "40", "-k", "1"])[0];
        shown_scores.push(format!("{:.3} │", best["score"].as_f64().unwrap()));
        terminal.press("u40\r", "user 40 ");
        terminal.expect(shown_scores.last().unwrap());
    }
    assert_ne!(shown_scores[0], shown_scores[1]);
    terminal.quit();
}

#[test]
fn a_run_continues_after_quitting_and_is_shown_on_reopening() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM, "endless.toml"]);
    terminal.expect("Start training");
    terminal.press("\r", "rounds/s");
    assert!(terminal.quit().contains("Run 0001 is still running"));
    assert_eq!(sandbox.json(&["show", "0001"])["status"], "running");

    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("rounds/s");
    // Stop the run with s, copy its settings to Setup with c, and delete it in Runs (tab 4) with D.
    terminal.press("s", "stopped");
    terminal.expect("valid rmse");
    terminal.press("c", "settings of run 0001");
    terminal.expect("10000000");
    terminal.press("4D", "Delete run 0001");
    terminal.press("y", "No runs yet");
    assert!(!terminal.quit().contains("still running"));
    assert_eq!(sandbox.json(&["runs"]), serde_json::json!([]));
}

#[test]
fn changing_a_parsing_setting_reloads_the_table() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM, "homes.csv"]);
    terminal.expect("300 rows");
    // In Setup (tab 2), say that the file has no header. Then go back to the table (tab 1).
    terminal.press("2/header\rno\r1", "301 rows × 4 columns");
    terminal.expect("column_1");
    terminal.quit();
}

#[test]
fn a_run_that_fails_shows_its_message() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("slip.toml"), "data = { path = 'homes.csv', target = 'prise' }").unwrap();
    let mut terminal = sandbox.open(&[PROGRAM, "slip.toml"]);
    terminal.expect("Start training");
    terminal.press("\r", "Nothing was trained");
    terminal.expect("\"price\"");
    terminal.quit();
}
