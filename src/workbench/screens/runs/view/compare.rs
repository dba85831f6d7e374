//! Draws a comparison of runs: their learning curves on one chart, above a table of their scores and of the settings in
//! which they differ. The runs are lettered A, B and so on. A *verdict* says whether a run is better than A, worse, or
//! within noise.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use crate::runs::{RunDifference, summary};
use crate::support::units;
use crate::workbench::screens::live::state::{DataSplit, RunView};
use crate::workbench::screens::runs::compare::CompareState;
use crate::workbench::shell::app::Click;
use crate::workbench::widgets::curves::{self, Baseline, Curve};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

/// The minimum and maximum width of a run's column.
const MIN_CELL_WIDTH: usize = 13;
const MAX_CELL_WIDTH: usize = 36;

/// A line of the table.
struct TableRow {
    name: String,
    style: Style,
    cells: Vec<String>,
    /// The indices of the runs with the best value, if the values can be ranked.
    best_runs: Vec<usize>,
}

/// Draws the verdicts and warnings, the chart and the table. Returns the table's largest scroll offset.
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    compare: &CompareState,
    has_colour: bool,
    zones: &mut ClickZones,
) -> usize {
    let mut warnings = text::warning_lines(&compare.comparison.warnings, area.width - 2);
    text::limit_lines(&mut warnings, usize::from(area.height) / 10, text::SHOW_WARNINGS_KEY, area.width - 2);
    let mut verdicts = verdict_lines(compare, area.width - 2);
    text::limit_lines(&mut verdicts, usize::from(area.height) / 7, text::SHOW_WARNINGS_KEY, area.width - 2);
    let top_lines = [verdicts, warnings].concat();
    let table_rows = table_rows(compare);
    // The panel's borders and the heading take 3 lines.
    let table_height = (table_rows.len() as u16 + 3).min(area.height * 9 / 20);
    let heights = [Constraint::Length(top_lines.len() as u16), Constraint::Fill(1), Constraint::Length(table_height)];
    let [top, chart, table] = area.layout(&Layout::vertical(heights));
    RowWriter::new(buffer, top.inner(Margin::new(1, 0))).lines(top_lines);
    draw_chart(buffer, chart, compare, has_colour, zones);
    draw_table(buffer, table, compare, &table_rows, zones)
}

/// Says whether each run is better than the first. With more than two runs, the overall verdict comes first.
fn verdict_lines(compare: &CompareState, width: u16) -> Vec<Line<'static>> {
    if compare.comparison.score_differences.is_empty() {
        return Vec::new();
    }
    let mut sentences = compare.comparison.verdicts();
    // The overall verdict is the last sentence, so this moves it to the front.
    if compare.runs.len() > 2 {
        sentences.rotate_right(1);
    }
    sentences.iter().flat_map(|sentence| text::wrap(&format!("{sentence}."), width, theme::STRONG)).collect()
}

/// The table rows that compare each run with the first: the verdict, and the score difference with its 95 % interval.
fn difference_rows(compare: &CompareState) -> Vec<TableRow> {
    let differences = &compare.comparison.score_differences;
    let table_row = |name: &str, cell: fn(&RunDifference) -> Option<String>| {
        let cells = differences.iter().map(|difference| cell(difference).unwrap_or_default());
        // The first run's cell is empty.
        let cells = std::iter::once(String::new()).chain(cells).collect();
        TableRow { name: name.to_owned(), style: theme::MUTED, cells, best_runs: Vec::new() }
    };
    // `valid` is the difference on the validation rows, or `None` if the two runs cannot be compared.
    let mut table_rows = vec![
        table_row("against A", |run_difference| {
            Some(run_difference.valid.map_or("not ranked", |difference| difference.verdict.name()).to_owned())
        }),
        table_row("difference", |run_difference| Some(run_difference.valid?.interval_text())),
        table_row("against A, on test", |run_difference| Some(run_difference.test?.verdict.name().to_owned())),
    ];
    table_rows.retain(|table_row| table_row.cells.iter().any(|cell| !cell.is_empty()));
    table_rows
}

fn run_letter(index: usize) -> char {
    char::from(b'A' + (index % 26) as u8)
}

fn run_colour(index: usize) -> Color {
    theme::CURVE_COLOURS[index % theme::CURVE_COLOURS.len()]
}

