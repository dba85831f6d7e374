//! Tests the bin cache, which keeps binned tables on disk between runs: hits, misses, damaged entries and the size
//! limit.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use super::BinCache;
use crate::config::{Config, ConfigDraft, DeviceChoice};
use crate::engine::backend::Session;
use crate::engine::progress::{DataPass, Observer, Progress};
use crate::engine::rounds::Checkpointing;
use crate::support::random::mix;

/// A limit on the cache's bytes that no test reaches.
const LARGE_LIMIT_BYTES: u64 = 1 << 30;

/// Records whether a binning pass ran, which means that the cache was missed.
#[derive(Default)]
struct BinningDetector {
    has_binned: bool,
}

impl Observer for BinningDetector {
    fn report(&mut self, progress: Progress) {
        self.has_binned |= matches!(progress, Progress::Preparing { pass: DataPass::Binning, .. });
    }

    fn should_stop(&self) -> bool {
        false
    }
}

#[derive(Debug, PartialEq)]
struct RunResult {
    is_hit: bool,
    /// The model's hash and scores, and what loading reported. It must be the same for a hit and a miss.
    summary: String,
}

struct Fixture {
    folder: tempfile::TempDir,
    device: DeviceChoice,
}

impl Fixture {
    /// `table.csv` has just enough cells to be cached. `table.svm` is a sparse LibSVM file for ranking, and
    /// `table.svm.query` has the number of rows in each of its queries.
    fn new(device: DeviceChoice) -> Self {
        let (mut csv, mut svm) = ("y,w,shop".to_owned(), String::new());
        (0..50).for_each(|column| write!(csv, ",x{column}").unwrap());
        // `mix` hashes a number, which gives repeatable pseudo-random values.
        for row in 0..2100 {
            write!(csv, "\n{},{},s{}", row % 2, 1 + row % 3, mix(row) % 300).unwrap();
            (0..50).for_each(|column| write!(csv, ",{}", mix(row * 64 + column) % 90 + row % 2).unwrap());
            writeln!(svm, "{} {}:1 {}:{}", row % 3, 1 + mix(row) % 40, 50 + row % 90, row % 7).unwrap();
        }
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("table.csv", csv), ("table.svm", svm), ("table.svm.query", "21\n".repeat(100))] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self { folder, device }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn config(&self, file: &str, settings: &[&str]) -> Config {
        let mut draft = ConfigDraft::from_source(&self.path(file)).unwrap();
        let task_settings = if file.ends_with("csv") {
            ["data.target=y", "data.weight=w"]
        } else {
            ["data.target=label", "model.objective=lambdarank"]
        };
        task_settings
            .iter()
            .chain(&["model.rounds=2", "model.auto_defaults=false"])
            .chain(settings)
            .for_each(|setting| draft.set(setting).unwrap());
        draft.finish().unwrap()
    }

    /// Trains with a cache of at most `limit_bytes` bytes.
    fn run(&self, config: &Config, limit_bytes: u64) -> RunResult {
        let (session, mut cache) =
            (Session::open(self.device).unwrap(), BinCache::with_limit(self.path("cache"), limit_bytes));
        let (loaded, _) = cache.load(config, &mut |_| Ok(())).unwrap();
        let mut detector = BinningDetector::default();
        // Fill in the inferred settings, as a real run does.
        let mut resolved = config.clone();
        (resolved.model.objective, resolved.split.method) =
            (Some(loaded.dataset.target.objective), loaded.split_method);
        let binned = cache.bin(&session, &loaded, &resolved, &mut detector).unwrap();
        assert_eq!(cache.were_bins_restored(), !detector.has_binned);
        let (model, outcome) = session
            .boost(&binned, &loaded.dataset, &resolved.tree_params(), Checkpointing::default(), &mut detector)
            .unwrap();
        RunResult {
            is_hit: !detector.has_binned,
            summary: format!(
                "{} {:?} {:?} {:?} {}",
                model.hash(),
                outcome.valid,
                loaded.row_counts,
                loaded.warnings,
                loaded.data_hash
            ),
        }
    }

    fn cache_files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("cache")).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }
}

fn check_second_run_hits_cache(device: DeviceChoice) {
    let fixture = Fixture::new(device);
    for file in ["table.csv", "table.svm"] {
        let config = fixture.config(file, &[]);
        let (first, second) = (fixture.run(&config, LARGE_LIMIT_BYTES), fixture.run(&config, LARGE_LIMIT_BYTES));
        assert_eq!((first.is_hit, second.is_hit, first.summary), (false, true, second.summary), "{file}");
    }
}

