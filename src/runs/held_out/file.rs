//! Writes and reads the file of held-out predictions: a JSON header line, then the binary columns that the header
//! lists, and a BLAKE3 checksum.

use std::io::{self, Write};
use std::path::Path;

use bytemuck::Pod;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::HeldOut;
use crate::data::{RowLabels, TargetSpec};
use crate::runs::{FormatVersionField, check_format_version};
use crate::support::error::{Error, Result};
use crate::support::files;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct HeldOutHeader {
    /// The version of the file format.
    format: u32,
    target: TargetSpec,
    /// The margins are stored as `f32` differences from this mean, so that a large mean does not use up the precision.
    #[serde(rename = "centre")]
    mean_margin: f64,
    columns: Vec<ColumnHeader>,
}

#[derive(Serialize, Deserialize)]
struct ColumnHeader {
    name: String,
    #[serde(rename = "type")]
    storage_type: StorageType,
    /// The number of values.
    length: usize,
}

/// Each column is stored little-endian, in the first of these types that holds all its values exactly.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StorageType {
    U8,
    U32,
    F32,
    F64,
}

impl StorageType {
    /// Returns the type that was chosen for `values`, and their bytes.
    fn encode(values: impl Iterator<Item = f64> + Clone) -> (Self, Vec<u8>) {
        fn encode_if_exact<T: Pod + Into<f64>>(
            values: impl Iterator<Item = f64>,
            narrow: fn(f64) -> T,
        ) -> Option<Vec<u8>> {
            let narrow_exactly = |value: f64| Some(narrow(value)).filter(|narrowed| (*narrowed).into() == value);
            let values: Vec<T> = values.map(narrow_exactly).collect::<Option<_>>()?;
            Some(bytemuck::cast_slice(&values).to_vec())
        }
        if let Some(bytes) = encode_if_exact(values.clone(), |value| value as u8) {
            (Self::U8, bytes)
        } else if let Some(bytes) = encode_if_exact(values.clone(), |value| value as u32) {
            (Self::U32, bytes)
        } else if let Some(bytes) = encode_if_exact(values.clone(), |value| value as f32) {
            (Self::F32, bytes)
        } else {
            (Self::F64, values.flat_map(f64::to_le_bytes).collect())
        }
    }

    /// Takes `length` values from the start of `bytes`.
    fn decode(self, bytes: &mut &[u8], length: usize) -> Option<Vec<f64>> {
        fn decode_as<T: Pod + Into<f64>>(bytes: &mut &[u8], length: usize) -> Option<Vec<f64>> {
            let column_bytes = bytes.split_off(..length.checked_mul(size_of::<T>())?)?;
            Some(
                column_bytes
                    .chunks(size_of::<T>())
                    .map(|value| bytemuck::pod_read_unaligned::<T>(value).into())
                    .collect(),
            )
        }
        match self {
            Self::U8 => decode_as::<u8>(bytes, length),
            Self::U32 => decode_as::<u32>(bytes, length),
            Self::F32 => decode_as::<f32>(bytes, length),
            Self::F64 => decode_as::<f64>(bytes, length),
        }
    }
}

