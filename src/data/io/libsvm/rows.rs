//! A parsed LibSVM file, read either as dense columns or as nonzero entries.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::parser::SparseRows;
use crate::data::io::source::{ColumnReadSpec, Source};
use crate::data::schema::convert::convert_column_type;
use crate::data::{ColumnType, Nonzeros, Values};
use crate::support::error::Result;

/// The `ColumnReadSpec::position` of the label column, the query column and the column of feature 0.
pub const LABEL_POSITION: usize = 0;
pub const QUERY_POSITION: usize = 1;
pub const FIRST_FEATURE_POSITION: usize = 2;

/// The file's rows, in one `SparseRows` for each chunk (a block of lines that was parsed on its own).
pub struct SparseFile(pub Vec<SparseRows>);

impl Source for SparseFile {
    fn read(&self, chunk: usize, rows: Range<usize>, requests: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let chunk_rows = &self.0[chunk];
        let feature_requests = requests.iter().filter(|request| request.position >= FIRST_FEATURE_POSITION);
        let mut dense_features: FxHashMap<_, _> =
            feature_requests.map(|request| (request.position, vec![0.0; rows.len()])).collect();
        if !dense_features.is_empty() {
            for (output_row, row) in rows.clone().enumerate() {
                for (feature, value) in chunk_rows.row_entries(row) {
                    if let Some(column) = dense_features.get_mut(&(FIRST_FEATURE_POSITION + feature as usize)) {
                        column[output_row] = value;
                    }
                }
            }
        }
        let id_or_missing = |query_id: &Option<i64>| query_id.unwrap_or(Values::MISSING_INTEGER);
        let read = |request: &ColumnReadSpec| {
            let values = match request.position {
                LABEL_POSITION => Values::F64(chunk_rows.labels[rows.clone()].to_vec()),
                QUERY_POSITION => Values::I64(chunk_rows.query_ids[rows.clone()].iter().map(id_or_missing).collect()),
                position => Values::F64(dense_features[&position].clone()),
            };
            Cow::Owned(convert_column_type(values, /* kind */ ColumnType::Number, &request.parse_as))
        };
        Ok(requests.iter().map(read).collect())
    }

    fn is_sparse(&self) -> bool {
        true
    }

    fn read_nonzeros(&self, chunk: usize, requests: &[ColumnReadSpec]) -> Nonzeros {
        let chunk_rows = &self.0[chunk];
        // A feature's nonzeros are returned only if it is requested as a number. If it is requested twice, only the
        // first request gets them.
        let mut request_index_by_feature = FxHashMap::with_capacity_and_hasher(requests.len(), Default::default());
        let mut is_sparse_column = vec![false; requests.len()];
        for (request_index, request) in requests.iter().enumerate() {
            if let Some(feature) = request.position.checked_sub(FIRST_FEATURE_POSITION)
                && request.parse_as.kind() == ColumnType::Number
            {
                let first_request_index = *request_index_by_feature.entry(feature as u32).or_insert(request_index);
                is_sparse_column[first_request_index] = true;
            }
        }
        let request_index_by_feature = &request_index_by_feature;
        let entries_of_row = move |row| {
            chunk_rows
                .row_entries(row)
                .filter_map(move |(feature, value)| Some((row as u32, *request_index_by_feature.get(&feature)?, value)))
        };
        Nonzeros::from_entries(is_sparse_column, || (0..chunk_rows.labels.len()).flat_map(entries_of_row))
    }
}
