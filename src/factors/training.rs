//! A factorization from start to end.

use std::time::Instant;

use rayon::prelude::*;

use super::advice::{self, diverged};
use super::als::{Als, resolved_l2};
use super::bpr::Bpr;
use super::buckets::buckets;
use super::device::{Device, Method, Problem, RoundReport, Shape, Trainer};
use super::evaluation::{self, Evaluation};
use super::model::{Form, Model};
use super::transpose::popularity;
use crate::config::{Config, Feedback, Metric, ModelKind};
use crate::data::Log;
use crate::error::{Error, Result};
use crate::memory::Ledger;
use crate::progress::{Ending, Observer, Outcome, Phase, PoolReport, Progress, Ready, Round, RowBucket, Sample, Side};
use crate::random::{Purpose, Stream};
use crate::rounds::{Clock, Sampler, Stopping};
use crate::units;

/// The most users that the final scores are over. Each costs a pass over all the items.
const FINAL_USERS: usize = 100_000;
/// An untrained BPR model loses ln 2 a triple. One that loses this much has blown up.
const DIVERGED_BPR_LOSS: f64 = 10.0;

pub fn train(
    device: &dyn Device,
    ledger: &Ledger,
    log: &Log,
    config: &Config,
    observer: &mut dyn Observer,
) -> Result<(Model, Outcome)> {
    let started = Instant::now();
    let l2 = resolved_l2(&log.train, &config.model);
    let problem = Problem::new(log, config, l2)?;
    let (form, offset) = (problem.shape.form, problem.offset());
    let metrics = evaluation::resolve(&config.eval.metrics, form)?;
    if observer.should_stop() {
        return Err(Error::Interrupted);
    }
    let mut trainer = device.start(ledger, &problem)?;
    let buckets = problem.buckets(device);
    let prepare_seconds = started.elapsed().as_secs_f64();

    let scoring = Instant::now();
    // Ratings are cheap to score, so all of them always are.
    let evaluation = |users: usize| {
        Evaluation::new(log, &metrics, &config.eval, offset, if form == Form::ExplicitAls { usize::MAX } else { users })
    };
    let curves = evaluation(config.eval.users as usize);
    let popularity = popularity(&log.train, form);
    let [baseline, repeat_baseline] = curves.baselines(&popularity);
    let mut evaluate_seconds = scoring.elapsed().as_secs_f64();
    let keeps_best = config.eval.early_stopping > 0 && !baseline.is_empty() && config.model.rounds > config.eval.every;
    if keeps_best {
        // Now, so that a run with no room for the copy is refused before it starts.
        trainer.keep()?;
    }
    let predicted_bytes = ledger.usage().peak_bytes;
    let sampled_users = (!curves.is_whole).then_some(config.eval.users);
    let ready = Ready {
        metrics: metrics.clone(),
        baseline,
        repeat_baseline,
        sampled_users,
        buckets,
        predicted_bytes,
        warnings: Vec::new(),
    };
    observer.report(Progress::Ready(ready));

    let rounds = Rounds { problem: &problem, config, metrics: &metrics, curves: &curves, ledger };
    let trained = rounds.run(trainer.as_mut(), observer)?;

    let scoring = Instant::now();
    let last = evaluation(FINAL_USERS.max(config.eval.users as usize));
    let valid = if curves.is_whole { trained.best.valid } else { last.of_model(trainer.as_mut())? };
    let [baseline, repeat_baseline] = last.baselines(&popularity);
    evaluate_seconds += trained.evaluate_seconds + scoring.elapsed().as_secs_f64();
    let mut warnings =
        Vec::from_iter(advice::against_baselines(metrics[0], &valid, [&baseline, &repeat_baseline], form));
    if !last.is_whole {
        let users = units::count(FINAL_USERS.max(config.eval.users as usize) as u64);
        warnings.push(format!("the scores are over a sample of {users} users. Raise eval.users to score more"));
    }

    let [users, items] = trainer.finish()?;
    if [&users, &items].iter().any(|side| {
        side.values.par_chunks(1 << 16).any(|values| !values.iter().fold(true, |all, value| all & value.is_finite()))
    }) {
        return Err(diverged(form, trained.best.round));
    }
    let model = Model { form, factors: problem.shape.factors, offset, users, items, alpha: config.model.alpha, l2 };
    warnings.splice(0..0, advice::on_scale(&model, &log.train));
    let outcome = Outcome {
        rounds: trained.rounds,
        best_round: trained.best.round,
        ending: trained.ending,
        train: trained.best.train,
        valid,
        baseline,
        repeat_baseline,
        read_seconds: 0.0,
        prepare_seconds,
        train_seconds: trained.train_seconds,
        evaluate_seconds,
        warnings,
    };
    Ok((model, outcome))
}

