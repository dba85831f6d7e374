//! The Setup form's memory plan, updated as settings are typed and as the device's free memory changes.

use super::roles::Role;
use crate::config::Config;
use crate::data::Tick;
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
    pub reading: Option<Tick>,
    asked: Option<PlanRequest>,
    known: Option<(Outline, DeviceCapacity)>,
    /// What `plan` was made from.
    planned: Option<(Config, DeviceCapacity)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PlanRequest {
    pub config: Config,
    /// Whether to read the whole file even if it is large.
    pub is_whole: bool,
}

#[derive(Debug)]
pub enum PlanEvent {
    Progress(Tick),
    Read(Box<(Outline, DeviceCapacity)>),
    Failed(Error),
}

impl PlanView {
    pub fn receive(&mut self, news: PlanEvent) {
        self.reading = None;
        self.failure = None;
        match news {
            PlanEvent::Progress(tick) => self.reading = Some(tick),
            PlanEvent::Read(known) => (self.known, self.planned) = (Some(*known), None),
            PlanEvent::Failed(error) => (self.failure, self.known, self.plan) = (Some(error), None, None),
        }
    }

    pub fn is_asked_for(&self) -> bool {
        self.asked.is_some()
    }
}

/// Whether the data outline and device found for one config are valid for the other.
fn is_alike(one: &Config, other: &Config) -> bool {
    one.device == other.device && Outline::is_shared(one, other)
}

impl State {
    /// Keeps the plan up to date. Data is read only for accepted values, since a half-typed path could name any file.
    pub fn update_plan(&mut self) -> Option<Effect> {
        if self.pane().focus != Focus::Form {
            return None;
        }
        let (config, view) = (&self.setup.config, &mut self.plan);
        // While a new `max_bins` is being typed, the plan estimates the bins instead of reading the data again.
        let has_same_bins = |asked: &PlanRequest| asked.config.model.max_bins == config.model.max_bins;
        if !view.asked.as_ref().is_some_and(|asked| is_alike(&asked.config, config) && has_same_bins(asked)) {
            let is_ready = self.setup.has_data() && Role::missing(config).is_none();
            let asked = is_ready.then(|| PlanRequest { config: config.clone(), is_whole: false });
            let was_asked = std::mem::replace(view, PlanView { asked, ..PlanView::default() }).asked.is_some();
            return (is_ready || was_asked).then(|| Effect::Plan(view.asked.clone().map(Box::new)));
        }
        let (outline, offer) = view.known.as_ref()?;
        let typed = self.setup.as_typed().ok().filter(|typed| is_alike(typed, config));
        let offer = self.machine.latest().map_or_else(|| offer.clone(), |machine| offer.as_of(machine));
        let inputs = (typed.unwrap_or_else(|| config.clone()), offer);
        if view.planned.as_ref() != Some(&inputs) {
            view.plan = Some(Plan::new(&inputs.0, outline, &inputs.1));
            view.planned = Some(inputs);
        }
        let asked = view.asked.as_mut().filter(|asked| !asked.is_whole && self.setup.editing.is_none())?;
        asked.is_whole = view.plan.as_ref()?.is_in_doubt;
        asked.is_whole.then(|| Effect::Plan(Some(Box::new(asked.clone()))))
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
