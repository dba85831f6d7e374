//! Gradients in two passes over all the pages: their range, then their integers.

use super::state::State;
use crate::error::Result;

/// As in `kernels/trees/gradients.cu`.
const ROWS_PER_THREAD: usize = 4;

pub fn compute(state: &State) -> Result<()> {
    let (kernels, tables, classes) = (&state.gpu.kernels, state.tables(), state.spec.classes());
    for page in state.pages(true).filter(|page| page.norms != 0) {
        let kernel = &kernels.normalise_margins;
        kernel.launch((kernel.blocks_for(page.rows as usize, 1), 1), &[&tables, &page])?;
    }
    for kernel in [&kernels.measure_gradients, &kernels.quantise_gradients] {
        for page in state.pages(true) {
            let blocks = kernel.blocks_for((page.rows as usize).div_ceil(ROWS_PER_THREAD), classes);
            kernel.launch((blocks, classes), &[&tables, &page])?;
        }
    }
    Ok(())
}
