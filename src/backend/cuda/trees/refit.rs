//! Gives the leaves their values from the residuals, with no word from the host.

use super::exchange::Leaves;
use super::state::State;
use super::tables::PageView;
use super::update;
use crate::config::Objective;
use crate::error::Result;

/// These are as in `kernels/trees/refit.cu`.
const DIGIT_BITS: usize = 4;
const LEAF_BYTES: usize = 160;

pub fn refit(state: &State) -> Result<()> {
    let (kernels, tables, objective) = (&state.gpu.kernels, state.tables(), state.spec.loss.objective);
    if !objective.refits_leaves() {
        return Ok(());
    }
    // A tree has at most one leaf more than it has records, and under two twigs a leaf. The tree's
    // counts take the place of the last twig.
    let leaves = state.nodes.len() + 1;
    let (twigs_at, counts_at) = (leaves * LEAF_BYTES / 4, state.refit.len() - 4);
    let room = [0, twigs_at, counts_at].map(|word| state.refit.at(word));
    kernels.tag_leaves.launch((1, 1), &[&tables, &room])?;
    let shared = Leaves::read(state, twigs_at, counts_at)?;
    state.clear_tags()?;
    state.with_bins(false, |page| update::add_to(state, &PageView { margins: page.gradients, ..*page }))?;
    for shift in (0..32u32).step_by(DIGIT_BITS).rev() {
        for page in state.pages(true) {
            let blocks = kernels.count_digits.blocks_for(page.rows as usize, 1);
            kernels.count_digits.launch((blocks, 1), &[&tables, &page, &room, &shift])?;
        }
        shared.sum_digits(state)?;
        kernels.choose_digits.launch((kernels.choose_digits.blocks_for(leaves, 1), 1), &[&tables, &room, &shift])?;
    }
    for page in state.pages(true).filter(|_| objective == Objective::Huber) {
        kernels.sum_pulls.launch((kernels.sum_pulls.blocks_for(page.rows as usize, 1), 1), &[&tables, &page, &room])?;
    }
    if objective == Objective::Huber {
        shared.sum_pulls(state)?;
    }
    kernels.settle_leaves.launch((1, 1), &[&tables, &room])
}
