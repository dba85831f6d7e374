//! `data.missing` in a typed file, so that `-999` is missing in Parquet as it is in text.

use std::borrow::Cow;
use std::ops::Range;

use crate::config::ReadSettings;
use crate::data::Values;
use crate::data::source::{Opened, Pick, Source};
use crate::data::text::Missing;
use crate::support::error::Result;

struct WithMissing {
    file: Box<dyn Source>,
    missing: Missing,
}

pub fn blank_listed_values(opened: Opened, settings: &ReadSettings) -> Opened {
    if settings.missing.is_empty() || settings.is_version_1 {
        return opened;
    }
    let source = WithMissing { file: opened.source, missing: Missing::new(&settings.missing) };
    Opened { source: Box::new(source), ..opened }
}

impl Source for WithMissing {
    fn has_pages(&self) -> bool {
        self.file.has_pages()
    }

    fn read(&self, part: usize, rows: Range<usize>, picks: &[Pick]) -> Result<Vec<Cow<'_, Values>>> {
        let mut columns = self.file.read(part, rows, picks)?;
        for (values, pick) in columns.iter_mut().zip(picks) {
            self.missing.blank_typed(values.to_mut(), &pick.reading);
        }
        Ok(columns)
    }
}
