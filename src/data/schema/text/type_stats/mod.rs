//! Gathers the statistics for type inference. They count how many of a column's cells parse under each
//! *interpretation*, such as numbers with a decimal comma, or dates with the day first. The `inference` module chooses
//! the column's type from them.

mod dates;
mod detected_formats;
mod inference;
mod multi_file;
mod trained;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

pub use self::inference::{InferredType, ROUNDING_WARNING};
pub use self::multi_file::ParsingOverride;
use super::affixes::strip_affixes;
use super::number::{
    has_plus_prefix_or_unsigned_exponent, is_digits, is_identifier_with_exponent, is_number_with_unit,
    parse_unaffixed_number,
};
use super::time::{DateCandidates, begins_with_date, parse_common_date_format};
use super::uncommon_dates::parse_uncommon_date_format;
use super::{
    DateOrder, DecimalMark, MISSING_MARKERS, Number, has_leading_zero, has_typed_number_tag, may_mean_missing,
    parse_boolean, parse_lenient_boolean, parse_number, trim,
};
use crate::config::ReadSettings;
use crate::data::{Cell, ColumnType, Values};
use crate::support::random::mix;
use crate::support::text::quote;

/// How many unparseable cells a message shows as examples.
pub const MAX_EXAMPLES: usize = 5;
/// Words are checked for near-duplicate spellings only in a column with at most this many distinct words.
const MAX_COMPARED_WORDS: usize = 100;
/// Any integer with this many digits is exact in an `f64`.
const F64_EXACT_DIGITS: usize = 15;
/// How many integers in each block of rows are hashed to estimate the number of distinct values. This is enough to tell
/// a measured quantity from a few codes.
const HASHED_INTEGERS_PER_BLOCK: usize = 256;

/// The number's bit in [`TypeStats::number_hash_bits`].
fn hash_bit(number: f64) -> u64 {
    1 << (mix(number.to_bits()) % 64)
}

/// A cell that a message may quote.
#[derive(Debug, Clone)]
struct ExampleCell {
    /// The cell's line number or row number.
    row_number: u64,
    /// The cell's text in quotes. In a table of several files, the file's name follows.
    quoted_text: String,
    /// Whether the cell itself has a comma.
    has_comma: bool,
}

impl ExampleCell {
    fn new(cell: &str, row_number: u64) -> Self {
        Self { row_number, quoted_text: quote(cell), has_comma: cell.contains(',') }
    }

    fn with_row_offset(self, row_offset: u64) -> Self {
        Self { row_number: self.row_number + row_offset, ..self }
    }
}

/// How many cells one interpretation of the column parsed.
#[derive(Debug, Clone, Default)]
struct ParseCounts {
    parsed_count: u64,
    /// The first few cells that it could not parse.
    unparsed_examples: Vec<ExampleCell>,
}

impl ParseCounts {
    /// Records a cell that could not be parsed. `row_numbers` are the first few rows in which it occurs. Cells must be
    /// added in order of first appearance.
    fn add_unparsed(&mut self, cell: &str, row_numbers: &[u64]) {
        for &row_number in row_numbers {
            let index = self.unparsed_examples.partition_point(|example| example.row_number < row_number);
            if index == MAX_EXAMPLES {
                return;
            }
            self.unparsed_examples.insert(index, ExampleCell::new(cell, row_number));
            self.unparsed_examples.truncate(MAX_EXAMPLES);
        }
    }

    fn merge(&mut self, later: Self, row_offset: u64) {
        self.parsed_count += later.parsed_count;
        self.unparsed_examples
            .extend(later.unparsed_examples.into_iter().map(|example| example.with_row_offset(row_offset)));
        self.unparsed_examples.truncate(MAX_EXAMPLES);
    }
}

/// One way to read a column's cells.
#[derive(Debug, Clone, Copy)]
enum Interpretation {
    /// Numbers with a decimal point.
    Point,
    /// Numbers with a decimal comma.
    Comma,
    /// Dates with the day before the month.
    DayFirst,
    /// Dates with the month before the day.
    MonthFirst,
    /// The words for true and false.
    Boolean,
    /// The words for true and false, and also `1`, `yes` and so on.
    LenientBoolean,
}

/// A summary of a block of values that have already been parsed.
struct ParsedValueCounts {
    present_count: u64,
    /// The number of values that could be booleans, because they are 0 or 1.
    zero_or_one_count: u64,
    /// The index of the first value that is present and is neither 0 nor 1.
    first_non_boolean_index: Option<usize>,
    /// The interpretations that parse every value.
    interpretations: &'static [Interpretation],
}

