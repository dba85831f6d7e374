//! Draws one tree as an indented outline, with one node on each line.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{DivergingBars, draw_row_with_bar};
use crate::engine::trees::Model;
use crate::engine::trees::explain::formatting::NumberColumnFormat;
use crate::support::units;
use crate::workbench::screens::results::analysis::TreeAnalysis;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

const WEIGHT_WIDTH: usize = 8;
const VALUE_WIDTH: usize = 11;
/// The indentation for each level of depth.
const INDENT_WIDTH: usize = 2;

pub fn draw(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, model: &Model, zones: &mut ClickZones) {
    let tree_index = analysis.outline.tree_index;
    let Some(tree) = model.trees_up_to_best_round().get(tree_index) else {
        let inside = theme::draw_panel(buffer, area, "Trees", "");
        return text::draw_centred_message(
            buffer,
            inside,
            vec!["The model kept no tree, so it predicts a constant.".into()],
        );
    };
    let title =
        format!("Tree {} of {}", units::count(tree_index as u64 + 1), units::count(analysis.tree_count() as u64));
    let leaf_count = tree.splits().count() as u64 + 1;
    let leaves = if leaf_count == 1 { "1 leaf".to_owned() } else { format!("{} leaves", units::count(leaf_count)) };
    // Each round has one tree for each output (class), in order.
    let output_index = tree_index % model.output_count();
    let detail = format!("{leaves}, depth {} · adds to {}", tree.depth(), model.margin_name(output_index));
    let inside = theme::draw_panel(buffer, area, &title, &detail);
    let nodes = &tree.0;
    let covers = tree.covers();
    // A node's expected value is the cover-weighted mean of its leaves' values. This is what the tree adds on average
    // to the margin of the node's rows, so its column is headed "adds".
    let expected_values = tree.expected_values();
    let outline_rows = analysis.outline.visible_nodes(model);
    let bar_width = usize::from(inside.width) / 7;
    let condition_width = usize::from(inside.width).saturating_sub(WEIGHT_WIDTH + VALUE_WIDTH + bar_width + 1);
    let column_format = NumberColumnFormat::of(expected_values.iter().copied());
    let bars = DivergingBars::new(outline_rows.iter().map(|outline_row| expected_values[outline_row.node]), bar_width);

    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(
        text::align_left("branch", condition_width)
            + &text::align_right("weight", WEIGHT_WIDTH)
            + &text::align_right("adds", VALUE_WIDTH),
    ));
    let visible_range = text::visible_range(analysis.cursor_position(), outline_rows.len(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, inside, &visible_range, outline_rows.len());
    zones.add_rows(rows.remaining, visible_range.clone());
    // In a deep tree, the outermost levels of indentation are hidden, so that the cursor's node is indented by at most
    // a third of the column.
    let max_indent_levels = condition_width / 3 / INDENT_WIDTH;
    let hidden_indent_levels = outline_rows
        .get(analysis.cursor_position())
        .map_or(0, |current| current.depth.saturating_sub(max_indent_levels));
    // This has an entry for each ancestor of the node being drawn, apart from the root. It is true for a left child,
    // whose sibling comes later in the outline, and so needs a vertical line leading down to it.
    let mut has_later_sibling = Vec::new();
    for (index, outline_row) in outline_rows.iter().enumerate().take(visible_range.end) {
        has_later_sibling.truncate(outline_row.depth.saturating_sub(1));
        let mut connectors: String = has_later_sibling
            .iter()
            .skip(hidden_indent_levels)
            .map(|&has_sibling| if has_sibling { "│ " } else { "  " })
            .collect();
        has_later_sibling.extend(outline_row.parent.map(|(_, is_left)| is_left));
        if index < visible_range.start {
            continue;
        }
        let parent_split_and_side =
            outline_row.parent.and_then(|(parent, is_left)| Some((nodes[parent].split.as_ref()?, is_left)));
        let (condition, includes_missing) = parent_split_and_side
            .map_or(("all rows".to_owned(), false), |(split, is_left)| model.describe_branch(split, is_left));
        connectors += parent_split_and_side.map_or("", |(_, is_left)| if is_left { "├─" } else { "└─" });
        connectors += match nodes[outline_row.node].split {
            None => "─ ",
            Some(_) if outline_row.is_folded => "▸ ",
            Some(_) => "▾ ",
        };
        let missing_note = muted(if includes_missing { " (or is missing)" } else { "" });
        let mut line = text::truncate_line(
            Line::from(vec![muted(connectors), Span::raw(condition), missing_note]),
            condition_width as u16,
        );
        let root_cover = covers[0];
        let weight_text = format!("{:.1} %", 100.0 * covers[outline_row.node] / root_cover);
        line.push_span(text::align_right(&weight_text, (condition_width + WEIGHT_WIDTH).saturating_sub(line.width())));
        line.push_span(
            text::align_right(&column_format.format_signed(expected_values[outline_row.node]), VALUE_WIDTH) + " ",
        );
        line.extend(bars.bar(expected_values[outline_row.node]));
        draw_row_with_bar(
            &mut rows,
            line,
            index == analysis.cursor_position(),
            condition_width + WEIGHT_WIDTH + VALUE_WIDTH,
        );
    }
}
