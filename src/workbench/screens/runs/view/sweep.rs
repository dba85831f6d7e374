//! Draws a sweep (a hyperparameter search): its leaderboard, which lists its trials best first, and a plot of the score
//! against each swept setting. `sweep.axes` lists the swept settings, and `sweep.trials` is the planned number of
//! trials. A trial is *within noise* if its score is not significantly worse than the best trial's.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Span};

use super::{cell_if_trained, id_column, status_badge, training_time};
use crate::runs::{Record, SearchReport, Sweep, SweptKey, count_runs_not_worse, summary};
use crate::support::units;
use crate::workbench::screens::runs::state::RunsState;
use crate::workbench::widgets::plot::{Axis, Plot};
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;
use crate::workbench::widgets::{bars, run_status, tuning};

/// The minimum width and height of one setting's plot.
const MIN_PLOT_WIDTH: u16 = 38;
const MIN_PLOT_HEIGHT: u16 = 10;

pub fn draw(buffer: &mut Buffer, area: Rect, runs: &RunsState, zones: &mut ClickZones) {
    let Some(sweep) = runs.sweep_in_view() else { return };
    let mut lines = vec![title_line(sweep, runs, area.width - 2)];
    lines.extend(status_lines(sweep, runs, area.width - 2).into_iter().take(3));
    let [top, body] = area.layout(&Layout::vertical([Constraint::Length(lines.len() as u16), Constraint::Fill(1)]));
    let (leaderboard_width, plot_count) = (leaderboard_width(sweep), sweep.plot_count());
    // The plots go beside the leaderboard if there is room for one and a half of them, and otherwise beneath it.
    let [leaderboard, plots] = match body.width >= leaderboard_width + 3 * MIN_PLOT_WIDTH / 2 {
        true => body.layout(&Layout::horizontal([Constraint::Length(leaderboard_width), Constraint::Fill(1)])),
        false => {
            let height = if body.height < MIN_PLOT_HEIGHT + 6 { 0 } else { (body.height * 2 / 5).max(MIN_PLOT_HEIGHT) };
            body.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]))
        }
    };
    // Arrange the plots in up to 3 rows, and then remove any row that would be empty.
    let plot_rows = (plots.height / MIN_PLOT_HEIGHT).min(plot_count.min(3) as u16);
    let plot_columns = plot_count.div_ceil(plot_rows.max(1).into()).min((plots.width / MIN_PLOT_WIDTH).max(1).into());
    let plot_rows = plot_rows.min(plot_count.div_ceil(plot_columns) as u16);
    RowWriter::new(buffer, top.inner(Margin::new(1, 0))).lines(lines);
    draw_leaderboard(buffer, leaderboard, sweep, runs, zones);

    let rows = Layout::vertical(vec![Constraint::Fill(1); plot_rows.into()]).split(plots);
    let plot_areas =
        rows.iter().flat_map(|row| Layout::horizontal(vec![Constraint::Fill(1); plot_columns]).split(*row).to_vec());
    let report = SearchReport::of_sweep(sweep, runs.shown_rows().filter_map(|row| row.record()));
    // The plots are those of the swept settings, then the best score so far, and then the settings' importance. The
    // user can scroll through them, wrapping around, to see those that do not fit.
    let best_so_far_index = sweep.axes.len();
    for (plot_area, index) in plot_areas.zip((0..plot_count).cycle().skip(runs.first_sweep_plot_index).take(plot_count))
    {
        let has_hidden_plots = plot_count > plot_columns * usize::from(plot_rows);
        let detail = if has_hidden_plots { format!("{} of {plot_count}", index + 1) } else { String::new() };
        match (sweep.axes.get(index), &report) {
            (Some(setting), _) => {
                let inside = theme::draw_panel(buffer, plot_area, short_key(setting), &detail);
                draw_setting_plot(buffer, inside, setting, runs);
            }
            (None, Some(report)) if index == best_so_far_index => {
                tuning::draw_best_so_far(buffer, plot_area, report, /* planned_seconds */ None)
            }
            (None, Some(report)) => tuning::draw_importance(buffer, plot_area, report),
            (None, None) => {}
        }
    }
}

