//! The boosting loop. It keeps a few rounds queued on the device and reads each one's trees and
//! scores while later ones run, so that reporting costs the device no time.
//!
//! In distributed training, a *rank* is one MPI process, which holds a slice of the rows.

use std::collections::VecDeque;
use std::time::Instant;

use super::binned::BinnedTable;
use super::binning::{Bins, Layout};
use super::device::{DeviceReport, Op, Trainer};
use super::distributed::{GlobalScorer, RankStatusExchange};
use super::growth::{Grower, PoolReporter, RoundPoolEvents};
use super::labels::Labels;
use super::scoring::TreeScores;
use super::scoring_plan::{MetricsToCompute, ScoringPlan};
use super::spec::{BoostingSpec, RoundInput};
use super::to_node_table::NodeTableBuilder;
use super::training::GrownTrees;
use super::tree::Tree;
use super::tree_memory::TreeMemoryMonitor;
use crate::config::TreeParams;
use crate::data::MpiRankRows;
use crate::engine::memory::Ledger;
use crate::engine::metrics::MetricSums;
use crate::engine::progress::{Observer, Phase, Progress, ResourceSample, Round, Scores, StopReason};
use crate::engine::rounds::{
    Checkpoint, CheckpointSink, Checkpointing, PhaseClock, PhaseSampler, StoppingRule, checkpoint_mismatch_error,
};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// A leaf value above this would overflow the square of a residual.
const MAX_LEAF_VALUE: f32 = 1e18;

/// The state of one boosting run.
pub struct Booster<'a> {
    pub params: &'a TreeParams,
    /// The settings that the device's trainer was set up with.
    pub spec: &'a BoostingSpec,
    /// How the binned features are stored.
    pub layout: &'a Layout,
    /// How each column's values map to bins.
    pub column_bins: &'a [Bins],
    /// The number of training rows across all MPI ranks.
    pub train_rows: usize,
    /// The rows that this MPI rank holds.
    pub rank_rows: &'a MpiRankRows,
    /// Combines the metrics of all the ranks.
    pub scorer: GlobalScorer,
    /// Which metrics are computed in which rounds.
    pub scoring_plan: ScoringPlan,
    /// The maximum number of rounds to keep queued on the device.
    pub max_queued_rounds: usize,
    /// Tracks the device memory that is allocated.
    pub ledger: &'a Ledger,
    pub trainer: Box<dyn Trainer>,
    pub grower: Grower,
    /// The last round whose inputs were sent to the device, or 0 before the first.
    last_started_round: u32,
}

/// The result of the boosting loop.
pub struct BoostingResult {
    pub trees: Vec<Tree>,
    /// The number of rounds trained.
    pub rounds: u32,
    /// The last round that the model keeps, with its scores.
    pub best: Round,
    /// Why training stopped.
    pub stop_reason: StopReason,
    /// The device's margins for the validation rows. `None` unless training ran all its rounds, the last round is the
    /// best, and there is only one MPI rank.
    pub valid_margins: Option<Vec<f32>>,
    pub train_seconds: f64,
    pub evaluate_seconds: f64,
    pub warning: Option<Warning>,
}

/// The rounds that have been read back.
struct CompletedRounds {
    trees: Vec<Tree>,
    last_round: Option<Round>,
    stopping: StoppingRule,
}

/// A round that has been sent to the device, and whose report has not been read yet.
struct QueuedRound {
    round: u32,
    computed_metrics: MetricsToCompute,
    /// How the round used the pool of histograms, for the workbench to show.
    pool_events: RoundPoolEvents,
}

