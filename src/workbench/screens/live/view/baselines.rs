//! Draws bars that compare a recommender with its baselines, such as the most popular items, on the first metric. This
//! panel is for the kinds of model that have no learning curve.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::runs::{Record, summary};
use crate::support::units;
use crate::workbench::widgets::bars::{self, Bar};
use crate::workbench::widgets::theme;

/// The height that the panel needs. It is 0 until the baselines are known.
pub fn height(record: &Record) -> u16 {
    match summary::baselines(record).len() as u16 {
        0 => 0,
        // One line for the model's own bar, and two for the border.
        baseline_count => baseline_count + 3,
    }
}

pub fn draw(buffer: &mut Buffer, area: Rect, record: &Record) {
    // Each set of scores wraps a list of `(metric, score)` pairs. `record.baseline` has the main baseline's scores.
    let Some((metric, _)) = record.baseline.0.first().filter(|_| !area.is_empty()) else { return };
    let inside = theme::draw_panel(buffer, area, "Baselines", &metric.name());
    let named_scores = [("model", &record.metrics.valid)].into_iter().chain(summary::baselines(record));
    let bars = named_scores.filter_map(|(name, scores)| {
        let (_, first_score) = scores.0.first()?;
        Some(Bar { name, value: (*first_score)? })
    });
    bars::draw(buffer, inside, bars.collect(), theme::BLUE, units::significant_digits);
}
