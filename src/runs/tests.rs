//! Tests the run store: ids, locks, lookups, journals (each run's progress log), the index (a cached listing), clones
//! (configs copied from a run) and replays (runs trained again to check that the model is the same).

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};

use tempfile::TempDir;

use super::retrain::replay;
use super::store::journal::Journal;
use super::store::{JOURNAL_FILE, RECORD_FILE, lock};
use super::*;
use crate::config::{Config, Feedback, Metric, ModelKind};
use crate::engine::progress::{Progress, Round, StopReason};

fn temporary_store() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(Some(&folder.path().join("store"))).unwrap();
    (folder, store)
}

fn create_run(store: &Store, name: &str) -> NewRun {
    let mut config = Config { name: Some(name.to_owned()), ..Config::default() };
    config.data.path = "demo:penguins".into();
    store.create(&config).unwrap()
}

/// Releases the run's lock, as its worker would by exiting. Closing the file might not release it, because a child
/// process of another test may briefly inherit the file descriptor.
fn release_worker_lock(run: &NewRun) {
    run.lock.file.unlock().unwrap();
}

fn remove_run(store: &Store, id: &str) -> Result<()> {
    store.remove(&[id.to_owned()], &mut |_| {})
}

fn round_entry(round: u32) -> JournalEntry {
    // `0.1 + 0.2` needs all 17 digits, so it checks that scores survive JSON exactly.
    let progress = Progress::Round(Round { round, seconds: 0.1, train: vec![Some(0.1 + 0.2), None], valid: vec![] });
    JournalEntry { time: record::now(), progress }
}

#[test]
fn ids_are_distinct_under_a_race_and_never_reused() {
    let (_folder, store) = temporary_store();
    std::thread::scope(|scope| (0..12).for_each(|_| drop(scope.spawn(|| drop(create_run(&store, "a"))))));
    let ids: Vec<_> = store.list().unwrap().runs.into_iter().map(|run| String::from(run.id)).collect();
    assert_eq!(ids, (1..=12).map(|number| format!("{number:04}")).collect::<Vec<_>>());
    remove_run(&store, "0012").unwrap();
    remove_run(&store, "0003").unwrap();
    assert_eq!(create_run(&store, "a").record.id, "0013");
}

#[test]
fn a_clone_keeps_the_name_unless_the_run_is_a_trial() {
    let (_folder, store) = temporary_store();
    let run = create_run(&store, "a-3");
    assert_eq!(config_to_clone(&store, "0001").unwrap().name.as_deref(), Some("a-3"));
    store.save_record(&Record { trial: Some(3), ..run.record }).unwrap();
    assert_eq!(config_to_clone(&store, "0001").unwrap().name, None);
}

#[test]
fn a_clone_keeps_explicit_settings_and_drops_inferred_ones() {
    let (_folder, store) = temporary_store();
    let requested =
        Config::from_toml("seed = 3\n[data]\npath = 'demo:msweb'\n[model]\nkind = 'svd'\nrounds = 7").unwrap();
    drop(store.create(&requested).unwrap());
    // Training overwrites the stored config with one that also has the values inferred from the data.
    let mut resolved = requested.clone();
    resolved.model.factors = 3;
    resolved.split.method = Some(crate::config::SplitMethod::Random);
    fs::write(store.file_path("0001", "config.toml").unwrap(), resolved.to_toml()).unwrap();
    let mut clone = config_to_clone(&store, "0001").unwrap();
    assert_eq!(clone, requested);
    clone.set_kind(ModelKind::Als, Feedback::Implicit);
    assert_eq!(clone.model.factors, Config::defaults(ModelKind::Als, Feedback::Implicit).model.factors);
}

#[test]
fn a_run_is_alive_only_while_its_lock_is_held() {
    let (_folder, store) = temporary_store();
    let run = create_run(&store, "a");
    assert_eq!(store.record("0001").unwrap().status, Status::Queued);
    assert!(remove_run(&store, "0001").unwrap_err().to_string().contains("hothouse stop 0001"));
    release_worker_lock(&run);
    // Another reader's shared lock must not make the run look alive.
    let other_reader = fs::File::open(store.file_path("0001", store::WORKER_LOCK_FILE).unwrap()).unwrap();
    other_reader.lock_shared().unwrap();
    assert_eq!(store.record("0001").unwrap().status, Status::Died);
}

