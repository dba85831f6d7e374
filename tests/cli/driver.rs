//! Tests CUDA errors and device names against the mock CUDA driver in `driver.c`.

use std::process::{Command, Stdio};

use crate::support::{
    EXIT_FAILURE, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, expect_exit, json_of, repository_path, stderr_of,
};

/// CUDA error codes. The mock driver describes each code as `FAULT_<code>`.
const OUT_OF_MEMORY: u32 = 2;
const UNSUPPORTED_PTX_VERSION: u32 = 222;
const ILLEGAL_ADDRESS: u32 = 700;
const SYSTEM_DRIVER_MISMATCH: u32 = 803;
/// A code from a later version of CUDA, which Hothouse's CUDA bindings do not know.
const UNKNOWN_CODE: u32 = 226;

fn sandbox_with_mock_driver() -> Sandbox {
    let sandbox = Sandbox::with_table();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-o"])
        .arg(sandbox.path("libcuda.so"))
        .arg(repository_path("tests/cli/driver.c"));
    expect_exit(EXIT_OK, compiler.output().unwrap());
    sandbox
}

/// A training command during which the driver function `failing_call` returns the CUDA error `code`.
fn train_command(sandbox: &Sandbox, device: &str, failing_call: &str, code: u32) -> Command {
    let mut command = sandbox.command(&QUICK_TRAIN.replace("cpu", &format!("{device} --json")));
    command.env("LD_LIBRARY_PATH", sandbox.path("")).env_remove("CUDA_VISIBLE_DEVICES");
    command.env("FAILING_CALL", failing_call).env("FAILING_CODE", code.to_string());
    command
}

#[test]
fn a_mig_instance_is_identified_by_its_own_uuid() {
    // The mock cannot run kernels, so each run is made to fail at its first launch, after it has recorded its device.
    let (sandbox, failing_call) = (sandbox_with_mock_driver(), "cuLaunchKernel");
    expect_exit(EXIT_FAILURE, train_command(&sandbox, "cuda", failing_call, ILLEGAL_ADDRESS).output().unwrap());
    assert_eq!(sandbox.json("show last")["device_uuid"], "GPU-01010101-0101-0101-0101-010101010101");
    expect_exit(
        EXIT_FAILURE,
        train_command(&sandbox, "cuda", failing_call, ILLEGAL_ADDRESS).env("IS_MIG", "1").output().unwrap(),
    );
    assert_eq!(sandbox.json("show last")["device_uuid"], "MIG-abababab-abab-abab-abab-abababababab");
}

#[test]
fn a_cuda_error_fails_one_run_which_can_resume_on_the_cpu() {
    let sandbox = sandbox_with_mock_driver();
    let train = |device, call, code| train_command(&sandbox, device, call, code).output().unwrap();

    // If the driver cannot start or cannot compile the PTX, `auto` falls back to the CPU, and `cuda` is refused.
    for (call, code) in [("cuInit", SYSTEM_DRIVER_MISMATCH), ("cuModuleLoadData", UNSUPPORTED_PTX_VERSION)] {
        let run = json_of(EXIT_OK, train("auto", call, code));
        assert!(run["device"] == "cpu" && run["device_reason"].to_string().contains(&format!("FAULT_{code}")), "{run}");
        assert!(stderr_of(EXIT_UNAVAILABLE, train("cuda", call, code)).contains("--device cpu"));
    }
    assert!(stderr_of(EXIT_UNAVAILABLE, train("cuda", "cuMemAlloc_v2", OUT_OF_MEMORY)).contains("run out of memory"));
    let finished_runs = sandbox.json_array("runs");
    assert_eq!(finished_runs.len(), 2);

    for code in [ILLEGAL_ADDRESS, UNKNOWN_CODE] {
        let message = stderr_of(EXIT_FAILURE, train("cuda", "cuLaunchKernel", code));
        assert!(message.contains(&format!("FAULT_{code}")) && message.contains("hothouse doctor"), "{message}");
        assert_eq!(sandbox.json("show last")["status"], "failed");
        assert_eq!(sandbox.json("resume last --device cpu")["model_hash"], finished_runs[0]["model_hash"]);
    }
    assert_eq!(sandbox.json_array("runs")[..2], finished_runs);
}

#[test]
fn a_second_run_waits_for_a_gpu_in_exclusive_mode() {
    let sandbox = sandbox_with_mock_driver();
    // The mock driver blocks while this file exists, so the first run holds the GPU until the file is removed.
    sandbox.write("busy", "");
    let start = || {
        let mut command = train_command(&sandbox, "auto", "cuLaunchKernel", ILLEGAL_ADDRESS);
        command.env("IS_EXCLUSIVE", "1").env("BUSY_FILE", sandbox.path("busy")).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut first = start();
    sandbox.wait_for(|run| run["status"] == "running");
    let mut second = start();
    sandbox.wait_for(|run| run["waiting"].to_string().contains("exclusive compute mode"));
    std::fs::remove_file(sandbox.path("busy")).unwrap();
    first.wait().unwrap();
    second.wait().unwrap();
    assert_eq!(sandbox.json("show 2")["device"], "cuda:0");
}

#[test]
fn an_integrated_gpu_may_use_the_memory_of_the_page_cache() {
    let sandbox = sandbox_with_mock_driver();
    // The mock reports almost no free memory. The run is still not refused, and gets as far as its first kernel.
    let output =
        train_command(&sandbox, "cuda", "cuLaunchKernel", ILLEGAL_ADDRESS).env("IS_INTEGRATED", "1").output().unwrap();
    assert!(stderr_of(EXIT_FAILURE, output).contains("FAULT_700"));
}
