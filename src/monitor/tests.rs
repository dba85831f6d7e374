//! Tests of the monitor, with fake drivers that play back answers and failures.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::error::NvmlError;

use super::fake_driver::{FakeDriver, busy_h100, fake_snapshot, process_info};
use super::nvml::{ClockQueryResults, GpuProbe, GpuQueryResults, NvmlResult, explain_error, merge_processes};
use super::{LinkedRun, MemoryMeter, SnapshotHistory, ThrottleReason};

#[test]
fn eight_devices_are_found_by_uuid_with_their_units_converted() {
    let snapshot = fake_snapshot(8, |index| Ok(busy_h100(index)));
    let gpu = snapshot.gpu("GPU-5").unwrap();
    assert_eq!((snapshot.gpus.len(), gpu.index, &snapshot.no_gpu_reason), (8, 5, &None));
    assert_eq!((gpu.power_watts, gpu.power_limit_watts), (Some(412.25), Some(700.0)));
    assert_eq!((gpu.sm_clock_text().unwrap().as_str(), gpu.is_throttled()), ("1755 of 1980 MHz", true));
    let memory = gpu.memory.unwrap();
    assert_eq!((memory.used_bytes, memory.reserved_bytes), (1946 << 20, 480 << 20));
    assert_eq!(snapshot.gpu("GPU-8"), None);
}

#[test]
fn unsupported_queries_are_null_and_other_values_are_kept() {
    let snapshot = fake_snapshot(1, |index| {
        Ok(GpuQueryResults {
            milliwatts: Err(NvmlError::NotSupported),
            memory: Err(NvmlError::FailedToLoadSymbol("nvmlDeviceGetMemoryInfo_v2".into())),
            sm_clock: ClockQueryResults { current_mhz: Err(NvmlError::NotSupported), max_mhz: Ok(1980) },
            memory_clock: ClockQueryResults { current_mhz: Ok(405), max_mhz: Err(NvmlError::NotSupported) },
            throttle_reasons: Err(NvmlError::NotSupported),
            compute_processes: Err(NvmlError::NoPermission),
            ..busy_h100(index)
        })
    });
    let json = serde_json::to_value(&snapshot.gpus[0]).unwrap();
    for field in ["power_watts", "memory", "sm_clock", "throttle_reasons", "fan_percent", "processes", "problem"] {
        assert_eq!(json.get(field), Some(&serde_json::Value::Null), "{field}");
    }
    assert_eq!(json["temperature_celsius"], 54);
    assert_eq!(snapshot.gpus[0].memory_clock_text().unwrap(), "405 MHz");
}

#[test]
fn each_throttle_cause_is_listed_once() {
    let snapshot = fake_snapshot(4, |index| {
        use ThrottleReasons as Flags;
        let heat = Flags::HW_SLOWDOWN | Flags::HW_THERMAL_SLOWDOWN | Flags::SW_THERMAL_SLOWDOWN;
        let flags = [heat, Flags::HW_SLOWDOWN, Flags::GPU_IDLE, Flags::empty()][index as usize];
        Ok(GpuQueryResults { throttle_reasons: Ok(flags), ..busy_h100(index) })
    });
    let reasons: Vec<_> = snapshot.gpus.iter().map(|gpu| gpu.throttle_reasons.clone().unwrap()).collect();
    assert_eq!(
        reasons,
        [vec![ThrottleReason::Thermal], vec![ThrottleReason::HardwareSlowdown], vec![ThrottleReason::Idle], vec![]]
    );
    assert_eq!(Vec::from_iter(snapshot.gpus.iter().map(|gpu| gpu.is_throttled())), [true, true, false, false]);
}

#[test]
fn a_process_is_listed_once_and_unreported_memory_is_none() {
    let compute = vec![process_info(7, None), process_info(8, Some(5))];
    let graphics = vec![process_info(8, Some(5)), process_info(9, Some(6))];
    let processes = merge_processes(compute, graphics);
    let listed: Vec<_> = processes.iter().map(|process| (process.pid, process.used_bytes)).collect();
    assert_eq!(listed, [(9, Some(6)), (8, Some(5)), (7, None)]);
}

#[test]
fn gpu_processes_are_labelled_with_their_runs_even_if_nvml_lacks_the_pid() {
    let mut snapshot = fake_snapshot(2, |index| Ok(busy_h100(index)));
    let run = |id: &str| LinkedRun { id: id.into(), name: "flights".into() };
    // The fake driver lists pid 4242, and pid 977 with no memory figure. It does not list pid 31.
    snapshot.link_process_to_run("GPU-1", 4242, run("0007"));
    snapshot.link_process_to_run("GPU-1", 31, run("0008"));
    assert!(snapshot.gpus[0].processes.iter().flatten().all(|process| process.run.is_none()));
    assert_eq!(
        snapshot.gpus[1].memory_holders_text(/* own_pid */ 977).unwrap(),
        "GPU 1 has 1.90 GiB of 79.6 GiB in use: run 0007 (pid 4242) holds 1.69 GiB, this run (pid 977) holds an \
         amount that NVML does not tell, run 0008 (pid 31) holds an amount that NVML does not tell"
    );
}