impl ParsedValueCounts {
    fn of_floats(numbers: &[f64]) -> Self {
        let is_zero_or_one = |number: &f64| *number == 0.0 || *number == 1.0;
        Self {
            present_count: numbers.iter().filter(|number| !number.is_nan()).count() as u64,
            zero_or_one_count: numbers.iter().filter(|number| is_zero_or_one(number)).count() as u64,
            first_non_boolean_index: numbers.iter().position(|number| !number.is_nan() && !is_zero_or_one(number)),
            interpretations: &[Interpretation::Point],
        }
    }
}

/// The statistics from which a column's type and format are inferred. Those of separate blocks of rows can be
/// merged.
#[derive(Debug, Clone, Default)]
pub struct TypeStats {
    /// The word for a position in messages: `line` or `row`.
    line_or_row: &'static str,
    /// The decimal mark (point or comma), if `data.decimal` or the caller has fixed it.
    configured_decimal_mark: Option<DecimalMark>,
    /// The order of day and month, if `data.date_order` or the caller has fixed it.
    configured_date_order: Option<DateOrder>,
    /// Missing-value markers, such as `NA`, that are ordinary values in this column.
    kept_markers: Vec<String>,
    /// Whether the files of a table differ in their decimal mark.
    mark_varies_by_file: bool,
    /// If they do, a warning about the first file whose own cells do not show which mark it has.
    unclear_file_mark_warning: Option<String>,
    /// Whether the files of a table differ in their order of day and month.
    order_varies_by_file: bool,
    /// The number of cells other than missing-value markers, such as `NA`, and words that may mean missing, such as
    /// `none`.
    non_missing_count: u64,
    /// Indexed by [`Interpretation`].
    parse_counts: [ParseCounts; 6],
    /// The first cell whose value depends on the decimal mark or the date order.
    ambiguous_cell: Option<ExampleCell>,
    /// The first number whose comma could be a decimal mark or a thousands separator, as in `1,234`.
    ambiguous_comma_cell: Option<ExampleCell>,
    /// Some number is written with digits alone.
    has_digits_only_integer: bool,
    /// A 64-bit bitmap of the numbers' hashes, which gives a rough count of the distinct values.
    number_hash_bits: u64,
    /// Some cell parses as a number with an exponent, but [may be an identifier](is_identifier_with_exponent), such as
    /// `12E3`.
    has_identifier_with_exponent: bool,
    /// Some number is a non-integer, not counting cells like `12E3`.
    has_non_identifier_fraction: bool,
    /// Whether some number is not an integer, indexed by [`DecimalMark`].
    has_fraction_by_mark: [bool; 2],
    /// Some cell is digits with a leading zero, such as `007`.
    has_leading_zero: bool,
    /// Some integer has too many digits to be exact in an `f64`.
    has_integer_too_long_for_f64: bool,
    /// Some number has characters other than digits, and so may print differently from how it was written, as `+44` and
    /// `1,000` do.
    has_formatted_number: bool,
    /// Some number is written like `+4420` or `12E3`, which suggests an identifier rather than a quantity.
    has_identifier_like_number: bool,
    /// Some cell, such as `none` or `-`, is a missing value unless the column is text.
    has_possible_missing_marker: bool,
    /// A bit for each of [`MISSING_MARKERS`] that occurs in the column.
    missing_marker_bits: u16,
    /// The currency symbols and `%` signs that occur in the column.
    affix_symbols: Vec<&'static str>,
    /// Numbers with a currency, a percent sign or brackets.
    affixed_count: u64,
    /// Numbers that are followed by a unit, such as `5 kg`.
    unit_suffix_count: u64,
    /// Dates with a two-digit year.
    two_digit_year_count: u64,
    /// Dates in an uncommon format, such as `2018-01` or `15Jan2018`.
    uncommon_format_date_count: u64,
    /// Dates with a time of day or a zone that cannot be read.
    unparseable_time_count: u64,
    /// Cells of two capital letters.
    two_letter_code_count: u64,
    /// Cells of two to five capital letters.
    upper_case_code_count: u64,
    /// The distinct cells that are neither numbers nor dates, collected until there are more than
    /// [`MAX_COMPARED_WORDS`].
    distinct_words: IndexSet<String, FxBuildHasher>,
    /// How false and true were first spelled.
    boolean_spellings: [Option<String>; 2],
    /// The decimal mark that the file's columns clearly use, if any.
    file_decimal_mark: Option<DecimalMark>,
    /// The file's field delimiter, or 0 until [`TypeStats::propagate_decimal_mark`] sets it.
    field_separator: u8,
    /// Whether cells are read as Hothouse 0.1.0 (config format 1) read them.
    reads_as_format_1: bool,
    /// Whether the file is JSON or a spreadsheet, and is read as config format 1. A value that such a file stored as a
    /// number normally gets a hidden tag. In format 1 it does not, so it cannot be told from a string.
    has_untagged_numbers: bool,
    /// Used only for config format 1: the file stored some of the column's non-integers as numbers rather than as
    /// strings.
    has_typed_fractions: bool,
}

