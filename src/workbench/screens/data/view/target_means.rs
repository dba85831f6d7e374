//! Draws the target's mean for each category level or numeric bin of the column under the cursor. For a
//! classification target, the mean is the fraction of rows in one class.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::preview::short_cell_text;
use crate::data::{Cell, ColumnType, Field, GroupMean};
use crate::engine::trees::explain::formatting::{NumberColumnFormat, format_percent};
use crate::support::units;
use crate::workbench::screens::data::table::TableState;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted};

pub fn draw(buffer: &mut Buffer, area: Rect, table: &TableState, [target, grouping_column]: &[Field; 2]) {
    // For a classification target, `class` is the class whose share of the rows is shown.
    let title = match table.target_means.response().and_then(|means| means.class.as_ref()) {
        Some(class) => format!("Share of {}", text::truncate(class, 16)),
        None => format!("Mean {}", text::truncate(&target.name, 16)),
    };
    let inside = theme::draw_panel(buffer, area, &title, &format!("by {}", grouping_column.name));
    let means = match table.target_means.result() {
        Some(Ok(means)) => means,
        Some(Err(error)) => {
            return text::draw_centred_message(
                buffer,
                inside,
                text::failure_lines(&error.to_string(), "", inside.width),
            );
        }
        None => return text::draw_centred_message(buffer, inside, vec![muted("Reading…").into()]),
    };

    // A categorical column shows its most common levels. For any other column, neighbouring bins are merged until they
    // fit.
    let mut groups = match grouping_column.kind {
        ColumnType::Category => means.groups.clone(),
        _ => merge_bins(&means.groups, inside.height.into()),
    };
    let group_count = groups.len();
    groups.truncate(inside.height.into());
    let visible_count = groups.len();
    let notes = [
        (visible_count < group_count).then(|| format!("{visible_count} of {group_count}")),
        means.is_sampled.then(|| "a sample".to_owned()),
    ];
    let notes = Vec::from_iter(notes.into_iter().flatten());
    if !notes.is_empty() {
        theme::draw_footnote(buffer, inside, &notes.join(" · "));
    }

    let mean_format = NumberColumnFormat::of(groups.iter().map(|group| group.mean));
    let mean_text = |mean: f64| if means.class.is_some() { format_percent(mean) } else { mean_format.format(mean) };
    let value_text =
        |value: &Cell| if *value == Cell::Missing { "(missing)".to_owned() } else { short_cell_text(value) };
    let width = usize::from(inside.width);
    let value_width = (text::max_width(groups.iter().map(|group| value_text(&group.value))) + 1).min(width / 2);
    let mean_width = text::max_width(groups.iter().map(|group| mean_text(group.mean))) + 1;
    let count_width = text::max_width(groups.iter().map(|group| units::counted(group.row_count as u64, "row"))) + 1;
    let bar_width = width.saturating_sub(value_width + mean_width + count_width);
    // The bars' scale covers every mean, and also zero.
    let scale_min = groups.iter().map(|group| group.mean).fold(0.0, f64::min);
    let scale_max = groups.iter().map(|group| group.mean).fold(0.0, f64::max);

    let mut rows = RowWriter::new(buffer, inside);
    for group in groups {
        rows.line(vec![
            text::table_cell(&value_text(&group.value), value_width).into(),
            coloured(
                text::align_left(
                    &bars::bar_text((group.mean - scale_min) / (scale_max - scale_min), bar_width),
                    bar_width,
                ),
                theme::GREEN,
            ),
            text::align_right(&mean_text(group.mean), mean_width).into(),
            muted(text::align_right(&units::counted(group.row_count as u64, "row"), count_width)),
        ]);
    }
}

/// Joins neighbouring bins until there are at most `max_groups`. The group of missing values, which comes last, is
/// never merged.
fn merge_bins(groups: &[GroupMean], max_groups: usize) -> Vec<GroupMean> {
    let (present, missing) = groups.split_at(groups.partition_point(|group| group.value != Cell::Missing));
    let bins_per_group = present.len().div_ceil(max_groups.saturating_sub(missing.len()).max(1)).max(1);
    let join = |bins: &[GroupMean]| {
        let (first, last) = (&bins[0], &bins[bins.len() - 1]);
        // A bin's `range` is its lowest and highest value, and its `value` is its label, such as `18 to 25`.
        let range = [first.range[0].clone(), last.range[1].clone()];
        let value = match range[0] {
            _ if bins.len() == 1 => first.value.clone(),
            Cell::Time(_) => Cell::Text(format!("{} to {}", first.value, last.value)),
            _ => Cell::Text(format!("{} to {}", short_cell_text(&range[0]), short_cell_text(&range[1]))),
        };
        let row_count = bins.iter().map(|bin| bin.row_count).sum();
        let mean = bins.iter().map(|bin| bin.mean * bin.row_count as f64).sum::<f64>() / row_count as f64;
        GroupMean { value, range, row_count, mean }
    };
    present.chunks(bins_per_group).map(join).chain(missing.iter().cloned()).collect()
}
