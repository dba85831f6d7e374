//! The state of a side-by-side comparison of runs.

use crate::config::Metric;
use crate::runs::{Comparison, JournalEntry, Record};
use crate::workbench::screens::live::state::{DataSplit, RunView};
use crate::workbench::widgets::cursor::wrapping_step;
use crate::workbench::widgets::viewport::{CursorTrack, PlotViewport};

#[derive(Debug)]
pub struct CompareState {
    pub runs: Vec<RunView>,
    /// The table of scores and settings. It has no settings or warnings until the runs' configs have been read.
    pub comparison: Comparison,
    pub viewport: PlotViewport,
    /// The index of the run whose curve is drawn on top. Commands such as stop and export apply to this run.
    pub focused_run: usize,
    /// The table's scroll offset, in lines.
    pub scroll_offset: usize,
}

impl CompareState {
    pub fn new(records: Vec<Record>) -> Self {
        let runs = records.iter().cloned().map(RunView::new).collect();
        let comparison = Comparison { runs: records, ..Comparison::default() };
        Self { runs, comparison, viewport: PlotViewport::default(), focused_run: 0, scroll_offset: 0 }
    }

    pub fn ids(&self) -> Vec<String> {
        self.runs.iter().map(|run| run.record.id.to_string()).collect()
    }

    /// Every metric that any of the runs has a curve for, with validation metrics first.
    pub fn plottable_metrics(&self) -> Vec<(DataSplit, Metric)> {
        let mut splits_and_metrics = Vec::new();
        for split in [DataSplit::Valid, DataSplit::Train] {
            for record in self.runs.iter().map(|run| &run.record) {
                let scores = if split == DataSplit::Valid { &record.metrics.valid } else { &record.metrics.train };
                for &(metric, _) in &scores.0 {
                    if !splits_and_metrics.contains(&(split, metric)) {
                        splits_and_metrics.push((split, metric));
                    }
                }
            }
        }
        splits_and_metrics
    }

    /// The range of the x axis, in rounds or in seconds, that covers the longest run.
    pub fn x_extent(&self) -> [f64; 2] {
        self.longest_run().map_or([0.0, 1.0], |run| run.x_extent(&self.viewport))
    }

    /// The x positions that the plot's cursor can move to. These are the longest run's evaluated rounds, but the best
    /// round is that of the focused run.
    pub(super) fn cursor_track(&self) -> Option<CursorTrack> {
        Some(CursorTrack {
            best_x: self.runs.get(self.focused_run)?.best_round_x(&self.viewport),
            ..self.longest_run()?.cursor_track(&self.viewport)
        })
    }

    pub(super) fn focus_adjacent_run(&mut self, is_forward: bool) {
        self.focused_run = wrapping_step(self.focused_run, self.runs.len(), is_forward);
    }

    /// Updates one of the runs with its current record and its new journal entries (progress reports).
    pub fn update_run(&mut self, record: Record, entries: Vec<JournalEntry>) {
        if let Some(index) = self.runs.iter().position(|run| run.record.id == record.id) {
            self.comparison.runs[index] = record.clone();
            self.runs[index].apply_update(record, entries);
        }
    }

    /// Stores a comparison that has been loaded. It is ignored if the user has since chosen other runs.
    pub fn on_comparison_loaded(&mut self, comparison: Comparison) {
        if comparison.runs.iter().map(|run| run.id.as_str()).eq(&self.ids()) {
            self.comparison = comparison;
        }
    }

    fn longest_run(&self) -> Option<&RunView> {
        let last_x = |run: &RunView| {
            let [_, end] = run.x_extent(&self.viewport);
            end
        };
        self.runs.iter().max_by(|one, other| last_x(one).total_cmp(&last_x(other)))
    }
}
