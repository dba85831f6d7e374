//! Tests distributed training on several processes (MPI ranks).
//! The ignored tests need MPI: `cargo test --test cli -- --ignored ranks::`.
//! To use a launcher other than `mpirun`, such as `mpiexec.mpich`, set the environment variable `MPIRUN`.

use std::fmt::Write;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{
    ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox,
    expect_exit, has_ended, has_trained, json_of, worker_pid,
};

/// The command line that trains on the table that [`sandbox_with_mixed_table`] writes.
const TRAIN_MIXED: &str = "train mixed.csv --device cpu --set model.rounds=6 --set model.subsample=0.7 \
                     --set model.colsample=0.8 --set model.min_category_rows=1";

/// Creates a sandbox with `mixed.csv`. Its column `gaps` has missing values, and `shop` has a category that only the
/// last rows have. `y`, `class` and `high` are regression, multiclass and binary targets.
fn sandbox_with_mixed_table() -> Sandbox {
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

/// Builds the command for `line` under the MPI launcher, which is given `options`.
fn mpirun_command(sandbox: &Sandbox, options: &str, line: &str) -> Command {
    let launcher = std::env::var("MPIRUN").unwrap_or_else(|_| "mpirun".into());
    let wrapper = Vec::from_iter([launcher.as_str()].into_iter().chain(options.split_whitespace()));
    let mut command = sandbox.command_via(&wrapper, line);
    for name in ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"] {
        command.env(name, "1");
    }
    command.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run_on_ranks(sandbox: &Sandbox, rank_count: usize, line: &str) -> Value {
    json_of(EXIT_OK, mpirun_command(sandbox, &format!("-n {rank_count}"), &format!("{line} --json")).output().unwrap())
}

#[track_caller]
fn assert_fails_with(output: Output, expected: &str) {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && stderr.contains(expected), "{}: {stderr}", output.status);
}

/// Asserts that a run on several ranks has the same model, scores and warnings as a single process.
#[track_caller]
fn assert_same_results(run: &Value, single_process: &Value) {
    for key in ["model_hash", "data_hash", "rows", "parts", "best_round", "metrics", "baseline", "folds", "warnings"] {
        assert_eq!(run[key], single_process[key], "{key}");
    }
}

/// Starts `command`, and waits until its run has written a checkpoint.
fn spawn_until_checkpoint(sandbox: &Sandbox, command: &mut Command) -> (Child, Value) {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_checkpoint =
        |run: &Value| sandbox.path(&format!("store/runs/{}/checkpoint.bin", run["id"].as_str().unwrap())).exists();
    (child, sandbox.wait_for(|run| run["status"] == "running" && has_trained(run) && has_checkpoint(run)))
}

/// Resumes the last run for a few more rounds, which must give the model of an uninterrupted single-process run.
fn assert_resumes_on_ranks(sandbox: &Sandbox, rank_count: usize) {
    let run = sandbox.wait_for(has_ended);
    let journal = sandbox.read(&format!("store/runs/{}/journal.jsonl", run["id"].as_str().unwrap()));
    // The journal has one line that matches this text for each round that has been trained.
    let rounds_flag = format!("--set model.rounds={}", journal.matches("{\"round\":{").count() + 200);
    let resumed = run_on_ranks(sandbox, rank_count, &format!("resume last {rounds_flag}"));
    sandbox.assert_complete_journal(&resumed);
    assert_eq!(resumed["ranks"], rank_count);
    assert_same_results(&resumed, &sandbox.json(&format!("{ENDLESS_TRAIN} {rounds_flag}")));
}

