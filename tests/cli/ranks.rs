//! Training on several processes. The ignored tests need MPI: `cargo test --test cli -- --ignored ranks::`.
//! `MPIRUN` names another launcher, such as `mpiexec.mpich`.

use std::fmt::Write;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{ENDLESS, QUICK, Sandbox, exited, has_ended, has_trained, json_of, worker};

/// On the table that [`mixed`] writes.
const MIXED: &str = "train mixed.csv --device cpu --set model.rounds=6 --set model.subsample=0.7 \
                     --set model.colsample=0.8 --set model.min_category_rows=1";

/// With missing values, a category that only the last rows have, and a target of each kind.
fn mixed() -> Sandbox {
    let (sandbox, mut csv) = (Sandbox::with_table(), "x,gaps,shop,day,y,class,high\n".to_owned());
    for row in 0..6000_u64 {
        let (x, shop) = (row * 7919 % 1009, if row >= 5900 { 99 } else { row * 31 % 17 });
        let gaps = if row % 3 == 0 { String::new() } else { format!("{}.25", row * 104_729 % 499) };
        let y = x + 40 * shop + 200 * u64::from(gaps.is_empty()) + row * 613 % 700;
        writeln!(csv, "{x},{gaps},s{shop},{},{y}.5,c{},{}", row / 60, y / 300 % 4, y % 1100 > 600).unwrap();
    }
    sandbox.write("mixed.csv", csv);
    sandbox
}

/// `options` are the launcher's.
fn launched(sandbox: &Sandbox, options: &str, line: &str) -> Command {
    let launcher = std::env::var("MPIRUN").unwrap_or_else(|_| "mpirun".into());
    let wrapper = Vec::from_iter([launcher.as_str()].into_iter().chain(options.split_whitespace()));
    let mut command = sandbox.through(&wrapper, line);
    for name in ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"] {
        command.env(name, "1");
    }
    command.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn on_ranks(sandbox: &Sandbox, ranks: usize, line: &str) -> Value {
    json_of(0, launched(sandbox, &format!("-n {ranks}"), &format!("{line} --json")).output().unwrap())
}

#[track_caller]
fn assert_says(output: Output, words: &str) {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && stderr.contains(words), "{}: {stderr}", output.status);
}

#[track_caller]
fn assert_alike(run: &Value, plain: &Value) {
    for key in ["model_hash", "data_hash", "rows", "parts", "best_round", "metrics", "baseline", "folds", "warnings"] {
        assert_eq!(run[key], plain[key], "{key}");
    }
}

/// Starts `command`, and waits until its run has written a checkpoint.
fn checkpointed(sandbox: &Sandbox, command: &mut Command) -> (Child, Value) {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_checkpoint =
        |run: &Value| sandbox.path(&format!("store/runs/{}/checkpoint.bin", run["id"].as_str().unwrap())).exists();
    (child, sandbox.wait_for(|run| run["status"] == "running" && has_trained(run) && has_checkpoint(run)))
}

/// Resumes the latest run for a few more rounds, which must give the model of an unbroken plain run.
fn assert_goes_on(sandbox: &Sandbox, ranks: usize) {
    let run = sandbox.wait_for(has_ended);
    let journal = sandbox.read(&format!("store/runs/{}/journal.jsonl", run["id"].as_str().unwrap()));
    let more = format!("--set model.rounds={}", journal.matches("{\"round\":{").count() + 200);
    let resumed = on_ranks(sandbox, ranks, &format!("resume last {more}"));
    sandbox.assert_whole_journal(&resumed);
    assert_eq!(resumed["ranks"], ranks);
    assert_alike(&resumed, &sandbox.json(&format!("{ENDLESS} {more}")));
}

