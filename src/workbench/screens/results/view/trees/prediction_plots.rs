//! Draws plots of predictions against the actual targets: calibration, residuals, and relevance by position. Each
//! `sample_description` says which rows were scored, such as "80 validation rows".

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use crate::engine::trees::explain::formatting::{NumberColumnFormat, format_percent};
use crate::engine::trees::explain::{CalibrationBin, RankPosition, Residuals, Task};
use crate::engine::trees::intervals::Coverage;
use crate::runs::HeldOutCoverage;
use crate::support::units;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::plot::{Axis, Plot};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};

const NUMBER_WIDTH: usize = 10;

fn right_aligned<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> String {
    cells.into_iter().map(|cell| text::align_right(cell.as_ref(), NUMBER_WIDTH)).collect()
}

/// Plots the mean target against the mean prediction in each band. A band is a quantile bin of the predictions.
pub fn draw_calibration(
    buffer: &mut Buffer,
    area: Rect,
    bands: &[CalibrationBin],
    task: Task,
    sample_description: &str,
) {
    let [x_title, y_title] =
        if task == Task::Multiclass { ["confidence", "accuracy"] } else { ["predicted", "actual"] };
    // A wide table also shows the fraction of each band's targets that are at or below their prediction.
    let shows_fraction_below = task == Task::Regression && area.width >= 100;
    let column_count = if shows_fraction_below { 4 } else { 3 };
    let table_width = (NUMBER_WIDTH * column_count + 2) as u16;
    let [left, right] = area.layout(&Layout::horizontal([Constraint::Fill(1), Constraint::Length(table_width)]));
    let inside = theme::draw_panel(buffer, left, "Calibration", &format!("{y_title} ↑"));
    theme::draw_footnote(buffer, inside, sample_description);
    let points = || bands.iter().map(|band| (band.predicted, band.actual));
    let all_means = || bands.iter().flat_map(|band| [band.predicted, band.actual]);
    // Both axes have the same range, so perfect calibration is the diagonal.
    let axis = Axis::spanning(all_means(), /* is_logarithmic */ false);
    if let Some((axis, plot)) =
        axis.and_then(|axis| Some((axis, Plot::draw_axes(buffer, inside, axis, axis, x_title)?)))
    {
        let diagonal =
            [0.0, 1.0].into_iter().map(|fraction| (axis.value_at_fraction(fraction), axis.value_at_fraction(fraction)));
        plot.draw_line(buffer, diagonal, theme::GREY, /* is_dashed */ true);
        plot.draw_line(buffer, points(), theme::BLUE, /* is_dashed */ false);
        points().for_each(|point| plot.draw_symbol(buffer, point, "●", theme::BLUE));
    }

    let inside = theme::draw_panel(buffer, right, "Bands", "by prediction");
    let mut rows = RowWriter::new(buffer, inside);
    let table_line = |row_count: &str, other_cells: Vec<String>| {
        text::align_right(row_count, NUMBER_WIDTH - 3) + " " + &right_aligned(other_cells)
    };
    rows.line(muted(table_line(
        "rows",
        [x_title, y_title].into_iter().chain(shows_fraction_below.then_some("≤ pred.")).map(String::from).collect(),
    )));
    let column_format = NumberColumnFormat::of(all_means());
    for band in bands {
        // `under` is the fraction of the targets that are at or below their prediction.
        let fraction_below = band.under.filter(|_| shows_fraction_below).map(format_percent);
        rows.line(table_line(
            &units::count(band.rows as u64),
            [band.predicted, band.actual]
                .map(|value| column_format.format(value))
                .into_iter()
                .chain(fraction_below)
                .collect(),
        ));
    }
    rows.take_rows(1);
    let explanation = "The bands have about equal numbers of rows, and show their means. On the dashed line, \
                  predictions are right on average.";
    let explanation = text::wrap(explanation, inside.width, theme::MUTED);
    if explanation.len() <= rows.remaining.height.into() {
        rows.lines(explanation);
    }
}

