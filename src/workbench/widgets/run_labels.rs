//! How a run's status, scores and baselines are written on every screen.

use ratatui::text::Span;

use super::theme;
use crate::config::Metric;
use crate::runs::{Record, Scores, Status};
use crate::support::units;

pub fn badge(status: Status) -> Span<'static> {
    let (mark, style) = match status {
        Status::Queued => ('○', theme::PLAIN),
        Status::Running => ('●', theme::STRONG.fg(theme::BLUE)),
        Status::Finished => ('✓', theme::ACCENT),
        Status::Stopped => ('■', theme::WARNING),
        Status::Failed | Status::Died => ('✗', theme::FAILURE),
    };
    Span::styled(format!("{mark} {}", status.name()), style)
}

pub const BUY_AGAIN: &str = "buy again";

/// A recommender's ranking is compared with the most popular items, and anything else with a constant prediction.
pub fn baseline_name(record: &Record, metric: Metric) -> &'static str {
    if record.kind.is_recommender() && matches!(metric, Metric::Ranking(..)) { "popular" } else { "base" }
}

/// The baselines that a run has, with their names.
pub fn baselines(record: &Record) -> Vec<(&'static str, &Scores)> {
    let usual = record.baseline.0.first().map(|first| (baseline_name(record, first.0), &record.baseline));
    usual
        .into_iter()
        .chain((!record.repeat_baseline.is_empty()).then_some((BUY_AGAIN, &record.repeat_baseline)))
        .collect()
}

pub fn score(score: Option<f64>) -> String {
    score.map_or_else(|| "undefined".to_owned(), units::score)
}