#[test]
#[ignore = "needs MPI"]
fn ranks_give_the_same_score_on_the_latest_rows_and_outlive_its_failure() {
    let sandbox = mixed();
    let line = format!("{MIXED} --target y --set eval.latest=day --set split.folds=2");
    let plain = sandbox.json(&line);
    assert!(plain["metrics"]["latest"].is_object());
    assert_alike(&on_ranks(&sandbox, 2, &line), &plain);

    // No earlier row has any weight.
    let failing = format!("{line} --set data.derive.w=day//80 --set data.weight=w");
    let run = on_ranks(&sandbox, 2, &failing);
    assert!(run["warnings"].to_string().contains("the out-of-time score could not be measured"));
    assert_alike(&run, &sandbox.json(&failing));
}

#[test]
fn with_no_mpi_a_launch_is_refused_rather_than_trained_once_per_rank() {
    let sandbox = Sandbox::with_table();
    let run = |line: &str, variables: &[(&str, &str)]| sandbox.command(line).envs(variables.to_vec()).output().unwrap();
    let missing = ("HOTHOUSE_MPI", "libno-such-mpi.so");
    assert_says(exited(3, run(QUICK, &[("OMPI_COMM_WORLD_SIZE", "4"), missing])), "no MPI library");
    assert_says(exited(3, run(&format!("{QUICK} --set ranks=2"), &[("PATH", "")])), "takes MPI's mpiexec");
    assert_says(
        exited(3, run(&format!("{QUICK} --device cuda:0,1").replace("--device cpu", ""), &[])),
        "cannot train on a GPU",
    );
    assert!(sandbox.list("runs").is_empty());

    let json = format!("{QUICK} --json");
    assert_eq!(json_of(0, run(&json, &[("PMI_SIZE", "1"), missing]))["ranks"], 1);
    assert_eq!(json_of(0, run(&json, &[("PMI_SIZE", "4"), ("HOTHOUSE_MPI", "off")])).get("ranks"), None);
    assert_eq!(json_of(0, run(&json, &[("SLURM_NTASKS", "4"), ("SLURM_PROCID", "0"), missing])).get("ranks"), None);
}

#[test]
fn a_launcher_of_one_rank_overrules_the_config() {
    let sandbox = Sandbox::with_table();
    let run = |line: &str| sandbox.command(line).envs([("PMI_SIZE", "1"), ("PATH", "")]).output().unwrap();
    let two = format!("{QUICK} --set ranks=2");
    assert_eq!(json_of(0, run(&format!("{two} --json")))["ranks"], 1);
    exited(0, run(&format!("{two} --detach")));
    assert_eq!(sandbox.wait_for(has_ended)["ranks"], 1);
}

#[test]
#[ignore = "needs MPI"]
fn ranks_that_cannot_join_give_their_reason_and_leave_no_run() {
    let sandbox = Sandbox::with_table();
    for (code, name, value, words) in [
        (3, "HOTHOUSE_MPI", "libno-such-mpi.so", "no MPI library"),
        (2, "HOTHOUSE_SHARES", "1,2,3", "must be 2 whole numbers"),
        (2, "HOTHOUSE_MPI_TIMEOUT", "1", "must be 3 or more seconds"),
    ] {
        for how in ["", " --detach"] {
            let mut command = sandbox.command(&format!("{QUICK} --set ranks=2{how}"));
            assert_says(exited(code, command.env(name, value).output().unwrap()), words);
        }
    }
    assert!(sandbox.list("runs").is_empty());
}

#[test]
#[ignore = "needs MPI"]
fn the_plan_is_of_one_rank_s_share() {
    let sandbox = mixed();
    let line = format!("{MIXED} --target y --set model.max_depth=2 --set model.max_bins=16");
    let plan = |more: &str| sandbox.json(&format!("{} {more}", line.replace("train", "plan")));
    let needed = plan("--set ranks=3")["needed_bytes"].as_u64().unwrap();
    assert!(needed < plan("")["needed_bytes"].as_u64().unwrap());
    assert_eq!(sandbox.json(&format!("{line} --set ranks=3 --set memory.budget={needed}"))["ranks"], 3);
}

