//! Applies `data.missing` to a Parquet or Arrow file, so that a marker such as `-999` is read as missing, as it is in a
//! CSV file.

use std::borrow::Cow;
use std::ops::Range;

use crate::config::ReadSettings;
use crate::data::Values;
use crate::data::io::source::{ColumnReadSpec, OpenedFile, Source};
use crate::data::schema::text::MissingMarkers;
use crate::support::error::Result;

struct MissingMarkerSource {
    file: Box<dyn Source>,
    missing: MissingMarkers,
}

/// Wraps the file's source so that it applies the markers. Version 1 of the config format (Hothouse 0.1.0) did not
/// apply them to such files, so with that version the file is returned unchanged.
pub fn apply_missing_markers(opened: OpenedFile, settings: &ReadSettings) -> OpenedFile {
    if settings.missing.is_empty() || settings.reads_as_format_1 {
        return opened;
    }
    let source = MissingMarkerSource { file: opened.source, missing: MissingMarkers::new(&settings.missing) };
    OpenedFile { source: Box::new(source), ..opened }
}

impl Source for MissingMarkerSource {
    fn can_decode_row_ranges(&self) -> bool {
        self.file.can_decode_row_ranges()
    }

    fn read(&self, chunk: usize, rows: Range<usize>, read_specs: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let mut columns = self.file.read(chunk, rows, read_specs)?;
        for (values, read_spec) in columns.iter_mut().zip(read_specs) {
            self.missing.set_missing_in_typed_column(values.to_mut(), &read_spec.parse_as);
        }
        Ok(columns)
    }
}
