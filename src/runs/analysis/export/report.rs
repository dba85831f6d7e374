//! One HTML page about a run, a sweep or a comparison. It has no scripts and loads nothing.

use indexmap::{IndexMap, IndexSet};
use maud::{Markup, PreEscaped, html};

use super::curves::Curves;
use super::plots::{self, MAX_CURVES};
use super::{diagnostics, expand_sweeps};
use crate::config::Metric;
use crate::engine::trees::explain::importance_by_gain;
use crate::runs::record::{self, HOTHOUSE_VERSION};
use crate::runs::{
    Comparison, PairedDifference, Record, RunDifference, Store, Sweep, differences_from_first, is_sweep_id, summary,
};
use crate::support::error::Result;
use crate::support::{text, units};

const MAX_IMPORTANCE_ROWS: usize = 15;
/// In lower case, unlike `maud::DOCTYPE`, since `support::overwrite` recognises a report by its first bytes.
const DOCTYPE: PreEscaped<&str> = PreEscaped("<!doctype html>");

/// Builds the report. If `ids` is just one sweep, the report is about that sweep and has a leaderboard. Otherwise the
/// report is about runs, and each sweep in `ids` stands for its trials.
pub fn html_report(store: &Store, ids: &[String]) -> Result<String> {
    let run_ids = expand_sweeps(store, ids)?;
    let (title, sections) = match ids {
        [id] if is_sweep_id(id) => sections_for_sweep(store, &store.sweep(id)?)?,
        _ => sections_for_runs(store, &Comparison::load(store, &run_ids)?)?,
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                style { (PreEscaped(include_str!("report.css"))) }
                title { (title) }
            }
            body {
                h1 { (title) }
                @for section in sections { (section) }
                footer { "Written by Hothouse " (HOTHOUSE_VERSION) " on " (record::now().format("%Y-%m-%d at %H:%M UTC")) }
            }
        }
    };
    // maud escapes markup, but leaves control characters and bidirectional overrides in place, so those are escaped
    // here.
    Ok(text::printable_lines(&page.into_string()) + "\n")
}

fn sections_for_runs(store: &Store, comparison: &Comparison) -> Result<(String, Vec<Markup>)> {
    let Comparison { runs, configs, differing_settings, warnings, .. } = comparison;
    let title = match &runs[..] {
        [run] => format!("Run {}: {}", run.id, run.name),
        _ => format!("Comparison of {} runs", runs.len()),
    };
    let mut sections = vec![describe_training(runs), notes_and_warnings(warnings, runs)];
    let mut verdicts = comparison.verdicts();
    // A run that the `tune` command made has also been compared with the default settings.
    verdicts.extend(runs.iter().filter_map(|run| {
        let tuning = run.tune.as_ref()?;
        Some(comparison_with_defaults(&format!("Run {}", run.id), tuning.metric?, tuning.against_defaults?))
    }));
    if !verdicts.is_empty() {
        sections.push(section("Is it better?", html! { @for verdict in verdicts { p { (verdict) "." } } }));
    }
    sections.push(section("Results", results_html(comparison)));
    for group in comparable_groups(comparison) {
        let ids = Vec::from_iter(group.iter().map(|run| run.id.as_str())).join(", ");
        let title = if group.len() == runs.len() { "Curves".to_owned() } else { format!("Curves of {ids}") };
        sections.push(curves_section(store, &title, &group)?);
    }
    sections.extend(importance_section(store, runs));
    sections.extend(diagnostics::diagnostic_sections(store, runs));
    if runs.len() > 1 {
        let rows =
            differing_settings.iter().map(|setting| html_row(setting.key, &setting.values, /* highlighted */ &[]));
        let settings_table = if differing_settings.is_empty() {
            html! { p { "None." } }
        } else {
            html_table(run_id_header(runs), rows)
        };
        sections.push(section("Settings that differ", settings_table));
    }
    let config_listings = html! {
        @for (run, config) in runs.iter().zip(configs) {
            (config_listing(&format!("Run {}", run.id), &config.to_toml(), /* is_open */ runs.len() == 1))
        }
    };
    sections.push(section("Config", config_listings));
    Ok((title, sections))
}

