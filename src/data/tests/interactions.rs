//! Tests of loading a recommender's interaction logs (tables of user-item events). The expected matrices are written
//! out literally, or computed with a `BTreeMap`.
//!
//! A log is written as CSV with spaces in place of newlines. Its columns are `u` (user), `i` (item), `v` (value), `t`
//! (time) and `l` (the item's display name).

use std::collections::BTreeMap;

use polars::prelude::{DataFrame, ParquetWriter, df};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{TempFolder, assert_refused};
use crate::config::{Config, ConfigDraft};
use crate::data::interactions::{LoadedInteractions, PairCounts, UnseenCounts};
use crate::data::{Ids, Interactions, RowCounts, SparseRows, load_interactions};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

const NO_SPLIT_SETTINGS: &str = "split.method=none data.value_transform=raw";

/// Writes the training file and any validation file to `folder`, and returns a config for them. `settings` are
/// separated by spaces.
fn config(folder: &TempFolder, train_file: impl AsRef<[u8]>, valid: Option<&str>, settings: &str) -> Result<Config> {
    let mut draft = ConfigDraft::from_source(&folder.write("log", train_file))?;
    ["data.user=u", "data.item=i"]
        .into_iter()
        .chain(settings.split_whitespace())
        .try_for_each(|setting| draft.set(setting))?;
    if let Some(valid) = valid {
        // Unlike `set`, this does not parse the path as TOML.
        draft.set_from_flag(
            /* flag */ "",
            "data.valid",
            folder.write("valid.csv", spaces_to_newlines(valid)).to_str().unwrap(),
        )?;
    }
    draft.finish()
}

fn spaces_to_newlines(rows: &str) -> String {
    rows.replace(' ', "\n") + "\n"
}

fn try_load(rows: &str, valid: Option<&str>, settings: &str) -> Result<LoadedInteractions> {
    let folder = TempFolder::new();
    load_interactions(&config(&folder, spaces_to_newlines(rows), valid, settings)?, &mut |_| Ok(()))
}

fn load(rows: &str, settings: &str) -> LoadedInteractions {
    try_load(rows, None, settings).unwrap()
}

fn load_parquet(mut frame: DataFrame, settings: &str) -> LoadedInteractions {
    let (folder, mut bytes) = (TempFolder::new(), Vec::new());
    ParquetWriter::new(&mut bytes).with_row_group_size(Some(2)).finish(&mut frame).unwrap();
    load_interactions(&config(&folder, bytes, None, settings).unwrap(), &mut |_| Ok(())).unwrap()
}

fn id_texts(ids: &Ids) -> Vec<&str> {
    (0..ids.len()).map(|position| ids.get(position)).collect()
}

/// Each pair as `user,item,value`, in the matrix's order.
fn pairs(log: &Interactions, matrix: &SparseRows) -> Vec<String> {
    assert_eq!((matrix.rows(), matrix.columns), (log.users.len(), log.items.len()));
    let lines_of_user = |user| {
        let (items, values) = matrix.row(user);
        let format_pair =
            move |(&item, value)| format!("{},{},{value}", log.users.get(user), log.items.get(item as usize));
        items.iter().zip(values).map(format_pair)
    };
    (0..matrix.rows()).flat_map(lines_of_user).collect()
}

fn train_pairs(loaded: &LoadedInteractions) -> String {
    pairs(&loaded.interactions, &loaded.interactions.train).join(" ")
}

fn valid_pairs(loaded: &LoadedInteractions) -> String {
    pairs(&loaded.interactions, &loaded.interactions.valid).join(" ")
}

fn train_and_valid_pairs(loaded: &LoadedInteractions) -> [String; 2] {
    [train_pairs(loaded), valid_pairs(loaded)]
}

#[test]
fn ids_are_kept_as_written_and_ordered_by_length() {
    for batch_rows in [1, 100] {
        let ids = |rows| {
            let log = load(rows, &format!("{NO_SPLIT_SETTINGS} data.batch_rows={batch_rows}")).interactions;
            [id_texts(&log.users).join(" "), id_texts(&log.items).join(" ")]
        };
        assert_eq!(ids("u,i 007,10 7,9 7,10 12,9"), ["7 12 007", "9 10"]);
        assert_eq!(ids("u,i 17850.0,-1 17850,5 3.0,-20 None,1"), ["3 17850", "5 -1 -20"]);
        assert_eq!(ids("u,i +44,1.10 44,1.1 44,1e5"), ["44 +44", "1.1 1e5 1.10"]);
        let huge_ids = "u,i 9007199254740993,a 9007199254740992,18446744073709551616 0,4294967295";
        assert_eq!(ids(huge_ids), ["0 9007199254740992 9007199254740993", "a 4294967295 18446744073709551616"]);
        assert_eq!(ids("u,i 4294967295,4294967294 1,63 1,64"), ["1 4294967295", "63 64 4294967294"]);
    }
}

