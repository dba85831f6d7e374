//! Writes and verifies the checksum of a tree model's JSON file. The file's last field, `checksum`, is the BLAKE3 hash
//! of every byte before that field.
//!
//! The checksum covers the entire file, unlike `model_hash`, which leaves out names and anything else that does not
//! affect the model's raw predictions.

use std::io::{self, Write};

/// Writes a JSON object piece by piece, and closes it with its checksum.
pub struct ChecksumWriter<'a> {
    out: &'a mut dyn Write,
    hasher: blake3::Hasher,
}

impl<'a> ChecksumWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, hasher: blake3::Hasher::new() }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.out.write_all(bytes)
    }

    /// Writes the checksum and the closing brace, and returns the checksum. A comma is written first, so at least one
    /// field must have been written already.
    pub fn finish(self) -> io::Result<String> {
        let checksum = self.hasher.finalize().to_hex().to_string();
        self.out.write_all(last_field(&checksum).as_bytes())?;
        Ok(checksum)
    }
}

/// Whether `json` is byte for byte what a [`ChecksumWriter`] wrote when it returned `checksum`.
pub fn matches(json: &[u8], checksum: &str) -> bool {
    let hashed_bytes = json.trim_ascii_end().strip_suffix(last_field(checksum).as_bytes());
    hashed_bytes.is_some_and(|hashed_bytes| blake3::hash(hashed_bytes).to_hex().as_str() == checksum)
}

/// The end of the file: a comma, the checksum field and the object's closing brace.
fn last_field(checksum: &str) -> String {
    format!(",\"checksum\":\"{checksum}\"}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_written_and_hashed_in_order() {
        let fields = Vec::from_iter((0..10).map(|number| format!(",\"{number}\":0")));
        let mut json = Vec::new();
        let mut writer = ChecksumWriter::new(&mut json);
        writer.write(b"{\"first\":0").unwrap();
        fields.iter().try_for_each(|field| writer.write(field.as_bytes())).unwrap();
        let checksum = writer.finish().unwrap();
        assert_eq!(json, format!("{{\"first\":0{}{}", fields.concat(), last_field(&checksum)).into_bytes());
        assert!(matches(&json, &checksum));
    }

    #[test]
    fn a_failure_to_write_a_piece_is_returned() {
        let mut full_disk: &mut [u8] = &mut [0; 10];
        let result = ChecksumWriter::new(&mut full_disk).write(&[0; 11]);
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::WriteZero);
    }
}
