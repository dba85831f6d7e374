//! Pays a range of items what a wave owes them.

use pulp::{Simd, WithSimd};

use super::{Filed, Waves};
use crate::backend::cpu::factors::vectors::{TOGETHER, add_rows, row};
use crate::backend::cpu::prefetch;

/// How many notes ahead rows are asked for.
const AHEAD: usize = 12;

pub struct Payment<'a> {
    pub waves: &'a Waves<'a>,
    pub range: usize,
    pub items: &'a mut [f32],
    pub visitors: &'a [f32],
}

impl WithSimd for Payment<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { waves: Waves { bpr, shape, firsts, runs, .. }, range, items, visitors } = self;
        let (width, bias, first) = (shape.width(), shape.factors, firsts[range] as u32);
        let lists = Vec::from_iter(runs.iter().map(|run| run.group(range)));
        // Other threads wrote them, a few lines each.
        lists.iter().for_each(|notes| prefetch::all(notes));
        let filed = Filed::new(&lists, items.len() / width, |note| (note.item - first) as usize);
        let (mut owed, mut coming) = (vec![0.0; width], filed.notes.iter().skip(AHEAD));
        let mut asked = first;
        for notes in filed.notes.chunk_by(|one, next| one.item == next.item) {
            let mut curvature = 0.0;
            for notes in notes.chunks(TOGETHER) {
                let (mut pulls, mut rows) = ([0.0; TOGETHER], [row(visitors, width, notes[0].visit); TOGETHER]);
                for (at, note) in notes.iter().enumerate() {
                    (pulls[at], rows[at]) = (note.pull, row(visitors, width, note.visit));
                    curvature += note.curvature;
                    if let Some(note) = coming.next() {
                        prefetch::all(row(visitors, width, note.visit));
                        if std::mem::replace(&mut asked, note.item) != note.item {
                            prefetch::all(row(items, width, note.item - first));
                        }
                    }
                }
                add_rows(simd, &mut owed, pulls, rows);
            }
            let (vector, touches) =
                (&mut items[(notes[0].item - first) as usize * width..][..width], notes.len() as f32);
            let ([rate, bias_rate], shrink) = (bpr.item_rates(touches, curvature, shape.factors), bpr.l2 * touches);
            let moved_bias = vector[bias] + bias_rate * (owed[bias] - shrink * vector[bias]);
            for (value, owed) in vector.iter_mut().zip(&mut owed) {
                *value += rate * (std::mem::take(owed) - shrink * *value);
            }
            vector[bias] = moved_bias;
        }
    }
}
