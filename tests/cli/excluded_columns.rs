//! Columns that are not features by default: row indexes, IDs, and the columns from which a target, exposure, weight,
//! group or query is derived.

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const TRAIN: &str = "train table.csv --target y --device cpu --set model.rounds=2";

/// A sandbox with a `table.csv` of 200 rows. Its first columns come from `header` and `cells_of_row`, and are followed
/// by `x` and `y`.
fn sandbox_with_columns(header: &str, cells_of_row: impl Fn(u32) -> String) -> Sandbox {
    let rows = (0..200).map(|row| format!("{},{},{}.5\n", cells_of_row(row), row % 7, row % 7 + row % 3));
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", format!("{header},x,y\n") + &rows.collect::<String>());
    sandbox
}

/// Trains, and returns the names of the model's features, separated by spaces.
fn train_and_list_features(sandbox: &Sandbox, line: &str) -> String {
    let run = sandbox.json(line);
    let model = sandbox.read(&format!("store/runs/{}/model.json", run["id"].as_str().unwrap()));
    let model: Value = serde_json::from_str(&model).unwrap();
    let names = model["features"].as_array().unwrap().iter().map(|feature| feature["name"].as_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

/// A different integer for each of the 200 rows, in no order.
fn shuffled_id(row: u32) -> String {
    (row * 77 % 200).to_string()
}

#[test]
fn an_index_is_not_trained_on_and_predict_does_not_need_it() {
    for name in ["", "Unnamed: 0", "Unnamed: 0.1", "__index_level_0__", "level_0", "index", "X", "...1", "rownames"] {
        assert_eq!(train_and_list_features(&sandbox_with_columns(name, |row| row.to_string()), TRAIN), "x", "{name}");
    }
    let index_generators: [fn(u32) -> String; 3] =
        [shuffled_id, |row| (row % 20).to_string(), |row| format!("car {row}")];
    for index_of_row in index_generators {
        assert_eq!(train_and_list_features(&sandbox_with_columns("", index_of_row), TRAIN), "x");
    }
    let sandbox = sandbox_with_columns("Unnamed: 0", shuffled_id);
    assert!(sandbox.ok(TRAIN).contains("\"Unnamed: 0\" is a row index, so it is not used as a feature"));
    sandbox.write("new.csv", "x\n3\n");
    assert_eq!(sandbox.ok("predict last new.csv").lines().count(), 2);
}

#[test]
fn an_id_is_not_trained_on() {
    assert_eq!(train_and_list_features(&sandbox_with_columns("PassengerId", shuffled_id), TRAIN), "x");
    assert_eq!(train_and_list_features(&sandbox_with_columns("reference", |row| format!("ref-{row}")), TRAIN), "x");
}

#[test]
fn a_column_named_with_a_hash_sign_is_an_id_but_other_symbols_are_not() {
    assert_eq!(
        train_and_list_features(&sandbox_with_columns("€,#", |row| format!("{},{row}", shuffled_id(row))), TRAIN),
        "€ x"
    );
}

#[test]
fn real_features_that_resemble_an_index_are_kept() {
    type CellOfRow = fn(u32) -> String;
    let columns: [(&str, CellOfRow); 6] = [
        ("step", |row| row.to_string()),
        ("X", shuffled_id),
        ("amount_paid", shuffled_id),
        ("shop_id", |row| (row % 50).to_string()),
        ("Unnamed: 0", |row| format!("{row}.25")),
        ("Unnamed: 0", |row| ["red", "green", "blue"][row as usize % 3].to_owned()),
    ];
    for (name, cell) in columns {
        assert_eq!(train_and_list_features(&sandbox_with_columns(name, cell), TRAIN), format!("{name} x"));
    }
}

/// A config with `format = 1` is one that Hothouse 0.1.0 wrote. It keeps that version's behaviour.
#[test]
fn data_keep_or_a_format_1_config_keeps_index_and_id_columns() {
    // The first column has no name in the file, so it is called `column_1`.
    let sandbox = sandbox_with_columns(",id", |row| format!("{row},{}", shuffled_id(row)));
    assert_eq!(train_and_list_features(&sandbox, &format!("{TRAIN} --set data.keep=ID")), "id x");
    assert_eq!(train_and_list_features(&sandbox, &format!("{TRAIN} --set data.keep_all=true")), "column_1 id x");
    // The `plain` preset restores 0.1.0's model defaults, but still leaves these columns out.
    assert_eq!(train_and_list_features(&sandbox, &format!("{TRAIN} --preset plain")), "x");
    sandbox
        .write("old.toml", "format = 1\ndevice = 'cpu'\ndata.path = 'table.csv'\ndata.target = 'y'\nmodel.rounds = 2");
    assert_eq!(train_and_list_features(&sandbox, "train old.toml"), "column_1 id x");
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, &format!("{TRAIN} --set data.keep=id --set data.drop=id"))
            .contains("both data.keep")
    );
}