impl<'a> Booster<'a> {
    /// `labels` covers the rows of all ranks.
    pub fn new(
        binned: &'a BinnedTable,
        params: &'a TreeParams,
        spec: &'a BoostingSpec,
        rank_rows: &'a MpiRankRows,
        labels: Labels,
    ) -> Result<Self> {
        let train_rows = labels.train.labels.len();
        let (scorer, labels) = GlobalScorer::new(labels, rank_rows);
        Ok(Self {
            params,
            spec,
            layout: &binned.layout,
            column_bins: &binned.summary.columns,
            train_rows,
            rank_rows,
            scorer,
            scoring_plan: ScoringPlan::new(params.schedule, &spec.metrics, train_rows),
            // If the host has to wait for the device after each step of growing a tree, it cannot queue later rounds.
            max_queued_rounds: if spec.memory_plan.plans_ahead { binned.tuning.rounds_in_flight } else { 1 },
            ledger: &binned.ledger,
            // With several MPI ranks, the device computes only the metrics that are sums over rows. Those are listed in
            // `spec.problem_size.metrics`, whereas `spec.metrics` has them all.
            trainer: binned
                .rows
                .trainer(&BoostingSpec { metrics: spec.problem_size.metrics.clone(), ..spec.clone() }, &labels)?,
            grower: Grower::new(spec.problem_size.tree_shape, spec.memory_plan),
            last_started_round: 0,
        })
    }

    /// Computes the metrics from the current margins. No round may be queued.
    pub fn evaluate(&mut self) -> Result<DeviceReport> {
        // `run_recurring` runs the ops once, but notes that the same list will come again, so that a GPU can record it
        // as a CUDA graph.
        self.trainer.run_recurring(&[Op::Evaluate])?;
        self.trainer.request_report(/* node_count */ 0)?;
        let mut report = self.trainer.take_report()?;
        self.merge_metrics_across_ranks(&mut report, MetricsToCompute::All).map(|()| report)
    }

    /// Replaces this rank's metric sums in `report` with the sums over all ranks.
    fn merge_metrics_across_ranks(
        &mut self,
        report: &mut DeviceReport,
        computed_metrics: MetricsToCompute,
    ) -> Result<()> {
        match computed_metrics {
            MetricsToCompute::None => Ok(()),
            MetricsToCompute::FirstMetrics(count) => self.scorer.merge_first_metrics(report, count),
            MetricsToCompute::All => self.scorer.merge_metrics(report, self.trainer.as_mut(), self.spec.loss),
        }
    }

    pub fn scores_from_sums(&self, metric_sums: &[MetricSums]) -> Scores {
        metric_sums.iter().zip(&self.spec.metrics).map(|(sums, &metric)| sums.score(metric)).collect()
    }

    pub fn run(
        mut self,
        checkpointing: Checkpointing<GrownTrees>,
        observer: &mut dyn Observer,
    ) -> Result<BoostingResult> {
        let Checkpointing { resume_from, save_to: mut checkpoint_sink } = checkpointing;
        // Early stopping watches the first metric.
        let stopping = StoppingRule::new(
            self.spec.metrics[0],
            self.params.schedule,
            resume_from.as_ref().map(|checkpoint| &checkpoint.position),
        );
        let mut completed = CompletedRounds { trees: Vec::new(), last_round: None, stopping };
        let stop_reason_at_checkpoint =
            resume_from.map(|checkpoint| self.restore(checkpoint, &mut completed)).transpose()?.flatten();

        // An empty report, to read the device's phase timings before training.
        self.trainer.request_report(/* node_count */ 0)?;
        let initial_clock = self.trainer.take_report()?.clock;
        let (start_time, mut clock) = (Instant::now(), initial_clock);
        let (stop_reason, warning) = match stop_reason_at_checkpoint {
            Some(stop_reason) => (stop_reason, None),
            None => self.boost(&mut completed, &mut clock, &mut checkpoint_sink, observer)?,
        };
        let evaluate_seconds = clock.seconds_since(&initial_clock, Phase::Evaluate);
        let train_seconds = (start_time.elapsed().as_secs_f64() - evaluate_seconds).max(0.0);
        let CompletedRounds { trees, last_round: last, stopping } = completed;
        let last = last.ok_or_else(|| Error::other("training ended before its first round"))?;
        if let Some(checkpoint_sink) = checkpoint_sink {
            // The returned model has the trees, so the last checkpoint omits them.
            checkpoint_sink.save_final(Checkpoint { position: stopping.training_position(&last), state: Vec::new() });
        }
        let best = stopping.best().unwrap_or(&last).clone();
        let has_margins_of_best_round = stop_reason == StopReason::AllRounds
            && best.round == last.round
            && self.rank_rows.communicator.is_single_rank();
        let valid_margins =
            has_margins_of_best_round.then(|| self.trainer.read_margins(/* is_train */ false)).transpose()?;
        Ok(BoostingResult {
            trees,
            rounds: last.round,
            best,
            stop_reason,
            valid_margins,
            train_seconds,
            evaluate_seconds,
            warning,
        })
    }

