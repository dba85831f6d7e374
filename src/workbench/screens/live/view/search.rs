//! Draws a hyperparameter search by the `tune` command: its leaderboard, the best score over time, and the settings'
//! importance.

use std::cmp::Reverse;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::runs::{DEFAULTS_TRIAL_NUMBER, RankedTrial, Record, SearchReport, winner_verdict_text};
use crate::support::units;
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::text;
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::tuning::{draw_best_so_far, draw_importance};
use crate::workbench::widgets::zones::ClickZones;

/// In an area with fewer lines than this, only the leaderboard is shown.
const MIN_HEIGHT_FOR_PLOTS: u16 = 13;

pub fn draw(buffer: &mut Buffer, area: Rect, record: &Record, report: &SearchReport, maximised_panel: Option<usize>) {
    let [leaderboard, best_score_area, importance] =
        maximised_panel.map_or_else(|| arrange(area), |panel| super::maximise(area, panel));
    if !best_score_area.is_empty() {
        let time_limit_seconds = record.tune.as_ref().and_then(|tuning| tuning.time_limit_seconds);
        draw_best_so_far(buffer, best_score_area, report, time_limit_seconds);
    }
    if !importance.is_empty() {
        draw_importance(buffer, importance, report);
    }
    if !leaderboard.is_empty() {
        draw_leaderboard(buffer, leaderboard, report, record.tune.as_ref().and_then(|tuning| tuning.close_trial_count));
    }
}

/// The areas of the leaderboard, the best score over time, and the settings' importance.
fn arrange(area: Rect) -> [Rect; super::SEARCH_PANEL_COUNT] {
    let height = if area.height < MIN_HEIGHT_FOR_PLOTS { 0 } else { (area.height / 2).min(18) };
    let [upper, leaderboard] = area.layout(&Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]));
    let width = (area.width / 3).clamp(30, 50);
    let [best_score_area, importance] =
        upper.layout(&Layout::horizontal([Constraint::Fill(1), Constraint::Length(width)]));
    [leaderboard, best_score_area, importance]
}

/// Chooses at most `max_count` trials, and returns them best first, each with its place on the leaderboard, from 1.
fn trials_to_show(report: &SearchReport, max_count: usize) -> Vec<(usize, &RankedTrial)> {
    // The best trial and the one with the default settings are chosen first, however badly the latter scored. Next come
    // the members of the final ensemble, which are the trials with a weight, and then the rest.
    let mut placed_trials = Vec::from_iter((1_usize..).zip(&report.trials));
    placed_trials.sort_by_key(|&(place, trial)| {
        let has_default_settings = trial.result.number == DEFAULTS_TRIAL_NUMBER;
        let is_best_or_default = place == 1 || has_default_settings;
        let is_member_or_default = trial.weight > 0.0 || has_default_settings;
        (Reverse(is_best_or_default), Reverse(is_member_or_default), place)
    });
    placed_trials.truncate(max_count);
    placed_trials.sort_by_key(|&(place, _)| place);
    placed_trials
}

/// `near_best_count` is the number of other trials whose score is within noise of the best trial's, if known.
fn draw_leaderboard(buffer: &mut Buffer, area: Rect, report: &SearchReport, near_best_count: Option<u32>) {
    let detail = format!("{}, best first", units::counted(report.trials.len() as u64, "trial"));
    let inside = theme::draw_panel(buffer, area, "Leaderboard", &detail);
    if let Some(near_best_count) = near_best_count {
        theme::draw_footnote(buffer, inside, &winner_verdict_text(near_best_count));
    }
    let max_row_count = usize::from(inside.height.saturating_sub(1));
    let (places, trials): (Vec<_>, Vec<_>) = trials_to_show(report, max_row_count).into_iter().unzip();

    // In these closures, `index` is a row of the table.
    let trial = |index: usize| trials[index];
    let score = |index: usize| match trial(index).result.score {
        // The diamond marks a clear winner: a best trial with no other within noise of it.
        Some(score) if index == 0 && near_best_count == Some(0) => {
            strong(format!("◆ {}", units::significant_digits(score)))
        }
        Some(score) => strong(units::significant_digits(score)),
        None => muted(<&str>::from(trial(index).result.outcome)),
    };
    let weight =
        |index: usize| if trial(index).weight > 0.0 { format!("{:.2}", trial(index).weight) } else { String::new() };
    // A column takes a heading, a width, a drop priority and a function from a row's index to its cell. In a narrow
    // panel, the column with the largest drop priority is hidden first.
    let mut columns = vec![
        DisplayColumn::new("#", report.trials.len().to_string().len(), 0, |index| places[index].to_string())
            .right_aligned(),
        DisplayColumn::new("trial", 5, 3, |index| trial(index).result.number.to_string()).right_aligned(),
        DisplayColumn::new("name", 12, 0, |index| trial(index).result.name.clone()).with_max_width(17),
        DisplayColumn::new(&report.metric.name(), 9, 0, score).right_aligned(),
    ];
    // A trial's score minus that of the default settings, with a confidence interval and a verdict such as "better".
    let difference = |index: usize| trial(index).result.against_defaults;
    let interval = |index: usize| difference(index).map(|estimate| estimate.interval_text()).unwrap_or_default();
    let interval_width = text::max_width((0..trials.len()).map(interval));
    if interval_width > 0 {
        let verdict = move |index: usize| difference(index).map_or("", |estimate| estimate.verdict.name());
        columns.push(DisplayColumn::new("vs defaults", 12, 0, verdict));
        columns.push(DisplayColumn::new("difference (95 %)", interval_width.max(17), 1, interval));
    }
    if report.trials.iter().any(|trial| trial.weight > 0.0) {
        columns.push(DisplayColumn::new("weight", 6, 2, weight).right_aligned());
    }
    columns.extend([
        DisplayColumn::new("rounds", 6, 5, |index| units::count(trial(index).result.rounds.into())).right_aligned(),
        // The settings in which the trial differs from the defaults.
        DisplayColumn::new("changes", 16, 4, |index| muted(trial(index).changes.clone())).with_max_width(400),
    ]);
    table::draw(buffer, inside, columns, (/* cursor */ 0, trials.len()), &mut ClickZones::default());
}
