//! Draws a model's final scores beside those of its baselines, and the shell commands that use the model.

use std::path::Path;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::config::Metric;
use crate::runs::summary::{self, score_text};
use crate::runs::{Record, Scores};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};

const NAME_WIDTH: usize = 14;
const CELL_WIDTH: usize = 11;

/// Finds a metric's score. Returns `None` if the metric was not computed, and `Some(None)` if its value is undefined.
pub fn score_of(scores: &Scores, metric: Metric) -> Option<Option<f64>> {
    scores.0.iter().find(|&&(scored_metric, _)| scored_metric == metric).map(|&(_, score)| score)
}

/// The heading and the scores of the column that is compared with the baselines. These are the validation scores, or
/// the training scores if no rows were held out.
fn main_scores(record: &Record) -> (&'static str, &Scores) {
    if has_validation_scores(record) { ("valid", &record.metrics.valid) } else { ("train", &record.metrics.train) }
}

fn has_validation_scores(record: &Record) -> bool {
    !record.metrics.valid.0.is_empty()
}

/// For a tuned run, how its score compares with that of the default settings.
fn defaults_comparison_text(record: &Record) -> Option<String> {
    record.tune.as_ref()?.defaults_comparison_text()
}

/// The panel's height: a line for each metric, three for the heading and the borders, and one for each optional
/// line beneath the table.
pub fn height(record: &Record) -> u16 {
    let (_, scores) = main_scores(record);
    scores.0.len() as u16
        + 3
        + u16::from(record.cross_validation.is_some())
        + u16::from(record.out_of_time.is_some())
        + u16::from(record.threshold.is_some())
        + u16::from(defaults_comparison_text(record).is_some())
}

/// Says which rows the model was scored on.
fn scored_rows_text(record: &Record) -> &'static str {
    let uses_cross_validation = !record.folds.is_empty() || record.planned_folds.is_some();
    if record.has_pooled_fold_scores() {
        "out of fold"
    } else if uses_cross_validation {
        "of the last fold"
    } else if has_validation_scores(record) {
        "on held-out data"
    } else {
        "on the training data, as none was held out"
    }
}

/// Says whether `score` beats the best of the baselines. `None` if no baseline has a score on `metric`.
fn baseline_verdict(metric: Metric, score: f64, baselines: &[(&str, &Scores)]) -> Option<Span<'static>> {
    let baseline_scores = baselines.iter().filter_map(|&(name, scores)| Some((name, score_of(scores, metric)??)));
    let sign = if metric.higher_is_better() { 1.0 } else { -1.0 };
    let (name, best_baseline_score) =
        baseline_scores.max_by(|(_, one), (_, other)| (sign * one).total_cmp(&(sign * other)))?;
    Some(match sign * (score - best_baseline_score) > 0.0 {
        true => theme::coloured(format!("   ✓ beats {name}"), theme::GREEN),
        false => Span::styled(format!("   ! no better than {name}"), theme::WARNING),
    })
}

pub fn draw(buffer: &mut Buffer, area: Rect, record: &Record) {
    let (main_heading, model_scores) = main_scores(record);
    let baselines = summary::baselines(record);
    let split = record.split_text().map(|split| format!(" ({split})")).unwrap_or_default();
    let inside = theme::draw_panel(buffer, area, "Final scores", &format!("{}{split}", scored_rows_text(record)));
    let separate_train_column = has_validation_scores(record).then_some(("train", &record.metrics.train));
    // The column headed "latest" has the out-of-time scores, from training on earlier rows and scoring the latest ones.
    let columns = separate_train_column
        .into_iter()
        .chain([(main_heading, model_scores), ("test", &record.metrics.test), ("latest", &record.metrics.out_of_time)])
        .chain(baselines.iter().copied());
    let columns: Vec<_> = columns
        .filter(|(_, scores)| model_scores.0.iter().any(|&(metric, _)| score_of(scores, metric).is_some()))
        .collect();

    let mut rows = RowWriter::new(buffer, inside);
    let headings: String = columns.iter().map(|(heading, _)| text::align_right(heading, CELL_WIDTH)).collect();
    rows.line(muted(text::align_left("metric", NAME_WIDTH) + &headings));
    for &(metric, score) in &model_scores.0 {
        let mut line = Line::from(text::align_left(&metric.name(), NAME_WIDTH));
        line.extend(columns.iter().map(|&(name, scores)| {
            let cell = text::align_right(&score_of(scores, metric).map(score_text).unwrap_or_default(), CELL_WIDTH);
            if name == main_heading { strong(cell) } else { Span::raw(cell) }
        }));
        line.extend(score.and_then(|score| baseline_verdict(metric, score, &baselines)));
        rows.line(line);
    }
    if let Some(comparison) = defaults_comparison_text(record) {
        rows.line(vec![muted(text::align_left("vs defaults", NAME_WIDTH)), Span::raw(comparison)]);
    }
    if let Some(fold_summary) = &record.cross_validation {
        let name = text::align_left(&format!("{} folds", record.folds.len()), NAME_WIDTH);
        rows.line(vec![muted(name), Span::raw(fold_summary.to_text())]);
    }
    if let Some(description) = record.out_of_time_text() {
        rows.line(muted(text::truncate(&format!("latest: {description}"), inside.width.into())));
    }
    if let Some(threshold) = record.threshold_text() {
        rows.line(vec![muted(text::align_left("threshold", NAME_WIDTH)), Span::raw(threshold)]);
    }
}

/// Draws example shell commands for the model. `non_default_store` is the folder of runs, if it is not the default one.
pub fn draw_commands(buffer: &mut Buffer, area: Rect, record: &Record, non_default_store: Option<&Path>) {
    // The commands need `--store`, since the same id names a different run in another store.
    let store = non_default_store.map(|store| format!("with --store {}", store.display()));
    let inside = theme::draw_panel(buffer, area, "Use it from a shell", &store.unwrap_or_default());
    let commands: &[_] = match record.kind.is_recommender() {
        true => &[
            ("Recommend to every user:", "recommend", "--all -o recommended.parquet"),
            ("Recommend for a new basket:", "recommend", "--items ID,ID"),
            ("Export the factors, with their ids:", "export", "--format factors -o factors.parquet"),
        ],
        false => &[
            ("Predict for each row of a file that has the same columns:", "predict", "new.csv -o predictions.csv"),
            ("Export the model as a file, which predict also reads:", "export", "--format model -o model.json"),
        ],
    };
    let mut rows = RowWriter::new(buffer, inside);
    // A command and its purpose take 2 lines. A blank line separates the commands if there is room.
    let height_with_gaps = 3 * commands.len() - 1;
    let gap_height = if usize::from(inside.height) >= height_with_gaps { 1 } else { 0 };
    for (purpose, command, arguments) in commands {
        rows.line(*purpose);
        rows.line(Span::styled(format!("  hothouse {command} {} {arguments}", record.id), theme::ACCENT));
        rows.take_rows(gap_height);
    }
}