#[test]
#[ignore = "needs MPI"]
fn any_number_of_ranks_gives_the_plain_run() {
    let sandbox = mixed();
    for settings in [
        "--target y --set split.test=0.1",
        "--target high --set model.max_leaves=20 --set split.folds=3 --set data.drop=y",
        "--target class --set split.method=group --set split.column=shop",
        "--target y --set model.objective=huber --set data.weight=x --set split.method=time --set split.column=day",
    ] {
        let line = format!("{MIXED} {settings}");
        let plain = sandbox.json(&line);
        for (ranks, shares) in [(1, ""), (2, ""), (3, ""), (3, "7,0,2")] {
            let mut command = launched(&sandbox, &format!("-n {ranks}"), &format!("{line} --json"));
            let run = json_of(0, command.env("HOTHOUSE_SHARES", shares).output().unwrap());
            assert_alike(&run, &plain);
            assert_eq!(run["ranks"], ranks);
            let rows = Vec::from_iter(
                run["per_rank"].as_array().into_iter().flatten().map(|rank| rank["rows"].as_u64().unwrap()),
            );
            let all = ["train", "valid"].map(|part| plain["rows"][part].as_u64().unwrap()).iter().sum::<u64>();
            assert!(ranks == 1 || (rows.iter().sum::<u64>() == all && (rows[1] == 0) != shares.is_empty()), "{rows:?}");
        }
    }
    assert_eq!(sandbox.list("runs").len(), 20);
    assert!(sandbox.ok("show last").contains("1: cpu on "));
    assert_eq!(on_ranks(&sandbox, 2, "replay 0001")["identical"], true);
    assert_alike(&on_ranks(&sandbox, 2, "refit 0001"), &sandbox.json("refit 0001"));
}

#[test]
#[ignore = "needs MPI"]
fn what_cannot_be_distributed_is_refused_by_name() {
    let sandbox = Sandbox::with_log();
    for (line, words) in [
        ("train log.csv --user who --item what", "als cannot train on several ranks"),
        ("train log.csv --target stars --detach", "--detach cannot be spread"),
        ("train log.csv --target tsars", "stars"),
        ("inspect log.csv", "only train, resume, replay and refit"),
    ] {
        assert_says(exited(2, launched(&sandbox, "-n 2", line).output().unwrap()), words);
    }
    let first = format!("-n 1 {} runs : -n 1", env!("CARGO_BIN_EXE_hothouse"));
    assert_says(launched(&sandbox, &first, "sweeps").output().unwrap(), "rank 1 has other arguments");
    // With no launcher behind it, MPI makes a world of one.
    let lonely = sandbox.command("runs").env("SLURM_STEP_ID", "0").env("SLURM_STEP_NUM_TASKS", "2").output().unwrap();
    assert_says(exited(3, lonely), "started 2 ranks, but MPI sees 1");
    assert!(sandbox.list("runs").is_empty());
}

#[test]
#[ignore = "needs MPI"]
fn a_rank_that_fails_alone_ends_the_job_with_its_message() {
    let sandbox = mixed();
    let line = format!("{MIXED} --target y --set model.max_depth=2 --set model.max_bins=16");
    let uneven = |line: &str| launched(&sandbox, "-n 2", line).env("HOTHOUSE_SHARES", "1,50").output().unwrap();
    let enough_for_one = json_of(0, uneven(&format!("{line} --json")))["per_rank"][0]["peak_bytes"].clone();
    assert_says(exited(3, uneven(&format!("{line} --set memory.budget={enough_for_one}"))), "error: rank 1: ");

    sandbox.ok("predict last mixed.csv --keep x --keep y -o part.parquet");
    let mut part = std::fs::read(sandbox.path("part.parquet")).unwrap();
    sandbox.write("parts/a.parquet", &part);
    part[4..40].fill(0);
    sandbox.write("parts/b.parquet", part);
    let damaged = exited(2, uneven("train parts --target y --device cpu"));
    assert!(String::from_utf8_lossy(&damaged.stderr).contains("error: rank 1: "));
    assert_says(damaged, "b.parquet is not a readable Parquet file");
    assert_eq!(sandbox.list("runs").len(), 1);
}

