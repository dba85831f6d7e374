//! Summarises the formats detected in a table's columns, for display and storage.

use super::{Interpretation, TypeStats};
use crate::config::{DAY_ORDERS, DECIMALS};
use crate::data::schema::text::{DayOrder, DecimalMark, MISSING};
use crate::data::{ColumnType, Detected, names};

impl TypeStats {
    /// Each column comes with its name and the type that it is read as.
    pub fn detected_formats(columns: &[(&str, ColumnType, &Self)]) -> Vec<Detected> {
        let mut detected_formats =
            Detected::merge(columns.iter().flat_map(|(_, _, survey)| survey.ambiguous_formats()));
        let is_missing = |index: &usize| {
            columns.iter().any(|(_, kind, survey)| {
                survey.missing_seen & (1 << index) != 0
                    && (*kind != ColumnType::Category || survey.level_rule(*kind).level(MISSING[*index]).is_none())
            })
        };
        let missing: Vec<_> = (1..MISSING.len()).filter(is_missing).map(|index| MISSING[index]).collect();
        detected_formats.extend(
            (!missing.is_empty()).then(|| Detected::overridden_by("missing", missing.join(", "), "data.not_missing")),
        );

        let mut list = |what, setting, column_type: ColumnType, has: &dyn Fn(&Self) -> bool| {
            let found = columns.iter().filter(|(_, kind, survey)| *kind == column_type && has(survey));
            let found: Vec<_> = found.map(|(name, ..)| name).collect();
            detected_formats
                .extend((!found.is_empty()).then(|| Detected::overridden_by(what, names::list(&found), setting)));
        };
        list("currency", "data.categorical", ColumnType::Number, &|survey| {
            survey.signs.iter().any(|sign| *sign != "%")
        });
        list("percent", "data.categorical", ColumnType::Number, &|survey| survey.signs.contains(&"%"));
        list("leading_zeros", "data.numeric", ColumnType::Category, &|survey| survey.has_leading_zero);
        let has_na = |survey: &Self| {
            MISSING.iter().enumerate().any(|(index, word)| *word == "NA" && survey.missing_seen & (1 << index) != 0)
        };
        list("na_as_level", "data.missing", ColumnType::Category, &|survey| has_na(survey) && survey.is_among_codes());
        detected_formats
    }

    /// The decimal mark and the order of day and month, where they make a difference to this column.
    fn ambiguous_formats(&self) -> Vec<Detected> {
        let matters = |one, other| {
            let (one, other) = (self.counts_for(one).read, self.counts_for(other).read);
            one.max(other) * 2 >= self.filled.max(1) && (one != other || self.ambiguous_cell.is_some())
        };
        let mut detected_formats = Vec::new();
        if matters(Interpretation::Point, Interpretation::Comma) || self.varies.0 {
            let marks = if self.varies.0 { vec![DecimalMark::Point, DecimalMark::Comma] } else { vec![self.mark()] };
            detected_formats
                .extend(marks.into_iter().map(|mark| Detected::setting("decimal", DECIMALS.keyword_for(mark))));
        }
        if matters(Interpretation::DayFirst, Interpretation::MonthFirst) || self.varies.1 {
            let orders =
                if self.varies.1 { vec![DayOrder::DayFirst, DayOrder::MonthFirst] } else { vec![self.order()] };
            let word = |order| if self.as_times().is_ok() { DAY_ORDERS.keyword_for(order) } else { "unknown" };
            detected_formats.extend(orders.into_iter().map(|order| Detected::setting("date_order", word(order))));
        }
        detected_formats
    }
}