#[test]
fn csv_and_parquet_copies_load_the_same_interactions() {
    let settings = "data.value=v data.label=l split.valid=0.5";
    let csv = load("u,i,v,l 17850,007,0.1,A 17850.0,7,2,B ,7,1,B 12,7,3,B 12,x,1, 12,007,1,A", settings);
    let frame = df!(
        "u" => [Some(17850.0), Some(17850.0), None, Some(12.0), Some(12.0), Some(12.0)],
        "i" => ["007", "7", "7", "7", "x", "007"],
        "v" => [0.1_f32, 2.0, 1.0, 3.0, 1.0, 1.0],
        "l" => [Some("A"), Some("B"), Some("B"), Some("B"), None, Some("A")],
    );
    let parquet = load_parquet(frame.unwrap(), settings);
    assert_eq!(id_texts(&csv.interactions.users), ["12", "17850"]);
    assert_eq!(
        (parquet.interactions, parquet.row_counts, parquet.warnings),
        (csv.interactions, csv.row_counts, csv.warnings)
    );

    let large_ids = load_parquet(df!("u" => [u64::MAX, 1], "i" => [0.5_f32, 2e7]).unwrap(), NO_SPLIT_SETTINGS);
    assert_eq!(train_pairs(&large_ids), "1,20000000,1 18446744073709551615,0.5,1");
    assert!(large_ids.warnings[0].text.contains("\"i\" holds ids as floats too large"));
}

#[test]
fn a_pairs_values_are_summed_with_their_signs_and_then_transformed() {
    let rows = "u,i,v a,x,1 a,x,2 a,y,1 a,z,5 a,z,-5 b,x,1 b,x,-8 c,w,0.1 c,w,0.2 c,w,-0.3 ,x,1 b,,1 b,y,";
    let load_with = |transform| load(rows, &format!("split.method=none data.value=v {transform}"));
    assert_eq!(train_pairs(&load_with("data.value_transform=raw")), "a,x,3 a,y,1 b,x,-7");
    assert_eq!(train_pairs(&load_with("data.value_transform=binary")), "a,x,1 a,y,1 b,x,-1");
    // The default transform is log2(1 + |sum|), with the sign of the sum.
    let loaded = load_with("");
    assert_eq!(train_pairs(&loaded), "a,x,2 a,y,1 b,x,-3");
    assert_eq!(loaded.row_counts, RowCounts { read: 13, skipped: 3, train: 10, valid: 0, ..RowCounts::default() });
    // A pair is `cancelled` if its values sum to 0.
    assert_eq!(loaded.counts.pairs, PairCounts { train: 3, negative: 1, cancelled: 2, ..PairCounts::default() });
    assert_eq!((loaded.counts.users, loaded.counts.items), (2, 2));
    assert_eq!(
        loaded.warnings[..3],
        ["u", "i", "v"]
            .map(|name| Warning::new(WarningKind::SkippedRows, format!("1 row has no {name} and was skipped")))
    );

    assert_eq!(train_pairs(&load(rows, NO_SPLIT_SETTINGS)), "a,x,2 a,y,1 a,z,2 b,x,2 b,y,1 c,w,3");
    let ratings = load("u,i,v a,x,1 a,x,4 a,y,0 b,y,-2", "split.method=none data.value=v model.feedback=explicit");
    assert_eq!(train_pairs(&ratings), "a,x,2.5 a,y,0 b,y,-2");
}

