//! Tests of splits by time, by group and into folds; of weight, exposure and query columns; and of the leakage checks.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::recipes::{config, load_table};
use super::{TempFolder, assert_refused};
use crate::config::ConfigDraft;
use crate::data::transform::RowDependence;
use crate::data::{UnsplitRows, load};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::warning;

/// A CSV file with the columns in `header`, and then `x` and `y`. `cells` gives a row's text for the `header` columns.
/// The target `y` is the row's number plus 0.5, so that a row can be identified by its target.
fn csv_text(header: &str, rows: usize, cells: impl Fn(usize) -> String) -> String {
    format!("{header},x,y\n")
        + &(0..rows).map(|row| format!("{},{},{row}.5\n", cells(row), row % 7)).collect::<String>()
}

const TRAIN: usize = 0;
const VALID: usize = 1;
const TEST: usize = 2;

/// For each fold, the row numbers in each set, indexed by [`TRAIN`], [`VALID`] and [`TEST`].
fn folds(text: &str, settings: &str) -> Result<Vec<[Vec<usize>; 3]>> {
    let folder = TempFolder::new();
    let unsplit =
        UnsplitRows::read(&config(&folder, text, &settings.split_whitespace().collect::<Vec<_>>())?, &mut |_| Ok(()))?;
    let sets_of_fold = |fold| {
        let dataset = unsplit.build_fold(fold)?.dataset;
        let (test_rows, _) = unsplit.test_set()?;
        let sets = [dataset.train_targets, dataset.valid_targets, test_rows.labels.targets];
        Ok(sets.map(|targets| targets.iter().map(|target| *target as usize).collect()))
    };
    (0..unsplit.fold_count()).map(sets_of_fold).collect()
}

/// Two rows a day from the first of January, for 30 days.
fn january() -> String {
    csv_text("day", 60, |row| format!("2024-01-{:02}", row / 2 + 1))
}

