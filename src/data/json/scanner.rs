//! Splits streamed JSON text into records for serde, buffering one record at a time.
//!
//! Unquoted tokens other than `null` are put in quotes. That accepts the `NaN` and `Infinity` that Python writes, and
//! keeps every digit of a long id. A fraction is marked as a typed number.

use crate::data::text::marked;
use crate::support::text::quote;
use crate::support::units;

pub const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Scanner {
    record: Vec<u8>,
    /// How many brackets are open, and how many of those lie outside the records.
    depth: usize,
    outer: usize,
    in_string: bool,
    is_escaped: bool,
    word: Vec<u8>,
    has_begun: bool,
    most_bytes: usize,
}

impl Scanner {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    /// Whether the records are the elements of an array.
    pub fn is_array(&self) -> bool {
        self.outer > 0
    }

    pub fn is_finished(&self) -> bool {
        self.depth == 0 && self.record.is_empty()
    }

    /// Adds the records that end in this text. The error is why the next one cannot be read.
    pub fn feed(&mut self, text: &[u8], records: &mut Vec<Vec<u8>>) -> Result<(), String> {
        for &byte in text {
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                self.record.push(byte);
            } else if self.depth <= self.outer {
                self.between_records(byte)?;
            } else if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.') {
                self.word.push(byte);
            } else {
                self.end_word()?;
                self.punctuate(byte, records)?;
            }
        }
        if self.record.len() + self.word.len() > self.most_bytes {
            let limit = units::bytes(self.most_bytes as u64);
            return Err(format!("this record is longer than the limit of {limit}. Save the table as JSON Lines"));
        }
        Ok(())
    }

    fn between_records(&mut self, byte: u8) -> Result<(), String> {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' | b',' => return Ok(()),
            b'[' if self.depth == 0 && (self.is_array() || !self.has_begun) => (self.depth, self.outer) = (1, 1),
            b']' if self.depth == 1 => self.depth = 0,
            b'{' | b'[' if self.depth == self.outer => {
                self.depth += 1;
                self.record.push(byte);
            }
            _ => {
                let found = quote(&String::from_utf8_lossy(&[byte]));
                return Err(format!(
                    "{found} starts no record. Each is an object such as {{\"name\": 1}}, with no comments around it"
                ));
            }
        }
        self.has_begun = true;
        Ok(())
    }

    fn punctuate(&mut self, byte: u8, records: &mut Vec<Vec<u8>>) -> Result<(), String> {
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => return Ok(()),
            _ => {}
        }
        self.record.push(byte);
        if self.depth > MAX_DEPTH {
            return Err(format!("this record is nested deeper than the limit of {MAX_DEPTH} levels"));
        } else if self.depth == self.outer {
            records.push(std::mem::take(&mut self.record));
        }
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), String> {
        match str::from_utf8(&self.word).unwrap_or_default() {
            "" => {}
            "null" => self.record.extend(b"null"),
            word @ ("true" | "false") => push_quoted(&mut self.record, word),
            word if word.parse::<f64>().is_ok() => push_quoted(&mut self.record, &marked(word.to_owned())),
            word => return Err(format!("this is not valid JSON: {} has no quotes", quote(word))),
        }
        self.word.clear();
        Ok(())
    }
}

fn push_quoted(record: &mut Vec<u8>, word: &str) {
    record.push(b'"');
    record.extend(word.as_bytes());
    record.push(b'"');
}
