//! Draws the features in order of importance, beside the *effect* of the feature under the cursor: its mean SHAP
//! contribution for each group of its values. Partial dependence can be shown in place of the effect.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::{DivergingBars, draw_placeholder, draw_row_with_bar, result_or_draw_placeholder};
use crate::engine::trees::Model;
use crate::engine::trees::explain::formatting::{NumberColumnFormat, format_cell};
use crate::engine::trees::explain::{EffectGroup, FeatureGain};
use crate::support::units;
use crate::workbench::screens::results::analysis::{ImportanceMeasure, TreeAnalysis};
use crate::workbench::widgets::bars;
use crate::workbench::widgets::text::{self, RowWriter, distinct_table_cell, max_width, table_cell};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

const NO_SPLITS_MESSAGE: &str = "No tree has a split, so the model predicts a constant.";
const GAIN_WIDTH: usize = 7;
const NUMBER_WIDTH: usize = 10;
/// A panel of at least this width has room for its optional columns.
const WIDE_PANEL_WIDTH: u16 = 50;
const MIN_BAR_WIDTH: usize = 6;

/// A column of numbers in the list of features.
#[derive(PartialEq)]
struct ImportanceColumn {
    measure: ImportanceMeasure,
    heading: &'static str,
    width: usize,
}

const GAIN_COLUMN: ImportanceColumn =
    ImportanceColumn { measure: ImportanceMeasure::Gain, heading: "gain", width: GAIN_WIDTH };
const PERMUTATION_COLUMN: ImportanceColumn =
    ImportanceColumn { measure: ImportanceMeasure::Permutation, heading: "shuffled", width: NUMBER_WIDTH };
const SHAP_COLUMN: ImportanceColumn =
    ImportanceColumn { measure: ImportanceMeasure::MeanAbsoluteShap, heading: "|SHAP|", width: NUMBER_WIDTH };

fn percent_text(fraction: f64) -> String {
    format!("{:.1} %", 100.0 * fraction)
}

/// Draws a bar for each of the features with the most gain, as many as fit.
pub fn draw_top_features(buffer: &mut Buffer, area: Rect, features: &[FeatureGain]) {
    let mut features: Vec<_> = features.iter().collect();
    features.sort_by(|one, other| other.gain.total_cmp(&one.gain));
    features.truncate(area.height.into());
    let Some(largest_gain) = features.first().map(|first| first.gain) else {
        return text::draw_centred_message(buffer, area, vec![NO_SPLITS_MESSAGE.into()]);
    };
    let name_width = (max_width(features.iter().map(|entry| &entry.feature)) + 2).min(usize::from(area.width) / 2);
    let bar_width = usize::from(area.width).saturating_sub(name_width + GAIN_WIDTH + 2).min(80);
    let mut rows = RowWriter::new(buffer, area);
    for feature_gain in &features {
        let label =
            distinct_table_cell(&feature_gain.feature, features.iter().map(|entry| entry.feature.as_str()), name_width)
                + &text::align_right(&percent_text(feature_gain.gain), GAIN_WIDTH)
                + "  ";
        rows.line(vec![
            Span::raw(label),
            coloured(bars::bar_text(feature_gain.gain / largest_gain, bar_width), theme::GREEN),
        ]);
    }
}

pub fn draw(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, model: &Model, zones: &mut ClickZones) {
    let Some(current_feature) = analysis.feature_gains.get(analysis.cursor_position()) else {
        let inside = theme::draw_panel(buffer, area, "Importance", "");
        return text::draw_centred_message(buffer, inside, vec![NO_SPLITS_MESSAGE.into()]);
    };
    let [left, right] = area.layout(&Layout::horizontal([Constraint::Fill(1); 2]));
    draw_importance_list(buffer, left, analysis, zones);
    if analysis.shows_partial_dependence && analysis.sample_analysis.is_some() {
        return draw_partial_dependence(buffer, right, analysis, model, &current_feature.feature);
    }
    let inside = theme::draw_panel(buffer, right, "Effect", &current_feature.feature);
    let column_index = current_feature.input_index;
    match analysis.feature_effects.as_ref().and_then(|effects| Some((effects, effects.columns.get(column_index)?))) {
        Some((effects, effect)) => {
            let mut rows = RowWriter::new(buffer, inside);
            rows.line(muted(format!("on {}", model.margin_name(effects.output_index))));
            draw_effect_groups(&mut rows, &effect.groups);
            theme::draw_footnote(
                buffer,
                inside,
                &format!("mean SHAP of {}", units::counted(effects.rows as u64, "row")),
            );
        }
        None => draw_placeholder(buffer, inside, analysis),
    }
}

