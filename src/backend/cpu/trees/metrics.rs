//! Tallies each metric over one part's pages.

use super::trainer::Rows;
use crate::metrics::{self, Loss, Tally, Truth};
use crate::trees::spec::Spec;

pub fn tally(spec: &Spec, pages: &[Rows], ranked: &mut [u64]) -> Vec<Tally> {
    let labels = pages.iter().flat_map(|rows| rows.labels.iter().copied()).collect();
    let margins: Vec<_> = pages.iter().map(|rows| &rows.margins[..]).collect();
    let loss = Loss { objective: spec.objective, parameter: 0.0 };
    metrics::tally(loss, spec.classes(), &Truth::new(&spec.metrics, labels, None, None), &margins, ranked)
}
