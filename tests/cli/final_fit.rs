//! After validating, a run on a log trains on every row and serves that model.

use std::ops::ControlFlow::{Break, Continue};

use hothouse::{Config, Recommender};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Sandbox, has_ended, said, worker};

const TRAIN: &str = "train log.csv --user who --item what --device cpu";
const KINDS: [&str; 6] = [
    "--set model.factors=4 --set model.rounds=4",
    "--set model.factors=4 --set model.rounds=4 --value n --set model.feedback=explicit",
    "--set model.factors=4 --set model.rounds=10 --set model.kind=bpr",
    "--set model.kind=svd",
    "--set model.kind=neighbors",
    "--set model.kind=graph --set model.factors=4",
];
const ROWS: usize = 363;

/// Sixty users buy six items each, one a day. The item `late` comes out on the last day, and one row has no day.
fn shop() -> Sandbox {
    let rows = (0..360).map(|row| {
        let (user, day) = (row / 6, row % 6);
        format!("u{user},i{},{},{day}\n", user % 3 * 10 + (user / 3 + day) % 10, 1 + (user + day) % 4)
    });
    let sandbox = Sandbox::new();
    sandbox.write(
        "log.csv",
        "who,what,n,date\nu0,late,1,9\nu3,late,1,9\nu1,undated,1,\n".to_owned() + &String::from_iter(rows),
    );
    sandbox
}

fn says_validation_model(run: &Value) -> bool {
    run["warnings"].to_string().contains("uses its validation model")
}

#[test]
fn the_served_model_has_every_row_and_the_scores_are_those_of_validation() {
    for settings in KINDS {
        let sandbox = shop();
        let run = sandbox.json(&format!("{TRAIN} {settings}"));
        assert_eq!(run["final"], json!({ "rows": ROWS, "rounds": run["best_round"] }), "{settings}");
        assert_eq!(run["items"], 32, "{settings}");
        assert!(!sandbox.list("similar 0001 --item late").is_empty(), "{settings}");
        assert!(sandbox.ok("show 0001").contains("363 rows"), "{settings}");
        assert!(!says_validation_model(&run), "{settings}");

        let validated = sandbox.json(&format!("{TRAIN} {settings} --set model.final_fit=false"));
        assert_eq!(validated.get("final"), None, "{settings}");
        assert_ne!(validated["model_hash"], run["model_hash"], "{settings}");
        for key in ["metrics", "baseline", "rounds", "best_round", "rows", "pairs"] {
            assert_eq!(validated[key], run[key], "{settings}: {key}");
        }
        assert_eq!(sandbox.json("refit 0002")["model_hash"], run["model_hash"], "{settings}");
        assert_eq!(sandbox.json("replay 0001")["identical"], true, "{settings}");
    }
}

#[test]
fn a_run_that_holds_none_of_its_rows_out_has_no_final_fit() {
    let sandbox = shop();
    sandbox.write("later.csv", "who,what\nu0,i9\n");
    for setting in ["--set split.method=none", "--set data.valid=later.csv", "--preset plain"] {
        let run = sandbox.json(&format!("{TRAIN} {} {setting}", KINDS[0]));
        assert_eq!(run.get("final"), None, "{setting}");
        assert!(!says_validation_model(&run), "{setting}");
    }
}

#[test]
fn an_extended_run_repeats_the_final_fit_and_equals_an_unbroken_one() {
    for settings in &KINDS[..4] {
        let sandbox = shop();
        let train = format!("{TRAIN} {settings} --set eval.early_stopping=0");
        sandbox.ok(&train);
        let resumed = sandbox.json("resume 0001 --set model.rounds=20");
        let unbroken = sandbox.json(&format!("{train} --set model.rounds=20"));
        assert_eq!(resumed["final"]["rounds"], 20, "{settings}");
        assert_eq!(resumed["model_hash"], unbroken["model_hash"], "{settings}");
        assert!(!resumed["warnings"].to_string().contains("checkpoint"), "{resumed:#}");
    }
}

/// Validation trains on a hundredth of the pairs, so the final fit takes far longer than all before it.
#[test]
fn a_stop_or_a_kill_in_the_final_fit_leaves_the_validation_model() {
    let sandbox = Sandbox::new();
    let rows = (0..100_000).map(|row| format!("{},{}\n", row % 50, row / 50 + row % 50 * 20));
    sandbox.write("log.csv", "who,what\n".to_owned() + &String::from_iter(rows));
    let settings = "--set model.kind=bpr --set model.factors=4 --set model.rounds=500 --set split.valid=0.99 \
                    --set eval.early_stopping=0 --set eval.every=500";
    let is_in_final_fit = |run: &Value| run["status"] == "running" && run["final_percent"].is_number();

    sandbox.ok(&format!("{TRAIN} {settings} --detach"));
    let running = sandbox.wait_for(is_in_final_fit);
    let stopped = sandbox.json("stop 0001");
    sandbox.ok("resume 0001 --detach");
    kill_process(worker(&sandbox.wait_for(is_in_final_fit)), Signal::KILL).unwrap();
    let killed = sandbox.wait_for(has_ended);

    for (run, status) in [(stopped, "stopped"), (killed, "died")] {
        assert_eq!(run["status"], status);
        assert_eq!(run["model_hash"], running["model_hash"]);
        assert_eq!(run["metrics"], running["metrics"]);
        assert_eq!(run.get("final"), None);
        assert!(says_validation_model(&run), "{run:#}");
    }
    let told = said(0, sandbox.command("recommend 0001 --user 1").output().unwrap());
    assert!(told.contains("hothouse resume 0001"), "{told}");
}

