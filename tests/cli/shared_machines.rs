//! Tests a run store that several cluster nodes share, and training under Slurm. `node.c`, a library in this folder
//! that is loaded with `LD_PRELOAD`, makes a process behave as if it ran on another node.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::support::{
    ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, expect_exit,
    has_ended, has_trained, json_of, repository_path, stderr_of, worker_pid,
};

/// Compiles a C file of this folder to a shared library in the sandbox.
fn compile(sandbox: &Sandbox, source: &str, library: &str) {
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(sandbox.path(library)).arg(repository_path("tests/cli").join(source));
    expect_exit(EXIT_OK, compiler.output().unwrap());
}

/// Creates a sandbox with `table.csv` and the compiled `node.c`, which [`on_node`] needs.
pub fn with_mock_cluster() -> Sandbox {
    let sandbox = Sandbox::with_table();
    compile(&sandbox, "node.c", "node.so");
    sandbox
}

/// Builds the command for `line`, as if it ran on the host `node`.
pub fn on_node(sandbox: &Sandbox, node: &str, line: &str) -> Command {
    let mut command = sandbox.command(line);
    command.env("LD_PRELOAD", sandbox.path("node.so")).env("NODE_NAME", node);
    command
}

fn status_from(command: &mut Command) -> Value {
    json_of(EXIT_OK, command.output().unwrap())["status"].clone()
}