#[test]
fn a_damaged_or_newer_run_does_not_hide_the_others() {
    let (_folder, store) = temporary_store();
    (0..3).for_each(|_| release_worker_lock(&create_run(&store, "a")));
    fs::write(store.file_path("0001", RECORD_FILE).unwrap(), "{\"format\": 1, \"id").unwrap();
    fs::write(store.file_path("0003", RECORD_FILE).unwrap(), "{\"format\": 2}").unwrap();
    let Listing { runs, damaged, .. } = store.list().unwrap();
    assert_eq!((runs.len(), runs[0].id.as_str(), damaged.len()), (1, "0002", 2));
    let errors = Vec::from_iter(damaged.iter().map(|(_, error)| error.to_string()));
    assert!(errors[0].contains("hothouse rm 0001"));
    assert!(errors[1].contains("from a newer Hothouse"));
    remove_run(&store, "0001").unwrap();
    assert_eq!(store.list().unwrap().damaged.len(), 1);
}

#[test]
fn runs_are_found_by_id_prefix_name_or_last() {
    let (_folder, store) = temporary_store();
    create_run(&store, "sales");
    assert_eq!(store.find_run("000").unwrap(), "0001");
    create_run(&store, "../other");
    create_run(&store, "sales");
    for (reference, id) in [("0001", "0001"), ("2", "0002"), ("../other", "0002"), ("sales", "0003"), ("last", "0003")]
    {
        assert_eq!(store.find_run(reference).unwrap(), id);
    }
    assert!(store.find_run("000").unwrap_err().to_string().contains("matches 3 runs"));
    assert!(store.find_unique_run_or_sweep("sales").unwrap_err().to_string().contains("0001, 0003"));
    assert!(store.find_run("sails").unwrap_err().to_string().contains("Did you mean sales?"));
    assert!(store.find_run("").is_err());
}

#[test]
fn a_run_number_is_never_treated_as_a_prefix() {
    let (_folder, store) = temporary_store();
    create_run(&store, "a");
    // `retired-id` holds the highest id of a deleted run, and new ids follow it. So this creates runs 0010 and 1000.
    for retired in ["9", "999"] {
        fs::write(store.root().join("runs/retired-id"), retired).unwrap();
        create_run(&store, "a");
    }
    // A run number is written with all of its leading zeros or with none. "001" has only some, so it is a prefix.
    for (reference, id) in [("1", "0001"), ("0001", "0001"), ("001", "0010"), ("10", "0010"), ("1000", "1000")] {
        assert_eq!(store.find_run(reference).unwrap(), id);
    }
    for reference in ["01", "100", "+1"] {
        assert!(store.find_run(reference).is_err(), "{reference}");
    }
}

#[test]
fn the_store_is_private_and_deletes_only_its_own_runs() {
    let (folder, store) = temporary_store();
    create_run(&store, "a");
    // The mode must give no access to the group or to others.
    for path in ["", "runs", "runs/0001", "runs/0001/run.json", "runs/0001/config.toml"] {
        assert_eq!(fs::metadata(store.root().join(path)).unwrap().mode() & 0o077, 0, "{path}");
    }
    // Run 0001 becomes a symbolic link to a folder outside the store, and 0002 is a folder that the store did not make.
    let outside = folder.path().join("outside");
    fs::rename(store.root().join("runs/0001"), &outside).unwrap();
    symlink(&outside, store.root().join("runs/0001")).unwrap();
    fs::create_dir(store.root().join("runs/0002")).unwrap();
    // Exit code 2 means bad input.
    for id in ["0001", "0002", "../../outside", outside.to_str().unwrap(), "", "."] {
        assert_eq!(remove_run(&store, id).unwrap_err().exit_code(), 2, "{id}");
    }
    assert!(outside.join(RECORD_FILE).exists());
    assert_eq!(create_run(&store, "b").record.id, "0003");
}

#[test]
fn journal_reader_skips_incomplete_and_corrupt_lines() {
    let (_folder, store) = temporary_store();
    create_run(&store, "a");
    let (mut reader, path) = (store.journal_reader("0001").unwrap(), store.file_path("0001", JOURNAL_FILE).unwrap());
    assert_eq!(reader.read().unwrap(), []);
    let entries = [round_entry(1), round_entry(2)];
    let last_round_to_keep = 0;
    let (mut journal, _) = Journal::open(path.clone(), last_round_to_keep).unwrap();
    journal.append(&entries[..1]).unwrap();
    let line = serde_json::to_string(&entries[1]).unwrap();
    let mut file = lock::open_private_for_append(&path).unwrap();
    // Write a corrupt line, and then only the start of the second entry.
    write!(file, "\0\0\n{}", &line[..20]).unwrap();
    assert_eq!(reader.read().unwrap(), entries[..1]);
    writeln!(file, "{}", &line[20..]).unwrap();
    assert_eq!(reader.read().unwrap(), entries[1..]);
    assert_eq!(reader.read().unwrap(), []);

    fs::write(&path, "{\"format\":2}\n").unwrap();
    assert!(store.journal_reader("0001").unwrap().read().unwrap_err().to_string().contains("from a newer Hothouse"));
}

