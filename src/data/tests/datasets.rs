//! Tests of loading a dataset: its target, its column roles, its split and its validation file.

use super::{TempFolder, assert_refused};
use crate::config::{Config, Derivation, Objective, SplitMethod};
use crate::data::dataset::load::LoadedDataset;
use crate::data::{Cell, DEMOS, RowCounts, RowUse, load};
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};

/// Loads a table whose target is `y`.
fn load_table(folder: &TempFolder, text: &str, adjust: impl FnOnce(&mut Config)) -> Result<LoadedDataset> {
    let mut config = Config { auto_settings: crate::config::AutoSettings::NONE, ..Config::default() };
    config.data.path = folder.write("train.csv", text);
    config.data.target = Some("y".into());
    adjust(&mut config);
    load(&config, &mut |_| Ok(()))
}

/// Loads a table with one row for each of the space-separated `targets`.
fn load_targets(targets: &str, adjust: impl FnOnce(&mut Config)) -> Result<LoadedDataset> {
    let rows = targets.split(' ').enumerate().map(|(row, target)| format!("{row},{target}\n"));
    load_table(&TempFolder::new(), &("x,y\n".to_owned() + &rows.collect::<String>()), adjust)
}

/// For each row, whether it is trained on, validated on or skipped, and its features joined by `|`.
fn scan_rows(loaded: &LoadedDataset) -> Result<Vec<(RowUse, String)>> {
    let (dataset, mut rows) = (&loaded.dataset, Vec::new());
    dataset.source.scan(&mut |batch, row_uses| {
        for (row, &row_use) in row_uses.iter().enumerate() {
            let cells =
                batch.columns.iter().zip(&dataset.features).map(|(values, field)| Cell::of(values, row, field.kind));
            rows.push((row_use, cells.map(|cell| cell.to_string()).collect::<Vec<_>>().join("|")));
        }
        Ok(())
    })?;
    Ok(rows)
}

#[test]
fn the_target_decides_the_objective_and_the_classes() {
    use Objective::{Logistic, Softmax, SquaredError};
    // The targets, the requested objective, and the expected objective and classes.
    let cases: [(&str, Option<Objective>, Objective, &[&str]); 9] = [
        ("1.5 2 3", None, SquaredError, &[]),
        ("1.0 0 1 1", None, Logistic, &["0", "1"]),
        ("1 2 2 1 1", None, Logistic, &["2", "1"]),
        ("True FALSE true", None, Logistic, &["FALSE", "True"]),
        ("ok bad ok", None, Logistic, &["ok", "bad"]),
        ("c a b", None, Softmax, &["a", "b", "c"]),
        ("10 9 -1", Some(Softmax), Softmax, &["-1", "9", "10"]),
        ("01 02 10", None, Softmax, &["01", "02", "10"]),
        ("true false", Some(SquaredError), SquaredError, &[]),
    ];
    for (targets, requested, objective, classes) in cases {
        let target = load_targets(targets, |config| config.model.objective = requested).unwrap().dataset.target;
        assert_eq!(target.objective, objective, "{targets}");
        assert_eq!(target.classes, classes);
    }
    let with_positive = load_targets("ok bad ok NA", |config| {
        config.data.positive = Some("OK".into());
        config.split.method = Some(SplitMethod::None);
    });
    let with_positive = with_positive.unwrap();
    assert_eq!(
        (with_positive.positive_class.as_deref(), &with_positive.dataset.train_targets[..]),
        (Some("ok"), &[1.0, 0.0, 1.0][..])
    );
    assert_eq!(with_positive.warnings, ["1 row has no y and was skipped"]);
    assert!(load_targets("1 2 3 1 2", |_| ()).unwrap().warnings[0].text.contains("\"softmax\""));
}

#[test]
fn a_target_that_cannot_be_learned_is_refused() {
    let numbered_texts = |prefix, count| (0..count).map(|row| format!("{prefix}{row}")).collect::<Vec<_>>().join(" ");
    let cases = [
        ("a a".into(), "is \"a\" in every row"),
        ("3 3.0".into(), "is \"3\" in every row"),
        ("NA NaN".into(), "no value in any row"),
        ("1 2 inf".into(), "is inf in row 3"),
        ("1 inf".into(), "infinite"),
        ("1 2 -2e15".into(), "within ±1e15"),
        ("1 2 3 4 five".into(), "\"five\" on line 6"),
        ("2024-01-01 2024-01-02".into(), "holds times"),
        (numbered_texts("(", 30), "holds numbers, but also \"(0\" on line 2"),
        (numbered_texts("class", 1001), "more than 1,000 classes"),
    ];
    for (targets, reason) in cases {
        assert_refused(load_targets(&targets, |_| ()), reason);
    }
    assert_eq!(load_targets(&numbered_texts("class", 1000), |_| ()).unwrap().dataset.target.classes.len(), 1000);
    assert_refused(load_targets("a b c", |config| config.model.objective = Some(Objective::Logistic)), "needs two");
    assert_refused(
        load_targets("a b", |config| config.model.objective = Some(Objective::SquaredError)),
        "needs numbers",
    );
    assert_refused(load_targets("a b", |config| config.data.positive = Some("c".into())), "one of \"a\", \"b\"");
    assert_refused(load_targets("1 2 3", |config| config.data.positive = Some("1".into())), "has no meaning");
    assert_refused(
        load_targets("1 2 3", |config| config.split.method = Some(SplitMethod::Stratified)),
        "needs classes",
    );
}