impl TypeStats {
    pub fn new(line_or_row: &'static str, settings: &ReadSettings) -> Self {
        Self {
            line_or_row,
            configured_decimal_mark: settings.decimal,
            configured_date_order: settings.date_order,
            kept_markers: settings.not_missing.clone(),
            reads_as_format_1: settings.reads_as_format_1,
            ..Self::default()
        }
    }

    /// Fixes the decimal mark as a point, for numbers that we formatted ourselves.
    pub fn assume_decimal_points(&mut self) {
        self.configured_decimal_mark = Some(DecimalMark::Point);
    }

    /// If the column contains this missing-value marker, such as `NA`, makes the marker an ordinary category level.
    pub fn keep_as_level(&mut self, spelling: &str) {
        // The empty cell is always missing.
        if !spelling.is_empty() && self.contains_missing_marker(spelling) {
            self.add_kept_marker(spelling.to_owned());
        }
    }

    /// Whether `marker` is one of [`MISSING_MARKERS`] and occurs in the column.
    fn contains_missing_marker(&self, marker: &str) -> bool {
        let index = MISSING_MARKERS.iter().position(|known_marker| *known_marker == marker);
        index.is_some_and(|index| self.missing_marker_bits & (1 << index) != 0)
    }

    fn add_kept_marker(&mut self, spelling: String) {
        if !self.kept_markers.contains(&spelling) {
            self.kept_markers.push(spelling);
        }
    }

    pub fn add(&mut self, cell: &str, row_number: u64) {
        self.add_repeated_cell(cell, &[row_number], 1);
    }

    /// Counts values that the CSV reader has already parsed, without parsing them again.
    pub fn add_parsed_values(&mut self, values: &Values, kind: ColumnType, row_numbers: &[u64]) {
        let ParsedValueCounts { present_count, zero_or_one_count, first_non_boolean_index, interpretations } =
            match values {
                Values::I64(integers) => self.examine_integers(integers, kind),
                Values::F64(numbers) => ParsedValueCounts::of_floats(numbers),
                Values::F32(_) | Values::Text { .. } => return,
            };
        self.non_missing_count += present_count;
        interpretations
            .iter()
            .for_each(|&interpretation| self.parse_counts[interpretation as usize].parsed_count += present_count);
        self.parse_counts[Interpretation::LenientBoolean as usize].parsed_count += zero_or_one_count;
        // Each interpretation that cannot parse the values needs an example. It must not be 0 or 1, which would parse
        // as a boolean.
        if let Some(index) = first_non_boolean_index {
            let cell = Cell::of(values, index, kind).to_string();
            let failed_interpretations =
                self.parse_counts.iter_mut().filter(|counts| counts.parsed_count < present_count);
            failed_interpretations.for_each(|counts| counts.add_unparsed(&cell, &row_numbers[index..=index]));
        }
    }

    /// Returns the counts for parsed integers, which are numbers or times according to `kind`. For numbers, it also
    /// updates the statistics that only numbers have.
    fn examine_integers(&mut self, integers: &[i64], kind: ColumnType) -> ParsedValueCounts {
        let is_present = |integer: &i64| *integer != Values::MISSING_INTEGER;
        let (mut present_count, mut zero_or_one_count, mut max_magnitude) = (0, 0, 0);
        for integer in integers {
            present_count += u64::from(is_present(integer));
            zero_or_one_count += u64::from(matches!(integer, 0 | 1));
            max_magnitude = max_magnitude.max(integer.wrapping_abs());
        }
        let first_non_boolean_index =
            integers.iter().position(|integer| is_present(integer) && !matches!(integer, 0 | 1));
        if kind == ColumnType::Time {
            let interpretations = &[Interpretation::DayFirst, Interpretation::MonthFirst];
            return ParsedValueCounts { present_count, zero_or_one_count: 0, first_non_boolean_index, interpretations };
        }
        self.has_digits_only_integer |= present_count > 0;
        let hashed = integers.iter().take(HASHED_INTEGERS_PER_BLOCK).filter(|integer| is_present(integer));
        hashed.for_each(|integer| self.number_hash_bits |= hash_bit(*integer as f64));
        self.has_integer_too_long_for_f64 |= max_magnitude >= 10_i64.pow(F64_EXACT_DIGITS as u32);
        let interpretations = &[Interpretation::Point, Interpretation::Comma];
        ParsedValueCounts { present_count, zero_or_one_count, first_non_boolean_index, interpretations }
    }

