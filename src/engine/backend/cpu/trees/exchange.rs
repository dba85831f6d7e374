//! Sums over all MPI ranks (an allreduce) the histograms that a step of tree growth has just built. A slot is the
//! storage for one node's histogram.

use super::trainer::{SharedState, TaskSlots};
use crate::engine::trees::distributed::histograms_per_exchange;
use crate::engine::trees::node::Task;
use crate::support::error::Result;

pub fn allreduce_histograms(shared: &SharedState, tasks: &[Task], slots: Vec<TaskSlots>) -> Result<()> {
    let (communicator, problem_size) = (&shared.spec.communicator, &shared.spec.problem_size);
    if communicator.is_single_rank() {
        return Ok(());
    }
    // A histogram that will be found by sibling subtraction needs no exchange.
    let is_built_from_rows = tasks
        .iter()
        .flat_map(|task| task.child_built_in_each_slot(&shared.nodes[task.parent as usize]))
        .map(|child| child.is_some());
    let mut built_slots = Vec::from_iter(
        slots.into_iter().flatten().zip(is_built_from_rows).filter_map(|(slot, is_built)| slot.filter(|_| is_built)),
    );
    let (histogram_len, has_training_rows) = (problem_size.histogram_len, problem_size.rows.train_count() > 0);
    for slots in built_slots.chunks_mut(histograms_per_exchange(histogram_len)) {
        let mut message = vec![0; slots.len() * histogram_len];
        // Slots are cleared only when training rows are added to them. On a rank with no training rows they still hold
        // an earlier step's histograms, so that rank contributes zeros instead.
        if has_training_rows {
            message
                .chunks_mut(histogram_len)
                .zip(&*slots)
                .for_each(|(histogram, slot)| histogram.copy_from_slice(slot));
        }
        communicator.sum(&mut message)?;
        slots
            .iter_mut()
            .zip(message.chunks(histogram_len))
            .for_each(|(slot, histogram)| slot.copy_from_slice(histogram));
    }
    Ok(())
}
