//! Counts what each cell of a column could be, and from the counts decides how to read it.

use super::number::{is_decorated, is_digits};
use super::time::has_short_year;
use super::{DayOrder, DecimalMark, Number, boolean, flag, has_leading_zero, may_mean_missing, means_missing};
use super::{number, time, trim};
use crate::data::ColumnType;
use crate::data::levels::LevelRule;
use crate::data::names::{counted, quote};
use crate::data::source::Reading;

const EXAMPLES: usize = 3;
/// Any whole number of this many digits is exact in an `f64`.
const EXACT_DIGITS: usize = 15;

/// Completes "column X …".
pub const ROUNDED: &str =
    "has whole numbers too long to keep exactly, and they are rounded. If they are ids, list it in data.categorical";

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
    /// How false and true were first spelled.
    spellings: [Option<String>; 2],
    /// The mark that the file's other columns clearly use, and its separator.
    habit: (Option<DecimalMark>, u8),
}

/// How a column is read, and each doubt about that, to follow "column X".
pub type Verdict = (Reading, Vec<String>);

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
        for (spelling, later) in self.spellings.iter_mut().zip(later.spellings) {
            *spelling = spelling.take().or(later);
        }
    }

    /// Lets the columns of one file settle each other's decimal marks.
    pub fn compare_notes(surveys: &mut [Self], separator: u8) {
        let clear_mark = |survey: &Self| {
            let [point, comma] = [Way::Point, Way::Comma].map(|way| survey.tally(way).read);
            let mark = if point > comma { DecimalMark::Point } else { DecimalMark::Comma };
            (point != comma && survey.mostly(point.max(comma))).then_some(mark)
        };
        let marks: Vec<_> = surveys.iter().filter_map(clear_mark).collect();
        let shared = marks.first().copied().filter(|first| marks.iter().all(|mark| mark == first));
        surveys.iter_mut().for_each(|survey| survey.habit = (shared, separator));
    }

    pub fn is_empty(&self) -> bool {
        self.filled == 0 && !self.has_soft_missing
    }

    pub fn spelling(&self, truth: bool) -> Option<&str> {
        self.spellings[usize::from(truth)].as_deref()
    }

    pub fn level_rule(&self, looks_like: ColumnType) -> LevelRule {
        let among_codes =
            self.capital_pairs * 2 > self.filled || (self.capital_codes == self.filled && self.filled > 0);
        LevelRule::Written { keeps_na: among_codes && looks_like == ColumnType::Category, looks_like }
    }

    /// The column's own type.
    pub fn decide(&self) -> Verdict {
        let (numbers, dates) = (self.tally(self.number_way()).read, self.tally(self.time_way()).read);
        let as_text =
            |doubt: Option<String>| (Reading::Text(self.level_rule(ColumnType::Category)), Vec::from_iter(doubt));
        let half_read = |way, noun| {
            let strays = self.strays(way);
            Some(format!(
                "mixes {noun} with text ({strays}) and is read as a category. Mend or empty those cells to keep the {noun}"
            ))
        };
        if self.is_empty() {
            self.as_numbers()
        } else if self.filled == 0 || (self.has_leading_zero && !self.has_fraction[self.mark() as usize]) {
            as_text(None)
        } else if self.mostly(numbers) {
            self.as_numbers()
        } else if self.mostly(dates) {
            self.as_times().unwrap_or_else(|doubt| as_text(Some(format!("is read as a category, since it {doubt}"))))
        } else if self.tally(Way::Boolean).read == self.filled {
            (Reading::Boolean, Vec::new())
        } else if self.mostly(self.short_years) {
            as_text(Some("has dates with two-digit years and is read as a category. Write them as 2024-01-31".into()))
        } else if self.mostly(numbers + self.decorated) {
            let strays = self.strays(self.number_way());
            as_text(Some(format!(
                "has numbers with signs or units ({strays}) and is read as a category. Save them as plain numbers, \
                 or list it in data.categorical"
            )))
        } else if numbers * 2 >= self.filled {
            as_text(half_read(self.number_way(), "numbers"))
        } else if dates * 2 >= self.filled {
            as_text(half_read(self.time_way(), "dates"))
        } else {
            as_text(None)
        }
    }

    /// The column as the type that it had in training, or else why it cannot be.
    pub fn read_as(&self, kind: ColumnType) -> Result<Verdict, String> {
        let (way, noun) = match kind {
            ColumnType::Category => return Ok((Reading::Text(self.level_rule(kind)), Vec::new())),
            ColumnType::Number => (self.number_way(), "numbers"),
            ColumnType::Time => (self.time_way(), "dates"),
            ColumnType::Boolean => (Way::Flag, "true or false"),
        };
        if !self.mostly(self.tally(way).read) {
            return Err(format!(
                "held {noun} in training, but here has {}. Mend or empty such cells",
                self.strays(way)
            ));
        }
        match kind {
            ColumnType::Time => self.as_times(),
            ColumnType::Boolean => Ok((Reading::Boolean, Vec::from_iter(self.stray_doubt(way, noun)))),
            _ => Ok(self.as_numbers()),
        }
    }

    /// Whether numbers read from the column say all that its text does.
    pub fn is_lossless_number(&self) -> bool {
        self.stray_words().is_none() && !self.is_rounded() && !self.is_empty()
    }

    /// The cells that keep the column from being all numbers.
    pub fn stray_words(&self) -> Option<String> {
        (self.tally(self.number_way()).read < self.filled).then(|| self.strays(self.number_way()))
    }

    fn as_numbers(&self) -> Verdict {
        let mark = self.mark();
        let mut doubts = Vec::from_iter(self.stray_doubt(self.number_way(), "numbers"));
        if let Some((place, cell)) = self.open_question(Way::Point, Way::Comma) {
            let has_comma = cell.contains(',');
            let is_settled = match self.habit {
                (Some(DecimalMark::Point), _) => true,
                (Some(DecimalMark::Comma), separator) => separator != b',',
                (None, separator) => !has_comma && separator != b';',
            };
            let taken = if has_comma == (mark == DecimalMark::Comma) { "a decimal mark" } else { "parting thousands" };
            doubts.extend((!is_settled).then(|| {
                format!(
                    "has {cell} {}, whose mark is read as {taken}. If that is wrong, save it with a decimal point \
                     and commas between fields, and nothing between thousands",
                    self.place(*place)
                )
            }));
        }
        doubts.extend(self.is_rounded().then(|| ROUNDED.to_owned()));
        (if self.has_fraction[mark as usize] { Reading::Double(mark) } else { Reading::Integer(mark) }, doubts)
    }

    fn as_times(&self) -> Result<Verdict, String> {
        if let Some((place, cell)) = self.open_question(Way::DayFirst, Way::MonthFirst) {
            let place = self.place(*place);
            return Err(format!(
                "has dates that could be day first or month first ({cell} {place}). Write them as 2024-01-31"
            ));
        }
        let way = self.time_way();
        let order = if matches!(way, Way::DayFirst) { DayOrder::DayFirst } else { DayOrder::MonthFirst };
        Ok((Reading::Time(order), Vec::from_iter(self.stray_doubt(way, "dates"))))
    }

    fn is_rounded(&self) -> bool {
        self.has_long_integer && self.has_fraction[self.mark() as usize]
    }

    /// A cell that two ways read differently, when no other cell chooses between them.
    fn open_question(&self, one: Way, other: Way) -> Option<&(u64, String)> {
        self.two_ways.as_ref().filter(|_| self.tally(one).read == self.tally(other).read && self.tally(one).read > 0)
    }

    fn mark(&self) -> DecimalMark {
        match (self.open_question(Way::Point, Way::Comma), self.habit) {
            (Some(_), (Some(mark), _)) => mark,
            (Some((_, cell)), (None, b';')) if cell.contains(',') => DecimalMark::Comma,
            _ if self.tally(Way::Comma).read > self.tally(Way::Point).read => DecimalMark::Comma,
            _ => DecimalMark::Point,
        }
    }

    fn number_way(&self) -> Way {
        if self.mark() == DecimalMark::Point { Way::Point } else { Way::Comma }
    }

    fn time_way(&self) -> Way {
        if self.tally(Way::MonthFirst).read > self.tally(Way::DayFirst).read { Way::MonthFirst } else { Way::DayFirst }
    }

    fn tally(&self, way: Way) -> &Tally {
        &self.tallies[way as usize]
    }

    /// All but a twentieth, or in a short column all but one or two.
    fn mostly(&self, read: u64) -> bool {
        let strays = self.filled.saturating_sub(read);
        strays * 20 <= self.filled || (strays <= 2 && read > strays * 3)
    }

    fn stray_doubt(&self, way: Way, noun: &str) -> Option<String> {
        let strays = self.filled - self.tally(way).read;
        (strays > 0).then(|| {
            format!(
                "holds {noun}, so {} read as missing: {}. Mend the file, or list the column in data.categorical",
                counted(strays, "other cell") + if strays == 1 { " is" } else { " are" },
                self.strays(way),
            )
        })
    }

    fn strays(&self, way: Way) -> String {
        let shown = self.tally(way).strays.iter().map(|(place, cell)| format!("{cell} {}", self.place(*place)));
        shown.collect::<Vec<_>>().join(", ")
    }

    fn place(&self, place: u64) -> String {
        if self.by_row { format!("in row {place}") } else { format!("on line {place}") }
    }
}