fn draw_chart(buffer: &mut Buffer, area: Rect, compare: &CompareState, has_colour: bool, zones: &mut ClickZones) {
    let viewport = &compare.viewport;
    let Some(&(data_split, metric)) = compare.plottable_metrics().get(viewport.metric_index) else {
        let inside = theme::draw_panel(buffer, area, "Curves", "");
        return text::draw_centred_message(buffer, inside, vec![muted("None of these runs has a score yet.").into()]);
    };
    let has_folds = compare.comparison.configs.get(compare.focused_run).is_some_and(|config| config.split.folds > 0);
    let split_name = match data_split {
        DataSplit::Valid if has_folds => "last fold's",
        DataSplit::Valid => "valid",
        _ => "train",
    };
    let title = format!("{split_name} {}", metric.name());
    // Only the curves that can be compared with the focused run's are drawn.
    let is_comparable = |index: usize| compare.comparison.are_comparable(index, compare.focused_run, metric);
    // A run that tunes its hyperparameters records the curves of its untuned settings, which would misrepresent it.
    let is_drawn = |index: usize| is_comparable(index) && !compare.runs[index].record.has_untuned_curves();
    let max_detail_width = area.width.saturating_sub(title.len() as u16 + 7);
    let detail = curves::title_details(viewport, Some(metric), /* extra_detail */ None, max_detail_width);
    let inside = theme::draw_panel(buffer, area, &title, &detail);
    let metric_position = |run: &RunView| run.metrics().iter().position(|run_metric| *run_metric == metric);
    let run_curves = compare.runs.iter().enumerate().map(|(index, run)| Curve {
        points: metric_position(run)
            .filter(|_| is_drawn(index))
            .map(|position| run.curve_points(data_split, position, viewport))
            .unwrap_or_default(),
        colour: run_colour(index),
        is_dashed: !has_colour && index != compare.focused_run,
        best_x: run.best_round_x(viewport),
        letter: Some(run_letter(index)),
    });
    let run_curves: Vec<_> = run_curves.collect();
    let focused_run = &compare.runs[compare.focused_run];
    // `ready_report` is sent once the run's data is prepared. It has the baseline's validation score on each metric.
    let baseline_score =
        metric_position(focused_run).and_then(|position| *focused_run.ready_report.as_ref()?.baseline.get(position)?);
    let baseline_name = summary::baseline_name(&focused_run.record, metric);
    let baseline = baseline_score.filter(|_| data_split == DataSplit::Valid).map(|value| Baseline {
        name: baseline_name,
        line_symbol: "┄",
        colour: theme::GREY,
        value,
    });

    // The legend has each curve's score at the cursor. With no cursor, it has the best score, or else the last one.
    let legend_entries = run_curves.iter().enumerate().map(|(index, curve)| {
        let point = if viewport.cursor.is_some() {
            viewport.point_at_cursor(&curve.points)
        } else {
            curve.best_point().or(viewport.point_at_cursor(&curve.points))
        };
        let line_symbol = if curve.is_dashed { '╍' } else { '━' };
        let no_curve_text = match is_comparable(index) {
            true if is_drawn(index) => "–",
            true => "tuned, so no curve",
            false => "not comparable",
        };
        let value_text = point.map_or(no_curve_text.to_owned(), |(_, score)| curves::format_score(score));
        vec![
            coloured(format!("{line_symbol} {} ", run_letter(index)), curve.colour),
            strong(text::align_left(&value_text, 7.max(value_text.len()))),
        ]
    });
    let baseline_entry = baseline
        .iter()
        .map(|baseline| vec![muted(format!("┄ {baseline_name} {}", units::significant_digits(baseline.value)))]);
    let mut rows = RowWriter::new(buffer, inside);
    rows.lines(
        text::flow_into_lines(legend_entries.chain(baseline_entry), "  ", inside.width)
            .into_iter()
            .take((inside.height / 5).max(1).into())
            .collect(),
    );
    // The focused run is drawn last, on top of the others.
    let mut draw_order: Vec<_> = run_curves.iter().collect();
    draw_order[compare.focused_run..].rotate_left(1);
    zones.add_plot(curves::draw(
        rows.buffer,
        rows.remaining,
        &draw_order,
        baseline.as_slice(),
        viewport,
        compare.x_extent(),
    ));
}

/// The table's rows, in this order:
///
/// 1. The *primary* rows: each run's score on its first metric, the validation split, and the out-of-time score. The
///    verdicts follow the first of these rows.
/// 2. The settings that differ.
/// 3. The costs: training time, memory and rounds.
/// 4. The other scores, and then the remaining results.
fn table_rows(compare: &CompareState) -> Vec<TableRow> {
    // The runs' names are already in the heading.
    let results = compare.comparison.result_rows().into_iter().filter(|row| row.label != "name");
    let results = results.map(|row| TableRow {
        name: row.label,
        style: theme::MUTED,
        cells: row.cells,
        best_runs: row.best_columns,
    });
    let score_rows = compare.comparison.score_rows();
    let first_score_row_of = |run_index: usize| score_rows.iter().find(|row| row.values[run_index].is_some());
    // The out-of-time score comes from training on earlier rows and scoring the latest ones.
    let out_of_time_row = score_rows.iter().find(|row| row.label.starts_with("latest "));
    let primary_score_rows = (0..compare.runs.len()).filter_map(first_score_row_of).chain(out_of_time_row);
    let primary_names: Vec<_> = primary_score_rows.map(|row| row.label.as_str()).chain(["split"]).collect();
    let is_score = |table_row: &TableRow| score_rows.iter().any(|row| row.label == table_row.name);
    let is_cost =
        |table_row: &TableRow| matches!(table_row.name.as_str(), "training time" | "peak memory" | "rounds kept");

    let (mut primary_rows, mut other_rows): (Vec<_>, Vec<_>) =
        results.partition(|table_row| primary_names.contains(&table_row.name.as_str()));
    primary_rows.sort_by_key(|table_row| !is_score(table_row));
    other_rows.sort_by_key(|table_row| (!is_cost(table_row), !is_score(table_row)));

    let mut table_rows = primary_rows;
    let after_first_row = table_rows.len().min(1);
    table_rows.splice(after_first_row..after_first_row, difference_rows(compare));
    table_rows.extend(compare.comparison.differing_settings.iter().map(|setting| TableRow {
        name: setting.key.to_owned(),
        style: theme::UNSTYLED.fg(theme::PURPLE),
        cells: setting.values.iter().map(|value| Vec::from_iter(value.lines().map(str::trim)).join(" ")).collect(),
        best_runs: Vec::new(),
    }));
    table_rows.extend(other_rows);
    table_rows
}