#[test]
fn minimum_counts_are_applied_until_stable() {
    // Dropping w leaves d with one item, dropping d leaves z with one user, and dropping z then drops c.
    let rows = "u,i a,x a,y b,x b,y c,y c,z d,z d,w d,w";
    let loaded = load(rows, &format!("{NO_SPLIT_SETTINGS} data.min_user_count=2 data.min_item_count=2"));
    // `rare` counts the pairs that were dropped.
    assert_eq!((train_pairs(&loaded).as_str(), loaded.counts.pairs.rare), ("a,x,1 a,y,1 b,x,1 b,y,1", 4));
    assert_eq!(train_pairs(&load(rows, &format!("{NO_SPLIT_SETTINGS} data.min_item_count=3"))), "a,y,1 b,y,1 c,y,1");
}

#[test]
fn a_random_split_holds_out_a_fraction_of_each_users_pairs() {
    // User n has n % 5 + 1 items, and two rows for each item.
    let lines_of_user = |user: usize| (0..2 * (user % 5 + 1)).map(move |row| format!(" {user},{}", row / 2));
    let rows = |users| "u,i".to_owned() + &(0..users).flat_map(lines_of_user).collect::<String>();
    let loaded = load(&rows(2000), "");
    let Interactions { train, valid, .. } = &loaded.interactions;
    assert_eq!((train.rows(), loaded.row_counts.valid), (2000, 2 * valid.nonzeros() as u64));
    // Element k is the total number of held-out pairs of the users who have k + 1 items.
    let mut held_out_counts = [0_usize; 5];
    for user in 0..2000 {
        let ((train_items, _), (valid_items, _)) = (train.row(user), valid.row(user));
        let mut items = [train_items, valid_items].concat();
        items.sort_unstable();
        assert!(items.into_iter().eq(0..=user as u32 % 5));
        held_out_counts[user % 5] += valid.entry_range(user).len();
    }
    assert_eq!((held_out_counts[0], held_out_counts[4]), (0, 400));
    // There are 400 users with each number of items, and a fifth of their pairs are held out: 80 times that number.
    assert!(
        (1..4).all(|extra_items| held_out_counts[extra_items].abs_diff(80 * (extra_items + 1)) < 30),
        "{held_out_counts:?}"
    );

    // A user's split depends on the seed, and not on the other users.
    let valid_of_fewer_users = valid_pairs(&load(&rows(1000), ""));
    let reseeded = train_and_valid_pairs(&load(&rows(2000), "seed=1"));
    assert!(valid_pairs(&loaded).starts_with(&valid_of_fewer_users) && reseeded != train_and_valid_pairs(&loaded));
    let nearly_all_held_out = load("u,i,v a,x,1 a,y,1 a,z,-1 b,x,1 c,y,1", "data.value=v split.valid=0.99");
    assert_eq!((nearly_all_held_out.counts.pairs.valid, nearly_all_held_out.counts.pairs.negative), (1, 1));
}

/// The last row has no time.
const LOG_WITH_TIMES: &str = "u,i,t a,x,1 a,y,2 a,z,3 a,x,3 b,z,1 b,x,1 c,y,1 c,w,4 d,x,5 a,w,";

#[test]
fn each_users_rows_at_their_latest_time_are_held_out() {
    let loaded = load(LOG_WITH_TIMES, "data.time=t");
    assert_eq!(train_and_valid_pairs(&loaded), ["a,x,1 a,y,1 b,x,1 b,z,1 c,y,1 d,x,1", "a,z,1"]);
    assert_eq!(loaded.row_counts, RowCounts { read: 10, skipped: 1, train: 6, valid: 3, ..RowCounts::default() });
    // `repeats` counts the validation pairs that are also in training. `unseen` counts what only validation has.
    assert_eq!((loaded.counts.pairs.repeats, loaded.counts.unseen), (1, UnseenCounts { users: 0, items: 1, pairs: 1 }));
    assert_eq!(valid_pairs(&load(LOG_WITH_TIMES, "data.time=t eval.include_seen=true")), "a,x,1 a,z,1");
    assert_eq!(load(LOG_WITH_TIMES, "data.time=t split.method=random").row_counts.skipped, 0);
}

/// `eval.include_seen` lets the items that a user already has be recommended again.
#[test]
fn rows_per_training_pair_are_counted_only_with_include_seen() {
    // The pair (a, w) sums to 0. User 0 and item 0 occur only in validation. The pair (b, z) is in both training and
    // validation.
    let rows = "u,i,v,t 0,0,1,9 a,w,1,1 a,w,-1,1 a,x,50,1 a,y,1,1 a,y,1,2 a,y,1,3 b,z,1,1 b,z,1,2 b,z,1,9";
    let settings = "data.value=v data.time=t split.valid_from=9";
    assert_eq!(load(rows, settings).interactions.train_interaction_counts, None);
    assert_eq!(
        load(rows, &format!("{settings} eval.include_seen=true")).interactions.train_interaction_counts,
        Some(vec![1, 3, 2])
    );
}

