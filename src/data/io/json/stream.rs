//! Reads JSON records with serde_json's stream reader, from text that arrives one chunk at a time. The records may
//! follow one another, or be the elements of an array.

use super::numbers::NumberQuoter;
use super::record::JsonRecord;
use crate::support::text::quote;
use crate::support::units;

pub const CUT_SHORT_MESSAGE: &str = "this record is cut short";
/// The maximum size of one record. A file that wraps its whole table in one object is a single record, and parsing it
/// takes many times its size in memory.
const MAX_RECORD_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct RecordStream {
    /// Puts numbers in quotes, so that serde_json neither rounds nor refuses them.
    quoter: NumberQuoter,
    /// The text from the start of the first incomplete record.
    unread: Vec<u8>,
    /// The incomplete record is parsed again only once `unread` has this length. The length doubles after each attempt,
    /// so that a long record takes linear time.
    retry_length: usize,
    has_seen_record: bool,
    /// Whether the records are the elements of a top-level array.
    pub has_top_level_array: bool,
    /// Whether that array is still open.
    is_array_open: bool,
}

impl RecordStream {
    /// Takes the next chunk of text, and appends the records that it completes to `records`. An error says why the next
    /// record cannot be read.
    pub fn feed(&mut self, text: &[u8], is_last: bool, records: &mut Vec<JsonRecord>) -> Result<(), String> {
        self.quoter.feed(text, &mut self.unread);
        if is_last {
            self.quoter.end_token(&mut self.unread);
        } else if self.unread.len() < self.retry_length {
            return Ok(());
        }
        let mut start = self.find_next_record(0)?;
        loop {
            let mut parser = serde_json::Deserializer::from_slice(&self.unread[start..]).into_iter();
            match parser.next() {
                Some(Ok(record)) => records.push(record),
                Some(Err(error)) if !error.is_eof() => return Err(error_message(&error)),
                _ => break,
            }
            let end = start + parser.byte_offset();
            start = self.find_next_record(end)?;
        }
        self.unread.drain(..start);
        self.retry_length = (2 * self.unread.len()).min(MAX_RECORD_BYTES);
        if self.unread.len() > MAX_RECORD_BYTES {
            let limit = units::bytes(MAX_RECORD_BYTES as u64);
            return Err(format!("this record is longer than the limit of {limit}. Save the table as JSON Lines"));
        }
        if is_last && (self.is_array_open || !self.unread.is_empty()) {
            return Err(CUT_SHORT_MESSAGE.to_owned());
        }
        Ok(())
    }

    /// Skips the punctuation between records, and returns the position of the next record or of the text's end.
    fn find_next_record(&mut self, from: usize) -> Result<usize, String> {
        for (position, &byte) in self.unread.iter().enumerate().skip(from) {
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' | b',' => {}
                // This opens the top-level array. Several arrays may follow one another, but none may follow a record
                // that was outside an array.
                b'[' if !self.is_array_open && (self.has_top_level_array || !self.has_seen_record) => {
                    self.has_top_level_array = true;
                    self.is_array_open = true;
                }
                b']' if self.is_array_open => self.is_array_open = false,
                // A record must be inside the top-level array, if there is one.
                b'{' | b'[' if self.is_array_open == self.has_top_level_array => {
                    self.has_seen_record = true;
                    return Ok(position);
                }
                _ => {
                    let character = quote(&String::from_utf8_lossy(&[byte]));
                    return Err(format!(
                        "{character} starts no record. Each is an object such as {{\"name\": 1}}, \
                         with no comments around it"
                    ));
                }
            }
        }
        Ok(self.unread.len())
    }
}

/// Formats the error without its line and column. They would not match the file, since quotes have been added around
/// its numbers.
fn error_message(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let why = message.rsplit_once(" at line ").map_or(message.as_str(), |(why, _)| why);
    // serde_json's "data" errors are those that `JsonRecord` raises for valid JSON, such as one nested too deeply.
    if error.is_data() { why.to_owned() } else { format!("this is not valid JSON: {why}") }
}