impl Sweep {
    /// The number of plots: one for each setting, one for the best score over time, and one for the settings'
    /// importance.
    pub(in crate::workbench) fn plot_count(&self) -> usize {
        self.axes.len() + 2
    }
}

fn ended_trial_count(sweep: &Sweep, runs: &RunsState) -> usize {
    runs.trials(sweep).filter(|trial| !trial.status.is_queued_or_running()).count()
}

/// The fraction of the sweep's planned trials that have ended.
pub fn ended_fraction(sweep: &Sweep, runs: &RunsState) -> f64 {
    ended_trial_count(sweep, runs) as f64 / f64::from(sweep.trials.max(1))
}

/// The numbers of ended and planned trials, such as `3/9`.
pub fn ended_trials_text(sweep: &Sweep, runs: &RunsState) -> String {
    format!("{}/{}", ended_trial_count(sweep, runs), sweep.trials)
}

pub fn details(sweep: &Sweep, runs: &RunsState, width: u16) -> Vec<Line<'static>> {
    let keys: Vec<_> = sweep.axes.iter().map(short_key).collect();
    let progress_text = ended_trials_text(sweep, runs);
    let trials = format!("{progress_text} ended, by {} search over {}", sweep.method.name(), keys.join(", "));
    [text::wrap_with_label("trials", theme::MUTED, /* indent */ 10, &trials, width), status_lines(sweep, runs, width)]
        .concat()
}

/// The leaderboard's width when no column is truncated. The fixed columns take 70 characters, and each swept setting
/// adds a column.
fn leaderboard_width(sweep: &Sweep) -> u16 {
    (70 + sweep.axes.iter().map(|setting| short_key(setting).len().max(7) + 2).sum::<usize>()).min(1000) as u16
}

fn short_key(setting: &SweptKey) -> &str {
    setting.key.strip_prefix("model.").unwrap_or(&setting.key)
}

fn title_line(sweep: &Sweep, runs: &RunsState, width: u16) -> Line<'static> {
    let name = text::truncate(&sweep.name, usize::from(width) / 4);
    let progress_text = ended_trials_text(sweep, runs);
    let mut line = Line::from(vec![
        muted(format!("{} ", sweep.id)),
        strong(name),
        "  ".into(),
        run_status::status_badge(sweep.status),
    ]);
    line.push_span(" ");
    if sweep.status.is_queued_or_running() {
        line.extend(bars::gauge(ended_fraction(sweep, runs), usize::from(width) / 6, theme::BLUE));
        line.push_span(" ");
    }
    line.push_span(format!("{progress_text} trials · {}", sweep.method.name()));
    line
}

/// Why the sweep is waiting or has failed, and its best trial.
fn status_lines(sweep: &Sweep, runs: &RunsState, width: u16) -> Vec<Line<'static>> {
    let failure =
        sweep.error.iter().flat_map(|failure| text::wrap(&format!("✗ {}", failure.message), width, theme::FAILURE));
    let waiting =
        sweep.waiting.iter().flat_map(|reason| text::wrap(&format!("Waiting: {reason}"), width, theme::UNSTYLED));
    let mut lines: Vec<_> = failure.chain(waiting).collect();
    let best = runs.find(&sweep.id).and_then(|row| runs.representative_run(row));
    if let Some((run, (metric, score))) = best.and_then(|run| Some((run, run.primary_score()?))) {
        // The best trial is marked as a winner only if every other is clearly worse.
        let within_noise_count = count_runs_not_worse(runs.differences_from(run));
        let mark = if within_noise_count == Some(0) { "◆ " } else { "" };
        let mut items = vec![vec![
            Span::styled(
                format!("{mark}{} {}", if sweep.status.is_queued_or_running() { "leading" } else { "best" }, run.id),
                theme::ACCENT,
            ),
            format!(" {} ", metric.name()).into(),
            strong(summary::score_text(score)),
        ]];
        items.extend(
            within_noise_count.filter(|count| *count > 0).map(|count| vec![format!("{count} within noise").into()]),
        );
        // `default_score` is the score with none of the swept settings changed.
        items
            .extend(sweep.default_score.map(|score| vec![muted("defaults "), units::significant_digits(score).into()]));
        items.extend(run.split_name().map(|split| vec![muted(split)]));
        // The out-of-time score, from training on earlier rows and scoring the latest ones, is labelled "latest".
        items.extend(
            run.primary_out_of_time_score().map(|score| vec!["latest ".into(), strong(summary::score_text(score))]),
        );
        items.extend(
            run.metrics.test.0.first().map(|&(_, score)| vec!["test ".into(), strong(summary::score_text(score))]),
        );
        items.extend(
            sweep.axes.iter().map(|setting| {
                vec![muted(format!("{} ", short_key(setting))), run.swept_value_text(&setting.key).into()]
            }),
        );
        lines.extend(text::flow_into_lines(items, " · ", width).into_iter().next());
        // `against_defaults` is the best trial's score minus `default_score`.
        lines.extend(sweep.against_defaults.map(|difference| {
            let verdict = format!("The best trial is {} the defaults: ", difference.verdict.with_preposition());
            Line::from(vec![strong(verdict), difference.interval_text().into()])
        }));
    }
    lines
}

