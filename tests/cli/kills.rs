//! Sends `kill -9` at random moments to short commands that change the store, and to each stage of longer runs. No
//! finished work may be lost, and a resumed run must give the same model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::{EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit};

const ALS: &str = "train log.csv --user who --item what --device cpu --set model.rounds=3 --set model.factors=4";
const SWEEP: &str = "sweep table.csv --target y --device cpu --set model.rounds=3 --over model.max_depth=1,2";
const TUNE: &str = "tune table.csv --target high --device cpu --set data.drop=y --set split.folds=2 \
                    --set eval.early_stopping=0 --trials 30";

/// How long the rounds before the final fit should take in a [`LongRun`]. This is long enough for several checkpoints.
const ROUNDS_STAGE_SECONDS: f64 = 1.0;
/// How long a whole `tune` search should take. This is long enough for a kill after each of several trials.
const SEARCH_STAGE_SECONDS: f64 = 4.0;
/// A run has usually written a checkpoint this long after its first round.
const TIME_TO_CHECKPOINT: Duration = Duration::from_millis(300);
const SHORT_COMMAND_COUNT: usize = 6;

fn random_time_within(limit: Duration, random: &mut TestRng) -> Duration {
    limit.mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX))
}

/// Returns the command line with this index, which is below `SHORT_COMMAND_COUNT`. If the command changes or deletes a
/// run, this first trains a run named `spare` for it to act on.
fn short_command(sandbox: &Sandbox, index: usize) -> String {
    let with_new_spare_run = |line: &str| {
        let spare = sandbox.json(&format!("{QUICK_TRAIN} --set name=spare"));
        line.replace("RUN", spare["id"].as_str().unwrap())
    };
    match index {
        0 => QUICK_TRAIN.to_owned(),
        1 => ALS.to_owned(),
        2 => SWEEP.to_owned(),
        3 => with_new_spare_run("resume RUN --set model.rounds=12"),
        4 => with_new_spare_run("rm RUN"),
        _ => "export 0001 --format model -o exported.json".to_owned(),
    }
}

/// A key that is equal for runs that must have the same model. `values` holds a sweep trial's swept settings.
fn model_key(run: &Value) -> String {
    format!("{} {} {}", run["kind"], run["max_rounds"], run["values"])
}

fn hidden_files(folder: &Path) -> Vec<String> {
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with('.')).collect()
}

/// Kills `kill_count` short commands at random times, and checks that no finished work is lost.
fn kill_short_commands(kill_count: usize) {
    let sandbox = Sandbox::with_table();
    sandbox.write("log.csv", Sandbox::with_log().read("log.csv"));
    let time_command = |index| {
        let (line, start_time) = (short_command(&sandbox, index), Instant::now());
        sandbox.ok(&line);
        start_time.elapsed()
    };
    let mut estimated_durations: Vec<Duration> = (0..SHORT_COMMAND_COUNT).map(time_command).collect();
    let expected_hashes =
        BTreeMap::from_iter(sandbox.json_array("runs").iter().map(|run| (model_key(run), run["model_hash"].clone())));
    let (exported_model, mut finished_runs) = (sandbox.read("exported.json"), Vec::<Value>::new());

    let (mut random, mut killed_count) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[11; 32]), 0);
    while killed_count < kill_count {
        let index = killed_count % estimated_durations.len();
        let line = short_command(&sandbox, index);
        let mut child = sandbox.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let delay = random_time_within(estimated_durations[index], &mut random);
        std::thread::sleep(delay);
        child.kill().unwrap();
        // A killed command has no exit code. A command that had already ended must have succeeded. It does not count as
        // a kill, and its estimated duration is lowered to `delay`.
        match child.wait().unwrap().code() {
            None => killed_count += 1,
            Some(code) => {
                estimated_durations[index] =
                    Some(delay).filter(|_| code == 0).unwrap_or_else(|| panic!("{line}: {code}"))
            }
        }

        let listing = expect_exit(EXIT_OK, sandbox.command("runs --json").output().unwrap());
        assert_eq!(String::from_utf8_lossy(&listing.stderr), "", "after {line}");
        let runs: Vec<Value> = serde_json::from_slice(&listing.stdout).unwrap();
        assert!(finished_runs.iter().all(|run| runs.contains(run)), "{line} lost a finished run");
        // Later commands may change a spare run or a sweep's trial, so those runs are not tracked.
        let must_be_kept =
            |run: &Value| run["status"] == "finished" && run["name"] != "spare" && run["sweep"].is_null();
        finished_runs = runs.into_iter().filter(must_be_kept).collect();
        assert_eq!(sandbox.read("exported.json"), exported_model);
    }

    let list_dead = |subcommand: &str| {
        sandbox.json_array(subcommand).into_iter().filter(|run_or_sweep| run_or_sweep["status"] == "died")
    };
    let id = |run_or_sweep: &Value| run_or_sweep["id"].as_str().unwrap().to_owned();
    list_dead("sweeps").for_each(|sweep| drop(sandbox.ok(&format!("resume {}", id(&sweep)))));
    list_dead("runs").for_each(|run| drop(sandbox.ok(&format!("resume {}", id(&run)))));
    for run in sandbox.json_array("runs") {
        assert!(run["status"] == "finished" && run["model_hash"] == expected_hashes[&model_key(&run)], "{run:#}");
        // This reads all of the model, and checks it against its hash.
        sandbox.ok(&format!("export {0} --format model -o check-{0}", id(&run)));
        sandbox.assert_complete_journal(&run);
        let config = sandbox.read(&format!("store/runs/{}/config.toml", id(&run)));
        assert!(config.contains(&format!("\nrounds = {}\n", run["max_rounds"])), "{config}");
    }
    sandbox.ok(SWEEP);
    // Folders are hidden while they are being made or deleted. Starting a sweep has cleared the ones that the killed
    // commands left behind, so both lists are empty.
    assert_eq!(["store/runs", "store/sweeps"].map(|subfolder| hidden_files(&sandbox.path(subfolder))), [[""; 0]; 2]);
}

