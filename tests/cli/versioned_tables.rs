//! Tests folders in which not every file holds rows of the table: Delta, Hudi and Iceberg tables, and folders with
//! files whose names start with `_`.

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const TWO_ROWS: &str = "x,y\n1,2\n3,4\n";

#[test]
fn delta_hudi_and_iceberg_tables_are_refused_by_any_path() {
    let sandbox = Sandbox::new();
    let files = [
        "lake/delta/_delta_log/00000000000000000000.json",
        "lake/delta/year=2024/month=1/part-0.parquet",
        "lake/hudi/.hoodie/hoodie.properties",
        "lake/hudi/2024/01/a_0-1-2_20240101.parquet",
        // This partition was copied out of its Hudi table.
        "copied/.hoodie_partition_metadata",
        "copied/a_0-1-2_20240101.parquet",
        "lake/iceberg/metadata/00001-9c12.metadata.json",
        "lake/iceberg/data/day=1/00000-0.parquet",
    ];
    for name in files {
        sandbox.write(name, TWO_ROWS);
    }
    std::os::unix::fs::symlink("lake/delta/year=2024", sandbox.path("link")).unwrap();
    let cases = [
        (
            "Delta table",
            "lake/delta lake/delta/year=2024 lake/delta/year=2024/month=1 lake/delta/**/*.parquet link lake",
        ),
        ("Hudi table", "lake/hudi lake/hudi/2024/01 lake/hudi/*/*/*.parquet lake/hu* copied"),
        ("Iceberg table", "lake/iceberg lake/iceberg/data lake/iceberg/data/day=1 lake/iceberg/data/*/*.parquet"),
    ];
    for (table_format, paths) in cases {
        for path in paths.split(' ') {
            let message = sandbox.refused(EXIT_BAD_INPUT, &format!("inspect {path}"));
            assert!(message.contains(table_format), "{path}: {message}");
        }
    }
    // This is not an Iceberg table, because the name of its metadata file does not start with a version number.
    sandbox.write("project/metadata/sales.metadata.json", "{}");
    sandbox.write("project/data/part-0.csv", TWO_ROWS);
    assert_eq!(sandbox.json("inspect project/data")["rows"], 2);
}

#[test]
fn names_that_start_with_an_underscore_are_skipped_unless_the_path_names_them() {
    let sandbox = Sandbox::new();
    for name in ["t/a/part-0.csv", "t/a/_old.csv", "t/a/_old-2.csv", "t/_temporary/part-0.csv"] {
        sandbox.write(name, TWO_ROWS);
    }
    // A partition folder, named `key=value`, is read even if its key starts with `_`.
    sandbox.write("keyed/_day=1/part-0.csv", TWO_ROWS);
    for (path, rows) in
        [("t", 2), ("t/*/*.csv", 2), ("t/**/*.csv", 2), ("t/_temporary", 2), ("t/a/_o*", 4), ("keyed", 2)]
    {
        assert_eq!(sandbox.json(&format!("inspect {path}"))["rows"], rows, "{path}");
    }
    // Format 1 is the config format of Hothouse 0.1.0, which did not skip these names.
    sandbox.write("old.toml", "format = 1\n[data]\npath = 't'\ntarget = 'y'\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "train old.toml").contains("this version skips names that start with _"));
}
