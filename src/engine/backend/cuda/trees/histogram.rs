//! Launches the kernels that add a page's rows to the histograms of a step.

use super::arguments::{PageView, Step};
use super::state::State;
use crate::support::error::Result;

pub fn build(state: &State, page: &PageView, step: Step) -> Result<()> {
    let (kernels, context, groups) = (&state.kernels, state.context(), &state.layout.groups);
    kernels.schedule_histograms.launch((1, 1), (context, *page, step.tasks, step.count))?;
    let mut first = 0u32;
    for same_width in groups.chunk_by(|a, b| a.width == b.width) {
        let passes = match same_width[0].width {
            1 => [&kernels.sum_narrow, &kernels.count_narrow],
            _ => [&kernels.sum_wide, &kernels.count_wide],
        };
        for kernel in &passes[..1 + usize::from(state.spec.rules.counts_rows())] {
            kernel.launch((kernel.resident_blocks, 1), (context, *page, first, same_width.len() as u32))?;
        }
        first += same_width.len() as u32;
    }
    if !page.entries.is_null() {
        kernels.sum_sparse.launch((kernels.sum_sparse.resident_blocks, 1), (context, *page))?;
    }
    Ok(())
}