/// The stages of a [`LongRun`], in order. A stage counts as reached only after the run's first checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The training rounds that come before the final fit.
    Rounds,
    /// The trials of `tune`.
    Search,
    /// The fit that follows validation, and includes the validation rows.
    FinalFit,
}

/// A run that is killed and resumed many times.
struct LongRun {
    command_line: String,
    /// For each kill, the stage that the run must reach before it is killed.
    target_stages: Vec<Stage>,
    /// The hash of the model that the run gives when it is not interrupted.
    model_hash: Value,
}

impl LongRun {
    fn new(sandbox: &Sandbox, command_line: String, kills_per_stage: [(Stage, usize); 2]) -> Self {
        let target_stages =
            kills_per_stage.into_iter().flat_map(|(stage, count)| std::iter::repeat_n(stage, count)).collect();
        Self { model_hash: sandbox.json(&command_line)["model_hash"].clone(), command_line, target_stages }
    }

    /// Gives a `train` command enough rounds to last for several checkpoints on this machine.
    fn training(sandbox: &Sandbox, line: &str) -> Self {
        let with_rounds = |rounds: f64| format!("{line} --set eval.early_stopping=0 --set model.rounds={rounds:.0}");
        let seconds = sandbox.json(&with_rounds(50.0))["seconds"].clone();
        let seconds_per_round = (seconds["train"].as_f64().unwrap() + seconds["evaluate"].as_f64().unwrap()) / 50.0;
        let line = with_rounds((ROUNDS_STAGE_SECONDS / seconds_per_round).max(50.0));
        Self::new(sandbox, line, [(Stage::Rounds, 15), (Stage::FinalFit, 3)])
    }

    /// Gives a `tune` command enough rounds for its search to last for several kills on this machine.
    fn tuning(sandbox: &Sandbox) -> Self {
        let with_rounds = |rounds: f64| format!("{TUNE} --set model.rounds={rounds:.0}");
        let seconds_per_round = sandbox.json(&with_rounds(40.0))["seconds"]["train"].as_f64().unwrap() / 40.0;
        let line = with_rounds((SEARCH_STAGE_SECONDS / seconds_per_round).max(40.0));
        Self::new(sandbox, line, [(Stage::Search, 12), (Stage::FinalFit, 2)])
    }
}

/// Reads the files in a run's folder directly, which is much faster than running `hothouse show`.
struct RunFolder<'a> {
    sandbox: &'a Sandbox,
    id: String,
}

