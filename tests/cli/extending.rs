//! Extending a run (resuming it with more rounds) never replaces its best round with a worse one.

use crate::support::Sandbox;
use crate::trained_rows::{distinct_rows_csv, uniform};

const TRAIN_TREES: &str = "train table.csv --target y --set model.learning_rate=0.5";
const TRAIN_RECOMMENDER: &str = "train ratings.csv --user who --item what --value stars --set model.feedback=explicit \
                       --set model.factors=8 --set model.l2=0.1";

/// Both files are noisy, so that more rounds overfit.
fn sandbox_with_noisy_data() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", distinct_rows_csv(0..400));
    let rating = |row: usize| format!("u{},i{},{}\n", row / 20, row * 7 % 41, 1 + (5.0 * uniform(row, 0)) as u32);
    sandbox.write("ratings.csv", "who,what,stars\n".to_owned() + &(0..800).map(rating).collect::<String>());
    sandbox
}

#[test]
fn extending_past_an_early_stop_keeps_the_best_round() {
    for train_command in [TRAIN_TREES, TRAIN_RECOMMENDER] {
        let sandbox = sandbox_with_noisy_data();
        let stopped_early = sandbox.json(&format!("{train_command} --set eval.early_stopping=3"));
        assert_eq!(stopped_early["ending"], "early_stopping");
        let extended = sandbox.json("resume last --set model.rounds=40 --set eval.early_stopping=0");
        assert_eq!(extended["rounds"], 40);
        assert_eq!(extended["model_hash"], stopped_early["model_hash"]);
        assert_eq!(sandbox.json("replay last")["identical"], true);
    }
}

/// Early stopping with a huge patience never stops the run, but does keep its best round. The terminal interface
/// extends a run in this way.
#[test]
fn a_run_without_early_stopping_can_be_extended_and_keep_its_best_round() {
    for train_command in [TRAIN_TREES, TRAIN_RECOMMENDER] {
        let sandbox = sandbox_with_noisy_data();
        let keep_best_round_flags = "--set model.rounds=40 --set eval.early_stopping=10000000";
        let uninterrupted = sandbox.json(&format!("{train_command} {keep_best_round_flags}"));
        assert!(uninterrupted["best_round"].as_u64().unwrap() < 20);
        sandbox.ok(&format!("{train_command} --set model.rounds=20 --set eval.early_stopping=0"));
        let extended = sandbox.json(&format!("resume last {keep_best_round_flags}"));
        assert_eq!(extended["model_hash"], uninterrupted["model_hash"]);
        sandbox.assert_complete_journal(&extended);
    }
}