#[test]
fn columns_can_be_dropped_or_made_categorical() {
    let (folder, text) = (TempFolder::new(), "Customer,note,y\n17850.0,a,1\n17850,b,2\n,c,3\n1.10,d,4\n");
    let load_with_roles = |drop: &[&str], categorical: &str| {
        load_table(&folder, text, |config| {
            config.data.drop = drop.iter().map(|&name| name.into()).collect();
            config.data.categorical = vec![categorical.into()];
        })
    };
    let rows = scan_rows(&load_with_roles(&["note"], "customer").unwrap()).unwrap();
    assert_eq!(rows.iter().map(|(_, cells)| cells).collect::<Vec<_>>(), ["17850", "17850", "", "1.10"]);
    assert_refused(
        load_with_roles(&[], "Custmer"),
        "no column \"Custmer\" (in data.categorical). Did you mean \"Customer\"?",
    );
    assert_refused(load_with_roles(&["y"], "note"), "is the target");
    assert_refused(load_with_roles(&["note", "Customer"], "note"), "no column left");
}

#[test]
fn a_random_split_does_not_depend_on_the_batch_size() {
    let class_of = |row: u64| match row {
        7 => "alone",
        _ if row.is_multiple_of(11) => "",
        _ => ["a", "b", "b", "c"][row as usize % 4],
    };
    let targets = (0..3000).map(class_of).collect::<Vec<_>>().join(" ");
    // The expected split is computed as follows. In each stratum, the 60% of rows with the lowest random draws are
    // validation rows. A stratified split always trains on the class "alone", which has one row.
    let seed = 5;
    let random_stream = Stream::new(seed, Purpose::DataSplit);
    let strata_by_method: [(_, &[&[&str]]); 2] =
        [(SplitMethod::Random, &[&["a", "b", "c", "alone"]]), (SplitMethod::Stratified, &[&["a"], &["b"], &["c"]])];
    for (method, strata) in strata_by_method {
        let mut expected: Vec<_> =
            (0..3000).map(|row| if class_of(row).is_empty() { RowUse::Skipped } else { RowUse::Train }).collect();
        for stratum in strata {
            let mut rows: Vec<_> = (0..3000).filter(|&row| stratum.contains(&class_of(row))).collect();
            rows.sort_by_key(|&row| random_stream.draw(row));
            rows.iter()
                .take((0.6 * rows.len() as f64).round() as usize)
                .for_each(|&row| expected[row as usize] = RowUse::Valid);
        }
        for batch_rows in [None, Some(7)] {
            let loaded = load_targets(&targets, |config| {
                config.seed = seed;
                config.split.method = Some(method);
                config.split.valid = 0.6;
                config.data.batch_rows = batch_rows;
            });
            let loaded = loaded.unwrap();
            let rows = scan_rows(&loaded).unwrap();
            assert!(rows.iter().enumerate().all(|(row, found)| *found == (expected[row], row.to_string())));
            let count = |expected_use| expected.iter().filter(|&&row_use| row_use == expected_use).count() as u64;
            assert_eq!(
                loaded.row_counts,
                RowCounts {
                    read: 3000,
                    skipped: 273,
                    train: count(RowUse::Train),
                    valid: count(RowUse::Valid),
                    ..RowCounts::default()
                }
            );
            assert_eq!(scan_rows(&loaded).unwrap(), rows);
        }
    }
}

#[test]
fn a_validation_file_is_read_by_the_training_files_names_and_types() {
    let folder = TempFolder::new();
    let load_with_valid_file = |valid: &str| {
        let path = folder.write("valid.csv", valid);
        load_table(&folder, "code,land,y\nA1,US,True\n7,DE,False\nB,NA,False\n", |config| {
            config.data.valid = Some(path)
        })
    };
    let loaded = load_with_valid_file("Y;extra;land;CODE\n1;x;NA;7\n;x;NA;8\n").unwrap();
    let rows = scan_rows(&loaded).unwrap();
    assert_eq!(
        rows[2..],
        [(RowUse::Train, "B|NA".into()), (RowUse::Valid, "7|NA".into()), (RowUse::Skipped, "8|NA".into())]
    );
    assert_eq!((loaded.split_method, &loaded.dataset.valid_targets[..]), (None, &[1.0][..]));
    assert_eq!(loaded.row_counts, RowCounts { read: 5, skipped: 1, train: 3, valid: 1, ..RowCounts::default() });
    assert_ne!(load_with_valid_file("y,land,code\ntrue,US,7\n").unwrap().data_hash, loaded.data_hash);
    assert_refused(load_with_valid_file("y,code\ntrue,7\n"), "no column \"land\"");
    assert_refused(
        load_with_valid_file(&format!("y,land,code\n{}maybe,US,7\n", "true,US,7\n".repeat(30))),
        "held true or false in training, but here has \"maybe\"",
    );
}

