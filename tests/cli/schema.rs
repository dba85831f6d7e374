//! A row gets the same prediction in any file, because every file is read through the model's schema. The schema
//! records how each column was parsed in training, such as its decimal mark, date order and categories.

use hothouse::{Model, Value as InputValue};
use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const TRAIN_FLAGS: &str = "--target y --device cpu --set model.rounds=30 --set model.learning_rate=0.5 \
                       --set split.method=none --set model.min_child_rows=1";

/// Returns the header line, and then the line `format_row(index)` for each of `row_count` rows.
fn csv_text(header: &str, row_count: usize, format_row: impl Fn(usize) -> String) -> String {
    format!("{header}\n") + &(0..row_count).map(|index| format_row(index) + "\n").collect::<String>()
}

/// A sandbox whose last run was trained on the CSV `text`.
fn sandbox_trained_on(text: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", text);
    sandbox.ok(&format!("train train.csv {TRAIN_FLAGS} {flags}"));
    sandbox
}

/// Returns the last run's predictions for a file that holds `text`.
fn predictions_for(sandbox: &Sandbox, text: &str, flags: &str) -> Vec<f64> {
    sandbox.write("new.txt", text);
    let rows = sandbox.json_array(&format!("predict last new.txt {flags}"));
    rows.iter().map(|row| row["prediction"].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_predicts(sandbox: &Sandbox, text: &str, flags: &str, expected: &[f64]) {
    let found = predictions_for(sandbox, text, flags);
    let is_near = |(found, expected): (&f64, &f64)| (found - expected).abs() <= 0.05 * expected.abs().max(4.0);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_near), "{found:?} for {expected:?}");
}

#[track_caller]
fn assert_refuses(sandbox: &Sandbox, text: &str, expected: &str) {
    sandbox.write("new.txt", text);
    let message = sandbox.refused(EXIT_BAD_INPUT, "predict last new.txt");
    assert!(message.contains(expected), "{message}");
}

/// For each column, the number of rows of `text` whose category was not seen in training.
fn unseen_counts(sandbox: &Sandbox, text: &str) -> Value {
    sandbox.write("new.txt", text);
    sandbox.json("predict last new.txt -o out.csv")["unseen"].clone()
}

/// Returns a table in which `y` equals `weight`, from 0 to 2,950 in steps of 50. Each weight ends in `decimal_suffix`.
fn weight_feature_csv(separator: char, decimal_suffix: &str) -> String {
    csv_text(&format!("weight{separator}y"), 240, |row| format!("{0}{decimal_suffix}{separator}{0}", row % 60 * 50))
}

/// Returns a table of dates from 1 to 12 March 2024, in which `y` is the day of the month.
fn days_csv(format_day: impl Fn(usize) -> String) -> String {
    csv_text("day,y", 240, |row| format!("{},{}", format_day(row % 12 + 1), row % 12 + 1))
}

#[test]
fn a_number_is_read_with_the_decimal_mark_of_training() {
    for flags in ["", "--set data.decimal=comma"] {
        let sandbox = sandbox_trained_on(&weight_feature_csv(';', ",5"), flags);
        assert_predicts(&sandbox, "weight;y\n1.250;1250\n2.500;2500\n", "", &[1250.0, 2500.0]);
        assert_predicts(&sandbox, "weight\n1.250\n", "", &[1250.0]);
        assert_predicts(&sandbox, "weight\n100,5\n200,5\n300,5\n", "", &[100.0, 200.0, 300.0]);
        assert_refuses(&sandbox, "weight,y\n1.250,0\n0.5,0\n", "data.decimal=point");
        assert_predicts(&sandbox, "weight,y\n1.250,0\n100.5,0\n", "--set data.decimal=point", &[0.0, 100.0]);
    }
    let sandbox = sandbox_trained_on(&weight_feature_csv(',', ".5"), "");
    assert_predicts(&sandbox, "weight;other\n1.250;0,5\n", "", &[0.0]);
    assert_refuses(&sandbox, "weight;y\n1.250;0\n100,5;0\n", "data.decimal=comma");
}

