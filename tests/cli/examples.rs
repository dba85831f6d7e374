//! Every config in `configs/` trains, and learns something.

use crate::support::{Sandbox, in_repository, json_of};

#[test]
fn every_example_beats_its_baseline() {
    let sandbox = Sandbox::new();
    let examples: Vec<_> = in_repository("configs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let run = json_of(0, sandbox.command("train --json --set model.rounds=5").arg(&example).output().unwrap());
        let loss = ["rmse", "logloss"].into_iter().find(|loss| run["baseline"][loss].is_number()).unwrap();
        let (score, baseline) = (run["metrics"]["valid"][loss].as_f64(), run["baseline"][loss].as_f64());
        assert!(score.unwrap() < baseline.unwrap(), "{example:?}: {run:#}");
    }
}
