//! Draws the multiclass confusion matrix. Its rows and its columns both scroll to keep the class under the cursor
//! visible.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::engine::trees::explain::ConfusionMatrix;
use crate::engine::trees::explain::formatting::{format_optional_percent, format_percent, format_weighted_count};
use crate::workbench::widgets::text::{self, RowWriter, max_width, table_cell};
use crate::workbench::widgets::theme::{self, coloured, muted};
use crate::workbench::widgets::zones::ClickZones;

/// The width of the recall column, and of the precision column.
const RATE_WIDTH: usize = 10;

/// `sample_description` says which rows were scored, such as "80 validation rows".
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    confusion: &ConfusionMatrix,
    classes: &[String],
    cursor: usize,
    sample_description: &str,
    zones: &mut ClickZones,
) {
    let inside = theme::draw_panel(buffer, area, "Confusion matrix", sample_description);
    let width = usize::from(inside.width);
    let name_width = (max_width(classes).max("actual".len()) + 1).min(width / 5);
    let width_for_counts = width.saturating_sub(name_width + 2 * RATE_WIDTH);
    let ConfusionMatrix(counts) = confusion;
    let max_count = counts.iter().flatten().copied().fold(0.0, f64::max);
    // Fractional counts, which come from weighted rows, need wider columns.
    let min_count_width = format_weighted_count(max_count).len().max(if max_count.fract() == 0.0 { 3 } else { 6 }) + 1;
    let count_width = (max_width(classes) + 2).min(width_for_counts / classes.len()).max(min_count_width);
    let visible_columns = text::visible_range(cursor, classes.len(), (width_for_counts / count_width) as u16);

    let mut rows = RowWriter::new(buffer, inside);
    let subset_note = if visible_columns.len() < classes.len() {
        format!(" ({} of {} classes)", visible_columns.len(), classes.len())
    } else {
        String::new()
    };
    rows.line(muted(format!("{}predicted{subset_note}", " ".repeat(name_width + 1))));
    let headings = classes[visible_columns.clone()]
        .iter()
        .map(|class| text::align_right(&text::truncate(class, count_width - 1), count_width));
    let headings: String =
        headings.chain(["recall", "precision"].map(|name| text::align_right(name, RATE_WIDTH))).collect();
    rows.line(muted(table_cell("actual", name_width) + &headings));
    rows.lines_at_bottom(vec![misclassification_line(confusion, classes, cursor)]);
    let visible_rows = text::visible_range(cursor, classes.len(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, inside, &visible_rows, classes.len());
    zones.add_rows(rows.remaining, visible_rows.clone());
    for actual in visible_rows {
        let mut line = Line::from(table_cell(&classes[actual], name_width));
        line.extend(visible_columns.clone().map(|predicted| match counts[actual][predicted] {
            0.0 if predicted != actual => muted(text::align_right("·", count_width)),
            count => coloured(
                text::align_right(&format_weighted_count(count), count_width),
                if predicted == actual { theme::GREEN } else { theme::ORANGE },
            ),
        }));
        let rates = [confusion.recall(actual), confusion.precision(actual)];
        line.extend(rates.map(|value| Span::raw(text::align_right(&format_optional_percent(value), RATE_WIDTH))));
        rows.list_item(line, actual == cursor);
    }
}

/// A sentence that lists the (up to three) wrong classes that are most often predicted for rows of class `actual`.
fn misclassification_line(confusion: &ConfusionMatrix, classes: &[String], actual: usize) -> Line<'static> {
    let ConfusionMatrix(counts) = confusion;
    let (counts_by_prediction, name) = (&counts[actual], &classes[actual]);
    let mut wrong_classes: Vec<_> =
        (0..counts_by_prediction.len()).filter(|&class| class != actual && counts_by_prediction[class] > 0.0).collect();
    wrong_classes.sort_by(|&one, &other| counts_by_prediction[other].total_cmp(&counts_by_prediction[one]));
    let class_with_rate = |&class: &usize| {
        format!(
            "{} ({})",
            classes[class],
            format_percent(counts_by_prediction[class] / counts_by_prediction.iter().sum::<f64>())
        )
    };
    let wrong_classes_text = Vec::from_iter(wrong_classes.iter().take(3).map(class_with_rate)).join(", ");
    // Recall is undefined if no row belongs to the class.
    let class_has_rows = confusion.recall(actual).is_some();
    Line::from(if !class_has_rows {
        format!("None of these rows is {name}.")
    } else if wrong_classes.is_empty() {
        format!("{name} is never misclassified.")
    } else {
        format!("{name} is misclassified as {wrong_classes_text}.")
    })
}