#[test]
fn every_command_and_an_exported_model_read_through_the_schema() {
    let sandbox = sandbox_trained_on(&weight_feature_csv(';', ",5"), "");
    sandbox.write("new.csv", "weight;y\n1.250;1.250\n2.500;2.500\n");
    sandbox.ok("export last --format model -o model.json");
    assert_eq!(sandbox.ok("predict model.json new.csv"), sandbox.ok("predict last new.csv"));
    for model in ["last", "model.json"] {
        assert!(sandbox.json(&format!("evaluate {model} new.csv"))["metrics"]["rmse"].as_f64().unwrap() < 50.0);
    }
    sandbox.write("points.csv", "weight;y\n0.5;1\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "explain model.json --data points.csv").contains("data.decimal=point"));

    let model = Model::load(sandbox.path("model.json")).unwrap();
    let rows = [[InputValue::Text("1.250")], [InputValue::Number(1250.0)], [InputValue::Number(1.25)]];
    let values = Vec::from_iter(model.predict(&["weight"], &rows).unwrap().iter().map(|row| row.value));
    assert_eq!(values, predictions_for(&sandbox, "weight\n1250\n1250\n1,25\n", ""));

    let run = sandbox.json("train train.csv --target y --device cpu --set data.valid=new.csv");
    assert!(run["metrics"]["valid"]["rmse"].as_f64().unwrap() < 100.0, "{run:#}");
    assert!(run["baseline"]["rmse"].as_f64().unwrap() < 1000.0, "the targets are 1250 and 2500: {run:#}");
}

#[test]
fn an_ambiguous_decimal_mark_is_refused_if_training_had_only_integers() {
    let sandbox = sandbox_trained_on(&weight_feature_csv(';', ""), "");
    assert_predicts(&sandbox, "weight;y\n100,5;0\n", "", &[100.0]);
    assert_predicts(&sandbox, "weight,y\n100.5,0\n1.250,0\n", "", &[100.0, 0.0]);
    for rows in ["1.250;0\n", "1,250;0\n", "1.250;0\n100,5;0\n", "1,250;0\n100,5;0\n", "1,250;0\n100.5;0\n"] {
        assert_refuses(&sandbox, &format!("weight;y\n{rows}"), "Set data.decimal");
    }
    assert_predicts(&sandbox, "weight;y\n1.250;0\n", "--set data.decimal=comma", &[1250.0]);
}

#[test]
fn integer_columns_inherit_the_decimal_mark_of_the_other_columns() {
    let csv_with_decimal_target = |separator: char, mark: char| {
        csv_text(&format!("weight{separator}y"), 240, |row| format!("{0}{separator}{0}{mark}5", row % 60 * 50))
    };
    assert_predicts(&sandbox_trained_on(&csv_with_decimal_target(';', ','), ""), "weight\n1.250\n", "", &[1250.0]);
    let sandbox = sandbox_trained_on(&csv_with_decimal_target(',', '.'), "");
    assert_predicts(&sandbox, "weight,y\n\"1,250\",0\n1.250,0\n", "", &[1250.5, 0.5]);
    assert_refuses(&sandbox, "weight;y\n1,250;0\n", "Set data.decimal");
}

#[test]
fn training_refuses_an_ambiguous_decimal_mark_or_date_order() {
    let counts_csv = |separator: char| {
        let count = |row: usize| if row.is_multiple_of(10) { "1.593".to_owned() } else { row.to_string() };
        csv_text(&format!("count{separator}other{separator}y"), 100, |row| {
            format!("{}{separator}{row}{separator}{row}", count(row))
        })
    };
    let sandbox = Sandbox::new();
    let mixed_marks = weight_feature_csv(';', ",5").replacen("50,5", "50.5", 1);
    let ambiguous_dates = days_csv(|day| format!("{day:02}/03/2024"));
    for (text, setting) in [
        (counts_csv(';'), "data.decimal"),
        (counts_csv('\t'), "data.decimal"),
        (mixed_marks, "data.decimal"),
        (ambiguous_dates, "data.date_order"),
    ] {
        sandbox.write("train.csv", text);
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("train train.csv {TRAIN_FLAGS}"));
        assert!(message.contains(setting), "{message}");
    }
    sandbox.write("train.csv", counts_csv(';'));
    sandbox.ok(&format!("train train.csv {TRAIN_FLAGS} --set data.drop=count"));
    assert_eq!(sandbox.json("inspect train.csv --set data.decimal=comma")["head"][0]["count"], 1593);
}

