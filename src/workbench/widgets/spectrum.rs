//! Draws a truncated SVD's singular values and explained variance, and their convergence.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::plot::{self, Axis};
use super::text::{self, RowWriter};
use super::theme::{self, coloured, muted};
use crate::engine::progress::Spectrum;
use crate::support::units;

const MAX_COLUMNS_PER_VALUE: usize = 8;

/// Draws the latest spectrum of singular values, and compares it with the earlier ones. `spectra` has one for each
/// round so far.
pub fn draw(buffer: &mut Buffer, area: Rect, spectra: &[&Spectrum]) {
    let values = spectra.last().map_or(&[][..], |latest| &latest.singular_values);
    let first_and_last = values
        .first()
        .zip(values.last())
        .map(|(first, last)| [first, last].map(|&value| units::significant_digits(value.into())));
    let detail = first_and_last.map_or(String::new(), |[first, last]| format!("{first} to {last}"));
    let inside = theme::draw_panel(buffer, area, "Singular values", &detail);
    let (Some((latest, earlier)), Some(&largest)) = (spectra.split_last(), values.first()) else {
        return text::draw_centred_message(buffer, inside, vec![muted("Shown after the first round.").into()]);
    };
    let factor_count_text = units::counted(values.len() as u64, "factor");
    let change_text =
        earlier.last().map(|previous| format!(" · moved ≤ {:.3} %", 100.0 * largest_change(previous, latest)));
    theme::draw_footnote(buffer, inside, &(factor_count_text + &change_text.unwrap_or_default()));

    let mut rows = RowWriter::new(buffer, inside);
    let variance_text =
        latest.explained_variance.map_or("undefined".to_owned(), |fraction| format!("{:.2} %", 100.0 * fraction));
    let label = format!("explained variance {variance_text} ");
    let visible_round_count = usize::from(inside.width).saturating_sub(label.len()).min(spectra.len());
    let variance_by_round: Vec<_> =
        spectra[spectra.len() - visible_round_count..].iter().map(|spectrum| spectrum.explained_variance).collect();
    let axis = Axis::spanning(variance_by_round.iter().flatten().copied(), /* is_logarithmic */ false)
        .filter(|_| visible_round_count > 1);
    let sparkline = axis.map_or(String::new(), |axis| plot::sparkline(&variance_by_round, axis));
    rows.line(vec![Span::raw(label), coloured(sparkline, theme::ORANGE)]);

    let columns = bar_heights_by_column(values, usize::from(inside.width));
    let bar_area = rows.remaining;
    plot::draw_column_chart(buffer, bar_area, &columns, largest.into(), theme::BLUE);
}

/// Spreads the singular values over `width` terminal columns. If there is room, each value is a bar whose last column
/// is left blank as a gap. If there are more values than columns, each column shows the first value that it covers.
fn bar_heights_by_column(values: &[f32], width: usize) -> Vec<Option<f64>> {
    let columns_per_value = (width / values.len()).min(MAX_COLUMNS_PER_VALUE);
    let is_gap = |column: usize| columns_per_value > 1 && column % columns_per_value == columns_per_value - 1;
    let value_in_column = |column: usize| match columns_per_value {
        0 => values.get(column * values.len() / width),
        _ if is_gap(column) => None,
        _ => values.get(column / columns_per_value),
    };
    (0..width).map(|column| value_in_column(column).map(|&value| f64::from(value))).collect()
}

/// The largest relative change in any singular value.
fn largest_change(previous: &Spectrum, current: &Spectrum) -> f32 {
    let values = previous.singular_values.iter().zip(&current.singular_values).filter(|(_, current)| **current > 0.0);
    values.map(|(previous, current)| (current - previous).abs() / current).fold(0.0, f32::max)
}
