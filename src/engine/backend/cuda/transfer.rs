//! Large transfers between host and device. Uploads are double-buffered: threads fill one pinned buffer while the
//! other is being copied.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::Gpu;
use super::driver::{Buffer, Pinned, Ptr};
use crate::data::Values;
use crate::engine::memory::{Purpose, Size};
use crate::support::error::{Error, Result};
use crate::support::slices::split_by_lengths;
use crate::support::units;

/// The size of each pinned buffer.
const PINNED_BYTES: usize = 8 << 20;
/// The most that one thread copies to or from a pinned buffer at a time.
const PIECE_BYTES: usize = 256 << 10;

/// How a column's raw values are stored. A `Text` value is the index of a category level.
#[derive(Clone, Copy)]
#[repr(u32)]
enum ValueType {
    F32,
    F64,
    I64,
    Text,
}

/// A column of raw values within an upload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct UploadedColumn {
    /// The offset of the values in the upload, in bytes.
    values_offset: u64,
    /// When binning, the offset of the column's lookup table: a numeric column's cut points, or the bin of each
    /// category level. When summarising a categorical column, the index of its first level among the level counts.
    pub lookup_or_tally_offset: u64,
    pub lookup_len: u32,
    /// A `ValueType`.
    value_type: u32,
}

/// Arrays to be uploaded together into one buffer, each aligned to 32 bytes.
#[derive(Default)]
pub struct PackedArrays<'a> {
    slices: Vec<&'a [u8]>,
    total_bytes: usize,
}

impl<'a> PackedArrays<'a> {
    /// Appends an array, and returns its offset within the upload as a [`Ptr::relative`] pointer.
    pub fn add<T: Pod>(&mut self, values: &'a [T]) -> Ptr<T> {
        let (offset, bytes) = (self.total_bytes, bytemuck::cast_slice(values));
        self.total_bytes = (offset + bytes.len()).next_multiple_of(32);
        let padding = &[0; 32][..self.total_bytes - offset - bytes.len()];
        self.slices.extend([bytes, padding]);
        Ptr::relative(offset)
    }

    pub fn add_column(&mut self, values: &'a Values, rows: Range<usize>) -> UploadedColumn {
        let (value_type, values_offset) = match values {
            Values::F32(values) => (ValueType::F32, self.add(&values[rows]).offset_bytes()),
            Values::F64(values) => (ValueType::F64, self.add(&values[rows]).offset_bytes()),
            Values::I64(values) => (ValueType::I64, self.add(&values[rows]).offset_bytes()),
            Values::Text { codes, .. } => (ValueType::Text, self.add(&codes[rows]).offset_bytes()),
        };
        UploadedColumn { values_offset, lookup_or_tally_offset: 0, lookup_len: 0, value_type: value_type as u32 }
    }
}

/// Two pinned staging buffers, and the device buffer that receives [`PackedArrays`].
pub struct Transfers {
    gpu: Gpu,
    pinned: [Pinned; 2],
    device_buffer: Option<Buffer<u8>>,
}

