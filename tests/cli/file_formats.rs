//! The same table, saved in different ways, trains the same model. The clean table is the reference copy: a CSV with
//! decimal points and ISO dates. A variant is that table saved in another format or layout.

use std::io::Write;
use std::process::{Output, Stdio};

use serde_json::{Value, json};

use crate::saved_tables::{CleanTable, SavedTable, file, gzip};
use crate::support::{EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, json_of};

const TRAIN_FLAGS: &str = "--target y --device cpu --set model.rounds=12 --set eval.early_stopping=0";

/// `y` depends on every other column, so that misreading any of them changes the model.
fn sales() -> CleanTable {
    let cells_of_row = |row: usize| {
        let pseudo_random = |salt: usize, modulus: usize| (row * salt + row * row / 7 + row / 3 * salt / 5) % modulus;
        let (cents, rate, city, country, zip, day, open) = (
            pseudo_random(7919, 600_000),
            pseudo_random(37, 400),
            pseudo_random(5, 3),
            pseudo_random(11, 3),
            pseudo_random(13, 2),
            pseudo_random(17, 28),
            pseudo_random(19, 2),
        );
        let y = cents / 15_000 + rate / 10 + 20 * (city + country) + 40 * (zip + open) + 2 * day;
        let blank_every = |every: usize, cell: String| if row % every == every - 1 { String::new() } else { cell };
        vec![
            blank_every(17, format!("{:.2}", cents as f64 / 100.0 - 2000.0)),
            format!("0.{rate:03}"),
            blank_every(23, ["Zürich", "Orléans, FR", "None"][city].to_owned()),
            ["US", "NA", "DE"][country].to_owned(),
            ["01234", "1234"][zip].to_owned(),
            format!("2024-02-{:02}", day + 1),
            (open == 1).to_string(),
            blank_every(50, format!("{y}.5")),
        ]
    };
    let names = ["price", "rate", "city", "land", "zip", "day", "open", "y"].map(String::from).to_vec();
    CleanTable(std::iter::once(names).chain((0..200).map(cells_of_row)).collect())
}

fn write_files(sandbox: &Sandbox, variant: &SavedTable) {
    variant.files.iter().for_each(|(name, bytes)| sandbox.write(name, bytes));
}

/// Returns a sandbox in which run 1 was trained on the clean table, and that run's record.
fn sandbox_with_clean_run() -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    sandbox.write("clean.csv", sales().to_delimited(","));
    let run = sandbox.json(&format!("train clean.csv {TRAIN_FLAGS}"));
    (sandbox, run)
}

/// The `KEY=VALUE` setting that the model trained on the clean table needs in order to predict on this variant. If the
/// variant has several files that need different values, only the key is returned.
fn required_read_setting(variant: &str) -> Option<&'static str> {
    match variant {
        "european.csv" | "euros.csv" => Some("data.decimal=comma"),
        "american.csv" => Some("data.date_order=month_first"),
        "german.csv" => Some("data.date_order=day_first"),
        "a folder" | "a glob" => Some("data.decimal"),
        _ => None,
    }
}

fn assert_each_trains_the_clean_model(variants: Vec<SavedTable>) {
    let (sandbox, clean_run) = sandbox_with_clean_run();
    let predicted = sandbox.ok("predict 0001 clean.csv");
    for variant in variants {
        write_files(&sandbox, &variant);
        // `source` is the variant's path, followed by any flags that are needed to read it.
        let run = sandbox.json(&format!("train {} {TRAIN_FLAGS}", variant.source));
        assert_eq!(
            (&run["model_hash"], &run["rows"]),
            (&clean_run["model_hash"], &clean_run["rows"]),
            "{}",
            variant.name
        );
        assert_eq!(sandbox.json("replay last")["identical"], true, "{}", variant.name);
        assert_eq!(sandbox.ok(&format!("predict last {}", variant.source)), predicted, "{}", variant.name);
        // The clean table has decimal points and ISO dates, so its model needs a setting for other conventions.
        let (line, setting) = (format!("predict 0001 {}", variant.source), required_read_setting(variant.name));
        if let Some(setting) = setting {
            let message = sandbox.refused(EXIT_BAD_INPUT, &line);
            assert!(message.contains(setting.split_once('=').map_or(setting, |(key, _)| key)), "{message}");
        }
        match setting {
            None => assert_eq!(sandbox.ok(&line), predicted, "{}", variant.name),
            // No single value suits all of this variant's files.
            Some("data.decimal") => {}
            Some(setting) => assert_eq!(sandbox.ok(&format!("{line} --set {setting}")), predicted, "{}", variant.name),
        }
    }
}

