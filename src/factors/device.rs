//! What factorization asks of a device. Floats are summed in a fixed order on each device, but not
//! in the same order on all, so a model repeats exactly on one and closely across them.

use super::als::Als;
use super::bpr::Bpr;
use super::model::{Factors, Form};
use crate::error::Result;
use crate::matrix;
pub(crate) use crate::matrix::keys::{Scored, best_of, list_key, scored};
use crate::memory::Ledger;
use crate::progress::Side;
use crate::random::Stream;
use crate::rounds::Clock;

pub trait Device: matrix::device::Device {
    /// The pieces that ALS cuts a row of this length into.
    fn als_pieces(&self, length: usize) -> usize;

    /// Puts the problem on the device, with its first factors.
    fn start<'a>(&self, ledger: &Ledger, problem: &'a Problem) -> Result<Box<dyn Trainer + 'a>>;

    /// `allowed` has a flag for each item; without it, all are.
    fn ranker<'a>(
        &self,
        ledger: &Ledger,
        items: &'a Factors,
        allowed: Option<&'a [bool]>,
    ) -> Result<Box<dyn Ranker + 'a>>;
}

pub struct Problem<'a> {
    pub shape: Shape,
    pub method: Method<'a>,
}

pub enum Method<'a> {
    Als(Als<'a>),
    Bpr(Bpr<'a>),
}

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub form: Form,
    pub factors: usize,
    /// Users, then items.
    pub rows: [usize; 2],
    /// Forked by side, then drawn by row and column.
    pub first_factors: Stream,
}

impl Shape {
    pub fn width(&self) -> usize {
        self.form.width(self.factors)
    }

    /// The column that is always 1 on this side.
    pub fn constant(&self, side: Side) -> Option<usize> {
        match (self.form, side) {
            (Form::ExplicitAls, Side::Users) => Some(self.factors + 1),
            (Form::ExplicitAls, Side::Items) | (Form::Bpr, Side::Users) => Some(self.factors),
            (Form::ImplicitAls | Form::Svd | Form::Neighbors, _) | (Form::Bpr, Side::Items) => None,
        }
    }

    /// The first factors are uniform within ±0.5 over this. BPR's steps are in proportion to its
    /// factors, so from ALS's tiny ones it would spend tens of epochs learning nothing but the biases.
    pub fn first_divisor(&self) -> f32 {
        if self.form == Form::Bpr { (self.factors as f32).sqrt() } else { self.factors as f32 }
    }

    /// Biases start at 0. `kernels/factors/start.cu` mirrors this.
    pub fn fill_first(&self, side: Side, row: usize, vector: &mut [f32]) {
        let (stream, divisor) = (self.first_factors.fork(side as u64), self.first_divisor());
        for (column, value) in vector[..self.factors].iter_mut().enumerate() {
            *value = stream.centred((row as u64) << 16 | column as u64) / divisor;
        }
        self.constant(side).into_iter().for_each(|column| vector[column] = 1.0);
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// Implicit ALS: the product of this side's factors with themselves.
    Gram(Side),
    /// ALS: improves each row of this side, with the other side fixed.
    Solve(Side),
    /// BPR: one wave's triples, from the epoch's stream. They move their users, and add up what their items are owed.
    Triples { wave: usize, stream: Stream },
    /// BPR: pays the items.
    MoveItems,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RoundReport {
    /// ALS: the whole objective after the round. BPR: summed over the round's triples.
    pub loss: f64,
    pub triples: u64,
    pub clock: Clock,
}

/// Two matrices of factors, and what it takes to improve and to score them.
pub trait Trainer {
    /// Waits for the steps to finish.
    fn run_round(&mut self, steps: &[Step]) -> Result<RoundReport>;

    /// As [`Ranker::top`], for these users' own vectors.
    fn top(&mut self, users: &[u32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<Scored>>>;

    /// The dot product of each user and item.
    fn score(&mut self, pairs: &[[u32; 2]]) -> Result<Vec<f32>>;

    /// Copies the factors aside, in place of any copied before.
    fn keep(&mut self) -> Result<()>;

    /// Goes back to the factors last kept.
    fn restore(&mut self) -> Result<()>;

    /// A copy of the factors as they stand, or as they were last kept.
    fn read(&mut self, kept: bool) -> Result<[Factors; 2]>;

    /// The sides have the problem's shape.
    fn write(&mut self, factors: &[Factors; 2]) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<[Factors; 2]>;
}

/// Finds the best items for vectors, among the items that it was made with.
pub trait Ranker {
    /// `queries` are rows as wide as the items', and each has an ascending list of items to leave
    /// out. A list is best first, of equal scores the lower item first, and is never padded.
    fn top(&mut self, queries: &[f32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<Scored>>>;
}