#[test]
#[ignore = "needs MPI"]
fn ranks_match_a_single_process_when_out_of_time_scoring_succeeds_or_fails() {
    let sandbox = sandbox_with_mixed_table();
    // `eval.latest` asks for the out-of-time score: a model that trains on the earlier days predicts the latest ones.
    let line = format!("{TRAIN_MIXED} --target y --set eval.latest=day --set split.folds=2");
    let single_process = sandbox.json(&line);
    assert!(single_process["metrics"]["latest"].is_object());
    assert_same_results(&run_on_ranks(&sandbox, 2, &line), &single_process);

    // Only the rows from day 80 on have weight, so the out-of-time model has no earlier rows to train on.
    let failing_line = format!("{line} --set data.derive.w=day//80 --set data.weight=w");
    let run = run_on_ranks(&sandbox, 2, &failing_line);
    assert!(run["warnings"].to_string().contains("the out-of-time score could not be measured"));
    assert_same_results(&run, &sandbox.json(&failing_line));
}

#[test]
fn a_multi_rank_launch_is_refused_without_mpi() {
    let sandbox = Sandbox::with_table();
    let run = |line: &str, variables: &[(&str, &str)]| sandbox.command(line).envs(variables.to_vec()).output().unwrap();
    // `HOTHOUSE_MPI` names the MPI library to load. A launcher gives the number of ranks in `OMPI_COMM_WORLD_SIZE`
    // (Open MPI) or `PMI_SIZE` (MPICH), so setting either imitates a launcher.
    let missing_mpi_library = ("HOTHOUSE_MPI", "libno-such-mpi.so");
    assert_fails_with(
        expect_exit(EXIT_UNAVAILABLE, run(QUICK_TRAIN, &[("OMPI_COMM_WORLD_SIZE", "4"), missing_mpi_library])),
        "no MPI library",
    );
    assert_fails_with(
        expect_exit(EXIT_UNAVAILABLE, run(&format!("{QUICK_TRAIN} --set ranks=2"), &[("PATH", "")])),
        "takes MPI's mpiexec",
    );
    assert_fails_with(
        expect_exit(
            EXIT_UNAVAILABLE,
            run(&format!("{QUICK_TRAIN} --device cuda:0,1").replace("--device cpu", ""), &[]),
        ),
        "cannot train on a GPU",
    );
    assert!(sandbox.json_array("runs").is_empty());

    // A single rank needs no MPI. Nor does a task with MPI turned off, or a Slurm job outside of any step.
    let line = format!("{QUICK_TRAIN} --json");
    assert_eq!(json_of(EXIT_OK, run(&line, &[("PMI_SIZE", "1"), missing_mpi_library]))["ranks"], 1);
    assert_eq!(json_of(EXIT_OK, run(&line, &[("PMI_SIZE", "4"), ("HOTHOUSE_MPI", "off")])).get("ranks"), None);
    assert_eq!(
        json_of(EXIT_OK, run(&line, &[("SLURM_NTASKS", "4"), ("SLURM_PROCID", "0"), missing_mpi_library])).get("ranks"),
        None
    );
}

#[test]
fn a_launcher_of_one_rank_overrules_the_config() {
    let sandbox = Sandbox::with_table();
    // `PMI_SIZE` imitates a launcher that started one rank. With an empty `PATH`, Hothouse cannot start any more.
    let run = |line: &str| sandbox.command(line).envs([("PMI_SIZE", "1"), ("PATH", "")]).output().unwrap();
    let two_rank_line = format!("{QUICK_TRAIN} --set ranks=2");
    assert_eq!(json_of(EXIT_OK, run(&format!("{two_rank_line} --json")))["ranks"], 1);
    expect_exit(EXIT_OK, run(&format!("{two_rank_line} --detach")));
    assert_eq!(sandbox.wait_for(has_ended)["ranks"], 1);
}

