//! Seeded fuzzing of our own parsers. Each is given valid input with a few random edits, and must either read it or
//! return an input error.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::config::ReadSettings;
use crate::data::{Batch, ColumnType, ReadOptions, Table, Values};
use crate::engine::progress::Side;
use crate::engine::recommenders::stored::tests::example_model;
use crate::engine::recommenders::stored::{StoredModel, save};
use crate::engine::recommenders::{Model, StoredModelKind};
use crate::engine::trees;
use crate::runs::Store;
use crate::support::error::Result;
use crate::support::units;

/// The folder of a training run that version 0.1.0 saved.
const FIXTURE_RUN_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1.0/store/runs/0001");

/// Byte strings to insert: tokens that parsers treat specially, and numbers at the limits of their types.
const INSERTIONS: &[&[u8]] = &[
    b"",
    b"\"",
    b"\"\"",
    b",",
    b";",
    b"\t",
    b"|",
    b"::",
    b":",
    b" ",
    b"\n",
    b"\r",
    b"\r\n",
    b"\\",
    b"#",
    b"{",
    b"}",
    b"[",
    b"]",
    b"(",
    b")",
    b"-",
    b".",
    b"/",
    b"%",
    b"$",
    b"0",
    b"1",
    b"9",
    b"e308",
    b"NA",
    b"null",
    b"NaN",
    b"qid:",
    b"\0",
    b"\xff",
    b"\xc3",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    "é".as_bytes(),
    "€".as_bytes(),
    "５".as_bytes(),
    b"4294967295",
    b"9223372036854775808",
    b"-9223372036854775808",
    b"18446744073709551615",
];

/// A setting that changes nothing, so that a test can choose it in place of no setting.
const NO_OP_SETTING: &str = "data.format=auto";
const SKIP_BAD_ROWS: &str = "data.bad_rows=skip";
const READ_SETTINGS: &[&str] = &[
    NO_OP_SETTING,
    SKIP_BAD_ROWS,
    "data.skip_lines=2",
    "data.header=no",
    "data.header=yes",
    "data.separator=space",
    "data.separator=::",
    "data.separator=tab",
    "data.decimal=comma",
    "data.date_order=month_first",
    "data.missing=1,x",
    "data.format=json",
    "data.format=libsvm",
];

/// One of `originals` with random edits. Each edit replaces up to three bytes with one of [`INSERTIONS`]. One result in
/// ten is also cut short.
fn with_random_edits(originals: Vec<Vec<u8>>, max_edits: usize) -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((any::<Index>(), 0..4_usize, select(INSERTIONS)), 0..=max_edits);
    (select(originals), edits, prop::option::weighted(0.1, any::<Index>())).prop_map(
        |(mut bytes, edits, truncation)| {
            for (position, replaced_length, insertion) in edits {
                let start = position.index(bytes.len() + 1);
                bytes.splice(start..bytes.len().min(start + replaced_length), insertion.iter().copied());
            }
            bytes.truncate(truncation.map_or(usize::MAX, |truncation| truncation.index(bytes.len() + 1)));
            bytes
        },
    )
}

/// `json` with one of its numbers changed. Unlike most random edits, this leaves the syntax valid.
fn with_one_number_changed(json: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let number_starts: Vec<_> =
        (1..json.len()).filter(|&index| json[index].is_ascii_digit() && b":[,".contains(&json[index - 1])).collect();
    let replacements = &["0", "1", "2", "7", "99", "-1", "4294967295", "18446744073709551615", "1e308"][..];
    (select(number_starts), select(replacements)).prop_map(move |(index, number)| {
        let length = json[index..].iter().take_while(|byte| b"0123456789.e-".contains(byte)).count();
        [&json[..index], number.as_bytes(), &json[index + length..]].concat()
    })
}

/// Two tables for each `[header, row, footer]`: one with a single row, and one with enough rows to fill several of the
/// blocks that files are read in.
fn sample_tables(layouts: &[[&str; 3]]) -> Vec<Vec<u8>> {
    let short_and_long_tables = |[header, row, footer]: &[&str; 3]| {
        [1, 40].map(|rows| format!("{header}{}{footer}", row.repeat(rows)).into_bytes())
    };
    layouts.iter().flat_map(short_and_long_tables).collect()
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(FIXTURE_RUN_FOLDER).join(name)).unwrap()
}

/// The fixture model without its hash. The hash check would reject nearly every edited model before prediction.
fn unhashed_model() -> Vec<u8> {
    let mut model: serde_json::Map<_, _> = serde_json::from_slice(&fixture("model.json")).unwrap();
    model.shift_remove("model_hash");
    serde_json::to_vec(&model).unwrap()
}