    /// Rebuilds the margins from a checkpoint's trees, in order. If training should stop at the checkpoint's round,
    /// returns the reason.
    fn restore(
        &mut self,
        checkpoint: Checkpoint<GrownTrees>,
        completed: &mut CompletedRounds,
    ) -> Result<Option<StopReason>> {
        let Checkpoint { position, state: trees } = checkpoint;
        position.check_round_limit(self.params.schedule.rounds)?;
        if trees.len() != position.last.round as usize * self.spec.trees_per_round() {
            return Err(checkpoint_mismatch_error());
        }
        let best_round = completed.stopping.best().map_or(0, |best| best.round as usize);
        let (trees_through_best, later_trees) =
            trees.split_at_checked(best_round * self.spec.trees_per_round()).ok_or_else(checkpoint_mismatch_error)?;
        // The stored scores are computed again, in case the checkpoint's version of Hothouse defined them differently.
        if best_round > 0 {
            self.add_trees(trees_through_best)?;
            let report = self.evaluate()?;
            completed.stopping.rescore_best(self.scores_from_sums(&report.train), self.scores_from_sums(&report.valid));
        }
        self.add_trees(later_trees)?;
        let report = self.evaluate()?;
        let last = Round {
            train: self.scores_from_sums(&report.train),
            valid: self.scores_from_sums(&report.valid),
            ..position.last
        };
        let stop_reason = completed
            .stopping
            .is_evaluation_round(last.round)
            .then(|| completed.stopping.record_round(&last, /* is_last */ false))
            .flatten();
        completed.trees = trees;
        completed.last_round = Some(last);
        Ok(stop_reason)
    }

    /// Adds already grown trees to the device's margins.
    fn add_trees(&mut self, trees: &[Tree]) -> Result<()> {
        let table_builder = NodeTableBuilder::new(self.layout, self.column_bins);
        for round_trees in trees.chunks(self.spec.trees_per_round()) {
            let (nodes, category_sets) = table_builder.node_table(round_trees).ok_or_else(checkpoint_mismatch_error)?;
            self.spec.memory_plan.check_node_capacity(nodes.len())?;
            self.trainer.write_nodes(&nodes, &category_sets)?;
            self.trainer.run(&[Op::UpdateMargins])?;
        }
        Ok(())
    }

    /// Computes the metrics of the base score alone, and then with `trees` added. The booster must not have run yet.
    pub fn evaluate_trees(&mut self, trees: &[Tree]) -> Result<TreeScores> {
        let base_report = self.evaluate()?;
        let baseline =
            self.scores_from_sums(if base_report.valid.is_empty() { &base_report.train } else { &base_report.valid });
        self.add_trees(trees)?;
        let final_report = self.evaluate()?;
        Ok(TreeScores {
            baseline,
            train: self.scores_from_sums(&final_report.train),
            valid: self.scores_from_sums(&final_report.valid),
        })
    }

