//! The text report of `hothouse explain`: a few short tables.

use crate::cli::output;
use crate::engine::trees::Model;
use crate::engine::trees::explain::formatting::{
    NumberColumnFormat, format_cell, format_number, format_optional_percent, format_percent, format_weighted_count,
};
use crate::engine::trees::explain::{
    CalibrationBin, ConfusionMatrix, DependencePoint, ErrorAnalysis, FeatureContribution, FeatureGain, Residuals, Task,
    Threshold, ThresholdCurve, ThresholdGoal, WorstRow,
};
use crate::service::explain::{Explanation, LabelledAnalysis};
use crate::support::units;

const MAX_FEATURES: usize = 20;
const MAX_WORST_ROWS: usize = 10;
const MAX_CONTRIBUTIONS_PER_WORST_ROW: usize = 2;
/// With more classes than this, the confusion matrix is printed only with `--json`.
const MAX_MATRIX_CLASSES: usize = 12;

/// The columns listed in `text_columns` are left-aligned, and the rest are right-aligned.
fn titled_table(
    title: &str,
    headers: &[impl AsRef<str>],
    text_columns: &[usize],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let right_aligned: Vec<_> = (0..headers.len()).filter(|column| !text_columns.contains(column)).collect();
    format!("{title}\n{}", output::table(headers, rows, &right_aligned))
}

/// Describes a binary classifier's threshold. `threshold_curve` holds the confusion counts at every threshold. If it is
/// given, the confusion matrix at this threshold is shown too.
pub fn threshold_text(model: &Model, threshold: Option<Threshold>, threshold_curve: Option<&ThresholdCurve>) -> String {
    let classes = &model.target().classes;
    let title = match threshold {
        None => "No threshold is set, so the likelier class is predicted".to_owned(),
        Some(Threshold { value, goal }) => {
            let goal = goal.map(|goal| format!(", chosen for {}", goal.describe())).unwrap_or_default();
            let positive_class = &classes[1];
            format!("{positive_class} is predicted from a probability of {}{goal}", format_number(value))
        }
    };
    let Some(threshold_curve) = threshold_curve else { return title + "\n" };
    let counts = threshold_curve.confusion_at(threshold.unwrap_or(Threshold::LIKELIER_CLASS).value);
    let matrix_text = confusion_table(&title, classes, &counts.to_matrix());
    let cost_text = match threshold.and_then(|threshold| threshold.goal) {
        Some(ThresholdGoal::Cost { false_positive: false_positive_cost, false_negative: false_negative_cost }) => {
            let total_cost = counts.cost(false_positive_cost, false_negative_cost);
            format!(", and the errors cost {}", format_weighted_count(total_cost))
        }
        _ => String::new(),
    };
    let f1_line = counts.f1.map(|f1| format!("F1 is {}{cost_text}\n", format_number(f1))).unwrap_or_default();
    let percent_predicted_positive = format_optional_percent(counts.alerts);
    format!("{matrix_text}Alerts on {percent_predicted_positive} of rows\n{f1_line}")
}

fn confusion_table(title: &str, classes: &[String], confusion: &ConfusionMatrix) -> String {
    let shown_class_count = if classes.len() <= MAX_MATRIX_CLASSES { classes.len() } else { 0 };
    let predicted_class_headers = classes[..shown_class_count].iter().map(String::as_str);
    let headers: Vec<_> =
        ["actual \\ predicted"].into_iter().chain(predicted_class_headers).chain(["recall", "precision"]).collect();
    let row = |class: usize| {
        let counts = confusion.0[class][..shown_class_count].iter().map(|&weight| format_weighted_count(weight));
        let rates = [confusion.recall(class), confusion.precision(class)].map(format_optional_percent);
        [classes[class].clone()].into_iter().chain(counts).chain(rates).collect()
    };
    titled_table(title, &headers, /* text_columns */ &[0], (0..classes.len()).map(row))
}

