//! Panels for the item-neighbours model: the mean similarity of an item's nearest neighbour, second nearest and so on,
//! and how much of XᵀX was computed and kept. X is the user-item matrix.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::engine::progress::NeighborStats;
use crate::support::units;
use crate::workbench::widgets::plot::{Axis, Plot};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};

const PLACEHOLDER: &str = "Shown after the first block of items.";

pub fn draw_similarities(buffer: &mut Buffer, area: Rect, stats: Option<&NeighborStats>) {
    let inside = theme::draw_panel(buffer, area, "Similarity", "mean by neighbour rank");
    let mean_similarities = stats.map_or(&[][..], |stats| &stats.mean_similarity_by_rank);
    let Some(max_mean) = mean_similarities.iter().copied().reduce(f32::max) else {
        let message = if stats.is_some() { "No item has a neighbour." } else { PLACEHOLDER };
        return text::draw_centred_message(buffer, inside, vec![muted(message).into()]);
    };
    let (x_axis, y_axis) =
        (Axis::linear(0.0, mean_similarities.len() as f64).with_integer_ticks(), Axis::linear(0.0, max_mean.into()));
    let Some(plot) = Plot::draw_axes(buffer, inside, x_axis, y_axis, "rank") else { return };
    let is_dashed = false;
    plot.draw_line(
        buffer,
        (1..).zip(mean_similarities).map(|(rank, &mean)| (f64::from(rank), mean.into())),
        theme::ORANGE,
        is_dashed,
    );
}

/// Items are compared with all the others a block of items at a time. `found_pairs` counts the pairs of items that
/// share a user, and `kept_pairs` those that the model keeps as neighbours.
pub fn draw_counts(buffer: &mut Buffer, area: Rect, stats: Option<&NeighborStats>) {
    let inside = theme::draw_panel(buffer, area, "XᵀX", "a block at a time");
    let Some(&NeighborStats { items, blocks, found_pairs, kept_pairs, .. }) = stats else {
        return text::draw_centred_message(buffer, inside, vec![muted(PLACEHOLDER).into()]);
    };
    let counts = [
        ("compared", format!("{} in {}", units::counted(items, "item"), units::counted(blocks, "block"))),
        ("found", format!("{} sharing a user", units::counted(found_pairs, "pair"))),
        ("kept", format!("{}, {:.1} for each item", units::count(kept_pairs), kept_pairs as f64 / items.max(1) as f64)),
    ];
    let lines =
        counts.iter().flat_map(|(label, value)| text::wrap_with_label(label, theme::MUTED, 9, value, inside.width));
    RowWriter::new(buffer, inside).lines(lines.collect());
}