pub(super) fn write(path: &Path, held_out: &HeldOut) -> Result<()> {
    let HeldOut { target, row_numbers, folds, margins, labels } = held_out;
    let mean_margin = margins.iter().sum::<f64>() / margins.len().max(1) as f64;
    let (mut columns, mut column_contents) = (Vec::new(), Vec::new());
    let mut add_column = |name: &str, length: usize, (storage_type, bytes): (StorageType, Vec<u8>)| {
        columns.push(ColumnHeader { name: name.to_owned(), storage_type, length });
        column_contents.push(bytes);
    };
    let row_count = row_numbers.len();
    add_column("row", row_count, StorageType::encode(row_numbers.iter().map(|&number| number as f64)));
    add_column("fold", row_count, StorageType::encode(folds.iter().map(|&fold| fold.into())));
    add_column(
        "margin",
        margins.len(),
        StorageType::encode(margins.iter().map(|margin| f64::from((margin - mean_margin) as f32))),
    );
    add_column("actual", row_count, StorageType::encode(labels.targets.iter().copied()));
    for (name, values) in [("weight", &labels.weights), ("exposure", &labels.exposures), ("offset", &labels.offsets)] {
        if let Some(values) = values {
            add_column(name, values.len(), StorageType::encode(values.iter().copied()));
        }
    }
    if let Some(groups) = &labels.queries {
        add_column("group", row_count, StorageType::encode(groups.iter().map(|&group| group.into())));
    }
    let header = HeldOutHeader { format: FORMAT_VERSION, target: target.clone(), mean_margin, columns };
    files::write_private_with(path, &mut |out: &mut dyn Write| -> io::Result<()> {
        let (header_line, mut hasher) = (serde_json::to_vec(&header)?, blake3::Hasher::new());
        for bytes in [&header_line[..], b"\n"].into_iter().chain(column_contents.iter().map(Vec::as_slice)) {
            hasher.update(bytes);
            out.write_all(bytes)?;
        }
        out.write_all(hasher.finalize().as_bytes())
    })
}

pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<HeldOut> {
    let header_line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if let Ok(FormatVersionField { format }) = serde_json::from_slice(header_line) {
        check_format_version(path, format, FORMAT_VERSION)?;
    }
    decode_if_intact(bytes, header_line).ok_or_else(|| {
        Error::input(format!("{} is damaged. `hothouse replay` makes the run's predictions again", path.display()))
    })
}

fn decode_if_intact(bytes: &[u8], header_line: &[u8]) -> Option<HeldOut> {
    let (body, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    if blake3::hash(body) != *checksum {
        return None;
    }
    let header: HeldOutHeader = serde_json::from_slice(header_line).ok()?;
    let (mut remaining_bytes, mut columns) = (body.get(header_line.len() + 1..)?, IndexMap::new());
    for column in &header.columns {
        columns.insert(column.name.as_str(), column.storage_type.decode(&mut remaining_bytes, column.length)?);
    }
    let mut take_column = |name: &str| columns.swap_remove(name);
    let held_out = HeldOut {
        target: header.target.clone(),
        row_numbers: take_column("row")?.into_iter().map(|number| number as u64).collect(),
        folds: take_column("fold")?.into_iter().map(|fold| fold as u8).collect(),
        margins: take_column("margin")?.into_iter().map(|margin| margin + header.mean_margin).collect(),
        labels: RowLabels {
            targets: take_column("actual")?,
            weights: take_column("weight"),
            exposures: take_column("exposure"),
            offsets: take_column("offset"),
            queries: take_column("group").map(|groups| groups.into_iter().map(|group| group as u32).collect()),
        },
    };
    let has_complete_columns = header.columns.iter().all(|column| {
        let values_per_row =
            if column.name == "margin" || column.name == "offset" { held_out.margins_per_row() } else { 1 };
        column.length == held_out.row_count() * values_per_row
    });
    has_complete_columns.then_some(held_out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_round_trips_and_detects_a_changed_byte() {
        let labels = RowLabels {
            targets: vec![0.1, -2.0],
            weights: Some(vec![0.5, 3.0]),
            exposures: None,
            offsets: Some(vec![-0.3, 2.0]),
            queries: Some(vec![7, 4_000_000_001]),
        };
        let margins = vec![1e12 + 0.25, 1e12 - 0.75];
        let held_out =
            HeldOut { row_numbers: vec![3, 1 << 33], folds: vec![2, 0], margins, labels, ..HeldOut::default() };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("held-out.bin");
        write(&path, &held_out).unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        assert_eq!(format!("{:?}", decode(&bytes, &path).unwrap()), format!("{held_out:?}"));

        let last_value_position = bytes.len() - blake3::OUT_LEN - 1;
        bytes[last_value_position] ^= 1;
        assert!(decode(&bytes, &path).unwrap_err().to_string().contains("is damaged"));
    }
}