#[test]
fn a_date_is_read_in_the_order_of_training() {
    let sandbox = sandbox_trained_on(&days_csv(|day| format!("{day:02}/03/2024")), "--set data.date_order=day_first");
    assert_predicts(&sandbox, "day,y\n04/03/2024,4\n", "", &[4.0]);
    assert_predicts(&sandbox, "day\n2024-03-09\n", "", &[9.0]);
    assert_refuses(&sandbox, "day\n03/04/2024\n03/13/2024\n", "data.date_order=month_first");
    assert_predicts(&sandbox, "day\n03/04/2024\n", "--set data.date_order=month_first", &[4.0]);

    let sandbox = sandbox_trained_on(&days_csv(|day| format!("2024-03-{day:02}")), "");
    assert_predicts(&sandbox, "day\n03/03/2024\n", "", &[3.0]);
    for rows in ["04/03/2024\n", "04/03/2024\n13/03/2024\n", "04/03/2024\n03/13/2024\n"] {
        assert_refuses(&sandbox, &format!("day\n{rows}"), "set data.date_order");
    }
}

#[test]
fn booleans_read_as_categories_match_in_any_language() {
    let text = csv_text("open;y", 100, |row| ["FALSCH;10", "WAHR;50", "FALSCH;11"][row % 3].to_owned());
    let sandbox = sandbox_trained_on(&text, "--set data.categorical=open");
    assert_eq!(unseen_counts(&sandbox, &text), json!({}));
    assert_predicts(&sandbox, "open\nWAHR\nFALSCH\ntrue\n", "", &[50.0, 10.5, 50.0]);
    assert_predicts(&sandbox, "{\"open\": false}\n{\"open\": true}\n", "", &[10.5, 50.0]);
}

#[test]
fn an_unseen_code_is_not_taken_for_a_known_one_of_the_same_value() {
    // The column is categorical either because a flag says so, or because one of its codes is not a number.
    for (last_code, flags) in [("2.50", "--set data.categorical=code"), ("beta", "")] {
        let codes = ["1.1", "12000", "3", last_code];
        let sandbox =
            sandbox_trained_on(&csv_text("code,y", 200, |row| format!("{},{}", codes[row % 4], row % 4 * 10)), flags);
        assert_eq!(unseen_counts(&sandbox, "code\n1.10\n12E3\n+3\n03\n1.1\n12000\n"), json!({ "code": 4 }));
        // A JSON number has no spelling of its own, so it does match the code with the same value.
        assert_predicts(&sandbox, "{\"code\": 1.10}\n{\"code\": 12000.0}\n", "", &[0.0, 10.0]);
    }
}

#[test]
fn an_unseen_class_is_not_taken_for_a_known_one_of_the_same_value() {
    let sandbox = sandbox_trained_on(
        &csv_text("x,y", 90, |row| format!("{},{}", row % 3, ["1.1", "alpha", "beta"][row % 3])),
        "",
    );
    sandbox.write("new.csv", "x,y\n0,1.10\n1,alpha\n");
    assert!(
        sandbox.refused(EXIT_BAD_INPUT, "evaluate last new.csv").contains("class \"1.10\", which training does not")
    );
}

#[test]
fn codes_that_look_like_exponents_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.write("codes.csv", "code,n\n12E3,1e3\n12000,5\n1E5,6\n100000,7\n10E4,8\n");
    let columns = sandbox.json("inspect codes.csv")["columns"].clone();
    assert_eq!(json!([columns[0]["type"], columns[0]["distinct"]]), json!(["category", 5]));
    assert_eq!(json!([columns[1]["type"], columns[1]["max"]]), json!(["number", 1000.0]));
}