fn draw_leaderboard(buffer: &mut Buffer, area: Rect, sweep: &Sweep, runs: &RunsState, zones: &mut ClickZones) {
    let rows: Vec<_> = runs.shown_rows().collect();
    let metric = rows.iter().find_map(|row| row.record()?.primary_score()).map(|(metric, _)| metric);
    let selection_text =
        Some(runs.selected_ids.len()).filter(|count| *count > 0).map(|count| format!("{count} selected"));
    let inside = theme::draw_panel(buffer, area, "Leaderboard", &selection_text.unwrap_or("best first".to_owned()));
    if rows.is_empty() {
        return text::draw_centred_message(buffer, inside, vec![muted("Trials show here as they start.").into()]);
    }
    let primary_score = |index: usize| rows[index].record().and_then(Record::primary_score);
    let is_ranked = |index: usize| rows[index].record().is_some_and(|run| is_comparable_with_best(run, runs));
    let score = |index: usize| {
        let score_text = primary_score(index).map(|(_, score)| summary::score_text(score)).unwrap_or_default();
        match rows[index].record() {
            _ if is_ranked(index) => strong(score_text),
            // The trial's cross-validation is incomplete, so its score comes from a single fold.
            Some(run) if run.planned_folds.is_some() && !score_text.is_empty() => muted("one fold"),
            _ => muted(score_text),
        }
    };
    // The two numbers in `DisplayColumn::new` are the minimum width and the drop priority. When the table is too
    // narrow, the column with the highest drop priority is hidden first.
    let mut columns = vec![
        DisplayColumn::new("#", rows.len().to_string().len(), 0, |index| {
            if is_ranked(index) { (index + 1).to_string() } else { String::new() }
        })
        .right_aligned(),
        id_column(runs, &rows),
        DisplayColumn::new(&metric.map_or("score".to_owned(), |metric| metric.name()), 9, 0, score).right_aligned(),
    ];
    let rows = &rows;
    let differences = rows[0].record().map_or(&[][..], |best| runs.differences_from(best));
    // The difference between a row's validation score and the best trial's.
    let difference_at = |index: usize| differences.iter().find(|difference| difference.run == rows[index].id())?.valid;
    if !differences.is_empty() {
        columns.push(DisplayColumn::new("against best", 12, 1, move |index| {
            difference_at(index).map_or("", |difference| difference.verdict.name())
        }));
        if let Some(difference) = (runs.cursor < rows.len()).then(|| difference_at(runs.cursor)).flatten() {
            theme::draw_footnote(buffer, inside, &difference.to_text());
        }
    }
    columns.extend(sweep.axes.iter().map(|setting| {
        let value =
            move |index: usize| rows[index].record().map(|run| run.swept_value_text(&setting.key)).unwrap_or_default();
        let widest = text::max_width((0..rows.len()).map(value)).clamp(6, 24);
        DisplayColumn::new(short_key(setting), widest, 1, value)
            .with_max_width(short_key(setting).len())
            .right_aligned()
    }));
    columns.extend([
        DisplayColumn::new("rounds", 6, 3, |index| cell_if_trained(rows[index], |run| units::count(run.rounds.into())))
            .right_aligned(),
        DisplayColumn::new("time", 7, 4, |index| cell_if_trained(rows[index], training_time)).right_aligned(),
        DisplayColumn::new("status", 10, 2, |index| status_badge(rows[index])),
    ]);
    table::draw(buffer, inside, columns, (runs.cursor, rows.len()), zones);
}

