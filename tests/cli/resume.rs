//! However a run is interrupted, resuming it gives the same model as an uninterrupted run.

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, has_trained, worker_pid};

const TREES: &str = "train table.csv --target high --set data.drop=y --set model.subsample=0.7 --set model.max_depth=2";
const ALS: &str = "train log.csv --user who --item what --set model.factors=4";
const BPR: &str = "train log.csv --user who --item what --set model.factors=4 --set model.kind=bpr";
/// Flags that keep a run training until it is stopped.
const ENDLESS_FLAGS: &str = "--set model.rounds=10000000 --set eval.early_stopping=10000000 --set eval.every=7";

/// Creates a sandbox with the data file that the command `line` trains on.
fn sandbox_for(line: &str) -> Sandbox {
    if line == TREES { Sandbox::with_table() } else { Sandbox::with_log() }
}

#[track_caller]
fn assert_same_results(sandbox: &Sandbox, resumed: &Value, uninterrupted: &Value) {
    for field in ["model_hash", "status", "ending", "rounds", "max_rounds", "best_round", "metrics", "warnings"] {
        assert_eq!(resumed[field], uninterrupted[field], "{field}");
    }
    sandbox.assert_complete_journal(resumed);
}

fn rounds(run: &Value) -> u64 {
    run["rounds"].as_u64().unwrap()
}

/// Stops a run, resumes it, and kills it once it has written a newer checkpoint. Resuming from that checkpoint must
/// give the results of an uninterrupted run.
fn assert_survives_a_stop_and_a_kill(line: &str) {
    let sandbox = sandbox_for(line);
    sandbox.ok(&format!("{line} {ENDLESS_FLAGS} --detach"));
    sandbox.wait_for(has_trained);
    let stopped = sandbox.json("stop last");
    let checkpoint = || std::fs::read(sandbox.path("store/runs/0001/checkpoint.bin")).unwrap();
    let (checkpoint_at_stop, resumed) = (checkpoint(), sandbox.json("resume last --detach"));
    assert!(rounds(&resumed) >= rounds(&stopped) && resumed["model_hash"].is_null(), "{resumed:#}");
    sandbox.wait_for(|_| checkpoint() != checkpoint_at_stop);
    kill_process(worker_pid(&resumed), Signal::KILL).unwrap();
    sandbox.wait_for(|run| run["status"] == "died");

    // The checkpoint's first line is a JSON header, which records the last round that was saved.
    let header: Value = serde_json::from_slice(checkpoint().split(|byte| *byte == b'\n').next().unwrap()).unwrap();
    let checkpoint_round = header["position"]["last"]["round"].as_u64().unwrap();
    assert!(checkpoint_round > rounds(&stopped));
    // Leave a partial line in the journal (the run's file of progress events), as a crash during a write would.
    let journal = sandbox.read("store/runs/0001/journal.jsonl");
    sandbox.write("store/runs/0001/journal.jsonl", journal.clone() + "{\"time\":17");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "resume 0001 --set model.rounds=1").contains("rounds already"));
    assert_eq!(sandbox.json("show last")["status"], "died");
    let rounds_flag = format!("--set model.rounds={}", checkpoint_round + 40);
    let resumed = sandbox.json(&format!("resume 0001 {rounds_flag}"));
    assert_same_results(&sandbox, &resumed, &sandbox.json(&format!("{line} {ENDLESS_FLAGS} {rounds_flag}")));
    // The journal's lines from before the checkpoint's round must be unchanged. A restart would give them new times.
    let checkpoint_round_offset = journal.find(&format!("{{\"round\":{{\"round\":{checkpoint_round},")).unwrap();
    assert!(
        sandbox.read("store/runs/0001/journal.jsonl").starts_with(&journal[..checkpoint_round_offset]),
        "training restarted instead of resuming"
    );
}

#[test]
fn trees_survive_a_stop_and_a_kill() {
    assert_survives_a_stop_and_a_kill(TREES);
}

#[test]
fn als_survives_a_stop_and_a_kill() {
    assert_survives_a_stop_and_a_kill(ALS);
}

#[test]
fn bpr_survives_a_stop_and_a_kill() {
    assert_survives_a_stop_and_a_kill(BPR);
}