#[test]
fn a_json_or_excel_number_ignores_the_decimal_comma() {
    let sandbox = sandbox_trained_on(&weight_feature_csv(';', ",5"), "");
    sandbox.write("mixed.jsonl", "{\"weight\": 1.234}\n{\"weight\": \"1.234\"}\n{\"weight\": \"2,5\"}\n");
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_column(0, 0, ["weight", "", "1.234", "2,5"]).unwrap().write(1, 0, 1.234).unwrap();
    sandbox.write("mixed.xlsx", workbook.save_to_buffer().unwrap());
    sandbox.write("text.csv", "weight\n1,234\n1234\n2,5\n");
    for file in ["mixed.jsonl", "mixed.xlsx"] {
        for flags in ["", "--set data.decimal=comma"] {
            let head = sandbox.json(&format!("inspect {file} {flags}"))["head"].clone();
            assert_eq!(head, json!([{ "weight": 1.234 }, { "weight": 1234.0 }, { "weight": 2.5 }]), "{file} {flags}");
        }
        assert_eq!(sandbox.ok(&format!("predict last {file}")), sandbox.ok("predict last text.csv"), "{file}");
    }
}

/// Format 1 is the config format of Hothouse 0.1.0.
#[test]
fn a_config_of_format_1_reads_as_it_did_or_is_refused() {
    let sandbox = Sandbox::new();
    let config = |path: &str, extra_settings: &str| {
        format!("format = 1\ndevice = \"cpu\"\n[data]\npath = \"{path}\"\ntarget = \"y\"\n{extra_settings}")
    };
    sandbox.write("ambiguous.csv", csv_text("x;y", 100, |row| format!("1.{:03};{row}", 100 + row)));
    sandbox.write("guessed.toml", config("ambiguous.csv", ""));
    sandbox.write("set.toml", config("ambiguous.csv", "decimal = \"point\"\n"));
    assert_eq!(sandbox.json("train guessed.toml")["model_hash"], sandbox.json("train set.toml")["model_hash"]);

    sandbox.write("typed.jsonl", csv_text("", 100, |row| format!("{{\"x\": 1.{:03}, \"y\": {row}}}", 100 + row)));
    sandbox.write("misread.toml", config("typed.jsonl", "decimal = \"comma\"\n"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "train misread.toml").contains("cannot give its old model"));
}

#[test]
fn na_is_a_category_or_missing_as_it_was_in_training() {
    // `land` is the country. Among two-letter codes `NA` is Namibia, but among names it is a missing value. `y` is 0,
    // 10 and 20 for the three countries, and 30 when the country is missing.
    let countries_csv = |countries: [&str; 3]| {
        csv_text("land,y", 200, |row| {
            format!("{},{}", [countries[0], countries[1], countries[2], "\"\""][row % 4], row % 4 * 10)
        })
    };
    let derived_column_flags = "--set data.derive.known=coalesce(land,'none') --set data.drop=land";
    for flags in ["", derived_column_flags] {
        let trained_on_codes = sandbox_trained_on(&countries_csv(["US", "DE", "NA"]), flags);
        assert_predicts(&trained_on_codes, "land,y\nNA,0\n", "", &[20.0]);
        assert_predicts(&trained_on_codes, "land,y\nNA,0\n,0\n", "", &[20.0, 30.0]);
        let trained_on_names = sandbox_trained_on(&countries_csv(["US", "Germany", "France"]), flags);
        assert_predicts(&trained_on_names, "land,y\nNA,0\nUS,0\n", "", &[30.0, 0.0]);
    }
}

