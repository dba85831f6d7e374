//! The sizes of the CPU's buffers for ALS and BPR.

use crate::factors::{Form, LogOutline};
use crate::memory::{Footprint, Purpose, sizes};

sizes! {
    pub struct TrainerSizes {
        /// In 8-byte words. The pairs are the problem's own, but they are as much a part of the run as on a GPU.
        pairs: u64,
        users: f32,
        items: f32,
        work: f32,
    }
}

impl TrainerSizes {
    /// `pairs` are those that the method trains on.
    pub fn new(form: Form, width: usize, [users, items]: [usize; 2], pairs: usize) -> Self {
        let (pair_words, work) = match form {
            Form::Bpr => (pairs + users, items * width),
            _ => (2 * pairs + users + items, if form == Form::ImplicitAls { width * width } else { 0 }),
        };
        Self {
            pairs: Purpose::Pairs.of(pair_words),
            users: Purpose::Factors.of(users * width),
            items: Purpose::Factors.of(items * width),
            work: Purpose::Solver.of(work),
        }
    }
}

pub fn footprint(log: &LogOutline, form: Form, width: usize, keeps_best: bool) -> Footprint {
    let pairs = if form == Form::Bpr { log.wanted.pairs } else { log.users.pairs };
    let sizes = TrainerSizes::new(form, width, log.rows(), pairs);
    let best = if keeps_best { sizes.users.bytes() + sizes.items.bytes() } else { 0 };
    sizes.footprint() + Footprint::of(Purpose::Best, best)
}
