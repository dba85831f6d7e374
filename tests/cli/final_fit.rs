//! The final fit: after validation, a recommender trains again on every row, and that model is the run's model.
//! The validation model is the model from before the final fit, which was trained without the held-out rows.

use std::ops::ControlFlow::{Break, Continue};

use hothouse::{Config, Recommender};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{EXIT_OK, EXIT_UNAVAILABLE, Sandbox, has_ended, stderr_of, worker_pid};

const TRAIN: &str = "train log.csv --user who --item what --device cpu";
/// The flags for each kind of model: implicit ALS, explicit ALS, BPR, SVD, nearest neighbours and the graph filter.
const MODEL_SETTINGS: [&str; 6] = [
    "--set model.factors=4 --set model.rounds=4",
    "--set model.factors=4 --set model.rounds=4 --value n --set model.feedback=explicit",
    "--set model.factors=4 --set model.rounds=10 --set model.kind=bpr",
    "--set model.kind=svd",
    "--set model.kind=neighbors",
    "--set model.kind=graph --set model.factors=4",
];
/// The number of rows in the `log.csv` that [`sandbox_with_purchases`] writes.
const ROW_COUNT: usize = 363;

/// Sixty users buy six items each, one a day. There are three more purchases: two of the item `late`, which come after
/// all the others, and one of the item `undated`, which has no date.
fn sandbox_with_purchases() -> Sandbox {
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

fn warns_of_validation_model(run: &Value) -> bool {
    run["warnings"].to_string().contains("uses its validation model")
}

#[test]
fn the_final_model_uses_every_row_and_keeps_the_validation_scores() {
    for settings in MODEL_SETTINGS {
        let sandbox = sandbox_with_purchases();
        let run = sandbox.json(&format!("{TRAIN} {settings}"));
        // `final` describes the final fit. It is absent from a run that has none.
        assert_eq!(run["final"], json!({ "rows": ROW_COUNT, "rounds": run["best_round"] }), "{settings}");
        // There are 30 ordinary items, `late` and `undated`.
        assert_eq!(run["items"], 32, "{settings}");
        assert!(!sandbox.json_array("similar 0001 --item late").is_empty(), "{settings}");
        assert!(sandbox.ok("show 0001").contains("363 rows"), "{settings}");
        assert!(!warns_of_validation_model(&run), "{settings}");

        let run_without_final_fit = sandbox.json(&format!("{TRAIN} {settings} --set model.final_fit=false"));
        assert_eq!(run_without_final_fit.get("final"), None, "{settings}");
        assert_ne!(run_without_final_fit["model_hash"], run["model_hash"], "{settings}");
        for key in ["metrics", "baseline", "rounds", "best_round", "rows", "pairs"] {
            assert_eq!(run_without_final_fit[key], run[key], "{settings}: {key}");
        }
        assert_eq!(sandbox.json("refit 0002")["model_hash"], run["model_hash"], "{settings}");
        assert_eq!(sandbox.json("replay 0001")["identical"], true, "{settings}");
    }
}

#[test]
fn a_run_that_holds_none_of_its_rows_out_has_no_final_fit() {
    let sandbox = sandbox_with_purchases();
    sandbox.write("later.csv", "who,what\nu0,i9\n");
    for setting in ["--set split.method=none", "--set data.valid=later.csv", "--preset plain"] {
        let run = sandbox.json(&format!("{TRAIN} {} {setting}", MODEL_SETTINGS[0]));
        assert_eq!(run.get("final"), None, "{setting}");
        assert!(!warns_of_validation_model(&run), "{setting}");
    }
}

#[test]
fn extending_a_run_repeats_the_final_fit_and_matches_an_uninterrupted_run() {
    // Only the first four kinds of model are extended: implicit and explicit ALS, BPR and SVD.
    for settings in &MODEL_SETTINGS[..4] {
        let sandbox = sandbox_with_purchases();
        let train = format!("{TRAIN} {settings} --set eval.early_stopping=0");
        sandbox.ok(&train);
        let resumed = sandbox.json("resume 0001 --set model.rounds=20");
        let uninterrupted = sandbox.json(&format!("{train} --set model.rounds=20"));
        assert_eq!(resumed["final"]["rounds"], 20, "{settings}");
        assert_eq!(resumed["model_hash"], uninterrupted["model_hash"], "{settings}");
        assert!(!resumed["warnings"].to_string().contains("checkpoint"), "{resumed:#}");
    }
}

/// The validation model trains on a hundredth of the user-item pairs, so the final fit takes most of the run's time,
/// and there is time to interrupt it.
#[test]
fn a_stop_or_a_kill_in_the_final_fit_leaves_the_validation_model() {
    let sandbox = Sandbox::new();
    let rows = (0..100_000).map(|row| format!("{},{}\n", row % 50, row / 50 + row % 50 * 20));
    sandbox.write("log.csv", "who,what\n".to_owned() + &String::from_iter(rows));
    let settings = "--set model.kind=bpr --set model.factors=4 --set model.rounds=500 --set split.valid=0.99 \
                    --set eval.early_stopping=0 --set eval.every=500";
    // `final_percent` is the progress of the final fit, and is present only until the final model is saved.
    let is_in_final_fit = |run: &Value| run["status"] == "running" && run["final_percent"].is_number();

    sandbox.ok(&format!("{TRAIN} {settings} --detach"));
    let running = sandbox.wait_for(is_in_final_fit);
    let stopped = sandbox.json("stop 0001");
    sandbox.ok("resume 0001 --detach");
    kill_process(worker_pid(&sandbox.wait_for(is_in_final_fit)), Signal::KILL).unwrap();
    let killed = sandbox.wait_for(has_ended);

    for (run, status) in [(stopped, "stopped"), (killed, "died")] {
        assert_eq!(run["status"], status);
        assert_eq!(run["model_hash"], running["model_hash"]);
        assert_eq!(run["metrics"], running["metrics"]);
        assert_eq!(run.get("final"), None);
        assert!(warns_of_validation_model(&run), "{run:#}");
    }
    let stderr = stderr_of(EXIT_OK, sandbox.command("recommend 0001 --user 1").output().unwrap());
    assert!(stderr.contains("hothouse resume 0001"), "{stderr}");
}

#[test]
fn a_kill_after_the_final_model_is_saved_but_before_it_is_recorded_loses_nothing() {
    let sandbox = sandbox_with_purchases();
    let finished = sandbox.json(&format!("{TRAIN} {}", MODEL_SETTINGS[0]));
    let mut interrupted_record = sandbox.json(&format!("{TRAIN} {} --set model.final_fit=false", MODEL_SETTINGS[0]));
    // Simulate the kill: run 1 keeps its final model, but gets run 2's record, edited to show a final fit under way.
    (interrupted_record["id"], interrupted_record["status"], interrupted_record["final_percent"]) =
        (json!("0001"), json!("running"), json!(100));
    sandbox.write("store/runs/0001/run.json", interrupted_record.to_string());
    assert_eq!(sandbox.ok("recommend 0001 --all"), sandbox.ok("recommend 0002 --all"));

    let resumed = sandbox.json("resume 0001");
    assert_eq!(resumed["model_hash"], finished["model_hash"]);
    assert_eq!(resumed["final"], finished["final"]);
    assert!(!warns_of_validation_model(&resumed), "{resumed:#}");
    sandbox.assert_complete_journal(&resumed);
}

#[test]
fn a_run_stopped_before_its_final_fit_warns_of_the_validation_model() {
    let sandbox = sandbox_with_purchases();
    sandbox
        .ok(&format!("{TRAIN} {} --set model.rounds=10000000 --set eval.early_stopping=0 --detach", MODEL_SETTINGS[0]));
    sandbox.wait_for(|run| run["rounds"].as_u64() > Some(0));
    let stopped = sandbox.json("stop 0001");
    assert_eq!(stopped.get("final"), None);
    assert!(warns_of_validation_model(&stopped), "{stopped:#}");
}

#[test]
fn a_sweep_makes_the_final_fit_only_for_its_winner() {
    let sandbox = sandbox_with_purchases();
    sandbox.write(
        "sweep.toml",
        "device = 'cpu'\n[data]\npath = 'log.csv'\nuser = 'who'\nitem = 'what'\nvalue = 'n'\n[model]\nrounds = 3\n\
         [sweep.values]\n'model.factors' = [3, 1]\n'data.value_transform' = ['log', 'binary']\n",
    );
    sandbox.ok("sweep sweep.toml");
    let winner = sandbox.json("show s001/best");
    assert_eq!(winner["final"]["rows"], ROW_COUNT);
    for trial in sandbox.json_array("runs") {
        let id = trial["id"].as_str().unwrap();
        assert_eq!(trial.get("final").is_some(), trial["id"] == winner["id"]);
        assert_eq!(sandbox.json(&format!("replay {id}"))["identical"], true);
    }
}

#[test]
fn the_memory_plan_includes_the_final_fit() {
    let sandbox = sandbox_with_purchases();
    let flags = "log.csv --user who --item what --device cpu --set model.factors=4 --set eval.early_stopping=0 \
                 --set split.valid=0.8";
    let predicted_bytes =
        |extra_flags: &str| sandbox.json(&format!("plan {flags} {extra_flags}"))["predicted_bytes"].as_u64().unwrap();
    let (bytes_with_final_fit, bytes_without_final_fit) =
        (predicted_bytes(""), predicted_bytes("--set model.final_fit=false"));
    assert!(bytes_with_final_fit > bytes_without_final_fit);
    let message =
        sandbox.refused(EXIT_UNAVAILABLE, &format!("train {flags} --set memory.budget={bytes_without_final_fit}"));
    assert!(message.contains("model.final_fit = false"), "{message}");
    assert_eq!(sandbox.json("runs"), json!([]));
    assert_eq!(
        sandbox.json(&format!("train {flags} --set memory.budget={bytes_with_final_fit}"))["memory"]["peak_bytes"],
        bytes_with_final_fit
    );
}

#[test]
fn the_library_makes_the_same_final_fit_unless_it_is_stopped() {
    let sandbox = sandbox_with_purchases();
    let config = Config::new(sandbox.path("log.csv")).set("data.user", "who").set("data.item", "what");
    let config = config.set("device", "cpu").set("data.value", "n").set("model.factors", 4);
    for feedback in ["implicit", "explicit"] {
        let (recommender, report) =
            Recommender::train(&config.clone().set("model.feedback", feedback), |_| Continue(())).unwrap();
        let run = sandbox.json(&format!("{TRAIN} --value n --set model.factors=4 --set model.feedback={feedback}"));
        assert_eq!(run["model_hash"], recommender.model_hash(), "{feedback}");
        assert_eq!(report.final_rows, Some(ROW_COUNT as u64));
    }
    // The progress callback stops training at once, so the model has not seen the held-out item `late`.
    let (stopped, report) = Recommender::train(&config, |_| Break(())).unwrap();
    assert!(!stopped.has_item("late"));
    assert!(report.warnings.concat().contains("validation model"));
}