#[test]
fn journals_from_earlier_versions_are_readable() {
    for version_folder in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap() {
        let root = version_folder.unwrap().path().join("store");
        let Some(store) = root.is_dir().then(|| Store::open(Some(&root)).unwrap()) else { continue };
        let runs = store.list().unwrap().runs;
        assert!(runs.len() > 6);
        for Record { id, .. } in runs.into_iter().filter(|run| run.started.is_some()) {
            // The first line is the format header, and is not an entry.
            let line_count = fs::read_to_string(store.file_path(&id, JOURNAL_FILE).unwrap()).unwrap().lines().count();
            assert_eq!(store.journal_reader(&id).unwrap().read().unwrap().len(), line_count - 1, "{id}");
        }
    }
}

#[test]
fn only_a_stopped_run_is_replayed_with_fewer_rounds() {
    let (_folder, store) = temporary_store();
    let mut config = Config::default();
    (config.data.path, config.model.rounds, config.eval.every) = ("demo:penguins".into(), 100, 5);
    let record = store.create(&config).unwrap().record;
    for (stop_reason, trained_rounds, replayed_rounds) in
        [(StopReason::Stopped, 20, 20), (StopReason::EarlyStopping, 20, 100)]
    {
        store.save_record(&Record { ending: Some(stop_reason), rounds: trained_rounds, ..record.clone() }).unwrap();
        assert_eq!(replay::config_to_repeat(&store, "0001").unwrap().model.rounds, replayed_rounds);
    }
}

#[test]
fn scores_keep_their_order_and_an_undefined_one_is_null() {
    let scores = Scores(vec![(Metric::Logloss, Some(0.25)), (Metric::Auc, None)]);
    let json = serde_json::to_string(&scores).unwrap();
    assert_eq!(json, r#"{"logloss":0.25,"auc":null}"#);
    assert_eq!(serde_json::from_str::<Scores>(&json).unwrap(), scores);
}

#[test]
fn index_rereads_only_after_a_change() {
    let (_folder, store) = temporary_store();
    let (ended, active) = (create_run(&store, "a"), create_run(&store, "b"));
    store.save_record(&Record { status: Status::Finished, ..ended.record.clone() }).unwrap();
    release_worker_lock(&ended);
    let mut index = Index::new(&store);
    // The index never trusts a recent modification time, so the test gives the folders an old one. It uses a different
    // time on each call.
    let mut modified_seconds = 100;
    let mut age_folders_and_refresh = |index: &mut Index| {
        modified_seconds += 100;
        for folder in
            ["runs", "runs/0001", "runs/0002"].iter().filter_map(|name| fs::File::open(store.root().join(name)).ok())
        {
            folder.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(modified_seconds)).unwrap();
        }
        index.refresh().unwrap();
        // `refresh` returns whether the listing changed.
        assert!(!index.refresh().unwrap());
    };
    let changes: [&dyn Fn(); 4] = [
        &|| drop(store.set_tags("0001", "x").unwrap()),
        &|| release_worker_lock(&active),
        &|| release_worker_lock(&create_run(&store, "c")),
        &|| remove_run(&store, "0002").unwrap(),
    ];
    for change in changes {
        age_folders_and_refresh(&mut index);
        change();
        assert!(index.refresh().unwrap());
        assert_eq!(index.listing(), store.list().unwrap());
    }
    // Overwriting a file in place, which Hothouse never does, leaves the folder's modification time unchanged. So the
    // index would notice this change only if it reread records needlessly.
    age_folders_and_refresh(&mut index);
    fs::write(store.file_path("0001", RECORD_FILE).unwrap(), "").unwrap();
    assert!(!index.refresh().unwrap());
}

#[test]
fn a_replay_reports_a_different_gpu_with_the_same_ordinal() {
    let text = String::from;
    let original = replay::ReplayOriginal {
        id: "0001".into(),
        model_hash: text("model"),
        data_hash: text("data"),
        version: String::new(),
        device: text("cuda:0"),
        device_name: text("NVIDIA GeForce RTX 3090"),
        // The user did not choose a device, so the replay asks for the original's.
        prefers_same_device: true,
        was_out_of_core: false,
        source_config_file: None,
    };
    let mut replay = Record { status: Status::Finished, replay_of: Some(original), ..Record::default() };
    (replay.device, replay.device_name) = (Some(text("cuda:0")), Some(text("NVIDIA GeForce RTX 4090")));
    (replay.device_uuid, replay.model_hash) = (Some(text("GPU-1")), Some(text("model")));
    replay.compare_replay_with_original();
    assert!(
        replay
            .replay_verdict()
            .unwrap()
            .ends_with("the device changed from NVIDIA GeForce RTX 3090 to NVIDIA GeForce RTX 4090")
    );
}
