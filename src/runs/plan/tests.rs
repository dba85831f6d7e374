//! Checks plans made from samples against plans made from whole files, and checks that the advice makes runs fit.

use std::fmt::Write;
use std::path::Path;

use super::outline::LargeFiles;
use super::{DataOutline, Plan};
use crate::config::{Config, ConfigDraft};
use crate::engine::backend::{DataDimensions, DeviceCapacity};
use crate::support::random::mix;

const ROWS: u64 = 24_000;
const DEVICE_ERROR_EXIT_CODE: u8 = 3;

fn config(path: &Path, settings: &[&str]) -> Config {
    let mut draft = ConfigDraft::from_source(path).unwrap();
    settings.iter().for_each(|setting| draft.set(setting).unwrap());
    draft.finish().unwrap()
}

/// Writes a CSV file sorted by user. Its lines are short at first, and one row in fifty has a unique `shop` value.
/// The column `same` is constant.
fn write_csv(folder: &Path) -> std::path::PathBuf {
    let mut text = "user,item,shop,price,same,y\n".to_owned();
    for row in 0..ROWS {
        let [item, shop, price, y] = [1, 2, 3, 4].map(|column| mix(row * 8 + column));
        let shop = if shop.is_multiple_of(50) { row } else { shop % 9 };
        writeln!(text, "{},{},s{shop},{}.5,7,{}", row / 12, item % 900, price % 5000, y % 3).unwrap();
    }
    let path = folder.join("table.csv");
    std::fs::write(&path, text).unwrap();
    path
}

/// A CPU and a GPU that each have this much memory available.
fn cpu_and_gpu(free_bytes: u64) -> [DeviceCapacity; 2] {
    let host_free_bytes = Some(64 << 30);
    let cpu = DeviceCapacity {
        id: "cpu".into(),
        name: String::new(),
        uuid: None,
        free_bytes,
        context_bytes: 0,
        host_free_bytes,
    };
    let context_bytes = 500 << 20;
    // The CUDA back end leaves this much out of every budget.
    let headroom_bytes = 128 << 20;
    let free_bytes = free_bytes + context_bytes + headroom_bytes;
    [cpu.clone(), DeviceCapacity { id: "cuda:0".into(), uuid: Some("GPU-0".into()), free_bytes, context_bytes, ..cpu }]
}

/// The settings of a run of each kind.
const RUN_SETTINGS: [&[&str]; 7] = [
    &["data.target=price"],
    &["data.target=y", "model.objective=softmax", "model.max_depth=12", "data.filter=item < 600"],
    &["data.user=user", "data.item=item", "model.factors=256"],
    &["data.user=item", "data.item=user", "model.kind=bpr", "model.factors=256"],
    &["data.user=user", "data.item=shop", "data.value=price", "model.feedback=explicit", "data.min_item_count=2"],
    &["data.user=user", "data.item=item", "model.kind=svd", "model.factors=256"],
    &["data.user=user", "data.item=item", "model.kind=neighbors"],
];

#[test]
fn a_sampled_range_contains_the_exact_plan() {
    let (folder, on_progress) = (tempfile::tempdir().unwrap(), &mut |_| Ok(()));
    let csv_path = write_csv(folder.path());
    let flights: [&[&str]; 2] = [&["data.target=arr_delay"], &["data.user=tailnum", "data.item=dest"]];
    let cases = RUN_SETTINGS.map(|run_settings| (config(&csv_path, run_settings), 64));
    for (config, piece_rows) in
        cases.into_iter().chain(flights.map(|run_settings| (config("demo:flights".as_ref(), run_settings), 512)))
    {
        let sample =
            DataOutline::from_sample(&config, &LargeFiles::in_pieces_of(&config, piece_rows).unwrap(), on_progress)
                .unwrap()
                .unwrap();
        let whole = DataOutline::read_whole(&config, on_progress).unwrap();
        for capacity in cpu_and_gpu(8 << 30) {
            let [sampled, exact] = [&sample, &whole].map(|outline| Plan::new(&config, outline, &capacity));
            let [lower, upper] = sampled.range.unwrap();
            assert!(
                exact.range.is_none() && (lower..=upper).contains(&exact.predicted_bytes),
                "{sampled:?}\n{exact:?}"
            );
            assert!(sampled.needed_bytes >= exact.needed_bytes, "{sampled:?}\n{exact:?}");
        }
    }
}