#[test]
fn text_in_a_number_column_is_missing_only_if_training_had_it() {
    let text = weight_feature_csv(',', ".5").replace("\n100.5,100\n", "\nbroken,5000\n");
    let sandbox = sandbox_trained_on(&text, "--set data.missing=-999");
    assert_predicts(&sandbox, "weight\nbroken\n", "", &[5000.0]);
    assert_refuses(&sandbox, "weight\nheavy\n", "data.missing");
    assert_refuses(&sandbox, &format!("{text}heavy,0\n"), "\"heavy\" in row 241");
    assert_predicts(&sandbox, "weight\nheavy\n-999\n", "--set data.missing=heavy", &[5000.0, 5000.0]);

    sandbox.write("sentinel.csv", "weight\n-999\n2000\n");
    // A second model serves only to convert the same two weights to Parquet, through `--keep`.
    let converter = sandbox_trained_on(&csv_text("x,y", 20, |row| format!("{row},{row}")), "");
    converter.write("new.csv", "x,weight\n0,-999\n0,2000\n");
    converter.ok(&format!("predict last new.csv --keep weight -o {}", sandbox.path("sentinel.parquet").display()));
    assert_eq!(sandbox.ok("predict last sentinel.parquet"), sandbox.ok("predict last sentinel.csv"));
}

#[test]
fn numbers_mixed_with_a_common_placeholder_are_read_as_numbers() {
    let sandbox = Sandbox::new();
    let cell = |row: usize, modulus: usize| {
        if row.is_multiple_of(5) { "unknown".to_owned() } else { (row % modulus).to_string() }
    };
    sandbox.write("t.csv", csv_text("age,grade", 400, |row| format!("{},{}", cell(row, 71), cell(row, 6))));
    // `age` has 71 distinct numbers, so it is numeric. `grade` has only six, so it stays categorical.
    let columns = sandbox.json("inspect t.csv")["columns"].clone();
    assert_eq!(json!([columns[0]["type"], columns[0]["missing"]]), json!(["number", 80]));
    assert_eq!(columns[1]["type"], "category");
}

#[test]
fn a_last_row_of_totals_is_not_trained_on() {
    let rows = csv_text("shop,y", 50, |row| format!("s{},{row}", row % 3));
    // 1,225 is the sum of `y`. A "Total" row with any other value is an ordinary row.
    assert_eq!(sandbox_trained_on(&format!("{rows}Total,1225\n"), "").json("show last")["rows"]["read"], 50);
    assert_eq!(sandbox_trained_on(&format!("{rows}Total,20\n"), "").json("show last")["rows"]["read"], 51);
}

#[test]
fn the_names_given_to_a_file_with_no_header_are_stored() {
    let rows = csv_text("", 120, |row| format!("{},{},{}", ["red", "blue"][row % 2], row % 7, row % 2 * 50 + row % 7));
    let sandbox = sandbox_trained_on(&rows, "--set data.names=colour,size,y");
    assert_predicts(&sandbox, "blue,3,0\n", "", &[53.0]);
    assert_predicts(&sandbox, "blue;3\n", "", &[53.0]);
    assert_eq!(predictions_for(&sandbox, "blue,,\nred,NA,NA\nred,1,1\n", "").len(), 3);
    assert_predicts(&sandbox, "size,colour\n3,blue\n", "", &[53.0]);
    assert_refuses(&sandbox, "1,blue,3,0\n2,red,3,0\n", "data.names");
}

#[test]
fn a_header_is_found_by_the_models_names() {
    let sandbox = sandbox_trained_on(
        &csv_text("7,3,y", 120, |row| format!("{},0,{}", row % 6, row % 6 * 10)),
        "--set data.header=yes",
    );
    assert_predicts(&sandbox, "7,3\n2,0\n", "", &[20.0]);
    assert_predicts(&sandbox, "Report,made,today\n3;7\n0;2\n", "", &[20.0]);
}

#[test]
fn a_fraction_is_refused_where_an_expression_formats_integers() {
    let text = csv_text("size,y", 120, |row| format!("{},{}", row % 3, row % 3 * 10));
    let sandbox = sandbox_trained_on(&text, "--set data.derive.label=size||'x' --set data.drop=size");
    assert_predicts(&sandbox, "size\n2.0\n", "", &[20.0]);
    assert_refuses(&sandbox, "size\n2\n2.5\n", "held whole numbers in training");
}
