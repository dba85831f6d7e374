//! The details of a run's record, most important first.

use ratatui::text::Line;

use super::status;
use crate::runs::{Record, summary};
use crate::workbench::widgets::{text, theme};

pub fn details(record: &Record, width: u16) -> Vec<Line<'static>> {
    let mut lines = status::replay_lines(record, width);
    lines.extend(
        status::failure_message(record)
            .iter()
            .flat_map(|reason| text::wrap(&format!("✗ {reason}"), width, theme::FAILURE)),
    );
    for (label, value) in summary::compact(record) {
        lines.extend(text::labelled(label, theme::MUTED, 10, &value, width));
    }
    for (number, rank) in record.per_rank.iter().enumerate() {
        lines.extend(text::labelled(&format!("rank {number}"), theme::MUTED, 10, &rank.to_text(), width));
    }
    lines.extend(text::warnings(&record.warnings, width));
    lines.extend(record.parts.each().next().map(|_| Line::default()));
    lines.extend(split_lines(record, width));
    lines.extend(record.folds.first().map(|_| Line::default()));
    for fold in &record.folds {
        let valid = fold.parts.valid.as_ref().map(|valid| format!(", on {}", valid.to_text())).unwrap_or_default();
        let fold_text = format!(
            "{} at round {}{valid}",
            summary::compact_scores_text(&fold.metrics.valid).unwrap_or_default(),
            fold.best_round
        );
        lines.extend(text::labelled(&format!("fold {}", fold.fold), theme::MUTED, 10, &fold_text, width));
    }
    lines
}

/// The rows, dates and positives in the training, validation and test sets.
pub fn split_lines(record: &Record, width: u16) -> Vec<Line<'static>> {
    record
        .parts
        .each()
        .flat_map(|(name, split_summary)| text::labelled(name, theme::MUTED, 10, &split_summary.to_text(), width))
        .collect()
}