#[test]
#[ignore = "needs MPI"]
fn ranks_that_cannot_join_give_their_reason_and_leave_no_run() {
    let sandbox = Sandbox::with_table();
    // Each case sets one environment variable to a bad value. `HOTHOUSE_SHARES` gives each rank's share of the rows.
    for (code, name, value, expected) in [
        (EXIT_UNAVAILABLE, "HOTHOUSE_MPI", "libno-such-mpi.so", "no MPI library"),
        (EXIT_BAD_INPUT, "HOTHOUSE_SHARES", "1,2,3", "must be 2 whole numbers"),
        (EXIT_BAD_INPUT, "HOTHOUSE_MPI_TIMEOUT", "1", "must be 3 or more seconds"),
    ] {
        for detach_flag in ["", " --detach"] {
            let mut command = sandbox.command(&format!("{QUICK_TRAIN} --set ranks=2{detach_flag}"));
            assert_fails_with(expect_exit(code, command.env(name, value).output().unwrap()), expected);
        }
    }
    assert!(sandbox.json_array("runs").is_empty());
}

#[test]
#[ignore = "needs MPI"]
fn the_plan_is_for_the_rows_of_one_rank() {
    let sandbox = sandbox_with_mixed_table();
    let line = format!("{TRAIN_MIXED} --target y --set model.max_depth=2 --set model.max_bins=16");
    let plan = |ranks_flag: &str| sandbox.json(&format!("{} {ranks_flag}", line.replace("train", "plan")));
    // `needed_bytes` is the least memory that the run can use.
    let needed_bytes = plan("--set ranks=3")["needed_bytes"].as_u64().unwrap();
    assert!(needed_bytes < plan("")["needed_bytes"].as_u64().unwrap());
    assert_eq!(sandbox.json(&format!("{line} --set ranks=3 --set memory.budget={needed_bytes}"))["ranks"], 3);
}

#[test]
#[ignore = "needs MPI"]
fn any_number_of_ranks_matches_a_single_process() {
    let sandbox = sandbox_with_mixed_table();
    for settings in [
        "--target y --set split.test=0.1",
        "--target high --set model.max_leaves=20 --set split.folds=3 --set data.drop=y",
        "--target class --set split.method=group --set split.column=shop",
        "--target y --set model.objective=huber --set data.weight=x --set split.method=time --set split.column=day",
    ] {
        let line = format!("{TRAIN_MIXED} {settings}");
        let single_process = sandbox.json(&line);
        // `HOTHOUSE_SHARES` gives the proportions in which the ranks divide the rows. With "7,0,2", rank 1 gets none.
        for (rank_count, row_ratios) in [(1, ""), (2, ""), (3, ""), (3, "7,0,2")] {
            let mut command = mpirun_command(&sandbox, &format!("-n {rank_count}"), &format!("{line} --json"));
            let run = json_of(EXIT_OK, command.env("HOTHOUSE_SHARES", row_ratios).output().unwrap());
            assert_same_results(&run, &single_process);
            assert_eq!(run["ranks"], rank_count);
            let rows_per_rank = Vec::from_iter(
                run["per_rank"].as_array().into_iter().flatten().map(|rank| rank["rows"].as_u64().unwrap()),
            );
            let total_rows =
                ["train", "valid"].map(|split| single_process["rows"][split].as_u64().unwrap()).iter().sum::<u64>();
            // The ranks share all the rows, and rank 1 has none only in the case that sets the proportions.
            assert!(
                rank_count == 1
                    || (rows_per_rank.iter().sum::<u64>() == total_rows
                        && (rows_per_rank[1] == 0) != row_ratios.is_empty()),
                "{rows_per_rank:?}"
            );
        }
    }
    assert_eq!(sandbox.json_array("runs").len(), 20);
    // `show` lists each rank's number, device and host.
    assert!(sandbox.ok("show last").contains("1: cpu on "));
    assert_eq!(run_on_ranks(&sandbox, 2, "replay 0001")["identical"], true);
    assert_same_results(&run_on_ranks(&sandbox, 2, "refit 0001"), &sandbox.json("refit 0001"));
}

