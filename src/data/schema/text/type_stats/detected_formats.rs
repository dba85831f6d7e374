//! Summarises the formats detected in a table's columns, for display and storage.

use super::{Interpretation, TypeStats};
use crate::config::{DATE_ORDERS, DECIMAL_MARKS};
use crate::data::schema::text::{DateOrder, DecimalMark, MISSING_MARKERS};
use crate::data::{ColumnType, DetectedProperty, names};

impl TypeStats {
    /// Lists the formats that were detected. `columns` has each column's name, type and statistics.
    pub fn detected_formats(columns: &[(&str, ColumnType, &Self)]) -> Vec<DetectedProperty> {
        let mut detected_formats =
            DetectedProperty::merge(columns.iter().flat_map(|(_, _, type_stats)| type_stats.ambiguous_formats()));
        // Whether the missing-value marker occurs in some column that reads it as missing. A categorical column may
        // instead keep a marker such as `NA` as a category.
        let was_read_as_missing = |marker: &&str| {
            columns.iter().any(|(_, kind, type_stats)| {
                type_stats.contains_missing_marker(marker)
                    && (*kind != ColumnType::Category || type_stats.level_rule(*kind).level_of(marker).is_none())
            })
        };
        // The empty cell is not worth listing.
        let markers_found: Vec<_> =
            MISSING_MARKERS.into_iter().filter(|marker| !marker.is_empty()).filter(was_read_as_missing).collect();
        detected_formats.extend(
            (!markers_found.is_empty())
                .then(|| DetectedProperty::overridable_by("missing", markers_found.join(", "), "data.not_missing")),
        );

        // Reports a detected `property`, and lists the columns of `column_type` that satisfy `predicate`. `setting` is
        // the setting with which the user can override the property.
        let mut report_columns_with =
            |property, setting, column_type: ColumnType, predicate: &dyn Fn(&Self) -> bool| {
                let matching_columns =
                    columns.iter().filter(|(_, kind, type_stats)| *kind == column_type && predicate(type_stats));
                let matching_columns: Vec<_> = matching_columns.map(|(name, ..)| name).collect();
                detected_formats.extend((!matching_columns.is_empty()).then(|| {
                    DetectedProperty::overridable_by(property, names::quoted_list(&matching_columns), setting)
                }));
            };
        report_columns_with("currency", "data.categorical", ColumnType::Number, &|type_stats| {
            type_stats.affix_symbols.iter().any(|symbol| *symbol != "%")
        });
        report_columns_with("percent", "data.categorical", ColumnType::Number, &|type_stats| {
            type_stats.affix_symbols.contains(&"%")
        });
        report_columns_with("leading_zeros", "data.numeric", ColumnType::Category, &|type_stats| {
            type_stats.has_leading_zero
        });
        report_columns_with("na_as_level", "data.missing", ColumnType::Category, &|type_stats| {
            type_stats.contains_missing_marker("NA") && type_stats.holds_upper_case_codes()
        });
        detected_formats
    }

    /// The decimal mark and the order of day and month, where they make a difference to this column.
    fn ambiguous_formats(&self) -> Vec<DetectedProperty> {
        // The choice between two interpretations (ways to parse the cells) matters only if one of them parses at least
        // half of the cells. They must also disagree, either on how many cells they parse or on the value of a cell.
        let makes_a_difference = |first, second| {
            let (first_count, second_count) = (self.parsed_count(first), self.parsed_count(second));
            first_count.max(second_count) * 2 >= self.non_missing_count.max(1)
                && (first_count != second_count || self.ambiguous_cell.is_some())
        };
        let mut detected_formats = Vec::new();
        if makes_a_difference(Interpretation::Point, Interpretation::Comma) || self.mark_varies_by_file {
            let marks = if self.mark_varies_by_file {
                vec![DecimalMark::Point, DecimalMark::Comma]
            } else {
                vec![self.decimal_mark()]
            };
            detected_formats.extend(
                marks.into_iter().map(|mark| DetectedProperty::overridable("decimal", DECIMAL_MARKS.keyword_for(mark))),
            );
        }
        if makes_a_difference(Interpretation::DayFirst, Interpretation::MonthFirst) || self.order_varies_by_file {
            let orders = if self.order_varies_by_file {
                vec![DateOrder::DayFirst, DateOrder::MonthFirst]
            } else {
                vec![self.date_order()]
            };
            let is_order_known = self.as_times().is_ok();
            let keyword = |order| if is_order_known { DATE_ORDERS.keyword_for(order) } else { "unknown" };
            detected_formats
                .extend(orders.into_iter().map(|order| DetectedProperty::overridable("date_order", keyword(order))));
        }
        detected_formats
    }
}
