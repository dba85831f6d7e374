//! Draws a model's evaluation on its held-out rows or on another file: segments, lift, and drifted columns.
//!
//! A *segment* is the rows that share a value, or a range of values, of one column. A lift *band* is a quantile bin of
//! the predictions. The evaluation may also compare the model with another run's on the same rows. A *verdict* then
//! says whether this model's score is better, worse, or within noise of the other's.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::Line;

use super::{result_or_draw_placeholder, view_name};
use crate::data::Cell;
use crate::runs::{ActualAndPredictedMeans, SegmentScores, TextTable, TreeEvaluation, summary};
use crate::support::units;
use crate::workbench::screens::results::analysis::{AnalysisView, TreeAnalysis};
use crate::workbench::widgets::plot::{Axis, Plot};
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

/// The minimum height of a plot beneath a table.
const MIN_PLOT_HEIGHT: u16 = 8;
/// Categories have no order, so a plot of more than this many is only noise. The table then gets its space.
const MAX_PLOTTED_CATEGORIES: usize = 20;
/// The width of the longest verdict.
const VERDICT_WIDTH: usize = "within noise".len();
/// The number of lines that a table's heading and its panel's borders take.
const TABLE_FRAME_HEIGHT: usize = 3;

pub fn draw(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, zones: &mut ClickZones) {
    let title = view_name(analysis.view, analysis);
    let Some(evaluation) = result_or_draw_placeholder(buffer, area, title, analysis.evaluation.result()) else {
        return;
    };
    let lines = overall_lines(evaluation, analysis, area.width - 2);
    let [top, body] = area.layout(&Layout::vertical([Constraint::Length(lines.len() as u16), Constraint::Fill(1)]));
    RowWriter::new(buffer, top.inner(Margin::new(1, 0))).lines(lines);
    // `by` is the column that the rows are grouped by, if one was chosen.
    let is_segmented_by_column = evaluation.by.is_some();
    match analysis.view {
        AnalysisView::Lift => draw_lift(buffer, body, evaluation, analysis.cursor_position(), zones),
        AnalysisView::Drift => draw_drift(buffer, body, evaluation, analysis.cursor_position()),
        _ if is_segmented_by_column => {
            draw_column_segments(buffer, body, evaluation, analysis.cursor_position(), zones)
        }
        _ => draw_worst_segments(buffer, body, evaluation, analysis.cursor_position(), zones),
    }
}

/// Which rows were scored, their scores, and any warnings about the scores.
fn overall_lines(evaluation: &TreeEvaluation, analysis: &TreeAnalysis, width: u16) -> Vec<Line<'static>> {
    let (overall, scored_count) = (&evaluation.overall, units::count(evaluation.rows.scored));
    let scored_rows_text = match analysis.evaluation_query.file.as_ref().and_then(|file| file.file_name()) {
        Some(file) => format!("{scored_count} rows of {}", text::truncate(&file.to_string_lossy(), 24)),
        None => format!("{scored_count} held-out rows"),
    };
    let mut items = vec![vec![strong(scored_rows_text)]];
    for (metric, score) in &overall.metrics.0 {
        items.push(vec![muted(format!("{} ", metric.name())), summary::score_text(*score).into()]);
    }
    items.extend(overall.means.map(|means| vec![muted("mean "), means.to_text().into()]));
    let mut lines = text::flow_into_lines(items, " · ", width);
    lines.truncate(2);

    // `against` holds the scores of the compared run, if there is one.
    if let Some((other_run_id, difference)) =
        overall.against.as_ref().and_then(|other| Some((&other.run, other.difference?)))
    {
        lines.push(vec![muted(format!("against {other_run_id}, this run is ")), strong(difference.to_text())].into());
    }
    if analysis.view != AnalysisView::Drift {
        let drifted_columns = Vec::from_iter(evaluation.drift.iter().map(|drift| drift.column.as_str()));
        if !drifted_columns.is_empty() {
            let count = units::counted(drifted_columns.len() as u64, "column");
            lines.push(Line::styled(
                format!("! {count} drifted (see Drift): {}", drifted_columns.join(", ")),
                theme::WARNING,
            ));
        }
        // Only two lines of warnings fit here, so those that change a score's meaning come first. The Drift view lists
        // every warning.
        let mut warnings = Vec::from_iter(&evaluation.warnings);
        warnings.sort_by_key(|warning| !warning.kind.affects_scores());
        lines.extend(text::warning_lines(&warnings, width).into_iter().take(2));
    }
    lines
}