#[test]
fn a_sorted_file_does_not_mislead_its_sample() {
    let (folder, on_progress) = (tempfile::tempdir().unwrap(), &mut |_| Ok(()));
    // A text file is sampled in pieces of a fixed number of bytes. These lines are short and equally long, so each
    // piece holds the first 255 rows of a block of 2,000. `place` is a row's position in its block, and `band` changes
    // every 1,000 rows, so the sample sees only every other value of `band`.
    let mut text = "place,band,y\n".to_owned();
    for row in 0..32_000 {
        writeln!(text, "{},b{},{}", 1000 + row % 2000, 10 + row / 1000, 100_000 + mix(row) % 900_000).unwrap();
    }
    let path = folder.path().join("sorted.csv");
    std::fs::write(&path, text).unwrap();
    let mut sample = |config: &Config| {
        DataOutline::from_sample(config, &LargeFiles::in_pieces_of(config, 64).unwrap(), on_progress).unwrap()
    };
    // The half sample lacks some classes of this target, so no estimate is made.
    assert_eq!(sample(&config(&path, &["data.target=band"])), None);

    let tree_settings: &[&str] = &["data.target=y", "data.filter=place < 1250"];
    let recommender_settings: &[&str] =
        &["data.user=y", "data.item=place", "split.method=none", "data.filter=band = 'b10'"];
    for config in [tree_settings, recommender_settings].map(|run_settings| config(&path, run_settings)) {
        let [capacity, _] = cpu_and_gpu(8 << 30);
        let [lower, upper] = Plan::new(&config, &sample(&config).unwrap(), &capacity).range.unwrap();
        let exact =
            Plan::new(&config, &DataOutline::read_whole(&config, &mut |_| Ok(())).unwrap(), &capacity).predicted_bytes;
        assert!((lower..=upper).contains(&exact), "{lower} to {upper}, not {exact}");
    }
}

