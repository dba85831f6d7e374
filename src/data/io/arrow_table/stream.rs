//! The [Arrow C stream interface](https://arrow.apache.org/docs/format/CStreamInterface.html). This is the only file in
//! `data/` with `unsafe` code.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;

use polars::prelude::{ArrowField, PolarsResult};
use polars_arrow::array::Array;
use polars_arrow::ffi::{ArrowArrayStream, ArrowArrayStreamReader, export_iterator};

/// An owned `struct ArrowArrayStream` of the [Arrow C stream interface], through which pyarrow, pandas, polars, DuckDB
/// and arrow-rs exchange tables.
///
/// It has the layout of the C struct, so a consumer can be given a pointer to it. Dropping it releases the stream,
/// unless a consumer has taken it.
///
/// [Arrow C stream interface]: https://arrow.apache.org/docs/format/CStreamInterface.html
#[repr(transparent)]
pub struct ArrowStream(ArrowArrayStream);

/// The arrays of a stream. In a table's stream, each is a struct array that holds one record batch.
pub(super) type Arrays = Box<dyn Iterator<Item = PolarsResult<Box<dyn Array>>>>;

impl ArrowStream {
    /// Takes the stream that `pointer` points to, and marks the original as released.
    ///
    /// # Safety
    ///
    /// `pointer` must be an aligned, writable pointer to a `struct ArrowArrayStream`. That stream, its schema and its
    /// arrays must follow the Arrow specification.
    pub unsafe fn from_raw(pointer: *mut c_void) -> Self {
        // SAFETY: the caller guarantees the pointer, and the specification allows a stream to be moved in this way.
        Self(unsafe { pointer.cast::<ArrowArrayStream>().replace(ArrowArrayStream::empty()) })
    }

    /// A pointer to the `struct ArrowArrayStream`, from which a consumer can take the stream.
    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        std::ptr::from_mut(&mut self.0).cast()
    }

    /// Wraps `arrays` as a C stream. They must not be slices of larger arrays, since polars would apply the offset of a
    /// sliced string array twice.
    pub(super) fn export(field: ArrowField, arrays: Arrays) -> Self {
        Self(export_iterator(arrays, field))
    }

    /// Returns the field that describes the stream's arrays, and an iterator over them.
    pub(super) fn import(self) -> PolarsResult<(ArrowField, Arrays)> {
        // SAFETY: the stream is either from `export`, or from `from_raw`, whose caller guarantees that it is valid.
        let mut reader = unsafe { ArrowArrayStreamReader::try_new(Box::new(self.0)) }?;
        let field = reader.field().clone();
        // SAFETY: the same guarantee covers the stream's arrays.
        let arrays = std::iter::from_fn(move || unsafe { reader.next() });
        Ok((field, Box::new(arrays)))
    }
}

impl fmt::Debug for ArrowStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ArrowStream").finish_non_exhaustive()
    }
}
