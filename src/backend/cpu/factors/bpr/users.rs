//! Moves a run of a wave's users, and notes what their triples owe the items.
//!
//! Each of a visit's triples waits for the one before, through a dot product and an exponential. So
//! several visits take turns, a triple each: their exponentials are one vector's work, and each
//! one's next items are fetched while the others have their turn.

use multiversion::multiversion;
use pulp::{Simd, WithSimd};

use super::{Filed, Note, Waves};
use crate::backend::cpu::factors::vectors::{dot, dots, row};
use crate::backend::cpu::prefetch;
use crate::factors::bpr::{Bpr, Visit, curvature};
use crate::math;
use crate::random::Stream;

/// Visits that take turns, and searches that run in step.
const LANES: usize = 8;

pub struct Run<'a> {
    pub waves: &'a Waves<'a>,
    pub stream: Stream,
    pub visits: &'a [Visit],
    /// Its position in the wave.
    pub first_visit: u32,
    pub first_user: u32,
    pub users: &'a mut [f32],
    pub visitors: &'a mut [f32],
    pub items: &'a [f32],
}

/// A visit that is under way.
struct Lane<'a> {
    vector: &'a mut [f32],
    square: f32,
    /// Those still to come: for the item to lift, and for the item to lower.
    triples: &'a mut [[Note; 2]],
}

impl WithSimd for Run<'_> {
    type Output = (Filed, f64);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { waves, stream, visits, first_visit, first_user, mut users, visitors, items } = self;
        let (bpr, width, constant) = (waves.bpr, waves.shape.width(), waves.shape.factors);
        let (mut triples, decay) = (draw(bpr, stream, visits, first_visit), 1.0 - bpr.learning_rate * bpr.l2);
        let mut waiting = triples.chunk_by_mut(|one, next| one[0].visit == next[0].visit);
        let (mut lanes, mut next_user, mut loss) = (Vec::<Lane>::with_capacity(LANES), first_user, 0.0);
        loop {
            lanes.retain(|lane| !lane.triples.is_empty());
            for triples in waiting.by_ref().take(LANES - lanes.len()) {
                let at = (triples[0][0].visit - first_visit) as usize;
                let skipped = (visits[at].user - next_user) as usize * width;
                let vector;
                (vector, users) = users[skipped..].split_at_mut(width);
                next_user = visits[at].user + 1;
                visits.get(at + 1).iter().for_each(|next| prefetch::all(row(users, width, next.user - next_user)));
                ask(triples, items, width);
                visitors[at * width..][..width].copy_from_slice(vector);
                lanes.push(Lane { square: dot(simd, vector, vector), vector, triples });
            }
            if lanes.is_empty() {
                break;
            }
            let mut margins = [0.0; LANES];
            for (lane, margin) in lanes.iter().zip(&mut margins) {
                ask(&lane.triples[1..], items, width);
                let [lifted, lowered] = dots(simd, lane.vector, rows(&lane.triples[0], items, width));
                *margin = lifted - lowered;
            }
            let [pulls, losses] = judge(&margins);
            for ((lane, pull), own_loss) in lanes.iter_mut().zip(pulls).zip(losses) {
                let Some(triple) = lane.triples.split_off_first_mut() else { continue };
                let ([lifted, lowered], step) = (rows(triple, items, width), bpr.learning_rate * pull);
                for ((value, lifted), lowered) in lane.vector.iter_mut().zip(lifted).zip(lowered) {
                    *value = decay * *value + step * (lifted - lowered);
                }
                lane.vector[constant] = 1.0;
                for (note, signed) in triple.iter_mut().zip([pull, -pull]) {
                    (note.pull, note.curvature) = (signed, curvature(pull, lane.square));
                }
                loss += f64::from(own_loss);
            }
        }
        let range_of = |note: &Note| waves.range_of[note.item as usize].into();
        (Filed::new(&[triples.as_flattened()], waves.firsts.len() - 1, range_of), loss)
    }
}

/// The run's triples are all drawn, then all looked up and then all checked, so that the cache misses overlap.
#[inline(always)]
fn draw(bpr: &Bpr, stream: Stream, visits: &[Visit], first_visit: u32) -> Vec<[Note; 2]> {
    let mut positions = Vec::with_capacity(visits.iter().map(|visit| visit.triples as usize).sum());
    visits.iter().for_each(|&visit| positions.extend(bpr.draw(stream, visit)));
    let drawn = Vec::from_iter(positions.iter().map(|&positions| bpr.items_at(positions)));
    let (mut rest, mut kept) = (&drawn[..], Vec::with_capacity(drawn.len()));
    for (visit, &Visit { user, triples, .. }) in (first_visit..).zip(visits) {
        let own = bpr.pairs.row(user as usize).0;
        for some in rest.split_off(..triples as usize).unwrap_or_default().chunks(LANES) {
            let mut lowered = [0; LANES];
            lowered.iter_mut().zip(some).for_each(|(lowered, items)| *lowered = items[1]);
            for (items, _) in some.iter().zip(are_among(lowered, own)).filter(|(_, is_own)| !is_own) {
                kept.push(items.map(|item| Note { item, visit, ..Note::default() }));
            }
        }
    }
    kept
}

/// `sorted` is not empty.
#[inline(always)]
fn are_among(items: [u32; LANES], sorted: &[u32]) -> [bool; LANES] {
    // If an item is there, it is in `first..first + span`.
    let (mut firsts, mut span) = ([0; LANES], sorted.len());
    while span > 1 {
        let half = span / 2;
        for (first, item) in firsts.iter_mut().zip(items) {
            *first = std::hint::select_unpredictable(sorted[*first + half] <= item, *first + half, *first);
        }
        span -= half;
    }
    std::array::from_fn(|at| sorted[firsts[at]] == items[at])
}

/// For each margin, the chance that it gives to the wrong order, and its loss.
#[multiversion(targets("x86_64+avx2"))]
fn judge(margins: &[f32; LANES]) -> [[f32; LANES]; 2] {
    let (mut pulls, mut losses) = ([0.0; LANES], [0.0; LANES]);
    for ((&margin, pull), loss) in margins.iter().zip(&mut pulls).zip(&mut losses) {
        let odds = math::exp(-margin.abs());
        *pull = if margin > 0.0 { odds } else { 1.0 } / (1.0 + odds);
        *loss = math::ln_1p(odds) + (margin.abs() - margin) / 2.0;
    }
    [pulls, losses]
}

#[inline(always)]
fn rows<'a>([lifted, lowered]: &[Note; 2], items: &'a [f32], width: usize) -> [&'a [f32]; 2] {
    [row(items, width, lifted.item), row(items, width, lowered.item)]
}

/// Asks for the first triple's items.
#[inline(always)]
fn ask(triples: &[[Note; 2]], items: &[f32], width: usize) {
    if let Some(triple) = triples.first() {
        rows(triple, items, width).into_iter().for_each(prefetch::all);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_in_step_find_just_the_items_that_are_there() {
        for length in 1..20 {
            let sorted = Vec::from_iter((0..length).map(|at| 1 + 3 * at));
            for first in 0..60 {
                let items = std::array::from_fn(|at| first + at as u32);
                assert_eq!(are_among(items, &sorted), items.map(|item| sorted.contains(&item)));
            }
        }
    }
}
