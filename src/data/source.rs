//! What a file format provides: columns, and rows in parts that decode on their own.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::bad_rows::BadRowCount;
use super::derive::Derived;
use super::levels::LevelRule;
use super::text::{self, DayOrder, DecimalMark, Survey, Verdict};
use super::{ColumnType, Detected, Field, Nonzeros, ReadOptions, Step, Values, Watch, scan};
use crate::config::ReadSettings;
use crate::error::{Error, Result};
use crate::text::quote;
use crate::units;

pub const MAX_COLUMNS: usize = 100_000;
/// What a column that is set aside may hold.
pub const NESTED: &str = "lists or records";

pub trait Source: Send + Sync {
    /// One `Values` per pick, for these rows of one part.
    fn read(&self, part: usize, rows: Range<usize>, picks: &[Pick]) -> Result<Vec<Cow<'_, Values>>>;

    /// Whether a slice of a part is read without the rest, but for the pages at its ends.
    fn has_pages(&self) -> bool {
        false
    }

    /// Whether the file leaves out its zeros, so that filling them in may cost far more than reading it.
    fn is_sparse(&self) -> bool {
        false
    }

    /// Those of the picks that a sparse file can give without their zeros, for the whole of one part.
    fn nonzeros(&self, _part: usize, _picks: &[Pick]) -> Nonzeros {
        Nonzeros::default()
    }
}

/// What the files of one table share while they are opened.
pub struct Opening<'a> {
    pub options: &'a ReadOptions,
    pub extent: Extent,
    /// Bytes that may still be kept in memory.
    room: AtomicUsize,
}

impl<'a> Opening<'a> {
    pub fn new(options: &'a ReadOptions, extent: Extent) -> Self {
        Self { options, extent, room: options.kept_bytes.unwrap_or_else(|| scan::free_memory() / 4).into() }
    }

    pub fn settings(&self) -> &'a ReadSettings {
        &self.options.settings
    }

    /// Whether this many more bytes may be kept.
    pub fn make_room(&self, bytes: usize) -> bool {
        self.room.try_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(bytes)).is_ok()
    }
}

/// A file once its format has looked it over.
pub struct Opened {
    pub source: Box<dyn Source>,
    /// The rows in each part: a row group of Parquet, or a block of lines.
    pub parts: Vec<usize>,
    pub columns: Vec<Column>,
    /// The names of the columns that cannot be used, each with what it holds.
    pub set_aside: Vec<(String, &'static str)>,
    /// About the file as a whole.
    pub warnings: Vec<String>,
    pub detected: Vec<Detected>,
    pub bad_rows: u64,
    /// Read through [`Opened::read`], which `source` knows nothing of.
    pub derived: Vec<Derived>,
    /// In a sparse file, finds a column that it never mentions.
    pub absent: Option<fn(&str) -> Option<Column>>,
    /// A second file that some columns came from.
    pub companion: Option<std::path::PathBuf>,
    /// The columns before the first one that the header names, by the names that they were given.
    pub unnamed: Vec<String>,
}

impl Opened {
    pub fn new(source: impl Source + 'static, parts: Vec<usize>, columns: Vec<Column>) -> Self {
        let (set_aside, warnings, detected, derived, absent, companion) = Default::default();
        Self {
            source: Box::new(source),
            parts,
            columns,
            set_aside,
            warnings,
            detected,
            bad_rows: 0,
            derived,
            absent,
            companion,
            unnamed: Vec::new(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|&rows| rows as u64).sum()
    }

    pub fn skip(&mut self, bad_rows: &BadRowCount) {
        self.bad_rows += bad_rows.count;
        self.warnings.extend(bad_rows.warning());
    }

    /// A typed column is judged by how its values would be written.
    pub fn survey_of(&self, column: &Column, settings: &ReadSettings, watch: Watch) -> Result<Survey> {
        if let Some(survey) = &column.survey {
            return Ok(survey.clone());
        }
        let mut survey = Survey::new("row", settings);
        let is_number = column.kind() == ColumnType::Number;
        if is_number && settings.is_version_1 {
            survey.expect_points();
        }
        scan::scan(
            self,
            0..self.rows() as usize,
            &[column.read_as(Reading::Text(LevelRule::Verbatim))],
            None,
            &mut |batch| {
                if let [Values::Text { codes, levels }] = batch.columns.as_mut_slice() {
                    if is_number && !settings.is_version_1 {
                        levels.iter_mut().for_each(|level| *level = text::marked(std::mem::take(level)));
                    }
                    for (row, &code) in (batch.first_row + 1..).zip(codes.iter()) {
                        survey.add(levels.get(code as usize).map_or("", String::as_str), row);
                    }
                }
                watch(Step::Checking.at(batch.first_row, self.rows()))
            },
        )?;
        Ok(survey)
    }
}

/// How much of a text file is looked over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// Enough for a preview.
    Start,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    /// How it is read unless another type is asked for.
    pub pick: Pick,
    /// What its cells could be, in a text file.
    pub survey: Option<Survey>,
    /// Whether reading it as its type keeps all that the file says. If not, only text does.
    pub lossless: bool,
    pub warnings: Vec<String>,
}

impl Column {
    pub fn of_survey(name: String, position: usize, survey: Survey) -> Self {
        let verdict = survey.decide();
        Self::of_verdict(name, position, survey, verdict)
    }

    pub fn of_verdict(name: String, position: usize, survey: Survey, (reading, doubts): Verdict) -> Self {
        Self {
            warnings: doubts.iter().map(|doubt| format!("column {} {doubt}", quote(&name))).collect(),
            lossless: reading.kind() == ColumnType::Number && survey.is_lossless_number(),
            name,
            pick: Pick { position, reading },
            survey: Some(survey),
        }
    }

    pub fn kind(&self) -> ColumnType {
        self.pick.reading.kind()
    }

    pub fn field(&self) -> Field {
        Field { name: self.name.clone(), kind: self.kind() }
    }

    pub fn read_as(&self, reading: Reading) -> Pick {
        Pick { position: self.pick.position, reading }
    }
}

/// A column of the file, and how to read it.
#[derive(Debug, Clone)]
pub struct Pick {
    pub position: usize,
    pub reading: Reading,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reading {
    Integer(DecimalMark),
    /// A column that the file stores in 32 bits.
    Single,
    Double(DecimalMark),
    Time(DayOrder),
    Boolean,
    Text(LevelRule),
    /// Text as a hash of it, which tells cells apart far sooner than their levels would.
    Hash,
}

impl Reading {
    pub fn kind(&self) -> ColumnType {
        match self {
            Self::Integer(_) | Self::Single | Self::Double(_) | Self::Hash => ColumnType::Number,
            Self::Time(_) => ColumnType::Time,
            Self::Boolean => ColumnType::Boolean,
            Self::Text(_) => ColumnType::Category,
        }
    }

    /// What a row takes in a batch, with a guess at text's share of its levels.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Single => 4,
            Self::Text(_) => 16,
            _ => 8,
        }
    }
}

pub fn too_wide(file: &str, columns: usize) -> Error {
    Error::input(format!(
        "{file} has {} columns, and the limit is {}. Save it with fewer",
        units::count(columns as u64),
        units::count(MAX_COLUMNS as u64),
    ))
}