/// Splits [`january`], and returns the first and last day of each set: "TRAIN VALID TEST", with commas between folds.
fn day_ranges(settings: &str) -> String {
    let day_of = |row: &usize| row / 2 + 1;
    let span = |rows: &Vec<usize>| {
        rows.first().zip(rows.last()).map(|(first, last)| format!("{}-{}", day_of(first), day_of(last)))
    };
    let folds = folds(&january(), &format!("split.column=day {settings}")).unwrap();
    folds.iter().map(|sets| sets.iter().filter_map(span).collect::<Vec<_>>().join(" ")).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_time_split_follows_fractions_dates_gaps_and_folds() {
    assert_eq!(day_ranges(""), "1-24 25-30");
    assert_eq!(day_ranges("split.test=0.1"), "1-21 22-27 28-30");
    assert_eq!(day_ranges("split.valid_from=2024-01-11 split.test_from=2024-01-21"), "1-10 11-20 21-30");
    assert_eq!(day_ranges("split.valid_from=2024-01-11 split.test_from=2024-01-21 split.gap=3d"), "1-7 11-17 21-30");
    assert_eq!(day_ranges("split.test_from=2024-01-21 split.gap=36h"), "1-13 15-19 21-30");
    assert_eq!(day_ranges("split.valid_from=2024-01-11 split.test=0.2"), "1-10 11-24 25-30");
    assert_eq!(
        day_ranges("split.folds=3 split.test=0.2 split.gap=1"),
        "1-5 7-12 25-30, 1-11 13-18 25-30, 1-17 19-23 25-30"
    );
    assert_eq!(day_ranges("split.folds=2 split.valid_from=2024-01-21"), "1-20 21-25, 1-25 26-30");
    let fractional_times = csv_text("t", 10, |row| format!("{}", row as f64 / 2.0 - 2.0));
    assert_eq!(
        folds(&fractional_times, "split.column=t split.valid_from=0.5 split.gap=1").unwrap()[0][TRAIN],
        [0, 1, 2]
    );
}

#[test]
fn each_set_reports_its_dates_and_positives() {
    let settings =
        ["data.derive.late=y > 45 OR x = 0", "data.target=late", "split.column=day", "split.test=0.1", "split.gap=1d"];
    let loaded_data = load_table(&january(), &settings).unwrap();
    let summaries: Vec<_> =
        loaded_data.split_summary.named_sets().map(|(name, set)| format!("{name}: {}", set.to_text())).collect();
    let expected = [
        "train: 40 rows, 2024-01-01 to 2024-01-20, 6 positives (15.00 %)",
        "gap: 4 rows, 2024-01-21 to 2024-01-27, 2 positives (50.00 %)",
        "valid: 10 rows, 2024-01-22 to 2024-01-26, 8 positives (80.00 %)",
        "test: 6 rows, 2024-01-28 to 2024-01-30, 6 positives (100.00 %)",
    ];
    assert_eq!(summaries, expected);
    assert_eq!((loaded_data.row_counts.skipped, loaded_data.row_counts.test), (4, 6));
}

#[test]
fn a_split_that_cannot_be_made_says_why() {
    for (settings, reason) in [
        ("split.method=time", "Name that column with split.column"),
        ("split.method=group", "Name that column with split.column"),
        ("split.column=dax", "Did you mean \"day\"?"),
        ("split.column=y", "both the target and split.column"),
        ("split.column=day split.valid_from=2025-01-01", "they run from 2024-01-01 to 2024-01-30"),
        ("split.column=day split.test_from=soon", "split.test_from must be a date"),
        ("split.column=day split.valid_from=2024-01-20 split.test_from=2024-01-10", "no row lies between"),
        ("split.column=day split.gap=1M", "split.gap must be a span of time"),
        ("split.column=day split.gap=5w", "Shorten split.gap"),
        ("split.column=day split.folds=30", "only 30 different values"),
        ("split.column=x split.method=group split.folds=8", "only 7 different values"),
        ("split.valid=0.5 split.test=0.5", "leave no rows to train on"),
        ("split.folds=3 split.valid=0.1", "split.valid would be ignored"),
        ("split.method=random split.gap=1d", "split.gap would be ignored"),
    ] {
        assert_refused(folds(&january(), settings), reason);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn no_group_or_time_is_in_two_sets_and_every_row_validates_once(
        // The values of the split column. They are squares of uniform draws, so low values are much commoner.
        split_values in prop::collection::vec((0_u32..40).prop_map(|draw| draw * draw / 100), 40..120),
        fold_count in 2_usize..5,
        method in prop::sample::select(vec!["time", "group", "random"]),
    ) {
        let column = if method == "random" { "" } else { "split.column=k" };
        let settings = format!("split.method={method} {column} split.folds={fold_count} split.test=0.15");
        let text = csv_text("k", split_values.len(), |row| split_values[row].to_string());
        let all_folds = folds(&text, &settings).unwrap();
        prop_assert_eq!(all_folds.len(), fold_count);
        let mut validation_counts = BTreeMap::new();
        for sets in &all_folds {
            let [train, valid, test] =
                sets.each_ref().map(|rows| BTreeSet::from_iter(rows.iter().map(|&row| split_values[row])));
            prop_assert!(sets.iter().all(|rows| !rows.is_empty()));
            prop_assert!(method == "random" || (train.is_disjoint(&valid) && test.is_disjoint(&(&train | &valid))));
            prop_assert!(method != "time" || (train.last() < valid.first() && valid.last() < test.first()));
            prop_assert!(method == "time" || BTreeSet::from_iter(sets.concat()).len() == split_values.len());
            sets[VALID].iter().for_each(|&row| *validation_counts.entry(row).or_insert(0) += 1);
        }
        // In a time split, the first fold's training rows come before every validation set.
        let never_validated = all_folds[0][TEST].len() + if method == "time" { all_folds[0][TRAIN].len() } else { 0 };
        prop_assert!(validation_counts.values().all(|count| *count == 1));
        prop_assert!(validation_counts.len() + never_validated == split_values.len());
    }
}

#[test]
fn validation_settings_do_not_change_the_test_set_and_renaming_groups_does_not_change_the_split() {
    let csv_with_group_names = |name: fn(usize) -> String| csv_text("g", 200, |row| name(row * 7 % 50));
    let numbered_groups_csv = csv_with_group_names(|group| group.to_string());
    for method in ["", "split.column=g split.method=group"] {
        let test_sets = ["split.valid=0.1", "split.valid=0.3", "split.folds=4"].map(|valid_setting| {
            folds(&numbered_groups_csv, &format!("{method} split.test=0.2 {valid_setting}")).unwrap()[0][TEST].clone()
        });
        assert!(test_sets[0].len() == 40 && test_sets.iter().all(|test| *test == test_sets[0]));
    }
    let by_group = |text: &str, extra_settings| {
        folds(text, &format!("split.column=g split.method=group {extra_settings}")).unwrap()
    };
    assert_eq!(
        by_group(&numbered_groups_csv, ""),
        by_group(&csv_with_group_names(|group| format!("z{}", 99 - group)), "data.batch_rows=9")
    );
    assert_ne!(by_group(&numbered_groups_csv, ""), by_group(&numbered_groups_csv, "seed=1"));
}

#[test]
fn weights_exposures_and_queries_follow_their_rows_and_are_not_features() {
    let text = csv_text("w,e,q", 40, |row| {
        format!("{row},{},q{}", if row == 3 { String::new() } else { format!("{}", row + 1) }, row % 10)
    });
    let loaded_data =
        load_table(&text, &["data.weight=w", "data.exposure=e", "data.query=q", "model.objective=gamma"]).unwrap();
    assert_eq!(loaded_data.warnings.last().unwrap().text, "1 row has no e and was skipped");
    let dataset = loaded_data.dataset;
    let rows: Vec<_> =
        dataset.train_targets.iter().chain(&dataset.valid_targets).map(|target| target.floor()).collect();
    assert_eq!((dataset.features.len(), rows.len()), (1, 39));
    assert_eq!(dataset.exposures.unwrap(), rows.iter().map(|row| row + 1.0).collect::<Vec<_>>());
    let queries = dataset.queries.unwrap();
    // The column's ten queries are renumbered from 0 to 9, one to one, with the training queries first.
    let new_and_original_queries =
        BTreeSet::from_iter(queries.iter().zip(&rows).map(|(query, row)| (*query, *row as u32 % 10)));
    assert!(new_and_original_queries.iter().map(|(query, _)| *query).eq(0..10));
    let (train, valid) = queries.split_at(dataset.train_targets.len());
    assert!(train.iter().max() < valid.iter().min());
    assert_eq!(dataset.weights.unwrap(), rows);

    assert_refused(load_table(&text, &["data.exposure=w"]), "the exposure \"w\" is 0 in row 1, and must be above 0");
    assert_refused(load_table(&text, &["data.derive.v=w - 2", "data.weight=v"]), "is -2 in row 1");
    assert_refused(load_table(&text, &["data.derive.v=0", "data.weight=v"]), "the weight is 0 in every training row");
    assert_refused(load_table(&text, &["data.weight=q"]), "must hold numbers");
}

#[test]
fn a_query_that_spans_a_time_cutoff_is_left_out() {
    // Each query has three rows, so the cutoff at 7 falls inside the query of rows 6 to 8.
    let text = csv_text("t,q", 12, |row| format!("{row},{}", row / 3));
    let all_folds =
        folds(&text, "data.query=q model.objective=squared_error split.column=t split.valid_from=7").unwrap();
    assert_eq!(all_folds[0][TRAIN..=VALID], [vec![0, 1, 2, 3, 4, 5], vec![9, 10, 11]]);
}

/// The warnings of the audit (the checks for ids, leaks and duplicates) for a table of 3,000 rows. Each row is made
/// from its row number and three random numbers.
fn audit_warnings(header: &str, row: impl Fn(u64, [u64; 3]) -> String) -> String {
    let rows = (0..3_000).map(|number| row(number, [1, 2, 3].map(|draw| mix(number * 3 + draw) % 1_000_000)) + "\n");
    let source = load_table(&(format!("{header}\n") + &rows.collect::<String>()), &["data.keep_all=true"])
        .unwrap()
        .dataset
        .source;
    warning::join(&source.warnings(), "\n")
}

#[test]
fn the_audit_finds_ids_leaks_and_duplicates_and_passes_clean_tables() {
    assert_eq!(audit_warnings("a,b,y", |_, [a, b, noise]| format!("{a},{b},{}", a + noise / 3)), "");
    assert_eq!(audit_warnings("a,b,y", |_, [a, b, y]| format!("{},{},{}", a % 3, b % 5, y % 2)), "");
    for (found, expected) in [
        (audit_warnings("n,y", |row, [y, ..]| format!("{},{y}", 5 * row)), "\"n\" looks like an id"),
        (
            audit_warnings("order_id,y", |row, [y, ..]| format!("{},{y}", mix(row) >> 20)),
            "\"order_id\" looks like an id",
        ),
        (audit_warnings("a,b,y", |_, [a, b, _]| format!("{a},{b},{}", b.abs_diff(500_000))), "\"b\" nearly gives away"),
        (audit_warnings("a,b,y", |_, [a, b, _]| format!("{},{a},{b}", a + b)), "the difference of \"a\" and \"b\""),
        (
            audit_warnings("a,copy,y", |_, [a, b, y]| format!("{a},{},{}", (y + u64::from(b % 33 == 0)) % 2, y % 2)),
            "\"copy\" nearly gives away",
        ),
        (
            audit_warnings("a,why,y", |_, [a, b, _]| format!("{a},{}", if b % 200 == 0 { "left,1" } else { ",0" })),
            "\"why\" nearly gives away",
        ),
        (
            audit_warnings("a,b,y", |row, [y, ..]| {
                format!("{}.5,{},{y}", mix(row % 2_500) >> 20, mix(row % 2_500) % 99)
            }),
            "duplicates of training rows",
        ),
    ] {
        assert!(found.contains(expected) && found.lines().count() == 1, "{found:?} is not just {expected:?}");
    }
}

#[test]
fn duplicates_are_found_among_a_sparse_files_nonzeros() {
    let warnings = |distinct_rows: u64| {
        let line = |row: u64| {
            let draw = mix(row % distinct_rows + 1);
            let present_indices = (1..=16).filter(|index| (draw >> index) & 1 == 1);
            let entries: Vec<_> =
                present_indices.map(|index| format!("{index}:0.{}", mix(draw ^ index) >> 40)).collect();
            format!("{} {}\n", mix(row + 1_000) % 2, entries.join(" "))
        };
        let folder = TempFolder::new();
        let mut draft =
            ConfigDraft::from_source(&folder.write("rows.svm", (0..400).map(line).collect::<String>())).unwrap();
        draft.set("data.target=label").unwrap();
        let source = load(&draft.finish().unwrap(), &mut |_| Ok(())).unwrap().dataset.source;
        source.scan_nonzeros(&mut |_, _, _| Ok(())).unwrap();
        warning::join(&source.warnings(), "")
    };
    assert_eq!(warnings(400), "");
    assert!(warnings(300).contains("duplicates of training rows"), "{}", warnings(300));
}

#[test]
fn the_split_column_still_groups_or_orders_the_rows_when_none_is_held_out() {
    let dependence_of = |text: &str| {
        let folder = TempFolder::new();
        let config = config(&folder, text, &["split.method=none", "split.column=k"]).unwrap();
        let unsplit = UnsplitRows::read(&config, &mut |_| Ok(())).unwrap();
        let loaded = unsplit.build_fold(0).unwrap();
        loaded.dataset.source.row_dependence().unwrap()
    };
    let with_text_column = dependence_of(&csv_text("k", 30, |row| ["north", "south", "east"][row % 3].to_owned()));
    assert_eq!(with_text_column, RowDependence::Groups((0..30_i64).map(|row| row % 3).collect()));
    let with_date_column = dependence_of(&csv_text("k", 30, |row| format!("2024-01-{:02}", row / 2 + 1)));
    assert!(
        matches!(with_date_column, RowDependence::Times { times, cutoffs } if times == cutoffs && times[1] < times[2])
    );
}
