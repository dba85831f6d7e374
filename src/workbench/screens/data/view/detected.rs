//! Shows the properties that were detected in the open table's file, such as its separator and encoding, and the
//! settings that override them. A property's `what` field is its name.

use ratatui::text::{Line, Span};

use crate::data::DetectedProperty;
use crate::workbench::screens::data::table::TableState;
use crate::workbench::widgets::text;
use crate::workbench::widgets::theme::{self, muted, strong};

/// Lists the detected properties on one line. Those that have their usual value, such as `header yes`, are omitted.
pub fn summary_line(table: &TableState, width: u16) -> Option<Line<'static>> {
    let is_informative = |property: &&DetectedProperty| {
        !matches!(
            (property.what.as_str(), property.value.as_str()),
            ("skip_lines", "0") | ("header", "yes") | ("decimal", "point")
        )
    };
    let property_spans = |property: &DetectedProperty| {
        let is_self_explanatory =
            matches!(property.what.as_str(), "format" | "encoding" | "compression" | "date_order");
        // The property `parts` is the number of files that the table is made of.
        if property.what == "parts" {
            return vec![Span::raw(format!("{} parts", property.value))];
        }
        let name = if is_self_explanatory { String::new() } else { format!("{} ", property.what) };
        vec![muted(name), Span::raw(text::truncate(&property.value, 30))]
    };
    // Leave 23 columns for "read as " and " (! for more)", which are added below.
    let mut lines = text::flow_into_lines(
        table.detected_properties().iter().filter(is_informative).map(property_spans),
        " · ",
        width.saturating_sub(23),
    )
    .into_iter();
    let mut line = lines.next()?;
    line.spans.insert(0, muted("read as "));
    let has_more_than_fits = lines.next().is_some();
    line.extend(has_more_than_fits.then(|| muted(" (! for more)")));
    Some(line)
}

/// Every detected property with the setting that overrides it, followed by the table's warnings.
pub fn full_description(table: &TableState, width: u16) -> Vec<Line<'static>> {
    let mut lines =
        vec![vec![strong("How it was read"), muted("  The settings on the right, in Setup, override this.")].into()];
    let label_width = table.detected_properties().iter().map(|property| property.what.len()).max().unwrap_or(0) as u16;
    for DetectedProperty { what, value, setting, .. } in table.detected_properties() {
        // The value leaves 20 columns on the right for the setting's key.
        let mut property_lines = text::wrap_with_label(what, theme::MUTED, label_width + 2, value, width - 20);
        if let Some((first_line, setting)) = property_lines.first_mut().zip(setting.as_ref()) {
            // The settings' keys line up at column 40, or further left if the page is narrow.
            let setting_column = usize::from(width - 18).min(40);
            let gap = setting_column.saturating_sub(first_line.width()).max(2);
            first_line.push_span(muted(format!("{}{setting}", " ".repeat(gap))));
        }
        lines.extend(property_lines);
    }
    lines.extend((!table.warnings().is_empty()).then(Line::default));
    [lines, text::warning_lines(table.warnings(), width)].concat()
}

/// The detected value of the setting `key`. It comes from the property that the setting overrides and is named after,
/// as `data.separator` is named after `separator`.
pub fn value_for_setting<'a>(table: &'a TableState, key: &str) -> Option<&'a str> {
    let is_for_key = |property: &&DetectedProperty| {
        property.setting.as_deref() == Some(key) && key.strip_prefix("data.") == Some(&property.what)
    };
    table.detected_properties().iter().find(is_for_key).map(|property| property.value.as_str())
}
