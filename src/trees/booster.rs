//! The boosting loop. It keeps a few rounds queued on the device and reads each one's trees and
//! scores while later ones run, so that reporting costs the device no time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::binning::{Bins, Layout};
use super::device::{Op, PHASES, Report, Trainer};
use super::growth::{Grower, PoolTrace};
use super::spec::{RoundInput, Spec};
use super::stopping::Stopping;
use super::tree::Tree;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::memory::Ledger;
use crate::metrics::Tally;
use crate::progress::{Ending, Observer, Phase, Progress, Round, Sample, Scores};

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
}

struct Queued {
    round: u32,
    is_evaluated: bool,
    pool: PoolTrace,
}

/// Where the last [`Sample`] left off.
struct Sampled {
    round: u32,
    at: Duration,
    clock: [u64; PHASES.len()],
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
        let mut sampled = Sampled { round: 0, at: Duration::ZERO, clock: before.clock };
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
            self.read_trees(&report, round, &mut trees)?;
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
            let ending = match stopping.is_out_of_patience(&scored) {
                _ if round == self.config.model.rounds => Some(Ending::AllRounds),
                true => Some(Ending::EarlyStopping),
                false => is_last.then_some(Ending::Stopped),
            };
            observer.report(Progress::Round(scored.clone()));
            // Samples thin out as a run goes on, so that a journal grows with the log of its time.
            if ending.is_some() || round == 1 || elapsed - sampled.at >= (elapsed / 200).max(Duration::from_millis(100))
            {
                observer.report(Progress::Sample(self.sample(round, &report, &pool, &sampled)));
                sampled = Sampled { round, at: elapsed, clock: report.clock };
            }

            if let Some(ending) = ending {
                let evaluating = report.clock[Phase::Evaluate as usize] - before.clock[Phase::Evaluate as usize];
                let evaluate_seconds = evaluating as f64 / 1e9;
                let train_seconds = (elapsed.as_secs_f64() - evaluate_seconds).max(0.0);
                let best = stopping.into_best().unwrap_or(scored);
                return Ok(Boosted { trees, rounds: round, best, ending, train_seconds, evaluate_seconds });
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

    fn read_trees(&self, report: &Report, round: u32, trees: &mut Vec<Tree>) -> Result<()> {
        for class in 0..self.spec.classes() {
            let tree = Tree::read(report, class, self.layout, self.columns);
            if !tree.0.iter().all(|node| node.value.abs() < LARGEST_LEAF) {
                return Err(Error::input(format!(
                    "training diverged in round {round}. Lower model.learning_rate, or raise model.l2 or model.min_child_weight"
                )));
            }
            trees.push(tree);
        }
        Ok(())
    }

    fn sample(&self, round: u32, report: &Report, pool: &PoolTrace, since: &Sampled) -> Sample {
        let mean_seconds =
            |at: usize| (report.clock[at] - since.clock[at]) as f64 / 1e9 / f64::from(round - since.round);
        let phases = PHASES.into_iter().map(|phase| (phase, mean_seconds(phase as usize)));
        Sample {
            round,
            memory: self.ledger.usage(),
            pool: pool.report(&report.nodes, 8 * self.spec.rules.slot_len(self.layout) as u64),
            phases: phases.filter(|(_, seconds)| *seconds > 0.0).collect(),
        }
    }
}
