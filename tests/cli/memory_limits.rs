//! Tests training under `ulimit`, and under a cgroup's memory limit. The cgroup is a mock: `node.c`, a library in this
//! folder that is loaded with `LD_PRELOAD`, redirects the process to files that the test writes.

use std::process::{Command, Stdio};

use crate::shared_machines::{on_node, with_mock_cluster};
use crate::support::{ENDLESS_TRAIN, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, has_trained, json_of, stderr_of};

/// Arguments that make every round grow a tree with about one leaf for each row.
const DEEP_TREES: &str = "table.csv --target y --device cpu --preset plain --set model.max_depth=0 --set model.l2=0 \
                    --set model.min_child_weight=0 --set model.learning_rate=0.0001 --set eval.early_stopping=0";

fn under_ulimit(sandbox: &Sandbox, resource_flag: &str, mebibytes: u64, line: &str) -> Command {
    let script = format!("ulimit {resource_flag} {} && exec \"$@\"", mebibytes << 10);
    let mut command = sandbox.command_via(&["sh", "-c", &script, "sh"], line);
    command.envs([("RAYON_NUM_THREADS", "2"), ("POLARS_MAX_THREADS", "2")]);
    command
}

/// Builds the command for `line` as a task of a mock Slurm job. The job's memory limit is `mebibytes`, and 8 MiB are
/// already in use. `NODE_PROC` names the folder that the process reads in place of `/proc/self`.
fn in_slurm_job(sandbox: &Sandbox, mebibytes: u64, line: &str) -> Command {
    sandbox.write("proc/cgroup", "0::/job/step/task\n");
    sandbox
        .write("proc/mountinfo", format!("1 0 0:1 / {} rw - cgroup2 cgroup2 rw\n", sandbox.path("cgroup").display()));
    sandbox.write("cgroup/job/memory.max", (mebibytes << 20).to_string());
    sandbox.write("cgroup/job/memory.current", (8 << 20).to_string());
    let mut command = on_node(sandbox, "node", line);
    command.env("NODE_PROC", sandbox.path("proc"));
    command
}

#[test]
fn the_plan_sees_the_limits_of_its_own_process() {
    let (sandbox, plan_line) = (with_mock_cluster(), "plan table.csv --target y --device cpu --json");
    let available_bytes =
        |mut command: Command| json_of(EXIT_OK, command.output().unwrap())["host_available_bytes"].as_u64().unwrap();
    assert_eq!(available_bytes(in_slurm_job(&sandbox, 200, plan_line)), 192 << 20);
    assert!(available_bytes(under_ulimit(&sandbox, "-d", 200, plan_line)) < 200 << 20);
    assert!(available_bytes(under_ulimit(&sandbox, "-v", 900, plan_line)) < 900 << 20);
}

#[test]
fn the_plan_allows_for_the_trees_of_every_round() {
    let sandbox = Sandbox::with_table();
    let planned_bytes = |rounds| {
        sandbox.json(&format!("plan {DEEP_TREES} --set model.rounds={rounds}"))["host_bytes"].as_u64().unwrap()
    };
    sandbox.ok(&format!("train {DEEP_TREES} --set model.rounds=11"));
    // The plan must allow twice the file's size for 11 more rounds, because while a model is loaded, both its JSON text
    // and its trees are in memory. `host_bytes` is the plan's bound on the process's resident memory.
    let model_bytes = sandbox.read("store/runs/0001/model.json").len() as u64;
    assert!(planned_bytes(12) - planned_bytes(1) > 2 * model_bytes);
}

#[test]
fn the_plan_of_a_small_table_is_small_when_the_rounds_are_unlimited() {
    let plan = Sandbox::with_table().with_real_defaults().json("plan table.csv --target y --device cpu");
    assert!(plan["host_bytes"].as_u64().unwrap() < 4 << 30, "{plan:#}");
}

