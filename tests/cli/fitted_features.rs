//! Features that are fitted to the training data (target encodings of categories, and text n-grams), tested through the
//! commands that train, predict and explain.

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const TRAIN: &str = "train table.csv --target y --device cpu --set model.rounds=12 --set model.learning_rate=0.5 \
                     --set model.max_depth=3 --set split.folds=0";

/// `y` is 10 if `shop` and `size` have the same parity, plus 5 if the note says "urgent", plus a little of `x`.
fn sandbox_with_orders() -> Sandbox {
    let csv_line = |row: u64| {
        let random = |salt: u64| ((row + 1) * salt).wrapping_pow(3) % 1_000_003;
        let (shop, size, is_urgent, x) = (random(11) % 120, random(17) % 2, random(23) % 2, random(29) % 7);
        let y = 10 * ((shop + size + 1) % 2) + 5 * is_urgent;
        let note = ["no hurry with order", "URGENT: send the order"][is_urgent as usize];
        format!("s{shop},{},{note} n{row},{x}.5,{y}.{x}\n", ["small", "large"][size as usize])
    };
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", "shop,size,note,x,y\n".to_owned() + &(0..2_000).map(csv_line).collect::<String>());
    sandbox.write(
        "new.csv",
        "shop,size,note,x\ns4,small,urgent - send the order,0.5\ns4,large,No hurry with order,0.5\nelsewhere,large,,0.5\n",
    );
    sandbox
}

#[test]
fn fitted_features_are_learned_stored_and_explained_by_source_column() {
    let sandbox = sandbox_with_orders();
    let run = sandbox.json(TRAIN);
    let rmse = run["metrics"]["valid"]["rmse"].as_f64().unwrap();
    // The `plain` preset fits no target encodings or n-grams.
    let plain_preset_rmse =
        sandbox.json(&format!("{TRAIN} --preset plain"))["metrics"]["valid"]["rmse"].as_f64().unwrap();
    assert!(rmse < 1.0 && plain_preset_rmse > 2.0, "{rmse} {plain_preset_rmse}");

    let predictions_csv = sandbox.ok("predict 1 new.csv --contributions");
    let mut lines = predictions_csv.lines();
    assert_eq!(
        lines.next().unwrap(),
        "prediction,contribution_shop,contribution_size,contribution_note,contribution_x,contribution_base"
    );
    let rows =
        Vec::from_iter(lines.map(|line| Vec::from_iter(line.split(',').map(|cell| cell.parse::<f64>().unwrap()))));
    // Each row is the prediction followed by its contributions, which sum to the prediction.
    assert!((rows[0][0] - 15.0).abs() < 1.0 && rows[1][0].abs() < 1.0, "{predictions_csv}");
    assert!(rows.iter().all(|row| (row[1..].iter().sum::<f64>() - row[0]).abs() < 1e-4), "{predictions_csv}");
    // `unseen` counts the rows whose category level was not in the training data, by column.
    assert_eq!(sandbox.json("predict 1 new.csv -o scored.csv")["unseen"], serde_json::json!({ "shop": 1 }));

    // The explanation names the source columns, and not their target encodings (`target_statistic`).
    let explained = sandbox.json("explain 1").to_string();
    assert!(
        explained.contains("\"shop\"") && explained.contains("\"note\"") && !explained.contains("target_statistic")
    );
    sandbox.ok("replay 1");

    sandbox.ok("export 1 --format model -o model.json");
    assert_eq!(sandbox.ok("predict model.json new.csv --contributions"), predictions_csv);
    sandbox.write("edited.json", sandbox.read("model.json").replace("\"ngrams\":[\"", "\"ngrams\":[\"x"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict edited.json new.csv").contains("model_hash"));
}

#[test]
fn a_resumed_run_fits_the_same_features() {
    let sandbox = sandbox_with_orders();
    let uninterrupted = sandbox.json(TRAIN);
    sandbox.ok(&format!("{TRAIN} --set model.rounds=5"));
    assert_eq!(sandbox.json("resume 2 --set model.rounds=12")["model_hash"], uninterrupted["model_hash"]);
}
