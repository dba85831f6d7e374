//! Finds the boundaries of CSV records and fields. polars silently accepts ragged rows and stray quotes, so the
//! structure is checked here first.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memchr3};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuoteFault {
    Unclosed,
    TextAfterClosingQuote,
}

/// An iterator over CSV records. The text must start at the start of a record.
pub struct Records<'a> {
    text: &'a [u8],
    separator: u8,
    /// The offset at which the next record starts.
    pub byte_offset: usize,
    /// The number of lines before the next record.
    pub lines_before: u64,
}

pub struct CsvRecord<'a> {
    /// The record without its line ending.
    pub text: &'a [u8],
    /// The number of lines before the record.
    pub lines_before: u64,
    /// The number of fields, or `None` if the record is not *strict*. In a strict record, every quote is at the edge of
    /// a field or is doubled, as polars requires.
    pub strict_field_count: Option<usize>,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], separator: u8) -> Self {
        Self { text, separator, byte_offset: 0, lines_before: 0 }
    }

    /// Moves past one line, ignoring any quotes, and returns it.
    pub fn next_line(&mut self) -> &'a [u8] {
        let rest = &self.text[self.byte_offset..];
        self.take_line(memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()))
    }

    /// Returns the next `length` bytes, and moves past them and the line ending that follows.
    fn take_line(&mut self, length: usize) -> &'a [u8] {
        let (record, rest) = self.text[self.byte_offset..].split_at(length);
        self.byte_offset += length + if rest.starts_with(b"\r\n") { 2 } else { rest.len().min(1) };
        self.lines_before += 1;
        record
    }
}

impl<'a> Iterator for Records<'a> {
    /// After an error, the position stays at the start of the faulty record.
    type Item = Result<CsvRecord<'a>, QuoteFault>;

    fn next(&mut self) -> Option<Self::Item> {
        let (rest, lines_before) = (&self.text[self.byte_offset..], self.lines_before);
        if rest.is_empty() {
            return None;
        }
        let strict_record = scan_strict_record(rest, self.separator);
        let end = match strict_record {
            Some(record) => record.end,
            None => match find_record_end(rest, self.separator) {
                Ok(end) => end,
                Err(fault) => return Some(Err(fault)),
            },
        };
        // `take_line` counts the record's own line ending. Count the line breaks inside quotes, if there may be any.
        if strict_record.is_none_or(|record| record.has_quoted_line_break) {
            self.lines_before += count_line_endings(&rest[..end]);
        }
        Some(Ok(CsvRecord {
            text: self.take_line(end),
            lines_before,
            strict_field_count: strict_record.map(|record| record.field_count),
        }))
    }
}

/// A record whose quotes are all at the edges of fields or doubled.
#[derive(Clone, Copy)]
struct StrictRecord {
    /// The offset of the line ending, or of the end of the text.
    end: usize,
    field_count: usize,
    has_quoted_line_break: bool,
}

/// The fast path: finds the first record by jumping from quote to quote. `None` unless each quote is at the edge of a
/// field or doubled.
fn scan_strict_record(text: &[u8], separator: u8) -> Option<StrictRecord> {
    let find_quote_or_line_end = |from: usize| memchr3(b'\n', b'\r', b'"', &text[from..]).map(|length| from + length);
    // During the scan, `record.end` is the offset that has been reached.
    let mut record = StrictRecord { end: 0, field_count: 1, has_quoted_line_break: false };
    loop {
        let quote_or_line_end = find_quote_or_line_end(record.end).unwrap_or(text.len());
        record.field_count += memchr_iter(separator, &text[record.end..quote_or_line_end]).count();
        record.end = quote_or_line_end;
        if text.get(quote_or_line_end) != Some(&b'"') {
            return Some(record);
        } else if quote_or_line_end > 0 && text[quote_or_line_end - 1] != separator {
            // The quote is not at the start of a field.
            return None;
        }
        // Skip a quoted field. Each iteration moves past a closing quote, and a doubled quote starts another.
        while text.get(record.end) == Some(&b'"') {
            record.end = find_quote_or_line_end(record.end + 1)?;
            if text[record.end] != b'"' {
                record.has_quoted_line_break = true;
                record.end += memchr(b'"', &text[record.end..])?;
            }
            record.end += 1;
        }
        if text.get(record.end).is_some_and(|byte| ![separator, b'\n', b'\r'].contains(byte)) {
            return None;
        }
    }
}

/// The slow path: finds the end of the first record field by field.
fn find_record_end(text: &[u8], separator: u8) -> Result<usize, QuoteFault> {
    let mut start = 0;
    loop {
        let (_, field_end) = field_at(text, start, separator)?;
        if text.get(field_end) != Some(&separator) {
            return Ok(field_end);
        }
        start = field_end + 1;
    }
}

impl<'a> CsvRecord<'a> {
    /// Each field, including any quotes. Leading spaces are left out, as are spaces after a closing quote.
    pub fn fields(&self, separator: u8) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (text, mut next_start) = (self.text, Some(0));
        std::iter::from_fn(move || {
            let (field, field_end) = field_at(text, next_start?, separator).ok()?;
            next_start = (field_end < text.len()).then_some(field_end + 1);
            Some(&text[field])
        })
    }
}

/// Returns the range of the field that starts at `start`, and the offset of the separator or line ending after it. A
/// quote is special only at the start of a field, so the quote in `5" disk` is ordinary text.
fn field_at(text: &[u8], start: usize, separator: u8) -> Result<(Range<usize>, usize), QuoteFault> {
    let skip_spaces = |from: usize| from + text[from..].iter().take_while(|&&byte| byte == b' ').count();
    let is_end = |&byte: &u8| byte == separator || byte == b'\n' || byte == b'\r';
    let field_start = skip_spaces(start);
    if text.get(field_start) != Some(&b'"') {
        let end = text[field_start..].iter().position(is_end).map_or(text.len(), |length| field_start + length);
        return Ok((field_start..end, end));
    }
    let mut end = field_start;
    // A doubled quote is treated as one quoted span closing and the next one opening.
    while text.get(end) == Some(&b'"') {
        // The 2 steps over the opening and closing quotes.
        end += memchr(b'"', &text[end + 1..]).ok_or(QuoteFault::Unclosed)? + 2;
    }
    let field_end = skip_spaces(end);
    if text.get(field_end).is_none_or(is_end) {
        Ok((field_start..end, field_end))
    } else {
        Err(QuoteFault::TextAfterClosingQuote)
    }
}

/// A field's text, without quotes or padding.
pub fn unquote(field: &[u8]) -> String {
    let text = String::from_utf8_lossy(field);
    match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(inner) => crate::data::schema::text::trim(inner).replace("\"\"", "\""),
        None => crate::data::schema::text::trim(&text).to_owned(),
    }
}

/// Counts LF, CR and CRLF line endings.
pub fn count_line_endings(text: &[u8]) -> u64 {
    let lone_carriage_returns = memchr_iter(b'\r', text).filter(|&offset| text.get(offset + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_carriage_returns.count()) as u64
}
