//! Adds a page's rows to the histograms of a step.

use super::state::State;
use super::tables::{PageView, Step};
use crate::error::Result;

pub fn build(state: &State, page: &PageView, step: Step) -> Result<()> {
    let (kernels, tables, groups) = (&state.gpu.kernels, state.tables(), &state.layout.groups);
    kernels.schedule_histograms.launch((1, 1), &[&tables, page, &step.tasks, &step.count])?;
    let narrow = groups.partition_point(|group| group.width == 1);
    let kinds = [
        (0..narrow, [&kernels.sum_narrow, &kernels.count_narrow]),
        (narrow..groups.len(), [&kernels.sum_wide, &kernels.count_wide]),
    ];
    for (groups, passes) in kinds.into_iter().filter(|(groups, _)| !groups.is_empty()) {
        for kernel in &passes[..1 + usize::from(state.spec.rules.counts_rows())] {
            kernel.launch(
                (kernel.resident_blocks, 1),
                &[&tables, page, &(groups.start as u32), &(groups.len() as u32)],
            )?;
        }
    }
    Ok(())
}
