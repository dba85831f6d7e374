//! Queries about the dates that type inference found in a column.

use super::{Interpretation, TypeStats};

impl TypeStats {
    /// Whether nearly every cell is a date, even if the order of day and month is still undecided.
    pub fn is_mostly_dates(&self) -> bool {
        self.non_missing_count > 0 && self.is_nearly_all_cells(self.date_count())
    }

    /// Whether some dates are in an uncommon format, such as `2018-01` or `15Jan2018`. The common formats have a day, a
    /// month and a year with separators between them. Hothouse 0.1.0 parsed only those.
    pub fn has_uncommon_date_formats(&self) -> bool {
        self.uncommon_format_date_count > 0
    }

    /// Whether nearly every cell is a date in a common format.
    pub fn is_mostly_common_date_formats(&self) -> bool {
        self.is_nearly_all_cells(self.date_count().saturating_sub(self.uncommon_format_date_count))
    }

    fn date_count(&self) -> u64 {
        self.parsed_count(Interpretation::DayFirst).max(self.parsed_count(Interpretation::MonthFirst))
    }
}
