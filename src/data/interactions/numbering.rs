//! Replaces raw ids with their positions in sorted order. Integer ids are not converted to text, unless the column also
//! has ids that must be text.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::Ids;
use crate::data::interner::Interner;
use crate::data::io::source::{Column, ParseAs};
use crate::data::schema::level_rules::{LevelRule, as_text};
use crate::data::schema::text::may_mean_missing;
use crate::data::{ColumnType, Values};
use crate::support::random::mix;
use crate::support::slices::split_by_lengths;

pub const MISSING: u32 = Values::MISSING_CODE;
/// Every integer up to these limits is exactly representable in f32 and f64 respectively.
const EXACT_F32: f64 = (1_u64 << 24) as f64;
const EXACT_F64: f64 = (1_u64 << 53) as f64;
const IDS_PER_TASK: usize = 1 << 16;

/// One batch of a column of ids.
enum Piece {
    /// Integer ids that fit in a `u32`, stored as they are.
    Small(Vec<u32>),
    Wide(Vec<i64>),
    /// Codes from [`IdColumn::texts`].
    Text(Vec<u32>),
}

/// A column of ids over every batch of every file.
#[derive(Default)]
pub struct IdColumn {
    pieces: Vec<Piece>,
    texts: Interner,
    /// Whether some id is a float so large that distinct ids may have been rounded to the same value.
    pub may_be_rounded: bool,
}

impl IdColumn {
    pub fn push(&mut self, values: Values, column: &Column) {
        let is_among_numbers = matches!(
            column.request.parse_as,
            ParseAs::Text(LevelRule::Normalised { looks_like: ColumnType::Number, .. })
        );
        let piece = match values {
            Values::I64(integers) => Piece::from_integers(integers),
            Values::F32(ref floats) => self.of_floats(floats, EXACT_F32, &values),
            Values::F64(ref floats) => self.of_floats(floats, EXACT_F64, &values),
            Values::Text { codes, mut levels } => {
                levels.iter_mut().filter(|level| is_among_numbers && may_mean_missing(level)).for_each(String::clear);
                self.of_text(codes, levels)
            }
        };
        self.pieces.push(piece);
    }

    fn of_floats<T: Copy + Into<f64> + Sync>(&mut self, floats: &[T], exact: f64, values: &Values) -> Piece {
        let floats = || floats.par_iter().map(|&float| -> f64 { float.into() });
        let is_large = floats().any(|float| float.abs() > exact);
        self.may_be_rounded |= is_large;
        if (is_large || floats().any(|float| float.fract().abs() > 0.0))
            && let Values::Text { codes, levels } = as_text(values, ColumnType::Number)
        {
            return self.of_text(codes, levels);
        }
        let integer = |float: f64| if float.is_nan() { Values::MISSING_INTEGER } else { float as i64 };
        Piece::from_integers(floats().map(integer).collect())
    }

    fn of_text(&mut self, mut codes: Vec<u32>, levels: Vec<String>) -> Piece {
        if let Some(integers) = levels.par_iter().map(|level| parse_plain_integer(level)).collect::<Option<Vec<_>>>() {
            let integer = |&code: &u32| integers.get(code as usize).copied().unwrap_or(Values::MISSING_INTEGER);
            return Piece::from_integers(codes.par_iter().map(integer).collect());
        }
        self.may_be_rounded = self.may_be_rounded || levels.par_iter().any(|level| is_rounded_float(level));
        let is_id: Vec<bool> = levels.par_iter().map(|level| !level.trim().is_empty()).collect();
        let ids = levels.iter().zip(&is_id).filter(|(_, is_id)| **is_id).map(|(level, _)| level.as_str());
        let mut of_ids = self.texts.intern(&Vec::from_iter(ids)).into_iter();
        let of_levels = is_id.iter().map(|&is_id| if is_id { of_ids.next().unwrap_or(MISSING) } else { MISSING });
        recode(&mut codes, &Vec::from_iter(of_levels));
        levels.into_par_iter().for_each(drop);
        Piece::Text(codes)
    }