#[test]
fn a_finished_run_is_extended_through_early_stopping() {
    for line in [TREES, ALS, BPR] {
        let (sandbox, line) = (sandbox_for(line), format!("{line} --set eval.every=2 --set eval.early_stopping=6"));
        let uninterrupted = sandbox.json(&format!("{line} --set model.rounds=2000"));
        assert_eq!(uninterrupted["ending"], "early_stopping");
        sandbox.ok(&format!("{line} --set model.rounds=3"));
        // Resume up to one round before early stopping would end the run. That is after the best round, and between two
        // evaluations.
        sandbox.ok(&format!("resume last --set model.rounds={}", rounds(&uninterrupted) - 1));
        sandbox.ok("resume last --set model.rounds=1000");
        assert_same_results(&sandbox, &sandbox.json("resume last --set model.rounds=2000"), &uninterrupted);
        // A run that stopped early resumes only with more patience, and the refusal suggests doubling it.
        assert!(sandbox.refused(EXIT_BAD_INPUT, "resume last").contains("--set eval.early_stopping=12"));
        let extended = sandbox.json("resume last --set eval.early_stopping=30");
        assert_eq!(sandbox.json("replay last")["identical"], true);
        assert!(rounds(&extended) > rounds(&uninterrupted));
    }
}

#[test]
fn a_refused_resume_leaves_the_run_as_it_was() {
    let sandbox = Sandbox::with_table();
    let (run, table) = (sandbox.json(QUICK_TRAIN), sandbox.read("table.csv"));
    sandbox.write("moved.csv", &table);
    sandbox.write("table.csv", table.replace(".5,", ".25,"));
    for (code, flags, expected) in [
        (EXIT_BAD_INPUT, "", "--set model.rounds=16"),
        (EXIT_BAD_INPUT, "--set model.rounds=7", "8 rounds already"),
        (EXIT_BAD_INPUT, "--set model.rounds=9 --set model.eta=1", "model.learning_rate cannot change"),
        (EXIT_BAD_INPUT, "--set model.rounds=9 --set eval.early_stopping=2", "can only be raised"),
        (EXIT_BAD_INPUT, "--set model.roudns=9", "The nearest is model.rounds"),
        (EXIT_BAD_INPUT, "--set model.rounds=9", "its data has changed"),
        (EXIT_BAD_INPUT, "--set model.rounds=9 --detach", "its data has changed"),
        (EXIT_UNAVAILABLE, "--set model.rounds=9 --device cuda", "cannot train on a GPU"),
    ] {
        let refusal = sandbox.refused(code, &format!("resume last {flags}"));
        assert!(refusal.contains(expected), "{flags}: {refusal}");
        let mut run_after_refusal = sandbox.json("show last");
        // Only the process id may differ.
        run_after_refusal["pid"] = run["pid"].clone();
        assert_eq!(run_after_refusal, run, "{flags}");
    }
    assert_eq!(sandbox.json("resume last --set model.rounds=9 --set data.path=moved.csv")["rounds"], 9);
}

#[test]
fn a_run_with_a_damaged_checkpoint_is_trained_again() {
    let sandbox = Sandbox::with_table();
    let uninterrupted = sandbox.json(&format!("{QUICK_TRAIN} --set model.rounds=12"));
    sandbox.ok(QUICK_TRAIN);
    let mut checkpoint = std::fs::read(sandbox.path("store/runs/0002/checkpoint.bin")).unwrap();
    *checkpoint.last_mut().unwrap() ^= 1;
    sandbox.write("store/runs/0002/checkpoint.bin", checkpoint);
    let resumed = sandbox.json("resume last --set model.rounds=12");
    assert_eq!(resumed["model_hash"], uninterrupted["model_hash"]);
    assert!(resumed["warnings"].to_string().contains("checkpoint was damaged"));
    sandbox.assert_complete_journal(&resumed);

    sandbox.write("store/runs/0002/checkpoint.bin", "{\"format\":2}\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "resume last --set model.rounds=13").contains("from a newer Hothouse"));
}

#[test]
fn a_crash_between_saving_the_model_and_the_checkpoint_loses_only_new_rounds() {
    let sandbox = Sandbox::with_table();
    let file = |name: &str| sandbox.path(&format!("store/runs/0001/{name}"));
    sandbox.ok(QUICK_TRAIN);
    let [model, checkpoint] = ["model.json", "checkpoint.bin"].map(|name| std::fs::read(file(name)).unwrap());
    sandbox.ok("resume last --set model.rounds=10");
    // Recreate the state at such a crash: `model.json` is new, but the checkpoint is the old one. The old model, which
    // that checkpoint needs, has been set aside as `checkpoint.model`.
    std::fs::write(file("checkpoint.model"), model).unwrap();
    std::fs::write(file("checkpoint.bin"), checkpoint).unwrap();
    let resumed = sandbox.json("resume last --set model.rounds=12");
    assert_same_results(&sandbox, &resumed, &sandbox.json(&format!("{QUICK_TRAIN} --set model.rounds=12")));
    assert!(!file("checkpoint.model").exists());
}