#[test]
fn include_seen_setting_warns_in_a_random_split() {
    let warns = |settings| {
        load(LOG_WITH_TIMES, settings).warnings.iter().any(|warning| warning.text.contains("finds no repeats"))
    };
    assert_eq!(["eval.include_seen=true", "eval.include_seen=true data.time=t", ""].map(warns), [true, false, false]);
}

#[test]
fn rows_with_equal_times_stay_on_one_side_of_a_time_split() {
    let expected = ["a,x,1 a,y,1 b,x,1 b,z,1 c,y,1", "a,z,1"];
    // Holding out exactly the last three rows would separate the two rows at time 3.
    for settings in ["split.method=time split.valid=0.34", "split.valid_from=3", "split.valid_from=2.5"] {
        let loaded = load(LOG_WITH_TIMES, &format!("data.time=t {settings}"));
        assert_eq!(train_and_valid_pairs(&loaded), expected, "{settings}");
        assert_eq!(loaded.counts.unseen, UnseenCounts { users: 1, items: 1, pairs: 2 });
    }
    let dated = (1..=5)
        .fold(LOG_WITH_TIMES.to_owned(), |rows, day| rows.replace(&format!(",{day} "), &format!(",2024-02-1{day} ")));
    assert_eq!(train_and_valid_pairs(&load(&dated, "data.time=t split.valid_from=2024-02-13")), expected);
    let fractional = "u,i,t a,x,-2.5 b,y,-1.5 a,y,-0.5 b,x,0.5";
    assert_eq!(
        train_and_valid_pairs(&load(fractional, "data.time=t split.valid_from=-1")),
        ["a,x,1 b,y,1", "a,y,1 b,x,1"]
    );
    assert_eq!(load(LOG_WITH_TIMES, "data.time=t split.method=time split.valid=0.99").row_counts.train, 4);
}

#[test]
fn a_validation_file_is_matched_by_id_whatever_its_types() {
    let (train, settings) = ("u,i,v 1,7,1 1,8,1 2,9,1", "data.value=v");
    let loaded = try_load(train, Some("i,v,u 9,3,1.0 007,1,1 7,-1,2 8,1,x 7,1,1"), settings).unwrap();
    assert_eq!(train_and_valid_pairs(&loaded), ["1,7,1 1,8,1 2,9,1", "1,9,2"]);
    assert_eq!((loaded.counts.pairs.repeats, loaded.counts.unseen), (1, UnseenCounts { users: 1, items: 1, pairs: 2 }));
    assert!(loaded.warnings[0].text.contains("2 pairs out of validation, since training never saw 1 user and 1 item"));

    let without_values = try_load(train, Some("u,i 2,7"), settings).unwrap();
    assert!(valid_pairs(&without_values) == "2,7,1" && without_values.warnings[0].text.contains("each row counts 1"));
    assert_refused(try_load(train, Some("u,i 2,7"), "data.value=v model.feedback=explicit"), "no column \"v\"");
}

#[test]
fn an_item_takes_its_commonest_display_name() {
    let rows = "u,i,l a,x,damaged b,x,Blue-mug c,x,Blue-mug a,y, a,z,Pot b,z,Cup ,w,Unused";
    let loaded = load(rows, &format!("{NO_SPLIT_SETTINGS} data.label=l data.batch_rows=2"));
    assert_eq!(id_texts(&loaded.interactions.item_names.unwrap()), ["Blue-mug", "", "Cup"]);
}