fn residuals_table(residuals: &Residuals) -> String {
    let number_format = NumberColumnFormat::of(residuals.percentiles);
    let values = std::iter::once(residuals.mean).chain(residuals.percentiles);
    let row = values.map(|value| number_format.format_signed(value)).collect();
    titled_table(
        "Residuals: actual minus predicted",
        &["mean", "1 %", "10 %", "median", "90 %", "99 %"],
        /* text_columns */ &[],
        [row],
    )
}

fn calibration_table(bins: &[CalibrationBin], task: Task) -> String {
    let headers = match task {
        Task::Regression => &["rows", "predicted", "actual", "at or under"][..],
        Task::Multiclass => &["rows", "confidence", "accuracy"],
        _ => &["rows", "predicted", "actual"],
    };
    let column_format = NumberColumnFormat::of(bins.iter().flat_map(|bin| [bin.predicted, bin.actual]));
    let row = |bin: &CalibrationBin| {
        let cells =
            [units::count(bin.rows as u64), column_format.format(bin.predicted), column_format.format(bin.actual)];
        // `under` is the fraction of the actual values that are at or under their prediction. Only regression has it.
        cells.into_iter().chain(bin.under.map(format_percent)).collect()
    };
    titled_table(
        "Calibration, from the lowest predictions up",
        headers,
        /* text_columns */ &[],
        bins.iter().map(row),
    )
}

fn worst_rows_table(rows: &[WorstRow], task: Task) -> String {
    // A row's `reasons` are its largest SHAP contributions.
    let contributions = rows.iter().flat_map(|row| &row.reasons).map(|reason| reason.contribution);
    let contribution_format = NumberColumnFormat::of(contributions);
    let reason_text = |FeatureContribution { feature, value, contribution }: &FeatureContribution| {
        format!("{feature} {} ({})", format_cell(value), contribution_format.format_signed(*contribution))
    };
    let append_reasons = |(row, mut cells): (&WorstRow, Vec<String>)| {
        let reasons = Vec::from_iter(row.reasons.iter().take(MAX_CONTRIBUTIONS_PER_WORST_ROW).map(reason_text));
        cells.push(reasons.join(", "));
        cells
    };
    let headers = [WorstRow::headers(task), &["mostly from"]].concat();
    let reasons_column = headers.len() - 1;
    let table_rows = rows.iter().zip(WorstRow::table_cells(rows)).take(MAX_WORST_ROWS).map(append_reasons);
    titled_table("Worst rows", &headers, /* text_columns */ &[reasons_column], table_rows)
}

pub(super) fn report(explanation: &Explanation) -> String {
    let mut sections = vec![importance_table(explanation)];
    // `analysis` has the results that need labelled rows. It is `None` if there are no such rows.
    match &explanation.analysis {
        Some(analysis) => sections.extend(labelled_analysis_sections(explanation, analysis)),
        None if explanation.model.task() == Task::Binary => {
            sections.push(threshold_text(&explanation.model, explanation.model.threshold, None))
        }
        None => {}
    }
    sections.join("\n")
}

fn importance_table(explanation: &Explanation) -> String {
    let analysis = explanation.analysis.as_ref();
    let mut headers = Vec::from(["feature", "gain", "splits"].map(str::to_owned));
    if let Some(analysis) = analysis {
        headers.push(format!("{} worse if shuffled", analysis.permutation_importance.metric_name()));
        headers.push("mean |contribution|".to_owned());
    }
    let row = |importance: &FeatureGain| {
        let gain_percent = format!("{:.1} %", 100.0 * importance.gain);
        let mut cells = vec![importance.feature.clone(), gain_percent, units::count(importance.splits)];
        if let Some(analysis) = analysis {
            cells.push(permutation_importance_text(analysis, importance.input_index));
            cells.push(mean_abs_contribution_text(analysis, importance.input_index));
        }
        cells
    };
    let feature_count_text = units::counted(explanation.gains.len() as u64, "feature");
    let title = format!(
        "Importance of {}the {feature_count_text} that the trees use",
        if explanation.gains.len() > MAX_FEATURES { "the top of " } else { "" }
    );
    let mut text = titled_table(
        &title,
        &headers,
        /* text_columns */ &[0],
        explanation.gains.iter().take(MAX_FEATURES).map(row),
    );
    // Tuning builds an ensemble that has trained on every row, and so has no held-out rows to shuffle. Its permutation
    // importance is measured on a stand-in model, which is trained with the settings from before tuning.
    if analysis.is_some_and(|analysis| analysis.permutation_importance.is_untuned) {
        text += "Shuffling is measured on a model with the untuned settings, since the ensemble has learned from \
                 every row.\n";
    }
    text
}

