//! Which rows validate: those with the smallest random draws, keyed by their number in the file.

use rayon::prelude::*;

use super::names::list;
use super::{Part, Target};
use crate::config::{SplitConfig, SplitMethod};
use crate::error::{Error, Result};
use crate::random::{Purpose, Stream};
use crate::text::quote;

/// Draws are first counted by their top byte, so that only one bucket has to be ranked.
const BUCKETS: usize = 256;
const ROWS_PER_TASK: usize = 1 << 18;

pub fn method(config: &SplitConfig, target: &Target) -> Result<SplitMethod> {
    match (config.method, target.classes.is_empty()) {
        (Some(SplitMethod::Stratified), true) => Err(Error::input(format!(
            "a stratified split needs classes, and {} is predicted as a number. Set split.method = \"random\"",
            quote(&target.name),
        ))),
        (Some(method), _) => Ok(method),
        (None, true) => Ok(SplitMethod::Random),
        (None, false) => Ok(SplitMethod::Stratified),
    }
}

/// Every row that has a target goes to `part`.
pub fn whole(targets: &[f64], part: Part) -> Vec<Part> {
    targets.par_iter().map(|target| if target.is_nan() { Part::Skipped } else { part }).collect()
}

/// `targets` has a value for every row of the file, NaN where there is none.
pub fn assign(targets: &[f64], classes: usize, method: SplitMethod, share: f64, seed: u64) -> Vec<Part> {
    let strata = match method {
        SplitMethod::None => return whole(targets, Part::Train),
        SplitMethod::Stratified => classes,
        _ => 1,
    };
    let draws = Draws { targets, strata, stream: Stream::new(seed, Purpose::Split) };
    let cuts = draws.cuts(share);
    let part = |row| match draws.of(row) {
        None => Part::Skipped,
        Some((stratum, draw)) if draw < cuts[stratum] => Part::Valid,
        Some(_) => Part::Train,
    };
    (0..targets.len()).into_par_iter().map(part).collect()
}

struct Draws<'a> {
    targets: &'a [f64],
    strata: usize,
    stream: Stream,
}

impl Draws<'_> {
    /// A row's stratum and draw, if it has a target.
    fn of(&self, row: usize) -> Option<(usize, u64)> {
        let target = self.targets[row];
        (!target.is_nan()).then(|| (if self.strata == 1 { 0 } else { target as usize }, self.stream.draw(row as u64)))
    }

    /// For each stratum, the smallest draw that trains.
    fn cuts(&self, share: f64) -> Vec<u64> {
        let bucket_of = |draw: u64| (draw >> 56) as usize;
        let all = || (0..self.targets.len()).into_par_iter().with_min_len(ROWS_PER_TASK).filter_map(|row| self.of(row));
        let zeros = || vec![0_usize; self.strata * BUCKETS];
        let count = |mut counts: Vec<usize>, (stratum, draw)| {
            counts[stratum * BUCKETS + bucket_of(draw)] += 1;
            counts
        };
        let add = |one: Vec<usize>, other: Vec<usize>| one.iter().zip(other).map(|(one, other)| one + other).collect();
        let counts = all().fold(zeros, count).reduce(zeros, add);
        let places: Vec<_> = counts.chunks(BUCKETS).map(|counts| place_of_cut(counts, share)).collect();

        let mut near: Vec<_> = all().filter(|&(stratum, draw)| bucket_of(draw) == places[stratum].0).collect();
        near.sort_unstable();
        let cut = |(stratum, (_, rank)): (usize, &(usize, usize))| {
            near.get(near.partition_point(|&(other, _)| other < stratum) + rank).map_or(0, |&(_, draw)| draw)
        };
        places.iter().enumerate().map(cut).collect()
    }
}

/// The bucket that holds the first row to train, and that row's rank in it. One row always trains.
fn place_of_cut(counts: &[usize], share: f64) -> (usize, usize) {
    let rows: usize = counts.iter().sum();
    let mut rank = ((share * rows as f64).round() as usize).min(rows.saturating_sub(1));
    for (bucket, &count) in counts.iter().enumerate() {
        if rank < count {
            return (bucket, rank);
        }
        rank -= count;
    }
    (0, 0)
}

pub fn targets_of(targets: &[f64], parts: &[Part], wanted: Part) -> Vec<f64> {
    let pick = |(targets, parts): (&[f64], &[Part])| {
        targets.iter().zip(parts).filter(|(_, part)| **part == wanted).map(|(&target, _)| target).collect::<Vec<_>>()
    };
    targets.par_chunks(ROWS_PER_TASK).zip(parts.par_chunks(ROWS_PER_TASK)).map(pick).collect::<Vec<_>>().concat()
}

/// Warns of a split that the rows were too few for.
pub fn check(method: SplitMethod, target: &Target, train: &[f64], valid: &[f64]) -> Result<Option<String>> {
    if method == SplitMethod::Random && !target.classes.is_empty() {
        let mut is_trained = vec![false; target.classes.len()];
        train.iter().for_each(|&class| is_trained[class as usize] = true);
        let left_out: Vec<_> =
            target.classes.iter().zip(is_trained).filter(|(_, is)| !is).map(|(class, _)| class).collect();
        let message =
            format!("the random split left no training row of {}. Set split.method = \"stratified\"", list(&left_out));
        match target.classes.len() - left_out.len() {
            _ if left_out.is_empty() => {}
            1 => return Err(Error::input(message)),
            _ => return Ok(Some(message)),
        }
    }
    let is_short = method != SplitMethod::None && valid.is_empty();
    Ok(is_short.then(|| "split.valid leaves no row to validate on, so all scores are on the training rows".to_owned()))
}