/// The text of the page that `!` opens: the verdicts, the warnings and the differing settings, without truncation.
pub fn comparison_page_lines(compare: &CompareState, width: u16) -> Vec<Line<'static>> {
    let mut lines = verdict_lines(compare, width);
    lines.extend(text::warning_lines(&compare.comparison.warnings, width));
    for setting in &compare.comparison.differing_settings {
        lines.push(strong(setting.key).into());
        for (index, (run, value)) in compare.runs.iter().zip(&setting.values).enumerate() {
            let (label, value) =
                (format!("{} {}", run_letter(index), run.record.id), if value.is_empty() { "–" } else { value });
            lines.extend(text::wrap_with_label(&label, run_colour(index).into(), 9, value, width));
        }
    }
    if lines.is_empty() {
        lines.push("These runs have the same data, split and settings.".into());
    }
    lines
}

/// Draws the table, with a column for each run that fits. Returns the largest scroll offset.
fn draw_table(
    buffer: &mut Buffer,
    area: Rect,
    compare: &CompareState,
    table_rows: &[TableRow],
    zones: &mut ClickZones,
) -> usize {
    let (inner_width, run_count) = (usize::from(area.width) - 4, compare.runs.len());
    let name_width = text::max_width(table_rows.iter().map(|table_row| &table_row.name)).min(inner_width / 2) + 2;
    let cell_width = ((inner_width - name_width) / run_count).clamp(MIN_CELL_WIDTH, MAX_CELL_WIDTH);
    let visible_runs =
        text::visible_range(compare.focused_run, run_count, ((inner_width - name_width) / cell_width) as u16);
    let differing_count = compare.comparison.differing_settings.len();
    let mut detail = match differing_count {
        _ if compare.comparison.configs.is_empty() => "reading their settings…".to_owned(),
        0 => "the same settings".to_owned(),
        1 => "1 setting differs".to_owned(),
        _ => format!("{differing_count} settings differ"),
    };
    if visible_runs.len() < run_count {
        detail += &format!(" · runs {} to {} of {run_count}", visible_runs.start + 1, visible_runs.end);
    }
    let inside = theme::draw_panel(buffer, area, "Side by side", &detail);
    let mut heading = Line::from(" ".repeat(name_width));
    for index in visible_runs.clone() {
        let (run, style) = (&compare.runs[index].record, theme::STRONG.fg(run_colour(index)));
        zones.add(
            Rect { x: inside.x + heading.width() as u16, width: cell_width as u16, ..inside },
            Click::ComparedRun(index),
        );
        let name = text::align_left(&format!("{} {} {}", run_letter(index), run.id, run.name), cell_width - 1);
        heading.extend([
            Span::styled(name, if index == compare.focused_run { style.reversed() } else { style }),
            " ".into(),
        ]);
    }
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(heading);
    let max_scroll = table_rows.len().saturating_sub(rows.remaining.height.into());
    let first_visible_row = compare.scroll_offset.min(max_scroll);
    theme::draw_scroll_indicator(
        rows.buffer,
        inside,
        &(first_visible_row..first_visible_row + usize::from(rows.remaining.height)),
        table_rows.len(),
    );
    for table_row in &table_rows[first_visible_row..] {
        let mut line = Line::from(Span::styled(text::align_left(&table_row.name, name_width), table_row.style));
        line.extend(visible_runs.clone().map(|index| {
            let cell = table_row.cells.get(index).filter(|cell| !cell.is_empty()).map_or("–", String::as_str);
            // A cell that starts with a slash is a path, whose end matters most.
            let truncate = if cell.starts_with('/') { text::truncate_start } else { text::truncate };
            // Mark the best value, unless every run ties for it.
            match table_row.best_runs.contains(&index) && table_row.best_runs.len() < run_count {
                true => Span::styled(text::align_left(&format!("{cell} ◆"), cell_width), theme::ACCENT),
                false => text::align_left(&truncate(cell, cell_width - 1), cell_width).into(),
            }
        }));
        rows.line(line);
    }
    max_scroll
}
