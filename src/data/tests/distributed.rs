//! Tests of distributed loading: the MPI ranks together read each row once, and get the same results as a single
//! process.

use std::fmt::Write;
use std::path::Path;

use super::TempFolder;
use crate::cluster::{Communicator, run_on_simulated_ranks};
use crate::config::{Config, ConfigDraft};
use crate::data::{Batch, ColumnType, Field, OutputFormat, RowUse, UnsplitRows, Values, table_writer};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::warning::Warning;

fn config(path: &Path, settings: &str) -> Config {
    let mut draft = ConfigDraft::from_source(path).unwrap();
    draft.set("model.auto_defaults=false").unwrap();
    settings.split_whitespace().for_each(|setting| draft.set(setting).unwrap());
    draft.finish().unwrap()
}

/// What one MPI rank loaded.
#[derive(Debug)]
struct RankData {
    /// The first feature's values in the rank's training rows.
    train: Vec<String>,
    /// The first feature's values in the rank's validation rows.
    valid: Vec<String>,
    hash: String,
    warnings: Vec<Warning>,
}

fn load_on_rank(config: &Config, communicator: &Communicator) -> Result<RankData> {
    let loaded = UnsplitRows::read_distributed(config, communicator, &mut |_| Ok(()))?.build_last_fold()?;
    let (mut train, mut valid) = (Vec::new(), Vec::new());
    loaded.dataset.source.scan_nonzeros(&mut |batch, nonzeros, row_uses| {
        // `nonzeros` holds the batch's sparse columns. `to_dense` gives any column, sparse or not, by its position.
        let first_feature = nonzeros.to_dense(batch, 0);
        for (row, &row_use) in row_uses.iter().enumerate().filter(|(_, row_use)| **row_use != RowUse::Skipped) {
            let values = if row_use == RowUse::Valid { &mut valid } else { &mut train };
            values.push(format!("{:?}", first_feature.gather(&[row])));
        }
        Ok(())
    })?;
    Ok(RankData { train, valid, hash: loaded.data_hash, warnings: loaded.dataset.source.warnings() })
}

/// A Parquet file of five row groups of 40,000 rows. It is large enough to be hashed in several pieces.
fn parquet_bytes() -> Vec<u8> {
    let (mut bytes, fields) =
        (Vec::new(), ["x", "y"].map(|name| Field { name: name.into(), kind: ColumnType::Number }));
    let mut writer = table_writer(&mut bytes, OutputFormat::Parquet, &fields);
    for first_row in (0..5).map(|group| group * 40_000) {
        // `mix` is a 64-bit hash, so `x` has 52 random bits and `y` has 2.
        let column =
            |shift: u32| Values::F64((first_row..first_row + 40_000).map(|row| (mix(row) >> shift) as f64).collect());
        writer.write(&Batch { first_row: 0, rows: 40_000, columns: vec![column(12), column(62)] }).unwrap();
    }
    writer.finish().unwrap();
    drop(writer);
    bytes
}

