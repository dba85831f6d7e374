//! Reads the data's dimensions and the device's capacity, which the Setup form's memory plan needs.

use super::reply::ReplySender;
use crate::engine::backend::DeviceCapacity;
use crate::monitor::Monitor;
use crate::runs::plan::DataOutline;
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::workbench::screens::setup::plan::{PlanEvent, PlanRequest};
use crate::workbench::shell::app::Event;

pub fn failure_event(error: Error) -> Event {
    Event::MemoryPlan(PlanEvent::Failed(error))
}

pub fn read_plan_inputs(PlanRequest { config, reads_whole_file }: PlanRequest, reply: &ReplySender) -> Result<()> {
    let mut train_and_valid_paths = std::iter::once(&config.data.path).chain(&config.data.valid);
    if train_and_valid_paths.any(|path| files::is_pipe_or_stdin(path)) {
        return Err(Error::input("a pipe can be read only once, so there is no plan for it"));
    }
    let capacity = DeviceCapacity::find(config.device, &Monitor::open().sample())?;
    let on_progress = &mut |progress| reply.send(Event::MemoryPlan(PlanEvent::Progress(progress)));
    let data_outline = if reads_whole_file {
        DataOutline::read_whole(&config, on_progress)
    } else {
        // This estimates the dimensions of a large file from a sample.
        DataOutline::read(&config, on_progress)
    }?;
    reply.send(Event::MemoryPlan(PlanEvent::OutlineRead(Box::new((data_outline, capacity)))))
}