fn with_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    read(file.path())
}

#[track_caller]
fn assert_read_or_refused<T>(outcome: Result<T>) {
    // Exit code 2 means an input error.
    if let Err(error) = outcome {
        assert_eq!(error.exit_code(), 2, "{error}");
    }
}

/// Opens `bytes` as a table. If that succeeds, checks that the table returns all its rows, and that they are the same
/// with and without the in-memory cache.
fn check_table(bytes: &[u8], settings: &[&str]) {
    let settings: Vec<_> = settings.iter().map(|setting| setting.to_string()).collect();
    let options = ReadOptions {
        settings: ReadSettings::default().with_assignments(&settings).unwrap(),
        ..ReadOptions::default()
    };
    with_file(bytes, |path| {
        // The `|_| Ok(())` callbacks ignore progress reports.
        assert_read_or_refused(Table::preview(path, &options, /* rows */ 3));
        assert_read_or_refused(Table::open(path, &options, &mut |_| Ok(())).map(|table| {
            let uncached =
                Table::open(path, &ReadOptions { max_cached_bytes: Some(0), ..options.clone() }, &mut |_| Ok(()));
            // Skip very wide tables, which an edited feature index in a LibSVM file can produce.
            if table.fields().len() < 100 {
                let rows = table.head(usize::MAX).unwrap();
                assert_eq!(rows.len() as u64, table.profile(&mut |_| Ok(())).unwrap().rows);
                assert_eq!(rows, uncached.unwrap().head(usize::MAX).unwrap());
            }
        }));
    });
}

fn read_whole_recommender(path: &Path) -> Result<()> {
    let model = StoredModel::open(path)?;
    for side in [Side::Users, Side::Items] {
        let ids = model.ids(side, model.full_range(side))?;
        (0..ids.len()).try_for_each(|position| model.position(side, ids.get(position)).map(drop))?;
        match model.scalars().model_kind {
            StoredModelKind::Neighbors => model.neighbors(model.full_range(Side::Items)).map(drop)?,
            StoredModelKind::Popularity => model.popularity_baseline_scores().map(drop)?,
            StoredModelKind::BuyAgain => {}
            StoredModelKind::Graph => model.graph_filter().map(drop)?,
            _ => model.vectors(side, model.full_range(side)).map(drop)?,
        }
    }
    let histories = model.histories(model.full_range(Side::Users))?;
    let popularity = model.popularity()?;
    // Every item in a user's history must be one of the model's items.
    let item_count = popularity.len();
    for user in 0..histories.rows() {
        let (items, _values) = histories.row(user);
        assert!(items.iter().all(|&item| (item as usize) < item_count));
    }
    model.display_names(model.full_range(Side::Items)).map(drop)
}

const NEIGHBOUR_MODEL_FILE: &[u8] = include_bytes!("../../tests/fixtures/0.1.0/models/neighbors.safetensors");