impl RunFolder<'_> {
    /// Returns the complete lines of a file. Bytes that are not UTF-8 are replaced.
    fn lines(&self, name: &str) -> Vec<String> {
        let bytes = std::fs::read(self.sandbox.path(&format!("store/runs/{}/{name}", self.id))).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(str::to_owned).collect()
    }

    fn record(&self) -> Value {
        let bytes = std::fs::read(self.sandbox.path(&format!("store/runs/{}/run.json", self.id)));
        bytes.map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap())
    }

    /// Returns the last round in the run's checkpoint, or `None` if there is no checkpoint yet.
    fn checkpoint_round(&self) -> Option<u64> {
        let header: Value = serde_json::from_str(self.lines("checkpoint.bin").first()?).unwrap();
        Some(header["position"]["last"]["round"].as_u64().unwrap())
    }

    /// Returns the stage that the run has reached. It is `FinalFit` only if this `worker`, rather than an earlier one
    /// that was killed, has reached the final fit.
    fn stage(&self, worker: &Child) -> Option<Stage> {
        let record = self.record();
        // `resuming` is set until a resumed run begins a round, and `final_percent` is the progress of the final fit.
        let is_training = record["pid"] == worker.id() && record["resuming"].is_null();
        if is_training && record["final_percent"].is_number() {
            Some(Stage::FinalFit)
        } else if !self.lines("trials.jsonl").is_empty() {
            Some(Stage::Search)
        } else {
            self.sandbox.path(&format!("store/runs/{}/checkpoint.bin", self.id)).exists().then_some(Stage::Rounds)
        }
    }
}

/// Starts a run, kills and resumes it once for each target stage, and lets it finish. Returns the stage of each kill.
fn kill_long_run(sandbox: &Sandbox, run: &LongRun, random: &mut TestRng) -> Vec<Stage> {
    let start_time = Instant::now();
    let finished_runs = sandbox.json_array("runs");
    // Each kill comes after a random delay, which should cover a resumed run's start-up and its first checkpoint.
    // Start-up takes about twice as long as listing the runs has just taken.
    let max_delay = 2 * start_time.elapsed().min(TIME_TO_CHECKPOINT) + TIME_TO_CHECKPOINT;
    let folder = RunFolder { sandbox, id: format!("{:04}", finished_runs.len() + 1) };
    let resume = format!("resume {}", folder.id);

    let mut kill_stages = Vec::new();
    for &target_stage in &run.target_stages {
        let line = if kill_stages.is_empty() { &run.command_line } else { &resume };
        let (checkpoint_round_before, trials_before) = (folder.checkpoint_round(), folder.lines("trials.jsonl"));
        let mut command = sandbox.command(line);
        command.env("HOTHOUSE_CHECKPOINT_SECONDS", "0").stdout(Stdio::null()).stderr(Stdio::null());
        let mut worker = command.spawn().unwrap();
        while folder.stage(&worker) < Some(target_stage) && worker.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
        // The final fit may be brief.
        let max_delay = if target_stage == Stage::FinalFit { max_delay / 8 } else { max_delay };
        std::thread::sleep(random_time_within(max_delay, random));
        worker.kill().unwrap();
        let code = worker.wait().unwrap().code();
        assert!(matches!(code, None | Some(0)), "{line}: {code:?}");
        if folder.record()["status"] == "finished" {
            break;
        }

        let stage = folder.stage(&worker).unwrap();
        assert!(folder.checkpoint_round() >= checkpoint_round_before, "{line} lost rounds that were in its checkpoint");
        let trials = folder.lines("trials.jsonl");
        let lost_trials = Vec::from_iter(trials_before.iter().filter(|trial| !trials.contains(trial)));
        assert!(lost_trials.is_empty(), "{line} lost {} finished trials, after {kill_stages:?}", lost_trials.len());
        if stage == Stage::FinalFit {
            // The model from before the final fit must have survived. Exporting it checks it against its hash.
            sandbox.ok(&format!("export {0} --format model -o check-{0}-{1}", folder.id, kill_stages.len()));
        }
        kill_stages.push(stage);
    }

    if folder.record()["status"] != "finished" {
        sandbox.ok(&resume);
    }
    let runs = sandbox.json_array("runs");
    let (resumed, earlier_runs) = runs.split_last().unwrap();
    assert_eq!(earlier_runs, finished_runs);
    assert!(resumed["status"] == "finished" && resumed["model_hash"] == run.model_hash, "{kill_stages:?}\n{resumed:#}");
    sandbox.ok(&format!("export {0} --format model -o check-{0}", folder.id));
    sandbox.assert_complete_journal(resumed);
    kill_stages
}