fn draw_worst_segments(
    buffer: &mut Buffer,
    area: Rect,
    evaluation: &TreeEvaluation,
    cursor: usize,
    zones: &mut ClickZones,
) {
    let inside =
        theme::draw_panel(buffer, area, "Worst segments", "where the loss is higher than chance would make it");
    let Some(table) = evaluation.worst_segment_table() else {
        let reason = evaluation.segment_search_note().unwrap_or_else(|| "No segments were searched".to_owned());
        let advice = format!("{reason}. Press / to score by a column.");
        return text::draw_centred_message(buffer, inside, text::wrap(&advice, inside.width.min(60), theme::UNSTYLED));
    };
    let mut rows = RowWriter::new(buffer, inside);
    if let Some(worst) = evaluation.worst_segments.get(cursor) {
        let percent = 100.0 * worst.loss_fraction;
        let mut description = format!("{}: {} has {percent:.1} % of all the loss", worst.column, worst.segment.label());
        if let Some(means) = worst.segment.scores.means {
            description += &format!(". Its mean is {}", means.to_text());
        }
        rows.lines_at_bottom(text::wrap(&description, inside.width, theme::MUTED).into_iter().take(2).collect());
    }
    let table_area = Rect { height: rows.remaining.height, ..inside };
    draw_table(buffer, table_area, &table, evaluation, cursor, zones);
    if let Some(note) = difference_note(&table, cursor).or(evaluation.segment_search_note()) {
        theme::draw_footnote(buffer, inside, &note);
    }
}

fn draw_column_segments(
    buffer: &mut Buffer,
    area: Rect,
    evaluation: &TreeEvaluation,
    cursor: usize,
    zones: &mut ClickZones,
) {
    let Some(table) = evaluation.segment_table() else { return };
    let means = evaluation.segments.iter().filter_map(|segment| segment.scores.means);
    let means = Vec::from_iter(means);
    let is_category_level =
        |segment: &&SegmentScores| segment.range.is_none() && matches!(segment.value, Cell::Text(_));
    let has_few_categories = evaluation.segments.iter().filter(is_category_level).count() <= MAX_PLOTTED_CATEGORIES;
    let every_segment_has_means = means.len() == table.rows.len();
    let plotted_means = if has_few_categories && every_segment_has_means { &means[..] } else { &[] };
    let table_area = draw_means_plot(buffer, area, plotted_means, cursor, "segment");
    let column_name = &table.headers[0];
    let title = format!("By {}", text::truncate(column_name, 40));
    let inside = theme::draw_panel(buffer, table_area, &title, &units::counted(table.rows.len() as u64, "segment"));
    draw_table(buffer, inside, &table, evaluation, cursor, zones);
    if let Some(note) = difference_note(&table, cursor) {
        theme::draw_footnote(buffer, inside, &note);
    }
}

fn draw_lift(buffer: &mut Buffer, area: Rect, evaluation: &TreeEvaluation, cursor: usize, zones: &mut ClickZones) {
    let Some((lift, table)) = evaluation.lift.as_ref().zip(evaluation.lift_text_table()) else {
        let inside = theme::draw_panel(buffer, area, "Lift", "");
        return text::draw_centred_message(buffer, inside, vec!["This model or these rows have no lift.".into()]);
    };
    let means = Vec::from_iter(lift.bands.iter().map(|band| band.means));
    // The table matters more than the plot, so the plot is drawn only if the whole table fits in half of the height.
    let has_room = usize::from(area.height) >= 2 * (means.len() + TABLE_FRAME_HEIGHT);
    let table_area = if has_room { draw_means_plot(buffer, area, &means, cursor, "band") } else { area };
    let gini = lift.gini.map(|gini| format!("Gini {}", units::significant_digits(gini)));
    let inside = theme::draw_panel(buffer, table_area, "Lift", &gini.unwrap_or_default());
    draw_table(buffer, inside, &table, evaluation, cursor, zones);
}

fn draw_drift(buffer: &mut Buffer, area: Rect, evaluation: &TreeEvaluation, scroll_offset: usize) {
    let inside = theme::draw_panel(buffer, area, "Drift", "columns that differ from training");
    let mut rows = RowWriter::new(buffer, inside);
    if evaluation.drift.is_empty() {
        rows.line(coloured("✓ No drift was found.", theme::GREEN));
    }
    let name_width =
        (text::max_width(evaluation.drift.iter().map(|drift| &drift.column)) + 2).min(usize::from(inside.width) / 3);
    let drifted_columns = evaluation.drift.iter().map(|drift| {
        let names = evaluation.drift.iter().map(|drift| drift.column.as_str());
        let column = text::distinct_table_cell(&drift.column, names, name_width);
        text::wrap_with_label(&column, theme::WARNING, name_width as u16, &drift.message, inside.width)
    });
    let warnings = evaluation.warnings.iter().map(|warning| text::warning_lines(&[warning], inside.width));
    drifted_columns.chain(warnings).skip(scroll_offset).for_each(|lines| rows.lines(lines));
}

