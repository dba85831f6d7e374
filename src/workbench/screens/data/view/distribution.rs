//! Draws the distribution of a column's values, as a sparkline in the list of columns and in a panel of its own.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::preview::short_cell_text;
use crate::data::{Cell, ColumnProfile, ColumnType, Distribution};
use crate::support::units;
use crate::workbench::screens::data::table::TableState;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::plot::{self, Axis};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted};

/// A histogram, or the frequencies of the commonest category levels, in one line.
pub fn sparkline(distribution: Option<&Distribution>, width: usize) -> Span<'static> {
    let Some(distribution) = distribution else { return Span::default() };
    let (fractions, colour) = match distribution.histogram(width) {
        Some((fractions, _)) => (fractions, theme::BLUE),
        None => (distribution.top_levels.iter().take(width).map(|&(_, fraction)| fraction).collect(), theme::PURPLE),
    };
    // The axis extends 20 % above the tallest bar, so that the sparklines of neighbouring lines do not touch.
    let axis = Axis::linear(0.0, max_fraction(&fractions) * 1.2);
    coloured(plot::sparkline(&bar_heights_for_width(&fractions, width), axis), colour)
}

pub fn draw(buffer: &mut Buffer, area: Rect, table: &TableState) {
    let Some(field) = table.field_at_cursor() else { return };
    let (profile, distribution) = (table.column_profile(table.column_cursor), table.distribution(table.column_cursor));
    let all_names = table.fields().iter().map(|other| other.name.as_str());
    let name = text::truncate_distinctly(&field.name, all_names, usize::from(area.width) / 2);
    let inside = theme::draw_panel(buffer, area, &name, &profile.map(distinct_count_text).unwrap_or_default());
    let Some((profile, distribution)) = profile.zip(distribution) else {
        let message =
            if table.is_reading() || profile.is_some() { "Reading…" } else { "The file was not fully read." };
        return text::draw_centred_message(buffer, inside, vec![muted(message).into()]);
    };
    if distribution.is_sampled {
        theme::draw_footnote(buffer, inside, "from a sample");
    }
    match field.kind {
        ColumnType::Category => draw_level_fractions(buffer, inside, &distribution.top_levels),
        ColumnType::Boolean => {
            let true_fraction = profile.mean.unwrap_or(0.0);
            draw_level_fractions(
                buffer,
                inside,
                &[("false".to_owned(), 1.0 - true_fraction), ("true".to_owned(), true_fraction)],
            );
        }
        _ => draw_histogram(buffer, inside, profile, distribution),
    }
}

pub fn distinct_count_text(profile: &ColumnProfile) -> String {
    let noun = if profile.kind == ColumnType::Category { "level" } else { "value" };
    format!("{}{}", if profile.distinct_exact { "" } else { "~" }, units::counted(profile.distinct, noun))
}

/// The column's minimum and maximum as text, such as `1 to 9`. Empty if it has no values.
pub fn range_text(profile: &ColumnProfile) -> String {
    // Show only the dates if the range spans more than one day.
    let shows_dates_only = profile.kind == ColumnType::Time && date_text(&profile.min) != date_text(&profile.max);
    let bound_text = |cell| if shows_dates_only { date_text(cell) } else { short_cell_text(cell) };
    if profile.min == Cell::Missing {
        String::new()
    } else {
        format!("{} to {}", bound_text(&profile.min), bound_text(&profile.max))
    }
}

fn date_text(cell: &Cell) -> String {
    cell.to_string().split(' ').next().unwrap_or_default().to_owned()
}

fn max_fraction(fractions: &[f64]) -> f64 {
    fractions.iter().copied().fold(0.0, f64::max)
}

/// The bar's height in each terminal column, when every bin is drawn equally wide and all of them fit in `width`.
/// `None` is a gap. An empty bin is all gap, and a bin that is at least three terminal columns wide ends with one.
fn bar_heights_for_width(fractions: &[f64], width: usize) -> Vec<Option<f64>> {
    let bin_width = (width / fractions.len().max(1)).max(1);
    let bar_width = if bin_width < 3 { bin_width } else { bin_width - 1 };
    let bar_height = |fraction: f64, x_in_bin: usize| (fraction > 0.0 && x_in_bin < bar_width).then_some(fraction);
    fractions.iter().flat_map(|&fraction| (0..bin_width).map(move |x_in_bin| bar_height(fraction, x_in_bin))).collect()
}

