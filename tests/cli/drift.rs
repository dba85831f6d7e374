//! `predict` and `evaluate` report the columns that have drifted, and no others.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, Sandbox, uniform};

const SHOPS: [&str; 4] = ["north", "south", "east", "west"];

struct Row {
    amount: Option<f64>,
    age: u64,
    shop: &'static str,
}

/// Writes a sample of `row_count` rows. `alter_row` may alter each row, and is also given the row's index.
fn write_sample(sandbox: &Sandbox, name: &str, (seed, row_count): (u64, u64), alter_row: fn(&mut Row, u64)) {
    let csv_line = |row_index: u64| {
        let draw = |column: u64| uniform(row_index, 10 * seed + column);
        let (amount, age, shop) = (draw(0) + draw(1) + draw(2), (60.0 * draw(3)) as u64, (4.0 * draw(4)) as usize);
        let y = 10.0 * amount + age as f64 / 5.0 + 4.0 * shop as f64 + draw(5);
        let mut row = Row { amount: Some(amount), age, shop: SHOPS[shop] };
        alter_row(&mut row, row_index);
        format!(
            "{},{},{},{y:.3}\n",
            row.amount.map(|amount| format!("{amount:.4}")).unwrap_or_default(),
            row.age,
            row.shop
        )
    };
    sandbox.write(name, "amount,age,shop,y\n".to_owned() + &String::from_iter((0..row_count).map(csv_line)));
}

fn sandbox_with_trained_model() -> Sandbox {
    let sandbox = Sandbox::new();
    write_sample(&sandbox, "train.csv", (0, 1000), |_, _| {});
    sandbox.ok("train train.csv --target y --set model.rounds=6 --set model.max_depth=4");
    sandbox.ok("export 1 --format model -o model.json");
    sandbox
}

fn drifted_columns_and_kinds(report: &Value) -> Value {
    report["drift"].as_array().unwrap().iter().map(|drift| json!([drift["column"], drift["kind"]])).collect()
}

#[test]
fn fresh_samples_of_the_same_data_show_no_drift() {
    let sandbox = sandbox_with_trained_model();
    for (seed, row_count) in (1..).zip([1, 30, 50, 100, 300, 1000, 5000].repeat(3)) {
        write_sample(&sandbox, "new.csv", (seed, row_count), |_, _| {});
        assert_eq!(
            drifted_columns_and_kinds(&sandbox.json("predict model.json new.csv -o out.csv")),
            json!([]),
            "seed {seed}"
        );
    }
}

#[test]
fn each_kind_of_shift_is_found_in_its_own_column() {
    type AlterRow = fn(&mut Row, u64);
    let cases: [(AlterRow, [&str; 2]); 4] = [
        // Each case is a change to the rows, and the column and kind of drift to expect. 0.25 is half a standard
        // deviation of `amount`.
        (|row, _| row.amount = row.amount.map(|amount| amount + 0.25), ["amount", "distribution"]),
        (|row, row_index| row.amount = row.amount.filter(|_| row_index % 10 > 0), ["amount", "missing"]),
        (|row, row_index| row.shop = if row_index % 20 == 0 { "online" } else { row.shop }, ["shop", "new_levels"]),
        (|row, row_index| row.shop = if row_index % 2 == 0 { "west" } else { row.shop }, ["shop", "distribution"]),
    ];
    let sandbox = sandbox_with_trained_model();
    for (alter_row, expected) in cases {
        write_sample(&sandbox, "new.csv", (1, 800), alter_row);
        for command_line in ["predict model.json new.csv -o out.csv", "evaluate 1 new.csv"] {
            assert_eq!(drifted_columns_and_kinds(&sandbox.json(command_line)), json!([expected]), "{command_line}");
        }
    }
    let warnings = sandbox.command("predict 1 new.csv").output().unwrap().stderr;
    assert!(String::from_utf8(warnings).unwrap().contains("has drifted"));
}

/// The drift profile is the summary of the training columns that a model file stores, to compare new data with.
#[test]
fn the_drift_profile_is_small_names_no_categories_and_is_not_in_the_model_hash() {
    let sandbox = sandbox_with_trained_model();
    let profile_of = |json: &str| serde_json::from_str::<Value>(json).unwrap()["profile"].to_string();
    let stored_profile = profile_of(&sandbox.read("model.json"));
    assert!(stored_profile.len() < 1000 && !SHOPS.iter().any(|shop| stored_profile.contains(shop)), "{stored_profile}");

    // Loading checks the model hash and then the file's checksum. A checksum error therefore shows that editing the
    // profile left the model hash valid.
    sandbox.write("edited.json", sandbox.read("model.json").replacen(r#""missing":0"#, r#""missing":1"#, 1));
    assert_ne!(profile_of(&sandbox.read("edited.json")), stored_profile);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict edited.json train.csv").contains("does not match its checksum"));
}
