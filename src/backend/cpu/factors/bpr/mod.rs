//! One wave of BPR.
//!
//! Threads first take runs of users, move them, and note what each triple owes its two items. Each
//! run files its notes by range of items. Then threads take those ranges, sort their notes by item,
//! and pay each item once. An item's notes stay in the order of the visits however the work is cut,
//! and nothing needs an atomic or a lock.

mod items;
mod users;

use pulp::Arch;

use crate::backend::cpu::crew;
use crate::factors::bpr::Bpr;
use crate::factors::device::Shape;
use crate::random::Stream;
use crate::slices::carve;
use items::Payment;
use users::Run;

/// The fewest visits in a run, and the most runs in a wave.
const RUN_VISITS: usize = 32;
const MOST_RUNS: usize = 256;
/// The items of a range have about this many notes at most, so that sorting them stays in the cache.
const RANGE_NOTES: usize = 1 << 15;

/// What one triple owes one item.
#[derive(Clone, Copy, Default)]
pub struct Note {
    item: u32,
    /// Its position in the wave.
    visit: u32,
    /// The chance that the model gave to the wrong order, negated for the item to lower.
    pull: f32,
    curvature: f32,
}

/// Notes in groups, each in its first order.
pub struct Filed {
    notes: Vec<Note>,
    /// Where each group begins, and then where the last ends.
    starts: Vec<u32>,
}

impl Filed {
    #[inline(always)]
    fn new(lists: &[&[Note]], groups: usize, group_of: impl Fn(&Note) -> usize) -> Self {
        // Each count begins two places on, and moves back one as its group is filled.
        let mut starts = vec![0; groups + 2];
        lists.iter().copied().flatten().for_each(|note| starts[group_of(note) + 2] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let mut notes = vec![Note::default(); starts[groups + 1] as usize];
        for note in lists.iter().copied().flatten() {
            let next = &mut starts[group_of(note) + 1];
            notes[*next as usize] = *note;
            *next += 1;
        }
        Self { notes, starts }
    }

    fn group(&self, group: usize) -> &[Note] {
        &self.notes[self.starts[group] as usize..self.starts[group + 1] as usize]
    }
}

pub struct Waves<'a> {
    bpr: &'a Bpr<'a>,
    shape: Shape,
    /// Where each range of items begins, and then where the last ends.
    firsts: Vec<usize>,
    range_of: Vec<u16>,
    /// The latest wave's notes, run by run.
    runs: Vec<Filed>,
}

impl<'a> Waves<'a> {
    /// Cuts the items into ranges that take about as long to pay.
    pub fn new(bpr: &'a Bpr, shape: Shape) -> Self {
        let cost = |touches: f32| f64::from(touches + 2.0 * touches.min(1.0));
        let total = bpr.touches.iter().map(|&touches| cost(touches)).sum::<f64>();
        let count = (4 * rayon::current_num_threads()).max(total as usize / RANGE_NOTES).min(u16::MAX.into());
        let (mut firsts, mut range_of, mut spent) = (Vec::new(), Vec::with_capacity(bpr.touches.len()), 0.0);
        for (item, &touches) in bpr.touches.iter().enumerate() {
            if spent * count as f64 >= total * firsts.len() as f64 && firsts.len() < count {
                firsts.push(item);
            }
            range_of.push(firsts.len() as u16 - 1);
            spent += cost(touches);
        }
        firsts.push(range_of.len());
        Self { bpr, shape, firsts, range_of, runs: Vec::new() }
    }

    /// Leaves in `visitors` each user's vector as their visit began. Gives the loss and the triples.
    pub fn move_users(&mut self, wave: usize, stream: Stream, [users, items, visitors]: [&mut [f32]; 3]) -> (f64, u64) {
        self.runs.clear();
        let (visits, width) = (&self.bpr.waves[wave], self.shape.width());
        let length = visits.len().div_ceil(MOST_RUNS).max(RUN_VISITS);
        let ends = visits.chunks(length).map(|run| run[run.len() - 1].user as usize + 1);
        let bounds: Vec<_> = std::iter::once(0).chain(ends).collect();
        let users = carve(users, bounds.windows(2).map(|pair| (pair[1] - pair[0]) * width));
        let runs = visits.chunks(length).zip(users).zip(visitors.chunks_mut(length * width)).enumerate();
        let (waves, items) = (&*self, &*items);
        let run = |(at, ((visits, users), visitors))| {
            let (first_visit, first_user) = ((at * length) as u32, bounds[at] as u32);
            Run { waves, stream, visits, first_visit, first_user, users, visitors, items }
        };
        let losses: Vec<f64>;
        (self.runs, losses) = crew::map(runs.map(run).collect(), |run| Arch::new().dispatch(run)).into_iter().unzip();
        (losses.iter().sum(), self.runs.iter().map(|run| run.notes.len() as u64 / 2).sum())
    }

    pub fn move_items(&self, items: &mut [f32], visitors: &[f32]) {
        let ranges = carve(items, self.firsts.windows(2).map(|pair| (pair[1] - pair[0]) * self.shape.width()));
        crew::map(ranges.into_iter().enumerate().collect(), |(range, items)| {
            Arch::new().dispatch(Payment { waves: self, range, items, visitors });
        });
    }
}
