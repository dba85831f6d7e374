//! Tests the memory plan, the detailed view of the histogram pool, and the GPU screen.

use super::{LARGE, SMALL, assert_screen_snapshot, render, state_after};
use crate::config::{Config, ConfigDraft, DeviceChoice};
use crate::data;
use crate::engine::backend::{DeviceCapacity, Session};
use crate::engine::memory::StreamingStats;
use crate::engine::progress::{Observer, Progress};
use crate::runs::JournalEntry;
use crate::runs::plan::DataOutline;
use crate::workbench::screens::Focus;
use crate::workbench::screens::setup::plan::PlanEvent;
use crate::workbench::shell::app::fixtures::{
    apply_events, initial_state, journal, machine_sample_events, press, running_record, state_on_live_tab, time_at,
};
use crate::workbench::shell::app::{Effect, Event, OpenedPath, State};

fn penguins_config(settings: &[&str]) -> Config {
    let mut draft = ConfigDraft::from_source("demo:penguins".as_ref()).unwrap();
    ["data.target=body_mass_g"].iter().chain(settings).for_each(|setting| draft.set(setting).unwrap());
    draft.finish().unwrap()
}

/// The Setup screen, with a memory plan for the first GPU of the simulated machine.
fn setup_with_plan(config: Config) -> State {
    let mut state = initial_state();
    let effects =
        apply_events(&mut state, [Event::PathOpened(OpenedPath::Config("best.toml".into(), Box::new(config)))]);
    let Some(Effect::PlanMemory(Some(request))) = effects.last() else { panic!("{effects:?}") };
    // Answer the request with the data's dimensions and the device's memory, as the background task would.
    let outline = DataOutline::read(&request.config, &mut |_| Ok(())).unwrap();
    let (id, uuid, context_bytes) = ("cuda:0".into(), Some("GPU-0".into()), 592 << 20);
    let capacity =
        DeviceCapacity { id, name: String::new(), uuid, free_bytes: 0, context_bytes, host_free_bytes: None };
    apply_events(
        &mut state,
        machine_sample_events(1.0, 1)
            .into_iter()
            .chain([Event::MemoryPlan(PlanEvent::OutlineRead(Box::new((outline, capacity))))]),
    );
    state
}

#[test]
fn the_plan_updates_without_rereading_the_data_and_its_advice_can_be_applied() {
    let mut state = setup_with_plan(penguins_config(&[]));
    let predicted_bytes = |state: &State| state.memory_plan.plan.as_ref().unwrap().predicted_bytes;
    let initial_bytes = predicted_bytes(&state);
    assert!(render(&state, SMALL).to_string().contains("✓ fits"));
    // `/` finds a setting, and Enter edits it. An empty list of effects means that the data is not read again.
    assert_eq!(press(&mut state, "/max_depth\n9"), []);
    assert!(predicted_bytes(&state) > initial_bytes && state.focus() == Focus::SettingValue);

    assert_eq!(press(&mut state, "\n/budget\n1KiB\n"), []);
    let screen = render(&state, SMALL).to_string();
    assert!(screen.contains("✗ does not fit") && screen.contains("A memory.budget = "), "{screen}");
    // `A` applies the plan's advice.
    press(&mut state, "A");
    assert!(state.memory_plan.plan.as_ref().unwrap().fits && state.setup.config.memory.budget > Some(1024));
    // Dropping a column changes the data, so it is read again.
    assert!(matches!(press(&mut state, "/drop\nisland\n")[..], [Effect::PlanMemory(Some(_))]));
}

/// Collects a run's samples of memory and histogram pool use, as journal entries.
struct SampleRecorder(Vec<JournalEntry>);

impl Observer for SampleRecorder {
    fn report(&mut self, mut progress: Progress) {
        // Replace the measured time with a fixed value, so that the snapshot is repeatable.
        if let Progress::ResourceSample(sample) = &mut progress {
            sample.pool.rebuild_seconds = if sample.pool.rebuild_seconds > 0.0 { 0.002 } else { 0.0 };
            self.0.push(JournalEntry { time: time_at(5.0), progress });
        }
    }

    fn should_stop(&self) -> bool {
        false
    }
}

#[test]
fn the_histogram_pool_view_steps_through_evictions() {
    let config = penguins_config(&["model.rounds=1", "model.max_leaves=24", "memory.histogram_slots=6"]);
    let (data, mut recorder) = (data::load(&config, &mut |_| Ok(())).unwrap().dataset, SampleRecorder(journal(1..=1)));
    Session::open(DeviceChoice::Cpu).unwrap().train(&data, &config.tree_params(), &mut recorder).unwrap();
    // `v` opens the view of the histogram pool, and `l` goes to its next step.
    let mut state = state_after(state_on_live_tab(), [Event::RunUpdated(running_record("0007"), recorder.0)], "v");
    let view = state.pool_view().unwrap();
    let (pool, steps) = (&view.resource_sample.pool, view.steps().to_vec());
    // A step is a batch of tree nodes that are grown together. Each of its grants gives a slot (room for one histogram)
    // to a node, and may evict the node that held the slot.
    assert_eq!(steps.iter().flat_map(|step| &step.granted).filter(|grant| grant.evicts).count() as u64, pool.evictions);
    assert!(pool.rebuilds > 0 && pool.rebuild_seconds > 0.0);
    // The pool grew twice, to 4 slots and then to 6.
    assert_eq!(Vec::from_iter(pool.growth.iter().map(|growth| growth.slots)), [4, 6]);

    let first_eviction_step = steps.iter().position(|step| step.granted.iter().any(|grant| grant.evicts)).unwrap();
    press(&mut state, &"l".repeat(first_eviction_step));
    assert!(
        state
            .pool_view()
            .unwrap()
            .occupied_slots()
            .values()
            .any(|slot_use| slot_use.is_new && slot_use.evicted_node.is_some())
    );
    assert_screen_snapshot("pool", &state, SMALL);
    press(&mut state, "\x1b");
    assert_eq!(state.focus(), Focus::Live);
}

#[test]
fn the_gpu_screen_lists_devices_and_opens_the_run_of_a_process() {
    let mut state =
        state_after(state_on_live_tab(), (5..40).flat_map(|second| machine_sample_events(second.into(), 8)), "6");
    assert_screen_snapshot("gpus_large", &state, LARGE);
    // `v` lists the GPU's processes. Enter opens a process's run, and only the first process has one.
    assert_eq!(press(&mut state, "vj\n"), []);
    assert_eq!(press(&mut state, "k\n"), [Effect::FollowRun("0007".into())]);
}

#[test]
fn a_run_that_streams_its_data_shows_its_pages_and_transfer_rate() {
    let (pinned_bytes, bytes_copied_per_round, bytes_per_second) = (320 << 20, 1700 << 20, Some(45 << 30));
    let streaming = StreamingStats {
        pages: 32,
        resident_pages: 12,
        page_bytes: 10 << 20,
        pinned_bytes,
        bytes_copied_per_round,
        bytes_per_second,
    };
    let mut entries = journal(1..=40);
    for entry in &mut entries {
        if let Progress::ResourceSample(sample) = &mut entry.progress {
            sample.memory.streaming = Some(streaming);
        }
    }
    let state = state_after(state_on_live_tab(), [Event::RunUpdated(running_record("0007"), entries)], "");
    for size in [SMALL, LARGE] {
        let screen = render(&state, size).to_string();
        assert!(["12 of 32 resident", "■■□□", "45.0 GiB/s"].iter().all(|text| screen.contains(text)), "{screen}");
    }
    assert!(!render(&state_on_live_tab(), SMALL).to_string().contains("Pages"));
}