#[test]
fn a_vanished_gpu_keeps_its_name_and_the_others_stay_listed() {
    /// In stage 0, both GPUs work. In stage 1, GPU 0 stops answering. In stage 2, the driver drops GPU 0, and GPU 1
    /// takes its index. In stage 3, the driver fails.
    static STAGE: AtomicU32 = AtomicU32::new(0);
    let count = || match STAGE.load(Relaxed) {
        0 | 1 => Ok(2),
        2 => Ok(1),
        _ => Err(NvmlError::DriverNotLoaded),
    };
    let read = |index| match (STAGE.load(Relaxed), index) {
        (1, 0) => Err(NvmlError::GpuLost),
        (2, _) => Ok(busy_h100(1)),
        _ => Ok(busy_h100(index)),
    };
    let mut probe = GpuProbe::new(Ok(Box::new(FakeDriver { count_gpus: count, read_gpu: read })));
    let before = probe.sample();
    for (stage, problem) in [(1, "fallen off the bus"), (2, "no longer lists it"), (3, "not loaded")] {
        STAGE.store(stage, Relaxed);
        let after = probe.sample();
        let lost_gpu = after.gpu("GPU-0").unwrap();
        assert_eq!((&lost_gpu.name, lost_gpu.memory, after.gpus.len()), (&before.gpus[0].name, None, 2));
        assert!(lost_gpu.problem.as_ref().unwrap().contains(problem), "{lost_gpu:?}");
        assert_eq!(after.gpu("GPU-1").unwrap().memory, before.gpus[1].memory.filter(|_| stage < 3));
    }
    STAGE.store(0, Relaxed);
    assert_eq!(probe.sample(), before);
}

#[test]
fn a_snapshot_with_no_gpu_gives_the_reason() {
    let missing_library_error = Nvml::builder().lib_path("libno-such-driver.so".as_ref()).init().unwrap_err();
    for (error, reason) in
        [(missing_library_error, "no NVIDIA driver is installed"), (NvmlError::DriverNotLoaded, "not loaded")]
    {
        let snapshot = GpuProbe::new(Err(explain_error(&error))).sample();
        assert!(snapshot.gpus.is_empty() && snapshot.no_gpu_reason.unwrap().contains(reason), "{reason}");
    }
    assert_eq!(
        fake_snapshot(0, |index| Ok(busy_h100(index))).no_gpu_reason.as_deref(),
        Some("the NVIDIA driver finds no GPU")
    );
}

#[test]
fn history_shows_a_pause_or_a_missing_value_as_a_gap() {
    let mut history = SnapshotHistory::default();
    let working = fake_snapshot(1, |index| Ok(busy_h100(index)));
    let failing =
        fake_snapshot(1, |index| Ok(GpuQueryResults { celsius: Err(NvmlError::Unknown), ..busy_h100(index) }));
    for (second, sample) in [(10, &working), (14, &working), (15, &working), (15, &failing), (16, &working)] {
        history.record(second, sample.clone());
    }
    let series =
        history.gpu_series(&working.gpus[0], /* seconds */ 8, |gpu| gpu.temperature_celsius.map(f64::from));
    let temperature = Some(54.0);
    // These are seconds 9 to 16. Second 11 repeats second 10, and the failing sample replaced the other at second 15.
    assert_eq!(series, [None, temperature, temperature, None, None, temperature, None, temperature]);
}

fn meter_with_fake_driver(read: fn(u32) -> NvmlResult<GpuQueryResults>) -> MemoryMeter {
    MemoryMeter::with_driver(Some((Box::new(FakeDriver { count_gpus: || Ok(1), read_gpu: read }), "GPU-0".into())))
}

#[test]
fn a_process_measures_its_own_memory_or_else_the_whole_gpu() {
    // NVML lists this process for the first meter, and cannot list processes for the second.
    let mut per_process_meter = meter_with_fake_driver(|index| {
        Ok(GpuQueryResults {
            compute_processes: Ok(vec![process_info(std::process::id(), Some(9))]),
            ..busy_h100(index)
        })
    });
    assert_eq!((per_process_meter.read().gpu_bytes, per_process_meter.read().is_whole_gpu), (Some(9), false));
    let ((), held_bytes) = per_process_meter.measure_opening_gpu(|| ());
    assert_eq!(held_bytes, Some(9));

    /// The memory of the CUDA context, which opening the GPU adds to the memory in use.
    static CONTEXT_BYTES: AtomicU32 = AtomicU32::new(0);
    let mut whole_gpu_meter = meter_with_fake_driver(|index| {
        let mut results = GpuQueryResults { compute_processes: Err(NvmlError::NotSupported), ..busy_h100(index) };
        results.memory.as_mut().unwrap().used += u64::from(CONTEXT_BYTES.load(Relaxed));
        Ok(results)
    });
    let ((), held_bytes) = whole_gpu_meter.measure_opening_gpu(|| CONTEXT_BYTES.store(500, Relaxed));
    assert_eq!(held_bytes, Some(500));
    // The fake H100 had 1,946 MiB in use to begin with.
    assert_eq!(
        (whole_gpu_meter.read().gpu_bytes, whole_gpu_meter.read().is_whole_gpu),
        (Some((1946 << 20) + 500), true)
    );
    assert_eq!(meter_with_fake_driver(|_| Err(NvmlError::GpuLost)).read().gpu_bytes, None);
}