fn draw_partial_dependence(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, model: &Model, feature: &str) {
    let title = "Partial dependence";
    let Some(points) = result_or_draw_placeholder(buffer, area, title, analysis.partial_dependence.result()) else {
        return;
    };
    let inside = theme::draw_panel(buffer, area, title, feature);
    // Each bar shows how far a point's prediction is from the mean over all the points.
    theme::draw_footnote(buffer, inside, "bars: from their mean");
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(format!("mean {}", model.prediction_name(analysis.shown_class))));

    let column_format = NumberColumnFormat::of(points.iter().map(|point| point.prediction));
    let mean_prediction = points.iter().map(|point| point.prediction).sum::<f64>() / points.len() as f64;
    let width = usize::from(inside.width);
    let label_width = (max_width(points.iter().map(|point| format_cell(&point.value))) + 1).min(width / 2);
    let number_width = max_width(points.iter().map(|point| column_format.format(point.prediction))) + 1;
    let bar_width = width.saturating_sub(label_width + number_width);
    let bars = DivergingBars::new(points.iter().map(|point| point.prediction - mean_prediction), bar_width);
    // If the points do not all fit, show a subset that is spread over the whole range.
    let shown_count = points.len().min(rows.remaining.height.into());
    for point in (0..shown_count).map(|line| &points[line * (points.len() - 1) / (shown_count - 1).max(1)]) {
        let mut line = Line::from(table_cell(&format_cell(&point.value), label_width));
        line.extend(bars.bar(point.prediction - mean_prediction));
        line.push_span(text::align_right(&column_format.format(point.prediction), number_width));
        rows.line(line);
    }
}

/// The columns to show in a panel of this width. A narrow panel has room for gain and one other measure.
fn importance_columns(analysis: &TreeAnalysis, panel_width: u16) -> Vec<ImportanceColumn> {
    if analysis.failure.is_some() {
        // The other measures need the model to be evaluated on the run's data, which has failed.
        vec![GAIN_COLUMN]
    } else if panel_width >= WIDE_PANEL_WIDTH {
        vec![GAIN_COLUMN, PERMUTATION_COLUMN, SHAP_COLUMN]
    } else if analysis.sort_measure == ImportanceMeasure::MeanAbsoluteShap {
        vec![GAIN_COLUMN, SHAP_COLUMN]
    } else {
        vec![GAIN_COLUMN, PERMUTATION_COLUMN]
    }
}

/// The lines that explain the column of permutation importance.
fn permutation_notes(analysis: &TreeAnalysis) -> Vec<Line<'static>> {
    let permutation = analysis.permutation_importance.as_ref();
    let metric_name = permutation.map_or_else(|| "score".to_owned(), |permutation| permutation.metric_name());
    let mut notes = vec![muted(format!("shuffled: how much worse {metric_name} is")).into()];
    // The ensemble that hyperparameter tuning makes is trained on every row, which leaves none to measure it on. A
    // model with the settings from before tuning is measured instead.
    if permutation.is_some_and(|permutation| permutation.is_untuned) {
        notes.push(muted("for the untuned model").into());
    }
    notes
}

