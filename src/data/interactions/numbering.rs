//! Replaces raw ids with their positions in sorted order. Integer ids are not converted to text, unless the column also
//! has ids that must be text.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::Ids;
use crate::data::interner::Interner;
use crate::data::io::source::{Column, ParseAs};
use crate::data::schema::level_rules::{LevelRule, to_text_values};
use crate::data::schema::text::may_mean_missing;
use crate::data::{ColumnType, Values};
use crate::support::random::mix;
use crate::support::slices::split_by_lengths;

pub const MISSING_ID: u32 = Values::MISSING_CODE;
/// Every integer up to these limits is exactly representable in f32 and f64 respectively.
const MAX_EXACT_INTEGER_F32: f64 = (1_u64 << 24) as f64;
const MAX_EXACT_INTEGER_F64: f64 = (1_u64 << 53) as f64;
const IDS_PER_TASK: usize = 1 << 16;

/// One batch of a column of ids.
enum IdChunk {
    /// Integer ids that fit in a `u32`, stored as they are.
    U32(Vec<u32>),
    I64(Vec<i64>),
    /// Codes from [`IdColumn::interner`].
    Text(Vec<u32>),
}

/// A column of ids over every batch of every file.
#[derive(Default)]
pub struct IdColumn {
    chunks: Vec<IdChunk>,
    interner: Interner,
    /// Whether some id is a float so large that distinct ids may have been rounded to the same value.
    pub may_have_rounded_ids: bool,
}

impl IdColumn {
    pub fn push(&mut self, values: Values, column: &Column) {
        // In a text column whose cells look like numbers, a cell such as `NA` is a missing id. It is emptied below.
        let is_numeric_text = matches!(
            column.read_spec.parse_as,
            ParseAs::Text(LevelRule::Normalised { looks_like: ColumnType::Number, .. })
        );
        let chunk = match values {
            Values::I64(integers) => IdChunk::from_integers(integers),
            Values::F32(ref floats) => self.chunk_from_floats(floats, MAX_EXACT_INTEGER_F32, &values),
            Values::F64(ref floats) => self.chunk_from_floats(floats, MAX_EXACT_INTEGER_F64, &values),
            Values::Text { codes, mut levels } => {
                levels.iter_mut().filter(|level| is_numeric_text && may_mean_missing(level)).for_each(String::clear);
                self.chunk_from_text(codes, levels)
            }
        };
        self.chunks.push(chunk);
    }

    /// `floats` are the numbers in `values`.
    fn chunk_from_floats<T: Copy + Into<f64> + Sync>(
        &mut self,
        floats: &[T],
        max_exact_integer: f64,
        values: &Values,
    ) -> IdChunk {
        let floats = || floats.par_iter().map(|&float| -> f64 { float.into() });
        let may_be_rounded = floats().any(|float| float.abs() > max_exact_integer);
        self.may_have_rounded_ids |= may_be_rounded;
        let must_be_text = may_be_rounded || floats().any(|float| float.fract().abs() > 0.0);
        if must_be_text && let Values::Text { codes, levels } = to_text_values(values, ColumnType::Number) {
            return self.chunk_from_text(codes, levels);
        }
        let integer = |float: f64| if float.is_nan() { Values::MISSING_INTEGER } else { float as i64 };
        IdChunk::from_integers(floats().map(integer).collect())
    }

    /// `levels` are the batch's distinct texts, and `codes` has each row's index in `levels`.
    fn chunk_from_text(&mut self, mut codes: Vec<u32>, levels: Vec<String>) -> IdChunk {
        if let Some(integers) =
            levels.par_iter().map(|level| parse_canonical_integer(level)).collect::<Option<Vec<_>>>()
        {
            let integer = |&code: &u32| integers.get(code as usize).copied().unwrap_or(Values::MISSING_INTEGER);
            return IdChunk::from_integers(codes.par_iter().map(integer).collect());
        }
        self.may_have_rounded_ids = self.may_have_rounded_ids || levels.par_iter().any(|level| is_rounded_float(level));
        let is_non_blank: Vec<bool> = levels.par_iter().map(|level| !level.trim().is_empty()).collect();
        let ids = levels
            .iter()
            .zip(&is_non_blank)
            .filter(|(_, is_non_blank)| **is_non_blank)
            .map(|(level, _)| level.as_str());
        let mut interned_codes = self.interner.intern(&Vec::from_iter(ids)).into_iter();
        let interned_code_by_level = is_non_blank
            .iter()
            .map(|&is_non_blank| if is_non_blank { interned_codes.next().unwrap_or(MISSING_ID) } else { MISSING_ID });
        recode(&mut codes, &Vec::from_iter(interned_code_by_level));
        // Frees the strings in parallel.
        levels.into_par_iter().for_each(drop);
        IdChunk::Text(codes)
    }