/// The contents of a small factor model's file.
fn factor_model_bytes() -> Vec<u8> {
    let (model, interactions) =
        example_model(StoredModelKind::Bpr, /* users */ 3, /* items */ 6, /* factors */ 2);
    with_file(b"", |path| save(path, &Model::of_factors(&model), &interactions).map(|_| fs::read(path).unwrap()))
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn delimited_text(
        bytes in with_random_edits(sample_tables(&[
            ["x,n,word,day\n", "1.5,20,\"a,\n\"\"b\",2024-01-31 10:00:00\n", ""],
            ["Title\r\n\r\nx;y;z\r\n", "(1.234,50 €);12 %;31.01.24\r\n", ";;\r\n"],
            ["", "1::Toy Story, The (1995)::0.5\n", ""],
            ["\"x\" \"y\"\n", "\"1\" 2.5 NA\n", ""],
            ["x\n", "0.25\n-3\n", ""],
        ]), 5),
        settings in prop::collection::vec(select(READ_SETTINGS), 0..3),
        skips_bad_rows in any::<bool>(),
    ) {
        let last_setting = if skips_bad_rows { SKIP_BAD_ROWS } else { NO_OP_SETTING };
        check_table(&bytes, &[&settings[..], &[last_setting]].concat());
    }

    #[test]
    fn json_and_libsvm(
        bytes in with_random_edits(sample_tables(&[
            ["", "+1 qid:3 1:0.5 7:-2e3 # note\n0 2:1\n", ""],
            ["", "{\"a\": 1.5, \"b\": {\"c\": \"x\\\"\"}, \"d\": [null]}\n", ""],
            ["[", "{\"a\": NaN, \"b\": true},\n", "{}]"],
            ["{\"columns\": [\"a\"], \"data\": [", "[1],", "[2]]}"],
            ["{\"a\": {", "\"0\": 1, ", "\"1\": 2}}"],
        ]), 3),
        setting in select(&[NO_OP_SETTING, SKIP_BAD_ROWS][..]),
    ) {
        check_table(&bytes, &[setting]);
    }

    #[test]
    fn byte_sizes_are_read_or_refused(bytes in with_random_edits(["8GiB", "1.5 mb", "12"].map(Vec::from).to_vec(), 3)) {
        let size = units::parse_bytes(&String::from_utf8_lossy(&bytes));
        prop_assert!(size.is_none_or(|size| i64::try_from(size).is_ok() && bytes.iter().any(u8::is_ascii_digit)));
    }

    /// A journal is a run's progress log.
    #[test]
    fn journals_are_read_or_refused(bytes in prop_oneof![with_random_edits(vec![fixture("journal.jsonl")], 4), with_one_number_changed(fixture("journal.jsonl"))]) {
        let store = tempfile::tempdir().unwrap();
        let run = store.path().join("runs/0001");
        fs::create_dir_all(&run).unwrap();
        fs::write(run.join("run.json"), fixture("run.json")).unwrap();
        fs::write(run.join("journal.jsonl"), &bytes).unwrap();
        let lines = bytes.iter().filter(|&&byte| byte == b'\n').count();
        let entries = Store::open(Some(store.path())).unwrap().journal_reader("0001").unwrap().read();
        assert_read_or_refused(entries.map(|entries| assert!(entries.len() <= lines)));
    }

    #[test]
    fn tree_models_are_read_or_refused(bytes in prop_oneof![with_random_edits(vec![unhashed_model()], 2), with_one_number_changed(unhashed_model())]) {
        assert_read_or_refused(trees::Model::from_json(&bytes).and_then(|model| {
            let column = |(feature, field): (usize, &crate::data::Field)| match field.kind {
                ColumnType::Category => {
                    let levels = model.levels(feature).iter().take(1).cloned().collect();
                    Values::Text { codes: vec![Values::MISSING_CODE; 3], levels }
                }
                _ => Values::F64(vec![f64::NAN, 0.0, 1e9]),
            };
            let columns = model.fields().iter().enumerate().map(column).collect();
            let encoded_rows = model.predict(&Batch { first_row: 0, rows: 3, columns })?.encoded_rows;
            let class_of_each_row = [0; 3];
            let forest = trees::Forest::new(&model);
            trees::explain::Explainer::new(&model, &forest).contributions(&encoded_rows, &class_of_each_row);
            model.to_xgboost("model.json")
        }));
    }

    #[test]
    fn factor_models_are_read_or_refused(bytes in prop_oneof![with_random_edits(vec![factor_model_bytes()], 2), with_one_number_changed(factor_model_bytes())]) {
        assert_read_or_refused(with_file(&bytes, read_whole_recommender));
    }

    #[test]
    fn neighbour_models_are_read_or_refused(bytes in prop_oneof![with_random_edits(vec![NEIGHBOUR_MODEL_FILE.to_vec()], 2), with_one_number_changed(NEIGHBOUR_MODEL_FILE.to_vec())]) {
        assert_read_or_refused(with_file(&bytes, read_whole_recommender));
    }

    /// An offset is corrupted before the model is saved, so the file's checksums are valid and do not reject it.
    #[test]
    fn factor_models_with_invalid_offsets_are_read_or_refused(corrupted_array in 0..4, index in any::<Index>(), wrong_offset in prop_oneof![0..40_u64, Just(u64::MAX)]) {
        let (model, mut interactions) =
            example_model(StoredModelKind::Bpr, /* users */ 3, /* items */ 6, /* factors */ 2);
        // `ends` has the end offset of each id or name. `train.starts` has the CSR row offsets of the training pairs.
        match corrupted_array {
            0 => *index.get_mut(&mut interactions.users.ends) = wrong_offset,
            1 => *index.get_mut(&mut interactions.items.ends) = wrong_offset,
            2 => *index.get_mut(&mut interactions.item_names.as_mut().unwrap().ends) = wrong_offset,
            _ => *index.get_mut(&mut interactions.train.starts[1..]) = wrong_offset as _,
        }
        assert_read_or_refused(with_file(b"", |path| save(path, &Model::of_factors(&model), &interactions).and_then(|_| read_whole_recommender(path))));
    }
}
