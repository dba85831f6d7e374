//! The Setup form's memory plan, which estimates a run's peak memory. It is updated as settings are typed and as the
//! device's free memory changes. The plan needs only the data's dimensions, which are called its *outline*.

use super::roles::Role;
use crate::config::Config;
use crate::data::StepProgress;
use crate::engine::backend::DeviceCapacity;
use crate::runs::plan::{DataOutline, Plan};
use crate::support::error::{Error, Result};
use crate::workbench::screens::Focus;
use crate::workbench::shell::app::{Effect, Notice, State};

#[derive(Debug, Default)]
pub struct MemoryPlanState {
    pub plan: Option<Plan>,
    pub failure: Option<Error>,
    /// The progress of reading the data, while it is being read.
    pub read_progress: Option<StepProgress>,
    /// The last request to read the data's dimensions.
    request: Option<PlanRequest>,
    /// The answer to `request`: the data's dimensions, and the device's memory.
    outline_and_capacity: Option<(DataOutline, DeviceCapacity)>,
    /// The config and the device's memory that `plan` was computed from.
    plan_inputs: Option<(Config, DeviceCapacity)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PlanRequest {
    pub config: Config,
    /// Whether to read the whole file. Otherwise a large file is only sampled.
    pub reads_whole_file: bool,
}

#[derive(Debug)]
pub enum PlanEvent {
    Progress(StepProgress),
    /// The data's dimensions and the device's memory have been read.
    OutlineRead(Box<(DataOutline, DeviceCapacity)>),
    Failed(Error),
}

impl MemoryPlanState {
    pub fn receive(&mut self, event: PlanEvent) {
        self.read_progress = None;
        self.failure = None;
        match event {
            PlanEvent::Progress(progress) => self.read_progress = Some(progress),
            PlanEvent::OutlineRead(outline_and_capacity) => {
                (self.outline_and_capacity, self.plan_inputs) = (Some(*outline_and_capacity), None)
            }
            PlanEvent::Failed(error) => {
                (self.failure, self.outline_and_capacity, self.plan) = (Some(error), None, None)
            }
        }
    }

    pub fn is_requested(&self) -> bool {
        self.request.is_some()
    }
}

/// Whether both configs have the same device, and read and split the data in the same way. `max_bins` also affects the
/// outline, but is checked separately.
fn has_same_device_and_loading_settings(one: &Config, other: &Config) -> bool {
    one.device == other.device && DataOutline::is_same_for(one, other)
}

impl State {
    /// Keeps the memory plan up to date. The plan changes with each key while a value is typed, but the data is read
    /// only once the value has been entered, since a half-typed path could name any file.
    pub fn update_memory_plan(&mut self) -> Option<Effect> {
        if self.pane().focus != Focus::Form {
            return None;
        }
        let (config, plan_state) = (&self.setup.config, &mut self.memory_plan);
        // The outline includes the number of bins, so the data is read again once a new `max_bins` has been entered.
        // While that value is still being typed, the plan estimates the number of bins instead.
        let has_same_bins = |request: &PlanRequest| request.config.model.max_bins == config.model.max_bins;
        let is_request_current = plan_state.request.as_ref().is_some_and(|request| {
            has_same_device_and_loading_settings(&request.config, config) && has_same_bins(request)
        });
        if !is_request_current {
            let can_plan = self.setup.has_data() && Role::first_missing_required(config).is_none();
            let request = can_plan.then(|| PlanRequest { config: config.clone(), reads_whole_file: false });
            let had_request = plan_state.is_requested();
            *plan_state = MemoryPlanState { request, ..MemoryPlanState::default() };
            // A request of `None` cancels the previous one.
            return (can_plan || had_request).then(|| Effect::PlanMemory(plan_state.request.clone().map(Box::new)));
        }
        let (outline, capacity) = plan_state.outline_and_capacity.as_ref()?;
        let edited_config = self
            .setup
            .config_with_typed_value()
            .ok()
            .filter(|edited_config| has_same_device_and_loading_settings(edited_config, config));
        let capacity =
            self.machine.latest_snapshot().map_or_else(|| capacity.clone(), |machine| capacity.updated_from(machine));
        let inputs = (edited_config.unwrap_or_else(|| config.clone()), capacity);
        if plan_state.plan_inputs.as_ref() != Some(&inputs) {
            let (planned_config, capacity) = &inputs;
            plan_state.plan = Some(Plan::new(planned_config, outline, capacity));
            plan_state.plan_inputs = Some(inputs);
        }
        // If a sample of the file cannot show whether the run fits, ask for the whole file to be read.
        let request = plan_state
            .request
            .as_mut()
            .filter(|request| !request.reads_whole_file && self.setup.value_being_typed.is_none())?;
        if !plan_state.plan.as_ref()?.is_inconclusive {
            return None;
        }
        request.reads_whole_file = true;
        Some(Effect::PlanMemory(Some(Box::new(request.clone()))))
    }

    /// Whether the plan suggests a change of settings that would make the run fit in memory.
    pub(super) fn has_memory_advice(&self) -> bool {
        self.memory_plan.plan.as_ref().is_some_and(|plan| !plan.advice.is_empty())
    }

    pub(super) fn apply_memory_advice(&mut self) -> Result<Option<Effect>> {
        if let Some(advice) = self.memory_plan.plan.as_ref().and_then(|plan| plan.advice.first()) {
            advice.apply(&mut self.setup.config)?;
            self.notice = Some(Notice::Done(advice.text.clone()));
        }
        Ok(None)
    }
}