    /// Trains rounds until one ends the run. Returns why training ended, with a warning if it diverged or ran out of
    /// memory. `clock` is updated with the time that the device has spent in each phase.
    fn boost(
        &mut self,
        completed: &mut CompletedRounds,
        clock: &mut PhaseClock,
        checkpoint_sink: &mut Option<&mut dyn CheckpointSink<GrownTrees>>,
        observer: &mut dyn Observer,
    ) -> Result<(StopReason, Option<Warning>)> {
        let start_time = Instant::now();
        let (mut last_queued_round, earlier_seconds) =
            completed.last_round.as_ref().map_or((0, 0.0), |last| (last.round, last.seconds));
        let mut phase_sampler = PhaseSampler::new(last_queued_round, *clock);
        let (mut queue, mut pool_reporter) = (VecDeque::new(), PoolReporter::default());
        let mut rank_status = RankStatusExchange::new(self.rank_rows);
        // Watches the host memory that the trees take. Its `shortage_message` is set once that memory runs low.
        let mut tree_memory = TreeMemoryMonitor::new(&completed.trees);
        loop {
            let should_continue =
                |last_queued_round| last_queued_round < self.params.schedule.rounds && !observer.should_stop();
            // Fill the queue. It always gets at least one round.
            while queue.is_empty()
                || (queue.len() < self.max_queued_rounds
                    && should_continue(last_queued_round)
                    && tree_memory.shortage_message.is_none())
            {
                last_queued_round += 1;
                match self.queue_round(last_queued_round) {
                    // The device ran out of memory.
                    Err(Error::Device(shortage_message)) if queue.is_empty() => {
                        return self.end_out_of_memory(completed, shortage_message);
                    }
                    round => queue.push_back(round?),
                }
            }
            // Queuing a leaf-wise round waits for its tree, so the device would be idle while the host reads a report.
            if self.grower.lets_device_plan() && should_continue(last_queued_round) {
                self.start_round(last_queued_round + 1)?;
            }

            // Read back the oldest round.
            let Some(QueuedRound { round, mut computed_metrics, pool_events }) = queue.pop_front() else { continue };
            let mut report = self.trainer.take_report()?;
            *clock = report.clock;
            self.merge_metrics_across_ranks(&mut report, computed_metrics)?;
            match self.read_trees(&report, round) {
                Ok(round_trees) => {
                    tree_memory.add_round(&round_trees);
                    completed.trees.extend(round_trees);
                }
                // After divergence, the model is usable only if there is an earlier best round to keep.
                Err(divergence_error) if completed.stopping.best().is_none() => return Err(divergence_error),
                Err(divergence_error) => {
                    return Ok((
                        StopReason::EarlyStopping,
                        Some(Warning::new(WarningKind::Diverged, divergence_error.to_string())),
                    ));
                }
            }

            let should_stop = rank_status.agree_on_stopping(
                !should_continue(last_queued_round),
                &mut tree_memory.shortage_message,
                self.ledger,
            )?;
            // Rounds that are already queued are still read before training stops.
            let is_last = should_stop && queue.is_empty();
            // The last round gets every metric, even if it was not scheduled to.
            if is_last && computed_metrics != MetricsToCompute::All {
                let final_report = self.evaluate()?;
                (report.train, report.valid, *clock) = (final_report.train, final_report.valid, final_report.clock);
                computed_metrics = MetricsToCompute::All;
            }

            // Record the round, and report it.
            let elapsed = start_time.elapsed();
            let scores = |metric_sums| {
                if computed_metrics == MetricsToCompute::None { Vec::new() } else { self.scores_from_sums(metric_sums) }
            };
            let seconds = earlier_seconds + elapsed.as_secs_f64();
            let scored_round = completed.last_round.insert(Round {
                round,
                seconds,
                train: scores(&report.train),
                valid: scores(&report.valid),
            });
            let stop_reason = completed.stopping.record_round(scored_round, is_last);
            observer.report(Progress::Round(scored_round.clone()));
            rank_status.report_loads_if_due(observer, stop_reason.is_some());
            pool_reporter.add_round(round, &pool_events);
            if let Some(phases) = phase_sampler.sample_if_due(round, elapsed, *clock, stop_reason.is_some()) {
                let pool_report = pool_reporter.report(
                    &pool_events,
                    &report.nodes,
                    self.spec.problem_size.histogram_bytes(),
                    &phases,
                    stop_reason.is_some(),
                );
                observer.report(Progress::ResourceSample(ResourceSample {
                    round,
                    memory: self.ledger.usage(),
                    pool: pool_report,
                    phases,
                }));
            }

            match (stop_reason, &tree_memory.shortage_message) {
                // The request to stop came from the shortage of host memory.
                (Some(StopReason::Stopped), Some(shortage_message)) => {
                    return Ok((
                        StopReason::OutOfMemory,
                        Some(Warning::new(WarningKind::OutOfMemory, shortage_message)),
                    ));
                }
                (Some(stop_reason), _) => return Ok((stop_reason, None)),
                (None, _) => {}
            }
            // The trees are already on the host, so a checkpoint copies nothing from the device.
            if let Some(checkpoint_sink) =
                checkpoint_sink.as_mut().filter(|sink| sink.is_due(/* device_bytes */ 0))
            {
                checkpoint_sink.save(Checkpoint {
                    position: completed.stopping.training_position(scored_round),
                    state: completed.trees.clone(),
                });
            }
        }
    }