    /// The distinct ids, and each batch as positions among them or [`MISSING`].
    pub fn finish(self) -> (Names, Vec<Vec<u32>>) {
        let Self { pieces, mut texts, .. } = self;
        let is_text: Vec<_> = pieces.iter().map(|piece| matches!(piece, Piece::Text(_))).collect();
        let (integers, mut pieces) = number_integers(pieces);
        if texts.is_empty() && integers.first().is_none_or(|min| *min >= 0) {
            return (Names::Integers(integers), pieces);
        }
        let integer_texts: Vec<_> = integers.par_iter().map(i64::to_string).collect();
        let from_integers = texts.intern(&Vec::from_iter(integer_texts.iter().map(String::as_str)));
        let mut sorted: Vec<_> = texts.into_texts().into_iter().enumerate().collect();
        sorted.par_sort_unstable_by(|(_, a), (_, b)| (a.len(), a).cmp(&(b.len(), b)));
        let mut of_texts = vec![0; sorted.len()];
        sorted.iter().zip(0..).for_each(|((old, _), new)| of_texts[*old] = new);
        let from_integers: Vec<_> = from_integers.into_iter().map(|old| of_texts[old as usize]).collect();
        for (codes, is_text) in pieces.iter_mut().zip(is_text) {
            recode(codes, if is_text { &of_texts } else { &from_integers });
        }
        (Names::Texts(sorted.into_iter().map(|(_, text)| text).collect()), pieces)
    }
}

impl Piece {
    fn from_integers(integers: Vec<i64>) -> Self {
        let is_small = |&integer: &i64| (0..MISSING.into()).contains(&integer) || integer == Values::MISSING_INTEGER;
        if !integers.par_chunks(IDS_PER_TASK).all(|integers| integers.iter().all(is_small)) {
            return Self::Wide(integers);
        }
        Self::Small(integers.par_iter().map(|&integer| u32::try_from(integer).unwrap_or(MISSING)).collect())
    }

    fn distinct_integers(&self) -> Vec<i64> {
        let mut integers: Vec<_> = match self {
            Self::Small(ids) => ids.iter().filter(|id| **id != MISSING).map(|&id| id.into()).collect(),
            Self::Wide(ids) => ids.iter().copied().filter(|id| *id != Values::MISSING_INTEGER).collect(),
            Self::Text(_) => Vec::new(),
        };
        integers.par_sort_unstable();
        integers.dedup();
        integers
    }
}

/// Parses a non-negative integer in canonical form, with no sign or leading zero.
fn parse_plain_integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text == "0" || text.starts_with(|first| matches!(first, '1'..='9')))
}

/// Whether `text` is a long id that a program wrote as a float, such as `8.12345E+17`. Spreadsheets do so from
/// 12 digits on. A code such as `12E34` has no sign in its exponent, and so is not taken for one.
fn is_rounded_float(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return false };
    let Ok(number) = text.replace(',', ".").parse::<f64>() else { return false };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    let is_float = exponent.starts_with('+') || mantissa.contains(['.', ',']);
    let has_lost_digits = number.abs() > EXACT_F64 || number.abs().log10() >= digits as f64;
    is_float && number.abs() >= 1e11 && has_lost_digits
}

/// Replaces each code with `new[code]`. [`MISSING`] is unchanged.
pub fn recode(codes: &mut [u32], new: &[u32]) {
    let recode = |code: &mut u32| *code = *new.get(*code as usize).unwrap_or(&MISSING);
    codes.par_chunks_mut(IDS_PER_TASK).for_each(|codes| codes.iter_mut().for_each(recode));
}

/// Returns the distinct integer ids in order, and the pieces with each id replaced by its position.
fn number_integers(pieces: Vec<Piece>) -> (Vec<i64>, Vec<Vec<u32>>) {
    let present = IdBitmap::of(&pieces);
    let integers = present.as_ref().map_or_else(|| distinct(&pieces), IdBitmap::integers);
    let search = |id: i64| integers.binary_search(&id).map_or(MISSING, |position| position as u32);
    let are_positions = integers.first() == Some(&0) && integers.last() == Some(&(integers.len() as i64 - 1));
    let positions = |piece| match piece {
        Piece::Text(codes) => codes,
        Piece::Small(ids) if are_positions => ids,
        Piece::Wide(ids) => ids.par_iter().map(|&id| search(id)).collect(),
        Piece::Small(mut ids) => {
            let position = |id: u32| present.as_ref().map_or_else(|| search(id.into()), |present| present.position(id));
            ids.par_chunks_mut(IDS_PER_TASK).for_each(|ids| {
                ids.iter_mut().filter(|id| **id != MISSING).for_each(|id| *id = position(*id));
            });
            ids
        }
    };
    let pieces = pieces.into_par_iter().map(positions).collect();
    (integers, pieces)
}

