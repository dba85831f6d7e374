//! Accumulates each metric over the pages of the training set or the validation set.

use super::trainer::{PageState, Tables};
use crate::engine::metrics::{self, Tally};

pub fn tally(tables: &Tables, pages: &[PageState], is_train: bool, keys: &mut [u64]) -> Vec<Tally> {
    let margins = pages.iter().filter(|rows| rows.page.is_train == is_train).map(|rows| &rows.margins[..]);
    let Tables { spec, labels, .. } = tables;
    metrics::tally(spec.loss, spec.classes(), labels.part(is_train), &Vec::from_iter(margins), keys)
}
