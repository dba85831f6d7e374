//! The plots of a report: curves over rounds and time, and a sweep's settings against its score.

use maud::{Markup, html};

use super::chart::{Mark, SvgChart, legend_entry};
use super::curves::{CurveSplit, Curves};
use crate::config::Metric;
use crate::engine::progress::Round;
use crate::runs::{Record, Sweep, SweptKey};
use crate::support::units;

/// A chart shows at most this many runs, because the style sheet has this many line styles. Each style is a colour and
/// a dash pattern, and their CSS classes are `c0`, `c1` and so on.
pub const MAX_CURVES: usize = 8;

/// What a learning curve is plotted against.
#[derive(Clone, Copy, PartialEq)]
enum XAxis {
    Rounds,
    /// Omits the first quarter of the rounds, whose large scores would hide the later differences.
    LaterRounds,
    Seconds,
}

/// Plots learning curves. A single run shows both training and validation. Several runs show one curve each: the
/// validation curve if any run has one, and otherwise the training curve.
pub fn learning_curve_plots(runs: &[(&Record, Curves)]) -> Markup {
    let metrics: indexmap::IndexSet<_> = runs.iter().flat_map(|(_, curves)| curves.metrics.iter().copied()).collect();
    let primary_charts = metrics
        .first()
        .into_iter()
        .flat_map(|&metric| [XAxis::Rounds, XAxis::LaterRounds, XAxis::Seconds].map(|x_axis| (metric, x_axis)));
    let charts = primary_charts.chain(metrics.iter().skip(1).map(|&metric| (metric, XAxis::Rounds)));
    let charts = Vec::from_iter(charts.map(|(metric, x_axis)| learning_curve_chart(runs, metric, x_axis)));
    let figures = Vec::from_iter(charts.iter().filter_map(SvgChart::draw));
    if figures.is_empty() {
        return html! { p { "No round has been scored." } };
    }
    let legend_entries = match runs {
        [(_, curves)] => Vec::from_iter(
            [CurveSplit::Valid, CurveSplit::Train]
                .into_iter()
                .filter(|&split| metrics.iter().any(|&metric| curves.has_finite_score(split, metric)))
                .map(|split| legend_entry(&format!("line {}", colour_class_of(split)), split.name())),
        ),
        _ => Vec::from_iter(
            (0..)
                .zip(runs)
                .map(|(index, (run, _))| legend_entry(&format!("line c{index}"), &format!("{} {}", run.id, run.name))),
        ),
    };
    html! {
        ul.legend {
            @for entry in legend_entries { (entry) }
            @if charts.iter().any(|chart| chart.baseline.is_some()) { (legend_entry("baseline", "baseline")) }
            li { "◆ the round that the model keeps" }
        }
        div.plots { @for figure in figures { (figure) } }
    }
}

/// The CSS class of a single run's curve.
fn colour_class_of(split: CurveSplit) -> &'static str {
    if split == CurveSplit::Valid { "c0" } else { "c1" }
}

