//! `predict` and `evaluate` report the columns that have drifted, and no others.

use serde_json::{Value, json};

use crate::support::{Sandbox, uniform};

const SHOPS: [&str; 4] = ["north", "south", "east", "west"];

struct Row {
    amount: Option<f64>,
    age: u64,
    shop: &'static str,
}

/// Writes a sample of `rows` rows. `change` may alter each row, and is also given the row's index.
fn write_sample(sandbox: &Sandbox, name: &str, (seed, rows): (u64, u64), change: fn(&mut Row, u64)) {
    let line = |number: u64| {
        let draw = |column: u64| uniform(number, 10 * seed + column);
        let (amount, age, shop) = (draw(0) + draw(1) + draw(2), (60.0 * draw(3)) as u64, (4.0 * draw(4)) as usize);
        let y = 10.0 * amount + age as f64 / 5.0 + 4.0 * shop as f64 + draw(5);
        let mut row = Row { amount: Some(amount), age, shop: SHOPS[shop] };
        change(&mut row, number);
        format!(
            "{},{},{},{y:.3}\n",
            row.amount.map(|amount| format!("{amount:.4}")).unwrap_or_default(),
            row.age,
            row.shop
        )
    };
    sandbox.write(name, "amount,age,shop,y\n".to_owned() + &String::from_iter((0..rows).map(line)));
}

fn with_trained_model() -> Sandbox {
    let sandbox = Sandbox::new();
    write_sample(&sandbox, "train.csv", (0, 1000), |_, _| {});
    sandbox.ok("train train.csv --target y --set model.rounds=6 --set model.max_depth=4");
    sandbox.ok("export 1 --format model -o model.json");
    sandbox
}

fn drifted_columns(report: &Value) -> Value {
    report["drift"].as_array().unwrap().iter().map(|drift| json!([drift["column"], drift["kind"]])).collect()
}

#[test]
fn fresh_samples_of_the_same_data_show_no_drift() {
    let sandbox = with_trained_model();
    for (seed, rows) in (1..).zip([1, 30, 50, 100, 300, 1000, 5000].repeat(3)) {
        write_sample(&sandbox, "new.csv", (seed, rows), |_, _| {});
        assert_eq!(drifted_columns(&sandbox.json("predict model.json new.csv -o out.csv")), json!([]), "seed {seed}");
    }
}

#[test]
fn each_kind_of_shift_is_found_in_its_own_column() {
    type Change = fn(&mut Row, u64);
    let cases: [(Change, [&str; 2]); 4] = [
        // Half a standard deviation.
        (|row, _| row.amount = row.amount.map(|amount| amount + 0.25), ["amount", "distribution"]),
        (|row, number| row.amount = row.amount.filter(|_| number % 10 > 0), ["amount", "missing"]),
        (|row, number| row.shop = if number % 20 == 0 { "online" } else { row.shop }, ["shop", "new_levels"]),
        (|row, number| row.shop = if number % 2 == 0 { "west" } else { row.shop }, ["shop", "distribution"]),
    ];
    let sandbox = with_trained_model();
    for (change, expected) in cases {
        write_sample(&sandbox, "new.csv", (1, 800), change);
        for line in ["predict model.json new.csv -o out.csv", "evaluate 1 new.csv"] {
            assert_eq!(drifted_columns(&sandbox.json(line)), json!([expected]), "{line}");
        }
    }
    let warnings = sandbox.command("predict 1 new.csv").output().unwrap().stderr;
    assert!(String::from_utf8(warnings).unwrap().contains("has drifted"));
}

#[test]
fn the_drift_profile_is_small_has_no_level_names_and_is_not_hashed() {
    let sandbox = with_trained_model();
    let profile = |json: &str| serde_json::from_str::<Value>(json).unwrap()["profile"].to_string();
    let stored = profile(&sandbox.read("model.json"));
    assert!(stored.len() < 1000 && !SHOPS.iter().any(|shop| stored.contains(shop)), "{stored}");

    // The checksum is tested after the hash, so this error shows that the hash still matches.
    sandbox.write("edited.json", sandbox.read("model.json").replacen(r#""missing":0"#, r#""missing":1"#, 1));
    assert_ne!(profile(&sandbox.read("edited.json")), stored);
    assert!(sandbox.refused(2, "predict edited.json train.csv").contains("does not match its checksum"));
}