#[test]
fn a_kill_between_the_final_model_and_its_record_loses_nothing() {
    let sandbox = shop();
    let finished = sandbox.json(&format!("{TRAIN} {}", KINDS[0]));
    let mut interrupted = sandbox.json(&format!("{TRAIN} {} --set model.final_fit=false", KINDS[0]));
    (interrupted["id"], interrupted["status"], interrupted["final_percent"]) =
        (json!("0001"), json!("running"), json!(100));
    sandbox.write("store/runs/0001/run.json", interrupted.to_string());
    assert_eq!(sandbox.ok("recommend 0001 --all"), sandbox.ok("recommend 0002 --all"));

    let resumed = sandbox.json("resume 0001");
    assert_eq!(resumed["model_hash"], finished["model_hash"]);
    assert_eq!(resumed["final"], finished["final"]);
    assert!(!says_validation_model(&resumed), "{resumed:#}");
    sandbox.assert_whole_journal(&resumed);
}

#[test]
fn a_run_that_is_stopped_while_it_validates_says_that_it_serves_the_validation_model() {
    let sandbox = shop();
    sandbox.ok(&format!("{TRAIN} {} --set model.rounds=10000000 --set eval.early_stopping=0 --detach", KINDS[0]));
    sandbox.wait_for(|run| run["rounds"].as_u64() > Some(0));
    let stopped = sandbox.json("stop 0001");
    assert_eq!(stopped.get("final"), None);
    assert!(says_validation_model(&stopped), "{stopped:#}");
}

#[test]
fn a_sweep_makes_the_final_fit_only_for_its_winner() {
    let sandbox = shop();
    sandbox.write(
        "sweep.toml",
        "device = 'cpu'\n[data]\npath = 'log.csv'\nuser = 'who'\nitem = 'what'\nvalue = 'n'\n[model]\nrounds = 3\n\
         [sweep.values]\n'model.factors' = [3, 1]\n'data.value_transform' = ['log', 'binary']\n",
    );
    sandbox.ok("sweep sweep.toml");
    let winner = sandbox.json("show s001/best");
    assert_eq!(winner["final"]["rows"], ROWS);
    for trial in sandbox.list("runs") {
        let id = trial["id"].as_str().unwrap();
        assert_eq!(trial.get("final").is_some(), trial["id"] == winner["id"]);
        assert_eq!(sandbox.json(&format!("replay {id}"))["identical"], true);
    }
}

#[test]
fn the_plan_covers_the_final_fit_and_a_run_with_no_room_for_it_is_refused_at_once() {
    let sandbox = shop();
    let flags = "log.csv --user who --item what --device cpu --set model.factors=4 --set eval.early_stopping=0 \
                 --set split.valid=0.8";
    let predicted = |more: &str| sandbox.json(&format!("plan {flags} {more}"))["predicted_bytes"].as_u64().unwrap();
    let (both, validation) = (predicted(""), predicted("--set model.final_fit=false"));
    assert!(both > validation);
    let message = sandbox.refused(3, &format!("train {flags} --set memory.budget={validation}"));
    assert!(message.contains("model.final_fit = false"), "{message}");
    assert_eq!(sandbox.json("runs"), json!([]));
    assert_eq!(sandbox.json(&format!("train {flags} --set memory.budget={both}"))["memory"]["peak_bytes"], both);
}

#[test]
fn the_library_makes_the_commands_final_fit_unless_it_is_stopped() {
    let sandbox = shop();
    let config = Config::new(sandbox.path("log.csv")).set("data.user", "who").set("data.item", "what");
    let config = config.set("device", "cpu").set("data.value", "n").set("model.factors", 4);
    for feedback in ["implicit", "explicit"] {
        let (recommender, report) =
            Recommender::train(&config.clone().set("model.feedback", feedback), |_| Continue(())).unwrap();
        let run = sandbox.json(&format!("{TRAIN} --value n --set model.factors=4 --set model.feedback={feedback}"));
        assert_eq!(run["model_hash"], recommender.model_hash(), "{feedback}");
        assert_eq!(report.final_rows, Some(ROWS as u64));
    }
    let (stopped, report) = Recommender::train(&config, |_| Break(())).unwrap();
    assert!(!stopped.has_item("late"));
    assert!(report.warnings.concat().contains("validation model"));
}