    /// Adds a cell that occurs `count` times. `row_numbers` are the first few rows in which it occurs.
    pub fn add_repeated_cell(&mut self, cell: &str, row_numbers: &[u64], count: u64) {
        // A hidden tag marks a cell that the file stored as a number rather than as text, so its decimal mark is known.
        let (is_stored_as_number, cell) = (has_typed_number_tag(cell), trim(cell));
        if let Some(index) = MISSING_MARKERS.iter().position(|missing| *missing == cell) {
            self.missing_marker_bits |= 1 << index;
            return;
        } else if !cell.starts_with(|first: char| first.is_ascii_digit()) && may_mean_missing(cell) {
            self.has_possible_missing_marker = true;
            return;
        }
        self.non_missing_count += count;
        // The cell is parsed as a number with each decimal mark.
        let with_point = parse_number(cell, DecimalMark::Point);
        let has_no_ambiguous_mark =
            with_point.is_some() && (is_stored_as_number || !cell.bytes().any(|byte| byte == b'.' || byte == b','));
        let with_comma = if has_no_ambiguous_mark { with_point } else { parse_number(cell, DecimalMark::Comma) };
        let (mut day_first, mut month_first, mut boolean_value) = (None, None, None);
        if let Some(value) = with_point.or(with_comma) {
            let is_identifier = !is_stored_as_number && is_identifier_with_exponent(cell);
            self.has_identifier_with_exponent |= is_identifier;
            self.has_non_identifier_fraction |= !is_identifier && matches!(value, Number::Float(_));
            self.has_digits_only_integer |= is_digits(cell);
            self.number_hash_bits |= hash_bit(value.as_f64());
            self.has_fraction_by_mark[DecimalMark::Point as usize] |= matches!(with_point, Some(Number::Float(_)));
            self.has_fraction_by_mark[DecimalMark::Comma as usize] |= matches!(with_comma, Some(Number::Float(_)));
            self.has_leading_zero |= has_leading_zero(cell);
            self.has_formatted_number |= !is_digits(cell);
            self.has_identifier_like_number |= !is_stored_as_number && has_plus_prefix_or_unsigned_exponent(cell);
            self.has_integer_too_long_for_f64 |=
                cell.len() > F64_EXACT_DIGITS && is_digits(cell.trim_start_matches('-'));
            let mark = if with_point.is_some() { DecimalMark::Point } else { DecimalMark::Comma };
            let has_affixes = parse_unaffixed_number(cell, mark).is_none();
            if has_affixes {
                self.affixed_count += count;
                self.add_affix_symbols(strip_affixes(cell).and_then(|affixed| affixed.symbol));
            }
        } else if let Some(candidates) = self.parse_date_and_count_if_uncommon(cell, count) {
            (day_first, month_first) = (candidates.day_first, candidates.month_first);
            self.two_digit_year_count += count * u64::from(candidates.has_two_digit_year);
        } else {
            boolean_value = parse_boolean(cell);
            self.add_word(cell, boolean_value, count);
        }
        let value_depends_on_mark = !has_no_ambiguous_mark
            && with_point.zip(with_comma).is_some_and(|(one, other)| one.as_f64() != other.as_f64());
        let value_depends_on_date_order = day_first.zip(month_first).is_some_and(|(one, other)| one != other);
        if value_depends_on_mark || value_depends_on_date_order {
            self.ambiguous_cell.get_or_insert_with(|| ExampleCell::new(cell, row_numbers[0]));
        }
        if value_depends_on_mark && cell.contains(',') {
            self.ambiguous_comma_cell.get_or_insert_with(|| ExampleCell::new(cell, row_numbers[0]));
        }
        // In the order of `Interpretation`.
        let is_parsed_by = [
            with_point.is_some(),
            with_comma.is_some(),
            day_first.is_some(),
            month_first.is_some(),
            boolean_value.is_some(),
            parse_lenient_boolean(cell).is_some(),
        ];
        for (counts, is_parsed) in self.parse_counts.iter_mut().zip(is_parsed_by) {
            if is_parsed { counts.parsed_count += count } else { counts.add_unparsed(cell, row_numbers) }
        }
    }