fn sections_for_sweep(store: &Store, sweep: &Sweep) -> Result<(String, Vec<Markup>)> {
    let trials = store.trials(&sweep.id)?;
    // The trials are ordered best first. The best one is loaded as a comparison of a single run, because a comparison
    // supplies a run's record, config and table of results.
    let best_trial = Comparison::load(store, &Vec::from_iter(trials.first().map(|trial| trial.id.to_string())))?;
    let (status, method) = (sweep.status.name(), sweep.method.name());
    let planned_trial_count = sweep.trials;
    let progress = format!("{} of {planned_trial_count} trials · {method} · {status}", trials.len());
    let config_listings = html! {
        (config_listing("The sweep", &store.config(&sweep.id)?.to_toml(), /* is_open */ false))
        @for config in &best_trial.configs { (config_listing("The best trial", &config.to_toml(), /* is_open */ true)) }
    };
    let best_score = trials.first().and_then(Record::primary_score);
    let sections = vec![
        describe_training(&best_trial.runs),
        html! { p.about { (progress) } },
        notes_and_warnings(
            &Vec::from_iter(sweep.error.iter().map(|failure| failure.message.clone())),
            &best_trial.runs,
        ),
        section(
            &format!("The best trial: run {}", String::from_iter(best_trial.runs.iter().map(|run| &*run.id))),
            results_html(&best_trial),
        ),
        html! {
            @if let Some(((metric, _), paired_difference)) = best_score.zip(sweep.against_defaults) {
                p { (comparison_with_defaults("The best trial", metric, paired_difference)) "." }
            }
        },
        section("Settings against the score", plots::swept_setting_plots(sweep, &trials)),
        curves_section(store, "Curves", &trials)?,
        importance_section(store, &best_trial.runs).unwrap_or_default(),
        section("Leaderboard", leaderboard(sweep, &trials, &differences_from_first(store, &trials))),
        html! { @for section in diagnostics::diagnostic_sections(store, &best_trial.runs) { (section) } },
        section("Config", config_listings),
    ];
    Ok((format!("Sweep {}: {}", sweep.id, sweep.name), sections))
}

/// Such as `Run 0002 is better than the default settings: rmse -0.091 (-0.130 to -0.052), a 95 % interval`.
fn comparison_with_defaults(subject: &str, metric: Metric, paired_difference: PairedDifference) -> String {
    let (verdict, interval) = (paired_difference.verdict.with_preposition(), paired_difference.interval_text());
    format!("{subject} is {verdict} the default settings: {metric} {interval}, a 95 % interval")
}

/// The feature importance section, which appears only in a report on a single run of boosted trees.
fn importance_section(store: &Store, runs: &[Record]) -> Option<Markup> {
    let [run] = runs else { return None };
    // Each feature's `gain` is its fraction of the total gain.
    let importances = importance_by_gain(&store.model(&run.id).ok()?);
    let max_gain = importances.first()?.gain;
    let rows = importances.iter().take(MAX_IMPORTANCE_ROWS).map(|importance| {
        html! {
            tr {
                th { (importance.feature) }
                td { (format!("{:.1} %", 100.0 * importance.gain)) }
                td { svg.bar { rect width=(format!("{:.1}%", 100.0 * importance.gain / max_gain)) {} } }
                td { (units::count(importance.splits)) }
            }
        }
    });
    Some(section(
        "The features that gain most",
        html_table(["feature", "gain", "", "splits"].map(String::from).to_vec(), rows),
    ))
}

fn curves_section(store: &Store, title: &str, runs: &[Record]) -> Result<Markup> {
    let curves = runs.iter().take(MAX_CURVES).map(|run| Curves::read(store, &run.id).map(|curves| (run, curves)));
    let title = if runs.len() > MAX_CURVES { format!("{title}: the first {MAX_CURVES}") } else { title.into() };
    let content = html! {
        @for run in runs.iter().take(MAX_CURVES).filter(|run| run.has_untuned_curves()) {
            p.about {
                "Run " (run.id.as_str()) " is a tuned ensemble, which has no curve of its own. The curves shown for it "
                "are those of its untuned settings."
            }
        }
        (plots::learning_curve_plots(&curves.collect::<Result<Vec<_>>>()?))
    };
    Ok(section(&title, content))
}

/// Groups the runs whose scores are comparable, so that the curves of each group can be drawn on the same axes.
fn comparable_groups(comparison: &Comparison) -> Vec<Vec<Record>> {
    let runs = &comparison.runs;
    let can_share_axes = |one: usize, other: usize| {
        let scores =
            if runs[one].metrics.valid.is_empty() { &runs[one].metrics.train } else { &runs[one].metrics.valid };
        scores.0.iter().all(|&(metric, _)| comparison.are_comparable(one, other, metric))
    };
    let mut groups = Vec::<Vec<usize>>::new();
    for position in 0..runs.len() {
        match groups.iter_mut().find(|group| group.iter().all(|&member| can_share_axes(position, member))) {
            Some(group) => group.push(position),
            None => groups.push(vec![position]),
        }
    }
    groups.iter().map(|group| group.iter().map(|&position| runs[position].clone()).collect()).collect()
}

/// Describes what the runs were trained on. A description that several runs share is given once.
fn describe_training(runs: &[Record]) -> Markup {
    let descriptions: IndexSet<String> = runs.iter().map(summary::training_description).collect();
    html! {
        @for description in descriptions { p.about { (description) } }
    }
}

