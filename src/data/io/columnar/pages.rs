//! Finds the pages of a Parquet column chunk that hold a row range, so that a large row group can be read in slices.

use std::io::Cursor;
use std::ops::Range;

use polars_parquet_format::thrift::protocol::TCompactInputProtocol;
use polars_parquet_format::{Encoding, PageHeader};

use crate::data::io::content::Content;
use crate::data::io::panics::catch_panics;
use crate::support::error::Result;

/// The read sizes to try in turn for a page header. A header is large only if it holds the minimum and maximum of long
/// strings.
const HEADER_READ_SIZES: [u64; 2] = [256, 64 << 10];

/// A range of consecutive pages.
pub struct Pages {
    /// The dictionary page's byte range. Empty unless one of the pages refers to it.
    dictionary_bytes: Range<u64>,
    /// The data pages' byte range.
    data_bytes: Range<u64>,
    /// The rows that the pages hold, counted from the row group's start.
    pub rows: Range<usize>,
}

impl Pages {
    /// All the pages of a column chunk that occupies `chunk_bytes` of the file.
    pub fn all(chunk_bytes: Range<u64>, row_count: usize) -> Self {
        Self { dictionary_bytes: 0..0, data_bytes: chunk_bytes, rows: 0..row_count }
    }

    /// Finds the pages that hold `wanted_rows` by walking the page headers of a column that is not nested. `None` if
    /// the headers are invalid; decoding the whole chunk then reports the error.
    pub fn covering(content: &Content, chunk_bytes: Range<u64>, wanted_rows: &Range<usize>) -> Option<Self> {
        let (mut dictionary_bytes, mut uses_dictionary) = (0..0, false);
        // The bytes and the rows of the data pages that have been selected so far. The next page starts where they end.
        let (mut data_bytes, mut rows) = (chunk_bytes.start..chunk_bytes.start, 0..0);
        while rows.end < wanted_rows.end {
            let (header, page_end) = header_at(content, data_bytes.end).filter(|(_, end)| *end <= chunk_bytes.end)?;
            // Parquet has two versions of the data page header.
            let from_v1_header = header.data_page_header.map(|page| (page.num_values, page.encoding));
            let from_v2_header = header.data_page_header_v2.map(|page| (page.num_rows, page.encoding));
            let Some((row_count, encoding)) = from_v1_header.or(from_v2_header) else {
                // This is not a data page. The only other page allowed is a dictionary page at the chunk's start.
                if header.dictionary_page_header.is_none() || data_bytes.end != chunk_bytes.start {
                    return None;
                }
                (dictionary_bytes, data_bytes) = (chunk_bytes.start..page_end, page_end..page_end);
                continue;
            };
            (data_bytes.end, rows.end) = (page_end, rows.end + usize::try_from(row_count).ok()?);
            let is_before_wanted_rows = rows.end <= wanted_rows.start;
            if is_before_wanted_rows {
                data_bytes.start = data_bytes.end;
                rows.start = rows.end;
            } else {
                uses_dictionary |= [Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY].contains(&encoding);
            }
        }
        Some(Self { dictionary_bytes: if uses_dictionary { dictionary_bytes } else { 0..0 }, data_bytes, rows })
    }

    /// Reads the pages, with their dictionary, as a self-contained column chunk.
    pub fn read(&self, content: &Content) -> Result<Vec<u8>> {
        let data = content.read(self.data_bytes.clone())?;
        Ok(if self.dictionary_bytes.is_empty() {
            data
        } else {
            [content.read(self.dictionary_bytes.clone())?, data].concat()
        })
    }
}

/// The page header at `start`, and the offset at which its page ends.
fn header_at(content: &Content, start: u64) -> Option<(PageHeader, u64)> {
    HEADER_READ_SIZES.iter().find_map(|&size| {
        let mut bytes = Cursor::new(content.read(start..start + size).ok()?);
        let header = catch_panics(|| {
            PageHeader::read_from_in_protocol(&mut TCompactInputProtocol::new(&mut bytes, /* max_bytes */ 1 << 20))
        })
        .ok()?;
        let end = start + bytes.position() + u64::try_from(header.compressed_page_size).ok()?;
        Some((header, end))
    })
}