    /// Returns the distinct ids, and for each batch, each row's position among them or [`MISSING_ID`].
    pub fn finish(self) -> (DistinctIds, Vec<Vec<u32>>) {
        let Self { chunks, mut interner, .. } = self;
        let is_text_chunk: Vec<_> = chunks.iter().map(|chunk| matches!(chunk, IdChunk::Text(_))).collect();
        let (integers, mut chunks) = integers_to_positions(chunks);
        let has_negative_id = integers.first().is_some_and(|min| *min < 0);
        if interner.is_empty() && !has_negative_id {
            return (DistinctIds::Integers(integers), chunks);
        }
        // The ids must be sorted as text, so the integer ids are converted to text and sorted with the others.
        let integer_texts: Vec<_> = integers.par_iter().map(i64::to_string).collect();
        let integer_codes = interner.intern(&Vec::from_iter(integer_texts.iter().map(String::as_str)));
        let mut codes_and_texts: Vec<_> = interner.into_texts().into_iter().enumerate().collect();
        codes_and_texts.par_sort_unstable_by(|(_, a), (_, b)| (a.len(), a).cmp(&(b.len(), b)));
        let mut position_by_code = vec![0; codes_and_texts.len()];
        codes_and_texts.iter().zip(0..).for_each(|((old_code, _), position)| position_by_code[*old_code] = position);
        let position_by_integer_rank: Vec<_> =
            integer_codes.into_iter().map(|old_code| position_by_code[old_code as usize]).collect();
        for (codes, is_text_chunk) in chunks.iter_mut().zip(is_text_chunk) {
            recode(codes, if is_text_chunk { &position_by_code } else { &position_by_integer_rank });
        }
        (DistinctIds::Texts(codes_and_texts.into_iter().map(|(_, text)| text).collect()), chunks)
    }
}

impl IdChunk {
    fn from_integers(integers: Vec<i64>) -> Self {
        let fits_u32 = |&integer: &i64| (0..MISSING_ID.into()).contains(&integer) || integer == Values::MISSING_INTEGER;
        if !integers.par_chunks(IDS_PER_TASK).all(|integers| integers.iter().all(fits_u32)) {
            return Self::I64(integers);
        }
        Self::U32(integers.par_iter().map(|&integer| u32::try_from(integer).unwrap_or(MISSING_ID)).collect())
    }

    fn distinct_integers(&self) -> Vec<i64> {
        let mut integers: Vec<_> = match self {
            Self::U32(ids) => ids.iter().filter(|id| **id != MISSING_ID).map(|&id| id.into()).collect(),
            Self::I64(ids) => ids.iter().copied().filter(|id| *id != Values::MISSING_INTEGER).collect(),
            Self::Text(_) => Vec::new(),
        };
        integers.par_sort_unstable();
        integers.dedup();
        integers
    }
}

/// Parses a non-negative integer in canonical form, with no sign or leading zero.
fn parse_canonical_integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text == "0" || text.starts_with(|first| matches!(first, '1'..='9')))
}

/// Whether `text` is a long id that a program wrote as a float, such as `8.12345E+17`. Spreadsheets do so from
/// 12 digits on. A code such as `12E34` has no decimal mark and no sign in its exponent, so it does not count.
fn is_rounded_float(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return false };
    let Ok(number) = text.replace(',', ".").parse::<f64>() else { return false };
    let digit_count = mantissa.bytes().filter(u8::is_ascii_digit).count();
    let has_float_syntax = exponent.starts_with('+') || mantissa.contains(['.', ',']);
    let has_lost_digits = number.abs() > MAX_EXACT_INTEGER_F64 || number.abs().log10() >= digit_count as f64;
    has_float_syntax && number.abs() >= 1e11 && has_lost_digits
}

/// Replaces each code with `new_codes[code]`. [`MISSING_ID`] is unchanged.
pub fn recode(codes: &mut [u32], new_codes: &[u32]) {
    let recode = |code: &mut u32| *code = *new_codes.get(*code as usize).unwrap_or(&MISSING_ID);
    codes.par_chunks_mut(IDS_PER_TASK).for_each(|codes| codes.iter_mut().for_each(recode));
}

/// Returns the distinct integer ids in order, and the chunks with each integer id replaced by its position among them.
/// Text chunks keep their codes.
fn integers_to_positions(chunks: Vec<IdChunk>) -> (Vec<i64>, Vec<Vec<u32>>) {
    let bitmap = IdBitmap::of(&chunks);
    let integers = bitmap.as_ref().map_or_else(|| distinct_integer_ids(&chunks), IdBitmap::integers);
    let find_position = |id: i64| integers.binary_search(&id).map_or(MISSING_ID, |position| position as u32);
    let ids_equal_positions = integers.first() == Some(&0) && integers.last() == Some(&(integers.len() as i64 - 1));
    let positions = |chunk| match chunk {
        IdChunk::Text(codes) => codes,
        IdChunk::U32(ids) if ids_equal_positions => ids,
        IdChunk::I64(ids) => ids.par_iter().map(|&id| find_position(id)).collect(),
        IdChunk::U32(mut ids) => {
            let position =
                |id: u32| bitmap.as_ref().map_or_else(|| find_position(id.into()), |bitmap| bitmap.position(id));
            ids.par_chunks_mut(IDS_PER_TASK).for_each(|ids| {
                ids.iter_mut().filter(|id| **id != MISSING_ID).for_each(|id| *id = position(*id));
            });
            ids
        }
    };
    let chunks = chunks.into_par_iter().map(positions).collect();
    (integers, chunks)
}