fn draw_importance_list(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, zones: &mut ClickZones) {
    let detail = match analysis.sort_measure {
        ImportanceMeasure::Gain => "by gain",
        ImportanceMeasure::Permutation => "by permutation",
        ImportanceMeasure::MeanAbsoluteShap => "by mean |SHAP|",
    };
    let inside = theme::draw_panel(buffer, area, "Importance", detail);
    // The features are already sorted by `sort_measure`, most important first.
    let features = &analysis.feature_gains;
    let names = || features.iter().map(|entry| entry.feature.as_str());
    let largest_importance = features.first().and_then(|first| analysis.importance(first, analysis.sort_measure));

    let columns = importance_columns(analysis, inside.width);
    let name_and_bar_width = usize::from(inside.width).saturating_sub(columns.iter().map(|column| column.width).sum());
    // Only the first 200 names decide the width of the column of names.
    let name_width = max_width(names().take(200)).max("feature".len()) + 1;
    let spare_width = name_and_bar_width.saturating_sub(name_width + 1);
    let has_bars = spare_width >= MIN_BAR_WIDTH;
    let (name_width, bar_width) = if has_bars { (name_width, spare_width) } else { (name_and_bar_width, 0) };
    let highlight_width = if has_bars { name_width - 1 } else { inside.width.into() };

    let column_format =
        |measure| NumberColumnFormat::of(features.iter().filter_map(|entry| analysis.importance(entry, measure)));
    let [permutation_format, shap_format] =
        [ImportanceMeasure::Permutation, ImportanceMeasure::MeanAbsoluteShap].map(column_format);
    let importance_text = |entry: &FeatureGain, measure| match (measure, analysis.importance(entry, measure)) {
        (ImportanceMeasure::Gain, Some(fraction)) => percent_text(fraction),
        (ImportanceMeasure::MeanAbsoluteShap, Some(value)) => shap_format.format(value),
        (ImportanceMeasure::Permutation, Some(value)) => permutation_format.format(value),
        // Permutation importance has been measured, but not for this feature.
        (ImportanceMeasure::Permutation, None) if analysis.permutation_importance.is_some() => "–".to_owned(),
        // The value is still being computed.
        (_, None) => "…".to_owned(),
    };

    let mut rows = RowWriter::new(buffer, inside);
    let mut heading = Line::from(muted(text::align_left("feature", name_and_bar_width)));
    heading.extend(columns.iter().map(|column| {
        let cell = text::align_right(column.heading, column.width);
        if column.measure == analysis.sort_measure { strong(cell) } else { muted(cell) }
    }));
    rows.line(heading);
    if columns.contains(&PERMUTATION_COLUMN) {
        rows.lines_at_bottom(permutation_notes(analysis));
    }
    let visible_range = text::visible_range(analysis.cursor_position(), features.len(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, inside, &visible_range, features.len());
    zones.add_rows(rows.remaining, visible_range.clone());
    for (index, entry) in visible_range.clone().zip(&features[visible_range]) {
        let bar = match (analysis.importance(entry, analysis.sort_measure), largest_importance) {
            (Some(importance), Some(largest)) if has_bars => bars::bar_text(importance.max(0.0) / largest, bar_width),
            _ => String::new(),
        };
        let mut line = vec![
            Span::raw(distinct_table_cell(&entry.feature, names(), name_width)),
            coloured(text::align_left(&bar, name_and_bar_width - name_width), theme::GREEN),
        ];
        line.extend(
            columns
                .iter()
                .map(|column| Span::raw(text::align_right(&importance_text(entry, column.measure), column.width))),
        );
        draw_row_with_bar(&mut rows, line.into(), index == analysis.cursor_position(), highlight_width);
    }
}

/// Draws the mean SHAP contribution for each group of a feature's values.
fn draw_effect_groups(rows: &mut RowWriter, groups: &[EffectGroup]) {
    let width = usize::from(rows.remaining.width);
    let count_width = if rows.remaining.width >= WIDE_PANEL_WIDTH { 7 } else { 0 };
    let column_format = NumberColumnFormat::of(groups.iter().map(|group| group.contribution));
    let number_width = max_width(groups.iter().map(|group| column_format.format_signed(group.contribution))) + 1;
    let label_width = (max_width(groups.iter().map(|group| &group.label)) + 1).min(width / 2);
    let bar_width = width.saturating_sub(label_width + count_width + number_width);
    let bars = DivergingBars::new(groups.iter().map(|group| group.contribution), bar_width);
    if count_width > 0 {
        rows.line(muted(table_cell("value", label_width) + &text::align_right("rows ", count_width)));
    }
    for group in groups {
        let count = text::align_right(&format!("{} ", units::count(group.rows as u64)), count_width);
        let mut line = Line::from(vec![Span::raw(table_cell(&group.label, label_width)), muted(count)]);
        line.extend(bars.bar(group.contribution));
        line.push_span(text::align_right(&column_format.format_signed(group.contribution), number_width));
        rows.line(line);
    }
}
