//! `hothouse evaluate` for a recommender: scores it on an interaction log, and prints the report.

use super::console::Console;
use super::{Context, output};
use crate::data::Cell;
use crate::runs::summary;
use crate::service::evaluate::EvaluateRequest;
use crate::service::evaluate_recommender::{
    RecommenderEvaluation, RecommenderSegment, ScoreComparison, evaluate_recommender,
};
use crate::support::error::Result;
use crate::support::{text, units};

/// The table of segments (groups that are scored separately) shows only this many of the model's metrics.
const MAX_SEGMENT_METRICS: usize = 2;
const MAX_SEGMENT_NAME_CHARACTERS: usize = 40;

pub fn run(request: &EvaluateRequest, context: &Context) -> Result<()> {
    let evaluation = evaluate_recommender(&context.store()?, request, &Console)?;
    if context.json { output::print_json(&evaluation) } else { output::print(&report(&evaluation)) }
}

fn report(evaluation: &RecommenderEvaluation) -> String {
    let overall = &evaluation.overall;
    // A pair is a user and an item that the user interacted with. `part` says which pairs were scored: the run's
    // validation pairs, its test pairs, or those in a file.
    let split_note = match evaluation.part {
        "valid" => ", held out for validation",
        "test" => ", held out for the test",
        _ => "",
    };
    let pairs_text =
        format!("{} of {}{split_note}", units::count(overall.pairs), units::counted(overall.users, "user"));
    let comparison_text = |other_model: &ScoreComparison| {
        let (metric, score) = other_model.metrics.0.first()?;
        // `paired` is the difference between the two models' scores on the same users, with its sampling error.
        let verdict = other_model
            .difference
            .map(|difference| format!(". This model is {}", difference.to_text()))
            .unwrap_or_default();
        Some(format!("{} has {metric} {}{verdict}", other_model.name, summary::score_text(*score)))
    };
    let mut fields = vec![
        ("pairs", Some(pairs_text)),
        ("left out", evaluation.left_out.to_text()),
        ("scores", summary::scores_text(&overall.metrics)),
    ];
    fields.extend(overall.baselines.iter().map(|(name, scores)| (*name, summary::scores_text(scores))));
    fields.push(("best baseline", evaluation.best_baseline.as_ref().and_then(comparison_text)));
    fields.push(("against", evaluation.against.as_ref().and_then(comparison_text)));
    fields.extend(evaluation.warnings.iter().map(|warning| ("warning", Some(warning.to_string()))));
    let segments = match &evaluation.by {
        Some(column) => segments_table(column, &evaluation.segments),
        // Without `--by`, the users are grouped by activity: how many items they have in the training data.
        None => segments_table("training items", &evaluation.activity),
    };
    format!("{}\n{segments}", output::labelled_values(fields))
}

fn segments_table(first_header: &str, segments: &[RecommenderSegment]) -> String {
    let headers_and_cells = |RecommenderSegment { value, scores }: &RecommenderSegment| {
        let segment_name = if *value == Cell::Missing {
            "(missing)".to_owned()
        } else {
            text::shorten(&value.to_string(), MAX_SEGMENT_NAME_CHARACTERS)
        };
        let mut header_cell_pairs = vec![
            (first_header.to_owned(), segment_name),
            ("users".to_owned(), units::count(scores.users)),
            ("pairs".to_owned(), units::count(scores.pairs)),
        ];
        let model_scores = scores.metrics.0.iter().take(MAX_SEGMENT_METRICS);
        header_cell_pairs.extend(model_scores.map(|(metric, score)| (metric.name(), summary::score_text(*score))));
        for (baseline_name, baseline_scores) in &scores.baselines {
            if let Some((metric, score)) = baseline_scores.0.first() {
                header_cell_pairs.push((format!("{baseline_name} {metric}"), summary::score_text(*score)));
            }
        }
        header_cell_pairs.into_iter().unzip()
    };
    let (mut headers_of_each_segment, rows): (Vec<Vec<String>>, Vec<Vec<String>>) =
        segments.iter().map(headers_and_cells).unzip();
    // Every segment gives the same headers.
    let headers = headers_of_each_segment.pop().unwrap_or_default();
    let numeric_columns = Vec::from_iter(1..headers.len());
    output::table(&headers, rows, &numeric_columns)
}