fn learning_curve_chart(runs: &[(&Record, Curves)], metric: Metric, x_axis: XAxis) -> SvgChart {
    // This is the split to draw where a run gets only one curve. The best round is also marked on it.
    let main_split = if runs.iter().any(|(_, curves)| curves.has_finite_score(CurveSplit::Valid, metric)) {
        CurveSplit::Valid
    } else {
        CurveSplit::Train
    };
    let max_rounds = runs.iter().map(|(run, _)| run.rounds).max().unwrap_or(0);
    let first_round = if x_axis == XAxis::LaterRounds { max_rounds / 4 + 1 } else { 1 };
    let shows_train_and_valid = runs.len() == 1 && x_axis != XAxis::LaterRounds;
    let name = if shows_train_and_valid {
        metric.name()
    } else {
        // A cross-validated run has a validation curve only for its last fold.
        let has_cross_validated_run = runs.iter().any(|(run, _)| run.planned_folds.is_some());
        let is_one_fold = main_split == CurveSplit::Valid && has_cross_validated_run;
        format!("{} {}", if is_one_fold { "last fold's" } else { main_split.name() }, metric.name())
    };
    let mut chart =
        SvgChart { x_axis_title: "round".into(), is_x_integer: x_axis != XAxis::Seconds, ..SvgChart::default() };
    match x_axis {
        XAxis::Rounds => chart.title = name,
        // With no rounds to omit, this chart would repeat the chart of all the rounds. It is left empty, and so is not
        // drawn.
        XAxis::LaterRounds if first_round == 1 => return chart,
        XAxis::LaterRounds => chart.title = format!("{name}, from round {}", units::count(first_round.into())),
        XAxis::Seconds => (chart.title, chart.x_axis_title) = (format!("{name}, by time"), "seconds".into()),
    }
    let x = |round: &Round| if x_axis == XAxis::Seconds { round.seconds } else { round.round.into() };
    for (index, (run, curves)) in runs.iter().enumerate() {
        for split in [CurveSplit::Valid, CurveSplit::Train]
            .into_iter()
            .filter(|&split| shows_train_and_valid || split == main_split)
        {
            let class = if runs.len() == 1 { colour_class_of(split).to_owned() } else { format!("c{index}") };
            let scores = || curves.scores(split, metric).filter(|(round, _)| round.round >= first_round);
            let best = scores().find(|(round, _)| split == main_split && Some(round.round) == run.best_round);
            chart.marks.extend(best.map(|(round, score)| Mark {
                class: class.clone(),
                position: (x(round), score),
                is_best: true,
                tooltip: format!("run {}: {} at round {}", run.id, units::significant_digits(score), round.round),
            }));
            chart.lines.push((class, scores().map(|(round, score)| (x(round), score)).collect()));
        }
    }
    // The baseline score is drawn only if it is the same for every run. It differs if the runs use different rows.
    let baseline = runs.first().and_then(|(_, curves)| curves.baseline(metric));
    let is_same_baseline = runs.iter().all(|(_, curves)| curves.baseline(metric) == baseline);
    chart.baseline = baseline.filter(|_| is_same_baseline && x_axis == XAxis::Rounds);
    chart
}

/// Plots the score against each swept setting. `trials` are ordered best first.
pub fn swept_setting_plots(sweep: &Sweep, trials: &[Record]) -> Markup {
    let scored_trials =
        trials.iter().filter(|trial| trial.model_hash.is_some() && trial.has_score_comparable_to(&trials[0]));
    let scored_trials = Vec::from_iter(
        scored_trials
            .filter_map(|trial| trial.primary_score().and_then(|(metric, score)| Some((trial, metric, score?)))),
    );
    let setting_chart = |SweptKey { key, is_log_scale }: &SweptKey| {
        // This is `None` if any value of the setting is not a number. The x axis is then categorical.
        let numeric_values: Option<Vec<_>> =
            scored_trials.iter().map(|(trial, ..)| trial.swept_values.get(key)?.as_f64()).collect();
        let mut x_labels = Vec::from_iter(
            scored_trials.iter().filter(|_| numeric_values.is_none()).map(|(trial, ..)| trial.swept_value_text(key)),
        );
        x_labels.sort();
        x_labels.dedup();
        let mark = |(rank, &(trial, _, score)): (usize, &(&Record, Metric, f64))| {
            let text = trial.swept_value_text(key);
            let x = numeric_values.as_ref().map_or_else(
                || x_labels.partition_point(|label| *label < text) as f64,
                |numeric_values| numeric_values[rank],
            );
            let tooltip = format!("run {}: {} with {text}", trial.id, units::significant_digits(score));
            let is_best = rank == 0;
            Mark { class: if is_best { "c1" } else { "c0 faint" }.into(), position: (x, score), is_best, tooltip }
        };
        let (best, metric, _) = scored_trials.first()?;
        SvgChart {
            title: format!("{} {} by {key}", best.primary_score_label(), metric.name()),
            x_axis_title: format!("{key}{}", if *is_log_scale { " (log scale)" } else { "" }),
            is_x_log_scale: *is_log_scale,
            is_x_integer: scored_trials
                .iter()
                .all(|(trial, ..)| trial.swept_values.get(key).is_some_and(|value| value.is_i64())),
            // The best trial is drawn last, so that it is on top.
            marks: scored_trials.iter().enumerate().rev().map(mark).collect(),
            x_categories: x_labels.clone(),
            ..SvgChart::default()
        }
        .draw()
    };
    let swept_settings = &sweep.axes;
    html! {
        ul.legend { li { "● a trial" } li { "◆ the best" } }
        div.plots { @for figure in swept_settings.iter().filter_map(setting_chart) { (figure) } }
    }
}