/// Plots the actual and predicted mean of each segment or lift band at the bottom of `area`, if there is room. Returns
/// the area that is left for the table.
fn draw_means_plot(
    buffer: &mut Buffer,
    area: Rect,
    means: &[ActualAndPredictedMeans],
    cursor: usize,
    x_title: &str,
) -> Rect {
    let table_height = (means.len() + TABLE_FRAME_HEIGHT).min(usize::from(area.height) / 2) as u16;
    let has_room = area.height - table_height >= MIN_PLOT_HEIGHT && means.len() > 1;
    let Some(y_axis) =
        Axis::spanning(means.iter().flat_map(|mean| [mean.actual, mean.predicted]), /* is_logarithmic */ false)
            .filter(|_| has_room)
    else {
        return area;
    };
    let [table_area, plot_area] =
        area.layout(&Layout::vertical([Constraint::Length(table_height), Constraint::Fill(1)]));
    let inside = theme::draw_panel(buffer, plot_area, "Actual against predicted", "");
    let legend = vec![coloured("● actual", theme::BLUE), muted(" · "), coloured("○ predicted", theme::ORANGE)];
    theme::draw_styled_footnote(buffer, inside, legend);
    if let Some(plot) =
        Plot::draw_axes(buffer, inside, Axis::linear(1.0, means.len() as f64).with_integer_ticks(), y_axis, x_title)
    {
        let positions = (1..).map(f64::from);
        let actual = positions.clone().zip(means.iter().map(|mean| mean.actual));
        let predicted = positions.zip(means.iter().map(|mean| mean.predicted));
        plot.draw_vertical_line(buffer, cursor as f64 + 1.0);
        plot.draw_line(buffer, predicted.clone(), theme::ORANGE, /* is_dashed */ true);
        plot.draw_line(buffer, actual.clone(), theme::BLUE, /* is_dashed */ false);
        predicted.for_each(|point| plot.draw_symbol(buffer, point, "○", theme::ORANGE));
        actual.for_each(|point| plot.draw_symbol(buffer, point, "●", theme::BLUE));
    }
    table_area
}

/// Whether this table column holds the difference from another run's score. It is headed `against RUN`.
fn is_difference_header(header: &str) -> bool {
    header.starts_with("against ")
}

/// The score difference from the other run, with its confidence interval, for the table row under the cursor. It is
/// shown as a footnote because a narrow table has room for only the verdict.
fn difference_note(table: &TextTable, cursor: usize) -> Option<String> {
    // Column 0 is never the difference, even if its header, which can be any name from the data, starts with `against`.
    let column = table.headers.iter().rposition(|header| is_difference_header(header)).filter(|column| *column > 0)?;
    table.rows.get(cursor)?.get(column).filter(|description| !description.is_empty()).cloned()
}

fn draw_table(
    buffer: &mut Buffer,
    inside: Rect,
    table: &TextTable,
    evaluation: &TreeEvaluation,
    cursor: usize,
    zones: &mut ClickZones,
) {
    let first_metric_name = evaluation.overall.metrics.0.first().map(|(metric, _)| metric.name()).unwrap_or_default();
    let other_run_score_header =
        evaluation.overall.against.as_ref().map(|other| format!("{} {first_metric_name}", other.run));
    let is_narrow = inside.width < 140;
    let display_column = |(index, header): (usize, &String)| {
        let cell = move |row: usize| table.rows[row].get(index).map_or("", String::as_str);
        let width = text::max_width((0..table.rows.len()).map(cell)).max(text::width(header));
        // The first column names the segment or band.
        if index == 0 {
            let width = width.min(usize::from(inside.width) * 2 / 5);
            let label = move |row: usize| text::truncate_distinctly(cell(row), (0..table.rows.len()).map(cell), width);
            return DisplayColumn::new(header, width, /* drop_priority */ 0, label);
        }
        if is_difference_header(header) && is_narrow {
            // The cell has the verdict, a colon, and then the difference with its confidence interval.
            let verdict = move |row: usize| cell(row).split(':').next().unwrap_or_default().to_owned();
            return DisplayColumn::new(
                header,
                VERDICT_WIDTH.max(text::width(header)),
                /* drop_priority */ 0,
                verdict,
            );
        }
        // When the table is too narrow, the columns with the highest `drop_priority` are hidden first.
        let drop_priority = match header.as_str() {
            _ if *header == first_metric_name
                || Some(header) == other_run_score_header.as_ref()
                || is_difference_header(header) =>
            {
                0
            }
            "rows" | "lift" | "loss vs rest" => 1,
            "bias" if other_run_score_header.is_some() => 1,
            "actual" | "predicted" => 2,
            "bias" => 3,
            _ => 4,
        };
        DisplayColumn::new(header, width, drop_priority, move |row| cell(row).to_owned()).right_aligned()
    };
    let columns = table.headers.iter().enumerate().map(display_column).collect();
    table::draw(buffer, inside, columns, (cursor, table.rows.len()), zones);
}
