//! Counts what each cell of a column could be. `verdict` decides from the counts how to read it.

mod verdict;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

pub use self::verdict::ROUNDED;
use super::number::{is_decorated, is_digits};
use super::time::has_short_year;
use super::{
    DecimalMark, Number, boolean, flag, has_leading_zero, may_mean_missing, means_missing, number, time, trim,
};
use crate::data::names::quote;

const EXAMPLES: usize = 3;
/// Words are compared for stray spellings only in a column with at most this many.
const COMPARED_WORDS: usize = 100;
/// Any whole number of this many digits is exact in an `f64`.
const EXACT_DIGITS: usize = 15;

/// How one way of reading the column fared.
#[derive(Debug, Clone, Default)]
struct Tally {
    read: u64,
    /// The first few cells that it could not read, each with its place.
    strays: Vec<(u64, String)>,
}

impl Tally {
    fn count(&mut self, was_read: bool, cell: &str, place: u64) {
        if was_read {
            self.read += 1;
        } else if self.strays.len() < EXAMPLES {
            self.strays.push((place, quote(cell)));
        }
    }

    fn merge(&mut self, later: Self, offset: u64) {
        self.read += later.read;
        self.strays.extend(later.strays.into_iter().map(|(place, cell)| (place + offset, cell)));
        self.strays.truncate(EXAMPLES);
    }
}

#[derive(Debug, Clone, Copy)]
enum Way {
    Point,
    Comma,
    DayFirst,
    MonthFirst,
    Boolean,
    Flag,
}

#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// Places are rows of a typed file, rather than lines.
    by_row: bool,
    /// Cells that are not missing under any reading.
    filled: u64,
    /// By [`Way`].
    tallies: [Tally; 6],
    /// The first cell that is a different number or date each way.
    two_ways: Option<(u64, String)>,
    /// By [`DecimalMark`]: some number is not a whole one.
    has_fraction: [bool; 2],
    has_leading_zero: bool,
    has_long_integer: bool,
    has_soft_missing: bool,
    decorated: u64,
    short_years: u64,
    /// Cells of two capital letters, and of two to five.
    capital_pairs: u64,
    capital_codes: u64,
    /// The distinct cells that are neither numbers nor dates, until there are too many.
    words: IndexSet<String, FxBuildHasher>,
    /// How false and true were first spelled.
    spellings: [Option<String>; 2],
    /// The mark that the file's other columns clearly use, and its separator.
    habit: (Option<DecimalMark>, u8),
}

impl Survey {
    pub fn of_rows() -> Self {
        Self { by_row: true, ..Self::default() }
    }

    pub fn add(&mut self, cell: &str, place: u64) {
        let cell = trim(cell);
        if means_missing(cell) {
            return;
        } else if !cell.starts_with(|first: char| first.is_ascii_digit()) && may_mean_missing(cell) {
            self.has_soft_missing = true;
            return;
        }
        self.filled += 1;
        let point = number(cell, DecimalMark::Point);
        let is_plain = point.is_some() && !cell.bytes().any(|byte| byte == b'.' || byte == b',');
        let comma = if is_plain { point } else { number(cell, DecimalMark::Comma) };
        let (mut day_first, mut month_first, mut truth) = (None, None, None);
        if point.or(comma).is_some() {
            self.has_fraction[0] |= matches!(point, Some(Number::Real(_)));
            self.has_fraction[1] |= matches!(comma, Some(Number::Real(_)));
            self.has_leading_zero |= has_leading_zero(cell);
            self.has_long_integer |= cell.len() > EXACT_DIGITS && is_digits(cell.trim_start_matches('-'));
        } else if let Some(readings) = time(cell) {
            (day_first, month_first) = (readings.day_first, readings.month_first);
        } else {
            truth = boolean(cell);
            self.add_word(cell, truth);
        }
        let differs = !is_plain && point.zip(comma).is_some_and(|(one, other)| one.as_f64() != other.as_f64());
        if differs || day_first.zip(month_first).is_some_and(|(one, other)| one != other) {
            self.two_ways.get_or_insert_with(|| (place, quote(cell)));
        }
        let reads = [
            point.is_some(),
            comma.is_some(),
            day_first.is_some(),
            month_first.is_some(),
            truth.is_some(),
            flag(cell).is_some(),
        ];
        for (tally, was_read) in self.tallies.iter_mut().zip(reads) {
            tally.count(was_read, cell, place);
        }
    }

    fn add_word(&mut self, cell: &str, truth: Option<bool>) {
        if self.words.len() <= COMPARED_WORDS && !self.words.contains(cell) {
            self.words.insert(cell.to_owned());
        }
        if let Some(truth) = truth {
            self.spellings[usize::from(truth)].get_or_insert_with(|| cell.to_owned());
        } else if (2..=5).contains(&cell.len()) && cell.bytes().all(|byte| byte.is_ascii_uppercase()) {
            self.capital_codes += 1;
            self.capital_pairs += u64::from(cell.len() == 2);
        } else if cell.bytes().any(|byte| byte.is_ascii_digit()) {
            self.short_years += u64::from(has_short_year(cell));
            self.decorated += u64::from(is_decorated(cell));
        }
    }

    /// Adds the survey of later cells, whose places count from `offset`.
    pub fn merge(&mut self, later: Self, offset: u64) {
        self.filled += later.filled;
        self.tallies.iter_mut().zip(later.tallies).for_each(|(tally, later)| tally.merge(later, offset));
        self.two_ways = self.two_ways.take().or(later.two_ways.map(|(place, cell)| (place + offset, cell)));
        self.has_fraction = [0, 1].map(|mark| self.has_fraction[mark] || later.has_fraction[mark]);
        self.has_leading_zero |= later.has_leading_zero;
        self.has_long_integer |= later.has_long_integer;
        self.has_soft_missing |= later.has_soft_missing;
        self.decorated += later.decorated;
        self.short_years += later.short_years;
        self.capital_pairs += later.capital_pairs;
        self.capital_codes += later.capital_codes;
        if self.words.len() <= COMPARED_WORDS {
            self.words.extend(later.words);
        }
        for (spelling, later) in self.spellings.iter_mut().zip(later.spellings) {
            *spelling = spelling.take().or(later);
        }
    }
}
