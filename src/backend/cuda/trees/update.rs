//! Adds the round's trees to the margins.

use super::state::State;
use crate::error::Result;

pub fn add_trees(state: &State) -> Result<()> {
    let kernel = &state.gpu.kernels.add_trees;
    for page in state.pages(true).chain(state.pages(false)) {
        kernel
            .launch((page.rows.div_ceil(kernel.threads) as usize, state.spec.classes()), &[&state.tables(), &page])?;
    }
    Ok(())
}
