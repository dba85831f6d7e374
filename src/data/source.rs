//! What a file format provides: columns, and rows in parts that decode on their own.

use std::ops::Range;

use super::levels::LevelRule;
use super::text::{DayOrder, DecimalMark, Survey};
use super::{ColumnType, Field, Values};
use crate::error::{Error, Result};
use crate::units;

pub const MAX_COLUMNS: usize = 100_000;

pub trait Source: Send + Sync {
    /// One `Values` per pick, for these rows of one part.
    fn read(&self, part: usize, rows: Range<usize>, picks: &[Pick]) -> Result<Vec<Values>>;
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
}

impl Reading {
    pub fn kind(&self) -> ColumnType {
        match self {
            Self::Integer(_) | Self::Single | Self::Double(_) => ColumnType::Number,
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
