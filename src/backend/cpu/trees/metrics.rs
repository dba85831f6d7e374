//! Tallies each metric over one part's pages.

use multiversion::multiversion;
use rayon::prelude::*;

use super::trainer::Rows;
use super::{CHUNK_ROWS, carve};
use crate::config::Metric;
use crate::metrics::{ExactSum, Tally, rank_key, row_term, softmax_term};
use crate::trees::spec::Spec;

pub fn tally(spec: &Spec, pages: &[Rows], ranked: &mut [u64]) -> Vec<Tally> {
    let rows: usize = pages.iter().map(|rows| rows.page.rows).sum();
    let tally = |&metric: &Metric| {
        if metric == Metric::Auc {
            return pairs(pages, &mut ranked[..rows]);
        }
        let chunks = pages.par_iter().flat_map(|rows| {
            let firsts = (0..rows.page.rows).into_par_iter().step_by(CHUNK_ROWS);
            firsts.map(move |first| sum(metric, spec.classes(), rows, first))
        });
        Tally::Sum { total: Box::new(chunks.reduce(ExactSum::default, ExactSum::merge)), rows: rows as u64 }
    };
    if rows == 0 { Vec::new() } else { spec.metrics.iter().map(tally).collect() }
}

#[multiversion(targets("x86_64+avx2"))]
fn sum(metric: Metric, classes: usize, rows: &Rows, first: usize) -> ExactSum {
    let mut terms = rows.labels[first..rows.page.rows.min(first + CHUNK_ROWS)].to_vec();
    if classes == 1 {
        for (term, &margin) in terms.iter_mut().zip(&rows.margins[first..]) {
            *term = row_term(metric, margin, *term);
        }
    } else {
        for (row, term) in (first..).zip(&mut terms) {
            *term = softmax_term(metric, classes, |class| rows.margins[class * rows.page.rows + row], *term as usize);
        }
    }
    ExactSum::of(&terms)
}

/// Sorts the rows by margin, with the label in the lowest bit, and counts through equal margins.
fn pairs(pages: &[Rows], ranked: &mut [u64]) -> Tally {
    for (keys, rows) in carve(ranked, pages.iter().map(|rows| rows.page.rows)).into_iter().zip(pages) {
        let scored = rows.margins.par_iter().zip(&*rows.labels);
        keys.par_iter_mut().zip(scored).with_min_len(CHUNK_ROWS).for_each(|(key, (&margin, &label))| {
            *key = u64::from(rank_key(margin)) << 1 | u64::from(label > 0.0);
        });
    }
    ranked.par_sort_unstable();
    let (mut points, mut positives, mut negatives) = (0, 0, 0);
    for equal in ranked.chunk_by(|a, b| a >> 1 == b >> 1) {
        let tied_positives: u64 = equal.iter().map(|key| key & 1).sum();
        let tied_negatives = equal.len() as u64 - tied_positives;
        points += tied_positives * (2 * negatives + tied_negatives);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    Tally::Pairs { points, positives, negatives }
}