#[test]
fn the_clean_model_uses_every_column() {
    let (sandbox, clean_run) = sandbox_with_clean_run();
    for column in ["price", "rate", "city", "land", "zip", "day", "open"] {
        sandbox.write("blank.csv", sales().csv_with_column(column, |_| String::new()));
        assert_ne!(
            sandbox.json(&format!("train blank.csv {TRAIN_FLAGS}"))["model_hash"],
            clean_run["model_hash"],
            "{column}"
        );
    }
}

#[test]
fn every_format_and_layout_trains_the_same_model() {
    assert_each_trains_the_clean_model(sales().saved_variants());
}

#[test]
fn every_number_and_date_format_trains_the_same_model() {
    let clean = sales();
    let unsigned_with_thousands = |cell: &str| {
        let digits = cell.trim_start_matches('-');
        // The last six characters are three digits, the point and two decimals.
        let (thousands, rest) = digits.split_at(digits.len().saturating_sub(6));
        format!("{thousands}{}{rest}", if thousands.is_empty() { "" } else { "," })
    };
    let sign = |cell: &str| if cell.starts_with('-') { "-" } else { "" };
    // A day is written `2024-02-DD`, and a rate `0.DDD`.
    let day = |cell: &str| cell[8..].parse::<u8>().unwrap();
    let percent = |cell: &str| format!("{}.{}%", cell[2..4].parse::<u8>().unwrap(), &cell[4..]);
    let euros = |cell: &str| {
        format!("{}{}\u{a0}€", sign(cell), unsigned_with_thousands(cell).replace(',', " ").replace('.', ","))
    };
    let accounting = |cell: &str| {
        if cell.starts_with('-') {
            format!("(${})", unsigned_with_thousands(cell))
        } else {
            format!("${}", unsigned_with_thousands(cell))
        }
    };
    let space_separated =
        clean.map_cells(|_, cell| if cell.is_empty() { "?" } else { cell }.to_owned()).to_delimited(" ");
    // `file(name, contents)` makes a variant that is saved as a single file.
    assert_each_trains_the_clean_model(vec![
        file(
            "thousands.csv",
            clean.csv_with_column("price", |cell| format!("{}{}", sign(cell), unsigned_with_thousands(cell))),
        ),
        file("accounts.csv", clean.csv_with_column("price", accounting)),
        file("euros.csv", clean.csv_with_column("price", euros)),
        file("exponents.csv", clean.csv_with_column("price", |cell| format!("{:E}", cell.parse::<f64>().unwrap()))),
        file("percent.csv", clean.csv_with_column("rate", percent)),
        file("american.csv", clean.csv_with_column("day", |cell| format!("2/{}/2024", day(cell)))),
        file("german.csv", clean.csv_with_column("day", |cell| format!("{:02}.02.2024", day(cell)))),
        file("worded.csv", clean.csv_with_column("day", |cell| format!("Feb {}, 2024", day(cell)))),
        file("zoned.csv", clean.csv_with_column("day", |cell| format!("{cell}T01:00:00+01:00"))),
        file("short.csv", clean.csv_with_column("day", |cell| format!("{}/2/24", day(cell))))
            .with_flags("--set data.date_order=dmy"),
        file("capitals.csv", clean.csv_with_column("open", str::to_uppercase)),
        file("spaces.txt", space_separated),
    ]);
}