#[test]
fn each_refusal_names_its_fix() {
    for (rows, settings, expected) in [
        ("u,i a,x", "data.item=", "no item is set. Name that column with --item"),
        ("u,i a,x", "data.item=U", "\"u\" is both the user and the item"),
        ("u,i a,x", "data.time=when", "has no column \"when\" (the time)"),
        ("u,i a,x", "model.feedback=explicit", "needs ratings"),
        ("u,i a,x", "split.method=latest", "Name that column with data.time"),
        ("u,i a,x", "data.min_user_count=2", "Lower data.min_user_count"),
        ("u,i a, ,x", "", "has no complete row: 1 row has no u"),
        ("u,i,v a,x,much", "data.value=v", "\"v\" (the value) must hold numbers"),
        ("u,i,v a,x,soon", "data.time=v", "\"v\" (the time) must hold dates or numbers"),
        ("u,i,v a,x,1 a,y,inf", "data.value=v", "\"v\" is inf in row 2"),
        ("u,i,v a,x,0 a,y,-1", "data.value=v", "there is no positive feedback"),
        (LOG_WITH_TIMES, "data.time=t split.valid_from=2024-01-01", "split.valid_from must be a number"),
        (LOG_WITH_TIMES, "data.time=t split.valid_from=1", "Set split.valid_from later"),
        (LOG_WITH_TIMES, "data.time=t split.valid_from=6", "Set split.valid_from earlier"),
    ] {
        assert_refused(try_load(rows, None, settings), expected);
    }
}

#[test]
fn loading_can_be_cancelled_at_every_progress_report() {
    let folder = TempFolder::new();
    let config = config(&folder, spaces_to_newlines(LOG_WITH_TIMES), None, "data.min_item_count=2").unwrap();
    let mut report_count = 0;
    let mut count_report = |_| {
        report_count += 1;
        Ok(())
    };
    load_interactions(&config, &mut count_report).unwrap();
    assert!(report_count > 8);
    for reports_before_cancel in 0..report_count {
        let mut remaining_reports = 0..reports_before_cancel;
        let loaded = load_interactions(&config, &mut |_| remaining_reports.next().map(drop).ok_or(Error::Interrupted));
        assert_eq!(loaded.err(), Some(Error::Interrupted));
    }
}

#[test]
fn scattered_rows_of_a_large_log_are_grouped_by_user() {
    // Each row is a user and an item. Multiplying by a prime scatters each user's rows through the file.
    let rows = || (0..60_000_i32).map(|row| (row * 7919 % 20_011 * 3, row % 7));
    let (users, items): (Vec<_>, Vec<_>) = rows().unzip();
    let mut frame = df!("u" => users, "i" => items).unwrap();
    let (folder, mut bytes) = (TempFolder::new(), Vec::new());
    ParquetWriter::new(&mut bytes).finish(&mut frame).unwrap();
    let config = config(&folder, bytes, None, &format!("{NO_SPLIT_SETTINGS} data.batch_rows=25000")).unwrap();
    let log = load_interactions(&config, &mut |_| Ok(())).unwrap().interactions;
    assert_eq!(pairs(&log, &log.train), expected_pair_sums(rows().map(|(user, item)| (user.into(), item.into(), 1))));
}

fn expected_pair_sums(rows: impl Iterator<Item = (i64, i64, i64)>) -> Vec<String> {
    let mut sums = BTreeMap::new();
    rows.for_each(|(user, item, value)| *sums.entry((user, item)).or_insert(0) += value);
    sums.into_iter().filter(|(_, sum)| *sum != 0).map(|((user, item), sum)| format!("{user},{item},{sum}")).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn pair_sums_do_not_depend_on_row_order_or_batch_size(
        mut rows in prop::collection::vec((0..8_i64, 0..12_i64, -2..5_i64), 0..80),
        user_id_spacing in prop::sample::select(vec![1, 500_000_000, 1_i64 << 40]),
        batch_rows in 1..20,
    ) {
        // Each row is a user, an item and a value. This extra row ensures that there is some positive feedback.
        rows.push((9, 0, 1));
        rows.iter_mut().for_each(|(user, _, _)| *user *= user_id_spacing);
        let text = |rows: &[(i64, i64, i64)], value_suffix: &str| {
            rows.iter().fold("u,i,v".to_owned(), |text, (user, item, value)| format!("{text} {user},{item},{value}{value_suffix}"))
        };
        let unsplit = load(&text(&rows, ""), &format!("{NO_SPLIT_SETTINGS} data.value=v")).interactions;
        prop_assert_eq!(pairs(&unsplit, &unsplit.train), expected_pair_sums(rows.iter().copied()));

        let forwards = load(&text(&rows, ".1"), "data.value=v").interactions;
        rows.reverse();
        prop_assert_eq!(load(&text(&rows, ".1"), &format!("data.value=v data.batch_rows={batch_rows}")).interactions, forwards);
    }
}
