//! Reads a sparse matrix from one column of an Arrow table, as LibSVM's features `f0`, `f1` and so on.
//!
//! The column is named `sparse_features`, and its type is `large_list<struct<index: uint32, value: double>>`.

use std::borrow::Cow;
use std::ops::Range;

use polars::prelude::ArrowField;
use polars_arrow::array::{Array, Float64Array, ListArray, StructArray, UInt32Array};
use polars_arrow::datatypes::ArrowDataType;

use super::parser::SparseRows;
use super::rows::{LABEL_POSITION, SparseFile};
use super::{feature_columns, zero_feature_column};
use crate::data::io::source::{ColumnReadSpec, OpenedFile, Source};
use crate::data::{Nonzeros, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

const COLUMN_NAME: &str = "sparse_features";
/// The offset added to the positions of the table's ordinary columns, so that they follow every sparse feature.
const FIRST_DENSE_POSITION: usize = 1 << 33;

pub fn is_sparse_type(dtype: &ArrowDataType) -> bool {
    let ArrowDataType::LargeList(entry) = dtype else { return false };
    let ArrowDataType::Struct(fields) = &entry.dtype else { return false };
    let names_and_types = fields.iter().map(|field| (field.name.as_str(), &field.dtype));
    names_and_types.eq([("index", &ArrowDataType::UInt32), ("value", &ArrowDataType::Float64)])
}

pub fn is_sparse_column(field: &ArrowField) -> bool {
    field.name == COLUMN_NAME && is_sparse_type(&field.dtype)
}

/// Adds the sparse features to `table`. `sparse_arrays` has the sparse column's array for each of the table's chunks.
pub fn add_sparse_features(
    mut table: OpenedFile,
    table_name: &str,
    sparse_arrays: &[Box<dyn Array>],
) -> Result<OpenedFile> {
    let chunks: Option<Vec<_>> = sparse_arrays.iter().map(|array| to_sparse_rows(array.as_ref())).collect();
    let chunks = chunks.ok_or_else(|| {
        Error::input(format!(
            "column {COLUMN_NAME} of {table_name} has a null, or a row whose indices do not ascend. Sort each row"
        ))
    })?;
    // `zero_feature_column` accepts exactly the names that features have, such as `f7`.
    let is_feature_name = |name: &str| zero_feature_column(name).is_some();
    if let Some(column) = table.columns.iter().find(|column| is_feature_name(&column.name)) {
        let column = quote(&column.name);
        return Err(Error::input(format!(
            "{table_name} has a column {column}, which names a sparse feature. Rename it"
        )));
    }
    table.unusable_columns.retain(|(column, _)| column != COLUMN_NAME);
    for column in &mut table.columns {
        column.read_spec.position += FIRST_DENSE_POSITION;
    }
    table.columns.extend(feature_columns(&chunks, table_name, /* may_skip_unused */ true)?);
    let source = MixedSource { dense: table.source, sparse: SparseFile(chunks) };
    Ok(OpenedFile { source: Box::new(source), make_absent_column: Some(zero_feature_column), ..table })
}

/// Returns `None` if the column has a null, or a row whose indices do not ascend.
fn to_sparse_rows(column: &dyn Array) -> Option<SparseRows> {
    let lists = column.as_any().downcast_ref::<ListArray<i64>>()?;
    let entries = lists.values().as_any().downcast_ref::<StructArray>()?;
    let indices = entries.values().first()?.as_any().downcast_ref::<UInt32Array>()?;
    let values = entries.values().get(1)?.as_any().downcast_ref::<Float64Array>()?;
    if lists.null_count() + entries.null_count() + indices.null_count() + values.null_count() > 0 {
        return None;
    }
    // The labels are placeholders that only give the number of rows.
    let mut rows = SparseRows { labels: vec![0.0; lists.len()], ..SparseRows::default() };
    for row in 0..lists.len() {
        let (start, end) = lists.offsets().start_end(row);
        let row_indices = indices.values().get(start..end)?;
        if !row_indices.is_sorted_by(|earlier, later| earlier < later) {
            return None;
        }
        rows.indices.extend_from_slice(row_indices);
        rows.values.extend_from_slice(values.values().get(start..end)?);
        rows.row_ends.push(rows.indices.len());
    }
    Some(rows)
}

/// A table's ordinary columns together with its sparse features.
struct MixedSource {
    dense: Box<dyn Source>,
    sparse: SparseFile,
}

impl Source for MixedSource {
    fn read(&self, chunk: usize, rows: Range<usize>, read_specs: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let is_dense = |read_spec: &ColumnReadSpec| read_spec.position >= FIRST_DENSE_POSITION;
        let (mut dense_specs, sparse_specs): (Vec<_>, Vec<_>) = read_specs.iter().cloned().partition(is_dense);
        for read_spec in &mut dense_specs {
            read_spec.position -= FIRST_DENSE_POSITION;
        }
        let mut dense = self.dense.read(chunk, rows.clone(), &dense_specs)?.into_iter();
        let mut sparse = self.sparse.read(chunk, rows, &sparse_specs)?.into_iter();
        Ok(read_specs
            .iter()
            .filter_map(|read_spec| if is_dense(read_spec) { dense.next() } else { sparse.next() })
            .collect())
    }

    fn is_sparse(&self) -> bool {
        true
    }

    fn read_nonzeros(&self, chunk: usize, read_specs: &[ColumnReadSpec]) -> Nonzeros {
        // The result must leave out the ordinary columns. `SparseFile` always leaves out LibSVM's label column, so each
        // ordinary column is requested under the label's position.
        let to_sparse_read_spec = |read_spec: &ColumnReadSpec| ColumnReadSpec {
            position: if read_spec.position >= FIRST_DENSE_POSITION { LABEL_POSITION } else { read_spec.position },
            ..read_spec.clone()
        };
        self.sparse.read_nonzeros(chunk, &Vec::from_iter(read_specs.iter().map(to_sparse_read_spec)))
    }
}
