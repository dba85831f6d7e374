//! One wave of BPR.
//!
//! Threads first take runs of users, move them, and note their triples. Then they take ranges of
//! items, and each goes through all the notes in order. So nothing needs an atomic or a lock.

use multiversion::multiversion;
use rayon::prelude::*;

use super::vectors::{add_scaled, dot, row};
use crate::factors::bpr::{Bpr, Visit, curvature};
use crate::factors::device::Shape;
use crate::math;
use crate::random::Stream;
use crate::slices::carve;

/// Visits that one thread takes at a time.
const RUN_VISITS: usize = 64;

/// What a run of visits owes the items.
#[derive(Default)]
pub struct Notes {
    /// Each user's vector as their visit began.
    vectors: Vec<f32>,
    triples: Vec<Triple>,
    pub loss: f64,
}

struct Triple {
    /// The item to lift, and the item to lower.
    items: [u32; 2],
    visit: u32,
    /// The chance that the model gave to the wrong order.
    pull: f32,
    curvature: f32,
}

impl Notes {
    pub fn triples(&self) -> u64 {
        self.triples.len() as u64
    }
}

pub fn move_users(
    bpr: &Bpr,
    visits: &[Visit],
    stream: Stream,
    width: usize,
    constant: usize,
    [users, items]: [&mut [f32]; 2],
) -> Vec<Notes> {
    let ends = visits.chunks(RUN_VISITS).map(|run| run[run.len() - 1].user as usize + 1);
    let bounds: Vec<_> = std::iter::once(0).chain(ends).collect();
    let runs = carve(users, bounds.windows(2).map(|pair| (pair[1] - pair[0]) * width));
    let runs = runs.into_par_iter().zip(bounds).zip(visits.par_chunks(RUN_VISITS));
    let visit_run = |((users, first), visits): ((&mut [f32], usize), &[Visit])| {
        let mut notes = Notes::default();
        for visit in visits {
            let vector = &mut users[(visit.user as usize - first) * width..][..width];
            self::visit(bpr, *visit, stream, constant, vector, items, &mut notes);
        }
        notes
    };
    runs.map(visit_run).collect()
}

#[multiversion(targets("x86_64+avx2"))]
fn visit(
    bpr: &Bpr,
    visit: Visit,
    stream: Stream,
    constant: usize,
    vector: &mut [f32],
    items: &[f32],
    notes: &mut Notes,
) {
    let (width, square, first) = (vector.len(), dot(vector, vector), notes.triples.len());
    let number = (notes.vectors.len() / width) as u32;
    notes.vectors.extend_from_slice(vector);
    // All are drawn first, so that the loads of later triples need not wait for earlier ones.
    let drawn = (0..visit.triples).filter_map(|triple| bpr.draw(stream, visit.user, triple));
    notes.triples.extend(drawn.map(|items| Triple { items, visit: number, pull: 0.0, curvature: 0.0 }));
    let decay = 1.0 - bpr.learning_rate * bpr.l2;
    for triple in &mut notes.triples[first..] {
        let (lifted, lowered) = (row(items, width, triple.items[0]), row(items, width, triple.items[1]));
        let margin = dot(vector, lifted) - dot(vector, lowered);
        let odds = math::exp(-margin.abs());
        triple.pull = if margin > 0.0 { odds } else { 1.0 } / (1.0 + odds);
        triple.curvature = curvature(triple.pull, square);
        notes.loss += f64::from(math::ln_1p(odds) + (margin.abs() - margin) / 2.0);
        let step = bpr.learning_rate * triple.pull;
        for ((value, lifted), lowered) in vector.iter_mut().zip(lifted).zip(lowered) {
            *value = decay * *value + step * (lifted - lowered);
        }
        vector[constant] = 1.0;
    }
}

/// `owed` is as large as `items`, and is all zeros before and after.
pub fn move_items(bpr: &Bpr, notes: &[Notes], shape: Shape, items: &mut [f32], owed: &mut [f32]) {
    let width = shape.width();
    let range = (items.len() / width).div_ceil(rayon::current_num_threads());
    let ranges = items.par_chunks_mut(range * width).zip(owed.par_chunks_mut(range * width)).enumerate();
    ranges.for_each(|(index, (items, owed))| pay(bpr, notes, shape, index * range, items, owed));
}

#[multiversion(targets("x86_64+avx2"))]
fn pay(bpr: &Bpr, notes: &[Notes], shape: Shape, first: usize, items: &mut [f32], owed: &mut [f32]) {
    let (width, bias) = (shape.width(), shape.factors);
    let mut tallies = vec![(0u32, 0f32); items.len() / width];
    for notes in notes {
        for triple in &notes.triples {
            for (item, pull) in triple.items.into_iter().zip([triple.pull, -triple.pull]) {
                let at = (item as usize).wrapping_sub(first);
                if let Some((touches, curvature)) = tallies.get_mut(at) {
                    (*touches, *curvature) = (*touches + 1, *curvature + triple.curvature);
                    add_scaled(&mut owed[at * width..][..width], pull, row(&notes.vectors, width, triple.visit));
                }
            }
        }
    }
    let rows = items.chunks_exact_mut(width).zip(owed.chunks_exact_mut(width)).zip(tallies);
    for ((vector, owed), (touches, curvature)) in rows.filter(|(_, tally)| tally.0 > 0) {
        let ([rate, bias_rate], shrink) =
            (bpr.item_rates(touches as f32, curvature, shape.factors), bpr.l2 * touches as f32);
        let moved_bias = vector[bias] + bias_rate * (owed[bias] - shrink * vector[bias]);
        for (value, owed) in vector.iter_mut().zip(owed) {
            *value += rate * (std::mem::take(owed) - shrink * *value);
        }
        vector[bias] = moved_bias;
    }
}