fn draw_histogram(buffer: &mut Buffer, area: Rect, profile: &ColumnProfile, distribution: &Distribution) {
    let Some((fractions, [low, high])) = distribution.histogram(area.width.into()) else {
        return text::draw_centred_message(buffer, area, vec![muted("It has no values.").into()]);
    };
    // Times are in microseconds.
    let spans_under_two_days = high - low < 2.0 * 86_400e6;
    let value_text = |value: f64| match profile.kind {
        ColumnType::Time if spans_under_two_days => Cell::Time(value as i64).to_string(),
        ColumnType::Time => date_text(&Cell::Time(value as i64)),
        _ => short_cell_text(&Cell::Number(value)),
    };
    let has_room_for_quartiles = area.height >= 9;
    let quartiles = distribution.quantile(0.25).zip(distribution.quantile(0.75)).filter(|_| has_room_for_quartiles);
    let statistics = [
        ("", Some(range_text(profile))),
        ("median ", distribution.quantile(0.5).filter(|_| profile.kind != ColumnType::Time).map(value_text)),
        ("mean ", profile.mean.map(units::significant_digits)),
        ("quartiles ", quartiles.map(|(low, high)| format!("{} to {}", value_text(low), value_text(high)))),
    ];
    let statistics = statistics.into_iter().filter_map(|(name, statistic)| Some(vec![muted(name), statistic?.into()]));
    let mut statistic_lines = text::flow_into_lines(statistics, " · ", area.width);
    statistic_lines.truncate(usize::from(area.height / 3).max(1));
    let mut rows = RowWriter::new(buffer, area);
    rows.lines_at_bottom(statistic_lines);
    let bar_heights = bar_heights_for_width(&fractions, area.width.into());
    let chart_area = rows.take_rows(rows.remaining.height.saturating_sub(1));
    plot::draw_column_chart(rows.buffer, chart_area, &bar_heights, max_fraction(&fractions), theme::BLUE);
    // The histogram's range leaves out long tails. An end of the axis is marked ≤ or ≥ if there are values beyond it.
    let axis_label = |end: f64, extreme_value: Option<f64>, sign: &str| {
        format!("{}{}", if extreme_value == Some(end) { "" } else { sign }, value_text(end))
    };
    let (min, max) = (distribution.quantile(0.0), distribution.quantile(1.0));
    let (left_label, right_label) = (axis_label(low, min, "≤"), axis_label(high, max, "≥"));
    let chart_width = bar_heights.len();
    let right_width = chart_width.saturating_sub(text::width(&left_label) + 1).max(right_label.len());
    rows.line(muted(format!("{left_label} {}", text::align_right(&right_label, right_width))));
}

fn draw_level_fractions(buffer: &mut Buffer, area: Rect, levels: &[(String, f64)]) {
    let visible_levels = &levels[..levels.len().min(area.height.into())];
    let name_width = text::max_width(visible_levels.iter().map(|(name, _)| name)).min(usize::from(area.width) / 2);
    // A space follows the name, and the percentage takes 8 columns.
    let bar_width = usize::from(area.width).saturating_sub(name_width + 9);
    let largest_fraction = visible_levels.iter().map(|&(_, fraction)| fraction).fold(0.0, f64::max);
    let mut rows = RowWriter::new(buffer, area);
    for (level, fraction) in visible_levels {
        let bar = coloured(
            text::align_left(&bars::bar_text(fraction / largest_fraction, bar_width), bar_width),
            theme::PURPLE,
        );
        rows.line(vec![
            text::align_left(level, name_width + 1).into(),
            bar,
            text::align_right(&percent_text(*fraction), 8).into(),
        ]);
    }
}

/// Formats a fraction as a percentage, which is never rounded to 0 or 100. Exactly 0 is shown as a dash.
pub fn percent_text(fraction: f64) -> String {
    match fraction * 100.0 {
        0.0 => "–".to_owned(),
        ..0.05 => "<0.1 %".to_owned(),
        percent => format!("{:.1} %", if percent < 100.0 { percent.min(99.9) } else { percent }),
    }
}
