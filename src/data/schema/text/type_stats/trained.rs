//! Connects type inference to a model's schema: records a training column's format, and checks whether another file's
//! column can be read in that format.

use super::{Interpretation, TypeStats};
use crate::data::io::source::ParseAs;
use crate::data::schema::TrainedDecimalMark;
use crate::data::schema::text::{DateOrder, DecimalMark};

impl From<DecimalMark> for TrainedDecimalMark {
    fn from(mark: DecimalMark) -> Self {
        match mark {
            DecimalMark::Point => Self::Point,
            DecimalMark::Comma => Self::Comma,
        }
    }
}

impl TypeStats {
    /// The decimal mark (point or comma) that the column's cells use, to be stored in the schema.
    pub fn observed_decimal_mark(&self) -> TrainedDecimalMark {
        let mark_affects_parsing = self.parsed_count(Interpretation::Point) != self.parsed_count(Interpretation::Comma)
            || self.ambiguous_cell.is_some();
        if self.mark_varies_by_file {
            TrainedDecimalMark::Unknown
        } else if mark_affects_parsing {
            self.decimal_mark().into()
        } else if self.has_fraction_by_mark[DecimalMark::Point as usize] {
            // The column has non-integers that parse alike with either mark, as when the file stored them as floats.
            TrainedDecimalMark::LikelyPoint
        } else {
            // `file_decimal_mark` is the mark that the file's other columns use.
            match self.file_decimal_mark {
                Some(DecimalMark::Comma) => TrainedDecimalMark::Comma,
                Some(DecimalMark::Point) => TrainedDecimalMark::LikelyPoint,
                None => TrainedDecimalMark::Unknown,
            }
        }
    }

    /// The order of day and month that the column's cells show, if they show one.
    pub fn observed_date_order(&self) -> Option<DateOrder> {
        // The order is also recorded if some years have two digits, since such dates cannot be read later without it.
        let is_observed = self.parsed_count(Interpretation::DayFirst) != self.parsed_count(Interpretation::MonthFirst)
            || self.two_digit_year_count > 0;
        (is_observed && !self.order_varies_by_file).then(|| self.date_order())
    }

    /// Whether the table's files differ in this column's decimal mark or date order, and are each read their own way.
    pub fn format_varies_by_file(&self) -> bool {
        self.mark_varies_by_file || self.order_varies_by_file
    }

    /// How many non-missing cells cannot be parsed with `parse_as`.
    pub fn count_unparseable(&self, parse_as: &ParseAs) -> u64 {
        let interpretation = match parse_as {
            ParseAs::Integer(DecimalMark::Comma) | ParseAs::F64(DecimalMark::Comma) => Interpretation::Comma,
            ParseAs::Integer(_) | ParseAs::F64(_) | ParseAs::F32 => Interpretation::Point,
            ParseAs::Time(DateOrder::DayFirst) => Interpretation::DayFirst,
            ParseAs::Time(DateOrder::MonthFirst) => Interpretation::MonthFirst,
            ParseAs::Boolean => Interpretation::LenientBoolean,
            ParseAs::Text(_) | ParseAs::Hash => return 0,
        };
        self.non_missing_count.saturating_sub(self.parsed_count(interpretation))
    }

    /// Chooses and sets the column's decimal mark. `data.decimal` overrides the mark from training. An error is the
    /// rest of a sentence that begins "column X".
    pub fn choose_number_format(&mut self, trained_mark: TrainedDecimalMark) -> Result<ParseAs, String> {
        let mark = match (self.configured_decimal_mark, trained_mark) {
            // The user may have set `data.decimal` for the sake of another column. So the setting is ignored if only
            // the mark from training can parse this column.
            (Some(DecimalMark::Comma), TrainedDecimalMark::Point)
                if self.parses_only_as(Interpretation::Point, Interpretation::Comma) =>
            {
                DecimalMark::Point
            }
            (Some(DecimalMark::Point), TrainedDecimalMark::Comma)
                if self.parses_only_as(Interpretation::Comma, Interpretation::Point) =>
            {
                DecimalMark::Comma
            }
            (Some(configured_mark), _) => configured_mark,
            (None, TrainedDecimalMark::Point | TrainedDecimalMark::Comma) if self.mark_varies_by_file => {
                return Err("has decimal points in some files and decimal commas in others. Give those files \
                            separately, each with its own data.decimal"
                    .to_owned());
            }
            (None, TrainedDecimalMark::Point) => DecimalMark::Point,
            (None, TrainedDecimalMark::Comma) => DecimalMark::Comma,
            (None, _) if self.mark_varies_by_file => DecimalMark::Point,
            (None, _) => self.mark_from_file(trained_mark)?,
        };
        self.configured_decimal_mark = Some(mark);
        Ok(self.integer_or_float_format(mark))
    }

