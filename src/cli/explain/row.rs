//! The text report of `hothouse explain --row`: one row's prediction, and each feature's SHAP contribution to it.

use crate::cli::output;
use crate::data::Cell;
use crate::engine::trees::explain::FeatureContribution;
use crate::engine::trees::explain::formatting::NumberColumnFormat;
use crate::service::explain_row::{RowExplanation, RowPrediction};
use crate::support::{text, units};

const MAX_SHOWN_FEATURES: usize = 30;
const MAX_VALUE_CHARACTERS: usize = 40;

pub(super) fn report(explanation: &RowExplanation) -> String {
    // `held_out` is the run's stored prediction from a model that did not train on this row. The row's margin is the
    // sum of SHAP's base value and the contributions.
    let RowExplanation {
        row: row_number,
        file,
        actual,
        predicted,
        held_out,
        margin_name,
        base: base_value,
        margin,
        contributions,
        ..
    } = explanation;
    let header_fields = output::labelled_values([
        ("row", Some(format!("{row_number} of {file}"))),
        ("actual", (*actual != Cell::Missing).then(|| actual.to_string())),
        ("prediction", Some(predicted.to_text())),
        ("when held out", held_out.as_ref().map(RowPrediction::to_text)),
    ]);
    let column_format = NumberColumnFormat::of(contributions.iter().map(|feature| feature.contribution));
    let feature_row = |FeatureContribution { feature, value, contribution }: &FeatureContribution| {
        let value = if *value == Cell::Missing {
            "missing".to_owned()
        } else {
            text::shorten(&value.to_string(), MAX_VALUE_CHARACTERS)
        };
        vec![feature.clone(), value, column_format.format_signed(*contribution)]
    };
    let (shown_features, other_features) = contributions.split_at(contributions.len().min(MAX_SHOWN_FEATURES));
    let mut table_rows = vec![vec!["(base)".to_owned(), String::new(), column_format.format(*base_value)]];
    table_rows.extend(shown_features.iter().map(feature_row));
    if !other_features.is_empty() {
        let others_label = format!("({})", units::counted(other_features.len() as u64, "other feature"));
        table_rows.push(vec![
            others_label,
            String::new(),
            column_format.format_signed(other_features.iter().map(|feature| feature.contribution).sum()),
        ]);
    }
    table_rows.push(vec!["(total)".to_owned(), String::new(), column_format.format(*margin)]);
    let right_aligned_columns = [2];
    format!(
        "{header_fields}\nContributions to {margin_name}\n{}",
        output::table(&["feature", "value", "contribution"], table_rows, &right_aligned_columns)
    )
}