/// A column's name, and its value in each row.
type GeneratedColumn = (&'static str, fn(u64) -> u64);

/// Writes a Parquet file of two columns, in row groups of 6,000 rows.
fn write_parquet(
    folder: &Path,
    [(first, first_value), (second, second_value)]: [GeneratedColumn; 2],
) -> std::path::PathBuf {
    use polars::prelude::{ParquetWriter, df};
    let column = |value: fn(u64) -> u64| Vec::from_iter((0..4 * ROWS).map(|row| value(row) as i64));
    let mut frame = df!(first => column(first_value), second => column(second_value)).unwrap();
    let path = folder.join("table.parquet");
    let file = std::fs::File::create(&path).unwrap();
    ParquetWriter::new(file).with_row_group_size(Some(6000)).finish(&mut frame).unwrap();
    path
}

/// Checks that a sample alone cannot tell whether the run fits, but that counting rows or ids shows that it does not.
/// `budget_for` maps the bytes that the run needs to a smaller memory budget.
fn assert_counting_makes_plan_conclusive(mut config: Config, budget_for: fn(u64) -> u64) -> Plan {
    let ([capacity, _], on_progress) = (cpu_and_gpu(8 << 30), &mut |_| Ok(()));
    let Plan { needed_bytes, .. } =
        Plan::new(&config, &DataOutline::read_whole(&config, on_progress).unwrap(), &capacity);
    config.memory.budget = Some(budget_for(needed_bytes));
    let large_files = || LargeFiles::in_pieces_of(&config, 256).unwrap();
    assert!(
        Plan::new(
            &config,
            &DataOutline::from_sample(&config, &large_files(), on_progress).unwrap().unwrap(),
            &capacity
        )
        .is_inconclusive
    );
    let plan = Plan::from_sample(&config, large_files(), &capacity, on_progress).unwrap().unwrap();
    let [lower, upper] = plan.range.unwrap();
    assert!(!plan.fits && !plan.is_inconclusive && (lower..=upper).contains(&needed_bytes), "{lower} to {upper}");
    plan
}

#[test]
fn counting_filtered_rows_makes_a_sampled_plan_conclusive() {
    let folder = tempfile::tempdir().unwrap();
    let path = write_parquet(folder.path(), [("place", |row| row), ("y", |row| mix(row) % 1000)]);
    // `place` is the row number, and the sample takes its rows from the start of each row group.
    // The first filter keeps nearly all of the sample but a third of the file. The second keeps 70 % of both.
    for filter in ["data.filter=place % 6000 < 2000", "data.filter=y < 700"] {
        let config = config(&path, &["data.target=y", "model.max_depth=2", filter]);
        assert_counting_makes_plan_conclusive(config, |needed| needed * 3 / 4);
    }
}

#[test]
fn counting_distinct_ids_makes_a_sampled_plan_conclusive() {
    let folder = tempfile::tempdir().unwrap();
    let path = write_parquet(folder.path(), [("user", |row| row / 4), ("item", |row| mix(row) % 5000)]);
    let derive_text_user_id = "data.derive.name='u' || CAST(user AS TEXT)";
    let variants: [&[&str]; 4] = [
        &["split.method=none"],
        &["model.kind=bpr"],
        &["data.filter=user < 18000"],
        &[derive_text_user_id, "data.user=name"],
    ];
    for extra_settings in variants {
        let config =
            config(&path, &[&["data.user=user", "data.item=item", "model.factors=256"], extra_settings].concat());
        let plan = assert_counting_makes_plan_conclusive(config, |needed| needed * 2 / 3);
        let ([lower, upper], message) = (plan.range.unwrap(), plan.does_not_fit_error().to_string());
        let is_range_narrow = 2 * upper < 3 * lower;
        assert!(is_range_narrow && message.contains("model.factors = 128"), "{extra_settings:?}: {message}");
    }
}

#[test]
fn id_bounds_allow_for_ids_that_occur_only_in_validation() {
    let (folder, on_progress) = (tempfile::tempdir().unwrap(), &mut |_| Ok(()));
    fn id_with_new_values_at_end<const OLD_ID_COUNT: u64>(row: u64) -> u64 {
        if row > 3 * ROWS && row.is_multiple_of(2) { row } else { mix(row) % OLD_ID_COUNT }
    }
    let cases: [([GeneratedColumn; 2], &[&str]); 3] = [
        ([("user", |row| mix(row) % ROWS), ("item", |row| row)], &[]),
        (
            [("user", |row| row / 96), ("item", id_with_new_values_at_end::<500>)],
            &["split.method=time", "data.time=user"],
        ),
        (
            [("user", id_with_new_values_at_end::<50>), ("item", |row| row / 96)],
            &["split.method=time", "data.time=item"],
        ),
    ];
    for (columns, extra_settings) in cases {
        let settings = [&["data.user=user", "data.item=item", "split.valid=0.5"], extra_settings].concat();
        let config = config(&write_parquet(folder.path(), columns), &settings);
        let large_files = LargeFiles::in_pieces_of(&config, 128).unwrap();
        let mut sample = DataOutline::from_sample(&config, &large_files, on_progress).unwrap().unwrap();
        sample.narrow_by_counting_ids(&config, &large_files, on_progress).unwrap();
        let user_and_item_counts_of = |dimensions: &DataDimensions| {
            if let DataDimensions::Interactions(log) = dimensions { log.user_and_item_counts() } else { unreachable!() }
        };
        let ([lower, upper], exact) = (
            sample.bounds().map(user_and_item_counts_of),
            user_and_item_counts_of(DataOutline::read_whole(&config, on_progress).unwrap().bounds()[0]),
        );
        let is_within_bounds =
            |users_or_items: usize| (lower[users_or_items]..=upper[users_or_items]).contains(&exact[users_or_items]);
        assert!(is_within_bounds(0) && is_within_bounds(1), "{lower:?} to {upper:?}, not {exact:?}");
    }
}

#[test]
fn all_advice_makes_the_run_fit() {
    let (folder, on_progress) = (tempfile::tempdir().unwrap(), &mut |_| Ok(()));
    let path = write_csv(folder.path());
    let mut advised_settings = std::collections::BTreeSet::new();
    for (run_settings, capacity) in
        RUN_SETTINGS.into_iter().flat_map(|run_settings| cpu_and_gpu(8 << 30).map(|capacity| (run_settings, capacity)))
    {
        let mut config = config(&path, run_settings);
        let outline = DataOutline::read(&config, on_progress).unwrap();
        let needed = Plan::new(&config, &outline, &capacity).needed_bytes;
        config.memory.budget = Some(needed);
        let just_fitting_plan = Plan::new(&config, &outline, &capacity);
        assert!(
            just_fitting_plan.fits
                && just_fitting_plan.predicted_bytes <= needed
                && just_fitting_plan.advice.is_empty(),
            "{just_fitting_plan:?}"
        );

        config.memory.budget = Some(needed - 1);
        let refused_plan = Plan::new(&config, &outline, &capacity);
        assert_eq!((refused_plan.fits, refused_plan.does_not_fit_error().exit_code()), (false, DEVICE_ERROR_EXIT_CODE));
        for advice in &refused_plan.advice {
            let mut changed = config.clone();
            advice.apply(&mut changed).unwrap();
            let capacity =
                capacity.cpu_alternative().filter(|_| advice.setting == "device").unwrap_or_else(|| capacity.clone());
            let plan = Plan::new(&changed, &DataOutline::read(&changed, on_progress).unwrap(), &capacity);
            assert!(plan.fits && plan.needed_bytes <= needed - advice.saved_bytes, "{advice:?}\n{plan:?}");
            advised_settings.insert(advice.setting);
        }
    }
    for setting in ["data.drop", "eval.early_stopping", "memory.budget", "model.factors"] {
        assert!(advised_settings.contains(setting), "{advised_settings:?}");
    }
}

#[test]
fn a_full_gpu_is_told_to_use_the_cpu() {
    let folder = tempfile::tempdir().unwrap();
    let config = config(&write_csv(folder.path()), RUN_SETTINGS[0]);
    let plan = Plan::new(&config, &DataOutline::read(&config, &mut |_| Ok(())).unwrap(), &cpu_and_gpu(1000)[1]);
    assert_eq!(Vec::from_iter(plan.advice.iter().map(|advice| advice.text.as_str())), ["device = cpu makes room"]);
    assert!(
        plan.does_not_fit_error().to_string().contains("cuda:0 has 0.98 KiB free after the context"),
        "{}",
        plan.does_not_fit_error()
    );
}

#[test]
fn the_plan_says_what_streaming_costs_or_why_it_cannot_help() {
    let folder = tempfile::tempdir().unwrap();
    let (path, [_, gpu]) = (write_csv(folder.path()), cpu_and_gpu(8 << 30));
    let plan_within = |kind_setting: &str, budget: u64, capacity: &DeviceCapacity| {
        let mut config = config(&path, &["data.user=price", "data.item=y", "model.factors=256", kind_setting]);
        config.memory.budget = Some(budget);
        Plan::new(&config, &DataOutline::read(&config, &mut |_| Ok(())).unwrap(), capacity)
    };
    let (unconstrained, plan) =
        (plan_within("model.kind=als", 1 << 30, &gpu), plan_within("model.kind=als", 5 << 20, &gpu));
    let streaming = plan.streaming.unwrap();
    assert!(unconstrained.streaming.is_none() && plan.fits && plan.predicted_bytes <= 5 << 20, "{plan:?}");
    assert!(
        // There are nearly 5,000 users, with 1 KiB of factors each.
        streaming.pinned_bytes > 4900 * 1024 && plan.host_bytes == unconstrained.host_bytes + streaming.pinned_bytes
    );
    assert!(plan.concessions[0].contains("of pinned host memory"), "{plan:?}");

    let small_host = DeviceCapacity { host_free_bytes: Some(1 << 20), ..gpu.clone() };
    for (plan, cause) in [
        (plan_within("model.kind=als", 5 << 20, &small_host), "Streaming would pin"),
        (plan_within("model.kind=als", 100 << 10, &gpu), "with its data streamed"),
        (plan_within("model.kind=bpr", 5 << 20, &gpu), "BPR is not streamed"),
    ] {
        assert!(
            !plan.fits && plan.streaming.is_none() && plan.does_not_fit_error().to_string().contains(cause),
            "{plan:?}"
        );
    }
}

#[test]
fn each_mpi_rank_is_planned_for_its_own_rows_and_memory() {
    let folder = tempfile::tempdir().unwrap();
    // A single rank can train several folds or seeds at once, but an MPI job cannot. Use one of each, so that the two
    // plans are comparable.
    let settings = ["data.target=price", "model.max_depth=2", "device=cuda:0", "split.folds=0", "model.final_seeds=1"];
    let one_rank = config(&write_csv(folder.path()), &settings);
    let (mut three_ranks, outline) = (one_rank.clone(), DataOutline::read(&one_rank, &mut |_| Ok(())).unwrap());
    three_ranks.ranks = Some(3);
    for capacity in cpu_and_gpu(8 << 30) {
        let [single_rank, per_rank] = [&one_rank, &three_ranks].map(|config| Plan::new(config, &outline, &capacity));
        let overhead_bytes = capacity.free_bytes - single_rank.available_bytes;
        assert_eq!(per_rank.available_bytes, capacity.free_bytes / 3 - overhead_bytes);
        assert!(
            per_rank.fits && per_rank.predicted_bytes < single_rank.predicted_bytes,
            "{per_rank:?}\n{single_rank:?}"
        );
        assert!(
            per_rank.host_bytes > 3 * (single_rank.host_bytes - single_rank.predicted_bytes),
            "{per_rank:?}\n{single_rank:?}"
        );
        assert!(
            per_rank.available_memory_text().contains("for each rank")
                && !single_rank.available_memory_text().contains("rank")
        );
    }
    // This GPU has room for the run, but not for three CUDA contexts.
    let [_, small_gpu] = cpu_and_gpu(500 << 20);
    assert_eq!([&one_rank, &three_ranks].map(|config| Plan::new(config, &outline, &small_gpu).fits), [true, false]);
}