pub fn draw_residuals(buffer: &mut Buffer, area: Rect, residuals: &Residuals, sample_description: &str) {
    let [above, below] = area.layout(&Layout::vertical([Constraint::Length(4), Constraint::Fill(1)]));
    let inside = theme::draw_panel(buffer, above, "Residuals", "actual minus predicted");
    theme::draw_footnote(buffer, inside, sample_description);
    let cell_width = (usize::from(inside.width) / 6).min(12);
    let table_line = |cells: [String; 6]| cells.map(|cell| text::align_right(&cell, cell_width)).concat();
    let [percentile_1, percentile_10, median, percentile_90, percentile_99] = residuals.percentiles;
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(table_line(["mean", "1 %", "10 %", "median", "90 %", "99 %"].map(String::from))));
    rows.line(strong(table_line(
        [residuals.mean, percentile_1, percentile_10, median, percentile_90, percentile_99]
            .map(|value| NumberColumnFormat::of([percentile_1, percentile_99]).format_signed(value)),
    )));

    let [left, right] = below.layout(&Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]));
    let inside = theme::draw_panel(buffer, left, "By prediction", "the middle 98 %");
    let points =
        || residuals.points.iter().copied().filter(|(_, residual)| (percentile_1..=percentile_99).contains(residual));
    let (x_axis, y_axis) = (
        Axis::spanning(points().map(|(prediction, _)| prediction), /* is_logarithmic */ false),
        Axis::linear(percentile_1.min(0.0), percentile_99.max(0.0)),
    );
    if let Some(plot) = x_axis.and_then(|x_axis| Plot::draw_axes(buffer, inside, x_axis, y_axis, "predicted")) {
        plot.draw_horizontal_line(buffer, 0.0, "┄", theme::GREY);
        // Subsample the points, since more would fill every terminal cell and hide their density.
        let stride = residuals.points.len().div_ceil((inside.area() as usize).max(1)).max(1);
        plot.draw_dots(buffer, points().step_by(stride), theme::BLUE);
    }
    let inside = theme::draw_panel(buffer, right, "Spread", "% of rows ↑");
    let fractions = &residuals.histogram;
    let max_percent = 100.0 * fractions.iter().copied().fold(0.0, f64::max);
    let x_axis = Axis::linear(percentile_1, percentile_99);
    if let Some(plot) = Plot::draw_axes(buffer, inside, x_axis, Axis::linear(0.0, max_percent), "residual") {
        let bar_top_corners = |(bin, fraction): (usize, &f64)| {
            [bin, bin + 1]
                .map(|edge| (x_axis.value_at_fraction(edge as f64 / fractions.len() as f64), 100.0 * fraction))
        };
        plot.draw_line(
            buffer,
            fractions.iter().enumerate().flat_map(bar_top_corners),
            theme::BLUE,
            /* is_dashed */ false,
        );
    }
}

/// Draws the coverage and mean width of the prediction intervals at the bottom of `area`. Returns the rest of `area`.
pub fn draw_interval_coverage(
    buffer: &mut Buffer,
    area: Rect,
    HeldOutCoverage { overall, bands }: &HeldOutCoverage,
) -> Rect {
    let [rest, panel_area] = area.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(4)]));
    // `level` is the nominal coverage, and `bands` has the coverage in each quantile bin of the predictions.
    let title = format!("{:.0} % intervals", 100.0 * overall.level);
    let inside = theme::draw_panel(buffer, panel_area, &title, "all rows, then from low predictions to high");
    let overall_and_band_cells =
        |cell_text: fn(&Coverage) -> String| right_aligned(std::iter::once(overall).chain(bands).map(cell_text));
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(vec![muted("coverage"), Span::raw(overall_and_band_cells(|coverage| format_percent(coverage.coverage)))]);
    rows.line(vec![
        muted("width   "),
        Span::raw(overall_and_band_cells(|coverage| units::significant_digits(coverage.width))),
    ]);
    rest
}

/// For a ranking model, draws the mean relevance at each position of the queries' ranked lists.
pub fn draw_relevance_by_position(
    buffer: &mut Buffer,
    area: Rect,
    positions: &[RankPosition],
    sample_description: &str,
) {
    let inside = theme::draw_panel(buffer, area, "Mean relevance at each position", sample_description);
    let max_bar_width = usize::from(inside.width).saturating_sub(4 * NUMBER_WIDTH + 2).min(60);
    let max_relevance = positions.iter().map(|position| position.relevance.max(position.ideal)).fold(0.0, f64::max);
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(right_aligned(["position", "queries", "relevance", "ideal"])));
    let column_format = NumberColumnFormat::of([max_relevance]);
    for position in positions {
        let (actual_bar, ideal_bar) = (
            bars::bar_text(position.relevance / max_relevance, max_bar_width),
            bars::bar_text(position.ideal / max_relevance, max_bar_width),
        );
        let shortfall = "░".repeat(text::width(&ideal_bar).saturating_sub(text::width(&actual_bar)));
        let cells = [
            position.position.to_string(),
            units::count(position.queries as u64),
            column_format.format(position.relevance),
            column_format.format(position.ideal),
        ];
        rows.line(vec![Span::raw(right_aligned(cells) + "  "), coloured(actual_bar, theme::BLUE), muted(shortfall)]);
    }
    rows.line(Line::default());
    rows.line(muted("Ideal is what the best order of each query's rows would put there."));
}