/// Whether the trial's score is of the same kind as the best trial's. For example, a score from one fold cannot be
/// compared with a mean over all the folds. Only comparable trials get a rank.
fn is_comparable_with_best(trial: &Record, runs: &RunsState) -> bool {
    runs.shown_rows().next().and_then(|row| row.record()).is_some_and(|best| trial.has_score_comparable_to(best))
}

/// A trial in the plot of one setting.
struct PlottedTrial {
    leaderboard_index: usize,
    x: f64,
    score: f64,
}

/// Plots one swept setting against the score. Every trial that is comparable with the best is a dot, the best is a
/// diamond, and the one under the cursor is a ring.
fn draw_setting_plot(buffer: &mut Buffer, area: Rect, setting: &SweptKey, runs: &RunsState) {
    let scored_trials = runs.shown_rows().enumerate().filter_map(|(index, row)| {
        let trial = row.record()?;
        let (_, score) = trial.primary_score()?;
        Some((index, trial, score?))
    });
    let scored_trials: Vec<_> = scored_trials.filter(|(_, trial, _)| is_comparable_with_best(trial, runs)).collect();
    let numeric_value = |run: &Record| run.swept_values.get(&setting.key)?.as_f64();
    // If any of the setting's values is not a number, the values are plotted as categories at x = 1, 2 and so on.
    let mut categories: Vec<_> = match scored_trials.iter().all(|(_, trial, _)| numeric_value(trial).is_some()) {
        true => Vec::new(),
        false => scored_trials.iter().map(|(_, trial, _)| trial.swept_value_text(&setting.key)).collect(),
    };
    categories.sort_unstable();
    categories.dedup();
    let x_value = |run: &Record| match categories.binary_search(&run.swept_value_text(&setting.key)) {
        Ok(position) => position as f64 + 1.0,
        Err(_) => numeric_value(run).unwrap_or(f64::NAN),
    };
    let points: Vec<_> = scored_trials
        .iter()
        .map(|&(leaderboard_index, trial, score)| PlottedTrial { leaderboard_index, x: x_value(trial), score })
        .collect();
    let Some(y_axis) = Axis::spanning(points.iter().map(|point| point.score), /* is_logarithmic */ false) else {
        return text::draw_centred_message(buffer, area, vec![muted("No trial has a score yet.").into()]);
    };
    let is_log_scale = setting.is_log_scale;
    let category_axis_ends = [0.5, categories.len() as f64 + 0.5].into_iter().filter(|_| !categories.is_empty());
    let Some(x_axis) = Axis::spanning(points.iter().map(|point| point.x).chain(category_axis_ends), is_log_scale)
    else {
        return;
    };
    let x_axis = if points.iter().all(|point| point.x.fract() == 0.0) { x_axis.with_integer_ticks() } else { x_axis };
    let Some(plot) = Plot::draw_axes(buffer, area, x_axis, y_axis, if is_log_scale { "log" } else { "" }) else {
        return;
    };
    if !categories.is_empty() {
        let label_width = usize::from(plot.area.width) / categories.len();
        let names: String = categories
            .iter()
            .map(|category| format!("{:^label_width$}", text::truncate(category, label_width.saturating_sub(1))))
            .collect();
        let x_labels_area = Rect { y: area.bottom() - 1, height: 1, ..plot.area };
        RowWriter::new(buffer, x_labels_area).line(muted(text::align_left(&names, x_labels_area.width.into())));
    }
    points.iter().for_each(|point| plot.draw_symbol(buffer, (point.x, point.score), "●", theme::BLUE));
    let best_index = 0;
    for (index, mark, style) in [(runs.cursor, "○", theme::WARNING.bold()), (best_index, "◆", theme::ACCENT)] {
        if let Some(point) = points.iter().find(|point| point.leaderboard_index == index) {
            plot.draw_symbol(buffer, (point.x, point.score), mark, style);
        }
    }
}
