//! A run's metric curves, and its state at the round under the plot's cursor.

use super::state::{DataSplit, RunView};
use crate::config::Metric;
use crate::engine::progress::Round;
use crate::workbench::widgets::viewport::{CursorTrack, PlotViewport, Points};

fn x_position(round: &Round, viewport: &PlotViewport) -> f64 {
    if viewport.is_x_axis_time { round.seconds } else { round.round.into() }
}

impl RunView {
    /// The `(x, score)` points of the metric at `metric_index`, for the rounds that were evaluated.
    pub fn curve_points(&self, split: DataSplit, metric_index: usize, viewport: &PlotViewport) -> Points {
        // A recommender has a training curve only for its loss, and validation curves only for its other metrics.
        let is_loss = self.metrics().get(metric_index) == Some(&Metric::Loss);
        let recommender_split = if is_loss { DataSplit::Train } else { DataSplit::Valid };
        if self.record.kind.is_recommender() && split != recommender_split {
            return Vec::new();
        }
        let point = |round: &Round| {
            let scores = if split == DataSplit::Train { &round.train } else { &round.valid };
            Some((x_position(round, viewport), scores.get(metric_index)?.unwrap_or(f64::NAN)))
        };
        self.rounds.iter().filter_map(point).collect()
    }

    /// The full range of the x axis, in seconds or in rounds.
    pub fn x_extent(&self, viewport: &PlotViewport) -> [f64; 2] {
        match viewport.is_x_axis_time {
            true => [0.0, self.rounds.last().map_or(1.0, |last| last.seconds)],
            false => [1.0, self.latest_round().max(2).into()],
        }
    }

    /// The best round's position on the x axis.
    pub fn best_round_x(&self, viewport: &PlotViewport) -> Option<f64> {
        let best_round = self.best_round()?;
        self.rounds
            .get(self.rounds.partition_point(|round| round.round < best_round))
            .map(|round| x_position(round, viewport))
    }

    /// A copy of the run as it was at the resource sample nearest to the cursor. A resource sample is a periodic report
    /// of memory, phase times and the pool of node histograms. Not every round has one.
    pub fn state_at_cursor(&self, viewport: &PlotViewport) -> Option<Self> {
        let cursor = viewport.cursor?;
        let round_index = self.rounds.partition_point(|round| x_position(round, viewport) < cursor);
        let cursor_round = self.rounds.get(round_index)?.round;
        let (sample_seconds, sample) =
            self.resource_samples.iter().min_by_key(|(_, sample)| sample.round.abs_diff(cursor_round))?;
        let mut past_run =
            Self { latest_resource_sample: Some(sample.clone()), memory: sample.memory.clone(), ..self.clone() };
        // Only some samples record, step by step, how a tree's growth used the pool.
        if !sample.pool.steps.is_empty() {
            past_run.sample_with_pool_steps = Some(sample.clone());
        }
        for memory_history in [&mut past_run.allocated_history, &mut past_run.measured_history] {
            memory_history.retain(|(seconds, _)| seconds <= sample_seconds);
        }
        Some(past_run)
    }

    /// The x positions at which the plot's cursor can stop: those of the evaluated rounds.
    pub fn cursor_track(&self, viewport: &PlotViewport) -> CursorTrack {
        let evaluated = self.rounds.iter().filter(|round| !round.train.is_empty() || !round.valid.is_empty());
        let stops = evaluated.map(|round| x_position(round, viewport)).collect();
        CursorTrack { x_range: self.x_extent(viewport), stops, best_x: self.best_round_x(viewport) }
    }
}