#[test]
fn a_file_that_changes_between_scans_is_an_error() {
    let folder = TempFolder::new();
    let loaded = load_table(&folder, "x,y\n1,2\n3,4\n5,7\n", |_| ()).unwrap();
    assert_eq!(scan_rows(&loaded).unwrap().len(), 3);
    folder.write("train.csv", "x,y\n1,2\n");
    assert_refused(scan_rows(&loaded), "changed while it was being read");
}

#[test]
fn the_demos_load_with_their_targets_and_can_be_cancelled() {
    let read_and_skipped_row_counts = [(112_259, 3_137), (344, 0)];
    for (demo, (read, skipped)) in DEMOS.iter().zip(read_and_skipped_row_counts) {
        let mut config = Config::default();
        config.data.path = demo.path.into();
        config.data.target = demo.target.map(Into::into);
        let row_counts = load(&config, &mut |_| Ok(())).unwrap().row_counts;
        assert_eq!((row_counts.read, row_counts.skipped), (read, skipped));
        assert_eq!(load(&config, &mut |_| Err(Error::Interrupted)).err(), Some(Error::Interrupted));
    }
}

/// A run saves its positive class as the file spells it. Repeating the run sets `data.positive` to that spelling, so it
/// must be accepted.
#[test]
fn the_positive_class_is_found_by_any_boolean_spelling() {
    let load_positive_class = |targets, requested: &str| {
        load_targets(targets, |config| config.data.positive = Some(requested.into()))
            .map(|loaded| loaded.positive_class.unwrap())
    };
    for (targets, requested, class) in [
        ("WAHR FALSCH", "WAHR", "WAHR"),
        ("True False", "0", "False"),
        ("0 1", "false", "0"),
        ("No Yes", "true", "Yes"),
    ] {
        assert_eq!(load_positive_class(targets, requested).unwrap(), class);
    }
    assert_refused(load_positive_class("F M", "0"), "has no class \"0\"");
}

#[test]
fn a_csv_validation_file_is_matched_to_a_parquet_files_levels() {
    use polars::prelude::{ParquetWriter, df};
    let (folder, mut bytes) = (TempFolder::new(), Vec::new());
    let frame = df!("k" => [7.0, 2.5], "flag" => [true, false], "word" => ["NA", "b"], "y" => [0.5, 1.5]);
    ParquetWriter::new(&mut bytes).finish(&mut frame.unwrap()).unwrap();
    let loaded = load_table(&folder, "", |config| {
        config.data.path = folder.write("train.parquet", bytes);
        config.data.valid = Some(folder.write("valid.csv", "k,flag,word,y\n7.0,True,NA,0.5\n2.50,FALSE, b ,1.5\n"));
        config.data.categorical = vec!["k".into(), "flag".into()];
        config.data.allow_overlap = true;
    });
    let rows = Vec::from_iter(scan_rows(&loaded.unwrap()).unwrap().into_iter().map(|(_, cells)| cells));
    assert_eq!(rows, ["7|true|NA", "2.5|false|b"].repeat(2));
}

#[test]
fn a_folder_of_libsvm_files_keeps_queries_and_implicit_zeros() {
    let folder = TempFolder::new();
    let first = folder.write("parts/1.svm", "1 qid:1 1:2\n0 qid:1 2:3\n");
    folder.write("parts/2.svm", "2 qid:2 3:4\n0 qid:2 1:5\n");
    let loaded = load_table(&folder, "", |config| {
        config.data.path = first.parent().unwrap().into();
        config.data.target = Some("label".into());
        // The feature `f9` is in neither file, so it is read as zeros.
        config.data.derive = vec![Derivation { name: "sum".into(), expression: "f1 + f9".into() }];
    });
    let loaded = loaded.unwrap();
    assert_eq!(loaded.dataset.target.objective, Objective::Lambdarank);
    assert!(loaded.dataset.recipe.absent_is_zero);
    let rows = Vec::from_iter(scan_rows(&loaded).unwrap().into_iter().map(|(_, cells)| cells));
    assert_eq!(rows, ["2|0|0|2", "0|3|0|0", "0|0|4|0", "5|0|0|5"]);
}
