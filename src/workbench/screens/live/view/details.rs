//! Lays out the details of a training run's record as lines of text, most important first.

use ratatui::text::Line;

use super::status;
use crate::runs::{Record, summary};
use crate::workbench::widgets::{text, theme};

const LABEL_WIDTH: u16 = 10;

pub fn detail_lines(record: &Record, width: u16) -> Vec<Line<'static>> {
    let mut lines = status::replay_lines(record, width);
    if let Some(reason) = status::failure_message(record) {
        lines.extend(text::wrap(&format!("✗ {reason}"), width, theme::FAILURE));
    }
    for (label, value) in summary::compact_fields(record) {
        lines.extend(labelled_lines(label, &value, width));
    }
    // A distributed run has a line for each MPI rank.
    for (number, rank) in record.per_rank.iter().enumerate() {
        lines.extend(labelled_lines(&format!("rank {number}"), &rank.to_text(), width));
    }
    lines.extend(text::warning_lines(&record.warnings, width));
    let has_data_split = record.split_summary.named_sets().next().is_some();
    if has_data_split {
        lines.push(Line::default());
        lines.extend(data_split_lines(record, width));
    }
    if !record.folds.is_empty() {
        lines.push(Line::default());
    }
    for fold in &record.folds {
        // The field `fold` is the fold's number, and `parts` summarises its training and validation rows.
        let label = format!("fold {}", fold.fold);
        let valid_rows_text = fold.parts.valid.as_ref().map(|valid| format!(", on {}", valid.to_text()));
        let scores_text = summary::compact_scores_text(&fold.metrics.valid).unwrap_or_default();
        let fold_text = format!("{scores_text} at round {}{}", fold.best_round, valid_rows_text.unwrap_or_default());
        lines.extend(labelled_lines(&label, &fold_text, width));
    }
    lines
}

fn labelled_lines(label: &str, value: &str, width: u16) -> Vec<Line<'static>> {
    text::wrap_with_label(label, theme::MUTED, LABEL_WIDTH, value, width)
}

/// Describes each of the training, validation and test sets: its row count, date range and count of positive examples.
pub fn data_split_lines(record: &Record, width: u16) -> Vec<Line<'static>> {
    record
        .split_summary
        .named_sets()
        .flat_map(|(name, set_summary)| labelled_lines(name, &set_summary.to_text(), width))
        .collect()
}