fn distinct(pieces: &[Piece]) -> Vec<i64> {
    let merge = |mut one: Vec<i64>, other| {
        one.extend(other);
        // The standard stable sort detects the two sorted runs and merges them.
        one.sort();
        one.dedup();
        one
    };
    pieces.par_iter().map(Piece::distinct_integers).reduce(Vec::new, merge)
}

/// A bitmap of the ids that occur, with a rank index. Each 64-bit word is paired with the number of set bits before it,
/// so an id's position is that count plus the set bits below the id in its word.
struct IdBitmap(Vec<(u64, u32)>);

impl IdBitmap {
    /// `None` if the bitmap would take more memory than the ids themselves, or if some id does not fit in a `u32`.
    fn of(pieces: &[Piece]) -> Option<Self> {
        let mut small_chunks = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Small(ids) => small_chunks.extend(ids.chunks(IDS_PER_TASK)),
                Piece::Wide(_) => return None,
                Piece::Text(_) => {}
            }
        }
        // One past the largest id. `MISSING` wraps to 0, and so is ignored.
        let end = small_chunks.par_iter().filter_map(|ids| ids.iter().map(|id| id.wrapping_add(1)).max()).max()?;
        let words = end.div_ceil(64) as usize;
        if words > small_chunks.len() * IDS_PER_TASK / 4 {
            return None;
        }
        let bits: Vec<_> = (0..words).map(|_| AtomicU64::new(0)).collect();
        let mark = |&id: &u32| {
            let (word, bit) = (&bits[id as usize / 64], 1 << (id % 64));
            // Read before writing: most bits are already set, and only a write invalidates other cores' cache lines.
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        };
        small_chunks.par_iter().for_each(|ids| ids.iter().filter(|id| **id != MISSING).for_each(mark));
        let count = |before: &mut u32, word: u64| Some((word, std::mem::replace(before, *before + word.count_ones())));
        Some(Self(bits.into_iter().map(AtomicU64::into_inner).scan(0, count).collect()))
    }

    fn position(&self, id: u32) -> u32 {
        let (word, before) = self.0[id as usize / 64];
        before + (word & ((1 << (id % 64)) - 1)).count_ones()
    }

    fn integers(&self) -> Vec<i64> {
        let counts = || self.0.iter().map(|(word, _)| word.count_ones() as usize);
        let mut integers = vec![0; counts().sum()];
        split_by_lengths(&mut integers, counts()).into_par_iter().enumerate().for_each(|(index, integers)| {
            let mut word = self.0[index].0;
            for integer in integers {
                *integer = index as i64 * 64 + i64::from(word.trailing_zeros());
                word &= word - 1;
            }
        });
        integers
    }
}

/// Distinct ids, in the order of [`Ids`].
pub enum Names {
    /// Integer ids, none of them negative.
    Integers(Vec<i64>),
    Texts(Vec<String>),
}

impl Names {
    pub fn len(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Texts(texts) => texts.len(),
        }
    }

    /// A key for random draws that depends only on the id itself, and not on which other ids exist.
    pub fn key(&self, position: usize) -> u64 {
        match self {
            Self::Integers(integers) => integers[position] as u64,
            Self::Texts(texts) => parse_plain_integer(&texts[position]).map_or_else(
                || texts[position].bytes().fold(u64::MAX, |key, byte| mix(key ^ u64::from(byte))),
                |integer| integer as u64,
            ),
        }
    }

    pub fn ids(&self, positions: &[u32]) -> Ids {
        let format_ids = |positions: &[u32]| {
            let mut ids = Ids { text: String::new(), ends: Vec::with_capacity(positions.len()) };
            for &position in positions {
                match self {
                    Self::Integers(integers) => write!(ids.text, "{}", integers[position as usize]).unwrap_or_default(),
                    Self::Texts(texts) => ids.text.push_str(&texts[position as usize]),
                }
                ids.ends.push(ids.text.len() as u64);
            }
            ids
        };
        Ids::join(&positions.par_chunks(IDS_PER_TASK).map(format_ids).collect::<Vec<_>>())
    }
}