/// Backdates the heartbeat file of run 1 by ten minutes, and returns the file. A run's worker process touches this file
/// regularly, to show other nodes that it is alive.
fn backdate_heartbeat(sandbox: &Sandbox) -> File {
    let file = File::open(sandbox.path("store/runs/0001/worker.host")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
    file
}

fn write_shell_script(sandbox: &Sandbox, name: &str, script: &str) {
    sandbox.write(name, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_run_on_another_node_is_alive_until_its_heartbeat_stops() {
    let sandbox = with_mock_cluster();
    let on_login_node = |line: &str| on_node(&sandbox, "login", line);
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    let run = sandbox.wait_for(has_trained);

    // The living worker soon makes its heartbeat fresh again.
    let heartbeat = backdate_heartbeat(&sandbox);
    sandbox
        .wait_for(|_| heartbeat.metadata().unwrap().modified().unwrap().elapsed().unwrap_or_default().as_secs() < 60);
    assert_eq!(status_from(&mut on_login_node("show 1 --json")), "running");
    for line in ["rm 1", "resume 1"] {
        assert!(
            stderr_of(EXIT_BAD_INPUT, on_login_node(line).output().unwrap()).contains("is still going on "),
            "{line}"
        );
    }

    kill_process(worker_pid(&run), Signal::KILL).unwrap();
    assert_eq!(sandbox.wait_for(has_ended)["status"], "died");
    // The worker's own node sees its death at once. Another node sees it only when the heartbeat is old.
    assert_eq!(status_from(&mut on_login_node("show 1 --json")), "running");
    backdate_heartbeat(&sandbox);
    assert_eq!(status_from(&mut on_login_node("show 1 --json")), "died");
    expect_exit(EXIT_OK, on_login_node("rm 1").output().unwrap());
}

#[test]
fn a_run_can_be_stopped_and_resumed_from_another_node() {
    let sandbox = with_mock_cluster();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    sandbox.wait_for(has_trained);
    let stopped = json_of(EXIT_OK, on_node(&sandbox, "login", "stop 1 --json").output().unwrap());
    let resume = format!("resume 1 --json --set model.rounds={}", stopped["rounds"].as_u64().unwrap() + 1);
    assert_eq!(status_from(&mut on_node(&sandbox, "login", &resume)), "finished");
}

#[test]
fn a_suspended_worker_exits_when_another_node_has_taken_over_its_run() {
    let sandbox = with_mock_cluster();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    let worker = worker_pid(&sandbox.wait_for(has_trained));
    kill_process(worker, Signal::STOP).unwrap();
    // This is the heartbeat that a worker on another node writes when it resumes the run.
    let (heartbeat_file, heartbeat) = ("store/runs/0001/worker.host", "node2\n1 2025-01-01T00:00:00+00:00\n");
    sandbox.write(heartbeat_file, heartbeat);
    kill_process(worker, Signal::CONT).unwrap();

    let has_reported = || sandbox.read("store/runs/0001/worker.log").contains("node2 has taken over");
    sandbox.wait_for(|_| has_reported());
    assert_eq!(sandbox.read(heartbeat_file), heartbeat);
    // With the other node's heartbeat expired, only the old worker's lock could keep the run alive.
    backdate_heartbeat(&sandbox);
    assert_eq!(sandbox.wait_for(has_ended)["status"], "died");
}

#[test]
fn nodes_without_shared_locks_get_distinct_run_ids() {
    let sandbox = with_mock_cluster();
    sandbox.ok(QUICK_TRAIN);
    // The lock for assigning run ids is a symbolic link that names its holder. Leave one behind, as a node that was
    // killed while it held the lock would.
    symlink("node0", sandbox.path("store/runs/ids.host")).unwrap();
    let start = |node| {
        on_node(&sandbox, &format!("node{node}"), QUICK_TRAIN).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
    };
    for child in Vec::from_iter((0..6).map(start)) {
        expect_exit(EXIT_OK, child.unwrap().wait_with_output().unwrap());
    }
    let runs = sandbox.json_array("runs");
    assert_eq!(runs.len(), 7);
    assert!(runs.iter().all(|run| run["status"] == "finished"));
}

#[test]
fn a_file_system_without_locks_is_reported_and_its_runs_stay_alive() {
    let sandbox = with_mock_cluster();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    // With `FLOCK_ERRNO`, `node.c` makes every `flock` call fail with that error number.
    for errno in [libc::ENOSYS, libc::ENOLCK] {
        let run = |line: &str| on_node(&sandbox, "login", line).env("FLOCK_ERRNO", errno.to_string()).output().unwrap();
        assert_eq!(json_of(EXIT_OK, run("show 1 --json"))["status"], "running");
        assert!(stderr_of(EXIT_FAILURE, run(QUICK_TRAIN)).contains("does not support file locks"));
    }
    sandbox.ok("stop 1");
    // `doctor` checks the installation and the store. `--only quantile` skips most of its checks, to save time.
    let mut doctor = on_node(&sandbox, "login", "doctor --device cpu --only quantile --json");
    let report = json_of(EXIT_FAILURE, doctor.env("FLOCK_ERRNO", libc::ENOSYS.to_string()).output().unwrap());
    assert_eq!(report["store"]["locks"], false);
}

#[test]
fn jobs_on_different_cores_do_not_wait_for_each_other() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed_cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim();
    let cores = Vec::from_iter(allowed_cores.split([',', '-']));
    let [first_core, second_core, ..] = cores[..] else { return eprintln!("this test needs two cores") };
    let sandbox = Sandbox::with_table();
    let start = |core| {
        let mut command = sandbox.command_via(&["taskset", "-c", core], &format!("{ENDLESS_TRAIN} --detach --json"));
        status_from(command.env("HOTHOUSE_RUNS_PER_DEVICE", "1"))
    };
    assert_eq!([first_core, second_core, first_core].map(start), ["running", "running", "queued"]);
    for id in [3, 2, 1] {
        sandbox.ok(&format!("stop {id}"));
    }
}

#[test]
fn slurm_tasks_are_ranks_but_commands_in_an_interactive_slurm_shell_are_not() {
    let sandbox = Sandbox::with_table();
    let slurm_variables = [
        ("SLURM_PTY_PORT", "4000"),
        ("SLURM_STEP_ID", "1"),
        ("SLURM_STEP_NUM_TASKS", "2"),
        ("HOTHOUSE_MPI", "libno-such-mpi.so"),
    ];
    // `SLURM_TASK_PID` names the process that Slurm started: first `hothouse` itself, and then a script that runs it.
    // Either way `hothouse` is a rank, so it fails for lack of the MPI library.
    for task in [r#"SLURM_TASK_PID=$$ exec "$@""#, r#"SLURM_TASK_PID=$$ "$@"; exit $?"#] {
        let mut command = sandbox.command_via(&["setsid", "-w", "sh", "-c", task, "sh"], QUICK_TRAIN);
        assert!(
            stderr_of(EXIT_UNAVAILABLE, command.envs(slurm_variables).output().unwrap())
                .contains("one of several ranks"),
            "{task}"
        );
    }

    // In an interactive shell, Slurm's task is a process on a terminal. Here `cat` stands in for the shell.
    let terminal = native_pty_system().openpty(PtySize::default()).unwrap();
    let mut shell = terminal.slave.spawn_command(CommandBuilder::new("cat")).unwrap();
    let mut interactive_command = sandbox.command(QUICK_TRAIN);
    let output = interactive_command
        .envs(slurm_variables)
        .env("SLURM_TASK_PID", shell.process_id().unwrap().to_string())
        .output()
        .unwrap();
    shell.kill().unwrap();
    expect_exit(EXIT_OK, output);
}

#[test]
fn a_one_task_slurm_step_launches_locally_and_times_out_if_mpiexec_hangs() {
    let sandbox = Sandbox::with_table();
    write_shell_script(&sandbox, "bin/mpiexec", "printf %s \"$*\" > arguments; env > environment; exec sleep 600");
    let mut command = sandbox.command(&format!("{QUICK_TRAIN} --set ranks=2"));
    command.env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display())).env("HOTHOUSE_MPI_TIMEOUT", "3");
    command.envs([("SLURM_STEP_ID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("I_MPI_HYDRA_BOOTSTRAP", "slurm")]);
    assert!(stderr_of(EXIT_UNAVAILABLE, command.output().unwrap()).contains("did not all join within 3 seconds"));
    assert!(sandbox.read("arguments").starts_with("-n 2 -host localhost /"));
    let environment = sandbox.read("environment");
    // These variables make MPICH's and Intel MPI's launchers fork the ranks locally, rather than ask Slurm.
    assert!(environment.contains("HYDRA_LAUNCHER=fork\n"));
    assert!(environment.contains("I_MPI_HYDRA_BOOTSTRAP=fork\n"));
    assert!(!environment.contains("SLURM_"));
    assert!(sandbox.json_array("runs").is_empty());
}

#[test]
fn the_mpi_library_beside_mpiexec_is_loaded_and_a_stuck_init_times_out() {
    let sandbox = Sandbox::with_table();
    write_shell_script(&sandbox, "mpi/bin/mpiexec", "exit 1");
    fs::create_dir(sandbox.path("mpi/lib")).unwrap();
    // This is a mock MPI library whose initialisation never returns.
    compile(&sandbox, "stuck_mpi.c", "mpi/lib/libmpi.so.12");
    let mut rank_command = sandbox.command(QUICK_TRAIN);
    rank_command.env("PATH", sandbox.path("mpi/bin")).envs([("PMI_SIZE", "2"), ("HOTHOUSE_MPI_TIMEOUT", "3")]);
    assert!(stderr_of(EXIT_UNAVAILABLE, rank_command.output().unwrap()).contains("did not all join within 3 seconds"));
}

#[test]
fn mpirun_with_one_rank_says_that_it_overrules_the_config() {
    let sandbox = Sandbox::with_table();
    let mut rank_command = sandbox.command(&format!("{QUICK_TRAIN} --set ranks=2 --json"));
    let run = json_of(EXIT_OK, rank_command.env("OMPI_COMM_WORLD_SIZE", "1").output().unwrap());
    assert!(run["warnings"].to_string().contains("the launcher started 1"));
}
