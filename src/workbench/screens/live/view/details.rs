//! Lays out the details of a training run's record as lines of text, most important first.

use ratatui::text::Line;

use super::status;
use crate::runs::{Record, summary};
use crate::workbench::widgets::{text, theme};

const LABEL_WIDTH: u16 = 10;

pub fn detail_lines(record: &Record, width: u16) -> Vec<Line<'static>> {
    let mut lines = status::replay_lines(record, width);
    lines.extend(
        status::failure_message(record)
            .iter()
            .flat_map(|reason| text::wrap(&format!("✗ {reason}"), width, theme::FAILURE)),
    );
    for (label, value) in summary::compact_fields(record) {
        lines.extend(text::wrap_with_label(label, theme::MUTED, LABEL_WIDTH, &value, width));
    }
    // A distributed run has a line for each MPI rank.
    for (number, rank) in record.per_rank.iter().enumerate() {
        lines.extend(text::wrap_with_label(
            &format!("rank {number}"),
            theme::MUTED,
            LABEL_WIDTH,
            &rank.to_text(),
            width,
        ));
    }
    lines.extend(text::warning_lines(&record.warnings, width));
    // A blank line comes before the splits, and another before the folds, if there are any.
    lines.extend(record.split_summary.named_sets().next().map(|_| Line::default()));
    lines.extend(data_split_lines(record, width));
    lines.extend(record.folds.first().map(|_| Line::default()));
    for fold in &record.folds {
        // A fold's `parts` describe its training and validation rows.
        let valid = fold.parts.valid.as_ref().map(|valid| format!(", on {}", valid.to_text())).unwrap_or_default();
        let fold_text = format!(
            "{} at round {}{valid}",
            summary::compact_scores_text(&fold.metrics.valid).unwrap_or_default(),
            fold.best_round
        );
        lines.extend(text::wrap_with_label(
            &format!("fold {}", fold.fold),
            theme::MUTED,
            LABEL_WIDTH,
            &fold_text,
            width,
        ));
    }
    lines
}

/// One entry for each of the training, validation and test sets, with its row count, date range and positive examples.
pub fn data_split_lines(record: &Record, width: u16) -> Vec<Line<'static>> {
    record
        .split_summary
        .named_sets()
        .flat_map(|(name, set_summary)| {
            text::wrap_with_label(name, theme::MUTED, LABEL_WIDTH, &set_summary.to_text(), width)
        })
        .collect()
}