#[test]
#[ignore = "needs MPI"]
fn commands_that_cannot_be_distributed_are_refused() {
    let sandbox = Sandbox::with_log();
    for (line, expected) in [
        ("train log.csv --user who --item what", "als cannot train on several ranks"),
        ("train log.csv --target stars --detach", "--detach cannot be spread"),
        ("train log.csv --target tsars", "stars"),
        ("inspect log.csv", "only train, resume, replay and refit"),
    ] {
        assert_fails_with(
            expect_exit(EXIT_BAD_INPUT, mpirun_command(&sandbox, "-n 2", line).output().unwrap()),
            expected,
        );
    }
    // In the launcher's options, `:` separates the commands of different ranks. Rank 0 runs `runs`, and rank 1
    // `sweeps`.
    let two_command_options = format!("-n 1 {} runs : -n 1", env!("CARGO_BIN_EXE_hothouse"));
    assert_fails_with(
        mpirun_command(&sandbox, &two_command_options, "sweeps").output().unwrap(),
        "rank 1 has different arguments",
    );
    // Slurm's variables claim two tasks, but no launcher started them, so MPI sees only one rank.
    let without_launcher =
        sandbox.command("runs").env("SLURM_STEP_ID", "0").env("SLURM_STEP_NUM_TASKS", "2").output().unwrap();
    assert_fails_with(expect_exit(EXIT_UNAVAILABLE, without_launcher), "started 2 ranks, but MPI sees 1");
    assert!(sandbox.json_array("runs").is_empty());
}

#[test]
#[ignore = "needs MPI"]
fn one_failing_rank_ends_the_job_with_its_message() {
    let sandbox = sandbox_with_mixed_table();
    let line = format!("{TRAIN_MIXED} --target y --set model.max_depth=2 --set model.max_bins=16");
    let run_with_most_rows_on_rank_1 =
        |line: &str| mpirun_command(&sandbox, "-n 2", line).env("HOTHOUSE_SHARES", "1,50").output().unwrap();
    let rank_0_peak_bytes =
        json_of(EXIT_OK, run_with_most_rows_on_rank_1(&format!("{line} --json")))["per_rank"][0]["peak_bytes"].clone();
    assert_fails_with(
        expect_exit(
            EXIT_UNAVAILABLE,
            run_with_most_rows_on_rank_1(&format!("{line} --set memory.budget={rank_0_peak_bytes}")),
        ),
        "error: rank 1: ",
    );

    // Make a folder of two Parquet files, and damage the second, which rank 1 reads.
    sandbox.ok("predict last mixed.csv --keep x --keep y -o part.parquet");
    let mut parquet_bytes = std::fs::read(sandbox.path("part.parquet")).unwrap();
    sandbox.write("parts/a.parquet", &parquet_bytes);
    parquet_bytes[4..40].fill(0);
    sandbox.write("parts/b.parquet", parquet_bytes);
    let damaged = expect_exit(EXIT_BAD_INPUT, run_with_most_rows_on_rank_1("train parts --target y --device cpu"));
    assert!(String::from_utf8_lossy(&damaged.stderr).contains("error: rank 1: "));
    assert_fails_with(damaged, "b.parquet is not a readable Parquet file");
    assert_eq!(sandbox.json_array("runs").len(), 1);
}

#[test]
#[ignore = "needs MPI"]
fn after_a_rank_is_killed_the_run_resumes_with_another_rank_count() {
    for (killed_rank, resumed_rank_count) in [(2, 2), (0, 1)] {
        let sandbox = Sandbox::with_table();
        let (job, run) = spawn_until_checkpoint(&sandbox, &mut mpirun_command(&sandbox, "-n 3", ENDLESS_TRAIN));
        kill_process(worker_pid(&run["per_rank"][killed_rank]), Signal::KILL).unwrap();
        assert!(!job.wait_with_output().unwrap().status.success());
        assert_eq!(sandbox.wait_for(has_ended)["status"], "died");
        assert_resumes_on_ranks(&sandbox, resumed_rank_count);
    }
}