#[test]
fn every_format_of_an_interaction_log_gives_the_same_recommendations() {
    let cells_of_row = |row: usize| {
        let (user, item) = (17_850 + row * 7 % 23, (row * 7 % 23 % 4 * 5 + row * row / 11 % 9) % 20);
        let item = if item == 3 { "007".to_owned() } else { format!("thé, {item}") };
        vec![user.to_string(), item, format!("{}.5", row % 4), format!("2024-03-{:02}", row * 5 % 28 + 1)]
    };
    let interactions = CleanTable(
        std::iter::once(["who", "what", "n", "day"].map(String::from).to_vec())
            .chain((0..200).map(cells_of_row))
            .collect(),
    );
    let sandbox = Sandbox::new();
    let recommendations_from = |variant: SavedTable| {
        write_files(&sandbox, &variant);
        let roles = "--user who --item what --value n --set data.time=day --set split.method=latest";
        sandbox
            .ok(&format!("train {} {roles} --device cpu --set model.rounds=2 --set model.factors=4", variant.source));
        sandbox.ok("recommend last --all -k 3 --device cpu")
    };
    let expected = recommendations_from(file("clean.csv", interactions.to_delimited(",")));
    // The output has a header, and three items for each of the 23 users.
    assert_eq!(expected.lines().count(), 1 + 23 * 3);
    for variant in interactions.saved_variants() {
        let name = variant.name;
        assert_eq!(recommendations_from(variant), expected, "{name}");
    }
}

#[test]
fn column_names_line_breaks_in_cells_and_the_batch_size_never_change_the_model() {
    let (sandbox, clean_run) = sandbox_with_clean_run();
    let text = sales().csv_with_column("city", |cell| cell.replace(", ", ",\r\n\"in\" "));
    sandbox.write("names.csv", text.replacen("price,rate,city,land,zip", "価格 (¥),,\"a,\nb\",x,x", 1));
    for source in ["names.csv", "clean.csv --set data.batch_rows=7"] {
        assert_eq!(
            sandbox.json(&format!("train {source} {TRAIN_FLAGS}"))["model_hash"],
            clean_run["model_hash"],
            "{source}"
        );
    }
}

#[test]
fn a_run_is_named_after_its_file_without_extensions() {
    let sandbox = Sandbox::with_table();
    for (file, name) in [("sales.csv.gz", "sales"), ("sales.v2.gz", "sales.v2"), ("sales.v3.csv", "sales.v3")] {
        sandbox.write(file, gzip(sandbox.read("table.csv")));
        assert_eq!(sandbox.json(&QUICK_TRAIN.replace("table.csv", file))["name"], name);
    }
}