/// How much worse the score gets when one of the model's input columns is shuffled.
fn permutation_importance_text(analysis: &LabelledAnalysis, input_index: usize) -> String {
    let score_drops = &analysis.permutation_importance.score_drops;
    match score_drops.get(&input_index) {
        Some(&score_drop) => NumberColumnFormat::of(score_drops.values().copied()).format(score_drop),
        None => "undefined".to_owned(),
    }
}

/// The mean absolute SHAP contribution of one of the model's input columns.
fn mean_abs_contribution_text(analysis: &LabelledAnalysis, input_index: usize) -> String {
    let effects = &analysis.effects.columns;
    let column_format = NumberColumnFormat::of(effects.iter().map(|effect| effect.mean_abs_contribution));
    column_format.format(effects[input_index].mean_abs_contribution)
}

fn labelled_analysis_sections(explanation: &Explanation, analysis: &LabelledAnalysis) -> Vec<String> {
    let LabelledAnalysis { sample_summary, diagnostics, effects, partial_dependence, .. } = analysis;
    let (model, task) = (&explanation.model, explanation.model.task());
    let effect_table = |importance: &FeatureGain| {
        let title = format!("Effect of {} on {}", importance.feature, model.margin_name(effects.output_index));
        // The rows are grouped by the feature's value. A group's `contribution` is the mean of its rows' SHAP values.
        let groups = effects.columns[importance.input_index].groups.iter();
        let column_format = NumberColumnFormat::of(groups.clone().map(|group| group.contribution));
        let rows = groups.map(|group| {
            vec![group.label.clone(), units::count(group.rows as u64), column_format.format_signed(group.contribution)]
        });
        titled_table(&title, &["value", "rows", "mean contribution"], /* text_columns */ &[0], rows)
    };
    let dependence_table = |importance: &FeatureGain, points: &[DependencePoint]| {
        let title =
            format!("Partial dependence of {} on {}", model.prediction_name(effects.output_index), importance.feature);
        let column_format = NumberColumnFormat::of(points.iter().map(|point| point.prediction));
        let rows = points.iter().map(|point| vec![format_cell(&point.value), column_format.format(point.prediction)]);
        titled_table(&title, &["value", "mean prediction"], /* text_columns */ &[0], rows)
    };
    let features_and_curves = explanation.shown_features.iter().zip(partial_dependence);
    let mut sections: Vec<_> = features_and_curves
        .flat_map(|(importance, points)| [effect_table(importance), dependence_table(importance, points)])
        .collect();
    sections.push(match &diagnostics.error_analysis {
        ErrorAnalysis::Binary(threshold_curve) => threshold_text(model, model.threshold, Some(threshold_curve)),
        ErrorAnalysis::Multiclass(matrix) => confusion_table("Classes", &model.target().classes, matrix),
        ErrorAnalysis::Regression(residuals) => residuals_table(residuals),
        ErrorAnalysis::Ranking(positions) => {
            // `ideal` is the mean relevance that a perfect ranking would have at the position.
            let rows = positions.iter().map(|summary| {
                vec![summary.position.to_string(), format_number(summary.relevance), format_number(summary.ideal)]
            });
            titled_table(
                "Mean relevance at each position",
                &["position", "relevance", "ideal"],
                /* text_columns */ &[],
                rows,
            )
        }
    });
    if task != Task::Ranking {
        sections.push(calibration_table(&diagnostics.calibration, task));
    }
    sections.push(worst_rows_table(&diagnostics.worst_rows, task));
    sections.push(format!("Judged on {}.", sample_summary.describe()));
    sections
}