fn distinct_integer_ids(chunks: &[IdChunk]) -> Vec<i64> {
    let merge = |mut one: Vec<i64>, other| {
        one.extend(other);
        // The standard stable sort detects the two sorted halves and merges them.
        one.sort();
        one.dedup();
        one
    };
    chunks.par_iter().map(IdChunk::distinct_integers).reduce(Vec::new, merge)
}

/// A bitmap of the ids that occur, with an index for finding their positions. Each 64-bit word is paired with the
/// number of set bits before it, so an id's position is that count plus the set bits below the id in its word.
struct IdBitmap {
    words_and_bits_before: Vec<(u64, u32)>,
}

impl IdBitmap {
    /// `None` if the bitmap would take more memory than the ids themselves, or if some id does not fit in a `u32`.
    fn of(chunks: &[IdChunk]) -> Option<Self> {
        let mut u32_chunks = Vec::new();
        for chunk in chunks {
            match chunk {
                IdChunk::U32(ids) => u32_chunks.extend(ids.chunks(IDS_PER_TASK)),
                IdChunk::I64(_) => return None,
                IdChunk::Text(_) => {}
            }
        }
        // One past the largest id. `MISSING_ID` wraps to 0, and so is ignored.
        let end = u32_chunks.par_iter().filter_map(|ids| ids.iter().map(|id| id.wrapping_add(1)).max()).max()?;
        let word_count = end.div_ceil(64) as usize;
        // A word with its count of earlier bits takes 16 bytes, which is as much as four ids.
        if word_count > u32_chunks.len() * IDS_PER_TASK / 4 {
            return None;
        }
        let bits: Vec<_> = (0..word_count).map(|_| AtomicU64::new(0)).collect();
        let mark = |&id: &u32| {
            let (word, bit) = (&bits[id as usize / 64], 1 << (id % 64));
            // Read before writing: most bits are already set, and only a write invalidates other cores' cache lines.
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        };
        u32_chunks.par_iter().for_each(|ids| ids.iter().filter(|id| **id != MISSING_ID).for_each(mark));
        let with_bits_before = |bits_before: &mut u32, word: u64| {
            Some((word, std::mem::replace(bits_before, *bits_before + word.count_ones())))
        };
        let words = bits.into_iter().map(AtomicU64::into_inner);
        Some(Self { words_and_bits_before: words.scan(0, with_bits_before).collect() })
    }

    fn position(&self, id: u32) -> u32 {
        let (word, bits_before) = self.words_and_bits_before[id as usize / 64];
        bits_before + (word & ((1 << (id % 64)) - 1)).count_ones()
    }

    /// The ids in the bitmap, in ascending order.
    fn integers(&self) -> Vec<i64> {
        let counts = || self.words_and_bits_before.iter().map(|(word, _)| word.count_ones() as usize);
        let mut integers = vec![0; counts().sum()];
        split_by_lengths(&mut integers, counts()).into_par_iter().enumerate().for_each(|(index, integers)| {
            let (mut word, _) = self.words_and_bits_before[index];
            for integer in integers {
                *integer = index as i64 * 64 + i64::from(word.trailing_zeros());
                // Clears the lowest set bit.
                word &= word - 1;
            }
        });
        integers
    }
}

/// Distinct ids, sorted as in [`Ids`]: by the length of their text, and then by its bytes.
pub enum DistinctIds {
    /// Integer ids, none of them negative.
    Integers(Vec<i64>),
    Texts(Vec<String>),
}

impl DistinctIds {
    pub fn len(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Texts(texts) => texts.len(),
        }
    }

    /// A key for random draws that depends only on the id itself, and not on which other ids exist.
    pub fn random_key(&self, position: usize) -> u64 {
        match self {
            Self::Integers(integers) => integers[position] as u64,
            Self::Texts(texts) => parse_canonical_integer(&texts[position]).map_or_else(
                || texts[position].bytes().fold(u64::MAX, |key, byte| mix(key ^ u64::from(byte))),
                |integer| integer as u64,
            ),
        }
    }

    pub fn ids_at(&self, positions: &[u32]) -> Ids {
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
        Ids::concat(&positions.par_chunks(IDS_PER_TASK).map(format_ids).collect::<Vec<_>>())
    }
}