    /// Whether `interpretation` reads every cell, `other` does not, and no cell has a different value each way.
    fn parses_only_as(&self, interpretation: Interpretation, other: Interpretation) -> bool {
        self.ambiguous_cell.is_none()
            && self.parsed_count(interpretation) == self.non_missing_count
            && self.parsed_count(other) < self.non_missing_count
    }

    /// Chooses the mark from this file, when training did not determine it. A cell's value must not depend on the rest
    /// of its file. So an ambiguous cell such as `1.234` or `1,234` is either read with a decimal point or rejected.
    fn mark_from_file(&self, trained_mark: TrainedDecimalMark) -> Result<DecimalMark, String> {
        let has_decimal_commas = self.parsed_count(Interpretation::Comma) > self.parsed_count(Interpretation::Point);
        let may_have_decimal_commas = has_decimal_commas
            || self.file_decimal_mark == Some(DecimalMark::Comma)
            || (trained_mark == TrainedDecimalMark::Unknown && self.field_separator == b';');
        let commas_are_thousands = trained_mark == TrainedDecimalMark::LikelyPoint && self.field_separator == b',';
        // `ambiguous_comma_cell` is a cell like `1,234`. `ambiguous_cell` may be like either `1,234` or `1.234`.
        let rejected_comma_cell = self.ambiguous_comma_cell.as_ref().filter(|_| !commas_are_thousands);
        let rejected_cell = rejected_comma_cell.or(self.ambiguous_cell.as_ref().filter(|_| may_have_decimal_commas));
        match rejected_cell {
            Some(cell) => Err(self.ambiguous_mark_message(cell)),
            None if has_decimal_commas => Ok(DecimalMark::Comma),
            None => Ok(DecimalMark::Point),
        }
    }

    /// Chooses and sets the column's date order. `data.date_order` overrides the order from training. An error is the
    /// rest of a sentence that begins "column X".
    pub fn choose_time_format(&mut self, trained_order: Option<DateOrder>) -> Result<ParseAs, String> {
        let advice = "Training did not show the order, so set data.date_order to day_first or month_first";
        let has_dates = self.count_unparseable(&ParseAs::Time(self.date_order())) < self.non_missing_count;
        let order = match (self.configured_date_order, trained_order, &self.ambiguous_cell) {
            (Some(configured_order), ..) => configured_order,
            (None, Some(_), _) if self.order_varies_by_file => {
                return Err("has the day first in some files and the month first in others. Give those files \
                            separately, each with its own data.date_order"
                    .to_owned());
            }
            (None, Some(trained_order), _) => trained_order,
            (None, None, _) if self.order_varies_by_file => self.date_order(),
            // The ambiguous cell may be a number such as `1,234`, which does not matter if the column has no dates.
            (None, None, Some(ambiguous_cell)) if has_dates => {
                return Err(format!(
                    "has {}, which could be day first or month first. {advice}",
                    self.cell_with_location(ambiguous_cell)
                ));
            }
            (None, None, _) if self.two_digit_year_count > 0 => {
                return Err(format!("has dates with two-digit years. {advice}"));
            }
            (None, None, _) => self.date_order(),
        };
        self.configured_date_order = Some(order);
        Ok(ParseAs::Time(order))
    }

    /// Records that the file stored some of the column's non-integers as numbers, as JSON does, although these
    /// statistics counted them as text.
    pub fn note_typed_fractions(&mut self) {
        self.has_typed_fractions = true;
    }

    /// Returns an error message if Hothouse 0.1.0 (config format 1) misread this column in a way that no setting
    /// reproduces. A config from that version then cannot train the same model again.
    pub fn format_1_misreading_message(&self) -> Option<String> {
        (self.has_typed_fractions && self.decimal_mark() == DecimalMark::Comma).then(|| {
            "holds JSON numbers, which Hothouse 0.1.0 misread as text with decimal commas. They are now read as \
             stored, so this config cannot give its old model. To train a new one, remove the config's format and \
             migrated_from lines"
                .to_owned()
        })
    }
}
