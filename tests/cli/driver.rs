//! Tests CUDA errors and device names against the mock CUDA driver in `driver.c`.

use std::process::{Command, Stdio};

use crate::support::{QUICK_TRAIN, Sandbox, expect_exit, json_of, repository_path, stderr_of};

fn with_mock_driver() -> Sandbox {
    let sandbox = Sandbox::with_table();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-o"])
        .arg(sandbox.path("libcuda.so"))
        .arg(repository_path("tests/cli/driver.c"));
    expect_exit(0, compiler.output().unwrap());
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
    let (sandbox, launch) = (with_mock_driver(), "cuLaunchKernel");
    expect_exit(1, train_command(&sandbox, "cuda", launch, 700).output().unwrap());
    assert_eq!(sandbox.json("show last")["device_uuid"], "GPU-01010101-0101-0101-0101-010101010101");
    expect_exit(1, train_command(&sandbox, "cuda", launch, 700).env("IS_MIG", "1").output().unwrap());
    assert_eq!(sandbox.json("show last")["device_uuid"], "MIG-abababab-abab-abab-abab-abababababab");
}

#[test]
fn a_cuda_error_fails_one_run_which_can_resume_on_the_cpu() {
    let sandbox = with_mock_driver();
    let train = |device, call, code| train_command(&sandbox, device, call, code).output().unwrap();

    // A driver that differs from its kernel module, and one that cannot compile the PTX.
    for (call, code) in [("cuInit", 803), ("cuModuleLoadData", 222)] {
        let run = json_of(0, train("auto", call, code));
        assert!(run["device"] == "cpu" && run["device_reason"].to_string().contains(&format!("FAULT_{code}")), "{run}");
        assert!(stderr_of(3, train("cuda", call, code)).contains("--device cpu"));
    }
    assert!(stderr_of(3, train("cuda", "cuMemAlloc_v2", 2)).contains("run out of memory"));
    let finished = sandbox.json_array("runs");
    assert_eq!(finished.len(), 2);

    // An illegal address, and a code from a later CUDA than the bindings know.
    for code in [700, 226] {
        let message = stderr_of(1, train("cuda", "cuLaunchKernel", code));
        assert!(message.contains(&format!("FAULT_{code}")) && message.contains("hothouse doctor"), "{message}");
        assert_eq!(sandbox.json("show last")["status"], "failed");
        assert_eq!(sandbox.json("resume last --device cpu")["model_hash"], finished[0]["model_hash"]);
    }
    assert_eq!(sandbox.json_array("runs")[..2], finished);
}

#[test]
fn a_second_run_waits_for_a_gpu_in_exclusive_mode() {
    let sandbox = with_mock_driver();
    sandbox.write("busy", "");
    let start = || {
        let mut command = train_command(&sandbox, "auto", "cuLaunchKernel", 700);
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
    let sandbox = with_mock_driver();
    // The run is not refused, and gets as far as its first kernel.
    let output = train_command(&sandbox, "cuda", "cuLaunchKernel", 700).env("IS_INTEGRATED", "1").output().unwrap();
    assert!(stderr_of(1, output).contains("FAULT_700"));
}
