//! Chooses a column's type from the counts in its [`TypeStats`], with a warning for each doubtful decision.
//!
//! The counts say how many cells parse under each *interpretation*, such as numbers with a decimal comma, or dates with
//! the day first. An *ambiguous cell*, such as `1,234` or `01/02/2024`, has different values under two of them.

use super::{ExampleCell, Interpretation, MAX_COMPARED_WORDS, TypeStats};
use crate::data::ColumnType;
use crate::data::io::source::ParseAs;
use crate::data::schema::level_rules::{LevelRule, near_duplicate_warning};
use crate::data::schema::text::{DateOrder, DecimalMark, MISSING_MARKERS};
use crate::support::units::counted;

/// Like every warning in this file, this completes a sentence that starts "column X".
pub const ROUNDING_WARNING: &str =
    "has whole numbers too long to keep exactly, and they are rounded. If they are ids, list it in data.categorical";

const LEADING_ZEROS_WARNING: &str = "has digits with a leading zero among fractions, and is read as numbers. If they are codes, list it in data.categorical";

const EXPONENT_CODES_WARNING: &str = "has codes such as 12E3 among whole numbers, and is read as a category. If they are numbers with exponents, list it in data.numeric";

/// A column of measurements is still read as numbers if it has at most this many different words for "no value",
/// however often they occur.
const MAX_PLACEHOLDER_WORDS: usize = 3;
/// Each number sets one of the 64 bits of `number_hash_bits`, chosen by its hash. A column counts as a measured
/// quantity if this many bits are set, which takes about 30 distinct numbers. A column with fewer may hold codes.
const MIN_QUANTITY_HASH_BITS: u32 = 24;

/// How a column is read, and any warnings about that, each of which completes "column X …".
pub type InferredType = (ParseAs, Vec<String>);

impl TypeStats {
    /// If all the columns whose decimal mark (point or comma) is clear have the same one, records it in every column as
    /// `file_decimal_mark`. `separator` is the field delimiter, and is `None` for JSON and spreadsheets.
    pub fn propagate_decimal_mark(column_stats: &mut [Self], separator: Option<u8>) {
        let unambiguous_mark = |type_stats: &Self| {
            let point_count = type_stats.parsed_count(Interpretation::Point);
            let comma_count = type_stats.parsed_count(Interpretation::Comma);
            let mark = if point_count > comma_count { DecimalMark::Point } else { DecimalMark::Comma };
            (point_count != comma_count && type_stats.is_nearly_all_cells(point_count.max(comma_count))).then_some(mark)
        };
        let marks: Vec<_> = column_stats.iter().filter_map(unambiguous_mark).collect();
        let common_mark = marks.first().copied().filter(|first| marks.iter().all(|mark| mark == first));
        for type_stats in column_stats {
            // Hothouse 0.1.0 (format 1) did not tag the values that JSON or a spreadsheet stored as numbers. Those
            // values have decimal points, so such a file is treated as comma-separated.
            type_stats.has_untagged_numbers = separator.is_none() && type_stats.reads_as_format_1;
            (type_stats.file_decimal_mark, type_stats.field_separator) = match separator {
                Some(separator) => (common_mark, separator),
                None if type_stats.has_untagged_numbers => (common_mark.or(Some(DecimalMark::Point)), b','),
                // JSON and spreadsheets give no hint of a text cell's decimal mark. Neither does a tab separator, so
                // those files are treated as tab-separated.
                None => (common_mark, b'\t'),
            };
        }
    }

    /// Whether every cell is one of [`MISSING_MARKERS`], which include the empty cell.
    pub fn has_only_missing_markers(&self) -> bool {
        self.non_missing_count == 0 && !self.has_possible_missing_marker
    }

    /// How the column first spelled this boolean value.
    pub fn boolean_spelling(&self, value: bool) -> Option<&str> {
        self.boolean_spellings[usize::from(value)].as_deref()
    }