#[test]
fn an_output_cannot_overwrite_a_file_of_a_multi_file_table() {
    let sandbox = Sandbox::new();
    for folder in ["old", "new"] {
        sandbox.write(&format!("{folder}/1.csv"), sales().to_delimited(","));
    }
    sandbox.ok(&format!("train old {TRAIN_FLAGS}"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last new/*.csv -o new/1.csv").contains("is the data being read"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last new -o old/1.csv").contains("a part of the run's data"));
}

#[test]
fn libsvm_trains_like_the_dense_table_with_zeros() {
    let sandbox = Sandbox::new();
    let rows: Vec<_> = (0..200).map(|row| [row % 3, row * 7 % 5, row % 4 * (row % 2)]).collect();
    let label = |[a, b, c]: [i32; 3]| 9 * a + 4 * b - 7 * c;
    let dense = rows.iter().map(|&row| format!("{},{},{},{}\n", label(row), row[0], row[1], row[2]));
    let sparse = rows.iter().map(|&row| {
        let pairs = (1..).zip(row).filter(|(_, value)| *value != 0).map(|(index, value)| format!(" {index}:{value}"));
        format!("{}{} # a note\n", label(row), pairs.collect::<String>())
    });
    sandbox.write("dense.csv", "label,f1,f2,f3\n".to_owned() + &dense.collect::<String>());
    sandbox.write("sparse.gz", gzip(sparse.collect::<String>()));
    let hash =
        |file| sandbox.json(&format!("train {file} {}", TRAIN_FLAGS.replace(" y ", " label ")))["model_hash"].clone();
    assert_eq!(hash("sparse.gz"), hash("dense.csv"));
    sandbox.write("narrow.svm", "0 1:2\n");
    sandbox.write("narrow.csv", "f1,f2,f3\n2,0,0\n");
    assert_eq!(sandbox.ok("predict last narrow.svm"), sandbox.ok("predict last narrow.csv"));
}

#[test]
fn a_wide_libsvm_file_trains_like_its_dense_equivalent() {
    let sandbox = Sandbox::new();
    // A row's `(column, value)` entries. Columns 1-30 are one-hot, 31-53 have many values, 54-78 have a few values and
    // NaN, 79 is always zero, and 80 is seldom zero.
    let entries = |row: usize| {
        let small_or_nan = if row.is_multiple_of(50) { f64::NAN } else { (row % 7) as f64 - 3.0 };
        [
            (1 + row % 30, 1.0),
            (31 + row * row % 23, row as f64 / 8.0 - 20.0),
            (54 + row / 3 % 25, small_or_nan),
            (80, (row % 5) as f64),
        ]
    };
    let label = |row: usize| row % 30 / 4 + row * row % 23 % 3 + row % 5;
    let dense = (0..900).map(|row| {
        let value = |column| entries(row).iter().find(|entry| entry.0 == column).map_or(0.0, |entry| entry.1);
        format!("{}{}\n", label(row), String::from_iter((1..=80).map(|column| format!(",{}", value(column)))))
    });
    let sparse = (0..900).map(|row| {
        format!("{}{}\n", label(row), String::from_iter(entries(row).map(|(index, value)| format!(" {index}:{value}"))))
    });
    let names = String::from_iter((1..=80).map(|column| format!(",f{column}")));
    sandbox.write("dense.csv", format!("label{names}\n{}", String::from_iter(dense)));
    sandbox.write("sparse.svm", String::from_iter(sparse));
    let options = "--target label --set model.objective=squared_error --set model.rounds=3 --set model.max_bins=16 --set data.filter=f80<4";
    let hash = |file| sandbox.json(&format!("train {file} {options}"))["model_hash"].clone();
    assert_eq!(hash("sparse.svm"), hash("dense.csv"));
    assert_eq!(sandbox.ok("predict last sparse.svm"), sandbox.ok("predict last dense.csv"));
    let column_stats = |file| {
        let columns = sandbox.json(&format!("inspect {file}"))["columns"].as_array().unwrap().clone();
        Vec::from_iter(
            columns.iter().map(|column| ["missing", "distinct", "min", "max"].map(|key| column[key].as_f64())),
        )
    };
    assert_eq!(column_stats("sparse.svm"), column_stats("dense.csv"));
}

#[test]
fn a_query_file_assigns_queries_to_the_libsvm_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("rank.train.gz", gzip("1 1:1\n0 1:2\n2 1000:3\n"));
    // As in LightGBM, the `.query` file beside the data has the number of rows in each query.
    sandbox.write("rank.train.query", "2\r\n1\r\n");
    let head = sandbox.json("inspect rank.train.gz --head 3")["head"].clone();
    assert_eq!([0, 1, 2].map(|row| head[row]["query"].as_i64()), [1, 1, 2].map(Some));
    sandbox.write("rank.train.query", "2\n2\n");
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, "inspect rank.train.gz")
            .contains("add up to 4 rows, but the data beside it has 3")
    );
    sandbox.write("hashed.svm", "1 4000000000:1\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "inspect hashed.svm").contains("the limit is 2,097,152"));
}

fn run_with_stdin(sandbox: &Sandbox, line: &str, input: &[u8]) -> Output {
    let mut command = sandbox.command(line);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn standard_input_is_stored_for_replays_even_after_its_run_is_deleted() {
    let (sandbox, clean_run) = sandbox_with_clean_run();
    let input = gzip(sandbox.read("clean.csv"));
    assert_eq!(json_of(EXIT_OK, run_with_stdin(&sandbox, "inspect - --json", &input))["rows"], 200);
    assert_eq!(
        expect_exit(EXIT_OK, run_with_stdin(&sandbox, "predict last -", &input)).stdout,
        sandbox.ok("predict last clean.csv").as_bytes()
    );

    let run = json_of(EXIT_OK, run_with_stdin(&sandbox, &format!("train - {TRAIN_FLAGS} --json"), &input));
    assert_eq!((&run["model_hash"], &run["name"]), (&clean_run["model_hash"], &json!("stdin")));
    // This replay is stored as run 0003, which must still replay once run 0002 is deleted.
    assert_eq!(sandbox.json("replay 0002")["identical"], true);
    sandbox.ok("rm 0002");
    assert_eq!(sandbox.json("replay 0003")["identical"], true);

    expect_exit(EXIT_OK, run_with_stdin(&sandbox, &format!("train /dev/stdin {TRAIN_FLAGS} --detach"), &input));
    assert_eq!(sandbox.wait_for(|run| run["status"] == "finished")["model_hash"], clean_run["model_hash"]);
    let refusal = expect_exit(EXIT_BAD_INPUT, run_with_stdin(&sandbox, &format!("train - {TRAIN_FLAGS}"), b"")).stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("standard-input is empty"));
}

#[test]
fn bad_rows_are_refused_by_line_or_else_skipped_and_counted() {
    let (sandbox, clean_run) = sandbox_with_clean_run();
    let mut lines: Vec<_> = sandbox.read("clean.csv").lines().map(str::to_owned).collect();
    lines.insert(30, "1,2,3,4,5,6,7,8,9,10,11,12".to_owned());
    lines.insert(90, "1,2,\"open,US,01234,2024-02-01,true,5".to_owned());
    sandbox.write("bad.csv", lines.join("\n"));
    let refusal = sandbox.refused(EXIT_BAD_INPUT, &format!("train bad.csv {TRAIN_FLAGS}"));
    assert!(refusal.contains("bad.csv, line 31: ") && refusal.contains("data.bad_rows = \"skip\""), "{refusal}");
    let run = sandbox.json(&format!("train bad.csv {TRAIN_FLAGS} --set data.bad_rows=skip"));
    assert_eq!(run["model_hash"], clean_run["model_hash"]);
    // Six rows are skipped: the two bad ones, and four that have no target.
    assert_eq!((&run["rows"]["read"], &run["rows"]["skipped"]), (&json!(202), &json!(6)));
    assert!(
        run["warnings"][0].as_str().unwrap().starts_with("2 rows could not be read and were skipped: lines 31, 91")
    );
}

#[test]
fn a_replay_reads_the_file_as_its_run_recorded() {
    let sandbox = Sandbox::with_table();
    // Rewrite the table in the German style, with a title line, semicolons and decimal commas.
    sandbox.write("table.csv", format!("Bericht\n{}", sandbox.read("table.csv").replace(',', ";").replace('.', ",")));
    let run = sandbox.json(QUICK_TRAIN);
    let detected_decimal_comma = json!({ "what": "decimal", "value": "comma", "setting": "data.decimal" });
    assert!(run["detected"].as_array().unwrap().contains(&detected_decimal_comma), "{run:#}");
    sandbox.ok("replay last");
    let config = sandbox.read("store/runs/0002/config.toml");
    for line in ["separator = \"semicolon\"", "skip_lines = 1", "decimal = \"comma\"", "encoding = \"utf-8\""] {
        assert!(config.contains(line), "{config}");
    }
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last table.csv --set model.rounds=3").contains("no effect here"));
}
