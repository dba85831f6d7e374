//! Tests the scheduler on made-up machines.

use super::schedule::{CPU, Ticket, schedule};
use crate::monitor::{GpuMemory, GpuSnapshot, MachineSnapshot, Process};

const GIB: u64 = 1 << 30;

/// A machine whose GPUs are named `a`, `b` and so on. `free_gib` has the free memory of each.
fn machine_with_free_gib(free_gib: &[u64]) -> MachineSnapshot {
    let gpu = |(name, gib): (char, &u64)| GpuSnapshot {
        uuid: Some(name.to_string()),
        memory: Some(GpuMemory { total_bytes: 80 * GIB, used_bytes: 0, reserved_bytes: 0, free_bytes: gib * GIB }),
        ..GpuSnapshot::default()
    };
    MachineSnapshot { gpus: ('a'..).zip(free_gib).map(gpu).collect(), ..MachineSnapshot::default() }
}

/// A queued run that needs `gib` GiB on any one of the space-separated `devices`, each of which takes up to four runs.
fn ticket(devices: &str, gib: u64) -> Ticket {
    let devices = devices.split(' ').map(String::from).collect();
    Ticket { devices, needed_bytes: Some(gib * GIB), max_runs: 4, ..Ticket::default() }
}

/// Runs the scheduler, and returns each ticket's granted device, or `-` if it waits, separated by spaces.
fn grants(tickets: &mut [Ticket], machine: &MachineSnapshot) -> String {
    schedule(tickets, &machine);
    Vec::from_iter(tickets.iter().map(|ticket| ticket.granted_device.as_deref().unwrap_or("-"))).join(" ")
}

#[test]
fn runs_spread_over_the_gpus_and_go_where_they_fit() {
    assert_eq!(grants(&mut vec![ticket("a b c", 10); 5], &machine_with_free_gib(&[40, 80, 60])), "b c a b c");
    assert_eq!(grants(&mut vec![ticket("a b c", 30); 5], &machine_with_free_gib(&[20, 80, 40])), "b c b - -");
    assert_eq!(grants(&mut vec![ticket("a b", 1); 10], &machine_with_free_gib(&[80, 80])), "a b a b a b a b - -");
}

#[test]
fn a_waiting_large_run_blocks_only_its_own_device() {
    let mut tickets = vec![ticket("a", 50), ticket("a", 50), ticket("a", 1), ticket("a b", 1), ticket(CPU, 1)];
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[80, 8])), "a - - b cpu");
    assert_eq!(tickets[1].reason.as_deref(), Some("it needs 50.0 GiB, and the GPU has less to spare"));
    assert_eq!(tickets[2].reason.as_deref(), Some("earlier runs are waiting"));
    tickets.remove(0);
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[80, 7])), "a a b cpu");
}

#[test]
fn memory_that_a_run_has_already_taken_is_not_counted_twice() {
    let running_and_queued =
        || [Ticket { granted_device: Some("a".into()), pid: 7, ..ticket("a", 30) }, ticket("a", 30)];
    let mut machine = machine_with_free_gib(&[50]);
    assert_eq!(grants(&mut running_and_queued(), &machine), "a -");
    machine.gpus[0].processes = Some(vec![Process { pid: 7, used_bytes: Some(30 * GIB), ..Process::default() }]);
    assert_eq!(grants(&mut running_and_queued(), &machine), "a a");
}

#[test]
fn an_oversized_run_waits_only_while_another_run_holds_a_device() {
    let mut tickets = vec![ticket("a b", 1), ticket("a b", 500)];
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[10, 20])), "b -");
    assert_eq!(grants(&mut tickets[1..], &machine_with_free_gib(&[10, 20])), "b");
}

#[test]
fn a_run_without_a_memory_plan_never_shares_a_device() {
    let unplanned_ticket = Ticket { needed_bytes: None, ..ticket("a", 0) };
    let mut tickets = [unplanned_ticket.clone(), unplanned_ticket];
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[80])), "a -");
    tickets[1].needed_bytes = Some(GIB);
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[80])), "a -");
    tickets[0].needed_bytes = Some(GIB);
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[80])), "a a");
}

#[test]
fn without_memory_readings_only_the_run_limit_applies() {
    assert_eq!(grants(&mut vec![ticket("a", 500); 5], &MachineSnapshot::default()), "a a a a -");
}

#[test]
fn a_gpu_in_exclusive_mode_takes_one_run() {
    let mut tickets = vec![Ticket { exclusive_devices: vec!["a".into()], ..ticket("a b", 1) }; 6];
    assert_eq!(grants(&mut tickets, &machine_with_free_gib(&[80, 80])), "a b b b b -");
}

#[test]
fn jobs_on_different_cores_have_their_own_run_limits_and_memory() {
    // There are two Slurm jobs, each on its own cores, and every run needs 3 GiB. The first job reaches its limit of
    // two runs. The second has enough memory for only one.
    let ticket_in_job =
        |cores, limit_gib| Ticket { job_memory_limit_bytes: Some(limit_gib * GIB), max_runs: 2, ..ticket(cores, 3) };
    let mut tickets = [vec![ticket_in_job("cpu:0-3", 16); 3], vec![ticket_in_job("cpu:4-7", 4); 2]].concat();
    assert_eq!(grants(&mut tickets, &MachineSnapshot::default()), "cpu:0-3 cpu:0-3 - cpu:4-7 -");
}