    /// Parses a date that occurs `count` times. If its format is an uncommon one, counts those occurrences.
    fn parse_date_and_count_if_uncommon(&mut self, cell: &str, count: u64) -> Option<DateCandidates> {
        if let Some(candidates) = parse_common_date_format(cell) {
            return Some(candidates);
        }
        let candidates = parse_uncommon_date_format(cell)?;
        self.uncommon_format_date_count += count;
        Some(candidates)
    }

    fn add_affix_symbols(&mut self, symbols: impl IntoIterator<Item = &'static str>) {
        for symbol in symbols {
            if !self.affix_symbols.contains(&symbol) {
                self.affix_symbols.push(symbol);
            }
        }
    }

    /// Adds a cell that is neither a number nor a date, and that occurs `count` times.
    fn add_word(&mut self, cell: &str, boolean_value: Option<bool>, count: u64) {
        if self.distinct_words.len() <= MAX_COMPARED_WORDS && !self.distinct_words.contains(cell) {
            self.distinct_words.insert(cell.to_owned());
        }
        if let Some(boolean_value) = boolean_value {
            self.boolean_spellings[usize::from(boolean_value)].get_or_insert_with(|| cell.to_owned());
        } else if (2..=5).contains(&cell.len()) && cell.bytes().all(|byte| byte.is_ascii_uppercase()) {
            self.upper_case_code_count += count;
            self.two_letter_code_count += count * u64::from(cell.len() == 2);
        } else if cell.bytes().any(|byte| byte.is_ascii_digit()) {
            self.unit_suffix_count += count * u64::from(is_number_with_unit(cell));
            self.unparseable_time_count += count * u64::from(cell.contains(':') && begins_with_date(cell));
        }
    }

    /// Adds the statistics of cells that come later in the column. `row_offset` is added to their row numbers.
    pub fn merge(&mut self, later: Self, row_offset: u64) {
        self.non_missing_count += later.non_missing_count;
        self.parse_counts
            .iter_mut()
            .zip(later.parse_counts)
            .for_each(|(counts, later)| counts.merge(later, row_offset));
        self.ambiguous_cell =
            self.ambiguous_cell.take().or(later.ambiguous_cell.map(|example| example.with_row_offset(row_offset)));
        let later_comma_cell = later.ambiguous_comma_cell.map(|example| example.with_row_offset(row_offset));
        self.ambiguous_comma_cell = self.ambiguous_comma_cell.take().or(later_comma_cell);
        self.has_digits_only_integer |= later.has_digits_only_integer;
        self.number_hash_bits |= later.number_hash_bits;
        self.has_identifier_with_exponent |= later.has_identifier_with_exponent;
        self.has_non_identifier_fraction |= later.has_non_identifier_fraction;
        self.has_fraction_by_mark =
            [0, 1].map(|mark| self.has_fraction_by_mark[mark] || later.has_fraction_by_mark[mark]);
        self.has_leading_zero |= later.has_leading_zero;
        self.has_formatted_number |= later.has_formatted_number;
        self.has_identifier_like_number |= later.has_identifier_like_number;
        self.has_integer_too_long_for_f64 |= later.has_integer_too_long_for_f64;
        self.has_possible_missing_marker |= later.has_possible_missing_marker;
        self.missing_marker_bits |= later.missing_marker_bits;
        later.kept_markers.into_iter().for_each(|spelling| self.add_kept_marker(spelling));
        self.add_affix_symbols(later.affix_symbols);
        self.affixed_count += later.affixed_count;
        self.unit_suffix_count += later.unit_suffix_count;
        self.two_digit_year_count += later.two_digit_year_count;
        self.uncommon_format_date_count += later.uncommon_format_date_count;
        self.unparseable_time_count += later.unparseable_time_count;
        self.two_letter_code_count += later.two_letter_code_count;
        self.upper_case_code_count += later.upper_case_code_count;
        if self.distinct_words.len() <= MAX_COMPARED_WORDS {
            self.distinct_words.extend(later.distinct_words);
        }
        for (spelling, later) in self.boolean_spellings.iter_mut().zip(later.boolean_spellings) {
            *spelling = spelling.take().or(later);
        }
    }
}