#[test]
fn ranks_get_consecutive_rows_for_every_split_method_and_format() {
    let (folder, mut csv, mut libsvm) = (TempFolder::new(), "id,day,shop,copy,y,class\n".to_owned(), String::new());
    let mut csv_with_duplicates = "a,b,y\n".to_owned();
    // To cause warnings, `csv` has an id column, a copy of the target, and some rows with no target.
    for row in 0..600 {
        let y = if row % 50 == 7 { String::new() } else { (mix(row) % 1000).to_string() };
        writeln!(csv, "{row},2024-{:02}-01,s{},{y},{y},c{}", 1 + row * 7 % 12, row % 23, row % 3).unwrap();
        writeln!(libsvm, "{} 1:{row} {}:1", row % 2, 2 + row % 40).unwrap();
        writeln!(csv_with_duplicates, "{}.5,{}.5,{}", mix(row % 200) % 9973, mix(row % 200) % 9967, mix(row + 1) % 89)
            .unwrap();
    }
    let (csv_path, valid_path) = (folder.write("table.csv", &csv), folder.write("parts/a.csv", &csv));
    folder.write("parts/b.csv", &csv);
    let valid_file_settings = format!("data.target=y data.valid={} data.allow_overlap=true", valid_path.display());
    // Each case is a path, settings, and the minimum number of warnings.
    let cases = [
        (csv_path.clone(), "data.target=y split.test=0.1", 2),
        (csv_path.clone(), "data.target=class split.method=stratified split.folds=3", 1),
        (csv_path.clone(), "data.target=y split.method=time split.column=day split.test=0.1", 2),
        (csv_path.clone(), "data.target=y split.method=group split.column=shop data.filter=id>300", 2),
        (csv_path.clone(), &valid_file_settings, 3),
        (csv_path.with_file_name("parts"), "data.target=y data.batch_rows=97", 2),
        (folder.write("repeated.csv", csv_with_duplicates), "data.target=y", 1),
        (folder.write("table.svm", libsvm), "data.target=label", 0),
        (folder.write("table.parquet", parquet_bytes()), "data.target=y split.valid=0.3", 0),
    ];
    for (path, settings, min_warnings) in cases {
        // `data.keep_all` keeps the `id` column as a feature, so the ranks have to agree on the warning about it.
        let config = config(&path, &format!("{settings} data.keep_all=true"));
        let RankData { train, valid, hash, warnings } = load_on_rank(&config, &Communicator::default()).unwrap();
        assert!(warnings.len() >= min_warnings, "{settings}: {warnings:?}");
        // Four ranks share the rows in the ratio 2:0:5:1, so rank 0 gets a quarter of them, and rank 1 none.
        let ranks = Vec::from_iter(
            run_on_simulated_ranks(&[2, 0, 5, 1], |communicator| load_on_rank(&config, communicator))
                .into_iter()
                .map(Result::unwrap),
        );
        assert!(ranks.iter().flat_map(|rank| &rank.train).eq(&train), "{settings}");
        assert!(ranks.iter().flat_map(|rank| &rank.valid).eq(&valid), "{settings}");
        assert_eq!((ranks[0].train.len(), ranks[1].train.len()), (train.len() / 4, 0), "{settings}");
        ranks.iter().for_each(|rank| assert_eq!((&rank.hash, &rank.warnings), (&hash, &warnings), "{settings}"));
    }
}

#[test]
fn a_rank_decodes_only_its_own_rows() {
    let (folder, mut bytes) = (TempFolder::new(), parquet_bytes());
    // Corrupt the first Parquet page, which is column x of the first row group. Only rank 0 should decode it.
    bytes[4..40].fill(0);
    let config = config(&folder.write("table.parquet", bytes), "data.target=y");
    let row_shares = [1, 1, 1];
    let errors = run_on_simulated_ranks(&row_shares, |communicator| load_on_rank(&config, communicator))
        .into_iter()
        .map(|rank| rank.unwrap_err().to_string());
    let error_is_relayed_from_rank_0 = Vec::from_iter(
        errors.inspect(|error| assert!(error.contains("not a readable"))).map(|error| error.starts_with("rank 0: ")),
    );
    assert_eq!(error_is_relayed_from_rank_0, [false, true, true]);
}

#[test]
fn ranks_whose_copies_differ_are_refused() {
    let folder = TempFolder::new();
    for rank_1_csv in ["x,y\n1,2.5\n2,3.5\n3,9.5\n", "x,y\n1,2.5\n2,3.5\n"] {
        let paths = [folder.write("a.csv", "x,y\n1,2.5\n2,3.5\n3,4.5\n"), folder.write("b.csv", rank_1_csv)];
        let row_shares = [1, 1];
        for result in run_on_simulated_ranks(&row_shares, |communicator| {
            load_on_rank(&config(&paths[communicator.rank()], "data.target=y split.method=none"), communicator)
        }) {
            super::assert_refused(result, "rank 1 sees other data than rank 0");
        }
    }
}
