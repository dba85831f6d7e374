//! Draws one tree as an indented outline, with one node on each line.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{DivergingBars, draw_list_row};
use crate::engine::trees::Model;
use crate::engine::trees::explain::text::ColumnFormat;
use crate::support::units;
use crate::workbench::screens::results::analysis::TreeAnalysis;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

const WEIGHT_WIDTH: usize = 8;
const VALUE_WIDTH: usize = 11;

pub fn draw(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, model: &Model, zones: &mut ClickZones) {
    let tree_index = analysis.outline.tree;
    let Some(tree) = model.kept_trees().get(tree_index) else {
        let inside = theme::panel(buffer, area, "Trees", "");
        return text::notice(buffer, inside, vec!["The model kept no tree, so it predicts a constant.".into()]);
    };
    let title =
        format!("Tree {} of {}", units::count(tree_index as u64 + 1), units::count(analysis.tree_count() as u64));
    let leaves = tree.splits().count() as u64 + 1;
    let leaves = if leaves == 1 { "1 leaf".to_owned() } else { format!("{} leaves", units::count(leaves)) };
    let detail =
        format!("{leaves}, depth {} · adds to {}", tree.depth(), model.margin_name(tree_index % model.outputs()));
    let inside = theme::panel(buffer, area, &title, &detail);
    // A node's cover is the total weight of its rows, and its mean is the cover-weighted mean of its leaves' values.
    // `branches` has one entry for each line of the outline.
    let (covers, means, branches) = (tree.covers(), tree.means(), analysis.outline.rows(model));
    let bar_width = usize::from(inside.width) / 7;
    let condition_width = usize::from(inside.width).saturating_sub(WEIGHT_WIDTH + VALUE_WIDTH + bar_width + 1);
    let column_format = ColumnFormat::of(means.iter().copied());
    let bars = DivergingBars::new(branches.iter().map(|branch| means[branch.node]), bar_width);

    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(
        text::left("branch", condition_width)
            + &text::right("weight", WEIGHT_WIDTH)
            + &text::right("adds", VALUE_WIDTH),
    ));
    let visible_range = text::visible_range(analysis.cursor_position(), branches.len(), rows.remaining.height);
    theme::scroll_indicator(rows.buffer, inside, &visible_range, branches.len());
    zones.add_rows(rows.remaining, visible_range.clone());
    // In a deep tree, drop the indentation of the levels far above the cursor. Each level takes two cells, so this
    // keeps the cursor's indentation within a third of the column.
    let hidden_levels =
        branches.get(analysis.cursor_position()).map_or(0, |current| current.depth.saturating_sub(condition_width / 6));
    // For each level above the current row, whether a sibling is still to come, which needs a vertical line.
    let mut has_later_sibling = Vec::new();
    for (index, branch) in branches.iter().enumerate().take(visible_range.end) {
        has_later_sibling.truncate(branch.depth.saturating_sub(1));
        let mut tree_lines: String = has_later_sibling
            .iter()
            .skip(hidden_levels)
            .map(|&has_sibling| if has_sibling { "│ " } else { "  " })
            .collect();
        has_later_sibling.extend(branch.parent.map(|(_, is_left)| is_left));
        if index < visible_range.start {
            continue;
        }
        let split = branch.parent.and_then(|(parent, is_left)| Some((tree.0[parent].split.as_ref()?, is_left)));
        let (condition, includes_missing) =
            split.map_or(("all rows".to_owned(), false), |(split, is_left)| model.condition(split, is_left));
        tree_lines += split.map_or("", |(_, is_left)| if is_left { "├─" } else { "└─" });
        tree_lines += match tree.0[branch.node].split {
            None => "─ ",
            Some(_) if branch.is_folded => "▸ ",
            Some(_) => "▾ ",
        };
        let missing = muted(if includes_missing { " (or is missing)" } else { "" });
        let mut line =
            text::fit_line(Line::from(vec![muted(tree_lines), Span::raw(condition), missing]), condition_width as u16);
        let weight_text = format!("{:.1} %", 100.0 * covers[branch.node] / covers[0]);
        line.push_span(text::right(&weight_text, (condition_width + WEIGHT_WIDTH).saturating_sub(line.width())));
        line.push_span(text::right(&column_format.format_signed(means[branch.node]), VALUE_WIDTH) + " ");
        line.extend(bars.bar(means[branch.node]));
        draw_list_row(
            &mut rows,
            line,
            index == analysis.cursor_position(),
            condition_width + WEIGHT_WIDTH + VALUE_WIDTH,
        );
    }
}
