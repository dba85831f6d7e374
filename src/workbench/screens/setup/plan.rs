//! The Setup form's memory plan, updated as settings are typed and as the device's free memory changes.

use super::roles::Role;
use crate::config::Config;
use crate::data::StepProgress;
use crate::engine::backend::DeviceCapacity;
use crate::runs::plan::{Outline, Plan};
use crate::support::error::{Error, Result};
use crate::workbench::screens::Focus;
use crate::workbench::shell::app::{Effect, Notice, State};

#[derive(Debug, Default)]
pub struct PlanView {
    pub plan: Option<Plan>,
    pub failure: Option<Error>,
    /// The progress of reading the data, while it is being read.
    pub reading: Option<StepProgress>,
    request: Option<PlanRequest>,
    outline_and_capacity: Option<(Outline, DeviceCapacity)>,
    /// What `plan` was made from.
    planned: Option<(Config, DeviceCapacity)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PlanRequest {
    pub config: Config,
    /// Whether to read the whole file even if it is large.
    pub reads_whole_file: bool,
}

#[derive(Debug)]
pub enum PlanEvent {
    Progress(StepProgress),
    Read(Box<(Outline, DeviceCapacity)>),
    Failed(Error),
}

impl PlanView {
    pub fn receive(&mut self, event: PlanEvent) {
        self.reading = None;
        self.failure = None;
        match event {
            PlanEvent::Progress(tick) => self.reading = Some(tick),
            PlanEvent::Read(outline_and_capacity) => {
                (self.outline_and_capacity, self.planned) = (Some(*outline_and_capacity), None)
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

/// Whether the data outline and device found for one config are valid for the other.
fn is_alike(one: &Config, other: &Config) -> bool {
    one.device == other.device && Outline::is_same_for(one, other)
}

impl State {
    /// Keeps the plan up to date. Data is read only for accepted values, since a half-typed path could name any file.
    pub fn update_plan(&mut self) -> Option<Effect> {
        if self.pane().focus != Focus::Form {
            return None;
        }
        let (config, view) = (&self.setup.config, &mut self.plan);
        // While a new `max_bins` is being typed, the plan estimates the bins instead of reading the data again.
        let has_same_bins = |request: &PlanRequest| request.config.model.max_bins == config.model.max_bins;
        if !view.request.as_ref().is_some_and(|request| is_alike(&request.config, config) && has_same_bins(request)) {
            let is_ready = self.setup.has_data() && Role::missing(config).is_none();
            let request = is_ready.then(|| PlanRequest { config: config.clone(), reads_whole_file: false });
            let had_request = std::mem::replace(view, PlanView { request, ..PlanView::default() }).request.is_some();
            return (is_ready || had_request).then(|| Effect::Plan(view.request.clone().map(Box::new)));
        }
        let (outline, capacity) = view.outline_and_capacity.as_ref()?;
        let typed = self.setup.as_typed().ok().filter(|typed| is_alike(typed, config));
        let capacity = self.machine.latest().map_or_else(|| capacity.clone(), |machine| capacity.as_of(machine));
        let inputs = (typed.unwrap_or_else(|| config.clone()), capacity);
        if view.planned.as_ref() != Some(&inputs) {
            view.plan = Some(Plan::new(&inputs.0, outline, &inputs.1));
            view.planned = Some(inputs);
        }
        let request =
            view.request.as_mut().filter(|request| !request.reads_whole_file && self.setup.editing.is_none())?;
        request.reads_whole_file = view.plan.as_ref()?.is_inconclusive;
        request.reads_whole_file.then(|| Effect::Plan(Some(Box::new(request.clone()))))
    }

    pub(super) fn has_advice(&self) -> bool {
        self.plan.plan.as_ref().is_some_and(|plan| !plan.advice.is_empty())
    }

    pub(super) fn take_advice(&mut self) -> Result<Option<Effect>> {
        if let Some(advice) = self.plan.plan.as_ref().and_then(|plan| plan.advice.first()) {
            advice.apply(&mut self.setup.config)?;
            self.notice = Some(Notice::Done(advice.text.clone()));
        }
        Ok(None)
    }
}