impl<'a> Problem<'a> {
    fn new(log: &'a Log, config: &Config, l2: f64) -> Result<Self> {
        let model = &config.model;
        let (form, method) = match (model.kind, model.feedback) {
            (ModelKind::Bpr, _) => (Form::Bpr, Method::Bpr(Bpr::new(&log.train, model, l2, config.seed)?)),
            (_, Feedback::Implicit) => (Form::ImplicitAls, Method::Als(Als::new(&log.train, model, l2))),
            (_, Feedback::Explicit) => (Form::ExplicitAls, Method::Als(Als::new(&log.train, model, l2))),
        };
        let first_factors = Stream::new(config.seed, Purpose::FirstFactors);
        let shape =
            Shape { form, factors: model.factors as usize, rows: [log.train.rows(), log.train.columns], first_factors };
        Ok(Self { shape, method })
    }

    fn offset(&self) -> f64 {
        if let Method::Als(als) = &self.method { als.mean_rating } else { 0.0 }
    }

    fn buckets(&self, device: &dyn Device) -> Vec<RowBucket> {
        match &self.method {
            Method::Als(als) => {
                let sides = [Side::Users, Side::Items].into_iter().zip(&als.sides);
                sides.flat_map(|(side, rows)| buckets(side, &rows.pairs, |length| device.als_pieces(length))).collect()
            }
            Method::Bpr(bpr) => buckets(Side::Users, &bpr.pairs, |length| bpr.visits(length)),
        }
    }
}

struct Rounds<'a> {
    problem: &'a Problem<'a>,
    config: &'a Config,
    metrics: &'a [Metric],
    curves: &'a Evaluation<'a>,
    ledger: &'a Ledger,
}

struct Trained {
    rounds: u32,
    /// The round whose factors the trainer now holds.
    best: Round,
    ending: Ending,
    train_seconds: f64,
    evaluate_seconds: f64,
}

impl Rounds<'_> {
    fn run(&self, trainer: &mut dyn Trainer, observer: &mut dyn Observer) -> Result<Trained> {
        let started = Instant::now();
        let mut stopping = Stopping::new(self.metrics[0], self.config.eval.early_stopping);
        let (mut sampler, mut scoring) = (Sampler::new(Clock::default()), Clock::default());
        let mut round = 0;
        loop {
            round += 1;
            let (loss, mut clock) = self.run_round(trainer, round)?;
            let is_last = round == self.config.model.rounds || observer.should_stop();
            let evaluating = Instant::now();
            let is_evaluated = is_last || round.is_multiple_of(self.config.eval.every);
            let valid = if is_evaluated { self.curves.of_model(trainer)? } else { Vec::new() };
            let train = self.metrics.iter().map(|&metric| loss.filter(|_| metric == Metric::Loss)).collect();
            let scored = Round { round, seconds: started.elapsed().as_secs_f64(), train, valid };
            let ending = stopping.ending(&scored, self.config.model.rounds, is_last);
            if ending.is_none() && stopping.best_round() == Some(round) {
                trainer.keep()?;
            }
            scoring.add(Phase::Evaluate, evaluating);
            clock.0[Phase::Evaluate as usize] = scoring.0[Phase::Evaluate as usize];

            observer.report(Progress::Round(scored.clone()));
            if let Some(phases) = sampler.take(round, started.elapsed(), clock, ending.is_some()) {
                observer.report(Progress::Sample(Sample {
                    round,
                    memory: self.ledger.usage(),
                    pool: PoolReport::default(),
                    phases,
                }));
            }
            if let Some(ending) = ending {
                let evaluate_seconds = scoring.seconds_since(&Clock::default(), Phase::Evaluate);
                let train_seconds = started.elapsed().as_secs_f64() - evaluate_seconds;
                let best = stopping.into_best().unwrap_or(scored);
                if best.round < round {
                    trainer.restore()?;
                }
                return Ok(Trained { rounds: round, best, ending, train_seconds, evaluate_seconds });
            }
        }
    }

    /// The loss is `None` when BPR could draw no triple, because every user has every item.
    fn run_round(&self, trainer: &mut dyn Trainer, round: u32) -> Result<(Option<f64>, Clock)> {
        let (loss, clock, limit) = match &self.problem.method {
            Method::Als(als) => {
                let report = trainer.run_round(&als.steps())?;
                (Some(report.loss / als.total_confidence), report.clock, f64::MAX)
            }
            Method::Bpr(bpr) => {
                let RoundReport { loss, triples, clock } = trainer.run_round(&bpr.steps(round))?;
                ((triples > 0).then(|| loss / triples as f64), clock, DIVERGED_BPR_LOSS)
            }
        };
        if loss.is_none_or(|loss| loss.abs() < limit) {
            // The loss of a perfect fit is a difference of sums, which can round to just under zero.
            Ok((loss.map(|loss| loss.max(0.0)), clock))
        } else {
            Err(diverged(self.problem.shape.form, round))
        }
    }
}