    /// How the column's cells become category levels. `looks_like` is the type that the cells appear to have.
    pub fn level_rule(&self, looks_like: ColumnType) -> LevelRule {
        let keeps_na = self.holds_upper_case_codes() && looks_like == ColumnType::Category;
        let kept_markers = self.kept_markers.iter().cloned().chain(keeps_na.then(|| "NA".to_owned())).collect();
        LevelRule::Normalised { kept_markers, looks_like }
    }

    /// Whether the cells are short upper-case codes, such as country codes, among which `NA` is a real value.
    pub(super) fn holds_upper_case_codes(&self) -> bool {
        self.two_letter_code_count * 2 > self.non_missing_count
            || (self.upper_case_code_count == self.non_missing_count && self.non_missing_count > 0)
    }

    /// Decides whether the CSV reader's fast float parser may read the rest of the column. Returns `None` unless the
    /// cells so far are certainly floats with decimal points. Otherwise returns the missing-value marker that the
    /// parser should expect: one that occurs in the column, such as `NA`, or else the empty string.
    pub fn missing_marker_if_floats(&self) -> Option<&'static str> {
        // The fast parser discards the cells' text, so the column's decimal mark must already be certain.
        let has_points = self.parsed_count(Interpretation::Point) > self.parsed_count(Interpretation::Comma);
        let is_simple_float = (has_points || self.reads_as_format_1)
            && self.affixed_count == 0
            && self.infer_type() == (ParseAs::F64(DecimalMark::Point), Vec::new());
        let marker =
            MISSING_MARKERS.into_iter().find(|marker| !marker.is_empty() && self.contains_missing_marker(marker));
        is_simple_float.then_some(marker.unwrap_or(""))
    }

    pub fn infer_type(&self) -> InferredType {
        let (number_count, date_count) =
            (self.parsed_count(self.number_interpretation()), self.parsed_count(self.date_interpretation()));
        let is_mostly_numbers = self.is_nearly_all_cells(number_count);
        // Every cell is a missing-value marker or a word such as `none`.
        let has_no_ordinary_cells = self.non_missing_count == 0;
        let has_zero_padded_codes = self.has_leading_zero && !self.has_non_integers();
        // The only numbers that are not integers are written like `12E3`.
        let has_exponent_like_codes =
            self.has_identifier_with_exponent && !self.has_non_identifier_fraction && !self.reads_as_format_1;
        let as_text =
            |warning: Option<String>| (ParseAs::Text(self.level_rule(ColumnType::Category)), Vec::from_iter(warning));
        if self.has_only_missing_markers() {
            self.as_numbers()
        } else if has_no_ordinary_cells || has_zero_padded_codes {
            as_text(None)
        } else if is_mostly_numbers && self.affix_symbols.len() > 1 {
            as_text(Some(format!(
                "mixes amounts in {} and is read as a category. To read them as numbers and ignore the currency, \
                 list it in data.numeric",
                self.affix_symbols.join(" and "),
            )))
        } else if is_mostly_numbers && has_exponent_like_codes {
            as_text(Some(EXPONENT_CODES_WARNING.to_owned()))
        } else if is_mostly_numbers || self.is_quantity_with_placeholders(number_count) {
            let (parse_as, mut warnings) = self.as_numbers();
            warnings.extend(self.has_leading_zero.then(|| LEADING_ZEROS_WARNING.to_owned()));
            (parse_as, warnings)
        } else if self.is_nearly_all_cells(date_count) {
            self.as_times()
                .unwrap_or_else(|warning| as_text(Some(format!("is read as a category, since it {warning}"))))
        } else if self.parsed_count(Interpretation::Boolean) == self.non_missing_count {
            (ParseAs::Boolean, Vec::new())
        } else {
            as_text(self.text_column_warning(number_count, date_count))
        }
    }

    /// A warning for a column that is read as a category because too few of its cells are numbers or dates.
    fn text_column_warning(&self, number_count: u64, date_count: u64) -> Option<String> {
        let mixed_warning = |interpretation, noun| {
            let unparsed_examples = self.unparsed_examples_text(interpretation);
            format!(
                "mixes {noun} with text ({unparsed_examples}) and is read as a category. Fix or empty those cells to \
                 keep the {noun}{}",
                if noun == "numbers" { ", or list it in data.numeric" } else { "" },
            )
        };
        let is_at_least_half = |cell_count: u64| cell_count * 2 >= self.non_missing_count;
        if self.is_nearly_all_cells(number_count + self.unit_suffix_count) {
            let unparsed_examples = self.unparsed_examples_text(self.number_interpretation());
            Some(format!(
                "has numbers with units ({unparsed_examples}) and is read as a category. Save them as plain numbers, \
                 or list it in data.categorical"
            ))
        } else if self.is_nearly_all_cells(date_count + self.unparseable_time_count) {
            Some(format!(
                "has times that cannot be read ({}) and is read as a category. Save them as 2024-01-31 15:04:05+01:00, \
                 or list it in data.categorical",
                self.unparsed_examples_text(self.date_interpretation()),
            ))
        } else if is_at_least_half(number_count) {
            Some(mixed_warning(self.number_interpretation(), "numbers"))
        } else if is_at_least_half(date_count) {
            Some(mixed_warning(self.date_interpretation(), "dates"))
        } else {
            near_duplicate_warning(self.distinct_words.iter())
                .filter(|_| self.distinct_words.len() <= MAX_COMPARED_WORDS)
        }
    }

    /// Whether the column is measurements mixed with a few words such as `unknown`. As a category, the numbers would
    /// lose their order.
    fn is_quantity_with_placeholders(&self, number_count: u64) -> bool {
        let date_count = self.parsed_count(self.date_interpretation());
        let has_many_distinct_numbers = self.number_hash_bits.count_ones() >= MIN_QUANTITY_HASH_BITS;
        !self.reads_as_format_1
            && number_count * 2 >= self.non_missing_count
            && has_many_distinct_numbers
            && self.distinct_words.len() <= MAX_PLACEHOLDER_WORDS
            && !self.distinct_words.is_empty()
            && !self.distinct_words.iter().any(|word| word.contains(|character: char| character.is_ascii_digit()))
            && date_count == 0
            && self.affix_symbols.len() <= 1
            && !self.has_identifier_with_exponent
    }

    /// Reads the column as `kind`, the type that it had in training, or says why that is impossible. This is for a
    /// model that stores no schema of its training table.
    pub fn read_as_trained_type(&self, kind: ColumnType) -> Result<InferredType, String> {
        let (interpretation, noun) = match kind {
            ColumnType::Category => return Ok((ParseAs::Text(self.level_rule(kind)), Vec::new())),
            ColumnType::Number => (self.number_interpretation(), "numbers"),
            ColumnType::Time => (self.date_interpretation(), "dates"),
            ColumnType::Boolean => (Interpretation::LenientBoolean, "true or false"),
        };
        if !self.is_nearly_all_cells(self.parsed_count(interpretation)) {
            return Err(format!(
                "held {noun} in training, but here has {}. Fix or empty such cells, or list their text in data.missing",
                self.unparsed_examples_text(interpretation)
            ));
        }
        match kind {
            ColumnType::Time => self.as_times(),
            ColumnType::Boolean => Ok((ParseAs::Boolean, Vec::from_iter(self.unparsed_warning(interpretation, noun)))),
            _ => Ok(self.as_numbers()),
        }
    }

    /// Reads the column as numbers, as `data.numeric` requests. The error says why that is impossible.
    pub fn force_numbers(&self) -> Result<InferredType, String> {
        if self.non_missing_count > 0 && self.parsed_count(self.number_interpretation()) == 0 {
            return Err(format!(
                "has no numbers, but {}. Take it out of data.numeric",
                self.unparsed_examples_text(self.number_interpretation())
            ));
        }
        Ok(self.as_numbers())
    }

    /// Whether each cell is an integer that prints back as it was written.
    pub fn has_only_canonical_integers(&self) -> bool {
        !self.has_formatted_number && !self.has_leading_zero && !self.has_fraction_by_mark.contains(&true)
    }

    /// Whether parsing the column as numbers loses no information.
    pub fn is_lossless_number(&self) -> bool {
        self.non_numeric_examples().is_none()
            && !self.rounds_long_integers()
            && !self.has_only_missing_markers()
            && self.affixed_count == 0
            && !self.has_leading_zero
            && !self.has_identifier_like_number
    }

    /// Whether more than half of the cells are numbers, with or without units.
    pub fn has_numeric_majority(&self) -> bool {
        !self.has_leading_zero
            && (self.parsed_count(self.number_interpretation()) + self.unit_suffix_count) * 2 > self.non_missing_count
    }

    /// Examples of the cells that are not numbers, as text for a message. `None` if every cell is a number.
    pub fn non_numeric_examples(&self) -> Option<String> {
        (self.parsed_count(self.number_interpretation()) < self.non_missing_count)
            .then(|| self.unparsed_examples_text(self.number_interpretation()))
    }

    /// Reads the column as numbers, with any other cells as missing.
    pub fn as_numbers(&self) -> InferredType {
        let mut warnings = Vec::from_iter(self.unparsed_warning(self.number_interpretation(), "numbers"));
        if self.configured_decimal_mark.is_none() {
            warnings.extend(self.inferred_decimal_mark_warnings());
        }
        if self.affix_symbols.contains(&"%") {
            let mixture_note = if self.affixed_count < self.parsed_count(self.number_interpretation()) {
                ", beside numbers with no sign"
            } else {
                ""
            };
            warnings.push(format!("has percentages{mixture_note}, which are read as fractions: 5% is 0.05"));
        }
        warnings.extend(self.rounds_long_integers().then(|| ROUNDING_WARNING.to_owned()));
        (self.integer_or_float_format(self.decimal_mark()), warnings)
    }

    /// Chooses integers if every number is an integer when read with this decimal mark, and otherwise floats.
    pub(super) fn integer_or_float_format(&self, mark: DecimalMark) -> ParseAs {
        if self.has_fraction_by_mark[mark as usize] { ParseAs::F64(mark) } else { ParseAs::Integer(mark) }
    }

    /// Warnings that the decimal mark may be wrong, for a column whose mark is not configured.
    fn inferred_decimal_mark_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.unclear_file_mark_warning.clone());
        if let Some(message) = self.undecided_decimal_mark_message() {
            warnings.push(message);
        } else if let Some(ambiguous_cell) = self.unresolved_ambiguity(Interpretation::Point, Interpretation::Comma) {
            // The file's other columns may settle the mark. So may its field separator: a comma-separated file has
            // decimal points, and a semicolon-separated one often has decimal commas.
            let is_certain = match (self.file_decimal_mark, self.field_separator) {
                (Some(DecimalMark::Point), _) => true,
                (Some(DecimalMark::Comma), separator) => separator != b',',
                (None, separator) => !ambiguous_cell.has_comma && separator != b';',
            };
            warnings.extend((!is_certain).then(|| self.guessed_mark_warning(ambiguous_cell)));
        }
        if self.decimal_mark() == DecimalMark::Comma {
            warnings.extend(
                self.cell_possibly_stored_as_number().map(|ambiguous_cell| self.guessed_mark_warning(ambiguous_cell)),
            );
            // `field_separator` is 0 until `propagate_decimal_mark` has compared the file's columns.
            let were_columns_compared = self.field_separator != 0;
            let file_has_no_common_mark = were_columns_compared && self.file_decimal_mark.is_none();
            let commas_parse_more = self.parsed_count(Interpretation::Comma) > self.parsed_count(Interpretation::Point);
            if file_has_no_common_mark && commas_parse_more {
                warnings.push(format!(
                    "is read with decimal commas ({}), though other columns have points. If they are lists, put it in \
                     data.categorical",
                    self.unparsed_examples_text(Interpretation::Point),
                ));
            }
        }
        warnings
    }

    /// Returns a message that asks for `data.decimal` if the column's decimal mark cannot be decided. That happens when
    /// every number with a mark is like `1.593`, where the mark could also be a thousands separator, and neither the
    /// other columns nor the field separator settle it. A comma as field separator implies a decimal point.
    pub fn undecided_decimal_mark_message(&self) -> Option<String> {
        if self.configured_decimal_mark.is_some() || self.reads_as_format_1 || self.mark_varies_by_file {
            return None;
        }
        let ambiguous_cell = self.unresolved_ambiguity(Interpretation::Point, Interpretation::Comma)?;
        let is_undecided = match (self.file_decimal_mark, self.field_separator) {
            (Some(DecimalMark::Comma), b',') | (None, b';') => true,
            // With these separators, only two things raise doubt. One is a cell such as `1,234`. The other is a plain
            // integer beside cells such as `1.593`, which suggests that their points separate thousands.
            (None, b'\t' | b'|') => self.ambiguous_comma_cell.is_some() || self.has_digits_only_integer,
            _ => false,
        };
        is_undecided.then(|| self.ambiguous_mark_message(ambiguous_cell))
    }

    pub(super) fn ambiguous_mark_message(&self, ambiguous_cell: &ExampleCell) -> String {
        format!(
            "has {}, whose mark could be a decimal mark or a thousands separator. Set data.decimal to point or comma",
            self.cell_with_location(ambiguous_cell)
        )
    }

    /// Returns a message that asks for `data.date_order` if the column holds dates that cannot be read without it.
    pub fn undecided_date_order_message(&self) -> Option<String> {
        let date_count = self.parsed_count(self.date_interpretation());
        let message = self.as_times().err().filter(|_| date_count > 0 && self.is_nearly_all_cells(date_count))?;
        Some(format!("{message}. If they are not dates, list the column in data.categorical"))
    }

    /// Returns an ambiguous cell such as `1.234` that JSON or a spreadsheet may have stored as a number. Its point
    /// would then be a decimal point, whichever mark the file's text cells use. This doubt arises only when the file is
    /// read as Hothouse 0.1.0 read it, without tagging the values that were stored as numbers.
    fn cell_possibly_stored_as_number(&self) -> Option<&ExampleCell> {
        self.ambiguous_cell
            .as_ref()
            .filter(|cell| self.has_untagged_numbers && cell.quoted_text.matches('.').count() == 1)
    }

    /// What the point or comma in an ambiguous cell is read as.
    pub(super) fn meaning_of_mark(&self, ambiguous_cell: &ExampleCell) -> &'static str {
        let is_decimal_mark = ambiguous_cell.has_comma == (self.decimal_mark() == DecimalMark::Comma);
        if is_decimal_mark { "a decimal mark" } else { "a thousands separator" }
    }

    fn guessed_mark_warning(&self, ambiguous_cell: &ExampleCell) -> String {
        format!(
            "has {}, whose mark is read as {}. If that is wrong, set data.decimal",
            self.cell_with_location(ambiguous_cell),
            self.meaning_of_mark(ambiguous_cell),
        )
    }

    /// Reads the column as times. Fails if the order of day and month is ambiguous, with a message that asks for
    /// `data.date_order`.
    pub(super) fn as_times(&self) -> Result<InferredType, String> {
        let interpretation = self.date_interpretation();
        let must_infer_order = self.configured_date_order.is_none();
        let most_years_have_two_digits = self.two_digit_year_count * 2 > self.parsed_count(interpretation);
        let advice = "Set data.date_order to day_first or month_first";
        if let Some(ambiguous_cell) =
            self.unresolved_ambiguity(Interpretation::DayFirst, Interpretation::MonthFirst).filter(|_| must_infer_order)
        {
            return Err(format!(
                "has dates that could be day first or month first ({}). {advice}",
                self.cell_with_location(ambiguous_cell)
            ));
        } else if must_infer_order && most_years_have_two_digits {
            return Err(format!(
                "has dates with two-digit years, which could be misread. {advice} if the year is last"
            ));
        }
        Ok((ParseAs::Time(self.date_order()), Vec::from_iter(self.unparsed_warning(interpretation, "dates"))))
    }

    /// Whether some number is not an integer, when read with the column's decimal mark.
    fn has_non_integers(&self) -> bool {
        self.has_fraction_by_mark[self.decimal_mark() as usize]
    }

    /// Whether the column has non-integers, and so is read as `f64`, but also has integers too long for an `f64`.
    fn rounds_long_integers(&self) -> bool {
        self.has_integer_too_long_for_f64 && self.has_non_integers()
    }

    /// Returns a cell that the two interpretations read differently. `None` if there is no such cell, or if one
    /// interpretation parses more cells and so is the better one.
    pub(super) fn unresolved_ambiguity(&self, one: Interpretation, other: Interpretation) -> Option<&ExampleCell> {
        self.ambiguous_cell
            .as_ref()
            .filter(|_| self.parsed_count(one) == self.parsed_count(other) && self.parsed_count(one) > 0)
    }

    /// The decimal mark that the column is read with: the configured one, or else the one that the cells suggest.
    pub(super) fn decimal_mark(&self) -> DecimalMark {
        if let Some(mark) = self.configured_decimal_mark {
            return mark;
        }
        if let Some(ambiguous_cell) = self.unresolved_ambiguity(Interpretation::Point, Interpretation::Comma) {
            // Hothouse 0.1.0 also counted a comma in the file's name, and its configs must still give their own models.
            let has_comma = if self.reads_as_format_1 {
                ambiguous_cell.quoted_text.contains(',')
            } else {
                ambiguous_cell.has_comma
            };
            // Both marks parse equally many cells, so the rest of the file decides.
            return match self.file_decimal_mark {
                _ if self.cell_possibly_stored_as_number().is_some() => DecimalMark::Point,
                Some(file_mark) => file_mark,
                None if self.field_separator == b';' && has_comma => DecimalMark::Comma,
                None => DecimalMark::Point,
            };
        }
        let commas_parse_more = self.parsed_count(Interpretation::Comma) > self.parsed_count(Interpretation::Point);
        if commas_parse_more { DecimalMark::Comma } else { DecimalMark::Point }
    }

    fn number_interpretation(&self) -> Interpretation {
        if self.decimal_mark() == DecimalMark::Point { Interpretation::Point } else { Interpretation::Comma }
    }

    pub(super) fn date_order(&self) -> DateOrder {
        let is_month_first =
            self.parsed_count(Interpretation::MonthFirst) > self.parsed_count(Interpretation::DayFirst);
        self.configured_date_order.unwrap_or(if is_month_first { DateOrder::MonthFirst } else { DateOrder::DayFirst })
    }

    fn date_interpretation(&self) -> Interpretation {
        if self.date_order() == DateOrder::MonthFirst { Interpretation::MonthFirst } else { Interpretation::DayFirst }
    }

    pub(super) fn parsed_count(&self, interpretation: Interpretation) -> u64 {
        self.parse_counts[interpretation as usize].parsed_count
    }

    /// Whether `parsed_count` is at least 95% of the non-missing cells, or all but one or two in a short column.
    pub(super) fn is_nearly_all_cells(&self, parsed_count: u64) -> bool {
        let unparsed_count = self.non_missing_count.saturating_sub(parsed_count);
        let is_at_least_95_percent = unparsed_count * 20 <= self.non_missing_count;
        let is_over_three_quarters = parsed_count > unparsed_count * 3;
        is_at_least_95_percent || (unparsed_count <= 2 && is_over_three_quarters)
    }

    fn unparsed_warning(&self, interpretation: Interpretation, noun: &str) -> Option<String> {
        let unparsed_count = self.non_missing_count - self.parsed_count(interpretation);
        (unparsed_count > 0).then(|| {
            format!(
                "holds {noun}, so {} read as missing: {}. List them in data.missing, or the column in data.categorical",
                counted(unparsed_count, "other cell") + if unparsed_count == 1 { " is" } else { " are" },
                self.unparsed_examples_text(interpretation),
            )
        })
    }

    fn unparsed_examples_text(&self, interpretation: Interpretation) -> String {
        let examples = self.parse_counts[interpretation as usize]
            .unparsed_examples
            .iter()
            .map(|example| self.cell_with_location(example));
        examples.collect::<Vec<_>>().join(", ")
    }

    /// Formats a cell for a message, as in `"abc" on line 7`.
    pub(super) fn cell_with_location(&self, ExampleCell { row_number, quoted_text, .. }: &ExampleCell) -> String {
        let location = if self.line_or_row == "row" { "in row" } else { "on line" };
        format!("{quoted_text} {location} {row_number}")
    }
}