/// Trains a config with these lines on a table of `days`, `area`, `shop`, `x` and `y`, and lists the model's features.
fn features_with_config(config_lines: &str) -> String {
    let sandbox =
        sandbox_with_columns("days,area,shop", |row| format!("{},{},s{}", 1 + row % 40, 1 + row % 9, row % 20));
    let target = if config_lines.contains("data.target") { "" } else { "data.target = 'y'" };
    // `features.statistics = false` turns off target encoding, which would add features to the list.
    let common = "device = 'cpu'\nmodel.rounds = 2\nfeatures.statistics = false\ndata.path = 'table.csv'";
    sandbox.write("run.toml", format!("{common}\n{target}\n{config_lines}"));
    train_and_list_features(&sandbox, "train run.toml")
}

#[test]
fn the_sources_of_a_derived_exposure_are_not_trained_on() {
    let exposure_config_prefix = "data.exposure = 'years'\ndata.derive";
    assert_eq!(features_with_config(&format!("{exposure_config_prefix}.years = 'days / 365'")), "area shop x");
    assert_eq!(
        features_with_config(&format!("{exposure_config_prefix} = {{ weeks = 'days / 7', years = 'weeks / 52' }}")),
        "area shop x"
    );
    assert_eq!(
        features_with_config(&format!(
            "{exposure_config_prefix}.years = \"CASE WHEN shop = 's1' THEN days ELSE area END\""
        )),
        "shop x"
    );
    assert_eq!(
        features_with_config(&format!("{exposure_config_prefix}.years = 'days / 365'\ndata.keep = 'days'")),
        "days area shop x"
    );
}

/// A source is a column that a derived column is computed from. A weight is equivalent to its source if it is a
/// constant multiple of the source. A group or query is equivalent if it maps one-to-one to its source.
#[test]
fn the_source_of_a_weight_or_group_is_left_out_only_if_it_is_equivalent() {
    assert_eq!(features_with_config("data.weight = 'w'\ndata.derive.w = 'days / 100'"), "area shop x");
    assert_eq!(features_with_config("data.weight = 'w'\ndata.derive.w = '1 / days'"), "days area shop x");
    let group_config_prefix = "split.method = 'group'\nsplit.column = 'g'\ndata.derive.g";
    assert_eq!(features_with_config(&format!("{group_config_prefix} = 'upper(shop)'")), "days area x");
    assert_eq!(features_with_config(&format!("{group_config_prefix} = 'days // 4'")), "days area shop x");
    let query_config = "model.objective = 'squared_error'\ndata.query = 'q'\ndata.derive.q = 'upper(shop)'";
    assert_eq!(features_with_config(query_config), "days area x");
}

#[test]
fn columns_that_leak_a_derived_target_are_not_trained_on() {
    assert_eq!(features_with_config("data.derive.twice = 'y * 2'"), "days area shop x");
    let high_config = "data.target = 'high'\ndata.derive = { high = 'y > 4', root = 'sqrt(y)', wide = 'area > 4' }";
    assert_eq!(features_with_config(high_config), "days area shop x wide");
    assert_eq!(features_with_config(&format!("{high_config}\ndata.drop = 'y'")), "days area shop x wide");

    // Together, `y` and `area` give the target away, so both are left out. Once `y` is dropped, `area` is kept.
    let ratio_config = "data.target = 'ratio'\ndata.derive.ratio = 'y / area'";
    assert_eq!(features_with_config(ratio_config), "days shop x");
    assert_eq!(features_with_config(&format!("{ratio_config}\ndata.drop = 'y'")), "days area shop x");
    assert_eq!(features_with_config(&format!("{ratio_config}\ndata.keep = 'area'")), "days area shop x");
}

#[test]
fn dates_with_two_digit_years_are_not_taken_for_ids() {
    let sandbox = sandbox_with_columns("sold", |row| format!("{}/{}/20", row % 12 + 1, row / 12 + 1));
    let message = sandbox.refused(EXIT_BAD_INPUT, TRAIN);
    assert!(message.contains("data.date_order"), "{message}");
    let names = train_and_list_features(&sandbox, &format!("{TRAIN} --set data.date_order=month_first"));
    assert!(names.starts_with("sold x"), "{names}");
}