#[test]
fn a_second_run_hits_the_cache_on_the_cpu() {
    check_second_run_hits_cache(DeviceChoice::Cpu);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_second_run_hits_the_cache_on_a_gpu() {
    check_second_run_hits_cache(DeviceChoice::Cuda(None));
}

#[test]
fn only_changes_to_the_bins_or_the_split_miss_the_cache() {
    let fixture = Fixture::new(DeviceChoice::Cpu);
    let is_hit = |file, settings: &[&str]| fixture.run(&fixture.config(file, settings), LARGE_LIMIT_BYTES).is_hit;
    assert!(!is_hit("table.csv", &[]));
    assert!(is_hit("table.csv", &["model.max_depth=3", "data.batch_rows=100", "memory.budget=1GiB", "name=other"]));
    // These settings only spell out the values that the first run inferred.
    assert!(is_hit("table.csv", &["model.objective=logistic", "split.method=stratified"]));
    for setting in
        ["seed=1", "model.max_bins=16", "split.valid=0.3", "data.drop=x1", "data.filter=x2 > 0", "data.categorical=x3"]
    {
        assert!(!is_hit("table.csv", &[setting]), "{setting}");
    }
    fs::copy(fixture.path("table.csv"), fixture.path("copy.csv")).unwrap();
    assert!(is_hit("copy.csv", &[]));
    let rewrite =
        |path: &Path, from, to| fs::write(path, fs::read_to_string(path).unwrap().replacen(from, to, 1)).unwrap();
    // Change one row's target.
    rewrite(&fixture.path("copy.csv"), "\n0,", "\n1,");
    assert!(!is_hit("copy.csv", &[]));
    assert!(!is_hit("table.svm", &[]));
    // Move one row to the next query.
    rewrite(&fixture.path("table.svm.query"), "21\n21\n", "20\n22\n");
    assert!(!is_hit("table.svm", &[]));
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let fixture = Fixture::new(DeviceChoice::Cpu);
    let config = fixture.config("table.csv", &[]);
    let expected = fixture.run(&config, LARGE_LIMIT_BYTES).summary;
    let intact = fs::read(&fixture.cache_files()[0]).unwrap();
    let with_flipped_bit = [3, 20, 200, intact.len() / 2, intact.len() - 1].map(|offset| {
        let mut bytes = intact.clone();
        bytes[offset] ^= 0x40;
        bytes
    });
    // The first 16 bytes are a header line with the format's version.
    let newer_format = [b"hothouse bins 9\n", &intact[16..]].concat();
    for damaged in with_flipped_bit.into_iter().chain([newer_format, intact[..intact.len() - 9].to_vec(), Vec::new()]) {
        fs::write(&fixture.cache_files()[0], damaged).unwrap();
        assert_eq!(fixture.run(&config, LARGE_LIMIT_BYTES), RunResult { is_hit: false, summary: expected.clone() });
        assert!(fixture.cache_files().iter().all(|entry| fs::read(entry).unwrap() == intact));
    }
}

#[test]
fn the_least_recently_used_entry_is_evicted_at_the_limit() {
    let fixture = Fixture::new(DeviceChoice::Cpu);
    let [first, second, third] = ["seed=1", "seed=2", "seed=3"].map(|seed| fixture.config("table.csv", &[seed]));
    for limit_bytes in [0, 1000] {
        fixture.run(&first, limit_bytes);
        assert_eq!(fixture.cache_files(), [] as [PathBuf; 0]);
    }
    fixture.run(&first, LARGE_LIMIT_BYTES);
    // The limit has room for two entries, even though an entry's size is overestimated before it is written.
    let limit_bytes = 3 * fs::metadata(&fixture.cache_files()[0]).unwrap().len() - 1;
    let hits = [&second, &first, &third, &first, &second].map(|config| fixture.run(config, limit_bytes).is_hit);
    assert_eq!(hits, [false, true, false, true, false]);
    // Each entry has two hard links, so this sum counts it twice.
    assert!(
        fixture.cache_files().iter().map(|entry| fs::metadata(entry).unwrap().len()).sum::<u64>() <= 2 * limit_bytes
    );
}

#[test]
fn a_warning_never_names_another_copy_of_the_data() {
    let fixture = Fixture::new(DeviceChoice::Cpu);
    let csv_with_short_row = fs::read_to_string(fixture.path("table.csv")).unwrap() + "\n1,2,3\n";
    for name in ["one.csv", "other.csv"] {
        fs::write(fixture.path(name), &csv_with_short_row).unwrap();
        let valid = format!("data.valid={}", fixture.path(name).display());
        let config = fixture.config("table.csv", &[&valid, "data.bad_rows=skip", "data.allow_overlap=true"]);
        let (first, second) = (fixture.run(&config, LARGE_LIMIT_BYTES), fixture.run(&config, LARGE_LIMIT_BYTES));
        assert!(first.summary.contains(name), "{}", first.summary);
        assert_eq!(second, RunResult { is_hit: true, summary: first.summary });
    }
}

#[test]
fn other_files_in_the_folder_are_neither_counted_nor_deleted() {
    let (fixture, limit_bytes) = (Fixture::new(DeviceChoice::Cpu), 1 << 20);
    fs::create_dir(fixture.path("cache")).unwrap();
    fs::write(fixture.path("cache/mine.dat"), vec![0_u8; 2 << 20]).unwrap();
    let config = fixture.config("table.csv", &[]);
    assert_eq!([fixture.run(&config, limit_bytes).is_hit, fixture.run(&config, limit_bytes).is_hit], [false, true]);
    assert!(fixture.path("cache/mine.dat").exists());
}

#[test]
fn a_glob_whose_folders_name_a_column_has_its_own_entry() {
    let fixture = Fixture::new(DeviceChoice::Cpu);
    fs::create_dir_all(fixture.path("parts/year=1")).unwrap();
    fs::copy(fixture.path("table.csv"), fixture.path("parts/year=1/table.csv")).unwrap();
    // A wildcard that matches the folder `year=1` adds a `year` column, so the two globs give different tables.
    let is_hit = |glob| {
        let mut config = fixture.config("table.csv", &[]);
        config.data.path = fixture.path(glob);
        fixture.run(&config, LARGE_LIMIT_BYTES).is_hit
    };
    assert_eq!(["parts/*/*.csv", "parts/*/*.csv", "parts/year=1/*.csv"].map(is_hit), [false, true, false]);
}