/// Freezing a rank with SIGSTOP simulates a lost machine, or a dead rank that the launcher ignores, as `srun` does.
#[test]
#[ignore = "needs MPI"]
fn an_unresponsive_rank_does_not_hang_the_job() {
    let sandbox = Sandbox::with_table();
    let (job, run) = spawn_until_checkpoint(
        &sandbox,
        mpirun_command(&sandbox, "-n 2", ENDLESS_TRAIN).env("HOTHOUSE_MPI_TIMEOUT", "5"),
    );
    kill_process(worker_pid(&run["per_rank"][1]), Signal::STOP).unwrap();
    assert_fails_with(job.wait_with_output().unwrap(), "has not answered for 5 s");
    assert_resumes_on_ranks(&sandbox, 3);
}

#[test]
#[ignore = "needs MPI"]
fn a_stop_or_a_signal_to_any_rank_keeps_the_model() {
    let sandbox = Sandbox::with_table();
    for uses_signal in [false, true] {
        let (job, run) =
            spawn_until_checkpoint(&sandbox, &mut mpirun_command(&sandbox, "-n 2", &format!("{ENDLESS_TRAIN} --json")));
        match uses_signal {
            true => kill_process(worker_pid(&run["per_rank"][1]), Signal::INT).unwrap(),
            false => drop(sandbox.ok("stop last")),
        }
        let stopped = json_of(if uses_signal { EXIT_INTERRUPTED } else { EXIT_OK }, job.wait_with_output().unwrap());
        assert_eq!((&stopped["status"], stopped["model_hash"].is_string()), (&json!("stopped"), true));
    }
    assert_resumes_on_ranks(&sandbox, 3);
}

#[test]
#[ignore = "needs MPI"]
fn ranks_are_started_for_a_config_that_asks_for_them() {
    let sandbox = Sandbox::with_table();
    let (single_process, two_rank_line) = (sandbox.json(QUICK_TRAIN), format!("{QUICK_TRAIN} --set ranks=2"));
    sandbox.ok(&format!("{two_rank_line} --detach"));
    for run in [sandbox.wait_for(has_ended), sandbox.json(&two_rank_line)] {
        assert_same_results(&run, &single_process);
        assert_eq!(run["ranks"], 2);
    }
    assert!(sandbox.refused(EXIT_BAD_INPUT, &format!("{two_rank_line} --set data.drop=nothing")).contains("nothing"));
    assert_eq!(sandbox.json_array("runs").len(), 3);

    let endless = format!("{ENDLESS_TRAIN} --set ranks=2 --json");
    let (child, _) = spawn_until_checkpoint(&sandbox, &mut sandbox.command(&endless));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(json_of(EXIT_INTERRUPTED, child.wait_with_output().unwrap())["model_hash"].is_string());

    let (child, run) = spawn_until_checkpoint(&sandbox, &mut sandbox.command(&endless));
    kill_process(worker_pid(&run["per_rank"][1]), Signal::TERM).unwrap();
    assert!(json_of(EXIT_INTERRUPTED, child.wait_with_output().unwrap())["model_hash"].is_string());

    let (child, run) = spawn_until_checkpoint(&sandbox, &mut sandbox.command(&endless));
    kill_process(worker_pid(&run["per_rank"][1]), Signal::KILL).unwrap();
    assert_fails_with(expect_exit(EXIT_FAILURE, child.wait_with_output().unwrap()), "a rank died");
    assert_resumes_on_ranks(&sandbox, 2);
}

#[test]
#[ignore = "needs MPI"]
fn ranks_start_inside_a_slurm_step_of_one_task() {
    let sandbox = Sandbox::with_table();
    let mut slurm_task = sandbox.command(&format!("{QUICK_TRAIN} --set ranks=2 --json"));
    slurm_task.envs([("SLURM_JOBID", "7"), ("SLURM_STEP_ID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("PMI_SIZE", "1")]);
    let run = json_of(EXIT_OK, slurm_task.output().unwrap());
    assert_eq!(run["ranks"], 2);
    assert_eq!(run["model_hash"], sandbox.json(QUICK_TRAIN)["model_hash"]);
}