    /// Ends training after a round ran out of memory. That round never updated the margins, so the earlier rounds
    /// are still valid.
    fn end_out_of_memory(
        &mut self,
        completed: &mut CompletedRounds,
        shortage_message: String,
    ) -> Result<(StopReason, Option<Warning>)> {
        // Makes the other MPI ranks fail with the same error, and then synchronises all the ranks again.
        self.rank_rows.communicator.recover(&Error::device(&shortage_message))?;
        let Some(last) = &mut completed.last_round else { return Err(Error::Device(shortage_message)) };
        let report = self.evaluate()?;
        last.train = self.scores_from_sums(&report.train);
        last.valid = self.scores_from_sums(&report.valid);
        completed.stopping.record_round(last, /* is_last */ true);
        Ok((StopReason::OutOfMemory, Some(Warning::new(WarningKind::OutOfMemory, shortage_message))))
    }

    /// Starts a round, unless it has already been started. This does not change the margins, so training may still end
    /// before the round.
    fn start_round(&mut self, round: u32) -> Result<()> {
        if std::mem::replace(&mut self.last_started_round, round) == round {
            return Ok(());
        }
        let input = RoundInput::new(round, self.params, self.spec.trees_per_round(), self.layout, self.train_rows);
        self.trainer.start_round(&input.with_first_global_row(self.rank_rows.train.start))?;
        self.grower.start_round(self.trainer.as_mut())
    }

    fn queue_round(&mut self, round: u32) -> Result<QueuedRound> {
        self.start_round(round)?;
        let (node_count, pool_events) = self.grower.grow_round(self.trainer.as_mut())?;
        let computed_metrics = self.scoring_plan.of_round(round);
        match computed_metrics {
            MetricsToCompute::None => {}
            // These are the metrics that come before the first one that needs a sort, such as AUC.
            MetricsToCompute::FirstMetrics(_) => self.trainer.run_recurring(&[Op::EvaluateWithoutSorting])?,
            MetricsToCompute::All => self.trainer.run_recurring(&[Op::Evaluate])?,
        }
        self.trainer.request_report(node_count)?;
        Ok(QueuedRound { round, computed_metrics, pool_events })
    }

    /// The round's trees. Fails if a leaf value shows that training has diverged.
    fn read_trees(&self, report: &DeviceReport, round: u32) -> Result<Vec<Tree>> {
        let trees = Vec::from_iter(
            (0..self.spec.trees_per_round())
                .map(|class| Tree::from_report(report, class, self.layout, self.column_bins)),
        );
        if trees.iter().flat_map(|tree| &tree.0).all(|node| node.value.abs() < MAX_LEAF_VALUE) {
            return Ok(trees);
        }
        Err(Error::input(format!(
            "training diverged in round {round}. Lower model.learning_rate, or raise model.l2 or model.min_child_weight"
        )))
    }
}