#[test]
fn the_plan_says_how_many_automatic_rounds_it_allows_for() {
    let (sandbox, line) = (Sandbox::with_table().with_real_defaults(), "plan table.csv --target y --device cpu");
    let plan = sandbox.json(line);
    // When `model.rounds` is automatic, only early stopping ends the run. `host_rounds` is then the number of rounds
    // that the estimate `host_bytes` assumes.
    let [bytes, rounds, bytes_per_round] =
        ["host_bytes", "host_rounds", "host_bytes_per_round"].map(|field| plan[field].as_u64().unwrap());
    // With automatic rounds, the final fit averages five models with different seeds. Setting `model.rounds` changes
    // that default to one, so this plan asks for five.
    let fixed_rounds_plan =
        sandbox.json(&format!("{line} --set model.final_seeds=5 --set model.rounds={}", rounds + 1000));
    assert_eq!(fixed_rounds_plan["host_bytes"], bytes + 1000 * bytes_per_round);
    assert!(fixed_rounds_plan["host_rounds"].is_null());
}

#[test]
fn the_plan_allows_for_the_trees_of_folds_seeds_and_ensemble_members() {
    let sandbox = Sandbox::with_table();
    let planned_bytes = |settings: &str| {
        let line = format!("plan {DEEP_TREES} --set model.rounds=1000 --set model.final_fit=true {settings}");
        sandbox.json(&line)["host_bytes"].as_u64().unwrap()
    };
    sandbox.ok(&format!("train {DEEP_TREES} --set model.rounds=10"));
    // This scales the size of the 10-round model to the 1,000 rounds of the plan.
    let model_bytes = 100 * sandbox.read("store/runs/0001/model.json").len() as u64;
    // `tune.members` lists the models of an ensemble that `tune` chose. This one has one member, trained with three
    // seeds.
    let ensemble_flag = "--set tune.members=[{trial=1,weight=1,rounds=1000,final_rounds=1000,seeds=3}]";
    assert!(planned_bytes("--set split.folds=5") > planned_bytes("") + model_bytes);
    assert!(planned_bytes("--set model.final_seeds=3") > planned_bytes("") + 2 * model_bytes);
    assert!(planned_bytes(ensemble_flag) > planned_bytes("") + 3 * model_bytes);
}

#[test]
fn running_out_of_host_memory_stops_the_run_with_a_resumable_model() {
    let sandbox = Sandbox::with_table();
    let mut training = under_ulimit(&sandbox, "-d", 72, &format!("train {DEEP_TREES} --set model.rounds=100000"));
    let message = stderr_of(EXIT_UNAVAILABLE, training.output().unwrap());
    assert!(message.contains("ulimit -d leaves") && message.contains("Its model is kept"), "{message}");
    let stopped = sandbox.json("show 1");
    assert_eq!(stopped["status"], "stopped");
    assert_eq!(sandbox.ok("predict 1 table.csv").lines().count(), 401);
    let rounds = stopped["rounds"].as_u64().unwrap() + 1;
    assert_eq!(sandbox.json(&format!("resume 1 --set model.rounds={rounds}"))["rounds"], rounds);
}

#[test]
fn under_any_limit_training_finishes_or_exits_3_with_advice() {
    let sandbox = Sandbox::with_table();
    // One cell of the table takes 6 MiB, so reading it can exhaust the lower limits.
    sandbox.write("long.csv", sandbox.read("table.csv").replacen("red", &"r".repeat(6 << 20), 1));
    let mut exit_codes = Vec::new();
    for mebibytes in [16, 20, 28, 40, 400] {
        let output = under_ulimit(&sandbox, "-d", mebibytes, &QUICK_TRAIN.replace("table", "long")).output().unwrap();
        let (code, message) = (output.status.code(), String::from_utf8_lossy(&output.stderr));
        assert!(
            code == Some(EXIT_OK) || (code == Some(EXIT_UNAVAILABLE) && message.contains("memory")),
            "{mebibytes}: {code:?} {message}"
        );
        exit_codes.push(code);
    }
    assert_eq!([exit_codes.first(), exit_codes.last()], [Some(&Some(EXIT_UNAVAILABLE)), Some(&Some(EXIT_OK))]);
}

#[test]
fn a_worker_exits_before_its_control_group_would_kill_it() {
    let sandbox = with_mock_cluster();
    let worker = in_slurm_job(&sandbox, 500, ENDLESS_TRAIN).stderr(Stdio::piped()).spawn().unwrap();
    sandbox.wait_for(has_trained);
    // Lower the job's limit to less than it already uses.
    sandbox.write("cgroup/job/memory.high", "4096");
    assert!(stderr_of(EXIT_UNAVAILABLE, worker.wait_with_output().unwrap()).contains("memory"));
}