/// Shows `warnings`, and then the runs' own notes, errors and warnings. One that several runs share is given once.
fn notes_and_warnings(warnings: &[impl std::fmt::Display], runs: &[Record]) -> Markup {
    let mut runs_by_remark = IndexMap::<_, Vec<&str>>::new();
    for run in runs {
        let notes = run.note.iter().map(|note| ("Note", note));
        let errors = run.error.iter().map(|failure| ("Error", &failure.message));
        for remark in notes.chain(errors).chain(run.warnings.iter().map(|warning| ("Warning", &warning.text))) {
            runs_by_remark.entry(remark).or_default().push(&run.id);
        }
    }
    html! {
        @for warning in warnings {
            p.remark.warning { b { "Warning: " } (warning.to_string()) }
        }
        @for ((kind, message), ids) in runs_by_remark {
            p.remark.(kind.to_lowercase()) {
                b { (kind) @if ids.len() != runs.len() { " on " (ids.join(", ")) } ": " }
                (message)
            }
        }
    }
}

/// The results as a table with a column for each run, or for a single run as a list of names and values.
fn results_html(comparison: &Comparison) -> Markup {
    if let [run] = &comparison.runs[..] {
        let swept_values = run.swept_values.keys().map(|key| (key.clone(), run.swept_value_text(key)));
        let values =
            comparison.result_rows().into_iter().map(|row| (row.label, row.cells.concat())).chain(swept_values);
        return html! {
            dl {
                @for (label, value) in values { div { dt { (label) } dd { (value) } } }
            }
        };
    }
    let rows = comparison
        .result_rows()
        .into_iter()
        .map(|result_row| html_row(&result_row.label, &result_row.cells, &result_row.best_columns));
    html_table(run_id_header(&comparison.runs), rows)
}

/// `trials` are ordered best first. `differences` says how the other trials score against the best one.
fn leaderboard(sweep: &Sweep, trials: &[Record], differences: &[RunDifference]) -> Markup {
    let score_heading = trials
        .iter()
        .find_map(|trial| {
            let (metric, _) = trial.primary_score()?;
            Some(format!("{} {}", trial.primary_score_label(), metric.name()))
        })
        .unwrap_or_else(|| "score".to_owned());
    let score_heading = match trials.iter().find_map(Record::split_name) {
        Some(split) => format!("{score_heading} ({split})"),
        None => score_heading,
    };
    let swept_keys = || sweep.axes.iter().map(|swept_setting| swept_setting.key.as_str());
    let setting_names = swept_keys().map(|key| key.trim_start_matches("model."));
    let header = ["rank", "run", &score_heading, "rounds", "training time", "status"]
        .into_iter()
        .chain(setting_names)
        .chain(["against the best (95 %)"])
        .map(String::from);
    let rows = (1..).zip(trials).map(|(rank, trial): (u32, _)| {
        let score =
            trial.primary_score().and_then(|(_, score)| score).map(units::significant_digits).unwrap_or_default();
        // A trial gets a rank only if its score is of the same kind as the best trial's. For example, a score on one
        // fold is not ranked against a mean over the folds.
        let is_ranked = trial.has_score_comparable_to(&trials[0]);
        let rank = if is_ranked { rank.to_string() } else { String::new() };
        let score =
            if is_ranked || score.is_empty() { score } else { format!("{score} ({})", trial.primary_score_label()) };
        let time = units::seconds(trial.seconds.train);
        let result_cells = [trial.id.to_string(), score, trial.rounds.to_string(), time, trial.status.name().into()];
        let difference = differences.iter().find(|difference| difference.run == *trial.id).map(RunDifference::to_text);
        let cells = result_cells.into_iter().chain(swept_keys().map(|key| trial.swept_value_text(key)));
        html_row(&rank, &Vec::from_iter(cells.chain([difference.unwrap_or_default()])), /* highlighted */ &[])
    });
    html_table(header.collect(), rows)
}

fn run_id_header(runs: &[Record]) -> Vec<String> {
    std::iter::once("run".to_owned()).chain(runs.iter().map(|run| run.id.to_string())).collect()
}

pub(super) fn html_table(header: Vec<String>, rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr { @for name in header { th { (name) } } } }
                tbody { @for row in rows { (row) } }
            }
        }
    }
}

/// A table row with the heading `label`. `highlighted` has the positions of the cells to highlight.
pub(super) fn html_row(label: &str, cells: &[String], highlighted: &[usize]) -> Markup {
    html! {
        tr {
            th { (label) }
            @for (position, cell) in cells.iter().enumerate() { td.best[highlighted.contains(&position)] { (cell) } }
        }
    }
}

fn config_listing(title: &str, toml: &str, is_open: bool) -> Markup {
    html! { details open[is_open] { summary { (title) } pre { (toml) } } }
}

pub(super) fn section(title: &str, content: Markup) -> Markup {
    html! { section { h2 { (title) } (content) } }
}
