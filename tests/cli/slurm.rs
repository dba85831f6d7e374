//! Training under a real Slurm. Every test needs a cluster with two free CPUs, the temporary folder shared with its
//! nodes, and MPI's `mpiexec` on the path: `cargo test --test cli -- --ignored --test-threads 1 slurm::`.
//! `SLURM_MPI_TYPE` must name a plugin that the MPI library supports, such as `pmi2` for MPICH.

use std::process::Stdio;

use serde_json::Value;

use crate::support::{EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit};

/// Runs the shell script `job_script` under `launcher`, and returns the one run that it made. In the script, `"$@"` is
/// a quick `train` command with `train_flags` added. The `script(1)` program gives the launcher a terminal, as it would
/// have in a user's shell.
fn train_under(launcher: &str, job_script: &str, train_flags: &str) -> Value {
    let sandbox = Sandbox::with_table();
    sandbox.write("job.sh", format!("#!/bin/sh\n{job_script}\n"));
    let launch_in_terminal = format!(r#"exec script -qec "{launcher} job.sh $*" /dev/null"#);
    let mut command =
        sandbox.command_via(&["sh", "-c", &launch_in_terminal, "sh"], &format!("{QUICK_TRAIN} {train_flags}"));
    command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    expect_exit(EXIT_OK, command.stdin(Stdio::null()).output().unwrap());

    let runs = sandbox.json_array("runs");
    assert_eq!(runs.len(), 1);
    let (run, single_process) = (sandbox.json("show last"), sandbox.json(QUICK_TRAIN));
    assert_eq!(run["model_hash"], single_process["model_hash"]);
    run
}

/// The number of MPI ranks (processes) that trained the run.
fn rank_count(run: &Value) -> usize {
    run["per_rank"].as_array().map_or(0, Vec::len).max(1)
}

/// Returns a script line that runs `command` only in the first Slurm task. It imitates a user typing into the shell of
/// `srun --pty`, which only the first task has.
fn typed_in_first_task(command: &str) -> String {
    format!(r#"[ "$SLURM_PROCID" != 0 ] || {command}"#)
}

#[test]
#[ignore = "needs Slurm"]
fn a_command_in_an_interactive_shell_is_a_single_process() {
    let run = train_under("srun -n 2 --pty sh", &typed_in_first_task(r#""$@""#), "");
    assert_eq!(rank_count(&run), 1);
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_started_from_an_interactive_shell_trains_one_run_on_its_ranks() {
    let run = train_under("srun -n 2 --pty sh", &typed_in_first_task(r#"srun --overlap -n 2 "$@""#), "");
    assert_eq!(rank_count(&run), 2);
}

#[test]
#[ignore = "needs Slurm"]
fn a_step_of_one_task_starts_its_own_ranks() {
    assert_eq!(rank_count(&train_under("srun -n 1 -c 2 sh", r#"exec "$@""#, "--set ranks=2")), 2);
}

#[test]
#[ignore = "needs Slurm"]
fn a_batch_job_starts_its_own_ranks() {
    assert_eq!(rank_count(&train_under("sbatch -n 2 --wait", r#"exec "$@""#, "--set ranks=2")), 2);
}
