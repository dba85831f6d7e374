//! Compatibility of stored files. The files that each released version wrote (kept in `tests/fixtures`) must still
//! open, and files from a newer version must be refused.

use std::fs;

use serde_json::Value;

use crate::support::{
    ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, expect_exit, json_of,
    repository_path,
};

/// One sandbox for each released version, with a copy of that version's fixtures.
fn version_sandboxes() -> Vec<Sandbox> {
    let entries = repository_path("tests/fixtures").read_dir().unwrap().map(Result::unwrap);
    let names = entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name().into_string().unwrap());
    let sandboxes = Vec::from_iter(names.map(|version| Sandbox::with_fixtures(&version)));
    assert!(!sandboxes.is_empty());
    sandboxes
}

/// Asserts that `current` has everything in `original`. `current` may have more fields. Floats need only be close,
/// because a score's last digits depend on the processor.
#[track_caller]
fn assert_includes(current: &Value, original: &Value, json_path: &str) {
    match (current, original) {
        (Value::Object(current), Value::Object(original)) => {
            for (key, original) in original {
                let json_path = format!("{json_path}.{key}");
                assert_includes(
                    current.get(key).unwrap_or_else(|| panic!("{json_path} is gone")),
                    original,
                    &json_path,
                );
            }
        }
        (Value::Array(current), Value::Array(original)) if current.len() == original.len() => {
            current.iter().zip(original).for_each(|(current, original)| assert_includes(current, original, json_path));
        }
        _ if current.is_f64() && original.is_number() => {
            assert!(
                (current.as_f64().unwrap() - original.as_f64().unwrap()).abs() < 1e-5,
                "{json_path}: {current} was {original}"
            );
        }
        _ => assert_eq!(current, original, "{json_path}"),
    }
}

#[test]
fn stored_runs_and_exported_models_still_give_their_recorded_output() {
    for sandbox in version_sandboxes() {
        // Each line holds a command, and the JSON that it printed in that version.
        let answers = sandbox.read("answers.jsonl");
        assert!(answers.lines().count() > 10);
        for stored in answers.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let command = stored["command"].as_str().unwrap();
            assert_includes(&sandbox.json(command), &stored["answer"], command);
        }
    }
}

#[test]
fn exported_configs_keep_every_line_and_train_the_same_trees() {
    for sandbox in version_sandboxes() {
        for file in sandbox.path("configs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = file.file_stem().unwrap().to_str().unwrap();
            let (exported, original) =
                (sandbox.ok(&format!("export {name} --format config")), fs::read_to_string(&file).unwrap());
            // Paths and the line `format = 1` (the version of the config format) need not match.
            let is_preserved = |line: &str| {
                let is_path = ["path = ", "data.path = ", "model.init = "].iter().any(|key| line.starts_with(key));
                is_path || line.starts_with("format = 1") || exported.lines().any(|current| current == line)
            };
            assert!(original.lines().all(is_preserved), "{original}\nis now\n{exported}");
            let stored_run = sandbox.json(&format!("show {name}"));
            let new_run = sandbox.json(&format!("train configs/{name}.toml"));
            let highest_deleted_id = sandbox.read("store/runs/retired-id").trim().parse::<u32>().unwrap();
            assert!(new_run["id"].as_str().unwrap().parse::<u32>().unwrap() > highest_deleted_id);
            assert_eq!(new_run["data_hash"], stored_run["data_hash"], "{name}");
            assert!(new_run["kind"] != "trees" || new_run["model_hash"] == stored_run["model_hash"], "{name}");
        }
    }
}

#[test]
fn stored_checkpoints_can_be_resumed() {
    for sandbox in version_sandboxes() {
        // These are the names of stored runs.
        for name in ["penguins", "winner", "als", "ratings", "bpr"] {
            let id = sandbox.json(&format!("show {name}"))["id"].as_str().unwrap().to_owned();
            let read_journal = || sandbox.read(&format!("store/runs/{id}/journal.jsonl"));
            let old_journal = read_journal();
            let resumed = sandbox.json(&format!("resume {id} --set model.rounds=9 --set eval.early_stopping=0"));
            let last_round_offset = old_journal.rfind("{\"round\":{").unwrap();
            assert!(
                resumed["rounds"] == 9 && read_journal().starts_with(&old_journal[..last_round_offset]),
                "{resumed:#}"
            );
        }
    }
}

#[test]
fn stopped_and_killed_runs_resume_to_the_uninterrupted_model() {
    for sandbox in version_sandboxes() {
        let [stopped, killed] = ["stopped", "killed"].map(|name| sandbox.json(&format!("show {name}")));
        assert_eq!([&stopped["status"], &killed["status"]], ["stopped", "died"]);
        // The stored run named `unbroken` was trained without an interruption.
        let uninterrupted = sandbox.json("show unbroken");
        for id in [&stopped, &killed].map(|run| run["id"].as_str().unwrap()) {
            let read_journal = || sandbox.read(&format!("store/runs/{id}/journal.jsonl"));
            let first_round = read_journal().lines().find(|line| line.contains("{\"round\":{")).unwrap().to_owned();
            let resumed = sandbox.json(&format!("resume {id} --set model.rounds={}", uninterrupted["rounds"]));
            assert!(
                resumed["model_hash"] == uninterrupted["model_hash"] && read_journal().contains(&first_round),
                "{resumed:#}"
            );
        }
    }
}