#[test]
#[ignore = "needs MPI"]
fn after_a_rank_is_killed_the_run_resumes_on_another_number() {
    for (killed, ranks) in [(2, 2), (0, 1)] {
        let sandbox = Sandbox::with_table();
        let (job, run) = checkpointed(&sandbox, &mut launched(&sandbox, "-n 3", ENDLESS));
        kill_process(worker(&run["per_rank"][killed]), Signal::KILL).unwrap();
        assert!(!job.wait_with_output().unwrap().status.success());
        assert_eq!(sandbox.wait_for(has_ended)["status"], "died");
        assert_goes_on(&sandbox, ranks);
    }
}

/// A frozen rank stands for a lost machine, or for a death that the launcher lets pass, as srun does.
#[test]
#[ignore = "needs MPI"]
fn a_rank_that_falls_silent_does_not_hang_the_job() {
    let sandbox = Sandbox::with_table();
    let (job, run) = checkpointed(&sandbox, launched(&sandbox, "-n 2", ENDLESS).env("HOTHOUSE_MPI_TIMEOUT", "5"));
    kill_process(worker(&run["per_rank"][1]), Signal::STOP).unwrap();
    assert_says(job.wait_with_output().unwrap(), "has not answered for 5 s");
    assert_goes_on(&sandbox, 3);
}

#[test]
#[ignore = "needs MPI"]
fn a_stop_or_a_signal_to_any_rank_keeps_the_model() {
    let sandbox = Sandbox::with_table();
    for is_signalled in [false, true] {
        let (job, run) = checkpointed(&sandbox, &mut launched(&sandbox, "-n 2", &format!("{ENDLESS} --json")));
        match is_signalled {
            true => kill_process(worker(&run["per_rank"][1]), Signal::INT).unwrap(),
            false => drop(sandbox.ok("stop last")),
        }
        let stopped = json_of(if is_signalled { 130 } else { 0 }, job.wait_with_output().unwrap());
        assert_eq!((&stopped["status"], stopped["model_hash"].is_string()), (&json!("stopped"), true));
    }
    assert_goes_on(&sandbox, 3);
}

#[test]
#[ignore = "needs MPI"]
fn ranks_are_started_for_a_config_that_asks_for_them() {
    let sandbox = Sandbox::with_table();
    let (plain, two) = (sandbox.json(QUICK), format!("{QUICK} --set ranks=2"));
    sandbox.ok(&format!("{two} --detach"));
    for run in [sandbox.wait_for(has_ended), sandbox.json(&two)] {
        assert_alike(&run, &plain);
        assert_eq!(run["ranks"], 2);
    }
    assert!(sandbox.refused(2, &format!("{two} --set data.drop=nothing")).contains("nothing"));
    assert_eq!(sandbox.list("runs").len(), 3);

    let endless = format!("{ENDLESS} --set ranks=2 --json");
    let (command, _) = checkpointed(&sandbox, &mut sandbox.command(&endless));
    kill_process(Pid::from_child(&command), Signal::INT).unwrap();
    assert!(json_of(130, command.wait_with_output().unwrap())["model_hash"].is_string());

    let (command, run) = checkpointed(&sandbox, &mut sandbox.command(&endless));
    kill_process(worker(&run["per_rank"][1]), Signal::TERM).unwrap();
    assert!(json_of(130, command.wait_with_output().unwrap())["model_hash"].is_string());

    let (command, run) = checkpointed(&sandbox, &mut sandbox.command(&endless));
    kill_process(worker(&run["per_rank"][1]), Signal::KILL).unwrap();
    assert_says(exited(1, command.wait_with_output().unwrap()), "a rank died");
    assert_goes_on(&sandbox, 2);
}

#[test]
#[ignore = "needs MPI"]
fn ranks_start_inside_a_slurm_step_of_one_task() {
    let sandbox = Sandbox::with_table();
    let mut task = sandbox.command(&format!("{QUICK} --set ranks=2 --json"));
    task.envs([("SLURM_JOBID", "7"), ("SLURM_STEP_ID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("PMI_SIZE", "1")]);
    let run = json_of(0, task.output().unwrap());
    assert_eq!(run["ranks"], 2);
    assert_eq!(run["model_hash"], sandbox.json(QUICK)["model_hash"]);
}
