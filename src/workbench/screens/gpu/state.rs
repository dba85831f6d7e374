//! The state of the GPU screen: the hardware monitor's snapshots, and the cursors.

use crate::monitor::{GpuSnapshot, MachineSnapshot, Process, SnapshotHistory};
use crate::runs::Record;
use crate::workbench::shell::app::{Effect, State};

#[derive(Debug, Default)]
pub struct MachineState {
    pub history: SnapshotHistory,
    /// The index of the selected GPU, which the screen shows in detail.
    pub gpu_cursor: usize,
    /// The cursor in that GPU's process list. `None` while the list of GPUs has focus instead.
    pub process_cursor: Option<usize>,
}

impl MachineState {
    pub fn latest_snapshot(&self) -> Option<&MachineSnapshot> {
        self.history.latest()
    }

    pub fn gpu_count(&self) -> usize {
        self.latest_snapshot().map_or(0, |snapshot| snapshot.gpus.len())
    }

    pub fn selected_gpu(&self) -> Option<&GpuSnapshot> {
        self.latest_snapshot()?.gpus.get(self.gpu_cursor)
    }

    /// The selected GPU's processes.
    pub fn processes(&self) -> &[Process] {
        self.selected_gpu().and_then(|gpu| gpu.processes.as_deref()).unwrap_or_default()
    }

    pub fn is_process_list_focused(&self) -> bool {
        self.process_cursor.is_some()
    }

    /// The length of the list that has focus.
    pub fn list_length(&self) -> usize {
        if self.is_process_list_focused() { self.processes().len() } else { self.gpu_count() }
    }

    /// The cursor of the list that has focus, and that list's length.
    pub(super) fn cursor_and_length(&mut self) -> (&mut usize, usize) {
        let length = self.list_length();
        (self.process_cursor.as_mut().unwrap_or(&mut self.gpu_cursor), length)
    }
}

impl State {
    pub fn on_machine_sampled(&mut self, mut snapshot: MachineSnapshot) {
        // If a GPU process is training a run, label the process with that run.
        self.runs.queued_or_running_runs().for_each(|run| run.label_gpu_process(&mut snapshot));
        let machine = &mut self.machine;
        machine.gpu_cursor = machine.gpu_cursor.min(snapshot.gpus.len().saturating_sub(1));
        machine.history.record(self.now.timestamp(), snapshot);
        // Keep the cursor within the process list, and leave that list if it is now empty.
        let last_index = machine.processes().len().checked_sub(1);
        machine.process_cursor =
            machine.process_cursor.zip(last_index).map(|(index, last_index)| index.min(last_index));
    }

    /// The training run that the process under the cursor belongs to. If the process list does not have focus, this is
    /// the first run on the selected GPU.
    pub(super) fn selected_gpu_run(&self) -> Option<&Record> {
        let processes = self.machine.processes();
        let process_run = match self.machine.process_cursor {
            Some(index) => processes.get(index)?.run.as_ref()?,
            None => processes.iter().find_map(|process| process.run.as_ref())?,
        };
        self.runs.queued_or_running_runs().find(|run| run.id == process_run.id.as_str())
    }

    pub(super) fn open_selected_gpu_run(&mut self) -> Option<Effect> {
        self.selected_gpu_run().cloned().map(|record| self.show_in_live_tab(record))
    }
}