/// Repeats a long run until it has been killed at least `kill_count` times, and at least twice in each of its stages.
fn kill_repeatedly(sandbox: &Sandbox, run: &LongRun, kill_count: usize) {
    let (mut random, mut kill_stages) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[12; 32]), Vec::new());
    let kills_in_stage =
        |kill_stages: &[Stage], stage: &Stage| kill_stages.iter().filter(|&kill_stage| kill_stage == stage).count();
    let covers_every_stage =
        |kill_stages: &[Stage]| run.target_stages.iter().all(|stage| kills_in_stage(kill_stages, stage) >= 2);
    // A kill can miss a brief stage, so runs are repeated until each stage is covered. The limit keeps runs that always
    // finish before their kill from hanging the test.
    for _ in 0..kill_count {
        if kill_stages.len() < kill_count || !covers_every_stage(&kill_stages) {
            kill_stages.extend(kill_long_run(sandbox, run, &mut random));
        }
    }
    assert!(kill_stages.len() >= kill_count, "too few kills came after the run's first checkpoint");
    assert!(covers_every_stage(&kill_stages), "{kill_stages:?}");
    for stage in BTreeSet::from_iter(&run.target_stages) {
        println!("{} kills in {stage:?}", kills_in_stage(&kill_stages, stage));
    }
}

#[test]
fn a_few_kills_lose_nothing_that_was_finished() {
    kill_short_commands(12);
}

/// Together these tests make at least 200 kills: 60 of short commands, and the rest after a run's first checkpoint.
mod two_hundred_kills {
    use super::*;

    #[test]
    #[ignore = "slow; .ci/run runs it"]
    fn short_commands_lose_nothing_that_was_finished() {
        kill_short_commands(60);
    }

    #[test]
    #[ignore = "slow; .ci/run runs it"]
    fn trees_resume_to_the_same_model() {
        let sandbox = Sandbox::with_table().with_real_defaults();
        kill_repeatedly(&sandbox, &LongRun::training(&sandbox, &format!("{QUICK_TRAIN} --set split.folds=0")), 54);
    }

    #[test]
    #[ignore = "slow; .ci/run runs it"]
    fn als_resumes_to_the_same_model() {
        let sandbox = Sandbox::with_log();
        kill_repeatedly(&sandbox, &LongRun::training(&sandbox, &format!("{ALS} --set model.kind=als")), 44);
    }

    #[test]
    #[ignore = "slow; .ci/run runs it"]
    fn tune_resumes_to_the_same_model() {
        let sandbox = Sandbox::with_table().with_real_defaults();
        kill_repeatedly(&sandbox, &LongRun::tuning(&sandbox), 42);
    }
}

#[test]
fn half_made_and_half_deleted_folders_are_cleared_without_following_links() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    // This command waits for its standard input, and meanwhile holds a draft: a hidden run folder that is being
    // created.
    let mut stdin_reader = sandbox.command("train - --target y").stdin(Stdio::piped()).spawn().unwrap();
    while hidden_files(&sandbox.path("store/runs")).is_empty() {
        assert!(stdin_reader.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(sandbox.json(QUICK_TRAIN)["id"], "0002");
    assert_eq!(hidden_files(&sandbox.path("store/runs")).len(), 1, "a living process keeps its draft");
    stdin_reader.kill().and_then(|()| stdin_reader.wait()).unwrap();

    // Leave a half-deleted run folder, and two links whose names look like those of leftover folders.
    std::fs::rename(sandbox.path("store/runs/0002"), sandbox.path("store/runs/.deleted-0002")).unwrap();
    sandbox.write("mine/precious", "kept");
    let links = [".deleted-0001", ".draft-link"].map(|name| sandbox.path("store/runs").join(name));
    links.iter().for_each(|link| std::os::unix::fs::symlink(sandbox.path("mine"), link).unwrap());
    assert_eq!(sandbox.json(QUICK_TRAIN)["id"], "0003");
    // Only the two links remain, and the folder that they point to is untouched.
    assert_eq!((hidden_files(&sandbox.path("store/runs")).len(), sandbox.read("mine/precious")), (2, "kept".into()));
}
