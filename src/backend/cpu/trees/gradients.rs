//! Gradients in two passes: the first measures their range, the second rounds them to integers.

use multiversion::multiversion;
use rayon::prelude::*;

use super::CHUNK_ROWS;
use super::trainer::{Rows, Tables};
use crate::config::Objective;
use crate::error::Result;
use crate::math;
use crate::metrics::Loss;
use crate::random::Stream;
use crate::trees::fixed_point::{self, Gauge};
use crate::trees::labels::Labels;
use crate::trees::node::Sum;
use crate::trees::objective;
use crate::trees::ranks::merge_gauges;

pub fn compute(tables: &Tables, pages: &mut [Rows]) -> Result<Vec<Gauge>> {
    let (loss, labels) = (tables.spec.loss, &tables.labels);
    let mut gauges = vec![Gauge::default(); tables.spec.classes()];
    for rows in pages.iter_mut().filter(|rows| rows.page.is_train) {
        let Rows { page, margins, gradients, norms, .. } = rows;
        if loss.objective == Objective::Softmax {
            let chunks = norms.par_chunks_mut(CHUNK_ROWS).enumerate();
            chunks.for_each(|(chunk, norms)| normalise(margins, page.rows, chunk * CHUNK_ROWS, norms));
        }
        measure(&mut gauges, gradients, |class, first, pairs| {
            // The floats wait for the second pass where their integers will be.
            let pairs: &mut [[f32; 2]] = bytemuck::cast_slice_mut(pairs);
            let norms = norms.get(first..).unwrap_or_default();
            differentiate(
                loss,
                class,
                &margins[class * page.rows + first..],
                &labels.train.labels[page.first + first..],
                norms,
                pairs,
            );
            if labels.is_weighted() {
                let rows = (page.first + first..).zip(pairs.iter_mut());
                rows.for_each(|(row, pair)| *pair = pair.map(|own| own * labels.emphasis(row)));
            }
            let (mask, phase) = tables.input.probe;
            let probed = pairs.iter().skip((phase.wrapping_sub((page.first + first) as u32) & mask) as usize);
            let typical = if phase > mask { [0; 2] } else { largest(probed.step_by(mask as usize + 1)) };
            Gauge { largest: largest(pairs.iter()), typical, ..Gauge::default() }
        });
    }
    merge_gauges(&tables.spec.team, &mut gauges)?;
    let scales: Vec<_> = gauges.iter().map(Gauge::scales).collect();
    for rows in pages.iter_mut().filter(|rows| rows.page.is_train) {
        measure(&mut gauges, &mut rows.gradients, |class, first, pairs| {
            let first = (rows.page.first + first) as u64;
            round(pairs, scales[class], tables.input.rounding_of(class), first);
            total(pairs, labels, tables.spec.sample_below, tables.input.row_sample, first)
        });
    }
    merge_gauges(&tables.spec.team, &mut gauges).map(|()| gauges)
}

/// Merges in what `chunk` finds in each run of rows, given its class, first row and gradients.
fn measure(
    gauges: &mut [Gauge],
    gradients: &mut [[i32; 2]],
    chunk: impl Fn(usize, usize, &mut [[i32; 2]]) -> Gauge + Sync,
) {
    let classes = gradients.par_chunks_mut(gradients.len() / gauges.len());
    gauges.par_iter_mut().zip(classes).enumerate().for_each(|(class, (gauge, gradients))| {
        let found =
            gradients.par_chunks_mut(CHUNK_ROWS).enumerate().map(|(at, pairs)| chunk(class, at * CHUNK_ROWS, pairs));
        *gauge = gauge.merge(found.reduce(Gauge::default, Gauge::merge));
    });
}

#[multiversion(targets("x86_64+avx2"))]
fn normalise(margins: &[f32], rows: usize, first: usize, norms: &mut [[f32; 2]]) {
    norms.fill([f32::MIN, 0.0]);
    for class in margins.chunks(rows) {
        for (norm, &margin) in norms.iter_mut().zip(&class[first..]) {
            *norm = [if margin > norm[0] { margin } else { norm[0] }, 0.0];
        }
    }
    for class in margins.chunks(rows) {
        for (norm, &margin) in norms.iter_mut().zip(&class[first..]) {
            *norm = [norm[0], norm[1] + math::exp(margin - norm[0])];
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn differentiate(
    loss: Loss,
    class: usize,
    margins: &[f32],
    labels: &[f32],
    norms: &[[f32; 2]],
    pairs: &mut [[f32; 2]],
) {
    let rows = pairs.iter_mut().zip(margins.iter().zip(labels));
    match loss.objective {
        Objective::Logistic => {
            for (pair, (&margin, &label)) in rows {
                *pair = objective::logistic(margin, label);
            }
        }
        Objective::Softmax => {
            for ((pair, (&margin, &label)), &norm) in rows.zip(norms) {
                *pair = objective::softmax(margin, label == class as f32, norm);
            }
        }
        Objective::SquaredError => {
            for (pair, (&margin, &label)) in rows {
                *pair = objective::squared_error(margin, label);
            }
        }
        Objective::AbsoluteError | Objective::Huber | Objective::Quantile => {
            for (pair, (&margin, &label)) in rows {
                *pair = objective::robust(loss, margin, label);
            }
        }
        Objective::Poisson | Objective::Gamma | Objective::Tweedie => {
            for (pair, (&margin, &label)) in rows {
                *pair = objective::tweedie(loss.parameter, margin, label);
            }
        }
        Objective::Lambdarank => rows.zip(norms).for_each(|((pair, _), &norm)| *pair = norm),
    }
}

fn largest<'a>(pairs: impl Iterator<Item = &'a [f32; 2]>) -> [u32; 2] {
    pairs.fold([0; 2], |most, pair| [0, 1].map(|at| most[at].max(pair[at].abs().to_bits())))
}

#[multiversion(targets("x86_64+avx2"))]
fn round(pairs: &mut [[i32; 2]], scales: [f32; 2], rounding: Stream, first: u64) {
    for (row, pair) in pairs.iter_mut().enumerate() {
        *pair = fixed_point::quantise(bytemuck::cast(*pair), scales, rounding.draw(first + row as u64));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn total(pairs: &[[i32; 2]], labels: &Labels, sample_below: Option<u64>, sample: Stream, first: u64) -> Gauge {
    let mut gauge = Gauge::default();
    for (row, &[gradient, hessian]) in pairs.iter().enumerate() {
        let taken = i32::from(sample_below.is_none_or(|below| sample.draw(first + row as u64) < below));
        let (gradient, hessian) = (gradient * taken, hessian * taken);
        gauge.total = gauge.total + Sum { gradient: gradient.into(), hessian: hessian.into(), rows: taken.into() };
        let (square, observations) = (fixed_point::square(gradient), labels.observations(first as usize + row));
        gauge.squares += if observations > 1 { square / observations } else { square };
        gauge.observations += observations * taken as u64;
    }
    gauge
}