#[test]
fn a_multi_rank_run_continues_without_mpi_when_given_a_device() {
    for sandbox in version_sandboxes() {
        // The stored run named `ranks` was trained on two MPI ranks. An empty `PATH` hides the MPI launcher.
        for line in ["replay ranks", "refit ranks", "resume ranks --set model.rounds=9"] {
            let run = |flags: &str| sandbox.command(&format!("{line} {flags}")).env("PATH", "").output().unwrap();
            assert!(
                String::from_utf8(expect_exit(EXIT_UNAVAILABLE, run("")).stderr).unwrap().contains("--device cpu"),
                "{line}"
            );
            let single_process_run = json_of(EXIT_OK, run("--device cpu --json"));
            assert!(
                single_process_run["status"] == "finished" && single_process_run.get("per_rank").is_none(),
                "{single_process_run:#}"
            );
        }
    }
}

#[test]
fn an_xgboost_export_keeps_every_field_of_its_old_schema() {
    for sandbox in version_sandboxes() {
        for name in ["penguins", "poisson", "libsvm"] {
            sandbox.ok(&format!("export {name} --format xgboost -o {name}.json"));
            let schema = |folder| serde_json::from_str(&sandbox.read(&format!("{folder}/{name}_schema.json"))).unwrap();
            assert_includes(&schema("."), &schema("xgboost"), name);
        }
    }
}

#[test]
fn a_file_from_a_newer_version_is_refused_and_left_alone() {
    let sandbox = Sandbox::with_fixtures("0.1.0");
    let winner_id = sandbox.json("show winner")["id"].as_str().unwrap().to_owned();
    let labels_file = format!("store/runs/{winner_id}/labels.json");
    // Each case is a file, the text just before its version number, and a command that reads the file. The test changes
    // the version number to 9.
    for (file, version_prefix, line) in [
        ("configs/binary.toml", "format = ", "train configs/binary.toml"),
        ("models/binary.json", "\"version\":", "predict models/binary.json data/table.csv"),
        ("models/als.safetensors", "\"version\":\"", "recommend models/als.safetensors --all"),
        ("store/runs/0002/run.json", "\"format\": ", "show 0002"),
        ("store/runs/0002/config.toml", "format = ", "replay 0002"),
        ("store/runs/0002/model.json", "\"version\":", "predict 0002 data/table.csv"),
        ("store/runs/0002/threshold.json", "\"format\": ", "predict 0002 data/table.csv"),
        ("store/runs/0002/journal.jsonl", "\"format\":", "export 0002 --format curves"),
        ("store/runs/0002/journal.jsonl", "\"format\":", "resume 0002 --set model.rounds=9"),
        ("store/runs/0002/checkpoint.bin", "\"format\":", "resume 0002 --set model.rounds=9"),
        ("store/runs/0003/model.safetensors", "\"version\":\"", "recommend 0003 --all"),
        ("store/sweeps/s001/sweep.json", "\"format\": ", "show s001"),
        (&labels_file, "\"format\": ", &format!("tag {winner_id} more")),
    ] {
        let old = fs::read(sandbox.path(file)).unwrap();
        let mut newer = old.clone();
        newer[old.windows(version_prefix.len()).position(|window| window == version_prefix.as_bytes()).unwrap()
            + version_prefix.len()] = b'9';
        sandbox.write(file, &newer);
        let message = sandbox.refused(EXIT_BAD_INPUT, line);
        assert!(message.contains("newer Hothouse") && message.contains("Upgrade"), "{file}: {message}");
        assert!(fs::read(sandbox.path(file)).unwrap() == newer, "{file}");
        sandbox.write(file, old);
    }
}

/// A ticket is the file that holds a run's place in the queue for a device.
#[test]
fn an_old_queue_ticket_is_honoured_and_a_newer_format_is_refused() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    let queue_folder = sandbox.path("store/queue").read_dir().unwrap().next().unwrap().unwrap().path();
    let old_ticket_file =
        repository_path("tests/fixtures/0.1.0/store/queue/host").read_dir().unwrap().next().unwrap().unwrap();
    let mut ticket: Value = serde_json::from_slice(&fs::read(old_ticket_file.path()).unwrap()).unwrap();
    // Make the old ticket belong to run 0001, and make it wait: a null `granted` means that it has no device yet.
    (ticket["id"], ticket["granted"]) = ("0001".into(), Value::Null);
    fs::write(queue_folder.join("0001.json"), ticket.to_string()).unwrap();
    assert_eq!(sandbox.json("queue")[0]["id"], "0001");
    ticket["format"] = 9.into();
    fs::write(queue_folder.join("0001.json"), ticket.to_string()).unwrap();
    assert!(sandbox.refused(EXIT_BAD_INPUT, QUICK_TRAIN).contains("newer Hothouse"));
    sandbox.ok("stop 0001");
    sandbox.ok(QUICK_TRAIN);
}