impl Transfers {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let pinned = [Pinned::new(&gpu.stream, PINNED_BYTES)?, Pinned::new(&gpu.stream, PINNED_BYTES)?];
        Ok(Self { gpu: gpu.clone(), pinned, device_buffer: None })
    }

    /// The bytes available for an upload: the free budget plus the current device buffer.
    pub fn available_bytes(&self) -> u64 {
        self.gpu.ledger.free_bytes() + self.device_buffer.as_ref().map_or(0, |device_buffer| device_buffer.len() as u64)
    }

    /// Allocates the device buffer, for uploads of up to this size.
    pub fn reserve(&mut self, size: Size<u8>) -> Result<()> {
        self.device_buffer = Some(self.take_device_buffer(size)?);
        Ok(())
    }

    /// Takes the device buffer, or allocates a new one if it is too small. The old buffer is freed first.
    fn take_device_buffer(&mut self, size: Size<u8>) -> Result<Buffer<u8>> {
        self.device_buffer
            .take()
            .filter(|device_buffer| device_buffer.len() >= size.len)
            .map_or_else(|| self.gpu.allocate_sized(size), Ok)
    }

    pub fn free_device_buffer(&mut self) {
        self.device_buffer = None;
    }

    /// Uploads the arrays, and returns the device address at which they start. They stay valid until the next call.
    pub fn upload_temporary(&mut self, packed: &PackedArrays) -> Result<Ptr<u8>> {
        let device_buffer = self.take_device_buffer(Purpose::Staging.buffer_size(packed.total_bytes))?;
        self.write(&device_buffer, &packed.slices)?;
        Ok(self.device_buffer.insert(device_buffer).at(0))
    }

    /// Uploads the arrays to a buffer of their own.
    pub fn upload_packed(&mut self, packed: &PackedArrays) -> Result<Buffer<u8>> {
        let buffer = self.gpu.zeroed(Purpose::Buffers, packed.total_bytes)?;
        self.write(&buffer, &packed.slices)?;
        Ok(buffer)
    }

    pub fn upload<T: Pod + Send + Sync>(&mut self, purpose: Purpose, values: &[T]) -> Result<Buffer<T>> {
        self.upload_sized(purpose.buffer_size(values.len()), values)
    }

    /// Allocates a buffer of `size`, and uploads `values` to its start.
    pub fn upload_sized<T: Pod + Send + Sync>(&mut self, size: Size<T>, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.gpu.allocate_sized(size)?;
        self.write(&buffer, &[values])?;
        Ok(buffer)
    }

    /// Writes the slices one after another, from the start of `buffer`.
    pub fn write<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, slices: &[&[T]]) -> Result<()> {
        self.write_at(buffer, 0, slices)
    }

    /// Like [`Self::write`], but starting at element `first` of `buffer`.
    pub fn write_at<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, first: usize, slices: &[&[T]]) -> Result<()> {
        let mut pieces = slices.iter().flat_map(|slice| slice.chunks(PIECE_BYTES / size_of::<T>())).peekable();
        let mut next_index = first;
        while pieces.peek().is_some() {
            let (mut staged_pieces, mut staged_len) = (Vec::new(), 0);
            while let Some(piece) = pieces.next_if(|piece| (staged_len + piece.len()) * size_of::<T>() <= PINNED_BYTES)
            {
                staged_len += piece.len();
                staged_pieces.push(piece);
            }
            // The pinned buffers take turns. This one can be refilled once its previous copy to the device has ended.
            self.pinned.swap(0, 1);
            let staged_values =
                bytemuck::cast_slice_mut(&mut self.pinned[0].wait_for_bytes()?[..staged_len * size_of::<T>()]);
            let targets = split_by_lengths(staged_values, staged_pieces.iter().map(|piece| piece.len()));
            targets.into_par_iter().zip(staged_pieces).for_each(|(target, piece)| target.copy_from_slice(piece));
            buffer.write(next_index, staged_values)?;
            self.pinned[0].record_event()?;
            next_index += staged_len;
        }
        Ok(())
    }

    pub fn download(&mut self, buffer: &Buffer<f32>) -> Result<Vec<f32>> {
        self.download_first(buffer, buffer.len())
    }

    /// Copies the start of a buffer to a new vector. Many threads copy out of the pinned buffer, because the page
    /// faults on first touching the vector are the slow part.
    pub fn download_first<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, len: usize) -> Result<Vec<T>> {
        let element_bytes = size_of::<T>();
        let mut values = bytemuck::try_zeroed_vec::<T>(len).map_err(|()| {
            Error::device(format!("the host has no room for {} of results", units::bytes((element_bytes * len) as u64)))
        })?;
        for (first, slice) in
            (0..).step_by(PINNED_BYTES / element_bytes).zip(values.chunks_mut(PINNED_BYTES / element_bytes))
        {
            let pinned = bytemuck::cast_slice_mut(&mut self.pinned[0].wait_for_bytes()?[..size_of_val(slice)]);
            buffer.read_into(first, pinned)?;
            let pieces =
                slice.par_chunks_mut(PIECE_BYTES / element_bytes).zip(pinned.par_chunks(PIECE_BYTES / element_bytes));
            pieces.for_each(|(target, piece)| target.copy_from_slice(piece));
        }
        Ok(values)
    }
}
