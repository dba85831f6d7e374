//! The boosting loop. It keeps a few rounds queued on the device and reads each one's trees and
//! scores while later ones run, so that reporting costs the device no time.

use std::collections::VecDeque;
use std::time::Instant;

use super::binning::{Bins, Layout};
use super::device::{Op, Report, Trainer};
use super::growth::{Grower, PoolTrace};
use super::spec::{RoundInput, Spec};
use super::tree::Tree;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::memory::Ledger;
use crate::metrics::Tally;
use crate::progress::{Ending, Observer, Phase, Progress, Round, Sample, Scores};
use crate::rounds::{Sampler, Stopping};

/// A leaf past this would overflow the square of a residual.
const LARGEST_LEAF: f32 = 1e18;

pub struct Booster<'a> {
    pub config: &'a Config,
    pub spec: &'a Spec,
    pub layout: &'a Layout,
    pub columns: &'a [Bins],
    pub train_rows: usize,
    pub rounds_in_flight: usize,
    pub ledger: &'a Ledger,
    pub device: Box<dyn Trainer>,
    pub grower: Grower,
}

pub struct Boosted {
    pub trees: Vec<Tree>,
    pub rounds: u32,
    /// The last round that the model keeps, with its scores.
    pub best: Round,
    pub ending: Ending,
    pub train_seconds: f64,
    pub evaluate_seconds: f64,
    pub warning: Option<String>,
}

struct Queued {
    round: u32,
    is_evaluated: bool,
    pool: PoolTrace,
}

impl Booster<'_> {
    /// Scores the margins as they stand. No round may be queued.
    pub fn evaluate(&mut self) -> Result<Report> {
        self.device.run_repeated(&[Op::Evaluate])?;
        self.device.request_report(0)?;
        self.device.take_report()
    }

    pub fn scores(&self, tallies: &[Tally]) -> Scores {
        tallies.iter().zip(&self.spec.metrics).map(|(tally, &metric)| tally.score(metric)).collect()
    }

    /// `before` is a report from just before the first round.
    pub fn run(mut self, before: &Report, observer: &mut dyn Observer) -> Result<Boosted> {
        let started = Instant::now();
        let mut stopping = Stopping::new(self.spec.metrics[0], self.config.eval.early_stopping);
        let mut sampler = Sampler::new(before.clock);
        let mut queue = VecDeque::from([self.queue_round(1)?]);
        let mut next = 2;
        let mut trees = Vec::new();
        while let Some(Queued { round, mut is_evaluated, pool }) = queue.pop_front() {
            let goes_on = |next| next <= self.config.model.rounds && !observer.should_stop();
            while queue.len() + 1 < self.rounds_in_flight && goes_on(next) {
                queue.push_back(self.queue_round(next)?);
                next += 1;
            }
            let mut report = self.device.take_report()?;
            let seconds = |report: &Report| {
                let evaluating = report.clock.seconds_since(&before.clock, Phase::Evaluate);
                ((started.elapsed().as_secs_f64() - evaluating).max(0.0), evaluating)
            };
            match self.read_trees(&report, round) {
                Ok(grown) => trees.extend(grown),
                Err(diverged) => {
                    let ((train_seconds, evaluate_seconds), warning) = (seconds(&report), Some(diverged.to_string()));
                    let (best, ending) = (stopping.into_best().ok_or(diverged)?, Ending::EarlyStopping);
                    return Ok(Boosted {
                        trees,
                        rounds: round - 1,
                        best,
                        ending,
                        train_seconds,
                        evaluate_seconds,
                        warning,
                    });
                }
            }
            let is_last = queue.is_empty() && !goes_on(next);
            if is_last && !is_evaluated {
                let Report { train, valid, clock, .. } = self.evaluate()?;
                (report.train, report.valid, report.clock, is_evaluated) = (train, valid, clock, true);
            }

            let elapsed = started.elapsed();
            let scores = |tallies| if is_evaluated { self.scores(tallies) } else { Vec::new() };
            let scored = Round {
                round,
                seconds: elapsed.as_secs_f64(),
                train: scores(&report.train),
                valid: scores(&report.valid),
            };
            let ending = stopping.ending(&scored, self.config.model.rounds, is_last);
            observer.report(Progress::Round(scored.clone()));
            if let Some(phases) = sampler.take(round, elapsed, report.clock, ending.is_some()) {
                let pool = pool.report(&report.nodes, 8 * self.spec.rules.slot_len(self.layout) as u64);
                observer.report(Progress::Sample(Sample { round, memory: self.ledger.usage(), pool, phases }));
            }

            if let Some(ending) = ending {
                let (train_seconds, evaluate_seconds) = seconds(&report);
                let best = stopping.into_best().unwrap_or(scored);
                return Ok(Boosted {
                    trees,
                    rounds: round,
                    best,
                    ending,
                    train_seconds,
                    evaluate_seconds,
                    warning: None,
                });
            }
            if queue.is_empty() {
                queue.push_back(self.queue_round(next)?);
                next += 1;
            }
        }
        Err(Error::other("training ran out of rounds to wait for"))
    }

    fn queue_round(&mut self, round: u32) -> Result<Queued> {
        let Config { seed, model, eval, .. } = self.config;
        self.device.start_round(&RoundInput::new(
            *seed,
            round,
            model,
            self.spec.classes(),
            self.layout,
            self.train_rows,
        ))?;
        let (nodes, pool) = self.grower.grow_round(self.device.as_mut())?;
        let is_evaluated = round.is_multiple_of(eval.every) || round == model.rounds;
        if is_evaluated {
            self.device.run_repeated(&[Op::Evaluate])?;
        }
        self.device.request_report(nodes)?;
        Ok(Queued { round, is_evaluated, pool })
    }

    fn read_trees(&self, report: &Report, round: u32) -> Result<Vec<Tree>> {
        let trees =
            Vec::from_iter((0..self.spec.classes()).map(|class| Tree::read(report, class, self.layout, self.columns)));
        if trees.iter().flat_map(|tree| &tree.0).all(|node| node.value.abs() < LARGEST_LEAF) {
            return Ok(trees);
        }
        Err(Error::input(format!(
            "training diverged in round {round}. Lower model.learning_rate, or raise model.l2 or model.min_child_weight"
        )))
    }
}
